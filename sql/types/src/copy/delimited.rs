//! Lines and fields of the text and csv formats.

use memchr::{memchr, memchr2, memchr3};

use super::{CopyFormat, Options};
use crate::{Result, SqlState};

/// Finds where a line ends. It remembers how far it has looked, so a long line in many pieces is read once.
#[derive(Default)]
pub struct LineFinder {
    scanned: usize,
    in_quotes: bool,
}

impl LineFinder {
    /// The index of the first `\r` or `\n` that is not data.
    pub fn find(&mut self, input: &[u8], options: &Options) -> Option<usize> {
        loop {
            let rest = &input[self.scanned..];
            let found = match options.format {
                CopyFormat::Csv if self.in_quotes => memchr2(options.quote, options.escape, rest),
                CopyFormat::Csv => memchr3(options.quote, b'\n', b'\r', rest),
                CopyFormat::Text => memchr3(b'\\', b'\n', b'\r', rest),
                _ => memchr2(b'\n', b'\r', rest),
            };
            let Some(found) = found else {
                self.scanned = input.len();
                return None;
            };
            self.scanned += found;
            match rest[found] {
                b'\n' | b'\r' => return Some(self.scanned),
                byte if byte == options.quote && options.format == CopyFormat::Csv => {
                    self.in_quotes = !self.in_quotes;
                    self.scanned += 1;
                }
                _ if self.scanned + 1 == input.len() => return None,
                _ => self.scanned += 2,
            }
        }
    }
}

/// Takes the fields of one line in turn.
pub struct Fields<'a> {
    rest: Option<&'a [u8]>,
    options: &'a Options,
    scratch: &'a mut Vec<u8>,
}

pub struct RawField<'a> {
    pub bytes: &'a [u8],
    /// It is the NULL string, unquoted and unescaped.
    pub is_null: bool,
}

impl<'a> Fields<'a> {
    pub fn new(line: &'a [u8], options: &'a Options, scratch: &'a mut Vec<u8>) -> Self {
        Self { rest: Some(line), options, scratch }
    }

    pub fn is_done(&self) -> bool {
        self.rest.is_none()
    }

    #[inline]
    pub fn take(&mut self) -> Result<Option<RawField<'_>>> {
        let Some(line) = self.rest else { return Ok(None) };
        let csv = self.options.format == CopyFormat::Csv;
        let special = if csv { self.options.quote } else { b'\\' };
        let plain = memchr2(self.options.delimiter, special, line).unwrap_or(line.len());
        let null = self.options.null.as_bytes();
        if line.get(plain) != Some(&special) {
            self.rest = line.get(plain + 1..);
            return Ok(Some(RawField { bytes: &line[..plain], is_null: &line[..plain] == null }));
        }
        self.scratch.clear();
        let end = if csv { self.unquote(line)? } else { self.unescape(line) };
        self.rest = line.get(end + 1..);
        Ok(Some(RawField { bytes: self.scratch, is_null: !csv && &line[..end] == null }))
    }

    /// Decodes a csv field into the scratch buffer and returns where it ends.
    fn unquote(&mut self, line: &[u8]) -> Result<usize> {
        let Options { delimiter, quote, escape, .. } = *self.options;
        let (mut at, mut in_quotes) = (0, false);
        loop {
            let found = memchr2(quote, if in_quotes { escape } else { delimiter }, &line[at..]);
            let stop = found.map_or(line.len(), |found| at + found);
            self.scratch.extend_from_slice(&line[at..stop]);
            at = stop + 1;
            match line[stop..] {
                [] if in_quotes => return Err(SqlState::BAD_COPY_FORMAT.error("unterminated CSV quoted field")),
                [byte, next, ..] if in_quotes && byte == escape && (next == quote || next == escape) => {
                    self.scratch.push(next);
                    at += 1;
                }
                [byte, ..] if byte == quote => in_quotes = !in_quotes,
                [byte, ..] if in_quotes => self.scratch.push(byte),
                _ => return Ok(stop),
            }
        }
    }

    /// Decodes a text field into the scratch buffer and returns where it ends.
    fn unescape(&mut self, line: &[u8]) -> usize {
        let mut at = 0;
        loop {
            let stop = memchr2(self.options.delimiter, b'\\', &line[at..]).map_or(line.len(), |found| at + found);
            self.scratch.extend_from_slice(&line[at..stop]);
            let (byte, length) = match &line[stop..] {
                [b'\\', digits @ ..] if matches!(digits, [b'0'..=b'7', ..]) => leading_number(digits, 8, 3),
                [b'\\', b'x', digits @ ..] if digits.first().is_some_and(u8::is_ascii_hexdigit) => {
                    let (byte, length) = leading_number(digits, 16, 2);
                    (byte, length + 1)
                }
                [b'\\', letter, ..] => (memchr(*letter, ESCAPE_LETTERS).map_or(*letter, |index| index as u8 + 8), 1),
                [b'\\'] => return line.len(),
                _ => return stop,
            };
            self.scratch.push(byte);
            at = stop + 1 + length;
        }
    }
}

/// The letters of the bytes 8 to 13.
const ESCAPE_LETTERS: &[u8] = b"btnvfr";

fn leading_number(digits: &[u8], radix: u32, most: usize) -> (u8, usize) {
    let digits = digits.iter().take(most).map_while(|digit| char::from(*digit).to_digit(radix));
    let (value, length) = digits.fold((0, 0), |(value, length), digit| (value * radix + digit, length + 1));
    (value as u8, length)
}

/// Escapes the field that `out` ends with, from `start` on, for the text format.
pub fn escape(out: &mut Vec<u8>, start: usize, options: &Options) {
    let special = |byte: u8| (byte == b'\\') | (byte == options.delimiter) | (byte.wrapping_sub(8) < 6);
    // No early exit, so that the compiler vectorizes the search.
    if !out[start..].iter().fold(false, |found, byte| found | special(*byte)) {
        return;
    }
    for byte in out.split_off(start) {
        if special(byte) {
            out.push(b'\\');
        }
        out.push(ESCAPE_LETTERS.get(usize::from(byte.wrapping_sub(8))).copied().unwrap_or(byte));
    }
}

/// Quotes the field that `out` ends with, from `start` on, if csv needs it or `force` asks.
pub fn quote(out: &mut Vec<u8>, start: usize, options: &Options, force: bool) {
    let field = &out[start..];
    let special = memchr3(options.delimiter, options.quote, b'\n', field).or_else(|| memchr(b'\r', field));
    if !force && special.is_none() && field != options.null.as_bytes() && field != b"\\." {
        return;
    }
    let field = out.split_off(start);
    out.push(options.quote);
    for byte in field {
        if byte == options.quote || byte == options.escape {
            out.push(options.escape);
        }
        out.push(byte);
    }
    out.push(options.quote);
}
