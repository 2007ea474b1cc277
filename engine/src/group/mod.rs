//! Who reads which partition, in a consumer group.
//!
//! A group is a keyed log of its own, with a row for each partition that it reads. That log's leader is the group's
//! *coordinator*, and keeps a [`Roster`] in memory. Each node has one [agent] for each group that it has members of,
//! which reports them all and waits for their grants. A new coordinator asks every node what its members hold.
//!
//! None of this is needed for safety. A member *claims* a partition that it was granted by raising the generation in its
//! row, and commits an offset only under that generation, so a stale owner fails by a row conflict. The caller does both.

mod agent;
mod coordinator;
mod member;
mod roster;

pub(crate) use agent::Agents;
pub use coordinator::Owner;
pub use member::{Holding, Member, Polling, Subscription};
pub(crate) use roster::{Grants, Report, Roster};
