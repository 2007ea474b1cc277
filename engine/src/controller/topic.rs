//! What the metadata says of a topic.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::log::Compression;
use crate::{Micros, Offset, SECOND, TopicId};

pub const MAX_PARTITIONS: u32 = 16_384;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Replication {
    pub replicas: u32,
    pub min_in_sync: u32,
    pub replica_lag: Micros,
    pub unclean_election: bool,
}

impl Replication {
    /// With a majority as `min_in_sync`.
    pub fn of(replicas: u32) -> Self {
        Self { replicas, min_in_sync: replicas / 2 + 1, replica_lag: 10 * SECOND, unclean_election: false }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cleanup {
    Delete,
    /// Every row has a key, and only each key's newest is kept. See [`table`](crate::table).
    Compact,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TopicConfig {
    pub partitions: u32,
    pub replication: Replication,
    pub fsync: bool,
    pub compression: Compression,
    pub segment_bytes: u64,
    pub segment_age: Micros,
    pub retention: Option<Micros>,
    pub retention_bytes: Option<u64>,
    pub local_retention: Micros,
    pub cleanup: Cleanup,
    pub tombstone_retention: Micros,
    /// A key counts as absent once its newest row is this old.
    pub ttl: Option<Micros>,
    /// What an earlier `ttl` had expired stays so.
    pub expired_before: Option<Micros>,
}

impl TopicConfig {
    pub fn is_keyed(&self) -> bool {
        self.cleanup == Cleanup::Compact
    }

    /// The time of the oldest row that `ttl` lets count.
    pub fn rows_since(&self, now: impl FnOnce() -> Micros) -> Micros {
        self.ttl.map(|ttl| now().saturating_sub(ttl) + 1).max(self.expired_before).unwrap_or(Micros::MIN)
    }
}

impl Default for TopicConfig {
    fn default() -> Self {
        const MINUTE: Micros = 60 * SECOND;
        Self {
            partitions: 1,
            replication: Replication::of(1),
            fsync: true,
            compression: Compression::None,
            segment_bytes: 64 << 20,
            segment_age: 5 * MINUTE,
            retention: None,
            retention_bytes: None,
            local_retention: 60 * MINUTE,
            cleanup: Cleanup::Delete,
            tombstone_retention: 24 * 60 * MINUTE,
            ttl: None,
            expired_before: None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Topic {
    pub id: TopicId,
    pub name: String,
    /// Grows with every change.
    pub version: u64,
    /// Grows with every change that rows checked before it might break. Leaders refuse such rows.
    pub constraints: u32,
    pub config: TopicConfig,
    /// Each partition's end at the last truncation. Keeping it here makes truncation part of a transaction's other
    /// changes; the logs are trimmed to it afterwards.
    pub truncated: Vec<Offset>,
    /// It takes only [mirrored](crate::Engine::append_mirrored) rows.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_mirror: bool,
    #[serde(default)]
    pub ties: Ties,
    /// The engine stores this and never reads it.
    pub schema: serde_json::Value,
}

/// How a topic stands to the others. The controller refuses a change that would break this. With no partitions, a
/// topic is only such a named entry.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ties {
    /// See [`Topic::number`].
    pub number: Option<u32>,
    /// Names are unique within a folder.
    pub folder: u32,
    pub other_names: Vec<String>,
    /// The numbers of the topics that must outlive it.
    pub needs: Vec<u32>,
}

/// A topic that was given no number has the first of this many, which follow from its id.
const NUMBERS_PER_ID: u32 = 4096;
pub const FIRST_DERIVED_NUMBER: u32 = 1 << 30;

impl Topic {
    /// What others know it by. A topic that replaces it may take this over.
    pub fn number(&self) -> u32 {
        let derived = || FIRST_DERIVED_NUMBER.wrapping_add((self.id.0 as u32).wrapping_mul(NUMBERS_PER_ID));
        self.ties.number.unwrap_or_else(derived)
    }

    pub(super) fn names(&self) -> impl Iterator<Item = (u32, &str)> {
        [&self.name].into_iter().chain(&self.ties.other_names).map(|name| (self.ties.folder, name.as_str()))
    }

    pub fn truncated_offset(&self, partition: u32) -> Offset {
        self.truncated.get(partition as usize).copied().unwrap_or(0)
    }
}

/// Creates, replaces or drops a topic, if nobody else has changed it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub id: TopicId,
    /// The version that the change was made from; none for a new topic.
    pub expected: Option<u64>,
    pub topic: Option<Arc<Topic>>,
}

/// A number that nodes move by comparing and swapping, outside any transaction. It goes when its topic does.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Counter {
    pub last: i64,
    /// If not, `last` is the next to be handed out.
    pub is_used: bool,
    /// Counts the times that it was set, after which no node may use what it had taken before.
    pub resets: u32,
}
