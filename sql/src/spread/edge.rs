//! The step at which rows enter or leave a stage.
//!
//! It decides what the steps above know of the rows. Where a stage's rows come to the query's node, its partition `p` is
//! made of partition `p` of every task, merged in their order. That is what one node's plan has there: a row that was
//! hashed to place `p` among a task's `n` has a hash of `p` modulo `n`.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result as DfResult;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet};
use datafusion::physical_plan::sorts::streaming_merge::StreamingMergeBuilder;
use datafusion::physical_plan::stream::{RecordBatchReceiverStream, RecordBatchStreamAdapter};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties};
use datafusion_distributed::NetworkBoundaryExt;
use futures::{StreamExt, TryStreamExt, stream};
use millrace_types::Error;
use tokio::runtime::Handle;

use super::Step;
use crate::error::external;

const START_WAIT: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct Edge {
    pub input: Step,
    properties: Arc<PlanProperties>,
}

impl Edge {
    /// Gives `input`'s rows in the place of `original`'s.
    pub fn like(original: &Step, input: Step) -> Step {
        Arc::new(Self { input, properties: original.properties().clone() })
    }

    /// Forgets the rows' order, constants and equal columns, which a node that is sent the stage would not know either.
    pub fn blank(input: Step) -> Step {
        let (nothing, partitioning) = (EquivalenceProperties::new(input.schema()), input.output_partitioning().clone());
        let properties = PlanProperties::new(nothing, partitioning, input.pipeline_behavior(), input.boundedness());
        Arc::new(Self { input, properties: Arc::new(properties) })
    }

    /// A broadcast would take a panic below it for the end of the rows, and keeps them whether or not there is room.
    fn checked(&self, input: SendableRecordBatchStream, task: &TaskContext) -> SendableRecordBatchStream {
        let memory = MemoryConsumer::new("rows for other nodes").register(task.memory_pool());
        let check = move |batch: std::thread::Result<DfResult<RecordBatch>>| {
            let batch = batch.map_err(|_| external(Error::internal("a step of the query panicked")))??;
            memory.free();
            memory.try_grow(batch.get_array_memory_size()).map(|()| batch)
        };
        Box::pin(RecordBatchStreamAdapter::new(self.schema(), AssertUnwindSafe(input).catch_unwind().map(check)))
    }
}

impl DisplayAs for Edge {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())?;
        self.properties.output_ordering().iter().try_for_each(|order| write!(f, ": merge=[{order}]"))
    }
}

impl ExecutionPlan for Edge {
    fn name(&self) -> &str {
        "EdgeExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Step> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> DfResult<TreeNodeRecursion>,
    ) -> DfResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Step>) -> DfResult<Step> {
        Ok(Arc::new(Self { input: children.swap_remove(0), properties: self.properties.clone() }))
    }

    fn execute(&self, partition: usize, task: Arc<TaskContext>) -> DfResult<SendableRecordBatchStream> {
        if !self.input.is_network_boundary() {
            return Ok(self.checked(self.input.execute(partition, task.clone())?, &task));
        }
        let (own, all) = (self.properties.partitioning.partition_count(), self.input.output_partitioning());
        let inputs =
            (partition..all.partition_count()).step_by(own).map(|place| self.input.execute(place, task.clone()));
        let (inputs, properties) = (Unread(inputs.collect::<DfResult<_>>()?), self.properties.clone());
        // As on one node, the rows of a join's right side are not made, and piled up, while its left is read.
        let rows = stream::once(async move { inputs.read(&properties, &task) }).try_flatten();
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows)))
    }
}

/// The rows of tasks, which have not been asked for yet.
struct Unread(Vec<SendableRecordBatchStream>);

/// Pulls from all at once, so that no node waits for another.
fn ahead(schema: &SchemaRef, inputs: Vec<SendableRecordBatchStream>) -> SendableRecordBatchStream {
    let mut builder = RecordBatchReceiverStream::builder(schema.clone(), 1);
    for mut input in inputs {
        let sender = builder.tx();
        builder.spawn(async move {
            while let Some(batch) = input.next().await {
                let has_failed = batch.is_err();
                if sender.send(batch).await.is_err() || has_failed {
                    break;
                }
            }
            Ok(())
        });
    }
    builder.build()
}

impl Unread {
    fn read(mut self, properties: &PlanProperties, task: &TaskContext) -> DfResult<SendableRecordBatchStream> {
        let (inputs, schema) = (std::mem::take(&mut self.0), properties.eq_properties.schema());
        let Some(order) = properties.output_ordering() else { return Ok(ahead(schema, inputs)) };
        StreamingMergeBuilder::new()
            .with_streams(inputs.into_iter().map(|input| ahead(schema, vec![input])).collect())
            .with_schema(schema.clone())
            .with_expressions(order)
            .with_metrics(BaselineMetrics::new(&ExecutionPlanMetricsSet::new(), 0))
            .with_batch_size(task.session_config().batch_size())
            .with_reservation(MemoryConsumer::new("a merge of nodes' rows").register(task.memory_pool()))
            .build()
    }
}

/// A task keeps a partition's rows until it is told that they are not wanted, and only a stream that has been started
/// tells it.
impl Drop for Unread {
    fn drop(&mut self) {
        let Ok(threads) = Handle::try_current() else { return };
        for mut input in self.0.drain(..) {
            threads.spawn(async move { drop(tokio::time::timeout(START_WAIT, input.next()).await) });
        }
    }
}
