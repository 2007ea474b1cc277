//! Parquet. Its values become text that loses nothing, so that one converter serves every format.

use std::fs::File;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Date32Type, Int64Type, TimeUnit, TimestampMicrosecondType};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use indicatif::ProgressBar;
use millrace_types::numeric::Numeric;
use millrace_types::{Context, Scalar, Type, format_text, json, time};
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};
use parquet::basic::LogicalType;

use super::{Field, Kind, Place, Record};
use crate::error::{Error, Result};

const BATCH_ROWS: usize = 1024;
const BATCH_BYTES: i64 = 8 << 20;
/// The struct in which a topic's own Parquet files hold an interval.
const INTERVAL_PARTS: [&str; 3] = ["months", "days", "microseconds"];

pub struct Batches {
    reader: ParquetRecordBatchReader,
    pub fields: Vec<Field>,
    ready: std::vec::IntoIter<Record>,
    count: u64,
    progress: ProgressBar,
}

fn damaged(error: impl std::fmt::Display) -> Error {
    Error::new(format!("the Parquet data cannot be read ({error})"))
}

impl Batches {
    pub fn new(file: File, progress: ProgressBar) -> Result<Self> {
        let builder = ParquetRecordBatchReaderBuilder::try_new(file).map_err(damaged)?;
        let stored = builder.parquet_schema().root_schema().get_fields();
        let field = |(field, stored): (&Arc<arrow::datatypes::Field>, &Arc<parquet::schema::types::Type>)| {
            let ty = match stored.get_basic_info().logical_type_ref() {
                Some(LogicalType::Uuid) => Scalar::Uuid.into(),
                Some(LogicalType::Json) => Scalar::Jsonb.into(),
                _ => column_type(field.data_type()),
            };
            Field { header: field.name().clone(), stored_type: Some(ty) }
        };
        let fields = builder.schema().fields().iter().zip(stored).map(field).collect();
        let groups = builder.metadata().row_groups().iter();
        let row_bytes = groups.map(|group| group.total_byte_size() / group.num_rows().max(1)).max().unwrap_or(0);
        progress.set_length(builder.metadata().file_metadata().num_rows().unsigned_abs());
        let batch_rows = ((BATCH_BYTES / row_bytes.max(1)) as usize).clamp(1, BATCH_ROWS);
        let reader = builder.with_batch_size(batch_rows).build().map_err(damaged)?;
        Ok(Self { reader, fields, ready: Vec::new().into_iter(), count: 0, progress })
    }

    pub fn next(&mut self, record: &mut Record) -> Result<bool> {
        loop {
            if let Some(next) = self.ready.next() {
                *record = next;
                return Ok(true);
            }
            let Some(batch) = self.reader.next().transpose().map_err(damaged)? else { return Ok(false) };
            let mut records = vec![Record::default(); batch.num_rows()];
            for record in &mut records {
                self.count += 1;
                record.start(Place::Row(self.count));
            }
            for (array, field) in batch.columns().iter().zip(&self.fields) {
                let mut row = 0;
                let read = each_value(array, &mut |kind, text| {
                    match field.stored_type.map(|ty| ty.scalar) {
                        Some(Scalar::Uuid) => records[row].push(kind, text.trim_start_matches("\\x")),
                        Some(Scalar::Jsonb) if kind == Kind::Stored => records[row].push(Kind::Nested, text),
                        _ => records[row].push(kind, text),
                    }
                    row += 1;
                });
                read.map_err(|error| error.in_column(&field.header).at(records[row].place))?;
            }
            self.progress.set_position(self.count);
            self.ready = records.into_iter();
        }
    }
}

fn column_type(stored: &DataType) -> Type {
    use DataType::*;
    Type::of(match stored {
        Boolean => Scalar::Bool,
        Int8 | Int16 | UInt8 => Scalar::Int2,
        Int32 | UInt16 => Scalar::Int4,
        Int64 | UInt32 => Scalar::Int8,
        UInt64 => Scalar::Numeric(Some((20, 0))),
        Float16 | Float32 => Scalar::Float4,
        Float64 => Scalar::Float8,
        Decimal32(digits, scale) | Decimal64(digits, scale) | Decimal128(digits, scale) | Decimal256(digits, scale) => {
            let scale = u64::try_from(*scale).unwrap_or(u64::MAX);
            Scalar::named("numeric", &[u64::from(*digits), scale]).unwrap_or(Scalar::Text)
        }
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Scalar::Bytea,
        Date32 | Date64 => Scalar::Date,
        Time32(_) | Time64(_) => Scalar::Time(None),
        Timestamp(_, None) => Scalar::Timestamp(None),
        Timestamp(_, Some(_)) => Scalar::Timestamptz(None),
        Duration(_) | Interval(_) => Scalar::Interval,
        Struct(parts) if parts.iter().map(|part| part.name()).eq(INTERVAL_PARTS) => Scalar::Interval,
        Dictionary(_, values) => return column_type(values),
        List(element) | LargeList(element) | FixedSizeList(element, _) if !element.data_type().is_nested() => {
            return Type::array_of(column_type(element.data_type()).scalar);
        }
        nested if nested.is_nested() => Scalar::Jsonb,
        _ => Scalar::Text,
    })
}

fn each_value(array: &ArrayRef, visit: &mut dyn FnMut(Kind, &str)) -> Result<()> {
    let array = match array.data_type() {
        DataType::Dictionary(_, values) => return each_value(&cast(array, values).map_err(damaged)?, visit),
        DataType::LargeList(element) | DataType::FixedSizeList(element, _) => {
            &cast(array, &DataType::List(element.clone())).map_err(damaged)?
        }
        _ => array,
    };
    let (stored, nulls) = (array.data_type(), array.logical_nulls());
    let ty = column_type(stored);
    let formatter = ArrayFormatter::try_new(array, &FormatOptions::new().with_display_error(false)).map_err(damaged)?;
    let kind = match stored {
        DataType::Boolean => Kind::Bool,
        _ if stored.is_numeric() => Kind::Number,
        _ if stored.is_nested() && ty != Scalar::Interval.into() => Kind::Nested,
        _ => Kind::Stored,
    };
    let (mut text, mut bytes, context) = (String::new(), Vec::new(), Context::default());
    for row in 0..array.len() {
        if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            visit(Kind::Null, "");
            continue;
        }
        text.clear();
        bytes.clear();
        match stored {
            // Arrow cannot print the infinities that these two may hold.
            DataType::Date32 => {
                let date = time::check_date(time::date_from_unix(array.as_primitive::<Date32Type>().value(row)))?;
                format_text(ty, &date.to_be_bytes(), &context, &mut bytes)?;
            }
            DataType::Timestamp(TimeUnit::Microsecond, _) => {
                let micros = time::timestamp_from_unix(array.as_primitive::<TimestampMicrosecondType>().value(row));
                format_text(ty, &time::check_timestamp(micros)?.to_be_bytes(), &context, &mut bytes)?;
            }
            DataType::Duration(unit) => {
                let count = cast(&array.slice(row, 1), &DataType::Int64).map_err(damaged)?;
                let digits = match unit {
                    TimeUnit::Second => 0,
                    TimeUnit::Millisecond => 3,
                    TimeUnit::Microsecond => 6,
                    TimeUnit::Nanosecond => 9,
                };
                Numeric::from_scaled(count.as_primitive::<Int64Type>().value(0).into(), digits).format(&mut bytes);
                bytes.extend_from_slice(b" seconds");
            }
            DataType::Struct(_) if kind == Kind::Stored => {
                for (part, unit) in array.as_struct().columns().iter().zip(INTERVAL_PARTS) {
                    each_value(&part.slice(row, 1), &mut |_, count| text.extend([count, " ", unit, " "]))?;
                }
            }
            _ if kind == Kind::Nested => put_nested(array, row, &mut bytes)?,
            _ => {
                text.push_str(if ty.scalar == Scalar::Bytea { "\\x" } else { "" });
                formatter.value(row).write(&mut text).map_err(damaged)?;
            }
        }
        text.push_str(&String::from_utf8_lossy(&bytes));
        visit(kind, &text);
    }
    Ok(())
}

fn json_values(array: &ArrayRef) -> Result<Vec<Vec<u8>>> {
    let mut values = Vec::new();
    each_value(array, &mut |kind, text| {
        let mut value = Vec::new();
        match kind {
            Kind::Null => value.extend_from_slice(b"null"),
            Kind::Bool | Kind::Nested => value.extend_from_slice(text.as_bytes()),
            Kind::Number if text.ends_with(|c: char| c.is_ascii_digit()) => value.extend_from_slice(text.as_bytes()),
            _ => json::quote(text.as_bytes(), &mut value),
        }
        values.push(value);
    })?;
    Ok(values)
}

/// Appends a list, a struct or a map as JSON.
fn put_nested(array: &ArrayRef, row: usize, out: &mut Vec<u8>) -> Result<()> {
    let member = |key: &[u8], value: &[u8]| {
        let mut member = Vec::new();
        json::quote(key, &mut member);
        [&member, value].join(&b':')
    };
    let mut items = Vec::new();
    let [open, close] = if let Some(list) = array.as_list_opt::<i32>() {
        items = json_values(&list.value(row))?;
        *b"[]"
    } else if let Some(fields) = array.as_struct_opt() {
        for (field, values) in fields.fields().iter().zip(fields.columns()) {
            items.push(member(field.name().as_bytes(), &json_values(&values.slice(row, 1))?.concat()));
        }
        *b"{}"
    } else if let Some(entries) = array.as_map_opt().map(|map| map.value(row)) {
        let mut values = json_values(entries.column(1))?.into_iter();
        each_value(entries.column(0), &mut |_, key| {
            items.extend(values.next().map(|value| member(key.as_bytes(), &value)))
        })?;
        *b"{}"
    } else {
        return Err(Error::new(format!("the type {} is not supported", array.data_type())));
    };
    out.push(open);
    out.extend(items.join(&b','));
    out.push(close);
    Ok(())
}
