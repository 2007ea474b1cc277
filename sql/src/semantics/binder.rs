//! Binding a query: its WITH, its select list, and the clauses that refer to that list.
//!
//! Every relation and result column gets a name of the form `name#n`, unique in the statement, so DataFusion never
//! meets the repeated or shadowed names that Postgres allows.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::sql::sqlparser::ast::*;
use millrace_types::{Error, Result, Scalar, SqlState, Type};

use super::Operand;
use super::hooks::Hook;
use super::names::column_name;
use super::scope::{self, Scope, ScopeColumn, exact};
use crate::catalog::Topic;
use crate::dialect::{At, normalize, normalize_name};
use crate::query::{Env, Given};

pub const MAX_RESULT_COLUMNS: usize = 1664;

#[derive(Debug)]
pub enum Relation {
    Topic(Arc<Topic>, Option<Box<At>>),
    System(crate::pg_catalog::Table),
    Given(Arc<Given>),
}

pub struct Bound {
    pub query: Box<Query>,
    pub names: Vec<String>,
    /// Each under the name that the query now has for it.
    pub relations: Vec<(String, Relation)>,
    /// The FROM items of the outermost select, each with what its `*` stands for. The next two are of that select too.
    pub from: Vec<(String, Vec<String>)>,
    pub aggregates: bool,
    pub has_windows: bool,
    /// How many of the relations are those of the query's WITH.
    pub in_with: usize,
    /// Some select aggregates given rows.
    pub aggregates_given: bool,
    pub(super) hooks: Vec<Hook>,
}

#[derive(Clone)]
pub(super) struct Output {
    pub name: String,
    pub internal: String,
}

#[derive(Clone)]
pub(super) struct CommonTable {
    pub name: String,
    pub internal: String,
    pub outputs: Vec<Output>,
}

/// What the select that is being bound does to the order of its rows.
#[derive(Default)]
pub(super) struct Shape {
    /// For each `AT` read that ends, the columns that put its rows in order.
    pub read_order: Vec<Expr>,
    pub may_reorder: bool,
    pub aggregates: bool,
    pub has_windows: bool,
}

pub struct Binder<'a> {
    pub(super) env: &'a Env,
    /// Innermost last.
    pub(super) scopes: Vec<Scope>,
    pub(super) common_tables: Vec<CommonTable>,
    pub(super) relations: Vec<(String, Relation)>,
    pub(super) hooks: HashMap<Hook, usize>,
    /// The place in `relations` of each `AT` read, by the expression for its `_deleted`.
    pub(super) tombstone_columns: Vec<(Expr, usize)>,
    /// Of the select that was bound last, with whether it has aggregates and window functions.
    last_select: (Scope, bool, bool),
    /// The number of relations when the last outermost WITH had been bound.
    after_with: usize,
    pub(super) from_items: usize,
    /// Counts the FROM items that may hold given rows.
    pub(super) given_reads: usize,
    aggregates_given: bool,
    pub(super) shape: Shape,
    /// Whether a constant was made from the time, a parameter or the session, so that the result must not be reused.
    pub is_momentary: bool,
    names_made: usize,
    pub(super) views: super::from::Views,
}

pub(super) fn refuse(is_used: bool, what: &str) -> Result<()> {
    if is_used { Err(Error::unsupported(what, "Write the query without it.")) } else { Ok(()) }
}

impl<'a> Binder<'a> {
    pub fn new(env: &'a Env) -> Self {
        let (scopes, common_tables, relations, hooks) = Default::default();
        Self {
            env,
            scopes,
            common_tables,
            relations,
            hooks,
            tombstone_columns: Vec::new(),
            last_select: Default::default(),
            after_with: 0,
            from_items: 0,
            given_reads: 0,
            aggregates_given: false,
            shape: Shape::default(),
            is_momentary: false,
            names_made: 0,
            views: Default::default(),
        }
    }

    /// `targets` are the types that untyped literals in the select list take, as in an INSERT.
    pub fn bind(mut self, query: &Query, targets: &[Type]) -> Result<Bound> {
        let mut query = Box::new(query.clone());
        let names = self.query(&mut query, targets, None)?.into_iter().map(|output| output.name).collect();
        let visible =
            |columns: Vec<ScopeColumn>| columns.into_iter().filter(|it| !it.is_hidden).map(|it| it.name).collect();
        let (scope, aggregates, has_windows) = std::mem::take(&mut self.last_select);
        let in_with = if query.with.is_some() { self.after_with } else { 0 };
        let from = scope.relations.into_iter().map(|(name, columns)| (name, visible(columns))).collect();
        Ok(Bound {
            query,
            names,
            from,
            aggregates,
            has_windows,
            in_with,
            aggregates_given: self.aggregates_given,
            relations: std::mem::take(&mut self.relations),
            hooks: self.take_hooks(),
        })
    }

    pub(super) fn take_hooks(&mut self) -> Vec<Hook> {
        let mut hooks: Vec<_> = self.hooks.drain().collect();
        hooks.sort_by_key(|(_, index)| *index);
        hooks.into_iter().map(|(hook, _)| hook).collect()
    }

    pub(super) fn unique(&mut self, name: &str) -> String {
        self.names_made += 1;
        format!("{name}#{}", self.names_made)
    }

    /// `recursion` is the common table that this query defines, if it may refer to itself.
    pub(super) fn query(
        &mut self,
        query: &mut Query,
        targets: &[Type],
        recursion: Option<(&str, &TableAlias)>,
    ) -> Result<Vec<Output>> {
        refuse(!query.locks.is_empty(), "FOR UPDATE or FOR SHARE here")?;
        let is_foreign = query.for_clause.is_some() || query.settings.is_some() || query.format_clause.is_some();
        refuse(is_foreign || !query.pipe_operators.is_empty(), "this clause")?;
        let outer_tables = self.common_tables.len();
        if let Some(with) = &mut query.with {
            with.cte_tables.iter_mut().try_for_each(|table| self.common_table(table, with.recursive, outer_tables))?;
            if outer_tables == 0 {
                self.after_with = self.relations.len();
            }
        }
        let order = match &mut query.order_by {
            None => &mut [][..],
            Some(OrderBy { kind: OrderByKind::Expressions(order), interpolate: None }) => order,
            Some(_) => return Err(Error::unsupported("this form of ORDER BY", "List the columns.")),
        };
        let outputs = match &mut *query.body {
            SetExpr::Select(select) => {
                let (outputs, keys) = self.select(select, order, targets)?;
                if query.order_by.is_none() && !keys.is_empty() {
                    let by = |expr| OrderByExpr { expr, options: OrderByOptions::default(), with_fill: None };
                    query.order_by = Some(OrderBy {
                        kind: OrderByKind::Expressions(keys.into_iter().map(by).collect()),
                        interpolate: None,
                    });
                }
                outputs
            }
            body => {
                let outputs = self.body(body, targets, recursion)?;
                for item in order {
                    let index = output_index(&item.expr, &outputs, "ORDER BY", |_, _| false)?;
                    let hint = "After UNION, INTERSECT, EXCEPT or VALUES, give a result column's name or number.";
                    let index = index.ok_or_else(|| Error::unsupported("this ORDER BY", hint))?;
                    item.expr = Expr::Identifier(exact(&outputs[index].internal));
                }
                outputs
            }
        };
        self.limit(query)?;
        self.common_tables.truncate(outer_tables);
        Ok(outputs)
    }

    fn common_table(&mut self, table: &mut Cte, is_recursive: bool, outer_tables: usize) -> Result<()> {
        let name = normalize(&table.alias.name);
        if self.common_tables[outer_tables..].iter().any(|other| other.name == name) {
            return Err(SqlState::DUPLICATE_ALIAS.error(format!("WITH query name \"{name}\" specified more than once")));
        }
        let internal = self.unique(&name);
        let outputs = self.query(&mut table.query, &[], is_recursive.then_some((&internal, &table.alias)))?;
        self.add_common_table(&internal, &table.alias, outputs)?;
        (table.alias.name, table.alias.columns, table.materialized) = (exact(&internal), Vec::new(), None);
        Ok(())
    }

    fn add_common_table(&mut self, internal: &str, alias: &TableAlias, mut outputs: Vec<Output>) -> Result<()> {
        super::from::rename(outputs.iter_mut().map(|output| &mut output.name), alias)?;
        self.common_tables.push(CommonTable { name: normalize(&alias.name), internal: internal.into(), outputs });
        Ok(())
    }

    fn body(
        &mut self,
        body: &mut SetExpr,
        targets: &[Type],
        recursion: Option<(&str, &TableAlias)>,
    ) -> Result<Vec<Output>> {
        match body {
            SetExpr::Select(select) => self.select(select, &mut [], targets).map(|(outputs, _)| outputs),
            SetExpr::Query(query) => self.query(query, targets, recursion),
            SetExpr::SetOperation { left, op, set_quantifier, right } => {
                // DataFusion's answer to these has the wrong number of repeats.
                refuse(*op != SetOperator::Union && *set_quantifier == SetQuantifier::All, &format!("{op} ALL"))?;
                let is_known =
                    matches!(set_quantifier, SetQuantifier::All | SetQuantifier::Distinct | SetQuantifier::None);
                refuse(!is_known, &format!("{op} {set_quantifier}"))?;
                let outputs = self.body(left, &[], None)?;
                if let Some((internal, alias)) = recursion {
                    self.add_common_table(internal, alias, outputs.clone())?;
                }
                if self.body(right, &[], None)?.len() != outputs.len() {
                    return Err(
                        SqlState::SYNTAX_ERROR.error(format!("each {op} query must have the same number of columns"))
                    );
                }
                Ok(outputs)
            }
            SetExpr::Values(values) => {
                let width = values.rows.first().map_or(0, |row| row.content.len());
                // A cast in the first row types the bare literals below it.
                let cast_to =
                    |expr| if let Ok(Some(Operand::Cast(_, ty))) = Operand::recognize(expr) { Some(ty) } else { None };
                let casts: Vec<_> = values.rows.iter().take(1).flat_map(|row| &row.content).map(cast_to).collect();
                for row in &mut values.rows {
                    if row.content.len() != width {
                        return Err(SqlState::SYNTAX_ERROR.error("VALUES lists must all be the same length"));
                    }
                    for (index, expr) in row.content.iter_mut().enumerate() {
                        self.expr_as(expr, casts[index].as_ref().or(targets.get(index)))?;
                    }
                }
                Ok((1..=width)
                    .map(|number| format!("column{number}"))
                    .map(|name| Output { internal: name.clone(), name })
                    .collect())
            }
            _ => Err(Error::unsupported("a statement other than SELECT or VALUES inside a query", "Run it by itself.")),
        }
    }

    /// Expands and binds a select list in the innermost scope.
    pub(super) fn select_list(&mut self, items: Vec<SelectItem>, targets: &[Type]) -> Result<Vec<(String, Expr)>> {
        let mut list = Vec::new();
        for item in items {
            let (name, mut expr) = match item {
                SelectItem::UnnamedExpr(expr) => (column_name(&expr), expr),
                SelectItem::ExprWithAlias { expr, alias } => (normalize(&alias), expr),
                star => {
                    let visible = self.star(&star)?.iter().filter(|column| !column.is_hidden);
                    list.extend(visible.map(|column| (column.name.clone(), column.expr.clone())));
                    continue;
                }
            };
            self.expr_as(&mut expr, targets.get(list.len()))?;
            list.push((name, expr));
        }
        if list.len() > MAX_RESULT_COLUMNS {
            return Err(
                SqlState::TOO_MANY_COLUMNS.error(format!("target lists can have at most {MAX_RESULT_COLUMNS} entries"))
            );
        }
        Ok(list)
    }

    fn star(&self, item: &SelectItem) -> Result<&[ScopeColumn]> {
        let plain = WildcardAdditionalOptions::default();
        match (item, self.scopes.last()) {
            (SelectItem::Wildcard(options), Some(scope)) if *options == plain && !scope.relations.is_empty() => {
                Ok(&scope.columns)
            }
            (SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), options), _)
                if *options == plain =>
            {
                self.relation(&normalize_name(name)?.name)
            }
            _ => Err(SqlState::SYNTAX_ERROR.error(format!("SELECT {item} is not valid here"))),
        }
    }

    pub(super) fn relation(&self, name: &str) -> Result<&[ScopeColumn]> {
        let found = self.scopes.iter().rev().find_map(|scope| scope.relation(name));
        found.ok_or_else(|| SqlState::UNDEFINED_TABLE.error(format!("missing FROM-clause entry for table \"{name}\"")))
    }

    /// Also returns what to sort by, if a join or the like would otherwise lose the order of an `AT` read.
    fn select(
        &mut self,
        select: &mut Select,
        order: &mut [OrderByExpr],
        targets: &[Type],
    ) -> Result<(Vec<Output>, Vec<Expr>)> {
        let outer_shape = std::mem::take(&mut self.shape);
        refuse(select.into.is_some(), "SELECT INTO")?;
        refuse(has_foreign_clause(select), "this clause")?;
        self.scopes.push(Scope::default());
        let given_before = self.given_reads;
        self.from(&mut select.from)?;
        let reads_given = self.given_reads > given_before;
        let list = self.select_list(std::mem::take(&mut select.projection), targets)?;
        let outputs: Vec<Output> =
            list.iter().map(|(name, _)| Output { name: name.clone(), internal: self.unique(name) }).collect();
        for condition in select.selection.iter_mut().chain(&mut select.having) {
            self.expr_as(condition, Some(&Scalar::Bool.into()))?;
        }
        for NamedWindowDefinition(_, window) in &mut select.named_window {
            if let NamedWindowExpr::WindowSpec(window) = window {
                let keys = window.partition_by.iter_mut().chain(window.order_by.iter_mut().map(|item| &mut item.expr));
                keys.into_iter().try_for_each(|key| self.expr(key))?;
            }
        }
        let index_of = |expr: &Expr, clause| output_index(expr, &outputs, clause, |a, b| list[a].1 == list[b].1);
        let GroupByExpr::Expressions(groups, _) = &mut select.group_by else {
            return Err(Error::unsupported("GROUP BY ALL", "List the columns."));
        };
        for key in groups.iter_mut().flat_map(grouping_keys) {
            // Here a column of the input wins over a result column of the same name.
            let is_input = |name| {
                self.scopes
                    .last()
                    .is_some_and(|scope| !matches!(scope::find(&scope.columns, &normalize(name)), Ok(None)))
            };
            match if matches!(&*key, Expr::Identifier(name) if is_input(name)) {
                None
            } else {
                index_of(key, "GROUP BY")?
            } {
                Some(index) => *key = list[index].1.clone(),
                None => self.expr(key)?,
            }
        }
        let distinct_on = if let Some(Distinct::On(keys)) = &mut select.distinct { &mut keys[..] } else { &mut [] };
        let by_alias = distinct_on.is_empty();
        for key in distinct_on.iter_mut().chain(order.iter_mut().map(|item| &mut item.expr)) {
            let index = match index_of(key, "ORDER BY")? {
                Some(index) => Some(index),
                None => self.expr(key).map(|()| list.iter().position(|(_, expr)| expr == key))?,
            };
            if let Some(index) = index {
                *key = if by_alias { Expr::Identifier(exact(&outputs[index].internal)) } else { list[index].1.clone() };
            }
        }
        let aliased = list
            .into_iter()
            .zip(&outputs)
            .map(|((_, expr), output)| SelectItem::ExprWithAlias { expr, alias: exact(&output.internal) });
        select.projection = aliased.collect();
        self.last_select = (self.scopes.pop().unwrap_or_default(), self.shape.aggregates, self.shape.has_windows);
        let is_join = self.last_select.0.relations.len() > 1;
        let shape = std::mem::replace(&mut self.shape, outer_shape);
        self.aggregates_given |= reads_given && (shape.aggregates || !groups.is_empty());
        let is_grouped = shape.aggregates
            || !groups.is_empty()
            || select.having.is_some()
            || matches!(select.distinct, Some(Distinct::Distinct | Distinct::On(_)));
        Ok((outputs, if (is_join || shape.may_reorder) && !is_grouped { shape.read_order } else { Vec::new() }))
    }

    fn limit(&mut self, query: &mut Query) -> Result<()> {
        let (mut limit, mut offset) = match query.limit_clause.take() {
            None => (None, None),
            Some(LimitClause::LimitOffset { limit, offset, limit_by }) if limit_by.is_empty() => (limit, offset),
            Some(_) => return Err(SqlState::SYNTAX_ERROR.error("LIMIT takes one number")),
        };
        if let Some(fetch) = query.fetch.take() {
            refuse(fetch.with_ties || fetch.percent || limit.is_some(), "this form of FETCH")?;
            limit = Some(fetch.quantity.unwrap_or_else(|| Expr::value(Value::Number("1".into(), false))));
        }
        for count in limit.iter_mut().chain(offset.iter_mut().map(|offset| &mut offset.value)) {
            self.expr(count)?;
            self.wrap(count, Hook::Cast(Scalar::Int8.into()));
        }
        if limit.is_some() || offset.is_some() {
            query.limit_clause = Some(LimitClause::LimitOffset { limit, offset, limit_by: Vec::new() });
        }
        Ok(())
    }
}

/// Whether it uses another database's syntax, which sqlparser takes in every dialect.
pub fn has_foreign_clause(select: &Select) -> bool {
    let sorts = !select.cluster_by.is_empty() || !select.distribute_by.is_empty() || !select.sort_by.is_empty();
    let filters =
        select.top.is_some() || select.prewhere.is_some() || select.qualify.is_some() || !select.connect_by.is_empty();
    sorts
        || filters
        || !select.lateral_views.is_empty()
        || select.exclude.is_some()
        || select.value_table_mode.is_some()
}

fn grouping_keys(group: &mut Expr) -> Vec<&mut Expr> {
    match group {
        Expr::Rollup(sets) | Expr::Cube(sets) | Expr::GroupingSets(sets) => sets.iter_mut().flatten().collect(),
        Expr::Tuple(keys) => keys.iter_mut().collect(),
        key => vec![key],
    }
}

/// The result column that a bare number or name stands for. Columns of one name are ambiguous unless `same`.
fn output_index(
    expr: &Expr,
    outputs: &[Output],
    clause: &str,
    same: impl Fn(usize, usize) -> bool,
) -> Result<Option<usize>> {
    match expr {
        Expr::Value(ValueWithSpan { value: Value::Number(digits, _), .. }) => {
            let index = digits
                .parse::<usize>()
                .ok()
                .and_then(|number| number.checked_sub(1))
                .filter(|index| *index < outputs.len());
            index.map(Some).ok_or_else(|| {
                SqlState::INVALID_COLUMN_REFERENCE.error(format!("{clause} position {digits} is not in select list"))
            })
        }
        Expr::Identifier(name) => {
            let name = normalize(name);
            let mut matches = (0..outputs.len()).filter(|index| outputs[*index].name == name);
            let first = matches.next();
            if first.is_some_and(|first| matches.any(|other| !same(first, other))) {
                return Err(SqlState::AMBIGUOUS_COLUMN.error(format!("{clause} \"{name}\" is ambiguous")));
            }
            Ok(first)
        }
        _ => Ok(None),
    }
}
