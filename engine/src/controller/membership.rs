//! A node's life in its cluster: meeting it, joining it, coming back after a silence, and leaving.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::member::Event;
use super::{Command, Registration, Status};
use crate::rpc::Request;
use crate::{Engine, Error, FOREVER, LogId, MILLISECOND, Micros, Result, SECOND};

/// With a pause after each, enough for a node with the same id that has died to be found down.
const MAX_REFUSALS: u32 = 30;
/// A node that is stopping gives each step of its handover this long.
const HANDOVER_WAIT: Micros = 2 * SECOND;

impl Engine {
    /// Waits for the controllers, and learns their metadata. With no cluster yet, it makes one.
    pub async fn meet(self: &Arc<Self>) -> Result<()> {
        self.controller.is_meeting.send_replace(true);
        self.unless_given_up(self.catch_up(FOREVER)).await?;
        if self.metadata().cluster.is_none() {
            let controllers = || self.options.controllers.clone().into_iter().collect();
            self.insist_on(|| Command::Found { id: self.runtime.random(), controllers: controllers() }).await?;
        }
        let metadata = self.metadata();
        let cluster = metadata.cluster.as_ref().ok_or_else(|| Error::unavailable("the cluster is not made"))?;
        if !cluster.controllers.iter().eq(self.options.controllers.keys()) {
            tracing::warn!(controllers = ?cluster.controllers, "--controllers does not list the cluster's controllers");
        }
        if let Some(log) = self.store.logs().iter().find(|log| log.id.topic > metadata.last_topic_id) {
            return Err(Error::damaged(
                &self.store.layout().log(LogId::RAFT),
                format!("it does not know log {}", log.id),
            ));
        }
        self.remember_cluster().await
    }

    /// After [`Self::meet`]: takes up this node's replicas, and settles the transactions of its last run.
    pub async fn join(self: &Arc<Self>, has_history: bool) -> Result<()> {
        let metadata = self.metadata();
        let skips_sync = |log: LogId| metadata.placements.get(&log.topic).is_some_and(|placed| placed.skips_sync);
        let ends = || {
            let logs = self.store.logs().into_iter().filter(|log| skips_sync(log.id));
            logs.map(|log| (log.id, log.tail.lock().written.end())).collect()
        };
        let registration = || Registration {
            node: self.id(),
            address: self.address(),
            zone: self.options.zone.clone(),
            has_history,
            run: self.run,
            replaces: self.metadata().nodes.get(&self.id()).and_then(|node| node.run),
            runs: self.store.identity().runs,
            lost: self.store.identity().lost.into_iter().collect(),
            unflushed: (!self.was_clean).then(ends),
        };
        let mut refusals = 0;
        while let Err(error) = self.insist_on(|| Command::Register(registration())).await {
            // No other process can be running at this one's address, however long it takes to be found down.
            refusals +=
                u32::from(self.metadata().nodes.get(&self.id()).is_none_or(|node| node.address != self.address()));
            if !matches!(error, Error::Refused(_)) || refusals > MAX_REFUSALS || metadata.dropped.contains(&self.id()) {
                return Err(error);
            }
            self.runtime.sleep(200 * MILLISECOND).await;
        }
        self.store.identity.lock().runs = vec![self.run];
        if !std::mem::take(&mut self.store.identity.lock().lost).is_empty() {
            self.checkpoint().await?;
        }
        self.take_up_roles();
        self.spawn(self.clone().stay());
        self.spawn(self.clone().keep_remembering());
        self.ask_all::<()>(Request::Resolve, HANDOVER_WAIT).await;
        Ok(())
    }

    /// Tells the controller that this node is alive after all, whenever it has been found down.
    async fn stay(self: Arc<Self>) {
        let mut changes = self.watch_metadata();
        loop {
            let Some(node) = changes.borrow_and_update().nodes.get(&self.id()).cloned() else { return };
            if node.run != Some(self.run) {
                let message = format!("another node has joined as node {}, at {}", self.id(), node.address);
                return self.give_up(Error::Refused(message));
            }
            if node.is_alive() || self.store.failure().is_some() || self.controller.is_leaving.load(Ordering::Relaxed) {
                drop(changes.changed().await);
                continue;
            }
            self.runtime.sleep(50 * MILLISECOND).await;
            if self.is_answered() {
                drop(self.propose(Command::SetStatus(vec![(self.id(), node.since, Status::Up)]), SECOND).await);
            }
        }
    }

    /// Why clients should go to another node, if they should.
    pub fn why_not_ready(&self) -> Option<&str> {
        let faults = [
            (self.controller.is_leaving.load(Ordering::Relaxed), "this node is stopping"),
            (!self.has_joined(), "this node has not joined its cluster"),
            (!self.is_answered(), "this node is out of touch with the controllers"),
            (!self.is_informed(), "the controllers count this node as down"),
        ];
        self.failure().or(faults.into_iter().find_map(|(is_so, cause)| is_so.then_some(cause)))
    }

    async fn set_own_status(self: &Arc<Self>, status: Status) {
        self.controller.is_leaving.store(true, Ordering::Relaxed);
        let metadata = self.metadata();
        let node = metadata.nodes.get(&self.id()).filter(|node| node.run == Some(self.run) && node.status < status);
        if let Some(node) = node.filter(|_| metadata.nodes.len() > 1 && self.is_answered())
            && let Err(error) =
                self.propose(Command::SetStatus(vec![(self.id(), node.since, status)]), HANDOVER_WAIT).await
        {
            tracing::warn!(%error, "could not tell the controllers that this node is stopping");
        }
    }

    /// Gives this node's partitions to others, where there are any in sync. It goes on answering.
    pub async fn hand_over(self: &Arc<Self>) {
        self.set_own_status(Status::Leaving).await;
    }

    /// Once nothing more will be asked of this node: ends its incarnation, and gives up the lead of the controllers.
    pub async fn leave(self: &Arc<Self>) {
        self.set_own_status(Status::Retired).await;
        let is_needed = || self.controller_ids().into_iter().any(|id| id != self.id() && self.metadata().is_alive(id));
        let deadline = self.runtime.steady() + HANDOVER_WAIT / 2;
        while self.leads_controllers() && is_needed() && self.runtime.steady() < deadline {
            drop(self.tell_member(Event::HandOver));
            self.runtime.sleep(10 * MILLISECOND).await;
        }
    }
}
