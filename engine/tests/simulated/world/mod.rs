//! Machines that run the engine, and what can befall them.

mod executor;
mod network;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

pub use executor::{Executor, Process};
use millrace_engine::controller::{Metadata, Partition};
use millrace_engine::disk::{Disk, SimDisk};
use millrace_engine::{Engine, Error, LogId, MILLISECOND, Micros, NodeId, Options, Result, Runtime, SECOND};
pub use network::Weather;
use network::{Port, Wires};
use parking_lot::Mutex;

pub fn directory() -> &'static Path {
    Path::new("/data")
}

#[derive(Clone)]
pub struct Running {
    pub engine: Arc<Engine>,
    pub process: Arc<Process>,
}

#[derive(Default)]
struct Machine {
    disk: SimDisk,
    running: Option<Running>,
    /// What it is given at its next start, if not the founders.
    controllers: Option<Vec<NodeId>>,
}

pub struct World {
    pub executor: Arc<Executor>,
    pub wires: Arc<Wires>,
    pub controllers: NodeId,
    machines: Mutex<BTreeMap<NodeId, Machine>>,
}

/// Runs a test among machines of which the first `controllers` are controllers.
pub fn simulate<T>(seed: u64, controllers: NodeId, test: impl AsyncFnOnce(Arc<World>) -> T) -> T {
    let executor = Executor::new(seed);
    let world = Arc::new(World {
        wires: Wires::new(&executor),
        executor: executor.clone(),
        controllers,
        machines: Mutex::default(),
    });
    let output = executor.run(test(world.clone()));
    world.wires.listening.lock().clear();
    output
}

fn address(node: NodeId) -> String {
    format!("node-{node}")
}

impl World {
    pub fn options(&self, node: NodeId, disk: &SimDisk, process: &Arc<Process>) -> Options {
        let given = self.machines.lock().get(&node).and_then(|machine| machine.controllers.clone());
        let controllers = given.unwrap_or_else(|| (1..=self.controllers).collect());
        Options {
            disk: Arc::new(disk.clone()),
            network: Arc::new(Port(self.wires.clone(), node)),
            runtime: process.clone(),
            directory: directory().into(),
            node_id: node,
            address: address(node),
            zone: Some(format!("zone-{}", node % 3)),
            controllers: controllers.into_iter().map(|id| (id, address(id))).collect(),
            entries_per_snapshot: 16,
        }
    }

    pub fn give_controllers(&self, node: NodeId, controllers: &[NodeId]) {
        self.machines.lock().entry(node).or_default().controllers = Some(controllers.to_vec());
    }

    pub async fn sleep(&self, length: Micros) {
        self.executor.sleep(length).await;
    }

    /// Panics if that takes more than a minute.
    pub async fn until(&self, what: &str, holds: impl AsyncFnMut() -> bool) {
        self.until_within(60 * SECOND, what, holds).await
    }

    async fn until_within(&self, limit: Micros, what: &str, mut holds: impl AsyncFnMut() -> bool) {
        let deadline = self.executor.now() + limit;
        while !holds().await {
            assert!(self.executor.now() < deadline, "{what} did not happen: {:?}", self.metadata());
            self.sleep(20 * MILLISECOND).await;
        }
    }

    pub fn nodes(&self) -> Vec<NodeId> {
        self.machines.lock().keys().copied().collect()
    }

    pub fn disk(&self, node: NodeId) -> SimDisk {
        self.machines.lock().entry(node).or_default().disk.clone()
    }

    pub fn replace_disk(&self, node: NodeId, disk: SimDisk) {
        self.kill(node);
        self.machines.lock().entry(node).or_default().disk = disk;
    }

    pub fn running(&self, node: NodeId) -> Option<Running> {
        self.machines.lock().get(&node)?.running.clone()
    }

    pub fn engine(&self, node: NodeId) -> Arc<Engine> {
        self.running(node).unwrap().engine
    }

    /// Recovers the node's directory, and has it listen.
    pub fn open(&self, node: NodeId) -> Result<Running> {
        self.kill(node);
        let process = self.executor.process();
        let running = Running { engine: Engine::open(self.options(node, &self.disk(node), &process))?, process };
        self.wires.listening.lock().insert(address(node), running.engine.clone());
        self.machines.lock().entry(node).or_default().running = Some(running.clone());
        Ok(running)
    }

    /// Opens the node, which joins when it can.
    pub fn launch(&self, node: NodeId) -> Result<Running> {
        let (running, disk) = (self.open(node)?, self.disk(node));
        let engine = running.engine.clone();
        running.process.spawn(Box::pin(async move {
            let error = match join(&engine).await {
                Ok(()) => engine.given_up().await,
                Err(error) => error,
            };
            let is_stopping = matches!(error, Error::Unavailable(_) | Error::OutcomeUnknown(_));
            let is_dropped = engine.metadata().dropped.contains(&node) || error.to_string().contains("was dropped");
            assert!(is_stopping || is_dropped || !disk.has_power(), "node {node} gave up: {error}");
        }));
        Ok(running)
    }

    pub async fn start(&self, nodes: &[NodeId]) {
        nodes.iter().for_each(|node| drop(self.launch(*node).unwrap()));
        self.until("joining", async || nodes.iter().all(|node| self.engine(*node).is_informed())).await;
    }

    /// As `kill -9`: what it wrote stays in the machine's cache.
    pub fn kill(&self, node: NodeId) {
        let running = self.machines.lock().entry(node).or_default().running.take();
        self.wires.listening.lock().remove(&address(node));
        running.into_iter().for_each(|running| running.process.kill());
    }

    pub fn scrap(&self, node: NodeId) {
        self.kill(node);
        self.machines.lock().remove(&node);
    }

    pub fn cut_power(&self, node: NodeId) {
        let seed = if self.executor.chance(0.4) { 0 } else { self.executor.random() };
        self.replace_disk(node, self.disk(node).reboot(seed));
    }

    /// As SIGTERM.
    pub async fn stop(&self, node: NodeId) -> Result<()> {
        let engine = self.engine(node);
        engine.hand_over().await;
        engine.leave().await;
        let closed = engine.close().await;
        self.kill(node);
        closed
    }

    /// Cuts every link between `side` and the rest, both ways.
    pub fn isolate(&self, side: &[NodeId]) {
        for other in self.nodes().into_iter().filter(|node| !side.contains(node)) {
            self.wires.cuts.lock().extend(side.iter().flat_map(|node| [(*node, other), (other, *node)]));
        }
    }

    pub fn heal(&self) {
        self.wires.cuts.lock().clear();
    }

    /// The newest that any running node has.
    pub fn metadata(&self) -> Arc<Metadata> {
        let known = self.nodes().into_iter().filter_map(|node| Some(self.running(node)?.engine.metadata()));
        known.max_by_key(|metadata| metadata.version).unwrap_or_default()
    }

    pub fn partition(&self, log: LogId) -> Partition {
        self.metadata().partition(log).unwrap().clone()
    }

    /// Whether every node has joined, every replica is in sync and in place, and the controllers are too, with Raft logs.
    pub fn is_whole(&self) -> bool {
        let (metadata, raft) = (self.metadata(), directory().join(format!("logs/{}", LogId::RAFT)));
        let mut partitions = metadata.placements.values().flat_map(|placement| &placement.partitions);
        let has_log = |node: &NodeId| self.disk(*node).list(&raft).is_ok_and(|files| !files.is_empty());
        self.nodes().into_iter().all(|node| self.running(node).is_some_and(|running| running.engine.is_informed()))
            && metadata.cluster.as_ref().is_some_and(|it| it.transition.is_none() && it.controllers.iter().all(has_log))
            && metadata.moves().next().is_none()
            && partitions.all(|partition| partition.replicas.iter().all(|node| partition.is_trusted(*node)))
    }

    /// It allows a minute, and what a node takes to copy a run's few megabytes at the rate of the moves.
    pub async fn until_whole(&self) {
        let copying = 4_000_000 * SECOND / self.metadata().move_rate() as Micros;
        self.until_within(60 * SECOND + copying, "every replica being in sync", async || self.is_whole()).await;
    }
}

pub async fn join(engine: &Arc<Engine>) -> Result<()> {
    engine.meet().await?;
    engine.join(true).await
}
