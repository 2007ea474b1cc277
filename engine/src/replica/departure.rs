//! Removing the files of replicas that have moved away from this node.
//!
//! A reader that began before the move may name segments that the new replica never got. So the files stay, and are
//! served, until every such reader on any node has ended.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Role;
use crate::controller::Metadata;
use crate::rpc::Request;
use crate::{Engine, Error, LogId, MILLISECOND, Micros, Result, SECOND};

/// Removals within this share their checkpoints.
const INTERVAL: Micros = 500 * MILLISECOND;

/// Its lock is taken outside the store's.
#[derive(Default)]
pub(crate) struct Departures {
    /// Each with the version of the metadata in which this node found it gone.
    logs: Mutex<BTreeMap<LogId, u64>>,
    added: Notify,
}

impl Departures {
    /// After this, the log stays in the store.
    pub(super) fn cancel(&self, log: LogId) {
        self.logs.lock().remove(&log);
    }
}

impl Engine {
    /// For a log that has no replica on this node.
    pub(super) fn depart(&self, id: LogId, metadata: &Metadata) {
        let mut logs = self.departures.logs.lock();
        let Some(log) = self.store.find(id).filter(|_| !logs.contains_key(&id)) else { return };
        let tail = &mut *log.tail.lock();
        tail.role = Role::None;
        tail.give_up_waiting(&Error::unavailable(format!("{} changed leader", metadata.name_of(id))));
        self.arrivals.end(id);
        logs.insert(id, metadata.version);
        self.departures.added.notify_one();
    }

    pub(super) async fn run_departures(self: Arc<Self>) {
        loop {
            if self.departures.logs.lock().is_empty() {
                self.departures.added.notified().await;
            }
            self.runtime.sleep(INTERVAL).await;
            if let Err(error) = self.remove_departed().await {
                tracing::debug!("replicas that have moved away will be removed later: {error}");
            }
        }
    }

    async fn remove_departed(self: &Arc<Self>) -> Result<()> {
        let mut unread = self.departures.logs.lock().clone();
        let Some(latest) = unread.values().copied().max() else { return Ok(()) };
        for (_, answer) in self.ask_all::<BTreeMap<LogId, u64>>(Request::Readers(latest), SECOND).await {
            let oldest = answer?;
            unread.retain(|log, left| oldest.get(log).is_none_or(|began| began >= left));
        }
        if unread.is_empty() {
            return Ok(());
        }
        self.store.barrier().await?;
        let (metadata, mut emptied) = (self.metadata(), Vec::new());
        self.departures.logs.lock().retain(|id, left| {
            // Upkeep removes a dropped topic.
            let Some(log) = self.store.find(*id).filter(|_| !metadata.is_gone(id.topic)) else { return false };
            let mut tail = log.tail.lock();
            if unread.get(id) != Some(&*left) || tail.is_in_repair {
                return true;
            }
            if tail.written.active.is_none() {
                drop(tail);
                self.store.forget(*id);
                return false;
            }
            tail.is_in_repair = true;
            self.store.empty(&log, &mut tail);
            emptied.push(log.clone());
            true
        });
        if !emptied.is_empty() {
            let logs = emptied.clone();
            self.persist(move |engine| engine.store.remove_emptied(&logs, false)).await;
            // The next pass finds them empty, unless they have come back.
            emptied.iter().for_each(|log| log.tail.lock().is_in_repair = false);
        }
        Ok(())
    }
}
