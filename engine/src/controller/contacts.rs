//! Where a node looks for its cluster. The metadata says who the controllers are, but a node may have none yet, or
//! one from before they changed. So it also goes by its settings, and by the controllers that its directory last knew.
//! Any node of the cluster that it reaches gives it newer metadata. None of this decides who votes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::Metadata;
use crate::{Engine, NodeId, Result, SECOND};

impl Engine {
    /// Those that vote, as far as this node knows. There is at least one.
    pub fn controller_ids(&self) -> Vec<NodeId> {
        match &self.metadata().cluster {
            Some(cluster) => cluster.controllers.clone(),
            None => self.store.identity.lock().last_controllers(),
        }
    }

    /// Whether nothing can be committed but by this node, and no other keeps a Raft log.
    pub fn is_sole_controller(&self) -> bool {
        self.controller.is_sole.load(Ordering::SeqCst)
    }

    /// Comes before anyone sees the metadata.
    pub(crate) fn note_controllers(&self, new: &Metadata) {
        if let Some(cluster) = &new.cluster {
            self.controller.is_sole.store(cluster.members().eq([self.id()]), Ordering::SeqCst);
        }
    }

    /// A sole controller runs no timer for what only a group needs.
    pub(super) async fn until_in_company(&self) {
        if self.is_sole_controller() {
            drop(self.watch_metadata().wait_for(|_| !self.is_sole_controller()).await);
        }
    }

    /// The nodes that take part in Raft, as far as this node knows.
    pub(super) fn member_ids(&self) -> Vec<NodeId> {
        self.metadata().cluster.as_ref().map_or_else(|| self.controller_ids(), |cluster| cluster.members().collect())
    }

    /// One of the nodes that may know of a newer metadata, each in its turn.
    pub(super) fn contact(&self, turn: usize) -> NodeId {
        let mut nodes = BTreeSet::from_iter(self.controller_ids());
        if !self.is_answered() {
            nodes.extend(self.options.controllers.keys().chain(self.metadata().nodes.keys()));
            nodes.extend(self.store.identity.lock().last_controllers());
        }
        nodes.iter().copied().nth(turn % nodes.len().max(1)).unwrap_or(self.id())
    }

    /// A founder is dialled as the settings say, for as long as it is a controller. What they say of any other node
    /// may be older than the metadata, or newer, so the two addresses take turns until one answers.
    pub(crate) fn address_of(&self, node: NodeId) -> Option<String> {
        let (metadata, configured) = (self.metadata(), self.options.controllers.get(&node));
        let is_founder =
            metadata.cluster.as_ref().is_some_and(|it| it.controllers.contains(&node) && !it.added.contains(&node));
        if is_founder && configured.is_some() {
            return configured.cloned();
        }
        let registered = metadata.nodes.get(&node).map(|node| node.address.clone());
        let known = registered.or_else(|| self.store.identity.lock().last_addresses.get(&node).cloned());
        match configured {
            Some(_) if known.is_none() || self.controller.vain.lock().get(&node) == known.as_ref() => {
                configured.cloned()
            }
            _ => known,
        }
    }

    /// The node was not at this address.
    pub(crate) fn note_vain_call(&self, node: NodeId, address: &str) {
        if self.options.controllers.contains_key(&node) {
            self.controller.vain.lock().insert(node, address.to_owned());
        }
    }

    /// Whether a node of some cluster is calling one that has none, and is not founding it with the caller. This one
    /// was wiped then, and must not pass off a group that it may be founding as the caller's.
    pub(crate) fn is_mistaken_for_member(&self, from: NodeId, theirs: Option<u64>) -> bool {
        theirs.is_some() && !self.options.controllers.contains_key(&from) && self.cluster_id().is_none()
    }

    /// Whether [`Self::meet`] would make a new cluster without asking any other node.
    pub fn would_found_alone(&self) -> bool {
        self.is_sole_controller() && self.cluster_id().is_none()
    }

    /// Stores the cluster's id and its controllers in the directory. The metadata must be no older than this run.
    pub(super) async fn remember_cluster(&self) -> Result<()> {
        let has_changed = {
            let (metadata, mut identity) = (self.metadata(), self.store.identity.lock());
            let Some(cluster) = &metadata.cluster else { return Ok(()) };
            // Its own address is of no use to it, and may be another at each start.
            let address = |id: NodeId| metadata.nodes.get(&id).filter(|_| id != self.id()).map(|it| it.address.clone());
            let addresses = cluster.controllers.iter().map(|id| (*id, address(*id).unwrap_or_default()));
            let addresses = BTreeMap::from_iter(addresses);
            identity.cluster_id.replace(cluster.id).is_none()
                | (std::mem::replace(&mut identity.last_addresses, addresses.clone()) != addresses)
        };
        if has_changed { self.checkpoint().await } else { Ok(()) }
    }

    pub(super) async fn keep_remembering(self: Arc<Self>) {
        let mut changes = self.watch_metadata();
        loop {
            let mut stored = self.remember_cluster().await;
            while stored.is_err() && self.store.failure().is_none() {
                self.runtime.sleep(SECOND).await;
                stored = self.checkpoint().await;
            }
            drop(changes.changed().await);
        }
    }
}
