//! What the engine does when asked to keep itself in order: closing old segments, retention, checkpoints, and freeing
//! files and their cache. The caller decides when, and converts closed segments in between.

use std::sync::Arc;

use futures::future::{join_all, try_join_all};

use crate::controller::{Metadata, Topic};
use crate::log::{Chore, Control, Log, LogState, NEXT_PASS, Published, Tail};
use crate::rpc::Op;
use crate::{Engine, Epoch, Error, LogId, Micros, Result, SECOND, TopicId};

/// Closing a segment makes a file, so thousands are not closed without a pause.
const LOGS_AT_ONCE: usize = 256;

/// A partition that this node leads.
pub struct Led {
    pub log: LogId,
    pub epoch: Epoch,
    pub state: Arc<LogState>,
    /// It is compacted, and has no history.
    pub is_keyed: bool,
}

impl Engine {
    /// Runs one pass, and returns the history files that nothing reads any more.
    pub async fn upkeep(self: &Arc<Self>) -> Result<Vec<String>> {
        let _one_at_a_time = self.upkeep.lock().await;
        let mut first_error = self.release_topics().await.err();
        let mut converted = Vec::new();
        for logs in self.store.take_due(Chore::Expiry).chunks(LOGS_AT_ONCE) {
            let mut appended = Vec::new();
            for log in logs {
                converted.extend(log.take_converted());
                match self.age(log) {
                    Ok(published) => appended.extend(published.map(Published::wait)),
                    Err(error) => _ = first_error.get_or_insert(error),
                }
            }
            self.runtime.within(SECOND, join_all(appended)).await;
        }

        let mut garbage = self.store.garbage(|topic| self.metadata().is_gone(topic));
        garbage.retain_mut(|garbage| garbage.spare_for_replicas(&self.metadata(), self.id()));
        if !garbage.is_empty() {
            self.store.barrier().await?;
            match self.held_anywhere().await {
                Ok(held) => {
                    garbage.retain_mut(|garbage| garbage.spare(|log| held.get(&log).map_or(&[], Vec::as_slice)))
                }
                Err(_) => garbage.clear(),
            }
        }
        let store = self.store.clone();
        let collect = move || {
            converted.into_iter().for_each(|(log, base)| store.uncache(log, base, 0..u64::MAX));
            match garbage.is_empty() {
                false => store.remove_garbage(garbage),
                true if store.needs_checkpoint() => store.checkpoint().map(|()| Vec::new()),
                true => store.write_back().map(|()| Vec::new()),
            }
        };
        let history = self.runtime.blocking(collect).await?;
        first_error.filter(|_| history.is_empty()).map_or(Ok(history), |error| Err(error.before_decision()))
    }

    /// Closes, trims and evicts what is old enough. Returns what to wait for, if that took any entries.
    fn age(&self, log: &Arc<Log>) -> Result<Option<Published>> {
        let (metadata, tail) = (self.metadata(), &mut *log.tail.lock());
        tail.shrink();
        let Some(topic) = metadata.topics.get(&log.id.topic) else { return Ok(None) };
        let (before, epoch) = (tail.written.next_position, tail.role.leadership().map(|it| it.epoch));
        let result = epoch.filter(|_| !tail.is_in_repair).map_or(Ok(()), |epoch| self.expire(log, tail, epoch, topic));
        self.evict(log, tail, topic);
        if result.is_err() || tail.is_in_repair {
            self.store.remind(Chore::Expiry, log.id, NEXT_PASS);
        }
        result.map(|()| (tail.written.next_position > before).then(|| tail.when_published()))
    }

    fn expire(&self, log: &Arc<Log>, tail: &mut Tail, epoch: Epoch, topic: &Topic) -> Result<()> {
        let (state, config, now) = (&tail.published, &topic.config, self.runtime.for_expiry());
        // What is not old enough yet will be.
        let is_older = |timestamp: Micros, age: Micros| {
            let at = timestamp.saturating_add(age);
            if now < at {
                self.store.remind(Chore::Expiry, log.id, at);
            }
            now >= at
        };
        let (mut start, mut bytes) =
            (topic.truncated_offset(log.id.partition).min(state.end_offset), state.retained_bytes());
        for piece in state.pieces().take_while(|piece| piece.end_offset <= state.stable_offset()) {
            bytes -= piece.bytes;
            let too_old = config.retention.is_some_and(|age| is_older(piece.last_timestamp, age));
            let too_much = config.retention_bytes.is_some_and(|most| bytes >= most.max(1));
            if !too_old && !too_much && piece.end_offset > start {
                break;
            }
            start = start.max(piece.end_offset);
        }
        if let Some(active) = tail.written.active.as_ref().filter(|active| !active.offsets.is_empty())
            && (active.offsets.start < start || is_older(active.first_timestamp, config.segment_age))
        {
            self.append_control(log, tail, epoch, &Control::Roll)?;
        }
        if start > tail.written.start_offset {
            self.append_control(log, tail, epoch, &Control::Trim { start_offset: start })?;
        }
        Ok(())
    }

    /// Each replica drops its own copies of converted segments.
    fn evict(&self, log: &Log, tail: &mut Tail, topic: &Topic) {
        let (state, now) = (&tail.published, self.runtime.for_expiry());
        let old =
            state.history.partition_point(|file| now.saturating_sub(file.published_at) >= topic.config.local_retention);
        let evictable = state.history.get(old).map_or(state.converted_offset, |file| file.offsets.start);
        if state.closed.first().is_some_and(|segment| segment.offsets.end <= evictable) {
            tail.evict(evictable);
            self.store.stir(log);
        } else if let Some(file) = state.history.get(old).filter(|_| !state.closed.is_empty()) {
            self.store.remind(Chore::Expiry, log.id, file.published_at.saturating_add(topic.config.local_retention));
        }
    }

    /// Has every chore look at the logs that the new metadata may say something else of.
    pub(crate) fn stir_changed(&self, old: &Metadata, new: &Metadata) {
        if old.nodes != new.nodes {
            return self.store.stir_all();
        }
        let is_same = |id: &TopicId| {
            let version = |metadata: &Metadata| metadata.topics.get(id).map(|topic| topic.version);
            let placement = |metadata: &Metadata| metadata.placements.get(id).map(Arc::as_ptr);
            placement(old) == placement(new) && version(old) == version(new)
        };
        for topic in old.placements.keys().chain(new.placements.keys()).filter(|id| !is_same(id)) {
            self.store.logs_of(*topic).iter().for_each(|log| self.store.stir(log));
        }
    }

    /// Closes the logs' active segments that hold rows, and flushes them on every in-sync replica.
    pub async fn close_segments(self: &Arc<Self>, logs: &[LogId], patience: Micros) -> Result<()> {
        self.at_leader::<()>(LogId::DECISIONS, Op::Marked, patience).await.map_err(Error::before_decision)?;
        let roll =
            async |log: &LogId| match self.at_leader(*log, Op::Roll, patience).await.map_err(Error::before_decision) {
                Err(Error::TopicDropped) => Ok(()),
                result => result,
            };
        for logs in logs.chunks(1024) {
            try_join_all(logs.iter().map(roll)).await?;
        }
        Ok(())
    }

    /// Publishes, on this node's replicas of the logs, all that their leaders have.
    pub async fn learn_ends(self: &Arc<Self>, patience: Micros) -> Result<()> {
        let followed = self.store.logs().into_iter().filter(|log| log.id.topic != TopicId::INTERNAL);
        let followed: Vec<LogId> =
            followed.filter(|log| log.tail.lock().role.leadership().is_none()).map(|log| log.id).collect();
        if followed.is_empty() { Ok(()) } else { self.survey(&followed, patience).await.map(drop) }
    }

    pub fn led(&self) -> Vec<Led> {
        self.led_among(self.store.logs())
    }

    /// Those that have changed since the chore last took them, or that it has asked to be reminded of by now.
    pub fn take_led(&self, chore: Chore) -> Vec<Led> {
        self.led_among(self.store.take_due(chore))
    }

    /// `at` is by [`Runtime::for_expiry`](crate::Runtime::for_expiry), or [`NEXT_PASS`].
    pub fn remind(&self, chore: Chore, log: LogId, at: Micros) {
        self.store.remind(chore, log, at);
    }

    fn led_among(&self, logs: Vec<Arc<Log>>) -> Vec<Led> {
        let metadata = self.metadata();
        let of_log = |log: Arc<Log>| {
            let (tail, is_keyed) = (log.tail.lock(), metadata.placements.get(&log.id.topic)?.is_keyed);
            Some(Led { log: log.id, epoch: tail.role.leadership()?.epoch, state: tail.published.clone(), is_keyed })
        };
        logs.into_iter().filter(|log| log.id.topic != TopicId::INTERNAL).filter_map(of_log).collect()
    }
}
