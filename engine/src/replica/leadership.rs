//! What a leader knows of its followers. This is a state machine: it takes answers and the time, and does no I/O.

use std::sync::Arc;

use tokio::sync::watch;

use super::Link;
use crate::controller::{InSyncChange, Nodes, Partition, Replication};
use crate::group::Roster;
use crate::table::Locks;
use crate::{Epoch, Incarnation, LogId, Micros, NodeId, Position};

pub(crate) struct Follower {
    pub link: Arc<Link>,
    pub incarnation: Incarnation,
    pub is_alive: bool,
    is_in_sync: bool,
    is_trusted: bool,
    /// It is to be admitted, and already counts as if it were.
    is_joining: bool,
    /// Where its log ends, flushed, and the size of its last segment. None until it has matched this leader's.
    pub end: Option<(Position, u64)>,
    /// The high watermark that it was last sent.
    pub told: Position,
    /// Since when it has lacked some entry before a position.
    behind: Option<(Micros, Position)>,
}

impl Follower {
    pub fn new(link: Arc<Link>) -> Self {
        Self {
            link,
            incarnation: Incarnation::default(),
            is_alive: false,
            is_in_sync: true,
            is_trusted: false,
            is_joining: false,
            end: None,
            told: Position(0),
            behind: None,
        }
    }

    pub fn is_admitted_or_joining(&self) -> bool {
        self.is_trusted || self.is_joining
    }

    pub fn position(&self) -> Position {
        self.end.map_or(Position(0), |(position, _)| position)
    }
}

pub(crate) struct Leadership {
    pub epoch: Epoch,
    /// The end of the log at the election.
    pub start: Position,
    /// It is yet to note in the log that it was elected out of sync.
    pub is_unclean: bool,
    pub followers: Vec<Follower>,
    pub locks: Locks,
    /// Of a group's log, once it has been asked about.
    pub roster: Option<Roster>,
    pub roster_changed: watch::Sender<()>,
    version: u64,
    settings: Replication,
}

impl Leadership {
    pub fn new(partition: &Partition, start: Position, links: impl Iterator<Item = Arc<Link>>) -> Self {
        Self {
            epoch: partition.epoch,
            start,
            is_unclean: partition.is_unclean,
            followers: links.map(Follower::new).collect(),
            locks: Locks::default(),
            roster: None,
            roster_changed: Default::default(),
            version: partition.version,
            settings: Replication::of(1),
        }
    }

    /// Takes in newer metadata of the same epoch.
    pub fn update(&mut self, partition: &Partition, settings: Replication, nodes: &Nodes) {
        // A proposal that was made at the old version has taken effect by now, or never will.
        let is_settled = std::mem::replace(&mut self.version, partition.version) != partition.version;
        self.settings = settings;
        for follower in &mut self.followers {
            let (id, node) = (follower.link.node, &nodes[&follower.link.node]);
            if std::mem::replace(&mut follower.incarnation, node.incarnation) != node.incarnation {
                (follower.end, follower.told) = (None, Position(0));
            }
            follower.is_alive = node.is_alive();
            (follower.is_in_sync, follower.is_trusted) = (partition.in_sync.contains(&id), partition.is_trusted(id));
            follower.is_joining &= !is_settled;
        }
    }

    pub fn follower(&mut self, node: NodeId) -> Option<&mut Follower> {
        self.followers.iter_mut().find(|follower| follower.link.node == node)
    }

    pub fn high_watermark(&self) -> Position {
        let counted = self.followers.iter().filter(|follower| follower.is_in_sync || follower.is_joining);
        // An election would go by what one in doubt last reported, so nothing later rests on it until it is admitted.
        let vouched = |follower: &Follower| {
            if follower.is_in_sync && !follower.is_trusted { Position(0) } else { follower.position() }
        };
        counted.map(vouched).min().unwrap_or(Position(u64::MAX))
    }

    /// The replicas that would have to flush a write, and could, with the least that may.
    pub fn writers(&self) -> (usize, usize) {
        let is_able = |follower: &&Follower| follower.is_trusted && follower.is_alive && follower.link.is_reachable();
        (1 + self.followers.iter().filter(is_able).count(), self.settings.min_in_sync as usize)
    }

    /// Has each link look at the log.
    pub fn wake(&self, log: LogId) {
        self.followers.iter().filter(|follower| follower.is_alive).for_each(|follower| follower.link.queue(log));
    }

    /// A follower has flushed up to `end`, in answer to a part that was made when the log ended at `written`.
    pub fn acknowledge(&mut self, node: NodeId, end: (Position, u64), written: Position, is_up: bool) {
        let Some(follower) = self.follower(node) else { return };
        follower.end = Some(end);
        follower.behind.take_if(|(_, goal)| end.0 >= *goal);
        follower.is_joining |= end.0 >= written && !follower.is_trusted && is_up;
    }

    /// Whether no [review](Self::review) could find anything until the log or the metadata changes.
    pub fn is_at_rest(&self, published: Position, written: Position) -> bool {
        let is_level =
            |it: &Follower| it.is_trusted && it.told >= published && it.end.is_some() && it.position() >= written;
        !self.is_unclean && self.followers.iter().all(|it| !it.is_joining && (!it.is_alive || is_level(it)))
    }

    /// Notes who is behind, and returns the change to the in-sync set that is due.
    pub fn review(&mut self, log: LogId, published: Position, written: Position, now: Micros) -> Option<InSyncChange> {
        let mut change = InSyncChange { log, version: self.version, caught_up: Vec::new(), lagging: Vec::new() };
        let (mut in_sync, mut is_held_back) = (1, false);
        for follower in &mut self.followers {
            let (node, position) = (follower.link.node, follower.position());
            if position < written {
                follower.behind.get_or_insert((now, written));
            }
            let has_news = position < written || follower.told < published || follower.end.is_none();
            if follower.is_alive && (has_news || !follower.is_admitted_or_joining()) {
                follower.link.queue(log);
            }
            let is_lagging = follower.behind.is_some_and(|(since, _)| now - since > self.settings.replica_lag);
            let is_admitted = follower.is_joining && follower.end.is_some() && position >= published.max(self.start);
            if is_admitted {
                change.caught_up.push(node);
            } else if is_lagging && follower.is_in_sync {
                change.lagging.push(node);
            }
            // Any change ends the joining of one that has stalled.
            is_held_back |= follower.is_joining && (is_lagging || !follower.is_alive);
            in_sync += u32::from(follower.is_in_sync || is_admitted);
        }
        change.lagging.truncate(in_sync.saturating_sub(self.settings.min_in_sync) as usize);
        (is_held_back || !change.caught_up.is_empty() || !change.lagging.is_empty()).then_some(change)
    }
}
