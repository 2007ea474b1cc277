//! An entry: the unit of append, checksum and compression. `docs/storage-format.md` has the layout.

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};

use super::Control;
use crate::checksum::crc32c;
use crate::ids::MAX_COUNT;
use crate::{CommitNumber, Epoch, Micros, Offset, Position, TxnId};

pub const HEADER_BYTES: usize = 92;
const MAGIC: u16 = u16::from_be_bytes(*b"Mr");
const VERSION: u8 = 1;

const IS_CONTROL: u8 = 1;
const STARTS_SEGMENT: u8 = 2;
const IS_RUN: u8 = 4;
const FOLLOWS_GAP: u8 = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Compression {
    #[default]
    None = 0,
    Lz4 = 1,
    Zstd = 2,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Header {
    /// The body is a [`Control`], not rows.
    pub is_control: bool,
    /// The leader began a segment with this entry, so every replica does.
    pub starts_segment: bool,
    /// The body is earlier rows that a compaction kept. They have their own offsets, and `rows` is 0.
    pub is_run: bool,
    /// The offsets between the entry before it and this one hold no row, as if they had been aborted.
    pub follows_gap: bool,
    pub compression: Compression,
    pub body_bytes: u32,
    pub body_checksum: u32,
    pub rows: u32,
    pub position: Position,
    pub first_offset: Offset,
    pub timestamp: Micros,
    pub leader_epoch: Epoch,
    pub schema_version: u32,
    /// A writer's id and a number that grows with its batches, by which a leader knows a retry.
    /// Zeros where none can happen.
    pub writer: (u64, u64),
    /// The transaction that will decide these rows. Without one they are committed.
    pub txn: Option<TxnId>,
    /// Counts the transaction's batches.
    pub batch_number: u32,
    /// No earlier snapshot sees this entry, or any after it.
    pub commit: CommitNumber,
}

impl Header {
    pub fn entry_bytes(&self) -> u64 {
        HEADER_BYTES as u64 + u64::from(self.body_bytes)
    }

    pub fn end_offset(&self) -> Offset {
        self.first_offset + u64::from(self.rows)
    }

    fn check(self) -> Result<Self, &'static str> {
        let counts = [self.position.0, self.first_offset, self.timestamp.unsigned_abs(), self.commit.0];
        if counts.iter().all(|count| *count < MAX_COUNT) { Ok(self) } else { Err("a header is out of range") }
    }

    pub(crate) fn encode(&self) -> [u8; HEADER_BYTES] {
        let mut entry = [0; HEADER_BYTES];
        let (mut out, checksum) = entry[..HEADER_BYTES].split_at_mut(HEADER_BYTES - 4);
        out.put_u16(MAGIC);
        out.put_u8(VERSION);
        let flags = [
            (self.is_control, IS_CONTROL),
            (self.starts_segment, STARTS_SEGMENT),
            (self.is_run, IS_RUN),
            (self.follows_gap, FOLLOWS_GAP),
        ];
        out.put_u8(flags.iter().map(|(set, flag)| u8::from(*set) * flag).sum());
        out.put_u8(self.compression as u8);
        out.put_bytes(0, 3);
        for word in [self.body_bytes, self.body_checksum, self.rows, self.leader_epoch] {
            out.put_u32(word);
        }
        out.put_u32(self.schema_version);
        out.put_u32(self.batch_number);
        out.put_u64(self.position.0);
        out.put_u64(self.first_offset);
        out.put_i64(self.timestamp);
        for word in [self.writer.0, self.writer.1, self.txn.unwrap_or_default().0, self.commit.0] {
            out.put_u64(word);
        }
        debug_assert!(out.is_empty() && checksum.len() == 4);
        let checksum = crc32c(&entry[..HEADER_BYTES - 4]);
        entry[HEADER_BYTES - 4..HEADER_BYTES].copy_from_slice(&checksum.to_be_bytes());
        entry
    }

    pub(crate) fn decode(entry: &[u8]) -> Result<Self, &'static str> {
        let (mut fields, mut checksum) =
            entry.get(..HEADER_BYTES).ok_or("a header is cut short")?.split_at(HEADER_BYTES - 4);
        if crc32c(fields) != checksum.get_u32() || fields.get_u16() != MAGIC {
            return Err("a header fails its checksum");
        }
        if fields.get_u8() != VERSION {
            return Err("an entry is of a later format version");
        }
        let flags = fields.get_u8();
        let codecs = [Compression::None, Compression::Lz4, Compression::Zstd];
        let compression = *codecs.get(usize::from(fields.get_u8())).ok_or("an entry has an unknown compression")?;
        fields.advance(3);
        Self::check(Self {
            is_control: flags & IS_CONTROL != 0,
            starts_segment: flags & STARTS_SEGMENT != 0,
            is_run: flags & IS_RUN != 0,
            follows_gap: flags & FOLLOWS_GAP != 0,
            compression,
            body_bytes: fields.get_u32(),
            body_checksum: fields.get_u32(),
            rows: fields.get_u32(),
            leader_epoch: fields.get_u32(),
            schema_version: fields.get_u32(),
            batch_number: fields.get_u32(),
            position: Position(fields.get_u64()),
            first_offset: fields.get_u64(),
            timestamp: fields.get_i64(),
            writer: (fields.get_u64(), fields.get_u64()),
            txn: Some(TxnId(fields.get_u64())).filter(|txn| txn.0 != 0),
            commit: CommitNumber(fields.get_u64()),
        })
    }
}

/// The log fills in a new entry's place and time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub header: Header,
    pub(crate) body: Bytes,
}

impl Entry {
    pub(crate) fn new(header: Header, body: Vec<u8>) -> Self {
        let header = Header { body_bytes: body.len() as u32, body_checksum: crc32c(&body), ..header };
        Self { header, body: body.into() }
    }

    pub(crate) fn of_control(control: &Control) -> Self {
        let header = Header { is_control: true, starts_segment: *control == Control::Roll, ..Header::default() };
        Self::new(header, serde_json::to_vec(control).expect("plain data serializes"))
    }

    pub(crate) fn verify(&self) -> Result<(), &'static str> {
        let is_whole =
            self.body.len() == self.header.body_bytes as usize && crc32c(&self.body) == self.header.body_checksum;
        if is_whole { self.header.check().map(drop) } else { Err("an entry fails its checksum") }
    }

    pub(crate) fn control(&self) -> Result<Option<Control>, &'static str> {
        let control = self.header.is_control.then(|| serde_json::from_slice(&self.body)).transpose();
        control.map_err(|_| "a control entry is of a later format version")
    }

    /// The entries as a segment holds them.
    pub(crate) fn encode_all(entries: &[Self]) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(entries.iter().map(|entry| entry.header.entry_bytes() as usize).sum());
        for entry in entries {
            bytes.extend_from_slice(&entry.header.encode());
            bytes.extend_from_slice(&entry.body);
        }
        bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_whose_numbers_could_overflow_is_refused_from_a_file_and_from_a_peer() {
        let plain = Header { rows: 2, ..Header::default() };
        assert_eq!(Header::decode(&plain.encode()), Ok(plain));
        for header in [Header { first_offset: u64::MAX, ..plain }, Header { timestamp: i64::MIN, ..plain }] {
            assert_eq!(Header::decode(&header.encode()), Err("a header is out of range"));
            assert_eq!(Entry::new(header, Vec::new()).verify(), Err("a header is out of range"));
        }
    }
}
