//! The task that keeps a node's indexes: it reads what they lack from their logs, moves what they have in memory to
//! the tree, and sweeps the tree. It alone writes the tree. After any error of the tree's, all indexes start again.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

use super::index::{self, Index, MAX_MEMORY_BYTES, Space, Stored, Usage};
use super::seal::{self, Seal};
use crate::disk::Tree;
use crate::log::{Batch, Chore, Log, LogEnd, NEXT_PASS, Store, Tail};
use crate::{Engine, Error, LogId, MILLISECOND, Micros, Result, SECOND};

const READ_BYTES: usize = 1 << 20;
/// How long versions stay in memory while there is room.
const STORE_INTERVAL: Micros = 5 * SECOND;
const IDLE_INTERVAL: Micros = 100 * MILLISECOND;
const ORPHANS_AT_ONCE: usize = 16 << 10;

pub(crate) struct Indexer {
    /// Opened when there is first something to store.
    tree: RwLock<Option<Arc<dyn Tree>>>,
    /// What the last run left in it, each with the end of its log then.
    sealed: Mutex<BTreeMap<LogId, (Stored, LogEnd)>>,
    next_space: AtomicU32,
    usage: Arc<Usage>,
    is_broken: AtomicBool,
    /// How often in a row a log's index has failed, and how.
    failures: Mutex<BTreeMap<LogId, (u32, Error)>>,
    /// Held by whoever writes the tree.
    working: Mutex<()>,
    wanted: Notify,
}

impl Indexer {
    pub fn open(store: &Store) -> Self {
        let (tree, seal) = seal::open(store).unzip();
        let Seal { indexes, next_space, .. } = seal.unwrap_or_default();
        let (usage, is_broken, failures, working, wanted) = Default::default();
        let indexer = Self {
            tree: RwLock::new(tree),
            next_space: AtomicU32::new(next_space),
            sealed: Mutex::new(indexes.into_iter().collect()),
            usage,
            is_broken,
            failures,
            working,
            wanted,
        };
        indexer.usage.has_orphans.store(true, Ordering::Relaxed);
        indexer
    }

    /// Gives a keyed log an index, if it has none.
    pub fn provide<'a>(&self, log: LogId, tail: &'a mut Tail, now: Micros) -> &'a mut Index {
        let state = &tail.published;
        tail.index.get_or_insert_with(|| {
            let sealed = self.sealed.lock().remove(&log).filter(|(_, end)| *end == state.end());
            let (start, swept_round) = (state.start_offset, state.compacted.round);
            let empty =
                || Stored { space: self.next_space.fetch_add(1, Ordering::Relaxed), start, end: start, swept_round };
            Index::new(sealed.map_or_else(empty, |(stored, _)| stored), state, now, self.usage.clone())
        })
    }

    /// The log's index, if it has the rows before `end`.
    pub(super) fn ready<'a>(&self, log: LogId, index: &'a Option<Index>, end: u64) -> Result<&'a Index> {
        index.as_ref().filter(|index| index.end >= end).ok_or_else(|| {
            self.wanted.notify_one();
            self.failure(log).unwrap_or(Error::Indexing)
        })
    }

    /// Whether a keyed log's index has yet to read some of its rows, and can.
    pub fn is_building(&self, log: LogId, tail: &Tail) -> bool {
        matches!(self.ready(log, &tail.index, tail.written.end_offset), Err(Error::Indexing))
    }

    /// One failure is mended by starting again, and is nobody else's concern.
    pub(super) fn failure(&self, log: LogId) -> Option<Error> {
        self.failures.lock().get(&log).filter(|(count, _)| *count > 1).map(|(_, error)| error.clone())
    }

    fn is_crowded(&self) -> bool {
        self.usage.memory_bytes.load(Ordering::Relaxed) > MAX_MEMORY_BYTES / 3
    }

    /// Stops a table's writers before its index falls behind for good, which would stop its readers too.
    pub(super) fn check_keeps_up(&self, log: LogId) -> Result<()> {
        self.is_crowded().then(|| self.failure(log)).flatten().map_or(Ok(()), Err)
    }

    /// For a reader, who must check afterwards that its index is still the same.
    pub(super) fn read_tree<T: Default>(&self, read: impl FnOnce(&dyn Tree) -> io::Result<T>) -> Result<T> {
        let tree = self.tree.read().clone();
        tree.map_or(Ok(T::default()), |tree| read(&*tree)).map_err(|error| {
            self.note_broken(&error);
            Error::Indexing
        })
    }

    fn note_broken(&self, error: &io::Error) {
        if !self.is_broken.swap(true, Ordering::SeqCst) {
            tracing::error!(%error, "the index of tables will be built again from their logs");
        }
        self.wanted.notify_one();
    }
}

/// Whether the tree has all of the log, and nothing more.
fn is_stored(tail: &Tail) -> bool {
    let is_level = |index: &Index| index.sweep.is_none() && index.stored.end >= tail.written.end_offset;
    !tail.is_in_repair && tail.index.as_ref().is_some_and(is_level)
}

impl Engine {
    pub(crate) async fn run_indexer(self: Arc<Self>) {
        loop {
            let engine = self.clone();
            let is_needed = self.metadata().keyed_logs().next().is_some() || self.indexer.tree.read().is_some();
            if !is_needed || !self.runtime.blocking(move || Ok(engine.tend_indexes())).await.unwrap_or(false) {
                self.runtime.within(IDLE_INTERVAL, self.indexer.wanted.notified()).await;
            }
        }
    }

    fn keyed_replicas(&self) -> Vec<Arc<Log>> {
        self.metadata().keyed_logs().filter_map(|log| self.store.find(log)).collect()
    }

    /// Takes one step for each index, and says whether there may be more to do.
    fn tend_indexes(&self) -> bool {
        let (indexer, _working) = (&self.indexer, self.indexer.working.lock());
        if self.is_halted() {
            return false;
        }
        if indexer.is_broken.load(Ordering::SeqCst) {
            self.store.logs().iter().for_each(|log| log.tail.lock().index = None);
            indexer.sealed.lock().clear();
            *indexer.tree.write() = None;
            // If this fails, it is tried again before the tree is opened.
            drop(self.options.disk.remove(&self.store.layout().tree()));
            indexer.is_broken.store(false, Ordering::SeqCst);
            self.store.stir_all();
        }
        let (mut has_worked, due, metadata) = (false, self.store.take_due(Chore::Index), self.metadata());
        for log in due.iter().filter(|log| metadata.placements.get(&log.id.topic).is_some_and(|it| it.is_keyed)) {
            let result = self.tend(log);
            if !matches!(result, Ok(false)) || !is_stored(&log.tail.lock()) {
                self.store.remind(Chore::Index, log.id, NEXT_PASS);
            }
            match result {
                Ok(true) => has_worked = true,
                Ok(false) => _ = indexer.failures.lock().remove(&log.id),
                Err(error) => {
                    let mut failures = indexer.failures.lock();
                    let count = failures.get(&log.id).map_or(1, |(count, _)| count.saturating_add(1));
                    failures.insert(log.id, (count, error));
                }
            }
        }
        has_worked | self.remove_orphans().unwrap_or(false)
    }

    fn tend(&self, log: &Log) -> Result<bool> {
        let (now, is_crowded) = (self.runtime.steady(), self.indexer.is_crowded());
        let is_due = {
            let tail = &mut *log.tail.lock();
            let swept_end = tail.published.compacted.offsets.end;
            let index = self.indexer.provide(log.id, tail, now);
            is_crowded
                || now - index.stored_at > STORE_INTERVAL
                || index.sweep.is_some() && index.stored.end < swept_end
        };
        let has_read = self.read_into_index(log)?;
        Ok(has_read | (is_due && self.store_index(log)?) | self.sweep_index(log)?)
    }

    /// Runs `work` on the log's index, unless that is no longer the one in `space`.
    pub(super) fn with_index<T>(log: &Log, space: Space, work: impl FnOnce(&mut Index) -> T) -> Option<T> {
        log.tail.lock().index.as_mut().filter(|index| index.stored.space == space).map(work)
    }

    fn read_into_index(&self, log: &Log) -> Result<bool> {
        let (space, unread, plan) = {
            let Tail { index: Some(index), written, published, is_in_repair: false, .. } = &mut *log.tail.lock() else {
                return Ok(false);
            };
            if index.end < published.start_offset {
                (index.stored.start, index.end) = (published.start_offset, published.start_offset);
            }
            if index.end >= written.end_offset || !index.has_room() {
                return Ok(false);
            }
            let unread = index.end..written.end_offset;
            (index.stored.space, unread.clone(), written.plan(log.id, unread, READ_BYTES).ok_or(written.end()))
        };
        let (mut versions, mut end) = (Vec::new(), unread.end);
        if let Ok((scan, run_end)) = &plan {
            for entry in self.scan_locally(scan)? {
                let batch =
                    Batch::decode(entry).map_err(|cause| Error::damaged(&self.store.layout().log(log.id), cause))?;
                versions.extend(index::versions(space, batch.rows().filter(|row| row.offset >= unread.start)));
                end = run_end.unwrap_or(batch.header.end_offset());
            }
        }
        let (tail, log_end) = (&mut *log.tail.lock(), plan.map_or_else(|end| end, |(scan, _)| scan.end));
        let is_same = |index: &&mut Index| index.stored.space == space && index.end == unread.start;
        if let Some(index) = tail.index.as_mut().filter(is_same).filter(|_| tail.written.passes_through(log_end)) {
            index.extend(versions, end);
        }
        Ok(true)
    }

    pub(super) fn write_tree<T>(&self, write: impl FnOnce(&dyn Tree) -> io::Result<T>) -> Result<T> {
        let (disk, path, opened) = (&self.options.disk, self.store.layout().tree(), self.indexer.tree.read().clone());
        let open = || {
            let tree = disk.remove(&path).and_then(|()| disk.open_tree(&path))?;
            Ok(self.indexer.tree.write().insert(tree).clone())
        };
        let written = opened.map_or_else(open, Ok).and_then(|tree| write(&*tree));
        written.inspect_err(|error| self.indexer.note_broken(error)).map_err(|error| Error::io(&path, error))
    }

    /// Moves the published versions from memory to the tree.
    fn store_index(&self, log: &Log) -> Result<bool> {
        let unstored = |tail: &Tail| {
            tail.index
                .as_ref()
                .filter(|it| it.end.min(tail.published.end_offset) > it.stored.end)
                .map(Index::memory_bytes)
        };
        let Some(bytes) = unstored(&log.tail.lock()) else { return Ok(false) };
        self.store.files.check_room(2 * bytes as u64)?;
        let (space, end, frozen) = {
            let Tail { index: Some(index), published, .. } = &mut *log.tail.lock() else { return Ok(false) };
            let end = index.end.min(published.end_offset).max(index.stored.end);
            (index.stored.space, end, index.freeze(end))
        };
        let changes = Vec::from_iter(frozen.iter().map(|(name, version)| (&**name, Some(version.as_bytes()))));
        self.write_tree(|tree| tree.apply(&changes))?;
        Self::with_index(log, space, |index| index.note_stored(end, self.runtime.steady()));
        self.indexer.failures.lock().remove(&log.id);
        Ok(true)
    }

    /// Removes some versions of indexes that are no more.
    fn remove_orphans(&self) -> Result<bool> {
        let Indexer { tree, usage, .. } = &self.indexer;
        if tree.read().is_none() || !usage.has_orphans.swap(false, Ordering::Relaxed) {
            return Ok(false);
        }
        let space_of = |log: &Arc<Log>| Some(log.tail.lock().index.as_ref()?.stored.space);
        let owned: BTreeSet<Space> = self.store.logs().iter().filter_map(space_of).collect();
        self.write_tree(|tree| {
            let (mut orphans, mut next) = (Vec::new(), Some(0));
            while let Some(first) = next.take() {
                tree.scan(&Space::to_be_bytes(first), &mut |name, _| {
                    let space = name.first_chunk().map_or(0, |space| Space::from_be_bytes(*space));
                    if owned.contains(&space) {
                        next = Some(space + 1);
                        return false;
                    }
                    orphans.push(name.to_vec());
                    orphans.len() < ORPHANS_AT_ONCE
                })?;
            }
            usage.has_orphans.fetch_or(!orphans.is_empty(), Ordering::Relaxed);
            tree.apply(&Vec::from_iter(orphans.iter().map(|name| (&name[..], None)))).map(|()| !orphans.is_empty())
        })
    }

    /// After the last checkpoint of a clean stop: stores the indexes, so that the next run can go on from them.
    pub(crate) fn seal_indexes(&self) {
        let (_working, logs) = (self.indexer.working.lock(), self.keyed_replicas());
        if logs.is_empty() || self.indexer.is_broken.load(Ordering::SeqCst) {
            return;
        }
        let of_log = |log: &Arc<Log>| {
            let tail = log.tail.lock();
            Some((log.id, (tail.index.as_ref()?.stored, tail.published.end())))
        };
        let sealed = logs.iter().try_for_each(|log| self.store_index(log).map(drop)).and_then(|()| {
            self.write_tree(|tree| tree.write_out())?;
            let indexes = logs.iter().filter_map(of_log).collect();
            // A reader that comes late must not take the closed tree for an empty one.
            logs.iter().for_each(|log| log.tail.lock().index = None);
            drop(self.indexer.tree.write().take());
            seal::write(&self.store, indexes, self.indexer.next_space.load(Ordering::Relaxed))
        });
        if let Err(error) = sealed {
            tracing::warn!(%error, "the index of tables will be built again at the next start");
        }
    }
}
