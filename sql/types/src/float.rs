//! Floats as Postgres reads and prints them.

use std::io::Write;

use crate::codec::trim;
use crate::error::excerpt;
use crate::numeric::Numeric;
use crate::{Error, Result, SqlState, Type};

pub trait Float: ryu::Float + std::str::FromStr + Into<f64> {
    /// Decimal digits that the type always keeps. From this power of ten on, it prints with an exponent.
    const DIGITS: usize;
    const MANTISSA_BITS: u32;
}

impl Float for f32 {
    const DIGITS: usize = 6;
    const MANTISSA_BITS: u32 = Self::MANTISSA_DIGITS;
}

impl Float for f64 {
    const DIGITS: usize = 15;
    const MANTISSA_BITS: u32 = Self::MANTISSA_DIGITS;
}

pub fn parse<F: Float>(ty: Type, text: &str) -> Result<F> {
    let number = trim(text);
    let value: F = number.parse().map_err(|_| Error::invalid_text(ty, text))?;
    let wide: f64 = value.into();
    let has_digits = || number.bytes().take_while(|byte| byte | 0x20 != b'e').any(|byte| matches!(byte, b'1'..=b'9'));
    if (wide.is_infinite() || wide == 0.0) && has_digits() {
        return Err(
            SqlState::NUMERIC_OUT_OF_RANGE.error(format!("\"{}\" is out of range for type {ty}", excerpt(text)))
        );
    }
    Ok(value)
}

/// The shortest text that reads back as the same value.
pub fn format<F: Float>(value: F, out: &mut Vec<u8>) {
    let wide: f64 = value.into();
    if !wide.is_finite() {
        let name = if wide.is_nan() {
            "NaN"
        } else if wide > 0.0 {
            "Infinity"
        } else {
            "-Infinity"
        };
        return out.extend_from_slice(name.as_bytes());
    }
    let mut buffer = ryu::Buffer::new();
    let shortest = buffer.format_finite(value);
    if !shortest.contains('e') && (wide == 0.0 || (1e-3..1e6).contains(&wide.abs())) {
        return out.extend_from_slice(shortest.strip_suffix(".0").unwrap_or(shortest).as_bytes());
    }
    let read = |text: &str| Numeric::parse(text).expect("a float prints as a decimal number").without_trailing_zeros();
    let mut number = read(shortest);
    for decimals in number.scientific().0.len()..17 {
        if !is_halfway::<F>(&number) {
            break;
        }
        number = read(&format!("{wide:.decimals$e}"));
    }
    let (digits, exponent) = number.scientific();
    if (-4..F::DIGITS as i64).contains(&exponent) {
        return number.format(out);
    }
    if wide < 0.0 {
        out.push(b'-');
    }
    for (index, digit) in digits.iter().enumerate() {
        if index == 1 {
            out.push(b'.');
        }
        out.push(b'0' + digit);
    }
    write!(out, "e{exponent:+03}").expect("writing to a Vec cannot fail");
}

/// Between two floats. Postgres never prints such a number, as it reads back right only if ties round to even.
fn is_halfway<F: Float>(number: &Numeric) -> bool {
    let (digits, exponent) = number.scientific();
    let Ok(zeros @ ..=23) = u32::try_from(exponent + 1 - digits.len() as i64) else { return false };
    let scaled = digits.iter().fold(0, |sum, digit| sum * 10 + u128::from(*digit)) * 5u128.pow(zeros);
    scaled != 0 && scaled.ilog2() - scaled.trailing_zeros() == F::MANTISSA_BITS
}

/// As Postgres casts it: to the digits that the type always keeps.
pub fn to_numeric<F: Float>(value: F) -> Result<Numeric> {
    let wide: f64 = value.into();
    Ok(Numeric::parse(&format!("{wide:.*e}", F::DIGITS - 1))?.without_trailing_zeros())
}
