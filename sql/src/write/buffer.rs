//! A transaction's rows, in batches by partition.
//!
//! They stay here until the commit, so a client that idles in a transaction holds no reader back. They are sent early
//! only when their offsets are asked for, when the transaction reads them, or when there are too many.

mod commit;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use millrace_engine::log::{BatchBuilder, Entry, Record};
use millrace_engine::read::Reader;
use millrace_engine::txn::{Target, Transaction, Writer};
use millrace_engine::{LogId, Micros, SECOND, Tally, TopicId};
use millrace_types::{Error, Result, SqlState};

use super::Sent;
use super::locks::Own;
use crate::access::Quota;
use crate::catalog::Topic;
use crate::error::ToSql;

const BATCH_BYTES: usize = 256 << 10;
/// Full batches are first sent at this size, and from then on as they fill.
const HELD_BYTES: usize = 8 << 20;
/// With very many partitions, batches are closed before they fill.
const OPEN_BYTES: usize = 64 << 20;

/// Rows of tables are kept a second time until their leaders have them.
const OWN_BYTES: usize = 16 << 20;
/// When a node's transactions have this much here between them, those with more than a batch send it all.
const NODE_BYTES: u64 = 256 << 20;

/// Where a row went.
#[derive(Clone, Copy, Debug)]
pub struct Placed {
    pub partition: u32,
    pub batch_number: u32,
    pub index: u32,
}

/// A point to roll back to.
#[derive(Clone, Copy, Debug)]
pub struct Mark(u32);

struct Open {
    number: u32,
    topic: Arc<Topic>,
    builder: BatchBuilder,
}

struct Closed {
    number: u32,
    target: Target,
    draft: Entry,
}

pub struct Writes {
    writer: Arc<Writer>,
    started_at: Micros,
    patience: Micros,
    open: BTreeMap<LogId, Open>,
    open_bytes: usize,
    closed: VecDeque<Closed>,
    closed_bytes: usize,
    /// There is one once it has had more than a batch.
    tally: Option<Tally>,
    /// Numbers batches, and with them locks and savepoints.
    pub(super) next_number: u32,
    pub(super) first_lock: Option<u32>,
    pub(super) own: Own,
    /// The partition that each topic's last row with no key went to.
    filling: BTreeMap<TopicId, u32>,
    /// The batch that is opened next is likely to fill.
    is_next_large: bool,
    /// Each topic as it was when first written, with the number of that batch.
    topics: BTreeMap<TopicId, (Arc<Topic>, u32)>,
    transaction: Option<Transaction>,
    /// RETURNING wants to know where the batches go.
    pub wants_places: bool,
    /// It is charged for the rows.
    pub quota: Option<Quota>,
    unpaid_bytes: usize,
}

pub fn batch_bytes(topic: &Topic) -> usize {
    (topic.config.segment_bytes as usize).min(BATCH_BYTES)
}

/// A topic that ADD PRIMARY KEY has replaced is not missing, and a client may try again. With a mirror, no try would do.
fn explain(error: Error, writer: &Writer, written: &BTreeMap<TopicId, (Arc<Topic>, u32)>) -> Error {
    let metadata = writer.engine.metadata();
    let is_replaced =
        |topic: &Topic| metadata.is_gone(topic.id) && metadata.topics.values().any(|now| now.number() == topic.oid());
    let is_mirror = |topic: &Topic| metadata.topics.get(&topic.id).is_some_and(|now| now.is_mirror);
    if error.state == SqlState::SERIALIZATION_FAILURE
        && let Some((topic, _)) = written.values().find(|(topic, _)| is_mirror(topic))
    {
        let message = format!("\"{}\" is a mirror, and takes no writes until DROP SOURCE has committed", topic.name);
        return SqlState::WRONG_OBJECT_TYPE.error(message);
    }
    match written.values().find(|(topic, _)| is_replaced(topic)) {
        Some((topic, _)) if error.state == SqlState::UNDEFINED_TABLE => crate::query::changed(topic),
        _ => error,
    }
}

impl Writes {
    pub fn new(writer: Arc<Writer>, started_at: Micros, patience: Micros) -> Self {
        let (open, closed, filling, topics) = Default::default();
        Self {
            writer,
            started_at,
            patience,
            open,
            open_bytes: 0,
            closed,
            closed_bytes: 0,
            tally: None,
            next_number: 0,
            first_lock: None,
            own: Own::default(),
            filling,
            is_next_large: false,
            topics,
            transaction: None,
            wants_places: false,
            quota: None,
            unpaid_bytes: 0,
        }
    }

    fn has_sent(&self) -> bool {
        self.transaction.as_ref().is_some_and(Transaction::has_sent)
    }

    pub fn writer(&self) -> Arc<Writer> {
        self.writer.clone()
    }

    pub fn is_empty(&self) -> bool {
        self.topics.is_empty()
    }

    pub fn touches(&self, topic: TopicId) -> bool {
        self.topics.contains_key(&topic)
    }

    pub fn topics(&self) -> impl Iterator<Item = TopicId> {
        self.topics.keys().copied()
    }

    pub fn set_patience(&mut self, patience: Micros) {
        self.patience = patience;
        self.transaction.iter_mut().for_each(|transaction| transaction.patience = patience);
    }

    pub fn reader(&self) -> Reader<'_> {
        Reader { own: self.transaction.as_ref(), patience: self.patience }
    }

    /// Waits until what this connection has rolled back no longer holds its own reads back.
    pub fn settle(&self) -> impl Future<Output = ()> + use<> {
        let writer = self.writer.clone();
        async move { writer.settle().await }
    }

    /// There is one once something was sent or locked.
    pub fn transaction(&self) -> Option<&Transaction> {
        self.transaction.as_ref()
    }

    /// Rows with no key fill one partition's batch, then go on to the next partition. `bytes` of them are on their way.
    pub fn partition_without_key(&mut self, topic: &Topic, bytes: usize) -> u32 {
        let filling = self.filling.get(&topic.id).map(|partition| LogId { topic: topic.id, partition: *partition });
        match filling.filter(|log| self.open.contains_key(log)) {
            Some(log) => log.partition,
            None => {
                let partition = topic.next_partition();
                self.filling.insert(topic.id, partition);
                self.is_next_large = bytes >= BATCH_BYTES / 4;
                partition
            }
        }
    }

    #[inline]
    pub fn push(&mut self, topic: &Arc<Topic>, partition: u32, record: Record<'_>) -> Placed {
        self.unpaid_bytes += record.row.len() + record.headers.map_or(0, <[u8]>::len);
        let log = LogId { topic: topic.id, partition };
        if self.open.get(&log).is_some_and(|open| open.topic.version != topic.version) {
            self.close(log);
        }
        let has_sent = self.has_sent();
        let open = self.open.entry(log).or_insert_with(|| {
            let number = self.next_number;
            self.next_number += 1;
            self.topics.entry(topic.id).or_insert_with(|| (topic.clone(), number));
            // Only a load that has filled batches before is likely to fill this one.
            let is_bulk = has_sent && self.open_bytes < HELD_BYTES && topic.config.partitions <= 64;
            let is_large = std::mem::take(&mut self.is_next_large) || is_bulk;
            let capacity = if is_large { batch_bytes(topic) } else { 0 } + record.row.len() + 64;
            Open { number, topic: topic.clone(), builder: BatchBuilder::with_capacity(capacity) }
        });
        let (before, placed) =
            (open.builder.body_bytes(), Placed { partition, batch_number: open.number, index: open.builder.rows() });
        open.builder.push(record);
        self.open_bytes += open.builder.body_bytes() - before;
        if open.builder.body_bytes() >= batch_bytes(topic) {
            self.close(log);
        }
        placed
    }

    fn close(&mut self, log: LogId) {
        let Some(Open { number, topic, builder }) = self.open.remove(&log) else { return };
        self.open_bytes -= builder.body_bytes();
        let draft = builder.finish(topic.config.compression, topic.schema.version);
        self.closed_bytes += draft.header.entry_bytes() as usize;
        let target = Target {
            log,
            segment_bytes: topic.config.segment_bytes,
            fsync: topic.config.fsync,
            constraints: topic.constraints,
        };
        self.closed.push_back(Closed { number, target, draft });
    }

    /// Returns the number of the next batch.
    pub(super) fn close_all(&mut self) -> u32 {
        while let Some(log) = self.open.keys().next() {
            self.close(*log);
        }
        self.next_number
    }

    pub(super) async fn begin(&mut self) -> Result<&mut Transaction> {
        let transaction = match self.transaction.take() {
            Some(transaction) => transaction,
            None => self.writer.begin(self.started_at, self.patience).await.sql()?,
        };
        Ok(self.transaction.insert(transaction))
    }

    async fn send_closed(&mut self) -> Result<()> {
        while let Some(log) = self.closed.front().map(|next| next.target.log) {
            let room = self.begin().await?.make_room(log).await.sql();
            room.map_err(|error| explain(error, &self.writer, &self.topics))?;
            let (Some(transaction), Some(next)) = (&mut self.transaction, self.closed.pop_front()) else { break };
            self.closed_bytes -= next.draft.header.entry_bytes() as usize;
            transaction.send(next.target, next.draft, next.number);
        }
        Ok(())
    }

    /// Keeps the buffer within its bounds. Call it between chunks of rows.
    pub async fn relieve(&mut self, node: &Tally) -> Result<()> {
        let bytes = std::mem::take(&mut self.unpaid_bytes);
        if let Some(wait) = self.quota.as_ref().and_then(|quota| quota.charge(bytes)) {
            Box::pin(wait).await?;
        }
        let bytes = self.own.bytes + self.open_bytes + self.closed_bytes;
        let is_crowded =
            bytes > BATCH_BYTES && self.tally.get_or_insert_with(|| node.another()).set(bytes as u64) > NODE_BYTES;
        if self.own.bytes > OWN_BYTES || is_crowded {
            return Box::pin(self.publish()).await;
        }
        if self.open_bytes > OPEN_BYTES {
            self.close_all();
        }
        if self.closed_bytes > HELD_BYTES || self.has_sent() { self.send_closed().await } else { Ok(()) }
    }

    /// Sends every row, and waits until this transaction's reads can see them.
    pub async fn publish(&mut self) -> Result<()> {
        self.close_all();
        self.send_closed().await?;
        if let Some(transaction) = &mut self.transaction {
            let flushed = transaction.flush().await.sql();
            flushed.map_err(|error| explain(error, &self.writer, &self.topics))?;
        }
        (self.own, self.tally) = (Own::default(), None);
        Ok(())
    }

    /// The same, and returns where the batches went.
    pub async fn flush(&mut self) -> Result<Sent> {
        self.publish().await.map(|()| self.transaction.as_mut().map(Transaction::take_placed).unwrap_or_default())
    }

    pub fn mark(&mut self) -> Mark {
        self.next_number = self.close_all() + 1;
        self.transaction.iter_mut().for_each(|transaction| transaction.note_savepoint(self.next_number));
        Mark(self.next_number)
    }

    /// Waits, briefly, until the locks that were rolled back are free.
    pub async fn settle_locks(&mut self) {
        if let Some(transaction) = &mut self.transaction {
            self.writer.engine.runtime.within(SECOND, transaction.settle_locks()).await;
        }
    }

    pub fn roll_back_to(&mut self, Mark(first_undone): Mark) {
        (self.open, self.open_bytes, self.wants_places) = (BTreeMap::new(), 0, false);
        self.closed.retain(|batch| batch.number < first_undone);
        self.closed_bytes = self.closed.iter().map(|batch| batch.draft.header.entry_bytes() as usize).sum();
        self.topics.retain(|_, (_, first)| *first < first_undone);
        self.own.roll_back_to(first_undone);
        self.first_lock.take_if(|number| *number >= first_undone);
        self.next_number += 1;
        match &mut self.transaction {
            // With nothing left to keep, ending it now lets readers past its rows.
            Some(_) if self.topics.is_empty() && self.first_lock.is_none() => self.transaction = None,
            Some(transaction) => transaction.undo(first_undone..self.next_number),
            None => {}
        }
    }
}
