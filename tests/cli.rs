//! Starting, stopping, configuring and inspecting a node.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use rustix::process::Signal;

use crate::node::{Node, millrace};
use crate::wire::query;

pub fn refusal(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let line = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.code() == Some(1) && line.lines().count() == 1, "{line}");
    line
}

#[test]
fn each_reason_not_to_start_gets_one_line() {
    let (running, other) = (Node::new(&[]), Node::stopped(&[]));
    let refused = |flags: &[&str], expected: &str| {
        let line = refusal(other.command().args(flags));
        assert!(line.contains(expected), "{flags:?}: {line}");
    };
    let history = format!("file://{}/history", running.data().display());
    refused(&["--listen", &running.address], "in use");
    refused(&["--data", running.data().to_str().unwrap()], "locked");
    refused(&["--history", &history], "another cluster's history");
    refused(&["--node-id", "2"], "belongs to node 1");
    refused(&["--data", "."], "not a Millrace data directory");
    refused(&["--history", "ftp://place"], "file://PATH or s3://");
    refused(&["--history-cache-bytes", "1GB"], "only for an s3://");
    refused(&["--history-timeout", "0"], "from 100ms");
    refused(&["--colour"], "--colour");
    for (text, expected) in [
        ("colour = 1", "unknown key \"colour\""),
        ("max_nesting = 'deep'", "key \"max_nesting\""),
        ("\ndata =", "line 2"),
    ] {
        std::fs::write(other.scratch.path().join("config.toml"), text).unwrap();
        refused(&["serve", "--config", "config.toml"], expected);
    }
}

#[test]
fn a_flag_outranks_a_variable_which_outranks_the_file() {
    let mut node = Node::new(&[]);
    node.stop(Signal::TERM);
    std::fs::write(node.scratch.path().join("config.toml"), "node-id = 2").unwrap();
    let mut command = node.command();
    assert!(refusal(command.env("MILLRACE_CONFIG", "config.toml")).contains("not node 2"));
    assert!(refusal(command.env("MILLRACE_NODE_ID", "3")).contains("not node 3"));
    assert!(refusal(command.args(["serve", "--node-id", "4"])).contains("not node 4"));
}

#[test]
fn sigterm_ends_sessions_and_leaves_nothing_to_recover() {
    let mut node = Node::new(&[]);
    let mut web = TcpStream::connect(&node.http).unwrap();
    web.write_all(b"GET /healthz HTTP/1.0\r\n\r\n").unwrap();
    let mut page = String::new();
    web.read_to_string(&mut page).unwrap();
    assert!(page.starts_with("HTTP/1.0 200"), "{page}");

    let (mut writer, mut follower) = (node.wire(), node.wire());
    writer.values("CREATE TOPIC t (a int); INSERT INTO t VALUES (1)");
    writer.values("BEGIN; INSERT INTO t VALUES (2) RETURNING _offset");
    follower.send(&query("COPY (SELECT * FROM t AT EARLIEST FOLLOW) TO STDOUT"));
    follower.until('d');
    assert!(node.stop(Signal::TERM).success());
    assert_eq!([writer.until('Z'), follower.until('Z')], ["E(57P01)", "E(57P01)"]);

    let report = String::from_utf8(millrace().arg("inspect").arg(node.data()).output().unwrap().stdout).unwrap();
    assert!(
        report.contains("topic t, partition 0: start offset 0, end offset 2") && !report.contains("cleanly"),
        "{report}"
    );
    node.start();
    assert_eq!(node.wire().values("SELECT a FROM t AT OFFSET 0"), "1");
}

#[test]
fn a_flipped_bit_in_either_tier_is_named_by_queries_and_by_inspect() {
    let mut node = Node::new(&[]);
    let mut wire = node.wire();
    wire.values("CREATE TOPIC t (a text) WITH (local_retention = '0 seconds'); INSERT INTO t SELECT md5(g::text) FROM generate_series(1, 99) g");
    wire.values("CHECKPOINT");
    wire.values("INSERT INTO t SELECT a FROM t");
    let files = wire.values("SELECT location FROM sys.segments");
    assert_eq!(files.split(' ').count(), 2);
    assert!(refusal(millrace().arg("inspect").arg(node.data())).contains("locked"));
    for file in files.split(' ') {
        let whole = std::fs::read(file).unwrap();
        for at in [whole.len() / 4, whole.len() - 1] {
            node.stop(Signal::TERM);
            let whole = std::fs::read(file).unwrap();
            let mut flipped = whole.clone();
            flipped[at] ^= 4;
            std::fs::write(file, flipped).unwrap();
            let report = millrace().arg("inspect").arg(node.data()).output().unwrap();
            assert!(
                !report.status.success()
                    && String::from_utf8_lossy(&report.stdout).contains(&format!("DAMAGED: {file}"))
            );
            node.start();
            let mut wire = node.wire();
            for sql in ["SELECT count(DISTINCT a) FROM t", "SELECT * FROM t AT OFFSET 0"] {
                let replies = wire.sql(sql);
                assert!(
                    replies.ends_with("E(XX001)Z") && wire.error('M').contains(file),
                    "{sql}, {file} at {at}: {replies} {}",
                    node.log()
                );
            }
            std::fs::write(file, whole).unwrap();
        }
    }
}
