//! A member of one version of a sink. It can be dropped at any time.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use millrace_types::tuple::Rows;
use millrace_types::{Error, Result, SqlState};

use super::Plan;
use super::batch::{Batch, Tally};
use super::outbound::{self, Outbound};
use super::plan::Stride;
use crate::access::Flow;
use crate::catalog::Topic;
use crate::dialect::Privileges;
use crate::duty::{self, Fault, Worker};
use crate::groups::progress::Progress;
use crate::groups::{Ack, Acked, GroupCursor, Shape};
use crate::query::{self, Env};

const WAIT: Duration = Duration::from_secs(5);
/// A connector's trouble is known to be over only after a poll.
const CONNECTOR_WAIT: Duration = Duration::from_secs(1);

pub(super) struct Member {
    table: Arc<Topic>,
    /// It joins only a connector or a sink that goes by key, since batches of others could deadlock.
    is_further: bool,
    cursor: Option<GroupCursor>,
    /// How many rows it takes at once.
    batch_rows: usize,
    /// A connector's, while it has partitions.
    outbound: Option<Outbound>,
}

impl Worker for Member {
    fn step(&mut self, env: Env) -> BoxFuture<'_, Result<Option<Error>, Fault>> {
        Box::pin(async move {
            match self.cursor.is_some() {
                true => self.poll(env.paced(Flow::Produce)).await.map(|()| None),
                false => Ok(self.join(&env).await.map(|()| None)?),
            }
        })
    }
}

impl Member {
    pub fn new(table: Arc<Topic>, is_further: bool) -> Self {
        Self { table, is_further, cursor: None, batch_rows: outbound::BATCH_ROWS, outbound: None }
    }

    async fn join(&mut self, env: &Env) -> Result<()> {
        let (group, name) = (self.table.group(), (format!("node {}", env.database.engine.id()), false));
        let (shape, wait) = if group.connector().is_some() {
            (Shape::whole(env, super::source(env, group)?, true), CONNECTOR_WAIT)
        } else {
            let plan = Plan::new(env, group).await?;
            if self.is_further && !matches!(plan.stride, Stride::ByKey(_)) {
                return std::future::pending().await;
            }
            self.batch_rows = plan.batch_rows();
            (Shape::whole(env, plan.source.clone(), plan.shows_tombstones), WAIT)
        };
        self.cursor = Some(GroupCursor::open(env, 0, self.table.clone(), shape, name, wait).await?);
        Ok(())
    }

    async fn poll(&mut self, env: Env) -> Result<(), Fault> {
        let (group, Some(cursor)) = (self.table.group(), &mut self.cursor) else { return Ok(()) };
        // Before any row, so that the destination is there, and a wrong address shows.
        match group.connector().filter(|_| cursor.has_partitions()) {
            Some(connector) if self.outbound.is_none() => {
                cursor.shape = Shape::whole(&env, super::source(&env, group)?, true);
                cursor.rewind(&[]);
                self.outbound = Some(Outbound::open(connector, &cursor.shape.topic).await?);
            }
            Some(_) => {}
            None => self.outbound = None,
        }
        let rows = Rows::concat(cursor.poll(&env, self.batch_rows, &[], true).await?);
        for (_, warning) in env.notices.take() {
            tracing::warn!(sink = group.name, %warning, "a sink has skipped rows that expired");
        }
        if rows.is_empty() {
            return Ok(());
        }
        let (env, mut acked) = (duty::env_of(&env.database, &self.table)?, Vec::new());
        let source = super::source(&env, group)?;
        if source.schema != cursor.shape.topic.schema || group.connector().is_some() != self.outbound.is_some() {
            (cursor.shape, self.outbound) = (Shape::whole(&env, source, cursor.shape.shows_tombstones), None);
            cursor.rewind(&[]);
            return Ok(());
        }
        let result = commit(&env, &self.table, cursor, self.outbound.as_mut(), &rows, &mut acked).await;
        cursor.end_transaction(&acked, result.is_ok());
        match &result {
            Ok(_) if self.outbound.is_some() => self.batch_rows = (self.batch_rows * 2).min(outbound::BATCH_ROWS),
            Ok(_) => {}
            Err(fault) => {
                cursor.rewind(&[]);
                self.outbound.take_if(|_| matches!(fault, Fault::Outside(_)));
                // The same batch might not fit the next time either, in memory or in the time that a call has.
                if !matches!(fault, Fault::Own(error) if error.state != SqlState::OUT_OF_MEMORY) {
                    self.batch_rows = rows.len().div_ceil(2);
                }
            }
        }
        result?.map_or(Ok(()), |failure| Err(Fault::Final(failure)))
    }
}

/// Applies the rows, and moves the group past them. Gives the error of a row that stops the sink.
async fn commit(
    env: &Env,
    table: &Topic,
    cursor: &mut GroupCursor,
    outbound: Option<&mut Outbound>,
    rows: &Rows,
    acked: &mut Vec<Acked>,
) -> Result<Option<Error>, Fault> {
    let (mut writes, is_outbound) = (env.new_writes(), outbound.is_some());
    writes.quota = Some(env.quota(Flow::Produce));
    let (tallies, failure) = match outbound {
        Some(outbound) => {
            env.catalog.require(&cursor.shape.topic, Privileges::SELECT)?;
            outbound.deliver(env, cursor, &mut writes, rows).await?
        }
        None => Batch::apply(env, table.group(), &cursor.shape, &mut writes, rows).await?,
    };
    let ack = Ack::Before(tallies.iter().map(|(partition, tally)| (*partition, tally.next)).collect());
    let count = |partition: u32, row: &mut Progress| {
        let Tally { next, applied, error, .. } = &tallies[&partition];
        (row.applied, row.error) = (row.applied + applied, error.clone().or(row.error.take()));
        row.delivered = is_outbound.then_some(*next);
    };
    cursor.ack(env, &mut writes, acked, ack, count).await?;
    if cursor.table.version != table.version {
        return Err(query::changed(table).into());
    }
    writes.check_topics(&*env.database.committed()?, &env.catalog.edits)?;
    writes.commit_apart(Vec::new()).await?;
    let traffic = env.database.engine.traffic(table.id);
    traffic.applied.add(tallies.values().map(|tally| tally.applied).sum());
    traffic.dead_letters.add(tallies.values().map(|tally| tally.dead_letters).sum());
    Ok(failure)
}
