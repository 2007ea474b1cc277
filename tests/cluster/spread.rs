//! Queries that run across the nodes.

use futures::{StreamExt, TryStreamExt};

use super::*;
use crate::monitoring::Scrape;

const ROWS: u32 = 6000;

const QUERIES: &str = include_str!("spread.sql");

/// Half of `flights` is in Parquet, with some from before a column was added, and half is in the log.
async fn load(client: &Client) {
    let rows = |from, to| {
        format!(
            "INSERT INTO flights SELECT g, g % 701, nullif(g * 37 % 200 - 20, 7), nullif(g * 11 % 90 - 30, 0),
               (ARRAY['UA', 'AA', 'DL', 'B6', 'WN'])[1 + g % 5], 'a plane called N' || nullif(g % 97, 3),
               (ARRAY['EWR', 'JFK', 'LGA'])[1 + g % 3], 'D' || g % 23, 30 + g % 300, 100 + g * 7 % 2000,
               timestamptz '2013-01-01 00:00+00' + g * interval '83 minutes', g % 1000 * 1.25,
               g % 4 * interval '1 day 90 minutes' + g % 3 * interval '1 month',
               jsonb_build_object('gate', g % 9, 'crew', jsonb_build_array(g % 2, 'x')),
               ARRAY['a long enough tag ' || g % 4, NULL], md5((g % 50)::text)::uuid
             FROM generate_series({from}, {to}) g"
        )
    };
    for sql in [
        "CREATE TOPIC flights (id int, flight int, dep_delay int, arr_delay int, carrier text, tailnum text, origin text,
           dest text, air_time int, distance int, time_hour timestamptz, fare numeric(9, 2), layover interval,
           extra jsonb, tags text[], booking uuid) WITH (partitions = 6, key = 'flight')",
        &rows(1, ROWS / 4),
        "CHECKPOINT",
        "ALTER TOPIC flights ADD COLUMN seats int DEFAULT 150",
        &format!("BEGIN; {}; SELECT count(*) FROM flights; ROLLBACK", rows(1, 100)),
        &rows(ROWS / 4 + 1, ROWS / 2),
        "CHECKPOINT",
        &rows(ROWS / 2 + 1, ROWS),
        &format!("BEGIN; {}; SELECT count(*) FROM flights; ROLLBACK", rows(1, 100)),
        "CREATE TABLE carriers (code text PRIMARY KEY, name text) WITH (partitions = 3)",
        "INSERT INTO carriers VALUES ('UA', 'Untied'), ('AA', 'American'), ('DL', 'Delta'), ('ZZ', 'None'), ('WN', 'Gone')",
        "UPDATE carriers SET name = 'United' WHERE code = 'UA'; DELETE FROM carriers WHERE code = 'WN'",
    ] {
        text(client, sql).await;
    }
    until_in_sync(client).await;
}

async fn spreading(node: &Node) -> Client {
    let client = node.connect().await;
    text(&client, "SET spread_min_bytes = 0").await;
    client
}

fn figure(node: &Node, series: &str) -> u32 {
    Scrape::of(node).get(series).unwrap() as u32
}

fn scanned(cluster: &Cluster) -> [u32; 3] {
    [0, 1, 2].map(|index| figure(&cluster.nodes[index], "spread_scanned_rows_total"))
}

/// Waits without blocking the clients' connections.
async fn until_figure(node: &Node, series: &str, is_so: impl Fn(u32) -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !is_so(figure(node, series)) {
        assert!(Instant::now() < deadline, "{series} is still {}", figure(node, series));
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

async fn until_free(nodes: &[Node]) {
    for node in nodes {
        until_figure(node, "spread_parts", |parts| parts == 0).await;
        until_figure(node, "query_memory_bytes", |bytes| bytes == 0).await;
    }
}

#[tokio::test]
async fn three_nodes_give_the_answers_of_one() {
    let (cluster, lone) = (Cluster::new(), Node::new(&[]));
    let (three, one) = (spreading(&cluster.nodes[1]).await, spreading(&lone).await);
    for client in [&three, &one] {
        load(client).await;
        text(client, "SET timezone = 'America/New_York'").await;
    }
    let mut faults = Vec::new();
    for line in QUERIES.lines().filter(|line| !line.is_empty() && !line.starts_with("--")) {
        let (sql, wanted) = line.split_once(" -- ").unwrap();
        let (expected, before) = (text(&one, sql).await, scanned(&cluster));
        let answer =
            query(&three, sql).await.map(|rows| rows.iter().map(|row| row.join(" ")).collect::<Vec<_>>().join(", "));
        let plan = query(&three, &format!("EXPLAIN {sql}")).await.unwrap_or_default().concat().join("\n");
        let (head, stages) = plan.split_once("── Stage ").unwrap_or((&plan, ""));
        let all_scanned = scanned(&cluster).iter().zip(before).all(|(now, before)| *now > before);
        let is_placed = match wanted.split_once(' ') {
            Some(("here", step)) => head.contains(step) && all_scanned,
            Some(("there", step)) => stages.contains(step) && all_scanned,
            _ if wanted == "held" => all_scanned,
            _ => wanted == "local" && scanned(&cluster) == before,
        };
        if answer.as_ref() != Ok(&expected) || expected.is_empty() || !is_placed {
            faults.push(format!("{line}\n  one: {expected:.300}\n  three: {:.300}\n{plan}", format!("{answer:?}")));
        }
    }
    assert!(faults.is_empty(), "{}\n{}", faults.join("\n\n"), cluster.nodes[1].log());

    for client in [&three, &one] {
        text(client, "CREATE TABLE fares AS SELECT dest, sum(fare) FROM flights GROUP BY 1").await;
        text(client, "INSERT INTO fares SELECT origin, max(fare) FROM flights GROUP BY 1").await;
    }
    assert_eq!(
        text(&three, "SELECT * FROM fares ORDER BY 1").await,
        text(&one, "SELECT * FROM fares ORDER BY 1").await
    );
    let with_parameters = "SELECT count(*) FROM flights WHERE distance % $1 = 0 AND origin = $2";
    let count =
        async |client: &Client| client.query_one(with_parameters, &[&3, &"JFK"]).await.unwrap().get::<_, i64>(0);
    assert_eq!(count(&three).await, count(&one).await);
    let moments =
        "SELECT count(DISTINCT now() + id * interval '0'), max(now() + id * interval '0') = now() FROM flights";
    assert_eq!(text(&three, moments).await, "1 t");
    assert!(!cluster.nodes[1].log().contains("internal error"), "{}", cluster.nodes[1].log());
    assert_eq!(figure(&lone, "spread_queries_total"), 0);
    until_free(&cluster.nodes).await;
}

#[tokio::test]
async fn each_node_scans_its_share_of_a_large_query_and_none_of_a_small_one() {
    let cluster = Cluster::new();
    let client = cluster.nodes[0].connect().await;
    load(&client).await;
    let totals = "SELECT origin, sum(distance) FROM flights GROUP BY 1 ORDER BY 1";
    assert_eq!(text(&client, "SHOW spread_min_bytes").await, "256MB");
    let expected = text(&client, totals).await;
    assert!(!text(&client, &format!("EXPLAIN {totals}")).await.contains("Stage"));
    text(&client, "SET spread_min_bytes = '500kB'").await;
    for small in [
        "SELECT sum(distance) FROM flights WHERE _offset < 10",
        "SELECT sum(distance) FROM flights WHERE _partition = 2",
        "SELECT sum(distance) FROM flights WHERE _timestamp > now()",
        "SELECT distance + 1 FROM flights LIMIT 5",
        "SELECT count(*) FROM carriers",
    ] {
        text(&client, small).await;
    }
    let plan = text(&client, &format!("EXPLAIN {totals}")).await;
    for part in ["DistributedExec", "Stage 1", "Stage 2", "NetworkShuffleExec", "t2: ShareExec: flights"] {
        assert!(plan.contains(part), "{part} in {plan}");
    }
    assert_eq!((scanned(&cluster), figure(&cluster.nodes[0], "spread_queries_total")), ([0; 3], 0));

    assert_eq!(text(&client, totals).await, expected);
    let shares = scanned(&cluster);
    assert!(shares.iter().sum::<u32>() == ROWS && shares.iter().all(|rows| *rows > ROWS / 4), "{shares:?}");
    let measured = text(&client, &format!("EXPLAIN ANALYZE {totals}")).await;
    assert!(measured.split("t2: ShareExec").nth(1).is_some_and(|rest| rest.contains("output_rows")), "{measured}");

    // The statistics of the files rule out all their rows, which leaves those in the log.
    let before = scanned(&cluster).iter().sum::<u32>();
    assert_eq!(text(&client, &format!("SELECT count(*) FROM flights WHERE id > {}", ROWS - 10)).await, "10");
    assert_eq!(scanned(&cluster).iter().sum::<u32>() - before, ROWS / 2);

    // With one replica, a partition is scanned where it is.
    text(&client, "CREATE TOPIC lone (a int) WITH (partitions = 3, replicas = 1); SET spread_min_bytes = 0").await;
    text(&client, "INSERT INTO lone (_partition, a) SELECT p, p FROM generate_series(0, 2) p, generate_series(0, p)")
        .await;
    let before = scanned(&cluster);
    assert_eq!(text(&client, "SELECT sum(a) FROM lone").await, "8");
    let grown = Vec::from_iter(scanned(&cluster).iter().zip(before).map(|(now, before)| (now - before).to_string()));
    let placed = "SELECT end_offset FROM sys.partitions WHERE topic = 'lone' ORDER BY replicas[1]";
    assert_eq!(text(&client, placed).await, grown.join(", "));

    let before = scanned(&cluster);
    assert_eq!(text(&client, &format!("SET spread_min_bytes = off; {totals}")).await, expected);
    assert_eq!(scanned(&cluster), before);
    assert!(query(&client, "SET spread_min_bytes = 'lots'").await.unwrap_err().starts_with("22023"));
}

#[tokio::test]
async fn one_partition_is_cut_into_ranges_and_a_node_with_no_replica_takes_some_of_its_files() {
    let cluster = Cluster::new();
    let client = spreading(&cluster.nodes[0]).await;
    text(&client, "CREATE TOPIC t (n int) WITH (partitions = 1, replicas = 2)").await;
    let aborted = "BEGIN; INSERT INTO t SELECT generate_series(1, 999); SELECT count(*) FROM t; ROLLBACK";
    for sql in [
        "INSERT INTO t SELECT generate_series(1, 30000)",
        aborted,
        "INSERT INTO t SELECT generate_series(30001, 60000)",
        "CHECKPOINT",
        "INSERT INTO t SELECT generate_series(60001, 80000)",
        aborted,
        "INSERT INTO t SELECT generate_series(80001, 100000)",
    ] {
        text(&client, sql).await;
    }
    until_in_sync(&client).await;
    assert_eq!(text(&client, "SELECT count(*), sum(n) FROM t").await, "100000 5000050000");
    let shares = scanned(&cluster);
    assert!(shares.iter().all(|rows| *rows >= 25_000), "{shares:?}");
    let inner = "SELECT count(*), min(n), max(n) FROM t WHERE _offset >= 5000 AND _offset < 96998";
    assert_eq!(text(&client, inner).await, "90000 5001 95000");
}

#[tokio::test]
async fn errors_and_grants_are_those_of_one_node() {
    let cluster = Cluster::new();
    let client = spreading(&cluster.nodes[0]).await;
    load(&client).await;
    // Each node has some of the last rows, so most of these fail on another.
    for (expr, error) in [
        ("1 / (id - ID)", "22012 division by zero"),
        ("(id = ID)::int + 2147483647", "22003 integer out of range"),
        ("(CASE WHEN id = ID THEN 'x' ELSE '1' END)::int", "22P02 invalid input syntax for type integer: \"x\""),
    ] {
        for id in ROWS - 7..=ROWS {
            let sql = format!("SELECT origin, sum({}) FROM flights GROUP BY 1", expr.replace("ID", &id.to_string()));
            assert_eq!(query(&client, &sql).await.unwrap_err(), error);
        }
    }
    let sum = "SELECT sum(distance) FROM flights";
    let (expected, before) = (text(&client, sum).await, scanned(&cluster));
    text(&client, "CREATE ROLE analyst; CREATE VIEW miles AS SELECT distance FROM flights; SET ROLE analyst").await;
    assert!(query(&client, sum).await.unwrap_err().starts_with("42501"));
    assert_eq!(scanned(&cluster), before);
    text(&client, "RESET ROLE; GRANT SELECT ON miles TO analyst; SET ROLE analyst").await;
    assert_eq!(text(&client, "SELECT sum(distance) FROM miles").await, expected);
    assert!(scanned(&cluster).iter().zip(before).all(|(now, before)| *now > before));
    text(&client, "RESET ROLE").await;

    let mut folders = vec![cluster.history.path().to_owned()];
    while let Some(path) = folders.pop() {
        if path.is_dir() {
            folders.extend(std::fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|it| it == "parquet") {
            std::fs::remove_file(path).unwrap();
        }
    }
    assert!(query(&client, sum).await.unwrap_err().starts_with("58030"));
    until_free(&cluster.nodes).await;
}

#[tokio::test]
async fn another_nodes_memory_bounds_its_part_and_large_values_cross_in_pieces() {
    let cluster = Cluster::new();
    let peer = lasting_address();
    let mut small = cluster.node(4, peer, cluster.peers, Some(&cluster.history)).with_flag("--query-memory=16MB");
    small.start();
    let client = spreading(&cluster.nodes[0]).await;
    text(&client, "CREATE TOPIC t (a int) WITH (partitions = 4, replicas = 4)").await;
    text(&client, "INSERT INTO t (_partition, a) SELECT g % 4, g FROM generate_series(1, 1600) g").await;
    until_in_sync(&client).await;

    let large = "SELECT repeat('x', 1500000 + a) FROM t WHERE a + 0 <= 4 ORDER BY a";
    let lengths = query(&client, large).await.unwrap().concat().iter().map(String::len).collect::<Vec<_>>();
    assert_eq!(lengths, [1_500_001, 1_500_002, 1_500_003, 1_500_004]);
    // A node's 400 rows are too much for one batch on the small one, so the query starts again with smaller ones.
    let wide = "SELECT sum(length(v)) FROM (SELECT repeat('x', 50000 + a % 2) AS v, a FROM t) w WHERE length(v) > a";
    assert_eq!(text(&client, wide).await, "80000800");
    let held = "SELECT count(v), max(n) FROM (SELECT v, count(*) OVER (PARTITION BY a % 64) AS n
                FROM (SELECT a, repeat('x', 50000 + a % 2) AS v FROM t) w) x";
    assert!(query(&client, held).await.unwrap_err().starts_with("53200"));
    assert!(figure(&small, "spread_scanned_rows_total") > 0);
    until_free(&[small]).await;
    assert_eq!(text(&client, &format!("SET spread_min_bytes = off; {held}")).await, "1600 25");
}

#[tokio::test]
async fn all_nodes_read_one_snapshot() {
    let cluster = Cluster::new();
    let (reader, writer, open) =
        (spreading(&cluster.nodes[0]).await, cluster.nodes[1].connect().await, spreading(&cluster.nodes[2]).await);
    text(&writer, "CREATE TOPIC moves (cents int) WITH (partitions = 6)").await;
    text(&writer, "CREATE TABLE balances (id int PRIMARY KEY, cents int) WITH (partitions = 6)").await;
    text(&writer, "INSERT INTO balances SELECT g, 0 FROM generate_series(1, 30) g").await;
    // Reading its own rows sends them to the log, undecided.
    text(&open, "BEGIN; INSERT INTO moves (_partition, cents) SELECT g, 1000 FROM generate_series(0, 5) g").await;
    assert_eq!(text(&open, "SELECT sum(cents) FROM moves").await, "6000");
    assert_eq!(scanned(&cluster), [0; 3]);

    let (is_done, commit) = (
        AtomicBool::new(false),
        "BEGIN; INSERT INTO moves (_partition, cents) SELECT g, 1 FROM generate_series(0, 5) g;
         UPDATE balances SET cents = cents - 1 WHERE id IN (1, 2, 3, 4, 5, 6); COMMIT",
    );
    let write = async {
        while !is_done.load(Ordering::Relaxed) {
            text(&writer, commit).await;
        }
    };
    let read = async {
        let both = "SELECT sum(cents), count(*) FROM (SELECT cents FROM moves UNION ALL SELECT cents FROM balances) b";
        let mut seen = std::collections::BTreeSet::new();
        while seen.len() < 15 {
            let answer = text(&reader, both).await;
            assert!(answer.starts_with("0 "), "{answer}");
            seen.insert(answer);
        }
        is_done.store(true, Ordering::Relaxed);
        let first = text(&reader, &format!("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {both}")).await;
        text(&open, "ROLLBACK").await;
        text(&open, commit).await;
        text(&open, "CHECKPOINT").await;
        assert_eq!(text(&reader, both).await, first);
        assert_ne!(text(&reader, &format!("COMMIT; {both}")).await, first);
    };
    tokio::join!(write, read);
    assert!(scanned(&cluster).iter().all(|rows| *rows > 0));
}

async fn numbers(cluster: &Cluster, rows: u32) -> Client {
    let client = spreading(&cluster.nodes[0]).await;
    text(&client, "CREATE TOPIC t (n int) WITH (partitions = 6, key = 'n')").await;
    text(&client, &format!("INSERT INTO t SELECT generate_series(1, {rows})")).await;
    until_in_sync(&client).await;
    client
}

#[tokio::test]
async fn a_query_that_is_given_up_is_freed_on_every_node() {
    let mut cluster = Cluster::new();
    let client = numbers(&cluster, 3000).await;
    // Its join holds memory on every node, and it gives rows for as long as they are read.
    let stalled = "BEGIN; DECLARE c CURSOR FOR SELECT a.n + b.n FROM t a, t b; FETCH 1 FROM c";
    let until_busy = async |nodes: &[Node]| {
        for node in nodes {
            until_figure(node, "query_memory_bytes", |bytes| bytes > 0).await;
        }
    };
    let endless = "SELECT count(*) FROM t a, t b, t c WHERE a.n + b.n + c.n > 0";
    let cancel = async {
        until_busy(&cluster.nodes[1..]).await;
        client.cancel_token().cancel_query(tokio_postgres::NoTls).await.unwrap();
    };
    let (cancelled, ()) = tokio::join!(query(&client, endless), cancel);
    assert_eq!(cancelled.unwrap_err(), "57014 canceling statement due to user request");
    until_free(&cluster.nodes).await;

    text(&client, "SET statement_timeout = '700ms'").await;
    assert_eq!(query(&client, endless).await.unwrap_err(), "57014 canceling statement due to statement timeout");
    until_free(&cluster.nodes).await;

    let leaving = spreading(&cluster.nodes[0]).await;
    text(&leaving, stalled).await;
    until_busy(&cluster.nodes[1..]).await;
    drop(leaving);
    until_free(&cluster.nodes).await;

    let orphaned = spreading(&cluster.nodes[0]).await;
    text(&orphaned, stalled).await;
    until_busy(&cluster.nodes[1..]).await;
    cluster.nodes[0].stop(Signal::KILL);
    until_free(&cluster.nodes[1..]).await;
}

#[tokio::test]
async fn a_node_that_dies_or_hangs_before_the_first_row_gives_a_retry_under_the_same_snapshot() {
    // With no signal, it is cut off.
    for signal in [Some(Signal::KILL), Some(Signal::STOP), None] {
        let cluster = Cluster::new();
        let (client, other) = (numbers(&cluster, 3000).await, cluster.nodes[1].connect().await);
        // The others' rows are wanted only after the sleep, and are too many to be sent ahead.
        let sql = "SELECT count(*), sum(n) FROM (SELECT pg_sleep(3)::text AS s) p,
                   (SELECT n + g AS n FROM (SELECT n, generate_series(1, 100) AS g FROM t) x) y WHERE s || n <> '' AND random() >= 0";
        let disturb = async {
            until_figure(&cluster.nodes[2], "spread_parts", |parts| parts == 1).await;
            text(&other, "INSERT INTO t VALUES (1000000)").await;
            match signal {
                Some(signal) => cluster.nodes[2].signal(signal),
                None => cluster.is_cut_off[2].store(true, Ordering::Relaxed),
            }
        };
        let (answer, ()) = tokio::join!(text(&client, sql), disturb);
        assert_eq!(answer, format!("300000 {}", 4_501_500 * 100 + 5050 * 3000));
        assert_eq!(figure(&cluster.nodes[0], "spread_retries_total"), 1, "{}", cluster.nodes[0].log());

        eventually(&client, "SELECT count(*) FROM sys.nodes WHERE alive", "2").await;
        assert!(text(&client, "EXPLAIN SELECT sum(n) FROM t").await.contains("tasks=2"));
        assert_eq!(text(&client, "SELECT sum(n) FROM t").await, "5501500");
        assert_eq!(figure(&cluster.nodes[0], "spread_retries_total"), 1);
        until_free(&cluster.nodes[..2]).await;
        if signal != Some(Signal::KILL) {
            cluster.nodes[2].signal(Signal::CONT);
            until_free(&cluster.nodes[2..]).await;
        }
    }
}

#[tokio::test]
async fn a_node_that_dies_after_the_first_row_gives_an_error_and_no_short_answer() {
    let mut cluster = Cluster::new();
    let client = numbers(&cluster, 3000).await;
    let rows = client.query_raw("SELECT a.n + b.n FROM t a, t b", [0; 0]).await.unwrap();
    let mut rows = std::pin::pin!(rows);
    rows.next().await.unwrap().unwrap();
    cluster.nodes[2].stop(Signal::KILL);
    let error = rows.try_for_each(|_| std::future::ready(Ok(()))).await.unwrap_err();
    let error = error.as_db_error().unwrap();
    assert_eq!((error.code().code(), error.message()), ("53000", "node 3 was lost while it ran a part of the query"));
    until_free(&cluster.nodes[..2]).await;
}
