//! A scan as plain data, which can be cut up and dealt out: among nodes, and then among each node's threads.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::catalog::Session;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result as DfResult, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr, conjunction_opt};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties, StatisticsArgs,
};
use futures::{StreamExt, TryStreamExt, stream};
use millrace_engine::log::HistoryFile;
use millrace_engine::read::View;
use millrace_engine::{Micros, Offset};
use millrace_types::Result;
use serde::{Deserialize, Serialize};

use super::plain::{self, Extent, MIN_SPLIT_ROWS};
use super::{Bounds, Projection, Source, keyed, log_bytes};
use crate::database::Database;
use crate::error::external;

/// Pieces are cut so small that each hand would get this many, which lets the hands come out about even.
const PIECES_PER_HAND: u64 = 4;

/// In a session's configuration, it has scans planned as [`ShareExec`].
pub struct Shares;

#[derive(Clone, Serialize, Deserialize)]
pub enum Piece<V = View> {
    /// With the numbers of the rows.
    File(HistoryFile, Range<usize>),
    Log(V, Range<Offset>),
    /// A whole partition of a keyed topic.
    Index(V),
}

impl<V> Piece<V> {
    pub fn map_view<W>(self, change: impl FnOnce(V) -> W) -> Piece<W> {
        match self {
            Self::File(file, rows) => Piece::File(file, rows),
            Self::Log(view, offsets) => Piece::Log(change(view), offsets),
            Self::Index(view) => Piece::Index(change(view)),
        }
    }
}

impl Piece {
    /// At most.
    fn rows(&self) -> u64 {
        match self {
            Self::File(_, rows) => rows.len() as u64,
            Self::Log(_, offsets) => offsets.end.saturating_sub(offsets.start),
            Self::Index(view) => view.end_offset.saturating_sub(view.start_offset).min(log_bytes(view)),
        }
    }

    /// Equal pieces of at most `most` rows, where it can be cut.
    fn cut(self, most: u64) -> Vec<Self> {
        let length = self.rows().div_ceil(self.rows().div_ceil(most).max(1)).max(1);
        match self {
            Self::File(file, rows) => {
                let piece = |start: usize| Self::File(file.clone(), start..rows.end.min(start + length as usize));
                rows.clone().step_by(length as usize).map(piece).collect()
            }
            Self::Log(view, offsets) => {
                let piece = |start: Offset| Self::Log(view.clone(), start..offsets.end.min(start + length));
                offsets.clone().step_by(length as usize).map(piece).collect()
            }
            Self::Index(_) => vec![self],
        }
    }
}

/// Deals every row to one of the hands. A piece goes to the emptiest of those that it is `near`, if there are any. A file
/// can be read as well from anywhere, so it does that only while there is room.
pub fn deal(pieces: &[Piece], hands: usize, near: impl Fn(&Piece) -> Vec<usize>) -> Vec<Vec<Piece>> {
    let even = pieces.iter().map(Piece::rows).sum::<u64>().div_ceil(hands as u64);
    let most = (even / PIECES_PER_HAND).max(MIN_SPLIT_ROWS);
    let mut pieces = Vec::from_iter(pieces.iter().flat_map(|piece| piece.clone().cut(most)));
    pieces.sort_by_cached_key(|piece| (matches!(piece, Piece::File(..)), std::cmp::Reverse(piece.rows())));
    let (mut dealt, mut loads) = (vec![Vec::new(); hands], vec![0; hands]);
    for piece in pieces {
        let rows = piece.rows();
        let has_room = |hand: &usize| !matches!(piece, Piece::File(..)) || loads[*hand] + rows <= even;
        let nearest = near(&piece).into_iter().filter(has_room).min_by_key(|hand| loads[*hand]);
        let hand = nearest.or_else(|| (0..hands).min_by_key(|hand| loads[*hand])).unwrap_or(0);
        loads[hand] += rows;
        dealt[hand].push(piece);
    }
    dealt
}

#[derive(Clone)]
pub struct Share {
    pub database: Arc<Database>,
    pub projection: Arc<Projection>,
    pub pieces: Arc<[Piece]>,
    /// Parts of files that it rules out need not be read. It calls no function.
    pub pruning: Option<Arc<dyn PhysicalExpr>>,
    pub rows_since: Micros,
    /// It is one node's share, and not the whole scan.
    pub is_dealt: bool,
}

impl Share {
    pub(super) async fn of(
        source: &Source,
        projection: Arc<Projection>,
        filters: &[Expr],
        session: &dyn Session,
    ) -> Result<Self> {
        let bounds = Bounds::of(filters);
        let pieces = if source.topic.config.is_keyed() {
            let views = source.views.iter().filter(|view| bounds.has_partition(view.id().partition));
            views.cloned().map(Piece::Index).collect()
        } else {
            let Extent { files, tails } = plain::extent(source, &bounds).await?;
            let files = files.into_iter().map(|(file, rows)| Piece::File(file, rows));
            files.chain(tails.into_iter().map(|(view, offsets)| Piece::Log(view, offsets))).collect()
        };
        let calls = |filter: &Expr| filter.exists(|part| Ok(matches!(part, Expr::ScalarFunction(_)))).unwrap_or(true);
        let compile =
            |filter: &Expr| session.create_physical_expr(filter.clone(), &DFSchema::try_from(projection.schema())?);
        let pruning = conjunction_opt(filters.iter().filter(|filter| !calls(filter)).flat_map(compile));
        let (database, rows_since) = (source.database.clone(), source.rows_since);
        Ok(Self { database, projection, pieces, pruning, rows_since, is_dealt: false })
    }
}

pub struct ShareExec {
    pub share: Share,
    /// For each thread.
    hands: Vec<Vec<Piece>>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl ShareExec {
    pub fn new(share: Share, threads: usize) -> Self {
        let (known, threads) = (EquivalenceProperties::new(share.projection.schema()), threads.max(1));
        let partitioning = Partitioning::UnknownPartitioning(threads);
        let properties = PlanProperties::new(known, partitioning, EmissionType::Incremental, Boundedness::Bounded);
        let hands = deal(&share.pieces, threads, |_| Vec::new());
        Self { share, hands, properties: Arc::new(properties), metrics: Default::default() }
    }
}

impl fmt::Debug for ShareExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl DisplayAs for ShareExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Share { projection, pieces, pruning, .. } = &self.share;
        let columns = Vec::from_iter(projection.columns.iter().map(|column| column.name.as_str())).join(", ");
        let rows = |is_file| pieces.iter().filter(|it| matches!(it, Piece::File(..)) == is_file).map(Piece::rows).sum();
        let (in_files, in_log): (u64, u64) = (rows(true), rows(false));
        let topic = &projection.topic.name;
        write!(f, "ShareExec: {topic}, projection=[{columns}], parquet_rows={in_files}, log_rows={in_log}")?;
        pruning.iter().try_for_each(|pruning| write!(f, ", pruning={pruning}"))
    }
}

impl ExecutionPlan for ShareExec {
    fn name(&self) -> &str {
        "ShareExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> DfResult<TreeNodeRecursion>,
    ) -> DfResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> DfResult<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    /// By these a join with a small topic sends that one to every node, and leaves the large one where it is.
    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], args: &StatisticsArgs) -> DfResult<Arc<Statistics>> {
        let pieces = args.partition().and_then(|thread| self.hands.get(thread)).map_or(&self.share.pieces[..], |it| it);
        let rows = Precision::Inexact(pieces.iter().map(Piece::rows).sum::<u64>() as usize);
        Ok(Arc::new(Statistics::new_unknown(&self.schema()).with_num_rows(rows)))
    }

    fn execute(&self, thread: usize, task: Arc<TaskContext>) -> DfResult<SendableRecordBatchStream> {
        let Share { database, projection, pruning, rows_since, is_dealt, .. } = self.share.clone();
        let (mut extent, mut indexes) = (Extent::default(), Vec::new());
        for piece in self.hands[thread].iter().cloned() {
            match piece {
                Piece::File(file, rows) => extent.files.push((file, rows)),
                Piece::Log(view, offsets) => extent.tails.push((view, offsets)),
                Piece::Index(view) => indexes.push(view),
            }
        }
        let config = task.session_config().clone().with_target_partitions(1);
        let plan = plain::plan(&database.history, extent, projection.clone(), pruning.as_ref(), &config);
        let plan = plan.map_err(external)?;
        let plain = stream::iter(0..plan.output_partitioning().partition_count())
            .map(move |partition| plan.execute(partition, task.clone()))
            .try_flatten();
        let keyed = stream::iter(indexes)
            .flat_map(move |view| keyed::pages(view, None, rows_since))
            .map(move |page| projection.arrow_of(&page?))
            .map_err(external);
        let rows = MetricBuilder::new(&self.metrics).output_rows(thread);
        let count = move |batch: &RecordBatch| {
            rows.add(batch.num_rows());
            if is_dealt {
                database.parts.scanned_rows.add(batch.num_rows() as u64);
            }
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), plain.chain(keyed).inspect_ok(count))))
    }
}
