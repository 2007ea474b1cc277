//! One writer's transaction.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use super::{Decision, SEGMENT_BYTES};
use crate::controller::{Change, Command};
use crate::log::{Appended, BatchBuilder, Compression, Draft, Flush, Header, Outcome, Record};
use crate::{CommitNumber, Engine, Error, LogId, Result, TxnId};

/// How far a writer may run ahead of the disk.
const MAX_UNFLUSHED_BYTES: u64 = 32 << 20;

/// Where a batch goes, with the settings of its topic as the writer sees them.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub log: LogId,
    pub segment_bytes: u64,
    pub fsync: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acks {
    /// Return once the batch is published.
    All,
    /// Return once it is appended.
    Leader,
}

impl Engine {
    /// Appends a batch that commits by itself.
    pub async fn produce(&self, target: Target, mut batch: Draft, acks: Acks) -> Result<Header> {
        self.check_live(target.log)?;
        batch.header.commit = CommitNumber(self.store.log(LogId::DECISIONS).state().next_position.0);
        let flush = if target.fsync { Flush::Now } else { Flush::Skip };
        let appended = self.store.append(target.log, batch, target.segment_bytes, flush)?;
        if acks == Acks::Leader && self.store.queued_bytes() < MAX_UNFLUSHED_BYTES {
            return Ok(appended.header);
        }
        appended.published().await
    }

    fn check_live(&self, log: LogId) -> Result<()> {
        if self.controller.metadata.borrow().is_gone(log.topic) { Err(Error::TopicDropped) } else { Ok(()) }
    }

    pub fn begin(self: &Arc<Self>) -> Transaction {
        Transaction {
            engine: self.clone(),
            id: self.next_txn_id(),
            logs: BTreeSet::new(),
            undone: Vec::new(),
            unflushed: VecDeque::new(),
            unflushed_bytes: 0,
            may_be_decided: false,
        }
    }
}

/// Dropping it aborts it.
pub struct Transaction {
    engine: Arc<Engine>,
    id: TxnId,
    logs: BTreeSet<LogId>,
    undone: Vec<Range<u32>>,
    unflushed: VecDeque<Appended>,
    unflushed_bytes: u64,
    may_be_decided: bool,
}

impl Transaction {
    pub fn id(&self) -> TxnId {
        self.id
    }

    /// What its own reads take its outcome to be.
    pub(crate) fn as_committed(&self) -> (TxnId, Outcome) {
        (self.id, Outcome::Committed { commit: CommitNumber::default(), undone: self.undone.clone() })
    }

    /// Waits until a batch may be sent to `log`. It is safe to give up waiting.
    pub async fn make_room(&mut self, log: LogId) -> Result<()> {
        if !self.logs.contains(&log) {
            if self.logs.last().is_none_or(|last| last.topic != log.topic) {
                self.engine.registry.enter(self.id, log.topic).await;
            }
            self.logs.insert(log);
        }
        self.wait_for_flush(MAX_UNFLUSHED_BYTES).await
    }

    /// Appends a batch as undecided, after [`Self::make_room`]. It is flushed whatever the topic's `fsync`, so that a
    /// power cut cannot leave half of a commit.
    pub fn send(&mut self, target: Target, mut batch: Draft, batch_number: u32) -> Result<Header> {
        debug_assert!(self.logs.contains(&target.log));
        self.engine.check_live(target.log)?;
        (batch.header.txn, batch.header.batch_number) = (Some(self.id), batch_number);
        let appended = self.engine.store.append(target.log, batch, target.segment_bytes, Flush::Now)?;
        let header = appended.header;
        self.unflushed_bytes += header.entry_bytes();
        self.unflushed.push_back(appended);
        Ok(header)
    }

    /// Returns once all that was sent is durable, and so visible to this transaction's own reads.
    pub async fn flush(&mut self) -> Result<()> {
        self.wait_for_flush(0).await
    }

    async fn wait_for_flush(&mut self, most_bytes: u64) -> Result<()> {
        while self.unflushed_bytes > most_bytes
            && let Some(oldest) = self.unflushed.front_mut()
        {
            let published = oldest.wait().await;
            self.unflushed_bytes -= oldest.header.entry_bytes();
            self.unflushed.pop_front();
            published.map_err(Error::before_decision)?;
        }
        Ok(())
    }

    /// Rolls back the batches with these numbers.
    pub fn undo(&mut self, batch_numbers: Range<u32>) {
        self.undone.retain(|earlier| earlier.start < batch_numbers.start);
        self.undone.push(batch_numbers);
    }

    /// Commits the rows and `changes` together. If this future is dropped once the decision is appended, the
    /// transaction stays open until a restart settles it, so run it to the end.
    pub async fn commit(mut self, changes: Vec<Change>) -> Result<()> {
        let (engine, txn) = (self.engine.clone(), self.id);
        self.flush().await?;
        engine.registry.keep_decisions_from(txn, &engine.store);
        let has_changes = !changes.is_empty();
        if has_changes {
            engine.controller.propose(Command::Prepare { txn, changes }).await.map_err(Error::before_decision)?;
        }
        let decided = self.decide().await;
        drop(self);
        if has_changes && let Err(error) = engine.finish_prepared().await {
            tracing::warn!("a transaction's changes to metadata will be finished later: {error}");
        }
        decided
    }

    async fn decide(&mut self) -> Result<()> {
        let decision =
            Decision { txn: self.id, logs: self.logs.iter().copied().collect(), undone: self.undone.clone() };
        let mut batch = BatchBuilder::with_capacity(0);
        batch.push(Record { row: &serde_json::to_vec(&decision).expect("plain data serializes"), ..Record::default() });
        let store = &self.engine.store;
        let appended = store.append(LogId::DECISIONS, batch.finish(Compression::None, 0), SEGMENT_BYTES, Flush::Now)?;
        self.may_be_decided = true;
        let header = appended.published().await?;
        self.engine.registry.decide(store, self.id, decision.outcome(&header), &self.logs);
        Ok(())
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        if !self.may_be_decided {
            self.engine.registry.decide(&self.engine.store, self.id, Outcome::Aborted, &self.logs);
        }
    }
}
