//! What a group cursor makes of a topic's rows: its filter and its select list.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast::*;
use millrace_engine::{Micros, Offset};
use millrace_types::tuple::{self, Rows};
use millrace_types::{Column, Error, Result};

use super::Declared;
use crate::access::Need;
use crate::catalog::{Catalog, Topic};
use crate::dialect::{Start, normalize, normalize_name};
use crate::query::{Env, RowExprs, conjuncts};
use crate::scan::Projection;
use crate::semantics::{Binder, Relation};
use crate::write::{Conditions, Layout};

pub struct Shape {
    pub topic: Arc<Topic>,
    pub columns: Arc<[Column]>,
    pub shows_tombstones: bool,
    /// Gives rows in their [`Layout`].
    pub(super) projection: Arc<Projection>,
    /// Gives them as the cursor does, if that takes no more than picking columns.
    pub(super) direct: Option<Arc<Projection>>,
    conditions: Conditions,
    /// None keeps that layout.
    list: Option<RowExprs>,
    needs: Vec<Need>,
    /// The expressions' parameters and time.
    env: Env,
}

impl Shape {
    pub fn whole(env: &Env, topic: Arc<Topic>, shows_tombstones: bool) -> Self {
        let projection = Arc::new(Projection::new(topic.clone(), Layout(&topic).columns(), env.context.zone));
        let (columns, conditions) = (projection.columns.as_slice().into(), Conditions(Vec::new()));
        Self {
            topic,
            columns,
            shows_tombstones,
            direct: Some(projection.clone()),
            projection,
            conditions,
            list: None,
            needs: Vec::new(),
            env: env.clone(),
        }
    }

    /// None if the query is not a member's.
    pub fn declared(env: &Env, query: &Query) -> Result<Option<Declared>> {
        let bound = Binder::new(env).bind(query, &[])?;
        let member = bound.relations.iter().find_map(|(_, relation)| match relation {
            Relation::Topic(topic, Some(at)) if let Start::Group { name, member, peek: false } = &at.start => {
                Some((topic, at, name, member))
            }
            _ => None,
        });
        let Some((topic, at, group, member)) = member else { return Ok(None) };
        bound.needs.iter().try_for_each(|need| need.check(&env.catalog))?;
        let refusal =
            || Error::unsupported("this query in a group cursor", "It reads one topic, and may filter and project.");
        let Query { with: None, body, order_by: None, limit_clause: None, fetch: None, .. } = query else {
            return Err(refusal());
        };
        let SetExpr::Select(select) = &**body else { return Err(refusal()) };
        let [TableWithJoins { relation: TableFactor::Table { name, alias, .. }, joins }] = &select.from[..] else {
            return Err(refusal());
        };
        let is_grouped = !matches!(&select.group_by, GroupByExpr::Expressions(groups, _) if groups.is_empty());
        let combines =
            is_grouped || bound.aggregates || bound.has_windows || select.distinct.is_some() || select.having.is_some();
        if combines
            || at.follow
            || bound.relations.len() > 1
            || !joins.is_empty()
            || alias.as_ref().is_some_and(|it| !it.columns.is_empty())
        {
            return Err(refusal());
        }
        let qualifier =
            alias.as_ref().map_or_else(|| normalize_name(name).map(|it| it.name), |it| Ok(normalize(&it.name)))?;
        let (relations, mut parts) = ([(qualifier, Layout(topic).inputs(0))], Vec::new());
        select.selection.iter().for_each(|condition| conjuncts(condition, &mut parts));
        let (conditions, list) = (
            Conditions::compile(env, &relations, &parts)?,
            RowExprs::compile(env, &relations, select.projection.clone(), &[])?,
        );
        let whole = Self::whole(env, topic.clone(), at.shows_tombstones);
        let picked = list.picked_fields().filter(|_| parts.is_empty());
        let references =
            picked.map(|indexes| indexes.iter().map(|index| whole.projection.references[*index]).collect());
        let direct = references.map(|references| Projection::new(topic.clone(), references, env.context.zone).into());
        let (columns, needs) = (list.columns.clone(), bound.needs.clone());
        let shape = Self { columns, direct, conditions, list: Some(list), needs, ..whole };
        Ok(Some(Declared { shape, group: group.clone(), member: member.as_deref().cloned(), wait: at.wait.clone() }))
    }

    /// Of the role that declared it, by what is granted now, whatever the transaction's snapshot.
    pub fn check_access(&self, env: &Env) -> Result<()> {
        let now = Catalog { committed: env.database.committed()?, ..env.catalog.clone() };
        self.needs.iter().try_for_each(|need| need.check(&now))
    }

    /// The slots that it reads.
    pub(super) fn slots(&self) -> impl Iterator<Item = usize> {
        let inputs = self.conditions.0.iter().chain(&self.list).flat_map(|exprs| &exprs.used);
        inputs.map(|input| input.index).filter(|index| *index < self.topic.schema.slots.len())
    }

    /// The partition, offset and time of a row in its layout.
    pub fn place_of(&self, row: &[u8]) -> Result<(u32, Offset, Micros)> {
        let mut fields = Vec::with_capacity(Layout(&self.topic).width());
        tuple::split(row, &mut fields)?;
        Layout(&self.topic).place(&fields)
    }

    /// The rows that pass, as the cursor gives them, and their offsets.
    pub(super) fn apply(&self, rows: Rows) -> Result<(Rows, Vec<Offset>)> {
        let rows = self.conditions.passing(&self.env, rows)?;
        let offsets = rows.iter().map(|row| Ok(self.place_of(row)?.1)).collect::<Result<_>>()?;
        Ok((self.list.as_ref().map_or_else(|| Ok(rows.clone()), |list| list.evaluate(&self.env, &rows))?, offsets))
    }
}
