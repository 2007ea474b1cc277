//! Writes, and atomic writes across logs.
//!
//! A write of one batch commits by being appended. Any other appends its batches as undecided, waits until they are
//! published, and has the [coordinator], which is the leader of the transaction log, append one *decision*. That is the
//! commit point. The coordinator then carries the outcome to each log as a marker, and until the markers are published
//! it tells readers itself. Changes to metadata are prepared in the controller before the decision and finished after.
//!
//! An abort needs no decision. The transaction's node sends the markers, and whatever it misses, the [resolver] finds.

mod coordinator;
mod deadlock;
mod locking;
mod owner;
mod produce;
mod resolver;
mod transaction;

use serde::{Deserialize, Serialize};

pub(crate) use coordinator::{Coordinator, Cut, Decide};
pub use locking::{LockRequest, Patience};
pub(crate) use owner::Owner;
pub use owner::{OpenTransaction, Writer};
pub use transaction::Transaction;

use crate::LogId;

/// Where a batch goes, with the settings of its topic as the writer sees them.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Target {
    pub log: LogId,
    pub segment_bytes: u64,
    pub fsync: bool,
    /// The topic's `constraints` when the rows were checked.
    pub constraints: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Acks {
    /// Return once the batch is published.
    All,
    /// Return once the leader has appended it.
    Leader,
    /// Return once it is on its way to the leader.
    None,
}
