//! What is asked of a source, and what it gives.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use millrace_types::tuple::Rows;
use millrace_types::{Context, Error, Result};
use serde::{Deserialize, Serialize};

#[async_trait]
pub trait Source: Send {
    /// Where that is, in each partition that the other system has now.
    async fn locate(&mut self, start: Start) -> Result<Vec<u64>>;

    /// Gives committed records, a few megabytes at most. It keeps no position: each call says where to read. It fails
    /// with `22003` if one of those offsets has expired, and with `55000` if one is beyond the end.
    async fn read(&mut self, wanted: &Wanted) -> Result<Arrivals>;

    /// One of the last read's records as it came, in JSON that `jsonb` can hold, for a dead letter.
    fn original(&self, _index: usize) -> Option<String> {
        None
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Start {
    #[default]
    Earliest,
    Latest,
    /// The first record from this time on, in microseconds since 1970, or else the end.
    Timestamp(i64),
}

pub struct Wanted {
    /// The next offset, in each partition to read.
    pub offsets: BTreeMap<u32, u64>,
    /// How long to wait while there is nothing.
    pub wait: Duration,
    pub context: Context,
}

#[derive(Default)]
pub struct Arrivals {
    /// Each partition's are in offset order.
    pub records: Vec<Arrival>,
    /// A tuple for each record: the [`Table`](crate::Table)'s columns, then the headers as `jsonb`. A tombstone has
    /// its key's columns, and a record with a fault has only NULLs.
    pub rows: Rows,
    /// The record and column of each value that takes its column's default, in order.
    pub omitted: Vec<(usize, usize)>,
    /// Where to go on, in the partitions that have moved. It may be past offsets that hold no record.
    pub next: BTreeMap<u32, u64>,
}

pub struct Arrival {
    pub partition: u32,
    pub offset: u64,
    /// In microseconds since 1970.
    pub timestamp: i64,
    /// It deletes its key. Only a keyed table gets these.
    pub is_tombstone: bool,
    /// Why it makes no row.
    pub fault: Option<Error>,
}
