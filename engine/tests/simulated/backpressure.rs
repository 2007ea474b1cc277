//! Writers that do not wait, or that give up waiting, get only so far ahead of a disk or a follower.

use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::ready;

use futures::FutureExt;
use millrace_engine::{MILLISECOND, Micros, Options, Runtime, Task};

use super::world::Process;
use super::*;

/// A process whose work on the disk can be held up.
#[derive(Clone)]
struct SlowDisk {
    process: Arc<Process>,
    is_stalled: Arc<AtomicBool>,
}

impl Runtime for SlowDisk {
    fn wall(&self) -> Micros {
        self.process.wall()
    }

    fn steady(&self) -> Micros {
        self.process.steady()
    }

    fn random(&self) -> u64 {
        self.process.random()
    }

    fn sleep(&self, length: Micros) -> Task {
        self.process.sleep(length)
    }

    fn spawn(&self, task: Task) {
        self.process.spawn(task);
    }

    fn spawn_blocking(&self, mut task: Task) {
        let (disk, mut nap) = (self.clone(), None::<Task>);
        self.process.spawn_blocking(Box::pin(poll_fn(move |context| {
            while disk.is_stalled.load(Ordering::Relaxed) {
                ready!(nap.get_or_insert_with(|| disk.sleep(100 * MILLISECOND)).as_mut().poll(context));
                nap = None;
            }
            task.as_mut().poll(context)
        })));
    }
}

fn roomy(log: LogId) -> Target {
    Target { segment_bytes: 8 << 20, ..target(log) }
}

/// One node with one topic, and a disk that is stalled until the flag is cleared.
async fn stalled(world: &World) -> (Arc<Engine>, LogId, Arc<AtomicBool>) {
    let disk = SlowDisk { process: world.executor.process(), is_stalled: Arc::default() };
    let options = world.options(1, &SimDisk::default(), &disk.process);
    let engine = Engine::open(Options { runtime: Arc::new(disk.clone()), ..options }).unwrap();
    world::join(&engine).await.unwrap();
    let log = log(create(&engine, "t", replicated(1, 1)).await.unwrap(), 0);
    produce(&engine, log, 0, 4).await.unwrap();
    disk.is_stalled.store(true, Ordering::Relaxed);
    (engine, log, disk.is_stalled)
}

/// Each write is given up unless it is answered at once. Returns how many were.
fn flood(engine: &Arc<Engine>, log: LogId, acks: Acks, writes: usize, bytes: usize) -> usize {
    let entry = batch(1, bytes);
    let write = || engine.writer(0).produce(roomy(log), entry.clone(), acks, PATIENCE).now_or_never();
    (0..writes).filter_map(|_| write()).map(Result::unwrap).count()
}

#[test]
fn a_stalled_disk_stops_writers_whatever_their_acks() {
    for acks in [Acks::None, Acks::Leader] {
        simulate(1, 1, async |world| {
            let (engine, log, is_stalled) = stalled(&world).await;
            let answered = flood(&engine, log, acks, 4000, 50_000);
            assert!((600..700).contains(&answered), "{answered} writes of 50 kB were answered");
            let refused = produce(&engine, log, 2, 4).await.unwrap_err();
            assert!(matches!(refused, Error::Unavailable(_)), "{refused}");

            is_stalled.store(false, Ordering::Relaxed);
            let stored = produce(&engine, log, 3, 4).await.unwrap();
            assert!((answered as u64..1400).contains(&stored), "{stored} were kept in memory");
        });
    }
}

#[test]
fn transactions_share_what_may_wait_for_a_stalled_disk() {
    simulate(2, 1, async |world| {
        let (engine, log, is_stalled) = stalled(&world).await;
        let (entry, mut transactions, mut sent) = (batch(1, 1 << 20), Vec::new(), 0);
        for _ in 0..10 {
            let transaction = transactions.push_mut(begin(&engine).await);
            while transaction.make_room(log).now_or_never().is_some() {
                transaction.send(roomy(log), entry.clone(), sent);
                sent += 1;
            }
        }
        assert!((128..=138).contains(&sent), "{sent} MiB were sent");

        is_stalled.store(false, Ordering::Relaxed);
        for transaction in transactions {
            transaction.commit().await.unwrap();
        }
        let view = view(&engine, log).await.unwrap();
        assert_eq!(view.count(0..view.end_offset), 1 + u64::from(sent));
    });
}

#[test]
fn paused_followers_stop_writers_that_do_not_wait_for_them() {
    simulate(3, 3, async |world| {
        world.start(&[1, 2, 3]).await;
        let log = log(create(&world.engine(1), "t", replicated(1, 3)).await.unwrap(), 0);
        produce(&world.engine(1), log, 0, 4).await.unwrap();
        let leader = world.partition(log).leader.unwrap();
        let followers = [1, 2, 3].into_iter().filter(|node| *node != leader);
        let followers = Vec::from_iter(followers.map(|node| world.running(node).unwrap().process));
        followers.iter().for_each(|process| process.pause());
        let (engine, mut answered) = (world.engine(leader), 0);
        for _ in 0..10 {
            answered += flood(&engine, log, Acks::Leader, 10_000, 4);
            world.sleep(10 * MILLISECOND).await;
        }
        assert!((4000..4200).contains(&answered), "{answered} writes were answered");

        followers.iter().for_each(|process| process.resume());
        let stored = produce(&engine, log, 2, 4).await.unwrap();
        assert!((answered as u64..66_000).contains(&stored), "{stored} were kept in memory");
    });
}
