//! A bound query with what it reads, on its way to rows.

use std::future::ready;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::catalog::TableProvider;
use datafusion::common::config::ConfigNonZeroUsize;
use datafusion::common::tree_node::TreeNode;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::sql::sqlparser::ast::Query;
use futures::stream::{self, BoxStream, Stream, StreamExt, TryStreamExt};
use millrace_engine::NodeId;
use millrace_types::tuple::Rows;
use millrace_types::{Error, Result, Type};

use super::given::memory_table;
use super::{COPIES, Env, Queries, Results, changed, sources};
use crate::catalog::Topic;
use crate::error::ToSql;
use crate::plan::Width;
use crate::scan::{Located, Source, TopicTable, Wait};
use crate::semantics::{Binder, Bound, Rel, Relation};
use crate::spread::{self, Run, Running};
use crate::write::Writes;
use crate::{access, columnar, compute, plan};

const LARGE_ROWS: u64 = 1_000_000;

pub(super) struct Job {
    env: Env,
    bound: Bound,
    sources: Vec<Source>,
    system_rows: Vec<Rows>,
    /// Its rows are to be locked, and two statements that locked them in different orders could deadlock.
    is_serial: bool,
    /// It reads a topic that its own transaction has written or changed.
    reads_own: bool,
}

/// What the tries so far have shown.
#[derive(Clone, Default)]
struct Lessons {
    batch_rows: Option<usize>,
    /// The nodes that were lost while they had a part in it.
    lost: Vec<NodeId>,
}

/// One try at running it.
struct Planned {
    state: SessionState,
    plan: Arc<dyn ExecutionPlan>,
    width: Arc<Width>,
    lessons: Lessons,
    /// If it runs across nodes, and has started.
    running: Option<Running>,
}

impl Planned {
    fn start(&mut self, is_large: bool) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let (plan, task) = (self.plan.clone(), self.state.task_ctx());
        self.running = Run::of(&self.state).and_then(|run| run.start(self.width.clone(), is_large));
        Ok(match &self.running {
            Some(running) => running.batches(plan, task),
            None => execute_stream(plan, task).sql()?.map(ToSql::sql).boxed(),
        })
    }

    /// Ends its trial, given the error that came before any row. Returns how to start again, if that is wanted.
    async fn settle(&self, error: Option<&Error>) -> Option<Lessons> {
        let mut lessons = self.lessons.clone();
        if let Some(running) = &self.running {
            lessons.lost.extend(running.settle(error).await);
        }
        let narrower = self.width.settle();
        lessons.batch_rows = narrower.or(lessons.batch_rows);
        (narrower.is_some() || lessons.lost != self.lessons.lost).then_some(lessons)
    }
}

impl Job {
    pub async fn new(env: &Env, writes: &mut Writes, query: &Query, targets: &[Type]) -> Result<Self> {
        let mut env = env.clone();
        loop {
            let bound = Binder::new(&env).bind(query, targets)?;
            bound.needs.iter().try_for_each(|need| need.check(&env.catalog))?;
            let (mut reads, mut system_rows) = (Vec::new(), Vec::new());
            for (_, relation) in &bound.relations {
                match relation {
                    Relation::Topic(topic, at) => reads.push((topic.clone(), at.as_deref())),
                    Relation::System(table) => system_rows.push(table.rows(&env).await?),
                    Relation::Given(_) => {}
                }
            }
            if let Some(sources) = sources::pin(&mut env, writes, reads).await? {
                let is_own =
                    |source: &Source| writes.touches(source.topic.id) || env.catalog.edits.touches(source.topic.id);
                let reads_own = sources.iter().any(is_own);
                return Ok(Self { env, bound, sources, system_rows, is_serial: false, reads_own });
            }
        }
    }

    fn logical_plan(&self, width: Arc<Width>, lost: &[NodeId]) -> Result<(SessionState, LogicalPlan)> {
        let (mut state, zone) = (self.env.database.queries.state.clone(), self.env.context.zone);
        state.config_mut().options_mut().execution.batch_size = ConfigNonZeroUsize::try_new(width.batch_rows).sql()?;
        state.config_mut().set_extension(width);
        let waits: Vec<Wait> = self.sources.iter().filter_map(|source| Some(source.at.as_ref()?.1)).collect();
        if !waits.is_empty() || self.is_serial || self.sources.is_empty() {
            // Spreading rows over threads would lose their order.
            state.config_mut().options_mut().execution.target_partitions = 1;
        } else if !self.reads_own {
            Run::offer(&self.env, &self.sources, lost, state.config_mut());
        }
        let (mut sources, mut system_rows, mut tables) =
            (self.sources.iter().cloned(), self.system_rows.iter().cloned(), Vec::new());
        for (name, relation) in &self.bound.relations {
            let table: Arc<dyn TableProvider> = match relation {
                Relation::Topic(..) => Arc::new(TopicTable::new(sources.next().expect("each topic was pinned"), zone)),
                Relation::Given(given) => memory_table(&given.columns, &given.chunks, zone)?,
                Relation::System(table) => memory_table(&table.columns(), system_rows.next().as_slice(), zone)?,
            };
            tables.push((name.clone(), table));
        }
        let has_waits = waits.iter().any(|wait| *wait != Wait::No);
        let plan = plan::optimize(plan::logical(&self.bound, tables, has_waits, &state, self.env.context)?, &state)?;
        if waits.contains(&Wait::Follow) && holds_rows_back(&plan) {
            state.config_mut().options_mut().execution.batch_size = ConfigNonZeroUsize::try_new(1).sql()?;
        }
        Ok((state, plan))
    }

    async fn physical_plan(self: Arc<Self>, mut lessons: Lessons) -> Result<Planned> {
        loop {
            let usual = &self.env.database.queries.state;
            let width = Arc::new(Width::new(usual, lessons.batch_rows.unwrap_or(usual.config().batch_size())));
            let (job, for_plan, lost) = (self.clone(), width.clone(), lessons.lost.clone());
            match Queries::aside(move || job.logical_plan(for_plan, &lost)).await {
                Ok((state, plan)) => {
                    let plan = plan::physical(&plan, &state).await?;
                    return Ok(Planned { state, plan, width, lessons, running: None });
                }
                Err(error) => lessons.batch_rows = Some(width.settle().ok_or(error)?),
            }
        }
    }

    /// Until the first rows come, it may start again under the same snapshot: with smaller batches, or without a
    /// node that was lost.
    async fn rows(self: Arc<Self>, mut planned: Planned) -> Result<impl Stream<Item = Result<Rows>> + use<>> {
        loop {
            let (columns, mut meter, for_rows) =
                (self.bound.columns.clone(), planned.width.meter(), planned.width.clone());
            let encode = move |batch: Result<RecordBatch>| {
                let batch = batch?;
                let bytes: usize = batch.columns().iter().map(|column| columnar::weight(column.as_ref())).sum();
                for_rows.check(batch.num_rows(), bytes)?;
                meter.cover(COPIES * bytes)?;
                columnar::to_rows(&batch, &columns)
            };
            let batches = planned.start(self.is_large())?;
            let mut rest = batches.try_filter(|batch| ready(batch.num_rows() > 0)).map(encode).fuse();
            // Its first rows may never come, and the job would keep its views' files meanwhile.
            let follows = self.sources.iter().any(|source| matches!(source.at, Some((_, Wait::Follow))));
            let first = if follows { None } else { rest.next().await };
            let error = first.as_ref().and_then(|first| first.as_ref().err()).cloned();
            let Some(lessons) = planned.settle(error.as_ref()).await else {
                // Parquet's readers and other nodes hold no view, so the job's must keep the files for them.
                let kept = (planned.running, self.sources.iter().all(|source| source.at.is_none()).then_some(self));
                return Ok(stream::iter(first).chain(rest).inspect(move |_| _ = &kept));
            };
            drop((first, rest, planned));
            planned = self.clone().physical_plan(lessons).await?;
        }
    }

    /// Reads by key or from an offset are seldom large, however large their topics.
    fn is_large(&self) -> bool {
        let scanned = self.sources.iter().filter(|source| source.at.is_none() && !source.topic.config.is_keyed());
        let rows =
            scanned.flat_map(|source| source.views.iter()).map(|it| it.end_offset.saturating_sub(it.start_offset));
        rows.sum::<u64>() >= LARGE_ROWS
    }

    /// A select list with no FROM needs no plan.
    fn only_row(&self) -> Option<impl FnOnce() -> Result<Rows> + use<>> {
        let Rel::Project(input, list) = &self.bound.rel else { return None };
        let is_bare = **input == Rel::Unit && list.len() == self.bound.columns.len();
        (is_bare && !list.iter().any(|(_, expr)| expr.has_subquery())).then_some(())?;
        let (list, columns, context) = (list.clone(), self.bound.columns.clone(), self.env.context);
        let mut meter = self.env.database.queries.meter("a select list");
        Some(move || {
            let mut values = Vec::new();
            for (_, expr) in &list {
                meter.add(COPIES * columnar::weight(values.push_mut(compute::evaluate(expr, &context)?).as_ref()))?;
            }
            let schema = columnar::schema(
                &Vec::from_iter(list.iter().map(|(_, expr)| millrace_types::Column::new("", expr.ty))),
                context.zone,
            );
            columnar::to_rows(
                &RecordBatch::try_new_with_options(schema, values, &RecordBatchOptions::new().with_row_count(Some(1)))
                    .sql()?,
                &columns,
            )
        })
    }

    pub async fn start(self) -> Result<Results> {
        let waits = self.sources.iter().any(|source| source.at.as_ref().is_some_and(|(_, wait)| *wait != Wait::No));
        let guarded = waits.then(|| (self.env.clone(), self.bound.needs.clone()));
        let results = self.start_rows().await?;
        Ok(match guarded {
            Some((env, needs)) => access::while_allowed(&env, needs, results),
            None => results,
        })
    }

    async fn start_rows(self) -> Result<Results> {
        let (database, guard, columns) =
            (self.env.database.clone(), self.bound.dropped.clone().drop_guard(), self.bound.columns.clone());
        if let Some(only_row) = self.only_row() {
            return Ok(Results {
                columns,
                rows: database.queries.threads.stream(stream::once(Queries::aside(only_row)), guard),
            });
        }
        let job = Arc::new(self);
        let planned = database.queries.threads.run(job.clone().physical_plan(Lessons::default())).await?;
        let threads =
            if job.is_large() { database.queries.threads_for_large().await } else { &database.queries.threads };
        Ok(Results { columns, rows: threads.stream(stream::once(job.rows(planned)).try_flatten(), guard) })
    }

    pub async fn explain(self, analyze: bool, verbose: bool) -> Result<String> {
        let (database, _guard) = (self.env.database.clone(), self.bound.dropped.clone().drop_guard());
        let explain = async move {
            let (job, mut lessons) = (Arc::new(self), Lessons::default());
            loop {
                let mut planned = job.clone().physical_plan(lessons).await?;
                let plan = planned.plan.clone();
                if !analyze {
                    let local = || DisplayableExecutionPlan::new(&*plan).indent(verbose).to_string();
                    return Ok(spread::stages(&plan).unwrap_or_else(local));
                }
                Run::of(&planned.state).inspect(|run| run.measure());
                let ran = planned.start(job.is_large())?.try_for_each(|_| ready(Ok(()))).await;
                let Some(learned) = planned.settle(ran.as_ref().err()).await else {
                    ran?;
                    let local = || DisplayableExecutionPlan::with_metrics(&*plan).indent(verbose).to_string();
                    return Ok(spread::measured_stages(&plan).await?.unwrap_or_else(local));
                };
                lessons = learned;
            }
        };
        database.queries.threads.run(explain).await
    }
}

/// Whether the plan may have a step that waits to fill a batch, which under FOLLOW could be for ever.
fn holds_rows_back(plan: &LogicalPlan) -> bool {
    plan.exists(|step| {
        Ok(!matches!(step, LogicalPlan::TableScan(_) | LogicalPlan::Projection(_) | LogicalPlan::Limit(_)))
    })
    .unwrap_or(true)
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
    system_rows: Vec<Rows>,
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
        let (env, sources, system_rows) = (job.env.clone(), job.sources.clone(), job.system_rows.clone());
        Ok((Self { query, targets, env, sources, place, system_rows }, job.start().await?))
    }

    pub async fn run_over(&self, rows: Vec<Located>) -> Result<Results> {
        let (env, mut sources, system_rows) = (self.env.clone(), self.sources.clone(), self.system_rows.clone());
        sources[self.place].given = Some(rows.into());
        let bound = Binder::new(&env).bind(self.query, self.targets)?;
        Job { env, bound, sources, system_rows, is_serial: false, reads_own: true }.start().await
    }
}
