//! Binding an expression: each form of syntax becomes a call, a comparison or a choice.

use datafusion::logical_expr::Operator;
use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, CeilFloorKind, DateTimeField, Ident, TrimWhereField, UnaryOperator,
};
use millrace_types::{Error, Result, Scalar, SqlState, Type};

use super::binder::refuse;
use super::compare::with;
use super::expr::BOOL;
use super::{Binder, Expr, Kind, Operand, internal};
use crate::dialect::{normalize, normalize_name, resolve_type};

const SESSION_WORDS: [&str; 6] =
    ["current_schema", "current_role", "current_user", "session_user", "user", "current_catalog"];

fn symbol(operator: &BinaryOperator) -> String {
    match operator {
        BinaryOperator::PGCustomBinaryOperator(parts) => {
            parts.last().map(|last| last.replace("!=", "<>")).unwrap_or_default()
        }
        other => other.to_string(),
    }
}

fn without_brackets(expr: &ast::Expr) -> &ast::Expr {
    if let ast::Expr::Nested(inner) = expr { without_brackets(inner) } else { expr }
}

impl Binder<'_> {
    pub(super) fn exprs<'e>(&mut self, exprs: impl IntoIterator<Item = &'e ast::Expr>) -> Result<Vec<Expr>> {
        exprs.into_iter().map(|expr| self.expr(expr)).collect()
    }

    pub(super) fn condition(&mut self, clause: &str, expr: &ast::Expr) -> Result<Expr> {
        self.expr(expr).and_then(|expr| self.truth(clause, expr))
    }

    /// An expression that must have a type of its own.
    pub(super) fn typed(&mut self, expr: &ast::Expr) -> Result<Expr> {
        self.expr(expr).and_then(|expr| self.settle(expr, None))
    }

    fn call_on<'e>(&mut self, name: &str, args: impl IntoIterator<Item = &'e ast::Expr>) -> Result<Expr> {
        self.exprs(args).and_then(|args| self.call(name, args))
    }

    pub(super) fn expr(&mut self, expr: &ast::Expr) -> Result<Expr> {
        use ast::Expr::*;
        let mut truth = |inner, operator, value| Ok(self.condition("IS", inner)?.compared(operator, value));
        match expr {
            IsTrue(inner) => truth(inner, Operator::IsNotDistinctFrom, Expr::truth(true)),
            IsFalse(inner) => truth(inner, Operator::IsNotDistinctFrom, Expr::truth(false)),
            IsUnknown(inner) => truth(inner, Operator::IsNotDistinctFrom, Expr::null(BOOL)),
            IsNotTrue(inner) => truth(inner, Operator::IsDistinctFrom, Expr::truth(true)),
            IsNotFalse(inner) => truth(inner, Operator::IsDistinctFrom, Expr::truth(false)),
            IsNotUnknown(inner) => truth(inner, Operator::IsDistinctFrom, Expr::null(BOOL)),
            IsNull(inner) => self.is_null(inner, true),
            IsNotNull(inner) => self.is_null(inner, false),
            IsDistinctFrom(left, right) | IsNotDistinctFrom(left, right) => {
                let operator = if matches!(expr, IsDistinctFrom(..)) {
                    Operator::IsDistinctFrom
                } else {
                    Operator::IsNotDistinctFrom
                };
                let (left, right) = (self.expr(left)?, self.expr(right)?);
                self.compare(operator, left, right)
            }
            Nested(inner) => self.expr(inner),
            Identifier(name) => self.column(std::slice::from_ref(name)),
            CompoundIdentifier(names) => self.column(names),
            CompoundFieldAccess { root, access_chain } => self.access(root, access_chain),
            QualifiedWildcard(name, _) => self.whole_row(&normalize_name(name)?.name),
            Cast { kind: ast::CastKind::Cast | ast::CastKind::DoubleColon, expr, data_type, array, format: None } => {
                let ty = resolve_type(data_type)?;
                let ty = Type { is_array: ty.is_array || *array, ..ty };
                let value = match without_brackets(expr) {
                    Array(array) if ty.is_array => self.array(&array.elem, Some(ty.scalar.into()))?,
                    other => self.expr(other)?,
                };
                self.written_cast(value, ty)
            }
            TypedString(typed) => {
                let text = self.expr(&Value(typed.value.clone()))?;
                self.written_cast(text, resolve_type(&typed.data_type)?)
            }
            UnaryOp { op: UnaryOperator::Not, expr } => Ok(self.condition("NOT", expr)?.negated_if(true)),
            Value(_) | Interval(_) | UnaryOp { .. } | Function(_) if let Some(operand) = Operand::recognize(expr)? => {
                self.operand(&operand)
            }
            UnaryOp { op, expr } => self.call_on(&op.to_string(), [&**expr]),
            Function(function) => self.function(function),
            BinaryOp { left, op: op @ (BinaryOperator::And | BinaryOperator::Or), right } => {
                let (clause, kind) = if *op == BinaryOperator::And { ("AND", Kind::And) } else { ("OR", Kind::Or) };
                Ok(Expr::joined(kind, [self.condition(clause, left)?, self.condition(clause, right)?]))
            }
            BinaryOp { left, op: BinaryOperator::Overlaps, right }
                if let (Tuple(left), Tuple(right)) = (&**left, &**right) =>
            {
                self.call_on("overlaps", left.iter().chain(right))
            }
            BinaryOp { left, op, right } => {
                let left = self.expr(left)?;
                match (&**right, super::compare::comparison(&symbol(op))) {
                    (Subquery(query), Some(operator)) if left.is_row() => self.compare_with_row(operator, left, query),
                    _ => self.expr(right).and_then(|right| self.operator(&symbol(op), left, right)),
                }
            }
            AnyOp { left, compare_op, right, .. } => self.quantified(&symbol(compare_op), false, left, right),
            AllOp { left, compare_op, right } => self.quantified(&symbol(compare_op), true, left, right),
            InSubquery { expr, subquery, negated } => {
                let left = self.expr(expr)?;
                Ok(self.over_subquery("=", false, left, subquery)?.negated_if(*negated))
            }
            InList { expr, list, negated } => {
                let (needle, list) = (self.expr(expr)?, self.exprs(list)?);
                Ok(self.in_list(needle, list)?.negated_if(*negated))
            }
            Between { expr, negated, low, high } => Ok(self.between(expr, low, high)?.negated_if(*negated)),
            Like { negated, any, expr: text, pattern, escape_char }
            | ILike { negated, any, expr: text, pattern, escape_char } => {
                let symbol = format!(
                    "{}~~{}",
                    if *negated { "!" } else { "" },
                    if matches!(expr, Like { .. }) { "" } else { "*" }
                );
                self.like(&symbol, *any, text, pattern, escape_char.clone().map(Value))
            }
            SimilarTo { negated, expr, pattern, escape_char } => {
                let (text, escape) = (self.expr(expr)?, escape_char.clone().map(Value));
                let pattern = self.call_on("similar_to_escape", [&**pattern].into_iter().chain(&escape))?;
                self.call(if *negated { "!~" } else { "~" }, [text, pattern])
            }
            Case { operand, conditions, else_result, .. } => {
                self.case(operand.as_deref(), conditions, else_result.as_deref())
            }
            Exists { subquery, negated } => Ok(self.exists(subquery)?.negated_if(*negated)),
            Subquery(query) => self.scalar_subquery(query),
            Array(array) if array.named => self.array(&array.elem, None),
            Tuple(values) => self.exprs(values).map(|values| self.row_of(values)),
            Collate { expr, collation } => {
                let is_known = ["C", "POSIX", "default", "ucs_basic", "C.utf8"]
                    .contains(&normalize_name(collation)?.name.as_str());
                refuse(!is_known, "a collation other than \"C\"").and_then(|()| self.expr(expr))
            }
            other => self.special_call(other),
        }
    }

    /// The functions that have a syntax of their own.
    fn special_call(&mut self, expr: &ast::Expr) -> Result<Expr> {
        use ast::Expr::*;
        const PLAIN: CeilFloorKind = CeilFloorKind::DateTimeField(DateTimeField::NoDateTime);
        match expr {
            AtTimeZone { timestamp, time_zone } => self.call_on("timezone", [&**time_zone, timestamp]),
            Extract { field, expr, .. } => {
                let (field, source) =
                    (field.to_string().trim_matches(['\'', '"']).to_ascii_lowercase(), self.expr(expr)?);
                self.call("extract", [Expr::text(&field), source])
            }
            Ceil { expr, field: PLAIN } => self.call_on("ceil", [&**expr]),
            Floor { expr, field: PLAIN } => self.call_on("floor", [&**expr]),
            Position { expr, r#in } => self.call_on("position", [&**r#in, expr]),
            Substring { expr, substring_from, substring_for, shorthand, .. } => {
                let mut args =
                    self.exprs([expr].into_iter().chain(substring_from).chain(substring_for).map(|arg| &**arg))?;
                if substring_from.is_none() {
                    args.insert(1, Expr::int4(1));
                }
                self.call(if *shorthand { "substr" } else { "substring" }, args)
            }
            Trim { expr, trim_where, trim_what, trim_characters } => {
                let name = match trim_where {
                    Some(TrimWhereField::Leading) => "ltrim",
                    Some(TrimWhereField::Trailing) => "rtrim",
                    _ => "btrim",
                };
                self.call_on(
                    name,
                    [&**expr].into_iter().chain(trim_what.as_deref()).chain(trim_characters.iter().flatten()),
                )
            }
            Overlay { expr, overlay_what, overlay_from, overlay_for } => self.call_on(
                "overlay",
                [expr, overlay_what, overlay_from].into_iter().chain(overlay_for).map(|arg| &**arg),
            ),
            other => {
                Err(Error::unsupported(format!("the expression {:.100}", other.to_string()), "Write it another way."))
            }
        }
    }

    pub(super) fn column(&mut self, names: &[Ident]) -> Result<Expr> {
        let (name, item) = (names.last().map(normalize).unwrap_or_default(), names.iter().nth_back(1).map(normalize));
        let missing = |name: String| SqlState::UNDEFINED_COLUMN.error(format!("column {name} does not exist"));
        match (self.find_column(item.as_deref(), &name)?, item) {
            (Some(column), _) => Ok(column),
            (None, Some(item)) => Err(missing(format!("{item}.{name}"))),
            _ if self.item(&name).is_ok() => self.whole_row(&name),
            _ if SESSION_WORDS.contains(&name.as_str()) => self.call(&name, []),
            _ => Err(missing(format!("\"{name}\""))),
        }
    }

    fn is_null(&mut self, expr: &ast::Expr, is_null: bool) -> Result<Expr> {
        let value = self.typed(expr)?;
        Ok(match value.ty == Scalar::Record.into() {
            true => internal::call("all_null", [value, Expr::truth(is_null)], BOOL),
            false => value.test_null().negated_if(!is_null),
        })
    }

    fn between(&mut self, value: &ast::Expr, low: &ast::Expr, high: &ast::Expr) -> Result<Expr> {
        let (low, is_symmetric) = if let ast::Expr::Prior(low) = low { (&**low, true) } else { (low, false) };
        let (value, low, high) = (self.expr(value)?, self.expr(low)?, self.expr(high)?);
        let mut within = |value: &Expr, low: &Expr, high: &Expr| {
            let above = self.compare(Operator::GtEq, value.clone(), low.clone())?;
            Ok(Expr::joined(Kind::And, [above, self.compare(Operator::LtEq, value.clone(), high.clone())?]))
        };
        match is_symmetric {
            true => with(vec![value, low, high], |it| {
                Ok(Expr::joined(Kind::Or, [within(&it[0], &it[1], &it[2])?, within(&it[0], &it[2], &it[1])?]))
            }),
            false => with(vec![value], |value| within(&value[0], &low, &high)),
        }
    }

    fn quantified(&mut self, symbol: &str, is_all: bool, left: &ast::Expr, right: &ast::Expr) -> Result<Expr> {
        let left = self.expr(left)?;
        match without_brackets(right) {
            ast::Expr::Subquery(query) => self.over_subquery(symbol, is_all, left, query),
            // The array would be copied for each row.
            ast::Expr::Function(ast::Function { args: ast::FunctionArguments::Subquery(query), name, .. })
                if self.function_name(name)? == "array" =>
            {
                self.over_subquery(symbol, is_all, left, query)
            }
            array => self.expr(array).and_then(|array| self.over_array(symbol, is_all, left, array)),
        }
    }

    fn like(
        &mut self,
        symbol: &str,
        is_any: bool,
        text: &ast::Expr,
        pattern: &ast::Expr,
        escape: Option<ast::Expr>,
    ) -> Result<Expr> {
        match (pattern, escape) {
            (right, None) if is_any => self.quantified(symbol, false, text, right),
            (_, None) => self.call_on(symbol, [text, pattern]),
            (_, Some(escape)) => {
                let args = [self.expr(text)?, self.call_on("like_escape", [pattern, &escape])?];
                self.call(symbol, args)
            }
        }
    }

    fn case(
        &mut self,
        subject: Option<&ast::Expr>,
        arms: &[ast::CaseWhen],
        otherwise: Option<&ast::Expr>,
    ) -> Result<Expr> {
        let subject = subject.map(|subject| self.typed(subject)).transpose()?;
        let conditions = self.exprs(arms.iter().map(|arm| &arm.condition))?;
        let mut results = self.exprs(arms.iter().map(|arm| &arm.result))?;
        results.insert(0, otherwise.map_or(Ok(Expr::untyped(None)), |expr| self.expr(expr))?);
        refuse(
            conditions.iter().chain(&results).any(|part| part.has(&Expr::returns_set)),
            "a set-returning function in CASE",
        )?;
        let (mut results, one) = self.unify("CASE", results)?;
        with(Vec::from_iter(subject), |subject| {
            let (otherwise, mut args) = (results.remove(0), Vec::new());
            for (condition, result) in conditions.into_iter().zip(results) {
                let condition = match subject.first() {
                    Some(subject) => self.compare(Operator::Eq, subject.clone(), condition)?,
                    None => self.truth("CASE/WHEN", condition)?,
                };
                args.extend([condition, result]);
            }
            args.push(otherwise);
            Ok(one.like(Kind::Case, args))
        })
    }
}
