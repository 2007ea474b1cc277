//! What groups and sinks need of topics, and of each other.

use std::collections::BTreeSet;
use std::sync::Arc;

use millrace_engine::TopicId;
use millrace_types::{Result, SqlState};

use super::Work;
use crate::catalog::{Catalog, Edits, Group, Topic};
use crate::query::{self, Env};
use crate::session::Severity;
use crate::sink::Plan;

/// Fails if what the sink writes comes back to its source, through any chain of sinks.
pub(super) fn check_cycle(catalog: &Catalog, group: &Group) -> Result<()> {
    let outputs = |group: &Group| Vec::from_iter(group.sink.iter().flat_map(|sink| sink.outputs()));
    let (mut reached, mut next) = (BTreeSet::new(), outputs(group));
    while let Some(topic) = next.pop() {
        if group.topics.contains(&topic) {
            return Err(SqlState::INVALID_OBJECT_DEFINITION.error(format!("sink \"{}\" would feed itself", group.name)));
        }
        if reached.insert(topic) {
            next.extend(
                catalog
                    .groups()
                    .map(|table| table.group())
                    .filter(|other| other.topics.contains(&topic))
                    .flat_map(outputs),
            );
        }
    }
    Ok(())
}

/// At a commit: other transactions may have dropped topics, or made groups, since this one's statements ran.
pub(super) fn check_groups(catalog: &Catalog, edits: &Edits) -> Result<()> {
    for table in catalog.groups() {
        let (group, is_edited) = (table.group(), edits.touches(table.id));
        let is_lost = |id: TopicId| catalog.get(id).is_none() && (is_edited || edits.touches(id));
        if group.used().any(is_lost) {
            return Err(query::changed(table));
        }
        if is_edited {
            check_cycle(catalog, group)?;
        }
    }
    Ok(())
}

impl Work {
    fn users(&self, env: &Env, topic: &Topic) -> Vec<Arc<Topic>> {
        self.edited(env)
            .catalog
            .groups()
            .filter(|table| table.group().used().any(|id| id == topic.id))
            .cloned()
            .collect()
    }

    /// Drops a group that stands in the way of `what`, or without CASCADE, fails.
    fn cascade(&mut self, env: &Env, table: &Topic, what: &str, cascades: bool) -> Result<()> {
        let group = format!("{} {}", table.group().kind().noun(), table.group().name);
        if !cascades {
            let error = SqlState::DEPENDENT_OBJECTS.error(format!("cannot {what} because {group} depends on it"));
            return Err(error.with_hint("Change or drop that first. DROP … CASCADE drops it too."));
        }
        env.notices.push(Severity::Notice, SqlState::SUCCESS.error(format!("drop cascades to {group}")));
        self.drop_group(env, table);
        Ok(())
    }

    pub(super) fn drop_dependents(&mut self, env: &Env, topic: &Topic, cascades: bool) -> Result<()> {
        self.users(env, topic)
            .iter()
            .try_for_each(|table| self.cascade(env, table, &format!("drop {}", topic.name), cascades))
    }

    /// After an ALTER, each sink must mean what it meant in `before`.
    pub(super) async fn check_sinks(&mut self, before: &Env, topic: &Topic, cascades: bool) -> Result<()> {
        for table in self.users(before, topic).iter().filter(|table| table.group().sink.is_some()) {
            let Ok(old) = Plan::new(before, table.group()).await.map(|plan| plan.uses) else { continue };
            if !Plan::new(&self.edited(before), table.group()).await.is_ok_and(|new| new.uses == old) {
                self.cascade(before, table, &format!("change {} in this way", topic.name), cascades)?;
            }
        }
        Ok(())
    }
}
