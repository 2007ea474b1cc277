//! Batches that commit by themselves.

use std::sync::Arc;

use super::{Acks, Target, Writer};
use crate::log::{Entry, Placed};
use crate::replica::Append;
use crate::rpc::Op;
use crate::table::Claim;
use crate::{Micros, Result};

impl Writer {
    /// Returns where the batch went, unless `acks` did not wait for that.
    pub fn produce(
        &self,
        target: Target,
        entry: Entry,
        acks: Acks,
        patience: Micros,
    ) -> impl Future<Output = Result<Option<Placed>>> {
        self.produce_under(None, target, entry, acks, patience)
    }

    pub(super) async fn produce_under(
        &self,
        claim: Option<Claim>,
        target: Target,
        mut entry: Entry,
        acks: Acks,
        patience: Micros,
    ) -> Result<Option<Placed>> {
        let engine = &self.engine;
        entry.header.writer = self.stamp(engine.wait_for_incarnation(patience).await?);
        entry.header.commit = engine.owner.last_commit();
        let bytes = entry.header.body_bytes.max(4096);
        let op = Arc::new(Op::Append(Append { target, entry, previous: None, acks, claim }));
        let mut attempt = engine.attempt(target.log, &op).ok();
        if acks == Acks::None
            && attempt.as_ref().is_some_and(|attempt| !attempt.is_local)
            && let Ok(room) = engine.owner.unawaited.clone().try_acquire_many_owned(bytes)
        {
            let sender = engine.clone();
            engine.spawn(async move {
                drop(sender.pursue::<Placed>(target.log, &op, &mut attempt, 0).await);
                drop(room);
            });
            return Ok(None);
        }
        engine.pursue(target.log, &op, &mut attempt, patience).await.map(Some)
    }
}
