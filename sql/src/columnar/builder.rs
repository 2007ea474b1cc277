//! From binary values to Arrow arrays.

use std::sync::Arc;

use datafusion::arrow::array::*;
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::datatypes::{Field, IntervalMonthDayNano, SchemaRef};
use millrace_types::numeric::{BARE, Numeric};
use millrace_types::time::{self, Interval, Zone};
use millrace_types::tuple;
use millrace_types::{Column, Result, Scalar, SqlState, Type, array, fixed, utf8};

use super::arrow_type;
use crate::error::ToSql;

pub enum ColumnBuilder {
    Bool(BooleanBuilder),
    Int2(Int16Builder),
    Int4(Int32Builder),
    Int8(Int64Builder),
    Oid(UInt32Builder),
    Float4(Float32Builder),
    Float8(Float64Builder),
    Numeric(Decimal128Builder, u8),
    Text(StringViewBuilder),
    Jsonb(StringViewBuilder),
    Bytea(BinaryBuilder),
    Date(Date32Builder),
    Time(Time64MicrosecondBuilder),
    Timestamp(TimestampMicrosecondBuilder),
    Interval(IntervalMonthDayNanoBuilder),
    Uuid(FixedSizeBinaryBuilder),
    Array { elements: Box<Self>, lengths: Vec<usize>, nulls: NullBufferBuilder },
}

impl ColumnBuilder {
    pub fn new(ty: Type, zone: Zone, rows: usize) -> Self {
        if ty.is_array {
            let elements = Box::new(Self::new(ty.scalar.into(), zone, rows));
            return Self::Array { elements, lengths: Vec::with_capacity(rows), nulls: NullBufferBuilder::new(rows) };
        }
        // The default blocks start at 8 KiB, which a query of many constants would pay for each.
        let text = || {
            if rows == 1 {
                StringViewBuilder::with_capacity(1).with_fixed_block_size(1)
            } else {
                StringViewBuilder::with_capacity(rows)
            }
        };
        match ty.scalar {
            Scalar::Bool => Self::Bool(BooleanBuilder::with_capacity(rows)),
            Scalar::Int2 => Self::Int2(PrimitiveBuilder::with_capacity(rows)),
            Scalar::Int4 => Self::Int4(PrimitiveBuilder::with_capacity(rows)),
            Scalar::Int8 => Self::Int8(PrimitiveBuilder::with_capacity(rows)),
            Scalar::Float4 => Self::Float4(PrimitiveBuilder::with_capacity(rows)),
            Scalar::Float8 => Self::Float8(PrimitiveBuilder::with_capacity(rows)),
            Scalar::Numeric(limits) => Self::Numeric(
                PrimitiveBuilder::with_capacity(rows).with_data_type(arrow_type(ty, zone)),
                limits.unwrap_or(BARE).1,
            ),
            Scalar::Text | Scalar::Varchar(_) | Scalar::Char(_) | Scalar::Json => Self::Text(text()),
            Scalar::Unknown | Scalar::Name | Scalar::Letter | Scalar::NodeTree | Scalar::AclItem | Scalar::Void => {
                Self::Text(text())
            }
            Scalar::Oid | Scalar::Xid => Self::Oid(PrimitiveBuilder::with_capacity(rows)),
            Scalar::Jsonb => Self::Jsonb(text()),
            Scalar::Bytea
            | Scalar::ExactNumeric
            | Scalar::Tid
            | Scalar::Int2Vector
            | Scalar::OidVector
            | Scalar::Reg(_)
            | Scalar::Record => Self::Bytea(BinaryBuilder::with_capacity(rows, 0)),
            Scalar::Date => Self::Date(PrimitiveBuilder::with_capacity(rows)),
            Scalar::Time(_) => Self::Time(PrimitiveBuilder::with_capacity(rows)),
            Scalar::Timestamp(_) | Scalar::Timestamptz(_) => {
                Self::Timestamp(PrimitiveBuilder::with_capacity(rows).with_data_type(arrow_type(ty, zone)))
            }
            Scalar::Interval => Self::Interval(PrimitiveBuilder::with_capacity(rows)),
            Scalar::Uuid => Self::Uuid(FixedSizeBinaryBuilder::with_capacity(rows, 16)),
        }
    }

    #[inline]
    pub fn push(&mut self, value: tuple::Field<'_>) -> Result<()> {
        #[inline]
        fn sized<const N: usize, T>(value: tuple::Field<'_>, read: impl FnOnce([u8; N]) -> T) -> Result<Option<T>> {
            Ok(value.map(fixed).transpose()?.map(read))
        }
        match self {
            Self::Bool(builder) => builder.append_option(sized(value, |[byte]| byte != 0)?),
            Self::Int2(builder) => builder.append_option(sized(value, i16::from_be_bytes)?),
            Self::Int4(builder) => builder.append_option(sized(value, i32::from_be_bytes)?),
            Self::Int8(builder) => builder.append_option(sized(value, i64::from_be_bytes)?),
            Self::Oid(builder) => builder.append_option(sized(value, u32::from_be_bytes)?),
            Self::Float4(builder) => builder.append_option(sized(value, f32::from_be_bytes)?),
            Self::Float8(builder) => builder.append_option(sized(value, f64::from_be_bytes)?),
            Self::Numeric(builder, scale) => {
                let overflow = || SqlState::NUMERIC_OUT_OF_RANGE.error("numeric field overflow");
                builder.append_option(
                    value.map(|bytes| Numeric::decode(bytes)?.to_scaled(*scale).ok_or_else(overflow)).transpose()?,
                );
            }
            Self::Text(builder) => builder.append_option(value.map(utf8).transpose()?),
            Self::Jsonb(builder) => {
                builder.append_option(value.map(|bytes| utf8(bytes.get(1..).unwrap_or_default())).transpose()?)
            }
            Self::Bytea(builder) => builder.append_option(value),
            Self::Date(builder) => builder.append_option(sized(value, i32::from_be_bytes)?.map(time::date_to_unix)),
            Self::Time(builder) => builder.append_option(sized(value, i64::from_be_bytes)?),
            Self::Timestamp(builder) => {
                builder.append_option(sized(value, i64::from_be_bytes)?.map(time::timestamp_to_unix))
            }
            Self::Interval(builder) => {
                let to_arrow = |interval: Interval| {
                    IntervalMonthDayNano::new(interval.months, interval.days, interval.micros * 1000)
                };
                builder.append_option(value.map(Interval::decode).transpose()?.map(to_arrow));
            }
            Self::Uuid(builder) => match value {
                Some(bytes) => builder.append_value(bytes).sql()?,
                None => builder.append_null(),
            },
            Self::Array { elements, lengths, nulls } => {
                let fields = value.map(array::elements).transpose()?.unwrap_or_default();
                lengths.push(fields.len());
                nulls.append(value.is_some());
                fields.into_iter().try_for_each(|field| elements.push(field))?;
            }
        }
        Ok(())
    }

    pub fn finish(self) -> Result<ArrayRef> {
        Ok(match self {
            Self::Bool(mut builder) => Arc::new(builder.finish()),
            Self::Int2(mut builder) => Arc::new(builder.finish()),
            Self::Int4(mut builder) => Arc::new(builder.finish()),
            Self::Int8(mut builder) => Arc::new(builder.finish()),
            Self::Oid(mut builder) => Arc::new(builder.finish()),
            Self::Float4(mut builder) => Arc::new(builder.finish()),
            Self::Float8(mut builder) => Arc::new(builder.finish()),
            Self::Numeric(mut builder, _) => Arc::new(builder.finish()),
            Self::Text(mut builder) | Self::Jsonb(mut builder) => Arc::new(builder.finish()),
            Self::Bytea(mut builder) => Arc::new(builder.finish()),
            Self::Date(mut builder) => Arc::new(builder.finish()),
            Self::Time(mut builder) => Arc::new(builder.finish()),
            Self::Timestamp(mut builder) => Arc::new(builder.finish()),
            Self::Interval(mut builder) => Arc::new(builder.finish()),
            Self::Uuid(mut builder) => Arc::new(builder.finish()),
            Self::Array { elements, lengths, mut nulls } => {
                let values = elements.finish()?;
                let field = Arc::new(Field::new_list_field(values.data_type().clone(), true));
                Arc::new(ListArray::try_new(field, OffsetBuffer::from_lengths(lengths), values, nulls.finish()).sql()?)
            }
        })
    }
}

pub struct BatchBuilder {
    columns: Vec<ColumnBuilder>,
    rows: usize,
}

impl BatchBuilder {
    pub fn new(columns: &[Column], zone: Zone, rows: usize) -> Self {
        Self { columns: columns.iter().map(|column| ColumnBuilder::new(column.ty, zone, rows)).collect(), rows: 0 }
    }

    /// Says that the rows will take about so many bytes, so that a `bytea` column need not be copied as it grows.
    pub fn expect_bytes(&mut self, rows: usize, bytes: usize) {
        let mut binary = Vec::from_iter(self.columns.iter_mut().filter(|it| matches!(it, ColumnBuilder::Bytea(_))));
        let each = bytes / binary.len().max(1);
        binary.iter_mut().for_each(|column| **column = ColumnBuilder::Bytea(BinaryBuilder::with_capacity(rows, each)));
    }

    #[inline]
    pub fn push<'a>(&mut self, fields: impl IntoIterator<Item = tuple::Field<'a>>) -> Result<()> {
        self.rows += 1;
        self.columns.iter_mut().zip(fields).try_for_each(|(column, field)| column.push(field))
    }

    pub fn finish(self, schema: SchemaRef) -> Result<RecordBatch> {
        let columns = self.columns.into_iter().map(ColumnBuilder::finish).collect::<Result<_>>()?;
        RecordBatch::try_new_with_options(schema, columns, &RecordBatchOptions::new().with_row_count(Some(self.rows)))
            .sql()
    }
}
