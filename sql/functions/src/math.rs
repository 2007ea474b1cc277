//! Rounding, divisors, buckets, series and random values.

use std::iter::successors;

use millrace_types::numeric::{MAX_SCALE, MAX_WHOLE_DIGITS, overflow};
use millrace_types::tuple::check_size;
use millrace_types::{Error, Result, SqlState};
use num_bigint::BigInt;
use num_integer::Integer;
use num_traits::{Signed, ToPrimitive};

use crate::arithmetic::for_types;
use crate::decimal::Decimal;
use crate::{Array, Call, Library, Raw, order};

/// The factorial of the next number has too many digits.
const MAX_FACTORIAL: i64 = 32_177;

pub fn add(library: &mut Library) {
    library
        .add("sign(float8) -> float8", |call| call.float(0).map(|x| f64::from(i8::from(x > 0.0) - i8::from(x < 0.0))));
    library.add("round(float8) -> float8", |call| Ok(call.float(0)?.round_ties_even()));
    library.add("trunc(float8) -> float8", |call| Ok(call.float(0)?.trunc()));
    library.add("floor(float8) -> float8", |call| Ok(call.float(0)?.floor()));
    library.add_each(&["ceil(float8) -> float8", "ceiling(float8) -> float8"], |call| Ok(call.float(0)?.ceil()));

    let places = |call: &Call<'_>| call.int(1).map(|places| places.clamp(-MAX_WHOLE_DIGITS - 1, MAX_SCALE));
    library.add("sign(numeric) -> numeric", |call| Ok(Decimal::whole(call.decimal(0)?.units.signum())));
    library.add("round(numeric, int4 = 0) -> numeric", move |call| Ok(call.decimal(0)?.round(places(call)?)));
    library.add("trunc(numeric, int4 = 0) -> numeric", move |call| Ok(call.decimal(0)?.truncate(places(call)?)));
    library.add("floor(numeric) -> numeric", |call| Ok(call.decimal(0)?.floor()));
    library.add_each(&["ceil(numeric) -> numeric", "ceiling(numeric) -> numeric"], |call| {
        Ok(-(-call.decimal(0)?).floor())
    });
    library.add("scale(numeric) -> int4", |call| Ok(call.numeric(0)?.scale()));
    library.add("min_scale(numeric) -> int4", |call| Ok(call.numeric(0)?.without_trailing_zeros().scale()));
    library.add("trim_scale(numeric) -> numeric", |call| Ok(call.numeric(0)?.without_trailing_zeros()));

    library.add("div(numeric, numeric) -> numeric", |call| call.decimal(0)?.quotient(&call.decimal(1)?, 0));
    library.add_each(for_types!(["int4", "int8"]("gcd(", ", ", ") -> ")), |call| {
        Ok(i128::from(call.int(0)?).gcd(&call.int(1)?.into()))
    });
    library.add_each(for_types!(["int4", "int8"]("lcm(", ", ", ") -> ")), |call| {
        Ok(i128::from(call.int(0)?).lcm(&call.int(1)?.into()))
    });
    library.add("gcd(numeric, numeric) -> numeric", |c| Ok(c.decimal(0)?.aligned(&c.decimal(1)?, |a, b| a.gcd(&b))));
    library.add("lcm(numeric, numeric) -> numeric", |c| Ok(c.decimal(0)?.aligned(&c.decimal(1)?, |a, b| a.lcm(&b))));
    library.add("factorial(int8) -> numeric", |call| match call.int(0)? {
        ..0 => Err(SqlState::NUMERIC_OUT_OF_RANGE.error("factorial of a negative number is undefined")),
        last @ ..=MAX_FACTORIAL => Ok(Decimal::whole((1..=last).product::<BigInt>())),
        _ => Err(overflow()),
    });
    library.add("width_bucket(float8, float8, float8, int4) -> int4", float_bucket);
    library.add("width_bucket(numeric, numeric, numeric, int4) -> int4", numeric_bucket);
    library.add("width_bucket(anyelement, anyarray) -> int4", listed_bucket);
    library.add("$variance(int8, numeric, numeric, is_sample bool, is_root bool) -> numeric", variance);

    library.add_each(
        &["generate_series(int4, int4, int4 = 1) -> setof int4", "generate_series(int8, int8, int8 = 1) -> setof int8"],
        |call| {
            let (first, step) = (i128::from(call.int(0)?), i128::from(call.int(2)?));
            let [start, stop, by] = [first, call.int(1)?.into(), step].map(Decimal::whole);
            Ok(Array((0..series_length(&start, &stop, &by)?).map(move |index| first + index as i128 * step)))
        },
    );
    library.add("generate_series(numeric, numeric, numeric = 1) -> setof numeric", |call| {
        let (start, step) = (call.decimal(0)?, call.decimal(2)?);
        let length = series_length(&start, &call.decimal(1)?, &step)?;
        Ok(Array(successors(Some(start), move |last| Some(last + &step)).take(length)))
    });

    library.add("volatile random() -> float8", |_| Ok(rand::random::<f64>()));
    library.add("volatile gen_random_uuid() -> uuid", |_| Ok(Raw(uuid::Uuid::new_v4().into())));
    library.add("lax num_nulls(any...) -> int4", |call| Ok(call.values.iter().filter(|it| it.is_none()).count()));
    library.add("lax num_nonnulls(any...) -> int4", |call| Ok(call.values.iter().flatten().count()));
}

fn series_length(start: &Decimal, stop: &Decimal, step: &Decimal) -> Result<usize> {
    if step.is_zero() {
        return Err(SqlState::INVALID_PARAMETER_VALUE.error("step size cannot equal zero"));
    }
    let steps = (stop - start).aligned(step, |span, step| span.div_floor(&step)).units;
    let length = if steps.is_negative() { 0 } else { steps.to_usize().unwrap_or(usize::MAX).saturating_add(1) };
    check_size(length.saturating_mul(8)).map(|()| length)
}

fn bad_bucket(message: &str) -> Error {
    SqlState::INVALID_WIDTH_BUCKET.error(message)
}

/// `inside` gives the bucket of a value that lies between the bounds, which may be in either order.
fn bucket<T: PartialOrd>([x, from, to]: [&T; 3], count: i64, inside: impl Fn() -> Result<i64>) -> Result<i64> {
    match from < to {
        _ if count <= 0 => Err(bad_bucket("count must be greater than zero")),
        _ if from == to => Err(bad_bucket("lower bound cannot equal upper bound")),
        rises if if rises { x < from } else { x > from } => Ok(0),
        rises if if rises { x >= to } else { x <= to } => Ok(count + 1),
        _ => inside(),
    }
}

fn float_bucket(call: &Call<'_>) -> Result<i64> {
    let (x, from, to, count) = (call.float(0)?, call.float(1)?, call.float(2)?, call.int(3)?);
    if x.is_nan() || !from.is_finite() || !to.is_finite() {
        return Err(bad_bucket("the operand cannot be NaN, and the bounds must be finite"));
    }
    bucket([&x, &from, &to], count, || Ok((count as f64 * (x - from) / (to - from) + 1.0) as i64))
}

fn numeric_bucket(call: &Call<'_>) -> Result<i64> {
    let (x, from, to, count) = (call.decimal(0)?, call.decimal(1)?, call.decimal(2)?, call.int(3)?);
    bucket([&x, &from, &to], count, || {
        let place = (&(&x - &from) * &Decimal::whole(count)).divide(&(&to - &from))?;
        Ok(place.floor().units.to_i64().unwrap_or(count) + 1)
    })
}

/// A binary search of the lower bounds, which Postgres takes to be sorted.
fn listed_bucket(call: &Call<'_>) -> Result<usize> {
    let bounds: Option<Vec<_>> = call.elements(1)?.into_iter().collect();
    let bounds = bounds.ok_or_else(|| SqlState::NULL_NOT_ALLOWED.error("thresholds array must not contain NULLs"))?;
    let (key, mut low, mut high) = (order::key_of(call.types[0], call.bytes(0)?)?, 0, bounds.len());
    while low < high {
        let middle = (low + high) / 2;
        if key < order::key_of(call.types[0], bounds[middle])? { high = middle } else { low = middle + 1 }
    }
    Ok(low)
}

/// From the count of some numbers, their sum, and the sum of their squares.
fn variance(call: &Call<'_>) -> Result<Option<Decimal>> {
    let (count, sum) = (Decimal::whole(call.int(0)?), call.decimal(1)?);
    let freedom = call.int(0)? - i64::from(call.bool(3)?);
    if freedom <= 0 {
        return Ok(None);
    }
    let spread = &(&count * &call.decimal(2)?) - &(&sum * &sum);
    if !spread.units.is_positive() {
        return Ok(Some(Decimal::whole(0)));
    }
    let variance = spread.divide(&(&count * &Decimal::whole(freedom)))?;
    Ok(Some(if call.bool(4)? { variance.root(variance.scale) } else { variance }))
}
