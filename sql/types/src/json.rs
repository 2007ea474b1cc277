//! JSON checking, and the normal form of `jsonb`.
//!
//! `serde_json` would round long numbers and sort keys its own way. Postgres keeps every digit, and sorts keys by
//! length, then bytes, keeping the last of equal ones.

mod tree;

use std::borrow::Cow;
use std::cmp::Ordering;

pub use tree::Tree;

use crate::numeric::Numeric;
use crate::{Error, Result, SqlState};

/// The most that numbers may grow by when their exponents are written out.
const MAX_EXPANSION_BYTES: usize = 16 << 20;
/// Taken apart, a value needs many times the memory of its text.
const MAX_ITEMS: usize = 1 << 24;

pub fn validate(text: &str, max_nesting: usize) -> Result<()> {
    Parser::new(text, max_nesting).whole(|parser| parser.value(None))
}

/// Appends the text that Postgres prints for this as `jsonb`.
pub fn normalize(text: &str, max_nesting: usize, out: &mut Vec<u8>) -> Result<()> {
    Parser::new(text, max_nesting).whole(|parser| parser.value(Some(out)))
}

/// An object's keys, each with the text of its value.
pub fn members(text: &str, max_nesting: usize) -> Result<Vec<(Cow<'_, str>, &str)>> {
    let mut members = Vec::new();
    Parser::new(text, max_nesting).whole(|parser| {
        parser.list(b'{', b'}', |parser| {
            members.push((decode(parser.key()?)?, parser.raw_value()?));
            Ok(())
        })
    })?;
    Ok(members)
}

/// The text of each of an array's elements.
pub fn elements(text: &str, max_nesting: usize) -> Result<Vec<&str>> {
    let mut elements = Vec::new();
    Parser::new(text, max_nesting)
        .whole(|parser| parser.list(b'[', b']', |parser| parser.raw_value().map(|raw| elements.push(raw))))?;
    Ok(elements)
}

/// A checked value as text: a string loses its quotes and escapes, and anything else stays as it is.
pub fn unquote(value: &str) -> Result<Cow<'_, str>> {
    value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).map_or(Ok(Cow::Borrowed(value)), decode)
}

pub fn quote(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    for &byte in text {
        match byte {
            b'"' | b'\\' => out.extend_from_slice(&[b'\\', byte]),
            8 => out.extend_from_slice(b"\\b"),
            12 => out.extend_from_slice(b"\\f"),
            b'\n' => out.extend_from_slice(b"\\n"),
            b'\r' => out.extend_from_slice(b"\\r"),
            b'\t' => out.extend_from_slice(b"\\t"),
            0..0x20 => out.extend_from_slice(format!("\\u{byte:04x}").as_bytes()),
            _ => out.push(byte),
        }
    }
    out.push(b'"');
}

fn key_order(a: &str, b: &str) -> Ordering {
    (a.len(), a).cmp(&(b.len(), b))
}

fn invalid(detail: impl Into<String>) -> Error {
    SqlState::INVALID_TEXT.error("invalid input syntax for type json").with_detail(detail)
}

/// Resolves the escapes of a string that the parser has passed.
fn decode(raw: &str) -> Result<Cow<'_, str>> {
    if !raw.contains('\\') {
        return Ok(Cow::Borrowed(raw));
    }
    let (mut units, mut chars) = (Vec::with_capacity(raw.len()), raw.chars());
    while let Some(c) = chars.next() {
        if c != '\\' {
            units.extend_from_slice(c.encode_utf16(&mut [0; 2]));
            continue;
        }
        units.push(match chars.next().unwrap_or('\\') {
            'u' => chars.by_ref().take(4).fold(0, |unit, digit| unit << 4 | digit.to_digit(16).unwrap_or(0) as u16),
            'b' => 8,
            't' => 9,
            'n' => 10,
            'f' => 12,
            'r' => 13,
            other => other as u16,
        });
    }
    if units.contains(&0) {
        let error = SqlState::UNTRANSLATABLE_CHARACTER.error("unsupported Unicode escape sequence");
        return Err(error.with_detail("\\u0000 cannot be converted to text."));
    }
    String::from_utf16(&units).map(Cow::Owned).map_err(|_| invalid("A Unicode surrogate lacks its other half."))
}

struct Parser<'a> {
    text: &'a str,
    at: usize,
    depth: usize,
    max_nesting: usize,
    expansion_bytes: usize,
    items: usize,
}

impl<'a> Parser<'a> {
    fn new(text: &'a str, max_nesting: usize) -> Self {
        Self { text, at: 0, depth: 0, max_nesting, expansion_bytes: 0, items: 0 }
    }

    fn whole(mut self, parse: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        parse(&mut self)?;
        if self.peek().is_some() { Err(self.unexpected()) } else { Ok(()) }
    }

    fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.at..]
    }

    fn peek(&mut self) -> Option<u8> {
        self.at += self.rest().iter().take_while(|byte| b" \t\n\r".contains(byte)).count();
        self.rest().first().copied()
    }

    fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    fn expect(&mut self, byte: u8) -> Result<()> {
        if self.eat(byte) { Ok(()) } else { Err(self.unexpected()) }
    }

    fn unexpected(&self) -> Error {
        match self.text.get(self.at..).and_then(|rest| rest.chars().next()) {
            Some(found) => invalid(format!("Unexpected {found:?} at byte {}.", self.at + 1)),
            None => invalid("The input string ended unexpectedly."),
        }
    }

    fn list(&mut self, open: u8, close: u8, mut item: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.expect(open)?;
        self.depth += 1;
        if self.depth > self.max_nesting {
            return Err(Error::too_deep("JSON", self.max_nesting));
        }
        if !self.eat(close) {
            item(self)?;
            while self.eat(b',') {
                self.items += 1;
                if self.items > MAX_ITEMS {
                    return Err(SqlState::LIMIT_EXCEEDED.error(format!("a JSON value has more than {MAX_ITEMS} items")));
                }
                item(self)?;
            }
            self.expect(close)?;
        }
        self.depth -= 1;
        Ok(())
    }

    fn key(&mut self) -> Result<&'a str> {
        let key = self.string()?;
        self.expect(b':').map(|()| key)
    }

    fn raw_value(&mut self) -> Result<&'a str> {
        self.peek();
        let start = self.at;
        self.value(None)?;
        Ok(&self.text[start..self.at])
    }

    /// Passes one value, and appends its normal form if there is an `out`.
    fn value(&mut self, out: Option<&mut Vec<u8>>) -> Result<()> {
        match (self.peek(), out) {
            (Some(b'{'), None) => self.list(b'{', b'}', |parser| parser.key().and_then(|_| parser.value(None))),
            (Some(b'['), None) => self.list(b'[', b']', |parser| parser.value(None)),
            (Some(b'"'), None) => self.string().map(drop),
            (Some(b'-' | b'0'..=b'9'), None) => self.number().map(drop),
            (_, None) => self.word().map(drop),
            (Some(b'{'), Some(out)) => self.normal_object(out),
            (Some(b'['), Some(out)) => {
                out.push(b'[');
                let start = out.len();
                self.list(b'[', b']', |parser| {
                    if out.len() > start {
                        out.extend_from_slice(b", ");
                    }
                    parser.value(Some(out))
                })?;
                out.push(b']');
                Ok(())
            }
            (Some(b'"'), Some(out)) => decode(self.string()?).map(|text| quote(text.as_bytes(), out)),
            (Some(b'-' | b'0'..=b'9'), Some(out)) => {
                let (start, raw) = (out.len(), self.number()?);
                Numeric::parse(raw)?.format(out);
                self.expansion_bytes += (out.len() - start).saturating_sub(raw.len());
                if self.expansion_bytes > MAX_EXPANSION_BYTES {
                    return Err(SqlState::LIMIT_EXCEEDED.error("the numbers of a jsonb value are too long"));
                }
                Ok(())
            }
            (_, Some(out)) => self.word().map(|word| out.extend_from_slice(word)),
        }
    }

    fn normal_object(&mut self, out: &mut Vec<u8>) -> Result<()> {
        let (mut values, mut members) = (Vec::new(), Vec::new());
        self.list(b'{', b'}', |parser| {
            let (key, start) = (decode(parser.key()?)?, values.len());
            parser.value(Some(&mut values))?;
            members.push((key, start..values.len()));
            Ok(())
        })?;
        members.reverse();
        members.sort_by(|(a, _), (b, _)| key_order(a, b));
        members.dedup_by(|(a, _), (b, _)| a == b);
        out.push(b'{');
        for (index, (key, value)) in members.into_iter().enumerate() {
            if index > 0 {
                out.extend_from_slice(b", ");
            }
            quote(key.as_bytes(), out);
            out.extend_from_slice(b": ");
            out.extend_from_slice(&values[value]);
        }
        out.push(b'}');
        Ok(())
    }

    /// What stands between the quotes, with its escapes checked but not resolved.
    fn string(&mut self) -> Result<&'a str> {
        self.expect(b'"')?;
        let start = self.at;
        loop {
            self.at += match self.rest() {
                [b'"', ..] => break,
                [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
                [b'\\', b'u', a, b, c, d, ..] if [a, b, c, d].iter().all(|digit| digit.is_ascii_hexdigit()) => 6,
                [] | [b'\\' | 0..0x20, ..] => return Err(self.unexpected()),
                _ => 1,
            };
        }
        self.at += 1;
        Ok(&self.text[start..self.at - 1])
    }

    fn number(&mut self) -> Result<&'a str> {
        let start = self.at;
        self.skip_one_of(b"-");
        if !self.skip_one_of(b"0") {
            self.digits()?;
        }
        if self.skip_one_of(b".") {
            self.digits()?;
        }
        if self.skip_one_of(b"eE") {
            self.skip_one_of(b"+-");
            self.digits()?;
        }
        Ok(&self.text[start..self.at])
    }

    fn skip_one_of(&mut self, bytes: &[u8]) -> bool {
        let found = self.rest().first().is_some_and(|byte| bytes.contains(byte));
        self.at += usize::from(found);
        found
    }

    fn digits(&mut self) -> Result<()> {
        let count = self.rest().iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.at += count;
        if count == 0 { Err(self.unexpected()) } else { Ok(()) }
    }

    fn word(&mut self) -> Result<&'static [u8]> {
        let words: [&[u8]; 3] = [b"true", b"false", b"null"];
        let word = words.into_iter().find(|word| self.rest().starts_with(word)).ok_or_else(|| self.unexpected())?;
        self.at += word.len();
        Ok(word)
    }
}
