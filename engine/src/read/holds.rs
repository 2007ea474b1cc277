//! The files that this node's readers name. A node asks all the others for theirs before it removes a file.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::log::Named;
use crate::rpc::Request;
use crate::{Engine, Error, LogId, MILLISECOND, Offset, Result, SECOND};

/// It starts by naming every file of its logs, before their states are asked for, and is then narrowed to those. With
/// them is the version of the metadata when it began.
pub(crate) struct Hold(Mutex<Vec<(LogId, Named)>>, u64);

impl Hold {
    pub fn narrow(&self, named: Vec<(LogId, Named)>) {
        *self.0.lock() = named;
    }
}

#[derive(Default)]
pub(crate) struct Holds(Mutex<Vec<Weak<Hold>>>, AtomicU64);

impl Holds {
    pub fn add(&self, logs: &[LogId]) -> Arc<Hold> {
        let named = logs.iter().map(|log| (*log, Named::ALL)).collect();
        let hold = Arc::new(Hold(Mutex::new(named), self.1.load(Ordering::SeqCst)));
        let mut holds = self.0.lock();
        if holds.len() == holds.capacity() {
            holds.retain(|hold| hold.strong_count() > 0);
        }
        holds.push(Arc::downgrade(&hold));
        hold
    }

    pub fn note_version(&self, version: u64) {
        self.1.store(version, Ordering::SeqCst);
    }

    /// The logs that have a reader from before this version of the metadata, each with the version of its oldest.
    pub fn older_than(&self, version: u64) -> BTreeMap<LogId, u64> {
        let mut holds = Vec::from_iter(self.0.lock().iter().filter_map(Weak::upgrade).filter(|hold| hold.1 < version));
        holds.sort_by_key(|hold| std::cmp::Reverse(hold.1));
        holds.iter().flat_map(|hold| Vec::from_iter(hold.0.lock().iter().map(|(log, _)| (*log, hold.1)))).collect()
    }

    pub fn named(&self) -> Vec<(LogId, Named)> {
        self.0.lock().iter().filter_map(Weak::upgrade).flat_map(|hold| hold.0.lock().clone()).collect()
    }
}

/// What is settled for every one of some readers: the least of their starts, and of their ends.
fn settled_for_all(each: impl Iterator<Item = Range<Offset>>) -> Range<Offset> {
    each.fold(Offset::MAX..Offset::MAX, |all, one| all.start.min(one.start)..all.end.min(one.end))
}

impl Engine {
    /// Readers that are just starting are waited for. Later ones see all that is published now.
    pub(crate) async fn horizon_here(&self, log: LogId) -> Result<Range<Offset>> {
        let (holds, deadline) = (self.holds.0.lock().clone(), self.runtime.steady() + SECOND);
        let settled = |hold: Arc<Hold>| Some(hold.0.lock().iter().find(|(id, _)| *id == log)?.1.settled.clone());
        while self.runtime.steady() < deadline {
            match holds.iter().filter_map(Weak::upgrade).filter_map(settled).collect::<Option<Vec<_>>>() {
                Some(each) => return Ok(settled_for_all(each.into_iter())),
                None => self.runtime.sleep(2 * MILLISECOND).await,
            }
        }
        Err(Error::unavailable("a reader is slow to start"))
    }

    pub(crate) async fn horizon(self: &Arc<Self>, log: LogId) -> Result<Range<Offset>> {
        let answers = self.ask_all(Request::Horizon(log), 2 * SECOND).await.into_iter().map(|(_, answer)| answer);
        Ok(settled_for_all(answers.collect::<Result<Vec<_>>>().map_err(Error::before_decision)?.into_iter()))
    }

    /// A reader on a node that is down is not waited for. If it wakes, it gets an error and no wrong row.
    pub(crate) async fn held_anywhere(self: &Arc<Self>) -> Result<BTreeMap<LogId, Vec<Named>>> {
        let mut held = BTreeMap::<LogId, Vec<Named>>::new();
        for (_, answer) in self.ask_all::<Vec<(LogId, Named)>>(Request::Holds, SECOND).await {
            answer?.into_iter().for_each(|(log, named)| held.entry(log).or_default().push(named));
        }
        Ok(held)
    }
}
