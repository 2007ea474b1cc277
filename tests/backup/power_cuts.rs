//! Backups and restores on a simulated disk, whose power is cut at every step.

use std::sync::Arc;

use millrace_engine::disk::{Disk, SimDisk};
use millrace_sql::{Destination, HistoryLocation, Recovered, Restore};
use millrace_types::Result;

use crate::faults::Simulated;

const CONTENTS: &str = "SELECT a FROM t AT EARLIEST; SELECT n FROM k";

async fn restore(disk: &SimDisk) -> Result<Recovered> {
    let disk = Arc::new(disk.clone());
    let history = HistoryLocation::Directory { disk: disk.clone(), directory: "/history".into() };
    let destination = Destination { disk, directory: "/data".into(), node_id: 1, controllers: vec![1] };
    Restore { history, destination: Some(destination), allows_loss: false }.run().await
}

/// The backup has `1 1`. The node has `2 2`, and no use for that backup's Parquet file.
async fn changed_since_its_backup() -> SimDisk {
    let disk = SimDisk::default();
    let mut node = Simulated::open(&disk).await.unwrap();
    for sql in [
        "CREATE TOPIC t (a int); CREATE TABLE k (id int PRIMARY KEY, n int)",
        "INSERT INTO t VALUES (1); INSERT INTO k VALUES (1, 1)",
        "CHECKPOINT",
        "TRUNCATE t; INSERT INTO t VALUES (2); UPDATE k SET n = 2",
    ] {
        node.sql(sql).await.unwrap();
    }
    disk.reboot(0)
}

fn wiped(disk: SimDisk) -> SimDisk {
    disk.remove("/data".as_ref()).and_then(|()| disk.sync_dir("/".as_ref())).unwrap();
    disk
}

#[tokio::test]
async fn a_power_cut_at_any_step_of_a_backup_leaves_it_or_the_one_before() {
    let before = changed_since_its_backup().await;
    for step in 0.. {
        let disk = before.reboot(0);
        let mut node = Simulated::open(&disk).await.unwrap();
        disk.lose_power_after(step);
        let is_done = node.sql("CHECKPOINT").await.is_ok();
        let disk = wiped(disk.reboot(step));
        restore(&disk).await.unwrap_or_else(|error| panic!("step {step}: {error}"));
        let contents = Simulated::open(&disk).await.unwrap().sql(CONTENTS).await.unwrap();
        assert!(contents == "2 2" || contents == "1 1" && !is_done, "step {step}: {contents}");
        if is_done {
            return assert!(step > 30, "a checkpoint took only {step} steps");
        }
    }
}

#[tokio::test]
async fn a_power_cut_at_any_step_of_a_restore_or_its_first_start_is_mended_by_going_on() {
    let before = wiped(changed_since_its_backup().await);
    for step in 0.. {
        let disk = before.reboot(0);
        disk.lose_power_after(step);
        let is_restored = restore(&disk).await.is_ok();
        let has_started = is_restored && Simulated::open(&disk).await.is_ok();
        let disk = disk.reboot(step);
        if !is_restored && let Err(error) = restore(&disk).await {
            assert!(error.message.contains("it holds \"checkpoint\""), "step {step}: {error}");
        }
        let mut node = Simulated::open(&disk).await.unwrap_or_else(|error| panic!("step {step}: {error}"));
        assert_eq!(node.sql(CONTENTS).await.unwrap(), "1 1", "step {step}");
        if has_started {
            return assert!(step > 30, "a restore took only {step} steps");
        }
    }
}

#[tokio::test]
async fn on_a_full_disk_a_dropped_topic_frees_its_files_though_the_backup_names_them() {
    let disk = SimDisk::default();
    let mut node = Simulated::open(&disk).await.unwrap();
    node.sql("CREATE TOPIC t (a int); INSERT INTO t VALUES (1); CREATE TABLE k (id int PRIMARY KEY, a text)")
        .await
        .unwrap();
    node.sql("CHECKPOINT").await.unwrap();
    for id in 0..8 {
        node.sql(&format!("INSERT INTO k VALUES ({id}, repeat('x', 3000000))")).await.unwrap();
    }
    disk.set_free_bytes(Some(0));
    node.sql("DROP TOPIC t").await.unwrap();
    assert_eq!(node.sql("CHECKPOINT").await.unwrap_err().state, millrace_types::SqlState::DISK_FULL);
    let is_left = |extension: &str| disk.files().iter().any(|(path, _)| path.extension() == Some(extension.as_ref()));
    assert!(!is_left("parquet") && !is_left("pack"));
    disk.set_free_bytes(None);
    let disk = wiped(disk.copy());
    assert!(restore(&disk).await.unwrap_err().message.contains(".parquet is missing"));
}
