//! One member of the Raft group, as a state machine with no I/O. Its driver stores the records that it hands out,
//! tells it so, and feeds it the same records after a restart.

use protobuf::Message as _;
use raft::eraftpb::{ConfState, Entry, HardState, Snapshot};
use raft::storage::MemStorage;
use raft::{Config, RawNode, Ready, StateRole, Storage};

use super::{Command, Metadata};
use crate::Result;

// A record is one of these tags, then raft-rs's protobuf.
const ENTRY: u8 = b'E';
const HARD_STATE: u8 = b'H';
const SNAPSHOT: u8 = b'S';

/// What the stored records add up to. An entry replaces any at or after its index.
pub(crate) struct Stored {
    storage: MemStorage,
    pub metadata: Metadata,
    applied: u64,
}

impl Stored {
    pub fn new(voter: u64) -> Self {
        let storage = MemStorage::new_with_conf_state(ConfState::from((vec![voter], vec![])));
        Self { storage, metadata: Metadata::default(), applied: 0 }
    }

    pub fn replay(&mut self, record: &[u8]) -> Result<(), Box<dyn std::error::Error>> {
        match record.split_first() {
            Some((&ENTRY, entry)) => {
                let entry = Entry::parse_from_bytes(entry)?;
                if !(self.storage.first_index()?..=self.storage.last_index()? + 1).contains(&entry.index) {
                    return Err(format!("Raft entry {} is out of place", entry.index).into());
                }
                self.storage.wl().append(&[entry])?;
            }
            Some((&HARD_STATE, state)) => self.storage.wl().set_hardstate(HardState::parse_from_bytes(state)?),
            Some((&SNAPSHOT, snapshot)) => {
                let snapshot = Snapshot::parse_from_bytes(snapshot)?;
                (self.metadata, self.applied) =
                    (serde_json::from_slice(&snapshot.data)?, snapshot.get_metadata().index);
                self.storage.wl().apply_snapshot(snapshot)?;
            }
            _ => return Err("a Raft record is of an unknown kind".into()),
        }
        Ok(())
    }

    /// The metadata once every stored entry is applied, as a sole voter will find it.
    pub fn into_latest(mut self) -> Result<Metadata, Box<dyn std::error::Error>> {
        let (first, end) = (self.applied + 1, self.storage.last_index()? + 1);
        if first < end {
            for entry in self.storage.entries(first, end, None, raft::GetEntriesContext::empty(false))? {
                drop(apply(&mut self.metadata, &entry)?);
            }
        }
        Ok(self.metadata)
    }
}

/// The inner result is the command's own. A new leader's first entry is empty.
fn apply(metadata: &mut Metadata, entry: &Entry) -> serde_json::Result<Result<()>> {
    if entry.data.is_empty() { Ok(Ok(())) } else { Ok(metadata.apply(serde_json::from_slice(&entry.data)?)) }
}

fn record(tag: u8, message: &dyn protobuf::Message) -> Vec<u8> {
    let mut record = vec![tag];
    message.write_to_vec(&mut record).expect("writing to a Vec cannot fail");
    record
}

pub(super) struct Machine {
    node: RawNode<MemStorage>,
    pub metadata: Metadata,
}

/// Records that must be durable before [`Machine::stored`] is called.
pub(super) struct ToStore {
    pub records: Vec<Vec<u8>>,
    ready: Ready,
}

type Fault = Box<dyn std::error::Error + Send + Sync>;

impl Machine {
    pub fn new(id: u64, stored: Stored) -> Result<Self, Fault> {
        let config = Config { id, applied: stored.applied, pre_vote: true, check_quorum: true, ..Config::default() };
        let logger = slog::Logger::root(slog::Discard, slog::o!());
        Ok(Self { node: RawNode::new(&config, stored.storage, &logger)?, metadata: stored.metadata })
    }

    /// Returns the index that the command will have.
    pub fn propose(&mut self, command: &Command) -> Result<u64, Fault> {
        if self.node.raft.state != StateRole::Leader {
            self.node.campaign()?;
        }
        self.node.propose(Vec::new(), serde_json::to_vec(command)?)?;
        Ok(self.node.raft.raft_log.last_index())
    }

    pub fn ready(&mut self) -> Option<ToStore> {
        let ready = self.node.has_ready().then(|| self.node.ready())?;
        let entries = ready.entries().iter().map(|entry| record(ENTRY, entry));
        let state = ready.hs().filter(|_| ready.must_sync()).map(|state| record(HARD_STATE, state));
        Some(ToStore { records: entries.chain(state).collect(), ready })
    }

    /// Applies what has become committed, and returns each entry's index and result.
    pub fn stored(&mut self, ToStore { mut ready, .. }: ToStore) -> Result<Vec<(u64, Result<()>)>, Fault> {
        self.node.store().wl().append(ready.entries())?;
        if let Some(state) = ready.hs() {
            self.node.store().wl().set_hardstate(state.clone());
        }
        let mut committed = ready.take_committed_entries();
        committed.extend(self.node.advance(ready).take_committed_entries());
        let results = committed.iter().map(|entry| Ok((entry.index, apply(&mut self.metadata, entry)?)));
        let results = results.collect::<Result<_, Fault>>()?;
        self.node.advance_apply();
        Ok(results)
    }

    pub fn entries_since_snapshot(&self) -> u64 {
        self.node.raft.raft_log.applied + 1 - self.node.raft.raft_log.first_index()
    }

    /// Records that stand for all before them. Every entry must have been applied.
    pub fn snapshot(&self) -> Result<Vec<Vec<u8>>, Fault> {
        let log = &self.node.raft.raft_log;
        let mut snapshot = Snapshot { data: serde_json::to_vec(&self.metadata)?.into(), ..Snapshot::default() };
        let about = snapshot.mut_metadata();
        (about.index, about.term) = (log.applied, log.term(log.applied)?);
        about.set_conf_state(self.node.store().initial_state()?.conf_state);
        Ok(vec![record(SNAPSHOT, &snapshot), record(HARD_STATE, &self.node.raft.hard_state())])
    }
}
