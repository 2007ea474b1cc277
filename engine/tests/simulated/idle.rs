//! Partitions that nothing writes to are left alone, until something of theirs is old enough.

use millrace_engine::log::Chore;

use super::*;
use crate::keyed::{change, compacted};

/// What the caller of the engine does on each node, for some seconds.
async fn tend(world: &World, seconds: u32) {
    for _ in 0..seconds {
        world.sleep(SECOND).await;
        for engine in world.nodes().into_iter().filter_map(|node| Some(world.running(node)?.engine)) {
            engine.upkeep().await.unwrap();
            for led in engine.take_led(Chore::Compaction).into_iter().filter(|led| led.is_keyed) {
                engine.compact(led.log, led.epoch, false).await.unwrap();
            }
        }
    }
}

fn assert_nothing_is_due(world: &World) {
    for engine in world.nodes().into_iter().filter_map(|node| Some(world.running(node)?.engine)) {
        assert!(!engine.led().is_empty());
        for chore in [Chore::Followers, Chore::Transactions, Chore::Expiry, Chore::Garbage, Chore::Compaction] {
            assert_eq!(Vec::from_iter(engine.take_led(chore).iter().map(|led| led.log)), [], "{chore:?}");
        }
        assert!(engine.take_led(Chore::Index).is_empty());
    }
}

#[test]
fn no_task_looks_at_an_idle_partition_even_with_a_node_down() {
    simulate(0, 3, async |world| {
        world.start(&[1, 2, 3]).await;
        let engine = world.engine(1);
        let topic = create(&engine, "topic", replicated(30, 3)).await.unwrap();
        let table = create(&engine, "table", compacted(30, 3600 * SECOND)).await.unwrap();
        let mut txn = begin(&engine).await;
        for partition in 0..30 {
            send(&mut txn, log(topic, partition), partition, 40).await.unwrap();
            produce_to(&engine, target(log(table, partition)), change(1, Some(1))).await.unwrap();
        }
        txn.commit().await.unwrap();
        tend(&world, 8).await;
        assert_nothing_is_due(&world);
        world.kill(3);
        tend(&world, 12).await;
        assert_nothing_is_due(&world);
    })
}

#[test]
fn an_idle_partition_is_closed_expired_and_compacted_on_time() {
    simulate(0, 3, async |world| {
        world.start(&[1, 2, 3]).await;
        let (engine, segment_age) = (world.engine(1), 10 * SECOND);
        let config = TopicConfig { segment_age, retention: Some(20 * SECOND), ..replicated(1, 3) };
        let topic = log(create(&engine, "topic", config).await.unwrap(), 0);
        let config = TopicConfig { segment_age, ttl: Some(15 * SECOND), ..compacted(1, 3600 * SECOND) };
        let table = log(create(&engine, "table", config).await.unwrap(), 0);
        produce(&engine, topic, 0, 40).await.unwrap();
        produce_to(&engine, target(table), change(1, Some(1))).await.unwrap();
        let states = async || {
            let (topic, table) = (view(&engine, topic).await.unwrap(), view(&engine, table).await.unwrap());
            (
                topic.state.closed.len(),
                topic.state.start_offset,
                table.state.compacted.round,
                table.state.compacted.rows,
            )
        };
        tend(&world, 8).await;
        assert_eq!(states().await, (0, 0, 0, 0));
        tend(&world, 6).await;
        assert_eq!(states().await, (1, 0, 1, 1));
        tend(&world, 16).await;
        assert_eq!(states().await, (0, 1, 2, 0));
        (1..=3).for_each(|node| assert_eq!(files_of(&world.disk(node), topic).len(), 1));
    })
}

#[test]
fn a_changed_setting_reaches_an_idle_partition() {
    simulate(0, 3, async |world| {
        world.start(&[1, 2, 3]).await;
        let engine = world.engine(1);
        let log = log(create(&engine, "t", replicated(1, 3)).await.unwrap(), 0);
        produce(&engine, log, 0, 40).await.unwrap();
        tend(&world, 5).await;
        let change = alteration(&world.metadata().topics[&log.topic], |topic| topic.config.retention = Some(SECOND));
        engine.change_topics(vec![change], PATIENCE).await.unwrap();
        tend(&world, 2).await;
        assert!(numbers(&engine, log).await.unwrap().is_empty());
    })
}
