//! A load whose restored state shows whether a backup was one cut. Each transfer moves money between two rows of a
//! table and adds a row to a topic, which a sink adds up and a consumer acknowledges as fast as it can.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::Signal;
use tokio::task::{JoinSet, block_in_place};
use tokio_postgres::Client;

use super::until_backed_up;
use crate::cluster::eventually;
use crate::node::{Node, query, text};

const PLACE: &str = "id, _partition, _offset, _timestamp";

/// The ids and places of the transfers that had returned before a backup began.
pub struct Told(BTreeSet<Vec<String>>);

pub async fn open(node: &Node) {
    let client = node.connect().await;
    let schema = "
        CREATE TABLE accounts (id int PRIMARY KEY, cents int8) WITH (partitions = 3, segment_bytes = '4kB');
        INSERT INTO accounts SELECT g, 0 FROM generate_series(0, 19) g;
        CREATE TOPIC transfers (id int8 GENERATED ALWAYS AS IDENTITY, payer int, payee int, cents int8)
            WITH (partitions = 3, key = 'payer', segment_bytes = '4kB', local_retention = '0 s');
        CREATE TOPIC ticks (n int) WITH (partitions = 3);
        CREATE TABLE paid (payer int PRIMARY KEY, cents int8);
        CREATE CONSUMER GROUP watchers ON ticks;
        CREATE SINK adder FROM transfers AS INSERT INTO paid SELECT payer, sum(cents) FROM transfers GROUP BY 1
            ON CONFLICT (payer) DO UPDATE SET cents = paid.cents + excluded.cents";
    text(&client, schema).await;
}

async fn transfer(client: Client, told: Arc<Mutex<BTreeSet<Vec<String>>>>) {
    while !client.is_closed() {
        let (payer, payee, cents) = (rand::random_range(0..10), rand::random_range(10..20), rand::random_range(1..100));
        let work = format!(
            "BEGIN; UPDATE accounts SET cents = cents - {cents} WHERE id = {payer};
             UPDATE accounts SET cents = cents + {cents} WHERE id = {payee};
             INSERT INTO transfers (payer, payee, cents) VALUES ({payer}, {payee}, {cents}) RETURNING {PLACE}"
        );
        match query(&client, &work).await {
            Ok(rows) if cents % 10 > 0 && query(&client, "COMMIT").await.is_ok() => told.lock().extend(rows),
            _ => drop(query(&client, "ROLLBACK").await),
        }
    }
}

async fn repeat(client: Client, first: &str, then: &str) {
    text(&client, first).await;
    while !client.is_closed() {
        drop(query(&client, then).await);
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}

/// The nodes must take backups often. They are killed at work.
pub async fn work_until_killed(nodes: &mut [&mut Node]) -> Told {
    work_through(nodes, async {}).await
}

/// The same, with the kill after `changes`.
pub async fn work_through(nodes: &mut [&mut Node], changes: impl Future<Output = ()>) -> Told {
    let (told, mut tasks) = (Arc::new(Mutex::new(BTreeSet::new())), JoinSet::new());
    for index in 0..3 {
        tasks.spawn(transfer(nodes[index % nodes.len()].connect().await, told.clone()));
    }
    tasks.spawn(repeat(nodes[0].connect().await, "", "INSERT INTO ticks VALUES (1)"));
    let join = "DECLARE c CURSOR WITH HOLD FOR SELECT n FROM ticks AT GROUP watchers";
    tasks.spawn(repeat(nodes[nodes.len() - 1].connect().await, join, "FETCH 100 FROM c; ACK c"));
    changes.await;
    let is_enough = async {
        while told.lock().len() < 200 {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), is_enough).await.expect("the transfers go on");
    let before = told.lock().clone();
    block_in_place(|| until_backed_up(&Vec::from_iter(nodes.iter().map(|node| &**node))));
    nodes.iter_mut().for_each(|node| _ = node.stop(Signal::KILL));
    tasks.join_all().await;
    Told(before)
}

pub async fn audit(node: &Node, Told(told): &Told) {
    let client = node.connect().await;
    let rows = query(&client, &format!("SELECT {PLACE} FROM transfers AT EARLIEST")).await.unwrap();
    assert!(told.is_subset(&rows.into_iter().collect()));
    let moved = "SELECT coalesce(sum(CASE WHEN payer = a.id THEN -t.cents WHEN payee = a.id THEN t.cents END), 0)";
    assert_eq!(
        text(&client, &format!("{moved} FROM accounts a CROSS JOIN transfers t GROUP BY a.id ORDER BY a.id")).await,
        text(&client, "SELECT cents FROM accounts ORDER BY id").await
    );
    let behind = "SELECT count(*), bool_and(committed_offset <= end_offset) FROM sys.consumer_lag";
    assert_eq!(text(&client, behind).await, "6 t");
    // More than a sequence's first block, so that one which began again would be caught.
    text(&client, "INSERT INTO transfers (payer, payee, cents) SELECT 0, 10, 0 FROM generate_series(1, 50)").await;
    assert_eq!(text(&client, "SELECT count(*) - count(DISTINCT id) FROM transfers").await, "0");
    let sums = query(&client, "SELECT payer, sum(cents) FROM transfers GROUP BY 1 ORDER BY 1").await.unwrap();
    eventually(&client, "SELECT sum(lag) FROM sys.consumer_lag WHERE topic = 'transfers'", "0").await;
    assert_eq!(query(&client, "SELECT * FROM paid ORDER BY 1").await.unwrap(), sums);
}
