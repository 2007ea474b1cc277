//! Checking that a node has its cluster's history store.
//!
//! The first node to start writes an empty file whose name has the cluster's id and a random number, and records the
//! number in the metadata. Every node then looks for that file, which it finds only if the store is really shared.
//!
//! A node that has had the store before starts even while a bucket is down, and looks once it is back.

use std::sync::Arc;
use std::time::Duration;

use datafusion::object_store::ObjectStoreExt;
use datafusion::object_store::path::Path;
use futures::TryStreamExt;
use millrace_engine::Engine;
use millrace_types::{Error, Result, SqlState};

use super::History;
use crate::error::ToSql;

pub const DIRECTORY: &str = "millrace-cluster";
/// How long such a node's start waits for the store.
const START_WAIT: Duration = Duration::from_secs(2);

pub fn owner_prefix(cluster: u64) -> String {
    format!("{DIRECTORY}/{cluster:016x}-")
}

pub fn owner_name(cluster: u64, id: u64) -> String {
    format!("{}{id:016x}", owner_prefix(cluster))
}

/// What the files that say whose a store is come to.
pub struct Marks {
    pub has_ours: bool,
    /// One is another cluster's.
    pub has_foreign: bool,
    pub is_empty: bool,
}

impl History {
    pub async fn mark_names(&self) -> Result<Vec<String>> {
        let files = self.store.list(Some(&Path::from(DIRECTORY)));
        files.map_ok(|file| file.location.to_string()).try_collect().await.sql()
    }

    /// `id` is the number that the cluster knows its store by.
    pub async fn marks(&self, engine: &Engine, id: Option<u64>) -> Result<Marks> {
        let (names, cluster) = (self.mark_names().await?, engine.cluster_id().unwrap_or_default());
        Ok(Marks {
            has_ours: id.is_some_and(|id| names.contains(&owner_name(cluster, id))),
            has_foreign: names.iter().any(|name| !name.starts_with(&owner_prefix(cluster))),
            is_empty: names.is_empty(),
        })
    }

    pub async fn check_owner(&self, engine: &Arc<Engine>) -> Result<()> {
        let metadata = engine.metadata();
        let has_had_it =
            metadata.history_id.is_some() && metadata.nodes.get(&engine.id()).is_some_and(|it| it.has_history);
        if self.bucket.is_none() || !has_had_it {
            return self.find_or_claim(engine).await;
        }
        match tokio::time::timeout(START_WAIT, self.find_or_claim(engine)).await {
            Ok(verdict) if !self.health.is_down() => return verdict,
            _ => self.health.set_unchecked(true),
        }
        tracing::warn!(store = %self.place.display(), "this node starts though it cannot reach its history store");
        Ok(())
    }

    /// Tries a bucket again, if it was last seen down or has not been checked.
    pub async fn reach(&self, engine: &Arc<Engine>) -> Result<()> {
        if let Some(bucket) = self.bucket.as_ref().filter(|_| self.health.is_down() || self.health.is_unchecked()) {
            bucket.briefly(self.find_or_claim(engine)).await?;
            self.health.set_unchecked(false);
        }
        Ok(())
    }

    /// A share that is unmounted leaves an empty directory, which would take files and hide them once it is back.
    pub(super) async fn check_mounted(&self, engine: &Engine) -> Result<()> {
        let id = engine.metadata().history_id.filter(|_| self.bucket.is_none());
        if id.is_some() && !self.marks(engine, id).await?.has_ours { Err(self.lost()) } else { Ok(()) }
    }

    pub fn lost(&self) -> Error {
        SqlState::IO_ERROR.error(format!("{} does not hold this cluster's history any more", self.place.display()))
    }

    /// Claims the store, if the cluster has none yet.
    async fn find_or_claim(&self, engine: &Arc<Engine>) -> Result<()> {
        let refuse = |why: &str| Err(SqlState::IO_ERROR.error(format!("{} {why}", self.place.display())));
        let mut id = engine.metadata().history_id;
        if !self.is_enabled && id.is_some() {
            return Err(SqlState::IO_ERROR.error("the cluster has a history store, and this node has no --history"));
        } else if !self.is_enabled {
            tracing::warn!("this cluster has no --history, so its rows stay in the log and none turn into Parquet");
            return Ok(());
        }
        let name = |id: u64| owner_name(engine.cluster_id().unwrap_or_default(), id);
        if self.marks(engine, id).await?.has_foreign {
            return refuse(&format!("holds another cluster's history, says its folder {DIRECTORY}"));
        }
        if id.is_none() {
            let offered = engine.runtime.random();
            self.store.put(&Path::from(name(offered)), Vec::new().into()).await.sql()?;
            id = engine.claim_history(offered).await.sql()?;
            self.remove((id != Some(offered)).then(|| name(offered))).await;
        }
        if !self.marks(engine, id).await?.has_ours {
            return refuse("does not hold this cluster's history: check --history, which every node must share");
        }
        Ok(())
    }

    /// For a node that is about to found a cluster alone. It may be the wiped founder of one that has grown since, and
    /// nothing but the store can tell it so.
    pub async fn check_unclaimed(&self) -> Result<()> {
        if self.is_enabled && !self.mark_names().await?.is_empty() {
            return Err(SqlState::IO_ERROR.error(
                "the --history store holds another cluster's history, so this node founds none. To join that cluster, \
                 name its other nodes in --controllers. If it is gone for good, run `millrace restore`",
            ));
        }
        Ok(())
    }
}
