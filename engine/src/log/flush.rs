//! Group commit. One round makes all that is queued durable, publishes it, and answers those who wait.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::AssertUnwindSafe;

use super::Store;
use super::append::{Flush, Pending};
use super::files::Files;
use super::journal::{Journal, Note};
use crate::{Error, LogId, Position, Result};

/// What a log has written since its files were last synced.
#[derive(Clone, Default)]
pub(super) struct Unsynced {
    pub segments: Vec<Position>,
    pub last_position: Position,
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
}

impl Flusher {
    fn make_durable(&mut self, files: &Files, entries: &[Pending]) -> Result<()> {
        for entry in entries {
            let unsynced = self.unsynced.entry(entry.log.id).or_default();
            if unsynced.segments.last() != Some(&entry.segment) {
                unsynced.segments.push(entry.segment);
            }
            unsynced.last_position = entry.header.position;
            unsynced.has_new_segment |= entry.header.starts_segment;
            unsynced.has_unjournaled |= entry.for_journal.is_none();
            self.bytes_since_checkpoint += entry.header.entry_bytes();
        }
        let wanted = || entries.iter().filter(|entry| entry.flush != Flush::Skip);
        let direct = wanted().map(|entry| entry.log.id).filter(|log| self.unsynced[log].has_unjournaled);
        let direct: BTreeSet<LogId> = direct.collect();
        self.sync_logs(files, direct.iter().copied())?;
        // An entry whose segment was synced gets an empty note, by which recovery tells damage from a torn tail.
        for entry in wanted() {
            let (log, Pending { segment, byte, .. }) = (entry.log.id, entry);
            let bytes = entry.for_journal.as_deref().filter(|_| !direct.contains(&log)).unwrap_or_default();
            self.journal.add(Note {
                log,
                segment: *segment,
                byte: *byte,
                position: entry.header.position,
                entry: bytes,
            });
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

    fn sync_logs(&mut self, files: &Files, mut logs: impl Iterator<Item = LogId>) -> Result<()> {
        logs.try_for_each(|log| self.unsynced.remove(&log).map_or(Ok(()), |unsynced| unsynced.sync(files, log)))
    }
}

impl Store {
    /// Runs rounds as entries arrive, until [`Store::close`].
    pub(crate) fn run_flusher(&self) {
        if std::panic::catch_unwind(AssertUnwindSafe(|| self.run_rounds())).is_err() {
            // Writers would otherwise wait for ever.
            self.close();
            self.queue.lock().waiters.clear();
            self.fail(&Error::Stopped("the flusher panicked".into()));
        }
    }

    fn run_rounds(&self) {
        loop {
            let mut queue = self.queue.lock();
            self.queued.wait_while(&mut queue, |queue| !queue.is_urgent && !queue.is_closed);
            let is_closed = queue.is_closed;
            drop(queue);
            self.flush_round();
            if is_closed {
                return;
            }
        }
    }

    pub(crate) fn close(&self) {
        self.queue.lock().is_closed = true;
        self.queued.notify_one();
    }

    fn flush_round(&self) {
        let mut flusher = self.flusher.lock();
        let (entries, waiters) = {
            let queue = &mut *self.queue.lock();
            (queue.bytes, queue.is_urgent) = (0, false);
            (std::mem::take(&mut queue.entries), std::mem::take(&mut queue.waiters))
        };
        let result = self.check_running().and_then(|()| flusher.make_durable(&self.files, &entries));
        match &result {
            Ok(()) => self.publish(entries),
            Err(error) => self.fail(error),
        }
        drop(flusher);
        let result = result.map_err(|error| Error::OutcomeUnknown(error.to_string()));
        for waiter in waiters {
            // Whoever has stopped waiting needs no answer.
            let _ = waiter.send(result.clone());
        }
    }

    fn publish(&self, entries: Vec<Pending>) {
        let _publishing = self.publishing.write();
        for Pending { log, header, control, segment, .. } in entries {
            self.indexes.note(log.id, segment, &header);
            log.change(|state| state.apply(&header, control));
            if log.changed.receiver_count() > 0 {
                log.changed.send_replace(());
            }
        }
    }
}
