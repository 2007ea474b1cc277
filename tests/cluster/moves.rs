//! Growing and shrinking a cluster.

use super::*;

const MOVES: &str = "SELECT count(*) FROM sys.moves";

fn hosted(node: usize) -> String {
    format!("SELECT count(*) FROM sys.partitions WHERE topic = 't' AND {node} = ANY(replicas)")
}

fn logs_of(node: &Node) -> usize {
    std::fs::read_dir(node.data().join("logs")).unwrap().count()
}

impl Cluster {
    /// Node 4 is in node 1's zone.
    fn start_broker(&self, id: usize) -> Node {
        let mut broker = self.node(id, lasting_address(), self.peers, Some(&self.history));
        broker.start();
        broker
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_broker_takes_over_all_that_a_node_had_under_load_and_is_then_dropped() {
    let cluster = Cluster::new();
    let [admin, writer, member] = cluster.clients().await;
    let setup = "CREATE TOPIC t (n int) WITH (partitions = 8, local_retention = '0 s');
        CREATE TABLE seen (n int PRIMARY KEY) WITH (partitions = 2); CREATE SEQUENCE ids;
        CREATE CONSUMER GROUP g ON t; CREATE SINK copier FROM t AS INSERT INTO seen SELECT n FROM t";
    text(&admin, setup).await;
    text(&admin, "SET producer = 'p'").await;
    text(&admin, "INSERT INTO t (_partition, n) SEQUENCE 0 SELECT g % 8, g FROM generate_series(1, 1000) g").await;
    text(&admin, "RESET producer").await;
    let sequence = text(&admin, "SELECT next_sequence FROM sys.producers").await;
    text(&admin, "CHECKPOINT").await;
    text(&member, "BEGIN; DECLARE c CURSOR FOR SELECT n FROM t AT GROUP g; FETCH 10 FROM c; ACK c; COMMIT").await;
    let is_over = Arc::new(AtomicBool::new(false));
    let load = tokio::spawn({
        let is_over = is_over.clone();
        async move {
            let mut last = 1000;
            while !is_over.load(Ordering::Relaxed) {
                last += 1;
                text(&writer, &format!("INSERT INTO t (_partition, n) VALUES ({}, {last})", last % 8)).await;
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            last
        }
    });

    let mut broker = cluster.start_broker(4);
    text(&admin, "REBALANCE").await;
    eventually(&admin, MOVES, "0").await;
    assert_eq!([text(&admin, &hosted(1)).await, text(&admin, &hosted(4)).await], ["4", "4"]);
    let leaders = "SELECT count(*) FROM sys.partitions WHERE topic = 't' GROUP BY leader";
    eventually(&admin, leaders, "2 2 2 2").await;
    assert!(query(&admin, "DROP NODE 4").await.unwrap_err().starts_with("55000 cannot drop node 4 because it holds"));

    // A controller keeps its Raft log and the transaction log.
    text(&admin, "ALTER NODE 1 DRAIN").await;
    text(&admin, "CREATE TOPIC later (n int)").await;
    eventually(&admin, MOVES, "0").await;
    assert_eq!(text(&admin, "SELECT count(*) FROM sys.partitions WHERE 1 = ANY(replicas)").await, "0");
    assert_eq!(text(&admin, "SELECT node_id FROM sys.nodes WHERE draining").await, "1");
    let deadline = Instant::now() + Duration::from_secs(60);
    while logs_of(&cluster.nodes[0]) > 2 {
        assert!(Instant::now() < deadline, "node 1 keeps its files");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    assert_eq!(query(&admin, "DROP NODE 1").await.unwrap_err(), "55000 cannot drop node 1 because it is a controller");
    assert!(query(&admin, "ALTER NODE 4 DRAIN").await.unwrap_err().starts_with("55000 the cluster cannot do without"));

    text(&admin, "ALTER NODE 1 RESUME").await;
    text(&admin, "ALTER NODE 4 DRAIN").await;
    eventually(&admin, MOVES, "0").await;
    text(&admin, "DROP NODE 4").await;
    while !broker.log().contains("node 4 was dropped") {
        assert!(Instant::now() < deadline + Duration::from_secs(60), "node 4 runs on");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    broker.stop(Signal::KILL);
    let again = broker.command().output().unwrap();
    assert!(!again.status.success() && String::from_utf8_lossy(&again.stderr).contains("node 4 was dropped"));
    assert_eq!(text(&admin, "SELECT count(*) FROM sys.nodes").await, "3");

    is_over.store(true, Ordering::Relaxed);
    let last: i64 = load.await.unwrap();
    let whole = format!("{last} {}", last * (last + 1) / 2);
    assert_eq!(text(&admin, "SELECT count(*), sum(n) FROM t").await, whole);
    eventually(&admin, "SELECT count(*), sum(n) FROM seen", &whole).await;
    let lag = text(&admin, "SELECT sum(lag) FROM sys.consumer_lag WHERE group_name = 'g'").await;
    assert_eq!(lag, (last - 10).to_string());
    assert_eq!(text(&admin, "SELECT next_sequence FROM sys.producers").await, sequence);
}

#[tokio::test]
async fn a_slow_move_shows_its_progress_and_a_dead_broker_is_drained() {
    let cluster = Cluster::new();
    let [admin, other, _] = cluster.clients().await;
    text(&admin, "CREATE TOPIC t (pad text)").await;
    for _ in 0..20 {
        text(&admin, "INSERT INTO t VALUES (repeat('x', 50000))").await;
    }
    let mut broker = cluster.start_broker(4);
    text(&admin, "ALTER NODE 1 DRAIN WITH (rate = '1kB')").await;
    let progress = "SELECT topic, 1 = ANY(replicas), 4 = ANY(target), state, copied_bytes BETWEEN 1 AND 500000,
        total_bytes > 1000000, rate FROM sys.moves";
    eventually(&other, progress, "t t t copying t t 1024").await;
    text(&admin, "ALTER NODE 1 RESUME").await;
    assert_eq!([text(&other, MOVES).await, text(&other, &hosted(4)).await], ["0", "0"]);

    text(&admin, "ALTER TOPIC t SET (replicas = 4)").await;
    eventually(&other, "SELECT cardinality(in_sync), min_in_sync FROM sys.partitions, sys.topics", "4 3").await;
    text(&admin, "ALTER TOPIC t SET (replicas = 3)").await;
    text(&admin, "ALTER NODE 1 DRAIN").await;
    eventually(&other, MOVES, "0").await;
    assert_eq!(text(&other, &hosted(4)).await, "1");

    let session = broker.connect().await;
    text(&session, "CREATE TEMP TABLE scratch (a int)").await;
    broker.stop(Signal::KILL);
    text(&admin, "ALTER NODE 1 RESUME").await;
    text(&admin, "ALTER NODE 4 DRAIN").await;
    eventually(&other, MOVES, "0").await;
    text(&admin, "DROP NODE 4").await;
    eventually(&other, "SELECT count(*) FROM sys.topics", "1").await;
    text(&admin, "ALTER TOPIC t SET (replicas = 1)").await;
    eventually(&other, "SELECT cardinality(p.replicas), min_in_sync FROM sys.partitions p, sys.topics", "1 1").await;
    assert_eq!(text(&other, "SELECT count(*), sum(length(pad)) FROM t").await, "20 1000000");
}
