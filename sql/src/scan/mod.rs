//! Reading a topic, across both tiers.
//!
//! A statement pins one [`View`] of each partition. Within a view, offsets below `converted_offset` are in Parquet
//! and those from `local_offset` on are in the log; the two overlap. A plain scan takes Parquet wherever it can, and
//! an ordered read takes the log wherever it can. A plain scan of a keyed topic takes its index instead.

mod bounds;
mod chunk;
mod keyed;
mod log_rows;
mod ordered;
pub mod parquet_rows;
mod plain;
mod provider;
mod share;

use std::sync::Arc;
use std::time::Duration;

pub use bounds::{Bounds, offset_at};
pub use chunk::{Chunk, read_chunk};
use datafusion::arrow::datatypes::SchemaRef;
pub use keyed::{Located, keys_of};
pub use log_rows::LogRows;
use millrace_engine::Micros;
use millrace_engine::read::View;
use millrace_types::Column;
use millrace_types::time::Zone;
pub use ordered::{OrderedRead, offset_is_gone, sleep_until};
pub use provider::TopicTable;
pub use share::{Piece, Share, ShareExec, Shares, deal};

use crate::catalog::{ColumnRef, Topic};
use crate::columnar;
use crate::database::Database;
use crate::session::Notices;

/// Where an `AT` read starts, with its expressions evaluated.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Start {
    Earliest,
    Latest,
    /// A negative offset counts rows from the end, here and in the next.
    Offset(i64),
    Offsets(Vec<i64>),
    Timestamp(Micros),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wait {
    No,
    /// Until there is a row, for at most this long.
    For(Duration),
    Follow,
}

/// One read of a topic by one statement.
#[derive(Clone)]
pub struct Source {
    pub database: Arc<Database>,
    pub topic: Arc<Topic>,
    /// One for each partition.
    pub views: Vec<View>,
    /// None for a plain read, which skips open transactions where an `AT` read stops at them.
    pub at: Option<(Start, Wait)>,
    pub shows_tombstones: bool,
    /// A plain read takes earlier rows as expired.
    pub rows_since: Micros,
    /// What a plain read gives in place of the topic's rows.
    pub given: Option<Arc<[Located]>>,
    pub notices: Notices,
    /// How long a read that goes on waits for a leader.
    pub patience: Micros,
}

impl Source {
    /// About how much of the log a plain scan within `bounds` covers, or did before it was converted.
    pub fn bytes(&self, bounds: &Bounds) -> u64 {
        let bytes = |view: &View| match self.topic.config.is_keyed() {
            true => log_bytes(view),
            false => bounds.bytes(view),
        };
        self.views.iter().filter(|view| bounds.has_partition(view.id().partition)).map(bytes).sum()
    }
}

fn log_bytes(view: &View) -> u64 {
    view.state.segments().map(|segment| segment.bytes).sum()
}

impl std::fmt::Debug for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} at {:?}", self.topic.name, self.at)
    }
}

/// The columns that a read wants.
#[derive(Debug)]
pub struct Projection {
    pub topic: Arc<Topic>,
    pub references: Vec<ColumnRef>,
    pub columns: Vec<Column>,
    pub zone: Zone,
}

impl Projection {
    pub fn new(topic: Arc<Topic>, references: Vec<ColumnRef>, zone: Zone) -> Self {
        Self { columns: topic.describe(&references), topic, references, zone }
    }

    fn schema(&self) -> SchemaRef {
        columnar::schema(&self.columns, self.zone)
    }

    /// What a row that is older than the column reads as.
    fn missing(&self, column: ColumnRef) -> Option<&[u8]> {
        self.topic.schema.slots[column.slot()?].missing.as_deref()
    }
}
