//! Checking that a node has its cluster's history store.
//!
//! The first node to start writes an empty file whose name has the cluster's id and a random number, and records the
//! number in the metadata. Every node then looks for that file, which it finds only if the store is really shared.

use std::sync::Arc;

use datafusion::object_store::ObjectStoreExt;
use datafusion::object_store::path::Path;
use futures::TryStreamExt;
use millrace_engine::Engine;
use millrace_types::{Result, SqlState};

use super::History;
use crate::error::ToSql;

const DIRECTORY: &str = "millrace-cluster";

impl History {
    /// Claims the store, if the cluster has none yet.
    pub async fn check_owner(&self, engine: &Arc<Engine>) -> Result<()> {
        let refuse = |why: &str| Err(SqlState::IO_ERROR.error(format!("{} {why}", self.directory.display())));
        let mut id = engine.metadata().history_id;
        if !self.is_enabled && id.is_some() {
            return Err(SqlState::IO_ERROR.error("the cluster has a history store, and this node has no --history"));
        } else if !self.is_enabled {
            tracing::warn!("this cluster has no --history, so its rows stay in the log and none turn into Parquet");
            return Ok(());
        }
        let ours = format!("{DIRECTORY}/{:016x}-", engine.cluster_id().unwrap_or_default());
        let name = |id: u64| format!("{ours}{id:016x}");
        let list = async || {
            let files = self.store.list(Some(&Path::from(DIRECTORY)));
            files.map_ok(|file| file.location.to_string()).try_collect::<Vec<_>>().await.sql()
        };
        if list().await?.iter().any(|name| !name.starts_with(&ours)) {
            return refuse(&format!("holds another cluster's history, says its folder {DIRECTORY}"));
        }
        if id.is_none() {
            let offered = engine.runtime.random();
            self.store.put(&Path::from(name(offered)), Vec::new().into()).await.sql()?;
            id = engine.claim_history(offered).await.sql()?;
            self.remove((id != Some(offered)).then(|| name(offered))).await;
        }
        if !list().await?.contains(&name(id.unwrap_or_default())) {
            return refuse("does not hold this cluster's history: check --history, which every node must share");
        }
        Ok(())
    }
}
