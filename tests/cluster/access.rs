//! Roles and grants across nodes.

use futures::future::join;

use super::*;

#[tokio::test]
async fn a_revoke_holds_on_every_node_once_it_returns() {
    let cluster = Cluster::new();
    let [a, b, c] = cluster.clients().await;
    text(&a, "CREATE TOPIC t (n int); CREATE ROLE app").await;
    for client in [&b, &c] {
        text(client, "SET SESSION AUTHORIZATION app").await;
    }
    for _ in 0..10 {
        text(&a, "GRANT INSERT ON t TO app").await;
        join(text(&b, "INSERT INTO t VALUES (1)"), text(&c, "INSERT INTO t VALUES (1)")).await;
        text(&a, "REVOKE INSERT ON t FROM app").await;
        for client in [&b, &c] {
            assert!(query(client, "INSERT INTO t VALUES (1)").await.unwrap_err().starts_with("42501"));
        }
    }
    let terminate = format!("SELECT pg_terminate_backend({})", text(&a, "SELECT pg_backend_pid()").await);
    assert!(query(&b, &terminate).await.unwrap_err().starts_with("42501"));
    assert_eq!(text(&a, "SELECT count(*) FROM t").await, "20");
}

#[tokio::test]
async fn no_node_grants_to_a_role_that_another_drops() {
    let cluster = Cluster::new();
    let [a, b, c] = cluster.clients().await;
    text(&c, "CREATE TOPIC t (n int)").await;
    for round in 0..5 {
        text(&c, &format!("CREATE ROLE r{round}")).await;
        let (grant, drop) = (format!("BEGIN; GRANT SELECT ON t TO r{round}"), format!("BEGIN; DROP ROLE r{round}"));
        join(text(&a, &grant), text(&b, &drop)).await;
        let (granted, dropped) = join(query(&a, "COMMIT"), query(&b, "COMMIT")).await;
        assert!(granted.and(dropped).unwrap_err().starts_with("40001"));
    }
}
