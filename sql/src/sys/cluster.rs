//! The rows of the views about nodes, partitions and transactions.

use std::ops::Range;

use millrace_engine::controller::Metadata;
use millrace_engine::read::View;
use millrace_engine::txn::OpenTransaction;
use millrace_engine::{LogId, NodeId, Offset};

use super::{Row, text};
use crate::catalog::Catalog;
use crate::history::History;

pub fn array(items: impl Iterator<Item = String>) -> Option<String> {
    let quoted: Vec<String> =
        items.map(|item| format!("\"{}\"", item.replace('\\', "\\\\").replace('"', "\\\""))).collect();
    Some(format!("{{{}}}", quoted.join(",")))
}

pub fn nodes(metadata: &Metadata) -> Vec<Row> {
    let is_controller = |id| metadata.cluster.as_ref().is_some_and(|cluster| cluster.controllers.contains(id));
    let rows = metadata.nodes.iter().map(|(id, node)| {
        vec![
            text(id),
            text(&node.address),
            node.zone.clone(),
            text(node.is_alive()),
            text(is_controller(id)),
            text(node.is_draining),
        ]
    });
    rows.collect()
}

pub fn transaction(catalog: &Catalog, open: &OpenTransaction) -> Option<Row> {
    let seen = |log: &LogId| catalog.committed.get(log.topic).filter(|topic| catalog.sees(topic));
    let name = |log: &LogId| Some(format!("{}/{}", catalog.label(seen(log)?), log.partition));
    (catalog.monitors() || open.logs.iter().any(|log| seen(log).is_some())).then_some(())?;
    let started_at = chrono::DateTime::from_timestamp_micros(open.started_at)?.to_rfc3339();
    Some(vec![text(open.label), Some(started_at), array(open.logs.iter().filter_map(name))])
}

pub fn bytes(view: &View) -> u64 {
    if view.start_offset < view.end_offset { view.state.retained_bytes() } else { 0 }
}

/// `view` is None for a partition that cannot be reached.
pub fn partition(metadata: &Metadata, log: LogId, view: Option<&View>) -> Row {
    let (placed, nodes) = (metadata.partition(log), |nodes: Vec<NodeId>| array(nodes.iter().map(NodeId::to_string)));
    vec![
        placed.and_then(|placed| text(placed.leader?)),
        placed.and_then(|placed| text(placed.epoch)),
        placed.and_then(|placed| nodes(placed.replicas.clone())),
        placed.and_then(|placed| nodes(placed.serving(&metadata.nodes).collect())),
        view.and_then(|view| text(view.start_offset)),
        view.and_then(|view| text(view.end_offset)),
        view.and_then(|view| text(bytes(view))),
        view.and_then(|view| text(view.state.unclean_offset?)),
    ]
}

/// Every file that holds offsets which are still in the topic. A converted segment shows until its local copy goes.
pub fn files(history: &History, view: &View) -> Vec<Row> {
    let (state, runs) = (&view.state, &view.state.compacted.runs);
    let own = |offsets: &Range<Offset>| {
        let kept =
            offsets.start.max(view.start_offset).max(state.compacted.offsets.end)..offsets.end.min(view.end_offset);
        (!kept.is_empty()).then(|| (kept.clone(), view.count(kept)))
    };
    let files =
        state.history.iter().map(|file| (own(&file.offsets), file.bytes, "parquet", history.location(&file.name)));
    let ends = state.segments().skip(1).map(|next| next.base).chain([state.next_position]);
    let segments = state.segments().zip(ends).map(|(segment, end)| {
        let inside = runs
            .iter()
            .filter(|run| (segment.base..end).contains(&run.position) && run.offsets.end > view.start_offset);
        let parts = inside.map(|run| (run.offsets.clone(), run.rows)).chain(own(&segment.offsets));
        let all = parts.reduce(|(first, rows), (last, more)| (first.start..last.end, rows + more));
        (all, segment.bytes, "log", view.segment_path(segment))
    });
    let rows = files.chain(segments).filter_map(|(held, bytes, format, path)| {
        let (offsets, rows) = held?;
        Some(vec![
            text(offsets.start),
            text(offsets.end - 1),
            text(rows),
            text(bytes),
            text(format),
            text(path.display()),
        ])
    });
    rows.collect()
}
