//! Many sessions at once, with the node killed under them.

use std::collections::BTreeSet;
use std::sync::Mutex;

use futures::future::join_all;
use rustix::process::Signal;

use crate::node::{Node, query, text};

const ROWS_PER_COMMIT: usize = 12;

#[tokio::test]
async fn commits_are_seen_whole_by_every_read_and_survive_a_kill() {
    let mut node = Node::new(&[]);
    text(&node.connect().await, "CREATE TOPIC t (k int, batch int) WITH (partitions = 4, key = 'k', segment_bytes = 4096, local_retention = '0 s')").await;
    let acknowledged = Mutex::new(BTreeSet::new());
    for round in 0..3 {
        let write = async |client: tokio_postgres::Client, first: usize| {
            for batch in first.. {
                let values: Vec<String> = (0..ROWS_PER_COMMIT).map(|key| format!("({key}, {batch})")).collect();
                let aborted = "BEGIN; INSERT INTO t VALUES (0, -1), (1, -1) RETURNING _offset; ROLLBACK;";
                if query(
                    &client,
                    &format!("{} INSERT INTO t VALUES {}", if batch % 5 == 0 { aborted } else { "" }, values.join(",")),
                )
                .await
                .is_err()
                {
                    return;
                }
                acknowledged.lock().unwrap().insert(batch);
            }
        };
        let mut writers = Vec::new();
        for writer in 0..3 {
            writers.push(write(node.connect().await, (round * 3 + writer) * 1_000_000));
        }
        let read_then_kill = async {
            let (client, mut next, mut followed) = (node.connect().await, [0u64; 4], 0);
            while acknowledged.lock().unwrap().len() < 250 * (round + 1) {
                let floor = acknowledged.lock().unwrap().len() * ROWS_PER_COMMIT;
                let count: usize = text(&client, "SELECT count(*) FROM t").await.parse().unwrap();
                assert!(count >= floor && count.is_multiple_of(ROWS_PER_COMMIT), "{count} rows, of {floor} at least");
                for row in
                    query(&client, &format!("SELECT _partition, _offset FROM t AT OFFSET ARRAY{next:?}")).await.unwrap()
                {
                    next[row[0].parse::<usize>().unwrap()] = row[1].parse::<u64>().unwrap() + 1;
                    followed += 1;
                }
            }
            // A reader that goes on from its last offset has missed nothing.
            let passed = (0..4).map(|partition| format!("_partition = {partition} AND _offset < {}", next[partition]));
            assert_eq!(
                text(&client, &format!("SELECT count(*) FROM t WHERE {}", passed.collect::<Vec<_>>().join(" OR ")))
                    .await,
                followed.to_string()
            );
            node.stop(Signal::KILL);
        };
        futures::join!(join_all(writers), read_then_kill);

        node.start();
        let stored =
            query(&node.connect().await, "SELECT batch, count(*) FROM t AT OFFSET 0 GROUP BY 1").await.unwrap();
        assert!(stored.iter().all(|row| row[0] != "-1" && row[1] == ROWS_PER_COMMIT.to_string()));
        assert!(acknowledged.lock().unwrap().is_subset(&stored.iter().map(|row| row[0].parse().unwrap()).collect()));
    }
}

#[tokio::test]
async fn a_reload_in_one_transaction_is_never_seen_half_done() {
    let node = Node::new(&[]);
    let (writer, reader) = (node.connect().await, node.connect().await);
    text(&writer, "CREATE TOPIC t (a int) WITH (partitions = 2, key = 'a'); INSERT INTO t VALUES (1), (2), (3)").await;
    let reload = async {
        for _ in 0..50 {
            text(&writer, "TRUNCATE t; INSERT INTO t VALUES (1), (2), (3)").await;
            text(&writer, "DROP TOPIC t; CREATE TOPIC t (a int) WITH (partitions = 2, key = 'a'); INSERT INTO t VALUES (1), (2), (3)").await;
        }
    };
    let watch = async {
        loop {
            assert_eq!(query(&reader, "SELECT * FROM t").await.unwrap().len(), 3);
        }
    };
    tokio::select! { () = reload => {}, () = watch => {} }
}

#[tokio::test]
async fn a_statement_that_times_out_has_stored_nothing() {
    let node = Node::new(&[]);
    let client = node.connect().await;
    text(&client, "CREATE TOPIC t (a int) WITH (partitions = 4, key = 'a'); SET statement_timeout = 2").await;
    let mut stored = 0;
    for _ in 0..300 {
        match query(&client, "INSERT INTO t VALUES (1), (2), (3), (4) RETURNING _offset").await {
            Ok(rows) => stored += rows.len(),
            Err(error) => assert!(error.starts_with("57014"), "{error}"),
        }
    }
    assert_eq!(text(&node.connect().await, "SELECT count(*) FROM t").await, stored.to_string());
}
