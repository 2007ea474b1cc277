//! Tasks, timers and randomness on one thread. Which task runs next is drawn from the seed.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use millrace_engine::{MILLISECOND, Micros, Runtime, SECOND, Task};
use parking_lot::Mutex;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

/// A test that takes longer is stuck.
const LIMIT: Micros = 3600 * SECOND;
const MAIN: u64 = 0;

type Ready = Mutex<BTreeSet<u64>>;

struct Wakeup(u64, Arc<Ready>);

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        self.1.lock().insert(self.0);
    }
}

#[derive(Default)]
struct Tasks {
    last_id: u64,
    /// Each with its process.
    waiting: BTreeMap<u64, (u64, Task, Waker)>,
    /// By process, the tasks that would have run.
    paused: BTreeMap<u64, Vec<u64>>,
    killed: BTreeSet<u64>,
}

pub struct Executor {
    now: AtomicI64,
    random: Mutex<SmallRng>,
    ready: Arc<Ready>,
    tasks: Mutex<Tasks>,
    timers: Mutex<BTreeMap<(Micros, u64), Waker>>,
}

impl Executor {
    pub fn new(seed: u64) -> Arc<Self> {
        let (now, ready, tasks, timers) = Default::default();
        Arc::new(Self { now, random: Mutex::new(SmallRng::seed_from_u64(seed)), ready, tasks, timers })
    }

    pub fn now(&self) -> Micros {
        self.now.load(Ordering::Relaxed)
    }

    pub fn random(&self) -> u64 {
        self.random.lock().random()
    }

    pub fn below(&self, end: usize) -> usize {
        self.random.lock().random_range(0..end)
    }

    pub fn chance(&self, odds: f64) -> bool {
        self.random.lock().random_bool(odds)
    }

    /// Up to `longest`, and as likely short as long.
    pub fn some_time(&self, longest: Micros) -> Micros {
        self.below((longest >> self.below(6)) as usize + 1) as Micros
    }

    fn new_id(&self) -> u64 {
        let tasks = &mut *self.tasks.lock();
        tasks.last_id += 1;
        tasks.last_id
    }

    pub fn sleep(self: &Arc<Self>, length: Micros) -> Sleep {
        Sleep { executor: self.clone(), key: (self.now().saturating_add(length), self.new_id()) }
    }

    pub fn process(self: &Arc<Self>) -> Arc<Process> {
        Arc::new(Process {
            executor: self.clone(),
            id: self.new_id(),
            skew: Default::default(),
            ahead: Default::default(),
        })
    }

    pub fn run<T>(&self, main: impl Future<Output = T>) -> T {
        let (mut main, main_waker) = (pin!(main), Waker::from(Arc::new(Wakeup(MAIN, self.ready.clone()))));
        main_waker.wake_by_ref();
        loop {
            let Some(id) = self.next_ready() else { continue };
            if id != MAIN {
                self.poll(id);
            } else if let Poll::Ready(output) = main.as_mut().poll(&mut Context::from_waker(&main_waker)) {
                // Tasks hold the executor, and dropping one may spawn another.
                while let left = std::mem::take(&mut self.tasks.lock().waiting)
                    && !left.is_empty()
                {
                    drop(left);
                }
                return output;
            }
        }
    }

    fn next_ready(&self) -> Option<u64> {
        let mut timers = self.timers.lock();
        let idle_until = || timers.keys().next().expect("every task waits, and no timer is set").0;
        let now = if self.ready.lock().is_empty() { idle_until().max(self.now()) } else { self.now() + 1 };
        assert!(now < LIMIT, "an hour has passed");
        self.now.store(now, Ordering::Relaxed);
        while let Some(timer) = timers.first_entry().filter(|timer| timer.key().0 <= now) {
            timer.remove().wake();
        }
        let mut ready = self.ready.lock();
        let id = *ready.iter().nth(self.below(ready.len().max(1)))?;
        ready.take(&id)
    }

    fn poll(&self, id: u64) {
        let (process, mut task, waker) = {
            let Tasks { waiting, paused, .. } = &mut *self.tasks.lock();
            let Some((process, ..)) = waiting.get(&id) else { return };
            if let Some(held) = paused.get_mut(process) {
                return held.push(id);
            }
            waiting.remove(&id).unwrap()
        };
        if task.as_mut().poll(&mut Context::from_waker(&waker)).is_pending()
            && !self.tasks.lock().killed.contains(&process)
        {
            self.tasks.lock().waiting.insert(id, (process, task, waker));
        }
    }
}

pub struct Sleep {
    executor: Arc<Executor>,
    key: (Micros, u64),
}

impl Future for Sleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        if self.executor.now() >= self.key.0 {
            return Poll::Ready(());
        }
        self.executor.timers.lock().insert(self.key, context.waker().clone());
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        self.executor.timers.lock().remove(&self.key);
    }
}

/// Tasks that are paused and killed together, and their clocks.
pub struct Process {
    executor: Arc<Executor>,
    id: u64,
    /// Of the wall clock.
    pub skew: AtomicI64,
    /// Of both clocks.
    pub ahead: AtomicI64,
}

impl Process {
    pub fn pause(&self) {
        self.executor.tasks.lock().paused.entry(self.id).or_default();
    }

    pub fn resume(&self) {
        let held = self.executor.tasks.lock().paused.remove(&self.id);
        self.executor.ready.lock().extend(held.into_iter().flatten());
    }

    pub fn kill(&self) {
        let mut tasks = self.executor.tasks.lock();
        tasks.killed.insert(self.id);
        let dead: Vec<_> = tasks.waiting.extract_if(.., |_, (process, ..)| *process == self.id).collect();
        drop(tasks);
        drop(dead);
    }
}

impl Runtime for Process {
    fn wall(&self) -> Micros {
        self.steady() + self.skew.load(Ordering::Relaxed)
    }

    fn steady(&self) -> Micros {
        self.executor.now() + self.ahead.load(Ordering::Relaxed)
    }

    fn random(&self) -> u64 {
        self.executor.random()
    }

    fn sleep(&self, length: Micros) -> Task {
        Box::pin(self.executor.sleep(length))
    }

    fn spawn(&self, task: Task) {
        if !self.executor.tasks.lock().killed.contains(&self.id) {
            let id = self.executor.new_id();
            let waker = Waker::from(Arc::new(Wakeup(id, self.executor.ready.clone())));
            waker.wake_by_ref();
            self.executor.tasks.lock().waiting.insert(id, (self.id, task, waker));
        }
    }

    /// The disk takes its time whenever the task wakes, and now and then a long one.
    fn spawn_blocking(&self, mut task: Task) {
        let (executor, mut delay) = (self.executor.clone(), None);
        self.spawn(Box::pin(std::future::poll_fn(move |context| {
            let longest = || if executor.chance(0.02) { 300 * MILLISECOND } else { 8 * MILLISECOND };
            let sleep = delay.get_or_insert_with(|| executor.sleep(executor.some_time(longest())));
            std::task::ready!(Pin::new(sleep).poll(context));
            delay = None;
            task.as_mut().poll(context)
        })));
    }
}
