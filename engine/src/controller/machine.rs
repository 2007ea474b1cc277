//! One member of the Raft group, as a state machine with no I/O. Its driver sends the messages and stores the records
//! that it hands out, and feeds it the same records after a restart.

use std::collections::BTreeSet;
use std::sync::Arc;

use protobuf::Message as _;
use raft::eraftpb::{ConfChange, ConfChangeType, Entry, EntryType, HardState, Message, MessageType, Snapshot};
use raft::{Config, RawNode, Ready, SnapshotStatus, StateRole, Storage};

use super::stored::{ENTRY, Fault, HARD_STATE, Replicated, SNAPSHOT, conf_state, record};
use super::{Command, Metadata, Stage, Stored, Transition};
use crate::{MILLISECOND, Micros, NodeId, Result};

pub(super) const TICK: Micros = 50 * MILLISECOND;
const HEARTBEAT_TICKS: usize = 2;
const ELECTION_TICKS: usize = 12;
/// Each controller waits this much longer than the one before, which stands in for raft-rs's random wait.
const STAGGER_TICKS: usize = 3;
const MAX_MESSAGE_BYTES: u64 = 1 << 20;
/// A member that is no further behind than this counts as caught up.
const MAX_LAG_ENTRIES: u64 = 64;

/// A node's part in the group.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Standing {
    pub term: u64,
    pub leader: Option<NodeId>,
    pub has_entries: bool,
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
    pub fn new(id: NodeId, stored: Stored) -> Result<Self, Fault> {
        stored.check()?;
        let state = stored.at_snapshot()?;
        let config = Config {
            id: id.into(),
            applied: state.metadata.version,
            heartbeat_tick: HEARTBEAT_TICKS,
            election_tick: ELECTION_TICKS,
            min_election_tick: ELECTION_TICKS + 1,
            max_election_tick: usize::MAX,
            max_size_per_msg: MAX_MESSAGE_BYTES,
            pre_vote: true,
            check_quorum: true,
            ..Config::default()
        };
        let node = RawNode::new(&config, stored, &slog::Logger::root(slog::Discard, slog::o!()))?;
        Ok(Self { node, state })
    }

    pub fn metadata(&self) -> &Arc<Metadata> {
        &self.state.metadata
    }

    pub fn standing(&self) -> Standing {
        let raft = &self.node.raft;
        let leader = NodeId::try_from(raft.leader_id).ok().filter(|id| *id != 0);
        Standing { term: raft.term, leader, has_entries: raft.raft_log.last_index() > 0 }
    }

    pub fn is_leader(&self) -> bool {
        self.node.raft.state == StateRole::Leader
    }

    fn voters(&self) -> BTreeSet<NodeId> {
        self.node.raft.prs().conf().voters().ids().iter().map(|id| id as NodeId).collect()
    }

    pub fn tick(&mut self) {
        let rank = self.voters().range(..self.node.raft.id as NodeId).count();
        self.node.raft.set_randomized_election_timeout(ELECTION_TICKS + 1 + STAGGER_TICKS * rank);
        self.node.tick();
    }

    /// Returns false if the message shows that this log has lost entries which it acknowledged.
    pub fn step(&mut self, message: &[u8]) -> bool {
        let Ok(message) = Message::parse_from_bytes(message) else { return true };
        let raft = &self.node.raft;
        // A node may have the address of the one that it replaces.
        if message.to != raft.id {
            return true;
        }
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
    pub fn propose(&mut self, command: &Command, proposal: Vec<u8>) -> bool {
        match command {
            _ if !self.is_leader() => false,
            // Its sender was given other controllers than those that are founding the cluster.
            Command::Found { controllers, .. }
                if self.metadata().cluster.is_none() && !controllers.iter().map(|(id, _)| *id).eq(self.voters()) =>
            {
                false
            }
            Command::AdvanceControllers(from) if !self.prepare_step(*from) => false,
            // The entry's type has raft-rs hold elections back until it is applied. What it changes is decided then.
            Command::SetController { .. } | Command::AdvanceControllers(_) => {
                self.node.raft.commit_to_current_term()
                    && !self.node.raft.has_pending_conf()
                    && self.node.propose_conf_change(proposal, ConfChange::default()).is_ok()
            }
            _ => self.node.propose(Vec::new(), proposal).is_ok(),
        }
    }

    /// Says whether the voters after a step could commit at once. The metadata cannot tell, since a controller that was
    /// wiped is up long before it votes. A leader that is to go hands over, and leaves the step to its heir.
    fn prepare_step(&mut self, from: Transition) -> bool {
        let cluster = self.metadata().cluster.as_ref().filter(|cluster| cluster.transition == Some(from));
        let Some(next) = cluster.map(|cluster| cluster.next_controllers()) else { return false };
        let raft = &self.node.raft;
        let (own, least) = (raft.id as NodeId, from.since.max(raft.raft_log.committed.saturating_sub(MAX_LAG_ENTRIES)));
        let keeps_up = |id: &NodeId| {
            *id == own || raft.prs().get((*id).into()).is_some_and(|it| it.recent_active && it.matched >= least)
        };
        let ready = Vec::from_iter(next.iter().copied().filter(keeps_up));
        match from.stage {
            Stage::Leaving => true,
            _ if ready.len() * 2 <= next.len() => false,
            Stage::CatchingUp => ready.contains(&from.node),
            Stage::HandingOver if from.node == own => {
                self.hand_over(|id| ready.contains(&id));
                false
            }
            Stage::HandingOver => true,
        }
    }

    /// Gives Raft the voters and the learner that the metadata has.
    fn follow_metadata(&mut self) -> Result<(), Fault> {
        let Some(new) = self.metadata().cluster.as_ref().map(conf_state) else { return Ok(()) };
        let old = self.node.raft.prs().conf().to_conf_state();
        let added = new.voters.iter().filter(|id| !old.voters.contains(id));
        let learning = new.learners.iter().filter(|id| !old.learners.contains(id));
        let is_out = |id: &&u64| !new.voters.contains(id) && !new.learners.contains(id);
        let changes = (added.map(|id| (*id, ConfChangeType::AddNode)))
            .chain(learning.map(|id| (*id, ConfChangeType::AddLearnerNode)))
            .chain(old.voters.iter().chain(&old.learners).filter(is_out).map(|id| (*id, ConfChangeType::RemoveNode)));
        for (node_id, change_type) in changes {
            self.node.apply_conf_change(&ConfChange { node_id, change_type, ..ConfChange::default() })?;
        }
        // It was elected before it knew that its vote was gone, and raft-rs would let it lead on.
        let raft = &mut self.node.raft;
        if !raft.promotable() && raft.state != StateRole::Follower {
            raft.become_follower(raft.term, raft::INVALID_ID);
        }
        Ok(())
    }

    pub fn read(&mut self, number: u64) -> bool {
        let can_read = self.is_leader() && self.node.raft.commit_to_current_term();
        if can_read {
            self.node.read_index(number.to_be_bytes().into());
        }
        can_read
    }

    pub fn hand_over(&mut self, is_fit: impl Fn(NodeId) -> bool) {
        let (raft, voters) = (&self.node.raft, self.voters());
        let can_lead = |id: NodeId| voters.contains(&id) && is_fit(id);
        let others = raft.prs().iter().filter(|(id, _)| **id != raft.id && can_lead(**id as NodeId));
        if let Some((_, heir)) = others.map(|(id, progress)| (progress.matched, *id)).max().filter(|_| self.is_leader())
        {
            self.node.transfer_leader(heir);
        }
    }

    pub fn ready(&mut self) -> Option<ToStore> {
        // The only voter waits for no timer, once it has applied all that it knows to be committed.
        if !self.is_leader() && !self.node.has_ready() && self.voters().into_iter().eq([self.node.raft.id as NodeId]) {
            drop(self.node.campaign());
        }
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
            if entry.get_entry_type() != EntryType::EntryNormal {
                self.follow_metadata()?;
            }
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
        let founders = self.node.store().initial_state()?.conf_state;
        about.set_conf_state(self.metadata().cluster.as_ref().map_or(founders, conf_state));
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
