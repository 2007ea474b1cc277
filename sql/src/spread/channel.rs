//! `datafusion-distributed`'s way to reach a node, over the calls that nodes already make to each other. A task on this
//! node is handed over as it is, so it may have steps that cannot be encoded.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result as DfResult;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use datafusion_distributed::{
    ChannelResolver, CoordinatorToWorkerMsg, ExecuteTaskRequest, GetWorkerInfoRequest, GetWorkerInfoResponse,
    MaybeEncoded, SetPlanRequest, TaskKey, TaskMetrics, WorkerChannel, WorkerToCoordinatorMsg,
};
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use http::HeaderMap;
use millrace_engine::NodeId;
use millrace_types::{Error, Result, SqlState};
use url::Url;

use super::message::{Answer, Figures, FlowId, Question, RunId, TaskId, VERSION, malformed};
use super::part::Part;
use super::{Run, Step, frames};
use crate::database::Database;
use crate::error::external;
use crate::query::Meter;

pub fn url_of(node: NodeId) -> Url {
    Url::parse(&format!("node:{node}")).expect("it is a scheme and a number")
}

fn task_id(key: TaskKey) -> TaskId {
    TaskId { plan: key.query_id.as_u128(), stage: key.stage_id, task: key.task_number }
}

pub struct Channels {
    pub database: Arc<Database>,
    pub run: RunId,
}

#[async_trait]
impl ChannelResolver for Channels {
    async fn get_worker_client_for_url(&self, url: &Url) -> DfResult<Box<dyn WorkerChannel>> {
        let dropped = || external(SqlState::QUERY_CANCELED.error("the query was dropped"));
        let node = url.path().parse().map_err(|cause| external(malformed(cause)))?;
        Ok(Box::new(Channel { part: self.database.parts.get(self.run).ok_or_else(dropped)?, node }))
    }
}

#[derive(Clone)]
struct Channel {
    /// This node's.
    part: Arc<Part>,
    node: NodeId,
}

impl Channel {
    fn is_local(&self) -> bool {
        self.node == self.part.database.engine.id()
    }

    async fn give(&self, id: TaskId, task_count: usize, plan: Step) -> Result<()> {
        if self.is_local() {
            self.part.take(id, plan, self.part.context(id, task_count));
            return Ok(());
        }
        let stage = self.part.codec().send(&plan)?;
        self.part.ask(self.node, Question::Take(id, task_count, stage)).await.map(drop)
    }

    async fn measure(self, id: TaskId) -> Result<WorkerToCoordinatorMsg> {
        let figures = match self.is_local() {
            true => self.part.measure(id)?,
            false => match self.part.ask(self.node, Question::Measure(id)).await? {
                Answer::Figures(figures) => figures,
                _ => return Err(malformed("it has no figures")),
            },
        };
        let of_step = |Figures { rows, nanoseconds }| {
            let metrics = ExecutionPlanMetricsSet::new();
            rows.inspect(|rows| MetricBuilder::new(&metrics).output_rows(0).add(*rows));
            let time = nanoseconds.map(|length| std::time::Duration::from_nanos(length as u64));
            time.inspect(|time| MetricBuilder::new(&metrics).elapsed_compute(0).add_duration(*time));
            metrics.clone_inner()
        };
        let pre_order_plan_metrics = figures.into_iter().map(of_step).collect();
        Ok(WorkerToCoordinatorMsg::TaskMetrics(TaskMetrics { pre_order_plan_metrics, task_metrics: MetricsSet::new() }))
    }

    fn read(&self, id: FlowId) -> BoxStream<'static, Result<RecordBatch>> {
        if self.is_local() {
            return self.part.clone().read(id);
        }
        let puller = Puller { channel: self.clone(), id, pulls: 0, has_ended: false, meter: self.part.width.meter() };
        let next = |mut puller: Puller| async move { Ok(puller.next().await?.map(|batch| (batch, puller))) };
        stream::try_unfold(puller, next).boxed()
    }
}

struct Puller {
    channel: Channel,
    id: FlowId,
    pulls: u64,
    has_ended: bool,
    meter: Meter,
}

impl Puller {
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        let mut batch = Vec::new();
        loop {
            let answer = self.channel.part.ask(self.channel.node, Question::Pull(self.id, self.pulls)).await?;
            self.pulls += 1;
            match answer {
                Answer::Piece { bytes, is_last: true } if batch.is_empty() => {
                    return self.meter.cover(bytes.len()).and_then(|()| frames::decode(&bytes)).map(Some);
                }
                Answer::Piece { bytes, is_last } => {
                    self.meter.cover(batch.len() + bytes.len())?;
                    batch.extend_from_slice(&bytes);
                    if is_last {
                        return frames::decode(&batch).map(Some);
                    }
                }
                Answer::Ended if batch.is_empty() => {
                    self.has_ended = true;
                    return Ok(None);
                }
                _ => return Err(malformed("it has no rows")),
            }
        }
    }
}

impl Drop for Puller {
    fn drop(&mut self) {
        if !self.has_ended && !self.channel.part.ended.is_cancelled() {
            self.channel.part.tell(self.channel.node, Question::Close(self.id));
        }
    }
}

#[async_trait]
impl WorkerChannel for Channel {
    async fn coordinator_channel(
        &mut self,
        _: HeaderMap,
        request: SetPlanRequest,
        until_done: BoxStream<'static, CoordinatorToWorkerMsg>,
        _: ExecutionPlanMetricsSet,
        task: &Arc<TaskContext>,
    ) -> DfResult<BoxStream<'static, DfResult<WorkerToCoordinatorMsg>>> {
        let id = task_id(request.task_key);
        let given = match request.plan {
            MaybeEncoded::Decoded(plan) => self.give(id, request.task_count, plan).await,
            MaybeEncoded::Encoded(_) => Err(Error::internal("a task was encoded too early")),
        };
        if let Err(cause) = given {
            // An error from here is looked at only after the last row, and the task's readers would wait for ever.
            let error = self.part.lose(self.node, &cause);
            tracing::warn!(node = self.node, %cause, "a node did not take its part of a query");
            self.part.end();
            return Err(external(error));
        }
        if !task.session_config().get_extension::<Run>().is_some_and(|run| run.is_measured()) {
            return Ok(stream::empty().boxed());
        }
        let channel = self.clone();
        let figures = async move {
            until_done.count().await;
            channel.measure(id).await
        };
        Ok(stream::once(figures).map_err(external).boxed())
    }

    /// The task's plan already ends in the exchange that its readers need.
    async fn execute_task(
        &mut self,
        _: HeaderMap,
        request: ExecuteTaskRequest,
        _: ExecutionPlanMetricsSet,
        _: &Arc<TaskContext>,
    ) -> DfResult<Vec<BoxStream<'static, DfResult<RecordBatch>>>> {
        let read = |partition| self.read((task_id(request.task_key), partition)).map_err(external).boxed();
        Ok((request.target_partition_start..request.target_partition_end).map(read).collect())
    }

    async fn get_worker_info(&mut self, _: GetWorkerInfoRequest) -> DfResult<GetWorkerInfoResponse> {
        Ok(GetWorkerInfoResponse { version: VERSION.into() })
    }
}
