//! The rows of `sys.moves`.

use std::collections::BTreeMap;

use millrace_engine::controller::{Metadata, Partition};
use millrace_engine::{Arrival, ArrivalStage, LogId, NodeId};

use super::cluster::array;
use super::{Row, text};
use crate::catalog::Catalog;
use crate::metrics::topic_label;
use crate::query::Env;

/// A move's state, and what holds it up if that takes more than time.
fn state(metadata: &Metadata, partition: &Partition, arrivals: &[&Arrival]) -> (&'static str, Option<String>) {
    let awaited = |node: &&NodeId| !partition.has_arrived(**node);
    let is_down = |node: &&NodeId| !metadata.is_alive(**node);
    let down = match partition.target.iter().find(awaited) {
        Some(_) => partition.target.iter().filter(awaited).find(is_down),
        None => partition.target.iter().find(is_down),
    };
    let is_at = |stage| arrivals.iter().any(|arrival| arrival.stage == stage);
    let failure = arrivals.iter().find_map(|arrival| arrival.failure.clone());
    let is_unplaced = partition.target.iter().any(|node| !partition.replicas.contains(node));
    match down {
        _ if partition.leader.is_none() => ("blocked", text("the partition has no leader")),
        _ if is_at(ArrivalStage::Copying) => ("copying", None),
        Some(node) => ("blocked", text(format!("node {node} is down"))),
        None if failure.is_some() => ("blocked", failure),
        None if is_unplaced || is_at(ArrivalStage::Waiting) => ("queued", None),
        None => ("catching up", None),
    }
}

pub async fn rows(env: &Env, catalog: &Catalog) -> Vec<Row> {
    let (engine, metadata) = (&env.database.engine, &catalog.committed.metadata);
    let copies = if metadata.moves().next().is_some() { engine.arrivals().await } else { BTreeMap::new() };
    let nodes = |nodes: &[NodeId]| array(nodes.iter().map(NodeId::to_string));
    let row = |(log, partition): (LogId, &Partition)| {
        let topic = catalog.get(log.topic).filter(|topic| topic.is_relation());
        topic.map_or(catalog.monitors(), |topic| catalog.sees(topic)).then_some(())?;
        let arrivals = Vec::from_iter(partition.target.iter().filter_map(|node| copies.get(node)?.get(&log)));
        let (state, blocked_by) = state(metadata, partition, &arrivals);
        let begun = arrivals.iter().copied().filter(|arrival| arrival.stage != ArrivalStage::Waiting);
        let sum = |bytes: fn(&Arrival) -> u64| begun.clone().map(bytes).reduce(u64::saturating_add).and_then(text);
        Some(vec![
            text(topic_label(catalog, log.topic)),
            text(log.partition),
            nodes(&Vec::from_iter(partition.replicas.iter().copied().filter(|node| !partition.is_new(*node)))),
            nodes(&partition.target),
            text(state),
            sum(|arrival| arrival.copied_bytes),
            sum(|arrival| arrival.total_bytes),
            text(metadata.move_rate()),
            blocked_by,
            topic.and_then(|topic| text(catalog.namespace_of(topic).name)),
        ])
    };
    metadata.moves().filter_map(|(log, partition)| row((log, partition))).collect()
}
