//! What defines views, sequences and indexes. A view or sequence is an entry of the metadata with no partitions, so it
//! is created, changed and dropped as a topic is, in transactions.

use millrace_types::Scalar;
use serde::{Deserialize, Serialize};

use super::Oid;
use crate::dialect::Name;

/// What a name in stored SQL stands for, whatever is renamed or added later.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Binding {
    /// As written.
    pub name: Name,
    /// None for one of the system's, which the search path finds.
    pub relation: Option<Oid>,
    /// Its columns as they were called, each with its slot. `*` stands for these.
    pub columns: Vec<(String, usize)>,
    /// The slots that are read.
    pub used: Vec<usize>,
}

/// The meaning of the names in a view's or a sink's SQL.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Names {
    pub search_path: Vec<String>,
    pub bindings: Vec<Binding>,
}

impl Default for Names {
    fn default() -> Self {
        Self { search_path: vec![super::PUBLIC.into()], bindings: Vec::new() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct View {
    /// The query, as written.
    pub sql: String,
    pub names: Names,
}

/// Its place is the engine's counter for its entry, so a restart, which a rollback must undo, makes a new entry.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sequence {
    pub ty: Scalar,
    pub start: i64,
    /// What this entry begins with: `start`, unless RESTART gave another.
    pub first: i64,
    pub increment: i64,
    pub min: i64,
    pub max: i64,
    pub cache: i64,
    pub cycles: bool,
    /// The table and slot that it is dropped with.
    pub owner: Option<(Oid, usize)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Generated {
    Always,
    ByDefault,
}

/// A record of a CREATE INDEX. Nothing is built.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Index {
    pub oid: Oid,
    pub name: String,
    pub method: String,
    pub keys: Vec<IndexKey>,
    /// The slots of INCLUDE.
    pub included: Vec<usize>,
    /// SQL text.
    pub predicate: Option<String>,
    /// Every slot that it names. It is dropped with any of them.
    pub used: Vec<usize>,
    pub comment: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IndexKey {
    /// None for an expression.
    pub slot: Option<usize>,
    /// The expression as written, or the column's name then.
    pub sql: String,
    pub is_descending: bool,
    pub nulls_first: bool,
}

/// What a commit does to a temporary table.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnCommit {
    DeleteRows,
    Drop,
}
