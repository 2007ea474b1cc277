//! The commands that change the metadata. Applying one is deterministic, so every controller that applies the same
//! Raft log holds the same metadata. All the elections that a command causes happen in it.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    Change, Cluster, Counter, Doubt, MAX_PARTITIONS, Metadata, Node, Nodes, Order, Partition, Placement, Registration,
    Replication, Status, Topic, TopicConfig, Transition,
};
use crate::{Epoch, Error, Incarnation, LogId, NodeId, Result, TopicId, TxnId};

/// A leader's request, which holds only if the partition is still at `version`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct InSyncChange {
    pub log: LogId,
    pub version: u64,
    pub caught_up: Vec<NodeId>,
    pub lagging: Vec<NodeId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Command {
    /// Changes nothing.
    Touch,
    /// Makes the cluster, with its controllers' addresses, unless it is made.
    Found {
        id: u64,
        controllers: Vec<(NodeId, String)>,
    },
    /// Sets the history store's id, unless it is set.
    ClaimHistory(u64),
    /// Begins to make a node a controller, or a broker.
    SetController {
        node: NodeId,
        is_wanted: bool,
    },
    /// Takes the next step of that, if it is still at this one.
    AdvanceControllers(Transition),
    Register(Registration),
    /// Each node gets its new status if it has had its old one `since` that version.
    SetStatus(Vec<(NodeId, u64, Status)>),
    SetInSync(Vec<InSyncChange>),
    /// A node is about to throw its replica away. It is refused if no other could stand in.
    Discard {
        node: NodeId,
        log: LogId,
    },
    /// A follower has found that the leader of this epoch lacks published entries.
    Depose {
        log: LogId,
        epoch: Epoch,
    },
    /// Gives partitions back to their preferred leaders.
    Balance,
    /// Takes the next topic id, so that a transaction can write to a topic before it commits its creation.
    Reserve {
        owner: Incarnation,
        config: TopicConfig,
    },
    /// Places more partitions, for a transaction that is adding them.
    Grow {
        topic: TopicId,
        partitions: u32,
    },
    /// Gives up reserved ids. Their logs may then be removed.
    Release(Vec<TopicId>),
    Apply(Vec<Change>),
    /// Promises that `Finish` can apply these changes, for a transaction that has more to do.
    Prepare {
        txn: TxnId,
        changes: Vec<Change>,
    },
    Finish {
        txn: TxnId,
        commit: bool,
    },
    /// Sets a topic's counter, if that is as expected.
    Swap {
        topic: TopicId,
        expected: Option<Counter>,
        new: Counter,
    },
    Move(Order),
}

fn check_count(partitions: u32) -> Result<()> {
    let refusal = || Error::Refused(format!("a topic has at most {MAX_PARTITIONS} partitions"));
    if partitions > MAX_PARTITIONS { Err(refusal()) } else { Ok(()) }
}

impl Metadata {
    /// A command that is refused changes nothing. `Reserve` returns its id, a `Swap` that succeeds 1, and the others 0.
    pub(super) fn apply(&mut self, command: Command) -> Result<u64> {
        match command {
            Command::Touch => {}
            Command::Found { id, controllers } => self.found(id, controllers),
            Command::ClaimHistory(id) => _ = self.history_id.get_or_insert(id),
            Command::SetController { node, is_wanted } => self.set_controller(node, is_wanted)?,
            Command::AdvanceControllers(from) => self.advance_controllers(from)?,
            Command::Register(registration) => self.register(registration)?,
            Command::SetStatus(changes) => self.set_status(changes),
            Command::SetInSync(changes) => changes.into_iter().for_each(|change| self.set_in_sync(change)),
            Command::Discard { node, log } => self.discard(node, log)?,
            Command::Depose { log, epoch } => self.change(log, |partition, _, _| {
                if let Some(leader) = partition.leader.filter(|_| partition.epoch == epoch) {
                    partition.doubt(leader, Doubt::Lost);
                }
            }),
            Command::Balance => self.change_all(|_, partition, _, nodes| {
                if partition.awaits_preferred(nodes) {
                    partition.hand_to(Some(partition.replicas[0]));
                }
            }),
            Command::Reserve { owner, config } => return self.reserve(owner, &config),
            Command::Grow { topic, partitions } => check_count(partitions).map(|()| self.grow(topic, partitions))?,
            Command::Release(ids) => self.release(&ids),
            Command::Apply(changes) => {
                self.check(&changes)?;
                self.install(changes);
            }
            Command::Prepare { txn, changes } => {
                self.node_of(txn.owner()).ok_or(Error::Abandoned)?;
                self.check(&changes)?;
                self.prepared.insert(txn, changes);
            }
            Command::Finish { txn, commit } => {
                let changes = self.prepared.remove(&txn).filter(|_| commit);
                self.install(changes.unwrap_or_default());
            }
            Command::Swap { topic, .. } if self.is_gone(topic) => return Err(Error::TopicDropped),
            Command::Swap { topic, expected, new } => {
                if self.counters.get(&topic) == expected.as_ref() {
                    self.counters.insert(topic, new);
                    return Ok(1);
                }
            }
            Command::Move(order) => self.obey(order)?,
        }
        self.begin_moves();
        Ok(0)
    }

    fn found(&mut self, id: u64, addresses: Vec<(NodeId, String)>) {
        if self.cluster.is_none() && !addresses.is_empty() {
            let node = |(id, address)| (id, Node { address, ..Node::default() });
            self.nodes = Arc::new(addresses.into_iter().map(node).collect());
            let controllers = Vec::from_iter(self.nodes.keys().copied());
            // The transaction log is as safe as the metadata: it is on every controller.
            let (settings, partition) =
                (Replication::of(controllers.len() as u32), Partition::new(controllers.clone()));
            let placement =
                Placement { settings, skips_sync: false, is_keyed: false, partitions: vec![Arc::new(partition)] };
            self.placements.insert(TopicId::INTERNAL, Arc::new(placement));
            self.cluster = Some(Cluster { id, controllers, added: Vec::new(), transition: None });
        }
    }

    fn register(
        &mut self,
        Registration { node: id, address, zone, has_history, run, replaces, runs, lost, unflushed }: Registration,
    ) -> Result<()> {
        self.check_not_dropped(id)?;
        let old = self.nodes.get(&id).cloned().unwrap_or_default();
        if old.run == Some(run) {
            return Ok(());
        }
        if old.run != replaces {
            return Err(Error::Refused(format!("another node has just joined as node {id}")));
        }
        let is_successor = old.run.is_none_or(|last| runs.contains(&last));
        // A sole controller is the one that is applying this, so no other process is it.
        let is_sole = self.cluster.as_ref().is_some_and(|cluster| cluster.controllers == [id]);
        if old.is_alive() && !is_sole && (!is_successor || old.address != address) {
            return Err(Error::Refused(format!("node {id} is already running, at {}", old.address)));
        }
        self.last_incarnation.0 += 1;
        let (since, incarnation) = (self.version, self.last_incarnation);
        let node = Node { address, zone, has_history, status: Status::Up, since, incarnation, run: Some(run), ..old };
        Arc::make_mut(&mut self.nodes).insert(id, node);
        let unflushed = unflushed.map(std::collections::BTreeMap::from_iter).filter(|_| old.run.is_some());
        self.change_all(|log, partition, placement, _| {
            if !partition.replicas.contains(&id) {
                return;
            }
            if !is_successor || lost.contains(&log) {
                partition.doubt(id, Doubt::Lost);
            } else if let Some(ends) = unflushed.as_ref().filter(|_| placement.skips_sync) {
                partition.doubt(id, Doubt::Unflushed(ends.get(&log).copied().unwrap_or_default()));
            }
            // It may have lost entries that it had sent on, so it cannot go on in the same epoch.
            if partition.leader == Some(id) {
                partition.hand_to(Some(id));
            }
            // Whatever the leader has proposed for it speaks of its last run.
            partition.version += 1;
        });
        self.release(&[]);
        Ok(())
    }

    fn set_status(&mut self, changes: Vec<(NodeId, u64, Status)>) {
        for (id, since, status) in changes {
            let Some(node) = Arc::make_mut(&mut self.nodes).get_mut(&id).filter(|node| node.since == since) else {
                continue;
            };
            if node.status == Status::Retired && status != Status::Retired {
                self.last_incarnation.0 += 1;
                node.incarnation = self.last_incarnation;
            }
            (node.status, node.since) = (status, self.version);
        }
        self.change_all(|_, _, _, _| {});
        self.release(&[]);
    }

    fn set_in_sync(&mut self, InSyncChange { log, version, caught_up, lagging }: InSyncChange) {
        self.change(log, |partition, placement, _| {
            if partition.version == version {
                caught_up.into_iter().for_each(|node| partition.admit(node));
                lagging.into_iter().for_each(|node| partition.expel(node, &placement.settings));
                partition.version += 1;
            }
        });
    }

    fn discard(&mut self, node: NodeId, log: LogId) -> Result<()> {
        let partition = self.partition(log).ok_or(Error::TopicDropped)?;
        if !partition.replicas.contains(&node) {
            return Ok(());
        }
        if partition.serving(&self.nodes).all(|other| other == node) {
            return Err(Error::Refused(format!("no other replica of {} is in sync", self.name_of(log))));
        }
        self.change(log, |partition, _, _| {
            partition.doubt(node, Doubt::Lost);
            // A new epoch makes the leader forget what this replica has acknowledged.
            partition.hand_to(partition.leader);
        });
        Ok(())
    }

    /// Changes a partition, and then holds an election in it if it needs one.
    pub(super) fn change(&mut self, log: LogId, change: impl FnOnce(&mut Partition, &Placement, &Nodes)) {
        let Some(placement) = self.placements.get_mut(&log.topic) else { return };
        let Some(old) = placement.partitions.get(log.partition as usize) else { return };
        let mut new = Partition::clone(old);
        change(&mut new, placement, &self.nodes);
        new.settle(&self.nodes, &placement.settings);
        if new != **old {
            new.version += 1;
            Arc::make_mut(placement).partitions[log.partition as usize] = Arc::new(new);
        }
    }

    fn change_all(&mut self, change: impl Fn(LogId, &mut Partition, &Placement, &Nodes)) {
        for log in self.partitions().map(|(log, _)| log).collect::<Vec<_>>() {
            self.change(log, |partition, placement, nodes| change(log, partition, placement, nodes));
        }
    }

    fn reserve(&mut self, owner: Incarnation, config: &TopicConfig) -> Result<u64> {
        self.node_of(owner).ok_or(Error::Abandoned)?;
        check_count(config.partitions)?;
        let (settings, nodes) = (config.replication, self.open_nodes());
        if settings.replicas as usize > nodes || !(1..=settings.replicas).contains(&settings.min_in_sync) {
            return Err(Error::Refused(format!("{} replicas do not fit on {nodes} nodes", settings.replicas)));
        }
        self.last_topic_id.0 += 1;
        let (id, placement) = (
            self.last_topic_id,
            Placement { settings, skips_sync: !config.fsync, is_keyed: config.is_keyed(), partitions: vec![] },
        );
        self.reserved.insert(id, owner);
        self.placements.insert(id, Arc::new(placement));
        self.grow(id, config.partitions);
        Ok(id.0)
    }

    fn grow(&mut self, id: TopicId, partitions: u32) {
        if let Some(old) = self.placements.get(&id).filter(|old| old.partitions.len() < partitions as usize) {
            let mut placement = Placement::clone(old);
            let all = self.partitions().filter(|(log, _)| *log != LogId::DECISIONS).map(|(_, partition)| partition);
            placement.grow(partitions, &self.nodes, all);
            self.placements.insert(id, Arc::new(placement));
        }
    }

    /// Frees these ids and those of ended incarnations, unless a commit is under way for them.
    pub(super) fn release(&mut self, ids: &[TopicId]) {
        let mut reserved = std::mem::take(&mut self.reserved);
        reserved.retain(|id, owner| self.changer(*id).is_some() || !ids.contains(id) && self.node_of(*owner).is_some());
        self.reserved = reserved;
        let mut placements = std::mem::take(&mut self.placements);
        placements.retain(|id, _| !self.is_gone(*id));
        self.counters.retain(|id, _| *id == TopicId::INTERNAL || placements.contains_key(id));
        self.placements = placements;
    }

    fn check(&self, changes: &[Change]) -> Result<()> {
        let promised = self.prepared.values().flatten().filter_map(|change| change.topic.as_ref());
        let changed = BTreeSet::from_iter(changes.iter().map(|change| change.id));
        let others = self.topics.values().chain(promised).filter(|topic| !changed.contains(&topic.id));
        let taken: BTreeSet<_> = others.clone().flat_map(|topic| topic.names()).collect();
        for change in changes {
            change.topic.iter().try_for_each(|topic| check_count(topic.config.partitions))?;
            change.topic.iter().try_for_each(|topic| self.check_fits(&topic.config))?;
            let current = self.topics.get(&change.id);
            if current.map(|topic| topic.version) != change.expected
                || self.is_gone(change.id)
                || self.changer(change.id).is_some()
            {
                let name = current.or(change.topic.as_ref()).map_or("a topic", |topic| &topic.name);
                return Err(Error::Conflict(name.to_owned()));
            }
            let is_new = |name: &(u32, &str)| current.is_none_or(|topic| topic.names().all(|old| old != *name));
            let mut names = change.topic.iter().flat_map(|topic| topic.names());
            if let Some((_, name)) = names.find(|name| taken.contains(name) && is_new(name)) {
                return Err(Error::NameTaken(name.to_owned()));
            }
        }
        self.check_needs(changes, others)
    }

    /// Whichever of the prepared transactions commit, no topic may be left without one that it needs.
    fn check_needs<'a>(&'a self, changes: &'a [Change], others: impl Iterator<Item = &'a Arc<Topic>>) -> Result<()> {
        let new = changes.iter().filter_map(|change| change.topic.as_ref());
        let mut sure: BTreeSet<u32> = self.topics.values().map(|topic| topic.number()).collect();
        for together in self.prepared.values().map(Vec::as_slice).chain([changes]) {
            let stays = |number: u32| together.iter().flat_map(|it| &it.topic).any(|topic| topic.number() == number);
            for dropped in together.iter().filter(|it| it.topic.is_none()).filter_map(|it| self.topics.get(&it.id)) {
                if !stays(dropped.number()) {
                    sure.remove(&dropped.number());
                }
            }
        }
        sure.extend(new.clone().map(|topic| topic.number()));
        let unsure = |topic: &&Arc<Topic>| topic.ties.needs.iter().any(|number| !sure.contains(number));
        // What a prepared transaction makes or drops together is its own affair.
        let old = Vec::from_iter(changes.iter().filter_map(|change| Some(self.topics.get(&change.id)?.number())));
        let loses = |topic: &&Arc<Topic>| topic.ties.needs.iter().any(|it| !sure.contains(it) && old.contains(it));
        let orphan = new.filter(unsure).chain(others.filter(loses)).next();
        orphan.map_or(Ok(()), |topic| Err(Error::Conflict(topic.name.clone())))
    }

    fn install(&mut self, changes: Vec<Change>) {
        let mut is_resized = false;
        for Change { id, topic, .. } in changes {
            self.reserved.remove(&id);
            let Some(topic) = topic else {
                Arc::make_mut(&mut self.topics).remove(&id);
                continue;
            };
            self.grow(id, topic.config.partitions);
            if let Some(placement) = self.placements.get_mut(&id).map(Arc::make_mut) {
                is_resized |= placement.settings.replicas != topic.config.replication.replicas;
                placement.settings = topic.config.replication;
                placement.skips_sync |= !topic.config.fsync;
            }
            (0..topic.config.partitions)
                .for_each(|partition| self.change(LogId { topic: id, partition }, |_, _, _| {}));
            Arc::make_mut(&mut self.topics).insert(id, topic);
        }
        self.release(&[]);
        if is_resized {
            self.replan(|plan| plan.fit());
        }
    }
}
