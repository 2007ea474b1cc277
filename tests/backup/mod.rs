//! Backups in the history store, and `millrace restore`, on one node.

pub mod bank;
mod damage;
mod owners;
mod power_cuts;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::cli::refusal;
use crate::monitoring::{Scrape, until};
use crate::node::{Node, millrace, query, text};
use crate::sql::run_script;

pub const OFTEN: &str = "--backup-interval=50ms";

/// Waits until the store has everything that was committed before the call.
pub fn until_backed_up(nodes: &[&Node]) {
    let began = Instant::now();
    until(|| {
        let waited = began.elapsed().as_secs_f64();
        nodes.iter().any(|node| Scrape::of(node).get("backup_age_seconds").is_some_and(|age| age < waited))
    });
}

/// Returns what it printed.
#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

struct Store(TempDir);

impl Store {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn flag(&self) -> String {
        format!("--history=file://{}", self.0.path().display())
    }

    fn stopped_node(&self, flags: &[&str]) -> Node {
        Node::stopped(&[&[&*self.flag()], flags].concat())
    }

    fn node(&self, flags: &[&str]) -> Node {
        let mut node = self.stopped_node(flags);
        node.start();
        node
    }

    fn restore(&self, node: &Node) -> Command {
        let mut command = millrace();
        command.args(["restore", &self.flag(), "--data"]).arg(node.data());
        command
    }

    /// A new node that is running, and what the restore printed.
    fn restored(&self, flags: &[&str]) -> (Node, String) {
        let mut node = self.stopped_node(&[]);
        let report = succeed(self.restore(&node).args(flags));
        node.start();
        (node, report)
    }

    /// The sizes of the files whose names, under the store, have `part` in them.
    fn files(&self, part: &str) -> BTreeMap<PathBuf, u64> {
        let inside =
            |folder: &Path| std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let files = inside(self.0.path()).flat_map(|folder| inside(&folder));
        let files = files.filter(|file| file.strip_prefix(self.0.path()).unwrap().to_str().unwrap().contains(part));
        files.filter_map(|file| Some((file.clone(), file.metadata().ok()?.len()))).collect()
    }

    fn only(&self, part: &str) -> PathBuf {
        let files = Vec::from_iter(self.files(part).into_keys());
        assert_eq!(files.len(), 1, "{files:?}");
        files[0].clone()
    }
}

#[tokio::test]
async fn one_of_everything_comes_back_and_an_open_transaction_does_not() {
    let store = Store::new();
    let mut old = store.node(&[OFTEN]);
    std::mem::forget(run_script(&old, "formats/write.slt").await);
    until_backed_up(&[&old]);
    old.stop(Signal::KILL);

    let (mut new, report) = store.restored(&[]);
    for line in ["has what was committed by 20", "topics: 6", "tables: 2", "views: 1", "sinks: 1", "is restored"] {
        assert!(report.contains(line), "{line} in {report}");
    }
    // The restored cluster's own backup is as good.
    until(|| !store.files("millrace-backup/").keys().any(|root| report.contains(root.to_str().unwrap())));
    assert!(new.stop(Signal::TERM).success());
    succeed(millrace().args(["inspect", &store.flag()]).arg(new.data()));
    let (newer, _) = store.restored(&[]);
    for script in ["read_roles", "read", "read_objects"] {
        run_script(&newer, &format!("formats/{script}.slt")).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_that_was_taken_under_load_is_one_cut() {
    let store = Store::new();
    let mut node = store.node(&[OFTEN]);
    bank::open(&node).await;
    for _ in 0..2 {
        let told = bank::work_until_killed(&mut [&mut node]).await;
        node = store.stopped_node(&[OFTEN]);
        succeed(&mut store.restore(&node));
        node.start();
        bank::audit(&node, &told).await;
    }
}

#[tokio::test]
async fn a_backup_writes_only_what_is_new_and_leaves_only_what_it_needs() {
    let store = Store::new();
    let node = store.node(&[OFTEN]);
    let client = node.connect().await;
    let fill = "INSERT INTO t SELECT g, repeat('x', 1000) FROM generate_series(1, 3000) g";
    text(&client, &format!("CREATE TABLE t (id int PRIMARY KEY, a text); {fill}; CREATE TOPIC idle (a int)")).await;
    // A commit's marker follows it, and is news too.
    text(&client, "CHECKPOINT; CREATE TEMP TABLE own (a int); INSERT INTO own VALUES (1)").await;
    until_backed_up(&[&node]);
    let before = store.files("millrace-backup");
    text(&client, "INSERT INTO own VALUES (2)").await;
    until_backed_up(&[&node]);
    assert_eq!(store.files("millrace-backup"), before);

    text(&client, "UPDATE t SET a = 'new' WHERE id = 7").await;
    until_backed_up(&[&node]);
    let new_bytes: u64 =
        store.files(".pack").iter().filter(|(name, _)| !before.contains_key(*name)).map(|it| it.1).sum();
    assert!((1..1000).contains(&new_bytes), "{new_bytes}");

    text(&client, "DELETE FROM t WHERE id > 10; ALTER TABLE t SET (tombstone_retention = '0 s')").await;
    text(&client, "CHECKPOINT").await;
    assert!(store.files(".pack").values().sum::<u64>() < 30_000, "{:?}", store.files(".pack"));
    text(&client, "DROP TABLE t").await;
    text(&client, "CHECKPOINT").await;
    assert_eq!(store.files("millrace-backup-parts"), BTreeMap::new());
    let root: Value = serde_json::from_slice(&std::fs::read(store.only("millrace-backup/")).unwrap()).unwrap();
    let names = Vec::from_iter(root["body"]["catalog"].as_array().unwrap().iter().map(|it| &it["definition"]["name"]));
    assert_eq!(names, ["idle"]);
}

#[tokio::test]
async fn a_file_that_the_backup_names_outlives_its_topic_until_the_next_backup() {
    let store = Store::new();
    let mut old = store.node(&["--backup-interval=0"]);
    let client = old.connect().await;
    for topic in ["cut", "dropped"] {
        text(&client, &format!("CREATE TOPIC {topic} (a int); INSERT INTO {topic} VALUES (1), (2)")).await;
    }
    text(&client, "CHECKPOINT").await;
    let named = store.files(".parquet");
    text(&client, "CREATE TOPIC later (a int) WITH (segment_age = '1 ms'); INSERT INTO later VALUES (1)").await;
    until(|| store.files(".parquet").len() == 3);
    // The three are released together, so once one has gone, the others have been looked at.
    text(&client, "TRUNCATE cut; DROP TOPIC dropped, later").await;
    until(|| store.files(".parquet").len() < 3);
    assert_eq!(store.files(".parquet"), named);
    old.stop(Signal::KILL);

    let (new, _) = store.restored(&[]);
    let client = new.connect().await;
    assert_eq!(text(&client, "SELECT sum(cut.a), sum(dropped.a) FROM cut JOIN dropped USING (a)").await, "3 3");
    text(&client, "TRUNCATE cut; DROP TOPIC dropped").await;
    text(&client, "CHECKPOINT").await;
    assert_eq!(store.files(".parquet"), BTreeMap::new());
}

#[tokio::test]
async fn a_store_that_is_unmounted_takes_no_rows_away() {
    let (store, away) = (Store::new(), Store::new());
    let node = store.node(&[]);
    let client = node.connect().await;
    text(&client, "CREATE TOPIC t (a int) WITH (local_retention = 0); INSERT INTO t VALUES (1)").await;
    text(&client, "CHECKPOINT").await;
    std::fs::rename(store.0.path(), away.0.path()).unwrap();
    std::fs::create_dir(store.0.path()).unwrap();
    text(&client, "INSERT INTO t VALUES (2)").await;
    assert!(query(&client, "CHECKPOINT").await.unwrap_err().starts_with("58030"));
    assert_eq!(store.files(""), BTreeMap::new());
    std::fs::rename(away.0.path(), store.0.path()).unwrap();
    text(&client, "CHECKPOINT").await;
    assert_eq!(text(&client, "SELECT a FROM t AT OFFSET 0").await, "1, 2");
}

#[tokio::test]
async fn connectors_come_back_paused_and_other_sinks_running() {
    let store = Store::new();
    let mut old = store.node(&[]);
    let client = old.connect().await;
    let create =
        "CREATE TOPIC t (a int); CREATE TOPIC u (a int); CREATE SINK own FROM t AS INSERT INTO u SELECT a FROM t;
        CREATE SINK outward FROM t INTO postgres WITH (url = 'host=127.0.0.1 port=1', table = 't')";
    text(&client, create).await;
    text(&client, "CHECKPOINT").await;
    old.stop(Signal::KILL);
    let (new, said) = store.restored(&[]);
    assert!(said.contains("wait for RESUME: 1"), "{said}");
    let states = text(&new.connect().await, "SELECT name, state FROM sys.sinks ORDER BY 1").await;
    assert_eq!(states, "outward paused, own running");
}

#[tokio::test]
async fn a_restore_needs_an_empty_directory_which_may_hold_the_store() {
    let (mut old, mut new) = (Node::new(&[]), Node::stopped(&[]));
    let restore = |node: &Node, flags: &[&str]| {
        let mut command = millrace();
        command.current_dir(&node.scratch).arg("restore").args(flags);
        command
    };
    assert!(refusal(&mut restore(&new, &[])).contains("holds no backup"));
    assert!(refusal(&mut new.command()).contains("unfinished-restore"));
    text(&old.connect().await, "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)").await;
    text(&old.connect().await, "CHECKPOINT").await;
    assert!(refusal(&mut restore(&old, &[])).contains("is not empty"));
    assert!(succeed(&mut restore(&old, &["--check"])).contains("Every checksum holds"));
    assert!(refusal(&mut restore(&new, &["--controllers=2=127.0.0.1:1"])).contains("not among --controllers"));
    old.stop(Signal::KILL);

    std::fs::rename(old.data().join("history"), new.data().join("history")).unwrap();
    succeed(&mut restore(&new, &[]));
    assert!(refusal(&mut restore(&new, &[])).contains("is not empty"));
    new.start();
    assert!(query(&new.connect().await, "INSERT INTO t VALUES (1)").await.unwrap_err().starts_with("23505"));
}

#[tokio::test]
async fn a_restart_neither_hides_nor_puts_off_a_first_backup() {
    let store = Store::new();
    let mut node = store.node(&["--backup-interval=0"]);
    text(&node.connect().await, "CREATE TOPIC t (a int); INSERT INTO t VALUES (1)").await;
    node.stop(Signal::KILL);
    node.start();
    let age = || Scrape::of(&node).get("backup_age_seconds");
    until(|| age().is_some());
    assert_eq!(age(), Some(f64::INFINITY));
    node.stop(Signal::KILL);

    let mut again = store.stopped_node(&["--backup-interval=1h"]);
    std::fs::rename(node.data(), again.data()).unwrap();
    again.start();
    until(|| Scrape::of(&again).get("backup_age_seconds").is_some_and(f64::is_finite));
    again.stop(Signal::KILL);
    assert_eq!(text(&store.restored(&[]).0.connect().await, "TABLE t").await, "1");
}
