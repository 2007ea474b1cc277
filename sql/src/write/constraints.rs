//! Defaults and checks, compiled from the text that the schema keeps.

use datafusion::sql::sqlparser::ast::SelectItem;
use millrace_types::tuple::{self, Rows, RowsBuilder, put_field, put_with};
use millrace_types::{CastKind, Column, Context, Result, Scalar, SqlState, Type, can_cast, cast};

use crate::catalog::{ColumnDef, Oid};
use crate::dialect;
use crate::query::{Env, Input, RowExprs};
use crate::semantics::Operand;

/// Postgres's error for a value that a column does not take.
pub fn check_assignable(from: Type, column: &Column) -> Result<()> {
    can_cast(from, column.ty, CastKind::Assignment).map_err(|_| {
        let message = format!(
            "column \"{}\" is of type {} but expression is of type {}",
            column.name,
            column.ty.bare(),
            from.bare()
        );
        SqlState::DATATYPE_MISMATCH.error(message).with_hint("You will need to rewrite or cast the expression.")
    })
}

pub fn put_assigned(field: tuple::Field<'_>, from: Type, to: Type, context: &Context, out: &mut Vec<u8>) -> Result<()> {
    match field {
        Some(bytes) => put_with(out, |out| cast(bytes, from, to, CastKind::Assignment, context, out)),
        None => {
            put_field(out, None);
            Ok(())
        }
    }
}

/// Converts rows to the types of the columns that they go into.
pub fn assign(rows: Rows, from: &[Column], to: &[Column], context: &Context) -> Result<Rows> {
    let (mut fields, mut output) = (Vec::new(), RowsBuilder::with_capacity(rows.byte_size()));
    for row in rows.iter() {
        tuple::split(row, &mut fields)?;
        let mut each = fields.iter().zip(from.iter().zip(to));
        output.push_with(to.len(), |out| {
            each.try_for_each(|(field, (from, to))| put_assigned(*field, from.ty, to.ty, context, out))
        })?;
    }
    Ok(output.finish())
}

fn without_params(env: &Env) -> Env {
    Env { params: Default::default(), ..env.clone() }
}

#[derive(Debug)]
pub enum DefaultValue {
    Operand(Operand),
    Computed(RowExprs),
    Sequence(Oid),
}

impl DefaultValue {
    pub fn compile(env: &Env, column: &ColumnDef) -> Result<Self> {
        let described = Column::new(&column.name, column.ty);
        if let Some(sequence) = column.sequence {
            return check_assignable(Scalar::Int8.into(), &described).map(|()| Self::Sequence(sequence));
        }
        let Some(sql) = &column.default else { return Ok(Self::Operand(Operand::Null)) };
        let expr = dialect::parse_expr(sql, env.context.max_nesting)?;
        if let Some(operand) = Operand::recognize(&expr)? {
            operand.own_type(&[])?.map_or(Ok(()), |ty| check_assignable(ty, &described))?;
            return Ok(Self::Operand(operand));
        }
        let computed = RowExprs::compile(&without_params(env), &[], vec![SelectItem::UnnamedExpr(expr)], &[column.ty])?;
        check_assignable(computed.columns[0].ty, &described).map(|()| Self::Computed(computed))
    }

    pub fn is_momentary(&self) -> bool {
        matches!(self, Self::Computed(computed) if computed.is_momentary)
    }

    pub fn is_volatile(&self) -> bool {
        matches!(self, Self::Sequence(_) | Self::Computed(RowExprs { is_volatile: true, .. }))
    }

    /// Rows of one field: one for each of `count` rows if it is volatile, or else one for all.
    pub async fn values(&self, env: &Env, ty: Type, count: usize) -> Result<Rows> {
        let Self::Sequence(sequence) = self else { return self.evaluate(env, ty, count) };
        let (mut rows, from) = (RowsBuilder::with_capacity(14 * count), Scalar::Int8.into());
        for value in env.database.sequences.next(env, *sequence, count).await? {
            rows.push_with(1, |out| put_assigned(Some(&value.to_be_bytes()), from, ty, &env.context, out))?;
        }
        Ok(rows.finish())
    }

    /// The same, for any but a sequence's.
    pub fn evaluate(&self, env: &Env, ty: Type, count: usize) -> Result<Rows> {
        let (mut rows, context) = (RowsBuilder::default(), &env.context);
        match self {
            Self::Sequence(_) => Err(millrace_types::Error::internal("a sequence is no expression")),
            Self::Operand(operand) => {
                rows.push_with(1, |out| operand.put(ty, CastKind::Assignment, &[], context, out))?;
                Ok(rows.finish())
            }
            Self::Computed(computed) => {
                (0..if computed.is_volatile { count } else { 1 }).for_each(|_| rows.push([]));
                assign(computed.evaluate(env, &rows.finish())?, &computed.columns, &[Column::new("", ty)], context)
            }
        }
    }
}

pub fn compile_check(env: &Env, relation: &str, sql: &str, inputs: Vec<Input>) -> Result<RowExprs> {
    let item = SelectItem::UnnamedExpr(dialect::parse_expr(sql, env.context.max_nesting)?);
    let check =
        RowExprs::compile(&without_params(env), &[(relation.into(), inputs)], vec![item], &[Scalar::Bool.into()])?;
    match check.columns[0].ty {
        Type { scalar: Scalar::Bool, is_array: false } => Ok(check),
        other => Err(SqlState::DATATYPE_MISMATCH
            .error(format!("argument of CHECK must be type boolean, not type {}", other.bare()))),
    }
}
