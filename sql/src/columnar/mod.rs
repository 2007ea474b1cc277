//! Between Postgres's types and Arrow's.
//!
//! Each Postgres type has one Arrow type. Where several share one, as `text` and `jsonb` do, the field's metadata
//! says which it is.

mod builder;
mod encode;

use std::collections::HashMap;
use std::sync::Arc;

pub use builder::{BatchBuilder, ColumnBuilder};
use datafusion::arrow::datatypes::{DataType, Field, IntervalUnit, Schema, SchemaRef, TimeUnit};
use datafusion::common::ScalarValue;
pub use encode::{Encoder, encode_rows, to_rows};
use millrace_types::numeric::BARE;
use millrace_types::time::Zone;
use millrace_types::{Column, Error, Result, Scalar, Type, tuple};

use crate::error::ToSql;

const TYPE_KEY: &str = "millrace.type";

/// A `timestamptz` is labelled with the session's zone, which is the one that DataFusion's functions then work in.
pub fn zone_label(zone: Zone) -> Arc<str> {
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
pub fn field(name: &str, ty: Type, zone: Zone) -> Field {
    let field = Field::new(name, arrow_type(ty, zone), true);
    if default_type(field.data_type()).is_ok_and(|default| default == ty) {
        return field;
    }
    field.with_metadata(HashMap::from([(
        TYPE_KEY.into(),
        serde_json::to_string(&ty.scalar).expect("plain data serializes"),
    )]))
}

pub fn schema(columns: &[Column], zone: Zone) -> SchemaRef {
    Arc::new(Schema::new(columns.iter().map(|column| field(&column.name, column.ty, zone)).collect::<Vec<_>>()))
}

/// The metadata counts only while it fits, since DataFusion copies it through some casts and functions.
pub fn type_of(field: &Field) -> Result<Type> {
    let default = default_type(field.data_type())?;
    let labelled = field.metadata().get(TYPE_KEY).and_then(|label| serde_json::from_str(label).ok());
    let fits = |ty: &Type| arrow_type(*ty, Zone::UTC) == arrow_type(default, Zone::UTC);
    Ok(labelled.map(|scalar| Type { scalar, ..default }).filter(fits).unwrap_or(default))
}

fn default_type(data_type: &DataType) -> Result<Type> {
    use DataType::*;
    Ok(Type::of(match data_type {
        Boolean => Scalar::Bool,
        Int8 | UInt8 | Int16 => Scalar::Int2,
        UInt16 | Int32 => Scalar::Int4,
        UInt32 | Int64 | UInt64 => Scalar::Int8,
        Float16 | Float32 => Scalar::Float4,
        Float64 => Scalar::Float8,
        Decimal32(precision, scale)
        | Decimal64(precision, scale)
        | Decimal128(precision, scale)
        | Decimal256(precision, scale) => {
            // Only a bare number, or what is computed from one, has all the digits and this many after the point.
            let scale = u8::try_from(*scale).ok().filter(|scale| *precision < BARE.0 || *scale < BARE.1);
            Scalar::Numeric(scale.map(|scale| (BARE.0.min(*precision), scale)))
        }
        Null | Utf8 | LargeUtf8 | Utf8View => Scalar::Text,
        FixedSizeBinary(16) => Scalar::Uuid,
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Scalar::Bytea,
        Date32 | Date64 => Scalar::Date,
        Time32(_) | Time64(_) => Scalar::Time(None),
        Timestamp(_, None) => Scalar::Timestamp(None),
        Timestamp(_, Some(_)) => Scalar::Timestamptz(None),
        Interval(_) | Duration(_) => Scalar::Interval,
        Dictionary(_, values) => return default_type(values),
        List(element) | LargeList(element) | FixedSizeList(element, _) => {
            let element = default_type(element.data_type())?;
            return if element.is_array {
                Err(millrace_types::array::other_shape())
            } else {
                Ok(Type::array_of(element.scalar))
            };
        }
        _ => return Err(Error::unsupported("a value of a composite type", "Select its parts as columns.")),
    }))
}

pub fn scalar(ty: Type, value: tuple::Field<'_>, zone: Zone) -> Result<ScalarValue> {
    let mut builder = ColumnBuilder::new(ty, zone, 1);
    builder.push(value)?;
    ScalarValue::try_from_array(&builder.finish()?, 0).sql()
}
