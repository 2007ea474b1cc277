//! Removing the Parquet files that the cluster is done with, once no backup names them.
//!
//! A file gets here only when no reader holds it, and a backup is a reader until its root is written. So any root that
//! will ever name the file is in the store by then. What a crash makes a node forget, the sweep finds again.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use millrace_engine::{LogId, TopicId};
use millrace_types::Result;

use super::format::{Manifest, Root, RootName};
use super::shelf::{Shelf, is_loss};
use super::{RETRY_AFTER, TICK};
use crate::background::report;
use crate::database::Database;

/// Of each of the two lists. Any more are left to the sweep.
const MAX_WAITING_FILES: usize = 1 << 20;

#[derive(Default)]
pub struct Spared {
    files: BTreeSet<String>,
    /// What has been read of the backups. None stands for a file that is missing or damaged.
    roots: BTreeMap<RootName, Option<BTreeMap<TopicId, String>>>,
    manifests: HashMap<String, Option<HashSet<String>>>,
}

impl Spared {
    async fn read_roots(&mut self, shelf: &Shelf) -> Result<()> {
        let names = shelf.roots().await?;
        if self.roots.keys().rev().eq(&names) {
            return Ok(());
        }
        let mut roots = BTreeMap::new();
        for name in names {
            let manifests = |root: Root| {
                root.catalog.into_iter().filter_map(|it| Some((it.definition.id, it.rows?.manifest))).collect()
            };
            roots.insert(name, unless_lost(shelf.read(&name.to_string()).await)?.map(manifests));
        }
        (self.roots, self.manifests) = (roots, HashMap::new());
        Ok(())
    }

    /// A backup that cannot be read might, and is replaced by the next.
    async fn is_named(&mut self, shelf: &Shelf, file: &str) -> Result<bool> {
        let Some(log) = file.split_once('/').and_then(|(folder, _)| LogId::parse(folder)) else { return Ok(false) };
        for root in self.roots.values() {
            let Some(root) = root else { return Ok(true) };
            let Some(name) = root.get(&log.topic) else { continue };
            if !self.manifests.contains_key(name) {
                let manifest = unless_lost(shelf.read::<Manifest>(name).await)?;
                self.manifests.insert(name.clone(), manifest.map(|it| it.parquet_files().cloned().collect()));
            }
            if self.manifests[name].as_ref().is_none_or(|files| files.contains(file)) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn unless_lost<T>(result: Result<T>) -> Result<Option<T>> {
    result.map(Some).or_else(|error| if is_loss(&error) { Ok(None) } else { Err(error) })
}

impl Database {
    /// For files that no log names and no reader holds.
    pub(crate) fn release_files(&self, names: impl IntoIterator<Item = String>) {
        let released = &mut *self.backups.released.lock();
        released.extend(names.into_iter().take(MAX_WAITING_FILES.saturating_sub(released.len())));
    }

    pub(crate) async fn sweep_history(&self) -> Result<()> {
        let waiting = self.backups.spared.lock().await.files.clone();
        self.history.sweep(&self.engine, &waiting).await.map(|orphans| self.release_files(orphans))
    }

    /// If the store `is_full`, the backup goes without them.
    pub(crate) async fn remove_released(&self, is_full: bool) -> Result<()> {
        let (shelf, spared) = (self.shelf(), &mut *self.backups.spared.lock().await);
        let released = std::mem::take(&mut *self.backups.released.lock());
        spared.files.extend(released.into_iter().take(MAX_WAITING_FILES.saturating_sub(spared.files.len())));
        if spared.files.is_empty() {
            *spared = Spared::default();
            return Ok(());
        }
        spared.read_roots(&shelf).await?;
        let (mut named, mut free) = (BTreeSet::new(), Vec::new());
        for file in spared.files.clone() {
            if spared.is_named(&shelf, &file).await? { _ = named.insert(file) } else { free.push(file) }
        }
        if is_full && !named.is_empty() {
            tracing::error!(
                files = named.len(),
                "the history store is full, so the backup loses dropped or expired rows"
            );
            free.extend(std::mem::take(&mut named));
        }
        if !free.is_empty() {
            self.check_store_is_ours().await?;
            self.history.remove(free).await;
        }
        spared.files = named;
        Ok(())
    }

    pub(super) async fn keep_removing(self: Arc<Self>) -> Result<()> {
        let mut must_repeat = false;
        loop {
            tokio::time::sleep(TICK).await;
            let mut result = Ok(());
            if must_repeat || !self.backups.released.lock().is_empty() {
                result = self.remove_released(false).await;
            }
            // The store may be on the same disk, where the files that wait for the next backup are all that can go.
            let is_pressed = !self.backups.spared.lock().await.files.is_empty() && self.engine.check_space().is_err();
            if is_pressed {
                result = self.back_up_everywhere().await;
            }
            must_repeat =
                result.inspect_err(|error| report("could not remove files from the history store", error)).is_err();
            if must_repeat || is_pressed {
                self.engine.runtime.sleep(RETRY_AFTER).await;
            }
        }
    }
}
