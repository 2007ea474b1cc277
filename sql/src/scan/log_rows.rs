//! Rows read from the log, and their projection into tuples or Arrow.

use std::ops::Range;

use datafusion::arrow::array::RecordBatch;
use millrace_engine::Offset;
use millrace_engine::log::Batch;
use millrace_engine::read::View;
use millrace_types::Result;
use millrace_types::time::timestamp_from_unix;
use millrace_types::tuple::{self, Field, Rows, RowsBuilder};

use super::Projection;
use crate::catalog::ColumnRef;
use crate::columnar::BatchBuilder;
use crate::error::ToSql;

const READ_BYTES: usize = 1 << 20;

pub struct LogRows {
    partition: u32,
    pub batches: Vec<Batch>,
    /// What was covered. The batches may reach outside it.
    pub offsets: Range<Offset>,
}

impl LogRows {
    /// Reads this node's replica from the start of `offsets`, about `max_bytes` at most. This blocks on the disk.
    pub fn read(view: &View, offsets: Range<Offset>, max_bytes: usize) -> Result<Self> {
        let fetched = view.read(offsets.clone(), max_bytes).sql()?;
        Ok(Self { partition: view.id().partition, batches: fetched.batches, offsets: offsets.start..fetched.next })
    }

    pub async fn fetch(view: &View, offsets: Range<Offset>) -> Result<Self> {
        let fetched = view.fetch(offsets.clone(), READ_BYTES).await.sql()?;
        Ok(Self { partition: view.id().partition, batches: fetched.batches, offsets: offsets.start..fetched.next })
    }

    /// Pieces of at most `rows` rows. Arrow batches built from them share no buffer, so each is accounted for once.
    pub fn split(self, rows: usize) -> impl Iterator<Item = Self> {
        self.offsets.clone().step_by(rows).map(move |start| {
            let offsets = start..self.offsets.end.min(start + rows as u64);
            let overlaps =
                |batch: &&Batch| batch.header.first_offset < offsets.end && batch.header.end_offset() > start;
            Self {
                partition: self.partition,
                batches: self.batches.iter().filter(overlaps).cloned().collect(),
                offsets,
            }
        })
    }

    fn row_count(&self) -> usize {
        let inside = |batch: &Batch| {
            batch.header.end_offset().min(self.offsets.end) - batch.header.first_offset.max(self.offsets.start)
        };
        self.batches.iter().map(inside).sum::<u64>() as usize
    }

    fn for_each(
        &self,
        projection: &Projection,
        mut visit: impl FnMut(&mut dyn ExactSizeIterator<Item = Field<'_>>) -> Result<()>,
    ) -> Result<()> {
        let slots = projection.references.iter().filter_map(|column| column.slot()).max().map_or(0, |last| last + 1);
        let (partition, mut fields) = (self.partition.to_be_bytes(), Vec::with_capacity(slots));
        for batch in &self.batches {
            let timestamp = timestamp_from_unix(batch.header.timestamp).to_be_bytes();
            for (offset, record) in batch
                .records()
                .skip_while(|(offset, _)| *offset < self.offsets.start)
                .take_while(|(offset, _)| *offset < self.offsets.end)
            {
                tuple::split_first(record.row, slots, &mut fields)?;
                let (offset, deleted) = (offset.to_be_bytes(), [u8::from(record.is_tombstone)]);
                visit(&mut projection.references.iter().map(|column| match *column {
                    ColumnRef::Slot(slot) => fields.get(slot).copied().unwrap_or_else(|| projection.missing(*column)),
                    ColumnRef::Partition => Some(&partition[..]),
                    ColumnRef::Offset => Some(&offset[..]),
                    ColumnRef::Timestamp => Some(&timestamp[..]),
                    ColumnRef::Headers => record.headers,
                    ColumnRef::Deleted => Some(&deleted[..]),
                }))?;
            }
        }
        Ok(())
    }

    pub fn to_arrow(&self, projection: &Projection) -> Result<RecordBatch> {
        let mut builder = BatchBuilder::new(&projection.columns, projection.zone, self.row_count());
        self.for_each(projection, |fields| builder.push(fields))?;
        builder.finish(projection.schema())
    }

    pub fn to_tuples(&self, projection: &Projection) -> Result<Rows> {
        let mut rows = RowsBuilder::with_capacity(self.batches.iter().map(|batch| batch.body.len()).sum());
        self.for_each(projection, |fields| {
            rows.push(fields);
            Ok(())
        })?;
        Ok(rows.finish())
    }
}
