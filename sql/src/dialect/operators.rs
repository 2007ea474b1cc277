//! The operators that sqlparser lacks, or binds more or less tightly than Postgres does.

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, TypedString, UnaryOperator};
use datafusion::sql::sqlparser::dialect::{Dialect, PostgreSqlDialect, Precedence};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::parser::is_word;
use super::spellings::END_OF_RECORD;

/// Types that sqlparser does not know, and so does not take before a string.
const OTHER_TYPES: [&str; 8] = ["bpchar", "name", "oid", "regnamespace", "regproc", "regrole", "regtype", "tid"];

type Parsed = Option<Result<Expr, ParserError>>;

fn level(precedence: Precedence) -> u8 {
    PostgreSqlDialect {}.prec_value(precedence)
}

fn eat(parser: &mut Parser<'_>, words: &str) -> bool {
    let is_next =
        words.split(' ').enumerate().all(|(ahead, word)| is_word(&parser.peek_nth_token_ref(ahead).token, word));
    words.split(' ').filter(|_| is_next).for_each(|_| parser.advance_token());
    is_next
}

pub fn precedence(parser: &Parser<'_>) -> Option<Result<u8, ParserError>> {
    use Token::*;
    Some(Ok(match &parser.peek_token_ref().token {
        Tilde
        | TildeAsterisk
        | ExclamationMarkTilde
        | ExclamationMarkTildeAsterisk
        | DoubleTilde
        | DoubleTildeAsterisk => level(Precedence::PgOther),
        ExclamationMarkDoubleTilde | ExclamationMarkDoubleTildeAsterisk => level(Precedence::PgOther),
        token if *token == END_OF_RECORD => level(Precedence::Period),
        word @ Word(_) if is_word(word, "operator") => level(Precedence::PgOther),
        word @ Word(_) if is_word(word, "isnull") => level(Precedence::Is),
        // Other databases' operators, which are names here.
        word @ Word(_)
            if ["xor", "div", "match", "member", "regexp", "rlike"].iter().any(|name| is_word(word, name)) =>
        {
            0
        }
        _ => return PostgreSqlDialect {}.get_next_precedence(parser),
    }))
}

pub fn prefix(parser: &mut Parser<'_>) -> Parsed {
    if matches!(parser.peek_nth_token_ref(1).token, Token::SingleQuotedString(_))
        && OTHER_TYPES.iter().any(|name| is_word(&parser.peek_token_ref().token, name))
    {
        return Some(parser.parse_data_type().and_then(|data_type| {
            Ok(Expr::TypedString(TypedString { data_type, value: parser.parse_value()?, uses_odbc_syntax: false }))
        }));
    }
    let (op, level) = match parser.peek_token_ref().token {
        Token::Minus => (UnaryOperator::Minus, level(Precedence::AtTz)),
        Token::Plus => (UnaryOperator::Plus, level(Precedence::AtTz)),
        Token::Tilde => (UnaryOperator::BitwiseNot, level(Precedence::PgOther)),
        Token::AtSign => (UnaryOperator::PGAbs, level(Precedence::PgOther)),
        Token::PGSquareRoot => (UnaryOperator::PGSquareRoot, level(Precedence::PgOther)),
        Token::PGCubeRoot => (UnaryOperator::PGCubeRoot, level(Precedence::PgOther)),
        _ => return None,
    };
    parser.advance_token();
    Some(parser.parse_subexpr(level).map(|expr| Expr::UnaryOp { op, expr: Box::new(expr) }))
}

pub fn infix(parser: &mut Parser<'_>, left: &Expr) -> Parsed {
    if parser.consume_token(&END_OF_RECORD) {
        return Some(Ok(left.clone()));
    }
    if !matches!(parser.peek_token_ref().token, Token::Word(_)) {
        return None;
    }
    let left = || Box::new(left.clone());
    let operand = |parser: &mut Parser<'_>, precedence| parser.parse_subexpr(level(precedence)).map(Box::new);
    // `OPERATOR(pg_catalog.=) ANY (…)`.
    let ahead = |count| &parser.peek_nth_token_ref(count).token;
    if is_word(ahead(0), "operator")
        && is_word(ahead(2), "pg_catalog")
        && ["any", "some", "all"].iter().any(|word| is_word(ahead(6), word))
    {
        let (compare_op, is_all) =
            (BinaryOperator::PGCustomBinaryOperator(vec![ahead(4).to_string()]), is_word(ahead(6), "all"));
        (0..7).for_each(|_| parser.advance_token());
        return Some(operand(parser, Precedence::DoubleColon).map(|right| match is_all {
            true => Expr::AllOp { left: left(), compare_op, right },
            false => Expr::AnyOp { left: left(), compare_op, right, is_some: false },
        }));
    }
    // sqlparser takes it only after a plain value.
    if eat(parser, "collate") {
        return Some(parser.parse_object_name(false).map(|collation| Expr::Collate { expr: left(), collation }));
    }
    if eat(parser, "isnull") {
        return Some(Ok(Expr::IsNull(left())));
    }
    for (words, test) in
        [("is distinct from", Expr::IsDistinctFrom as fn(_, _) -> _), ("is not distinct from", Expr::IsNotDistinctFrom)]
    {
        if eat(parser, words) {
            return Some(operand(parser, Precedence::Is).map(|right| test(left(), right)));
        }
    }
    for (words, negated) in [("between symmetric", false), ("not between symmetric", true)] {
        if eat(parser, words) {
            // The tree has no place for the word, so `Prior` marks the first bound.
            let mark = |between| match between {
                Expr::Between { expr, negated, low, high } => {
                    Expr::Between { expr, negated, low: Box::new(Expr::Prior(low)), high }
                }
                other => other,
            };
            return Some(parser.parse_between(*left(), negated).map(mark));
        }
    }
    use BinaryOperator::*;
    for (words, compare_op) in [
        ("like all", PGLikeMatch),
        ("ilike all", PGILikeMatch),
        ("not like all", PGNotLikeMatch),
        ("not ilike all", PGNotILikeMatch),
    ] {
        if eat(parser, words) {
            return Some(operand(parser, Precedence::Like).map(|right| Expr::AllOp {
                left: left(),
                compare_op,
                right,
            }));
        }
    }
    None
}
