//! Starting again from the bucket alone.

use object_store::ObjectStoreExt;
use rustix::process::Signal;

use super::*;
use crate::backup::{OFTEN, bank, succeed};
use crate::cli::refusal;
use crate::cluster::lasting_address;
use crate::node::{millrace, text};

impl Store {
    fn restore(&self, node: &Node) -> Command {
        let mut command = millrace();
        command.envs(self.variables()).args(["restore", "--history", &self.url(), "--data"]).arg(node.data());
        command
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the S3 server of tests/s3/run"]
async fn every_node_is_wiped_under_load_and_the_bucket_gives_one_cut() {
    let (store, peers) = (Store::new().await, [(); 3].map(|()| lasting_address()));
    let controllers = format!("--controllers=1={},2={},3={}", peers[0], peers[1], peers[2]);
    let mut nodes = [0, 1, 2].map(|index| {
        let (id, peer) = (format!("--node-id={}", index + 1), format!("--peer-listen={}", peers[index]));
        store.stopped_node(&[&id, &peer, &controllers, OFTEN])
    });
    let start = |nodes: &mut [Node]| {
        nodes.iter_mut().for_each(Node::spawn);
        nodes.iter_mut().for_each(Node::wait_until_ready);
    };
    start(&mut nodes);
    bank::open(&nodes[0]).await;
    let told = bank::work_until_killed(&mut nodes.each_mut()).await;

    for (id, node) in (1..).zip(&nodes) {
        std::fs::remove_dir_all(node.data()).unwrap();
        let report = succeed(store.restore(node).args([&format!("--node-id={id}"), &controllers]));
        assert!(report.starts_with(&format!("{}/millrace-backup/", store.url())), "{report}");
    }
    start(&mut nodes);
    bank::audit(&nodes[2], &told).await;
    text(&nodes[1].connect().await, "CHECKPOINT").await;
    nodes.iter_mut().for_each(|node| _ = node.stop(Signal::KILL));
    assert!(succeed(store.restore(&nodes[0]).arg("--check")).contains("Every checksum holds"));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the S3 server of tests/s3/run"]
async fn a_table_of_several_packs_comes_back_and_a_missing_object_is_named() {
    let store = Store::new().await;
    let mut old = store.node(&[]);
    let client = old.connect().await;
    text(&client, "CREATE TABLE t (n int PRIMARY KEY, noise bytea); CREATE TOPIC s (a int); INSERT INTO s VALUES (1)")
        .await;
    add_noise(&client, 0, 5000).await;
    text(&client, "CHECKPOINT").await;
    old.stop(Signal::KILL);
    assert!(refusal(&mut store.stopped_node(&[]).command()).contains("run `millrace restore`"));

    let (file, mut new) = (store.files().await.pop_first().unwrap(), store.stopped_node(&[]));
    store.objects.delete(&file[store.url().len() + 1..].into()).await.unwrap();
    assert!(refusal(&mut store.restore(&new)).contains(&format!("{file} is missing")));
    assert!(succeed(store.restore(&new).arg("--allow-loss")).contains("LOST: offsets 0 to 0 in partition 0 of \"s\""));
    new.start();
    check_noise(&new.connect().await, 5000).await;
    // It was killed, and would warn of that first.
    assert!(refusal(old.command().arg("--log-level=error")).contains("another cluster's history"));
}
