//! From a plan to what runs it.

use std::sync::Arc;

use datafusion::common::Result as DfResult;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan as Plan;
use datafusion::optimizer::{self as rule, OptimizerRule};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use millrace_types::Result;

use super::weigh::weigh;
use super::{Width, guarded};
use crate::error::ToSql;
use crate::spread::Run;

const MAX_TOP_ROWS: usize = 16 << 10;

/// Those of DataFusion's that these plans can gain by.
pub fn rules() -> Vec<Arc<dyn OptimizerRule + Send + Sync>> {
    vec![
        Arc::new(rule::optimize_unions::OptimizeUnions::new()),
        Arc::new(rule::simplify_expressions::SimplifyExpressions::new()),
        Arc::new(rule::extract_equijoin_predicate::ExtractEquijoinPredicate::new()),
        Arc::new(rule::eliminate_duplicated_expr::EliminateDuplicatedExpr::new()),
        Arc::new(rule::eliminate_filter::EliminateFilter::new()),
        Arc::new(rule::eliminate_cross_join::EliminateCrossJoin::new()),
        Arc::new(rule::eliminate_limit::EliminateLimit::new()),
        Arc::new(rule::eliminate_outer_join::EliminateOuterJoin::new()),
        Arc::new(rule::push_down_limit::PushDownLimit::new()),
        Arc::new(rule::push_down_filter::PushDownFilter::new()),
        Arc::new(rule::single_distinct_to_groupby::SingleDistinctToGroupBy::new()),
        Arc::new(rule::optimize_projections::OptimizeProjections::new()),
    ]
}

pub fn optimize(plan: Plan, state: &SessionState) -> Result<Plan> {
    let guard = |step: Plan| match step {
        Plan::Filter(_) => step.map_expressions(|condition| Ok(Transformed::yes(guarded(condition)))),
        Plan::Join(mut join) => {
            join.filter = join.filter.map(guarded);
            Ok(Transformed::yes(Plan::Join(join)))
        }
        _ => Ok(Transformed::no(step)),
    };
    Ok(state.optimizer().optimize(plan, state, |_, _| {}).and_then(|plan| plan.transform_up(guard)).sql()?.data)
}

pub async fn physical(plan: &Plan, state: &SessionState) -> Result<Arc<dyn ExecutionPlan>> {
    if let Some(run) = Run::of(state)
        && let Some(spread) = Box::pin(run.plan(plan, state)).await?
    {
        return Ok(spread);
    }
    watched(unwatched(plan, state).await?, state)
}

/// The steps that do the work.
pub async fn unwatched(plan: &Plan, state: &SessionState) -> Result<Arc<dyn ExecutionPlan>> {
    let plan = state.query_planner().create_physical_plan(plan, state).await.sql()?;
    Ok(plan.transform_up(make_spillable).sql()?.data)
}

/// Adds the steps that let it be cancelled, and that weigh its batches.
pub fn watched(plan: Arc<dyn ExecutionPlan>, state: &SessionState) -> Result<Arc<dyn ExecutionPlan>> {
    let (plan, width) = (plan.transform_up(make_interruptible).sql()?.data, Width::of(state)?);
    Ok(plan.transform_up(|step| weigh(step, &width)).sql()?.data)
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
