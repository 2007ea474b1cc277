//! COPY input. It arrives in pieces cut anywhere, and leaves as checked binary tuples.

use super::delimited::{Fields, LineFinder};
use super::jsonl::put_json_field;
use super::{BINARY_SIGNATURE, CopyFormat, Header, Options};
use crate::error::excerpt;
use crate::tuple::{self, Rows, RowsBuilder, put_field, put_with};
use crate::{Column, Context, Error, Result, SqlState, json, parse_binary, parse_text, utf8};

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// Escapes make a line longer than the row it holds: at worst five bytes for one, in a `bytea`.
const LINE_BYTES_PER_ROW_BYTE: usize = 5;
const MIN_STEP_BYTES: usize = 2 << 10;

#[derive(Debug, Default)]
pub struct Chunk {
    pub rows: Rows,
    /// The line of each row.
    pub lines: Vec<u64>,
    /// The (row, column) of each key that a JSON line left out, in order. Its field is NULL.
    pub omitted: Vec<(usize, usize)>,
}

pub struct Reader {
    /// The start of a row whose end has not arrived.
    pending: Vec<u8>,
    parser: Parser,
}

struct Parser {
    relation: String,
    columns: Vec<Column>,
    options: Options,
    context: Context,
    max_row_bytes: usize,
    started: bool,
    ended: bool,
    line: u64,
    line_ending: Option<&'static [u8]>,
    finder: LineFinder,
    scratch: Vec<u8>,
    rows: RowsBuilder,
    lines: Vec<u64>,
    omitted: Vec<(usize, usize)>,
}

fn bad_format(message: impl Into<String>) -> Error {
    SqlState::BAD_COPY_FORMAT.error(message)
}

impl Reader {
    pub fn new(relation: &str, columns: Vec<Column>, options: Options, context: Context, max_row_bytes: usize) -> Self {
        let parser = Parser {
            relation: relation.to_owned(),
            columns,
            options,
            context,
            max_row_bytes,
            started: false,
            ended: false,
            line: 0,
            line_ending: None,
            finder: LineFinder::default(),
            scratch: Vec::new(),
            rows: RowsBuilder::default(),
            lines: Vec::new(),
            omitted: Vec::new(),
        };
        Self { pending: Vec::new(), parser }
    }

    pub fn push(&mut self, mut data: &[u8]) -> Result<()> {
        self.parser.rows.reserve(self.pending.len() + data.len());
        // Only enough is copied to end the row that was cut.
        while !self.pending.is_empty() && !data.is_empty() {
            let held = self.pending.len();
            let step = data.len().min(held.max(MIN_STEP_BYTES));
            self.pending.extend_from_slice(&data[..step]);
            let used = self.parser.parse(&self.pending, false)?;
            self.pending.drain(..if used < held { used } else { held + step });
            data = &data[used.checked_sub(held).unwrap_or(step)..];
        }
        if self.pending.is_empty() {
            let used = self.parser.parse(data, false)?;
            self.pending.extend_from_slice(&data[used..]);
        }
        if self.pending.len() > self.parser.max_row_bytes.saturating_mul(LINE_BYTES_PER_ROW_BYTE) {
            self.parser.line += 1;
            return Err(self.parser.locate(Error::row_too_big(self.parser.max_row_bytes)));
        }
        Ok(())
    }

    /// Says that no more input will come.
    pub fn finish(&mut self) -> Result<()> {
        self.parser.parse(&std::mem::take(&mut self.pending), true).map(drop)
    }

    pub fn ready_bytes(&self) -> usize {
        self.parser.rows.byte_size()
    }

    /// The rows read since the last call.
    pub fn take(&mut self) -> Chunk {
        Chunk {
            rows: std::mem::take(&mut self.parser.rows).finish(),
            lines: std::mem::take(&mut self.parser.lines),
            omitted: std::mem::take(&mut self.parser.omitted),
        }
    }
}

/// Names the column of an error. [`Parser::locate`] puts the line before it.
fn in_column(error: Error, column: &Column, value: Option<&str>) -> Error {
    let value = value.map(|value| format!(": \"{}\"", excerpt(value))).unwrap_or_default();
    error.with_context(format!(", column {}{value}", column.name))
}

impl Parser {
    fn locate(&self, error: Error) -> Error {
        let context = format!("COPY {}, line {}{}", self.relation, self.line, error.context.as_deref().unwrap_or(""));
        error.with_context(context)
    }

    /// Reads every whole row, and returns the bytes used.
    fn parse(&mut self, input: &[u8], is_last: bool) -> Result<usize> {
        let mut used = 0;
        loop {
            let rest = &input[used..];
            let step = match self.options.format {
                CopyFormat::Binary if !self.started => self.binary_header(rest, is_last),
                _ if rest.is_empty() => Ok(None),
                CopyFormat::Binary => self.binary_row(rest, is_last),
                _ => self.text_line(rest, is_last),
            };
            match step.map_err(|error| self.locate(error))? {
                Some(length) => used += length,
                None => return Ok(used),
            }
        }
    }

    fn binary_header(&mut self, input: &[u8], is_last: bool) -> Result<Option<usize>> {
        let unrecognized = || bad_format("COPY file signature not recognized");
        let Some((header, rest)) = input.split_first_chunk::<19>() else {
            return if is_last { Err(unrecognized()) } else { Ok(None) };
        };
        if !header.starts_with(BINARY_SIGNATURE) {
            return Err(unrecognized());
        }
        if header[11..13] != [0, 0] {
            return Err(bad_format("unrecognized critical flags in COPY file header"));
        }
        let extension = u32::from_be_bytes([header[15], header[16], header[17], header[18]]) as usize;
        if rest.len() < extension {
            return if is_last { Err(bad_format("invalid COPY file header (wrong length)")) } else { Ok(None) };
        }
        self.started = true;
        Ok(Some(header.len() + extension))
    }

    fn binary_row(&mut self, input: &[u8], is_last: bool) -> Result<Option<usize>> {
        if self.ended {
            return Err(bad_format("received copy data after EOF marker"));
        }
        if input.starts_with(&[0xff, 0xff]) {
            self.ended = true;
            return Ok(Some(2));
        }
        let length = self.binary_row_length(input);
        if matches!(length, Ok(None)) && !is_last {
            return Ok(None);
        }
        self.line += 1;
        let length = length?.ok_or_else(|| bad_format("unexpected EOF in COPY data"))?;
        let mut rest = &input[2..length];
        self.rows.push_with(self.columns.len(), |out| {
            for column in &self.columns {
                match tuple::take_field(&mut rest).flatten() {
                    Some(bytes) => put_with(out, |out| parse_binary(column.ty, bytes, &self.context, out))
                        .map_err(|error| in_column(error, column, None))?,
                    None => put_field(out, None),
                }
            }
            Ok(())
        })?;
        self.lines.push(self.line);
        Ok(Some(length))
    }

    fn binary_row_length(&self, input: &[u8]) -> Result<Option<usize>> {
        let (count, expected) = (tuple::field_count(input), self.columns.len());
        if input.len() >= 2 && count != expected {
            return Err(bad_format(format!("row field count is {}, expected {expected}", count as i16)));
        }
        let mut length = 2;
        for _ in 0..expected {
            let Some(size) = input.get(length..).and_then(<[u8]>::first_chunk) else { return Ok(None) };
            length += match i32::from_be_bytes(*size) {
                ..-1 => return Err(bad_format("invalid field size")),
                size => 4 + size.max(0) as usize,
            };
            if length > self.max_row_bytes {
                return Err(Error::row_too_big(self.max_row_bytes));
            }
        }
        Ok((length <= input.len()).then_some(length))
    }

    fn text_line(&mut self, input: &[u8], is_last: bool) -> Result<Option<usize>> {
        if !self.started && self.options.encoding.is_none() {
            if BYTE_ORDER_MARK.starts_with(input) && input.len() < BYTE_ORDER_MARK.len() && !is_last {
                return Ok(None);
            }
            self.started = true;
            return Ok(Some(if input.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 }));
        }
        let end = self.finder.find(input, &self.options).unwrap_or(input.len());
        let ending: &'static [u8] = match input[end..] {
            [] | [b'\r'] if !is_last => return Ok(None),
            [] => b"",
            [b'\r', b'\n', ..] => b"\r\n",
            [b'\r', ..] => b"\r",
            _ => b"\n",
        };
        self.finder = LineFinder::default();
        self.line += 1;
        let decoded = self.options.encoding.as_ref().map(|encoding| encoding.decode(&input[..end])).transpose()?;
        let line = decoded.as_ref().map_or(&input[..end], String::as_bytes);
        match self.options.format {
            CopyFormat::Jsonl => self.json_row(utf8(line)?)?,
            // Postgres drops what follows the marker in silence, which would lose rows.
            _ if self.ended && !line.is_empty() => return Err(bad_format("received copy data after the \\. marker")),
            _ if self.ended || line == b"\\." => self.ended = true,
            _ => {
                self.check_ending(ending)?;
                self.delimited_row(line)?;
            }
        }
        Ok(Some(end + ending.len()))
    }

    /// All lines end alike, so that a stray `\r` or `\n` in the data cannot pass for the end of a row.
    fn check_ending(&mut self, ending: &'static [u8]) -> Result<()> {
        if ending.is_empty() || *self.line_ending.get_or_insert(ending) == ending {
            return Ok(());
        }
        let what = if ending == b"\n" { "newline" } else { "carriage return" };
        let how = if self.options.format == CopyFormat::Csv { "unquoted" } else { "literal" };
        Err(bad_format(format!("{how} {what} found in data")).with_hint("Every line must end as the first one does."))
    }

    fn delimited_row(&mut self, line: &[u8]) -> Result<()> {
        if self.line == 1 && self.options.header != Header::Absent {
            return if self.options.header == Header::Match { self.match_header(line) } else { utf8(line).map(drop) };
        }
        let options = &self.options;
        let mut fields = Fields::new(line, options, &mut self.scratch);
        self.rows.push_with(self.columns.len(), |out| {
            for (index, column) in self.columns.iter().enumerate() {
                let missing = || bad_format(format!("missing data for column \"{}\"", column.name));
                let field = fields.take()?.ok_or_else(missing)?;
                let is_null = match field.is_null {
                    true => !options.force_not_null.contains(&index),
                    false => options.force_null.contains(&index) && field.bytes == options.null.as_bytes(),
                };
                if is_null {
                    put_field(out, None);
                    continue;
                }
                let text = utf8(field.bytes).map_err(|error| in_column(error, column, None))?;
                put_with(out, |out| parse_text(column.ty, text, &self.context, out))
                    .map_err(|error| in_column(error, column, Some(text)))?;
            }
            let done = fields.is_done() || (self.columns.is_empty() && line.is_empty());
            if done { Ok(()) } else { Err(bad_format("extra data after last expected column")) }
        })?;
        self.lines.push(self.line);
        Ok(())
    }

    fn match_header(&mut self, line: &[u8]) -> Result<()> {
        let (mut fields, mut names) = (Fields::new(line, &self.options, &mut self.scratch), Vec::new());
        while let Some(field) = fields.take()? {
            names.push(utf8(field.bytes)?.to_owned());
        }
        if names.len() != self.columns.len() && !(self.columns.is_empty() && line.is_empty()) {
            let (got, expected) = (names.len(), self.columns.len());
            return Err(bad_format(format!("wrong number of fields in header line: got {got}, expected {expected}")));
        }
        match names.iter().zip(&self.columns).enumerate().find(|(_, (name, column))| **name != column.name) {
            Some((index, (name, column))) => Err(bad_format(format!(
                "column name mismatch in header line field {}: got \"{}\", expected \"{}\"",
                index + 1,
                excerpt(name),
                column.name
            ))),
            None => Ok(()),
        }
    }

    fn json_row(&mut self, line: &str) -> Result<()> {
        match line.trim_start().bytes().next() {
            None => return Ok(()),
            Some(b'{') => {}
            Some(_) => return Err(bad_format("a line of jsonl must be a JSON object")),
        }
        let mut values = vec![None; self.columns.len()];
        for (key, value) in json::members(line, self.context.max_nesting)? {
            let Some(index) = self.columns.iter().position(|column| column.name == key) else {
                let message = format!("key \"{}\" matches no column of \"{}\"", excerpt(&key), self.relation);
                return Err(bad_format(message).with_hint("Add the column, or load whole lines into a jsonb column."));
            };
            values[index] = Some(value);
        }
        let row = self.rows.len();
        self.omitted
            .extend(values.iter().enumerate().filter(|(_, value)| value.is_none()).map(|(index, _)| (row, index)));
        self.rows.push_with(self.columns.len(), |out| {
            self.columns.iter().zip(values).try_for_each(|(column, value)| {
                put_json_field(column.ty, value.unwrap_or("null"), &self.context, out)
                    .map_err(|error| in_column(error, column, value))
            })
        })?;
        self.lines.push(self.line);
        Ok(())
    }
}
