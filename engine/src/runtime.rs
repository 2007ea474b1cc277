//! Time, tasks and randomness. They are passed in, so that a simulation can run the same code from a seed.

use std::pin::pin;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use futures::future::{BoxFuture, Either, poll_immediate, select};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use crate::{Error, Result};

/// Microseconds: since 1970 for an instant, or a length of time.
pub type Micros = i64;

pub const MILLISECOND: Micros = 1000;
pub const SECOND: Micros = 1000 * MILLISECOND;
/// A wait with no limit.
pub const FOREVER: Micros = 100 * 365 * 86_400 * SECOND;

pub type Task = BoxFuture<'static, ()>;

pub trait Runtime: Send + Sync {
    fn wall(&self) -> Micros;
    /// The wall time at start, plus the monotonic time since. Every timeout runs on it.
    fn steady(&self) -> Micros;
    fn random(&self) -> u64;
    fn sleep(&self, length: Micros) -> Task;
    fn spawn(&self, task: Task);
    /// Runs a task that may wait for the disk.
    fn spawn_blocking(&self, task: Task);

    /// The time by which data ages. A wall clock that jumps ahead does not move it.
    fn for_expiry(&self) -> Micros {
        self.wall().min(self.steady())
    }
}

impl dyn Runtime {
    /// None if `work` has not ended within `length`.
    pub async fn within<T>(&self, length: Micros, work: impl Future<Output = T>) -> Option<T> {
        let mut work = pin!(work);
        if let Some(output) = poll_immediate(&mut work).await {
            return Some(output);
        }
        match select(work, self.sleep(length)).await {
            Either::Left((output, _)) => Some(output),
            Either::Right(_) => None,
        }
    }

    pub(crate) async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (sender, receiver) = oneshot::channel();
        self.spawn_blocking(Box::pin(async move { drop(sender.send(work())) }));
        receiver.await.unwrap_or_else(|_| Err(Error::stopping()))
    }
}

/// The system's clocks, and the Tokio runtime in which it was made.
pub struct SystemRuntime {
    tokio: Handle,
    started: Instant,
    wall_at_start: Micros,
}

#[expect(clippy::disallowed_methods, reason = "this is where the real time comes in")]
fn wall() -> Micros {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_micros() as Micros)
}

impl Default for SystemRuntime {
    #[expect(clippy::disallowed_methods, reason = "this is where the real time comes in")]
    fn default() -> Self {
        Self { tokio: Handle::current(), started: Instant::now(), wall_at_start: wall() }
    }
}

#[expect(clippy::disallowed_methods, reason = "this is where timers and randomness come in")]
impl Runtime for SystemRuntime {
    fn wall(&self) -> Micros {
        wall()
    }

    fn steady(&self) -> Micros {
        self.wall_at_start + self.started.elapsed().as_micros() as Micros
    }

    fn random(&self) -> u64 {
        rand::random()
    }

    fn sleep(&self, length: Micros) -> Task {
        let _context = self.tokio.enter();
        Box::pin(tokio::time::sleep(Duration::from_micros(length.max(0) as u64)))
    }

    fn spawn(&self, task: Task) {
        self.tokio.spawn(task);
    }

    fn spawn_blocking(&self, task: Task) {
        // The caller's own threads do it, so a query's reads have that query's priority, and no other work has.
        let tokio = Handle::try_current().unwrap_or_else(|_| self.tokio.clone());
        tokio.spawn_blocking(move || futures::executor::block_on(task));
    }
}
