//! Conditions that name a keyed topic's rows by key, and looking those up.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr};
use millrace_engine::LogId;
use millrace_engine::log::Version;
use millrace_types::{CastKind, Context, Result, Scalar, Type, array, cast};

use super::{Env, sources};
use crate::catalog::{ColumnRef, Topic};
use crate::dialect::normalize;
use crate::error::ToSql;
use crate::scan::{Located, keys_of};
use crate::semantics::{Operand, Value};
use crate::write::Writes;

#[derive(Clone, Debug)]
enum Choices {
    List(Vec<Operand>),
    /// `= ANY`.
    Array(Operand),
}

/// For each column of the key, the values that a condition allows.
#[derive(Debug)]
pub struct KeyFilter(Vec<Choices>);

/// The column of `topic` that an expression names, where the statement calls it `qualifier`.
pub fn column_of(topic: &Topic, qualifier: &str, expr: &Expr) -> Option<ColumnRef> {
    match expr {
        Expr::Identifier(name) => topic.schema.find(&normalize(name)),
        Expr::CompoundIdentifier(names) if names.len() == 2 && normalize(&names[0]) == qualifier => {
            topic.schema.find(&normalize(&names[1]))
        }
        _ => None,
    }
}

pub fn conjuncts<'a>(condition: &'a Expr, list: &mut Vec<&'a Expr>) {
    match condition {
        Expr::Nested(inner) => conjuncts(inner, list),
        Expr::BinaryOp { left, op: BinaryOperator::And, right } => {
            conjuncts(left, list);
            conjuncts(right, list);
        }
        other => list.push(other),
    }
}

/// Whether a value of the one type equals at most one value of the other, which a cast finds.
pub fn is_comparable(given: Type, column: Type) -> bool {
    let is_exact = |scalar: Scalar| scalar.is_integer() || matches!(scalar, Scalar::Numeric(_));
    let (from, to) = (given.scalar, column.scalar);
    given.is_array == column.is_array
        && (from.bare() == to.bare() || from.is_string() && to.is_string() || is_exact(from) && is_exact(to))
}

/// The column's value that equals `value`, if there is one.
pub fn fit(value: &[u8], from: Type, to: Type, context: &Context) -> Option<Vec<u8>> {
    let convert = |bytes: &[u8], from, to| {
        let mut out = Vec::new();
        cast(bytes, from, to, CastKind::Assignment, context, &mut out).ok().map(|()| out)
    };
    let fitted = convert(value, from, to)?;
    (from == to || convert(&fitted, to, from)? == convert(value, from, from)?).then_some(fitted)
}

impl Choices {
    fn of(condition: &Expr, is_column: impl Fn(&Expr) -> bool) -> Option<Self> {
        let operand = |expr: &Expr| Operand::recognize(expr).ok()?;
        match condition {
            Expr::BinaryOp { left, op: BinaryOperator::Eq, right } => {
                let other = if is_column(left) { right } else { is_column(right).then_some(left)? };
                Some(Self::List(vec![operand(other)?]))
            }
            Expr::InList { expr, list, negated: false } if is_column(expr) => {
                list.iter().map(operand).collect::<Option<_>>().map(Self::List)
            }
            Expr::AnyOp { left, compare_op: BinaryOperator::Eq, right, .. } if is_column(left) => {
                operand(right).map(Self::Array)
            }
            _ => None,
        }
    }

    /// The operands, and the type that an untyped one takes.
    fn operands(&self, column: Type) -> (&[Operand], Type) {
        match self {
            Self::List(operands) => (operands, column.bare()),
            Self::Array(operand) => (std::slice::from_ref(operand), Type::array_of(column.scalar.bare())),
        }
    }

    fn suits(&self, env: &Env, column: Type) -> bool {
        let (operands, wanted) = self.operands(column);
        let suits = |operand: &Operand| {
            operand.own_type(&env.params).is_ok_and(|own| own.is_none_or(|own| is_comparable(own, wanted)))
        };
        !column.is_array && operands.iter().all(suits)
    }

    fn values(&self, env: &Env, column: Type) -> Result<Vec<Vec<u8>>> {
        let ((operands, wanted), mut values) = (self.operands(column), Vec::new());
        for operand in operands {
            let Value { ty, bytes: Some(bytes) } = operand.value(wanted, &env.params, &env.context)? else { continue };
            let each = if ty.is_array { array::elements(&bytes)? } else { vec![Some(&bytes[..])] };
            values.extend(each.into_iter().filter_map(|value| fit(value?, ty.scalar.into(), column, &env.context)));
        }
        Ok(values)
    }
}

impl KeyFilter {
    /// Also gives the rest of the condition. It fills in `env.inferred`.
    pub fn recognize<'a>(
        env: &Env,
        topic: &Topic,
        qualifier: &str,
        condition: &'a Expr,
    ) -> Option<(Self, Vec<&'a Expr>)> {
        let (mut rest, mut each) = (Vec::new(), Vec::new());
        conjuncts(condition, &mut rest);
        for slot in &topic.schema.key {
            let is_column = |expr: &Expr| column_of(topic, qualifier, expr) == Some(ColumnRef::Slot(*slot));
            let ty = topic.schema.slots[*slot].ty;
            let of = |(index, part): (usize, &&Expr)| {
                Some((index, Choices::of(part, is_column).filter(|it| it.suits(env, ty))?))
            };
            let (index, choices) = rest.iter().enumerate().find_map(of)?;
            let (operands, wanted) = choices.operands(ty);
            operands.iter().for_each(|operand| operand.infer(Some(wanted), &mut env.inferred.lock()));
            rest.remove(index);
            each.push(choices);
        }
        Some((Self(each), rest))
    }

    /// In order, and each once. None if there are too many to list.
    pub fn keys(&self, env: &Env, topic: &Topic) -> Result<Option<Vec<Bytes>>> {
        let values = self
            .0
            .iter()
            .zip(&topic.schema.key)
            .map(|(choices, slot)| choices.values(env, topic.schema.slots[*slot].ty));
        Ok(keys_of(&topic.schema, &values.collect::<Result<Vec<_>>>()?))
    }
}

/// The rows that the keys have, under one snapshot and with the transaction's own writes. `wants_places` says that
/// their offsets or times will be read. None if DDL has changed the topic since the statement was bound.
pub async fn look_up(
    env: &Env,
    writes: &mut Writes,
    topic: &Arc<Topic>,
    keys: &[Bytes],
    wants_places: bool,
) -> Result<Option<Vec<Located>>> {
    if writes.touches(topic.id) && (wants_places || !topic.is_table()) {
        writes.publish().await?;
    }
    let (mut rows, mut by_log) = (Vec::<(u32, Version)>::new(), BTreeMap::<LogId, Vec<Bytes>>::new());
    for key in keys {
        let log = topic.log_of(key);
        match writes.own(topic.id, key) {
            Some(own) => rows.extend(own.row.clone().map(|row| (log.partition, row))),
            None => by_log.entry(log).or_default().push(key.clone()),
        }
    }
    let mut meter = env.database.queries.meter("a lookup");
    let logs: Vec<LogId> = by_log.keys().copied().collect();
    let Some(views) = sources::views_of(env, writes, &[topic], &logs).await? else { return Ok(None) };
    for (mut view, (log, keys)) in views.into_iter().zip(by_log) {
        view.hide_truncated(topic);
        let mut newest = view.newest(Some(&keys), env.rows_since(topic));
        while let Some(page) = newest.next().await.sql()? {
            meter.add(super::COPIES * page.iter().map(|row| row.row().record.row.len()).sum::<usize>())?;
            rows.extend(page.into_iter().map(|row| (log.partition, row)));
        }
    }
    Ok(Some(rows))
}
