//! `LIKE`, and the rewriting of its patterns and of those of `SIMILAR TO`.

use millrace_types::{Error, Result, SqlState};

use crate::text::{Units, lowered};
use crate::{Call, Library, Raw};

/// An operator that tests a string against a pattern.
macro_rules! on_strings {
    ($symbol:literal) => {
        &[
            concat!($symbol, "(text, text) -> bool"),
            concat!($symbol, "(name, text) -> bool"),
            concat!($symbol, "(bpchar, text) -> bool"),
        ]
    };
}
pub(crate) use on_strings;

pub fn add(library: &mut Library) {
    let exact = |call: &Call<'_>| like(call.units(0)?, call.bytes(1)?);
    let folded = |call: &Call<'_>| {
        like(Units { bytes: lowered(call.text(0)?).as_bytes(), is_text: true }, lowered(call.text(1)?).as_bytes())
    };
    library.add_each(on_strings!("~~"), exact);
    library.add_each(on_strings!("!~~"), move |call| Ok(!exact(call)?));
    library.add_each(on_strings!("~~*"), folded);
    library.add_each(on_strings!("!~~*"), move |call| Ok(!folded(call)?));
    library.add("~~(bytea, bytea) -> bool", exact);
    library.add("!~~(bytea, bytea) -> bool", move |call| Ok(!exact(call)?));
    library.add_each(&["like_escape(text, text) -> text", "like_escape(bytea, bytea) -> bytea"], like_escape);
    library.add("similar_to_escape(text, text = '\\') -> text", |call| similar_to_regex(call.text(0)?, call.text(1)?));
}

/// After a mismatch only the latest `%` need take more.
fn like(string: Units<'_>, pattern: &[u8]) -> Result<bool> {
    let skip_one = |bytes| Units { bytes, ..string }.split(1).1.bytes;
    let (mut text, mut rest, mut retry) = (string.bytes, pattern, None);
    while let [byte, after @ ..] = text {
        (text, rest) = match rest {
            [b'%'] => return Ok(true),
            [b'%', more @ ..] => *retry.insert((text, more)),
            [b'_', more @ ..] => (skip_one(text), more),
            [b'\\'] => {
                return Err(SqlState::INVALID_ESCAPE_SEQUENCE.error("LIKE pattern must not end with escape character"));
            }
            [b'\\', wanted, more @ ..] if wanted == byte => (after, more),
            [wanted, more @ ..] if wanted == byte && *wanted != b'\\' => (after, more),
            _ => {
                let Some((from, more)) = retry else { return Ok(false) };
                let from = match more {
                    [] | [b'%' | b'_' | b'\\', ..] => skip_one(from),
                    [first, ..] => memchr::memchr(*first, &from[1..]).map_or(&[][..], |at| &from[at + 1..]),
                };
                *retry.insert((from, more))
            }
        };
    }
    Ok(rest.iter().all(|byte| *byte == b'%'))
}

fn long_escape() -> Error {
    SqlState::INVALID_ESCAPE_SEQUENCE.error("invalid escape string").with_hint("It must be empty or one character.")
}

/// Gives the pattern with backslash as its escape.
fn like_escape(call: &Call<'_>) -> Result<Raw> {
    let (mut rest, escape) = (call.units(0)?, call.units(1)?);
    if escape.count() > 1 {
        return Err(long_escape());
    }
    let (mut out, mut is_escaped) = (Vec::new(), false);
    while !rest.bytes.is_empty() {
        let unit;
        (unit, rest) = rest.split(1);
        out.extend(match unit.bytes {
            unit if is_escaped => unit,
            unit if unit == escape.bytes => b"\\",
            b"\\" => b"\\\\",
            unit => unit,
        });
        is_escaped = !is_escaped && unit.bytes == escape.bytes;
    }
    Ok(Raw(out))
}

/// Escaped double quotes mark the part that `substring` returns.
pub fn similar_to_regex(pattern: &str, escape: &str) -> Result<String> {
    if escape.chars().count() > 1 {
        return Err(long_escape());
    }
    let (mut out, mut chars) = (String::from("^(?:"), pattern.chars());
    let mut markers = ["){1,1}?(", "){1,1}(?:"].into_iter();
    let (mut brackets, mut opened_at) = (0, 0);
    while let Some(c) = chars.next() {
        match c {
            _ if escape.starts_with(c) => match chars.next() {
                Some('"') if brackets == 0 => {
                    let message = "SQL regular expression may not contain more than two escape-double-quote separators";
                    out += markers.next().ok_or_else(|| SqlState::INVALID_USE_OF_ESCAPE.error(message))?;
                }
                Some(escaped) => out.extend(['\\', escaped]),
                None => {}
            },
            '\\' => out += "\\\\",
            '[' => {
                out.push(c);
                opened_at = if brackets == 0 { out.len() } else { opened_at };
                brackets += 1;
            }
            _ if brackets > 0 => {
                brackets -= i32::from(c == ']' && !matches!(&out[opened_at..], "" | "^"));
                out.push(c);
            }
            '%' => out += ".*",
            '_' => out.push('.'),
            '(' => out += "(?:",
            '.' | '^' | '$' => out.extend(['\\', c]),
            _ => out.push(c),
        }
    }
    Ok(out + ")$")
}
