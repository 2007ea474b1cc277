use std::collections::BTreeSet;

use super::super::{Command, InSyncChange, MAX_ARRIVALS, Order, Registration, Replication, TopicConfig};
use super::*;

/// Node n is in zone n % `zones`.
fn join(metadata: &mut Metadata, nodes: impl IntoIterator<Item = NodeId>, zones: Option<NodeId>) {
    for node in nodes {
        let registration = Registration {
            node,
            address: node.to_string(),
            zone: zones.map(|zones| (node % zones).to_string()),
            has_history: true,
            run: 1,
            replaces: None,
            runs: Vec::new(),
            lost: Vec::new(),
            unflushed: None,
        };
        metadata.apply(Command::Register(registration)).unwrap();
    }
}

fn cluster(nodes: NodeId, zones: Option<NodeId>) -> Metadata {
    let mut metadata = Metadata::default();
    join(&mut metadata, 1..=nodes, zones);
    metadata
}

fn create(metadata: &mut Metadata, partitions: u32, replicas: u32) -> TopicId {
    let config = TopicConfig { partitions, replication: Replication::of(replicas), ..TopicConfig::default() };
    TopicId(metadata.apply(Command::Reserve { owner: metadata.nodes[&1].incarnation, config }).unwrap())
}

/// Returns how many replicas are to be copied.
fn order(metadata: &mut Metadata, order: Order) -> usize {
    metadata.apply(Command::Move(order)).unwrap();
    metadata.moves().map(|(_, it)| it.target.iter().filter(|node| !it.has_arrived(**node)).count()).sum()
}

fn rebalance(metadata: &mut Metadata) -> usize {
    order(metadata, Order::Rebalance { rate: None })
}

/// By node, as the moves will leave them.
fn shares(metadata: &Metadata, duty: Duty, topic: Option<TopicId>) -> Vec<isize> {
    let plan = Plan::of(metadata);
    metadata.nodes.keys().map(|node| plan.load(duty, topic, *node).0).collect()
}

fn gap(shares: &[isize]) -> isize {
    shares.iter().max().unwrap() - shares.iter().min().unwrap()
}

/// Admits the new replicas, round after round.
fn finish(metadata: &mut Metadata) {
    while metadata.moves().next().is_some() {
        let admit = |(log, it): (LogId, &Partition)| {
            let caught_up = Vec::from_iter(it.replicas.iter().copied().filter(|node| it.is_new(*node)));
            (!caught_up.is_empty()).then(|| InSyncChange { log, version: it.version, caught_up, lagging: Vec::new() })
        };
        let changes = Vec::from_iter(metadata.moves().filter_map(|(log, it)| admit((log, it))));
        assert!(!changes.is_empty());
        for node in metadata.nodes.keys() {
            assert!(changes.iter().filter(|change| change.caught_up.contains(node)).count() <= MAX_ARRIVALS);
        }
        metadata.apply(Command::SetInSync(changes)).unwrap();
    }
}

#[test]
fn new_nodes_get_their_share_and_nothing_else_moves() {
    for (replicas, before, after) in [(1, 2, 3), (3, 3, 4), (3, 3, 6), (2, 4, 5), (3, 5, 10)] {
        let mut metadata = cluster(before, None);
        create(&mut metadata, 120, replicas);
        join(&mut metadata, before + 1..=after, None);
        let share = 120 * replicas / after;
        assert_eq!(rebalance(&mut metadata), (share * (after - before)) as usize);
        finish(&mut metadata);
        assert_eq!(shares(&metadata, Duty::Hold, None), vec![share as isize; after as usize]);
        assert!(gap(&shares(&metadata, Duty::Lead, None)) <= 1, "{:?}", shares(&metadata, Duty::Lead, None));
        let even = metadata.clone();
        assert_eq!((rebalance(&mut metadata), &metadata), (0, &even));
    }
}

#[test]
fn a_zone_keeps_one_replica_of_each_partition_and_a_new_zone_gets_one() {
    let mut metadata = cluster(2, Some(3));
    join(&mut metadata, [4], Some(3));
    create(&mut metadata, 12, 3);
    join(&mut metadata, [3], Some(3));
    assert_eq!(rebalance(&mut metadata), 12);
    finish(&mut metadata);
    for (_, partition) in metadata.partitions() {
        assert_eq!(BTreeSet::from_iter(partition.replicas.iter().map(|node| node % 3)).len(), 3);
    }
    assert_eq!(shares(&metadata, Duty::Hold, None), [6, 12, 12, 6]);
    assert_eq!(shares(&metadata, Duty::Lead, None), [3; 4]);
    assert_eq!(order(&mut metadata, Order::Drain { node: 4, rate: None }), 6);
    assert_eq!(shares(&metadata, Duty::Hold, None), [12, 12, 12, 0]);
    assert_eq!(order(&mut metadata, Order::Resume(4)), 0);
    assert_eq!(shares(&metadata, Duty::Hold, None), [6, 12, 12, 6]);
}

#[test]
fn the_largest_topic_and_two_thousand_small_ones_are_evened_out_each_and_together() {
    let mut metadata = cluster(3, Some(3));
    (0..2000).for_each(|_| _ = create(&mut metadata, 1, 3));
    let large = create(&mut metadata, 16_384, 3);
    join(&mut metadata, 4..=6, Some(3));
    assert_eq!(rebalance(&mut metadata), 3 * (16_384 + 2000) / 2);
    assert_eq!(metadata.partitions().map(|(_, it)| it.doubts.len()).sum::<usize>(), 3 * MAX_ARRIVALS);
    for (duty, topic) in [(Duty::Hold, None), (Duty::Hold, Some(large)), (Duty::Lead, None), (Duty::Lead, Some(large))]
    {
        assert!(gap(&shares(&metadata, duty, topic)) <= 1, "{:?}", shares(&metadata, duty, topic));
    }
}

#[test]
fn a_node_that_is_down_gets_nothing_and_a_draining_one_no_new_partition() {
    let mut metadata = cluster(2, None);
    create(&mut metadata, 12, 1);
    join(&mut metadata, [3, 4], None);
    assert_eq!(rebalance(&mut metadata), 6);
    metadata.apply(Command::SetStatus(vec![(4, metadata.nodes[&4].since, Status::Down)])).unwrap();
    rebalance(&mut metadata);
    assert_eq!(shares(&metadata, Duty::Hold, None), [4, 4, 4, 0]);
    order(&mut metadata, Order::Drain { node: 2, rate: None });
    create(&mut metadata, 4, 2);
    finish(&mut metadata);
    assert_eq!(shares(&metadata, Duty::Hold, None), [10, 0, 10, 0]);
}
