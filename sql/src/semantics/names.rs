//! The name that Postgres gives a result column that has no alias.

use datafusion::sql::sqlparser::ast::{AccessExpr, BinaryOperator, Expr, Query, SelectItem, SetExpr, TrimWhereField};

use crate::dialect::{normalize, resolve_type};

pub fn column_name(expr: &Expr) -> String {
    strong_name(expr).or_else(|| weak_name(expr)).unwrap_or_else(|| "?column?".into())
}

/// A name that shows through a cast or a CASE around it.
fn strong_name(expr: &Expr) -> Option<String> {
    let fixed = match expr {
        Expr::Identifier(name) => return Some(normalize(name)),
        Expr::CompoundIdentifier(names) => return names.last().map(normalize),
        Expr::Function(function) => return function.name.0.last()?.as_ident().map(normalize),
        Expr::Nested(inner) | Expr::Cast { expr: inner, .. } | Expr::Collate { expr: inner, .. } => {
            return strong_name(inner);
        }
        Expr::Case { else_result, .. } => return strong_name(else_result.as_ref()?),
        Expr::Subquery(query) => return first_column(query),
        Expr::CompoundFieldAccess { root, access_chain } => {
            let field = access_chain
                .iter()
                .rev()
                .find_map(|access| if let AccessExpr::Dot(field) = access { Some(field) } else { None });
            return strong_name(field.unwrap_or(root));
        }
        Expr::Array(_) => "array",
        Expr::AtTimeZone { .. } => "timezone",
        Expr::BinaryOp { op: BinaryOperator::Overlaps, .. } => "overlaps",
        Expr::Ceil { .. } => "ceil",
        Expr::Exists { negated: false, .. } => "exists",
        Expr::Extract { .. } => "extract",
        Expr::Floor { .. } => "floor",
        Expr::Overlay { .. } => "overlay",
        Expr::Position { .. } => "position",
        Expr::Substring { shorthand: true, .. } => "substr",
        Expr::Substring { .. } => "substring",
        Expr::Trim { trim_where: Some(TrimWhereField::Leading), .. } => "ltrim",
        Expr::Trim { trim_where: Some(TrimWhereField::Trailing), .. } => "rtrim",
        Expr::Trim { .. } => "btrim",
        Expr::Tuple(_) => "row",
        _ => return None,
    };
    Some(fixed.into())
}

fn weak_name(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Nested(inner) | Expr::Collate { expr: inner, .. } | Expr::CompoundFieldAccess { root: inner, .. } => {
            weak_name(inner)
        }
        Expr::Cast { data_type, .. } => Some(resolve_type(data_type).ok()?.scalar.short_name().into()),
        Expr::TypedString(typed) => Some(resolve_type(&typed.data_type).ok()?.scalar.short_name().into()),
        Expr::Interval(_) => Some("interval".into()),
        Expr::Case { .. } => Some("case".into()),
        _ => None,
    }
}

fn first_column(query: &Query) -> Option<String> {
    let mut body = &*query.body;
    loop {
        body = match body {
            SetExpr::SetOperation { left, .. } => left,
            SetExpr::Query(query) => &query.body,
            SetExpr::Select(select) => {
                return match select.projection.first()? {
                    SelectItem::UnnamedExpr(expr) => Some(column_name(expr)),
                    SelectItem::ExprWithAlias { alias, .. } => Some(normalize(alias)),
                    _ => None,
                };
            }
            _ => return Some("column1".into()),
        };
    }
}
