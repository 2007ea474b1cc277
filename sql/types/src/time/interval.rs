//! Intervals: months, days and microseconds, each with its own sign.

use super::parse::fraction_micros;
use super::{MICROS_PER_DAY, MICROS_PER_SECOND, format_time};
use crate::codec::{is_space, trim};
use crate::error::excerpt;
use crate::{Result, SqlState, fixed};

/// Queries count this part in nanoseconds, which holds it to 292 years.
const MAX_MICROS: u64 = i64::MAX as u64 / 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interval {
    pub months: i32,
    pub days: i32,
    pub micros: i64,
}

#[derive(Clone, Copy)]
enum Unit {
    Micros(i64),
    Days(i64),
    Months(i64),
}

const SECOND: Unit = Unit::Micros(MICROS_PER_SECOND);
const MINUTE: Unit = Unit::Micros(60 * MICROS_PER_SECOND);
const HOUR: Unit = Unit::Micros(3600 * MICROS_PER_SECOND);

fn unit_named(word: &str) -> Option<Unit> {
    Some(match word {
        "us" | "usec" | "usecs" | "microsecond" | "microseconds" => Unit::Micros(1),
        "ms" | "msec" | "msecs" | "millisecond" | "milliseconds" => Unit::Micros(1000),
        "" | "s" | "sec" | "secs" | "second" | "seconds" => SECOND,
        "m" | "min" | "mins" | "minute" | "minutes" => MINUTE,
        "h" | "hr" | "hrs" | "hour" | "hours" => HOUR,
        "d" | "day" | "days" => Unit::Days(1),
        "w" | "week" | "weeks" => Unit::Days(7),
        "mon" | "mons" | "month" | "months" => Unit::Months(1),
        "y" | "yr" | "yrs" | "year" | "years" => Unit::Months(12),
        "decade" | "decades" => Unit::Months(120),
        "century" | "centuries" => Unit::Months(1200),
        "millennium" | "millennia" => Unit::Months(12_000),
        _ => return None,
    })
}

/// Wide enough that no input overflows it. The range is checked at the end.
#[derive(Default)]
struct Sum {
    months: i128,
    days: i128,
    micros: i128,
}

impl Sum {
    /// A fraction of a unit spills into the smaller ones, at 30 days to the month.
    fn add(&mut self, number: &str, unit: Unit) -> Option<()> {
        let unsigned = number.strip_prefix(['+', '-']).unwrap_or(number);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        if !unsigned.bytes().any(|byte| byte.is_ascii_digit()) || unsigned.contains(['+', '-', ':']) {
            return None;
        }
        let sign = if number.starts_with('-') { -1 } else { 1 };
        let whole = sign * i128::from(if whole.is_empty() { 0 } else { whole.parse().unwrap_or(u64::MAX) });
        let fraction = sign as f64 * format!("0.{fraction}").parse::<f64>().ok()?;
        let spilled_days = match unit {
            Unit::Micros(size) => {
                self.micros += whole * i128::from(size) + (fraction * size as f64).round_ties_even() as i128;
                0.0
            }
            Unit::Days(size) => {
                self.days += whole * i128::from(size);
                fraction * size as f64
            }
            Unit::Months(1) => {
                self.months += whole;
                fraction * 30.0
            }
            Unit::Months(size) => {
                self.months += whole * i128::from(size) + (fraction * size as f64).round_ties_even() as i128;
                0.0
            }
        };
        self.days += spilled_days.trunc() as i128;
        self.micros += (spilled_days.fract() * MICROS_PER_DAY as f64).round_ties_even() as i128;
        Some(())
    }

    fn add_clock(&mut self, clock: &str) -> Option<()> {
        let unsigned = clock.strip_prefix(['+', '-']).unwrap_or(clock);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let parts: Vec<u64> = whole.split(':').map(|part| part.parse().ok()).collect::<Option<_>>()?;
        let (hours, minutes, seconds) = match parts[..] {
            [minutes @ 0..60, seconds @ 0..=60] if !fraction.is_empty() => (0, minutes, seconds),
            [hours, minutes @ 0..60] => (hours, minutes, 0),
            [hours, minutes @ 0..60, seconds @ 0..=60] => (hours, minutes, seconds),
            _ => return None,
        };
        let seconds = i128::from(hours) * 3600 + i128::from(minutes * 60 + seconds);
        let micros = seconds * i128::from(MICROS_PER_SECOND) + i128::from(fraction_micros(fraction)?);
        self.micros += if clock.starts_with('-') { -micros } else { micros };
        Some(())
    }

    /// `1 year 2 mons`, `3 days 04:05:06`, `500ms`, `1-2`, `2 hours ago`.
    fn postgres_style(text: &str) -> Option<Self> {
        let (text, ago) = text.strip_suffix("ago").map_or((text, false), |text| (text, true));
        let (mut sum, mut rest) =
            (Self::default(), Some(trim(text.trim_start_matches('@'))).filter(|text| !text.is_empty())?);
        while !rest.is_empty() {
            let (number, word, after) = number_and_word(rest);
            let (sign, unsigned) = number.strip_prefix('-').map_or(("", number), |unsigned| ("-", unsigned));
            if word.is_empty() && number.contains(':') {
                sum.add_clock(number)?;
            } else if let (Some((years, months)), "") = (unsigned.split_once('-'), word) {
                months.parse::<u8>().ok().filter(|months| *months < 12)?;
                sum.add(&format!("{sign}{years}"), Unit::Months(12))?;
                sum.add(&format!("{sign}{months}"), Unit::Months(1))?;
            } else if word.is_empty() && !after.is_empty() {
                number_and_word(after).0.contains(':').then_some(())?;
                sum.add(number, Unit::Days(1))?;
            } else {
                sum.add(number, unit_named(word)?)?;
            }
            rest = after;
        }
        Some(if ago { Self { months: -sum.months, days: -sum.days, micros: -sum.micros } } else { sum })
    }

    /// ISO 8601, after its `P`.
    fn iso_style(text: &str) -> Option<Self> {
        let (date, time) = Some(text).filter(|text| !text.is_empty())?.split_once('t').unwrap_or((text, ""));
        let mut sum = Self::default();
        for (mut rest, m_unit) in [(date, Unit::Months(1)), (time, MINUTE)] {
            while !rest.is_empty() {
                let (number, word, after) = number_and_word(rest);
                sum.add(number, if word == "m" { m_unit } else { unit_named(word).filter(|_| word.len() == 1)? })?;
                rest = after;
            }
        }
        Some(sum)
    }
}

fn number_and_word(text: &str) -> (&str, &str, &str) {
    let (number, rest) = text.split_at(text.bytes().take_while(|byte| b"0123456789+-.:".contains(byte)).count());
    let rest = trim(rest);
    let (word, rest) = rest.split_at(rest.bytes().take_while(u8::is_ascii_lowercase).count());
    (number, word, rest.trim_start_matches(|c| is_space(c) || c == ','))
}

impl Interval {
    pub fn parse(text: &str) -> Result<Self> {
        let lower = trim(text).to_ascii_lowercase();
        let sum =
            lower.strip_prefix('p').map_or_else(|| Sum::postgres_style(&lower), Sum::iso_style).ok_or_else(|| {
                let message = format!("invalid input syntax for type interval: \"{}\"", excerpt(text));
                SqlState::INVALID_DATETIME_FORMAT.error(message)
            })?;
        match (sum.months.try_into(), sum.days.try_into(), sum.micros.try_into()) {
            (Ok(months), Ok(days), Ok(micros)) => Self { months, days, micros }.checked(),
            _ => {
                Err(SqlState::INTERVAL_OVERFLOW
                    .error(format!("interval field value out of range: \"{}\"", excerpt(text))))
            }
        }
    }

    pub fn checked(self) -> Result<Self> {
        if self.micros.unsigned_abs() > MAX_MICROS {
            let hint = "Its hours, minutes and seconds hold up to 2562047 hours. Give the rest as days or months.";
            return Err(SqlState::DATETIME_OVERFLOW.error("interval out of range").with_hint(hint));
        }
        Ok(self)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let all = i128::from_be_bytes(fixed(bytes)?);
        Self { micros: (all >> 64) as i64, days: (all >> 32) as i32, months: all as i32 }.checked()
    }

    pub fn encode(self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.micros.to_be_bytes());
        out.extend_from_slice(&self.days.to_be_bytes());
        out.extend_from_slice(&self.months.to_be_bytes());
    }

    /// Its length with 30 days to the month and 365.25 to the year, as `extract(epoch …)` counts.
    pub fn total_micros(self) -> i128 {
        let quarter_days =
            i128::from(self.months / 12) * 1461 + (i128::from(self.months % 12) * 30 + i128::from(self.days)) * 4;
        quarter_days * i128::from(MICROS_PER_DAY / 4) + i128::from(self.micros)
    }

    /// Its length with 30 days to every month, which is how intervals compare.
    pub fn span(self) -> i128 {
        (i128::from(self.months) * 30 + i128::from(self.days)) * i128::from(MICROS_PER_DAY) + i128::from(self.micros)
    }

    pub fn format(self, out: &mut Vec<u8>) {
        let (start, mut after_negative) = (out.len(), false);
        for (count, unit) in [(self.months / 12, "year"), (self.months % 12, "mon"), (self.days, "day")] {
            if count != 0 {
                let space = if out.len() > start { " " } else { "" };
                let plus = if after_negative && count > 0 { "+" } else { "" };
                let plural = if count == 1 { "" } else { "s" };
                out.extend_from_slice(format!("{space}{plus}{count} {unit}{plural}").as_bytes());
                after_negative = count < 0;
            }
        }
        if self.micros != 0 || out.len() == start {
            if out.len() > start {
                out.push(b' ');
            }
            if self.micros < 0 || after_negative {
                out.push(if self.micros < 0 { b'-' } else { b'+' });
            }
            format_time(self.micros.unsigned_abs(), out);
        }
    }
}
