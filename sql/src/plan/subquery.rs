//! Joins, and subqueries as joins.
//!
//! A subquery that uses outer columns is run once, for the *domain* of all the distinct values that those take. Every
//! step in it carries the domain's columns along, and groups, numbers and limits its rows for each of them apart. The
//! result is joined back on the domain's key, which packs the values into one that is never NULL.

use std::collections::BTreeMap;

use datafusion::logical_expr::{self as df, JoinType, LogicalPlan as Plan, Operator, lit};
use millrace_functions::BUILTINS;
use millrace_types::{Error, Result, Scalar, Type};

use super::{Planner, columns_of, join, project};
use crate::error::ToSql;
use crate::semantics::{Aggregate, BYTEA, Expr, INT8, Id, JoinKind, Kind, Reducer, Rel, pack, unpack};

pub struct Domain {
    pub plan: Plan,
    pub key: Id,
    pub columns: BTreeMap<Id, Type>,
}

impl Domain {
    /// Its columns, from its key.
    pub fn unpacked(&self) -> Vec<(Id, Expr)> {
        self.columns
            .iter()
            .enumerate()
            .map(|(place, (id, ty))| (*id, unpack(Expr::var(self.key, BYTEA), place, *ty)))
            .collect()
    }
}

pub fn unsupported(what: &str) -> Error {
    Error::unsupported(format!("{what} that uses an outer query's columns"), "Write it as a join.")
}

/// What must all be true for the condition to be.
fn conjuncts(condition: &Expr, all: &mut Vec<Expr>) {
    match (&condition.kind, &condition.args[..]) {
        (Kind::And, parts) => parts.iter().for_each(|part| conjuncts(part, all)),
        (Kind::Not, [Expr { kind: Kind::Or, args, .. }]) => {
            args.iter().for_each(|part| conjuncts(&part.clone().negated_if(true), all))
        }
        (Kind::Not, [Expr { kind: Kind::Not, args, .. }]) => conjuncts(&args[0], all),
        _ if *condition == Expr::truth(true) => {}
        _ => all.push(condition.clone()),
    }
}

/// A subquery as rows that need nothing from outside, and the conditions that tie them to it.
fn untied(rel: &Rel) -> Option<(Rel, Expr)> {
    match rel {
        Rel::Project(input, _) => untied(input),
        Rel::Filter(input, condition) if input.free().is_empty() => {
            let (own, mut parts) = (input.outputs(), Vec::new());
            conjuncts(condition, &mut parts);
            let (inner, ties): (Vec<_>, Vec<_>) =
                parts.into_iter().partition(|part| part.free().keys().all(|id| own.contains(id)));
            let is_simple = !ties.is_empty() && !ties.iter().any(Expr::has_subquery);
            is_simple.then(|| ((**input).clone().filter(Expr::joined(Kind::And, inner)), Expr::joined(Kind::And, ties)))
        }
        _ => None,
    }
}

fn rename(expr: &mut Expr, columns: &[(Id, Expr)]) {
    if let Some((new, _)) = columns.iter().find(|(_, old)| old.kind == expr.kind) {
        expr.kind = Kind::Var(*new);
    }
    expr.args.iter_mut().for_each(|arg| rename(arg, columns));
}

/// What holds for the rows that an argument is evaluated for, as far as that can be tested outside the expression.
fn reaching(expr: &Expr, place: usize) -> Vec<Expr> {
    let is_not = |test: &Expr, truth| test.clone().compared(Operator::IsDistinctFrom, Expr::truth(truth));
    let guard = |(earlier, test): (usize, &Expr)| match expr.kind {
        Kind::Case if earlier % 2 == 1 => None,
        Kind::Case if earlier + 1 == place => Some(test.clone()),
        Kind::Case | Kind::Or => Some(is_not(test, true)),
        Kind::And => Some(is_not(test, false)),
        Kind::Coalesce => Some(test.clone().test_null()),
        _ => None,
    };
    let stands_alone = |guard: &Expr| !guard.is_volatile() && !guard.has(&|part| matches!(part.kind, Kind::Local(_)));
    expr.args[..place].iter().enumerate().filter_map(guard).take_while(stands_alone).collect()
}

impl Planner<'_> {
    pub(super) fn join(
        &mut self,
        kind: JoinKind,
        left: &Rel,
        right: &Rel,
        on: &Expr,
        domain: Option<&Domain>,
    ) -> Result<Plan> {
        let (plan, is_plain) = (self.lower(left, domain)?, right.free().is_empty());
        match kind {
            JoinKind::Inner if is_plain => {
                join(plan, self.lower(right, None)?, JoinType::Inner, None).and_then(|plan| self.filter(plan, on))
            }
            JoinKind::Inner => self.beside(plan, right, JoinType::Inner, &[]).and_then(|plan| self.filter(plan, on)),
            JoinKind::Left if !is_plain || on.has_subquery() => {
                self.beside(plan, &right.clone().filter(on.clone()), JoinType::Right, &[])
            }
            JoinKind::Left => join(plan, self.lower(right, None)?, JoinType::Left, Some(self.condition(on)?)),
            JoinKind::Full if domain.is_some() => Err(unsupported("a FULL JOIN")),
            JoinKind::Full => join(plan, self.lower(right, None)?, JoinType::Full, Some(self.condition(on)?)),
        }
    }

    /// Puts a subquery's rows beside each row of the plan. A `Right` join also keeps those for which it has none.
    /// It is run only for the rows that pass the `guards`.
    fn beside(&mut self, plan: Plan, rel: &Rel, kind: JoinType, guards: &[Expr]) -> Result<Plan> {
        let (columns, key) = (rel.free(), self.new_id("outer"));
        if columns.is_empty() {
            return join(self.lower(rel, None)?, plan, kind, (kind == JoinType::Right).then(|| lit(true)));
        }
        // Each of its rows then comes from one row of the domain alone, which so need not be distinct.
        if kind == JoinType::Inner && rel.only_expands() && guards.is_empty() {
            return self.lower(rel, Some(&Domain { plan, key, columns }));
        }
        let mut values = Vec::from_iter(columns.iter().map(|(id, ty)| Expr::var(*id, *ty)));
        if rel.is_volatile() {
            // Then equal values do not share a run.
            values.extend(
                BUILTINS.named("gen_random_uuid").iter().map(|it| Expr::new(Kind::Call(it.clone()), [], Scalar::Uuid)),
            );
        }
        let guarded = |key, guard: &Expr| Expr::new(Kind::Case, [guard.clone(), key, Expr::null(BYTEA)], BYTEA);
        let kind = if guards.is_empty() { kind } else { JoinType::Right };
        let plan = self.compute(plan, None, &[(key, guards.iter().rev().fold(pack(values), guarded))])?;
        let plan = self.share(plan)?;
        let distinct = df::Aggregate::try_new(plan.clone().into(), vec![self.column(key)], Vec::new()).sql()?;
        let mut domain = Domain { plan: Plan::Aggregate(distinct), key, columns };
        if !guards.is_empty() {
            domain.plan = self.filter(domain.plan, &Expr::var(key, BYTEA).test_null().negated_if(true))?;
        }
        domain.plan = self.compute(domain.plan.clone(), None, &domain.unpacked())?;
        let (rows, own_key) = (self.lower(rel, Some(&domain))?, self.new_id("outer"));
        let outputs = rel.outputs().into_iter().filter(|id| self.has(&rows, *id)).map(|id| self.column(id));
        let outputs = outputs.chain([self.column(key).alias(self.name(own_key))]).collect();
        join(project(rows, outputs)?, plan, kind, Some(self.column(own_key).eq(self.column(key))))
    }

    /// Gives the plan a column for what an `Any` seeks, and leaves its two tests.
    fn join_sought(&mut self, plan: Plan, any: &mut Expr) -> Result<Plan> {
        let Kind::Any(ids) = &any.kind else { return Ok(plan) };
        let new: Vec<_> =
            ids.iter().copied().zip(any.args.drain(..ids.len())).filter(|(id, _)| !self.has(&plan, *id)).collect();
        self.compute(plan, None, &new)
    }

    /// Joins an expression's subqueries to the plan, and makes it read their results.
    /// `guards` hold for the rows that reach it.
    pub(super) fn join_subqueries(&mut self, mut plan: Plan, expr: &mut Expr, guards: &[Expr]) -> Result<Plan> {
        if !expr.has_subquery() {
            return Ok(plan);
        }
        match expr.kind.clone() {
            Kind::Single(rel) => {
                // Under new names, since the same subquery may be joined again.
                let (own, mut value) = (rel.outputs(), expr.args.swap_remove(0));
                let read = value.free().into_iter().filter(|(id, _)| own.contains(id));
                let renamed = Vec::from_iter(read.map(|(id, ty)| (self.new_id("subquery"), Expr::var(id, ty))));
                rename(&mut value, &renamed);
                plan = self.beside(plan, &Rel::clone(&rel).project(renamed), JoinType::Inner, guards)?;
                *expr = value;
            }
            Kind::Exists(rel) => {
                let (id, mut input) = (self.new_id("matches"), Rel::clone(&rel));
                if rel.free().is_empty() {
                    input = Rel::Limit {
                        input: input.into(),
                        order: Vec::new(),
                        sorts: false,
                        offset: Expr::int8(0),
                        count: Expr::int8(1),
                    };
                }
                let count = Aggregate {
                    id,
                    ty: INT8,
                    reducer: Reducer::Native("count"),
                    args: vec![Expr::int8(1)],
                    filter: None,
                    is_distinct: false,
                };
                plan = self.beside(
                    plan,
                    &Rel::Aggregate { input: input.into(), keys: Vec::new(), calls: vec![count] },
                    JoinType::Inner,
                    guards,
                )?;
                *expr = Expr::var(id, INT8).compared(Operator::Gt, Expr::int8(0));
            }
            Kind::Any(_) => {
                plan = self.join_sought(plan, expr)?;
                let unknown = Expr::joined(Kind::And, [expr.args.remove(1), Expr::null(expr.ty)]);
                *expr = Expr::joined(Kind::Or, [expr.args.remove(0), unknown]);
            }
            _ => {}
        }
        for place in 0..expr.args.len() {
            if expr.args[place].has_subquery() {
                let guards = [guards, &reaching(expr, place)].concat();
                plan = self.join_subqueries(plan, &mut expr.args[place], &guards)?;
            }
        }
        Ok(plan)
    }

    pub(super) fn filter(&mut self, mut plan: Plan, condition: &Expr) -> Result<Plan> {
        let mut parts = Vec::new();
        conjuncts(condition, &mut parts);
        // The plain ones go first, so that subqueries run for fewer rows.
        let (later, plain): (Vec<_>, Vec<_>) =
            parts.into_iter().partition(|part| part.has_subquery() || part.is_volatile());
        if !plain.is_empty() {
            let condition = self.condition(&Expr::joined(Kind::And, plain))?;
            plan = Plan::Filter(df::Filter::try_new(condition, plan.into()).sql()?);
        }
        later.into_iter().try_fold(plan, |plan, part| self.filter_by_subquery(plan, part))
    }

    fn filter_by_subquery(&mut self, mut plan: Plan, mut condition: Expr) -> Result<Plan> {
        let is_negated = condition.kind == Kind::Not;
        let test = if is_negated { &mut condition.args[0] } else { &mut condition };
        match &test.kind {
            // Here NULL is as good as false.
            Kind::Any(_) => {
                plan = self.join_sought(plan, test)?;
                test.args.truncate(1 + usize::from(is_negated));
                self.filter(plan, &Expr::joined(Kind::Or, test.args.drain(..)).negated_if(is_negated))
            }
            Kind::Exists(rel) if let Some((rows, ties)) = untied(rel) => {
                let kind = if is_negated { JoinType::RightAnti } else { JoinType::RightSemi };
                join(self.lower(&rows, None)?, plan, kind, Some(self.condition(&ties)?))
            }
            // DataFusion would move it to one side of a join, if it saw no column in it.
            _ if !test.has_subquery() => {
                let id = self.new_id("passes");
                let plan = self.compute(plan, None, &[(id, condition.clone())])?;
                self.filter(plan, &condition.like(Kind::Var(id), []))
            }
            _ => {
                let own = columns_of(&plan);
                let plan = self.join_subqueries(plan, &mut condition, &[])?;
                project(self.filter(plan, &condition)?, own)
            }
        }
    }
}
