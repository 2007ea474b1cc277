//! Sinks. Every node is a member of each running sink's group. Its [worker] polls, applies a [batch] as the [plan]
//! says, and commits that with the [dedup] keys, the dead letters and the offsets. A connector's worker hands its batch
//! [outbound] instead.

mod batch;
mod dead_letter;
mod dedup;
mod outbound;
mod plan;
mod worker;

use std::sync::Arc;
use std::thread::available_parallelism;

pub use batch::Tallies;
pub use dead_letter::{DeadLetters, dead_letter_definition};
pub use dedup::{dedup_schema, keep_expiring};
use millrace_engine::controller::{self, Change};
use millrace_types::{Result, SqlState};
pub use plan::Plan;

use crate::catalog::{Group, Schema, Topic};
use crate::duty::Worker;
use crate::query::Env;

/// For one sink on one node.
const MOST_WORKERS: usize = 4;

pub fn source(env: &Env, group: &Group) -> Result<Arc<Topic>> {
    let source = group.topics.first().and_then(|id| env.catalog.get(*id));
    source
        .cloned()
        .ok_or_else(|| SqlState::UNDEFINED_TABLE.error(format!("the source of \"{}\" was dropped", group.name)))
}

pub fn workers(table: &Arc<Topic>) -> Vec<Box<dyn Worker>> {
    let numbers = 0..available_parallelism().map_or(1, usize::from).min(MOST_WORKERS);
    numbers.map(|number| Box::new(worker::Member::new(table.clone(), number > 0)) as _).collect()
}

/// Changes one of a sink's own tables, unless something else has changed it.
pub async fn amend(env: &Env, table: &Topic, change: impl FnOnce(&mut controller::Topic, &mut Schema)) -> Result<()> {
    let (mut stored, mut schema) =
        (controller::Topic { version: table.version + 1, ..(*table.stored).clone() }, table.schema.clone());
    change(&mut stored, &mut schema);
    let change = Change { id: table.id, expected: Some(table.version), topic: Some(Topic::new(stored, schema).stored) };
    env.new_writes().commit_apart(vec![change]).await
}
