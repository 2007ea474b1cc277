//! The task that drives a controller's Raft [`Machine`].
//!
//! A controller with an empty log may once have voted, and acknowledged entries. So it stays silent until it has heard
//! from all the others. If they are new too, the cluster is being made. Otherwise it has them commit an entry without
//! it, which lies after all that it ever acknowledged, and starts from a snapshot of that. It is a broker meanwhile.
//! A learner starts from such a snapshot too, and need not hear from anyone: no vote that it gave can still count.
//!
//! The task runs on every node. It waits while the node is a broker, and drops the log of one that has become one.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::try_join_all;
use protobuf::Message as _;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};

use super::machine::{Machine, Standing, TICK, fresh_records};
use super::stored::{Fault, Proposal};
use super::{Cluster, Command, Metadata, Stage, Stored, Transition};
use crate::log::{Control, Entry, Flush};
use crate::rpc::Request;
use crate::{Engine, Error, LogId, MILLISECOND, NodeId, Offset, Result, SECOND};

const SEGMENT_BYTES: u64 = 4 << 20;
pub(super) const MAX_EVENTS: usize = 4096;

type Answer<T> = oneshot::Sender<Result<T>>;

pub(crate) enum Event {
    Tick,
    Message(Bytes),
    Propose(u64, Bytes, Answer<u64>),
    Read(Answer<u64>),
    Snapshot(Answer<Vec<u8>>),
    HandOver,
}

/// What a node tells a controller whose log is empty.
#[derive(Serialize, Deserialize)]
pub(crate) struct Account {
    pub term: u64,
    pub has_entries: bool,
    /// The controllers that it was given, if it has no entry and has never been in a cluster.
    pub founders: Option<Vec<NodeId>>,
}

pub(super) fn not_leader() -> Error {
    Error::unavailable("the controllers have no quorum")
}

struct Member {
    engine: Arc<Engine>,
    machine: Machine,
    proposals: BTreeMap<u64, Vec<Answer<u64>>>,
    reads: BTreeMap<u64, Vec<Answer<u64>>>,
    last_read: u64,
}

impl Engine {
    pub(super) async fn run_member(self: Arc<Self>, mut events: mpsc::Receiver<Event>) {
        // Controllers that are founding a cluster look the same for a moment.
        let (mut has_warned, warns_at) = (false, self.runtime.steady() + 5 * SECOND);
        while self.store.failure().is_none() {
            let ended = match self.load_machine().await {
                Ok(machine) => {
                    let (engine, (proposals, reads)) = (self.clone(), Default::default());
                    Member { engine, machine, proposals, reads, last_read: 0 }.run(&mut events).await
                }
                Err(error) => Err(error),
            };
            *self.controller.member.lock() = Err(ended.clone().err().map_or_else(not_leader, Error::before_decision));
            while events.try_recv().is_ok() {}
            let Err(error) = ended else {
                tracing::info!("this node is no longer a controller, and drops its copy of their log");
                self.discard_files(&self.store.find_or_add(LogId::RAFT), false).await;
                continue;
            };
            if error.is_loss() && self.controller_ids() == [self.id()] {
                return self.give_up(error);
            } else if error.is_loss() {
                tracing::error!(%error, "this controller will copy the metadata from the others");
                self.discard_files(&self.store.find_or_add(LogId::RAFT), true).await;
            } else if matches!(error, Error::Refused(_))
                && self.runtime.steady() > warns_at
                && !std::mem::replace(&mut has_warned, true)
            {
                tracing::error!(%error, "this controller cannot take part");
            }
            self.runtime.sleep(100 * MILLISECOND).await;
        }
    }

    fn raft_fault(&self, fault: Fault) -> Error {
        Error::damaged(&self.store.layout().log(LogId::RAFT), fault)
    }

    /// Waits for as long as the node has no log, and no need of one.
    async fn load_machine(self: &Arc<Self>) -> Result<Machine> {
        if self.store.find(LogId::RAFT).is_none_or(|log| log.tail.lock().written.end_offset == 0) {
            *self.controller.standing.lock() = Some(Standing::default());
            let identity = self.store.identity();
            let may_found = identity.cluster_id.is_none() && identity.controllers.contains(&self.id());
            let needs_log = |metadata: &Arc<Metadata>| match &metadata.cluster {
                Some(cluster) => cluster.has_member(self.id()),
                None => may_found || identity.is_sole_controller(),
            };
            drop(self.watch_metadata().wait_for(needs_log).await);
        }
        let log = self.store.find_or_add(LogId::RAFT);
        self.store.barrier().await?;
        self.store.publish(&log, |tail| tail.role = crate::replica::Role::Alone);
        if log.state().end_offset == 0 {
            let records = match self.cluster_id() {
                None => self.founding_records().await?,
                Some(_) => self.copied_records().await?,
            };
            self.append_records(&records).await?;
        }
        let mut stored = Stored::new(&self.store.identity().controllers);
        self.store
            .for_each_row(log.id, &log.state(), |_, record| stored.replay(record).map_err(|fault| fault.to_string()))?;
        Machine::new(self.id(), stored).map_err(|fault| self.raft_fault(fault))
    }

    async fn accounts(self: &Arc<Self>, nodes: &[NodeId]) -> Result<Vec<Account>> {
        let others = nodes.iter().filter(|id| **id != self.id());
        try_join_all(others.map(|id| self.call::<Account>(*id, Request::Standing))).await
    }

    async fn founding_records(self: &Arc<Self>) -> Result<Vec<Vec<u8>>> {
        drop(self.controller.is_meeting.subscribe().wait_for(|is_meeting| *is_meeting).await);
        let founders = self.store.identity().controllers;
        let accounts = self.accounts(&founders).await?;
        if self.cluster_id().is_some() || accounts.iter().any(|account| account.founders.is_none()) {
            return Err(Error::unavailable("there is a cluster already, whose metadata this node has yet to fetch"));
        }
        if let Some(theirs) = accounts.iter().flat_map(|account| &account.founders).find(|theirs| **theirs != founders)
        {
            let why = format!("it was given the controllers {founders:?}, and another {theirs:?}: check --controllers");
            return Err(Error::Refused(why));
        }
        let term = accounts.iter().map(|account| account.term).max().unwrap_or(0);
        fresh_records(self.id(), None, term).map_err(Error::unavailable)
    }

    /// Those that may have had a vote from this node that still counts.
    fn witnesses(&self, metadata: &Metadata) -> Vec<NodeId> {
        let cluster = metadata.cluster.iter().filter(|cluster| cluster.controllers.contains(&self.id()));
        cluster.flat_map(|it| it.members().filter(|id| it.stage_of(*id) != Some(Stage::CatchingUp))).collect()
    }

    async fn copied_records(self: &Arc<Self>) -> Result<Vec<Vec<u8>>> {
        let controllers = self.controller_ids();
        if controllers == [self.id()] {
            return Err(self.raft_fault("it is empty".into()));
        }
        let witnesses = self.witnesses(&self.metadata());
        let accounts = self.accounts(&witnesses).await?;
        if !accounts.is_empty()
            && accounts.iter().filter(|account| account.has_entries).count() * 2 <= controllers.len()
        {
            let why = "a majority of the controllers have lost the metadata, so the cluster cannot start: keep the others' directories";
            return Err(Error::Refused(why.into()));
        }
        self.propose(Command::Touch, SECOND).await?;
        let touched = self.metadata().version;
        let snapshot: Vec<u8> = self.at_controller(Request::Snapshot, SECOND).await?;
        let mut stored = Stored::new(&[]);
        let copied = stored.replay(&snapshot).and_then(|()| stored.into_latest()).map_err(Error::unavailable)?;
        // The controllers may have changed since the witnesses were asked.
        let is_member = copied.cluster.as_ref().is_some_and(|cluster| cluster.has_member(self.id()));
        if copied.version < touched || !is_member || self.witnesses(&copied) != witnesses {
            return Err(not_leader());
        }
        // A Raft log in a directory of no cluster would be taken for a founder's.
        self.remember_cluster().await?;
        let term = accounts.iter().map(|account| account.term).max().unwrap_or(0);
        fresh_records(self.id(), Some(snapshot), term).map_err(Error::unavailable)
    }

    /// The records go in one batch, so a crash keeps all or none.
    async fn append_records(&self, records: &[Vec<u8>]) -> Result<Offset> {
        self.append_to_raft_log(Entry::of_rows(records.iter().map(Vec::as_slice))).await
    }

    async fn append_to_raft_log(&self, mut entry: Entry) -> Result<Offset> {
        entry.header.timestamp = self.runtime.wall();
        let log = self.store.find_or_add(LogId::RAFT);
        let (header, published) = {
            let tail = &mut log.tail.lock();
            (self.store.append(&log, tail, entry, SEGMENT_BYTES, Flush::Now)?, tail.when_published())
        };
        published.wait().await.map(|()| header.first_offset)
    }
}

impl Member {
    /// Runs until its log is of no more use. After an error the machine may be ahead of the disk, and is loaded again.
    async fn run(mut self, events: &mut mpsc::Receiver<Event>) -> Result<()> {
        let mut batch = Vec::new();
        let ended = loop {
            let stepped = self.step(batch.drain(..)).await;
            if stepped.is_err() || self.is_unseated() {
                break stepped;
            }
            *self.engine.controller.member.lock() = Ok(());
            events.recv_many(&mut batch, MAX_EVENTS).await;
        };
        // Others may have been sent what could not be stored here.
        let told = ended.clone().err().filter(|_| self.engine.is_sole_controller());
        self.refuse_waiting(&told.unwrap_or_else(|| not_leader().in_doubt()));
        ended
    }

    /// Whether the node has left the group, even if it is on its way back in. The node's metadata says so, which
    /// is at least as new as the machine's: Raft tells nothing to one that has left.
    fn is_unseated(&self) -> bool {
        let (id, applied) = (self.engine.id(), self.machine.metadata().version);
        let starts_anew = |it: Transition| it.node == id && it.stage == Stage::CatchingUp && applied < it.since;
        let is_out = |cluster: &Cluster| !cluster.has_member(id) || cluster.transition.is_some_and(starts_anew);
        self.engine.metadata().cluster.as_ref().is_some_and(is_out)
    }

    fn refuse_waiting(&mut self, error: &Error) {
        let refuse = |waiting: BTreeMap<u64, Vec<Answer<u64>>>, error: &Error| {
            waiting.into_values().flatten().for_each(|answer| drop(answer.send(Err(error.clone()))));
        };
        refuse(std::mem::take(&mut self.proposals), error);
        refuse(std::mem::take(&mut self.reads), &not_leader());
    }

    async fn step(&mut self, events: impl Iterator<Item = Event>) -> Result<()> {
        let engine = self.engine.clone();
        let fault = |fault| engine.raft_fault(fault);
        let mut readers = Vec::new();
        for event in events {
            match event {
                Event::Tick => self.machine.tick(),
                Event::Message(message) if self.machine.step(&message) => {}
                Event::Message(_) => return Err(fault("it lacks entries that it once had".into())),
                Event::Propose(id, proposal, answer) => match serde_json::from_slice::<Proposal>(&proposal) {
                    Ok(parsed) if self.machine.propose(&parsed.command, proposal.to_vec()) => {
                        self.proposals.entry(id).or_default().push(answer)
                    }
                    Ok(_) => drop(answer.send(Err(not_leader()))),
                    // Once committed, it would stop every controller, at every start.
                    Err(_) => drop(answer.send(Err(Error::Refused("a proposal is malformed".into())))),
                },
                Event::Read(answer) => readers.push(answer),
                Event::Snapshot(answer) if self.machine.is_leader() => {
                    drop(answer.send(self.machine.snapshot().map_err(fault)))
                }
                Event::Snapshot(answer) => drop(answer.send(Err(not_leader()))),
                Event::HandOver => self.machine.hand_over(|id| engine.metadata().is_alive(id)),
            }
        }
        // One round of heartbeats serves them all.
        if !readers.is_empty() && self.machine.read(self.last_read + 1) {
            self.last_read += 1;
            self.reads.insert(self.last_read, std::mem::take(&mut readers));
        }
        readers.into_iter().for_each(|answer| drop(answer.send(Err(not_leader()))));

        while let Some(mut to_store) = self.machine.ready() {
            let early = std::mem::take(&mut to_store.messages);
            self.send(&early);
            if !to_store.records.is_empty() {
                engine.append_records(&to_store.records).await?;
            }
            let effects = self.machine.stored(to_store).map_err(fault)?;
            self.send(&effects.messages);
            early.iter().chain(&effects.messages).for_each(|message| self.machine.note_sent(message));
            engine.install(self.machine.metadata().clone());
            for (id, result) in effects.answers {
                self.proposals.remove(&id).into_iter().flatten().for_each(|answer| drop(answer.send(result.clone())));
            }
            for (number, version) in effects.reads {
                self.reads.remove(&number).into_iter().flatten().for_each(|answer| drop(answer.send(Ok(version))));
            }
        }
        engine.install(self.machine.metadata().clone());
        let standing = self.machine.standing();
        *engine.controller.standing.lock() = Some(standing);
        standing.leader.into_iter().for_each(|leader| engine.note_leader(leader));
        if !self.machine.is_leader() {
            self.refuse_waiting(&not_leader().in_doubt());
        }
        if self.machine.entries_since_snapshot() >= engine.options.entries_per_snapshot {
            let records = self.machine.compacted().map_err(fault)?;
            let start_offset = engine.append_records(&records).await?;
            self.machine.replay(&records).map_err(fault)?;
            engine.append_to_raft_log(Entry::of_control(&Control::Trim { start_offset })).await?;
        }
        Ok(())
    }

    /// Raft sends again whatever is lost, so no answer is awaited.
    fn send(&self, messages: &[raft::eraftpb::Message]) {
        for message in messages {
            let bytes = message.write_to_bytes().expect("writing to a Vec cannot fail");
            drop(self.engine.call::<()>(message.to as NodeId, Request::Raft(bytes.into())));
        }
    }
}

impl Engine {
    pub(super) async fn run_ticks(self: Arc<Self>) {
        loop {
            self.until_in_company().await;
            self.runtime.sleep(TICK).await;
            drop(self.tell_member(Event::Tick));
        }
    }
}
