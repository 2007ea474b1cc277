//! `/metrics`: the database's figures and the process's, in Prometheus's text format.

use std::sync::Arc;
use std::time::Instant;
use std::{fmt, fs};

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use bytes::Bytes;
use millrace_sql::Database;
use millrace_sql::metrics::{Page, Value};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use rustix::process::{Resource, getrlimit};
use tokio::sync::Mutex;

use crate::config::Config;

/// The unit of times in `/proc`, which Linux keeps the same whatever its own clock's rate.
const TICKS_PER_SECOND: f64 = 100.0;

struct Scraper {
    database: Arc<Database>,
    max_connections: u32,
    /// The last page, and when it was finished. It is locked while the next is made.
    latest: Mutex<Option<(Instant, Bytes)>>,
}

pub fn routes(database: Arc<Database>, config: &Config) -> Router {
    let scraper = Scraper { database, max_connections: config.max_connections, latest: Mutex::default() };
    Router::new().route("/metrics", get(serve)).with_state(Arc::new(scraper))
}

async fn serve(State(scraper): State<Arc<Scraper>>) -> Result<impl IntoResponse, StatusCode> {
    // In a task of its own, so that a client that hangs up does not make those behind it start again.
    let page = tokio::spawn(scraper.page()).await.ok().and_then(Result::ok);
    Ok(([(header::CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], page.ok_or(StatusCode::INTERNAL_SERVER_ERROR)?))
}

impl Scraper {
    /// Those who arrive while a page is being made get that page.
    async fn page(self: Arc<Self>) -> Result<Bytes, fmt::Error> {
        let arrived = Instant::now();
        let mut latest = self.latest.lock().await;
        if let Some((_, text)) = latest.as_ref().filter(|(finished, _)| *finished > arrived) {
            return Ok(text.clone());
        }
        let mut page = self.database.scrape().await;
        page.gauge("millrace_sessions_limit", "The most sessions at once.").set(self.max_connections);
        let node = self.database.engine.id().to_string();
        page.gauge("millrace_build_info", "1, with the version and this node's number.")
            .add([("version", env!("CARGO_PKG_VERSION")), ("node", &node)], 1);
        let text = tokio::task::spawn_blocking(|| encode(with_process(page))).await.map_err(|_| fmt::Error)??;
        Ok(latest.insert((Instant::now(), text)).1.clone())
    }
}

fn with_process(mut page: Page) -> Page {
    let read = |name: &str| fs::read_to_string(format!("/proc/self/{name}")).unwrap_or_default();
    let word = |text: &str, index: usize| text.split_whitespace().nth(index)?.parse::<f64>().ok();
    // The program's name comes first, in brackets, and may hold anything.
    if let Some(ticks) = read("stat").rsplit_once(')').and_then(|(_, rest)| Some(word(rest, 11)? + word(rest, 12)?)) {
        page.counter("process_cpu_seconds", "User and system CPU time.").set(ticks / TICKS_PER_SECOND);
    }
    if let Some(kilobytes) = read("status").split_once("VmRSS:").and_then(|(_, rest)| word(rest, 0)) {
        page.gauge("process_resident_memory_bytes", "Resident memory.").set(kilobytes * 1024.0);
    }
    if let Ok(files) = fs::read_dir("/proc/self/fd") {
        page.gauge("process_open_fds", "Open files and sockets.").set(files.count() as f64);
    }
    if let Some(most) = getrlimit(Resource::Nofile).current {
        page.gauge("process_max_fds", "The most open files and sockets.").set(most as f64);
    }
    page
}

fn encode(page: Page) -> Result<Bytes, fmt::Error> {
    let (mut registry, mut text) = (Registry::default(), String::new());
    registry.register_collector(Box::new(Collected(page)));
    prometheus_text::encode(&mut text, &registry).map(|()| text.into())
}

#[derive(Debug)]
struct Collected(Page);

impl Collector for Collected {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for (name, family) in &self.0.families {
            let kind = match family.series.values().next() {
                None => continue,
                Some(Value::Histogram(..)) => MetricType::Histogram,
                Some(Value::Number(_)) if family.is_counter => MetricType::Counter,
                Some(Value::Number(_)) => MetricType::Gauge,
            };
            let mut metric = encoder.encode_descriptor(name, family.help, None, kind)?;
            for (labels, value) in &family.series {
                let mut series = metric.encode_family(labels)?;
                match value {
                    Value::Number(count) if family.is_counter => {
                        series.encode_counter::<NoLabelSet, _, u64>(count, None)
                    }
                    Value::Number(level) => series.encode_gauge(level),
                    Value::Histogram(sum, buckets) => {
                        let count = buckets.iter().map(|(_, count)| count).sum();
                        series.encode_histogram::<NoLabelSet>(*sum, count, buckets, None)
                    }
                }?;
            }
        }
        Ok(())
    }
}
