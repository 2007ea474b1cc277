//! Applying one poll's rows, in order, in one transaction.

use std::collections::BTreeMap;
use std::ops::Range;

use millrace_engine::{Micros, Offset};
use millrace_types::tuple::Rows;
use millrace_types::{Error, Result, SqlState};

use super::Plan;
use super::dedup::Seen;
use super::plan::{Action, Stride};
use crate::catalog::Group;
use crate::duty::{is_of_row, shown};
use crate::groups::Shape;
use crate::query::Env;
use crate::write::Writes;

/// What the batch did in one partition.
#[derive(Default)]
pub struct Tally {
    pub next: Offset,
    pub applied: u64,
    pub dead_letters: u64,
    /// Of its last dead letter.
    pub error: Option<(Micros, String)>,
}

pub type Tallies = BTreeMap<u32, Tally>;

fn no_match() -> Error {
    SqlState::NO_DATA_FOUND.error("the UPDATE matched no row")
}

pub(super) struct Batch<'a> {
    env: &'a Env,
    writes: &'a mut Writes,
    rows: &'a Rows,
    /// Each row's partition, offset and time.
    places: Vec<(u32, Offset, Micros)>,
    seen: Seen,
    tallies: Tallies,
    failure: Option<Error>,
}

impl<'a> Batch<'a> {
    /// Also gives the error of a row that stops the sink. The rows before that one are applied.
    pub async fn apply(
        env: &'a Env,
        group: &Group,
        shape: &Shape,
        writes: &'a mut Writes,
        rows: &'a Rows,
    ) -> Result<(Tallies, Option<Error>)> {
        let mut plan = Plan::new(env, group).await?;
        let places = rows.iter().map(|row| shape.place_of(row)).collect::<Result<Vec<_>>>()?;
        let dedup = group.sink.as_ref().and_then(|sink| sink.dedup.as_ref());
        let seen = Seen::lock(env, writes, dedup, rows, places.iter().map(|(_, _, time)| *time)).await?;
        let mut batch = Self { env, writes, rows, places, seen, tallies: BTreeMap::new(), failure: None };
        match plan.stride {
            Stride::ByKey(_) => batch.by_key(&mut plan).await?,
            Stride::Alone => batch.in_runs(&mut plan, 1).await?,
            Stride::Together | Stride::Aggregated => batch.in_runs(&mut plan, rows.len()).await?,
        }
        batch.seen.store(batch.writes);
        if let Some(letters) = plan.dead_letters {
            letters.store(env, batch.writes).await?;
        }
        Ok((batch.tallies, batch.failure))
    }

    fn pass(&mut self, index: usize, is_applied: bool) -> &mut Tally {
        let (partition, offset, _) = self.places[index];
        let tally = self.tallies.entry(partition).or_default();
        (tally.next, tally.applied) = (offset + 1, tally.applied + u64::from(is_applied));
        tally
    }

    /// Makes a dead letter of a row, or stops the batch at it.
    fn reject(&mut self, plan: &mut Plan, index: usize, error: Error) -> Result<()> {
        if !is_of_row(&error) {
            return Err(error);
        }
        let (partition, offset, _) = self.places[index];
        let placed = plan.source.at_row(&error, partition, offset);
        match &mut plan.dead_letters {
            None => self.failure = Some(placed),
            Some(letters) => {
                letters.add(self.env, &plan.source, (partition, offset), self.rows.get(index), &error)?;
                let now = self.env.database.engine.runtime.wall();
                let tally = self.pass(index, false);
                tally.error = Some((now, shown(&placed)));
                tally.dead_letters += 1;
            }
        }
        Ok(())
    }

    async fn by_key(&mut self, plan: &mut Plan) -> Result<()> {
        let mut keys = Vec::new();
        for index in 0..self.rows.len() {
            let (Stride::ByKey(each), Action::Modify(modify, _), None) =
                (&mut plan.stride, &plan.action, &self.failure)
            else {
                break;
            };
            if index == 0 {
                keys = each.lock(self.env, modify, self.writes, self.rows).await?;
            }
            let matched = match (self.seen.is_repeat(index), &keys[index]) {
                (Ok(true), _) => {
                    self.pass(index, false);
                    continue;
                }
                (Err(error), _) => Err(error),
                (_, Err(error)) => Err(error.clone()),
                (_, Ok(None)) => Ok(false),
                (_, Ok(Some(key))) => each.apply(self.env, modify, self.writes, key, self.rows.get(index)).await,
            };
            match matched {
                Ok(false) if plan.needs_match => self.reject(plan, index, no_match())?,
                Err(error) => self.reject(plan, index, error)?,
                Ok(_) => {
                    self.seen.note(index);
                    self.pass(index, true);
                }
            }
            self.writes.relieve(&self.env.database.unsent).await?;
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    /// Runs the statement over up to `most` rows at a time. A run that a row fails is undone, and halved.
    async fn in_runs(&mut self, plan: &mut Plan, most: usize) -> Result<()> {
        let (mut next, mut length) = (0, most);
        while next < self.rows.len() && self.failure.is_none() {
            let (run, mark, noted) = (next..self.rows.len().min(next + length), self.writes.mark(), self.seen.mark());
            let Err(error) = self.run(plan, run.clone()).await else {
                (next, length) = (run.end, (length * 2).min(most));
                continue;
            };
            self.writes.roll_back_to(mark);
            self.seen.roll_back_to(noted);
            if run.len() > 1 && is_of_row(&error) {
                length = run.len() / 2;
            } else {
                self.reject(plan, next, error)?;
                next += 1;
            }
        }
        Ok(())
    }

    async fn run(&mut self, plan: &Plan, run: Range<usize>) -> Result<()> {
        let mut new = Vec::new();
        for index in run.clone() {
            if !self.seen.is_repeat(index)? {
                self.seen.note(index);
                new.push(index);
            }
        }
        if !new.is_empty() && plan.run(self.env, self.writes, self.rows.pick(&new)).await? == 0 && plan.needs_match {
            return Err(no_match());
        }
        run.for_each(|index| _ = self.pass(index, new.binary_search(&index).is_ok()));
        Ok(())
    }
}
