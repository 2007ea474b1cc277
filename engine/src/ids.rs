//! The names of things, and of places in a log.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Counts a partition's rows.
pub type Offset = u64;

/// No offset, position, size, term or time comes near this. One from a file or a peer that does is refused, so that
/// sums and differences of the rest cannot overflow.
pub(crate) const MAX_COUNT: u64 = 1 << 61;

pub type NodeId = u32;

/// Counts a partition's leaders. No two logs are ever written under one epoch.
pub type Epoch = u32;

macro_rules! counter {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub u64);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

counter! {
    /// Counts a log's entries: batches of rows, and control entries, which take no offset.
    Position
}
counter! {
    /// Orders commits: the position after a commit's decision in the transaction log.
    CommitNumber
}
counter! {
    /// Never reused, and never 0.
    TxnId
}
counter! {
    /// One spell of a node's membership. It ends when the node restarts, or stays out of touch for too long.
    Incarnation
}
counter! {
    /// Never reused.
    TopicId
}

impl Position {
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

/// A number that is unique in the cluster is its maker's incarnation, then this many bits of count.
const COUNT_BITS: u32 = 40;

impl Incarnation {
    pub(crate) fn unique(self, count: u64) -> u64 {
        self.0 << COUNT_BITS | count
    }
}

impl TxnId {
    pub(crate) fn owner(self) -> Incarnation {
        Incarnation(self.0 >> COUNT_BITS)
    }
}

impl TopicId {
    /// Holds the engine's own logs.
    pub const INTERNAL: Self = Self(0);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LogId {
    pub topic: TopicId,
    pub partition: u32,
}

impl LogId {
    pub const DECISIONS: Self = Self { topic: TopicId::INTERNAL, partition: 0 };
    /// Each controller's own. Raft, not a leader, fills it.
    pub const RAFT: Self = Self { topic: TopicId::INTERNAL, partition: 1 };

    /// The reverse of `Display`.
    pub fn parse(name: &str) -> Option<Self> {
        let (topic, partition) = name.split_once('-')?;
        Some(Self { topic: TopicId(topic.parse().ok()?), partition: partition.parse().ok()? })
    }
}

impl fmt::Display for LogId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.partition)
    }
}
