//! `SELECT … FOR UPDATE`. The query runs without its LIMIT, and its rows are locked in order until there are enough. One
//! that has changed meanwhile is selected once more, as it is now.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::sql::sqlparser::ast::*;
use futures::TryStreamExt;
use millrace_engine::table::Mode;
use millrace_engine::txn::Patience;
use millrace_types::tuple::{self, Rows, RowsBuilder};
use millrace_types::{Column, Error, Result, SqlState};

use super::Writes;
use super::locks::Pace;
use super::modify::{identities, identity};
use crate::catalog::Topic;
use crate::dialect::{Privileges, normalize, normalize_name};
use crate::error::ToSql;
use crate::query::{self, Env, Lookup, Repeatable, Results};
use crate::semantics::{Binder, Relation};

fn refuse(what: &str) -> Error {
    let hint =
        "It locks one table with a primary key, which comes first in FROM. Beside other tables, name it with OF.";
    Error::unsupported(format!("FOR UPDATE {what}"), hint)
}

fn patience(env: &Env, query: &Query) -> Result<Patience> {
    match &query.locks[..] {
        [LockClause { lock_type: LockType::Update, nonblock, .. }] => Ok(match nonblock {
            None => env.settings.lock_patience,
            Some(NonBlock::Nowait) => Patience::Wait(0),
            Some(NonBlock::SkipLocked) => Patience::Skip,
        }),
        _ => Err(Error::unsupported("FOR SHARE, or more than one locking clause,", "Use one FOR UPDATE.")),
    }
}

/// The table to lock, and what the query calls it.
fn target(env: &Env, query: &Query, of: Option<&ObjectName>) -> Result<(Arc<Topic>, String)> {
    let bound = Binder::new(env).bind(query, &[])?;
    let (SetExpr::Select(select), None) = (&*query.body, &query.with) else {
        return Err(refuse("with WITH, VALUES or UNION"));
    };
    let is_grouped = !matches!(&select.group_by, GroupByExpr::Expressions(groups, _) if groups.is_empty());
    if is_grouped || select.distinct.is_some() || select.having.is_some() || bound.aggregates || bound.has_windows {
        return Err(refuse("with DISTINCT, GROUP BY, aggregates or window functions"));
    }
    let mut factors = select
        .from
        .iter()
        .flat_map(|item| item.joins.iter().map(|join| &join.relation).rev().chain([&item.relation]).rev());
    let (Some(TableFactor::Table { name, alias, args: None, .. }), Some((_, Relation::Topic(topic, None)))) =
        (factors.next(), bound.relations.first())
    else {
        return Err(refuse("on this FROM item"));
    };
    if normalize_name(name).is_ok_and(|name| env.catalog.find(&name).is_some_and(|it| !it.has_rows())) {
        return Err(refuse("on a view"));
    }
    let name = alias
        .as_ref()
        .map_or_else(|| normalize_name(name).map(|name| name.name), |alias| Ok(normalize(&alias.name)))?;
    let is_table = |factor: &TableFactor| match factor {
        TableFactor::Table { name, .. } => {
            normalize_name(name).is_ok_and(|name| env.catalog.find(&name).is_some_and(|it| it.is_table()))
        }
        TableFactor::UNNEST { .. } => false,
        _ => bound.relations[1..]
            .iter()
            .any(|(_, relation)| matches!(relation, Relation::Topic(topic, _) if topic.is_table())),
    };
    match of {
        _ if !topic.is_table() => Err(refuse("on a topic")),
        Some(of) if normalize_name(of)?.name != name => Err(refuse("OF a later FROM item")),
        None if factors.any(is_table) => Err(refuse("of several tables")),
        _ => Ok((topic.clone(), name)),
    }
}

fn unlocked(query: &Query) -> Query {
    Query { locks: Vec::new(), ..query.clone() }
}

pub async fn describe(env: &Env, query: &Query) -> Result<Arc<[Column]>> {
    query::describe(env, &unlocked(query), &[]).await
}

pub async fn run(env: &Env, writes: &mut Writes, query: &Query) -> Result<Results> {
    let (patience, of) = (patience(env, query)?, query.locks[0].of.as_ref());
    if let Some(lookup) = Lookup::recognize(env, query).filter(|it| it.topic.is_table() && of.is_none())
        && let Some(keys) = lookup.keys.keys(env, &lookup.topic)?
        && lookup.limit.is_none_or(|limit| limit >= keys.len() as u64)
    {
        env.catalog.require(&lookup.topic, Privileges::UPDATE)?;
        if lookup.wants_places() {
            writes.publish().await?;
        }
        let found = keys.iter().zip(writes.lock(env, &lookup.topic, Mode::Hold, patience, &keys).await?);
        let rows: Vec<_> =
            found.filter_map(|(key, found)| Some((lookup.topic.log_of(key).partition, found.row?))).collect();
        return lookup.results(&rows);
    }
    Box::pin(run_planned(env, writes, unlocked(query), of, patience)).await
}

/// Takes the query's OFFSET and LIMIT out of it.
async fn take_limits(env: &Env, writes: &mut Writes, query: &mut Query) -> Result<(usize, usize)> {
    let (limit, offset) = match query.limit_clause.take() {
        Some(LimitClause::LimitOffset { limit, offset, .. }) => (limit, offset.map(|offset| offset.value)),
        _ => (None, None),
    };
    let one = || Expr::value(Value::Number("1".into(), false));
    let limit = limit.or(query.fetch.take().map(|fetch| fetch.quantity.unwrap_or_else(one)));
    let mut count = async |clause, expr: Option<Expr>, state: SqlState| match expr {
        None => Ok(None),
        Some(expr) => match query::integer(env, writes, clause, &expr).await {
            Err(error) if error.state == SqlState::NULL_NOT_ALLOWED => Ok(None),
            count => {
                usize::try_from(count?).map(Some).map_err(|_| state.error(format!("{clause} must not be negative")))
            }
        },
    };
    let offset = count("OFFSET", offset, SqlState::INVALID_RESULT_OFFSET).await?;
    Ok((offset.unwrap_or(0), count("LIMIT", limit, SqlState::INVALID_LIMIT).await?.unwrap_or(usize::MAX)))
}

async fn run_planned(
    env: &Env,
    writes: &mut Writes,
    mut query: Query,
    of: Option<&ObjectName>,
    patience: Patience,
) -> Result<Results> {
    if matches!(&*query.body, SetExpr::Select(select) if select.from.is_empty()) {
        return query::run(env, writes, &query, &[]).await;
    }
    let (topic, name) = target(env, &query, of)?;
    env.catalog.require(&topic, Privileges::UPDATE)?;
    let (offset, limit) = take_limits(env, writes, &mut query).await?;
    if let SetExpr::Select(select) = &mut *query.body {
        let hidden = |expr| SelectItem::ExprWithAlias { expr, alias: Ident::with_quote('"', "") };
        select.projection.extend(identity(&topic, &name).into_iter().map(hidden));
    }
    let (again, mut results) = Repeatable::start(env, writes, &topic, &query, &[]).await?;
    let (width, wanted) = (results.columns.len() - topic.schema.key.len() - 1, offset.saturating_add(limit));
    let (mut output, mut rechecked, memory) =
        (RowsBuilder::default(), HashSet::new(), env.database.queries.reservation("FOR UPDATE"));
    let keep = |output: &mut RowsBuilder, row: &[u8]| {
        let mut fields = Vec::new();
        tuple::split_first(row, width, &mut fields).map(|()| output.push(fields))
    };
    let (mut unread, mut pace) = (Rows::default(), Pace::START);
    while output.len() < wanted
        && let Some(rows) = results.next_at_most(&mut unread, pace.0.min(wanted - output.len())).await?
    {
        let (mut keys, offsets) = identities(&topic, &rows)?;
        let (seen_keys, found) = (keys.clone(), writes.lock_seen(env, &topic, Mode::Hold, patience, &mut keys).await?);
        pace.note(&found);
        for (index, (key, found)) in keys.into_iter().zip(found).enumerate() {
            match found.row {
                Some(now) if key == seen_keys[index] && now.row().offset == offsets[index] => {
                    keep(&mut output, rows.get(index))?
                }
                Some(now) if rechecked.insert(key.clone()) => {
                    let mut again = again.run_over(vec![(topic.log_of(&key).partition, now)]).await?;
                    while let Some(rows) = again.rows.try_next().await? {
                        rows.iter().try_for_each(|row| keep(&mut output, row))?;
                    }
                }
                _ => {}
            }
        }
        memory.try_resize(output.byte_size()).sql()?;
    }
    let rows = output.finish();
    Ok(Results::ready(&results.columns[..width], vec![rows.slice(offset.min(rows.len())..wanted.min(rows.len()))]))
}
