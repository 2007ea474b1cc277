//! One log as a snapshot saw it.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::log::{HistoryFile, LogState, Segment};
use crate::{CommitNumber, Epoch, Offset, Position};

/// All its segments are closed, and none is converted.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Image(pub(super) LogState);

/// Whole entries that follow each other in a segment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stretch {
    pub segment: Position,
    pub positions: Range<Position>,
    pub bytes: Range<u64>,
}

impl Image {
    pub(crate) fn new(state: &LogState, unseen: impl Iterator<Item = Range<Offset>>) -> Self {
        let (open, writers, last_commit) = Default::default();
        let mut image = Self(LogState { open, writers, last_commit, ..state.clone() });
        let state = &mut image.0;
        Arc::make_mut(&mut state.closed).extend(state.active.take());
        state.evict(state.converted_offset);
        Arc::make_mut(&mut state.history).iter_mut().for_each(|file| file.commit = CommitNumber::default());
        image.add_gaps(unseen);
        image
    }

    /// A log that has no rows, and goes on from `end`.
    pub fn empty(end: Offset) -> Self {
        Self(LogState { start_offset: end, end_offset: end, converted_offset: end, ..LogState::default() })
    }

    fn add_gaps(&mut self, more: impl Iterator<Item = Range<Offset>>) {
        let gaps = Arc::make_mut(&mut self.0.aborted);
        gaps.extend(more.filter(|gap| !gap.is_empty()));
        gaps.sort_by_key(|gap| gap.start);
        gaps.dedup_by(|next, gap| {
            let touches = next.start <= gap.end;
            gap.end = if touches { gap.end.max(next.end) } else { gap.end };
            touches
        });
    }

    pub fn offsets(&self) -> Range<Offset> {
        self.0.start_offset..self.0.end_offset
    }

    /// Of its last entry. No history file was made in a later one.
    pub fn epoch(&self) -> Epoch {
        self.0.end().epoch
    }

    pub fn segments(&self) -> &[Segment] {
        &self.0.closed
    }

    pub fn history(&self) -> &[HistoryFile] {
        &self.0.history
    }

    /// Whether the bytes that went with `earlier` are still this log's. They are not if it has lost entries since.
    pub fn continues(&self, earlier: &Self) -> bool {
        self.0.passes_through(earlier.0.end())
    }

    /// Makes a gap of a history file's rows.
    pub fn lose_file(&mut self, file: &HistoryFile) {
        Arc::make_mut(&mut self.0.history).retain(|other| other.name != file.name);
        self.add_gaps(std::iter::once(file.offsets.clone()));
    }

    /// Makes a gap of all the rows that are in segments, and returns their offsets.
    pub fn lose_segments(&mut self) -> Range<Offset> {
        let lost = self.0.converted_offset..self.0.end_offset;
        if self.0.history.is_empty() {
            *self = Self(LogState { last_timestamp: self.0.last_timestamp, ..Self::empty(lost.end).0 });
        } else {
            (self.0.closed, self.0.converted_offset) = (Arc::default(), lost.end);
            self.add_gaps(std::iter::once(lost.clone()));
        }
        lost
    }
}
