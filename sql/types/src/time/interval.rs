//! Intervals: months, days and microseconds, each with its own sign.

use super::{MICROS_PER_DAY, Unit, format_time};
use crate::{Result, SqlState, fixed};

/// Queries count this part in nanoseconds, which holds it to 292 years.
const MAX_MICROS: u64 = i64::MAX as u64 / 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interval {
    pub months: i32,
    pub days: i32,
    pub micros: i64,
}

impl Interval {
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

    /// Drops the parts below a unit.
    pub fn truncate(self, unit: Unit) -> Self {
        match unit {
            Unit::Clock(micros) => Self { micros: self.micros / micros * micros, ..self },
            Unit::Day | Unit::Week => Self { micros: 0, ..self },
            Unit::Months(size) => Self { months: self.months - self.months % size as i32, days: 0, micros: 0 },
        }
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
