//! The second pass: the file as the data of a COPY.

use bytes::Bytes;
use millrace_types::Context;
use millrace_types::copy::{self, CopyFormat, Writer, format_json};
use millrace_types::json;
use millrace_types::tuple::{put_count, put_field};

use crate::Options;
use crate::convert::Converter;
use crate::error::{Error, Result};
use crate::plan::Target;
use crate::read::{Kind, Reader, Record};
use crate::survey::Survey;

const CHUNK_BYTES: usize = 256 << 10;

pub struct Rows<'a> {
    reader: Option<Reader<'a>>,
    pub converters: Vec<Converter<'a>>,
    /// Binary, unless rows lack keys: only `jsonl` can leave a value to its column's default.
    pub format: CopyFormat,
    writer: Writer,
    count: u64,
    expected: u64,
}

impl<'a> Rows<'a> {
    pub fn new(
        reader: Reader<'a>,
        targets: &'a [Target],
        survey: &Survey,
        options: &'a Options,
        context: Context,
    ) -> Self {
        let quotes_everything = survey.quotes_everything;
        let converter =
            |target| Converter { target, options, context, quotes_everything, remarks: Vec::new(), currency: None };
        let has_gaps = targets.iter().any(|target| survey.profiles[target.field].present < survey.rows);
        let format = if has_gaps { CopyFormat::Jsonl } else { CopyFormat::Binary };
        Self {
            reader: Some(reader),
            converters: targets.iter().map(converter).collect(),
            format,
            writer: Writer::new(Vec::new(), copy::Options::new(format), context),
            count: 0,
            expected: survey.rows,
        }
    }

    pub fn next_chunk(&mut self) -> Result<Option<Bytes>> {
        let Some(mut reader) = self.reader.take() else { return Ok(None) };
        let mut out = if self.count == 0 { self.writer.header()? } else { Vec::with_capacity(2 * CHUNK_BYTES) };
        let (mut record, mut value) = (Record::default(), Vec::new());
        while reader.next(&mut record)? {
            self.count += 1;
            match self.format {
                CopyFormat::Binary => self.put_tuple(&record, &mut value, &mut out)?,
                _ => self.put_object(&record, &mut value, &mut out)?,
            }
            if out.len() >= CHUNK_BYTES {
                self.reader = Some(reader);
                return Ok(Some(out.into()));
            }
        }
        if self.count != self.expected {
            return Err(Error::new("the file changed while it was read"));
        }
        out.extend_from_slice(self.writer.trailer());
        Ok(Some(out.into()))
    }

    fn put_tuple(&mut self, record: &Record, value: &mut Vec<u8>, out: &mut Vec<u8>) -> Result<()> {
        put_count(out, self.converters.len());
        for converter in &mut self.converters {
            value.clear();
            let is_value = converter.convert(record.cell(converter.target.field), record.place, value)?;
            put_field(out, is_value.then_some(value));
        }
        Ok(())
    }

    fn put_object(&mut self, record: &Record, value: &mut Vec<u8>, out: &mut Vec<u8>) -> Result<()> {
        out.push(b'{');
        for converter in &mut self.converters {
            let (cell, column) = (record.cell(converter.target.field), &converter.target.column);
            if cell.kind != Kind::Absent {
                value.clear();
                let is_value = converter.convert(cell, record.place, value)?;
                json::quote(column.name.as_bytes(), out);
                out.push(b':');
                format_json(column.ty, is_value.then_some(value), &Context::default(), out)?;
                out.push(b',');
            }
        }
        out.pop_if(|last| *last == b',');
        out.extend_from_slice(b"}\n");
        Ok(())
    }
}
