//! Other systems, as a [`Sink`] that takes rows or a [`Source`] that gives them.
//!
//! A connector only talks to the other system. Its caller keeps the offsets, writes the dead letters, bounds the time
//! of each call, and after any error drops it, waits, and opens another. No error of a connector quotes a password.

mod kafka;
pub mod mirror;
mod options;
pub mod postgres;
mod sink;
mod source;

use millrace_types::{Column, Result, SqlState};
pub use options::Options;
use serde::{Deserialize, Serialize};
pub use sink::{Batch, Delivery, Hold, Record, Sink};
pub use source::{Arrival, Arrivals, Source, Start, Wanted};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum System {
    Postgres,
    Kafka,
    Millrace,
}

/// A topic, as a connector sees it.
#[derive(Clone, Debug, Default)]
pub struct Table {
    pub columns: Vec<Column>,
    /// For each of them.
    pub pasts: Vec<Past>,
    /// Indexes into `columns`. Empty if it has no key.
    pub key: Vec<usize>,
    /// It keeps each key's newest row, and has tombstones.
    pub is_keyed: bool,
}

/// What a column has kept through the changes to its topic.
#[derive(Clone, Debug)]
pub struct Past {
    /// It stays through a rename, and no other column of the topic ever has it.
    pub slot: usize,
    /// What the rows from before the column have, in binary.
    pub missing: Option<Vec<u8>>,
}

impl Table {
    /// The name is matched as written, then in lower case.
    fn index_of(&self, name: &str, option: &str) -> Result<usize> {
        let find = |name: &str| self.columns.iter().position(|column| column.name == name);
        let missing =
            || SqlState::UNDEFINED_COLUMN.error(format!("column \"{name}\" named in {option} does not exist"));
        find(name).or_else(|| find(&name.to_ascii_lowercase())).ok_or_else(missing)
    }
}

impl System {
    pub fn name(self) -> &'static str {
        match self {
            Self::Postgres => "postgres",
            Self::Kafka => "kafka",
            Self::Millrace => "millrace",
        }
    }

    /// Checks the options against the topic, and connects to nothing until it is first used.
    pub fn sink(self, options: &Options, table: &Table) -> Result<Box<dyn Sink>> {
        match self {
            Self::Postgres => Ok(Box::new(postgres::PostgresSink::new(options, table)?)),
            Self::Kafka => Ok(Box::new(kafka::KafkaSink::new(options, table)?)),
            Self::Millrace => Err(millrace_types::Error::unsupported(
                "a sink into millrace",
                "Create a source FROM millrace in the other cluster.",
            )),
        }
    }

    /// Likewise. A mirror is made by [`mirror::Origin`].
    pub fn source(self, options: &Options, table: &Table) -> Result<Box<dyn Source>> {
        match self {
            Self::Kafka => Ok(Box::new(kafka::KafkaSource::new(options, table)?)),
            other => Err(millrace_types::Error::unsupported(
                format!("a source from {}", other.name()),
                "Sources read from kafka and from millrace.",
            )),
        }
    }
}
