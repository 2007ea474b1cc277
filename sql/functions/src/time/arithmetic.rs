//! Operators, and the functions that add, subtract or step through times.

use std::iter::successors;

use millrace_types::time::{Day, Interval, MICROS_PER_DAY, Zone, date_to_timestamp, is_finite, timestamp_to_date};
use millrace_types::{Error, Result, Scalar, SqlState};

use super::{date, interval, out_of_range, timestamp, zone_of};
use crate::{Array, Call, Library};

const DAY: i128 = MICROS_PER_DAY as i128;

pub fn add(library: &mut Library) {
    library.add("+(date, int4) -> date", |call| add_days(call.int(0)?, call.int(1)?));
    library.add("+(int4, date) -> date", |call| add_days(call.int(1)?, call.int(0)?));
    library.add("-(date, int4) -> date", |call| add_days(call.int(0)?, -call.int(1)?));
    library.add("-(date, date) -> int4", |call| match (call.int(0)?, call.int(1)?) {
        (a, b) if date(a).is_ok() && date(b).is_ok() => Ok(a - b),
        _ => Err(SqlState::DATETIME_OVERFLOW.error("cannot subtract infinite dates")),
    });
    library.add("+(date, time) -> timestamp", |call| moved(call, 0, interval(0, 0, call.int(1)?)?));
    library.add("+(time, date) -> timestamp", |call| moved(call, 1, interval(0, 0, call.int(0)?)?));
    library.add_each(
        &[
            "+(date, interval) -> timestamp",
            "+(time, interval) -> time",
            "+(timestamp, interval) -> timestamp",
            "+(timestamptz, interval) -> timestamptz",
        ],
        |call| moved(call, 0, call.interval(1)?),
    );
    library.add_each(
        &[
            "+(interval, date) -> timestamp",
            "+(interval, time) -> time",
            "+(interval, timestamp) -> timestamp",
            "+(interval, timestamptz) -> timestamptz",
        ],
        |call| moved(call, 1, call.interval(0)?),
    );
    library.add_each(
        &[
            "-(date, interval) -> timestamp",
            "-(time, interval) -> time",
            "-(timestamp, interval) -> timestamp",
            "-(timestamptz, interval) -> timestamptz",
        ],
        |call| moved(call, 0, negated(call.interval(1)?)?),
    );
    library.add("-(time, time) -> interval", |call| interval(0, 0, call.int(0)? - call.int(1)?));
    library.add_each(&["-(timestamp, timestamp) -> interval", "-(timestamptz, timestamptz) -> interval"], |call| {
        let micros = i128::from(subtrahend(call.int(0)?)?) - i128::from(subtrahend(call.int(1)?)?);
        interval(0, micros / DAY, micros % DAY)
    });
    library.add_each(&["age(timestamp, timestamp) -> interval", "age(timestamptz, timestamptz) -> interval"], |call| {
        age(call.int(0)?, call.int(1)?, zone_of(call, 0).unwrap_or(Zone::UTC))
    });
    library.add_each(&["volatile age(timestamp) -> interval", "volatile age(timestamptz) -> interval"], |call| {
        let midnight = date_to_timestamp(timestamp_to_date(call.context.zone.to_local(call.context.now)))?;
        let zone = zone_of(call, 0).unwrap_or(Zone::UTC);
        age(zone.to_utc(midnight), call.int(0)?, zone)
    });
    library.add_each(
        &[
            "generate_series(timestamp, timestamp, interval) -> setof timestamp",
            "generate_series(timestamptz, timestamptz, interval) -> setof timestamptz",
        ],
        |call| series(call.int(0)?, call.int(1)?, call.interval(2)?, zone_of(call, 0).unwrap_or(Zone::UTC)).map(Array),
    );
    library.add_each(
        &[
            "lax overlaps(time, time, time, time) -> bool",
            "lax overlaps(time, time, time, interval) -> bool",
            "lax overlaps(time, interval, time, time) -> bool",
            "lax overlaps(time, interval, time, interval) -> bool",
            "lax overlaps(timestamp, timestamp, timestamp, timestamp) -> bool",
            "lax overlaps(timestamp, timestamp, timestamp, interval) -> bool",
            "lax overlaps(timestamp, interval, timestamp, timestamp) -> bool",
            "lax overlaps(timestamp, interval, timestamp, interval) -> bool",
            "lax overlaps(timestamptz, timestamptz, timestamptz, timestamptz) -> bool",
            "lax overlaps(timestamptz, timestamptz, timestamptz, interval) -> bool",
            "lax overlaps(timestamptz, interval, timestamptz, timestamptz) -> bool",
            "lax overlaps(timestamptz, interval, timestamptz, interval) -> bool",
        ],
        |call| Ok(period(call, 0)?.zip(period(call, 2)?).and_then(|(a, b)| overlaps(a, b))),
    );
    add_intervals(library);
}

fn add_intervals(library: &mut Library) {
    library.add("-(interval) -> interval", |call| negated(call.interval(0)?));
    library.add("+(interval, interval) -> interval", |call| sum(call.interval(0)?, 1, call.interval(1)?));
    library.add("-(interval, interval) -> interval", |call| sum(call.interval(0)?, -1, call.interval(1)?));
    let product = |span, factor: f64| scaled(span, |part| part * factor);
    library.add("*(interval, float8) -> interval", move |call| product(call.interval(0)?, call.float(1)?));
    library.add("*(float8, interval) -> interval", move |call| product(call.interval(1)?, call.float(0)?));
    library.add("/(interval, float8) -> interval", |call| match call.float(1)? {
        0.0 => Err(SqlState::DIVISION_BY_ZERO.error("division by zero")),
        divisor => scaled(call.interval(0)?, |part| part / divisor),
    });
    library.add("justify_hours(interval) -> interval", |call| {
        let span = call.interval(0)?;
        let micros = Interval { months: 0, ..span }.span();
        interval(span.months, micros / DAY, micros % DAY)
    });
    library.add("justify_days(interval) -> interval", |call| {
        let span = call.interval(0)?;
        let days = i64::from(span.months) * 30 + i64::from(span.days);
        interval(days / 30, days % 30, span.micros)
    });
    library.add("justify_interval(interval) -> interval", |call| {
        let micros = call.interval(0)?.span();
        interval(micros / DAY / 30, micros / DAY % 30, micros % DAY)
    });
}

fn add_days(start: i64, days: i64) -> Result<i64> {
    if date(start).is_ok() { date(start + days) } else { Ok(start) }
}

/// An argument of any of the four types, plus an interval.
fn moved(call: &Call<'_>, index: usize, by: Interval) -> Result<i64> {
    let start = call.int(index)?;
    match call.types[index].scalar {
        Scalar::Time(_) => Ok((start + by.micros).rem_euclid(MICROS_PER_DAY)),
        Scalar::Date => shifted(date_to_timestamp(start as i32)?, by, Zone::UTC),
        _ => shifted(start, by, zone_of(call, index).unwrap_or(Zone::UTC)),
    }
}

/// Months and then days move the wall clock, each by itself. The rest is time that passes.
fn shifted(mut at: i64, by: Interval, zone: Zone) -> Result<i64> {
    if !is_finite(at) {
        return Ok(at);
    }
    let days_later = |local: i64, days: i64| {
        let local = i64::try_from(i128::from(local) + i128::from(days) * DAY).unwrap_or(i64::MAX);
        timestamp(zone.to_utc(local))
    };
    if by.months != 0 {
        let local = zone.to_local(at);
        let day = Day::of(local);
        at = days_later(local, day.months_later(by.months.into()) - day.number)?;
    }
    if by.days != 0 {
        at = days_later(zone.to_local(at), by.days.into())?;
    }
    timestamp(at.saturating_add(by.micros))
}

fn subtrahend(at: i64) -> Result<i64> {
    if is_finite(at) { Ok(at) } else { Err(SqlState::DATETIME_OVERFLOW.error("cannot subtract infinite timestamps")) }
}

/// Subtracts field by field. A borrowed month has as many days as that of the earlier time.
fn age(end: i64, start: i64, zone: Zone) -> Result<Interval> {
    if !is_finite(end) || !is_finite(start) {
        return Err(Error::unsupported("the age of an infinite time", "Test it with isfinite first."));
    }
    if end < start {
        return negated(age(start, end, zone)?);
    }
    let (end, start) = (zone.to_local(end), zone.to_local(start));
    let (last, first) = (Day::of(end), Day::of(start));
    let micros = end.rem_euclid(MICROS_PER_DAY) - start.rem_euclid(MICROS_PER_DAY);
    let days = last.day - first.day + micros.div_euclid(MICROS_PER_DAY);
    let months = (last.year - first.year) * 12 + last.month - first.month;
    let month_days = Day::days_in_month(first.year, first.month);
    let borrowed = i64::from(days < 0);
    interval(months - borrowed, days + borrowed * month_days, micros.rem_euclid(MICROS_PER_DAY))
}

fn series(start: i64, end: i64, step: Interval, zone: Zone) -> Result<impl Iterator<Item = Result<i64>> + use<>> {
    let past = step.span().cmp(&0);
    if past.is_eq() {
        return Err(SqlState::INVALID_PARAMETER_VALUE.error("step size cannot equal zero"));
    }
    let next = move |last: &Result<i64>| {
        last.as_ref().ok().filter(|at| at.cmp(&&end) != past).map(|at| shifted(*at, step, zone))
    };
    Ok(successors(Some(Ok(start)), next).take_while(move |at| !at.as_ref().is_ok_and(|at| at.cmp(&end) == past)))
}

/// A start, and an end if both are known.
type Period = (i64, Option<i64>);

fn period(call: &Call<'_>, index: usize) -> Result<Option<Period>> {
    let end = |index| (!call.is_null(index)).then(|| call.int(index)).transpose();
    let other = match call.types[index + 1].scalar {
        Scalar::Interval if call.is_null(index) || call.is_null(index + 1) => None,
        Scalar::Interval => Some(moved(call, index, call.interval(index + 1)?)?),
        _ => end(index + 1)?,
    };
    Ok(match (end(index)?, other) {
        (Some(a), Some(b)) => Some((a.min(b), Some(a.max(b)))),
        (a, b) => a.or(b).map(|only| (only, None)),
    })
}

fn overlaps(a: Period, b: Period) -> Option<bool> {
    let (earlier, later) = (a.min(b), a.max(b));
    if later.0 > earlier.0 && later.0 < earlier.1? {
        return Some(true);
    }
    earlier.1.and(later.1).map(|_| later.0 == earlier.0)
}

fn sum(a: Interval, sign: i128, b: Interval) -> Result<Interval> {
    let part = |a: i64, b: i64| i128::from(a) + sign * i128::from(b);
    interval(part(a.months.into(), b.months.into()), part(a.days.into(), b.days.into()), part(a.micros, b.micros))
}

fn negated(span: Interval) -> Result<Interval> {
    interval(-i64::from(span.months), -i64::from(span.days), -span.micros)
}

/// A fraction of a month becomes days, and one of a day seconds. Each is rounded to six places, as in Postgres.
fn scaled(span: Interval, scale: impl Fn(f64) -> f64) -> Result<Interval> {
    let round = |value: f64| (value * 1e6).round_ties_even() / 1e6;
    let (months, days) = (scale(span.months.into()), scale(span.days.into()));
    let spilled_days = round(months.fract() * 30.0);
    let seconds = round((days.fract() + spilled_days - spilled_days.trunc()) * 86_400.0);
    let micros = (scale(span.micros as f64) + seconds % 86_400.0 * 1e6).round_ties_even();
    if !micros.is_finite() {
        return Err(out_of_range("interval"));
    }
    interval(
        months as i128,
        (days.trunc() + spilled_days.trunc() + (seconds / 86_400.0).trunc()) as i128,
        micros as i128,
    )
}
