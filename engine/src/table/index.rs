//! One log's index: its latest versions in memory, and the rest in the node's [tree](crate::disk::Tree).
//!
//! A version's name is its *stem* (the index's space, the key's length and the key) and then its offset, inverted. So
//! a key's versions lie together, newest first.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use serde::{Deserialize, Serialize};

use super::sweep::Sweep;
use crate::disk::Visit;
use crate::log::{Batch, Entry, LogState, Row, Version};
use crate::{Micros, Offset};

/// For all of a node's indexes. Above it they fall behind their logs, and those who need them wait.
pub(super) const MAX_MEMORY_BYTES: usize = 128 << 20;
/// An index may take this much whatever the others have, so that a load of one table does not stall the rest.
const OWN_MEMORY_BYTES: usize = 64 << 10;
const OVERHEAD_BYTES: usize = 96;
const OFFSET_BYTES: usize = size_of::<Offset>();

pub(super) type Versions = BTreeMap<Box<[u8]>, Version>;

/// Tells one index's versions from another's. A new index of the same log takes a new one.
pub(super) type Space = u32;

pub(super) fn stem(space: Space, key: &[u8]) -> Vec<u8> {
    let mut stem = Vec::with_capacity(6 + key.len() + OFFSET_BYTES);
    stem.extend(space.to_be_bytes().into_iter().chain((key.len() as u16).to_be_bytes()));
    stem.extend_from_slice(key);
    stem
}

/// A name's stem and offset.
pub(super) fn split(name: &[u8]) -> (&[u8], Offset) {
    name.split_last_chunk().map_or((name, 0), |(stem, offset)| (stem, !Offset::from_be_bytes(*offset)))
}

/// What lies after all of a key's versions, and before the next key's.
pub(super) fn after(stem: &[u8]) -> Vec<u8> {
    [stem, &[0xff; OFFSET_BYTES + 1]].concat()
}

pub(super) fn scan(versions: &Versions, first: &[u8], visit: Visit<'_>) {
    let mut later = versions.range::<[u8], _>((Bound::Included(first), Bound::Unbounded));
    later.all(|(name, version)| visit(name, version.as_bytes()));
}

fn weight(name: &[u8], version: &Version) -> usize {
    name.len() + version.as_bytes().len() + OVERHEAD_BYTES
}

/// What a node's indexes share.
#[derive(Default)]
pub(super) struct Usage {
    pub memory_bytes: AtomicUsize,
    /// The tree may have versions of an index that is no more.
    pub has_orphans: AtomicBool,
}

/// What the tree has of an index.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Stored {
    pub space: Space,
    /// It may lack rows before this.
    pub start: Offset,
    pub end: Offset,
    /// The last compaction whose rows it has been rid of.
    pub swept_round: u64,
}

pub(crate) struct Index {
    pub(super) stored: Stored,
    /// It has the rows before this.
    pub(super) end: Offset,
    recent: Versions,
    /// On their way to the tree.
    frozen: Option<Arc<Versions>>,
    memory_bytes: usize,
    pub(super) stored_at: Micros,
    pub(super) sweep: Option<Sweep>,
    usage: Arc<Usage>,
}

impl Index {
    pub(super) fn new(stored: Stored, state: &LogState, now: Micros, usage: Arc<Usage>) -> Self {
        let sweep = (stored.swept_round < state.compacted.round).then(|| Sweep::new(stored.space, state));
        Self {
            stored,
            end: stored.end,
            recent: Versions::new(),
            frozen: None,
            memory_bytes: 0,
            stored_at: now,
            sweep,
            usage,
        }
    }

    pub(super) fn memory_bytes(&self) -> usize {
        self.memory_bytes
    }

    pub(super) fn has_room(&self) -> bool {
        self.memory_bytes < OWN_MEMORY_BYTES || self.usage.memory_bytes.load(Ordering::Relaxed) < MAX_MEMORY_BYTES
    }

    /// Takes in an entry as it is appended to a log that ends at `log_end`, unless this index is behind.
    pub fn follow(&mut self, entry: &Entry, log_end: Offset) {
        if entry.header.rows > 0
            && self.end == log_end
            && self.has_room()
            && let Ok(batch) = Batch::decode(entry.clone())
        {
            self.extend(versions(self.stored.space, batch.rows()).collect(), entry.header.end_offset());
        }
    }

    pub(super) fn extend(&mut self, versions: Vec<(Box<[u8]>, Version)>, end: Offset) {
        let bytes: usize = versions.iter().map(|(name, version)| weight(name, version)).sum();
        self.memory_bytes += bytes;
        self.usage.memory_bytes.fetch_add(bytes, Ordering::Relaxed);
        self.recent.extend(versions);
        self.end = end;
    }

    fn give_back(&mut self, bytes: usize) {
        self.memory_bytes -= bytes;
        self.usage.memory_bytes.fetch_sub(bytes, Ordering::Relaxed);
    }

    pub fn truncate(&mut self, end: Offset) {
        let cut = self.recent.extract_if(.., |name, _| split(name).1 >= end);
        let bytes = cut.map(|(name, version)| weight(&name, &version)).sum();
        self.give_back(bytes);
        self.end = self.end.min(end);
    }

    /// Returns false if the index cannot be trusted from here on: it may have rows whose tombstones it will never
    /// read, or aborted rows that the log has forgotten.
    pub fn follow_compaction(&mut self, state: &LogState) -> bool {
        let was_swept = self.sweep.replace(Sweep::new(self.stored.space, state)).is_none();
        was_swept && self.end >= state.compacted.offsets.end
    }

    /// The versions in memory, the newer first.
    pub(super) fn layers(&self) -> impl Iterator<Item = &Versions> {
        [&self.recent].into_iter().chain(self.frozen.as_deref())
    }

    /// Sets the versions before `end` apart, to be written to the tree.
    pub(super) fn freeze(&mut self, end: Offset) -> Arc<Versions> {
        let later = self.recent.extract_if(.., |name, _| split(name).1 >= end).collect();
        self.frozen.insert(Arc::new(std::mem::replace(&mut self.recent, later))).clone()
    }

    /// The tree now has the frozen versions.
    pub(super) fn note_stored(&mut self, end: Offset, now: Micros) {
        let recent: usize = self.recent.iter().map(|(name, version)| weight(name, version)).sum();
        self.give_back(self.memory_bytes - recent);
        (self.frozen, self.stored.end, self.stored_at) = (None, end, now);
    }
}

pub(super) fn versions<'a>(
    space: Space,
    rows: impl Iterator<Item = Row<'a>>,
) -> impl Iterator<Item = (Box<[u8]>, Version)> {
    rows.map(move |row| {
        let mut name = stem(space, row.record.key.unwrap_or_default());
        name.extend((!row.offset).to_be_bytes());
        (name.into(), Version::of(row))
    })
}

impl Drop for Index {
    fn drop(&mut self) {
        self.give_back(self.memory_bytes);
        self.usage.has_orphans.store(true, Ordering::Relaxed);
    }
}
