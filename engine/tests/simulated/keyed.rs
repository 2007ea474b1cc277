//! Tables at the engine's level: a row is a number under a one-byte key.

use std::collections::BTreeMap;

use bytes::Bytes;
use millrace_engine::controller::Cleanup;
use millrace_engine::table::Mode;
use millrace_engine::txn::{LockRequest, Patience};

use super::*;

pub type Table = BTreeMap<u8, i64>;

pub fn compacted(partitions: u32, tombstone_retention: Micros) -> TopicConfig {
    TopicConfig {
        cleanup: Cleanup::Compact,
        tombstone_retention,
        segment_bytes: SEGMENT_BYTES,
        ..replicated(partitions, 3)
    }
}

/// No value makes a tombstone.
pub fn change(key: u8, value: Option<i64>) -> Entry {
    let (mut batch, row) =
        (BatchBuilder::with_capacity(0), [&value.unwrap_or(0).to_be_bytes()[..], &[key; 150]].concat());
    batch.push(Record { key: Some(&[key]), headers: None, is_tombstone: value.is_none(), row: &row });
    batch.finish(Compression::None, 0)
}

fn parse(row: Row<'_>) -> (u8, i64) {
    (row.record.row[8], i64::from_be_bytes(*row.record.row.first_chunk().unwrap()))
}

pub async fn lock(txn: &mut Transaction, log: LogId, key: u8, mode: Mode, number: u32) -> Result<Option<i64>> {
    let request = LockRequest {
        log,
        mode,
        patience: Patience::Wait(20 * SECOND),
        number,
        start_offset: 0,
        rows_since: Micros::MIN,
    };
    Ok(txn.lock(request, &[Bytes::from(vec![key])]).await?[0].row.as_ref().map(|row| parse(row.row()).1))
}

pub async fn from_index(view: &View, keys: Option<&[Bytes]>) -> Result<Table> {
    let (mut newest, mut table) = (view.clone().newest(keys, Micros::MIN), Table::new());
    while let Some(page) = newest.next().await? {
        page.iter().map(|row| parse(row.row())).for_each(|(key, value)| assert_eq!(table.insert(key, value), None));
    }
    Ok(table)
}

/// Each change with its offset.
pub async fn changes(view: &View) -> Result<Vec<(Offset, u8, Option<i64>)>> {
    let (mut next, mut changes) = (view.start_offset, Vec::new());
    while next < view.end_offset {
        let fetched = view.fetch(next..view.end_offset, 3000).await?;
        let rows = fetched
            .batches
            .iter()
            .flat_map(|batch| batch.rows())
            .filter(|row| (next..fetched.next).contains(&row.offset));
        changes.extend(rows.map(|row| (row.offset, parse(row).0, (!row.record.is_tombstone).then(|| parse(row).1))));
        next = fetched.next;
    }
    assert!(changes.is_sorted_by(|a, b| a.0 < b.0));
    Ok(changes)
}

pub async fn from_log(view: &View) -> Result<Table> {
    let last: BTreeMap<_, _> = changes(view).await?.into_iter().map(|(_, key, value)| (key, value)).collect();
    Ok(last.into_iter().filter_map(|(key, value)| Some((key, value?))).collect())
}

/// Three nodes, and a table that node 1 leads, with keys 0 to 9 at their own value.
async fn filled(world: &World) -> LogId {
    world.start(&[1, 2, 3]).await;
    let log = log(create(&world.engine(1), "t", compacted(1, 0)).await.unwrap(), 0);
    for key in 0..10 {
        produce_to(&world.engine(1), target(log), change(key, Some(key.into()))).await.unwrap();
    }
    world.until_whole().await;
    log
}

async fn compact(world: &World, log: LogId) {
    let (partition, engine) = (world.partition(log), world.engine(world.partition(log).leader.unwrap()));
    engine.close_segments(&[log], PATIENCE).await.unwrap();
    engine.compact(log, partition.epoch, true).await.unwrap();
    engine.upkeep().await.unwrap();
}

#[test]
fn a_follower_that_missed_a_tombstone_does_not_bring_its_key_back_when_it_leads() {
    for is_clean in [false, true] {
        simulate(0, 3, async |world| {
            let log = filled(&world).await;
            let away = world.partition(log).replicas[1];
            // A paused follower keeps its index, and one that was stopped starts from its files.
            if is_clean {
                world.stop(away).await.unwrap()
            } else {
                world.running(away).unwrap().process.pause()
            }
            for key in 0..9 {
                produce_to(&world.engine(1), target(log), change(key, None)).await.unwrap();
            }
            world.sleep(SECOND).await;
            compact(&world, log).await;
            assert_eq!(changes(&view(&world.engine(1), log).await.unwrap()).await.unwrap(), [(9, 9, Some(9))]);
            if is_clean {
                world.start(&[away]).await
            } else {
                world.running(away).unwrap().process.resume()
            }
            world.until_whole().await;
            world.kill(1);
            world.until("an election", async || world.partition(log).leader == Some(away)).await;
            let view = view(&world.engine(away), log).await.unwrap();
            assert_eq!(from_index(&view, None).await.unwrap(), Table::from([(9, 9)]));
            assert_eq!(changes(&view).await.unwrap(), [(9, 9, Some(9))]);
            assert_eq!(lock(&mut begin(&world.engine(away)).await, log, 0, Mode::Upsert, 0).await.unwrap(), None);
        });
    }
}

#[test]
fn compaction_waits_for_a_reader_on_another_node_and_then_frees_the_files() {
    simulate(0, 3, async |world| {
        let log = filled(&world).await;
        let old = view(&world.engine(3), log).await.unwrap();
        for round in 0..100 {
            produce_to(&world.engine(1), target(log), change(round % 10, Some(-1))).await.unwrap();
        }
        compact(&world, log).await;
        world.sleep(10 * SECOND).await;
        assert_eq!(from_index(&old, None).await.unwrap(), Table::from_iter((0..10).map(|key| (key, key.into()))));
        drop(old);
        compact(&world, log).await;
        let kept = changes(&view(&world.engine(3), log).await.unwrap()).await.unwrap();
        assert_eq!(kept, Vec::from_iter((0..10).map(|key| (100 + u64::from(key), key, Some(-1)))));
        assert_eq!(files_of(&world.disk(1), log).len(), 1);
    });
}

#[test]
fn an_aborted_row_stays_out_of_the_index_after_the_log_has_forgotten_it() {
    simulate(0, 3, async |world| {
        let log = filled(&world).await;
        let mut txn = begin(&world.engine(2)).await;
        txn.send(target(log), change(3, Some(-1)), 0);
        txn.flush().await.unwrap();
        drop(txn);
        for round in 0..3 {
            world.sleep(SECOND).await;
            produce_to(&world.engine(1), target(log), change(20, Some(round))).await.unwrap();
            compact(&world, log).await;
            for node in 1..=3 {
                assert_eq!(from_index(&view(&world.engine(node), log).await.unwrap(), None).await.unwrap()[&3], 3);
            }
        }
    });
}

#[test]
fn a_transaction_that_only_held_a_lock_at_a_lost_leader_cannot_commit() {
    simulate(0, 3, async |world| {
        let table = filled(&world).await;
        let other = log(create(&world.engine(2), "other", replicated(1, 3)).await.unwrap(), 0);
        let mut txn = begin(&world.engine(2)).await;
        assert_eq!(lock(&mut txn, table, 4, Mode::Hold, 0).await.unwrap(), Some(4));
        send(&mut txn, other, 1, 8).await.unwrap();
        world.kill(1);
        assert_eq!(lock(&mut begin(&world.engine(3)).await, table, 4, Mode::Update, 0).await.unwrap(), Some(4));
        assert!(matches!(txn.commit().await, Err(Error::LocksLost(_))));
        assert_eq!(numbers(&world.engine(3), other).await.unwrap(), [0; 0]);
    });
}

#[test]
fn a_compaction_with_no_room_for_its_rows_writes_none() {
    simulate(0, 1, async |world| {
        let (disk, config) = (SimDisk::default(), TopicConfig { replication: Replication::of(1), ..compacted(1, 0) });
        let engine = open(&world, &disk).await.unwrap();
        let log = log(create(&engine, "t", config).await.unwrap(), 0);
        for key in 0..=255 {
            produce_to(&engine, target(log), change(key, Some(1))).await.unwrap();
        }
        engine.close_segments(&[log], PATIENCE).await.unwrap();
        let (before, epoch) = (view(&engine, log).await.unwrap().state.next_position, world.partition(log).epoch);
        disk.set_free_bytes(Some(20_000));
        assert!(matches!(engine.compact(log, epoch, true).await, Err(Error::DiskFull { .. })));
        assert_eq!(view(&engine, log).await.unwrap().state.next_position, before);
        assert_eq!(from_index(&view(&engine, log).await.unwrap(), None).await.unwrap().len(), 256);
    });
}

#[test]
fn the_locks_of_a_node_that_dies_are_freed() {
    simulate(0, 3, async |world| {
        let log = filled(&world).await;
        let mut txn = begin(&world.engine(3)).await;
        lock(&mut txn, log, 4, Mode::Update, 0).await.unwrap();
        world.kill(3);
        assert_eq!(lock(&mut begin(&world.engine(2)).await, log, 4, Mode::Update, 0).await.unwrap(), Some(4));
    });
}

#[test]
fn a_deadlock_among_three_nodes_has_one_loser() {
    simulate(0, 3, async |world| {
        let (log, mut txns) = (filled(&world).await, Vec::new());
        for key in 0..3 {
            let mut txn = begin(&world.engine(u32::from(key) + 1)).await;
            lock(&mut txn, log, key, Mode::Update, 0).await.unwrap();
            txns.push(async move { lock(&mut txn, log, (key + 1) % 3, Mode::Update, 0).await });
        }
        let results = futures::future::join_all(txns).await;
        assert_eq!(results.iter().filter(|result| result.is_ok()).count(), 2);
        assert!(results.iter().any(|result| matches!(result, Err(Error::Deadlock))));
    });
}
