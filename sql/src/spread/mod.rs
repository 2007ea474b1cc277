//! Running one query across the nodes, on `datafusion-distributed`.
//!
//! The node that got the query binds it, checks its grants, pins its snapshot and plans it. [`place`] cuts the plan into
//! *stages*, each of which has a *task* on every node, or one here. A node's tasks are its [`Part`](part::Part) of the
//! [`Run`]. Whoever needs a task's rows pulls them, over the connections that the nodes already have.
//!
//! Invariants:
//! - Other nodes get views and names of files. They never look at the catalog or take a snapshot of their own, and this
//!   node's views keep the files from being removed.
//! - A step that cannot be sent runs here, on the rows that it would have had on one node.
//! - Rows end only when their task says that they have. Anything else is an error.
//! - A part ends when it is told to, when the query's node is found down, or when that has been silent for a while.

mod channel;
mod edge;
mod frames;
mod functions;
mod message;
mod part;
mod place;
mod run;
mod steps;

use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlan;
use datafusion_distributed::{
    DistributedExec, DistributedMetricsFormat, display_plan_ascii, rewrite_distributed_plan_with_metrics,
};
pub use message::is_asked;
use millrace_types::Result;
pub use part::{Parts, answer};
pub use run::{Run, Running};

use crate::error::ToSql;

type Step = Arc<dyn ExecutionPlan>;

/// What EXPLAIN shows of a plan, if it runs across nodes.
pub fn stages(plan: &Step) -> Option<String> {
    plan.is::<DistributedExec>().then(|| display_plan_ascii(&**plan, false))
}

/// The same with each task's figures, once it has run to its end.
pub async fn measured_stages(plan: &Step) -> Result<Option<String>> {
    if !plan.is::<DistributedExec>() {
        return Ok(None);
    }
    let measured =
        rewrite_distributed_plan_with_metrics(plan.clone(), DistributedMetricsFormat::PerTask).await.sql()?;
    Ok(Some(display_plan_ascii(&*measured, true)))
}
