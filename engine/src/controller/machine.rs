//! One member of the Raft group, as a state machine with no I/O. Its driver sends the messages and stores the records
//! that it hands out, and feeds it the same records after a restart.

use std::sync::Arc;

use protobuf::Message as _;
use raft::eraftpb::{Entry, HardState, Message, MessageType, Snapshot};
use raft::{Config, RawNode, Ready, SnapshotStatus, StateRole, Storage};
use serde::{Deserialize, Serialize};

use super::stored::{ENTRY, Fault, HARD_STATE, Replicated, SNAPSHOT, record};
use super::{Metadata, Stored};
use crate::{MILLISECOND, Micros, NodeId, Result};

pub(super) const TICK: Micros = 50 * MILLISECOND;
const HEARTBEAT_TICKS: usize = 2;
const ELECTION_TICKS: usize = 12;
/// Each controller waits this much longer than the one before, which stands in for raft-rs's random wait.
const STAGGER_TICKS: usize = 3;
const MAX_MESSAGE_BYTES: u64 = 1 << 20;

/// What a controller tells others of its part in the group.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Standing {
    pub term: u64,
    pub leader: Option<NodeId>,
    /// It has no entry, and has never been in a cluster.
    pub is_new: bool,
}

pub(super) struct Machine {
    node: RawNode<Stored>,
    state: Replicated,
}

/// Send `messages` at once, make `records` durable, and then call [`Machine::stored`].
pub(super) struct ToStore {
    pub messages: Vec<Message>,
    pub records: Vec<Vec<u8>>,
    ready: Ready,
}

#[derive(Default)]
pub(super) struct Effects {
    pub messages: Vec<Message>,
    /// By proposal id.
    pub answers: Vec<(u64, Result<u64>)>,
    /// For each read that a quorum has confirmed: its number, and the version that it must wait for.
    pub reads: Vec<(u64, u64)>,
}

impl Machine {
    pub fn new(id: NodeId, voters: &[NodeId], stored: Stored) -> Result<Self, Fault> {
        stored.check()?;
        let state = stored.at_snapshot()?;
        let wait = ELECTION_TICKS + STAGGER_TICKS * voters.iter().filter(|other| **other < id).count();
        let config = Config {
            id: id.into(),
            applied: state.metadata.version,
            heartbeat_tick: HEARTBEAT_TICKS,
            election_tick: ELECTION_TICKS,
            min_election_tick: wait + 1,
            max_election_tick: wait + 2,
            max_size_per_msg: MAX_MESSAGE_BYTES,
            pre_vote: true,
            check_quorum: true,
            ..Config::default()
        };
        let mut node = RawNode::new(&config, stored, &slog::Logger::root(slog::Discard, slog::o!()))?;
        if voters.len() == 1 {
            node.campaign()?;
        }
        Ok(Self { node, state })
    }

    pub fn metadata(&self) -> &Arc<Metadata> {
        &self.state.metadata
    }

    pub fn standing(&self) -> Standing {
        let raft = &self.node.raft;
        let leader = NodeId::try_from(raft.leader_id).ok().filter(|id| *id != 0);
        Standing { term: raft.term, leader, is_new: raft.raft_log.last_index() == 0 }
    }

    pub fn is_leader(&self) -> bool {
        self.node.raft.state == StateRole::Leader
    }

    pub fn tick(&mut self) {
        self.node.tick();
    }

    /// Returns false if the message shows that this log has lost entries which it acknowledged.
    pub fn step(&mut self, message: &[u8]) -> bool {
        let Ok(message) = Message::parse_from_bytes(message) else { return true };
        let raft = &self.node.raft;
        let is_current = message.get_msg_type() == MessageType::MsgHeartbeat && message.term >= raft.term;
        if is_current && message.commit > raft.raft_log.last_index() {
            return false;
        }
        if let Err(error) = self.node.step(message) {
            tracing::debug!("a Raft message was dropped: {error}");
        }
        true
    }

    /// Says whether it was appended, as the next two say whether they were begun.
    pub fn propose(&mut self, proposal: Vec<u8>) -> bool {
        self.is_leader() && self.node.propose(Vec::new(), proposal).is_ok()
    }

    pub fn read(&mut self, number: u64) -> bool {
        let can_read = self.is_leader() && self.node.raft.commit_to_current_term();
        if can_read {
            self.node.read_index(number.to_be_bytes().into());
        }
        can_read
    }

    pub fn hand_over(&mut self, is_fit: impl Fn(NodeId) -> bool) {
        let others = self.node.raft.prs().iter().filter(|(id, _)| **id != self.node.raft.id && is_fit(**id as NodeId));
        if let Some((_, heir)) = others.map(|(id, progress)| (progress.matched, *id)).max().filter(|_| self.is_leader())
        {
            self.node.transfer_leader(heir);
        }
    }

    pub fn ready(&mut self) -> Option<ToStore> {
        let mut ready = self.node.has_ready().then(|| self.node.ready())?;
        let snapshot = Some(ready.snapshot()).filter(|snapshot| !snapshot.is_empty());
        let mut records = Vec::from_iter(snapshot.map(|snapshot| record(SNAPSHOT, snapshot)));
        records.extend(ready.entries().iter().map(|entry| record(ENTRY, entry)));
        if ready.must_sync() {
            records.push(record(HARD_STATE, &self.node.raft.hard_state()));
        }
        Some(ToStore { messages: ready.take_messages(), records, ready })
    }

    /// Applies what has become committed.
    pub fn stored(&mut self, ToStore { mut ready, records, .. }: ToStore) -> Result<Effects, Fault> {
        self.replay(&records)?;
        if !ready.snapshot().is_empty() {
            self.state = self.node.store().at_snapshot()?;
        }
        let number = |context: &[u8]| Some(u64::from_be_bytes(context.try_into().ok()?));
        let reads = ready.read_states().iter().filter_map(|read| Some((number(&read.request_ctx)?, read.index)));
        let mut effects = Effects { reads: reads.collect(), ..Effects::default() };
        effects.messages = ready.take_persisted_messages();
        let mut committed: Vec<Entry> = ready.take_committed_entries();
        let mut rest = self.node.advance_append(ready);
        committed.extend(rest.take_committed_entries());
        effects.messages.extend(rest.take_messages());
        for entry in &committed {
            effects.answers.extend(self.state.apply(entry)?);
        }
        self.node.advance_apply();
        Ok(effects)
    }

    /// A snapshot that was lost shows in its follower's next answer, and is sent again.
    pub fn note_sent(&mut self, message: &Message) {
        if message.get_msg_type() == MessageType::MsgSnapshot {
            self.node.report_snapshot(message.to, SnapshotStatus::Finish);
        }
    }

    /// Takes in records that are durable.
    pub fn replay(&mut self, records: &[Vec<u8>]) -> Result<(), Fault> {
        records.iter().try_for_each(|record| self.node.mut_store().replay(record))
    }

    pub fn entries_since_snapshot(&self) -> u64 {
        self.state.metadata.version + 1 - self.node.raft.raft_log.first_index()
    }

    /// The record of a snapshot of all that is applied.
    pub fn snapshot(&self) -> Result<Vec<u8>, Fault> {
        let mut snapshot = Snapshot { data: serde_json::to_vec(&self.state)?.into(), ..Snapshot::default() };
        let (about, index) = (snapshot.mut_metadata(), self.state.metadata.version);
        (about.index, about.term) = (index, self.node.raft.raft_log.term(index)?);
        about.set_conf_state(self.node.store().initial_state()?.conf_state);
        Ok(record(SNAPSHOT, &snapshot))
    }

    /// Records that stand for all before them. Nothing may be waiting to be stored.
    pub fn compacted(&self) -> Result<Vec<Vec<u8>>, Fault> {
        let later = self.node.store().entries_after(self.state.metadata.version)?;
        let mut records = vec![self.snapshot()?];
        records.extend(later.iter().map(|entry| record(ENTRY, entry)));
        records.push(record(HARD_STATE, &self.node.raft.hard_state()));
        Ok(records)
    }
}

/// The records with which a controller that has lost its log starts again: a leader's snapshot, if there is a leader,
/// and a vote already spent in `term`.
pub(super) fn fresh_records(id: NodeId, snapshot: Option<Vec<u8>>, term: u64) -> Result<Vec<Vec<u8>>, Fault> {
    let about = snapshot.as_ref().map(|record| Snapshot::parse_from_bytes(record.get(1..).unwrap_or_default()));
    let about = about.transpose()?.unwrap_or_default().take_metadata();
    let term = term.max(about.term);
    let state =
        HardState { term, vote: if term > 0 { id.into() } else { 0 }, commit: about.index, ..HardState::default() };
    Ok(snapshot.into_iter().chain([record(HARD_STATE, &state)]).collect())
}
