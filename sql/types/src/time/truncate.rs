//! Cutting a timestamp down to the start of its hour, day, month and so on.

use super::{MICROS_PER_DAY, MICROS_PER_SECOND, Zone, civil_from_days, days_from_civil, is_finite};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unit {
    /// That many microseconds, which divide a day.
    Clock(i64),
    Day,
    Week,
    /// That many months, which divide a year.
    Months(u32),
}

impl Unit {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name.to_ascii_lowercase().trim_end_matches('s') {
            "microsecond" => Self::Clock(1),
            "millisecond" => Self::Clock(1000),
            "second" => Self::Clock(MICROS_PER_SECOND),
            "minute" => Self::Clock(60 * MICROS_PER_SECOND),
            "hour" => Self::Clock(3600 * MICROS_PER_SECOND),
            "day" => Self::Day,
            "week" => Self::Week,
            "month" => Self::Months(1),
            "quarter" => Self::Months(3),
            "year" => Self::Months(12),
            _ => return None,
        })
    }
}

/// Remembers the last day that it met, since a stream's rows come roughly in order of time.
pub struct Truncator {
    unit: Unit,
    zone: Zone,
    last: Option<(i64, i64)>,
}

impl Truncator {
    pub fn new(unit: Unit, zone: Zone) -> Self {
        Self { unit, zone, last: None }
    }

    #[inline]
    pub fn truncate(&mut self, timestamp: i64) -> i64 {
        if !is_finite(timestamp) {
            return timestamp;
        }
        let local = self.zone.to_local(timestamp);
        let day = local.div_euclid(MICROS_PER_DAY);
        let first_day = match (self.unit, self.last) {
            // Within a day Postgres keeps the offset, so the two hours of a repeated time stay apart.
            (Unit::Clock(micros), _) => return timestamp.saturating_sub(local.rem_euclid(micros)),
            (_, Some((last_day, start))) if last_day == day => return start,
            (Unit::Day, _) => day,
            // Day 0 is a Saturday, and a week starts on Monday.
            (Unit::Week, _) => day - (day + 5).rem_euclid(7),
            (Unit::Months(months), _) => {
                let (year, month, _) = civil_from_days(day);
                days_from_civil(year, month - (month - 1) % months, 1).unwrap_or(day)
            }
        };
        self.last.insert((day, self.zone.to_utc(first_day.saturating_mul(MICROS_PER_DAY)))).1
    }
}
