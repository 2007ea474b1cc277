//! Each limit gives an error that names it, and leaves the server well.

use std::time::Duration;

use crate::node::Node;
use crate::wire::*;

#[test]
fn sizes_and_connections() {
    let node = Node::new(&["--max-row-bytes", "2kB", "--max-message-bytes", "1MB", "--max-connections", "2"]);
    let mut wire = node.wire();
    wire.sql("CREATE TOPIC t (a text)");
    assert_eq!(wire.sql("INSERT INTO t VALUES (repeat('x', 2000))"), "CZ");
    assert_eq!(wire.sql("INSERT INTO t VALUES (repeat('x', 2100))"), "E(54000)Z");
    assert!(wire.error('M').contains("max_row_bytes"));
    assert_eq!(wire.copy_in("COPY t FROM STDIN CSV", &[b'"'; 100_001]), "E(54000)Z");

    assert_eq!(Wire::open(&node.address).exchange(&20_000u32.to_be_bytes()), "E(54000)");
    let mut second = node.wire();
    assert_eq!(Wire::open(&node.address).exchange(&startup("user\0millrace\0")), "E(53300)");
    assert_eq!(second.exchange(b"Q\x7f\xff\xff\xff"), "E(54000)");
    assert!(second.error('M').contains("max_message_bytes"));
    assert_eq!(node.wire().values("SELECT count(*) FROM t"), "1");
}

#[test]
fn a_row_one_byte_too_large_is_refused_on_every_path() {
    let node = Node::capped(&["--max-row-bytes", "2kB"], 500);
    let mut wire = node.wire();
    wire.values(
        "CREATE TOPIC t (a text); CREATE TOPIC lengths (n int); CREATE TOPIC sunk (a text);
         CREATE TABLE k (id int PRIMARY KEY, a text); INSERT INTO k VALUES (1, '');
         CREATE SINK s FROM lengths WITH (dead_letter = 'dead') AS INSERT INTO sunk SELECT repeat('x', n) FROM lengths",
    );
    // A row takes two bytes, and four more for each value.
    for (length, ending) in [(2042, "CZ"), (2043, "E(54000)Z")] {
        let (text, size) = ("x".repeat(length), (length as u32).to_be_bytes());
        let field = [&size, text.as_bytes()].concat();
        let bound = message("B", &[b"\0\0\0\0\0\x01", &field[..], b"\0\0"].concat());
        let binary = [b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0\0\x01", &field[..], b"\xff\xff"].concat();
        // A table's row also has its key, and its headers.
        let shorter = &text[12..];
        let outcomes = [
            wire.sql(&format!("INSERT INTO t VALUES ('{text}')")),
            wire.sql(&format!("INSERT INTO t SELECT repeat('x', g) FROM generate_series({length}, {length}) g")),
            wire.sql(&format!("CREATE TABLE made{length} AS SELECT '{text}' AS a")),
            wire.exchange(&[&parse("", "INSERT INTO t VALUES ($1)"), &bound, &execute(0), SYNC].concat()),
            wire.copy_in("COPY t FROM STDIN", text.as_bytes()),
            wire.copy_in("COPY t FROM STDIN CSV", text.as_bytes()),
            wire.copy_in("COPY t FROM STDIN (FORMAT jsonl)", format!(r#"{{"a": "{text}"}}"#).as_bytes()),
            wire.copy_in("COPY t FROM STDIN (FORMAT binary)", &binary),
            wire.sql(&format!("UPDATE k SET a = '{shorter}' WHERE id = 1")),
            wire.sql(&format!("UPDATE k SET a = '{shorter}' WHERE id + 0 = 1")),
            wire.sql(&format!("INSERT INTO k VALUES (1, '') ON CONFLICT (id) DO UPDATE SET a = '{shorter}'")),
        ];
        assert!(outcomes.iter().all(|kinds| kinds.ends_with(ending)), "{length}: {outcomes:?}");
        wire.values(&format!("INSERT INTO lengths VALUES ({length})"));
    }
    assert_eq!(wire.values("SELECT sqlstate FROM dead AT EARLIEST WAIT '100s'"), "54000");
    assert_eq!(wire.values("SELECT length(a) FROM sunk"), "2042");
    assert_eq!(wire.values("SELECT count(*) FROM t"), "7");
}

#[test]
fn the_timeouts_have_defaults_for_the_node() {
    let node = Node::new(&["--idle-in-transaction-timeout", "200ms", "--transaction-timeout", "1s"]);
    let mut harmless = node.wire();
    harmless.values("CREATE TOPIC t (a int); SET transaction_timeout = 0; RESET ALL");
    assert_eq!(harmless.values("BEGIN; SHOW transaction_timeout"), "1s");
    for (wait, state, name) in [
        ("", "E(25P03)", "idle_in_transaction_session_timeout"),
        ("SELECT pg_sleep(100)", "E(25P04)", "transaction_timeout"),
    ] {
        let mut holder = node.wire();
        let kinds = holder.sql(&format!("BEGIN; INSERT INTO t VALUES (0) RETURNING _offset; {wait}"));
        let kinds = if wait.is_empty() { holder.until('Z') } else { kinds };
        assert!(kinds.ends_with(state) && holder.error('M').contains(name), "{kinds}");
    }
    assert_eq!(harmless.values("SELECT count(*) FROM t; COMMIT"), "0");
}

#[test]
fn nesting_works_up_to_its_limit() {
    let node = Node::new(&[]);
    let mut wire = node.wire();
    wire.sql("CREATE TOPIC t (a int); INSERT INTO t VALUES (1)");
    let nested = |open: &str, inner: &str, close: &str, depth: usize| {
        format!("{}{inner}{}", open.repeat(depth), close.repeat(depth))
    };
    for (depth, is_allowed) in [(990, true), (1010, false), (100_000, false)] {
        let json = format!("length('{}'::jsonb::text) * 0 + 1", nested("[", "", "]", depth));
        for expr in [
            nested("(", "a", ")", depth),
            nested("", "a", " * a", depth),
            nested("coalesce(", "a", ", 2)", depth),
            json,
        ] {
            let expected = if is_allowed { "TDCZ" } else { "E(54001)Z" };
            assert_eq!(wire.sql(&format!("SELECT {expr} FROM t")), expected, "{depth} of {}", &expr[..20]);
        }
    }
    assert_eq!(wire.sql(&format!("SELECT {} FROM t", nested("coalesce(1 + ", "a", ", 2)", 40))), "TDCZ");
}

#[test]
fn sorts_and_aggregates_spill_and_what_cannot_gets_an_error() {
    let node = Node::new(&["--query-memory", "20MB"]);
    let mut wire = node.wire();
    wire.values("CREATE TOPIC t (a int, b text); INSERT INTO t SELECT g, repeat(md5(g::text), 6) FROM generate_series(1, 120000) g");
    for _tier in ["log", "parquet"] {
        assert_eq!(wire.values("SELECT count(*) FROM (SELECT b, min(a) FROM t GROUP BY b) s"), "120000");
        let sorted = wire.values("SELECT left(b, 8) FROM t ORDER BY b LIMIT 110000");
        assert!(sorted.split(' ').count() == 110_000 && sorted.split(' ').is_sorted());
        wire.values("CHECKPOINT");
    }
    assert_eq!(wire.sql("BEGIN; DECLARE c SCROLL CURSOR FOR SELECT * FROM t; MOVE ALL c"), "CCE(53200)Z");
    assert!(wire.error('M').contains("query_memory"));
}

#[test]
fn a_reader_that_stops_reading_takes_no_more_memory() {
    let node = Node::new(&[]);
    let (mut writer, mut reader) = (node.wire(), node.wire());
    writer.sql("CREATE TOPIC t (a text) WITH (segment_bytes = '1GB')");
    reader.send(&query("COPY (SELECT * FROM t AT EARLIEST FOLLOW) TO STDOUT"));
    let rows = format!("{}\n", "x".repeat(9999)).repeat(2000);
    writer.copy_in("COPY t FROM STDIN", rows.as_bytes());
    let before = node.peak_memory_mib();
    for _ in 0..15 {
        assert_eq!(writer.copy_in("COPY t FROM STDIN", rows.as_bytes()), "CZ");
    }
    assert!(node.peak_memory_mib() < before + 150, "300 MB of rows took {before} MiB to {}", node.peak_memory_mib());
}

#[test]
fn a_transaction_that_holds_readers_back_is_ended_by_its_timeouts_or_its_clients_going() {
    let node = Node::new(&[]);
    let mut reader = node.wire();
    reader.sql("CREATE TOPIC t (a int)");
    let endings = [
        ("idle_in_transaction_session_timeout = 200", "E(25P03)"),
        ("transaction_timeout = 1000", "E(25P04)"),
        ("acks = 1", ""),
    ];
    for (setting, ending) in endings {
        let mut holder = node.wire();
        holder.values(&format!("BEGIN; INSERT INTO t VALUES (0) RETURNING _offset; SET {setting}"));
        if ending.is_empty() {
            holder.send(&query("SELECT * FROM t AT LATEST WAIT '1 hour'"));
            std::thread::sleep(Duration::from_millis(100));
            drop(holder);
        } else {
            assert_eq!(holder.until('Z'), ending);
        }
        let offset = reader.values("INSERT INTO t VALUES (1) RETURNING _offset");
        assert_eq!(reader.values(&format!("SELECT a FROM t AT OFFSET {offset} - 1 WAIT '100s'")), "1");
    }
}
