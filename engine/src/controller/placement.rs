//! Choosing the nodes of new partitions: spread over zones, with replicas and leaders even.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Nodes, Partition, Replication};
use crate::NodeId;

/// A topic has one from when its id is reserved, so that the transaction that creates it can write to it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    pub settings: Replication,
    /// The topic has had `fsync = false`, now or earlier.
    pub skips_sync: bool,
    /// Its replicas keep an index.
    pub is_keyed: bool,
    /// There may be more than the topic has, after a change that was rolled back.
    pub partitions: Vec<Arc<Partition>>,
}

#[derive(Default)]
struct Load {
    replicas: BTreeMap<NodeId, usize>,
    preferred: BTreeMap<NodeId, usize>,
    /// How often the second node takes over from the first.
    heirs: BTreeMap<(NodeId, NodeId), usize>,
}

fn count<K: Ord>(counts: &BTreeMap<K, usize>, key: K) -> usize {
    counts.get(&key).copied().unwrap_or(0)
}

impl Load {
    fn of<'a>(partitions: impl Iterator<Item = &'a Arc<Partition>>) -> Self {
        let mut load = Self::default();
        partitions.for_each(|partition| load.add(partition.intended()));
        load
    }

    fn add(&mut self, replicas: &[NodeId]) {
        replicas.iter().for_each(|node| *self.replicas.entry(*node).or_default() += 1);
        *self.preferred.entry(replicas[0]).or_default() += 1;
        if let [first, second, ..] = *replicas {
            *self.heirs.entry((first, second)).or_default() += 1;
        }
    }
}

impl Placement {
    /// Adds partitions until there are `wanted`, if there is a node for each replica.
    pub(super) fn grow<'a>(&mut self, wanted: u32, nodes: &Nodes, all: impl Iterator<Item = &'a Arc<Partition>>) {
        let (mut topic, mut cluster) = (Load::of(self.partitions.iter()), Load::of(all));
        let nodes = &Nodes::from_iter(nodes.iter().filter(|(_, it)| !it.is_draining).map(|(id, it)| (*id, it.clone())));
        let has_spare_nodes = nodes.len() > self.settings.replicas as usize;
        // With a replica on every node, one that is away for now still gets its share of leaders.
        let is_avoided = |node: NodeId| has_spare_nodes && !nodes[&node].is_alive();
        while self.partitions.len() < wanted as usize && nodes.len() >= self.settings.replicas.max(1) as usize {
            let leads =
                |node: &NodeId| (is_avoided(*node), count(&topic.preferred, *node), count(&cluster.preferred, *node));
            let mut replicas = Vec::from_iter(nodes.keys().copied().min_by_key(leads));
            while replicas.len() < self.settings.replicas as usize {
                let cost = |node: &NodeId| {
                    let zone = &nodes[node].zone;
                    let in_zone = replicas.iter().filter(|other| zone.is_some() && nodes[*other].zone == *zone).count();
                    let hosts =
                        has_spare_nodes.then(|| (count(&topic.replicas, *node), count(&cluster.replicas, *node)));
                    (in_zone, is_avoided(*node), hosts, count(&cluster.heirs, (replicas[0], *node)))
                };
                let next = nodes.keys().copied().filter(|node| !replicas.contains(node)).min_by_key(cost);
                replicas.push(next.expect("there is a node for each replica"));
            }
            topic.add(&replicas);
            cluster.add(&replicas);
            let mut partition = Partition::new(replicas);
            partition.settle(nodes, &self.settings);
            self.partitions.push(Arc::new(partition));
        }
    }
}
