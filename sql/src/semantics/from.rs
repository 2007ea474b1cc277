//! Binding a FROM clause: relations, aliases and joins.

use datafusion::sql::sqlparser::ast::*;
use millrace_types::{Column, Error, Result, SqlState};

use super::binder::{Binder, Output, Relation, refuse};
use super::expression::no_function;
use super::hooks::Hook;
use super::scope::{self, Scope, ScopeColumn, exact};
use crate::catalog::{Binding, Catalog, ColumnRef};
use crate::dialect::{self, At, Name, normalize, normalize_name};
use crate::query::Input;

/// A relation's columns as the user names them and as DataFusion does, and whether each is hidden.
type Columns = Vec<(Output, bool)>;

fn same_name(name: &str) -> Output {
    Output { name: name.into(), internal: name.into() }
}

fn visible(outputs: impl IntoIterator<Item = Output>) -> Columns {
    outputs.into_iter().map(|output| (output, false)).collect()
}

/// Applies an alias's list of column names.
pub fn rename<'a>(names: impl Iterator<Item = &'a mut String>, alias: &TableAlias) -> Result<()> {
    let renamed = names.zip(&alias.columns).map(|(name, column)| *name = normalize(&column.name)).count();
    if renamed < alias.columns.len() {
        let (name, given) = (normalize(&alias.name), alias.columns.len());
        return Err(SqlState::INVALID_COLUMN_REFERENCE
            .error(format!("table \"{name}\" has {renamed} columns available but {given} columns specified")));
    }
    refuse(alias.at.is_some() || alias.columns.iter().any(|column| column.data_type.is_some()), "this form of alias")
}

#[derive(Default)]
pub(super) struct Views {
    /// As the view that is being expanded sees it.
    catalog: Option<Catalog>,
    /// The outermost query's relations, each under its internal name.
    named: Vec<(Ident, Name)>,
}

impl Binder<'_> {
    /// What the names in a new view's query stand for.
    pub fn bindings(mut self, query: &Query) -> Result<Vec<Binding>> {
        let (mut query, mut bindings) = (query.clone(), Vec::<Binding>::new());
        self.query(&mut query, &[], None)?;
        for (internal, name) in &self.views.named {
            let relation = self.env.catalog.find(name);
            let slots = relation.into_iter().flat_map(|it| it.schema.slots.iter().enumerate());
            let columns = slots.filter(|(_, it)| !it.is_dropped).map(|(slot, it)| (it.name.clone(), slot)).collect();
            let index = bindings.iter().position(|it| it.name == *name).unwrap_or_else(|| {
                let relation = relation.map(|it| it.oid());
                bindings.push(Binding { name: name.clone(), relation, columns, used: Vec::new() });
                bindings.len() - 1
            });
            _ = visit_expressions(&query, |expr| {
                if let Expr::CompoundIdentifier(parts) = expr
                    && parts[0] == *internal
                {
                    bindings[index].used.extend(relation.and_then(|it| it.schema.find(&parts[1].value)?.slot()));
                }
                std::ops::ControlFlow::<()>::Continue(())
            });
        }
        Ok(bindings)
    }

    /// Puts a view's query in its place, and returns its columns.
    fn expand(&mut self, factor: &mut TableFactor) -> Result<Option<(Name, Columns)>> {
        let TableFactor::Table { name, alias, args: None, sample: None, .. } = factor else { return Ok(None) };
        let (name, catalog) = (normalize_name(name)?, self.views.catalog.as_ref().unwrap_or(&self.env.catalog));
        let is_common = name.schema.is_none() && self.common_tables.iter().any(|table| table.name == name.name);
        let Some(topic) = catalog.find(&name).filter(|_| !is_common).cloned() else { return Ok(None) };
        let Some(view) = &topic.schema.view else { return Ok(None) };
        let names: Vec<String> = match catalog.binding(&name).filter(|_| self.views.catalog.is_some()) {
            Some(binding) => binding.columns.iter().map(|(name, _)| name.clone()).collect(),
            None => topic.schema.slots.iter().map(|column| column.name.clone()).collect(),
        };
        let mut subquery = dialect::parse_query(&view.sql, self.env.context.max_nesting)?;
        let outer = self.views.catalog.replace(self.env.catalog.under(&view.names));
        let around = (std::mem::take(&mut self.scopes), std::mem::take(&mut self.common_tables));
        let outputs = self.query(&mut subquery, &[], None)?;
        (self.views.catalog, (self.scopes, self.common_tables)) = (outer, around);
        *factor = TableFactor::Derived { lateral: false, subquery, alias: alias.take(), sample: None };
        Ok(Some((name, visible(outputs.into_iter().zip(names).map(|(output, name)| Output { name, ..output })))))
    }

    /// Fills the innermost scope, which LATERAL items see as it grows.
    pub(super) fn from(&mut self, items: &mut [TableWithJoins]) -> Result<()> {
        for item in items {
            let scope = self.joined(item)?;
            self.scopes.last_mut().expect("a select has pushed its scope").extend(scope)?;
        }
        Ok(())
    }

    /// Runs `bind` with `scope` as the innermost one.
    fn within<T>(&mut self, scope: &mut Scope, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.scopes.push(std::mem::take(scope));
        let bound = bind(self)?;
        *scope = self.scopes.pop().unwrap_or_default();
        Ok(bound)
    }

    fn joined(&mut self, item: &mut TableWithJoins) -> Result<Scope> {
        let mut scope = self.factor(&mut item.relation)?;
        for join in &mut item.joins {
            let right = self.within(&mut scope, |binder| binder.factor(&mut join.relation))?;
            use JoinOperator::*;
            let (constraint, keeps_left, keeps_right) = match &mut join.join_operator {
                Join(constraint) | Inner(constraint) | Left(constraint) | LeftOuter(constraint) => {
                    (constraint, true, false)
                }
                Right(constraint) | RightOuter(constraint) => (constraint, false, true),
                FullOuter(constraint) => (constraint, true, true),
                CrossJoin(JoinConstraint::None) => {
                    scope.extend(right)?;
                    continue;
                }
                _ => return Err(Error::unsupported("this kind of join", "Use an inner, outer or cross join.")),
            };
            let shared: Vec<String> = match constraint {
                JoinConstraint::On(condition) => {
                    scope.extend(right)?;
                    self.within(&mut scope, |binder| binder.expr(condition))?;
                    continue;
                }
                JoinConstraint::Using(names) => {
                    names.iter().map(|name| Ok(normalize_name(name)?.name)).collect::<Result<_>>()?
                }
                JoinConstraint::Natural => {
                    let on_right =
                        |name: &String| right.columns.iter().any(|column| !column.is_hidden && column.name == *name);
                    scope
                        .columns
                        .iter()
                        .filter(|column| !column.is_hidden)
                        .map(|column| column.name.clone())
                        .filter(on_right)
                        .collect()
                }
                JoinConstraint::None => return Err(SqlState::SYNTAX_ERROR.error("a join needs ON, USING or NATURAL")),
            };
            *constraint = JoinConstraint::On(self.merge(&mut scope, right, &shared, (keeps_left, keeps_right))?);
        }
        Ok(scope)
    }

    /// Joins two scopes on the columns that they share, which come first and once, and returns the condition.
    fn merge(&mut self, scope: &mut Scope, right: Scope, shared: &[String], keeps: (bool, bool)) -> Result<Expr> {
        let (mut merged, mut condition) = (Vec::new(), Expr::value(Value::Boolean(true)));
        for name in shared {
            let side = |columns, side| {
                let missing = || {
                    SqlState::UNDEFINED_COLUMN
                        .error(format!("column \"{name}\" specified in USING clause does not exist in {side} table"))
                };
                Ok::<_, Error>(Box::new(scope::find(columns, name)?.ok_or_else(missing)?.expr.clone()))
            };
            let (left, right) = (side(&scope.columns, "left")?, side(&right.columns, "right")?);
            let equal = Expr::BinaryOp { left: left.clone(), op: BinaryOperator::Eq, right: right.clone() };
            condition = Expr::BinaryOp { left: Box::new(condition), op: BinaryOperator::And, right: Box::new(equal) };
            let expr = match keeps {
                (true, true) => self.hooked(*left, Hook::Coalesce, *right),
                (true, false) => *left,
                _ => *right,
            };
            merged.push(ScopeColumn { name: name.clone(), expr, is_hidden: false });
        }
        scope.extend(right)?;
        scope.columns.retain(|column| !shared.contains(&column.name));
        scope.columns.splice(..0, merged);
        Ok(condition)
    }

    fn factor(&mut self, factor: &mut TableFactor) -> Result<Scope> {
        self.from_items += 1;
        if self.from_items > self.env.context.max_nesting {
            return Err(Error::too_deep("the statement's joins", self.env.context.max_nesting));
        }
        let (mut is_at, mut is_ordered) = (false, false);
        let (expanded, mut relation) = (self.expand(factor)?, None);
        let (own_name, mut columns, alias, is_function) = match factor {
            TableFactor::Derived { alias, .. } if let Some((name, columns)) = expanded => {
                (relation.insert(name).name.clone(), columns, alias, false)
            }
            TableFactor::NestedJoin { table_with_joins, alias: None } => return self.joined(table_with_joins),
            TableFactor::Derived { subquery, alias, sample: None, lateral } => {
                // Without LATERAL, the items before this one are out of its view.
                let beside = if *lateral { Vec::new() } else { self.scopes.split_off(self.scopes.len() - 1) };
                let outputs = self.query(subquery, &[], None)?;
                self.scopes.extend(beside);
                (String::new(), visible(outputs), alias, false)
            }
            TableFactor::UNNEST { alias, array_exprs, with_offset: false, with_ordinality: false, .. }
                if array_exprs.len() == 1 =>
            {
                self.expr(&mut array_exprs[0])?;
                ("unnest".into(), visible([same_name("unnest")]), alias, true)
            }
            TableFactor::Table {
                name,
                alias,
                args,
                with_hints,
                version: None,
                with_ordinality: false,
                sample: None,
                json_path: None,
                partitions,
                ..
            } if with_hints.is_empty() && partitions.is_empty() => {
                let (written, at) =
                    (normalize_name(name)?, args.as_ref().and_then(|args| At::from_arguments(&args.args)));
                if let (Some(args), None) = (&mut *args, &at) {
                    self.table_function(&written, &mut args.args)?;
                    *name = ObjectName::from(vec![Ident::new(&written.name)]);
                    (written.name.clone(), visible([same_name(&written.name)]), alias, true)
                } else {
                    (is_at, is_ordered) = (at.is_some(), at.as_ref().is_some_and(|at| !at.follow));
                    let (internal, columns) = self.named(&written, at)?;
                    relation = self.common_tables.iter().all(|it| it.internal != internal).then(|| written.clone());
                    (*name, *args) = (ObjectName::from(vec![exact(&internal)]), None);
                    (written.name, columns, alias, false)
                }
            }
            _ => {
                return Err(Error::unsupported(
                    "this kind of FROM item",
                    "Use a topic, a subquery, generate_series or unnest.",
                ));
            }
        };
        let name = alias.as_ref().map_or(own_name, |alias| normalize(&alias.name));
        if is_function {
            // A function's one column is named for its alias.
            columns[0].0.name = name.clone();
        }
        if let Some(alias) = alias {
            rename(columns.iter_mut().filter(|(_, is_hidden)| !is_hidden).map(|(output, _)| &mut output.name), alias)?;
        }
        let internal = exact(&self.unique(&name));
        self.views.named.extend(relation.filter(|_| self.views.catalog.is_none()).map(|name| (internal.clone(), name)));
        if is_at {
            let deleted = Expr::CompoundIdentifier(vec![internal.clone(), exact("_deleted")]);
            self.tombstone_columns.push((deleted, self.relations.len() - 1));
        }
        if is_ordered {
            // Time never goes back within a partition, and taking the oldest rows first starves none.
            let keys = ["_timestamp", "_partition", "_offset"]
                .map(|name| Expr::CompoundIdentifier(vec![internal.clone(), exact(name)]));
            self.shape.read_order.extend(keys);
        }
        let renamed = is_function.then(|| TableAliasColumnDef { name: exact(&columns[0].0.internal), data_type: None });
        *alias = Some(TableAlias {
            explicit: true,
            name: internal.clone(),
            columns: renamed.into_iter().collect(),
            at: None,
        });
        let column = |(output, is_hidden): (Output, bool)| ScopeColumn {
            expr: Expr::CompoundIdentifier(vec![internal.clone(), exact(&output.internal)]),
            name: output.name,
            is_hidden,
        };
        Ok(Scope::of(name, columns.into_iter().map(column).collect()))
    }

    fn table_function(&mut self, name: &Name, arguments: &mut [FunctionArg]) -> Result<()> {
        if name.name != "generate_series" {
            return Err(no_function(name));
        }
        arguments.iter_mut().try_for_each(|argument| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => self.expr(expr),
            _ => refuse(true, "a named argument"),
        })
    }

    fn named(&mut self, name: &Name, at: Option<At>) -> Result<(String, Columns)> {
        let catalog = self.views.catalog.as_ref().unwrap_or(&self.env.catalog);
        let binding = catalog.binding(name).filter(|_| self.views.catalog.is_some());
        let common = self.common_tables.iter().rfind(|table| name.schema.is_none() && table.name == name.name);
        let given = self.env.given.iter().find(|given| match given.source {
            _ if self.views.catalog.is_some() => false,
            Some((id, _)) => catalog.find(name).is_some_and(|topic| topic.id == id),
            None => name.schema.is_none() && given.name == name.name,
        });
        self.given_reads += usize::from(given.is_some() || common.is_some() && self.given_reads > 0);
        let (relation, columns) = match (common, catalog.find(name), crate::pg_catalog::Table::named(catalog, name)) {
            (None, ..)
                if let Some(given) = given.filter(|_| at.is_none())
                    && let Some((_, inputs)) = &given.source =>
            {
                let column = |input: &Input| {
                    (Output { name: input.column.name.clone(), internal: input.index.to_string() }, input.is_hidden)
                };
                (Relation::Given(given.clone()), inputs.iter().map(column).collect())
            }
            (None, ..) if let Some(given) = given.filter(|_| at.is_none()) => {
                let output = |(index, column): (usize, &Column)| Output {
                    name: column.name.clone(),
                    internal: index.to_string(),
                };
                (Relation::Given(given.clone()), visible(given.columns.iter().enumerate().map(output)))
            }
            (None, Some(topic), _) if topic.has_rows() => {
                let column = |column: ColumnRef| {
                    let mut output = same_name(&topic.schema.describe(column).name);
                    if let Some((binding, slot)) = binding.zip(column.slot()) {
                        output.name = binding.columns.iter().find(|(_, then)| *then == slot)?.0.clone();
                    }
                    Some((output, column.slot().is_none()))
                };
                (
                    Relation::Topic(topic.clone(), at.map(Box::new)),
                    topic.schema.all_columns().into_iter().filter_map(column).collect(),
                )
            }
            (None, None, None) => return Err(catalog.missing(name)),
            _ if at.is_some() => {
                return Err(SqlState::WRONG_OBJECT_TYPE.error(format!("\"{name}\" is not a topic, so it takes no AT")));
            }
            (Some(table), ..) => return Ok((table.internal.clone(), visible(table.outputs.clone()))),
            (None, Some(_), _) => return Err(Error::unsupported("this use of a view", "Name it by itself.")),
            (None, None, Some(view)) => {
                (Relation::System(view), visible(view.columns().iter().map(|column| same_name(&column.name))))
            }
        };
        let internal = self.unique(&name.name);
        self.relations.push((internal.clone(), relation));
        Ok((internal, columns))
    }
}
