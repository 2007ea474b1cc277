//! `/metrics`, `/readyz` and the log, on one node.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::Value;

use crate::node::{Node, query, text};
use crate::wire::{self, Wire};

/// The status and the body, or None if nothing listens.
pub fn get(address: &str, path: &str) -> Option<(u16, String)> {
    let (mut web, mut answer) = (TcpStream::connect(address).ok()?, String::new());
    web.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    write!(web, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
    web.read_to_string(&mut answer).unwrap();
    Some((answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.to_owned()))
}

pub struct Scrape(pub String);

impl Scrape {
    pub fn of(node: &Node) -> Self {
        let (status, page) = get(&node.http, "/metrics").unwrap();
        assert_eq!(status, 200);
        Self(page)
    }

    /// `series` is as it is served, without `millrace_`.
    pub fn get(&self, series: &str) -> Option<f64> {
        let start = format!("millrace_{series} ");
        self.0.lines().find_map(|line| Some(line.strip_prefix(&start)?.parse().unwrap()))
    }

    #[track_caller]
    pub fn expect(&self, figures: &[(&str, u32)]) {
        for (series, value) in figures {
            assert_eq!(self.get(series), Some(f64::from(*value)), "{series} in\n{}", self.0);
        }
    }
}

#[track_caller]
pub fn until(mut is_so: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !is_so() {
        assert!(Instant::now() < deadline, "it never came about");
        std::thread::sleep(Duration::from_millis(50));
    }
}

#[track_caller]
pub fn scrape_when(node: &Node, series: &str, value: u32) -> Scrape {
    until(|| Scrape::of(node).get(series) == Some(value.into()));
    Scrape::of(node)
}

/// The fields of each event with this message, in a log whose every line must be JSON.
fn events(node: &Node, message: &str) -> Vec<Value> {
    let lines = Vec::from_iter(node.log().lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    assert!(lines.iter().all(|line| line["time"].is_string() && line["level"].is_string()));
    lines.into_iter().filter(|line| line["message"] == message).map(|line| line["fields"].clone()).collect()
}

#[tokio::test]
async fn rates_and_lag_follow_the_rows_and_go_with_their_topic() {
    let node = Node::new(&[]);
    let client = node.connect().await;
    text(&client, "CREATE TOPIC t (a int) WITH (partitions = 2, retention = '1 hour')").await;
    text(&client, "CREATE CONSUMER GROUP g ON t").await;
    let (produced, fetched) = (r#"produced_rows_total{topic="t"}"#, r#"fetched_rows_total{topic="t"}"#);
    let [rows, age, expiry] =
        ["lag_rows", "lag_seconds", "expiry_seconds"].map(|name| format!(r#"consumer_{name}{{group="g",topic="t"}}"#));
    let idle = Scrape::of(&node);
    idle.expect(&[(produced, 0), (&rows, 0), (&age, 0), (r#"partitions{topic="t"}"#, 2), ("ready", 1)]);
    assert_eq!(idle.get(&expiry), None);

    text(&client, "INSERT INTO t (_partition, a) VALUES (0, 1), (0, 2), (1, 3), (1, 4), (1, 5)").await;
    let behind = Scrape::of(&node);
    behind.expect(&[(produced, 5), (fetched, 0), (&rows, 5), (r#"statements_total{kind="insert"}"#, 1)]);
    behind.expect(&[(r#"statement_seconds_bucket{kind="insert",le="+Inf"}"#, 1)]);
    assert!((behind.get(&age).unwrap() + behind.get(&expiry).unwrap() - 3600.0).abs() < 0.001);
    for series in [
        &age,
        r#"produced_bytes_total{topic="t"}"#,
        r#"log_bytes{topic="t"}"#,
        "commit_seconds_sum",
        "fsync_seconds_sum",
    ] {
        assert!(behind.get(series).unwrap() > idle.get(series).unwrap_or(0.0), "{series}");
    }

    text(&client, "DECLARE c CURSOR WITH HOLD FOR SELECT a FROM t AT GROUP g").await;
    assert_eq!(query(&client, "FETCH 2 FROM c").await.unwrap().len(), 2);
    text(&client, "ACK c").await;
    Scrape::of(&node).expect(&[(&rows, 3), (fetched, 2), (produced, 5)]);
    text(&client, "SELECT a FROM t AT EARLIEST").await;
    Scrape::of(&node).expect(&[(fetched, 7), ("oldest_transaction_seconds", 0)]);

    text(&client, "BEGIN; INSERT INTO t VALUES (6) RETURNING _offset").await;
    assert!(Scrape::of(&node).get("oldest_transaction_seconds").unwrap() > 0.0);
    text(&client, "ROLLBACK; CLOSE c; DROP CONSUMER GROUP g; DROP TOPIC t").await;
    let page = Scrape::of(&node).0;
    assert!(!page.contains(r#""t""#) && !page.contains(r#""g""#), "{page}");
}

#[test]
fn connections_refusals_and_errors_are_counted() {
    let node = Node::new(&["--max-connections=1"]);
    let mut stranger = Wire::open(&node.address);
    stranger.send(&wire::startup("user\0nobody\0"));
    stranger.until('E');
    scrape_when(&node, "failed_logins_total", 1);
    let (mut first, mut second) = (node.wire(), Wire::open(&node.address));
    second.send(&wire::startup("user\0millrace\0"));
    second.until('E');
    ["SELECT 1 / 0", "SELEC", "SELECT nothing"].into_iter().for_each(|sql| drop(first.sql(sql)));
    Scrape::of(&node).expect(&[
        ("connections_total", 3),
        ("sessions", 1),
        ("sessions_limit", 1),
        ("failed_logins_total", 1),
        (r#"refused_connections_total{reason="too_many"}"#, 1),
        (r#"errors_total{class="22"}"#, 1),
        (r#"errors_total{class="42"}"#, 2),
        (r#"errors_total{class="XX"}"#, 0),
    ]);
}

#[tokio::test]
async fn segments_that_cannot_be_converted_show_as_a_backlog_and_are_logged_once() {
    let node = Node::new(&["--log-format=json"]);
    let (client, history, aside) = (node.connect().await, node.data().join("history"), node.data().join("aside"));
    text(&client, "CREATE TOPIC t (a int) WITH (partitions = 2)").await;
    text(&client, "INSERT INTO t (_partition, a) VALUES (0, 1), (1, 2)").await;
    std::fs::rename(&history, &aside).unwrap();
    std::fs::write(&history, "").unwrap();
    assert!(query(&client, "CHECKPOINT").await.is_err());
    let [segments, bytes, age] =
        ["segments", "bytes", "seconds"].map(|name| format!(r#"conversion_backlog_{name}{{topic="t"}}"#));
    let stuck = Scrape::of(&node);
    stuck.expect(&[(&segments, 2), (r#"history_bytes{topic="t"}"#, 0)]);
    assert!(stuck.get(&bytes).unwrap() > 0.0 && stuck.get(&age).unwrap() > 0.0);
    until(|| !events(&node, "could not convert a segment").is_empty());

    std::fs::remove_file(&history).unwrap();
    std::fs::rename(&aside, &history).unwrap();
    text(&client, "CHECKPOINT").await;
    let (converted, size) = (Scrape::of(&node), "SELECT sum(bytes) FROM sys.segments WHERE format = 'parquet'");
    converted.expect(&[(&segments, 0), (&bytes, 0), (&age, 0)]);
    converted.expect(&[(r#"history_bytes{topic="t"}"#, text(&client, size).await.parse().unwrap())]);
    let [failure] = &events(&node, "could not convert a segment")[..] else { panic!("{}", node.log()) };
    assert_eq!(failure["name"], "t");
}

/// Sink `"a\n\"b"` stops at its second row, where `lenient` makes a dead letter of it.
async fn with_sinks(flags: &[&str]) -> Node {
    let node = Node::new(flags);
    let client = node.connect().await;
    for sql in [
        "CREATE TOPIC words (word text) WITH (retention = '1 day'); CREATE TOPIC numbers (n int)",
        "INSERT INTO words VALUES ('1'), ('hunter2'), ('3')",
        "CREATE SINK lenient FROM words WITH (dead_letter = 'dead') AS INSERT INTO numbers SELECT word::int FROM words",
        "CREATE SINK \"a\n\"\"b\" FROM words AS INSERT INTO numbers SELECT word::int FROM words",
    ] {
        text(&client, sql).await;
    }
    scrape_when(&node, r#"sink_dead_letters_total{sink="lenient"}"#, 1);
    scrape_when(&node, r#"sink_state{sink="a\n\"b",state="failed"}"#, 1);
    until(|| node.log().contains("a sink has stopped"));
    node
}

#[tokio::test]
async fn a_name_forges_no_line_and_no_row_or_statement_is_shown() {
    let node = with_sinks(&[]).await;
    let scrape = scrape_when(&node, r#"sink_rows_total{sink="lenient"}"#, 2);
    scrape.expect(&[(r#"consumer_lag_rows{group="a\n\"b",topic="words"}"#, 2)]);
    let log = node.log();
    assert!(log.contains("ERROR a sink has stopped sink=\"a\\n\\\"b\" sqlstate=\"22P02\"\n"), "{log}");
    assert!([log, scrape.0].iter().all(|shown| !shown.contains("hunter2") && !shown.contains("INSERT")));
}

#[tokio::test]
async fn every_metric_in_the_rules_and_the_docs_is_served_and_every_one_served_is_in_the_docs() {
    let node = with_sinks(&[]).await;
    node.wire().values("CREATE ROLE slow; ALTER ROLE slow SET fetch_bytes_per_second = 1");
    let source = "CREATE SOURCE m FROM millrace WITH (url = 'host=127.0.0.1 port=1', schema = 'public')";
    node.wire().values(source);
    let page = Scrape::of(&node).0;
    let names = |text: &str| {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let metrics = words.filter(|word| word.starts_with("millrace_") || word.starts_with("process_"));
        let parts = ["_bucket", "_sum", "_count"];
        BTreeSet::from_iter(
            metrics.map(|it| parts.iter().find_map(|end| it.strip_suffix(end)).unwrap_or(it).to_owned()),
        )
    };
    let served = names(&page);
    assert_eq!(names(include_str!("../docs/monitoring.md")), served);
    let in_rules = names(include_str!("../examples/prometheus/alerts.yml"));
    assert!(!in_rules.is_empty() && in_rules.is_subset(&served), "{:?}", in_rules.difference(&served));
}

#[test]
fn a_json_log_has_sessions_that_timed_out_and_the_cause_of_a_failed_start() {
    let mut node = Node::new(&["--log-format=json"]);
    let mut client = node.wire();
    let pid: u64 = client.values("SELECT pg_backend_pid()").parse().unwrap();
    client.sql("SET idle_in_transaction_session_timeout = 50; BEGIN");
    client.until('E');
    let [ended] = &events(&node, "a session was ended by a timeout")[..] else { panic!("{}", node.log()) };
    assert!(ended["pid"] == pid && ended["user"] == "millrace" && ended["sqlstate"] == "25P03", "{ended}");

    let second = node.command().output().unwrap();
    let last: Value = serde_json::from_slice(&second.stderr).unwrap();
    assert!(!second.status.success() && last["fields"]["error"].as_str().unwrap().contains("is locked"), "{last}");
    assert!(node.stop(Signal::TERM).success());
    assert_eq!(events(&node, "stopping").len(), 1);
}
