//! Locking rows at their leader, and giving their latest versions, by Postgres's rules for Read Committed.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::find::{FEW_KEYS, first_of, in_memory};
use super::index::{Stored, split, stem};
use super::{Blocker, Grant, Locks};
use crate::log::{LogState, Published, Record, Row, Tail, Version, covers};
use crate::read::is_ready;
use crate::{Engine, Epoch, Error, LogId, Micros, Offset, Result, SECOND, TxnId};

const ANSWER_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Mode {
    /// Locks a row that is there.
    Hold,
    /// The same, in order to write it.
    Update,
    /// Locks a key that has no row. It waits for whoever is writing one that has, and gives that row empty.
    Insert,
    /// Locks the key either way.
    Upsert,
    /// Takes no keys, and locks the whole log.
    Whole,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Lock {
    pub txn: TxnId,
    pub grant: Option<Grant>,
    /// What [`Locks::undo`] will know these locks by.
    pub number: u32,
    pub mode: Mode,
    pub keys: Vec<Bytes>,
    /// A row that another has locked is taken as absent.
    pub skips_locked: bool,
    /// Where the transaction's own truncation starts the log.
    pub start_offset: Offset,
    /// Earlier rows have expired.
    pub rows_since: Micros,
    /// A transaction that is known not to have committed before the statement began.
    pub undecided: Option<TxnId>,
    /// It has waited long for the first key, and should have it next.
    pub is_overdue: bool,
}

/// A key's latest state.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Found {
    pub row: Option<Version>,
    /// The number of the batch in which this transaction last wrote or deleted it.
    pub own_batch: Option<u32>,
    /// The headers of its tombstone, if that is what it has.
    pub epitaph: Option<Bytes>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Locked {
    pub epoch: Epoch,
    pub grant: Option<Grant>,
    /// For some first part of the keys. With no blocker, the rest can be asked for in a moment.
    pub found: Vec<Found>,
    /// Who has the next key.
    pub blocker: Option<Blocker>,
    /// It is inserting that key, so it is in the way only if it has committed.
    pub is_inserting: bool,
}

/// A key's versions in the tree, newest first, as far as one that is known to be committed.
type Candidates = Vec<Version>;

/// What becomes of one key.
enum Verdict {
    Take,
    Leave,
    Wait { txn: TxnId, is_inserting: bool },
}

impl Lock {
    /// `writer` is another transaction that has an open version of the key, and `holder` one that has it locked.
    fn verdict(&self, has_row: bool, writer: Option<TxnId>, holder: Option<(TxnId, bool)>) -> Verdict {
        let wait = |txn, is_inserting| Verdict::Wait { txn, is_inserting };
        match (self.mode, has_row) {
            (Mode::Hold | Mode::Update, false) => {
                writer.filter(|txn| Some(*txn) != self.undecided).map_or(Verdict::Leave, |txn| wait(txn, true))
            }
            (Mode::Insert, true) => {
                let writer = writer.or(holder.filter(|(_, writes)| *writes).map(|(txn, _)| txn));
                writer.map_or(Verdict::Leave, |txn| wait(txn, false))
            }
            _ => writer.or(holder.map(|(txn, _)| txn)).map_or(Verdict::Take, |txn| wait(txn, false)),
        }
    }
}

impl Engine {
    /// The locks of a log that this node leads in `epoch`, if they still have the transaction's `grant`.
    pub(crate) fn locks<'a>(
        &self,
        log: LogId,
        tail: &'a mut Tail,
        epoch: Epoch,
        txn: TxnId,
        grant: Option<Grant>,
    ) -> Result<&'a mut Locks> {
        let locks = &mut tail.role.leading(epoch).ok_or_else(|| self.not_leading(log))?.locks;
        match grant {
            Some(grant) if grant.epoch != epoch => Err(Error::LocksLost(self.metadata().name_of(log))),
            Some(grant) if locks.grant_of(txn) != Some(grant.number) => Err(Error::Abandoned),
            _ => Ok(locks),
        }
    }

    pub(crate) async fn lock_here(self: Arc<Self>, log: LogId, epoch: Epoch, lock: Lock) -> Result<Locked> {
        let (is_fenced, inherited) = self.lead(log, epoch, |_, tail| {
            let inherited = (!is_ready(tail)).then(|| tail.when_published());
            Ok((self.locks(log, tail, epoch, lock.txn, lock.grant)?.is_fenced, inherited))
        })?;
        if let Some(published) = inherited {
            published.wait().await?;
        }
        if !is_fenced {
            Box::pin(self.take_cut(&[], true, SECOND)).await?;
            self.lead(log, epoch, |_, tail| {
                self.locks(log, tail, epoch, lock.txn, None).map(|locks| locks.is_fenced = true)
            })?;
        }
        let (locked, unpublished) = match lock.keys.len() {
            ..=FEW_KEYS => self.lock_now(log, epoch, &lock)?,
            _ => self.runtime.clone().blocking(move || self.lock_now(log, epoch, &lock)).await?,
        };
        // An answer must not rest on a row that could still be lost.
        if let Some(published) = unpublished {
            published.wait().await?;
        }
        Ok(locked)
    }

    /// Reads the tree, outside the log's lock.
    fn candidates(&self, log: LogId, epoch: Epoch, lock: &Lock) -> Result<(Stored, Vec<Candidates>)> {
        let (stored, open, aborted) = self.lead(log, epoch, |_, tail| {
            let stored = self.indexer.ready(log, &tail.index, tail.written.end_offset)?.stored;
            // Rows in the tree are seldom still open, and holding the state would make the flusher copy it.
            let open = (tail.published.stable_offset() < stored.end).then(|| tail.published.clone());
            Ok((stored, open, tail.published.aborted.clone()))
        })?;
        let (mut each, mut bytes) = (Vec::new(), 0);
        for key in &lock.keys {
            let (mut candidates, stem) = (Candidates::new(), stem(stored.space, key));
            self.indexer.read_tree(|tree| {
                tree.scan(&stem, &mut |name, value| match split(name) {
                    (other, _) if other != stem => false,
                    (_, offset) if offset >= stored.end || covers(&aborted, offset) => true,
                    (_, offset) => {
                        candidates.extend(Version::from_bytes(value));
                        bytes += value.len();
                        open.as_ref().is_some_and(|state| state.writer_of(offset).is_some())
                    }
                })
            })?;
            each.push(candidates);
            if bytes > ANSWER_BYTES {
                break;
            }
        }
        Ok((stored, each))
    }

    fn lock_now(&self, log: LogId, epoch: Epoch, lock: &Lock) -> Result<(Locked, Option<Published>)> {
        if lock.mode != Mode::Whole {
            self.indexer.check_keeps_up(log)?;
        }
        let (stored, candidates) = self.candidates(log, epoch, lock)?;
        self.lead(log, epoch, |led, tail| {
            // So that locks whose holder dies are found.
            self.store.stir(led);
            let metadata = self.metadata();
            metadata.node_of(lock.txn.owner()).ok_or(Error::Abandoned)?;
            if metadata.changer(log.topic).is_some_and(|(changer, _)| changer != lock.txn) {
                return Err(Error::unavailable(format!("another transaction is changing {}", metadata.name_of(log))));
            }
            if self.locks(log, tail, epoch, lock.txn, lock.grant)?.is_undone(lock.txn, lock.number) {
                return Err(Error::Abandoned);
            }
            let Tail { index, written, published, role, .. } = tail;
            let index = self.indexer.ready(log, index, written.end_offset)?;
            let locks = &mut role.leading(epoch).ok_or_else(|| self.not_leading(log))?.locks;
            let truncated = metadata.topics.get(&log.topic).map_or(0, |topic| topic.truncated_offset(log.partition));
            let start = lock.start_offset.max(truncated).max(written.start_offset);
            let mut locked = Locked { epoch, blocker: bar(locks, written, lock), ..Locked::default() };
            let (mut is_published, mut bytes) = (true, 0);
            // If versions have moved to the tree since it was read, the caller asks again.
            let is_usable = index.stored == stored && locked.blocker.is_none();
            for (key, candidates) in lock.keys.iter().zip(candidates).filter(|_| is_usable) {
                let (mut writer, mut own_batch, stem) = (None, None, stem(stored.space, key));
                let mut counts = |offset| match written.writer_of(offset) {
                    _ if offset < start || covers(&written.aborted, offset) => false,
                    Some((txn, number)) if locks.is_undone(txn, number) => false,
                    Some((txn, number)) if txn == lock.txn => {
                        own_batch = Some(number);
                        true
                    }
                    Some((txn, _)) => {
                        writer = Some(txn);
                        false
                    }
                    None => true,
                };
                let latest =
                    index.layers().find_map(|layer| first_of(&in_memory(layer), &stem, &mut counts).ok().flatten());
                let latest = latest.or_else(|| candidates.into_iter().find(|version| counts(version.row().offset)));
                is_published &= latest.as_ref().is_none_or(|version| version.row().offset < published.end_offset);
                let tombstone = latest.as_ref().map(Version::row).filter(|row| row.record.is_tombstone);
                let epitaph = tombstone.and_then(|row| row.record.headers).map(Bytes::copy_from_slice);
                let mut row = latest.filter(|it| it.is_live(lock.rows_since));
                match lock.verdict(row.is_some(), writer, locks.other_on(key, lock.txn)) {
                    Verdict::Take if locks.is_promised(key, lock.txn, self.runtime.steady()) => break,
                    Verdict::Take => locks.take(lock.txn, key, lock.number, lock.mode != Mode::Hold)?,
                    Verdict::Leave => {}
                    Verdict::Wait { .. } if lock.skips_locked => row = None,
                    Verdict::Wait { txn, is_inserting } => {
                        if lock.is_overdue && locked.found.is_empty() {
                            locks.promise(key, lock.txn);
                        }
                        (locked.blocker, locked.is_inserting) = (Some(locks.blocker(txn)), is_inserting);
                        break;
                    }
                }
                if lock.mode == Mode::Insert {
                    row = row.map(|row| Version::of(Row { record: Record::default(), ..row.row() }));
                }
                bytes += row.as_ref().map_or(0, |row| row.as_bytes().len());
                locked.found.push(Found { row, own_batch, epitaph });
                if bytes > ANSWER_BYTES {
                    break;
                }
            }
            locked.grant = locks.grant_of(lock.txn).map(|number| Grant { epoch, number });
            Ok((locked, (!is_published).then(|| tail.when_published())))
        })
    }

    pub(crate) async fn await_release(&self, log: LogId, epoch: Epoch, blocker: Blocker, length: Micros) -> Result<()> {
        let released = self.lead(log, epoch, |_, tail| {
            let has_rows = tail.written.open.contains_key(&blocker.txn);
            Ok(self.locks(log, tail, epoch, blocker.txn, None)?.wait_for(blocker, has_rows))
        })?;
        if let Some(released) = released {
            self.runtime.within(length, released).await;
        }
        Ok(())
    }
}

/// Deals with locks on the whole log, and says who is in the way. Those who are in already may go on.
fn bar(locks: &mut Locks, log: &LogState, lock: &Lock) -> Option<Blocker> {
    let is_in = |txn: &TxnId| *txn == lock.txn;
    let inside = |locks: &Locks| locks.key_holders().chain(log.open.keys()).copied().collect::<Vec<_>>();
    let txn = match locks.other_on_whole(lock.txn) {
        Some(other) if lock.mode == Mode::Whole || !inside(locks).iter().any(is_in) => other,
        _ if lock.mode == Mode::Whole => {
            locks.take_whole(lock.txn, lock.number);
            inside(locks).into_iter().find(|txn| !is_in(txn))?
        }
        _ => return None,
    };
    Some(locks.blocker(txn))
}
