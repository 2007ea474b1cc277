//! `sys.definitions`: what another cluster needs to mirror this one's topics.

use std::collections::BTreeMap;

use millrace_connectors::mirror::{CheckDefinition, Definition, GroupPosition, Slot};
use millrace_engine::{Micros, TopicId};

use crate::catalog::options::{COMPRESSIONS, POLICIES};
use crate::catalog::{Catalog, Check, ColumnDef, Group, Topic};
use crate::groups::{lag, progress};
use crate::query::Env;

/// No other topic of any cluster has it.
pub fn id_of(env: &Env, topic: &Topic) -> String {
    format!("{:016x}-{}", env.database.engine.cluster_id().unwrap_or_default(), topic.id.0)
}

fn time(micros: Micros) -> String {
    format!("{micros} us")
}

fn listed<const N: usize>(options: [(&str, Option<String>); N]) -> Vec<(String, String)> {
    options.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
}

fn group_options(group: &Group) -> Vec<(String, String)> {
    listed([
        ("max_poll_interval", Some(time(group.max_poll_interval))),
        ("session_timeout", Some(time(group.session_timeout))),
        ("delay", group.delay.map(time)),
        ("on_expired", POLICIES.iter().find(|(_, it)| *it == group.on_expired).map(|(name, _)| name.to_string())),
    ])
}

fn describe(env: &Env, catalog: &Catalog, topic: &Topic, groups: Vec<GroupPosition>) -> Definition {
    let (schema, config) = (&topic.schema, &topic.config);
    let slot = |ColumnDef { name, ty, not_null, default, missing, is_dropped, .. }| Slot {
        name,
        ty,
        not_null,
        default,
        missing,
        is_dropped,
    };
    let check = |Check { name, sql, relation, columns, .. }| CheckDefinition { name, sql, relation, columns };
    let options = listed([
        ("fsync", Some(config.fsync.to_string())),
        (
            "compression",
            COMPRESSIONS.iter().find(|(_, it)| *it == config.compression).map(|(name, _)| name.to_string()),
        ),
        ("segment_bytes", Some(config.segment_bytes.to_string())),
        ("segment_age", Some(time(config.segment_age))),
        ("retention", config.retention.map(time)),
        ("retention_bytes", config.retention_bytes.map(|bytes| bytes.to_string())),
        ("local_retention", Some(time(config.local_retention))),
        ("tombstone_retention", Some(time(config.tombstone_retention))),
    ]);
    Definition {
        id: id_of(env, topic),
        version: topic.version,
        mirror_of: topic.original().map(|original| original.id.clone()),
        schema: catalog.namespace_of(topic).name.to_owned(),
        name: topic.name.clone(),
        slots: schema.slots.iter().cloned().map(slot).collect(),
        key: schema.key.clone(),
        unique: schema.unique.clone(),
        is_primary: schema.is_primary,
        checks: schema.checks.iter().cloned().map(check).collect(),
        partitions: config.partitions,
        is_keyed: config.is_keyed(),
        options,
        ttl: config.ttl,
        expired_before: config.expired_before,
        truncated: topic.truncated.clone(),
        groups,
    }
}

/// Of the topics and groups that the role may see.
pub async fn definitions(env: &Env, catalog: &Catalog) -> Vec<Definition> {
    let (env, mut groups) = (&env.with_patience(lag::WAIT), BTreeMap::<TopicId, Vec<_>>::new());
    for table in catalog.groups() {
        let group = table.group();
        for topic in group.topics.iter().filter_map(|id| catalog.get(*id)).filter(|it| catalog.sees_reader(table, it)) {
            let rows = progress::read(env, &mut env.new_writes(), table, &Vec::from_iter(topic.logs())).await;
            let offsets = rows.ok().map(|rows| rows.iter().map(|row| row.offset).collect());
            let position = GroupPosition { name: group.name.clone(), options: group_options(group), offsets };
            groups.entry(topic.id).or_default().push(position);
        }
    }
    let shown = catalog.topics().filter(|topic| catalog.sees(topic));
    shown.map(|topic| describe(env, catalog, topic, groups.remove(&topic.id).unwrap_or_default())).collect()
}
