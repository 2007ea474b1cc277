//! Removing the files of expired segments and dropped topics.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::state::{NamedBy, Released};
use super::{Chore, HistoryFile, Log, LogState, NEXT_PASS, Store};
use crate::controller::Metadata;
use crate::{LogId, NodeId, Offset, Position, Result, TopicId};

/// The files that a state names: segments by their base, and history by its first offset and the merges so far.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Named {
    segments: Range<Position>,
    history: Range<Offset>,
    merges: u64,
    /// The offsets in which its reader sees every commit. Compaction stays inside them. None until that is known.
    pub settled: Option<Range<Offset>>,
}

impl Named {
    pub const ALL: Self =
        Self { segments: Position(0)..Position(u64::MAX), history: 0..Offset::MAX, merges: 0, settled: None };

    pub fn by(state: &LogState, settled: Range<Offset>) -> Self {
        Self {
            segments: state.local_position()..state.next_position,
            history: state.history.first().map_or(0..0, |first| first.offsets.start..state.converted_offset),
            merges: state.merges,
            settled: Some(settled),
        }
    }

    /// Whether it may name a file that was made from the rows at `offset` and after, and that `now` does not name.
    /// There is no such state if the topic is gone.
    pub fn may_name_stray(&self, offset: Offset, now: Option<&LogState>) -> bool {
        offset < self.history.end && now.is_none_or(|now| offset < now.start_offset || self.merges < now.merges)
    }

    fn is_among(&self, readers: NamedBy) -> bool {
        match readers {
            NamedBy::Offset(offset) => self.history.contains(&offset),
            NamedBy::StatesBefore(merge) => self.merges < merge,
        }
    }
}

impl Metadata {
    /// Whether every replica has each merge that `node` has published. One that lacks a merge could still be elected,
    /// uncleanly, and the files that the merge replaced would then be its only copy of their rows.
    pub(crate) fn has_spread_merges(&self, log: LogId, node: NodeId) -> bool {
        self.partition(log).is_none_or(|it| it.replicas.iter().chain([&node]).all(|replica| it.is_trusted(*replica)))
    }
}

impl Released {
    /// What still holds once the log has been replaced by another's, which may lack its merges.
    pub(super) fn without_log(mut self) -> Self {
        self.history.retain(|(readers, _)| matches!(readers, NamedBy::Offset(_)));
        Self { segments: Vec::new(), history: self.history }
    }
}

/// Files that have left a log's state. Readers that began before may still name them.
pub(crate) struct Garbage {
    log: Arc<Log>,
    files: Released,
    is_whole_log: bool,
}

impl Garbage {
    /// Leaves out what a replica that is behind may need, and says whether anything is left.
    pub fn spare_for_replicas(&mut self, metadata: &Metadata, node: NodeId) -> bool {
        if !metadata.has_spread_merges(self.log.id, node) {
            self.files.history.retain(|(readers, _)| matches!(readers, NamedBy::Offset(_)));
        }
        self.is_whole_log || !self.files.is_empty()
    }

    /// Leaves out what a reader holds, and says whether anything is left.
    pub fn spare<'a>(&mut self, held: impl FnOnce(LogId) -> &'a [Named]) -> bool {
        let held = held(self.log.id);
        self.files.segments.retain(|base| !held.iter().any(|named| named.segments.contains(base)));
        self.files.history.retain(|(readers, _)| !held.iter().any(|named| named.is_among(*readers)));
        if self.is_whole_log { held.is_empty() } else { !self.files.is_empty() }
    }
}

impl Store {
    /// Closes the logs of topics that are gone, and lists what could be removed.
    pub fn garbage(&self, is_gone: impl Fn(TopicId) -> bool) -> Vec<Garbage> {
        let of_log = |log: Arc<Log>| {
            let (mut tail, is_whole_log) = (log.tail.lock(), is_gone(log.id.topic));
            let mut files = tail.garbage.clone();
            if is_whole_log {
                tail.is_dropped = true;
                files.history.extend(tail.written.history.iter().cloned().map(HistoryFile::released));
            }
            let is_any = is_whole_log || !files.is_empty();
            if is_any {
                self.remind(Chore::Garbage, log.id, NEXT_PASS);
            }
            let is_any = is_any && !tail.is_in_repair;
            drop(tail);
            is_any.then_some(Garbage { log, files, is_whole_log })
        };
        self.take_due(Chore::Garbage).into_iter().filter_map(of_log).collect()
    }

    /// Removes the files, whose entries must be flushed, and returns the history files among them for the caller to
    /// remove. A crash halfway leaves files that recovery, or the sweep of the history store, finds unnamed.
    pub fn remove_garbage(&self, garbage: Vec<Garbage>) -> Result<Vec<String>> {
        self.checkpoint()?;
        let mut history = Vec::new();
        for Garbage { log, files, is_whole_log } in garbage {
            if is_whole_log {
                if log.tail.lock().written.active.is_some() {
                    self.files.remove_log(log.id, false)?;
                }
                let mut logs = self.logs.write();
                logs.by_id.remove(&log.id);
                logs.signals.remove(&log.id.topic);
            }
            for base in &files.segments {
                // Under the lock, since a log that was replaced meanwhile may have a new segment of this name.
                let left = &mut log.tail.lock().garbage.segments;
                if let Some(index) = left.iter().position(|left| left == base) {
                    self.files.remove_segment(log.id, *base)?;
                    left.swap_remove(index);
                }
            }
            log.tail.lock().garbage.history.retain(|file| !files.history.contains(file));
            history.extend(files.history.into_iter().map(|(_, name)| name));
        }
        Ok(history)
    }
}
