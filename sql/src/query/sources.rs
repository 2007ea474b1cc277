//! Pinning the topics that a statement reads, all at one moment.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use datafusion::sql::sqlparser::ast::Expr;
use millrace_engine::read::{Reader, View};
use millrace_engine::{LogId, Micros};
use millrace_types::time::{Interval, timestamp_to_unix};
use millrace_types::{CastKind, Error, Result, Scalar, SqlState, Type, array, cast, fixed, utf8};

use super::Env;
use crate::catalog::{Committed, Topic};
use crate::database::Database;
use crate::dialect::{self, At};
use crate::error::ToSql;
use crate::groups::progress;
use crate::scan::{Source, Start, Wait};
use crate::semantics::{Operand, Value};
use crate::units;
use crate::write::Writes;

const OFFSET: Type = Type::of(Scalar::Int8);
const INTERVAL: Type = Type::of(Scalar::Interval);

/// The expression of a start, with the type that it takes if it has none.
pub fn start_argument(start: &dialect::Start) -> Option<(&Expr, Type)> {
    match start {
        dialect::Start::Offset(expr) => Some((expr, OFFSET)),
        dialect::Start::Timestamp(expr) => Some((expr, Type::TIMESTAMPTZ)),
        dialect::Start::Group { member, .. } => member.as_deref().map(|expr| (expr, Type::TEXT)),
        _ => None,
    }
}

pub fn arguments(at: &At) -> impl Iterator<Item = (&Expr, Type)> {
    start_argument(&at.start).into_iter().chain(at.wait.iter().map(|expr| (expr, INTERVAL)))
}

/// Evaluates an argument of `clause` as `wanted`, or as an array of offsets if it is one.
async fn argument(env: &Env, writes: &mut Writes, clause: &str, expr: &Expr, wanted: Type) -> Result<Value> {
    let value = match Operand::recognize(expr)? {
        Some(operand) => operand.value(wanted, &env.params, &env.context)?,
        None => super::evaluate(env, writes, &[expr], &[wanted]).await?.swap_remove(0),
    };
    let ty = Type { is_array: value.ty.is_array && wanted == OFFSET, ..wanted };
    // Drivers send strings as text, so text is read as the type that is wanted.
    let kind = if value.ty.is_string() { CastKind::Explicit } else { CastKind::Assignment };
    if millrace_types::can_cast(value.ty, ty, kind).is_err() {
        return Err(SqlState::DATATYPE_MISMATCH
            .error(format!("argument of {clause} must be type {wanted}, not type {}", value.ty.bare())));
    }
    let mut bytes = Vec::new();
    cast(&value.bytes.ok_or_else(|| is_null(clause))?, value.ty, ty, kind, &env.context, &mut bytes)?;
    Ok(Value { ty, bytes: Some(bytes) })
}

/// Evaluates an argument of `clause` that is one `bigint`.
pub async fn integer(env: &Env, writes: &mut Writes, clause: &str, expr: &Expr) -> Result<i64> {
    match argument(env, writes, clause, expr, OFFSET).await? {
        Value { ty: OFFSET, bytes } => fixed(&bytes.unwrap_or_default()).map(i64::from_be_bytes),
        _ => Err(SqlState::DATATYPE_MISMATCH.error(format!("argument of {clause} must be type bigint, not an array"))),
    }
}

pub async fn text(env: &Env, writes: &mut Writes, clause: &str, expr: &Expr) -> Result<String> {
    utf8(&argument(env, writes, clause, expr, Type::TEXT).await?.bytes.unwrap_or_default()).map(str::to_owned)
}

/// Evaluates the argument of WAIT.
pub async fn duration(env: &Env, writes: &mut Writes, expr: &Expr) -> Result<Duration> {
    let interval = Interval::decode(&argument(env, writes, "WAIT", expr, INTERVAL).await?.bytes.unwrap_or_default())?;
    let micros = units::duration(interval)
        .ok_or_else(|| SqlState::INVALID_PARAMETER_VALUE.error("the time to WAIT is out of range"))?;
    Ok(Duration::from_micros(micros as u64))
}

fn is_null(clause: &str) -> Error {
    SqlState::NULL_NOT_ALLOWED.error(format!("argument of {clause} must not be null"))
}

/// Of any start but a group's, which only a topic's reader knows.
pub async fn start(env: &Env, writes: &mut Writes, start: &dialect::Start) -> Result<Start> {
    let integer = |bytes: Option<&[u8]>| fixed(bytes.ok_or_else(|| is_null("AT OFFSET"))?).map(i64::from_be_bytes);
    Ok(match start {
        dialect::Start::Earliest => Start::Earliest,
        dialect::Start::Latest => Start::Latest,
        dialect::Start::Group { .. } => return Err(Error::internal("a group is no place")),
        dialect::Start::Timestamp(expr) => {
            let value = argument(env, writes, "AT TIMESTAMP", expr, Type::TIMESTAMPTZ).await?;
            Start::Timestamp(timestamp_to_unix(integer(value.bytes.as_deref())?))
        }
        dialect::Start::Offset(expr) => match argument(env, writes, "AT OFFSET", expr, OFFSET).await? {
            Value { ty: OFFSET, bytes } => Start::Offset(integer(bytes.as_deref())?),
            Value { bytes, .. } => Start::Offsets(
                array::elements(&bytes.unwrap_or_default())?.into_iter().map(integer).collect::<Result<_>>()?,
            ),
        },
    })
}

async fn resolve(env: &Env, writes: &mut Writes, topic: &Topic, at: &At) -> Result<(Start, Wait)> {
    let start = match &at.start {
        dialect::Start::Group { name, peek, .. } => {
            let table = env.catalog.group_of(name, topic)?;
            if !peek {
                let error = SqlState::WRONG_STATE.error("AT GROUP is for the query of a DECLARE");
                return Err(error.with_hint("DECLARE a cursor to join the group, or add PEEK to read its backlog."));
            }
            let rows = Box::pin(progress::read(env, writes, &table, &Vec::from_iter(topic.logs()))).await?;
            Start::Offsets(rows.iter().map(|row| row.offset as i64).collect())
        }
        other => start(env, writes, other).await?,
    };
    let wait = match &at.wait {
        None if at.follow => Wait::Follow,
        None => Wait::No,
        Some(expr) => Wait::For(duration(env, writes, expr).await?),
    };
    if wait != Wait::No && env.pinned.is_some() {
        return Err(Error::unsupported(
            "WAIT or FOLLOW above Read Committed",
            "A single snapshot never sees a new row.",
        ));
    }
    Ok((start, wait))
}

/// Returns None, with `env` brought up to date, if DDL has changed a topic since the statement was bound.
pub async fn pin(
    env: &mut Env,
    writes: &mut Writes,
    reads: Vec<(Arc<Topic>, Option<&At>)>,
) -> Result<Option<Vec<Source>>> {
    let mut sources = Vec::new();
    for (topic, at) in reads {
        let shows_tombstones = at.is_some_and(|at| at.shows_tombstones);
        let at = match at {
            Some(at) => Some(resolve(env, writes, &topic, at).await?),
            None => None,
        };
        if writes.touches(topic.id) {
            writes.publish().await?;
        }
        sources.push(Source {
            database: env.database.clone(),
            rows_since: env.rows_since(&topic),
            topic,
            shows_tombstones,
            given: None,
            views: Vec::new(),
            at,
            notices: env.notices.clone(),
            patience: env.settings.patience,
        });
    }
    let logs: Vec<LogId> = sources.iter().flat_map(|source| source.topic.logs()).collect();
    let topics: Vec<_> = sources.iter().map(|source| &source.topic).collect();
    let Some(views) = views_of(env, writes, &topics, &logs).await? else {
        env.catalog.committed = env.database.committed()?;
        return Ok(None);
    };
    let mut views = views.into_iter();
    for source in &mut sources {
        source.views.extend(views.by_ref().take(source.topic.config.partitions as usize));
        for view in &mut source.views {
            view.hide_truncated(&source.topic);
        }
    }
    Ok(Some(sources))
}

/// None if DDL has changed one of the topics since the statement was bound.
pub async fn views_of(
    env: &Env,
    writes: &mut Writes,
    topics: &[&Arc<Topic>],
    logs: &[LogId],
) -> Result<Option<Vec<View>>> {
    if let Some(pinned) = &env.pinned {
        return Ok(Some(logs.iter().filter_map(|log| pinned.get(log).cloned()).collect()));
    }
    if logs.is_empty() {
        return Ok(Some(Vec::new()));
    }
    writes.settle().await;
    let snapshot = env.database.engine.snapshot(logs, writes.reader()).await.sql()?;
    topics.iter().try_for_each(|topic| env.catalog.edits.check_base(topic, &snapshot.metadata))?;
    let is_current = |topic: &&Arc<Topic>| {
        env.catalog.edits.touches(topic.id)
            || snapshot.metadata.topics.get(&topic.id).is_some_and(|now| now.version == topic.version)
    };
    Ok(topics.iter().all(is_current).then_some(snapshot.views))
}

/// The catalog and every partition of it, at one moment.
pub type Pinned = (Arc<Committed>, Arc<HashMap<LogId, View>>);

pub async fn pin_everything(database: &Database, patience: Micros) -> Result<Pinned> {
    loop {
        let committed = database.committed()?;
        let logs: Vec<LogId> = committed.topics().flat_map(|topic| topic.logs()).collect();
        let snapshot = database.engine.snapshot(&logs, Reader { own: None, patience }).await.sql()?;
        if snapshot.metadata.topics == committed.metadata.topics {
            return Ok((committed, Arc::new(logs.into_iter().zip(snapshot.views).collect())));
        }
    }
}
