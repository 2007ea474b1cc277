//! A FETCH that waits: what wakes it, and what is left when it is cancelled or its client goes.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::time::sleep;
use tokio_postgres::NoTls;

use crate::cluster::eventually;
use crate::node::{Node, query, text};
use crate::wire;

const SETUP: &str = "CREATE TOPIC t (n int); CREATE CONSUMER GROUP g ON t";
const JOIN: &str = "DECLARE c CURSOR WITH HOLD FOR SELECT n FROM t AT GROUP g WAIT '1 hour'";

#[tokio::test]
async fn cancels_at_random_moments_lose_and_repeat_no_row() {
    let node = Node::new(&[]);
    let (producer, member, is_over) = (node.connect().await, node.connect().await, AtomicBool::new(false));
    text(&producer, SETUP).await;
    text(&member, JOIN).await;
    let pause = |turn: u64| sleep(Duration::from_micros(turn * 7919 % 5000));
    let produce = async {
        for n in 0..300 {
            text(&producer, &format!("INSERT INTO t VALUES ({n})")).await;
            pause(n).await;
        }
    };
    let cancel = async {
        for turn in (0..).take_while(|_| !is_over.load(Ordering::Relaxed)) {
            member.cancel_token().cancel_query(NoTls).await.unwrap();
            pause(3 * turn).await;
        }
    };
    let consume = async {
        let (mut rows, mut cancelled) = (Vec::new(), 0);
        while rows.len() < 300 || cancelled == 0 {
            match query(&member, "FETCH 3 FROM c").await {
                Ok(batch) => rows.extend(batch.concat()),
                Err(error) if error.starts_with("57014") => cancelled += 1,
                Err(error) => panic!("{error}"),
            }
        }
        is_over.store(true, Ordering::Relaxed);
        rows
    };
    assert_eq!(tokio::join!(produce, cancel, consume).2, Vec::from_iter((0..300).map(|n| n.to_string())));
}

#[tokio::test]
async fn a_member_whose_socket_drops_during_a_wait_hands_over_at_once() {
    let node = Node::new(&[]);
    let (heir, mut first) = (node.connect().await, node.wire());
    text(&heir, &format!("{SETUP}; INSERT INTO t VALUES (7)")).await;
    first.sql(JOIN);
    assert_eq!(first.values("FETCH 1 FROM c"), "7");
    first.send(&wire::query("FETCH 1 FROM c"));
    text(&heir, &format!("SET statement_timeout = '60s'; {JOIN}")).await;
    drop(first);
    assert_eq!(text(&heir, "FETCH 1 FROM c").await, "7");
    text(&heir, "ACK c; CLOSE c").await;
    eventually(&heir, "SELECT member, lag FROM sys.consumer_lag", "NULL 0").await;
}

#[tokio::test]
async fn an_evicted_member_loses_the_ack_that_it_has_not_committed() {
    let node = Node::new(&[]);
    let (stalled, heir) = (node.connect().await, node.connect().await);
    text(
        &heir,
        &format!("{SETUP} WITH (max_poll_interval = '2 s'); CREATE TOPIC effects (n int); INSERT INTO t VALUES (7)"),
    )
    .await;
    text(&stalled, &format!("{JOIN}; BEGIN; FETCH 1 FROM c; INSERT INTO effects VALUES (7); ACK c")).await;
    assert_eq!(text(&heir, &format!("SET statement_timeout = '50s'; {JOIN}; FETCH 1 FROM c")).await, "7");
    assert!(query(&stalled, "COMMIT").await.unwrap_err().starts_with("40001"));
    assert_eq!(text(&heir, "SELECT count(*) FROM effects").await, "0");
}

#[test]
fn a_fetch_that_the_protocol_splits_is_one_batch() {
    let node = Node::new(&[]);
    let mut member = node.wire();
    member.sql(&format!("{SETUP}; INSERT INTO t VALUES (1), (2), (3)"));
    member.sql(JOIN);
    let fetch =
        [wire::parse("", "FETCH 10 FROM c"), wire::bind(""), wire::execute(2), wire::execute(2), wire::SYNC.into()];
    assert_eq!(member.exchange(&fetch.concat()), "12DDsDCZ");
    member.sql("ACK c");
    assert_eq!(member.values("SELECT committed_offset FROM sys.consumer_lag"), "3");
}
