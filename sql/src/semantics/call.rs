//! Binding a call or an operator.

use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::logical_expr::Operator;
use datafusion::sql::sqlparser::ast::{
    self, DuplicateTreatment, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments,
};
use millrace_functions::{self as library, Argument, Array, BUILTINS, Function, Library, Raw, Resolved};
use millrace_types::{Error, Result, Scalar, SqlState, Type, can_cast};

use super::binder::{Clause, refuse};
use super::coerce::{decimal, digits};
use super::compare::{comparison, key, with};
use super::expr::{EXACT, INT4, UNKNOWN};
use super::{Binder, Expr, Kind, internal};
use crate::dialect::{normalize, normalize_name};
use crate::pg_catalog;

/// A call as it was written, with its arguments bound.
pub(super) struct Written<'e> {
    pub name: &'e str,
    pub args: Vec<Expr>,
    pub is_star: bool,
    pub is_distinct: bool,
    pub order: &'e [ast::OrderByExpr],
    pub syntax: &'e ast::Function,
}

pub fn no_function(name: &str, args: &[Expr]) -> Error {
    let types: Vec<String> = args.iter().map(|arg| arg.ty.bare().to_string()).collect();
    SqlState::UNDEFINED_FUNCTION.error(format!("function {name}({}) does not exist", types.join(", ")))
}

impl Binder<'_> {
    pub(super) fn candidates(&mut self, name: &str) -> Vec<Arc<Function>> {
        if let found @ [_, ..] = BUILTINS.named(name) {
            return found.to_vec();
        }
        let (env, dropped) = (self.env, self.dropped.clone());
        let library = self.session_library.get_or_insert_with(|| {
            let mut library = Library::default();
            pg_catalog::functions(env, &mut library);
            library.add("volatile pg_sleep(float8) -> void", move |call| {
                let (started, seconds) = (Instant::now(), call.float(0)?);
                tokio::task::block_in_place(|| {
                    while started.elapsed().as_secs_f64() < seconds && !dropped.is_cancelled() {
                        std::thread::sleep(Duration::from_millis(2));
                    }
                });
                Ok(())
            });
            library
        });
        self.is_momentary |= !library.named(name).is_empty();
        library.named(name).to_vec()
    }

    /// Chooses a function, and gives its arguments in order, each of its type.
    pub(super) fn resolve(
        &mut self,
        name: &str,
        args: Vec<Expr>,
        names: &[Option<String>],
    ) -> Result<(Resolved, Vec<Expr>)> {
        let argument =
            |(index, arg): (usize, &Expr)| Argument { name: names.get(index).and_then(Option::as_deref), ty: arg.ty };
        let resolved =
            library::resolve(name, &self.candidates(name), &Vec::from_iter(args.iter().enumerate().map(argument)))?;
        let (mut given, mut args): (Vec<_>, _) = (args.into_iter().map(Some).collect(), Vec::new());
        for (source, ty) in &resolved.arguments {
            let default = || Expr::untyped(source.err().map(str::to_owned));
            args.push(self.cast(source.ok().and_then(|index| given[index].take()).unwrap_or_else(default), *ty)?);
        }
        Ok((resolved, args))
    }

    pub(super) fn call(&mut self, name: &str, args: impl Into<Vec<Expr>>) -> Result<Expr> {
        self.call_with_names(name, args.into(), &[])
    }

    fn call_with_names(&mut self, name: &str, args: Vec<Expr>, names: &[Option<String>]) -> Result<Expr> {
        let (Resolved { function, result, .. }, args) = self.resolve(name, args, names)?;
        let fields = match function.columns.len() {
            0 | 1 => args.iter().find_map(|arg| arg.fields.clone()).filter(|_| result.scalar == Scalar::Record),
            _ => Some(function.columns[..].into()),
        };
        let is_inferred = matches!(result.scalar, Scalar::Numeric(Some(_)));
        let kind = if function.kind == library::Kind::Set { Kind::Set(function) } else { Kind::Call(function) };
        Ok(Expr { kind, args, ty: result, fields, is_inferred })
    }

    pub(super) fn operator(&mut self, symbol: &str, left: Expr, right: Expr) -> Result<Expr> {
        if let Some(operator) = comparison(symbol) {
            return self.compare(operator, left, right);
        }
        // Sums and products of decimals have a scale that is known now, and so need not be computed digit by digit.
        if let (Some(a), Some(b), true) =
            (digits(&left), digits(&right), [&left, &right].iter().any(|side| side.ty.scalar.is_numeric()))
            && let Some(result) = match symbol {
                "+" | "-" => decimal((a.0.max(b.0) + 1, a.1.max(b.1))),
                "*" => decimal((a.0 + b.0, a.1 + b.1)),
                _ => None,
            }
        {
            let args = [self.cast(left, decimal(a).unwrap_or(EXACT))?, self.cast(right, decimal(b).unwrap_or(EXACT))?];
            return Ok(Expr { ty: result, is_inferred: true, ..self.call(symbol, args)? });
        }
        self.call(symbol, [left, right])
    }

    pub(super) fn arguments(&mut self, list: &[FunctionArg]) -> Result<(Vec<Expr>, Vec<Option<String>>)> {
        let (mut args, mut names) = (Vec::new(), Vec::new());
        for argument in list {
            let (name, value) = match argument {
                FunctionArg::Unnamed(value) | FunctionArg::ExprNamed { arg: value, .. } => (None, value),
                FunctionArg::Named { name, arg, .. } => (Some(normalize(name)), arg),
            };
            names.push(name);
            args.push(match value {
                FunctionArgExpr::Expr(expr) => self.expr(expr)?,
                FunctionArgExpr::QualifiedWildcard(item) => self.whole_row(&normalize_name(item)?.name)?,
                _ => return Err(SqlState::SYNTAX_ERROR.error("syntax error at or near \"*\"")),
            });
        }
        Ok((args, names))
    }

    pub(super) fn function_name(&self, name: &ast::ObjectName) -> Result<String> {
        match normalize_name(name)? {
            name if matches!(name.schema.as_deref(), None | Some("pg_catalog" | "information_schema")) => Ok(name.name),
            name => Err(SqlState::UNDEFINED_FUNCTION.error(format!("function {name} does not exist"))),
        }
    }

    pub(super) fn function(&mut self, syntax: &ast::Function) -> Result<Expr> {
        let name = self.function_name(&syntax.name)?;
        refuse(syntax.null_treatment.is_some() || syntax.parameters != FunctionArguments::None, "this form of call")?;
        let (list, clauses, treatment) = match &syntax.args {
            FunctionArguments::None => (&[][..], &[][..], None),
            FunctionArguments::Subquery(query) if name == "array" => return self.array_subquery(query),
            FunctionArguments::Subquery(_) => {
                return Err(SqlState::SYNTAX_ERROR.error("a subquery as an argument needs its own parentheses"));
            }
            FunctionArguments::List(list) => (&list.args[..], &list.clauses[..], list.duplicate_treatment),
        };
        let order = match clauses {
            [] => &[][..],
            [FunctionArgumentClause::OrderBy(order)] => order,
            _ => return Err(Error::unsupported("this clause in a call", "Leave it out.")),
        };
        let is_star = matches!(list, [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)]);
        let is_distinct = treatment == Some(DuplicateTreatment::Distinct);
        let written = Written { name: &name, args: Vec::new(), is_star, is_distinct, order, syntax };
        if syntax.over.is_some() || self.is_aggregate(&name) {
            return self.aggregate_call(written, if is_star { &[] } else { list });
        }
        let (args, names) = self.arguments(list)?;
        if is_distinct
            || !order.is_empty()
            || syntax.filter.is_some()
            || !syntax.within_group.is_empty()
            || super::window::is_window_only(&name)
        {
            return Err(SqlState::WRONG_OBJECT_TYPE
                .error(format!("{name} is not an aggregate function, or lacks an OVER clause")));
        }
        self.plain_call(&name, args, &names)
    }

    pub(super) fn plain_call(&mut self, name: &str, mut args: Vec<Expr>, names: &[Option<String>]) -> Result<Expr> {
        let call = match (name, args.len()) {
            ("row", _) => self.row_of(args),
            ("coalesce", 1..) => {
                refuse(args.iter().any(|arg| arg.has(&Expr::returns_set)), "a set-returning function in COALESCE")?;
                self.unify("COALESCE", args).map(|(args, one)| one.like(Kind::Coalesce, args))?
            }
            ("greatest" | "least", 1..) => {
                let (args, one) = self.unify(&name.to_ascii_uppercase(), args)?;
                key(one.clone())?;
                one.like(Kind::Call(internal::function(name)), args)
            }
            ("nullif", 2) => self.nullif(args)?,
            ("grouping", 1..32) if matches!(self.level().clause, Clause::Results | Clause::Having | Clause::Window) => {
                Expr::new(Kind::Grouping, args, INT4)
            }
            ("grouping", _) => return Err(SqlState::GROUPING_ERROR.error("grouping operations are not allowed here")),
            ("pg_typeof", 1) => self.call("regtype", [Expr::constant(Scalar::Oid, args[0].ty.oid().to_be_bytes())])?,
            ("set_config", _) => {
                return Err(Error::unsupported("set_config anywhere but in a select list with no FROM", "Use SET."));
            }
            (_, 1)
                if let Ok(scalar) = Scalar::named(name, &[])
                    && scalar.short_name() == name
                    && (args[0].ty == UNKNOWN
                        || can_cast(args[0].ty, scalar.into(), millrace_types::CastKind::Explicit).is_ok()) =>
            {
                self.written_cast(args.swap_remove(0), scalar.into())?
            }
            _ => self.call_with_names(name, args, names)?,
        };
        match self.level().clause {
            Clause::Plain(clause) if call.returns_set() => {
                Err(Error::unsupported(format!("a set-returning function in {clause}"), "Call it in FROM."))
            }
            Clause::Having | Clause::Window => {
                refuse(call.returns_set(), "a set-returning function here").map(|()| call)
            }
            _ => Ok(call),
        }
    }

    /// Its type is that of the first argument, as `=` would take it.
    fn nullif(&mut self, mut args: Vec<Expr>) -> Result<Expr> {
        let (first, second) = (args[0].ty, args[1].ty);
        let has_own_operator = |test: fn(Scalar) -> bool| test(first.scalar) && test(second.scalar);
        let is_time = |scalar| matches!(scalar, Scalar::Date | Scalar::Timestamp(_) | Scalar::Timestamptz(_));
        let ty = match library::common_type([first, second]) {
            Ok(Type { scalar: Scalar::Varchar(_), is_array: false }) => Type::TEXT,
            Ok(common) if first == UNKNOWN => super::coerce::computed(common.bare()),
            _ if first.scalar.is_float() || has_own_operator(Scalar::is_integer) || has_own_operator(is_time) => first,
            Ok(common) if common.scalar.is_float() => super::expr::FLOAT8,
            Ok(common) if common.oid() != first.oid() => common,
            _ => first,
        };
        let first = args.remove(0);
        args.insert(0, self.cast(first, ty)?);
        with(args, |args| {
            let equal = self.compare(Operator::Eq, args[0].clone(), args[1].clone())?;
            Ok(args[0].like(Kind::Case, [equal, Expr::null(ty), args[0].clone()]))
        })
    }

    /// A cast to an array of `regclass` or the like, which looks up each element.
    pub(super) fn cast_to_names(&mut self, expr: Expr, to: Type) -> Result<Expr> {
        let from = Type::of(if expr.ty.scalar.is_string() { Scalar::Text } else { Scalar::Oid });
        let (Resolved { function, .. }, _) = self.resolve(to.scalar.short_name(), vec![Expr::null(from)], &[])?;
        let each = Function::new("names(anyarray) -> anyarray", move |call| {
            let look_up = |value| {
                let (mut name, result) = (Vec::new(), to.scalar.into());
                let one = library::Call { values: &[value], types: &[from], result, context: call.context };
                function.call(&one, &mut name).map(|is_present| is_present.then_some(Raw(name)))
            };
            Ok(Array(Vec::from_iter(call.elements(0)?.into_iter().map(look_up))))
        });
        Ok(Expr::new(Kind::Call(Arc::new(each)), [self.cast(expr, Type::array_of(from.scalar))?], to))
    }
}
