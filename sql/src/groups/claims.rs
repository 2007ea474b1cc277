//! A cursor's hold on its partitions: taking their rows in the group's table, and finding that it has lost them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use millrace_engine::txn::Patience;
use millrace_engine::{LogId, MILLISECOND, Offset};
use millrace_types::{Error, Result, SqlState};

use super::progress::{self, Progress};
use super::{Acked, GroupCursor};
use crate::catalog::Topic;
use crate::query::Env;

/// The row may be locked by the last owner's open transaction, or by this session's own.
const BRIEFLY: Patience = Patience::Wait(100 * MILLISECOND);
/// After these, the same step is tried again.
const PASSING: [SqlState; 3] =
    [SqlState::LOCK_NOT_AVAILABLE, SqlState::SERIALIZATION_FAILURE, SqlState::OUTCOME_UNKNOWN];

/// Each offset is of a next row, and none is less than the one before it, but that `committed` may pass the two after it.
pub(super) struct Claim {
    pub generation: u64,
    /// The member's, when it was claimed.
    pub spell: u64,
    pub committed: Offset,
    /// After the last row given out before the latest batch.
    pub before_latest: Offset,
    /// After the last row given out.
    pub delivered: Offset,
    /// After the rows that were filtered out behind that.
    pub position: Offset,
    /// After the rows that were read ahead.
    pub read: Offset,
    /// Where `on_expired` last took it. This one follows no order.
    pub jumped_to: Offset,
}

impl Claim {
    pub fn is_busy(&self) -> bool {
        self.committed < self.delivered
    }
}

impl GroupCursor {
    fn logs(&self, partitions: impl Iterator<Item = u32>) -> Vec<LogId> {
        partitions.map(|partition| self.log(partition)).collect()
    }

    pub(super) fn drop_claim(&mut self, partition: u32) {
        self.forget_read_ahead(|other| other == partition);
        self.is_spoiled |= self.claims.remove(&partition).is_some_and(|claim| claim.is_busy() && self.is_at_work);
        self.member.let_go(partition);
    }

    /// Drops the partitions that it has handed over, and claims the new ones. Returns whether it has all of those.
    pub(super) async fn claim(&mut self, env: &Env) -> Result<bool> {
        let holdings = self.member.holdings();
        let is_held =
            |partition: &u32, claim: &Claim| holdings.get(partition).is_some_and(|it| it.spell == claim.spell);
        let gone = Vec::from_iter(
            self.claims.iter().filter(|(partition, claim)| !is_held(partition, claim)).map(|(partition, _)| *partition),
        );
        gone.into_iter().for_each(|partition| self.drop_claim(partition));
        let new =
            holdings.iter().filter(|(partition, holding)| holding.is_granted && !self.claims.contains_key(partition));
        let logs = self.logs(new.map(|(partition, _)| *partition));
        if logs.is_empty() {
            return Ok(true);
        }
        let rows = match Box::pin(progress::change_alone(env, &self.table, &logs, BRIEFLY, |_, row| {
            row.generation += 1
        }))
        .await
        {
            Err(error) if PASSING.contains(&error.state) => return Ok(false),
            rows => rows?,
        };
        for (LogId { partition, .. }, Progress { generation, offset, .. }) in logs.into_iter().zip(rows) {
            let (spell, [committed, before_latest, delivered, position, read]) =
                (holdings[&partition].spell, [offset; 5]);
            self.claims.insert(
                partition,
                Claim { generation, spell, committed, before_latest, delivered, position, read, jumped_to: 0 },
            );
        }
        Ok(true)
    }

    /// Drops the claims whose rows have moved on, and says whether one of them had rows out.
    pub(super) fn drop_stale(&mut self, logs: &[LogId], rows: &[Progress]) -> bool {
        let is_stale = |(log, row): &(&LogId, &Progress)| {
            self.claims.get(&log.partition).is_some_and(|it| it.generation != row.generation)
        };
        let stale = Vec::from_iter(logs.iter().zip(rows).filter(is_stale).map(|(log, _)| log.partition));
        let had_rows = stale.iter().any(|partition| self.claims[partition].is_busy());
        stale.into_iter().for_each(|partition| self.drop_claim(partition));
        had_rows
    }

    pub fn has_partitions(&self) -> bool {
        self.member.holdings().values().any(|holding| holding.is_granted)
    }

    /// The rows of partitions that it has given rows of. It fails if one is no longer its own.
    pub async fn progress(&mut self, env: &Env, partitions: &BTreeSet<u32>) -> Result<BTreeMap<u32, Progress>> {
        let logs = self.logs(partitions.iter().copied());
        let rows = Box::pin(progress::read(env, &mut env.new_writes(), &self.table, &logs)).await?;
        self.drop_stale(&logs, &rows);
        match partitions.iter().find(|partition| !self.claims.contains_key(partition)) {
            Some(partition) => Err(self.lost(&format!("has lost partition {partition}"))),
            None => Ok(partitions.iter().copied().zip(rows).collect()),
        }
    }

    /// Moves the group back to where its destination is. Returns the error that ends the batch.
    pub async fn go_back(&mut self, env: &Env, offsets: &BTreeMap<u32, Offset>) -> Error {
        let (logs, claims) = (self.logs(offsets.keys().copied()), &self.claims);
        let back = |LogId { partition, .. }, row: &mut Progress| {
            if claims.get(&partition).is_some_and(|claim| claim.generation == row.generation) {
                (row.offset, row.delivered) = (offsets[&partition], Some(offsets[&partition]));
                row.generation += 1;
            }
        };
        let moved = Box::pin(progress::change_alone(env, &self.table, &logs, BRIEFLY, back)).await;
        offsets.keys().for_each(|partition| self.drop_claim(*partition));
        moved.err().unwrap_or_else(|| self.lost("has gone back"))
    }

    /// After the group has changed, which may have been a seek.
    pub(super) async fn verify_claims(&mut self, env: &Env, table: &Arc<Topic>) -> Result<()> {
        let logs = self.logs(self.claims.keys().copied());
        let rows = Box::pin(progress::read(env, &mut env.new_writes(), table, &logs)).await?;
        self.is_rewound |= self.drop_stale(&logs, &rows);
        Ok(())
    }

    /// Moves the group past rows that were filtered out, where nothing before them waits for an ACK.
    pub(super) async fn commit_skipped(&mut self, env: &Env, acked: &[Acked]) -> Result<()> {
        let is_locked =
            |partition: u32| acked.iter().any(|acked| (acked.cursor, acked.partition) == (self.id, partition));
        let skipped = self
            .claims
            .iter()
            .filter(|(partition, it)| !it.is_busy() && it.committed < it.position && !is_locked(**partition));
        let logs = self.logs(skipped.map(|(partition, _)| *partition));
        if logs.is_empty() {
            return Ok(());
        }
        let (claims, now) = (&self.claims, Self::now(env));
        let advance = |log: LogId, row: &mut Progress| {
            Some(&claims[&log.partition])
                .filter(|claim| claim.generation == row.generation)
                .into_iter()
                .for_each(|claim| row.advance(claim.position, now))
        };
        let rows = match Box::pin(progress::change_alone(env, &self.table, &logs, BRIEFLY, advance)).await {
            Err(error) if PASSING.contains(&error.state) => return Ok(()),
            rows => rows?,
        };
        self.drop_stale(&logs, &rows);
        for (log, row) in logs.iter().zip(rows) {
            self.claims.entry(log.partition).and_modify(|claim| claim.committed = row.offset);
        }
        Ok(())
    }
}
