//! Rows in Postgres's binary tuple layout: a 16-bit field count, then each field as a 32-bit length (-1 for NULL)
//! and its bytes.

use std::ops::Range;

use bytes::Bytes;

use crate::{Error, Result, SqlState};

/// A value in its binary encoding, or NULL.
pub type Field<'a> = Option<&'a [u8]>;

/// The largest value that an expression may compute.
pub const MAX_VALUE_BYTES: usize = 256 << 20;

/// Call it before making a value whose size the input chooses.
pub fn check_size(bytes: usize) -> Result<()> {
    let too_big = || SqlState::LIMIT_EXCEEDED.error(format!("a value is larger than {MAX_VALUE_BYTES} bytes"));
    if bytes > MAX_VALUE_BYTES { Err(too_big()) } else { Ok(()) }
}

pub fn put_count(out: &mut Vec<u8>, fields: usize) {
    out.extend_from_slice(&(fields as u16).to_be_bytes());
}

#[inline]
pub fn put_field(out: &mut Vec<u8>, field: Field<'_>) {
    match field {
        Some(bytes) => {
            out.extend_from_slice(&(bytes.len() as u32).to_be_bytes());
            out.extend_from_slice(bytes);
        }
        None => out.extend_from_slice(&(-1i32).to_be_bytes()),
    }
}

/// Appends whatever `write` appends, behind its length.
#[inline]
pub fn put_with(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<()> {
    let start = out.len();
    out.extend_from_slice(&[0; 4]);
    write(out)?;
    let length =
        i32::try_from(out.len() - start - 4).map_err(|_| SqlState::LIMIT_EXCEEDED.error("value is too large"))?;
    out[start..start + 4].copy_from_slice(&length.to_be_bytes());
    Ok(())
}

/// Takes one field off the front of `input`, or gives `None` if it is cut short.
#[inline]
pub fn take_field<'a>(input: &mut &'a [u8]) -> Option<Field<'a>> {
    let (length, rest) = input.split_first_chunk()?;
    let (field, rest) = match i32::from_be_bytes(*length) {
        -1 => (None, rest),
        length => rest.split_at_checked(usize::try_from(length).ok()?).map(|(bytes, rest)| (Some(bytes), rest))?,
    };
    *input = rest;
    Some(field)
}

#[inline]
pub fn field_count(tuple: &[u8]) -> usize {
    tuple.first_chunk().map_or(0, |count| u16::from_be_bytes(*count).into())
}

/// Replaces the contents of `fields` with a tuple's.
#[inline]
pub fn split<'a>(tuple: &'a [u8], fields: &mut Vec<Field<'a>>) -> Result<()> {
    split_first(tuple, usize::MAX, fields)
}

/// Like [`split`], but stops after `most` fields.
#[inline]
pub fn split_first<'a>(tuple: &'a [u8], most: usize, fields: &mut Vec<Field<'a>>) -> Result<()> {
    fields.clear();
    let mut rest = tuple.get(2..).ok_or_else(malformed)?;
    for _ in 0..field_count(tuple).min(most) {
        fields.push(take_field(&mut rest).ok_or_else(malformed)?);
    }
    Ok(())
}

fn malformed() -> Error {
    SqlState::DATA_CORRUPTED.error("a row is cut short")
}

/// Tuples that lie in one shared buffer, not necessarily next to each other.
#[derive(Clone, Debug, Default)]
pub struct Rows {
    data: Bytes,
    spans: Vec<Range<usize>>,
}

impl Rows {
    pub fn new(data: Bytes, spans: Vec<Range<usize>>) -> Self {
        Self { data, spans }
    }

    pub fn len(&self) -> usize {
        self.spans.len()
    }

    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    pub fn byte_size(&self) -> usize {
        self.spans.iter().map(|span| span.len()).sum()
    }

    pub fn get(&self, index: usize) -> &[u8] {
        &self.data[self.spans[index].clone()]
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.spans.iter().map(|span| &self.data[span.clone()])
    }

    /// The rows at these places.
    pub fn pick(&self, indexes: &[usize]) -> Self {
        Self { data: self.data.clone(), spans: indexes.iter().map(|index| self.spans[*index].clone()).collect() }
    }

    /// The rows of all, in order.
    pub fn concat(mut parts: Vec<Self>) -> Self {
        if parts.len() <= 1 {
            return parts.pop().unwrap_or_default();
        }
        let mut all = RowsBuilder::with_capacity(parts.iter().map(Self::byte_size).sum());
        parts.iter().flat_map(Self::iter).for_each(|row| all.push_tuple(row));
        all.finish()
    }

    pub fn slice(&self, range: Range<usize>) -> Self {
        Self { data: self.data.clone(), spans: self.spans[range].to_vec() }
    }
}

#[derive(Debug, Default)]
pub struct RowsBuilder {
    data: Vec<u8>,
    spans: Vec<Range<usize>>,
}

impl RowsBuilder {
    pub fn with_capacity(bytes: usize) -> Self {
        Self { data: Vec::with_capacity(bytes), spans: Vec::new() }
    }

    pub fn reserve(&mut self, bytes: usize) {
        self.data.reserve(bytes);
    }

    /// Adds a row of `fields` fields, which `write` appends.
    #[inline]
    pub fn push_with(&mut self, fields: usize, write: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<()> {
        let start = self.data.len();
        put_count(&mut self.data, fields);
        write(&mut self.data)?;
        self.spans.push(start..self.data.len());
        Ok(())
    }

    pub fn push<'a>(&mut self, fields: impl IntoIterator<Item = Field<'a>, IntoIter: ExactSizeIterator>) {
        let (start, fields) = (self.data.len(), fields.into_iter());
        put_count(&mut self.data, fields.len());
        fields.for_each(|field| put_field(&mut self.data, field));
        self.spans.push(start..self.data.len());
    }

    pub fn push_tuple(&mut self, tuple: &[u8]) {
        self.spans.push(self.data.len()..self.data.len() + tuple.len());
        self.data.extend_from_slice(tuple);
    }

    pub fn len(&self) -> usize {
        self.spans.len()
    }

    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    pub fn byte_size(&self) -> usize {
        self.data.len()
    }

    pub fn finish(self) -> Rows {
        Rows { data: self.data.into(), spans: self.spans }
    }
}
