//! What a session needs of its connection, and what can interrupt a statement.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use bytes::Bytes;
use futures::future::{Either, poll_immediate, select};
use millrace_types::copy::Writer;
use millrace_types::tuple::Rows;
use millrace_types::{Column, Context, Error, Format, Result, SqlState};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::access::Quota;
use crate::scan::sleep_until;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Notice,
    Warning,
    Error,
    /// The connection ends.
    Fatal,
}

pub enum Reply<'a> {
    ParameterDescription(&'a [u32]),
    /// There is one format for each column, here and in the next.
    RowDescription(&'a [Column], &'a [Format]),
    Rows(&'a Rows, &'a [Column], &'a [Format], &'a Context),
    NoData,
    Complete(&'a str),
    EmptyQuery,
    Suspended,
    Report(Severity, &'a Error),
    ParameterStatus(&'a str, &'a str),
    CopyIn(Format, usize),
    CopyOut(Format, usize),
    CopyRows(&'a Rows, &'a Writer),
    CopyData(&'a [u8]),
    CopyDone,
}

/// Its futures must be safe to drop.
#[async_trait]
pub trait Client: Send {
    /// Buffers a reply.
    fn send(&mut self, reply: Reply<'_>) -> Result<()>;
    /// Whether enough is buffered to be worth a flush.
    fn is_full(&self) -> bool;
    async fn flush(&mut self) -> Result<()>;
    /// The next piece of COPY input, or None at its end.
    async fn copy_data(&mut self) -> Result<Option<Bytes>>;
    /// Returns only when the client has gone.
    async fn gone(&mut self) -> Error;
}

const MAX_WAITING_NOTICES: usize = 10_000;

/// Notices that wait to be sent. Any more than the most are dropped.
#[derive(Clone, Default)]
pub struct Notices(Arc<Mutex<Vec<(Severity, Error)>>>);

impl Notices {
    pub fn push(&self, severity: Severity, notice: Error) {
        let mut waiting = self.0.lock();
        if waiting.len() < MAX_WAITING_NOTICES {
            waiting.push((severity, notice));
        }
    }

    pub fn take(&self) -> Vec<(Severity, Error)> {
        std::mem::take(&mut self.0.lock())
    }
}

/// Stops a session's statement from outside. A commit is never stopped.
#[derive(Default)]
pub struct Interrupt {
    is_cancelled: AtomicBool,
    is_terminated: AtomicBool,
    raised: Notify,
    pub(crate) activity: Mutex<super::activity::Activity>,
}

impl Interrupt {
    /// Fails the statement that is running, if one is.
    pub fn cancel(&self) {
        self.is_cancelled.store(true, Ordering::Release);
        self.raised.notify_waiters();
    }

    /// Ends the session.
    pub fn terminate(&self) {
        self.is_terminated.store(true, Ordering::Release);
        self.raised.notify_waiters();
    }

    /// Forgets a cancel that came while nothing ran.
    pub fn clear(&self) {
        self.is_cancelled.store(false, Ordering::Release);
    }

    pub fn check_terminated(&self) -> Result<()> {
        if self.is_terminated.load(Ordering::Acquire) {
            return Err(SqlState::ADMIN_SHUTDOWN.error("terminating connection due to administrator command"));
        }
        Ok(())
    }

    fn check(&self) -> Result<()> {
        self.check_terminated()?;
        if self.is_cancelled.load(Ordering::Acquire) {
            return Err(SqlState::QUERY_CANCELED.error("canceling statement due to user request"));
        }
        Ok(())
    }

    async fn until(&self, matters: impl Fn(&Error) -> bool) -> Error {
        loop {
            let raised = self.raised.notified();
            match self.check() {
                Err(error) if matters(&error) => return error,
                _ => raised.await,
            }
        }
    }

    pub async fn terminated(&self) -> Error {
        self.until(|error| error.state == SqlState::ADMIN_SHUTDOWN).await
    }
}

/// A time, and the error that passing it gives.
pub type Deadline = (Instant, fn() -> Error);

struct Guard {
    interrupt: Arc<Interrupt>,
    deadline: Option<Deadline>,
    has_committed: bool,
}

impl Guard {
    fn check(&self) -> Result<()> {
        if self.has_committed {
            return Ok(());
        }
        self.interrupt.check()?;
        self.deadline.filter(|(at, _)| *at <= Instant::now()).map_or(Ok(()), |(_, error)| Err(error()))
    }

    async fn run<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.check()?;
        tokio::select! {
            biased;
            result = work => result,
            error = self.interrupt.until(|_| true), if !self.has_committed => Err(error),
            error = self.interrupt.terminated(), if self.has_committed => Err(SqlState::CONNECTION_FAILURE.error(error.to_string())),
            () = sleep_until(self.deadline.map(|(at, _)| at)) => Err(self.deadline.map_or_else(|| Error::internal("no deadline"), |(_, error)| error())),
        }
    }
}

/// A running statement's hold on its client. Every wait goes through it, and so can be interrupted.
pub struct Link<'a> {
    client: &'a mut dyn Client,
    guard: Guard,
    quota: Quota,
    has_unflushed_rows: bool,
}

impl<'a> Link<'a> {
    pub fn new(
        client: &'a mut dyn Client,
        interrupt: Arc<Interrupt>,
        quota: Quota,
        deadline: Option<Deadline>,
    ) -> Self {
        Self { client, guard: Guard { interrupt, deadline, has_committed: false }, quota, has_unflushed_rows: false }
    }

    /// From here on an error would tell the client that nothing was stored, so only a lost connection can end the
    /// statement.
    pub fn note_commit(&mut self) {
        (self.guard.has_committed, self.guard.deadline) = (true, None);
    }

    pub fn send(&mut self, reply: Reply<'_>) -> Result<()> {
        self.client.send(reply)
    }

    pub async fn send_rows(&mut self, reply: Reply<'_>) -> Result<()> {
        if let Reply::Rows(rows, ..) | Reply::CopyRows(rows, _) = &reply
            && let Some(wait) = self.quota.charge(rows.byte_size())
        {
            Box::pin(self.wait(wait)).await?;
        }
        self.client.send(reply)?;
        self.has_unflushed_rows = true;
        if self.client.is_full() {
            self.flush().await?;
            // A client that keeps up would otherwise keep the thread from the others.
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    pub async fn flush(&mut self) -> Result<()> {
        self.has_unflushed_rows = false;
        self.guard.run(self.client.flush()).await
    }

    /// Runs `work`, which is dropped if the statement is interrupted. When rows pause, those before are flushed.
    pub async fn wait<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.guard.check()?;
        let mut work = pin!(work);
        if let Some(result) = poll_immediate(&mut work).await {
            return result;
        }
        if self.has_unflushed_rows {
            self.flush().await?;
        }
        let gone = self.client.gone();
        let unless_gone = async {
            match select(work, gone).await {
                Either::Left((result, _)) => result,
                Either::Right((error, _)) => Err(error),
            }
        };
        self.guard.run(unless_gone).await
    }

    /// A COPY's transaction gets a `deadline` only once it has sent rows.
    pub async fn copy_data(&mut self, deadline: Option<Deadline>) -> Result<Option<Bytes>> {
        self.guard.deadline = self.guard.deadline.into_iter().chain(deadline).min_by_key(|(at, _)| *at);
        self.guard.run(self.client.copy_data()).await
    }
}
