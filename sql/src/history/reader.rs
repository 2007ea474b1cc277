//! Reading a history file. Every byte is checked against its checksum before Parquet's decoder sees it, whether
//! it comes from the store or from the cache.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::ParquetFileReaderFactory;
use datafusion::object_store::path::Path;
use datafusion::parquet::arrow::arrow_reader::ArrowReaderOptions;
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::errors::{ParquetError, Result as ParquetResult};
use datafusion::parquet::file::metadata::{PageIndexPolicy, ParquetMetaData, ParquetMetaDataReader};
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::future::{BoxFuture, FutureExt, TryFutureExt};
use lru::LruCache;
use millrace_engine::checksum::crc32c;
use millrace_engine::log::HistoryFile;
use millrace_types::{Error, Result};
use parking_lot::Mutex;

use super::History;
use super::format::{BLOCK_BYTES, Detail};
use crate::error::{ToSql, external};

const MAX_CACHED_FOOTERS: NonZeroUsize = NonZeroUsize::new(1024).unwrap();
const VERIFY_BYTES: u64 = 8 << 20;
/// Smaller column chunks cost little to keep in the page cache, and are what aggregates read again and again.
const MIN_UNCACHED_CHUNK_BYTES: u64 = 4 << 20;

struct Footer {
    metadata: Arc<ParquetMetaData>,
    data_bytes: u64,
    checksums: Vec<u32>,
}

impl Footer {
    /// The large column chunks whose last bytes are among `ranges`.
    fn large_chunks_ending(&self, ranges: &[Range<u64>]) -> impl Iterator<Item = Range<u64>> {
        let chunks = self.metadata.row_groups().iter().flat_map(|group| group.columns()).map(|it| it.byte_range());
        let large = chunks.filter(|(_, bytes)| *bytes >= MIN_UNCACHED_CHUNK_BYTES);
        large.map(|(start, bytes)| start..start + bytes).filter(|chunk| ranges.iter().any(|it| it.end == chunk.end))
    }
}

pub(super) struct Footers(Mutex<LruCache<String, Arc<Footer>>>);

impl Default for Footers {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(MAX_CACHED_FOOTERS)))
    }
}

impl Footers {
    pub fn forget(&self, name: &str) {
        self.0.lock().pop(name);
    }
}

#[derive(Clone)]
pub struct FileReader {
    history: Arc<History>,
    file: Arc<HistoryFile>,
    is_replay: bool,
}

impl FileReader {
    pub fn new(history: Arc<History>, file: HistoryFile) -> Self {
        Self { history, file: Arc::new(file), is_replay: false }
    }

    /// A replay passes each row once, so it lets large column chunks go from the page cache behind it.
    pub fn replaying(self, is_replay: bool) -> Self {
        Self { is_replay, ..self }
    }

    fn damaged(&self, byte: u64) -> Error {
        let cause = format!("it fails its checksum after byte {byte}");
        crate::error::from_engine(&millrace_engine::Error::damaged(&self.history.location(&self.file.name), cause))
    }

    /// `first_fault` says at which byte of the file a range's data is wrong, if it is.
    async fn fetch(
        &self,
        ranges: &[Range<u64>],
        first_fault: impl Fn(u64, &[u8]) -> Option<u64> + Sync,
    ) -> Result<Vec<Bytes>> {
        let fault_in = |data: &[Bytes]| {
            ranges.iter().zip(data).find_map(|(range, data)| match data.len() as u64 == range.end - range.start {
                true => first_fault(range.start, data),
                false => Some(range.start),
            })
        };
        if let Some(cache) = &self.history.cache {
            let data = cache.read(&self.file, ranges).await?;
            if fault_in(&data).is_none() {
                return Ok(data);
            }
            cache.counts.damaged.add(1);
            cache.forget(&[self.file.name.clone()].into());
        }
        let data = self.history.store.get_ranges(&Path::from(self.file.name.as_str()), ranges).await.sql()?;
        fault_in(&data).map_or(Ok(data), |byte| Err(self.damaged(byte)))
    }

    pub(super) async fn metadata(&self) -> Result<Arc<ParquetMetaData>> {
        Ok(self.footer().await?.metadata.clone())
    }

    async fn footer(&self) -> Result<Arc<Footer>> {
        if let Some(footer) = self.history.footers.0.lock().get(&self.file.name) {
            return Ok(footer.clone());
        }
        let Detail { data_bytes, tail_checksum, .. } = Detail::of(&self.file)?;
        let first_fault = |start, tail: &[u8]| (crc32c(tail) != tail_checksum).then_some(start);
        let tail = self.fetch(std::slice::from_ref(&(data_bytes..self.file.bytes)), first_fault).await?.swap_remove(0);
        let table = tail.as_chunks().0.iter().take(data_bytes.div_ceil(BLOCK_BYTES) as usize);
        let checksums = table.map(|checksum| u32::from_be_bytes(*checksum)).collect();
        let mut parser = ParquetMetaDataReader::new().with_page_index_policy(PageIndexPolicy::Optional);
        parser.try_parse_sized(&tail, self.file.bytes).sql()?;
        let footer = Arc::new(Footer { metadata: Arc::new(parser.finish().sql()?), data_bytes, checksums });
        self.history.footers.0.lock().put(self.file.name.clone(), footer.clone());
        Ok(footer)
    }

    /// Reads the whole blocks around the ranges, each once.
    async fn read(&self, ranges: Vec<Range<u64>>) -> Result<Vec<Bytes>> {
        let footer = self.footer().await?;
        if let Some(outside) = ranges.iter().find(|range| range.end > footer.data_bytes) {
            return Err(Error::internal(format!("bytes {outside:?} of {} are not row data", self.file.name)));
        }
        let widen = |range: &Range<u64>| {
            range.start / BLOCK_BYTES * BLOCK_BYTES..range.end.next_multiple_of(BLOCK_BYTES).min(footer.data_bytes)
        };
        let mut spans: Vec<_> = ranges.iter().map(widen).collect();
        spans.sort_by_key(|span| span.start);
        spans.dedup_by(|next, span| {
            let touches = next.start <= span.end;
            span.end = if touches { span.end.max(next.end) } else { span.end };
            touches
        });
        let first_fault = |start: u64, data: &[u8]| {
            let mut blocks = (start / BLOCK_BYTES..).zip(data.chunks(BLOCK_BYTES as usize));
            let wrong = blocks.find(|(index, block)| footer.checksums.get(*index as usize) != Some(&crc32c(block)));
            wrong.map(|(index, _)| index * BLOCK_BYTES)
        };
        let data = self.fetch(&spans, first_fault).await?;
        if let Some(store) = self.history.disk_store.as_ref().filter(|_| self.is_replay) {
            footer.large_chunks_ending(&ranges).for_each(|chunk| store.uncache(&self.file.name, chunk));
        }
        let cut = |range: &Range<u64>| {
            let index = spans.partition_point(|span| span.start <= range.start) - 1;
            data[index].slice((range.start - spans[index].start) as usize..(range.end - spans[index].start) as usize)
        };
        Ok(ranges.iter().map(cut).collect())
    }
}

fn through_parquet(error: Error) -> ParquetError {
    ParquetError::External(Box::new(error))
}

impl AsyncFileReader for FileReader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, ParquetResult<Bytes>> {
        self.get_byte_ranges(vec![range]).map_ok(|mut data| data.swap_remove(0)).boxed()
    }

    fn get_byte_ranges(&mut self, ranges: Vec<Range<u64>>) -> BoxFuture<'_, ParquetResult<Vec<Bytes>>> {
        self.read(ranges).map_err(through_parquet).boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, ParquetResult<Arc<ParquetMetaData>>> {
        self.metadata().map_err(through_parquet).boxed()
    }
}

/// Gives DataFusion's Parquet source the [`FileReader`] that each planned file carries.
#[derive(Debug)]
pub struct Readers;

impl ParquetFileReaderFactory for Readers {
    fn create_reader(
        &self,
        _partition: usize,
        file: PartitionedFile,
        _size_hint: Option<usize>,
        _metrics: &ExecutionPlanMetricsSet,
    ) -> datafusion::common::Result<Box<dyn AsyncFileReader + Send>> {
        let reader =
            file.extension::<FileReader>().ok_or_else(|| external(Error::internal("a planned file has no reader")))?;
        Ok(Box::new(reader.clone()))
    }
}

impl History {
    /// Checks every byte of a file.
    pub async fn verify(self: &Arc<Self>, file: HistoryFile) -> Result<()> {
        let reader = FileReader::new(self.clone(), file);
        let data_bytes = reader.footer().await?.data_bytes;
        for start in (0..data_bytes).step_by(VERIFY_BYTES as usize) {
            reader.read(std::iter::once(start..data_bytes.min(start + VERIFY_BYTES)).collect()).await?;
        }
        Ok(())
    }

    /// Whether the last request failed for no fault of its file.
    pub fn is_down(&self) -> bool {
        self.health.is_down()
    }
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
    use datafusion::parquet::arrow::ArrowWriter;

    use super::*;

    #[test]
    fn only_a_large_column_chunk_is_let_go_and_only_at_its_end() {
        let narrow: ArrayRef = Arc::new(Int64Array::from_iter_values(0..5000));
        let wide: ArrayRef = Arc::new(StringArray::from_iter_values((0..5000).map(|row| format!("{row:01000}"))));
        let batch = RecordBatch::try_from_iter([("narrow", narrow), ("wide", wide)]).unwrap();
        let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
        writer.write(&batch).unwrap();
        let footer = Footer { metadata: Arc::new(writer.close().unwrap()), data_bytes: 0, checksums: Vec::new() };
        let [narrow, wide] = [0, 1].map(|column| {
            let (start, bytes) = footer.metadata.row_group(0).column(column).byte_range();
            start..start + bytes
        });
        let let_go = |payload: Range<u64>| Vec::from_iter(footer.large_chunks_ending(&[narrow.clone(), payload]));
        assert!(let_go(wide.start..wide.end - 1).is_empty());
        assert_eq!(let_go(wide.end - 1..wide.end), [wide]);
    }
}
