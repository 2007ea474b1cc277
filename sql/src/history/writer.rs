//! Writing a history file: encoded on a thread of its own, and sent to the store as it grows.

use std::io::Write;
use std::sync::Arc;

use bytes::BytesMut;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::arrow::arrow_writer::ArrowWriterOptions;
use datafusion::parquet::basic::{Compression, Encoding, Type};
use datafusion::parquet::file::properties::{EnabledStatistics, WriterProperties};
use datafusion::parquet::schema::types::SchemaDescriptor;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, TryStreamExt};
use millrace_engine::checksum::crc32c_append;
use millrace_engine::disk::aligned_buffer;
use millrace_engine::log::HistoryFile;
use millrace_engine::{Engine, Error as EngineError};
use millrace_types::time::Zone;
use millrace_types::{Error, Result, SqlState};
use object_store::path::Path;
use object_store::{MultipartUpload, ObjectStore, ObjectStoreExt, PutPayload, UploadPart};
use tokio::runtime::{Builder, Runtime};
use tokio_util::sync::CancellationToken;

use super::History;
use super::format::{self, BLOCK_BYTES, Detail};
use crate::catalog::Topic;
use crate::error::ToSql;
use crate::scan::Projection;

const ROW_GROUP_ROWS: usize = 128 << 10;
const ROW_GROUP_BYTES: u64 = 16 << 20;
/// A seek decodes at least a page and the dictionary of each column.
const PAGE_BYTES: usize = 256 << 10;
const PAGE_ROWS: usize = 16 << 10;
const PIECE_BYTES: usize = 256 << 10;
/// S3 takes no smaller part, and some of its kin want all but the last to be of one size.
const PART_PIECES: usize = (5 << 20) / PIECE_BYTES;
const MAX_PARTS_IN_FLIGHT: usize = 3;

/// Each is a niceness.
#[derive(Clone, Copy)]
pub(super) enum Priority {
    /// That of clients.
    Normal = 0,
    /// About a tenth of a busy core.
    Low = 10,
}

impl History {
    /// `fill` gives the rows, and returns what the log's entry says of them. A failure leaves nothing in the store.
    pub(super) async fn write_file(
        &self,
        engine: &Engine,
        name: String,
        topic: Arc<Topic>,
        priority: Priority,
        stop: &CancellationToken,
        fill: impl FnOnce(&mut Writer<'_>) -> Result<HistoryFile> + Send + 'static,
    ) -> Result<HistoryFile> {
        self.health.require_up(self.place.display())?;
        if self.bucket.is_none() {
            engine.check_space().sql()?;
        }
        self.check_mounted(engine).await?;
        let (store, path, stop) = (self.store.clone(), Path::from(name.as_str()), stop.clone());
        let written = in_background(priority, move || {
            // A thread that this one starts has its priority, so it must not join a shared pool.
            let runtime = Builder::new_current_thread().enable_time().thread_name("convert").build().sql()?;
            let mut upload = Upload { store, path, multipart: None, in_flight: FuturesUnordered::new() };
            let written = Writer::new(topic, &mut upload, &runtime, stop).and_then(|mut writer| {
                let rows = fill(&mut writer)?;
                writer.finish(rows)
            });
            written.inspect_err(|_| runtime.block_on(upload.abort()))
        });
        let mut written = written.await?;
        if written.is_ok() && self.bucket.is_none() {
            // The directory may have gone, or gone and come back, while the file was written.
            let found = self.store.head(&Path::from(name.as_str())).await.sql();
            written = self.check_mounted(engine).await.and(found).and(written);
        }
        match written {
            Ok(file) => Ok(HistoryFile { name, ..file }),
            Err(error) => {
                // The store may have taken it, and only its answer been lost.
                self.remove([name]).await;
                Err(error)
            }
        }
    }

    /// Takes the outcome of the entry that publishes a file, and removes the file if there will be no such entry.
    /// Returns false if the topic is gone.
    pub(super) async fn settle(&self, name: Option<String>, published: Result<(), EngineError>) -> Result<bool> {
        if published.as_ref().is_err_and(|error| !matches!(error, EngineError::OutcomeUnknown(_))) {
            self.remove(name).await;
        }
        match published.map_err(EngineError::before_decision) {
            Err(EngineError::TopicDropped) => Ok(false),
            published => published.map(|()| true).sql(),
        }
    }
}

/// Runs `work` on a new thread. A pooled one would not do, since it cannot raise its priority again.
async fn in_background<T: Send + 'static>(priority: Priority, work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    let run = move || {
        if let Err(error) = rustix::process::nice(priority as i32) {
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
    /// In pieces, so that growing it copies nothing. All but the last are full.
    unsent: Vec<BytesMut>,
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
            *checksum = crc32c_append(*checksum, data);
        }
        match self.unsent.last_mut().filter(|piece| piece.len() + data.len() <= PIECE_BYTES) {
            Some(piece) => piece.extend_from_slice(data),
            None => self.unsent.push_mut(aligned_buffer(PIECE_BYTES)).extend_from_slice(data),
        }
        self.bytes += data.len() as u64;
        Ok(data.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// A file of less than a part takes one request.
struct Upload {
    store: Arc<dyn ObjectStore>,
    path: Path,
    multipart: Option<Box<dyn MultipartUpload>>,
    in_flight: FuturesUnordered<UploadPart>,
}

fn payload(pieces: impl IntoIterator<Item = BytesMut>) -> PutPayload {
    pieces.into_iter().map(BytesMut::freeze).collect()
}

impl Upload {
    /// Sends the whole parts among `pieces`, and always leaves a piece for the last part.
    async fn send(&mut self, pieces: &mut Vec<BytesMut>) -> object_store::Result<()> {
        while pieces.len() > PART_PIECES {
            if self.in_flight.len() >= MAX_PARTS_IN_FLIGHT {
                self.in_flight.try_next().await?;
            }
            let multipart = match &mut self.multipart {
                Some(multipart) => multipart,
                None => self.multipart.insert(self.store.put_multipart(&self.path).await?),
            };
            self.in_flight.push(multipart.put_part(payload(pieces.drain(..PART_PIECES))));
            // A part that has been polled once travels on other threads, while this one encodes the next.
            while self.in_flight.try_next().now_or_never().transpose()?.flatten().is_some() {}
        }
        Ok(())
    }

    async fn finish(&mut self, mut pieces: Vec<BytesMut>) -> object_store::Result<()> {
        self.send(&mut pieces).await?;
        let Some(multipart) = &mut self.multipart else {
            return self.store.put(&self.path, payload(pieces)).await.map(drop);
        };
        self.in_flight.push(multipart.put_part(payload(pieces)));
        while self.in_flight.try_next().await?.is_some() {}
        multipart.complete().await.map(drop)
    }

    async fn abort(&mut self) {
        self.in_flight.clear();
        if let Some(mut multipart) = self.multipart.take()
            && let Err(error) = multipart.abort().await
        {
            tracing::debug!("an upload is left to be cleared up later: {error}");
        }
    }
}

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

pub(super) struct Writer<'a> {
    /// All the columns that the topic has now.
    pub projection: Projection,
    pub runtime: &'a Runtime,
    topic: Arc<Topic>,
    schema: SchemaRef,
    parquet: ArrowWriter<Sink>,
    upload: &'a mut Upload,
    stop: CancellationToken,
    rows: u64,
    plain_bytes: u64,
    /// What that was when the row group began.
    group_start: u64,
}

impl<'a> Writer<'a> {
    fn new(topic: Arc<Topic>, upload: &'a mut Upload, runtime: &'a Runtime, stop: CancellationToken) -> Result<Self> {
        let projection = Projection::new(topic.clone(), topic.schema.all_columns(), Zone::UTC);
        let (schema, parquet_schema) = format::file_schema(&projection.references, &projection.columns).sql()?;
        let options = ArrowWriterOptions::new()
            .with_properties(properties(&parquet_schema))
            .with_parquet_schema(parquet_schema)
            .with_skip_arrow_metadata(true);
        let parquet = ArrowWriter::try_new_with_options(Sink::default(), schema.clone(), options).sql()?;
        Ok(Self { projection, runtime, topic, schema, parquet, upload, stop, rows: 0, plain_bytes: 0, group_start: 0 })
    }

    /// `plain_bytes` is the size of the rows as uncompressed records.
    pub fn write(&mut self, rows: &RecordBatch, plain_bytes: u64) -> Result<()> {
        if self.stop.is_cancelled() {
            return Err(SqlState::INSUFFICIENT_RESOURCES.error("a node is stopping"));
        }
        let columns = rows.columns().iter().map(format::to_stored).collect();
        self.parquet.write(&RecordBatch::try_new(self.schema.clone(), columns).sql()?).sql()?;
        self.rows += rows.num_rows() as u64;
        self.plain_bytes += plain_bytes;
        if self.plain_bytes - self.group_start >= ROW_GROUP_BYTES {
            self.parquet.flush().sql()?;
            self.group_start = self.plain_bytes;
        }
        self.runtime.block_on(self.upload.send(&mut self.parquet.inner_mut().unsent)).sql()
    }

    fn finish(mut self, file: HistoryFile) -> Result<HistoryFile> {
        if self.rows != file.rows {
            return Err(Error::internal(format!("a history file got {} rows in place of {}", self.rows, file.rows)));
        }
        self.parquet.flush().sql()?;
        self.parquet.sync().sql()?;
        let sink = self.parquet.inner_mut();
        let (data_bytes, table) =
            (sink.bytes, sink.checksums.iter().flat_map(|checksum| checksum.to_be_bytes()).collect::<Vec<u8>>());
        sink.tail_checksum = Some(0);
        self.parquet.write_all(&table).sql()?;
        let sink = self.parquet.into_inner().sql()?;
        self.runtime.block_on(self.upload.finish(sink.unsent)).sql()?;

        let columns =
            self.topic.schema.slots.iter().map(|column| (!column.is_dropped).then(|| column.name.clone())).collect();
        let (plain_bytes, tail_checksum) = (self.plain_bytes, sink.tail_checksum.unwrap_or_default());
        let detail = Detail { columns, plain_bytes, data_bytes, tail_checksum };
        let detail = serde_json::to_value(detail).expect("plain data serializes");
        Ok(HistoryFile { bytes: sink.bytes, detail, ..file })
    }
}
