//! Appending as a partition's leader.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::log::{Control, Entry, Flush, Header, Log, LogState, Outcome, Placed, Published, Tail};
use crate::table::Claim;
use crate::txn::{Acks, Target};
use crate::{Engine, Epoch, Error, LogId, Result, SECOND, TxnId};

/// How far writers that do not wait may run ahead of the disk, and of the followers.
const MAX_UNFLUSHED_BYTES: u64 = 32 << 20;
const MAX_UNPUBLISHED_ENTRIES: u64 = 4096;
/// A writer that gives up waiting leaves its batch behind, and may send another. So past this, none is taken.
const MAX_STALLED_ENTRIES: u64 = 16 * MAX_UNPUBLISHED_ENTRIES;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Append {
    pub target: Target,
    pub entry: Entry,
    /// The batch of the same transaction that must be in the log before this one.
    pub previous: Option<u32>,
    pub acks: Acks,
    /// The row locks that it was written under.
    pub claim: Option<Claim>,
}

/// Where the batch went, if this is a retry of one that the log has.
fn find_original(log: &LogState, header: &Header) -> Result<Option<Placed>> {
    let (writer, counter) = header.writer;
    match log.writers.get(&writer) {
        Some((last, placed)) if *last == counter => Ok(Some(*placed)),
        Some((last, _)) if *last > counter => {
            let batches = header.txn.and_then(|txn| log.open.get(&txn));
            let batch = batches.into_iter().flatten().rfind(|batch| batch.number == header.batch_number);
            // Otherwise its writer has gone on to later batches, and waits for this one no more.
            let batch = batch.ok_or(Error::Abandoned)?;
            Ok(Some(Placed { first_offset: batch.offsets.start, timestamp: batch.timestamp }))
        }
        _ => Ok(None),
    }
}

impl Engine {
    pub(crate) fn not_leading(&self, log: LogId) -> Error {
        Error::unavailable(format!("{} has no leader that is ready", self.metadata().name_of(log)))
    }

    /// Runs `work` on a log that this node leads in `epoch`.
    pub(crate) fn lead<T>(
        &self,
        id: LogId,
        epoch: Epoch,
        work: impl FnOnce(&Arc<Log>, &mut Tail) -> Result<T>,
    ) -> Result<T> {
        let log = self.store.find(id).ok_or_else(|| self.not_leading(id))?;
        let tail = &mut *log.tail.lock();
        if tail.role.leading(epoch).is_none() { Err(self.not_leading(id)) } else { work(&log, tail) }
    }

    pub(crate) fn append_as_leader(
        &self,
        log: &Arc<Log>,
        tail: &mut Tail,
        epoch: Epoch,
        mut entry: Entry,
        segment_bytes: u64,
        flush: Flush,
    ) -> Result<Header> {
        if tail.is_in_repair {
            return Err(self.not_leading(log.id));
        }
        // A mirror's time is that of its last row, which the next may be only just after.
        let is_mirror =
            entry.header.rows == 0 && self.metadata().topics.get(&log.id.topic).is_some_and(|it| it.is_mirror);
        (entry.header.leader_epoch, entry.header.timestamp) = (epoch, if is_mirror { 0 } else { self.runtime.wall() });
        let header = self.store.append(log, tail, entry, segment_bytes, flush)?;
        tail.role.leadership().into_iter().for_each(|leadership| leadership.wake(log.id));
        Ok(header)
    }

    /// A control entry goes into the active segment whatever its size, unless it is a roll.
    pub(crate) fn append_control(
        &self,
        log: &Arc<Log>,
        tail: &mut Tail,
        epoch: Epoch,
        control: &Control,
    ) -> Result<()> {
        self.append_as_leader(log, tail, epoch, Entry::of_control(control), u64::MAX, Flush::Now).map(drop)
    }

    /// For upkeep: appends if that could be acknowledged, and waits a while for it to be published.
    pub(crate) async fn append_step(
        &self,
        id: LogId,
        epoch: Epoch,
        append: impl FnOnce(&Arc<Log>, &mut Tail) -> Result<()>,
    ) -> Result<()> {
        let published = self.lead(id, epoch, |log, tail| {
            self.check_replicas(id, tail)?;
            append(log, tail).map(|()| tail.when_published())
        });
        self.runtime.within(5 * SECOND, published?.wait()).await.unwrap_or_else(|| Err(self.stalled(id)))
    }

    /// Refuses a write, before it is appended, if it could not be acknowledged.
    pub(crate) fn check_replicas(&self, log: LogId, tail: &Tail) -> Result<()> {
        match tail.role.leadership().map(|leadership| leadership.writers()) {
            Some((able, least)) if able < least => Err(Error::unavailable(format!(
                "{} has too few replicas in sync: {able}, and min_in_sync is {least}",
                self.metadata().name_of(log)
            ))),
            _ => Ok(()),
        }
    }

    /// Refuses a write while too much that is in memory waits for the disk, or for the followers.
    pub(super) fn check_keeps_up(&self, log: LogId, tail: &Tail) -> Result<()> {
        let laggard = match tail.written.next_position.0 - tail.published.next_position.0 {
            _ if self.store.is_queue_full() => "its leader's disk",
            MAX_STALLED_ENTRIES.. => "one of its replicas",
            _ => return Ok(()),
        };
        Err(Error::unavailable(format!(
            "{} waits for {laggard}, which is too far behind",
            self.metadata().name_of(log)
        )))
    }

    /// Returns where the batch is, and what to wait for before saying so.
    pub(crate) fn append_batch(&self, epoch: Epoch, append: &Append) -> Result<(Placed, Option<Published>)> {
        let Append { target, entry, previous, acks, claim } = append;
        self.lead(target.log, epoch, |log, tail| {
            if let Some(placed) = find_original(&tail.written, &entry.header)? {
                return Ok((placed, Some(tail.when_published())));
            }
            // Read under the lock, so that whoever adds a constraint sees every row that passed without it.
            let metadata = self.metadata();
            match entry.header.txn {
                None => metadata.check_constraints(log.id.topic, target.constraints, None)?,
                Some(txn) => {
                    metadata.node_of(txn.owner()).ok_or(Error::Abandoned)?;
                    let mut sent = tail.written.open.get(&txn).into_iter().flatten().rev();
                    if previous.is_some_and(|previous| !sent.any(|batch| batch.number == previous)) {
                        return Err(self.not_leading(log.id));
                    }
                }
            }
            if let Some(claim) = claim {
                self.locks(log.id, tail, epoch, claim.txn, Some(claim.grant))?;
            }
            self.check_replicas(log.id, tail)?;
            self.check_keeps_up(log.id, tail)?;
            self.note_unclean_election(log, tail);
            let mut entry = entry.clone();
            // A log that lost rows may end before a truncation, which would hide the new ones.
            let topic = metadata.topics.get(&log.id.topic);
            if topic.is_some_and(|topic| topic.is_mirror) {
                return Err(Error::Conflict(metadata.name_of(log.id)));
            }
            entry.header.first_offset = topic.map_or(0, |topic| topic.truncated_offset(log.id.partition));
            // A power cut must not leave half of a commit, whatever the topic's `fsync`.
            let flush = if target.fsync || entry.header.txn.is_some() { Flush::Now } else { Flush::Skip };
            let header = self.append_as_leader(log, tail, epoch, entry, target.segment_bytes, flush)?;
            self.traffic(log.id.topic).produced.add(header.rows.into(), header.entry_bytes());
            if let Some((claim, leadership)) = claim.zip(tail.role.leading(epoch)) {
                leadership.locks.note_append(claim, &append.entry);
            }
            let waits = *acks == Acks::All
                || header.position.0 - tail.published.next_position.0 > MAX_UNPUBLISHED_ENTRIES
                || self.store.queued_bytes() > MAX_UNFLUSHED_BYTES;
            let placed = Placed { first_offset: header.first_offset, timestamp: header.timestamp };
            Ok((placed, waits.then(|| tail.when_published())))
        })
    }

    /// Ends those of the transactions that are open in the log, and frees their row locks.
    pub(crate) fn append_markers(&self, id: LogId, epoch: Epoch, outcomes: &[(TxnId, Outcome)]) -> Result<Published> {
        self.lead(id, epoch, |log, tail| {
            for (txn, outcome) in outcomes {
                if tail.written.open.contains_key(txn) {
                    self.append_control(log, tail, epoch, &Control::Marker { txn: *txn, outcome: outcome.clone() })?;
                }
                tail.role.leading(epoch).into_iter().for_each(|leadership| leadership.locks.release(*txn));
            }
            Ok(tail.when_published())
        })
    }

    /// Closes the active segment, if it holds rows. That also syncs them.
    pub(crate) fn roll(&self, id: LogId, epoch: Epoch) -> Result<Published> {
        self.lead(id, epoch, |log, tail| {
            if tail.written.active.as_ref().is_some_and(|active| !active.offsets.is_empty()) {
                self.append_control(log, tail, epoch, &Control::Roll)?;
            }
            Ok(tail.when_published())
        })
    }
}
