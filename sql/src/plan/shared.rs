//! Rows that a plan reads more than once. They are computed again where that is cheap and sure to give the same, and
//! are held in memory otherwise.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result as DfResult;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::utils::memory::get_record_batch_memory_size;
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan as Plan, LogicalPlanBuilder, TableType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, execute_stream};
use futures::future::{BoxFuture, FutureExt, Shared};
use futures::{StreamExt, TryStreamExt, stream};
use millrace_types::{Error, Result};
use tokio::sync::OnceCell;

use super::{Planner, columns_of, optimize, physical, project};
use crate::error::{ToSql, external};

const MAX_REPEATED_STEPS: usize = 12;

type Rows = Shared<BoxFuture<'static, Result<Arc<(Vec<RecordBatch>, MemoryReservation)>>>>;

#[derive(Debug)]
struct Held {
    plan: Plan,
    schema: SchemaRef,
    rows: OnceCell<Rows>,
}

#[derive(Debug)]
struct Reader {
    schema: SchemaRef,
    rows: Rows,
}

async fn collect(
    plan: Arc<dyn ExecutionPlan>,
    schema: SchemaRef,
    task: Arc<TaskContext>,
) -> DfResult<(Vec<RecordBatch>, MemoryReservation)> {
    let (mut all, memory) = (Vec::new(), MemoryConsumer::new("a subquery's rows").register(task.memory_pool()));
    let mut batches = execute_stream(plan, task)?;
    while let Some(batch) = batches.try_next().await? {
        memory.try_grow(get_record_batch_memory_size(&batch))?;
        let rows = datafusion::arrow::array::RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        all.push(RecordBatch::try_new_with_options(schema.clone(), batch.columns().to_vec(), &rows)?);
    }
    Ok((all, memory))
}

impl Held {
    async fn prepare(&self, session: &dyn Session) -> Result<Rows> {
        let state =
            session.as_any().downcast_ref::<SessionState>().ok_or_else(|| Error::internal("a foreign session"))?;
        let plan = physical(&self.plan, state).await?;
        if plan.boundedness().is_unbounded() {
            return Err(Error::unsupported(
                "reading a FOLLOW twice, as this subquery or WITH would,",
                "Write it as a join.",
            ));
        }
        Ok(collect(plan, self.schema.clone(), state.task_ctx()).map(|rows| rows.sql().map(Arc::new)).boxed().shared())
    }
}

#[async_trait]
impl TableProvider for Held {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> DfResult<Arc<dyn ExecutionPlan>> {
        let rows = self.rows.get_or_try_init(|| self.prepare(session)).await.map_err(external)?.clone();
        let reader = Arc::new(Reader { schema: self.schema(), rows });
        Ok(Arc::new(StreamingTableExec::try_new(self.schema(), vec![reader], projection, [], false, limit)?))
    }
}

impl PartitionStream for Reader {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let batches = stream::once(self.rows.clone()).map_ok(|held| stream::iter(held.0.clone()).map(Ok)).try_flatten();
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches.map_err(external)))
    }
}

impl Planner<'_> {
    pub(super) fn share(&mut self, plan: Plan) -> Result<Plan> {
        let (mut steps, mut is_repeatable, mut open_recursions) = (0, !self.has_waits, 0);
        plan.apply(|step| {
            steps += 1;
            match step {
                Plan::TableScan(scan) => {
                    open_recursions +=
                        i32::from(source_as_provider(&scan.source)?.downcast_ref::<CteWorkTable>().is_some())
                }
                Plan::RecursiveQuery(_) => (open_recursions, is_repeatable) = (open_recursions - 1, false),
                Plan::Aggregate(_) | Plan::Window(_) | Plan::Limit(_) => is_repeatable = false,
                _ => is_repeatable &= !step.expressions().iter().any(Expr::is_volatile),
            }
            Ok(TreeNodeRecursion::Continue)
        })
        .sql()?;
        if open_recursions > 0 {
            return Err(super::subquery::unsupported("in a recursive query, a subquery"));
        }
        if is_repeatable && steps <= MAX_REPEATED_STEPS {
            return Ok(plan);
        }
        let fields = plan.schema().fields().iter().map(|field| field.as_ref().clone().with_nullable(true));
        let schema = Arc::new(datafusion::arrow::datatypes::Schema::new(Vec::from_iter(fields)));
        let held = Held { plan: optimize(plan, self.state)?, schema, rows: OnceCell::new() };
        let scan = LogicalPlanBuilder::scan("held", provider_as_source(Arc::new(held)), None)
            .and_then(LogicalPlanBuilder::build)
            .sql()?;
        let bare = columns_of(&scan)
            .into_iter()
            .zip(scan.schema().fields())
            .map(|(column, field)| column.alias(field.name()))
            .collect();
        project(scan, bare)
    }
}
