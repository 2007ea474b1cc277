//! A member of one version of a sink. It can be dropped at any time.

use std::sync::Arc;
use std::time::Duration;

use millrace_types::{Error, Result, SqlState};

use super::batch::{Batch, Tally};
use super::plan::Stride;
use super::{Plan, amend};
use crate::access::Flow;
use crate::background::report_on;
use crate::catalog::Topic;
use crate::database::Database;
use crate::groups::progress::Progress;
use crate::groups::{Ack, GroupCursor, Shape};
use crate::query::{self, Env};

const WAIT: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

/// Conflicts, outages and shortages.
fn is_passing(error: &Error) -> bool {
    ["08", "40", "53", "55", "57", "58", "72"].iter().any(|class| error.state.0.starts_with(class))
}

struct Worker {
    database: Arc<Database>,
    table: Arc<Topic>,
    is_further: bool,
    /// With how many rows it takes at once.
    cursor: Option<(GroupCursor, usize)>,
    /// Why the sink must stop, until that is stored.
    failure: Option<Error>,
}

/// A further member of its node joins only a sink that goes by key, since batches of others could deadlock.
pub(super) async fn run(database: Arc<Database>, table: Arc<Topic>, is_further: bool) -> Result<()> {
    let (mut worker, mut pause) = (Worker { database, table, is_further, cursor: None, failure: None }, FIRST_PAUSE);
    loop {
        match Box::pin(worker.step()).await {
            Ok(()) => pause = FIRST_PAUSE,
            Err(error) => {
                match error.state {
                    _ if !is_passing(&error) => _ = worker.failure.get_or_insert(error),
                    SqlState::SERIALIZATION_FAILURE | SqlState::DEADLOCK_DETECTED => {}
                    _ => report_on(Some(&worker.table.group().name), "a sink could not apply its rows", &error),
                }
                tokio::time::sleep(pause.mul_f64(rand::random_range(0.5..1.0))).await;
                pause = (pause * 2).min(LONGEST_PAUSE);
            }
        }
    }
}

impl Worker {
    async fn step(&mut self) -> Result<()> {
        let group = self.table.group();
        let zone = group.sink.as_ref().map_or("UTC", |sink| &sink.zone);
        let env_now = || Env::of_node(&self.database, zone).map(|env| env.as_role(self.table.schema.owner));
        let env = env_now()?.paced(Flow::Produce);
        if let Some(error) = &self.failure {
            let text = Some(format!("{}: {error}", error.state.0));
            amend(&env, &self.table, |_, schema| {
                schema.group.iter_mut().flat_map(|group| &mut group.sink).for_each(|sink| sink.failure = text.clone())
            })
            .await?;
            return std::future::pending().await;
        }
        let Some((cursor, batch_rows)) = &mut self.cursor else {
            let (plan, name) = (Plan::new(&env, group).await?, (format!("node {}", self.database.engine.id()), false));
            if self.is_further && !matches!(plan.stride, Stride::ByKey(_)) {
                return std::future::pending().await;
            }
            let shape = Shape::whole(&env, plan.source.clone(), plan.shows_tombstones);
            self.cursor =
                Some((GroupCursor::open(&env, 0, self.table.clone(), shape, name, WAIT).await?, plan.batch_rows()));
            return Ok(());
        };
        let rows = cursor.poll(&env, *batch_rows, &[], true).await?;
        for (_, warning) in env.notices.take() {
            tracing::warn!(sink = group.name, %warning, "a sink has skipped rows that expired");
        }
        if rows.is_empty() {
            return Ok(());
        }
        let (env, mut acked) = (env_now()?, Vec::new());
        let source = super::source(&env, group)?;
        if source.schema != cursor.shape.topic.schema {
            cursor.shape = Shape::whole(&env, source, cursor.shape.shows_tombstones);
            cursor.rewind(&[]);
            return Ok(());
        }
        let commit = async {
            let mut writes = env.new_writes();
            writes.quota = Some(env.quota(Flow::Produce));
            let (tallies, failure) = Batch::apply(&env, group, &cursor.shape, &mut writes, &rows).await?;
            let ack = Ack::Before(tallies.iter().map(|(partition, tally)| (*partition, tally.next)).collect());
            let count = |partition: u32, row: &mut Progress| {
                let Tally { applied, error, .. } = &tallies[&partition];
                (row.applied, row.error) = (row.applied + applied, error.clone().or(row.error.take()));
            };
            cursor.ack(&env, &mut writes, &mut acked, ack, count).await?;
            if cursor.table.version != self.table.version {
                return Err(query::changed(&self.table));
            }
            writes.check_topics(&*self.database.committed()?, &env.catalog.edits)?;
            writes.commit_apart(Vec::new()).await?;
            let traffic = self.database.engine.traffic(self.table.id);
            traffic.applied.add(tallies.values().map(|tally| tally.applied).sum());
            traffic.dead_letters.add(tallies.values().map(|tally| tally.dead_letters).sum());
            Ok(failure)
        };
        let result = commit.await;
        cursor.end_transaction(&acked, result.is_ok());
        if let Err(error) = &result {
            cursor.rewind(&[]);
            // The same batch would not fit the next time either.
            *batch_rows = if error.state == SqlState::OUT_OF_MEMORY { rows.len().div_ceil(2) } else { *batch_rows };
        }
        self.failure = result?;
        Ok(())
    }
}
