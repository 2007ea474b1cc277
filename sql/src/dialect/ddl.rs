//! CREATE, ALTER, DROP and TRUNCATE of topics.

use datafusion::sql::sqlparser::dialect::{Dialect, PostgreSqlDialect, Precedence};
use datafusion::sql::sqlparser::tokenizer::Token;
use millrace_types::{Error, Result, SqlState};

use super::parser::{Parser, unknown_statement};
use super::{Alteration, CheckSpec, ColumnSpec, Ddl, Definition, KeySpec, TopicOption};

const OTHER_OBJECTS: &str = "aggregate cast collation database default domain extension foreign function global \
    group index local materialized node operator or policy procedure publication recursive role rule schema sequence \
    server source statistics subscription system tablespace temp temporary trigger type unique unlogged user view";

const OTHER_CONSTRAINTS: &str = "references foreign generated collate like";

impl Parser<'_> {
    pub fn ddl(&mut self, verb: &str) -> Result<Ddl> {
        if verb != "truncate"
            && let Some(ddl) = self.group_ddl(verb)?
        {
            return Ok(ddl);
        }
        let noun = self.eat_any(&["TOPIC", "TABLE"]);
        if verb == "truncate" {
            self.eat("only");
            let names = self.list(Self::name)?;
            self.eat_any(&["restart identity", "continue identity"]);
            self.cascades();
            return Ok(Ddl::Truncate(names));
        }
        let Some(noun) = noun else {
            let is_known = self.sees_any(OTHER_OBJECTS);
            return Err(if is_known {
                unknown_statement(&format!("{verb} {}", self.peek()))
            } else {
                self.unexpected()
            });
        };
        if verb == "create" {
            return self.create(noun);
        }
        let if_exists = self.eat("if exists");
        if verb == "drop" {
            let names = self.list(Self::name)?;
            return Ok(Ddl::Drop { noun, names, if_exists, cascades: self.cascades() });
        }
        self.eat("only");
        let (name, mut cascades) = (self.name()?, false);
        let actions = self.list(|parser| parser.alteration(&mut cascades))?;
        Ok(Ddl::Alter { noun, name, if_exists, actions, cascades })
    }

    pub fn cascades(&mut self) -> bool {
        self.eat_any(&["cascade", "restrict"]) == Some("cascade")
    }

    fn create(&mut self, noun: &'static str) -> Result<Ddl> {
        let (if_not_exists, name) = (self.eat("if not exists"), self.name()?);
        let mut definition = Definition::default();
        if self.eat_token(Token::LParen) {
            if *self.peek() != Token::RParen {
                let Definition { columns, checks, keys, .. } = &mut definition;
                self.list(|parser| match parser.constraint(None, checks, keys)? {
                    true => Ok(()),
                    false => parser.column(keys).map(|column| columns.push(column)),
                })?;
            }
            self.expect_token(Token::RParen)?;
        } else if !self.sees_any("as with") {
            return Err(self.unexpected());
        }
        definition.options = if self.eat("with") { self.topic_options(true)? } else { Vec::new() };
        if self.sees_any("as inherits partition tablespace using") {
            let hint = "Create the topic with its columns, then fill it with INSERT … SELECT.";
            return Err(Error::unsupported(format!("CREATE {noun} … {}", self.peek()), hint));
        }
        Ok(Ddl::Create { noun, name, if_not_exists, definition })
    }

    /// Reads a constraint, of the table or of one `column`, and says whether one came next.
    fn constraint(
        &mut self,
        column: Option<&str>,
        checks: &mut Vec<CheckSpec>,
        keys: &mut Vec<KeySpec>,
    ) -> Result<bool> {
        let name = if self.eat("constraint") { Some(self.identifier()?) } else { None };
        if self.sees_any(OTHER_CONSTRAINTS) || self.sees("initially deferred") {
            let what = self.peek().to_string().to_uppercase();
            return Err(Error::unsupported(
                what,
                "The constraints are NOT NULL, CHECK, and one PRIMARY KEY or UNIQUE.",
            ));
        }
        match self.eat_any(&["check", "primary key", "unique"]) {
            None => return Ok(false),
            Some("check") => {
                self.expect_token(Token::LParen)?;
                checks.push(CheckSpec { name, sql: self.expr_text(0)? });
                self.expect_token(Token::RParen)?;
            }
            Some(words) => {
                let columns =
                    column.map_or_else(|| self.optional_list(Self::identifier), |name| Ok(vec![name.into()]))?;
                if self.sees_any("deferrable include with using nulls") {
                    return Err(Error::unsupported(format!("a key with {}", self.peek()), "Leave the clause out."));
                }
                if columns.is_empty() {
                    return Err(self.unexpected());
                }
                keys.push(KeySpec { name, is_primary: words != "unique", columns });
            }
        }
        Ok(true)
    }

    /// Stops before `NOT NULL`, which sqlparser would read as `IS NOT NULL`.
    fn default_text(&mut self) -> Result<String> {
        self.expr_text(PostgreSqlDialect {}.prec_value(Precedence::Is))
    }

    fn column(&mut self, keys: &mut Vec<KeySpec>) -> Result<ColumnSpec> {
        let (name, ty) = (self.identifier()?, self.data_type()?);
        let (mut not_null, mut default, mut checks) = (None, None, Vec::new());
        let conflict = |what: &str| SqlState::SYNTAX_ERROR.error(format!("{what} for column \"{name}\""));
        loop {
            if self.constraint(Some(&name), &mut checks, keys)? {
                continue;
            }
            if let Some(words) = self.eat_any(&["not null", "null"]) {
                if *not_null.get_or_insert(words != "null") != (words != "null") {
                    return Err(conflict("conflicting NULL/NOT NULL declarations"));
                }
            } else if !self.eat("default") {
                return Ok(ColumnSpec { name, ty, not_null: not_null.unwrap_or(false), default, checks });
            } else if default.replace(self.default_text()?).is_some() {
                return Err(conflict("multiple default values specified"));
            }
        }
    }

    pub fn topic_options(&mut self, with_values: bool) -> Result<Vec<TopicOption>> {
        if *self.peek() != Token::LParen {
            return Err(self.unexpected());
        }
        self.optional_list(|parser| {
            let name = parser.label()?;
            let value = match with_values && parser.eat_token(Token::Eq) {
                true if parser.eat_any(&["null", "default"]).is_some() => None,
                true => Some(parser.value()?),
                false => with_values.then(|| "true".to_owned()),
            };
            Ok((name, value))
        })
    }

    fn alteration(&mut self, cascades: &mut bool) -> Result<Alteration> {
        if self.sees_any("owner enable disable attach detach validate cluster replica") || self.sees("set schema") {
            return Err(unknown_statement(&format!("ALTER TOPIC … {}", self.peek())));
        }
        let verb = self.eat_any(&["add", "drop constraint", "drop", "rename to", "rename", "alter", "set", "reset"]);
        if matches!(verb, Some("add" | "drop" | "rename" | "alter")) {
            self.eat("column");
        }
        let alteration = match verb.ok_or_else(|| self.unexpected())? {
            "add" => self.addition()?,
            "drop constraint" => Alteration::DropCheck { if_exists: self.eat("if exists"), name: self.identifier()? },
            "drop" => Alteration::DropColumn { if_exists: self.eat("if exists"), name: self.identifier()? },
            "rename to" => Alteration::Rename(self.identifier()?),
            "rename" => Alteration::RenameColumn {
                from: self.identifier()?,
                to: self.expect("to").and_then(|()| self.identifier())?,
            },
            "alter" => self.column_alteration()?,
            verb => Alteration::SetOptions(self.topic_options(verb == "set")?),
        };
        if matches!(alteration, Alteration::DropCheck { .. } | Alteration::DropColumn { .. }) {
            *cascades |= self.cascades();
        }
        Ok(alteration)
    }

    fn addition(&mut self) -> Result<Alteration> {
        let (mut checks, mut keys) = (Vec::new(), Vec::new());
        let addition = match self.constraint(None, &mut checks, &mut keys)? {
            true => checks.pop().map(Alteration::AddCheck),
            false => Some(Alteration::AddColumn {
                if_not_exists: self.eat("if not exists"),
                column: self.column(&mut keys)?,
            }),
        };
        let hint = "Create a table with the key, and fill it with INSERT … SELECT.";
        addition.filter(|_| keys.is_empty()).ok_or_else(|| Error::unsupported("adding a PRIMARY KEY or UNIQUE", hint))
    }

    fn column_alteration(&mut self) -> Result<Alteration> {
        let column = self.identifier()?;
        match self.eat_any(&["set default", "drop default", "set not null", "drop not null"]) {
            Some("set default") => Ok(Alteration::SetDefault { column, sql: Some(self.expr_text(0)?) }),
            Some("drop default") => Ok(Alteration::SetDefault { column, sql: None }),
            Some(words) => Ok(Alteration::SetNotNull { column, not_null: words == "set not null" }),
            None if self.sees_any("type set add drop") => Err(Error::unsupported(
                "this change to a column",
                "To change a type, add a new column and drop the old one.",
            )),
            None => Err(self.unexpected()),
        }
    }
}
