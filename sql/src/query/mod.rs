//! Running a query: bind it, pin what it reads, and stream its rows.

mod direct;
mod given;
mod keys;
mod memory;
mod quick;
mod row_exprs;
mod runtime;
mod sources;
mod views;

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::Schema;
use datafusion::catalog::TableProvider;
use datafusion::common::Result as DfResult;
use datafusion::common::ScalarValue;
use datafusion::common::config::ConfigNonZeroUsize;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::sql::sqlparser::ast::{Expr, Query};
pub use direct::Lookup;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
pub use given::Given;
pub use keys::{KeyFilter, column_of, conjuncts, fit, is_comparable, look_up};
use millrace_engine::read::View;
use millrace_engine::{LogId, Micros};
use millrace_types::time::timestamp_from_unix;
use millrace_types::tuple::{self, Rows, RowsBuilder};
use millrace_types::{Column, Context, Error, Result, Type};
use parking_lot::Mutex;
pub use row_exprs::{Input, Relations, RowExprs};
pub use runtime::Queries;
pub use sources::{Pinned, duration, integer, pin, pin_everything, start_argument, text};
use tokio_util::sync::CancellationToken;
pub use views::define_view;

use crate::catalog::{Catalog, Topic};
use crate::columnar;
use crate::database::Database;
use crate::dialect::select_list;
use crate::error::ToSql;
use crate::producers::Named;
use crate::scan::{Located, Source, TopicTable, Wait};
use crate::semantics::{Binder, Bound, Param, Planner, Relation, Sleep, Value, signals};
use crate::session::{Identity, Notices, Settings};
use crate::write::Writes;

/// How many expressions are evaluated in one select list.
const EXPRS_PER_QUERY: usize = 256;
const MAX_TOP_ROWS: usize = 16 << 10;

/// What a statement runs in.
#[derive(Clone)]
pub struct Env {
    pub database: Arc<Database>,
    pub catalog: Catalog,
    pub settings: Arc<Settings>,
    pub identity: Arc<Identity>,
    pub context: Context,
    pub params: Arc<[Param]>,
    /// While a statement is being prepared: the parameters' types, as their uses fill them in.
    pub inferred: Arc<Mutex<Vec<Option<Type>>>>,
    /// The single snapshot of a transaction above Read Committed.
    pub pinned: Option<Arc<HashMap<LogId, View>>>,
    pub notices: Notices,
    pub producer: Option<Arc<Named>>,
    /// That producer's next sequence, if this transaction has moved it.
    pub own_sequence: Option<i64>,
    pub given: Vec<Arc<Given>>,
}

impl Env {
    /// For what the node does of its own accord.
    pub fn of_node(database: &Arc<Database>, zone: &str) -> Result<Self> {
        let mut settings = Settings::default();
        settings.set("timezone", Some(zone), &Settings::default())?;
        let now = timestamp_from_unix(database.engine.runtime.wall());
        Ok(Self {
            database: database.clone(),
            catalog: Catalog::new(database.committed()?, settings.search_path.clone()),
            context: Context { zone: settings.zone, now, max_nesting: database.limits.max_nesting },
            settings: Arc::new(settings),
            identity: Arc::new(Identity { pid: 0, user: "millrace".into(), database: "millrace".into() }),
            params: Arc::default(),
            inferred: Arc::default(),
            pinned: None,
            notices: Notices::default(),
            producer: None,
            own_sequence: None,
            given: Vec::new(),
        })
    }

    pub fn with_patience(&self, patience: Micros) -> Self {
        let mut env = self.clone();
        Arc::make_mut(&mut env.settings).patience = patience;
        env
    }

    /// For a transaction apart from the session's.
    pub fn new_writes(&self) -> Writes {
        let engine = &self.database.engine;
        Writes::new(engine.writer(self.identity.pid), engine.runtime.wall(), self.settings.patience)
    }

    /// A setting's name as Postgres spells it, and its value.
    pub fn show(&self, name: &str) -> Result<(String, String)> {
        match name {
            "producer" => Ok((name.into(), self.producer.as_ref().map(|it| it.name.clone()).unwrap_or_default())),
            _ => self.settings.show(name),
        }
    }

    /// The time of the oldest row that the topic's `ttl` lets count now.
    pub fn rows_since(&self, topic: &Topic) -> Micros {
        topic.config.rows_since(|| self.database.engine.runtime.for_expiry())
    }
}

/// Dropping it stops the query.
pub struct Results {
    pub columns: Arc<[Column]>,
    pub rows: BoxStream<'static, Result<Rows>>,
}

impl Results {
    /// The next rows, with the rest of their chunk left in `unread`.
    pub async fn next_at_most(&mut self, unread: &mut Rows, most: usize) -> Result<Option<Rows>> {
        while unread.is_empty() {
            let Some(rows) = self.rows.try_next().await? else { return Ok(None) };
            *unread = rows;
        }
        let count = most.min(unread.len());
        Ok(Some(std::mem::replace(unread, unread.slice(count..unread.len())).slice(0..count)))
    }

    pub fn ready(columns: impl Into<Arc<[Column]>>, chunks: Vec<Rows>) -> Self {
        Self { columns: columns.into(), rows: stream::iter(chunks).map(Ok).boxed() }
    }
}

/// A bound query, with what it reads. A described query reads nothing.
struct Job {
    env: Env,
    bound: Bound,
    sources: Vec<Source>,
    system_tables: Vec<Arc<dyn TableProvider>>,
    dropped: CancellationToken,
    /// Its rows are to be locked, and two statements that locked them in different orders could deadlock.
    is_serial: bool,
}

impl Job {
    async fn new(env: &Env, writes: &mut Writes, query: &Query, targets: &[Type]) -> Result<Self> {
        let mut env = env.clone();
        loop {
            let bound = Binder::new(&env).bind(query, targets)?;
            let (mut reads, mut system_tables) = (Vec::new(), Vec::new());
            for (_, relation) in &bound.relations {
                match relation {
                    Relation::Topic(topic, at) => reads.push((topic.clone(), at.as_deref())),
                    Relation::System(view) => system_tables.push(system_table(*view, view.rows(&env).await?, &env)?),
                    Relation::Given(_) => {}
                }
            }
            if let Some(sources) = sources::pin(&mut env, writes, reads).await? {
                return Ok(Self {
                    env,
                    bound,
                    sources,
                    system_tables,
                    dropped: CancellationToken::new(),
                    is_serial: false,
                });
            }
        }
    }

    fn logical_plan(mut self) -> Result<(Planner, LogicalPlan, Arc<[Column]>)> {
        let mut planner = Planner::of(&self.env, &mut self.bound);
        let waits: Vec<Wait> = self.sources.iter().filter_map(|source| Some(source.at.as_ref()?.1)).collect();
        let (mut sources, mut system_tables) = (self.sources.into_iter(), self.system_tables.into_iter());
        for (name, relation) in self.bound.relations {
            let table = match relation {
                Relation::Topic(topic, _) => Arc::new(TopicTable::new(topic, self.env.context.zone, sources.next())),
                Relation::Given(given) => given.table(self.env.context.zone)?,
                Relation::System(view) => {
                    system_tables.next().map_or_else(|| system_table(view, Rows::default(), &self.env), Ok)?
                }
            };
            planner.tables.insert(name, table);
        }
        planner.actions =
            signals(&self.env).into_iter().chain([Sleep::new(self.dropped).into()]).map(Arc::new).collect();
        let plan = planner.query(self.bound.query)?;
        let options = &mut planner.state.config_mut().options_mut().execution;
        if !waits.is_empty() || self.is_serial {
            // Spreading rows over threads would lose their order.
            options.target_partitions = 1;
        }
        if waits.contains(&Wait::Follow) && holds_rows_back(&plan) {
            options.batch_size = ConfigNonZeroUsize::try_new(1).sql()?;
        }
        let column = |(name, field): (String, &Arc<_>)| Ok(Column::new(name, columnar::type_of(field)?));
        let columns = self.bound.names.into_iter().zip(plan.schema().fields()).map(column).collect::<Result<_>>()?;
        Ok((planner, plan, columns))
    }

    async fn start(self) -> Result<Results> {
        let (database, guard) = (self.env.database.clone(), self.dropped.clone().drop_guard());
        let (planner, plan, columns) = database.queries.run(self.physical_plan()).await?;
        let for_rows = columns.clone();
        let batches = stream::once(async move { execute_stream(plan, planner.state.task_ctx()) }).try_flatten();
        let rows =
            database.queries.stream(batches.map(move |batch| columnar::to_rows(&batch.sql()?, &for_rows)), guard);
        Ok(Results { columns, rows })
    }

    async fn physical_plan(self) -> Result<(Planner, Arc<dyn ExecutionPlan>, Arc<[Column]>)> {
        let optimize = move || {
            let (planner, plan, columns) = self.logical_plan()?;
            let plan = planner.state.optimizer().optimize(plan, &planner.state, |_, _| {}).sql()?;
            Ok((planner, plan, columns))
        };
        let (planner, plan, columns) = Queries::aside(optimize).await?;
        let state = &planner.state;
        let plan = state.query_planner().create_physical_plan(&plan, state).await.sql()?;
        Ok((
            planner,
            plan.transform_up(make_interruptible).and_then(|plan| plan.data.transform_up(make_spillable)).sql()?.data,
            columns,
        ))
    }
}

fn system_table(table: crate::pg_catalog::Table, rows: Rows, env: &Env) -> Result<Arc<dyn TableProvider>> {
    let (columns, mut fields) = (table.columns(), Vec::new());
    let (schema, mut batch) = (
        columnar::schema(&columns, env.context.zone),
        columnar::BatchBuilder::new(&columns, env.context.zone, rows.len()),
    );
    for row in rows.iter() {
        tuple::split(row, &mut fields)?;
        batch.push(fields.iter().copied())?;
    }
    Ok(Arc::new(datafusion::datasource::MemTable::try_new(schema.clone(), vec![vec![batch.finish(schema)?]]).sql()?))
}

/// DataFusion yields to the runtime only where it reads. A join can give any number of rows from one batch, so a
/// cancelled one would keep its thread.
fn make_interruptible(step: Arc<dyn ExecutionPlan>) -> DfResult<Transformed<Arc<dyn ExecutionPlan>>> {
    Ok(if step.children().len() == 2 {
        Transformed::yes(Arc::new(CooperativeExec::new(step)))
    } else {
        Transformed::no(step)
    })
}

/// A sort with a LIMIT keeps its rows in memory. With a large one, a whole sort, which can spill, does the work.
fn make_spillable(step: Arc<dyn ExecutionPlan>) -> DfResult<Transformed<Arc<dyn ExecutionPlan>>> {
    Ok(match step.downcast_ref::<SortExec>().zip(step.fetch()) {
        Some((sort, rows)) if rows > MAX_TOP_ROWS => {
            let whole = SortExec::new(sort.expr().clone(), sort.input().clone())
                .with_preserve_partitioning(sort.preserve_partitioning());
            Transformed::yes(Arc::new(LocalLimitExec::new(Arc::new(whole), rows)))
        }
        _ => Transformed::no(step),
    })
}

/// Whether the plan may have a step that waits to fill a batch, which under FOLLOW could be for ever.
fn holds_rows_back(plan: &LogicalPlan) -> bool {
    let mut steps = 0;
    let count = |node: &LogicalPlan| {
        steps += match node {
            LogicalPlan::TableScan(_)
            | LogicalPlan::Projection(_)
            | LogicalPlan::SubqueryAlias(_)
            | LogicalPlan::Limit(_) => 0,
            // One that stands right on a topic is applied by the read itself.
            LogicalPlan::Filter(filter) if !filter.predicate.is_volatile() => usize::from(
                !matches!(&*filter.input, LogicalPlan::SubqueryAlias(alias) if matches!(*alias.input, LogicalPlan::TableScan(_))),
            ),
            _ => 1,
        };
        Ok(TreeNodeRecursion::Continue)
    };
    plan.apply_with_subqueries(count).is_err() || steps > 0
}

/// The query's columns. Its parameters' types are left in `env.inferred`.
pub async fn describe(env: &Env, query: &Query, targets: &[Type]) -> Result<Arc<[Column]>> {
    if let Some(lookup) = Lookup::recognize(env, query).filter(|_| query.locks.is_empty()) {
        return Ok(lookup.columns);
    }
    let bound = Binder::new(env).bind(query, targets)?;
    for (_, relation) in &bound.relations {
        if let Relation::Topic(_, Some(at)) = relation {
            let (exprs, types): (Vec<_>, Vec<_>) = sources::arguments(at).unzip();
            Box::pin(describe_exprs(env, &exprs, &types)).await?;
        }
    }
    let job = Job {
        env: env.clone(),
        bound,
        sources: Vec::new(),
        system_tables: Vec::new(),
        dropped: CancellationToken::new(),
        is_serial: false,
    };
    env.database.queries.run(Queries::aside(move || job.logical_plan().map(|(_, _, columns)| columns))).await
}

/// Starts a query. `targets` are the types that untyped literals in its select list take.
pub async fn run(env: &Env, writes: &mut Writes, query: &Query, targets: &[Type]) -> Result<Results> {
    if let Some(results) = direct::run(env, writes, query).await? {
        return Ok(results);
    }
    Box::pin(async { Job::new(env, writes, query, targets).await?.start().await }).await
}

/// A query whose first FROM item is a keyed topic. It can run again under its snapshot, with other rows in that topic's
/// place, which is how a row that changed while its lock was awaited is checked anew.
pub struct Repeatable<'a> {
    query: &'a Query,
    targets: &'a [Type],
    env: Env,
    sources: Vec<Source>,
    /// The topic's, among them.
    place: usize,
    system_tables: Vec<Arc<dyn TableProvider>>,
}

impl<'a> Repeatable<'a> {
    pub async fn start(
        env: &Env,
        writes: &mut Writes,
        topic: &Topic,
        query: &'a Query,
        targets: &'a [Type],
    ) -> Result<(Self, Results)> {
        let job = Job { is_serial: true, ..Job::new(env, writes, query, targets).await? };
        let place =
            job.bound.relations[..job.bound.in_with].iter().filter(|(_, it)| matches!(it, Relation::Topic(..))).count();
        if job.sources.get(place).is_none_or(|first| first.topic.id != topic.id || first.topic.schema != topic.schema) {
            return Err(changed(topic));
        }
        let (env, sources, system_tables) = (job.env.clone(), job.sources.clone(), job.system_tables.clone());
        Ok((Self { query, targets, env, sources, place, system_tables }, job.start().await?))
    }

    pub async fn run_over(&self, rows: Vec<Located>) -> Result<Results> {
        let (env, mut sources, system_tables) = (self.env.clone(), self.sources.clone(), self.system_tables.clone());
        sources[self.place].given = Some(rows.into());
        let bound = Binder::new(&env).bind(self.query, self.targets)?;
        Job { env, bound, sources, system_tables, dropped: CancellationToken::new(), is_serial: false }.start().await
    }
}

/// For a statement that DDL has overtaken.
pub fn changed(topic: &Topic) -> Error {
    crate::error::from_engine(&millrace_engine::Error::Conflict(topic.name.clone()))
}

pub fn explain_columns() -> Arc<[Column]> {
    Arc::new([Column::new("QUERY PLAN", Type::TEXT)])
}

pub async fn explain(env: &Env, writes: &mut Writes, query: &Query, analyze: bool, verbose: bool) -> Result<Results> {
    let text = match direct::explain(env, query).filter(|_| !analyze) {
        Some(text) => text,
        None => {
            let job = Job::new(env, writes, query, &[]).await?;
            let _guard = job.dropped.clone().drop_guard();
            let explain = async move {
                let (planner, plan, _) = job.physical_plan().await?;
                if !analyze {
                    return Ok(DisplayableExecutionPlan::new(&*plan).indent(verbose).to_string());
                }
                execute_stream(plan.clone(), planner.state.task_ctx())
                    .sql()?
                    .try_for_each(|_| async { Ok(()) })
                    .await
                    .sql()?;
                Ok(DisplayableExecutionPlan::with_metrics(&*plan).indent(verbose).to_string())
            };
            env.database.queries.run(explain).await?
        }
    };
    let mut rows = RowsBuilder::default();
    text.lines().for_each(|line| rows.push([Some(line.as_bytes())]));
    Ok(Results::ready(explain_columns(), vec![rows.finish()]))
}

/// The types of expressions that have no FROM clause.
pub async fn describe_exprs(env: &Env, exprs: &[&Expr], targets: &[Type]) -> Result<Vec<Type>> {
    let mut types = Vec::new();
    for (exprs, targets) in exprs.chunks(EXPRS_PER_QUERY).zip(targets.chunks(EXPRS_PER_QUERY)) {
        types.extend(describe(env, &*select_list(exprs)?, targets).await?.iter().map(|column| column.ty));
    }
    Ok(types)
}

/// The values of expressions that have no FROM clause. Each has a target, as in [`run`].
pub async fn evaluate(env: &Env, writes: &mut Writes, exprs: &[&Expr], targets: &[Type]) -> Result<Vec<Value>> {
    let mut values = Vec::new();
    for (exprs, targets) in exprs.chunks(EXPRS_PER_QUERY).zip(targets.chunks(EXPRS_PER_QUERY)) {
        let query = select_list(exprs)?;
        let Results { columns, mut rows } = Box::pin(run(env, writes, &query, targets)).await?;
        let before = values.len();
        while let Some(chunk) = rows.try_next().await? {
            for row in chunk.iter() {
                let mut fields = Vec::new();
                tuple::split(row, &mut fields)?;
                values.extend(
                    columns
                        .iter()
                        .zip(fields)
                        .map(|(column, field)| Value { ty: column.ty, bytes: field.map(<[u8]>::to_vec) }),
                );
            }
            if values.len() > before + exprs.len() {
                break;
            }
        }
        if values.len() != before + exprs.len() {
            return Err(Error::unsupported(
                "a function that returns a set, in place of one value,",
                "Use INSERT … SELECT.",
            ));
        }
    }
    Ok(values)
}

pub fn evaluate_constant(expr: &dyn PhysicalExpr) -> Result<ScalarValue> {
    let one_row = RecordBatchOptions::new().with_row_count(Some(1));
    let batch = RecordBatch::try_new_with_options(Arc::new(Schema::empty()), Vec::new(), &one_row).sql()?;
    expr.evaluate(&batch).and_then(|value| ScalarValue::try_from_array(&value.into_array(1)?, 0)).sql()
}
