//! Interval input: Postgres's own style, the SQL standard's and ISO 8601's.

use super::token::{Fault, Kind, Tokens, clock_micros, whole_number};
use super::{Interval, MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND, Unit, round_micros};
use crate::error::excerpt;
use crate::{Result, SqlState};

const SECOND: Unit = Unit::Clock(MICROS_PER_SECOND);
const MINUTE: Unit = Unit::Clock(MICROS_PER_MINUTE);
const HOUR: Unit = Unit::Clock(MICROS_PER_HOUR);
const MONTH: Unit = Unit::Months(1);
const YEAR: Unit = Unit::Months(12);
const MAX_FIELDS: usize = 25;

impl Interval {
    pub fn parse(text: &str) -> Result<Self> {
        Self::read(text, SECOND, false)
    }

    /// `INTERVAL '…' first TO last(digits)`. A last number that has no unit gets `last`, and what is smaller is dropped.
    pub fn parse_with_fields(text: &str, first: Unit, last: Unit, digits: Option<u8>) -> Result<Self> {
        let span = Self::read(text, last, (first, last) == (MINUTE, SECOND))?;
        Ok(if last == SECOND {
            Self { micros: round_micros(span.micros, digits), ..span }
        } else {
            span.truncate(last)
        })
    }

    fn read(text: &str, unit: Unit, starts_with_minutes: bool) -> Result<Self> {
        let mut sum = Sum::default();
        let read = match text.strip_prefix('P') {
            Some(rest) => sum.iso_style(rest),
            None => sum.postgres_style(&text.to_ascii_lowercase(), unit, starts_with_minutes),
        };
        match (read, sum.months.try_into(), sum.days.try_into(), sum.micros.try_into()) {
            (Ok(()), Ok(months), Ok(days), Ok(micros)) => Self { months, days, micros }.checked(),
            (Err(Fault::Syntax), ..) => Err(SqlState::INVALID_DATETIME_FORMAT
                .error(format!("invalid input syntax for type interval: \"{}\"", excerpt(text)))),
            _ => {
                Err(SqlState::INTERVAL_OVERFLOW
                    .error(format!("interval field value out of range: \"{}\"", excerpt(text))))
            }
        }
    }
}

/// Wide enough that no input overflows it. The range is checked at the end.
#[derive(Default)]
struct Sum {
    months: i128,
    days: i128,
    micros: i128,
    given: Vec<Unit>,
}

impl Sum {
    /// A fraction of a unit spills into the smaller ones, at 30 days to the month.
    fn add(&mut self, whole: i64, fraction: f64, unit: Unit) {
        let whole = i128::from(whole);
        // Half a microsecond is dropped.
        let micros = |micros: f64| micros as i128 + micros.fract().round_ties_even() as i128;
        let mut spilled_days = 0.0;
        match unit {
            Unit::Clock(size) => self.micros += whole * i128::from(size) + micros(fraction * size as f64),
            Unit::Day => (self.days, spilled_days) = (self.days + whole, fraction),
            Unit::Week => (self.days, spilled_days) = (self.days + whole * 7, fraction * 7.0),
            MONTH => (self.months, spilled_days) = (self.months + whole, fraction * 30.0),
            Unit::Months(size) => {
                self.months += whole * i128::from(size) + (fraction * f64::from(size)).round_ties_even() as i128;
            }
        }
        self.days += spilled_days as i128;
        self.micros += micros(spilled_days.fract() * MICROS_PER_DAY as f64);
    }

    fn claim(&mut self, units: &[Unit]) -> Result<(), Fault> {
        let is_repeated = units.iter().any(|unit| self.given.contains(unit));
        self.given.extend(units);
        if is_repeated { Err(Fault::Syntax) } else { Ok(()) }
    }

    /// `1 year 2 mons`, `3 days 04:05:06`, `500ms`, `1-2`, `2 hours ago`. It is read from the end, so that a unit is
    /// known before its number. A bare number before hours is days.
    fn postgres_style(&mut self, text: &str, unit: Unit, starts_with_minutes: bool) -> Result<(), Fault> {
        let tokens = Tokens(text).take(MAX_FIELDS + 1).collect::<Result<Vec<_>, _>>()?;
        let (mut unit, mut is_ago) = (Some(unit), false);
        for &(kind, text) in tokens.iter().rev() {
            let sign = if let Kind::Signed(sign) = kind { sign } else { 1 };
            if kind == Kind::Word {
                is_ago |= text == "ago";
                let named = Unit::named(text).filter(|unit| *unit != Unit::Months(3));
                unit = if text == "ago" { None } else { Some(named.ok_or(Fault::Syntax)?) };
            } else if text.contains(':') {
                let lacks_hours = starts_with_minutes && text.matches(':').count() == 1;
                let micros = if lacks_hours { clock_micros(&format!("0:{text}")) } else { clock_micros(text) };
                self.add(sign * micros?, 0.0, Unit::Clock(1));
                self.claim(&[HOUR, MINUTE, SECOND, Unit::Clock(1000), Unit::Clock(1)])?;
                unit = Some(Unit::Day);
            } else if let Some((years, months)) = text.split_once('-') {
                let (years, months @ 0..12) = (whole_number(years)?, whole_number(months)?) else {
                    return Err(Fault::Range);
                };
                self.add(sign * years, 0.0, YEAR);
                self.add(sign * months, 0.0, MONTH);
                self.claim(&[MONTH])?;
                unit = Some(MONTH);
            } else {
                let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
                let is_plain = fraction.bytes().all(|byte| byte.is_ascii_digit());
                let fraction: f64 = format!("0.{fraction}").parse().ok().filter(|_| is_plain).ok_or(Fault::Syntax)?;
                let own = unit.ok_or(Fault::Syntax)?;
                self.add(sign * whole_number(whole)?, sign as f64 * fraction, own);
                self.claim(&[own])?;
                if own == SECOND && fraction != 0.0 {
                    self.claim(&[Unit::Clock(1000), Unit::Clock(1)])?;
                }
                unit = Some(if own == HOUR { Unit::Day } else { own });
            }
        }
        if is_ago {
            (self.months, self.days, self.micros) = (-self.months, -self.days, -self.micros);
        }
        if self.given.is_empty() || tokens.len() > MAX_FIELDS { Err(Fault::Syntax) } else { Ok(()) }
    }

    /// After its `P`: `1Y2M3DT4H5M6S`, `0001-02-03T04:05:06` or `00010203T040506`.
    fn iso_style(&mut self, text: &str) -> Result<(), Fault> {
        let (date, time) = text.split_once('T').unwrap_or((text, ""));
        self.iso_part(date, '-', 8, &[('Y', YEAR), ('M', MONTH), ('D', Unit::Day), ('W', Unit::Week)])?;
        self.iso_part(time, ':', 6, &[('H', HOUR), ('M', MINUTE), ('S', SECOND)])?;
        if text.is_empty() { Err(Fault::Syntax) } else { Ok(()) }
    }

    fn iso_part(&mut self, text: &str, mark: char, packed: usize, units: &[(char, Unit)]) -> Result<(), Fault> {
        let mut add = |number: &str, unit: Option<&(char, Unit)>| {
            let value = number.parse::<f64>().ok().filter(|_| !number.starts_with('+'));
            let (value, (_, unit)) = value.zip(unit).ok_or(Fault::Syntax)?;
            (value.abs() <= 1e15).then(|| self.add(value as i64, value.fract(), *unit)).ok_or(Fault::Range)
        };
        if text.is_empty() || text.contains(|c: char| c.is_ascii_uppercase()) {
            text.split_inclusive(|c: char| c.is_ascii_uppercase()).try_for_each(|field| {
                let unit = units.iter().find(|(letter, _)| field.ends_with(*letter));
                add(field.trim_end_matches(|c: char| c.is_ascii_uppercase()), unit)
            })
        } else if text.len() == packed && text.bytes().all(|byte| byte.is_ascii_digit()) {
            let numbers = [&text[..packed - 4], &text[packed - 4..packed - 2], &text[packed - 2..]];
            numbers.into_iter().zip(units).try_for_each(|(number, unit)| add(number, Some(unit)))
        } else {
            text.split(mark).enumerate().try_for_each(|(index, number)| add(number, units[..3].get(index)))
        }
    }
}
