//! Group commit. One round makes all that is queued durable, and publishes what that lets through.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;

use super::Store;
use super::append::{Flush, Pending};
use super::files::Files;
use super::journal::{Journal, Note};
use super::writeback::Writeback;
use crate::{Error, LogId, Position, Result};

/// What a log has written since its files were last synced.
#[derive(Clone, Default)]
pub(super) struct Unsynced {
    pub segments: Vec<Position>,
    pub last_position: Position,
    /// Of entries that skipped their flush, since the log was last written back.
    pub skipped_weight: u64,
    /// The segments before it were written back whole.
    pub written_back: Position,
    has_new_segment: bool,
    /// Some of it is not in the journal either. Journaling a later entry would leave a hole before it.
    has_unjournaled: bool,
}

impl Unsynced {
    pub fn sync(&self, files: &Files, log: LogId) -> Result<()> {
        self.segments.iter().try_for_each(|base| files.sync_segment(log, *base))?;
        if self.has_new_segment {
            files.sync_dir(&files.layout.log(log))?;
        }
        if self.has_new_segment && self.segments.first() == Some(&Position(0)) {
            files.sync_dir(&files.layout.logs())?;
        }
        Ok(())
    }
}

pub(super) struct Flusher {
    pub journal: Journal,
    pub unsynced: BTreeMap<LogId, Unsynced>,
    pub bytes_since_checkpoint: u64,
    pub writeback: Writeback,
}

impl Flusher {
    fn make_durable(&mut self, files: &Files, entries: &[Pending]) -> Result<()> {
        for entry in entries {
            let unsynced = self.unsynced.entry(entry.log.id).or_default();
            if unsynced.segments.last() != Some(&entry.segment) {
                unsynced.segments.push(entry.segment);
            }
            unsynced.last_position = entry.last_position;
            unsynced.skipped_weight += if entry.flush == Flush::Skip { entry.weight } else { 0 };
            unsynced.has_new_segment |= entry.byte == 0;
            unsynced.has_unjournaled |= entry.for_journal.is_none();
            self.bytes_since_checkpoint += entry.weight;
        }
        let wanted = || entries.iter().filter(|entry| entry.flush != Flush::Skip);
        let direct = wanted().map(|entry| entry.log.id).filter(|log| self.unsynced[log].has_unjournaled);
        let direct: BTreeSet<LogId> = direct.collect();
        self.sync_logs(files, direct.iter().copied())?;
        // An entry whose segment was synced gets an empty note, by which recovery tells damage from a torn tail.
        for entry in wanted() {
            let (log, Pending { segment, byte, .. }) = (entry.log.id, entry);
            let bytes = entry.for_journal.as_deref().filter(|_| !direct.contains(&log)).unwrap_or_default();
            self.journal.add(Note { log, segment: *segment, byte: *byte, position: entry.last_position, entry: bytes });
        }
        match self.journal.make_room() {
            Ok(()) => self.journal.write_frame(),
            Err(Error::DiskFull { .. }) => {
                files.release_reserve();
                self.sync_logs(files, wanted().map(|entry| entry.log.id))
            }
            Err(error) => Err(error),
        }
    }

    fn sync_logs(&mut self, files: &Files, logs: impl Iterator<Item = LogId>) -> Result<()> {
        let unsynced = logs.filter_map(|log| self.unsynced.remove_entry(&log));
        files.for_each_large(unsynced.collect(), |(log, unsynced)| unsynced.sync(files, *log))
    }
}

impl Store {
    /// Runs rounds as entries arrive, until [`Store::close`]. It blocks on the disk.
    pub(crate) async fn run_flusher(self: Arc<Self>) {
        let rounds = async {
            while !self.flush_round() {
                self.queued.notified().await;
            }
        };
        if AssertUnwindSafe(rounds).catch_unwind().await.is_err() {
            self.close();
            self.queue.lock().barriers.clear();
            self.fail(&Error::Stopped("the flusher panicked".into()));
        }
        self.give_up_waiting(&Error::stopping());
    }

    pub(crate) fn close(&self) {
        self.queue.lock().is_closed = true;
        self.queued.notify_one();
    }

    fn give_up_waiting(&self, cause: &Error) {
        self.logs().iter().for_each(|log| log.tail.lock().give_up_waiting(cause));
    }

    /// Returns whether it was the last.
    pub(crate) fn flush_round(&self) -> bool {
        let mut flusher = self.flusher.lock();
        let (entries, barriers, is_closed) = {
            let queue = &mut *self.queue.lock();
            (queue.bytes, queue.copied_bytes, queue.is_urgent) = (0, 0, false);
            (std::mem::take(&mut queue.entries), std::mem::take(&mut queue.barriers), queue.is_closed)
        };
        let began = self.runtime.steady();
        let result = self.check_running().and_then(|()| flusher.make_durable(&self.files, &entries));
        if entries.iter().any(|entry| entry.flush != Flush::Skip) {
            self.syncs.observe(self.runtime.steady() - began);
        }
        result.unwrap_or_else(|error| self.fail(&error));
        // Even after a success, since a sync on another thread may have taken these files' error.
        let result = self.check_running();
        match &result {
            Ok(()) => {
                let ends: BTreeMap<LogId, &Pending> = entries.iter().map(|entry| (entry.log.id, entry)).collect();
                for Pending { log, last_position, .. } in ends.into_values() {
                    self.publish(log, |tail| tail.flushed = last_position.next().min(tail.written.next_position));
                }
            }
            Err(error) => self.give_up_waiting(error),
        }
        drop(flusher);
        for barrier in barriers {
            // Whoever has stopped waiting needs no answer.
            let _ = barrier.send(result.clone());
        }
        is_closed
    }
}
