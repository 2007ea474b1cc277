//! The choice of DDL statement, and CREATE TABLE.

use datafusion::sql::sqlparser::ast::{Query, SelectInto, SetExpr};
use datafusion::sql::sqlparser::dialect::{Dialect, PostgreSqlDialect, Precedence};
use datafusion::sql::sqlparser::tokenizer::Token;
use millrace_types::{Error, Result, Scalar, SqlState};

use super::definition::*;
use super::parser::{Parser, unknown_statement};
use super::{Name, Statement, normalize_name};

const OTHER_OBJECTS: &str = "aggregate cast collation constraint database default domain extension foreign function \
    group materialized node operator policy procedure publication recursive role rule server statistics \
    subscription system tablespace trigger type user";

const SERIALS: [(&str, Scalar); 3] =
    [("smallserial serial2", Scalar::Int2), ("serial serial4", Scalar::Int4), ("bigserial serial8", Scalar::Int8)];

const LIKE_PARTS: [&str; 9] =
    ["comments", "compression", "constraints", "defaults", "generated", "identity", "indexes", "statistics", "storage"];

pub fn temporary_if(is_temporary: bool, name: Name) -> Result<Name> {
    match name.schema.as_deref() {
        _ if !is_temporary => Ok(name),
        None | Some(PG_TEMP) => Ok(Name { schema: Some(PG_TEMP.into()), ..name }),
        _ => Err(SqlState::INVALID_TABLE_DEFINITION.error("cannot create temporary relation in non-temporary schema")),
    }
}

fn take_into(body: &mut SetExpr) -> Option<SelectInto> {
    match body {
        SetExpr::Select(select) => select.into.take(),
        SetExpr::SetOperation { left, .. } => take_into(left),
        SetExpr::Query(query) => take_into(&mut query.body),
        _ => None,
    }
}

/// `SELECT … INTO` is a CREATE TABLE AS.
pub fn query_statement(mut query: Box<Query>) -> Result<Statement> {
    let Some(into) = take_into(&mut query.body) else { return Ok(Statement::Query(query)) };
    let name = temporary_if(into.temporary, normalize_name(&into.name)?)?;
    let creation = Creation::TableAs { definition: Definition::default(), columns: Vec::new(), query, with_data: true };
    Ok(Statement::Ddl(Ddl::Create { noun: Noun::Table, name, if_not_exists: false, creation: Box::new(creation) }))
}

impl Parser<'_> {
    pub fn ddl(&mut self, verb: &str) -> Result<Ddl> {
        match verb {
            "truncate" => {
                self.eat_any(&["topic", "table"]);
                let names = self.list(|parser| {
                    parser.eat("only");
                    parser.name()
                })?;
                let restarts = self.eat_any(&["restart identity", "continue identity"]) == Some("restart identity");
                self.cascades();
                Ok(Ddl::Truncate { names, restarts })
            }
            "comment" => self.comment(),
            _ if let Some(ddl) = self.group_ddl(verb)? => Ok(ddl),
            _ if let Some(ddl) = self.access_ddl(verb)? => Ok(Ddl::Access(Box::new(ddl))),
            "create" => self.create(),
            "alter" => self.alter(),
            _ => {
                let noun = self.noun(verb)?;
                _ = noun == Noun::Index && self.eat("concurrently");
                let (if_exists, names) = (self.eat("if exists"), self.list(|parser| parser.name_of(noun))?);
                Ok(Ddl::Drop { noun, names, if_exists, cascades: self.cascades() })
            }
        }
    }

    pub fn noun(&mut self, verb: &str) -> Result<Noun> {
        match Noun::ALL.into_iter().find(|noun| self.eat(noun.word())) {
            None if self.sees_any(OTHER_OBJECTS) => Err(unknown_statement(&format!("{verb} {}", self.peek()))),
            noun => noun.ok_or_else(|| self.unexpected()),
        }
    }

    pub fn name_of(&mut self, noun: Noun) -> Result<Name> {
        if noun == Noun::Schema { Ok(Name { schema: None, name: self.identifier()? }) } else { self.name() }
    }

    pub fn cascades(&mut self) -> bool {
        self.eat_any(&["cascade", "restrict"]) == Some("cascade")
    }

    fn create(&mut self) -> Result<Ddl> {
        const TEMPORARY: [&str; 6] =
            ["temp", "temporary", "local temp", "local temporary", "global temp", "global temporary"];
        if self.sees("unique index") {
            return Err(Error::unsupported("a unique index", "A table's one unique constraint is its primary key."));
        }
        let (replaces, is_temporary) = (self.eat("or replace"), self.eat_any(&TEMPORARY).is_some());
        _ = !is_temporary && self.eat("unlogged");
        let (unexpected, noun) = (self.unexpected(), self.noun("create")?);
        if replaces && noun != Noun::View || is_temporary && matches!(noun, Noun::Index | Noun::Schema) {
            return Err(unexpected);
        }
        if noun == Noun::Index {
            return self.index().map(|index| Ddl::CreateIndex(Box::new(index)));
        }
        let if_not_exists = noun != Noun::View && self.eat("if not exists");
        let (name, creation) = match noun {
            Noun::Schema => self.schema()?,
            Noun::View => (self.name()?, self.view(replaces)?),
            Noun::Sequence => (self.name()?, Creation::Sequence(self.sequence_options()?)),
            _ => (self.name()?, self.table()?),
        };
        Ok(Ddl::Create { noun, name: temporary_if(is_temporary, name)?, if_not_exists, creation: Box::new(creation) })
    }

    fn table(&mut self) -> Result<Creation> {
        let (mut definition, mut columns) = (Definition::default(), Vec::new());
        let lists_names = matches!(self.tokens.peek_nth_token_ref(2).token, Token::Comma | Token::RParen)
            && matches!(self.tokens.peek_nth_token_ref(1).token, Token::Word(_));
        let is_defined = !lists_names && self.eat_token(Token::LParen);
        if is_defined {
            if *self.peek() != Token::RParen {
                self.list(|parser| parser.element(&mut definition))?;
            }
            self.expect_token(Token::RParen)?;
        } else {
            columns = self.optional_list(Self::identifier)?;
        }
        self.eat_any(&["using heap", "without oids"]);
        definition.options = if self.eat("with") { self.topic_options(true)? } else { Vec::new() };
        definition.on_commit = match self.eat("on commit") {
            false => None,
            true if self.eat("preserve rows") => Some(OnCommit::PreserveRows),
            true if self.eat("delete rows") => Some(OnCommit::DeleteRows),
            true => self.expect("drop").map(|()| Some(OnCommit::Drop))?,
        };
        if self.sees_any("inherits partition tablespace using of") || self.sees("as execute") {
            return Err(Error::unsupported(format!("CREATE TABLE … {}", self.peek()), "Leave the clause out."));
        }
        if is_defined {
            return Ok(Creation::Table(definition));
        }
        let query = self.expect("as").and_then(|()| self.query())?;
        let with_data = self.eat_any(&["with data", "with no data"]) != Some("with no data");
        Ok(Creation::TableAs { definition, columns, query, with_data })
    }

    fn element(&mut self, Definition { columns, checks, keys, .. }: &mut Definition) -> Result<()> {
        if self.eat("like") {
            let (name, mut included) = (self.name()?, Vec::new());
            while let Some(verb) = self.eat_any(&["including", "excluding"]) {
                let parts = match self.eat("all") {
                    true => LIKE_PARTS.to_vec(),
                    false => vec![self.eat_any(&LIKE_PARTS).ok_or_else(|| self.unexpected())?],
                };
                included.retain(|part| !parts.contains(part));
                included.extend(parts.into_iter().filter(|_| verb == "including"));
            }
            columns.push(Element::Like(name, included));
        } else if !self.constraint(None, checks, keys)? {
            columns.push(Element::Column(self.column(keys)?));
        }
        Ok(())
    }

    /// Reads a constraint, of the table or of one `column`, and says whether one came next.
    pub fn constraint(
        &mut self,
        column: Option<&str>,
        checks: &mut Vec<CheckSpec>,
        keys: &mut Vec<KeySpec>,
    ) -> Result<bool> {
        let name = if self.eat("constraint") { Some(self.identifier()?) } else { None };
        if self.sees_any("references foreign collate") || self.sees("initially deferred") {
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

    pub fn column(&mut self, keys: &mut Vec<KeySpec>) -> Result<ColumnSpec> {
        let name = self.identifier()?;
        let serial = SERIALS.into_iter().find(|(words, _)| words.split(' ').any(|word| self.eat(word)));
        let ty = serial.map_or_else(|| self.data_type(), |(_, scalar)| Ok(scalar.into()))?;
        let mut column = ColumnSpec { counted: serial.map(|_| Counted::default()), ..ColumnSpec::new(&name, ty) };
        let conflict = |what: &str| Err(SqlState::SYNTAX_ERROR.error(format!("{what} for column \"{name}\"")));
        let mut nullness = Vec::new();
        loop {
            if self.constraint(Some(&name), &mut column.checks, keys)? {
                continue;
            }
            match self.eat_any(&["not null", "null", "default", "generated"]) {
                None => break,
                Some("default" | "generated") if column.default.is_some() || column.counted.is_some() => {
                    return conflict("multiple default values specified");
                }
                Some("default") => column.default = Some(self.default_text()?),
                Some("generated") => column.counted = Some(self.identity()?),
                Some(words) => nullness.push(words),
            }
        }
        column.not_null = nullness.contains(&"not null") || column.counted.is_some();
        match column.not_null && nullness.contains(&"null") {
            true => conflict("conflicting NULL/NOT NULL declarations"),
            false => Ok(column),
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
}
