//! Replicas that move: to new brokers, off drained ones, and with a topic's `replicas`.

use std::cell::Cell;

use futures::future::join;
use millrace_engine::controller::Order;
use millrace_engine::table::Mode;

use super::*;
use crate::keyed::{change, compacted, from_index, lock};

/// Each of the rows is 1 kB.
const ROWS: u32 = 200;

async fn order(world: &World, order: Order) -> Result<()> {
    world.engine(2).order_moves(order, PATIENCE).await
}

/// Node 4 is in node 1's zone, and takes over from it.
async fn drain(world: &World, node: NodeId, rate: Option<u64>) {
    order(world, Order::Drain { node, rate }).await.unwrap();
}

async fn until_moved(world: &World) {
    world.until("the end of the moves", async || world.metadata().moves().next().is_none()).await;
}

async fn until_removed(world: &World, node: NodeId, log: LogId) {
    world.until("the removal of the files", async || files_of(&world.disk(node), log).is_empty()).await;
}

/// A partition that node 1 leads, and a broker that has no replica.
async fn filled(world: &World, config: TopicConfig) -> LogId {
    world.start(&[1, 2, 3]).await;
    let log = log(create(&world.engine(1), "t", config).await.unwrap(), 0);
    for number in 0..ROWS {
        produce(&world.engine(2), log, number, 1000).await.unwrap();
    }
    world.start(&[4]).await;
    world.until_whole().await;
    assert_eq!(world.partition(log).leader, Some(1));
    log
}

async fn resize(engine: &Arc<Engine>, topic: TopicId, replicas: u32) -> Result<()> {
    let resized = |topic: &mut Topic| topic.config.replication = replicated(1, replicas).replication;
    engine.change_topics(vec![alteration(&engine.metadata().topics[&topic], resized)], PATIENCE).await
}

/// Writes 1 kB every 10 ms while `work` runs. Returns the number after the last, and the longest that one took.
async fn writing(world: &World, log: LogId, first: u32, work: impl Future<Output = ()>) -> (u32, Micros) {
    let (is_over, engine) = (Cell::new(false), world.engine(2));
    let write = async {
        let (mut next, mut longest) = (first, 0);
        while !is_over.get() {
            let began = world.executor.now();
            produce(&engine, log, next, 1000).await.unwrap();
            (next, longest) = (next + 1, longest.max(world.executor.now() - began));
            world.sleep(10 * MILLISECOND).await;
        }
        (next, longest)
    };
    let work = async {
        work.await;
        is_over.set(true);
    };
    join(write, work).await.0
}

#[test]
fn a_copy_takes_as_long_as_its_rate_says_and_shows_its_progress() {
    simulate(0, 3, async |world| {
        let log = filled(&world, replicated(1, 3)).await;
        let began = world.executor.now();
        drain(&world, 1, Some(20_000)).await;
        world.sleep(5 * SECOND).await;
        let arrival = world.engine(3).arrivals().await[&4][&log].clone();
        assert!((40..60).contains(&(100 * arrival.copied_bytes / arrival.total_bytes)), "{arrival:?}");
        assert_eq!(world.partition(log).in_sync, [1, 2, 3]);
        until_moved(&world).await;
        let (took, due) = (world.executor.now() - began, arrival.total_bytes as Micros * SECOND / 20_000);
        assert!((due..due + SECOND).contains(&took), "it took {took}, and not {due}");
        assert_eq!(world.partition(log).replicas, [4, 2, 3]);
        until_removed(&world, 1, log).await;
        assert_eq!(numbers(&world.engine(4), log).await.unwrap(), Vec::from_iter(0..ROWS));
    });
}

#[test]
fn a_new_rate_holds_for_the_copy_under_way() {
    simulate(0, 3, async |world| {
        filled(&world, replicated(1, 3)).await;
        drain(&world, 1, Some(1)).await;
        world.sleep(10 * SECOND).await;
        assert_eq!(world.metadata().moves().count(), 1);
        drain(&world, 1, None).await;
        world.sleep(SECOND).await;
        assert_eq!(world.metadata().moves().count(), 0);
    });
}

#[test]
fn a_copy_that_would_fill_the_disk_waits_and_says_why() {
    simulate(0, 3, async |world| {
        let log = filled(&world, replicated(1, 3)).await;
        world.disk(4).set_free_bytes(Some(2 << 20));
        drain(&world, 1, None).await;
        world.sleep(2 * SECOND).await;
        let failure = world.engine(3).arrivals().await[&4][&log].failure.clone().unwrap();
        assert!(failure.starts_with("node 4: the disk is full"), "{failure}");
        assert!(world.engine(4).check_space().is_ok() && files_of(&world.disk(4), log).is_empty());
        world.disk(4).set_free_bytes(None);
        until_moved(&world).await;
    });
}

#[test]
fn writes_far_above_the_rate_are_not_slowed_and_the_move_still_ends() {
    for retention_bytes in [None, Some(100_000)] {
        simulate(0, 3, async |world| {
            let log = filled(&world, TopicConfig { retention_bytes, ..replicated(1, 3) }).await;
            let (began, leader) = (world.executor.now(), world.engine(1));
            let work = async {
                drain(&world, 1, Some(10_000)).await;
                let is_moved = async || leader.upkeep().await.is_ok() && world.metadata().moves().next().is_none();
                world.until("the end of the move", is_moved).await;
            };
            let (end, longest) = writing(&world, log, ROWS, work).await;
            let took = world.executor.now() - began;
            assert!(took < 25 * SECOND && longest < 500 * MILLISECOND, "it took {took}, and a write {longest}");
            assert!(i64::from(end - ROWS) * 1000 * SECOND / took > 30_000, "only {end} rows were written");
            let kept = numbers(&world.engine(4), log).await.unwrap();
            assert_eq!(kept, Vec::from_iter(retention_bytes.map_or(0, |_| kept[0])..end));
        });
    }
}

#[test]
fn a_move_outlives_a_power_cut_of_any_party_at_any_step() {
    let parties: [&[NodeId]; 5] = [&[1], &[2], &[3], &[4], &[1, 2, 3, 4]];
    // The copy takes a second, and the old files go half a second after the move.
    for (seed, (struck, step)) in (0..).zip(parties.into_iter().flat_map(|it| (0..14).map(move |step| (it, step)))) {
        simulate(seed, 3, async |world| {
            let log = filled(&world, replicated(1, 3)).await;
            drain(&world, 1, Some(220_000)).await;
            world.sleep(step * 150 * MILLISECOND).await;
            struck.iter().for_each(|node| world.cut_power(*node));
            world.sleep(world.executor.some_time(4 * SECOND)).await;
            world.start(struck).await;
            produce(&world.engine(2), log, ROWS, 1000).await.unwrap();
            until_moved(&world).await;
            until_removed(&world, 1, log).await;
            let view = view(&world.engine(4), log).await.unwrap();
            assert!((0..=u64::from(ROWS)).all(|offset| view.read(offset..offset + 1, 1).is_ok()), "seed {seed}");
            assert_eq!(numbers(&world.engine(4), log).await.unwrap(), Vec::from_iter(0..=ROWS), "seed {seed}");
        });
    }
}

#[test]
fn the_old_replica_serves_a_reader_that_began_before_and_goes_after_it() {
    simulate(0, 3, async |world| {
        let log = filled(&world, TopicConfig { retention_bytes: Some(8000), ..replicated(1, 1) }).await;
        let early = view(&world.engine(3), log).await.unwrap();
        world.engine(1).upkeep().await.unwrap();
        drain(&world, 1, None).await;
        until_moved(&world).await;
        let late = view(&world.engine(3), log).await.unwrap();
        assert!(late.start_offset > 0);
        world.sleep(10 * SECOND).await;
        assert_eq!(rows(&early).await.unwrap().len(), ROWS as usize);
        drop(early);
        until_removed(&world, 1, log).await;
        assert_eq!(rows(&late).await.unwrap().last().unwrap().1, ROWS - 1);
    });
}

#[test]
fn a_replica_that_comes_back_keeps_nothing_of_its_old_files() {
    for is_down_meanwhile in [false, true] {
        simulate(0, 3, async |world| {
            let log = filled(&world, replicated(1, 3)).await;
            let _keeps_the_files = view(&world.engine(3), log).await.unwrap();
            if is_down_meanwhile {
                world.stop(1).await.unwrap();
            }
            drain(&world, 1, None).await;
            until_moved(&world).await;
            world.disk(1).flip_bit(
                &files_of(&world.disk(1), log).into_iter().find(|it| it.extension().unwrap() == "log").unwrap(),
                8000,
            );
            produce(&world.engine(2), log, ROWS, 1000).await.unwrap();
            order(&world, Order::Resume(1)).await.unwrap();
            drain(&world, 4, None).await;
            if is_down_meanwhile {
                world.start(&[1]).await;
            }
            until_moved(&world).await;
            assert_eq!(world.partition(log).replicas, [1, 2, 3]);
            let view = view(&world.engine(1), log).await.unwrap();
            assert!((0..=u64::from(ROWS)).all(|offset| view.read(offset..offset + 1, 1).is_ok()));
        });
    }
}

#[test]
fn writes_go_on_once_each_while_replicas_are_raised_and_lowered() {
    for controllers in [1, 3] {
        simulate(0, controllers, async |world| {
            let log = filled(&world, replicated(1, 1)).await;
            let work = async {
                for replicas in [3, 4, 2, 1] {
                    resize(&world.engine(1), log.topic, replicas).await.unwrap();
                    until_moved(&world).await;
                    assert_eq!(world.partition(log).in_sync.len(), replicas as usize);
                }
                drain(&world, 1, None).await;
                until_moved(&world).await;
            };
            let (end, longest) = writing(&world, log, ROWS, work).await;
            assert!(longest < 500 * MILLISECOND, "a write took {longest}");
            assert_eq!(numbers(&world.engine(3), log).await.unwrap(), Vec::from_iter(0..end));
            assert!(matches!(resize(&world.engine(1), log.topic, 4).await, Err(Error::Refused(_))));
        });
    }
}

#[test]
fn a_raised_min_in_sync_waits_for_the_new_replicas_and_then_holds() {
    simulate(0, 3, async |world| {
        let log = filled(&world, replicated(1, 1)).await;
        world.kill(4);
        world.start(&[5]).await;
        world.kill(5);
        resize(&world.engine(1), log.topic, 5).await.unwrap();
        produce(&world.engine(1), log, ROWS, 1000).await.unwrap();
        world.until("two arrivals", async || world.partition(log).in_sync == [1, 2, 3]).await;
        world.kill(3);
        world.sleep(3 * SECOND).await;
        let error = produce(&world.engine(1), log, 0, 1000).await.unwrap_err();
        assert!(error.to_string().contains("min_in_sync is 3"), "{error}");
    });
}

#[test]
fn a_table_keeps_its_locks_when_a_follower_moves_and_loses_them_cleanly_with_its_leader() {
    simulate(0, 3, async |world| {
        world.start(&[1, 2, 3]).await;
        let log = log(create(&world.engine(1), "t", compacted(1, SECOND)).await.unwrap(), 0);
        for value in 0..100 {
            produce_to(&world.engine(1), target(log), change(value % 10, Some(value.into()))).await.unwrap();
        }
        world.engine(1).close_segments(&[log], PATIENCE).await.unwrap();
        world.engine(1).compact(log, world.partition(log).epoch, true).await.unwrap();
        world.start(&[4, 5]).await;
        for (drained, key) in [(2, 0), (1, 1)] {
            let mut txn = begin(&world.engine(3)).await;
            lock(&mut txn, log, key, Mode::Update, 0).await.unwrap();
            txn.send(target(log), change(key, Some(-1)), 0);
            txn.flush().await.unwrap();
            drain(&world, drained, None).await;
            until_moved(&world).await;
            match txn.commit().await {
                Ok(_) => assert_eq!(drained, 2),
                Err(error) => assert!(drained == 1 && matches!(error, Error::LocksLost(_)), "{error}"),
            }
        }
        assert_eq!(world.partition(log).leader, Some(4));
        let table = from_index(&view(&world.engine(4), log).await.unwrap(), None).await.unwrap();
        assert_eq!(Vec::from_iter(table.into_values()), [-1, 91, 92, 93, 94, 95, 96, 97, 98, 99]);
    });
}

#[test]
fn a_node_is_dropped_only_once_it_is_empty_and_never_comes_back() {
    for is_dead in [false, true] {
        simulate(0, 3, async |world| {
            let log = filled(&world, replicated(1, 3)).await;
            let refusal = async |what| order(&world, what).await.unwrap_err().to_string();
            drain(&world, 1, None).await;
            until_moved(&world).await;
            assert!(world.partition(LogId::DECISIONS).replicas.contains(&1));
            assert!(refusal(Order::Drop(1)).await.contains("is a controller"));
            assert!(refusal(Order::Drop(4)).await.contains("holds replicas"));
            assert!(refusal(Order::Drain { node: 4, rate: None }).await.contains("\"t\" has 3 replicas"));
            order(&world, Order::Resume(1)).await.unwrap();
            let (broker, mut open) = (world.engine(4), begin(&world.engine(4)).await);
            send(&mut open, log, 7, 40).await.unwrap();
            if is_dead {
                world.kill(4);
            }
            drain(&world, 4, None).await;
            until_moved(&world).await;
            order(&world, Order::Drop(4)).await.unwrap();
            if !is_dead {
                assert!(broker.given_up().await.to_string().contains("was dropped"));
                assert!(open.commit().await.is_err());
            }
            for disk in [world.disk(4), SimDisk::default()] {
                world.replace_disk(4, disk);
                let error = world::join(&world.open(4).unwrap().engine).await.unwrap_err();
                assert!(error.to_string().contains("was dropped"), "{error}");
            }
            produce(&world.engine(2), log, ROWS, 1000).await.unwrap();
            assert!(!world.metadata().nodes.contains_key(&4));
            assert_eq!(numbers(&world.engine(1), log).await.unwrap(), Vec::from_iter(0..=ROWS));
        });
    }
}

#[test]
fn an_empty_new_replica_is_not_elected_over_one_that_may_come_back() {
    simulate(0, 3, async |world| {
        let replication = Replication { unclean_election: true, ..Replication::of(1) };
        let log = filled(&world, TopicConfig { replication, ..TopicConfig::default() }).await;
        world.kill(1);
        let raised = |topic: &mut Topic| topic.config.replication.replicas = 2;
        let change = alteration(&world.metadata().topics[&log.topic], raised);
        world.engine(2).change_topics(vec![change], PATIENCE).await.unwrap();
        world.sleep(20 * SECOND).await;
        assert_eq!(world.partition(log).leader, None);
        // Draining a dead node gives its rows up.
        drain(&world, 1, None).await;
        until_moved(&world).await;
        assert_eq!(produce(&world.engine(2), log, 0, 40).await.unwrap(), 0);
    });
}
