//! Starting a statement of each kind.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast::{Expr, Query};
use millrace_types::tuple::RowsBuilder;
use millrace_types::{CastKind, Column, Format, Result, SqlState, Type, can_cast, cast};

use super::client::Link;
use super::portal::Tag;
use super::prepare::Prepared;
use super::set::set_config_calls;
use super::write::Dml;
use super::{Session, TransactionStatus};
use crate::access::denied;
use crate::catalog::CHECKPOINT;
use crate::dialect::{Ddl, Statement};
use crate::error::ToSql;
use crate::query::{self, Env, Lookup, Results};
use crate::semantics::Param;
use crate::write::{self, for_update};

const MAX_DDL_TRIES: u64 = 50;
const LOST_RACE: [SqlState; 2] = [SqlState::SERIALIZATION_FAILURE, SqlState::DUPLICATE_TABLE];

pub(super) enum Started {
    /// With its command tag.
    Done(String),
    Rows(Results, Tag),
    /// This many rows are to come from the named cursor.
    Fetch(String, u64),
}

impl Session {
    /// `commits` says that the statement ends an implicit transaction.
    pub(super) async fn start(
        &mut self,
        prepared: &Prepared,
        statement: &Statement,
        params: Arc<[Param]>,
        commits: bool,
        link: &mut Link<'_>,
    ) -> Result<Started> {
        self.get_informed(statement, link).await?;
        match statement {
            Statement::Query(query) => {
                let results = match self.look_up_again(prepared, &params, link).await? {
                    Some(results) => results,
                    None => Box::pin(self.query_and_keep(prepared, query, params, link)).await?,
                };
                Ok(Started::Rows(results, Tag::Counted("SELECT")))
            }
            Statement::Insert(insert) => self.write(prepared, Dml::Insert(insert), params, commits, link).await,
            Statement::Modify(modify) => {
                let catalog =
                    modify.is_bare_delete().then(|| self.env(Arc::default())).transpose()?.map(|env| env.catalog);
                match catalog
                    .is_some_and(|catalog| catalog.find(&modify.relation).is_some_and(|it| !it.config.is_keyed()))
                {
                    true => Box::pin(self.ddl(&Ddl::DeleteAll(modify.relation.clone()), params, commits, link))
                        .await
                        .map(Started::Done),
                    false => self.write(prepared, Dml::Modify(modify), params, commits, link).await,
                }
            }
            Statement::WithLockingSubqueries(inner) => {
                Box::pin(self.start_with_locking_subqueries(prepared, inner, params, commits, link)).await
            }
            // Boxed, so that the future of a plain INSERT stays small.
            _ => Box::pin(self.start_other(statement, params, commits, link)).await,
        }
    }

    /// A node that is out of touch with the controllers may have missed changes to the catalog, so it asks first.
    pub(super) async fn get_informed(&mut self, statement: &Statement, link: &mut Link<'_>) -> Result<()> {
        let engine = &self.database.engine;
        let is_informed = engine.is_informed();
        if is_informed || !statement.names_relations() {
            return self.check_still_admitted(is_informed);
        }
        let informed = Box::pin(engine.get_informed(self.settings.current.patience));
        link.wait(async { informed.await.sql() }).await?;
        self.check_still_admitted(true)
    }

    async fn start_other(
        &mut self,
        statement: &Statement,
        params: Arc<[Param]>,
        commits: bool,
        link: &mut Link<'_>,
    ) -> Result<Started> {
        let tag = match statement {
            Statement::Explain { query, analyze, verbose } => {
                let env = self.query_env(params, link).await?;
                let results =
                    link.wait(query::explain(&env, &mut self.txn().work.writes, query, *analyze, *verbose)).await?;
                return Ok(Started::Rows(results, Tag::Fixed("EXPLAIN".into())));
            }
            Statement::ExplainWrite { statement, verbose } => {
                let env = self.query_env(params, link).await?;
                let results = link.wait(write::explain(&env, &mut self.txn().work.writes, statement, *verbose)).await?;
                return Ok(Started::Rows(results, Tag::Fixed("EXPLAIN".into())));
            }
            Statement::Show(name) => return Ok(Started::Rows(self.show(name.as_deref())?, Tag::Fixed("SHOW".into()))),
            Statement::Fetch { cursor, direction, is_move } => {
                return self.fetch(cursor, *direction, *is_move, link).await;
            }
            Statement::Execute { name, arguments } => {
                return self.execute_named(name, arguments, params, commits, link).await;
            }
            Statement::Copy(copy) => {
                return self.copy(copy, params, link).await.map(|rows| Started::Done(format!("COPY {rows}")));
            }
            Statement::Ddl(ddl) => return self.ddl(ddl, params, commits, link).await.map(Started::Done),
            Statement::Query(_) | Statement::Insert(_) | Statement::Modify(_) | Statement::WithLockingSubqueries(_) => {
                unreachable!("`start` runs them")
            }
            Statement::Unsupported(error) => return Err(error.clone()),
            Statement::Transaction(command) => self.transaction_command(command).await?,
            Statement::Set { name, value, is_local, tag } => {
                if *is_local {
                    self.warn_outside_block("SET LOCAL");
                }
                self.set_any(name, value.as_deref(), *is_local, link).await.map(|()| *tag)?
            }
            Statement::ResetAll => self.reset_all().map(|()| "RESET")?,
            Statement::Prepare { name, types, statement, parameters } => {
                let types = types.iter().map(|ty| Some(ty.bare())).collect();
                self.prepare(name, Some(Statement::clone(statement)), types, *parameters, link)
                    .await
                    .map(|()| "PREPARE")?
            }
            Statement::Deallocate(Some(name)) => {
                self.statement(name)?;
                self.close_statement(name);
                "DEALLOCATE"
            }
            Statement::Deallocate(None) => {
                self.statements.retain(|name, _| name.is_empty());
                "DEALLOCATE ALL"
            }
            Statement::Declare(declare) => self.declare(declare, params, link).await.map(|()| "DECLARE CURSOR")?,
            Statement::Ack { cursor, scope } => self.ack(cursor, scope, params, link).await.map(|()| "ACK")?,
            Statement::Nack(cursor) => self.nack(cursor).map(|()| "NACK")?,
            Statement::Close(Some(name)) => self.close_cursor(name).map(|()| "CLOSE CURSOR")?,
            Statement::Close(None) => {
                self.portals.clear();
                "CLOSE CURSOR ALL"
            }
            Statement::DiscardAll => {
                if self.status() != TransactionStatus::Idle || self.txn().is_script || self.txn().has_queried {
                    return Err(SqlState::ACTIVE_TRANSACTION.error("DISCARD ALL cannot run inside a transaction block"));
                }
                self.portals.clear();
                self.statements.retain(|name, _| name.is_empty());
                self.database.sequences.forget(self.identity.pid);
                ["session_authorization", "role"].into_iter().try_for_each(|name| self.set(name, None, false))?;
                self.discard_temporary().and_then(|()| self.reset_all()).map(|()| "DISCARD ALL")?
            }
            Statement::DiscardTemporary => self.discard_temporary().map(|()| "DISCARD TEMP")?,
            Statement::DiscardSequences => {
                self.database.sequences.forget(self.identity.pid);
                "DISCARD SEQUENCES"
            }
            Statement::Checkpoint => {
                let catalog = self.env(params)?.catalog;
                if !catalog.inherits(catalog.role, CHECKPOINT) {
                    return Err(denied("must be superuser or have privileges of pg_checkpoint to do CHECKPOINT"));
                }
                link.wait(self.database.catch_up(self.settings.current.patience)).await.map(|()| "CHECKPOINT")?
            }
            Statement::Cluster(command) => self.cluster_command(command, link).await?,
            Statement::NoWork { tag, relations } => {
                let catalog = self.env(params)?.catalog;
                for (name, columns) in relations {
                    let relation = catalog.relation(name).ok_or_else(|| catalog.missing(name))?;
                    columns.iter().try_for_each(|column| relation.column(column).map(drop))?;
                }
                tag
            }
        };
        Ok(Started::Done(tag.into()))
    }

    fn discard_temporary(&mut self) -> Result<()> {
        let env = self.env(Arc::default())?;
        self.txn().work.discard_temporary(&env)
    }

    /// Runs the lookup by key that a statement has kept, if that still serves.
    async fn look_up_again(
        &mut self,
        prepared: &Prepared,
        params: &Arc<[Param]>,
        link: &mut Link<'_>,
    ) -> Result<Option<Results>> {
        let Some(lookup) = prepared.plans.lock().lookup.clone() else { return Ok(None) };
        let env = self.query_env(params.clone(), link).await?;
        if lookup.is_current(&env) { link.wait(lookup.run(&env, &mut self.txn().work.writes)).await } else { Ok(None) }
    }

    async fn query_and_keep(
        &mut self,
        prepared: &Prepared,
        query: &Query,
        params: Arc<[Param]>,
        link: &mut Link<'_>,
    ) -> Result<Results> {
        if prepared.columns.is_some() && query.locks.is_empty() {
            prepared.plans.lock().lookup = Lookup::recognize(&self.env(params.clone())?, query).map(Arc::new);
        }
        self.query(query, params, link).await
    }

    pub(super) async fn query(&mut self, query: &Query, params: Arc<[Param]>, link: &mut Link<'_>) -> Result<Results> {
        if !query.locks.is_empty() {
            let env = self.write_env("SELECT FOR UPDATE", params)?;
            return link.wait(Box::pin(for_update::run(&env, &mut self.txn().work.writes, query))).await;
        }
        let env = self.query_env(params.clone(), link).await?;
        if !set_config_calls(query).is_empty() {
            let query = Box::pin(self.set_config(&env, query, link)).await?;
            return Box::pin(self.query(&query, params, link)).await;
        }
        link.wait(query::run(&env, &mut self.txn().work.writes, query, &[])).await
    }

    /// A transaction above Read Committed takes its snapshot at its first query.
    async fn query_env(&mut self, params: Arc<[Param]>, link: &mut Link<'_>) -> Result<Env> {
        if !std::mem::replace(&mut self.txn().has_queried, true) && self.settings.current.has_one_snapshot {
            self.txn().pinned =
                Some(link.wait(Box::pin(query::pin_everything(&self.database, self.settings.current.patience))).await?);
        }
        self.env(params)
    }

    pub(super) fn write_env(&mut self, verb: &str, params: Arc<[Param]>) -> Result<Env> {
        self.check_writable(verb)?;
        self.txn().has_queried = true;
        self.env(params)
    }

    async fn ddl(&mut self, ddl: &Ddl, params: Arc<[Param]>, commits: bool, link: &mut Link<'_>) -> Result<String> {
        let database = self.database.clone();
        if matches!(ddl, Ddl::Create { .. } | Ddl::Group(..)) {
            self.temporary.get_or_insert_with(|| database.temporaries.take_name());
        }
        // One that moves rows would hold all DDL up meanwhile.
        let takes_turn = commits && !ddl.moves_rows();
        let _turn =
            if takes_turn { Some(link.wait(async { Ok(database.ddl_turn.lock().await) }).await?) } else { None };
        let is_alone = !self.txn().has_queried && !self.txn().is_script;
        for tries in 1.. {
            let env = match ddl.moves_rows() {
                true => {
                    self.rows_env(if matches!(ddl, Ddl::Truncate { .. }) { "TRUNCATE" } else { "DDL" }, params.clone())
                }
                false => self.write_env("DDL", params.clone()),
            }?;
            let tag = link.wait(self.txn().work.run(env, ddl)).await?;
            match if commits { self.commit().await.map(drop) } else { Ok(()) } {
                // DDL on another node came first. In Postgres this statement would have waited for its lock.
                Err(error) if is_alone && tries < MAX_DDL_TRIES && LOST_RACE.contains(&error.state) => {}
                result => return result.map(|()| tag),
            }
            self.pause(tries, link).await?;
        }
        unreachable!("the last try returns")
    }

    async fn execute_named(
        &mut self,
        name: &str,
        arguments: &[Expr],
        params: Arc<[Param]>,
        commits: bool,
        link: &mut Link<'_>,
    ) -> Result<Started> {
        let (prepared, env) = (self.statement(name)?, self.env(params)?);
        let Some(statement) =
            prepared.statement.as_ref().filter(|statement| !matches!(statement, Statement::Execute { .. }))
        else {
            return Err(
                SqlState::WRONG_STATE.error(format!("prepared statement \"{name}\" cannot be run with EXECUTE"))
            );
        };
        if arguments.len() != prepared.types.len() {
            return Err(
                SqlState::SYNTAX_ERROR.error(format!("wrong number of parameters for prepared statement \"{name}\""))
            );
        }
        let types: Vec<Type> = prepared.types.iter().map(|ty| ty.unwrap_or(Type::TEXT)).collect();
        let values = link
            .wait(query::evaluate(&env, &mut self.txn().work.writes, &arguments.iter().collect::<Vec<_>>(), &types))
            .await?;
        let mut params = Vec::new();
        for (value, (to, ty)) in values.into_iter().zip(types.into_iter().zip(&prepared.types)) {
            can_cast(value.ty, to, CastKind::Assignment)
                .map_err(|error| SqlState::DATATYPE_MISMATCH.error(error.to_string()))?;
            let mut bytes = Vec::new();
            let converted =
                value.bytes.map(|given| cast(&given, value.ty, to, CastKind::Assignment, &env.context, &mut bytes));
            params.push(Param {
                ty: *ty,
                format: Format::Binary,
                value: converted.transpose()?.map(|()| bytes.into()),
            });
        }
        Box::pin(self.start(&prepared, statement, params.into(), commits, link)).await
    }

    pub(super) fn show(&mut self, name: Option<&str>) -> Result<Results> {
        let (env, mut rows) = (self.env(Arc::default())?, RowsBuilder::default());
        let names = match name.map(|name| env.show(name)).transpose()? {
            Some((name, value)) => {
                rows.push([Some(value.as_bytes())]);
                vec![name]
            }
            None => {
                env.settings
                    .all()
                    .for_each(|(name, value, _)| rows.push([Some(name.as_bytes()), Some(value.as_bytes()), None]));
                ["name", "setting", "description"].map(String::from).into()
            }
        };
        Ok(Results::ready(
            names.into_iter().map(|name| Column::new(name, Type::TEXT)).collect::<Vec<_>>(),
            vec![rows.finish()],
        ))
    }
}
