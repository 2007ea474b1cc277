//! Reading checked entries from a replica's files. Replicas hold the same bytes, so a segment as one of them
//! describes it can be read from any other that has got that far.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::segment::SegmentReader;
use super::{Batch, Compacted, Entry, Header, Log, LogEnd, LogState, Segment, Store};
use crate::{Error, LogId, Micros, Offset, Position, Result};

const MIN_READ_BYTES: usize = 8 << 10;
const MAX_READ_BYTES: usize = 256 << 10;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Span {
    /// Every entry from this one on.
    From { position: Position, byte: u64 },
    /// The batches that hold these offsets.
    Rows(Range<Offset>),
    /// The entries from this time on.
    Since(Micros),
}

/// A read of one segment, which gives whole entries until it has `max_bytes`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Scan {
    pub log: LogId,
    /// The end of the state that describes the segment.
    pub end: LogEnd,
    pub segment: Segment,
    pub span: Span,
    pub max_bytes: usize,
}

impl LogState {
    /// A read of the first rows among `offsets` that are in the segments, if any are. With it comes where to go on
    /// from, if it is of a run, since a run's header does not say.
    pub(crate) fn plan(&self, log: LogId, offsets: Range<Offset>, max_bytes: usize) -> Option<(Scan, Option<Offset>)> {
        let scan = |segment: &Segment, span, max_bytes| Scan {
            log,
            end: self.end(),
            segment: segment.clone(),
            span,
            max_bytes,
        };
        let Compacted { runs, offsets: compacted, .. } = &*self.compacted;
        if let Some(run) = runs.get(runs.partition_point(|run| run.offsets.end <= offsets.start)) {
            let segment = self.last_segment(|segment| segment.base <= run.position)?;
            let scan = scan(segment, Span::From { position: run.position, byte: run.byte }, 1);
            return (run.offsets.start < offsets.end).then_some((scan, Some(run.offsets.end.min(offsets.end))));
        }
        let start = offsets.start.max(compacted.end);
        let later = &self.closed[self.closed.partition_point(|segment| segment.offsets.end <= start)..];
        let mut later = later.iter().chain(&self.active);
        let segment = later.find(|segment| !segment.offsets.is_empty())?;
        let rows = start.max(segment.offsets.start)..offsets.end.min(segment.offsets.end);
        (!rows.is_empty()).then(|| (scan(segment, Span::Rows(rows), max_bytes), None))
    }
}

impl Store {
    /// This blocks on the disk.
    pub fn scan(&self, scan: &Scan) -> Result<Vec<Entry>> {
        let lacking = || Error::unavailable(format!("no replica that answers has the rows of log {}", scan.log));
        let log = self.find(scan.log).ok_or_else(lacking)?;
        let has_it = || {
            let tail = log.tail.lock();
            let is_named = scan.segment.base >= tail.written.local_position();
            let is_there = is_named || tail.garbage.segments.contains(&scan.segment.base);
            (is_there && tail.written.passes_through(scan.end)).then_some((tail.generation, is_named))
        };
        let (generation, _) = has_it().ok_or_else(lacking)?;
        let entries = self.read_entries(&log, scan);
        // The files may have been cut, replaced or removed meanwhile.
        match has_it() {
            Some((now, is_named)) if now == generation && (is_named || entries.is_ok()) => entries,
            _ => Err(lacking()),
        }
    }

    fn read_entries(&self, log: &Log, Scan { segment, span, max_bytes, .. }: &Scan) -> Result<Vec<Entry>> {
        let seek = |is_before: &dyn Fn(&super::index::Point) -> bool| {
            self.indexes.seek(&self.files, log.id, segment, is_before).map(|point| (point.position, point.byte))
        };
        let ((position, byte), expected_bytes) = match span {
            Span::From { position, byte } => ((*position, *byte), *max_bytes),
            Span::Since(timestamp) => (seek(&|point| point.timestamp < *timestamp)?, 0),
            Span::Rows(offsets) => {
                let row_bytes = segment.bytes / segment.offsets.end.saturating_sub(segment.offsets.start).max(1);
                let bytes = row_bytes.saturating_add(1).saturating_mul(offsets.end.saturating_sub(offsets.start));
                (seek(&|point| point.offset <= offsets.start)?, (bytes as usize).min(*max_bytes))
            }
        };
        let (file, read_bytes) =
            (self.files.segment(log.id, segment.base)?, expected_bytes.clamp(MIN_READ_BYTES, MAX_READ_BYTES));
        let mut reader = SegmentReader::new(file, byte..segment.bytes, position, read_bytes);
        let (mut entries, mut bytes) = (Vec::new(), 0);
        while let Some(header) = reader.peek()? {
            let (is_wanted, is_last) = match span {
                Span::From { .. } => (true, false),
                Span::Since(timestamp) => (header.timestamp >= *timestamp, false),
                Span::Rows(offsets) => {
                    (header.rows > 0 && header.end_offset() > offsets.start, header.end_offset() >= offsets.end)
                }
            };
            if !is_wanted {
                reader.skip(&header);
                continue;
            }
            entries.push(reader.take(&header)?);
            bytes += header.entry_bytes() as usize;
            if is_last || bytes >= *max_bytes {
                break;
            }
        }
        self.uncache_behind(log, segment, byte..reader.byte());
        if entries.is_empty() { Err(reader.damaged("the file ends")) } else { Ok(entries) }
    }

    /// Calls `visit` with every row, in order. For the engine's own logs, which are small and all local.
    pub fn for_each_row(
        &self,
        log: LogId,
        state: &LogState,
        mut visit: impl FnMut(&Header, &[u8]) -> Result<(), String>,
    ) -> Result<()> {
        let damaged = |cause: &str| Error::damaged(&self.layout().log(log), cause);
        for segment in state.segments() {
            let mut offsets = segment.offsets.start.max(state.start_offset)..segment.offsets.end;
            while !offsets.is_empty() {
                let (segment, span) = (segment.clone(), Span::Rows(offsets.clone()));
                for entry in self.scan(&Scan { log, end: state.end(), segment, span, max_bytes: MAX_READ_BYTES })? {
                    let batch = Batch::decode(entry).map_err(damaged)?;
                    let visited = batch.rows().try_for_each(|row| visit(&batch.header, row.record.row));
                    visited.map_err(|cause| damaged(&cause))?;
                    offsets.start = batch.header.end_offset();
                }
            }
        }
        Ok(())
    }
}
