//! Telling a subquery from an expression, where sqlparser looks no further than the first word.

use datafusion::sql::sqlparser::ast::Expr;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::parser::is_word;

fn is_any(parser: &Parser<'_>, at: usize, words: &str) -> bool {
    words.split(' ').any(|word| is_word(&parser.token_at(at).token, word))
}

fn opens(parser: &Parser<'_>, at: usize) -> bool {
    parser.token_at(at).token == Token::LParen
}

/// The place after the brackets that open here, if what they hold starts as a query does.
fn after_query(parser: &Parser<'_>, start: usize) -> Option<usize> {
    let first = (start..).find(|at| !opens(parser, *at))?;
    if first == start || !is_any(parser, first, "select with values") {
        return None;
    }
    let (mut depth, mut at) = (first - start, first);
    while depth > 0 {
        match parser.token_at(at).token {
            Token::LParen => depth += 1,
            Token::RParen => depth -= 1,
            Token::EOF => return None,
            _ => {}
        }
        at += 1;
    }
    Some(at)
}

/// `VALUES (…)`, or a query in brackets that goes on after them.
fn is_missed_query(parser: &Parser<'_>, at: usize) -> bool {
    let goes_on = |after: usize| is_any(parser, after, "union intersect except order limit offset fetch");
    is_any(parser, at, "values") && opens(parser, at + 1) || after_query(parser, at).is_some_and(goes_on)
}

pub fn prefix(parser: &mut Parser<'_>) -> Option<Result<Expr, ParserError>> {
    let at = parser.index();
    if at >= 2 && opens(parser, at - 1) && is_any(parser, at - 2, "any all some") && is_missed_query(parser, at) {
        return Some(parser.parse_query().map(Expr::Subquery));
    }
    (opens(parser, at) && is_missed_query(parser, at + 1)).then(|| {
        parser.advance_token();
        let query = parser.parse_query()?;
        parser.expect_token(&Token::RParen).map(|_| Expr::Subquery(query))
    })
}

/// `IN ((SELECT …), …)`, which is a list.
pub fn in_list(parser: &mut Parser<'_>, left: &Expr) -> Option<Result<Expr, ParserError>> {
    let negated = is_any(parser, parser.index(), "not");
    let first = parser.index() + usize::from(negated) + 2;
    if !is_any(parser, first - 2, "in") || !opens(parser, first - 1) {
        return None;
    }
    let after = after_query(parser, first)?;
    let is_query = parser.token_at(after).token == Token::RParen || is_any(parser, after, "for");
    (!is_query && !is_missed_query(parser, first)).then(|| {
        (parser.index()..first).for_each(|_| parser.advance_token());
        let list = parser.parse_comma_separated(Parser::parse_expr)?;
        parser.expect_token(&Token::RParen).map(|_| Expr::InList { expr: Box::new(left.clone()), list, negated })
    })
}
