//! From Arrow arrays to binary values.

use datafusion::arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray, RecordBatch};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::*;
use millrace_types::numeric::Numeric;
use millrace_types::time::{self, Interval, Zone};
use millrace_types::tuple::{Rows, RowsBuilder, check_size, put_field, put_with};
use millrace_types::{Column, Result, Scalar, Type, array};

use super::arrow_type;
use crate::error::ToSql;

type Write = Box<dyn Fn(usize, &mut Vec<u8>) -> Result<()>>;

/// Reads one array as a Postgres type. The array may be of any Arrow type that maps to it.
pub struct Encoder {
    nulls: Option<NullBuffer>,
    write: Write,
    string_bytes: usize,
}

fn cast(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() }).sql()
}

fn each<T: ArrowPrimitiveType>(array: &ArrayRef, write: impl Fn(T::Native, &mut Vec<u8>) + 'static) -> Write {
    let values = array.as_primitive::<T>().values().clone();
    Box::new(move |row, out| {
        write(values[row], out);
        Ok(())
    })
}

impl Encoder {
    pub fn new(array: &ArrayRef, ty: Type) -> Result<Self> {
        let write = if ty.is_array { Self::array(array, ty.scalar) } else { Self::scalar(array, ty.scalar) }?;
        let string_bytes =
            array.as_string_view_opt().map_or(0, |strings| strings.lengths().map(|length| length as usize).sum());
        Ok(Self { nulls: array.logical_nulls(), write, string_bytes })
    }

    fn array(array: &ArrayRef, element: Scalar) -> Result<Write> {
        let lists = match array.data_type() {
            DataType::List(_) => array.clone(),
            DataType::LargeList(field) | DataType::FixedSizeList(field, _) => {
                cast(array, &DataType::List(field.clone()))?
            }
            _ => cast(array, &arrow_type(Type::array_of(element), Zone::UTC))?,
        };
        let lists = lists.as_list::<i32>();
        let (offsets, elements) = (lists.offsets().clone(), Self::new(lists.values(), element.into())?);
        Ok(Box::new(move |row, out| {
            let start = out.len();
            array::encode(element, out, |out| {
                (offsets[row]..offsets[row + 1]).try_for_each(|index| {
                    elements.put(index as usize, out).and_then(|()| check_size(out.len() - start))
                })
            })
        }))
    }

    fn scalar(array: &ArrayRef, scalar: Scalar) -> Result<Write> {
        let wanted = match (array.data_type(), scalar) {
            (DataType::Decimal128(..) | DataType::Decimal256(..), Scalar::Numeric(_) | Scalar::ExactNumeric) => {
                array.data_type().clone()
            }
            _ => arrow_type(scalar.into(), Zone::UTC),
        };
        let array = cast(array, &wanted)?;
        let put_number = move |number: Numeric, out: &mut Vec<u8>| {
            if scalar == Scalar::Numeric(None) { number.without_trailing_zeros() } else { number }.encode(out);
        };
        Ok(match wanted {
            DataType::Boolean => Box::new(move |row, out| {
                out.push(array.as_boolean().value(row).into());
                Ok(())
            }),
            DataType::Int16 => each::<Int16Type>(&array, |value, out| out.extend_from_slice(&value.to_be_bytes())),
            DataType::Int32 => each::<Int32Type>(&array, |value, out| out.extend_from_slice(&value.to_be_bytes())),
            DataType::Int64 => each::<Int64Type>(&array, |value, out| out.extend_from_slice(&value.to_be_bytes())),
            DataType::UInt32 => each::<UInt32Type>(&array, |value, out| out.extend_from_slice(&value.to_be_bytes())),
            DataType::Float32 => each::<Float32Type>(&array, |value, out| out.extend_from_slice(&value.to_be_bytes())),
            DataType::Float64 => each::<Float64Type>(&array, |value, out| out.extend_from_slice(&value.to_be_bytes())),
            DataType::Decimal128(_, scale) => {
                each::<Decimal128Type>(&array, move |value, out| put_number(Numeric::from_scaled(value, scale), out))
            }
            DataType::Decimal256(_, scale) => Box::new(move |row, out| {
                let digits = array.as_primitive::<Decimal256Type>().value(row);
                Numeric::parse(&format!("{digits}e{}", -scale)).map(|number| put_number(number, out))
            }),
            DataType::Date32 => {
                each::<Date32Type>(&array, |days, out| out.extend_from_slice(&time::date_from_unix(days).to_be_bytes()))
            }
            DataType::Time64(_) => {
                each::<Time64MicrosecondType>(&array, |micros, out| out.extend_from_slice(&micros.to_be_bytes()))
            }
            DataType::Timestamp(..) => each::<TimestampMicrosecondType>(&array, |micros, out| {
                out.extend_from_slice(&time::timestamp_from_unix(micros).to_be_bytes());
            }),
            DataType::Interval(_) => each::<IntervalMonthDayNanoType>(&array, |value, out| {
                Interval { months: value.months, days: value.days, micros: value.nanoseconds / 1000 }.encode(out);
            }),
            DataType::Binary => Box::new(move |row, out| {
                out.extend_from_slice(array.as_binary::<i32>().value(row));
                Ok(())
            }),
            DataType::FixedSizeBinary(_) => Box::new(move |row, out| {
                out.extend_from_slice(array.as_fixed_size_binary().value(row));
                Ok(())
            }),
            _ => {
                let (strings, version) = (array.as_string_view().clone(), (scalar == Scalar::Jsonb).then_some(1));
                Box::new(move |row, out| {
                    out.extend(version);
                    out.extend_from_slice(strings.value(row).as_bytes());
                    Ok(())
                })
            }
        })
    }

    /// Appends a row's value as a field of a tuple.
    #[inline]
    pub fn put(&self, row: usize, out: &mut Vec<u8>) -> Result<()> {
        if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            put_field(out, None);
            return Ok(());
        }
        put_with(out, |out| (self.write)(row, out))
    }
}

pub fn to_rows(batch: &RecordBatch, columns: &[Column]) -> Result<Rows> {
    let encoders = batch.columns().iter().zip(columns).map(|(array, column)| Encoder::new(array, column.ty));
    encode_rows(&encoders.collect::<Result<Vec<_>>>()?, batch.num_rows())
}

pub fn encode_rows(columns: &[Encoder], count: usize) -> Result<Rows> {
    let string_bytes: usize = columns.iter().map(|column| column.string_bytes).sum();
    let mut rows = RowsBuilder::with_capacity(count * (2 + 12 * columns.len()) + string_bytes);
    for row in 0..count {
        rows.push_with(columns.len(), |out| columns.iter().try_for_each(|column| column.put(row, out)))?;
    }
    Ok(rows.finish())
}
