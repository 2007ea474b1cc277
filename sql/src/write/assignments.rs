//! The SET list of an UPDATE or a DO UPDATE.

use datafusion::sql::sqlparser::ast::{Expr, SelectItem, Value};
use millrace_types::tuple::{self, Rows, RowsBuilder, put_field};
use millrace_types::{Column, Error, Result, Scalar, SqlState, Type};

use super::constraints::{check_assignable, put_assigned};
use crate::catalog::{Generated, Topic};
use crate::dialect::{self, Assignment};
use crate::query::{Env, Relations, RowExprs};

#[derive(Debug)]
pub struct Assignments {
    slots: Vec<usize>,
    pub exprs: Vec<Expr>,
    columns: Vec<Column>,
    pub changes_key: bool,
}

impl Assignments {
    pub fn new(env: &Env, topic: &Topic, given: &[Assignment]) -> Result<Self> {
        let (mut slots, mut exprs, mut columns) = (Vec::new(), Vec::new(), Vec::new());
        for (name, value) in given {
            let system =
                || Error::unsupported(format!("assigning to system column \"{name}\""), "Set the table's own columns.");
            let slot = topic.column(name)?.slot().ok_or_else(system)?;
            if slots.contains(&slot) {
                return Err(SqlState::SYNTAX_ERROR.error(format!("multiple assignments to same column \"{name}\"")));
            }
            let column = &topic.schema.slots[slot];
            exprs.push(match (value, &column.default) {
                (Some(_), _) if column.identity == Some(Generated::Always) => {
                    return Err(
                        SqlState::GENERATED_ALWAYS.error(format!("column \"{name}\" can only be updated to DEFAULT"))
                    );
                }
                (Some(expr), _) => expr.clone(),
                (None, _) if let Some(sequence) = column.sequence => {
                    dialect::parse_expr(&format!("nextval({sequence}::oid::regclass)"), env.context.max_nesting)?
                }
                (None, Some(sql)) => dialect::parse_expr(sql, env.context.max_nesting)?,
                (None, None) => Expr::value(Value::Null),
            });
            slots.push(slot);
            columns.push(Column::new(name, column.ty));
        }
        let changes_key = slots.iter().any(|slot| topic.schema.key.contains(slot));
        Ok(Self { slots, exprs, columns, changes_key })
    }

    pub fn types(&self) -> Vec<Type> {
        self.columns.iter().map(|column| column.ty).collect()
    }

    /// Whether the columns take values of these types.
    pub fn check(&self, values: &[Column]) -> Result<()> {
        values.iter().zip(&self.columns).try_for_each(|(value, column)| check_assignable(value.ty, column))
    }

    pub fn compile(&self, env: &Env, relations: &Relations) -> Result<RowExprs> {
        let items = self.exprs.iter().cloned().map(SelectItem::UnnamedExpr).collect();
        let values = RowExprs::compile(env, relations, items, &self.types())?;
        self.check(&values.columns).map(|()| values)
    }

    /// The slots and headers of each `old` row, with the assignments made. The first fields of `values` are their
    /// values, of the types in `from`.
    pub fn apply(&self, env: &Env, topic: &Topic, old: &Rows, values: &Rows, from: &[Column]) -> Result<Rows> {
        let (width, mut new) =
            (topic.schema.slots.len() + 1, RowsBuilder::with_capacity(old.byte_size() + values.byte_size()));
        let (mut fields, mut given) = (Vec::new(), Vec::new());
        for (old, values) in old.iter().zip(values.iter()) {
            tuple::split_first(old, width, &mut fields)?;
            tuple::split(values, &mut given)?;
            new.push_with(width, |out| {
                for (slot, field) in fields.iter().enumerate() {
                    match self.slots.iter().position(|assigned| *assigned == slot) {
                        Some(index) => {
                            put_assigned(given[index], from[index].ty, self.columns[index].ty, &env.context, out)?
                        }
                        None => put_field(
                            out,
                            field.filter(|_| topic.schema.slots.get(slot).is_none_or(|column| !column.is_dropped)),
                        ),
                    }
                }
                Ok(())
            })?;
        }
        Ok(new.finish())
    }
}

/// Conditions that must all hold for a row. Each sees only the rows that passed those before it, which may guard it.
#[derive(Debug)]
pub struct Conditions(pub Vec<RowExprs>);

impl Conditions {
    pub fn compile(env: &Env, relations: &Relations, exprs: &[&Expr]) -> Result<Self> {
        let compile = |expr: &&Expr| {
            let truth = Type::of(Scalar::Bool);
            let compiled = RowExprs::compile(env, relations, vec![SelectItem::UnnamedExpr((*expr).clone())], &[truth])?;
            match compiled.columns[0].ty {
                ty if ty == truth => Ok(compiled),
                other => Err(SqlState::DATATYPE_MISMATCH
                    .error(format!("argument of WHERE must be type boolean, not type {}", other.bare()))),
            }
        };
        exprs.iter().map(compile).collect::<Result<_>>().map(Self)
    }

    pub fn passing(&self, env: &Env, rows: Rows) -> Result<Rows> {
        const TRUE: &[u8] = &[0, 1, 0, 0, 0, 1, 1];
        self.0.iter().try_fold(rows, |rows, condition| {
            let verdicts = condition.evaluate(env, &rows)?;
            Ok(rows.pick(&Vec::from_iter((0..rows.len()).filter(|index| verdicts.get(*index) == TRUE))))
        })
    }
}
