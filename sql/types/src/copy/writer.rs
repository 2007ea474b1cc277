//! COPY output, a row at a time.

use super::jsonl::format_json;
use super::{BINARY_SIGNATURE, CopyFormat, Header, Options, delimited};
use crate::{Column, Context, Result, format_text, json, put_for_client, tuple};

pub struct Writer {
    columns: Vec<Column>,
    options: Options,
    context: Context,
}

impl Writer {
    pub fn new(columns: Vec<Column>, options: Options, context: Context) -> Self {
        Self { columns, options, context }
    }

    /// What comes before the rows. It may be empty.
    pub fn header(&self) -> Result<Vec<u8>> {
        let mut out = Vec::new();
        if self.options.format == CopyFormat::Binary {
            out.extend_from_slice(BINARY_SIGNATURE);
            out.extend_from_slice(&[0; 8]);
        } else if self.options.header != Header::Absent {
            for (index, column) in self.columns.iter().enumerate() {
                let start = self.begin_field(index, &mut out);
                out.extend_from_slice(column.name.as_bytes());
                self.protect(&mut out, start, false);
            }
            out.push(b'\n');
            self.encode(&mut out, 0)?;
        }
        Ok(out)
    }

    /// What comes after the rows. It may be empty.
    pub fn trailer(&self) -> &'static [u8] {
        if self.options.format == CopyFormat::Binary { &[0xff, 0xff] } else { &[] }
    }

    pub fn row(&self, row: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let is_binary = self.options.format == CopyFormat::Binary;
        if is_binary && !self.columns.iter().any(|column| column.ty.has_own_encoding()) {
            out.extend_from_slice(row);
            return Ok(());
        }
        let mut fields = Vec::with_capacity(self.columns.len());
        tuple::split(row, &mut fields)?;
        if is_binary {
            tuple::put_count(out, fields.len());
            for (column, field) in self.columns.iter().zip(fields) {
                match field {
                    Some(value) => tuple::put_with(out, |out| put_for_client(column.ty, value, out))?,
                    None => tuple::put_field(out, None),
                }
            }
            return Ok(());
        }
        let (line_start, is_json) = (out.len(), self.options.format == CopyFormat::Jsonl);
        if is_json {
            out.push(b'{');
        }
        for (index, (column, field)) in self.columns.iter().zip(fields).enumerate() {
            let start = self.begin_field(index, out);
            if is_json {
                json::quote(column.name.as_bytes(), out);
                out.push(b':');
                format_json(column.ty, field, &self.context, out)?;
            } else if let Some(value) = field {
                format_text(column.ty, value, &self.context, out)?;
                self.protect(out, start, self.options.force_quote.contains(&index));
            } else {
                out.extend_from_slice(self.options.null.as_bytes());
            }
        }
        out.extend_from_slice(if is_json { b"}\n" } else { b"\n" });
        self.encode(out, line_start)
    }

    fn encode(&self, out: &mut Vec<u8>, start: usize) -> Result<()> {
        self.options.encoding.as_ref().map_or(Ok(()), |encoding| encoding.encode(out, start))
    }

    fn begin_field(&self, index: usize, out: &mut Vec<u8>) -> usize {
        if index > 0 {
            out.push(if self.options.format == CopyFormat::Jsonl { b',' } else { self.options.delimiter });
        }
        out.len()
    }

    fn protect(&self, out: &mut Vec<u8>, start: usize, force_quote: bool) {
        match self.options.format {
            CopyFormat::Csv => delimited::quote(out, start, &self.options, force_quote),
            _ => delimited::escape(out, start, &self.options),
        }
    }
}
