//! What nodes send each other. The input is read as frames and as an answer of each kind, and its requests are sent to
//! the nodes of a running cluster of two, whose directories must then still open.
//!
//! Input: messages with a separator between them, each behind a byte that says which node it is for.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{BoxFuture, try_join_all};
use millrace_engine::disk::SimDisk;
use millrace_engine::inspect::inspect;
use millrace_engine::log::Compression;
use millrace_engine::rpc::{Failure, Lane, Network, fuzzing};
use millrace_engine::{Engine, Error, MILLISECOND, NodeId, Options, Result};
use parking_lot::Mutex;

use crate::input::{SEPARATOR, separated};
use crate::workload;
use crate::world::{World, directory, join, simulate};

const NODES: [NodeId; 2] = [1, 2];
const MAX_MESSAGES: usize = 4;

/// Only reading frames needs it, for its timers.
static TOKIO: LazyLock<tokio::runtime::Runtime> =
    LazyLock::new(|| tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap());

static DISKS: LazyLock<[SimDisk; 2]> = LazyLock::new(|| {
    simulate(0, 1, async |world| {
        world.start(&NODES).await;
        workload::create(&world.engine(1), 2).await.unwrap();
        workload::produce(&world.engine(1), Compression::Lz4, 200).await.unwrap();
        workload::transact(&world.engine(1)).await.unwrap();
        for node in NODES {
            world.engine(node).close().await.unwrap();
        }
        NODES.map(|node| world.disk(node))
    })
});

type Recording = Arc<Mutex<Vec<Vec<u8>>>>;

/// A network that records its messages.
struct Tap(Arc<dyn Network>, Recording);

impl Network for Tap {
    fn call(&self, address: &str, lane: Lane, request: Bytes) -> BoxFuture<'static, Result<Bytes, Failure>> {
        let recording = self.1.clone();
        recording.lock().push([&[address.ends_with('2').into()], &request[..]].concat());
        let record = move |answer: &Result<Bytes, Failure>| {
            recording.lock().extend(answer.iter().map(|answer| [&[0], &answer[..]].concat()));
        };
        self.0.call(address, lane, request).inspect(record).boxed()
    }
}

/// It is in the same state each time, so a recorded message has the epochs and positions that it expects.
async fn start(world: &World, recording: &Recording) -> [Arc<Engine>; 2] {
    let engines = NODES.map(|node| {
        world.replace_disk(node, DISKS[node as usize - 1].copy());
        let options = world.options(node, &world.disk(node), &world.executor.process());
        let (address, network) = (options.address.clone(), Arc::new(Tap(options.network.clone(), recording.clone())));
        let engine = Engine::open(Options { network, ..options }).unwrap();
        world.wires.listening.lock().insert(address, engine.clone());
        engine
    });
    try_join_all(engines.iter().map(join)).await.unwrap();
    world.sleep(50 * MILLISECOND).await;
    engines
}

fn messages(data: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    separated(data).filter_map(<[u8]>::split_first).map(|(node, message)| (usize::from(node % 2), message))
}

pub fn run(data: &[u8]) {
    TOKIO.block_on(fuzzing::count_frames(data));
    messages(data).for_each(|(_, message)| fuzzing::decode_answer(message));
    let requests = messages(data).filter_map(|(node, message)| Some((node, fuzzing::repair_request(message)?)));
    let requests: Vec<_> = requests.take(MAX_MESSAGES).collect();
    if requests.is_empty() {
        return;
    }
    simulate(0, 1, async |world| {
        let engines = start(&world, &Recording::default()).await;
        for (node, request) in requests {
            let engine = &engines[node];
            let answer = engine.runtime.within(100 * MILLISECOND, engine.answer(&request)).await;
            answer.iter().for_each(|answer| fuzzing::decode_answer(answer));
        }
        engines[1].runtime.within(200 * MILLISECOND, workload::read(&engines[1])).await;
        for node in NODES {
            let report = inspect(Arc::new(world.disk(node).copy()), directory()).unwrap();
            let faults = report.logs.into_iter().map(|log| log.tail).chain([report.metadata.map(drop)]);
            faults.collect::<Result<(), Error>>().expect("the directory still opens");
        }
    });
}

pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for (step, node) in (0..6).flat_map(|step| [(step, 0), (step, 1)]) {
        let recording = Recording::default();
        simulate(0, 1, async |world| {
            let engine = &start(&world, &recording).await[node];
            match step {
                0 => workload::produce(engine, Compression::Zstd, 200).await,
                1 => workload::transact(engine).await,
                2 => workload::tidy(engine).await,
                3 => workload::join_group(engine).await,
                4 => workload::read(engine).await,
                _ => engine.reserve_topic(Default::default(), 900 * MILLISECOND).await.map(drop),
            }
            .unwrap();
        });
        let recorded = recording.lock();
        seeds.extend(recorded.iter().cloned());
        seeds.extend(recorded.chunks(2 * MAX_MESSAGES).map(|messages| messages.join(SEPARATOR)));
    }
    // Each node has every replica, so none asks another for rows. These are a scan and a find in the table's first log.
    let start = [0, 0, 2, 0];
    seeds.push([&start[..], &[10, 2, 0, 0, 0, 0, 0, 2, 120, 0, 0, 1, 0, 2, 99]].concat());
    seeds.push([&start[..], &[11, 2, 0, 0, 0, 0, 2, 2, 0, 0, 0, 1, 1, b'a']].concat());
    seeds.extend((0..20).map(|kind| [&start[..], &[kind, 1, 2, 0, 1]].concat()));
    seeds.push([&3u32.to_be_bytes()[..], &1u64.to_be_bytes(), b"abc"].concat());
    seeds.sort();
    seeds.dedup();
    seeds
}
