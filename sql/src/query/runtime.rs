//! Where queries run: on threads apart from the connections' and the log's, within one pool of memory.
//!
//! A large query has threads in the kernel's idle class, which give way at once to any other that wakes. A low
//! priority would not do: a write wakes several threads, and each could wait out a time slice.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use datafusion::common::config::ConfigNonZeroUsize;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, SessionStateBuilder, SessionStateDefaults};
use datafusion::prelude::SessionConfig;
use futures::stream::{self, BoxStream, Stream, StreamExt};
use millrace_types::{Error, Result};
use thread_priority::{NormalThreadSchedulePolicy, ThreadPriority, ThreadSchedulePolicy};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::memory::{Meter, Pool};
use crate::error::ToSql;
use crate::{STACK_BYTES, plan};

/// Cores have time to spare if an idle thread gets so many turns in so long.
const SPARE_TURNS: usize = 8;
const SPARE_WAIT: Duration = Duration::from_millis(100);

pub struct Queries {
    /// Each statement starts from a copy.
    pub state: SessionState,
    pub threads: Threads,
    idle_threads: Threads,
}

pub struct Threads {
    handle: Handle,
    runtime: Option<Runtime>,
}

fn become_idle() {
    let (thread, idle) = (thread_priority::thread_native_id(), NormalThreadSchedulePolicy::Idle);
    let policy = ThreadSchedulePolicy::Normal(idle);
    if let Err(error) = thread_priority::set_thread_priority_and_policy(thread, ThreadPriority::Min, policy) {
        tracing::debug!("a large query may run at full priority: {error}");
    }
}

impl Queries {
    /// Sorts and aggregates that outgrow `memory_bytes` spill into `spill_directory`, which is emptied first.
    pub fn new(memory_bytes: usize, spill_directory: &Path) -> Result<Self> {
        if spill_directory.exists() {
            std::fs::remove_dir_all(spill_directory).sql()?;
        }
        let spill =
            DiskManagerBuilder::default().with_mode(DiskManagerMode::Directories(vec![spill_directory.to_owned()]));
        let environment = RuntimeEnvBuilder::new()
            .with_memory_pool(Arc::new(Pool::new(memory_bytes)))
            .with_disk_manager_builder(spill);
        let mut config = SessionConfig::new();
        let options = config.options_mut();
        let sort_reserve = &mut options.execution.sort_spill_reservation_bytes;
        *sort_reserve = (*sort_reserve).min(memory_bytes / 32 / options.execution.target_partitions);
        // Merging spilled runs holds a few batches of each, so a small pool needs small batches.
        options.execution.batch_size = ConfigNonZeroUsize::try_new((memory_bytes >> 16).clamp(256, 8192)).sql()?;
        // Whether a column may be NULL is not worked out alike in every step, and need not be.
        options.execution.skip_physical_aggregate_schema_check = true;
        let builder = SessionStateBuilder::new().with_config(config).with_runtime_env(environment.build_arc().sql()?);
        let state = builder
            .with_aggregate_functions(SessionStateDefaults::default_aggregate_functions())
            .with_window_functions(SessionStateDefaults::default_window_functions())
            .with_optimizer_rules(plan::rules())
            .build();
        let (threads, idle_threads) = (Threads::new("query", || {})?, Threads::new("large query", become_idle)?);
        Ok(Self { state, threads, idle_threads })
    }

    /// Where a large query is to run. On cores that are full, it would never end in the idle class.
    pub async fn threads_for_large(&self) -> &Threads {
        let turns = self.idle_threads.handle.spawn_blocking(|| (0..SPARE_TURNS).for_each(|_| std::thread::yield_now()));
        if tokio::time::timeout(SPARE_WAIT, turns).await.is_ok() { &self.idle_threads } else { &self.threads }
    }

    /// For planning, which cannot be stopped halfway: on a thread of its own, a slow plan holds no other query up.
    pub async fn aside<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
        tokio::task::spawn_blocking(work).await.map_err(Error::internal)?
    }

    /// For rows that are held outside DataFusion, to count against the same limit.
    pub fn reservation(&self, holder: &str) -> MemoryReservation {
        MemoryConsumer::new(holder).register(&self.state.runtime_env().memory_pool)
    }

    pub fn meter(&self, holder: &'static str) -> Meter {
        Meter::new(self.state.runtime_env().memory_pool.clone(), holder)
    }
}

impl Threads {
    fn new(name: &str, at_start: fn()) -> Result<Self> {
        let mut builder = Builder::new_multi_thread();
        builder.thread_name(name).thread_stack_size(STACK_BYTES).on_thread_start(at_start).enable_time();
        let runtime = builder.build().sql()?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }

    /// The same threads, for as long as their owner keeps them.
    pub fn share(&self) -> Self {
        Self { handle: self.handle.clone(), runtime: None }
    }

    /// Those that the caller runs on.
    pub fn current() -> Self {
        Self { handle: Handle::current(), runtime: None }
    }

    /// Dropping the future stops the work. A panic in it becomes an error.
    pub async fn run<T: Send + 'static>(&self, work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
        AbortOnDropHandle::new(self.handle.spawn(work)).await.map_err(Error::internal)?
    }

    /// Drives a stream one item ahead of its reader. `guard` is dropped when the reader is.
    pub fn stream<T: Send + 'static>(
        &self,
        items: impl Stream<Item = Result<T>> + Send + 'static,
        guard: impl Send + 'static,
    ) -> BoxStream<'static, Result<T>> {
        let (sender, receiver) = mpsc::channel(1);
        let task = AbortOnDropHandle::new(self.handle.spawn(async move {
            let mut items = std::pin::pin!(items);
            while let Ok(room) = sender.reserve().await
                && let Some(item) = items.next().await
            {
                let has_failed = item.is_err();
                room.send(item);
                if has_failed {
                    break;
                }
            }
        }));
        let next = |(mut receiver, task, guard): (mpsc::Receiver<Result<T>>, AbortOnDropHandle<()>, _)| async move {
            match receiver.recv().await {
                Some(item) => Ok(Some((item?, (receiver, task, guard)))),
                // A task that panicked must not pass for one that finished.
                None => task.await.map(|()| None).map_err(Error::internal),
            }
        };
        stream::try_unfold((receiver, task, guard), next).boxed()
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
