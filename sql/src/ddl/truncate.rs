//! TRUNCATE, and a bare DELETE.

use std::sync::Arc;

use millrace_engine::LogId;
use millrace_engine::read::View;
use millrace_types::{Result, SqlState};

use super::Work;
use crate::catalog::Topic;
use crate::error::ToSql;
use crate::query::Env;

impl Work {
    /// The logs at a moment when no other transaction has rows on both sides of their ends.
    pub(super) async fn quiet_views(&mut self, env: &Env, logs: &[LogId]) -> Result<Vec<View>> {
        if logs.iter().any(|log| self.writes.touches(log.topic)) {
            self.writes.publish().await?;
        }
        let quiet = env.database.engine.quiet_snapshot(logs, self.writes.reader());
        let quiet = tokio::time::timeout(env.settings.lock_timeout(), quiet).await.map_err(|_| {
            let error = SqlState::LOCK_NOT_AVAILABLE.error("another transaction is still writing to the topic");
            error.with_hint("The wait is lock_timeout, or unavailable_timeout if that is 0.")
        })?;
        Ok(quiet.sql()?.views)
    }

    /// Moves each partition's start to its end. Returns how many rows that removes.
    pub(super) async fn truncate(&mut self, env: &Env, topics: &[Arc<Topic>]) -> Result<u64> {
        topics.iter().try_for_each(|topic| env.catalog.check_writable(topic))?;
        for table in topics.iter().filter(|topic| topic.is_table()) {
            self.writes.lock_whole(env, table).await?;
        }
        let logs: Vec<LogId> = topics.iter().flat_map(|topic| topic.logs()).collect();
        let mut views = self.quiet_views(env, &logs).await?.into_iter();
        // This flushes the rows below the cut, so that a power cut cannot bring the logs' ends back before it.
        env.database.engine.close_segments(&logs, env.settings.patience).await.sql()?;
        let mut removed = 0;
        for topic in topics {
            let end = |mut view: View| {
                view.hide_truncated(topic);
                removed += view.count(view.start_offset..view.end_offset);
                view.end_offset
            };
            let ends = views.by_ref().take(topic.config.partitions as usize).map(end).collect();
            self.amend(topic, |draft| draft.stored.truncated = ends);
        }
        Ok(removed)
    }
}
