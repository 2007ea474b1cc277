//! INSERT, UPDATE and DELETE.

use datafusion::sql::sqlparser::ast::helpers::attached_token::AttachedToken;
use datafusion::sql::sqlparser::ast::{Expr, SelectItem, With};
use datafusion::sql::sqlparser::tokenizer::Token;
use millrace_types::{Error, Result, SqlState};

use super::parser::Parser;
use super::{Assignment, ConflictTarget, Insert, Modify, OnConflict, Overriding, Statement};
use crate::error::ToSql;

/// sqlparser reads `DEFAULT` as a column's name.
pub fn is_default(expr: &Expr) -> bool {
    matches!(expr, Expr::Identifier(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("default"))
}

impl Parser<'_> {
    /// None, with nothing read, unless an INSERT, UPDATE or DELETE comes next behind a WITH.
    pub fn with_then_write(&mut self) -> Result<Option<Statement>> {
        let (start, with_token) = (self.tokens.index(), AttachedToken::empty());
        if !self.eat("with") {
            return Ok(None);
        }
        let (recursive, cte_tables) = (self.eat("recursive"), self.list(|parser| parser.tokens.parse_cte().sql())?);
        let mut statement = match self.eat_any(&["insert", "update", "delete from"]) {
            Some("insert") => self.insert()?,
            Some(verb) => self.modify(verb == "update")?,
            None => {
                (start..self.tokens.index()).for_each(|_| self.tokens.prev_token());
                return Ok(None);
            }
        };
        let place = match &mut statement {
            Statement::Insert(insert) => insert.source.as_mut().map(|query| &mut query.with),
            Statement::Modify(modify) => Some(&mut modify.with),
            _ => None,
        };
        let refusal = || Error::unsupported("WITH before this INSERT", "Put all of it before the SELECT.");
        *place.filter(|with| with.is_none()).ok_or_else(refusal)? =
            Some(self.checked(With { with_token, recursive, cte_tables })?);
        Ok(Some(statement))
    }

    pub fn insert(&mut self) -> Result<Statement> {
        self.expect("into")?;
        let topic = self.name()?;
        let alias = if self.eat("as") { Some(self.identifier()?) } else { None };
        let columns = if self.sees_query(1) { Vec::new() } else { self.optional_list(Self::identifier)? };
        let overriding = match self.eat("overriding") {
            false => None,
            true if self.eat("user value") => Some(Overriding::User),
            true => self.expect("system value").map(|()| Some(Overriding::System))?,
        };
        let sequence = self.eat("sequence").then(|| self.expr()).transpose()?;
        let source = if self.eat("default values") { None } else { Some(self.query()?) };
        let on_conflict = self.eat("on conflict").then(|| self.on_conflict()).transpose()?;
        let returning = self.returning()?;
        Ok(Statement::Insert(Box::new(Insert {
            topic,
            alias,
            columns,
            overriding,
            sequence,
            source,
            on_conflict,
            returning,
        })))
    }

    fn on_conflict(&mut self) -> Result<OnConflict> {
        let target = match self.eat("on constraint") {
            true => Some(ConflictTarget::Constraint(self.identifier()?)),
            false => Some(self.optional_list(Self::identifier)?)
                .filter(|names| !names.is_empty())
                .map(ConflictTarget::Columns),
        };
        if self.sees("where") {
            return Err(Error::unsupported(
                "a condition in a conflict target",
                "A key covers every row: leave it out.",
            ));
        }
        if self.eat("do nothing") {
            return Ok(OnConflict { target, assignments: Vec::new(), condition: None });
        }
        self.expect("do update")?;
        if target.is_none() {
            let error = SqlState::SYNTAX_ERROR
                .error("ON CONFLICT DO UPDATE requires inference specification or constraint name");
            return Err(error.with_hint("For example, ON CONFLICT (column_name)."));
        }
        Ok(OnConflict { target, assignments: self.assignments()?, condition: self.condition()? })
    }

    pub fn modify(&mut self, is_update: bool) -> Result<Statement> {
        self.eat("only");
        let relation = self.name()?;
        let has_alias = self.eat("as") || !(self.is_at_end() || self.sees_any("set where using returning"));
        let alias = has_alias.then(|| self.identifier()).transpose()?;
        let assignments = if is_update { self.assignments()? } else { Vec::new() };
        let others = match self.eat(if is_update { "from" } else { "using" }) {
            true => self.list(|parser| parser.tokens.parse_table_and_joins().sql())?,
            false => Vec::new(),
        };
        let (others, condition, returning) = (self.checked(others)?, self.condition()?, self.returning()?);
        Ok(Statement::Modify(Box::new(Modify {
            with: None,
            relation,
            alias,
            assignments,
            others,
            condition,
            returning,
        })))
    }

    fn assignments(&mut self) -> Result<Vec<Assignment>> {
        self.expect("set")?;
        Ok(self.list(Self::assignment)?.concat())
    }

    /// `a = 1`, or `(a, b) = (1, 2)`.
    fn assignment(&mut self) -> Result<Vec<Assignment>> {
        let value = |parser: &mut Self| parser.expr().map(|expr| Some(expr).filter(|expr| !is_default(expr)));
        let columns = self.optional_list(Self::identifier)?;
        if columns.is_empty() {
            let column = self.identifier()?;
            match self.peek() {
                Token::LBracket => return Err(Error::unsupported("setting part of an array", "Set the whole array.")),
                Token::Period => {
                    let error = SqlState::UNDEFINED_COLUMN.error(format!("column \"{column}\" does not exist"));
                    return Err(error.with_hint("SET target columns cannot be qualified with the relation name."));
                }
                _ => return self.expect_token(Token::Eq).and_then(|()| Ok(vec![(column, value(self)?)])),
            }
        }
        self.expect_token(Token::Eq)?;
        self.eat("row");
        if self.sees_query(1) && self.tokens.peek_nth_token_ref(1).token != Token::LParen {
            return Err(Error::unsupported("setting several columns from one subquery", "Use UPDATE … FROM."));
        }
        let values = self.optional_list(value)?;
        if values.len() != columns.len() {
            return Err(SqlState::SYNTAX_ERROR.error("number of columns does not match number of values"));
        }
        Ok(columns.into_iter().zip(values).collect())
    }

    fn condition(&mut self) -> Result<Option<Expr>> {
        if self.sees("where current of") {
            return Err(Error::unsupported("WHERE CURRENT OF", "Name the row by its key."));
        }
        self.eat("where").then(|| self.expr()).transpose()
    }

    fn returning(&mut self) -> Result<Vec<SelectItem>> {
        if !self.eat("returning") {
            return Ok(Vec::new());
        }
        let items = self.list(|parser| parser.tokens.parse_select_item().sql())?;
        self.checked(items)
    }
}
