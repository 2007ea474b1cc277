//! A segment's sparse index, by offset and by time. It is only a cache: whatever part is missing or damaged is
//! rebuilt from the segment's headers.

use std::num::NonZeroUsize;
use std::sync::Arc;

use bytes::{Buf, BufMut};
use lru::LruCache;
use parking_lot::Mutex;

use super::checkpoint::{seal, unseal};
use super::files::Files;
use super::segment::SegmentReader;
use super::{Header, Segment};
use crate::error::AtPath;
use crate::ids::MAX_COUNT;
use crate::{LogId, Micros, Offset, Position, Result, disk};

const MAGIC: &[u8; 8] = b"MillIndx";
const INTERVAL_BYTES: u64 = 4096;
const POINT_BYTES: usize = 32;
const MAX_CACHED: NonZeroUsize = NonZeroUsize::new(256).unwrap();
const SCAN_BYTES: usize = 16 << 10;

/// The start of an entry.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Point {
    pub byte: u64,
    pub position: Position,
    pub offset: Offset,
    pub timestamp: Micros,
}

struct Index {
    points: Vec<Point>,
    /// Where indexing has got to. Its timestamp is the last entry's.
    end: Point,
    saved_bytes: u64,
}

impl Index {
    fn empty(base: Position, offset: Offset) -> Self {
        let start = Point { byte: 0, position: base, offset, timestamp: Micros::MIN };
        Self { points: vec![start], end: start, saved_bytes: 0 }
    }

    fn add(&mut self, header: &Header) {
        let here = Point { timestamp: header.timestamp, ..self.end };
        if self.points.last().is_none_or(|last| here.byte >= last.byte + INTERVAL_BYTES) {
            self.points.push(here);
        }
        let (byte, position) = (here.byte + header.entry_bytes(), here.position.next());
        self.end = Point { byte, position, offset: header.end_offset(), ..here };
    }

    fn encode(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity((self.points.len() + 1) * POINT_BYTES);
        for point in self.points.iter().chain([&self.end]) {
            out.put_u64(point.byte);
            out.put_u64(point.position.0);
            out.put_u64(point.offset);
            out.put_i64(point.timestamp);
        }
        seal(MAGIC, &out)
    }

    fn decode(data: &[u8], segment: &Segment) -> Option<Self> {
        let point = |mut bytes: &[u8]| Point {
            byte: bytes.get_u64(),
            position: Position(bytes.get_u64()),
            offset: bytes.get_u64(),
            timestamp: bytes.get_i64(),
        };
        let mut points: Vec<Point> = unseal(MAGIC, data).ok()?.chunks_exact(POINT_BYTES).map(point).collect();
        let is_in_range = points.iter().all(|point| point.byte.max(point.position.0) < MAX_COUNT);
        let end = points.pop().filter(|_| is_in_range)?;
        (points.first() == Self::empty(segment.base, segment.offsets.start).points.first()).then_some(Self {
            points,
            end,
            saved_bytes: end.byte,
        })
    }
}

type Cache = LruCache<(LogId, Position), Arc<Mutex<Index>>>;

pub(crate) struct Indexes(Mutex<Cache>);

impl Default for Indexes {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(MAX_CACHED)))
    }
}

impl Indexes {
    /// Adds a published entry, unless that would mean waiting or reading. A later seek catches up.
    pub fn note(&self, log: LogId, base: Position, header: &Header) {
        let mut cache = self.0.lock();
        if header.starts_segment {
            cache.put((log, base), Arc::new(Mutex::new(Index::empty(base, header.first_offset))));
        }
        if let Some(mut index) = cache.get(&(log, base)).and_then(|index| index.try_lock())
            && index.end.position == header.position
        {
            index.add(header);
        }
    }

    pub fn forget(&self, log: LogId) {
        let mut cache = self.0.lock();
        let keys: Vec<_> = cache.iter().map(|(key, _)| *key).filter(|(id, _)| *id == log).collect();
        keys.iter().for_each(|key| _ = cache.pop(key));
    }

    /// The last indexed point for which `is_before` holds, or the segment's start.
    pub fn seek(
        &self,
        files: &Files,
        log: LogId,
        segment: &Segment,
        is_before: impl Fn(&Point) -> bool,
    ) -> Result<Point> {
        let cached = self.0.lock().get(&(log, segment.base)).cloned();
        let index = cached.unwrap_or_else(|| {
            let stored = disk::read_whole(&*files.disk, &files.layout.index(log, segment.base)).ok();
            let index = stored.and_then(|data| Index::decode(&data, segment));
            let index = index.unwrap_or_else(|| Index::empty(segment.base, segment.offsets.start));
            self.0.lock().get_or_insert((log, segment.base), || Arc::new(Mutex::new(index))).clone()
        });
        let mut index = index.lock();
        if index.end.byte < segment.bytes && is_before(&index.end) {
            let (file, end) = (files.segment(log, segment.base)?, index.end);
            let mut reader = SegmentReader::new(file, end.byte..segment.bytes, end.position, SCAN_BYTES);
            while is_before(&index.end)
                && let Some(header) = reader.peek()?
            {
                index.add(&header);
                reader.skip(&header);
            }
        }
        let after = index.points.partition_point(|point| point.byte < segment.bytes && is_before(point));
        Ok(index.points[after.saturating_sub(1)])
    }

    /// Stores what is cached of a synced segment's index. The file needs no sync of its own.
    pub fn save(&self, files: &Files, log: LogId, segment: &Segment) -> Result<()> {
        let Some(index) = self.0.lock().peek(&(log, segment.base)).cloned() else { return Ok(()) };
        let mut index = index.lock();
        if index.points.len() > 1 && index.saved_bytes < index.end.byte && index.end.byte <= segment.bytes {
            let (path, data) = (files.layout.index(log, segment.base), index.encode());
            files.disk.remove(&path).and_then(|()| files.disk.create(&path)?.write_at(&data, 0)).at(&path)?;
            index.saved_bytes = index.end.byte;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_index_whose_numbers_could_overflow_is_not_used() {
        let segment = Segment { base: Position(0), offsets: 0..0, bytes: 0, first_timestamp: 0, last_timestamp: 0 };
        let mut index = Index::empty(segment.base, 0);
        assert!(Index::decode(&index.encode(), &segment).is_some());
        index.points.push(Point { byte: u64::MAX, ..index.end });
        assert!(Index::decode(&index.encode(), &segment).is_none());
    }
}
