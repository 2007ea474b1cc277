//! Binding a query: its WITH, ORDER BY and LIMIT.
//!
//! Rows are not sorted where a query says so. Their [`Order`] goes along with them, until a LIMIT, an aggregate that
//! depends on it, or the client needs it.

use datafusion::logical_expr::Operator;
use datafusion::sql::sqlparser::ast::{self, Cte, LimitClause, OrderBy, OrderByExpr, OrderByKind, Query, SetExpr};
use millrace_types::{Error, Result, SqlState, Type};

use super::binder::{Clause, Level, refuse};
use super::compare::key;
use super::expr::INT8;
use super::scope::ScopeColumn;
use super::select::output_index;
use super::{Binder, Direction, Expr, Id, Kind, Rel, SortKey, Window};
use crate::dialect::normalize;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Promise {
    /// Postgres happens to keep this order within a group, and no more.
    #[default]
    Loose,
    /// The rows come in it by themselves.
    Natural,
    /// They must be sorted to come in it.
    Pending,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Order {
    /// Values, not yet turned into keys.
    pub keys: Vec<SortKey>,
    pub promise: Promise,
    /// It is that of an `AT` read, which outlasts a join.
    pub is_replay: bool,
}

impl Order {
    pub fn natural(values: impl IntoIterator<Item = Expr>) -> Self {
        Self {
            keys: values.into_iter().map(|value| (value, Direction::default())).collect(),
            promise: Promise::Natural,
            is_replay: false,
        }
    }

    pub fn asked(keys: Vec<SortKey>) -> Result<Self> {
        keys.iter().try_for_each(|(value, _)| key(Expr::null(value.ty)).map(drop))?;
        Ok(Self { keys, promise: Promise::Pending, is_replay: false })
    }

    /// After a step that may shuffle rows.
    pub fn disturb(&mut self) {
        if self.promise == Promise::Natural {
            self.promise = Promise::Pending;
        }
    }

    pub fn sort_keys(&self) -> Vec<SortKey> {
        self.keys.iter().filter_map(|(value, direction)| Some((key(value.clone()).ok()?, *direction))).collect()
    }

    pub fn sorted(&self, rel: Rel) -> Rel {
        if self.promise == Promise::Pending && !self.keys.is_empty() {
            Rel::Sort(rel.into(), self.sort_keys())
        } else {
            rel
        }
    }
}

/// A bound query. Its columns and its order are plain columns of `rel`, but for an untyped column, which is a literal.
#[derive(Clone, Debug, Default)]
pub(super) struct Rows {
    pub rel: Rel,
    pub columns: Vec<ScopeColumn>,
    pub order: Order,
}

#[derive(Debug)]
pub(super) struct CommonTable {
    pub name: String,
    pub rows: Rows,
    /// How many FROM items it stands for.
    pub weight: usize,
    pub reads: usize,
}

pub fn direction(item: &OrderByExpr) -> Direction {
    let is_descending = item.options.asc == Some(false);
    Direction { is_descending, has_nulls_first: item.options.nulls_first.unwrap_or(is_descending) }
}

impl Binder<'_> {
    /// Computes the columns and the order's values as new columns, and drops all others.
    pub(super) fn project(&mut self, Rows { rel, mut columns, mut order }: Rows) -> Rows {
        let mut list: Vec<(Id, Expr)> = Vec::new();
        for column in columns.iter_mut().filter(|column| !matches!(column.expr.kind, Kind::Untyped { .. })) {
            let (definition, var) = self.define(&column.name, column.expr.clone());
            let origin = column.expr.id().and_then(|id| self.origins.get(&id).copied());
            self.origins.extend(var.id().zip(origin));
            list.push(definition);
            column.expr = var;
        }
        for (value, _) in &mut order.keys {
            let id = list.iter().find(|(_, known)| known == value).map(|(id, _)| *id).unwrap_or_else(|| {
                list.push((self.new_id("order"), value.clone()));
                list[list.len() - 1].0
            });
            *value = value.like(Kind::Var(id), []);
        }
        if list.iter().any(|(_, expr)| expr.has_subquery()) {
            order.disturb();
        }
        Rows { rel: rel.project(list), columns, order }
    }

    /// `targets` are the types that untyped literals in the select list take.
    pub(super) fn query(&mut self, query: &Query, targets: &[Type]) -> Result<Rows> {
        refuse(!query.locks.is_empty(), "FOR UPDATE or FOR SHARE here")?;
        let is_foreign = query.for_clause.is_some() || query.settings.is_some() || query.format_clause.is_some();
        refuse(is_foreign || !query.pipe_operators.is_empty(), "this clause")?;
        let outer_tables = self.common_tables.len();
        if let Some(with) = &query.with {
            with.cte_tables.iter().try_for_each(|table| self.common_table(table, with.recursive, outer_tables))?;
            if outer_tables == 0 && self.levels.is_empty() {
                self.after_with = self.relations.len();
            }
        }
        let order = match &query.order_by {
            None => &[][..],
            Some(OrderBy { kind: OrderByKind::Expressions(order), interpolate: None }) => order,
            Some(_) => return Err(Error::unsupported("this form of ORDER BY", "List the columns.")),
        };
        let rows = match &*query.body {
            SetExpr::Select(select) => self.select(select, order, targets)?,
            body if order.is_empty() => self.body(body, targets)?,
            body => self.body(body, &[]).and_then(|rows| self.order_results(rows, order, body))?,
        };
        let rows = self.limit(rows, query)?;
        self.common_tables.truncate(outer_tables);
        Ok(rows)
    }

    /// ORDER BY after something other than a select.
    fn order_results(&mut self, rows: Rows, items: &[OrderByExpr], body: &SetExpr) -> Result<Rows> {
        let mut level = Level::new(Clause::Plain("this ORDER BY"));
        level.scope.columns.clone_from(&rows.columns);
        self.levels.push(level);
        let mut keys = Vec::new();
        for item in items {
            let value = match output_index(&item.expr, &rows.columns, "ORDER BY")? {
                Some(index) => rows.columns[index].expr.clone(),
                None => self.typed(&item.expr)?,
            };
            refuse(
                value.id().is_none() && matches!(body, SetExpr::SetOperation { .. }),
                "an expression in the ORDER BY of a UNION, INTERSECT or EXCEPT",
            )?;
            keys.push((value, direction(item)));
        }
        self.levels.pop();
        Ok(self.project(Rows { order: Order::asked(keys)?, ..rows }))
    }

    fn common_table(&mut self, table: &Cte, may_recur: bool, outer_tables: usize) -> Result<()> {
        let (name, items_before) = (normalize(&table.alias.name), self.from_items);
        if self.common_tables[outer_tables..].iter().any(|other| other.name == name) {
            return Err(SqlState::DUPLICATE_ALIAS.error(format!("WITH query name \"{name}\" specified more than once")));
        }
        let mut rows = match &*table.query.body {
            SetExpr::SetOperation { op: ast::SetOperator::Union, .. }
                if may_recur && super::set_operation::names(&*table.query, &name) =>
            {
                self.recursive(table)?
            }
            _ => self.query(&table.query, &[])?,
        };
        super::from::rename(&mut rows.columns, &table.alias)?;
        if table.materialized == Some(ast::CteAsMaterialized::Materialized) {
            rows.rel = rows.rel.fenced();
        }
        rows.rel = rows.rel.shared();
        self.common_tables.push(CommonTable { name, rows, weight: self.from_items - items_before, reads: 0 });
        Ok(())
    }

    fn limit(&mut self, mut rows: Rows, query: &Query) -> Result<Rows> {
        let (mut count, offset) = match &query.limit_clause {
            None => (None, None),
            Some(LimitClause::LimitOffset { limit, offset, limit_by }) if limit_by.is_empty() => {
                (limit.as_ref(), offset.as_ref().map(|it| &it.value))
            }
            Some(_) => return Err(SqlState::SYNTAX_ERROR.error("LIMIT takes one number")),
        };
        let one = ast::Expr::value(ast::Value::Number("1".into(), false));
        if let Some(fetch) = &query.fetch {
            refuse(fetch.percent || count.is_some(), "this form of FETCH")?;
            count = Some(fetch.quantity.as_ref().unwrap_or(&one));
        }
        if count.is_none() && offset.is_none() {
            return Ok(rows);
        }
        self.levels.push(Level::new(Clause::Plain("LIMIT")));
        let mut number = |clause, expr: Option<&ast::Expr>| {
            let number = expr.map_or(Ok(Expr::null(INT8)), |expr| self.expr(expr))?;
            refuse(number.has_subquery() || !number.free().is_empty(), "a column or a subquery in LIMIT or OFFSET")?;
            self.argument_of(clause, number, INT8)
        };
        let (mut count, offset) = (number("LIMIT", count)?, number("OFFSET", offset)?);
        self.levels.pop();
        if query.fetch.as_ref().is_some_and(|fetch| fetch.with_ties) {
            if query.order_by.is_none() {
                return Err(SqlState::SYNTAX_ERROR.error("WITH TIES cannot be specified without ORDER BY clause"));
            }
            let (rank, skipped) =
                (self.new_id("rank"), Expr::new(Kind::Coalesce, [offset.clone(), Expr::int8(0)], INT8));
            let last = self.call("+", [skipped, std::mem::replace(&mut count, Expr::null(INT8))])?;
            let ranked =
                Rel::Window(rows.rel.into(), vec![Window::numbering("rank", rank, Vec::new(), rows.order.sort_keys())]);
            rows.rel = ranked.filter(Expr::var(rank, INT8).compared(Operator::LtEq, last));
        }
        let sorts = rows.order.promise == Promise::Pending;
        rows.rel = Rel::Limit { input: rows.rel.into(), order: rows.order.sort_keys(), sorts, offset, count };
        if sorts {
            rows.order.promise = Promise::Natural;
        }
        Ok(rows)
    }
}
