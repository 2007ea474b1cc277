//! What a statement has written: its count, and the rows for RETURNING.

use std::collections::BTreeMap;

use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::sql::sqlparser::ast::SelectItem;
use millrace_engine::table::Found;
use millrace_engine::{Micros, Offset, log};
use millrace_types::time::{timestamp_from_unix, timestamp_to_unix};
use millrace_types::tuple::{self, Field, Rows, RowsBuilder, put_field};
use millrace_types::{Error, Result, fixed};

use super::buffer::Placed;
use crate::catalog::{ColumnRef, Topic};
use crate::error::ToSql;
use crate::producers::Digest;
use crate::query::{Env, Input, Results, RowExprs};

const ROWS_AT_ONCE: usize = 8192;

/// Where a transaction's batches went, by their numbers.
pub type Sent = BTreeMap<u32, log::Placed>;

/// How expressions see a topic's row: every slot, then the system columns. Other relations' columns may follow.
#[derive(Clone, Copy)]
pub struct Layout<'a>(pub &'a Topic);

impl Layout<'_> {
    const AFTER_SLOTS: [ColumnRef; 5] =
        [ColumnRef::Headers, ColumnRef::Partition, ColumnRef::Offset, ColumnRef::Timestamp, ColumnRef::Deleted];

    pub fn columns(self) -> Vec<ColumnRef> {
        (0..self.0.schema.slots.len()).map(ColumnRef::Slot).chain(Self::AFTER_SLOTS).collect()
    }

    pub fn index_of(self, column: ColumnRef) -> usize {
        let after = || self.0.schema.slots.len() + Self::AFTER_SLOTS.iter().take_while(|it| **it != column).count();
        column.slot().unwrap_or_else(after)
    }

    pub fn width(self) -> usize {
        self.0.schema.slots.len() + Self::AFTER_SLOTS.len()
    }

    /// The partition, offset and time of a row.
    pub fn place(self, fields: &[Field<'_>]) -> Result<(u32, Offset, Micros)> {
        let field = |column| fields[self.index_of(column)].unwrap_or_default();
        Ok((
            u32::from_be_bytes(fixed(field(ColumnRef::Partition))?),
            Offset::from_be_bytes(fixed(field(ColumnRef::Offset))?),
            timestamp_to_unix(i64::from_be_bytes(fixed(field(ColumnRef::Timestamp))?)),
        ))
    }

    /// The columns that have names, for a row that starts at field `first`.
    pub fn inputs(self, first: usize) -> Vec<Input> {
        let schema = &self.0.schema;
        let named = (first..)
            .zip(self.columns())
            .filter(|(_, column)| column.slot().is_none_or(|slot| !schema.slots[slot].is_dropped));
        named
            .map(|(index, column)| Input { column: schema.describe(column), index, is_hidden: column.slot().is_none() })
            .collect()
    }

    /// Whether the expressions read what a row has only once it is in the log.
    pub fn has_places_in(self, exprs: &RowExprs) -> bool {
        let column = |input: &Input| Self::AFTER_SLOTS.get(input.index.checked_sub(self.0.schema.slots.len())?);
        exprs.used.iter().any(|input| matches!(column(input), Some(ColumnRef::Offset | ColumnRef::Timestamp)))
    }

    pub fn returning(
        self,
        env: &Env,
        name: &str,
        others: Vec<(String, Vec<Input>)>,
        items: &[SelectItem],
    ) -> Result<Option<RowExprs>> {
        let relations = || [vec![(name.to_owned(), self.inputs(0))], others].concat();
        (!items.is_empty()).then(|| RowExprs::compile(env, &relations(), items.to_vec(), &[])).transpose()
    }
}

struct Kept {
    /// Each row's slots, then its headers.
    rows: RowsBuilder,
    places: Vec<Placed>,
    /// The fields of other relations that go with each row, if any do.
    others: RowsBuilder,
    memory: MemoryReservation,
    most_rows: usize,
}

#[derive(Default)]
pub struct Written {
    pub count: usize,
    /// Of the rows that the statement gave, if it has a sequence.
    pub digest: Option<Digest>,
    /// The statement has run before, so its rows only go into the digest.
    pub is_repeat: bool,
    /// It stands for a statement a row, so it may write a key twice.
    pub is_many_statements: bool,
    /// The first batch that is all this statement's, where it could meet a row twice.
    pub(super) first_batch: Option<u32>,
    kept: Option<Kept>,
}

impl Written {
    /// Keeps the rows, unless there come to be more than `most_rows`.
    pub fn keep_rows(&mut self, env: &Env, most_rows: usize) {
        let (memory, (rows, places, others)) = (env.database.queries.reservation("RETURNING"), Default::default());
        self.kept = Some(Kept { rows, places, others, memory, most_rows });
    }

    /// `fields` are a row's slots and headers, and `others` a tuple.
    #[inline]
    pub(super) fn add<'a>(
        &mut self,
        fields: impl Iterator<Item = Field<'a>>,
        others: Option<&[u8]>,
        placed: Placed,
    ) -> Result<()> {
        self.count += 1;
        self.kept.take_if(|kept| self.count > kept.most_rows);
        let Some(kept) = &mut self.kept else { return Ok(()) };
        kept.rows.push(fields.collect::<Vec<_>>());
        kept.places.push(placed);
        others.into_iter().for_each(|others| kept.others.push_tuple(others));
        let bytes = kept.rows.byte_size() + kept.others.byte_size() + 48 * kept.places.len();
        if bytes > kept.memory.size() { kept.memory.try_resize(bytes + bytes / 4).sql() } else { Ok(()) }
    }

    /// Whether this statement has written the key.
    pub(super) fn has(&self, found: &Found) -> bool {
        self.first_batch.is_some() && found.own_batch >= self.first_batch
    }

    pub fn has_rows(&self) -> bool {
        self.kept.is_some()
    }

    /// The rows that were kept, in their [`Layout`]. Without `sent`, their offsets and times mean nothing.
    pub fn into_rows(self, sent: Option<&Sent>) -> Result<Rows> {
        let Some(Kept { rows, places, others, .. }) = self.kept else { return Ok(Rows::default()) };
        let (rows, others) = (rows.finish(), others.finish());
        let mut whole = RowsBuilder::with_capacity(rows.byte_size() + others.byte_size() + 40 * rows.len());
        for (index, (row, placed)) in rows.iter().zip(places).enumerate() {
            let batch = sent.map_or(Some(log::Placed::default()), |sent| sent.get(&placed.batch_number).copied());
            let batch = batch.ok_or_else(|| Error::internal("a returned row was not sent"))?;
            let (offset, timestamp) =
                (batch.first_offset + u64::from(placed.index), timestamp_from_unix(batch.timestamp));
            let others = if others.is_empty() { &[0, 0] } else { others.get(index) };
            whole.push_with(tuple::field_count(row) + 4 + tuple::field_count(others), |out| {
                out.extend_from_slice(&row[2..]);
                let system: [&[u8]; 4] =
                    [&placed.partition.to_be_bytes(), &offset.to_be_bytes(), &timestamp.to_be_bytes(), &[0]];
                system.into_iter().for_each(|value| put_field(out, Some(value)));
                out.extend_from_slice(&others[2..]);
                Ok(())
            })?;
        }
        Ok(whole.finish())
    }
}

impl RowExprs {
    pub fn results(&self, env: &Env, rows: &Rows) -> Result<Results> {
        let mut meter = env.database.queries.meter("RETURNING");
        let chunk = |first: usize| -> Result<Rows> {
            let chunk = self.evaluate(env, &rows.slice(first..rows.len().min(first + ROWS_AT_ONCE)))?;
            // Plain fields are no larger than the rows, which may have been committed by now.
            meter.add(if self.can_fail() { chunk.byte_size() } else { 0 }).map(|()| chunk)
        };
        let chunks = (0..rows.len()).step_by(ROWS_AT_ONCE).map(chunk).collect::<Result<_>>()?;
        Ok(Results::ready(self.columns.clone(), chunks).counted_by(meter))
    }
}
