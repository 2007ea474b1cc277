//! CREATE, ALTER, DROP and TRUNCATE. Each only edits the transaction's view of the catalog; the commit hands the
//! edits to the controller.

mod alter;
mod columns;
mod comment;
mod connectors;
mod create;
mod dependents;
mod drop;
mod grants;
mod groups;
mod indexes;
mod key;
mod mirror;
mod names;
mod namespaces;
mod owners;
mod rewrite;
mod roles;
mod sequences;
mod sinks;
mod temporary;
mod truncate;
mod views;

use std::sync::Arc;

pub use groups::group_arguments;
use millrace_engine::controller::{self, Reservation, TopicConfig};
use millrace_engine::txn::Acks;
use millrace_types::{Error, Result, SqlState};
use rewrite::Rewrite;
pub use temporary::Temporaries;

use crate::catalog::{Catalog, Edits, Schema, Topic, options};
use crate::dialect::{Ddl, Noun, SequenceOption};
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
    rewrites: Vec<Rewrite>,
}

/// Turns an error into a notice, under IF EXISTS or IF NOT EXISTS.
fn skip_if(env: &Env, is_allowed: bool, error: Error) -> Result<()> {
    if !is_allowed {
        return Err(error);
    }
    let state = if error.message.ends_with("already exists") { error.state } else { SqlState::SUCCESS };
    env.notices.push(Severity::Notice, state.error(format!("{error}, skipping")));
    Ok(())
}

fn notify(env: &Env, message: impl Into<String>) {
    env.notices.push(Severity::Notice, SqlState::SUCCESS.error(message));
}

impl Work {
    pub fn new(writes: Writes) -> Self {
        let (edits, reservations, acked, rewrites) = Default::default();
        Self { writes, edits, reservations, produced: None, acked, rewrites }
    }

    /// Returns the command tag.
    pub async fn run(&mut self, env: Env, ddl: &Ddl) -> Result<String> {
        crate::access::ddl::check(&env, ddl)?;
        match ddl {
            Ddl::Create { noun, name, if_not_exists, creation } => {
                Box::pin(self.run_create(&env, *noun, name, *if_not_exists, creation)).await
            }
            Ddl::CreateIndex(index) => self.create_index(&env, index).await.map(|()| "CREATE INDEX".into()),
            Ddl::Alter { noun, name, if_exists, actions, cascades } => {
                let found = match names::find(&env.catalog, *noun, name) {
                    // ALTER TABLE serves for every kind of relation.
                    Err(_) if let (Noun::Table, Some(it)) = (noun, env.catalog.relation(name)) => Ok(it.clone()),
                    found => found,
                };
                match (noun, found) {
                    (Noun::Schema, _) => self.alter_namespace(&env, &name.name, actions).await?,
                    (_, Err(error)) => skip_if(&env, *if_exists && names::is_absence(&error), error)?,
                    (Noun::Index, Ok(table)) => self.alter_index(&env, &table, &name.name, actions)?,
                    (_, Ok(relation)) => Box::pin(self.alter(&env, relation, actions, *cascades)).await?,
                }
                Ok(noun.tag("ALTER"))
            }
            Ddl::Drop { noun, names, if_exists, cascades } => {
                self.run_drop(&env, *noun, names, *if_exists, *cascades).await.map(|()| noun.tag("DROP"))
            }
            Ddl::Comment { noun, name, column, text } => {
                self.comment(&env, *noun, name, column.as_deref(), text.clone()).await.map(|()| "COMMENT".into())
            }
            Ddl::Group(kind, ddl) => Box::pin(self.run_group(env, *kind, ddl)).await,
            Ddl::Access(ddl) => Box::pin(self.run_access(&env, ddl)).await,
            Ddl::Truncate { names, restarts } => {
                let topics = names.iter().map(|name| env.catalog.topic(name)).collect::<Result<Vec<_>>>()?;
                self.truncate(&env, &topics).await?;
                for topic in topics.iter().filter(|_| *restarts) {
                    self.restart_owned(&env, topic).await?;
                }
                Ok("TRUNCATE TABLE".into())
            }
            Ddl::DeleteAll(name) => Ok(format!("DELETE {}", self.truncate(&env, &[env.catalog.target(name)?]).await?)),
        }
    }

    /// `env` with what this transaction has changed so far.
    fn edited(&self, env: &Env) -> Env {
        Env { catalog: Catalog { edits: self.edits.clone(), ..env.catalog.clone() }, ..env.clone() }
    }

    /// Gives it an id and, unless it replaces another, an owner, and makes the sequences that its columns ask for.
    async fn add(&mut self, env: &Env, mut draft: Draft) -> Result<Arc<Topic>> {
        let reservation =
            env.database.engine.reserve_topic(draft.stored.config.clone(), env.settings.patience).await.sql()?;
        draft.stored.id = reservation.id;
        if draft.schema.oid == 0 && draft.schema.is_ownable(&draft.stored.name) {
            draft.give_to(&self.edited(env).catalog, env.catalog.role);
        }
        self.reservations.push(reservation);
        self.save(env, None, draft).await
    }

    /// For a draft that may have new parts.
    async fn save(&mut self, env: &Env, old: Option<&Topic>, mut draft: Draft) -> Result<Arc<Topic>> {
        let count = draft.schema.missing_oids().map(|(_, count)| count).sum();
        draft.schema.give_oids(env.database.oids.take(env, count).await?);
        for (slot, options) in std::mem::take(&mut draft.counted) {
            draft.schema.slots[slot].sequence = Some(Box::pin(self.add_owned(env, &draft, slot, &options)).await?);
        }
        let topic = draft.finish();
        self.edits.put(topic.id, old, Some(topic.clone()));
        Ok(topic)
    }

    /// For a change that adds no part.
    fn amend(&mut self, old: &Topic, change: impl FnOnce(&mut Draft)) {
        let mut draft = Draft::of(old);
        change(&mut draft);
        self.edits.put(old.id, Some(old), Some(draft.finish()));
    }

    /// Puts a new entry, with no rows and no counter, in the place of `old`. It keeps the OIDs.
    async fn replace(&mut self, env: &Env, old: &Topic, mut draft: Draft) -> Result<Arc<Topic>> {
        draft.stored = controller::Topic { name: draft.stored.name, config: draft.stored.config, ..Default::default() };
        self.edits.put(old.id, Some(old), None);
        self.add(env, draft).await
    }

    /// Commits everything, and returns the batches that RETURNING asked about. Never drop this future.
    ///
    /// A commit that adds a constraint keeps the topic's other commits out while it checks the rows once more. Those
    /// that waited then see the constraint, and fail. It is boxed since each future on the way would hold a copy.
    pub async fn commit(mut self: Box<Self>, env: &Env, acks: Acks) -> Result<Sent> {
        if env.catalog.temporary.is_some() {
            Box::pin(self.before_commit(env)).await?;
        }
        let Some(produced) = self.produced.take() else { return self.commit_checked(env, acks).await };
        let commit = async {
            produced.record(env, &mut self.writes).await?;
            self.commit_checked(env, Acks::All).await
        };
        Box::pin(commit).await.map_err(|error| produced.producer.explain(error))
    }

    async fn commit_checked(mut self: Box<Self>, env: &Env, acks: Acks) -> Result<Sent> {
        let committed = &env.catalog.committed;
        let tightened = self.edits.topics().filter_map(|new| {
            Some((committed.get(new.id).filter(|old| old.constraints < new.constraints)?.clone(), new.clone()))
        });
        let (tightened, mut changes): (Vec<_>, _) = (tightened.collect(), self.edits.changes());
        self.writes.check_topics(committed, &self.edits)?;
        if !changes.is_empty() {
            dependents::check_at_commit(&self.edited(env).catalog, &self.edits)?;
        }
        self.rewrites.retain(|rewrite| rewrite.stands(&self.edits));
        if !tightened.is_empty() || !self.rewrites.is_empty() {
            Box::pin(self.writes.prepare(std::mem::take(&mut changes))).await?;
        }
        for rewrite in std::mem::take(&mut self.rewrites) {
            Box::pin(self.finish_rewrite(env, &rewrite)).await?;
        }
        for (old, new) in &tightened {
            Box::pin(self.check_rows(env, old, new)).await?;
        }
        self.writes.commit(changes, acks).await
    }
}

/// An entry being defined.
pub struct Draft {
    pub stored: controller::Topic,
    pub schema: Schema,
    /// The slots that have yet to get their sequences.
    counted: Vec<(usize, Vec<SequenceOption>)>,
}

impl Draft {
    fn new(name: String, config: TopicConfig, schema: Schema) -> Self {
        Self { stored: controller::Topic { name, config, ..Default::default() }, schema, counted: Vec::new() }
    }

    fn internal(env: &Env, name: String, schema: Schema) -> Self {
        Self::new(name, options::internal(&env.catalog.committed.metadata), schema)
    }

    fn without_rows(name: &str, schema: Schema) -> Self {
        Self::new(name.to_owned(), TopicConfig { partitions: 0, ..TopicConfig::default() }, schema)
    }

    fn of(topic: &Topic) -> Self {
        Self { stored: controller::Topic::clone(&topic.stored), schema: topic.schema.clone(), counted: Vec::new() }
    }

    fn finish(mut self) -> Arc<Topic> {
        self.stored.version += 1;
        Arc::new(Topic::new(self.stored, self.schema))
    }
}
