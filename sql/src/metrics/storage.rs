//! Disks, the sizes of logs and history, and what waits to be converted.

use std::path::Path;
use std::sync::Arc;

use millrace_engine::Led;
use millrace_engine::meters::seconds;
use tokio::sync::Mutex;

use super::{Page, WAIT, topic_label};
use crate::query::Env;

/// One for each disk. A disk that hangs then takes one thread, and not one for each scrape.
#[derive(Default)]
pub struct Probes {
    data: Arc<Mutex<()>>,
    history: Arc<Mutex<()>>,
}

async fn probe(turn: &Arc<Mutex<()>>, env: &Env, look: fn(&mut Page, &Env)) -> Page {
    let looked = async {
        let (turn, env) = (turn.clone().lock_owned().await, env.clone());
        let work = move || {
            let (_turn, mut page) = (turn, Page::default());
            look(&mut page, &env);
            page
        };
        tokio::task::spawn_blocking(work).await.unwrap_or_default()
    };
    tokio::time::timeout(WAIT, looked).await.unwrap_or_default()
}

pub async fn figures(env: &Env) -> Page {
    let probes = &env.database.meters.probes;
    let (mut page, history) = tokio::join!(probe(&probes.data, env, data), probe(&probes.history, env, history));
    page.extend(history);
    page
}

fn space(page: &mut Page, disk: &str, directory: &Path) {
    let Ok(stats) = rustix::fs::statvfs(directory) else { return };
    let bytes = |blocks: u64| blocks as f64 * stats.f_frsize as f64;
    page.gauge("millrace_disk_free_bytes", "Room on the file system.").add([("disk", disk)], bytes(stats.f_bavail));
    page.gauge("millrace_disk_size_bytes", "Size of the file system.").add([("disk", disk)], bytes(stats.f_blocks));
}

fn history(page: &mut Page, env: &Env) {
    env.database.history.figures(page);
    if let Some(directory) = env.database.history.directory() {
        space(page, "history", directory);
    }
}

fn data(page: &mut Page, Env { database, catalog, .. }: &Env) {
    let (engine, metadata) = (&database.engine, &catalog.committed.metadata);
    space(page, "data", engine.directory());
    let refused = page.gauge("millrace_writes_refused", "1 if this node takes no rows, for that reason.");
    refused.add([("reason", "disk_full")], engine.check_space().is_err());
    refused.add([("reason", "disk_failed")], engine.failure().is_some());
    for (topic, bytes) in engine.log_bytes() {
        page.gauge("millrace_log_bytes", "Size of the segments on this node.")
            .add([("topic", &topic_label(catalog, topic))], bytes as f64);
    }
    // Another node may have taken over from one that is out of touch, and both would report the same files.
    if !database.history.is_enabled || !engine.is_informed() {
        return;
    }
    let now = engine.runtime.wall();
    for Led { log, state, .. } in engine.led().into_iter().filter(|it| !it.is_keyed && !metadata.is_gone(it.log.topic))
    {
        let labels = [("topic", &*topic_label(catalog, log.topic))];
        page.gauge("millrace_history_bytes", "Size of the Parquet files of the partitions that this node leads.")
            .add(labels, state.history.iter().map(|file| file.bytes).sum::<u64>() as f64);
        let waiting = &state.closed[state.closed.partition_point(|it| it.offsets.end <= state.converted_offset)..];
        let waiting = || waiting.iter().filter(|segment| !segment.offsets.is_empty());
        page.gauge("millrace_conversion_backlog_segments", "Closed segments that are not yet Parquet.")
            .add(labels, waiting().count() as f64);
        page.gauge("millrace_conversion_backlog_bytes", "Their size.")
            .add(labels, waiting().map(|segment| segment.bytes).sum::<u64>() as f64);
        let age = waiting().next().map_or(0, |oldest| (now - oldest.last_timestamp).max(0));
        let family = page.gauge("millrace_conversion_backlog_seconds", "Age of the last row in the oldest of them.");
        family.merge(labels, seconds(age), f64::max);
    }
}
