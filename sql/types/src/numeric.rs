//! Decimal numbers of any length on their way in or out. Arithmetic happens elsewhere.

use crate::codec::trim;
use crate::{Error, Result, SqlState};

/// The precision and scale of a bare `numeric`.
pub const BARE: (u8, u8) = (38, 18);

// Postgres's own bounds. They also bound what a short exponent can expand to.
pub const MAX_WHOLE_DIGITS: i64 = 131_072;
pub const MAX_SCALE: i64 = 16_383;

const NEGATIVE: u16 = 0x4000;

/// The value is `0.digits * 10^point`.
#[derive(Clone, Debug, PartialEq)]
pub struct Numeric {
    negative: bool,
    /// No zero at either end, so zero has none.
    digits: Vec<u8>,
    point: i64,
    /// Digits shown after the point.
    scale: i64,
}

impl Numeric {
    pub fn new(negative: bool, mut digits: Vec<u8>, point: i64, scale: i64) -> Self {
        digits.truncate(digits.iter().rposition(|digit| *digit != 0).map_or(0, |last| last + 1));
        let zeros = digits.iter().take_while(|digit| **digit == 0).count();
        digits.drain(..zeros);
        if digits.is_empty() {
            return Self { negative: false, digits, point: 0, scale };
        }
        Self { negative, digits, point: point - zeros as i64, scale }
    }

    pub fn parse(text: &str) -> Result<Self> {
        let invalid = || Error::invalid_text("numeric", text);
        let signed = trim(text);
        let unsigned = signed.strip_prefix(['-', '+']).unwrap_or(signed);
        if ["nan", "inf", "infinity"].iter().any(|name| unsigned.eq_ignore_ascii_case(name)) {
            return Err(not_finite());
        }
        let (mantissa, exponent) = match unsigned.split_once(['e', 'E']) {
            Some((mantissa, exponent)) => (mantissa, exponent.parse::<i32>().map_err(|_| invalid())?.into()),
            None => (unsigned, 0i64),
        };
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let digits: Vec<u8> = whole.bytes().chain(fraction.bytes()).map(|byte| byte.wrapping_sub(b'0')).collect();
        if digits.is_empty() || digits.iter().any(|digit| *digit > 9) {
            return Err(invalid());
        }
        let scale = (fraction.len() as i64 - exponent).max(0);
        Self::new(signed.starts_with('-'), digits, whole.len() as i64 + exponent, scale).within_bounds()
    }

    pub fn within_bounds(self) -> Result<Self> {
        if self.point > MAX_WHOLE_DIGITS || self.scale > MAX_SCALE { Err(overflow()) } else { Ok(self) }
    }

    pub fn is_negative(&self) -> bool {
        self.negative
    }

    pub fn scale(&self) -> i64 {
        self.scale
    }

    /// A value that has been checked, times `10^scale`, and that scale, if they are small.
    #[inline]
    pub fn decode_small(bytes: &[u8]) -> Option<(i128, u16)> {
        let [_, weight, sign, scale, groups @ ..] = bytes.as_chunks().0 else { return None };
        let scale = u16::from_be_bytes(*scale);
        if groups.len() > 9 || scale > 38 {
            return None;
        }
        let units = groups.iter().fold(0, |sum, group| sum * 10_000 + i128::from(u16::from_be_bytes(*group)));
        let shift = 4 * (i32::from(i16::from_be_bytes(*weight)) + 1 - groups.len() as i32) + i32::from(scale);
        let power = 10i128.checked_pow(shift.unsigned_abs())?;
        let units = if shift < 0 { units / power } else { units.checked_mul(power)? };
        Some((if u16::from_be_bytes(*sign) == NEGATIVE { -units } else { units }, scale))
    }

    /// The reverse of [`Self::decode_small`].
    #[inline]
    pub fn encode_small(units: i128, scale: u16, out: &mut Vec<u8>) {
        let (mut groups, mut count, mut rest) = ([0u16; 11], 0, units.unsigned_abs());
        // The last group may be partly past the scale.
        let mut size = 10u16.pow(u32::from(scale + 3) % 4 + 1);
        while rest > 0 {
            groups[count] = (rest % u128::from(size)) as u16 * (10_000 / size);
            (rest, size, count) = (rest / u128::from(size), 10_000, count + 1);
        }
        let kept = &groups[groups[..count].iter().take_while(|group| **group == 0).count()..count];
        let weight = if count == 0 { 0 } else { count as i16 - 1 - scale.div_ceil(4) as i16 };
        let header = [kept.len() as u16, weight as u16, if units < 0 { NEGATIVE } else { 0 }, scale];
        header.iter().chain(kept.iter().rev()).for_each(|word| out.extend_from_slice(&word.to_be_bytes()));
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let invalid = || Error::invalid_binary("numeric");
        let (words, []) = bytes.as_chunks() else { return Err(invalid()) };
        let [count, weight, sign, scale, groups @ ..] = words else { return Err(invalid()) };
        let [count, sign, scale] = [count, sign, scale].map(|word| u16::from_be_bytes(*word));
        if matches!(sign, 0xC000 | 0xD000 | 0xF000) {
            return Err(not_finite());
        }
        if usize::from(count) != groups.len() || sign & !NEGATIVE != 0 || i64::from(scale) > MAX_SCALE {
            return Err(invalid());
        }
        let mut digits = Vec::with_capacity(groups.len() * 4);
        for group in groups.iter().map(|group| u16::from_be_bytes(*group)) {
            if group > 9999 {
                return Err(invalid());
            }
            digits.extend([group / 1000, group / 100 % 10, group / 10 % 10, group % 10].map(|digit| digit as u8));
        }
        let point = (i64::from(i16::from_be_bytes(*weight)) + 1) * 4;
        digits.truncate((point + i64::from(scale)).max(0) as usize);
        Ok(Self::new(sign == NEGATIVE, digits, point, scale.into()))
    }

    /// Postgres's layout: groups of four digits, aligned on the point.
    pub fn encode(&self, out: &mut Vec<u8>) {
        let padding = (-self.point).rem_euclid(4);
        let groups = (padding + self.digits.len() as i64 + 3) / 4;
        let weight = if groups == 0 { 0 } else { (self.point + padding) / 4 - 1 };
        for word in [groups as u16, weight as u16, if self.negative { NEGATIVE } else { 0 }, self.scale as u16] {
            out.extend_from_slice(&word.to_be_bytes());
        }
        for first in (0..groups).map(|group| group * 4 - padding) {
            let group = (first..first + 4).fold(0, |group, index| group * 10 + u16::from(self.digit(index)));
            out.extend_from_slice(&group.to_be_bytes());
        }
    }

    pub fn format(&self, out: &mut Vec<u8>) {
        if self.negative {
            out.push(b'-');
        }
        out.extend((0.min(self.point - 1)..self.point).map(|index| b'0' + self.digit(index)));
        if self.scale > 0 {
            out.push(b'.');
            out.extend((self.point..self.point + self.scale).map(|index| b'0' + self.digit(index)));
        }
    }

    fn digit(&self, index: i64) -> u8 {
        usize::try_from(index).ok().and_then(|index| self.digits.get(index)).copied().unwrap_or(0)
    }

    /// The significant digits, and the power of ten of the first.
    pub fn scientific(&self) -> (&[u8], i64) {
        (&self.digits, self.point - 1)
    }

    /// The narrowest precision and scale that hold the number as written, if 38 digits do.
    pub fn limits(&self) -> Option<(u8, u8)> {
        let precision = (self.point.max(0) + self.scale).max(1);
        (precision <= 38).then_some((precision as u8, self.scale as u8))
    }

    pub fn without_trailing_zeros(mut self) -> Self {
        self.scale = (self.digits.len() as i64 - self.point).max(0);
        self
    }

    /// Halves round away from zero.
    pub fn round(mut self, scale: impl Into<i64> + Copy) -> Self {
        let keep = self.point + scale.into();
        let round_up = self.digit(keep) >= 5;
        self.digits.truncate(keep.max(0) as usize);
        if round_up {
            while self.digits.pop_if(|digit| *digit == 9).is_some() {}
            match self.digits.last_mut() {
                Some(last) => *last += 1,
                None => (self.digits, self.point) = (vec![1], self.point + 1),
            }
        }
        Self::new(self.negative, self.digits, self.point, scale.into())
    }

    /// Rounds to a column's scale and checks its precision.
    pub fn fit(self, limits: Option<(u8, u8)>) -> Result<Self> {
        let (precision, scale) = limits.unwrap_or(BARE);
        let rounded = self.round(scale);
        let whole_digits = i64::from(precision) - i64::from(scale);
        if rounded.point > whole_digits {
            return Err(SqlState::NUMERIC_OUT_OF_RANGE.error("numeric field overflow").with_detail(format!(
                "A field with precision {precision}, scale {scale} must round to an absolute value less than \
                 10^{whole_digits}."
            )));
        }
        Ok(if limits.is_none() { rounded.without_trailing_zeros() } else { rounded })
    }

    /// The number times `10^scale`, rounded; `None` if that overflows.
    pub fn to_scaled(self, scale: u8) -> Option<i128> {
        let rounded = self.round(scale);
        let magnitude = (0..rounded.point + i64::from(scale))
            .try_fold(0i128, |sum, index| sum.checked_mul(10)?.checked_add(rounded.digit(index).into()))?;
        Some(if rounded.negative { -magnitude } else { magnitude })
    }

    pub fn from_scaled(value: i128, scale: i8) -> Self {
        let digits: Vec<u8> =
            itoa::Buffer::new().format(value.unsigned_abs()).bytes().map(|byte| byte - b'0').collect();
        let point = digits.len() as i64 - i64::from(scale);
        Self::new(value < 0, digits, point, scale.max(0).into())
    }
}

pub fn overflow() -> Error {
    SqlState::NUMERIC_OUT_OF_RANGE.error("value overflows numeric format")
}

fn not_finite() -> Error {
    Error::unsupported("NaN or infinity as a numeric", "Use float8 for values that are not finite.")
}
