//! Nodes that become controllers, and controllers that become brokers.

use millrace_engine::controller::{Cluster, Stage};

use super::*;

fn cluster(world: &World) -> Cluster {
    world.metadata().cluster.clone().unwrap()
}

async fn until_controllers(world: &World, expected: &[NodeId]) {
    let is_so = async || cluster(world).controllers == expected && cluster(world).transition.is_none();
    world.until(&format!("the controllers being {expected:?}"), is_so).await;
    let metadata = world.metadata();
    let mut replicas = metadata.partition(LogId::DECISIONS).unwrap().replicas.clone();
    replicas.sort_unstable();
    assert_eq!(replicas, expected);
    assert_eq!(metadata.placements[&TopicId::INTERNAL].settings.min_in_sync as usize, expected.len() / 2 + 1);
}

/// Asks through node `at`, and waits until it is done.
async fn set(world: &World, at: NodeId, node: NodeId, is_wanted: bool) {
    let mut expected = cluster(world).controllers;
    expected.retain(|other| *other != node);
    expected.extend(is_wanted.then_some(node));
    expected.sort_unstable();
    world.engine(at).set_controller(node, is_wanted, PATIENCE).await.unwrap();
    until_controllers(world, &expected).await;
}

async fn refusal(world: &World, at: NodeId, node: NodeId, is_wanted: bool) -> String {
    world.engine(at).set_controller(node, is_wanted, PATIENCE).await.unwrap_err().to_string()
}

async fn until_down(world: &World, node: NodeId) {
    world.until("its being found down", async || !world.metadata().is_alive(node)).await;
}

/// Rows that are committed by way of the transaction log, to a topic with a replica on every node.
struct Ledger {
    log: LogId,
    config: TopicConfig,
    count: u32,
}

impl Ledger {
    async fn open(world: &World) -> Self {
        let mut config = replicated(1, world.nodes().len() as u32);
        config.replication.min_in_sync = 1;
        Self { log: log(create(&world.engine(1), "ledger", config.clone()).await.unwrap(), 0), config, count: 0 }
    }

    /// The node can change the metadata and commit, and sees all that was committed before.
    async fn check(&mut self, world: &World, node: NodeId) {
        let engine = world.engine(node);
        create(&engine, &format!("t{}", self.count), self.config.clone()).await.unwrap();
        let mut txn = begin(&engine).await;
        send(&mut txn, self.log, self.count, 40).await.unwrap();
        txn.commit().await.unwrap();
        self.count += 1;
        assert_eq!(numbers(&engine, self.log).await.unwrap(), Vec::from_iter(0..self.count));
        assert_eq!(engine.metadata().topics.len() as u32, self.count + 1);
    }
}

#[test]
fn a_dead_controller_is_replaced_and_then_another_can_be_lost() {
    // Node 1 leads both Raft and the transaction log.
    for (dead, adds_first) in [(1, true), (1, false), (2, true), (3, false)] {
        simulate(dead.into(), 3, async |world| {
            world.start(&[1, 2, 3, 4]).await;
            let mut ledger = Ledger::open(&world).await;
            // Enough for the Raft log to be cut at a snapshot.
            for _ in 0..10 {
                ledger.check(&world, 4).await;
            }
            world.kill(dead);
            for is_wanted in [adds_first, !adds_first] {
                set(&world, 4, if is_wanted { 4 } else { dead }, is_wanted).await;
                ledger.check(&world, 4).await;
            }
            world.kill(dead % 3 + 1);
            ledger.check(&world, 4).await;
        });
    }
}

#[test]
fn a_leader_that_is_taken_out_hands_over_and_drops_its_log() {
    simulate(0, 3, async |world| {
        world.start(&[1, 2, 3]).await;
        let mut ledger = Ledger::open(&world).await;
        world.until_whole().await;
        assert!(world.engine(1).leads_controllers() && world.partition(LogId::DECISIONS).leader == Some(1));
        let began = world.executor.now();
        set(&world, 1, 1, false).await;
        ledger.check(&world, 1).await;
        assert!(world.executor.now() - began < 600 * MILLISECOND, "it waited for an election");
        world.until("its log's removal", async || files_of(&world.disk(1), LogId::RAFT).is_empty()).await;

        set(&world, 1, 1, true).await;
        world.kill(2);
        ledger.check(&world, 1).await;
    });
}

#[test]
fn one_controller_grows_to_three_and_another_is_left_alone() {
    simulate(0, 1, async |world| {
        world.start(&[1, 2, 3]).await;
        let mut ledger = Ledger::open(&world).await;
        // The new list does no harm before it is true.
        world.give_controllers(1, &[1, 2, 3]);
        world.start(&[1]).await;
        for node in [2, 3] {
            ledger.check(&world, 1).await;
            set(&world, 1, node, true).await;
        }
        // Each is the one that is down, and comes back with a list that names node 1 alone.
        world.give_controllers(1, &[1]);
        for node in 1..=3 {
            world.until_whole().await;
            world.cut_power(node);
            ledger.check(&world, node % 3 + 1).await;
            world.start(&[node]).await;
        }
        for node in [1, 2] {
            world.until_whole().await;
            set(&world, node, node, false).await;
        }
        world.sleep(SECOND).await;
        (1..=3).for_each(|node| world.cut_power(node));
        world.start(&[3]).await;
        assert!(world.engine(3).is_sole_controller());
        world.start(&[1, 2]).await;
        ledger.check(&world, 2).await;
    });
}

#[test]
fn what_would_lose_the_quorum_or_overlap_is_refused_and_a_change_can_be_turned_back() {
    simulate(0, 3, async |world| {
        world.start(&[1, 2, 3, 4, 5]).await;
        assert!(refusal(&world, 1, 9, true).await.contains("does not exist"));
        [3, 5].into_iter().for_each(|node| world.kill(node));
        until_down(&world, 3).await;
        until_down(&world, 5).await;
        assert!(refusal(&world, 1, 2, false).await.contains("no quorum"));
        assert!(refusal(&world, 1, 5, true).await.contains("not running"));

        // A node that dies before it has caught up gets no vote, which would have cost the quorum.
        world.kill(4);
        world.engine(1).set_controller(4, true, PATIENCE).await.unwrap();
        world.sleep(10 * SECOND).await;
        assert_eq!(cluster(&world).stage_of(4), Some(Stage::CatchingUp));
        assert!(refusal(&world, 2, 3, false).await.contains("one at a time"));
        set(&world, 2, 4, false).await;

        set(&world, 1, 3, false).await;
        set(&world, 1, 1, false).await;
        assert!(refusal(&world, 1, 2, false).await.contains("only controller"));
    });
}

#[test]
fn a_controller_keeps_its_vote_while_the_others_would_lack_a_quorum() {
    simulate(0, 3, async |world| {
        world.start(&[1, 2, 3]).await;
        let mut ledger = Ledger::open(&world).await;
        // It has not been found down yet.
        world.kill(2);
        world.engine(1).set_controller(3, false, PATIENCE).await.unwrap();
        world.sleep(10 * SECOND).await;
        assert_eq!(cluster(&world).stage_of(3), Some(Stage::HandingOver));
        ledger.check(&world, 3).await;
        set(&world, 1, 3, true).await;
        set(&world, 1, 2, false).await;
        ledger.check(&world, 3).await;
    });
}

/// Makes nodes 4, 5 and 6 the controllers. Nodes 1 and 2 die before they are taken out, and so never hear of it.
async fn replace_all(world: &World) {
    for (old, new) in [(1, 4), (2, 5), (3, 6)] {
        if old < 3 {
            world.kill(old);
        }
        set(world, 6, new, true).await;
        set(world, 6, old, false).await;
    }
}

#[test]
fn nodes_find_their_cluster_by_the_old_list_or_the_new() {
    simulate(0, 3, async |world| {
        world.start(&[1, 2, 3, 4, 5, 6, 7]).await;
        let mut ledger = Ledger::open(&world).await;
        world.running(7).unwrap().process.pause();
        replace_all(&world).await;
        world.kill(3);
        // None of the controllers that it knows is there.
        world.running(7).unwrap().process.resume();
        world.until("its return", async || world.metadata().is_alive(7) && world.engine(7).is_informed()).await;
        ledger.check(&world, 7).await;

        // The old list names no node that runs.
        (4..=7).for_each(|node| world.cut_power(node));
        world.start(&[4, 5, 6, 7]).await;
        ledger.check(&world, 7).await;

        // The old list names only a broker that runs. The new one is all that node 2 has to go by.
        world.start(&[3]).await;
        world.give_controllers(2, &[4, 5, 6]);
        for node in [1, 2, 4] {
            world.replace_disk(node, SimDisk::default());
            world.start(&[node]).await;
            ledger.check(&world, node).await;
        }
        world.until_whole().await;
        world.kill(5);
        ledger.check(&world, 4).await;
    });
}

#[test]
fn controllers_that_never_heard_of_their_removal_elect_nobody() {
    for is_wiped in [[false; 3], [true, false, false], [false, true, false], [true, true, false], [false, false, true]]
    {
        simulate(0, 3, async |world| {
            world.start(&[1, 2, 3, 4, 5, 6]).await;
            let mut ledger = Ledger::open(&world).await;
            replace_all(&world).await;
            // All the founders are together again, where no other node can tell them anything.
            world.isolate(&[1, 2, 3]);
            for (node, is_wiped) in (1..).zip(is_wiped) {
                if is_wiped {
                    world.replace_disk(node, SimDisk::default());
                }
                world.launch(node).unwrap();
            }
            for _ in 0..200 {
                world.sleep(50 * MILLISECOND).await;
                assert!(
                    (1..=3).all(|node| !world.engine(node).has_joined() && !world.engine(node).leads_controllers())
                );
            }
            ledger.check(&world, 4).await;
            world.heal();
            world.until_whole().await;
            for node in 1..=3 {
                ledger.check(&world, node).await;
                assert!(files_of(&world.disk(node), LogId::RAFT).is_empty());
            }
        });
    }
}

#[test]
fn a_replacement_may_have_the_dead_controllers_address_or_its_number() {
    for node in [3, 4] {
        simulate(0, 3, async |world| {
            world.start(&[1, 2, 3]).await;
            let mut ledger = Ledger::open(&world).await;
            world.kill(3);
            if node == 3 {
                set(&world, 1, 3, false).await;
            }
            let (address, process) = (if node == 3 { "elsewhere" } else { "node-3" }, world.executor.process());
            let options = world.options(node, &SimDisk::default(), &process);
            let engine = Engine::open(millrace_engine::Options { address: address.into(), ..options }).unwrap();
            world.wires.listening.lock().insert(address.into(), engine.clone());
            world::join(&engine).await.unwrap();
            set(&world, 1, node, true).await;
            if node == 4 {
                set(&world, 1, 3, false).await;
            }
            world.sleep(SECOND).await;
            world.kill(1);
            ledger.check(&world, 2).await;
            engine.halt();
        });
    }
}

#[test]
fn founders_that_were_given_different_lists_found_nothing() {
    simulate(0, 3, async |world| {
        world.give_controllers(3, &[2, 3]);
        (1..=3).for_each(|node| drop(world.launch(node).unwrap()));
        world.sleep(10 * SECOND).await;
        assert!(world.metadata().cluster.is_none());
        // A node that names itself beside the founders is a broker.
        world.give_controllers(3, &[1, 2, 3]);
        world.give_controllers(4, &[1, 2, 3, 4]);
        world.start(&[4, 3]).await;
        assert_eq!(cluster(&world).controllers, [1, 2, 3]);
    });
}

/// The victim's disk fails at each of its steps in turn, and then it loses power: alone, or with all the others.
fn cut_power_at_each_step(founders: NodeId, node: NodeId, is_wanted: bool) {
    let nodes = Vec::from_iter(1..=founders.max(node));
    let expected = Vec::from_iter(nodes.iter().copied().filter(|other| *other != node || is_wanted));
    for victim in [1, 2, node].into_iter().collect::<std::collections::BTreeSet<_>>() {
        for step in 0.. {
            let was_hit = simulate(step, founders, async |world| {
                world.start(&nodes).await;
                let mut ledger = Ledger::open(&world).await;
                ledger.check(&world, 1).await;
                world.disk(victim).lose_power_after(step);
                let engine = world.engine(node);
                let ask = async move { drop(engine.set_controller(node, is_wanted, PATIENCE).await) };
                world.engine(node).runtime.spawn(Box::pin(ask));
                let deadline = world.executor.now() + SECOND;
                while world.disk(victim).has_power() && world.executor.now() < deadline {
                    world.sleep(MILLISECOND).await;
                }
                let was_hit = !world.disk(victim).has_power();
                let cut = if step % 2 == 0 { vec![victim] } else { nodes.clone() };
                cut.iter().for_each(|node| world.cut_power(*node));
                if step % 4 == 0 {
                    world.sleep(2 * SECOND).await;
                }
                world.start(&cut).await;
                world.until_whole().await;
                // A change that was begun ends by itself, and one that was not can be asked for again.
                assert!(
                    cluster(&world).controllers == expected || cluster(&world).controllers.len() == founders as usize
                );
                set(&world, 1, node, is_wanted).await;
                ledger.check(&world, node).await;
                if expected.len() > 2 {
                    world.until_whole().await;
                    world.kill(1);
                    ledger.check(&world, node).await;
                }
                was_hit
            });
            if !was_hit {
                assert!(step > 3, "node {victim} took only {step} steps");
                break;
            }
        }
    }
}

#[test]
fn a_power_cut_at_each_step_of_adding_a_fourth_controller_loses_nothing() {
    cut_power_at_each_step(3, 4, true);
}

#[test]
fn a_power_cut_at_each_step_of_adding_a_second_controller_loses_nothing() {
    cut_power_at_each_step(1, 2, true);
}

#[test]
fn a_power_cut_at_each_step_of_taking_out_the_leader_loses_nothing() {
    cut_power_at_each_step(3, 1, false);
}

#[test]
fn a_power_cut_at_each_step_of_leaving_one_controller_loses_nothing() {
    cut_power_at_each_step(2, 1, false);
}
