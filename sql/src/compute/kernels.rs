//! What is done to whole arrays.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, Float64Array, Int64Array, RecordBatch, TimestampMicrosecondArray,
};
use datafusion::arrow::compute::kernels::{arity, cmp, comparison, numeric};
use datafusion::arrow::compute::{CastOptions, cast_with_options, concat};
use datafusion::arrow::datatypes::{Field, Float64Type, Int64Type, Schema, TimestampMicrosecondType};
use datafusion::arrow::error::ArrowError;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{Column, InListExpr};
use millrace_types::numeric::BARE;
use millrace_types::time::{Truncator, Unit, Zone, timestamp_from_unix, timestamp_to_unix};
use millrace_types::{Result, Scalar, Type};

use super::rows::Shape;
use super::{Run, Step, Values, strict};
use crate::columnar::arrow_type;
use crate::error::ToSql;

/// With the patterns, these are what people guard a cast with.
pub const NEVER_FAIL: [&str; 14] = [
    "pack",
    "unpack",
    "length",
    "lower",
    "upper",
    "btrim",
    "->",
    "->>",
    "#>>",
    "?",
    "@>",
    "jsonb_typeof",
    "json_typeof",
    "starts_with",
];

/// Whether Arrow's cast is Postgres's, and cannot fail.
pub fn is_exact_cast(from: Type, to: Type) -> bool {
    use Scalar::*;
    let digits = |scalar| match scalar {
        Int2 => Some((5, 0)),
        Int4 => Some((10, 0)),
        Int8 => Some((19, 0)),
        Numeric(limits) => Some(limits.unwrap_or(BARE)),
        _ => None,
    };
    match (from.scalar, to.scalar) {
        _ if from.is_array || to.is_array => false,
        (Int2, Int4 | Int8) | (Int4, Int8) | (Int2 | Int4 | Int8 | Float4, Float8) => true,
        (Text | Varchar(_) | Name | Letter | NodeTree, Text | Varchar(None)) => true,
        (Timestamp(_), Timestamp(None)) | (Timestamptz(_), Timestamptz(None)) | (Time(_), Time(None)) => true,
        (from, Numeric(Some((precision, scale)))) => {
            digits(from).is_some_and(|it| it.1 <= scale && it.0 - it.1 <= precision - scale)
        }
        _ => false,
    }
}

pub fn cast(array: &ArrayRef, to: Type, zone: Zone) -> Result<ArrayRef> {
    cast_with_options(array, &arrow_type(to, zone), &CastOptions { safe: false, ..CastOptions::default() }).sql()
}

/// Integers in the order of floats, and back again.
fn flip(bits: i64) -> i64 {
    bits ^ (bits >> 63 & i64::MAX)
}

pub fn float_key(floats: &ArrayRef) -> Result<ArrayRef> {
    let key = |float: f64| flip(if float.is_nan() { f64::NAN } else { float + 0.0 }.to_bits().cast_signed());
    let keys: Int64Array = cast(floats, Scalar::Float8.into(), Zone::UTC)?.as_primitive::<Float64Type>().unary(key);
    Ok(Arc::new(keys))
}

pub fn float_of_key(keys: &ArrayRef) -> ArrayRef {
    let floats: Float64Array = keys.as_primitive::<Int64Type>().unary(|key| f64::from_bits(flip(key).cast_unsigned()));
    Arc::new(floats)
}

pub fn compare(operator: Operator, left: &Values, right: &Values) -> Result<ArrayRef> {
    if left.array.data_type().is_floating() {
        let key = |side: &Values| float_key(&side.array).map(|array| Values { array, ..*side });
        return compare(operator, &key(left)?, &key(right)?);
    }
    let kernel = match operator {
        Operator::Eq => cmp::eq,
        Operator::NotEq => cmp::neq,
        Operator::Lt => cmp::lt,
        Operator::LtEq => cmp::lt_eq,
        Operator::Gt => cmp::gt,
        Operator::GtEq => cmp::gt_eq,
        Operator::IsDistinctFrom => cmp::distinct,
        _ => cmp::not_distinct,
    };
    Ok(Arc::new(kernel(left, right).sql()?))
}

pub fn in_list(mut args: Vec<Step>) -> Result<Run> {
    let look_up = |list: &[Values]| {
        let list = concat(&Vec::from_iter(list.iter().map(|item| &*item.array))).sql()?;
        let schema = Arc::new(Schema::new(vec![Field::new("sought", list.data_type().clone(), true)]));
        let set = InListExpr::try_new_from_array(Arc::new(Column::new("sought", 0)), list, false, &schema).sql()?;
        Ok(move |sought: &Values| {
            let found = set.evaluate(&RecordBatch::try_new(schema.clone(), vec![sought.array.clone()]).sql()?);
            Ok(Values { array: found.and_then(|found| found.into_array(sought.array.len())).sql()?, ..*sought })
        })
    };
    let known = args[1..].iter().map(|item| if let Step::Known(value) = item { Some(value.clone()) } else { None });
    let Some(list) = known.collect::<Option<Vec<_>>>() else {
        let first = |item: &Values| Values::each(item.array.slice(0, 1));
        return Ok(strict(args, move |values, _| look_up(&Vec::from_iter(values[1..].iter().map(first)))?(&values[0])));
    };
    let look_up = look_up(&list).map_err(|error: millrace_types::Error| error)?;
    args.truncate(1);
    Ok(strict(args, move |values, _| look_up(&values[0])))
}

/// None leaves the call to the function's definition.
pub fn call(name: &str, args: &[Values], shape: &Shape, rows: usize) -> Option<Values> {
    use Scalar::*;
    let ([left, right], [a, b]) = (args, &shape.types[..]) else { return None };
    let array: ArrayRef = match (name, a.scalar, b.scalar) {
        _ if a.is_array || b.is_array || left.is_scalar && right.is_scalar => return None,
        ("+" | "-" | "*" | "/" | "%", Int2 | Int4 | Int8, Int2 | Int4 | Int8) => {
            let widened =
                |side: &Values| Some(Values { array: cast(&side.array, shape.result, shape.zone).ok()?, ..*side });
            arithmetic(name, &widened(left)?, &widened(right)?)?
        }
        ("+" | "-" | "*", Numeric(Some(_)), Numeric(Some(_))) if matches!(shape.result.scalar, Numeric(_)) => {
            cast(&arithmetic(name, left, right)?, shape.result, shape.zone).ok()?
        }
        ("+" | "-" | "*" | "/", Float8, Float8) => {
            floats(name, &left.clone().into_array(rows).ok()?, &right.clone().into_array(rows).ok()?)?
        }
        ("~~" | "!~~", Text, Text)
            if right.is_scalar && right.array.as_string_view().iter().flatten().all(|it| !it.ends_with('\\')) =>
        {
            Arc::new(if name == "~~" { comparison::like(left, right) } else { comparison::nlike(left, right) }.ok()?)
        }
        ("date_trunc", Text, Timestamp(_) | Timestamptz(_)) if left.is_scalar => {
            let unit = Unit::named(left.array.as_string_view().iter().next()??)?;
            date_trunc(
                &right.array,
                Truncator::new(unit, if let Timestamp(_) = b.scalar { Zone::UTC } else { shape.zone }),
            )
        }
        _ => return None,
    };
    Some(Values::each(array))
}

fn arithmetic(name: &str, left: &Values, right: &Values) -> Option<ArrayRef> {
    let kernel = match name {
        "+" => numeric::add,
        "-" => numeric::sub,
        "*" => numeric::mul,
        "/" => numeric::div,
        _ => numeric::rem,
    };
    kernel(left, right).ok()
}

fn floats(name: &str, left: &ArrayRef, right: &ArrayRef) -> Option<ArrayRef> {
    let symbol = name.as_bytes()[0];
    let apply = |a: f64, b: f64| {
        let (result, may_be_zero) = match symbol {
            b'+' => (a + b, true),
            b'-' => (a - b, true),
            b'*' => (a * b, a == 0.0 || b == 0.0),
            _ => (a / b, a == 0.0),
        };
        if result.is_finite() && (result != 0.0 || may_be_zero) { Ok(result) } else { Err(ArrowError::DivideByZero) }
    };
    let results: Float64Array =
        arity::try_binary(left.as_primitive::<Float64Type>(), right.as_primitive::<Float64Type>(), apply).ok()?;
    Some(Arc::new(results))
}

fn date_trunc(times: &ArrayRef, mut truncator: Truncator) -> ArrayRef {
    let times = times.as_primitive::<TimestampMicrosecondType>();
    let starts =
        times.values().iter().map(|micros| timestamp_to_unix(truncator.truncate(timestamp_from_unix(*micros))));
    Arc::new(
        TimestampMicrosecondArray::new(starts.collect(), times.nulls().cloned()).with_timezone_opt(times.timezone()),
    )
}
