//! Nodes, partitions and sinks, as this node's metadata has them.

use millrace_engine::controller::Partition;

use super::{Page, topic_label};
use crate::query::Env;

pub fn figures(page: &mut Page, Env { database, catalog, .. }: &Env) {
    let (engine, metadata) = (&database.engine, &catalog.committed.metadata);
    page.gauge("millrace_ready", "1 if /readyz answers 200.").set(engine.why_not_ready().is_none());
    page.gauge("millrace_controllers_reachable", "1 if the controllers have a leader that answers this node.")
        .set(engine.is_answered());
    page.gauge("millrace_controller_leader", "1 if this node leads the controllers.").set(engine.leads_controllers());
    let read =
        page.counter("millrace_peer_read_bytes", "Bytes of rows that this node read from other nodes' replicas.");
    read.add([("zone", "same")], engine.meters.read_from_same_zone.get() as f64);
    read.add([("zone", "other")], engine.meters.read_from_other_zones.get() as f64);
    // Without the controllers nothing is ever marked as down, so the metadata would say that all is well.
    if !engine.is_informed() {
        return;
    }
    let controllers = engine.controller_ids();
    for (id, node) in metadata.nodes.iter() {
        let labels = [("node", &*id.to_string()), ("controller", &*controllers.contains(id).to_string())];
        page.gauge("millrace_node_alive", "1 if the controllers hear from the node.").add(labels, node.is_alive());
    }
    for (id, placement) in &metadata.placements {
        let used = metadata.topics.get(id).map_or(usize::MAX, |topic| topic.config.partitions as usize);
        let topic = topic_label(catalog, *id);
        let mut count = |name, help, is_counted: &dyn Fn(&Partition, usize) -> bool| {
            let partitions = placement.partitions.iter().take(used);
            let counted = partitions.filter(|it| is_counted(it, it.serving(&metadata.nodes).count()));
            page.gauge(name, help).add([("topic", &topic)], counted.count() as f64);
        };
        if used > 0 {
            count("millrace_partitions", "Partitions.", &|_, _| true);
            count("millrace_partitions_leaderless", "Partitions with no leader.", &|it, _| it.leader.is_none());
            count("millrace_partitions_under_replicated", "Partitions with a replica out of sync.", &|it, in_sync| {
                in_sync < it.replicas.iter().filter(|node| !it.is_new(**node)).count()
            });
            count("millrace_partitions_below_min_in_sync", "Partitions that refuse writes.", &|it, in_sync| {
                in_sync < it.min_in_sync(&placement.settings) as usize
            });
            count("millrace_partitions_moving", "Partitions whose replicas are to move.", &|it, _| {
                !it.target.is_empty()
            });
        }
    }
    for group in catalog.groups().map(|table| table.group()) {
        let Some(duty) = group.duty() else { continue };
        let (label, name, help) = match group.sink {
            Some(_) => ("sink", "millrace_sink_state", "1 for the state that the sink is in."),
            None => ("source", "millrace_source_state", "1 for the state that the source is in."),
        };
        for state in ["running", "paused", "failed"] {
            page.gauge(name, help).add([(label, &group.name), ("state", state)], duty.state() == state);
        }
    }
}
