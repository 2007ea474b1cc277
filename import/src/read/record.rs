//! A row as the file has it, in any format.

use std::fmt;
use std::ops::Range;

use crate::error::shown;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Line(u64),
    /// A line, and which record of a JSON array, since they may all share it.
    Element(u64, u64),
    Row(u64),
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line(line) => write!(f, "line {line}"),
            Self::Element(line, record) => write!(f, "line {line} (record {record})"),
            Self::Row(row) => write!(f, "row {row}"),
        }
    }
}

/// What the format itself says about a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A key that a JSON object lacks.
    Absent,
    Null,
    /// A CSV field without quotes.
    Bare,
    Quoted,
    JsonString,
    /// Any other Parquet value, as Postgres would read it.
    Stored,
    /// With a decimal point, whatever the file's other numbers have.
    Number,
    Bool,
    /// The text of a JSON object or array.
    Nested,
}

#[derive(Clone, Copy, Debug)]
pub struct Cell<'a> {
    pub kind: Kind,
    pub text: &'a str,
}

#[derive(Clone, Debug)]
pub struct Record {
    pub place: Place,
    text: String,
    cells: Vec<(Kind, Range<usize>)>,
}

impl Default for Record {
    fn default() -> Self {
        Self { place: Place::Line(0), text: String::new(), cells: Vec::new() }
    }
}

impl Record {
    pub fn start(&mut self, place: Place) {
        self.place = place;
        self.text.clear();
        self.cells.clear();
    }

    pub fn set(&mut self, field: usize, kind: Kind, text: &str) {
        if self.cells.len() <= field {
            self.cells.resize(field + 1, (Kind::Absent, 0..0));
        }
        self.cells[field] = (kind, self.text.len()..self.text.len() + text.len());
        self.text.push_str(text);
    }

    pub fn push(&mut self, kind: Kind, text: &str) {
        self.set(self.width(), kind, text);
    }

    pub fn width(&self) -> usize {
        self.cells.len()
    }

    pub fn cell(&self, field: usize) -> Cell<'_> {
        match self.cells.get(field) {
            Some((kind, span)) => Cell { kind: *kind, text: &self.text[span.clone()] },
            None => Cell { kind: Kind::Absent, text: "" },
        }
    }

    pub fn cells(&self) -> impl Iterator<Item = Cell<'_>> {
        (0..self.width()).map(|field| self.cell(field))
    }

    /// The values that are not blank, trimmed.
    pub fn filled(&self) -> impl Iterator<Item = &str> {
        self.cells().map(|cell| cell.text.trim()).filter(|text| !text.is_empty())
    }
}

/// How often something was seen, and the first time, to show the user.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub count: u64,
    pub first: Option<Example>,
}

#[derive(Clone, Debug)]
pub struct Example {
    pub place: Place,
    pub text: String,
}

impl Example {
    pub fn new(place: Place, text: &str) -> Self {
        Self { place, text: millrace_types::excerpt(text) }
    }
}

impl fmt::Display for Example {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}", shown(&self.text), self.place)
    }
}

impl Tally {
    pub fn add(&mut self, place: Place, text: &str) {
        self.count += 1;
        self.first.get_or_insert_with(|| Example::new(place, text));
    }
}
