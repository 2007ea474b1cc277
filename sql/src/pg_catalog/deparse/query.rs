//! Printing queries, with `*` spelled out and each column behind its table.

use datafusion::sql::sqlparser::ast::{
    Distinct, Expr, GroupByExpr, LimitClause, OrderByKind, Query, Select, SelectItem, SelectItemQualifiedWildcardKind,
    SetExpr, Value, With,
};
use millrace_types::{Result, Type};

use super::expr::not_understood;
use super::from::renamed;
use super::operands::{Form, Shown};
use super::{Column, Printer, Scope};
use crate::dialect::{normalize, normalize_name};
use crate::pg_catalog::quote_ident;
use crate::semantics::column_name;

/// A query's text, and its columns, each with its expression.
pub type Printed = (String, Vec<Column>);

const STEP: usize = 8;
pub const UNNAMED: &str = "?column?";

impl Printer<'_> {
    /// A new line, for a keyword that stands `place` into its query's margin.
    pub(super) fn clause(&self, place: usize) -> String {
        format!("\n{:1$}", "", self.indent - STEP + place)
    }

    /// `names` replace those of its columns.
    pub(super) fn query(&mut self, query: &Query, names: &[String]) -> Result<Printed> {
        let known = self.common_tables.len();
        self.indent += STEP;
        self.scopes.push(Scope::default());
        let mut text = query.with.as_ref().map_or(Ok(String::new()), |with| self.with(with))?;
        let (body, columns) = self.body(&query.body, names)?;
        text += &body;
        if let Some(OrderByKind::Expressions(keys)) = query.order_by.as_ref().map(|order| &order.kind) {
            let mut all = Vec::new();
            for key in keys {
                let is_descending = key.options.asc == Some(false);
                let nulls = match key.options.nulls_first.filter(|is_first| *is_first != is_descending) {
                    Some(true) => " NULLS FIRST",
                    Some(false) => " NULLS LAST",
                    None => "",
                };
                let direction = if is_descending { " DESC" } else { "" };
                all.push(format!("{}{direction}{nulls}", self.key(&key.expr, &columns, true)?));
            }
            text += &format!("{}ORDER BY {}", self.clause(2), all.join(", "));
        }
        if let Some(LimitClause::LimitOffset { limit, offset, .. }) = &query.limit_clause {
            text += &self.optional(1, "OFFSET", offset.as_ref().map(|offset| &offset.value))?;
            text += &self.optional(1, "LIMIT", limit.as_ref())?;
        }
        text.extend(query.fetch.iter().map(|fetch| format!("{}{fetch}", self.clause(1))));
        self.scopes.pop();
        self.indent -= STEP;
        self.common_tables.truncate(known);
        Ok((text, columns))
    }

    pub(super) fn subquery(&mut self, query: &Query) -> Result<Shown> {
        let (text, columns) = self.query(query, &[])?;
        Ok(Shown::new(format!("({text})"), columns.first().and_then(|column| column.shown.ty), Form::Query))
    }

    fn optional(&mut self, place: usize, word: &str, expr: Option<&Expr>) -> Result<String> {
        let shown = expr.map(|expr| self.expr(expr)).transpose()?;
        Ok(shown.map_or_else(String::new, |shown| format!("{}{word} {}", self.clause(place), self.whole(shown))))
    }

    fn with(&mut self, with: &With) -> Result<String> {
        let mut tables = Vec::new();
        for table in &with.cte_tables {
            let (name, alias) = (normalize(&table.alias.name), Some(&table.alias));
            if let (true, SetExpr::SetOperation { left, .. }) = (with.recursive, &*table.query.body) {
                let columns = self.branch(left, &[])?.1;
                self.common_tables.push((name.clone(), renamed(columns, alias)));
            }
            let (text, columns) = self.query(&table.query, &[])?;
            let list =
                Vec::from_iter(table.alias.columns.iter().map(|it| quote_ident(&normalize(&it.name)).into_owned()));
            let list = if list.is_empty() { String::new() } else { format!("({})", list.join(", ")) };
            let (line, hint) = (self.new_line(), table.materialized.map(|it| format!("{it} ")).unwrap_or_default());
            tables.push(format!("{}{list} AS {hint}({line}{text}{line})", quote_ident(&name)));
            self.common_tables.push((name, renamed(columns, alias)));
        }
        Ok(format!(" WITH {}{}{}", if with.recursive { "RECURSIVE " } else { "" }, tables.join(", "), self.clause(0)))
    }

    fn body(&mut self, body: &SetExpr, names: &[String]) -> Result<Printed> {
        match body {
            SetExpr::Select(select) => self.select(select, names),
            SetExpr::Query(query) => self.query(query, names).map(|(text, all)| (format!("({text})"), by_place(all))),
            SetExpr::SetOperation { left, op, set_quantifier, right } => {
                let (first, columns) = self.branch(left, names)?;
                let name = |(place, column): (usize, &Column)| names.get(place).unwrap_or(&column.written).clone();
                let (second, _) = self.branch(right, &Vec::from_iter(columns.iter().enumerate().map(name)))?;
                let (line, words) = (self.clause(0), format!("{op} {set_quantifier}"));
                Ok((format!("{first}{line}{}{line}{second}", words.trim_end()), by_place(columns)))
            }
            SetExpr::Values(values) => {
                let rows = values.rows.iter().map(|row| self.exprs(row.iter())).collect::<Result<Vec<_>>>()?;
                let column =
                    |(place, shown): (usize, &Shown)| Column::new(format!("column{place}"), self.typed(shown.clone()));
                let columns = (1..).zip(rows.first().into_iter().flatten()).map(column).collect();
                let row =
                    |row: Vec<Shown>| Vec::from_iter(row.into_iter().map(|it| self.whole(self.typed(it)))).join(",");
                Ok((format!(" VALUES ({})", Vec::from_iter(rows.into_iter().map(row)).join("), (")), by_place(columns)))
            }
            _ => Err(not_understood()),
        }
    }

    fn branch(&mut self, body: &SetExpr, names: &[String]) -> Result<Printed> {
        self.scopes.push(Scope::default());
        let printed = self.body(body, names);
        self.scopes.pop();
        printed
    }

    fn typed(&self, shown: Shown) -> Shown {
        self.settle(shown, Type::TEXT)
    }

    fn select(&mut self, select: &Select, names: &[String]) -> Result<Printed> {
        let tables = select.from.iter().map(|tables| self.joined(tables)).collect::<Result<Vec<_>>>()?;
        let mut columns = Vec::new();
        for item in &select.projection {
            columns.extend(self.item(item)?);
        }
        let mut text = match &select.distinct {
            Some(Distinct::On(keys)) => format!(" SELECT DISTINCT ON ({})", self.keys(keys, &columns, true)?),
            Some(Distinct::Distinct) => " SELECT DISTINCT".into(),
            _ => " SELECT".into(),
        };
        for (place, column) in columns.iter().enumerate() {
            let (name, item) = (names.get(place).unwrap_or(&column.written), self.whole(column.shown.clone()));
            text += &match place {
                _ if item.starts_with('\n') => if place == 0 { "" } else { "," }.into(),
                0 => " ".into(),
                _ => format!(",{}", self.clause(4)),
            };
            text += &item;
            if column.shown.form != Form::Column(name.clone()) && (name != UNNAMED || !names.is_empty()) {
                text += &format!(" AS {}", quote_ident(name));
            }
        }
        if !tables.is_empty() {
            text += &format!("{}FROM {}", self.clause(3), tables.join(&format!(",{}", self.clause(4))));
        }
        text += &self.optional(2, "WHERE", select.selection.as_ref())?;
        if let GroupByExpr::Expressions(keys, _) = &select.group_by
            && !keys.is_empty()
        {
            text += &format!("{}GROUP BY {}", self.clause(2), self.keys(keys, &columns, false)?);
        }
        text += &self.optional(1, "HAVING", select.having.as_ref())?;
        if !select.named_window.is_empty() {
            let windows = select.named_window.iter().map(|window| self.with_parts(window, true));
            let windows = windows.collect::<Result<Vec<_>>>()?.join(", ");
            text += &format!("{}WINDOW {windows}", self.clause(2));
        }
        Ok((text, columns))
    }

    fn item(&mut self, item: &SelectItem) -> Result<Vec<Column>> {
        let scope = self.scopes.last().ok_or_else(not_understood)?;
        let star = |all: &[Column]| all.iter().filter(|column| !column.is_hidden).cloned().collect();
        let (expr, name) = match item {
            SelectItem::Wildcard(_) => return Ok(star(&scope.columns)),
            SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), _) => {
                return self.source(&normalize_name(name)?.name).map(|it| star(&it.columns)).ok_or_else(not_understood);
            }
            SelectItem::UnnamedExpr(expr) => (expr, column_name(expr)),
            SelectItem::ExprWithAlias { expr, alias } => (expr, normalize(alias)),
            _ => return Err(not_understood()),
        };
        let shown = self.expr(expr)?;
        Ok(vec![Column::new(name, self.typed(shown))])
    }

    fn keys(&mut self, keys: &[Expr], outputs: &[Column], are_first: bool) -> Result<String> {
        Ok(keys.iter().map(|key| self.key(key, outputs, are_first)).collect::<Result<Vec<_>>>()?.join(", "))
    }

    /// A key may be an output's place or name. Only for GROUP BY does an input of that name come before the outputs.
    fn key(&mut self, key: &Expr, outputs: &[Column], are_first: bool) -> Result<String> {
        let is_input = |name: &str| self.scopes.last().is_some_and(|it| it.columns.iter().any(|it| it.written == name));
        let place = match key {
            Expr::Value(it) if let Value::Number(digits, _) = &it.value => digits.parse().ok(),
            Expr::Identifier(name) if are_first || !is_input(&normalize(name)) => {
                outputs.iter().position(|output| output.written == normalize(name)).map(|index| index + 1)
            }
            _ => None,
        };
        let shown = match place.and_then(|place: usize| Some((place, outputs.get(place.checked_sub(1)?)?))) {
            Some((place, output)) if output.shown.text.parse::<f64>().is_ok() => return Ok(place.to_string()),
            Some((_, output)) => output.shown.clone(),
            None => self.expr(key)?,
        };
        let is_bare = matches!(shown.form, Form::Column(_))
            || matches!(key, Expr::Rollup(_) | Expr::Cube(_) | Expr::GroupingSets(_) | Expr::Tuple(_));
        Ok(if is_bare { shown.text } else { format!("({})", shown.text) })
    }
}

/// The columns of something that ORDER BY can name only as a whole.
fn by_place(columns: Vec<Column>) -> Vec<Column> {
    let column =
        |(place, it): (usize, Column)| Column::new(it.written, Shown::new(place.to_string(), it.shown.ty, Form::Atom));
    (1..).zip(columns).map(column).collect()
}
