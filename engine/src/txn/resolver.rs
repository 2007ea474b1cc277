//! Ending transactions that nobody else will: those of a node that has died, and batches that came after their abort.
//!
//! A leader that finds one open asks its node, unless that incarnation has ended. Once the transaction is not open
//! there, no decision can be taken for it any more. So if the coordinator then lists none, and the log still has no
//! marker, it did not commit.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::future::join_all;

use super::{Cut, OpenTransaction};
use crate::controller::Command;
use crate::log::{Chore, Log, NEXT_PASS, Outcome};
use crate::rpc::{Op, Request};
use crate::{Engine, Epoch, LogId, MILLISECOND, Micros, NodeId, Result, SECOND, TxnId};

const INTERVAL: Micros = 250 * MILLISECOND;

/// Each transaction with the logs in which this node leads and has its rows open or locked.
type Found = BTreeMap<TxnId, Vec<(LogId, Epoch)>>;

impl Engine {
    /// The coordinator answers for the changes that are prepared in the controller.
    fn find_open(&self, logs: Vec<Arc<Log>>) -> Found {
        let mut found = Found::new();
        for log in logs {
            let tail = log.tail.lock();
            let Some(leadership) = tail.role.leadership() else { continue };
            let open: BTreeSet<&TxnId> = tail.written.open.keys().chain(leadership.locks.holders()).collect();
            if !open.is_empty() || log.id == LogId::DECISIONS {
                self.store.remind(Chore::Transactions, log.id, NEXT_PASS);
            }
            open.into_iter().for_each(|txn| found.entry(*txn).or_default().push((log.id, leadership.epoch)));
            if log.id == LogId::DECISIONS {
                self.metadata().prepared.keys().for_each(|txn| _ = found.entry(*txn).or_default());
            }
        }
        found
    }

    pub(crate) async fn run_resolver(self: Arc<Self>) {
        let mut seen = BTreeSet::new();
        loop {
            self.runtime.sleep(INTERVAL).await;
            let mut found = self.find_open(self.store.take_due(Chore::Transactions));
            let earlier = std::mem::replace(&mut seen, found.keys().copied().collect());
            found.retain(|txn, _| earlier.contains(txn));
            if let Err(error) = self.resolve(found).await {
                tracing::debug!("open transactions will be looked at again: {error}");
            }
        }
    }

    pub(crate) async fn resolve_abandoned(self: &Arc<Self>) -> Result<()> {
        let (metadata, mut found) = (self.metadata(), self.find_open(self.store.logs()));
        found.retain(|txn, _| metadata.node_of(txn.owner()).is_none());
        self.resolve(found).await
    }

    async fn resolve(self: &Arc<Self>, mut found: Found) -> Result<()> {
        let metadata = self.metadata();
        let owners: BTreeSet<NodeId> = found.keys().filter_map(|txn| metadata.node_of(txn.owner())).collect();
        let ask = async |node: NodeId| {
            (node, self.call_while_alive::<Vec<OpenTransaction>>(node, Request::OpenTransactions).await)
        };
        let answers = BTreeMap::from_iter(join_all(owners.into_iter().map(ask)).await);
        found.retain(|txn, _| match metadata.node_of(txn.owner()).map(|node| &answers[&node]) {
            None => true,
            Some(answer) => answer.as_ref().is_ok_and(|open| open.iter().all(|open| open.id != *txn)),
        });
        if found.is_empty() {
            return Ok(());
        }
        let cut: Cut = self.at_leader(LogId::DECISIONS, Op::Cut { topics: None, waits: true }, SECOND).await?;
        let (mut marked, mut result) = (Vec::new(), Ok(()));
        for (txn, logs) in found {
            let outcome = cut.unmarked.get(&txn).cloned().unwrap_or(Outcome::Aborted);
            marked.extend(
                logs.iter().flat_map(|(log, epoch)| self.append_markers(*log, *epoch, &[(txn, outcome.clone())])),
            );
            if self.metadata().prepared.contains_key(&txn) {
                let finish = Command::Finish { txn, commit: outcome != Outcome::Aborted };
                result = result.and(self.propose(finish, SECOND).await.map(drop));
            }
        }
        self.runtime.within(SECOND, join_all(marked.into_iter().map(|published| published.wait()))).await;
        result
    }
}
