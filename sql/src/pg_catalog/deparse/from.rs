//! Printing FROM clauses, and finding out what their names stand for.

use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArg, FunctionArgExpr, JoinConstraint, JoinOperator, TableAlias, TableFactor, TableWithJoins,
};
use millrace_functions::BUILTINS;
use millrace_types::{Result, Scalar, Type};

use super::expr::not_understood;
use super::operands::{BOOL, Form, Shown};
use super::{Column, Printer, Scope, Source};
use crate::dialect::{At, Name, Start, normalize, normalize_name};
use crate::pg_catalog::model::{number, system_columns};
use crate::pg_catalog::{Table, quote_ident};

/// The columns of a query or a function, as its alias calls them.
pub fn renamed(columns: Vec<Column>, alias: Option<&TableAlias>) -> Vec<Column> {
    let mut given = alias.into_iter().flat_map(|alias| &alias.columns).map(|column| normalize(&column.name));
    let column = |column: Column| {
        let name = given.next().unwrap_or(column.written);
        Column::named(&name, &name, column.shown.ty)
    };
    columns.into_iter().map(column).collect()
}

fn plain(arguments: &[FunctionArg]) -> Result<Vec<&Expr>> {
    let expr = |argument| match argument {
        &FunctionArg::Unnamed(FunctionArgExpr::Expr(ref expr)) => Ok(expr),
        _ => Err(not_understood()),
    };
    arguments.iter().map(expr).collect()
}

impl Printer<'_> {
    fn scope(&mut self) -> &mut Scope {
        self.scopes.last_mut().expect("a FROM clause is in a query")
    }

    pub(super) fn joined(&mut self, tables: &TableWithJoins) -> Result<String> {
        let start = self.scope().columns.len();
        let mut text = self.table(&tables.relation)?;
        for join in &tables.joins {
            let middle = self.scope().columns.len();
            let (right, (words, constraint)) = (
                self.table(&join.relation)?,
                match &join.join_operator {
                    JoinOperator::Join(it) | JoinOperator::Inner(it) => ("JOIN", it),
                    JoinOperator::Left(it) | JoinOperator::LeftOuter(it) => ("LEFT JOIN", it),
                    JoinOperator::Right(it) | JoinOperator::RightOuter(it) => ("RIGHT JOIN", it),
                    JoinOperator::FullOuter(it) => ("FULL JOIN", it),
                    JoinOperator::CrossJoin(it) => ("CROSS JOIN", it),
                    _ => return Err(not_understood()),
                },
            );
            let condition = match constraint {
                JoinConstraint::On(expr) => self.expr(expr).map(|shown| self.on(shown))?,
                JoinConstraint::Using(names) => {
                    let names = names.iter().map(|name| Ok(normalize_name(name)?.name)).collect::<Result<_>>()?;
                    self.merge(start, middle, names, words)?
                }
                JoinConstraint::Natural => {
                    let (left, right) = self.scope().columns[start..].split_at(middle - start);
                    let is_shared =
                        |it: &&Column| !it.is_hidden && right.iter().any(|other| other.written == it.written);
                    let names = left.iter().filter(is_shared).map(|column| column.written.clone()).collect();
                    self.merge(start, middle, names, words)?
                }
                JoinConstraint::None => String::new(),
            };
            text = format!("{text}{}{words} {right}{condition}", self.clause(5));
            if !self.is_pretty {
                text = format!("({text})");
            }
        }
        Ok(text)
    }

    fn on(&self, condition: Shown) -> String {
        if self.is_pretty { format!(" ON {}", condition.text) } else { format!(" ON ({})", self.whole(condition)) }
    }

    /// Makes one column of each pair that a join is USING. A pair that no longer shares its name needs ON.
    fn merge(&mut self, start: usize, middle: usize, names: Vec<String>, words: &str) -> Result<String> {
        let columns = &mut self.scope().columns;
        let (mut right, mut left) = (columns.split_off(middle), columns.split_off(start));
        let (mut shared, mut tests) = (Vec::new(), Vec::new());
        for name in names {
            let take = |side: &mut Vec<Column>| Some(side.remove(side.iter().position(|it| it.written == name)?).shown);
            let (first, second) = take(&mut left).zip(take(&mut right)).ok_or_else(not_understood)?;
            tests.push(format!("{} = {}", first.text, second.text));
            if let Form::Column(name) = &first.form
                && first.form == second.form
            {
                shared.push(quote_ident(name).into_owned());
            }
            let merged = match words {
                "FULL JOIN" => Shown::new(format!("COALESCE({}, {})", first.text, second.text), first.ty, Form::Atom),
                "RIGHT JOIN" => second,
                _ => first,
            };
            columns.push(Column::new(name, merged));
        }
        columns.extend(left.into_iter().chain(right));
        Ok(match tests.len() {
            0 => " ON TRUE".into(),
            count if count == shared.len() => format!(" USING ({})", shared.join(", ")),
            _ => self.on(Shown::new(tests.join(" AND "), BOOL, Form::And)),
        })
    }

    fn table(&mut self, table: &TableFactor) -> Result<String> {
        match table {
            TableFactor::Table { name, alias, args, with_ordinality, .. } => {
                let (name, arguments) = (normalize_name(name)?, args.as_ref().map(|it| &it.args[..]));
                match arguments.map(|arguments| (arguments, At::from_arguments(arguments))) {
                    Some((arguments, None)) => {
                        self.call(&name.name, &plain(arguments)?, *with_ordinality, alias.as_ref())
                    }
                    other => self.relation(&name, other.and_then(|(_, at)| at), alias.as_ref()),
                }
            }
            TableFactor::Function { name, args, with_ordinality, alias, .. } => {
                self.call(&normalize_name(name)?.name, &plain(args)?, *with_ordinality, alias.as_ref())
            }
            TableFactor::UNNEST { array_exprs, with_ordinality, alias, .. } => {
                self.call("unnest", &Vec::from_iter(array_exprs), *with_ordinality, alias.as_ref())
            }
            TableFactor::Derived { lateral, subquery, alias, .. } => {
                let hidden = (!lateral).then(|| std::mem::take(self.scope()));
                let (text, columns) = self.query(subquery, &[])?;
                hidden.into_iter().for_each(|scope| *self.scope() = scope);
                let (columns, has_list) = (renamed(columns, alias.as_ref()), has_list(alias.as_ref()));
                let alias = self.enter("subquery", "subquery", alias.as_ref(), columns, has_list);
                Ok(format!("{}({text}) {alias}", if *lateral { "LATERAL " } else { "" }))
            }
            TableFactor::NestedJoin { table_with_joins, alias: None } => {
                self.joined(table_with_joins).map(|text| if self.is_pretty { format!("({text})") } else { text })
            }
            _ => Err(not_understood()),
        }
    }

    /// Puts a table's columns in scope, under a name that nothing else there has, and gives that as an alias.
    fn enter(
        &mut self,
        written: &str,
        own: &str,
        alias: Option<&TableAlias>,
        mut columns: Vec<Column>,
        has_list: bool,
    ) -> String {
        let given = alias.map(|alias| normalize(&alias.name));
        let stem = given.as_deref().unwrap_or(own);
        let is_free = |name: &String| self.scopes.iter().flat_map(|it| &it.sources).all(|source| source.name != *name);
        let name = [stem.to_owned()].into_iter().chain((1..).map(|number| format!("{stem}_{number}"))).find(is_free);
        let name = name.unwrap_or_default();
        let list = Vec::from_iter(columns.iter().filter(|it| !it.is_hidden).map(|it| it.shown.text.clone())).join(", ");
        let text = quote_ident(&name).into_owned();
        columns.iter_mut().for_each(|column| column.shown.text.insert_str(0, &format!("{text}.")));
        self.scope().columns.extend(columns.iter().cloned());
        self.scope().sources.push(Source { written: given.unwrap_or_else(|| written.into()), name, columns });
        if has_list { format!("{text}({list})") } else { text }
    }

    fn relation(&mut self, name: &Name, at: Option<At>, alias: Option<&TableAlias>) -> Result<String> {
        let common = |name: &str| self.common_tables.iter().rfind(|(known, _)| known == name);
        let (mut text, own, mut columns) = match common(&name.name).filter(|_| name.schema.is_none()) {
            Some((own, columns)) => (quote_ident(own).into_owned(), own.clone(), columns.clone()),
            None => {
                let binding = self.catalog.binding(name).filter(|binding| binding.relation.is_some());
                let oid = binding.map_or_else(|| Table::named(&self.catalog, name).map(Table::oid), |it| it.relation);
                let table = oid.and_then(|oid| self.model.relation(oid)).ok_or_else(not_understood)?;
                let column = |(written, slot): &(String, usize)| {
                    table.column(number(*slot)).map(|it| Column::named(written, &it.name, Some(it.ty)))
                };
                let own = table.columns().map(|it| Column::named(&it.name, &it.name, Some(it.ty)));
                let mut columns: Vec<_> =
                    binding.map_or_else(|| own.collect(), |it| it.columns.iter().filter_map(column).collect());
                let system = system_columns().iter().filter(|_| table.topic().is_some());
                columns.extend(
                    system.map(|it| Column { is_hidden: true, ..Column::named(&it.name, &it.name, Some(it.ty)) }),
                );
                let text =
                    common(&table.name).map_or_else(|| self.model.shortest_name(table), |_| table.qualified_name());
                (text, table.name.clone(), columns)
            }
        };
        if has_list(alias) {
            let system = columns.split_off(columns.iter().take_while(|column| !column.is_hidden).count());
            columns = [renamed(columns, alias), system].concat();
        }
        if let Some(at) = at {
            text += &self.at(&at)?;
        }
        let alias = self.enter(&name.name, &own, alias, columns, has_list(alias));
        Ok(if alias == quote_ident(&own) { text } else { format!("{text} {alias}") })
    }

    fn at(&mut self, at: &At) -> Result<String> {
        let mut value = |word, expr| self.expr(expr).map(|shown| format!("{word} {}", self.whole(shown)));
        let start = match &at.start {
            Start::Earliest => "EARLIEST".into(),
            Start::Latest => "LATEST".into(),
            Start::Offset(expr) => value("OFFSET", expr)?,
            Start::Timestamp(expr) => value("TIMESTAMP", expr)?,
            Start::Group { name, .. } => format!("GROUP {} PEEK", quote_ident(name)),
        };
        let wait = at.wait.as_ref().map(|expr| value(" WAIT", expr)).transpose()?.unwrap_or_default();
        Ok(format!(" AT {start}{wait}{}", if at.follow { " FOLLOW" } else { "" }))
    }

    fn call(
        &mut self,
        name: &str,
        arguments: &[&Expr],
        is_numbered: bool,
        alias: Option<&TableAlias>,
    ) -> Result<String> {
        let (arguments, own) =
            (self.exprs(arguments.iter().copied())?, alias.map_or(name.into(), |it| normalize(&it.name)));
        let (arguments, ty) = self.apply(name, arguments);
        let declared = BUILTINS.named(name).first().ok_or_else(not_understood)?;
        let mut columns =
            Vec::from_iter(declared.columns.iter().map(|it| Column::named(&it.name, &it.name, Some(it.ty))));
        if columns.is_empty() {
            let (count, own) =
                if name == "unnest" && arguments.len() > 1 { (arguments.len(), name) } else { (1, &*own) };
            columns = vec![Column::named(own, own, ty); count];
        }
        columns.extend(is_numbered.then(|| Column::named("ordinality", "ordinality", Some(Type::of(Scalar::Int8)))));
        let (list, numbered) = (self.list(arguments), if is_numbered { " WITH ORDINALITY" } else { "" });
        let lateral =
            if self.scope().sources.iter().any(|it| list.contains(&format!("{}.", it.name))) { "LATERAL " } else { "" };
        Ok(format!(
            "{lateral}{name}({list}){numbered} {}",
            self.enter(name, name, alias, renamed(columns, alias), true)
        ))
    }
}

fn has_list(alias: Option<&TableAlias>) -> bool {
    alias.is_some_and(|alias| !alias.columns.is_empty())
}
