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

pub use dependents::check_at_commit;
pub use groups::group_arguments;
use millrace_engine::controller::{self, TopicConfig};
use millrace_types::{Error, Result, SqlState};
pub use rewrite::Rewrite;
pub use temporary::Temporaries;

use crate::catalog::{Catalog, Schema, Topic, options};
use crate::dialect::{Ddl, Noun, SequenceOption};
use crate::error::ToSql;
use crate::query::Env;
use crate::session::Severity;
use crate::work::Work;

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
    pub fn edited(&self, env: &Env) -> Env {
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
