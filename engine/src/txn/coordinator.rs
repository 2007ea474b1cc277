//! The leader of the transaction log: it takes decisions, remembers each until every log has its marker, and gives
//! readers their snapshots. A new leader learns from the log which decisions may still lack markers.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Semaphore, watch};

use crate::controller::Command;
use crate::log::{Control, Entry, Flush, Header, Log, Outcome, Published, Tail};
use crate::rpc::{Op, Retries};
use crate::{CommitNumber, Engine, Epoch, Error, LogId, MILLISECOND, Micros, Offset, Result, SECOND, TopicId, TxnId};

const SEGMENT_BYTES: u64 = 1 << 20;
/// Commits that come within this share a round of markers.
const MARKER_INTERVAL: Micros = 2 * MILLISECOND;
const IDLE_INTERVAL: Micros = 200 * MILLISECOND;
/// A transaction may have written to thousands of logs.
const MAX_MARKERS_AT_ONCE: usize = 512;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Decide {
    pub txn: TxnId,
    pub logs: Vec<LogId>,
    pub undone: Vec<Range<u32>>,
    /// Each topic's `constraints` when its rows were checked.
    pub constraints: Vec<(TopicId, u32)>,
    /// The logs in which it holds row locks, each with the epoch that granted them.
    pub locked: Vec<(LogId, Epoch)>,
}

/// A row of the transaction log, stored as JSON.
#[derive(Serialize, Deserialize)]
struct Decision {
    txn: TxnId,
    /// The logs that need a marker.
    logs: Vec<LogId>,
    undone: Vec<Range<u32>>,
    /// The decisions before this offset have all their markers.
    marked: Offset,
}

/// A snapshot: it sees the commits up to a number. Those among them that may lack markers are listed.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Cut {
    pub commit: CommitNumber,
    pub unmarked: BTreeMap<TxnId, Outcome>,
}

struct Pending {
    txn: TxnId,
    offset: Offset,
    undone: Vec<Range<u32>>,
    /// Those that may lack the marker.
    logs: BTreeSet<LogId>,
}

#[derive(Default)]
struct State {
    /// The epoch in which it leads, once it has read the log.
    epoch: Option<Epoch>,
    pending: BTreeMap<CommitNumber, Pending>,
    /// Markers are on their way for commits up to this.
    marking: CommitNumber,
}

/// Its lock is taken inside the transaction log's.
pub(crate) struct Coordinator {
    state: Mutex<State>,
    marked: watch::Sender<()>,
    marker_turns: Semaphore,
}

impl Default for Coordinator {
    fn default() -> Self {
        Self {
            state: Default::default(),
            marked: Default::default(),
            marker_turns: Semaphore::new(MAX_MARKERS_AT_ONCE),
        }
    }
}

impl Pending {
    fn of(Decision { txn, logs, undone, .. }: Decision, header: &Header) -> (CommitNumber, Self) {
        (
            CommitNumber(header.position.next().0),
            Self { txn, offset: header.first_offset, undone, logs: logs.into_iter().collect() },
        )
    }

    fn outcome(&self, commit: CommitNumber) -> (TxnId, Outcome) {
        (self.txn, Outcome::Committed { commit, undone: self.undone.clone() })
    }
}

impl State {
    fn marked_offset(&self, tail: &Tail) -> Offset {
        self.pending.values().next().map_or(tail.published.end_offset, |pending| pending.offset)
    }
}

impl Engine {
    fn coordinate<T>(
        &self,
        epoch: Epoch,
        work: impl FnOnce(&Arc<Log>, &mut Tail, &mut State) -> Result<T>,
    ) -> Result<T> {
        self.lead(LogId::DECISIONS, epoch, |log, tail| {
            let state = &mut *self.coordinator.state.lock();
            if state.epoch == Some(epoch) { work(log, tail, state) } else { Err(self.not_leading(log.id)) }
        })
    }

    /// A retry that comes after all the markers is decided again, which changes nothing, or else is refused, which its
    /// caller takes as an unknown outcome.
    pub(crate) fn decide(&self, epoch: Epoch, decide: &Decide) -> Result<(CommitNumber, Published)> {
        let Decide { txn, logs, undone, constraints, locked } = decide;
        self.coordinate(epoch, |log, tail, state| {
            if let Some((commit, _)) = state.pending.iter().rfind(|(_, pending)| pending.txn == *txn) {
                return Ok((*commit, tail.when_published()));
            }
            // Read under the lock, so that whoever relies on a later refusal sees every decision that came before.
            let metadata = self.metadata();
            metadata.node_of(txn.owner()).ok_or(Error::Abandoned)?;
            constraints
                .iter()
                .try_for_each(|(topic, checked)| metadata.check_constraints(*topic, *checked, Some(*txn)))?;
            locked.iter().try_for_each(|(log, epoch)| metadata.check_epoch(*log, *epoch))?;
            self.check_replicas(log.id, tail)?;
            let marked = state.marked_offset(tail);
            let decision = Decision { txn: *txn, logs: logs.clone(), undone: undone.clone(), marked };
            let entry = Entry::of_rows([&serde_json::to_vec(&decision).expect("plain data serializes")[..]]);
            let header = self.append_as_leader(log, tail, epoch, entry, SEGMENT_BYTES, Flush::Now)?;
            let (commit, pending) = Pending::of(decision, &header);
            state.pending.insert(commit, pending);
            Ok((commit, tail.when_published()))
        })
    }

    pub(crate) fn cut_now(&self, epoch: Epoch, topics: Option<&[TopicId]>) -> Result<Cut> {
        self.coordinate(epoch, |_, tail, state| {
            let commit = CommitNumber(tail.published.next_position.0);
            let matters = |log: &LogId| topics.is_none_or(|topics| topics.contains(&log.topic));
            let pending = state.pending.range(..=commit);
            let pending = pending.filter(|(_, pending)| topics.is_none() || pending.logs.iter().any(matters));
            Ok(Cut { commit, unmarked: pending.map(|(commit, pending)| pending.outcome(*commit)).collect() })
        })
    }

    pub(crate) async fn cut(&self, epoch: Epoch, topics: Option<&[TopicId]>, waits: bool) -> Result<Cut> {
        if waits {
            self.coordinate(epoch, |_, tail, _| Ok(tail.when_published()))?.wait().await?;
        }
        self.cut_now(epoch, topics)
    }

    /// Gives up after a second, since a log that has no leader gets no marker.
    pub(crate) async fn until_marked(&self, epoch: Epoch) -> Result<()> {
        let (commit, mut marked) = (self.cut_now(epoch, Some(&[]))?.commit, self.coordinator.marked.subscribe());
        let is_marked =
            |_: &()| self.coordinator.state.lock().pending.range(..=commit).all(|(_, it)| it.logs.is_empty());
        self.runtime.within(SECOND, async { drop(marked.wait_for(is_marked).await) }).await;
        Ok(())
    }

    pub(crate) async fn run_coordinator(self: Arc<Self>) {
        let mut changes = self.watch_metadata();
        loop {
            let log = self.store.find(LogId::DECISIONS);
            let epoch = log.as_ref().and_then(|log| Some(log.tail.lock().role.leadership()?.epoch));
            let Some((log, epoch)) = log.zip(epoch) else {
                *self.coordinator.state.lock() = State::default();
                drop(changes.changed().await);
                continue;
            };
            let led = async {
                self.take_over(epoch).await?;
                self.send_markers(&log, epoch).await
            };
            if let Err(error) = led.await {
                self.note_damage(log.id, &error);
                self.runtime.within(5 * MILLISECOND, changes.changed()).await;
            }
        }
    }

    /// Until an entry of this epoch is published, a decision that this log lacks could come back with another leader.
    async fn take_over(self: &Arc<Self>, epoch: Epoch) -> Result<()> {
        let published = self.lead(LogId::DECISIONS, epoch, |log, tail| {
            if tail.written.end().epoch != epoch {
                self.append_control(log, tail, epoch, &Control::Lead { is_unclean: false })?;
            }
            Ok(tail.when_published())
        });
        published?.wait().await?;
        let (engine, log) = (self.clone(), self.lead(LogId::DECISIONS, epoch, |_, tail| Ok(tail.published.clone()))?);
        let read = move || {
            let mut pending = BTreeMap::<CommitNumber, Pending>::new();
            engine.store.for_each_row(LogId::DECISIONS, &log, |header, row| {
                let decision: Decision = serde_json::from_slice(row).map_err(|fault| fault.to_string())?;
                while let Some(first) = pending.first_entry().filter(|first| first.get().offset < decision.marked) {
                    first.remove();
                }
                pending.extend([Pending::of(decision, header)]);
                Ok(())
            })?;
            Ok(pending)
        };
        let pending = self.runtime.blocking(read).await?;
        *self.coordinator.state.lock() = State { epoch: Some(epoch), pending, marking: CommitNumber(0) };
        Ok(())
    }

    /// Runs until this node no longer leads in `epoch`.
    async fn send_markers(self: &Arc<Self>, log: &Log, epoch: Epoch) -> Result<()> {
        let (mut decided, mut tidied_at) = (log.changed.subscribe(), 0);
        loop {
            let mut by_log = BTreeMap::<LogId, Vec<(CommitNumber, (TxnId, Outcome))>>::new();
            self.coordinate(epoch, |_, tail, state| {
                let end = CommitNumber(tail.published.next_position.0);
                let begun = std::mem::replace(&mut state.marking, end);
                for (commit, pending) in state.pending.range(begun..=end).filter(|(commit, _)| **commit > begun) {
                    pending
                        .logs
                        .iter()
                        .for_each(|log| by_log.entry(*log).or_default().push((*commit, pending.outcome(*commit))));
                }
                Ok(())
            })?;
            by_log.into_iter().for_each(|(log, outcomes)| self.spawn(self.clone().mark(epoch, log, outcomes)));
            if self.runtime.steady() - tidied_at >= IDLE_INTERVAL {
                tidied_at = self.runtime.steady();
                self.tidy(epoch)?;
            }
            self.runtime.sleep(MARKER_INTERVAL).await;
            self.runtime.within(IDLE_INTERVAL, decided.changed()).await;
        }
    }

    /// Tries for a second. Only a try that is under way takes a turn, so logs with no leader keep no other waiting.
    pub(super) async fn send_marker(self: &Arc<Self>, log: LogId, op: &Arc<Op>) -> Result<()> {
        let mut retries = Retries::new(self, SECOND);
        loop {
            let turn = self.coordinator.marker_turns.acquire().await;
            let result = self.pursue(log, op, &mut None, 0).await;
            drop(turn);
            match result {
                Err(error @ (Error::Unavailable(_) | Error::OutcomeUnknown(_))) => retries.pause(self, error).await?,
                result => return result,
            }
        }
    }

    async fn mark(self: Arc<Self>, epoch: Epoch, log: LogId, outcomes: Vec<(CommitNumber, (TxnId, Outcome))>) {
        let (commits, outcomes): (Vec<CommitNumber>, _) = outcomes.into_iter().unzip();
        let op = Arc::new(Op::Mark(outcomes));
        while let Err(error) = self.send_marker(log, &op).await
            && !matches!(error.before_decision(), Error::TopicDropped)
        {
            self.runtime.sleep(SECOND / 10).await;
            if self.coordinator.state.lock().epoch != Some(epoch) {
                return;
            }
        }
        let (metadata, mut state) = (self.metadata(), self.coordinator.state.lock());
        for commit in commits {
            if state.epoch == Some(epoch)
                && let Some(pending) = state.pending.get_mut(&commit)
            {
                pending.logs.remove(&log);
                if pending.logs.is_empty() && !metadata.prepared.contains_key(&pending.txn) {
                    state.pending.remove(&commit);
                }
            }
        }
        drop(state);
        self.coordinator.marked.send_replace(());
    }

    /// Finishes the changes to metadata that their own nodes have not, and trims the log of what is not needed.
    fn tidy(self: &Arc<Self>, epoch: Epoch) -> Result<()> {
        let unfinished = self.coordinate(epoch, |log, tail, state| {
            let (metadata, marking) = (self.metadata(), state.marking);
            let is_prepared = |pending: &Pending| metadata.prepared.contains_key(&pending.txn);
            state
                .pending
                .retain(|commit, pending| *commit > marking || !pending.logs.is_empty() || is_prepared(pending));
            let ends = tail.published.closed.iter().map(|segment| segment.offsets.end);
            let unneeded = ends.take_while(|end| *end <= state.marked_offset(tail)).last();
            if let Some(start_offset) = unneeded.filter(|end| *end > tail.written.start_offset) {
                drop(self.append_control(log, tail, epoch, &Control::Trim { start_offset }));
            }
            let decided = state.pending.range(..=marking).map(|(_, pending)| pending);
            Ok(decided.filter(|pending| is_prepared(pending)).map(|pending| pending.txn).collect::<Vec<_>>())
        })?;
        for txn in unfinished {
            let engine = self.clone();
            self.spawn(async move { drop(engine.propose(Command::Finish { txn, commit: true }, IDLE_INTERVAL).await) });
        }
        Ok(())
    }
}
