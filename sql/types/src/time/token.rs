//! Cutting the text of a date, a time or an interval into fields, at the places where Postgres does.

use crate::codec::is_space;

/// What is wrong with input.
pub enum Fault {
    Syntax,
    Range,
    Offset,
    Zone(String),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// `12`, `12.5`.
    Number,
    /// `12:30:15.5`.
    Clock,
    /// `2020-01-31`, `jan-31`, `europe/paris`, `utc+3`.
    Joined,
    Word,
    /// `+05:30`, `-1.5`, `-1-6`, `-infinity`. The text does not hold the sign.
    Signed(i64),
}

/// Over text in lower case.
pub struct Tokens<'a>(pub &'a str);

impl<'a> Iterator for Tokens<'a> {
    type Item = Result<(Kind, &'a str), Fault>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut text =
            self.0.trim_start_matches(|c: char| is_space(c) || c.is_ascii_punctuation() && !"+-.".contains(c));
        let first = *text.as_bytes().first()?;
        if matches!(first, b'+' | b'-') {
            text = text[1..].trim_start_matches(is_space);
        }
        let Some((kind, length)) = measure(first, text.as_bytes()) else { return Some(Err(Fault::Syntax)) };
        self.0 = &text[length..];
        Some(Ok((kind, &text[..length])))
    }
}

fn measure(first: u8, text: &[u8]) -> Option<(Kind, usize)> {
    let run = |from: usize, class: fn(&u8) -> bool, marks: &[u8]| {
        from + text[from..].iter().take_while(|byte| class(byte) || marks.contains(byte)).count()
    };
    let (digit, letter, either) = (u8::is_ascii_digit, u8::is_ascii_lowercase, u8::is_ascii_alphanumeric);
    Some(match first {
        b'0'..=b'9' => match (run(0, digit, b""), &text[run(0, digit, b"")..]) {
            (end, [b':', ..]) => (Kind::Clock, run(end, digit, b":.")),
            (end, [mark @ (b'-' | b'/' | b'.'), b'0'..=b'9', ..]) => match run(end + 1, digit, b"") {
                end if text.get(end) == Some(mark) => (Kind::Joined, run(end, digit, &[*mark])),
                end => (if *mark == b'.' { Kind::Number } else { Kind::Joined }, end),
            },
            (end, [mark @ (b'-' | b'/' | b'.'), ..]) => (Kind::Joined, run(end, either, &[*mark])),
            (end, _) => (Kind::Number, end),
        },
        b'.' => (Kind::Number, run(1, digit, b"")),
        b'a'..=b'z' => {
            let (word, rest) = text.split_at(run(0, letter, b""));
            match rest.first() {
                Some(b'+' | b'0'..=b'9') if super::parse::is_keyword(word) => (Kind::Word, word.len()),
                Some(b'+' | b'0'..=b'9' | b'-' | b'/' | b'.') => (Kind::Joined, run(0, either, b"+-/_.:")),
                _ => (Kind::Word, word.len()),
            }
        }
        b'+' | b'-' => {
            let length = if text.first()?.is_ascii_digit() { run(0, digit, b":.-") } else { run(0, letter, b"") };
            (length > 0).then_some((Kind::Signed(if first == b'-' { -1 } else { 1 }), length))?
        }
        _ => return None,
    })
}

/// No digits at all are 0.
pub fn whole_number(digits: &str) -> Result<i64, Fault> {
    digits.bytes().try_fold(0i64, |sum, byte| {
        let digit = char::from(byte).to_digit(10).ok_or(Fault::Syntax)?;
        sum.checked_mul(10).and_then(|sum| sum.checked_add(digit.into())).ok_or(Fault::Range)
    })
}

/// The microseconds of the digits after a decimal point.
pub fn fraction_micros(digits: &str) -> Result<i64, Fault> {
    if let Some(missing) = 6usize.checked_sub(digits.len()) {
        return Ok(whole_number(digits)? * 10i64.pow(missing as u32));
    }
    let fraction: f64 = format!("0.{digits}").parse().map_err(|_| Fault::Syntax)?;
    Ok((fraction * 1e6).round_ties_even() as i64)
}

/// The microseconds of `H:M`, `H:M:S[.F]` or `M:S.F`, with any number of hours.
pub fn clock_micros(clock: &str) -> Result<i64, Fault> {
    let (whole, fraction) = clock.split_once('.').map_or((clock, None), |(whole, fraction)| (whole, Some(fraction)));
    let mut parts = whole.split(':');
    let [hours, minutes, seconds] = match [parts.next(), parts.next(), parts.next(), parts.next()] {
        [Some(hours), Some(minutes), Some(seconds), None] => [hours, minutes, seconds],
        [Some(minutes), Some(seconds), None, _] if fraction.is_some() => ["", minutes, seconds],
        [Some(hours), Some(minutes), None, _] => [hours, minutes, ""],
        _ => return Err(Fault::Syntax),
    };
    let (hours, fraction) = (whole_number(hours)?, fraction_micros(fraction.unwrap_or(""))?);
    let (minutes @ 0..60, seconds @ 0..=60) = (whole_number(minutes)?, whole_number(seconds)?) else {
        return Err(Fault::Range);
    };
    let within_hour = (minutes * 60 + seconds) * super::MICROS_PER_SECOND + fraction;
    hours.checked_mul(super::MICROS_PER_HOUR).and_then(|micros| micros.checked_add(within_hour)).ok_or(Fault::Range)
}
