//! Bytes as text, with the number of each line.

use std::io::{BufRead, Read};

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use memchr::{memchr2, memchr2_iter};

use super::Place;
use crate::error::{Error, Result};
use crate::report;
use crate::source::Source;

/// Twice the largest row that a server takes by default.
pub const MAX_RECORD_BYTES: usize = 32 << 20;

const NAME_THE_ENCODING: &str = "Name its encoding, as in --encoding windows-1251.";

pub struct Text {
    input: Box<dyn BufRead>,
    decoder: Decoder,
    decoded: String,
    used: usize,
    is_done: bool,
    /// What follows `decoded` is not valid.
    is_malformed: bool,
    follows_return: bool,
    /// The line of the next character.
    pub line: u64,
}

impl Text {
    pub fn new(input: Box<dyn BufRead>, encoding: &'static Encoding) -> Self {
        Self {
            input,
            decoder: encoding.new_decoder(),
            decoded: String::with_capacity(64 << 10),
            used: 0,
            is_done: false,
            is_malformed: false,
            follows_return: false,
            line: 1,
        }
    }

    /// Some of the text that is not yet consumed. It is empty only at the end.
    pub fn peek(&mut self) -> Result<&str> {
        while self.used == self.decoded.len() {
            if self.is_malformed {
                let error = Error::new(format!("this is not valid {}", self.decoder.encoding().name()));
                return Err(error.with_hint(NAME_THE_ENCODING).at(Place::Line(self.line)));
            }
            if self.is_done {
                break;
            }
            self.decoded.clear();
            let bytes = self.input.fill_buf()?;
            (self.used, self.is_done) = (0, bytes.is_empty());
            let (result, read) =
                self.decoder.decode_to_string_without_replacement(bytes, &mut self.decoded, self.is_done);
            self.input.consume(read);
            self.is_malformed = matches!(result, DecoderResult::Malformed(..));
        }
        Ok(&self.decoded[self.used..])
    }

    pub fn consume(&mut self, length: usize) {
        let bytes = &self.decoded.as_bytes()[self.used..self.used + length];
        for at in memchr2_iter(b'\n', b'\r', bytes) {
            let follows_return = if at == 0 { self.follows_return } else { bytes[at - 1] == b'\r' };
            self.line += u64::from(bytes[at] == b'\r' || !follows_return);
        }
        self.follows_return = bytes.last().map_or(self.follows_return, |last| *last == b'\r');
        self.used += length;
    }

    /// Appends a line with its ending, or as much of it as passes [`MAX_RECORD_BYTES`]. Says whether there was one.
    pub fn read_line(&mut self, out: &mut String) -> Result<bool> {
        let start = out.len();
        while out.len() <= MAX_RECORD_BYTES {
            let rest = self.peek()?;
            let end = memchr2(b'\n', b'\r', rest.as_bytes());
            let length = end.map_or(rest.len(), |end| end + 1);
            out.push_str(&rest[..length]);
            self.consume(length);
            if end.is_some() || length == 0 {
                break;
            }
        }
        if self.follows_return && self.peek()?.starts_with('\n') {
            out.push('\n');
            self.consume(1);
        }
        Ok(out.len() > start)
    }
}

pub fn detect_encoding(source: &Source, given: Option<&'static Encoding>) -> Result<&'static Encoding> {
    let head = source.head()?;
    if let Some(encoding) = Encoding::for_bom(&head).map(|(encoding, _)| encoding).or(given) {
        return Ok(encoding);
    }
    match head[..] {
        [1..=255, 0, 1..=255, 0, ..] => return Ok(UTF_16LE),
        [0, 1..=255, 0, 1..=255, ..] => return Ok(UTF_16BE),
        _ => {}
    }
    let progress = report::bar("Checking");
    let mut text = Text::new(source.bytes(&progress)?, UTF_8);
    loop {
        match text.peek().map(str::len) {
            Ok(0) => return Ok(UTF_8),
            Ok(length) => text.consume(length),
            Err(_) if text.is_malformed => break,
            Err(error) => return Err(error),
        }
    }
    if is_western(source.bytes(&progress)?)? {
        return Ok(WINDOWS_1252);
    }
    let error = Error::new("this is not valid UTF-8, and the file does not look like Windows-1252 either");
    Err(error.with_hint(NAME_THE_ENCODING).at(Place::Line(text.line)))
}

/// Any bytes can be read as Windows-1252. But Western text has few accents in a row, and they do not spell UTF-8.
fn is_western(input: impl BufRead) -> Result<bool> {
    let mut run = Vec::new();
    for byte in input.chain(&b"\n"[..]).bytes() {
        match byte? {
            0x81 | 0x8d | 0x8f | 0x90 | 0x9d => return Ok(false),
            0x80.. if run.len() == 3 => return Ok(false),
            // No-break spaces, dashes and quotation marks do come in rows.
            0xa0 | 0x91..=0x97 if run.is_empty() => {}
            byte @ 0x80.. => run.push(byte),
            _ if !run.is_empty() && str::from_utf8(&run).is_ok() => return Ok(false),
            _ => run.clear(),
        }
    }
    Ok(true)
}
