//! What replicas copy of a partition whose older rows are in history.

use super::*;
use crate::monitoring::Scrape;

#[tokio::test]
async fn a_new_replica_and_one_far_behind_copy_only_the_local_tail() {
    let mut cluster = Cluster::new();
    let client = cluster.nodes[0].connect().await;
    // Segments that a replica has copied stay for an hour, where they can be seen.
    text(&client, "CREATE TOPIC t (a int, b text) WITH (replica_lag = '1 s')").await;
    let (mut rows, local_bytes) = (0, |node: &Node| Scrape::of(node).get(r#"log_bytes{topic="t"}"#).unwrap());
    for is_wiped in [false, true] {
        cluster.nodes[2].stop(Signal::TERM);
        if is_wiped {
            std::fs::remove_dir_all(cluster.nodes[2].data()).unwrap();
        }
        text(&client, "ALTER TOPIC t SET (local_retention = '0 s')").await;
        text(&client, "INSERT INTO t SELECT g, repeat('x', 1000) FROM generate_series(1, 2000) g").await;
        eventually(&client, "CHECKPOINT; SELECT count(*) FROM sys.segments WHERE format = 'log'", "0").await;
        text(&client, "ALTER TOPIC t SET (local_retention = '1 hour')").await;
        text(&client, "INSERT INTO t SELECT g, repeat('x', 1000) FROM generate_series(1, 10) g").await;
        rows += 2010;

        cluster.nodes[2].start();
        until_in_sync(&client).await;
        let returned = cluster.nodes[2].connect().await;
        assert_eq!(text(&returned, "SELECT count(*) FROM t AT EARLIEST").await, rows.to_string());
        let bytes = local_bytes(&cluster.nodes[2]);
        assert!((10_000.0..20_000.0).contains(&bytes), "it has {bytes} bytes, wiped: {is_wiped}");
    }
}

#[tokio::test]
async fn a_replica_that_moves_copies_only_the_local_tail_and_its_node_then_reads_and_merges_the_files() {
    let cluster = Cluster::new();
    let client = cluster.nodes[0].connect().await;
    text(&client, "CREATE TOPIC t (a int, b text) WITH (replicas = 1, local_retention = '0 s')").await;
    for _ in 0..7 {
        text(&client, "INSERT INTO t SELECT g, repeat('x', 1000) FROM generate_series(1, 100) g").await;
        text(&client, "CHECKPOINT").await;
    }
    text(&client, "INSERT INTO t SELECT g, repeat('x', 1000) FROM generate_series(1, 10) g").await;
    let leader = "SELECT leader FROM sys.partitions";
    text(&client, &format!("ALTER NODE {} DRAIN", text(&client, leader).await)).await;
    eventually(&client, "SELECT count(*) FROM sys.moves", "0").await;

    let heir = &cluster.nodes[text(&client, leader).await.parse::<usize>().unwrap() - 1];
    let bytes = Scrape::of(heir).get(r#"log_bytes{topic="t"}"#).unwrap();
    assert!((10_000.0..20_000.0).contains(&bytes), "it has {bytes} bytes");
    let client = heir.connect().await;
    assert_eq!(text(&client, "SELECT count(*) FROM t AT EARLIEST").await, "710");
    text(&client, "CHECKPOINT").await;
    assert_eq!(text(&client, "SELECT rows FROM sys.segments WHERE format = 'parquet'").await, "710");
    assert_eq!(std::fs::read_dir(cluster.history.path().join("1-0")).unwrap().count(), 1);
    assert_eq!(text(&client, "SET spread_min_bytes = 0; SELECT sum(a) FROM t").await, "35405");
}
