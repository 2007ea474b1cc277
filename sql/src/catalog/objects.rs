//! What defines views, sequences and indexes. A view or sequence is an entry of the metadata with no partitions, so it
//! is created, changed and dropped as a topic is, in transactions.

use millrace_types::Scalar;
use serde::{Deserialize, Serialize};

use super::Oid;
use crate::dialect::{IndexKey, Name};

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
    /// `security_barrier`.
    #[serde(default)]
    pub is_barrier: bool,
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
    /// Every column that it names, as that was called then, with its slot. It is dropped with any of them.
    pub used: Vec<(String, usize)>,
    pub comment: Option<String>,
}
