//! Sources. Work follows leadership: a node reads for those partitions of the target that it leads, so sources spread
//! and fail over as partitions do. Safety does not rest on that. A [reader] commits a position only from the one that
//! it read at, together with the [batch], and a [mirror] appends only at the end that it read from.

mod batch;
pub mod mirror;
mod positions;
mod reader;

use std::sync::Arc;
use std::time::Duration;

use millrace_engine::{Epoch, LogId};

use crate::catalog::Topic;
use crate::duty::Worker;
use crate::query::Env;

/// How long a worker waits for rows, or for something to lead, before it looks at the catalog again.
const WAIT: Duration = Duration::from_millis(500);

pub fn workers(table: &Arc<Topic>) -> Vec<Box<dyn Worker>> {
    match table.group().source.clone() {
        Some(source) if source.is_mirror() => mirror::workers(table, source),
        Some(source) => vec![Box::new(reader::Reader::new(table.clone(), source))],
        None => Vec::new(),
    }
}

/// The topic's partitions that this node leads.
fn led(env: &Env, topic: &Topic) -> Vec<(LogId, Epoch)> {
    let (metadata, node) = (&env.catalog.committed.metadata, Some(env.database.engine.id()));
    topic.logs().filter_map(|log| Some((log, metadata.partition(log).filter(|it| it.leader == node)?.epoch))).collect()
}
