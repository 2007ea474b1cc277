//! Reading, from any node.
//!
//! A reader first brings its metadata up to date, so that it asks no leader that was deposed before it began. It takes
//! a commit number from the coordinator, and then each log's published state from its leader. Every commit up to that
//! number has its rows in those states, and the rows of later ones are hidden, so each commit is seen whole or not at
//! all. The rows themselves come from the nearest replica that has them: this node's, one in its zone, or any.

mod holds;
mod newest;
mod sight;
mod snapshot;
mod source;
mod view;
mod wait;
mod whole;

pub(crate) use holds::{Hold, Holds};
pub use newest::Newest;
pub(crate) use sight::{Look, is_ready};
pub use snapshot::{Reader, Snapshot};
pub use view::{Fetched, Lent, View};
pub use whole::Whole;
