//! Leaders that die, are cut off, or come back with less than they had.

use futures::future::join;
use millrace_engine::controller::Doubt;
use millrace_engine::disk::Disk;

use super::*;
use crate::world::Weather;

/// Three nodes, and a partition with rows 0 to 9 that node 1 leads.
async fn filled(world: &World, config: TopicConfig) -> LogId {
    world.start(&[1, 2, 3]).await;
    let (fsync, log) = (config.fsync, log(create(&world.engine(1), "t", config).await.unwrap(), 0));
    for number in 0..10 {
        produce_to(&world.engine(2), Target { fsync, ..target(log) }, batch(number, 1000)).await.unwrap();
    }
    world.until_whole().await;
    assert_eq!(world.partition(log).leader, Some(1));
    log
}

async fn expect(world: &World, log: LogId, expected: impl IntoIterator<Item = u32> + Clone) {
    for node in world.nodes().into_iter().filter(|node| world.running(*node).is_some()) {
        assert_eq!(
            numbers(&world.engine(node), log).await.unwrap(),
            Vec::from_iter(expected.clone()),
            "on node {node}"
        );
    }
}

#[test]
fn acknowledged_rows_survive_a_power_cut_on_every_node_at_once() {
    for seed in 0..8 {
        simulate(seed, 3, async |world| {
            let log = filled(&world, replicated(1, 3)).await;
            produce(&world.engine(3), log, 10, 40).await.unwrap();
            (1..=3).for_each(|node| world.replace_disk(node, world.disk(node).reboot(0)));
            // Any two will do.
            world.start(&[2, 3]).await;
            expect(&world, log, 0..=10).await;
        });
    }
}

#[test]
fn a_damaged_follower_that_is_elected_serves_nothing_wrong_and_is_rebuilt() {
    simulate(0, 3, async |world| {
        let log = filled(&world, replicated(1, 3)).await;
        let heir = world.partition(log).replicas[1];
        let first = files_of(&world.disk(heir), log).remove(0);
        world.disk(heir).flip_bit(&first, 8000);
        world.kill(1);
        world.until("an election", async || world.partition(log).leader == Some(heir)).await;
        expect(&world, log, 0..10).await;
        world.start(&[1]).await;
        world.sleep(SECOND).await;
        world.until_whole().await;
        assert!(world.disk(heir).list(&directory().join("set-aside")).is_ok_and(|kept| kept.len() == 1));
        assert_eq!(view(&world.engine(heir), log).await.unwrap().read(0..10, 1 << 20).unwrap().batches.len(), 3);
    });
}

#[test]
fn the_last_replica_in_sync_does_not_lead_when_it_comes_back_wiped() {
    simulate(0, 3, async |world| {
        let lone = Replication { min_in_sync: 1, ..Replication::of(2) };
        let log = filled(&world, TopicConfig { replication: lone, ..TopicConfig::default() }).await;
        let follower = world.partition(log).replicas[1];
        world.kill(follower);
        produce(&world.engine(1), log, 10, 40).await.unwrap();
        assert_eq!(world.partition(log).in_sync, [1]);
        world.replace_disk(1, SimDisk::default());
        world.start(&[1, follower]).await;
        let error = numbers(&world.engine(1), log).await.unwrap_err();
        assert!(error.to_string().contains("unclean_election"), "{error}");

        // The operator accepts the loss. The replica that has most leads, and says where rows went missing.
        let topic = world.metadata().topics[&log.topic].clone();
        let change = alteration(&topic, |topic| topic.config.replication.unclean_election = true);
        world.engine(1).change_topics(vec![change], PATIENCE).await.unwrap();
        assert_eq!(produce(&world.engine(1), log, 11, 40).await.unwrap(), 10);
        expect(&world, log, (0..10).chain([11])).await;
        assert_eq!(view(&world.engine(1), log).await.unwrap().state.unclean_offset, Some(10));
        let (epoch, file) = (Some(world.partition(log).epoch), vec![(0, "of the lost rows".to_owned())]);
        let leader = world.engine(world.partition(log).leader.unwrap());
        assert_eq!(leader.orphans(log, epoch, file).await.unwrap(), [""; 0]);
    });
}

#[test]
fn without_fsync_a_replica_that_comes_back_short_and_first_does_not_lead() {
    simulate(0, 3, async |world| {
        let log = filled(&world, TopicConfig { fsync: false, ..replicated(1, 3) }).await;
        world.replace_disk(1, world.disk(1).reboot(0));
        world.kill(2);
        world.kill(3);
        world.start(&[1, 2]).await;
        world.sleep(5 * SECOND).await;
        let partition = world.partition(log);
        assert!(partition.leader.is_none() && matches!(partition.doubts[&1], Doubt::Unflushed(_)), "{partition:?}");
        world.start(&[3]).await;
        expect(&world, log, 0..10).await;
        world.until_whole().await;
    });
}

#[test]
fn a_returning_leader_drops_what_only_it_had_and_a_deposed_one_serves_no_read() {
    simulate(0, 3, async |world| {
        let log = filled(&world, replicated(1, 3)).await;
        let old = world.engine(1);
        world.isolate(&[1]);
        assert!(old.writer(0).produce(target(log), batch(99, LARGE), Acks::All, 0).await.is_err());
        assert_eq!(produce(&world.engine(2), log, 10, 40).await.unwrap(), 10);
        assert!(matches!(numbers(&old, log).await, Err(Error::Unavailable(_))));
        world.heal();
        world.until("the old leader's return", async || world.partition(log).leader == Some(1)).await;
        world.replace_disk(1, world.disk(1).reboot(0));
        world.start(&[1]).await;
        expect(&world, log, 0..=10).await;
    });
}

#[test]
fn a_write_below_min_in_sync_is_refused_and_never_appears() {
    simulate(0, 3, async |world| {
        let strict = Replication { min_in_sync: 3, ..Replication::of(3) };
        let log = filled(&world, TopicConfig { replication: strict, ..TopicConfig::default() }).await;
        world.stop(3).await.unwrap();
        let error = produce(&world.engine(2), log, 99, 40).await.unwrap_err();
        assert!(matches!(&error, Error::Unavailable(why) if why.contains("min_in_sync is 3")), "{error}");
        expect(&world, log, 0..10).await;
        world.start(&[3]).await;
        assert_eq!(produce(&world.engine(2), log, 10, 40).await.unwrap(), 10);
    });
}

#[test]
fn a_follower_that_lags_leaves_the_in_sync_set_and_returns() {
    simulate(0, 3, async |world| {
        let log = filled(&world, replicated(1, 3)).await;
        world.disk(3).set_free_bytes(Some(0));
        let began = world.executor.now();
        produce(&world.engine(1), log, 10, LARGE).await.unwrap();
        assert!((2 * SECOND..3 * SECOND).contains(&(world.executor.now() - began)), "it did not wait for replica_lag");
        assert_eq!(world.partition(log).in_sync, [1, 2]);
        world.disk(3).set_free_bytes(None);
        world.until_whole().await;
    });
}

#[test]
fn lower_acks_do_not_wait_for_followers_or_for_the_leader() {
    simulate(0, 3, async |world| {
        let log = filled(&world, replicated(1, 3)).await;
        let writer = world.engine(2).writer(0);
        world.running(3).unwrap().process.pause();
        let began = world.executor.now();
        let placed = writer.produce(target(log), batch(10, 40), Acks::Leader, PATIENCE).await.unwrap();
        assert_eq!(placed.unwrap().first_offset, 10);
        assert_eq!(writer.produce(target(log), batch(11, 40), Acks::None, PATIENCE).await.unwrap(), None);
        assert!(world.executor.now() - began < 50 * MILLISECOND);
        expect_eventually(&world, log, 12).await;
    });
}

async fn expect_eventually(world: &World, log: LogId, rows: u32) {
    world.until("the rows", async || numbers(&world.engine(2), log).await.unwrap() == Vec::from_iter(0..rows)).await;
}

#[test]
fn a_commit_is_whole_or_absent_whenever_its_coordinator_or_its_node_dies() {
    for (step, victim_is_owner) in (0..60).flat_map(|step| [(step, false), (step, true)]) {
        simulate(step, 3, async |world| {
            world.start(&[1, 2, 3]).await;
            let topic = create(&world.engine(1), "t", replicated(3, 3)).await.unwrap();
            world.until_whole().await;
            let (logs, coordinator) =
                ([0, 1, 2].map(|at| log(topic, at)), world.partition(LogId::DECISIONS).leader.unwrap());
            let (owner, reader) = (coordinator % 3 + 1, world.engine((coordinator + 1) % 3 + 1));
            let (engine, (sender, outcome)) = (world.engine(owner), tokio::sync::oneshot::channel());
            engine.runtime.clone().spawn(Box::pin(async move {
                let mut txn = begin(&engine).await;
                logs.iter().for_each(|log| txn.send(target(*log), batch(7, 40), log.partition));
                drop(sender.send(txn.commit().await));
            }));
            world.sleep(step as Micros * MILLISECOND / 3).await;
            world.cut_power(if victim_is_owner { owner } else { coordinator });
            // It reads through the election, and until nothing is open.
            let count = async || {
                let views = reader.snapshot(&logs, READER).await.unwrap().views;
                let counts: Vec<u64> = views.iter().map(|view| view.count(0..view.end_offset)).collect();
                assert!(counts == [0; 3] || counts == [1; 3], "step {step}: {counts:?}");
                (counts[0], views.iter().all(|view| view.stable_offset == view.end_offset))
            };
            let (outcome, _) = join(outcome, count()).await;
            world.until("the end of the transaction", async || count().await.1).await;
            match outcome {
                Ok(outcome) => assert_eq!((outcome.is_ok(), count().await.0), (true, 1), "step {step}"),
                Err(_) => assert!(victim_is_owner),
            }
        });
    }
}

#[test]
fn late_and_repeated_messages_join_no_other_transaction_and_hold_no_reader_back() {
    for seed in 0..10 {
        simulate(seed, 3, async |world| {
            let log = filled(&world, replicated(1, 3)).await;
            *world.wires.weather.lock() = Weather { lost: 0.0, late: 0.05, repeated: 1.0 };
            let writer = world.engine(2).writer(0);
            for number in 10..30 {
                // An abort that does not wait for its batch may overtake it.
                let mut aborted = writer.begin(0, PATIENCE).await.unwrap();
                aborted.send(target(log), batch(999, 40), 0);
                drop(aborted);
                let mut txn = writer.begin(0, 4 * PATIENCE).await.unwrap();
                txn.send(target(log), batch(number, 40), 0);
                txn.commit().await.unwrap();
            }
            *world.wires.weather.lock() = Weather::default();
            world.sleep(10 * SECOND).await;
            expect(&world, log, 0..30).await;
            let view = view(&world.engine(3), log).await.unwrap();
            assert_eq!(view.stable_offset, view.end_offset);
        });
    }
}

#[test]
fn a_follower_that_was_away_while_markers_expired_leads_with_the_right_rows_and_offsets() {
    simulate(0, 3, async |world| {
        let log = filled(&world, TopicConfig { retention_bytes: Some(5000), ..replicated(1, 3) }).await;
        let (mut open, engine) = (begin(&world.engine(2)).await, world.engine(2));
        send(&mut open, log, 99, 40).await.unwrap();
        world.kill(1);
        drop(open);
        for number in 11..40 {
            produce(&engine, log, number, 1000).await.unwrap();
        }
        world.sleep(SECOND).await;
        for node in [2, 3] {
            world.engine(node).upkeep().await.unwrap();
        }
        let kept = rows(&view(&engine, log).await.unwrap()).await.unwrap();
        assert!(kept[0].0 > 20 && kept.iter().all(|(offset, number)| *offset == u64::from(*number)), "{kept:?}");
        world.start(&[1]).await;
        world.until("its return as leader", async || world.partition(log).leader == Some(1)).await;
        let view = view(&world.engine(1), log).await.unwrap();
        assert_eq!((rows(&view).await.unwrap(), view.stable_offset), (kept, 40));
        assert_eq!(produce(&engine, log, 40, 40).await.unwrap(), 40);
    });
}

#[test]
fn a_new_constraint_sees_or_refuses_every_row_from_any_node() {
    simulate(0, 3, async |world| {
        let log = filled(&world, replicated(1, 3)).await;
        let (altering, other) = (world.engine(2), world.engine(3));
        let mut early = begin(&other).await;
        send(&mut early, log, 98, 40).await.unwrap();
        let (mut txn, topic) = (begin(&altering).await, world.metadata().topics[&log.topic].clone());
        txn.prepare(vec![alteration(&topic, |topic| topic.constraints += 1)]).await.unwrap();
        let check = async {
            let views = altering.snapshot(&[log], Reader { own: Some(&txn), ..READER }).await.unwrap().views;
            world.sleep(SECOND).await;
            assert_eq!(rows(&views[0]).await.unwrap().len(), 10);
            txn.commit().await.unwrap();
        };
        let unchecked = async {
            world.sleep(100 * MILLISECOND).await;
            join(early.commit(), produce(&other, log, 99, 40)).await
        };
        let ((), refused) = join(check, unchecked).await;
        assert!(matches!(refused, (Err(Error::Conflict(_)), Err(Error::Conflict(_)))), "{refused:?}");
        expect(&world, log, 0..10).await;
    });
}

#[test]
fn a_sole_replica_that_is_found_down_in_mid_write_stores_the_row_once() {
    for seed in 0..40 {
        simulate(seed, 3, async |world| {
            world.start(&[1, 2, 3]).await;
            let log = log(create(&world.engine(1), "t", replicated(1, 1)).await.unwrap(), 0);
            let host = world.running(world.partition(log).replicas[0]).unwrap();
            let freeze = async {
                host.process.pause();
                world.sleep(3 * SECOND).await;
                host.process.resume();
            };
            join(produce(&host.engine, log, 7, 40), freeze).await.0.unwrap();
            expect(&world, log, [7]).await;
        });
    }
}

#[test]
fn a_transaction_that_was_aborted_while_its_node_hung_cannot_read_on() {
    simulate(0, 3, async |world| {
        let log = filled(&world, replicated(1, 3)).await;
        let node = world.running(3).unwrap();
        let mut txn = begin(&node.engine).await;
        send(&mut txn, log, 99, 40).await.unwrap();
        node.process.pause();
        world.sleep(8 * SECOND).await;
        node.process.resume();
        let read = node.engine.snapshot(&[log], Reader { own: Some(&txn), ..READER }).await.map(drop);
        assert!(matches!((read, txn.commit().await), (Err(Error::Abandoned), Err(Error::Abandoned))));
        expect(&world, log, 0..10).await;
    });
}
