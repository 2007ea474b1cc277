//! Finds the delimiter and the header of a table, from its first rows.

use std::cmp::Reverse;

use super::delimited::Splitter;
use super::text::Text;
use super::{Field, Kind, Place, Record};
use crate::Options;
use crate::error::{Error, Result, shown};
use crate::spelling::{DecimalMark, Moment, Number};

/// Of two that fit equally well, the later wins: a comma is the likelier to be part of a value.
const DELIMITERS: [u8; 4] = [b'|', b',', b';', b'\t'];
const SAMPLE_ROWS: usize = 200;
const SAMPLE_BYTES: usize = 1 << 20;

pub struct Layout {
    /// A file of one column has none.
    pub delimiter: Option<u8>,
    /// Of the header, or of the data if there is none.
    pub first_line: u64,
    /// The first value above the header.
    pub title: Option<String>,
    pub fields: Vec<Field>,
    pub is_header_quoted: bool,
}

impl Layout {
    /// `opening` is the file's first line.
    pub fn detect(open: &dyn Fn() -> Result<Text>, opening: &str, options: &Options) -> Result<Self> {
        let declared = match opening.trim_end_matches(['\r', '\n']).trim_matches('"').as_bytes() {
            [b's', b'e', b'p', b'=', delimiter] => Some(*delimiter),
            _ => None,
        };
        let start = options.header_line.unwrap_or(if declared.is_some() { 2 } else { 1 });
        let sample = |delimiter| open().map(|text| sample(Splitter::new(text, delimiter, start, options)));
        let is_first_row_known = options.header_line.is_some() || options.no_header;
        let mut delimiter = options.delimiter.or(declared);
        if delimiter.is_none() {
            let mut best = None;
            for candidate in DELIMITERS {
                let fit = fit(&sample(Some(candidate))?.0, is_first_row_known);
                if fit.is_some() && fit >= best {
                    (best, delimiter) = (fit, Some(candidate));
                }
            }
        }
        let (rows, fault) = sample(delimiter)?;
        if rows.is_empty() {
            return Err(fault.unwrap_or_else(|| Error::new("there is no header and no data")));
        }
        let index = if is_first_row_known { 0 } else { find_header(&rows)? };
        let header = &rows[index];
        let name = |text: &str| if options.no_header { String::new() } else { text.trim().to_owned() };
        Ok(Self {
            delimiter,
            first_line: line(header),
            title: rows[..index].first().and_then(|row| row.filled().next()).map(str::to_owned),
            fields: header.cells().map(|cell| Field { header: name(cell.text), stored_type: None }).collect(),
            is_header_quoted: header.cells().all(|cell| cell.kind == Kind::Quoted),
        })
    }
}

/// The first rows, and the fault that ended them, if one did.
fn sample(mut splitter: Splitter) -> (Vec<Record>, Option<Error>) {
    let (mut rows, mut bytes) = (Vec::new(), 0);
    while rows.len() < SAMPLE_ROWS && bytes < SAMPLE_BYTES {
        let mut row = Record::default();
        match splitter.next(&mut row) {
            Ok(true) => bytes += row.cells().map(|cell| cell.text.len()).sum::<usize>(),
            end => return (rows, end.err()),
        }
        rows.push(row);
    }
    (rows, None)
}

fn line(row: &Record) -> u64 {
    let (Place::Line(line) | Place::Element(line, _) | Place::Row(line)) = row.place;
    line
}

fn count_of_width(rows: &[Record], width: usize) -> usize {
    rows.iter().filter(|row| row.width() == width).count()
}

/// The commonest width above one.
fn usual_width(rows: &[Record]) -> Option<usize> {
    rows.iter().map(Record::width).filter(|width| *width > 1).max_by_key(|width| (count_of_width(rows, *width), *width))
}

/// How many rows a delimiter splits alike, and how soon they begin. `None` if it makes no table.
fn fit(rows: &[Record], is_first_row_known: bool) -> Option<(usize, Reverse<usize>)> {
    let width = if is_first_row_known { rows.first().map(Record::width)? } else { usual_width(rows)? };
    let (count, start) = (count_of_width(rows, width), rows.iter().position(|row| row.width() == width)?);
    let is_table = rows[0].width() > 1 || (width > 1 && count > 1 && count * 2 > rows.len() - start);
    is_table.then_some((count, Reverse(start)))
}

fn is_value(text: &str) -> bool {
    DecimalMark::ALL.iter().any(|mark| Number::read(text, *mark).is_some()) || Moment::read(text).is_some()
}

/// Passes over titles and notes: rows that are at most half full, or that a blank line parts from the table.
fn find_header(rows: &[Record]) -> Result<usize> {
    let filled = |row: &Record| row.filled().count();
    let width = usual_width(rows).unwrap_or(1);
    let most = rows.iter().filter(|row| row.width() <= width).map(filled).max().unwrap_or(0);
    let first_full = rows.iter().position(|row| filled(row) >= most).unwrap_or(0);
    let is_note = |index: usize| {
        let row = &rows[index];
        // A data frame leaves its first columns, the index, unnamed.
        let unnamed = row.cells().take_while(|cell| cell.text.is_empty()).count();
        let lacks_only_first = unnamed > 0 && filled(row) + unnamed == most;
        let is_set_apart = line(&rows[first_full]) - line(row) > (first_full - index) as u64;
        !lacks_only_first && (filled(row) * 2 <= most || (filled(row) <= 2 && is_set_apart))
    };
    let index = (0..first_full).find(|index| !is_note(*index)).unwrap_or(first_full);
    let (header, below) = (&rows[index], &rows[index + 1..]);
    if let Some(value) = header.filled().find(|text| is_value(text)) {
        let hint = format!("Name the header's line, as in --header-line {}, or pass --no-header.", line(&rows[0]));
        let error = Error::new(format!("this should be the header, but {} looks like data", shown(value)));
        return Err(error.with_hint(hint).at(header.place));
    }
    // In a table of text alone, a header that is too short looks just like a title.
    if let Some(above) = rows[..index].last().filter(|above| line(above) + 1 == line(header))
        && !below.iter().any(|row| row.filled().any(is_value))
        && (filled(above) > 1 || header.cell(1).text.starts_with(' ') || below.iter().any(|row| row.width() == 1))
    {
        let hint = format!("Pass --header-line {} or --header-line {}.", line(above), line(header));
        return Err(Error::new("this may be the header, or a title above it").with_hint(hint).at(above.place));
    }
    Ok(index)
}
