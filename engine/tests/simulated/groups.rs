//! Which member of a consumer group has which partition, as members and nodes come and go.

use std::collections::BTreeMap;

use millrace_engine::group::{Holding, Member, Subscription};

use super::*;
use crate::keyed::compacted;

const SESSION_TIMEOUT: Micros = 20 * SECOND;

/// A group that node 1 coordinates, of a topic with six partitions.
struct Group {
    world: Arc<World>,
    table: LogId,
    topic: TopicId,
}

impl Group {
    async fn open(world: &Arc<World>) -> Self {
        world.start(&[1, 2, 3]).await;
        let table = log(create(&world.engine(1), "group", compacted(1, 0)).await.unwrap(), 0);
        let topic = create(&world.engine(1), "t", replicated(6, 3)).await.unwrap();
        world.until_whole().await;
        assert_eq!(world.partition(table).leader, Some(1));
        Self { world: world.clone(), table, topic }
    }

    /// Returns once the group has settled.
    async fn join(&self, node: NodeId, name: &str, session_timeout: Option<Micros>) -> Member {
        let (group, topic, max_poll_interval) = (self.table.topic, self.topic, 3600 * SECOND);
        let subscription = Subscription { group, topic, name: name.into(), session_timeout, max_poll_interval };
        let member = self.world.engine(node).join_group(subscription, PATIENCE).await.unwrap();
        self.world.sleep(SECOND).await;
        member
    }
}

/// Whether nothing was taken from the one to make the other, not even for a moment.
fn is_within(few: &BTreeMap<u32, Holding>, many: &BTreeMap<u32, Holding>) -> bool {
    few.iter().all(|(partition, holding)| many.get(partition) == Some(holding))
}

#[test]
fn balancing_moves_only_what_must_move() {
    simulate(0, 3, async |world| {
        let group = Group::open(&world).await;
        let (a, b) = (group.join(1, "a", None).await, group.join(2, "b", None).await);
        let halves = [a.holdings(), b.holdings()];
        let c = group.join(3, "c", None).await;
        let thirds = [a.holdings(), b.holdings(), c.holdings()];
        assert_eq!(thirds.each_ref().map(BTreeMap::len), [2, 2, 2]);
        assert!(is_within(&thirds[0], &halves[0]) && is_within(&thirds[1], &halves[1]));
        drop(a);
        world.sleep(SECOND).await;
        assert_eq!([b.holdings().len(), c.holdings().len()], [3, 3]);
        assert!(is_within(&thirds[1], &b.holdings()) && is_within(&thirds[2], &c.holdings()));
    });
}

#[test]
fn a_partition_with_rows_out_moves_once_it_is_let_go() {
    simulate(0, 3, async |world| {
        let group = Group::open(&world).await;
        let a = group.join(2, "a", None).await;
        assert!(a.holdings().into_iter().all(|(partition, holding)| a.keep(partition, holding.spell)));
        let b = group.join(3, "b", None).await;
        assert_eq!([a.holdings().len(), b.holdings().len()], [6, 0]);
        (0..6).for_each(|partition| a.let_go(partition));
        world.sleep(SECOND).await;
        assert_eq!([a.holdings().len(), b.holdings().len()], [3, 3]);
    });
}

#[test]
fn a_static_members_partitions_wait_for_it_until_its_session_ends() {
    simulate(0, 3, async |world| {
        let group = Group::open(&world).await;
        let (other, first) = (group.join(1, "other", None).await, group.join(2, "s", Some(SESSION_TIMEOUT)).await);
        let (others, ours) = (other.holdings(), first.holdings());
        world.kill(2);
        world.sleep(SESSION_TIMEOUT / 2).await;
        let second = group.join(3, "s", Some(SESSION_TIMEOUT)).await;
        assert!(ours.len() == 3 && second.holdings().keys().eq(ours.keys()));
        drop(second);
        world.sleep(SESSION_TIMEOUT - SECOND).await;
        assert_eq!(other.holdings(), others);
        world.sleep(3 * SECOND).await;
        assert_eq!(other.holdings().len(), 6);
    });
}

#[test]
fn a_static_member_fences_the_last_of_its_name() {
    for node in [2, 3] {
        simulate(0, 3, async |world| {
            let group = Group::open(&world).await;
            let (other, old) = (group.join(1, "other", None).await, group.join(2, "s", Some(SESSION_TIMEOUT)).await);
            let (others, ours) = (other.holdings(), old.holdings());
            let new = group.join(node, "s", Some(SESSION_TIMEOUT)).await;
            assert!(old.is_expelled() && old.holdings().is_empty());
            assert!(!new.is_expelled() && new.holdings().keys().eq(ours.keys()));
            assert_eq!(other.holdings(), others);
        });
    }
}

#[test]
fn a_static_member_that_was_cut_off_does_not_fence_its_successor() {
    simulate(0, 3, async |world| {
        let group = Group::open(&world).await;
        let old = group.join(2, "s", Some(SESSION_TIMEOUT)).await;
        world.isolate(&[2]);
        world.sleep(2 * SESSION_TIMEOUT).await;
        let new = group.join(3, "s", Some(SESSION_TIMEOUT)).await;
        let held = new.holdings();
        world.heal();
        world.until("a fencing", async || old.is_expelled() || new.is_expelled()).await;
        assert_eq!((held.len(), new.holdings()), (6, held));
    });
}

#[test]
fn a_new_coordinator_moves_no_partition_of_a_live_member() {
    for seed in 0..8 {
        simulate(seed, 3, async |world| {
            let group = Group::open(&world).await;
            let _doomed = group.join(1, "a", None).await;
            let live = [group.join(3, "b", None).await, group.join(2, "c", Some(SESSION_TIMEOUT)).await];
            let before = live.each_ref().map(Member::holdings);
            world.kill(1);
            world.until("the takeover", async || live.iter().all(|member| member.holdings().len() == 3)).await;
            assert!(
                before.iter().zip(&live).all(|(held, member)| held.len() == 2 && is_within(held, &member.holdings()))
            );
        });
    }
}
