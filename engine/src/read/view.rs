//! A reader's fixed picture of one log. It keeps the files it names from being removed.

mod lent;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

pub use lent::Lent;

use super::Hold;
use super::sight::Sight;
use crate::controller::{Metadata, Topic};
use crate::log::{Batch, Entry, Layout, LogState, Named, Scan, Segment, Span};
use crate::txn::Cut;
use crate::{Engine, Error, LogId, Micros, Offset, Position, Result};

#[derive(Clone)]
pub struct View {
    pub(super) engine: Arc<Engine>,
    id: LogId,
    /// It may reach beyond `end_offset`.
    pub state: Arc<LogState>,
    /// The first offset that has not expired or been truncated.
    pub start_offset: Offset,
    /// The first offset of a transaction that is open for this reader, or the end.
    pub stable_offset: Offset,
    pub end_offset: Offset,
    /// Rows that this reader must not see, though the state does not call them aborted. Sorted.
    pub(super) hidden: Vec<Range<Offset>>,
    /// Some of the state is too new for this reader.
    is_behind: bool,
    /// The data directory that the state describes, if it is another node's.
    directory: Option<PathBuf>,
    _hold: Arc<Hold>,
}

pub struct Fetched {
    /// The first and last may reach outside the range asked for.
    pub batches: Vec<Batch>,
    /// Where to go on from.
    pub next: Offset,
}

impl View {
    /// `cuts` have the outcomes of transactions whose markers may not be in the state yet.
    pub(super) fn new(
        engine: Arc<Engine>,
        id: LogId,
        sight: Sight,
        hold: Arc<Hold>,
        cuts: &[&Cut],
        metadata: &Metadata,
    ) -> Self {
        let (Sight { state, directory, .. }, too_new) = (&sight, sight.too_new.clone().unwrap_or_default());
        let (end_offset, mut hidden) = (too_new.from.unwrap_or(state.end_offset), too_new.before);
        let is_behind = too_new.from.is_some();
        let mut stable_offset = hidden.iter().map(|range| range.start).fold(end_offset, Ord::min);
        for (txn, batches) in &state.open {
            let outcome = cuts.iter().find_map(|cut| cut.unmarked.get(txn));
            for batch in batches.iter().filter(|batch| !outcome.is_some_and(|outcome| outcome.keeps(batch.number))) {
                hidden.push(batch.offsets.clone());
                if outcome.is_none() {
                    stable_offset = stable_offset.min(batch.offsets.start);
                }
            }
        }
        hidden.sort_by_key(|range| range.start);
        let (state, directory, start_offset) = (state.clone(), directory.clone(), state.start_offset);
        let mut view = Self {
            engine,
            id,
            state,
            start_offset,
            stable_offset,
            end_offset,
            hidden,
            is_behind,
            directory,
            _hold: hold,
        };
        metadata.topics.get(&id.topic).into_iter().for_each(|topic| view.hide_truncated(topic));
        view
    }

    /// Hides the rows that the topic's last truncation removed, which the log may not have trimmed yet.
    pub fn hide_truncated(&mut self, topic: &Topic) {
        self.start_offset = self.start_offset.max(topic.truncated_offset(self.id().partition));
    }

    pub fn id(&self) -> LogId {
        self.id
    }

    pub(super) fn named(&self) -> (LogId, Named) {
        (self.id, Named::by(&self.state, self.start_offset..self.stable_offset))
    }

    /// A later view shows no more than this one until the log is published beyond this position.
    pub fn seen(&self) -> Position {
        if self.is_behind { Position(0) } else { self.state.next_position }
    }

    pub fn segment_path(&self, segment: &Segment) -> PathBuf {
        let root = self.directory.as_ref().unwrap_or(&self.engine.options.directory).clone();
        Layout { root }.segment(self.id, segment.base)
    }

    /// The parts of `offsets` that hold no visible row, in no order.
    fn gaps(&self, offsets: Range<Offset>) -> impl Iterator<Item = Range<Offset>> {
        [&self.state.aborted[..], &self.hidden[..]].into_iter().flat_map(move |ranges| {
            let Range { start, end } = offsets;
            let after = &ranges[ranges.partition_point(|gap| gap.end <= start)..];
            after.iter().take_while(move |gap| gap.start < end).map(move |gap| gap.start.max(start)..gap.end.min(end))
        })
    }

    /// How many rows this reader sees among `offsets`. Here and in the next two, rows that were compacted away count.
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

    fn damaged(&self, cause: impl ToString) -> Error {
        Error::damaged(&self.engine.store.layout().log(self.id), cause)
    }

    /// None if no row among `offsets` is visible.
    fn plan(&self, offsets: &Range<Offset>, max_bytes: usize) -> Result<Option<(Scan, Option<Offset>)>> {
        if self.count(offsets.clone()) == 0 {
            return Ok(None);
        }
        let first = self.offset_after(offsets.clone(), 1) - 1;
        if first < self.state.local_offset() {
            return Err(self.damaged(format!("no segment holds offset {first}")));
        }
        Ok(self.state.plan(self.id, first..offsets.end, max_bytes))
    }

    fn visible(&self, offsets: Range<Offset>, entries: Vec<Entry>, run_end: Option<Offset>) -> Result<Fetched> {
        let next =
            run_end.or(entries.last().map(|last| last.header.end_offset())).unwrap_or(offsets.end).min(offsets.end);
        let is_visible = |Entry { header, .. }: &Entry| {
            header.is_run || self.count(header.first_offset.max(offsets.start)..header.end_offset()) > 0
        };
        let batches = entries.into_iter().filter(is_visible).map(Batch::decode).collect::<Result<_, _>>();
        Ok(Fetched { batches: batches.map_err(|cause| self.damaged(cause))?, next })
    }

    /// Reads visible batches from the start of `offsets`, which must be in the log's segments, until about
    /// `max_bytes` or the end of a segment.
    pub async fn fetch(&self, offsets: Range<Offset>, max_bytes: usize) -> Result<Fetched> {
        match self.plan(&offsets, max_bytes)? {
            Some((scan, run_end)) => self.visible(offsets, self.engine.scan_anywhere(scan).await?, run_end),
            None => self.visible(offsets, Vec::new(), None),
        }
    }

    /// The same from this node's replica alone. It blocks on the disk.
    pub fn read(&self, offsets: Range<Offset>, max_bytes: usize) -> Result<Fetched> {
        match self.plan(&offsets, max_bytes)? {
            Some((scan, run_end)) => self.visible(offsets, self.engine.scan_locally(&scan)?, run_end),
            None => self.visible(offsets, Vec::new(), None),
        }
    }

    /// The first offset in the log's segments whose time is `timestamp` or later, or the state's end.
    pub async fn local_offset_at(&self, timestamp: Micros) -> Result<Offset> {
        let compacted = &self.state.compacted;
        if let Some(run) = compacted.runs.iter().find(|run| run.last_timestamp >= timestamp) {
            let batches = self.fetch(run.offsets.clone(), 1).await?.batches;
            let first = batches.iter().flat_map(Batch::rows).find(|row| row.timestamp >= timestamp);
            return Ok(first.map_or(run.offsets.end, |row| row.offset));
        }
        let reaches = |segment: &&Segment| !segment.offsets.is_empty() && segment.last_timestamp >= timestamp;
        let Some(segment) = self.state.segments().find(reaches).cloned() else { return Ok(self.state.end_offset) };
        let scan = Scan { log: self.id, end: self.state.end(), segment, span: Span::Since(timestamp), max_bytes: 1 };
        let entries = self.engine.scan_anywhere(scan).await?;
        Ok(entries.first().map_or(self.state.end_offset, |entry| entry.header.first_offset))
    }
}
