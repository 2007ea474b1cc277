//! Heartbeats. Every node sends them to every controller, so a new Raft leader already knows who has gone quiet.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::{Command, Metadata, Status};
use crate::rpc::Request;
use crate::{Engine, MILLISECOND, Micros, NodeId, SECOND};

const HEARTBEAT_INTERVAL: Micros = 200 * MILLISECOND;
const CHECK_INTERVAL: Micros = 100 * MILLISECOND;
/// A node that is silent for this long is down, and its partitions get new leaders.
const DOWN_AFTER: Micros = 1500 * MILLISECOND;
/// A node that stays down for this long loses its open transactions.
const RETIRE_AFTER: Micros = 5 * SECOND;
/// For this long after a heartbeat that the leader answered, a node is sure to be told of changes to topics.
pub(super) const LEASE: Micros = DOWN_AFTER - HEARTBEAT_INTERVAL;
/// A new leader may have been the one that was cut off, so it listens for this long before it judges.
const GRACE: Micros = 2 * HEARTBEAT_INTERVAL;
const BALANCE_INTERVAL: Micros = 2 * SECOND;

/// When a controller last had news of each node.
#[derive(Default)]
pub(super) struct Liveness {
    /// By node: the version since which it has its status, and when it was last heard in that status.
    heard: BTreeMap<NodeId, (u64, Micros)>,
    checked_at: Micros,
    leads_since: Option<Micros>,
    balanced_at: Micros,
}

impl Liveness {
    pub fn hear(&mut self, node: NodeId, now: Micros) {
        self.heard.entry(node).and_modify(|(_, at)| *at = now);
    }

    /// What the leader should propose now.
    fn check(&mut self, metadata: &Metadata, is_leader: bool, now: Micros) -> Option<Command> {
        // A controller that was not running could hear nobody.
        if now - std::mem::replace(&mut self.checked_at, now) > DOWN_AFTER / 2 {
            self.heard.clear();
        }
        self.leads_since = is_leader.then(|| self.leads_since.unwrap_or(now));
        let mut changes = Vec::new();
        for (id, node) in metadata.nodes.iter() {
            let heard = self.heard.entry(*id).or_insert((node.since, now));
            if heard.0 != node.since {
                *heard = (node.since, now);
            }
            let (limit, next) = match node.status {
                Status::Up | Status::Leaving => (DOWN_AFTER, Status::Down),
                Status::Down => (RETIRE_AFTER, Status::Retired),
                Status::Retired => continue,
            };
            changes.extend((now - heard.1 > limit).then_some((*id, node.since, next)));
        }
        self.leads_since.filter(|since| now - since >= GRACE)?;
        if !changes.is_empty() {
            return Some(Command::SetStatus(changes));
        }
        self.balanced_at = Some(now).filter(|now| now - self.balanced_at >= BALANCE_INTERVAL)?;
        let mut partitions = metadata.partitions();
        partitions.any(|(_, partition)| partition.awaits_preferred(&metadata.nodes)).then_some(Command::Balance)
    }
}

impl Engine {
    pub(super) async fn watch_nodes(self: Arc<Self>) {
        loop {
            self.runtime.sleep(CHECK_INTERVAL).await;
            let (now, metadata) = (self.runtime.steady(), self.metadata());
            if !metadata.cluster.as_ref().is_some_and(|cluster| cluster.has_member(self.id())) {
                continue;
            }
            let command = {
                let mut liveness = self.controller.liveness.lock();
                if self.is_sole_controller() {
                    liveness.hear(self.id(), now);
                    // It stays in touch at the moment when a second controller comes, and heartbeats begin.
                    self.controller.answered_at.fetch_max(now, Ordering::Relaxed);
                }
                liveness.check(&metadata, self.leads_controllers(), now)
            };
            if let Some(command) = command.or_else(|| self.controllers_step(&metadata)) {
                drop(self.runtime.within(CHECK_INTERVAL * 4, self.propose(command, 0)).await);
            }
        }
    }

    /// Returns whether this controller leads.
    pub(crate) fn hear_heartbeat(&self, from: NodeId, run: Option<u64>) -> bool {
        if run.is_some() && self.metadata().nodes.get(&from).is_some_and(|node| node.run == run) {
            self.controller.liveness.lock().hear(from, self.runtime.steady());
        }
        self.leads_controllers()
    }

    /// A node that cannot write, or that hears nothing back, asks not to be counted as alive.
    pub(super) async fn send_heartbeats(self: Arc<Self>) {
        let mut was_hearing = false;
        for turn in 0.. {
            self.until_in_company().await;
            let sent_at = self.runtime.steady();
            let is_hearing = sent_at - self.controller.answered_at.load(Ordering::Relaxed) < DOWN_AFTER;
            match (std::mem::replace(&mut was_hearing, is_hearing), is_hearing) {
                (true, false) => tracing::warn!("this node is out of touch with the controllers"),
                (false, true) => tracing::info!("this node is in touch with the controllers"),
                _ => {}
            }
            let run = Some(self.run).filter(|_| is_hearing && self.store.failure().is_none());
            // If the controllers have changed, the answer of any other node tells of it.
            for controller in BTreeSet::from_iter(self.member_ids().into_iter().chain([self.contact(turn)])) {
                let (engine, answer) = (self.clone(), self.call::<bool>(controller, Request::Heartbeat(run)));
                self.spawn(async move {
                    if let Ok(true) = answer.await {
                        engine.note_leader(controller);
                        engine.controller.answered_at.fetch_max(sent_at, Ordering::Relaxed);
                    }
                });
            }
            self.runtime.sleep(HEARTBEAT_INTERVAL).await;
        }
    }
}
