//! The cluster's metadata. Every node has a copy, which may be behind.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Change, Counter, Nodes, Partition, Placement, Status, Topic, Transition};
use crate::{Epoch, Error, Incarnation, LogId, NodeId, Result, TopicId, TxnId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cluster {
    pub id: u64,
    /// Those that vote. Sorted.
    pub controllers: Vec<NodeId>,
    /// Those of them that have not voted ever since the founding.
    #[serde(default)]
    pub added: Vec<NodeId>,
    #[serde(default)]
    pub transition: Option<Transition>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Metadata {
    /// The index of the last Raft entry that it reflects.
    pub version: u64,
    pub cluster: Option<Cluster>,
    /// A number that is written in the history store, by which nodes know that they share it.
    pub history_id: Option<u64>,
    /// The backups that were in that store when the cluster was restored from the first of them.
    #[serde(default)]
    pub restored_from: Vec<String>,
    pub last_incarnation: Incarnation,
    pub nodes: Arc<Nodes>,
    pub last_topic_id: TopicId,
    pub topics: Arc<BTreeMap<TopicId, Arc<Topic>>>,
    pub placements: BTreeMap<TopicId, Arc<Placement>>,
    pub reserved: BTreeMap<TopicId, Incarnation>,
    pub prepared: BTreeMap<TxnId, Vec<Change>>,
    #[serde(default)]
    pub counters: BTreeMap<TopicId, Counter>,
    /// Of the moves under way, if it is not the default.
    #[serde(default)]
    pub(super) rate: Option<u64>,
    /// Nodes that were removed for good.
    #[serde(default)]
    pub dropped: BTreeSet<NodeId>,
}

impl Metadata {
    /// Whether each partition is on some nodes, and on none that is not known.
    pub(super) fn is_sound(&self) -> bool {
        let is_placed = |it: &Partition| {
            !it.replicas.is_empty() && it.replicas.iter().chain(&it.target).all(|id| self.nodes.contains_key(id))
        };
        self.cluster.as_ref().is_none_or(Cluster::is_sound)
            && self.partitions().all(|(_, partition)| is_placed(partition))
    }

    /// Whether the topic was dropped, or never committed. An id that this metadata has not reached is neither.
    pub fn is_gone(&self, id: TopicId) -> bool {
        id != TopicId::INTERNAL
            && id <= self.last_topic_id
            && !self.topics.contains_key(&id)
            && !self.reserved.contains_key(&id)
    }

    /// The transaction that is committing a change to the topic, with that change.
    pub(crate) fn changer(&self, id: TopicId) -> Option<(TxnId, &Change)> {
        self.prepared.iter().find_map(|(txn, changes)| Some((*txn, changes.iter().find(|change| change.id == id)?)))
    }

    pub fn partition(&self, log: LogId) -> Option<&Partition> {
        self.placements.get(&log.topic)?.partitions.get(log.partition as usize).map(Arc::as_ref)
    }

    pub(crate) fn partitions(&self) -> impl Iterator<Item = (LogId, &Arc<Partition>)> {
        self.placements.iter().flat_map(|(&topic, placement)| {
            (0..).zip(&placement.partitions).map(move |(partition, placed)| (LogId { topic, partition }, placed))
        })
    }

    pub(crate) fn keyed_logs(&self) -> impl Iterator<Item = LogId> {
        let keyed = self.placements.iter().filter(|(_, placement)| placement.is_keyed);
        keyed.flat_map(|(&topic, placement)| {
            (0..placement.partitions.len() as u32).map(move |partition| LogId { topic, partition })
        })
    }

    /// Whether locks that a log's leader granted in `epoch` still hold.
    pub(crate) fn check_epoch(&self, log: LogId, epoch: Epoch) -> Result<()> {
        let has_changed = self.partition(log).is_some_and(|partition| partition.epoch != epoch);
        if has_changed { Err(Error::LocksLost(self.name_of(log))) } else { Ok(()) }
    }

    /// The node whose incarnation this is, unless it has ended.
    pub(crate) fn node_of(&self, incarnation: Incarnation) -> Option<NodeId> {
        let mut running = self.nodes.iter().filter(|(_, node)| node.status != Status::Retired);
        running.find(|(_, node)| node.incarnation == incarnation).map(|(id, _)| *id)
    }

    pub fn is_alive(&self, node: NodeId) -> bool {
        self.nodes.get(&node).is_some_and(|node| node.is_alive())
    }

    pub(crate) fn alive(&self) -> impl Iterator<Item = NodeId> {
        self.nodes.iter().filter(|(_, node)| node.is_alive()).map(|(id, _)| *id)
    }

    /// For the fields of a line in the node's log.
    pub(crate) fn topic_of(&self, log: LogId) -> Option<&str> {
        self.topics.get(&log.topic).map(|topic| topic.name.as_str())
    }

    /// A log, for a message.
    pub(crate) fn name_of(&self, log: LogId) -> String {
        match self.topics.get(&log.topic) {
            Some(topic) => format!("partition {} of \"{}\"", log.partition, topic.name),
            None if log == LogId::DECISIONS => "the transaction log".into(),
            None => format!("partition {} of the new topic", log.partition),
        }
    }

    /// Whether rows that were checked against a topic's `constraints` may commit now, in `txn` or by themselves.
    pub(crate) fn check_constraints(&self, id: TopicId, constraints: u32, txn: Option<TxnId>) -> Result<()> {
        // Whoever drops a topic may be copying its rows to another, so none may commit unseen.
        let Some(topic) = self.topics.get(&id) else {
            return if self.is_gone(id) { Err(Error::Conflict("a dropped topic".into())) } else { Ok(()) };
        };
        let next = self.changer(id).filter(|(changer, _)| Some(*changer) != txn);
        if topic.constraints > constraints {
            Err(Error::Conflict(topic.name.clone()))
        } else if next.is_some_and(|(_, change)| change.topic.as_ref().is_none_or(|new| new.constraints > constraints))
        {
            Err(Error::unavailable(format!("another transaction is changing \"{}\"", topic.name)))
        } else {
            Ok(())
        }
    }
}
