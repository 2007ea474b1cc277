//! What views, groups, sinks and sources need of topics, and of each other.

use std::collections::BTreeSet;
use std::sync::Arc;

use millrace_engine::TopicId;
use millrace_types::{Result, SqlState};

use super::drop::{Doomed, described};
use super::{Work, connectors};
use crate::catalog::{Catalog, Edits, Group, Oid, PUBLIC, PUBLIC_OID, SUPERUSER, Topic};
use crate::query::{self, Env};
use crate::sink::Plan;

/// Fails if it uses a temporary relation, or if what a sink writes comes back to its source, through any chain of sinks.
pub(super) fn check_group(catalog: &Catalog, group: &Group) -> Result<()> {
    if group.used().filter_map(|id| catalog.get(id)).any(|topic| catalog.namespace_of(topic).is_temporary()) {
        let what = format!("a temporary relation in a {}", group.kind().noun());
        return Err(millrace_types::Error::unsupported(what, "Use one that outlives the session."));
    }
    let outputs = |group: &Group| Vec::from_iter(group.outputs());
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

/// The tables of the groups and sinks that use it.
pub(super) fn users<'a>(catalog: &'a Catalog, topic: &Topic) -> impl Iterator<Item = &'a Arc<Topic>> {
    catalog.groups().filter(|table| table.group().used().any(|id| id == topic.id))
}

/// A view's, each as a relation and a slot.
fn columns_read(entry: &Topic) -> impl Iterator<Item = (Oid, usize)> {
    let bindings = entry.schema.view.iter().flat_map(|view| &view.names.bindings);
    bindings.flat_map(|binding| binding.used.iter().filter_map(|slot| Some((binding.relation?, *slot))))
}

/// Other transactions may have dropped things, or made their dependents, since this one's statements ran. The
/// controller checks the rest: that each entry has the others that it needs.
pub fn check_at_commit(catalog: &Catalog, edits: &Edits) -> Result<()> {
    let has_public = catalog.namespace(PUBLIC).is_some();
    for entry in catalog.entries().filter(|entry| entry.is_relation()) {
        let is_lost = |(oid, slot): (Oid, usize)| {
            let table = catalog.by_oid(oid).filter(|table| edits.touches(entry.id) || edits.touches(table.id));
            table.is_some_and(|table| table.schema.slots.get(slot).is_none_or(|column| column.is_dropped))
        };
        let is_homeless = !has_public && entry.schema.namespace == PUBLIC_OID;
        if is_homeless && (edits.touches(entry.id) || edits.topics().any(|it| it.schema.space.is_some()))
            || columns_read(entry).any(is_lost)
        {
            return Err(query::changed(entry));
        }
    }
    for table in catalog.groups() {
        let (group, is_edited) = (table.group(), edits.touches(table.id));
        let is_lost = |id: TopicId| catalog.get(id).is_none() && (is_edited || edits.touches(id));
        if group.used().any(is_lost) {
            return Err(query::changed(table));
        }
        if is_edited {
            check_group(catalog, group)?;
        }
    }
    Ok(())
}

impl Work {
    /// After an ALTER has dropped columns or identities: the views that read them, and the sequences that they own.
    pub(super) fn drop_users(&mut self, env: &Env, old: &Topic, new: &Topic, cascades: bool) -> Result<()> {
        for (slot, (before, column)) in old.schema.slots.iter().zip(&new.schema.slots).enumerate() {
            let is_dropped = column.is_dropped && !before.is_dropped;
            if !is_dropped && (before.identity.is_none() || column.sequence == before.sequence) {
                continue;
            }
            let (env, place) = (self.edited(env), (old.oid(), slot));
            let what = format!("column {} of {}", before.name, described(&env.catalog, new));
            let mut doomed = Doomed::new(&env.catalog, Vec::new());
            doomed.add(&what, |entry| {
                entry.schema.sequence.as_ref().is_some_and(|sequence| sequence.owner == Some(place))
                    || is_dropped && columns_read(entry).any(|read| read == place)
            });
            self.drop_doomed(&env, doomed, &format!("drop {what}"), cascades)?;
        }
        Ok(())
    }

    /// After a change to `topic`, each sink and source must mean what it meant in `before`.
    pub(super) async fn check_duties(&mut self, before: &Env, topic: &Topic, cascades: bool) -> Result<()> {
        // Whoever owns them, and whatever they may do now.
        let before = &before.as_role(SUPERUSER);
        for table in users(&before.catalog, topic).filter(|table| table.group().duty().is_some()) {
            let (after, group) = (self.edited(before), table.group());
            let is_broken = match group.connector() {
                Some(_) => {
                    connectors::check(&before.catalog, group).is_ok()
                        && connectors::check(&after.catalog, group).is_err()
                }
                None => match Plan::new(before, group).await {
                    Ok(old) => !Plan::new(&after, group).await.is_ok_and(|new| new.uses == old.uses),
                    Err(_) => false,
                },
            };
            if is_broken {
                let (what, mut doomed) = (described(&before.catalog, topic), Doomed::new(&after.catalog, Vec::new()));
                doomed.add(&what, |entry| entry.id == table.id);
                self.drop_doomed(&after, doomed, &format!("change {what} in this way"), cascades)?;
            }
        }
        Ok(())
    }
}
