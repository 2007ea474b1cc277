//! The logs of one node.
//!
//! A log is a directory of segments, and a segment is a run of [entries](entry). An append writes its entry to the
//! segment at once and queues it. A flush round then makes everything queued durable, with one sync of the
//! [journal] for all small entries and a sync of the segment for large ones, and *publishes* it: applies it to the
//! log's [`LogState`]. Readers see only published state, through a [`View`].
//!
//! A [checkpoint] syncs the segments and stores every log's state, which frees the journal. [Recovery](recovery)
//! starts from there, redoes the journal, and reads on to the first entry that is not whole.
//!
//! Invariants:
//! - An append that returns an error left nothing that recovery would accept.
//! - After a failed sync, nothing more is written or acknowledged.
//! - A file is removed only when no view can read it and a checkpoint no longer names it.

mod append;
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
pub(crate) mod segment;
mod state;
mod store;
mod view;

pub use append::{Appended, Flush};
pub use control::{Control, HistoryFile, Outcome};
pub use entry::{Compression, Draft, Header};
pub(crate) use files::Files;
pub use files::Layout;
pub use records::{Batch, BatchBuilder, Record};
pub use state::{LogState, Segment};
pub use store::Store;
pub use view::{Fetched, View};
