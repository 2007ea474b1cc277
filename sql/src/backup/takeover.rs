//! How a store passes from a cluster to the one that was restored from it.
//!
//! A restore only reads. The new cluster's first controller takes the store at its first start, and the other nodes
//! wait for that. It puts its own mark beside the old cluster's, which stops that one from removing anything or
//! finishing a backup, and only then checks that the backups are still those that the restore found. A crash before
//! the mark is in the metadata makes it begin again.

use std::collections::HashSet;

use millrace_types::{Result, SqlState};
use object_store::ObjectStoreExt;
use object_store::path::Path;

use super::format::{Manifest, Root};
use super::shelf::{Shelf, is_loss};
use crate::database::Database;
use crate::error::ToSql;
use crate::history::{OWNERS, owner_name, parse_name};

pub const SET_ASIDE: &str = "millrace-set-aside";
const MOVE_BYTES: u64 = 8 << 20;

impl Database {
    /// Ends the node if the store has been taken over.
    pub(super) async fn check_store_is_ours(&self) -> Result<()> {
        let marks = self.history.marks(&self.engine, self.engine.metadata().history_id).await?;
        if marks.has_ours && !marks.has_foreign {
            return Ok(());
        } else if marks.is_empty {
            return Err(self.history.lost());
        }
        let why = format!("another cluster has taken {} over, says its folder {OWNERS}", self.shelf().place(""));
        if !marks.has_ours {
            self.engine.renounce(why.clone());
        }
        Err(SqlState::IO_ERROR.error(why))
    }

    /// Before a node checks whose the store is.
    pub(crate) async fn inherit_store(&self) -> Result<()> {
        let (metadata, shelf) = (self.engine.metadata(), self.shelf());
        let refuse = |why: String| Err(SqlState::IO_ERROR.error(why));
        if metadata.history_id.is_some() {
            Ok(())
        } else if metadata.restored_from.is_empty() {
            let cluster = self.engine.cluster_id();
            if shelf.roots().await?.iter().all(|root| Some(root.cluster) == cluster) {
                return Ok(());
            }
            let remedy = "To start from it, run `millrace restore` on an empty data directory";
            refuse(format!("{} holds another cluster's history, with a backup. {remedy}", shelf.place("")))
        } else if !self.history.is_enabled {
            refuse("the cluster was restored from a history store, and this node has no --history".into())
        } else if self.engine.controller_ids().first() == Some(&self.engine.id()) {
            self.take_over(&shelf, &metadata.restored_from).await
        } else {
            tracing::info!("this node waits for the first controller to take the history store over");
            drop(self.engine.watch_metadata().wait_for(|metadata| metadata.history_id.is_some()).await);
            Ok(())
        }
    }

    async fn take_over(&self, shelf: &Shelf, restored_from: &[String]) -> Result<()> {
        let check = async || {
            let roots = Vec::from_iter(shelf.roots().await?.iter().map(ToString::to_string));
            let why = match roots.len() {
                0 => "has no backup, so it is not the store that this node was restored from: check --history",
                count if count == restored_from.len() && roots.iter().all(|it| restored_from.contains(it)) => {
                    return Ok(());
                }
                _ => {
                    "has another backup than this node was restored from: stop the cluster that uses it, and restore again"
                }
            };
            Err(SqlState::IO_ERROR.error(format!("{} {why}", shelf.place(""))))
        };
        check().await?;
        let id = self.engine.runtime.random();
        let ours = owner_name(self.engine.cluster_id().unwrap_or_default(), id);
        shelf.write(&ours, Vec::new()).await?;
        if let Err(error) = check().await {
            return shelf.remove(vec![ours]).await.and(Err(error));
        }
        shelf.remove(self.history.mark_names().await?.into_iter().filter(|name| *name != ours).collect()).await?;
        // A directory makes a removal durable only with the next write in its folder.
        shelf.write(&ours, Vec::new()).await?;
        shelf.set_aside_all_but(&restored_from[0]).await?;
        self.engine.claim_history(id).await.sql()?;
        tracing::info!(backup = restored_from[0], "the restored cluster has taken the history store over");
        Ok(())
    }
}

impl Shelf {
    /// Parquet files that the backup does not name may hold the only copy of later rows, which the sweep would remove.
    async fn set_aside_all_but(&self, root: &str) -> Result<()> {
        let mut named = HashSet::new();
        for rows in self.read::<Root>(root).await?.catalog.into_iter().filter_map(|entry| entry.rows) {
            match self.read::<Manifest>(&rows.manifest).await {
                Err(error) if is_loss(&error) => {}
                manifest => named.extend(manifest?.parquet_files().cloned()),
            }
        }
        for (name, bytes) in self.list(None).await? {
            if is_parquet(&name) && !named.contains(&name) {
                self.copy(&name, &format!("{SET_ASIDE}/{}", name.replace('/', "-")), bytes).await?;
                self.remove(vec![name]).await?;
            }
        }
        Ok(())
    }

    async fn copy(&self, from: &str, to: &str, bytes: u64) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        let mut upload = self.0.objects().put_multipart(&Path::from(to)).await.sql()?;
        for start in (0..bytes).step_by(MOVE_BYTES as usize) {
            upload.put_part(self.read_range(from, start..bytes.min(start + MOVE_BYTES)).await?.into()).await.sql()?;
        }
        upload.complete().await.map(drop).sql()
    }
}

/// Whether it is a partition's file, and not a draft.
pub fn is_parquet(name: &str) -> bool {
    name.ends_with(".parquet") && parse_name(name).is_some()
}
