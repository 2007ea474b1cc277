//! Numbers with either decimal mark, grouped digits, and accountants' signs.

use std::fmt;

use super::digits;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum DecimalMark {
    /// 1,234.5
    Point,
    /// 1.234,5
    Comma,
}

impl DecimalMark {
    pub const ALL: [Self; 2] = [Self::Point, Self::Comma];
}

/// The value is `0.digits * 10^point`.
#[derive(Clone, Debug, PartialEq)]
pub struct Number {
    is_negative: bool,
    /// No zero at either end.
    digits: String,
    point: i64,
    /// It is written without a fraction or an exponent.
    pub is_integer: bool,
    /// It may be no quantity at all: 007, +4930123456, 12E3, (1), or more than one: $5.
    pub may_be_code: bool,
    /// Postgres would not read it as it stands.
    pub is_respelled: bool,
    pub currency: Option<char>,
}

impl Number {
    /// The commonest case, without allocating: digits that print just as they are written.
    pub fn plain_integer(text: &str) -> Option<i64> {
        if matches!(text.as_bytes(), [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..] | b"0") {
            text.parse().ok()
        } else {
            None
        }
    }

    pub fn is_infinity(text: &str) -> bool {
        let word = text.strip_prefix(['-', '+']).unwrap_or(text);
        word.eq_ignore_ascii_case("inf") || word.eq_ignore_ascii_case("infinity")
    }

    pub fn read(text: &str, mark: DecimalMark) -> Option<Self> {
        Self::read_bare(text, mark).or_else(|| Self::read_adorned(text, mark))
    }

    /// With a currency sign at either end of the digits, or in the full-width forms of East Asian keyboards.
    fn read_adorned(text: &str, mark: DecimalMark) -> Option<Self> {
        if text.len() > 100 || (text.is_ascii() && !text.contains('$')) {
            return None;
        }
        let narrow = |c: char| if ('！'..='～').contains(&c) { char::from((u32::from(c) - 0xfee0) as u8) } else { c };
        let text: String = text.chars().map(narrow).collect();
        let currency = text.chars().find(|c| "$€£¥₹₩₽₺".contains(*c));
        let (before, after) = currency.and_then(|sign| text.split_once(sign)).unwrap_or((&text, ""));
        if [before, after].iter().all(|side| side.contains(|c: char| c.is_ascii_digit())) {
            return None;
        }
        let bare = Self::read_bare(&[before.trim(), after.trim()].concat(), mark)?;
        Some(Self { currency, is_respelled: true, may_be_code: bare.may_be_code || currency.is_some(), ..bare })
    }

    fn read_bare(text: &str, mark: DecimalMark) -> Option<Self> {
        let (point, other) = if mark == DecimalMark::Point { ('.', ',') } else { (',', '.') };
        let booked = text.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')).or_else(|| text.strip_suffix('-'));
        let negated = booked.or_else(|| text.strip_prefix(['-', '−']));
        let (first, mut rest) = digits(negated.or_else(|| text.strip_prefix('+')).unwrap_or(text));
        if first.is_empty() && !rest.starts_with(point) {
            return None;
        }
        let mut all = first.to_owned();
        let separator = rest.chars().next().filter(|c| *c == other || " \u{a0}\u{202f}\u{2009}'’".contains(*c));
        if let Some(separator) = separator {
            while let Some((group, after)) = rest.strip_prefix(separator).map(digits) {
                // India groups by two, above the thousands.
                let is_lakh = separator == ',' && group.len() == 2 && after.starts_with(',') && first.len() < 3;
                if (group.len() != 3 && !is_lakh) || first.len() > 3 || first.starts_with('0') {
                    return None;
                }
                all.push_str(group);
                rest = after;
            }
        }
        let (whole_digits, fraction) = (all.len(), rest.strip_prefix(point).map(digits));
        if let Some((fraction, after)) = fraction {
            all.push_str(fraction);
            rest = after;
        }
        let exponent = rest.strip_prefix(['e', 'E']);
        let shift = exponent.map_or(rest.is_empty().then_some(0), |exponent| exponent.parse::<i16>().ok())?;
        if all.is_empty() {
            return None;
        }
        let is_odd_whole = booked.is_some()
            || separator == Some(' ') && whole_digits > 7
            || (text.starts_with('+') && whole_digits > 6)
            || exponent.is_some_and(|exponent| whole_digits > 1 && !exponent.starts_with(['+', '-']));
        let zeros = all.len() - all.trim_start_matches('0').len();
        let digits = all.trim_matches('0').to_owned();
        Some(Self {
            is_negative: negated.is_some(),
            point: if digits.is_empty() { 0 } else { whole_digits as i64 - zeros as i64 + i64::from(shift) },
            digits,
            is_integer: fraction.is_none() && exponent.is_none(),
            may_be_code: (first.len() > 1 && first.starts_with('0')) || (fraction.is_none() && is_odd_whole),
            is_respelled: booked.is_some() || separator.is_some() || text.contains([',', '−']),
            currency: None,
        })
    }

    pub fn whole_digits(&self) -> i64 {
        self.point.max(0)
    }

    /// The digits that it needs after the point.
    pub fn scale(&self) -> i64 {
        (self.digits.len() as i64 - self.point).max(0)
    }

    pub fn fits_bigint(&self) -> bool {
        self.scale() == 0 && (self.point < 19 || self.to_string().parse::<i64>().is_ok())
    }

    /// Whether the nearest float, which is sure of `sure_digits`, agrees with every digit.
    pub fn fits_float<F: std::str::FromStr + fmt::LowerExp>(&self, sure_digits: usize) -> bool {
        if self.digits.len() <= sure_digits && self.point.abs() < 30 {
            return true;
        }
        let nearest = self.to_string().parse::<F>().ok();
        let printed = nearest.map(|float| format!("{float:.*e}", self.digits.len().clamp(1, 40) - 1));
        let read = printed.and_then(|printed| Self::read(&printed, DecimalMark::Point));
        read.is_some_and(|read| (&read.digits, read.point) == (&self.digits, self.point))
    }
}

/// As Postgres reads it.
impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (sign, digits, length) = (if self.is_negative { "-" } else { "" }, &self.digits, self.digits.len() as i64);
        match self.point {
            _ if digits.is_empty() => write!(f, "{sign}0"),
            point @ 1.. if point < length => {
                write!(f, "{sign}{}.{}", &digits[..point as usize], &digits[point as usize..])
            }
            point @ 1..=40 => write!(f, "{sign}{digits:0<width$}", width = point as usize),
            point @ -40..=0 => write!(f, "{sign}0.{}{digits}", "0".repeat(-point as usize)),
            point => write!(f, "{sign}0.{digits}e{point}"),
        }
    }
}
