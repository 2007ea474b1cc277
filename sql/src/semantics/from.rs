//! Binding a FROM clause: its items, aliases and joins.

use datafusion::logical_expr::Operator;
use datafusion::sql::sqlparser::ast::{
    FunctionArg, Join, JoinConstraint, JoinOperator, ObjectName, TableAlias, TableFactor, TableWithJoins,
};
use millrace_types::{Error, Result, Scalar, SqlState};

use super::binder::{Clause, refuse};
use super::query::{Order, Promise, Rows};
use super::scope::{self, ONLY_VALUE, PRESENCE, Scope, ScopeColumn};
use super::{Binder, Expr, JoinKind, Kind, Rel};
use crate::dialect::{At, normalize, normalize_name};

struct Item {
    rel: Rel,
    scope: Scope,
    order: Order,
}

/// Applies an alias's list of column names.
pub fn rename(columns: &mut [ScopeColumn], alias: &TableAlias) -> Result<()> {
    let visible = columns.iter_mut().filter(|column| !column.is_hidden);
    let renamed = visible.zip(&alias.columns).map(|(column, given)| column.name = normalize(&given.name)).count();
    if renamed < alias.columns.len() {
        let (name, given) = (normalize(&alias.name), alias.columns.len());
        return Err(SqlState::INVALID_COLUMN_REFERENCE
            .error(format!("table \"{name}\" has {renamed} columns available but {given} columns specified")));
    }
    refuse(alias.at.is_some() || alias.columns.iter().any(|column| column.data_type.is_some()), "this form of alias")
}

/// A join keeps the order of an `AT` read, and that of sets made from rows that have one. Any other is only a hint.
fn joined_order(mut left: Order, right: Order, is_expansion: bool) -> Order {
    if right.is_replay && !left.is_replay {
        return joined_order(right, left, false);
    }
    left.keys.extend(right.keys);
    match (is_expansion, left.is_replay) {
        (true, _) => {}
        (_, true) => left.disturb(),
        _ => left.promise = Promise::Loose,
    }
    left
}

fn is_expansion(rel: &Rel) -> bool {
    rel.only_expands() && !rel.free().is_empty()
}

impl Binder<'_> {
    /// Fills the innermost scope, which LATERAL items see as it grows.
    pub(super) fn from(&mut self, items: &[TableWithJoins]) -> Result<Rel> {
        let mut all: Option<(Rel, Order)> = None;
        for item in items {
            let Item { rel, scope, order } = self.joined(item)?;
            self.level().scope.extend(scope)?;
            all = Some(match all {
                None => (rel, order),
                Some((left, earlier)) => {
                    let order = joined_order(earlier, order, is_expansion(&rel));
                    (left.join(JoinKind::Inner, rel, Expr::truth(true)), order)
                }
            });
        }
        let (rel, order) = all.unwrap_or((Rel::Unit, Order::natural([])));
        self.level().order = order;
        Ok(rel)
    }

    fn joined(&mut self, item: &TableWithJoins) -> Result<Item> {
        let first = self.factor(&item.relation)?;
        item.joins.iter().try_fold(first, |left, join| self.join(left, join))
    }

    /// For a side that an outer join may fill with NULLs.
    fn mark_presence(&mut self, Item { rel, mut scope, order }: Item) -> Item {
        let (definition, is_present) = self.define("present", Expr::truth(true));
        for (_, columns) in &mut scope.relations {
            if columns.iter().all(|column| column.name != PRESENCE) {
                columns.push(ScopeColumn::hidden(PRESENCE, is_present.clone()));
            }
        }
        Item { rel: rel.map(vec![definition]), scope, order }
    }

    fn join(&mut self, left: Item, join: &Join) -> Result<Item> {
        use JoinOperator::*;
        let (constraint, keeps) = match &join.join_operator {
            Join(constraint) | Inner(constraint) | CrossJoin(constraint @ JoinConstraint::None) => {
                (constraint, (false, false))
            }
            Left(constraint) | LeftOuter(constraint) => (constraint, (true, false)),
            Right(constraint) | RightOuter(constraint) => (constraint, (false, true)),
            FullOuter(constraint) => (constraint, (true, true)),
            _ => return Err(Error::unsupported("this kind of join", "Use an inner, outer or cross join.")),
        };
        let Item { rel, mut scope, order } = if keeps.1 { self.mark_presence(left) } else { left };
        let mut beside = self.level().scope.clone();
        beside.extend(scope.clone())?;
        let right = self.in_scope(beside, |binder| binder.factor(&join.relation))?;
        let right = if keeps.0 { self.mark_presence(right) } else { right };
        if keeps.1 && right.rel.free().keys().any(|id| rel.outputs().contains(id)) {
            return Err(SqlState::INVALID_COLUMN_REFERENCE
                .error("the combining JOIN type must be INNER or LEFT for a LATERAL reference"));
        }
        let on = match constraint {
            JoinConstraint::On(condition) => {
                scope.extend(right.scope)?;
                self.in_scope(scope.clone(), |binder| binder.condition("JOIN/ON", condition))?
            }
            JoinConstraint::Using(names) => {
                let shared: Vec<_> = names.iter().map(|name| Ok(normalize_name(name)?.name)).collect::<Result<_>>()?;
                self.merge(&mut scope, right.scope, &shared, keeps)?
            }
            JoinConstraint::Natural => {
                let visible = |scope: &Scope| {
                    Vec::from_iter(scope.columns.iter().filter(|it| !it.is_hidden).map(|it| it.name.clone()))
                };
                let (mut shared, on_right) = (visible(&scope), visible(&right.scope));
                shared.retain(|name| on_right.contains(name));
                self.merge(&mut scope, right.scope, &shared, keeps)?
            }
            JoinConstraint::None if matches!(join.join_operator, CrossJoin(_)) => {
                self.merge(&mut scope, right.scope, &[], keeps)?
            }
            JoinConstraint::None => return Err(SqlState::SYNTAX_ERROR.error("a join needs ON, USING or NATURAL")),
        };
        let order = joined_order(order, right.order, !keeps.0 && is_expansion(&right.rel));
        let rel = match keeps {
            (false, false) => rel.join(JoinKind::Inner, right.rel, on),
            (true, false) => rel.join(JoinKind::Left, right.rel, on),
            (false, true) => right.rel.join(JoinKind::Left, rel, on),
            (true, true) => rel.join(JoinKind::Full, right.rel, on),
        };
        Ok(Item { rel, scope, order })
    }

    /// Joins two scopes on the columns that they share, which come first and once, and returns the condition.
    fn merge(&mut self, scope: &mut Scope, right: Scope, shared: &[String], keeps: (bool, bool)) -> Result<Expr> {
        let (mut merged, mut conditions, level) = (Vec::new(), Vec::new(), self.levels.len() - 1);
        for name in shared {
            let mut side = |columns, side| {
                let missing = || {
                    SqlState::UNDEFINED_COLUMN
                        .error(format!("column \"{name}\" specified in USING clause does not exist in {side} table"))
                };
                Ok::<_, Error>(self.use_column(level, scope::find(columns, name)?.ok_or_else(missing)?.expr.clone()))
            };
            let (left, right) = (side(&scope.columns, "left")?, side(&right.columns, "right")?);
            let (mut sides, one) = self.unify("JOIN/USING", vec![left.clone(), right.clone()])?;
            conditions.push(self.compare(Operator::Eq, left, right)?);
            let value =
                if keeps == (true, true) { one.like(Kind::Coalesce, sides) } else { sides.swap_remove(keeps.1.into()) };
            merged.push(ScopeColumn::new(name, value));
        }
        scope.extend(right)?;
        scope.columns.retain(|column| !shared.contains(&column.name));
        scope.columns.splice(..0, merged);
        Ok(Expr::joined(Kind::And, conditions))
    }

    pub(super) fn count_items(&mut self, count: usize) -> Result<()> {
        self.from_items += count;
        match self.from_items > self.env.context.max_nesting {
            true => Err(Error::too_deep("the statement's joins", self.env.context.max_nesting)),
            false => Ok(()),
        }
    }

    fn factor(&mut self, factor: &TableFactor) -> Result<Item> {
        self.count_items(1)?;
        let ((own_name, mut rows), alias) = match factor {
            TableFactor::NestedJoin { table_with_joins, alias: None } => return self.joined(table_with_joins),
            TableFactor::NestedJoin { table_with_joins, alias } => {
                let Item { rel, mut scope, order } = self.joined(table_with_joins)?;
                scope.columns.retain(|column| !column.is_hidden);
                ((String::new(), Rows { rel, columns: scope.columns, order }), alias)
            }
            TableFactor::Derived { subquery, alias, sample: None, lateral } => {
                // Without LATERAL, the items before this one are out of its view.
                let beside = if *lateral { self.level().scope.clone() } else { Scope::default() };
                ((String::new(), self.in_scope(beside, |binder| binder.query(subquery, &[]))?), alias)
            }
            TableFactor::UNNEST { alias, array_exprs, with_offset: false, with_ordinality, .. } => {
                let calls = self.in_clause(Clause::Sets("FROM"), |binder| {
                    binder.exprs(array_exprs)?.into_iter().map(|array| binder.call("unnest", [array])).collect()
                })?;
                (self.function_rows("unnest", calls, alias, *with_ordinality)?, alias)
            }
            TableFactor::Function { name, args, alias, with_ordinality, .. } => {
                (self.table_function(name, args, alias, *with_ordinality)?, alias)
            }
            TableFactor::Table {
                name,
                alias,
                args,
                with_hints,
                version: None,
                with_ordinality,
                sample: None,
                json_path: None,
                partitions,
                ..
            } if with_hints.is_empty() && partitions.is_empty() => {
                match (args, args.as_ref().and_then(|args| At::from_arguments(&args.args))) {
                    (Some(args), None) => (self.table_function(name, &args.args, alias, *with_ordinality)?, alias),
                    (_, at) => normalize_name(name)
                        .and_then(|name| Ok(((name.name.clone(), self.named(&name, at)?), alias)))?,
                }
            }
            _ => return Err(Error::unsupported("this kind of FROM item", "Use a relation, a subquery or a function.")),
        };
        alias.iter().try_for_each(|alias| rename(&mut rows.columns, alias))?;
        let name = alias.as_ref().map_or(own_name, |alias| normalize(&alias.name));
        Ok(Item { rel: rows.rel, scope: Scope::of(name, rows.columns), order: rows.order })
    }

    fn table_function(
        &mut self,
        name: &ObjectName,
        args: &[FunctionArg],
        alias: &Option<TableAlias>,
        is_numbered: bool,
    ) -> Result<(String, Rows)> {
        let name = self.function_name(name)?;
        let calls = self.in_clause(Clause::Sets("FROM"), |binder| match binder.arguments(args)? {
            (args, _) if name == "unnest" => args.into_iter().map(|array| binder.call("unnest", [array])).collect(),
            _ if binder.is_aggregate(&name) => {
                Err(SqlState::GROUPING_ERROR.error("aggregate functions are not allowed in FROM"))
            }
            (args, names) => Ok(vec![binder.plain_call(&name, args, &names)?]),
        })?;
        self.function_rows(&name, calls, alias, is_numbered)
    }

    fn function_rows(
        &mut self,
        name: &str,
        calls: Vec<Expr>,
        alias: &Option<TableAlias>,
        is_numbered: bool,
    ) -> Result<(String, Rows)> {
        refuse(
            calls.iter().flat_map(|call| &call.args).any(|arg| arg.has(&Expr::returns_set)),
            "a set as an argument in FROM",
        )?;
        // One column is named by the function if it says, or else for the alias.
        let label = match &calls[..] {
            [Expr { kind: Kind::Set(function), .. }] if let [only] = &function.columns[..] => only.name.clone(),
            [_] if let Some(alias) = alias => normalize(&alias.name),
            _ => name.into(),
        };
        let mut rows = match &calls[..] {
            [only] if !only.returns_set() => {
                let ((value, column), (ordinal, first)) =
                    (self.define(name, only.clone()), self.define("ordinality", Expr::int8(1)));
                Rows {
                    rel: Rel::Unit.map(vec![value, ordinal]),
                    columns: vec![ScopeColumn::new(name, column)],
                    order: Order::natural([first]),
                }
            }
            _ => self.unnest(Rel::Unit, calls)?,
        };
        for column in std::mem::take(&mut rows.columns) {
            match column.expr.ty.scalar {
                Scalar::Record => {
                    for field in super::composite::fields(&column.expr)? {
                        let (definition, value) = self.define(&field.name, field.expr);
                        rows.rel = rows.rel.map(vec![definition]);
                        rows.columns.push(ScopeColumn::new(field.name, value));
                    }
                }
                _ => rows.columns.push(ScopeColumn::new(&label, column.expr)),
            }
        }
        rows.columns.extend(is_numbered.then(|| ScopeColumn::new("ordinality", rows.order.keys[0].0.clone())));
        if let [only] = &rows.columns[..] {
            rows.columns.push(ScopeColumn::hidden(ONLY_VALUE, only.expr.clone()));
        }
        Ok((name.into(), rows))
    }
}
