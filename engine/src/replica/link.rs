//! Sending entries to one other node. A round carries a part for each log that has news, and the next round begins
//! when the node has flushed them, so the followers' syncs are shared as the leader's are. Idle logs cost nothing.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::follower::Probe;
use super::{Ack, Part, Role};
use crate::controller::Status;
use crate::log::{Log, Scan, Span, Tail};
use crate::rpc::Request;
use crate::{Engine, Epoch, Error, Incarnation, LogId, MILLISECOND, Micros, NodeId, Position, Result};

const PART_BYTES: u64 = 2 << 20;
const ROUND_BYTES: u64 = 8 << 20;
/// Each may open or make a file, and neither node does anything else on that thread meanwhile.
const ROUND_LOGS_WITH_ENTRIES: usize = 256;
/// So little was written a moment ago, and reading it does not wait for the disk.
const FRESH_BYTES: u64 = 256 << 10;
const RETRY_AFTER: Micros = 20 * MILLISECOND;

pub(crate) struct Link {
    pub node: NodeId,
    /// The logs to look at, in turn and as a set.
    queued: Mutex<(VecDeque<LogId>, BTreeSet<LogId>)>,
    wake: Notify,
    has_failed: AtomicBool,
}

impl Link {
    pub fn queue(&self, log: LogId) {
        let (order, known) = &mut *self.queued.lock();
        if known.insert(log) {
            order.push_back(log);
            self.wake.notify_one();
        }
    }

    fn next(&self) -> Option<LogId> {
        let (order, known) = &mut *self.queued.lock();
        order.pop_front().inspect(|log| _ = known.remove(log))
    }

    pub fn is_reachable(&self) -> bool {
        !self.has_failed.load(Ordering::Relaxed)
    }
}

/// What a round remembers of a part.
struct Sent {
    log: Arc<Log>,
    epoch: Epoch,
    written: Position,
    high_watermark: Position,
    scan: Option<Scan>,
}

/// The next part for a follower, and where its entries lie.
fn plan(log: &Arc<Log>, tail: &mut Tail, node: NodeId, incarnation: Incarnation) -> Option<(Part, Sent)> {
    let Role::Leader(leadership) = &mut tail.role else { return None };
    let (epoch, start, written, high_watermark) =
        (leadership.epoch, leadership.start, &tail.written, tail.published.next_position);
    let follower = leadership.follower(node).filter(|it| it.incarnation == incarnation && it.is_alive)?;
    if tail.is_in_repair {
        return None;
    }
    follower.end.take_if(|(position, _)| *position < written.local_position());
    let mut part = Part { log: log.id, epoch, probe: None, entries: Vec::new(), must_sync: false, high_watermark };
    let mut scan = None;
    match follower.end {
        None => part.probe = Some(Probe::of(written, epoch, start)),
        Some((position, byte)) if position < written.next_position => {
            let segment = written.last_segment(|segment| segment.base <= position)?.clone();
            let byte = if segment.base == position { 0 } else { byte };
            let max_bytes = segment.bytes.saturating_sub(byte).min(PART_BYTES) as usize;
            scan =
                Some(Scan { log: log.id, end: written.end(), segment, span: Span::From { position, byte }, max_bytes });
            part.must_sync = position < tail.sync_end;
        }
        Some(_) if follower.told < high_watermark || !follower.is_admitted_or_joining() => {}
        Some(_) => return None,
    }
    Some((part, Sent { log: log.clone(), epoch, written: written.next_position, high_watermark, scan }))
}

impl Engine {
    pub(super) fn link(self: &Arc<Self>, node: NodeId) -> Arc<Link> {
        let start = || {
            let (queued, wake, has_failed) = Default::default();
            let link = Arc::new(Link { node, queued, wake, has_failed });
            self.spawn(self.clone().run_link(link.clone()));
            link
        };
        self.links.lock().entry(node).or_insert_with(start).clone()
    }

    async fn run_link(self: Arc<Self>, link: Arc<Link>) {
        // Logs that the node could not take wait until a time.
        let (mut changes, mut put_off, mut until) = (self.watch_metadata(), BTreeSet::new(), 0);
        loop {
            if self.runtime.steady() >= until {
                std::mem::take(&mut put_off).into_iter().for_each(|log| link.queue(log));
                until = self.runtime.steady() + RETRY_AFTER;
            }
            let alive = changes.wait_for(|metadata| metadata.is_alive(link.node)).await;
            let Ok(incarnation) = alive.map(|metadata| metadata.nodes[&link.node].incarnation) else { return };
            let (mut round, mut bytes, mut with_entries) = (Vec::new(), 0, 0);
            while bytes < ROUND_BYTES
                && with_entries < ROUND_LOGS_WITH_ENTRIES
                && let Some(id) = link.next()
            {
                let planned =
                    self.store.find(id).and_then(|log| plan(&log, &mut log.tail.lock(), link.node, incarnation));
                if let Some(scan) = planned.as_ref().and_then(|(_, sent)| sent.scan.as_ref()) {
                    (bytes, with_entries) = (bytes + scan.max_bytes as u64, with_entries + 1);
                }
                round.extend(planned);
            }
            // A link that has failed goes on trying, since writes are refused until it works.
            if round.is_empty() && link.is_reachable() {
                match put_off.is_empty() {
                    true => link.wake.notified().await,
                    false => _ = self.runtime.within(RETRY_AFTER, link.wake.notified()).await,
                }
                continue;
            }
            let logs: Vec<LogId> = round.iter().map(|(part, _)| part.log).collect();
            let result = self.send_round(&link, incarnation, round, bytes).await;
            link.has_failed.store(result.is_err(), Ordering::Relaxed);
            if result.is_err() {
                self.runtime.sleep(RETRY_AFTER).await;
            }
            put_off.extend(result.unwrap_or(logs));
        }
    }

    /// One entry may be far larger than a part, so what does not fit after all waits for the next round.
    fn fill(&self, link: &Link, round: Vec<(Part, Sent)>) -> Result<(Vec<Part>, Vec<Sent>)> {
        let mut bytes = 0;
        let with_entries = |(mut part, sent): (Part, Sent)| {
            if bytes > 2 * ROUND_BYTES {
                link.queue(part.log);
                return None;
            }
            if let Some(scan) = &sent.scan {
                part.entries = self.scan_locally(scan).ok()?;
                bytes += part.entries.iter().map(|entry| entry.header.entry_bytes()).sum::<u64>();
            }
            Some((part, sent))
        };
        Ok(round.into_iter().filter_map(with_entries).unzip())
    }

    /// Returns the logs that the node could not take.
    async fn send_round(
        self: &Arc<Self>,
        link: &Arc<Link>,
        incarnation: Incarnation,
        round: Vec<(Part, Sent)>,
        bytes: u64,
    ) -> Result<Vec<LogId>> {
        let (engine, shared) = (self.clone(), link.clone());
        let (parts, sent) = match bytes {
            ..=FRESH_BYTES => self.fill(link, round)?,
            _ => self.runtime.blocking(move || engine.fill(&shared, round)).await?,
        };
        let acks: Vec<Ack> = self.call_while_alive(link.node, Request::Replicate(incarnation, parts)).await?;
        if acks.len() != sent.len() {
            return Err(Error::unavailable("a follower's answer does not fit"));
        }
        let is_up = self.metadata().nodes.get(&link.node).is_some_and(|node| node.status == Status::Up);
        let mut unmatched = Vec::new();
        for (ack, Sent { log, epoch, written, high_watermark, .. }) in acks.into_iter().zip(sent) {
            self.store.publish(&log, |tail| {
                let Some(leadership) = tail.role.leading(epoch) else { return };
                let Some(follower) = leadership.follower(link.node).filter(|it| it.incarnation == incarnation) else {
                    return;
                };
                match ack {
                    Ack::Flushed(position, byte) => {
                        follower.told = follower.told.max(high_watermark);
                        leadership.acknowledge(link.node, (position, byte), written, is_up);
                        if position < tail.written.next_position {
                            link.queue(log.id);
                        }
                    }
                    Ack::Unmatched => {
                        follower.end = None;
                        unmatched.push(log.id);
                    }
                }
            });
        }
        Ok(unmatched)
    }
}
