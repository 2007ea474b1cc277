//! The plain scan: DataFusion's Parquet source below each partition's boundary, and the log from there on.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result as DfResult, Statistics};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::ParquetRowSelection;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::physical_expr::expressions::{Column, Literal};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::union::UnionExec;
use datafusion::prelude::SessionConfig;
use futures::{StreamExt, TryStreamExt, stream};
use millrace_engine::Offset;
use millrace_engine::log::HistoryFile;
use millrace_engine::read::View;
use millrace_types::{Result, Scalar};

use super::{Bounds, LogRows, Projection, Source, parquet_rows};
use crate::columnar;
use crate::error::{ToSql, external};
use crate::history::{Detail, FileReader, History, Readers, from_stored, stored_field};

/// A partition's log is shared among threads only if each would get this many rows.
pub const MIN_SPLIT_ROWS: u64 = 16 << 10;

/// Files that have the wanted columns under the same names.
struct Layout {
    names: Vec<Option<String>>,
    files: Vec<PartitionedFile>,
    rows: usize,
    batch_rows: u64,
}

/// What a scan reads.
#[derive(Default)]
pub struct Extent {
    /// Each with the numbers of the rows that are wanted.
    pub files: Vec<(HistoryFile, Range<usize>)>,
    pub tails: Vec<(View, Range<Offset>)>,
}

pub async fn extent(source: &Source, bounds: &Bounds) -> Result<Extent> {
    let mut extent = Extent::default();
    for view in source.views.iter().filter(|view| bounds.has_partition(view.id().partition)) {
        let offsets = bounds.clamp(&source.database.history, view, view.start_offset..view.end_offset).await?;
        if offsets.is_empty() {
            continue;
        }
        let overlaps = |file: &&HistoryFile| file.offsets.start < offsets.end && file.offsets.end > offsets.start;
        let with_rows = |file: &HistoryFile| (file.clone(), parquet_rows::row_numbers(view, file, offsets.clone()));
        extent.files.extend(view.state.history.iter().filter(overlaps).map(with_rows));
        let tail = offsets.start.max(view.state.converted_offset)..offsets.end;
        extent.tails.extend((!tail.is_empty()).then(|| (view.clone(), tail)));
    }
    Ok(extent)
}

/// `pruning` is a filter of the projection's columns, for a plan that DataFusion will not push one into.
pub fn plan(
    history: &Arc<History>,
    extent: Extent,
    projection: Arc<Projection>,
    pruning: Option<&Arc<dyn PhysicalExpr>>,
    config: &SessionConfig,
) -> Result<Arc<dyn ExecutionPlan>> {
    let (mut layouts, mut tails, threads) = (Vec::<Layout>::new(), Vec::new(), config.target_partitions());
    for (file, rows) in extent.files {
        let detail = Detail::of(&file)?;
        let names: Vec<_> =
            projection.references.iter().map(|column| detail.name_of(*column, &projection.topic.schema)).collect();
        let index = layouts.iter().position(|layout| layout.names == names).unwrap_or(layouts.len());
        if index == layouts.len() {
            layouts.push(Layout { names, files: Vec::new(), rows: 0, batch_rows: config.batch_size() as u64 });
        }
        let (layout, mut planned) = (&mut layouts[index], PartitionedFile::new(&file.name, file.bytes));
        layout.rows += rows.len();
        layout.batch_rows = layout.batch_rows.min(parquet_rows::rows_per_read(&file, &detail));
        if rows.len() as u64 != file.rows {
            planned = planned.with_extension(ParquetRowSelection::new(parquet_rows::selection(&file, rows)));
        }
        layout.files.push(planned.with_extension(FileReader::new(history.clone(), file)));
    }
    for (view, tail) in extent.tails {
        let piece = (tail.end.saturating_sub(tail.start)).div_ceil(threads as u64).max(MIN_SPLIT_ROWS);
        tails.extend(
            tail.clone().step_by(piece as usize).map(|start| (view.clone(), start..tail.end.min(start + piece))),
        );
    }
    let mut plans = layouts
        .into_iter()
        .map(|layout| parquet_plan(layout, &projection, pruning, config))
        .collect::<Result<Vec<_>>>()?;
    if !tails.is_empty() {
        let leaf = |thread| -> Arc<dyn PartitionStream> {
            let ranges = tails.iter().skip(thread).step_by(threads).cloned().collect();
            Arc::new(LogLeaf { schema: projection.schema(), projection: projection.clone(), ranges })
        };
        let leaves = (0..threads.min(tails.len())).map(leaf).collect();
        plans.push(Arc::new(StreamingTableExec::try_new(projection.schema(), leaves, None, [], false, None).sql()?));
    }
    if plans.is_empty() { Ok(Arc::new(EmptyExec::new(projection.schema()))) } else { UnionExec::try_new(plans).sql() }
}

/// Reads the files by their own column names, then renames, converts and fills in. DataFusion pushes filters down
/// through that projection, to prune row groups and pages.
fn parquet_plan(
    layout: Layout,
    projection: &Projection,
    pruning: Option<&Arc<dyn PhysicalExpr>>,
    config: &SessionConfig,
) -> Result<Arc<dyn ExecutionPlan>> {
    let (mut stored, mut outputs) = (Vec::new(), Vec::new());
    for ((name, column), reference) in layout.names.iter().zip(&projection.columns).zip(&projection.references) {
        let expr: Arc<dyn PhysicalExpr> = match name {
            None => {
                Arc::new(Literal::new(columnar::scalar(column.ty, projection.missing(*reference), projection.zone)?))
            }
            Some(name) => {
                let (field, read) =
                    (stored_field(name, column.ty, projection.zone), Arc::new(Column::new(name, stored.len())));
                stored.push(field.clone());
                match column.ty.scalar {
                    Scalar::Interval => to_interval(
                        read,
                        field.data_type(),
                        columnar::arrow_type(column.ty, projection.zone),
                        &stored,
                        config,
                    )
                    .sql()?,
                    _ => read,
                }
            }
        };
        outputs.push((expr, column.name.clone()));
    }
    let schema = Arc::new(Schema::new(stored));
    let statistics = Statistics::new_unknown(&schema).with_num_rows(Precision::Inexact(layout.rows));
    let mut source = ParquetSource::new(schema).with_parquet_file_reader_factory(Arc::new(Readers));
    if let Some(pruning) = pruning {
        let as_stored = |part: Arc<dyn PhysicalExpr>| {
            let output = part.downcast_ref::<Column>().and_then(|column| outputs.get(column.index()));
            Ok(output.map_or(Transformed::no(part), |(expr, _)| Transformed::yes(expr.clone())))
        };
        source = source.with_predicate(pruning.clone().transform_up(as_stored).sql()?.data);
    }
    // The URL is only looked up. Every read goes through the file's own reader.
    let scan = FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), Arc::new(source))
        .with_file_groups(FileGroup::new(layout.files).split_files(config.target_partitions()))
        .with_batch_size(Some(layout.batch_rows as usize))
        .with_statistics(statistics);
    Ok(Arc::new(ProjectionExec::try_new(outputs, DataSourceExec::from_data_source(scan.build())).sql()?))
}

fn to_interval(
    read: Arc<dyn PhysicalExpr>,
    from: &DataType,
    to: DataType,
    stored: &[datafusion::arrow::datatypes::Field],
    config: &SessionConfig,
) -> DfResult<Arc<dyn PhysicalExpr>> {
    let convert = |arguments: &[ColumnarValue]| {
        Ok(ColumnarValue::Array(from_stored(&ColumnarValue::values_to_arrays(arguments)?[0])))
    };
    let function =
        Arc::new(create_udf("stored_interval", vec![from.clone()], to, Volatility::Immutable, Arc::new(convert)));
    Ok(Arc::new(ScalarFunctionExpr::try_new(
        function,
        vec![read],
        &Schema::new(stored.to_vec()),
        config.options().clone(),
    )?))
}

struct LogLeaf {
    schema: SchemaRef,
    projection: Arc<Projection>,
    ranges: Vec<(View, Range<Offset>)>,
}

impl std::fmt::Debug for LogLeaf {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.ranges.iter().map(|(view, offsets)| (view.id(), offsets))).finish()
    }
}

impl PartitionStream for LogLeaf {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (projection, batch_rows) = (self.projection.clone(), context.session_config().batch_size());
        let unread: Vec<_> = self.ranges.iter().rev().cloned().collect();
        let reads = stream::try_unfold(unread, move |mut unread| async move {
            let Some((view, offsets)) = unread.pop() else { return Result::Ok(None) };
            let rows = LogRows::fetch(&view, offsets.clone()).await?;
            unread.extend((rows.offsets.end < offsets.end).then_some((view, rows.offsets.end..offsets.end)));
            Ok(Some((stream::iter(rows.split(batch_rows).map(Ok)), unread)))
        });
        let batches = reads.try_flatten().map(move |rows: Result<LogRows>| rows?.to_arrow(&projection));
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches.map_err(external)))
    }
}
