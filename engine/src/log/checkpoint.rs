//! The checkpoint: the published state of every log, at a moment before which all their files are synced. Its
//! file is also what marks a directory as Millrace's.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::files::Files;
use super::journal::Journal;
use super::{LogState, Store};
use crate::checksum::crc32c;
use crate::error::AtPath;
use crate::{Error, LogId, NodeId, Position, Result, disk};

const MAGIC: &[u8; 8] = b"MillRace";
const VERSION: u32 = 1;

pub(crate) const UNKNOWN_VERSION: &str = "its format version is unknown to this release";

// These bound the time that recovery takes.
const MAX_JOURNAL_BYTES: u64 = 48 << 20;
const MAX_APPENDED_BYTES: u64 = 1 << 30;

/// A small file: a magic number, a version, a checksum, and a body.
pub(crate) fn seal(magic: &[u8; 8], body: &[u8]) -> Vec<u8> {
    [magic, &VERSION.to_be_bytes()[..], &crc32c(body).to_be_bytes(), body].concat()
}

pub(crate) fn unseal<'a>(magic: &[u8; 8], data: &'a [u8]) -> Result<&'a [u8], &'static str> {
    let rest = data.strip_prefix(magic).ok_or("it is not a Millrace file")?;
    let rest = rest.strip_prefix(&VERSION.to_be_bytes()).ok_or(UNKNOWN_VERSION)?;
    let (checksum, body) = rest.split_first_chunk().ok_or("it is cut short")?;
    if crc32c(body).to_be_bytes() == *checksum { Ok(body) } else { Err("it fails its checksum") }
}

/// Whose directory this is, and what it may have lost.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Identity {
    pub node_id: NodeId,
    /// Set when the node first meets its cluster.
    pub cluster_id: Option<u64>,
    /// Those that it was given until it met its cluster. A Raft log that starts with no snapshot starts with them.
    pub controllers: Vec<NodeId>,
    /// The controllers that it last knew of.
    #[serde(default)]
    pub last_addresses: BTreeMap<NodeId, String>,
    /// Drawn when the directory is made.
    pub disk_id: u64,
    /// A number is drawn at each opening. These are the ones since the node last joined, that one included, so a
    /// directory that lacks the one that the controller knows was wiped, or put back from a copy.
    pub runs: Vec<u64>,
    /// The last run flushed everything before it ended.
    pub is_clean: bool,
    /// Logs that recovery gave up. They stay here until the controller knows.
    pub lost: BTreeSet<LogId>,
}

impl Identity {
    pub fn last_controllers(&self) -> Vec<NodeId> {
        if self.last_addresses.is_empty() {
            self.controllers.clone()
        } else {
            self.last_addresses.keys().copied().collect()
        }
    }

    pub(crate) fn is_sole_controller(&self) -> bool {
        self.last_controllers() == [self.node_id]
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    pub identity: Identity,
    /// Where the journal goes on from. Lap 0 is a new directory's, and has no journal.
    pub lap: u64,
    pub sequence: u64,
    /// Each with the position that it is synced to.
    pub logs: Vec<(LogId, Arc<LogState>, Position)>,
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
        self.checkpoint_once().map(drop)
    }

    /// After this, recovery redoes nothing that was journaled before it.
    pub(super) fn empty_journal(&self) -> Result<()> {
        while !self.checkpoint_once()? {}
        Ok(())
    }

    /// Returns whether it began a lap.
    fn checkpoint_once(&self) -> Result<bool> {
        let mut checkpointed_lap = self.checkpointed_lap.lock();
        let mut flusher = self.flusher.lock();
        self.check_running()?;
        // After a checkpoint that failed, the other file is still needed.
        let (begins_lap, identity) = (flusher.journal.lap == *checkpointed_lap, self.identity());
        if begins_lap {
            let (lap, sequence) = (flusher.journal.lap + 1, flusher.journal.sequence);
            flusher.journal = Journal::begin_lap(&self.files, identity.disk_id, lap, sequence)?;
        }
        let (lap, sequence) = (flusher.journal.lap, flusher.journal.lap_sequence);
        let mut checkpoint = Checkpoint { identity, lap, sequence, ..Checkpoint::default() };
        for log in self.logs() {
            let tail = log.tail.lock();
            if tail.is_dropped {
                checkpoint.dropped.push(log.id);
            } else if tail.flushed > Position(0) {
                checkpoint.logs.push((log.id, tail.published.clone(), tail.flushed));
            }
        }
        let unsynced = flusher.unsynced.clone();
        flusher.bytes_since_checkpoint = 0;
        drop(flusher);

        self.files
            .for_each(unsynced.iter().collect(), |(log, unsynced)| unsynced.sync(&self.files, **log))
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
        for (log, state, _) in &checkpoint.logs {
            if let Err(error) = state.segments().try_for_each(|segment| self.indexes.save(&self.files, *log, segment)) {
                tracing::debug!("an index will have to be rebuilt: {error}");
            }
        }
        Ok(begins_lap)
    }
}
