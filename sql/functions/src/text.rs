//! Measuring, cutting and changing strings. Positions count characters in text, and bytes in a `bytea`.

use std::collections::HashMap;

use memchr::memmem;
use millrace_types::tuple::check_size;
use millrace_types::{Result, Scalar, SqlState};

use crate::arithmetic::for_types;
use crate::{Array, Call, Library, Raw};

/// Either kind of string.
#[derive(Clone, Copy)]
pub struct Units<'a> {
    pub bytes: &'a [u8],
    pub is_text: bool,
}

impl<'a> Call<'a> {
    pub(crate) fn units(&self, index: usize) -> Result<Units<'a>> {
        Ok(Units { bytes: self.bytes(index)?, is_text: self.types[index].scalar != Scalar::Bytea })
    }
}

impl<'a> Units<'a> {
    fn starts(self) -> impl Iterator<Item = usize> + 'a {
        (0..self.bytes.len()).filter(move |at| !self.is_text || self.bytes[*at] & 0xC0 != 0x80)
    }

    pub fn count(self) -> i64 {
        self.starts().count() as i64
    }

    /// The first `count` units, and the rest.
    pub fn split(self, count: i64) -> (Self, Self) {
        let (head, tail) = self.bytes.split_at(self.starts().nth(count.max(0) as usize).unwrap_or(self.bytes.len()));
        (Self { bytes: head, ..self }, Self { bytes: tail, ..self })
    }

    /// How many lie before a byte.
    pub fn before(self, byte: usize) -> i64 {
        Self { bytes: &self.bytes[..byte], ..self }.count()
    }
}

pub fn joined(pieces: &[&[u8]]) -> Result<Raw> {
    check_size(pieces.iter().map(|piece| piece.len()).sum()).map(|()| Raw(pieces.concat()))
}

/// One character for one, as the C library maps them.
pub fn lower(c: char) -> char {
    c.to_lowercase().next().unwrap_or(c)
}

pub fn upper(c: char) -> char {
    match (c.to_uppercase(), u32::from(c)) {
        (mut only, _) if only.len() == 1 => only.next(),
        (_, code @ 0x1F80..=0x1FAF) => char::from_u32(code | 8),
        (_, code @ (0x1FB3 | 0x1FC3 | 0x1FF3)) => char::from_u32(code + 9),
        _ => None,
    }
    .unwrap_or(c)
}

pub fn lowered(text: &str) -> String {
    if text.is_ascii() { text.to_ascii_lowercase() } else { text.chars().map(lower).collect() }
}

pub(crate) fn add(library: &mut Library) {
    add_measures(library);
    add_parts(library);
    add_changes(library);
}

fn add_measures(library: &mut Library) {
    let length = |call: &Call<'_>| match call.types[0].scalar {
        Scalar::Bytea => Ok(call.bytes(0)?.len()),
        Scalar::Char(_) => Ok(call.text(0)?.trim_end_matches(' ').chars().count()),
        _ => Ok(call.text(0)?.chars().count()),
    };
    library.add_each(&["length(text) -> int4", "length(bpchar) -> int4", "length(bytea) -> int4"], length);
    library.add_each(&["char_length(text) -> int4", "char_length(bpchar) -> int4"], length);
    library.add_each(&["character_length(text) -> int4", "character_length(bpchar) -> int4"], length);
    library.add_each(
        &["octet_length(text) -> int4", "octet_length(bpchar) -> int4", "octet_length(bytea) -> int4"],
        |call| Ok(call.bytes(0)?.len()),
    );
    library.add_each(&["bit_length(text) -> int4", "bit_length(bytea) -> int4"], |call| Ok(8 * call.bytes(0)?.len()));
    library.add_each(
        &["position(text, text) -> int4", "position(bytea, bytea) -> int4", "strpos(text, text) -> int4"],
        |call| {
            let string = call.units(0)?;
            Ok(memmem::find(string.bytes, call.bytes(1)?).map_or(0, |at| string.before(at) + 1))
        },
    );
    library.add_each(&["starts_with(text, text) -> bool", "^@(text, text) -> bool"], |call| {
        Ok(call.bytes(0)?.starts_with(call.bytes(1)?))
    });
    library.add("ascii(text) -> int4", |call| Ok(call.text(0)?.chars().next().map_or(0, u32::from)));
}

fn add_parts(library: &mut Library) {
    library.add_each(for_types!(["text", "bytea"]("substr(", ", int4) -> ")), substring);
    library.add_each(for_types!(["text", "bytea"]("substr(", ", int4, int4) -> ")), substring);
    library.add_each(for_types!(["text", "bytea"]("substring(", ", int4) -> ")), substring);
    library.add_each(for_types!(["text", "bytea"]("substring(", ", int4, int4) -> ")), substring);
    library.add("left(text, int4) -> text", |call| {
        let (string, count) = (call.units(0)?, call.int(1)?);
        joined(&[string.split(if count < 0 { string.count() + count } else { count }).0.bytes])
    });
    library.add("right(text, int4) -> text", |call| {
        // Postgres negates the count in 32 bits, and so takes the least one to skip nothing.
        let (string, count) = (call.units(0)?, call.int(1)?);
        joined(&[string.split(if count < 0 { (-count as i32).into() } else { string.count() - count }).1.bytes])
    });
    library.add_each(&["btrim(text, text = ' ') -> text", "btrim(bytea, bytea) -> bytea"], |c| trim(c, [true, true]));
    library.add_each(&["ltrim(text, text = ' ') -> text", "ltrim(bytea, bytea) -> bytea"], |c| trim(c, [true, false]));
    library.add_each(&["rtrim(text, text = ' ') -> text", "rtrim(bytea, bytea) -> bytea"], |c| trim(c, [false, true]));
    library.add("split_part(text, text, int4) -> text", |call| {
        let (parts, place) = (|| split(call), call.int(2)?);
        let index = match place {
            0 => return Err(SqlState::INVALID_PARAMETER_VALUE.error("field position must not be zero")),
            1.. => place - 1,
            _ => parts()?.count() as i64 + place,
        };
        Ok(parts()?.nth(index.try_into().unwrap_or(usize::MAX)).unwrap_or_default().to_owned())
    });
    library.add_each(
        &[
            "lax string_to_array(text, text) -> text[]",
            "lax string_to_array(text, text, text) -> text[]",
            "lax string_to_table(text, text) -> setof text",
            "lax string_to_table(text, text, text) -> setof text",
        ],
        |call| {
            let null = call.values.get(2).copied().flatten();
            let parts =
                || Array(split(call)?.map(|part| (Some(part.as_bytes()) != null).then_some(part))).encoded(call);
            (!call.is_null(0)).then(parts).transpose()
        },
    );
}

fn add_changes(library: &mut Library) {
    library.add_each(for_types!(["text", "bytea"]("||(", ", ", ") -> ")), |c| joined(&[c.bytes(0)?, c.bytes(1)?]));
    library.add_each(&["||(text, anynonarray) -> text", "||(anynonarray, text) -> text"], |call| {
        joined(&[call.cast_to_text(0)?.as_bytes(), call.cast_to_text(1)?.as_bytes()])
    });
    library.add_each(for_types!(["text", "bytea"]("overlay(", ", ", ", int4) -> ")), overlay);
    library.add_each(for_types!(["text", "bytea"]("overlay(", ", ", ", int4, int4) -> ")), overlay);
    library.add("lower(text) -> text", |call| Ok(lowered(call.text(0)?)));
    library.add("upper(text) -> text", |call| Ok(String::from_iter(call.text(0)?.chars().map(upper))));
    library.add("initcap(text) -> text", |call| {
        let mut is_in_word = false;
        Ok(String::from_iter(call.text(0)?.chars().map(|c| {
            let is_letter = c.is_alphabetic() || c.is_ascii_digit();
            if std::mem::replace(&mut is_in_word, is_letter) { lower(c) } else { upper(c) }
        })))
    });
    library.add("reverse(text) -> text", |call| Ok(String::from_iter(call.text(0)?.chars().rev())));
    library
        .add("lpad(text, int4, text = ' ') -> text", |call| pad(call).map(|(kept, fill)| Raw([&fill, kept].concat())));
    library
        .add("rpad(text, int4, text = ' ') -> text", |call| pad(call).map(|(kept, fill)| Raw([kept, &fill].concat())));
    library.add("repeat(text, int4) -> text", |call| {
        let (text, times) = (call.bytes(0)?, call.int(1)?.max(0) as usize);
        check_size(text.len() * times).map(|()| Raw(text.repeat(times)))
    });
    library.add("replace(text, text, text) -> text", |call| {
        let (text, from, to) = (call.text(0)?, call.text(1)?, call.text(2)?);
        if from.is_empty() {
            return Ok(text.to_owned());
        }
        if to.len() > from.len() {
            check_size(text.len() + text.matches(from).count() * (to.len() - from.len()))?;
        }
        Ok(text.replace(from, to))
    });
    library.add("translate(text, text, text) -> text", |call| {
        let (mut map, mut to) = (HashMap::new(), call.text(2)?.chars());
        for from in call.text(1)?.chars() {
            map.entry(from).or_insert(to.next());
        }
        let text = String::from_iter(call.text(0)?.chars().filter_map(|c| map.get(&c).copied().unwrap_or(Some(c))));
        check_size(text.len()).map(|()| text)
    });
    library.add("chr(int4) -> text", |call| match call.int(0)? {
        ..0 => Err(SqlState::INVALID_PARAMETER_VALUE.error("character number must be positive")),
        0 => Err(SqlState::LIMIT_EXCEEDED.error("null character not permitted")),
        code => char::from_u32(code as u32).map(String::from).ok_or_else(|| {
            SqlState::LIMIT_EXCEEDED.error(format!("requested character not valid for encoding: {code}"))
        }),
    });
}

fn check_length(length: i64) -> Result<i64> {
    if length < 0 { Err(SqlState::SUBSTRING_ERROR.error("negative substring length not allowed")) } else { Ok(length) }
}

fn substring(call: &Call<'_>) -> Result<Raw> {
    let (mut string, skipped) = (call.units(0)?, call.int(1)? - 1);
    if !call.is_null(2) {
        string = string.split(skipped + check_length(call.int(2)?)?).0;
    }
    joined(&[string.split(skipped).1.bytes])
}

fn overlay(call: &Call<'_>) -> Result<Raw> {
    let (string, inserted, kept) = (call.units(0)?, call.units(1)?, check_length(call.int(2)? - 1)?);
    let resumed = kept + if call.is_null(3) { inserted.count() } else { call.int(3)? };
    if resumed >= i32::MAX.into() {
        return Err(SqlState::NUMERIC_OUT_OF_RANGE.error("integer out of range"));
    }
    joined(&[string.split(kept).0.bytes, inserted.bytes, string.split(resumed).1.bytes])
}

fn trim(call: &Call<'_>, [start, end]: [bool; 2]) -> Result<Raw> {
    if call.units(0)?.is_text {
        let (text, set) = (call.text(0)?, call.text(1)?);
        let text = text.trim_start_matches(|c| start && set.contains(c)).trim_end_matches(|c| end && set.contains(c));
        return Ok(Raw(text.into()));
    }
    let (bytes, set) = (call.bytes(0)?, call.bytes(1)?);
    let bytes = &bytes[bytes.iter().take_while(|byte| start && set.contains(byte)).count()..];
    Ok(Raw(bytes[..bytes.len() - bytes.iter().rev().take_while(|byte| end && set.contains(byte)).count()].into()))
}

/// What is kept of the string, and the filling.
fn pad<'a>(call: &Call<'a>) -> Result<(&'a [u8], Vec<u8>)> {
    let (length, fill) = (call.int(1)?.max(0), call.units(2)?);
    let kept = call.units(0)?.split(length).0;
    let (missing, each) = (length - kept.count(), fill.count().max(1));
    check_size(kept.bytes.len() + (missing / each) as usize * fill.bytes.len())?;
    let mut filling = fill.bytes.repeat((missing / each) as usize);
    filling.extend(fill.split(missing % each).0.bytes);
    Ok((kept.bytes, filling))
}

/// The first argument at the second: not at all if that is empty, and into characters if it is NULL.
fn split<'a>(call: &Call<'a>) -> Result<Box<dyn Iterator<Item = &'a str> + 'a>> {
    let text = call.text(0)?;
    Ok(match call.values[1] {
        _ if text.is_empty() => Box::new(std::iter::empty()),
        None => Box::new(text.split_inclusive(|_| true)),
        Some([]) => Box::new(std::iter::once(text)),
        Some(_) => Box::new(text.split(call.text(1)?)),
    })
}
