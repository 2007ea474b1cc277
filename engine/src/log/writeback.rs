//! Syncing segments before anything waits for them.
//!
//! A sync that has much left to write holds up the flush rounds behind it, and with them every commit. That would be a
//! checkpoint's, or that of the first control entry after many rows that skipped their flush. So each pass of upkeep
//! writes some out. Nothing counts as flushed for it: it changes nothing but speed.

use super::Store;
use super::flush::Flusher;
use crate::{LogId, Result};

/// The journal's growth between two passes that counts as a heavy load.
const HEAVY_JOURNAL_BYTES: u64 = 2 << 20;
/// Less is not worth a sync: a megabyte, or a thousand small entries.
const MIN_SKIPPED_WEIGHT: u64 = 1 << 20;

#[derive(Default)]
pub(super) struct Writeback {
    /// The log whose turn it was last, and the journal's sequence then.
    last: Option<LogId>,
    sequence: u64,
    /// The journal's size at the last pass.
    journal_bytes: u64,
}

impl Flusher {
    /// None under a heavy load of the journal, when many small syncs would cost more throughput than one large one.
    fn next_in_turn(&mut self) -> Option<LogId> {
        let Self { writeback, journal, unsynced, .. } = self;
        let grown = journal.bytes.abs_diff(std::mem::replace(&mut writeback.journal_bytes, journal.bytes));
        if grown > HEAVY_JOURNAL_BYTES || journal.sequence <= writeback.sequence {
            return None;
        }
        let next = *unsynced.keys().find(|log| Some(**log) > writeback.last).or(unsynced.keys().next())?;
        (writeback.last, writeback.sequence) = (Some(next), journal.sequence);
        Some(next)
    }
}

impl Store {
    /// Syncs the next log in turn, and each that has skipped the flush of many rows.
    pub(crate) fn write_back(&self) -> Result<()> {
        let mut due = Vec::new();
        {
            let flusher = &mut *self.flusher.lock();
            let next = flusher.next_in_turn();
            for (log, unsynced) in &mut flusher.unsynced {
                if Some(*log) == next || unsynced.skipped_weight >= MIN_SKIPPED_WEIGHT {
                    let newer = unsynced.segments.iter().filter(|base| **base >= unsynced.written_back);
                    due.extend(newer.map(|base| (*log, *base)));
                    unsynced.written_back = unsynced.segments.last().copied().unwrap_or_default();
                    unsynced.skipped_weight = 0;
                }
            }
        }
        for (log, base) in due {
            // Held so that no checkpoint can succeed on a file whose error this sync has taken.
            let _no_checkpoint = self.checkpointed_lap.lock();
            self.check_running()?;
            if let Ok(segment) = self.files.segment(log, base) {
                segment.sync().inspect_err(|error| self.fail(error))?;
            }
        }
        self.check_running()
    }
}
