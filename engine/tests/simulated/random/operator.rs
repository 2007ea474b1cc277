//! An operator, who reshapes the cluster among the faults and does not wait for one move before ordering the next.

use std::collections::BTreeSet;

use millrace_engine::controller::{Metadata, Order};

use super::*;
use crate::world::Running;

const MAX_NODES: NodeId = 7;

/// Over all runs: the replicas that ended on a node that did not have them at first.
pub static MOVED: AtomicU64 = AtomicU64::new(0);

#[derive(Debug)]
enum Event {
    Order(Order),
    Resize(TopicId, u32),
}

#[derive(Default)]
pub struct Operator {
    /// None until it has done something.
    first: Option<Arc<Metadata>>,
    /// The brokers that it has tried to drop.
    doomed: BTreeSet<NodeId>,
}

impl Run {
    fn add_broker(self: &Arc<Self>) {
        let node = self.world.nodes().last().unwrap() + 1;
        self.trace(|| format!("=== node {node} is new"));
        self.mend(node);
    }

    /// It drops no node that is `movable`, and so may be a controller.
    pub(super) fn reshape(self: &Arc<Self>, movable: &[NodeId]) {
        let (world, executor, nodes) = (&self.world, &self.world.executor, self.world.nodes());
        let (metadata, node) = (world.metadata(), nodes[executor.below(nodes.len())]);
        let rate = [None, Some(30_000), Some(100_000)][executor.below(3)];
        let drained = metadata.nodes.iter().rfind(|(_, node)| node.is_draining).map(|(id, _)| *id);
        if !metadata.topics.is_empty() {
            self.operator.lock().first.get_or_insert(metadata.clone());
        }
        let event = match (executor.below(12), drained) {
            (0..2, _) if nodes.len() < MAX_NODES as usize => return self.add_broker(),
            (0..5, _) => Event::Order(Order::Rebalance { rate }),
            (5..7, Some(node)) if node > world.controllers && !movable.contains(&node) && executor.chance(0.6) => {
                self.operator.lock().doomed.insert(node);
                Event::Order(Order::Drop(node))
            }
            (5..7, Some(node)) => Event::Order(Order::Resume(node)),
            (5..9, _) => Event::Order(Order::Drain { node, rate }),
            // With two or more, an acknowledged row outlives the loss of one disk.
            _ => {
                let logs = [self.logs[0], self.logs[2], self.bank.logs[0], self.group.table];
                Event::Resize(logs[executor.below(logs.len())].topic, 2 + executor.below(3) as u32)
            }
        };
        let Some(Running { engine, .. }) = world.running(nodes[executor.below(nodes.len())]) else { return };
        let run = self.clone();
        engine.runtime.clone().spawn(Box::pin(async move {
            let result = match event {
                Event::Order(order) => engine.order_moves(order, 3 * SECOND).await,
                Event::Resize(topic, replicas) => {
                    let Some(topic) = engine.metadata().topics.get(&topic).cloned() else { return };
                    let resize = |topic: &mut Topic| topic.config.replication = replicated(1, replicas).replication;
                    engine.change_topics(vec![alteration(&topic, resize)], 3 * SECOND).await
                }
            };
            run.trace(|| format!("=== {event:?} through node {}: {result:?}", engine.id()));
        }));
    }

    /// Once the faults have stopped: the brokers that were to go are dropped, and their machines switched off.
    pub(super) async fn scrap_brokers(self: &Arc<Self>) {
        let (world, doomed) = (&self.world, std::mem::take(&mut self.operator.lock().doomed));
        for node in doomed.iter().copied() {
            let mut added = 0;
            let is_dropped = async || {
                let engine = world.engine(1);
                let drained = engine.order_moves(Order::Drain { node, rate: None }, SECOND).await;
                if drained.is_err_and(|error| error.to_string().contains("cannot do without")) && added < 4 {
                    added += 1;
                    self.add_broker();
                }
                world.sleep(SECOND).await;
                drop(engine.order_moves(Order::Drop(node), SECOND).await);
                world.metadata().dropped.contains(&node)
            };
            world.until("dropping a node", is_dropped).await;
        }
        doomed.into_iter().for_each(|node| world.scrap(node));
    }

    /// Every partition has the replicas that it should, and no other node keeps its files.
    pub(super) async fn check_moves(&self) {
        let world = &self.world;
        let is_tidy = async || {
            let metadata = world.metadata();
            metadata.topics.values().all(|topic| {
                (0..topic.config.partitions).map(|number| log(topic.id, number)).all(|log| {
                    let replicas = &metadata.partition(log).unwrap().replicas;
                    let is_right = |node: NodeId| match replicas.contains(&node) {
                        true => !metadata.nodes[&node].is_draining,
                        false => files_of(&world.disk(node), log).is_empty(),
                    };
                    replicas.len() == topic.config.replication.replicas as usize
                        && world.nodes().into_iter().all(is_right)
                })
            })
        };
        world.until("the end of the moves", is_tidy).await;
        let (first, last) = (self.operator.lock().first.clone(), world.metadata());
        for (topic, placement) in first.iter().flat_map(|first| &first.placements) {
            for (before, after) in placement.partitions.iter().zip(&last.placements[topic].partitions) {
                let moved = after.replicas.iter().filter(|node| !before.replicas.contains(node));
                MOVED.fetch_add(moved.count() as u64, Ordering::Relaxed);
            }
        }
    }
}
