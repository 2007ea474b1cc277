//! sqlparser's Postgres dialect, kept from taking exponential time.
//!
//! The stock one parses every function argument twice, in case it is a name, so 30 nested calls never finish. Other
//! forms are tried again after an error, which costs as much. This one reads arguments once, and gives up on a
//! statement that takes many more steps than it has tokens.

use std::any::TypeId;
use std::cell::Cell;

use datafusion::sql::sqlparser::ast::Expr;
use datafusion::sql::sqlparser::dialect::{Dialect, PostgreSqlDialect, Precedence};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::TokenWithSpan;

use super::{operators, subqueries};

const STEPS_PER_TOKEN: usize = 16;
const SPARE_STEPS: usize = 10_000;

#[derive(Debug, Default)]
pub struct Grammar {
    steps_left: Cell<usize>,
}

impl Grammar {
    pub fn parser(&self, tokens: Vec<TokenWithSpan>, max_nesting: usize) -> Parser<'_> {
        self.steps_left.set(tokens.len() * STEPS_PER_TOKEN + SPARE_STEPS);
        Parser::new(self).with_recursion_limit(4 * max_nesting).with_tokens_with_locations(tokens)
    }
}

macro_rules! as_in_postgres {
    ($($name:ident($($argument:ident: $ty:ty),*) $(-> $result:ty)?;)*) => {
        $(fn $name(&self, $($argument: $ty),*) $(-> $result)? { PostgreSqlDialect {}.$name($($argument),*) })*
    };
}

impl Dialect for Grammar {
    fn dialect(&self) -> TypeId {
        TypeId::of::<PostgreSqlDialect>()
    }

    fn parse_prefix(&self, parser: &mut Parser<'_>) -> Option<Result<Expr, ParserError>> {
        let left = self.steps_left.get().checked_sub(1);
        self.steps_left.set(left.unwrap_or(0));
        if left.is_none() {
            return Some(Err(ParserError::RecursionLimitExceeded));
        }
        operators::prefix(parser).or_else(|| subqueries::prefix(parser))
    }

    fn parse_infix(&self, parser: &mut Parser<'_>, left: &Expr, _: u8) -> Option<Result<Expr, ParserError>> {
        operators::infix(parser, left).or_else(|| subqueries::in_list(parser, left))
    }

    fn get_next_precedence(&self, parser: &Parser<'_>) -> Option<Result<u8, ParserError>> {
        operators::precedence(parser)
    }

    fn supports_select_expr_star(&self) -> bool {
        true
    }

    // Those that bear on queries, expressions and types. Tokens come from the stock dialect.
    as_in_postgres! {
        is_identifier_start(c: char) -> bool;
        is_identifier_part(c: char) -> bool;
        is_reserved_for_identifier(keyword: Keyword) -> bool;
        prec_value(precedence: Precedence) -> u8;
        allow_extract_custom() -> bool;
        allow_extract_single_quotes() -> bool;
        supports_array_typedef_with_brackets() -> bool;
        supports_bitwise_shift_operators() -> bool;
        supports_comma_separated_trim() -> bool;
        supports_empty_projections() -> bool;
        supports_filter_during_aggregation() -> bool;
        supports_group_by_expr() -> bool;
        supports_interval_options() -> bool;
        supports_notnull_operator() -> bool;
    }
}
