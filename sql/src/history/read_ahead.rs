//! Fetching into the cache what a replay will ask for next, so that it does not wait out a request for each chunk.
//!
//! A read is taken for a replay when it starts where another ended. That holds alike for one long statement, a group,
//! and a client that polls by offset, and a lone seek fetches nothing more than it needs. The window grows with the
//! rows read so far, up to a share of the cache.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::Arc;

use datafusion::parquet::file::metadata::ParquetMetaData;
use futures::future::join_all;
use lru::LruCache;
use millrace_engine::log::HistoryFile;
use millrace_engine::read::View;
use millrace_engine::{LogId, Offset};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::{Detail, FileReader, History};
use crate::catalog::{ColumnRef, Topic};
use crate::scan::parquet_rows::row_numbers;

const MAX_REPLAYS: NonZeroUsize = NonZeroUsize::new(16 << 10).unwrap();
/// For each partition.
const WINDOW_BYTES: u64 = 16 << 20;
const WINDOW_FILES: usize = 8;
/// The window's rows, for each that was read.
const GROWTH: u64 = 4;
/// The windows of all a topic's partitions take at most one part in so many of the cache.
const CACHE_PARTS: u64 = 4;
const MAX_WINDOWS_AT_ONCE: usize = 16;

pub(super) struct Replays {
    /// Where each would go on, with the rows that it has read.
    ends: Mutex<LruCache<(LogId, Offset), u64>>,
    turns: Arc<Semaphore>,
}

impl Default for Replays {
    fn default() -> Self {
        Self { ends: Mutex::new(LruCache::sparse(MAX_REPLAYS)), turns: Arc::new(Semaphore::new(MAX_WINDOWS_AT_ONCE)) }
    }
}

/// The rows from `start` on that only history has, by file, as far as the limits go.
fn window(view: &View, start: Offset, mut rows: u64, mut bytes: u64) -> Vec<(HistoryFile, Range<u64>)> {
    let (files, local, mut window) = (&view.state.history, view.state.local_offset(), Vec::new());
    let later = &files[files.partition_point(|file| file.offsets.end <= start)..];
    for file in later.iter().take_while(|file| file.offsets.start.max(start) < local).take(WINDOW_FILES) {
        let first = row_numbers(view, file, start..file.offsets.end).start as u64;
        let row_bytes = file.bytes.div_ceil(file.rows.max(1)).max(1);
        let count = (file.rows - first).min(rows).min(bytes / row_bytes);
        if count > 0 {
            window.push((file.clone(), first..first + count));
        }
        if first + count < file.rows {
            break;
        }
        (rows, bytes) = (rows - count, bytes - count * row_bytes);
    }
    window
}

/// The pages that hold these rows of these columns, and their dictionaries.
fn pages(metadata: &ParquetMetaData, columns: &[String], rows: Range<u64>) -> Vec<Range<u64>> {
    let (mut ranges, mut group_start) = (Vec::new(), 0);
    for (group, indexes) in metadata.row_groups().iter().zip(metadata.offset_index().into_iter().flatten()) {
        let within = rows.start as i64 - group_start..rows.end as i64 - group_start;
        group_start += group.num_rows();
        if within.end <= 0 || within.start >= group.num_rows() {
            continue;
        }
        for (column, index) in group.columns().iter().zip(indexes) {
            let pages = index.page_locations();
            let first = pages.partition_point(|page| page.first_row_index <= within.start).saturating_sub(1);
            let wanted = &pages[first..pages.partition_point(|page| page.first_row_index < within.end)];
            if column.column_path().parts().first().is_some_and(|name| columns.contains(name))
                && let (Some(first), Some(last)) = (wanted.first(), wanted.last())
            {
                ranges.push(column.byte_range().0..pages[0].offset as u64);
                ranges.push(first.offset as u64..last.offset as u64 + last.compressed_page_size as u64);
            }
        }
    }
    ranges
}

impl History {
    /// Is told of each ordered read from a file. It does not wait, and a failure is left for the read itself to meet.
    pub fn read_ahead(self: &Arc<Self>, view: &View, topic: &Topic, columns: &[ColumnRef], read: Range<Offset>) {
        let Some(cache) = &self.cache else { return };
        let mut ends = self.replays.ends.lock();
        let before = ends.pop(&(view.id(), read.start));
        let rows = before.unwrap_or(0) + (read.end - read.start);
        ends.put((view.id(), read.end), rows);
        drop(ends);
        let Some(turn) = before.and_then(|_| self.replays.turns.clone().try_acquire_owned().ok()) else { return };
        let bytes = WINDOW_BYTES.min(cache.capacity_bytes / CACHE_PARTS / u64::from(topic.config.partitions));
        let fetch = |(file, rows): (HistoryFile, Range<u64>)| {
            let (detail, cache) = (Detail::of(&file).ok()?, cache.clone());
            let names = Vec::from_iter(columns.iter().filter_map(|column| detail.name_of(*column, &topic.schema)));
            let reader = FileReader::new(self.clone(), file.clone());
            Some(async move {
                if let Ok(metadata) = reader.metadata().await {
                    pages(&metadata, &names, rows).into_iter().for_each(|range| cache.fetch_ahead(&file, range));
                }
            })
        };
        let fetches = join_all(window(view, read.end, rows * GROWTH, bytes).into_iter().filter_map(fetch));
        cache.bucket.threads().spawn(async move {
            fetches.await;
            drop(turn);
        });
    }
}
