//! The files that this node's readers name. A node asks all the others for theirs before it removes a file.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::log::Named;
use crate::rpc::Request;
use crate::{Engine, LogId, Result, SECOND};

/// It starts by naming every file of its logs, before their states are asked for, and is then narrowed to those.
pub(crate) struct Hold(Mutex<Vec<(LogId, Named)>>);

impl Hold {
    pub fn narrow(&self, named: Vec<(LogId, Named)>) {
        *self.0.lock() = named;
    }
}

#[derive(Default)]
pub(crate) struct Holds(Mutex<Vec<Weak<Hold>>>);

impl Holds {
    pub fn add(&self, logs: &[LogId]) -> Arc<Hold> {
        let hold = Arc::new(Hold(Mutex::new(logs.iter().map(|log| (*log, Named::ALL)).collect())));
        let mut holds = self.0.lock();
        if holds.len() == holds.capacity() {
            holds.retain(|hold| hold.strong_count() > 0);
        }
        holds.push(Arc::downgrade(&hold));
        hold
    }

    pub fn named(&self) -> Vec<(LogId, Named)> {
        self.0.lock().iter().filter_map(Weak::upgrade).flat_map(|hold| hold.0.lock().clone()).collect()
    }
}

impl Engine {
    /// A reader on a node that is down is not waited for. If it wakes, it gets an error and no wrong row.
    pub(crate) async fn held_anywhere(self: &Arc<Self>) -> Result<BTreeMap<LogId, Vec<Named>>> {
        let mut held = BTreeMap::<LogId, Vec<Named>>::new();
        for (_, answer) in self.ask_all::<Vec<(LogId, Named)>>(Request::Holds, SECOND).await {
            answer?.into_iter().for_each(|(log, named)| held.entry(log).or_default().push(named));
        }
        Ok(held)
    }
}
