//! The statement parser. Queries and expressions are sqlparser's, in its Postgres dialect. Every other statement is
//! parsed here, on sqlparser's tokens, so that a clause that is not understood cannot be dropped in silence.

mod alter;
mod at;
mod cluster;
mod copy;
mod ddl;
mod definition;
mod dml;
mod grammar;
mod grants;
mod groups;
mod locking;
mod nesting;
mod objects;
mod operators;
mod parser;
mod roles;
mod row_values;
mod session;
mod spellings;
mod statement;
mod subqueries;
#[cfg(test)]
mod tests;
mod tokens;
mod types;

pub use at::{At, Start};
pub use cluster::{ClusterCommand, NodeAction};
use datafusion::sql::sqlparser::ast::{Expr, Query};
use datafusion::sql::sqlparser::tokenizer::Token;
pub use ddl::temporary_if;
pub use definition::*;
pub use dml::is_default;
use grammar::Grammar;
pub use grants::*;
pub use groups::{AckScope, GroupAction, GroupDdl, GroupKind, NewGroup, NewLanding};
use millrace_types::Result;
pub use parser::{MAX_NAME_BYTES, normalize, normalize_name, quote, select_from, select_list, select_where};
use parser::{Parser, Signs};
pub use roles::*;
pub use statement::*;
use tokens::{Admit, tokenize};
pub use types::resolve_type;

#[derive(Debug, Default)]
pub struct Parsed {
    pub statements: Vec<Statement>,
    /// The highest `$n`.
    pub parameters: usize,
}

pub fn parse(sql: &str, max_nesting: usize) -> Result<Parsed> {
    parse_within(sql, max_nesting, &mut |_| Ok(()))
}

pub fn parse_within(sql: &str, max_nesting: usize, admit: Admit<'_>) -> Result<Parsed> {
    let grammar = Grammar::default();
    let (mut parser, parameters) = start_within(&grammar, sql, max_nesting, admit)?;
    let mut statements = Vec::new();
    loop {
        while parser.eat_token(Token::SemiColon) {}
        if parser.is_at_end() {
            return Ok(Parsed { statements, parameters });
        }
        statements.push(parser.statement()?);
        if !parser.is_at_end() {
            return Err(parser.unexpected());
        }
    }
}

/// Parses the stored text of a default or a check.
pub fn parse_expr(sql: &str, max_nesting: usize) -> Result<Expr> {
    start(&Grammar::default(), sql, max_nesting)?.0.expr()
}

/// Parses the stored text of a view.
pub fn parse_query(sql: &str, max_nesting: usize) -> Result<Box<Query>> {
    start(&Grammar::default(), sql, max_nesting)?.0.query()
}

/// Parses a name that an option gives as text.
pub fn parse_name(text: &str) -> Result<Name> {
    let grammar = Grammar::default();
    let mut parser = start_within(&grammar, text, 1, &mut tokens::a_few)?.0;
    parser.name().and_then(|name| if *parser.peek() == Token::EOF { Ok(name) } else { Err(parser.unexpected()) })
}

/// Parses a type's name that a value gives as text.
pub fn parse_type(text: &str) -> Result<millrace_types::Type> {
    let grammar = Grammar::default();
    let mut parser = start_within(&grammar, text, 4, &mut tokens::a_few)?.0;
    parser.data_type().and_then(|ty| if *parser.peek() == Token::EOF { Ok(ty) } else { Err(parser.unexpected()) })
}

fn start<'a>(grammar: &'a Grammar, sql: &'a str, max_nesting: usize) -> Result<(Parser<'a>, usize)> {
    start_within(grammar, sql, max_nesting, &mut |_| Ok(()))
}

fn start_within<'a>(
    grammar: &'a Grammar,
    sql: &'a str,
    max_nesting: usize,
    admit: Admit<'_>,
) -> Result<(Parser<'a>, usize)> {
    let mut tokens = tokenize(sql, admit)?;
    spellings::rewrite(&mut tokens)?;
    let (locks, has_row_values) = (locking::rewrite(&mut tokens), row_values::may_occur(&tokens));
    let may_be_too_deep = nesting::check_tokens(&tokens, max_nesting)?;
    let number = |token: &Token| if let Token::Placeholder(name) = token { parameter_number(name) } else { None };
    let parameters = tokens.iter().filter_map(|token| number(&token.token)).max().unwrap_or(0);
    let tokens = at::rewrite(tokens, max_nesting)?;
    Ok((
        Parser::new(
            sql,
            grammar.parser(tokens, max_nesting),
            max_nesting,
            Signs { may_be_too_deep, locks, has_row_values },
        ),
        parameters,
    ))
}

/// The `n` of `$n`.
pub fn parameter_number(placeholder: &str) -> Option<usize> {
    placeholder.strip_prefix('$')?.parse::<u16>().ok().filter(|number| *number > 0).map(usize::from)
}
