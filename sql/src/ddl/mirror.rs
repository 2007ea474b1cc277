//! What a mirror does to the catalog: it closes topics to other writes, gives them their origin's columns, and makes
//! the groups whose positions it carries.

use std::sync::Arc;

use millrace_connectors::mirror::{Definition, GroupPosition};
use millrace_engine::controller::Cleanup;
use millrace_engine::txn::Acks;
use millrace_types::{Error, Result, SqlState};

use super::{Draft, Work, names};
use crate::catalog::{Check, ColumnDef, Group, Landing, Mirror, Original, Schema, Topic, options};
use crate::dialect::{Alteration, Privileges};
use crate::error::ToSql;
use crate::groups::progress;
use crate::query::{self, Env};

fn mismatch(message: impl Into<String>) -> Error {
    SqlState::INVALID_OBJECT_DEFINITION.error(message)
}

/// Whether it changes what a mirror takes from its origin.
pub(super) fn is_the_origins(action: &Alteration) -> bool {
    match action {
        Alteration::SetOptions(given) => {
            given.iter().any(|(name, _)| ["partitions", "key", "cleanup", "ttl"].contains(&name.as_str()))
        }
        Alteration::Rename(_) | Alteration::SetSchema(_) | Alteration::SetOwner(_) => false,
        Alteration::SetSequence { .. } | Alteration::SetGenerated { .. } => false,
        _ => true,
    }
}

impl Draft {
    /// Returns the slot here of each of the origin's. Those that are not `known` go by name, if none is.
    fn take_columns(&mut self, definition: &Definition, known: Option<&[Option<usize>]>) -> Result<Vec<Option<usize>>> {
        let (mut slots, before) = (Vec::new(), self.schema.slots.len());
        for (theirs, column) in definition.slots.iter().enumerate() {
            let found = match known {
                Some(known) => known.get(theirs).copied().flatten(),
                None => self.schema.find(&column.name).and_then(|it| it.slot()).filter(|_| !column.is_dropped),
            };
            if column.is_dropped {
                self.schema.key.retain(|slot| Some(*slot) != found);
                found.into_iter().try_for_each(|slot| self.drop_column(slot))?;
                slots.push(None);
                continue;
            }
            let slot = found.unwrap_or(self.schema.slots.len());
            if found.is_none() {
                let new = ColumnDef::new(&column.name, column.ty.stored()?);
                self.schema.slots.push(ColumnDef { missing: column.missing.clone(), ..new });
            }
            let ours = &mut self.schema.slots[slot];
            if ours.ty != column.ty {
                let message = format!("column \"{}\" is {} here, and {} at the origin", ours.name, ours.ty, column.ty);
                return Err(SqlState::DATATYPE_MISMATCH.error(message));
            }
            (ours.name, ours.not_null) = (column.name.clone(), column.not_null || ours.identity.is_some());
            // A sequence here stands in for the origin's, which is not mirrored.
            if ours.default != column.default && ours.sequence.is_none() {
                ours.set_default(column.default.clone(), None);
            }
            slots.push(Some(slot));
        }
        self.schema.version += u32::from(self.schema.slots.len() > before);
        let is_extra = |(slot, column): &(usize, &ColumnDef)| !column.is_dropped && !slots.contains(&Some(*slot));
        match self.schema.slots.iter().enumerate().find(is_extra) {
            Some((_, column)) => Err(mismatch(format!("the origin has no column \"{}\"", column.name))),
            None => Ok(slots),
        }
    }

    fn take_definition(&mut self, source: &Topic, definition: &Definition, is_new: bool) -> Result<()> {
        let original = self.schema.mirror.take().and_then(|mirror| mirror.original);
        let slots = self.take_columns(definition, original.as_ref().map(|original| &original.slots[..]))?;
        let here = |slot: &usize| slots.get(*slot).copied().flatten().ok_or_else(|| mismatch("a column is missing"));
        let key = definition.key.iter().map(here).collect::<Result<Vec<_>>>()?;
        let (config, schema) = (&mut self.stored.config, &mut self.schema);
        let kind = (definition.is_keyed, definition.unique.is_some());
        if !is_new && (kind != (config.is_keyed(), schema.unique.is_some()) || config.is_keyed() && key != schema.key) {
            return Err(mismatch("its key or cleanup is not the origin's"));
        }
        let partitions = definition.partitions;
        if !is_new && (partitions < config.partitions || config.is_keyed() && partitions != config.partitions) {
            return Err(mismatch(format!(
                "it has {} partitions, and the origin's has {partitions}",
                config.partitions
            )));
        }
        (schema.key, config.partitions) = (key, partitions);
        (config.ttl, config.expired_before) = (definition.ttl, definition.expired_before);
        self.stored.truncated = definition.truncated.clone();
        schema.checks.clear();
        let Definition { id, version, schema: namespace, name, .. } = definition.clone();
        for check in definition.checks.iter().cloned() {
            let columns = check.columns.iter().map(|(name, slot)| Ok((name.clone(), here(slot)?)));
            let columns = columns.collect::<Result<_>>()?;
            schema.checks.push(Check { oid: 0, name: check.name, sql: check.sql, relation: check.relation, columns });
        }
        let original = Some(Original { id, version, schema: namespace, name, slots });
        schema.mirror = Some(Mirror { source: source.oid(), original });
        Ok(())
    }
}

impl Work {
    /// Closes a topic to all writes but the source's.
    pub fn begin_mirror(&mut self, env: &Env, source: &Topic, topic: &Topic) -> Result<()> {
        env.catalog.require_owner(topic)?;
        env.catalog.check_writable(topic)?;
        let writes = |table: &&Arc<Topic>| table.id != source.id && table.group().outputs().any(|id| id == topic.id);
        if let Some(table) = env.catalog.groups().find(writes) {
            let message = format!("{} \"{}\" writes to \"{}\"", table.noun(), table.group().name, topic.name);
            return Err(SqlState::INVALID_OBJECT_DEFINITION
                .error(message)
                .with_hint("A mirror takes no other writes."));
        }
        self.set_mirror(topic, Some(Mirror { source: source.oid(), original: None }));
        Ok(())
    }

    /// Opens a source's topics to writes, and closes them to its own.
    pub(super) fn end_mirror(&mut self, env: &Env, source: &Topic) {
        self.edited(env).catalog.mirrored_by(source).for_each(|topic| self.set_mirror(topic, None));
    }

    fn set_mirror(&mut self, topic: &Topic, mirror: Option<Mirror>) {
        self.amend(topic, |draft| (draft.schema.mirror, draft.stored.constraints) = (mirror, topic.constraints + 1));
    }

    /// Gives a mirror a name that no other wants, until it is conformed to the one that its origin has now.
    pub fn step_aside(&mut self, topic: &Topic) {
        self.amend(topic, |draft| {
            draft.stored.name = format!("millrace_renaming_{}", topic.id.0);
            let original = draft.schema.mirror.as_mut().and_then(|mirror| mirror.original.as_mut());
            original.into_iter().for_each(|original| original.name = draft.stored.name.clone());
        });
    }

    pub async fn create_mirror(&mut self, env: &Env, source: &Topic, definition: &Definition) -> Result<()> {
        let Some(Landing::Schema(namespace)) = source.group().source.as_ref().map(|source| source.into) else {
            return Err(query::changed(source));
        };
        let home = env.catalog.namespaces().find(|it| it.oid == namespace).ok_or_else(|| query::changed(source))?;
        env.catalog.require(home, Privileges::CREATE)?;
        [&definition.name]
            .into_iter()
            .chain(&definition.unique)
            .try_for_each(|name| names::check_free(&env.catalog, namespace, name))?;
        let (unique, is_primary) = (definition.unique.clone(), definition.is_primary);
        let (config, schema) = (options::defaults(&env.catalog.committed.metadata), Schema::default());
        let mut draft = Draft::new(definition.name.clone(), config, Schema { namespace, unique, is_primary, ..schema });
        draft.take_definition(source, definition, true)?;
        draft.stored.config.cleanup = if definition.is_keyed { Cleanup::Compact } else { Cleanup::Delete };
        let given = definition.options.iter().map(|(name, value)| (name.clone(), Some(value.clone())));
        let given = Vec::from_iter(given.chain([("partitions".into(), Some(definition.partitions.to_string()))]));
        draft.set_options(env, &given)?;
        self.add(env, draft).await.map(drop)
    }

    pub async fn conform(&mut self, env: &Env, source: &Topic, topic: &Topic, definition: &Definition) -> Result<()> {
        let mut draft = Draft::of(topic);
        draft.take_definition(source, definition, false)?;
        for check in &mut draft.schema.checks {
            let same = topic.schema.checks.iter().find(|old| (&old.name, &old.sql) == (&check.name, &check.sql));
            check.oid = same.map_or(0, |old| old.oid);
        }
        let is_of_schema = source.group().source.as_ref().is_some_and(|source| source.topic().is_none());
        if is_of_schema && topic.original().is_some_and(|old| old.name == topic.name && old.name != definition.name) {
            draft.stored.name = draft.check_free(&env.catalog, &definition.name).map(|()| definition.name.clone())?;
        }
        if definition.partitions > topic.config.partitions {
            draft.set_options(env, &[("partitions".into(), Some(definition.partitions.to_string()))])?;
            env.database.engine.place_partitions(topic.id, definition.partitions, env.settings.patience).await.sql()?;
        }
        let altered = self.save(env, Some(topic), draft).await?;
        self.drop_users(env, topic, &altered, false)?;
        self.check_duties(env, topic, false).await
    }

    /// The table of the group of that name, which is made if it is missing, and made to read the topic.
    pub async fn mirror_group(&mut self, env: &Env, topic: &Topic, position: &GroupPosition) -> Result<Arc<Topic>> {
        match env.catalog.group(&position.name) {
            Some(table) if table.group().topics.contains(&topic.id) => Ok(table.clone()),
            Some(table) => {
                let mut draft = Draft::of(table);
                draft.schema.group.iter_mut().for_each(|group| group.topics.push(topic.id));
                self.save(env, Some(table), draft).await
            }
            None => {
                let mut group = Group::new(position.name.clone(), vec![topic.id]);
                for (name, value) in &position.options {
                    super::groups::set_option(&mut group, name, Some(value))?;
                }
                let mut draft = Draft::internal(env, group.table_name(), progress::schema());
                draft.schema.group = Some(group);
                self.add(env, draft).await
            }
        }
    }

    /// Commits, unless the source has changed or gone. This future may be dropped.
    pub async fn commit_for(mut self, env: &Env, source: &Arc<Topic>) -> Result<()> {
        progress::touch(env, &mut self.writes, source).await?;
        let env = env.clone();
        tokio::spawn(async move { Box::new(self).commit(&env, Acks::All).await }).await.sql()?.map(drop)
    }
}
