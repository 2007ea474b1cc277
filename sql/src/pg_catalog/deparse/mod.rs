//! Stored SQL, printed as Postgres prints it: with today's names, and with the casts that the text left unsaid.
//!
//! Types are followed as far as they are plain to see. A part that is not understood keeps its spelling, so the result
//! always means what the stored text does.

mod expr;
mod from;
mod operands;
mod query;

use std::borrow::Cow;

use datafusion::sql::sqlparser::ast::Expr;
use millrace_types::{Result, Type};
use operands::{Form, Shown};

use super::model::{Attribute, Index, Kind, Model, Relation};
use super::quote_ident;
use crate::catalog::{Catalog, Check};
use crate::dialect::{parse_expr, parse_query};
use crate::semantics::column_name;

#[derive(Clone)]
struct Column {
    /// What the stored text calls it.
    written: String,
    shown: Shown,
    /// It is no part of `*`.
    is_hidden: bool,
}

/// Something in a FROM clause.
struct Source {
    written: String,
    name: String,
    columns: Vec<Column>,
}

#[derive(Default)]
struct Scope {
    sources: Vec<Source>,
    /// Those that a bare name can mean.
    columns: Vec<Column>,
}

struct Printer<'a> {
    model: &'a Model,
    /// As the stored text sees it.
    catalog: Cow<'a, Catalog>,
    /// Parentheses are left out where they say nothing.
    is_pretty: bool,
    /// The innermost query's comes last.
    scopes: Vec<Scope>,
    common_tables: Vec<(String, Vec<Column>)>,
    indent: usize,
}

impl Column {
    fn new(written: String, shown: Shown) -> Self {
        Self { written, shown, is_hidden: false }
    }

    fn named(written: &str, name: &str, ty: Option<Type>) -> Self {
        Self::new(written.into(), Shown::new(quote_ident(name), ty, Form::Column(name.into())))
    }
}

impl<'a> Printer<'a> {
    fn new(model: &'a Model, is_pretty: bool) -> Self {
        let catalog = Cow::Borrowed(&model.env.catalog);
        Self { model, catalog, is_pretty, scopes: Vec::new(), common_tables: Vec::new(), indent: 0 }
    }

    fn parse(&mut self, sql: &str) -> Result<Shown> {
        self.expr(&parse_expr(sql, self.model.env.context.max_nesting)?)
    }

    fn new_line(&self) -> String {
        format!("\n{:1$}", "", self.indent)
    }

    fn source(&self, written: &str) -> Option<&Source> {
        self.scopes.iter().rev().flat_map(|scope| &scope.sources).find(|source| source.written == written)
    }
}

/// None for one of the system's, which are not defined in SQL.
pub fn view(model: &Model, relation: &Relation, is_pretty: bool) -> Option<String> {
    let Kind::View(Some(view)) = &relation.kind else { return None };
    let view = view.entry.schema.view.as_ref()?;
    let names = Vec::from_iter(relation.columns().map(|column| column.name.clone()));
    let mut printer =
        Printer { catalog: Cow::Owned(model.env.catalog.under(&view.names)), ..Printer::new(model, is_pretty) };
    let printed = parse_query(&view.sql, model.env.context.max_nesting).and_then(|query| printer.query(&query, &names));
    Some(printed.map_or_else(|_| format!(" {};", view.sql), |(text, _)| text + ";"))
}

/// `names` are what the text calls the table's slots. Any other name is a column's own.
fn over<'a>(model: &'a Model, table: Option<&Relation>, names: &[(String, usize)], is_pretty: bool) -> Printer<'a> {
    let attributes = table.map_or(&[][..], |table| &table.attributes);
    let column = |written: &str, it: &Attribute| Column::named(written, &it.name, Some(it.ty));
    let renamed = names.iter().filter_map(|(name, slot)| Some(column(name, attributes.get(*slot)?)));
    let columns = renamed.chain(attributes.iter().filter(|it| !it.is_dropped).map(|it| column(&it.name, it))).collect();
    Printer { scopes: vec![Scope { sources: Vec::new(), columns }], ..Printer::new(model, is_pretty) }
}

/// Prints the text of a `pg_node_tree` again, which may be a list.
pub fn pretty(model: &Model, table: Option<&Relation>, sql: &str) -> Result<String> {
    let mut printer = over(model, table, &[], true);
    let all = match parse_expr(&format!("({sql})"), model.env.context.max_nesting)? {
        Expr::Tuple(items) => printer.exprs(&items)?,
        only => vec![printer.expr(&only)?],
    };
    Ok(printer.list(all))
}

pub fn of_index(model: &Model, index: &Index, sql: &str, is_pretty: bool) -> Result<String> {
    let mut printer = over(model, model.relation(index.table), &index.definition.used, is_pretty);
    printer.parse(sql).map(|shown| printer.whole(shown))
}

/// The name and type of an index's column that is an expression. It asks the model for no relation.
pub fn index_column(model: &Model, table: &Relation, index: &Index, sql: &str) -> Option<(String, Type)> {
    let expr = parse_expr(sql, model.env.context.max_nesting).ok()?;
    let ty = over(model, Some(table), &index.definition.used, false).expr(&expr).ok()?.ty?;
    Some((Some(column_name(&expr)).filter(|name| name != query::UNNAMED).unwrap_or_else(|| "expr".into()), ty))
}

pub fn check(model: &Model, table: &Relation, check: &Check, is_pretty: bool) -> Result<String> {
    let mut printer = over(model, Some(table), &check.columns, is_pretty);
    printer.parse(&check.sql).map(|shown| printer.whole(shown))
}

pub fn default(model: &Model, table: &Relation, column: &Attribute) -> Result<Option<String>> {
    let stored = column.default.and_then(|_| table.topic()?.schema.slots.get(column.number as usize - 1));
    let (Some(stored), mut printer) = (stored, Printer::new(model, false)) else { return Ok(None) };
    let Some(sql) = &stored.default else {
        let sequence = stored.sequence.and_then(|oid| model.relation(oid));
        return Ok(sequence.map(|it| format!("nextval({}::regclass)", operands::string(&model.shortest_name(it)))));
    };
    let shown = printer.parse(sql)?;
    Ok(Some(printer.whole(printer.settle(shown, column.ty))))
}

pub fn column_list(table: &Relation, numbers: &[i32]) -> String {
    Vec::from_iter(numbers.iter().filter_map(|number| Some(quote_ident(&table.column(*number)?.name)))).join(", ")
}
