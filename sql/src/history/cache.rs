//! Pieces of a bucket's Parquet files, on the local disk. The least recently used go first.
//!
//! A file never changes under its name, so nothing here goes stale. Nor is anything here trusted: the reader checks
//! these bytes as it does the store's, and asks the store if they fail. So nothing is synced, a piece that cannot be
//! written is merely not kept, and each start begins empty.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use lru::LruCache;
use millrace_engine::log::HistoryFile;
use millrace_engine::meters::Count;
use millrace_types::{Error, Result, SqlState};
use object_store::ObjectStoreExt;
use object_store::path::Path;
use parking_lot::Mutex;

use super::bucket::Bucket;
use crate::error::ToSql;

/// What one request fetches.
const PIECE_BYTES: u64 = 1 << 20;
/// A piece counts as the blocks that it takes, which also bounds their number.
const DISK_BLOCK_BYTES: u64 = 4096;
const DOWNLOADS_PER_READ: usize = 8;
/// Nothing is fetched ahead while this many pieces are on their way.
const MAX_DOWNLOADS_AHEAD: usize = 32;

/// A file's name, and the first byte of the piece.
type Key = (String, u64);
type Download = Shared<BoxFuture<'static, Result<Bytes>>>;

struct Piece {
    /// Its name in the directory, which is never used again.
    number: u64,
    bytes: u64,
}

struct State {
    pieces: LruCache<Key, Piece>,
    /// Of those, and of the ones being written.
    bytes: u64,
    last_number: u64,
    downloads: HashMap<Key, Download>,
}

pub(super) struct Cache {
    pub bucket: Bucket,
    directory: PathBuf,
    pub capacity_bytes: u64,
    state: Mutex<State>,
    pub counts: Counts,
}

#[derive(Default)]
pub(super) struct Counts {
    pub hits: Count,
    pub misses: Count,
    pub damaged: Count,
}

/// The first byte of each piece that `range` touches.
fn pieces_of(range: &Range<u64>) -> impl Iterator<Item = u64> + use<> {
    let first = if range.is_empty() { range.end } else { range.start / PIECE_BYTES * PIECE_BYTES };
    (first..range.end).step_by(PIECE_BYTES as usize)
}

impl Cache {
    /// Empties the directory. There is no cache if it may hold nothing.
    pub fn open(bucket: Bucket, directory: PathBuf, capacity_bytes: u64) -> Result<Option<Arc<Self>>> {
        if directory.exists() {
            std::fs::remove_dir_all(&directory).sql()?;
        }
        let state = State { pieces: LruCache::unbounded(), bytes: 0, last_number: 0, downloads: HashMap::new() };
        let cache = Self { bucket, directory, capacity_bytes, state: Mutex::new(state), counts: Counts::default() };
        Ok((capacity_bytes > 0).then(|| Arc::new(cache)))
    }

    pub fn bytes(&self) -> u64 {
        self.state.lock().bytes
    }

    fn path(&self, number: u64) -> PathBuf {
        self.directory.join(number.to_string())
    }

    pub async fn read(self: &Arc<Self>, file: &HistoryFile, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let mut reads = Vec::new();
        for range in ranges {
            for start in pieces_of(range) {
                let within = range.start.saturating_sub(start)..PIECE_BYTES.min(range.end - start);
                reads.push(self.read_piece(file, start, within));
            }
        }
        let parts: Vec<Bytes> = stream::iter(reads).buffered(DOWNLOADS_PER_READ).try_collect().await?;
        let mut parts = parts.into_iter();
        let join = |range| match &Vec::from_iter(parts.by_ref().take(pieces_of(range).count()))[..] {
            [only] => only.clone(),
            several => several.concat().into(),
        };
        Ok(ranges.iter().map(join).collect())
    }

    /// A hit is read on the caller's thread, as a directory's files are.
    async fn read_piece(self: &Arc<Self>, file: &HistoryFile, start: u64, within: Range<u64>) -> Result<Bytes> {
        let key = (file.name.clone(), start);
        let number = self.state.lock().pieces.get(&key).map(|piece| piece.number);
        if let Some(number) = number {
            let mut data = vec![0; (within.end - within.start) as usize];
            if std::fs::File::open(self.path(number)).and_then(|it| it.read_exact_at(&mut data, within.start)).is_ok() {
                self.counts.hits.add(1);
                return Ok(data.into());
            }
        }
        self.counts.misses.add(1);
        let download = self.download(&mut self.state.lock(), key, file.bytes);
        let piece = download.await?;
        match piece.get(within.start as usize..within.end as usize) {
            Some(part) => Ok(piece.slice_ref(part)),
            None => Err(SqlState::DATA_CORRUPTED.error(format!("{}/{} is too short", self.bucket, file.name))),
        }
    }

    /// Starts to fetch what is missing of `range`, and does not wait.
    pub fn fetch_ahead(self: &Arc<Self>, file: &HistoryFile, range: Range<u64>) {
        let state = &mut *self.state.lock();
        for key in pieces_of(&range).map(|start| (file.name.clone(), start)) {
            if state.pieces.get(&key).is_none() && state.downloads.len() < MAX_DOWNLOADS_AHEAD {
                drop(self.download(state, key, file.bytes));
            }
        }
    }

    /// All who want a piece share one request, which runs to its end whoever stops waiting.
    fn download(self: &Arc<Self>, state: &mut State, key: Key, file_bytes: u64) -> Download {
        let start = |key: &Key| {
            let (cache, key) = (self.clone(), key.clone());
            let task = self.bucket.threads().spawn(async move {
                let range = key.1..file_bytes.min(key.1 + PIECE_BYTES);
                let piece = cache.bucket.get_range(&Path::from(key.0.as_str()), range).await.sql();
                let finish = move || {
                    piece.iter().for_each(|piece| cache.keep(key.clone(), piece));
                    cache.state.lock().downloads.remove(&key);
                    piece
                };
                tokio::task::spawn_blocking(finish).await.map_err(Error::internal)?
            });
            task.map(|joined| joined.map_err(Error::internal)?).boxed().shared()
        };
        state.downloads.entry(key).or_insert_with_key(start).clone()
    }

    /// Makes room first, so that the directory never outgrows its bound.
    fn keep(&self, key: Key, data: &[u8]) {
        let bytes = (data.len() as u64).next_multiple_of(DISK_BLOCK_BYTES);
        let number = loop {
            let mut state = self.state.lock();
            if state.bytes + bytes <= self.capacity_bytes {
                (state.bytes, state.last_number) = (state.bytes + bytes, state.last_number + 1);
                break state.last_number;
            }
            let Some((_, oldest)) = state.pieces.pop_lru() else { return };
            drop(state);
            self.discard(oldest);
        };
        let piece = Piece { number, bytes };
        let needless =
            match std::fs::create_dir_all(&self.directory).and_then(|()| std::fs::write(self.path(number), data)) {
                Ok(()) => self.state.lock().pieces.put(key, piece),
                Err(error) => {
                    tracing::warn!(%error, retrying = true, "could not write to the cache of history");
                    Some(piece)
                }
            };
        needless.into_iter().for_each(|piece| self.discard(piece));
    }

    fn discard(&self, piece: Piece) {
        drop(std::fs::remove_file(self.path(piece.number)));
        self.state.lock().bytes -= piece.bytes;
    }

    pub fn forget(&self, names: &BTreeSet<String>) {
        let mut state = self.state.lock();
        let keys =
            Vec::from_iter(state.pieces.iter().map(|(key, _)| key).filter(|key| names.contains(&key.0)).cloned());
        let pieces = Vec::from_iter(keys.iter().filter_map(|key| state.pieces.pop(key)));
        drop(state);
        pieces.into_iter().for_each(|piece| self.discard(piece));
    }
}
