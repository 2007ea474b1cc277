//! No statement, and no client, takes memory without bound. Each node here is killed if it grows past a cap.

use std::fmt::Write as _;

use crate::node::Node;
use crate::wire::*;

const CAP_MIB: u64 = 700;
const MANY: &str = "generate_series(1, 2000) g";

/// It has one row, with a megabyte in each of three columns.
fn node_with_a_large_row() -> (Node, Wire) {
    let node = Node::capped(&["--query-memory", "64MB"], CAP_MIB);
    let mut wire = node.wire();
    wire.values(
        "CREATE TOPIC large (k int, t text, b bytea, a int8[]);
         INSERT INTO large SELECT 1, t, t::bytea, array_fill(1::int8, ARRAY[100000]) FROM repeat('x', 1000000) t",
    );
    (node, wire)
}

fn assert_out_of_memory(kinds: &str, wire: &Wire, what: &str) {
    assert!(kinds.ends_with("E(53200)Z"), "{what}: …{}", &kinds[kinds.len().saturating_sub(40)..]);
    assert!(wire.error('M').contains("query_memory"), "{what}: {}", wire.error('M'));
}

#[test]
fn many_rows_of_large_values_come_in_small_batches() {
    let (_node, mut wire) = node_with_a_large_row();
    for query in [
        format!("SELECT t, g FROM large, {MANY}"),
        format!("SELECT b, g FROM large, {MANY}"),
        format!("SELECT b FROM large JOIN {MANY} ON k = g / 10000 + 1"),
        format!("SELECT a FROM large JOIN {MANY} ON k <= g"),
        format!("SELECT t || g FROM large, {MANY}"),
        format!("SELECT repeat('x', 1000000)::bytea, g FROM {MANY}"),
        format!("SELECT * FROM (SELECT lpad('x', 1000000 + g) v FROM {MANY}) s WHERE random() < length(v)"),
        format!("SELECT CASE WHEN g > 0 THEN repeat('x', 1000000)::bytea END FROM {MANY}"),
    ] {
        let kinds = wire.sql(&format!("BEGIN; DECLARE c CURSOR FOR {query}; FETCH 2 c; COMMIT"));
        assert_eq!(kinds, "CCTDDCCZ", "{query}");
        assert!(wire.bodies('D').iter().all(|row| row.len() > 200_000), "{query}");
    }
    let lengths = "SELECT sum(octet_length(b || g::text::bytea)) FROM large, generate_series(1, 99) g";
    assert_eq!(wire.values(lengths), (99 * 1_000_002 - 9).to_string());
}

#[test]
fn one_large_value_after_many_small_ones_fails_no_query() {
    let (_node, mut wire) = node_with_a_large_row();
    wire.values("CREATE TOPIC t (k int, b bytea); INSERT INTO t SELECT g, 'x' FROM generate_series(1, 5000) g");
    wire.values("INSERT INTO t SELECT 0, b FROM large");
    for (query, rows) in [
        ("SELECT b, row_number() OVER () FROM t", 5001),
        ("SELECT b, unnest(ARRAY[1, 2]) FROM t", 10_002),
        ("SELECT b FROM generate_series(0, 9) g JOIN t ON g = k % 10", 5001),
    ] {
        assert!(wire.sql(query).ends_with("DCZ"), "{query}");
        assert_eq!(wire.bodies('D').len(), rows, "{query}");
    }
}

#[test]
fn what_cannot_be_made_small_gets_an_error() {
    let (_node, mut wire) = node_with_a_large_row();
    wire.values("CREATE TOPIC padded (k int, t text DEFAULT repeat('x', 1000000))");
    let thousand = |item: &str| [item; 1000].join(", ");
    for statement in [
        format!("SELECT {} FROM large", thousand("t")),
        format!("SELECT {} FROM large AT EARLIEST", thousand("b")),
        format!("SELECT {}", thousand("repeat('x', 1000000)")),
        format!("SELECT {} FROM large", thousand("repeat('x', 1000000)")),
        format!("SELECT {} FROM large", thousand("repeat('x', 2000000 * k)")),
        format!("INSERT INTO padded VALUES (1) RETURNING {}", thousand("t")),
        format!("INSERT INTO padded VALUES {}", thousand("(1, repeat('x', 1000000))")),
        format!("INSERT INTO padded (k) SELECT g FROM {MANY}"),
        format!("SELECT string_agg(repeat('x', 1000000 + g), '') FROM {MANY}"),
        "SELECT b, unnest(a) FROM large".into(),
        "SELECT sum(g) OVER () FROM generate_series(1, 1000000000) g".into(),
        "WITH RECURSIVE r (s) AS (SELECT t FROM large UNION ALL SELECT s || s FROM r) SELECT max(s) FROM r".into(),
        format!("SELECT 1 IN (1{})", ",1".repeat(5_000_000)),
        format!("INSERT INTO large (k) VALUES (1){}", ",(1)".repeat(2_000_000)),
    ] {
        assert_out_of_memory(&wire.sql(&statement), &wire, &statement[..statement.len().min(70)]);
    }
    let value = [b"\0\0\0\0\0\x01", &1_000_000u32.to_be_bytes()[..], &[b'x'; 1_000_000], b"\0\0"].concat();
    for statement in [
        format!("INSERT INTO large (t) VALUES {}", thousand("($1)")),
        format!("SELECT length(concat({}))", thousand("$1::text")),
    ] {
        let kinds = wire.exchange(&[&parse("", &statement), &message("B", &value), &execute(0), SYNC].concat());
        assert_out_of_memory(&kinds, &wire, &statement[..50]);
    }
    assert_eq!(wire.values("SELECT count(*) FROM (SELECT k FROM large UNION ALL SELECT k FROM padded) s"), "1");
}

#[test]
fn a_write_whose_returning_has_no_room_stores_nothing() {
    let (_node, mut wire) = node_with_a_large_row();
    let insert = format!("INSERT INTO large SELECT * FROM large RETURNING _offset{}", ", t".repeat(100));
    assert_out_of_memory(&wire.sql(&insert), &wire, "RETURNING");
    assert_eq!(wire.values("SELECT count(*) FROM large"), "1");
}

#[test]
fn a_session_keeps_only_so_much_and_gets_it_back() {
    let node = Node::capped(&["--query-memory", "8MB"], CAP_MIB);
    let (mut wire, mut other) = (node.wire(), node.wire());
    wire.values("CREATE TOPIC t (a int); INSERT INTO t VALUES (1); PREPARE one AS SELECT a FROM t");
    let makers: [fn(usize) -> Vec<u8>; 5] = [
        |number| query(&format!("SAVEPOINT s{number}")),
        |number| query(&format!("DECLARE c{number} CURSOR FOR SELECT * FROM t")),
        |number| [&message("B", format!("p{number}\0one\0\0\0\0\0\0\0").as_bytes()), SYNC].concat(),
        |number| query(&format!("PREPARE p{number} AS SELECT 1")),
        |number| [&parse(&format!("p{number}"), "SELECT 1"), SYNC].concat(),
    ];
    for (kind, make) in makers.into_iter().enumerate() {
        wire.values("BEGIN");
        let made = (0..10_000).position(|number| wire.exchange(&make(number)).ends_with("E(53200)Z"));
        assert!(made.is_some_and(|made| made > 50), "maker {kind} made {made:?}");
        assert!(wire.error('M').contains("query_memory"));
        assert_eq!(other.values("SELECT sum(a) FROM t"), "1");
        wire.values("ROLLBACK; DEALLOCATE ALL");
        wire.values("PREPARE one AS SELECT a FROM t");
    }
    let mut settings = String::new();
    (0..11).for_each(|number| write!(settings, "SET my.s{number} = '{}';", "x".repeat(100_000)).unwrap());
    assert_eq!(wire.sql(&settings), "CCCCCCCCCCE(54000)Z");
}

#[test]
fn large_messages_share_their_memory() {
    let node = Node::capped(&["--max-message-bytes", "8MB", "--message-memory", "16MB"], CAP_MIB);
    let padded = format!("SELECT 1 -- {}", "x".repeat(7 << 20));
    // A bound parameter keeps its message.
    let bound = [b"p\0\0\0\0\0\x01", &(padded.len() as u32).to_be_bytes()[..], padded.as_bytes(), b"\0\0"].concat();
    let mut holders = [node.wire(), node.wire()];
    for holder in &mut holders {
        holder.values("BEGIN");
        assert_eq!(holder.exchange(&[&parse("", "SELECT $1::text"), &message("B", &bound), SYNC].concat()), "12Z");
    }
    let mut third = node.wire();
    third.send(&query(&padded)[..3 << 20]);
    assert_eq!(third.until('Z'), "E(53200)");
    assert!(third.error('M').contains("message_memory"));

    // Declaring a message takes nothing.
    let mut declarers = Vec::from_iter((0..100).map(|_| node.wire()));
    declarers.iter_mut().for_each(|wire| wire.send(&query(&padded)[..100]));
    holders[0].values("ROLLBACK");
    assert_eq!(node.wire().values(&padded), "1");
}

#[test]
fn a_client_that_sends_and_never_reads_is_made_to_wait() {
    let (node, mut other) = node_with_a_large_row();
    let mut deaf = node.wire();
    deaf.send(&[run("SELECT t FROM large").repeat(500), query("INSERT INTO large (k) VALUES (2)")].concat());
    for _ in 0..20 {
        assert_eq!(other.values("SELECT count(*) FROM large"), "1");
    }
    for _ in 0..500 {
        assert_eq!(deaf.until('C'), "12DC");
    }
    assert_eq!(deaf.until('Z'), "CZ");
    assert!(node.peak_memory_mib() < 300, "500 MB of replies took {} MiB", node.peak_memory_mib());
}
