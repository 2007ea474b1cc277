//! Clusters of real processes. Each node reaches each other one through a relay of its own, which a test can stall.

mod access;
mod backup;
mod controllers;
mod faults;
mod groups;
mod history;
mod monitoring;
mod moves;
mod objects;
mod spread;
mod statements;
mod tables;
mod zones;

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustix::process::Signal;
use tempfile::TempDir;
use tokio_postgres::Client;

use crate::node::{Node, query, text};

pub struct Cluster {
    /// Node 1 comes first.
    pub nodes: Vec<Node>,
    is_cut_off: [Arc<AtomicBool>; 3],
    peers: [SocketAddr; 3],
    history: TempDir,
}

/// Below the ports that the system hands out, so that nothing takes it while its node is down.
pub fn lasting_address() -> SocketAddr {
    static NEXT: std::sync::atomic::AtomicU16 = std::sync::atomic::AtomicU16::new(0);
    let port = || 10_000 + (std::process::id() % 100) as u16 * 200 + NEXT.fetch_add(1, Ordering::Relaxed);
    std::iter::repeat_with(|| TcpListener::bind(("127.0.0.1", port()))).flatten().next().unwrap().local_addr().unwrap()
}

fn relay(to: SocketAddr, stalls: [Arc<AtomicBool>; 2]) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let pump = move |mut from: TcpStream, mut to: TcpStream| {
        let (stalls, mut buffer) = (stalls.clone(), vec![0; 1 << 16]);
        to.set_nodelay(true).unwrap();
        std::thread::spawn(move || {
            while let Ok(bytes @ 1..) = from.read(&mut buffer) {
                while stalls.iter().any(|stall| stall.load(Ordering::Relaxed)) {
                    std::thread::sleep(Duration::from_millis(10));
                }
                if to.write_all(&buffer[..bytes]).is_err() {
                    break;
                }
            }
            drop(to.shutdown(Shutdown::Both));
        });
    };
    std::thread::spawn(move || {
        for (caller, callee) in
            listener.incoming().flatten().filter_map(|caller| Some((caller, TcpStream::connect(to).ok()?)))
        {
            pump(caller.try_clone().unwrap(), callee.try_clone().unwrap());
            pump(callee, caller);
        }
    });
    address
}

impl Cluster {
    pub fn new() -> Self {
        let (is_cut_off, peers) = (Default::default(), [(); 3].map(|()| lasting_address()));
        let mut cluster = Self { nodes: Vec::new(), is_cut_off, peers, history: TempDir::new().unwrap() };
        for index in 0..3 {
            let through = |other: usize| relay(peers[other], [index, other].map(|end| cluster.is_cut_off[end].clone()));
            let node = cluster.node(index + 1, peers[index], [0, 1, 2].map(through), Some(&cluster.history));
            cluster.nodes.push(node);
        }
        cluster.nodes.iter_mut().for_each(Node::spawn);
        cluster.nodes.iter_mut().for_each(Node::wait_until_ready);
        cluster
    }

    fn node(&self, id: usize, address: SocketAddr, controllers: [SocketAddr; 3], history: Option<&TempDir>) -> Node {
        let [first, second, third] = controllers;
        let flags = format!(
            "--node-id {id} --zone zone-{} --listen {} --peer-listen {address} --controllers 1={first},2={second},3={third}",
            id % 3,
            lasting_address()
        );
        let history = history.map(|history| format!("--history=file://{}", history.path().display()));
        Node::stopped(&Vec::from_iter(flags.split(' ').chain(history.as_deref())))
    }

    async fn clients(&self) -> [Client; 3] {
        [self.nodes[0].connect().await, self.nodes[1].connect().await, self.nodes[2].connect().await]
    }
}

/// Asks until the answer is as expected, for a minute at most.
pub async fn eventually(client: &Client, sql: &str, expected: &str) {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        let answer = query(client, sql).await.map(|rows| rows.concat().join(" "));
        if answer.as_deref() == Ok(expected) {
            return;
        }
        assert!(Instant::now() < deadline, "{sql}: got {answer:?}, not {expected}");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

async fn until_in_sync(client: &Client) {
    eventually(client, "SELECT bool_and(cardinality(in_sync) = cardinality(replicas)) FROM sys.partitions", "t").await;
}
