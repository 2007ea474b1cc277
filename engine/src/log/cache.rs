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

    /// Whether reading the segment means reading the disk.
    pub fn is_uncached(&self, segment: &Segment) -> bool {
        is_large(segment) && segment.offsets.end <= self.tail.lock().published.converted_offset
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
        if log.is_uncached(segment) {
            self.uncache(log.id, segment.base, behind(bytes.start)..behind(bytes.end));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::log::store::Logs;
    use crate::log::{LogState, Tail};

    #[test]
    fn each_large_segment_is_let_go_once_when_it_is_converted() {
        let segment = |(base, bytes): (u64, u64)| Segment {
            base: Position(base),
            offsets: base..base + 1,
            bytes,
            first_timestamp: 0,
            last_timestamp: 0,
        };
        let closed = Arc::new((0..).zip([64 << 20, 64 << 20, 4096, 64 << 20, 64 << 20]).map(segment).collect());
        let state = LogState { closed, converted_offset: 1, ..LogState::default() };
        let log = Logs::default().get_or_add(LogId::DECISIONS, || Tail::new(state)).clone();
        let convert_to = |offset| {
            Arc::make_mut(&mut log.tail.lock().published).converted_offset = offset;
            Vec::from_iter(log.take_converted().into_iter().map(|(_, base)| base.0))
        };
        assert_eq!([1, 4, 4, 5].map(convert_to), [vec![], vec![1, 3], vec![], vec![4]]);
    }
}
