//! Removing the files of expired segments and dropped topics.

use std::sync::Arc;

use super::Store;
use super::state::Released;
use super::store::Log;
use crate::error::AtPath;
use crate::{Result, TopicId};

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
        let (mut trimmed, mut dropped) = (Vec::new(), Vec::new());
        for log in self.logs() {
            // The two references are the store's and this loop's.
            if log.tail.lock().is_dropped && Arc::strong_count(&log) == 2 {
                dropped.push(log);
                continue;
            }
            let unpinned = log.released.lock().iter().take_while(|(pin, _)| pin.strong_count() == 0).count();
            if unpinned > 0 {
                trimmed.push((log, unpinned));
            }
        }
        let mut history = Vec::new();
        if trimmed.is_empty() && dropped.iter().all(|log| log.state().active.is_none()) {
            dropped.iter().for_each(|log| self.forget(log));
            return Ok(history);
        }
        self.checkpoint()?;
        for (log, unpinned) in trimmed {
            self.remove_released(&log, unpinned, &mut history)?;
        }
        for log in &dropped {
            log.change(|state| Released {
                segments: state.segments().map(|segment| segment.base).collect(),
                history: state.history.iter().map(|file| file.name.clone()).collect(),
            });
            self.remove_released(log, usize::MAX, &mut history)?;
            let path = self.files.layout.log(log.id);
            self.files.disk.remove(&path).at(&path)?;
        }
        if !dropped.is_empty() {
            self.files.sync_dir(&self.files.layout.logs())?;
            dropped.iter().for_each(|log| self.forget(log));
        }
        Ok(history)
    }

    fn remove_released(&self, log: &Log, most: usize, history: &mut Vec<String>) -> Result<()> {
        for (_, released) in std::iter::from_fn(|| log.released.lock().pop_front()).take(most) {
            history.extend(released.history);
            released.segments.into_iter().try_for_each(|base| self.files.remove_segment(log.id, base))?;
        }
        Ok(())
    }

    fn forget(&self, log: &Log) {
        let mut logs = self.logs.write();
        logs.by_id.remove(&log.id);
        logs.signals.remove(&log.id.topic);
    }
}
