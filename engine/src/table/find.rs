//! Finding the newest version that a reader sees, of some keys or of all, in this node's index.
//!
//! Memory is read before the tree, and versions only move from the one to the other, so none is missed.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::index::{self, Index, Space, after, split, stem};
use crate::disk::Visit;
use crate::log::{Log, LogEnd, Version, covers};
use crate::{Engine, Error, LogId, Offset, Result};

/// So few keys are looked up on the caller's thread.
pub(super) const FEW_KEYS: usize = 16;
const PAGE_BYTES: usize = 512 << 10;
/// Memory is read under the log's lock, so less of it.
const PAGE_KEYS: (usize, usize) = (512, 4096);
/// Past this many of a key's older versions, a seek is quicker than going on.
const MAX_SKIPPED: usize = 64;

/// The offsets that a reader sees.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Visibility {
    pub offsets: Range<Offset>,
    /// It sees every commit before this.
    pub stable_offset: Offset,
    pub hidden: Vec<Range<Offset>>,
    pub aborted: Arc<Vec<Range<Offset>>>,
}

impl Visibility {
    fn sees(&self, offset: Offset) -> bool {
        self.offsets.contains(&offset) && !covers(&self.hidden, offset) && !covers(&self.aborted, offset)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Wanted {
    Keys(Vec<Bytes>),
    /// Some keys from a place in the index's order on. An empty one is the start.
    From(Bytes),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Find {
    pub log: LogId,
    /// The end of the reader's state.
    pub end: LogEnd,
    pub visibility: Visibility,
    pub wanted: Wanted,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Page {
    /// Tombstones too.
    pub versions: Vec<Version>,
    /// What is left, if anything is.
    pub rest: Option<Wanted>,
}

/// Memory or the tree.
pub(super) type Layer<'a> = &'a dyn Fn(&[u8], Visit<'_>) -> io::Result<()>;

pub(super) fn in_memory(versions: &index::Versions) -> impl Fn(&[u8], Visit<'_>) -> io::Result<()> {
    |first, visit| {
        index::scan(versions, first, visit);
        Ok(())
    }
}

/// Visits a key's versions, newest first, and returns the first that `is_it` holds for.
pub(super) fn first_of(
    layer: Layer<'_>,
    stem: &[u8],
    mut is_it: impl FnMut(Offset) -> bool,
) -> io::Result<Option<Version>> {
    let mut found = Ok(None);
    layer(stem, &mut |name, value| match split(name) {
        (other, _) if other != stem => false,
        (_, offset) if !is_it(offset) => true,
        _ => {
            found = parse(value).map(Some);
            false
        }
    })?;
    found
}

fn parse(value: &[u8]) -> io::Result<Version> {
    Version::from_bytes(value).ok_or_else(|| io::Error::other("a version is malformed"))
}

/// Each key's newest visible version among `names`, by stem. If that is too many, it moves the end of `names`.
fn newest_among(
    layer: Layer<'_>,
    names: &mut Range<Vec<u8>>,
    visibility: &Visibility,
    most_keys: usize,
) -> io::Result<Vec<(Vec<u8>, Version)>> {
    let (mut found, mut next) = (Vec::new(), Some(names.start.clone()));
    let (mut last, mut is_settled, mut keys, mut bytes) = (Vec::new(), false, 0, 0);
    while let Some(first) = next.take() {
        let mut skipped = 0;
        layer(&first, &mut |name, value| {
            let (stem, offset) = split(name);
            if *name >= *names.end {
                return false;
            }
            if stem != last {
                if keys == most_keys || bytes > PAGE_BYTES {
                    names.end = stem.to_vec();
                    return false;
                }
                stem.clone_into(&mut last);
                (is_settled, skipped, keys) = (false, 0, keys + 1);
            }
            if is_settled {
                skipped += 1;
                next = (skipped > MAX_SKIPPED).then(|| after(stem));
            } else if visibility.sees(offset) {
                found.push(parse(value).map(|version| (stem.to_vec(), version)));
                (is_settled, bytes) = (true, bytes + value.len());
            }
            next.is_none()
        })?;
    }
    found.into_iter().collect()
}

impl Engine {
    pub(crate) async fn find_here(self: &Arc<Self>, find: &Find) -> Result<Page> {
        if matches!(&find.wanted, Wanted::Keys(keys) if keys.len() <= FEW_KEYS) {
            return self.find_now(find);
        }
        let (engine, find) = (self.clone(), find.clone());
        self.runtime.blocking(move || engine.find_now(&find)).await
    }

    /// This may block on the disk.
    fn find_now(&self, find: &Find) -> Result<Page> {
        let log = self.store.find(find.log).ok_or_else(|| self.lacks(find.log))?;
        let (space, page) = match &find.wanted {
            Wanted::Keys(keys) => self.find_keys(&log, find, keys)?,
            Wanted::From(place) => self.find_page(&log, find, place)?,
        };
        // A sweep or a new start may have taken versions away meanwhile.
        self.in_index(&log, find, |index| Ok(index.stored.space == space))?.then_some(page).ok_or(Error::Indexing)
    }

    fn lacks(&self, log: LogId) -> Error {
        Error::unavailable(format!("no replica that answers has the rows of {}", self.metadata().name_of(log)))
    }

    fn in_index<T>(&self, log: &Log, find: &Find, read: impl FnOnce(&Index) -> io::Result<T>) -> Result<T> {
        let (tail, Visibility { offsets, stable_offset, .. }) = (log.tail.lock(), &find.visibility);
        if !tail.written.passes_through(find.end) {
            return Err(self.lacks(log.id));
        }
        let (index, compacted) = (self.indexer.ready(log.id, &tail.index, offsets.end)?, &tail.published.compacted);
        if offsets.start < index.stored.start.max(compacted.offsets.start) || *stable_offset < compacted.offsets.end {
            return Err(Error::SnapshotTooOld(self.metadata().name_of(log.id)));
        }
        read(index).map_err(Error::unavailable)
    }

    fn find_keys(&self, log: &Log, find: &Find, keys: &[Bytes]) -> Result<(Space, Page)> {
        let sees = |offset| find.visibility.sees(offset);
        let (space, found) = self.in_index(log, find, |index| {
            let of_key = |key: &Bytes| {
                let stem = stem(index.stored.space, key);
                let found = index.layers().find_map(|layer| first_of(&in_memory(layer), &stem, sees).transpose());
                Ok((stem, found.transpose()?))
            };
            Ok((index.stored.space, keys.iter().map(of_key).collect::<io::Result<Vec<_>>>()?))
        })?;
        let (mut page, mut bytes) = (Page::default(), 0);
        for (done, (stem, found)) in found.into_iter().enumerate() {
            if bytes > PAGE_BYTES {
                page.rest = Some(Wanted::Keys(keys[done..].to_vec()));
                break;
            }
            let stored =
                || self.indexer.read_tree(|tree| first_of(&|first, visit| tree.scan(first, visit), &stem, sees));
            let found = found.map_or_else(stored, |found| Ok(Some(found)))?;
            bytes += found.as_ref().map_or(0, |found| found.as_bytes().len());
            page.versions.extend(found);
        }
        Ok((space, page))
    }

    fn find_page(&self, log: &Log, find: &Find, place: &[u8]) -> Result<(Space, Page)> {
        let (space, mut names, mut newer) = self.in_index(log, find, |index| {
            let (space, mut newer) = (index.stored.space, BTreeMap::new());
            let mut names = [&space.to_be_bytes(), place].concat()..(space + 1).to_be_bytes().into();
            for layer in index.layers() {
                for (stem, version) in newest_among(&in_memory(layer), &mut names, &find.visibility, PAGE_KEYS.0)? {
                    newer.entry(stem).or_insert(version);
                }
            }
            Ok((space, names, newer))
        })?;
        let stored = self.indexer.read_tree(|tree| {
            newest_among(&|first, visit| tree.scan(first, visit), &mut names, &find.visibility, PAGE_KEYS.1)
        })?;
        newer.split_off(&names.end);
        let (mut newer, mut versions) = (newer.into_iter().peekable(), Vec::new());
        for (stem, version) in stored {
            versions.extend(std::iter::from_fn(|| newer.next_if(|(earlier, _)| *earlier < stem)).map(|(_, it)| it));
            let in_memory = newer.next_if(|(same, _)| *same == stem).map(|(_, it)| it);
            // The tree may have gained a later one since memory was read, but none that this reader sees.
            versions.push(in_memory.unwrap_or(version));
        }
        versions.extend(newer.map(|(_, version)| version));
        let rest =
            names.end.strip_prefix(&space.to_be_bytes()).map(|place| Wanted::From(Bytes::copy_from_slice(place)));
        Ok((space, Page { versions, rest }))
    }
}
