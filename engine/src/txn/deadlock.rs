//! Waiting for a row lock, and finding deadlocks among the transactions of all nodes.
//!
//! Each node knows whom its own transactions wait for. One that has waited a while asks every node, and follows those
//! waits. If they lead back to it, twice in a row, and it was the last of them to start waiting, it gives up. So a cycle
//! has one loser, and waits that were seen at different moments are not taken for one.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::rpc::Op;
use crate::table::Blocker;
use crate::{Engine, Error, LogId, MILLISECOND, Micros, Result, SECOND, TxnId};

/// The time between two looks starts at this, and doubles up to a second.
const FIRST_LOOK: Micros = 100 * MILLISECOND;

/// Each transaction, with the time at which it began to wait for the next.
type Cycle = Vec<(Micros, TxnId)>;

/// A wait for one key, behind however many holders.
pub(super) struct Wait<'a> {
    engine: &'a Arc<Engine>,
    txn: TxnId,
    began: Option<Micros>,
    blocker: Option<TxnId>,
    interval: Micros,
    cycle: Option<Cycle>,
}

impl<'a> Wait<'a> {
    pub fn new(engine: &'a Arc<Engine>, txn: TxnId) -> Self {
        Self { engine, txn, began: None, blocker: None, interval: FIRST_LOOK, cycle: None }
    }

    pub fn is_long(&self) -> bool {
        self.began.is_some_and(|began| self.engine.runtime.steady() - began >= FIRST_LOOK)
    }

    /// Returns when it is worth asking for the lock again. It fails once the whole wait has taken `most`.
    pub async fn wait(&mut self, log: LogId, blocker: Blocker, most: Micros, patience: Micros) -> Result<()> {
        let (engine, now) = (self.engine, self.engine.runtime.steady());
        let left = most - (now - *self.began.get_or_insert(now));
        if left <= 0 {
            return Err(Error::Locked(engine.metadata().name_of(log)));
        }
        if self.blocker.replace(blocker.txn) == Some(blocker.txn) {
            let cycle = self.cycle_to_break().await;
            if cycle.is_some() && cycle == self.cycle {
                return Err(Error::Deadlock);
            }
            self.interval = if cycle.is_some() { FIRST_LOOK } else { SECOND.min(self.interval * 2) };
            self.cycle = cycle;
        } else {
            engine.owner.change(self.txn, |open| open.waits_for = Some((blocker.txn, engine.runtime.wall())))?;
            (self.interval, self.cycle) = (FIRST_LOOK, None);
        }
        let released = engine.at_leader(log, Op::AwaitRelease(blocker, self.interval.min(left)), patience).await;
        released.map_err(Error::before_decision)
    }

    async fn cycle_to_break(&self) -> Option<Cycle> {
        let open = self.engine.open_transactions().await;
        let mut waits: BTreeMap<_, _> = open.into_iter().filter_map(|open| Some((open.id, open.waits_for?))).collect();
        let (mut cycle, mut next) = (Cycle::new(), self.txn);
        while cycle.is_empty() || next != self.txn {
            let (blocker, since) = waits.remove(&next)?;
            cycle.push((since, std::mem::replace(&mut next, blocker)));
        }
        (cycle.iter().max() == cycle.first()).then_some(cycle)
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        if self.blocker.is_some() {
            drop(self.engine.owner.change(self.txn, |open| open.waits_for = None));
        }
    }
}
