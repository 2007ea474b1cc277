//! Taking a leader's entries.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::repair::Job;
use crate::log::{Entry, Flush, Log, LogState, Tail};
use crate::{Engine, Epoch, Error, Incarnation, LogId, Position, Result};

/// One log's share of a round.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Part {
    pub log: LogId,
    pub epoch: Epoch,
    pub probe: Option<Probe>,
    pub entries: Vec<Entry>,
    pub must_sync: bool,
    pub high_watermark: Position,
}

/// What a follower needs to find where its log parts from the leader's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Probe {
    /// Each with its first position. The last is the leader's own, which has no end yet.
    epochs: Vec<(Epoch, Position)>,
    /// The leader has no entry before this.
    local_position: Position,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Ack {
    /// The end of the log, and the size of its last segment.
    Flushed(Position, u64),
    /// Probe again later.
    Unmatched,
}

impl Probe {
    pub fn of(log: &LogState, epoch: Epoch, start: Position) -> Self {
        let earlier = log.epochs.iter().copied().filter(|(earlier, _)| *earlier < epoch);
        Self { epochs: earlier.chain([(epoch, start)]).collect(), local_position: log.local_position() }
    }

    /// How much of `log` the leader has too. One leader wrote each epoch, so two logs that both have it are the same
    /// up to where the first of them leaves it.
    fn shared_with(&self, log: &LogState) -> Position {
        let mut own_end = log.next_position;
        for (epoch, first) in log.epochs.iter().rev() {
            if let Some(index) = self.epochs.iter().position(|(theirs, _)| theirs == epoch) {
                return self.epochs.get(index + 1).map_or(own_end, |(_, their_end)| own_end.min(*their_end));
            }
            own_end = *first;
        }
        Position(0)
    }
}

impl Engine {
    /// Appends at once, and answers when that is flushed.
    pub(crate) fn follow(
        self: &Arc<Self>,
        incarnation: Incarnation,
        parts: Vec<Part>,
    ) -> impl Future<Output = Result<Vec<Ack>>> + use<> {
        let is_addressed =
            self.has_joined() && self.metadata().nodes.get(&self.id()).is_some_and(|it| it.incarnation == incarnation);
        let take = |part: Part| {
            let log = self.store.find(part.log).filter(|_| is_addressed);
            let ack = log.and_then(|log| self.store.publish(&log, |tail| self.take_part(&log, tail, &part)));
            ack.unwrap_or((Ack::Unmatched, true))
        };
        let (acks, are_flushed): (Vec<Ack>, Vec<bool>) = parts.into_iter().map(take).unzip();
        let flushed = are_flushed.contains(&false).then(|| self.store.barrier());
        let running = self.store.check_running();
        async move {
            running?;
            if let Some(flushed) = flushed {
                flushed.await?;
            }
            if is_addressed { Ok(acks) } else { Err(Error::unavailable("a follower has restarted")) }
        }
    }

    /// Also says whether the answer is true already.
    fn take_part(&self, log: &Arc<Log>, tail: &mut Tail, part: &Part) -> Option<(Ack, bool)> {
        let is_matched = tail.role.following(part.epoch).filter(|_| !tail.is_in_repair)?.is_matched;
        match &part.probe {
            Some(_) if self.arrivals.stage(log.id).is_some() => return None,
            Some(probe) => self.match_leader(log, tail, part.epoch, probe)?,
            None if is_matched => {}
            None => return None,
        }
        // A part that comes late or twice starts elsewhere, and only gets the answer.
        let start = tail.written.next_position.0;
        if (start..).zip(&part.entries).all(|(at, entry)| entry.header.position.0 == at && entry.verify().is_ok()) {
            let flush = if part.must_sync { Flush::Now } else { Flush::Skip };
            self.store.append_copies(log, tail, &part.entries, flush).ok()?;
        } else if part.entries[0].header.position.0 == start {
            return None;
        }
        let (end, following) = (tail.written.next_position, tail.role.following(part.epoch)?);
        following.is_matched = true;
        following.high_watermark = following.high_watermark.max(part.high_watermark.min(end));
        Some((Ack::Flushed(end, tail.written.active.as_ref().map_or(0, |active| active.bytes)), tail.flushed == end))
    }

    /// None if the log needs repair first.
    fn match_leader(&self, log: &Arc<Log>, tail: &mut Tail, epoch: Epoch, probe: &Probe) -> Option<()> {
        let (shared, end) = (probe.shared_with(&tail.written), tail.written.next_position);
        let job = if shared < tail.published.next_position {
            let (metadata, partition, up_to_offset) = (self.metadata(), log.id.partition, tail.published.end_offset);
            let topic = metadata.topic_of(log.id);
            tracing::error!(topic, partition, up_to_offset, "a leader lacks rows that this node had");
            // An election that may lose rows leaves no follower trusted. So this leader's files are not what they were.
            let is_trusted = self.metadata().partition(log.id).is_some_and(|partition| partition.is_trusted(self.id()));
            if is_trusted { Job::Depose(epoch) } else { Job::Discard { keeps_copy: true } }
        } else if shared < probe.local_position {
            if end == Position(0) { Job::Copy } else { Job::Discard { keeps_copy: false } }
        } else if shared < end {
            tail.truncate(shared);
            Job::Cut
        } else {
            return Some(());
        };
        self.repairs.begin(log, tail, job);
        None
    }
}
