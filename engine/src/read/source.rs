//! Getting a segment's entries from the nearest replica that has them.
//!
//! A replica answers for what it has written, whether or not it knows that to be published, and nothing is published
//! until every in-sync replica has it. So a reader at the live end does not have to turn to the leader.

use std::sync::Arc;

use crate::controller::Metadata;
use crate::log::{Entry, Log, Scan, Span};
use crate::rpc::{Request, Retries};
use crate::{Engine, Error, LogId, Micros, NodeId, Result, SECOND};

/// Rows this near the end were written a moment ago, so reading them does not wait for the disk.
const FRESH_ROWS: u64 = 1024;
/// Long enough for a replica to restart.
const PATIENCE: Micros = 15 * SECOND;

impl Engine {
    /// Reads this node's replica, off the caller's thread if that may take long.
    pub(crate) async fn scan_aside(self: &Arc<Self>, scan: Scan) -> Result<Vec<Entry>> {
        let is_fresh = |log: Arc<Log>| {
            log.state().end_offset <= scan.segment.offsets.end.saturating_add(FRESH_ROWS)
                && !log.is_uncached(&scan.segment)
        };
        if matches!(&scan.span, Span::Rows(offsets) if offsets.start.saturating_add(FRESH_ROWS) >= scan.segment.offsets.end)
            && self.store.find(scan.log).is_none_or(is_fresh)
        {
            return self.scan_locally(&scan);
        }
        let engine = self.clone();
        self.runtime.blocking(move || engine.scan_locally(&scan)).await
    }

    fn shares_zone(&self, metadata: &Metadata, node: NodeId) -> bool {
        self.options.zone.is_some() && metadata.nodes.get(&node).is_some_and(|node| node.zone == self.options.zone)
    }

    /// In the order in which to ask them: those in sync first, among them those of this zone, and then the leader.
    pub(super) fn other_replicas(&self, metadata: &Metadata, log: LogId) -> Option<Vec<NodeId>> {
        let partition = metadata.partition(log)?;
        let mut nodes = Vec::from_iter(partition.replicas.iter().copied().filter(|node| *node != self.id()));
        nodes.sort_by_key(|node| {
            let is_serving = partition.is_trusted(*node) && metadata.is_alive(*node);
            (!is_serving, !self.shares_zone(metadata, *node), Some(*node) != partition.leader)
        });
        Some(nodes)
    }

    pub(super) fn count_read(&self, metadata: &Metadata, from: NodeId, bytes: u64) {
        match self.shares_zone(metadata, from) {
            true => self.meters.read_from_same_zone.add(bytes),
            false => self.meters.read_from_other_zones.add(bytes),
        }
    }

    async fn scan_at(self: &Arc<Self>, metadata: &Metadata, node: NodeId, scan: &Scan) -> Result<Vec<Entry>> {
        let entries: Vec<Entry> = self.call_while_alive(node, Request::Scan(scan.clone())).await?;
        if entries.is_empty() || entries.iter().any(|entry| entry.verify().is_err()) {
            return Err(Error::unavailable("a replica's answer does not fit"));
        }
        self.count_read(metadata, node, entries.iter().map(|entry| entry.header.entry_bytes()).sum());
        Ok(entries)
    }

    pub(crate) async fn scan_anywhere(self: &Arc<Self>, scan: Scan) -> Result<Vec<Entry>> {
        let mut retries = Retries::new(self, PATIENCE);
        loop {
            let mut error = match self.scan_aside(scan.clone()).await {
                Ok(entries) => return Ok(entries),
                Err(error) => error,
            };
            // The files of a dropped topic stay while they are held, but where they lie is no longer known.
            let metadata = self.metadata();
            let anywhere = || metadata.alive().filter(|node| *node != self.id()).collect();
            let nodes = self.other_replicas(&metadata, scan.log).unwrap_or_else(anywhere);
            let mut may_pass = false;
            for node in nodes {
                match self.scan_at(&metadata, node, &scan).await {
                    Ok(entries) => return Ok(entries),
                    Err(damage @ (Error::Damaged { .. } | Error::Io { .. })) => error = damage,
                    _ => may_pass = true,
                }
            }
            // A replica that has moved away keeps its files for the readers that began before.
            let is_replica = |node: &NodeId| metadata.partition(scan.log).is_none_or(|it| it.replicas.contains(node));
            for node in metadata.alive().filter(|node| *node != self.id() && !is_replica(node)).collect::<Vec<_>>() {
                if let Ok(entries) = self.scan_at(&metadata, node, &scan).await {
                    return Ok(entries);
                }
            }
            if !may_pass {
                return Err(error);
            }
            retries.pause(self, error).await?;
        }
    }
}
