//! Files of the store that are missing or damaged.

use super::*;

/// Topic 1 has two Parquet files, and table 2 a pack.
async fn stopped_store() -> (Store, Node) {
    let store = Store::new();
    let mut node = store.node(&[]);
    let client = node.connect().await;
    text(&client, "CREATE TOPIC t (a int); CREATE TABLE k (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)").await;
    for sql in ["CHECKPOINT", "INSERT INTO t VALUES (3); INSERT INTO k VALUES (1), (2)", "CHECKPOINT"] {
        text(&client, sql).await;
    }
    node.stop(Signal::TERM);
    (store, node)
}

fn flip(file: &Path) {
    let mut data = std::fs::read(file).unwrap();
    let middle = data.len() / 2;
    data[middle] ^= 1;
    std::fs::write(file, data).unwrap();
}

#[tokio::test]
async fn any_file_that_is_missing_cut_or_flipped_is_named_and_the_restore_can_be_run_again() {
    let (store, _) = stopped_store().await;
    let mut new = store.stopped_node(&[]);
    let mut files = store.files("");
    files.retain(|_, bytes| *bytes > 0);
    assert!(files.len() >= 5, "{files:?}");
    for file in files.keys() {
        let (whole, name) = (std::fs::read(file).unwrap(), file.to_str().unwrap());
        let is_refused = |flags: &[&str], expected: &str| {
            let line = refusal(store.restore(&new).args(flags));
            assert!(line.contains(expected), "{expected}: {line}");
        };
        flip(file);
        // Only a check reads the Parquet files.
        is_refused(if name.ends_with(".parquet") { &["--check"] } else { &[] }, &format!("{name} is damaged"));
        std::fs::write(file, &whole[..whole.len() - 1]).unwrap();
        is_refused(&[], &format!("{name} is damaged"));
        std::fs::remove_file(file).unwrap();
        is_refused(
            &[],
            &if name.contains("/millrace-backup/") { "no backup".into() } else { format!("{name} is missing") },
        );
        std::fs::write(file, whole).unwrap();
    }
    succeed(&mut store.restore(&new));
    new.start();
    assert_eq!(text(&new.connect().await, "SELECT sum(a), (SELECT sum(id) FROM k) FROM t").await, "6 3");
}

#[tokio::test]
async fn a_loss_that_is_allowed_is_listed_and_its_offsets_are_not_used_again() {
    let (store, _) = stopped_store().await;
    std::fs::remove_file(store.files(".parquet").keys().next().unwrap()).unwrap();
    flip(&store.only(".pack"));
    let (mut node, report) = store.restored(&["--allow-loss"]);
    for lost in ["LOST: offsets 0 to 1 in partition 0 of \"t\"", "LOST: offsets 0 to 1 in partition 0 of \"k\""] {
        assert!(report.contains(lost), "{report}");
    }
    let client = node.connect().await;
    assert_eq!(text(&client, "SELECT count(*), (SELECT count(*) FROM k) FROM t").await, "1 0");
    assert_eq!(text(&client, "SELECT _offset, a FROM t AT OFFSET 0").await, "2 3");
    assert_eq!(text(&client, "INSERT INTO k VALUES (1) RETURNING _offset").await, "2");
    text(&client, "CHECKPOINT").await;
    node.stop(Signal::KILL);

    flip(&store.only("parts/1-"));
    let (node, report) = store.restored(&["--allow-loss"]);
    assert!(report.contains("LOST: all rows of \"t\""), "{report}");
    assert_eq!(text(&node.connect().await, "INSERT INTO t VALUES (4) RETURNING _offset").await, "3");
    assert_eq!(store.files("millrace-set-aside/").len(), 1);
}

#[tokio::test]
async fn the_next_backup_replaces_a_part_that_has_gone_and_a_damaged_root() {
    let (store, mut node) = stopped_store().await;
    node.start();
    let client = node.connect().await;
    for damage in [
        &|| std::fs::remove_file(store.only(".pack")).unwrap(),
        &(|| flip(&store.only("millrace-backup/"))) as &dyn Fn(),
    ] {
        damage();
        refusal(store.restore(&node).arg("--check"));
        text(&client, "CHECKPOINT").await;
        succeed(store.restore(&node).arg("--check"));
    }
}
