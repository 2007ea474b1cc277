//! Printing expressions.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, CaseWhen, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, Query,
    UnaryOperator, Value, VisitMut, VisitorMut,
};
use millrace_types::{Error, Result, Scalar, Type};

use super::Printer;
use super::operands::{BOOL, Form, Shown, common};
use crate::dialect::{normalize, normalize_name, resolve_type};
use crate::pg_catalog::quote_ident;

const COMPARISONS: [&str; 6] = ["=", "<>", "<", "<=", ">", ">="];

pub fn not_understood() -> Error {
    Error::internal("stored SQL has a part that cannot be printed")
}

fn number(digits: &str) -> Shown {
    let scalar = match (digits.parse::<i32>(), digits.parse::<i64>()) {
        (Ok(_), _) => Scalar::Int4,
        (_, Ok(_)) => Scalar::Int8,
        _ => Scalar::ExactNumeric,
    };
    Shown::constant(digits, scalar.into())
}

impl Printer<'_> {
    pub(super) fn expr(&mut self, expr: &Expr) -> Result<Shown> {
        Ok(match expr {
            Expr::Nested(inner) => self.expr(inner)?,
            Expr::Identifier(name) => self.column(std::slice::from_ref(name)),
            Expr::CompoundIdentifier(names) => self.column(names),
            Expr::Value(value) => match &value.value {
                Value::Number(digits, _) => number(digits),
                Value::Boolean(value) => Shown::new(value.to_string(), BOOL, Form::Atom),
                Value::SingleQuotedString(text) | Value::EscapedStringLiteral(text) => Shown::literal(Some(text)),
                Value::DollarQuotedString(quoted) => Shown::literal(Some(&quoted.value)),
                Value::Null => Shown::literal(None),
                other => Shown::new(other.to_string(), None, Form::Atom),
            },
            Expr::TypedString(it) => {
                self.cast(Shown::literal(it.value.clone().into_string().as_deref()), resolve_type(&it.data_type)?)
            }
            Expr::Interval(it) if it.leading_field.is_none() => self.cast_of(&it.value, Scalar::Interval.into())?,
            Expr::Cast { expr, data_type, .. } if let Ok(ty) = resolve_type(data_type) => self.cast_of(expr, ty)?,
            Expr::UnaryOp { op: UnaryOperator::Not, expr } => self.expr(expr).map(|inner| self.not(inner, true))?,
            Expr::UnaryOp { op: UnaryOperator::Minus, expr } => match &**expr {
                Expr::Value(it) if let Value::Number(digits, _) = &it.value => number(&format!("-{digits}")),
                _ => {
                    let inner = self.expr(expr)?;
                    Shown::new(
                        format!("- {}", self.operand(inner.clone(), &Form::Atom, true)),
                        inner.ty,
                        Form::Operator,
                    )
                }
            },
            Expr::BinaryOp { left, op: op @ (BinaryOperator::And | BinaryOperator::Or), right } => {
                let form = if *op == BinaryOperator::And { Form::And } else { Form::Or };
                let (first, second) = (self.expr(left)?, self.expr(right)?);
                let goes_on = first.form == form && !matches!(**left, Expr::Between { .. });
                self.join(if goes_on { Shown { form: Form::Atom, ..first } } else { first }, form, second)
            }
            Expr::BinaryOp { left, op, right } => self.binary(left, &op.to_string(), right)?,
            Expr::Like { negated, any: false, expr, pattern, escape_char: None } => {
                self.binary(expr, if *negated { "!~~" } else { "~~" }, pattern)?
            }
            Expr::ILike { negated, any: false, expr, pattern, escape_char: None } => {
                self.binary(expr, if *negated { "!~~*" } else { "~~*" }, pattern)?
            }
            Expr::IsDistinctFrom(left, right) => self.binary(left, "IS DISTINCT FROM", right)?,
            Expr::Between { expr, negated, low, high } => {
                let (below, form, above) = if *negated { ("<", Form::Or, ">") } else { (">=", Form::And, "<=") };
                let (first, second) = (self.binary(expr, below, low)?, self.binary(expr, above, high)?);
                self.join(first, form, second)
            }
            Expr::InList { expr, list, negated } if !matches!(**expr, Expr::Tuple(_)) => {
                let (symbol, word) = if *negated { ("<>", "ALL") } else { ("=", "ANY") };
                let [only] = &list[..] else {
                    let (left, items) = (self.expr(expr)?, self.exprs(list)?);
                    let array = self.array(items.clone(), common(&[vec![left.clone()], items].concat()));
                    return Ok(self.quantified(left, symbol, word, array));
                };
                self.binary(expr, symbol, only)?
            }
            Expr::AnyOp { left, compare_op, right, .. } | Expr::AllOp { left, compare_op, right } => {
                let word = if matches!(expr, Expr::AnyOp { .. }) { "ANY" } else { "ALL" };
                let (left, right) = (self.expr(left)?, self.expr(right)?);
                self.quantified(left, &compare_op.to_string(), word, right)
            }
            Expr::Subquery(query) => self.subquery(query)?,
            Expr::Exists { subquery, negated } => {
                let text = format!("(EXISTS {})", self.subquery(subquery)?.text);
                self.not(Shown::new(text, BOOL, Form::Atom), *negated)
            }
            Expr::InSubquery { expr, subquery, negated } => {
                let both = [self.expr(expr)?, self.subquery(subquery)?];
                let (query, [left, _]) = (both[1].text.clone(), self.compared(both));
                self.not(
                    Shown::new(format!("({} IN {query})", self.operand(left, &Form::Atom, true)), BOOL, Form::Atom),
                    *negated,
                )
            }
            Expr::IsNull(inner) => self.test(inner, "NULL")?,
            Expr::IsNotNull(inner) => self.test(inner, "NOT NULL")?,
            Expr::IsTrue(inner) => self.test(inner, "TRUE")?,
            Expr::IsNotTrue(inner) => self.test(inner, "NOT TRUE")?,
            Expr::IsFalse(inner) => self.test(inner, "FALSE")?,
            Expr::IsNotFalse(inner) => self.test(inner, "NOT FALSE")?,
            Expr::Array(array) => {
                let items = self.exprs(&array.elem)?;
                self.array(items.clone(), common(&items))
            }
            Expr::AtTimeZone { timestamp, time_zone } => {
                let both = vec![self.expr(time_zone)?, self.expr(timestamp)?];
                let (both, ty) = self.apply("timezone", both);
                let texts = Vec::from_iter(both.into_iter().rev().map(|it| self.operand(it, &Form::Atom, true)));
                Shown::new(format!("({})", texts.join(" AT TIME ZONE ")), ty, Form::Atom)
            }
            Expr::Case { operand, conditions, else_result, .. } => {
                self.indent += 4;
                let shown = self.case(operand.as_deref(), conditions, else_result.as_deref());
                self.indent -= 4;
                shown?
            }
            Expr::Function(function) if let Some(shown) = self.function(function)? => shown,
            Expr::Extract { .. } => self.as_written(expr, Some(Scalar::ExactNumeric.into()), Form::Atom)?,
            Expr::Rollup(_)
            | Expr::Cube(_)
            | Expr::GroupingSets(_)
            | Expr::Function(_)
            | Expr::Substring { .. }
            | Expr::Trim { .. }
            | Expr::Position { .. }
            | Expr::Tuple(_) => self.as_written(expr, None, Form::Atom)?,
            _ => self.as_written(expr, None, Form::Loose)?,
        })
    }

    pub(super) fn exprs<'e>(&mut self, exprs: impl IntoIterator<Item = &'e Expr>) -> Result<Vec<Shown>> {
        exprs.into_iter().map(|expr| self.expr(expr)).collect()
    }

    /// Prints its parts, and leaves the rest to the parser.
    fn as_written(&mut self, expr: &Expr, ty: Option<Type>, form: Form) -> Result<Shown> {
        Ok(Shown::new(self.with_parts(expr, false)?, ty, form))
    }

    /// `is_inside` says that it is no expression itself.
    pub(super) fn with_parts(&mut self, tree: &(impl VisitMut + Clone + ToString), is_inside: bool) -> Result<String> {
        let mut copy = tree.clone();
        copy.visit(&mut Parts { printer: self, is_inside }).break_value().map_or_else(|| Ok(copy.to_string()), Err)
    }

    /// A name that is no known column may be a whole row, or a keyword such as `current_schema`.
    fn column(&self, names: &[Ident]) -> Shown {
        let names = Vec::from_iter(names.iter().map(normalize));
        let (name, table) = (&names[names.len() - 1], names.iter().nth_back(1).and_then(|table| self.source(table)));
        let mut all = self.scopes.iter().rev().flat_map(|scope| &scope.columns);
        let is_it = |column: &&super::Column| column.written == *name;
        match table.map_or_else(|| all.find(is_it), |table| table.columns.iter().find(is_it)) {
            Some(column) => column.shown.clone(),
            None if let Some(row) = self.source(name) => Shown::new(quote_ident(&row.name), None, Form::Atom),
            None if name.starts_with("current_") => Shown::new(name.to_uppercase(), Type::of(Scalar::Name), Form::Atom),
            None => Shown::new(Vec::from_iter(names.iter().map(|it| quote_ident(it))).join("."), None, Form::Atom),
        }
    }

    fn cast_of(&mut self, expr: &Expr, ty: Type) -> Result<Shown> {
        match expr {
            Expr::Array(array) if ty.is_array && array.elem.is_empty() => {
                Ok(Shown::new(format!("ARRAY[]::{ty}"), ty, Form::Atom))
            }
            _ => self.expr(expr).map(|inner| self.cast(inner, ty)),
        }
    }

    fn not(&self, inner: Shown, is_negated: bool) -> Shown {
        if is_negated {
            Shown::new(format!("NOT {}", self.operand(inner, &Form::Not, true)), BOOL, Form::Not)
        } else {
            inner
        }
    }

    fn join(&self, first: Shown, form: Form, second: Shown) -> Shown {
        let word = if form == Form::And { "AND" } else { "OR" };
        Shown::new(
            format!("{} {word} {}", self.operand(first, &form, true), self.operand(second, &form, false)),
            BOOL,
            form,
        )
    }

    fn binary(&mut self, left: &Expr, symbol: &str, right: &Expr) -> Result<Shown> {
        let both = [self.expr(left)?, self.expr(right)?];
        let (both, ty) = match COMPARISONS.contains(&symbol) || symbol.starts_with("IS ") {
            true => (self.compared(both).into(), Some(BOOL)),
            false => self.apply(symbol, both.into()),
        };
        let form = match symbol {
            "+" | "-" => Form::Sum,
            "*" | "/" | "%" => Form::Product,
            _ => Form::Operator,
        };
        let texts = Vec::from_iter(both.into_iter().enumerate().map(|(place, it)| self.operand(it, &form, place == 0)));
        Ok(Shown::new(texts.join(&format!(" {symbol} ")), ty, form))
    }

    fn test(&mut self, inner: &Expr, words: &str) -> Result<Shown> {
        let inner = self.expr(inner)?;
        Ok(Shown::new(format!("{} IS {words}", self.operand(inner, &Form::Atom, true)), BOOL, Form::Operator))
    }

    fn array(&self, items: Vec<Shown>, element: Option<Type>) -> Shown {
        let items = self.list(items.into_iter().map(|item| self.coerce(item, element)));
        Shown::new(format!("ARRAY[{items}]"), element.map(|ty| Type::array_of(ty.scalar.bare())), Form::Atom)
    }

    fn quantified(&self, left: Shown, symbol: &str, word: &str, array: Shown) -> Shown {
        let element = Shown { ty: array.ty.map(|ty| ty.scalar.into()), ..array.clone() };
        let [left, element] = self.compared([left, element]);
        let array = match array.form {
            Form::Query => array.text,
            _ => format!("({})", self.whole(self.coerce(array, element.ty.map(|ty| Type::array_of(ty.scalar))))),
        };
        let left = self.operand(left, &Form::Atom, true);
        Shown::new(format!("{left} {symbol} {word} {array}"), BOOL, Form::Loose)
    }

    fn case(&mut self, operand: Option<&Expr>, branches: &[CaseWhen], otherwise: Option<&Expr>) -> Result<Shown> {
        let operand = operand.map(|operand| self.expr(operand)).transpose()?;
        let mut results = self.exprs(branches.iter().map(|branch| &branch.result).chain(otherwise))?;
        results.resize(branches.len() + 1, Shown::literal(None));
        let (ty, outer) = (common(&results), self.new_line().strip_suffix("    ").unwrap_or_default().to_owned());
        let mut text =
            format!("{outer}CASE{}", operand.clone().map_or_else(String::new, |it| format!(" {}", self.whole(it))));
        for (place, result) in results.into_iter().enumerate() {
            let start = match (branches.get(place).map(|branch| self.expr(&branch.condition)).transpose()?, &operand) {
                (Some(value), Some(Shown { ty: Some(ty), .. })) => {
                    format!("WHEN {} THEN", self.whole(self.settle(value, *ty)))
                }
                (Some(condition), _) => format!("WHEN {} THEN", self.whole(condition)),
                (None, _) => "ELSE".into(),
            };
            text += &format!("{}{start} {}", self.new_line(), self.whole(self.coerce(result, ty)));
        }
        Ok(Shown::new(format!("{text}{outer}END"), ty, Form::Atom))
    }

    /// None for a call that has more than plain arguments.
    fn function(&mut self, call: &Function) -> Result<Option<Shown>> {
        let name = normalize_name(&call.name)?.name;
        let is_plain = call.filter.is_none() && call.over.is_none() && call.within_group.is_empty();
        let list = match &call.args {
            FunctionArguments::None => {
                let ty = match name.as_str() {
                    "current_date" => Scalar::Date,
                    "current_timestamp" => Scalar::Timestamptz(None),
                    "localtimestamp" => Scalar::Timestamp(None),
                    "current_time" | "localtime" => Scalar::Time(None),
                    _ => Scalar::Name,
                };
                return Ok(Some(Shown::new(name.to_uppercase(), Type::of(ty), Form::Atom)));
            }
            FunctionArguments::List(list)
                if is_plain && list.clauses.is_empty() && list.duplicate_treatment.is_none() =>
            {
                list
            }
            FunctionArguments::Subquery(query) => {
                let rows = self.subquery(query)?;
                let ty = rows.ty.map(|ty| Type::array_of(ty.scalar));
                return Ok(Some(Shown::new(format!("ARRAY{}", rows.text), ty, Form::Atom)));
            }
            _ => return Ok(None),
        };
        let mut arguments = Vec::new();
        for argument in &list.args {
            arguments.push(match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => self.expr(expr)?,
                FunctionArg::Unnamed(FunctionArgExpr::Wildcard) => Shown::new("*", None, Form::Atom),
                _ => return Ok(None),
            });
        }
        let first = arguments.first().and_then(|first| first.ty).map(Type::bare);
        let (name, (arguments, ty)) = match name.as_str() {
            "coalesce" | "greatest" | "least" | "nullif" => {
                let ty = common(&arguments);
                (name.to_uppercase(), (arguments.into_iter().map(|it| self.coerce(it, ty)).collect(), ty))
            }
            "current_timestamp" | "localtimestamp" | "localtime" | "row" => (name.to_uppercase(), (arguments, None)),
            "nextval" | "currval" => {
                let class = Scalar::Reg(millrace_types::Reg::Class).into();
                (name, (arguments.into_iter().map(|it| self.settle(it, class)).collect(), Some(Scalar::Int8.into())))
            }
            "now" | "transaction_timestamp" => (name, (arguments, Some(Type::TIMESTAMPTZ))),
            "count" => (name, (arguments, Some(Scalar::Int8.into()))),
            "min" | "max" => (name, (arguments, first)),
            "sum" | "avg" => {
                let ty = first.map(|ty| match ty.scalar {
                    Scalar::Int2 | Scalar::Int4 if name == "sum" => Scalar::Int8.into(),
                    scalar if scalar.is_integer() => Scalar::ExactNumeric.into(),
                    _ => ty,
                });
                (name, (arguments, ty))
            }
            _ => (quote_ident(&name).into(), self.apply(&name, arguments)),
        };
        Ok(Some(Shown::new(format!("{name}({})", self.list(arguments)), ty, Form::Atom)))
    }
}

/// Replaces each of an expression's own parts with its printed text.
struct Parts<'p, 'a> {
    printer: &'p mut Printer<'a>,
    is_inside: bool,
}

impl VisitorMut for Parts<'_, '_> {
    type Break = Error;

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<Error> {
        ControlFlow::Break(not_understood())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        if std::mem::replace(&mut self.is_inside, true) {
            match self.printer.expr(expr) {
                Ok(shown) => *expr = Expr::Identifier(Ident::new(self.printer.operand(shown, &Form::Atom, true))),
                Err(error) => return ControlFlow::Break(error),
            }
        }
        ControlFlow::Continue(())
    }
}
