//! The journal, which makes small appends to many logs durable with one sync.
//!
//! Each flush round writes one frame. Two files take turns, a lap each, and are written over rather than made anew,
//! so a sync has no file metadata to flush. A frame's checksum is seeded with the directory's id and the lap, so
//! neither an older lap nor a user's row can pass for a frame.

use std::path::PathBuf;
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};

use super::files::Files;
use crate::checksum::{crc32c, crc32c_append};
use crate::disk::{self, File};
use crate::error::AtPath;
use crate::ids::MAX_COUNT;
use crate::{Error, LogId, Position, Result, TopicId};

const MAGIC: &[u8; 4] = b"MrJ\x01";
const FRAME_HEADER_BYTES: usize = 28;
const NOTE_HEADER_BYTES: usize = 40;
const MIN_GROWTH_BYTES: u64 = 32 << 10;
const MAX_GROWTH_BYTES: u64 = 1 << 20;
const KEPT_FRAME_BYTES: usize = 8 << 20;

/// Says that a run of entries, up to and including `position`, is durable. It holds them unless their segment was
/// synced.
pub(crate) struct Note<B> {
    pub log: LogId,
    pub segment: Position,
    pub byte: u64,
    pub position: Position,
    pub entry: B,
}

pub(crate) struct Journal {
    disk_id: u64,
    pub lap: u64,
    /// Counts frames across laps.
    pub sequence: u64,
    /// The sequence of this lap's first frame.
    pub lap_sequence: u64,
    pub bytes: u64,
    size: u64,
    path: PathBuf,
    file: Arc<dyn File>,
    frame: Vec<u8>,
}

fn checksum(disk_id: u64, lap: u64, data: &[u8]) -> u32 {
    crc32c_append(crc32c([disk_id, lap].map(u64::to_be_bytes).as_flattened()), data)
}

impl Journal {
    pub fn begin_lap(files: &Files, disk_id: u64, lap: u64, sequence: u64) -> Result<Self> {
        let path = files.layout.journal(lap);
        let file = files.disk.open(&path).at(&path)?;
        let size = file.size().at(&path)?;
        let frame = vec![0; FRAME_HEADER_BYTES];
        Ok(Self { disk_id, lap, sequence, lap_sequence: sequence, bytes: 0, size, path, file, frame })
    }

    pub fn add(&mut self, note: Note<&[u8]>) {
        self.frame.put_u64(note.log.topic.0);
        self.frame.put_u32(note.log.partition);
        for word in [note.segment.0, note.byte, note.position.0] {
            self.frame.put_u64(word);
        }
        self.frame.put_u32(note.entry.len() as u32);
        self.frame.extend_from_slice(note.entry);
    }

    /// Grows the file to hold the frame. If that fails the frame is dropped, and the journal is as it was.
    pub fn make_room(&mut self) -> Result<()> {
        let needed = self.bytes + self.frame.len() as u64;
        if needed > self.size {
            let size = needed + self.size.clamp(MIN_GROWTH_BYTES, MAX_GROWTH_BYTES);
            let grown = self.file.write_at(&vec![0; (size - self.size) as usize], self.size).at(&self.path);
            grown.inspect_err(|_| self.frame.truncate(FRAME_HEADER_BYTES))?;
            self.size = size;
        }
        Ok(())
    }

    /// Writes and syncs the notes added since the last frame.
    pub fn write_frame(&mut self) -> Result<()> {
        if self.frame.len() == FRAME_HEADER_BYTES {
            return Ok(());
        }
        let length = self.frame.len();
        let mut header = &mut self.frame[8..];
        header.put_u32(length as u32);
        header.put_u64(self.lap);
        header.put_u64(self.sequence);
        let checksum = checksum(self.disk_id, self.lap, &self.frame[8..]);
        let mut header = &mut self.frame[..];
        header.put_slice(MAGIC);
        header.put_u32(checksum);
        self.file.write_at(&self.frame, self.bytes).and_then(|()| self.file.sync()).at(&self.path)?;
        self.bytes += length as u64;
        self.sequence += 1;
        self.frame.truncate(FRAME_HEADER_BYTES);
        self.frame.shrink_to(KEPT_FRAME_BYTES);
        Ok(())
    }
}

struct Frame {
    lap: u64,
    sequence: u64,
    body: Bytes,
}

/// The frame at `at`, if it is whole and of `least_lap` or later.
fn frame_at(data: &Bytes, at: usize, disk_id: u64, least_lap: u64) -> Option<Frame> {
    let mut header = data.get(at..at + FRAME_HEADER_BYTES)?.strip_prefix(MAGIC)?;
    let (stored, length, lap, sequence) =
        (header.get_u32(), header.get_u32() as usize, header.get_u64(), header.get_u64());
    let covered = data.get(at + 8..at + length).filter(|_| length >= FRAME_HEADER_BYTES && lap >= least_lap)?;
    (checksum(disk_id, lap, covered) == stored).then(|| Frame {
        lap,
        sequence,
        body: data.slice(at + FRAME_HEADER_BYTES..at + length),
    })
}

/// The notes of `first_lap` and the lap after it, and the next sequence.
///
/// Only the last frame can be torn, since each is synced before the next is written. So a bad frame with a good one
/// after it is damage.
pub(crate) fn read(files: &Files, disk_id: u64, first_lap: u64, mut sequence: u64) -> Result<(Vec<Note<Bytes>>, u64)> {
    let mut notes = Vec::new();
    for lap in [first_lap, first_lap + 1] {
        let path = files.layout.journal(lap);
        let data = Bytes::from(disk::read_whole(&*files.disk, &path).at(&path)?);
        let mut at = 0;
        while let Some(Frame { lap: found_lap, sequence: found, mut body }) = frame_at(&data, at, disk_id, lap) {
            if found_lap != lap {
                return Err(Error::damaged(&files.layout.checkpoint(), "it is older than the journal"));
            }
            if found != sequence {
                return Err(Error::damaged(&files.layout.journal(first_lap), "its last frame is missing"));
            }
            (at, sequence) = (at + FRAME_HEADER_BYTES + body.len(), sequence + 1);
            while !body.is_empty() {
                notes.push(take_note(&mut body).ok_or_else(|| Error::damaged(&path, "a frame is malformed"))?);
            }
        }
        let mut later = memchr::memmem::find_iter(&data[at..], MAGIC);
        if later.any(|found| frame_at(&data, at + found, disk_id, lap).is_some()) {
            return Err(Error::damaged(&path, format!("a frame fails its checksum at byte {at}")));
        }
    }
    Ok((notes, sequence))
}

fn take_note(body: &mut Bytes) -> Option<Note<Bytes>> {
    let mut header = body.get(..NOTE_HEADER_BYTES)?;
    let log = LogId { topic: TopicId(header.get_u64()), partition: header.get_u32() };
    let (segment, byte, position) = (Position(header.get_u64()), header.get_u64(), Position(header.get_u64()));
    let end = Some(NOTE_HEADER_BYTES + header.get_u32() as usize).filter(|end| *end <= body.len())?;
    let entry = body.split_to(end).slice(NOTE_HEADER_BYTES..);
    (byte.max(position.0) < MAX_COUNT).then_some(Note { log, segment, byte, position, entry })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_note_whose_numbers_could_overflow_is_malformed() {
        let note = |byte: u8| take_note(&mut [&[byte; NOTE_HEADER_BYTES - 4][..], &[0; 4]].concat().into());
        assert!(note(0).is_some() && note(0xff).is_none());
    }
}
