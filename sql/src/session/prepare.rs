//! Prepared statements, whether made by Parse or by PREPARE. They share one set of names.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast::Query;
use millrace_types::{Column, Error, Format, Result, Scalar, SqlState, Type};
use parking_lot::Mutex;

use super::client::Link;
use super::set::{describe_set_config, set_config_calls};
use super::subqueries::unlocked;
use super::{Charge, Client, Reply, Session};
use crate::ddl;
use crate::dialect::{AckScope, Copy, CopySubject, Creation, Ddl, Statement};
use crate::query::{self, Env, Lookup};
use crate::semantics::Param;
use crate::write::{InsertPlan, ModifyPlan, for_update};

// Types that drivers name for a parameter, and that Millrace has no column of.
const UNKNOWN_OID: u32 = 705;
const NAME_OID: u32 = 19;

/// What a statement keeps from one run to the next. It has one of these at most.
#[derive(Default)]
pub(super) struct Plans {
    pub insert: Option<Arc<InsertPlan>>,
    pub modify: Option<Arc<ModifyPlan>>,
    pub lookup: Option<Arc<Lookup>>,
}

pub(super) struct Prepared {
    /// None for an empty query.
    pub statement: Option<Statement>,
    /// A parameter that nothing gave a type is read as a quoted literal would be.
    pub types: Vec<Option<Type>>,
    /// What Describe promised. None if it returns no rows, or was never described.
    pub columns: Option<Arc<[Column]>>,
    pub plans: Mutex<Plans>,
    /// The start of the message that it came in.
    pub text: Arc<str>,
    pub charge: Option<Arc<Charge>>,
}

impl Prepared {
    pub fn unplanned(statement: Statement) -> Self {
        Self {
            statement: Some(statement),
            types: Vec::new(),
            columns: None,
            plans: Mutex::default(),
            text: Arc::default(),
            charge: None,
        }
    }
}

fn parameter_type(oid: u32) -> Result<Option<Type>> {
    match oid {
        0 | UNKNOWN_OID => Ok(None),
        NAME_OID => Ok(Some(Type::TEXT)),
        _ => Type::from_oid(oid)
            .map(Some)
            .ok_or_else(|| Error::unsupported(format!("a parameter of the type with OID {oid}"), "Send it as text.")),
    }
}

async fn describe(env: &Env, query: &Query) -> Result<Arc<[Column]>> {
    match query {
        _ if !query.locks.is_empty() => for_update::describe(env, query).await,
        _ if !set_config_calls(query).is_empty() => describe_set_config(env, query).await,
        _ => query::describe(env, query, &[]).await,
    }
}

impl Session {
    pub async fn parse(&mut self, name: &str, sql: &str, oids: &[u32], client: &mut dyn Client) -> Result<()> {
        if name.is_empty() {
            self.statements.remove(name);
        }
        let mut parsed = self.parse_charged(sql, !name.is_empty())?;
        self.show_running(&super::activity::shown(sql, &parsed.statements));
        if parsed.statements.len() > 1 {
            return Err(SqlState::SYNTAX_ERROR.error("cannot insert multiple commands into a prepared statement"));
        }
        let statement = parsed.statements.pop();
        // The parameters inside a PREPARE are its own.
        let parameters = if matches!(statement, Some(Statement::Prepare { .. })) { 0 } else { parsed.parameters };
        let types = oids.iter().map(|oid| parameter_type(*oid)).collect::<Result<_>>()?;
        let mut link = self.link(client);
        self.prepare(name, statement, types, parameters, &mut link).await
    }

    pub(super) async fn prepare(
        &mut self,
        name: &str,
        statement: Option<Statement>,
        mut types: Vec<Option<Type>>,
        parameters: usize,
        link: &mut Link<'_>,
    ) -> Result<()> {
        self.check_not_failed(statement.as_ref())?;
        if self.statements.contains_key(name) {
            return Err(SqlState::DUPLICATE_STATEMENT.error(format!("prepared statement \"{name}\" already exists")));
        }
        if let Some(statement) = &statement {
            self.get_informed(statement, link).await?;
        }
        types.resize(types.len().max(parameters), None);
        let mut columns = None;
        // A type that one use gives a parameter holds for its other uses too, so describe again until none is new.
        while let Some(statement) = &statement {
            let env =
                self.env(types.iter().map(|ty| Param { ty: *ty, format: Format::Text, value: None }).collect())?;
            *env.inferred.lock() = types.clone();
            let described = link.wait(self.columns_of(&env, statement)).await;
            let inferred = env.inferred.lock().clone();
            if inferred == types {
                columns = described?;
                break;
            }
            types = inferred;
        }
        self.statements.insert(
            name.to_owned(),
            Arc::new(Prepared {
                statement,
                types,
                columns,
                plans: Mutex::default(),
                text: self.shown_query(),
                charge: self.charge.clone(),
            }),
        );
        Ok(())
    }

    pub(super) async fn columns_of(&mut self, env: &Env, statement: &Statement) -> Result<Option<Arc<[Column]>>> {
        Ok(match statement {
            Statement::Query(query) => Some(describe(env, query).await?),
            Statement::Explain { query, .. } => {
                query::describe(env, query, &[]).await.map(|_| Some(query::explain_columns()))?
            }
            Statement::ExplainWrite { statement, .. } => {
                Box::pin(self.columns_of(env, statement)).await.map(|_| Some(query::explain_columns()))?
            }
            Statement::Declare(declare) => describe(env, &declare.query).await.map(|_| None)?,
            Statement::Copy(copy) if let Copy { subject: CopySubject::Out(query), .. } = &**copy => {
                describe(env, query).await.map(|_| None)?
            }
            Statement::Insert(insert) => {
                let plan = InsertPlan::new(env, insert).await?;
                let (exprs, targets) = plan.computed();
                query::describe_exprs(env, &exprs, &targets).await?;
                plan.returning().map(|returning| returning.columns.clone())
            }
            Statement::Modify(modify) if !modify.is_bare_delete() => {
                ModifyPlan::new(env, modify).await?.returning().map(|returning| returning.columns.clone())
            }
            Statement::WithLockingSubqueries(inner) => Box::pin(self.columns_of(env, &unlocked(inner))).await?,
            Statement::Ack { scope: AckScope::Record(place), .. } => {
                query::describe_exprs(env, &[&place[0], &place[1]], &[Scalar::Int4.into(), Scalar::Int8.into()])
                    .await
                    .map(|_| None)?
            }
            Statement::Ddl(Ddl::Group(_, ddl)) => {
                let (exprs, types): (Vec<_>, Vec<_>) = ddl::group_arguments(ddl).unzip();
                query::describe_exprs(env, &exprs, &types).await.map(|_| None)?
            }
            Statement::Ddl(Ddl::Create { creation, .. }) if let Creation::TableAs { query, .. } = &**creation => {
                query::describe(env, query, &[]).await.map(|_| None)?
            }
            Statement::Show(name) => Some(self.show(name.as_deref())?.columns),
            Statement::Execute { name, .. } => self.statement(name)?.columns.clone(),
            Statement::Unsupported(error) => return Err(error.clone()),
            _ => None,
        })
    }

    pub(super) fn statement(&self, name: &str) -> Result<Arc<Prepared>> {
        let missing =
            || SqlState::INVALID_STATEMENT_NAME.error(format!("prepared statement \"{name}\" does not exist"));
        self.statements.get(name).cloned().ok_or_else(missing)
    }

    /// A FETCH has the columns of whatever cursor has its name now.
    pub(super) fn columns_now(&self, prepared: &Prepared) -> Option<Arc<[Column]>> {
        match &prepared.statement {
            Some(Statement::Fetch { cursor, is_move: false, .. }) => self.portals.get(cursor)?.prepared.columns.clone(),
            _ => prepared.columns.clone(),
        }
    }

    pub fn describe_statement(&mut self, name: &str, client: &mut dyn Client) -> Result<()> {
        let prepared = self.statement(name)?;
        let oids: Vec<u32> = prepared.types.iter().map(|ty| ty.unwrap_or(Type::TEXT).oid()).collect();
        client.send(Reply::ParameterDescription(&oids))?;
        match self.columns_now(&prepared) {
            Some(columns) => client.send(Reply::RowDescription(&columns, &vec![Format::Text; columns.len()])),
            None => client.send(Reply::NoData),
        }
    }

    pub fn close_statement(&mut self, name: &str) {
        self.statements.remove(name);
    }
}
