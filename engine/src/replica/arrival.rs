//! Filling a replica that has moved to this node.
//!
//! It first throws away whatever it had of the log, then copies the leader's segments at the cluster's rate, and only
//! then answers the leader's probes. So the links, which keep replicas in sync, know nothing of the rate.
//!
//! The copy follows the leader's state as that changes, and what is written meanwhile does not count against the
//! rate. So what is left to copy shrinks by at least the rate, however fast the log grows or is trimmed.
//!
//! Invariant: a log is emptied here only if it has acknowledged nothing since it became a replica, or since the node
//! joined.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use super::Role;
use super::repair::COPY_BYTES;
use crate::log::{Log, LogState, Scan, Segment, Span};
use crate::read::Hold;
use crate::rpc::Request;
use crate::{Engine, Error, LogId, MILLISECOND, Micros, NodeId, Position, Result, SECOND};

const MIN_COPY_BYTES: usize = 4 << 10;
/// A copy fails while this much is still free, so that the replicas which are here go on taking rows.
const ROOM_BYTES: u64 = 32 << 20;
/// After an error that a moment will not mend.
const RETRY_AFTER: Micros = 5 * SECOND;
/// How old the state that is being copied may get.
const LOOK_INTERVAL: Micros = SECOND;
/// The longest sleep, after which a new rate or the end of the move is noticed.
const PAUSE: Micros = 100 * MILLISECOND;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum ArrivalStage {
    #[default]
    Waiting,
    Copying,
    /// It is being made durable, or indexed.
    Copied,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Arrival {
    pub stage: ArrivalStage,
    pub copied_bytes: u64,
    pub total_bytes: u64,
    /// Why the last try failed, until the next begins.
    pub failure: Option<String>,
}

/// Its locks are taken inside a log's.
#[derive(Default)]
pub(crate) struct Arrivals {
    logs: Mutex<BTreeMap<LogId, Arrival>>,
    added: Notify,
    copied: Mutex<Vec<Arc<Log>>>,
    was_copied: Notify,
}

impl Arrivals {
    pub(super) fn begin(&self, log: LogId) {
        self.logs.lock().insert(log, Arrival::default());
        self.added.notify_one();
    }

    pub(super) fn end(&self, log: LogId) {
        self.logs.lock().remove(&log);
    }

    pub(super) fn stage(&self, log: LogId) -> Option<ArrivalStage> {
        self.logs.lock().get(&log).map(|arrival| arrival.stage)
    }

    pub fn list(&self) -> Vec<(LogId, Arrival)> {
        self.logs.lock().iter().map(|(log, arrival)| (*log, arrival.clone())).collect()
    }

    /// Fails if the move has been called off, or begun again.
    fn update(&self, log: LogId, stage: ArrivalStage, change: impl FnOnce(&mut Arrival)) -> Result<()> {
        let mut logs = self.logs.lock();
        let arrival = logs.get_mut(&log).filter(|arrival| arrival.stage == stage);
        arrival.map(change).ok_or_else(|| Error::unavailable("the move was called off"))
    }

    /// They take turns, so that one that fails does not keep the others waiting.
    fn next_after(&self, last: Option<LogId>) -> Option<LogId> {
        let logs = self.logs.lock();
        let waiting = logs.iter().filter(|(_, arrival)| arrival.stage == ArrivalStage::Waiting);
        waiting.map(|(log, _)| *log).min_by_key(|log| Some(*log) <= last)
    }
}

/// Bytes are copied first and paid for afterwards, since one entry may be of any size.
#[derive(Default)]
struct Throttle {
    /// In millionths of a byte.
    owed: i128,
    /// What the log has grown by, and so may be copied on top of the rate. In the same unit.
    free: i128,
    paid_at: Micros,
}

impl Throttle {
    fn charge(&mut self, bytes: i128) {
        self.owed += bytes * i128::from(SECOND);
    }

    fn allow(&mut self, bytes: i128) {
        self.free += bytes * i128::from(SECOND);
    }

    /// How long until nothing is owed. Time pays first, so that none is lost while new rows are copied.
    fn wait(&mut self, rate: u64, now: Micros) -> Micros {
        let earned = i128::from(now - std::mem::replace(&mut self.paid_at, now)) * i128::from(rate);
        let unpaid = (self.owed - earned).max(0);
        (self.owed, self.free) = ((unpaid - self.free).max(0), (self.free - unpaid).max(0));
        (self.owed as u128).div_ceil(rate.into()).min(PAUSE as u128) as Micros
    }

    fn next_bytes(&self, rate: u64) -> usize {
        let bytes = i128::from(rate / 10) + self.free / i128::from(SECOND);
        bytes.clamp(MIN_COPY_BYTES as i128, COPY_BYTES as i128) as usize
    }
}

/// A leader's state, and how much of it is here.
struct Copying {
    state: LogState,
    _hold: Arc<Hold>,
    /// Where each segment that was begun goes on.
    ends: BTreeMap<Position, (Position, u64)>,
}

impl Copying {
    fn end_of(&self, segment: &Segment) -> (Position, u64) {
        self.ends.get(&segment.base).copied().unwrap_or((segment.base, 0))
    }
}

fn growth(old: &LogState, new: &LogState) -> u64 {
    let (base, bytes) = old.active.as_ref().map_or((Position(0), 0), |active| (active.base, active.bytes));
    new.segments().filter(|it| it.base >= base).map(|it| it.bytes).sum::<u64>().saturating_sub(bytes)
}

impl Engine {
    /// The copies on every node that answers. A new replica that is not among them is catching up from its leader.
    pub async fn arrivals(self: &Arc<Self>) -> BTreeMap<NodeId, BTreeMap<LogId, Arrival>> {
        let answers = self.ask_all::<Vec<(LogId, Arrival)>>(Request::Arrivals, SECOND).await.into_iter();
        answers.filter_map(|(node, answer)| Some((node, answer.ok()?.into_iter().collect()))).collect()
    }

    pub(super) async fn run_arrivals(self: Arc<Self>) {
        let (mut throttle, mut last) = (Throttle::default(), None);
        loop {
            last = self.arrivals.next_after(last);
            let Some(id) = last else {
                self.arrivals.added.notified().await;
                continue;
            };
            match self.arrive(id, &mut throttle).await.map_err(Error::before_decision) {
                Ok(()) => {}
                Err(Error::Unavailable(_) | Error::TopicDropped) => self.runtime.sleep(PAUSE).await,
                Err(error) => {
                    let (metadata, failure) = (self.metadata(), Some(format!("node {}: {error}", self.id())));
                    let (topic, partition) = (metadata.topic_of(id), id.partition);
                    tracing::warn!(topic, partition, %error, retrying = true, "could not copy a replica to this node");
                    drop(self.arrivals.update(id, ArrivalStage::Waiting, |arrival| arrival.failure = failure));
                    self.runtime.sleep(RETRY_AFTER).await;
                }
            }
            throttle.free = 0;
        }
    }

    async fn arrive(self: &Arc<Self>, id: LogId, throttle: &mut Throttle) -> Result<()> {
        let log = self.store.find(id).ok_or(Error::TopicDropped)?;
        self.metadata().partition(id).and_then(|partition| partition.leader).ok_or_else(|| self.not_leading(id))?;
        let (state, _hold) = self.leaders_state(id, SECOND).await?;
        {
            let tail = &mut *log.tail.lock();
            if tail.is_in_repair {
                return Err(Error::unavailable("its old files are still being removed"));
            }
            let is_empty = tail.written.active.is_none() && state.active.is_none();
            self.arrivals.update(id, ArrivalStage::Waiting, |arrival| {
                (arrival.stage, arrival.failure) = (ArrivalStage::Copying, None)
            })?;
            if is_empty {
                self.arrivals.end(id);
                return Ok(());
            }
            tail.is_in_repair = true;
        }
        let has_files = || log.tail.lock().written.active.is_some();
        if has_files() {
            self.discard_files(&log, false).await;
        }
        let copied = self.copy_slowly(&log, Copying { state, _hold, ends: BTreeMap::new() }, throttle).await;
        if copied.is_ok() {
            self.arrivals.copied.lock().push(log);
            self.arrivals.was_copied.notify_one();
            return Ok(());
        }
        // A log that was elected before it could be emptied is left as it was.
        if !has_files() {
            self.persist(move |engine| engine.store.files.remove_log(id, false)).await;
        }
        log.tail.lock().is_in_repair = false;
        drop(self.arrivals.update(id, ArrivalStage::Copying, |arrival| *arrival = Arrival::default()));
        copied
    }

    async fn copy_slowly(self: &Arc<Self>, log: &Log, mut copy: Copying, throttle: &mut Throttle) -> Result<()> {
        let (id, mut looked_at) = (log.id, self.runtime.steady());
        loop {
            self.arrivals.update(id, ArrivalStage::Copying, |arrival| {
                arrival.copied_bytes = copy.ends.values().map(|(_, bytes)| bytes).sum();
                arrival.total_bytes = copy.state.segments().map(|segment| segment.bytes).sum();
            })?;
            let (rate, now) = (self.metadata().move_rate(), self.runtime.steady());
            let wait = throttle.wait(rate, now);
            let next = copy.state.segments().find(|segment| copy.end_of(segment).1 < segment.bytes).cloned();
            match next {
                None if wait == 0 => break,
                _ if now - looked_at >= LOOK_INTERVAL => {
                    throttle.allow(self.look_again(id, &mut copy).await?.into());
                    looked_at = self.runtime.steady();
                }
                Some(segment) if wait == 0 => {
                    let max_bytes = throttle.next_bytes(rate);
                    throttle.charge(self.copy_some(id, &mut copy, segment, max_bytes).await?.into());
                }
                _ => self.runtime.sleep(wait).await,
            }
        }
        let (engine, state) = (self.clone(), copy.state.clone());
        if state.active.is_some() {
            self.runtime.blocking(move || engine.store.sync_copy(id, &state)).await?;
        }
        let tail = &mut *log.tail.lock();
        if !matches!(tail.role, Role::Follower(_)) {
            return Err(Error::unavailable("this node no longer follows it"));
        }
        self.arrivals.update(id, ArrivalStage::Copying, |arrival| arrival.stage = ArrivalStage::Copied)?;
        tail.replace(copy.state);
        Ok(())
    }

    /// Returns how much the log has grown. While there is no leader, the old state is copied from other replicas.
    async fn look_again(self: &Arc<Self>, id: LogId, copy: &mut Copying) -> Result<u64> {
        let Ok((state, hold)) = self.leaders_state(id, SECOND).await else { return Ok(0) };
        if !state.passes_through(copy.state.end()) {
            // A new leader may not have published as much yet.
            let is_behind = copy.state.passes_through(state.end());
            return if is_behind { Ok(0) } else { Err(Error::unavailable("its leader has lost rows")) };
        }
        let kept = copy.ends.split_off(&state.local_position());
        let (engine, gone, grown) =
            (self.clone(), std::mem::replace(&mut copy.ends, kept), growth(&copy.state, &state));
        (copy.state, copy._hold) = (state, hold);
        if !gone.is_empty() {
            let remove = move || gone.into_keys().try_for_each(|base| engine.store.files.remove_segment(id, base));
            self.runtime.blocking(remove).await?;
        }
        Ok(grown)
    }

    async fn copy_some(
        self: &Arc<Self>,
        id: LogId,
        copy: &mut Copying,
        segment: Segment,
        max_bytes: usize,
    ) -> Result<u64> {
        let ((position, byte), Segment { base, bytes: size, .. }) = (copy.end_of(&segment), segment.clone());
        let scan = Scan { log: id, end: copy.state.end(), segment, span: Span::From { position, byte }, max_bytes };
        let (engine, entries) = (self.clone(), self.scan_anywhere(scan).await?);
        let bytes: u64 = entries.iter().map(|entry| entry.header.entry_bytes()).sum();
        copy.ends.insert(base, (Position(position.0 + entries.len() as u64), byte + bytes));
        // One sync of all the segments at the end would hold the journal's syncs up behind it.
        let is_whole = byte + bytes == size && copy.state.active.as_ref().is_some_and(|active| active.base != base);
        let write = move || {
            if byte == 0 || byte / (ROOM_BYTES / 2) != (byte + bytes) / (ROOM_BYTES / 2) {
                engine.store.files.check_room(ROOM_BYTES)?;
            }
            engine.store.write_copy(id, base, byte, &entries)?;
            if is_whole { engine.store.files.sync_segment(id, base) } else { Ok(()) }
        };
        self.runtime.blocking(write).await.map(|()| bytes)
    }

    /// Copies that end close together share a checkpoint.
    pub(super) async fn adopt_arrivals(self: Arc<Self>) {
        loop {
            self.arrivals.was_copied.notified().await;
            let logs = std::mem::take(&mut *self.arrivals.copied.lock());
            if !logs.is_empty() {
                self.persist(|engine| engine.store.checkpoint()).await;
            }
            for log in logs {
                log.tail.lock().is_in_repair = false;
                self.store.stir(&log);
                self.spawn(self.clone().follow_once_indexed(log));
            }
        }
    }

    /// The replica may lead as soon as it is in sync, and a table's writers would then wait for its index.
    async fn follow_once_indexed(self: Arc<Self>, log: Arc<Log>) {
        let is_keyed = self.metadata().placements.get(&log.id.topic).is_some_and(|placement| placement.is_keyed);
        loop {
            {
                let tail = log.tail.lock();
                if self.arrivals.stage(log.id) != Some(ArrivalStage::Copied) {
                    return;
                }
                if !is_keyed || !self.indexer.is_building(log.id, &tail) {
                    return self.arrivals.end(log.id);
                }
            }
            self.runtime.sleep(PAUSE / 5).await;
        }
    }
}
