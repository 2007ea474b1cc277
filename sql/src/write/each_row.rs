//! An UPDATE or DELETE that is run once for each row of a source, which names the target's row by its key. The keys are
//! locked all at once, and no statement is planned.

use std::collections::HashMap;

use bytes::Bytes;
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, SelectItem};
use millrace_engine::table::{Found, Mode};
use millrace_types::tuple::{self, Rows, RowsBuilder};
use millrace_types::{Error, Result};

use super::table::Table;
use super::{Conditions, Layout, ModifyPlan, Writes, Written};
use crate::catalog::ColumnRef;
use crate::dialect::Modify;
use crate::query::{Env, Input, RowExprs, column_of, conjuncts, fit, is_comparable};

pub struct EachRow {
    /// Over a source row.
    key: RowExprs,
    /// These two are over the target's row in its [`Layout`], and then the source's.
    conditions: Conditions,
    values: Option<RowExprs>,
    locked: HashMap<Bytes, Found>,
}

impl EachRow {
    /// `source` is the statement's only other relation.
    pub fn recognize(env: &Env, plan: &ModifyPlan, modify: &Modify, source: (String, Vec<Input>)) -> Option<Self> {
        let (topic, mut rest, mut parts) = (plan.topic(), Vec::new(), Vec::new());
        conjuncts(modify.condition.as_ref().filter(|_| topic.is_table() && !plan.assignments.changes_key)?, &mut rest);
        let over_source = |exprs: &[&Expr]| {
            let items = exprs.iter().map(|expr| SelectItem::UnnamedExpr((*expr).clone())).collect();
            RowExprs::compile(env, std::slice::from_ref(&source), items, &[]).ok().filter(|exprs| !exprs.is_volatile)
        };
        for slot in &topic.schema.key {
            let is_column = |expr: &Expr| column_of(topic, modify.qualifier(), expr) == Some(ColumnRef::Slot(*slot));
            let (index, part) = rest.iter().enumerate().find_map(|(index, condition)| {
                let Expr::BinaryOp { left, op: BinaryOperator::Eq, right } = *condition else { return None };
                let other = &**if is_column(left) { right } else { is_column(right).then_some(left)? };
                is_comparable(over_source(&[other])?.columns[0].ty, topic.schema.slots[*slot].ty)
                    .then_some((index, other))
            })?;
            rest.remove(index);
            parts.push(part);
        }
        let (key, layout) = (over_source(&parts)?, Layout(topic));
        // Another condition may be there to guard a key that can fail.
        (rest.is_empty() || !key.can_fail()).then_some(())?;
        let after =
            source.1.iter().map(|input| Input { index: layout.width() + input.index, ..input.clone() }).collect();
        let relations = [(modify.qualifier().to_owned(), layout.inputs(0)), (source.0, after)];
        let values =
            (!plan.assignments.exprs.is_empty()).then(|| plan.assignments.compile(env, &relations)).transpose().ok()?;
        let conditions = Conditions::compile(env, &relations, &rest).ok()?;
        let wants_places = conditions.0.iter().chain(&values).any(|exprs| layout.has_places_in(exprs));
        (!wants_places).then(|| Self { key, conditions, values, locked: HashMap::new() })
    }

    /// None for a row whose values no key can equal.
    fn keys(&self, env: &Env, plan: &ModifyPlan, rows: &Rows) -> Result<Vec<Option<Bytes>>> {
        let (values, schema) = (self.key.evaluate(env, rows)?, &plan.topic().schema);
        let (mut fields, mut buffer) = (Vec::new(), Vec::new());
        let key = |row| {
            tuple::split(row, &mut fields)?;
            let part = |place: usize| {
                fit(fields[place]?, self.key.columns[place].ty, schema.slots[schema.key[place]].ty, &env.context)
            };
            let parts = Vec::from_iter((0..schema.key.len()).map(part));
            Ok(schema.key_from(|place| parts[place].as_deref(), &mut buffer).map(Bytes::copy_from_slice))
        };
        values.iter().map(key).collect()
    }

    /// Locks the rows' keys in one order, so that two batches cannot deadlock. Returns each row's key.
    pub async fn lock(
        &mut self,
        env: &Env,
        plan: &ModifyPlan,
        writes: &mut Writes,
        rows: &Rows,
    ) -> Result<Vec<Result<Option<Bytes>>>> {
        let alone = |index: usize| Ok(self.keys(env, plan, &rows.slice(index..index + 1))?.swap_remove(0));
        let each: Vec<_> = match self.keys(env, plan, rows) {
            Ok(keys) => keys.into_iter().map(Ok).collect(),
            Err(_) => (0..rows.len()).map(alone).collect(),
        };
        let mut keys = Vec::from_iter(each.iter().flatten().flatten().cloned());
        keys.sort_unstable();
        keys.dedup();
        let found = writes.lock(env, plan.topic(), Mode::Update, env.settings.lock_patience, &keys).await?;
        self.locked = keys.into_iter().zip(found).collect();
        Ok(each)
    }

    /// Returns whether the row matched. After an error nothing has been written.
    pub async fn apply(
        &mut self,
        env: &Env,
        plan: &ModifyPlan,
        writes: &mut Writes,
        key: &Bytes,
        row: &[u8],
    ) -> Result<bool> {
        let found = self.locked.get_mut(key).ok_or_else(|| Error::internal("a key is not locked"))?;
        let (mut written, mut pair, none) = (Written::default(), RowsBuilder::default(), Rows::default());
        let mut table = Table { env, producer: &plan.producer, writes, written: &mut written };
        for old in plan.producer.laid_out(&table.located([(key, &*found)].into_iter()))?.iter() {
            pair.push_with(tuple::field_count(old) + tuple::field_count(row), |out| {
                [old, row].iter().for_each(|part| out.extend_from_slice(&part[2..]));
                Ok(())
            })?;
        }
        let pair = self.conditions.passing(env, pair.finish())?;
        match &self.values {
            _ if pair.is_empty() => return Ok(false),
            None => table.delete(&pair, &none)?,
            Some(values) => {
                let new =
                    plan.assignments.apply(env, plan.topic(), &pair, &values.evaluate(env, &pair)?, &values.columns)?;
                table.update(&pair, &new, &none).await?
            }
        }
        *found = writes.own(plan.topic().id, key).cloned().unwrap_or_default();
        Ok(true)
    }
}
