//! Replacing history files by one, and when the old ones may go.

use std::collections::BTreeSet;

use millrace_engine::log::HistoryFile;

use super::*;

fn file(name: &str, offsets: std::ops::Range<Offset>) -> HistoryFile {
    HistoryFile { name: name.into(), offsets, ..HistoryFile::default() }
}

/// Three nodes, and a partition that node 1 leads, with the files `a`, `b` and `c` of a row each.
async fn converted(world: &World, config: TopicConfig) -> LogId {
    world.start(&[1, 2, 3]).await;
    let (engine, log) = (world.engine(1), log(create(&world.engine(1), "t", config).await.unwrap(), 0));
    for (offset, name) in (0..).zip(["a", "b", "c"]) {
        produce(&engine, log, 0, 40).await.unwrap();
        engine.close_segments(&[log], PATIENCE).await.unwrap();
        let file = Some(file(name, offset..offset + 1));
        engine.publish_history(log, world.partition(log).epoch, offset + 1, file).await.unwrap();
    }
    world.until_whole().await;
    log
}

async fn merge(world: &World, log: LogId, replaced: [&str; 2], file: HistoryFile) {
    let (epoch, replaced) = (world.partition(log).epoch, replaced.map(String::from).into());
    world.engine(1).publish_merge(log, epoch, replaced, file).await.unwrap();
}

fn names(view: &View) -> String {
    Vec::from_iter(view.state.history.iter().map(|file| &*file.name)).join(" ")
}

/// What any node that runs would remove now.
async fn removed(world: &World) -> String {
    let mut names = BTreeSet::new();
    world.sleep(SECOND).await;
    for node in world.nodes().into_iter().filter(|node| world.running(*node).is_some()) {
        names.extend(world.engine(node).upkeep().await.unwrap());
    }
    Vec::from_iter(names).join(" ")
}

async fn is_orphan(world: &World, log: LogId, name: &str) -> bool {
    let (epoch, files) = (Some(world.partition(log).epoch), vec![(0, name.to_owned())]);
    !world.engine(1).orphans(log, epoch, files).await.unwrap().is_empty()
}

#[test]
fn replaced_files_wait_for_earlier_readers_on_any_node_and_not_for_later_ones() {
    simulate(0, 3, async |world| {
        let log = converted(&world, replicated(1, 3)).await;
        let early = view(&world.engine(3), log).await.unwrap();
        merge(&world, log, ["a", "b"], file("ab", 0..2)).await;
        merge(&world, log, ["b", "c"], file("bc", 1..3)).await;
        let late = view(&world.engine(2), log).await.unwrap();
        assert_eq!([names(&early), names(&late)], ["a b c", "ab c"]);
        assert_eq!(removed(&world).await, "bc");
        assert!(!is_orphan(&world, log, "a").await);
        drop(early);
        assert!(is_orphan(&world, log, "a").await && !is_orphan(&world, log, "ab").await);
        assert_eq!(removed(&world).await, "a b");
    });
}

#[test]
fn replaced_files_wait_for_a_replica_that_is_behind() {
    simulate(0, 3, async |world| {
        let log = converted(&world, replicated(1, 3)).await;
        world.kill(3);
        world.until("a smaller in-sync set", async || world.partition(log).in_sync == [1, 2]).await;
        merge(&world, log, ["a", "b"], file("ab", 0..2)).await;
        assert!(removed(&world).await.is_empty() && !is_orphan(&world, log, "a").await);
        world.start(&[3]).await;
        world.until_whole().await;
        assert_eq!(removed(&world).await, "a b");
    });
}
