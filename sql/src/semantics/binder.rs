//! What binding a statement keeps track of, and what it gives.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::sql::sqlparser::ast::{NamedWindowDefinition, Query, SelectItem};
use millrace_functions::Library;
use millrace_types::{Column, Error, Origin, Result, SqlState, Type};
use tokio_util::sync::CancellationToken;

use super::query::{CommonTable, Order};
use super::relation::Named;
use super::scope::{self, Scope, ScopeColumn};
use super::{Aggregate, Expr, Id, Kind, Rel, Window};
use crate::access::Need;
use crate::catalog::{Catalog, Topic};
use crate::dialect::At;
use crate::pg_catalog;
use crate::query::{Env, Given, Input, Relations};

#[derive(Debug)]
pub enum Relation {
    Topic(Arc<Topic>, Option<Box<At>>),
    System(pg_catalog::Table),
    Given(Arc<Given>),
}

pub struct Bound {
    pub rel: Rel,
    pub outputs: Vec<Id>,
    pub columns: Arc<[Column]>,
    /// Each with its name.
    pub relations: Vec<(String, Relation)>,
    /// For them, and for the views that they were read through.
    pub needs: Vec<Need>,
    /// What each column is called in a plan.
    pub labels: Vec<String>,
    /// The relations' columns that are used.
    pub used: HashSet<Id>,
    /// The FROM items of the outermost select, each with what its `*` stands for. The next two are of that select too.
    pub from: Vec<(String, Vec<String>)>,
    pub aggregates: bool,
    pub has_windows: bool,
    /// How many of the relations are those of the query's WITH.
    pub in_with: usize,
    /// Some select aggregates given rows.
    pub aggregates_given: bool,
    /// Cancelling it ends `pg_sleep`.
    pub dropped: CancellationToken,
}

/// The part of a select that is being bound, by its name in messages.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Clause {
    /// The select list, and what orders it.
    Results,
    Having,
    /// The arguments or keys of a window function.
    Window,
    /// Allows no aggregate, window function or set.
    Plain(&'static str),
    /// Allows a set only.
    Sets(&'static str),
}

/// One select.
#[derive(Debug)]
pub(super) struct Level {
    pub scope: Scope,
    pub clause: Clause,
    pub aggregates: Vec<Aggregate>,
    pub windows: Vec<Window>,
    pub named_windows: Vec<NamedWindowDefinition>,
    /// Those that may stand for a group's key, and so must be the same each time they are written.
    pub subqueries: Vec<(Query, Expr)>,
    /// The order that its rows come in.
    pub order: Order,
    /// For each table with a key: the key's columns, and all of them.
    pub keyed: Vec<(Vec<Id>, Vec<Id>)>,
}

impl Level {
    pub fn new(clause: Clause) -> Self {
        let (scope, aggregates, windows, named_windows, order, keyed) = Default::default();
        Self { scope, clause, aggregates, windows, named_windows, order, keyed, subqueries: Vec::new() }
    }
}

pub struct Binder<'a> {
    pub(super) env: &'a Env,
    /// Innermost last.
    pub(super) levels: Vec<Level>,
    pub(super) common_tables: Vec<CommonTable>,
    pub(super) relations: Vec<(String, Relation)>,
    pub(super) needs: Vec<Need>,
    pub(super) named: Vec<Named>,
    /// The catalog as the view that is being expanded sees it.
    pub(super) in_view: Option<Catalog>,
    pub(super) labels: Vec<String>,
    pub(super) origins: HashMap<Id, Origin>,
    pub(super) used: HashSet<Id>,
    /// The level of each column that has been named so far.
    pub(super) named_levels: Vec<usize>,
    /// The `_deleted` of each `AT` read, with its place in `relations`.
    pub(super) tombstone_columns: Vec<(Id, usize)>,
    /// Of the select that was bound last, with whether it has aggregates and window functions.
    pub(super) last_select: (Scope, bool, bool),
    /// The number of relations when the last outermost WITH had been bound.
    pub(super) after_with: usize,
    pub(super) from_items: usize,
    /// Of parameters, which are copied at each use.
    pub(super) copies: crate::query::Meter,
    /// Counts the FROM items that may hold given rows.
    pub(super) given_reads: usize,
    pub(super) aggregates_given: bool,
    /// The functions of the session and the catalog, once one is named.
    pub(super) session_library: Option<Library>,
    pub(super) dropped: CancellationToken,
    /// Whether a constant was made from the time, a parameter or the session, so that the result must not be reused.
    pub is_momentary: bool,
}

pub(super) fn refuse(is_used: bool, what: &str) -> Result<()> {
    if is_used { Err(Error::unsupported(what, "Write the query without it.")) } else { Ok(()) }
}

impl<'a> Binder<'a> {
    pub fn new(env: &'a Env) -> Self {
        let (levels, common_tables, relations, labels, used, named_levels, tombstone_columns) = Default::default();
        Self {
            env,
            levels,
            common_tables,
            relations,
            labels,
            origins: HashMap::new(),
            used,
            named_levels,
            tombstone_columns,
            needs: Vec::new(),
            named: Vec::new(),
            in_view: None,
            last_select: Default::default(),
            after_with: 0,
            from_items: 0,
            copies: env.database.queries.meter("parameters"),
            given_reads: 0,
            aggregates_given: false,
            session_library: None,
            dropped: CancellationToken::new(),
            is_momentary: false,
        }
    }

    /// `targets` are the types that untyped literals in the select list take, as in an INSERT.
    pub fn bind(mut self, query: &Query, targets: &[Type]) -> Result<Bound> {
        let rows = self.query(query, targets)?;
        for (deleted, place) in &self.tombstone_columns {
            if let (_, Relation::Topic(_, Some(at))) = &mut self.relations[*place] {
                at.shows_tombstones = self.used.contains(deleted);
            }
        }
        let visible =
            |columns: Vec<ScopeColumn>| columns.into_iter().filter(|it| !it.is_hidden).map(|it| it.name).collect();
        let (scope, aggregates, has_windows) = self.last_select;
        let origin = |expr: &Expr| self.origins.get(&expr.id()?).copied();
        Ok(Bound {
            rel: rows.order.sorted(rows.rel),
            outputs: rows.columns.iter().filter_map(|column| column.expr.id()).collect(),
            columns: rows
                .columns
                .iter()
                .map(|it| Column { origin: origin(&it.expr), ..it.expr.column(&it.name) })
                .collect(),
            relations: self.relations,
            needs: self.needs,
            labels: self.labels,
            used: self.used,
            from: scope.relations.into_iter().map(|(name, columns)| (name, visible(columns))).collect(),
            aggregates,
            has_windows,
            in_with: if query.with.is_some() { self.after_with } else { 0 },
            aggregates_given: self.aggregates_given,
            dropped: self.dropped,
        })
    }

    /// Binds expressions over one row, as in a CHECK or RETURNING. An input's index is its id.
    pub fn bind_row(
        &mut self,
        relations: &Relations,
        items: &[SelectItem],
        targets: &[Type],
    ) -> Result<Vec<(String, Expr)>> {
        let column = |input: &Input| ScopeColumn {
            is_hidden: input.is_hidden,
            ..ScopeColumn::new(&input.column.name, Expr::var(input.index, input.column.ty))
        };
        let mut level = Level::new(Clause::Plain("DEFAULT, CHECK, DO UPDATE or RETURNING"));
        for (name, inputs) in relations {
            level.scope.extend(Scope::of(name.clone(), inputs.iter().map(column).collect()))?;
        }
        let count = relations.iter().flat_map(|(_, inputs)| inputs).map(|input| input.index + 1).max();
        self.labels.resize(count.unwrap_or(0), String::new());
        self.levels.push(level);
        let mut list = Vec::new();
        for (index, ScopeColumn { name, expr, .. }) in self.select_list(items)?.into_iter().enumerate() {
            refuse(expr.has_subquery(), "a subquery in DEFAULT, CHECK, DO UPDATE, RETURNING or a group cursor")?;
            list.push((name, self.settle(expr, targets.get(index))?));
        }
        Ok(list)
    }

    pub(super) fn new_id(&mut self, label: &str) -> Id {
        self.labels.push(label.into());
        self.labels.len() - 1
    }

    /// A new column for an expression: its definition, and the expression that reads it.
    pub(super) fn define(&mut self, label: &str, expr: Expr) -> ((Id, Expr), Expr) {
        let id = self.new_id(label);
        let var = expr.like(Kind::Var(id), []);
        ((id, expr), var)
    }

    pub(super) fn level(&mut self) -> &mut Level {
        self.levels.last_mut().expect("expressions are bound inside a level")
    }

    pub(super) fn in_clause<T>(&mut self, clause: Clause, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let outer = std::mem::replace(&mut self.level().clause, clause);
        let bound = bind(self)?;
        self.level().clause = outer;
        Ok(bound)
    }

    /// Runs `bind` with `scope` in the place of the innermost one.
    pub(super) fn in_scope<T>(&mut self, scope: Scope, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let outer = std::mem::replace(&mut self.level().scope, scope);
        let bound = bind(self)?;
        self.level().scope = outer;
        Ok(bound)
    }

    pub(super) fn use_column(&mut self, level: usize, expr: Expr) -> Expr {
        self.named_levels.push(level);
        self.used.extend(expr.free().into_keys());
        expr
    }

    /// A FROM item's columns, and its level.
    pub(super) fn item(&self, name: &str) -> Result<(usize, &[ScopeColumn])> {
        let found =
            self.levels.iter().enumerate().rev().find_map(|(at, level)| Some((at, level.scope.relation(name)?)));
        found.ok_or_else(|| SqlState::UNDEFINED_TABLE.error(format!("missing FROM-clause entry for table \"{name}\"")))
    }

    pub(super) fn find_column(&mut self, item: Option<&str>, name: &str) -> Result<Option<Expr>> {
        let mut places: Vec<_> = match item {
            Some(item) => vec![self.item(item)?],
            None => self.levels.iter().map(|level| &level.scope.columns[..]).enumerate().collect(),
        };
        while let Some((level, columns)) = places.pop() {
            if let Some(column) = scope::find(columns, name)? {
                return Ok(Some(self.use_column(level, column.expr.clone())));
            }
        }
        Ok(None)
    }
}
