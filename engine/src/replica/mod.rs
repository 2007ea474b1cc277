//! Replication of one partition, from its leader to its followers.
//!
//! The metadata gives each replica its [`Role`]. A leader appends, and one [link](link) to each other node sends that
//! node what it lacks, of all logs together. The *high watermark* is the least position that the leader and every
//! in-sync follower have flushed, and only entries below it are published. A follower that meets a new leader first
//! cuts off what that leader does not have, which it finds by comparing their epochs.
//!
//! Invariants:
//! - A replica takes entries only in the epoch that its own metadata names.
//! - A follower counts towards the high watermark from before its admission is proposed.
//! - A new leader serves reads only once all that it had at its election is published.

mod arrival;
mod departure;
mod follower;
mod leader;
mod leadership;
mod link;
mod mirror;
mod repair;
mod roles;

pub(crate) use arrival::Arrivals;
pub use arrival::{Arrival, ArrivalStage};
pub(crate) use departure::Departures;
pub(crate) use follower::{Ack, Part};
pub(crate) use leader::Append;
pub(crate) use leadership::Leadership;
pub(crate) use link::Link;
pub use mirror::Reach;
pub(crate) use repair::Repairs;

use crate::{Epoch, Position};

pub(crate) enum Role {
    None,
    /// What is flushed is published.
    Alone,
    Follower(Following),
    Leader(Box<Leadership>),
}

pub(crate) struct Following {
    pub epoch: Epoch,
    /// This log is known to be a first part of the leader's.
    pub is_matched: bool,
    pub high_watermark: Position,
}

impl Role {
    fn follower(epoch: Epoch) -> Self {
        Self::Follower(Following { epoch, is_matched: false, high_watermark: Position(0) })
    }

    /// As far as other replicas let this one publish.
    pub fn high_watermark(&self) -> Position {
        match self {
            Self::None => Position(0),
            Self::Alone => Position(u64::MAX),
            Self::Follower(following) => following.high_watermark,
            Self::Leader(leadership) => leadership.high_watermark(),
        }
    }

    pub fn leadership(&self) -> Option<&Leadership> {
        if let Self::Leader(leadership) = self { Some(leadership) } else { None }
    }

    pub fn leading(&mut self, epoch: Epoch) -> Option<&mut Leadership> {
        if let Self::Leader(leadership) = self { Some(&mut **leadership).filter(|it| it.epoch == epoch) } else { None }
    }

    pub fn following(&mut self, epoch: Epoch) -> Option<&mut Following> {
        if let Self::Follower(following) = self { Some(following).filter(|it| it.epoch == epoch) } else { None }
    }

    /// The same role, for a log that has been replaced.
    pub fn unmatched(self) -> Self {
        if let Self::Follower(following) = self { Self::follower(following.epoch) } else { self }
    }
}
