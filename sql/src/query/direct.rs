//! Reads that need no planner: plain columns of one topic, filtered only by what a seek can do, with a LIMIT at most.
//! Anything else, errors included, is left to the binder.

use std::sync::Arc;

use datafusion::logical_expr::Operator;
use datafusion::sql::sqlparser::ast::*;
use futures::StreamExt;
use millrace_types::time::timestamp_to_unix;
use millrace_types::{CastKind, Column, Result, Scalar, Type};

use super::{Env, Results, sources};
use crate::catalog::{ColumnRef, Topic};
use crate::dialect::{At, normalize, normalize_name};
use crate::scan::{Bounds, Chunk, OrderedRead, Projection};
use crate::semantics::{Operand, has_foreign_clause};
use crate::write::Writes;

struct Direct {
    topic: Arc<Topic>,
    at: Option<At>,
    references: Vec<ColumnRef>,
    columns: Vec<Column>,
    bounds: Bounds,
    limit: Option<u64>,
}

pub async fn run(env: &Env, writes: &mut Writes, query: &Query) -> Result<Option<Results>> {
    let Some(direct) = recognize(env, query) else { return Ok(None) };
    let reads = vec![(direct.topic.clone(), direct.at.as_ref())];
    let Some(sources) = sources::pin(&mut env.clone(), writes, reads).await? else { return Ok(None) };
    let projection = Arc::new(Projection::new(direct.topic, direct.references, env.context.zone));
    let read = OrderedRead::new(&sources[0], projection, direct.bounds, None, direct.limit)?;
    // Decoding Parquet is a query's kind of work. Copying from the log is not worth a hop to another thread.
    let (needs_history, rows) = (read.needs_history(), read.into_stream(Chunk::into_rows));
    let rows = if needs_history { env.database.queries.stream(rows, ()) } else { rows.boxed() };
    Ok(Some(Results { columns: direct.columns.into(), rows }))
}

pub fn explain(env: &Env, query: &Query) -> Option<String> {
    recognize(env, query).map(|direct| format!("Ordered read of {}, without the planner", direct.topic.name))
}

fn recognize(env: &Env, query: &Query) -> Option<Direct> {
    let Query {
        with: None,
        body,
        order_by: None,
        limit_clause,
        fetch: None,
        locks,
        for_clause: None,
        settings: None,
        format_clause: None,
        pipe_operators,
    } = query
    else {
        return None;
    };
    let SetExpr::Select(select) = &**body else { return None };
    let Select {
        distinct: None, into: None, having: None, group_by: GroupByExpr::Expressions(groups, _), from, ..
    } = &**select
    else {
        return None;
    };
    let [TableWithJoins { relation, joins }] = &from[..] else { return None };
    let TableFactor::Table {
        name,
        alias,
        args,
        with_hints,
        version: None,
        with_ordinality: false,
        sample: None,
        json_path: None,
        ..
    } = relation
    else {
        return None;
    };
    let has_more = !(locks.is_empty()
        && pipe_operators.is_empty()
        && groups.is_empty()
        && joins.is_empty()
        && with_hints.is_empty());
    if has_more
        || has_foreign_clause(select)
        || alias.as_ref().is_some_and(|alias| !alias.columns.is_empty() || alias.at.is_some())
    {
        return None;
    }
    let topic = env.catalog.find(&normalize_name(name).ok()?)?.clone();
    let at = match args {
        Some(args) => Some(At::from_arguments(&args.args)?),
        None => None,
    };
    let qualifier = alias.as_ref().map_or_else(|| topic.name.clone(), |alias| normalize(&alias.name));
    let column = |expr: &Expr| match expr {
        Expr::Identifier(name) => topic.schema.find(&normalize(name)),
        Expr::CompoundIdentifier(names) if names.len() == 2 && normalize(&names[0]) == qualifier => {
            topic.schema.find(&normalize(&names[1]))
        }
        _ => None,
    };
    let (mut references, mut names) = (Vec::new(), Vec::new());
    for item in &select.projection {
        match item {
            SelectItem::UnnamedExpr(expr) => references.push(column(expr)?),
            SelectItem::ExprWithAlias { expr, alias } => {
                names.push((references.len(), normalize(alias)));
                references.push(column(expr)?);
            }
            SelectItem::Wildcard(options) if *options == WildcardAdditionalOptions::default() => {
                references.extend(topic.schema.user_columns())
            }
            _ => return None,
        }
    }
    // A plain read of some columns is better served by Parquet, even where the log still has the rows.
    let reads_whole_rows = topic.schema.user_columns().iter().all(|column| references.contains(column));
    if (at.is_none() && !reads_whole_rows) || references.len() > crate::semantics::MAX_RESULT_COLUMNS {
        return None;
    }
    let mut columns = topic.describe(&references);
    names.into_iter().for_each(|(index, name)| columns[index].name = name);
    let mut bounds = Bounds::default();
    if let Some(condition) = &select.selection {
        narrow(env, &mut bounds, condition, &column)?;
    }
    let limit = match limit_clause {
        None => None,
        Some(LimitClause::LimitOffset { limit: Some(limit), offset: None, limit_by }) if limit_by.is_empty() => {
            Some(u64::try_from(integer(env, limit, Scalar::Int8)?).ok()?)
        }
        Some(_) => return None,
    };
    Some(Direct { topic, at, references, columns, bounds, limit })
}

/// A constant that is exactly a `bigint` or a `timestamptz`, and not NULL.
fn integer(env: &Env, expr: &Expr, scalar: Scalar) -> Option<i64> {
    let operand = Operand::recognize(expr).ok()??;
    let fits =
        |own: Type| !own.is_array && (own.scalar.bare() == scalar || (own.scalar.is_integer() && scalar.is_integer()));
    operand.own_type(&env.params).ok()?.is_none_or(fits).then_some(())?;
    let value = operand.value_as(scalar.into(), CastKind::Assignment, &env.params, &env.context).ok()?;
    value.bytes?.try_into().ok().map(i64::from_be_bytes)
}

fn narrow(
    env: &Env,
    bounds: &mut Bounds,
    condition: &Expr,
    column: &impl Fn(&Expr) -> Option<ColumnRef>,
) -> Option<()> {
    let mut compare = |subject: &Expr, operator, value: &Expr| {
        let value = match column(subject)? {
            ColumnRef::Timestamp => timestamp_to_unix(integer(env, value, Scalar::Timestamptz(None))?),
            _ => integer(env, value, Scalar::Int8)?,
        };
        bounds.narrow((column(subject)?, operator, value)).then_some(())
    };
    match condition {
        Expr::Nested(inner) => narrow(env, bounds, inner, column),
        Expr::Between { expr, negated: false, low, high } => {
            compare(expr, Operator::GtEq, low).and_then(|()| compare(expr, Operator::LtEq, high))
        }
        Expr::BinaryOp { left, op, right } => match op {
            BinaryOperator::And => narrow(env, bounds, left, column).and_then(|()| narrow(env, bounds, right, column)),
            BinaryOperator::Eq => compare(left, Operator::Eq, right),
            BinaryOperator::Gt => compare(left, Operator::Gt, right),
            BinaryOperator::GtEq => compare(left, Operator::GtEq, right),
            BinaryOperator::Lt => compare(left, Operator::Lt, right),
            BinaryOperator::LtEq => compare(left, Operator::LtEq, right),
            _ => None,
        },
        _ => None,
    }
}
