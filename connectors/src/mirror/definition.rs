//! What `sys.definitions` says of a topic. Clusters of different releases exchange it, so fields may only be added.

use millrace_types::Type;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    /// Of its rows: a topic that takes its name, or its place, has another.
    pub id: String,
    /// Grows with every change to the topic.
    pub version: u64,
    /// The id of the topic that it is itself a mirror of.
    pub mirror_of: Option<String>,
    pub schema: String,
    pub name: String,
    /// Dropped columns keep their places.
    pub slots: Vec<Slot>,
    pub key: Vec<usize>,
    /// The name of the constraint that makes it a table.
    pub unique: Option<String>,
    pub is_primary: bool,
    pub checks: Vec<CheckDefinition>,
    pub partitions: u32,
    pub is_keyed: bool,
    /// The other options that a copy starts with, as `WITH` takes them.
    pub options: Vec<(String, String)>,
    /// In microseconds, here and in the next.
    pub ttl: Option<i64>,
    /// What an earlier `ttl` had expired.
    pub expired_before: Option<i64>,
    /// Each partition's end at the last truncation.
    pub truncated: Vec<u64>,
    pub groups: Vec<GroupPosition>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Slot {
    pub name: String,
    pub ty: Type,
    pub not_null: bool,
    pub default: Option<String>,
    /// What rows from before the column have, in binary.
    pub missing: Option<Vec<u8>>,
    pub is_dropped: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CheckDefinition {
    pub name: String,
    pub sql: String,
    /// What the names in `sql` stand for: the topic, and each slot.
    pub relation: String,
    pub columns: Vec<(String, usize)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GroupPosition {
    pub name: String,
    /// As `WITH` takes them.
    pub options: Vec<(String, String)>,
    /// The next to read in each partition. None while the group cannot be reached.
    pub offsets: Option<Vec<u64>>,
}
