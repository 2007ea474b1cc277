//! Stored SQL, printed as Postgres prints it: with today's names, and with the casts that the text left unsaid.
//!
//! Types are followed as far as they are plain to see. A part that is not understood keeps its spelling, so the result
//! always means what the stored text does.

mod expr;
mod operands;

use millrace_types::{Result, Type};
use operands::Shown;

use super::model::{Attribute, Model, Relation};
use super::quote_ident;
use crate::catalog::Check;
use crate::dialect::parse_expr;

#[derive(Clone)]
struct SourceColumn {
    written: String,
    name: String,
    ty: Option<Type>,
}

/// Something in a FROM clause, or the table of a check.
#[derive(Clone, Default)]
struct Source {
    written: String,
    /// What stands before its columns' names, if anything.
    qualifier: Option<String>,
    columns: Vec<SourceColumn>,
}

struct Printer<'a> {
    model: &'a Model,
    /// Parentheses are left out where they say nothing.
    is_pretty: bool,
    /// The innermost query's come last.
    scopes: Vec<Vec<Source>>,
    indent: usize,
}

impl<'a> Printer<'a> {
    fn new(model: &'a Model, is_pretty: bool) -> Self {
        Self { model, is_pretty, scopes: Vec::new(), indent: 0 }
    }

    fn parse(&mut self, sql: &str) -> Result<Shown> {
        self.expr(&parse_expr(sql, self.model.env.context.max_nesting)?)
    }

    fn new_line(&self, more: usize) -> String {
        format!("\n{:1$}", "", self.indent + more)
    }
}

/// `names` are what the text calls the table's slots. Any other name is a column's own.
pub fn of_table(
    model: &Model,
    table: Option<&Relation>,
    sql: &str,
    names: &[(String, usize)],
    is_pretty: bool,
) -> Result<String> {
    let attributes = table.map_or(&[][..], |table| &table.attributes);
    let column = |written: &str, it: &Attribute| SourceColumn {
        written: written.into(),
        name: it.name.clone(),
        ty: Some(it.ty),
    };
    let renamed = names.iter().filter_map(|(name, slot)| Some(column(name, attributes.get(*slot)?)));
    let columns = renamed.chain(attributes.iter().filter(|it| !it.is_dropped).map(|it| column(&it.name, it))).collect();
    let mut printer = Printer::new(model, is_pretty);
    printer.scopes.push(vec![Source { columns, ..Source::default() }]);
    printer.parse(sql).map(|shown| printer.whole(shown))
}

pub fn check(model: &Model, table: &Relation, check: &Check, is_pretty: bool) -> Result<String> {
    of_table(model, Some(table), &check.sql, &check.columns, is_pretty)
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
