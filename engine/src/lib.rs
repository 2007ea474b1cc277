//! Millrace's storage. It knows bytes and offsets, and nothing of SQL.
//!
//! Everything is a [`log`]: each partition of a topic, the decisions of transactions ([`txn`]), and the Raft log of
//! the [`controller`], which holds the metadata. [`Engine`] ties them together. The disk and the clock are passed
//! in, so tests run the same code on a disk that loses power.

mod clock;
pub mod controller;
pub mod disk;
mod engine;
mod error;
mod ids;
pub mod inspect;
pub mod log;
mod partitioner;
pub mod txn;
mod upkeep;

pub use clock::{Clock, Micros, SystemClock};
pub use engine::{Engine, Options, Reservation, Snapshot};
pub use error::{Error, Result};
pub use ids::{CommitNumber, LogId, Offset, Position, TopicId, TxnId};
pub use partitioner::partition_for_key;
