//! A group's members and their partitions. This is a state machine: it takes reports and the time, and does no I/O.
//!
//! Each partition has a *target*, which changes as seldom as an even spread allows, and an *owner*. It is granted while
//! the two agree. Otherwise its owner keeps it until its node has seen that and has let go, and nothing else waits.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Owner;
use crate::controller::MAX_PARTITIONS;
use crate::{Epoch, Incarnation, LogId, Micros, NodeId, TopicId};

/// Unique in the cluster.
pub(super) type MemberId = u64;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Profile {
    pub topic: TopicId,
    pub name: String,
    /// How long its partitions wait for another member of its name. None unless it is static.
    pub session_timeout: Option<Micros>,
    /// The version of its first grants. Of two static members with one name, the later stays.
    pub seated_in: Option<(Epoch, u64)>,
}

/// All of one node's members.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Report {
    /// A later report of the node's has a greater one.
    pub order: (Incarnation, u64),
    /// Of the last grants that it has had.
    pub seen: (Epoch, u64),
    /// Each with the partitions that it holds.
    pub members: BTreeMap<MemberId, (Profile, Vec<u32>)>,
    /// Nothing waits for these, static or not.
    pub evicted: Vec<MemberId>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Grants {
    pub version: (Epoch, u64),
    pub members: BTreeMap<MemberId, Vec<u32>>,
    pub replaced: Vec<MemberId>,
}

struct Seat {
    node: NodeId,
    profile: Profile,
    /// Set once a static member has gone.
    kept_until: Option<Micros>,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Slot {
    target: Option<MemberId>,
    owner: Option<MemberId>,
    /// The version in which the two last came to differ.
    revoked_in: u64,
}

#[derive(Default)]
pub(crate) struct Roster {
    epoch: Epoch,
    version: u64,
    seats: BTreeMap<MemberId, Seat>,
    slots: BTreeMap<TopicId, Vec<Slot>>,
    /// Of each node's last report.
    orders: BTreeMap<NodeId, (Incarnation, u64)>,
    /// Members that their nodes may still report.
    replaced: BTreeMap<MemberId, NodeId>,
    is_changed: bool,
}

impl Roster {
    pub(super) fn new(epoch: Epoch) -> Self {
        Self { epoch, ..Self::default() }
    }

    /// Takes a report in. [`Self::settle`] follows.
    pub(super) fn hear(&mut self, node: NodeId, report: &Report, now: Micros) {
        if self.orders.get(&node).is_some_and(|last| *last > report.order) {
            return;
        }
        self.orders.insert(node, report.order);
        self.replaced.retain(|id, home| *home != node || report.members.contains_key(id));
        report.evicted.iter().for_each(|id| self.is_changed |= self.seats.remove(id).is_some());
        self.part_with(now, |id, home| home == node && !report.members.contains_key(&id));
        for (id, (profile, held)) in report.members.iter() {
            if !self.replaced.contains_key(id) && self.seats.get(id).is_none_or(|seat| seat.kept_until.is_some()) {
                self.seat(*id, node, profile, held);
            }
        }
        for (partition, slot) in self.slots.values_mut().flat_map(|slots| (0..).zip(slots)) {
            let is_let_go = |owner| report.members.get(&owner).is_some_and(|(_, held)| !held.contains(&partition));
            if slot.owner != slot.target
                && report.seen >= (self.epoch, slot.revoked_in)
                && slot.owner.is_some_and(is_let_go)
            {
                slot.owner = None;
            }
        }
    }

    fn part_with(&mut self, now: Micros, has_gone: impl Fn(MemberId, NodeId) -> bool) {
        for (_, seat) in
            self.seats.iter_mut().filter(|(id, seat)| seat.kept_until.is_none() && has_gone(**id, seat.node))
        {
            seat.kept_until = Some(now.saturating_add(seat.profile.session_timeout.unwrap_or(0)));
        }
    }

    fn seat(&mut self, id: MemberId, node: NodeId, profile: &Profile, held: &[u32]) {
        let is_namesake = |other: &Profile| {
            profile.session_timeout.and(other.session_timeout).is_some()
                && (other.topic, &other.name) == (profile.topic, &profile.name)
        };
        let seated_in = profile.seated_in.or(Some((self.epoch, self.version + 1)));
        let is_successor =
            |seat: &Seat| is_namesake(&seat.profile) && seat.kept_until.is_none() && seat.profile.seated_in > seated_in;
        if self.seats.values().any(is_successor) {
            self.replaced.insert(id, node);
            self.is_changed = true;
            return;
        }
        let namesake = |_: &MemberId, seat: &mut Seat| is_namesake(&seat.profile);
        let slots = self.slots.entry(profile.topic).or_default();
        if let Some((old, seat)) = self.seats.extract_if(.., namesake).next().filter(|(old, _)| *old != id) {
            self.replaced.insert(old, seat.node);
            let places = slots.iter_mut().flat_map(|slot| [&mut slot.target, &mut slot.owner]);
            places.filter(|place| **place == Some(old)).for_each(|place| *place = Some(id));
        }
        // What it holds from an earlier coordinator, it keeps.
        for partition in
            held.iter().filter(|partition| **partition < MAX_PARTITIONS).map(|partition| *partition as usize)
        {
            slots.resize(slots.len().max(partition + 1), Slot::default());
            if slots[partition].owner.is_none() {
                (slots[partition].owner, slots[partition].target) = (Some(id), Some(id));
            }
        }
        self.seats.insert(id, Seat { node, profile: Profile { seated_in, ..profile.clone() }, kept_until: None });
        self.is_changed = true;
    }

    /// Lets time pass, and moves what must move. Returns whether that makes a new version.
    pub(super) fn settle(
        &mut self,
        now: Micros,
        is_running: impl Fn(NodeId, Incarnation) -> bool,
        partitions: impl Fn(TopicId) -> usize,
    ) -> bool {
        let gone: BTreeSet<NodeId> =
            self.orders.iter().filter(|(node, order)| !is_running(**node, order.0)).map(|(node, _)| *node).collect();
        self.part_with(now, |_, node| gone.contains(&node));
        self.seats.retain(|_, seat| seat.kept_until.is_none_or(|until| until > now));
        for (topic, slots) in &mut self.slots {
            let before = slots.clone();
            slots.resize(slots.len().max(partitions(*topic)), Slot::default());
            spread(slots, self.seats.iter().filter(|(_, seat)| seat.profile.topic == *topic).map(|(id, _)| *id));
            for (index, slot) in slots.iter_mut().enumerate() {
                let is_present = |owner: &MemberId| self.seats.get(owner).is_some_and(|seat| seat.kept_until.is_none());
                slot.owner = slot.owner.filter(is_present).or(slot.target);
                if slot.owner != slot.target && before.get(index).is_none_or(|old| old.owner == old.target) {
                    slot.revoked_in = self.version + 1;
                }
            }
            self.is_changed |= *slots != before;
        }
        self.version += u64::from(self.is_changed);
        std::mem::take(&mut self.is_changed)
    }

    pub(super) fn grants(&self, node: NodeId) -> Grants {
        let present = self.seats.iter().filter(|(_, seat)| seat.node == node && seat.kept_until.is_none());
        let mut members: BTreeMap<_, _> = present.map(|(id, _)| (*id, Vec::new())).collect();
        for (partition, slot) in
            self.slots.values().flat_map(|slots| (0..).zip(slots)).filter(|(_, slot)| slot.owner == slot.target)
        {
            slot.owner
                .and_then(|owner| members.get_mut(&owner))
                .into_iter()
                .for_each(|granted| granted.push(partition));
        }
        let replaced = self.replaced.iter().filter(|(_, home)| **home == node).map(|(id, _)| *id).collect();
        Grants { version: (self.epoch, self.version), members, replaced }
    }

    pub(super) fn owners(&self) -> Vec<Owner> {
        let slots = self
            .slots
            .iter()
            .flat_map(|(topic, slots)| (0..).zip(slots).map(|(partition, slot)| (*topic, partition, slot)));
        let owner = |(topic, partition, slot): (TopicId, u32, &Slot)| {
            Some(Owner { log: LogId { topic, partition }, name: self.seats.get(&slot.owner?)?.profile.name.clone() })
        };
        slots.filter_map(owner).collect()
    }
}

/// Evens the targets out with the fewest moves: those who have most keep the odd ones.
fn spread(slots: &mut [Slot], members: impl Iterator<Item = MemberId>) {
    let mut counts: BTreeMap<MemberId, usize> = members.map(|id| (id, 0)).collect();
    for slot in slots.iter_mut() {
        slot.target = slot.target.filter(|target| counts.get_mut(target).map(|count| *count += 1).is_some());
    }
    let mut ranked = Vec::from_iter(counts);
    ranked.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    let quota = |rank| slots.len() / ranked.len() + usize::from(rank < slots.len() % ranked.len());
    let mut room: BTreeMap<MemberId, usize> =
        ranked.iter().enumerate().map(|(rank, (id, _))| (*id, quota(rank))).collect();
    // One that has not been handed over yet is the cheapest to move again.
    let (settled, moving): (Vec<_>, Vec<_>) = slots.iter_mut().partition(|slot| slot.owner == slot.target);
    let mut free = Vec::new();
    for slot in settled.into_iter().chain(moving) {
        match slot.target.and_then(|target| room.get_mut(&target)) {
            Some(room @ 1..) => *room -= 1,
            _ => free.push(slot),
        }
    }
    let takers = room.into_iter().flat_map(|(id, room)| std::iter::repeat_n(id, room));
    free.into_iter().zip(takers).for_each(|(slot, taker)| slot.target = Some(taker));
}
