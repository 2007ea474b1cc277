//! The flags.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use clap::Args;
use encoding_rs::Encoding;
use millrace_types::time::Zone;
use millrace_types::{Scalar, Type};

use crate::spelling::{DateOrder, DecimalMark};

const LAYOUT: &str = "Reading the file";
const VALUES: &str = "Reading values";
const COLUMNS: &str = "Columns";

#[derive(Args)]
pub struct Options {
    /// CSV, TSV, JSON Lines, a JSON array or Parquet, gzipped or not; - is standard input
    pub(crate) file: PathBuf,
    /// The topic or table, as NAME or SCHEMA.NAME; it is created if it is missing
    #[arg(long, value_name = "NAME")]
    pub(crate) topic: String,
    /// The server, as psql takes it. PGPASSWORD gives the password
    #[arg(long, default_value = "postgres://millrace@127.0.0.1:5492/millrace")]
    pub(crate) url: String,
    /// Read and convert every row, but store nothing
    #[arg(long)]
    pub(crate) dry_run: bool,

    /// Such as utf-8, windows-1250 or shift_jis
    #[arg(long, help_heading = LAYOUT, value_name = "NAME", value_parser = encoding)]
    pub(crate) encoding: Option<&'static Encoding>,
    /// One character, or "tab"
    #[arg(long, help_heading = LAYOUT, value_name = "CHARACTER", value_parser = delimiter)]
    pub(crate) delimiter: Option<u8>,
    /// The line with the column names; those above it are skipped
    #[arg(long, help_heading = LAYOUT, value_name = "LINE", value_parser = clap::value_parser!(u64).range(1..))]
    pub(crate) header_line: Option<u64>,
    /// There are no column names, and the fields are in the topic's order
    #[arg(long, help_heading = LAYOUT, conflicts_with = "header_line")]
    pub(crate) no_header: bool,
    /// Lines to leave out, such as 2,40-45
    #[arg(long, help_heading = LAYOUT, value_name = "LINES", value_delimiter = ',', value_parser = lines)]
    pub(crate) skip_lines: Vec<RangeInclusive<u64>>,
    /// Quotation marks are part of the values
    #[arg(long, help_heading = LAYOUT)]
    pub(crate) no_quotes: bool,
    /// Fill rows that have too few fields with NULLs
    #[arg(long, help_heading = LAYOUT)]
    pub(crate) pad_rows: bool,
    /// Load a first row that looks like units, or a last one that looks like a total
    #[arg(long, help_heading = LAYOUT)]
    pub(crate) keep_rows: bool,

    /// How to read 01/02/2024
    #[arg(long, help_heading = VALUES, value_name = "ORDER")]
    pub(crate) date_order: Option<DateOrder>,
    /// How to read 1,234 and 1.234
    #[arg(long, help_heading = VALUES, value_name = "MARK")]
    pub(crate) decimal: Option<DecimalMark>,
    /// The zone of times that name none, such as Europe/Paris [default: the server's]
    #[arg(long, help_heading = VALUES, value_name = "ZONE", value_parser = zone)]
    pub(crate) time_zone: Option<Zone>,
    /// A spelling of NULL, in text columns too; may be repeated
    #[arg(long, help_heading = VALUES, value_name = "TEXT", allow_hyphen_values = true)]
    pub(crate) null: Vec<String>,
    /// Keep the spaces around text that is not in quotes
    #[arg(long, help_heading = VALUES)]
    pub(crate) keep_spaces: bool,
    /// Let a column drop the digits, or the time of day, that it has no room for
    #[arg(long, help_heading = VALUES)]
    pub(crate) round: bool,

    /// The type of a new topic's column, such as zip=text; may be repeated
    #[arg(long = "type", help_heading = COLUMNS, value_name = "HEADER=TYPE", value_parser = header_and_type)]
    pub(crate) types: Vec<(String, Type)>,
    /// The column that a header stands for; may be repeated
    #[arg(long, help_heading = COLUMNS, value_name = "HEADER=COLUMN", value_parser = pair)]
    pub(crate) rename: Vec<(String, String)>,
    /// A header to leave out; may be repeated
    #[arg(long, help_heading = COLUMNS, value_name = "HEADER")]
    pub(crate) ignore: Vec<String>,
}

fn encoding(name: &str) -> Result<&'static Encoding, &'static str> {
    let label = name.to_ascii_lowercase().replace("win1", "windows-1").replace("utf16", "utf-16");
    Encoding::for_label_no_replacement(label.as_bytes()).ok_or("no such encoding")
}

fn delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        [byte] if !b"\"\r\n".contains(byte) => Ok(*byte),
        _ => Err("expected one ASCII character other than a quote, or \"tab\""),
    }
}

fn lines(text: &str) -> Result<RangeInclusive<u64>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.parse(), last.parse()) {
        (Ok(first @ 1..), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err("expected a line number, or a range such as 40-45"),
    }
}

fn zone(name: &str) -> Result<Zone, &'static str> {
    crate::spelling::zone(name).ok_or("no such time zone")
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.rsplit_once('=').filter(|(_, value)| !value.is_empty());
    pair.map(|(header, value)| (header.to_owned(), value.to_owned())).ok_or("expected a header, \"=\" and a value")
}

fn header_and_type(text: &str) -> Result<(String, Type), String> {
    let (header, spelled) = pair(text)?;
    let spelled = spelled.trim().to_ascii_lowercase();
    let element = spelled.strip_suffix("[]");
    let scalar = element.unwrap_or(&spelled);
    let (name, modifiers) = match scalar.strip_suffix(')').and_then(|open| open.split_once('(')) {
        Some((name, numbers)) => (name, numbers.split(',').map(|number| number.trim().parse()).collect()),
        None => (scalar, Ok(Vec::new())),
    };
    let modifiers = modifiers.map_err(|_| "expected whole numbers between the parentheses")?;
    let scalar = Scalar::named(name.trim(), &modifiers).map_err(|error| error.to_string())?;
    Ok((header, Type { scalar, is_array: element.is_some() }))
}
