//! Restoring a cluster from its history store.

use super::controllers::until_voting;
use super::*;
use crate::backup::{OFTEN, bank, succeed};
use crate::monitoring::{Scrape, until};
use crate::node::millrace;

impl Cluster {
    fn history_flag(&self) -> String {
        format!("--history=file://{}", self.history.path().display())
    }

    fn restore(&self, index: usize) {
        let [first, second, third] = self.peers;
        let flags = format!("restore --node-id {} --controllers 1={first},2={second},3={third}", index + 1);
        succeed(millrace().args(flags.split(' ')).arg(self.history_flag()).arg("--data").arg(self.nodes[index].data()));
    }

    /// The nodes must have stopped. Those that are not restored start empty.
    fn wipe_and_start(&mut self, restored: &[usize]) {
        self.nodes.iter().for_each(|node| std::fs::remove_dir_all(node.data()).unwrap());
        restored.iter().for_each(|index| self.restore(*index));
        self.start_with_backups();
    }

    fn start_with_backups(&mut self) {
        for node in &mut self.nodes {
            node.variables = vec![("MILLRACE_BACKUP_INTERVAL".into(), "50ms".into())];
            node.spawn();
        }
        self.nodes.iter_mut().for_each(Node::wait_until_ready);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_node_is_wiped_under_load_and_the_store_gives_one_cut_to_three_nodes_or_to_one() {
    let mut cluster = Cluster::new();
    cluster.nodes.iter_mut().for_each(|node| _ = node.stop(Signal::TERM));
    cluster.start_with_backups();
    bank::open(&cluster.nodes[0]).await;
    let told = bank::work_until_killed(&mut Vec::from_iter(&mut cluster.nodes)).await;
    cluster.wipe_and_start(&[0, 1, 2]);
    until_in_sync(&cluster.nodes[0].connect().await).await;
    bank::audit(&cluster.nodes[1], &told).await;

    // A node that is left out has to copy what the others were restored with, and then serves it.
    let told = bank::work_until_killed(&mut Vec::from_iter(&mut cluster.nodes)).await;
    cluster.wipe_and_start(&[0, 1]);
    until_in_sync(&cluster.nodes[0].connect().await).await;
    bank::audit(&cluster.nodes[2], &told).await;

    cluster.nodes.iter_mut().for_each(|node| _ = node.stop(Signal::KILL));
    let mut alone = Node::stopped(&[&cluster.history_flag(), OFTEN]);
    let report = succeed(millrace().args(["restore", &cluster.history_flag(), "--data"]).arg(alone.data()));
    assert!(report.contains("had more replicas, and now have 1: 4"), "{report}");
    alone.start();
    bank::audit(&alone, &told).await;
}

#[tokio::test]
async fn what_a_checkpoint_has_returned_on_any_node_is_restored_and_a_lone_replica_is_never_made_up() {
    let mut cluster = Cluster::new();
    let clients = cluster.clients().await;
    let schema = "CREATE TABLE t (id int PRIMARY KEY); CREATE TOPIC lone (a int) WITH (partitions = 3, replicas = 1)";
    text(&clients[0], schema).await;
    for (id, client) in clients.iter().enumerate() {
        text(client, &format!("INSERT INTO t VALUES ({id}); INSERT INTO lone (_partition, a) VALUES ({id}, 1)")).await;
        text(client, "CHECKPOINT").await;
    }
    cluster.nodes.iter_mut().for_each(|node| _ = node.stop(Signal::KILL));
    cluster.wipe_and_start(&[0, 1, 2]);
    eventually(&cluster.nodes[2].connect().await, "SELECT count(*), (SELECT sum(a) FROM lone) FROM t", "3 3").await;

    cluster.nodes.iter_mut().for_each(|node| _ = node.stop(Signal::KILL));
    cluster.wipe_and_start(&[0, 2]);
    let client = cluster.nodes[1].connect().await;
    eventually(&client, "SELECT count(*) FROM t", "3").await;
    eventually(&client, "SELECT count(*) FROM sys.nodes WHERE alive", "3").await;
    assert_eq!(text(&client, "SELECT replicas FROM sys.partitions WHERE leader IS NULL").await, "{2}");

    // No backup can be taken without that partition, and the cluster says so.
    let says_so = |node: &Node| {
        Scrape::of(node).get("backup_age_seconds") == Some(f64::INFINITY)
            && node.log().lines().any(|line| line.contains("could not take a backup") && line.contains("lone"))
    };
    until(|| cluster.nodes.iter().any(says_so));
}

#[tokio::test(flavor = "multi_thread")]
async fn backups_go_on_through_moves_and_a_change_of_controllers_and_a_restored_cluster_grows() {
    const MOVES: &str = "SELECT count(*) FROM sys.moves";
    let mut cluster = Cluster::new();
    cluster.nodes.iter_mut().for_each(|node| _ = node.stop(Signal::TERM));
    cluster.start_with_backups();
    bank::open(&cluster.nodes[0]).await;
    let new_broker = |cluster: &Cluster| {
        let mut broker = cluster.node(4, lasting_address(), cluster.peers, Some(&cluster.history)).with_flag(OFTEN);
        broker.start();
        broker
    };
    let (mut broker, admin) = (new_broker(&cluster), cluster.nodes[1].connect().await);
    let replace_the_first = async {
        text(&admin, "ALTER NODE 4 SET (controller = true)").await;
        until_voting(&admin, &[1, 2, 3, 4]).await;
        text(&admin, "ALTER NODE 1 SET (controller = false)").await;
        text(&admin, "ALTER NODE 1 DRAIN").await;
        text(&admin, "CHECKPOINT").await;
        until_voting(&admin, &[2, 3, 4]).await;
        eventually(&admin, MOVES, "0").await;
        text(&admin, "DROP NODE 1").await;
    };
    let mut staying = Vec::from_iter(cluster.nodes[1..].iter_mut().chain([&mut broker]));
    let told = bank::work_through(&mut staying, replace_the_first).await;
    cluster.nodes[0].stop(Signal::KILL);
    cluster.wipe_and_start(&[0, 1, 2]);

    // Restored logs move as any others do.
    let (mut broker, admin) = (new_broker(&cluster), cluster.nodes[1].connect().await);
    text(&admin, "ALTER NODE 1 DRAIN").await;
    eventually(&admin, MOVES, "0").await;
    bank::audit(&broker, &told).await;

    // The last backup is of a table that is on its way to more replicas than the next cluster has nodes.
    let begin_a_slow_move = async {
        text(&admin, "ALTER NODE 1 RESUME").await;
        text(&admin, "REBALANCE WITH (rate = '1kB')").await;
        text(&admin, "ALTER TABLE accounts SET (replicas = 4)").await;
    };
    let mut all = Vec::from_iter(cluster.nodes.iter_mut().chain([&mut broker]));
    let told = bank::work_through(&mut all, begin_a_slow_move).await;
    cluster.wipe_and_start(&[0, 1, 2]);
    let client = cluster.nodes[0].connect().await;
    until_in_sync(&client).await;
    assert_eq!(text(&client, "SELECT replicas, min_in_sync FROM sys.topics WHERE name = 'accounts'").await, "3 2");
    assert_eq!(text(&client, &format!("SELECT count(*), ({MOVES}) FROM sys.nodes")).await, "3 0");
    bank::audit(&cluster.nodes[0], &told).await;
}
