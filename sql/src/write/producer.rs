//! From the columns that a statement gives to records in partitions: defaults, constraints, keys.

use std::sync::Arc;

use millrace_engine::log::Record;
use millrace_engine::partition_for_key;
use millrace_types::tuple::{self, Field, Rows, RowsBuilder, put_field};
use millrace_types::{Column, Error, Result, SqlState, fixed};

use super::Writes;
use super::buffer::Placed;
use super::constraints::{DefaultValue, compile_check};
use crate::catalog::{ColumnRef, Topic};
use crate::query::{Env, Input, RowExprs};

/// An error, with the row of the chunk that caused it if that is known.
pub struct RowError(pub Error, pub Option<usize>);

impl From<Error> for RowError {
    fn from(error: Error) -> Self {
        Self(error, None)
    }
}

/// Rows that were produced, kept for RETURNING.
pub struct Kept {
    /// Each row's slots, then its headers.
    pub rows: Rows,
    pub places: Vec<Placed>,
}

#[derive(Debug)]
struct Slot {
    input: Option<usize>,
    /// None if it is NULL, or never needed.
    default: Option<DefaultValue>,
}

#[derive(Debug)]
pub struct Producer {
    pub topic: Arc<Topic>,
    /// What each row given to [`Self::produce`] holds.
    pub inputs: Vec<Column>,
    slots: Vec<Slot>,
    partition_input: Option<usize>,
    headers_input: Option<usize>,
    checks: Vec<RowExprs>,
}

impl Producer {
    /// Resolves a statement's list of columns. An empty one means all.
    pub fn targets(topic: &Topic, names: &[String]) -> Result<Vec<ColumnRef>> {
        let mut targets = Vec::new();
        for name in names {
            let column = topic.column(name)?;
            if matches!(column, ColumnRef::Offset | ColumnRef::Timestamp | ColumnRef::Deleted) {
                return Err(SqlState::GENERATED_ALWAYS.error(format!("cannot insert into system column \"{name}\"")));
            }
            if targets.contains(&column) {
                return Err(SqlState::DUPLICATE_COLUMN.error(format!("column \"{name}\" specified more than once")));
            }
            targets.push(column);
        }
        Ok(if names.is_empty() { topic.schema.user_columns() } else { targets })
    }

    /// `may_omit` says whether a row can ask for the default of a column that is among the targets.
    pub fn new(env: &Env, topic: Arc<Topic>, targets: &[ColumnRef], may_omit: bool) -> Result<Self> {
        let input_of = |column| targets.iter().position(|target| *target == column);
        let mut slots = Vec::new();
        for (slot, column) in topic.schema.slots.iter().enumerate() {
            let input = input_of(ColumnRef::Slot(slot));
            let is_needed = column.default.is_some() && (input.is_none() || may_omit);
            slots.push(Slot { input, default: is_needed.then(|| DefaultValue::compile(env, column)).transpose()? });
        }
        let input = |(name, slot): &(String, usize)| Input {
            column: Column::new(name, topic.schema.slots[*slot].ty),
            index: *slot,
            is_hidden: false,
        };
        let checks =
            topic.schema.checks.iter().map(|check| {
                compile_check(env, &check.relation, &check.sql, check.columns.iter().map(input).collect())
            });
        Ok(Self {
            inputs: topic.describe(targets),
            slots,
            partition_input: input_of(ColumnRef::Partition),
            headers_input: input_of(ColumnRef::Headers),
            checks: checks.collect::<Result<_>>()?,
            topic,
        })
    }

    pub fn is_momentary(&self) -> bool {
        let mut defaults = self.slots.iter().filter_map(|slot| slot.default.as_ref());
        defaults.any(DefaultValue::is_momentary) || self.checks.iter().any(|check| check.is_momentary)
    }

    /// Adds rows to `writes`. `omitted` lists, in order, the (row, input) that take their defaults. After an error
    /// some rows may have been added, so the transaction must roll back. The result is empty unless `keep` is set.
    pub fn produce(
        &self,
        env: &Env,
        writes: &mut Writes,
        rows: &Rows,
        omitted: &[(usize, usize)],
        keep: bool,
    ) -> Result<Kept, RowError> {
        let is_whole = self.inputs.len() == self.slots.len()
            && self.slots.iter().enumerate().all(|(index, slot)| slot.input == Some(index));
        let completed = if is_whole && omitted.is_empty() { None } else { Some(self.complete(env, rows, omitted)?) };
        let stored = completed.as_ref().unwrap_or(rows);
        let (mut given, mut fields, mut key) = (Vec::new(), Vec::new(), Vec::new());
        let (mut copies, mut places) = (RowsBuilder::default(), Vec::new());
        for (index, row) in stored.iter().enumerate() {
            if self.partition_input.is_some() || self.headers_input.is_some() {
                tuple::split(rows.get(index), &mut given)?;
            }
            tuple::split(row, &mut fields)?;
            let headers = self.headers_input.and_then(|input| given[input]);
            let in_row = |error| RowError(error, Some(index));
            self.check_row(env, &fields, row.len() + headers.map_or(0, <[u8]>::len)).map_err(in_row)?;
            let key = self.key(&fields, &mut key);
            let partition = match (self.partition_input.and_then(|input| given[input]), key) {
                (Some(partition), _) => self.given_partition(partition).map_err(in_row)?,
                (None, Some(key)) => partition_for_key(key, self.topic.config.partitions),
                (None, None) => writes.partition_without_key(&self.topic),
            };
            let placed = writes.push(&self.topic, partition, Record { key, headers, is_tombstone: false, row });
            if keep {
                copies.push(fields.iter().copied().chain([headers]).collect::<Vec<_>>());
                places.push(placed);
            }
        }
        self.run_checks(stored)?;
        Ok(Kept { rows: copies.finish(), places })
    }

    /// Lays rows out by slot.
    fn complete(&self, env: &Env, rows: &Rows, mut omitted: &[(usize, usize)]) -> Result<Rows> {
        let is_used = |slot: &Slot| slot.input.is_none_or(|input| omitted.iter().any(|(_, omitted)| *omitted == input));
        let defaults = self.slots.iter().zip(&self.topic.schema.slots).map(|(slot, column)| {
            let default = slot.default.as_ref().filter(|_| is_used(slot));
            default.map(|default| default.evaluate(column.ty, rows.len(), &env.context)).transpose()
        });
        let defaults = defaults.collect::<Result<Vec<_>>>()?;
        let (mut given, mut output) = (Vec::new(), RowsBuilder::with_capacity(rows.byte_size() + 16 * rows.len()));
        for (index, row) in rows.iter().enumerate() {
            tuple::split(row, &mut given)?;
            let here;
            (here, omitted) = omitted.split_at(omitted.iter().take_while(|(row, _)| *row == index).count());
            output.push_with(self.slots.len(), |out| {
                for (slot, default) in self.slots.iter().zip(&defaults) {
                    match (slot.input.filter(|input| !here.contains(&(index, *input))), default) {
                        (Some(input), _) => put_field(out, given[input]),
                        (None, Some(values)) => out.extend_from_slice(&values.get(index.min(values.len() - 1))[2..]),
                        (None, None) => put_field(out, None),
                    }
                }
                Ok(())
            })?;
        }
        Ok(output.finish())
    }

    #[inline]
    fn check_row(&self, env: &Env, fields: &[Field<'_>], bytes: usize) -> Result<()> {
        if bytes > env.database.limits.max_row_bytes {
            return Err(Error::row_too_big(env.database.limits.max_row_bytes));
        }
        match self.topic.schema.slots.iter().zip(fields).find(|(column, field)| column.not_null && field.is_none()) {
            Some((column, _)) => Err(SqlState::NOT_NULL_VIOLATION.error(format!(
                "null value in column \"{}\" of relation \"{}\" violates not-null constraint",
                column.name, self.topic.name
            ))),
            None => Ok(()),
        }
    }

    fn run_checks(&self, rows: &Rows) -> Result<(), RowError> {
        const FALSE: &[u8] = &[0, 1, 0, 0, 0, 1, 0];
        for (check, named) in self.checks.iter().zip(&self.topic.schema.checks) {
            let culprit = || (0..rows.len()).find(|index| check.evaluate(&rows.slice(*index..index + 1)).is_err());
            let verdicts = check.evaluate(rows).map_err(|error| RowError(error, culprit()))?;
            if let Some(index) = verdicts.iter().position(|verdict| verdict == FALSE) {
                let message = format!(
                    "new row for relation \"{}\" violates check constraint \"{}\"",
                    self.topic.name, named.name
                );
                return Err(RowError(SqlState::CHECK_VIOLATION.error(message), Some(index)));
            }
        }
        Ok(())
    }

    /// One column's key is its binary value, and several columns' is their values, each behind its length. A NULL in
    /// any of them means no key.
    #[inline]
    fn key<'a>(&self, fields: &[Field<'a>], buffer: &'a mut Vec<u8>) -> Option<&'a [u8]> {
        match self.topic.schema.key[..] {
            [] => None,
            [slot] => fields[slot],
            ref slots => {
                buffer.clear();
                slots.iter().try_for_each(|slot| fields[*slot].map(|value| put_field(buffer, Some(value))))?;
                Some(buffer)
            }
        }
    }

    fn given_partition(&self, bytes: &[u8]) -> Result<u32> {
        let (partition, count) = (i32::from_be_bytes(fixed(bytes)?), self.topic.config.partitions);
        u32::try_from(partition).ok().filter(|partition| *partition < count).ok_or_else(|| {
            SqlState::INVALID_PARAMETER_VALUE
                .error(format!("\"{}\" has no partition {partition}: it has {count}, from 0", self.topic.name))
        })
    }
}
