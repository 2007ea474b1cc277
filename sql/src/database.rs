//! One node's shared state, and the work that it does in the background.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use millrace_engine::{Engine, LogId, Offset};
use millrace_types::{Error, Result};
use parking_lot::{Mutex, RwLock};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::catalog::Committed;
use crate::error::ToSql;
use crate::history::{History, HistoryLocation};
use crate::query::Queries;

/// The stack that a thread needs to run a [`Session`](crate::Session). Statements are parsed and planned by
/// recursion. Only the pages that are touched take memory.
pub const STACK_BYTES: usize = 256 << 20;

const TICK: Duration = Duration::from_millis(200);
const RETRY_AFTER: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct Limits {
    pub max_row_bytes: usize,
    pub max_nesting: usize,
    /// For all queries together.
    pub query_memory: usize,
}

pub struct Options {
    pub engine: millrace_engine::Options,
    pub history: HistoryLocation,
    /// On the real disk, whatever the engine's is.
    pub spill_directory: PathBuf,
    pub limits: Limits,
}

pub struct Database {
    pub(crate) engine: Arc<Engine>,
    pub(crate) history: Arc<History>,
    pub(crate) queries: Queries,
    pub(crate) limits: Limits,
    /// Lets DDL statements that commit at once take turns, where they would otherwise conflict.
    pub(crate) ddl_turn: tokio::sync::Mutex<()>,
    committed: RwLock<Arc<Committed>>,
    converting: tokio::sync::Mutex<()>,
    failed_conversions: Mutex<HashMap<LogId, Instant>>,
    stop: CancellationToken,
    tasks: TaskTracker,
}

impl Database {
    pub async fn open(options: Options) -> Result<Arc<Self>> {
        let engine = Engine::open(options.engine).await.sql()?;
        let database = Self {
            history: History::open(options.history, &engine).await?,
            queries: Queries::new(options.limits.query_memory, &options.spill_directory)?,
            committed: RwLock::new(Arc::new(Committed::default().updated(engine.metadata())?)),
            engine,
            limits: options.limits,
            ddl_turn: Default::default(),
            converting: Default::default(),
            failed_conversions: Default::default(),
            stop: CancellationToken::new(),
            tasks: TaskTracker::new(),
        };
        Ok(Arc::new(database))
    }

    /// Starts retention, conversion and checkpoints. Without this, only `CHECKPOINT` runs them.
    pub fn start_background_work(self: &Arc<Self>) {
        let database = self.clone();
        self.tasks.spawn(async move {
            let mut pause = TICK;
            while database.rest(pause).await {
                pause = database
                    .upkeep()
                    .await
                    .inspect_err(|error| tracing::warn!("upkeep failed: {error}"))
                    .map_or(RETRY_AFTER, |()| TICK);
            }
        });
        let database = self.clone();
        self.tasks.spawn(async move {
            while database.rest(TICK).await {
                database.convert_in_turn().await;
            }
        });
    }

    /// Returns false once the database is closing.
    async fn rest(&self, pause: Duration) -> bool {
        self.stop.run_until_cancelled(tokio::time::sleep(pause)).await.is_some()
    }

    /// Stops the background work and flushes everything. Sessions must have ended.
    pub async fn close(&self) -> Result<()> {
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        let engine = self.engine.clone();
        tokio::task::spawn_blocking(move || engine.close()).await.map_err(Error::internal)?.sql()
    }

    /// Why the node takes no writes, if it does not.
    pub fn failure(&self) -> Option<&str> {
        self.engine.store.failure()
    }

    pub(crate) fn committed(&self) -> Result<Arc<Committed>> {
        let known = self.committed.read().clone();
        if Arc::ptr_eq(&known.metadata, &self.engine.metadata()) {
            return Ok(known);
        }
        let mut committed = self.committed.write();
        *committed = Arc::new(committed.updated(self.engine.metadata())?);
        Ok(committed.clone())
    }

    async fn upkeep(&self) -> Result<()> {
        self.history.remove(self.engine.upkeep().await.map_err(millrace_engine::Error::before_decision).sql()?).await;
        Ok(())
    }

    /// The logs that have closed segments to convert, each with the offset where those end.
    fn backlog(&self) -> Vec<(LogId, Offset)> {
        let states =
            self.engine.store.states().into_iter().filter(|(log, _)| log.topic != millrace_engine::TopicId::INTERNAL);
        let closed_end = |state: &millrace_engine::log::LogState| {
            Some(state.closed.last()?.offsets.end).filter(|end| *end > state.converted_offset)
        };
        states.filter_map(|(log, state)| Some((log, closed_end(&state)?))).collect()
    }

    /// Converts a log's next segment, unless history reaches `end`. Returns whether it did.
    async fn convert(&self, log: LogId, end: Offset) -> Result<bool> {
        let _converting = self.converting.lock().await;
        let view = self.engine.snapshot(&[log], None).await.sql()?.views.swap_remove(0);
        // Taken after the view, so that it has every column of the view's rows.
        match self.committed()?.get(log.topic).filter(|_| view.state.converted_offset < end) {
            Some(topic) => self.history.convert_next(&self.engine, topic.clone(), view, self.stop.clone()).await,
            None => Ok(false),
        }
    }

    /// One segment of each log in turn, until none is ready. A log that fails rests, so the others go on.
    async fn convert_in_turn(&self) {
        let mut has_converted = true;
        while std::mem::take(&mut has_converted) && !self.stop.is_cancelled() {
            self.failed_conversions.lock().retain(|_, failed| failed.elapsed() < RETRY_AFTER);
            for (log, end) in self.backlog() {
                if self.stop.is_cancelled() || self.failed_conversions.lock().contains_key(&log) {
                    continue;
                }
                match self.convert(log, end).await {
                    Ok(converted) => has_converted |= converted,
                    Err(error) => {
                        tracing::error!("could not convert a segment of log {log}: {error}");
                        self.failed_conversions.lock().insert(log, Instant::now());
                    }
                }
            }
        }
    }

    /// `CHECKPOINT`. It runs as a task of its own, so a cancel stops only the wait for it.
    pub(crate) async fn catch_up(self: &Arc<Self>) -> Result<()> {
        let database = self.clone();
        let task = self.tasks.spawn(async move {
            database.engine.close_segments(|_| true).await.map_err(millrace_engine::Error::before_decision).sql()?;
            database.upkeep().await?;
            let mut result = Ok(());
            for (log, end) in database.backlog() {
                let convert_all = async {
                    while database.convert(log, end).await? {}
                    Ok(())
                };
                result = result.and(convert_all.await);
            }
            result.and(database.upkeep().await)
        });
        task.await.map_err(Error::internal)?
    }
}
