//! Turning a closed, wholly decided segment into a Parquet file of its committed rows.

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::object_store::path::Path;
use datafusion::object_store::{MultipartUpload, ObjectStoreExt};
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::arrow::arrow_writer::ArrowWriterOptions;
use datafusion::parquet::basic::{Compression, Encoding, Type};
use datafusion::parquet::file::properties::{EnabledStatistics, WriterProperties};
use datafusion::parquet::schema::types::SchemaDescriptor;
use millrace_engine::log::{HistoryFile, Segment};
use millrace_engine::read::View;
use millrace_engine::{Engine, Epoch, Error as EngineError, Offset};
use millrace_types::time::Zone;
use millrace_types::{Error, Result};
use tokio::runtime::{Builder, Runtime};
use tokio_util::sync::CancellationToken;

use super::History;
use super::format::{self, BLOCK_BYTES, Detail};
use super::sweep::new_name;
use crate::catalog::Topic;
use crate::error::ToSql;
use crate::scan::{LogRows, Projection};

/// About a tenth of a busy core.
const NICENESS: i32 = 10;
const READ_BYTES: usize = 1 << 20;
const ROW_GROUP_ROWS: usize = 128 << 10;
const ROW_GROUP_BYTES: usize = 16 << 20;
/// A seek decodes at least a page and the dictionary of each column.
const PAGE_BYTES: usize = 256 << 10;
const PAGE_ROWS: usize = 16 << 10;
const PIECE_BYTES: usize = 256 << 10;
/// S3 takes no smaller part.
const MIN_PART_BYTES: usize = 5 << 20;

impl History {
    /// Converts and publishes the view's oldest segment that is ready. Returns false if none is, or on `stop`.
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
        let (end_offset, mut file) = (offsets.end, None);
        if view.count(offsets.clone()) > 0 {
            engine.check_space().sql()?;
            let name = new_name(log, offsets.start, epoch);
            let mut upload = self.store.put_multipart(&Path::from(name.as_str())).await.sql()?;
            let job = Job { name, topic, view, segment, offsets, stop: stop.clone() };
            let written = in_background(move || {
                // A thread that this one starts has its priority, so it must not join a shared pool.
                let runtime = Builder::new_current_thread().enable_time().thread_name("convert").build().sql()?;
                let written = job.write(&mut *upload, &runtime);
                if !matches!(written, Ok(Some(_)))
                    && let Err(error) = runtime.block_on(upload.abort())
                {
                    tracing::debug!("a draft is left for the sweep: {error}");
                }
                written
            });
            let Some(written) = written.await?? else { return Ok(false) };
            file = Some(HistoryFile { published_at: engine.runtime.for_expiry(), ..written });
        }
        let name = file.as_ref().map(|file| file.name.clone());
        let published = engine.publish_history(log, epoch, end_offset, file).await;
        if published.as_ref().is_err_and(|error| !matches!(error, EngineError::OutcomeUnknown(_))) {
            self.remove(name).await;
        }
        match published.map_err(EngineError::before_decision) {
            Err(EngineError::TopicDropped) => Ok(false),
            published => published.map(|()| true).sql(),
        }
    }
}

/// Runs `work` on a thread that gives way to clients. A burst of writes then has the cores, and conversion catches
/// up after it. A pooled thread would not do, since it cannot raise its priority again.
async fn in_background<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    let run = move || {
        if let Err(error) = rustix::process::nice(NICENESS) {
            tracing::debug!("conversion runs at full priority: {error}");
        }
        drop(sender.send(work()));
    };
    std::thread::Builder::new().name("convert".into()).spawn(run).sql()?;
    receiver.await.map_err(Error::internal)
}

/// Collects the file's bytes, and checksums them by block.
#[derive(Default)]
struct Sink {
    /// In pieces, so that growing it copies nothing.
    unsent: Vec<Vec<u8>>,
    unsent_bytes: usize,
    bytes: u64,
    checksums: Vec<u32>,
    /// Set once the data has ended.
    tail_checksum: Option<u32>,
}

impl Write for Sink {
    fn write(&mut self, data: &[u8]) -> std::io::Result<usize> {
        let data = &data[..data.len().min((BLOCK_BYTES - self.bytes % BLOCK_BYTES) as usize)];
        if self.bytes.is_multiple_of(BLOCK_BYTES) && !data.is_empty() {
            self.checksums.push(0);
        }
        if let Some(checksum) = self.tail_checksum.as_mut().or(self.checksums.last_mut()) {
            *checksum = crc32c::crc32c_append(*checksum, data);
        }
        match self.unsent.last_mut().filter(|piece| piece.len() + data.len() <= PIECE_BYTES) {
            Some(piece) => piece.extend_from_slice(data),
            None => self.unsent.push_mut(Vec::with_capacity(PIECE_BYTES)).extend_from_slice(data),
        }
        self.unsent_bytes += data.len();
        self.bytes += data.len() as u64;
        Ok(data.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

struct Job {
    name: String,
    topic: Arc<Topic>,
    view: View,
    segment: Segment,
    offsets: Range<Offset>,
    stop: CancellationToken,
}

impl Job {
    fn properties(schema: &SchemaDescriptor) -> WriterProperties {
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_statistics_enabled(EnabledStatistics::Page)
            .set_max_row_group_row_count(Some(ROW_GROUP_ROWS))
            .set_data_page_size_limit(PAGE_BYTES)
            .set_dictionary_page_size_limit(PAGE_BYTES)
            .set_data_page_row_count_limit(PAGE_ROWS);
        for rising in ["_offset", "_timestamp"] {
            properties = properties
                .set_column_dictionary_enabled(rising.into(), false)
                .set_column_encoding(rising.into(), Encoding::DELTA_BINARY_PACKED);
        }
        // Parquet's bounds leave NaN out, so pruning by them would lose its rows.
        for leaf in schema.columns().iter().filter(|leaf| matches!(leaf.physical_type(), Type::FLOAT | Type::DOUBLE)) {
            properties = properties.set_column_statistics_enabled(leaf.path().clone(), EnabledStatistics::None);
        }
        properties.build()
    }

    fn write(&self, upload: &mut dyn MultipartUpload, runtime: &Runtime) -> Result<Option<HistoryFile>> {
        let projection = Projection::new(self.topic.clone(), self.topic.schema.all_columns(), Zone::UTC);
        let (schema, parquet_schema) = format::file_schema(&projection.references, &projection.columns).sql()?;
        let options = ArrowWriterOptions::new()
            .with_properties(Self::properties(&parquet_schema))
            .with_parquet_schema(parquet_schema)
            .with_skip_arrow_metadata(true);
        let mut writer = ArrowWriter::try_new_with_options(Sink::default(), schema.clone(), options).sql()?;
        let mut send = |sink: &mut Sink| {
            sink.unsent_bytes = 0;
            runtime.block_on(upload.put_part(sink.unsent.drain(..).map(Bytes::from).collect())).sql()
        };
        let (mut next, mut plain_bytes, mut group_start, mut ends) = (self.offsets.start, 0, 0, None);
        while next < self.offsets.end {
            if self.stop.is_cancelled() {
                return Ok(None);
            }
            let rows = LogRows::read(&self.view, next..self.offsets.end, READ_BYTES)?;
            next = rows.offsets.end;
            let Some((first, last)) = rows.batches.first().zip(rows.batches.last()) else { continue };
            ends = Some((ends.map_or(first.header, |(first, _)| first), last.header));
            plain_bytes += rows.batches.iter().map(|batch| batch.body.len()).sum::<usize>();
            let columns = rows.to_arrow(&projection)?.columns().iter().map(format::to_stored).collect();
            writer.write(&RecordBatch::try_new(schema.clone(), columns).sql()?).sql()?;
            if plain_bytes - group_start >= ROW_GROUP_BYTES {
                writer.flush().sql()?;
                group_start = plain_bytes;
            }
            if writer.inner().unsent_bytes >= MIN_PART_BYTES {
                send(writer.inner_mut())?;
            }
        }
        writer.flush().sql()?;
        writer.sync().sql()?;
        let sink = writer.inner_mut();
        let (data_bytes, table) =
            (sink.bytes, sink.checksums.iter().flat_map(|checksum| checksum.to_be_bytes()).collect::<Vec<u8>>());
        sink.tail_checksum = Some(0);
        writer.write_all(&table).sql()?;
        let mut sink = writer.into_inner().sql()?;
        send(&mut sink)?;
        runtime.block_on(upload.complete()).sql()?;

        let (first, last) = ends.ok_or_else(|| Error::internal("a segment has fewer rows than its log counts"))?;
        let columns =
            self.topic.schema.slots.iter().map(|column| (!column.is_dropped).then(|| column.name.clone())).collect();
        let detail = Detail {
            columns,
            plain_bytes: plain_bytes as u64,
            data_bytes,
            tail_checksum: sink.tail_checksum.unwrap_or_default(),
        };
        Ok(Some(HistoryFile {
            name: self.name.clone(),
            offsets: first.first_offset.max(self.offsets.start)..last.end_offset(),
            rows: self.view.count(self.offsets.clone()),
            bytes: sink.bytes,
            log_bytes: self.segment.bytes,
            first_timestamp: first.timestamp,
            last_timestamp: last.timestamp,
            commit: self.view.state.last_commit,
            published_at: 0,
            detail: serde_json::to_value(detail).expect("plain data serializes"),
        }))
    }
}
