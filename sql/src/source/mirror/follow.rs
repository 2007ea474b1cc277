//! Keeping a mirror's topics as the origin defines them, and its groups where the origin's are.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::future::BoxFuture;
use millrace_connectors::Table;
use millrace_connectors::mirror::{Definition, Link, Origin};
use millrace_engine::read::Reader;
use millrace_engine::{LogId, TopicId};
use millrace_types::{Error, Result, SqlState};

use super::groups::Carrier;
use super::{contain, id_of, lineage};
use crate::catalog::{Landing, Source, Topic};
use crate::duty::{self, Fault, Worker, is_conflict, outside};
use crate::error::ToSql;
use crate::query::Env;
use crate::source::{WAIT, led};
use crate::work::Work;

pub(super) struct Follower {
    table: Arc<Topic>,
    source: Source,
    open: Option<(Origin, Link)>,
    carrier: Carrier,
}

impl Worker for Follower {
    fn step(&mut self, env: Env) -> BoxFuture<'_, Result<Option<Error>, Fault>> {
        Box::pin(async move {
            let open = self.open.take();
            let mut trouble = None;
            if !led(&env, &self.table).is_empty() {
                let open = match open {
                    Some(open) => open,
                    None => super::connect(&self.source).await?,
                };
                trouble = self.follow(&env, &open.0, &open.1).await?;
                self.open = Some(open);
            }
            tokio::time::sleep(WAIT).await;
            Ok(trouble)
        })
    }
}

fn refusal(message: &str) -> Fault {
    Fault::Final(SqlState::INVALID_OBJECT_DEFINITION.error(message))
}

impl Follower {
    pub fn new(table: Arc<Topic>, source: Source) -> Self {
        Self { table, source, open: None, carrier: Carrier::default() }
    }

    async fn follow(&mut self, env: &Env, origin: &Origin, link: &Link) -> Result<Option<Error>, Fault> {
        let known =
            env.catalog.mirrored_by(&self.table).filter_map(|topic| Some((topic.original()?.id.clone(), topic.id)));
        let known = BTreeMap::from_iter(known);
        let mut definitions = outside(link.definitions(&Vec::from_iter(known.keys().cloned()))).await?;
        // A topic that was renamed comes before another that has taken its name.
        definitions.sort_by_key(|definition| !known.contains_key(&definition.id));
        if origin.topic.is_some() {
            definitions.truncate(1);
        }
        let mut trouble = None;
        self.make_way(env, &definitions)
            .await
            .or_else(|error| if is_conflict(&error) { Ok(()) } else { Err(error) })?;
        for definition in &definitions {
            let env = &duty::env_of(&env.database, &self.table)?;
            let mut result = Box::pin(self.conform(env, link, definition, known.get(&definition.id).copied())).await;
            if let (Ok(Some(topic)), true) = (&result, origin.carries_groups) {
                let env = &duty::env_of(&env.database, &self.table)?;
                let carried = Box::pin(self.carrier.carry(env, &self.table, *topic, &definition.groups)).await;
                result = carried.map_err(Fault::Outside).and(result);
            }
            if let Err(fault) = result {
                trouble = trouble.or(contain(&self.source, &definition.name, fault)?);
            }
        }
        trouble = trouble.or_else(|| self.absence(env, origin, &definitions));
        if trouble.is_none() && origin.carries_groups && !outside(link.sees_all_groups()).await? {
            let message = "the origin may be hiding groups: grant its role pg_monitor, or set groups = false";
            trouble = Some(SqlState::INSUFFICIENT_PRIVILEGE.error(message));
        }
        Ok(trouble)
    }

    /// Tells of a topic that was mirrored and is not among the definitions, or that there are none.
    fn absence(&self, env: &Env, origin: &Origin, definitions: &[Definition]) -> Option<Error> {
        let shown = BTreeSet::from_iter(definitions.iter().map(|definition| &definition.id));
        let mut originals = env.catalog.mirrored_by(&self.table).filter_map(|topic| topic.original());
        let name = match originals.find(|original| !shown.contains(&original.id)) {
            Some(original) => Some(&original.name),
            None if shown.is_empty() => origin.topic.as_ref(),
            None => return None,
        };
        let name = name.map(|name| format!(" \"{name}\"")).unwrap_or_default();
        let message = format!("the origin has no topic{name} in \"{}\" that its role may see", origin.schema);
        Some(SqlState::UNDEFINED_TABLE.error(message))
    }

    /// Of topics that have exchanged their names, each would wait for the other. So one that the origin has renamed
    /// first gives up a name that another has there now.
    async fn make_way(&self, env: &Env, definitions: &[Definition]) -> Result<()> {
        let by_name = BTreeMap::from_iter(definitions.iter().map(|definition| (&definition.name, &definition.id)));
        let mut work = Work::new(env.new_writes());
        for topic in env.catalog.mirrored_by(&self.table) {
            let Some(original) = topic.original().filter(|it| it.name == topic.name) else {
                continue;
            };
            let is_renamed = || definitions.iter().any(|it| it.id == original.id && it.name != original.name);
            if by_name.get(&topic.name).is_some_and(|id| **id != original.id) && is_renamed() {
                work.step_aside(topic);
            }
        }
        let has_moved = work.edits.topics().next().is_some();
        if has_moved { work.commit_for(env, &self.table).await } else { Ok(()) }
    }

    /// Returns the topic here, once it is as the definition says.
    async fn conform(
        &mut self,
        env: &Env,
        link: &Link,
        definition: &Definition,
        known: Option<TopicId>,
    ) -> Result<Option<TopicId>, Fault> {
        let topic = match (known, self.source.into) {
            (Some(id), _) | (None, Landing::Topic(id)) => env.catalog.get(id),
            (None, Landing::Schema(namespace)) => env.catalog.entry(namespace, &definition.name),
        };
        let mut work = Work::new(env.new_writes());
        match topic.map(|topic| (topic, topic.original())) {
            Some((topic, Some(original))) if known.is_some() && original.version >= definition.version => {
                return Ok(Some(topic.id));
            }
            Some((topic, _)) if known.is_some() => work.conform(env, &self.table, topic, definition).await?,
            Some((topic, _)) if definition.id == id_of(env, topic) => return Err(refusal("it would mirror itself")),
            Some((topic, _)) if definition.mirror_of == Some(id_of(env, topic)) => {
                // Two clusters may mirror one schema into each other.
                return if self.source.topic().is_some() {
                    Err(refusal("the origin mirrors this topic"))
                } else {
                    Ok(None)
                };
            }
            Some((topic, _)) if !topic.has_rows() => return Err(refusal("a view or a sequence has its name here")),
            Some((topic, original)) => {
                let is_ours = topic.schema.mirror.as_ref().is_some_and(|mirror| mirror.source == self.table.oid());
                if is_ours && original.is_some() {
                    return Err(refusal("the origin has replaced it with another topic: mirror that into a new one"));
                }
                self.check_rows(env, link, topic, definition).await?;
                work.conform(env, &self.table, topic, definition).await?;
                // Rows may be written until it is closed to them, so they are checked once more after that.
                if !is_ours {
                    work = Work::new(env.new_writes());
                    work.begin_mirror(env, &self.table, topic)?;
                }
            }
            None => work.create_mirror(env, &self.table, definition).await?,
        }
        let id = work.edits.topics().find(|topic| topic.original().is_some()).map(|topic| topic.id);
        Ok(work.commit_for(env, &self.table).await.map(|()| id)?)
    }

    async fn check_rows(
        &mut self,
        env: &Env,
        link: &Link,
        topic: &Topic,
        definition: &Definition,
    ) -> Result<(), Fault> {
        let (logs, reader): (Vec<LogId>, _) =
            (topic.logs().collect(), Reader { own: None, patience: env.settings.patience });
        let views = env.database.engine.snapshot(&logs, reader).await.sql()?.views;
        let reaches = views.iter().map(|view| (view.id().partition, view.state.reach())).collect();
        let Definition { id, version, schema, name, partitions, .. } = definition;
        let mut origin = link.reader((id, *version), [schema, name], *partitions, Table::default());
        lineage::check(env, &mut origin, &reaches, false).await
    }
}
