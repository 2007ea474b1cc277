//! Recursive queries. The last round's rows are the [`Domain`] of the next, and carry the key of the outer row that
//! they are for.

use std::sync::Arc;

use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::logical_expr::{LogicalPlan as Plan, LogicalPlanBuilder as Builder};
use millrace_types::{Result, Type};

use super::subquery::Domain;
use super::{Planner, project};
use crate::error::ToSql;
use crate::semantics::{BYTEA, Expr, Id, Rel, same};

impl Planner<'_> {
    pub(super) fn recursive(
        &mut self,
        previous: &[(Id, Type)],
        inputs: &[Rel],
        is_distinct: bool,
        outer: Option<&Domain>,
    ) -> Result<Plan> {
        let (name, key) =
            (self.new_id("recursion"), outer.map(|outer| outer.key).unwrap_or_else(|| self.new_id("outer")));
        let keyed = |ids: Vec<Id>| {
            Vec::from_iter(ids.into_iter().zip(previous).map(|(id, (_, ty))| (id, *ty)).chain([(key, BYTEA)]))
        };
        let (columns, mut first) = (keyed(Vec::from_iter(inputs[0].outputs())), self.lower(&inputs[0], outer)?);
        if outer.is_none() {
            first = self.compute(first, None, &[(key, Expr::constant(BYTEA, []))])?;
        }
        // Later rows may have NULL where the first cannot.
        let nullable = Vec::from_iter(columns.iter().map(|(id, ty)| (*id, same(Expr::var(*id, *ty)))));
        let first = self.compute(first, Some(Vec::new()), &nullable)?;
        let table = Arc::new(CteWorkTable::new(&self.name(name), self.schema(&columns)));
        let last =
            self.read(&self.name(name), table, previous.iter().map(|(id, _)| *id).chain([key]).enumerate().collect())?;
        let mut domain =
            Domain { plan: last, key, columns: outer.map(|outer| outer.columns.clone()).unwrap_or_default() };
        let unpacked = domain.unpacked();
        domain.plan = self.compute(domain.plan, None, &unpacked)?;
        let next =
            project(self.lower(&inputs[1], Some(&domain))?, columns.iter().map(|(id, _)| self.column(*id)).collect())?;
        let all = Builder::new(first)
            .to_recursive_query(self.name(name), next, is_distinct)
            .and_then(Builder::build)
            .sql()?;
        self.compute(all, None, &unpacked)
    }
}
