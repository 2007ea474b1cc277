//! Comparisons. They stay comparisons of plain columns wherever that is exact, so that filters prune.

use datafusion::logical_expr::Operator;
use millrace_functions::common_type;
use millrace_types::numeric::BARE;
use millrace_types::{CastKind, Result, Scalar, SqlState, Type, array, cast};

use super::coerce::{computed, decimal, digits};
use super::expr::{BOOL, BYTEA, EXACT, FLOAT8, INT8, UNKNOWN};
use super::{Binder, Expr, Kind, internal};

pub fn comparison(symbol: &str) -> Option<Operator> {
    use Operator::*;
    [("=", Eq), ("<>", NotEq), ("<", Lt), ("<=", LtEq), (">", Gt), (">=", GtEq)]
        .into_iter()
        .find(|it| it.0 == symbol)
        .map(|it| it.1)
}

/// Whether Arrow's equality of the type is Postgres's.
pub fn is_plain(ty: Type) -> bool {
    use Scalar::*;
    !ty.is_array
        && !matches!(
            ty.scalar,
            ExactNumeric | Char(_) | Interval | Json | Jsonb | Reg(_) | Record | Int2Vector | OidVector
        )
}

/// What to sort or group by, in the place of an expression.
pub fn key(expr: Expr) -> Result<Expr> {
    match expr.ty.scalar {
        Scalar::Json | Scalar::Void => Err(SqlState::UNDEFINED_FUNCTION
            .error(format!("could not identify an equality or ordering operator for type {}", expr.ty))),
        _ if !is_plain(expr.ty) => Ok(Expr::new(Kind::Key, [expr], BYTEA)),
        // Arrow sorts -0 below 0.
        scalar if scalar.is_float() => Ok(Expr::new(Kind::Key, [expr], INT8)),
        _ => Ok(expr),
    }
}

/// Evaluates values once for a body that uses each several times.
pub fn with(values: Vec<Expr>, body: impl FnOnce(Vec<Expr>) -> Result<Expr>) -> Result<Expr> {
    if values.iter().all(|value| value.is_constant() || value.id().is_some() || value.is_row()) {
        return body(values);
    }
    let (mut held, mut uses) = (Vec::new(), Vec::new());
    for value in values {
        uses.push(if value.is_constant() { value.clone() } else { value.like(Kind::Local(held.len()), []) });
        held.extend((!value.is_constant()).then_some(value));
    }
    let body = body(uses)?;
    held.push(body.clone());
    Ok(body.like(Kind::With, held))
}

impl Expr {
    pub(super) fn is_row(&self) -> bool {
        self.kind == Kind::Call(internal::function("row"))
    }

    pub(super) fn into_fields(self) -> Vec<Self> {
        self.args.into_iter().skip(1).step_by(2).collect()
    }
}

impl Binder<'_> {
    /// The type that values are compared as, with the untyped ones read.
    fn comparable(&mut self, operator: Operator, exprs: Vec<Expr>) -> Result<(Vec<Expr>, Type)> {
        let no_operator = |(a, b): (Type, Type)| {
            let error = SqlState::UNDEFINED_FUNCTION.error(format!(
                "operator does not exist: {} {operator} {}",
                a.bare(),
                b.bare()
            ));
            error.with_hint("You might need to add explicit type casts.")
        };
        let types: Vec<Type> = exprs.iter().map(|expr| expr.ty).filter(|ty| *ty != UNKNOWN).collect();
        let has = |test: fn(Scalar) -> bool| types.iter().any(|ty| test(ty.scalar));
        let all = |test: fn(Scalar) -> bool| types.iter().all(|ty| test(ty.scalar) && !ty.is_array);
        let ty = match common_type(types.iter().copied()) {
            _ if all(Scalar::is_string) && types.windows(2).any(|pair| pair[0].bare() != pair[1].bare()) => {
                let is_padded = all(|scalar| matches!(scalar, Scalar::Char(_) | Scalar::Varchar(_)));
                if is_padded { Scalar::Char(None).into() } else { Type::TEXT }
            }
            Err(_) if all(|scalar| matches!(scalar, Scalar::Time(_) | Scalar::Interval)) => Scalar::Interval.into(),
            Err(_) if all(|scalar| scalar.is_oid() || scalar.is_integer()) => Scalar::Oid.into(),
            Ok(ty) if ty.is_array && types.iter().any(|other| other.oid() != ty.oid()) => {
                return Err(no_operator((types[0], types[types.len() - 1])));
            }
            Ok(ty) if ty.scalar == Scalar::Json => return Err(no_operator((ty, ty))),
            Ok(ty) if ty == Scalar::Float4.into() && has(|scalar| !scalar.is_float()) && exprs.len() == 2 => FLOAT8,
            Ok(Type { scalar: Scalar::Varchar(_), is_array: false }) => Type::TEXT,
            Ok(Type { scalar: Scalar::Reg(_), is_array: false }) => Scalar::Oid.into(),
            common => computed(common.map_err(no_operator)?.bare()),
        };
        let read = |expr: Expr| if expr.ty == UNKNOWN { self.cast(expr, ty) } else { Ok(expr) };
        let exprs = exprs.into_iter().map(read).collect::<Result<Vec<_>>>()?;
        let held = |expr: &Expr| match expr.ty.scalar {
            _ if expr.kind == Kind::Const(None) => Some((0, 0)),
            Scalar::Numeric(None) => Some((BARE.0 - BARE.1, BARE.1)),
            _ => digits(expr),
        };
        let widest =
            || exprs.iter().map(held).try_fold((0, 0), |most, it| it.map(|it| (it.0.max(most.0), it.1.max(most.1))));
        let ty = if ty == EXACT { widest().and_then(decimal).unwrap_or(ty) } else { ty };
        Ok((exprs, ty))
    }

    /// A `char(n)` equals a constant only if it equals that constant padded to its length.
    fn padded(&self, exprs: &[Expr]) -> Option<Vec<Expr>> {
        let column @ Expr { ty: ty @ Type { scalar: Scalar::Char(Some(_)), is_array: false }, .. } = &exprs[0] else {
            return None;
        };
        let pad = |expr: &Expr| {
            let (Kind::Const(Some(text)), Scalar::Char(_)) = (&expr.kind, expr.ty.scalar) else { return None };
            let mut bytes = Vec::new();
            cast(text, expr.ty, *ty, CastKind::Assignment, &self.env.context, &mut bytes).ok()?;
            Some(Expr::constant(*ty, bytes))
        };
        [Some(column.clone())].into_iter().chain(exprs[1..].iter().map(pad)).collect()
    }

    fn comparison_keys(&mut self, operator: Operator, exprs: Vec<Expr>) -> Result<Vec<Expr>> {
        let (exprs, ty) = self.comparable(operator, exprs)?;
        if let Some(padded) = self.padded(&exprs).filter(|_| operator == Operator::Eq && ty != Type::TEXT) {
            return Ok(padded);
        }
        let to_key = |expr: Expr| {
            let is_same = expr.ty.oid() == ty.oid() && (!ty.scalar.is_numeric() || ty.is_array);
            let value = if is_same { expr } else { self.cast(expr, ty)? };
            if is_plain(ty) { Ok(value) } else { key(value) }
        };
        exprs.into_iter().map(to_key).collect()
    }

    pub(super) fn compare(&mut self, operator: Operator, left: Expr, right: Expr) -> Result<Expr> {
        if left.is_row() && right.is_row() {
            return self.compare_rows(operator, left.into_fields(), right.into_fields());
        }
        Ok(Expr::new(Kind::Compare(operator), self.comparison_keys(operator, vec![left, right])?, BOOL))
    }

    pub(super) fn compare_rows(&mut self, operator: Operator, left: Vec<Expr>, right: Vec<Expr>) -> Result<Expr> {
        use Operator::*;
        if left.len() != right.len() {
            return Err(SqlState::SYNTAX_ERROR.error("unequal number of entries in row expressions"));
        }
        if left.len() == 1 || !matches!(operator, Lt | LtEq | Gt | GtEq) {
            let each = left.into_iter().zip(right).map(|(left, right)| self.compare(operator, left, right));
            let kind = if matches!(operator, Eq | IsNotDistinctFrom) { Kind::And } else { Kind::Or };
            return Ok(Expr::joined(kind, each.collect::<Result<Vec<_>>>()?));
        }
        // The first pair that is not equal decides.
        with([left, right].concat(), |values| {
            let (left, right) = values.split_at(values.len() / 2);
            let mut arms = Vec::new();
            for (left, right) in left.iter().zip(right) {
                let equal = self.compare(Eq, left.clone(), right.clone())?;
                arms.extend([
                    equal.compared(IsDistinctFrom, Expr::truth(true)),
                    self.compare(operator, left.clone(), right.clone())?,
                ]);
            }
            arms.push(Expr::truth(matches!(operator, LtEq | GtEq)));
            Ok(Expr::new(Kind::Case, arms, BOOL))
        })
    }

    pub(super) fn in_list(&mut self, needle: Expr, list: Vec<Expr>) -> Result<Expr> {
        let is_uniform = common_type([&needle].into_iter().chain(&list).map(|expr| expr.ty)).is_ok();
        if list.len() > 1
            && is_uniform
            && !needle.is_row()
            && list.iter().all(|item| {
                item.free().is_empty() && !item.is_volatile() && !item.has_subquery() && !item.has(&Expr::returns_set)
            })
        {
            let keys = self.comparison_keys(Operator::Eq, [needle].into_iter().chain(list).collect())?;
            let exact = |expr: Expr| if expr.ty.scalar.is_float() { key(expr) } else { Ok(expr) };
            return Ok(Expr::new(Kind::In, keys.into_iter().map(exact).collect::<Result<Vec<_>>>()?, BOOL));
        }
        let mut any_of = |needle: Expr, list: Vec<Expr>| {
            let each = list.into_iter().map(|item| self.compare(Operator::Eq, needle.clone(), item));
            Ok(Expr::joined(Kind::Or, each.collect::<Result<Vec<_>>>()?))
        };
        if list.len() == 1 {
            any_of(needle, list)
        } else {
            with(vec![needle], |mut needle| any_of(needle.swap_remove(0), list))
        }
    }

    /// `left symbol ANY (array)`, or `ALL`.
    pub(super) fn over_array(&mut self, symbol: &str, is_all: bool, left: Expr, right: Expr) -> Result<Expr> {
        let right = match right.ty.scalar.vector_of() {
            Some(element) => self.cast(right, Type::array_of(element))?,
            None if right.ty == UNKNOWN => {
                let element = if left.ty == UNKNOWN || matches!(left.ty.scalar, Scalar::Varchar(_)) {
                    Type::TEXT
                } else {
                    left.ty
                };
                self.cast(right, Type::array_of(computed(element.bare()).scalar))?
            }
            None if right.ty.is_array => right,
            None => return Err(SqlState::WRONG_OBJECT_TYPE.error("op ANY/ALL (array) requires array on right side")),
        };
        let element = Type::of(right.ty.scalar);
        let listed = match &right.kind {
            _ if symbol != if is_all { "<>" } else { "=" } || left.ty == Scalar::Float4.into() => Vec::new(),
            Kind::Const(Some(bytes)) => array::elements(bytes)?
                .into_iter()
                .map(|item| Expr::new(Kind::Const(item.map(Vec::from)), [], element))
                .collect(),
            Kind::Call(function) if *function == internal::function("array") => right.args.clone(),
            _ => Vec::new(),
        };
        if !listed.is_empty() {
            return Ok(self.in_list(left, listed)?.negated_if(is_all));
        }
        let local = |index, ty| Expr::new(Kind::Local(index), [], ty);
        let (one, left) =
            if left.is_constant() { (left, Expr::null(BOOL)) } else { (left.like(Kind::Local(0), []), left) };
        let test = self.operator(symbol, one, local(1, element))?;
        if test.ty != BOOL {
            return Err(SqlState::WRONG_OBJECT_TYPE.error("op ANY/ALL (array) requires operator to yield boolean"));
        }
        Ok(Expr::new(Kind::Each, [left, right, test.negated_if(is_all)], BOOL).negated_if(is_all))
    }
}
