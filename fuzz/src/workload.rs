//! A little of everything that the engine does, from which come the seeds of its files and of its messages.

use std::sync::Arc;

use bytes::Bytes;
use millrace_engine::controller::{Change, Cleanup, Replication, Topic, TopicConfig};
use millrace_engine::group::Subscription;
use millrace_engine::log::{BatchBuilder, Compression, Entry, HistoryFile, Record};
use millrace_engine::read::Reader;
use millrace_engine::table::Mode;
use millrace_engine::txn::{Acks, LockRequest, Patience, Target};
use millrace_engine::{Engine, LogId, Micros, Result, SECOND, TopicId};

const STREAM: TopicId = TopicId(1);
const TABLE: TopicId = TopicId(2);
const PATIENCE: Micros = 2 * SECOND;

fn logs(engine: &Engine, topic: TopicId) -> Vec<LogId> {
    let partitions = engine.metadata().topics.get(&topic).map_or(0, |topic| topic.config.partitions);
    (0..partitions.min(2)).map(|partition| LogId { topic, partition }).collect()
}

fn target(log: LogId) -> Target {
    Target { log, segment_bytes: 1 << 20, fsync: true, constraints: 0 }
}

fn batch(compression: Compression, row: &[u8]) -> Entry {
    let mut batch = BatchBuilder::with_capacity(0);
    batch.push(Record { key: Some(b"a"), headers: Some(b"h"), is_tombstone: false, row });
    batch.push(Record { key: Some(b"b"), headers: None, is_tombstone: true, row: b"" });
    batch.finish(compression, 1)
}

/// A stream and a table, each with a partition for every node, and a replica of it on every node.
pub async fn create(engine: &Arc<Engine>, nodes: u32) -> Result<()> {
    for (name, cleanup) in [("stream", Cleanup::Delete), ("table", Cleanup::Compact)] {
        let config =
            TopicConfig { partitions: nodes, replication: Replication::of(nodes), cleanup, ..TopicConfig::default() };
        let reservation = engine.reserve_topic(config.clone(), PATIENCE).await?;
        let topic = Topic { id: reservation.id, name: name.into(), version: 1, config, ..Topic::default() };
        engine
            .change_topics(vec![Change { id: topic.id, expected: None, topic: Some(topic.into()) }], PATIENCE)
            .await?;
    }
    Ok(())
}

pub async fn produce(engine: &Arc<Engine>, compression: Compression, row_bytes: usize) -> Result<()> {
    for log in logs(engine, STREAM) {
        engine.writer(0).produce(target(log), batch(compression, &vec![7; row_bytes]), Acks::All, PATIENCE).await?;
    }
    Ok(())
}

/// Locks and writes, with a batch undone and a change to the metadata.
pub async fn transact(engine: &Arc<Engine>) -> Result<()> {
    let mut txn = engine.writer(0).begin(0, PATIENCE).await?;
    for log in logs(engine, TABLE) {
        let (mode, patience) = (Mode::Upsert, Patience::Wait(PATIENCE));
        let request = LockRequest { log, mode, patience, number: 0, start_offset: 0, rows_since: Micros::MIN };
        txn.lock(request, &[Bytes::from("a"), Bytes::from("b")]).await?;
    }
    for (number, log) in (1..).zip([logs(engine, STREAM), logs(engine, TABLE)].concat()) {
        txn.send(target(log), batch(Compression::None, b"row"), number);
    }
    txn.flush().await?;
    txn.undo(1..2);
    if let Some(old) = engine.metadata().topics.get(&STREAM) {
        let topic = Topic { version: old.version.wrapping_add(1), ..Topic::clone(old) };
        txn.prepare(vec![Change { id: STREAM, expected: Some(old.version), topic: Some(topic.into()) }]).await?;
    }
    txn.commit().await.map(drop)
}

/// Closes the segments, compacts the table, and gives the stream's first rows a history file.
pub async fn tidy(engine: &Arc<Engine>) -> Result<()> {
    engine.close_segments(&[logs(engine, STREAM), logs(engine, TABLE)].concat(), PATIENCE).await?;
    for led in engine.led() {
        if led.is_keyed {
            engine.compact(led.log, led.epoch, true).await?;
        } else if led.state.history.is_empty() {
            let file = HistoryFile { name: "file".into(), offsets: 0..2, rows: 2, ..HistoryFile::default() };
            engine.publish_history(led.log, led.epoch, 2, Some(file)).await?;
        }
    }
    engine.upkeep().await.map(drop)
}

pub async fn join_group(engine: &Arc<Engine>) -> Result<()> {
    let (session_timeout, max_poll_interval) = (Some(SECOND), SECOND);
    let subscription =
        Subscription { group: TABLE, topic: STREAM, name: "m".into(), session_timeout, max_poll_interval };
    let _member = engine.join_group(subscription, PATIENCE).await?;
    engine.owners(TABLE, PATIENCE).await.map(drop)
}

/// Reads every log by offset and by time, and the table by key.
pub async fn read(engine: &Arc<Engine>) -> Result<()> {
    let logs = [logs(engine, STREAM), logs(engine, TABLE)].concat();
    for view in engine.snapshot(&logs, Reader { own: None, patience: PATIENCE }).await?.views {
        let mut next = view.start_offset.max(view.state.local_offset());
        while next < view.end_offset {
            let fetched = view.fetch(next..view.end_offset, 500).await?;
            assert!(fetched.next > next, "a read goes on");
            fetched.batches.iter().flat_map(|batch| batch.rows()).for_each(drop);
            next = fetched.next;
        }
        view.offset_of_last(3);
        view.local_offset_at(view.state.last_timestamp).await?;
        for keys in [None, Some(&[Bytes::from("a")][..])].into_iter().filter(|_| view.id().topic == TABLE) {
            let mut newest = view.clone().newest(keys, Micros::MIN);
            while newest.next().await?.is_some() {}
        }
    }
    Ok(())
}
