//! Temporary relations. They are stored like any others, in a namespace that only one session can see.
//!
//! A node drops each of its namespaces whose session is gone, so one sweep serves after a disconnect and after a crash.
//! Those of a node that was dropped fall to the controllers' leader.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use millrace_engine::txn::Acks;
use millrace_types::{Error, Result};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Draft, Work};
use crate::background::report;
use crate::catalog::{Oid, OnCommit, Space};
use crate::database::Database;
use crate::dialect::PG_TEMP;
use crate::query::Env;

/// A commit whose outcome was unknown may make a namespace after its session has ended.
const SWEEP_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Temporaries {
    /// The names that this node's sessions have taken.
    in_use: Mutex<HashSet<Arc<str>>>,
    freed: Notify,
}

impl Temporaries {
    /// Random, so that no session gets what one before a crash has left.
    pub fn take_name(&self) -> Arc<str> {
        let name: Arc<str> = format!("{PG_TEMP}_{}", rand::random::<u64>() >> 16).into();
        self.in_use.lock().insert(name.clone());
        name
    }

    pub fn free(&self, name: &str) {
        self.in_use.lock().remove(name);
        self.freed.notify_one();
    }

    pub async fn keep_sweeping(database: Arc<Database>) -> Result<()> {
        loop {
            if let Err(error) = Self::sweep(&database).await {
                report("could not drop temporary tables", &error);
            }
            _ = tokio::time::timeout(SWEEP_INTERVAL, database.temporaries.freed.notified()).await;
        }
    }

    async fn sweep(database: &Arc<Database>) -> Result<()> {
        let (env, engine) = (Env::of_node(database, "UTC")?, &database.engine);
        let dropped = &env.catalog.committed.metadata.dropped;
        let is_ours = |space: &Option<Space>| {
            matches!(space, Some(Space::Temporary(node))
                if *node == engine.id() || dropped.contains(node) && engine.leads_controllers())
        };
        let mut ended = Vec::from_iter(env.catalog.entries().filter(|entry| is_ours(&entry.schema.space)).cloned());
        ended.retain(|entry| !database.temporaries.in_use.lock().contains(entry.name.as_str()));
        if ended.is_empty() {
            return Ok(());
        }
        let mut work = Work::new(env.new_writes());
        work.drop_all(&env, ended)?;
        match Box::new(work).commit(&env, Acks::All).await {
            // Other DDL came first.
            Err(error) if error.state == millrace_types::SqlState::SERIALIZATION_FAILURE => Ok(()),
            result => result.map(drop),
        }
    }
}

impl Work {
    /// Makes it, if this is the session's first temporary relation.
    pub(super) async fn temporary_namespace(&mut self, env: &Env) -> Result<Oid> {
        if let Some(namespace) = self.edited(env).catalog.namespace(PG_TEMP) {
            return Ok(namespace.oid);
        }
        let name = env.catalog.temporary.as_deref().ok_or_else(|| Error::internal("there is no session"))?;
        Ok(self.add(env, Draft::of_namespace(name, Space::Temporary(env.database.engine.id()))).await?.oid())
    }

    pub fn discard_temporary(&mut self, env: &Env) -> Result<()> {
        let Some(own) = env.catalog.namespace(PG_TEMP) else { return Ok(()) };
        self.drop_all(env, env.catalog.entries().filter(|it| it.schema.namespace == own.oid).cloned().collect())
    }

    /// ON COMMIT is part of the transaction, so no read ever finds what it removes.
    pub async fn before_commit(&mut self, env: &Env) -> Result<()> {
        let dropped = self.edits.topics().filter(|table| table.schema.on_commit == Some(OnCommit::Drop));
        self.drop_all(env, dropped.cloned().collect())?;
        let env = self.edited(env);
        let written = self.writes.topics().filter_map(|id| env.catalog.get(id));
        let emptied = Vec::from_iter(written.filter(|it| it.schema.on_commit == Some(OnCommit::DeleteRows)).cloned());
        if emptied.is_empty() { Ok(()) } else { self.truncate(&env, &emptied).await.map(drop) }
    }
}
