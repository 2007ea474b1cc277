//! Making times from their fields or from the clock, and moving them between zones.

use std::time::{SystemTime, UNIX_EPOCH};

use millrace_types::time::{
    Day, MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE, Zone, is_finite, timestamp_from_unix,
};
use millrace_types::{Result, Scalar, SqlState};

use super::{date, interval, out_of_range, timestamp, zone_named, zone_of};
use crate::{Call, Library, templates};

pub fn add(library: &mut Library) {
    library.add("make_date(year int4, month int4, day int4) -> date", |call| date(days(call)?));
    library.add("make_time(hour int4, min int4, sec float8) -> time", |call| clock(call, 0));
    library
        .add("make_timestamp(year int4, month int4, mday int4, hour int4, min int4, sec float8) -> timestamp", local);
    library.add(
        "make_timestamptz(year int4, month int4, mday int4, hour int4, min int4, sec float8) -> timestamptz",
        |call| Ok(call.context.zone.to_utc(local(call)?)),
    );
    library.add(
        "make_timestamptz(year int4, month int4, mday int4, hour int4, min int4, sec float8, timezone text) \
         -> timestamptz",
        |call| {
            let (local, name) = (local(call)?, call.text(6)?);
            // Here an offset counts east, and needs its sign.
            let is_offset = name.starts_with(|c: char| c.is_ascii_digit() || c == '+' || c == '-');
            let invalid = || SqlState::INVALID_PARAMETER_VALUE.error(format!("invalid numeric time zone \"{name}\""));
            Ok(if is_offset { Zone::from_offset(name).ok_or_else(invalid)? } else { zone_named(name)? }.to_utc(local))
        },
    );
    library.add(
        "make_interval(years int4 = 0, months int4 = 0, weeks int4 = 0, days int4 = 0, hours int4 = 0, mins int4 = 0, \
         secs float8 = 0) -> interval",
        |call| {
            let minutes = i128::from(call.int(4)? * 60 + call.int(5)?);
            let micros = rounded_micros(call.float(6)?).ok_or_else(|| out_of_range("interval"))?;
            let micros = minutes * i128::from(MICROS_PER_MINUTE) + i128::from(micros);
            interval(call.int(0)? * 12 + call.int(1)?, call.int(2)? * 7 + call.int(3)?, micros)
        },
    );
    library.add("to_timestamp(float8) -> timestamptz", |call| match call.float(0)? {
        seconds if seconds.is_infinite() => Ok(seconds as i64),
        seconds => timestamp(rounded_micros(seconds + (Day::UNIX_EPOCH * 86_400) as f64).unwrap_or(i64::MAX)),
    });
    library.add_each(
        &[
            "timezone(text, timestamp) -> timestamptz",
            "timezone(text, timestamptz) -> timestamp",
            "timezone(interval, timestamp) -> timestamptz",
            "timezone(interval, timestamptz) -> timestamp",
        ],
        |call| match call.int(1)? {
            at if !is_finite(at) => Ok(at),
            at if zone_of(call, 1).is_some() => timestamp(given_zone(call)?.to_local(at)),
            at => timestamp(given_zone(call)?.to_utc(at)),
        },
    );
    library.add("isfinite(date) -> bool", |call| Ok(date(call.int(0)?).is_ok()));
    library
        .add_each(&["isfinite(timestamp) -> bool", "isfinite(timestamptz) -> bool"], |call| call.int(0).map(is_finite));
    library.add("isfinite(interval) -> bool", |_| Ok(true));
    library.add("volatile clock_timestamp() -> timestamptz", |_| Ok(wall_clock()));
    library.add("volatile timeofday() -> text", |call| {
        templates::format_timestamp(wall_clock(), Some(call.context.zone), "Dy Mon DD HH24:MI:SS.US YYYY TZ")
    });
}

fn wall_clock() -> i64 {
    timestamp_from_unix(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as i64)
}

fn rounded_micros(seconds: f64) -> Option<i64> {
    seconds.is_finite().then(|| (seconds * 1e6).round_ties_even() as i64)
}

/// A negative year is one before Christ.
fn days(call: &Call<'_>) -> Result<i64> {
    let (year, month, day) = (call.int(0)?, call.int(1)?, call.int(2)?);
    let number = Day::number_of(year + i64::from(year < 0), month, day).filter(|_| year != 0);
    number.ok_or_else(|| {
        SqlState::DATETIME_OVERFLOW.error(format!("date field value out of range: {year}-{month:02}-{day:02}"))
    })
}

fn clock(call: &Call<'_>, first: usize) -> Result<i64> {
    let (hour, minute, second) = (call.int(first)?, call.int(first + 1)?, call.float(first + 2)?);
    let total = match (hour, minute, rounded_micros(second)) {
        (0..=24, 0..60, Some(micros @ 0..=MICROS_PER_MINUTE)) => {
            Some(hour * MICROS_PER_HOUR + minute * MICROS_PER_MINUTE + micros)
        }
        _ => None,
    };
    total.filter(|total| *total <= MICROS_PER_DAY).ok_or_else(|| {
        SqlState::DATETIME_OVERFLOW.error(format!("time field value out of range: {hour}:{minute:02}:{second:02}"))
    })
}

fn local(call: &Call<'_>) -> Result<i64> {
    timestamp(i128::from(days(call)?) * i128::from(MICROS_PER_DAY) + i128::from(clock(call, 3)?))
}

fn given_zone(call: &Call<'_>) -> Result<Zone> {
    if call.types[0].scalar != Scalar::Interval {
        return zone_named(call.text(0)?);
    }
    let offset = call.interval(0)?;
    if offset.months != 0 || offset.days != 0 {
        return Err(SqlState::INVALID_PARAMETER_VALUE.error("interval time zone must not include months or days"));
    }
    i32::try_from(offset.micros / 1_000_000).map(Zone::Fixed).map_err(|_| out_of_range("time zone"))
}
