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
