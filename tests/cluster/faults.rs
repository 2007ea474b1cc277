//! Clients write and read through every node while nodes are killed, paused, cut off, restarted and wiped.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicUsize;

use tokio::time::sleep;

use super::*;
use crate::node::connect;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Stored,
    NotStored,
    Unknown,
}

#[derive(Default)]
pub struct Load {
    pub is_over: AtomicBool,
    pub acknowledged: [AtomicUsize; 3],
}

/// An odd number is a commit of a row to each of three partitions.
pub fn rows_of(number: usize) -> usize {
    if number % 2 == 1 { 3 } else { 1 }
}

pub async fn write(address: String, writer: usize, load: Arc<Load>) -> Vec<Fate> {
    let mut fates = Vec::new();
    while !load.is_over.load(Ordering::Relaxed) {
        let Ok(client) = connect(&address).await else {
            sleep(Duration::from_millis(50)).await;
            continue;
        };
        drop(query(&client, "SET unavailable_timeout = '4s'").await);
        while !client.is_closed() && !load.is_over.load(Ordering::Relaxed) {
            let number = fates.len();
            let row = |part| format!("({}, {writer}, {number}, repeat('x', 200))", (number / 2 + part) % 3);
            let rows = (0..rows_of(number)).map(row).collect::<Vec<_>>().join(", ");
            fates.push(
                match query(&client, &format!("INSERT INTO t (_partition, writer, n, pad) VALUES {rows}")).await {
                    Ok(_) => Fate::Stored,
                    Err(error) if ["53000", "40001", "57P01"].contains(&&error[..5]) => Fate::NotStored,
                    Err(error)
                        if error.starts_with("08007")
                            || error.starts_with("connection")
                            || error.starts_with("error communicating") =>
                    {
                        Fate::Unknown
                    }
                    Err(error) => panic!("writer {writer}: {error}"),
                },
            );
            load.acknowledged[writer % 3].fetch_add(usize::from(fates[number] == Fate::Stored), Ordering::Relaxed);
            sleep(Duration::from_millis(5)).await;
        }
    }
    fates
}

/// Returns how many reads it checked.
async fn read(addresses: Vec<String>, load: Arc<Load>) -> usize {
    let (mut checked, mut most) = (0, 0);
    for address in addresses.iter().cycle().take_while(|_| !load.is_over.load(Ordering::Relaxed)) {
        let sql = "SELECT coalesce(sum(rows), 0), count(*) FILTER (WHERE rows <> 1 + n % 2 * 2) \
            FROM (SELECT n, count(*) AS rows FROM t GROUP BY writer, n) commits";
        let attempt = async {
            query(&connect(address).await.ok()?, sql).await.map_or_else(
                |error| {
                    assert!(!error.starts_with("XX") && !error.starts_with("58"), "{error}");
                    None
                },
                Some,
            )
        };
        if let Ok(Some(rows)) = tokio::time::timeout(Duration::from_secs(3), attempt).await {
            let total: usize = rows[0][0].parse().unwrap();
            assert!(total >= most && rows[0][1] == "0", "{rows:?} after {most} rows");
            (checked, most) = (checked + 1, total);
        }
        sleep(Duration::from_millis(100)).await;
    }
    checked
}

impl Load {
    /// Waits until writes through these nodes have gone on.
    pub async fn goes_on(&self, nodes: impl Iterator<Item = usize>) {
        let deadline = Instant::now() + Duration::from_secs(60);
        for (node, before) in
            nodes.map(|node| (node, self.acknowledged[node].load(Ordering::Relaxed))).collect::<Vec<_>>()
        {
            while self.acknowledged[node].load(Ordering::Relaxed) < before + 40 {
                assert!(Instant::now() < deadline, "writes through node {} have stopped", node + 1);
                sleep(Duration::from_millis(20)).await;
            }
        }
    }
}

impl Cluster {
    /// Each fault lasts until the load has gone on without that node. Then it ends the load.
    pub async fn fail_in_turn(&mut self, load: &Load, faults: impl IntoIterator<Item = (&str, usize)>) {
        for (fault, index) in faults {
            until_in_sync(&self.nodes[index].connect().await).await;
            load.goes_on(0..3).await;
            let node = &mut self.nodes[index];
            match fault {
                "pause" => node.signal(Signal::STOP),
                "cut off" => self.is_cut_off[index].store(true, Ordering::Relaxed),
                "stop" => assert!(node.stop(Signal::TERM).success(), "{}", node.log()),
                _ => drop(node.stop(Signal::KILL)),
            }
            load.goes_on((0..3).filter(|other| *other != index)).await;
            if fault == "wipe" {
                std::fs::remove_dir_all(node.data()).unwrap();
            }
            match fault {
                "pause" => node.signal(Signal::CONT),
                "cut off" => self.is_cut_off[index].store(false, Ordering::Relaxed),
                _ => node.start(),
            }
        }
        load.goes_on(0..3).await;
        load.is_over.store(true, Ordering::Relaxed);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn every_node_in_turn_fails_under_load_and_the_history_holds() {
    let (mut cluster, load) = (Cluster::new(), Arc::new(Load::default()));
    let options = "partitions = 3, segment_bytes = '16kB', local_retention = '0 s', replica_lag = '2 s'";
    text(&cluster.nodes[0].connect().await, &format!("CREATE TOPIC t (writer int, n int, pad text) WITH ({options})"))
        .await;
    let addresses: Vec<String> = cluster.nodes.iter().map(|node| node.address.clone()).collect();
    let writers: Vec<_> =
        (0..6).map(|writer| tokio::spawn(write(addresses[writer % 3].clone(), writer, load.clone()))).collect();
    let reader = tokio::spawn(read(addresses, load.clone()));

    let faults = ["kill", "pause", "cut off"].into_iter().flat_map(|fault| [(fault, 0), (fault, 1), (fault, 2)]);
    cluster.fail_in_turn(&load, faults.chain([("stop", 0), ("wipe", 1), ("stop", 2)])).await;
    let fates: Vec<Vec<Fate>> = futures::future::try_join_all(writers).await.unwrap();
    assert!(reader.await.unwrap() > 10);

    let clients = cluster.clients().await;
    eventually(&clients[0], "SELECT (SELECT count(*) FROM t) = (SELECT count(*) FROM t AT EARLIEST)", "t").await;
    until_in_sync(&clients[0]).await;
    text(&clients[1], "CHECKPOINT").await;
    let sql = "SELECT _partition, writer, n, _offset FROM t ORDER BY _partition, _offset";
    let rows = query(&clients[0], sql).await.unwrap();
    assert!(query(&clients[1], sql).await.unwrap() == rows && query(&clients[2], sql).await.unwrap() == rows);
    let (mut last, mut counts) = (BTreeMap::new(), BTreeMap::<_, usize>::new());
    for row in &rows {
        let [partition, writer, number] = [0, 1, 2].map(|column| row[column].parse::<usize>().unwrap());
        *counts.entry((writer, number)).or_default() += 1;
        if fates[writer][number] == Fate::Stored {
            assert!(last.insert((partition, writer), number) < Some(number), "{row:?} is out of order");
        }
    }
    for (writer, number, fate) in (0..)
        .zip(&fates)
        .flat_map(|(writer, fates)| (0..).zip(fates).map(move |(number, fate)| (writer, number, *fate)))
    {
        let count = counts.get(&(writer, number)).copied().unwrap_or(0);
        let is_right = count == rows_of(number) && fate != Fate::NotStored || count == 0 && fate != Fate::Stored;
        assert!(is_right, "write {number} of writer {writer} is {fate:?}, and has {count} rows");
    }

    // Each row is in one Parquet file, and the store holds no other.
    let stored = "SELECT sum(rows) FROM sys.segments WHERE format = 'parquet'";
    eventually(&clients[2], &format!("CHECKPOINT; {stored}"), &rows.len().to_string()).await;
    let listed =
        query(&clients[0], "SELECT location FROM sys.segments WHERE format = 'parquet'").await.unwrap().concat();
    let folders = std::fs::read_dir(cluster.history.path())
        .unwrap()
        .flatten()
        .filter(|folder| !folder.file_name().to_string_lossy().starts_with("millrace-"));
    let files = folders.flat_map(|folder| std::fs::read_dir(folder.path()).unwrap().flatten());
    assert_eq!(
        files.map(|file| file.path().display().to_string()).collect::<BTreeSet<_>>(),
        listed.into_iter().collect()
    );
}
