//! Tables and producers across nodes.

use futures::future::join;

use super::*;
use crate::tables::behind;

#[tokio::test]
async fn locks_deadlocks_and_fencing_reach_across_nodes_and_end_with_their_leader() {
    let mut cluster = Cluster::new();
    let clients = cluster.clients().await;
    text(&clients[0], "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0), (2, 0)").await;
    until_in_sync(&clients[0]).await;
    let leader = text(&clients[0], "SELECT leader FROM sys.partitions").await.parse::<usize>().unwrap() - 1;
    let (a, b) = (&clients[(leader + 1) % 3], &clients[(leader + 2) % 3]);
    let raise = |id| format!("UPDATE t SET n = n + 1 WHERE id = {id} RETURNING n");
    assert_eq!(behind(a, b, &raise(1), &raise(1), "COMMIT").await, "2");

    join(text(a, &format!("BEGIN; {}", raise(1))), text(b, &format!("BEGIN; {}", raise(2)))).await;
    let results = join(query(a, &raise(2)), query(b, &raise(1))).await;
    let errors = Vec::from_iter([results.0, results.1].into_iter().filter_map(Result::err));
    assert_eq!(errors, ["40P01 deadlock detected"]);
    join(text(a, "ROLLBACK"), text(b, "ROLLBACK")).await;

    let produce = "INSERT INTO t SEQUENCE 0 VALUES (3, 0) RETURNING _offset";
    text(a, "SET producer = 'p'").await;
    let offset = text(a, produce).await;
    text(a, &format!("BEGIN; {}", raise(1))).await;
    text(b, "SET producer = 'p'").await;
    assert_eq!(text(b, &raise(1)).await, "3");
    assert!(query(a, "COMMIT").await.unwrap_err().starts_with("55000"));

    text(a, &format!("RESET producer; BEGIN; {}", raise(2))).await;
    cluster.nodes[leader].stop(Signal::KILL);
    assert_eq!(text(b, &raise(2)).await, "1");
    assert!(query(a, "COMMIT").await.unwrap_err().starts_with("40001"));
    assert_eq!(text(b, produce).await, offset);
    assert_eq!(text(a, "SELECT * FROM t ORDER BY id").await, "1 3, 2 1, 3 0");
}
