//! Statements whose work is on other nodes, and nodes that must not get in.

use super::*;

async fn error(client: &Client, sql: &str) -> String {
    query(client, sql).await.unwrap_err()
}

#[tokio::test]
async fn any_node_answers_any_statement() {
    let mut cluster = Cluster::new();
    let mut broker = cluster.node(4, lasting_address(), cluster.peers, Some(&cluster.history));
    broker.start();
    let ([first, second, third], fourth) = (cluster.clients().await, broker.connect().await);
    let nodes = "SELECT node_id, zone, alive, is_controller FROM sys.nodes ORDER BY 1";
    assert_eq!(text(&first, nodes).await, "1 zone-1 t t, 2 zone-2 t t, 3 zone-0 t t, 4 zone-1 t f");

    // DDL on one node is in force on the next at once, and takes its turn with DDL there.
    text(&fourth, "CREATE TOPIC t (a int) WITH (partitions = 8, key = 'a'); INSERT INTO t VALUES (0), (-1)").await;
    text(&first, "INSERT INTO t SELECT g FROM generate_series(1, 1000) g").await;
    assert_eq!(text(&second, "SELECT replicas, min_in_sync FROM sys.topics").await, "3 2");
    tokio::join!(
        text(&first, "ALTER TOPIC t ADD b int"),
        text(&second, "ALTER TOPIC t ADD c int"),
        text(&fourth, "ALTER TOPIC t ADD d int")
    );
    assert_eq!(text(&third, "SELECT count(*), count(b), count(c), count(d), sum(a) FROM t").await, "1002 0 0 0 500499");
    assert!(error(&third, "ALTER TOPIC t ADD CHECK (a >= 0)").await.starts_with("23514"));
    text(&third, "BEGIN; INSERT INTO t VALUES (-2)").await;
    text(&second, "TRUNCATE t; ALTER TOPIC t ADD CHECK (a >= 0)").await;
    assert!(error(&third, "COMMIT").await.starts_with("40001"));
    assert!(error(&fourth, "INSERT INTO t VALUES (-3)").await.starts_with("23514"));
    assert!(error(&first, "CREATE TOPIC u (a int) WITH (replicas = 5)").await.starts_with("22023"));
    assert!(error(&first, "ALTER TOPIC t SET (replicas = 5)").await.starts_with("22023"));

    // An open transaction holds AT reads back until any node ends it.
    text(&first, "CREATE TOPIC one (a int) WITH (replicas = 1); BEGIN; INSERT INTO one VALUES (1) RETURNING _offset")
        .await;
    text(&first, "COMMIT").await;
    text(&first, "BEGIN; INSERT INTO one VALUES (-1) RETURNING _offset").await;
    text(&second, "INSERT INTO one VALUES (2)").await;
    assert_eq!(text(&third, "SELECT a FROM one AT EARLIEST").await, "1");
    let pid = text(&first, "SELECT pg_backend_pid()").await;
    assert_eq!(
        text(&fourth, "SELECT pid, holds_back, started_at <= now() FROM sys.transactions").await,
        format!("{pid} {{one/0}} t")
    );
    let waiting = text(&third, "SELECT a FROM one AT OFFSET 1 WAIT '30 s'");
    let (waited, ended) =
        tokio::join!(waiting, text(&fourth, "SELECT pg_terminate_backend(pid) FROM sys.transactions"));
    assert_eq!((&*waited, &*ended), ("2", "t"));
    assert!(query(&first, "SELECT 1").await.is_err());

    // Every node reads what another has converted.
    text(&second, "ALTER TOPIC one SET (local_retention = '0 s'); INSERT INTO t VALUES (5), (6), (7)").await;
    text(&third, "CHECKPOINT").await;
    for client in [&second, &third, &fourth] {
        assert_eq!(text(client, "SELECT format, rows FROM sys.segments WHERE topic = 'one'").await, "parquet 2");
        assert_eq!(
            text(client, "SELECT sum(a) FROM (SELECT a FROM one AT EARLIEST UNION ALL SELECT a FROM t) both_").await,
            "21"
        );
    }

    // A partition whose only replica is down is NULL in the views, and an error to those who need it.
    text(&second, "CREATE TOPIC spread (a int) WITH (partitions = 4, replicas = 1); SET unavailable_timeout = '500ms'")
        .await;
    cluster.nodes[0].stop(Signal::TERM);
    let lost = "SELECT count(leader), count(end_offset), count(*) FROM sys.partitions WHERE topic = 'spread'";
    assert_eq!(text(&third, lost).await, "3 3 4");
    assert!(
        error(&second, "INSERT INTO spread (_partition, a) VALUES (0, 0), (1, 1), (2, 2), (3, 3)")
            .await
            .starts_with("53000")
    );
    cluster.nodes[0].start();
    assert_eq!(text(&third, "SELECT count(*) FROM spread").await, "0");
}

#[tokio::test]
async fn a_node_that_does_not_belong_is_refused_and_harms_nothing() {
    let (cluster, elsewhere) = (Cluster::new(), TempDir::new().unwrap());
    let refusal = |node: &Node| {
        let output = node.command().output().unwrap();
        assert!(!output.status.success());
        String::from_utf8(output.stderr).unwrap().lines().last().unwrap().to_owned()
    };
    let outsider = |id, history| cluster.node(id, lasting_address(), cluster.peers, history);
    assert!(refusal(&outsider(2, Some(&cluster.history))).contains("node 2 is already running"));
    assert!(refusal(&outsider(4, Some(&elsewhere))).contains("every node must share"));
    assert!(refusal(&outsider(4, None)).contains("no --history"));
    let (mut alone, joiner) = (Node::new(&["--node-id", "4"]), outsider(4, Some(&cluster.history)));
    alone.stop(Signal::TERM);
    std::fs::rename(alone.data(), joiner.data()).unwrap();
    assert!(refusal(&joiner).contains("--controllers"));

    // Another protocol, another version, and a frame beyond the limit each end their connection.
    let greeting = b"MillPeer\0\x01\0\x01";
    let too_large = [&greeting[..], &[0xff; 12]].concat();
    for sent in [&b"GET / HT"[..], b"MillPeer\0\x07\0\x09", &too_large] {
        let (mut peer, mut answer) = (TcpStream::connect(cluster.peers[0]).unwrap(), Vec::new());
        peer.write_all(sent).unwrap();
        peer.read_to_end(&mut answer).unwrap();
        assert_eq!(answer[..12], *greeting);
    }
    assert_eq!(text(&cluster.nodes[0].connect().await, "SELECT count(*) FROM sys.nodes WHERE alive").await, "3");
}

#[tokio::test]
async fn a_cluster_with_no_history_store_says_so_and_keeps_its_logs() {
    let (peers, history) = ([(); 3].map(|()| lasting_address()), TempDir::new().unwrap());
    let mut cluster = Cluster { nodes: Vec::new(), is_cut_off: Default::default(), peers, history };
    cluster.nodes = (0..3).map(|index| cluster.node(index + 1, peers[index], peers, None)).collect();
    cluster.nodes.iter_mut().for_each(Node::spawn);
    cluster.nodes.iter_mut().for_each(Node::wait_until_ready);
    let [first, second, _] = cluster.clients().await;
    text(&first, "CREATE TOPIC t (a int) WITH (local_retention = '0 s'); INSERT INTO t VALUES (1), (2)").await;
    assert_eq!(text(&second, "CHECKPOINT; SELECT format, rows FROM sys.segments").await, "log 2");
    assert!(cluster.nodes[0].log().contains("no --history"));
}
