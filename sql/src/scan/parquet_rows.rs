//! Rows read from a history file by offset or by time.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::{cast, concat_batches};
use datafusion::arrow::datatypes::{Int64Type, TimestampMicrosecondType};
use datafusion::parquet::arrow::arrow_reader::{RowSelection, RowSelector};
use datafusion::parquet::arrow::{ParquetRecordBatchStreamBuilder, ProjectionMask};
use datafusion::parquet::file::page_index::column_index::ColumnIndexMetaData;
use futures::TryStreamExt;
use millrace_engine::log::HistoryFile;
use millrace_engine::read::View;
use millrace_engine::{Micros, Offset};
use millrace_types::{Error, Result};

use super::Projection;
use crate::columnar;
use crate::error::ToSql;
use crate::history::{Detail, FileReader, History, from_stored};

const READ_BYTES: u64 = 4 << 20;
const READ_ROWS: u64 = 16 << 10;
/// A shorter read is a seek or a small fetch, and may well be followed by another of the same page.
const MIN_REPLAY_BYTES: u64 = 256 << 10;

/// How many of a file's rows make a chunk of a convenient size.
pub fn rows_per_read(file: &HistoryFile, detail: &Detail) -> u64 {
    (READ_BYTES * file.rows / detail.plain_bytes.max(1)).clamp(1, READ_ROWS)
}

/// Which of a file's rows have these offsets. They are counted from its end, since a truncation may have taken the
/// log's memory of the gaps near its start.
pub fn row_numbers(view: &View, file: &HistoryFile, offsets: Range<Offset>) -> Range<usize> {
    let number = |offset: Offset| (file.rows - view.count(offset.max(file.offsets.start)..file.offsets.end)) as usize;
    number(offsets.start)..number(offsets.end)
}

pub fn selection(file: &HistoryFile, rows: Range<usize>) -> RowSelection {
    vec![
        RowSelector::skip(rows.start),
        RowSelector::select(rows.len()),
        RowSelector::skip(file.rows as usize - rows.end),
    ]
    .into()
}

async fn read_columns(
    builder: ParquetRecordBatchStreamBuilder<FileReader>,
    names: &[&str],
    rows: RowSelection,
) -> Result<RecordBatch> {
    let roots = names.iter().map(|name| builder.schema().index_of(name)).collect::<Result<Vec<_>, _>>().sql()?;
    let mask = ProjectionMask::roots(builder.parquet_schema(), roots);
    let stream =
        builder.with_projection(mask).with_batch_size(rows.row_count()).with_row_selection(rows).build().sql()?;
    let schema = stream.schema().clone();
    concat_batches(&schema, &stream.try_collect::<Vec<_>>().await.sql()?).sql()
}

fn column<'a>(batch: &'a RecordBatch, name: &str) -> Result<&'a ArrayRef> {
    batch.column_by_name(name).ok_or_else(|| Error::internal(format!("a history file has no column {name}")))
}

pub async fn read(
    history: &Arc<History>,
    file: &HistoryFile,
    rows: Range<usize>,
    projection: &Projection,
) -> Result<RecordBatch> {
    let (detail, schema) = (Detail::of(file)?, projection.schema());
    let names: Vec<_> =
        projection.references.iter().map(|column| detail.name_of(*column, &projection.topic.schema)).collect();
    let present: Vec<&str> = names.iter().flatten().map(String::as_str).collect();
    let is_replay = rows.len() as u64 * detail.plain_bytes / file.rows.max(1) >= MIN_REPLAY_BYTES;
    let reader = FileReader::new(history.clone(), file.clone()).replaying(is_replay);
    let builder = ParquetRecordBatchStreamBuilder::new(reader).await.sql()?;
    let stored = read_columns(builder, &present, selection(file, rows.clone())).await?;
    let columns = names.iter().enumerate().map(|(index, name)| match name {
        Some(name) => cast(&from_stored(column(&stored, name)?), schema.field(index).data_type()).sql(),
        None => {
            let missing = projection.missing(projection.references[index]);
            columnar::scalar(projection.columns[index].ty, missing, projection.zone)?.to_array_of_size(rows.len()).sql()
        }
    });
    let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
    RecordBatch::try_new_with_options(schema.clone(), columns.collect::<Result<_>>()?, &options).sql()
}

/// The offset of the file's first row whose time is `timestamp` or later. The page index says which page has it.
pub async fn offset_at(history: &Arc<History>, file: &HistoryFile, timestamp: Micros) -> Result<Offset> {
    let builder = ParquetRecordBatchStreamBuilder::new(FileReader::new(history.clone(), file.clone())).await.sql()?;
    let (metadata, no_index) = (builder.metadata().clone(), || Error::internal("a history file has no page index"));
    let leaf = builder
        .parquet_schema()
        .columns()
        .iter()
        .position(|leaf| leaf.path().parts() == ["_timestamp"])
        .ok_or_else(no_index)?;
    let (bounds, pages) = metadata.column_index().zip(metadata.offset_index()).ok_or_else(no_index)?;
    let mut group_start = 0;
    for ((group, bounds), pages) in metadata.row_groups().iter().zip(bounds).zip(pages) {
        let ColumnIndexMetaData::INT64(bounds) = &bounds[leaf] else { return Err(no_index()) };
        if let Some(page) = bounds.max_values().iter().position(|latest| *latest >= timestamp) {
            let start_of = |page: usize| {
                pages[leaf].page_locations().get(page).map_or(group.num_rows(), |page| page.first_row_index)
            };
            let rows = (group_start + start_of(page)) as usize..(group_start + start_of(page + 1)) as usize;
            let batch = read_columns(builder, &["_offset", "_timestamp"], selection(file, rows)).await?;
            let times = column(&batch, "_timestamp")?.as_primitive::<TimestampMicrosecondType>().values();
            let offsets = column(&batch, "_offset")?.as_primitive::<Int64Type>().values();
            return offsets
                .get(times.partition_point(|time| *time < timestamp))
                .map(|offset| *offset as Offset)
                .ok_or_else(no_index);
        }
        group_start += group.num_rows();
    }
    Ok(file.offsets.end)
}
