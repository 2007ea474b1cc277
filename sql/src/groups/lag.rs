//! How far behind a group is, in each partition.

use std::collections::HashMap;
use std::sync::Arc;

use futures::{StreamExt, stream};
use millrace_engine::read::View;
use millrace_engine::{LogId, Micros, Offset, SECOND};
use millrace_types::time::timestamp_to_unix;
use millrace_types::{Result, fixed};

use super::progress::{self, Progress, SAMPLE_INTERVAL};
use crate::catalog::{Catalog, ColumnRef, Topic};
use crate::error::ToSql;
use crate::query::Env;
use crate::scan::{self, Projection};

/// How long a group's coordinator has to answer, before its figures are left out.
pub const WAIT: Micros = 2 * SECOND;
const PARTITIONS_AT_ONCE: usize = 8;

/// Each figure is None where its partition, or the group's own, cannot be reached.
pub struct Lag {
    pub topic: Arc<Topic>,
    pub partition: u32,
    pub member: Option<String>,
    pub progress: Option<Progress>,
    pub end_offset: Option<Offset>,
    pub behind: Option<Behind>,
}

pub struct Behind {
    pub rows: u64,
    /// Of the first row that is not acknowledged.
    pub oldest: Option<Micros>,
    pub rows_per_second: f64,
}

/// The time of the first row from `offset` on.
async fn timestamp_at(env: &Env, topic: &Arc<Topic>, view: &View, mut offset: Offset) -> Result<Option<Micros>> {
    let projection = Projection::new(topic.clone(), vec![ColumnRef::Timestamp], env.context.zone);
    while offset < view.end_offset {
        let (chunk, next) =
            scan::read_chunk(&env.database.history, view, &projection, offset..view.end_offset, Some(1)).await?;
        if let Some(row) = chunk.into_rows(&projection)?.iter().next() {
            return Ok(Some(timestamp_to_unix(i64::from_be_bytes(fixed(&row[6..])?))));
        }
        offset = next;
    }
    Ok(None)
}

async fn behind(env: &Env, topic: &Arc<Topic>, view: &View, progress: &Progress) -> Result<Behind> {
    let (now, unread) = (env.database.engine.runtime.wall(), progress.offset.max(view.start_offset));
    let (then, offset_then) = match progress.samples {
        [older, (newer, _)] if now - newer < 2 * SAMPLE_INTERVAL => older,
        _ => (now - SAMPLE_INTERVAL, progress.offset),
    };
    let end_then = scan::offset_at(&env.database.history, view, then).await?.max(view.start_offset);
    let (rows, rows_then) =
        (view.count(unread..view.end_offset), view.count(offset_then.max(view.start_offset)..end_then));
    let rows_per_second = (rows as f64 - rows_then as f64) * SECOND as f64 / (now - then).max(SECOND) as f64;
    Ok(Behind { rows, oldest: timestamp_at(env, topic, view, unread).await?, rows_per_second })
}

pub async fn of(env: &Env, catalog: &Catalog, table: &Arc<Topic>) -> Result<Vec<Lag>> {
    let (engine, env) = (&env.database.engine, Env { pinned: None, ..env.with_patience(WAIT) });
    let topics = table.group().topics.iter().filter_map(|id| catalog.get(*id));
    let (topics, logs): (Vec<_>, Vec<LogId>) =
        topics.flat_map(|topic| topic.logs().map(move |log| (topic, log))).unzip();
    // Read before the ends, so that no offset is seen beyond its end.
    let mut rows = progress::read(&env, &mut env.new_writes(), table, &logs).await.unwrap_or_default().into_iter();
    let owners = if rows.len() > 0 { engine.owners(table.id, WAIT).await.unwrap_or_default() } else { Vec::new() };
    let mut owners: HashMap<_, _> = owners.into_iter().map(|owner| (owner.log, owner.name)).collect();
    let mut lags = Vec::new();
    for ((topic, log), view) in topics.into_iter().zip(&logs).zip(engine.survey(&logs, WAIT).await.sql()?.1) {
        let (env, progress, member) = (&env, rows.next(), owners.remove(log));
        lags.push(async move {
            // Reads of a local log never wait, and thousands in a row would hold the thread past any deadline.
            tokio::task::coop::consume_budget().await;
            let behind = match view.as_ref().zip(progress.as_ref()) {
                Some((view, progress)) => Box::pin(behind(env, topic, view, progress)).await.ok(),
                None => None,
            };
            let end_offset = view.map(|view| view.end_offset);
            Lag { topic: topic.clone(), partition: log.partition, member, progress, end_offset, behind }
        });
    }
    Ok(stream::iter(lags).buffered(PARTITIONS_AT_ONCE).collect().await)
}
