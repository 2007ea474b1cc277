//! Time zones: a named one from the tz database, or a fixed offset.

use std::collections::HashMap;
use std::sync::LazyLock;

use chrono::{DateTime, Offset, TimeZone};
use chrono_tz::{TZ_VARIANTS, Tz, TzOffset};

use super::abbreviations::{FIXED, OF_PLACES};
use super::day::DAYS_PER_CYCLE;
use super::token::{Fault, whole_number};
use super::{Day, MICROS_PER_DAY, MICROS_PER_SECOND, is_finite, timestamp_to_unix};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Zone {
    /// Seconds east of Greenwich.
    Fixed(i32),
    Named(Tz),
}

/// By name in lower case, as are the abbreviations.
static PLACES: LazyLock<HashMap<String, Zone>> =
    LazyLock::new(|| TZ_VARIANTS.iter().map(|zone| (zone.name().to_ascii_lowercase(), Zone::Named(*zone))).collect());

static ABBREVIATIONS: LazyLock<HashMap<&str, Zone>> = LazyLock::new(|| {
    let fixed = FIXED.iter().map(|(names, minutes)| (names, Zone::Fixed(minutes * 60)));
    let all = fixed.chain(OF_PLACES.iter().map(|(names, place)| (names, Zone::Named(*place))));
    all.flat_map(|(names, zone)| names.split(' ').map(move |name| (name, zone))).collect()
});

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
        let posix = || Self::posix(text).filter(|zone| zone.offset_seconds_at(0).abs() < 16 * 3600);
        PLACES.get(&text.to_ascii_lowercase()).copied().or_else(posix)
    }

    /// Reads the zone of a timestamp or of `AT TIME ZONE`, given in lower case.
    pub fn from_name(text: &str) -> Option<Self> {
        ABBREVIATIONS.get(text).or_else(|| PLACES.get(text)).copied().or_else(|| Self::posix(text))
    }

    /// Any name, which may be in angle brackets, and hours west. Rules for daylight saving are not read.
    fn posix(text: &str) -> Option<Self> {
        let offset = match text.strip_prefix('<') {
            Some(rest) => rest.split_once('>')?.1,
            None => text.trim_start_matches(|c: char| !c.is_ascii_digit() && !"+-,".contains(c)),
        };
        let mut parts = offset.strip_prefix(['+', '-']).unwrap_or(offset).split(':');
        let mut seconds = 0;
        for ((unit, most), digits) in [(3600, 167), (60, 59), (1, 60)].into_iter().zip(&mut parts) {
            seconds += unit * whole_number(digits).ok().filter(|count| *count <= most && !digits.is_empty())? as i32;
        }
        parts.next().is_none().then_some(Self::Fixed(if offset.starts_with('-') { seconds } else { -seconds }))
    }

    /// Reads an offset with its sign, which counts east as in ISO 8601.
    pub fn from_offset(text: &str) -> Option<Self> {
        let seconds = offset_seconds(text.strip_prefix(['+', '-'])?).ok()?;
        Some(Self::Fixed(if text.starts_with('-') { -seconds } else { seconds }))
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

/// Reads `H`, `HHMM` or `H:MM[:SS]`.
pub(super) fn offset_seconds(text: &str) -> Result<i32, Fault> {
    let mut parts = text.splitn(3, ':').map(whole_number);
    let mut next =
        || parts.next().transpose().map_err(|fault| if let Fault::Range = fault { Fault::Offset } else { fault });
    let parts = match (next()?.unwrap_or(0), next()?, next()?) {
        (packed, None, _) if text.len() > 2 => (packed / 100, packed % 100, 0),
        (hours, minutes, seconds) => (hours, minutes.unwrap_or(0), seconds.unwrap_or(0)),
    };
    let (hours @ 0..16, minutes @ 0..60, seconds @ 0..60) = parts else { return Err(Fault::Offset) };
    Ok((hours * 3600 + minutes * 60 + seconds) as i32)
}
