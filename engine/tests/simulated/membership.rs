//! Controllers and brokers that join, leave, lose their files, or do not belong.

use std::collections::{BTreeMap, BTreeSet};

use millrace_engine::disk::Disk;

use super::*;

fn leaders(world: &World, topic: TopicId) -> Vec<usize> {
    let (metadata, mut counts) = (world.metadata(), BTreeMap::<NodeId, usize>::new());
    metadata.placements[&topic].partitions.iter().for_each(|it| *counts.entry(it.leader.unwrap()).or_default() += 1);
    counts.into_values().collect()
}

#[test]
fn replicas_are_spread_over_zones_and_leaders_over_nodes() {
    simulate(0, 3, async |world| {
        world.start(&[1, 2, 3, 4, 5, 6]).await;
        let topic = create(&world.engine(6), "t", replicated(24, 3)).await.unwrap();
        let mut hosted = BTreeMap::<NodeId, usize>::new();
        for partition in &world.metadata().placements[&topic].partitions {
            assert_eq!(partition.replicas.iter().map(|node| node % 3).collect::<BTreeSet<_>>().len(), 3);
            partition.replicas.iter().for_each(|node| *hosted.entry(*node).or_default() += 1);
        }
        assert_eq!(leaders(&world, topic), [4; 6]);
        assert!(hosted.values().all(|count| (11..=13).contains(count)), "{hosted:?}");

        // A whole zone goes, and one command holds all the elections.
        world.until_whole().await;
        let before = world.metadata().version;
        [1, 4].into_iter().for_each(|node| world.kill(node));
        for partition in 0..24 {
            produce(&world.engine(5), log(topic, partition), 0, 40).await.unwrap();
        }
        assert!(world.metadata().version - before <= 4, "it took {} entries", world.metadata().version - before);
    });
}

#[test]
fn a_node_that_stops_hands_over_first_and_leads_again_when_it_is_back() {
    simulate(0, 3, async |world| {
        world.start(&[1, 2, 3]).await;
        let topic = create(&world.engine(1), "t", replicated(6, 3)).await.unwrap();
        for node in 1..=3 {
            world.until_whole().await;
            world.stop(node).await.unwrap();
            assert_eq!(leaders(&world, topic), [3, 3]);
            world.start(&[node]).await;
            world.until("the leaders' return", async || leaders(&world, topic) == [2, 2, 2]).await;
        }
    });
}

#[test]
fn a_wiped_controller_rebuilds_itself_and_then_counts_towards_the_quorum() {
    for (wiped, is_only_damaged) in [(1, false), (2, false), (3, false), (1, true), (3, true)] {
        simulate(0, 3, async |world| {
            world.start(&[1, 2, 3]).await;
            let mut logs = Vec::new();
            // Enough for the Raft log to be cut at a snapshot.
            for number in 0..12 {
                logs.push(log(create(&world.engine(1), &format!("t{number}"), replicated(1, 3)).await.unwrap(), 0));
                produce(&world.engine(1), logs[number as usize], number, 40).await.unwrap();
            }
            match is_only_damaged {
                true => world.disk(wiped).flip_bit(&directory().join("checkpoint"), 400),
                false => world.replace_disk(wiped, SimDisk::default()),
            }
            world.start(&[wiped]).await;
            world.until_whole().await;
            world.kill(wiped % 3 + 1);
            create(&world.engine(wiped), "later", replicated(1, 2)).await.unwrap();
            for (number, log) in (0..).zip(logs) {
                assert_eq!(numbers(&world.engine(wiped), log).await.unwrap(), [number]);
            }
        });
    }
}

#[test]
fn damaged_metadata_on_one_node_removes_no_rows() {
    simulate(0, 3, async |world| {
        world.start(&[1, 2, 3]).await;
        let log = log(create(&world.engine(1), "t", replicated(1, 1)).await.unwrap(), 0);
        produce(&world.engine(1), log, 7, 40).await.unwrap();
        let host = world.partition(log).replicas[0];
        world.stop(host).await.unwrap();
        world.disk(host).remove(&directory().join(format!("logs/{}", LogId::RAFT))).unwrap();
        world.start(&[host]).await;
        world.engine(host).upkeep().await.unwrap();
        assert_eq!(numbers(&world.engine(host), log).await.unwrap(), [7]);
    });
}

#[test]
fn a_power_cut_on_every_node_during_an_election_splits_nothing() {
    for step in 0..40 {
        simulate(step, 3, async |world| {
            world.start(&[1, 2, 3]).await;
            let first = create(&world.engine(1), "first", replicated(1, 3)).await.unwrap();
            (1..=3).for_each(|node| world.cut_power(node));
            (1..=3).for_each(|node| drop(world.launch(node).unwrap()));
            // The first election comes after 650 ms.
            world.sleep(650 * MILLISECOND + step as Micros * MILLISECOND / 2).await;
            (1..=3).for_each(|node| world.replace_disk(node, world.disk(node).reboot(0)));
            world.start(&[2, 3]).await;
            let second = create(&world.engine(2), "second", replicated(1, 3)).await.unwrap();
            world.kill(2);
            world.start(&[1]).await;
            world.engine(1).get_informed(PATIENCE).await.unwrap();
            assert!(world.engine(1).metadata().topics.keys().eq([&first, &second]), "step {step}");
        });
    }
}

#[test]
fn two_wiped_controllers_do_not_found_a_new_cluster() {
    simulate(0, 3, async |world| {
        world.start(&[1, 2, 3]).await;
        world.kill(3);
        for node in [1, 2] {
            world.replace_disk(node, SimDisk::default());
            world.launch(node).unwrap();
        }
        world.sleep(20 * SECOND).await;
        world.launch(3).unwrap();
        world.sleep(20 * SECOND).await;
        assert!((1..=3).all(|node| !world.engine(node).has_joined()));
    });
}

#[test]
fn a_node_of_another_cluster_or_with_a_running_nodes_id_is_refused() {
    let foreign = simulate(1, 3, async |world| {
        world.start(&[1, 2, 3, 4]).await;
        [world.disk(3), world.disk(4)]
    });
    simulate(0, 3, async |world| {
        world.start(&[1, 2, 3, 4]).await;
        world.until_whole().await;
        let nodes = world.metadata().nodes.clone();
        for (node, foreign) in [3, 4].into_iter().zip(foreign) {
            for (disk, why) in [
                (foreign, "another cluster"),
                (SimDisk::default(), "already running"),
                (world.disk(node).copy(), "already running"),
            ] {
                let options = world.options(node, &disk, &world.executor.process());
                let engine = Engine::open(millrace_engine::Options { address: "elsewhere".into(), ..options }).unwrap();
                let error = world::join(&engine).await.unwrap_err();
                assert!(matches!(&error, Error::Refused(message) if message.contains(why)), "node {node}: {error}");
                engine.halt();
            }
        }
        assert_eq!(world.metadata().nodes, nodes);
    });
}

#[test]
fn a_leader_that_lacks_what_a_follower_has_published_is_deposed() {
    simulate(0, 3, async |world| {
        world.start(&[1, 2, 3]).await;
        let log = log(create(&world.engine(1), "t", replicated(1, 3)).await.unwrap(), 0);
        // A copy from the current run passes for whole.
        let copy = world.disk(1).copy();
        produce(&world.engine(1), log, 7, 40).await.unwrap();
        world.sleep(SECOND).await;
        world.replace_disk(1, copy);
        world.start(&[1]).await;
        world.sleep(SECOND).await;
        world.until_whole().await;
        assert_eq!(numbers(&world.engine(1), log).await.unwrap(), [7]);
    });
}

#[test]
fn a_directory_put_back_from_a_copy_is_not_trusted() {
    simulate(0, 3, async |world| {
        world.start(&[1, 2, 3]).await;
        let log = log(create(&world.engine(1), "t", replicated(1, 3)).await.unwrap(), 0);
        world.stop(1).await.unwrap();
        let copy = world.disk(1).copy();
        world.start(&[1]).await;
        world.until("its return as leader", async || world.partition(log).leader == Some(1)).await;
        produce(&world.engine(1), log, 7, 40).await.unwrap();
        world.replace_disk(1, copy);
        world.start(&[1]).await;
        assert_eq!(numbers(&world.engine(1), log).await.unwrap(), [7]);
        world.until_whole().await;
    });
}
