//! The sink into a real PostgreSQL.

use std::time::Duration;

use rustix::process::Signal;
use tokio_postgres::Client;

use super::{PASSWORD, Postgres, lasting_node};
use crate::cluster::{Cluster, eventually};
use crate::node::{Node, text};

const STANDING: &str = "SELECT state, rows, left(last_error, 5) FROM sys.sinks";

async fn both() -> (Postgres, Client, Node, Client) {
    let (postgres, node) = (Postgres::new().await, lasting_node());
    let (far, near) = (postgres.connect().await, node.connect().await);
    (postgres, far, node, near)
}

fn sink(postgres: &Postgres, source: &str, options: &str) -> String {
    format!("CREATE SINK s FROM {source} INTO postgres WITH (url = '{}', {options})", postgres.url())
}

#[tokio::test]
#[ignore = "needs PostgreSQL: tests/connectors/run"]
async fn every_type_and_any_name_arrive_in_a_table_that_it_makes_and_widens() {
    let (postgres, far, _node, near) = both().await;
    let columns = r#"b bool, "i""; --" int2, n numeric(9,2), m numeric, v varchar(5), c char(3), y bytea, d date, t time,
        s timestamp(3), z timestamptz, g interval, u uuid, j json, k jsonb, a int8[], w text[], f float4"#;
    let row = r#"true, -7, 1.5, 2.25, 'it''s', 'a', '\x00ff', '0044-03-15 BC', '24:00', 'infinity', '2020-01-02 03:04+05',
        '1 mon -2 days 3 s', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '{"a":  1}', '{"b": [null]}', '{1,NULL}', '{"\\", ""}', 'NaN'"#;
    text(&near, &format!("CREATE TOPIC t ({columns}); INSERT INTO t VALUES ({row}); INSERT INTO t DEFAULT VALUES"))
        .await;
    text(&far, r#"CREATE SCHEMA "a.b"; SET timezone = 'UTC'"#).await;
    text(&near, &sink(&postgres, "t", r#"schema = 'a.b', table = 'x"; DROP TABLE y; --'"#)).await;
    let all = r#"SELECT * FROM "a.b"."x""; DROP TABLE y; --" ORDER BY b"#;
    eventually(&near, STANDING, "running 2 NULL").await;
    assert_eq!(text(&far, all).await, text(&near, "SELECT * FROM t ORDER BY b").await);

    text(&near, "ALTER TOPIC t ADD COLUMN later int, DROP COLUMN f; INSERT INTO t (b, later) VALUES (false, 5)").await;
    eventually(&far, &all.replace('*', "max(later), count(*)").replace("ORDER BY b", ""), "5 3").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL: tests/connectors/run"]
async fn no_change_to_the_source_puts_a_value_in_another_column() {
    let (postgres, far, _node, near) = both().await;
    text(&near, "CREATE TABLE t (id int PRIMARY KEY, z int); INSERT INTO t VALUES (1, 1)").await;
    text(&near, &sink(&postgres, "t", "table = 't'")).await;
    eventually(&near, STANDING, "running 1 NULL").await;
    text(&near, "ALTER TABLE t ADD COLUMN s text DEFAULT 'it''s'; INSERT INTO t VALUES (2, 2, NULL)").await;
    eventually(&far, "SELECT id, s FROM t ORDER BY 1", "1 it's 2 NULL").await;
    for (rows, change, mend) in
        [(2, "RENAME id TO key", "RENAME id TO key"), (3, "DROP z, ADD z text", "RENAME z TO earlier")]
    {
        text(&near, &format!("ALTER TABLE t {change}; INSERT INTO t (key, z) VALUES ({rows} + 1, '9')")).await;
        eventually(&near, STANDING, &format!("running {rows} 42703")).await;
        text(&far, &format!("ALTER TABLE t {mend}")).await;
        eventually(&near, STANDING, &format!("running {} NULL", rows + 1)).await;
    }
    assert_eq!(text(&far, "SELECT key, earlier, z FROM t WHERE key > 2 ORDER BY 1").await, "3 9 NULL, 4 NULL 9");
}

#[tokio::test]
#[ignore = "needs PostgreSQL: tests/connectors/run"]
async fn a_refused_row_too_large_for_a_dead_letter_leaves_its_place() {
    let (postgres, far, _node, near) = both().await;
    text(&far, "CREATE TABLE t (y bytea CHECK (length(y) < 9))").await;
    text(&near, "CREATE TOPIC t (y bytea); INSERT INTO t VALUES (repeat('x', 9000000)::bytea), ('x')").await;
    text(&near, &sink(&postgres, "t", "table = 't', dead_letter = 'dead'")).await;
    eventually(&near, "SELECT source_offset, sqlstate, record FROM dead", "0 23514 NULL").await;
    eventually(&far, "SELECT count(*) FROM t", "1").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL: tests/connectors/run"]
async fn a_column_of_another_type_gets_the_value_and_not_its_bytes() {
    let (postgres, far, _node, near) = both().await;
    text(&far, "CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE t (id serial, n float8, m mood, _offset int, note text)")
        .await;
    text(
        &near,
        "CREATE TOPIC t (n int8, m text, note text, kept int); INSERT INTO t VALUES (3, 'ok', E'a\\t\\\\N', 1)",
    )
    .await;
    text(&near, &sink(&postgres, "t", "table = 't'")).await;
    eventually(&near, STANDING, "running 0 42703").await;
    text(&near, "ALTER SINK s SET (columns = 'n, m, note, _offset')").await;
    eventually(&near, STANDING, "running 1 NULL").await;
    assert_eq!(text(&far, "SELECT * FROM t").await, "1 3 ok 0 a\t\\N");
}

#[tokio::test]
#[ignore = "needs PostgreSQL: tests/connectors/run"]
async fn it_follows_a_table_by_key_and_upserts_a_topic_by_the_key_given() {
    let (postgres, far, _node, near) = both().await;
    text(&near, "CREATE TABLE t (a int, b text, v int[], PRIMARY KEY (a, b)) WITH (partitions = 3)").await;
    text(&near, "INSERT INTO t SELECT g, 'k', ARRAY[g] FROM generate_series(1, 500) g").await;
    text(&near, "UPDATE t SET v = '{}' WHERE a % 2 = 0; DELETE FROM t WHERE a % 5 = 0").await;
    text(&near, &sink(&postgres, "t", "table = 't'")).await;
    eventually(&near, STANDING, "running 850 NULL").await;
    text(&near, "UPDATE t SET a = -a WHERE a < 10; DELETE FROM t WHERE a > 400; INSERT INTO t VALUES (5, 'k')").await;
    let all = "SELECT string_agg(a || b || coalesce(v::text, ''), ',' ORDER BY a) FROM t";
    eventually(&far, all, &text(&near, all).await).await;

    text(&near, "DROP SINK s; CREATE TOPIC o (id int, v text)").await;
    text(&near, "INSERT INTO o VALUES (1, 'a'), (2, 'too long'), (1, 'b'), (NULL, 'c')").await;
    text(&far, "CREATE TABLE o (id int UNIQUE, v varchar(3))").await;
    text(&near, &sink(&postgres, "o", "table = 'o', key = 'id', dead_letter = 'dead'")).await;
    eventually(&near, "SELECT source_offset, sqlstate FROM dead ORDER BY 1", "1 22001 3 23502").await;
    assert_eq!(text(&far, "SELECT * FROM o").await, "1 b");
}

#[tokio::test]
#[ignore = "needs PostgreSQL: tests/connectors/run"]
async fn a_refused_row_stops_it_until_there_is_a_topic_for_dead_letters() {
    let (postgres, far, _node, near) = both().await;
    text(&far, "CREATE TABLE t (n int CHECK (n % 100 <> 50), UNIQUE (n) DEFERRABLE INITIALLY DEFERRED)").await;
    text(&near, "CREATE TOPIC t (n int); INSERT INTO t SELECT generate_series(1, 300); INSERT INTO t VALUES (7)").await;
    text(&near, &sink(&postgres, "t", "table = 't'")).await;
    eventually(&near, STANDING, "failed 49 23514").await;
    assert_eq!(text(&far, "SELECT count(*), max(n) FROM t").await, "49 49");
    text(&near, "ALTER SINK s SET (dead_letter = 'dead'); ALTER SINK s RESUME").await;
    eventually(&near, STANDING, "running 297 23505").await;
    let letters = text(&near, "SELECT sqlstate, record ->> 'n' FROM dead ORDER BY source_offset").await;
    assert_eq!(letters, "23514 50, 23514 150, 23514 250, 23505 7");
    assert_eq!(text(&far, "SELECT count(*) FROM t").await, "297");
}

#[tokio::test]
#[ignore = "needs PostgreSQL: tests/connectors/run"]
async fn rows_and_dead_letters_come_once_though_either_side_is_killed_in_mid_stream() {
    let (mut postgres, far, mut node, mut near) = both().await;
    text(&far, "CREATE TABLE t (n int CHECK (n % 1000 <> 0))").await;
    text(&near, "CREATE TOPIC t (n int) WITH (partitions = 4, key = 'n')").await;
    text(&near, &sink(&postgres, "t", "table = 't', dead_letter = 'dead'")).await;
    for round in 0..10 {
        let first = round * 20_000 + 1;
        text(&near, &format!("INSERT INTO t SELECT generate_series({first}, {first} + 19999)")).await;
        tokio::time::sleep(Duration::from_millis(60 * round)).await;
        if round % 3 == 2 {
            postgres.kill();
            text(&near, &format!("INSERT INTO t VALUES (-{round})")).await;
            eventually(&near, "SELECT state, left(last_error, 2) IN ('08', '57') FROM sys.sinks", "running t").await;
            postgres.start().await;
        } else {
            node.stop(Signal::KILL);
            node.start();
            near = node.connect().await;
        }
    }
    eventually(&near, "SELECT sum(lag) FROM sys.consumer_lag", "0").await;
    assert_eq!(text(&postgres.connect().await, "SELECT count(*), count(DISTINCT n) FROM t").await, "199803 199803");
    assert_eq!(text(&near, "SELECT count(*), count(DISTINCT record) FROM dead").await, "200 200");
    eventually(&near, STANDING, "running 199803 23514").await;
    assert!(!node.log().contains(PASSWORD));
}

#[tokio::test]
#[ignore = "needs PostgreSQL: tests/connectors/run"]
async fn the_destinations_offsets_say_what_it_has() {
    let (postgres, far, _node, near) = both().await;
    let all = "SELECT string_agg(n::text, ',' ORDER BY n) FROM t";
    text(&near, "CREATE TOPIC t (n int); INSERT INTO t VALUES (1), (2)").await;
    text(&near, &sink(&postgres, "t", "table = 't'")).await;
    eventually(&near, STANDING, "running 2 NULL").await;
    text(&far, "CREATE TABLE backup AS TABLE millrace_offsets").await;
    text(&near, "INSERT INTO t VALUES (3), (4)").await;
    eventually(&near, STANDING, "running 4 NULL").await;

    // It is restored from a backup.
    text(&far, "DELETE FROM t WHERE n > 2; DELETE FROM millrace_offsets; INSERT INTO millrace_offsets TABLE backup")
        .await;
    text(&near, "INSERT INTO t VALUES (5)").await;
    eventually(&far, all, "1,2,3,4,5").await;

    text(&near, "ALTER SINK s SEEK AT OFFSET 3").await;
    eventually(&far, all, "1,2,3,4,4,5,5").await;

    // A later instance has been there.
    eventually(&near, "SELECT sum(lag) FROM sys.consumer_lag", "0").await;
    text(&far, "UPDATE millrace_offsets SET generation = generation + 1").await;
    text(&near, "INSERT INTO t VALUES (6)").await;
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert_eq!(text(&far, all).await, "1,2,3,4,4,5,5");
    text(&near, "ALTER SINK s PAUSE").await;
    text(&near, "ALTER SINK s RESUME").await;
    eventually(&far, all, "1,2,3,4,4,5,5,6").await;

    eventually(&near, "SELECT sum(lag) FROM sys.consumer_lag", "0").await;
    text(&far, "DELETE FROM millrace_offsets").await;
    text(&near, "INSERT INTO t VALUES (7)").await;
    eventually(&near, "SELECT left(last_error, 5) FROM sys.sinks", "55000").await;
    text(&near, "ALTER SINK s SEEK AT OFFSET 6").await;
    eventually(&far, all, "1,2,3,4,4,5,5,6,7").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL: tests/connectors/run"]
async fn it_spreads_over_the_nodes_and_outlives_one_that_stalls_and_one_that_dies() {
    let (postgres, mut cluster) = (Postgres::new().await, Cluster::new());
    let (far, near) = (postgres.connect().await, cluster.nodes[0].connect().await);
    text(&near, "CREATE TOPIC t (n int) WITH (partitions = 12, key = 'n')").await;
    text(&near, &sink(&postgres, "t", "table = 't'")).await;
    eventually(&near, "SELECT count(DISTINCT member) FROM sys.consumer_lag", "3").await;
    text(&near, "INSERT INTO t SELECT generate_series(1, 50000)").await;
    cluster.nodes[1].signal(Signal::STOP);
    text(&near, "INSERT INTO t SELECT generate_series(50001, 100000)").await;
    eventually(&far, "SELECT count(*) FROM t", "100000").await;
    cluster.nodes[1].signal(Signal::CONT);
    eventually(&near, "SELECT bool_and(cardinality(in_sync) = 3) FROM sys.partitions", "t").await;
    text(&near, "INSERT INTO t SELECT generate_series(100001, 150000)").await;
    cluster.nodes[2].stop(Signal::KILL);
    eventually(&near, STANDING, "running 150000 NULL").await;
    assert_eq!(text(&far, "SELECT count(*), count(DISTINCT n) FROM t").await, "150000 150000");
}
