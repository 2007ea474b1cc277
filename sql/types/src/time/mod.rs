//! Dates and times. As in Postgres, a date counts days and a timestamp microseconds from 2000-01-01, and the least
//! and greatest integers mean infinity.

mod abbreviations;
mod day;
mod interval;
mod parse;
mod parse_interval;
mod token;
mod truncate;
mod zone;

pub use day::{Day, MONTHS, WEEKDAYS};
pub use interval::Interval;
pub(crate) use parse::{parse_date, parse_time, parse_timestamp, parse_timestamptz};
pub use truncate::{Truncator, Unit};
pub use zone::Zone;

use crate::{Result, SqlState};

pub const MICROS_PER_SECOND: i64 = 1_000_000;
pub const MICROS_PER_MINUTE: i64 = 60 * MICROS_PER_SECOND;
pub const MICROS_PER_HOUR: i64 = 3600 * MICROS_PER_SECOND;
pub const MICROS_PER_DAY: i64 = 86_400 * MICROS_PER_SECOND;
const DAYS_FROM_UNIX_EPOCH: i32 = -Day::UNIX_EPOCH as i32;
const MICROS_FROM_UNIX_EPOCH: i64 = DAYS_FROM_UNIX_EPOCH as i64 * MICROS_PER_DAY;

const DATES: std::ops::Range<i32> = Day::JULIAN_EPOCH as i32..2_145_031_949;
/// Ends with the year 294246, 30 years before Postgres's, so that each also fits 64 bits counted from 1970.
const TIMESTAMPS: std::ops::Range<i64> = DATES.start as i64 * MICROS_PER_DAY..106_741_025 * MICROS_PER_DAY;

#[inline]
pub fn is_finite(timestamp: i64) -> bool {
    timestamp != i64::MIN && timestamp != i64::MAX
}

// Counted from 1970, as Arrow and Parquet do, minus infinity is the negated greatest integer. DuckDB reads it so.

#[inline]
pub fn timestamp_to_unix(timestamp: i64) -> i64 {
    if timestamp == i64::MIN { -i64::MAX } else { timestamp.saturating_add(MICROS_FROM_UNIX_EPOCH) }
}

#[inline]
pub fn timestamp_from_unix(micros: i64) -> i64 {
    if micros == i64::MAX { micros } else { micros.saturating_sub(MICROS_FROM_UNIX_EPOCH) }
}

pub fn date_to_unix(date: i32) -> i32 {
    if date == i32::MIN { -i32::MAX } else { date.saturating_add(DAYS_FROM_UNIX_EPOCH) }
}

pub fn date_from_unix(days: i32) -> i32 {
    if days == i32::MAX { days } else { days.saturating_sub(DAYS_FROM_UNIX_EPOCH) }
}

pub fn check_date(date: i32) -> Result<i32> {
    let valid = DATES.contains(&date) || date == i32::MIN || date == i32::MAX;
    valid.then_some(date).ok_or_else(|| SqlState::DATETIME_OVERFLOW.error("date out of range"))
}

pub fn check_time(time: i64) -> Result<i64> {
    (0..=MICROS_PER_DAY)
        .contains(&time)
        .then_some(time)
        .ok_or_else(|| SqlState::DATETIME_OVERFLOW.error("time out of range"))
}

pub fn check_timestamp(timestamp: i64) -> Result<i64> {
    let valid = TIMESTAMPS.contains(&timestamp) || !is_finite(timestamp);
    valid.then_some(timestamp).ok_or_else(|| SqlState::DATETIME_OVERFLOW.error("timestamp out of range"))
}

pub fn date_to_timestamp(date: i32) -> Result<i64> {
    match date {
        i32::MIN => Ok(i64::MIN),
        i32::MAX => Ok(i64::MAX),
        _ => check_timestamp(i64::from(date).checked_mul(MICROS_PER_DAY).unwrap_or(TIMESTAMPS.end)),
    }
}

pub fn timestamp_to_date(timestamp: i64) -> i32 {
    match timestamp {
        i64::MIN => i32::MIN,
        i64::MAX => i32::MAX,
        _ => timestamp.div_euclid(MICROS_PER_DAY) as i32,
    }
}

/// Rounds to a number of digits of a second, halves away from zero.
pub fn round_micros(micros: i64, digits: Option<u8>) -> i64 {
    let Some(digits) = digits.filter(|_| is_finite(micros)) else { return micros };
    let unit = 10i64.pow(6u32.saturating_sub(digits.into()));
    micros.saturating_add(unit / 2 * micros.signum()) / unit * unit
}

fn put_padded(value: u64, width: usize, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value);
    out.resize(out.len() + width.saturating_sub(digits.len()), b'0');
    out.extend_from_slice(digits.as_bytes());
}

/// Prints a date, then whatever `between` appends, then the era.
fn format_days(days: i64, out: &mut Vec<u8>, between: impl FnOnce(&mut Vec<u8>)) {
    let Day { year, month, day, .. } = Day::numbered(days);
    put_padded(if year > 0 { year } else { 1 - year } as u64, 4, out);
    for part in [month, day] {
        out.push(b'-');
        put_padded(part as u64, 2, out);
    }
    between(out);
    if year <= 0 {
        out.extend_from_slice(b" BC");
    }
}

pub(crate) fn format_date(date: i32, out: &mut Vec<u8>) {
    match date {
        i32::MIN => out.extend_from_slice(b"-infinity"),
        i32::MAX => out.extend_from_slice(b"infinity"),
        _ => format_days(date.into(), out, |_| {}),
    }
}

pub(crate) fn format_time(micros: u64, out: &mut Vec<u8>) {
    let (seconds, fraction) = (micros / 1_000_000, micros % 1_000_000);
    put_padded(seconds / 3600, 2, out);
    for part in [seconds / 60 % 60, seconds % 60] {
        out.push(b':');
        put_padded(part, 2, out);
    }
    if fraction > 0 {
        out.push(b'.');
        put_padded(fraction, 6, out);
        while out.pop_if(|digit| *digit == b'0').is_some() {}
    }
}

pub(crate) fn format_timestamp(timestamp: i64, zone: Option<Zone>, out: &mut Vec<u8>) {
    if !is_finite(timestamp) {
        return format_date(timestamp_to_date(timestamp), out);
    }
    let offset = zone.map(|zone| zone.offset_seconds_at(timestamp));
    let local = timestamp.saturating_add(offset.unwrap_or(0) * MICROS_PER_SECOND);
    format_days(local.div_euclid(MICROS_PER_DAY), out, |out| {
        out.push(b' ');
        format_time(local.rem_euclid(MICROS_PER_DAY) as u64, out);
        if let Some(offset) = offset {
            out.push(if offset < 0 { b'-' } else { b'+' });
            format_time(offset.unsigned_abs() * 1_000_000, out);
            for _ in 0..2 {
                if out.ends_with(b":00") {
                    out.truncate(out.len() - 3);
                }
            }
        }
    });
}
