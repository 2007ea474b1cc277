//! Millrace's SQL: statements, sessions, queries and Parquet history, on top of the engine's logs.
//!
//! A [`Database`] is one node's shared state, and a [`Session`] is one connection's. The wire protocol lives outside,
//! behind [`Client`]. `INSERT … VALUES`, COPY, simple replays and simple statements about one key move binary tuples
//! and never meet DataFusion; every other query is bound in `semantics`, and `plan` hands it over.

mod access;
mod background;
mod backup;
mod catalog;
mod columnar;
mod compute;
mod cursor;
mod database;
mod ddl;
mod dialect;
mod duty;
mod error;
mod groups;
mod history;
pub mod metrics;
mod oids;
mod peers;
mod pg_catalog;
mod plan;
mod producers;
mod query;
mod scan;
mod semantics;
mod sequences;
mod session;
mod sink;
mod source;
mod spread;
mod sys;
mod units;
mod work;
mod write;

pub use access::{Proof, Verifier};
pub use backup::{Destination, Recovered, Restore};
pub use database::{Database, Limits, Options, STACK_BYTES};
pub use history::{BucketLocation, History, HistoryLocation, StoreUrl};
pub use session::{
    Client, Identity, Interrupt, RESULT_CHANGED, Reply, Session, Severity, TransactionStatus, parse_millis,
};
pub use units::{parse_bytes, parse_threshold};
