//! A bound query with what it reads, on its way to rows.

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
use futures::stream::{self, StreamExt, TryStreamExt};
use millrace_types::tuple::Rows;
use millrace_types::{Result, Type};

use super::given::memory_table;
use super::{Env, Queries, Results, changed, sources};
use crate::catalog::Topic;
use crate::error::ToSql;
use crate::scan::{Located, Source, TopicTable, Wait};
use crate::semantics::{Binder, Bound, Rel, Relation};
use crate::write::Writes;
use crate::{access, columnar, compute, plan};

pub(super) struct Job {
    env: Env,
    bound: Bound,
    sources: Vec<Source>,
    system_rows: Vec<Rows>,
    /// Its rows are to be locked, and two statements that locked them in different orders could deadlock.
    is_serial: bool,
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
                return Ok(Self { env, bound, sources, system_rows, is_serial: false });
            }
        }
    }

    fn logical_plan(self) -> Result<(SessionState, LogicalPlan)> {
        let (mut state, zone) = (self.env.database.queries.state.clone(), self.env.context.zone);
        let waits: Vec<Wait> = self.sources.iter().filter_map(|source| Some(source.at.as_ref()?.1)).collect();
        if !waits.is_empty() || self.is_serial || self.sources.is_empty() {
            // Spreading rows over threads would lose their order.
            state.config_mut().options_mut().execution.target_partitions = 1;
        }
        let (mut sources, mut system_rows, mut tables) =
            (self.sources.into_iter(), self.system_rows.into_iter(), Vec::new());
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

    async fn physical_plan(self) -> Result<(SessionState, Arc<dyn ExecutionPlan>)> {
        let (state, plan) = Queries::aside(move || self.logical_plan()).await?;
        plan::physical(&plan, &state).await.map(|plan| (state, plan))
    }

    /// A select list with no FROM needs no plan.
    fn only_row(&self) -> Option<impl FnOnce() -> Result<Rows> + use<>> {
        let Rel::Project(input, list) = &self.bound.rel else { return None };
        let (list, columns, context) = (list.clone(), self.bound.columns.clone(), self.env.context);
        (**input == Rel::Unit && list.len() == columns.len() && !list.iter().any(|(_, expr)| expr.has_subquery()))
            .then_some(move || {
                let values = list.iter().map(|(_, expr)| compute::evaluate(expr, &context)).collect::<Result<_>>()?;
                let schema = columnar::schema(
                    &Vec::from_iter(list.iter().map(|(_, expr)| millrace_types::Column::new("", expr.ty))),
                    context.zone,
                );
                columnar::to_rows(
                    &RecordBatch::try_new_with_options(
                        schema,
                        values,
                        &RecordBatchOptions::new().with_row_count(Some(1)),
                    )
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
                rows: database.queries.stream(stream::once(Queries::aside(only_row)), guard),
            });
        }
        let ((state, plan), for_rows) = (database.queries.run(self.physical_plan()).await?, columns.clone());
        let batches = stream::once(async move { execute_stream(plan, state.task_ctx()) }).try_flatten();
        Ok(Results {
            columns,
            rows: database.queries.stream(batches.map(move |batch| columnar::to_rows(&batch.sql()?, &for_rows)), guard),
        })
    }

    pub async fn explain(self, analyze: bool, verbose: bool) -> Result<String> {
        let (database, _guard) = (self.env.database.clone(), self.bound.dropped.clone().drop_guard());
        let explain = async move {
            let (state, plan) = self.physical_plan().await?;
            if !analyze {
                return Ok(DisplayableExecutionPlan::new(&*plan).indent(verbose).to_string());
            }
            execute_stream(plan.clone(), state.task_ctx()).sql()?.try_for_each(|_| async { Ok(()) }).await.sql()?;
            Ok(DisplayableExecutionPlan::with_metrics(&*plan).indent(verbose).to_string())
        };
        database.queries.run(explain).await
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
        Job { env, bound, sources, system_rows, is_serial: false }.start().await
    }
}
