//! Schemas, views, sequences and new keys across nodes.

use futures::future::join;

use super::*;

#[tokio::test]
async fn every_node_numbers_rows_while_one_adds_a_key() {
    let cluster = Cluster::new();
    crate::objects::add_a_key_under(&cluster.nodes[0].connect().await, &cluster.clients().await).await;
}

#[tokio::test]
async fn no_node_makes_a_thing_whose_schema_or_table_another_drops() {
    let cluster = Cluster::new();
    let [a, b, c] = cluster.clients().await;
    for round in 0..10 {
        text(&c, &format!("CREATE SCHEMA s{round}; CREATE TABLE t{round} (n int)")).await;
        for (make, drop) in [
            (format!("CREATE TABLE s{round}.t (n int)"), format!("DROP SCHEMA s{round}")),
            (format!("CREATE VIEW v{round} AS TABLE t{round}"), format!("DROP TABLE t{round}")),
        ] {
            join(text(&a, &format!("BEGIN; {make}")), text(&b, &format!("BEGIN; {drop}"))).await;
            let (made, dropped) = join(query(&a, "COMMIT"), query(&b, "COMMIT")).await;
            assert!(made.and(dropped).unwrap_err().starts_with("40001"));
        }
    }
}

#[tokio::test]
async fn a_restart_of_an_identity_reaches_every_node() {
    let cluster = Cluster::new();
    let [a, b, c] = cluster.clients().await;
    text(&a, "CREATE TABLE t (id serial); INSERT INTO t DEFAULT VALUES; CREATE VIEW v AS TABLE t").await;
    text(&b, "TRUNCATE t RESTART IDENTITY").await;
    text(&a, "INSERT INTO t VALUES (DEFAULT), (DEFAULT)").await;
    assert_eq!(text(&c, "SELECT * FROM v").await, "1, 2");
    text(&b, "SELECT setval('t_id_seq', 500)").await;
    assert_eq!(text(&a, "SELECT nextval('t_id_seq')").await, "501");

    let oids = "SELECT oid FROM pg_class WHERE oid >= 16384 ORDER BY oid";
    let before = text(&a, oids).await;
    text(&b, "ALTER TABLE t RENAME TO u; TRUNCATE u RESTART IDENTITY").await;
    assert_eq!((before.split(", ").count(), text(&c, oids).await), (3, before.clone()));
}
