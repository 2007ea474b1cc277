//! What of a log stays in the system's page cache.
//!
//! Rows stay there until their segment is converted. A large segment is then let go, and so is what a replay later
//! reads of it. A flood of writes or a long replay therefore uses the same pages again and again, and does not push
//! out the newest rows or the files that queries read. All this is advice, which changes nothing but speed.

use std::ops::Range;

use super::{Log, Segment, Store};
use crate::{LogId, Position};

/// Smaller segments are a slow topic's, and cost little to keep.
const MIN_SEGMENT_BYTES: u64 = 16 << 20;
/// The system caches in pieces of up to this size, and lets only whole ones go.
const WINDOW_BYTES: u64 = 2 << 20;

fn is_large(segment: &Segment) -> bool {
    segment.bytes >= MIN_SEGMENT_BYTES
}

impl Log {
    /// The large segments that have been converted since the last call.
    pub fn take_converted(&self) -> Vec<(LogId, Position)> {
        let tail = &mut *self.tail.lock();
        let state = &tail.published;
        let before = std::mem::replace(&mut tail.uncached_offset, state.converted_offset);
        let [from, to] = [before, state.converted_offset]
            .map(|offset| state.closed.partition_point(|segment| segment.offsets.end <= offset));
        state.closed[from.min(to)..to].iter().filter(|it| is_large(it)).map(|it| (self.id, it.base)).collect()
    }
}

impl Store {
    /// This blocks.
    pub fn uncache(&self, log: LogId, base: Position, bytes: Range<u64>) {
        if !bytes.is_empty()
            && let Ok(segment) = self.files.segment(log, base)
        {
            segment.file.drop_from_cache(bytes);
        }
    }

    /// After a read of `bytes`. It stays a window behind, since the next read may begin with this one's last entry.
    pub(super) fn uncache_behind(&self, log: &Log, segment: &Segment, bytes: Range<u64>) {
        let behind = |byte: u64| (byte / WINDOW_BYTES).saturating_sub(1) * WINDOW_BYTES;
        if is_large(segment) && segment.offsets.end <= log.tail.lock().published.converted_offset {
            self.uncache(log.id, segment.base, behind(bytes.start)..behind(bytes.end));
        }
    }
}
