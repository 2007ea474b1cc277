//! What the metadata says of a node.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::log::LogEnd;
use crate::{Incarnation, LogId, NodeId};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Up,
    /// It is stopping, and leads only what no other node can.
    Leaving,
    /// Its heartbeats have stopped.
    Down,
    /// Its incarnation has ended, and with it its open transactions.
    #[default]
    Retired,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub address: String,
    pub zone: Option<String>,
    /// It can reach the history store.
    pub has_history: bool,
    pub status: Status,
    /// The version of the metadata in which it got its status.
    pub since: u64,
    pub incarnation: Incarnation,
    /// Drawn when its process started. None until it first joins.
    pub run: Option<u64>,
    /// It gets no new replicas, and those that it has move away.
    #[serde(default)]
    pub is_draining: bool,
}

impl Node {
    pub fn is_alive(&self) -> bool {
        self.status <= Status::Leaving
    }
}

pub type Nodes = BTreeMap<NodeId, Node>;

/// What a node that has started says of itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Registration {
    pub node: NodeId,
    pub address: String,
    pub zone: Option<String>,
    pub has_history: bool,
    pub run: u64,
    /// The run that the metadata had when this was sent. One that comes late then displaces no later run.
    pub replaces: Option<u64>,
    /// The earlier runs that its directory remembers.
    pub runs: Vec<u64>,
    /// Logs that it found damaged.
    pub lost: Vec<LogId>,
    /// After an unclean stop: where its logs with `fsync = false` end now.
    pub unflushed: Option<Vec<(LogId, LogEnd)>>,
}
