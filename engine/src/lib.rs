//! Millrace's replicated storage. It knows bytes and offsets, and nothing of SQL.
//!
//! Everything is a [`log`]: each partition of a topic, the decisions of transactions ([`txn`]), and the Raft log of
//! the [`controller`], which holds the metadata. A partition's leader copies its log to the other replicas, and any
//! node reaches it by [`rpc`]. One node is a cluster of one, whose calls skip the network.
//!
//! [`Engine`] is one node. Its disk, network, clock and tasks are passed in, so tests run the same code from a seed.

pub mod backup;
pub mod checksum;
pub mod controller;
pub mod disk;
mod engine;
mod error;
pub mod group;
mod history;
mod ids;
pub mod inspect;
pub mod log;
pub mod meters;
mod partitioner;
pub mod read;
mod replica;
pub mod rpc;
mod runtime;
pub mod table;
mod tally;
pub mod txn;
mod upkeep;

pub use engine::{Engine, Options};
pub use error::{Error, Result};
pub use ids::{CommitNumber, Epoch, Incarnation, LogId, NodeId, Offset, Position, TopicId, TxnId};
pub use partitioner::partition_for_key;
pub use replica::{Arrival, ArrivalStage, Reach};
pub use runtime::{FOREVER, MILLISECOND, Micros, Runtime, SECOND, SystemRuntime, Task};
pub use tally::Tally;
pub use upkeep::Led;
