//! `to_date` and `to_timestamp`, which are lenient about what lies between the fields and strict about their ranges.

use millrace_types::time::{Day, MICROS_PER_DAY, MICROS_PER_SECOND, MONTHS, WEEKDAYS, Zone, round_micros};
use millrace_types::{Error, Result, SqlState};

use super::roman;
use super::time::{Item, Pattern, is_separator, is_space, parse};
use crate::Library;
use crate::time::{date, out_of_range, timestamp};

pub fn add(library: &mut Library) {
    library.add("to_date(text, text) -> date", |call| {
        let fields = read(call.text(0)?, call.text(1)?)?;
        fields.clock()?;
        let day = fields.day()?;
        fields.zone().and(date(day))
    });
    library.add("to_timestamp(text, text) -> timestamptz", |call| {
        let fields = read(call.text(0)?, call.text(1)?)?;
        let local = i128::from(fields.clock()?) + i128::from(fields.day()?) * i128::from(MICROS_PER_DAY);
        let zone = fields.zone()?.unwrap_or(call.context.zone);
        timestamp(round_micros(zone.to_utc(timestamp(local)?), fields.digits))
    });
}

fn invalid(message: impl Into<String>) -> Error {
    SqlState::INVALID_DATETIME_FORMAT.error(message)
}

/// As in Postgres, 0 means that a field was not given.
#[derive(Default)]
struct Fields {
    year: i64,
    /// The year was given by `YY` or `Y`, and takes its century from `CC`.
    is_short_year: bool,
    century: i64,
    before_christ: i64,
    month: i64,
    day: i64,
    day_of_year: i64,
    /// Monday is 1.
    weekday: i64,
    week: i64,
    week_of_month: i64,
    julian: i64,
    is_iso: Option<bool>,
    hour: i64,
    is_twelve_hour: bool,
    afternoon: i64,
    minute: i64,
    second: i64,
    second_of_day: i64,
    millis: i64,
    micros: i64,
    digits: Option<u8>,
    zone_sign: i64,
    zone_hours: i64,
    zone_minutes: i64,
}

struct Input<'a> {
    whole: &'a str,
    rest: &'a str,
    /// How many more spaces and marks were passed, since the last field, than the template has.
    surplus: i64,
}

fn read(text: &str, template: &str) -> Result<Fields> {
    let (mut fields, mut input, mut is_fixed) =
        (Fields::default(), Input { whole: text, rest: text, surplus: 0 }, false);
    let items = parse(template)?;
    for (index, item) in items.iter().enumerate() {
        if input.rest.is_empty() {
            break;
        }
        is_fixed |= matches!(item, Item::Pattern(Pattern { name: "FX", .. }));
        if !is_fixed && (index == 0 || matches!(item, Item::Pattern(_))) {
            input.skip_spaces();
        }
        match item {
            Item::Pattern(pattern) => {
                fields.read(pattern, &mut input, ends_freely(pattern, items.get(index + 1)))?;
                if !is_fixed {
                    input.surplus = 0;
                    input.skip_spaces();
                }
            }
            _ if is_fixed => input.skip(1),
            Item::Separator(_) if input.rest.starts_with(is_separator) => input.skip(1),
            Item::Literal(_) if input.surplus <= 0 => input.skip(1),
            _ => input.surplus -= 1,
        }
    }
    Ok(fields)
}

/// A number has a fixed width only if another follows at once.
fn ends_freely(pattern: &Pattern<'_>, next: Option<&Item<'_>>) -> bool {
    const NUMBERS: [&str; 14] = ["CC", "DD", "HH", "I", "J", "MI", "MM", "MS", "Q", "SS", "TZM", "US", "W", "Y"];
    let meets_digit = match next {
        Some(Item::Pattern(next)) => next.name == "D" || NUMBERS.iter().any(|start| next.name.starts_with(start)),
        Some(Item::Literal(c)) => c.is_ascii_digit(),
        _ => false,
    };
    pattern.is_bare || pattern.ordinal.is_some() || !meets_digit
}

impl Input<'_> {
    fn skip(&mut self, chars: usize) {
        self.rest = self.rest.char_indices().nth(chars).map_or("", |(at, _)| &self.rest[at..]);
    }

    fn skip_spaces(&mut self) {
        let rest = self.rest.trim_start_matches(is_space);
        self.surplus += (self.rest.len() - rest.len()) as i64;
        self.rest = rest;
    }

    fn invalid_value(&self, name: &str) -> Error {
        invalid(format!("invalid value \"{}\" for \"{name}\"", &self.rest[..self.rest.floor_char_boundary(20)]))
    }

    /// Gives the number, and how many bytes it took.
    fn number(&mut self, name: &str, width: Option<usize>) -> Result<(i64, usize)> {
        let text = self.rest.trim_start_matches(is_space);
        let sign = usize::from(text.starts_with(['+', '-']));
        let length = sign + text.bytes().skip(sign).take_while(u8::is_ascii_digit).count();
        let taken = width.unwrap_or(length);
        if taken <= sign || taken > length {
            return Err(self.invalid_value(name));
        }
        let value: i32 = text[..taken].parse().map_err(|_| out_of_range(&format!("value for \"{name}\"")))?;
        let before = std::mem::replace(&mut self.rest, &text[taken..]);
        Ok((value.into(), before.len() - self.rest.len()))
    }

    /// The index of the longest word that is here.
    fn word(&mut self, name: &str, words: impl IntoIterator<Item: AsRef<str>>) -> Result<i64> {
        let is_here = |word: &str| self.rest.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
        let found = words.into_iter().zip(0..).filter(|(word, _)| is_here(word.as_ref()));
        let (length, index) =
            found.map(|(word, index)| (word.as_ref().len(), index)).max().ok_or_else(|| self.invalid_value(name))?;
        self.rest = &self.rest[length..];
        Ok(index)
    }

    /// A minus that was passed as a separator counts, if the template did not have that separator.
    fn sign(&mut self) -> i64 {
        let has_own = self.rest.starts_with(['+', '-', ' ']);
        self.skip(has_own.into());
        let passed = &self.whole[..self.whole.len() - self.rest.len()];
        if (has_own || self.surplus > 0) && passed.ends_with('-') { -1 } else { 1 }
    }
}

impl Fields {
    fn read(&mut self, pattern: &Pattern<'_>, input: &mut Input<'_>, ends_freely: bool) -> Result<()> {
        let name = pattern.name;
        let is_gregorian = name.starts_with(['D', 'W', 'Y']) && !matches!(name, "DAY" | "DY");
        if is_gregorian || name.starts_with('I') || matches!(name, "MM" | "MON" | "MONTH" | "RM") {
            let is_iso = name.starts_with('I');
            if *self.is_iso.get_or_insert(is_iso) != is_iso {
                return Err(invalid("invalid combination of date conventions"));
            }
        }
        if name == "TZH" {
            self.zone_sign = input.sign();
        }
        self.is_twelve_hour |= matches!(name, "HH" | "HH12" | "AM" | "PM" | "A.M." | "P.M.");
        let mut is_counted = false;
        let mut sized = |input: &mut Input<'_>, width: usize| {
            is_counted = !name.starts_with("TZ");
            input.number(name, Some(width).filter(|_| !ends_freely))
        };
        let mut number = |input: &mut Input<'_>, width| sized(input, width).map(|(value, _)| value);
        let (slot, value) = match name {
            "FX" => return Ok(()),
            "TZ" | "OF" => return Err(Error::unsupported(format!("reading the field {name}"), "Use TZH and TZM.")),
            "AM" | "PM" => (&mut self.afternoon, input.word(name, ["am", "pm"])?),
            "A.M." | "P.M." => (&mut self.afternoon, input.word(name, ["a.m.", "p.m."])?),
            "AD" | "BC" => (&mut self.before_christ, input.word(name, ["ad", "bc"])?),
            "A.D." | "B.C." => (&mut self.before_christ, input.word(name, ["a.d.", "b.c."])?),
            "MONTH" => (&mut self.month, input.word(name, MONTHS)? + 1),
            "MON" => (&mut self.month, input.word(name, MONTHS.map(|month| &month[..3]))? + 1),
            "RM" => (&mut self.month, input.word(name, (1..=12).map(roman))? + 1),
            "DAY" => (&mut self.weekday, (input.word(name, WEEKDAYS)? + 6) % 7 + 1),
            "DY" => (&mut self.weekday, (input.word(name, WEEKDAYS.map(|day| &day[..3]))? + 6) % 7 + 1),
            "HH" | "HH12" | "HH24" => (&mut self.hour, number(input, 2)?),
            "MI" => (&mut self.minute, number(input, 2)?),
            "SS" => (&mut self.second, number(input, 2)?),
            "SSSS" | "SSSSS" => (&mut self.second_of_day, number(input, name.len())?),
            "TZH" => (&mut self.zone_hours, number(input, 2)?),
            "TZM" => {
                self.zone_sign |= 1;
                (&mut self.zone_minutes, number(input, 2)?)
            }
            "MM" => (&mut self.month, number(input, 2)?),
            "DD" => (&mut self.day, number(input, 2)?),
            "DDD" | "IDDD" => (&mut self.day_of_year, number(input, 3)?),
            "D" => (&mut self.weekday, (number(input, 1)? + 5) % 7 + 1),
            "ID" => (&mut self.weekday, Some(number(input, 1)?).filter(|day| (1..7).contains(day)).unwrap_or(7)),
            "WW" | "IW" => (&mut self.week, number(input, 2)?),
            "W" => (&mut self.week_of_month, number(input, 1)?),
            "Q" => (&mut 0, number(input, 1)?),
            "CC" => (&mut self.century, number(input, 2)?),
            "J" => (&mut self.julian, number(input, 1)?),
            "Y,YYY" => {
                let (thousands, _) = input.number(name, None)?;
                input.word(name, [","])?;
                let digits = input.rest.bytes().take(3).take_while(u8::is_ascii_digit).count();
                is_counted = true;
                (&mut self.year, thousands * 1000 + input.number(name, Some(digits))?.0)
            }
            _ if let Some(digits) = pattern.fraction_digits() => {
                let (value, length) = sized(input, digits as usize)?;
                self.digits = if name.starts_with("FF") { Some(digits as u8) } else { self.digits };
                let (slot, places) = if name == "MS" { (&mut self.millis, 3) } else { (&mut self.micros, 6) };
                (slot, value * 10i64.pow(u32::saturating_sub(places, length as u32)))
            }
            // What is left is a year. With fewer than four digits, it is the one nearest to 2020.
            _ => {
                let (year, length) = sized(input, name.len())?;
                self.is_short_year = name.len() <= 2;
                let base = match year {
                    _ if length >= 4 || name.len() == 4 => 0,
                    70..100 => 1900,
                    520.. => 1000,
                    _ => 2000,
                };
                (&mut self.year, base + year)
            }
        };
        if *slot != 0 && *slot != value {
            return Err(invalid(format!("conflicting values for \"{name}\" field in formatting string")));
        }
        *slot = value;
        input.skip(if is_counted && pattern.ordinal.is_some() { 2 } else { 0 });
        Ok(())
    }

    /// The year before 1 is 0.
    fn year(&self) -> i64 {
        let sign = if self.before_christ == 1 { -1 } else { 1 };
        let year = match (self.year, self.century * sign) {
            (0, 0) => 0,
            (0, century @ 1..) => century * 100 - 99,
            (0, century) => century * 100,
            (year, century) if century != 0 && self.is_short_year => {
                ((century.abs() - 1) * 100 + (year - 1).rem_euclid(100) + 1) * century.signum()
            }
            (year, _) => year * sign,
        };
        year + i64::from(year < 0)
    }

    fn day(&self) -> Result<i64> {
        let is_iso = self.is_iso == Some(true);
        let first_monday = |year| Day::numbered(Day::first_of(year, 1) + 3).monday();
        let parts = |number| {
            let day = Day::numbered(number);
            (day.year, day.month, day.day)
        };
        let (mut year, mut month, mut day) = (self.year(), 1, 1);
        if self.julian != 0 {
            (year, month, day) = parts(self.julian + Day::JULIAN_EPOCH);
        }
        if self.week != 0 && is_iso {
            (year, month, day) = parts(first_monday(year) + (self.week - 1) * 7 + (self.weekday - 1).max(0));
        }
        let day_of_year = if self.week != 0 && !is_iso { self.week * 7 - 6 } else { self.day_of_year };
        let given_day = if self.week_of_month != 0 { self.week_of_month * 7 - 6 } else { self.day };
        day = if given_day != 0 { given_day } else { day };
        month = if self.month != 0 { self.month } else { month };
        if day_of_year != 0 && (month <= 1 || day <= 1) {
            if year == 0 && self.before_christ == 0 {
                return Err(invalid("cannot calculate day of year without year information"));
            }
            let found = parts(if is_iso { first_monday(year) } else { Day::first_of(year, 1) } + day_of_year - 1);
            (year, month, day) = match found {
                _ if is_iso => found,
                (own, ..) if own != year => return Err(out_of_range("date/time field value")),
                _ => (year, if month > 1 { month } else { found.1 }, if day > 1 { day } else { found.2 }),
            };
        }
        // Without a year, Postgres lets a day run on into the next month.
        let has_year = self.year != 0 || self.century != 0 || self.julian != 0;
        let last = if has_year { Day::days_in_month(year, month) } else { 31 };
        if !(1..=12).contains(&month) || !(1..=last).contains(&day) {
            return Err(out_of_range("date/time field value"));
        }
        Ok(Day::first_of(year, month) + day - 1)
    }

    fn clock(&self) -> Result<i64> {
        let given = |value: i64, otherwise: i64| if value != 0 { value } else { otherwise };
        let mut hour = given(self.hour, self.second_of_day / 3600);
        if self.is_twelve_hour {
            if !(1..=12).contains(&hour) {
                return Err(invalid(format!("hour \"{hour}\" is invalid for the 12-hour clock")));
            }
            hour = hour % 12 + 12 * self.afternoon;
        }
        let (minute, second) =
            (given(self.minute, self.second_of_day / 60 % 60), given(self.second, self.second_of_day % 60));
        match (hour, minute, second, self.millis * 1000 + self.micros) {
            (0..24, 0..60, 0..60, micros @ 0..MICROS_PER_SECOND) => {
                Ok(((hour * 60 + minute) * 60 + second) * MICROS_PER_SECOND + micros)
            }
            _ => Err(out_of_range("date/time field value")),
        }
    }

    fn zone(&self) -> Result<Option<Zone>> {
        match (self.zone_sign, self.zone_hours, self.zone_minutes) {
            (0, ..) => Ok(None),
            (sign, hours @ 0..16, minutes @ 0..60) => {
                Ok(Some(Zone::Fixed((sign * (hours * 60 + minutes) * 60) as i32)))
            }
            _ => Err(SqlState::INVALID_ZONE_DISPLACEMENT.error("time zone displacement out of range")),
        }
    }
}
