//! Carrying the positions of the origin's groups over. A row of a group's table is the mirror's to move while its
//! generation is 0, which it is until a member here claims it or it is sought.

use std::collections::HashMap;
use std::sync::Arc;

use millrace_connectors::mirror::GroupPosition;
use millrace_engine::read::Reader;
use millrace_engine::{LogId, Offset, TopicId};
use millrace_types::{Result, SqlState};

use crate::catalog::Topic;
use crate::dialect::GroupKind;
use crate::duty;
use crate::error::ToSql;
use crate::groups::progress::{self, Progress};
use crate::query::Env;
use crate::work::Work;

/// The offsets that each group's table was last given in each topic.
#[derive(Default)]
pub(super) struct Carrier(HashMap<(TopicId, TopicId), Vec<Offset>>);

impl Carrier {
    /// A group that does not follow holds no other up, and is told of at the end.
    pub async fn carry(&mut self, env: &Env, source: &Arc<Topic>, id: TopicId, groups: &[GroupPosition]) -> Result<()> {
        let mut left = None;
        for (group, offsets) in Vec::from_iter(groups.iter().filter_map(|group| Some((group, group.offsets.as_ref()?))))
        {
            let env = &duty::env_of(&env.database, source)?;
            let (Some(topic), table) = (env.catalog.get(id), env.catalog.group(&group.name)) else { return Ok(()) };
            let is_current = |table: &Arc<Topic>| self.0.get(&(table.id, id)) == Some(offsets);
            if table.is_some_and(|table| table.group().kind() != GroupKind::Group || is_current(table)) {
                continue;
            }
            let is_mirror = |id: &TopicId| env.catalog.get(*id).is_some_and(|topic| topic.is_mirror);
            if table.is_some_and(|table| !table.group().topics.iter().any(is_mirror)) {
                left = Some((group, "reads other topics here"));
                continue;
            }
            let logs: Vec<LogId> = topic.logs().collect();
            let reader = Reader { own: None, patience: env.settings.patience };
            let views = env.database.engine.snapshot(&logs, reader).await.sql()?.views;
            // Rows past the end may never come, and others would then take their offsets.
            let reached = Vec::from_iter(views.iter().zip(offsets).map(|(view, offset)| view.end_offset.min(*offset)));
            drop(views);
            let mut work = Work::new(env.new_writes());
            let (table, now) = (work.mirror_group(env, topic, group).await?, env.database.engine.runtime.wall());
            let rows = match env.catalog.get(table.id) {
                Some(_) => progress::read(env, &mut work.writes, &table, &logs).await?,
                None => vec![Progress::default(); logs.len()],
            };
            let is_left = rows.iter().zip(&reached).any(|(row, to)| row.generation > 0 && row.offset < *to);
            let is_due = |((_, to), row): &((LogId, Offset), Progress)| row.generation == 0 && row.offset != *to;
            let (moves, mut rows): (Vec<_>, Vec<_>) =
                logs.into_iter().zip(reached.iter().copied()).zip(rows).filter(is_due).unzip();
            if env.catalog.get(table.id).is_some() && !moves.is_empty() {
                let logs = Vec::from_iter(moves.iter().map(|(log, _)| *log));
                rows = progress::lock(env, &mut work.writes, &table, &logs, env.settings.lock_patience).await?;
            }
            for ((log, offset), mut row) in moves.into_iter().zip(rows).filter(|(_, row)| row.generation == 0) {
                row.advance(offset, now);
                row.offset = offset;
                progress::put(&mut work.writes, &table, log, &row);
            }
            if !work.writes.is_empty() || work.edits.touches(table.id) {
                work.commit_for(env, source).await?;
            }
            if is_left {
                left = Some((group, "has been used here"));
            } else {
                self.0.insert((table.id, id), reached);
            }
        }
        left.map_or(Ok(()), |(GroupPosition { name, .. }, why)| {
            Err(SqlState::WRONG_STATE.error(format!("group \"{name}\" {why}: drop it, to have it follow the origin's")))
        })
    }
}
