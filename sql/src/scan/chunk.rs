//! A run of one partition's rows, from whichever tier has them.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use millrace_engine::Offset;
use millrace_engine::read::View;
use millrace_types::Result;
use millrace_types::tuple::Rows;

use super::{LogRows, Projection, parquet_rows};
use crate::columnar;
use crate::history::{Detail, History};

/// Rows in the form that their tier gives them.
pub enum Chunk {
    Log(LogRows),
    Arrow(RecordBatch),
}

impl Chunk {
    /// Roughly: the rows of a batch in the log are taken to be of one size.
    pub(super) fn bytes(&self) -> u64 {
        match self {
            Self::Log(rows) => rows.bytes(),
            Self::Arrow(batch) => {
                let sizes = batch.columns().iter().flat_map(|column| column.to_data().get_slice_memory_size());
                sizes.sum::<usize>() as u64
            }
        }
    }

    /// Those of its rows. `covered` is what the read went over.
    pub fn offsets(&self, view: &View, covered: Range<Offset>) -> Vec<Offset> {
        let Self::Log(rows) = self else {
            let step = |next: &mut Offset, _| {
                *next = view.offset_after(*next..covered.end, 1);
                Some(*next - 1)
            };
            return (0..view.count(covered.clone())).scan(covered.start, step).collect();
        };
        rows.rows().map(|(_, row)| row.offset).collect()
    }

    pub fn into_rows(self, projection: &Projection) -> Result<Rows> {
        match self {
            Self::Log(rows) => rows.to_tuples(projection),
            Self::Arrow(batch) => columnar::to_rows(&batch, &projection.columns),
        }
    }

    pub fn into_arrow(self, projection: &Projection) -> Result<RecordBatch> {
        match self {
            Self::Log(rows) => rows.to_arrow(projection),
            Self::Arrow(batch) => Ok(batch),
        }
    }
}

/// The first rows of `offsets`, from whichever tier has them, and the offset after those. Where the log is compacted
/// there may be more than `most_rows`.
pub async fn read_chunk(
    history: &Arc<History>,
    view: &View,
    projection: &Projection,
    offsets: Range<Offset>,
    most_rows: Option<u64>,
) -> Result<(Chunk, Offset)> {
    let (start, files, local) = (offsets.start, &view.state.history, view.state.local_offset());
    let end = most_rows
        .filter(|_| start >= view.state.compacted.offsets.end)
        .map_or(offsets.end, |rows| view.offset_after(offsets, rows));
    Ok(match files.get(files.partition_point(|file| file.offsets.end <= start)) {
        _ if start >= local => {
            let rows = LogRows::fetch(view, start..end).await?;
            let next = rows.offsets.end;
            (Chunk::Log(rows), next)
        }
        Some(file) if file.offsets.start <= start => {
            let next = view
                .offset_after(start..end.min(file.offsets.end), parquet_rows::rows_per_read(file, &Detail::of(file)?));
            let rows = parquet_rows::row_numbers(view, file, start..next);
            history.read_ahead(view, &projection.topic, &projection.references, start..next);
            (Chunk::Arrow(parquet_rows::read(history, file, rows, projection).await?), next)
        }
        // Only aborted rows lie between files.
        later => {
            let next = later.map_or(local, |file| file.offsets.start).min(local).min(end);
            (Chunk::Arrow(RecordBatch::new_empty(projection.schema())), next)
        }
    })
}
