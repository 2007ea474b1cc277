//! Running INSERT, UPDATE and DELETE: their plans, their producer's sequence, RETURNING, and the commit.

use std::sync::Arc;
use std::time::Duration;

use millrace_types::tuple::Rows;
use millrace_types::{Error, Result, SqlState};

use super::client::Link;
use super::execute::Started;
use super::portal::Tag;
use super::prepare::Prepared;
use super::{Session, TransactionStatus};
use crate::access::Flow;
use crate::catalog::Topic;
use crate::dialect::{Insert, Modify};
use crate::error::ToSql;
use crate::producers::{MAX_UNASKED_ROWS, Produced, Receipt};
use crate::query::{self, Env, RowExprs};
use crate::semantics::Param;
use crate::write::{InsertPlan, Layout, ModifyPlan, Written};

const MAX_TRIES: u64 = 20;

#[derive(Clone, Copy)]
pub(super) enum Dml<'a> {
    Insert(&'a Insert),
    Modify(&'a Modify),
}

/// A statement whose rows are all in its transaction.
struct Outcome<'a> {
    verb: &'static str,
    topic: &'a Topic,
    returning: Option<&'a RowExprs>,
    written: Written,
    /// Its rows in their layout, once they have been sent.
    rows: Option<Rows>,
}

/// A statement's sequence, with its receipt if it has run before.
pub(super) struct Turn {
    sequence: i64,
    original: Option<Receipt>,
}

impl Session {
    /// A statement that is its whole transaction runs again after a change of leader, or DDL, has cost it its locks.
    pub(super) async fn write(
        &mut self,
        prepared: &Prepared,
        statement: Dml<'_>,
        params: Arc<[Param]>,
        commits: bool,
        link: &mut Link<'_>,
    ) -> Result<Started> {
        let is_alone = commits && !self.txn().has_queried && !self.txn().is_script;
        let (settings, mut tries) = (self.settings.clone(), 1);
        loop {
            let started = match statement {
                Dml::Insert(insert) => self.insert(prepared, insert, params.clone(), commits, link).await,
                Dml::Modify(modify) => Box::pin(self.modify(prepared, modify, params.clone(), commits, link)).await,
            };
            match started.map_err(|error| self.explain(error)) {
                Err(error) if is_alone && tries < MAX_TRIES && error.state == SqlState::SERIALIZATION_FAILURE => {}
                // ADD PRIMARY KEY may have put a table in the topic's place.
                Err(error) if is_alone && tries == 1 && error.state == SqlState::UNDEFINED_TABLE => {}
                started => return started,
            }
            self.roll_back();
            (self.settings, tries) = (settings.clone(), tries + 1);
            Box::pin(self.pause(tries, link)).await?;
        }
    }

    /// Between two tries of a statement.
    pub(super) async fn pause(&mut self, tries: u64, link: &mut Link<'_>) -> Result<()> {
        let (engine, patience) = (&self.database.engine, self.settings.current.patience);
        let catch_up = async {
            tokio::time::sleep(Duration::from_millis(rand::random_range(0..tries))).await;
            engine.get_informed(patience).await.sql()
        };
        link.wait(catch_up).await
    }

    pub(super) fn explain(&self, error: Error) -> Error {
        self.producer.iter().fold(error, |error, producer| producer.explain(error))
    }

    /// For a statement that writes rows, which it does under the session's name if that has one.
    pub(super) fn rows_env(&mut self, verb: &str, params: Arc<[Param]>) -> Result<Env> {
        let env = self.write_env(verb, params)?;
        self.txn().work.writes.quota = Some(env.quota(Flow::Produce));
        if let Some(producer) = &env.producer {
            producer.check()?;
            self.txn().work.produced.get_or_insert_with(|| Produced::new(producer.clone())).unsequenced += 1;
        }
        Ok(env)
    }

    pub(super) async fn take_turn(
        &mut self,
        env: &Env,
        sequence: i64,
        written: &mut Written,
        link: &mut Link<'_>,
    ) -> Result<Turn> {
        let (is_autocommit, work) = (self.status() == TransactionStatus::Idle, &mut self.txn().work);
        let nameless =
            || SqlState::WRONG_STATE.error("SEQUENCE needs a producer").with_hint("Run SET producer = 'name' first.");
        let admit = work.produced.as_mut().ok_or_else(nameless)?.admit(env, &mut work.writes, sequence, is_autocommit);
        let original = link.wait(Box::pin(admit)).await?;
        written.is_repeat = original.is_some();
        Ok(Turn { sequence, original })
    }

    /// Returns the statement's receipt, and whether that is an earlier run's.
    pub(super) fn receipt(&mut self, Turn { sequence, original }: Turn, written: &Written) -> Result<(Receipt, bool)> {
        let digest = written.digest.as_ref().ok_or_else(|| Error::internal("a statement has no digest"))?;
        match original {
            None => Ok((Receipt::new(sequence, written.count, digest), false)),
            Some(original) if original.digest == digest.finish() => Ok((original, true)),
            Some(_) => Err(self.produced()?.reused(sequence).with_detail("Its rows were other ones.")),
        }
    }

    pub(super) fn produced(&mut self) -> Result<&mut Produced> {
        self.txn().work.produced.as_mut().ok_or_else(|| Error::internal("a transaction has no producer"))
    }

    async fn insert(
        &mut self,
        prepared: &Prepared,
        insert: &Insert,
        params: Arc<[Param]>,
        commits: bool,
        link: &mut Link<'_>,
    ) -> Result<Started> {
        let env = self.rows_env("INSERT", params)?;
        let cached = prepared.plans.lock().insert.clone().filter(|plan| plan.is_current(&env, insert));
        let plan = match cached {
            Some(plan) => plan,
            None => {
                let plan = Arc::new(link.wait(Box::pin(InsertPlan::new(&env, insert))).await?);
                prepared.plans.lock().insert.insert(plan).clone()
            }
        };
        let mut outcome = Outcome::new(&env, "INSERT 0", plan.topic(), plan.returning());
        match &insert.sequence {
            None => link.wait(plan.run(&env, &mut self.txn().work.writes, &mut outcome.written)).await?,
            Some(expr) => {
                plan.check_access(&env)?;
                let sequence =
                    link.wait(Box::pin(query::integer(&env, &mut self.txn().work.writes, "SEQUENCE", expr))).await?;
                Box::pin(self.insert_in_turn(&env, &plan, sequence, &mut outcome, link)).await?
            }
        }
        self.finish(&env, prepared, outcome, commits, link).await
    }

    async fn insert_in_turn(
        &mut self,
        env: &Env,
        plan: &InsertPlan,
        sequence: i64,
        outcome: &mut Outcome<'_>,
        link: &mut Link<'_>,
    ) -> Result<()> {
        let Outcome { topic, returning, written, rows, .. } = outcome;
        let turn = self.take_turn(env, sequence, written, link).await?;
        written.digest = Some(plan.digest());
        if returning.is_none() {
            written.keep_rows(env, MAX_UNASKED_ROWS);
        }
        link.wait(plan.run(env, &mut self.txn().work.writes, written)).await?;
        let (mut receipt, is_repeat) = self.receipt(turn, written)?;
        let count = receipt.count;
        if is_repeat {
            let other = self.produced()?.reused(sequence).with_detail("It did not return these columns.");
            *rows = returning.map(|returning| receipt.rows_for(topic, returning)?.ok_or(other)).transpose()?;
        } else {
            if written.has_rows() {
                let sent = link.wait(self.txn().work.writes.flush()).await?;
                receipt.keep(env, topic, rows.insert(std::mem::take(written).into_rows(Some(&sent))?), *returning)?;
            }
            self.produced()?.add(receipt);
        }
        written.count = count;
        Ok(())
    }

    async fn modify(
        &mut self,
        prepared: &Prepared,
        modify: &Modify,
        params: Arc<[Param]>,
        commits: bool,
        link: &mut Link<'_>,
    ) -> Result<Started> {
        let env = self.rows_env(modify.verb(), params)?;
        let cached = prepared.plans.lock().modify.clone().filter(|plan| plan.is_current(&env, modify));
        let plan = match cached {
            Some(plan) => plan,
            None => {
                let plan = Arc::new(link.wait(Box::pin(ModifyPlan::new(&env, modify))).await?);
                prepared.plans.lock().modify.insert(plan).clone()
            }
        };
        let mut outcome = Outcome::new(&env, modify.verb(), plan.topic(), plan.returning());
        link.wait(plan.run(&env, &mut self.txn().work.writes, modify, &mut outcome.written)).await?;
        self.finish(&env, prepared, outcome, commits, link).await
    }

    /// A client must not get an error for rows that were stored, or rows of another type than it was promised. So the
    /// commit comes before RETURNING only where that cannot fail.
    async fn finish(
        &mut self,
        env: &Env,
        prepared: &Prepared,
        outcome: Outcome<'_>,
        commits: bool,
        link: &mut Link<'_>,
    ) -> Result<Started> {
        let Outcome { verb, topic, returning, written, rows } = outcome;
        let tag = format!("{verb} {}", written.count);
        let Some(returning) = returning else {
            if commits {
                self.commit().await?;
            }
            return Ok(Started::Done(tag));
        };
        let mut commits = commits && prepared.columns.as_ref().is_none_or(|promised| *promised == returning.columns);
        let rows = match rows {
            Some(rows) => rows,
            None if !Layout(topic).has_places_in(returning) => written.into_rows(None)?,
            None if commits && !returning.can_fail() => {
                (self.txn().work.writes.wants_places, commits) = (true, false);
                written.into_rows(Some(&self.commit().await.inspect(|_| link.note_commit())?))?
            }
            None => written.into_rows(Some(&link.wait(Box::pin(self.txn().work.writes.flush())).await?))?,
        };
        let results = returning.results(env, &rows)?;
        if commits {
            Box::pin(self.commit()).await.map(|_| link.note_commit())?;
        }
        Ok(Started::Rows(results, Tag::Fixed(tag)))
    }
}

impl<'a> Outcome<'a> {
    fn new(env: &Env, verb: &'static str, topic: &'a Topic, returning: Option<&'a RowExprs>) -> Self {
        let mut written = Written::default();
        if returning.is_some() {
            written.keep_rows(env, usize::MAX);
        }
        Self { verb, topic, returning, written, rows: None }
    }
}
