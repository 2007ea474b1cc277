//! `millrace inspect`: every checksum of a stopped node, and a line for each file.

use std::io::Write;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use millrace_engine::disk::OsDisk;
use millrace_engine::inspect::{LogReport, Report, inspect};
use millrace_engine::{LogId, Offset};
use millrace_sql::{History, StoreUrl};

use crate::Fatal;

#[derive(Default)]
struct Listing {
    text: String,
    faults: usize,
}

impl Listing {
    fn line(&mut self, line: String) {
        self.text += &line;
        self.text.push('\n');
    }

    fn fault(&mut self, fault: Option<impl std::fmt::Display>) {
        if let Some(fault) = fault {
            self.faults += 1;
            self.line(format!("  DAMAGED: {fault}"));
        }
    }

    fn file(&mut self, format: &str, offsets: &Range<Offset>, bytes: u64, path: &Path) {
        let offsets = if offsets.is_empty() {
            "no rows".to_owned()
        } else {
            format!("offsets {}-{}", offsets.start, offsets.end - 1)
        };
        self.line(format!("  {format:<7}  {offsets:<30}  {bytes:>10} bytes  {}", path.display()));
    }
}

fn title(report: &Report, log: &LogReport) -> String {
    let topic = report.metadata.as_ref().ok().and_then(|metadata| metadata.topics.get(&log.id.topic));
    match (log.id, topic) {
        (LogId::RAFT, _) => "metadata".into(),
        (LogId::DECISIONS, _) => "transaction decisions".into(),
        (id, Some(topic)) => format!("topic {}, partition {}", topic.name, id.partition),
        (id, None) => format!("log {id}, of no known topic"),
    }
}

pub fn run(directory: &Path, history: Option<StoreUrl>) -> Result<(), Fatal> {
    let report = inspect(Arc::new(OsDisk), directory)?;
    let history = history.unwrap_or_else(|| StoreUrl::Directory(directory.join("history")));
    let history = History::open(Some(history.locate(Arc::new(OsDisk))?))?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    let mut listing = Listing::default();
    let cluster = report.identity.cluster_id.map_or("no cluster yet".into(), |id| format!("cluster {id:016x}"));
    listing.line(format!("node {} of {cluster}", report.identity.node_id));
    listing.fault(report.journal.as_ref().err());
    listing.fault(report.metadata.as_ref().err());
    if let Ok(entries @ 1..) = report.journal {
        listing.line(format!("it did not stop cleanly: its next start recovers {entries} entries from the journal"));
    }
    for log in &report.logs {
        listing.line(format!(
            "{}: start offset {}, end offset {}",
            title(&report, log),
            log.state.start_offset,
            log.state.end_offset
        ));
        for file in log.state.history.iter() {
            listing.file("parquet", &file.offsets, file.bytes, &history.location(&file.name));
            match runtime.block_on(history.verify(file.clone())) {
                Err(error) if history.is_down() => return Err(error.into()),
                verdict => listing.fault(verdict.err()),
            }
        }
        for (segment, (path, verdict)) in log.state.segments().zip(&log.segments) {
            listing.file("log", &segment.offsets, segment.bytes, path);
            listing.fault(verdict.as_ref().err());
        }
        listing.fault(log.tail.as_ref().err());
    }
    if listing.faults == 0 {
        listing.line("every checksum holds".into());
    }
    // A reader that has stopped reading, as `head` does, is no fault of the files.
    let _ = std::io::stdout().write_all(listing.text.as_bytes());
    match listing.faults {
        0 => Ok(()),
        faults => Err(format!("found damage in {} ({faults} in all)", directory.display()).into()),
    }
}
