//! Statements about the session: transactions, settings, prepared statements and cursors.

use datafusion::sql::sqlparser::tokenizer::Token;
use millrace_functions::keywords::quote_ident;
use millrace_types::time::Interval;
use millrace_types::{Context, Result, Scalar, SqlState, parse_text};

use super::parser::{Parser, unknown_statement};
use super::{Declare, Direction, Modes, Statement, TransactionCommand, at, parameter_number};

impl Parser<'_> {
    /// None if the verb is not one of these statements'.
    pub fn session_statement(&mut self, verb: &str) -> Result<Option<Statement>> {
        if let Some(command) = self.transaction_command(verb)? {
            return Ok(Some(Statement::Transaction(command)));
        }
        let no_work = |tag| Statement::NoWork { tag, relations: Vec::new() };
        Ok(Some(match verb {
            "set" => self.set()?,
            "reset" if self.eat("all") => Statement::ResetAll,
            "reset" => Statement::Set { name: self.setting_name()?, value: None, is_local: false, tag: "RESET" },
            "show" => Statement::Show(self.all_or(Self::setting_name)?),
            "prepare" => self.prepare()?,
            "execute" => Statement::Execute { name: self.identifier()?, arguments: self.optional_list(Self::expr)? },
            "deallocate" => {
                self.eat("prepare");
                Statement::Deallocate(self.all_or(Self::identifier)?)
            }
            "declare" => self.declare()?,
            "fetch" | "move" => self.fetch(verb == "move")?,
            "close" => Statement::Close(self.all_or(Self::identifier)?),
            "discard" => match self
                .eat_any(&["all", "plans", "sequences", "temp", "temporary"])
                .ok_or_else(|| self.unexpected())?
            {
                "all" => Statement::DiscardAll,
                "plans" => no_work("DISCARD PLANS"),
                "sequences" => Statement::DiscardSequences,
                _ => Statement::DiscardTemporary,
            },
            "unlisten" => {
                if !self.eat_token(Token::Mul) {
                    self.identifier()?;
                }
                no_work("UNLISTEN")
            }
            "vacuum" | "analyze" | "analyse" => {
                self.optional_list(|parser| {
                    parser.label()?;
                    if matches!(parser.peek(), Token::Comma | Token::RParen) {
                        Ok(())
                    } else {
                        parser.value().map(drop)
                    }
                })?;
                while self.eat_any(&["full", "freeze", "verbose", "analyze", "analyse"]).is_some() {}
                let relation = |parser: &mut Self| Ok((parser.name()?, parser.optional_list(Self::identifier)?));
                let relations = if self.is_at_end() { Vec::new() } else { self.list(relation)? };
                Statement::NoWork { tag: if verb == "vacuum" { "VACUUM" } else { "ANALYZE" }, relations }
            }
            "checkpoint" => Statement::Checkpoint,
            _ => return Ok(None),
        }))
    }

    fn all_or(&mut self, name: impl FnOnce(&mut Self) -> Result<String>) -> Result<Option<String>> {
        if self.eat("all") { Ok(None) } else { name(self).map(Some) }
    }

    fn transaction_command(&mut self, verb: &str) -> Result<Option<TransactionCommand>> {
        if matches!(verb, "commit" | "rollback") && self.sees("prepared")
            || verb == "prepare" && self.sees("transaction")
        {
            return Err(unknown_statement("a prepared transaction"));
        }
        if matches!(verb, "begin" | "commit" | "end" | "rollback" | "abort") {
            self.eat_any(&["work", "transaction"]);
        }
        Ok(Some(match verb {
            "begin" => TransactionCommand::Begin { tag: "BEGIN", modes: self.modes()? },
            "start" => {
                self.expect("transaction")?;
                TransactionCommand::Begin { tag: "START TRANSACTION", modes: self.modes()? }
            }
            "commit" | "end" => TransactionCommand::Commit { chain: self.chain() },
            "rollback" if self.eat("to") => TransactionCommand::RollbackTo(self.savepoint_name()?),
            "rollback" | "abort" => TransactionCommand::Rollback { chain: self.chain() },
            "savepoint" => TransactionCommand::Savepoint(self.identifier()?),
            "release" => TransactionCommand::Release(self.savepoint_name()?),
            "set" if self.eat("transaction") => {
                TransactionCommand::SetModes { modes: self.modes()?, for_session: false }
            }
            "set" if self.eat("session characteristics as transaction") => {
                TransactionCommand::SetModes { modes: self.modes()?, for_session: true }
            }
            _ => return Ok(None),
        }))
    }

    fn chain(&mut self) -> bool {
        self.eat_any(&["and chain", "and no chain"]) == Some("and chain")
    }

    fn savepoint_name(&mut self) -> Result<String> {
        if self.eat("savepoint") && self.is_at_end() { Ok("savepoint".into()) } else { self.identifier() }
    }

    fn modes(&mut self) -> Result<Modes> {
        let mut modes = Vec::new();
        while !self.is_at_end() {
            let words = self.eat_any(&["isolation level", "read only", "read write", "deferrable", "not deferrable"]);
            modes.push(match words.ok_or_else(|| self.unexpected())? {
                "isolation level" => {
                    let level =
                        self.eat_any(&["serializable", "repeatable read", "read committed", "read uncommitted"]);
                    ("isolation", level.ok_or_else(|| self.unexpected())?)
                }
                "read only" => ("read_only", "on"),
                "read write" => ("read_only", "off"),
                "deferrable" => ("deferrable", "on"),
                _ => ("deferrable", "off"),
            });
            self.eat_token(Token::Comma);
        }
        Ok(modes)
    }

    fn setting_name(&mut self) -> Result<String> {
        match self.eat_any(&["time zone", "transaction isolation level", "session authorization"]) {
            Some("time zone") => return Ok("timezone".into()),
            Some("session authorization") => return Ok("session_authorization".into()),
            Some(_) => return Ok("transaction_isolation".into()),
            None => {}
        }
        let mut name = self.label()?;
        while self.eat_token(Token::Period) {
            name = format!("{name}.{}", self.label()?);
        }
        Ok(name.to_ascii_lowercase())
    }

    fn set(&mut self) -> Result<Statement> {
        let is_local = !self.sees("session authorization") && self.eat_any(&["local", "session"]) == Some("local");
        if self.sees("constraints") {
            return Err(unknown_statement("SET CONSTRAINTS"));
        }
        let needs_no_sign =
            self.sees("time zone") || self.sees("session authorization") || self.sees_any("names schema role");
        let name = self.setting_name()?;
        if !self.eat("to") && !self.eat_token(Token::Eq) && !needs_no_sign {
            return Err(self.unexpected());
        }
        let name = match name.as_str() {
            "names" => "client_encoding".into(),
            "schema" => "search_path".into(),
            _ => name,
        };
        if name == "timezone" && self.eat("interval") {
            return Ok(Statement::Set { name, value: Some(self.zone_interval()?), is_local, tag: "SET" });
        }
        let is_default = self.eat("default") || (name == "timezone" && self.eat("local"));
        // Each item of a search path is one name, however it was quoted.
        let item = |parser: &mut Self| {
            parser.value().map(|it| if name == "search_path" { quote_ident(&it).into_owned() } else { it })
        };
        let value = if is_default { None } else { Some(self.list(item)?.join(", ")) };
        Ok(Statement::Set { name, value, is_local, tag: "SET" })
    }

    /// `'+02:00' HOUR TO MINUTE`, as a number of hours.
    fn zone_interval(&mut self) -> Result<String> {
        let (text, mut bytes) = (self.value()?, Vec::new());
        let unit = if self.eat_any(&["hour to minute", "hour"]) == Some("hour") { " hours" } else { "" };
        parse_text(Scalar::Interval.into(), &(text + unit), &Context::default(), &mut bytes)?;
        match Interval::decode(&bytes)? {
            Interval { months: 0, days: 0, micros } => Ok((micros as f64 / 3.6e9).to_string()),
            _ => Err(SqlState::INVALID_PARAMETER_VALUE.error("a time zone's interval cannot have months or days")),
        }
    }

    fn prepare(&mut self) -> Result<Statement> {
        let (name, types) = (self.identifier()?, self.optional_list(Self::data_type)?);
        self.expect("as")?;
        if *self.peek() != Token::LParen && !self.sees_any("select with values table insert update delete") {
            return Err(self.unexpected());
        }
        let (start, statement) = (self.tokens.index(), Box::new(self.statement()?));
        let numbers = (start..self.tokens.index()).filter_map(|index| match &self.tokens.token_at(index).token {
            Token::Placeholder(name) => parameter_number(name),
            _ => None,
        });
        Ok(Statement::Prepare { name, types, statement, parameters: numbers.max().unwrap_or(0) })
    }

    fn declare(&mut self) -> Result<Statement> {
        let name = self.identifier()?;
        let options: Vec<_> =
            std::iter::from_fn(|| self.eat_any(&["binary", "insensitive", "asensitive", "no scroll", "scroll"]))
                .collect();
        self.expect("cursor")?;
        let hold = self.eat_any(&["with hold", "without hold"]) == Some("with hold");
        self.expect("for")?;
        let (binary, scroll) = (options.contains(&"binary"), options.contains(&"scroll"));
        let (start, query) = (self.tokens.index(), self.query()?);
        let names_group =
            (start..self.tokens.index()).any(|index| at::is_group_label(&self.tokens.token_at(index).token));
        Ok(Statement::Declare(Declare { name, query, binary, scroll, hold, names_group }))
    }

    fn fetch(&mut self, is_move: bool) -> Result<Statement> {
        let word = self.eat_any(&["next", "prior", "first", "last", "absolute", "relative", "forward", "backward"]);
        let direction = match (word, self.count()?) {
            (Some("next"), None) => Direction::Rows(1),
            (Some("prior"), None) => Direction::Rows(-1),
            (Some("first"), None) => Direction::Absolute(1),
            (Some("last"), None) => Direction::Absolute(-1),
            (Some("absolute"), Some(count)) => Direction::Absolute(count),
            (Some("relative"), Some(count)) => Direction::Relative(count),
            (Some("backward"), count) => Direction::Rows(-count.unwrap_or(1)),
            (Some("forward") | None, count) => Direction::Rows(count.unwrap_or(1)),
            _ => return Err(self.unexpected()),
        };
        self.eat_any(&["from", "in"]);
        Ok(Statement::Fetch { cursor: self.identifier()?, direction, is_move })
    }

    fn count(&mut self) -> Result<Option<i64>> {
        if self.eat("all") {
            return Ok(Some(i64::MAX));
        }
        if !matches!(self.peek(), Token::Minus | Token::Number(..)) {
            return Ok(None);
        }
        let unexpected = self.unexpected();
        self.value()?.parse::<i64>().ok().filter(|count| *count != i64::MIN).map(Some).ok_or(unexpected)
    }
}
