//! What a transaction has done to rows, groups and the catalog, and its commit.

use millrace_engine::controller::Reservation;
use millrace_engine::txn::Acks;
use millrace_types::Result;

use crate::catalog::Edits;
use crate::ddl::{self, Rewrite};
use crate::groups::Acked;
use crate::producers::Produced;
use crate::query::Env;
use crate::write::{Sent, Writes};

pub struct Work {
    pub writes: Writes,
    pub edits: Edits,
    /// Held until the transaction ends, so that a new topic's rows are not swept away before it commits.
    pub reservations: Vec<Reservation>,
    /// Set by the first write of a session that has a producer's name.
    pub produced: Option<Produced>,
    pub acked: Vec<Acked>,
    pub rewrites: Vec<Rewrite>,
}

impl Work {
    pub fn new(writes: Writes) -> Self {
        let (edits, reservations, acked, rewrites) = Default::default();
        Self { writes, edits, reservations, produced: None, acked, rewrites }
    }

    /// Commits everything, and returns the batches that RETURNING asked about. Never drop this future.
    ///
    /// A commit that adds a constraint keeps the topic's other commits out while it checks the rows once more. Those
    /// that waited then see the constraint, and fail. It is boxed since each future on the way would hold a copy.
    pub async fn commit(mut self: Box<Self>, env: &Env, acks: Acks) -> Result<Sent> {
        if env.catalog.temporary.is_some() {
            Box::pin(self.before_commit(env)).await?;
        }
        let Some(produced) = self.produced.take() else { return self.commit_checked(env, acks).await };
        let commit = async {
            produced.record(env, &mut self.writes).await?;
            self.commit_checked(env, Acks::All).await
        };
        Box::pin(commit).await.map_err(|error| produced.producer.explain(error))
    }

    async fn commit_checked(mut self: Box<Self>, env: &Env, acks: Acks) -> Result<Sent> {
        let committed = &env.catalog.committed;
        let tightened = self.edits.topics().filter_map(|new| {
            Some((committed.get(new.id).filter(|old| old.constraints < new.constraints)?.clone(), new.clone()))
        });
        let (tightened, mut changes): (Vec<_>, _) = (tightened.collect(), self.edits.changes());
        self.writes.check_topics(committed, &self.edits)?;
        if !changes.is_empty() {
            ddl::check_at_commit(&self.edited(env).catalog, &self.edits)?;
        }
        self.rewrites.retain(|rewrite| rewrite.stands(&self.edits));
        if !tightened.is_empty() || !self.rewrites.is_empty() {
            Box::pin(self.writes.prepare(std::mem::take(&mut changes))).await?;
        }
        for rewrite in std::mem::take(&mut self.rewrites) {
            Box::pin(self.finish_rewrite(env, &rewrite)).await?;
        }
        for (old, new) in &tightened {
            Box::pin(self.check_rows(env, old, new)).await?;
        }
        self.writes.commit(changes, acks).await
    }
}
