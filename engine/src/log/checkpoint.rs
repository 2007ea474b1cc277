//! The checkpoint: the state of every log at a moment before which all their files are synced. Its file is also what
//! marks a directory as Millrace's.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::files::Files;
use super::journal::Journal;
use super::{LogState, Store};
use crate::error::AtPath;
use crate::{Error, LogId, Result, disk};

const MAGIC: &[u8; 8] = b"MillRace";
const VERSION: u32 = 1;

// These bound the time that recovery takes.
const MAX_JOURNAL_BYTES: u64 = 48 << 20;
const MAX_APPENDED_BYTES: u64 = 1 << 30;

/// A small file: a magic number, a version, a checksum, and a body.
pub(crate) fn seal(magic: &[u8; 8], body: &[u8]) -> Vec<u8> {
    [magic, &VERSION.to_be_bytes()[..], &crc32c::crc32c(body).to_be_bytes(), body].concat()
}

pub(crate) fn unseal<'a>(magic: &[u8; 8], data: &'a [u8]) -> Result<&'a [u8], &'static str> {
    let rest = data.strip_prefix(magic).ok_or("it is not a Millrace file")?;
    let rest = rest.strip_prefix(&VERSION.to_be_bytes()).ok_or("its format version is unknown to this release")?;
    let (checksum, body) = rest.split_first_chunk().ok_or("it is cut short")?;
    if crc32c::crc32c(body).to_be_bytes() == *checksum { Ok(body) } else { Err("it fails its checksum") }
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    pub cluster_id: u64,
    pub node_id: u32,
    /// Where the journal goes on from. Lap 0 is a new directory's, and has no journal.
    pub lap: u64,
    pub sequence: u64,
    pub logs: Vec<(LogId, Arc<LogState>)>,
    /// Logs whose files may be half removed.
    pub dropped: Vec<LogId>,
}

impl Checkpoint {
    pub fn read(files: &Files) -> Result<Self> {
        let path = files.layout.checkpoint();
        let data = disk::read_whole(&*files.disk, &path).at(&path)?;
        let body = unseal(MAGIC, &data).map_err(|cause| Error::damaged(&path, cause))?;
        serde_json::from_slice(body).map_err(|cause| Error::damaged(&path, cause))
    }

    pub fn write(&self, files: &Files) -> Result<()> {
        let (path, data) =
            (files.layout.checkpoint(), seal(MAGIC, &serde_json::to_vec(self).expect("plain data serializes")));
        files.reserve_for_checkpoint(data.len() as u64);
        files.with_reserve(|| disk::replace_durably(&*files.disk, &path, &data).at(&path))
    }
}

impl Store {
    pub(crate) fn needs_checkpoint(&self) -> bool {
        let flusher = self.flusher.lock();
        flusher.journal.bytes > MAX_JOURNAL_BYTES || flusher.bytes_since_checkpoint > MAX_APPENDED_BYTES
    }

    /// Appends go on meanwhile, in the journal's next lap. A crash before the end leaves the old checkpoint, from
    /// which recovery reads both laps.
    pub(crate) fn checkpoint(&self) -> Result<()> {
        let mut checkpointed_lap = self.checkpointed_lap.lock();
        let mut flusher = self.flusher.lock();
        self.check_running()?;
        // After a checkpoint that failed, the other file is still needed.
        if flusher.journal.lap == *checkpointed_lap {
            let (lap, sequence) = (flusher.journal.lap + 1, flusher.journal.sequence);
            flusher.journal = Journal::begin_lap(&self.files, self.cluster_id, lap, sequence)?;
        }
        let (dropped, live): (Vec<_>, Vec<_>) = self.logs().into_iter().partition(|log| log.tail.lock().is_dropped);
        let checkpoint = Checkpoint {
            cluster_id: self.cluster_id,
            node_id: self.node_id,
            lap: flusher.journal.lap,
            sequence: flusher.journal.lap_sequence,
            logs: live.iter().map(|log| (log.id, log.state())).filter(|(_, state)| state.active.is_some()).collect(),
            dropped: dropped.iter().map(|log| log.id).collect(),
        };
        let unsynced = flusher.unsynced.clone();
        flusher.bytes_since_checkpoint = 0;
        drop(flusher);

        unsynced
            .iter()
            .try_for_each(|(log, unsynced)| unsynced.sync(&self.files, *log))
            .inspect_err(|error| self.fail(error))?;
        self.flusher.lock().unsynced.retain(|log, now| {
            let Some(synced) = unsynced.get(log) else { return true };
            now.segments.retain(|base| Some(base) >= synced.segments.last());
            now.last_position != synced.last_position
        });
        // A sync that failed in a flush round meanwhile may have taken these files' error with it.
        self.check_running()?;
        checkpoint.write(&self.files)?;
        *checkpointed_lap = checkpoint.lap;
        for (log, state) in &checkpoint.logs {
            if let Err(error) = state.segments().try_for_each(|segment| self.indexes.save(&self.files, *log, segment)) {
                tracing::debug!("an index will have to be rebuilt: {error}");
            }
        }
        Ok(())
    }
}
