//! The faults. Any number may overlap, but a cluster survives the loss of only one disk at a time.

use super::clients::Client;
use super::*;
use crate::world::Weather;

const FAULTS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Kill,
    PowerCut,
    /// The disk fails in the middle of whatever it is doing, and the node runs on for a while.
    DiskFailure,
    Blackout,
    Stop,
    Wipe,
    FlipBit,
    Pause,
    Isolate,
    CutOneWay,
    CutLink,
    Storm,
    ClockJump,
    Mend,
    MendAll,
}

#[derive(Default)]
struct Losses {
    /// The node that may lack what it acknowledged.
    node: Option<NodeId>,
    /// Damage can lie unnoticed to the end.
    is_lasting: bool,
}

impl Run {
    fn attend(self: &Arc<Self>, engine: &Arc<Engine>) {
        for patience in [PATIENCE, self.world.executor.some_time(4 * SECOND)] {
            let (run, engine) = (self.clone(), engine.clone());
            engine.runtime.clone().spawn(Box::pin(async move {
                while !engine.has_joined() {
                    run.world.sleep(50 * MILLISECOND).await;
                }
                Client::new(&run, engine, patience).spawn();
            }));
        }
        Bank::attend(self.clone(), engine.clone());
        Group::attend(self.clone(), engine.clone());
        engine.runtime.spawn(Box::pin(history::Store::keep_up(self.clone(), engine.clone())));
    }

    pub(super) fn mend(self: &Arc<Self>, node: NodeId) {
        let world = &self.world;
        if !world.disk(node).has_power() {
            world.cut_power(node);
        }
        match world.running(node) {
            Some(running) => running.process.resume(),
            None => match world.launch(node) {
                Ok(running) => self.attend(&running.engine),
                Err(error) => assert!(!world.disk(node).has_power(), "node {node} does not start: {error}"),
            },
        }
        world.wires.cuts.lock().retain(|(from, to)| *from != node && *to != node);
    }

    /// Says whether a node may lose data now.
    fn allow_loss(&self, losses: &mut Losses, node: NodeId) -> bool {
        let is_failing = self.world.nodes().into_iter().any(|node| !self.world.disk(node).has_power());
        if !losses.is_lasting && !is_failing && self.world.is_whole() {
            losses.node = None;
        }
        *losses.node.get_or_insert(node) == node
    }

    async fn inflict(self: &Arc<Self>, fault: Fault, node: NodeId, losses: &mut Losses) {
        let (world, executor, nodes) = (&self.world, &self.world.executor, self.world.nodes());
        let other = nodes[executor.below(nodes.len())];
        let can_rebuild = world.controllers > 1 || node > 1;
        match fault {
            Fault::Kill => world.kill(node),
            Fault::PowerCut if self.fsync || self.allow_loss(losses, node) => world.cut_power(node),
            Fault::DiskFailure if self.fsync && world.disk(node).has_power() => {
                world.disk(node).lose_power_after(executor.below(80) as u64)
            }
            Fault::Blackout if self.fsync => nodes.iter().for_each(|node| world.cut_power(*node)),
            Fault::Stop if world.running(node).is_some() => {
                world.running(node).unwrap().process.resume();
                drop(world.stop(node).await);
            }
            Fault::Wipe if can_rebuild && self.allow_loss(losses, node) => world.replace_disk(node, SimDisk::default()),
            Fault::FlipBit if can_rebuild && world.disk(node).has_power() && self.allow_loss(losses, node) => {
                // The last frame of a journal cannot be told from a torn one, so the journals are left alone.
                let is_fair = |(path, size): &(PathBuf, u64)| *size > 12 && !path.to_string_lossy().contains("journal");
                let files: Vec<_> = world.disk(node).files().into_iter().filter(is_fair).collect();
                if let Some((path, size)) = files.get(executor.below(files.len() + 1)) {
                    self.trace(|| format!("a bit of {} flips", path.display()));
                    world.disk(node).flip_bit(path, 96 + executor.below(*size as usize * 8 - 96) as u64);
                    self.flipped.lock().push((node, path.clone()));
                    losses.is_lasting = true;
                }
            }
            Fault::Pause => world.running(node).into_iter().for_each(|running| running.process.pause()),
            Fault::Isolate => world.isolate(&[node, if executor.chance(0.3) { other } else { node }]),
            Fault::CutOneWay if executor.chance(0.5) => {
                world.wires.cuts.lock().extend(nodes.iter().map(|to| (node, *to)))
            }
            Fault::CutOneWay => world.wires.cuts.lock().extend(nodes.iter().map(|from| (*from, node))),
            Fault::CutLink => _ = world.wires.cuts.lock().insert((node, other)),
            Fault::Storm => {
                let odds = |most: f64| most * executor.below(4) as f64 / 3.0;
                *world.wires.weather.lock() = Weather { lost: odds(0.02), late: odds(0.05), repeated: odds(0.3) };
            }
            Fault::ClockJump => {
                let skew = executor.some_time(7200 * SECOND) * [1, -1][executor.below(2)];
                world.running(node).into_iter().for_each(|running| running.process.skew.store(skew, Ordering::Relaxed));
            }
            Fault::Mend => self.mend(node),
            Fault::MendAll => nodes.into_iter().for_each(|node| self.mend(node)),
            _ => {}
        }
    }

    pub async fn strike(self: &Arc<Self>) {
        use Fault::*;
        let (world, executor, mut losses) = (&self.world, &self.world.executor, Losses::default());
        world.nodes().into_iter().for_each(|node| self.attend(&world.engine(node)));
        // Each run has its own mix, so that some are thick with one kind.
        let all = [
            Kill,
            PowerCut,
            DiskFailure,
            Blackout,
            Stop,
            Wipe,
            FlipBit,
            Pause,
            Isolate,
            CutOneWay,
            CutLink,
            Storm,
            ClockJump,
        ];
        let mix: Vec<Fault> = (0..2 + executor.below(8)).map(|_| all[executor.below(all.len())]).collect();
        let reshaping = [0.0, 0.5, 1.0][executor.below(3)];
        let movable = self.movable_controllers(mix.contains(&Wipe) || mix.contains(&FlipBit));
        for _ in 0..FAULTS {
            self.change_controllers(&movable);
            if executor.chance(reshaping) {
                self.reshape(&movable);
                world.sleep(executor.some_time(2 * SECOND)).await;
            }
            let nodes = world.nodes();
            // Leaders are hit more often than their share.
            let led =
                [LogId::DECISIONS, self.logs[0], self.logs[2], self.bank.logs[0], self.bank.logs[1], self.group.table];
            let led = led[executor.below(led.len())];
            let leader =
                world.metadata().partition(led).and_then(|partition| partition.leader).filter(|_| executor.chance(0.5));
            let node = leader.unwrap_or(nodes[executor.below(nodes.len())]);
            let fault =
                [MendAll, MendAll, Mend].get(executor.below(7)).copied().unwrap_or(mix[executor.below(mix.len())]);
            self.trace(|| format!("=== {fault:?} on node {node}; {}", self.leaders()));
            self.inflict(fault, node, &mut losses).await;
            let longest = if fault == MendAll { 3 * SECOND } else { 5 * SECOND };
            world
                .sleep(if executor.chance(0.5) {
                    executor.below(longest as usize) as Micros
                } else {
                    executor.some_time(SECOND)
                })
                .await;
        }
        self.trace(|| "=== the faults end".into());
        *world.wires.weather.lock() = Weather::default();
        for node in world.nodes() {
            // A disk that was going to fail does so now.
            if !world.disk(node).is_sound() {
                world.cut_power(node);
            }
            self.mend(node);
            world.running(node).unwrap().process.skew.store(0, Ordering::Relaxed);
        }
    }

    fn leaders(&self) -> String {
        let metadata = self.world.metadata();
        let describe = |log: &LogId| {
            let partition = metadata.partition(*log)?;
            Some(format!(
                "{log}: {:?}@{} of {:?} {:?}",
                partition.leader, partition.epoch, partition.in_sync, partition.doubts
            ))
        };
        self.logs
            .iter()
            .chain(&self.bank.logs)
            .chain([&self.group.table, &LogId::DECISIONS])
            .filter_map(describe)
            .collect::<Vec<_>>()
            .join("; ")
    }
}
