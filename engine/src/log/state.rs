//! What a log's entries add up to. Applying the same entries gives the same state on every replica and in recovery.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Compacted, Control, Header, HistoryFile, Outcome};
use crate::{CommitNumber, Epoch, Micros, Offset, Position, TxnId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Segment {
    /// The position of its first entry, which is also its file's name.
    pub base: Position,
    pub offsets: Range<Offset>,
    pub bytes: u64,
    /// These two are of its rows, and mean nothing while it has none.
    pub first_timestamp: Micros,
    pub last_timestamp: Micros,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct OpenBatch {
    pub number: u32,
    pub offsets: Range<Offset>,
    pub timestamp: Micros,
}

/// Where and when a batch was appended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Placed {
    pub first_offset: Offset,
    pub timestamp: Micros,
}

/// The epoch of a log's last entry, and the position after it. Two replicas that both pass through it are the same
/// up to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LogEnd {
    pub epoch: Epoch,
    pub position: Position,
}

/// The long lists are shared, so that copying the state for an append is cheap while a reader holds it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LogState {
    pub next_position: Position,
    pub start_offset: Offset,
    pub end_offset: Offset,
    /// Aborted ones too, and those that are gone.
    #[serde(default)]
    pub appended_rows: u64,
    /// Committed rows before this are in `history`.
    pub converted_offset: Offset,
    pub last_timestamp: Micros,
    /// The time of the newest row that was trimmed away.
    pub trimmed_timestamp: Option<Micros>,
    pub last_commit: CommitNumber,
    /// Each leader epoch with its first position, by which a returning replica finds where it diverged.
    pub epochs: Arc<Vec<(Epoch, Position)>>,
    /// Where the last leader that was elected out of sync took over.
    pub unclean_offset: Option<Offset>,
    pub closed: Arc<Vec<Segment>>,
    pub active: Option<Segment>,
    pub history: Arc<Vec<HistoryFile>>,
    /// How often files of `history` have been replaced by one.
    #[serde(default)]
    pub merges: u64,
    pub compacted: Arc<Compacted>,
    pub(crate) open: BTreeMap<TxnId, Vec<OpenBatch>>,
    /// Sorted, and never overlapping.
    pub(crate) aborted: Arc<Vec<Range<Offset>>>,
    /// Each writer's last batch. A node reuses its writers' ids, so there are no more than it has had connections.
    pub(crate) writers: Arc<BTreeMap<u64, (u64, Placed)>>,
}

/// Files that a state no longer names.
#[derive(Clone, Debug, Default)]
pub(crate) struct Released {
    pub segments: Vec<Position>,
    pub history: Vec<(NamedBy, String)>,
}

/// Which readers may name a history file that has left the state.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum NamedBy {
    /// Those whose history has this offset, the file's first.
    Offset(Offset),
    /// Those from before the merge of this number. Later ones have its offsets too, but in another file.
    StatesBefore(u64),
}

impl HistoryFile {
    pub(super) fn released(self) -> (NamedBy, String) {
        (NamedBy::Offset(self.offsets.start), self.name)
    }
}

impl Released {
    pub fn is_empty(&self) -> bool {
        self.segments.is_empty() && self.history.is_empty()
    }

    pub fn extend(&mut self, other: Self) {
        self.segments.extend(other.segments);
        self.history.extend(other.history);
    }
}

impl LogState {
    pub fn segments(&self) -> impl DoubleEndedIterator<Item = &Segment> {
        self.closed.iter().chain(&self.active)
    }

    pub fn end(&self) -> LogEnd {
        LogEnd { epoch: self.epochs.last().map_or(0, |(epoch, _)| *epoch), position: self.next_position }
    }

    pub(crate) fn passes_through(&self, end: LogEnd) -> bool {
        let before = &self.epochs[..self.epochs.partition_point(|(_, first)| *first < end.position)];
        end.position <= self.next_position && before.last().map_or(0, |(epoch, _)| *epoch) == end.epoch
    }

    /// Entries from this position on are in local segments.
    pub(crate) fn local_position(&self) -> Position {
        self.segments().next().map_or(self.next_position, |segment| segment.base)
    }

    /// The last segment that `has_begun` holds for.
    pub(crate) fn last_segment(&self, has_begun: impl Fn(&Segment) -> bool) -> Option<&Segment> {
        let closed = || self.closed[..self.closed.partition_point(&has_begun)].last();
        self.active.as_ref().filter(|active| has_begun(active)).or_else(closed)
    }

    /// The open transaction that wrote this offset, with the number of that batch.
    pub(crate) fn writer_of(&self, offset: Offset) -> Option<(TxnId, u32)> {
        self.open.iter().find_map(|(txn, batches)| {
            let batch = batches.get(batches.partition_point(|batch| batch.offsets.end <= offset))?;
            batch.offsets.contains(&offset).then_some((*txn, batch.number))
        })
    }

    /// Rows from this offset on are in local segments.
    pub fn local_offset(&self) -> Offset {
        if self.compacted.round > 0 {
            return self.start_offset;
        }
        self.segments().next().map_or(self.end_offset, |segment| segment.offsets.start)
    }

    /// Rows before this offset are all decided.
    pub fn stable_offset(&self) -> Offset {
        self.open
            .values()
            .filter_map(|batches| batches.first())
            .map(|batch| batch.offsets.start)
            .min()
            .unwrap_or(self.end_offset)
    }

    /// The size of the rows in log form, each counted once.
    pub fn retained_bytes(&self) -> u64 {
        match self.compacted.round {
            0 => self.pieces().map(|piece| piece.bytes).sum(),
            _ => self.segments().map(|segment| segment.bytes).sum(),
        }
    }

    /// The history files, then the segments after them: the units that retention removes.
    pub(crate) fn pieces(&self) -> impl Iterator<Item = Piece> {
        let files = self.history.iter().map(|file| Piece {
            end_offset: file.offsets.end,
            bytes: file.log_bytes,
            last_timestamp: file.last_timestamp,
        });
        let segments = self
            .segments()
            .filter(|segment| !segment.offsets.is_empty() && segment.offsets.end > self.converted_offset);
        files.chain(segments.map(|segment| Piece {
            end_offset: segment.offsets.end,
            bytes: segment.bytes,
            last_timestamp: segment.last_timestamp,
        }))
    }

    pub(crate) fn apply(&mut self, header: &Header, control: Option<&Control>) -> Released {
        let offsets = header.first_offset..header.end_offset();
        if header.starts_segment
            && let Some(closed) = self.active.take()
        {
            Arc::make_mut(&mut self.closed).push(closed);
        }
        let active = self.active.get_or_insert(Segment {
            base: header.position,
            offsets: offsets.start..offsets.start,
            bytes: 0,
            first_timestamp: header.timestamp,
            last_timestamp: header.timestamp,
        });
        if !offsets.is_empty() {
            if active.offsets.is_empty() {
                active.first_timestamp = header.timestamp;
            }
            active.last_timestamp = header.timestamp;
        }
        active.offsets.end = offsets.end;
        active.bytes += header.entry_bytes();
        if self.epochs.last().is_none_or(|(epoch, _)| *epoch != header.leader_epoch) {
            Arc::make_mut(&mut self.epochs).push((header.leader_epoch, header.position));
        }
        if header.follows_gap && self.end_offset < offsets.start {
            Arc::make_mut(&mut self.aborted).push(self.end_offset..offsets.start);
        }
        self.next_position = header.position.next();
        self.appended_rows += u64::from(header.rows);
        self.end_offset = offsets.end;
        self.last_timestamp = header.timestamp;
        self.last_commit = self.last_commit.max(header.commit);
        let (first_offset, timestamp) = (header.first_offset, header.timestamp);
        if let (writer @ 1.., counter) = header.writer {
            Arc::make_mut(&mut self.writers).insert(writer, (counter, Placed { first_offset, timestamp }));
        }
        if let Some(txn) = header.txn {
            self.open.entry(txn).or_default().push(OpenBatch { number: header.batch_number, offsets, timestamp });
        }
        match control {
            None | Some(Control::Roll | Control::Lead { is_unclean: false }) => Released::default(),
            Some(Control::Lead { is_unclean: true }) => {
                self.unclean_offset = Some(first_offset);
                Released::default()
            }
            Some(Control::Marker { txn, outcome }) => self.close_transaction(*txn, outcome),
            Some(Control::Publish { end_offset, file }) => self.publish(*end_offset, file.clone()),
            Some(Control::Trim { start_offset }) => self.trim(*start_offset),
            Some(Control::Compact(compacted)) => self.compact(compacted),
            Some(Control::Merge { replaced, file }) => self.merge(replaced, file.clone()),
        }
    }

    fn close_transaction(&mut self, txn: TxnId, outcome: &Outcome) -> Released {
        if let Outcome::Committed { commit, .. } = outcome {
            self.last_commit = self.last_commit.max(*commit);
        }
        for batch in self.open.remove(&txn).into_iter().flatten().filter(|batch| !outcome.keeps(batch.number)) {
            let aborted = Arc::make_mut(&mut self.aborted);
            let at = aborted.partition_point(|range| range.start < batch.offsets.start);
            match aborted[..at].last_mut().filter(|before| before.end == batch.offsets.start) {
                Some(before) => before.end = batch.offsets.end,
                None => aborted.insert(at, batch.offsets),
            }
        }
        Released::default()
    }

    /// A file that a trim overtook while it was being written is released at once.
    fn publish(&mut self, end_offset: Offset, file: Option<HistoryFile>) -> Released {
        let converted = self.converted_offset;
        self.converted_offset = converted.max(end_offset);
        match file {
            Some(file) if file.offsets.end <= converted => {
                return Released { segments: Vec::new(), history: vec![file.released()] };
            }
            Some(file) => Arc::make_mut(&mut self.history).push(file),
            None => {}
        }
        Released::default()
    }

    /// If a trim or another merge took one of the files meanwhile, it is the new file that is released.
    fn merge(&mut self, replaced: &[String], file: HistoryFile) -> Released {
        let first = self.history.partition_point(|known| known.offsets.start < file.offsets.start);
        let places = first..first + replaced.len();
        let are_there = |known: &[HistoryFile]| !known.is_empty() && known.iter().map(|it| &it.name).eq(replaced);
        if !self.history.get(places.clone()).is_some_and(are_there) {
            return Released { segments: Vec::new(), history: vec![(NamedBy::StatesBefore(0), file.name)] };
        }
        self.merges += 1;
        let (readers, old) =
            (NamedBy::StatesBefore(self.merges), Arc::make_mut(&mut self.history).splice(places, [file]));
        Released { segments: Vec::new(), history: old.map(|file| (readers, file.name)).collect() }
    }

    fn trim(&mut self, start: Offset) -> Released {
        let newest_gone = self.pieces().take_while(|piece| piece.end_offset <= start).last();
        self.trimmed_timestamp = newest_gone.map(|piece| piece.last_timestamp).or(self.trimmed_timestamp);
        self.start_offset = self.start_offset.max(start);
        self.converted_offset = self.converted_offset.max(start);
        Arc::make_mut(&mut self.aborted).retain(|range| range.end > start);
        self.drop_trimmed_runs();
        let files = self.history.partition_point(|file| file.offsets.end <= start);
        let history = Arc::make_mut(&mut self.history).drain(..files).map(HistoryFile::released).collect();
        Released { history, ..self.evict(start) }
    }

    fn drop_trimmed_runs(&mut self) {
        let trimmed = self.compacted.runs.partition_point(|run| run.offsets.end <= self.start_offset);
        if trimmed > 0 {
            Arc::make_mut(&mut self.compacted).runs.drain(..trimmed);
        }
    }

    fn compact(&mut self, new: &Compacted) -> Released {
        // An index may have aborted rows until it has been swept, so they are remembered for one round more.
        let swept = std::mem::replace(&mut self.compacted, Arc::new(new.clone())).offsets.end;
        Arc::make_mut(&mut self.aborted).retain(|range| range.end > swept);
        self.drop_trimmed_runs();
        let holder = self.compacted.runs.first().and_then(|run| self.last_segment(|it| it.base <= run.position));
        let needed = holder.map_or(self.next_position, |segment| segment.base);
        let count = self.closed.partition_point(|it| it.offsets.end <= new.offsets.end && it.base < needed);
        self.release_closed(count)
    }

    /// Drops the local copies of closed segments that end by `offset`. Each replica does this by itself.
    pub(crate) fn evict(&mut self, offset: Offset) -> Released {
        let count = self.closed.partition_point(|segment| segment.offsets.end <= offset.min(self.converted_offset));
        self.release_closed(count)
    }

    fn release_closed(&mut self, count: usize) -> Released {
        let segments = Arc::make_mut(&mut self.closed).drain(..count).map(|segment| segment.base).collect();
        Released { segments, history: Vec::new() }
    }
}

/// Whether one of these sorted ranges has the offset.
pub(crate) fn covers(ranges: &[Range<Offset>], offset: Offset) -> bool {
    ranges.get(ranges.partition_point(|range| range.end <= offset)).is_some_and(|range| range.start <= offset)
}

pub(crate) struct Piece {
    pub end_offset: Offset,
    pub bytes: u64,
    pub last_timestamp: Micros,
}
