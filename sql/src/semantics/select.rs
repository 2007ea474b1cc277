//! Binding one select: its clauses, in the order that they apply.

use datafusion::logical_expr::Operator;
use datafusion::sql::sqlparser::ast::{
    self, Distinct, GroupByExpr, OrderByExpr, Select, SelectItem, SelectItemQualifiedWildcardKind as Starred,
    WildcardAdditionalOptions,
};
use millrace_types::{Error, Result, Scalar, SqlState, Type};

use super::binder::{Clause, Level, refuse};
use super::compare::key;
use super::expr::{BYTEA, INT8};
use super::query::{Order, Promise, Rows, direction};
use super::scope::ScopeColumn;
use super::{Binder, Expr, Kind, Rel, SortKey, Window, column_name};
use crate::dialect::{normalize, normalize_name};

pub const MAX_RESULT_COLUMNS: usize = 1664;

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

/// The result column that a bare number or name stands for.
pub fn output_index(expr: &ast::Expr, list: &[ScopeColumn], clause: &str) -> Result<Option<usize>> {
    match expr {
        ast::Expr::Nested(inner) => output_index(inner, list, clause),
        ast::Expr::Value(literal) => match &literal.value {
            ast::Value::Number(digits, _) if let Ok(number) = digits.parse::<usize>() => {
                let missing = || {
                    SqlState::INVALID_COLUMN_REFERENCE
                        .error(format!("{clause} position {digits} is not in select list"))
                };
                number.checked_sub(1).filter(|index| *index < list.len()).map(Some).ok_or_else(missing)
            }
            ast::Value::Placeholder(_) => Ok(None),
            _ => Err(SqlState::SYNTAX_ERROR.error(format!("non-integer constant in {clause}"))),
        },
        ast::Expr::Identifier(name) => {
            let name = normalize(name);
            let mut matches = (0..list.len()).filter(|index| list[*index].name == name);
            let first = matches.next();
            if first.is_some_and(|first| matches.any(|other| list[first].expr != list[other].expr)) {
                return Err(SqlState::AMBIGUOUS_COLUMN.error(format!("{clause} \"{name}\" is ambiguous")));
            }
            Ok(first)
        }
        _ => Ok(None),
    }
}

/// Replaces the innermost calls that return sets with what `take` gives for them.
fn replace_sets(expr: &mut Expr, take: &mut impl FnMut(Expr) -> Expr) {
    if expr.returns_set() && !expr.args.iter().any(|arg| arg.has(&Expr::returns_set)) {
        *expr = take(expr.clone());
    } else {
        expr.args.iter_mut().for_each(|arg| replace_sets(arg, take));
    }
}

impl Binder<'_> {
    pub(super) fn select_list(&mut self, items: &[SelectItem]) -> Result<Vec<ScopeColumn>> {
        let (mut list, plain) = (Vec::new(), WildcardAdditionalOptions::default());
        for item in items {
            match item {
                SelectItem::UnnamedExpr(expr) => list.push(ScopeColumn::new(column_name(expr), self.expr(expr)?)),
                SelectItem::ExprWithAlias { expr, alias } => {
                    list.push(ScopeColumn::new(normalize(alias), self.expr(expr)?))
                }
                SelectItem::Wildcard(options) if *options == plain && !self.level().scope.relations.is_empty() => {
                    let columns = self.level().scope.columns.clone();
                    list.extend(self.use_visible(self.levels.len() - 1, columns));
                }
                SelectItem::QualifiedWildcard(Starred::ObjectName(name), options) if *options == plain => {
                    list.extend(self.item_columns(&normalize_name(name)?.name)?);
                }
                SelectItem::QualifiedWildcard(Starred::Expr(record), _) => {
                    list.extend(super::composite::fields(&self.typed(record)?)?)
                }
                _ => return Err(SqlState::SYNTAX_ERROR.error(format!("SELECT {item} is not valid here"))),
            }
            if list.len() > MAX_RESULT_COLUMNS {
                return Err(SqlState::TOO_MANY_COLUMNS
                    .error(format!("target lists can have at most {MAX_RESULT_COLUMNS} entries")));
            }
        }
        Ok(list)
    }

    /// The rows of calls that return sets, side by side, in the order of their ordinals.
    pub(super) fn unnest(&mut self, input: Rel, calls: Vec<Expr>) -> Result<Rows> {
        let (mut arrays, mut columns) = (Vec::new(), Vec::new());
        for call in calls {
            let (var, ty) = (call.like(Kind::Var(self.new_id("element")), []), Type::array_of(call.ty.scalar));
            let (Kind::Set(function), mut args) = (call.kind, call.args) else { return Err(Error::internal("no set")) };
            // An array holds no arrays, so a set's are packed.
            let (ty, value) = if call.ty.is_array {
                (Type::array_of(Scalar::Bytea), super::internal::retyped(Expr { ty: BYTEA, ..var.clone() }, call.ty))
            } else {
                (ty, var.clone())
            };
            let is_given = function.name == "unnest" && args[0].ty == ty;
            arrays.extend(var.id().zip(Some(if is_given {
                args.swap_remove(0)
            } else {
                Expr::new(Kind::Call(function), args, ty)
            })));
            columns.push(ScopeColumn::new("", value));
        }
        let ordinal = self.new_id("ordinality");
        Ok(Rows {
            rel: Rel::Unnest { input: input.into(), arrays, ordinal },
            columns,
            order: Order::natural([Expr::var(ordinal, INT8)]),
        })
    }

    /// Makes rows of the sets in expressions, which then read those. Gives no columns.
    pub(super) fn expand_sets(&mut self, input: Rel, mut exprs: Vec<&mut Expr>) -> Result<Rows> {
        let mut rows = Rows { rel: input, ..Rows::default() };
        while exprs.iter().any(|expr| expr.has(&Expr::returns_set)) {
            let mut calls = Vec::new();
            let mut note = |call: Expr| {
                calls.extend((!calls.contains(&call)).then(|| call.clone()));
                call
            };
            exprs.iter_mut().for_each(|expr| replace_sets(expr, &mut note));
            let Rows { rel, columns, order } = self.unnest(rows.rel, calls.clone())?;
            let mut read = |call: Expr| {
                calls.iter().position(|known| *known == call).map_or(call, |place| columns[place].expr.clone())
            };
            exprs.iter_mut().for_each(|expr| replace_sets(expr, &mut read));
            rows.rel = rel;
            rows.order.keys.extend(order.keys);
        }
        Ok(rows)
    }

    /// A value of ORDER BY or DISTINCT ON, where a result column wins over one of the input.
    fn result_value(&mut self, written: &ast::Expr, list: &mut [ScopeColumn], clause: &str) -> Result<Expr> {
        let Some(index) = output_index(written, list, clause)? else { return self.typed(written) };
        list[index].expr = self.settle(list[index].expr.clone(), None)?;
        Ok(list[index].expr.clone())
    }

    pub(super) fn select(&mut self, select: &Select, order_by: &[OrderByExpr], targets: &[Type]) -> Result<Rows> {
        refuse(select.into.is_some(), "SELECT INTO here")?;
        refuse(has_foreign_clause(select), "this clause")?;
        let GroupByExpr::Expressions(group_by, _) = &select.group_by else {
            return Err(Error::unsupported("GROUP BY ALL", "List the columns."));
        };
        self.levels.push(Level { named_windows: select.named_window.clone(), ..Level::new(Clause::Plain("FROM")) });
        let given_before = self.given_reads;
        let mut rel = self.from(&select.from)?;
        let reads_given = self.given_reads > given_before;
        let is_distinct = select.distinct == Some(Distinct::Distinct);
        let mut columns = self.in_clause(Clause::Results, |binder| binder.select_list(&select.projection))?;
        if let Some(condition) = &select.selection {
            let condition = self.in_clause(Clause::Plain("WHERE"), |binder| binder.condition("WHERE", condition))?;
            if condition.has_subquery() {
                self.level().order.disturb();
            }
            rel = rel.filter(condition);
        }
        let mut having = select
            .having
            .as_ref()
            .map(|it| self.in_clause(Clause::Having, |binder| binder.condition("HAVING", it)))
            .transpose()?;
        self.level().clause = Clause::Results;
        let sort_value =
            |item: &OrderByExpr| Ok((self.result_value(&item.expr, &mut columns, "ORDER BY")?, direction(item)));
        let mut sorts: Vec<SortKey> = order_by.iter().map(sort_value).collect::<Result<_>>()?;
        let written = if let Some(Distinct::On(values)) = &select.distinct { &values[..] } else { &[] };
        let mut distinct_on: Vec<_> =
            written.iter().map(|it| self.result_value(it, &mut columns, "DISTINCT ON")).collect::<Result<_>>()?;
        for (index, column) in columns.iter_mut().enumerate() {
            let value = std::mem::replace(&mut column.expr, Expr::truth(true));
            column.expr =
                self.settle(value, targets.get(index).filter(|ty| !is_distinct || ty.scalar != Scalar::Unknown))?;
        }
        let mut groups = self.groups(group_by, &columns, &rel)?;
        let Some(Level { scope, aggregates, mut windows, mut order, .. }) = self.levels.pop() else {
            return Err(Error::internal("a select lost its level"));
        };
        self.last_select = (scope, !aggregates.is_empty(), !windows.is_empty());
        let mut results: Vec<&mut Expr> = columns
            .iter_mut()
            .map(|it| &mut it.expr)
            .chain(sorts.iter_mut().map(|it| &mut it.0))
            .chain(&mut distinct_on)
            .collect();
        let names_grouping = results.iter().any(|expr| expr.has(&|part| part.kind == Kind::Grouping));
        if !aggregates.is_empty() || !group_by.is_empty() || having.is_some() || names_grouping {
            self.aggregates_given |= reads_given;
            let others = having.iter_mut().chain(windows.iter_mut().flat_map(Window::exprs_mut));
            results
                .iter_mut()
                .map(|expr| &mut **expr)
                .chain(others)
                .try_for_each(|expr| self.regroup(&mut groups, expr))?;
            rel = self.grouped(rel, groups, aggregates)?.filter(having.unwrap_or(Expr::truth(true)));
            order = Order::default();
        }
        if !windows.is_empty() {
            for window in windows.iter_mut().filter(|window| window.order.is_empty() && window.follows_arrival()) {
                window.order = order.sort_keys();
            }
            rel = Rel::Window(rel.into(), windows);
            order.disturb();
        }
        let expanded = self.expand_sets(rel, results)?;
        if !sorts.is_empty() {
            let arrival = if order.promise == Promise::Pending && !order.is_replay && !is_distinct {
                order.keys
            } else {
                Vec::new()
            };
            order = Order::asked(sorts.iter().cloned().chain(arrival).collect())?;
        }
        order.keys.extend(expanded.order.keys.into_iter().filter(|_| !is_distinct));
        let mut rows = Rows { rel: expanded.rel, columns, order };
        // So that `nextval` counts in the order that was asked for.
        if select.distinct.is_none()
            && rows.columns.iter().any(|it| it.expr.is_volatile())
            && !sorts.is_empty()
            && !sorts.iter().any(|it| it.0.is_volatile())
        {
            (rows.rel, rows.order.promise) = (rows.order.sorted(rows.rel), Promise::Natural);
        }
        match &select.distinct {
            Some(Distinct::Distinct) => self.distinct(rows, sorts),
            Some(Distinct::On(_)) => self.distinct_on(rows, &sorts, distinct_on),
            _ => Ok(self.project(rows)),
        }
    }

    fn distinct(&mut self, rows: Rows, sorts: Vec<SortKey>) -> Result<Rows> {
        if sorts.iter().any(|(value, _)| rows.columns.iter().all(|column| column.expr != *value)) {
            return Err(SqlState::INVALID_COLUMN_REFERENCE
                .error("for SELECT DISTINCT, ORDER BY expressions must appear in select list"));
        }
        let order = if sorts.is_empty() { Order::default() } else { Order::asked(sorts)? };
        let Rows { rel, columns, order } = self.project(Rows { order, ..rows });
        let keys = columns.iter().filter_map(|column| Some((column.expr.id()?, column.expr.clone()))).collect();
        Ok(Rows { rel: self.group(rel, keys, Vec::new(), Vec::new())?, columns, order })
    }

    fn distinct_on(&mut self, mut rows: Rows, sorts: &[SortKey], values: Vec<Expr>) -> Result<Rows> {
        let leading = sorts.iter().take_while(|(value, _)| values.contains(value)).count();
        if leading < sorts.len()
            && values.iter().any(|value| sorts[..leading].iter().all(|(sorted, _)| sorted != value))
        {
            return Err(SqlState::INVALID_COLUMN_REFERENCE
                .error("SELECT DISTINCT ON expressions must match initial ORDER BY expressions"));
        }
        let width = rows.columns.len();
        rows.columns.extend(values.into_iter().map(|value| ScopeColumn::new("distinct", value)));
        let (mut rows, place) = (self.project(rows), self.new_id("place"));
        let partition =
            rows.columns.split_off(width).into_iter().map(|column| key(column.expr)).collect::<Result<_>>()?;
        let numbered = Rel::Window(
            rows.rel.into(),
            vec![Window::numbering("row_number", place, partition, rows.order.sort_keys())],
        );
        rows.order.disturb();
        Ok(Rows { rel: numbered.filter(Expr::var(place, INT8).compared(Operator::Eq, Expr::int8(1))), ..rows })
    }
}
