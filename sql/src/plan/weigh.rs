//! The step that weighs batches for a [`Width`], and where in a plan it goes.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::common::Result as DfResult;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::placeholder_row::PlaceholderRowExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, replace_children_if_necessary,
};
use futures::StreamExt;
use millrace_types::Result;
use serde::{Deserialize, Serialize};

use super::Width;
use crate::columnar::{add_copies, has_weight, is_copied, weight};
use crate::error::external;

type Step = Arc<dyn ExecutionPlan>;

/// What the next step does with the rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Use {
    /// It takes them a batch at a time.
    Passes,
    /// It joins small batches into full ones.
    Gathers,
    /// It may also fill a batch with copies of one row.
    Repeats,
    /// It copies a row for each element of the lists in these columns.
    Unnests(Vec<usize>),
    /// It holds them all, and does not count them. It may give any one's value to all.
    Keeps { repeats: bool },
}

#[derive(Debug)]
pub struct Weigh {
    pub input: Step,
    pub usage: Use,
    pub width: Arc<Width>,
}

/// The rows that the next step may have in hand.
#[derive(Default)]
struct Load {
    rows: usize,
    bytes: usize,
    widest: usize,
    /// Of all so far: how many, and what one more copy of each would take.
    seen: (usize, usize),
}

/// What one more copy of each row takes, without the columns at `skipped`.
fn copies(batch: &RecordBatch, skipped: &[usize]) -> Vec<usize> {
    let mut sizes = vec![0; batch.num_rows()];
    let others = batch.columns().iter().enumerate().filter(|(place, _)| !skipped.contains(place));
    others.for_each(|(_, column)| add_copies(column.as_ref(), &mut sizes));
    sizes
}

impl Load {
    /// Returns the rows to a batch that the next step's memory is in proportion to, and that memory. Fails if the query
    /// is to start again.
    fn add(&mut self, batch: &RecordBatch, usage: &Use, width: &Width, batch_rows: usize) -> Result<(usize, usize)> {
        if matches!(usage, Use::Passes) || self.rows >= batch_rows && !matches!(usage, Use::Keeps { .. }) {
            *self = Self { seen: self.seen, ..Self::default() };
        }
        self.rows += batch.num_rows();
        self.bytes += batch.columns().iter().map(|column| weight(column.as_ref())).sum::<usize>();
        let is_copied = batch.columns().iter().any(|column| is_copied(column.data_type()));
        let widest = |sizes: &[usize]| sizes.iter().copied().max().unwrap_or(0);
        let (rows, bytes) = match usage {
            Use::Repeats if is_copied => {
                let sizes = copies(batch, &[]);
                // The worst case is a reason to start again, but not to fail: one large row seldom fills a batch.
                width.check(batch_rows, batch_rows * widest(&sizes))?;
                self.seen = (self.seen.0 + sizes.len(), self.seen.1 + sizes.iter().sum::<usize>());
                (batch_rows, batch_rows * self.seen.1 / self.seen.0.max(1))
            }
            Use::Passes | Use::Gathers | Use::Repeats => (0, 0),
            Use::Unnests(places) => {
                let lists = Vec::from_iter(places.iter().filter_map(|place| batch.column(*place).as_list_opt::<i32>()));
                let length = |row| lists.iter().map(|lists| lists.value_length(row) as usize).max().unwrap_or(0);
                let sizes = copies(batch, places);
                let grown = Vec::from_iter(sizes.iter().enumerate().map(|(row, size)| size * length(row)));
                match (batch_rows * widest(&sizes)).min(grown.iter().sum()) {
                    // One list is never split.
                    full if widest(&grown) > full => (1, widest(&grown)),
                    full => (batch_rows, full),
                }
            }
            Use::Keeps { repeats } => {
                self.widest = if *repeats { self.widest.max(widest(&copies(batch, &[]))) } else { 0 };
                (1, 2 * self.bytes + self.rows * (self.widest + 16 * (batch.num_columns() + 1)))
            }
        };
        Ok(if bytes > self.bytes { (rows, bytes) } else { (self.rows, self.bytes) })
    }
}

impl DisplayAs for Weigh {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for Weigh {
    fn name(&self) -> &str {
        "WeighExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Step> {
        vec![&self.input]
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> DfResult<TreeNodeRecursion>,
    ) -> DfResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Step>) -> DfResult<Step> {
        Ok(Arc::new(Self { input: children.swap_remove(0), usage: self.usage.clone(), width: self.width.clone() }))
    }

    fn execute(&self, partition: usize, task: Arc<TaskContext>) -> DfResult<SendableRecordBatchStream> {
        let (usage, width, batch_rows) = (self.usage.clone(), self.width.clone(), task.session_config().batch_size());
        let (mut load, memory) = (Load::default(), width.reservation());
        let weigh = move |batch: DfResult<RecordBatch>| {
            let batch = batch?;
            let (rows, bytes) = load.add(&batch, &usage, &width, batch_rows).map_err(external)?;
            width.admit(&memory, rows, bytes).map(|()| batch).map_err(external)
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), self.input.execute(partition, task)?.map(weigh))))
    }
}

fn gives_one_row(step: &Step) -> bool {
    match step.downcast_ref::<AggregateExec>() {
        Some(aggregate) => aggregate.group_expr().is_empty(),
        None if step.fetch() == Some(1) || step.downcast_ref::<PlaceholderRowExec>().is_some() => true,
        None => {
            ["ProjectionExec", "CooperativeExec", "WeighExec", "CrossJoinExec", "RepartitionExec"]
                .contains(&step.name())
                && step.children().into_iter().all(gives_one_row)
        }
    }
}

fn use_by(step: &Step, input: usize) -> Option<Use> {
    let children = step.children();
    let gives_copies =
        || step.schema().fields().iter().skip(children[0].schema().fields().len()).any(|it| is_copied(it.data_type()));
    if children.len() == 2 && step.name().contains("Join") {
        Some(if gives_one_row(children[1 - input]) { Use::Gathers } else { Use::Repeats })
    } else if let Some(unnest) = step.downcast_ref::<UnnestExec>() {
        Some(Use::Unnests(unnest.list_column_indices().iter().map(|list| list.index_in_input_schema).collect()))
    } else if step.downcast_ref::<WindowAggExec>().is_some() {
        Some(Use::Keeps { repeats: gives_copies() })
    } else if step.downcast_ref::<BoundedWindowAggExec>().is_some() {
        Some(if gives_copies() { Use::Repeats } else { Use::Gathers })
    } else {
        let gathers = step.downcast_ref::<FilterExec>().is_some()
            || step.downcast_ref::<RepartitionExec>().is_some()
            || step.downcast_ref::<SortExec>().is_some();
        gathers.then_some(Use::Gathers)
    }
}

/// Weighs what goes into a step that gathers or repeats rows, and what comes out of one that repeats them.
pub(super) fn weigh(step: Step, width: &Arc<Width>) -> DfResult<Transformed<Step>> {
    let weighed = |input: Step, usage: Use| -> Step {
        let has_weight = input.schema().fields().iter().any(|field| has_weight(field.data_type()));
        let matters = has_weight || matches!(usage, Use::Keeps { .. });
        if matters { Arc::new(Weigh { input, usage, width: width.clone() }) } else { input }
    };
    let Some(uses) = (0..step.children().len().max(1)).map(|input| use_by(&step, input)).collect::<Option<Vec<_>>>()
    else {
        return Ok(Transformed::no(step));
    };
    let repeats = uses.len() > 1 || !matches!(uses[0], Use::Gathers);
    let inputs = step.children().into_iter().zip(uses).map(|(input, usage)| weighed(input.clone(), usage)).collect();
    let step = replace_children_if_necessary(step, inputs)?;
    Ok(Transformed::yes(if repeats { weighed(step, Use::Passes) } else { step }))
}
