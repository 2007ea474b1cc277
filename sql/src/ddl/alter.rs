//! Changes to one topic's columns, checks and options.

use std::sync::Arc;

use futures::TryStreamExt;
use millrace_engine::controller;
use millrace_types::tuple::take_field;
use millrace_types::{Error, Result, SqlState};

use super::{Work, already_exists, check_name, skip_if};
use crate::catalog::{Check, ColumnDef, ColumnRef, Schema, Topic, options};
use crate::dialect::{self, Alteration, CheckSpec, ColumnSpec, Statement, TopicOption, quote};
use crate::error::ToSql;
use crate::query::{self, Env, Input};
use crate::session::Severity;
use crate::write::{DefaultValue, compile_check};

const MAX_SLOTS: usize = 1600;

/// A topic being defined.
pub struct Draft {
    pub stored: controller::Topic,
    pub schema: Schema,
}

impl Draft {
    fn slot(&self, name: &str) -> Result<usize> {
        let missing = || {
            SqlState::UNDEFINED_COLUMN
                .error(format!("column \"{name}\" of relation \"{}\" does not exist", self.stored.name))
        };
        let column = self.schema.find(name).ok_or_else(missing)?;
        column
            .slot()
            .ok_or_else(|| Error::unsupported(format!("changing system column \"{name}\""), "Every topic has it."))
    }

    fn check_name_is_free(&self, name: &str) -> Result<()> {
        match self.schema.find(name) {
            None => Ok(()),
            Some(ColumnRef::Slot(_)) => Err(SqlState::DUPLICATE_COLUMN
                .error(format!("column \"{name}\" of relation \"{}\" already exists", self.stored.name))),
            Some(_) => {
                Err(SqlState::DUPLICATE_COLUMN
                    .error(format!("column name \"{name}\" conflicts with a system column name")))
            }
        }
    }

    /// Compiles a column's default, and tries it if it is a constant, so that a bad one fails now.
    fn default_of(env: &Env, column: &ColumnDef) -> Result<DefaultValue> {
        let default = DefaultValue::compile(env, column)?;
        if matches!(default, DefaultValue::Operand(_)) {
            default.evaluate(env, column.ty, 1)?;
        }
        Ok(default)
    }

    pub fn add_column(&mut self, env: &Env, spec: &ColumnSpec) -> Result<DefaultValue> {
        self.check_name_is_free(&spec.name)?;
        if self.schema.slots.len() == MAX_SLOTS {
            return Err(SqlState::TOO_MANY_COLUMNS
                .error(format!("topics can have at most {MAX_SLOTS} columns, dropped ones included")));
        }
        let ColumnSpec { name, ty, not_null, default, .. } = spec.clone();
        let column = ColumnDef { not_null, default, ..ColumnDef::new(name, ty.stored()?) };
        let default = Self::default_of(env, &column)?;
        self.schema.slots.push(column);
        Ok(default)
    }

    pub fn add_check(&mut self, env: &Env, spec: &CheckSpec) -> Result<()> {
        let input = |column: ColumnRef| {
            Some(Input { column: self.schema.describe(column), index: column.slot()?, is_hidden: false })
        };
        let (relation, inputs) =
            (self.stored.name.clone(), self.schema.user_columns().into_iter().filter_map(input).collect());
        let used = compile_check(env, &relation, &spec.sql, inputs)?.used;
        let is_taken = |name: &String| self.schema.checks.iter().any(|check| check.name == *name);
        let stem = if let [only] = &used[..] {
            format!("{relation}_{}_check", only.column.name)
        } else {
            format!("{relation}_check")
        };
        let numbered = [stem.clone()].into_iter().chain((1..).map(|number| format!("{stem}{number}")));
        let name = spec.name.clone().or_else(|| numbered.into_iter().find(|name| !is_taken(name))).unwrap_or_default();
        if is_taken(&name) {
            return Err(SqlState::DUPLICATE_OBJECT
                .error(format!("constraint \"{name}\" for relation \"{relation}\" already exists")));
        }
        let columns = used.into_iter().map(|input| (input.column.name, input.index)).collect();
        self.schema.checks.push(Check { oid: 0, name, sql: spec.sql.clone(), relation, columns });
        Ok(())
    }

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

    /// Old rows read an added column as the value that its default has now.
    fn add_later_column(&mut self, env: &Env, spec: &ColumnSpec) -> Result<()> {
        let default = self.add_column(env, spec)?;
        if default.is_volatile() {
            let hint = "Old rows are never rewritten. Add the column, then ALTER COLUMN … SET DEFAULT.";
            return Err(Error::unsupported("adding a column whose default differs from row to row", hint));
        }
        let value = default.evaluate(env, spec.ty, 1)?;
        if let Some(column) = self.schema.slots.last_mut() {
            column.missing = take_field(&mut &value.get(0)[2..]).flatten().map(<[u8]>::to_vec);
        }
        self.schema.version += 1;
        spec.checks.iter().try_for_each(|check| self.add_check(env, check))
    }

    fn drop_column(&mut self, slot: usize) -> Result<()> {
        let column = &mut self.schema.slots[slot];
        if self.schema.key.contains(&slot) {
            let error = SqlState::DEPENDENT_OBJECTS
                .error(format!("cannot drop column {} because it is in the topic's key", column.name));
            let is_fixed = self.stored.config.is_keyed();
            return Err(if is_fixed {
                error
            } else {
                error.with_hint("Change the key first, with ALTER TOPIC … SET or RESET.")
            });
        }
        *column = ColumnDef { is_dropped: true, ..ColumnDef::new(&column.name, column.ty) };
        self.schema.checks.retain(|check| check.columns.iter().all(|(_, used)| *used != slot));
        self.schema.version += 1;
        Ok(())
    }

    fn change_options(&mut self, env: &Env, given: &[TopicOption]) -> Result<()> {
        let (partitions, key) = (self.stored.config.partitions, self.schema.key.clone());
        let replicas = self.stored.config.replication.replicas;
        self.set_options(env, given)?;
        if self.stored.config.replication.replicas != replicas {
            return Err(Error::unsupported("changing replicas", "Create a new topic, and copy the rows to it."));
        }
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

    fn apply(&mut self, env: &Env, action: &Alteration) -> Result<()> {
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
            Alteration::Rename(name) if env.catalog.entry(self.schema.namespace, name).is_some() => {
                return Err(already_exists(name));
            }
            Alteration::Rename(name) => self.stored.name = check_name(name)?,
            Alteration::SetDefault { column, sql } => {
                let slot = self.slot(column)?;
                self.schema.slots[slot].default = sql.clone();
                Self::default_of(env, &self.schema.slots[slot])?;
            }
            Alteration::SetNotNull { column, not_null } => {
                let slot = self.slot(column)?;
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
    fn new_constraints(&self, old: &Schema) -> Vec<(String, Error)> {
        let (name, slots) = (&self.stored.name, &self.schema.slots);
        let topic = format!("public.{}", quote(name));
        let is_new =
            |slot: usize, column: &ColumnDef| old.slots.get(slot).map_or(column.missing.is_none(), |old| !old.not_null);
        let not_nulls = slots.iter().enumerate().filter(|(slot, column)| column.not_null && is_new(*slot, column)).map(
            |(_, column)| {
                let message = format!("column \"{}\" of relation \"{name}\" contains null values", column.name);
                (
                    format!("SELECT 1 FROM {topic} WHERE {} IS NULL LIMIT 1", quote(&column.name)),
                    SqlState::NOT_NULL_VIOLATION.error(message),
                )
            },
        );
        let checks = self.schema.checks.iter().filter(|check| !old.checks.contains(check)).map(|check| {
            let renamed =
                check.columns.iter().map(|(then, slot)| format!(", {} AS {}", quote(&slots[*slot].name), quote(then)));
            let rows =
                format!("(SELECT _offset{} FROM {topic}) {}", renamed.collect::<String>(), quote(&check.relation));
            let message = format!("check constraint \"{}\" of relation \"{name}\" is violated by some row", check.name);
            (
                format!("SELECT 1 FROM {rows} WHERE NOT ({}) LIMIT 1", check.sql),
                SqlState::CHECK_VIOLATION.error(message),
            )
        });
        not_nulls.chain(checks).collect()
    }
}

impl Work {
    pub(super) async fn alter(&mut self, mut env: Env, topic: Arc<Topic>, actions: &[Alteration]) -> Result<()> {
        let mut draft = Draft::of(&topic);
        actions.iter().try_for_each(|action| draft.apply(&env, action))?;
        draft.check_key_is_kept(&topic)?;
        if draft.stored.config.ttl != topic.config.ttl {
            draft.stored.config.expired_before = Some(env.rows_since(&topic));
        }
        draft.stored.constraints += u32::from(!draft.new_constraints(&topic.schema).is_empty());
        let (altered, engine) = (draft.numbered(&env).await?, &env.database.engine);
        if altered.config.partitions > topic.config.partitions {
            engine.place_partitions(topic.id, altered.config.partitions, env.settings.patience).await.sql()?;
        }
        self.edits.put(topic.id, Some(&topic), Some(altered.clone()));
        env.catalog.edits = self.edits.clone();
        self.check_rows(&env, &topic, &altered).await
    }

    /// Fails if a row breaks a constraint that `new` has and `old` lacks.
    pub(super) async fn check_rows(&mut self, env: &Env, old: &Topic, new: &Topic) -> Result<()> {
        for (sql, violation) in Draft::of(new).new_constraints(&old.schema) {
            let parsed = dialect::parse(&sql, env.context.max_nesting)?;
            let [Statement::Query(query)] = &parsed.statements[..] else {
                return Err(Error::internal("a constraint is not an expression"));
            };
            let mut results = query::run(env, &mut self.writes, query, &[]).await?;
            while let Some(rows) = results.rows.try_next().await? {
                if !rows.is_empty() {
                    return Err(violation);
                }
            }
        }
        Ok(())
    }
}
