//! Time zones: a named one from the tz database, or a fixed offset.

use chrono::{DateTime, Offset, TimeZone};
use chrono_tz::{Tz, TzOffset};

use super::day::DAYS_PER_CYCLE;
use super::{Day, MICROS_PER_DAY, MICROS_PER_SECOND, is_finite, timestamp_to_unix};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Zone {
    /// Seconds east of Greenwich.
    Fixed(i32),
    Named(Tz),
}

/// The abbreviations that input may use, with minutes east of Greenwich.
#[rustfmt::skip]
const ABBREVIATIONS: [(&str, i32); 30] = [
    ("z", 0), ("zulu", 0), ("ut", 0), ("utc", 0), ("gmt", 0), ("wet", 0), ("bst", 60), ("cet", 60), ("cest", 120),
    ("eet", 120), ("eest", 180), ("msk", 180), ("hkt", 480), ("sgt", 480), ("jst", 540), ("kst", 540), ("aest", 600),
    ("aedt", 660), ("nzst", 720), ("nzdt", 780), ("edt", -240), ("est", -300), ("cdt", -300), ("cst", -360),
    ("mdt", -360), ("mst", -420), ("pdt", -420), ("pst", -480), ("akst", -540), ("hst", -600),
];

impl Zone {
    pub const UTC: Self = Self::Fixed(0);

    /// Reads a `TimeZone` setting. A bare number is hours east; other offsets count west, as in POSIX.
    pub fn from_setting(text: &str) -> Option<Self> {
        if let Ok(hours) = text.parse::<f64>() {
            return (hours.abs() < 16.0).then(|| Self::Fixed((hours * 3600.0).round() as i32));
        }
        if text.eq_ignore_ascii_case("utc") {
            return Some(Self::UTC);
        }
        Self::named(text).or_else(|| Self::posix(text))
    }

    /// Reads the zone of a timestamp or of `AT TIME ZONE`, given in lower case.
    pub fn from_name(text: &str) -> Option<Self> {
        let abbreviation = ABBREVIATIONS.iter().find(|(name, _)| *name == text);
        abbreviation
            .map(|(_, minutes)| Self::Fixed(minutes * 60))
            .or_else(|| Self::named(text))
            .or_else(|| Self::posix(text))
    }

    fn named(name: &str) -> Option<Self> {
        chrono_tz::TZ_VARIANTS.iter().find(|zone| zone.name().eq_ignore_ascii_case(name)).copied().map(Self::Named)
    }

    fn posix(text: &str) -> Option<Self> {
        offset_seconds(text.trim_start_matches(|c: char| c.is_ascii_alphabetic())).map(|west| Self::Fixed(-west))
    }

    /// Reads an offset with its sign, which counts east as in ISO 8601.
    pub fn from_offset(text: &str) -> Option<Self> {
        offset_seconds(text).filter(|_| text.starts_with(['+', '-'])).map(Self::Fixed)
    }

    pub fn offset_seconds_at(self, timestamp: i64) -> i64 {
        match self {
            Self::Fixed(seconds) => seconds.into(),
            Self::Named(zone) => rule_at(zone, timestamp).fix().local_minus_utc().into(),
        }
    }

    /// Such as `CEST`, or the offset if it has none.
    pub fn abbreviation_at(self, timestamp: i64) -> String {
        match self {
            Self::UTC => "UTC".into(),
            Self::Fixed(seconds) => {
                let (sign, minutes) = (if seconds < 0 { '-' } else { '+' }, seconds.abs() / 60);
                format!("{sign}{:02}:{:02}", minutes / 60, minutes % 60).trim_end_matches(":00").into()
            }
            Self::Named(zone) => rule_at(zone, timestamp).to_string(),
        }
    }

    #[inline]
    pub fn to_local(self, timestamp: i64) -> i64 {
        if self == Self::UTC { timestamp } else { shift(timestamp, self.offset_seconds_at(timestamp)) }
    }

    /// As in Postgres, a skipped time takes the offset before the change, and a repeated time the offset after it.
    pub fn to_utc(self, local: i64) -> i64 {
        let after = self.offset_seconds_at(local.saturating_add(MICROS_PER_DAY));
        if self.offset_seconds_at(shift(local, -after)) == after {
            return shift(local, -after);
        }
        shift(local, -self.offset_seconds_at(local.saturating_sub(MICROS_PER_DAY)))
    }
}

/// The database lists changes up to 2099. A later day follows a listed year in which its date falls on the same day of
/// the week.
fn rule_at(zone: Tz, timestamp: i64) -> TzOffset {
    let (mut day, time) = (timestamp.div_euclid(MICROS_PER_DAY), timestamp.rem_euclid(MICROS_PER_DAY));
    if day >= 36_525 {
        day = same_day_in_a_listed_year(day);
    }
    let micros = timestamp_to_unix(day.max(-5 * DAYS_PER_CYCLE) * MICROS_PER_DAY + time);
    let instant = DateTime::from_timestamp_micros(micros).expect("a time between the years 0 and 2100");
    zone.offset_from_utc_datetime(&instant.naive_utc())
}

fn same_day_in_a_listed_year(day: i64) -> i64 {
    let date = Day::numbered(day);
    let same_date = |year| Day::number_of(year, date.month, date.day);
    (2040..2096).filter_map(same_date).find(|listed| (day - listed) % 7 == 0).expect("28 years hold every calendar")
}

fn shift(timestamp: i64, seconds: i64) -> i64 {
    if is_finite(timestamp) { timestamp.saturating_add(seconds * MICROS_PER_SECOND) } else { timestamp }
}

/// Reads `+H`, `+HHMM` or `+H:MM[:SS]`.
pub(super) fn offset_seconds(text: &str) -> Option<i32> {
    let digits = text.strip_prefix(['+', '-']).unwrap_or(text);
    let parts: Vec<i32> =
        digits.split(':').map(|part| part.parse::<u16>().ok().map(i32::from)).collect::<Option<_>>()?;
    let (hours, minutes, seconds) = match parts[..] {
        [packed] if digits.len() > 2 => (packed / 100, packed % 100, 0),
        [hours] => (hours, 0, 0),
        [hours, minutes] => (hours, minutes, 0),
        [hours, minutes, seconds] => (hours, minutes, seconds),
        _ => return None,
    };
    let sign = if text.starts_with('-') { -1 } else { 1 };
    (hours < 16 && minutes < 60 && seconds < 60).then_some(sign * (hours * 3600 + minutes * 60 + seconds))
}
