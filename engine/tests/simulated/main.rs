//! The engine on simulated machines: their disks, network, clocks and scheduling all follow from a seed.

mod backpressure;
mod controllers;
mod damage;
mod failover;
mod groups;
mod idle;
mod keyed;
mod logs;
mod malformed;
mod membership;
mod merges;
mod moves;
mod power_cuts;
mod random;
mod world;
mod zones;

use std::path::PathBuf;
use std::sync::Arc;

use millrace_engine::controller::{Change, Replication, Topic, TopicConfig};
use millrace_engine::disk::SimDisk;
use millrace_engine::log::{BatchBuilder, Compression, Entry, Record, Row};
use millrace_engine::read::{Reader, View};
use millrace_engine::txn::{Acks, Target, Transaction};
use millrace_engine::{Engine, Error, LogId, MILLISECOND, Micros, NodeId, Offset, Result, SECOND, TopicId};
use world::{World, directory, simulate};

const SEGMENT_BYTES: u64 = 4096;
/// Large enough to skip the journal.
const LARGE: usize = 70_000;
const PATIENCE: Micros = 15 * SECOND;
const READER: Reader<'static> = Reader { own: None, patience: PATIENCE };

/// Starts a cluster of one on a disk. Its last run, if it has had one, is killed.
async fn open(world: &World, disk: &SimDisk) -> Result<Arc<Engine>> {
    world.replace_disk(1, disk.clone());
    let engine = world.open(1)?.engine;
    world::join(&engine).await.map(|()| engine)
}

fn replicated(partitions: u32, replicas: u32) -> TopicConfig {
    TopicConfig {
        partitions,
        replication: Replication { replica_lag: 2 * SECOND, ..Replication::of(replicas) },
        ..TopicConfig::default()
    }
}

fn creation(id: TopicId, name: &str, config: TopicConfig) -> Change {
    Change {
        id,
        expected: None,
        topic: Some(Arc::new(Topic { id, name: name.into(), version: 1, config, ..Topic::default() })),
    }
}

fn alteration(old: &Topic, alter: impl FnOnce(&mut Topic)) -> Change {
    let mut new = Topic { version: old.version + 1, ..old.clone() };
    alter(&mut new);
    Change { id: old.id, expected: Some(old.version), topic: Some(Arc::new(new)) }
}

async fn create(engine: &Arc<Engine>, name: &str, config: TopicConfig) -> Result<TopicId> {
    let reservation = engine.reserve_topic(config.clone(), PATIENCE).await?;
    engine.change_topics(vec![creation(reservation.id, name, config)], PATIENCE).await.map(|()| reservation.id)
}

async fn drop_topic(engine: &Arc<Engine>, id: TopicId) -> Result<()> {
    engine.change_topics(vec![Change { id, expected: Some(1), topic: None }], PATIENCE).await
}

fn log(topic: TopicId, partition: u32) -> LogId {
    LogId { topic, partition }
}

fn target(log: LogId) -> Target {
    Target { log, segment_bytes: SEGMENT_BYTES, fsync: true, constraints: 0 }
}

/// One row: a number, repeated to fill `bytes`.
fn batch(number: u32, bytes: usize) -> Entry {
    let mut batch = BatchBuilder::with_capacity(0);
    batch.push(Record { row: &number.to_be_bytes().repeat(bytes / 4), ..Record::default() });
    batch.finish(Compression::None, 0)
}

async fn produce_to(engine: &Arc<Engine>, target: Target, batch: Entry) -> Result<Offset> {
    Ok(engine.writer(0).produce(target, batch, Acks::All, PATIENCE).await?.unwrap().first_offset)
}

async fn produce(engine: &Arc<Engine>, log: LogId, number: u32, bytes: usize) -> Result<Offset> {
    produce_to(engine, target(log), batch(number, bytes)).await
}

async fn begin(engine: &Arc<Engine>) -> Transaction {
    engine.writer(0).begin(0, PATIENCE).await.unwrap()
}

/// Sends a row, and waits until it is published.
async fn send(txn: &mut Transaction, log: LogId, number: u32, bytes: usize) -> Result<Offset> {
    txn.send(target(log), batch(number, bytes), number);
    txn.flush().await.map(|()| txn.take_placed()[&number].first_offset)
}

async fn view(engine: &Arc<Engine>, log: LogId) -> Result<View> {
    Ok(engine.snapshot(&[log], READER).await?.views.remove(0))
}

/// The offset and number of each visible row among `offsets`, checked to be whole.
async fn rows_among(view: &View, mut offsets: std::ops::Range<Offset>) -> Result<Vec<(Offset, u32)>> {
    let mut rows = Vec::new();
    while !offsets.is_empty() {
        let fetched = view.fetch(offsets.clone(), 3000).await?;
        for Row { offset, record, .. } in fetched.batches.iter().flat_map(|batch| batch.rows()) {
            assert_eq!(record.row[4..], record.row[..record.row.len() - 4]);
            rows.push((offset, u32::from_be_bytes(record.row[..4].try_into().unwrap())));
        }
        offsets.start = fetched.next;
    }
    Ok(rows)
}

async fn rows(view: &View) -> Result<Vec<(Offset, u32)>> {
    rows_among(view, view.start_offset..view.end_offset).await
}

async fn numbers(engine: &Arc<Engine>, log: LogId) -> Result<Vec<u32>> {
    Ok(rows(&view(engine, log).await?).await?.into_iter().map(|(_, number)| number).collect())
}

fn files_of(disk: &SimDisk, log: LogId) -> Vec<PathBuf> {
    let directory = directory().join(format!("logs/{log}"));
    disk.files().into_iter().map(|(path, _)| path).filter(|path| path.starts_with(&directory)).collect()
}
