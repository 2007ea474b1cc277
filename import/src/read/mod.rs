//! Tells the format from the content, and reads any of them as [`Record`]s.

mod delimited;
mod json;
mod layout;
mod parquet;
mod record;
mod text;

use encoding_rs::Encoding;
use indicatif::ProgressBar;
pub use layout::Layout;
use millrace_types::Type;
pub use record::{Cell, Example, Kind, Place, Record, Tally};
use text::Text;

use crate::Options;
use crate::error::{Error, Result};
use crate::source::Source;

/// As many as a topic can have columns.
const MAX_FIELDS: usize = 1600;

#[derive(Clone, Debug)]
pub struct Field {
    /// Empty if it has none.
    pub header: String,
    /// Only Parquet has types of its own.
    pub stored_type: Option<Type>,
}

pub enum Format {
    Delimited(&'static Encoding, Layout),
    Json(&'static Encoding),
    Parquet,
}

pub struct Input<'a> {
    pub source: Source,
    pub format: Format,
    options: &'a Options,
}

pub enum Reader<'a> {
    Delimited(Box<delimited::Table<'a>>),
    Json(Box<json::Objects<'a>>),
    Parquet(Box<parquet::Batches>),
}

fn is_skipped(options: &Options, line: u64) -> bool {
    options.skip_lines.iter().any(|lines| lines.contains(&line))
}

impl<'a> Input<'a> {
    pub fn open(options: &'a Options) -> Result<Self> {
        let source = Source::open(&options.file)?;
        let format = if source.is_parquet { Format::Parquet } else { text_format(&source, options)? };
        let is_table = matches!(format, Format::Delimited(..));
        if (!is_table && (options.header_line.is_some() || options.no_header))
            || (source.is_parquet && !options.skip_lines.is_empty())
        {
            return Err(Error::new("--header-line and --no-header apply to CSV only, and --skip-lines to text"));
        }
        Ok(Self { source, format, options })
    }

    pub fn delimiter(&self) -> Option<u8> {
        if let Format::Delimited(_, layout) = &self.format { layout.delimiter } else { None }
    }

    /// Starts from the first row.
    pub fn reader(&self, progress: &ProgressBar) -> Result<Reader<'_>> {
        let text = |encoding| self.source.bytes(progress).map(|bytes| Text::new(bytes, encoding));
        Ok(match &self.format {
            Format::Delimited(encoding, layout) => {
                Reader::Delimited(delimited::Table::new(text(encoding)?, layout, self.options)?.into())
            }
            Format::Json(encoding) => Reader::Json(json::Objects::new(text(encoding)?, self.options).into()),
            Format::Parquet => Reader::Parquet(parquet::Batches::new(self.source.file()?, progress.clone())?.into()),
        })
    }
}

fn text_format(source: &Source, options: &Options) -> Result<Format> {
    let encoding = text::detect_encoding(source, options.encoding)?;
    let open = || source.bytes(&ProgressBar::hidden()).map(|bytes| Text::new(bytes, encoding));
    let (mut text, mut opening) = (open()?, None);
    // JSON below a comment must not pass for CSV.
    let first = loop {
        let (number, mut line) = (text.line, String::new());
        if !text.read_line(&mut line)? {
            break line;
        }
        opening.get_or_insert_with(|| millrace_types::excerpt(&line));
        let is_comment = ["//", "#", "```"].iter().any(|mark| line.starts_with(mark));
        let is_above = options.header_line.is_some_and(|header| number < header);
        if !(is_comment || is_above || line.trim().is_empty() || is_skipped(options, number)) {
            break line;
        }
    };
    let first = first.trim_start();
    if options.delimiter.is_none() {
        if json::is_json(first) {
            return Ok(Format::Json(encoding));
        }
        let is_markup = |tag: &&str| first.get(..tag.len()).is_some_and(|start| start.eq_ignore_ascii_case(tag));
        if ["<?xml", "<!doctype", "<html"].iter().any(is_markup) {
            return Err(Error::new("this is HTML or XML").with_hint("Import reads CSV, JSON and Parquet."));
        }
    }
    Layout::detect(&open, &opening.unwrap_or_default(), options).map(|layout| Format::Delimited(encoding, layout))
}

impl Reader<'_> {
    pub fn next(&mut self, record: &mut Record) -> Result<bool> {
        match self {
            Self::Delimited(table) => table.next(record),
            Self::Json(objects) => objects.next(record),
            Self::Parquet(batches) => batches.next(record),
        }
    }

    /// JSON gains fields as it is read.
    pub fn fields(&self) -> &[Field] {
        match self {
            Self::Delimited(table) => &table.layout.fields,
            Self::Json(objects) => &objects.fields,
            Self::Parquet(batches) => &batches.fields,
        }
    }

    pub fn blank_rows(&self) -> u64 {
        if let Self::Delimited(table) = self { table.splitter.blank_rows } else { 0 }
    }
}
