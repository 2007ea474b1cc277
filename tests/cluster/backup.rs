//! Restoring a cluster from its history store.

use super::*;
use crate::backup::{OFTEN, bank, succeed};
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
}
