//! A bucket that works: its files, the cache and reading ahead.

use std::path::PathBuf;

use rustix::process::Signal;

use super::*;
use crate::cluster::lasting_address;
use crate::monitoring::{Scrape, until};
use crate::node::{millrace, text};

const NOISE: &str = "CREATE TOPIC t (n int, noise bytea) WITH (local_retention = '0 s')";

/// With 24 MB in one file, which no log has.
async fn filled(store: &Store, flags: &[&str]) -> (Node, Client) {
    let node = store.node(flags);
    let client = node.connect().await;
    text(&client, NOISE).await;
    add_noise(&client, 0, 6000).await;
    text(&client, "CHECKPOINT").await;
    assert_eq!(text(&client, "SELECT format, rows FROM sys.segments").await, "parquet 6000");
    (node, client)
}

fn cached(node: &Node) -> Vec<PathBuf> {
    std::fs::read_dir(node.data().join("cache")).into_iter().flatten().map(|file| file.unwrap().path()).collect()
}

fn cache_reads(node: &Node, result: &str) -> f64 {
    Scrape::of(node).get(&format!(r#"history_cache_reads_total{{result="{result}"}}"#)).unwrap()
}

#[tokio::test]
#[ignore = "needs the S3 server of tests/s3/run"]
async fn duckdb_reads_the_locations_and_the_bucket_holds_no_other_file() {
    let store = Store::new().await;
    let mut node = store.node(&[]);
    let client = node.connect().await;
    text(&client, "CREATE TOPIC t (a int) WITH (partitions = 2, key = 'a', local_retention = '0 s')").await;
    for round in 0..9 {
        text(&client, &format!("INSERT INTO t SELECT g + 100 * {round} FROM generate_series(1, 100) g")).await;
        text(&client, "CHECKPOINT").await;
    }
    assert!(store.is_tidy(&client).await);
    let files = Vec::from_iter(store.files().await.iter().map(|url| format!("'{url}'")));
    assert!(files.len() < 8, "{files:?} were not merged");
    let totals = "SELECT count(*), count(DISTINCT (_partition, _offset)), sum(a) FROM";
    assert_eq!(store.duckdb(&format!("{totals} read_parquet([{}])", files.join(", "))), "900,900,405450");
    assert_eq!(text(&client, "SELECT count(*), sum(a) FROM t").await, "900 405450");

    node.stop(Signal::TERM);
    let report =
        millrace().envs(store.variables()).arg("inspect").arg(node.data()).args(["--history", &store.url()]).output();
    let report = String::from_utf8(report.unwrap().stdout).unwrap();
    assert!(report.contains(&store.url()) && report.ends_with("every checksum holds\n"), "{report}");
    node.start();
    let client = node.connect().await;
    text(&client, "DROP TOPIC t").await;
    text(&client, "CHECKPOINT").await;
    assert_eq!(store.files().await, BTreeSet::new());
}

#[tokio::test]
#[ignore = "needs the S3 server of tests/s3/run"]
async fn a_second_read_comes_from_the_cache_and_damage_there_gives_no_wrong_row() {
    let store = Store::new().await;
    let (node, client) = filled(&store, &[]).await;
    check_noise(&client, 6000).await;
    let misses = cache_reads(&node, "miss");
    store.relay.fail(relay::Outage::Cut);
    check_noise(&client, 6000).await;
    assert_eq!(text(&client, "SELECT sum(length(noise)) FROM t").await, (6000 * 4096).to_string());
    assert_eq!(cache_reads(&node, "miss"), misses);
    store.relay.mend();

    let damages: [fn(&mut Vec<u8>); 3] =
        [|bytes| bytes.iter_mut().step_by(5000).for_each(|byte| *byte ^= 1), Vec::clear, |bytes| bytes.reverse()];
    for damage in damages {
        for path in cached(&node) {
            let mut bytes = std::fs::read(&path).unwrap();
            damage(&mut bytes);
            std::fs::write(path, bytes).unwrap();
        }
        check_noise(&client, 6000).await;
    }
    assert!(cache_reads(&node, "damaged") >= 2.0);
    std::fs::remove_dir_all(node.data().join("cache")).unwrap();
    check_noise(&client, 6000).await;
    text(&client, "TRUNCATE t").await;
    text(&client, "CHECKPOINT").await;
    assert!(cached(&node).is_empty() && Scrape::of(&node).get("history_cache_bytes") == Some(0.0));
}

#[tokio::test]
#[ignore = "needs the S3 server of tests/s3/run"]
async fn the_cache_keeps_to_its_size_and_damage_in_the_bucket_is_named() {
    for (size, most) in [("5MB", 5 << 20), ("0", 0)] {
        let store = Store::new().await;
        let (node, client) = filled(&store, &["--history-cache-bytes", size]).await;
        check_noise(&client, 6000).await;
        let bytes: u64 = cached(&node).iter().flat_map(std::fs::metadata).map(|file| file.len()).sum();
        assert!((most / 2..=most).contains(&bytes), "{bytes} bytes in a cache of {size}");

        let url = store.files().await.pop_first().unwrap();
        let path = url[store.url().len()..].into();
        let mut file = Vec::from(store.objects.get(&path).await.unwrap().bytes().await.unwrap());
        file[10 << 20] ^= 1;
        store.objects.put(&path, file.into()).await.unwrap();
        let error = query(&client, "SELECT max(length(noise)) FROM t").await.unwrap_err();
        assert!(error.starts_with("XX001") && error.contains(&url), "{error}");
        store.objects.delete(&path).await.unwrap();
        let error = query(&client, "SELECT max(length(noise)) FROM t").await.unwrap_err();
        assert!(error.starts_with("58030") && error.contains(&store.url()) && error.contains("not found"), "{error}");
    }
}

#[tokio::test]
#[ignore = "needs the S3 server of tests/s3/run"]
async fn a_replay_and_a_group_are_read_ahead_of_and_a_seek_is_not() {
    for source in ["AT OFFSET 0", "AT GROUP g"] {
        let store = Store::new().await;
        let (node, client) = filled(&store, &[]).await;
        assert_eq!(text(&client, "SELECT length(noise) FROM t AT OFFSET 5000 LIMIT 1").await, "4096");
        assert!(store.relay.downloaded_bytes() < 5 << 20, "a seek took {}", store.relay.downloaded_bytes());

        text(&client, "CREATE CONSUMER GROUP g ON t").await;
        text(&client, &format!("BEGIN; DECLARE c CURSOR FOR SELECT n, noise FROM t {source}")).await;
        let mut rows = 0;
        while rows < 1500 {
            rows += query(&client, "FETCH 500 FROM c").await.unwrap().len();
        }
        // A quarter has been read, and the cursor rests.
        until(|| Scrape::of(&node).get("history_cache_bytes").unwrap() > 20e6);
    }
}

#[tokio::test]
#[ignore = "needs the S3 server of tests/s3/run"]
async fn three_nodes_share_a_bucket_and_a_stranger_is_refused() {
    let (store, peers) = (Store::new().await, [(); 3].map(|()| lasting_address()));
    let controllers = format!("--controllers=1={},2={},3={}", peers[0], peers[1], peers[2]);
    let node = |id: usize| {
        store.stopped_node(&[&format!("--node-id={id}"), &format!("--peer-listen={}", peers[id - 1]), &controllers])
    };
    let mut nodes = [1, 2, 3].map(node);
    nodes.iter_mut().for_each(Node::spawn);
    nodes.iter_mut().for_each(Node::wait_until_ready);
    let client = nodes[0].connect().await;
    text(&client, "CREATE TOPIC t (a int) WITH (partitions = 3, key = 'a', local_retention = '0 s')").await;
    text(&client, "INSERT INTO t SELECT generate_series(1, 1000)").await;
    text(&client, "CHECKPOINT").await;
    assert!(store.is_tidy(&client).await && store.files().await.len() == 3);
    for node in &nodes {
        assert_eq!(text(&node.connect().await, "SELECT count(*), sum(a) FROM t").await, "1000 500500");
    }

    let refusal = |node: Node| String::from_utf8(node.command().output().unwrap().stderr).unwrap();
    assert!(refusal(store.stopped_node(&[])).contains("another cluster's history"));
    let mut forger = store.stopped_node(&[]);
    forger.variables.push(("AWS_SECRET_ACCESS_KEY".into(), "wrong".into()));
    let line = refusal(forger);
    assert!(line.contains(&store.url()) && line.contains("SignatureDoesNotMatch"), "{line}");
}
