//! The views of the `sys` schema.

mod cluster;
mod groups;

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::datasource::MemTable;
use millrace_engine::{LogId, Micros};
use millrace_types::{Column, Context, Result, Scalar, Type, parse_text};

use crate::catalog::options::{CLEANUPS, COMPRESSIONS};
use crate::catalog::{Catalog, Topic};
use crate::columnar::{self, BatchBuilder};
use crate::dialect::Name;
use crate::error::ToSql;
use crate::producers;
use crate::query::Env;

/// Values as text.
type Row = Vec<Option<String>>;

#[derive(Clone, Copy, Debug)]
pub enum View {
    Topics,
    Partitions,
    Segments,
    Nodes,
    Transactions,
    Producers,
    ConsumerLag,
    Sinks,
}

fn text(value: impl ToString) -> Option<String> {
    Some(value.to_string())
}

impl View {
    pub fn named(catalog: &Catalog, name: &Name) -> Option<Self> {
        let views = [
            ("topics", Self::Topics),
            ("partitions", Self::Partitions),
            ("segments", Self::Segments),
            ("nodes", Self::Nodes),
            ("transactions", Self::Transactions),
            ("producers", Self::Producers),
            ("consumer_lag", Self::ConsumerLag),
            ("sinks", Self::Sinks),
        ];
        views.into_iter().find(|(known, _)| *known == name.name && catalog.looks_in(name, "sys")).map(|(_, view)| view)
    }

    pub fn columns(self) -> Vec<Column> {
        use Scalar::*;
        let (nodes, column) = (Type::array_of(Int4), |(name, scalar): (&str, Scalar)| Column::new(name, scalar));
        match self {
            Self::Topics => Vec::from(
                [
                    ("name", Text),
                    ("partitions", Int4),
                    ("key", Text),
                    ("replicas", Int4),
                    ("min_in_sync", Int4),
                    ("fsync", Bool),
                    ("retention", Interval),
                    ("retention_bytes", Int8),
                    ("cleanup", Text),
                    ("tombstone_retention", Interval),
                    ("segment_bytes", Int8),
                    ("segment_age", Interval),
                    ("local_retention", Interval),
                    ("compression", Text),
                    ("replica_lag", Interval),
                    ("unclean_election", Bool),
                    ("ttl", Interval),
                ]
                .map(column),
            ),
            Self::Partitions => [("topic", Text), ("partition", Int4), ("leader", Int4), ("leader_epoch", Int4)]
                .map(column)
                .into_iter()
                .chain([Column::new("replicas", nodes), Column::new("in_sync", nodes)])
                .chain(
                    [("start_offset", Int8), ("end_offset", Int8), ("bytes", Int8), ("lost_from_offset", Int8)]
                        .map(column),
                )
                .collect(),
            Self::Nodes => Vec::from(
                [("node_id", Int4), ("address", Text), ("zone", Text), ("alive", Bool), ("is_controller", Bool)]
                    .map(column),
            ),
            Self::Producers => Vec::from([("name", Text), ("epoch", Int8), ("next_sequence", Int8)].map(column)),
            Self::ConsumerLag => groups::LAG_COLUMNS.map(column).into(),
            Self::Sinks => groups::SINK_COLUMNS.map(column).into(),
            Self::Transactions => vec![
                column(("pid", Int4)),
                Column::new("started_at", Type::TIMESTAMPTZ),
                Column::new("holds_back", Type::array_of(Text)),
            ],
            Self::Segments => Vec::from(
                [
                    ("topic", Text),
                    ("partition", Int4),
                    ("first_offset", Int8),
                    ("last_offset", Int8),
                    ("rows", Int8),
                    ("bytes", Int8),
                    ("format", Text),
                    ("location", Text),
                ]
                .map(column),
            ),
        }
    }

    pub async fn rows(self, env: &Env) -> Result<Vec<Row>> {
        let (engine, mut catalog) = (&env.database.engine, env.catalog.clone());
        if env.pinned.is_none() {
            engine.get_informed(env.settings.patience).await.sql()?;
            catalog.committed = env.database.committed()?;
        }
        Ok(match self {
            Self::Topics => catalog.topics().map(|topic| topic_row(topic)).collect(),
            Self::Nodes => cluster::nodes(&catalog.committed.metadata),
            Self::Transactions => {
                let open = engine.open_transactions().await;
                open.iter().filter_map(|open| cluster::transaction(&catalog.committed.metadata, open)).collect()
            }
            Self::Producers => {
                let heads = producers::list(env).await?.into_iter();
                let own =
                    |name: &str| env.own_sequence.filter(|_| env.producer.as_ref().is_some_and(|it| it.name == name));
                heads
                    .map(|(name, head)| {
                        vec![text(&name), text(head.epoch), text(own(&name).unwrap_or(head.next_sequence))]
                    })
                    .collect()
            }
            Self::ConsumerLag => Box::pin(groups::lag_rows(env, &catalog)).await?,
            Self::Sinks => Box::pin(groups::sink_rows(env, &catalog)).await,
            Self::Partitions | Self::Segments => self.partition_rows(env, &catalog).await?,
        })
    }

    async fn partition_rows(self, env: &Env, catalog: &Catalog) -> Result<Vec<Row>> {
        let (topics, logs): (Vec<_>, Vec<LogId>) =
            catalog.topics().flat_map(|topic| topic.logs().map(move |log| (topic, log))).unzip();
        let (metadata, views) = match &env.pinned {
            Some(pinned) => {
                (catalog.committed.metadata.clone(), logs.iter().map(|log| pinned.get(log).cloned()).collect())
            }
            None => env.database.engine.survey(&logs, env.settings.patience).await.sql()?,
        };
        let mut rows = Vec::new();
        for ((topic, log), mut view) in topics.into_iter().zip(logs).zip(views) {
            view.iter_mut().for_each(|view| view.hide_truncated(topic));
            let details = match (self, &view) {
                (Self::Partitions, view) => vec![cluster::partition(&metadata, log, view.as_ref())],
                (_, Some(view)) => cluster::files(&env.database.history, view),
                (_, None) => vec![vec![None; self.columns().len() - 2]],
            };
            rows.extend(
                details.into_iter().map(|details| [vec![text(&topic.name), text(log.partition)], details].concat()),
            );
        }
        Ok(rows)
    }

    pub fn table(self, rows: Vec<Row>, context: &Context) -> Result<Arc<dyn TableProvider>> {
        let columns = self.columns();
        let mut batch = BatchBuilder::new(&columns, context.zone, rows.len());
        for row in rows {
            let binary = |(column, text): (&Column, Option<String>)| {
                let mut bytes = Vec::new();
                text.map(|text| parse_text(column.ty, &text, context, &mut bytes).map(|()| bytes)).transpose()
            };
            let values = columns.iter().zip(row).map(binary).collect::<Result<Vec<_>>>()?;
            batch.push(values.iter().map(Option::as_deref))?;
        }
        let schema = columnar::schema(&columns, context.zone);
        Ok(Arc::new(MemTable::try_new(schema.clone(), vec![vec![batch.finish(schema)?]]).sql()?))
    }
}

fn topic_row(topic: &Topic) -> Row {
    const DAY: Micros = millrace_types::time::MICROS_PER_DAY;
    let (config, interval) =
        (&topic.config, |micros: Micros| text(format!("{} days {} us", micros / DAY, micros % DAY)));
    let key = topic.schema.key_names();
    vec![
        text(&topic.name),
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
    ]
}
