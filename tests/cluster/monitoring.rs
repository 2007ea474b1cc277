//! What an operator sees as nodes go.

use super::*;
use crate::monitoring::{Scrape, get, scrape_when, until};

fn readiness(address: &str) -> String {
    get(address, "/readyz").map(|(status, cause)| format!("{status} {}", cause.trim())).unwrap_or_default()
}

#[tokio::test]
async fn lost_nodes_show_in_partitions_and_readiness_and_the_last_node_still_answers() {
    let mut cluster = Cluster::new();
    let client = cluster.nodes[0].connect().await;
    for sql in [
        "CREATE TOPIC safe (a int) WITH (partitions = 3, replicas = 3)",
        "CREATE TOPIC strict (a int) WITH (replicas = 3, min_in_sync = 3)",
        "CREATE TOPIC lone (a int) WITH (partitions = 3, replicas = 1)",
        "CREATE CONSUMER GROUP g ON safe, lone",
        "INSERT INTO safe (_partition, a) VALUES (0, 1), (1, 2), (2, 3)",
    ] {
        text(&client, sql).await;
    }
    until_in_sync(&client).await;
    let sum = |nodes: &[Node], series: &str| {
        nodes.iter().filter_map(|node| Scrape::of(node).get(series)).reduce(|sum, more| sum + more)
    };
    let [safe_lag, lone_lag] = ["safe", "lone"].map(|it| format!(r#"consumer_lag_rows{{group="g",topic="{it}"}}"#));
    let (produced, under) = (r#"produced_rows_total{topic="safe"}"#, r#"partitions_under_replicated{topic="safe"}"#);
    for (series, total) in [(produced, 3.0), (&safe_lag, 3.0), (&lone_lag, 0.0), ("controller_leader", 1.0)] {
        until(|| sum(&cluster.nodes, series) == Some(total));
    }
    scrape_when(&cluster.nodes[0], under, 0);
    until(|| cluster.nodes.iter().all(|node| readiness(&node.http) == "200 ok"));

    cluster.nodes[2].stop(Signal::KILL);
    until(|| {
        let scrape = Scrape::of(&cluster.nodes[0]);
        [
            (r#"node_alive{node="3",controller="true"}"#, 0.0),
            (under, 3.0),
            (r#"partitions_below_min_in_sync{topic="safe"}"#, 0.0),
            (r#"partitions_below_min_in_sync{topic="strict"}"#, 1.0),
            (r#"partitions_leaderless{topic="safe"}"#, 0.0),
            (r#"partitions_leaderless{topic="lone"}"#, 1.0),
            ("ready", 1.0),
        ]
        .into_iter()
        .all(|(series, value)| scrape.get(series) == Some(value))
    });
    until(|| sum(&cluster.nodes[..2], &safe_lag) == Some(3.0));
    assert_eq!(sum(&cluster.nodes[..2], &lone_lag), None);
    assert_eq!(sum(&cluster.nodes[..2], r#"consumer_lag_known{group="g"}"#), Some(0.0));
    for line in
        ["a node is lost node=3", r#"partitions have no leader topic="lone" count=1"#, r#"out of sync topic="safe""#]
    {
        until(|| cluster.nodes[0].log().contains(line));
    }

    // Paused, it refuses no connection, so whatever is asked of it hangs.
    cluster.nodes[1].signal(Signal::STOP);
    let last = &cluster.nodes[0];
    Scrape::of(last).expect(&[("sessions", 1)]);
    until(|| readiness(&last.http) == "503 this node is out of touch with the controllers");
    let alone = Scrape::of(last);
    alone.expect(&[("ready", 0), ("controllers_reachable", 0), (r#"writes_refused{reason="disk_full"}"#, 0)]);
    assert!(alone.get(produced).is_some() && alone.get(under).is_none() && !alone.0.contains("consumer_lag"));
    assert_eq!(get(&last.http, "/healthz").unwrap().0, 200);

    cluster.nodes[1].signal(Signal::CONT);
    cluster.nodes[2].start();
    scrape_when(&cluster.nodes[0], under, 0);
    until(|| cluster.nodes.iter().all(|node| readiness(&node.http) == "200 ok"));
}

#[test]
fn a_node_that_waits_to_join_is_healthy_and_not_ready() {
    let [http, first, second, third] = [(); 4].map(|()| lasting_address().to_string());
    let controllers = format!("1={first},2={second},3={third}");
    let mut node = Node::stopped(&["--http", &http, "--peer-listen", &first, "--controllers", &controllers]);
    node.spawn();
    node.http = http;
    until(|| readiness(&node.http) == "503 this node has not joined its cluster");
    assert_eq!(get(&node.http, "/healthz").unwrap().0, 200);
    let scrape = Scrape::of(&node);
    scrape.expect(&[("ready", 0)]);
    assert!(!scrape.0.contains("millrace_partitions"));
}
