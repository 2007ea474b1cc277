//! Rows and arrays as values: making them, and taking their parts.

use datafusion::sql::sqlparser::ast::{self, AccessExpr, Subscript};
use millrace_types::{Column, Error, Result, Scalar, SqlState, Type, array};

use super::binder::refuse;
use super::coerce::computed;
use super::expr::{INT4, UNKNOWN};
use super::scope::{ONLY_VALUE, PRESENCE, ScopeColumn};
use super::{Binder, Expr, Kind, internal};
use crate::dialect::normalize;

fn row(columns: Vec<ScopeColumn>) -> Expr {
    let fields = columns.iter().map(|it| Column::new(&it.name, it.expr.ty)).collect();
    let args: Vec<_> = columns.into_iter().flat_map(|column| [Expr::text(&column.name), column.expr]).collect();
    Expr { fields: Some(fields), ..internal::call("row", args, Scalar::Record) }
}

/// All the fields of a record.
pub fn fields(record: &Expr) -> Result<Vec<ScopeColumn>> {
    let Some(fields) = record.fields.as_ref().filter(|_| !record.ty.is_array) else {
        refuse(record.ty == Scalar::Record.into(), "a field of this record")?;
        return Err(SqlState::WRONG_OBJECT_TYPE.error(format!("type {} is not composite", record.ty)));
    };
    let field = |(index, field): (usize, &Column)| {
        ScopeColumn::new(
            &field.name,
            internal::call(
                "field",
                [record.clone(), Expr::int4(index as i32)],
                if field.ty == UNKNOWN { Type::TEXT } else { field.ty },
            ),
        )
    };
    Ok(fields.iter().enumerate().map(field).collect())
}

impl Binder<'_> {
    pub(super) fn whole_row(&mut self, item: &str) -> Result<Expr> {
        if let Some(value) = self.find_column(Some(item), ONLY_VALUE)? {
            return Ok(value);
        }
        let row = row(self.item_columns(item)?);
        Ok(match self.find_column(Some(item), PRESENCE)? {
            Some(is_present) => row.like(Kind::Case, [is_present, row.clone(), Expr::null(row.ty)]),
            None => row,
        })
    }

    /// What `item.*` stands for.
    pub(super) fn item_columns(&mut self, item: &str) -> Result<Vec<ScopeColumn>> {
        let (level, columns) = self.item(item).map(|(level, columns)| (level, columns.to_vec()))?;
        Ok(self.use_visible(level, columns))
    }

    pub(super) fn use_visible(&mut self, level: usize, columns: Vec<ScopeColumn>) -> Vec<ScopeColumn> {
        let visible = columns.into_iter().filter(|column| !column.is_hidden);
        visible.map(|column| ScopeColumn { expr: self.use_column(level, column.expr), ..column }).collect()
    }

    /// Its untyped fields stay so, for a comparison to type.
    pub(super) fn row_of(&mut self, values: Vec<Expr>) -> Expr {
        row(values
            .into_iter()
            .enumerate()
            .map(|(index, value)| ScopeColumn::new(format!("f{}", index + 1), value))
            .collect())
    }

    pub(super) fn access(&mut self, root: &ast::Expr, mut chain: &[AccessExpr]) -> Result<Expr> {
        // sqlparser reads `t.a[1]` as a path that starts at `t`.
        let mut value = match root {
            ast::Expr::Identifier(first) => {
                let mut names = vec![first.clone()];
                while let [AccessExpr::Dot(ast::Expr::Identifier(name)), rest @ ..] = chain {
                    names.push(name.clone());
                    chain = rest;
                }
                self.column(&names)?
            }
            other => self.typed(other)?,
        };
        for step in chain {
            value = match step {
                AccessExpr::Subscript(subscript) => self.subscript(value, subscript)?,
                AccessExpr::Dot(ast::Expr::Identifier(name)) => {
                    let (name, fields) = (normalize(name), fields(&value)?);
                    let missing = || {
                        SqlState::UNDEFINED_COLUMN
                            .error(format!("could not identify column \"{name}\" in record data type"))
                    };
                    fields.into_iter().find(|field| field.name == name).ok_or_else(missing)?.expr
                }
                AccessExpr::Dot(_) => return Err(Error::unsupported("this kind of field", "Give its name.")),
            };
        }
        Ok(value)
    }

    fn subscript(&mut self, value: Expr, subscript: &Subscript) -> Result<Expr> {
        let element = value.ty.is_array.then_some(value.ty.scalar).or(value.ty.scalar.vector_of());
        let mut index = |expr: Option<&ast::Expr>, otherwise| match expr {
            Some(expr) => self.expr(expr).and_then(|index| self.argument_of("an array subscript", index, INT4)),
            None => Ok(Expr::int4(otherwise)),
        };
        let (name, indexes, ty) = match (subscript, element) {
            (Subscript::Index { index: at }, Some(element)) => ("element", vec![index(Some(at), 0)?], element.into()),
            (Subscript::Slice { lower_bound, upper_bound, stride: None }, Some(element)) => (
                "slice",
                vec![index(lower_bound.as_ref(), 0)?, index(upper_bound.as_ref(), i32::MAX)?],
                Type::array_of(element),
            ),
            (Subscript::Index { index }, None) if value.ty == Scalar::Jsonb.into() => {
                let step = self.typed(index).and_then(|step| self.cast(step, Type::TEXT))?;
                return self.call("#>", [value, internal::call("array", [step], Type::array_of(Scalar::Text))]);
            }
            _ => {
                return Err(SqlState::DATATYPE_MISMATCH
                    .error(format!("cannot subscript type {} because it does not support subscripting", value.ty)));
            }
        };
        let shape = value.like(Kind::Call(internal::function(name)), []);
        Ok(Expr { args: [value].into_iter().chain(indexes).collect(), ty, ..shape })
    }

    pub(super) fn array(&mut self, items: &[ast::Expr], element: Option<Type>) -> Result<Expr> {
        let mut items = self.exprs(items)?;
        if let Some(element) = element {
            items = items.into_iter().map(|item| self.cast(item, computed(element))).collect::<Result<_>>()?;
        } else if items.is_empty() {
            return Err(SqlState::INDETERMINATE_DATATYPE.error("cannot determine type of empty array"));
        }
        let (items, one) = self.unify("ARRAY", items)?;
        if one.ty.is_array {
            return Err(array::other_shape());
        }
        let ty = Type::array_of(element.map_or(one.ty, computed).scalar);
        Ok(Expr { ty, ..one.like(Kind::Call(internal::function("array")), items) })
    }
}
