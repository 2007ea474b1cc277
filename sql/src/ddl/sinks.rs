//! A sink's own part of CREATE and ALTER: its statement, dedup keys and dead letters.

use millrace_engine::TopicId;
use millrace_types::{Error, Result, Scalar, SqlState, Type};

use super::{Draft, Work};
use crate::catalog::{Dedup, Group, INTERNAL, Names, options};
use crate::dialect;
use crate::query::Env;
use crate::sink::{self, DeadLetters, Plan};

fn invalid(message: &str) -> Error {
    SqlState::INVALID_PARAMETER_VALUE.error(message)
}

impl Work {
    pub(super) async fn set_statement(&mut self, env: &Env, group: &mut Group, sql: &str) -> Result<()> {
        let source_slots = sink::source(env, group)?.schema.slots.len();
        if group.connector().is_some() {
            return Err(
                SqlState::WRONG_OBJECT_TYPE.error(format!("\"{}\" is a connector, and has no statement", group.name))
            );
        }
        if let Some(sink) = &mut group.sink {
            (sink.sql, sink.zone, sink.source_slots) = (sql.to_owned(), env.settings.show("timezone")?.1, source_slots);
            sink.names = Names { search_path: env.catalog.search_path.to_vec(), bindings: Vec::new() };
        }
        self.check_duty(env, group).await
    }

    /// Checks a connector's options, or compiles a statement and notes the topics that it uses.
    pub(super) async fn check_duty(&mut self, env: &Env, group: &mut Group) -> Result<()> {
        if group.connector().is_some() {
            super::connectors::check(&self.edited(env).catalog, group)?;
            DeadLetters::of(&self.edited(env), group.duty().and_then(|duty| duty.dead_letter)).await?;
        } else if group.sink.is_some() {
            let plan = Plan::new(&self.edited(env), group).await?;
            plan.check(&self.edited(env), &mut self.writes).await?;
            if let Some(sink) = &mut group.sink {
                (sink.target, sink.joined, sink.names) = (Some(plan.uses.target), plan.uses.joined, plan.names);
            }
        }
        super::dependents::check_group(&self.edited(env).catalog, group)
    }

    /// False if the option is not one that only sinks with a statement have.
    pub(super) async fn set_sink_option(
        &mut self,
        env: &Env,
        group: &mut Group,
        name: &str,
        value: Option<&str>,
        is_new: bool,
    ) -> Result<bool> {
        if group.connector().is_some() {
            return Ok(false);
        }
        let source = sink::source(env, group)?;
        let Some(sink) = &mut group.sink else { return Ok(false) };
        match (name, value) {
            ("dedup_key", _) if !is_new => return Err(Error::unsupported("changing dedup_key", "Create a new sink.")),
            ("dedup_key", None) => {}
            ("dedup_key", Some(list)) => {
                let slots = options::key_slots(&source.schema, list)?;
                // Keys are compared as bytes, and equal values of these can differ in theirs.
                let is_loose = |ty: &Type| {
                    matches!(
                        ty.scalar,
                        Scalar::Float4 | Scalar::Float8 | Scalar::Interval | Scalar::Json | Scalar::Jsonb
                    )
                };
                if let Some(ty) = slots.iter().map(|slot| source.schema.slots[*slot].ty).find(is_loose) {
                    return Err(Error::unsupported(format!("a dedup key of type {ty}"), "Use text."));
                }
                sink.dedup = Some(Dedup { slots, window: None, table: self.add_dedup_table(env, &group.name).await? });
            }
            ("dedup_window", _) => match (&mut sink.dedup, options::time(name, value)?) {
                (None, _) => return Err(invalid("dedup_window needs dedup_key")),
                (_, Some(0)) => return Err(invalid("dedup_window must be longer than 0")),
                (Some(dedup), window) => dedup.window = window,
            },
            ("on_no_match", _) => {
                let skips = |text: &str| ["error", "skip"].contains(&text).then_some(text == "skip");
                sink.skips_no_match = options::parsed(name, value, "'error' or 'skip'", skips)?.unwrap_or(false);
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    pub(super) async fn dead_letter_topic(&mut self, env: &Env, text: &str) -> Result<TopicId> {
        let name = dialect::parse_name(text).map_err(|_| invalid("dead_letter takes a topic's name"))?;
        match env.catalog.find(&name) {
            Some(_) => Ok(env.catalog.topic(&name)?.id),
            None => {
                let namespace = self.home(env, &name).await?;
                super::names::check_free(&env.catalog, namespace, &name.name)?;
                Ok(self.create(env, (namespace, &name.name), &sink::dead_letter_definition()).await?.id)
            }
        }
    }

    async fn add_dedup_table(&mut self, env: &Env, sink: &str) -> Result<TopicId> {
        Ok(self.add(env, Draft::internal(env, format!("{INTERNAL}dedup.{sink}"), sink::dedup_schema())).await?.id)
    }

    pub(super) fn drop_dedup_table(&mut self, env: &Env, group: &Group) {
        let table = group.sink.as_ref().and_then(|sink| env.catalog.get(sink.dedup.as_ref()?.table));
        table.into_iter().for_each(|table| self.edits.put(table.id, Some(table), None));
    }

    /// What a SEEK does to the keys that the sink has seen.
    pub(super) async fn settle_dedup(
        &mut self,
        env: &Env,
        group: &mut Group,
        is_backward: bool,
        keeps: Option<bool>,
    ) -> Result<()> {
        if keeps == Some(false) {
            self.drop_dedup_table(env, group);
        }
        match (group.sink.as_mut().and_then(|sink| sink.dedup.as_mut()), keeps) {
            (None, Some(_)) => return Err(invalid("KEEP DEDUP and RESET DEDUP are for a sink with a dedup_key")),
            (Some(_), None) if is_backward => {
                let error = invalid("a backward SEEK must say what becomes of the sink's dedup keys");
                return Err(error.with_hint(
                    "End it in KEEP DEDUP to skip the rows that were applied, or RESET DEDUP to apply them again.",
                ));
            }
            (Some(dedup), Some(false)) => dedup.table = self.add_dedup_table(env, &group.name).await?,
            _ => {}
        }
        Ok(())
    }
}
