//! Removing what nothing names any more, and catching up on that after an outage.
//!
//! A removal waits in memory until the store has done it. What a crash loses of that list, the [sweep](super::sweep)
//! finds again, since the partitions then have a new epoch.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use millrace_engine::Engine;
use millrace_types::Result;
use object_store::path::Path;
use parking_lot::Mutex;

use super::History;
use crate::background::report;
use crate::error::ToSql;

/// Later ones are left to the sweep.
const MAX_WAITING: usize = 1 << 18;
const TICK: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Removals {
    waiting: Mutex<BTreeSet<String>>,
    turn: tokio::sync::Mutex<()>,
}

impl History {
    /// It does not wait for a bucket, since its caller also keeps the logs in order.
    pub async fn remove(&self, names: impl IntoIterator<Item = String>) {
        let names = BTreeSet::from_iter(names);
        if names.is_empty() {
            return;
        }
        names.iter().for_each(|name| self.footers.forget(name));
        self.cache.iter().for_each(|cache| cache.forget(&names));
        self.merges.forget(&names);
        {
            let mut waiting = self.removals.waiting.lock();
            let room = MAX_WAITING.saturating_sub(waiting.len());
            waiting.extend(names.into_iter().take(room));
        }
        if self.bucket.is_none()
            && let Err(error) = self.finish_removals().await
        {
            report("could not clear up the history store", &error);
        }
    }

    /// Returns once all that was to be removed is gone, and every failed upload too.
    pub async fn finish_removals(&self) -> Result<()> {
        let _turn = self.removals.turn.lock().await;
        let aborted = match &self.bucket {
            Some(bucket) => bucket.abort_abandoned().await,
            None => Ok(()),
        };
        let names = self.removals.waiting.lock().clone();
        if names.is_empty() {
            return aborted;
        }
        let paths = Vec::from_iter(names.iter().map(|name| Ok(Path::from(name.as_str()))));
        let (mut removals, mut removed) = (self.store.delete_stream(stream::iter(paths).boxed()), Ok(()));
        while let Some(removal) = removals.next().await {
            match removal {
                Ok(path) => _ = self.removals.waiting.lock().remove(path.as_ref()),
                Err(object_store::Error::NotFound { .. }) => {}
                Err(error) if self.health.is_down() => return Err(error).sql(),
                Err(error) => removed = Err(error).sql(),
            }
        }
        removed?;
        self.removals.waiting.lock().retain(|name| !names.contains(name));
        aborted
    }

    /// Finds out when a store that was down is back, and does the removals that wait.
    pub async fn keep_clearing(self: Arc<Self>, engine: Arc<Engine>) -> Result<()> {
        loop {
            tokio::time::sleep(TICK).await;
            if let Err(error) = self.reach(&engine).await {
                report("the history store cannot be used", &error);
            } else if let Err(error) = self.finish_removals().await {
                report("could not clear up the history store", &error);
            }
        }
    }
}
