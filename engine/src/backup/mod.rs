//! What a backup needs of the engine: every log under one snapshot, and a data directory made from that.
//!
//! A log's [`Image`] is its state with nothing undecided, and goes with the bytes of the segments that it names. A
//! segment only grows, and is the same on every replica, so a later image needs only the bytes that are new. Where
//! they are kept is the caller's affair.
//!
//! Invariants:
//! - An image ends where its log was published. Rows that the snapshot did not see stay as gaps, so their offsets are
//!   not used again.
//! - An image owes nothing to the transaction log, so a restored cluster starts with an empty one.

mod image;
mod seed;

pub use image::{Image, Stretch};
pub use seed::{LogSeed, Seed};

pub use crate::controller::Founding;
use crate::{Engine, Epoch, Error, LogId, Micros, Result};

impl Engine {
    /// The epoch in which this node leads the transaction log, as far as it knows. That node takes the backups.
    pub fn coordinating_epoch(&self) -> Option<Epoch> {
        let metadata = self.metadata();
        let partition = metadata.partition(LogId::DECISIONS).filter(|it| it.leader == Some(self.id()));
        partition.filter(|_| self.has_joined()).map(|partition| partition.epoch)
    }

    /// Succeeds only if no other node has coordinated since `epoch` began. This node has then never been found down
    /// either, so nothing that its readers hold has been removed.
    pub async fn confirm_coordinating(self: &std::sync::Arc<Self>, epoch: Epoch, patience: Micros) -> Result<()> {
        self.catch_up(patience).await?;
        if self.coordinating_epoch() == Some(epoch) { Ok(()) } else { Err(self.not_leading(LogId::DECISIONS)) }
    }

    /// Ends the node, for a reason that only the layer above can know.
    pub fn renounce(&self, why: String) {
        self.give_up(Error::Refused(why));
    }
}
