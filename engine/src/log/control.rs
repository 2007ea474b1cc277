//! Entries that change a log's state and hold no rows. They are stored as JSON.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Row;
use crate::{CommitNumber, Micros, Offset, Position, TxnId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Control {
    /// Closes the segment before it.
    Roll,
    /// Once this is published, no replica that can lead has an earlier leader's entry that this log lacks.
    /// `is_unclean` says that its leader was not in sync, so rows that were acknowledged may be missing here.
    Lead { is_unclean: bool },
    /// Ends a transaction in this log.
    Marker { txn: TxnId, outcome: Outcome },
    /// History now reaches `end_offset`. There is no file if none of the new rows was committed.
    Publish { end_offset: Offset, file: Option<HistoryFile> },
    /// Rows before `start_offset` are gone.
    Trim { start_offset: Offset },
    /// Replaces the last compaction, and the segments that it has made needless.
    Compact(Compacted),
    /// `file` has the rows of these adjacent history files, and takes their place if all are still there.
    Merge { replaced: Vec<String>, file: HistoryFile },
}

/// What a compaction left of the rows among `offsets`. They were appended again, as runs, before this.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Compacted {
    /// Counts the log's compactions.
    pub round: u64,
    pub offsets: Range<Offset>,
    pub runs: Vec<Run>,
    pub rows: u64,
    pub tombstones: u64,
    pub at: Micros,
    /// A key's newest row was dropped too, if it is from before this.
    pub rows_since: Micros,
    pub tombstones_since: Micros,
}

impl Compacted {
    /// Whether a key's newest row stays.
    pub(crate) fn keeps(&self, row: &Row<'_>) -> bool {
        row.timestamp >= if row.record.is_tombstone { self.tombstones_since } else { self.rows_since }
    }
}

/// An entry of kept rows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Run {
    /// From its first row to just after its last.
    pub offsets: Range<Offset>,
    pub rows: u64,
    pub last_timestamp: Micros,
    pub position: Position,
    /// In its segment.
    pub byte: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Aborted,
    /// `undone` holds the numbers of the batches that a savepoint rolled back.
    Committed {
        commit: CommitNumber,
        undone: Vec<Range<u32>>,
    },
}

impl Outcome {
    pub(crate) fn keeps(&self, batch_number: u32) -> bool {
        matches!(self, Self::Committed { undone, .. } if !undone.iter().any(|range| range.contains(&batch_number)))
    }
}

/// A file in the history store. The engine never opens it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HistoryFile {
    pub name: String,
    /// From its first row to just after its last.
    pub offsets: Range<Offset>,
    pub rows: u64,
    pub bytes: u64,
    /// The size of the segments it was made from, which is what `retention_bytes` counts.
    pub log_bytes: u64,
    pub first_timestamp: Micros,
    pub last_timestamp: Micros,
    /// No row in it has a later commit number.
    pub commit: CommitNumber,
    pub published_at: Micros,
    /// What its reader needs to know.
    pub detail: serde_json::Value,
}
