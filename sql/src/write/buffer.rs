//! A transaction's rows, in batches by partition.
//!
//! They stay here until the commit, so a client that idles in a transaction holds no reader back. They are sent early
//! only when their offsets are asked for, when the transaction reads them, or when there are too many.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use millrace_engine::controller::Change;
use millrace_engine::log::{BatchBuilder, Draft, Header, Record};
use millrace_engine::txn::{Acks, Target, Transaction};
use millrace_engine::{Engine, LogId, TopicId};
use millrace_types::{Error, Result, SqlState};

use crate::catalog::{Committed, Edits, Topic};
use crate::error::ToSql;

const BATCH_BYTES: usize = 256 << 10;
/// Full batches are first sent at this size, and from then on as they fill.
const HELD_BYTES: usize = 8 << 20;
/// With very many partitions, batches are closed before they fill.
const OPEN_BYTES: usize = 64 << 20;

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
    draft: Draft,
}

pub struct Writes {
    engine: Arc<Engine>,
    open: BTreeMap<LogId, Open>,
    open_bytes: usize,
    closed: VecDeque<Closed>,
    closed_bytes: usize,
    next_number: u32,
    /// The partition that each topic's last row with no key went to.
    filling: BTreeMap<TopicId, u32>,
    /// Each topic as it was when first written, with the number of that batch.
    topics: BTreeMap<TopicId, (Arc<Topic>, u32)>,
    transaction: Option<Transaction>,
    /// A batch that could not be appended. Only a rollback to before it lets the transaction go on.
    lost: Option<(u32, Error)>,
    /// While RETURNING wants them: the headers of the batches that were sent.
    pub sent: Option<BTreeMap<u32, Header>>,
}

fn batch_bytes(topic: &Topic) -> usize {
    (topic.config.segment_bytes as usize).min(BATCH_BYTES)
}

impl Writes {
    pub fn new(engine: Arc<Engine>) -> Self {
        let (open, closed, filling, topics) = Default::default();
        Self {
            engine,
            open,
            open_bytes: 0,
            closed,
            closed_bytes: 0,
            next_number: 0,
            filling,
            topics,
            transaction: None,
            lost: None,
            sent: None,
        }
    }

    pub fn touches(&self, topic: TopicId) -> bool {
        self.topics.contains_key(&topic)
    }

    pub fn topics(&self) -> impl Iterator<Item = TopicId> {
        self.topics.keys().copied()
    }

    /// There is one once something was sent.
    pub fn transaction(&self) -> Option<&Transaction> {
        self.transaction.as_ref()
    }

    /// Rows with no key fill one partition's batch, then go on to the next partition.
    pub fn partition_without_key(&mut self, topic: &Topic) -> u32 {
        let filling = self.filling.get(&topic.id).map(|partition| LogId { topic: topic.id, partition: *partition });
        match filling.filter(|log| self.open.contains_key(log)) {
            Some(log) => log.partition,
            None => {
                let partition = topic.next_partition();
                self.filling.insert(topic.id, partition);
                partition
            }
        }
    }

    #[inline]
    pub fn push(&mut self, topic: &Arc<Topic>, partition: u32, record: Record<'_>) -> Placed {
        let log = LogId { topic: topic.id, partition };
        if self.open.get(&log).is_some_and(|open| open.topic.version != topic.version) {
            self.close(log);
        }
        let open = self.open.entry(log).or_insert_with(|| {
            let number = self.next_number;
            self.next_number += 1;
            self.topics.entry(topic.id).or_insert_with(|| (topic.clone(), number));
            // Only a load that has filled batches before is likely to fill this one.
            let is_bulk = self.transaction.is_some() && self.open_bytes < HELD_BYTES && topic.config.partitions <= 64;
            let capacity = if is_bulk { batch_bytes(topic) } else { 0 } + record.row.len() + 64;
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
        let target = Target { log, segment_bytes: topic.config.segment_bytes, fsync: topic.config.fsync };
        self.closed.push_back(Closed { number, target, draft });
    }

    fn close_all(&mut self) {
        while let Some(log) = self.open.keys().next() {
            self.close(*log);
        }
    }

    fn check_none_lost(&self) -> Result<()> {
        let detail = "Rows from before the savepoint could not be written, so the whole transaction must roll back.";
        self.lost.clone().map_or(Ok(()), |(_, error)| Err(error.with_detail(detail)))
    }

    async fn send_closed(&mut self) -> Result<()> {
        self.check_none_lost()?;
        while let Some(next) = self.closed.front() {
            let transaction = self.transaction.get_or_insert_with(|| self.engine.begin());
            transaction.make_room(next.target.log).await.sql()?;
            let Some(Closed { number, target, draft }) = self.closed.pop_front() else { break };
            self.closed_bytes -= draft.header.entry_bytes() as usize;
            let header = transaction
                .send(target, draft, number)
                .sql()
                .inspect_err(|error| self.lost = Some((number, error.clone())))?;
            self.sent.iter_mut().for_each(|sent| _ = sent.insert(number, header));
        }
        Ok(())
    }

    /// Keeps the buffer within its bounds. Call it between chunks of rows.
    pub async fn relieve(&mut self) -> Result<()> {
        if self.open_bytes > OPEN_BYTES {
            self.close_all();
        }
        if self.closed_bytes > HELD_BYTES || self.transaction.is_some() { self.send_closed().await } else { Ok(()) }
    }

    /// Sends every row, and waits until this transaction's reads can see them.
    pub async fn flush(&mut self) -> Result<()> {
        self.close_all();
        self.send_closed().await?;
        match &mut self.transaction {
            Some(transaction) => transaction.flush().await.sql(),
            None => Ok(()),
        }
    }

    pub fn mark(&mut self) -> Mark {
        self.close_all();
        Mark(self.next_number)
    }

    pub fn roll_back_to(&mut self, Mark(first_undone): Mark) {
        (self.open, self.open_bytes, self.sent) = (BTreeMap::new(), 0, None);
        self.lost.take_if(|(number, _)| *number >= first_undone);
        self.closed.retain(|batch| batch.number < first_undone);
        self.closed_bytes = self.closed.iter().map(|batch| batch.draft.header.entry_bytes() as usize).sum();
        self.topics.retain(|_, (_, first)| *first < first_undone);
        match &mut self.transaction {
            // With nothing left to keep, ending it now lets readers past its rows.
            Some(_) if self.topics.is_empty() => self.transaction = None,
            Some(transaction) => transaction.undo(first_undone..self.next_number),
            None => {}
        }
    }

    /// The rows must still fit their topics, which others may have changed since.
    fn check_topics(&self, committed: &Committed, edits: &Edits) -> Result<()> {
        for (written, _) in self.topics.values() {
            let (state, what) = match committed.get(written.id) {
                None if !edits.touches(written.id) => (SqlState::UNDEFINED_TABLE, "dropped"),
                Some(now) if now.schema.tightened > written.schema.tightened => {
                    (SqlState::SERIALIZATION_FAILURE, "added a constraint to")
                }
                _ => continue,
            };
            return Err(state.error(format!("another transaction {what} \"{}\"", written.name)));
        }
        Ok(())
    }

    /// Commits the rows and the edits together, and returns `sent`. Never drop this future.
    pub async fn commit(mut self, committed: &Committed, edits: &Edits, acks: Acks) -> Result<BTreeMap<u32, Header>> {
        self.check_topics(committed, edits)?;
        self.close_all();
        let changes: Vec<Change> = edits.changes();
        let needs_no_decision =
            self.transaction.is_none() && changes.is_empty() && (self.closed.len() <= 1 || acks == Acks::Leader);
        if needs_no_decision {
            return self.produce_each(acks).await;
        }
        self.send_closed().await?;
        match self.transaction {
            Some(transaction) => transaction.commit(changes).await.sql()?,
            None => self.engine.change_topics(changes).await.sql()?,
        }
        Ok(self.sent.unwrap_or_default())
    }

    async fn produce_each(mut self, acks: Acks) -> Result<BTreeMap<u32, Header>> {
        for (index, Closed { number, target, draft }) in self.closed.into_iter().enumerate() {
            let header = self.engine.produce(target, draft, acks).await.sql().map_err(|error| match index {
                0 => error,
                _ => SqlState::OUTCOME_UNKNOWN.error(format!("only some of the rows were stored: {error}")),
            })?;
            self.sent.iter_mut().for_each(|sent| _ = sent.insert(number, header));
        }
        Ok(self.sent.unwrap_or_default())
    }
}
