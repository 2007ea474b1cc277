//! One node's storage: starting it, stopping it, and taking snapshots of it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::JoinHandle;

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::controller::{Change, Command, Controller, Metadata};
use crate::disk::Disk;
use crate::error::AtPath;
use crate::log::{Outcome, Store, View};
use crate::txn::{self, Registry, Transaction};
use crate::{Clock, Error, LogId, Result, TopicId, TxnId};

/// A transaction id is the number of the start, then this many bits of count.
const TXN_COUNT_BITS: u32 = 40;

pub struct Options {
    pub disk: Arc<dyn Disk>,
    pub clock: Arc<dyn Clock>,
    /// An absolute path.
    pub directory: PathBuf,
    pub node_id: u32,
}

pub struct Engine {
    pub store: Arc<Store>,
    pub(crate) controller: Controller,
    pub(crate) registry: Registry,
    /// Reserved ids whose transactions have ended.
    pub(crate) released: Mutex<Vec<TopicId>>,
    pub(crate) upkeep: tokio::sync::Mutex<()>,
    last_txn_id: AtomicU64,
    flusher: Mutex<Option<JoinHandle<()>>>,
}

/// Some logs, and the metadata, as they all were at one moment.
pub struct Snapshot {
    pub metadata: Arc<Metadata>,
    pub views: Vec<View>,
}

/// A topic id that a transaction may write to and create. Dropping it first lets those rows be removed.
pub struct Reservation {
    engine: Arc<Engine>,
    pub id: TopicId,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.engine.released.lock().push(self.id);
    }
}

impl Engine {
    /// Recovers the directory, or makes it, and settles the transactions that were open in it.
    pub async fn open(options: Options) -> Result<Arc<Self>> {
        let store = Arc::new(Store::open(options.disk, options.clock, &options.directory, options.node_id)?);
        let controller = Controller::open(store.clone())?;
        let last_topic_id = controller.current().last_topic_id;
        if let Some(log) = store.logs().iter().find(|log| log.id.topic > last_topic_id) {
            return Err(Error::damaged(&store.layout().log(LogId::RAFT), format!("it does not know log {}", log.id)));
        }
        let for_flusher = store.clone();
        let flusher = std::thread::Builder::new().name("flusher".into()).spawn(move || for_flusher.run_flusher());
        let engine = Arc::new(Self {
            store,
            controller,
            registry: Registry::default(),
            released: Mutex::default(),
            upkeep: tokio::sync::Mutex::default(),
            last_txn_id: AtomicU64::new(0),
            flusher: Mutex::new(Some(flusher.at(&options.directory)?)),
        });
        engine.settle_last_run().await?;
        let starts = engine.controller.propose(Command::Start).await?.starts;
        engine.last_txn_id.store(starts << TXN_COUNT_BITS, Ordering::Relaxed);
        Ok(engine)
    }

    async fn settle_last_run(&self) -> Result<()> {
        let mut open: BTreeMap<TxnId, BTreeSet<LogId>> =
            self.metadata().prepared.keys().map(|txn| (*txn, BTreeSet::new())).collect();
        for (id, state) in self.store.states() {
            state.open.keys().for_each(|txn| _ = open.entry(*txn).or_default().insert(id));
        }
        if !open.is_empty() {
            let mut commits = txn::read_decisions(&self.store)?;
            for (txn, logs) in open {
                self.registry.keep_all_decisions(txn);
                self.registry.decide(&self.store, txn, commits.remove(&txn).unwrap_or(Outcome::Aborted), &logs);
            }
        }
        self.finish_prepared().await
    }

    /// Applies or forgets the prepared changes of every transaction that has an outcome.
    pub(crate) async fn finish_prepared(&self) -> Result<()> {
        for &txn in self.metadata().prepared.keys() {
            if let Some(commit) = self.registry.is_committed(txn) {
                self.controller.propose(Command::Finish { txn, commit }).await?;
            }
        }
        Ok(())
    }

    /// Flushes everything and takes a checkpoint, so that the next start has nothing to recover. This blocks.
    pub fn close(&self) -> Result<()> {
        self.stop_flusher();
        self.store.checkpoint()
    }

    fn stop_flusher(&self) {
        self.store.close();
        if let Some(flusher) = self.flusher.lock().take()
            && flusher.join().is_err()
        {
            tracing::error!("the flusher panicked");
        }
    }

    pub fn clock(&self) -> &dyn Clock {
        &*self.store.clock
    }

    pub fn metadata(&self) -> Arc<Metadata> {
        self.controller.current()
    }

    pub fn watch_metadata(&self) -> watch::Receiver<Arc<Metadata>> {
        self.controller.metadata.subscribe()
    }

    pub(crate) fn next_txn_id(&self) -> TxnId {
        TxnId(self.last_txn_id.fetch_add(1, Ordering::Relaxed) + 1)
    }

    pub async fn reserve_topic(self: &Arc<Self>) -> Result<Reservation> {
        let metadata = self.controller.propose(Command::Reserve).await.map_err(Error::before_decision)?;
        Ok(Reservation { engine: self.clone(), id: metadata.last_topic_id })
    }

    /// Commits changes to metadata, for a transaction that wrote no rows.
    pub async fn change_topics(&self, changes: Vec<Change>) -> Result<()> {
        self.controller.propose(Command::Apply(changes)).await.map(drop)
    }

    /// Sees every commit that has returned, each whole or not at all, and the flushed rows of `own`. It waits while a
    /// commit is changing one of the topics, since that commit's rows and metadata appear one after the other.
    pub async fn snapshot(&self, logs: &[LogId], own: Option<&Transaction>) -> Result<Snapshot> {
        let own = own.map(Transaction::as_committed);
        let mut changes = self.watch_metadata();
        loop {
            let metadata = changes.borrow_and_update().clone();
            if logs.iter().any(|log| metadata.is_changing(log.topic)) {
                if let Some(cause) = self.store.failure() {
                    return Err(Error::Stopped(cause.to_owned()));
                }
                // The timeout is for a store that fails meanwhile, which changes no metadata.
                let _ = tokio::time::timeout(std::time::Duration::from_secs(1), changes.changed()).await;
                continue;
            }
            let mut views: Vec<View> = {
                let _moment = self.store.publishing.read();
                let mut views: Vec<View> = logs.iter().map(|log| self.store.view(*log)).collect();
                self.registry.resolve(&mut views, own.as_ref());
                views
            };
            if Arc::ptr_eq(&metadata, &changes.borrow()) {
                for view in &mut views {
                    if let Some(topic) = metadata.topics.get(&view.id().topic) {
                        view.hide_truncated(topic);
                    }
                }
                return Ok(Snapshot { metadata, views });
            }
        }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.stop_flusher();
    }
}
