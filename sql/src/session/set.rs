//! SET, and `set_config` in a select list with no FROM. The producer's name is no ordinary setting: taking it is a
//! write of its own, which no rollback undoes.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast::*;
use millrace_types::{Column, Error, Result, Scalar, SqlState, Type, utf8};

use super::Session;
use super::client::Link;
use crate::dialect::normalize_name;
use crate::producers::Named;
use crate::query::{self, Env};

const ARGUMENT_TYPES: [Type; 3] = [Type::TEXT, Type::TEXT, Type::of(Scalar::Bool)];

fn call_in(item: &SelectItem) -> Option<(Vec<&Expr>, Ident)> {
    let (function, alias) = match item {
        SelectItem::UnnamedExpr(Expr::Function(function)) => (function, None),
        SelectItem::ExprWithAlias { expr: Expr::Function(function), alias } => (function, Some(alias.clone())),
        _ => return None,
    };
    let name =
        normalize_name(&function.name).ok().filter(|name| name.schema.as_ref().is_none_or(|it| it == "pg_catalog"))?;
    let (FunctionArguments::List(list), "set_config") = (&function.args, name.name.as_str()) else { return None };
    let plain = |argument| {
        if let &FunctionArg::Unnamed(FunctionArgExpr::Expr(ref expr)) = argument { Some(expr) } else { None }
    };
    let arguments =
        list.args.iter().map(plain).collect::<Option<Vec<_>>>().filter(|it| it.len() == ARGUMENT_TYPES.len())?;
    Some((arguments, alias.unwrap_or_else(|| Ident::new(name.name))))
}

/// The arguments of each `set_config` that the query is sure to call once.
pub(super) fn set_config_calls(query: &Query) -> Vec<Vec<&Expr>> {
    match &*query.body {
        SetExpr::Select(select)
            if select.from.is_empty() && select.selection.is_none() && query.limit_clause.is_none() =>
        {
            select.projection.iter().filter_map(|item| Some(call_in(item)?.0)).collect()
        }
        _ => Vec::new(),
    }
}

fn with_results(query: &Query, mut results: impl Iterator<Item = String>) -> Query {
    let mut query = query.clone();
    if let SetExpr::Select(select) = &mut *query.body {
        for item in &mut select.projection {
            if let Some((_, alias)) = call_in(item) {
                let expr = Expr::value(Value::SingleQuotedString(results.next().unwrap_or_default()));
                *item = SelectItem::ExprWithAlias { expr, alias };
            }
        }
    }
    query
}

pub(super) async fn describe_set_config(env: &Env, query: &Query) -> Result<Arc<[Column]>> {
    for arguments in set_config_calls(query) {
        query::describe_exprs(env, &arguments, &ARGUMENT_TYPES).await?;
    }
    query::describe(env, &with_results(query, std::iter::empty()), &[]).await
}

impl Session {
    /// Makes the query's calls, and returns it with their results in their place.
    pub(super) async fn set_config(&mut self, env: &Env, query: &Query, link: &mut Link<'_>) -> Result<Query> {
        let mut results = Vec::new();
        for arguments in set_config_calls(query) {
            let values =
                link.wait(query::evaluate(env, &mut self.txn().work.writes, &arguments, &ARGUMENT_TYPES)).await?;
            if !(values[0].ty.is_string() && values[1].ty.is_string() && values[2].ty == ARGUMENT_TYPES[2]) {
                return Err(SqlState::UNDEFINED_FUNCTION.error("function set_config takes text, text and boolean"));
            }
            let nameless = || SqlState::NULL_NOT_ALLOWED.error("SET requires parameter name");
            let name = utf8(values[0].bytes.as_deref().ok_or_else(nameless)?)?.to_ascii_lowercase();
            let (value, is_local) =
                (values[1].bytes.as_deref().map(utf8).transpose()?, values[2].bytes == Some(vec![1]));
            self.set_any(&name, value, is_local, link).await?;
            results.push(self.env(Arc::default())?.show(&name).map(|(_, value)| value).unwrap_or_default());
        }
        Ok(with_results(query, results.into_iter()))
    }

    pub(super) async fn set_any(
        &mut self,
        name: &str,
        value: Option<&str>,
        is_local: bool,
        link: &mut Link<'_>,
    ) -> Result<()> {
        if name != "producer" {
            return self.set(name, value, is_local);
        }
        if is_local {
            return Err(Error::unsupported("SET LOCAL producer", "A producer's name lasts for the session."));
        }
        let Some(name) = value.filter(|name| !name.is_empty()) else { return self.forget_producer() };
        self.check_nothing_produced()?;
        // If this fails the old name stays, so that the session's writes are still fenced.
        let env = self.env(Arc::default())?;
        self.producer = Some(link.wait(Box::pin(Named::take(&env, name, self.writer.clone()))).await?);
        Ok(())
    }

    fn check_nothing_produced(&mut self) -> Result<()> {
        let error =
            || SqlState::ACTIVE_TRANSACTION.error("producer cannot change in a transaction that has written under it");
        if self.txn().work.produced.is_some() { Err(error()) } else { Ok(()) }
    }

    pub(super) fn forget_producer(&mut self) -> Result<()> {
        self.check_nothing_produced()?;
        if self.producer.take().is_some() {
            self.database.producers.forget(self.identity.pid);
        }
        Ok(())
    }
}
