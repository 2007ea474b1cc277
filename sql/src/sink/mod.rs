//! Sinks. Every node is a member of each running sink's group. Its [worker] polls, applies a [batch] as the [plan]
//! says, and commits that with the [dedup] keys, the dead letters and the offsets.

mod batch;
mod dead_letter;
mod dedup;
mod plan;
mod worker;

use std::collections::HashMap;
use std::sync::Arc;
use std::thread::available_parallelism;

pub use dead_letter::dead_letter_definition;
pub use dedup::{dedup_schema, keep_expiring};
use millrace_engine::controller::{self, Change};
use millrace_types::{Error, Result, SqlState};
pub use plan::Plan;
use tokio_util::sync::CancellationToken;

use crate::catalog::{Group, Schema, Topic};
use crate::database::Database;
use crate::query::Env;

/// For one sink on one node.
const MOST_WORKERS: usize = 4;

pub fn source(env: &Env, group: &Group) -> Result<Arc<Topic>> {
    let source = group.topics.first().and_then(|id| env.catalog.get(*id));
    source
        .cloned()
        .ok_or_else(|| SqlState::UNDEFINED_TABLE.error(format!("the source of \"{}\" was dropped", group.name)))
}

/// Keeps workers for the present version of each running sink.
pub async fn supervise(database: Arc<Database>) -> Result<()> {
    let (mut changes, mut workers) = (database.engine.watch_metadata(), HashMap::new());
    loop {
        let (committed, mut before) = (database.committed()?, std::mem::take(&mut workers));
        let is_running =
            |group: &Group| group.sink.as_ref().is_some_and(|sink| !sink.is_paused && sink.failure.is_none());
        for table in committed.topics().filter(|topic| topic.schema.group.as_ref().is_some_and(is_running)) {
            let start = || {
                let stop = CancellationToken::new();
                for number in 0..available_parallelism().map_or(1, usize::from).min(MOST_WORKERS) {
                    let work = stop.clone().run_until_cancelled_owned(worker::run(
                        database.clone(),
                        table.clone(),
                        number > 0,
                    ));
                    drop(database.background.run(async { work.await.unwrap_or(Ok(())) }));
                }
                stop.drop_guard()
            };
            workers.insert((table.id, table.version), before.remove(&(table.id, table.version)).unwrap_or_else(start));
        }
        drop(before);
        changes.changed().await.map_err(Error::internal)?;
    }
}

/// Changes one of a sink's own tables, unless something else has changed it.
async fn amend(env: &Env, table: &Topic, change: impl FnOnce(&mut controller::Topic, &mut Schema)) -> Result<()> {
    let (mut stored, mut schema) =
        (controller::Topic { version: table.version + 1, ..(*table.stored).clone() }, table.schema.clone());
    change(&mut stored, &mut schema);
    let change = Change { id: table.id, expected: Some(table.version), topic: Some(Topic::new(stored, schema).stored) };
    env.new_writes().commit_apart(vec![change]).await
}
