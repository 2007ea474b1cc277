//! A sink's statement, and how many source rows can go through it at once with the outcome that they have one by one.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::sql::sqlparser::ast::{
    Expr, Ident, JoinOperator, OrderBy, OrderByExpr, OrderByKind, Query, SetExpr, TableFactor, TableWithJoins,
    visit_expressions,
};
use millrace_engine::TopicId;
use millrace_types::tuple::Rows;
use millrace_types::{Error, Result, SqlState};

use super::dead_letter::DeadLetters;
use crate::catalog::{Binding, ColumnRef, Group, Names, Sink, Topic};
use crate::dialect::{self, Modify, Privileges, Statement, normalize, normalize_name, select_list};
use crate::query::{self, Env, Given, Input};
use crate::semantics::{Binder, Relation};
use crate::write::{EachRow, InsertPlan, Layout, ModifyPlan, Writes, Written};

pub(super) enum Action {
    Insert(Box<InsertPlan>),
    Modify(Box<ModifyPlan>, Box<Modify>),
}

pub(super) enum Stride {
    /// Through [`EachRow`].
    ByKey(Box<EachRow>),
    /// One statement does for many rows what as many would.
    Together,
    /// It is meant to see many rows.
    Aggregated,
    /// A planned statement for each row.
    Alone,
}

/// What DDL must leave as it is.
#[derive(PartialEq)]
pub struct Uses {
    pub target: TopicId,
    pub joined: Vec<TopicId>,
    inserted: Vec<ColumnRef>,
}

pub struct Plan {
    pub uses: Uses,
    pub(super) source: Arc<Topic>,
    pub(super) shows_tombstones: bool,
    pub(super) action: Action,
    pub(super) stride: Stride,
    /// A row that changes nothing fails.
    pub(super) needs_match: bool,
    pub(super) dead_letters: Option<DeadLetters>,
    pub names: Names,
    inputs: Vec<Input>,
    /// All that the statement reads and computes.
    query: Box<Query>,
}

/// `env`, where the source's name means these rows.
fn over(env: &Env, names: &Names, source: &Topic, inputs: &[Input], rows: Rows) -> Env {
    let columns = source.describe(&Layout(source).columns()).into();
    let given =
        Given { name: source.name.clone(), columns, chunks: vec![rows], source: Some((source.id, inputs.to_vec())) };
    Env { given: vec![Arc::new(given)], params: Arc::default(), catalog: env.catalog.under(names), ..env.clone() }
}

/// What the item calls the source, if it is the source.
fn source_name(env: &Env, source: &Topic, factor: &TableFactor) -> Option<String> {
    let TableFactor::Table { name, alias, args: None, .. } = factor else { return None };
    let name = normalize_name(name).ok()?;
    env.catalog.find(&name).filter(|topic| topic.id == source.id)?;
    match alias {
        Some(alias) => alias.columns.is_empty().then(|| normalize(&alias.name)),
        None => Some(name.name),
    }
}

/// The query in the source's order, if each of its rows comes of one source row.
fn in_source_order(env: &Env, source: &Topic, query: &Query) -> Option<Box<Query>> {
    let Query { with: None, body, order_by: None, limit_clause: None, fetch: None, .. } = query else { return None };
    let SetExpr::Select(select) = &**body else { return None };
    let factors = |item: &'_ TableWithJoins| {
        use JoinOperator::*;
        let is_inner = |operator: &JoinOperator| matches!(operator, Join(_) | Inner(_) | CrossJoin(_));
        item.joins
            .iter()
            .all(|join| is_inner(&join.join_operator) || matches!(join.join_operator, Left(_) | LeftOuter(_)))
            .then_some(())?;
        let inner = item.joins.iter().filter(|join| is_inner(&join.join_operator)).map(|join| &join.relation);
        inner.chain([&item.relation]).find_map(|factor| source_name(env, source, factor))
    };
    let name = select.from.iter().find_map(factors).filter(|_| select.distinct.is_none())?;
    let by = |column: &str| OrderByExpr {
        expr: Expr::CompoundIdentifier([&name, column].map(|name| Ident::with_quote('"', name)).into()),
        options: Default::default(),
        with_fill: None,
    };
    let kind = OrderByKind::Expressions(["_timestamp", "_partition", "_offset"].map(by).into());
    Some(Box::new(Query { order_by: Some(OrderBy { kind, interpolate: None }), ..query.clone() }))
}

fn names_deleted(query: &Query) -> bool {
    let check = |expr: &Expr| match expr {
        Expr::Identifier(name) if normalize(name) == "_deleted" => ControlFlow::Break(()),
        Expr::CompoundIdentifier(names) if names.last().is_some_and(|name| normalize(name) == "_deleted") => {
            ControlFlow::Break(())
        }
        _ => ControlFlow::Continue(()),
    };
    visit_expressions(query, check).is_break()
}

fn parse(env: &Env, sink: &Sink) -> Result<Statement> {
    let refusal = |what: &str| {
        Err(Error::unsupported(
            format!("{what} in a sink"),
            "It runs one INSERT, UPDATE or DELETE, and returns nothing.",
        ))
    };
    match dialect::parse(&sink.sql, env.context.max_nesting)?.statements.pop() {
        Some(Statement::Unsupported(error)) => Err(error),
        Some(Statement::Insert(insert)) if insert.sequence.is_some() => refusal("SEQUENCE"),
        Some(Statement::Insert(insert)) if !insert.returning.is_empty() => refusal("RETURNING"),
        Some(Statement::Modify(modify)) if !modify.returning.is_empty() => refusal("RETURNING"),
        Some(statement @ (Statement::Insert(_) | Statement::Modify(_))) => Ok(statement),
        _ => refusal("this statement"),
    }
}

impl Plan {
    pub async fn new(env: &Env, group: &Group) -> Result<Self> {
        let (source, sink) =
            (super::source(env, group)?, group.sink.as_ref().ok_or_else(|| Error::internal("a group is no sink"))?);
        if let Some(slot) =
            sink.dedup.iter().flat_map(|dedup| &dedup.slots).find(|slot| source.schema.slots[**slot].is_dropped)
        {
            return Err(SqlState::UNDEFINED_COLUMN
                .error(format!("column \"{}\" of the dedup key was dropped", source.schema.slots[*slot].name)));
        }
        env.catalog.require(&source, Privileges::SELECT)?;
        let mut inputs = Layout(&source).inputs(0);
        inputs.retain(|input| input.is_hidden || input.index < sink.source_slots);
        let env = &over(env, &sink.names, &source, &inputs, Rows::default());
        let statement = parse(env, sink)?;
        let written = statement.relations();
        let (query, target, inserted, mut action) = match statement {
            Statement::Modify(modify) => {
                let plan = ModifyPlan::new(env, &modify).await?;
                (plan.query(&modify)?, plan.topic().id, Vec::new(), Action::Modify(Box::new(plan), modify))
            }
            Statement::Insert(insert) => {
                let plan = InsertPlan::new(env, &insert).await?;
                let query = plan
                    .query()
                    .map_or_else(|| select_list(&plan.computed().0), |query| Ok(Box::new(query.clone())))?;
                (query, plan.topic().id, plan.targets().to_vec(), Action::Insert(Box::new(plan)))
            }
            _ => return Err(Error::internal("a sink has another statement")),
        };
        let (bound, mut joined, mut source_reads) = (Binder::new(env).bind(&query, &[])?, Vec::new(), 0);
        for (_, relation) in &bound.relations {
            match relation {
                Relation::Topic(_, Some(_)) => {
                    return Err(Error::unsupported("AT in a sink's statement", "Put it after the sink's own FROM."));
                }
                // There it would be the whole topic, once for each row.
                Relation::Topic(topic, None) if topic.id == source.id => {
                    return Err(Error::unsupported(
                        "reading a sink's source through a view",
                        "Name the source itself.",
                    ));
                }
                Relation::Topic(topic, None) => joined.push(topic.id),
                Relation::Given(_) => source_reads += 1,
                Relation::System(_) => {}
            }
        }
        let mut names = Names { bindings: Vec::new(), ..sink.names.clone() };
        for name in written {
            let relation = env.catalog.find(&name);
            joined.extend(relation.filter(|it| !it.has_rows()).map(|view| view.id));
            let relation = relation.map(|it| it.oid());
            names.bindings.push(Binding { name, relation, columns: Vec::new(), used: Vec::new() });
        }
        let needs_match =
            !sink.skips_no_match && matches!(&action, Action::Modify(_, modify) if !modify.assignments.is_empty());
        let stride = match &mut action {
            // Only a batch of one shows which row matched nothing.
            _ if bound.aggregates_given && !needs_match => Stride::Aggregated,
            Action::Modify(plan, modify)
                if let ([TableWithJoins { relation, joins }], None) = (&modify.others[..], &modify.with)
                    && let Some(name) = source_name(env, &source, relation).filter(|_| joins.is_empty())
                    && let Some(each) = EachRow::recognize(env, plan, modify, (name, inputs.clone())) =>
            {
                Stride::ByKey(Box::new(each))
            }
            Action::Insert(plan) if source_reads == 1 && !bound.has_windows && !joined.contains(&target) => {
                let ordered = plan.query().and_then(|query| in_source_order(env, &source, query));
                ordered.map(|query| plan.set_query(query)).map_or(Stride::Alone, |()| Stride::Together)
            }
            _ => Stride::Alone,
        };
        match &action {
            Action::Insert(plan) => plan.check_access(env)?,
            Action::Modify(plan, _) => _ = plan.check_access(env)?,
        }
        let dead_letters = DeadLetters::of(env, sink.duty.dead_letter).await?;
        let (uses, shows_tombstones) = (Uses { target, joined, inserted }, names_deleted(&query));
        Ok(Self { uses, source, shows_tombstones, action, stride, needs_match, dead_letters, names, inputs, query })
    }

    /// Finds the errors that only the last step of planning does.
    pub async fn check(&self, env: &Env, writes: &mut Writes) -> Result<()> {
        let mut env = over(env, &self.names, &self.source, &self.inputs, Rows::default());
        if let Action::Modify(plan, _) = &self.action {
            env = plan.check_access(&env)?.into_owned();
        }
        query::explain(&env, writes, &self.query, false, false).await.map(drop)
    }

    /// A batch holds its locks to its end, so a slow one is short.
    pub(super) fn batch_rows(&self) -> usize {
        if matches!(self.stride, Stride::Alone) { 128 } else { 8192 }
    }

    /// Runs the statement once over `rows`. Returns how many rows it changed.
    pub(super) async fn run(&self, env: &Env, writes: &mut Writes, rows: Rows) -> Result<usize> {
        let (env, mut written) = (over(env, &self.names, &self.source, &self.inputs, rows), Written::default());
        written.is_many_statements = matches!(self.stride, Stride::Together);
        match &self.action {
            Action::Insert(plan) => plan.run(&env, writes, &mut written).await?,
            Action::Modify(plan, modify) => plan.run(&env, writes, modify, &mut written).await?,
        }
        Ok(written.count)
    }
}
