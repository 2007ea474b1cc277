//! Removing the files of expired segments and dropped topics.

use std::ops::Range;
use std::sync::{Arc, Weak};

use super::state::Released;
use super::store::Log;
use super::{LogState, Store};
use crate::error::AtPath;
use crate::{LogId, Offset, Position, Result, TopicId};

/// The files that a state names: segments by their base, and history by its first offset.
pub(super) struct Named {
    segments: Range<Position>,
    history: Range<Offset>,
}

impl Named {
    pub fn by(state: &LogState) -> Self {
        Self {
            segments: state.segments().next().map_or(state.next_position, |first| first.base)..state.next_position,
            history: state.history.first().map_or(0..0, |first| first.offsets.start..state.converted_offset),
        }
    }
}

/// The files that have left a log's state, and the earlier states that readers may still hold.
#[derive(Default)]
pub(crate) struct Garbage {
    files: Released,
    pins: Vec<(Weak<()>, Named)>,
}

impl Garbage {
    pub(super) fn add(&mut self, files: Released, pin: &Arc<()>, named: Named) {
        self.files.extend(files);
        self.pins.push((Arc::downgrade(pin), named));
    }

    fn take_unpinned(&mut self) -> Released {
        self.pins.retain(|(pin, _)| pin.strong_count() > 0);
        let held = || self.pins.iter().map(|(_, named)| named);
        Released {
            segments: self
                .files
                .segments
                .extract_if(.., |base| !held().any(|named| named.segments.contains(base)))
                .collect(),
            history: self
                .files
                .history
                .extract_if(.., |(offset, _)| !held().any(|named| named.history.contains(offset)))
                .collect(),
        }
    }
}

impl Store {
    /// Closes the logs of topics that are gone. Their files go when their last reader does.
    pub(crate) fn drop_topics(&self, is_gone: impl Fn(TopicId) -> bool) {
        for log in self.logs().iter().filter(|log| is_gone(log.id.topic)) {
            log.tail.lock().is_dropped = true;
        }
    }

    /// Removes the files that nothing can read any more, and returns the history files among them for the caller to
    /// remove. A crash halfway leaves files that recovery, or the sweep of the history store, finds unnamed.
    pub(crate) fn collect_garbage(&self) -> Result<Vec<String>> {
        let (mut unpinned, mut dropped) = (Vec::new(), Vec::new());
        for log in self.logs() {
            let mut files = log.garbage.lock().take_unpinned();
            // The two references are the store's and this loop's.
            if log.tail.lock().is_dropped && Arc::strong_count(&log) == 2 {
                let state = log.state();
                files.segments.extend(state.segments().map(|segment| segment.base));
                files.history.extend(state.history.iter().map(|file| (file.offsets.start, file.name.clone())));
                dropped.push(log.id);
            }
            if !files.is_empty() {
                unpinned.push((log, files));
            }
        }
        if !unpinned.is_empty()
            && let Err(error) = self.checkpoint().and_then(|()| self.remove_files(&unpinned, &dropped))
        {
            unpinned.into_iter().for_each(|(log, files)| log.garbage.lock().files.extend(files));
            return Err(error);
        }
        let mut logs = self.logs.write();
        for id in dropped {
            logs.by_id.remove(&id);
            logs.signals.remove(&id.topic);
        }
        Ok(unpinned.into_iter().flat_map(|(_, files)| files.history).map(|(_, name)| name).collect())
    }

    fn remove_files(&self, unpinned: &[(Arc<Log>, Released)], dropped: &[LogId]) -> Result<()> {
        for (log, files) in unpinned {
            files.segments.iter().try_for_each(|base| self.files.remove_segment(log.id, *base))?;
        }
        for path in dropped.iter().map(|id| self.files.layout.log(*id)) {
            self.files.disk.remove(&path).at(&path)?;
        }
        if dropped.is_empty() { Ok(()) } else { self.files.sync_dir(&self.files.layout.logs()) }
    }
}
