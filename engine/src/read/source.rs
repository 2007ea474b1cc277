//! Getting a segment's entries from whichever replica has them.

use std::sync::Arc;

use crate::log::{Entry, Scan, Span};
use crate::rpc::{Request, Retries};
use crate::{Engine, Error, Micros, NodeId, Result, SECOND};

/// Rows this near the end were written a moment ago, so reading them does not wait for the disk.
const FRESH_ROWS: u64 = 1024;
/// Long enough for a replica to restart.
const PATIENCE: Micros = 15 * SECOND;

impl Engine {
    /// Reads this node's replica, off the caller's thread if that may take long.
    pub(crate) async fn scan_aside(self: &Arc<Self>, scan: Scan) -> Result<Vec<Entry>> {
        let is_last =
            |log: Arc<crate::log::Log>| log.state().end_offset <= scan.segment.offsets.end.saturating_add(FRESH_ROWS);
        if matches!(&scan.span, Span::Rows(offsets) if offsets.start.saturating_add(FRESH_ROWS) >= scan.segment.offsets.end)
            && self.store.find(scan.log).is_none_or(is_last)
        {
            return self.scan_locally(&scan);
        }
        let engine = self.clone();
        self.runtime.blocking(move || engine.scan_locally(&scan)).await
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
            let (leader, mut nodes) = match metadata.partition(scan.log) {
                Some(partition) => (partition.leader, partition.replicas.clone()),
                None => (None, metadata.alive().collect()),
            };
            nodes.retain(|node| *node != self.id());
            nodes.sort_by_key(|node| Some(*node) != leader);
            let mut may_pass = false;
            for node in nodes {
                match self.call_while_alive::<Vec<Entry>>(node, Request::Scan(scan.clone())).await {
                    Ok(entries) if !entries.is_empty() && entries.iter().all(|entry| entry.verify().is_ok()) => {
                        return Ok(entries);
                    }
                    Err(damage @ (Error::Damaged { .. } | Error::Io { .. })) => error = damage,
                    _ => may_pass = true,
                }
            }
            // A replica that has moved away keeps its files for the readers that began before.
            let is_replica = |node: &NodeId| metadata.partition(scan.log).is_none_or(|it| it.replicas.contains(node));
            for node in metadata.alive().filter(|node| *node != self.id() && !is_replica(node)).collect::<Vec<_>>() {
                if let Ok(entries) = self.call_while_alive::<Vec<Entry>>(node, Request::Scan(scan.clone())).await
                    && !entries.is_empty()
                    && entries.iter().all(|entry| entry.verify().is_ok())
                {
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
