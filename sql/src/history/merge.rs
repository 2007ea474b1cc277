//! Merging a partition's small, adjacent files into one.
//!
//! The new file is written under a new name with the topic's present columns, and one entry in the partition's log
//! puts it in their place. A crash before that leaves an unnamed file, and one after it leaves the old files unnamed;
//! the sweep finds either. The engine says when the old ones have no reader left.
//!
//! What is merged follows from the list of files alone, so after a `CHECKPOINT` nothing moves until a segment closes.
//! Only a conversion can give cause for a merge, and it says so: an idle partition is never looked at.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use millrace_engine::log::HistoryFile;
use millrace_engine::meters::Count;
use millrace_engine::read::{Reader, View};
use millrace_engine::{Epoch, Led, LogId, Micros, Offset, SECOND};
use millrace_types::{Result, SqlState};
use object_store::ObjectStoreExt;
use object_store::path::Path;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::sweep::new_name;
use super::writer::{Priority, Writer};
use super::{Detail, History};
use crate::background::report_on;
use crate::catalog::Topic;
use crate::database::Database;
use crate::error::ToSql;
use crate::scan::parquet_rows;

/// Sizes are of the rows in log form, uncompressed. A merged file is no larger than a segment is by default.
const SMALL_BYTES: u64 = 8 << 20;
const MAX_MERGED_BYTES: u64 = 64 << 20;
const MIN_FILES: usize = 8;
const MAX_FILES: usize = 256;
/// A merged file is at least so many times as large as any that it replaces, which bounds how often a row is rewritten.
const GROWTH: u64 = 4;
/// Retention removes whole files. So one covers at most this part of it, and a day in case retention is set later.
const RETENTION_PARTS: u32 = 10;
const MAX_SPAN: Micros = 24 * 3600 * SECOND;
const PATIENCE: Micros = 5 * SECOND;
const RETRY_AFTER: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Merges {
    pub written_bytes: Count,
    wanted: Mutex<BTreeMap<LogId, Epoch>>,
    wake: Notify,
    turn: tokio::sync::Mutex<()>,
    /// Files that are damaged or missing. Their neighbours are merged without them.
    unreadable: Mutex<BTreeSet<String>>,
}

fn size(file: &HistoryFile) -> u64 {
    file.log_bytes.max(Detail::plain_bytes_of(file))
}

impl Merges {
    pub fn ask_for(&self, log: LogId, epoch: Epoch) {
        self.wanted.lock().insert(log, epoch);
        self.wake.notify_one();
    }

    pub fn forget(&self, names: &BTreeSet<String>) {
        self.unreadable.lock().retain(|name| !names.contains(name));
    }

    /// The places of the oldest run of files that is worth merging.
    pub fn next<'a>(
        &self,
        files: impl Iterator<Item = &'a HistoryFile>,
        start_offset: Offset,
        topic: &Topic,
    ) -> Option<Range<usize>> {
        let (config, unreadable) = (&topic.config, self.unreadable.lock());
        let max_span = config.retention.map_or(MAX_SPAN, |age| MAX_SPAN.min(age / Micros::from(RETENTION_PARTS)));
        let max_log_bytes = config.retention_bytes.map_or(u64::MAX, |bytes| bytes / u64::from(RETENTION_PARTS));
        // A file that a truncation has cut into has rows that must not outlive it.
        let is_whole = |file: &HistoryFile| file.offsets.start >= start_offset && !unreadable.contains(&file.name);
        let small = |file| Some((file, size(file))).filter(|(file, size)| *size < SMALL_BYTES && is_whole(file));
        let files = Vec::from_iter(files.map(small));
        (0..files.len()).find_map(|first| {
            let oldest = files[first]?.0.last_timestamp;
            let (mut total, mut log_bytes, mut largest, mut longest) = (0, 0, 0, None);
            for (count, (file, size)) in (1..=MAX_FILES).zip(files[first..].iter().map_while(|file| *file)) {
                (total, log_bytes, largest) = (total + size, log_bytes + file.log_bytes, largest.max(size));
                if total > MAX_MERGED_BYTES || log_bytes > max_log_bytes || file.last_timestamp - oldest > max_span {
                    break;
                } else if count >= MIN_FILES && total >= GROWTH * largest {
                    longest = Some(first..first + count);
                }
            }
            longest
        })
    }
}

impl History {
    fn copy_file(self: &Arc<Self>, file: &HistoryFile, writer: &mut Writer<'_>) -> Result<()> {
        let detail = Detail::of(file)?;
        let (step, plain_before) =
            (parquet_rows::rows_per_read(file, &detail), |row: u64| detail.plain_bytes * row / file.rows);
        for start in (0..file.rows).step_by(step as usize) {
            let end = file.rows.min(start + step);
            let read = async {
                let rows = parquet_rows::read(self, file, start as usize..end as usize, &writer.projection).await;
                if let Err(error) = &rows
                    && (error.state == SqlState::DATA_CORRUPTED || self.is_missing(file).await)
                {
                    self.merges.unreadable.lock().insert(file.name.clone());
                }
                rows
            };
            let rows = writer.runtime.block_on(read)?;
            writer.write(&rows, plain_before(end) - plain_before(start))?;
        }
        Ok(())
    }

    async fn is_missing(&self, file: &HistoryFile) -> bool {
        let path = Path::from(file.name.as_str());
        !self.health.is_down() && matches!(self.store.head(&path).await, Err(object_store::Error::NotFound { .. }))
    }

    fn copy_files(self: &Arc<Self>, view: &View, run: Range<usize>, writer: &mut Writer<'_>) -> Result<HistoryFile> {
        let files = &view.state.history[run];
        let mut merged = HistoryFile { rows: 0, log_bytes: 0, ..files[0].clone() };
        for file in files {
            self.copy_file(file, writer)?;
            (merged.offsets.end, merged.last_timestamp) = (file.offsets.end, file.last_timestamp);
            (merged.rows, merged.log_bytes) = (merged.rows + file.rows, merged.log_bytes + file.log_bytes);
            // The newest, so that no segment leaves the local disk before its `local_retention` is over.
            (merged.commit, merged.published_at) = (merged.commit.max(file.commit), file.published_at);
        }
        Ok(merged)
    }
}

impl Database {
    /// Returns whether there was a merge to do.
    async fn merge_next(&self, log: LogId, epoch: Epoch, stop: &CancellationToken) -> Result<bool> {
        let (history, engine) = (&self.history, &self.engine);
        let _turn = history.merges.turn.lock().await;
        if engine.metadata().partition(log).is_none_or(|partition| partition.epoch != epoch) {
            return Ok(false);
        }
        let view = engine.snapshot(&[log], Reader { own: None, patience: PATIENCE }).await.sql()?.views.swap_remove(0);
        // Taken after the view, so that it has every column of the view's files.
        let Some(topic) = self.committed()?.get(log.topic).cloned() else { return Ok(false) };
        let Some(run) = history.merges.next(view.state.history.iter(), view.start_offset, &topic) else {
            return Ok(false);
        };
        let files = &view.state.history[run.clone()];
        let replaced = Vec::from_iter(files.iter().map(|file| file.name.clone()));
        let (name, source) = (new_name(log, files[0].offsets.start, epoch), history.clone());
        let fill = move |writer: &mut Writer<'_>| source.copy_files(&view, run, writer);
        let file = history.write_file(engine, name.clone(), topic, Priority::Low, stop, fill).await?;
        history.merges.written_bytes.add(file.bytes);
        history.settle(Some(name), engine.publish_merge(log, epoch, replaced, file).await).await
    }

    /// Does all the merges that a partition has to do. It costs little if there are none.
    pub(crate) async fn merge_history(&self, led: &Led, stop: &CancellationToken) -> Result<()> {
        let has_merge = |topic: &Arc<Topic>| {
            self.history.merges.next(led.state.history.iter(), led.state.start_offset, topic).is_some()
        };
        if self.committed()?.get(led.log.topic).is_some_and(has_merge) {
            while self.merge_next(led.log, led.epoch, stop).await? {}
        }
        Ok(())
    }

    /// One merge of each log that wants one, in turn.
    pub(crate) async fn keep_merging(self: Arc<Self>, stop: CancellationToken) -> Result<()> {
        let merges = &self.history.merges;
        loop {
            merges.wake.notified().await;
            let (wanted, mut has_merged, mut has_failed) = (std::mem::take(&mut *merges.wanted.lock()), false, false);
            for (log, epoch) in wanted {
                match self.merge_next(log, epoch, &stop).await {
                    Ok(false) => continue,
                    Ok(true) => has_merged = true,
                    Err(error) => {
                        let topic = self.engine.metadata().topics.get(&log.topic).map(|topic| topic.name.clone());
                        report_on(topic.as_deref(), "could not merge history files", &error);
                        has_failed = true;
                    }
                }
                merges.wanted.lock().entry(log).or_insert(epoch);
                merges.wake.notify_one();
            }
            if has_failed && !has_merged {
                tokio::time::sleep(RETRY_AFTER).await;
            }
        }
    }
}
