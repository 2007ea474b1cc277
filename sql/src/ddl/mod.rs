//! CREATE, ALTER, DROP and TRUNCATE. Each only edits the transaction's view of the catalog; the commit hands the
//! edits to the controller.

mod alter;
mod dependents;
mod groups;
mod key;
mod sinks;

use std::sync::Arc;

use alter::Draft;
pub use groups::group_arguments;
use millrace_engine::LogId;
use millrace_engine::controller::{self, Reservation};
use millrace_engine::txn::Acks;
use millrace_types::{Error, Result, SqlState};

use crate::catalog::{Catalog, Edits, INTERNAL, PUBLIC, Schema, Topic, options};
use crate::dialect::{Ddl, Definition, Name};
use crate::error::ToSql;
use crate::groups::Acked;
use crate::producers::Produced;
use crate::query::Env;
use crate::session::Severity;
use crate::write::{Sent, Writes};

/// All that a transaction has changed.
pub struct Work {
    pub writes: Writes,
    pub edits: Edits,
    /// Held until the transaction ends, so that a new topic's rows are not swept away before it commits.
    pub reservations: Vec<Reservation>,
    /// Set by the first write of a session that has a producer's name.
    pub produced: Option<Produced>,
    pub acked: Vec<Acked>,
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

fn check_name(name: &str) -> Result<String> {
    match name.starts_with(INTERNAL) {
        true => Err(SqlState::RESERVED_NAME.error(format!("names that start with \"{INTERNAL}\" are reserved"))),
        false => Ok(name.to_owned()),
    }
}

impl Work {
    /// Returns the command tag.
    pub async fn run(&mut self, env: Env, ddl: &Ddl) -> Result<String> {
        match ddl {
            Ddl::Create { noun, name, if_not_exists, definition } => {
                match env.catalog.find(name) {
                    Some(_) => skip_if(&env, *if_not_exists, already_exists(&name.name))?,
                    None => self.create(&env, name, definition).await.map(drop)?,
                }
                Ok(format!("CREATE {noun}"))
            }
            Ddl::Alter { noun, name, if_exists, actions, cascades } => {
                match env.catalog.topic(name) {
                    Ok(topic) => {
                        self.alter(env.clone(), topic.clone(), actions).await?;
                        self.check_sinks(&env, &topic, *cascades).await?
                    }
                    Err(error) => skip_if(&env, *if_exists && error.state == SqlState::UNDEFINED_TABLE, error)?,
                }
                Ok(format!("ALTER {noun}"))
            }
            Ddl::Drop { noun, names, if_exists, cascades } => {
                for name in names {
                    match env.catalog.topic(name) {
                        Ok(topic) => {
                            self.drop_dependents(&env, &topic, *cascades)?;
                            self.edits.put(topic.id, Some(&topic), None)
                        }
                        Err(error) => skip_if(&env, *if_exists && error.state == SqlState::UNDEFINED_TABLE, error)?,
                    }
                }
                Ok(format!("DROP {noun}"))
            }
            Ddl::Group(kind, ddl) => Box::pin(self.run_group(env, *kind, ddl)).await,
            Ddl::Truncate(names) => self.truncate(&env, names).await.map(|_| "TRUNCATE TABLE".into()),
            Ddl::DeleteAll(name) => Ok(format!("DELETE {}", self.truncate(&env, std::slice::from_ref(name)).await?)),
        }
    }

    async fn create(&mut self, env: &Env, name: &Name, definition: &Definition) -> Result<Arc<Topic>> {
        let Definition { columns, checks, keys, options } = definition;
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
        let config = options::defaults(&env.catalog.committed.metadata);
        let stored = controller::Topic { name: check_name(&name.name)?, config, ..Default::default() };
        let mut draft = Draft { stored, schema: Schema::default() };
        columns.iter().try_for_each(|column| draft.add_column(env, column).map(drop))?;
        columns
            .iter()
            .flat_map(|column| &column.checks)
            .chain(checks)
            .try_for_each(|check| draft.add_check(env, check))?;
        draft.set_key(keys)?;
        draft.set_options(env, options)?;
        self.add(env, draft).await
    }

    /// `env` with what this transaction has changed so far.
    fn edited(&self, env: &Env) -> Env {
        Env { catalog: Catalog { edits: self.edits.clone(), ..env.catalog.clone() }, ..env.clone() }
    }

    async fn add(&mut self, env: &Env, mut draft: Draft) -> Result<Arc<Topic>> {
        let reservation =
            env.database.engine.reserve_topic(draft.stored.config.clone(), env.settings.patience).await.sql()?;
        draft.stored.id = reservation.id;
        let topic = draft.numbered(env).await?;
        self.edits.put(topic.id, None, Some(topic.clone()));
        self.reservations.push(reservation);
        Ok(topic)
    }

    /// Moves each partition's start to its end, at a moment when no other transaction has rows on both sides.
    /// Returns how many rows that removes.
    async fn truncate(&mut self, env: &Env, names: &[Name]) -> Result<u64> {
        let topics = names.iter().map(|name| env.catalog.topic(name)).collect::<Result<Vec<_>>>()?;
        let (engine, ids) = (&env.database.engine, topics.iter().map(|topic| topic.id).collect::<Vec<_>>());
        for table in topics.iter().filter(|topic| topic.is_table()) {
            self.writes.lock_whole(env, table).await?;
        }
        if ids.iter().any(|id| self.writes.touches(*id)) {
            self.writes.publish().await?;
        }
        let logs: Vec<LogId> = topics.iter().flat_map(|topic| topic.logs()).collect();
        let quiet = engine.quiet_snapshot(&logs, self.writes.reader());
        let quiet = tokio::time::timeout(env.settings.lock_timeout(), quiet).await.map_err(|_| {
            let error = SqlState::LOCK_NOT_AVAILABLE.error("could not truncate: another transaction is still writing");
            error.with_hint("The wait is lock_timeout, or unavailable_timeout if that is 0.")
        })?;
        let mut views = quiet.sql()?.views.into_iter();
        // This flushes the rows below the cut, so that a power cut cannot bring the logs' ends back before it.
        engine.close_segments(&logs, env.settings.patience).await.sql()?;
        let mut removed = 0;
        for topic in topics {
            let mut draft = Draft::of(&topic);
            draft.stored.truncated.clear();
            for mut view in views.by_ref().take(topic.config.partitions as usize) {
                view.hide_truncated(&topic);
                removed += view.count(view.start_offset..view.end_offset);
                draft.stored.truncated.push(view.end_offset);
            }
            self.edits.put(topic.id, Some(&topic), Some(draft.finish()));
        }
        Ok(removed)
    }

    /// Commits everything, and returns the batches that RETURNING asked about. Never drop this future.
    ///
    /// A commit that adds a constraint keeps the topic's other commits out while it checks the rows once more. Those
    /// that waited then see the constraint, and fail.
    pub async fn commit(mut self, env: &Env, acks: Acks) -> Result<Sent> {
        let Some(produced) = self.produced.take() else { return self.commit_checked(env, acks).await };
        let commit = async {
            produced.record(env, &mut self.writes).await?;
            self.commit_checked(env, Acks::All).await
        };
        Box::pin(commit).await.map_err(|error| produced.producer.explain(error))
    }

    async fn commit_checked(mut self, env: &Env, acks: Acks) -> Result<Sent> {
        let committed = &env.catalog.committed;
        let tightened = self.edits.topics().filter_map(|new| {
            Some((committed.get(new.id).filter(|old| old.constraints < new.constraints)?.clone(), new.clone()))
        });
        let (tightened, mut changes): (Vec<_>, _) = (tightened.collect(), self.edits.changes());
        self.writes.check_topics(committed, &self.edits)?;
        if !changes.is_empty() {
            dependents::check_groups(&self.edited(env).catalog, &self.edits)?;
        }
        if !tightened.is_empty() {
            Box::pin(self.writes.prepare(std::mem::take(&mut changes))).await?;
        }
        for (old, new) in &tightened {
            Box::pin(self.check_rows(env, old, new)).await?;
        }
        self.writes.commit(changes, acks).await
    }
}

impl Draft {
    fn internal(env: &Env, name: String, schema: Schema) -> Self {
        let config = options::internal(&env.catalog.committed.metadata);
        Self { stored: controller::Topic { name, config, ..Default::default() }, schema }
    }

    fn of(topic: &Topic) -> Self {
        Self { stored: controller::Topic::clone(&topic.stored), schema: topic.schema.clone() }
    }

    /// Finishes one that may have new parts.
    async fn numbered(mut self, env: &Env) -> Result<Arc<Topic>> {
        let count = self.schema.missing_oids().map(|(_, count)| count).sum();
        self.schema.give_oids(env.database.oids.take(env, count).await?);
        Ok(self.finish())
    }

    fn finish(mut self) -> Arc<Topic> {
        self.stored.version += 1;
        Arc::new(Topic::new(self.stored, self.schema))
    }
}
