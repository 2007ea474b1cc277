//! Date and time input: ISO 8601, month names, and month/day/year, which is Postgres's default order.

use std::borrow::Cow;

use super::token::{Fault, Kind, Tokens, clock_micros, fraction_micros, whole_number};
use super::zone::{Zone, offset_seconds};
use super::{
    Day, MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND, MONTHS, WEEKDAYS, check_date,
    check_timestamp, date_to_timestamp, is_finite,
};
use crate::error::excerpt;
use crate::{Context, Error, Result, SqlState};

pub fn parse_date(text: &str, context: &Context) -> Result<i32> {
    check_date(parse("date", text, context, |reader| reader.time().and(reader.date()))?)
}

pub fn parse_time(text: &str, context: &Context) -> Result<i64> {
    parse("time", text, context, |reader| {
        let time = reader.time()?.ok_or(Fault::Syntax)?;
        reader.year.map_or(Ok(time), |_| reader.date().and(Ok(time)))
    })
}

pub fn parse_timestamp(text: &str, context: &Context) -> Result<i64> {
    check_timestamp(local("timestamp", text, context)?.0)
}

pub fn parse_timestamptz(text: &str, context: &Context) -> Result<i64> {
    let (local, zone) = local("timestamp with time zone", text, context)?;
    check_timestamp(zone.unwrap_or(context.zone).to_utc(local))
}

fn local(type_name: &str, text: &str, context: &Context) -> Result<(i64, Option<Zone>)> {
    let (time, date, zone) =
        parse(type_name, text, context, |reader| Ok((reader.time()?, reader.date()?, reader.zone)))?;
    // Another zone's clock shows the first and last instants on a day that is out of range.
    let is_near = |days: i32| date_to_timestamp(date.saturating_add(days)).is_ok();
    let midnight = date_to_timestamp(date)
        .or_else(|error| if is_near(-1) || is_near(1) { Ok(i64::from(date) * MICROS_PER_DAY) } else { Err(error) })?;
    Ok((midnight + time.filter(|_| is_finite(midnight)).unwrap_or(0), zone))
}

fn parse<T>(
    type_name: &str,
    text: &str,
    context: &Context,
    finish: impl FnOnce(&Reader) -> Result<T, Fault>,
) -> Result<T> {
    let has_capitals = text.bytes().any(|byte| byte.is_ascii_uppercase());
    let lower = if has_capitals { Cow::Owned(text.to_ascii_lowercase()) } else { Cow::Borrowed(text) };
    let mut reader = Reader { wants_time: type_name == "time", ..Reader::default() };
    let read = Tokens(&lower).try_for_each(|token| reader.take(token?, context));
    read.and_then(|()| if reader.label.is_some() { Err(Fault::Syntax) } else { finish(&reader) })
        .map_err(|fault| fault.error(type_name, text))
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

fn name_index(names: &[&str], word: &[u8]) -> Option<usize> {
    let is_short = word.len() == 3 || matches!(word, b"sept" | b"tues" | b"weds" | b"thur" | b"thurs");
    let is_it = |name: &[u8]| {
        if is_short { name[..3].eq_ignore_ascii_case(&word[..3]) } else { name.eq_ignore_ascii_case(word) }
    };
    names.iter().position(|name| is_it(name.as_bytes()))
}

/// Whether a number may follow the word at once. Any other word would then be the start of a zone, as in `UTC+3`.
pub(super) fn is_keyword(word: &[u8]) -> bool {
    matches!(word, b"t" | b"j" | b"jd" | b"julian" | b"am" | b"pm" | b"ad" | b"bc" | b"today" | b"allballs")
        || matches!(word, b"y" | b"m" | b"d" | b"h" | b"s" | b"at" | b"on")
        || name_index(&MONTHS, word).or(name_index(&WEEKDAYS, word)).is_some()
}

/// What a word said that the next field is.
#[derive(Clone, Copy, PartialEq)]
enum Label {
    Time,
    Julian,
}

#[derive(Default)]
struct Reader {
    /// Bare digits are then a time, not a date.
    wants_time: bool,
    label: Option<Label>,
    /// With the number of digits that it was written in.
    year: Option<(i64, usize)>,
    month: Option<i64>,
    has_month_name: bool,
    day: Option<i64>,
    day_of_year: Option<i64>,
    before_christ: Option<bool>,
    weekday: Option<usize>,
    infinity: Option<i32>,
    time: Option<i64>,
    is_afternoon: Option<bool>,
    zone: Option<Zone>,
}

fn set_once<T>(slot: &mut Option<T>, value: T) -> Result<(), Fault> {
    slot.replace(value).map_or(Ok(()), |_| Err(Fault::Syntax))
}

impl Reader {
    fn has_date(&self) -> bool {
        self.year.is_some() && self.month.is_some() && self.day.is_some()
    }

    fn take(&mut self, (kind, text): (Kind, &str), context: &Context) -> Result<(), Fault> {
        let has_digit_first = text.starts_with(|c: char| c.is_ascii_digit());
        let has_no_date = self.year.is_none() && self.month.is_none();
        let is_past_date = self.month.is_some() && self.day.is_some() || self.wants_time && self.time.is_some();
        match (kind, self.label.take()) {
            (Kind::Number, Some(Label::Julian)) => self.julian(text),
            (Kind::Clock, None | Some(Label::Time)) => self.set_time(clock_micros(text)?),
            (Kind::Number, Some(Label::Time)) => self.packed_time(text),
            (Kind::Number, None) if self.wants_time => self.packed_time(text),
            (Kind::Number, None) if has_no_date && text.contains('.') => self.joined_date(text),
            (Kind::Number, None) => self.number(text),
            (Kind::Joined, label)
                if has_digit_first
                    && (is_past_date || label.is_some() || self.wants_time && text.matches('-').count() == 1) =>
            {
                let (first, offset) = text.split_once('-').ok_or(Fault::Syntax)?;
                self.offset(-1, offset)?;
                if label == Some(Label::Julian) { self.julian(first) } else { self.packed_time(first) }
            }
            (_, Some(_)) => Err(Fault::Syntax),
            (Kind::Joined, _) if is_past_date => {
                set_once(&mut self.zone, Zone::from_name(text).ok_or_else(|| Fault::Zone(text.to_owned()))?)
            }
            (Kind::Joined, _) => self.joined_date(text),
            (Kind::Signed(sign), _) if has_digit_first => self.offset(sign, text),
            (Kind::Signed(sign), _) if text == "infinity" => {
                set_once(&mut self.infinity, if sign < 0 { i32::MIN } else { i32::MAX })
            }
            (Kind::Signed(_), _) => Err(Fault::Syntax),
            (Kind::Word, _) => self.word(text, context),
        }
    }

    fn offset(&mut self, sign: i64, digits: &str) -> Result<(), Fault> {
        set_once(&mut self.zone, Zone::Fixed(sign as i32 * offset_seconds(digits)?))
    }

    fn set_time(&mut self, micros: i64) -> Result<(), Fault> {
        if micros > MICROS_PER_DAY { Err(Fault::Range) } else { set_once(&mut self.time, micros) }
    }

    fn set_day(&mut self, number: i64) -> Result<(), Fault> {
        let Day { year, month, day, .. } = Day::numbered(number);
        set_once(&mut self.year, (if year > 0 { year } else { 1 - year }, 4))?;
        set_once(&mut self.before_christ, year <= 0)?;
        set_once(&mut self.month, month).and(set_once(&mut self.day, day))
    }

    fn julian(&mut self, text: &str) -> Result<(), Fault> {
        let (whole, fraction) = text.split_at(text.find('.').unwrap_or(text.len()));
        if let Ok(fraction) = fraction.parse::<f64>() {
            set_once(&mut self.time, (fraction * MICROS_PER_DAY as f64) as i64)?;
        }
        self.set_day(whole_number(whole)? + Day::JULIAN_EPOCH)
    }

    /// `HHMM` or `HHMMSS`, and a fraction.
    fn packed_time(&mut self, text: &str) -> Result<(), Fault> {
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        let (4 | 6, Ok(digits)) = (whole.len(), whole_number(whole)) else { return Err(Fault::Syntax) };
        let digits = if whole.len() == 4 { digits * 100 } else { digits };
        let (hours, minutes @ 0..60, seconds @ 0..=60) = (digits / 10_000, digits / 100 % 100, digits % 100) else {
            return Err(Fault::Range);
        };
        let micros = hours * MICROS_PER_HOUR + minutes * MICROS_PER_MINUTE + seconds * MICROS_PER_SECOND;
        self.set_time(micros + fraction_micros(fraction)?)
    }

    /// A month's name is taken first, since it decides what the numbers around it are.
    fn joined_date(&mut self, text: &str) -> Result<(), Fault> {
        let has_name = text.bytes().any(|byte| byte.is_ascii_lowercase());
        if has_name {
            for name in text.split(|c: char| !c.is_ascii_lowercase()).filter(|name| !name.is_empty()) {
                set_once(&mut self.month, name_index(&MONTHS, name.as_bytes()).ok_or(Fault::Syntax)? as i64 + 1)?;
            }
        }
        for digits in text.split(|c: char| !c.is_ascii_digit()).filter(|digits| !digits.is_empty()) {
            self.date_number(digits, has_name)?;
        }
        if self.has_date() { Ok(()) } else { Err(Fault::Syntax) }
    }

    fn number(&mut self, text: &str) -> Result<(), Fault> {
        if self.has_date() || text.contains('.') {
            return self.packed_time(text);
        }
        let is_packed = text.len() >= 6 && (self.time.is_none() || self.year.is_none() && self.month.is_none());
        if !is_packed {
            return self.date_number(text, self.has_month_name);
        }
        let (year, rest) = text.split_at(text.len() - 4);
        set_once(&mut self.year, (whole_number(year)?, year.len()))?;
        set_once(&mut self.month, whole_number(&rest[..2])?).and(set_once(&mut self.day, whole_number(&rest[2..])?))
    }

    /// Takes a number for the first field of the date that it can be.
    fn date_number(&mut self, digits: &str, has_month_name: bool) -> Result<(), Fault> {
        let (value, is_long) = (whole_number(digits)?, digits.len() > 2);
        i32::try_from(value).map_err(|_| Fault::Range)?;
        match (self.year, self.month, self.day) {
            (Some(_), None, None) if digits.len() == 3 && (1..=366).contains(&value) => {
                (self.month, self.day, self.day_of_year) = (Some(1), Some(1), Some(value));
            }
            (None, None, None) if is_long => self.year = Some((value, digits.len())),
            (None, Some(_), None) if is_long && has_month_name => self.year = Some((value, digits.len())),
            (_, None, _) => self.month = Some(value),
            (_, _, None) => self.day = Some(value),
            _ => set_once(&mut self.year, (value, digits.len()))?,
        }
        Ok(())
    }

    fn word(&mut self, word: &str, context: &Context) -> Result<(), Fault> {
        let now = || context.zone.to_local(context.now);
        match word {
            "at" | "on" => Ok(()),
            "t" if self.has_date() || self.wants_time => set_once(&mut self.label, Label::Time),
            "j" | "jd" | "julian" => set_once(&mut self.label, Label::Julian),
            "z" => set_once(&mut self.zone, Zone::UTC),
            "ad" | "bc" => set_once(&mut self.before_christ, word == "bc"),
            "am" | "pm" => set_once(&mut self.is_afternoon, word == "pm"),
            "infinity" => set_once(&mut self.infinity, i32::MAX),
            "epoch" if !self.wants_time => {
                self.set_day(Day::UNIX_EPOCH).and(self.set_time(0)).and(set_once(&mut self.zone, Zone::UTC))
            }
            "allballs" => set_once(&mut self.time, 0).and(set_once(&mut self.zone, Zone::UTC)),
            "yesterday" | "today" | "tomorrow" => {
                self.set_day(Day::of(now()).number + i64::from(word == "tomorrow") - i64::from(word == "yesterday"))
            }
            "now" => {
                self.set_day(Day::of(now()).number)?;
                set_once(&mut self.time, now().rem_euclid(MICROS_PER_DAY))?;
                set_once(&mut self.zone, Zone::Fixed(context.zone.offset_seconds_at(context.now) as i32))
            }
            _ if let Some(weekday) = name_index(&WEEKDAYS, word.as_bytes()) => set_once(&mut self.weekday, weekday),
            _ if let Some(month) = name_index(&MONTHS, word.as_bytes()) => {
                // The number before the name, which looked like a month, was the day.
                if !self.has_month_name && self.day.is_none() {
                    self.day = self.month.take_if(|number| (1..=31).contains(number));
                }
                self.has_month_name = true;
                set_once(&mut self.month, month as i64 + 1)
            }
            _ => set_once(&mut self.zone, Zone::from_name(word).ok_or(Fault::Syntax)?),
        }
    }

    fn date(&self) -> Result<i32, Fault> {
        if self.month.is_some_and(|month| !(1..=12).contains(&month))
            || self.day.is_some_and(|day| !(1..=31).contains(&day))
        {
            return Err(Fault::Range);
        }
        let year = match self.year {
            Some((year @ 1.., _)) if self.before_christ == Some(true) => Some(1 - year),
            Some((year, ..=2)) if self.before_christ != Some(true) => Some(year + if year < 70 { 2000 } else { 1900 }),
            Some((0, _)) => return Err(Fault::Range),
            year => year.map(|(year, _)| year),
        };
        let (year, month, day) = match (self.infinity, year, self.month, self.day) {
            (Some(infinity), None, None, None) => return Ok(infinity),
            (None, Some(year), Some(month), Some(day)) => (year, month, day),
            _ => return Err(Fault::Syntax),
        };
        let number = Day::number_of(year, month, day).map(|number| number + self.day_of_year.unwrap_or(1) - 1);
        number.and_then(|number| number.try_into().ok()).filter(|days| *days != i32::MAX).ok_or(Fault::Range)
    }

    fn time(&self) -> Result<Option<i64>, Fault> {
        const HALF_DAY: i64 = MICROS_PER_DAY / 2;
        match (self.time, self.is_afternoon) {
            (_, None) => Ok(self.time),
            (time, Some(is_afternoon)) if time < Some(HALF_DAY + MICROS_PER_HOUR) => {
                Ok(Some(time.unwrap_or(0) % HALF_DAY + HALF_DAY * i64::from(is_afternoon))
                    .filter(|_| time.is_some() || !self.wants_time))
            }
            _ => Err(Fault::Range),
        }
    }
}
