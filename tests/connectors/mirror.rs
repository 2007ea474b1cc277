//! Mirrors between real processes.

use std::time::Duration;

use rustix::process::Signal;
use tokio_postgres::Client;

use super::{lasting_node, refusal};
use crate::cluster::{Cluster, eventually};
use crate::node::{Node, query, text};

const STANDING: &str = "SELECT state, left(last_error, 5) FROM sys.sources";

async fn both() -> (Node, Client, Node, Client) {
    let (origin, standby) = (lasting_node(), lasting_node());
    let (near, far) = (origin.connect().await, standby.connect().await);
    (origin, near, standby, far)
}

fn source(origin: &Node, into: &str, options: &str) -> String {
    format!("CREATE SOURCE m {into} FROM millrace WITH (url = 'postgres://millrace@{}/any', {options})", origin.address)
}

fn everything(topic: &str) -> String {
    format!("SELECT _partition, _offset, _timestamp, _headers, _deleted, * FROM {topic} AT EARLIEST ORDER BY 1, 2")
}

async fn until_same(near: &Client, far: &Client, sql: &str) {
    eventually(far, sql, &query(near, sql).await.unwrap().concat().join(" ")).await;
}

/// Leaves a gap in the offsets.
async fn abort(client: &Client, insert: &str) {
    text(client, &format!("BEGIN; {insert} RETURNING _offset; ROLLBACK")).await;
}

#[tokio::test]
async fn offsets_times_and_gaps_carry_over_into_the_log_and_into_parquet() {
    let (origin, near, mut standby, far) = both().await;
    let create =
        "CREATE TOPIC t (n int, s text) WITH (partitions = 2, key = 'n', segment_bytes = '16kB', local_retention = 0)";
    text(&near, create).await;
    for round in 0..20 {
        text(
            &near,
            &format!(
                "INSERT INTO t (n, s, _headers) SELECT g, repeat('x', g), '{round}' FROM generate_series(1, 99) g"
            ),
        )
        .await;
        abort(&near, "INSERT INTO t SELECT generate_series(1, 7)").await;
    }
    text(&far, create).await;
    text(&far, &source(&origin, "INTO t", "topic = 't'")).await;
    until_same(&near, &far, &everything("t")).await;
    // What the mirror's own upkeep appends must not move its clock past these.
    text(&far, "ALTER SOURCE m PAUSE").await;
    text(&near, "INSERT INTO t SELECT generate_series(1, 9)").await;
    text(&far, "CHECKPOINT; ALTER SOURCE m RESUME").await;
    until_same(&near, &far, &everything("t")).await;
    let time = text(&near, "SELECT _timestamp FROM t WHERE _headers = '11' LIMIT 1").await;
    for restarts in [false, true] {
        if restarts {
            text(&far, "CHECKPOINT").await;
            standby.stop(Signal::KILL);
            standby.start();
        }
        let far = standby.connect().await;
        for read in
            ["", "AT OFFSET 52", "AT OFFSET -60", &format!("AT TIMESTAMP '{time}'"), "WHERE _offset BETWEEN 99 AND 400"]
        {
            let sql = format!("SELECT count(*), sum(_offset), sum(n) FROM t {read}");
            assert_eq!(text(&far, &sql).await, text(&near, &sql).await, "{read}");
        }
        assert_eq!(text(&far, "SELECT state, rows, last_error FROM sys.sources").await, "running 1989 NULL");
    }
}

#[tokio::test]
async fn it_takes_no_other_writes_until_the_source_is_dropped() {
    let (mut origin, near, _standby, far) = both().await;
    text(
        &near,
        "CREATE TABLE t (id int PRIMARY KEY, v int DEFAULT 4 CHECK (v > 0)); INSERT INTO t VALUES (1, 1), (2, 2)",
    )
    .await;
    text(&far, "CREATE TABLE t (v int, id int PRIMARY KEY); CREATE TOPIC other (id int)").await;
    let prepared = far.prepare("INSERT INTO t (id) VALUES (9)").await.unwrap();
    text(&far, &source(&origin, "INTO t", "topic = 't'")).await;
    eventually(&far, "SELECT id, v FROM t ORDER BY 1", "1 1 2 2").await;
    for sql in [
        "INSERT INTO t VALUES (3, 3)",
        "UPDATE t SET v = 1",
        "DELETE FROM t WHERE id = 1",
        "DELETE FROM t",
        "TRUNCATE t",
        "ALTER TABLE t ADD COLUMN c int",
        "ALTER TABLE t SET (ttl = '1 hour')",
        "CREATE SINK s FROM other AS INSERT INTO t (id) SELECT id FROM other",
        &source(&origin, "INTO t", "topic = 't'").replace(" m ", " again "),
    ] {
        assert_eq!(refusal(&far, sql).await, "42809", "{sql}");
    }
    assert_eq!(far.execute(&prepared, &[]).await.unwrap_err().code().unwrap().code(), "42809");
    assert_eq!(refusal(&far, "DROP TABLE t").await, "2BP01");
    origin.stop(Signal::KILL);
    eventually(&far, STANDING, "running 08006").await;
    text(&far, "DROP SOURCE m").await;
    assert_eq!(text(&far, "INSERT INTO t (id) VALUES (3) RETURNING _offset, v").await, "2 4");
    assert_eq!(refusal(&far, "INSERT INTO t (id) VALUES (1)").await, "23505");
    assert_eq!(refusal(&far, "UPDATE t SET v = 0").await, "23514");
}

#[tokio::test]
async fn a_schema_is_followed_through_new_topics_and_changes_to_them() {
    let (origin, near, _standby, far) = both().await;
    text(&near, "CREATE SCHEMA s; CREATE TOPIC s.t (gone int, a int); ALTER TOPIC s.t DROP COLUMN gone").await;
    text(&near, "INSERT INTO s.t VALUES (1); CREATE TOPIC elsewhere (a int)").await;
    text(&far, "CREATE SCHEMA s").await;
    text(&far, &source(&origin, "INTO SCHEMA s", "schema = 's'")).await;
    for change in [
        "ALTER TOPIC s.t ADD COLUMN b text DEFAULT 'old'; INSERT INTO s.t VALUES (2, 'new')",
        "ALTER TOPIC s.t RENAME a TO x; ALTER TOPIC s.t RENAME b TO a; INSERT INTO s.t VALUES (3, 'swapped')",
        "ALTER TOPIC s.t DROP COLUMN a, ADD COLUMN a bool; INSERT INTO s.t VALUES (4, true)",
        "ALTER TOPIC s.t SET (partitions = 3); INSERT INTO s.t (_partition, x) VALUES (2, 5)",
        "INSERT INTO s.t (_partition, x) VALUES (0, 6), (1, 6); TRUNCATE s.t; INSERT INTO s.t (_partition, x) VALUES (1, 7)",
    ] {
        text(&near, change).await;
        until_same(&near, &far, &everything("s.t")).await;
    }
    until_same(
        &near,
        &far,
        "SELECT start_offset, end_offset FROM sys.partitions WHERE topic = 's.t' ORDER BY partition",
    )
    .await;

    text(&near, "CREATE TABLE s.k (id int PRIMARY KEY, v int) WITH (partitions = 2)").await;
    text(&far, "ALTER SOURCE m PAUSE").await;
    text(&near, "INSERT INTO s.k SELECT g, 0 FROM generate_series(1, 5000) g; UPDATE s.k SET v = 1 WHERE id % 3 = 0 OR id < 3000").await;
    text(&near, "DELETE FROM s.k WHERE id % 7 = 0").await;
    text(&near, "CHECKPOINT").await;
    text(&far, "ALTER SOURCE m RESUME").await;
    until_same(&near, &far, &everything("s.k")).await;
    text(&near, "ALTER TABLE s.k RENAME TO renamed; DELETE FROM s.renamed WHERE id > 4000").await;
    for _ in 0..2 {
        until_same(&near, &far, "SELECT count(*), sum(id * v) FROM s.renamed").await;
        until_same(&near, &far, "SELECT _offset, id FROM s.renamed AT OFFSET 5 WHERE _partition = 1 LIMIT 3").await;
        text(&far, "CHECKPOINT").await;
    }
    assert_eq!(refusal(&far, "TABLE elsewhere").await, "42P01");

    // One topic's trouble holds up no other.
    text(
        &near,
        "DROP TOPIC s.t; CREATE TOPIC s.t (z int); INSERT INTO s.t VALUES (8); INSERT INTO s.renamed VALUES (0, 9)",
    )
    .await;
    eventually(&far, "SELECT v FROM s.renamed WHERE id = 0", "9").await;
    eventually(&far, "SELECT state, last_error LIKE '42P17%replaced%' FROM sys.sources", "running t").await;
    text(&far, "DROP TOPIC s.t").await;
    until_same(&near, &far, &everything("s.t")).await;
    eventually(&far, STANDING, "running NULL").await;
    text(&far, "DROP SCHEMA s CASCADE").await;
    assert_eq!(text(&far, "SELECT count(*) FROM sys.sources").await, "0");
}

#[tokio::test]
async fn a_consumer_goes_on_at_the_mirror_where_it_was() {
    let (origin, near, _standby, far) = both().await;
    let position = "SELECT committed_offset FROM sys.consumer_lag WHERE group_name = 'g'";
    text(&near, "CREATE TOPIC t (n int); INSERT INTO t SELECT generate_series(0, 99)").await;
    text(&near, "CREATE CONSUMER GROUP g ON t").await;
    text(&near, "DECLARE c CURSOR WITH HOLD FOR SELECT n FROM t AT GROUP g").await;
    text(&far, &source(&origin, "", "schema = 'public'")).await;
    eventually(&far, position, "0").await;
    text(&near, "FETCH 30 FROM c").await;
    text(&near, "ACK c").await;
    eventually(&far, position, "30").await;
    text(&near, "ALTER CONSUMER GROUP g SEEK AT OFFSET 20").await;
    eventually(&far, position, "20").await;

    text(&far, "DECLARE c CURSOR WITH HOLD FOR SELECT n FROM t AT GROUP g").await;
    assert_eq!(text(&far, "FETCH 2 FROM c").await, "20, 21");
    // It has a member here now, whose rows the origin's group must not take.
    text(&near, "ALTER CONSUMER GROUP g SEEK AT LATEST; CREATE CONSUMER GROUP later ON t AT OFFSET 5").await;
    eventually(&far, "SELECT count(*) FROM t AT GROUP later PEEK", "95").await;
    assert_eq!(text(&far, position).await, "20");
    eventually(&far, STANDING, "running 55000").await;
    text(&far, "CLOSE c; DROP CONSUMER GROUP g").await;
    eventually(&far, position, "100").await;
    eventually(&far, STANDING, "running NULL").await;
}

#[tokio::test]
async fn it_says_what_the_origin_hides_from_its_role() {
    let (origin, near, _standby, far) = both().await;
    text(&near, "CREATE ROLE reader LOGIN; CREATE TOPIC t (n int); CREATE TOPIC u (n int)").await;
    text(&far, &source(&origin, "", "schema = 'public'").replace("millrace@", "reader@")).await;
    eventually(&far, STANDING, "running 42P01").await;
    text(&near, "GRANT SELECT ON t, u TO reader").await;
    eventually(&far, STANDING, "running 42501").await;
    text(&far, "ALTER SOURCE m SET (groups = false)").await;
    eventually(&far, STANDING, "running NULL").await;
    text(&near, "REVOKE SELECT ON u FROM reader").await;
    eventually(&far, r#"SELECT last_error LIKE '42P01%"u"%' FROM sys.sources"#, "t").await;
}

#[tokio::test]
async fn topics_may_exchange_their_names() {
    let (origin, near, _standby, far) = both().await;
    text(&near, "CREATE TOPIC t (n int); CREATE TOPIC u (n int); INSERT INTO t VALUES (1); INSERT INTO u VALUES (2)")
        .await;
    text(&far, &source(&origin, "", "schema = 'public'")).await;
    eventually(&far, "SELECT t.n, u.n FROM t, u", "1 2").await;
    text(&near, "ALTER TOPIC t RENAME TO x; ALTER TOPIC u RENAME TO t; ALTER TOPIC x RENAME TO u").await;
    text(&near, "INSERT INTO t VALUES (10)").await;
    eventually(&far, "SELECT sum(t.n), min(u.n) FROM t, u", "12 1").await;
}

#[tokio::test]
async fn it_gets_past_a_host_that_hangs_and_goes_on_in_a_truncated_topic() {
    let (origin, near, _standby, far) = both().await;
    let hung = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let create = source(&origin, "INTO t", "topic = 't'").replace("/any", "/any?connect_timeout=1");
    let create = create.replace('@', &format!("@{},", hung.local_addr().unwrap()));
    text(&near, "CREATE TOPIC t (n int); INSERT INTO t VALUES (1), (2)").await;
    text(&near, "TRUNCATE t").await;
    text(&far, &format!("CREATE TOPIC t (n int); {create}")).await;
    eventually(&far, "SELECT end_offset FROM sys.partitions", "2").await;
    text(&far, "DROP SOURCE m").await;
    text(&near, "INSERT INTO t VALUES (3)").await;
    text(&far, &create).await;
    eventually(&far, "SELECT _offset, n FROM t", "2 3").await;
}

#[tokio::test]
async fn it_goes_on_only_from_rows_that_are_the_origins() {
    let (origin, near, _standby, far) = both().await;
    let create = source(&origin, "INTO t", "topic = 't'");
    text(&near, "CREATE TOPIC t (n int); INSERT INTO t VALUES (1), (2)").await;
    text(&far, &format!("CREATE TOPIC t (n bigint); {create}")).await;
    eventually(&far, STANDING, "failed 42804").await;
    text(&far, &format!("DROP TOPIC t CASCADE; CREATE TOPIC t (n int); {create}")).await;
    until_same(&near, &far, &everything("t")).await;
    text(&far, "DROP SOURCE m").await;
    text(&near, "INSERT INTO t VALUES (3)").await;
    text(&far, &create).await;
    until_same(&near, &far, &everything("t")).await;

    text(&far, "DROP SOURCE m").await;
    text(&far, "INSERT INTO t VALUES (-4)").await;
    text(&near, "INSERT INTO t VALUES (4), (5)").await;
    text(&far, &create).await;
    eventually(&far, STANDING, "failed 42P17").await;
    assert_eq!(text(&far, "SELECT n FROM t AT OFFSET 0").await, "1, 2, 3, -4");
}

#[tokio::test]
async fn rows_that_expired_at_the_origin_are_not_skipped_in_silence() {
    let (origin, near, _standby, far) = both().await;
    let expire = async |first: i32| {
        text(&near, &format!("INSERT INTO t VALUES ({first}), ({first} + 1); ALTER TOPIC t SET (retention = '1 ms')"))
            .await;
        tokio::time::sleep(Duration::from_millis(20)).await;
        text(&near, "CHECKPOINT").await;
        eventually(&near, "SELECT count(*) FROM t", "0").await;
        text(&near, "ALTER TOPIC t RESET (retention)").await;
        text(&near, &format!("INSERT INTO t VALUES ({first} + 2)")).await;
    };
    text(&near, "CREATE TOPIC t (n int)").await;
    expire(0).await;
    text(&far, &format!("CREATE TOPIC t (n int); {}", source(&origin, "INTO t", "topic = 't'"))).await;
    eventually(&far, "SELECT _offset, n FROM t", "2 2").await;
    assert_eq!(refusal(&far, "SELECT * FROM t AT OFFSET 0").await, "22003");
    text(&far, "ALTER SOURCE m PAUSE").await;
    // Having lost its own rows too does not make it a new mirror.
    text(&far, "ALTER TOPIC t SET (retention = '1 ms')").await;
    expire(3).await;
    text(&far, "CHECKPOINT").await;
    eventually(&far, "SELECT count(*) FROM t", "0").await;
    text(&far, "ALTER TOPIC t RESET (retention)").await;
    text(&far, "ALTER SOURCE m RESUME").await;
    eventually(&far, STANDING, "failed 22003").await;
    text(&far, "ALTER SOURCE m SET (on_expired = 'earliest'); ALTER SOURCE m RESUME").await;
    eventually(&far, "SELECT _offset FROM t AT EARLIEST", "5").await;
}

#[tokio::test]
async fn a_mirror_on_three_nodes_is_exact_though_both_sides_are_killed() {
    let (mut origin, mut cluster) = (lasting_node(), Cluster::new());
    let (mut near, far) = (origin.connect().await, cluster.nodes[0].connect().await);
    text(&near, "CREATE TOPIC t (n int) WITH (partitions = 6, key = 'n')").await;
    text(&far, &source(&origin, "INTO SCHEMA public", "schema = 'public'")).await;
    eventually(&far, "SELECT count(*) FROM t", "0").await;
    for round in 0..4 {
        abort(&near, "INSERT INTO t SELECT generate_series(1, 20)").await;
        text(&near, "INSERT INTO t SELECT generate_series(1, 30000)").await;
        tokio::time::sleep(Duration::from_millis(100 * round)).await;
        let node = if round % 2 == 0 { &mut cluster.nodes[1 + round as usize / 2] } else { &mut origin };
        node.stop(Signal::KILL);
        node.start();
        near = origin.connect().await;
    }
    let digest = "SELECT _partition, count(*), sum(_offset * n), count(DISTINCT _timestamp), max(_timestamp) FROM t GROUP BY 1 ORDER BY 1";
    until_same(&near, &far, digest).await;
    eventually(&far, "SELECT state, rows, last_error FROM sys.sources", "running 120000 NULL").await;
}

#[tokio::test]
async fn no_view_and_no_log_shows_a_password() {
    let (origin, near, standby, far) = both().await;
    text(&near, "CREATE ROLE reader LOGIN PASSWORD 'right-secret'; CREATE TOPIC t (n int); INSERT INTO t VALUES (1)")
        .await;
    text(&near, "GRANT SELECT ON t TO reader; GRANT pg_monitor TO reader").await;
    text(&far, "CREATE TOPIC t (n int)").await;
    let other = standby.connect().await;
    let url = format!("postgres://reader:wrong-secret@{}/any", origin.address);
    for (sql, standing) in [
        (format!("CREATE SOURCE m INTO t FROM millrace WITH (url = '{url}', topic = 't')"), "running 28P01"),
        ("ALTER SOURCE m SET (password = 'right-secret')".into(), "running NULL"),
    ] {
        text(&far, &sql).await;
        eventually(&other, STANDING, standing).await;
        for view in ["pg_stat_activity", "sys.sources", "sys.definitions", "sys.topics", "pg_class"] {
            assert!(!text(&other, &format!("SELECT * FROM {view}")).await.contains("secret"), "{view}");
        }
    }
    eventually(&far, "SELECT n FROM t", "1").await;
    assert!(!standby.log().contains("secret"));
}
