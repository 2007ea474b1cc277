//! Grants on what Postgres does not have, on every path to a row, and on statements that outlast a REVOKE.

use std::time::Duration;

use crate::node::Node;
use crate::wire::*;

const OBJECTS: &str = "
    CREATE TOPIC t (a int); INSERT INTO t VALUES (1); CREATE TABLE k (id serial PRIMARY KEY, v int);
    INSERT INTO k (v) VALUES (1); CREATE TOPIC c (a int) WITH (key = 'a', cleanup = 'compact');
    CREATE VIEW v AS TABLE t; CREATE SEQUENCE q; CREATE INDEX i ON t (a); CREATE SCHEMA s; CREATE TOPIC s.t (a int);
    CREATE CONSUMER GROUP g ON t; CREATE SINK copier FROM t AS INSERT INTO s.t SELECT a FROM t;
    CREATE ROLE other; CREATE ROLE app LOGIN";

fn log_in(node: &Node, user: &str) -> Wire {
    let mut wire = Wire::open(&node.address);
    assert!(wire.exchange(&startup(&format!("user\0{user}\0"))).ends_with('Z'), "{}", wire.error('M'));
    wire
}

/// The node, a superuser's connection, and one of a role with no grants.
fn set_up() -> (Node, Wire, Wire) {
    let node = Node::new(&[]);
    let mut admin = node.wire();
    admin.values(OBJECTS);
    let app = log_in(&node, "app");
    (node, admin, app)
}

fn wait_for(wire: &mut Wire, sql: &str, expected: &str) {
    for _ in 0..1200 {
        if wire.values(sql) == expected {
            return;
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    assert_eq!(wire.values(sql), expected, "{sql}");
}

#[test]
fn a_role_with_no_grants_is_refused_every_kind_of_statement() {
    let (_node, mut admin, mut app) = set_up();
    admin.values("SET producer = 'p'; RESET producer");
    let pid = admin.values("SELECT pg_backend_pid()");
    let state = "SELECT (SELECT count(*) FROM t), (SELECT sum(v) FROM k), (SELECT count(*) FROM pg_roles),
        (SELECT md5(string_agg(c::text, '' ORDER BY oid)) FROM pg_class c), (SELECT count(*) FROM sys.consumer_lag)";
    let before = admin.values(state);
    let statements = include_str!("refused.sql").replace("$pid", &pid);
    for sql in statements.lines().filter(|line| !line.starts_with("--")) {
        assert!(app.sql(sql).ends_with("E(42501)Z"), "{sql}: {}", app.sql(sql));
        if !sql.contains(';') {
            let extended = app.exchange(&[run(sql), message("S", b"")].concat());
            assert!(extended.ends_with("E(42501)Z"), "{sql}: {extended}");
        }
        app.values("ROLLBACK");
    }
    assert_eq!(admin.values(state), before);
    for view in ["topics", "partitions", "segments", "consumer_lag", "sinks", "producers"] {
        let count = format!("SELECT count(*) FROM sys.{view}");
        assert_eq!(app.values(&count), "0", "{view}");
        assert_ne!(admin.values(&count), "0", "{view}");
    }
    admin.values("BEGIN; INSERT INTO t VALUES (2) RETURNING _offset");
    assert_eq!(app.values("SELECT count(*) FROM sys.transactions"), "0");
    assert_eq!(
        app.values(&format!("SELECT query FROM pg_stat_activity WHERE pid = {pid}")),
        "<insufficient privilege>"
    );
    // What is left to it concerns its own session.
    app.values("CREATE TEMP TABLE own AS SELECT 1 AS a; SET acks = 1; SHOW ALL; VACUUM; SELECT * FROM sys.nodes, own");
}

#[test]
fn no_kept_plan_outlasts_a_revoke() {
    let (_node, mut admin, mut app) = set_up();
    admin.values("GRANT ALL ON t, k, v TO other");
    let statements = [
        "INSERT INTO t VALUES (1)",
        "SELECT v FROM k WHERE id = 1",
        "UPDATE k SET v = 2 WHERE id = 1",
        "DELETE FROM k WHERE id = 9",
        "SELECT a FROM t AT OFFSET 0",
        "SELECT count(*) FROM v",
    ];
    for (number, sql) in statements.iter().enumerate() {
        let name = number.to_string();
        assert_eq!(app.exchange(&[parse(&name, sql), message("S", b"")].concat()), "1Z");
        let mut again = || app.exchange(&[bind(&name), execute(0), message("S", b"")].concat());
        admin.values("GRANT other TO app");
        assert!(again().ends_with("CZ") && again().ends_with("CZ"), "{sql}");
        // It changes no entry that the plan holds.
        admin.values("REVOKE other FROM app");
        assert_eq!(again(), "2E(42501)Z", "{sql}");
    }
}

#[test]
fn a_group_needs_both_grants_for_as_long_as_its_cursor_is_used() {
    let (_node, mut admin, mut app) = set_up();
    let declare = "DECLARE c CURSOR WITH HOLD FOR SELECT a FROM t AT GROUP g";
    for (grant, rest) in [("SELECT ON t", "USAGE ON CONSUMER GROUP g"), ("USAGE ON CONSUMER GROUP g", "SELECT ON t")] {
        admin.values(&format!("GRANT {grant} TO app"));
        assert_eq!(app.sql(declare), "E(42501)Z");
        assert_eq!(app.sql("SELECT a FROM t AT GROUP g PEEK"), "E(42501)Z");
        admin.values(&format!("GRANT {rest} TO app"));
        assert_eq!(app.values(&format!("{declare} WAIT '1 minute'; FETCH 1 FROM c")), "1");
        assert_eq!(app.values("SELECT group_name FROM sys.consumer_lag"), "g");
        assert_eq!(app.sql("ALTER CONSUMER GROUP g SEEK AT LATEST"), "E(42501)Z");
        admin.values(&format!("REVOKE {grant} FROM app"));
        assert_eq!(app.sql("FETCH 1 FROM c") + &app.sql("ACK c"), "TE(42501)ZE(42501)Z");
        admin.values(&format!("REVOKE {rest} FROM app"));
        app.values("CLOSE c");
    }
    assert_eq!(admin.values("SELECT committed_offset FROM sys.consumer_lag WHERE group_name = 'g'"), "0");
}

#[test]
fn a_waiting_read_gives_no_row_that_came_after_a_revoke() {
    let (_node, mut admin, mut app) = set_up();
    admin.values("GRANT USAGE ON CONSUMER GROUP g TO app");
    for sql in [
        "SELECT a FROM t AT LATEST FOLLOW",
        "SELECT a + 1 FROM t AT LATEST FOLLOW",
        "SELECT a FROM t AT LATEST WAIT '1 hour'",
        "DECLARE c CURSOR FOR SELECT a FROM t AT GROUP g WAIT '1 hour'; FETCH 1 FROM c",
    ] {
        admin.values("GRANT SELECT ON t TO app");
        admin.values("ALTER CONSUMER GROUP g SEEK AT LATEST");
        app.send(&query(sql));
        wait_for(&mut admin, "SELECT state FROM pg_stat_activity WHERE usename = 'app'", "active");
        std::thread::sleep(Duration::from_millis(300));
        admin.values("REVOKE SELECT ON t FROM app");
        admin.values("INSERT INTO t VALUES (7)");
        let replies = app.until('Z');
        assert!(replies.ends_with("E(42501)Z") && !replies.contains('D'), "{sql}: {replies}");
    }
}

#[test]
fn a_sink_runs_as_its_owner() {
    let (_node, mut admin, mut app) = set_up();
    admin.values("CREATE TOPIC seen (a int, who text); GRANT SELECT ON t TO app");
    let sink = "CREATE SINK mine FROM t AS INSERT INTO seen SELECT a, current_user FROM t";
    assert_eq!(app.sql(sink), "E(42501)Z");
    admin.values("GRANT INSERT ON seen TO app");
    assert_eq!(app.sql(&format!("{sink}, k")), "E(42501)Z");
    assert_eq!(app.sql(&sink.replace(" AS ", " WITH (dead_letter = 'dead') AS ")), "E(42501)Z");
    app.values(sink);
    assert_eq!(admin.sql("ALTER SINK mine AS INSERT INTO c SELECT a FROM t"), "E(42501)Z");
    wait_for(&mut admin, "SELECT who FROM seen", "app");
    for (number, grant) in [(2, "SELECT ON t"), (3, "INSERT ON seen")] {
        admin.values(&format!("REVOKE {grant} FROM app"));
        admin.values(&format!("INSERT INTO t VALUES ({number})"));
        wait_for(&mut app, "SELECT state || left(last_error, 5) FROM sys.sinks", "failed42501");
        assert_eq!(admin.values("SELECT count(*) + 1 FROM seen"), number.to_string());
        admin.values(&format!("GRANT {grant} TO app"));
        app.values("ALTER SINK mine RESUME");
        wait_for(&mut admin, "SELECT count(*) FROM seen", &number.to_string());
    }
    assert_eq!(app.sql("ALTER SINK mine OWNER TO millrace"), "E(42501)Z");
    admin.values("ALTER SINK mine OWNER TO millrace");
    admin.values("INSERT INTO t VALUES (4)");
    wait_for(&mut admin, "SELECT who FROM seen WHERE a = 4", "millrace");
}

#[test]
fn a_producers_name_belongs_to_the_role_that_took_it_first() {
    let (_node, mut admin, mut app) = set_up();
    admin.values("GRANT INSERT ON t TO app; SET producer = 'checkout'");
    assert_eq!(app.sql("SET producer = 'checkout'"), "E(42501)Z");
    admin.values("INSERT INTO t SEQUENCE 0 VALUES (2)");
    admin.values("RESET producer; ALTER PRODUCER 'checkout' OWNER TO app");
    assert_eq!(app.values("SET producer = 'checkout'; SELECT next_sequence FROM sys.producers"), "1");
    assert_eq!(app.values("INSERT INTO t SEQUENCE 1 VALUES (3) RETURNING _offset"), "2");
    assert_eq!(app.sql("INSERT INTO t VALUES (3) RETURNING a"), "E(42501)Z");
    assert_eq!(admin.sql("ALTER PRODUCER 'missing' OWNER TO app"), "E(42704)Z");
}

#[test]
fn logins_follow_the_role() {
    let (node, mut admin, mut app) = set_up();
    let refusal = |user: &str| Wire::open(&node.address).exchange(&startup(&format!("user\0{user}\0")));
    assert!(refusal("other").ends_with("E(28000)") && refusal("missing").ends_with("E(28000)"));
    assert!(refusal("app\0role\0millrace").ends_with("E(42501)"));
    admin.values("ALTER ROLE app SET TimeZone = 'Asia/Tokyo'; GRANT other TO app; ALTER ROLE app SET role = other");
    assert_eq!(log_in(&node, "app").values("SELECT current_setting('timezone') || current_user"), "Asia/Tokyoother");
    admin.values("ALTER ROLE app CONNECTION LIMIT 1");
    assert!(refusal("app").ends_with("E(53300)"));
    admin.values("REVOKE CONNECT ON DATABASE millrace FROM PUBLIC");
    assert!(refusal("app").ends_with("E(42501)"));
    admin.values("DROP ROLE app");
    assert_eq!(app.sql("SELECT 1"), "E(57P01)");
    assert_eq!(
        admin.sql("ALTER ROLE millrace NOLOGIN") + &admin.sql("ALTER ROLE millrace NOSUPERUSER"),
        "E(42501)ZE(42501)Z"
    );
}

#[test]
fn a_password_shows_nowhere() {
    let (node, mut admin, _) = set_up();
    let mut watcher = node.wire();
    admin.values("ALTER ROLE app PASSWORD 'hidden words'");
    assert_eq!(
        watcher.values("SELECT query FROM pg_stat_activity WHERE query LIKE 'ALTER%'"),
        "ALTER ROLE app PASSWORD …"
    );
    assert_eq!(admin.sql("ALTER ROLE app PASSWORD \"hidden words\""), "E(42601)Z");
    assert!(!admin.error('M').contains("hidden") && !node.log().contains("hidden"));
    let verifier = admin.values("SELECT rolpassword FROM pg_authid WHERE rolname = 'app'");
    admin.values(&format!("ALTER ROLE other PASSWORD '{verifier}'"));
    assert_eq!(admin.values("SELECT rolpassword FROM pg_authid WHERE rolname = 'other'"), verifier);
}

/// A quota of one byte a second makes the wait outlast any machine's slowness.
#[test]
fn a_quota_holds_a_role_up_and_loses_nothing() {
    let (_node, mut admin, mut app) = set_up();
    admin.values("CREATE TOPIC big (b text); GRANT ALL ON big TO app");
    let insert = "INSERT INTO big VALUES (repeat('x', 100000))";
    for (quota, sql, replies) in [("produce", insert, "CZ"), ("fetch", "SELECT * FROM big", "TDCZ")] {
        let setting = format!("{quota}_bytes_per_second");
        admin.values(&format!("ALTER ROLE app SET {setting} = 1"));
        assert_eq!(app.sql(&format!("SET {setting} = 0")), "E(42501)Z");
        assert_eq!(app.sql(&format!("ALTER ROLE app RESET {setting}")), "E(42501)Z");
        app.values("ALTER ROLE app RESET ALL");
        assert!(app.sql(&format!("SET LOCAL statement_timeout = 300; {sql}")).ends_with("E(57014)Z"));
        app.send(&query(sql));
        admin.values(&format!("ALTER ROLE app SET {setting} = '10MB'"));
        assert_eq!(app.until('Z'), replies);
        assert_eq!(app.values(&format!("SHOW {setting}")), "10MB");
        assert_eq!(admin.values("SELECT count(*) FROM big"), "1");
    }
    assert_eq!(admin.sql("ALTER ROLE app SET fetch_bytes_per_second = 'fast'"), "E(22023)Z");
}
