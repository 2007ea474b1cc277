//! The Kafka source and sink, against a real broker.

use std::collections::BTreeSet;

use bytes::Bytes;
use krafka::admin::TopicPartition;
use krafka::{ConsumerRecord, Record};
use rustix::process::Signal;
use tokio_postgres::Client;

use super::broker::{Broker, tool};
use super::{PASSWORD, Postgres, refusal};
use crate::cluster::{Cluster, eventually, lasting_address};
use crate::node::{Node, text};

async fn node() -> (Node, Client) {
    let node = Node::new(&[]);
    let client = node.connect().await;
    (node, client)
}

fn shown(bytes: &Option<Bytes>) -> String {
    bytes.as_ref().map_or("NULL".into(), |bytes| bytes.escape_ascii().to_string().replace("\\\"", "\""))
}

/// Each as `key=value`.
fn pairs(records: &[ConsumerRecord]) -> Vec<String> {
    records.iter().map(|record| format!("{}={}", shown(&record.key), shown(&record.value))).collect()
}

fn numbered(topic: &str, numbers: std::ops::Range<i32>, partitions: i32) -> impl Iterator<Item = Record> {
    numbers.map(move |n| Record::new(topic, format!(r#"{{"n": {n}}}"#)).partition(n % partitions))
}

/// Waits for the state of a sink or a source, and the SQLSTATE of its last error.
async fn until_state(client: &Client, name: &str, expected: &str) {
    let [sinks, sources] = ["sinks", "sources"]
        .map(|view| format!("SELECT state, left(last_error, 5) FROM sys.{view} WHERE name = '{name}'"));
    eventually(client, &format!("{sinks} UNION ALL {sources}"), expected).await;
}

async fn until_sent(client: &Client, sink: &str, rows: usize) {
    eventually(client, &format!("SELECT rows FROM sys.sinks WHERE name = '{sink}'"), &rows.to_string()).await;
}

#[tokio::test]
async fn options_are_checked_before_anything_connects() {
    let (_node, client) = node().await;
    text(&client, "CREATE TOPIC t (a int, b text); CREATE TABLE k (a int PRIMARY KEY, b text)").await;
    let place = format!("brokers = '{}', topic = 't'", lasting_address());
    let extras = [
        ("t", "group_id = 'g'", "22023"),
        ("t", "format = 'avro'", "22023"),
        ("t", "format = 'raw'", "22023"),
        ("t", "format = 'raw', value_column = 'a'", "22023"),
        ("t", "format = 'raw', value_column = 'b', key_column = 'b'", "22023"),
        ("t", "value_column = 'b'", "22023"),
        ("t", "key_column = 'c'", "42703"),
        ("t", "key_format = 'text'", "22023"),
        ("k", "key_column = 'b'", "22023"),
        ("t", "compression = 'zstd'", "22023"),
        ("t", "password = 'p'", "22023"),
        ("t", "sasl_mechanism = 'GSSAPI', username = 'u', password = 'p'", "22023"),
        ("t", "sasl_mechanism = 'plain', username = 'u'", "22023"),
        ("t", "tls = false, tls_ca = 'ca.pem'", "22023"),
        ("t", "tls_ca = 'missing.pem'", "22023"),
        ("t", "tls_cert = 'own.pem'", "22023"),
    ];
    let places = ["topic = 't'".to_owned(), place.replace("'t'", "'a b'"), place.replacen("= '", "= 'u:p@", 1)];
    let extras = extras.map(|(topic, extra, state)| (topic, format!("{place}, {extra}"), state));
    for (topic, options, state) in extras.into_iter().chain(places.map(|options| ("t", options, "22023"))) {
        for head in [format!("SINK s FROM {topic} INTO"), format!("SOURCE s INTO {topic} FROM")] {
            assert_eq!(refusal(&client, &format!("CREATE {head} kafka WITH ({options})")).await, state, "{options}");
        }
    }
    let compressed = format!("CREATE SOURCE s INTO t FROM kafka WITH ({place}, compression = 'lz4')");
    assert_eq!(refusal(&client, &compressed).await, "22023");
}

#[tokio::test]
#[ignore = "needs the Kafka broker of tests/connectors/run"]
async fn json_rows_come_back_with_their_types_keys_and_order() {
    let (broker, (_node, client)) = (Broker::shared(), node().await);
    let place = broker.topic("typed", 3, &[]).await;
    let columns = "(k text, n bigint, d numeric(10, 2), f float8, t timestamptz, b bytea, j jsonb, a int[], u text)
                   WITH (partitions = 3, key = 'k')";
    let sql = format!(
        r#"CREATE TOPIC a {columns}; CREATE TOPIC b {columns};
           INSERT INTO a (k, n, d, f, t, b, j, a, u, _headers)
           SELECT 'k' || n % 7, n, n / 4.0, 'NaN', '2024-02-29 12:00:00.123456+02', '\x00ff', '{{"x": [1.10]}}', '{{1,NULL}}',
                  E'é"\n', '{{"trace": "t1"}}' FROM generate_series(1, 3000) n;
           CREATE SINK o FROM a INTO kafka WITH ({place}); CREATE SOURCE i INTO b FROM kafka WITH ({place})"#
    );
    text(&client, &sql).await;
    eventually(&client, "SELECT count(*) FROM b", "3000").await;
    let all = |topic| format!("SELECT _partition, _offset, *, _headers FROM {topic} ORDER BY 1, 2");
    assert_eq!(text(&client, &all("a")).await, text(&client, &all("b")).await);

    let records = broker.records("typed").await;
    let places = records.iter().map(|it| format!("{} {} {} {}", it.partition, it.offset, shown(&it.key), it.timestamp));
    let sql =
        "SELECT _partition, _offset, k, floor(extract(epoch FROM _timestamp) * 1000)::bigint FROM a ORDER BY 1, 2";
    assert_eq!(Vec::from_iter(places).join(", "), text(&client, sql).await);
    let first = r#"{"k":"k1","n":1,"d":0.25,"f":"NaN","t":"2024-02-29T10:00:00.123456+00:00","b":"\\x00ff","j":{"x": [1.10]},"a":[1,null],"u":"é\"\n"}"#;
    assert!(records.iter().any(|record| record.value.as_deref() == Some(first.as_bytes())));
}

#[tokio::test]
#[ignore = "needs the Kafka broker of tests/connectors/run"]
async fn raw_records_cross_a_topic_unchanged() {
    let (broker, (_node, client)) = (Broker::shared(), node().await);
    let (from, to) = (broker.topic("raw-in", 2, &[]).await, broker.topic("raw-out", 2, &[]).await);
    let record = |value: &'static [u8]| Record::new("raw-in", value);
    broker
        .produce([
            record(b"\x00\xff").key(&b"\xfe"[..]).header("a", "1").header("a", &b"\x00\x80"[..]).null_header("a"),
            record(b"").key("").header("", "").header("b", r#"{"bytea": "\\x00"}"#).header("cc", "null"),
            Record::tombstone("raw-in", "gone").null_header("why"),
            record(b"first").partition(1),
            record(b"second").partition(1),
        ])
        .await;
    let sql = format!(
        "CREATE TOPIC t (key bytea, value bytea, note text DEFAULT 'none') WITH (partitions = 2);
         CREATE SOURCE i INTO t FROM kafka WITH ({from}, format = 'raw');
         CREATE SINK o FROM t INTO kafka WITH ({to}, format = 'raw')"
    );
    text(&client, &sql).await;
    until_sent(&client, "o", 5).await;
    let whole = |records: Vec<ConsumerRecord>| {
        Vec::from_iter(records.into_iter().map(|it| (it.partition, it.offset, it.key, it.value, it.headers)))
    };
    assert_eq!(whole(broker.records("raw-out").await), whole(broker.records("raw-in").await));
    let binary = text(&client, r"SELECT value, note, _headers FROM t WHERE key = '\xfe'").await;
    assert_eq!(binary, r#"\x00ff none {"a": ["1", {"bytea": "\\x0080"}, null]}"#);
}

#[tokio::test]
#[ignore = "needs the Kafka broker of tests/connectors/run"]
async fn a_table_is_followed_through_tombstones() {
    let (broker, (_node, client)) = (Broker::shared(), node().await);
    for (name, key, option, expected) in [
        ("binary", "id", "", r"\x00\x00\x00\x02=NULL"),
        ("textual", "id", ", key_format = 'text'", "2=NULL"),
        ("composite", "id, region", "", r"\x00\x00\x00\x04\x00\x00\x00\x02\x00\x00\x00\x02eu=NULL"),
    ] {
        let place = broker.topic(name, 1, &[("cleanup.policy", "compact")]).await + option;
        let columns = format!("(id int, region text, v text, PRIMARY KEY ({key}))");
        let sql = format!(
            "CREATE TABLE {name}_a {columns}; CREATE TABLE {name}_b {columns};
             CREATE SINK {name}_o FROM {name}_a INTO kafka WITH ({place});
             CREATE SOURCE {name}_i INTO {name}_b FROM kafka WITH ({place})"
        );
        text(&client, &sql).await;
        text(&client, &format!("INSERT INTO {name}_a VALUES (1, 'eu', 'a'), (2, 'eu', 'b')")).await;
        let copy = format!("SELECT id, v FROM {name}_b ORDER BY 1");
        eventually(&client, &copy, "1 a 2 b").await;
        text(&client, &format!("UPDATE {name}_a SET v = 'c' WHERE id = 1; DELETE FROM {name}_a WHERE id = 2")).await;
        eventually(&client, &copy, "1 c").await;
        assert!(pairs(&broker.records(name).await).contains(&expected.to_owned()), "{name}");
    }
    // The key stands in for a member that is missing, and yields to one that is there.
    let record = |key, value| Record::new("textual", value).key(key);
    broker.produce([record("1234", r#"{"v": "d"}"#), record("x", r#"{"id": 5, "v": "e"}"#)]).await;
    eventually(&client, "SELECT id, v FROM textual_b ORDER BY 1", "1 c 5 e 1234 d").await;
}

#[tokio::test]
#[ignore = "needs the Kafka broker of tests/connectors/run"]
async fn only_committed_transactions_are_read() {
    let (broker, (_node, client)) = (Broker::shared(), node().await);
    let place = broker.topic("transactions", 1, &[]).await;
    let producer = broker.client().await.producer().metrics_push(false).build_transactional("t").await.unwrap();
    let begin = async |numbers| {
        producer.begin().unwrap();
        for record in numbered("transactions", numbers, 1) {
            _ = producer.send(record).await.unwrap();
        }
    };
    begin(0..2).await;
    producer.abort().await.unwrap();
    begin(2..4).await;
    producer.commit().await.unwrap();
    begin(4..6).await;
    broker.produce(numbered("transactions", 6..7, 1)).await;
    text(&client, "CREATE TOPIC whole (n int); CREATE TOPIC late (n int)").await;
    text(&client, &format!("CREATE SOURCE w INTO whole FROM kafka WITH ({place})")).await;
    text(&client, &format!("CREATE SOURCE l INTO late FROM kafka AT OFFSET -2 WITH ({place})")).await;
    // The end is where the open transaction starts, and a commit's marker has an offset.
    eventually(&client, "SELECT n FROM late", "3").await;
    eventually(&client, "SELECT n FROM whole", "2 3").await;
    producer.commit().await.unwrap();
    begin(7..9).await;
    producer.abort().await.unwrap();
    broker.produce(numbered("transactions", 9..10, 1)).await;
    eventually(&client, "SELECT n FROM whole", "2 3 4 5 6 9").await;
    eventually(&client, "SELECT n FROM late", "3 4 5 6 9").await;
}

#[tokio::test]
#[ignore = "needs the Kafka broker of tests/connectors/run"]
async fn a_bad_record_is_a_dead_letter_or_stops_the_source() {
    let (broker, (_node, client)) = (Broker::shared(), node().await);
    let place = broker.topic("bad", 1, &[]).await;
    let record = |value: &[u8]| Record::new("bad", value.to_vec());
    broker
        .produce([
            record(br#"{"n": 1}"#),
            record(b"{\xff").key("k").header("z", "1").header("a", &b"\0"[..]),
            record(br#"{"n": "x"}"#),
            record(br#"{"n": 2, "m": 2}"#),
            record(b"[3]"),
            record(b""),
            Record::tombstone("bad", "k"),
            record(br#"{"n": 4}"#).header("a\0", "b"),
            record(format!(r#"{{"n": {}}}"#, "[".repeat(5000)).as_bytes()),
            record(br#"{"n": null}"#),
            record(br#" {"s": null, "n": "5"} "#),
        ])
        .await;
    let sql = format!(
        "CREATE TOPIC a (n int NOT NULL, s text DEFAULT 'd'); CREATE TOPIC b (n int NOT NULL, s text);
         CREATE SOURCE lenient INTO a FROM kafka WITH ({place}, dead_letter = 'dead');
         CREATE SOURCE strict INTO b FROM kafka WITH ({place})"
    );
    text(&client, &sql).await;
    eventually(&client, "SELECT * FROM a", "1 d 5 NULL").await;
    assert_eq!(
        text(&client, "SELECT source_offset, sqlstate FROM dead").await,
        "1 22021, 2 22P02, 3 22P04, 4 22P04, 5 22P04, 6 22004, 7 22P05, 8 22000, 9 23502"
    );
    assert_eq!(
        text(&client, "SELECT record FROM dead WHERE source_offset = 1").await,
        r#"{"key": "k", "value": {"bytea": "\\x7bff"}, "headers": [["z", "1"], ["a", {"bytea": "\\x00"}]]}"#
    );

    until_state(&client, "strict", "failed 22021").await;
    assert_eq!(text(&client, "SELECT n FROM b").await, "1");
    text(&client, "ALTER SOURCE strict SEEK AT OFFSET 10 PARTITION 0").await;
    text(&client, "ALTER SOURCE strict RESUME").await;
    eventually(&client, "SELECT n FROM b", "1 5").await;
}

#[tokio::test]
#[ignore = "needs the Kafka broker of tests/connectors/run"]
async fn a_record_that_the_broker_refuses_is_a_dead_letter_or_stops_the_sink() {
    let (broker, (_node, client)) = (Broker::shared(), node().await);
    let small = [("max.message.bytes", "2000"), ("cleanup.policy", "compact")];
    let (lenient, strict) = (broker.topic("lenient", 1, &small).await, broker.topic("strict", 1, &small).await);
    let sql = format!(
        "CREATE TOPIC t (key text, value text);
         INSERT INTO t (key, value, _headers)
         SELECT nullif(n, 150)::text, repeat('x', CASE n WHEN 100 THEN 3000 ELSE 10 END), CASE n WHEN 160 THEN '[]'::jsonb END
         FROM generate_series(0, 299) n;
         CREATE SINK lenient FROM t INTO kafka WITH ({lenient}, format = 'raw', dead_letter = 'dead');
         CREATE SINK strict FROM t INTO kafka WITH ({strict}, format = 'raw')"
    );
    text(&client, &sql).await;
    let keys = async |topic| {
        Vec::from_iter(broker.records(topic).await.iter().map(|it| shown(&it.key).parse::<i32>().unwrap()))
    };
    until_sent(&client, "lenient", 297).await;
    assert_eq!(keys("lenient").await, Vec::from_iter((0..300).filter(|n| ![100, 150, 160].contains(n))));
    assert_eq!(text(&client, "SELECT source_offset, sqlstate FROM dead").await, "100 54000, 150 22004, 160 22023");
    until_state(&client, "strict", "failed 54000").await;
    assert_eq!(keys("strict").await, Vec::from_iter(0..100));

    // The broker refuses a whole batch for one record that is too old.
    let fresh = broker.topic("fresh", 1, &[("message.timestamp.before.max.ms", "0")]).await;
    text(&client, "CREATE TOPIC old (n int); INSERT INTO old SELECT generate_series(1, 9)").await;
    text(&client, &format!("CREATE SINK fresh FROM old INTO kafka WITH ({fresh}, dead_letter = 'stale')")).await;
    eventually(&client, "SELECT count(*), min(sqlstate) FROM stale", "9 22000").await;
}

#[tokio::test]
#[ignore = "needs the Kafka broker of tests/connectors/run"]
async fn a_source_starts_where_it_is_told_and_never_jumps_by_itself() {
    let (broker, (_node, client)) = (Broker::shared(), node().await);
    let (place, admin) = (broker.topic("moving", 1, &[]).await, broker.client().await.admin());
    let at_its_second = |(record, n): (Record, i64)| record.timestamp(4_000_000 + n * 1000);
    let forever = [("retention.ms", "-1")];
    let dated = broker.topic("dated", 1, &forever).await;
    broker.produce(numbered("dated", 0..4, 1).zip(0..).map(at_its_second).chain(numbered("moving", 0..3, 1))).await;
    let sql = format!(
        "CREATE TOPIC a (n int); CREATE TOPIC b (n int);
         CREATE SOURCE dated INTO a FROM kafka AT TIMESTAMP '1970-01-01 01:06:41.0005+00' WITH ({dated});
         CREATE SOURCE s INTO b FROM kafka WITH ({place})"
    );
    text(&client, &sql).await;
    eventually(&client, "SELECT n FROM a", "2 3").await;
    eventually(&client, "SELECT n FROM b", "0 1 2").await;

    admin.create_partitions([("dated", 2)], Default::default()).await.unwrap().remove("dated").unwrap().unwrap();
    text(&client, "ALTER SOURCE s PAUSE").await;
    broker.produce(numbered("moving", 3..6, 1)).await;
    let expired = admin.delete_records([(TopicPartition::new("moving", 0), 5)], Default::default()).await.unwrap();
    assert!(expired.values().all(Result::is_ok));
    text(&client, "ALTER SOURCE s RESUME").await;
    until_state(&client, "s", "failed 22003").await;
    text(&client, "ALTER SOURCE s SET (on_expired = 'earliest')").await;
    text(&client, "ALTER SOURCE s RESUME").await;
    eventually(&client, "SELECT n FROM b", "0 1 2 5").await;

    admin.delete_topics(["moving"], Default::default()).await.unwrap().remove("moving").unwrap().unwrap();
    until_state(&client, "s", "running 42704").await;
    broker.topic("moving", 1, &[]).await;
    broker.produce(numbered("moving", 10..12, 1).chain(numbered("dated", 5..6, 2))).await;
    until_state(&client, "s", "failed 55000").await;
    assert_eq!(text(&client, "SELECT count(*) FROM b").await, "4");
    text(&client, "ALTER SOURCE s SEEK AT EARLIEST").await;
    text(&client, "ALTER SOURCE s RESUME").await;
    eventually(&client, "SELECT n FROM b", "0 1 2 5 10 11").await;
    eventually(&client, "SELECT n FROM a", "2 3 5").await;
}

#[tokio::test]
#[ignore = "needs the Kafka broker of tests/connectors/run"]
async fn tls_and_sasl_admit_only_the_right_and_show_no_password() {
    let (broker, node) = (Broker::shared(), Node::new(&["--log-level", "debug"]));
    let client = node.connect().await;
    broker.topic("secured", 1, &[]).await;
    broker.topic("unreadable", 1, &[]).await;
    broker.produce(numbered("unreadable", 0..1, 1)).await;
    let only_describe = "--add --allow-principal User:alice --operation Describe --topic unreadable";
    tool("org.apache.kafka.tools.AclCommand", &format!("--bootstrap-server {} {only_describe}", broker.plain), "");
    let [ca, own, stranger] = ["ca.pem", "own.pem", "stranger.pem"].map(|name| broker.file(name));
    let tls = |more: &str| format!("brokers = '{}', topic = 'secured', {more}", broker.tls);
    let sasl = |mechanism: &str, password: &str| {
        let login = format!("sasl_mechanism = '{mechanism}', username = 'alice', password = '{password}'");
        format!("brokers = '{}', topic = 'secured', tls_ca = '{ca}', {login}", broker.sasl)
    };
    let identity = format!("tls_cert = '{own}', tls_key = '{own}'");
    let [plain, scram_256, scram_512] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"].map(|it| sasl(it, PASSWORD));
    text(&client, "CREATE TOPIC a (n int); INSERT INTO a VALUES (7); CREATE TOPIC b (n int)").await;
    let create = async |name: &str, options: &str| {
        text(&client, &format!("CREATE SINK {name}_o FROM a INTO kafka WITH ({options})")).await;
        text(&client, &format!("CREATE SOURCE {name}_i INTO b FROM kafka WITH ({options})")).await;
    };
    for (number, options) in
        [&tls(&format!("tls_ca = '{ca}', {identity}")), &plain, &scram_256, &scram_512].iter().enumerate()
    {
        create(&format!("good{number}"), options).await;
    }
    eventually(&client, "SELECT count(*), min(n) FROM b", "16 7").await;

    let refused = [
        ("denied", plain.replace("secured", "unreadable"), ["42501", "08006"]),
        ("wrong_plain", sasl("PLAIN", "wr0ng-w0rd"), ["28000"; 2]),
        ("wrong_scram", sasl("SCRAM-SHA-512", "wr0ng-w0rd"), ["28000"; 2]),
        ("untrusted", tls(&format!("tls_ca = '{stranger}', {identity}")), ["28000"; 2]),
        ("nameless", tls(&format!("tls_ca = '{ca}'")), ["08006"; 2]),
    ];
    for (name, options, _) in &refused {
        create(name, options).await;
    }
    for (name, _, [of_sink, of_source]) in &refused {
        until_state(&client, &format!("{name}_o"), &format!("running {of_sink}")).await;
        until_state(&client, &format!("{name}_i"), &format!("running {of_source}")).await;
    }
    let mut told = node.log();
    for view in ["sys.sinks", "sys.sources", "sys.consumer_lag", "sys.definitions", "pg_stat_activity"] {
        told += &text(&client, &format!("SELECT * FROM {view}")).await;
    }
    assert!(told.contains("Authentication failed") && !told.contains("-w0rd"), "{told}");
    text(&client, &format!("ALTER SOURCE wrong_scram_i SET (password = '{PASSWORD}')")).await;
    eventually(&client, "SELECT count(*) FROM b", "20").await;
}

#[tokio::test]
#[ignore = "needs the Kafka broker of tests/connectors/run"]
async fn kafkas_own_tools_agree_under_every_compression() {
    let (broker, (_node, client)) = (Broker::shared(), node().await);
    let server = format!("--bootstrap-server {} --command-property enable.metrics.push=false", broker.plain);
    let place = broker.topic("java-in", 5, &[]).await;
    let lines = String::from_iter((0..200).map(|n| format!("h:{n}\tkey-é{n}\t{{\"n\": {n}}}\n")));
    let parsed = "--reader-property parse.key=true --reader-property parse.headers=true";
    let flags = format!("{server} --topic java-in --compression-codec zstd {parsed}");
    tool("org.apache.kafka.tools.ConsoleProducer", &flags, &lines);
    text(&client, "CREATE TOPIC t (k text, n int) WITH (partitions = 5)").await;
    text(&client, &format!("CREATE SOURCE i INTO t FROM kafka WITH ({place}, key_column = 'k')")).await;
    eventually(&client, "SELECT count(*) FROM t WHERE k = 'key-é' || n AND _headers ->> 'h' = n::text", "200").await;

    // Each topic has the broker compress its batches anew, with the next codec, but for the one that Java then reads.
    let (out, codecs) = (broker.topic("java-out", 5, &[]).await, ["none", "gzip", "snappy", "lz4", "zstd"]);
    text(&client, "CREATE TOPIC back (k text, n int)").await;
    for [ours, theirs] in codecs.array_windows() {
        let place = broker.topic(&format!("codec-{theirs}"), 1, &[("compression.type", theirs)]).await;
        let sql = format!(
            "CREATE SINK java_{ours} FROM t INTO kafka WITH ({out}, key_column = 'k', compression = '{ours}');
             CREATE SINK to_{theirs} FROM t INTO kafka WITH ({place}, compression = '{ours}');
             CREATE SOURCE from_{theirs} INTO back FROM kafka WITH ({place})"
        );
        text(&client, &sql).await;
        until_sent(&client, &format!("java_{ours}"), 200).await;
    }
    eventually(&client, "SELECT count(*), sum(n) FROM back WHERE k = 'key-é' || n", "800 79600").await;
    let printed = ["partition", "headers", "key"].map(|it| format!("--formatter-property print.{it}=true")).join(" ");
    let flags = format!("{server} --topic java-out --from-beginning --max-messages 800 --timeout-ms 60000 {printed}");
    let read = tool("org.apache.kafka.tools.consumer.ConsoleConsumer", &flags, "");
    // The partitions of `t` are those that Java's producer chose for the keys.
    let sql = r#"SELECT format(E'Partition:%s\th:%s\t%s\t{"k":"%s","n":%s}', _partition, n, k, k, n) FROM t"#;
    let expected = text(&client, sql).await;
    assert_eq!((read.lines().count(), BTreeSet::from_iter(read.lines())), (800, expected.split(", ").collect()));
}

#[tokio::test]
#[ignore = "needs the Kafka broker of tests/connectors/run"]
async fn large_records_that_compress_well_are_read_in_little_memory() {
    let (broker, node) = (Broker::shared(), Node::capped(&[], 600));
    let (place, client) = (broker.topic("large", 1, &[("compression.type", "zstd")]).await, node.connect().await);
    let value = Bytes::from(format!("{{{}}}", " ".repeat(900_000)));
    broker.produce((0..800).map(|_| Record::new("large", value.clone()))).await;
    text(&client, &format!("CREATE TOPIC t (n int); CREATE SOURCE s INTO t FROM kafka WITH ({place})")).await;
    eventually(&client, "SELECT count(*) FROM t", "800").await;
}

/// One pipeline has both directions: `a` to Kafka to `b`.
#[tokio::test]
#[ignore = "needs the Kafka broker of tests/connectors/run"]
async fn killing_either_side_loses_nothing_and_the_source_repeats_nothing() {
    const ROUND: usize = 60_000;
    let (mut broker, (mut node, mut client)) = (Broker::new(), node().await);
    let place = broker.topic("killed", 3, &[]).await;
    let sql = format!(
        "CREATE TOPIC a (n int) WITH (partitions = 3); CREATE TOPIC b (n int) WITH (partitions = 3);
         CREATE SINK o FROM a INTO kafka WITH ({place}); CREATE SOURCE i INTO b FROM kafka WITH ({place})"
    );
    text(&client, &sql).await;
    for round in 0..4 {
        let (first, end) = (round * ROUND, (round + 1) * ROUND);
        text(
            &client,
            &format!("INSERT INTO a (n, _partition) SELECT n, n % 3 FROM generate_series({first}, {end} - 1) n"),
        )
        .await;
        eventually(&client, &format!("SELECT count(*) > 0 FROM b WHERE n >= {first}"), "t").await;
        if round == 1 {
            broker.kill();
            text(&client, "INSERT INTO a (n, _partition) VALUES (-1, 0)").await;
            until_state(&client, "o", "running 08006").await;
            until_state(&client, "i", "running 08006").await;
            broker.start();
        } else {
            node.stop(Signal::KILL);
            node.start();
            client = node.connect().await;
        }
    }
    until_sent(&client, "o", 4 * ROUND + 1).await;
    let number = |record: &ConsumerRecord| shown(&record.value).replace(r#"{"n":"#, "").replace('}', "");
    let in_kafka =
        Vec::from_iter(broker.records("killed").await.iter().map(|it| format!("{} {}", it.partition, number(it))));
    eventually(&client, &format!("SELECT count(*) >= {} FROM b", in_kafka.len()), "t").await;
    let all = |topic| format!("SELECT _partition, n FROM {topic} ORDER BY _partition, _offset");
    assert!(text(&client, &all("b")).await == in_kafka.join(", "), "the source's topic is not Kafka's");
    let mut seen = BTreeSet::new();
    let firsts = Vec::from_iter(in_kafka.iter().map(String::as_str).filter(|record| seen.insert(*record)));
    assert!(text(&client, &all("a")).await == firsts.join(", "), "Kafka lacks rows, or has them out of order");
    println!("the sink repeated {} of {} rows", in_kafka.len() - firsts.len(), firsts.len());
    until_state(&client, "o", "running NULL").await;
    until_state(&client, "i", "running NULL").await;
}

#[tokio::test]
#[ignore = "needs the Kafka broker of tests/connectors/run"]
async fn a_dropped_connector_closes_its_sockets() {
    let (broker, (node, client)) = (Broker::shared(), node().await);
    let place = broker.topic("dropped", 1, &[]).await;
    let before = node.sockets();
    let sql = format!(
        "CREATE TOPIC a (n int); INSERT INTO a VALUES (1); CREATE TOPIC b (n int);
         CREATE SINK o FROM a INTO kafka WITH ({place}); CREATE SOURCE i INTO b FROM kafka WITH ({place})"
    );
    text(&client, &sql).await;
    eventually(&client, "SELECT n FROM b", "1").await;
    assert!(node.sockets() > before);
    text(&client, "DROP SINK o; DROP SOURCE i").await;
    for _ in 0..600 {
        if node.sockets() == before {
            return;
        }
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
    }
    panic!("{} sockets are open, not {before}", node.sockets());
}

#[tokio::test]
#[ignore = "needs the Kafka broker of tests/connectors/run"]
async fn a_source_outlives_a_node_of_its_cluster() {
    let (broker, mut cluster) = (Broker::shared(), Cluster::new());
    let (place, client) = (broker.topic("spread", 6, &[]).await, cluster.nodes[0].connect().await);
    broker.produce(numbered("spread", 0..90_000, 6)).await;
    text(&client, "CREATE TOPIC t (n int) WITH (partitions = 3)").await;
    text(&client, &format!("CREATE SOURCE s INTO t FROM kafka WITH ({place})")).await;
    let leader =
        text(&client, "SELECT max(leader) FROM sys.partitions WHERE topic = 't'").await.parse::<usize>().unwrap();
    assert!(leader > 1);
    eventually(&client, "SELECT count(DISTINCT _partition) FROM t", "3").await;
    cluster.nodes[leader - 1].stop(Signal::KILL);
    broker.produce(numbered("spread", 90_000..120_000, 6)).await;
    eventually(&client, "SELECT count(*), count(DISTINCT n) FROM t", "120000 120000").await;
    let steps = "SELECT _partition, n, n - lag(n) OVER (PARTITION BY n % 6 ORDER BY _offset) AS step FROM t";
    let sql = format!("SELECT count(*) FROM ({steps}) s WHERE step <> 6 OR _partition <> n % 3");
    assert_eq!(text(&client, &sql).await, "0");
}

#[tokio::test]
#[ignore = "needs the Kafka broker and the PostgreSQL of tests/connectors/run"]
async fn the_example_carries_kafka_through_a_sql_sink_to_postgres() {
    let (broker, postgres, (_node, client)) = (Broker::shared(), Postgres::new().await, node().await);
    broker.topic("orders", 2, &[]).await;
    let script = include_str!("../../examples/kafka_to_postgres.sql")
        .replace("localhost:9092", &broker.plain.to_string())
        .replace("postgres://shop@localhost/shop", &postgres.url());
    assert!(!script.lines().any(|line| !line.starts_with("--") && line.contains("localhost")));
    for statement in script.split_inclusive(";\n") {
        text(&client, statement).await;
    }
    let order = |id: usize| format!(r#"{{"id": {id}, "customer": "{}", "cents": 250}}"#, ["ada", "bob"][id % 2]);
    broker.produce((0..1001).map(order).chain(["oops".into()]).map(|value| Record::new("orders", value))).await;
    eventually(&postgres.connect().await, "SELECT * FROM totals ORDER BY 1", "ada 501 125250 bob 500 125000").await;
    eventually(&client, "SELECT record ->> 'value' FROM orders_dead", "oops").await;
}
