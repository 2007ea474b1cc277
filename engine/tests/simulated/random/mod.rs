//! Clients on every node write and read while faults strike at random. Every read is checked as it returns. Then the
//! faults stop, and the cluster must go on, settle everything, and end with identical replicas.
//!
//! `SEEDS=FIRST..END` chooses other seeds, and `TRACE=1` prints what happens.

mod bank;
mod clients;
mod controllers;
mod faults;
mod history;
mod members;
mod model;
mod operator;

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use bank::Bank;
use members::Group;
use millrace_engine::disk::read_whole;
use millrace_engine::inspect::inspect;
use model::Model;
use parking_lot::Mutex;

use super::*;

struct Run {
    world: Arc<World>,
    /// The first topic's segments turn into history, and leave the log at once.
    logs: Vec<LogId>,
    bank: Bank,
    group: Group,
    fsync: bool,
    model: Mutex<Model>,
    history: history::Store,
    operator: Mutex<operator::Operator>,
    flipped: Mutex<Vec<(NodeId, PathBuf)>>,
    is_over: AtomicBool,
    is_traced: bool,
}

impl Run {
    fn trace(&self, what: impl FnOnce() -> String) {
        if self.is_traced {
            println!("{:9.3} {}", self.world.executor.now() as f64 / SECOND as f64, what());
        }
    }

    async fn set_up(world: Arc<World>, nodes: NodeId) -> Arc<Self> {
        world.start(&Vec::from_iter(1..=nodes)).await;
        let (engine, fsync) = (world.engine(1), world.executor.chance(0.8));
        let config = TopicConfig { fsync, local_retention: 0, segment_age: 3 * SECOND, ..replicated(2, 3) };
        let first = create(&engine, "first", config.clone()).await.unwrap();
        let second = create(&engine, "second", TopicConfig { partitions: 1, ..config }).await.unwrap();
        let (logs, is_traced) =
            (vec![log(first, 0), log(first, 1), log(second, 0)], std::env::var_os("TRACE").is_some());
        let (model, history, operator, flipped, is_over) = Default::default();
        let (bank, group) = (Bank::open(&engine).await, Group::open(&engine).await);
        Arc::new(Self { world, logs, bank, group, fsync, model, history, operator, flipped, is_over, is_traced })
    }

    async fn check_progress(self: &Arc<Self>) {
        self.world.until_whole().await;
        for node in self.world.nodes() {
            let mut client = clients::Client::new(self, self.world.engine(node), PATIENCE);
            self.world.until("a commit", async || client.commit_everywhere().await.is_ok()).await;
        }
        self.is_over.store(true, Ordering::Relaxed);
        let engine = self.world.engine(1);
        let is_settled = async || {
            let snapshot = engine.snapshot(&self.logs, READER).await;
            let is_stable = snapshot.is_ok_and(|it| it.views.iter().all(|view| view.stable_offset == view.end_offset));
            self.model.lock().running == 0 && is_stable && engine.metadata().prepared.is_empty()
        };
        self.world.until("the end of every transaction", is_settled).await;
        self.bank.check_progress(&self.world).await;
        // Long enough for the last late message to arrive, and what it opened to be aborted.
        self.world.sleep(5 * SECOND).await;
        self.group.check_progress(&self.world).await;
        self.world.until("the end of every transaction", is_settled).await;
    }

    /// Returns how often the table was compacted.
    async fn check_replicas(self: &Arc<Self>) -> u64 {
        let mut compactions = 0;
        for node in self.world.nodes() {
            // Damage that nothing has read yet is found by this read, and mended.
            let mut client = clients::Client::new(self, self.world.engine(node), PATIENCE);
            client.read(&self.logs).await.unwrap();
            compactions = self.bank.audit(&self.world, &self.world.engine(node)).await.unwrap();
        }
        self.history.check_files(self).await;
        self.world.sleep(SECOND).await;
        self.world.until_whole().await;
        let mut copies = BTreeMap::new();
        let metadata = self.world.metadata();
        self.world.nodes().into_iter().for_each(|node| self.world.kill(node));
        for node in self.world.nodes() {
            let disk = self.world.disk(node);
            if self.flipped.lock().contains(&(node, directory().join("checkpoint"))) {
                continue;
            }
            let reports = inspect(Arc::new(disk.clone()), directory()).unwrap().logs;
            for id in self
                .logs
                .iter()
                .chain(&self.bank.logs)
                .filter(|id| metadata.partition(**id).unwrap().replicas.contains(&node))
            {
                let report = reports.iter().find(|report| report.id == *id).unwrap();
                // No read touches a marker or an aborted batch, so damage there stays until a copy finds it.
                let folder = directory().join(format!("logs/{id}"));
                if self.flipped.lock().iter().any(|(hit, path)| *hit == node && path.starts_with(&folder)) {
                    continue;
                }
                let end = format!("{:?}", (report.state.end(), report.state.end_offset, &report.state.history));
                let files = report
                    .segments
                    .iter()
                    .map(|(path, _)| (path.display().to_string(), read_whole(&disk, path).unwrap()));
                let is_live = |((_, _), segment): &(_, &millrace_engine::log::Segment)| {
                    segment.offsets.end > report.state.converted_offset
                };
                let live = files.zip(report.state.segments()).filter(is_live).map(|(file, _)| file);
                for (name, bytes) in live.chain([(format!("the end of {id}"), end.into_bytes())]) {
                    assert!(*copies.entry(name.clone()).or_insert(bytes.clone()) == bytes, "replicas differ in {name}");
                }
            }
        }
        compactions
    }
}

/// Returns how many writes were acknowledged and reads checked, how many compactions ran, how many effects the
/// group committed, and when the run ended.
fn run_seed(seed: u64) -> (usize, usize, u64, usize, Micros) {
    let (controllers, nodes) = [(3, 3), (3, 3), (3, 3), (3, 4), (3, 5), (3, 3), (5, 5), (1, 3)][seed as usize % 8];
    simulate(seed, controllers, async |world| {
        let run = Run::set_up(world, nodes).await;
        run.strike().await;
        run.scrap_brokers().await;
        run.check_progress().await;
        run.check_moves().await;
        run.count_changed_controllers();
        let compactions = run.check_replicas().await;
        let model = run.model.lock();
        (model.acknowledged(), model.reads, compactions, run.group.effects(), run.world.executor.now())
    })
}

#[test]
fn random_faults_lose_nothing_and_end() {
    let seeds = std::env::var("SEEDS").unwrap_or("0..300".into());
    let (first, end) = seeds.split_once("..").expect("SEEDS is FIRST..END");
    let (next, end) = (AtomicU64::new(first.parse().unwrap()), end.parse().unwrap());
    let (failed, totals) = (Mutex::new(Vec::new()), Mutex::new((0, 0, 0, 0)));
    let work = || {
        while let seed = next.fetch_add(1, Ordering::Relaxed)
            && seed < end
            && failed.lock().len() < 5
        {
            match std::panic::catch_unwind(AssertUnwindSafe(|| run_seed(seed))) {
                Ok((writes, reads, compactions, effects, _)) => {
                    let totals = &mut *totals.lock();
                    *totals = (totals.0 + writes, totals.1 + reads, totals.2 + compactions, totals.3 + effects);
                }
                Err(_) => {
                    println!("seed {seed} failed");
                    failed.lock().push(seed);
                }
            }
        }
    };
    std::thread::scope(|scope| {
        (0..std::thread::available_parallelism().unwrap().get()).for_each(|_| drop(scope.spawn(work)))
    });
    let (writes, reads, compactions, effects) = totals.into_inner();
    println!(
        "seeds {seeds}: {writes} writes were acknowledged, {reads} reads checked, {compactions} compactions run, \
         {effects} effects committed, and {} replicas moved",
        operator::MOVED.load(Ordering::Relaxed)
    );
    println!("{} runs ended with other controllers", controllers::CHANGED.load(Ordering::Relaxed));
    assert_eq!(failed.into_inner(), [0u64; 0], "these seeds failed");
}

#[test]
fn a_seed_runs_the_same_way_twice() {
    for seed in 0..8 {
        assert_eq!(run_seed(seed), run_seed(seed), "seed {seed}");
    }
}
