//! The operators on numbers, but for powers and roots.

use millrace_types::numeric::{MAX_SCALE, Numeric};
use millrace_types::{Result, Scalar, SqlState, Type};

use crate::decimal::{Decimal, division_by_zero};
use crate::{Call, Library, Output};

/// Signatures for each of these types, which stands between the given pieces.
macro_rules! for_types {
    ([$($ty:literal),*] $pieces:tt) => { &[$(for_types!(@ $ty $pieces)),*] };
    (@ $ty:literal ($($piece:literal),*)) => { concat!($($piece, $ty),*) };
}
pub(crate) use for_types;

macro_rules! on_integers {
    ($symbol:literal) => {
        &[
            concat!($symbol, "(int2, int2) -> int2"),
            concat!($symbol, "(int2, int4) -> int4"),
            concat!($symbol, "(int2, int8) -> int8"),
            concat!($symbol, "(int4, int2) -> int4"),
            concat!($symbol, "(int4, int4) -> int4"),
            concat!($symbol, "(int4, int8) -> int8"),
            concat!($symbol, "(int8, int2) -> int8"),
            concat!($symbol, "(int8, int4) -> int8"),
            concat!($symbol, "(int8, int8) -> int8"),
        ]
    };
}

macro_rules! on_floats {
    ($symbol:literal) => {
        &[
            concat!($symbol, "(float4, float4) -> float4"),
            concat!($symbol, "(float4, float8) -> float8"),
            concat!($symbol, "(float8, float4) -> float8"),
            concat!($symbol, "(float8, float8) -> float8"),
        ]
    };
}

pub fn add(library: &mut Library) {
    add_integers(library);
    add_bits(library);
    add_floats(library);
    add_numerics(library);
}

/// They are wide enough for any result, whose range is checked on its way out.
fn integers(call: &Call<'_>) -> Result<(i128, i128)> {
    Ok((call.int(0)?.into(), call.int(1)?.into()))
}

fn add_integers(library: &mut Library) {
    library.add_each(on_integers!("+"), |call| integers(call).map(|(a, b)| a + b));
    library.add_each(on_integers!("-"), |call| integers(call).map(|(a, b)| a - b));
    library.add_each(on_integers!("*"), |call| integers(call).map(|(a, b)| a * b));
    library.add_each(on_integers!("/"), |call| {
        integers(call).and_then(|(a, b)| a.checked_div(b).ok_or_else(division_by_zero))
    });
    let remainder = |call: &Call<'_>| integers(call).and_then(|(a, b)| a.checked_rem(b).ok_or_else(division_by_zero));
    library.add_each(for_types!(["int2", "int4", "int8"]("%(", ", ", ") -> ")), remainder);
    library.add_each(for_types!(["int2", "int4", "int8"]("mod(", ", ", ") -> ")), remainder);
    library.add_each(for_types!(["int2", "int4", "int8"]("+(", ") -> ")), |call| call.int(0));
    library.add_each(for_types!(["int2", "int4", "int8"]("-(", ") -> ")), |call| Ok(-i128::from(call.int(0)?)));
    let abs = |call: &Call<'_>| Ok(i128::from(call.int(0)?).abs());
    library.add_each(for_types!(["int2", "int4", "int8"]("@(", ") -> ")), abs);
    library.add_each(for_types!(["int2", "int4", "int8"]("abs(", ") -> ")), abs);
}

fn add_bits(library: &mut Library) {
    library.add_each(for_types!(["int2", "int4", "int8"]("&(", ", ", ") -> ")), |c| Ok(c.int(0)? & c.int(1)?));
    library.add_each(for_types!(["int2", "int4", "int8"]("|(", ", ", ") -> ")), |c| Ok(c.int(0)? | c.int(1)?));
    library.add_each(for_types!(["int2", "int4", "int8"]("#(", ", ", ") -> ")), |c| Ok(c.int(0)? ^ c.int(1)?));
    library.add_each(for_types!(["int2", "int4", "int8"]("~(", ") -> ")), |call| Ok(!call.int(0)?));
    // As the processor does it: the distance wraps, and so does the result.
    let distance =
        |call: &Call<'_>| call.int(1).map(|by| by & if call.result.scalar == Scalar::Int8 { 63 } else { 31 });
    library.add_each(for_types!(["int2", "int4", "int8"](">>(", ", int4) -> ")), move |call| {
        Ok(call.int(0)? >> distance(call)?)
    });
    library.add_each(for_types!(["int2", "int4", "int8"]("<<(", ", int4) -> ")), move |call| {
        let spare = 64 - 8 * call.result.size();
        Ok(call.int(0)? << distance(call)? << spare >> spare)
    });
}

/// Finite inputs must not give infinity. Nor may they give zero, unless it is exact.
pub fn in_range(result: f64, inputs: &[f64], may_be_zero: bool) -> Result<f64> {
    if (result.is_infinite() || result == 0.0 && !may_be_zero) && inputs.iter().all(|input| input.is_finite()) {
        let cause = if result == 0.0 { "underflow" } else { "overflow" };
        return Err(SqlState::NUMERIC_OUT_OF_RANGE.error(format!("value out of range: {cause}")));
    }
    Ok(result)
}

/// A `float4` is computed as a `float8` and then rounded, which for these four gives the same bits.
fn add_floats(library: &mut Library) {
    let binary = |compute: fn(f64, f64) -> Result<f64>| move |call: &Call<'_>| compute(call.float(0)?, call.float(1)?);
    library.add_each(on_floats!("+"), binary(|a, b| in_range(a + b, &[a, b], true)));
    library.add_each(on_floats!("-"), binary(|a, b| in_range(a - b, &[a, b], true)));
    library.add_each(on_floats!("*"), binary(|a, b| in_range(a * b, &[a, b], a == 0.0 || b == 0.0)));
    library.add_each(
        on_floats!("/"),
        binary(
            |a, b| if b == 0.0 && !a.is_nan() { Err(division_by_zero()) } else { in_range(a / b, &[a, b], a == 0.0) },
        ),
    );
    library.add_each(for_types!(["float4", "float8"]("+(", ") -> ")), |call| call.float(0));
    library.add_each(for_types!(["float4", "float8"]("-(", ") -> ")), |call| Ok(-call.float(0)?));
    library.add_each(for_types!(["float4", "float8"]("@(", ") -> ")), |call| Ok(call.float(0)?.abs()));
    library.add_each(for_types!(["float4", "float8"]("abs(", ") -> ")), |call| Ok(call.float(0)?.abs()));
}

/// Units and a scale.
type Small = (i128, u16);

enum Exact {
    Small(Small),
    Large(Decimal),
}

impl Output for Exact {
    fn put(self, ty: Type, out: &mut Vec<u8>) -> Result<bool> {
        match self {
            Self::Small((units, scale)) => Numeric::encode_small(units, scale, out),
            Self::Large(number) => return number.put(ty, out),
        }
        Ok(true)
    }
}

/// Most operands and results fit 128 bits, and then nothing is allocated.
fn exact(
    call: &Call<'_>,
    small: impl Fn(Small, Small) -> Option<Small>,
    large: impl Fn(&Decimal, &Decimal) -> Decimal,
) -> Result<Exact> {
    let operands = Numeric::decode_small(call.bytes(0)?).zip(Numeric::decode_small(call.bytes(1)?));
    Ok(match operands.and_then(|(a, b)| small(a, b)) {
        Some(result) => Exact::Small(result),
        None => Exact::Large(large(&call.decimal(0)?, &call.decimal(1)?)),
    })
}

fn small_sum(a: Small, b: Small) -> Option<Small> {
    let (coarse, fine) = if a.1 < b.1 { (a, b) } else { (b, a) };
    Some((coarse.0.checked_mul(10i128.checked_pow((fine.1 - coarse.1).into())?)?.checked_add(fine.0)?, fine.1))
}

fn add_numerics(library: &mut Library) {
    library.add("+(numeric, numeric) -> numeric", |call| exact(call, small_sum, |a, b| a + b));
    library.add("-(numeric, numeric) -> numeric", |call| exact(call, |a, b| small_sum(a, (-b.0, b.1)), |a, b| a - b));
    library.add("*(numeric, numeric) -> numeric", |call| {
        let large = |a: &Decimal, b: &Decimal| (a * b).round(MAX_SCALE.min(a.scale + b.scale));
        exact(call, |a, b| Some((a.0.checked_mul(b.0)?, a.1 + b.1)), large)
    });
    library.add("/(numeric, numeric) -> numeric", |call| call.decimal(0)?.divide(&call.decimal(1)?));
    library.add_each(&["%(numeric, numeric) -> numeric", "mod(numeric, numeric) -> numeric"], |call| {
        call.decimal(0)?.remainder(&call.decimal(1)?)
    });
    library.add("+(numeric) -> numeric", |call| call.numeric(0));
    library.add("-(numeric) -> numeric", |call| Ok(-call.decimal(0)?));
    library.add_each(&["@(numeric) -> numeric", "abs(numeric) -> numeric"], |call| Ok(call.decimal(0)?.abs()));
}
