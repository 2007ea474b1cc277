//! The task that drives a controller's Raft [`Machine`].
//!
//! A controller with an empty log may once have voted, and acknowledged entries. So it stays silent until it has heard
//! from all the others. If they are new too, the cluster is being made. Otherwise it has them commit an entry without
//! it, which lies after all that it ever acknowledged, and starts from a snapshot of that. It is a broker meanwhile.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::try_join_all;
use protobuf::Message as _;
use tokio::sync::{mpsc, oneshot};

use super::machine::{Machine, Standing, TICK, fresh_records};
use super::stored::{Fault, Proposal};
use super::{Command, Stored};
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
    Snapshot(Answer<(u64, Vec<u8>)>),
    HandOver,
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
            let error = match self.load_machine().await {
                Ok(machine) => {
                    let (engine, (proposals, reads)) = (self.clone(), Default::default());
                    Member { engine, machine, proposals, reads, last_read: 0 }.run(&mut events).await
                }
                Err(error) => error,
            };
            *self.controller.member.lock() = Err(error.clone().before_decision());
            while events.try_recv().is_ok() {}
            if error.is_loss() && !self.options.can_rebuild() {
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

    async fn load_machine(self: &Arc<Self>) -> Result<Machine> {
        let (log, voters) = (self.store.find_or_add(LogId::RAFT), self.controller_ids());
        self.store.barrier().await?;
        self.store.publish(&log, |tail| tail.role = crate::replica::Role::Alone);
        if log.state().end_offset == 0 {
            *self.controller.standing.lock() = Some(Standing { is_new: true, ..Standing::default() });
            self.append_records(&self.first_records().await?).await?;
        }
        let mut stored = Stored::new(&voters);
        self.store
            .for_each_row(log.id, &log.state(), |_, record| stored.replay(record).map_err(|fault| fault.to_string()))?;
        Machine::new(self.id(), &voters, stored).map_err(|fault| self.raft_fault(fault))
    }

    async fn first_records(self: &Arc<Self>) -> Result<Vec<Vec<u8>>> {
        let others = self.controller_ids().into_iter().filter(|id| *id != self.id());
        let standings = try_join_all(others.map(|id| self.call::<Standing>(id, Request::Standing))).await?;
        let term = standings.iter().map(|standing| standing.term).max().unwrap_or(0);
        let snapshot = if self.cluster_id().is_none() && standings.iter().all(|standing| standing.is_new) {
            None
        } else if standings.is_empty() {
            return Err(self.raft_fault("it is empty".into()));
        } else if standings.iter().filter(|standing| !standing.is_new).count() * 2 <= self.options.controllers.len() {
            let why = "a majority of the controllers have lost the metadata, so the cluster cannot start: keep the others' directories";
            return Err(Error::Refused(why.into()));
        } else {
            self.propose(Command::Touch, SECOND).await?;
            let touched = self.metadata().version;
            let (version, snapshot): (u64, Vec<u8>) = self.at_controller(Request::Snapshot, SECOND).await?;
            Some((version >= touched).then_some(snapshot).ok_or_else(not_leader)?)
        };
        fresh_records(self.id(), snapshot, term).map_err(Error::unavailable)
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
    /// After an error the machine may be ahead of the disk, and is loaded again.
    async fn run(mut self, events: &mut mpsc::Receiver<Event>) -> Error {
        let mut batch = Vec::new();
        let error = loop {
            if let Err(error) = self.step(batch.drain(..)).await {
                break error;
            }
            *self.engine.controller.member.lock() = Ok(());
            events.recv_many(&mut batch, MAX_EVENTS).await;
        };
        // Others may have been sent what could not be stored here.
        let told = if self.engine.is_sole_controller() { error.clone() } else { not_leader().in_doubt() };
        self.refuse_waiting(&told);
        error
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
                // Once committed, it would stop every controller, at every start.
                Event::Propose(_, proposal, answer) if serde_json::from_slice::<Proposal>(&proposal).is_err() => {
                    drop(answer.send(Err(Error::Refused("a proposal is malformed".into()))))
                }
                Event::Propose(id, proposal, answer) => match self.machine.propose(proposal.into()) {
                    true => self.proposals.entry(id).or_default().push(answer),
                    false => drop(answer.send(Err(not_leader()))),
                },
                Event::Read(answer) => readers.push(answer),
                Event::Snapshot(answer) if self.machine.is_leader() => {
                    let version = self.machine.metadata().version;
                    drop(answer.send(self.machine.snapshot().map(|record| (version, record)).map_err(fault)))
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
            self.runtime.sleep(TICK).await;
            drop(self.tell_member(Event::Tick));
        }
    }
}
