//! The parser's tools, the choice of statement, and queries.

use datafusion::sql::sqlparser::ast::{
    Expr, Ident, ObjectName, Query, SelectItem, SetExpr, TableWithJoins, Visit, VisitMut,
};
use datafusion::sql::sqlparser::dialect::PostgreSqlDialect;
use datafusion::sql::sqlparser::parser::Parser as SqlParser;
use datafusion::sql::sqlparser::tokenizer::{Location, Token};
use millrace_types::{Error, Result, SqlState, Type};

use super::{Ddl, Name, Statement, ddl, nesting, resolve_type, row_values};
use crate::error::ToSql;

pub const MAX_NAME_BYTES: usize = 63;

const OTHER_VERBS: &str = "call cluster do drain import listen load lock merge notify refresh reindex security";

/// Words that Postgres does not take as a name unless they are quoted.
const RESERVED: &str = "all and any array as asc both case cast check collate column constraint create default desc \
    distinct do else end except false fetch for foreign from grant group having in intersect into lateral leading \
    limit not null offset on only or order primary references returning select some table then to trailing true \
    union unique user using when where window with";

pub fn is_word(token: &Token, expected: &str) -> bool {
    matches!(token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(expected))
}

/// Folds a name and cuts it to length, as Postgres does.
pub fn normalize(ident: &Ident) -> String {
    let name = &ident.value[..ident.value.floor_char_boundary(MAX_NAME_BYTES)];
    if ident.quote_style.is_some() { name.to_owned() } else { name.to_ascii_lowercase() }
}

pub fn normalize_name(name: &ObjectName) -> Result<Name> {
    if let Some(quoted) = name.0.iter().find(|part| part.as_ident().is_none_or(|ident| ident.quote_style == Some('\'')))
    {
        return Err(SqlState::SYNTAX_ERROR.error(format!("syntax error at or near \"{quoted}\"")));
    }
    qualified(name.0.iter().filter_map(|part| part.as_ident().map(normalize)).collect())
}

/// There is one database, under any name, so a first part of three says nothing.
pub fn qualified(mut parts: Vec<String>) -> Result<Name> {
    match parts.pop() {
        Some(name) if parts.len() <= 2 => Ok(Name { schema: parts.pop(), name }),
        _ => Err(SqlState::SYNTAX_ERROR.error("improper qualified name (too many dotted names)")),
    }
}

/// What the tokens show may be in the tree.
pub struct Signs {
    pub may_be_too_deep: bool,
    pub locks: bool,
    pub has_row_values: bool,
}

pub struct Parser<'a> {
    sql: &'a str,
    pub tokens: SqlParser<'a>,
    max_nesting: usize,
    signs: Signs,
}

impl<'a> Parser<'a> {
    pub fn new(sql: &'a str, tokens: SqlParser<'a>, max_nesting: usize, signs: Signs) -> Self {
        Self { sql, tokens, max_nesting, signs }
    }

    pub fn peek(&self) -> &Token {
        &self.tokens.peek_token_ref().token
    }

    pub fn is_at_end(&self) -> bool {
        matches!(self.peek(), Token::EOF | Token::SemiColon)
    }

    pub fn unexpected(&self) -> Error {
        SqlState::SYNTAX_ERROR.error(match self.peek() {
            Token::EOF => "syntax error at end of input".to_owned(),
            token => format!("syntax error at or near \"{}\"", token.to_string().chars().take(100).collect::<String>()),
        })
    }

    /// Whether these words, separated by spaces, come next.
    pub fn sees(&self, words: &str) -> bool {
        words.split(' ').enumerate().all(|(ahead, word)| is_word(&self.tokens.peek_nth_token_ref(ahead).token, word))
    }

    pub fn sees_any(&self, words: &str) -> bool {
        words.split(' ').any(|word| self.sees(word))
    }

    pub fn eat(&mut self, words: &str) -> bool {
        let seen = self.sees(words);
        if seen {
            words.split(' ').for_each(|_| self.tokens.advance_token());
        }
        seen
    }

    pub fn eat_any(&mut self, choices: &[&'static str]) -> Option<&'static str> {
        choices.iter().copied().find(|words| self.eat(words))
    }

    pub fn expect(&mut self, words: &str) -> Result<()> {
        if self.eat(words) { Ok(()) } else { Err(self.unexpected()) }
    }

    pub fn eat_token(&mut self, token: Token) -> bool {
        self.tokens.consume_token(&token)
    }

    pub fn expect_token(&mut self, token: Token) -> Result<()> {
        if self.eat_token(token) { Ok(()) } else { Err(self.unexpected()) }
    }

    /// Any word, reserved or not.
    pub fn label(&mut self) -> Result<String> {
        let name = match self.peek() {
            Token::Word(word) if !word.value.is_empty() => normalize(&word.to_ident(self.tokens.peek_token_ref().span)),
            _ => return Err(self.unexpected()),
        };
        self.tokens.advance_token();
        Ok(name)
    }

    pub fn identifier(&mut self) -> Result<String> {
        if self.sees_any(RESERVED) { Err(self.unexpected()) } else { self.label() }
    }

    pub fn name(&mut self) -> Result<Name> {
        qualified(self.dotted()?)
    }

    pub fn dotted(&mut self) -> Result<Vec<String>> {
        let mut parts = vec![self.identifier()?];
        while self.eat_token(Token::Period) {
            parts.push(self.label()?);
        }
        Ok(parts)
    }

    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat_token(Token::Comma) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// A list in parentheses, or an empty one if none come next.
    pub fn optional_list<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        if !self.eat_token(Token::LParen) {
            return Ok(Vec::new());
        }
        let items = self.list(item)?;
        self.expect_token(Token::RParen).map(|()| items)
    }

    /// A word, a string or a signed number, as options and settings take.
    pub fn value(&mut self) -> Result<String> {
        let sign = if self.eat_token(Token::Minus) { "-" } else { "" };
        let value = match self.peek() {
            Token::Number(number, _) => format!("{sign}{number}"),
            _ if !sign.is_empty() => return Err(self.unexpected()),
            Token::SingleQuotedString(text) | Token::EscapedStringLiteral(text) => text.clone(),
            Token::DollarQuotedString(text) => text.value.clone(),
            _ => return self.label(),
        };
        self.tokens.advance_token();
        millrace_types::utf8(value.as_bytes())?;
        Ok(value)
    }

    pub fn data_type(&mut self) -> Result<Type> {
        let ty = resolve_type(&self.tokens.parse_data_type().sql()?)?;
        Ok(if self.eat("array") { Type::array_of(ty.scalar) } else { ty })
    }

    pub fn checked<T: Visit + VisitMut>(&self, mut tree: T) -> Result<T> {
        if self.signs.may_be_too_deep {
            nesting::check_tree(&tree, self.max_nesting)?;
        }
        if self.signs.has_row_values {
            row_values::spell_out(&mut tree);
        }
        Ok(tree)
    }

    pub fn expr(&mut self) -> Result<Expr> {
        let expr = self.tokens.parse_expr().sql()?;
        self.checked(expr)
    }

    /// The text of an expression, to be stored. Operators that bind no tighter than `precedence` end it.
    pub fn expr_text(&mut self, precedence: u8) -> Result<String> {
        self.text_of(|parser| parser.tokens.parse_subexpr(precedence).sql().and_then(|expr| parser.checked(expr)))
    }

    /// The text of what `parse` reads.
    pub fn text_of<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<String> {
        let start = self.byte_of(self.tokens.peek_token_ref().span.start);
        parse(self)?;
        let (last, next) = (self.tokens.token_at(self.tokens.index().saturating_sub(1)), self.tokens.peek_token_ref());
        // A token that a rewrite has made has no place in the text.
        let end = [last.span.end, next.span.start].into_iter().find(|location| location.line > 0);
        let end = end.map_or(self.sql.len(), |location| self.byte_of(location));
        Ok(self.sql.get(start..end).unwrap_or_default().trim_end().to_owned())
    }

    /// The text from here to the end of the statement, to be stored.
    pub fn statement_text(&mut self) -> Result<String> {
        if self.is_at_end() {
            return Err(self.unexpected());
        }
        self.text_of(|parser| {
            parser.skip_statement();
            Ok(())
        })
    }

    fn byte_of(&self, location: Location) -> usize {
        let lines = self.sql.split_inclusive('\n').take((location.line as usize).saturating_sub(1));
        let line: usize = lines.map(str::len).sum();
        line + self.sql[line..]
            .chars()
            .take((location.column as usize).saturating_sub(1))
            .map(char::len_utf8)
            .sum::<usize>()
    }

    pub fn query(&mut self) -> Result<Box<Query>> {
        if self.eat("table") {
            return select_from(&self.name()?, &[]);
        }
        if !self.sees_query(0) {
            return Err(self.unexpected());
        }
        let query = self.tokens.parse_query().sql()?;
        self.checked(query)
    }

    pub fn sees_query(&self, ahead: usize) -> bool {
        let token = &self.tokens.peek_nth_token_ref(ahead).token;
        *token == Token::LParen || ["select", "with", "values", "table"].iter().any(|word| is_word(token, word))
    }

    pub fn skip_statement(&mut self) {
        while !self.is_at_end() {
            self.tokens.advance_token();
        }
    }

    pub fn statement(&mut self) -> Result<Statement> {
        match self.supported_statement() {
            Err(error) if error.state == SqlState::FEATURE_NOT_SUPPORTED => {
                self.skip_statement();
                Ok(Statement::Unsupported(error))
            }
            result if self.signs.locks => result.map(Statement::noting_locking_subqueries),
            result => result,
        }
    }

    fn supported_statement(&mut self) -> Result<Statement> {
        if let Some(statement) = self.with_then_write()? {
            return Ok(statement);
        }
        if self.sees_query(0) {
            return self.query().and_then(ddl::query_statement);
        }
        if let Some(command) = self.cluster_command()? {
            return Ok(Statement::Cluster(command));
        }
        let (unexpected, is_other) = (self.unexpected(), self.sees_any(OTHER_VERBS));
        let Token::Word(word) = self.tokens.next_token().token else { return Err(unexpected) };
        let verb = if word.quote_style.is_none() { word.value.to_ascii_lowercase() } else { String::new() };
        match verb.as_str() {
            "insert" => self.insert(),
            "update" => self.modify(true),
            "delete" => self.expect("from").and_then(|()| self.modify(false)),
            "copy" => self.copy(),
            "ack" => self.ack(),
            "nack" => self.identifier().map(Statement::Nack),
            "explain" => self.explain(),
            "create" | "alter" | "drop" | "truncate" | "comment" => self.ddl(&verb).map(Statement::Ddl),
            "grant" | "revoke" => self.grant(&verb).map(|ddl| Statement::Ddl(Ddl::Access(Box::new(ddl)))),
            "reassign" => self.reassign().map(|ddl| Statement::Ddl(Ddl::Access(Box::new(ddl)))),
            _ if is_other => Err(unknown_statement(&verb)),
            _ => self.session_statement(&verb)?.ok_or(unexpected),
        }
    }

    fn explain(&mut self) -> Result<Statement> {
        let (mut analyze, mut verbose) = (self.eat_any(&["analyze", "analyse"]).is_some(), self.eat("verbose"));
        let option = |parser: &mut Self| {
            let name = parser.label()?;
            Ok((
                name,
                if matches!(parser.peek(), Token::Comma | Token::RParen) { "on".into() } else { parser.value()? },
            ))
        };
        for (name, value) in if self.sees_query(1) { Vec::new() } else { self.optional_list(option)? } {
            match (name.as_str(), value.as_str()) {
                ("analyze", "on" | "true" | "off" | "false") => analyze = matches!(value.as_str(), "on" | "true"),
                ("verbose", "on" | "true" | "off" | "false") => verbose = matches!(value.as_str(), "on" | "true"),
                ("format", "text") | ("costs" | "buffers", "off" | "false") => {}
                _ => {
                    return Err(Error::unsupported(
                        format!("EXPLAIN ({name} {value})"),
                        "Its options are ANALYZE and VERBOSE.",
                    ));
                }
            }
        }
        let refusal = |what| Err(Error::unsupported(what, "EXPLAIN takes a query, or without ANALYZE, a write."));
        if self.sees_any("execute declare create") {
            return refusal(format!("EXPLAIN {}", self.peek()));
        }
        if !self.sees_query(0) && !self.sees_any("insert update delete") {
            return Err(self.unexpected());
        }
        match self.supported_statement()? {
            Statement::Query(query) => Ok(Statement::Explain { query, analyze, verbose }),
            write @ (Statement::Insert(_) | Statement::Modify(_)) if !analyze => {
                Ok(Statement::ExplainWrite { statement: Box::new(write), verbose })
            }
            _ => refusal("this EXPLAIN".into()),
        }
    }
}

pub fn unknown_statement(words: &str) -> Error {
    Error::unsupported(words.to_ascii_uppercase(), "The manual's SQL page lists the statements.")
}

pub fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// `SELECT columns FROM relation`, or `*` for no columns.
pub fn select_from(relation: &Name, columns: &[String]) -> Result<Box<Query>> {
    let list = Vec::from_iter(columns.iter().map(|name| quote(name))).join(", ");
    own_query(&format!("SELECT {} FROM {}", if columns.is_empty() { "*" } else { &list }, relation.quoted()))
}

/// `SELECT exprs`.
pub fn select_list(exprs: &[&Expr]) -> Result<Box<Query>> {
    let mut query = own_query("SELECT 1")?;
    if let SetExpr::Select(select) = &mut *query.body {
        select.projection = exprs.iter().map(|expr| SelectItem::UnnamedExpr((*expr).clone())).collect();
    }
    Ok(query)
}

/// `SELECT items FROM relation AS alias, others WHERE condition`.
pub fn select_where(
    items: Vec<Expr>,
    (relation, alias): (&Name, &str),
    others: &[TableWithJoins],
    condition: Option<Expr>,
) -> Result<Box<Query>> {
    let mut query = own_query(&format!("SELECT 1 FROM {} AS {}", relation.quoted(), quote(alias)))?;
    if let SetExpr::Select(select) = &mut *query.body {
        (select.projection, select.selection) = (items.into_iter().map(SelectItem::UnnamedExpr).collect(), condition);
        select.from.extend_from_slice(others);
    }
    Ok(query)
}

fn own_query(sql: &str) -> Result<Box<Query>> {
    SqlParser::new(&PostgreSqlDialect {}).try_with_sql(sql).and_then(|mut parser| parser.parse_query()).sql()
}
