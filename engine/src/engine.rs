//! One node: starting it, stopping it, and its copy of the metadata.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use futures::future::{Either, select};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::controller::{Controller, Metadata, Status};
use crate::disk::Disk;
use crate::group::Agents;
use crate::log::Store;
use crate::meters::Meters;
use crate::read::Holds;
use crate::replica::{Arrivals, Departures, Link, Repairs};
use crate::rpc::{Extension, Network};
use crate::table::Indexer;
use crate::txn::{Coordinator, Owner};
use crate::{Error, Incarnation, NodeId, Result, Runtime};

pub struct Options {
    pub disk: Arc<dyn Disk>,
    pub network: Arc<dyn Network>,
    pub runtime: Arc<dyn Runtime>,
    /// An absolute path.
    pub directory: PathBuf,
    pub node_id: NodeId,
    /// Where other nodes reach this one.
    pub address: String,
    pub zone: Option<String>,
    /// Those that found the cluster, with their addresses. Once there is one, where to look for it.
    pub controllers: BTreeMap<NodeId, String>,
    /// How long a controller lets its Raft log grow.
    pub entries_per_snapshot: u64,
}

impl Options {
    /// Whether a node with nothing in its directory would know another to ask.
    pub(crate) fn can_rebuild(&self) -> bool {
        self.controllers.keys().any(|id| *id != self.node_id)
    }
}

/// Its tasks keep it alive until it is [halted](Self::halt).
pub struct Engine {
    pub(crate) options: Options,
    pub runtime: Arc<dyn Runtime>,
    pub meters: Meters,
    pub(crate) store: Arc<Store>,
    /// Drawn for this opening of the directory.
    pub(crate) run: u64,
    pub(crate) was_clean: bool,
    pub(crate) controller: Controller,
    pub(crate) coordinator: Coordinator,
    pub(crate) owner: Owner,
    pub(crate) holds: Holds,
    pub(crate) indexer: Indexer,
    pub(crate) agents: Agents,
    pub(crate) links: Mutex<BTreeMap<NodeId, Arc<Link>>>,
    pub(crate) repairs: Repairs,
    pub(crate) arrivals: Arrivals,
    pub(crate) departures: Departures,
    pub(crate) extension: OnceLock<Extension>,
    pub(crate) foreign_controllers: Mutex<BTreeSet<NodeId>>,
    pub(crate) upkeep: tokio::sync::Mutex<()>,
    metadata: watch::Sender<Arc<Metadata>>,
    metadata_version: AtomicU64,
    installing: Mutex<()>,
    has_joined: AtomicBool,
    is_halted: watch::Sender<bool>,
    /// Why the node cannot be part of its cluster.
    given_up: watch::Sender<Option<Error>>,
}

impl Engine {
    /// Recovers the directory, or makes it, and starts answering other nodes. [`Self::meet`] and [`Self::join`] follow.
    pub fn open(options: Options) -> Result<Arc<Self>> {
        if options.controllers.is_empty() {
            return Err(Error::Refused("there is no controller".into()));
        }
        let (store, was_clean) = Store::open(&options)?;
        let identity = store.identity();
        let (controller, events) = Controller::new(&identity);
        let engine = Arc::new(Self {
            runtime: options.runtime.clone(),
            indexer: Indexer::open(&store),
            options,
            store: Arc::new(store),
            run: identity.runs.last().copied().unwrap_or_default(),
            was_clean,
            controller,
            meters: Default::default(),
            coordinator: Default::default(),
            owner: Default::default(),
            holds: Default::default(),
            agents: Default::default(),
            links: Default::default(),
            repairs: Default::default(),
            arrivals: Default::default(),
            departures: Default::default(),
            extension: Default::default(),
            foreign_controllers: Default::default(),
            upkeep: Default::default(),
            metadata: Default::default(),
            metadata_version: Default::default(),
            installing: Default::default(),
            has_joined: Default::default(),
            is_halted: Default::default(),
            given_up: Default::default(),
        });
        engine.runtime.spawn_blocking(Box::pin(engine.store.clone().run_flusher()));
        engine.start_controller(events);
        engine.start_repairs();
        Ok(engine)
    }

    /// Runs a task until the node is halted.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let mut is_halted = self.is_halted.subscribe();
        self.runtime.spawn(Box::pin(async move {
            let halted = async { drop(is_halted.wait_for(|is_halted| *is_halted).await) };
            select(pin!(halted), pin!(task)).await;
        }));
    }

    /// Ends the node's tasks. It writes nothing more.
    pub fn halt(&self) {
        self.is_halted.send_replace(true);
        self.store.close();
    }

    pub(crate) fn is_halted(&self) -> bool {
        *self.is_halted.borrow()
    }

    /// Halts, flushes everything and takes a checkpoint, so that the next start has nothing to recover.
    pub async fn close(self: &Arc<Self>) -> Result<()> {
        self.halt();
        let engine = self.clone();
        let close = move || {
            engine.store.flush_round();
            // What the run before may have lost is not forgotten until the controller knows of it.
            engine.store.identity.lock().is_clean = engine.was_clean || engine.has_joined();
            engine.store.checkpoint().inspect(|()| engine.seal_indexes())
        };
        self.runtime.blocking(close).await
    }

    pub(crate) async fn checkpoint(&self) -> Result<()> {
        let store = self.store.clone();
        self.runtime.blocking(move || store.checkpoint()).await
    }

    pub(crate) fn give_up(&self, cause: Error) {
        self.given_up.send_modify(|first| _ = first.get_or_insert(cause));
    }

    /// Ends when the node finds that it cannot be part of its cluster.
    pub async fn given_up(&self) -> Error {
        let cause = self.given_up.subscribe().wait_for(Option::is_some).await.ok().and_then(|cause| cause.clone());
        cause.unwrap_or_else(Error::stopping)
    }

    pub(crate) async fn unless_given_up<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        match select(pin!(self.given_up()), pin!(work)).await {
            Either::Left((error, _)) => Err(error),
            Either::Right((result, _)) => result,
        }
    }

    pub fn id(&self) -> NodeId {
        self.options.node_id
    }

    pub(crate) fn address(&self) -> String {
        self.options.address.clone()
    }

    pub fn cluster_id(&self) -> Option<u64> {
        let known = self.store.identity.lock().cluster_id;
        known.or_else(|| self.metadata.borrow().cluster.as_ref().map(|cluster| cluster.id))
    }

    /// Why the node takes no more writes, if it does not.
    pub fn failure(&self) -> Option<&str> {
        self.store.failure()
    }

    /// Says whether there is room for rows.
    pub fn check_space(&self) -> Result<()> {
        self.store.files.hold_reserve()
    }

    /// Only the first call counts.
    pub fn extend(&self, extension: Extension) {
        self.extension.get_or_init(|| extension);
    }

    pub fn metadata(&self) -> Arc<Metadata> {
        self.metadata.borrow().clone()
    }

    pub(crate) fn metadata_version(&self) -> u64 {
        self.metadata_version.load(Ordering::SeqCst)
    }

    pub fn watch_metadata(&self) -> watch::Receiver<Arc<Metadata>> {
        self.metadata.subscribe()
    }

    /// Roles change first, so whoever sees the new metadata finds the replicas as it says.
    pub(crate) fn install(self: &Arc<Self>, new: Arc<Metadata>) {
        let (_installing, old) = (self.installing.lock(), self.metadata());
        if new.version > old.version {
            self.give_up_if_dropped(&new);
            self.note_controllers(&new);
            if self.has_joined() {
                self.assign_roles(Some(&old), &new);
            }
            self.metadata.send_modify(|metadata| {
                self.metadata_version.store(new.version, Ordering::SeqCst);
                *metadata = new.clone();
            });
            self.stir_changed(&old, &new);
            self.holds.note_version(self.metadata_version());
        }
    }

    pub(crate) fn take_up_roles(self: &Arc<Self>) {
        {
            let _installing = self.installing.lock();
            self.assign_roles(None, &self.metadata());
            self.has_joined.store(true, Ordering::SeqCst);
            self.store.stir_all();
        }
        self.spawn(self.clone().review_followers());
        self.spawn(self.clone().run_coordinator());
        self.spawn(self.clone().run_resolver());
        self.spawn(self.clone().run_indexer());
    }

    pub fn has_joined(&self) -> bool {
        self.has_joined.load(Ordering::SeqCst)
    }

    pub(crate) fn incarnation(&self) -> Option<Incarnation> {
        let metadata = self.metadata.borrow();
        let node =
            metadata.nodes.get(&self.id()).filter(|node| node.run == Some(self.run) && node.status != Status::Retired);
        node.filter(|_| self.has_joined()).map(|node| node.incarnation)
    }
}
