//! Rows read from the log, and their projection into tuples or Arrow.

use std::ops::Range;

use datafusion::arrow::array::RecordBatch;
use millrace_engine::Offset;
use millrace_engine::log::{Batch, Row};
use millrace_engine::read::{Fetched, View};
use millrace_types::Result;
use millrace_types::time::timestamp_from_unix;
use millrace_types::tuple::{self, Field, Rows, RowsBuilder};

use super::{Located, Projection};
use crate::catalog::ColumnRef;
use crate::columnar::BatchBuilder;
use crate::error::ToSql;

const READ_BYTES: usize = 1 << 20;
const MAX_WINDOW_ROWS: u64 = 1 << 20;

pub struct LogRows {
    partition: u32,
    pub batches: Vec<Batch>,
    /// What was covered. The batches may reach outside it.
    pub offsets: Range<Offset>,
    pub shows_tombstones: bool,
}

impl LogRows {
    /// Reads this node's replica from the start of `offsets`, about `max_bytes` at most. This blocks on the disk.
    pub fn read(view: &View, offsets: Range<Offset>, max_bytes: usize) -> Result<Self> {
        Ok(Self::of(view, offsets.start, view.read(offsets, max_bytes).sql()?))
    }

    fn of(view: &View, start: Offset, Fetched { batches, next }: Fetched) -> Self {
        Self { partition: view.id().partition, batches, offsets: start..next, shows_tombstones: false }
    }

    pub async fn fetch(view: &View, offsets: Range<Offset>) -> Result<Self> {
        Ok(Self::of(view, offsets.start, view.fetch(offsets, READ_BYTES).await.sql()?))
    }

    /// Where the last `rows` rows before `end` begin, in a keyed log.
    pub async fn offset_before(view: &View, mut end: Offset, mut rows: u64, shows_tombstones: bool) -> Result<Offset> {
        let mut width = rows.min(MAX_WINDOW_ROWS);
        while rows > 0 && end > view.start_offset {
            let from = end.saturating_sub(width).max(view.start_offset);
            let (mut next, mut found) = (from, Vec::new());
            while next < end {
                let read = Self { shows_tombstones, ..Self::fetch(view, next..end).await? };
                found.extend(read.rows().map(|(_, row)| row.offset));
                next = read.offsets.end;
            }
            if let Some(first) = (found.len() as u64).checked_sub(rows) {
                return Ok(found[first as usize]);
            }
            (end, rows, width) = (from, rows - found.len() as u64, MAX_WINDOW_ROWS.min(width * 8));
        }
        Ok(end)
    }

    /// Pieces of at most `rows` rows. Arrow batches built from them share no buffer, so each is accounted for once.
    pub fn split(self, rows: usize) -> impl Iterator<Item = Self> {
        self.offsets.clone().step_by(rows).map(move |start| {
            let offsets = start..self.offsets.end.min(start + rows as u64);
            let overlaps =
                |batch: &&Batch| batch.header.first_offset < offsets.end && batch.header.end_offset() > start;
            Self { batches: self.batches.iter().filter(overlaps).cloned().collect(), offsets, ..self }
        })
    }

    fn rows_inside(&self, Batch { header, .. }: &Batch) -> u64 {
        header.end_offset().min(self.offsets.end).saturating_sub(header.first_offset.max(self.offsets.start))
    }

    fn row_count(&self) -> usize {
        self.batches.iter().map(|batch| self.rows_inside(batch)).sum::<u64>() as usize
    }

    pub(super) fn bytes(&self) -> u64 {
        let inside = |batch: &Batch| {
            let whole = batch.body.len() as u64;
            (whole * self.rows_inside(batch)).checked_div(batch.header.rows.into()).unwrap_or(whole)
        };
        self.batches.iter().map(inside).sum()
    }

    pub fn rows(&self) -> impl Iterator<Item = (u32, Row<'_>)> {
        let is_shown =
            |row: &Row<'_>| self.offsets.contains(&row.offset) && (self.shows_tombstones || !row.record.is_tombstone);
        let inside = self.batches.iter().flat_map(|batch| batch.rows().take_while(|row| row.offset < self.offsets.end));
        inside.filter(is_shown).map(|row| (self.partition, row))
    }

    pub fn to_arrow(&self, projection: &Projection) -> Result<RecordBatch> {
        projection.arrow(self.rows(), self.row_count(), 0)
    }

    /// The same with fewer copies, for all columns and a caller that does not keep the batch: it may have much spare room.
    pub fn to_passing_arrow(&self, projection: &Projection) -> Result<RecordBatch> {
        projection.arrow(self.rows(), self.row_count(), self.bytes() as usize)
    }

    pub fn to_tuples(&self, projection: &Projection) -> Result<Rows> {
        projection.tuples(self.rows(), self.bytes() as usize + self.row_count() * projection.added_bytes())
    }
}

type Fields<'a, 'b> = &'a mut dyn ExactSizeIterator<Item = Field<'b>>;

impl Projection {
    fn for_each<'a>(
        &self,
        mut rows: impl Iterator<Item = (u32, Row<'a>)>,
        mut visit: impl FnMut(Fields<'_, '_>) -> Result<()>,
    ) -> Result<()> {
        let slots = self.references.iter().filter_map(|column| column.slot()).max().map_or(0, |last| last + 1);
        let mut fields = Vec::with_capacity(slots);
        rows.try_for_each(|(partition, Row { offset, timestamp, record })| {
            tuple::split_first(record.row, slots, &mut fields)?;
            let (partition, offset, deleted) =
                (partition.to_be_bytes(), offset.to_be_bytes(), [u8::from(record.is_tombstone)]);
            let timestamp = timestamp_from_unix(timestamp).to_be_bytes();
            let missing = |column| self.missing(column).filter(|_| !record.is_tombstone);
            visit(&mut self.references.iter().map(|column| match *column {
                ColumnRef::Slot(slot) => fields.get(slot).copied().unwrap_or_else(|| missing(*column)),
                ColumnRef::Partition => Some(&partition[..]),
                ColumnRef::Offset => Some(&offset[..]),
                ColumnRef::Timestamp => Some(&timestamp[..]),
                ColumnRef::Headers => record.headers.filter(|_| !record.is_tombstone),
                ColumnRef::Deleted => Some(&deleted[..]),
            }))
        })
    }

    fn arrow<'a>(
        &self,
        rows: impl Iterator<Item = (u32, Row<'a>)>,
        expected_rows: usize,
        expected_bytes: usize,
    ) -> Result<RecordBatch> {
        let mut builder = BatchBuilder::new(&self.columns, self.zone, expected_rows);
        builder.expect_bytes(expected_rows, expected_bytes);
        self.for_each(rows, |fields| builder.push(fields))?;
        builder.finish(self.schema())
    }

    fn tuples<'a>(&self, rows: impl Iterator<Item = (u32, Row<'a>)>, expected_bytes: usize) -> Result<Rows> {
        let mut output = RowsBuilder::with_capacity(expected_bytes);
        let (mut rows, width) = (rows.peekable(), self.references.len());
        if self.references.iter().enumerate().all(|(index, column)| column.slot() == Some(index)) {
            let is_as_wanted = |(_, Row { record, .. }): &(u32, Row<'_>)| {
                !record.is_tombstone && tuple::field_count(record.row) == width && width > 0
            };
            while let Some((_, row)) = rows.next_if(is_as_wanted) {
                output.push_tuple(row.record.row);
            }
        }
        self.for_each(rows, |fields| {
            output.push(fields);
            Ok(())
        })?;
        Ok(output.finish())
    }

    /// About what the system columns add to a row.
    fn added_bytes(&self) -> usize {
        12 * self.references.iter().filter(|column| column.slot().is_none()).count()
    }

    pub(super) fn arrow_of(&self, rows: &[Located]) -> Result<RecordBatch> {
        self.arrow(rows.iter().map(|(partition, version)| (*partition, version.row())), rows.len(), 0)
    }

    pub fn tuples_of(&self, rows: &[Located]) -> Result<Rows> {
        self.tuples(rows.iter().map(|(partition, version)| (*partition, version.row())), 128 * rows.len())
    }
}
