//! Giving expressions types: literals and parameters, casts, and one type for several values.

use millrace_functions::{common_type, is_implicit};
use millrace_types::numeric::Numeric;
use millrace_types::{CastKind, Format, Result, Scalar, SqlState, Type, can_cast, utf8};

use super::expr::{BOOL, EXACT, UNKNOWN};
use super::{Binder, Expr, Kind, Operand, Param};

/// In an expression, a bare `numeric` has any number of digits.
pub fn computed(ty: Type) -> Type {
    if ty.scalar == Scalar::Numeric(None) { Type { scalar: Scalar::ExactNumeric, ..ty } } else { ty }
}

/// The whole digits and the scale that hold all of an expression's values, each with the scale that it prints with.
pub fn digits(expr: &Expr) -> Option<(u8, u8)> {
    let (precision, scale) = match (expr.ty.scalar, &expr.kind) {
        _ if expr.ty.is_array => return None,
        (Scalar::Int2, _) => (5, 0),
        (Scalar::Int4, _) => (10, 0),
        (Scalar::Int8, _) => (19, 0),
        (Scalar::Numeric(limits), _) => limits?,
        (Scalar::ExactNumeric, Kind::Const(Some(bytes))) => Numeric::decode(bytes).ok()?.limits()?,
        _ => return None,
    };
    Some((precision - scale, scale))
}

/// The type of a `numeric` with these whole digits and this scale, if Arrow has one.
pub fn decimal((whole, scale): (u8, u8)) -> Option<Type> {
    (whole + scale <= 38).then(|| Scalar::Numeric(Some(((whole + scale).max(1), scale))).into())
}

impl Binder<'_> {
    /// A literal, a parameter or the time.
    pub(super) fn operand(&mut self, operand: &Operand) -> Result<Expr> {
        let (params, context) = (&self.env.params, &self.env.context);
        self.is_momentary |= operand.is_momentary();
        let (index, param) =
            if let Operand::Param(index) = operand { (Some(*index), params.get(*index)) } else { (None, None) };
        self.copies.add(param.and_then(|param| param.value.as_ref()).map_or(0, |value| value.len()))?;
        // While a statement is prepared, a parameter's first use types the later ones.
        let known = index.and_then(|index| *self.env.inferred.lock().get(index)?);
        let text = match (operand.own_type(params)?, param) {
            // Only the catalog can read a name.
            (Some(Type { scalar: Scalar::Reg(_), .. }), Some(Param { format: Format::Text, value, .. })) => {
                value.as_deref().map(Vec::from)
            }
            (Some(ty), _) => {
                let value = operand.value_as(computed(ty), CastKind::Explicit, params, context)?;
                return Ok(Expr::new(Kind::Const(value.bytes), [], value.ty));
            }
            (None, _) => operand.value(Type::TEXT, params, context)?.bytes,
        };
        let text = text.as_deref().map(utf8).transpose()?.map(str::to_owned);
        let untyped = Expr::new(Kind::Untyped { text, param: index }, [], UNKNOWN);
        match param.and_then(|param| param.ty).or(known) {
            Some(ty) => self.cast(untyped, computed(ty)),
            None => Ok(untyped),
        }
    }

    fn read_untyped(&mut self, expr: Expr, to: Type, kind: CastKind) -> Result<Expr> {
        let Kind::Untyped { text, param } = expr.kind else { return Ok(expr) };
        if let Some(index) = param {
            let told = if to.scalar.is_numeric() { Type { scalar: Scalar::Numeric(None), ..to } } else { to };
            Operand::Param(index).infer(Some(told), &mut self.env.inferred.lock());
        }
        let operand = text.map_or(Operand::Null, Operand::Text);
        let is_name = matches!(to.scalar, Scalar::Reg(_));
        let read_as = if is_name { Type { scalar: Scalar::Text, ..to } } else { to };
        let read = Expr::new(Kind::Const(operand.value_as(read_as, kind, &[], &self.env.context)?.bytes), [], read_as);
        if is_name { self.cast(read, to) } else { Ok(read) }
    }

    pub(super) fn cast(&mut self, expr: Expr, to: Type) -> Result<Expr> {
        if expr.ty == UNKNOWN && to != UNKNOWN {
            return self.read_untyped(expr, to, CastKind::Explicit);
        }
        if expr.ty == to {
            return Ok(expr);
        }
        can_cast(expr.ty, to, CastKind::Explicit)?;
        match to.scalar {
            Scalar::Reg(_) if !to.is_array => {
                let given = if expr.ty.is_string() { Scalar::Text } else { Scalar::Oid };
                let argument = self.cast(expr, given.into())?;
                self.call(to.scalar.short_name(), [argument])
            }
            Scalar::Reg(_) => self.cast_to_names(expr, to),
            _ => Ok(Expr::new(Kind::Cast, [expr], to)),
        }
    }

    /// As `CAST` does it. A bare `numeric` changes no number that has a scale already.
    pub(super) fn written_cast(&mut self, expr: Expr, to: Type) -> Result<Expr> {
        if computed(to) == EXACT
            && !expr.is_constant()
            && let Some(ty) = digits(&expr).and_then(decimal)
        {
            return Ok(Expr { is_inferred: true, ..self.cast(expr, ty)? });
        }
        Ok(Expr { is_inferred: false, ..self.cast(expr, computed(to))? })
    }

    /// For the argument of a clause, which takes what could be stored in a column of its type.
    pub(super) fn argument_of(&mut self, clause: &str, expr: Expr, to: Type) -> Result<Expr> {
        if !is_implicit(expr.ty, to) && can_cast(expr.ty, to, CastKind::Assignment).is_err() {
            return Err(SqlState::DATATYPE_MISMATCH
                .error(format!("argument of {clause} must be type {to}, not type {}", expr.ty.bare())));
        }
        self.cast(expr, to)
    }

    pub(super) fn truth(&mut self, clause: &str, expr: Expr) -> Result<Expr> {
        self.argument_of(clause, expr, BOOL)
    }

    /// Gives an expression that still has no type that of its target, or text. A target of no type leaves it so.
    pub(super) fn settle(&mut self, expr: Expr, target: Option<&Type>) -> Result<Expr> {
        match target {
            Some(&UNKNOWN) => Ok(expr),
            _ => self.read_untyped(expr, target.copied().unwrap_or(Type::TEXT), CastKind::Assignment),
        }
    }

    pub(super) fn common_type(&self, what: &str, exprs: &[&Expr]) -> Result<Type> {
        let common = common_type(exprs.iter().map(|expr| expr.ty)).map_err(|(a, b)| {
            SqlState::DATATYPE_MISMATCH.error(format!("{what} types {} and {} cannot be matched", a.bare(), b.bare()))
        })?;
        // A length or a scale must not cut a literal.
        let has_literal = exprs.iter().any(|expr| matches!(expr.kind, Kind::Untyped { text: Some(_), .. }));
        Ok(if has_literal { computed(common.bare()) } else { common })
    }

    /// Casts expressions to one type, and gives a NULL of it too.
    pub(super) fn unify(&mut self, what: &str, exprs: Vec<Expr>) -> Result<(Vec<Expr>, Expr)> {
        let ty = self.common_type(what, &Vec::from_iter(&exprs))?;
        let exprs = exprs.into_iter().map(|expr| self.cast(expr, ty)).collect::<Result<Vec<_>>>()?;
        let mut shapes = exprs.iter().filter(|expr| !expr.is_constant()).map(|expr| &expr.fields);
        let fields = shapes.next().filter(|first| shapes.all(|other| other == *first)).cloned().flatten();
        let is_inferred = exprs.iter().any(|expr| expr.is_inferred);
        Ok((exprs, Expr { fields, is_inferred, ..Expr::null(ty) }))
    }
}
