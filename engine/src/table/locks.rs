//! One leader's row locks. This is a state machine, and does no I/O.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use crate::log::{Batch, Entry};
use crate::{Epoch, Error, MILLISECOND, Micros, Result, TxnId};

const MAX_HELD: usize = 1 << 20;
/// A transaction with fewer keeps its locks when it writes their rows, which saves reading the batch.
const MANY_HELD: usize = 256;
const PROMISE_WAIT: Micros = 20 * MILLISECOND;

/// Names one spell of a transaction's holding locks in a log. A request that comes late may begin another, after they
/// were freed, so whatever relies on locks shows its grant.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Grant {
    pub epoch: Epoch,
    pub number: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Claim {
    pub txn: TxnId,
    pub grant: Grant,
    /// Whatever undoes the batch also frees the locks from this number on.
    pub scope: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Blocker {
    pub txn: TxnId,
    /// How often it had rolled back to a savepoint.
    undone: usize,
}

#[derive(Default)]
struct Holder {
    grant: u64,
    /// Each with the number that it was taken under.
    keys: BTreeMap<Bytes, u32>,
    undone: Vec<Range<u32>>,
}

#[derive(Default)]
pub(crate) struct Locks {
    /// The coordinator knows of this epoch, so it commits nothing more that rests on an earlier one's locks.
    pub(super) is_fenced: bool,
    /// Each locked key's holder, and whether that means to write it.
    rows: BTreeMap<Bytes, (TxnId, bool)>,
    /// A lock on all rows, with its number. It keeps newcomers out while its holder waits for the others.
    whole: Option<(TxnId, u32)>,
    holders: BTreeMap<TxnId, Holder>,
    waiters: BTreeMap<TxnId, Vec<oneshot::Sender<()>>>,
    /// The keys that a transaction has long waited for, each with the time since which others have let it go first.
    promised: BTreeMap<Bytes, (TxnId, Option<Micros>)>,
    grants: u64,
}

impl Locks {
    pub fn holders(&self) -> impl Iterator<Item = &TxnId> {
        self.holders.keys()
    }

    pub(super) fn grant_of(&self, txn: TxnId) -> Option<u64> {
        Some(self.holders.get(&txn)?.grant)
    }

    fn holder(&mut self, txn: TxnId) -> &mut Holder {
        self.holders.entry(txn).or_insert_with(|| {
            self.grants += 1;
            Holder { grant: self.grants, ..Holder::default() }
        })
    }

    pub(super) fn is_undone(&self, txn: TxnId, number: u32) -> bool {
        self.holders.get(&txn).is_some_and(|holder| holder.undone.iter().any(|range| range.contains(&number)))
    }

    /// Another transaction that has the key locked, and whether it means to write it.
    pub(super) fn other_on(&self, key: &[u8], txn: TxnId) -> Option<(TxnId, bool)> {
        self.rows.get(key).copied().filter(|(holder, _)| *holder != txn)
    }

    /// Another transaction that keeps this one out of the whole log.
    pub(super) fn other_on_whole(&self, txn: TxnId) -> Option<TxnId> {
        self.whole.map(|(holder, _)| holder).filter(|holder| *holder != txn)
    }

    pub(super) fn key_holders(&self) -> impl Iterator<Item = &TxnId> {
        self.holders.iter().filter(|(_, holder)| !holder.keys.is_empty()).map(|(txn, _)| txn)
    }

    pub(super) fn take(&mut self, txn: TxnId, key: &Bytes, number: u32, writes: bool) -> Result<()> {
        // A key from a peer's message would keep all of that message alive.
        let (keys, key) = (&mut self.holder(txn).keys, Bytes::copy_from_slice(key));
        if keys.len() >= MAX_HELD {
            return Err(Error::TooManyLocks(MAX_HELD));
        }
        keys.entry(key.clone()).or_insert(number);
        self.rows.entry(key).or_insert((txn, false)).1 |= writes;
        Ok(())
    }

    pub(super) fn promise(&mut self, key: &[u8], txn: TxnId) {
        self.promised.entry(Bytes::copy_from_slice(key)).or_insert((txn, None));
    }

    /// Whether a free key must be left for a moment. Waiters ask again when they are woken, so one on another node would
    /// otherwise always come after this node's.
    pub(super) fn is_promised(&mut self, key: &[u8], txn: TxnId, now: Micros) -> bool {
        let Some((first, since)) = self.promised.get_mut(key).filter(|_| !self.rows.contains_key(key)) else {
            return false;
        };
        let holds = *first != txn && now - *since.get_or_insert(now) < PROMISE_WAIT;
        if !holds {
            self.promised.remove(key);
        }
        holds
    }

    pub(super) fn take_whole(&mut self, txn: TxnId, number: u32) {
        self.holder(txn);
        self.whole.get_or_insert((txn, number));
    }

    /// A batch that commits by itself ends its transaction. Another's rows stand in for their locks from here on.
    pub fn note_append(&mut self, Claim { txn, scope, .. }: Claim, entry: &Entry) {
        if entry.header.txn.is_none() {
            return self.release(txn);
        }
        // A batch may come after it was undone, and its keys locked again.
        if !self.is_undone(txn, entry.header.batch_number)
            && let Some(holder) = self.holders.get_mut(&txn).filter(|holder| holder.keys.len() > MANY_HELD)
            && let Ok(batch) = Batch::decode(entry.clone())
        {
            for key in batch.rows().filter_map(|row| row.record.key) {
                if holder.keys.get(key).is_some_and(|number| *number >= scope) {
                    holder.keys.remove(key);
                    self.rows.remove(key);
                }
            }
        }
    }

    pub fn undo(&mut self, txn: TxnId, numbers: Range<u32>) {
        self.whole.take_if(|(holder, number)| *holder == txn && numbers.contains(number));
        // It is noted even for a transaction with no lock, since a request for one may be on its way.
        let holder = self.holder(txn);
        let freed: Vec<_> = holder.keys.extract_if(.., |_, number| numbers.contains(number)).collect();
        if !holder.undone.contains(&numbers) {
            holder.undone.push(numbers);
        }
        freed.iter().for_each(|(key, _)| _ = self.rows.remove(key));
        self.wake(txn);
    }

    pub fn release(&mut self, txn: TxnId) {
        self.holders
            .remove(&txn)
            .into_iter()
            .flat_map(|holder| holder.keys)
            .for_each(|(key, _)| _ = self.rows.remove(&key));
        self.whole.take_if(|(holder, _)| *holder == txn);
        self.promised.retain(|_, (first, _)| *first != txn);
        self.wake(txn);
    }

    fn wake(&mut self, txn: TxnId) {
        self.waiters.remove(&txn).into_iter().flatten().for_each(|waiter| _ = waiter.send(()));
    }

    pub(super) fn blocker(&self, txn: TxnId) -> Blocker {
        Blocker { txn, undone: self.holders.get(&txn).map_or(0, |holder| holder.undone.len()) }
    }

    /// None if the blocker may have let go already. `has_rows` says that it has rows open in the log.
    pub(super) fn wait_for(&mut self, blocker: Blocker, has_rows: bool) -> Option<oneshot::Receiver<()>> {
        let is_same = (has_rows || self.holders.contains_key(&blocker.txn)) && self.blocker(blocker.txn) == blocker;
        let (sender, receiver) = is_same.then(oneshot::channel)?;
        let waiters = self.waiters.entry(blocker.txn).or_default();
        waiters.retain(|waiter| !waiter.is_closed());
        waiters.push(sender);
        Some(receiver)
    }
}
