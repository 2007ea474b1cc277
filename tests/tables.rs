//! Row locks between sessions, and the index's files.

use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::future::join;
use futures::{FutureExt, SinkExt};
use rustix::process::Signal;
use tokio_postgres::Client;

use crate::node::{Node, copy_directory, query, text};

async fn state_of(client: &Client, sql: &str) -> String {
    query(client, sql).await.map_or_else(|error| error[..5].to_owned(), |rows| rows.concat().join(" "))
}

/// Runs `first` in an open transaction, sees `second` wait for it, and gives what `second` returns after `end`.
pub async fn behind(holder: &Client, waiter: &Client, first: &str, second: &str, end: &str) -> String {
    text(holder, &format!("BEGIN; {first}")).await;
    let mut waiting = state_of(waiter, second).boxed();
    assert!(
        tokio::time::timeout(Duration::from_millis(300), &mut waiting).await.is_err(),
        "{second} did not wait for {first}"
    );
    join(waiting, text(holder, end)).await.0
}

const RESET: &str = "DELETE FROM t; INSERT INTO t VALUES (1, 10), (2, 20)";

#[tokio::test]
async fn a_write_that_waited_for_a_lock_sees_the_row_as_it_is_then() {
    let node = Node::new(&[]);
    let (a, b) = (node.connect().await, node.connect().await);
    text(
        &a,
        "CREATE TABLE t (id int PRIMARY KEY, n int); CREATE TOPIC e (id int, more int); INSERT INTO e VALUES (1, 5)",
    )
    .await;
    let (raise, delete, insert) =
        ("UPDATE t SET n = 11 WHERE id = 1", "DELETE FROM t WHERE id = 1", "INSERT INTO t VALUES (3, 30)");
    // The same, with its row sent to the log at once.
    let sent = "INSERT INTO t VALUES (3, 30) RETURNING _offset";
    for (first, second, end, expected) in [
        (raise, "UPDATE t SET n = n * 2 WHERE id = 1 RETURNING n", "COMMIT", "22"),
        (raise, "UPDATE t SET n = n * 2 WHERE id = 1 RETURNING n", "ROLLBACK", "20"),
        (raise, "UPDATE t SET n = 0 WHERE id = 1 AND n = 10 RETURNING n", "COMMIT", ""),
        (raise, "UPDATE t SET n = n * 2 WHERE n < 15 RETURNING n", "COMMIT", "22"),
        (raise, "DELETE FROM t WHERE n = 10 RETURNING n", "COMMIT", ""),
        (raise, "UPDATE t SET n = n + more FROM e WHERE e.id = t.id RETURNING n, more", "COMMIT", "16 5"),
        (raise, "SELECT n FROM t WHERE n < 15 FOR UPDATE", "COMMIT", "11"),
        (raise, "INSERT INTO t VALUES (1, 1) ON CONFLICT (id) DO UPDATE SET n = t.n + 1 RETURNING n", "COMMIT", "12"),
        (delete, "UPDATE t SET n = 0 WHERE id = 1 RETURNING n", "COMMIT", ""),
        (delete, "SELECT id FROM t ORDER BY id LIMIT 1 FOR UPDATE", "COMMIT", "2"),
        (delete, "INSERT INTO t VALUES (1, 1) RETURNING n", "COMMIT", "1"),
        (delete, "INSERT INTO t VALUES (1, 1)", "ROLLBACK", "23505"),
        ("UPDATE t SET id = 9 WHERE id = 1", "UPDATE t SET n = 0 WHERE n = 10 RETURNING id", "COMMIT", "9"),
        ("UPDATE t SET id = 9 WHERE id = 1", "SELECT id FROM t WHERE n = 10 FOR UPDATE", "COMMIT", "9"),
        (
            raise,
            "WITH m AS (SELECT * FROM e) UPDATE t SET n = n + more FROM m WHERE m.id = t.id RETURNING n",
            "COMMIT",
            "16",
        ),
        (insert, insert, "COMMIT", "23505"),
        (sent, "INSERT INTO t VALUES (3, 1) ON CONFLICT DO NOTHING RETURNING n", "ROLLBACK", "1"),
        ("SELECT * FROM t FOR UPDATE", "DELETE FROM t WHERE id = 2 RETURNING n", "COMMIT", "20"),
        (raise, "TRUNCATE t; SELECT count(*) FROM t", "COMMIT", "0"),
        ("TRUNCATE t", "INSERT INTO t VALUES (1, 1) RETURNING n", "COMMIT", "1"),
        (
            raise,
            "UPDATE t SET n = n + 1 WHERE id = 1 RETURNING n",
            "ALTER TABLE t ADD c int; UPDATE t SET c = 1; COMMIT",
            "12",
        ),
    ] {
        text(&a, RESET).await;
        assert_eq!(behind(&a, &b, first, second, end).await, expected, "{second} after {first}; {end}");
    }
    assert_eq!(text(&a, "SELECT n, c FROM t WHERE id = 1").await, "12 1");
}

#[tokio::test]
async fn only_what_waits_in_postgres_waits() {
    let node = Node::new(&[]);
    let (a, b) = (node.connect().await, node.connect().await);
    text(&a, &format!("CREATE TABLE t (id int PRIMARY KEY, n int); {RESET}")).await;
    text(&b, "SET lock_timeout = '50ms'").await;
    text(&a, "BEGIN; SELECT * FROM t WHERE id = 1 FOR UPDATE; INSERT INTO t VALUES (3, 30) RETURNING _offset").await;
    text(&a, "INSERT INTO t VALUES (2, 0) ON CONFLICT DO NOTHING; SAVEPOINT s; INSERT INTO t VALUES (4, 0) RETURNING _offset").await;
    for (sql, expected) in [
        ("INSERT INTO t VALUES (1, 0)", "23505"),
        ("UPDATE t SET n = 0 WHERE id = 3 RETURNING n", ""),
        ("UPDATE t SET n = 0 WHERE id = 1 AND n > 10 RETURNING n", ""),
        ("UPDATE t SET n = 21 WHERE id = 2 RETURNING n", "21"),
        ("UPDATE t SET n = 0 WHERE id = 1", "55P03"),
        ("SELECT id FROM t FOR UPDATE NOWAIT", "55P03"),
        ("SELECT id FROM t ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED", "2"),
        ("UPDATE t SET n = n WHERE id IN (SELECT id FROM t FOR UPDATE SKIP LOCKED LIMIT 1) RETURNING id", "2"),
        ("INSERT INTO t VALUES (4, 40)", "55P03"),
    ] {
        assert_eq!(state_of(&b, sql).await, expected, "{sql}");
    }
    text(&a, "ROLLBACK TO s").await;
    text(&b, "INSERT INTO t VALUES (4, 40)").await;
    assert_eq!(state_of(&b, "DELETE FROM t WHERE id = 1").await, "55P03");
    text(&a, "COMMIT").await;
    assert_eq!(text(&b, "SELECT * FROM t ORDER BY id").await, "1 10, 2 21, 3 30, 4 40");
}

#[tokio::test]
async fn a_copy_is_repeated_by_its_sequence_after_a_kill_and_names_a_duplicate_line() {
    async fn copy(client: &Client, options: &str, data: &'static str) -> Result<u64, tokio_postgres::Error> {
        let mut sink = std::pin::pin!(client.copy_in(&format!("COPY t FROM STDIN (FORMAT csv{options})")).await?);
        sink.send(bytes::Bytes::from(data)).await?;
        sink.finish().await
    }
    let mut node = Node::new(&[]);
    text(&node.connect().await, "CREATE TABLE t (id int PRIMARY KEY, token uuid DEFAULT gen_random_uuid())").await;
    let mut tokens = Vec::new();
    for _ in 0..2 {
        let client = node.connect().await;
        text(&client, "SET producer = 'p'").await;
        assert_eq!(copy(&client, ", SEQUENCE 0", "1,\n2,\n").await.unwrap(), 2);
        tokens.push(text(&client, "INSERT INTO t SEQUENCE 1 VALUES (3) RETURNING token, _offset, _timestamp").await);
        assert_eq!(copy(&client, ", SEQUENCE 0", "1,\n").await.unwrap_err().code().unwrap().code(), "23505");
        let duplicate = copy(&client, "", "7,\n8,\n2,\n").await.unwrap_err();
        assert_eq!(duplicate.as_db_error().unwrap().where_(), Some("COPY t, line 3"));
        assert_eq!(text(&client, "SELECT count(*) FROM t").await, "3");
        node.stop(Signal::KILL);
        node.start();
    }
    assert_eq!(tokens[0], tokens[1]);
}

fn overwrite(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut data = std::fs::read(path).unwrap();
    change(&mut data);
    std::fs::write(path, data).unwrap();
}

#[tokio::test]
async fn no_harm_to_the_index_loses_a_row() {
    let mut node = Node::new(&[]);
    let (index, old): (PathBuf, PathBuf) = (node.data().join("index"), node.scratch.path().join("old"));
    let create =
        "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t SELECT g, 0 FROM generate_series(1, 5000) g";
    text(&node.connect().await, create).await;
    let flip = |data: &mut Vec<u8>| data.iter_mut().step_by(997).for_each(|byte| *byte ^= 1);
    let harms: [(&str, &dyn Fn()); 6] = [
        ("nothing", &|| copy_directory(&index, &old)),
        ("removed", &|| std::fs::remove_dir_all(&index).unwrap()),
        ("flipped", &|| overwrite(&index.join("db"), flip)),
        ("cut short", &|| overwrite(&index.join("db"), |data| data.truncate(data.len() / 2))),
        ("put back from a copy", &|| copy_directory(&old, &index)),
        ("killed", &|| {}),
    ];
    for (round, (name, harm)) in (1..).zip(harms) {
        let changes =
            format!("UPDATE t SET n = n + 1; DELETE FROM t WHERE id = {round}; {}", ["CHECKPOINT", ""][round % 2]);
        text(&node.connect().await, &changes).await;
        node.stop(if name == "killed" { Signal::KILL } else { Signal::TERM });
        harm();
        node.start();
        let client = node.connect().await;
        assert_eq!(
            text(&client, "SELECT count(*), min(n), max(n) FROM t").await,
            format!("{} {round} {round}", 5000 - round),
            "{name}"
        );
        assert_eq!(state_of(&client, "INSERT INTO t VALUES (4000, 0)").await, "23505", "{name}");
        assert!(name != "nothing" || !node.log().contains("built again"), "a whole index was thrown away");
    }
}
