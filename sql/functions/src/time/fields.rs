//! Taking a field out of a time, and cutting a time down to one.

use millrace_types::numeric::Numeric;
use millrace_types::time::{
    Day, Interval, MICROS_PER_DAY, MICROS_PER_HOUR as HOUR, MICROS_PER_MINUTE as MINUTE, MICROS_PER_SECOND as SECOND,
    Truncator, Unit, Zone, date_to_timestamp, is_finite, timestamp_to_unix,
};
use millrace_types::{Error, Result, Scalar, SqlState};

use super::{date, out_of_range, timestamp, zone_named, zone_of};
use crate::{Call, Library};

pub fn add(library: &mut Library) {
    library.add_each(
        &[
            "extract(text, date) -> numeric",
            "extract(text, time) -> numeric",
            "extract(text, timestamp) -> numeric",
            "extract(text, timestamptz) -> numeric",
            "extract(text, interval) -> numeric",
        ],
        |call| Ok(extract(call)?.map(Amount::numeric)),
    );
    library.add_each(
        &[
            "date_part(text, date) -> float8",
            "date_part(text, time) -> float8",
            "date_part(text, timestamp) -> float8",
            "date_part(text, timestamptz) -> float8",
            "date_part(text, interval) -> float8",
        ],
        |call| Ok(extract(call)?.map(Amount::float)),
    );
    library.add_each(
        &[
            "date_trunc(text, timestamp) -> timestamp",
            "date_trunc(text, timestamptz) -> timestamptz",
            "date_trunc(text, timestamptz, text) -> timestamptz",
        ],
        |call| {
            let at = call.int(1)?;
            if !is_finite(at) {
                return Ok(at);
            }
            let zone = if call.is_null(2) { zone_of(call, 1).unwrap_or(Zone::UTC) } else { zone_named(call.text(2)?)? };
            timestamp(Truncator::new(unit(call)?, zone).truncate(at))
        },
    );
    library.add("date_trunc(text, interval) -> interval", |call| match unit(call)? {
        Unit::Week => Err(not_supported(call)),
        unit => Ok(call.interval(1)?.truncate(unit)),
    });
    library.add_each(
        &[
            "date_bin(interval, timestamp, timestamp) -> timestamp",
            "date_bin(interval, timestamptz, timestamptz) -> timestamptz",
        ],
        |call| bin(call.interval(0)?, call.int(1)?, call.int(2)?),
    );
}

fn bin(stride: Interval, at: i64, origin: i64) -> Result<i64> {
    if !is_finite(at) {
        return Ok(at);
    }
    if !is_finite(origin) {
        return Err(out_of_range("origin"));
    }
    if stride.months != 0 {
        return Err(Error::unsupported("binning by an interval of months or years", "Use date_trunc."));
    }
    match stride.span() {
        ..=0 => Err(SqlState::DATETIME_OVERFLOW.error("stride must be greater than zero")),
        stride => timestamp(i128::from(at) - (i128::from(at) - i128::from(origin)).rem_euclid(stride)),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Field {
    Unit(Unit),
    /// In units of that many seconds, below the next such number.
    Offset(i64, i64),
    Epoch,
    Julian,
    IsoYear,
    Weekday,
    IsoWeekday,
    DayOfYear,
}

fn field(call: &Call<'_>) -> Result<Field> {
    let name = call.text(0)?;
    if let Some(unit) = Unit::named(name) {
        return Ok(Field::Unit(unit));
    }
    Ok(match name.to_ascii_lowercase().as_str() {
        "epoch" => Field::Epoch,
        "dow" => Field::Weekday,
        "isodow" => Field::IsoWeekday,
        "doy" => Field::DayOfYear,
        "isoyear" => Field::IsoYear,
        "julian" | "j" | "jd" => Field::Julian,
        "mm" => Field::Unit(Unit::Clock(MINUTE)),
        "timezone" => Field::Offset(1, i64::MAX),
        name if name.starts_with("timezone_h") => Field::Offset(3600, i64::MAX),
        name if name.starts_with("timezone_m") => Field::Offset(60, 3600),
        _ => return Err(not_recognized(call)),
    })
}

fn unit(call: &Call<'_>) -> Result<Unit> {
    Unit::named(call.text(0)?).ok_or_else(|| match field(call) {
        Ok(Field::Offset(..)) => not_supported(call),
        _ => not_recognized(call),
    })
}

fn unit_error(call: &Call<'_>, state: SqlState, verdict: &str) -> Error {
    state.error(format!(
        "unit \"{}\" not {verdict} for type {}",
        call.text(0).unwrap_or_default(),
        call.types[1].bare()
    ))
}

fn not_recognized(call: &Call<'_>) -> Error {
    unit_error(call, SqlState::INVALID_PARAMETER_VALUE, "recognized")
}

fn not_supported(call: &Call<'_>) -> Error {
    unit_error(call, SqlState::FEATURE_NOT_SUPPORTED, "supported")
}

/// A field's value. Postgres computes its `float8` in steps, and those show in the last digit.
enum Amount {
    Whole(i64),
    /// Microseconds within a minute, in a unit of that many.
    Seconds(i64, i64),
    /// Microseconds.
    Epoch(i64),
    Length(Interval),
    /// A day, and microseconds.
    Julian(i64, i64),
    Infinite(f64),
}

impl Amount {
    fn numeric(self) -> Result<Numeric> {
        Ok(match self {
            Self::Whole(value) => Numeric::from_scaled(value.into(), 0),
            Self::Seconds(micros, unit) => Numeric::from_scaled(micros.into(), unit.ilog10() as i8),
            Self::Epoch(micros) => Numeric::from_scaled(micros.into(), 6),
            Self::Length(span) => Numeric::from_scaled(span.total_micros(), 6),
            Self::Julian(day, micros) => {
                // The scale of the quotient of these two as numerics.
                let scale = 16 + 4 * [865, 8_650_000, 86_500_000_000].iter().filter(|step| micros < **step).count();
                let (one, whole_day) = (10i128.pow(scale as u32), i128::from(MICROS_PER_DAY));
                let fraction = (i128::from(micros) * one + whole_day / 2) / whole_day;
                Numeric::from_scaled(i128::from(day) * one + fraction, scale as i8)
            }
            Self::Infinite(value) => Numeric::parse(&value.to_string())?,
        })
    }

    fn float(self) -> f64 {
        let in_steps = |micros: i64, unit: i64| {
            (micros / SECOND * (SECOND / unit)) as f64 + (micros % SECOND) as f64 / unit as f64
        };
        match self {
            Self::Whole(value) => value as f64,
            Self::Seconds(micros, unit) => in_steps(micros, unit),
            Self::Epoch(micros) => micros as f64 / 1e6,
            Self::Length(Interval { months, days, micros }) => {
                let parts = [(months / 12, 365.25), (months % 12, 30.0), (days, 1.0)];
                parts.iter().fold(micros as f64 / 1e6, |sum, (count, days)| sum + f64::from(*count) * days * 86_400.0)
            }
            Self::Julian(day, micros) => day as f64 + in_steps(micros, SECOND) / 86_400.0,
            Self::Infinite(value) => value,
        }
    }
}

fn extract(call: &Call<'_>) -> Result<Option<Amount>> {
    let field = field(call)?;
    let amount = match call.types[1].scalar {
        Scalar::Interval => of_interval(field, call.interval(1)?),
        Scalar::Time(_) if field == Field::Epoch => Some(Amount::Epoch(call.int(1)?)),
        Scalar::Time(_) => of_clock(field, call.int(1)?),
        Scalar::Date if call.result.scalar.is_numeric() => {
            let days = call.int(1)?;
            let amount = match field {
                Field::Epoch => Some(Amount::Whole((days - Day::UNIX_EPOCH) * 86_400)),
                Field::Julian => Some(Amount::Whole(days - Day::JULIAN_EPOCH)),
                _ => of_day(field, Day::numbered(days)),
            };
            if amount.is_some() && date(days).is_err() {
                return Ok(of_infinity(field, days));
            }
            amount
        }
        scalar => {
            let at = if scalar == Scalar::Date { date_to_timestamp(call.int(1)? as i32)? } else { call.int(1)? };
            if !is_finite(at) {
                return Ok(of_infinity(field, at));
            }
            of_timestamp(field, at, zone_of(call, 1))
        }
    };
    amount.map(Some).ok_or_else(|| not_supported(call))
}

/// A field that goes round has no value there.
fn of_infinity(field: Field, sign: i64) -> Option<Amount> {
    matches!(field, Field::Unit(Unit::Months(12..)) | Field::Epoch | Field::Julian | Field::IsoYear)
        .then_some(Amount::Infinite(f64::INFINITY.copysign(sign as f64)))
}

fn of_timestamp(field: Field, at: i64, zone: Option<Zone>) -> Option<Amount> {
    let local = || zone.map_or(at, |zone| zone.to_local(at));
    match field {
        Field::Epoch => Some(Amount::Epoch(timestamp_to_unix(at))),
        Field::Offset(unit, next) => Some(Amount::Whole(zone?.offset_seconds_at(at) % next / unit)),
        Field::Julian => {
            Some(Amount::Julian(Day::of(local()).number - Day::JULIAN_EPOCH, local().rem_euclid(MICROS_PER_DAY)))
        }
        Field::Unit(Unit::Clock(_)) => of_clock(field, local().rem_euclid(MICROS_PER_DAY)),
        _ => of_day(field, Day::of(local())),
    }
}

fn of_clock(field: Field, micros: i64) -> Option<Amount> {
    match field {
        Field::Unit(Unit::Clock(HOUR)) => Some(Amount::Whole(micros / HOUR)),
        Field::Unit(Unit::Clock(MINUTE)) => Some(Amount::Whole(micros % HOUR / MINUTE)),
        Field::Unit(Unit::Clock(unit)) => Some(Amount::Seconds(micros % MINUTE, unit)),
        _ => None,
    }
}

fn of_day(field: Field, day: Day) -> Option<Amount> {
    // No year, century or millennium has the number 0.
    let ordinal = |year: i64, size: i64| (year - 1).div_euclid(size) + i64::from(year > 0);
    Some(Amount::Whole(match field {
        Field::Unit(Unit::Day) => day.day,
        Field::Unit(Unit::Week) => day.iso_week().1,
        Field::Unit(Unit::Months(size @ ..12)) => (day.month - 1) / i64::from(size) + 1,
        Field::Unit(Unit::Months(120)) => day.year.div_euclid(10),
        Field::Unit(Unit::Months(size)) => ordinal(day.year, i64::from(size) / 12),
        Field::IsoYear => ordinal(day.iso_week().0, 1),
        Field::Weekday => day.iso_weekday() % 7,
        Field::IsoWeekday => day.iso_weekday(),
        Field::DayOfYear => day.of_year(),
        _ => return None,
    }))
}

fn of_interval(field: Field, span: Interval) -> Option<Amount> {
    let months = i64::from(span.months);
    match field {
        Field::Epoch => Some(Amount::Length(span)),
        Field::Unit(Unit::Day) => Some(Amount::Whole(span.days.into())),
        Field::Unit(Unit::Months(1)) => Some(Amount::Whole(months % 12)),
        Field::Unit(Unit::Months(3)) => Some(Amount::Whole(months % 12 / 3 + 1)),
        Field::Unit(Unit::Months(size)) => Some(Amount::Whole(months / i64::from(size))),
        _ => of_clock(field, span.micros),
    }
}
