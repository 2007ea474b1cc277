//! One writer's transaction.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use super::locking::Held;
use super::{Acks, Decide, OpenTransaction, Target, Writer};
use crate::controller::{Change, Command};
use crate::log::{Entry, Outcome, Placed};
use crate::replica::Append;
use crate::rpc::{Attempt, Op};
use crate::{CommitNumber, Engine, Error, LogId, Micros, Result, SECOND, Tally, TopicId, TxnId};

/// How far a writer may run ahead of the replicas.
const MAX_UNCONFIRMED_BYTES: u64 = 32 << 20;
/// When a node's writers are this far ahead together, each may run only a little ahead.
const MAX_NODE_UNCONFIRMED_BYTES: u64 = 128 << 20;
/// More calls at once would queue for longer than their callers wait, and then all be made again.
const MAX_UNCONFIRMED_BATCHES: usize = 512;
const CROWDED_BYTES: u64 = 64 << 10;

/// A batch that is not known to be published. It is kept to be sent again.
struct Unconfirmed {
    number: u32,
    log: LogId,
    bytes: u64,
    op: Arc<Op>,
    attempt: Option<Attempt>,
}

/// Dropping it aborts it.
pub struct Transaction {
    pub(super) writer: Arc<Writer>,
    id: TxnId,
    pub(super) held: Held,
    /// How long each step waits for a leader.
    pub patience: Micros,
    /// The numbers of the batches in each log, but for those undone.
    batches: BTreeMap<LogId, Vec<u32>>,
    /// For each topic, its `constraints` when the first batch was checked, and that batch's number.
    constraints: BTreeMap<TopicId, (u32, u32)>,
    undone: Vec<Range<u32>>,
    unconfirmed: VecDeque<Unconfirmed>,
    unconfirmed_bytes: u64,
    tally: Tally,
    placed: BTreeMap<u32, Placed>,
    is_prepared: bool,
    may_be_decided: bool,
}

impl Writer {
    pub async fn begin(self: &Arc<Self>, started_at: Micros, patience: Micros) -> Result<Transaction> {
        let id = TxnId(self.engine.owner.next_number(self.engine.wait_for_incarnation(patience).await?));
        let open = OpenTransaction {
            id,
            label: self.label,
            started_at,
            logs: Default::default(),
            locked: Default::default(),
            waits_for: None,
            is_committing: false,
        };
        self.engine.owner.open.lock().insert(id, open);
        let (batches, constraints, undone, unconfirmed, placed) = Default::default();
        Ok(Transaction {
            writer: self.clone(),
            id,
            held: Held::default(),
            patience,
            batches,
            constraints,
            undone,
            unconfirmed,
            unconfirmed_bytes: 0,
            tally: self.engine.owner.unconfirmed.another(),
            placed,
            is_prepared: false,
            may_be_decided: false,
        })
    }
}

impl Transaction {
    pub fn id(&self) -> TxnId {
        self.id
    }

    pub fn has_sent(&self) -> bool {
        !self.batches.is_empty()
    }

    pub(crate) fn is_prepared(&self) -> bool {
        self.is_prepared
    }

    /// What its own reads take its outcome to be.
    pub(crate) fn as_committed(&self) -> Outcome {
        Outcome::Committed { commit: CommitNumber::default(), undone: self.undone.clone() }
    }

    /// Waits until a batch may be sent to `log`. It is safe to give up waiting.
    pub async fn make_room(&mut self, log: LogId) -> Result<()> {
        if !self.constraints.contains_key(&log.topic) {
            self.writer.engine.wait_until_unbarred(log.topic).await;
        }
        let is_crowded = self.tally.set(self.unconfirmed_bytes) > MAX_NODE_UNCONFIRMED_BYTES;
        self.confirm(if is_crowded { CROWDED_BYTES } else { MAX_UNCONFIRMED_BYTES }).await
    }

    /// Sends a batch as undecided, after [`Self::make_room`]. Numbers must grow within a log.
    pub fn send(&mut self, target: Target, mut entry: Entry, number: u32) {
        let (engine, log, bytes) = (&self.writer.engine, target.log, entry.header.entry_bytes());
        (entry.header.txn, entry.header.batch_number) = (Some(self.id), number);
        entry.header.writer = self.writer.stamp(self.id.owner());
        let earlier = self.batches.entry(log).or_insert_with(|| {
            engine.owner.open.lock().entry(self.id).and_modify(|open| _ = open.logs.insert(log));
            Vec::new()
        });
        let (previous, claim) = (earlier.last().copied(), self.held.claim(self.id, log, number));
        let op = Arc::new(Op::Append(Append { target, entry, previous, acks: Acks::All, claim }));
        earlier.push(number);
        let checked = self.constraints.entry(log.topic).or_insert((target.constraints, number));
        *checked = (target.constraints, number).min(*checked);
        self.unconfirmed_bytes += bytes;
        self.unconfirmed.push_back(Unconfirmed { number, log, bytes, attempt: engine.attempt(log, &op).ok(), op });
    }

    /// Returns once all that was sent is published, and so visible to this transaction's own reads.
    pub async fn flush(&mut self) -> Result<()> {
        self.confirm(0).await
    }

    /// A batch that fails stays first in line, until it is undone or a later call gets it through.
    async fn confirm(&mut self, most_bytes: u64) -> Result<()> {
        while (self.unconfirmed_bytes > most_bytes || self.unconfirmed.len() >= MAX_UNCONFIRMED_BATCHES)
            && let Some(Unconfirmed { number, log, bytes, op, attempt }) = self.unconfirmed.front_mut()
        {
            let placed = self.writer.engine.pursue(*log, op, attempt, self.patience).await;
            self.placed.insert(*number, placed.map_err(Error::before_decision)?);
            self.unconfirmed_bytes -= *bytes;
            self.tally.set(self.unconfirmed_bytes);
            self.unconfirmed.pop_front();
        }
        Ok(())
    }

    /// Where the batches went that were confirmed since the last call.
    pub fn take_placed(&mut self) -> BTreeMap<u32, Placed> {
        std::mem::take(&mut self.placed)
    }

    /// Rolls back the batches and locks with these numbers, which are the latest.
    pub fn undo(&mut self, numbers: Range<u32>) {
        self.undo_locks(numbers.clone());
        self.batches.values_mut().for_each(|batches| batches.retain(|number| !numbers.contains(number)));
        self.constraints.retain(|_, (_, first)| !numbers.contains(first));
        self.unconfirmed.retain(|batch| !numbers.contains(&batch.number));
        self.unconfirmed_bytes = self.unconfirmed.iter().map(|batch| batch.bytes).sum();
        self.undone.retain(|earlier| earlier.start < numbers.start);
        self.undone.push(numbers);
    }

    /// Makes `changes` part of the commit. From here on, others' rows that a new constraint has not checked wait, and
    /// this transaction's reads see all that came before.
    pub async fn prepare(&mut self, changes: Vec<Change>) -> Result<()> {
        self.flush().await?;
        self.is_prepared = true;
        let prepared = self.writer.engine.propose(Command::Prepare { txn: self.id, changes }, self.patience).await;
        prepared.map(drop).map_err(Error::before_decision)
    }

    /// Whether one batch for `log` would be all that it has done, so that no decision is needed.
    pub fn is_confined_to(&self, log: LogId) -> bool {
        !self.has_sent() && !self.is_prepared && self.held.logs().all(|locked| locked == log)
    }

    /// Commits such a batch by appending it. Run this future to its end.
    pub async fn commit_alone(mut self, target: Target, entry: Entry) -> Result<Option<Placed>> {
        let (engine, claim) = (&self.writer.engine, self.held.claim(self.id, target.log, 0));
        engine.owner.change(self.id, |open| open.is_committing = true)?;
        let placed = self.writer.produce_under(claim, target, entry, Acks::All, self.patience).await?;
        if claim.is_some() {
            self.held = Held::default();
        }
        Ok(placed)
    }

    /// Returns what [`Self::take_placed`] would. Run this future to its end.
    pub async fn commit(mut self) -> Result<BTreeMap<u32, Placed>> {
        let (engine, txn) = (self.writer.engine.clone(), self.id);
        self.flush().await?;
        engine.owner.change(txn, |open| open.is_committing = true)?;
        if !self.has_sent() && !self.is_prepared {
            return self.commit_locks_alone().await.map(|()| BTreeMap::new());
        }
        let logs = self.batches.keys().copied().collect();
        let constraints = self.constraints.iter().map(|(topic, (constraints, _))| (*topic, *constraints)).collect();
        let op = Arc::new(Op::Decide(Decide {
            txn,
            logs,
            undone: self.undone.clone(),
            constraints,
            locked: self.held.epochs(),
        }));
        self.may_be_decided = true;
        let commit = match engine.pursue(LogId::DECISIONS, &op, &mut None, self.patience).await {
            Ok(commit) => commit,
            Err(error @ Error::OutcomeUnknown(_)) => {
                engine.spawn(engine.clone().insist(txn, op));
                return Err(error);
            }
            Err(error) => {
                self.may_be_decided = false;
                return Err(error);
            }
        };
        engine.owner.note_commit(commit);
        engine.owner.open.lock().remove(&txn);
        if self.is_prepared {
            match engine.propose(Command::Finish { txn, commit: true }, self.patience).await {
                Ok(_) => engine.announce().await,
                Err(error) => tracing::warn!(%error, "a transaction's changes to metadata will be finished later"),
            }
        }
        self.release_locks(Outcome::Committed { commit, undone: self.undone.clone() }).await;
        Ok(self.take_placed())
    }
}

impl Engine {
    /// A request for a decision may still arrive, so the transaction stays open until the coordinator has taken one
    /// or will take none.
    async fn insist(self: Arc<Self>, txn: TxnId, op: Arc<Op>) {
        loop {
            let decided = self.pursue::<CommitNumber>(LogId::DECISIONS, &op, &mut None, SECOND).await;
            if let Ok(_) | Err(Error::Abandoned | Error::Conflict(_) | Error::LocksLost(_)) =
                decided.map_err(Error::before_decision)
            {
                self.owner.open.lock().remove(&txn);
                return;
            }
            self.runtime.sleep(SECOND / 10).await;
        }
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        if self.may_be_decided {
            return;
        }
        let (engine, txn, is_prepared) = (self.writer.engine.clone(), self.id, self.is_prepared);
        let logs: BTreeSet<LogId> = self.batches.keys().copied().chain(self.held.logs()).collect();
        engine.owner.open.lock().remove(&txn);
        if logs.is_empty() && !is_prepared {
            return;
        }
        let aborting = self.writer.aborting.clone().try_read_owned();
        self.writer.engine.spawn(async move {
            engine.mark_aborted(txn, logs).await;
            if is_prepared {
                drop(engine.propose(Command::Finish { txn, commit: false }, SECOND).await);
            }
            drop(aborting);
        });
    }
}
