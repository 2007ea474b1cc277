//! The set of a node's logs, and the locks around them.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU8;
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, watch};

use super::agenda::Agenda;
use super::append::Queue;
use super::files::{Files, Layout};
use super::flush::Flusher;
use super::index::Indexes;
use super::{Identity, LogState, Tail};
use crate::disk::File;
use crate::meters::Histogram;
use crate::{Error, LogId, Result, Runtime, TopicId};

pub(crate) struct Log {
    pub id: LogId,
    pub tail: Mutex<Tail>,
    /// Shared by the logs of a topic.
    pub changed: watch::Sender<()>,
    /// A bit for each chore that has been told of a change, and has not looked yet.
    pub(super) stirred: AtomicU8,
}

impl Log {
    pub fn state(&self) -> Arc<LogState> {
        self.tail.lock().published.clone()
    }
}

#[derive(Default)]
pub(super) struct Logs {
    pub by_id: BTreeMap<LogId, Arc<Log>>,
    pub signals: BTreeMap<TopicId, watch::Sender<()>>,
}

impl Logs {
    pub fn get_or_add(&mut self, id: LogId, tail: impl FnOnce() -> Tail) -> &Arc<Log> {
        self.by_id.entry(id).or_insert_with(|| {
            let changed = self.signals.entry(id.topic).or_default().clone();
            Arc::new(Log { id, tail: Mutex::new(tail()), changed, stirred: AtomicU8::new(0) })
        })
    }
}

/// Locks are taken in this order: `checkpointed_lap`, `flusher`, `publishing`, `logs`, a log's tail, `queue` or `agenda`.
pub(crate) struct Store {
    pub files: Files,
    /// The next checkpoint stores it.
    pub identity: Mutex<Identity>,
    /// Shared by those who publish. A reader that holds it alone sees all logs at one moment.
    pub publishing: RwLock<()>,
    pub syncs: Histogram,
    pub(super) runtime: Arc<dyn Runtime>,
    pub(super) indexes: Indexes,
    pub(super) agenda: Agenda,
    pub(super) logs: RwLock<Logs>,
    pub(super) queue: Mutex<Queue>,
    pub(super) queued: Notify,
    pub(super) flusher: Mutex<Flusher>,
    pub(super) checkpointed_lap: Mutex<u64>,
    pub(super) failure: OnceLock<String>,
    pub(super) _lock: Arc<dyn File>,
}

impl Store {
    pub fn layout(&self) -> &Layout {
        &self.files.layout
    }

    pub fn identity(&self) -> Identity {
        self.identity.lock().clone()
    }

    /// Why the store takes no more writes, if it does not.
    pub fn failure(&self) -> Option<&str> {
        self.failure.get().map(String::as_str)
    }

    pub fn check_running(&self) -> Result<()> {
        self.failure().map_or(Ok(()), |cause| Err(Error::Stopped(cause.to_owned())))
    }

    /// The kernel may drop the pages of a failed sync and report success next time, so there is no next time.
    pub fn fail(&self, error: &Error) {
        if self.failure.set(error.to_string()).is_ok() {
            tracing::error!(%error, "no more writes are taken until a restart");
        }
    }

    pub fn find(&self, id: LogId) -> Option<Arc<Log>> {
        self.logs.read().by_id.get(&id).cloned()
    }

    /// A log gets files with its first entry.
    pub fn find_or_add(&self, id: LogId) -> Arc<Log> {
        self.find(id).unwrap_or_else(|| self.logs.write().get_or_add(id, || Tail::new(LogState::default())).clone())
    }

    pub fn logs(&self) -> Vec<Arc<Log>> {
        self.logs.read().by_id.values().cloned().collect()
    }

    pub fn logs_of(&self, topic: TopicId) -> Vec<Arc<Log>> {
        let ids = LogId { topic, partition: 0 }..=LogId { topic, partition: u32::MAX };
        self.logs.read().by_id.range(ids).map(|(_, log)| log.clone()).collect()
    }

    /// Makes a change that may move a log's high watermark, and publishes what is then below it.
    pub fn publish<T>(&self, log: &Log, change: impl FnOnce(&mut Tail) -> T) -> T {
        let _publishing = self.publishing.read();
        let mut tail = log.tail.lock();
        let output = change(&mut tail);
        self.stir(log);
        if tail.publish(|segment, header| self.indexes.note(log.id, segment, header))
            && log.changed.receiver_count() > 0
        {
            log.changed.send_replace(());
        }
        output
    }
}
