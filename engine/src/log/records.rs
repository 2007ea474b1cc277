//! The body of an entry that holds rows. Each record is a flags byte, then its key, headers and row, each behind a
//! varint length. The flags say which of the first two are there.

use bytes::Bytes;

use super::entry::{Compression, Entry, Header};
use crate::Offset;

const HAS_KEY: u8 = 1;
const HAS_HEADERS: u8 = 2;
const IS_TOMBSTONE: u8 = 4;

const ZSTD_LEVEL: i32 = 1;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Record<'a> {
    pub key: Option<&'a [u8]>,
    pub headers: Option<&'a [u8]>,
    pub is_tombstone: bool,
    pub row: &'a [u8],
}

pub struct BatchBuilder {
    bytes: Vec<u8>,
    rows: u32,
}

impl BatchBuilder {
    pub fn with_capacity(body_bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(body_bytes), rows: 0 }
    }

    #[inline]
    pub fn push(&mut self, record: Record<'_>) {
        let flags = [
            (record.key.is_some(), HAS_KEY),
            (record.headers.is_some(), HAS_HEADERS),
            (record.is_tombstone, IS_TOMBSTONE),
        ];
        self.bytes.push(flags.iter().map(|(set, flag)| u8::from(*set) * flag).sum());
        for part in [record.key, record.headers, Some(record.row)].into_iter().flatten() {
            let mut length = part.len();
            while length >= 0x80 {
                self.bytes.push(length as u8 | 0x80);
                length >>= 7;
            }
            self.bytes.push(length as u8);
            self.bytes.extend_from_slice(part);
        }
        self.rows += 1;
    }

    pub fn rows(&self) -> u32 {
        self.rows
    }

    pub fn body_bytes(&self) -> usize {
        self.bytes.len()
    }

    /// A body that compression would not shrink is stored as it is.
    pub fn finish(mut self, compression: Compression, schema_version: u32) -> Entry {
        let body = &self.bytes[..];
        let packed = match compression {
            Compression::None => None,
            Compression::Lz4 => Some(lz4_flex::compress(body)),
            Compression::Zstd => zstd::bulk::compress(body, ZSTD_LEVEL).ok(),
        };
        let mut header = Header { rows: self.rows, schema_version, ..Header::default() };
        if let Some(packed) = packed.filter(|packed| packed.len() + 4 < body.len()) {
            let plain_bytes = (body.len() as u32).to_be_bytes();
            self.bytes = [&plain_bytes[..], &packed].concat();
            header.compression = compression;
        }
        Entry::new(header, self.bytes)
    }
}

impl Entry {
    /// A batch for one of the engine's own logs.
    pub(crate) fn of_rows<'a>(rows: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut batch = BatchBuilder::with_capacity(0);
        rows.into_iter().for_each(|row| batch.push(Record { row, ..Record::default() }));
        batch.finish(Compression::None, 0)
    }
}

/// A batch of rows, checked and decompressed.
#[derive(Clone, Debug)]
pub struct Batch {
    pub header: Header,
    /// What the records' slices point into.
    pub body: Bytes,
}

impl Batch {
    pub(crate) fn decode(Entry { header, body: stored }: Entry) -> Result<Self, &'static str> {
        let body = match (header.compression, stored.split_first_chunk()) {
            (Compression::None, _) => Some(stored),
            (_, None) => None,
            (Compression::Lz4, Some((size, packed))) => {
                lz4_flex::decompress(packed, u32::from_be_bytes(*size) as usize).ok().map(Bytes::from)
            }
            (Compression::Zstd, Some((size, packed))) => {
                zstd::bulk::decompress(packed, u32::from_be_bytes(*size) as usize).ok().map(Bytes::from)
            }
        };
        let batch = Self { header, body: body.ok_or("a batch does not decompress")? };
        if batch.records().count() != header.rows as usize {
            return Err("a batch holds fewer rows than its header says");
        }
        Ok(batch)
    }

    pub fn records(&self) -> impl Iterator<Item = (Offset, Record<'_>)> {
        let mut rest = &self.body[..];
        (self.header.first_offset..self.header.end_offset()).zip(std::iter::from_fn(move || take_record(&mut rest)))
    }
}

#[inline]
fn take_record<'a>(rest: &mut &'a [u8]) -> Option<Record<'a>> {
    let flags = *rest.split_off_first()?;
    let key = if flags & HAS_KEY != 0 { Some(take_part(rest)?) } else { None };
    let headers = if flags & HAS_HEADERS != 0 { Some(take_part(rest)?) } else { None };
    Some(Record { key, headers, is_tombstone: flags & IS_TOMBSTONE != 0, row: take_part(rest)? })
}

#[inline]
fn take_part<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let mut length = 0;
    for shift in (0..35).step_by(7) {
        let byte = *rest.split_off_first()?;
        length |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return rest.split_off(..length);
        }
    }
    None
}
