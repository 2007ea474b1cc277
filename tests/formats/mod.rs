//! Data directories stored by earlier code. `docs/storage-format.md` says how to add one.

use std::path::{Path, PathBuf};

use rustix::process::Signal;

use crate::backup::{OFTEN, succeed, until_backed_up};
use crate::node::{Node, copy_directory, millrace, text};
use crate::sql::run_script;

async fn check(directory: &Path, scripts: &[&str]) {
    let mut node = Node::stopped(&[]);
    copy_directory(directory, &node.data());
    let report = millrace().arg("inspect").arg(node.data()).output().unwrap();
    assert!(report.status.success(), "{}", String::from_utf8_lossy(&report.stdout));
    node.start();
    for script in scripts {
        run_script(&node, &format!("formats/{script}.slt")).await;
    }
}

/// The directory opens, and its history store alone restores the same.
async fn check_with_backup(directory: &Path) {
    let scripts = ["read_merged", "read_roles", "read", "read_objects"];
    check(directory, &scripts).await;
    let mut node = Node::stopped(&[]);
    copy_directory(&directory.join("history"), &node.data().join("history"));
    for flags in [&["--check"][..], &[]] {
        succeed(millrace().arg("restore").args(flags).arg("--data").arg(node.data()));
    }
    node.start();
    for script in scripts {
        run_script(&node, &format!("formats/{script}.slt")).await;
    }
}

#[tokio::test]
async fn format_version_1_opens_whole() {
    check(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats/v1"), &["read", "upgrade"]).await;
}

#[tokio::test]
async fn format_version_1_with_schemas_and_views_opens_whole() {
    check(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats/v1-objects"), &["read", "read_objects"]).await;
}

#[tokio::test]
async fn format_version_1_with_roles_opens_whole() {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats/v1-roles");
    check(&directory, &["read_roles", "read", "read_objects"]).await;
}

#[tokio::test]
async fn format_version_1_with_a_merged_file_opens_whole_and_its_backup_is_restored() {
    check_with_backup(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats/v1-backup")).await;
}

#[tokio::test]
async fn format_version_1_with_connectors_opens_whole() {
    check(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats/v1-connectors"), &["read_connectors"]).await;
}

/// Leaves what the node wrote in the target directory, under `tmp/`.
fn kill_and_keep(mut node: Node, name: &str) -> PathBuf {
    node.stop(Signal::KILL);
    for transient in ["reserve", "lock"] {
        std::fs::remove_file(node.data().join(transient)).unwrap();
    }
    // It is never trusted after a kill, and is there only if the node had time to write it.
    drop(std::fs::remove_dir_all(node.data().join("index")));
    let fixture = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    if fixture.exists() {
        std::fs::remove_dir_all(&fixture).unwrap();
    }
    copy_directory(&node.data(), &fixture);
    fixture
}

#[tokio::test]
async fn the_current_format_opens_whole() {
    let node = Node::new(&[OFTEN]);
    run_script(&node, "formats/write_merged.slt").await;
    // The script's connection must stay open, so that its last transaction is still open at the kill.
    std::mem::forget(run_script(&node, "formats/write.slt").await);
    until_backed_up(&[&node]);
    check_with_backup(&kill_and_keep(node, "fixture")).await;
}

/// The mirror is paused, so that what opens the fixture connects to nothing.
#[tokio::test]
async fn the_current_format_of_connectors_opens_whole() {
    let (origin, node) = (Node::new(&[]), Node::new(&[]));
    run_script(&origin, "formats/write_origin.slt").await;
    let url = format!("postgres://millrace@{}/any", origin.address);
    let mirror = format!("CREATE SOURCE standby FROM millrace WITH (url = '{url}', schema = 'public')");
    text(&node.connect().await, &mirror).await;
    run_script(&node, "formats/write_connectors.slt").await;
    check(&kill_and_keep(node, "fixture-connectors"), &["read_connectors"]).await;
}
