//! `to_char` of a timestamp or an interval.

use millrace_types::time::{
    Day, Interval, MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND, MONTHS, WEEKDAYS, Zone,
    is_finite,
};
use millrace_types::{Error, Result, SqlState};

use super::time::{Item, Pattern, parse};
use super::{ordinal_suffix, roman};
use crate::Library;
use crate::time::zone_of;

pub fn add(library: &mut Library) {
    library.add_each(&["to_char(timestamp, text) -> text", "to_char(timestamptz, text) -> text"], |call| {
        let (at, template) = (call.int(0)?, call.text(1)?);
        (is_finite(at) && !template.is_empty()).then(|| format_timestamp(at, zone_of(call, 0), template)).transpose()
    });
    library.add("to_char(interval, text) -> text", |call| {
        let (Interval { months, days, micros }, template) = (call.interval(0)?, call.text(1)?);
        let (year, month) = ((months / 12).into(), (months % 12).into());
        let fields = Fields { year, month, day: days.into(), micros, date: None, zone: None };
        (!template.is_empty()).then(|| fields.format(template)).transpose()
    });
}

pub fn format_timestamp(at: i64, zone: Option<Zone>, template: &str) -> Result<String> {
    let local = zone.map_or(at, |zone| zone.to_local(at));
    let date @ Day { year, month, day, .. } = Day::of(local);
    let micros = local.rem_euclid(MICROS_PER_DAY);
    Fields { year, month, day, micros, date: Some(date), zone: zone.map(|zone| (zone, at)) }.format(template)
}

struct Fields {
    year: i64,
    month: i64,
    day: i64,
    micros: i64,
    /// An interval has none.
    date: Option<Day>,
    zone: Option<(Zone, i64)>,
}

impl Fields {
    fn format(&self, template: &str) -> Result<String> {
        let mut out = String::new();
        for item in parse(template)? {
            match item {
                Item::Separator(c) | Item::Literal(c) => out.push(c),
                Item::Pattern(pattern) => match self.number(&pattern)? {
                    Some(digits) => {
                        out += &digits;
                        out.extend(pattern.ordinal.map(|is_upper| ordinal_suffix(&digits, is_upper)));
                    }
                    None => out += &self.word(&pattern)?,
                },
            }
        }
        Ok(out)
    }

    fn date(&self) -> Result<Day> {
        self.date.ok_or_else(|| {
            let error = SqlState::INVALID_DATETIME_FORMAT.error("invalid format specification for an interval value");
            error.with_hint("Intervals are not tied to specific calendar dates.")
        })
    }

    fn number(&self, pattern: &Pattern<'_>) -> Result<Option<String>> {
        let name = pattern.name;
        // A minus sign comes on top of the width, except where Postgres forgot.
        let padded = |value: i64, width: usize| format!("{value:00$}", if pattern.is_bare { 0 } else { width });
        let signed = |value: i64, width: usize| padded(value, width + usize::from(value < 0));
        let in_era = |year: i64| if self.date.is_some() && year <= 0 { 1 - year } else { year };
        let last_digits = |year: i64| match name.len() {
            4 => signed(year, 4),
            1 => padded(year % 10, 0),
            width => padded(year % 10i64.pow(width as u32), width + usize::from(year < 0)),
        };
        // Postgres gives these for an interval too, as if it were a date.
        let calendar =
            || self.date.ok_or_else(|| Error::unsupported(format!("{name} of an interval"), "Use DD or DDD."));
        let of_year = || self.date.map_or((self.year * 12 + self.month) * 30 + self.day, Day::of_year);
        let (hour, fraction) = (self.micros / MICROS_PER_HOUR, self.micros % MICROS_PER_SECOND);
        Ok(Some(match name {
            "HH" | "HH12" => padded(if hour % 12 == 0 { 12 } else { hour % 12 }, 2 + usize::from(hour < 0)),
            "HH24" => signed(hour, 2),
            "MI" => signed(self.micros / MICROS_PER_MINUTE % 60, 2),
            "SS" => signed(self.micros / MICROS_PER_SECOND % 60, 2),
            "SSSS" | "SSSSS" => padded(self.micros / MICROS_PER_SECOND, 0),
            _ if let Some(digits) = pattern.fraction_digits() => {
                format!("{:01$}", fraction / 10i64.pow(6 - digits), digits as usize)
            }
            "MM" => signed(self.month, 2),
            "DD" => padded(self.day, 2),
            "DDD" => padded(of_year(), 3),
            "IDDD" => padded((calendar()?.iso_week().1 - 1) * 7 + calendar()?.iso_weekday(), 3),
            "D" => padded(self.date()?.iso_weekday() % 7 + 1, 0),
            "ID" => padded(self.date()?.iso_weekday(), 0),
            "W" => padded((self.day - 1) / 7 + 1, 0),
            "WW" => padded((of_year() - 1) / 7 + 1, 2),
            "IW" => padded(calendar()?.iso_week().1, 2),
            "Q" if self.month != 0 => padded((self.month - 1) / 3 + 1, 0),
            "CC" if self.date.is_none() => signed(self.year / 100, 2),
            "CC" => signed((self.year - 1).div_euclid(100) + i64::from(self.year > 0), 2),
            "Y,YYY" => format!("{},{:03}", in_era(self.year) / 1000, in_era(self.year) % 1000),
            "YYYY" | "YYY" | "YY" | "Y" => last_digits(in_era(self.year)),
            "IYYY" | "IYY" | "IY" | "I" => last_digits(in_era(calendar()?.iso_week().0)),
            "J" => padded(calendar()?.number - Day::JULIAN_EPOCH, 0),
            _ => return Ok(None),
        }))
    }

    fn word(&self, pattern: &Pattern<'_>) -> Result<String> {
        let name_of = |names: &[&str], index: i64| match names[index as usize] {
            name if matches!(pattern.name, "MON" | "DY") => name[..3].to_owned(),
            name => format!("{name:0$}", if pattern.is_bare || pattern.is_translated { 0 } else { 9 }),
        };
        let is_afternoon = self.micros / MICROS_PER_HOUR % 24 >= 12;
        let offset = || self.date().map(|_| self.zone.map_or(0, |(zone, at)| zone.offset_seconds_at(at)));
        let hours = |width: usize| {
            offset().map(|offset| format!("{}{:0width$}", if offset < 0 { '-' } else { '+' }, offset.abs() / 3600))
        };
        let minutes = || offset().map(|offset| offset.abs() / 60 % 60);
        let word = match pattern.name {
            "AM" | "PM" => if is_afternoon { "PM" } else { "AM" }.into(),
            "A.M." | "P.M." => if is_afternoon { "P.M." } else { "A.M." }.into(),
            "AD" | "BC" => if self.date()?.year > 0 { "AD" } else { "BC" }.into(),
            "A.D." | "B.C." => if self.date()?.year > 0 { "A.D." } else { "B.C." }.into(),
            "MONTH" | "MON" => name_of(&MONTHS, self.date()?.month - 1),
            "DAY" | "DY" => name_of(&WEEKDAYS, self.date()?.iso_weekday() % 7),
            "RM" if (self.year, self.month) != (0, 0) => {
                // A negative interval counts back from December.
                let is_negative = self.date.is_none() && self.year + self.month < 0;
                let month = (self.month - i64::from(!is_negative)).rem_euclid(12) + 1;
                format!("{:1$}", roman(month), if pattern.is_bare { 0 } else { 4 })
            }
            "TZ" => self.date().map(|_| self.zone.map(|(zone, at)| zone.abbreviation_at(at)).unwrap_or_default())?,
            "TZH" => hours(2)?,
            "TZM" => format!("{:02}", minutes()?),
            "OF" => format!("{}:{:02}", hours(if pattern.is_bare { 0 } else { 2 })?, minutes()?).replace(":00", ""),
            _ => String::new(),
        };
        Ok(match pattern.spelling {
            "Day" | "Dy" | "Month" | "Mon" => word,
            spelling if spelling == pattern.name => word.to_ascii_uppercase(),
            _ => word.to_ascii_lowercase(),
        })
    }
}
