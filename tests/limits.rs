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
