//! Who leads a partition, and who is in sync.
//!
//! Invariants:
//! - Every in-sync replica that is not in doubt has every published entry. Only such a replica leads, unless all are
//!   in doubt or the topic allows unclean elections.
//! - The in-sync set never shrinks below `min_in_sync`, so it may hold nodes that are down.
//! - No node becomes a replica twice in one epoch, so a leader never takes what it had for what it has.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Nodes, Replication, Status};
use crate::log::LogEnd;
use crate::{Epoch, NodeId};

/// Why a replica may lack entries that it acknowledged. It ends when the replica has caught up with a leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Doubt {
    /// It was wiped or damaged.
    Lost,
    /// It stopped uncleanly with entries that `fsync = false` left unsynced, and came back with this much.
    Unflushed(LogEnd),
    /// It is [moving](super::moves) to its node, and has never been in sync there.
    New,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Partition {
    /// The first is the preferred leader.
    pub replicas: Vec<NodeId>,
    pub leader: Option<NodeId>,
    pub epoch: Epoch,
    /// Sorted.
    pub in_sync: Vec<NodeId>,
    pub doubts: BTreeMap<NodeId, Doubt>,
    /// The leader was elected though it may lack acknowledged rows.
    pub is_unclean: bool,
    /// Grows with every change, for a leader's compare-and-set.
    pub version: u64,
    /// The replicas that it is [moving](super::moves) to. Empty while it stays where it is.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub target: Vec<NodeId>,
    /// The nodes that have stopped being replicas in this epoch.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    left: Vec<NodeId>,
}

fn status(nodes: &Nodes, node: NodeId) -> Status {
    nodes.get(&node).map_or(Status::Retired, |node| node.status)
}

impl Partition {
    pub(super) fn new(replicas: Vec<NodeId>) -> Self {
        let mut in_sync = replicas.clone();
        in_sync.sort_unstable();
        Self { replicas, in_sync, ..Self::default() }
    }

    pub fn is_trusted(&self, node: NodeId) -> bool {
        self.in_sync.contains(&node) && !self.doubts.contains_key(&node)
    }

    /// The in-sync replicas that could take a write now.
    pub fn serving(&self, nodes: &Nodes) -> impl Iterator<Item = NodeId> {
        self.in_sync.iter().copied().filter(|node| self.is_trusted(*node) && status(nodes, *node) <= Status::Leaving)
    }

    /// Its replicas once it has moved.
    pub fn intended(&self) -> &[NodeId] {
        if self.target.is_empty() { &self.replicas } else { &self.target }
    }

    pub fn is_new(&self, node: NodeId) -> bool {
        self.doubts.get(&node) == Some(&Doubt::New)
    }

    pub fn has_arrived(&self, node: NodeId) -> bool {
        self.replicas.contains(&node) && !self.is_new(node)
    }

    /// A `min_in_sync` that was raised with `replicas` takes effect as those arrive, so that writes go on meanwhile.
    pub fn min_in_sync(&self, settings: &Replication) -> u32 {
        settings.min_in_sync.min(self.replicas.iter().filter(|node| !self.is_new(**node)).count() as u32)
    }

    pub(super) fn aim_at(&mut self, target: Vec<NodeId>) {
        let needless = self.replicas.iter().copied().filter(|node| self.is_new(*node) && !target.contains(node));
        self.remove(&Vec::from_iter(needless));
        self.target = target;
    }

    pub(super) fn add(&mut self, node: NodeId) {
        if self.left.contains(&node) {
            self.hand_to(self.leader);
        }
        self.replicas.push(node);
        self.doubts.insert(node, Doubt::New);
    }

    pub(super) fn remove(&mut self, nodes: &[NodeId]) {
        self.replicas.retain(|node| !nodes.contains(node));
        self.in_sync.retain(|node| !nodes.contains(node));
        self.doubts.retain(|node, _| !nodes.contains(node));
        self.left.extend(nodes);
    }

    /// Drops the replicas outside the target, if those in it can do without them. Says whether it did.
    fn end_move(&mut self, nodes: &Nodes, settings: &Replication) -> bool {
        if self.target.is_empty() || !self.target.iter().all(|node| self.has_arrived(*node)) {
            return false;
        }
        let leaving = Vec::from_iter(self.replicas.iter().copied().filter(|node| !self.target.contains(node)));
        let (lost, kept): (Vec<NodeId>, Vec<NodeId>) = self.serving(nodes).partition(|node| leaving.contains(node));
        let is_enough =
            kept.len() == self.target.len() || lost.is_empty() && kept.len() >= settings.min_in_sync as usize;
        if !leaving.is_empty() && !is_enough {
            return false;
        }
        self.remove(&leaving);
        self.replicas = std::mem::take(&mut self.target);
        true
    }

    pub(super) fn doubt(&mut self, node: NodeId, doubt: Doubt) {
        let known = self.doubts.entry(node).or_insert(doubt);
        if matches!(known, Doubt::Unflushed(_)) {
            *known = doubt;
        }
    }

    pub(super) fn hand_to(&mut self, leader: Option<NodeId>) {
        (self.leader, self.epoch, self.is_unclean) = (leader, self.epoch + 1, false);
        self.left.clear();
    }

    /// Whether the preferred leader could take over.
    pub(super) fn awaits_preferred(&self, nodes: &Nodes) -> bool {
        let preferred = self.replicas[0];
        self.leader != Some(preferred) && self.is_trusted(preferred) && status(nodes, preferred) == Status::Up
    }

    pub(super) fn admit(&mut self, node: NodeId) {
        self.doubts.remove(&node);
        if let Err(index) = self.in_sync.binary_search(&node) {
            self.in_sync.insert(index, node);
        }
    }

    pub(super) fn expel(&mut self, node: NodeId, settings: &Replication) {
        if self.leader != Some(node) && self.in_sync.len() > settings.min_in_sync as usize {
            self.in_sync.retain(|member| *member != node);
        }
    }

    /// Elects a leader if one is needed, takes those out of the in-sync set that would hold it back, and ends a move
    /// that is done.
    pub(super) fn settle(&mut self, nodes: &Nodes, settings: &Replication) {
        let candidates = || self.leader.iter().chain(&self.replicas).copied();
        let fit = candidates().filter(|node| self.is_trusted(*node) && status(nodes, *node) <= Status::Leaving);
        let chosen = fit.min_by_key(|node| status(nodes, *node));
        if chosen != self.leader {
            self.hand_to(chosen);
        }
        if self.leader.is_none() {
            self.elect_in_doubt(nodes, settings);
        }
        if self.leader.is_some() {
            let unfit = |node: &NodeId| self.doubts.contains_key(node) || status(nodes, *node) != Status::Up;
            let mut unfit: Vec<NodeId> = self.in_sync.iter().copied().filter(unfit).collect();
            // Those with least to offer go first.
            unfit.sort_by_key(|node| (self.is_trusted(*node), std::cmp::Reverse(status(nodes, *node))));
            unfit.into_iter().for_each(|node| self.expel(node, settings));
        }
        if self.end_move(nodes, settings) {
            self.settle(nodes, settings);
        }
    }

    fn elect_in_doubt(&mut self, nodes: &Nodes, settings: &Replication) {
        let is_up = |node: &NodeId| status(nodes, *node) == Status::Up;
        // A member that has not come back may have everything, so the choice waits for all of them.
        let doubts: Option<Vec<_>> = self.in_sync.iter().map(|node| Some((*self.doubts.get(node)?, *node))).collect();
        let longest = doubts.iter().flatten().max_by_key(|(doubt, node)| (*doubt, is_up(node)));
        if let Some(&(Doubt::Unflushed(_), node)) = longest.filter(|(_, node)| is_up(node)) {
            self.admit(node);
            return self.hand_to(Some(node));
        }
        let promise = |node: &NodeId| {
            let doubt = self.doubts.get(node).copied();
            (doubt != Some(Doubt::Lost), self.in_sync.contains(node), !self.is_new(*node), doubt)
        };
        // A new replica may have nothing at all, so it leads only once the others have been given up.
        let is_given_up = |node: &NodeId| {
            matches!(self.doubts.get(node), Some(Doubt::Lost | Doubt::New))
                || nodes.get(node).is_none_or(|node| node.is_draining && node.status == Status::Retired)
        };
        let may_lead = |node: &NodeId| is_up(node) && (!self.is_new(*node) || self.replicas.iter().all(is_given_up));
        let best = self.replicas.iter().copied().filter(may_lead).max_by_key(promise);
        if let Some(node) = best.filter(|_| settings.unclean_election) {
            self.doubts.extend(self.in_sync.iter().map(|member| (*member, Doubt::Lost)));
            self.admit(node);
            self.hand_to(Some(node));
            self.is_unclean = true;
        }
    }
}
