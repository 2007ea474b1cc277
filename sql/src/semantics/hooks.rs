//! The rules that need types, applied while DataFusion plans each expression.
//!
//! A quoted literal, or a parameter with no type, is *untyped* until its context gives it one, as in Postgres. It is
//! the only thing that is a `Utf8` literal: real text is `Utf8View`.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::metadata::FieldMetadata;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::functions::{core::expr_fn::coalesce, math::expr_fn::power};
use datafusion::functions_nested::expr_fn::array_has;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{Expr, ExprSchemable, Operator, ScalarUDF, cast, lit};
use datafusion::sql::sqlparser::ast::BinaryOperator;
use millrace_types::time::{Unit, Zone};
use millrace_types::tuple::take_field;
use millrace_types::{CastKind, Context, Error, Result, Scalar, Type, array, can_cast};
use parking_lot::Mutex;

use super::arithmetic::Step;
use super::date_trunc::DateTrunc;
use super::functions::Cast;
use super::{Operand, Value};
use crate::columnar::{self, Encoder};
use crate::error::{ToSql, external};

const PARAM_KEY: &str = "millrace.parameter";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Hook {
    Constant(Value),
    Untyped {
        text: Option<String>,
        param: Option<usize>,
    },
    Cast(Type),
    /// Gives this type to an untyped operand, and leaves any other alone.
    Coerce(Type),
    /// Types the untyped operands of an IN, BETWEEN, CASE, array or call from the others.
    Unify,
    /// The argument of `sum` or `avg`, widened so that adding cannot wrap around.
    Summand {
        is_total: bool,
    },
    Negate,
    AtZone(Zone),
    /// `= ANY`, or `<> ALL`.
    InArray {
        negated: bool,
    },
    Coalesce,
}

#[derive(Debug)]
pub struct Hooks {
    pub hooks: Vec<Hook>,
    pub context: Context,
    pub inferred: Arc<Mutex<Vec<Option<Type>>>>,
}

fn is_untyped(expr: &Expr) -> bool {
    matches!(expr, Expr::Literal(ScalarValue::Utf8(_) | ScalarValue::Null, _))
}

fn param_index(expr: &Expr) -> Option<usize> {
    let Expr::Literal(_, Some(metadata)) = expr else { return None };
    metadata.inner().get(PARAM_KEY)?.parse().ok()
}

pub fn type_of(expr: &Expr, schema: &DFSchema) -> Result<Type> {
    columnar::type_of(&expr.to_field(schema).sql()?.1)
}

/// None if it is untyped, or of a type that only DataFusion has.
fn known_type(expr: &Expr, schema: &DFSchema) -> Option<Type> {
    if is_untyped(expr) { None } else { type_of(expr, schema).ok() }
}

impl Hooks {
    fn literal(&self, value: &Value) -> Result<Expr> {
        let field = columnar::field("", value.ty, self.context.zone);
        let metadata = (!field.metadata().is_empty()).then(|| FieldMetadata::from(&field));
        Ok(Expr::Literal(columnar::scalar(value.ty, value.bytes.as_deref(), self.context.zone)?, metadata))
    }

    /// If `expr` is untyped, replaces it with what `read` makes of it as a `ty`.
    fn read_untyped(&self, expr: &mut Expr, ty: Type, read: impl FnOnce(Operand) -> Result<Value>) -> Result<()> {
        let operand = match &*expr {
            Expr::Literal(ScalarValue::Utf8(Some(text)), _) => Operand::Text(text.clone()),
            other if is_untyped(other) => Operand::Null,
            _ => return Ok(()),
        };
        if let Some(index) = param_index(expr) {
            Operand::Param(index).infer(Some(ty), &mut self.inferred.lock());
        }
        *expr = self.literal(&read(operand)?)?;
        Ok(())
    }

    /// Types an untyped operand to go beside a `ty`, whose length or scale must not cut it.
    pub fn adopt(&self, expr: &mut Expr, ty: Type) -> Result<()> {
        self.read_untyped(expr, ty, |operand| {
            let padded = matches!(ty.scalar, Scalar::Char(_))
                .then(|| operand.value_as(ty, CastKind::Assignment, &[], &self.context).ok());
            padded.flatten().map_or_else(|| operand.value(ty.bare(), &[], &self.context), Ok)
        })
    }

    fn unify<'a>(&self, exprs: impl IntoIterator<Item = &'a mut Expr>, schema: &DFSchema) -> Result<()> {
        let exprs: Vec<_> = exprs.into_iter().collect();
        if !exprs.iter().any(|expr| is_untyped(expr)) {
            return Ok(());
        }
        let ty = exprs.iter().find_map(|expr| known_type(expr, schema)).unwrap_or(Type::TEXT);
        exprs.into_iter().try_for_each(|expr| self.adopt(expr, ty))
    }

    fn unify_operands(&self, mut expr: Expr, schema: &DFSchema) -> Result<Expr> {
        match &mut expr {
            Expr::InList(list) => self.unify([&mut *list.expr].into_iter().chain(&mut list.list), schema)?,
            Expr::Between(between) => self.unify([&mut *between.expr, &mut between.low, &mut between.high], schema)?,
            Expr::BinaryExpr(binary) => self.unify([&mut *binary.left, &mut binary.right], schema)?,
            Expr::Case(case) => {
                if let Some(subject) = &mut case.expr {
                    self.unify(
                        [subject]
                            .into_iter()
                            .chain(case.when_then_expr.iter_mut().map(|(when, _)| when))
                            .map(|expr| &mut **expr),
                        schema,
                    )?;
                }
                let results = case.when_then_expr.iter_mut().map(|(_, then)| then).chain(&mut case.else_expr);
                self.unify(results.map(|expr| &mut **expr), schema)?;
            }
            Expr::ScalarFunction(call)
                if ["coalesce", "nullif", "greatest", "least", "make_array"].contains(&call.name()) =>
            {
                self.unify(&mut call.args, schema)?;
            }
            Expr::ScalarFunction(call)
                if call.name() == "date_trunc"
                    && let [Expr::Literal(unit, _), time] = &call.args[..]
                    && let Some(unit) = unit.try_as_str().flatten().and_then(Unit::named)
                    && let Some(Type {
                        scalar: scalar @ (Scalar::Date | Scalar::Timestamp(_) | Scalar::Timestamptz(_)),
                        is_array: false,
                    }) = known_type(time, schema) =>
            {
                let (ty, zone) = if let Scalar::Timestamp(_) = scalar {
                    (scalar.bare().into(), Zone::UTC)
                } else {
                    (Type::TIMESTAMPTZ, self.context.zone)
                };
                return Ok(ScalarUDF::from(DateTrunc::new(unit, zone)).call(vec![self.cast(
                    time.clone(),
                    ty,
                    self.context,
                    schema,
                )?]));
            }
            Expr::ScalarFunction(call) if call.args.iter().any(|argument| param_index(argument).is_some()) => {
                self.fit_parameters(&mut expr, schema)?;
            }
            _ => {}
        }
        Ok(expr)
    }

    /// Gives a call's untyped parameters the first type with which the function exists, if text is not one.
    fn fit_parameters(&self, expr: &mut Expr, schema: &DFSchema) -> Result<()> {
        let with = |mut expr: Expr, change: &dyn Fn(&mut Expr) -> Result<()>| {
            if let Expr::ScalarFunction(call) = &mut expr {
                call.args.iter_mut().filter(|argument| param_index(argument).is_some()).try_for_each(change)?;
            }
            Ok::<_, Error>(expr)
        };
        for ty in
            [Scalar::Text, Scalar::Int4, Scalar::Float8, Scalar::Timestamptz(None), Scalar::Interval].map(Type::of)
        {
            let null = self.literal(&Value { ty, bytes: None })?;
            if with(expr.clone(), &|argument| {
                let _: () = *argument = null.clone();
                Ok(())
            })?
            .get_type(schema)
            .is_ok()
            {
                *expr = with(expr.clone(), &|argument| self.adopt(argument, ty))?;
                break;
            }
        }
        Ok(())
    }

    pub fn cast(&self, mut expr: Expr, to: Type, context: Context, schema: &DFSchema) -> Result<Expr> {
        if is_untyped(&expr) {
            self.read_untyped(&mut expr, to, |operand| operand.value_as(to, CastKind::Explicit, &[], &context))?;
            return Ok(expr);
        }
        let (from, zone) = (type_of(&expr, schema)?, self.context.zone);
        // `ARRAY[]` has no type of element until it is cast.
        if matches!(expr.get_type(schema).sql()?, DataType::List(element) if element.data_type().is_null())
            && to.is_array
        {
            return Ok(cast(expr, columnar::arrow_type(to, zone)));
        }
        can_cast(from, to, CastKind::Explicit)?;
        if from == to && expr.get_type(schema).sql()? == columnar::arrow_type(to, zone) {
            return Ok(expr);
        }
        Ok(ScalarUDF::from(Cast::new(from, to, context, zone)).call(vec![expr]))
    }

    fn in_array(&self, mut needle: Expr, mut haystack: Expr, negated: bool, schema: &DFSchema) -> Result<Expr> {
        let element =
            known_type(&needle, schema).or(known_type(&haystack, schema)).map_or(Scalar::Text, |ty| ty.scalar);
        self.adopt(&mut needle, element.into())?;
        self.adopt(&mut haystack, Type::array_of(element))?;
        let ty = type_of(&haystack, schema)?;
        let items = match haystack {
            Expr::ScalarFunction(call) if call.name() == "make_array" => call.args,
            Expr::Literal(list, _) if ty.is_array && !list.is_null() => {
                let mut field = Vec::new();
                Encoder::new(&list.to_array().sql()?, ty)?.put(0, &mut field)?;
                let item = |bytes: Option<&[u8]>| {
                    self.literal(&Value { ty: ty.scalar.into(), bytes: bytes.map(<[u8]>::to_vec) })
                };
                array::elements(take_field(&mut &field[..]).flatten().unwrap_or_default())?
                    .into_iter()
                    .map(item)
                    .collect::<Result<_>>()?
            }
            haystack => return Ok(if negated { !array_has(haystack, needle) } else { array_has(haystack, needle) }),
        };
        Ok(if items.is_empty() { lit(negated) } else { needle.in_list(items, negated) })
    }

    fn run(&self, hook: &Hook, mut left: Expr, right: Expr, schema: &DFSchema) -> Result<Expr> {
        match *hook {
            Hook::Constant(ref value) => self.literal(value),
            Hook::Untyped { ref text, param } => {
                let metadata =
                    param.map(|index| FieldMetadata::from(BTreeMap::from([(PARAM_KEY.to_owned(), index.to_string())])));
                Ok(Expr::Literal(ScalarValue::Utf8(text.clone()), metadata))
            }
            Hook::Cast(to) => self.cast(left, to, self.context, schema),
            Hook::Coerce(to) => {
                self.read_untyped(&mut left, to, |operand| {
                    operand.value_as(to, CastKind::Assignment, &[], &self.context)
                })?;
                Ok(left)
            }
            Hook::Unify => self.unify_operands(left, schema),
            Hook::Summand { is_total } => Ok(match left.get_type(schema).sql()? {
                DataType::Int64 if is_total => cast(left, DataType::Decimal128(20, 0)),
                DataType::Decimal128(precision @ 25.., scale) => cast(left, DataType::Decimal256(precision, scale)),
                _ => left,
            }),
            Hook::Negate => match left.get_type(schema).sql()? {
                integer if integer.is_signed_integer() => {
                    Ok(Step { operator: Operator::Minus, result: integer }.call(lit(0i16), left))
                }
                _ => Ok(-left),
            },
            Hook::AtZone(zone) => {
                self.adopt(&mut left, Type::TIMESTAMPTZ)?;
                let is_local = matches!(type_of(&left, schema)?.scalar, Scalar::Timestamp(_));
                let (from, to) = if is_local {
                    (Scalar::Timestamp(None), Scalar::Timestamptz(None))
                } else {
                    (Scalar::Timestamptz(None), Scalar::Timestamp(None))
                };
                self.cast(
                    self.cast(left, from.into(), self.context, schema)?,
                    to.into(),
                    Context { zone, ..self.context },
                    schema,
                )
            }
            Hook::InArray { negated } => self.in_array(left, right, negated, schema),
            Hook::Coalesce => Ok(coalesce(vec![left, right])),
        }
    }

    fn operator(
        &self,
        RawBinaryExpr { op, mut left, mut right }: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        use BinaryOperator::*;
        let arithmetic = match &op {
            Custom(index) if let Some(hook) = index.parse().ok().and_then(|index: usize| self.hooks.get(index)) => {
                return self.run(hook, left, right, schema).map(PlannerResult::Planned);
            }
            PGExp => {
                return Ok(PlannerResult::Planned(power(
                    cast(left, DataType::Float64),
                    cast(right, DataType::Float64),
                )));
            }
            Plus => Some(Operator::Plus),
            Minus => Some(Operator::Minus),
            Multiply => Some(Operator::Multiply),
            Divide => Some(Operator::Divide),
            Modulo => Some(Operator::Modulo),
            Eq | NotEq | Lt | LtEq | Gt | GtEq => None,
            And | Or => {
                [&mut left, &mut right].into_iter().try_for_each(|side| self.adopt(side, Scalar::Bool.into()))?;
                return Ok(PlannerResult::Original(RawBinaryExpr { op, left, right }));
            }
            _ => return Ok(PlannerResult::Original(RawBinaryExpr { op, left, right })),
        };
        use Scalar::*;
        match known_type(&left, schema).or_else(|| known_type(&right, schema)).map(|ty| ty.scalar) {
            Some(Timestamp(_) | Timestamptz(_) | Time(_)) if op == Plus => {
                [&mut left, &mut right].into_iter().try_for_each(|side| self.adopt(side, Interval.into()))?
            }
            _ => self.unify([&mut left, &mut right], schema)?,
        }
        // A date moved by an interval is a timestamp.
        match [&left, &right].map(|side| known_type(side, schema).filter(|_| arithmetic.is_some()).map(|ty| ty.scalar))
        {
            [Some(Date), Some(Interval)] => left = self.cast(left, Timestamp(None).into(), self.context, schema)?,
            [Some(Interval), Some(Date)] => right = self.cast(right, Timestamp(None).into(), self.context, schema)?,
            _ => {}
        }
        // DataFusion would turn the float into a decimal, which a large one does not fit.
        match [&left, &right].map(|side| known_type(side, schema).filter(|ty| !ty.is_array).map(|ty| ty.scalar)) {
            [Some(Float4 | Float8), Some(Numeric(_))] => {
                right = self.cast(right, Float8.into(), self.context, schema)?
            }
            [Some(Numeric(_)), Some(Float4 | Float8)] => left = self.cast(left, Float8.into(), self.context, schema)?,
            _ => {}
        }
        // DataFusion would compare these in nanoseconds, which end in 2262, and in no zone.
        let rank =
            |ty: Type| [Date, Timestamp(None), Timestamptz(None)].iter().position(|kind| Type::of(*kind) == ty.bare());
        if let (Some(a), Some(b)) = (known_type(&left, schema), known_type(&right, schema))
            && let (Some(rank_a), Some(rank_b)) = (rank(a), rank(b))
        {
            match rank_a.cmp(&rank_b) {
                std::cmp::Ordering::Less => left = self.cast(left, b.bare(), self.context, schema)?,
                std::cmp::Ordering::Greater => right = self.cast(right, a.bare(), self.context, schema)?,
                std::cmp::Ordering::Equal => {}
            }
        }
        if let Some(operator) = arithmetic
            && let Some(checked) =
                Step::between(operator, &left.get_type(schema).sql()?, &right.get_type(schema).sql()?)
        {
            return Ok(PlannerResult::Planned(checked.call(left, right)));
        }
        Ok(PlannerResult::Original(RawBinaryExpr { op, left, right }))
    }
}

impl ExprPlanner for Hooks {
    fn plan_binary_op(
        &self,
        expr: RawBinaryExpr,
        schema: &DFSchema,
    ) -> datafusion::common::Result<PlannerResult<RawBinaryExpr>> {
        self.operator(expr, schema).map_err(external)
    }
}
