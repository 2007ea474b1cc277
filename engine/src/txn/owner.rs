//! A node's own writers and open transactions.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures::future::join_all;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{RwLock, Semaphore};

use crate::log::Outcome;
use crate::rpc::{Op, Request};
use crate::{
    CommitNumber, Engine, Error, Incarnation, LogId, MILLISECOND, Micros, Result, SECOND, Tally, TopicId, TxnId,
};

/// For batches that nobody waits for.
const MAX_UNAWAITED_BYTES: usize = 32 << 20;

/// A transaction that has begun to send or to lock, and may still commit.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OpenTransaction {
    pub id: TxnId,
    /// Its writer's.
    pub label: i32,
    pub started_at: Micros,
    /// Those that it has sent rows to.
    pub logs: BTreeSet<LogId>,
    /// Those that it has asked for locks.
    pub(super) locked: BTreeSet<LogId>,
    /// The transaction whose lock it waits for, and since when.
    pub(super) waits_for: Option<(TxnId, Micros)>,
    /// It is too late for anyone else to abort it.
    pub(super) is_committing: bool,
}

pub(crate) struct Owner {
    count: AtomicU64,
    /// The latest that this node has heard of.
    last_commit: AtomicU64,
    /// How many ids writers have had, and those that are free again.
    slots: Mutex<(u32, Vec<u32>)>,
    pub(super) open: Mutex<BTreeMap<TxnId, OpenTransaction>>,
    /// Until when no transaction may start writing to a topic.
    barred: Mutex<BTreeMap<TopicId, Micros>>,
    pub(super) unawaited: Arc<Semaphore>,
    /// Of the batches that transactions keep until they are published.
    pub(super) unconfirmed: Tally,
}

impl Default for Owner {
    fn default() -> Self {
        let (count, last_commit, slots, open, barred, unconfirmed) = Default::default();
        let unawaited = Arc::new(Semaphore::new(MAX_UNAWAITED_BYTES));
        Self { count, last_commit, slots, open, barred, unawaited, unconfirmed }
    }
}

impl Owner {
    /// Greater than any before it from this node.
    pub(crate) fn next_number(&self, incarnation: Incarnation) -> u64 {
        incarnation.unique(self.count.fetch_add(1, Ordering::Relaxed) + 1)
    }

    pub(super) fn last_commit(&self) -> CommitNumber {
        CommitNumber(self.last_commit.load(Ordering::Relaxed))
    }

    pub fn note_commit(&self, commit: CommitNumber) {
        self.last_commit.fetch_max(commit.0, Ordering::Relaxed);
    }

    pub fn open_transactions(&self) -> Vec<OpenTransaction> {
        self.open.lock().values().cloned().collect()
    }

    /// Fails if the transaction has been aborted from outside.
    pub(crate) fn change(&self, txn: TxnId, change: impl FnOnce(&mut OpenTransaction)) -> Result<()> {
        self.open.lock().get_mut(&txn).map(change).ok_or(Error::Abandoned)
    }

    pub fn bar(&self, topics: &[TopicId], until: Micros) {
        self.barred.lock().extend(topics.iter().map(|topic| (*topic, until)));
    }
}

/// One connection's writes. It makes one at a time, and leaders tell its retries by its id.
pub struct Writer {
    pub engine: Arc<Engine>,
    slot: u32,
    pub(super) label: i32,
    /// Held for reading while an abort's markers are on their way.
    pub(super) aborting: Arc<RwLock<()>>,
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.engine.owner.slots.lock().1.push(self.slot);
    }
}

impl Writer {
    /// What goes into a batch's header. A node that is alone in its cluster has no other to lose a log to, and so
    /// sees no retry.
    pub(super) fn stamp(&self, incarnation: Incarnation) -> (u64, u64) {
        let node = self.engine.id();
        match self.engine.metadata().nodes.len() == 1 {
            true => (0, 0),
            false => (u64::from(node) << 32 | u64::from(self.slot), self.engine.owner.next_number(incarnation)),
        }
    }

    /// Aborts its transaction from outside, unless that is committing.
    pub async fn abort(&self) {
        let is_ours = |_: &TxnId, open: &mut OpenTransaction| open.label == self.label && !open.is_committing;
        let aborted: Vec<_> = self.engine.owner.open.lock().extract_if(.., is_ours).collect();
        for (txn, open) in aborted {
            self.engine.mark_aborted(txn, &open.logs | &open.locked).await;
        }
    }

    /// Waits, briefly, until this writer's aborted transactions hold no reader back.
    pub async fn settle(&self) {
        if self.aborting.try_write().is_err() {
            self.engine.runtime.within(SECOND, self.aborting.write()).await;
        }
    }
}

impl Engine {
    /// `label` names it in [`Self::open_transactions`].
    pub fn writer(self: &Arc<Self>, label: i32) -> Arc<Writer> {
        let (made, free) = &mut *self.owner.slots.lock();
        let slot = free.pop().unwrap_or_else(|| std::mem::replace(made, *made + 1));
        Arc::new(Writer { engine: self.clone(), slot, label, aborting: Arc::default() })
    }

    /// Those of every node that answers.
    pub async fn open_transactions(self: &Arc<Self>) -> Vec<OpenTransaction> {
        let answers = self.ask_all::<Vec<_>>(Request::OpenTransactions, 2 * SECOND).await;
        answers.into_iter().flat_map(|(_, open)| open.unwrap_or_default()).collect()
    }

    /// What this misses, the resolver finds.
    pub(super) async fn mark_aborted(self: &Arc<Self>, txn: TxnId, logs: BTreeSet<LogId>) {
        let op = Arc::new(Op::Mark(vec![(txn, Outcome::Aborted)]));
        join_all(logs.into_iter().map(|log| self.send_marker(log, &op))).await;
    }

    pub(crate) async fn wait_for_incarnation(self: &Arc<Self>, patience: Micros) -> Result<Incarnation> {
        loop {
            match self.incarnation() {
                Some(incarnation) => return Ok(incarnation),
                None => Box::pin(self.get_informed(patience)).await?,
            }
        }
    }

    pub(super) async fn wait_until_unbarred(&self, topic: TopicId) {
        let is_barred = || {
            let mut barred = self.owner.barred.lock();
            barred.retain(|_, until| *until > self.runtime.steady());
            barred.contains_key(&topic)
        };
        while is_barred() {
            self.runtime.sleep(5 * MILLISECOND).await;
        }
    }
}
