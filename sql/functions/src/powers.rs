//! Powers, roots and logarithms. Those of a `numeric` are worked out with spare digits, and then rounded at the scale
//! that Postgres 15 chooses from its estimate of the result.

use std::f64::consts::{LN_10, LOG10_E};

use millrace_types::numeric::{MAX_WHOLE_DIGITS, overflow};
use millrace_types::{Result, SqlState};
use num_integer::Integer;
use num_traits::ToPrimitive;

use crate::arithmetic::in_range;
use crate::decimal::{Decimal, inexact_scale};
use crate::{Call, Library};

const SPARE_DIGITS: i64 = 30;
/// Past it, `exp` of a `numeric` overflows or is zero.
const MAX_EXPONENT: f64 = 6000.0;

pub fn add(library: &mut Library) {
    library.add_each(
        &["^(float8, float8) -> float8", "power(float8, float8) -> float8", "pow(float8, float8) -> float8"],
        |call| {
            let (base, exponent) = (call.float(0)?, call.float(1)?);
            check_power(base == 0.0 && exponent < 0.0, base < 0.0 && exponent.floor() < exponent)?;
            in_range(base.powf(exponent), &[base, exponent], base == 0.0)
        },
    );
    library.add_each(&["|/(float8) -> float8", "sqrt(float8) -> float8"], |call| {
        call.float(0).and_then(|x| check_root(x < 0.0).map(|()| x.sqrt()))
    });
    library.add_each(&["||/(float8) -> float8", "cbrt(float8) -> float8"], |call| Ok(call.float(0)?.cbrt()));
    library.add("exp(float8) -> float8", |call| call.float(0).and_then(|x| in_range(x.exp(), &[x], false)));
    let positive = |call: &Call<'_>| call.float(0).and_then(|x| check_logarithm(x == 0.0, x < 0.0).map(|()| x));
    library.add("ln(float8) -> float8", move |call| Ok(positive(call)?.ln()));
    library.add_each(&["log(float8) -> float8", "log10(float8) -> float8"], move |call| Ok(positive(call)?.log10()));

    library.add_each(
        &["^(numeric, numeric) -> numeric", "power(numeric, numeric) -> numeric", "pow(numeric, numeric) -> numeric"],
        |call| power(&call.decimal(0)?, &call.decimal(1)?),
    );
    library.add("sqrt(numeric) -> numeric", |call| {
        let x = call.decimal(0)?;
        check_root(x.is_negative())?;
        Ok(x.root(inexact_scale(2 * x.leading().0 + 1, &[&x])))
    });
    library.add("exp(numeric) -> numeric", |call| {
        let x = call.decimal(0)?;
        exp(&x, inexact_scale((x.to_float() * LOG10_E).clamp(-2000.0, 2000.0) as i64, &[&x]))
    });
    library.add("ln(numeric) -> numeric", |call| {
        let x = call.decimal(0)?;
        ln(&x, inexact_scale(ln_magnitude(&x)?, &[&x]))
    });
    library.add("log(numeric, numeric) -> numeric", |call| log(&call.decimal(0)?, &call.decimal(1)?));
    library.add_each(&["log(numeric) -> numeric", "log10(numeric) -> numeric"], |call| {
        log(&Decimal::whole(10), &call.decimal(0)?)
    });
}

fn check_power(divides_by_zero: bool, is_complex: bool) -> Result<()> {
    let message = match (divides_by_zero, is_complex) {
        (true, _) => "zero raised to a negative power is undefined",
        (_, true) => "a negative number raised to a non-integer power yields a complex result",
        _ => return Ok(()),
    };
    Err(SqlState::INVALID_POWER.error(message))
}

fn check_root(is_negative: bool) -> Result<()> {
    if is_negative {
        Err(SqlState::INVALID_POWER.error("cannot take square root of a negative number"))
    } else {
        Ok(())
    }
}

fn check_logarithm(is_zero: bool, is_negative: bool) -> Result<()> {
    if is_zero || is_negative {
        let what = if is_zero { "zero" } else { "a negative number" };
        return Err(SqlState::INVALID_LOGARITHM.error(format!("cannot take logarithm of {what}")));
    }
    Ok(())
}

fn is_near_one(x: &Decimal) -> bool {
    (Decimal::new(9, 1)..=Decimal::new(11, 1)).contains(x)
}

/// An estimate of the power of ten of `ln(x)`.
fn ln_magnitude(x: &Decimal) -> Result<i64> {
    check_logarithm(x.is_zero(), x.is_negative())?;
    if is_near_one(x) {
        let (weight, first, _) = (x - &Decimal::whole(1)).leading();
        return Ok(4 * weight + i64::from(first.checked_ilog10().unwrap_or(0)));
    }
    let (weight, first, second) = x.leading();
    Ok((f64::from(first * 10_000 + second).ln() + (4 * weight - 4) as f64 * LN_10).abs().log10() as i64)
}

/// Square roots bring `x` near 1, where the series for `2 atanh((x - 1) / (x + 1))` is short.
fn ln(x: &Decimal, scale: i64) -> Result<Decimal> {
    let (mut x, mut factor, working) = (x.clone(), 2i64, scale + SPARE_DIGITS);
    while !is_near_one(&x) {
        (x, factor) = (x.root(working - x.magnitude() / 2), factor * 2);
    }
    let one = Decimal::whole(1);
    let mut term = (&x - &one).quotient(&(&x + &one), working)?;
    let (square, mut sum, mut divisor) = ((&term * &term).truncate(working), term.clone(), 1);
    while !term.is_zero() {
        (term, divisor) = ((&term * &square).truncate(working), divisor + 2);
        sum.units += &term.units / divisor;
    }
    Ok((&sum * &Decimal::whole(factor)).round(scale))
}

fn log(base: &Decimal, x: &Decimal) -> Result<Decimal> {
    let (below, above) = (ln_magnitude(base)?, ln_magnitude(x)?);
    let scale = inexact_scale(above - below, &[base, x]);
    let digits = (scale + above - below).max(0) + SPARE_DIGITS;
    Ok(ln(x, digits - above)?.quotient(&ln(base, digits - below)?, scale + 1)?.round(scale))
}

/// The series for `x / 2^20`, raised to that power.
fn exp(x: &Decimal, scale: i64) -> Result<Decimal> {
    const PARTS: u32 = 1 << 20;
    let estimate = x.to_float();
    if estimate.abs() >= MAX_EXPONENT {
        return if estimate > 0.0 { Err(overflow()) } else { Ok(Decimal::new(0, scale)) };
    }
    let digits = (scale + (estimate * LOG10_E) as i64).max(0) + SPARE_DIGITS;
    let part = x.quotient(&Decimal::whole(PARTS), digits)?;
    let (mut sum, mut term, mut count) = (&Decimal::whole(1) + &part, part.clone(), 1);
    while !term.is_zero() {
        count += 1;
        term = (&term * &part).quotient(&Decimal::whole(count), digits)?;
        sum.units += &term.units;
    }
    Ok(raise(&sum, PARTS, digits).round(scale))
}

fn raise(base: &Decimal, exponent: u32, digits: i64) -> Decimal {
    (0..u32::BITS - exponent.leading_zeros()).rev().fold(Decimal::whole(1), |result, bit| {
        let square = &result * &result;
        if exponent >> bit & 1 == 1 { &square * base } else { square }.significant(digits)
    })
}

fn power(base: &Decimal, exponent: &Decimal) -> Result<Decimal> {
    let whole = Some(exponent.truncate(0)).filter(|whole| whole == exponent);
    check_power(base.is_zero() && exponent.is_negative(), base.is_negative() && whole.is_none())?;
    if let Some(exponent) = whole.as_ref().and_then(|whole| whole.units.to_i32()) {
        return whole_power(base, exponent);
    }
    if base.is_zero() {
        return Ok(Decimal::new(0, 16));
    }
    let (size, magnitude) = (base.abs(), ln_magnitude(&base.abs())?);
    let rough = (8 - magnitude).max(0);
    let estimate = (&ln(&size, rough)? * exponent).round(rough).to_float();
    if estimate.abs() > MAX_EXPONENT + 20.0 {
        return if estimate > 0.0 { Err(overflow()) } else { Ok(Decimal::new(0, 1000)) };
    }
    let whole_digits = (estimate * LOG10_E) as i64;
    let scale = inexact_scale(whole_digits, &[base, exponent]);
    let result = exp(&(&ln(&size, (scale + whole_digits).max(0) - magnitude + SPARE_DIGITS)? * exponent), scale)?;
    Ok(if base.is_negative() && whole.is_some_and(|whole| whole.units.is_odd()) { -result } else { result })
}

fn whole_power(base: &Decimal, exponent: i32) -> Result<Decimal> {
    let scale = inexact_scale(0, &[base]);
    if base.is_zero() {
        return Ok(Decimal::whole(u8::from(exponent == 0)).truncate(scale));
    }
    let fraction = Decimal::new(base.abs().units, base.scale + base.magnitude()).to_float();
    let whole_digits = (f64::from(exponent) * (fraction.log10() + base.magnitude() as f64)) as i64;
    if whole_digits > MAX_WHOLE_DIGITS {
        return Err(overflow());
    }
    if whole_digits + 2 < -scale {
        return Ok(Decimal::new(0, scale));
    }
    let result = raise(base, exponent.unsigned_abs(), scale + whole_digits + SPARE_DIGITS);
    Ok(if exponent < 0 { Decimal::whole(1).quotient(&result, scale + 1)? } else { result }.round(scale))
}
