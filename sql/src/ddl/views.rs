//! CREATE VIEW.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{Query, TableFactor, Visit, Visitor, visit_relations};
use millrace_types::{Column, Error, Result, SqlState, parse_bool};

use super::{Draft, Work, create, names, notify};
use crate::catalog::{Binding, Catalog, ColumnDef, Names, Schema, Topic, View, options};
use crate::dialect::{self, At, Name, PG_TEMP, Start, TopicOption};
use crate::query::{self, Env};

/// Views are part of the metadata, which every node holds in memory.
const MAX_VIEW_BYTES: usize = 1 << 20;

/// Finds what a view cannot hold.
struct Unfit;

impl Visitor for Unfit {
    type Break = &'static str;

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<&'static str> {
        if query.locks.is_empty() { ControlFlow::Continue(()) } else { ControlFlow::Break("FOR UPDATE") }
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<&'static str> {
        let TableFactor::Table { args: Some(args), .. } = factor else { return ControlFlow::Continue(()) };
        match At::from_arguments(&args.args) {
            Some(At { start: Start::Group { peek: false, .. }, .. }) => ControlFlow::Break("AT GROUP without PEEK"),
            // They are evaluated apart from the query, where its names would mean other things.
            Some(_) => visit_relations(&args.args, |_| ControlFlow::Break("a relation in an argument of AT")),
            None => ControlFlow::Continue(()),
        }
    }
}

/// Finds an alias that names a relation's columns by their places.
struct ByPlace;

impl Visitor for ByPlace {
    type Break = ();

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
        let alias = match factor {
            TableFactor::Table { args: Some(args), .. } if At::from_arguments(&args.args).is_none() => None,
            TableFactor::Table { alias, .. } | TableFactor::NestedJoin { alias, .. } => alias.as_ref(),
            _ => None,
        };
        if alias.is_some_and(|alias| !alias.columns.is_empty()) {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    }
}

/// Whether these lead to `view`, through any chain of views.
fn reaches(catalog: &Catalog, bindings: &[Binding], view: &Topic) -> bool {
    let (mut reached, mut next) = (BTreeSet::new(), Vec::from_iter(bindings.iter().filter_map(|it| it.relation)));
    while let Some(oid) = next.pop() {
        if reached.insert(oid) {
            next.extend(catalog.by_oid(oid).into_iter().flat_map(|relation| relation.schema.needs()));
        }
    }
    reached.contains(&view.oid())
}

/// Other views read the old columns by their places.
fn check_columns_are_kept(old: &[ColumnDef], new: &[Column]) -> Result<()> {
    let fault = match old.iter().zip(new).find(|(old, new)| old.name != new.name || old.ty != new.ty) {
        _ if new.len() < old.len() => "cannot drop columns from view".into(),
        Some((old, new)) if old.name != new.name => {
            format!("cannot change name of view column \"{}\" to \"{}\"", old.name, new.name)
        }
        Some((old, new)) => {
            format!("cannot change data type of view column \"{}\" from {} to {}", old.name, old.ty, new.ty)
        }
        None => return Ok(()),
    };
    Err(SqlState::INVALID_TABLE_DEFINITION.error(fault))
}

fn is_barrier(given: &[TopicOption]) -> Result<bool> {
    options::check_distinct(given)?;
    match given {
        [] => Ok(false),
        [(name, value)] if name == "security_barrier" => {
            Ok(options::parsed(name, value.as_deref(), "true or false", parse_bool)?.unwrap_or(false))
        }
        _ => Err(Error::unsupported("this option of a view", "It has only security_barrier.")),
    }
}

impl Work {
    pub(super) async fn create_view(
        &mut self,
        env: &Env,
        name: &Name,
        replaces: bool,
        listed: &[String],
        options: &[TopicOption],
        sql: &str,
    ) -> Result<()> {
        if sql.len() > MAX_VIEW_BYTES {
            return Err(SqlState::LIMIT_EXCEEDED.error(format!("a view's query is longer than {MAX_VIEW_BYTES} bytes")));
        }
        let (query, catalog) = (dialect::parse_query(sql, env.context.max_nesting)?, &env.catalog);
        if let ControlFlow::Break(what) = query.visit(&mut Unfit) {
            return Err(Error::unsupported(format!("{what} in a view"), "Write that query out where it is needed."));
        }
        let (mut columns, mut bindings) =
            query::define_view(&Env { params: Default::default(), ..env.clone() }, &query).await?;
        create::rename(&mut columns, listed)?;
        // Dropping any column would then move the others to other names.
        if query.visit(&mut ByPlace).is_break() {
            for binding in &mut bindings {
                binding.used = binding.columns.iter().map(|(_, slot)| *slot).collect();
            }
        }
        let mut relations = bindings.iter().filter_map(|binding| catalog.by_oid(binding.relation?));
        let mut name = name.clone();
        if relations.any(|it| catalog.namespace_of(it).is_temporary()) && name.schema.as_deref() != Some(PG_TEMP) {
            notify(env, format!("view \"{}\" will be a temporary view", name.name));
            name = dialect::temporary_if(true, name)?;
        }
        let namespace = self.home(env, &name).await?;
        let old = catalog.entry(namespace, &name.name).filter(|old| replaces && old.is_relation());
        let mut draft = match old {
            None => {
                names::check_free(catalog, namespace, &name.name)?;
                Draft::without_rows(&name.name, Schema { namespace, ..Schema::default() })
            }
            Some(old) if old.schema.view.is_none() => return Err(names::wrong_kind(&old.name, "view")),
            Some(old) if reaches(catalog, &bindings, old) => {
                return Err(
                    SqlState::INVALID_OBJECT_DEFINITION.error(format!("view \"{}\" would read itself", old.name))
                );
            }
            Some(old) => {
                catalog.require_owner(old)?;
                check_columns_are_kept(&old.schema.slots, &columns).map(|()| Draft::of(old))?
            }
        };
        let added = columns.into_iter().skip(draft.schema.slots.len());
        draft.schema.slots.extend(added.map(|column| ColumnDef::new(column.name, column.ty)));
        let names = Names { search_path: catalog.search_path.to_vec(), bindings };
        draft.schema.view = Some(View { sql: sql.to_owned(), names, is_barrier: is_barrier(options)? });
        match old {
            None => self.add(env, draft).await.map(drop),
            Some(old) => {
                self.save(env, Some(old), draft).await?;
                self.check_duties(env, old, false).await
            }
        }
    }
}
