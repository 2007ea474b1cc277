//! The rows of the `sys` schema's views, as far as the role may see them. `pg_catalog` declares their columns.

mod cluster;
mod controllers;
mod duties;
mod groups;
mod moves;

use std::collections::HashMap;
use std::sync::Arc;

use millrace_engine::controller::Metadata;
use millrace_engine::read::View;
use millrace_engine::{LogId, Micros};
use millrace_types::{Error, Result};

use crate::catalog::options::{CLEANUPS, COMPRESSIONS};
use crate::catalog::{Catalog, Oid, Topic};
use crate::error::ToSql;
use crate::producers;
use crate::query::Env;
use crate::source::mirror;

/// Values as text. Those that it lacks at its end are NULL.
pub type Row = Vec<Option<String>>;

fn text(value: impl ToString) -> Option<String> {
    Some(value.to_string())
}

pub async fn rows(view: &str, env: &Env) -> Result<Vec<Row>> {
    let (engine, mut catalog) = (&env.database.engine, env.catalog.clone());
    if env.pinned.is_none() {
        engine.get_informed(env.settings.patience).await.sql()?;
        catalog.committed = env.database.committed()?;
    }
    Ok(match view {
        "topics" => {
            catalog.topics().filter(|topic| catalog.sees(topic)).map(|topic| topic_row(env, &catalog, topic)).collect()
        }
        "nodes" => cluster::nodes(&catalog.committed.metadata),
        "controllers" => controllers::rows(&catalog.committed.metadata),
        "moves" => Box::pin(moves::rows(env, &catalog)).await,
        "transactions" => {
            engine.open_transactions().await.iter().filter_map(|open| cluster::transaction(&catalog, open)).collect()
        }
        "producers" => {
            let heads = producers::list(env).await?.into_iter();
            let heads = heads.filter(|(_, head)| catalog.monitors() || catalog.inherits(catalog.role, head.owner));
            let own = |name: &str| env.own_sequence.filter(|_| env.producer.as_ref().is_some_and(|it| it.name == name));
            heads
                .map(|(name, head)| {
                    vec![
                        text(&name),
                        text(head.epoch),
                        text(own(&name).unwrap_or(head.next_sequence)),
                        text(catalog.role_name(head.owner)),
                    ]
                })
                .collect()
        }
        "consumer_lag" => Box::pin(groups::lag_rows(env, &catalog)).await?,
        "sinks" => Box::pin(duties::sinks(env, &catalog)).await,
        "sources" => Box::pin(duties::sources(env, &catalog)).await,
        "definitions" => (Box::pin(mirror::definitions(env, &catalog)).await.iter())
            .map(|it| vec![text(&it.name), text(&it.schema), text(&it.id), serde_json::to_string(it).ok()])
            .collect(),
        "partitions" | "segments" => {
            let (mut rows, (metadata, partitions)) =
                (Vec::new(), survey(env, &catalog, |topic| catalog.sees(topic)).await?);
            for (topic, log, seen) in partitions {
                let details = match &seen {
                    seen if view == "partitions" => {
                        let schema = text(catalog.namespace_of(topic).name);
                        vec![[cluster::partition(&metadata, log, seen.as_ref()), vec![schema]].concat()]
                    }
                    Some(seen) => cluster::files(&env.database.history, seen),
                    None => vec![Vec::new()],
                };
                let start = vec![text(catalog.label(topic)), text(log.partition)];
                rows.extend(details.into_iter().map(|details| [start.clone(), details].concat()));
            }
            rows
        }
        _ => return Err(Error::internal(format!("sys.{view} has no rows"))),
    })
}

/// Each topic's bytes, unless one of its partitions cannot be reached.
pub async fn sizes(env: &Env) -> Result<HashMap<Oid, Option<i64>>> {
    let mut sizes = HashMap::new();
    for (topic, _, view) in survey(env, &env.catalog, |_| true).await?.1 {
        let size = sizes.entry(topic.oid()).or_insert(Some(0));
        *size = size.zip(view).map(|(size, view)| size + cluster::bytes(&view) as i64);
    }
    Ok(sizes)
}

/// It has no view if it cannot be reached.
type Partition<'a> = (&'a Arc<Topic>, LogId, Option<View>);

async fn survey<'a>(
    env: &Env,
    catalog: &'a Catalog,
    wanted: impl Fn(&Topic) -> bool,
) -> Result<(Arc<Metadata>, Vec<Partition<'a>>)> {
    let (topics, logs): (Vec<_>, Vec<LogId>) = catalog
        .topics()
        .filter(|topic| wanted(topic))
        .flat_map(|topic| topic.logs().map(move |log| (topic, log)))
        .unzip();
    let (metadata, views) = match &env.pinned {
        Some(pinned) => (catalog.committed.metadata.clone(), logs.iter().map(|log| pinned.get(log).cloned()).collect()),
        None => env.database.engine.survey(&logs, env.settings.patience).await.sql()?,
    };
    let partitions = topics.into_iter().zip(logs).zip(views).map(|((topic, log), mut view)| {
        view.iter_mut().for_each(|view| view.hide_truncated(topic));
        (topic, log, view)
    });
    Ok((metadata, partitions.collect()))
}

fn topic_row(env: &Env, catalog: &Catalog, topic: &Topic) -> Row {
    const DAY: Micros = millrace_types::time::MICROS_PER_DAY;
    let (config, interval) =
        (&topic.config, |micros: Micros| text(format!("{} days {} us", micros / DAY, micros % DAY)));
    let key = topic.schema.key_names();
    vec![
        text(catalog.label(topic)),
        text(config.partitions),
        (!key.is_empty()).then(|| key.join(", ")),
        text(config.replication.replicas),
        text(config.replication.min_in_sync),
        text(config.fsync),
        config.retention.and_then(interval),
        config.retention_bytes.and_then(text),
        CLEANUPS.iter().find(|(_, policy)| *policy == config.cleanup).and_then(|(name, _)| text(name)),
        interval(config.tombstone_retention),
        text(config.segment_bytes),
        interval(config.segment_age),
        interval(config.local_retention),
        COMPRESSIONS.iter().find(|(_, codec)| *codec == config.compression).and_then(|(name, _)| text(name)),
        interval(config.replication.replica_lag),
        text(config.replication.unclean_election),
        config.ttl.and_then(interval),
        text(catalog.role_name(topic.schema.owner)),
        text(catalog.namespace_of(topic).name),
        text(mirror::id_of(env, topic)),
        text(topic.version),
    ]
}
