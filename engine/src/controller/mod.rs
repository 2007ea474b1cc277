//! The controllers keep the [`Metadata`] in a raft-rs group: nodes, topics, leaders and in-sync sets. No row passes
//! through them. Their entries, votes and snapshots are rows of a log of their own, which gives them the checksums and
//! recovery of any other. Nodes outside the group fetch the metadata when they hear of a newer one.
//! Who is in the group is itself [part of the metadata](quorum).

mod client;
mod command;
mod contacts;
mod liveness;
mod machine;
mod member;
mod membership;
mod metadata;
mod moves;
mod nodes;
mod partition;
mod placement;
mod plan;
mod quorum;
mod restored;
mod stored;
mod topic;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32, AtomicU64};

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};

pub use client::Reservation;
pub(crate) use command::{Command, InSyncChange};
use liveness::Liveness;
use machine::Standing;
pub(crate) use member::Event;
use member::{Account, not_leader};
pub use metadata::{Cluster, Metadata};
pub use moves::{DEFAULT_MOVE_RATE, MAX_ARRIVALS, Order};
pub(crate) use nodes::Registration;
pub use nodes::{Node, Nodes, Status};
pub use partition::{Doubt, Partition};
pub use placement::Placement;
pub use quorum::{Stage, Transition};
pub use restored::Founding;
pub(crate) use stored::Stored;
pub use topic::{
    Change, Cleanup, Counter, FIRST_DERIVED_NUMBER, MAX_PARTITIONS, Replication, Ties, Topic, TopicConfig,
};

use crate::log::Identity;
use crate::{Engine, NodeId, Result, TopicId};

/// A node's side of the controllers, whether or not it is one.
pub(crate) struct Controller {
    /// Which controller to ask first.
    leader: AtomicU32,
    is_sole: AtomicBool,
    /// By node, the last address at which it was not found.
    vain: Mutex<BTreeMap<NodeId, String>>,
    /// No cluster is founded until the node sets out to meet one.
    is_meeting: watch::Sender<bool>,
    /// When the last heartbeat that the leader answered was sent.
    answered_at: AtomicI64,
    /// The latest version of the metadata that this node has heard of.
    wanted: watch::Sender<u64>,
    rounds_begun: AtomicU64,
    rounds_done: tokio::sync::Mutex<u64>,
    is_leaving: AtomicBool,
    /// Reserved ids whose transactions have ended.
    released: Mutex<Vec<TopicId>>,
    events: mpsc::Sender<Event>,
    /// Why this node takes no part in Raft, if it does not.
    member: Mutex<Result<()>>,
    /// None until its Raft log is read.
    standing: Mutex<Option<Standing>>,
    liveness: Mutex<Liveness>,
}

impl Controller {
    pub fn new(identity: &Identity) -> (Self, mpsc::Receiver<Event>) {
        let (events, receiver) = mpsc::channel(member::MAX_EVENTS);
        let controller = Self {
            leader: identity.last_controllers().first().copied().unwrap_or_default().into(),
            is_sole: identity.is_sole_controller().into(),
            vain: Default::default(),
            is_meeting: Default::default(),
            answered_at: (i64::MIN / 2).into(),
            wanted: watch::Sender::new(0),
            rounds_begun: Default::default(),
            rounds_done: Default::default(),
            is_leaving: Default::default(),
            released: Default::default(),
            events,
            member: Mutex::new(Err(not_leader())),
            standing: Default::default(),
            liveness: Default::default(),
        };
        (controller, receiver)
    }
}

impl Engine {
    pub(crate) fn start_controller(self: &Arc<Self>, events: mpsc::Receiver<Event>) {
        self.spawn(self.clone().run_member(events));
        self.spawn(self.clone().watch_nodes());
        self.spawn(self.clone().run_ticks());
        self.spawn(self.clone().send_heartbeats());
        self.spawn(self.clone().fetch_metadata());
    }

    pub fn leads_controllers(&self) -> bool {
        self.controller.member.lock().is_ok()
            && self.controller.standing.lock().is_some_and(|standing| standing.leader == Some(self.id()))
    }

    pub(crate) fn account(&self) -> Result<Account> {
        let Standing { term, has_entries, .. } = self.controller.standing.lock().ok_or_else(not_leader)?;
        let is_new = !has_entries && self.cluster_id().is_none();
        Ok(Account { term, has_entries, founders: is_new.then(|| self.store.identity().controllers) })
    }

    pub(crate) fn tell_member(&self, event: Event) -> Result<()> {
        let state = self.store.check_running().and_then(|()| self.controller.member.lock().clone());
        // Where there are other controllers, this one's trouble is no answer.
        state.map_err(|error| if self.is_sole_controller() { error } else { not_leader() })?;
        self.controller.events.try_send(event).map_err(|_| not_leader())
    }

    pub(crate) fn ask_member<T, F: FnOnce(oneshot::Sender<Result<T>>) -> Event>(
        &self,
        event: F,
    ) -> impl Future<Output = Result<T>> + use<T, F> {
        let (sender, receiver) = oneshot::channel();
        let told = self.tell_member(event(sender));
        async move {
            told?;
            receiver.await.unwrap_or_else(|_| Err(not_leader().in_doubt()))
        }
    }
}
