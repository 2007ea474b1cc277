//! What a node tells its operator. Sessions count in [`Meters`] as they go, and all else is worked out at a scrape.
//!
//! Invariants:
//! - A figure that cannot be had in time is left out.
//! - A label is the name of something that exists, or one of a fixed few. None is a partition.

mod cluster;
mod events;
mod groups;
mod meters;
mod page;
mod storage;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use events::keep_logging;
pub use meters::Meters;
use millrace_engine::TopicId;
use millrace_engine::meters::{Traffic, seconds};
pub use page::{Family, Labels, Page, Value};

use crate::catalog::Catalog;
use crate::database::Database;
use crate::query::Env;

/// For the figures that need a disk or another node. Prometheus gives a scrape ten seconds.
const WAIT: Duration = Duration::from_secs(4);

/// Stands for the transaction log, the tables of groups and sinks, and temporary tables. No topic can have the name.
const HIDDEN: &str = "sys.internal";

pub(crate) fn topic_label(catalog: &Catalog, id: TopicId) -> String {
    let shown = catalog.get(id).filter(|topic| topic.is_relation() && catalog.shows(&catalog.namespace_of(topic)));
    shown.map_or_else(|| HIDDEN.into(), |topic| catalog.label(topic))
}

impl Database {
    /// Every figure that is known within a few seconds.
    pub async fn scrape(self: &Arc<Self>) -> Page {
        let mut page = Page::default();
        // A catalog that cannot be read fails every statement, and the counts of errors then say so.
        if let Ok(env) = Env::of_node(self, "UTC") {
            let (stored, lag) = tokio::join!(storage::figures(&env), groups::lag(&env));
            page.extend(stored);
            page.extend(lag);
            traffic(&mut page, &env);
            self.quotas.figures(&mut page, &env.catalog);
            cluster::figures(&mut page, &env);
        }
        self.meters.figures(&mut page);
        self.parts.figures(&mut page);
        self.own_figures(&mut page);
        self.backup_figures(&mut page);
        page
    }

    fn own_figures(&self, page: &mut Page) {
        let engine = &self.engine;
        page.histogram("millrace_commit_seconds", "Time to commit rows, until the replicas have them.")
            .put(Labels::new(), &engine.meters.commits);
        page.histogram("millrace_fsync_seconds", "Time for one round of flushing to make its writes durable.")
            .put(Labels::new(), engine.syncs());
        page.gauge("millrace_sessions", "Sessions that are open.").set(self.sessions.lock().len() as f64);
        let age = engine.oldest_transaction().map_or(0, |began| (engine.runtime.wall() - began).max(0));
        page.gauge("millrace_oldest_transaction_seconds", "Age of the oldest transaction that holds rows or locks.")
            .set(seconds(age));
        page.gauge("millrace_query_memory_bytes", "Memory that queries have reserved.")
            .set(self.queries.state.runtime_env().memory_pool.reserved() as f64);
        page.gauge("millrace_query_memory_limit_bytes", "Memory that queries may reserve.")
            .set(self.limits.query_memory as f64);
        page.gauge("process_start_time_seconds", "When the node started, since 1970.").set(seconds(self.started_at));
    }
}

fn traffic(page: &mut Page, Env { database, catalog, .. }: &Env) {
    let all = database.engine.all_traffic();
    let mut count = |name, help, (key, names): &(&'static str, Vec<(TopicId, String)>), read: fn(&Traffic) -> u64| {
        let family = page.counter(name, help);
        for (id, label) in names {
            family.add([(*key, label)], all.get(id).map_or(0, |traffic| read(traffic)) as f64);
        }
    };
    let topics = ("topic", catalog.topics().map(|topic| (topic.id, catalog.label(topic))).collect());
    count("millrace_produced_rows", "Rows that this node appended as leader.", &topics, |it| it.produced.rows.get());
    count("millrace_produced_bytes", "Their bytes in the log.", &topics, |it| it.produced.bytes.get());
    count("millrace_fetched_rows", "Rows that this node gave to consumers.", &topics, |it| it.fetched.rows.get());
    count("millrace_fetched_bytes", "Their bytes, uncompressed.", &topics, |it| it.fetched.bytes.get());
    let sinks = catalog.groups().filter(|table| table.group().sink.is_some());
    let sinks = ("sink", sinks.map(|table| (table.id, table.group().name.clone())).collect());
    count("millrace_sink_rows", "Rows that this node applied.", &sinks, |it| it.applied.get());
    count("millrace_sink_dead_letters", "Dead letters that this node wrote.", &sinks, |it| it.dead_letters.get());
    let sources = catalog.groups().filter(|table| table.group().source.is_some());
    let sources = ("source", sources.map(|table| (table.id, table.group().name.clone())).collect());
    count("millrace_source_rows", "Rows that this node brought in.", &sources, |it| it.applied.get());
    count("millrace_source_dead_letters", "Dead letters that this node wrote.", &sources, |it| it.dead_letters.get());
}
