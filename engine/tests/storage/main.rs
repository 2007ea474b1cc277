//! The engine on a simulated disk.

mod damage;
mod logs;
mod power_cuts;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use millrace_engine::controller::{Change, Topic, TopicConfig};
use millrace_engine::disk::SimDisk;
use millrace_engine::log::{BatchBuilder, Compression, Draft, Record, View};
use millrace_engine::txn::{Acks, Target, Transaction};
use millrace_engine::{Clock, Engine, LogId, Micros, Offset, Options, Result, TopicId};

const SEGMENT_BYTES: u64 = 4096;
/// Large enough to skip the journal.
const LARGE: usize = 70_000;

#[derive(Default)]
struct TestClock {
    wall: AtomicI64,
    steady: AtomicI64,
}

impl TestClock {
    fn advance(&self, micros: Micros) {
        self.wall.fetch_add(micros, Ordering::Relaxed);
        self.steady.fetch_add(micros, Ordering::Relaxed);
    }
}

impl Clock for TestClock {
    fn wall(&self) -> Micros {
        self.wall.load(Ordering::Relaxed)
    }

    fn steady(&self) -> Micros {
        self.steady.load(Ordering::Relaxed)
    }
}

fn directory() -> &'static Path {
    Path::new("/data")
}

async fn open_with(disk: &SimDisk, clock: Arc<TestClock>) -> Result<Arc<Engine>> {
    Engine::open(Options { disk: Arc::new(disk.clone()), clock, directory: directory().into(), node_id: 1 }).await
}

async fn open(disk: &SimDisk) -> Result<Arc<Engine>> {
    open_with(disk, Arc::default()).await
}

fn creation(id: TopicId, name: &str, config: TopicConfig) -> Change {
    let topic = Topic { id, name: name.into(), version: 1, config, truncated: Vec::new(), schema: Default::default() };
    Change { id, expected: None, topic: Some(Arc::new(topic)) }
}

async fn create(engine: &Arc<Engine>, name: &str, config: TopicConfig) -> Result<TopicId> {
    let reservation = engine.reserve_topic().await?;
    engine.change_topics(vec![creation(reservation.id, name, config)]).await.map(|()| reservation.id)
}

async fn drop_topic(engine: &Engine, id: TopicId) -> Result<()> {
    engine.change_topics(vec![Change { id, expected: Some(1), topic: None }]).await
}

fn log(topic: TopicId, partition: u32) -> LogId {
    LogId { topic, partition }
}

fn target(log: LogId) -> Target {
    Target { log, segment_bytes: SEGMENT_BYTES, fsync: true }
}

/// One row: a number, repeated to fill `bytes`.
fn batch(number: u32, bytes: usize) -> Draft {
    let mut batch = BatchBuilder::with_capacity(0);
    batch.push(Record { row: &number.to_be_bytes().repeat(bytes / 4), ..Record::default() });
    batch.finish(Compression::None, 0)
}

async fn produce(engine: &Engine, log: LogId, number: u32, bytes: usize) -> Result<Offset> {
    Ok(engine.produce(target(log), batch(number, bytes), Acks::All).await?.first_offset)
}

async fn send(txn: &mut Transaction, log: LogId, number: u32, bytes: usize) -> Result<Offset> {
    txn.make_room(log).await?;
    Ok(txn.send(target(log), batch(number, bytes), number)?.first_offset)
}

async fn view(engine: &Engine, log: LogId) -> View {
    engine.snapshot(&[log], None).await.unwrap().views.remove(0)
}

/// The offset and number of each visible row, checked to be whole.
fn rows(view: &View) -> Result<Vec<(Offset, u32)>> {
    let (mut rows, mut next) = (Vec::new(), view.start_offset);
    while next < view.state.end_offset {
        let fetched = view.read(next..view.state.end_offset, 1000)?;
        for (offset, record) in fetched.batches.iter().flat_map(|batch| batch.records()) {
            assert_eq!(record.row, record.row[..4].repeat(record.row.len() / 4));
            rows.push((offset, u32::from_be_bytes(record.row[..4].try_into().unwrap())));
        }
        next = fetched.next;
    }
    Ok(rows)
}

async fn numbers(engine: &Engine, log: LogId) -> Result<Vec<u32>> {
    Ok(rows(&view(engine, log).await)?.into_iter().map(|(_, number)| number).collect())
}

fn files_of(disk: &SimDisk, log: LogId) -> Vec<PathBuf> {
    disk.files()
        .into_iter()
        .map(|(path, _)| path)
        .filter(|path| path.starts_with(directory().join(format!("logs/{log}"))))
        .collect()
}
