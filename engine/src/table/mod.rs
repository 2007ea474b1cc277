//! Keyed logs: compacted topics, and the tables that are built on them.
//!
//! Every replica keeps an [`Index`] of its log's rows by key and offset. It holds *versions*, committed or not, and
//! nothing that the log does not, so it can always be thrown away and built again. Whether a version counts is the
//! log's to say: a reader [finds](find) a key's last version among the offsets that its view shows.
//!
//! Row [locks] live at the leader, and end with its epoch. A version whose transaction is open is a lock too, so a
//! bulk load needs no memory for them, and a new leader has those locks from its log.
//!
//! The leader [compacts](cleaner) by appending each key's newest row again, in runs that keep its offset and time,
//! and then one entry that puts the runs in place of the old segments. So replicas stay the same byte for byte, and one
//! that has missed a tombstone which is gone cannot follow on: it starts again from a copy.
//!
//! Invariants:
//! - The tree holds only published rows, so a truncation never reaches it.
//! - A compaction covers only offsets that every reader, on every node, sees as settled.
//! - An aborted offset is forgotten only once no index has it.

mod cleaner;
mod find;
mod index;
mod indexer;
mod lock;
mod locks;
mod seal;
mod sweep;

pub(crate) use find::{Find, Page, Visibility, Wanted};
pub(crate) use index::Index;
pub(crate) use indexer::Indexer;
pub use lock::{Found, Mode};
pub(crate) use lock::{Lock, Locked};
pub(crate) use locks::{Blocker, Claim, Grant, Locks};

/// A longer key is refused before it gets here.
pub const MAX_KEY_BYTES: usize = 8 << 10;
