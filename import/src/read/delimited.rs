//! CSV and its relatives. The library splits the fields, and forgives anything: an open quote would swallow the rest
//! of the file. So this checks the quotes, and also notes which fields had them.

use csv_core::{ReadFieldResult, ReaderBuilder};
use memchr::memchr_iter;

use super::layout::Layout;
use super::text::{MAX_RECORD_BYTES, Text};
use super::{Cell, Field, Kind, MAX_FIELDS, Place, Record, is_skipped};
use crate::Options;
use crate::error::{Error, Result, shown};

/// Occurs in no UTF-8.
const NO_DELIMITER: u8 = 0xff;

const TOTALS: [&str; 9] =
    ["total", "totals", "grand total", "sum", "summe", "gesamt", "totale", "totaal", "total general"];

pub struct Splitter<'a> {
    text: Text,
    options: &'a Options,
    parser: csv_core::Reader,
    delimiter: u8,
    first_line: u64,
    raw: String,
    field: Vec<u8>,
    pub blank_rows: u64,
}

impl<'a> Splitter<'a> {
    pub fn new(text: Text, delimiter: Option<u8>, first_line: u64, options: &'a Options) -> Self {
        let delimiter = delimiter.unwrap_or(NO_DELIMITER);
        let parser = ReaderBuilder::new().delimiter(delimiter).quoting(!options.no_quotes).build();
        Self { text, options, parser, delimiter, first_line, raw: String::new(), field: Vec::new(), blank_rows: 0 }
    }

    /// Reads the next row that is not blank.
    pub fn next(&mut self, record: &mut Record) -> Result<bool> {
        loop {
            let line = self.text.line;
            self.raw.clear();
            if !self.read_line()? {
                return Ok(false);
            }
            if line < self.first_line || is_skipped(self.options, line) {
                continue;
            }
            record.start(Place::Line(line));
            // DOS ended its files with this character.
            if !self.raw.trim().trim_end_matches('\x1a').is_empty() {
                self.split(record).map_err(|error| error.at(record.place))?;
            }
            // A lone `""` is how a file of one column spells an empty value.
            if record.filled().next().is_some() || (record.width() == 1 && self.delimiter == NO_DELIMITER) {
                return Ok(true);
            }
            self.blank_rows += 1;
        }
    }

    fn read_line(&mut self) -> Result<bool> {
        let line = self.text.line;
        let found = self.text.read_line(&mut self.raw)?;
        if self.raw.len() > MAX_RECORD_BYTES {
            let error = Error::new(format!("the row passes {} MiB", MAX_RECORD_BYTES >> 20));
            return Err(error.with_hint("A quote may have been left open.").at(Place::Line(line)));
        }
        if found && !self.raw.ends_with(['\n', '\r']) {
            self.raw.push('\n');
        }
        Ok(found)
    }

    fn split(&mut self, record: &mut Record) -> Result<()> {
        let mut at = 0;
        while record.width() <= MAX_FIELDS {
            let field = record.width() + 1;
            let bad_quotes = |what: &str| {
                let hint = "Quotes inside quotes are doubled. If they are just part of the text, pass --no-quotes.";
                Error::new(what).with_hint(hint).at(format_args!("field {field}"))
            };
            let is_padding = |byte: &&u8| **byte == b' ' && self.delimiter != b' ';
            let padding = self.raw.as_bytes()[at..].iter().take_while(is_padding).count();
            let is_quoted = !self.options.no_quotes && self.raw.as_bytes().get(at + padding) == Some(&b'"');
            at += if is_quoted { padding } else { 0 };
            let (start, mut length) = (at, 0);
            let is_last = loop {
                if at == self.raw.len() && !self.read_line()? {
                    return Err(bad_quotes("a quote is opened and never closed"));
                }
                if self.field.len() < self.raw.len() {
                    self.field.resize(self.raw.len(), 0);
                }
                let (result, read, written) =
                    self.parser.read_field(&self.raw.as_bytes()[at..], &mut self.field[length..]);
                (at, length) = (at + read, length + written);
                if let ReadFieldResult::Field { record_end } = result {
                    break record_end;
                }
            };
            let text = str::from_utf8(&self.field[..length]).map_err(Error::new)?;
            if is_quoted {
                let text = between_quotes(&self.raw[start..at - 1], text);
                record.push(Kind::Quoted, text.ok_or_else(|| bad_quotes("text follows a closing quote"))?);
            } else {
                record.push(Kind::Bare, text);
            }
            if is_last {
                return Ok(());
            }
        }
        Err(Error::new(format!("the row has more than {MAX_FIELDS} fields")))
    }
}

/// The parsed field without any spaces that followed its closing quote, or `None` if something else did.
fn between_quotes<'a>(raw: &str, parsed: &'a str) -> Option<&'a str> {
    let quotes = |text: &str| memchr_iter(b'"', text.as_bytes()).count();
    let closed = raw.trim_end_matches(' ');
    let is_whole = closed.ends_with('"') && quotes(closed) == 2 + 2 * quotes(parsed);
    is_whole.then(|| &parsed[..parsed.len() - (raw.len() - closed.len())])
}

/// The rows below the header, each as wide as it.
pub struct Table<'a> {
    pub splitter: Splitter<'a>,
    pub layout: &'a Layout,
    /// The line and label of the latest row, if it is called a total.
    total: Option<(u64, String)>,
}

impl<'a> Table<'a> {
    pub fn new(text: Text, layout: &'a Layout, options: &'a Options) -> Result<Self> {
        let mut splitter = Splitter::new(text, layout.delimiter, layout.first_line, options);
        if !options.no_header {
            splitter.next(&mut Record::default())?;
        }
        Ok(Self { splitter, layout, total: None })
    }

    pub fn next(&mut self, record: &mut Record) -> Result<bool> {
        let options = self.splitter.options;
        if !self.splitter.next(record)? {
            let Some((line, label)) = self.total.take().filter(|_| !options.keep_rows) else { return Ok(false) };
            let hint = format!("Leave it out with --skip-lines {line}, or load it with --keep-rows.");
            let error = Error::new(format!("the last row is labelled {}, so it may not be data", shown(&label)));
            return Err(error.with_hint(hint).at(Place::Line(line)));
        }
        let Place::Line(line) = record.place else { return Ok(true) };
        let is_total = |label: &&str| TOTALS.iter().any(|word| label.trim_end_matches(':').eq_ignore_ascii_case(word));
        let label = record.filled().next().filter(is_total).filter(|_| record.width() > 1);
        self.total = label.map(|label| (line, label.to_owned()));

        let (fields, found) = (&self.layout.fields, record.width());
        // As where two files were put together. The second may start with a BOM.
        let is_name = |(cell, field): (Cell, &Field)| cell.text.trim_start_matches('\u{feff}').trim() == field.header;
        if found > 1 && found == fields.len() && !options.keep_rows && record.cells().zip(fields).all(is_name) {
            let hint = format!("Leave it out with --skip-lines {line}, or load it with --keep-rows.");
            return Err(Error::new("this row repeats the header").with_hint(hint).at(record.place));
        }
        let uneven = |hint: &str| {
            let what = if options.no_header { "first row" } else { "header" };
            let error = Error::new(format!("the {what} has {} fields, and this row {found}", fields.len()));
            error.with_hint(format!("{hint}, or leave the line out with --skip-lines {line}."))
        };
        if record.cells().skip(fields.len()).any(|cell| !cell.text.trim().is_empty()) {
            return Err(uneven("Put values that hold the delimiter in quotes").at(record.place));
        }
        for field in fields.iter().skip(found) {
            if !options.pad_rows && (options.no_header || !field.header.is_empty()) {
                let error = uneven("Fill short rows with --pad-rows");
                return Err(if options.no_header { error } else { error.in_column(&field.header) }.at(record.place));
            }
            record.push(Kind::Null, "");
        }
        Ok(true)
    }
}
