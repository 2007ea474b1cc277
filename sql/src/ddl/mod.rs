//! CREATE, ALTER, DROP and TRUNCATE. Each only edits the transaction's view of the catalog; the commit hands the
//! edits to the controller.

mod alter;

use std::sync::Arc;

use alter::Draft;
use millrace_engine::controller::{self, TopicConfig};
use millrace_engine::txn::Transaction;
use millrace_engine::{LogId, Reservation};
use millrace_types::{Error, Result, SqlState};

use crate::catalog::{Edits, PUBLIC, Schema, Topic};
use crate::dialect::{CheckSpec, ColumnSpec, Ddl, Name, TopicOption};
use crate::error::ToSql;
use crate::query::Env;
use crate::session::Severity;
use crate::write::Writes;

/// All that a transaction has changed.
pub struct Work {
    pub writes: Writes,
    pub edits: Edits,
    /// Held until the transaction ends, so that a new topic's rows are not swept away before it commits.
    pub reservations: Vec<Reservation>,
}

/// Turns an error into a notice, under IF EXISTS or IF NOT EXISTS.
fn skip_if(env: &Env, is_allowed: bool, error: Error) -> Result<()> {
    if !is_allowed {
        return Err(error);
    }
    env.notices.push(Severity::Notice, SqlState::SUCCESS.error(format!("{error}, skipping")));
    Ok(())
}

fn already_exists(name: &str) -> Error {
    SqlState::DUPLICATE_TABLE.error(format!("relation \"{name}\" already exists"))
}

impl Work {
    /// Returns the command tag.
    pub async fn run(&mut self, mut env: Env, ddl: &Ddl) -> Result<String> {
        match ddl {
            Ddl::Create { noun, name, if_not_exists, columns, checks, options } => {
                match env.catalog.named(&name.name).filter(|_| env.catalog.looks_in(name, PUBLIC)) {
                    Some(_) => skip_if(&env, *if_not_exists, already_exists(&name.name))?,
                    None => self.create(&env, name, columns, checks, options).await?,
                }
                Ok(format!("CREATE {noun}"))
            }
            Ddl::Alter { noun, name, if_exists, actions } => {
                match env.catalog.topic(name) {
                    Ok(topic) => self.alter(env, topic, actions).await?,
                    Err(error) => skip_if(&env, *if_exists && error.state == SqlState::UNDEFINED_TABLE, error)?,
                }
                Ok(format!("ALTER {noun}"))
            }
            Ddl::Drop { noun, names, if_exists } => {
                for name in names {
                    match env.catalog.topic(name) {
                        Ok(topic) => self.edits.put(topic.id, Some(&topic), None),
                        Err(error) => skip_if(&env, *if_exists && error.state == SqlState::UNDEFINED_TABLE, error)?,
                    }
                }
                Ok(format!("DROP {noun}"))
            }
            Ddl::Truncate(names) => {
                for name in names {
                    self.truncate(&env, name).await?;
                    env.catalog.edits = self.edits.clone();
                }
                Ok("TRUNCATE TABLE".into())
            }
            Ddl::DeleteAll(name) => Ok(format!("DELETE {}", self.truncate(&env, name).await?)),
        }
    }

    async fn create(
        &mut self,
        env: &Env,
        name: &Name,
        columns: &[ColumnSpec],
        checks: &[CheckSpec],
        options: &[TopicOption],
    ) -> Result<()> {
        match name.schema.as_deref() {
            _ if env.catalog.looks_in(name, PUBLIC) => {}
            None => return Err(SqlState::INVALID_SCHEMA_NAME.error("no schema has been selected to create in")),
            Some(schema @ ("sys" | "pg_catalog" | "information_schema")) => {
                return Err(SqlState::INSUFFICIENT_PRIVILEGE.error(format!("permission denied for schema {schema}")));
            }
            Some(schema) => {
                return Err(SqlState::INVALID_SCHEMA_NAME.error(format!("schema \"{schema}\" does not exist")));
            }
        }
        let stored = controller::Topic {
            id: Default::default(),
            name: name.name.clone(),
            version: 0,
            config: TopicConfig::default(),
            truncated: Vec::new(),
            schema: Default::default(),
        };
        let mut draft = Draft { stored, schema: Schema::default() };
        columns.iter().try_for_each(|column| draft.add_column(env, column).map(drop))?;
        columns
            .iter()
            .flat_map(|column| &column.checks)
            .chain(checks)
            .try_for_each(|check| draft.add_check(env, check))?;
        draft.set_options(options)?;
        let reservation = env.database.engine.reserve_topic().await.sql()?;
        draft.stored.id = reservation.id;
        self.edits.put(reservation.id, None, Some(draft.finish()));
        self.reservations.push(reservation);
        Ok(())
    }

    /// Moves each partition's start to its end, at a moment when no other transaction has rows on both sides.
    /// Returns how many rows that removes.
    async fn truncate(&mut self, env: &Env, name: &Name) -> Result<u64> {
        let (topic, engine) = (env.catalog.topic(name)?, &env.database.engine);
        if self.writes.touches(topic.id) {
            self.writes.flush().await?;
        }
        let quiet = engine.quiet(topic.id, self.writes.transaction().map(Transaction::id));
        let _quiet = tokio::time::timeout(env.settings.lock_timeout(), quiet).await.map_err(|_| {
            let error = SqlState::LOCK_NOT_AVAILABLE
                .error(format!("could not truncate \"{name}\": another transaction is still writing to it"));
            error.with_hint("The wait is lock_timeout, or unavailable_timeout if that is 0.")
        })?;
        engine.store.barrier().await.map_err(millrace_engine::Error::before_decision).sql()?;
        let logs: Vec<LogId> = topic.logs().collect();
        let views = engine.snapshot(&logs, self.writes.transaction()).await.sql()?.views;
        let start =
            |view: &millrace_engine::log::View| view.start_offset.max(topic.truncated_offset(view.id().partition));
        let mut draft = Draft::of(&topic);
        draft.stored.truncated = views.iter().map(|view| view.state.end_offset).collect();
        self.edits.put(topic.id, Some(&topic), Some(draft.finish()));
        Ok(views.iter().map(|view| view.count(start(view)..view.state.end_offset)).sum())
    }
}

impl Draft {
    fn of(topic: &Topic) -> Self {
        Self { stored: controller::Topic::clone(&topic.stored), schema: topic.schema.clone() }
    }

    fn finish(mut self) -> Arc<Topic> {
        self.stored.version += 1;
        Arc::new(Topic::new(self.stored, self.schema))
    }
}
