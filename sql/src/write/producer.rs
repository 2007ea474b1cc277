//! From the columns that a statement gives to records in partitions: defaults, constraints, keys.

use std::sync::{Arc, OnceLock};

use futures::TryStreamExt;
use millrace_engine::log::Record;
use millrace_engine::table::{MAX_KEY_BYTES, Mode};
use millrace_types::time::Zone;
use millrace_types::tuple::{self, Field, Rows, RowsBuilder, put_field};
use millrace_types::{Column, Error, Result, SqlState, fixed};

use super::constraints::{DefaultValue, assign, compile_check};
use super::table::Table;
use super::{Conflict, Layout, Writes, Written};
use crate::catalog::{ColumnDef, ColumnRef, Topic};
use crate::dialect::Name;
use crate::producers::Digest;
use crate::query::{COPIES, Env, Input, Results, RowExprs};
use crate::scan::{Located, Projection};

/// After this much, other connections get their turn on the thread.
const LONG_TURN_BYTES: usize = 32 << 10;

/// An error, with the row of the chunk that caused it if that is known.
pub struct RowError(pub Error, pub Option<usize>);

impl From<Error> for RowError {
    fn from(error: Error) -> Self {
        Self(error, None)
    }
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
    pub(super) targets: Vec<ColumnRef>,
    slots: Vec<Slot>,
    partition_input: Option<usize>,
    headers_input: Option<usize>,
    checks: Vec<RowExprs>,
    layout: OnceLock<Projection>,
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
            if column == ColumnRef::Partition && topic.config.is_keyed() {
                return Err(
                    SqlState::GENERATED_ALWAYS.error(format!("the key chooses the partition in \"{}\"", topic.name))
                );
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
            let is_needed = column.sequence.is_some() || column.default.is_some() && (input.is_none() || may_omit);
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
            targets: targets.to_vec(),
            layout: OnceLock::new(),
            slots,
            partition_input: input_of(ColumnRef::Partition),
            headers_input: input_of(ColumnRef::Headers),
            checks: checks.collect::<Result<_>>()?,
            topic,
        })
    }

    /// `OVERRIDING USER VALUE`.
    pub fn ignore_given_identities(&mut self) {
        let slots = self.slots.iter_mut().zip(&self.topic.schema.slots);
        slots.filter(|(_, column)| column.identity.is_some()).for_each(|(slot, _)| slot.input = None);
    }

    /// Whether it can serve another statement about `name`.
    pub fn is_current(&self, env: &Env, name: &Name) -> bool {
        let mut defaults = self.slots.iter().filter_map(|slot| slot.default.as_ref());
        let is_momentary =
            defaults.any(DefaultValue::is_momentary) || self.checks.iter().any(|check| check.is_momentary);
        !is_momentary && env.catalog.find(name).is_some_and(|topic| Arc::ptr_eq(topic, &self.topic))
    }

    pub fn digest(&self, is_ordered: bool) -> Digest {
        Digest::new(&self.topic, &self.targets, is_ordered)
    }

    /// A keyed topic's rows in their [`Layout`].
    pub(super) fn laid_out(&self, rows: &[Located]) -> Result<Rows> {
        let new = || Projection::new(self.topic.clone(), Layout(&self.topic).columns(), Zone::UTC);
        self.layout.get_or_init(new).tuples_of(rows)
    }

    /// Adds rows to `writes`. `omitted` lists, in order, the (row, input) that take their defaults. After an error
    /// some rows may have been added, so the transaction must roll back.
    pub async fn produce(
        &self,
        env: &Env,
        writes: &mut Writes,
        (rows, omitted): (&Rows, &[(usize, usize)]),
        conflict: &Conflict,
        written: &mut Written,
    ) -> Result<(), RowError> {
        written.digest.iter_mut().for_each(|digest| digest.add(rows, omitted));
        if written.is_repeat {
            return Ok(());
        }
        if self.topic.is_table() {
            let rows = self.complete(env, rows, omitted).await?;
            Box::pin(Table { env, producer: self, writes, written }.insert(&rows, conflict)).await?;
        } else {
            let is_whole = self.inputs.len() == self.slots.len()
                && self.slots.iter().enumerate().all(|(index, slot)| slot.input == Some(index));
            let completed =
                if is_whole && omitted.is_empty() { None } else { Some(self.complete(env, rows, omitted).await?) };
            self.append(env, writes, rows, completed.as_ref().unwrap_or(rows), written)?;
        }
        if rows.byte_size() > LONG_TURN_BYTES {
            tokio::task::yield_now().await;
        }
        Ok(writes.relieve(&env.database.unsent).await?)
    }

    /// Adds a tombstone for each row's key, whether or not that has a row. The topic must be keyed.
    pub async fn delete(&self, env: &Env, writes: &mut Writes, rows: &Rows) -> Result<()> {
        let (rows, mut fields, mut keys) = (self.complete(env, rows, &[]).await?, Vec::new(), Vec::new());
        let mut padded = RowsBuilder::default();
        for row in rows.iter() {
            tuple::split_first(row, self.slots.len(), &mut fields)?;
            self.check_key(env, &fields)?;
            padded.push(fields.iter().copied().chain([None]).collect::<Vec<_>>());
        }
        let rows = padded.finish();
        let mut table = Table { env, producer: self, writes, written: &mut Written::default() };
        if self.topic.is_table() {
            rows.iter().try_for_each(|row| table.key_of(row).map(|key| keys.push(key)))?;
            table.lock(Mode::Upsert, &keys).await?;
        }
        table.delete(&rows, &Rows::default())?;
        writes.relieve(&env.database.unsent).await
    }

    /// Adds all of a query's rows, whose columns must be assignable to the inputs.
    pub async fn produce_all(
        &self,
        env: &Env,
        writes: &mut Writes,
        mut results: Results,
        conflict: &Conflict,
        written: &mut Written,
    ) -> Result<()> {
        while let Some(rows) = results.rows.try_next().await? {
            let rows = assign(rows, &results.columns, &self.inputs, &env.context)?;
            self.produce(env, writes, (&rows, &[]), conflict, written).await.map_err(|error| error.0)?;
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    fn append(
        &self,
        env: &Env,
        writes: &mut Writes,
        rows: &Rows,
        stored: &Rows,
        written: &mut Written,
    ) -> Result<(), RowError> {
        let (schema, bytes) = (&self.topic.schema, stored.byte_size());
        let (mut given, mut fields, mut key) = (Vec::new(), Vec::new(), Vec::new());
        for (index, row) in stored.iter().enumerate() {
            if self.partition_input.is_some() || self.headers_input.is_some() {
                tuple::split(rows.get(index), &mut given)?;
            }
            tuple::split(row, &mut fields)?;
            let headers = self.headers_input.and_then(|input| given[input]);
            let in_row = |error| RowError(error, Some(index));
            self.check_row(env, &fields, row.len() + headers.map_or(0, <[u8]>::len)).map_err(in_row)?;
            let key = schema.key_from(|place| fields[schema.key[place]], &mut key);
            let partition = match (self.partition_input.and_then(|input| given[input]), key) {
                (Some(partition), _) => self.given_partition(partition).map_err(in_row)?,
                (None, Some(key)) => self.topic.log_of(key).partition,
                (None, None) => writes.partition_without_key(&self.topic, bytes),
            };
            let placed = writes.push(&self.topic, partition, Record { key, headers, is_tombstone: false, row });
            written.add(fields.iter().copied().chain([headers]), None, placed)?;
        }
        self.run_checks(env, stored)
    }

    /// How many of a table's rows pass before the first that does not, and that one's error.
    pub(super) fn check_all(&self, env: &Env, rows: &Rows) -> (usize, Option<RowError>) {
        let mut fields = Vec::new();
        let check = |(index, row)| {
            let checked = tuple::split(row, &mut fields).and_then(|()| self.check_row(env, &fields, row.len()));
            checked.err().map(|error| RowError(error, Some(index)))
        };
        let mut fault = rows.iter().enumerate().find_map(check);
        loop {
            let valid = fault.as_ref().map_or(rows.len(), |fault| fault.1.unwrap_or(0));
            match self.run_checks(env, &rows.slice(0..valid)) {
                Err(earlier) if valid > 0 => fault = Some(earlier),
                _ => return (valid, fault),
            }
        }
    }

    /// Lays rows out by slot. A table's have their headers after them.
    async fn complete(&self, env: &Env, rows: &Rows, mut omitted: &[(usize, usize)]) -> Result<Rows> {
        // Each slot's values, and how many of them have been used.
        let mut defaults = Vec::with_capacity(self.slots.len());
        for (slot, column) in self.slots.iter().zip(&self.topic.schema.slots) {
            let uses = || slot.input.map_or(rows.len(), |input| omitted.iter().filter(|(_, it)| *it == input).count());
            defaults.push(match slot.default.as_ref().map(|default| (default, uses())) {
                Some((default, uses @ 1..)) => Some((default.values(env, column.ty, uses).await?, 0)),
                _ => None,
            });
        }
        let (mut given, mut output) = (Vec::new(), RowsBuilder::with_capacity(rows.byte_size() + 16 * rows.len()));
        let mut meter = env.database.queries.meter("rows with their defaults");
        for (index, row) in rows.iter().enumerate() {
            meter.cover(COPIES * output.byte_size().saturating_sub(2 * rows.byte_size()))?;
            tuple::split(row, &mut given)?;
            let here;
            (here, omitted) = omitted.split_at(omitted.iter().take_while(|(row, _)| *row == index).count());
            output.push_with(self.slots.len() + usize::from(self.topic.is_table()), |out| {
                for (slot, default) in self.slots.iter().zip(&mut defaults) {
                    match (slot.input.filter(|input| !here.contains(&(index, *input))), default) {
                        (Some(input), _) => put_field(out, given[input]),
                        (None, Some((values, used))) => {
                            out.extend_from_slice(&values.get((*used).min(values.len() - 1))[2..]);
                            *used += 1;
                        }
                        (None, None) => put_field(out, None),
                    }
                }
                if self.topic.is_table() {
                    put_field(out, self.headers_input.and_then(|input| given[input]));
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
        self.check_not_null(env, self.topic.schema.slots.iter().zip(fields).filter(|(column, _)| column.not_null))?;
        if self.topic.config.is_keyed() { self.check_key(env, fields) } else { Ok(()) }
    }

    fn check_key(&self, env: &Env, fields: &[Field<'_>]) -> Result<()> {
        let key = self.topic.schema.key.iter().map(|slot| (&self.topic.schema.slots[*slot], &fields[*slot]));
        if key.clone().map(|(_, field)| 4 + field.map_or(0, <[u8]>::len)).sum::<usize>() > MAX_KEY_BYTES {
            return Err(SqlState::LIMIT_EXCEEDED.error(format!("a key is larger than {MAX_KEY_BYTES} bytes")));
        }
        self.check_not_null(env, key)
    }

    #[inline]
    fn check_not_null<'a>(
        &self,
        env: &Env,
        mut values: impl Iterator<Item = (&'a ColumnDef, &'a Field<'a>)>,
    ) -> Result<()> {
        match values.find(|(_, field)| field.is_none()) {
            Some((column, _)) => Err(SqlState::NOT_NULL_VIOLATION
                .error(format!(
                    "null value in column \"{}\" of relation \"{}\" violates not-null constraint",
                    column.name, self.topic.name
                ))
                .with_violated(env.catalog.violated(&self.topic, &column.name))),
            None => Ok(()),
        }
    }

    fn run_checks(&self, env: &Env, rows: &Rows) -> Result<(), RowError> {
        const FALSE: &[u8] = &[0, 1, 0, 0, 0, 1, 0];
        for (check, named) in self.checks.iter().zip(&self.topic.schema.checks) {
            let culprit = || (0..rows.len()).find(|index| check.evaluate(env, &rows.slice(*index..index + 1)).is_err());
            let verdicts = check.evaluate(env, rows).map_err(|error| RowError(error, culprit()))?;
            if let Some(index) = verdicts.iter().position(|verdict| verdict == FALSE) {
                let message = format!(
                    "new row for relation \"{}\" violates check constraint \"{}\"",
                    self.topic.name, named.name
                );
                let violated = env.catalog.violated(&self.topic, &named.name);
                return Err(RowError(SqlState::CHECK_VIOLATION.error(message).with_violated(violated), Some(index)));
            }
        }
        Ok(())
    }

    fn given_partition(&self, bytes: &[u8]) -> Result<u32> {
        let (partition, count) = (i32::from_be_bytes(fixed(bytes)?), self.topic.config.partitions);
        u32::try_from(partition).ok().filter(|partition| *partition < count).ok_or_else(|| {
            SqlState::INVALID_PARAMETER_VALUE
                .error(format!("\"{}\" has no partition {partition}: it has {count}, from 0", self.topic.name))
        })
    }
}
