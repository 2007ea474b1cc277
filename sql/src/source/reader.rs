//! A node's worker for one version of a source. Partition `k` of the other system is read by the leader of the
//! target's partition `k` modulo their number.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use millrace_connectors::{self as connectors, Arrivals, Start, Wanted};
use millrace_engine::Offset;
use millrace_types::{Error, Result, SqlState};
use tokio::time::Instant;

use super::WAIT;
use super::batch::Batch;
use super::positions::Positions;
use crate::access::Flow;
use crate::catalog::{OnExpired, Schema, Source, Topic};
use crate::duty::{self, Fault, Worker, outside};
use crate::groups::progress::Progress;
use crate::query::{self, Env};

/// How often it asks whether there are new partitions.
const SURVEY_INTERVAL: Duration = Duration::from_secs(5);

pub(super) struct Reader {
    table: Arc<Topic>,
    source: Source,
    open: Option<Open>,
}

struct Open {
    other: Box<dyn connectors::Source>,
    /// The target's, when it was opened.
    schema: Schema,
    /// Each partition's first offset, when it last asked.
    firsts: Vec<Offset>,
    surveyed_at: Instant,
}

impl Worker for Reader {
    fn step(&mut self, env: Env) -> BoxFuture<'_, Result<Option<Error>, Fault>> {
        Box::pin(async move {
            let result = self.read(env).await;
            self.open.take_if(|_| matches!(result, Err(Fault::Outside(_))));
            result.map(|()| None)
        })
    }
}

async fn idle() -> Result<(), Fault> {
    tokio::time::sleep(WAIT).await;
    Ok(())
}

fn target(env: &Env, source: &Source) -> Result<Arc<Topic>> {
    let topic = source.topic().and_then(|id| env.catalog.get(id)).cloned();
    topic.ok_or_else(|| SqlState::UNDEFINED_TABLE.error("the source's topic was dropped"))
}

impl Reader {
    pub fn new(table: Arc<Topic>, source: Source) -> Self {
        Self { table, source, open: None }
    }

    async fn read(&mut self, env: Env) -> Result<(), Fault> {
        let (topic, positions) = (target(&env, &self.source)?, Positions { env: &env, table: &self.table });
        let led = Vec::from_iter(super::led(&env, &topic).iter().map(|(log, _)| log.partition));
        self.open.take_if(|open| led.is_empty() || open.schema != topic.schema);
        let open = match &mut self.open {
            Some(open) => open,
            None if led.is_empty() => return idle().await,
            None => {
                let connector = &self.source.connector;
                let other = connector.system.source(&connector.options, &topic.for_connector());
                let mut other = other.map_err(Fault::Outside)?;
                positions.seek(&mut *other, &self.source.seeks).await?;
                let firsts = outside(other.locate(Start::Earliest)).await?;
                self.open.insert(Open { other, schema: topic.schema.clone(), firsts, surveyed_at: Instant::now() })
            }
        };
        if open.surveyed_at.elapsed() > SURVEY_INTERVAL {
            (open.firsts, open.surveyed_at) = (outside(open.other.locate(Start::Earliest)).await?, Instant::now());
        }
        let is_ours = |partition: &u32| led.binary_search(&(partition % topic.config.partitions)).is_ok();
        let partitions = Vec::from_iter((0..open.firsts.len() as u32).filter(is_ours));
        if partitions.is_empty() {
            return idle().await;
        }
        let stored = BTreeMap::from_iter(partitions.iter().copied().zip(positions.read(&partitions).await?));
        // One that was added since the source began is read from its start.
        let start = |(partition, offset): (&u32, &Option<Offset>)| {
            (*partition, offset.unwrap_or(open.firsts[*partition as usize]))
        };
        let wanted = Wanted { offsets: stored.iter().map(start).collect(), wait: WAIT, context: env.context };
        match outside(open.other.read(&wanted)).await {
            Err(Fault::Outside(error)) if error.state == SqlState::NUMERIC_OUT_OF_RANGE => {
                open.pass_expired(&positions, &stored, error).await
            }
            // If it were retried, it would go on once other records had taken those offsets.
            Err(Fault::Outside(error)) if error.state == SqlState::WRONG_STATE => Err(Fault::Final(error)),
            Ok(arrivals) if arrivals.next.is_empty() => Ok(()),
            arrivals => open.commit(&env, &self.table, &self.source, &stored, &arrivals?).await,
        }
    }
}

impl Open {
    async fn pass_expired(
        &mut self,
        positions: &Positions<'_>,
        stored: &BTreeMap<u32, Option<Offset>>,
        error: Error,
    ) -> Result<(), Fault> {
        self.firsts = outside(self.other.locate(Start::Earliest)).await?;
        let group = positions.table.group();
        let onward = match group.on_expired {
            OnExpired::Latest => outside(self.other.locate(Start::Latest)).await?,
            _ => self.firsts.clone(),
        };
        let jump = |(partition, from): (&u32, &Option<Offset>)| {
            let (first, to) = (self.firsts.get(*partition as usize)?, onward.get(*partition as usize)?);
            ((*from)? < *first).then_some((*partition, (*from, *to)))
        };
        let moves = BTreeMap::from_iter(stored.iter().filter_map(jump));
        match group.on_expired {
            _ if moves.is_empty() => Err(Fault::Outside(error)),
            OnExpired::Error => Err(Fault::Final(error)),
            _ => {
                tracing::warn!(source = group.name, ?moves, "a source has skipped records that expired");
                Ok(positions.shift_alone(&moves).await?)
            }
        }
    }

    async fn commit(
        &mut self,
        env: &Env,
        table: &Arc<Topic>,
        source: &Source,
        stored: &BTreeMap<u32, Option<Offset>>,
        arrivals: &Arrivals,
    ) -> Result<(), Fault> {
        let env = duty::env_of(&env.database, table)?;
        let (topic, mut writes) = (target(&env, source)?, env.new_writes());
        if topic.schema != self.schema {
            return Err(query::changed(&topic).into());
        }
        writes.quota = Some(env.quota(Flow::Produce));
        let (tallies, failure) =
            Batch::apply(&env, table.group(), topic, &mut writes, arrivals, &mut *self.other).await?;
        let reached = match failure {
            Some(_) => tallies.iter().map(|(partition, tally)| (*partition, tally.next)).collect(),
            None => arrivals.next.clone(),
        };
        let moves = reached.into_iter().filter_map(|(partition, to)| Some((partition, (*stored.get(&partition)?, to))));
        let count = |partition: u32, row: &mut Progress| {
            if let Some(tally) = tallies.get(&partition) {
                (row.applied, row.error) = (row.applied + tally.applied, tally.error.clone().or(row.error.take()));
            }
        };
        Positions { env: &env, table }.shift(&mut writes, &moves.collect(), count).await?;
        writes.check_topics(&*env.database.committed()?, &env.catalog.edits)?;
        writes.commit_apart(Vec::new()).await?;
        let traffic = env.database.engine.traffic(table.id);
        traffic.applied.add(tallies.values().map(|tally| tally.applied).sum());
        traffic.dead_letters.add(tallies.values().map(|tally| tally.dead_letters).sum());
        failure.map_or(Ok(()), |failure| Err(Fault::Final(failure)))
    }
}
