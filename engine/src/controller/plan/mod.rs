//! Choosing which replicas move, and where. A plan starts from where the moves under way will end, and counts
//! replicas, not their bytes. It leaves the transaction log out.
//!
//! Each step of evening out takes from the node that has most and gives to the one that has least, and is made only if
//! it narrows the gap between them. So little moves that need not, and a cluster that is even stays as it is.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{Metadata, Partition, Status};
use crate::{LogId, NodeId, TopicId};

/// A pass may open steps that it had already looked past.
const MAX_PASSES: usize = 4;

/// What is shared out among the nodes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Duty {
    Hold,
    Lead,
}

impl Duty {
    fn among(self, replicas: &[NodeId]) -> &[NodeId] {
        if self == Self::Lead { &replicas[..1] } else { replicas }
    }
}

struct Slot<'a> {
    log: LogId,
    now: &'a Partition,
    replicas: Vec<NodeId>,
}

pub(super) struct Plan<'a> {
    metadata: &'a Metadata,
    slots: Vec<Slot<'a>>,
    /// In one topic, or in all.
    counts: BTreeMap<(Duty, Option<TopicId>, NodeId), isize>,
}

fn without(replicas: &[NodeId], node: NodeId) -> impl Iterator<Item = NodeId> + Clone {
    replicas.iter().copied().filter(move |other| *other != node)
}

fn replaced(replicas: &[NodeId], old: NodeId, new: NodeId) -> Vec<NodeId> {
    let swap = |node: NodeId| {
        if node == old {
            new
        } else if node == new {
            old
        } else {
            node
        }
    };
    replicas.iter().copied().map(swap).collect()
}

impl<'a> Plan<'a> {
    pub fn of(metadata: &'a Metadata) -> Self {
        let placed = metadata.partitions().filter(|(log, _)| log.topic != TopicId::INTERNAL);
        let slots = placed.map(|(log, now)| Slot { log, now, replicas: now.intended().to_vec() }).collect();
        let mut plan = Self { metadata, slots, counts: BTreeMap::new() };
        (0..plan.slots.len()).for_each(|index| plan.tally(index, 1));
        plan
    }

    pub fn into_changes(self) -> Vec<(LogId, Vec<NodeId>)> {
        let changed = self.slots.into_iter().filter(|slot| slot.replicas != slot.now.intended());
        changed.map(|slot| (slot.log, slot.replicas)).collect()
    }

    fn tally(&mut self, index: usize, sign: isize) {
        let Slot { log, replicas, .. } = &self.slots[index];
        for duty in [Duty::Hold, Duty::Lead] {
            for node in duty.among(replicas) {
                for topic in [Some(log.topic), None] {
                    *self.counts.entry((duty, topic, *node)).or_default() += sign;
                }
            }
        }
    }

    fn set(&mut self, index: usize, replicas: Vec<NodeId>) {
        self.tally(index, -1);
        self.slots[index].replicas = replicas;
        self.tally(index, 1);
    }

    /// A node's count in the topic, and in all topics to settle a tie.
    fn load(&self, duty: Duty, topic: Option<TopicId>, node: NodeId) -> (isize, isize) {
        let count = |topic| self.counts.get(&(duty, topic, node)).copied().unwrap_or(0);
        (count(topic), count(None))
    }

    fn is_draining(&self, node: NodeId) -> bool {
        self.metadata.nodes[&node].is_draining
    }

    fn is_up(&self, node: NodeId) -> bool {
        self.metadata.nodes[&node].status == Status::Up
    }

    fn in_zone(&self, node: NodeId, others: impl Iterator<Item = NodeId>) -> usize {
        let zone = |node: NodeId| self.metadata.nodes[&node].zone.as_ref();
        zone(node).map_or(0, |own| others.filter(|other| zone(*other) == Some(own)).count())
    }

    fn keeps_spread(&self, replicas: &[NodeId], from: NodeId, to: NodeId) -> bool {
        self.in_zone(to, without(replicas, from)) <= self.in_zone(from, without(replicas, from))
    }

    /// The node that would best hold a replica beside `others`.
    fn choose(&self, slot: &Slot<'_>, others: impl Iterator<Item = NodeId> + Clone) -> Option<NodeId> {
        let cost = |node: &NodeId| {
            let (in_zone, load) =
                (self.in_zone(*node, others.clone()), self.load(Duty::Hold, Some(slot.log.topic), *node));
            (in_zone, !self.is_up(*node), !slot.now.replicas.contains(node), load)
        };
        let nodes = self.metadata.nodes.keys().copied();
        nodes.filter(|node| !self.is_draining(*node) && others.clone().all(|other| other != *node)).min_by_key(cost)
    }

    /// The replica that would be missed least.
    fn spare(&self, Slot { log, now, replicas }: &Slot<'_>) -> Option<NodeId> {
        replicas.iter().copied().max_by_key(|&node| {
            let unfit = (self.is_draining(node), !now.has_arrived(node), !now.is_trusted(node), !self.is_up(node));
            let in_zone = self.in_zone(node, without(replicas, node));
            (unfit, in_zone, node != replicas[0], self.load(Duty::Hold, Some(log.topic), node))
        })
    }

    /// Gives every partition as many replicas as its topic asks for, and none on a node that is draining. A move to a
    /// node that is down goes elsewhere, if the zones allow.
    pub fn fit(&mut self) {
        for index in 0..self.slots.len() {
            let wanted = self.metadata.placements[&self.slots[index].log.topic].settings.replicas.max(1) as usize;
            while self.slots[index].replicas.len() > wanted
                && let Some(node) = self.spare(&self.slots[index])
            {
                self.set(index, without(&self.slots[index].replicas, node).collect());
            }
            for place in 0..self.slots[index].replicas.len() {
                let (slot, node) = (&self.slots[index], self.slots[index].replicas[place]);
                if (self.is_draining(node) || !slot.now.has_arrived(node) && !self.is_up(node))
                    && let Some(other) = self.choose(slot, without(&slot.replicas, node))
                {
                    self.set(index, replaced(&slot.replicas, node, other));
                }
            }
            while let slot = &self.slots[index]
                && slot.replicas.len() < wanted
                && let Some(node) = self.choose(slot, slot.replicas.iter().copied())
            {
                self.set(index, [&slot.replicas[..], &[node]].concat());
            }
        }
    }

    /// Calls off the moves away from a node.
    pub fn keep_on(&mut self, node: NodeId) {
        for index in 0..self.slots.len() {
            let Slot { now, replicas, .. } = &self.slots[index];
            let is_heir = |other: &&NodeId| !now.has_arrived(**other) && self.keeps_spread(replicas, **other, node);
            if now.has_arrived(node)
                && !replicas.contains(&node)
                && let Some(heir) = replicas.iter().find(is_heir)
            {
                self.set(index, replaced(replicas, *heir, node));
            }
        }
    }

    /// Nodes that are down keep what they have, and get no more.
    pub fn rebalance(&mut self) {
        self.fit();
        self.spread_over_zones();
        let mut topics = Vec::<(Option<TopicId>, Range<usize>)>::new();
        for slots in self.slots.chunk_by(|one, next| one.log.topic == next.log.topic) {
            let start = topics.last().map_or(0, |(_, before)| before.end);
            topics.push((Some(slots[0].log.topic), start..start + slots.len()));
        }
        // Each topic by itself comes first, since one busy topic may be most of the load.
        topics.push((None, 0..self.slots.len()));
        for duty in [Duty::Hold, Duty::Lead] {
            for _ in 0..MAX_PASSES {
                if topics.iter().map(|(topic, slots)| self.level(duty, *topic, slots.clone())).sum::<usize>() == 0 {
                    break;
                }
            }
        }
    }

    fn spread_over_zones(&mut self) {
        for index in 0..self.slots.len() {
            let slot = &self.slots[index];
            let mut crowded = Vec::from_iter(slot.replicas.iter().copied().filter(|node| self.is_up(*node)));
            crowded.retain(|node| self.in_zone(*node, without(&slot.replicas, *node)) > 0);
            crowded.sort_by_key(|node| self.load(Duty::Hold, Some(slot.log.topic), *node));
            for node in crowded.into_iter().rev() {
                let slot = &self.slots[index];
                let beside = |it: NodeId| self.in_zone(it, without(&slot.replicas, node));
                let best = self.choose(slot, without(&slot.replicas, node));
                if let Some(to) = best.filter(|to| self.is_up(*to) && beside(*to) < beside(node)) {
                    self.set(index, replaced(&slot.replicas, node, to));
                }
            }
        }
    }

    /// Whether a duty can pass between two nodes, and leave neither the zones nor the topic less even.
    fn can_pass(&self, duty: Duty, Slot { log, replicas, .. }: &Slot<'_>, from: NodeId, to: NodeId) -> bool {
        let is_possible = match duty {
            Duty::Hold => replicas.contains(&from) && !replicas.contains(&to) && self.keeps_spread(replicas, from, to),
            Duty::Lead => replicas[0] == from && replicas.contains(&to) && from != to,
        };
        is_possible && self.load(duty, Some(log.topic), from).0 > self.load(duty, Some(log.topic), to).0
    }

    /// Evens out a duty in the slots of one topic, or of all. Returns how many steps that took.
    fn level(&mut self, duty: Duty, topic: Option<TopicId>, slots: Range<usize>) -> usize {
        let nodes = self.metadata.nodes.keys().copied();
        let nodes = Vec::from_iter(nodes.filter(|node| self.is_up(*node) && !self.is_draining(*node)));
        let mut held = BTreeMap::<NodeId, Vec<usize>>::new();
        for index in slots {
            duty.among(&self.slots[index].replicas).iter().for_each(|node| held.entry(*node).or_default().push(index));
        }
        // How far the giver's slots are known to be of no use to the taker. So each is tried once for each pair.
        let (mut tried, mut count) = (BTreeMap::<(NodeId, NodeId), usize>::new(), 0);
        loop {
            let mut order = Vec::from_iter(nodes.iter().map(|node| (self.load(duty, topic, *node), *node)));
            order.sort_unstable();
            let mut pairs = order.iter().rev().flat_map(|((most, _), from)| {
                order.iter().take_while(move |((least, _), _)| *most > least + 1).map(move |(_, to)| (*from, *to))
            });
            let mut step = |from: NodeId, to: NodeId| {
                let (slots, next) = (held.get(&from)?, tried.entry((from, to)).or_default());
                *next +=
                    slots[*next..].iter().take_while(|it| !self.can_pass(duty, &self.slots[**it], from, to)).count();
                Some((*slots.get(*next)?, from, to))
            };
            let mut steps = pairs.clone().find_map(|(from, to)| Some(vec![step(from, to)?]));
            // Two nodes of one zone share no partition, so a third must stand between them. That copies nothing.
            if steps.is_none() && duty == Duty::Lead {
                steps = pairs
                    .find_map(|(from, to)| nodes.iter().find_map(|via| Some(vec![step(from, *via)?, step(*via, to)?])));
            }
            let Some(steps) = steps else { return count };
            for (index, from, to) in steps {
                self.set(index, replaced(&self.slots[index].replicas, from, to));
                held.entry(to).or_default().push(index);
                count += 1;
            }
        }
    }
}

#[cfg(test)]
mod tests;
