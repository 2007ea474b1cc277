//! EXPLAIN of a write: what it writes to, and then the plan of the query that finds its rows, if it has one.

use std::borrow::Cow;

use futures::stream::{self, StreamExt};
use millrace_types::tuple::RowsBuilder;
use millrace_types::{Error, Result};

use super::{InsertPlan, ModifyPlan, Writes};
use crate::dialect::{Privileges, Statement};
use crate::query::{self, Env, Results};

pub async fn explain(env: &Env, writes: &mut Writes, statement: &Statement, verbose: bool) -> Result<Results> {
    let mut env = Cow::Borrowed(env);
    let (line, query) = match statement {
        Statement::Insert(insert) => {
            let plan = InsertPlan::new(&env, insert).await?;
            plan.check_access(&env)?;
            (format!("Insert on {}", plan.topic().name), plan.query().cloned().map(Box::new))
        }
        Statement::Modify(modify)
            if modify.is_bare_delete() && !env.catalog.target(&modify.relation)?.config.is_keyed() =>
        {
            env.catalog.require(&env.catalog.target(&modify.relation)?, Privileges::DELETE)?;
            (format!("Truncate {}", modify.relation.name), None)
        }
        Statement::Modify(modify) => {
            let plan = ModifyPlan::new(&env, modify).await?;
            env = Cow::Owned(plan.check_access(&env)?.into_owned());
            let line =
                format!("{} on {}", if modify.assignments.is_empty() { "Delete" } else { "Update" }, plan.topic().name);
            if plan.is_by_key() {
                (line + " by key, without the planner", None)
            } else {
                (line, Some(plan.query(modify)?))
            }
        }
        _ => return Err(Error::internal("a statement is no write")),
    };
    let mut first = RowsBuilder::default();
    first.push([Some(line.as_bytes())]);
    let rest = match query {
        Some(query) => query::explain(&env, writes, &query, false, verbose).await?.rows,
        None => stream::empty().boxed(),
    };
    Ok(Results { columns: query::explain_columns(), rows: stream::iter([Ok(first.finish())]).chain(rest).boxed() })
}
