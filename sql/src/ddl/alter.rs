//! Changes to one topic's columns, checks and options.

use std::sync::Arc;

use futures::TryStreamExt;
use millrace_types::{Error, Result, SqlState};

use super::{Draft, Work, mirror, names, sequences, skip_if};
use crate::catalog::{ColumnDef, Schema, Topic, options};
use crate::dialect::{self, Alteration, Statement, TopicOption, quote};
use crate::error::ToSql;
use crate::query::{self, Env};
use crate::session::Severity;

impl Draft {
    pub fn set_options(&mut self, env: &Env, given: &[TopicOption]) -> Result<()> {
        let (metadata, mut given, key) = (&env.catalog.committed.metadata, given.to_vec(), self.schema.key.clone());
        // The default of `min_in_sync` follows from it.
        given.sort_by_key(|(name, _)| name != "replicas");
        options::check_distinct(&given)?;
        for (name, value) in &given {
            options::apply(
                &mut self.stored.config,
                &mut self.schema,
                &options::defaults(metadata),
                name,
                value.as_deref(),
            )?;
        }
        if self.schema.unique.is_some() && self.schema.key != key {
            return Err(SqlState::INVALID_PARAMETER_VALUE.error("a table's key is its primary key"));
        }
        options::check(&self.stored.config, &self.schema, metadata)
    }

    fn change_options(&mut self, env: &Env, given: &[TopicOption]) -> Result<()> {
        let (partitions, key) = (self.stored.config.partitions, self.schema.key.clone());
        self.set_options(env, given)?;
        let now = self.stored.config.partitions;
        if now < partitions {
            return Err(SqlState::INVALID_PARAMETER_VALUE
                .error(format!("partitions can only grow, and \"{}\" has {partitions}", self.stored.name)));
        }
        if !key.is_empty() && !self.stored.config.is_keyed() && now > 1 && (now, &self.schema.key) != (partitions, &key)
        {
            let warning =
                SqlState::WARNING.error(format!("keys of \"{}\" will move to other partitions", self.stored.name));
            env.notices
                .push(Severity::Warning, warning.with_detail("A key's new rows are not ordered after its old ones."));
        }
        Ok(())
    }

    fn rename_constraint(&mut self, env: &Env, from: &str, to: &str) -> Result<()> {
        if self.schema.unique.as_deref() == Some(from) {
            self.check_free(&env.catalog, to)?;
        }
        let (Schema { unique, checks, .. }, table) = (&mut self.schema, &self.stored.name);
        let mut names = Vec::from_iter(unique.iter_mut().chain(checks.iter_mut().map(|check| &mut check.name)));
        if names.iter().any(|name| *name == to) {
            return Err(SqlState::DUPLICATE_OBJECT
                .error(format!("constraint \"{to}\" for relation \"{table}\" already exists")));
        }
        let missing =
            || SqlState::UNDEFINED_OBJECT.error(format!("constraint \"{from}\" for table \"{table}\" does not exist"));
        **names.iter_mut().find(|name| name.as_str() == from).ok_or_else(missing)? = to.to_owned();
        Ok(())
    }

    fn move_to(&mut self, env: &Env, name: &str) -> Result<()> {
        let temporary = env.catalog.namespace(dialect::PG_TEMP).map(|own| own.oid);
        let to = (name != dialect::PG_TEMP).then(|| names::own_namespace(&env.catalog, name)).transpose()?;
        let Some(to) = to.filter(|to| !to.is_temporary() && temporary != Some(self.schema.namespace)) else {
            return Err(Error::unsupported(
                "moving a relation into or out of a temporary schema",
                "Use CREATE TABLE AS.",
            ));
        };
        if std::mem::replace(&mut self.schema.namespace, to.oid) == to.oid {
            return Ok(());
        }
        let owned = sequences::owned_by(&env.catalog, self.schema.oid);
        let all = self.schema.index_names().chain(owned.iter().map(|sequence| &sequence.name));
        [&self.stored.name].into_iter().chain(all).try_for_each(|name| names::check_free(&env.catalog, to.oid, name))
    }

    fn check_fits(&self, env: &Env, action: &Alteration) -> Result<()> {
        let (is_view, sequence) = (self.schema.view.is_some(), self.schema.sequence.as_ref());
        match action {
            Alteration::SetSchema(_) if sequence.is_some_and(|sequence| sequence.owner.is_some()) => {
                Err(Error::unsupported("moving an owned sequence", "It moves with its table."))
            }
            Alteration::SetOwner(role)
                if sequence.is_some_and(|sequence| sequence.owner.is_some())
                    && env.role(role)? != self.schema.owner =>
            {
                Err(Error::unsupported("changing the owner of a table's sequence", "Change the table's."))
            }
            Alteration::Rename(_) | Alteration::SetSchema(_) | Alteration::SetOwner(_) => Ok(()),
            Alteration::RenameColumn { .. } if is_view => Ok(()),
            Alteration::SetSequence { column: None, .. } => Ok(()),
            _ if is_view || sequence.is_some() => Err(names::wrong_kind(&self.stored.name, "table")),
            _ => Ok(()),
        }
    }

    fn apply(&mut self, env: &Env, action: &Alteration) -> Result<()> {
        self.check_fits(env, action)?;
        match action {
            Alteration::AddColumn { column, if_not_exists } => match self.check_name_is_free(&column.name) {
                Ok(()) => self.add_later_column(env, column)?,
                Err(error) => skip_if(env, *if_not_exists, error)?,
            },
            Alteration::DropColumn { name, if_exists } => match self.slot(name) {
                Ok(slot) => self.drop_column(slot)?,
                Err(error) => skip_if(env, *if_exists && error.state == SqlState::UNDEFINED_COLUMN, error)?,
            },
            Alteration::RenameColumn { from, to } => {
                let slot = self.slot(from)?;
                self.check_name_is_free(to)?;
                self.schema.slots[slot].name = to.clone();
            }
            Alteration::RenameConstraint { from, to } => self.rename_constraint(env, from, to)?,
            Alteration::Rename(name) => {
                self.stored.name = self.check_free(&env.catalog, name).map(|()| name.clone())?
            }
            Alteration::SetSchema(name) => self.move_to(env, name)?,
            Alteration::SetOwner(role) => self.set_owner(env.role(role)?),
            Alteration::SetDefault { column, sql } => {
                self.set_default(env, self.slot_if_identity(column, false)?, sql.as_deref())?;
            }
            Alteration::AddIdentity { column, counted } => self.set_counted(self.slot(column)?, counted)?,
            Alteration::SetGenerated { column, generated } => {
                let slot = self.slot_if_identity(column, true)?;
                self.schema.slots[slot].identity = Some(*generated);
            }
            Alteration::DropIdentity { column, if_exists } => match self.slot_if_identity(column, true) {
                Ok(slot) => self.set_default(env, slot, None).map(|_| self.schema.slots[slot].identity = None)?,
                Err(error) => skip_if(env, *if_exists && error.state == SqlState::WRONG_STATE, error)?,
            },
            // These change other entries, once this one is saved.
            Alteration::SetSequence { .. } | Alteration::AddKey(_) => {}
            Alteration::SetNotNull { column, not_null } => {
                let slot = if *not_null { self.slot(column) } else { self.slot_if_identity(column, false) }?;
                self.schema.slots[slot].not_null = *not_null;
            }
            Alteration::AddCheck(check) => self.add_check(env, check)?,
            Alteration::DropCheck { name, .. } if self.schema.unique.as_ref() == Some(name) => {
                return Err(Error::unsupported(
                    "dropping a table's key",
                    "Create a topic, and fill it with INSERT … SELECT.",
                ));
            }
            Alteration::DropCheck { name, if_exists } => {
                match self.schema.checks.iter().position(|check| check.name == *name) {
                    Some(index) => _ = self.schema.checks.remove(index),
                    None => {
                        let message =
                            format!("constraint \"{name}\" of relation \"{}\" does not exist", self.stored.name);
                        skip_if(env, *if_exists, SqlState::UNDEFINED_OBJECT.error(message))?;
                    }
                }
            }
            Alteration::SetOptions(given) => self.change_options(env, given)?,
        }
        Ok(())
    }

    /// For each constraint that `old` lacks, a query for rows that break it, and the error if there are any.
    fn new_constraints(&self, topic: &str, old: &Schema) -> Vec<(String, Error)> {
        let (name, slots) = (&self.stored.name, &self.schema.slots);
        let is_new =
            |slot: usize, column: &ColumnDef| old.slots.get(slot).map_or(column.missing.is_none(), |old| !old.not_null);
        let not_nulls = slots.iter().enumerate().filter(|(slot, column)| column.not_null && is_new(*slot, column)).map(
            |(slot, column)| {
                let message = format!("column \"{}\" of relation \"{name}\" contains null values", column.name);
                (
                    format!("SELECT 1 FROM {topic} WHERE {} IS NULL LIMIT 1", quote(&column.name)),
                    match column.sequence.filter(|_| slot >= old.slots.len()) {
                        Some(_) => Error::unsupported("numbering the rows that are there", "Copy them to a new table."),
                        None => SqlState::NOT_NULL_VIOLATION.error(message),
                    },
                )
            },
        );
        let checks =
            self.schema.checks.iter().filter(|check| old.checks.iter().all(|old| old.oid != check.oid)).map(|check| {
                let renamed = check
                    .columns
                    .iter()
                    .map(|(then, slot)| format!(", {} AS {}", quote(&slots[*slot].name), quote(then)));
                let rows =
                    format!("(SELECT _offset{} FROM {topic}) {}", renamed.collect::<String>(), quote(&check.relation));
                let message =
                    format!("check constraint \"{}\" of relation \"{name}\" is violated by some row", check.name);
                (
                    format!("SELECT 1 FROM {rows} WHERE NOT ({}) LIMIT 1", check.sql),
                    SqlState::CHECK_VIOLATION.error(message),
                )
            });
        not_nulls.chain(checks).collect()
    }
}

impl Work {
    pub(super) async fn alter(
        &mut self,
        env: &Env,
        topic: Arc<Topic>,
        actions: &[Alteration],
        cascades: bool,
    ) -> Result<()> {
        if actions.iter().any(mirror::is_the_origins) {
            env.catalog.check_writable(&topic)?;
        }
        let mut draft = Draft::of(&topic);
        actions.iter().try_for_each(|action| draft.apply(env, action))?;
        draft.check_key_is_kept(&topic)?;
        if draft.stored.config.ttl != topic.config.ttl {
            draft.stored.config.expired_before = Some(env.rows_since(&topic));
        }
        draft.stored.constraints += u32::from(!draft.new_constraints("", &topic.schema).is_empty());
        let (partitions, namespace) = (draft.stored.config.partitions, draft.schema.namespace);
        if partitions > topic.config.partitions {
            env.database.engine.place_partitions(topic.id, partitions, env.settings.patience).await.sql()?;
        }
        for sequence in
            sequences::owned_by(&env.catalog, topic.oid()).iter().filter(|it| it.schema.namespace != namespace)
        {
            self.amend(sequence, |draft| draft.schema.namespace = namespace);
        }
        let altered = self.save(env, Some(&topic), draft).await?;
        self.hand_over_sequences(env, &topic, altered.schema.owner);
        self.drop_users(env, &topic, &altered, cascades)?;
        self.check_rows(&self.edited(env), &topic, &altered).await?;
        self.check_duties(env, &topic, cascades).await?;
        for action in actions {
            let catalog = self.edited(env).catalog;
            let now = |oid| catalog.by_oid(oid).ok_or_else(|| query::changed(&topic));
            match action {
                Alteration::AddKey(key) => self.add_key(env, now(topic.oid())?, key).await?,
                Alteration::SetSequence { column, options } => {
                    let slot =
                        column.as_ref().map(|name| Draft::of(&altered).slot_if_identity(name, true)).transpose()?;
                    let sequence = slot.and_then(|slot| altered.schema.slots[slot].sequence).unwrap_or(topic.oid());
                    self.alter_sequence(env, now(sequence)?, options).await?
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Fails if a row breaks a constraint that `new` has and `old` lacks.
    pub async fn check_rows(&mut self, env: &Env, old: &Topic, new: &Topic) -> Result<()> {
        for (sql, violation) in Draft::of(new).new_constraints(&env.catalog.full_name(new).quoted(), &old.schema) {
            let parsed = dialect::parse(&sql, env.context.max_nesting)?;
            let [Statement::Query(query)] = &parsed.statements[..] else {
                return Err(Error::internal("a constraint is not an expression"));
            };
            let mut results = query::run(&env.reading_anything(), &mut self.writes, query, &[]).await?;
            while let Some(rows) = results.rows.try_next().await? {
                if !rows.is_empty() {
                    return Err(violation);
                }
            }
        }
        Ok(())
    }
}
