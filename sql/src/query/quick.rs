//! Row expressions that need no DataFusion: columns, operands, and the arithmetic and comparison of integers. They read
//! their parameters as they run, so a prepared statement compiles them once. Anything else, errors included, is left to
//! the binder.

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, SelectItem};
use millrace_types::tuple::{self, Field, Rows, RowsBuilder, put_field};
use millrace_types::{CastKind, Column, Error, Result, Scalar, SqlState, Type, can_cast};

use super::{Env, Input, Relations};
use crate::dialect::normalize;
use crate::semantics::{Operand, column_name};

#[derive(Debug)]
pub enum Quick {
    Field(usize),
    Operand(Operand, Type),
    /// Of two integers, with the type of the result.
    Binary(BinaryOperator, Box<[Quick; 2]>, Scalar),
}

struct Recognizer<'a> {
    env: &'a Env,
    relations: &'a Relations,
    used: Vec<Input>,
    /// Operands with the types that they are used as.
    uses: Vec<(Operand, Type)>,
}

/// Also gives the result's columns, and the inputs that are read.
pub fn recognize(
    env: &Env,
    relations: &Relations,
    items: &[SelectItem],
    targets: &[Type],
) -> Option<(Vec<Quick>, Vec<Column>, Vec<Input>)> {
    let mut recognizer = Recognizer { env, relations, used: Vec::new(), uses: Vec::new() };
    let item = |(index, item): (usize, &SelectItem)| {
        let (expr, name) = match item {
            SelectItem::UnnamedExpr(expr) => (expr, column_name(expr)),
            SelectItem::ExprWithAlias { expr, alias } => (expr, normalize(alias)),
            _ => return None,
        };
        let (quick, ty) = match (Operand::recognize(expr).ok()?, targets.get(index)) {
            (Some(operand), Some(target)) => recognizer.operand(operand, *target)?,
            (Some(_), None) => return None,
            (None, _) => recognizer.expr(expr)?,
        };
        Some((quick, Column::new(name, ty)))
    };
    let (exprs, columns) = items.iter().enumerate().map(item).collect::<Option<_>>()?;
    recognizer.uses.iter().for_each(|(operand, ty)| operand.infer(Some(*ty), &mut env.inferred.lock()));
    recognizer.used.sort_by_key(|input| input.index);
    recognizer.used.dedup_by_key(|input| input.index);
    Some((exprs, columns, recognizer.used))
}

impl Recognizer<'_> {
    fn operand(&mut self, operand: Operand, ty: Type) -> Option<(Quick, Type)> {
        let own = operand.own_type(&self.env.params).ok()?;
        own.is_none_or(|own| can_cast(own, ty, CastKind::Assignment).is_ok()).then_some(())?;
        self.uses.push((operand.clone(), ty));
        Some((Quick::Operand(operand, ty), ty))
    }

    fn column(&mut self, relation: Option<String>, name: &str) -> Option<(Quick, Type)> {
        let relations = self.relations.iter().filter(|(known, _)| relation.as_ref().is_none_or(|given| given == known));
        let mut found = relations.flat_map(|(_, inputs)| inputs).filter(|input| input.column.name == name);
        let input = found.next().filter(|_| found.next().is_none())?;
        self.used.push(input.clone());
        Some((Quick::Field(input.index), input.column.ty))
    }

    /// An untyped operand takes the type of the `other` side.
    fn integer(&mut self, expr: &Expr, other: Option<Type>) -> Option<(Quick, Type)> {
        let found = match Operand::recognize(expr).ok()? {
            Some(operand) => {
                let ty = operand.own_type(&self.env.params).ok()?.or(other)?;
                self.operand(operand, ty)
            }
            None => self.expr(expr),
        };
        found.filter(|(_, ty)| !ty.is_array && ty.scalar.is_integer())
    }

    fn expr(&mut self, expr: &Expr) -> Option<(Quick, Type)> {
        use BinaryOperator::*;
        match expr {
            Expr::Nested(inner) => self.expr(inner),
            Expr::Identifier(name) => self.column(None, &normalize(name)),
            Expr::CompoundIdentifier(names) if let [relation, name] = &names[..] => {
                self.column(Some(normalize(relation)), &normalize(name))
            }
            Expr::BinaryOp { left, op, right } => {
                let (left, left_type) = self.integer(left, None)?;
                let (right, right_type) = self.integer(right, Some(left_type))?;
                let result = match op {
                    Plus | Minus | Multiply => {
                        if left_type.size() > right_type.size() {
                            left_type
                        } else {
                            right_type
                        }
                    }
                    Eq | NotEq | Lt | LtEq | Gt | GtEq => Scalar::Bool.into(),
                    _ => return None,
                };
                Some((Quick::Binary(op.clone(), Box::new([left, right]), result.scalar), result))
            }
            _ => None,
        }
    }
}

fn read_integer(bytes: &[u8]) -> i128 {
    let sign = bytes.first().map_or(0, |first| i128::from(*first as i8 >> 7));
    bytes.iter().fold(sign, |value, byte| value << 8 | i128::from(*byte))
}

impl Quick {
    pub fn as_field(&self) -> Option<usize> {
        if let Self::Field(index) = self { Some(*index) } else { None }
    }

    /// A truth is 1 or 0.
    fn integer(&self, env: &Env, fields: &[Field<'_>]) -> Result<Option<i128>> {
        use BinaryOperator::*;
        let (operator, [left, right], result) = match self {
            Self::Field(index) => return Ok(fields[*index].map(read_integer)),
            Self::Operand(operand, ty) => {
                let value = operand.value_as(*ty, CastKind::Assignment, &env.params, &env.context)?;
                return Ok(value.bytes.as_deref().map(read_integer));
            }
            Self::Binary(operator, sides, result) => (operator, &**sides, Type::of(*result)),
        };
        let Some((left, right)) = left.integer(env, fields)?.zip(right.integer(env, fields)?) else { return Ok(None) };
        let value = match operator {
            Plus => left + right,
            Minus => left - right,
            Multiply => left * right,
            Eq => (left == right).into(),
            NotEq => (left != right).into(),
            Lt => (left < right).into(),
            LtEq => (left <= right).into(),
            Gt => (left > right).into(),
            GtEq => (left >= right).into(),
            other => return Err(Error::internal(format!("{other} is no quick operator"))),
        };
        match value >> (8 * result.size() - 1) {
            0 | -1 => Ok(Some(value)),
            _ => Err(SqlState::NUMERIC_OUT_OF_RANGE.error(format!("{result} out of range"))),
        }
    }

    fn put(&self, env: &Env, fields: &[Field<'_>], out: &mut Vec<u8>) -> Result<()> {
        match self {
            Self::Field(index) => put_field(out, fields[*index]),
            Self::Operand(operand, ty) => operand.put(*ty, CastKind::Assignment, &env.params, &env.context, out)?,
            Self::Binary(_, _, result) => {
                let bytes = self.integer(env, fields)?.map(i128::to_be_bytes);
                put_field(out, bytes.as_ref().map(|bytes| &bytes[bytes.len() - Type::of(*result).size() as usize..]));
            }
        }
        Ok(())
    }

    /// As in Postgres, a bad constant fails though there is no row.
    fn check_constants(&self, env: &Env) -> Result<()> {
        match self {
            Self::Field(_) => Ok(()),
            Self::Operand(..) => self.put(env, &[], &mut Vec::new()),
            Self::Binary(_, sides, _) => sides.iter().try_for_each(|side| side.check_constants(env)),
        }
    }
}

pub fn evaluate(env: &Env, exprs: &[Quick], rows: &Rows) -> Result<Rows> {
    if rows.is_empty() {
        exprs.iter().try_for_each(|expr| expr.check_constants(env))?;
    }
    let (mut fields, mut output) = (Vec::new(), RowsBuilder::default());
    let mut meter = env.database.queries.meter("a select list");
    for row in rows.iter() {
        tuple::split(row, &mut fields)?;
        output.push_with(exprs.len(), |out| {
            exprs.iter().try_for_each(|expr| expr.put(env, &fields, out).and_then(|()| meter.cover(out.len())))
        })?;
    }
    Ok(output.finish())
}
