//! Keeping each replica's role in step with the metadata, and the in-sync sets in step with the followers.

use std::sync::Arc;

use super::leadership::Follower;
use super::{Leadership, Role};
use crate::controller::{Command, Metadata, Partition, Placement, Replication};
use crate::log::{Chore, Control, Log, NEXT_PASS};
use crate::{Engine, Error, LogId, MILLISECOND, Micros, SECOND, TopicId};

const REVIEW_INTERVAL: Micros = 100 * MILLISECOND;

impl Engine {
    /// Gives every replica the role that `new` has for it. They have those of `old`, if there is one.
    pub(crate) fn assign_roles(self: &Arc<Self>, old: Option<&Metadata>, new: &Metadata) {
        let is_member = new.nodes.get(&self.id()).is_some_and(|node| node.run == Some(self.run));
        let before = old.filter(|old| old.nodes == new.nodes);
        for (&topic, placement) in &new.placements {
            let old =
                before.and_then(|old| old.placements.get(&topic)).filter(|old| old.settings == placement.settings);
            if old.is_some_and(|old| Arc::ptr_eq(old, placement)) {
                continue;
            }
            for (partition, placed) in (0..).zip(&placement.partitions) {
                // Moves change a few partitions of a large topic at a time.
                if old.and_then(|old| old.partitions.get(partition as usize)) == Some(placed) {
                    continue;
                }
                let id = LogId { topic, partition };
                if is_member && placed.replicas.contains(&self.id()) {
                    self.departures.cancel(id);
                    self.assign(&self.store.find_or_add(id), placed, placement, new);
                } else if is_member {
                    self.depart(id, new);
                }
            }
        }
        let is_over = |log: LogId| !is_member || !new.placements.contains_key(&log.topic);
        if !is_member || old.is_some_and(|old| old.placements.keys().any(|topic| !new.placements.contains_key(topic))) {
            for log in self.store.logs().iter().filter(|log| log.id != LogId::RAFT && is_over(log.id)) {
                let mut tail = log.tail.lock();
                tail.role = Role::None;
                self.arrivals.end(log.id);
                tail.give_up_waiting(&if is_member { Error::TopicDropped } else { Error::stopping() });
            }
        }
    }

    fn assign(self: &Arc<Self>, log: &Arc<Log>, partition: &Partition, placement: &Placement, metadata: &Metadata) {
        self.store.publish(log, |tail| {
            if placement.is_keyed {
                self.indexer.provide(log.id, tail, self.runtime.steady());
            }
            // The transaction log is small, and its leader fills it as it would any follower's.
            if !partition.is_new(self.id()) || log.id.topic == TopicId::INTERNAL {
                self.arrivals.end(log.id);
            } else if matches!(tail.role, Role::None) {
                self.arrivals.begin(log.id);
            }
            let others = partition.replicas.iter().filter(|node| **node != self.id());
            let (epoch, leads) = (partition.epoch, partition.leader == Some(self.id()));
            if tail.role.leading(epoch).is_none() && tail.role.following(epoch).is_none() {
                if tail.role.leadership().is_some() {
                    tail.give_up_waiting(&Error::unavailable(format!("{} changed leader", metadata.name_of(log.id))));
                }
                let links = others.clone().map(|node| self.link(*node));
                let lead = || Leadership::new(partition, tail.written.next_position, links);
                tail.role = if leads { Role::Leader(Box::new(lead())) } else { Role::follower(epoch) };
                // What an earlier leader wanted synced is not known here.
                tail.sync_end = tail.written.next_position;
            }
            if let Some(leadership) = tail.role.leading(epoch) {
                // Replicas come and go within an epoch, which keeps its row locks.
                leadership.followers.retain(|follower| partition.replicas.contains(&follower.link.node));
                for node in others {
                    if leadership.follower(*node).is_none() {
                        leadership.followers.push(Follower::new(self.link(*node)));
                    }
                }
                let settings =
                    Replication { min_in_sync: partition.min_in_sync(&placement.settings), ..placement.settings };
                leadership.update(partition, settings, &metadata.nodes);
                if leadership.followers.iter().any(|follower| follower.end.is_none()) {
                    leadership.wake(log.id);
                }
                self.note_unclean_election(log, tail);
            }
        });
    }

    pub(crate) async fn review_followers(self: Arc<Self>) {
        loop {
            self.runtime.sleep(REVIEW_INTERVAL).await;
            let (now, mut changes) = (self.runtime.steady(), Vec::new());
            for log in self.store.take_due(Chore::Followers) {
                let tail = &mut *log.tail.lock();
                let Role::Leader(leadership) = &mut tail.role else { continue };
                let (published, written) = (tail.published.next_position, tail.written.next_position);
                changes.extend(leadership.review(log.id, published, written, now));
                if !leadership.is_at_rest(published, written) {
                    self.store.remind(Chore::Followers, log.id, NEXT_PASS);
                }
                self.note_unclean_election(&log, tail);
            }
            if !changes.is_empty() {
                drop(self.propose(Command::SetInSync(changes), SECOND).await);
            }
        }
    }

    pub(super) fn note_unclean_election(&self, log: &Arc<Log>, tail: &mut crate::log::Tail) {
        let Some(epoch) = tail.role.leadership().filter(|it| it.is_unclean).map(|it| it.epoch) else { return };
        if self.append_control(log, tail, epoch, &Control::Lead { is_unclean: true }).is_ok() {
            let (metadata, partition, from_offset) = (self.metadata(), log.id.partition, tail.written.end_offset);
            let topic = metadata.topic_of(log.id);
            tracing::error!(topic, partition, from_offset, "an unclean election may have lost rows");
            tail.role.leading(epoch).into_iter().for_each(|leadership| leadership.is_unclean = false);
        }
    }
}
