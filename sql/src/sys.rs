//! The views of the `sys` schema.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::datasource::MemTable;
use millrace_engine::Micros;
use millrace_engine::log::View as LogView;
use millrace_types::{Column, Context, Result, Scalar, Type, parse_text};

use crate::catalog::options::COMPRESSIONS;
use crate::catalog::{Catalog, Topic};
use crate::columnar::{self, BatchBuilder};
use crate::dialect::Name;
use crate::error::ToSql;
use crate::query::Env;

/// Values as text.
type Row = Vec<Option<String>>;

#[derive(Clone, Copy, Debug)]
pub enum View {
    Topics,
    Partitions,
    Segments,
}

fn text(value: impl ToString) -> Option<String> {
    Some(value.to_string())
}

impl View {
    pub fn named(catalog: &Catalog, name: &Name) -> Option<Self> {
        let views = [("topics", Self::Topics), ("partitions", Self::Partitions), ("segments", Self::Segments)];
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
                ]
                .map(column),
            ),
            Self::Partitions => [("topic", Text), ("partition", Int4), ("leader", Int4), ("leader_epoch", Int4)]
                .map(column)
                .into_iter()
                .chain([Column::new("replicas", nodes), Column::new("in_sync", nodes)])
                .chain([("start_offset", Int8), ("end_offset", Int8), ("bytes", Int8)].map(column))
                .collect(),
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
        let mut rows = Vec::new();
        for topic in env.catalog.topics() {
            if let Self::Topics = self {
                rows.push(topic_row(topic));
                continue;
            }
            let views = match &env.pinned {
                Some(pinned) => topic.logs().filter_map(|log| pinned.get(&log).cloned()).collect(),
                None => env.database.engine.snapshot(&topic.logs().collect::<Vec<_>>(), None).await.sql()?.views,
            };
            for mut view in views {
                view.hide_truncated(topic);
                let details = if let Self::Partitions = self {
                    vec![partition_details(env, &view)]
                } else {
                    file_details(env, &view)
                };
                rows.extend(
                    details
                        .into_iter()
                        .map(|details| [vec![text(&topic.name), text(view.id().partition)], details].concat()),
                );
            }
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
    let key: Vec<&str> = topic.schema.key.iter().map(|slot| topic.schema.slots[*slot].name.as_str()).collect();
    vec![
        text(&topic.name),
        text(config.partitions),
        (!key.is_empty()).then(|| key.join(", ")),
        text(1),
        text(1),
        text(config.fsync),
        config.retention.and_then(interval),
        config.retention_bytes.and_then(text),
        text("delete"),
        text("24 hours"),
        text(config.segment_bytes),
        interval(config.segment_age),
        interval(config.local_retention),
        COMPRESSIONS.iter().find(|(_, codec)| *codec == config.compression).and_then(|(name, _)| text(name)),
        text("10 seconds"),
        text(false),
    ]
}

fn partition_details(env: &Env, view: &LogView) -> Row {
    let (node, state) = (env.database.engine.store.node_id, &view.state);
    let (epoch, nodes) = (state.epochs.last().map_or(0, |(epoch, _)| *epoch), format!("{{{node}}}"));
    let bytes = if view.start_offset < state.end_offset { state.retained_bytes() } else { 0 };
    vec![
        text(node),
        text(epoch),
        text(&nodes),
        text(&nodes),
        text(view.start_offset),
        text(state.end_offset),
        text(bytes),
    ]
}

/// Every file that holds offsets which are still in the topic. A converted segment shows until its local copy goes.
fn file_details(env: &Env, view: &LogView) -> Vec<Row> {
    let history = &env.database.history;
    let files =
        view.state.history.iter().map(|file| (&file.offsets, file.bytes, "parquet", history.location(&file.name)));
    let segments =
        view.state.segments().map(|segment| (&segment.offsets, segment.bytes, "log", view.segment_path(segment)));
    let rows = files.chain(segments).filter_map(|(offsets, bytes, format, path)| {
        let kept = Some(offsets.start.max(view.start_offset)..offsets.end).filter(|kept| !kept.is_empty())?;
        Some(vec![
            text(kept.start),
            text(kept.end - 1),
            text(view.count(kept)),
            text(bytes),
            text(format),
            text(path.display()),
        ])
    });
    rows.collect()
}
