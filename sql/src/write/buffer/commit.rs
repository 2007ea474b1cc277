//! Committing a transaction's batches: one by its append alone, and more through the transaction log.

use std::collections::BTreeMap;

use millrace_engine::controller::Change;
use millrace_engine::txn::Acks;
use millrace_types::{Result, SqlState};

use super::{Closed, Writes, explain};
use crate::catalog::{Committed, Edits};
use crate::error::ToSql;
use crate::write::Sent;

impl Writes {
    /// The rows must still fit their topics, which others may have changed since.
    pub fn check_topics(&self, committed: &Committed, edits: &Edits) -> Result<()> {
        for (written, _) in self.topics.values() {
            let (state, what) = match committed.get(written.id) {
                None if committed.topics().any(|now| now.oid() == written.oid()) && !edits.touches(written.id) => {
                    (SqlState::SERIALIZATION_FAILURE, "added a key to")
                }
                None if !edits.touches(written.id) => (SqlState::UNDEFINED_TABLE, "dropped"),
                Some(now) if now.constraints > written.constraints => {
                    (SqlState::SERIALIZATION_FAILURE, "added a constraint to")
                }
                _ => continue,
            };
            return Err(state.error(format!("another transaction {what} \"{}\"", written.name)));
        }
        Ok(())
    }

    /// Makes `changes` part of the commit that follows.
    pub async fn prepare(&mut self, changes: Vec<Change>) -> Result<()> {
        self.close_all();
        self.send_closed().await?;
        let prepared = self.begin().await?.prepare(changes).await.sql();
        prepared.map_err(|error| explain(error, &self.writer, &self.topics))
    }

    /// Commits the rows and `changes` together, and returns where the batches went. Never drop this future.
    pub async fn commit(mut self, changes: Vec<Change>, acks: Acks) -> Result<Sent> {
        self.close_all();
        let acks = if self.topics.values().any(|(topic, _)| topic.config.is_keyed()) { Acks::All } else { acks };
        let (writer, topics) = (self.writer.clone(), std::mem::take(&mut self.topics));
        let is_simple =
            self.transaction.is_none() && changes.is_empty() && (self.closed.len() <= 1 || acks != Acks::All);
        let began = (!topics.is_empty()).then(|| writer.engine.runtime.steady());
        let sent =
            if is_simple { self.produce_each(acks).await } else { Box::pin(self.commit_together(changes)).await };
        if let Some(began) = began {
            writer.engine.meters.commits.observe(writer.engine.runtime.steady() - began);
        }
        sent.map_err(|error| explain(error, &writer, &topics))
    }

    /// The same, in a task of its own, so that this future may be dropped.
    pub async fn commit_apart(self, changes: Vec<Change>) -> Result<()> {
        tokio::spawn(self.commit(changes, Acks::All)).await.sql()?.map(drop)
    }

    async fn commit_together(mut self, changes: Vec<Change>) -> Result<Sent> {
        if let ([only], [], true) = (self.closed.as_slices().0, self.closed.as_slices().1, changes.is_empty())
            && let Some(transaction) =
                self.transaction.take_if(|transaction| transaction.is_confined_to(only.target.log))
        {
            let placed = transaction.commit_alone(only.target, only.draft.clone()).await.sql()?;
            return Ok(placed.map(|placed| (only.number, placed)).into_iter().collect());
        }
        self.send_closed().await?;
        let Some(mut transaction) = self.transaction else {
            return self.writer.engine.change_topics(changes, self.patience).await.map(|()| BTreeMap::new()).sql();
        };
        if !changes.is_empty() {
            transaction.prepare(changes).await.sql()?;
        }
        transaction.commit().await.sql()
    }

    async fn produce_each(self, acks: Acks) -> Result<Sent> {
        let (mut places, acks) =
            (BTreeMap::new(), if self.wants_places && acks == Acks::None { Acks::Leader } else { acks });
        for (index, Closed { number, target, draft }) in self.closed.into_iter().enumerate() {
            let placed =
                self.writer.produce(target, draft, acks, self.patience).await.sql().map_err(|error| match index {
                    0 => error,
                    _ => SqlState::OUTCOME_UNKNOWN.error(format!("only some of the rows were stored: {error}")),
                })?;
            places.extend(placed.filter(|_| self.wants_places).map(|placed| (number, placed)));
        }
        Ok(places)
    }
}
