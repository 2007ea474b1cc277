//! CREATE, ALTER and DROP of consumer groups, and what sinks and sources share with them.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast::Expr;
use millrace_engine::{LogId, Offset};
use millrace_types::{Error, Result, Scalar, SqlState, Type};

use super::{Draft, Work, connectors, skip_if};
use crate::catalog::{Group, Sink, Source, Topic, options};
use crate::dialect::{At, GroupAction, GroupDdl, GroupKind, NewGroup, Start, TopicOption};
use crate::groups::progress::{self, Progress};
use crate::query::{self, Env};
use crate::scan::{OrderedRead, offset_is_gone};
use crate::session::Severity;

/// The statement's expressions, each with the type that it takes if it has none.
pub fn group_arguments(ddl: &GroupDdl) -> impl Iterator<Item = (&Expr, Type)> {
    let (start, partition) = match ddl {
        GroupDdl::Create(new) => (new.start.as_ref(), None),
        GroupDdl::Alter { action: GroupAction::Seek { start, partition, .. }, .. } => {
            (Some(&**start), partition.as_deref())
        }
        _ => (None, None),
    };
    start.and_then(query::start_argument).into_iter().chain(partition.map(|expr| (expr, Scalar::Int8.into())))
}

fn find(env: &Env, kind: GroupKind, name: &str, if_exists: bool) -> Result<Option<Arc<Topic>>> {
    match env.catalog.group(name) {
        None => skip_if(env, if_exists, kind.undefined(name)).map(|()| None),
        Some(table) if table.group().kind() == kind => Ok(Some(table.clone())),
        Some(table) => {
            let message = format!("\"{name}\" is a {}, not a {}", table.group().kind().noun(), kind.noun());
            Err(SqlState::WRONG_OBJECT_TYPE.error(message))
        }
    }
}

pub(super) fn set_option(group: &mut Group, name: &str, value: Option<&str>) -> Result<()> {
    let (default, has_members) = (Group::new(String::new(), Vec::new()), group.duty().is_none());
    match name {
        "max_poll_interval" if has_members => match options::time(name, value)? {
            Some(0) => return Err(SqlState::INVALID_PARAMETER_VALUE.error("max_poll_interval must be longer than 0")),
            length => group.max_poll_interval = length.unwrap_or(default.max_poll_interval),
        },
        "session_timeout" if has_members => {
            group.session_timeout = options::time(name, value)?.unwrap_or(default.session_timeout)
        }
        "delay" if group.source.is_none() => group.delay = options::time(name, value)?,
        "on_expired" => {
            let policy =
                |text: &str| options::POLICIES.iter().find(|(name, _)| *name == text).map(|(_, policy)| *policy);
            group.on_expired =
                options::parsed(name, value, "'error', 'earliest' or 'latest'", policy)?.unwrap_or(default.on_expired);
        }
        // The connector knows its own, and checks them all together.
        _ => group.connector_mut().ok_or_else(|| options::unrecognized(name))?.options.set(name, value),
    }
    Ok(())
}

impl Work {
    pub(super) async fn run_group(&mut self, env: Env, kind: GroupKind, ddl: &GroupDdl) -> Result<String> {
        let verb = match ddl {
            GroupDdl::Create(new) => self.create_group(&env, new).await.map(|()| "CREATE")?,
            GroupDdl::Alter { name, if_exists, action } => {
                if let Some(table) = find(&env, kind, name, *if_exists)? {
                    self.alter_group(&env, &table, action).await?;
                }
                "ALTER"
            }
            GroupDdl::Drop { names, if_exists } => {
                for name in names {
                    find(&env, kind, name, *if_exists)?.inspect(|table| self.drop_group(&env, table));
                }
                "DROP"
            }
        };
        Ok(format!("{verb} {}", kind.noun().to_uppercase()))
    }

    pub(super) fn drop_group(&mut self, env: &Env, table: &Topic) {
        self.drop_dedup_table(env, table.group());
        self.end_mirror(env, table);
        self.edits.put(table.id, Some(table), None);
    }

    async fn create_group(&mut self, env: &Env, new: &NewGroup) -> Result<()> {
        if let Some(table) = env.catalog.group(&new.name) {
            let message = format!("{} \"{}\" already exists", table.group().kind().noun(), new.name);
            return skip_if(env, new.if_not_exists, SqlState::DUPLICATE_OBJECT.error(message));
        }
        let mut topics = new.topics.iter().map(|name| Ok(env.catalog.topic(name)?.id)).collect::<Result<Vec<_>>>()?;
        topics.sort();
        topics.dedup();
        let (mut group, start) = (Group::new(new.name.clone(), topics), new.start.as_ref().unwrap_or(&Start::Earliest));
        match (new.system, &new.into) {
            (Some(system), Some(into)) => {
                let source = group.source.insert(connectors::new_source(env, system, into, &new.options)?);
                if new.start.is_some() || !source.is_mirror() {
                    self.seek_source(env, source, start, None).await?;
                }
            }
            (Some(system), None) => {
                let connector = Some(connectors::new_connector(system));
                group.sink = Some(Sink { connector, zone: "UTC".into(), ..Sink::default() })
            }
            (None, _) => group.sink = new.statement.as_ref().map(|_| Sink::default()),
        }
        self.set_group_options(env, &mut group, &new.options, true).await?;
        match &new.statement {
            Some(sql) => self.set_statement(env, &mut group, sql).await?,
            None => self.check_duty(env, &mut group).await?,
        }
        let starts = self.offsets_at(env, &group, start, None).await?;
        let mirrored = group.source.as_ref().filter(|source| source.is_mirror()).and_then(Source::topic);
        let mut draft = Draft::internal(env, group.table_name(), progress::schema());
        draft.schema.group = Some(group);
        let (table, now) = (self.add(env, draft).await?, env.database.engine.runtime.wall());
        for (log, offset) in starts {
            let row = Progress { offset, samples: [(now, offset); 2], ..Progress::default() };
            progress::put(&mut self.writes, &table, log, &row);
        }
        mirrored.and_then(|id| env.catalog.get(id)).map_or(Ok(()), |topic| self.begin_mirror(env, &table, topic))
    }

    async fn set_group_options(
        &mut self,
        env: &Env,
        group: &mut Group,
        given: &[TopicOption],
        is_new: bool,
    ) -> Result<()> {
        options::check_distinct(given)?;
        let mut given = Vec::from_iter(given);
        // The window is the key's.
        given.sort_by_key(|(name, _)| name != "dedup_key");
        for (name, value) in given {
            if !is_new {
                connectors::check_change(group, name)?;
            }
            if let (Some(duty), "dead_letter") = (group.duty_mut(), name.as_str()) {
                duty.dead_letter = match value {
                    Some(text) => Some(self.dead_letter_topic(env, text).await?),
                    None => None,
                };
            } else if !self.set_sink_option(env, group, name, value.as_deref(), is_new).await? {
                set_option(group, name, value.as_deref())?;
            }
        }
        Ok(())
    }

    async fn alter_group(&mut self, env: &Env, old: &Topic, action: &GroupAction) -> Result<()> {
        let (mut group, mut moves) = (old.group().clone(), Vec::new());
        // A sink's statement must be one that its owner may run.
        let as_owner = &env.as_role(old.schema.owner);
        match (action, group.duty_mut()) {
            (GroupAction::SetOwner(new), _) => {
                let new = env.role(new)?;
                self.amend(old, |draft| draft.set_owner(new));
                return Ok(());
            }
            (GroupAction::SetOptions(given), _) => {
                self.set_group_options(as_owner, &mut group, given, false).await?;
                self.check_duty(as_owner, &mut group).await?;
            }
            (GroupAction::SetStatement(sql), _) => self.set_statement(as_owner, &mut group, sql).await?,
            (GroupAction::Pause, Some(duty)) => duty.is_paused = true,
            (GroupAction::Resume, Some(duty)) => (duty.is_paused, duty.failure) = (false, None),
            (GroupAction::Pause | GroupAction::Resume, None) => return Err(Error::internal("a group is no sink")),
            (GroupAction::Seek { start, partition, keeps_dedup }, _) if old.group().source.is_some() => {
                self.settle_dedup(env, &mut group, false, *keeps_dedup).await?;
                if let Some(source) = &mut group.source {
                    self.seek_source(env, source, start, partition.as_deref()).await?;
                }
            }
            (GroupAction::Seek { start, partition, keeps_dedup }, _) => {
                let (logs, offsets): (Vec<_>, Vec<_>) =
                    self.offsets_at(env, &group, start, partition.as_deref()).await?.into_iter().unzip();
                let rows = progress::lock(env, &mut self.writes, old, &logs, env.settings.lock_patience).await?;
                let is_backward = rows.iter().zip(&offsets).any(|(row, offset)| *offset < row.offset);
                self.settle_dedup(env, &mut group, is_backward, *keeps_dedup).await?;
                moves.extend(logs.into_iter().zip(offsets).zip(rows));
            }
        }
        let mut draft = Draft::of(old);
        // So that no batch that was begun before this change can commit after it.
        draft.stored.constraints += u32::from(group.duty().is_some());
        draft.schema.group = Some(group);
        let (table, now) = (draft.finish(), env.database.engine.runtime.wall());
        self.edits.put(old.id, Some(old), Some(table.clone()));
        for ((log, offset), mut row) in moves {
            row.seek(offset, now);
            progress::put(&mut self.writes, &table, log, &row);
        }
        Ok(())
    }

    /// Where `start` is in the group's partitions. An offset beyond the end stands for the end, so that no row that
    /// comes later is skipped.
    async fn offsets_at(
        &mut self,
        env: &Env,
        group: &Group,
        start: &Start,
        partition: Option<&Expr>,
    ) -> Result<Vec<(LogId, Offset)>> {
        let chosen = match partition {
            Some(expr) => Some(query::integer(env, &mut self.writes, "PARTITION", expr).await?),
            None => None,
        };
        let (at, mut offsets) =
            (At { start: start.clone(), wait: None, follow: false, shows_tombstones: false }, Vec::new());
        for topic in group.topics.iter().filter_map(|id| env.catalog.get(*id)) {
            let pinned = query::pin(&mut env.clone(), &mut self.writes, vec![(topic.clone(), Some(&at))]).await?;
            let source = pinned.ok_or_else(|| query::changed(topic))?.swap_remove(0);
            for (view, offset) in source.views.iter().zip(OrderedRead::start_offsets(&source).await?) {
                let (log, end) = (view.id(), view.end_offset);
                if chosen.is_some_and(|chosen| chosen != i64::from(log.partition)) {
                    continue;
                }
                if offset < view.start_offset {
                    return Err(offset_is_gone(topic, view, offset));
                }
                if offset > end {
                    let message = format!(
                        "partition {} of \"{}\" ends at offset {end}, so the group starts there",
                        log.partition, topic.name
                    );
                    env.notices.push(Severity::Warning, SqlState::WARNING.error(message));
                }
                offsets.push((log, offset.min(end)));
            }
        }
        match chosen.filter(|_| offsets.is_empty()) {
            Some(partition) => {
                Err(SqlState::INVALID_PARAMETER_VALUE
                    .error(format!("\"{}\" reads no partition {partition}", group.name)))
            }
            None => Ok(offsets),
        }
    }
}
