//! Arithmetic on a `numeric` of any length.

use std::cmp::Ordering;
use std::ops::{Add, Mul, Neg, Sub};

use millrace_types::numeric::Numeric;
use millrace_types::{Error, Result, SqlState, Type};
use num_bigint::{BigInt, Sign};
use num_traits::{Signed, Zero};

use crate::{Call, Output};

/// The value is `units / 10^scale`. Only a step on the way to a result has a negative scale.
#[derive(Clone, Debug)]
pub struct Decimal {
    pub units: BigInt,
    pub scale: i64,
}

pub fn division_by_zero() -> Error {
    SqlState::DIVISION_BY_ZERO.error("division by zero")
}

/// For a result that cannot be exact, and whose first digit is near `10^magnitude`: enough for 16 digits, and no less
/// than an input has.
pub fn inexact_scale(magnitude: i64, inputs: &[&Decimal]) -> i64 {
    inputs.iter().map(|input| input.scale).fold(16 - magnitude, i64::max).clamp(0, 1000)
}

fn ten_to(power: i64) -> BigInt {
    BigInt::from(10).pow(power.max(0) as u32)
}

impl Call<'_> {
    pub(crate) fn decimal(&self, index: usize) -> Result<Decimal> {
        if let Some((units, scale)) = Numeric::decode_small(self.bytes(index)?) {
            return Ok(Decimal::new(units, scale.into()));
        }
        Ok(Decimal::from(&self.numeric(index)?))
    }
}

impl From<&Numeric> for Decimal {
    fn from(number: &Numeric) -> Self {
        let (digits, exponent) = number.scientific();
        let sign = if number.is_negative() { Sign::Minus } else { Sign::Plus };
        let units = BigInt::from_radix_be(sign, digits, 10).unwrap_or_default();
        Self { units, scale: digits.len() as i64 - 1 - exponent }.truncate(number.scale())
    }
}

impl Output for Decimal {
    fn put(self, ty: Type, out: &mut Vec<u8>) -> Result<bool> {
        self.to_numeric().put(ty, out)
    }
}

impl Decimal {
    pub fn new(units: impl Into<BigInt>, scale: i64) -> Self {
        Self { units: units.into(), scale }
    }

    pub fn whole(units: impl Into<BigInt>) -> Self {
        Self::new(units, 0)
    }

    pub fn is_zero(&self) -> bool {
        self.units.is_zero()
    }

    pub fn is_negative(&self) -> bool {
        self.units.is_negative()
    }

    pub fn abs(&self) -> Self {
        Self::new(self.units.abs(), self.scale)
    }

    /// The power of ten of the first digit, give or take one.
    pub fn magnitude(&self) -> i64 {
        (self.units.bits() as f64 * std::f64::consts::LOG10_2) as i64 - self.scale
    }

    /// The power of 10,000 of the first group of four digits, that group, and the next. Postgres's rules for the scale
    /// of a result go by these.
    pub fn leading(&self) -> (i64, u32, u32) {
        if self.is_zero() {
            return (0, 0, 0);
        }
        let digits = self.units.magnitude().to_radix_be(10);
        let exponent = digits.len() as i64 - 1 - self.scale;
        let digit = |index| u32::from(digits.get(index).copied().unwrap_or(0));
        let both = (0..exponent.rem_euclid(4) as usize + 5).fold(0, |sum, index| sum * 10 + digit(index));
        (exponent.div_euclid(4), both / 10_000, both % 10_000)
    }

    pub fn to_numeric(&self) -> Result<Numeric> {
        let (sign, digits) = self.units.to_radix_be(10);
        let point = digits.len() as i64 - self.scale;
        Numeric::new(sign == Sign::Minus, digits, point, self.scale.max(0)).within_bounds()
    }

    pub fn to_float(&self) -> f64 {
        let short = self.significant(40);
        format!("{}e{}", short.units, -short.scale).parse().unwrap_or(f64::NAN)
    }

    pub fn truncate(&self, scale: i64) -> Self {
        let units = match scale - self.scale {
            0 => self.units.clone(),
            more @ 1.. => &self.units * ten_to(more),
            fewer => &self.units / ten_to(-fewer),
        };
        Self { units, scale }
    }

    /// Halves round away from zero.
    pub fn round(&self, scale: i64) -> Self {
        let units = self.truncate(scale + 1).units;
        Self { units: (units.signum() * 5 + units) / 10, scale }
    }

    pub fn floor(&self) -> Self {
        let whole = self.truncate(0);
        if whole > *self { &whole - &Self::whole(1) } else { whole }
    }

    /// Drops all but about this many digits.
    pub fn significant(&self, digits: i64) -> Self {
        self.truncate(self.scale.min(digits - self.magnitude()))
    }

    /// Combines the units of two numbers at the larger of their scales.
    pub fn aligned(&self, other: &Self, combine: impl FnOnce(BigInt, BigInt) -> BigInt) -> Self {
        let scale = self.scale.max(other.scale);
        Self { units: combine(self.truncate(scale).units, other.truncate(scale).units), scale }
    }

    /// Truncated at a scale.
    pub fn quotient(&self, divisor: &Self, scale: i64) -> Result<Self> {
        let units = self.truncate(scale + divisor.scale).units.checked_div(&divisor.units);
        Ok(Self { units: units.ok_or_else(division_by_zero)?, scale })
    }

    /// Rounded at the scale that Postgres chooses.
    pub fn divide(&self, divisor: &Self) -> Result<Self> {
        let ((weight, first, _), (divisor_weight, divisor_first, _)) = (self.leading(), divisor.leading());
        let scale = inexact_scale(4 * (weight - divisor_weight - i64::from(first <= divisor_first)), &[self, divisor]);
        Ok(self.quotient(divisor, scale + 1)?.round(scale))
    }

    pub fn remainder(&self, divisor: &Self) -> Result<Self> {
        if divisor.is_zero() { Err(division_by_zero()) } else { Ok(self.aligned(divisor, |a, b| a % b)) }
    }

    /// Of the absolute value, rounded at a scale.
    pub fn root(&self, scale: i64) -> Self {
        Self::new(self.truncate(2 * (scale + 1)).units.magnitude().sqrt(), scale + 1).round(scale)
    }
}

impl Add for &Decimal {
    type Output = Decimal;

    fn add(self, other: Self) -> Decimal {
        self.aligned(other, |a, b| a + b)
    }
}

impl Sub for &Decimal {
    type Output = Decimal;

    fn sub(self, other: Self) -> Decimal {
        self.aligned(other, |a, b| a - b)
    }
}

impl Mul for &Decimal {
    type Output = Decimal;

    fn mul(self, other: Self) -> Decimal {
        Decimal::new(&self.units * &other.units, self.scale + other.scale)
    }
}

impl Neg for Decimal {
    type Output = Self;

    fn neg(self) -> Self {
        Self::new(-self.units, self.scale)
    }
}

impl PartialEq for Decimal {
    fn eq(&self, other: &Self) -> bool {
        (self - other).is_zero()
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self - other).units.partial_cmp(&BigInt::ZERO)
    }
}
