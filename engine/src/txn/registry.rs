//! The transactions that have sent something and are not yet fully marked.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::log::{Control, Flush, Outcome, Store, View};
use crate::{Engine, Error, LogId, Offset, Position, TopicId, TxnId};

/// How long one attempt to quiet a topic keeps new writers out.
const QUIET_ATTEMPT: Duration = Duration::from_millis(500);

#[derive(Default)]
struct Entry {
    topics: BTreeSet<TopicId>,
    /// The transaction log keeps what lies from here on.
    decision_offset: Option<Offset>,
    outcome: Option<Outcome>,
    /// Each log that needs a marker, with the marker's position once it is appended.
    markers: BTreeMap<LogId, Option<Position>>,
}

#[derive(Default)]
struct State {
    entries: HashMap<TxnId, Entry>,
    /// Topics that no transaction may start writing to, once for each that asked.
    barred: Vec<TopicId>,
}

#[derive(Default)]
pub(crate) struct Registry {
    state: Mutex<State>,
    changed: Notify,
}

impl Registry {
    async fn until(&self, mut done: impl FnMut(&mut State) -> bool) {
        loop {
            let changed = self.changed.notified();
            if done(&mut self.state.lock()) {
                return;
            }
            changed.await;
        }
    }

    pub async fn enter(&self, txn: TxnId, topic: TopicId) {
        self.until(|state| {
            !state.barred.contains(&topic) && {
                state.entries.entry(txn).or_default().topics.insert(topic);
                true
            }
        })
        .await;
    }

    /// Call this before appending a decision, so that it is not trimmed away while it is needed.
    pub fn keep_decisions_from(&self, txn: TxnId, store: &Store) {
        let mut state = self.state.lock();
        state.entries.entry(txn).or_default().decision_offset = Some(store.log(LogId::DECISIONS).state().end_offset);
    }

    /// The same for a transaction of an earlier run, whose decision could be anywhere.
    pub fn keep_all_decisions(&self, txn: TxnId) {
        self.state.lock().entries.entry(txn).or_default().decision_offset = Some(0);
    }

    /// Appends the markers. Readers wait on the lock meanwhile, so they see the outcome in all its logs at once.
    pub fn decide(&self, store: &Store, txn: TxnId, outcome: Outcome, logs: &BTreeSet<LogId>) {
        let mut state = self.state.lock();
        let entry = state.entries.entry(txn).or_default();
        entry.markers = logs.iter().map(|log| (*log, append_marker(store, *log, txn, &outcome))).collect();
        entry.outcome = Some(outcome);
        self.changed.notify_waiters();
    }

    /// Shows views the outcomes that have no marker yet. A reader's `own` transaction comes with its outcome so far.
    pub fn resolve(&self, views: &mut [View], own: Option<&(TxnId, Outcome)>) {
        let state = self.state.lock();
        for view in views.iter_mut().filter(|view| !view.state.open.is_empty()) {
            view.resolve(|txn| match own {
                Some((own, outcome)) if *own == txn => Some(outcome),
                _ => state.entries.get(&txn)?.outcome.as_ref(),
            });
        }
    }

    /// Retries markers that could not be appended, forgets transactions that are fully marked, and returns the offset
    /// before which the transaction log is not needed. `is_prepared` says whether the controller still waits for one.
    pub fn settle(&self, store: &Store, is_prepared: impl Fn(TxnId) -> bool) -> Offset {
        let mut state = self.state.lock();
        state.entries.retain(|txn, entry| {
            let Some(outcome) = &entry.outcome else { return true };
            entry.markers.retain(|id, marker| {
                *marker = marker.or_else(|| append_marker(store, *id, *txn, outcome));
                let log = store.log(*id);
                !log.tail.lock().is_dropped && marker.is_none_or(|marker| log.state().next_position <= marker)
            });
            !entry.markers.is_empty() || is_prepared(*txn)
        });
        let end = store.log(LogId::DECISIONS).state().end_offset;
        state.entries.values().filter_map(|entry| entry.decision_offset).min().unwrap_or(end)
    }

    /// Whether the transaction committed, once that is known.
    pub fn is_committed(&self, txn: TxnId) -> Option<bool> {
        Some(self.state.lock().entries.get(&txn)?.outcome.as_ref()? != &Outcome::Aborted)
    }
}

fn append_marker(store: &Store, id: LogId, txn: TxnId, outcome: &Outcome) -> Option<Position> {
    store.log(id).changed.send_replace(());
    let appended = store.append_control(id, Control::Marker { txn, outcome: outcome.clone() }, Flush::Eventually);
    match appended {
        Ok(appended) => Some(appended.header.position),
        Err(Error::TopicDropped | Error::Stopped(_)) => None,
        Err(error) => {
            tracing::warn!("a transaction marker will be tried again: {error}");
            None
        }
    }
}

/// While this lives, no other transaction has undecided rows in the topics.
pub struct Quiet {
    engine: Arc<Engine>,
    topics: Vec<TopicId>,
}

impl Engine {
    /// Waits for the topics' open transactions, other than `own`. New ones are let in between attempts, since an
    /// open one may be waiting for them.
    pub async fn quiet(self: &Arc<Self>, topics: &[TopicId], own: Option<TxnId>) -> Quiet {
        let holds = |(txn, entry): (&TxnId, &Entry)| {
            Some(*txn) != own && entry.outcome.is_none() && topics.iter().any(|topic| entry.topics.contains(topic))
        };
        loop {
            self.registry.state.lock().barred.extend(topics);
            let quiet = Quiet { engine: self.clone(), topics: topics.to_vec() };
            let drained = self.registry.until(|state| !state.entries.iter().any(holds));
            if tokio::time::timeout(QUIET_ATTEMPT, drained).await.is_ok() {
                return quiet;
            }
            drop(quiet);
            tokio::time::sleep(QUIET_ATTEMPT).await;
        }
    }
}

impl Drop for Quiet {
    fn drop(&mut self) {
        let barred = &mut self.engine.registry.state.lock().barred;
        for topic in &self.topics {
            if let Some(index) = barred.iter().position(|barred| barred == topic) {
                barred.swap_remove(index);
            }
        }
        self.engine.registry.changed.notify_waiters();
    }
}
