//! Mending a replica: cutting off what its leader lacks, throwing away what is damaged, and copying what the leader
//! has only as whole segments.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Role;
use crate::controller::Command;
use crate::log::{Entry, Log, Scan, Span, Tail};
use crate::{Engine, Epoch, Error, LogId, MILLISECOND, Micros, Result, SECOND};

pub(super) const COPY_BYTES: usize = 4 << 20;
const RETRY_AFTER: Micros = 200 * MILLISECOND;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Job {
    /// The tail is truncated, and the files must follow.
    Cut,
    Discard {
        keeps_copy: bool,
    },
    /// It is the leader of this epoch that is at fault.
    Depose(Epoch),
    /// The log is empty, and the leader's does not start at the beginning.
    Copy,
}

#[derive(Default)]
struct Queue {
    jobs: Mutex<Vec<(Arc<Log>, Job)>>,
    added: Notify,
}

impl Queue {
    async fn take(&self) -> Vec<(Arc<Log>, Job)> {
        self.added.notified().await;
        std::mem::take(&mut self.jobs.lock())
    }
}

/// Writes may be waiting for a cut, so it does not queue behind a copy.
#[derive(Default)]
pub(crate) struct Repairs {
    cuts: Queue,
    others: Queue,
}

impl Repairs {
    pub(super) fn begin(&self, log: &Arc<Log>, tail: &mut Tail, job: Job) {
        tail.is_in_repair = true;
        let queue = if job == Job::Cut { &self.cuts } else { &self.others };
        queue.jobs.lock().push((log.clone(), job));
        queue.added.notify_one();
    }
}

impl Engine {
    pub(crate) fn start_repairs(self: &Arc<Self>) {
        self.spawn(self.clone().run_cuts());
        self.spawn(self.clone().run_rebuilds());
        self.spawn(self.clone().run_arrivals());
        self.spawn(self.clone().adopt_arrivals());
        self.spawn(self.clone().run_departures());
    }

    /// Reads this node's replica. If that is damaged, and another can stand in, it will be rebuilt.
    pub(crate) fn scan_locally(&self, scan: &Scan) -> Result<Vec<Entry>> {
        self.store.scan(scan).inspect_err(|error| self.note_damage(scan.log, error))
    }

    pub(crate) fn note_damage(&self, id: LogId, error: &Error) {
        let metadata = self.metadata();
        let mut others = metadata.partition(id).into_iter().flat_map(|partition| partition.serving(&metadata.nodes));
        if error.is_loss()
            && others.any(|node| node != self.id())
            && let Some(log) = self.store.find(id)
            && let tail = &mut *log.tail.lock()
            && !tail.is_in_repair
            && metadata.partition(id).is_some_and(|partition| partition.replicas.contains(&self.id()))
        {
            let (topic, partition) = (metadata.topic_of(id), id.partition);
            tracing::error!(topic, partition, %error, "this node will copy a damaged replica from another");
            self.repairs.begin(&log, tail, Job::Discard { keeps_copy: true });
        }
    }

    /// Files that are half changed take no entries, so this does not give up.
    pub(super) async fn persist(self: &Arc<Self>, work: impl Fn(&Self) -> Result<()> + Clone + Send + 'static) {
        loop {
            let (engine, work) = (self.clone(), work.clone());
            let flushed = self.store.barrier().await;
            match flushed.and(self.runtime.blocking(move || work(&engine)).await) {
                Ok(()) => return,
                Err(_) if self.store.failure().is_some() => std::future::pending().await,
                Err(error) => tracing::warn!(%error, retrying = true, "could not repair a replica"),
            }
            self.runtime.sleep(SECOND).await;
        }
    }

    async fn run_cuts(self: Arc<Self>) {
        loop {
            let logs: Vec<Arc<Log>> = self.repairs.cuts.take().await.into_iter().map(|(log, _)| log).collect();
            if !logs.is_empty() {
                let cut = logs.clone();
                self.persist(move |engine| engine.store.cut_files(&cut)).await;
                logs.iter().for_each(|log| log.tail.lock().is_in_repair = false);
            }
        }
    }

    async fn run_rebuilds(self: Arc<Self>) {
        loop {
            for (log, job) in self.repairs.others.take().await {
                let result = match job {
                    Job::Discard { keeps_copy } => self.discard(&log, keeps_copy).await,
                    Job::Depose(epoch) => self.insist_on(|| Command::Depose { log: log.id, epoch }).await,
                    _ => self.copy(&log).await,
                };
                if let Err(error) = result {
                    let metadata = self.metadata();
                    let (topic, partition) = (metadata.topic_of(log.id), log.id.partition);
                    tracing::warn!(topic, partition, %error, retrying = true, "could not rebuild a replica");
                    self.runtime.sleep(RETRY_AFTER).await;
                }
                log.tail.lock().is_in_repair = false;
            }
        }
    }

    /// The controller hears of it first, so that this replica is not elected for what it no longer has.
    async fn discard(self: &Arc<Self>, log: &Arc<Log>, keeps_copy: bool) -> Result<()> {
        self.insist_on(|| Command::Discard { node: self.id(), log: log.id }).await?;
        self.discard_files(log, keeps_copy).await;
        Ok(())
    }

    /// It leaves a log that has been elected meanwhile as it is.
    pub(crate) async fn discard_files(self: &Arc<Self>, log: &Arc<Log>, keeps_copy: bool) {
        drop(self.store.barrier().await);
        {
            let tail = &mut *log.tail.lock();
            if tail.role.leadership().is_some() {
                return;
            }
            self.store.empty(log, tail);
        }
        let log = log.clone();
        self.persist(move |engine| engine.store.remove_emptied(std::slice::from_ref(&log), keeps_copy)).await;
    }

    async fn copy(self: &Arc<Self>, log: &Arc<Log>) -> Result<()> {
        let (id, copied) = (log.id, self.copy_files(log).await);
        if copied.is_ok() {
            self.persist(|engine| engine.store.checkpoint()).await;
        } else {
            self.persist(move |engine| engine.store.files.remove_log(id, false)).await;
        }
        copied
    }

    /// No checkpoint names the files until all are synced, so a crash leaves an empty log.
    async fn copy_files(self: &Arc<Self>, log: &Arc<Log>) -> Result<()> {
        let (id, (state, _hold)) = (log.id, self.leaders_state(log.id, SECOND).await?);
        for segment in state.segments() {
            let (base, mut position, mut byte) = (segment.base, segment.base, 0);
            while byte < segment.bytes {
                let (segment, span) = (segment.clone(), Span::From { position, byte });
                let entries = self
                    .scan_anywhere(Scan { log: id, end: state.end(), segment, span, max_bytes: COPY_BYTES })
                    .await?;
                let (engine, at) = (self.clone(), byte);
                position.0 += entries.len() as u64;
                byte += entries.iter().map(|entry| entry.header.entry_bytes()).sum::<u64>();
                self.runtime.blocking(move || engine.store.write_copy(id, base, at, &entries)).await?;
            }
        }
        let (engine, copied) = (self.clone(), state.clone());
        self.runtime.blocking(move || engine.store.sync_copy(id, &copied)).await?;
        let tail = &mut *log.tail.lock();
        if !matches!(tail.role, Role::Follower(_)) {
            return Err(Error::unavailable("this node no longer follows it"));
        }
        tail.replace(state);
        Ok(())
    }
}
