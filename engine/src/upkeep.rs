//! What the engine does unasked: closing old segments, retention, checkpoints and removing files. The caller decides
//! when, and converts closed segments in between.

use std::sync::Arc;

use crate::controller::{Command, Topic};
use crate::log::{Control, Flush, HistoryFile, LogState};
use crate::{Engine, Error, LogId, Micros, Offset, Result, TopicId};

impl Engine {
    /// Runs one pass, and returns the history files that nothing reads any more.
    pub async fn upkeep(self: &Arc<Self>) -> Result<Vec<String>> {
        let _one_at_a_time = self.upkeep.lock().await;
        let mut released = std::mem::take(&mut *self.released.lock());
        released.retain(|id| self.metadata().reserved.contains(id));
        if !released.is_empty() {
            let proposed = self.controller.propose(Command::Release(released.clone())).await;
            proposed.inspect_err(|_| self.released.lock().extend(released))?;
        }
        self.finish_prepared().await?;
        let metadata = self.metadata();
        self.store.drop_topics(|topic| metadata.is_gone(topic));
        self.store.barrier().await?;

        let needed = self.registry.settle(&self.store, |txn| self.metadata().prepared.contains_key(&txn));
        let decisions = self.store.log(LogId::DECISIONS).state();
        let unneeded =
            decisions.closed.iter().map(|segment| segment.offsets.end).take_while(|end| *end <= needed).last();
        let mut first_error = unneeded.and_then(|offset| self.trim(LogId::DECISIONS, offset).err());
        for (id, state) in self.store.states() {
            if let Some(topic) = metadata.topics.get(&id.topic) {
                first_error = first_error.or(self.expire(id, &state, topic).err());
            }
        }
        drop(decisions);
        self.store.barrier().await?;

        let store = self.store.clone();
        let collect = move || {
            if store.needs_checkpoint() {
                store.checkpoint()?;
            }
            store.collect_garbage()
        };
        let garbage =
            tokio::task::spawn_blocking(collect).await.map_err(|fault| Error::Stopped(fault.to_string()))??;
        first_error.filter(|_| garbage.is_empty()).map_or(Ok(garbage), Err)
    }

    fn trim(&self, id: LogId, start_offset: Offset) -> Result<()> {
        self.store.append_control(id, Control::Trim { start_offset }, Flush::Now).map(drop)
    }

    fn expire(&self, id: LogId, state: &LogState, topic: &Topic) -> Result<()> {
        let (config, now) = (&topic.config, self.clock().for_expiry());
        let is_older = |timestamp: Micros, age: Micros| now.saturating_sub(timestamp) >= age;
        let (mut start, mut bytes) =
            (topic.truncated_offset(id.partition).min(state.end_offset), state.retained_bytes());
        for piece in state.pieces().take_while(|piece| piece.end_offset <= state.stable_offset()) {
            bytes -= piece.bytes;
            let too_old = config.retention.is_some_and(|age| is_older(piece.last_timestamp, age));
            let too_much = config.retention_bytes.is_some_and(|most| bytes >= most.max(1));
            if !too_old && !too_much && piece.end_offset > start {
                break;
            }
            start = start.max(piece.end_offset);
        }
        if let Some(active) = state.active.as_ref().filter(|active| !active.offsets.is_empty())
            && (active.offsets.start < start || is_older(active.first_timestamp, config.segment_age))
        {
            self.store.append_control(id, Control::Roll, Flush::Now)?;
        }
        if start > state.start_offset {
            self.trim(id, start)?;
        }
        let published = state.history.partition_point(|file| is_older(file.published_at, config.local_retention));
        let evictable = state.history.get(published).map_or(state.converted_offset, |file| file.offsets.start);
        if state.closed.first().is_some_and(|segment| segment.offsets.end <= evictable) {
            self.store.evict(id, evictable);
        }
        Ok(())
    }

    /// Closes the chosen topics' active segments that hold rows, and flushes them.
    pub async fn close_segments(&self, is_chosen: impl Fn(TopicId) -> bool) -> Result<()> {
        self.store.barrier().await?;
        for (id, state) in self.store.states() {
            if id.topic != TopicId::INTERNAL
                && is_chosen(id.topic)
                && state.active.as_ref().is_some_and(|active| !active.offsets.is_empty())
            {
                match self.store.append_control(id, Control::Roll, Flush::Now) {
                    Ok(_) | Err(Error::TopicDropped) => {}
                    Err(error) => return Err(error),
                }
            }
        }
        self.store.barrier().await
    }

    /// Records that history reaches `end_offset`. The file must be durable already.
    pub async fn publish_history(&self, id: LogId, end_offset: Offset, file: Option<HistoryFile>) -> Result<()> {
        self.store.append_control(id, Control::Publish { end_offset, file }, Flush::Now)?.published().await.map(drop)
    }
}
