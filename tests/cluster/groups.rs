//! Members join, die and stall, and a sink runs, while nodes fail.

use tokio::time::sleep;

use super::faults::Load;
use super::*;
use crate::node::connect;

const PARTITIONS: usize = 6;

/// A row whose fate is unknown is sent again, so a number may be there twice.
async fn produce(addresses: Vec<String>, load: Arc<Load>) -> usize {
    let mut next = 0;
    for address in addresses.iter().cycle().take_while(|_| !load.is_over.load(Ordering::Relaxed)) {
        let sql = format!("INSERT INTO t SELECT g FROM generate_series({next}, {next} + 29) g");
        let attempt = async { query(&connect(address).await.ok()?, &sql).await.ok() };
        next += tokio::time::timeout(Duration::from_secs(1), attempt).await.ok().flatten().map_or(0, |_| 30);
        sleep(Duration::from_millis(20)).await;
    }
    next
}

/// Copies what it fetches, with no key that could absorb a repeat.
async fn consume(address: String, member: usize, load: Arc<Load>, is_drained: Arc<AtomicBool>) {
    let (name, mut batches) = (if member < 3 { format!("MEMBER 'm{member}'") } else { String::new() }, member * 17);
    while !is_drained.load(Ordering::Relaxed) {
        sleep(Duration::from_millis(50)).await;
        let Ok(client) = connect(&address).await else { continue };
        let join = format!(
            "SET unavailable_timeout = '4s'; DECLARE c CURSOR WITH HOLD FOR SELECT _partition, _offset FROM t AT GROUP g {name}"
        );
        let mut is_member = query(&client, &join).await.is_ok();
        while is_member && !client.is_closed() && !is_drained.load(Ordering::Relaxed) {
            let batch = async {
                let rows = query(&client, "BEGIN; FETCH 20 FROM c").await?;
                let values =
                    Vec::from_iter(rows.iter().map(|row| format!("INSERT INTO effects VALUES ({});", row.join(", "))));
                batches += usize::from(!rows.is_empty());
                for (step, sql) in [values.concat().as_str(), "ACK c", "COMMIT"].into_iter().enumerate() {
                    match (batches % 97 == 30 * step, batches % 61 == 20 * step) {
                        _ if rows.is_empty() => {}
                        (true, _) => sleep(Duration::from_millis(2500)).await,
                        (_, true) => return Ok(None),
                        _ => {}
                    }
                    query(&client, sql).await?;
                }
                Ok::<_, String>(Some(rows.len()))
            };
            match batch.await {
                Ok(Some(rows)) => _ = load.acknowledged[member % 3].fetch_add(rows, Ordering::Relaxed),
                Ok(None) => is_member = false,
                Err(error) => {
                    let passing = ["40001", "53000", "08007", "57P01", "connection", "error communicating"];
                    assert!(passing.iter().any(|start| error.starts_with(start)), "member {member}: {error}");
                    drop(query(&client, "ROLLBACK").await);
                }
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn every_row_takes_effect_once_while_members_and_nodes_fail() {
    let (mut cluster, load, is_drained) = (Cluster::new(), Arc::new(Load::default()), Arc::new(AtomicBool::new(false)));
    let setup = format!(
        "CREATE TOPIC t (n int) WITH (partitions = {PARTITIONS}, key = 'n', segment_bytes = '16kB', local_retention = '0 s', replica_lag = '2 s');
         CREATE TOPIC effects (p int, o bigint) WITH (replica_lag = '2 s');
         CREATE TABLE totals (id int PRIMARY KEY, n bigint) WITH (replica_lag = '2 s'); INSERT INTO totals VALUES (0, 0), (1, 0);
         CREATE CONSUMER GROUP g ON t WITH (max_poll_interval = '2 s', session_timeout = '2 s');
         CREATE SINK s FROM t WITH (dedup_key = 'n') AS UPDATE totals SET n = totals.n + 1 FROM t WHERE id = t.n % 2"
    );
    text(&cluster.nodes[0].connect().await, &setup).await;
    let addresses: Vec<String> = cluster.nodes.iter().map(|node| node.address.clone()).collect();
    let member =
        |member: usize| tokio::spawn(consume(addresses[member % 3].clone(), member, load.clone(), is_drained.clone()));
    let members = Vec::from_iter((0..5).map(member));
    let producer = tokio::spawn(produce(addresses, load.clone()));
    cluster
        .fail_in_turn(&load, [("kill", 0), ("pause", 1), ("cut off", 2), ("kill", 1), ("stop", 2), ("wipe", 0)])
        .await;
    assert!(producer.await.unwrap() > 0);

    let client = cluster.nodes[0].connect().await;
    let applied = "SELECT (SELECT sum(n) FROM totals) = (SELECT count(DISTINCT n) FROM t), bool_and(coalesce(lag, 1) = 0) FROM sys.consumer_lag";
    eventually(&client, applied, "t t").await;
    is_drained.store(true, Ordering::Relaxed);
    futures::future::try_join_all(members).await.unwrap();
    // Two owners at once would have put a partition's effects out of order.
    let effects = text(&client, "SELECT p, o FROM effects ORDER BY p, _offset").await;
    assert!(effects == text(&client, "SELECT _partition, _offset FROM t ORDER BY 1, 2").await);
}
