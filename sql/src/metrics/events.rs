//! Logging what changes in the metadata: nodes, leaders, in-sync sets and sinks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use millrace_engine::NodeId;
use millrace_engine::controller::{Metadata, Partition, Status};
use millrace_types::{Error, Result};
use tracing::{error, info, warn};

use super::topic_label;
use crate::catalog::Catalog;
use crate::database::Database;
use crate::query::Env;

/// A line counts all its partitions, and lists this many.
const MOST_LISTED: usize = 16;

/// Logs each change since `old`.
pub async fn keep_logging(database: Arc<Database>, mut old: Arc<Metadata>) -> Result<()> {
    let mut changes = database.engine.watch_metadata();
    loop {
        let catalog = Env::of_node(&database, "UTC")?.catalog;
        let new = catalog.committed.metadata.clone();
        log_nodes(&old, &new);
        log_sinks(&old, &catalog);
        let are_nodes_same = old.nodes == new.nodes;
        for (id, after) in &new.placements {
            let Some(before) = old.placements.get(id) else { continue };
            if !(are_nodes_same && Arc::ptr_eq(before, after)) {
                log_partitions(&topic_label(&catalog, *id), (&old, &before.partitions), (&new, &after.partitions));
            }
        }
        old = new;
        changes.changed().await.map_err(Error::internal)?;
    }
}

fn log_nodes(old: &Metadata, new: &Metadata) {
    for (node, now) in new.nodes.iter() {
        let (address, before) = (&now.address, old.nodes.get(node).map_or(Status::Retired, |it| it.status));
        match (before, now.status) {
            (Status::Up | Status::Leaving, Status::Down) => warn!(node, address, "a node is lost"),
            (Status::Up | Status::Leaving, Status::Retired) => info!(node, address, "a node has stopped"),
            (Status::Down | Status::Retired, Status::Up) => info!(node, address, "a node is up"),
            _ => {}
        }
        match (old.nodes.get(node).is_some_and(|it| it.is_draining), now.is_draining) {
            (false, true) => info!(node, address, "a node is draining"),
            (true, false) => info!(node, address, "a node takes replicas again"),
            _ => {}
        }
    }
    new.dropped.difference(&old.dropped).for_each(|node| info!(node, "a node was dropped"));
}

fn log_sinks(old: &Metadata, catalog: &Catalog) {
    for table in catalog.groups().filter(|table| old.topics.get(&table.id).is_none_or(|it| it.version != table.version))
    {
        let group = table.group();
        // The rest may quote a row, so it is for the view alone.
        match (group.duty().and_then(|duty| duty.failure.as_ref()?.split(':').next()), &group.sink) {
            (Some(sqlstate), Some(_)) => error!(sink = group.name, sqlstate, "a sink has stopped"),
            (Some(sqlstate), None) => error!(source = group.name, sqlstate, "a source has stopped"),
            (None, _) => {}
        }
    }
}

type Side<'a> = (&'a Metadata, &'a [Arc<Partition>]);

/// The partitions that `read` gives another value for, by the value before and after.
fn changed<T: Ord>(old: Side, new: Side, read: fn(&Metadata, &Partition) -> T) -> BTreeMap<(T, T), Vec<usize>> {
    let mut changes = BTreeMap::<_, Vec<_>>::new();
    for (number, (before, after)) in old.1.iter().zip(new.1).enumerate() {
        let (from, to) = (read(old.0, before), read(new.0, after));
        if from != to {
            changes.entry((from, to)).or_default().push(number);
        }
    }
    changes
}

fn listed(items: &[impl ToString]) -> String {
    Vec::from_iter(items.iter().take(MOST_LISTED).map(ToString::to_string)).join(",")
}

fn log_partitions(topic: &str, old: Side, new: Side) {
    for ((from, to), numbers) in changed(old, new, |_, partition| partition.leader) {
        let (count, partitions) = (numbers.len(), listed(&numbers));
        match to {
            Some(to) => info!(topic, count, partitions, from, to, "partitions have a new leader"),
            None => warn!(topic, count, partitions, from, "partitions have no leader"),
        }
    }
    let in_sync = |metadata: &Metadata, it: &Partition| it.serving(&metadata.nodes).collect::<Vec<NodeId>>();
    let arrived = |_: &Metadata, it: &Partition| {
        BTreeSet::from_iter(it.replicas.iter().copied().filter(|node| !it.is_new(*node)))
    };
    for ((before, after), numbers) in changed(old, new, arrived) {
        let (from, to) = (listed(&Vec::from_iter(before)), listed(&Vec::from_iter(after)));
        info!(topic, count = numbers.len(), partitions = listed(&numbers), from, to, "replicas have moved");
    }
    for ((before, after), mut numbers) in changed(old, new, in_sync) {
        numbers.retain(|number| arrived(old.0, &old.1[*number]) == arrived(new.0, &new.1[*number]));
        if numbers.is_empty() {
            continue;
        }
        let (count, partitions, from, to) = (numbers.len(), listed(&numbers), listed(&before), listed(&after));
        if before.iter().all(|node| after.contains(node)) {
            info!(topic, count, partitions, from, to, "replicas are in sync again");
        } else {
            warn!(topic, count, partitions, from, to, "replicas are out of sync");
        }
    }
}
