//! The body of an entry that holds rows. Each record is a flags byte, then its place, key, headers and row, each behind
//! a varint length. The flags say which of the first three are there. A place is an offset and a time, and only a row
//! that has left the batch it came in has one.

use bytes::{Buf, Bytes};
use serde::{Deserialize, Serialize};

use super::entry::{Compression, Entry, Header};
use crate::{Micros, Offset};

const HAS_KEY: u8 = 1;
const HAS_HEADERS: u8 = 2;
const IS_TOMBSTONE: u8 = 4;
const HAS_PLACE: u8 = 8;

const PLACE_BYTES: usize = 16;

const ZSTD_LEVEL: i32 = 1;
/// Several times the largest row that a node can be set to take.
const MAX_BODY_BYTES: u32 = 1 << 30;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Record<'a> {
    pub key: Option<&'a [u8]>,
    pub headers: Option<&'a [u8]>,
    pub is_tombstone: bool,
    pub row: &'a [u8],
}

/// A record, with where and when it was appended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Row<'a> {
    pub offset: Offset,
    pub timestamp: Micros,
    pub record: Record<'a>,
}

impl Row<'_> {
    fn put(&self, out: &mut Vec<u8>) {
        put_record(out, Some([self.offset.to_be_bytes(), self.timestamp.to_be_bytes()].as_flattened()), self.record);
    }
}

/// One of the rows that a key has had, without that key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Version(Bytes);

impl Version {
    pub fn of(row: Row<'_>) -> Self {
        let record = Record { key: None, ..row.record };
        let parts = [Some(&[0; PLACE_BYTES][..]), record.headers, Some(record.row)].into_iter().flatten();
        let part_bytes = |part: &[u8]| part.len() + part.len().max(1).ilog2() as usize / 7 + 1;
        let mut bytes = Vec::with_capacity(1 + parts.map(part_bytes).sum::<usize>());
        Row { record, ..row }.put(&mut bytes);
        Self(bytes.into())
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Option<Self> {
        take_record(&mut &*bytes)?.0.map(|_| Self(Bytes::copy_from_slice(bytes)))
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// Whether it is a row, and from `rows_since` or later.
    pub(crate) fn is_live(&self, rows_since: Micros) -> bool {
        let row = self.row();
        !row.record.is_tombstone && row.timestamp >= rows_since
    }

    pub fn row(&self) -> Row<'_> {
        let (place, record) = take_record(&mut &self.0[..]).unwrap_or_default();
        let (offset, timestamp) = place.unwrap_or_default();
        Row { offset, timestamp, record }
    }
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
        put_record(&mut self.bytes, None, record);
        self.rows += 1;
    }

    /// For a [run](Header::is_run), which takes no offsets.
    pub(crate) fn push_kept(&mut self, row: Row<'_>) {
        row.put(&mut self.bytes);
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
            (_, Some((size, _))) if u32::from_be_bytes(*size) > MAX_BODY_BYTES => None,
            (Compression::Lz4, Some((size, packed))) => {
                lz4_flex::decompress(packed, u32::from_be_bytes(*size) as usize).ok().map(Bytes::from)
            }
            (Compression::Zstd, Some((size, packed))) => {
                zstd::bulk::decompress(packed, u32::from_be_bytes(*size) as usize).ok().map(Bytes::from)
            }
        };
        let batch = Self { header, body: body.ok_or("a batch does not decompress")? };
        if !header.is_run && batch.rows().count() != header.rows as usize {
            return Err("a batch does not hold the rows that its header counts");
        }
        Ok(batch)
    }

    pub fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        let mut rest = &self.body[..];
        (self.header.first_offset..).map_while(move |next| {
            let (place, record) = take_record(&mut rest)?;
            let (offset, timestamp) = place.unwrap_or((next, self.header.timestamp));
            Some(Row { offset, timestamp, record })
        })
    }
}

#[inline]
fn put_record(out: &mut Vec<u8>, place: Option<&[u8]>, record: Record<'_>) {
    let flags = [
        (record.key.is_some(), HAS_KEY),
        (record.headers.is_some(), HAS_HEADERS),
        (record.is_tombstone, IS_TOMBSTONE),
        (place.is_some(), HAS_PLACE),
    ];
    out.push(flags.iter().map(|(set, flag)| u8::from(*set) * flag).sum());
    for part in [place, record.key, record.headers, Some(record.row)].into_iter().flatten() {
        let mut length = part.len();
        while length >= 0x80 {
            out.push(length as u8 | 0x80);
            length >>= 7;
        }
        out.push(length as u8);
        out.extend_from_slice(part);
    }
}

#[inline]
fn take_record<'a>(rest: &mut &'a [u8]) -> Option<(Option<(Offset, Micros)>, Record<'a>)> {
    let flags = *rest.split_off_first()?;
    let place = if flags & HAS_PLACE != 0 { Some(take_part(rest)?.get(..PLACE_BYTES)?) } else { None };
    let key = if flags & HAS_KEY != 0 { Some(take_part(rest)?) } else { None };
    let headers = if flags & HAS_HEADERS != 0 { Some(take_part(rest)?) } else { None };
    let record = Record { key, headers, is_tombstone: flags & IS_TOMBSTONE != 0, row: take_part(rest)? };
    Some((place.map(|mut place| (place.get_u64(), place.get_i64())), record))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_that_claims_gigabytes_is_refused() {
        let packed =
            [(Compression::Lz4, lz4_flex::compress(&[])), (Compression::Zstd, zstd::bulk::compress(&[], 1).unwrap())];
        for (compression, packed) in packed {
            let header = Header { compression, ..Header::default() };
            let decode = |size: u32| Batch::decode(Entry::new(header, [&size.to_be_bytes(), &packed[..]].concat()));
            assert!(decode(0).is_ok() && decode(u32::MAX).is_err());
        }
    }
}
