//! Text and binary input, and text output, for every type.

use std::num::IntErrorKind;

use crate::error::excerpt;
use crate::numeric::Numeric;
use crate::time::{self, Interval, Zone};
use crate::{Error, Result, Scalar, SqlState, Type, array, float, json, record, system};

const JSONB_VERSION: u8 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text,
    Binary,
}

/// What reading or printing a value can depend on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Context {
    pub zone: Zone,
    /// What `'now'` means, as a `timestamptz`.
    pub now: i64,
    pub max_nesting: usize,
}

impl Default for Context {
    fn default() -> Self {
        Self { zone: Zone::UTC, now: 0, max_nesting: 1000 }
    }
}

/// Checks that bytes are text that Postgres could hold: UTF-8 with no NUL.
#[inline]
pub fn utf8(bytes: &[u8]) -> Result<&str> {
    match simdutf8::basic::from_utf8(bytes) {
        Ok(text) if memchr::memchr(0, bytes).is_none() => Ok(text),
        _ => {
            let bad = std::str::from_utf8(bytes).map_or_else(|error| bytes[error.valid_up_to()], |_| 0);
            Err(SqlState::INVALID_ENCODING.error(format!("invalid byte sequence for encoding \"UTF8\": 0x{bad:02x}")))
        }
    }
}

/// The bytes of a fixed-size value.
#[inline]
pub fn fixed<const N: usize>(bytes: &[u8]) -> Result<[u8; N]> {
    bytes.try_into().map_err(|_| {
        SqlState::INVALID_BINARY.error(format!("incorrect binary data format: {} bytes, not {N}", bytes.len()))
    })
}

pub(crate) fn trim(text: &str) -> &str {
    text.trim_matches(is_space)
}

pub(crate) fn is_space(c: char) -> bool {
    matches!(c, ' ' | '\t'..='\r')
}

/// Appends the binary encoding of a value given as text.
pub fn parse_text(ty: Type, text: &str, context: &Context, out: &mut Vec<u8>) -> Result<()> {
    if ty.is_array {
        return array::parse_text(ty.scalar, text, context, out);
    }
    match ty.scalar {
        Scalar::Bool => out.push(parse_bool(text).ok_or_else(|| Error::invalid_text("boolean", text))?.into()),
        Scalar::Int2 => out.extend_from_slice(&parse_integer::<i16>(ty, text)?.to_be_bytes()),
        Scalar::Int4 => out.extend_from_slice(&parse_integer::<i32>(ty, text)?.to_be_bytes()),
        Scalar::Int8 => out.extend_from_slice(&parse_integer::<i64>(ty, text)?.to_be_bytes()),
        Scalar::Float4 => out.extend_from_slice(&float::parse::<f32>(ty, text)?.to_be_bytes()),
        Scalar::Float8 => out.extend_from_slice(&float::parse::<f64>(ty, text)?.to_be_bytes()),
        Scalar::Numeric(limits) => Numeric::parse(text)?.fit(limits)?.encode(out),
        Scalar::Text | Scalar::Varchar(_) | Scalar::Char(_) => put_string(ty.scalar, text, out)?,
        Scalar::Bytea => parse_bytea(text, out)?,
        Scalar::Date => out.extend_from_slice(&time::parse_date(text, context)?.to_be_bytes()),
        Scalar::Time(digits) => put_micros(time::parse_time(text, context)?, digits, out)?,
        Scalar::Timestamp(digits) => put_micros(time::parse_timestamp(text, context)?, digits, out)?,
        Scalar::Timestamptz(digits) => put_micros(time::parse_timestamptz(text, context)?, digits, out)?,
        Scalar::Interval => Interval::parse(text)?.encode(out),
        Scalar::Uuid => parse_uuid(text, out)?,
        Scalar::Json => {
            json::validate(text, context.max_nesting)?;
            out.extend_from_slice(text.as_bytes());
        }
        Scalar::Jsonb => {
            out.push(JSONB_VERSION);
            json::normalize(text, context.max_nesting, out)?;
        }
        Scalar::ExactNumeric => Numeric::parse(text)?.encode(out),
        other => system::parse_text(other, text, context, out)?,
    }
    Ok(())
}

/// Checks a value that a client sent in binary, and appends its canonical encoding.
pub fn parse_binary(ty: Type, bytes: &[u8], context: &Context, out: &mut Vec<u8>) -> Result<()> {
    if ty.is_array {
        return array::parse_binary(ty.scalar, bytes, context, out);
    }
    match ty.scalar {
        Scalar::Bool => out.push((fixed::<1>(bytes)? != [0]).into()),
        Scalar::Int2 => out.extend_from_slice(&fixed::<2>(bytes)?),
        Scalar::Int4 | Scalar::Float4 => out.extend_from_slice(&fixed::<4>(bytes)?),
        Scalar::Int8 | Scalar::Float8 => out.extend_from_slice(&fixed::<8>(bytes)?),
        Scalar::Uuid => out.extend_from_slice(&fixed::<16>(bytes)?),
        Scalar::Numeric(limits) => Numeric::decode(bytes)?.fit(limits)?.encode(out),
        Scalar::Text | Scalar::Varchar(_) | Scalar::Char(_) | Scalar::Json => {
            parse_text(ty, utf8(bytes)?, context, out)?;
        }
        Scalar::Bytea => out.extend_from_slice(bytes),
        Scalar::Date => {
            time::check_date(i32::from_be_bytes(fixed(bytes)?))?;
            out.extend_from_slice(bytes);
        }
        Scalar::Time(digits) => put_micros(time::check_time(i64::from_be_bytes(fixed(bytes)?))?, digits, out)?,
        Scalar::Timestamp(digits) | Scalar::Timestamptz(digits) => {
            put_micros(time::check_timestamp(i64::from_be_bytes(fixed(bytes)?))?, digits, out)?;
        }
        Scalar::Interval => Interval::decode(bytes)?.encode(out),
        Scalar::Jsonb => parse_text(ty, utf8(jsonb_text(bytes)?)?, context, out)?,
        Scalar::ExactNumeric => Numeric::decode(bytes)?.encode(out),
        other => system::parse_binary(other, bytes, context, out)?,
    }
    Ok(())
}

/// Appends a value as Postgres prints it.
pub fn format_text(ty: Type, bytes: &[u8], context: &Context, out: &mut Vec<u8>) -> Result<()> {
    if ty.is_array {
        return array::format_text(ty.scalar, bytes, context, out);
    }
    let micros = || fixed(bytes).map(i64::from_be_bytes);
    match ty.scalar {
        Scalar::Bool => out.push(if bytes == [0] { b'f' } else { b't' }),
        Scalar::Int2 | Scalar::Int4 | Scalar::Int8 => {
            out.extend_from_slice(itoa::Buffer::new().format(integer(bytes)?).as_bytes());
        }
        Scalar::Float4 => float::format(f32::from_be_bytes(fixed(bytes)?), out),
        Scalar::Float8 => float::format(f64::from_be_bytes(fixed(bytes)?), out),
        Scalar::Numeric(_) | Scalar::ExactNumeric => Numeric::decode(bytes)?.format(out),
        Scalar::Text | Scalar::Varchar(_) | Scalar::Char(_) | Scalar::Json => out.extend_from_slice(bytes),
        Scalar::Jsonb => out.extend_from_slice(jsonb_text(bytes)?),
        Scalar::Bytea => {
            out.extend_from_slice(b"\\x");
            let digit = |nibble: u8| b"0123456789abcdef"[usize::from(nibble)];
            out.extend(bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]));
        }
        Scalar::Date => time::format_date(i32::from_be_bytes(fixed(bytes)?), out),
        Scalar::Time(_) => time::format_time(micros()?.unsigned_abs(), out),
        Scalar::Timestamp(_) => time::format_timestamp(micros()?, None, out),
        Scalar::Timestamptz(_) => time::format_timestamp(micros()?, Some(context.zone), out),
        Scalar::Interval => Interval::decode(bytes)?.format(out),
        Scalar::Uuid => {
            let uuid = uuid::Uuid::from_bytes(fixed(bytes)?);
            out.extend_from_slice(uuid.hyphenated().encode_lower(&mut [0; 36]).as_bytes());
        }
        Scalar::Record => record::format_text(bytes, context, out)?,
        other => system::format_text(other, bytes, context, out)?,
    }
    Ok(())
}

/// An integer of any width.
pub fn integer(bytes: &[u8]) -> Result<i64> {
    Ok(match bytes.len() {
        2 => i16::from_be_bytes(fixed(bytes)?).into(),
        4 => i32::from_be_bytes(fixed(bytes)?).into(),
        _ => i64::from_be_bytes(fixed(bytes)?),
    })
}

pub(crate) fn jsonb_text(bytes: &[u8]) -> Result<&[u8]> {
    bytes.strip_prefix(&[JSONB_VERSION]).ok_or_else(|| Error::invalid_binary("jsonb"))
}

/// Rounding may carry the last timestamp out of range.
pub(crate) fn put_micros(micros: i64, digits: Option<u8>, out: &mut Vec<u8>) -> Result<()> {
    out.extend_from_slice(&time::check_timestamp(time::round_micros(micros, digits))?.to_be_bytes());
    Ok(())
}

pub fn parse_bool(text: &str) -> Option<bool> {
    let word = trim(text).to_ascii_lowercase();
    match word.as_str() {
        "1" | "on" => Some(true),
        "0" | "of" | "off" => Some(false),
        "" => None,
        word if "true".starts_with(word) || "yes".starts_with(word) => Some(true),
        word if "false".starts_with(word) || "no".starts_with(word) => Some(false),
        _ => None,
    }
}

#[inline]
pub(crate) fn parse_integer<T: std::str::FromStr<Err = std::num::ParseIntError>>(ty: Type, text: &str) -> Result<T> {
    text.parse().or_else(|_| trim(text).parse::<T>()).map_err(|error| match error.kind() {
        IntErrorKind::PosOverflow | IntErrorKind::NegOverflow => {
            SqlState::NUMERIC_OUT_OF_RANGE.error(format!("value \"{}\" is out of range for type {ty}", excerpt(text)))
        }
        _ => Error::invalid_text(ty, text),
    })
}

/// Only spaces may be cut to fit a length, and `char(n)` is padded with them.
fn put_string(scalar: Scalar, text: &str, out: &mut Vec<u8>) -> Result<()> {
    let (Scalar::Varchar(Some(most)) | Scalar::Char(Some(most))) = scalar else {
        out.extend_from_slice(text.as_bytes());
        return Ok(());
    };
    let kept = first_chars(text, most);
    if text[kept.len()..].bytes().any(|byte| byte != b' ') {
        return Err(SqlState::STRING_TOO_LONG.error(format!("value too long for type {scalar}")));
    }
    out.extend_from_slice(kept.as_bytes());
    if matches!(scalar, Scalar::Char(_)) {
        out.resize(out.len() + most as usize - kept.chars().count(), b' ');
    }
    Ok(())
}

pub(crate) fn first_chars(text: &str, most: u32) -> &str {
    if text.len() <= most as usize {
        return text;
    }
    text.char_indices().nth(most as usize).map_or(text, |(end, _)| &text[..end])
}

fn parse_bytea(text: &str, out: &mut Vec<u8>) -> Result<()> {
    if let Some(hex) = text.strip_prefix("\\x") {
        let invalid = |message: String| SqlState::INVALID_PARAMETER_VALUE.error(message);
        let digit = |c: char| c.to_digit(16).ok_or_else(|| invalid(format!("invalid hexadecimal digit: \"{c}\"")));
        let mut chars = hex.chars();
        while let Some(high) = chars.find(|c| !is_space(*c)) {
            let high = digit(high)?;
            let low = chars.next().ok_or_else(|| invalid("invalid hexadecimal data: odd number of digits".into()))?;
            out.push((high << 4 | digit(low)?) as u8);
        }
        return Ok(());
    }
    let mut rest = text.as_bytes();
    loop {
        let byte;
        (byte, rest) = match rest {
            [] => return Ok(()),
            [b'\\', b'\\', rest @ ..] => (b'\\', rest),
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..] => {
                ((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'), rest)
            }
            [b'\\', ..] => return Err(Error::invalid_text("bytea", text)),
            [byte, rest @ ..] => (*byte, rest),
        };
        out.push(byte);
    }
}

/// Postgres allows braces, and a hyphen after any group of four digits.
fn parse_uuid(text: &str, out: &mut Vec<u8>) -> Result<()> {
    let bare = text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or(text);
    let grouped = bare.split('-').all(|group| !group.is_empty() && group.len() % 4 == 0);
    let digits = bare.replace('-', "");
    match uuid::Uuid::try_parse(&digits) {
        Ok(uuid) if grouped && digits.len() == 32 => out.extend_from_slice(uuid.as_bytes()),
        _ => return Err(Error::invalid_text("uuid", text)),
    }
    Ok(())
}
