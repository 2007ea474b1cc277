//! A transaction's row locks, as its own node sees them.
//!
//! They end with the epoch that granted them. Each batch shows its grant to the leader, and the decision shows the
//! epochs to the coordinator, so a transaction that has lost a lock cannot commit.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::join_all;

use super::Transaction;
use super::deadlock::Wait;
use crate::log::Outcome;
use crate::rpc::{Attempt, Op};
use crate::table::{Claim, Found, Grant, Lock, Locked, Mode};
use crate::{Epoch, Error, FOREVER, LogId, MILLISECOND, Micros, Offset, Result, SECOND, TxnId};

const KEYS_AT_ONCE: usize = 1024;
const PAUSE: Micros = 2 * MILLISECOND;

/// What to do about a row that another transaction has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Patience {
    /// Fail after this long.
    Wait(Micros),
    /// Take the row as absent.
    Skip,
}

#[derive(Clone, Copy, Debug)]
pub struct LockRequest {
    pub log: LogId,
    pub mode: Mode,
    pub patience: Patience,
    /// In the sequence of the transaction's batch numbers, for [`Transaction::undo`].
    pub number: u32,
    /// Where the transaction's own truncation starts the log.
    pub start_offset: Offset,
    /// Earlier rows have expired.
    pub rows_since: Micros,
}

#[derive(Default)]
pub(super) struct Held {
    /// The logs that were asked. One may have granted locks though its answer never came.
    grants: BTreeMap<LogId, Option<Grant>>,
    /// The numbers at which savepoints were set.
    savepoints: Vec<u32>,
    /// Rollbacks that a leader may not have heard of.
    untold: Vec<(LogId, Arc<Op>, Option<Attempt>)>,
}

impl Held {
    pub fn logs(&self) -> impl Iterator<Item = LogId> {
        self.grants.keys().copied()
    }

    pub fn epochs(&self) -> Vec<(LogId, Epoch)> {
        self.grants.iter().filter_map(|(log, grant)| Some((*log, (*grant)?.epoch))).collect()
    }

    pub fn claim(&self, txn: TxnId, log: LogId, batch_number: u32) -> Option<Claim> {
        let scope = self.savepoints.iter().copied().rfind(|savepoint| *savepoint <= batch_number).unwrap_or(0);
        Some(Claim { txn, grant: (*self.grants.get(&log)?)?, scope })
    }
}

impl Transaction {
    /// Says that [`Self::undo`] may later start at this number.
    pub fn note_savepoint(&mut self, number: u32) {
        self.held.savepoints.push(number);
    }

    pub(super) fn undo_locks(&mut self, numbers: Range<u32>) {
        self.held.savepoints.retain(|savepoint| *savepoint <= numbers.start);
        let op = Arc::new(Op::Undo(self.id(), numbers));
        let tell = |log: &LogId| (*log, op.clone(), self.writer.engine.attempt(*log, &op).ok());
        self.held.untold.extend(self.held.grants.keys().map(tell));
    }

    /// Returns once the locks that were undone are free. It is safe to give up waiting.
    pub async fn settle_locks(&mut self) -> Result<()> {
        while let Some((log, op, attempt)) = self.held.untold.last_mut() {
            match self.writer.engine.pursue(*log, op, attempt, self.patience).await.map_err(Error::before_decision) {
                Ok(()) | Err(Error::TopicDropped) => self.held.untold.pop(),
                Err(error) => return Err(error),
            };
        }
        Ok(())
    }

    /// Locks keys in order, and returns the latest state of each. What this transaction has written must have been
    /// [flushed](Self::flush) to show. It is safe to give up waiting.
    pub async fn lock(&mut self, request: LockRequest, keys: &[Bytes]) -> Result<Vec<Found>> {
        let LockRequest { log, mode, patience, number, start_offset, rows_since } = request;
        let (engine, txn) = (self.writer.engine.clone(), self.id());
        self.settle_locks().await?;
        let was_asked = self.held.grants.contains_key(&log);
        let (mut found, mut undecided, mut wait) = (Vec::new(), None, Wait::new(&engine, txn));
        loop {
            engine.owner.change(txn, |open| _ = open.locked.insert(log))?;
            let (grant, skips_locked) = (*self.held.grants.entry(log).or_default(), patience == Patience::Skip);
            let next = keys[found.len()..].iter().take(KEYS_AT_ONCE).cloned().collect();
            let lock = Lock {
                txn,
                grant,
                number,
                mode,
                keys: next,
                skips_locked,
                start_offset,
                rows_since,
                undecided,
                is_overdue: wait.is_long(),
            };
            let locked: Locked =
                match engine.at_leader(log, Op::Lock(lock), self.patience).await.map_err(Error::before_decision) {
                    Err(Error::Indexing) if !engine.is_halted() => {
                        engine.runtime.sleep(PAUSE).await;
                        continue;
                    }
                    locked => locked?,
                };
            self.held.grants.insert(log, locked.grant);
            // An answer that took no lock is not checked by the commit, so its leader must not have been deposed.
            if locked.grant.is_none() {
                engine.catch_up(self.patience).await?;
                if engine.metadata().check_epoch(log, locked.epoch).is_err() {
                    continue;
                }
            }
            if !locked.found.is_empty() {
                wait = Wait::new(&engine, txn);
            } else if locked.blocker.is_none() && !keys.is_empty() {
                engine.runtime.sleep(PAUSE).await;
            }
            found.extend(locked.found);
            let Some(blocker) = locked.blocker else {
                if found.len() < keys.len() {
                    continue;
                }
                if locked.grant.is_none() && !was_asked {
                    self.held.grants.remove(&log);
                }
                return Ok(found);
            };
            if locked.is_inserting
                && !Box::pin(engine.take_cut(&[log], false, self.patience)).await?.unmarked.contains_key(&blocker.txn)
            {
                undecided = Some(blocker.txn);
                continue;
            }
            let most = if let Patience::Wait(most) = patience { most } else { FOREVER };
            Box::pin(wait.wait(log, blocker, most, self.patience)).await?;
        }
    }

    /// Frees the locks at once, where the coordinator's markers would come a little later.
    pub(super) async fn release_locks(&mut self, outcome: Outcome) {
        let (engine, op) = (&self.writer.engine, Arc::new(Op::End(self.id(), outcome)));
        let end = async |log: LogId| drop(engine.pursue::<()>(log, &op, &mut None, 0).await);
        engine.runtime.within(SECOND, join_all(self.held.logs().map(end))).await;
        self.held = Held::default();
    }

    /// For a transaction that has written nothing. Its client has still relied on its locks.
    pub(super) async fn commit_locks_alone(&mut self) -> Result<()> {
        let (engine, epochs) = (&self.writer.engine, self.held.epochs());
        if !epochs.is_empty() {
            engine.catch_up(self.patience).await?;
            let metadata = engine.metadata();
            metadata.node_of(self.id().owner()).ok_or(Error::Abandoned)?;
            epochs.into_iter().try_for_each(|(log, epoch)| metadata.check_epoch(log, epoch))?;
        }
        self.release_locks(Outcome::Aborted).await;
        Ok(())
    }
}
