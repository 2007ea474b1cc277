//! Where files lie in a data directory, which of them are open, and the reserve of disk space.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use lru::LruCache;
use parking_lot::Mutex;

use crate::disk::{self, Disk, File};
use crate::error::AtPath;
use crate::{LogId, Position, Result};

const MAX_OPEN_SEGMENTS: NonZeroUsize = NonZeroUsize::new(512).unwrap();
/// A sync with much to write takes as long as this many small ones.
const LARGE_SYNC_WEIGHT: usize = 8;
const RESERVE_BYTES: u64 = 16 << 20;

#[derive(Clone, Debug)]
pub struct Layout {
    pub root: PathBuf,
}

impl Layout {
    pub fn lock(&self) -> PathBuf {
        self.root.join("lock")
    }

    pub fn checkpoint(&self) -> PathBuf {
        self.root.join("checkpoint")
    }

    pub fn journal(&self, lap: u64) -> PathBuf {
        self.root.join(format!("journal-{}", lap % 2))
    }

    pub fn reserve(&self) -> PathBuf {
        self.root.join("reserve")
    }

    pub fn logs(&self) -> PathBuf {
        self.root.join("logs")
    }

    /// The directory of the [tree](crate::disk::Tree).
    pub fn tree(&self) -> PathBuf {
        self.root.join("index")
    }

    pub fn seal(&self) -> PathBuf {
        self.root.join("index.seal")
    }

    /// Where replicas that were given up are kept, for the operator to look at or remove.
    pub fn set_aside(&self) -> PathBuf {
        self.root.join("set-aside")
    }

    pub fn log(&self, log: LogId) -> PathBuf {
        self.logs().join(log.to_string())
    }

    pub fn segment(&self, log: LogId, base: Position) -> PathBuf {
        self.log(log).join(format!("{base:020}.log"))
    }

    pub fn index(&self, log: LogId, base: Position) -> PathBuf {
        self.segment(log, base).with_extension("index")
    }

    /// The segment that a file in a log's directory belongs to.
    pub(crate) fn base_of(name: &str) -> Option<Position> {
        name.strip_suffix(".log").or_else(|| name.strip_suffix(".index"))?.parse().ok().map(Position)
    }
}

pub(crate) struct SegmentFile {
    pub path: PathBuf,
    pub file: Arc<dyn File>,
    has_failed_sync: Mutex<bool>,
}

impl SegmentFile {
    /// The system tells only one sync that pages were lost. So syncs take turns, and none succeeds after one has failed.
    pub fn sync(&self) -> Result<()> {
        let mut has_failed = self.has_failed_sync.lock();
        let result = if *has_failed { Err(std::io::Error::other("an earlier sync failed")) } else { self.file.sync() };
        *has_failed = result.is_err();
        result.at(&self.path)
    }
}

pub(crate) struct Files {
    pub disk: Arc<dyn Disk>,
    pub layout: Layout,
    open: Mutex<LruCache<(LogId, Position), Arc<SegmentFile>>>,
    reserve_bytes: AtomicU64,
    holds_reserve: AtomicBool,
    was_full: AtomicBool,
    changing_reserve: Mutex<()>,
}

impl Files {
    pub fn new(disk: Arc<dyn Disk>, root: &Path) -> Self {
        Self {
            disk,
            layout: Layout { root: root.to_owned() },
            open: Mutex::new(LruCache::new(MAX_OPEN_SEGMENTS)),
            reserve_bytes: AtomicU64::new(RESERVE_BYTES),
            holds_reserve: AtomicBool::new(false),
            was_full: AtomicBool::new(false),
            changing_reserve: Mutex::new(()),
        }
    }

    pub fn segment(&self, log: LogId, base: Position) -> Result<Arc<SegmentFile>> {
        // Opened under the lock, and forgotten after its removal, so that no file stays cached once it is gone.
        let open = || {
            let path = self.layout.segment(log, base);
            Ok(Arc::new(SegmentFile {
                file: self.disk.open(&path).at(&path)?,
                path,
                has_failed_sync: Mutex::new(false),
            }))
        };
        self.open.lock().try_get_or_insert((log, base), open).cloned()
    }

    /// Makes the segment and its directory if they are missing. Neither is durable yet.
    pub fn create_segment(&self, log: LogId, base: Position) -> Result<Arc<SegmentFile>> {
        let path = self.layout.segment(log, base);
        self.disk.create_dir(&self.layout.log(log)).and_then(|()| self.disk.create(&path)).at(&path)?;
        self.segment(log, base)
    }

    pub fn remove_segment(&self, log: LogId, base: Position) -> Result<()> {
        let paths = [self.layout.index(log, base), self.layout.segment(log, base)];
        let removed = paths.iter().try_for_each(|path| self.disk.remove(path).at(path));
        self.open.lock().pop(&(log, base));
        removed
    }

    /// Removes a log's directory, or moves it out of the way.
    pub fn remove_log(&self, log: LogId, keeps_copy: bool) -> Result<()> {
        let path = self.layout.log(log);
        let removed = if keeps_copy { self.set_aside(&path) } else { self.disk.remove(&path).at(&path) };
        let mut open = self.open.lock();
        let keys: Vec<_> = open.iter().map(|(key, _)| *key).filter(|(id, _)| *id == log).collect();
        keys.iter().for_each(|key| _ = open.pop(key));
        drop(open);
        removed.and_then(|()| self.sync_dir(&self.layout.logs()))
    }

    /// Moves a directory, if it is there, to a name that nothing else has.
    pub fn set_aside(&self, path: &Path) -> Result<()> {
        let (Some(name), Ok(_)) = (path.file_name(), self.disk.list(path)) else { return Ok(()) };
        let parent = self.layout.set_aside();
        disk::create_dir_durably(&*self.disk, &parent).at(&parent)?;
        let mut names = (1u64..).map(|count| parent.join(format!("{}.{count}", name.display())));
        let target = names.find(|target| self.disk.list(target).is_err()).expect("the names never end");
        self.disk.rename(path, &target).at(path)?;
        tracing::warn!(from = %path.display(), to = %target.display(), "files were set aside");
        self.sync_dir(&parent)
    }

    pub fn sync_segment(&self, log: LogId, base: Position) -> Result<()> {
        self.segment(log, base)?.sync()
    }

    pub fn sync_dir(&self, path: &Path) -> Result<()> {
        self.disk.sync_dir(path).at(path)
    }

    /// For work on many logs that mostly waits for their syncs. After an error, no more is begun.
    pub fn for_each<T: Sync>(&self, items: Vec<T>, work: impl Fn(&T) -> Result<()> + Sync) -> Result<()> {
        self.overlap(items.len(), items, work)
    }

    /// The same, where each sync has so much to write that fewer are worth another thread.
    pub fn for_each_large<T: Sync>(&self, items: Vec<T>, work: impl Fn(&T) -> Result<()> + Sync) -> Result<()> {
        self.overlap(items.len() * LARGE_SYNC_WEIGHT, items, work)
    }

    fn overlap<T: Sync>(&self, syncs: usize, items: Vec<T>, work: impl Fn(&T) -> Result<()> + Sync) -> Result<()> {
        let (next, failure) = (AtomicUsize::new(0), OnceLock::new());
        self.disk.overlap(syncs, &|| {
            while let Some(item) = items.get(next.fetch_add(1, Ordering::Relaxed)).filter(|_| failure.get().is_none()) {
                work(item).unwrap_or_else(|error| _ = failure.set(error));
            }
        });
        failure.into_inner().map_or(Ok(()), Err)
    }

    /// Rows are taken only while the reserve is held, so what it frees goes to markers, metadata and checkpoints.
    pub fn hold_reserve(&self) -> Result<()> {
        if self.holds_reserve.load(Ordering::Acquire) {
            return Ok(());
        }
        let (_changing, path) = (self.changing_reserve.lock(), self.layout.reserve());
        let file = self.disk.create(&path).at(&path)?;
        // Asking for more than is kept leaves room to write in, and stops a nearly full disk from flapping.
        let bytes = self.reserve_bytes.load(Ordering::Acquire);
        let held = file.allocate(bytes + RESERVE_BYTES / 16);
        file.truncate(if held.is_ok() { bytes } else { 0 }).and(held).at(&self.layout.root)?;
        self.holds_reserve.store(true, Ordering::Release);
        if self.was_full.swap(false, Ordering::Relaxed) {
            tracing::info!(path = %self.layout.root.display(), "the disk has room again");
        }
        Ok(())
    }

    /// For work that must not be what fills the disk.
    pub fn check_room(&self, bytes: u64) -> Result<()> {
        self.hold_reserve()?;
        let (_changing, path) = (self.changing_reserve.lock(), self.layout.reserve());
        let file = self.disk.open(&path).at(&path)?;
        let kept =
            if self.holds_reserve.load(Ordering::Acquire) { self.reserve_bytes.load(Ordering::Acquire) } else { 0 };
        let held = file.allocate(kept + bytes);
        file.truncate(kept).and(held).at(&self.layout.root)
    }

    /// No file is removed without a checkpoint first, so the reserve grows to hold a second copy of one.
    pub fn reserve_for_checkpoint(&self, checkpoint_bytes: u64) {
        let bytes = (checkpoint_bytes * 2).next_multiple_of(RESERVE_BYTES);
        if self.reserve_bytes.fetch_max(bytes, Ordering::AcqRel) < bytes {
            self.holds_reserve.store(false, Ordering::Release);
        }
    }

    pub fn release_reserve(&self) {
        let _changing = self.changing_reserve.lock();
        if self.holds_reserve.swap(false, Ordering::AcqRel) {
            self.was_full.store(true, Ordering::Relaxed);
            tracing::error!(path = %self.layout.root.display(), "the disk is full: rows are refused until there is room");
        }
        if let Err(error) = self.disk.open(&self.layout.reserve()).and_then(|file| file.truncate(0)) {
            tracing::warn!(%error, retrying = true, "could not free the disk reserve");
        }
    }

    /// Runs `write`, and once more with the reserve freed if the disk is full.
    pub fn with_reserve<T>(&self, mut write: impl FnMut() -> Result<T>) -> Result<T> {
        match write() {
            Err(crate::Error::DiskFull { .. }) => {
                self.release_reserve();
                write()
            }
            result => result,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::disk::SimDisk;

    #[test]
    fn a_segment_whose_sync_failed_is_never_called_synced() {
        let (disk, log, base) = (SimDisk::default(), LogId::DECISIONS, Position(0));
        let files = Files::new(Arc::new(disk.clone()), Path::new("/data"));
        files.create_segment(log, base).unwrap().sync().unwrap();
        for syncs_fail in [true, false] {
            disk.set_syncs_fail(syncs_fail);
            assert!(files.sync_segment(log, base).is_err());
        }
        files.remove_segment(log, base).unwrap();
        files.create_segment(log, base).unwrap().sync().unwrap();
    }
}
