//! Subqueries with FOR UPDATE. Each runs first and whole, and its rows then stand in its place.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::sql::sqlparser::ast::{Query, visit_relations};
use futures::TryStreamExt;
use millrace_types::{Error, Result, SqlState};

use super::Session;
use super::client::Link;
use super::execute::Started;
use super::prepare::Prepared;
use crate::dialect::{Name, Statement, normalize_name, select_from};
use crate::query::Given;
use crate::semantics::Param;

pub(super) fn unlocked(statement: &Statement) -> Statement {
    let mut statement = statement.clone();
    statement.visit_queries(|query| query.locks.clear());
    statement
}

fn depends_on_the_rest() -> Error {
    Error::unsupported("FOR UPDATE in a subquery that uses the rest of its statement", "Run the subquery first.")
}

/// Puts a read of `name` in the place of the first subquery that locks, and returns that.
fn take_first(statement: &mut Statement, name: &str) -> Result<Option<Query>> {
    let (mut stand_in, mut taken) = (Some(select_from(&Name { schema: None, name: name.into() }, &[])?), None);
    statement.visit_queries(|query| {
        if let Some(stand_in) = stand_in.take_if(|_| !query.locks.is_empty()) {
            taken = Some(std::mem::replace(query, *stand_in));
        }
    });
    Ok(taken)
}

impl Session {
    pub(super) async fn start_with_locking_subqueries(
        &mut self,
        prepared: &Prepared,
        statement: &Statement,
        params: Arc<[Param]>,
        commits: bool,
        link: &mut Link<'_>,
    ) -> Result<Started> {
        let env = self.env(params.clone())?;
        link.wait(self.columns_of(&env, &unlocked(statement))).await?;
        let run = async {
            let mut statement = statement.clone();
            let common = statement.common_tables();
            while let name = format!("locked rows #{}", self.given.len())
                && let Some(query) = take_first(&mut statement, &name)?
            {
                let is_common = |name: Name| name.schema.is_none() && common.contains(&name.name);
                if visit_relations(&query, |name| {
                    if normalize_name(name).is_ok_and(is_common) {
                        ControlFlow::Break(())
                    } else {
                        ControlFlow::Continue(())
                    }
                })
                .is_break()
                {
                    return Err(depends_on_the_rest());
                }
                // Every name was found a moment ago, in the whole statement.
                let results = self.query(&query, params.clone(), link).await.map_err(|error| match error.state {
                    SqlState::UNDEFINED_COLUMN | SqlState::UNDEFINED_TABLE => depends_on_the_rest(),
                    _ => error,
                })?;
                let chunks = link.wait(results.rows.try_collect()).await?;
                self.given.push(Arc::new(Given { name, columns: results.columns, chunks, source: None }));
            }
            let once = Prepared { columns: prepared.columns.clone(), ..Prepared::unplanned(statement.clone()) };
            Box::pin(self.start(&once, &statement, params, commits, link)).await
        };
        let started = run.await;
        self.given.clear();
        started
    }
}
