//! Reads that need no planner: plain columns of one topic, filtered only by what a seek or a key can do, with a LIMIT
//! at most. Anything else, errors included, is left to the binder.

use std::sync::Arc;

use datafusion::logical_expr::Operator;
use datafusion::sql::sqlparser::ast::*;
use futures::{StreamExt, stream};
use millrace_types::time::timestamp_to_unix;
use millrace_types::{CastKind, Column, Result, Scalar, Type};

use super::keys::column_of;
use super::{Env, KeyFilter, Results, look_up, sources};
use crate::access::{self, Need};
use crate::catalog::{ColumnRef, Topic};
use crate::dialect::{At, Name, normalize, normalize_name};
use crate::scan::{Bounds, Chunk, Located, OrderedRead, Projection};
use crate::semantics::{Operand, has_foreign_clause};
use crate::write::Writes;

const MAX_REPEATS: usize = 4;

struct Direct {
    name: Name,
    topic: Arc<Topic>,
    at: Option<At>,
    references: Vec<ColumnRef>,
    columns: Vec<Column>,
    bounds: Bounds,
    /// For a plain read of a keyed topic.
    keys: Option<KeyFilter>,
    limit: Option<u64>,
}

/// A read of plain columns by key.
pub struct Lookup {
    name: Name,
    pub topic: Arc<Topic>,
    pub keys: KeyFilter,
    pub columns: Arc<[Column]>,
    pub limit: Option<u64>,
    has_varying_limit: bool,
    projection: Projection,
}

impl Lookup {
    /// It leaves the query's locking clauses to the caller.
    pub fn recognize(env: &Env, query: &Query) -> Option<Self> {
        let is_literal = |limit: &LimitClause| {
            matches!(
                limit,
                LimitClause::LimitOffset {
                    limit: Some(Expr::Value(ValueWithSpan { value: Value::Number(..), .. })),
                    ..
                }
            )
        };
        Some(Self {
            has_varying_limit: !query.limit_clause.iter().all(is_literal),
            ..Self::of(env, recognize(env, query)?)?
        })
    }

    fn of(env: &Env, Direct { name, topic, references, columns, keys, limit, .. }: Direct) -> Option<Self> {
        let projection = Projection::new(topic.clone(), references, env.context.zone);
        Some(Self { name, topic, keys: keys?, columns: columns.into(), limit, has_varying_limit: true, projection })
    }

    /// Whether it can serve another run of the query that it was recognized in.
    pub fn is_current(&self, env: &Env) -> bool {
        !self.has_varying_limit
            && env.catalog.find(&self.name).is_some_and(|topic| Arc::ptr_eq(topic, &self.topic))
            && may_read(env, &self.topic, None)
    }

    pub fn wants_places(&self) -> bool {
        self.projection.references.iter().any(|column| matches!(column, ColumnRef::Offset | ColumnRef::Timestamp))
    }

    pub fn results(&self, rows: &[Located]) -> Result<Results> {
        let rows = &rows[..rows.len().min(self.limit.map_or(usize::MAX, |limit| limit as usize))];
        Ok(Results::ready(self.columns.clone(), vec![self.projection.tuples_of(rows)?]))
    }

    /// None if it must be left to the planner after all.
    pub async fn run(&self, env: &Env, writes: &mut Writes) -> Result<Option<Results>> {
        let Some(keys) = self.keys.keys(env, &self.topic)? else { return Ok(None) };
        look_up(env, writes, &self.topic, &keys, self.wants_places()).await?.map(|rows| self.results(&rows)).transpose()
    }
}

fn may_read(env: &Env, topic: &Arc<Topic>, at: Option<&At>) -> bool {
    Need::to_read(&env.catalog, topic, at).all(|need| need.check(&env.catalog).is_ok())
}

pub async fn run(env: &Env, writes: &mut Writes, query: &Query) -> Result<Option<Results>> {
    let Some(direct) = recognize(env, query).filter(|_| query.locks.is_empty()) else { return Ok(None) };
    if direct.keys.is_some() {
        let Some(lookup) = Lookup::of(env, direct) else { return Ok(None) };
        return lookup.run(env, writes).await;
    }
    let reads = vec![(direct.topic.clone(), direct.at.as_ref())];
    let Some(sources) = sources::pin(&mut env.clone(), writes, reads).await? else { return Ok(None) };
    let waiting = direct.at.as_ref().filter(|at| at.follow || at.wait.is_some());
    let needs = waiting.map(|at| Need::to_read(&env.catalog, &direct.topic, Some(at)).collect());
    let projection = Arc::new(Projection::new(direct.topic, direct.references, env.context.zone));
    let read = OrderedRead::new(&sources[0], projection, direct.bounds, None, direct.limit)?;
    // On the queries' threads, one chunk is read while another is sent. A short read is not worth the hop.
    let (is_long, rows) = (read.is_long(), read.into_stream(Chunk::into_rows));
    let threads = env.database.queries.threads.share();
    // It begins when a row is asked for, so a cursor that is only declared holds none.
    let rows =
        if is_long { stream::once(async move { threads.stream(rows, ()) }).flatten().boxed() } else { rows.boxed() };
    let results = Results { columns: direct.columns.into(), rows };
    Ok(Some(match needs {
        Some(needs) => access::while_allowed(env, needs, results),
        None => results,
    }))
}

pub fn explain(env: &Env, query: &Query) -> Option<String> {
    let direct = recognize(env, query).filter(|_| query.locks.is_empty())?;
    let kind = if direct.keys.is_some() { "Lookup by key in" } else { "Ordered read of" };
    Some(format!("{kind} {}, without the planner", direct.topic.name))
}

fn recognize(env: &Env, query: &Query) -> Option<Direct> {
    let Query {
        with: None,
        body,
        order_by: None,
        limit_clause,
        fetch: None,
        locks: _,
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
    let has_more = !(pipe_operators.is_empty() && groups.is_empty() && joins.is_empty() && with_hints.is_empty());
    if has_more
        || has_foreign_clause(select)
        || alias.as_ref().is_some_and(|alias| !alias.columns.is_empty() || alias.at.is_some())
    {
        return None;
    }
    let name = normalize_name(name).ok()?;
    let topic = env
        .catalog
        .find(&name)
        .filter(|topic| topic.has_rows() && !env.given.iter().any(|given| given.stands_for(topic.id)))?
        .clone();
    let mut at = match args {
        Some(args) => Some(At::from_arguments(&args.args)?),
        None => None,
    };
    may_read(env, &topic, at.as_ref()).then_some(())?;
    let qualifier = alias.as_ref().map_or_else(|| name.name.clone(), |alias| normalize(&alias.name));
    let column = |expr: &Expr| column_of(&topic, &qualifier, expr);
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
    let is_by_key = at.is_none() && topic.config.is_keyed();
    if (at.is_none() && !is_by_key && !reads_whole_rows) || references.len() > crate::semantics::MAX_RESULT_COLUMNS {
        return None;
    }
    // The planner counts the memory of a value that is copied many times.
    if references.iter().enumerate().filter(|(index, it)| references[..*index].contains(it)).nth(MAX_REPEATS).is_some()
    {
        return None;
    }
    let mut columns = topic.describe(&references);
    names.into_iter().for_each(|(index, name)| columns[index].name = name);
    at.iter_mut().for_each(|at| at.shows_tombstones = references.contains(&ColumnRef::Deleted));
    let (mut bounds, mut keys) = (Bounds::default(), None);
    if is_by_key {
        let filter = KeyFilter::recognize(env, &topic, &qualifier, select.selection.as_ref()?);
        keys = Some(filter.filter(|(_, rest)| rest.is_empty())?.0);
    } else if let Some(condition) = &select.selection {
        narrow(env, &mut bounds, condition, &column)?;
    }
    let limit = match limit_clause {
        None => None,
        Some(LimitClause::LimitOffset { limit: Some(limit), offset: None, limit_by }) if limit_by.is_empty() => {
            Some(u64::try_from(integer(env, limit, Scalar::Int8)?).ok()?)
        }
        Some(_) => return None,
    };
    Some(Direct { name, topic, at, references, columns, bounds, keys, limit })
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
