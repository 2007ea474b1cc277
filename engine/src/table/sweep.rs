//! Ridding an index of the rows that a compaction has dropped from its log. Each replica does this by itself.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::index::{Space, split};
use crate::disk::Tree;
use crate::log::{Compacted, Log, LogState, Version, covers};
use crate::{Engine, Offset, Result};

const VERSIONS_AT_ONCE: usize = 16 << 10;

#[derive(Clone)]
pub(super) struct Sweep {
    space: Space,
    compacted: Arc<Compacted>,
    aborted: Arc<Vec<Range<Offset>>>,
    /// The name to go on from.
    next: Vec<u8>,
    /// The newest compacted version of the last key, and whether it stays. If not, it goes after the older ones, so that
    /// no reader finds one of those in its place.
    newest: Option<(Vec<u8>, bool)>,
}

impl Sweep {
    pub fn new(space: Space, state: &LogState) -> Self {
        let (compacted, aborted) = (state.compacted.clone(), state.aborted.clone());
        Self { space, compacted, aborted, next: space.to_be_bytes().into(), newest: None }
    }

    /// Returns whether that was the last.
    fn step(&mut self, tree: &dyn Tree) -> io::Result<bool> {
        let (mut older, mut newest, mut count) = (Vec::new(), Vec::new(), 0);
        let Range { start, end } = self.compacted.offsets;
        tree.scan(&std::mem::take(&mut self.next), &mut |name, value| {
            let (stem, offset) = split(name);
            count += 1;
            if !name.starts_with(&self.space.to_be_bytes()) {
                return false;
            }
            if count > VERSIONS_AT_ONCE {
                self.next = name.to_vec();
                return false;
            }
            newest.extend(self.newest.take_if(|(newest, _)| split(newest).0 != stem).filter(|(_, stays)| !stays));
            if offset >= end {
                return true;
            }
            if self.newest.is_some() || offset < start || covers(&self.aborted, offset) {
                older.push((name.to_vec(), false));
            } else {
                let stays = Version::from_bytes(value).is_some_and(|version| self.compacted.keeps(&version.row()));
                self.newest = Some((name.to_vec(), stays));
            }
            true
        })?;
        newest.extend(self.newest.take_if(|_| self.next.is_empty()).filter(|(_, stays)| !stays));
        for names in [older, newest] {
            tree.apply(&Vec::from_iter(names.iter().map(|(name, _)| (&name[..], None))))?;
        }
        Ok(self.next.is_empty())
    }
}

impl Engine {
    /// Takes a step, if a sweep is due and the tree has all that it covers.
    pub(super) fn sweep_index(&self, log: &Log) -> Result<bool> {
        let due = log
            .tail
            .lock()
            .index
            .as_ref()
            .and_then(|index| index.sweep.clone().filter(|sweep| index.stored.end >= sweep.compacted.offsets.end));
        let Some(mut sweep) = due else { return Ok(false) };
        self.check_space()?;
        let is_done = self.write_tree(|tree| sweep.step(tree))?;
        Self::with_index(log, sweep.space, |index| {
            if is_done {
                index.stored.swept_round = sweep.compacted.round;
            }
            index.sweep = (!is_done).then_some(sweep);
        });
        Ok(true)
    }
}
