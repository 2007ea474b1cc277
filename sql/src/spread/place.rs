//! Where each step of a plan runs.
//!
//! It starts from a plan for one node, in which every scan has two partitions or more. A step that has several partitions
//! treats each by itself, so it can as well run on every node, over that node's part of each. An exchange by hash then
//! becomes a shuffle among the nodes. From the scans upwards, steps go to the nodes until one cannot.
//!
//! `datafusion-distributed` could choose the stages itself, but has no way to keep a step on the query's node, and lets
//! a shuffle lose an order that later steps count on.

use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinType, Result};
use datafusion::execution::TaskContext;
use datafusion::physical_expr::window::WindowExpr;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec, PartitionMode};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ExecutionPlanProperties, Partitioning, displayable, replace_children_if_necessary};
use datafusion_distributed::{
    BroadcastExec, DistributedLeafExec, NetworkBroadcastExec, NetworkCoalesceExec, NetworkShuffleExec,
};
use millrace_engine::NodeId;
use millrace_engine::checksum::crc32c;

use super::Step;
use super::edge::Edge;
use super::functions::Codec;
use crate::scan::{Piece, Share, ShareExec, deal};

/// The steps, other than joins, that can run on every node. These only pass rows on, which is no reason to.
const PASSING: [&str; 7] = [
    "CooperativeExec",
    "InterleaveExec",
    "LocalLimitExec",
    "ProjectionExec",
    "RepartitionExec",
    "UnionExec",
    "UnnestExec",
];
const WORKING: [&str; 6] =
    ["AggregateExec", "BoundedWindowAggExec", "FilterExec", "SortExec", "SortExec(TopK)", "WindowAggExec"];

type Keys = Vec<Arc<dyn PhysicalExpr>>;

pub struct Placer<'a> {
    /// A stage's first task is on the first, and so on.
    pub nodes: &'a [NodeId],
    pub codec: Codec,
    pub task: &'a TaskContext,
}

/// The ways to get one step's rows.
pub struct Placed {
    /// On the query's node, just as in the plan for one node.
    pub here: Step,
    /// On every node.
    across: Option<Step>,
    /// The nodes would do more than read the rows and send them on.
    is_worth_it: bool,
}

fn partitions(step: &Step) -> usize {
    step.output_partitioning().partition_count()
}

fn calls_function(expr: &Arc<dyn PhysicalExpr>) -> bool {
    expr.exists(|part| Ok(part.downcast_ref::<ScalarFunctionExpr>().is_some())).unwrap_or(true)
}

fn does_work(step: &Step) -> Result<bool> {
    let mut computes = false;
    step.apply_expressions(&mut |expr| {
        computes |= calls_function(expr);
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(computes || !PASSING.contains(&step.name()))
}

/// Whether the join gives each row of its right side's results without knowing the others.
fn goes_by_right(kind: JoinType) -> bool {
    matches!(kind, JoinType::Inner | JoinType::Right | JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark)
}

/// DataFusion's encoding of a window function drops its FILTER, and that it runs backwards. Only its `Debug` shows them.
fn has_lossy_window(step: &Step) -> bool {
    let whole = step.downcast_ref::<WindowAggExec>().map(WindowAggExec::window_expr);
    let calls = whole.or_else(|| step.downcast_ref::<BoundedWindowAggExec>().map(BoundedWindowAggExec::window_expr));
    let is_lossy = |call: &Arc<dyn WindowExpr>| {
        let shown = format!("{call:?}");
        shown.contains("filter: Some(") || shown.contains("is_reversed: true")
    };
    calls.unwrap_or_default().iter().any(is_lossy)
}

/// Sends the rows of `tasks` tasks to the nodes by their keys. None if the keys cannot be sent.
fn shuffle(input: &Step, tasks: usize, keys: Keys, partitions: usize) -> Result<Option<Step>> {
    if keys.iter().any(calls_function) {
        return Ok(None);
    }
    let input = input.downcast_ref::<RepartitionExec>().map_or(input, RepartitionExec::input);
    let hashed = RepartitionExec::try_new(input.clone(), Partitioning::Hash(keys, partitions))?;
    Ok(Some(Edge::blank(Arc::new(NetworkShuffleExec::try_new(Arc::new(hashed), tasks)?))))
}

/// The rows are made once, on the query's node, so every node gets the same ones.
fn broadcast(input: &Step) -> Result<Step> {
    let copies = BroadcastExec::new(Edge::blank(input.clone()), 1);
    Ok(Arc::new(NetworkBroadcastExec::try_new(Arc::new(copies), 1)?))
}

impl Placer<'_> {
    pub fn place(&self, step: &Step) -> Result<Placed> {
        if let Some(scan) = step.downcast_ref::<ShareExec>() {
            let shares =
                self.shares(&scan.share).map(|share| Arc::new(ShareExec::new(share, partitions(step))) as Step);
            let across: Step = Arc::new(DistributedLeafExec::try_new(step.clone(), shares)?);
            return Ok(Placed { here: step.clone(), across: Some(across), is_worth_it: false });
        }
        // It runs its steps again for each round, and a task runs once.
        if step.name() == "RecursiveQueryExec" {
            return Ok(Placed { here: step.clone(), across: None, is_worth_it: false });
        }
        let inputs = step.children().into_iter().map(|input| self.place(input)).collect::<Result<Vec<_>>>()?;
        let across = self.across(step, &inputs).unwrap_or_else(|error| {
            tracing::debug!(step = step.name(), %error, "a step of a query cannot be sent to other nodes");
            None
        });
        let is_worth_it = across.is_some() && (inputs.iter().any(|input| input.is_worth_it) || does_work(step)?);
        let here = match &across {
            Some(across) if is_worth_it => self.gather(across, step)?,
            _ => replace_children_if_necessary(step.clone(), inputs.into_iter().map(|input| input.here).collect())?,
        };
        Ok(Placed { here, across, is_worth_it })
    }

    /// One for each node. A file goes to the same node each time if it can, which may have it in a cache.
    fn shares(&self, whole: &Share) -> impl Iterator<Item = Share> {
        let (metadata, hands) = (whole.database.engine.metadata(), self.nodes.len());
        let near = |piece: &Piece| match piece {
            Piece::File(file, _) => vec![crc32c(file.name.as_bytes()) as usize % hands],
            Piece::Log(view, _) | Piece::Index(view) => {
                let in_sync = metadata.partition(view.id()).map_or(&[][..], |partition| &partition.in_sync);
                (0..hands).filter(|hand| in_sync.contains(&self.nodes[*hand])).collect()
            }
        };
        let dealt = deal(&whole.pieces, hands, near);
        dealt.into_iter().map(|pieces| Share { pieces: pieces.into(), is_dealt: true, ..whole.clone() })
    }

    fn gather(&self, across: &Step, original: &Step) -> Result<Step> {
        let input: Step = match across.downcast_ref::<Edge>() {
            // A shuffle can as well end here.
            Some(edge) => edge.input.clone(),
            // An exchange at the top of a stage would be taken for the stage's own, and removed.
            None if across.is::<RepartitionExec>() => {
                Arc::new(NetworkCoalesceExec::try_new(Edge::blank(across.clone()), self.nodes.len(), 1)?)
            }
            None => Arc::new(NetworkCoalesceExec::try_new(across.clone(), self.nodes.len(), 1)?),
        };
        Ok(Edge::like(original, input))
    }

    fn across(&self, step: &Step, inputs: &[Placed]) -> Result<Option<Step>> {
        if partitions(step) < 2 || inputs.iter().all(|input| input.across.is_none()) {
            return Ok(None);
        }
        let all = inputs.iter().map(|input| input.across.clone()).collect::<Option<Vec<_>>>();
        let is_cross = step.is::<CrossJoinExec>();
        let is_loop = step.downcast_ref::<NestedLoopJoinExec>().is_some_and(|join| goes_by_right(*join.join_type()));
        let moved = match (step.output_partitioning(), inputs) {
            (Partitioning::Hash(keys, count), [Placed { across: Some(input), .. }]) if step.is::<RepartitionExec>() => {
                // Rows from several nodes come in no order.
                let keeps_order = step.output_ordering().is_some();
                return if keeps_order { Ok(None) } else { shuffle(input, self.nodes.len(), keys.clone(), *count) };
            }
            (_, [left, right]) if let Some(join) = step.downcast_ref::<HashJoinExec>() => {
                self.hash_join(join, partitions(step), left, right)?
            }
            (_, [left, Placed { across: Some(right), .. }]) if is_cross || is_loop => {
                Some(replace_children_if_necessary(step.clone(), vec![broadcast(&left.here)?, right.clone()])?)
            }
            _ if PASSING.contains(&step.name()) || WORKING.contains(&step.name()) => {
                all.map(|inputs| replace_children_if_necessary(step.clone(), inputs)).transpose()?
            }
            _ => None,
        };
        let Some(moved) = moved else { return Ok(None) };
        Ok(self.arrives_whole(&moved, step)?.then_some(moved))
    }

    fn hash_join(&self, join: &HashJoinExec, partitions: usize, left: &Placed, right: &Placed) -> Result<Option<Step>> {
        let (left_keys, right_keys): (Keys, Keys) = join.on().iter().cloned().unzip();
        let hashed = |side: &Placed, keys| match &side.across {
            Some(across) => Ok(Some(across.clone())),
            None => shuffle(&side.here, 1, keys, partitions),
        };
        let (mode, left, right) = match (*join.partition_mode(), &right.across) {
            _ if join.null_aware => return Ok(None),
            (PartitionMode::Partitioned, _) => {
                (PartitionMode::Partitioned, hashed(left, left_keys)?, hashed(right, right_keys)?)
            }
            (PartitionMode::CollectLeft, Some(right)) if goes_by_right(*join.join_type()) => {
                (PartitionMode::CollectLeft, Some(broadcast(&left.here)?), Some(right.clone()))
            }
            // Whether a row of the left has a match must be known in one place.
            (PartitionMode::CollectLeft, Some(right)) => (
                PartitionMode::Partitioned,
                shuffle(&left.here, 1, left_keys, partitions)?,
                shuffle(right, self.nodes.len(), right_keys, partitions)?,
            ),
            _ => return Ok(None),
        };
        let Some((left, right)) = left.zip(right) else { return Ok(None) };
        let builder = join.builder().reset_state().with_partition_mode(mode).with_new_children(vec![left, right])?;
        builder.recompute_properties().build_exec().map(Some)
    }

    /// Whether `moved` is the same after it is sent, has the order that it needs, and gives what `original` does.
    fn arrives_whole(&self, moved: &Step, original: &Step) -> Result<bool> {
        let copy = self.codec.copy(moved, self.task)?;
        for (order, input) in copy.required_input_ordering().into_iter().zip(copy.children()) {
            if let Some(order) = order
                && !input.equivalence_properties().ordering_satisfy_requirement(order.into_single())?
            {
                return Ok(false);
            }
        }
        if let Some(order) = original.output_ordering()
            && !copy.equivalence_properties().ordering_satisfy(order.clone())?
        {
            return Ok(false);
        }
        let line = |step: &Step| displayable(&**step).one_line().to_string();
        Ok(partitions(&copy) == partitions(original)
            && copy.schema().fields() == original.schema().fields()
            && copy.fetch() == original.fetch()
            && line(&copy) == line(moved)
            && !has_lossy_window(moved))
    }
}
