//! Mutual TLS between nodes.

use rustix::process::Signal;

use super::*;
use crate::cli::refusal;
use crate::cluster::{eventually, lasting_address};
use crate::node::text;

/// Then a frame that is too large, so that a node which takes the greeting hangs up too.
const GREETING: &[u8] = b"MillPeer\0\x01\0\x01\xff\xff\xff\xff\0\0\0\0\0\0\0\0";

fn flags(ca: &Authority, own: &Issued) -> String {
    format!("--peer-tls-cert {} --peer-tls-key {} --peer-tls-ca {}", own.cert, own.key, ca.path)
}

fn stopped(flags: &str) -> Node {
    Node::stopped(&Vec::from_iter(flags.split(' ')))
}

#[tokio::test]
async fn a_cluster_replicates_and_fails_over_by_host_name() {
    let (ca, ports) = (Authority::new("nodes"), [(); 4].map(|()| lasting_address().port()));
    let controllers = format!("1=localhost:{},2=localhost:{},3=localhost:{}", ports[0], ports[1], ports[2]);
    let mut nodes = [1, 2, 3, 4].map(|id| {
        let (tls, port) = (flags(&ca, &ca.issue(&format!("node{id}"), &["localhost"])), ports[id - 1]);
        let addresses = format!("--peer-listen 127.0.0.1:{port} --peer-advertise localhost:{port}");
        stopped(&format!("--node-id {id} --controllers {controllers} --password horse {addresses} {tls}"))
    });
    nodes.iter_mut().for_each(Node::spawn);
    nodes.iter_mut().for_each(Node::wait_until_ready);
    let client = loop {
        match log_in(&nodes[3].address, "millrace", "horse").await {
            Err(error) if error.starts_with("57P03") => tokio::time::sleep(Duration::from_millis(100)).await,
            result => break result.unwrap(),
        }
    };
    eventually(&client, "SELECT count(*) FROM sys.nodes WHERE alive AND address LIKE 'localhost:%'", "4").await;
    text(&client, "CREATE TOPIC t (id int, a text) WITH (partitions = 4, key = 'id')").await;
    let insert = "INSERT INTO t SELECT g, repeat('x', 10000) FROM generate_series(1, 400) g";
    text(&client, insert).await;
    nodes[0].stop(Signal::KILL);
    text(&client, insert).await;
    assert_eq!(text(&client, "SELECT count(*), sum(length(a)) FROM t").await, "800 8000000");
    assert!(nodes.iter().all(|node| !node.log().contains("another password")));
}

#[test]
fn only_a_node_gets_a_greeting() {
    let (ca, stranger, port) = (Authority::new("nodes"), Authority::new("nodes"), lasting_address().to_string());
    let (clients, own) = (Authority::under(Some(&ca), "clients"), ca.issue("node", &["127.0.0.1"]));
    let mut node = stopped(&format!("--peer-listen {port} {}", flags(&ca, &own)));
    node.start();
    assert!(answer(ca.encrypt(dial(&port), Some(&own)), GREETING).starts_with("MillPeer"));
    let others =
        [stranger.issue("node", &["127.0.0.1"]), clients.issue("bi", &["127.0.0.1"]), ca.issue_to_client("bi")];
    for own in others.iter().map(Some).chain([None]) {
        assert_eq!(answer(ca.encrypt(dial(&port), own), GREETING), "");
    }
    assert!(!answer(dial(&port), GREETING).contains("MillPeer"));
    until_logged(&node, "refused a peer");
}

#[test]
fn a_web_page_gets_no_further_than_the_greeting_of_a_plain_port() {
    let port = lasting_address().to_string();
    let node = Node::new(&["--peer-listen", &port]);
    let request = [b"POST / HTTP/1.1\r\nContent-Length: 24\r\n\r\n", GREETING].concat();
    assert!(answer(dial(&port), &request).len() <= 12);
    until_logged(&node, "not a Millrace node");
}

#[test]
fn a_node_does_not_start_with_an_open_or_useless_peer_port() {
    let (ca, other) = (Authority::new("nodes"), Authority::new("other"));
    let own = ca.issue("node", &["127.0.0.1"]);
    let good = flags(&ca, &own);
    for (flags, expected) in [
        ("--peer-listen 0.0.0.0:0".into(), "over TLS"),
        ("--controllers 1=0.0.0.0:1".into(), "no node can be dialled"),
        ("--peer-advertise localhost".into(), "expected a host and a port"),
        (format!("--peer-tls-cert {} --peer-tls-key {}", own.cert, own.key), "needs --peer-tls-ca"),
        (format!("{good} --peer-listen 0.0.0.0:0"), "--peer-advertise"),
        (format!("{good} --peer-advertise localhost:1"), "lacks localhost"),
        (flags(&other, &own), "signed by --peer-tls-ca"),
        (format!("{good} --tls-cert {} --tls-key {} --tls-ca {}", own.cert, own.key, ca.path), "pass as a node"),
    ] {
        let line = refusal(&mut stopped(&flags).command());
        assert!(line.contains(expected), "{flags}: {line}");
    }
}

#[test]
fn only_a_literal_address_or_localhost_counts_as_loopback() {
    use millrace_engine::rpc::tcp::loopback;
    assert!(["127.0.0.2:1", "[::1]:1", "localhost:1"].iter().all(|address| loopback(address).is_some()));
    assert!(["0.0.0.0:1", "[::]:1", "node1:1", "localhost.test:1"].iter().all(|address| loopback(address).is_none()));
}
