//! Acknowledging and rewinding. An ACK locks the group's rows and writes them in its transaction, so it commits with
//! that, or not at all.

use std::collections::BTreeMap;

use millrace_engine::{LogId, Offset};
use millrace_types::{Result, SqlState};

use super::GroupCursor;
use super::progress::{self, Progress};
use crate::query::Env;
use crate::write::Writes;

pub enum Ack {
    Latest,
    All,
    /// Up to and including an offset of a partition.
    Record(i64, i64),
    /// Up to these offsets, of these partitions.
    Before(BTreeMap<u32, Offset>),
}

/// An offset that an open transaction has written.
#[derive(Clone, Copy)]
pub struct Acked {
    pub cursor: u64,
    pub partition: u32,
    generation: u64,
    offset: Offset,
}

impl GroupCursor {
    /// The group's offset as the open transaction sees it.
    fn acknowledged(&self, partition: u32, acked: &[Acked]) -> Offset {
        let claim = &self.claims[&partition];
        let is_ours = |it: &&Acked| (it.cursor, it.partition, it.generation) == (self.id, partition, claim.generation);
        acked.iter().rfind(is_ours).map_or(claim.committed, |acked| acked.offset)
    }

    fn offsets_for(&self, ack: Ack, acked: &[Acked]) -> Result<BTreeMap<u32, Offset>> {
        let mut claims =
            self.claims.iter().map(|(partition, claim)| (*partition, claim, self.acknowledged(*partition, acked)));
        match ack {
            Ack::Latest if claims.clone().any(|(_, claim, done)| done < claim.before_latest) => {
                let error = SqlState::WRONG_STATE.error("a batch before the latest is not acknowledged");
                Err(error.with_hint("ACK after each FETCH, or use ACK … ALL. The cursor has been rewound."))
            }
            Ack::Latest | Ack::All => {
                let wanted = claims.filter(|(_, claim, done)| *done < claim.delivered);
                Ok(wanted.map(|(partition, claim, _)| (partition, claim.position)).collect())
            }
            Ack::Record(partition, offset) => {
                let found = claims.find(|(ours, ..)| i64::from(*ours) == partition).zip(Offset::try_from(offset).ok());
                let unfetched = || {
                    SqlState::INVALID_PARAMETER_VALUE
                        .error(format!("offset {offset} of partition {partition} has not been fetched"))
                };
                let ((partition, claim, done), offset) =
                    found.filter(|((_, claim, _), offset)| *offset < claim.position).ok_or_else(unfetched)?;
                let next = if offset + 1 >= claim.delivered { claim.position } else { offset + 1 };
                Ok(BTreeMap::from_iter((done < next.min(claim.delivered)).then_some((partition, next))))
            }
            Ack::Before(offsets) => Ok(offsets),
        }
    }

    /// `amend` may change a row further. After an error, the caller rewinds.
    pub async fn ack(
        &mut self,
        env: &Env,
        writes: &mut Writes,
        acked: &mut Vec<Acked>,
        ack: Ack,
        amend: impl Fn(u32, &mut Progress),
    ) -> Result<()> {
        let polling = (!self.member.is_expelled()).then(|| self.member.polling());
        self.follow_catalog(env).await?;
        if polling.is_none() {
            return Err(self.lost("was evicted or replaced"));
        }
        if self.is_spoiled {
            return Err(self.lost("has lost rows that this transaction fetched"));
        }
        if self.is_rewound {
            return Err(self.lost("has been rewound"));
        }
        let offsets = self.offsets_for(ack, acked)?;
        let logs: Vec<LogId> = offsets.keys().map(|partition| self.log(*partition)).collect();
        if logs.is_empty() {
            return Ok(());
        }
        self.member.set_acknowledging(Some(writes.writer()));
        let rows = progress::lock(env, writes, &self.table, &logs, env.settings.lock_patience).await?;
        self.drop_stale(&logs, &rows);
        if let Some(partition) = offsets.keys().find(|partition| !self.claims.contains_key(partition)) {
            return Err(self.lost(&format!("has lost partition {partition}")));
        }
        for ((partition, offset), mut row) in offsets.into_iter().zip(rows) {
            row.advance(offset, Self::now(env));
            amend(partition, &mut row);
            progress::put(writes, &self.table, self.log(partition), &row);
            acked.push(Acked { cursor: self.id, partition, generation: row.generation, offset: row.offset });
        }
        Ok(())
    }

    /// Goes back to the group's offsets, as the open transaction sees them.
    pub fn rewind(&mut self, acked: &[Acked]) {
        self.turn =
            self.claims.iter().find(|(_, claim)| claim.is_busy()).map_or(self.turn, |(partition, _)| *partition);
        for partition in Vec::from_iter(self.claims.keys().copied()) {
            let offset = self.acknowledged(partition, acked);
            self.claims.entry(partition).and_modify(|it| [it.before_latest, it.delivered, it.position] = [offset; 3]);
        }
        self.forget_read_ahead(|_| true);
        self.is_rewound = true;
        self.let_go_of_settled();
    }

    /// The transaction that made `acked` has ended. Unless it is known to have committed, the group's rows are read again.
    pub fn end_transaction(&mut self, acked: &[Acked], has_committed: bool) {
        self.member.set_acknowledging(None);
        let id = self.id;
        for &Acked { partition, generation, offset, .. } in acked.iter().filter(|acked| acked.cursor == id) {
            match self.claims.get_mut(&partition).filter(|claim| claim.generation == generation) {
                Some(claim) if has_committed => claim.committed = offset,
                Some(_) => self.drop_claim(partition),
                None => {}
            }
        }
        (self.is_at_work, self.is_spoiled) = (false, false);
        self.let_go_of_settled();
    }

    fn let_go_of_settled(&self) {
        self.claims
            .iter()
            .filter(|(_, claim)| !claim.is_busy())
            .for_each(|(partition, _)| self.member.let_go(*partition));
    }
}
