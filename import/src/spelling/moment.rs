//! Dates and times. Postgres's own parser takes 01/02/2024 for January and drops what a type has no room for, so this
//! one gives every reading and every part, and the caller chooses.

use chrono::{Datelike, Month, NaiveDate, Weekday};
use millrace_types::time::{MICROS_PER_SECOND, Zone, date_from_unix};

use super::digits;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum DateOrder {
    /// Day first
    Dmy,
    /// Month first
    Mdy,
    /// Year first
    Ymd,
}

impl DateOrder {
    pub const ALL: [Self; 3] = [Self::Dmy, Self::Mdy, Self::Ymd];
}

#[derive(Debug)]
pub struct Moment {
    /// The date in each [`DateOrder`] that gives one, as Postgres counts days.
    pub dates: [Option<i32>; 3],
    pub clock: Option<Clock>,
    pub separator: char,
    pub is_iso: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Clock {
    pub micros: i64,
    /// It had more than six digits of a second.
    pub is_rounded: bool,
    pub zone: Option<Zone>,
}

fn letters(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().position(|byte| !byte.is_ascii_alphabetic()).unwrap_or(text.len()))
}

/// A number or a word, and what follows it.
fn part(text: &str) -> (&str, &str) {
    match digits(text) {
        ("", _) => letters(text),
        (number, rest) if ["st", "nd", "rd", "th"].contains(&letters(rest).0) => (number, &rest[2..]),
        found => found,
    }
}

fn gap(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take(2).take_while(|byte| b"-/., ".contains(byte)).count())
}

fn month_named(word: &str) -> Option<u32> {
    let word = if word.eq_ignore_ascii_case("sept") { "sep" } else { word };
    word.parse::<Month>().ok().map(|month| month.number_from_month())
}

fn date(year: &str, month: Option<u32>, day: &str) -> Option<i32> {
    let year = match (year.len(), year.parse::<i32>().ok()?) {
        (2, short @ ..70) => 2000 + short,
        (2, short) => 1900 + short,
        (4, year @ 1..) => year,
        _ => return None,
    };
    let date = NaiveDate::from_ymd_opt(year, month?, small(day)?)?;
    Some(date_from_unix(date.num_days_from_ce() - NaiveDate::default().num_days_from_ce()))
}

fn small(text: &str) -> Option<u32> {
    if text.len() <= 2 { text.parse().ok() } else { None }
}

impl Moment {
    pub fn read(text: &str) -> Option<Self> {
        if text.len() < 6 {
            return None;
        }
        let (word, after) = letters(text);
        let (first, rest) = part(if !word.is_empty() && word.parse::<Weekday>().is_ok() { gap(after).1 } else { text });
        let (first_gap, rest) = gap(rest);
        let (second, rest) = part(rest);
        let (second_gap, rest) = gap(rest);
        let (third, rest) = part(rest);
        let separator = first_gap.chars().next().unwrap_or(' ');
        let is_numeric = [first, second].iter().all(|part| part.starts_with(|c: char| c.is_ascii_digit()));
        let dates = match first.len() {
            _ if third.is_empty() => return None,
            4 if !is_numeric && month_named(first).is_none() => [date(first, month_named(second), third); 3],
            _ if !is_numeric => {
                [date(third, month_named(first), second).or_else(|| date(third, month_named(second), first)); 3]
            }
            _ if first_gap != second_gap || !"-/.".contains(separator) => return None,
            4 => [date(first, small(second), third); 3],
            // 1.2.10 is a version.
            length if separator != '/' && third.len() == 2 && length + second.len() < 4 => return None,
            _ => [(third, second, first), (third, first, second), (first, second, third)]
                .map(|(year, month, day)| date(year, small(month), day)),
        };
        let clock = match rest.strip_prefix(['T', ' ', ',']) {
            Some(clock) => Some(Clock::read(clock.trim_start())?),
            None if rest.is_empty() => None,
            None => return None,
        };
        let is_iso = is_numeric && first.len() == 4 && separator == '-';
        dates.iter().any(Option::is_some).then_some(Self { dates, clock, separator, is_iso })
    }
}

impl Clock {
    pub fn read(text: &str) -> Option<Self> {
        let two = |digits: &str| small(digits).filter(|value| digits.len() == 2 && *value < 60);
        let (hours, rest) = digits(text);
        let (minutes, rest) = digits(rest.strip_prefix(':')?);
        let (seconds, fraction, rest) = match rest.strip_prefix(':').map(digits) {
            Some((seconds, rest)) => {
                let (fraction, rest) = rest.strip_prefix(['.', ',']).map_or(("", rest), digits);
                (seconds, fraction, rest)
            }
            None => ("00", "", rest),
        };
        let (word, after) = letters(rest.trim_start());
        let is_afternoon = word.eq_ignore_ascii_case("pm");
        let (hours, rest) = match small(hours)? {
            hours if is_afternoon || word.eq_ignore_ascii_case("am") => {
                ((hours <= 12).then_some(hours % 12 + if is_afternoon { 12 } else { 0 })?, after.trim_start())
            }
            hours @ ..24 => (hours, rest.trim_start()),
            _ => return None,
        };
        let tenths_of_micros = fraction.bytes().chain([b'0'; 7]).take(7).fold(0, |n, d| n * 10 + i64::from(d - b'0'));
        let seconds = i64::from(hours * 3600 + two(minutes)? * 60 + two(seconds)?);
        Some(Self {
            micros: seconds * MICROS_PER_SECOND + (tenths_of_micros + 5) / 10,
            is_rounded: fraction.trim_end_matches('0').len() > 6,
            zone: if rest.is_empty() { None } else { Some(zone(rest)?) },
        })
    }
}

/// A name, or an offset. UTC+1 is east of Greenwich, as people mean it and POSIX does not.
pub fn zone(text: &str) -> Option<Zone> {
    let offset = text.strip_prefix("UTC").or_else(|| text.strip_prefix("GMT")).unwrap_or(text);
    let Some(unsigned) = offset.strip_prefix(['+', '-']) else {
        let is_name = text.contains('/') || (!text.is_empty() && letters(text).1.is_empty());
        return Zone::from_name(&text.to_ascii_lowercase()).filter(|_| is_name);
    };
    let (hours, minutes) = match digits(unsigned) {
        (both, "") if both.len() == 4 => both.split_at(2),
        (hours, "") => (hours, "0"),
        (hours, rest) => (hours, rest.strip_prefix(':')?),
    };
    let (hours @ ..16, minutes @ ..60) = (small(hours)?, small(minutes)?) else { return None };
    let seconds = (hours * 3600 + minutes * 60) as i32;
    Some(Zone::Fixed(if offset.starts_with('-') { -seconds } else { seconds }))
}
