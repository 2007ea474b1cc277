//! How any node uses the controllers: proposing, and keeping its copy of the metadata fresh enough.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use futures::future::join_all;
use serde::de::DeserializeOwned;

use super::liveness::LEASE;
use super::member::not_leader;
use super::stored::Proposal;
use super::{Change, Command, Counter, Metadata, TopicConfig};
use crate::rpc::{Request, Retries};
use crate::{Engine, Error, MILLISECOND, Micros, NodeId, Result, SECOND, TopicId};

/// How long one controller has to answer before the next is tried.
const ATTEMPT_WAIT: Micros = 700 * MILLISECOND;
/// Longer than it takes to find a node down.
const ANNOUNCE_WAIT: Micros = 3 * SECOND;

/// A topic id that a transaction may write to and create. Dropping it first lets those rows be removed.
pub struct Reservation {
    engine: Arc<Engine>,
    pub id: TopicId,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.engine.controller.released.lock().push(self.id);
    }
}

impl Engine {
    pub(super) fn note_leader(&self, leader: NodeId) {
        self.controller.leader.store(leader, Ordering::Relaxed);
    }

    fn try_next_controller(&self, after: NodeId) {
        let ids = self.controller_ids();
        let next = ids.iter().find(|id| **id > after).or(ids.first()).copied().unwrap_or(after);
        let _ = self.controller.leader.compare_exchange(after, next, Ordering::Relaxed, Ordering::Relaxed);
    }

    /// Sends a request to the Raft leader, whichever controller that is.
    pub(super) async fn at_controller<T: DeserializeOwned>(
        self: &Arc<Self>,
        request: Request,
        patience: Micros,
    ) -> Result<T> {
        let mut retries = Retries::new(self, patience);
        loop {
            if self.is_sole_controller() {
                match self.call(self.id(), request.clone()).await {
                    Err(error @ Error::Unavailable(_)) => retries.pause(self, error).await?,
                    result => return result,
                }
                continue;
            }
            let controller = self.controller.leader.load(Ordering::Relaxed);
            let error = match self.runtime.within(ATTEMPT_WAIT, self.call(controller, request.clone())).await {
                Some(Err(Error::OutcomeUnknown(_))) | None => not_leader().in_doubt(),
                Some(Err(Error::Unavailable(_) | Error::Stopped(_) | Error::DiskFull { .. } | Error::Io { .. })) => {
                    not_leader()
                }
                Some(result) => return result,
            };
            self.try_next_controller(controller);
            retries.pause(self, error).await?;
        }
    }

    /// Commits a command. This node's metadata then reflects it.
    pub(crate) async fn propose(self: &Arc<Self>, command: Command, patience: Micros) -> Result<u64> {
        let proposal = Proposal { id: self.runtime.random(), after: self.metadata().version, command };
        let bytes = serde_json::to_vec(&proposal).expect("plain data serializes");
        self.at_controller(Request::Propose(proposal.id, bytes.into()), patience).await
    }

    /// For a command that is safe to repeat. Each try is a new proposal, since the controllers forget old ones.
    pub(crate) async fn insist_on(self: &Arc<Self>, command: impl Fn() -> Command) -> Result<()> {
        loop {
            match self.unless_given_up(self.propose(command(), SECOND)).await.map_err(Error::before_decision) {
                Err(Error::Unavailable(_)) if !self.is_halted() => self.runtime.sleep(MILLISECOND).await,
                result => return result.map(drop),
            }
        }
    }

    /// Makes this node's metadata as new as any that was committed before the call.
    pub(crate) async fn catch_up(self: &Arc<Self>, patience: Micros) -> Result<()> {
        if self.is_sole_controller() && self.has_joined() {
            return Ok(());
        }
        // Those who arrive during one round share the next.
        let ticket = self.controller.rounds_begun.load(Ordering::SeqCst) + 1;
        let round = async {
            let mut done = self.controller.rounds_done.lock().await;
            if *done < ticket {
                let number = self.controller.rounds_begun.fetch_add(1, Ordering::SeqCst) + 1;
                let version = self.at_controller(Request::ReadIndex, patience).await?;
                while self.reach(version).await.is_err() {}
                *done = number;
            }
            Ok(())
        };
        self.runtime
            .within(patience, Box::pin(round))
            .await
            .unwrap_or_else(|| Err(not_leader()))
            .map_err(Error::before_decision)
    }

    /// Whether the controllers' leader has answered a heartbeat of late.
    pub fn is_answered(&self) -> bool {
        self.is_sole_controller() || self.runtime.steady() - self.controller.answered_at.load(Ordering::Relaxed) < LEASE
    }

    /// Whether this node has been told of every change to a topic that has returned, without asking.
    pub fn is_informed(&self) -> bool {
        self.has_joined() && (self.is_sole_controller() || self.is_answered() && self.metadata().is_alive(self.id()))
    }

    /// For a node that is not [informed](Self::is_informed).
    pub async fn get_informed(self: &Arc<Self>, patience: Micros) -> Result<()> {
        let mut retries = Retries::new(self, patience);
        while self.incarnation().is_none() {
            retries.pause(self, Error::unavailable("this node has not joined its cluster")).await?;
        }
        self.catch_up(retries.time_left(self)).await
    }

    /// Waits, briefly, until this node's metadata is at `version` or later.
    pub(crate) async fn reach(&self, version: u64) -> Result<()> {
        if self.want(version) {
            let mut changes = self.watch_metadata();
            let reached = self.runtime.within(SECOND, changes.wait_for(|metadata| metadata.version >= version)).await;
            reached
                .ok_or_else(|| Error::unavailable(format!("node {} is behind the controllers", self.id())))
                .map(drop)?;
        }
        Ok(())
    }

    /// Notes that there is such a version, and says whether this node is behind it.
    pub(crate) fn want(&self, version: u64) -> bool {
        let is_behind = self.metadata_version() < version;
        if is_behind {
            self.controller.wanted.send_if_modified(|wanted| std::mem::replace(wanted, version.max(*wanted)) < version);
        }
        is_behind
    }

    /// Fetches the metadata whenever a newer one is known of. For a controller, Raft is usually quicker.
    pub(super) async fn fetch_metadata(self: Arc<Self>) {
        let mut wanted = self.controller.wanted.subscribe();
        for turn in 0.. {
            self.until_in_company().await;
            let Ok(version) = wanted.wait_for(|wanted| *wanted > self.metadata_version()).await.map(|wanted| *wanted)
            else {
                return;
            };
            if self.controller.member.lock().is_ok() {
                self.runtime.sleep(50 * MILLISECOND).await;
            }
            for from in [self.controller.leader.load(Ordering::Relaxed), self.contact(turn)] {
                if self.metadata_version() < version
                    && let Some(Ok(json)) =
                        self.runtime.within(ATTEMPT_WAIT, self.call::<Bytes>(from, Request::Metadata(version))).await
                    && let Ok(metadata) = serde_json::from_slice::<Metadata>(&json)
                    && metadata.is_sound()
                {
                    self.install(Arc::new(metadata));
                }
            }
            if self.metadata_version() < version {
                self.runtime.sleep(20 * MILLISECOND).await;
            }
        }
    }

    /// Returns once every node has this one's metadata, or has been found down and so will ask for it.
    pub(crate) async fn announce(self: &Arc<Self>) {
        let tell = async |node: NodeId| {
            while self.metadata().is_alive(node) && self.call_while_alive::<()>(node, Request::Ping).await.is_err() {
                self.runtime.sleep(20 * MILLISECOND).await;
            }
        };
        let others: Vec<NodeId> = self.metadata().alive().filter(|node| *node != self.id()).collect();
        self.runtime.within(ANNOUNCE_WAIT, join_all(others.into_iter().map(tell))).await;
    }

    pub async fn reserve_topic(self: &Arc<Self>, config: TopicConfig, patience: Micros) -> Result<Reservation> {
        let command = Command::Reserve { owner: self.incarnation().ok_or(Error::Abandoned)?, config };
        let id = self.propose(command, patience).await.map_err(Error::before_decision)?;
        Ok(Reservation { engine: self.clone(), id: TopicId(id) })
    }

    /// Lets a transaction write to partitions that it is adding.
    pub async fn place_partitions(self: &Arc<Self>, topic: TopicId, partitions: u32, patience: Micros) -> Result<()> {
        self.propose(Command::Grow { topic, partitions }, patience).await.map(drop).map_err(Error::before_decision)
    }

    /// Commits changes to metadata, for a transaction that has nothing else to do.
    pub async fn change_topics(self: &Arc<Self>, changes: Vec<Change>, patience: Micros) -> Result<()> {
        self.propose(Command::Apply(changes), patience).await?;
        self.announce().await;
        Ok(())
    }

    /// Sets a counter, unless it is not as `expected`, and says which. This node's metadata then has its latest value.
    pub async fn swap_counter(
        self: &Arc<Self>,
        topic: TopicId,
        expected: Option<Counter>,
        new: Counter,
        patience: Micros,
    ) -> Result<bool> {
        let swapped = self.propose(Command::Swap { topic, expected, new }, patience).await;
        let is_swapped = swapped.map_err(Error::before_decision)? == 1;
        if is_swapped && new.resets != expected.map_or(0, |old| old.resets) {
            self.announce().await;
        }
        Ok(is_swapped)
    }

    /// Offers an id for the history store, and returns the one that the cluster has.
    pub async fn claim_history(self: &Arc<Self>, id: u64) -> Result<Option<u64>> {
        self.insist_on(|| Command::ClaimHistory(id)).await?;
        Ok(self.metadata().history_id)
    }

    pub(crate) async fn release_topics(self: &Arc<Self>) -> Result<()> {
        let released = {
            let (metadata, mut released) = (self.metadata(), self.controller.released.lock());
            released.retain(|id| metadata.reserved.contains_key(id));
            released.clone()
        };
        if released.is_empty() { Ok(()) } else { self.propose(Command::Release(released), SECOND).await.map(drop) }
    }
}
