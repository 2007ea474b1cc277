//! Cutting a timestamp down to the start of its hour, day, month and so on.

use super::{Day, MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND, Zone, is_finite};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unit {
    /// That many microseconds, which divide a day.
    Clock(i64),
    Day,
    Week,
    /// That many months, which divide a year or make a decade, a century or a millennium.
    Months(u32),
}

impl Unit {
    /// Postgres looks at ten letters and no more.
    pub fn named(name: &str) -> Option<Self> {
        let mut letters = [0; 10];
        letters.iter_mut().zip(name.bytes()).for_each(|(letter, byte)| *letter = byte.to_ascii_lowercase());
        Some(match &letters[..name.len().min(10)] {
            b"us" | b"usec" | b"usecs" | b"usecond" | b"useconds" | b"microsecon" => Self::Clock(1),
            b"ms" | b"msec" | b"msecs" | b"msecond" | b"mseconds" | b"millisecon" => Self::Clock(1000),
            b"s" | b"sec" | b"secs" | b"second" | b"seconds" => Self::Clock(MICROS_PER_SECOND),
            b"m" | b"min" | b"mins" | b"minute" | b"minutes" => Self::Clock(MICROS_PER_MINUTE),
            b"h" | b"hr" | b"hrs" | b"hour" | b"hours" => Self::Clock(MICROS_PER_HOUR),
            b"d" | b"day" | b"days" => Self::Day,
            b"w" | b"week" | b"weeks" => Self::Week,
            b"mon" | b"mons" | b"month" | b"months" => Self::Months(1),
            b"qtr" | b"quarter" => Self::Months(3),
            b"y" | b"yr" | b"yrs" | b"year" | b"years" => Self::Months(12),
            b"dec" | b"decs" | b"decade" | b"decades" => Self::Months(120),
            b"c" | b"cent" | b"century" | b"centuries" => Self::Months(1200),
            b"mil" | b"mils" | b"millennium" | b"millennia" => Self::Months(12_000),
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
            (Unit::Week, _) => Day::numbered(day).monday(),
            (Unit::Months(size), _) => {
                // A century and a millennium start with their year 1.
                let Day { year, month, .. } = Day::numbered(day);
                let months = (year - i64::from(size > 120)) * 12 + month - 1;
                Day::first_of(year, month - months.rem_euclid(size.into()))
            }
        };
        self.last.insert((day, self.zone.to_utc(first_day.saturating_mul(MICROS_PER_DAY)))).1
    }
}
