//! One try at running a query across nodes, as the query's own node sees it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::catalog::Session;
use datafusion::common::Result as DfResult;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::source_as_provider;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SessionState, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::{ExecutionPlanProperties, execute_stream};
use datafusion::prelude::SessionConfig;
use datafusion_distributed::{
    DistributedExt, NetworkBoundaryExt, RouteTasksEvent, RouteTasksEventResponse, RouteTasksHandler,
    SessionStateBuilderExt,
};
use futures::future::try_join_all;
use futures::stream::{self, BoxStream, FuturesUnordered, StreamExt, TryStreamExt};
use millrace_engine::NodeId;
use millrace_engine::controller::Status;
use millrace_types::{Error, Result, SqlState};
use tokio_util::sync::CancellationToken;

use super::Step;
use super::channel::{Channels, url_of};
use super::functions::Codec;
use super::message::{Answer, Question, RunId, VERSION};
use super::part::{KEEP_INTERVAL, Part};
use super::place::Placer;
use crate::database::Database;
use crate::error::ToSql;
use crate::plan::{self, Width};
use crate::query::{Env, Queries, Threads};
use crate::scan::{Bounds, Shares, Source, TopicTable};

/// After this many have lost a node, the query runs on its own node alone.
const MAX_TRIES: usize = 2;
/// A shuffle has a flow between every two nodes for each thread.
const MAX_NODES: usize = 32;

/// It is in the configuration of a query that may be large enough.
pub struct Run {
    database: Arc<Database>,
    id: RunId,
    /// Sorted, and with this one.
    nodes: Vec<NodeId>,
    min_bytes: u64,
    /// Some plan has stages.
    is_used: AtomicBool,
    is_measured: AtomicBool,
}

/// A stage has a task on every node, or one on the query's own.
struct Routes {
    own: NodeId,
    nodes: Vec<NodeId>,
}

impl RouteTasksHandler for Routes {
    fn handle(&self, stage: RouteTasksEvent<'_>) -> Option<DfResult<RouteTasksEventResponse>> {
        let nodes = if stage.task_count == 1 { std::slice::from_ref(&self.own) } else { &self.nodes };
        Some(Ok(RouteTasksEventResponse::new(nodes.iter().copied().map(url_of).collect())))
    }
}

/// Hands `datafusion-distributed` a plan whose stages are chosen.
#[derive(Debug)]
struct Chosen(Step);

#[async_trait]
impl QueryPlanner for Chosen {
    async fn create_physical_plan(&self, _: &LogicalPlan, _: &dyn Session) -> DfResult<Step> {
        Ok(self.0.clone())
    }
}

impl Run {
    /// Lets a query's plans use the nodes that are up and not `lost`, if there are any and its topics are large enough.
    pub fn offer(env: &Env, sources: &[Source], lost: &[NodeId], config: &mut SessionConfig) {
        let (database, Some(min_bytes)) = (&env.database, env.settings.spread_min_bytes) else { return };
        let (metadata, own) = (database.engine.metadata(), database.engine.id());
        let all_bytes = || sources.iter().map(|source| source.bytes(&Bounds::default())).sum::<u64>();
        if metadata.nodes.len() < 2 || lost.len() >= MAX_TRIES || lost.contains(&own) || all_bytes() < min_bytes {
            return;
        }
        // Those after this one come first, so that in a large cluster each node's queries go to different ones.
        let others = metadata.nodes.range(own..).chain(metadata.nodes.range(..own)).filter(|(id, node)| {
            let can_read = node.has_history || !database.history.is_enabled;
            **id != own && node.status == Status::Up && !node.is_draining && can_read && !lost.contains(id)
        });
        let mut nodes = Vec::from_iter([own].into_iter().chain(others.map(|(id, _)| *id)).take(MAX_NODES));
        if nodes.len() > 1 {
            nodes.sort_unstable();
            let (database, id, (is_used, is_measured)) = (database.clone(), rand::random(), Default::default());
            config.set_distributed_channel_resolver(Channels { database: database.clone(), run: id });
            config.set_distributed_route_tasks_handler(Routes { own, nodes: nodes.clone() });
            config.set_extension(Arc::new(Self { database, id, nodes, min_bytes, is_used, is_measured }));
        }
    }

    pub fn of(state: &SessionState) -> Option<Arc<Self>> {
        state.config().get_extension()
    }

    /// Has the tasks report their figures at the end.
    pub fn measure(&self) {
        self.is_measured.store(true, Ordering::Relaxed);
    }

    pub(super) fn is_measured(&self) -> bool {
        self.is_measured.load(Ordering::Relaxed)
    }

    /// A scan that stops at a LIMIT counts for nothing.
    fn scans_enough(&self, plan: &LogicalPlan) -> DfResult<bool> {
        let mut total = None;
        plan.apply(|step| {
            if let LogicalPlan::TableScan(scan) = step
                && scan.fetch.is_none()
                && let Some(table) = source_as_provider(&scan.source)?.downcast_ref::<TopicTable>()
                && let Some(bytes) = table.bytes_to_share(&scan.filters)
            {
                *total.get_or_insert(0) += bytes;
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(total.is_some_and(|bytes: u64| bytes >= self.min_bytes))
    }

    /// None if the plan is small, or the nodes would have nothing to do but send their rows here.
    pub async fn plan(self: Arc<Self>, logical: &LogicalPlan, state: &SessionState) -> Result<Option<Step>> {
        if !self.scans_enough(logical).sql()? {
            return Ok(None);
        }
        let mut state = state.clone();
        state.config_mut().set_extension(Arc::new(Shares));
        let options = state.config_mut().options_mut();
        options.execution.target_partitions = options.execution.target_partitions.max(2);
        // Such a filter is memory that two steps share, which they cannot from two nodes.
        options.set("datafusion.optimizer.enable_dynamic_filter_pushdown", "false").sql()?;
        let (whole, run, task) = (plan::unwatched(logical, &state).await?, self.clone(), state.task_ctx());
        // Its copies of the steps are dropped at once, so their constants do not count as the query's.
        let width = Arc::new(Width::new(&state, state.config().batch_size()));
        let codec = Codec { width, dropped: CancellationToken::new() };
        let place = move || Placer { nodes: &run.nodes, codec, task: &task }.place(&whole).sql();
        let mut placed = Queries::aside(place).await?.here;
        if !placed.exists(|step| Ok(step.is_network_boundary())).sql()? {
            return Ok(None);
        }
        if placed.output_partitioning().partition_count() > 1 {
            placed = Arc::new(CoalescePartitionsExec::new(placed));
        }
        let chosen = Arc::new(Chosen(plan::watched(placed, &state)?));
        let state =
            SessionStateBuilder::new_from_existing(state).with_query_planner(chosen).with_distributed_planner().build();
        self.is_used.store(true, Ordering::Relaxed);
        state.query_planner().create_physical_plan(logical, &state).await.map(Some).sql()
    }

    /// None if no plan has stages. This node's tasks run on the caller's threads.
    pub fn start(&self, width: Arc<Width>, is_large: bool) -> Option<Running> {
        self.is_used.load(Ordering::Relaxed).then_some(())?;
        self.database.parts.runs.add(1);
        let (part, engine) = (Part::open(&self.database, self.id, width, Threads::current()), &self.database.engine);
        let others = Vec::from_iter(self.nodes.iter().copied().filter(|node| *node != engine.id()));
        // Not on the query's threads, which may be busy for longer than the others wait.
        engine.runtime.spawn(Box::pin(keep(part.clone(), others.clone())));
        Some(Running { part, others, is_large })
    }
}

/// Keeps the other nodes' parts for as long as this one lasts.
async fn keep(part: Arc<Part>, others: Vec<NodeId>) {
    while part.ended.run_until_cancelled(part.database.engine.runtime.sleep(KEEP_INTERVAL)).await.is_some() {
        others.iter().for_each(|node| part.tell(*node, Question::Keep));
    }
    others.iter().for_each(|node| part.tell(*node, Question::End));
}

/// Dropping it ends the run on every node.
pub struct Running {
    part: Arc<Part>,
    others: Vec<NodeId>,
    is_large: bool,
}

impl Running {
    pub fn batches(&self, plan: Step, task: Arc<TaskContext>) -> BoxStream<'static, Result<RecordBatch>> {
        let (part, others, is_large) = (self.part.clone(), self.others.clone(), self.is_large);
        let start = async move {
            let (owner, batch_rows) = (part.database.engine.id(), part.width.batch_rows);
            let open = |node| part.ask(node, Question::Open { version: VERSION.into(), owner, batch_rows, is_large });
            try_join_all(others.into_iter().map(open)).await?;
            Ok::<_, Error>(execute_stream(plan, task).sql()?.map(ToSql::sql))
        };
        let next = |(mut batches, part): (BoxStream<'static, Result<RecordBatch>>, Arc<Part>)| async move {
            match part.ended.run_until_cancelled(batches.try_next()).await {
                Some(batch) if !part.ended.is_cancelled() => Ok(batch?.map(|batch| (batch, (batches, part)))),
                _ => Err(part.gone()),
            }
        };
        stream::try_unfold((stream::once(start).try_flatten().boxed(), self.part.clone()), next).boxed()
    }

    /// Ends the trial on the other nodes, given the error that came before any row. If their batches are too heavy, the
    /// query's [`Width`] is told. Returns a node to start again without. Without this one, it runs here alone.
    pub async fn settle(&self, error: Option<&Error>) -> Option<NodeId> {
        let (part, mut reported) = (&self.part, None);
        let mut answers = FuturesUnordered::from_iter(self.others.iter().map(|node| part.ask(*node, Question::Settle)));
        while part.lost.get().is_none()
            && let Some(answer) = answers.next().await
        {
            if let Ok(Answer::Settled { batch_rows, lost }) = answer {
                batch_rows.inspect(|rows| part.width.refuse((*rows).max(1)));
                reported = reported.or(lost);
            }
        }
        // Some of DataFusion's steps read their input twice when memory is short, which a task's rows cannot be.
        // And this node may reach a disk or a store that another does not.
        let is_ours = error.is_some_and(|error| [SqlState::INTERNAL_ERROR, SqlState::IO_ERROR].contains(&error.state));
        let node = part.lost.get().copied().or(reported).or(is_ours.then(|| part.database.engine.id()))?;
        part.database.parts.retries.add(1);
        let cause = error.map(Error::to_string);
        tracing::warn!(node, cause, "a query across nodes starts again");
        Some(node)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.part.end();
    }
}
