//! A bucket that refuses or hangs, and comes back.

use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::relay::Outage;
use super::*;
use crate::cluster::eventually;
use crate::monitoring::{Scrape, until};
use crate::node::text;

const FLAGS: [&str; 1] = ["--history-timeout=3s"];
const NOISE: &str = "CREATE TOPIC t (n int, noise bytea) WITH (local_retention = '0 s')";
const TIERS: &str = "SELECT format, sum(rows) FROM sys.segments WHERE topic = 't' GROUP BY 1 ORDER BY 1";
/// Far beyond what the timeouts add up to. It only tells an answer from none.
const PATIENCE: Duration = Duration::from_secs(60);

async fn expect_failure(store: &Store, client: &Client, sql: &str) {
    let error = tokio::time::timeout(PATIENCE, query(client, sql)).await.expect(sql).expect_err(sql);
    assert!(error.starts_with("58030") && error.contains(&store.url()), "{sql}: {error}");
}

/// With no `CHECKPOINT` to bring it about.
async fn until_tidy(store: &Store, client: &Client) {
    let deadline = Instant::now() + PATIENCE;
    while !store.is_tidy(client).await {
        assert!(
            Instant::now() < deadline,
            "{:?} and {} uploads",
            store.files().await,
            store.unfinished_uploads().await
        );
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

async fn goes_on_through(outage: Outage) {
    let store = Store::new().await;
    // The file of a truncated topic stays until the next backup.
    let mut node = store.node(&[FLAGS[0], "--backup-interval=2s"]);
    let client = node.connect().await;
    text(&client, NOISE).await;
    text(&client, "CREATE TOPIC many (a int) WITH (partitions = 40, key = 'a'); CREATE TOPIC doomed (a int)").await;
    text(&client, "INSERT INTO doomed VALUES (1)").await;
    add_noise(&client, 0, 10).await;
    text(&client, "CHECKPOINT").await;

    store.relay.fail(outage);
    add_noise(&client, 10, 10).await;
    text(&client, "INSERT INTO many SELECT generate_series(1, 1000)").await;
    text(&client, "TRUNCATE doomed").await;
    expect_failure(&store, &client, "CHECKPOINT").await;
    expect_failure(&store, &client, "SELECT n FROM t AT OFFSET 0").await;
    expect_failure(&store, &client, "SELECT sum(n) FROM t").await;
    add_noise(&client, 20, 10).await;
    assert_eq!(text(&client, "SELECT count(*), sum(n) FROM t AT OFFSET 10").await, "20 390");
    assert_eq!(text(&client, TIERS).await, "log 20, parquet 10");
    assert!(Scrape::of(&node).get("history_errors_total").unwrap() > 0.0);

    store.relay.mend();
    eventually(&client, TIERS, "log 10 parquet 20").await;
    eventually(&client, "SELECT sum(rows) FROM sys.segments WHERE topic = 'many' AND format = 'parquet'", "1000").await;
    until_tidy(&store, &client).await;

    store.relay.fail(outage);
    assert!(node.stop(Signal::TERM).success());
    node.start();
    let client = node.connect().await;
    add_noise(&client, 30, 10).await;
    assert_eq!(text(&client, "SELECT count(*) FROM t AT OFFSET 20").await, "20");
    expect_failure(&store, &client, "CHECKPOINT").await;
    store.relay.mend();
    text(&client, "CHECKPOINT").await;
    assert_eq!(text(&client, TIERS).await, "parquet 40");
    check_noise(&client, 40).await;
    assert!(store.is_tidy(&client).await);
}

#[tokio::test]
#[ignore = "needs the S3 server of tests/s3/run"]
async fn a_node_goes_on_and_restarts_while_the_store_refuses() {
    goes_on_through(Outage::Cut).await;
}

#[tokio::test]
#[ignore = "needs the S3 server of tests/s3/run"]
async fn a_node_goes_on_and_restarts_while_the_store_hangs() {
    goes_on_through(Outage::Hang).await;
}

/// A node with a segment of 24 MB, whose upload the store breaks off in its fourth part or so.
async fn in_mid_upload(store: &Store, outage: Outage) -> (Node, Client) {
    let node = store.node(&FLAGS);
    let client = node.connect().await;
    text(&client, NOISE).await;
    add_noise(&client, 0, 6000).await;
    store.relay.fail_after(outage, 17 << 20);
    expect_failure(store, &client, "CHECKPOINT").await;
    assert!(store.relay.has_failed() && store.files().await.is_empty());
    assert_eq!((store.unfinished_uploads().await, text(&client, TIERS).await), (1, "log 6000".into()));
    (node, client)
}

#[tokio::test]
#[ignore = "needs the S3 server of tests/s3/run"]
async fn an_upload_that_breaks_off_is_aborted_and_done_again() {
    for outage in [Outage::Cut, Outage::Hang] {
        let store = Store::new().await;
        let (node, client) = in_mid_upload(&store, outage).await;
        check_noise(&client, 6000).await;
        store.relay.mend();
        eventually(&client, TIERS, "parquet 6000").await;
        until_tidy(&store, &client).await;
        check_noise(&client, 6000).await;
        assert_eq!(std::fs::read_dir(node.data().join("uploads")).unwrap().count(), 0);
        let file = store.files().await.pop_first().unwrap();
        assert_eq!(store.duckdb(&format!("SELECT count(*), sum(octet_length(noise)) FROM '{file}'")), "6000,24576000");
    }
}

#[tokio::test]
#[ignore = "needs the S3 server of tests/s3/run"]
async fn an_upload_that_a_crash_leaves_is_aborted_at_the_next_start() {
    let store = Store::new().await;
    let (mut node, _) = in_mid_upload(&store, Outage::Cut).await;
    node.stop(Signal::KILL);
    store.relay.mend();
    node.start();
    let client = node.connect().await;
    text(&client, "CHECKPOINT").await;
    assert!(store.is_tidy(&client).await);
    check_noise(&client, 6000).await;
}

#[tokio::test]
#[ignore = "needs the S3 server of tests/s3/run"]
async fn a_file_whose_answer_was_lost_is_removed() {
    let store = Store::new().await;
    let node = store.node(&FLAGS);
    let client = node.connect().await;
    text(&client, NOISE).await;
    add_noise(&client, 0, 100).await;
    store.relay.fail_after(Outage::Mute, 200_000);
    expect_failure(&store, &client, "CHECKPOINT").await;
    assert_eq!((store.files().await.len(), text(&client, TIERS).await), (1, "log 100".into()));
    store.relay.mend();
    text(&client, "CHECKPOINT").await;
    assert!(store.is_tidy(&client).await);
    check_noise(&client, 100).await;
}

#[tokio::test]
#[ignore = "needs the S3 server of tests/s3/run"]
async fn a_node_that_started_blind_writes_nothing_to_a_store_that_is_not_its_own() {
    let (store, other) = (Store::new().await, Store::new().await);
    let mut node = store.node(&FLAGS);
    text(&node.connect().await, NOISE).await;
    node.stop(Signal::TERM);

    let mut misled = other.stopped_node(&["--data", node.data().to_str().unwrap()]);
    other.relay.fail(Outage::Cut);
    misled.start();
    let client = misled.connect().await;
    add_noise(&client, 0, 10).await;
    other.relay.mend();
    expect_failure(&other, &client, "CHECKPOINT").await;
    until(|| misled.log().contains("the history store cannot be used"));
    assert_eq!(other.objects.list(None).try_collect::<Vec<_>>().await.unwrap(), []);
    assert_eq!(text(&client, TIERS).await, "log 10");
}
