//! A reader's fixed picture of one log. It keeps the files it names from being removed.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use super::index::Point;
use super::segment::SegmentReader;
use super::store::Log;
use super::{Batch, LogState, Outcome, Segment, Store};
use crate::controller::Topic;
use crate::{Error, LogId, Micros, Offset, Result, TxnId};

const MIN_READ_BYTES: usize = 8 << 10;
const MAX_READ_BYTES: usize = 256 << 10;

#[derive(Clone)]
pub struct View {
    store: Arc<Store>,
    log: Arc<Log>,
    pub state: Arc<LogState>,
    /// The first offset that has not expired or been truncated.
    pub start_offset: Offset,
    /// The first offset of another's open transaction, or the end.
    pub stable_offset: Offset,
    /// Rows of transactions without a marker that this reader must not see. Sorted.
    unmarked: Vec<Range<Offset>>,
}

pub struct Fetched {
    /// The first and last may reach outside the range asked for.
    pub batches: Vec<Batch>,
    /// Where to go on from.
    pub next: Offset,
}

impl View {
    pub(super) fn new(store: Arc<Store>, log: Arc<Log>) -> Self {
        let state = log.state();
        let (start_offset, stable_offset) = (state.start_offset, state.end_offset);
        let mut view = Self { store, log, state, start_offset, stable_offset, unmarked: Vec::new() };
        view.resolve(|_| None);
        view
    }

    /// Takes account of transactions whose outcome is known, though their markers are not here yet.
    pub(crate) fn resolve<'a>(&mut self, outcome_of: impl Fn(TxnId) -> Option<&'a Outcome>) {
        self.unmarked.clear();
        self.stable_offset = self.state.end_offset;
        for (txn, batches) in &self.state.open {
            let outcome = outcome_of(*txn);
            for batch in batches.iter().filter(|batch| !outcome.is_some_and(|outcome| outcome.keeps(batch.number))) {
                self.unmarked.push(batch.offsets.clone());
                if outcome.is_none() {
                    self.stable_offset = self.stable_offset.min(batch.offsets.start);
                }
            }
        }
        self.unmarked.sort_by_key(|range| range.start);
    }

    /// Hides the rows that the topic's last truncation removed, which the log may not have trimmed yet.
    pub fn hide_truncated(&mut self, topic: &Topic) {
        self.start_offset = self.start_offset.max(topic.truncated_offset(self.id().partition));
    }

    pub fn id(&self) -> LogId {
        self.log.id
    }

    pub fn segment_path(&self, segment: &Segment) -> PathBuf {
        self.store.layout().segment(self.id(), segment.base)
    }

    /// The parts of `offsets` that hold no visible row, in no order.
    fn gaps(&self, offsets: Range<Offset>) -> impl Iterator<Item = Range<Offset>> {
        [&self.state.aborted[..], &self.unmarked[..]].into_iter().flat_map(move |ranges| {
            let Range { start, end } = offsets;
            let after = &ranges[ranges.partition_point(|gap| gap.end <= start)..];
            after.iter().take_while(move |gap| gap.start < end).map(move |gap| gap.start.max(start)..gap.end.min(end))
        })
    }

    /// How many rows this reader sees among `offsets`.
    pub fn count(&self, offsets: Range<Offset>) -> u64 {
        if offsets.is_empty() {
            return 0;
        }
        offsets.end - offsets.start - self.gaps(offsets).map(|gap| gap.end - gap.start).sum::<u64>()
    }

    /// The offset after the first `rows` rows among `offsets`, or their end if there are fewer.
    pub fn offset_after(&self, offsets: Range<Offset>, rows: u64) -> Offset {
        let (mut offset, mut missing) = (offsets.start, rows);
        while missing > 0 && offset < offsets.end {
            let in_gap = self.gaps(offset..offsets.end).next().filter(|gap| gap.start == offset);
            let later = in_gap.map_or(offset.saturating_add(missing).min(offsets.end), |gap| gap.end);
            (offset, missing) = (later, missing - self.count(offset..later));
        }
        offset
    }

    /// Where the last `rows` rows before the stable offset begin.
    pub fn offset_of_last(&self, rows: u64) -> Offset {
        let (mut offset, mut missing) = (self.stable_offset.max(self.start_offset), rows);
        while missing > 0 && offset > self.start_offset {
            let earlier = offset.saturating_sub(missing).max(self.start_offset);
            (offset, missing) = (earlier, missing - self.count(earlier..offset));
        }
        offset
    }

    fn reader_at(
        &self,
        segment: &Segment,
        read_bytes: usize,
        is_before: impl Fn(&Point) -> bool,
    ) -> Result<SegmentReader> {
        let point = self.store.indexes.seek(&self.store.files, self.id(), segment, is_before)?;
        let file = self.store.files.segment(self.id(), segment.base)?;
        Ok(SegmentReader::new(
            file,
            point.byte..segment.bytes,
            point.position,
            read_bytes.clamp(MIN_READ_BYTES, MAX_READ_BYTES),
        ))
    }

    /// Reads visible batches from the start of `offsets`, which must be local, until about `max_bytes` or the end of
    /// a segment. This blocks on the disk.
    pub fn read(&self, offsets: Range<Offset>, max_bytes: usize) -> Result<Fetched> {
        let mut fetched = Fetched { batches: Vec::new(), next: offsets.start };
        let closed = &self.state.closed;
        let segment = closed
            .get(closed.partition_point(|segment| segment.offsets.end <= offsets.start))
            .or(self.state.active.as_ref());
        let Some(segment) = segment.filter(|segment| segment.offsets.contains(&offsets.start)) else {
            let directory = self.store.layout().log(self.id());
            return Err(Error::damaged(&directory, format!("no segment holds offset {}", offsets.start)));
        };
        let row_bytes = segment.bytes / (segment.offsets.end - segment.offsets.start) + 1;
        let expected_bytes = (row_bytes.saturating_mul(offsets.end - offsets.start) as usize).min(max_bytes);
        let mut reader = self.reader_at(segment, expected_bytes, |point| point.offset <= offsets.start)?;
        let mut bytes = 0;
        while fetched.next < offsets.end.min(segment.offsets.end) && bytes < max_bytes {
            let header = reader.peek()?.ok_or_else(|| reader.damaged("the file ends"))?;
            if self.count(header.first_offset.max(offsets.start)..header.end_offset()) == 0 {
                reader.skip(&header);
            } else {
                let batch = reader.take_batch(&header)?;
                bytes += batch.body.len();
                fetched.batches.push(batch);
            }
            fetched.next = header.end_offset().clamp(fetched.next, offsets.end);
        }
        Ok(fetched)
    }

    /// The first local offset whose time is `timestamp` or later, or the end. This blocks on the disk.
    pub fn local_offset_at(&self, timestamp: Micros) -> Result<Offset> {
        let reaches = |segment: &&Segment| !segment.offsets.is_empty() && segment.last_timestamp >= timestamp;
        let Some(segment) = self.state.segments().find(reaches) else { return Ok(self.state.end_offset) };
        let mut reader = self.reader_at(segment, 0, |point| point.timestamp < timestamp)?;
        while let Some(header) = reader.peek()? {
            if header.timestamp >= timestamp {
                return Ok(header.first_offset);
            }
            reader.skip(&header);
        }
        Err(reader.damaged("the file ends"))
    }

    /// Calls `visit` with every visible row, in order. For the engine's own logs, which are small and all local.
    pub(crate) fn for_each_row(
        &self,
        mut visit: impl FnMut(&super::Header, &[u8]) -> Result<(), String>,
    ) -> Result<()> {
        let mut next = self.start_offset;
        while next < self.state.end_offset {
            let fetched = self.read(next..self.state.end_offset, MAX_READ_BYTES)?;
            for batch in &fetched.batches {
                let visited = batch.records().try_for_each(|(_, record)| visit(&batch.header, record.row));
                visited.map_err(|cause| Error::damaged(&self.store.layout().log(self.id()), cause))?;
            }
            next = fetched.next;
        }
        Ok(())
    }
}
