//! Checks a stopped node's files without changing them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::controller::{Metadata, Stored};
use crate::disk::Disk;
use crate::error::AtPath;
use crate::log::checkpoint::Checkpoint;
use crate::log::segment::SegmentReader;
use crate::log::{Batch, Files, Identity, LogState, Segment, journal, recovery};
use crate::{Error, LogId, Offset, Result};

pub struct Report {
    pub identity: Identity,
    /// The entries that the next start will redo or confirm from the journal.
    pub journal: Result<usize>,
    /// Empty on a node that is no controller.
    pub metadata: Result<Metadata>,
    pub logs: Vec<LogReport>,
}

pub struct LogReport {
    pub id: LogId,
    pub state: LogState,
    /// The path of each of the state's segments, and whether it is whole.
    pub segments: Vec<(PathBuf, Result<()>)>,
    /// Whether the log reaches as far as it was flushed.
    pub tail: Result<()>,
}

pub fn inspect(disk: Arc<dyn Disk>, directory: &Path) -> Result<Report> {
    let files = Files::new(disk, directory);
    if !files.disk.list(directory).at(directory)?.iter().any(|name| name == "checkpoint") {
        return Err(Error::Refused(format!("{} is not a Millrace data directory", directory.display())));
    }
    let _lock = recovery::lock(&files)?;
    let checkpoint = Checkpoint::read(&files)?;
    let notes =
        journal::read(&files, checkpoint.identity.disk_id, checkpoint.lap, checkpoint.sequence).map(|(notes, _)| notes);
    let mut raft = Stored::new(&checkpoint.identity.controllers);
    let mut reports = Vec::new();
    for (id, mut read) in recovery::checkpointed(&files, &checkpoint)? {
        // Entries that the journal holds may be missing from the segments: the next start puts them back.
        let synced = notes.iter().flatten().filter(|note| note.log == id && note.entry.is_empty());
        read.flushed = synced.map(|note| note.position.next()).fold(read.flushed, Ord::max);
        let (tail, state) = (recovery::read_on(&files, id, &mut read), read.written);
        let mut visit = |offset, row: &[u8]| match id {
            LogId::RAFT if offset >= state.start_offset => raft.replay(row).map_err(|fault| fault.to_string()),
            _ => Ok(()),
        };
        let check =
            |segment: &Segment| (files.layout.segment(id, segment.base), check(&files, id, segment, &mut visit));
        let segments = state.segments().map(check).collect();
        reports.push(LogReport { id, state, segments, tail });
    }
    Ok(Report {
        identity: checkpoint.identity,
        journal: notes.map(|notes| notes.len()),
        metadata: raft.into_latest().map_err(|fault| Error::damaged(&files.layout.log(LogId::RAFT), fault)),
        logs: reports,
    })
}

fn check(
    files: &Files,
    id: LogId,
    segment: &Segment,
    visit: &mut impl FnMut(Offset, &[u8]) -> Result<(), String>,
) -> Result<()> {
    let mut reader =
        SegmentReader::new(files.segment(id, segment.base)?, 0..segment.bytes, segment.base, recovery::SCAN_BYTES);
    while let Some(header) = reader.peek()? {
        if header.is_control {
            reader.next_entry()?;
        } else {
            let batch = Batch::decode(reader.take(&header)?).map_err(|cause| reader.damaged(cause))?;
            batch
                .rows()
                .try_for_each(|row| visit(row.offset, row.record.row))
                .map_err(|cause| reader.damaged(&cause))?;
        }
    }
    Ok(())
}
