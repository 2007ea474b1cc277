//! What a name in FROM stands for: a query of a WITH, given rows, a system relation, a view or a topic.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast::Query;
use millrace_types::{Column, Result, Scalar, SqlState};

use super::binder::{Relation, refuse};
use super::query::{Order, Rows};
use super::scope::ScopeColumn;
use super::set_operation::names;
use super::{Binder, Expr, Id, Rel, internal};
use crate::access::Need;
use crate::catalog::{Binding, Catalog, Topic, View};
use crate::dialect::{self, At, Name, Privileges};
use crate::pg_catalog::Table;
use crate::query::{Given, at_arguments};

/// A relation that the statement's own text names, with the id of each of its slots.
pub(super) type Named = (Name, Option<Arc<Topic>>, Vec<(usize, Id)>);

impl Binder<'_> {
    /// The columns of a new view's query, and what its names stand for.
    pub fn bind_view(mut self, query: &Query) -> Result<(Vec<Column>, Vec<Binding>)> {
        let (rows, mut bindings) = (self.query(query, &[])?, Vec::<Binding>::new());
        for (name, relation, slots) in self.named {
            let used = slots.into_iter().filter(|(_, id)| self.used.contains(id)).map(|(slot, _)| slot);
            if let Some(known) = bindings.iter_mut().find(|known| known.name == name) {
                known.used.extend(used);
                continue;
            }
            let slots = relation.iter().flat_map(|it| it.schema.slots.iter().enumerate());
            let columns = slots.filter(|(_, it)| !it.is_dropped).map(|(slot, it)| (it.name.clone(), slot)).collect();
            bindings.push(Binding { name, relation: relation.map(|it| it.oid()), columns, used: used.collect() });
        }
        Ok((rows.columns.iter().map(|column| column.expr.column(&column.name)).collect(), bindings))
    }

    fn catalog(&self) -> &Catalog {
        self.in_view.as_ref().unwrap_or(&self.env.catalog)
    }

    pub(super) fn named(&mut self, name: &Name, at: Option<At>) -> Result<Rows> {
        let common = self.common_tables.iter().rposition(|table| name.schema.is_none() && table.name == name.name);
        for (argument, _) in at.iter().flat_map(at_arguments) {
            refuse(
                self.common_tables.iter().any(|table| names(argument, &table.name)),
                "a query of a WITH in the argument of AT",
            )?;
        }
        let system = Table::named(self.catalog(), name);
        let topic = self.catalog().find(name).filter(|_| system.is_none()).cloned();
        let given =
            self.env.given.iter().filter(|_| self.in_view.is_none() && at.is_none()).find(|given| match given.source {
                Some((id, _)) => topic.as_ref().is_some_and(|topic| topic.id == id),
                None => name.schema.is_none() && given.name == name.name,
            });
        self.given_reads += usize::from(given.is_some() || common.is_some() && self.given_reads > 0);
        if let (None, None, Some(relation)) = (common, given, &topic) {
            self.needs.extend(Need::to_read(self.catalog(), relation, at.as_ref()));
        }
        match (common, given, &topic, system) {
            (None, Some(given), ..) => Ok(self.given(name, given)),
            (None, _, Some(topic), _) if topic.has_rows() => Ok(self.topic(name, topic.clone(), at)),
            (None, _, None, None) => Err(self.catalog().missing(name)),
            _ if at.is_some() => {
                Err(SqlState::WRONG_OBJECT_TYPE.error(format!("\"{name}\" is not a topic, so it takes no AT")))
            }
            (Some(place), ..) => {
                self.common_tables[place].reads += 1;
                if self.common_tables[place].reads > 1 {
                    self.count_items(self.common_tables[place].weight.min(16))?;
                }
                Ok(self.project(self.common_tables[place].rows.clone()))
            }
            (_, _, Some(topic), _) if let Some(view) = &topic.schema.view => self.view(name, topic, view),
            (.., Some(table)) => {
                if !self.catalog().privileges(self.catalog().reader, table.object()).contains(Privileges::SELECT) {
                    return Err(table.object().denied());
                }
                self.note(name, None, Vec::new());
                let mut rows = self.scan(name, Relation::System(table), &table.columns());
                rows.columns
                    .push(ScopeColumn::hidden("tableoid", Expr::constant(Scalar::Oid, table.oid().to_be_bytes())));
                Ok(rows)
            }
            _ => Err(SqlState::WRONG_OBJECT_TYPE.error(format!("\"{name}\" has no rows to read"))),
        }
    }

    fn note(&mut self, name: &Name, relation: Option<&Arc<Topic>>, slots: Vec<(usize, Id)>) {
        if self.in_view.is_none() {
            self.named.push((name.clone(), relation.cloned(), slots));
        }
    }

    fn scan(&mut self, name: &Name, relation: Relation, columns: &[Column]) -> Rows {
        let column = |it: &Column| ScopeColumn::new(&it.name, Expr::var(self.new_id(&it.name), it.ty));
        let columns: Vec<_> = columns.iter().map(column).collect();
        let rel = Rel::Scan {
            relation: self.relations.len(),
            columns: columns.iter().filter_map(|it| it.expr.id()).collect(),
        };
        self.relations.push((name.name.clone(), relation));
        Rows { rel, columns, order: Order::default() }
    }

    fn given(&mut self, name: &Name, given: &Arc<Given>) -> Rows {
        let mut rows = self.scan(name, Relation::Given(given.clone()), &given.columns);
        if let Some((_, inputs)) = &given.source {
            let column = |input: &crate::query::Input| ScopeColumn {
                name: input.column.name.clone(),
                expr: rows.columns[input.index].expr.clone(),
                is_hidden: input.is_hidden,
            };
            rows.columns = inputs.iter().map(column).collect();
        }
        rows
    }

    /// Inside a view, a relation has the columns that it had when the view was made, under the names that they had.
    fn as_bound(&mut self, name: &Name, topic: &Arc<Topic>, slots: Vec<(usize, ScopeColumn)>) -> Vec<ScopeColumn> {
        self.origins.extend(slots.iter().filter_map(|(slot, it)| Some((it.expr.id()?, topic.schema.origin(*slot)))));
        self.note(
            name,
            Some(topic),
            slots.iter().filter_map(|(slot, column)| Some((*slot, column.expr.id()?))).collect(),
        );
        let binding = self.in_view.as_ref().and_then(|catalog| catalog.binding(name));
        let as_then = |(slot, column): (usize, ScopeColumn)| match binding {
            Some(binding) => {
                Some(ScopeColumn { name: binding.columns.iter().find(|it| it.1 == slot)?.0.clone(), ..column })
            }
            None => Some(column),
        };
        slots.into_iter().filter_map(as_then).collect()
    }

    fn topic(&mut self, name: &Name, topic: Arc<Topic>, at: Option<At>) -> Rows {
        let (references, follows) = (topic.schema.all_columns(), at.as_ref().map(|at| at.follow));
        let mut rows = self.scan(name, Relation::Topic(topic.clone(), at.map(Box::new)), &topic.describe(&references));
        let system = rows.columns.split_off(topic.schema.user_columns().len());
        let slots: Vec<_> = references.iter().filter_map(|it| it.slot()).zip(rows.columns).collect();
        if topic.is_table() && follows.is_none() {
            let ids = |is_key_only: bool| {
                slots
                    .iter()
                    .filter(|it| !is_key_only || topic.schema.key.contains(&it.0))
                    .filter_map(|it| it.1.expr.id())
                    .collect()
            };
            self.level().keyed.push((ids(true), ids(false)));
        }
        let [partition, offset, timestamp, _, deleted] = std::array::from_fn(|place| system[place].expr.clone());
        self.tombstone_columns.extend(deleted.id().map(|id| (id, self.relations.len() - 1)));
        let mut more =
            vec![ScopeColumn::hidden("ctid", internal::call("ctid", [partition.clone(), offset.clone()], Scalar::Tid))];
        more.push(ScopeColumn::hidden("tableoid", Expr::constant(Scalar::Oid, topic.oid().to_be_bytes())));
        more.retain(|column| topic.schema.find(&column.name).is_none());
        if follows == Some(false) {
            // Time never goes back within a partition, and taking the oldest rows first starves none.
            let keys = [timestamp, partition, offset];
            self.used.extend(keys.iter().filter_map(Expr::id));
            rows.order = Order { is_replay: true, ..Order::natural(keys) };
        }
        let system = system.into_iter().map(|column| ScopeColumn::hidden(&column.name, column.expr));
        Rows { columns: self.as_bound(name, &topic, slots).into_iter().chain(system).chain(more).collect(), ..rows }
    }

    fn view(&mut self, name: &Name, topic: &Arc<Topic>, view: &View) -> Result<Rows> {
        let query = dialect::parse_query(&view.sql, self.env.context.max_nesting)?;
        let outer = self.in_view.replace(Catalog { reader: topic.schema.owner, ..self.env.catalog.under(&view.names) });
        let around = (
            std::mem::take(&mut self.levels),
            std::mem::take(&mut self.common_tables),
            self.after_with,
            self.named_levels.len(),
        );
        let mut rows = self.query(&query, &[])?;
        if view.is_barrier {
            rows.rel = rows.rel.fenced();
        }
        self.named_levels.truncate(around.3);
        (self.in_view, self.levels, self.common_tables, self.after_with) = (outer, around.0, around.1, around.2);
        let column =
            |(column, slot): (ScopeColumn, &crate::catalog::ColumnDef)| ScopeColumn::new(&slot.name, column.expr);
        let slots = rows.columns.into_iter().zip(&topic.schema.slots).map(column).enumerate().collect();
        Ok(Rows { columns: self.as_bound(name, topic, slots), ..rows })
    }
}
