//! The logs of one node.
//!
//! A log is a directory of segments, and a segment is a run of [entries](entry). An append writes its entry to the
//! segment at once and queues it. A flush round then makes everything queued durable, with one sync of the
//! [journal] for all small entries and a sync of the segment for large ones. Once the in-sync replicas have an entry
//! too, it is *published*: applied to the [`LogState`] that readers see.
//!
//! A [checkpoint] syncs the segments and stores every log's published state, which frees the journal.
//! [Recovery](recovery) starts from there, redoes the journal, and reads on to the first entry that is not whole.
//!
//! Invariants:
//! - An append that returns an error left nothing that recovery would accept.
//! - After a failed sync, nothing more is written or acknowledged.
//! - A file is removed only when no reader on any node names it, and no checkpoint does.

mod agenda;
mod append;
mod cache;
pub(crate) mod checkpoint;
mod control;
pub(crate) mod entry;
mod files;
mod flush;
mod garbage;
mod index;
pub(crate) mod journal;
mod records;
pub(crate) mod recovery;
mod rewrite;
mod scan;
pub(crate) mod segment;
mod state;
mod store;
mod tail;
mod writeback;

pub use agenda::{Chore, NEXT_PASS};
pub(crate) use append::Flush;
pub use checkpoint::Identity;
pub use control::{Compacted, Control, HistoryFile, Outcome, Run};
pub use entry::{Compression, Entry, Header};
pub(crate) use files::{Files, Layout};
pub(crate) use garbage::Named;
pub use records::{Batch, BatchBuilder, Record, Row, Version};
pub(crate) use scan::{Scan, Span};
pub(crate) use state::covers;
pub use state::{LogEnd, LogState, Placed, Segment};
pub(crate) use store::{Log, Store};
pub(crate) use tail::{Published, Tail, TooNew};
