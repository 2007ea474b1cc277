//! Changing who the controllers are, one node at a time. The metadata says who they are, and Raft follows it.
//!
//! A node comes and goes by way of being a Raft learner with a replica of the transaction log. Each step is one
//! command, which the Raft leader proposes when it is due, so a change goes on after any crash. Asking for the opposite
//! turns it back, so a node that dies halfway holds nothing up.
//!
//! Invariants:
//! - Two sets of voters that follow each other differ by one node, and so their majorities meet.
//! - A step is appended only once the one before it is applied. So whoever has it knows that one to be committed, and
//!   by the time a node that has left drops its Raft log, no candidate that would count its vote can win.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Cluster, Command, Metadata, Replication, Status};
use crate::{Engine, Error, LogId, Micros, NodeId, Result, TopicId};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// It copies the metadata and the transaction log, and has no vote yet.
    CatchingUp,
    /// It votes until a majority of the others can go on without it.
    HandingOver,
    /// It has no vote any more, and is giving up the transaction log.
    Leaving,
}

/// A node on its way to being a controller, or from it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Transition {
    pub node: NodeId,
    pub stage: Stage,
    /// The version of the metadata in which it reached this stage.
    pub since: u64,
}

impl Cluster {
    pub(super) fn learner(&self) -> Option<NodeId> {
        self.transition.filter(|it| it.stage != Stage::HandingOver).map(|it| it.node)
    }

    /// The nodes that keep a Raft log: the controllers, and one that is coming or going.
    pub fn members(&self) -> impl Iterator<Item = NodeId> {
        self.controllers.iter().copied().chain(self.learner())
    }

    pub fn has_member(&self, node: NodeId) -> bool {
        self.members().any(|member| member == node)
    }

    pub fn stage_of(&self, node: NodeId) -> Option<Stage> {
        self.transition.filter(|it| it.node == node).map(|it| it.stage)
    }

    /// The controllers once the change under way has ended.
    pub(super) fn next_controllers(&self) -> Vec<NodeId> {
        let stays = |node: &NodeId| self.stage_of(*node).is_none_or(|stage| stage == Stage::CatchingUp);
        let mut next = Vec::from_iter(self.members().filter(stays));
        next.sort_unstable();
        next
    }

    pub(super) fn is_sound(&self) -> bool {
        let votes = |it: Transition| self.controllers.contains(&it.node);
        self.controllers.is_sorted_by(|a, b| a < b)
            && !self.has_member(0)
            && !self.next_controllers().is_empty()
            && self.transition.is_none_or(|it| votes(it) == (it.stage == Stage::HandingOver))
    }
}

impl Metadata {
    fn made(&self) -> Result<Cluster> {
        self.cluster.clone().ok_or_else(|| Error::unavailable("the cluster is not made"))
    }

    /// Begins a change, or turns back the one that the node is in. To ask for what is so, or will be, is no error.
    pub(super) fn set_controller(&mut self, node: NodeId, is_wanted: bool) -> Result<()> {
        let mut cluster = self.made()?;
        let refuse = |why: String| Err(Error::Refused(why));
        let Some(status) = self.nodes.get(&node).map(|node| node.status) else {
            return refuse(format!("node {node} does not exist"));
        };
        if cluster.next_controllers().contains(&node) == is_wanted {
            return Ok(());
        }
        if let Some(other) = cluster.transition.map(|it| it.node).filter(|other| *other != node) {
            return refuse(format!(
                "the controllers change one at a time, and node {other} is not done: see sys.controllers"
            ));
        }
        let others = Vec::from_iter(cluster.controllers.iter().copied().filter(|other| *other != node));
        let up = others.iter().filter(|other| self.nodes.get(other).is_some_and(|it| it.status == Status::Up)).count();
        let stage = match (is_wanted, cluster.controllers.contains(&node)) {
            (true, true) => None,
            (true, false) if status != Status::Up => return refuse(format!("node {node} is not running")),
            (true, false) => Some(Stage::CatchingUp),
            (false, true) if others.is_empty() => return refuse(format!("node {node} is the only controller")),
            (false, true) if up * 2 <= others.len() => {
                return refuse(format!(
                    "without node {node} the controllers would have no quorum: of nodes {others:?}, {up} would be up"
                ));
            }
            (false, true) => Some(Stage::HandingOver),
            (false, false) => Some(Stage::Leaving),
        };
        cluster.transition = stage.map(|stage| Transition { node, stage, since: self.version });
        self.seat(cluster);
        Ok(())
    }

    /// The change under way, if the transaction log is ready for its next step. Raft must be ready too.
    fn due_transition(&self) -> Option<Transition> {
        let (cluster, log) = (self.cluster.as_ref()?, self.partition(LogId::DECISIONS)?);
        let (transition, next) = (cluster.transition?, cluster.next_controllers());
        let serving = Vec::from_iter(log.serving(&self.nodes).filter(|node| next.contains(node)));
        let is_due = match transition.stage {
            Stage::CatchingUp => serving.len() * 2 > next.len() && serving.contains(&transition.node),
            Stage::HandingOver => serving.len() * 2 > next.len(),
            Stage::Leaving => serving.len() * 2 > next.len() || !log.replicas.contains(&transition.node),
        };
        is_due.then_some(transition)
    }

    /// Takes the step after `from`, unless the change has moved on or that step is no longer due.
    pub(super) fn advance_controllers(&mut self, from: Transition) -> Result<()> {
        let mut cluster = self.made()?;
        if self.due_transition() == Some(from) {
            cluster.controllers = cluster.next_controllers();
            cluster.added.retain(|node| *node != from.node);
            cluster.added.extend((from.stage == Stage::CatchingUp).then_some(from.node));
            let leaving = Transition { stage: Stage::Leaving, since: self.version, ..from };
            cluster.transition = (from.stage == Stage::HandingOver).then_some(leaving);
            self.seat(cluster);
            // A move would wait for a controller that is down, and that one could not be taken out meanwhile.
            if from.stage == Stage::Leaving {
                self.change(LogId::DECISIONS, |partition, _, _| partition.remove(&[from.node]));
            }
        }
        Ok(())
    }

    /// The transaction log stays as safe as the metadata: it is on every controller, and a majority must be in sync.
    fn seat(&mut self, cluster: Cluster) {
        let keepers = Vec::from_iter(cluster.members().filter(|node| cluster.stage_of(*node) != Some(Stage::Leaving)));
        if let Some(placement) = self.placements.get_mut(&TopicId::INTERNAL) {
            Arc::make_mut(placement).settings = Replication::of(cluster.controllers.len() as u32);
        }
        self.cluster = Some(cluster);
        self.retarget(LogId::DECISIONS, keepers);
    }
}

impl Engine {
    /// Begins to make a node a controller, or a broker. The cluster's [`Transition`] lasts until that is done.
    pub async fn set_controller(self: &Arc<Self>, node: NodeId, is_wanted: bool, patience: Micros) -> Result<()> {
        self.propose(Command::SetController { node, is_wanted }, patience).await?;
        self.announce().await;
        Ok(())
    }

    /// What the Raft leader should propose now.
    pub(super) fn controllers_step(&self, metadata: &Metadata) -> Option<Command> {
        metadata.due_transition().filter(|_| self.leads_controllers()).map(Command::AdvanceControllers)
    }
}
