//! One node's shared state.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use millrace_engine::{Engine, Tally};
use millrace_types::Result;
use parking_lot::{Mutex, RwLock};

use crate::access::Quotas;
use crate::background::Background;
use crate::backup::Backups;
use crate::catalog::Committed;
use crate::ddl::Temporaries;
use crate::error::ToSql;
use crate::history::{History, HistoryLocation};
use crate::metrics::Meters;
use crate::oids::Oids;
use crate::producers::Producers;
use crate::query::Queries;
use crate::sequences::Sequences;
use crate::session::Interrupt;
use crate::spread::Parts;

/// The stack that a thread needs to run a [`Session`](crate::Session). Statements are parsed and planned by
/// recursion. Only the pages that are touched take memory.
pub const STACK_BYTES: usize = 256 << 20;

#[derive(Clone, Debug)]
pub struct Limits {
    /// For SHOW. Whoever takes the connections keeps to it.
    pub max_connections: u32,
    pub max_row_bytes: usize,
    pub max_nesting: usize,
    /// For all queries together.
    pub query_memory: usize,
    /// What sessions start with, here and in the next. Zero is no limit.
    pub idle_in_transaction_timeout: Duration,
    pub transaction_timeout: Duration,
    /// What sessions start with, as [`parse_threshold`](crate::parse_threshold) reads it.
    pub spread_min_bytes: String,
}

pub struct Options {
    pub engine: millrace_engine::Options,
    /// Without one, rows stay in the log.
    pub history: Option<HistoryLocation>,
    /// On the real disk, whatever the engine's is.
    pub spill_directory: PathBuf,
    pub limits: Limits,
}

pub struct Database {
    pub engine: Arc<Engine>,
    pub meters: Arc<Meters>,
    pub(crate) history: Arc<History>,
    pub(crate) queries: Queries,
    pub(crate) parts: Parts,
    pub(crate) limits: Limits,
    /// Of the rows that transactions have not sent yet.
    pub(crate) unsent: Tally,
    /// Lets this node's DDL statements that commit at once take turns, where they would otherwise conflict.
    pub(crate) ddl_turn: tokio::sync::Mutex<()>,
    /// By pid.
    pub(crate) sessions: Mutex<HashMap<i32, Arc<Interrupt>>>,
    pub(crate) producers: Producers,
    pub(crate) quotas: Quotas,
    pub(crate) oids: Oids,
    pub(crate) sequences: Sequences,
    pub(crate) temporaries: Temporaries,
    pub(crate) background: Background,
    pub(crate) backups: Backups,
    pub(crate) started_at: millrace_engine::Micros,
    committed: RwLock<Arc<Committed>>,
}

impl Database {
    /// Recovers the node's directory. Statements that need the cluster wait for [`Self::join`].
    pub fn open(options: Options) -> Result<Arc<Self>> {
        let engine = Engine::open(options.engine).sql()?;
        let queries = Queries::new(options.limits.query_memory, &options.spill_directory);
        let database = Arc::new(Self {
            queries: queries.inspect_err(|_| engine.halt())?,
            history: History::open(options.history).inspect_err(|_| engine.halt())?,
            started_at: engine.runtime.wall(),
            engine,
            limits: options.limits,
            meters: Default::default(),
            parts: Default::default(),
            unsent: Default::default(),
            ddl_turn: Default::default(),
            sessions: Default::default(),
            producers: Default::default(),
            quotas: Default::default(),
            oids: Default::default(),
            sequences: Default::default(),
            temporaries: Default::default(),
            background: Default::default(),
            backups: Default::default(),
            committed: Default::default(),
        });
        database.answer_peers();
        Ok(database)
    }

    /// Waits for the controllers, and takes this node's place in the cluster.
    pub async fn join(&self) -> Result<()> {
        if self.engine.would_found_alone() {
            self.history.check_unclaimed().await?;
        }
        self.engine.meet().await.sql()?;
        self.inherit_store().await?;
        self.history.check_owner(&self.engine).await?;
        self.engine.join(self.history.is_enabled).await.sql()
    }

    /// Leaves the cluster and flushes everything. Sessions must have ended.
    pub async fn close(&self) -> Result<()> {
        self.background.stop().await;
        self.sequences.give_back(&self.engine).await;
        self.engine.leave().await;
        self.engine.close().await.sql()
    }

    pub(crate) fn committed(&self) -> Result<Arc<Committed>> {
        let known = self.committed.read().clone();
        if Arc::ptr_eq(&known.metadata, &self.engine.metadata()) {
            return Ok(known);
        }
        let mut committed = self.committed.write();
        *committed = Arc::new(committed.updated(self.engine.metadata())?);
        Ok(committed.clone())
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        self.engine.halt();
    }
}
