//! One-dimensional arrays whose first index is 1.

use std::iter::Peekable;
use std::str::Chars;

use crate::codec::{self, is_space, trim};
use crate::error::excerpt;
use crate::tuple::{Field, check_size, put_field, put_with, take_field};
use crate::{Context, Error, Result, Scalar, SqlState};

/// Appends an array. `write` appends each element with its length, as in a tuple.
pub fn encode(element: Scalar, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<()> {
    let start = out.len();
    out.extend_from_slice(&[0; 20]);
    write(out)?;
    let (mut rest, mut count, mut has_null) = (&out[start + 20..], 0u32, false);
    while let Some(field) = take_field(&mut rest) {
        count += 1;
        has_null |= field.is_none();
    }
    let header = [count.min(1), has_null.into(), element.oid(), count, 1].map(u32::to_be_bytes);
    out[start..start + 20].copy_from_slice(header.as_flattened());
    if count == 0 {
        out.truncate(start + 12);
    }
    Ok(())
}

pub fn from_fields<'a>(element: Scalar, mut fields: impl Iterator<Item = Field<'a>>) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    encode(element, &mut out, |out| {
        fields.try_for_each(|field| {
            put_field(out, field);
            check_size(out.len())
        })
    })?;
    Ok(out)
}

pub fn elements(bytes: &[u8]) -> Result<Vec<Field<'_>>> {
    let invalid = || Error::invalid_binary("array");
    let word = |index: usize| bytes.as_chunks().0.get(index).map(|word| i32::from_be_bytes(*word)).ok_or_else(invalid);
    let (count, mut rest) = match word(0)? {
        0 if bytes.len() == 12 => return Ok(Vec::new()),
        1 if word(4)? == 1 || word(3)? == 0 => (word(3)?, &bytes[20..]),
        1..=6 => return Err(other_shape()),
        _ => return Err(invalid()),
    };
    let fields = (0..count).map(|_| take_field(&mut rest).ok_or_else(invalid)).collect::<Result<_>>()?;
    if rest.is_empty() && count >= 0 { Ok(fields) } else { Err(invalid()) }
}

/// Appends an array of what `convert` appends for each element that is not NULL.
pub fn map(
    bytes: &[u8],
    to: Scalar,
    out: &mut Vec<u8>,
    mut convert: impl FnMut(&[u8], &mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    encode(to, out, |out| {
        for element in elements(bytes)? {
            match element {
                Some(value) => put_with(out, |out| convert(value, out))?,
                None => put_field(out, None),
            }
        }
        Ok(())
    })
}

pub fn other_shape() -> Error {
    Error::unsupported("an array of several dimensions, or one that does not start at 1,", "Use jsonb for nested data.")
}

pub(crate) fn parse_binary(element: Scalar, bytes: &[u8], context: &Context, out: &mut Vec<u8>) -> Result<()> {
    if let Some(oid) = bytes.as_chunks().0.get(2).map(|oid| u32::from_be_bytes(*oid))
        && oid != element.oid()
    {
        let message = format!("binary data has array element type {oid} instead of expected {}", element.oid());
        return Err(SqlState::DATATYPE_MISMATCH.error(message));
    }
    map(bytes, element, out, |value, out| codec::parse_binary(element.into(), value, context, out))
}

pub(crate) fn parse_text(element: Scalar, text: &str, context: &Context, out: &mut Vec<u8>) -> Result<()> {
    let malformed = || SqlState::INVALID_TEXT.error(format!("malformed array literal: \"{}\"", excerpt(text)));
    let mut trimmed = trim(text);
    // Bounds may come first, as in `[1:2]={a,b}`.
    let mut count = None;
    if let Some((bounds, rest)) = trimmed.strip_prefix('[').and_then(|rest| rest.split_once('=')) {
        let last = trim(bounds).strip_suffix(']').ok_or_else(malformed)?;
        count = Some(last.strip_prefix("1:").unwrap_or(last).parse::<usize>().map_err(|_| other_shape())?);
        trimmed = trim(rest);
    }
    let inner = trimmed.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).ok_or_else(malformed)?;
    if trim(inner).starts_with('{') {
        return Err(other_shape());
    }
    encode(element, out, |out| {
        let mut chars = inner.chars().peekable();
        let (mut more, mut taken) = (!trim(inner).is_empty(), 0);
        while more {
            taken += 1;
            match take_element(&mut chars).ok_or_else(malformed)? {
                Some(value) => put_with(out, |out| codec::parse_text(element.into(), &value, context, out))?,
                None => put_field(out, None),
            }
            more = match chars.find(|c| !is_space(*c)) {
                Some(',') => true,
                None => false,
                Some(_) => return Err(malformed()),
            };
        }
        if count.is_some_and(|count| count != taken) { Err(malformed()) } else { Ok(()) }
    })
}

/// The outer `None` is a syntax error, and the inner one NULL.
fn take_element(chars: &mut Peekable<Chars<'_>>) -> Option<Option<String>> {
    while chars.next_if(|c| is_space(*c)).is_some() {}
    let mut value = String::new();
    if chars.next_if_eq(&'"').is_some() {
        loop {
            match chars.next()? {
                '"' => return Some(Some(value)),
                '\\' => value.push(chars.next()?),
                c => value.push(c),
            }
        }
    }
    let (mut kept, mut escaped) = (0, false);
    while let Some(c) = chars.next_if(|c| *c != ',') {
        match c {
            '{' | '}' | '"' => return None,
            '\\' => {
                value.push(chars.next()?);
                escaped = true;
            }
            _ => value.push(c),
        }
        if !is_space(c) {
            kept = value.len();
        }
    }
    value.truncate(kept);
    (kept > 0).then(|| (escaped || !value.eq_ignore_ascii_case("null")).then_some(value))
}

pub(crate) fn format_text(element: Scalar, bytes: &[u8], context: &Context, out: &mut Vec<u8>) -> Result<()> {
    let mut text = Vec::new();
    out.push(b'{');
    for (index, field) in elements(bytes)?.into_iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        let Some(value) = field else {
            out.extend_from_slice(b"NULL");
            continue;
        };
        text.clear();
        codec::format_text(element.into(), value, context, &mut text)?;
        let special = |byte: &u8| b"{},\"\\".contains(byte) || is_space(char::from(*byte));
        if !text.is_empty() && !text.eq_ignore_ascii_case(b"null") && !text.iter().any(special) {
            out.extend_from_slice(&text);
            continue;
        }
        out.push(b'"');
        for &byte in &text {
            if matches!(byte, b'"' | b'\\') {
                out.push(b'\\');
            }
            out.push(byte);
        }
        out.push(b'"');
    }
    out.push(b'}');
    Ok(())
}
