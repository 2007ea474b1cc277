//! What a sink is given, and what it answers.

use std::collections::BTreeMap;

use async_trait::async_trait;
use millrace_types::tuple::Field;
use millrace_types::{Error, Result};

#[async_trait]
pub trait Sink: Send {
    /// Connects, and makes what the destination lacks. It is called once, first, with [`Batch::sink`].
    async fn open(&mut self, sink: &str) -> Result<()>;

    /// Returns once the destination has stored the rows. After an error, they come again, in another batch.
    async fn write(&mut self, batch: &Batch<'_>) -> Result<Delivery>;
}

pub struct Batch<'a> {
    /// Tells this sink from every other, in any cluster. A restored backup keeps it.
    pub sink: &'a str,
    /// Differs in a cluster that was restored.
    pub cluster: &'a str,
    /// Each partition's come in offset order, from the first that is not acknowledged.
    pub records: Vec<Record<'a>>,
    /// For each partition among the records.
    pub holds: BTreeMap<u32, Hold>,
    /// There is no topic for dead letters, so nothing after a refused record may be written.
    pub stops_at_refusal: bool,
}

#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub partition: u32,
    pub offset: u64,
    /// In microseconds since 1970.
    pub timestamp: i64,
    /// One for each column of the [`Table`](crate::Table). A tombstone has only its key's.
    pub fields: &'a [Field<'a>],
    /// The bytes that the topic partitions by.
    pub key: Field<'a>,
    /// A `jsonb`.
    pub headers: Field<'a>,
    pub is_tombstone: bool,
}

/// The right to write a partition's rows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hold {
    /// A later holder in the same cluster has a greater one.
    pub generation: u64,
    /// How often the partition was sought. What was written before the last seek may be written again.
    pub seeks: u64,
    /// The offset after the last record that was acknowledged since then.
    pub delivered: Option<u64>,
}

pub enum Delivery {
    /// With the records that the destination refuses for what they hold, by their index, in order. It has the others,
    /// or under [`Batch::stops_at_refusal`], those before the first.
    Done(Vec<(usize, Error)>),
    /// Nothing was written. The destination has lost rows of these partitions, from these offsets on.
    Behind(BTreeMap<u32, u64>),
}
