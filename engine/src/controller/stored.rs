//! What a controller keeps in its Raft log, and the state that the entries add up to.

use std::collections::VecDeque;
use std::sync::Arc;

use protobuf::Message as _;
use raft::eraftpb::{ConfState, Entry, EntryType, HardState, Snapshot};
use raft::storage::MemStorage;
use raft::{GetEntriesContext, RaftState, Storage};
use serde::{Deserialize, Serialize};

use super::{Cluster, Command, Metadata};
use crate::ids::MAX_COUNT;
use crate::{Error, NodeId, Result};

// A record is one of these tags, then raft-rs's protobuf.
pub(super) const ENTRY: u8 = b'E';
pub(super) const HARD_STATE: u8 = b'H';
pub(super) const SNAPSHOT: u8 = b'S';

const MAX_ANSWERS: usize = 1024;

pub(super) type Fault = Box<dyn std::error::Error + Send + Sync>;

pub(super) fn record(tag: u8, message: &dyn protobuf::Message) -> Vec<u8> {
    let mut record = vec![tag];
    message.write_to_vec(&mut record).expect("writing to a Vec cannot fail");
    record
}

pub(super) fn conf_state(cluster: &Cluster) -> ConfState {
    ConfState::from((cluster.controllers.iter().map(|id| u64::from(*id)), cluster.learner().map(u64::from)))
}

/// The body of a Raft entry, or the context of one that may change the group. A retry has the same id, and takes effect once.
#[derive(Serialize, Deserialize)]
pub(super) struct Proposal {
    pub id: u64,
    /// A version of the metadata from before it was first sent.
    pub after: u64,
    pub command: Command,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Replicated {
    pub metadata: Arc<Metadata>,
    /// The latest proposals, each with its version and result.
    answers: VecDeque<(u64, u64, Result<u64>)>,
    /// Proposals up to this version have left `answers`.
    forgotten: u64,
}

impl Replicated {
    /// Returns the proposal's id and result. A new leader's first entry has none.
    pub fn apply(&mut self, entry: &Entry) -> Result<Option<(u64, Result<u64>)>, Fault> {
        let metadata = Arc::make_mut(&mut self.metadata);
        metadata.version = entry.index;
        let body = if entry.get_entry_type() == EntryType::EntryNormal { &entry.data } else { &entry.context };
        if body.is_empty() {
            return Ok(None);
        }
        let Proposal { id, after, command } = serde_json::from_slice(body)?;
        if let Some((.., result)) = self.answers.iter().find(|(known, ..)| *known == id) {
            return Ok(Some((id, result.clone())));
        }
        if after < self.forgotten {
            return Ok(Some((id, Err(Error::unavailable("the controller is too busy").in_doubt()))));
        }
        let result = metadata.apply(command);
        self.answers.push_back((id, entry.index, result.clone()));
        if self.answers.len() > MAX_ANSWERS {
            self.forgotten = self.answers.pop_front().map_or(self.forgotten, |(_, version, _)| version);
        }
        Ok(Some((id, result)))
    }
}

/// What the stored records add up to. An entry replaces any at or after its index, and a snapshot replaces all.
pub(crate) struct Stored {
    entries: MemStorage,
    snapshot: Snapshot,
}

impl Stored {
    pub fn new(voters: &[NodeId]) -> Self {
        let voters = ConfState::from((voters.iter().map(|id| u64::from(*id)).collect::<Vec<_>>(), vec![]));
        Self { entries: MemStorage::new_with_conf_state(voters), snapshot: Snapshot::default() }
    }

    pub fn replay(&mut self, record: &[u8]) -> Result<(), Fault> {
        match record.split_first() {
            Some((&ENTRY, entry)) => {
                let entry = Entry::parse_from_bytes(entry)?;
                if !(self.first_index()?..=self.last_index()? + 1).contains(&entry.index) {
                    return Err(format!("Raft entry {} is out of place", entry.index).into());
                }
                self.entries.wl().append(&[entry])?;
            }
            Some((&HARD_STATE, state)) => self.entries.wl().set_hardstate(HardState::parse_from_bytes(state)?),
            Some((&SNAPSHOT, snapshot)) => {
                (self.snapshot, self.entries) = (Snapshot::parse_from_bytes(snapshot)?, MemStorage::new());
                if self.snapshot.get_metadata().index >= MAX_COUNT {
                    return Err("a Raft snapshot is out of range".into());
                }
                self.entries.wl().apply_snapshot(self.snapshot.clone())?;
            }
            _ => return Err("a Raft record is of an unknown kind".into()),
        }
        Ok(())
    }

    pub(super) fn at_snapshot(&self) -> Result<Replicated, Fault> {
        let state: Replicated =
            if self.snapshot.is_empty() { Replicated::default() } else { serde_json::from_slice(&self.snapshot.data)? };
        let about = self.snapshot.get_metadata();
        let is_sound = state.metadata.version == about.index
            && state.metadata.is_sound()
            && state.metadata.cluster.as_ref().is_none_or(|cluster| conf_state(cluster) == *about.get_conf_state());
        if is_sound { Ok(state) } else { Err("a Raft snapshot contradicts itself".into()) }
    }

    /// raft-rs panics if it is started from records that do not agree.
    pub(super) fn check(&self) -> Result<(), Fault> {
        let RaftState { hard_state, conf_state } = self.initial_state()?;
        let (voters, learner, last) = (&conf_state.voters, conf_state.learners.first().copied(), self.last_index()?);
        let is_sound = (self.first_index()? - 1..=last).contains(&hard_state.commit)
            && (self.term(last)?..MAX_COUNT).contains(&hard_state.term)
            && voters.is_sorted_by(|a, b| 0 < *a && a < b)
            && learner.is_none_or(|id| id != 0 && !voters.contains(&id))
            && conf_state == ConfState::from((voters.clone(), learner));
        if is_sound { Ok(()) } else { Err("the Raft records contradict each other".into()) }
    }

    pub(super) fn entries_after(&self, index: u64) -> Result<Vec<Entry>, Fault> {
        let end = self.last_index()? + 1;
        Ok(if index + 1 < end { self.entries(index + 1, end, None, GetEntriesContext::empty(false))? } else { vec![] })
    }

    /// The metadata once every stored entry is applied, whether or not it is known to be committed.
    pub fn into_latest(self) -> Result<Metadata, Fault> {
        let mut state = self.at_snapshot()?;
        self.entries_after(state.metadata.version)?.iter().try_for_each(|entry| state.apply(entry).map(drop))?;
        Ok(Arc::unwrap_or_clone(state.metadata))
    }
}

/// `MemStorage`, but for its snapshots, which have no data.
impl Storage for Stored {
    fn initial_state(&self) -> raft::Result<RaftState> {
        self.entries.initial_state()
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_bytes: impl Into<Option<u64>>,
        context: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        self.entries.entries(low, high, max_bytes, context)
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        self.entries.term(index)
    }

    fn first_index(&self) -> raft::Result<u64> {
        self.entries.first_index()
    }

    fn last_index(&self) -> raft::Result<u64> {
        self.entries.last_index()
    }

    fn snapshot(&self, _least_index: u64, _to: u64) -> raft::Result<Snapshot> {
        Ok(self.snapshot.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::super::machine::Machine;
    use super::*;

    fn start(record: &[u8]) -> Result<Machine, Fault> {
        let mut stored = Stored::new(&[1]);
        stored.replay(record)?;
        Machine::new(1, stored)
    }

    #[test]
    fn records_that_contradict_each_other_are_an_error() {
        let state = |term, commit| record(HARD_STATE, &HardState { term, commit, ..HardState::default() });
        assert!(start(&state(1, 0)).is_ok());
        assert!(start(&state(1, 5)).is_err() && start(&state(u64::MAX, 0)).is_err());
        for index in [5, u64::MAX] {
            let data = serde_json::to_vec(&Replicated::default()).unwrap().into();
            let mut snapshot = Snapshot { data, ..Snapshot::default() };
            snapshot.mut_metadata().index = index;
            assert!(start(&record(SNAPSHOT, &snapshot)).is_err());
        }
    }
}
