//! Compacting a log that this node leads. The index says which offsets to keep, which takes a bit for each, and the
//! rows pass through one run at a time, so writers never queue behind more than one.
//! A compaction that fails leaves only runs that nothing names.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use roaring::RoaringTreemap;

use super::{Find, Visibility, Wanted};
use crate::controller::TopicConfig;
use crate::log::{Batch, BatchBuilder, Chore, Compacted, Control, Flush, LogState, NEXT_PASS, Run};
use crate::{Engine, Epoch, Error, LogId, MILLISECOND, Micros, Offset, Result, SECOND};

const RUN_BYTES: usize = 256 << 10;
const READ_BYTES: usize = RUN_BYTES;

/// Where a compaction could end, if readers let it reach `most`.
fn reach(state: &LogState, most: Offset) -> Offset {
    let ends = state.closed.iter().map(|segment| segment.offsets.end).take_while(|end| *end <= most);
    ends.fold(state.start_offset.max(state.compacted.offsets.end), Ord::max)
}

/// Each compaction writes all that it keeps again, so one is due only when there are as many new rows as that, or when
/// something has waited as long as it is kept.
fn due_at(state: &LogState, config: &TopicConfig, end: Offset) -> Option<Micros> {
    let last = &state.compacted;
    let new_rows = end - last.offsets.end;
    if state.start_offset > last.offsets.start || new_rows >= last.rows.max(1) {
        return Some(NEXT_PASS);
    }
    let for_tombstones = (new_rows > 0 || last.tombstones > 0).then_some(config.tombstone_retention);
    let wait = for_tombstones.into_iter().chain(config.ttl.filter(|_| last.rows > 0)).min()?;
    Some(last.at.saturating_add(wait.max(SECOND)))
}

impl Engine {
    /// Compacts the closed segments if that is due, or with `is_forced` if it could change anything.
    pub async fn compact(self: &Arc<Self>, log: LogId, epoch: Epoch, is_forced: bool) -> Result<()> {
        let Some(topic) = self.metadata().topics.get(&log.topic).cloned() else { return Ok(()) };
        let (config, now) = (&topic.config, self.runtime.for_expiry());
        let (state, is_settled) =
            self.lead(log, epoch, |_, tail| Ok((tail.published.clone(), !tail.is_compacting())))?;
        let due_at = |end| due_at(&state, config, end).filter(|_| end <= state.stable_offset());
        let is_due = |end| due_at(end).is_some_and(|at| is_forced || at <= now);
        let most = reach(&state, state.stable_offset());
        due_at(most).into_iter().for_each(|at| self.store.remind(Chore::Compaction, log, at));
        if !is_settled || !is_due(most) {
            return Ok(());
        }
        let horizon = self.horizon(log).await?;
        let end = reach(&state, state.stable_offset().min(horizon.end));
        if horizon.start < state.start_offset || horizon.end < end || !is_due(end) {
            return Ok(());
        }
        let mut compacted = Compacted {
            round: state.compacted.round + 1,
            offsets: state.start_offset..end,
            at: now,
            rows_since: config.rows_since(|| now),
            tombstones_since: now.saturating_sub(config.tombstone_retention) + 1,
            ..Compacted::default()
        };
        let (kept, bytes) = self.choose(log, epoch, &state, &mut compacted).await?;
        // Runs that a full disk cut short would keep it full.
        let store = self.store.clone();
        self.runtime.blocking(move || store.files.check_room(bytes + bytes / 4)).await?;
        // The last compaction's runs can go only with their segment.
        self.append_step(log, epoch, |log, tail| match &tail.written.active {
            Some(active) if active.offsets.is_empty() => self.append_control(log, tail, epoch, &Control::Roll),
            _ => Ok(()),
        })
        .await?;
        compacted.runs = self.append_runs((log, epoch), config, state, end, Arc::new(kept)).await?;
        // A trim meanwhile has forgotten aborted rows that a sweep would need to know of.
        self.append_step(log, epoch, |log, tail| match tail.written.start_offset == compacted.offsets.start {
            true => self.append_control(log, tail, epoch, &Control::Compact(compacted)),
            false => Err(Error::unavailable("a topic was truncated during its compaction")),
        })
        .await
    }

    /// The offsets to keep, and about the size of their rows. It counts them in `compacted`.
    async fn choose(
        self: &Arc<Self>,
        log: LogId,
        epoch: Epoch,
        state: &LogState,
        compacted: &mut Compacted,
    ) -> Result<(RoaringTreemap, u64)> {
        let (offsets, aborted) = (compacted.offsets.clone(), state.aborted.clone());
        let visibility = Visibility { stable_offset: offsets.end, offsets, hidden: Vec::new(), aborted };
        let (mut kept, mut bytes, mut wanted) = (RoaringTreemap::new(), 0, Some(Wanted::From(Bytes::new())));
        while let Some(next) = &wanted {
            // An index that is not swept would not outlive this compaction.
            let is_swept = self.lead(log, epoch, |_, tail| {
                self.indexer.ready(log, &tail.index, visibility.offsets.end).map(|index| index.sweep.is_none())
            });
            let find = Find { log, end: state.end(), visibility: visibility.clone(), wanted: next.clone() };
            let page = match is_swept {
                Ok(true) => self.find_here(&find).await,
                other => other.and_then(|_| self.indexer.failure(log).map_or(Err(Error::Indexing), Err)),
            };
            match page {
                Ok(page) => {
                    for (row, version) in page.versions.iter().map(|version| (version.row(), version)) {
                        if compacted.keeps(&row) {
                            kept.insert(row.offset);
                            bytes += version.as_bytes().len() as u64;
                            compacted.tombstones += u64::from(row.record.is_tombstone);
                        }
                    }
                    wanted = page.rest;
                }
                Err(Error::Indexing) => self.runtime.sleep(10 * MILLISECOND).await,
                Err(error) => return Err(error),
            }
        }
        compacted.rows = kept.len();
        Ok((kept, bytes))
    }

    async fn append_runs(
        self: &Arc<Self>,
        (log, epoch): (LogId, Epoch),
        config: &TopicConfig,
        state: Arc<LogState>,
        end: Offset,
        kept: Arc<RoaringTreemap>,
    ) -> Result<Vec<Run>> {
        let (mut runs, mut next, mut rows) = (Vec::new(), state.start_offset, 0);
        while rows < kept.len() {
            let (engine, state, kept, compression) = (self.clone(), state.clone(), kept.clone(), config.compression);
            let gather = move || {
                engine.gather(log, &state, next..end, &kept).map(|(run, batch)| (run, batch.finish(compression, 0)))
            };
            let (mut run, mut entry) = self.runtime.blocking(gather).await?;
            (next, rows, entry.header.is_run) = (run.offsets.end, rows + run.rows, true);
            self.append_step(log, epoch, |log, tail| {
                let header = self.append_as_leader(log, tail, epoch, entry, config.segment_bytes, Flush::Now)?;
                let segment_bytes = tail.written.active.as_ref().map_or(0, |active| active.bytes);
                (run.position, run.byte) = (header.position, segment_bytes - header.entry_bytes());
                Ok(())
            })
            .await?;
            runs.push(run);
        }
        Ok(runs)
    }

    /// Reads the next run's rows, of which there must be some.
    fn gather(
        &self,
        log: LogId,
        state: &LogState,
        mut offsets: Range<Offset>,
        kept: &RoaringTreemap,
    ) -> Result<(Run, BatchBuilder)> {
        let damaged = |cause| Error::damaged(&self.store.layout().log(log), cause);
        let (mut builder, mut run) = (BatchBuilder::with_capacity(0), Run::default());
        'full: while let Some((scan, run_end)) = state.plan(log, offsets.clone(), READ_BYTES) {
            for entry in self.scan_locally(&scan)? {
                let batch = Batch::decode(entry).map_err(damaged)?;
                for row in batch.rows().filter(|row| offsets.contains(&row.offset) && kept.contains(row.offset)) {
                    builder.push_kept(row);
                    run.offsets = if run.rows == 0 { row.offset } else { run.offsets.start }..row.offset + 1;
                    (run.last_timestamp, run.rows) = (row.timestamp, run.rows + 1);
                    if builder.body_bytes() >= RUN_BYTES {
                        break 'full;
                    }
                }
                offsets.start = run_end.unwrap_or(batch.header.end_offset());
            }
        }
        if run.rows == 0 { Err(damaged("it lacks rows that its index has")) } else { Ok((run, builder)) }
    }
}
