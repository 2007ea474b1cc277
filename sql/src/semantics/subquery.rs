//! Subqueries in expressions. Each becomes a test for a row, or a step that has exactly one.

use std::sync::Arc;

use datafusion::logical_expr::Operator;
use datafusion::sql::sqlparser::ast::Query;
use millrace_types::{Error, Result, SqlState};

use super::aggregate::Reduction;
use super::binder::Clause;
use super::expr::BOOL;
use super::query::Rows;
use super::{Binder, Expr, Kind, Rel, internal};

fn exists(rel: Rel) -> Expr {
    Expr::new(Kind::Exists(Arc::new(rel)), [], BOOL)
}

fn has_one_row(rel: &Rel) -> bool {
    match rel {
        Rel::Unit => true,
        Rel::Aggregate { keys, .. } => keys.is_empty(),
        Rel::Map(input, _) | Rel::Project(input, _) => has_one_row(input),
        _ => false,
    }
}

/// An expression over the one row that reducing `input` gives.
fn single(input: Rel, within: Reduction, value: Expr) -> Expr {
    let rel = Rel::Aggregate { input: input.into(), keys: Vec::new(), calls: within.calls };
    value.like(Kind::Single(Arc::new(rel)), [value.clone()])
}

fn wrong_width(wanted: usize, found: usize) -> Error {
    SqlState::SYNTAX_ERROR.error(format!("subquery has too {} columns", if found > wanted { "many" } else { "few" }))
}

impl Binder<'_> {
    fn subquery(&mut self, query: &Query, width: usize) -> Result<(Rows, Vec<Expr>)> {
        let rows = self.query(query, &[])?;
        let values: Vec<_> = rows.columns.iter().map(|column| column.expr.clone()).collect();
        if values.len() == width { Ok((rows, values)) } else { Err(wrong_width(width, values.len())) }
    }

    pub(super) fn exists(&mut self, query: &Query) -> Result<Expr> {
        Ok(exists(self.query(query, &[])?.rel))
    }

    fn only_value(&mut self, rel: Rel, value: Expr) -> Expr {
        if has_one_row(&rel) {
            return value.like(Kind::Single(Arc::new(rel)), [value.clone()]);
        }
        let mut within = Reduction::default();
        let args = [self.any_value(&mut within, value.clone()), self.count_rows(&mut within)];
        single(rel, within, value.like(Kind::Call(internal::function("single")), args))
    }

    pub(super) fn scalar_subquery(&mut self, query: &Query) -> Result<Expr> {
        let level = self.level();
        let is_grouped = matches!(level.clause, Clause::Results | Clause::Having | Clause::Sets("GROUP BY"));
        if let Some((_, known)) = level.subqueries.iter().find(|it| is_grouped && it.0 == *query) {
            return Ok(known.clone());
        }
        let (rows, mut values) = self.subquery(query, 1)?;
        let value = self.only_value(rows.rel, values.swap_remove(0));
        if is_grouped && !value.is_volatile() {
            self.level().subqueries.push((query.clone(), value.clone()));
        }
        Ok(value)
    }

    /// `(a, b) = (SELECT …)`.
    pub(super) fn compare_with_row(&mut self, operator: Operator, left: Expr, query: &Query) -> Result<Expr> {
        let left = left.into_fields();
        let (rows, values) = self.subquery(query, left.len())?;
        let record = self.row_of(values);
        let (count, record) = (left.len(), self.only_value(rows.rel, record));
        super::compare::with(left.into_iter().chain([record]).collect(), |values| {
            let right = super::composite::fields(&values[count])?.into_iter().map(|field| field.expr).collect();
            self.compare_rows(operator, values[..count].to_vec(), right)
        })
    }

    pub(super) fn array_subquery(&mut self, query: &Query) -> Result<Expr> {
        let ((rows, values), mut within) = (self.subquery(query, 1)?, Reduction::default());
        let all = self.gather(&mut within, "array_agg", values, Vec::new(), rows.order.keys)?;
        let none = all.like(Kind::Call(internal::function("array")), []);
        Ok(single(rows.rel, within, all.like(Kind::Coalesce, [all.clone(), none])))
    }

    /// `left symbol ANY (query)`, or `ALL`.
    pub(super) fn over_subquery(&mut self, symbol: &str, is_all: bool, left: Expr, query: &Query) -> Result<Expr> {
        let mut args = if left.is_row() { left.into_fields() } else { vec![left] };
        let (rows, values) = self.subquery(query, args.len())?;
        let (mut ids, mut operands) = (Vec::new(), Vec::new());
        for arg in &mut args {
            ids.push(self.new_id("sought"));
            operands.push(if arg.is_constant() {
                std::mem::replace(arg, Expr::null(BOOL))
            } else {
                arg.like(Kind::Var(ids[ids.len() - 1]), [])
            });
        }
        let (symbol, is_negated) = if is_all && symbol == "<>" { ("=", false) } else { (symbol, is_all) };
        let comparison = super::compare::comparison(symbol);
        let test = match (comparison, &operands[..]) {
            (Some(operator), _) => self.compare_rows(operator, operands.clone(), values.clone())?,
            (None, [operand]) => self.operator(symbol, operand.clone(), values[0].clone())?,
            _ => return Err(Error::unsupported(format!("{symbol} between rows"), "Compare the columns one by one.")),
        };
        let (test, rel) = (self.truth("ANY", test)?.negated_if(is_negated), rows.rel.shared());
        let undecided = match (&test.kind, &test.args[..]) {
            // This way it needs no pass over the subquery for each value sought.
            (Kind::Compare(_), [sought, value]) => {
                let with_null = Expr::joined(Kind::And, [sought.clone().test_null(), exists(rel.clone())]);
                Expr::joined(Kind::Or, [exists(rel.clone().filter(value.clone().test_null())), with_null])
            }
            _ => exists(rel.clone().filter(test.clone().test_null())),
        };
        args.extend([exists(rel.filter(test)), undecided]);
        Ok(Expr::new(Kind::Any(ids), args, BOOL).negated_if(is_all))
    }
}
