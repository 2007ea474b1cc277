//! Between Postgres's types and Arrow's.
//!
//! Each Postgres type has one Arrow type. Several share one, as `text` and `jsonb` do, so the type goes beside an array.

mod builder;
mod encode;
mod weight;

use std::sync::Arc;

pub use builder::{BatchBuilder, ColumnBuilder};
use datafusion::arrow::datatypes::{DataType, Field, IntervalUnit, Schema, SchemaRef, TimeUnit};
use datafusion::common::ScalarValue;
pub use encode::{Encoder, encode_rows, to_rows};
use millrace_types::numeric::BARE;
use millrace_types::time::Zone;
use millrace_types::{Column, Result, Scalar, Type, tuple};
pub use weight::{add_copies, has_weight, is_copied, weight, widest_copy};

use crate::error::ToSql;

/// A `timestamptz` is labelled with the session's zone, which is the one that a window's frame is measured in.
fn zone_label(zone: Zone) -> Arc<str> {
    match zone {
        Zone::UTC => "UTC".into(),
        Zone::Named(zone) => zone.name().into(),
        Zone::Fixed(seconds) => {
            let minutes = seconds.abs() / 60;
            format!("{}{:02}:{:02}", if seconds < 0 { '-' } else { '+' }, minutes / 60, minutes % 60).into()
        }
    }
}

pub fn arrow_type(ty: Type, zone: Zone) -> DataType {
    let scalar = match ty.scalar {
        Scalar::Bool => DataType::Boolean,
        Scalar::Int2 => DataType::Int16,
        Scalar::Int4 => DataType::Int32,
        Scalar::Int8 => DataType::Int64,
        Scalar::Float4 => DataType::Float32,
        Scalar::Float8 => DataType::Float64,
        Scalar::Numeric(limits) => DataType::Decimal128(limits.unwrap_or(BARE).0, limits.unwrap_or(BARE).1 as i8),
        Scalar::Text | Scalar::Varchar(_) | Scalar::Char(_) | Scalar::Json | Scalar::Jsonb => DataType::Utf8View,
        Scalar::Bytea => DataType::Binary,
        Scalar::Date => DataType::Date32,
        Scalar::Time(_) => DataType::Time64(TimeUnit::Microsecond),
        Scalar::Timestamp(_) => DataType::Timestamp(TimeUnit::Microsecond, None),
        Scalar::Timestamptz(_) => DataType::Timestamp(TimeUnit::Microsecond, Some(zone_label(zone))),
        Scalar::Interval => DataType::Interval(IntervalUnit::MonthDayNano),
        Scalar::Uuid => DataType::FixedSizeBinary(16),
        Scalar::Unknown | Scalar::Name | Scalar::Letter | Scalar::NodeTree | Scalar::AclItem | Scalar::Void => {
            DataType::Utf8View
        }
        Scalar::Oid | Scalar::Xid => DataType::UInt32,
        Scalar::ExactNumeric
        | Scalar::Tid
        | Scalar::Int2Vector
        | Scalar::OidVector
        | Scalar::Reg(_)
        | Scalar::Record => DataType::Binary,
    };
    if ty.is_array { DataType::new_list(scalar, true) } else { scalar }
}

/// Every field is nullable: rows that are older than a constraint may not keep it.
pub fn schema(columns: &[Column], zone: Zone) -> SchemaRef {
    Arc::new(Schema::new(Vec::from_iter(columns.iter().map(|it| Field::new(&it.name, arrow_type(it.ty, zone), true)))))
}

pub fn scalar(ty: Type, value: tuple::Field<'_>, zone: Zone) -> Result<ScalarValue> {
    let mut builder = ColumnBuilder::new(ty, zone, 1);
    builder.push(value)?;
    ScalarValue::try_from_array(&builder.finish()?, 0).sql()
}
