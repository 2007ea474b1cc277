//! The corners of the wire protocol, parameters, and COPY.

use std::time::{Duration, SystemTime};

use tokio_postgres::types::Type;

use crate::node::Node;
use crate::wire::*;

#[test]
fn a_pipeline_is_one_transaction_and_an_error_skips_to_sync() {
    let node = Node::new(&[]);
    let mut wire = node.wire();
    assert_eq!(wire.sql("-- nothing"), "IZ");
    assert_eq!(wire.sql("CREATE TABLE t (a int NOT NULL); DROP TABLE IF EXISTS u"), "CN(00000)CZ");
    let inserts = ["1", "NULL", "3"].map(|value| run(&format!("INSERT INTO t VALUES ({value})"))).concat();
    assert_eq!(wire.exchange(&[&inserts, SYNC].concat()), "12C12E(23502)Z");
    assert_eq!(wire.exchange(&[&run("INSERT INTO t VALUES (4)"), &execute(0), SYNC].concat()), "12CE(55000)Z");
    assert_eq!(wire.values("SELECT count(*) FROM t"), "0");
    assert_eq!(wire.exchange(&[&parse("", "SELECT * FROM nothing"), SYNC].concat()), "E(42P01)Z");
    assert_eq!(wire.exchange(&[&parse("", "SELECT 1; SELECT 2"), SYNC].concat()), "E(42601)Z");
    assert_eq!(wire.exchange(&[&parse("", "SELECT $1"), &bind(""), SYNC].concat()), "1E(08P01)Z");
    assert_eq!(wire.exchange(&[&message("B", b"\0"), SYNC].concat()), "E(08P01)Z");
    assert_eq!(wire.exchange(&message("Q", b"SELECT 'caf\xe9'\0")), "E(22021)Z");
    assert_eq!(wire.exchange(&message("?", b"")), "E(08P01)");
}

#[test]
fn a_portal_suspends_and_a_statement_lives_until_it_is_deallocated() {
    let node = Node::new(&[]);
    let mut wire = node.wire();
    wire.sql("CREATE TABLE t (a int); INSERT INTO t VALUES (1), (2), (3); COMMIT; BEGIN");
    assert_eq!(
        wire.exchange(&[&parse("all_rows", "SELECT * FROM t"), &bind("all_rows"), &execute(2), SYNC].concat()),
        "12DDsZ"
    );
    assert_eq!(wire.exchange(&[&execute(i32::MAX), SYNC].concat()), "DCZ");
    wire.sql("DECLARE c CURSOR FOR SELECT * FROM t");
    assert_eq!(
        wire.exchange(
            &[&message("D", b"Pc\0"), &parse("", "FETCH 2 c"), &bind(""), &execute(1), &execute(0), SYNC].concat()
        ),
        "T12DsDCZ"
    );
    wire.sql("COMMIT; ALTER TABLE t ADD b int");
    assert_eq!(wire.exchange(&[&bind("all_rows"), &execute(0), SYNC].concat()), "2E(0A000)Z");
    assert_eq!(wire.sql("DEALLOCATE all_rows"), "CZ");
    assert_eq!(wire.exchange(&[&bind("all_rows"), SYNC].concat()), "E(26000)Z");
}

#[test]
fn startup_takes_settings_and_reports_their_changes() {
    let node = Node::new(&[]);
    let mut wire = Wire::open(&node.address);
    assert_eq!(
        wire.exchange(&startup("user\0millrace\0options\0-c TimeZone=Asia/Tokyo --acks=1\0_pq_.new\0x\0")),
        "vRKZ"
    );
    assert_eq!(wire.values("SHOW acks"), "1");
    wire.sql("SET TIME ZONE 'UTC'");
    wire.sql("RESET ALL");
    assert_eq!(wire.bodies('S'), [b"TimeZone\0Asia/Tokyo\0"]);
    assert_eq!(Wire::open(&node.address).exchange(&startup("user\0nobody\0")), "E(28000)");
    assert_eq!(Wire::open(&node.address).exchange(&startup("user\0millrace\0colour\0red\0")), "E(42704)");
}

#[tokio::test]
async fn parameters_take_their_types_from_their_uses_unless_they_are_declared() {
    let node = Node::new(&[]);
    let client = node.connect().await;
    client.batch_execute("CREATE TOPIC t (a int4, b varchar(3), c timestamptz, d float8[], e bytea)").await.unwrap();
    let insert = client.prepare("INSERT INTO t VALUES ($1, $2, $3, $4, $5) RETURNING _offset").await.unwrap();
    assert_eq!(insert.params(), [Type::INT4, Type::VARCHAR, Type::TIMESTAMPTZ, Type::FLOAT8_ARRAY, Type::BYTEA]);
    let when = SystemTime::UNIX_EPOCH + Duration::from_micros(1);
    for offset in 0..10i64 {
        let row = client
            .query_one(&insert, &[&(offset as i32), &"é", &when, &vec![Some(0.5), None], &vec![0u8]])
            .await
            .unwrap();
        assert_eq!(row.get::<_, i64>(0), offset);
    }
    let sql = "SELECT *, upper(b), 1 FROM t AT OFFSET $1 WHERE a = ANY($2) AND c BETWEEN $3 AND now() AND repeat(b, $4) <> $5 LIMIT $6";
    let select = client.prepare(sql).await.unwrap();
    assert_eq!(select.params(), [Type::INT8, Type::INT4_ARRAY, Type::TIMESTAMPTZ, Type::INT4, Type::TEXT, Type::INT8]);
    assert_eq!(
        select.columns().iter().map(|column| column.name()).collect::<Vec<_>>(),
        ["a", "b", "c", "d", "e", "upper", "?column?"]
    );
    let row = client.query_one(&select, &[&3i64, &vec![1, 5, 7], &when, &2, &"x", &1i64]).await.unwrap();
    assert_eq!((row.get(0), row.get(2), row.get(3), row.get(5)), (5, when, vec![Some(0.5), None], "É"));

    let wide = client.prepare_typed("INSERT INTO t (a) VALUES ($1)", &[Type::INT8]).await.unwrap();
    assert_eq!(wide.params(), [Type::INT8]);
    assert_eq!(client.execute(&wide, &[&7i64]).await.unwrap(), 1);
    assert_eq!(client.execute(&wide, &[&i64::MAX]).await.unwrap_err().code().unwrap().code(), "22003");
    // A cached INSERT follows its topic.
    client.batch_execute("ALTER TOPIC t ADD CHECK (a < 100)").await.unwrap();
    assert_eq!(client.execute(&wide, &[&100i64]).await.unwrap_err().code().unwrap().code(), "23514");
}

#[test]
fn copy_round_trips_in_every_format() {
    let node = Node::new(&[]);
    let mut wire = node.wire();
    wire.sql("CREATE TABLE t (a int, b text DEFAULT 'unsaid', c numeric[], d jsonb)");
    let lines = "{\"a\": 1, \"b\": \"x,\\\"\\n\\\\\", \"c\": [1.50, null], \"d\": {\"k\": 1}}\n\n{\"d\": \"s\", \"a\": \"2\"}\n{\"b\": \"\"}";
    assert_eq!(wire.copy_in("COPY t FROM STDIN (FORMAT jsonl)", lines.as_bytes()), "CZ");
    let csv = wire.copy_out("COPY t TO STDOUT CSV HEADER");
    assert_eq!(
        String::from_utf8_lossy(&csv),
        "a,b,c,d\n1,\"x,\"\"\n\\\",\"{1.5,NULL}\",\"{\"\"k\"\": 1}\"\n2,unsaid,,\"\"\"s\"\"\"\n,\"\",,\n"
    );
    for format in ["text", "csv", "binary", "jsonl"] {
        let data = wire.copy_out(&format!("COPY t TO STDOUT (FORMAT {format})"));
        wire.sql("TRUNCATE t");
        assert_eq!(wire.copy_in(&format!("COPY t FROM STDIN (FORMAT {format})"), &data), "CZ");
        assert_eq!(wire.copy_out("COPY (SELECT * FROM t ORDER BY a) TO STDOUT CSV HEADER"), csv, "{format}");
    }
    assert_eq!(wire.sql("COPY t FROM STDIN (FORMAT binary, DELIMITER ';')"), "E(0A000)Z");
}

#[test]
fn copy_converts_encodings_both_ways_and_refuses_what_has_no_equivalent() {
    let node = Node::new(&[]);
    let mut wire = node.wire();
    wire.sql("CREATE TABLE t (é text)");
    for (encoding, bytes, text) in [
        ("latin1", &b"\xa4\xe9\x80\n"[..], "¤é\u{80}"),
        ("ISO-8859-15", b"\xa4\xbd\n", "€œ"),
        ("WIN1250", b"\xa3\xf3d\x9f\n", "Łódź"),
        ("windows-1251", b"\xc4\xe0\n", "Да"),
        ("WIN1252", b"\x80\x93\n", "€“"),
        ("UTF8", "é\n".as_bytes(), "é"),
    ] {
        wire.sql("TRUNCATE t");
        assert_eq!(wire.copy_in(&format!("COPY t FROM STDIN (FREEZE ON, ENCODING '{encoding}')"), bytes), "CZ");
        assert_eq!(wire.values("SELECT * FROM t"), text);
        assert_eq!(wire.copy_out(&format!("COPY t TO STDOUT ENCODING '{encoding}'")), bytes);
    }
    assert_eq!(wire.copy_out("COPY t TO STDOUT (FORMAT csv, HEADER, ENCODING latin1)"), b"\xe9\n\xe9\n");
    for (encoding, bytes, state) in
        [("WIN1252", b"a\n\x81", "22P05"), ("LATIN1", b"a\n\0", "22021"), ("UTF8", b"a\n\xe9", "22021")]
    {
        assert_eq!(wire.copy_in(&format!("COPY t FROM STDIN (ENCODING {encoding})"), bytes), format!("E({state})Z"));
        assert!(wire.error('W').starts_with("COPY t, line 2"));
    }
    assert_eq!(wire.sql("COPY t TO STDOUT (ENCODING win1251)"), "HE(22P05)Z");
    assert_eq!(wire.sql("COPY t FROM STDIN (ENCODING sjis)"), "E(0A000)Z");
    assert_eq!(wire.sql("COPY t FROM STDIN (ENCODING 'utf-16')"), "E(22023)Z");
    let split = [query("COPY t FROM STDIN"), message("d", b"\xef"), message("d", b"\xbb"), message("d", b"\xbfa\n")];
    assert_eq!(wire.exchange(&[split.concat(), message("c", b"")].concat()), "GCZ");
    assert_eq!(wire.values("SELECT * FROM t"), "é a");
}

#[test]
fn a_copy_that_fails_late_stores_nothing_and_names_its_line() {
    let node = Node::new(&[]);
    let mut wire = node.wire();
    wire.sql("CREATE TABLE t (a int CHECK (a > 0), b text) WITH (partitions = 3, key = 'a')");
    // More than is buffered, so that some rows are in the log by then.
    let good: String = (1..=12_000).map(|row| format!("{row}\t{}\n", "x".repeat(1000))).collect();
    for (last, state, context) in
        [("oops\tx", "22P02", ", column a: \"oops\""), ("0\tx", "23514", ""), ("1", "22P04", "")]
    {
        assert_eq!(
            wire.copy_in("COPY t FROM STDIN", format!("{good}{last}\n1\tx\n").as_bytes()),
            format!("E({state})Z")
        );
        assert_eq!(wire.error('W'), format!("COPY t, line 12001{context}"));
    }
    assert_eq!(
        wire.exchange(&[query("COPY t FROM STDIN"), message("d", b"1\tx\n"), message("f", b"no\0")].concat()),
        "GE(57014)Z"
    );
    wire.sql("INSERT INTO t SELECT generate_series(1, 9)");
    assert_ne!(wire.values("SELECT max(_offset) > 1000 FROM t"), "f");
    assert_eq!(wire.values("CHECKPOINT; SELECT count(*) FROM t AT OFFSET 0"), "9");
}

#[test]
fn follow_and_wait_give_each_row_as_it_commits() {
    let node = Node::new(&[]);
    let (mut writer, mut reader) = (node.wire(), node.wire());
    writer.sql("CREATE TOPIC t (a int)");
    for (round, read) in [
        "a FROM t AT LATEST FOLLOW",
        "a + 0 FROM t AT LATEST FOLLOW WHERE a > 0",
        "a FROM t AT LATEST FOLLOW WHERE random() < a",
    ]
    .iter()
    .enumerate()
    {
        reader.send(&query(&format!("COPY (SELECT {read}) TO STDOUT")));
        assert_eq!(reader.until('H'), "H");
        for row in 1..3 {
            // The second row goes to a partition that is newer than the read.
            writer.values(&format!(
                "ALTER TOPIC t SET (partitions = {}); INSERT INTO t (_partition, a) VALUES ({}, {row})",
                round + row,
                round + row - 1
            ));
            assert_eq!(
                (reader.until('d'), reader.bodies('d')),
                ("d".into(), vec![format!("{row}\n").into_bytes()]),
                "{read}"
            );
        }
        reader.cancel();
        assert_eq!(reader.until('Z'), "E(57014)Z");
    }
    reader.send(&query("SELECT a FROM t AT OFFSET 0 WAIT '100s' WHERE a = 9"));
    writer.values("INSERT INTO t VALUES (8); COMMIT; INSERT INTO t VALUES (9)");
    assert_eq!(reader.until('Z'), "TDCZ");

    reader.send(&query("COPY (SELECT * FROM t AT LATEST FOLLOW) TO STDOUT"));
    reader.until('H');
    writer.values("DROP TOPIC t");
    assert_eq!(reader.until('Z'), "E(42P01)Z");
}
