//! Merging small history files, and naming a store. What needs an S3 server is in `s3/`.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use millrace_engine::disk::OsDisk;
use millrace_sql::StoreUrl;
use rustix::process::Signal;
use tokio_postgres::Client;

use crate::cluster::eventually;
use crate::monitoring::Scrape;
use crate::node::{Node, query, text};

const FILES: &str = "SELECT location FROM sys.segments WHERE format = 'parquet' ORDER BY first_offset";
const COUNT: &str = "SELECT count(*) FROM sys.segments WHERE format = 'parquet'";

async fn named(client: &Client) -> Vec<String> {
    query(client, FILES).await.unwrap().concat()
}

/// All that lies in the folder of a file.
fn beside(file: &str) -> BTreeSet<String> {
    let files = std::fs::read_dir(Path::new(file).parent().unwrap()).unwrap();
    files.map(|file| file.unwrap().path().display().to_string()).collect()
}

async fn add_files(client: &Client, numbers: std::ops::Range<u32>) {
    for number in numbers {
        text(client, &format!("INSERT INTO t (a) VALUES ({number})")).await;
        text(client, "CHECKPOINT").await;
    }
}

#[tokio::test]
async fn small_files_of_different_schemas_become_one_with_the_same_rows() {
    let mut node = Node::new(&[]);
    let client = node.connect().await;
    for sql in [
        "CREATE TOPIC t (a int, gone text, span interval, tags text[], cost numeric, at timestamptz, doc jsonb)
           WITH (local_retention = '0 s')",
        "INSERT INTO t VALUES (-3, 'x', '1 mon -2 days 00:00:03.5', '{p,NULL}', 1.250, 'infinity', '{\"k\": [1]}')",
        "CHECKPOINT",
        "BEGIN; INSERT INTO t (a) VALUES (99) RETURNING _offset; ROLLBACK",
        "ALTER TOPIC t DROP COLUMN gone",
        "ALTER TOPIC t ADD COLUMN gone int DEFAULT 5",
        "INSERT INTO t (a, gone) VALUES (-2, 6), (-1, NULL)",
        "CHECKPOINT",
        "ALTER TOPIC t ALTER COLUMN gone SET DEFAULT 7",
        "ALTER TOPIC t RENAME COLUMN cost TO price",
    ] {
        text(&client, sql).await;
    }
    add_files(&client, 0..5).await;
    text(&client, "INSERT INTO t (a) VALUES (5)").await;
    let reads = [
        "SELECT _partition, _offset, _timestamp, * FROM t AT EARLIEST",
        "SELECT _offset, _timestamp, * FROM t ORDER BY _offset",
        "SELECT _offset, a FROM t AT OFFSET 1 LIMIT 3",
        "SELECT a FROM t WHERE _timestamp >= (SELECT _timestamp FROM t WHERE a = 2) AND gone = 7 ORDER BY 1",
    ];
    let answers = async |client: &Client| futures::future::join_all(reads.map(|sql| text(client, sql))).await;
    let before = answers(&client).await;
    assert_eq!((text(&client, COUNT).await, &*before[2], &*before[3]), ("7".into(), "2 -2, 3 -1, 4 0", "2, 3, 4, 5"));

    text(&client, "CHECKPOINT").await;
    let held = "SELECT first_offset, last_offset, rows FROM sys.segments WHERE format = 'parquet'";
    assert_eq!(text(&client, held).await, "0 9 9");
    let files = named(&client).await;
    assert_eq!(beside(&files[0]), files.into_iter().collect());
    assert_eq!(answers(&client).await, before);
    node.stop(Signal::KILL);
    node.start();
    assert_eq!(answers(&node.connect().await).await, before);
}

#[tokio::test]
async fn replaced_files_stay_for_the_readers_from_before_and_for_no_later_one() {
    let node = Node::new(&[]);
    let (client, early, late) = (node.connect().await, node.connect().await, node.connect().await);
    text(&client, "CREATE TOPIC t (a int) WITH (local_retention = '0 s')").await;
    add_files(&client, 0..7).await;
    let open = "BEGIN; DECLARE c CURSOR FOR SELECT a FROM t AT EARLIEST; FETCH 1 FROM c";
    assert_eq!(text(&early, open).await, "0");
    add_files(&client, 7..8).await;
    let [merged] = &named(&client).await[..] else { panic!("they were not merged") };
    assert!(beside(merged).len() >= 8);
    assert_eq!(text(&late, open).await, "0");
    assert_eq!(text(&early, "FETCH ALL FROM c; COMMIT").await, "1, 2, 3, 4, 5, 6");
    text(&client, "CHECKPOINT").await;
    assert_eq!(beside(merged), [merged.clone()].into());
    assert_eq!(text(&late, "FETCH ALL FROM c").await, "1, 2, 3, 4, 5, 6, 7");
}

#[tokio::test]
async fn merging_goes_on_unasked_and_rewrites_a_row_only_a_few_times() {
    let node = Node::new(&[]);
    let client = node.connect().await;
    text(&client, "CREATE TOPIC t (a int, b text) WITH (segment_bytes = 4096, local_retention = '0 s')").await;
    let row = "SELECT $1::int, string_agg(md5(($1::int * 1000 + g)::text), '') FROM generate_series(1, 130) g";
    for number in 0..100 {
        client.execute(&format!("INSERT INTO t {row}"), &[&number]).await.unwrap();
        let converted = format!("SELECT coalesce(sum(rows), 0) >= {number} FROM sys.segments WHERE format = 'parquet'");
        while text(&client, &converted).await != "t" && number % 10 == 0 {}
    }
    eventually(&client, "SELECT count(*) < 16 AND sum(rows) >= 99 FROM sys.segments WHERE format = 'parquet'", "t")
        .await;
    assert_eq!(text(&client, "SELECT count(*), sum(a), count(DISTINCT b) FROM t").await, "100 4950 100");
    let page = Scrape::of(&node);
    let (rewritten, kept) = (page.get("history_merged_bytes_total"), page.get(r#"history_bytes{topic="t"}"#));
    // A file grows fourfold at the least, from 8 rows to 100 at the most.
    assert!(rewritten.unwrap() <= 3.0 * kept.unwrap(), "{rewritten:?} for {kept:?}");
}

#[tokio::test]
async fn a_merged_file_covers_a_tenth_of_the_retention_at_most() {
    for options in ["retention_bytes = 4000", "retention = '20 s'"] {
        let node = Node::new(&[]);
        let client = node.connect().await;
        text(&client, &format!("CREATE TOPIC t (a int) WITH ({options})")).await;
        add_files(&client, 0..4).await;
        tokio::time::sleep(std::time::Duration::from_millis(2100)).await;
        add_files(&client, 4..8).await;
        assert_eq!(
            text(&client, "SELECT max(rows) FROM sys.segments WHERE format = 'parquet'").await,
            "1",
            "{options}"
        );
    }
}

#[tokio::test]
async fn a_damaged_file_is_named_once_and_its_neighbours_are_merged_without_it() {
    let node = Node::new(&[]);
    let client = node.connect().await;
    text(&client, "CREATE TOPIC t (a int) WITH (local_retention = '0 s')").await;
    add_files(&client, 0..7).await;
    let first = named(&client).await.remove(0);
    let mut bytes = std::fs::read(&first).unwrap();
    bytes[10] ^= 1;
    std::fs::write(&first, bytes).unwrap();
    text(&client, "INSERT INTO t VALUES (7)").await;
    // It is this statement or the background that finds the damage.
    if let Err(error) = query(&client, "CHECKPOINT").await {
        assert!(error.starts_with("XX001") && error.contains(&first), "{error}");
    }
    add_files(&client, 8..9).await;
    assert_eq!(text(&client, "SELECT rows FROM sys.segments WHERE format = 'parquet' ORDER BY 1").await, "1, 8");
    assert_eq!(text(&client, "SELECT sum(a) FROM t AT OFFSET 1").await, "36");
    assert!(query(&client, "SELECT sum(a) FROM t").await.unwrap_err().starts_with("XX001"));
}

/// These only parse, and open nothing.
#[test]
fn a_bucket_needs_a_plain_url_and_sound_variables() {
    for url in
        ["s3://", "s3:///p", "s3://b//p", "s3://b/a b", "s3://b/../p", "s3://k:s@b/p", "s3://b/p?x", "b/p", "file://"]
    {
        assert!(url.parse::<StoreUrl>().is_err(), "{url}");
    }
    assert_eq!("s3://b/p/q/".parse::<StoreUrl>(), "s3://b/p/q".parse());
    let refusal = |variable: (&str, &str)| {
        let sound =
            [("AWS_ACCESS_KEY_ID", "k"), ("AWS_SECRET_ACCESS_KEY", "s"), ("AWS_ENDPOINT_URL", "http://127.0.0.1:1")];
        let variables = sound.into_iter().chain([variable]).map(|(name, value)| (name.into(), value.into()));
        let url: StoreUrl = "s3://b".parse().unwrap();
        url.locate_with(Arc::new(OsDisk), variables.collect()).err().map(|error| error.to_string())
    };
    assert_eq!(refusal(("AWS_SESSION_TOKEN", "t")), None);
    for variable @ (name, _) in [
        ("AWS_SECRET_ACCESS_KEY", ""),
        ("AWS_ACCESS_KEY_ID", "k\n"),
        ("AWS_REGION", "a b"),
        ("AWS_ENDPOINT_URL", "localhost:9000"),
        ("AWS_ENDPOINT_URL_S3", "http://"),
    ] {
        assert!(refusal(variable).is_some_and(|error| error.contains(name)), "{variable:?}");
    }
}
