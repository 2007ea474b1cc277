//! Binding an expression: its columns, constants and subqueries.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{self, *};
use millrace_types::time::Zone;
use millrace_types::{Error, Result, SqlState, Type, utf8};

use super::binder::{Binder, Relation, refuse};
use super::hooks::Hook;
use super::scope::{self, Scope, ScopeColumn, exact};
use super::{Operand, Planner, Value};
use crate::dialect::{Name, normalize, normalize_name, resolve_type};
use crate::query::{Env, Input, Relations};

const MAX_DOUBLINGS: usize = 10;

pub fn no_function(name: &Name) -> Error {
    SqlState::UNDEFINED_FUNCTION.error(format!("function {name} does not exist"))
}

fn null() -> Expr {
    Expr::value(ast::Value::Null)
}

fn take(expr: &mut Expr) -> Expr {
    std::mem::replace(expr, null())
}

impl<'a> Binder<'a> {
    /// A binder for expressions over one row, as in a CHECK or RETURNING. An input's field is named for its index.
    pub fn over_row(env: &'a Env, relations: &Relations) -> Result<Self> {
        let column = |input: &Input| ScopeColumn {
            name: input.column.name.clone(),
            expr: Expr::Identifier(exact(&input.index.to_string())),
            is_hidden: input.is_hidden,
        };
        let (mut binder, mut scope) = (Self::new(env), Scope::default());
        for (name, inputs) in relations {
            scope.extend(Scope::of(name.clone(), inputs.iter().map(column).collect()))?;
        }
        binder.scopes.push(scope);
        Ok(binder)
    }

    /// Binds such a list, and gives the planner for it.
    pub fn bind_row_list(
        &mut self,
        items: Vec<SelectItem>,
        targets: &[Type],
    ) -> Result<(Vec<(String, Expr)>, Planner)> {
        let before = self.from_items;
        let list = self.select_list(items, targets)?;
        refuse(self.from_items > before, "a subquery in DEFAULT, CHECK, DO UPDATE or RETURNING")?;
        Ok((list, Planner::new(self.env, self.take_hooks())))
    }

    pub(super) fn expr(&mut self, expr: &mut Expr) -> Result<()> {
        expr.visit(&mut Rewriter { binder: self, query_depth: 0, frames: Vec::new(), doublings: 0 })
            .break_value()
            .map_or(Ok(()), Err)
    }

    /// Binds an expression that takes `target` as its type if it has none.
    pub(super) fn expr_as(&mut self, expr: &mut Expr, target: Option<&Type>) -> Result<()> {
        let is_operand = Operand::recognize(expr)?.is_some();
        self.expr(expr)?;
        if let Some(target) = target.filter(|_| is_operand) {
            self.wrap(expr, Hook::Coerce(*target));
        }
        Ok(())
    }

    /// A hook stands in the tree as an operator, since that is where DataFusion lets a planner see typed operands.
    pub(super) fn hooked(&mut self, left: Expr, hook: Hook, right: Expr) -> Expr {
        let next = self.hooks.len();
        let op = BinaryOperator::Custom(self.hooks.entry(hook).or_insert(next).to_string());
        Expr::BinaryOp { left: Box::new(left), op, right: Box::new(right) }
    }

    pub(super) fn wrap(&mut self, expr: &mut Expr, hook: Hook) {
        *expr = self.hooked(take(expr), hook, null());
    }

    fn constant(&mut self, hook: Hook) -> Expr {
        self.hooked(null(), hook, null())
    }

    fn operand(&mut self, operand: &Operand) -> Result<Option<Expr>> {
        let Env { params, context, .. } = self.env;
        self.is_momentary |= operand.is_momentary();
        operand.infer(None, &mut self.env.inferred.lock());
        let hook = match (operand, operand.own_type(params)?) {
            (Operand::Null, _) => return Ok(None),
            (_, Some(_)) => Hook::Constant(operand.value(Type::TEXT, params, context)?),
            (_, None) => {
                let text = operand
                    .value(Type::TEXT, params, context)?
                    .bytes
                    .as_deref()
                    .map(utf8)
                    .transpose()?
                    .map(str::to_owned);
                Hook::Untyped { text, param: if let Operand::Param(index) = operand { Some(*index) } else { None } }
            }
        };
        Ok(Some(self.constant(hook)))
    }

    fn text_argument(&self, expr: &Expr) -> Result<Option<String>> {
        let operand = Operand::recognize(expr)?
            .ok_or_else(|| Error::unsupported("an expression as this argument", "Give a constant or a parameter."))?;
        let value =
            operand.value_as(Type::TEXT, millrace_types::CastKind::Explicit, &self.env.params, &self.env.context)?;
        value.bytes.as_deref().map(|bytes| utf8(bytes).map(str::to_owned)).transpose()
    }

    /// The functions that describe the session are constants of the statement.
    fn session_function(&mut self, name: &str, arguments: &[&Expr]) -> Result<Option<Expr>> {
        let arguments = match (name, arguments) {
            ("current_setting", [_] | [_, _]) => {
                arguments.iter().map(|argument| self.text_argument(argument)).collect::<Result<_>>()?
            }
            (_, []) => Vec::new(),
            _ => return Ok(None),
        };
        let value: Option<Value> = super::functions::of_session(self.env, name, &arguments)?;
        self.is_momentary |= value.is_some();
        Ok(value.map(|value| self.constant(Hook::Constant(value))))
    }

    fn column(&mut self, names: &[Ident]) -> Result<Expr> {
        let found = self.find_column(names)?;
        if let Some((_, index)) = self.tombstone_columns.iter().find(|(deleted, _)| *deleted == found)
            && let (_, Relation::Topic(_, Some(at))) = &mut self.relations[*index]
        {
            at.shows_tombstones = true;
        }
        Ok(found)
    }

    fn find_column(&mut self, names: &[Ident]) -> Result<Expr> {
        let missing = |name: String| SqlState::UNDEFINED_COLUMN.error(format!("column {name} does not exist"));
        let (name, qualifiers) =
            names.split_last().map(|(name, qualifiers)| (normalize(name), qualifiers)).unwrap_or_default();
        if let Some(relation) = qualifiers.last().map(normalize) {
            let found = scope::find(self.relation(&relation)?, &name)?;
            return found.map(|column| column.expr.clone()).ok_or_else(|| missing(format!("{relation}.{name}")));
        }
        for scope in self.scopes.iter().rev() {
            if let Some(column) = scope::find(&scope.columns, &name)? {
                return Ok(column.expr.clone());
            }
        }
        refuse(self.relation(&name).is_ok(), "a whole row as a value")?;
        let keyword = if matches!(name.as_str(), "current_schema" | "current_role") {
            self.session_function(&name, &[])?
        } else {
            None
        };
        keyword.ok_or_else(|| missing(format!("\"{name}\"")))
    }
}

struct Rewriter<'b, 'a> {
    binder: &'b mut Binder<'a>,
    /// Above zero inside a subquery, which the binder has already been through.
    query_depth: usize,
    /// Window frames, set aside because DataFusion wants their numbers as they were written.
    frames: Vec<Option<WindowFrame>>,
    /// How many of the enclosing expressions [`is_doubled`].
    doublings: usize,
}

fn arguments(function: &mut Function) -> Result<Vec<&mut Expr>> {
    let FunctionArguments::List(list) = &mut function.args else { return Ok(Vec::new()) };
    let arguments = list.args.iter_mut().filter_map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(Ok(expr)),
        FunctionArg::Unnamed(FunctionArgExpr::Wildcard) => None,
        _ => Some(Err(Error::unsupported("a named or whole-row argument", "Pass plain values, in order."))),
    });
    arguments.collect()
}

impl Rewriter<'_, '_> {
    fn before_children(&mut self, expr: &mut Expr) -> Result<()> {
        if let Some(operand) = Operand::recognize(expr)? {
            *expr = self.binder.operand(&operand)?.unwrap_or_else(null);
            return Ok(());
        }
        if is_doubled(expr) {
            flatten_coalesce(expr);
            self.doublings += 1;
            if self.doublings > MAX_DOUBLINGS {
                let message = format!("COALESCE and BETWEEN are nested more than {MAX_DOUBLINGS} levels deep");
                return Err(SqlState::TOO_COMPLEX.error(message));
            }
        }
        match expr {
            Expr::Function(function) => {
                let name = normalize_name(&function.name)?;
                if name.schema.as_ref().is_some_and(|schema| schema != "pg_catalog") {
                    return Err(no_function(&name));
                }
                // DataFusion's read another language of patterns, and would give wrong answers in silence.
                let has_pattern = matches!(name.name.as_str(), "to_char" | "to_date" | "to_timestamp")
                    && arguments(function)?.len() > 1;
                refuse(has_pattern, &format!("{name} with a pattern"))?;
                refuse(name.name == "set_config", "set_config anywhere but in a select list with no FROM")?;
                function.name = ObjectName::from(vec![exact(&name.name)]);
                self.binder.shape.aggregates |= function.over.is_none()
                    && self.binder.env.database.queries.state.aggregate_functions().contains_key(&name.name);
                self.binder.shape.may_reorder |= function.over.is_some();
                self.binder.shape.has_windows |= function.over.is_some();
                let given = arguments(function)?;
                match self.binder.session_function(&name.name, &given.iter().map(|expr| &**expr).collect::<Vec<_>>())? {
                    Some(constant) => *expr = constant,
                    None if !self.binder.env.database.queries.has_function(&name.name) => {
                        return Err(no_function(&name));
                    }
                    None => self.frames.push(window(function).and_then(|window| window.window_frame.take())),
                }
            }
            // sqlparser reads `t.a[1]` as a path that starts at `t`.
            Expr::CompoundFieldAccess { root, access_chain } => {
                if let Expr::Identifier(first) = &**root {
                    let mut names = vec![first.clone()];
                    while let Some(AccessExpr::Dot(Expr::Identifier(name))) = access_chain.first() {
                        names.push(name.clone());
                        access_chain.remove(0);
                    }
                    **root = Expr::Nested(Box::new(Expr::CompoundIdentifier(names)));
                }
                refuse(
                    access_chain.iter().any(|access| matches!(access, AccessExpr::Dot(_))),
                    "a field of a composite value",
                )?;
            }
            Expr::AtTimeZone { timestamp, time_zone } => {
                let name = self.binder.text_argument(time_zone)?.unwrap_or_else(|| "UTC".into());
                let unknown =
                    || SqlState::INVALID_PARAMETER_VALUE.error(format!("time zone \"{name}\" not recognized"));
                let zone = Zone::from_name(&name.to_ascii_lowercase()).ok_or_else(unknown)?;
                *expr = self.binder.hooked(take(timestamp), Hook::AtZone(zone), null());
            }
            Expr::Collate { collation, .. } => {
                let name = normalize_name(collation)?.name;
                refuse(
                    !["C", "POSIX", "default", "ucs_basic"].contains(&name.as_str()),
                    "a collation other than \"C\"",
                )?;
            }
            Expr::SimilarTo { .. } => refuse(true, "SIMILAR TO")?,
            Expr::Cast { kind: CastKind::TryCast | CastKind::SafeCast, .. } | Expr::Convert { .. } => {
                refuse(true, "this form of cast")?
            }
            _ => {}
        }
        Ok(())
    }

    fn after_children(&mut self, expr: &mut Expr) -> Result<()> {
        self.doublings -= usize::from(is_doubled(expr));
        let binder = &mut *self.binder;
        match expr {
            Expr::Identifier(name) => *expr = binder.column(std::slice::from_ref(name))?,
            Expr::CompoundIdentifier(names) => *expr = binder.column(names)?,
            Expr::Collate { expr: inner, .. } => *expr = take(inner),
            Expr::Cast { expr: inner, data_type, array, .. } => {
                let ty = resolve_type(data_type)?;
                *expr = binder.hooked(take(inner), Hook::Cast(Type { is_array: ty.is_array || *array, ..ty }), null());
            }
            Expr::AnyOp { left, compare_op: BinaryOperator::Eq, right, .. }
                if !matches!(**right, Expr::Subquery(_)) =>
            {
                *expr = binder.hooked(take(left), Hook::InArray { negated: false }, take(right));
            }
            Expr::AllOp { left, compare_op: BinaryOperator::NotEq, right } if !matches!(**right, Expr::Subquery(_)) => {
                *expr = binder.hooked(take(left), Hook::InArray { negated: true }, take(right));
            }
            Expr::Function(function) => {
                if let (Some(frame), Some(window)) = (self.frames.pop(), window(function)) {
                    window.window_frame = frame;
                }
                match function.name.to_string().trim_matches('"') {
                    name @ ("sum" | "avg") => {
                        let hook = Hook::Summand { is_total: name == "sum" };
                        arguments(function)?.into_iter().for_each(|argument| binder.wrap(argument, hook.clone()));
                    }
                    "unnest" => {}
                    "generate_series" => {
                        // DataFusion's makes an array, where Postgres's makes rows.
                        let mut unnest = function.clone();
                        unnest.name = ObjectName::from(vec![exact("unnest")]);
                        if let FunctionArguments::List(list) = &mut unnest.args {
                            list.args = vec![FunctionArg::Unnamed(FunctionArgExpr::Expr(take(expr)))];
                        }
                        *expr = Expr::Function(unnest);
                    }
                    _ => binder.wrap(expr, Hook::Unify),
                }
            }
            Expr::InList { .. } | Expr::Between { .. } | Expr::Case { .. } | Expr::Array(_) => {
                binder.wrap(expr, Hook::Unify)
            }
            Expr::IsDistinctFrom(..) | Expr::IsNotDistinctFrom(..) | Expr::Substring { .. } => {
                binder.wrap(expr, Hook::Unify)
            }
            Expr::UnaryOp { op: UnaryOperator::Minus, expr: inner } => {
                *expr = binder.hooked(take(inner), Hook::Negate, null())
            }
            _ => {}
        }
        Ok(())
    }
}

/// DataFusion rewrites these with two copies of an operand, so nesting them costs exponential time and memory.
fn is_doubled(expr: &Expr) -> bool {
    matches!(expr, Expr::Between { .. }) || ["coalesce", "ifnull", "nvl", "nvl2"].iter().any(|name| is_call(expr, name))
}

fn is_call(expr: &Expr, name: &str) -> bool {
    matches!(expr, Expr::Function(function) if normalize_name(&function.name).is_ok_and(|called| called.name == name))
}

/// `coalesce(coalesce(a, b), c)` is `coalesce(a, b, c)`.
fn flatten_coalesce(expr: &mut Expr) {
    fn arguments(expr: &mut Expr) -> Option<&mut Vec<FunctionArg>> {
        let is_coalesce = is_call(expr, "coalesce");
        if let Expr::Function(Function { args: FunctionArguments::List(list), .. }) = expr {
            is_coalesce.then_some(&mut list.args)
        } else {
            None
        }
    }
    let Some(outer) = arguments(expr) else { return };
    for mut argument in std::mem::take(outer) {
        if let FunctionArg::Unnamed(FunctionArgExpr::Expr(inner)) = &mut argument {
            flatten_coalesce(inner);
            if let Some(inner) = arguments(inner) {
                outer.append(inner);
                continue;
            }
        }
        outer.push(argument);
    }
}

fn window(function: &mut Function) -> Option<&mut WindowSpec> {
    if let Some(WindowType::WindowSpec(window)) = &mut function.over { Some(window) } else { None }
}

fn flow(result: Result<()>) -> ControlFlow<Error> {
    result.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

impl VisitorMut for Rewriter<'_, '_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        self.query_depth += 1;
        self.binder.shape.may_reorder = true;
        flow(if self.query_depth == 1 { self.binder.query(query, &[], None).map(drop) } else { Ok(()) })
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Error> {
        self.query_depth -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        flow(if self.query_depth == 0 { self.before_children(expr) } else { Ok(()) })
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        flow(if self.query_depth == 0 { self.after_children(expr) } else { Ok(()) })
    }
}
