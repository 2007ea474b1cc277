//! Changing who the controllers are.

use std::collections::BTreeMap;

use super::faults::{Fate, Load, rows_of, write};
use super::*;

pub(super) async fn until_voting(client: &Client, nodes: &[usize]) {
    let expected = Vec::from_iter(nodes.iter().map(|node| format!("{node} voting")));
    eventually(client, "SELECT node_id, state FROM sys.controllers ORDER BY 1", &expected.join(" ")).await;
    let listed = query(client, "SELECT node_id FROM sys.nodes WHERE is_controller ORDER BY 1").await.unwrap();
    assert_eq!(listed.concat(), Vec::from_iter(nodes.iter().map(usize::to_string)));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_dead_controller_is_replaced_under_load_and_then_another_founder_is_lost() {
    let (mut cluster, load) = (Cluster::new(), Arc::new(Load::default()));
    let admin = cluster.nodes[2].connect().await;
    text(&admin, "CREATE TOPIC t (writer int, n int, pad text) WITH (partitions = 3, replica_lag = '2 s')").await;
    let mut fourth = cluster.node(4, lasting_address(), cluster.peers, Some(&cluster.history));
    fourth.start();
    let through = [&fourth, &cluster.nodes[1], &cluster.nodes[2]].into_iter().enumerate();
    let writers =
        Vec::from_iter(through.map(|(writer, node)| tokio::spawn(write(node.address.clone(), writer, load.clone()))));
    load.goes_on(0..3).await;

    cluster.nodes[0].stop(Signal::KILL);
    eventually(&admin, "SELECT alive, in_sync FROM sys.controllers WHERE node_id = 1", "f f").await;
    for (sql, why) in [
        ("ALTER NODE 2 SET (controller = false)", "55000 without node 2 the controllers would have no quorum"),
        ("DROP NODE 1", "55000 cannot drop node 1 because it is a controller"),
    ] {
        let error = query(&admin, sql).await.unwrap_err();
        assert!(error.starts_with(why), "{sql}: {error}");
    }
    text(&admin, "ALTER NODE 4 SET (controller = true)").await;
    until_voting(&admin, &[1, 2, 3, 4]).await;
    load.goes_on(0..3).await;
    text(&admin, "ALTER NODE 1 SET (controller = false)").await;
    until_voting(&admin, &[2, 3, 4]).await;
    text(&admin, "ALTER NODE 1 DRAIN").await;
    eventually(&admin, "SELECT count(*) FROM sys.moves", "0").await;
    text(&admin, "DROP NODE 1").await;
    until_in_sync(&admin).await;

    cluster.nodes[1].stop(Signal::KILL);
    load.goes_on([0, 2].into_iter()).await;
    text(&admin, "CREATE TOPIC later (a int)").await;
    // It still has the founders' list, and the new controller does too.
    cluster.nodes[1].start();
    until_in_sync(&admin).await;
    fourth.stop(Signal::KILL);
    load.goes_on(1..3).await;
    fourth.start();
    load.goes_on(0..3).await;
    load.is_over.store(true, Ordering::Relaxed);

    let fates = futures::future::try_join_all(writers).await.unwrap();
    let stored = query(&fourth.connect().await, "SELECT writer, n, count(*) FROM t GROUP BY 1, 2").await.unwrap();
    let numbers = stored.iter().map(|row| [0, 1, 2].map(|column| row[column].parse::<usize>().unwrap()));
    let counts = BTreeMap::from_iter(numbers.map(|[writer, number, count]| ((writer, number), count)));
    for (writer, fates) in fates.iter().enumerate() {
        for (number, fate) in fates.iter().enumerate() {
            let count = counts.get(&(writer, number)).copied().unwrap_or(0);
            let is_right = count == rows_of(number) && *fate != Fate::NotStored || count == 0 && *fate != Fate::Stored;
            assert!(is_right, "write {number} of writer {writer} is {fate:?}, and has {count} rows");
        }
    }

    // The dead controller's directory still says that it is one.
    let output = cluster.nodes[0].command().output().unwrap();
    assert!(!output.status.success() && String::from_utf8(output.stderr).unwrap().contains("node 1 was dropped"));
    until_voting(&admin, &[2, 3, 4]).await;
}

#[tokio::test]
async fn one_node_grows_to_three_controllers_and_founds_nothing_once_it_is_wiped() {
    let (peers, history) = ([(); 3].map(|()| lasting_address()), TempDir::new().unwrap());
    let node = |id: usize, listed: usize| {
        let list = Vec::from_iter((1..=listed).map(|id| format!("{id}={}", peers[id - 1]))).join(",");
        let (history, address) = (format!("--history=file://{}", history.path().display()), peers[id - 1].to_string());
        Node::stopped(&["--node-id", &id.to_string(), "--peer-listen", &address, "--controllers", &list, &history])
    };
    let [mut first, mut second, mut third] = [node(1, 1), node(2, 1), node(3, 3)];
    first.start();
    let client = first.connect().await;
    text(&client, "CREATE TOPIC t (a int) WITH (partitions = 2); INSERT INTO t (_partition, a) VALUES (0, 1), (1, 2)")
        .await;
    text(&client, "CREATE CONSUMER GROUP g ON t AT LATEST").await;
    text(&client, "SET producer = 'p'").await;
    second.start();
    third.start();
    text(&client, "ALTER NODE 2 SET (controller = true)").await;
    until_voting(&client, &[1, 2]).await;
    text(&client, "ALTER NODE 3 SET (controller = true)").await;
    until_voting(&client, &[1, 2, 3]).await;
    text(&client, "ALTER TOPIC t SET (replicas = 3, min_in_sync = 2)").await;
    eventually(&client, "SELECT count(*) FROM sys.moves", "0").await;

    first.stop(Signal::KILL);
    std::fs::remove_dir_all(first.data()).unwrap();
    let output = first.command().output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success() && said.contains("--controllers"), "{said}");
    let client = second.connect().await;
    text(&client, "INSERT INTO t (_partition, a) VALUES (0, 3), (1, 4)").await;
    // Millrace's own tables were made with one replica, and have gained one with each controller.
    assert_eq!(text(&client, "SELECT sum(a) FROM t AT GROUP g PEEK").await, "7");
    assert_eq!(text(&client, "SELECT name FROM sys.producers").await, "p");
    text(&client, "CHECKPOINT").await;

    // It has founded nothing, so the same directory will do.
    let mut again = node(1, 3);
    std::fs::rename(first.data(), again.data()).unwrap();
    again.start();
    eventually(&client, "SELECT bool_and(in_sync) FROM sys.controllers", "t").await;
    until_in_sync(&client).await;
    assert_eq!(text(&again.connect().await, "SELECT sum(a) FROM t").await, "10");
}
