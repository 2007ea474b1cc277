//! The formats of COPY: Postgres's text, csv and binary, and JSON Lines.

mod delimited;
mod encoding;
mod jsonl;
mod reader;
mod writer;

pub use encoding::Encoding;
pub use jsonl::{format_json, put_json_field};
pub use reader::{Chunk, Reader};
pub use writer::Writer;

const BINARY_SIGNATURE: &[u8] = b"PGCOPY\n\xff\r\n\0";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyFormat {
    Text,
    Csv,
    Binary,
    Jsonl,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Header {
    Absent,
    Present,
    /// Present, and its names must be the columns'.
    Match,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    pub format: CopyFormat,
    pub header: Header,
    pub delimiter: u8,
    pub quote: u8,
    pub escape: u8,
    pub null: String,
    /// `None` is UTF-8. As in Postgres, it has no bearing on the binary format.
    pub encoding: Option<Encoding>,
    /// These three hold indexes into the copied columns.
    pub force_quote: Vec<usize>,
    pub force_not_null: Vec<usize>,
    pub force_null: Vec<usize>,
}

impl Options {
    pub fn new(format: CopyFormat) -> Self {
        let (delimiter, null) = if format == CopyFormat::Csv { (b',', "") } else { (b'\t', "\\N") };
        Self {
            format,
            header: Header::Absent,
            delimiter,
            quote: b'"',
            escape: b'"',
            null: null.to_owned(),
            encoding: None,
            force_quote: Vec::new(),
            force_not_null: Vec::new(),
            force_null: Vec::new(),
        }
    }
}
