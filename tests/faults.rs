//! SQL on a simulated disk, in this process: power cuts at every step, conversion included, and a full disk.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use millrace_engine::SystemRuntime;
use millrace_engine::disk::SimDisk;
use millrace_engine::rpc::tcp::Tcp;
use millrace_sql::{Client, Database, HistoryLocation, Identity, Limits, Options, Reply, Session};
use millrace_types::{Error, Result, SqlState, format_text, tuple};
use tempfile::TempDir;

/// Keeps the text of every value.
#[derive(Default)]
struct Values(Vec<String>);

#[async_trait::async_trait]
impl Client for Values {
    fn send(&mut self, reply: Reply<'_>) -> Result<()> {
        let Reply::Rows(rows, columns, _, context) = reply else { return Ok(()) };
        for row in rows.iter() {
            let mut fields = Vec::new();
            tuple::split(row, &mut fields)?;
            for (column, field) in columns.iter().zip(fields) {
                let mut text = Vec::new();
                field.map(|value| format_text(column.ty, value, context, &mut text)).transpose()?;
                self.0.push(String::from_utf8(text).unwrap());
            }
        }
        Ok(())
    }

    fn is_full(&self) -> bool {
        false
    }

    async fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    async fn copy_data(&mut self) -> Result<Option<Bytes>> {
        Ok(None)
    }

    async fn gone(&mut self) -> Error {
        std::future::pending().await
    }
}

pub struct Simulated {
    session: Session,
    database: Arc<Database>,
    _spill: TempDir,
}

impl Simulated {
    pub async fn open(disk: &SimDisk) -> Result<Self> {
        let (disk, spill) = (Arc::new(disk.clone()), TempDir::new().unwrap());
        let options = Options {
            history: Some(HistoryLocation::Directory { disk: disk.clone(), directory: "/history".into() }),
            engine: millrace_engine::Options {
                disk,
                network: Arc::new(Tcp::default()),
                runtime: Arc::new(SystemRuntime::default()),
                directory: "/data".into(),
                node_id: 1,
                address: String::new(),
                zone: None,
                controllers: [(1, String::new())].into(),
                entries_per_snapshot: 512,
            },
            spill_directory: spill.path().join("spill"),
            limits: Limits {
                max_connections: 10,
                max_row_bytes: 16 << 20,
                max_nesting: 20,
                query_memory: 1 << 30,
                idle_in_transaction_timeout: Default::default(),
                transaction_timeout: Default::default(),
                spread_min_bytes: "off".into(),
            },
        };
        let identity = Identity::trusted(1, "millrace");
        let database = Database::open(options)?;
        database.join().await?;
        Ok(Self { session: Session::new(database.clone(), identity, &[], Arc::default())?, database, _spill: spill })
    }

    pub async fn sql(&mut self, sql: &str) -> Result<String> {
        let mut values = Values::default();
        self.session.simple_query(sql, &mut values).await.inspect_err(|_| self.session.fail())?;
        Ok(values.0.join(" "))
    }

    async fn shows_full_disk(&self) -> bool {
        let page = self.database.scrape().await;
        let figure = &page.families["millrace_writes_refused"].series[&vec![("reason", "disk_full".to_owned())]];
        matches!(figure, millrace_sql::metrics::Value::Number(1.0))
    }

    /// Every row of `t`, partition by partition, or "none" if there is no such topic.
    async fn contents(&mut self) -> String {
        match self
            .sql("SELECT * FROM t AT EARLIEST WHERE _partition = 0; SELECT * FROM t AT EARLIEST WHERE _partition = 1")
            .await
        {
            Err(error) if error.state == SqlState::UNDEFINED_TABLE => "none".into(),
            rows => rows.unwrap(),
        }
    }
}

/// Each statement, with the contents after it.
const SCRIPT: [(&str, &str); 9] = [
    (
        "CREATE TOPIC t (a int) WITH (partitions = 2, local_retention = '0 s'); INSERT INTO t (_partition, a) VALUES (0, 1), (1, 2)",
        "1 2",
    ),
    (
        "BEGIN; INSERT INTO t (_partition, a) VALUES (0, -1) RETURNING _offset; ROLLBACK; INSERT INTO t (_partition, a) VALUES (0, 3)",
        "1 3 2",
    ),
    ("CHECKPOINT", "1 3 2"),
    ("ALTER TOPIC t ADD b int DEFAULT 0; INSERT INTO t (_partition, a, b) VALUES (1, 4, 5)", "1 0 3 0 2 0 4 5"),
    ("CHECKPOINT", "1 0 3 0 2 0 4 5"),
    ("TRUNCATE t; INSERT INTO t (_partition, a) VALUES (0, 6)", "6 0"),
    ("CHECKPOINT", "6 0"),
    ("DROP TOPIC t", "none"),
    ("CHECKPOINT", "none"),
];

#[tokio::test]
async fn every_power_cut_leaves_a_state_that_the_client_was_told_of_and_no_stray_file() {
    for step in 0.. {
        let disk = SimDisk::default();
        disk.lose_power_after(step);
        let (mut possible, mut has_finished) = (vec!["none"], false);
        if let Ok(mut node) = Simulated::open(&disk).await {
            for (index, (sql, after)) in SCRIPT.into_iter().enumerate() {
                match node.sql(sql).await {
                    Ok(_) => (possible, has_finished) = (vec![after], index + 1 == SCRIPT.len()),
                    Err(error) => {
                        possible.extend((error.state == SqlState::OUTCOME_UNKNOWN).then_some(after));
                        break;
                    }
                }
            }
        }
        for seed in [0, step + 1] {
            let (disk, when) = (disk.reboot(seed), format!("step {step}, seed {seed}"));
            let mut node = Simulated::open(&disk).await.unwrap_or_else(|error| panic!("{when}: {error}"));
            let contents = node.contents().await;
            assert!(possible.contains(&contents.as_str()), "{when}: found {contents}, not one of {possible:?}");
            let listed = node.sql("CHECKPOINT; SELECT location FROM sys.segments").await.unwrap();
            assert_eq!(node.contents().await, contents, "{when}");
            let files = disk.files().into_iter().map(|(path, _)| path.display().to_string());
            let history: BTreeSet<String> =
                files.filter(|path| path.starts_with("/history/") && !path.contains("/millrace-")).collect();
            assert_eq!(history, listed.split_whitespace().map(String::from).collect(), "{when}");
        }
        if has_finished {
            assert!(step > 150, "the script took only {step} steps");
            return;
        }
    }
}

#[tokio::test]
async fn a_full_disk_is_named_and_loses_nothing_in_silence() {
    let disk = SimDisk::default();
    let mut node = Simulated::open(&disk).await.unwrap();
    node.sql("CREATE TOPIC t (a int); INSERT INTO t VALUES (1); CREATE TOPIC big (a text); INSERT INTO big VALUES (repeat('x', 3000000))").await.unwrap();
    node.sql("BEGIN; INSERT INTO t VALUES (2); SAVEPOINT s").await.unwrap();
    disk.set_free_bytes(Some(0));
    assert_eq!(node.sql("SELECT * FROM t").await.unwrap_err().state, SqlState::DISK_FULL);
    // The row from before the savepoint is what could not be written.
    assert_eq!(node.sql("ROLLBACK TO s; COMMIT").await.unwrap_err().state, SqlState::DISK_FULL);
    for sql in ["INSERT INTO t VALUES (3)", "CHECKPOINT"] {
        let error = node.sql(sql).await.unwrap_err();
        assert!(error.state == SqlState::DISK_FULL && error.message.contains("disk is full"), "{sql}: {error}");
    }
    assert_eq!(node.sql("SELECT sum(a) FROM t").await.unwrap(), "1");
    assert!(node.shows_full_disk().await);
    node.sql("DROP TOPIC big").await.unwrap();
    node.sql("CHECKPOINT; INSERT INTO t VALUES (4)").await.unwrap();
    assert!(!node.shows_full_disk().await);
    assert_eq!(Simulated::open(&disk.reboot(0)).await.unwrap().contents().await, "1 4");
}

#[tokio::test]
async fn a_node_is_not_ready_once_it_begins_to_stop() {
    let node = Simulated::open(&SimDisk::default()).await.unwrap();
    assert_eq!(node.database.engine.why_not_ready(), None);
    node.database.engine.hand_over().await;
    assert_eq!(node.database.engine.why_not_ready(), Some("this node is stopping"));
}

#[tokio::test]
async fn a_truncation_of_unflushed_rows_hides_no_later_row() {
    let disk = SimDisk::default();
    let mut node = Simulated::open(&disk).await.unwrap();
    for sql in ["CREATE TOPIC t (a int) WITH (fsync = false)", "INSERT INTO t VALUES (1), (2)", "TRUNCATE t"] {
        node.sql(sql).await.unwrap();
    }
    let mut node = Simulated::open(&disk.reboot(0)).await.unwrap();
    assert_eq!(node.sql("INSERT INTO t VALUES (3) RETURNING _offset").await.unwrap(), "2");
    assert_eq!(node.contents().await, "3");
}

#[tokio::test]
async fn a_power_cut_at_any_step_of_a_merge_loses_no_row_and_leaves_no_stray_file() {
    let before = SimDisk::default();
    let mut node = Simulated::open(&before).await.unwrap();
    node.sql("CREATE TOPIC t (a int) WITH (local_retention = '0 s')").await.unwrap();
    for number in 1..8 {
        node.sql(&format!("INSERT INTO t VALUES ({number})")).await.unwrap();
        node.sql("CHECKPOINT").await.unwrap();
    }
    node.sql("INSERT INTO t VALUES (8)").await.unwrap();
    for step in 0.. {
        let disk = before.reboot(0);
        let mut node = Simulated::open(&disk).await.unwrap();
        disk.lose_power_after(step);
        let has_finished = node.sql("CHECKPOINT").await.is_ok();
        let disk = disk.reboot(step);
        let mut node = Simulated::open(&disk).await.unwrap();
        assert_eq!(node.contents().await, "1 2 3 4 5 6 7 8", "step {step}");
        let merged = node.sql("CHECKPOINT; SELECT location FROM sys.segments").await.unwrap();
        assert_eq!(node.contents().await, "1 2 3 4 5 6 7 8", "step {step}");
        let folder = std::path::Path::new(&merged).parent().unwrap();
        let files = disk.files().into_iter().filter(|(path, _)| path.starts_with(folder));
        assert_eq!(Vec::from_iter(files.map(|(path, _)| path.display().to_string())), [&*merged], "step {step}");
        if has_finished {
            return assert!(step > 20, "it took only {step} steps");
        }
    }
}
