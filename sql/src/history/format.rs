//! What a history file holds, beyond being Parquet.
//!
//! The Parquet writer has no checksums. So after the last row group comes a table with the CRC32C of each block
//! before it, which other readers skip, and the log's entry for the file has the checksum of all from the table on.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, IntervalMonthDayNanoArray, ListArray, StructArray};
use datafusion::arrow::datatypes::*;
use datafusion::parquet::arrow::{ArrowSchemaConverter, PARQUET_FIELD_ID_META_KEY};
use datafusion::parquet::basic::LogicalType;
use datafusion::parquet::errors::Result as ParquetResult;
use datafusion::parquet::schema::types::{SchemaDescriptor, Type as ParquetType, TypePtr};
use millrace_engine::log::HistoryFile;
use millrace_types::time::Zone;
use millrace_types::{Column, Result, Scalar, SqlState, Type};
use serde::{Deserialize, Serialize};

use crate::catalog::{ColumnRef, Schema as TopicSchema};
use crate::columnar;

pub const BLOCK_BYTES: u64 = 16 << 10;

/// The `detail` of a [`HistoryFile`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Detail {
    /// The name that each slot had when the file was written; none if it was dropped by then.
    pub columns: Vec<Option<String>>,
    /// The size of its rows as uncompressed records, by which readers size their batches.
    pub plain_bytes: u64,
    /// Where the table of checksums starts.
    pub data_bytes: u64,
    pub tail_checksum: u32,
}

impl Detail {
    pub fn of(file: &HistoryFile) -> Result<Self> {
        Self::deserialize(&file.detail).map_err(|cause| {
            SqlState::DATA_CORRUPTED.error(format!("the entry for {} is unreadable: {cause}", file.name))
        })
    }

    /// Without the cost of reading the rest.
    pub fn plain_bytes_of(file: &HistoryFile) -> u64 {
        file.detail["plain_bytes"].as_u64().unwrap_or_default()
    }

    /// None if the file is older than the column.
    pub fn name_of(&self, column: ColumnRef, schema: &TopicSchema) -> Option<String> {
        match column {
            ColumnRef::Slot(slot) => self.columns.get(slot).cloned().flatten(),
            system => Some(schema.describe(system).name),
        }
    }
}

/// Parquet's own interval has no sign and no microseconds.
fn interval_fields() -> Fields {
    let parts = [("months", DataType::Int32), ("days", DataType::Int32), ("microseconds", DataType::Int64)];
    parts.into_iter().map(|(name, data_type)| Field::new(name, data_type, true)).collect()
}

/// The field that holds a column in a file.
pub fn stored_field(name: &str, ty: Type, zone: Zone) -> Field {
    let data_type = match ty.scalar {
        Scalar::Interval if ty.is_array => DataType::new_list(DataType::Struct(interval_fields()), true),
        Scalar::Interval => DataType::Struct(interval_fields()),
        _ => columnar::arrow_type(ty, zone),
    };
    Field::new(name, data_type, true)
}

fn each_element(array: &ArrayRef, convert: fn(&ArrayRef) -> ArrayRef) -> ArrayRef {
    let lists = array.as_list::<i32>();
    let values = convert(lists.values());
    let field = Arc::new(Field::new_list_field(values.data_type().clone(), true));
    Arc::new(ListArray::new(field, lists.offsets().clone(), values, lists.nulls().cloned()))
}

pub fn to_stored(array: &ArrayRef) -> ArrayRef {
    match array.data_type() {
        DataType::List(_) => each_element(array, to_stored),
        DataType::Interval(_) => {
            let intervals = array.as_primitive::<IntervalMonthDayNanoType>();
            let parts: Vec<ArrayRef> = vec![
                Arc::new(intervals.unary::<_, Int32Type>(|interval| interval.months)),
                Arc::new(intervals.unary::<_, Int32Type>(|interval| interval.days)),
                Arc::new(intervals.unary::<_, Int64Type>(|interval| interval.nanoseconds / 1000)),
            ];
            Arc::new(StructArray::new(interval_fields(), parts, intervals.nulls().cloned()))
        }
        _ => array.clone(),
    }
}

pub fn from_stored(array: &ArrayRef) -> ArrayRef {
    match array.data_type() {
        DataType::List(_) => each_element(array, from_stored),
        DataType::Struct(_) => {
            let parts = array.as_struct();
            let (months, days) =
                (parts.column(0).as_primitive::<Int32Type>(), parts.column(1).as_primitive::<Int32Type>());
            let micros = parts.column(2).as_primitive::<Int64Type>();
            let interval = |row| {
                IntervalMonthDayNano::new(months.value(row), days.value(row), micros.value(row).wrapping_mul(1000))
            };
            Arc::new(IntervalMonthDayNanoArray::new((0..array.len()).map(interval).collect(), parts.nulls().cloned()))
        }
        _ => array.clone(),
    }
}

/// A user's column has its slot plus one as its field id. The system's come from a range that no slot reaches.
pub fn file_schema(references: &[ColumnRef], columns: &[Column]) -> ParquetResult<(SchemaRef, SchemaDescriptor)> {
    let mut system_ids = 1_000_001..;
    let fields = references.iter().zip(columns).map(|(reference, column)| {
        let id = reference.slot().map(|slot| slot + 1).or_else(|| system_ids.next()).unwrap_or_default();
        stored_field(&column.name, column.ty, Zone::UTC)
            .with_metadata(HashMap::from([(PARQUET_FIELD_ID_META_KEY.into(), id.to_string())]))
    });
    let schema = Schema::new(fields.collect::<Vec<_>>());
    let plain = ArrowSchemaConverter::new().convert(&schema)?;
    let annotated =
        plain.root_schema().get_fields().iter().zip(columns).map(|(field, column)| match column.ty.scalar {
            Scalar::Uuid => annotate(field, &LogicalType::Uuid),
            Scalar::Json | Scalar::Jsonb => annotate(field, &LogicalType::Json),
            _ => Ok(field.clone()),
        });
    let root =
        ParquetType::group_type_builder("millrace").with_fields(annotated.collect::<ParquetResult<_>>()?).build()?;
    Ok((Arc::new(schema), SchemaDescriptor::new(Arc::new(root))))
}

/// Gives a field's leaf a logical type that Arrow's types cannot express.
fn annotate(field: &TypePtr, logical: &LogicalType) -> ParquetResult<TypePtr> {
    let info = field.get_basic_info();
    let id = info.has_id().then(|| info.id());
    Ok(Arc::new(match &**field {
        ParquetType::PrimitiveType { physical_type, type_length, .. } => {
            ParquetType::primitive_type_builder(info.name(), *physical_type)
                .with_length(*type_length)
                .with_repetition(info.repetition())
                .with_id(id)
                .with_logical_type(Some(logical.clone()))
                .build()?
        }
        ParquetType::GroupType { fields, .. } => ParquetType::group_type_builder(info.name())
            .with_fields(fields.iter().map(|field| annotate(field, logical)).collect::<ParquetResult<_>>()?)
            .with_repetition(info.repetition())
            .with_id(id)
            .with_logical_type(info.logical_type_ref().cloned())
            .build()?,
    }))
}
