//! A group's table. It has a row for each partition that the group reads, and one that has none yet is at offset 0.
//! A connector's also has one for each worker that has been in trouble.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use millrace_engine::log::{Record, Version};
use millrace_engine::read::Reader;
use millrace_engine::table::Mode;
use millrace_engine::txn::Patience;
use millrace_engine::{LogId, Micros, NodeId, Offset, SECOND, TopicId};
use millrace_types::tuple::{self, RowsBuilder, put_field};
use millrace_types::{Error, Result, Scalar, fixed};
use serde::{Deserialize, Serialize};

use crate::catalog::{Schema, Topic};
use crate::error::ToSql;
use crate::query::{self, Env};
use crate::write::Writes;

/// The rate at which lag changes is taken over one or two of these.
pub const SAMPLE_INTERVAL: Micros = 5 * SECOND;

/// Stored as JSON.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    /// Raised by whoever takes the partition, and by a seek. Only the member that raised it last may commit.
    pub generation: u64,
    /// The next to read.
    pub offset: Offset,
    /// What the offset was at two earlier times, the older first.
    pub samples: [(Micros, Offset); 2],
    /// How often it was sought.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub seeks: u64,
    /// The offset after the last row that a connector has handed over since then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delivered: Option<Offset>,
    /// How many rows a sink has applied.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub applied: u64,
    /// When a sink last wrote a dead letter, and why.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<(Micros, String)>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Progress {
    pub fn advance(&mut self, offset: Offset, now: Micros) {
        match now - self.samples[1].0 {
            ..SAMPLE_INTERVAL => {}
            age if age < 3 * SAMPLE_INTERVAL => self.samples = [self.samples[1], (now, self.offset)],
            // It has stood still for at least an interval.
            _ => self.samples = [(now - SAMPLE_INTERVAL, self.offset), (now, self.offset)],
        }
        self.offset = self.offset.max(offset);
    }

    pub fn seek(&mut self, offset: Offset, now: Micros) {
        (self.generation, self.offset, self.samples) = (self.generation + 1, offset, [(now, offset); 2]);
        (self.seeks, self.delivered) = (self.seeks + 1, None);
    }
}

pub fn schema() -> Schema {
    Schema::internal(&[("topic", Scalar::Int8), ("partition", Scalar::Int4), ("progress", Scalar::Json)], 2)
}

fn key(log: LogId) -> Bytes {
    let mut key = Vec::with_capacity(20);
    [&log.topic.0.to_be_bytes()[..], &log.partition.to_be_bytes()]
        .into_iter()
        .for_each(|part| put_field(&mut key, Some(part)));
    key.into()
}

fn parse(version: &Version) -> Result<(LogId, Progress)> {
    let mut fields = Vec::new();
    tuple::split(version.row().record.row, &mut fields)?;
    let [Some(topic), Some(partition), Some(json)] = fields[..] else {
        return Err(Error::internal("a group's row is malformed"));
    };
    let (topic, partition) = (TopicId(u64::from_be_bytes(fixed(topic)?)), u32::from_be_bytes(fixed(partition)?));
    Ok((LogId { topic, partition }, serde_json::from_slice(json).map_err(Error::internal)?))
}

/// With what `writes` has changed.
pub async fn read(env: &Env, writes: &mut Writes, table: &Arc<Topic>, logs: &[LogId]) -> Result<Vec<Progress>> {
    let (keys, mut table) = (Vec::from_iter(logs.iter().copied().map(key)), table.clone());
    // Its columns never change, so any version will do.
    let rows = loop {
        match query::look_up(env, writes, &table, &keys, false).await? {
            Some(rows) => break rows,
            None => table = env.database.committed()?.get(table.id).cloned().ok_or_else(|| query::changed(&table))?,
        }
    };
    let mut found = rows.iter().map(|(_, row)| parse(row)).collect::<Result<BTreeMap<_, _>>>()?;
    Ok(logs.iter().map(|log| found.remove(log).unwrap_or_default()).collect())
}

pub async fn lock(
    env: &Env,
    writes: &mut Writes,
    table: &Topic,
    logs: &[LogId],
    patience: Patience,
) -> Result<Vec<Progress>> {
    let found = writes.lock(env, table, Mode::Upsert, patience, &Vec::from_iter(logs.iter().copied().map(key))).await?;
    found.iter().map(|found| found.row.as_ref().map_or(Ok(Progress::default()), |row| Ok(parse(row)?.1))).collect()
}

pub fn put(writes: &mut Writes, table: &Arc<Topic>, log: LogId, progress: &Progress) {
    let (mut row, json) = (RowsBuilder::default(), serde_json::to_vec(progress).expect("plain data serializes"));
    row.push([Some(&log.topic.0.to_be_bytes()[..]), Some(&log.partition.to_be_bytes()), Some(&json)]);
    writes.push_locked(table, &key(log), Record { row: row.finish().get(0), ..Record::default() });
}

/// Changes rows in a transaction of their own, and returns them as they are then. It is safe to give up waiting.
pub async fn change_alone(
    env: &Env,
    table: &Arc<Topic>,
    logs: &[LogId],
    patience: Patience,
    change: impl Fn(LogId, &mut Progress),
) -> Result<Vec<Progress>> {
    let mut writes = env.new_writes();
    let mut rows = lock(env, &mut writes, table, logs, patience).await?;
    for (log, progress) in logs.iter().zip(&mut rows) {
        change(*log, progress);
        put(&mut writes, table, *log, progress);
    }
    writes.commit_apart(Vec::new()).await.map(|()| rows)
}

/// The key of a worker's row. No topic's id comes near these.
fn worker_key(node: NodeId, worker: u32) -> LogId {
    LogId { topic: TopicId(!u64::from(node)), partition: worker }
}

/// Says what holds one of this node's workers up, or that nothing does.
pub async fn note_trouble(env: &Env, table: &Arc<Topic>, worker: u32, text: Option<String>) -> Result<()> {
    let (engine, patience) = (&env.database.engine, env.settings.lock_patience);
    let (key, error) = ([worker_key(engine.id(), worker)], text.map(|text| (engine.runtime.wall(), text)));
    if error.is_none() && read(env, &mut env.new_writes(), table, &key).await?[0].error.is_none() {
        return Ok(());
    }
    change_alone(env, table, &key, patience, |_, row| row.error = error.clone()).await.map(drop)
}

/// Makes `writes` commit only while the table is of this version.
pub async fn touch(env: &Env, writes: &mut Writes, table: &Arc<Topic>) -> Result<()> {
    let key = worker_key(env.database.engine.id(), u32::MAX);
    lock(env, writes, table, &[key], env.settings.lock_patience).await?;
    put(writes, table, key, &Progress::default());
    Ok(())
}

/// What all the rows of a sink or a source add up to.
pub struct Summary {
    pub applied: u64,
    /// What holds a live node's worker up.
    pub trouble: Option<String>,
    /// The error of the last dead letter.
    pub refusal: Option<String>,
}

pub async fn summary(env: &Env, table: &Topic) -> Result<Summary> {
    let (logs, reader) = (Vec::from_iter(table.logs()), Reader { own: None, patience: env.settings.patience });
    let (snapshot, mut applied, mut trouble, mut refusal) =
        (env.database.engine.snapshot(&logs, reader).await.sql()?, 0, None, None);
    for view in snapshot.views {
        let mut newest = view.newest(None, Micros::MIN);
        while let Some(page) = newest.next().await.sql()? {
            for row in &page {
                let (key, row) = parse(row)?;
                match NodeId::try_from(!key.topic.0) {
                    Ok(node) if snapshot.metadata.is_alive(node) => trouble = trouble.max(row.error),
                    Ok(_) => {}
                    Err(_) => (applied, refusal) = (applied + row.applied, refusal.max(row.error)),
                }
            }
        }
    }
    Ok(Summary { applied, trouble: trouble.map(|(_, text)| text), refusal: refusal.map(|(_, text)| text) })
}
