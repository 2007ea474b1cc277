//! The set of a node's logs, and the locks around them.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};

use parking_lot::{Condvar, Mutex, RwLock};
use tokio::sync::watch;

use super::append::{Queue, Tail};
use super::files::{Files, Layout};
use super::flush::Flusher;
use super::garbage::{Garbage, Named};
use super::index::Indexes;
use super::state::Released;
use super::{LogState, View};
use crate::disk::File;
use crate::{Clock, Error, LogId, Offset, Result, TopicId};

pub(crate) struct Log {
    pub id: LogId,
    pub tail: Mutex<Tail>,
    state: Mutex<Arc<LogState>>,
    pub garbage: Mutex<Garbage>,
    /// Shared by the logs of a topic.
    pub changed: watch::Sender<()>,
}

impl Log {
    pub fn state(&self) -> Arc<LogState> {
        self.state.lock().clone()
    }

    pub fn change(&self, change: impl FnOnce(&mut LogState) -> Released) {
        let mut shared = self.state.lock();
        let state = Arc::make_mut(&mut shared);
        let named = Named::by(state);
        let released = change(state);
        if !released.is_empty() {
            self.garbage.lock().add(released, &std::mem::take(&mut state.pin), named);
        }
    }
}

#[derive(Default)]
pub(super) struct Logs {
    pub by_id: BTreeMap<LogId, Arc<Log>>,
    pub signals: HashMap<TopicId, watch::Sender<()>>,
}

impl Logs {
    pub fn get_or_add(&mut self, id: LogId, state: LogState) -> &Arc<Log> {
        self.by_id.entry(id).or_insert_with(|| {
            Arc::new(Log {
                id,
                tail: Mutex::new(Tail::after(&state)),
                state: Mutex::new(Arc::new(state)),
                garbage: Mutex::default(),
                changed: self.signals.entry(id.topic).or_default().clone(),
            })
        })
    }
}

/// Locks are taken in this order: `checkpointed_lap`, `flusher`, `publishing`, `logs`, a log's tail, `queue`.
pub struct Store {
    pub cluster_id: u64,
    pub node_id: u32,
    pub(crate) files: Files,
    pub(crate) clock: Arc<dyn Clock>,
    pub(super) indexes: Indexes,
    pub(super) logs: RwLock<Logs>,
    /// Held for writing while a round is published, so a reader sees all logs at one moment.
    pub(crate) publishing: RwLock<()>,
    pub(super) queue: Mutex<Queue>,
    pub(super) queued: Condvar,
    pub(super) flusher: Mutex<Flusher>,
    pub(super) checkpointed_lap: Mutex<u64>,
    pub(super) failure: OnceLock<String>,
    pub(super) _lock: Arc<dyn File>,
}

impl Store {
    pub fn layout(&self) -> &Layout {
        &self.files.layout
    }

    /// Why the store takes no more writes, if it does not.
    pub fn failure(&self) -> Option<&str> {
        self.failure.get().map(String::as_str)
    }

    pub(super) fn check_running(&self) -> Result<()> {
        self.failure().map_or(Ok(()), |cause| Err(Error::Stopped(cause.to_owned())))
    }

    /// The kernel may drop the pages of a failed sync and report success next time, so there is no next time.
    pub(super) fn fail(&self, error: &Error) {
        if self.failure.set(error.to_string()).is_ok() {
            tracing::error!("no more writes are taken until a restart: {error}");
        }
    }

    /// Says whether there is room for rows.
    pub fn check_space(&self) -> Result<()> {
        self.files.hold_reserve()
    }

    /// A log exists from its first use, and gets files with its first entry.
    pub(crate) fn log(&self, id: LogId) -> Arc<Log> {
        let known = self.logs.read().by_id.get(&id).cloned();
        known.unwrap_or_else(|| self.logs.write().get_or_add(id, LogState::default()).clone())
    }

    pub(crate) fn logs(&self) -> Vec<Arc<Log>> {
        self.logs.read().by_id.values().cloned().collect()
    }

    /// A view in which every transaction without a marker counts as open.
    pub fn view(self: &Arc<Self>, id: LogId) -> View {
        View::new(self.clone(), self.log(id))
    }

    pub fn states(&self) -> Vec<(LogId, Arc<LogState>)> {
        self.logs.read().by_id.values().map(|log| (log.id, log.state())).collect()
    }

    /// Signals whenever more rows of the topic may have become readable.
    pub fn subscribe(&self, topic: TopicId) -> watch::Receiver<()> {
        self.logs.write().signals.entry(topic).or_default().subscribe()
    }

    pub(crate) fn evict(&self, id: LogId, offset: Offset) {
        self.log(id).change(|state| state.evict(offset));
    }
}
