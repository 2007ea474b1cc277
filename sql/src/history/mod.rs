//! History: closed segments as Parquet files in an object store.
//!
//! A file is written whole under a new name, then published by an entry in its partition's log. A crash between the
//! two leaves a file that no log names, which the next start sweeps away. The engine owns the list of files and says
//! when one may be removed; this module writes, reads and removes them.

mod convert;
mod disk_store;
mod format;
mod reader;

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use datafusion::object_store::path::Path;
use datafusion::object_store::{self, ObjectStore, ObjectStoreExt};
use futures::TryStreamExt;
use millrace_engine::disk::Disk;
use millrace_engine::{Engine, LogId};
use millrace_types::{Result, SqlState};

pub use format::{Detail, from_stored, stored_field};
pub use reader::{FileReader, Readers, verify_history_file};

use crate::error::ToSql;

/// Names the cluster that a store belongs to, so that no other sweeps it.
const OWNER_FILE: &str = "millrace-cluster";

/// A directory of history files.
#[derive(Clone)]
pub struct HistoryLocation {
    pub disk: Arc<dyn Disk>,
    /// An absolute path.
    pub directory: PathBuf,
}

pub struct History {
    store: Arc<dyn ObjectStore>,
    directory: PathBuf,
    footers: reader::Footers,
}

impl std::fmt::Debug for History {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "history in {}", self.directory.display())
    }
}

impl History {
    fn new(location: HistoryLocation) -> Arc<Self> {
        let directory = location.directory.clone();
        Arc::new(Self { store: Arc::new(disk_store::DiskStore::new(location)), directory, footers: Default::default() })
    }

    /// Opens the engine's store, or claims one that has no owner, and removes the files that no log names.
    pub async fn open(location: HistoryLocation, engine: &Engine) -> Result<Arc<Self>> {
        let history = Self::new(location);
        let states = engine.store.states();
        let named: HashSet<&str> =
            states.iter().flat_map(|(_, state)| state.history.iter().map(|file| file.name.as_str())).collect();
        let (owner_file, us) = (Path::from(OWNER_FILE), format!("{:016x}\n", engine.store.cluster_id));
        let refuse = |why: &str| Err(SqlState::IO_ERROR.error(format!("{} {why}", history.directory.display())));
        match history.store.get(&owner_file).await {
            Err(object_store::Error::NotFound { .. }) if named.is_empty() => {
                history.store.put(&owner_file, us.into()).await.sql()?;
                return Ok(history);
            }
            Err(object_store::Error::NotFound { .. }) => {
                return refuse("does not hold this node's history: check --history");
            }
            owner => {
                if owner.sql()?.bytes().await.sql()? != us {
                    return refuse("holds another cluster's history, says its file millrace-cluster");
                }
            }
        }
        let stored: Vec<_> =
            history.store.list(None).map_ok(|file| file.location.to_string()).try_collect().await.sql()?;
        history.remove(stored.into_iter().filter(|name| is_ours(name) && !named.contains(name.as_str()))).await;
        Ok(history)
    }

    /// A path that other programs can open.
    pub fn location(&self, name: &str) -> PathBuf {
        self.directory.join(name)
    }

    /// A file that cannot be removed now is swept at the next start.
    pub async fn remove(&self, names: impl IntoIterator<Item = String>) {
        for name in names {
            self.footers.forget(&name);
            if let Err(error) = self.store.delete(&Path::from(name.as_str())).await {
                tracing::warn!("could not remove {name} from the history store: {error}");
            }
        }
    }
}

fn new_name(log: LogId, first_offset: u64) -> String {
    format!("{log}/{first_offset:020}-{:016x}.parquet", rand::random::<u64>())
}

/// Whether [`new_name`] could have made it, or its draft.
fn is_ours(name: &str) -> bool {
    name.split_once('/').is_some_and(|(log, file)| {
        LogId::parse(log).is_some() && matches!(file.split_at_checked(37), Some((_, ".parquet" | ".draft")))
    })
}
