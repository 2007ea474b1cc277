//! Hands a bound query's steps to DataFusion, which optimizes and runs them.
//!
//! DataFusion gets columns, constants, the comparisons that it prunes and joins by, and opaque calls into `compute`. It
//! never sees a subquery: [`subquery`] turns each into joins. The only relations that it can reach are those given here,
//! so no SQL names a file.

mod aggregate;
mod expression;
mod fold;
mod physical;
mod recursion;
mod series;
mod shared;
mod subquery;
mod weigh;
mod width;

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat;
use datafusion::catalog::TableProvider;
use datafusion::common::{Column, NullEquality, ScalarValue};
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{
    self as df, JoinConstraint, JoinType, LogicalPlan as Plan, LogicalPlanBuilder as Builder, Operator, SortExpr,
};
pub use expression::{Computed, Same, guarded};
pub use fold::Fold;
use millrace_types::{Context, Result, SqlState, Type};
pub use physical::{optimize, physical, rules, unwatched, watched};
use subquery::Domain;
pub use weigh::{Use, Weigh};
pub use width::Width;

use crate::error::ToSql;
use crate::semantics::{Bound, Expr, INT8, Id, Kind, Rel, Shared, SortKey, Window, ordinals};
use crate::{columnar, compute};

/// Subqueries that use outer columns are planned once for each use, so nesting them multiplies.
const MAX_STEPS: usize = 20_000;

pub struct Planner<'a> {
    state: &'a SessionState,
    width: Arc<Width>,
    context: Context,
    /// One for each of the statement's relations, with its name.
    tables: Vec<(String, Arc<dyn TableProvider>)>,
    /// Some read waits for rows, so it could give others a second time.
    has_waits: bool,
    labels: Vec<String>,
    bound: &'a Bound,
    shared: HashMap<*const Shared, Plan>,
    steps: usize,
}

fn project(input: Plan, exprs: Vec<df::Expr>) -> Result<Plan> {
    df::Projection::try_new(exprs, Arc::new(input)).map(Plan::Projection).sql()
}

fn columns_of(plan: &Plan) -> Vec<df::Expr> {
    plan.schema().columns().into_iter().map(df::Expr::Column).collect()
}

/// The left side is the one that is held in memory, unless DataFusion knows it to be the larger.
fn join(left: Plan, right: Plan, kind: JoinType, on: Option<df::Expr>) -> Result<Plan> {
    let (left, right, nulls) = (Arc::new(left), Arc::new(right), NullEquality::NullEqualsNothing);
    df::Join::try_new(left, right, Vec::new(), on, kind, JoinConstraint::On, nulls, false).map(Plan::Join).sql()
}

pub fn logical(
    bound: &Bound,
    tables: Vec<(String, Arc<dyn TableProvider>)>,
    has_waits: bool,
    state: &SessionState,
    context: Context,
) -> Result<Plan> {
    let mut planner = Planner {
        state,
        width: Width::of(state)?,
        context,
        tables,
        has_waits,
        labels: bound.labels.clone(),
        bound,
        shared: HashMap::new(),
        steps: 0,
    };
    let plan = planner.lower(&bound.rel, None)?;
    project(plan, bound.outputs.iter().map(|id| planner.column(*id)).collect())
}

impl Planner<'_> {
    fn new_id(&mut self, label: &str) -> Id {
        self.labels.push(label.into());
        self.labels.len() - 1
    }

    fn name(&self, id: Id) -> String {
        format!("{}#{id}", self.labels[id])
    }

    fn column(&self, id: Id) -> df::Expr {
        df::Expr::Column(Column::new_unqualified(self.name(id)))
    }

    fn has(&self, plan: &Plan, id: Id) -> bool {
        plan.schema().has_column_with_unqualified_name(&self.name(id))
    }

    fn schema(&self, columns: &[(Id, Type)]) -> datafusion::arrow::datatypes::SchemaRef {
        columnar::schema(
            &Vec::from_iter(columns.iter().map(|(id, ty)| millrace_types::Column::new(self.name(*id), *ty))),
            self.context.zone,
        )
    }

    /// Reads a table's columns, by their places, under these ids.
    fn read(&self, name: &str, table: Arc<dyn TableProvider>, columns: Vec<(usize, Id)>) -> Result<Plan> {
        let places = columns.iter().map(|(place, _)| *place).collect();
        let scan =
            Builder::scan(datafusion::common::TableReference::bare(name), provider_as_source(table), Some(places))
                .and_then(Builder::build)
                .sql()?;
        let renamed =
            columns_of(&scan).into_iter().zip(columns).map(|(column, (_, id))| column.alias(self.name(id))).collect();
        project(scan, renamed)
    }

    /// Computes columns beside those that are `kept`, or beside all.
    fn compute(&mut self, mut plan: Plan, kept: Option<Vec<df::Expr>>, columns: &[(Id, Expr)]) -> Result<Plan> {
        let (mut all, mut computed) = (kept.unwrap_or_else(|| columns_of(&plan)), Vec::new());
        for (id, expr) in columns {
            let mut expr = expr.clone();
            plan = self.join_subqueries(plan, &mut expr, &[])?;
            computed.push(self.scalar(&expr)?.alias(self.name(*id)));
        }
        all.extend(computed);
        project(plan, all)
    }

    /// Makes each expression a column, if it is not one.
    fn as_columns<'e>(
        &mut self,
        plan: Plan,
        exprs: impl IntoIterator<Item = &'e Expr>,
    ) -> Result<(Plan, Vec<df::Expr>)> {
        let (mut new, mut columns) = (Vec::<(Id, Expr)>::new(), Vec::new());
        for expr in exprs {
            let known = expr.id().or_else(|| new.iter().find(|(_, known)| known == expr).map(|(id, _)| *id));
            let id = known.unwrap_or_else(|| self.new_id("value"));
            new.extend(known.is_none().then(|| (id, expr.clone())));
            columns.push(self.column(id));
        }
        Ok((if new.is_empty() { plan } else { self.compute(plan, None, &new)? }, columns))
    }

    /// With a `domain`, the plan has the step's rows for each row of that, and its columns too.
    fn lower(&mut self, rel: &Rel, domain: Option<&Domain>) -> Result<Plan> {
        self.steps += 1;
        if self.steps > MAX_STEPS {
            return Err(SqlState::TOO_COMPLEX.error("the statement has too many subqueries inside one another"));
        }
        if let Some(domain) = domain.filter(|_| rel.free().is_empty()) {
            return if *rel == Rel::Unit {
                Ok(domain.plan.clone())
            } else {
                join(domain.plan.clone(), self.lower(rel, None)?, JoinType::Inner, None)
            };
        }
        let carried = || domain.map(|domain| columns_of(&domain.plan)).unwrap_or_default();
        match rel {
            Rel::Unit => Builder::empty(true).build().sql(),
            Rel::Scan { relation, columns } => {
                let (name, table) = &self.tables[*relation];
                self.read(
                    name,
                    table.clone(),
                    columns.iter().copied().enumerate().filter(|(_, id)| self.bound.used.contains(id)).collect(),
                )
            }
            Rel::Values { columns, rows } => self.values(columns, rows),
            Rel::Filter(input, condition) => self.lower(input, domain).and_then(|plan| self.filter(plan, condition)),
            Rel::Map(input, columns) => self.lower(input, domain).and_then(|plan| self.compute(plan, None, columns)),
            Rel::Project(input, columns) => {
                let (plan, mut kept) = (self.lower(input, domain)?, carried());
                let present = columns_of(&plan);
                kept.retain(|column| present.contains(column));
                self.compute(plan, Some(kept), columns)
            }
            Rel::Unnest { input, arrays, ordinal } => match self.series(input, arrays, *ordinal)? {
                Some(series) => Ok(series),
                None => self.lower(input, domain).and_then(|plan| self.unnest(plan, arrays, *ordinal)),
            },
            Rel::Join { kind, left, right, on } => self.join(*kind, left, right, on, domain),
            Rel::Aggregate { input, keys, calls } => {
                self.lower(input, domain).and_then(|plan| self.aggregate(plan, keys, calls, domain))
            }
            Rel::Window(input, calls) => self.lower(input, domain).and_then(|plan| self.windows(plan, calls, domain)),
            Rel::Sort(input, order) => self.lower(input, domain).and_then(|plan| self.sort(plan, order)),
            Rel::Limit { input, order, sorts, offset, count } => {
                let offset = self.count(offset, SqlState::INVALID_RESULT_OFFSET, "OFFSET")?.unwrap_or(0);
                let (count, plan) = (self.count(count, SqlState::INVALID_LIMIT, "LIMIT")?, self.lower(input, domain)?);
                self.limit(plan, (order, *sorts), offset, count, domain)
            }
            Rel::Union(inputs) => {
                let columns: Vec<_> =
                    carried().into_iter().chain(rel.outputs().into_iter().map(|id| self.column(id))).collect();
                let mut plans = inputs
                    .iter()
                    .map(|input| project(self.lower(input, domain)?, columns.clone()).map(Arc::new))
                    .collect::<Result<Vec<_>>>()?;
                if plans.len() == 1 {
                    Ok(Arc::unwrap_or_clone(plans.swap_remove(0)))
                } else {
                    df::Union::try_new(plans).map(Plan::Union).sql()
                }
            }
            Rel::Recursive { previous, inputs, is_distinct } => self.recursive(previous, inputs, *is_distinct, domain),
            Rel::Shared(shared) if domain.is_some() || Arc::strong_count(shared) == 1 => {
                self.lower(&shared.rel, domain)
            }
            Rel::Shared(shared) => {
                if !self.shared.contains_key(&Arc::as_ptr(shared)) {
                    let plan = self.lower(&shared.rel, None).and_then(|plan| self.share(plan))?;
                    self.shared.insert(Arc::as_ptr(shared), plan);
                }
                Ok(self.shared[&Arc::as_ptr(shared)].clone())
            }
        }
    }

    fn values(&self, columns: &[(Id, Type)], rows: &[Vec<Expr>]) -> Result<Plan> {
        let column = |place: usize| {
            let value = |row: &Vec<Expr>| {
                let value = compute::evaluate(&row[place], &self.context)?;
                self.width.hold(columnar::weight(value.as_ref())).map(|()| value)
            };
            let values = rows.iter().map(value).collect::<Result<Vec<_>>>()?;
            concat(&Vec::from_iter(values.iter().map(|value| &**value))).sql()
        };
        let batch =
            RecordBatch::try_new(self.schema(columns), (0..columns.len()).map(column).collect::<Result<_>>()?).sql()?;
        let table = Arc::new(MemTable::try_new(batch.schema(), vec![vec![batch]]).sql()?);
        self.read("values", table, columns.iter().map(|(id, _)| *id).enumerate().collect())
    }

    fn unnest(&mut self, plan: Plan, arrays: &[(Id, Expr)], ordinal: Id) -> Result<Plan> {
        let plan = self.compute(plan, None, arrays)?;
        let plan = self.compute(
            plan,
            None,
            &[(ordinal, ordinals(arrays.iter().map(|(id, array)| array.like(Kind::Var(*id), [])).collect()))],
        )?;
        let columns = arrays
            .iter()
            .map(|(id, _)| *id)
            .chain([ordinal])
            .map(|id| Column::new_unqualified(self.name(id)))
            .collect();
        let options = datafusion::common::UnnestOptions::new().with_preserve_nulls(false);
        let plan = Builder::new(plan).unnest_columns_with_options(columns, options).and_then(Builder::build).sql()?;
        // DataFusion goes on taking a group's key to be unique, and would drop the elements from a later sort or grouping.
        let known = plan.schema().functional_dependencies();
        let hidden =
            |(place, column): (usize, df::Expr)| match known.iter().any(|it| it.source_indices.contains(&place)) {
                true => expression::opaque(column, plan.schema().field(place)),
                false => column,
            };
        let columns = columns_of(&plan).into_iter().enumerate().map(hidden).collect();
        project(plan, columns)
    }

    fn sort(&mut self, plan: Plan, order: &[SortKey]) -> Result<Plan> {
        let (plan, keys) = self.as_columns(plan, order.iter().map(|(key, _)| key))?;
        Ok(Plan::Sort(df::Sort { expr: directed(keys, order), input: Arc::new(plan), fetch: None }))
    }

    fn count(&self, expr: &Expr, negative: SqlState, clause: &str) -> Result<Option<i64>> {
        match compute::constant(expr, &self.context)? {
            ScalarValue::Int64(Some(..0)) => Err(negative.error(format!("{clause} must not be negative"))),
            ScalarValue::Int64(count) => Ok(count.map(|count| count.min(i64::MAX / 4))),
            _ => Ok(None),
        }
    }

    fn limit(
        &mut self,
        plan: Plan,
        (order, sorts): (&[SortKey], bool),
        offset: i64,
        count: Option<i64>,
        domain: Option<&Domain>,
    ) -> Result<Plan> {
        if domain.is_none() {
            let plan = if sorts && !order.is_empty() { self.sort(plan, order)? } else { plan };
            return Builder::new(plan)
                .limit(offset as usize, count.map(|count| count as usize))
                .and_then(Builder::build)
                .sql();
        }
        let place = self.new_id("place");
        let plan = self.windows(plan, &[Window::numbering("row_number", place, Vec::new(), order.to_vec())], domain)?;
        let bound = |operator, rows| Expr::var(place, INT8).compared(operator, Expr::int8(rows));
        self.filter(
            plan,
            &Expr::joined(
                Kind::And,
                [bound(Operator::Gt, offset)]
                    .into_iter()
                    .chain(count.map(|count| bound(Operator::LtEq, offset + count))),
            ),
        )
    }
}

fn directed(keys: impl IntoIterator<Item = df::Expr>, order: &[SortKey]) -> Vec<SortExpr> {
    order
        .iter()
        .zip(keys)
        .map(|((_, direction), key)| key.sort(!direction.is_descending, direction.has_nulls_first))
        .collect()
}
