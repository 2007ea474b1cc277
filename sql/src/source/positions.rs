//! Where a source is in the other system's partitions: rows of its own table, as a group's offsets are.

use std::collections::BTreeMap;
use std::sync::Arc;

use millrace_connectors::{Source, Start as Place};
use millrace_engine::{LogId, Offset, TopicId};
use millrace_types::{Result, SqlState};

use crate::catalog::{Seek, Topic};
use crate::duty::{Fault, outside};
use crate::groups::progress::{self, Progress};
use crate::query::{self, Env};
use crate::scan::Start;
use crate::write::Writes;

/// The row of this partition has the number of the last seek that was carried out.
const SEEKS: u32 = u32::MAX;

pub(super) struct Positions<'a> {
    pub env: &'a Env,
    pub table: &'a Arc<Topic>,
}

fn log(partition: u32) -> LogId {
    LogId { topic: TopicId::INTERNAL, partition }
}

/// An offset for each partition.
async fn resolve(source: &mut dyn Source, start: &Start) -> Result<Vec<Offset>, Fault> {
    let given = match start {
        Start::Earliest => return outside(source.locate(Place::Earliest)).await,
        Start::Latest => return outside(source.locate(Place::Latest)).await,
        Start::Timestamp(time) => return outside(source.locate(Place::Timestamp(*time))).await,
        Start::Offset(offset) => std::slice::from_ref(offset),
        Start::Offsets(offsets) => offsets,
    };
    let (firsts, ends) = (outside(source.locate(Place::Earliest)).await?, outside(source.locate(Place::Latest)).await?);
    if matches!(start, Start::Offsets(_)) && given.len() != ends.len() {
        let message = format!("AT OFFSET has {} offsets, but there are {} partitions", given.len(), ends.len());
        return Err(Fault::Final(SqlState::INVALID_PARAMETER_VALUE.error(message)));
    }
    // As for a group, a negative one counts from the end, and one beyond the end stands for the end.
    let place = |((first, end), offset): ((Offset, Offset), &i64)| match Offset::try_from(*offset) {
        Ok(offset) => offset.min(end),
        Err(_) => end.saturating_sub(offset.unsigned_abs()).max(first),
    };
    Ok(firsts.into_iter().zip(ends).zip(given.iter().cycle()).map(place).collect())
}

impl Positions<'_> {
    /// None for a partition that has none yet.
    pub async fn read(&self, partitions: &[u32]) -> Result<Vec<Option<Offset>>> {
        let logs = Vec::from_iter(partitions.iter().copied().map(log));
        let rows = progress::read(self.env, &mut self.env.new_writes(), self.table, &logs).await?;
        Ok(rows.into_iter().map(|row| (row.generation > 0).then_some(row.offset)).collect())
    }

    /// Moves partitions as part of `writes`, unless one is no longer at its first offset. `amend` may change a row further.
    pub async fn shift(
        &self,
        writes: &mut Writes,
        moves: &BTreeMap<u32, (Option<Offset>, Offset)>,
        amend: impl Fn(u32, &mut Progress),
    ) -> Result<()> {
        let logs = Vec::from_iter(moves.keys().copied().map(log));
        let rows = progress::lock(self.env, writes, self.table, &logs, self.env.settings.lock_patience).await?;
        for ((partition, (from, to)), mut row) in moves.iter().zip(rows) {
            if (row.generation > 0).then_some(row.offset) != *from {
                return Err(query::changed(self.table));
            }
            (row.generation, row.offset) = (1, *to);
            amend(*partition, &mut row);
            progress::put(writes, self.table, log(*partition), &row);
        }
        Ok(())
    }

    pub async fn shift_alone(&self, moves: &BTreeMap<u32, (Option<Offset>, Offset)>) -> Result<()> {
        let mut writes = self.env.new_writes();
        self.shift(&mut writes, moves, |_, _| {}).await?;
        writes.commit_apart(Vec::new()).await
    }

    /// Carries out the seeks that no worker has, each once and in all its partitions together.
    pub async fn seek(&self, source: &mut dyn Source, seeks: &[Seek]) -> Result<(), Fault> {
        let mut done = self.read(&[SEEKS]).await?[0];
        for seek in Vec::from_iter(seeks.iter().filter(|seek| Some(seek.number) > done)) {
            let mut offsets = BTreeMap::from_iter((0..).zip(resolve(source, &seek.start).await?));
            offsets.retain(|partition, _| seek.partition.is_none_or(|chosen| chosen == *partition));
            let (before, absent) = (self.read(&Vec::from_iter(offsets.keys().copied())).await?, offsets.is_empty());
            let moves = offsets.into_iter().zip(before).map(|((partition, to), from)| (partition, (from, to)));
            self.shift_alone(&moves.chain([(SEEKS, (done, seek.number))]).collect()).await?;
            done = Some(seek.number);
            if let Some(partition) = seek.partition.filter(|_| absent) {
                let message = format!("there is no partition {partition} to seek in");
                return Err(Fault::Final(SqlState::INVALID_PARAMETER_VALUE.error(message)));
            }
        }
        Ok(())
    }
}
