//! Two clusters, and one store.

use super::*;

async fn used_store() -> (Store, Node) {
    let store = Store::new();
    let node = store.node(&["--backup-interval=0"]);
    let client = node.connect().await;
    text(&client, "CREATE TOPIC t (a int) WITH (segment_age = '1 ms'); INSERT INTO t VALUES (1)").await;
    text(&client, "CHECKPOINT").await;
    (store, node)
}

#[tokio::test]
async fn an_empty_node_leaves_a_used_store_alone_even_if_its_mark_is_gone() {
    let (store, mut old) = used_store().await;
    old.stop(Signal::KILL);
    std::fs::remove_file(store.only("millrace-cluster/")).unwrap();
    let before = store.files("");
    assert!(refusal(&mut store.stopped_node(&[]).command()).contains("run `millrace restore`"));
    assert_eq!(store.files(""), before);
    assert_eq!(text(&store.restored(&[]).0.connect().await, "TABLE t").await, "1");
}

#[tokio::test]
async fn a_cluster_that_has_been_replaced_removes_nothing_and_stops() {
    let (store, mut old) = used_store().await;
    let client = old.connect().await;
    text(&client, "INSERT INTO t VALUES (2)").await;
    until(|| store.files(".parquet").len() == 2);
    let (mut new, report) = store.restored(&[]);
    assert!(report.contains("which may hold later rows: 1"), "{report}");
    assert!(store.only("millrace-set-aside/").to_str().unwrap().contains("/1-0-00000000000000000001-"));
    text(&new.connect().await, "CHECKPOINT").await;

    let before = store.files("");
    text(&client, "DROP TOPIC t").await;
    assert!(query(&client, "CHECKPOINT").await.is_err());
    until(|| old.log().contains("millrace: another cluster has taken"));
    assert!(!old.stop(Signal::KILL).success());
    assert!(refusal(&mut old.command()).contains("another cluster's history"));
    assert_eq!(store.files(""), before);
    new.stop(Signal::KILL);
    assert_eq!(text(&store.restored(&[]).0.connect().await, "TABLE t").await, "1");
}

#[tokio::test]
async fn a_restore_only_reads_and_does_not_start_once_the_store_has_moved_on() {
    let (store, old) = used_store().await;
    let (new, before) = (store.stopped_node(&[]), store.files("millrace-"));
    succeed(&mut store.restore(&new));
    assert_eq!(store.files("millrace-"), before);
    assert!(refusal(millrace().arg("--data").arg(new.data())).contains("check --history"));
    let client = old.connect().await;
    text(&client, "INSERT INTO t VALUES (2)").await;
    text(&client, "CHECKPOINT").await;
    assert!(refusal(&mut new.command()).contains("has another backup"));
    assert_eq!(text(&client, "CHECKPOINT; SELECT sum(a) FROM t").await, "3");
}

/// A leader that finds itself replaced takes back the root that it has just written, however late that is.
#[tokio::test]
async fn a_new_leader_does_not_count_on_the_root_of_the_one_before() {
    let store = Store::new();
    let mut node = store.node(&["--backup-interval=0"]);
    text(&node.connect().await, "CREATE VIEW v AS SELECT 1").await;
    text(&node.connect().await, "CHECKPOINT").await;
    let earlier = store.only("millrace-backup/");
    node.stop(Signal::KILL);
    node.start();
    text(&node.connect().await, "CHECKPOINT").await;
    node.stop(Signal::KILL);
    drop(std::fs::remove_file(earlier));
    assert_eq!(text(&store.restored(&[]).0.connect().await, "TABLE v").await, "1");
}
