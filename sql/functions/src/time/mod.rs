//! Dates, times and intervals. The body of a function of `timestamp` serves `timestamptz` too: the first is the second
//! in UTC.

mod arithmetic;
mod fields;
mod make;

use millrace_types::time::{Interval, Zone, check_timestamp, is_finite};
use millrace_types::{Error, Result, Scalar, SqlState};

use crate::{Call, Library};

pub fn add(library: &mut Library) {
    arithmetic::add(library);
    fields::add(library);
    make::add(library);
}

pub(crate) fn out_of_range(what: &str) -> Error {
    SqlState::DATETIME_OVERFLOW.error(format!("{what} out of range"))
}

/// The zone of a `timestamptz` argument.
pub(crate) fn zone_of(call: &Call<'_>, index: usize) -> Option<Zone> {
    matches!(call.types[index].scalar, Scalar::Timestamptz(_)).then_some(call.context.zone)
}

/// A computed timestamp, which must not pass for infinity.
pub(crate) fn timestamp(micros: impl Into<i128>) -> Result<i64> {
    let micros = i64::try_from(micros.into()).ok().filter(|micros| is_finite(*micros));
    check_timestamp(micros.ok_or_else(|| out_of_range("timestamp"))?)
}

/// The same for a date.
pub(crate) fn date(days: i64) -> Result<i64> {
    if days.abs() < i32::MAX.into() { Ok(days) } else { Err(out_of_range("date")) }
}

fn interval(months: impl Into<i128>, days: impl Into<i128>, micros: impl Into<i128>) -> Result<Interval> {
    match (months.into().try_into(), days.into().try_into(), micros.into().try_into()) {
        (Ok(months), Ok(days), Ok(micros)) => Ok(Interval { months, days, micros }),
        _ => Err(out_of_range("interval")),
    }
}

fn zone_named(name: &str) -> Result<Zone> {
    Zone::from_name(&name.to_ascii_lowercase())
        .ok_or_else(|| SqlState::INVALID_PARAMETER_VALUE.error(format!("time zone \"{name}\" not recognized")))
}
