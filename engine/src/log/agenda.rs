//! Which logs each periodic task should look at, so that an idle log costs it nothing.
//!
//! A change to a log *stirs* it, which makes it due for every [`Chore`]. A task takes the logs that are due, and asks to
//! be reminded of those that it is not done with.
//!
//! Invariant: a log is stirred under its tail's lock or after the change, and taken before it is looked at. So no change
//! goes unseen.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;

use super::{Log, Store};
use crate::{LogId, Micros};

/// As a time for a reminder: the task's next pass, wherever the clock is then.
pub const NEXT_PASS: Micros = Micros::MIN;

#[derive(Clone, Copy, Debug)]
pub enum Chore {
    Followers,
    Transactions,
    Index,
    Expiry,
    Garbage,
    Compaction,
    Conversion,
}

const CHORES: usize = Chore::Conversion as usize + 1;
const EVERY_CHORE: u8 = u8::MAX >> (8 - CHORES);

/// One chore's logs, each at the earliest time that was asked for.
#[derive(Default)]
struct Due {
    by_time: BTreeSet<(Micros, LogId)>,
    by_log: BTreeMap<LogId, Micros>,
}

impl Due {
    fn add(&mut self, log: LogId, at: Micros) {
        let known = self.by_log.entry(log).or_insert(at);
        if at < *known {
            self.by_time.remove(&(std::mem::replace(known, at), log));
        }
        self.by_time.insert((*known, log));
    }

    fn take(&mut self, now: Micros) -> Vec<LogId> {
        let mut logs = Vec::new();
        while let Some(&(_, log)) = self.by_time.first().filter(|(at, _)| *at <= now) {
            self.by_time.pop_first();
            self.by_log.remove(&log);
            logs.push(log);
        }
        logs
    }
}

#[derive(Default)]
pub(super) struct Agenda([Mutex<Due>; CHORES]);

impl Store {
    pub fn stir(&self, log: &Log) {
        if log.stirred.load(Ordering::SeqCst) != EVERY_CHORE {
            let before = log.stirred.swap(EVERY_CHORE, Ordering::SeqCst);
            let unaware = self.agenda.0.iter().enumerate().filter(|(chore, _)| before & (1 << chore) == 0);
            unaware.for_each(|(_, due)| due.lock().add(log.id, NEXT_PASS));
        }
    }

    pub fn stir_all(&self) {
        self.logs().iter().for_each(|log| self.stir(log));
    }

    /// `at` is by the clock that data ages by.
    pub fn remind(&self, chore: Chore, log: LogId, at: Micros) {
        self.agenda.0[chore as usize].lock().add(log, at);
    }

    pub fn take_due(&self, chore: Chore) -> Vec<Arc<Log>> {
        let due = self.agenda.0[chore as usize].lock().take(self.runtime.for_expiry());
        let logs = Vec::from_iter(due.into_iter().filter_map(|log| self.find(log)));
        logs.iter().for_each(|log| _ = log.stirred.fetch_and(!(1 << chore as u8), Ordering::SeqCst));
        logs
    }
}
