//! UNION, INTERSECT, EXCEPT, VALUES and recursion.

use std::ops::ControlFlow;

use datafusion::logical_expr::Operator;
use datafusion::sql::sqlparser::ast::{
    Cte, Query, SetExpr, SetOperator, SetQuantifier, Values, Visit, visit_relations,
};
use millrace_types::{Error, Result, Scalar, SqlState, Type};

use super::aggregate::Reduction;
use super::binder::{Clause, Level, refuse};
use super::compare::is_plain;
use super::expr::{INT8, UNKNOWN};
use super::query::{CommonTable, Order, Promise, Rows};
use super::scope::ScopeColumn;
use super::{Binder, Expr, Id, Kind, MAX_RESULT_COLUMNS, Rel, internal};
use crate::dialect::{normalize, normalize_name};

/// As targets, these leave literals for the other side to type.
static UNTYPED: [Type; MAX_RESULT_COLUMNS] = [UNKNOWN; MAX_RESULT_COLUMNS];

pub fn names(query: &impl Visit, table: &str) -> bool {
    let is_table = |name: crate::dialect::Name| name.schema.is_none() && name.name == table;
    visit_relations(query, |name| {
        if normalize_name(name).is_ok_and(is_table) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })
    .is_break()
}

fn is_all(quantifier: &SetQuantifier) -> Result<bool> {
    refuse(
        !matches!(quantifier, SetQuantifier::All | SetQuantifier::Distinct | SetQuantifier::None),
        &quantifier.to_string(),
    )?;
    Ok(*quantifier == SetQuantifier::All)
}

fn check_widths(operator: SetOperator, left: &Rows, right: &Rows) -> Result<()> {
    match left.columns.len() == right.columns.len() {
        true => Ok(()),
        false => {
            Err(SqlState::SYNTAX_ERROR.error(format!("each {operator} query must have the same number of columns")))
        }
    }
}

fn ids(columns: &[ScopeColumn]) -> impl Iterator<Item = (Id, Type)> {
    columns.iter().filter_map(|column| Some((column.expr.id()?, column.expr.ty)))
}

impl Binder<'_> {
    pub(super) fn body(&mut self, body: &SetExpr, targets: &[Type]) -> Result<Rows> {
        match body {
            SetExpr::Select(select) => self.select(select, &[], targets),
            SetExpr::Query(query) => self.query(query, targets),
            SetExpr::Values(values) => self.values(values, targets),
            SetExpr::SetOperation { left, op, set_quantifier, right } => {
                let sides = [self.body(left, &UNTYPED)?, self.body(right, &UNTYPED)?];
                self.combine(*op, is_all(set_quantifier)?, sides)
            }
            _ => Err(Error::unsupported("a statement other than SELECT or VALUES inside a query", "Run it by itself.")),
        }
    }

    fn values(&mut self, values: &Values, targets: &[Type]) -> Result<Rows> {
        self.levels.push(Level::new(Clause::Plain("VALUES")));
        let mut by_column = vec![Vec::new(); values.rows.first().map_or(0, |row| row.content.len())];
        for row in &values.rows {
            if row.content.len() != by_column.len() {
                return Err(SqlState::SYNTAX_ERROR.error("VALUES lists must all be the same length"));
            }
            by_column.iter_mut().zip(self.exprs(&row.content)?).for_each(|(column, value)| column.push(value));
        }
        self.levels.pop();
        let (mut rows, mut columns) = (vec![Vec::new(); values.rows.len()], Vec::new());
        for (index, mut values) in by_column.into_iter().enumerate() {
            if let Some(target) = targets.get(index).filter(|target| **target != UNKNOWN) {
                values = values.into_iter().map(|value| self.settle(value, Some(target))).collect::<Result<_>>()?;
            }
            let ((values, one), name) = (self.unify("VALUES", values)?, format!("column{}", index + 1));
            rows.iter_mut().zip(values).for_each(|(row, value)| row.push(value));
            columns.push(ScopeColumn::new(&name, self.define(&name, one).1));
        }
        rows.iter_mut().zip(0..).for_each(|(row, place)| row.push(Expr::int8(place)));
        let place = self.new_id("place");
        let (mut order, all): (_, Vec<_>) =
            (Order::natural([Expr::var(place, INT8)]), ids(&columns).chain([(place, INT8)]).collect());
        if rows.iter().flatten().all(|value| value.free().is_empty() && !value.has_subquery()) {
            return Ok(Rows { rel: Rel::Values { columns: all, rows }, columns, order });
        }
        order.disturb();
        let each = rows.into_iter().map(|row| Rel::Unit.project(all.iter().map(|(id, _)| *id).zip(row).collect()));
        Ok(Rows { rel: Rel::Union(each.collect()), columns, order })
    }

    /// A side's rows as these columns.
    fn conform(&mut self, side: Rows, columns: &[ScopeColumn], more: Vec<(Id, Expr)>) -> Result<Rel> {
        let list =
            side.columns.into_iter().zip(ids(columns)).map(|(column, (id, ty))| Ok((id, self.cast(column.expr, ty)?)));
        Ok(side.rel.project(list.chain(more.into_iter().map(Ok)).collect::<Result<_>>()?))
    }

    fn combine(&mut self, operator: SetOperator, is_all: bool, [left, right]: [Rows; 2]) -> Result<Rows> {
        check_widths(operator, &left, &right)?;
        let mut columns = Vec::new();
        for (a, b) in left.columns.iter().zip(&right.columns) {
            let one = self.unify(&operator.to_string(), vec![a.expr.clone(), b.expr.clone()])?.1;
            columns.push(ScopeColumn::new(&a.name, self.define(&a.name, one).1));
        }
        // Rows that are sorted, or that are each written out, come one side after the other, as people expect.
        let keeps_order = operator == SetOperator::Union
            && is_all
            && [&left, &right].iter().all(|side| side.order.promise != Promise::Loose && !side.order.is_replay);
        let (side, mut places) = (self.new_id("side"), Vec::new());
        let mut order = Order::natural([Expr::var(side, INT8)]);
        let mut more = [0, 1].map(|number| vec![(side, Expr::int8(number))]);
        for (number, rows) in [&left, &right].into_iter().enumerate().filter(|_| keeps_order) {
            for (value, direction) in &rows.order.keys {
                let ((id, value), var) = self.define("order", value.clone());
                more[1 - number].push((id, Expr::null(value.ty)));
                more[number].push((id, value));
                places.push((var, *direction));
            }
        }
        let [more_left, more_right] = more;
        let rel =
            Rel::Union(vec![self.conform(left, &columns, more_left)?, self.conform(right, &columns, more_right)?]);
        if operator == SetOperator::Union && is_all {
            order.keys.extend(places);
            order.disturb();
            let is_short = keeps_order && order.keys.len() <= 32;
            return Ok(Rows { rel, columns, order: if is_short { order } else { Order::default() } });
        }
        let mut within = Reduction::default();
        let counts = [0, 1].map(|number| {
            within.filter = Some(Expr::var(side, INT8).compared(Operator::Eq, Expr::int8(number)));
            self.count_rows(&mut within)
        });
        let calls = if operator == SetOperator::Union { Vec::new() } else { within.calls };
        let keys = columns.iter().filter_map(|column| Some((column.expr.id()?, column.expr.clone()))).collect();
        let rel = self.group(rel, keys, Vec::new(), calls)?;
        let is_present = |count: &Expr| count.clone().compared(Operator::Gt, Expr::int8(0));
        let rel = match (operator, is_all) {
            (SetOperator::Union, _) => rel,
            (SetOperator::Intersect, false) => rel.filter(Expr::joined(Kind::And, counts.iter().map(is_present))),
            (_, false) => {
                rel.filter(Expr::joined(Kind::And, [is_present(&counts[0]), is_present(&counts[1]).negated_if(true)]))
            }
            (_, true) => {
                let repeats = if operator == SetOperator::Intersect {
                    internal::call("least", counts, INT8)
                } else {
                    self.call("-", counts)?
                };
                let series = self.call("generate_series", [Expr::int8(1), repeats])?;
                self.unnest(rel, vec![series])?.rel
            }
        };
        Ok(Rows { rel, columns, order: Order::default() })
    }

    pub(super) fn recursive(&mut self, table: &Cte) -> Result<Rows> {
        let Query { with: None, body, order_by: None, limit_clause: None, fetch: None, .. } = &*table.query else {
            return Err(Error::unsupported(
                "WITH, ORDER BY or LIMIT in a recursive query",
                "Put it in the query that reads it.",
            ));
        };
        let SetExpr::SetOperation { left, set_quantifier, right, .. } = &**body else {
            return self.query(&table.query, &[]);
        };
        let (first, is_distinct) = (self.body(left, &[])?, !is_all(set_quantifier)?);
        let mut columns = Vec::new();
        for column in &first.columns {
            // The later rows may have more digits.
            let ty = if column.expr.is_inferred {
                Type { scalar: Scalar::ExactNumeric, ..column.expr.ty }
            } else {
                column.expr.ty
            };
            refuse(
                is_distinct && !is_plain(ty) && !ty.is_array,
                &format!("UNION without ALL in a recursive query of {ty}"),
            )?;
            columns
                .push(ScopeColumn::new(&column.name, self.define(&column.name, Expr { ty, ..column.expr.clone() }).1));
        }
        let column = |it: &ScopeColumn| ScopeColumn::new(&it.name, self.define(&it.name, it.expr.clone()).1);
        let mut rows = Rows { columns: columns.iter().map(column).collect(), ..Rows::default() };
        let previous = ids(&rows.columns).collect();
        super::from::rename(&mut rows.columns, &table.alias)?;
        self.common_tables.push(CommonTable { name: normalize(&table.alias.name), rows, weight: 0, reads: 0 });
        let next = self.body(right, &UNTYPED)?;
        let reads = self.common_tables.pop().map_or(0, |table| table.reads);
        if reads == 0 {
            return self.combine(SetOperator::Union, !is_distinct, [first, next]);
        }
        if self.last_select.1 {
            return Err(SqlState::INVALID_RECURSION
                .error("aggregate functions are not allowed in a recursive query's recursive term"));
        }
        if reads > 1 {
            return Err(
                SqlState::INVALID_RECURSION.error("recursive reference to a query must not appear more than once")
            );
        }
        check_widths(SetOperator::Union, &first, &next)?;
        for (index, (column, later)) in columns.iter().zip(&next.columns).enumerate() {
            let (ty, overall) = (column.expr.ty, self.common_type("UNION", &[&column.expr, &later.expr])?);
            if overall.oid() != ty.oid() || ty.modifier() != overall.modifier() && ty.modifier() != -1 {
                return Err(SqlState::DATATYPE_MISMATCH.error(format!(
                    "recursive query column {} has type {ty} in non-recursive term but type {overall} overall",
                    index + 1
                )));
            }
        }
        let inputs = vec![self.conform(first, &columns, Vec::new())?, self.conform(next, &columns, Vec::new())?];
        Ok(Rows { rel: Rel::Recursive { previous, inputs, is_distinct }, columns, order: Order::default() })
    }
}
