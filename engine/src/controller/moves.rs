//! Moving replicas between nodes.
//!
//! A partition that is to move has a `target`: the replicas that it should end with. Each of those that it lacks is
//! added as a [new](super::Doubt::New) replica when its node has room, copies the log, and is admitted like any
//! follower. The command that admits the last one also drops the replicas outside the target, and begins the next
//! moves. So all of a move is in the metadata, and no task has to outlive a failover.
//!
//! Invariants:
//! - A replica that could take a write is dropped only once every replica of the target could.
//! - The nodes that are not draining are enough for every topic's `replicas`.
//! - The number of a node that was dropped is never used again.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::liveness::LEASE;
use super::plan::Plan;
use super::{Command, Metadata, Partition, Status, TopicConfig};
use crate::{Engine, Error, LogId, Micros, NodeId, Result, TopicId};

/// Bytes a second into each node.
pub const DEFAULT_MOVE_RATE: u64 = 50 << 20;
/// New replicas on each node. It copies one at a time, and the rest hide the waits between one and the next.
pub const MAX_ARRIVALS: usize = 32;

/// What an operator asks for. A rate holds for all moves, until the next is given or none is left.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    Rebalance {
        rate: Option<u64>,
    },
    Drain {
        node: NodeId,
        rate: Option<u64>,
    },
    /// Ends a drain. The node keeps the replicas that no other has taken over yet.
    Resume(NodeId),
    Drop(NodeId),
}

impl Metadata {
    pub fn move_rate(&self) -> u64 {
        self.rate.unwrap_or(DEFAULT_MOVE_RATE).max(1)
    }

    pub fn moves(&self) -> impl Iterator<Item = (LogId, &Arc<Partition>)> {
        self.partitions().filter(|(_, partition)| !partition.target.is_empty())
    }

    /// How many nodes take new replicas.
    pub fn open_nodes(&self) -> usize {
        self.nodes.values().filter(|node| !node.is_draining).count()
    }

    /// Has a partition end with these replicas, whatever it was moving to. They must be known, distinct, and some.
    pub(super) fn retarget(&mut self, log: LogId, target: Vec<NodeId>) {
        self.change(log, |partition, _, _| partition.aim_at(target));
    }

    pub(super) fn replan(&mut self, decide: impl FnOnce(&mut Plan<'_>)) {
        let mut plan = Plan::of(self);
        decide(&mut plan);
        for (log, target) in plan.into_changes() {
            self.retarget(log, target);
        }
    }

    pub(super) fn obey(&mut self, order: Order) -> Result<()> {
        match order {
            Order::Rebalance { rate } => {
                self.replan(|plan| plan.rebalance());
                self.rate = rate;
            }
            Order::Drain { node, rate } => {
                self.check_can_spare(node)?;
                self.set_draining(node, true);
                self.replan(|plan| plan.fit());
                self.rate = rate;
            }
            Order::Resume(node) => {
                self.check_known(node)?;
                if self.nodes[&node].is_draining {
                    self.set_draining(node, false);
                    self.replan(|plan| plan.keep_on(node));
                }
            }
            Order::Drop(node) => self.drop_node(node)?,
        }
        Ok(())
    }

    fn set_draining(&mut self, id: NodeId, is_draining: bool) {
        Arc::make_mut(&mut self.nodes).entry(id).and_modify(|node| node.is_draining = is_draining);
    }

    fn check_known(&self, id: NodeId) -> Result<()> {
        self.nodes.get(&id).map(drop).ok_or_else(|| Error::Refused(format!("node {id} does not exist")))
    }

    pub(super) fn check_not_dropped(&self, id: NodeId) -> Result<()> {
        let why =
            || format!("node {id} was dropped from its cluster: start a new node with a new number and directory");
        if self.dropped.contains(&id) { Err(Error::Refused(why())) } else { Ok(()) }
    }

    pub(super) fn check_fits(&self, config: &TopicConfig) -> Result<()> {
        match (config.replication.replicas, self.open_nodes()) {
            (replicas, nodes) if config.partitions > 0 && replicas as usize > nodes => {
                Err(Error::Refused(format!("{replicas} replicas do not fit on {nodes} nodes")))
            }
            _ => Ok(()),
        }
    }

    fn check_can_spare(&self, id: NodeId) -> Result<()> {
        self.check_known(id)?;
        let left = self.open_nodes() - usize::from(!self.nodes[&id].is_draining);
        let placed = self.placements.iter().filter(|(id, it)| **id != TopicId::INTERNAL && !it.partitions.is_empty());
        let promised = self.prepared.values().flatten().flat_map(|change| &change.topic);
        let promised = promised.filter(|it| it.config.partitions > 0).map(|it| (it.config.replication.replicas, it.id));
        let most = placed.map(|(id, placement)| (placement.settings.replicas, *id)).chain(promised).max();
        let why = match most {
            _ if left == 0 => "it is the last that takes replicas".into(),
            Some((replicas, topic)) if replicas as usize > left => {
                let name = self.topics.get(&topic).map_or("a new topic".into(), |it| format!("\"{}\"", it.name));
                format!("{name} has {replicas} replicas, and the nodes that would be left for them number {left}")
            }
            _ => return Ok(()),
        };
        Err(Error::Refused(format!("the cluster cannot do without node {id}: {why}")))
    }

    fn drop_node(&mut self, id: NodeId) -> Result<()> {
        self.check_known(id)?;
        if self.cluster.as_ref().is_some_and(|cluster| cluster.has_member(id)) {
            return Err(Error::Refused(format!("cannot drop node {id} because it is a controller")));
        }
        let held = || self.partitions().filter(|(_, it)| it.replicas.contains(&id) || it.target.contains(&id));
        if let Some((log, _)) = held().next() {
            let (name, count) = (self.name_of(log), held().count());
            return Err(Error::Refused(format!(
                "cannot drop node {id} because it holds replicas: {count}, among them {name}"
            )));
        }
        self.check_can_spare(id)?;
        Arc::make_mut(&mut self.nodes).remove(&id);
        self.dropped.insert(id);
        self.release(&[]);
        Ok(())
    }

    /// Adds the new replicas for which there is room. One that has no leader to copy from takes none of it, and the
    /// transaction log needs none.
    pub(super) fn begin_moves(&mut self) {
        let (mut arrivals, mut begun) = (BTreeMap::<NodeId, usize>::new(), Vec::new());
        if self.moves().next().is_none() {
            self.rate = None;
            return;
        }
        for (_, partition) in self.moves().filter(|(_, partition)| partition.leader.is_some()) {
            let new = partition.target.iter().filter(|node| partition.is_new(**node));
            new.for_each(|node| *arrivals.entry(*node).or_default() += 1);
        }
        for (log, partition) in self.moves() {
            if partition.leader.is_none() && !self.placements[&log.topic].settings.unclean_election {
                continue;
            }
            for node in partition.target.iter().filter(|node| !partition.replicas.contains(node)) {
                let count = arrivals.entry(*node).or_default();
                if (*count < MAX_ARRIVALS || log == LogId::DECISIONS)
                    && self.nodes.get(node).is_some_and(|node| node.status == Status::Up)
                {
                    *count += 1;
                    begun.push((log, *node));
                }
            }
        }
        begun.into_iter().for_each(|(log, node)| self.change(log, |partition, _, _| partition.add(node)));
    }
}

impl Engine {
    /// Returns once the moves are planned, and every node knows of them.
    pub async fn order_moves(self: &Arc<Self>, order: Order, patience: Micros) -> Result<()> {
        let before = self.metadata();
        self.propose(Command::Move(order), patience).await?;
        self.announce().await;
        // It will not be told of later changes, so it must first have stopped counting on that.
        if matches!(order, Order::Drop(node) if node != self.id() && before.is_alive(node)) {
            self.runtime.sleep(LEASE).await;
        }
        Ok(())
    }

    pub(crate) fn give_up_if_dropped(&self, metadata: &Metadata) {
        if let Err(error) = metadata.check_not_dropped(self.id()) {
            self.give_up(error);
        }
    }
}
