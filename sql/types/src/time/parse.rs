//! Date and time input: ISO 8601, month names, and month/day/year, which is Postgres's default order.

use super::zone::{Zone, offset_seconds};
use super::{MICROS_PER_DAY, MICROS_PER_SECOND, check_date, check_timestamp, date_to_timestamp, Day};
use crate::codec::{is_space, trim};
use crate::error::excerpt;
use crate::{Context, Error, Result, SqlState};

const MONTHS: &str = "january february march april may june july august september october november december";
const WEEKDAYS: &str = "sunday monday tuesday wednesday thursday friday saturday";

#[derive(Default)]
struct Parts {
    date: Option<i32>,
    time: Option<i64>,
    zone: Option<Zone>,
}

enum Fault {
    Syntax,
    Range,
    Offset,
    Zone(String),
}

pub fn parse_date(text: &str, context: &Context) -> Result<i32> {
    let parts = parse("date", text, context)?;
    check_date(parts.date.ok_or_else(|| Fault::Syntax.error("date", text))?)
}

pub fn parse_time(text: &str, context: &Context) -> Result<i64> {
    parse("time", text, context)?.time.ok_or_else(|| Fault::Syntax.error("time", text))
}

pub fn parse_timestamp(text: &str, context: &Context) -> Result<i64> {
    check_timestamp(local("timestamp", text, context)?.0)
}

pub fn parse_timestamptz(text: &str, context: &Context) -> Result<i64> {
    let (local, zone) = local("timestamp with time zone", text, context)?;
    check_timestamp(zone.unwrap_or(context.zone).to_utc(local))
}

fn local(type_name: &str, text: &str, context: &Context) -> Result<(i64, Option<Zone>)> {
    let parts = parse(type_name, text, context)?;
    let midnight = date_to_timestamp(parts.date.ok_or_else(|| Fault::Syntax.error(type_name, text))?)?;
    Ok((midnight.saturating_add(parts.time.unwrap_or(0)), parts.zone))
}

fn parse(type_name: &str, text: &str, context: &Context) -> Result<Parts> {
    let lower = trim(text).to_ascii_lowercase();
    let on = |date| Ok(Parts { date: Some(date), ..Parts::default() });
    match lower.as_str() {
        "infinity" | "+infinity" => on(i32::MAX),
        "-infinity" => on(i32::MIN),
        "epoch" => Ok(Parts { date: Some(super::date_from_unix(0)), time: None, zone: Some(Zone::UTC) }),
        "now" => {
            let now = context.zone.to_local(context.now);
            let zone = Zone::Fixed(context.zone.offset_seconds_at(context.now) as i32);
            let (date, time) = (super::timestamp_to_date(now), now.rem_euclid(MICROS_PER_DAY));
            Ok(Parts { date: Some(date), time: Some(time), zone: Some(zone) })
        }
        _ => Reader::default().read(&lower, context).map_err(|fault| fault.error(type_name, text)),
    }
}

impl Fault {
    fn error(self, type_name: &str, text: &str) -> Error {
        let text = excerpt(text);
        match self {
            Self::Syntax => SqlState::INVALID_DATETIME_FORMAT
                .error(format!("invalid input syntax for type {type_name}: \"{text}\"")),
            Self::Range => SqlState::DATETIME_OVERFLOW.error(format!("date/time field value out of range: \"{text}\"")),
            Self::Offset => {
                SqlState::INVALID_ZONE_DISPLACEMENT.error(format!("time zone displacement out of range: \"{text}\""))
            }
            Self::Zone(name) => {
                SqlState::INVALID_PARAMETER_VALUE.error(format!("time zone \"{}\" not recognized", excerpt(&name)))
            }
        }
    }
}

#[derive(Default)]
struct Reader<'a> {
    parts: Parts,
    /// The numbers of the date, as written.
    numbers: Vec<&'a str>,
    month: Option<u32>,
    before_christ: bool,
}

fn set_once<T>(slot: &mut Option<T>, value: T) -> Result<(), Fault> {
    slot.replace(value).map_or(Ok(()), |_| Err(Fault::Syntax))
}

fn span(text: &str, belongs: impl Fn(u8) -> bool) -> (&str, &str) {
    text.split_at(text.bytes().take_while(|byte| belongs(*byte)).count())
}

fn name_index(names: &str, word: &str) -> Option<usize> {
    names.split(' ').position(|name| name == word || (matches!(word.len(), 3 | 4) && name.starts_with(word)))
}

impl<'a> Reader<'a> {
    fn read(mut self, mut rest: &'a str, context: &Context) -> Result<Parts, Fault> {
        while let Some(first) = rest.bytes().next() {
            let date_is_whole = self.numbers.len() + usize::from(self.month.is_some()) >= 3;
            rest = match first {
                b'0'..=b'9' => self.number(rest, date_is_whole)?,
                b'a'..=b'z' => self.word(rest, context)?,
                b'+' | b'-' if date_is_whole || self.parts.time.is_some() => {
                    let digits = span(&rest[1..], |byte| byte.is_ascii_digit() || byte == b':').0.len();
                    let fault = if digits == 0 { Fault::Syntax } else { Fault::Offset };
                    set_once(&mut self.parts.zone, Zone::Fixed(offset_seconds(&rest[..=digits]).ok_or(fault)?))?;
                    &rest[digits + 1..]
                }
                b'-' | b'/' | b'.' if !date_is_whole && (self.month.is_some() || !self.numbers.is_empty()) => {
                    &rest[1..]
                }
                _ if first == b',' || is_space(first.into()) => &rest[1..],
                _ => return Err(Fault::Syntax),
            };
        }
        if self.month.is_some() || !self.numbers.is_empty() {
            let date = self.date()?;
            set_once(&mut self.parts.date, date)?;
        }
        Ok(self.parts)
    }

    fn number(&mut self, text: &'a str, date_is_whole: bool) -> Result<&'a str, Fault> {
        let (digits, rest) = span(text, |byte| byte.is_ascii_digit());
        if rest.starts_with(':') || date_is_whole {
            let (clock, rest) = span(text, |byte| byte.is_ascii_digit() || byte == b':' || byte == b'.');
            set_once(&mut self.parts.time, time_of_day(clock)?)?;
            return Ok(rest);
        }
        if digits.len() == 8 && self.numbers.is_empty() {
            self.numbers.extend([&digits[..4], &digits[4..6], &digits[6..]]);
        } else {
            self.numbers.push(digits);
        }
        Ok(rest)
    }

    fn word(&mut self, text: &'a str, context: &Context) -> Result<&'a str, Fault> {
        let (word, rest) = span(text, |byte| byte.is_ascii_lowercase());
        match word {
            "t" | "ad" | "at" | "on" => {}
            "z" => set_once(&mut self.parts.zone, Zone::UTC)?,
            "bc" => self.before_christ = true,
            "am" | "pm" => {
                let half_day = MICROS_PER_DAY / 2;
                let time = self.parts.time.as_mut().ok_or(Fault::Syntax)?;
                if *time >= half_day + 3600 * MICROS_PER_SECOND {
                    return Err(Fault::Range);
                }
                *time = *time % half_day + if word == "pm" { half_day } else { 0 };
            }
            "yesterday" | "today" | "tomorrow" => {
                let today = super::timestamp_to_date(context.zone.to_local(context.now));
                set_once(&mut self.parts.date, today + i32::from(word == "tomorrow") - i32::from(word == "yesterday"))?;
            }
            _ if name_index(WEEKDAYS, word).is_some() => {}
            _ => match name_index(MONTHS, word) {
                Some(month) => set_once(&mut self.month, month as u32 + 1)?,
                None => {
                    let (name, rest) = span(text, |byte| byte.is_ascii_graphic());
                    let unknown = || if name.contains('/') { Fault::Zone(name.to_owned()) } else { Fault::Syntax };
                    set_once(&mut self.parts.zone, Zone::from_name(name).ok_or_else(unknown)?)?;
                    return Ok(rest);
                }
            },
        }
        Ok(rest)
    }

    fn date(&self) -> Result<i32, Fault> {
        let number = |digits: &str| digits.parse::<u32>().map_err(|_| Fault::Range);
        let (year, month, day) = match (self.month, &self.numbers[..]) {
            (None, &[year, month, day]) if year.len() > 2 => (year, number(month)?, day),
            (None, &[month, day, year]) => (year, number(month)?, day),
            (Some(month), &[year, day]) if year.len() > 2 => (year, month, day),
            (Some(month), &[day, year]) => (year, month, day),
            _ => return Err(Fault::Syntax),
        };
        let year = match i64::from(number(year)?) {
            short if year.len() <= 2 && !self.before_christ => short + if short < 70 { 2000 } else { 1900 },
            0 => return Err(Fault::Range),
            year if self.before_christ => 1 - year,
            year => year,
        };
        let days = Day::number_of(year, month.into(), number(day)?.into()).and_then(|days| i32::try_from(days).ok());
        days.filter(|days| *days != i32::MAX && *days != i32::MIN).ok_or(Fault::Range)
    }
}

/// The microseconds of the digits after a decimal point.
pub(super) fn fraction_micros(digits: &str) -> Option<i64> {
    if digits.is_empty() {
        return Some(0);
    }
    let fraction: f64 = format!("0.{digits}").parse().ok()?;
    Some((fraction * 1e6).round_ties_even() as i64)
}

fn time_of_day(clock: &str) -> Result<i64, Fault> {
    let (whole, fraction) = clock.split_once('.').unwrap_or((clock, ""));
    let mut parts = whole.split(':');
    let parts = match [parts.next(), parts.next(), parts.next(), parts.next()] {
        [Some(hours), Some(minutes), Some(seconds), None] => [hours, minutes, seconds],
        [Some(minutes), Some(seconds), None, _] if !fraction.is_empty() => ["0", minutes, seconds],
        [Some(hours), Some(minutes), None, _] => [hours, minutes, "0"],
        [_, None, ..] if whole.len() == 6 => [&whole[..2], &whole[2..4], &whole[4..]],
        [_, None, ..] if whole.len() == 4 && fraction.is_empty() => [&whole[..2], &whole[2..], "0"],
        _ => return Err(Fault::Syntax),
    };
    let [Ok(hours), Ok(minutes), Ok(seconds)] = parts.map(|part| part.parse::<u16>().map(i64::from)) else {
        return Err(Fault::Syntax);
    };
    let micros = (hours * 3600 + minutes * 60 + seconds) * MICROS_PER_SECOND;
    let micros = micros + fraction_micros(fraction).ok_or(Fault::Syntax)?;
    if minutes > 59 || seconds > 60 || micros > MICROS_PER_DAY { Err(Fault::Range) } else { Ok(micros) }
}
