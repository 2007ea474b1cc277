//! Turning a closed, wholly decided segment into a Parquet file of its committed rows.

use std::ops::Range;
use std::sync::Arc;

use millrace_engine::log::{HistoryFile, Segment};
use millrace_engine::read::View;
use millrace_engine::{Engine, Epoch, Offset};
use millrace_types::{Error, Result};
use tokio_util::sync::CancellationToken;

use super::History;
use super::sweep::new_name;
use super::writer::{Priority, Writer};
use crate::catalog::Topic;
use crate::scan::LogRows;

const READ_BYTES: usize = 1 << 20;

impl History {
    /// Converts and publishes the view's oldest segment that is ready. Returns false if none is.
    pub async fn convert_next(
        self: &Arc<Self>,
        engine: &Engine,
        topic: Arc<Topic>,
        view: View,
        epoch: Epoch,
        stop: &CancellationToken,
    ) -> Result<bool> {
        let from = view.state.converted_offset.max(view.start_offset);
        let ready = view.state.closed.iter().find(|segment| segment.offsets.end > from);
        let Some(segment) = ready.filter(|segment| segment.offsets.end <= view.state.stable_offset()).cloned() else {
            return Ok(false);
        };
        let (log, offsets) = (view.id(), from.max(segment.offsets.start)..segment.offsets.end);
        let (end_offset, mut file, mut has_merge) = (offsets.end, None, false);
        if view.count(offsets.clone()) > 0 {
            let (name, source) = (new_name(log, offsets.start, epoch), view.clone());
            // A burst of writes may have the cores, but a lasting flood must not leave conversion ever further behind.
            let is_behind = view.state.closed.last().is_some_and(|last| last.offsets.end > end_offset);
            let priority = if is_behind { Priority::Normal } else { Priority::Low };
            let fill = move |writer: &mut Writer<'_>| copy_rows(&source, &segment, offsets, writer);
            let written = self.write_file(engine, name, topic.clone(), priority, stop, fill).await?;
            has_merge =
                self.merges.next(view.state.history.iter().chain([&written]), view.start_offset, &topic).is_some();
            file = Some(HistoryFile { published_at: engine.runtime.for_expiry(), ..written });
        }
        let name = file.as_ref().map(|file| file.name.clone());
        let published = engine.publish_history(log, epoch, end_offset, file).await;
        if has_merge {
            self.merges.ask_for(log, epoch);
        }
        self.settle(name, published).await
    }
}

fn copy_rows(view: &View, segment: &Segment, offsets: Range<Offset>, writer: &mut Writer<'_>) -> Result<HistoryFile> {
    let (mut next, mut ends) = (offsets.start, None);
    while next < offsets.end {
        let rows = LogRows::read(view, next..offsets.end, READ_BYTES)?;
        next = rows.offsets.end;
        let Some((first, last)) = rows.batches.first().zip(rows.batches.last()) else { continue };
        ends = Some((ends.map_or(first.header, |(first, _)| first), last.header));
        let plain_bytes = rows.batches.iter().map(|batch| batch.body.len() as u64).sum();
        writer.write(&rows.to_passing_arrow(&writer.projection)?, plain_bytes)?;
    }
    let (first, last) = ends.ok_or_else(|| Error::internal("a segment has fewer rows than its log counts"))?;
    Ok(HistoryFile {
        offsets: first.first_offset.max(offsets.start)..last.end_offset(),
        rows: view.count(offsets),
        log_bytes: segment.bytes,
        first_timestamp: first.timestamp,
        last_timestamp: last.timestamp,
        commit: view.state.last_commit,
        ..HistoryFile::default()
    })
}
