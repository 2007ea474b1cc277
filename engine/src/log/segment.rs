//! Reading the entries of a segment file in order, with every checksum checked.

use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};

use super::entry::HEADER_BYTES;
use super::files::SegmentFile;
use super::{Control, Entry, Header};
use crate::error::AtPath;
use crate::{Error, Position, Result};

pub(crate) struct SegmentReader {
    segment: Arc<SegmentFile>,
    /// What is left to read.
    bytes: Range<u64>,
    position: Position,
    /// The file's bytes from `bytes.start` on.
    buffer: Bytes,
    read_ahead: usize,
}

impl SegmentReader {
    /// `position` is that of the entry at `bytes.start`.
    pub fn new(segment: Arc<SegmentFile>, bytes: Range<u64>, position: Position, read_ahead: usize) -> Self {
        Self { segment, bytes, position, buffer: Bytes::new(), read_ahead }
    }

    /// Where the next entry starts.
    pub fn byte(&self) -> u64 {
        self.bytes.start
    }

    pub fn damaged(&self, cause: &str) -> Error {
        Error::damaged(&self.segment.path, format!("{cause} at byte {}", self.bytes.start))
    }

    /// Reads until the buffer holds `needed` bytes. A large entry is read with the next header and no more, so no
    /// byte is read twice.
    fn fill(&mut self, needed: usize) -> Result<()> {
        let left = (self.bytes.end - self.bytes.start) as usize;
        if needed > left {
            return Err(self.damaged("an entry is cut short"));
        }
        if self.buffer.len() < needed {
            let wanted = if needed > self.read_ahead / 4 { needed + HEADER_BYTES } else { self.read_ahead };
            let (mut data, kept) = (vec![0; wanted.min(left)], self.buffer.len());
            data[..kept].copy_from_slice(&self.buffer);
            self.segment.file.read_at(&mut data[kept..], self.bytes.start + kept as u64).at(&self.segment.path)?;
            self.buffer = data.into();
        }
        Ok(())
    }

    /// The next entry's header. The reader stays there until told to skip or take the entry.
    pub fn peek(&mut self) -> Result<Option<Header>> {
        if self.bytes.is_empty() {
            return Ok(None);
        }
        self.fill(HEADER_BYTES)?;
        let header = Header::decode(&self.buffer).map_err(|cause| self.damaged(cause))?;
        if header.position != self.position {
            return Err(self.damaged("an entry is out of place"));
        }
        Ok(Some(header))
    }

    pub fn skip(&mut self, header: &Header) {
        self.buffer.advance(self.buffer.len().min(header.entry_bytes() as usize));
        self.bytes.start += header.entry_bytes();
        self.position = self.position.next();
    }

    pub fn take(&mut self, header: &Header) -> Result<Entry> {
        self.fill(header.entry_bytes() as usize)?;
        let entry = Entry { header: *header, body: self.buffer.slice(HEADER_BYTES..header.entry_bytes() as usize) };
        entry.verify().map_err(|cause| self.damaged(cause))?;
        self.skip(header);
        Ok(entry)
    }

    /// Checks the next entry, and returns what applying it needs.
    pub fn next_entry(&mut self) -> Result<Option<(Header, Option<Control>)>> {
        let Some(header) = self.peek()? else { return Ok(None) };
        let control = self.take(&header)?.control().map_err(|cause| self.damaged(cause))?;
        Ok(Some((header, control)))
    }
}
