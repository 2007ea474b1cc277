//! Cutting and replacing a replica's files. The log is in repair meanwhile, and its queued entries are flushed.
//!
//! The journal says which bytes to put where, so each of these first empties it. All of them block on the disk, and
//! may be repeated after an error.

use std::sync::Arc;

use super::recovery::remove_segments;
use super::{Entry, Log, LogState, Store, Tail};
use crate::error::AtPath;
use crate::{LogId, Position, Result};

impl Store {
    /// Makes the files end where the truncated tails do. A crash halfway leaves some first part of the old log.
    pub fn cut_files(&self, logs: &[Arc<Log>]) -> Result<()> {
        self.empty_journal()?;
        for log in logs {
            let state = log.tail.lock().written.clone();
            let Some(active) = &state.active else {
                self.files.remove_log(log.id, false)?;
                continue;
            };
            remove_segments(&self.files, log.id, &state, |base| base > active.base)?;
            let segment = self.files.segment(log.id, active.base)?;
            segment.file.truncate(active.bytes).at(&segment.path)?;
            self.files.sync_segment(log.id, active.base).inspect_err(|error| self.fail(error))?;
        }
        Ok(())
    }

    /// Empties a log. Call [`Self::remove_emptied`] next.
    pub fn empty(&self, log: &Log, tail: &mut Tail) {
        tail.replace(LogState::default());
        tail.is_dropped = true;
        self.indexes.forget(log.id);
    }

    /// `keeps_copy` sets the files aside.
    pub fn remove_emptied(&self, logs: &[Arc<Log>], keeps_copy: bool) -> Result<()> {
        logs.iter().for_each(|log| _ = self.flusher.lock().unsynced.remove(&log.id));
        self.empty_journal()?;
        for log in logs {
            self.files.remove_log(log.id, keeps_copy)?;
            self.indexes.forget(log.id);
            log.tail.lock().is_dropped = false;
        }
        self.checkpoint()
    }

    /// For a log that has no files, and is no longer this node's.
    pub fn forget(&self, log: LogId) {
        self.logs.write().by_id.remove(&log);
    }

    /// Writes part of a segment of another replica, into a log that is empty.
    pub fn write_copy(&self, log: LogId, base: Position, byte: u64, entries: &[Entry]) -> Result<()> {
        self.files.hold_reserve()?;
        let segment = self.files.create_segment(log, base)?;
        segment.file.write_at(&Entry::encode_all(entries), byte).at(&segment.path)
    }

    pub fn sync_copy(&self, log: LogId, state: &LogState) -> Result<()> {
        state.segments().try_for_each(|segment| self.files.sync_segment(log, segment.base))?;
        self.files.sync_dir(&self.layout().log(log))?;
        self.files.sync_dir(&self.layout().logs())
    }
}
