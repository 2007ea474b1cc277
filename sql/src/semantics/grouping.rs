//! GROUP BY: its sets, and what a grouped select may still name.

use std::collections::BTreeSet;

use datafusion::sql::sqlparser::ast;
use millrace_types::{Error, Result, SqlState};

use super::aggregate::Reduction;
use super::binder::{Clause, Level, refuse};
use super::compare::{is_plain, key};
use super::expr::INT4;
use super::scope::{self, ScopeColumn};
use super::select::output_index;
use super::{Aggregate, Binder, Expr, Id, Kind, Rel};
use crate::dialect::normalize;

/// Each is a pass over the input.
const MAX_SETS: usize = 256;

/// A select's groups, while its expressions are rewritten to read them.
pub(super) struct Groups {
    keys: Vec<(Id, Expr)>,
    /// By their places in `keys`.
    sets: Vec<BTreeSet<usize>>,
    /// The columns of the select's FROM.
    inputs: BTreeSet<Id>,
    /// Those that a table's key decides, and those of them that are named.
    decided: BTreeSet<Id>,
    dependents: Vec<Expr>,
    /// Each `GROUPING(…)`, with its keys.
    masks: Vec<(Id, Vec<usize>)>,
}

impl Binder<'_> {
    fn group_key(&mut self, written: &ast::Expr, list: &[ScopeColumn], keys: &mut Vec<(Id, Expr)>) -> Result<usize> {
        // Here a column of the input wins over a result column of the same name.
        let is_input = matches!(written, ast::Expr::Identifier(name) if !matches!(scope::find(&self.level().scope.columns, &normalize(name)), Ok(None)));
        let value = match if is_input { None } else { output_index(written, list, "GROUP BY")? } {
            Some(index) => self.settle(list[index].expr.clone(), None)?,
            None => self.in_clause(Clause::Sets("GROUP BY"), |binder| binder.typed(written))?,
        };
        let (Level { aggregates, windows, .. }, free) = (self.level(), value.free());
        if aggregates.iter().any(|call| free.contains_key(&call.id)) || value.has(&|part| part.kind == Kind::Grouping) {
            return Err(SqlState::GROUPING_ERROR.error("aggregate functions are not allowed in GROUP BY"));
        }
        if windows.iter().any(|window| free.contains_key(&window.call.id)) {
            return Err(SqlState::WINDOWING_ERROR.error("window functions are not allowed in GROUP BY"));
        }
        Ok(keys.iter().position(|(_, known)| *known == value).unwrap_or_else(|| {
            keys.push((self.new_id("key"), value));
            keys.len() - 1
        }))
    }

    pub(super) fn groups(&mut self, items: &[ast::Expr], list: &[ScopeColumn], input: &Rel) -> Result<Groups> {
        let (mut keys, mut sets) = (Vec::new(), vec![BTreeSet::new()]);
        for item in items {
            let mut places = |lists: &[Vec<ast::Expr>]| {
                let mut set =
                    |items: &Vec<ast::Expr>| items.iter().map(|item| self.group_key(item, list, &mut keys)).collect();
                lists.iter().map(&mut set).collect::<Result<Vec<BTreeSet<usize>>>>()
            };
            let choices = match item {
                ast::Expr::GroupingSets(lists) => places(lists)?,
                ast::Expr::Rollup(lists) => {
                    let parts = places(lists)?;
                    (0..=parts.len()).rev().map(|count| parts[..count].iter().flatten().copied().collect()).collect()
                }
                ast::Expr::Cube(lists) => {
                    let parts = places(lists)?;
                    let chosen = |mask: usize| {
                        parts
                            .iter()
                            .enumerate()
                            .filter(move |(bit, _)| mask >> bit.min(&9) & 1 == 0)
                            .flat_map(|(_, part)| part)
                            .copied()
                            .collect()
                    };
                    (0..1 << parts.len().min(9)).map(chosen).collect()
                }
                ast::Expr::Tuple(items) => places(std::slice::from_ref(items))?,
                item => places(&[vec![item.clone()]])?,
            };
            refuse(sets.len() * choices.len() > MAX_SETS, &format!("more than {MAX_SETS} grouping sets"))?;
            sets = sets.iter().flat_map(|set| choices.iter().map(move |choice: &BTreeSet<_>| set | choice)).collect();
        }
        // A column keeps its id, so that subqueries can go on naming it.
        let inputs = input.outputs();
        for (id, value) in &mut keys {
            *id = value.id().filter(|own| inputs.contains(own)).unwrap_or(*id);
        }
        let is_key = |id: &Id| {
            keys.iter().position(|(key, _)| key == id).is_some_and(|place| sets.iter().all(|set| set.contains(&place)))
        };
        let decided = self
            .level()
            .keyed
            .iter()
            .filter(|(key, _)| key.iter().all(is_key))
            .flat_map(|(_, all)| all)
            .copied()
            .collect();
        Ok(Groups { keys, sets, inputs, decided, dependents: Vec::new(), masks: Vec::new() })
    }

    /// Makes an expression read the groups in the place of the rows.
    pub(super) fn regroup(&mut self, groups: &mut Groups, expr: &mut Expr) -> Result<()> {
        let place_of = |expr: &Expr| groups.keys.iter().position(|(_, key)| key == expr);
        if let Some(place) = place_of(expr).filter(|_| !expr.is_constant()) {
            *expr = expr.like(Kind::Var(groups.keys[place].0), []);
            return Ok(());
        }
        if expr.kind == Kind::Grouping {
            let ungrouped = || {
                SqlState::GROUPING_ERROR
                    .error("arguments to GROUPING must be grouping expressions of the associated query level")
            };
            let mask =
                (self.new_id("grouping"), expr.args.iter().map(place_of).collect::<Option<_>>().ok_or_else(ungrouped)?);
            let known = groups.masks.iter().find(|known| known.1 == mask.1).map(|known| known.0);
            *expr = Expr::var(known.unwrap_or(mask.0), INT4);
            groups.masks.extend(known.is_none().then_some(mask));
            return Ok(());
        }
        let named = if expr.id().is_some() || expr.subquery().is_some() { expr.free() } else { Default::default() };
        for (id, ty) in named
            .into_iter()
            .filter(|(id, _)| groups.inputs.contains(id) && groups.keys.iter().all(|(key, _)| key != id))
        {
            if !groups.decided.contains(&id) {
                return Err(self.ungrouped(id));
            }
            if groups.dependents.iter().all(|known| known.id() != Some(id)) {
                groups.dependents.push(Expr::var(id, ty));
            }
        }
        expr.args.iter_mut().try_for_each(|arg| self.regroup(groups, arg))
    }

    fn ungrouped(&self, id: Id) -> Error {
        SqlState::GROUPING_ERROR.error(format!(
            "column \"{}\" must appear in the GROUP BY clause or be used in an aggregate function",
            self.labels[id]
        ))
    }

    /// Groups by Postgres's equality. `dependents` are columns that have one value in a group.
    pub(super) fn group(
        &mut self,
        input: Rel,
        keys: Vec<(Id, Expr)>,
        dependents: Vec<Expr>,
        calls: Vec<Aggregate>,
    ) -> Result<Rel> {
        let (mut within, mut plain, mut shown, mut computed) =
            (Reduction { calls, ..Reduction::default() }, Vec::new(), Vec::new(), Vec::new());
        for (id, value) in keys {
            if is_plain(value.ty) {
                plain.push((id, value));
                continue;
            }
            let (definition, var) = self.define("value", value);
            computed.push(definition);
            plain.push((self.new_id("key"), key(var.clone())?));
            shown.push((id, self.any_value(&mut within, var)));
        }
        for column in dependents {
            shown.extend(column.id().map(|id| (id, self.any_value(&mut within, column))));
        }
        Ok(Rel::Aggregate { input: input.map(computed).into(), keys: plain, calls: within.calls }.map(shown))
    }

    pub(super) fn grouped(&mut self, input: Rel, groups: Groups, calls: Vec<Aggregate>) -> Result<Rel> {
        let Groups { mut keys, sets, dependents, masks, .. } = groups;
        let mut input = self.expand_sets(input, keys.iter_mut().map(|(_, key)| key).collect())?.rel;
        if sets.len() > 1 {
            input = input.shared();
        }
        let mut each = Vec::new();
        for set in &sets {
            let chosen = set.iter().map(|place| keys[*place].clone()).collect();
            let absent = keys
                .iter()
                .enumerate()
                .filter(|(place, _)| !set.contains(place))
                .map(|(_, (id, key))| (*id, Expr::null(key.ty)));
            let mask = |(id, places): &(Id, Vec<usize>)| {
                (*id, Expr::int4(places.iter().fold(0, |mask, place| mask << 1 | i32::from(!set.contains(place)))))
            };
            let rel = self
                .group(input.clone(), chosen, dependents.clone(), calls.clone())?
                .map(absent.chain(masks.iter().map(mask)).collect());
            if sets.len() == 1 {
                return Ok(rel);
            }
            let typed = keys.iter().map(|(id, key)| (*id, key.ty)).chain(calls.iter().map(|call| (call.id, call.ty)));
            let typed =
                typed.chain(dependents.iter().flat_map(Expr::free)).chain(masks.iter().map(|(id, _)| (*id, INT4)));
            each.push(rel.project(typed.map(|(id, ty)| (id, Expr::var(id, ty))).collect()));
        }
        Ok(Rel::Union(each))
    }
}
