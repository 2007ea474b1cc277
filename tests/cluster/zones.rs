//! Where a consumer's rows come from.

use super::*;
use crate::monitoring::Scrape;
use crate::wire;

/// The bytes that a node has read from its own zone, and from others.
fn read_by(node: &Node) -> [f64; 2] {
    let scrape = Scrape::of(node);
    ["same", "other"].map(|zone| scrape.get(&format!(r#"peer_read_bytes_total{{zone="{zone}"}}"#)).unwrap())
}

#[tokio::test]
async fn members_and_followers_at_the_live_end_read_in_their_own_zone() {
    let mut cluster = Cluster::new();
    let writer = cluster.nodes[2].connect().await;
    // Each node leads one partition. The broker has no replica, and is in node 1's zone.
    let setup = "CREATE TOPIC t (n int, pad text) WITH (partitions = 3); INSERT INTO t VALUES (0, '');
        CREATE CONSUMER GROUP g2 ON t; CREATE CONSUMER GROUP g4 ON t";
    text(&writer, setup).await;
    until_in_sync(&writer).await;
    let mut broker = cluster.node(4, lasting_address(), cluster.peers, Some(&cluster.history));
    broker.start();

    let mut readers = Vec::new();
    for (node, group) in [(&cluster.nodes[1], "g2"), (&broker, "g4")] {
        let (mut follower, member) = (node.wire(), node.connect().await);
        follower.send(&wire::query("COPY (SELECT n, pad FROM t AT EARLIEST FOLLOW) TO STDOUT"));
        follower.until('d');
        text(&member, &format!("DECLARE c CURSOR WITH HOLD FOR SELECT n FROM t AT GROUP {group} WAIT '30 s'")).await;
        assert_eq!(text(&member, "FETCH 1 FROM c").await, "0");
        readers.push((follower, member));
    }
    for n in 1..=30 {
        let insert = format!("INSERT INTO t (_partition, n, pad) VALUES ({}, {n}, repeat('x', 1000))", n % 3);
        let fetch = |index: usize| text(&readers[index].1, "FETCH 1 FROM c");
        let (here, there, _) = tokio::join!(fetch(0), fetch(1), text(&writer, &insert));
        assert_eq!([here, there], [n.to_string(), n.to_string()]);
        for (follower, _) in &mut readers {
            follower.until('d');
            assert!(follower.bodies('d')[0].starts_with(format!("{n}\t").as_bytes()));
        }
    }
    assert_eq!(read_by(&cluster.nodes[1]), [0.0, 0.0]);
    let [same, other] = read_by(&broker);
    assert!(same >= 60_000.0 && other == 0.0, "{same} bytes came from its zone, and {other} from others");

    cluster.nodes[0].stop(Signal::TERM);
    assert_eq!(text(&broker.connect().await, "SELECT count(*) FROM t AT EARLIEST").await, "31");
    assert!(read_by(&broker)[1] >= 30_000.0);
}
