//! What scripts cannot show of temporary tables, sequences, new keys, and the names that the protocol gives objects.

use std::sync::atomic::{AtomicBool, Ordering};

use futures::future::{join, join_all};
use rustix::process::Signal;
use tokio_postgres::Client;

use crate::cluster::eventually;
use crate::node::{Node, query, text};

/// Adds a key to `t` while each writer inserts numbered rows, and checks that exactly the acknowledged ones are there.
pub async fn add_a_key_under(owner: &Client, writers: &[Client]) {
    text(owner, "CREATE TABLE t (id serial, n int) WITH (partitions = 3)").await;
    text(owner, "INSERT INTO t (n) SELECT * FROM generate_series(1, 2000)").await;
    let is_done = AtomicBool::new(false);
    let write = async |writer: &Client| {
        let mut rows = 0;
        while !is_done.load(Ordering::Relaxed) {
            text(writer, "INSERT INTO t (n) VALUES (0), (0)").await;
            rows += 2;
        }
        rows
    };
    let alter = async {
        text(owner, "BEGIN; ALTER TABLE t ADD PRIMARY KEY (id)").await;
        let copied = text(owner, "SELECT count(*) FROM t").await;
        eventually(&writers[0], &format!("SELECT count(*) > {copied} FROM t"), "t").await;
        text(owner, "COMMIT").await;
        is_done.store(true, Ordering::Relaxed);
    };
    let rows = 2000 + join(alter, join_all(writers.iter().map(write))).await.1.into_iter().sum::<usize>();
    assert_eq!(text(owner, "SELECT count(*), count(DISTINCT id) FROM t").await, format!("{rows} {rows}"));
    assert!(query(&writers[0], "INSERT INTO t VALUES (1, 0)").await.unwrap_err().starts_with("23505"));
}

#[tokio::test]
async fn adding_a_key_loses_no_row_that_is_committed_meanwhile() {
    let node = Node::new(&[]);
    add_a_key_under(&node.connect().await, &join_all([(); 3].map(|()| node.connect())).await).await;
}

#[tokio::test]
async fn temporary_relations_go_at_a_disconnect_and_after_a_crash() {
    let mut node = Node::new(&[]);
    let (first, second) = (node.connect().await, node.connect().await);
    text(&first, "CREATE TABLE a (n int); CREATE TEMP TABLE own AS SELECT 1; CREATE TEMP VIEW v AS TABLE a").await;
    text(&second, "CREATE TABLE b (n int); CREATE TEMP VIEW v AS TABLE b").await;
    assert!(query(&second, "DROP TABLE a").await.unwrap_err().starts_with("2BP01"));
    drop(first);
    eventually(&second, "DROP TABLE a", "").await;
    assert_eq!(text(&second, "SELECT count(*) FROM v").await, "0");

    node.stop(Signal::KILL);
    node.start();
    eventually(&node.connect().await, "DROP TABLE b", "").await;
}

#[tokio::test]
async fn a_sequence_goes_on_after_a_stop_and_repeats_nothing_after_a_crash() {
    let mut node = Node::new(&[]);
    let next = "INSERT INTO s.t DEFAULT VALUES RETURNING id";
    text(&node.connect().await, "CREATE SCHEMA s; CREATE TABLE s.t (id serial); CREATE VIEW v AS TABLE s.t").await;
    assert_eq!(text(&node.connect().await, next).await, "1");
    node.stop(Signal::TERM);
    node.start();
    let client = node.connect().await;
    assert_eq!(text(&client, next).await, "2");
    assert_eq!(text(&client, &format!("BEGIN; {next}")).await, "3");

    node.stop(Signal::KILL);
    node.start();
    let client = node.connect().await;
    text(&client, next).await;
    assert_eq!(text(&client, "SELECT id > 3, count(*) FROM v GROUP BY 1 ORDER BY 1").await, "f 2, t 1");
}

#[tokio::test]
async fn copy_numbers_the_rows_that_leave_an_identity_out() {
    let node = Node::new(&[]);
    let client = node.connect().await;
    text(&client, "CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, n int)").await;
    for (sql, data) in [
        ("COPY t (n) FROM STDIN WITH (FREEZE ON)", "10\n20\n"),
        ("COPY t FROM STDIN", "70\t30\n"),
        ("COPY t FROM STDIN (FORMAT jsonl)", "{\"id\": 80, \"n\": 40}\n{\"n\": 50}\n"),
    ] {
        let mut sink = std::pin::pin!(client.copy_in(sql).await.unwrap());
        futures::SinkExt::send(&mut sink, data.as_bytes()).await.unwrap();
        sink.finish().await.unwrap();
    }
    assert_eq!(text(&client, "SELECT id FROM t ORDER BY n").await, "1, 2, 70, 80, 3");
}

#[tokio::test]
async fn a_violation_names_its_table_and_constraint() {
    let node = Node::new(&[]);
    let client = node.connect().await;
    text(&client, "CREATE SCHEMA s; CREATE TABLE s.t (id int PRIMARY KEY, n int NOT NULL CHECK (n > 0))").await;
    for (values, column, constraint) in
        [("(1, 1), (1, 1)", None, Some("t_pkey")), ("(1, 0)", None, Some("t_n_check")), ("(1)", Some("n"), None)]
    {
        let error = client.batch_execute(&format!("INSERT INTO s.t VALUES {values}")).await.unwrap_err();
        let error = error.as_db_error().unwrap();
        assert_eq!((error.schema(), error.table()), (Some("s"), Some("t")));
        assert_eq!((error.column(), error.constraint()), (column, constraint));
    }
}

#[tokio::test]
async fn a_result_names_the_table_and_column_that_it_is_taken_from() {
    let node = Node::new(&[]);
    let client = node.connect().await;
    text(&client, "CREATE TABLE t (a int PRIMARY KEY, gone int, c int); ALTER TABLE t DROP gone").await;
    text(&client, "CREATE VIEW v AS SELECT c FROM t").await;
    let oid = async |name: &str| text(&client, &format!("SELECT '{name}'::regclass::oid")).await.parse().unwrap();
    let (t, v): (u32, u32) = (oid("t").await, oid("v").await);
    for (sql, expected) in [
        ("SELECT c AS x, a FROM t WHERE a = 1", [Some((t, 3)), Some((t, 1))]),
        ("SELECT s.c, a + 1 FROM (SELECT * FROM t) s ORDER BY 2", [Some((t, 3)), None]),
        ("SELECT v.*, a FROM v, t", [Some((v, 1)), Some((t, 1))]),
        ("SELECT * FROM t UNION SELECT * FROM t", [None, None]),
    ] {
        let statement = client.prepare(sql).await.unwrap();
        let origins = Vec::from_iter(statement.columns().iter().map(|it| it.table_oid().zip(it.column_id())));
        assert_eq!(origins, expected, "{sql}");
    }
}
