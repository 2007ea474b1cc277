//! One node's part in a run: its tasks, and the rows that others pull from them.
//!
//! The tasks run on this node's threads for queries, and take from its pool of memory. Each flow of rows is one batch
//! ahead of its reader, so a slow client holds back every node.

use std::collections::HashMap;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion_distributed::{DistributedExt, DistributedTaskContext};
use futures::stream::{self, BoxStream, Stream, StreamExt, TryStreamExt};
use millrace_engine::controller::Status;
use millrace_engine::meters::Count;
use millrace_engine::{Micros, NodeId, SECOND};
use millrace_types::{Error, Result, SqlState};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::channel::Channels;
use super::functions::Codec;
use super::message::{self, Answer, Fault, Figures, FlowId, Question, RunId, TaskId, VERSION, malformed};
use super::{Step, frames};
use crate::database::Database;
use crate::error::ToSql;
use crate::metrics::Page;
use crate::plan::Width;
use crate::query::{Queries, Threads};

/// How often the query's node says that it is there, and how long it may be silent.
pub const KEEP_INTERVAL: Micros = SECOND;
const LEASE: Micros = 10 * SECOND;
/// A larger batch takes several pulls, so that no query holds up the others' connection for long.
const MAX_PIECE_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Parts {
    open: Mutex<HashMap<RunId, Arc<Part>>>,
    pub scanned_rows: Count,
    pub(super) runs: Count,
    pub(super) retries: Count,
}

impl Parts {
    pub(super) fn get(&self, run: RunId) -> Option<Arc<Part>> {
        self.open.lock().get(&run).cloned()
    }

    pub fn figures(&self, page: &mut Page) {
        page.counter("millrace_spread_queries", "Times that this node started a query across nodes.")
            .set(self.runs.get() as f64);
        page.counter("millrace_spread_retries", "Those that it started again because a node failed.")
            .set(self.retries.get() as f64);
        page.counter("millrace_spread_scanned_rows", "Rows that this node scanned as its share of such queries.")
            .set(self.scanned_rows.get() as f64);
        page.gauge("millrace_spread_parts", "Such queries that this node has a part in now.")
            .set(self.open.lock().len() as f64);
    }
}

#[derive(Clone)]
struct Task {
    plan: Step,
    context: Arc<TaskContext>,
}

/// Rows that another node pulls.
struct Flow {
    batches: BoxStream<'static, Result<Bytes>>,
    /// Of the latest batch.
    unsent: Bytes,
    pulls: u64,
}

struct OpenFlow {
    flow: Arc<tokio::sync::Mutex<Flow>>,
    /// Ends a pull that is waiting.
    closed: DropGuard,
}

pub struct Part {
    pub database: Arc<Database>,
    pub run: RunId,
    pub width: Arc<Width>,
    pub ended: CancellationToken,
    /// The first node that failed it.
    pub lost: OnceLock<NodeId>,
    threads: Threads,
    tasks: watch::Sender<HashMap<TaskId, Task>>,
    /// None for one that is over, since a partition can run only once.
    flows: Mutex<HashMap<FlowId, Option<OpenFlow>>>,
    heard_at: AtomicI64,
}

impl Part {
    pub fn open(database: &Arc<Database>, run: RunId, width: Arc<Width>, threads: Threads) -> Arc<Self> {
        let new = || {
            Arc::new(Self {
                database: database.clone(),
                run,
                width,
                ended: CancellationToken::new(),
                lost: OnceLock::new(),
                threads,
                tasks: watch::Sender::default(),
                flows: Mutex::default(),
                heard_at: AtomicI64::new(database.engine.runtime.steady()),
            })
        };
        database.parts.open.lock().entry(run).or_insert_with(new).clone()
    }

    /// Stops its work, and frees its memory.
    pub fn end(&self) {
        self.ended.cancel();
        self.database.parts.open.lock().remove(&self.run);
        let flows = std::mem::take(&mut *self.flows.lock());
        drop((flows, self.tasks.send_replace(HashMap::new())));
    }

    /// Ends it once its query's node is down or silent.
    async fn watch(self: Arc<Self>, owner: NodeId) {
        let (engine, runtime) = (&self.database.engine, &self.database.engine.runtime);
        while engine.metadata().is_alive(owner)
            && runtime.steady() - self.heard_at.load(Ordering::Relaxed) < LEASE
            && self.ended.run_until_cancelled(runtime.sleep(KEEP_INTERVAL)).await.is_some()
        {}
        self.end();
    }

    /// Notes that a node has failed the run, and gives the error for a client that cannot have it run again.
    pub fn lose(&self, node: NodeId, cause: impl ToString) -> Error {
        let first = self.lost.get_or_init(|| node);
        SqlState::INSUFFICIENT_RESOURCES
            .error(format!("node {first} was lost while it ran a part of the query"))
            .with_detail(cause.to_string())
            .with_hint("The rows so far are not all. Run the query again.")
    }

    pub fn gone(&self) -> Error {
        self.lose(self.database.engine.id(), "Its part was ended.")
    }

    /// Another node's answer, unless it is an error.
    pub async fn ask(&self, node: NodeId, question: Question) -> Result<Answer> {
        let answer = self.database.engine.ask_extension(node, question.lane(), question.encode(self.run)).await;
        match message::decode(&answer.map_err(|cause| self.lose(node, cause))?) {
            Ok(Answer::Failed(fault)) => Err(fault.into_error()),
            Ok(Answer::Gone) => Err(self.lose(node, "It has restarted, or did not hear from the query's node.")),
            Ok(answer) => Ok(answer),
            Err(cause) => Err(self.lose(node, cause)),
        }
    }

    /// Asks without waiting, and without blame if there is no answer.
    pub fn tell(&self, node: NodeId, question: Question) {
        let (engine, lane, question) = (self.database.engine.clone(), question.lane(), question.encode(self.run));
        let ask = async move { drop(engine.ask_extension(node, lane, question).await) };
        self.database.engine.runtime.spawn(Box::pin(ask));
    }

    pub fn codec(&self) -> Codec {
        Codec { width: self.width.clone(), dropped: self.ended.clone() }
    }

    pub fn context(&self, id: TaskId, task_count: usize) -> Arc<TaskContext> {
        let state = &self.database.queries.state;
        let config = (state.config().clone().with_batch_size(self.width.batch_rows))
            .with_extension(Arc::new(DistributedTaskContext { task_index: id.task, task_count }))
            .with_distributed_channel_resolver(Channels { database: self.database.clone(), run: self.run });
        Arc::new(TaskContext::from(state).with_session_config(config))
    }

    pub fn take(&self, id: TaskId, plan: Step, context: Arc<TaskContext>) {
        self.tasks.send_modify(|tasks| {
            if !self.ended.is_cancelled() {
                tasks.entry(id).or_insert(Task { plan, context });
            }
        });
    }

    /// A task's reader may ask before its plan has come.
    async fn execute(self: Arc<Self>, (id, partition): FlowId) -> Result<SendableRecordBatchStream> {
        let mut tasks = self.tasks.subscribe();
        let taken = async { tasks.wait_for(|tasks| tasks.contains_key(&id)).await.ok()?.get(&id).cloned() };
        let Task { plan, context } =
            self.ended.run_until_cancelled(taken).await.flatten().ok_or_else(|| self.gone())?;
        if partition >= plan.output_partitioning().partition_count() {
            return Err(malformed("a task has no such partition"));
        }
        plan.execute(partition, context).sql()
    }

    fn batches(self: &Arc<Self>, id: FlowId) -> impl Stream<Item = Result<RecordBatch>> + use<> {
        stream::once(self.clone().execute(id)).map_ok(|batches| batches.map(ToSql::sql)).try_flatten()
    }

    /// For a reader on this node. Nothing runs until it asks.
    pub fn read(self: Arc<Self>, id: FlowId) -> BoxStream<'static, Result<RecordBatch>> {
        stream::once(async move { self.threads.stream(self.batches(id), ()) }).flatten().boxed()
    }

    fn open_flow(self: &Arc<Self>, id: FlowId) -> OpenFlow {
        let mut meter = self.width.meter();
        let encode = move |batch: Result<RecordBatch>| {
            let bytes = frames::encode(&batch?)?;
            meter.cover(bytes.len()).map(|()| bytes)
        };
        let flow =
            Flow { batches: self.threads.stream(self.batches(id).map(encode), ()), unsent: Bytes::new(), pulls: 0 };
        OpenFlow { flow: Arc::new(flow.into()), closed: self.ended.child_token().drop_guard() }
    }

    async fn pull(self: &Arc<Self>, id: FlowId, number: u64) -> Result<Answer> {
        let (flow, closed) = {
            let mut flows = self.flows.lock();
            match flows.entry(id).or_insert_with(|| (!self.ended.is_cancelled()).then(|| self.open_flow(id))) {
                Some(open) => (open.flow.clone(), open.closed.token().clone()),
                None => return Ok(Answer::Gone),
            }
        };
        let next = async {
            let mut flow = flow.lock().await;
            if flow.pulls != number {
                return Ok(Answer::Gone);
            }
            flow.pulls += 1;
            if flow.unsent.is_empty() {
                let Some(batch) = flow.batches.try_next().await? else { return Ok(Answer::Ended) };
                flow.unsent = batch;
            }
            let length = flow.unsent.len().min(MAX_PIECE_BYTES);
            Ok(Answer::Piece { bytes: flow.unsent.split_to(length), is_last: flow.unsent.is_empty() })
        };
        let answer = closed.run_until_cancelled(next).await.unwrap_or(Ok(Answer::Gone));
        if !matches!(answer, Ok(Answer::Piece { .. })) {
            let _over = self.flows.lock().insert(id, None);
        }
        answer
    }

    async fn close(self: &Arc<Self>, id: FlowId) -> Result<()> {
        let has_started = self.flows.lock().insert(id, None).is_some();
        if has_started {
            return Ok(());
        }
        // An exchange keeps the rows of a partition until it has been started and dropped.
        self.threads.run(self.clone().execute(id)).await.map(drop)
    }

    /// For each step, from the top down.
    pub fn measure(&self, id: TaskId) -> Result<Vec<Figures>> {
        let (task, mut all) = (self.tasks.borrow().get(&id).cloned().ok_or_else(|| self.gone())?, Vec::new());
        let visit = |step: &Step| {
            let metrics = step.metrics().unwrap_or_default();
            all.push(Figures { rows: metrics.output_rows(), nanoseconds: metrics.elapsed_compute() });
            Ok(TreeNodeRecursion::Continue)
        };
        task.plan.apply(visit).sql()?;
        Ok(all)
    }

    async fn answer(self: &Arc<Self>, question: Question) -> Result<Answer> {
        let engine = &self.database.engine;
        match question {
            Question::Open { .. } | Question::Keep => self.heard_at.store(engine.runtime.steady(), Ordering::Relaxed),
            Question::End => self.end(),
            Question::Settle => {
                // The errors of a node that is stopping are not the query's.
                let is_up = engine.metadata().nodes.get(&engine.id()).is_some_and(|node| node.status == Status::Up);
                let lost = self.lost.get().copied().or((!is_up).then(|| engine.id()));
                return Ok(Answer::Settled { batch_rows: self.width.settle(), lost });
            }
            Question::Take(id, task_count, stage) => {
                let part = self.clone();
                let take = move || {
                    let context = part.context(id, task_count);
                    part.codec().receive(stage, &part.database, &context).map(|plan| part.take(id, plan, context))
                };
                self.threads.run(Queries::aside(take)).await?;
            }
            Question::Pull(id, number) => return self.pull(id, number).await,
            Question::Close(id) => self.close(id).await?,
            Question::Measure(id) => return self.measure(id).map(Answer::Figures),
        }
        Ok(Answer::Done)
    }
}

/// Answers another node.
pub async fn answer(database: &Arc<Database>, question: &[u8]) -> Bytes {
    let answer = async {
        let (run, question) = Question::decode(question)?;
        if let Question::Open { version, owner, batch_rows: batch_rows @ 1.., is_large } = &question
            && version == VERSION
        {
            let queries = &database.queries;
            let threads = if *is_large { queries.threads_for_large().await } else { &queries.threads };
            let part = Part::open(database, run, Arc::new(Width::new(&queries.state, *batch_rows)), threads.share());
            database.engine.runtime.spawn(Box::pin(part.watch(*owner)));
        }
        let Some(part) = database.parts.get(run) else { return Ok(Answer::Gone) };
        let answer = part.answer(question).await;
        // Steps that were stopped may have given anything.
        if part.ended.is_cancelled() { Ok(Answer::Gone) } else { answer }
    };
    message::encode(&answer.await.unwrap_or_else(|error: Error| Answer::Failed(Fault::of(error)))).into()
}
