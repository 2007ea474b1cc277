//! `=`, `<>` and `IN` between row values, as composite keys are named. They are spelled out column by column.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, UnaryOperator, VisitMut, visit_expressions_mut};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::parser::is_word;

/// False where there is surely none, which saves a walk of the tree.
pub fn may_occur(tokens: &[TokenWithSpan]) -> bool {
    let compares =
        |token: &Token| matches!(token, Token::Eq | Token::Neq) || is_word(token, "in") || is_word(token, "not");
    tokens.windows(2).any(|pair| pair[0].token == Token::RParen && compares(&pair[1].token))
}

/// As a balanced tree, so that a long list nests little.
fn joined(op: &BinaryOperator, mut parts: Vec<Expr>) -> Option<Expr> {
    if parts.len() <= 1 {
        return parts.pop();
    }
    let right = joined(op, parts.split_off(parts.len() / 2))?;
    Some(Expr::BinaryOp { left: Box::new(joined(op, parts)?), op: op.clone(), right: Box::new(right) })
}

/// Only columns are repeated, since any other expression may differ from one evaluation to the next.
fn is_among<'a>(columns: &[Expr], rows: &'a [Expr]) -> Option<Expr> {
    let is_column = |expr: &Expr| matches!(expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_));
    let values = |row: &'a Expr| {
        if let Expr::Tuple(values) = row { Some(values).filter(|it| it.len() == columns.len()) } else { None }
    };
    let rows: Vec<_> =
        rows.iter().map(values).collect::<Option<_>>().filter(|_| rows.len() == 1 || columns.iter().all(is_column))?;
    let equal = |(column, value): (&Expr, &Expr)| Expr::BinaryOp {
        left: Box::new(column.clone()),
        op: BinaryOperator::Eq,
        right: Box::new(value.clone()),
    };
    let each = rows.iter().map(|row| joined(&BinaryOperator::And, columns.iter().zip(*row).map(equal).collect()));
    let any = joined(&BinaryOperator::Or, each.collect::<Option<_>>()?)?;
    // Each column's own list changes nothing, but lets a key be looked up.
    let is_plain = |value: &Expr| {
        matches!(value, Expr::Value(_)) || matches!(value, Expr::Cast { expr, .. } if matches!(**expr, Expr::Value(_)))
    };
    let listed =
        columns.iter().enumerate().filter(|(place, _)| rows.len() > 1 && rows.iter().all(|row| is_plain(&row[*place])));
    let lists = listed.map(|(place, column)| Expr::InList {
        expr: Box::new(column.clone()),
        list: rows.iter().map(|row| row[place].clone()).collect(),
        negated: false,
    });
    joined(&BinaryOperator::And, lists.chain([any]).collect())
}

fn spelled_out(expr: &Expr) -> Option<Expr> {
    let (left, rows, negated) = match expr {
        Expr::BinaryOp { left, op: op @ (BinaryOperator::Eq | BinaryOperator::NotEq), right } => {
            (left, std::slice::from_ref(&**right), *op == BinaryOperator::NotEq)
        }
        Expr::InList { expr, list, negated } => (expr, &list[..], *negated),
        _ => return None,
    };
    let Expr::Tuple(columns) = &**left else { return None };
    let found = Expr::Nested(Box::new(is_among(columns, rows)?));
    Some(if negated { Expr::UnaryOp { op: UnaryOperator::Not, expr: Box::new(found) } } else { found })
}

pub fn spell_out(tree: &mut impl VisitMut) {
    let _ = visit_expressions_mut(tree, |expr| {
        if let Some(new) = spelled_out(expr) {
            *expr = new;
        }
        ControlFlow::<()>::Continue(())
    });
}
