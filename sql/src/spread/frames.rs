//! A batch of rows between nodes: an Arrow stream of its own, so that it shares no memory with the next.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, ListArray, RecordBatch, RecordBatchOptions};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use millrace_types::Result;

use super::message::malformed;
use crate::error::ToSql;

/// Strings that were filtered or sorted still point into whole pages, all of which would be sent.
fn compact(array: &ArrayRef) -> ArrayRef {
    match array.data_type() {
        DataType::Utf8View => Arc::new(array.as_string_view().gc()),
        DataType::List(field) => {
            let (lists, offsets) = (array.as_list::<i32>(), array.as_list::<i32>().offsets());
            let (first, end) = (offsets[0] as usize, offsets[lists.len()] as usize);
            let values = compact(&lists.values().slice(first, end - first));
            let offsets = OffsetBuffer::from_lengths(offsets.lengths());
            Arc::new(ListArray::new(field.clone(), offsets, values, lists.nulls().cloned()))
        }
        _ => array.clone(),
    }
}

pub fn encode(batch: &RecordBatch) -> Result<Bytes> {
    let write = || -> Result<Vec<u8>, ArrowError> {
        let (columns, rows) = (batch.columns().iter().map(compact).collect(), Some(batch.num_rows()));
        let options = RecordBatchOptions::new().with_row_count(rows);
        let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
        writer.write(&RecordBatch::try_new_with_options(batch.schema(), columns, &options)?)?;
        writer.into_inner()
    };
    write().map(Bytes::from).sql()
}

pub fn decode(bytes: &[u8]) -> Result<RecordBatch> {
    let mut reader = StreamReader::try_new(bytes, None).map_err(malformed)?;
    reader.next().ok_or_else(|| malformed("it has no rows"))?.map_err(malformed)
}
