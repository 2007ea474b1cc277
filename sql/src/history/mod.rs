//! History: closed segments as Parquet files in an object store.
//!
//! A file is written whole under a new name, then published by an entry in its partition's log. A crash between the
//! two leaves a file that no log names, which the partition's next leader sweeps away. The engine owns the list of files and says
//! when one may be removed; this module writes, reads and removes them.

mod convert;
mod disk_store;
mod format;
mod reader;
mod store_id;
mod sweep;

use std::path::PathBuf;
use std::sync::Arc;

use datafusion::object_store::path::Path;
use datafusion::object_store::{ObjectStore, ObjectStoreExt, memory::InMemory};
use millrace_engine::disk::Disk;

pub use format::{Detail, from_stored, stored_field};
pub use reader::{FileReader, Readers, verify_history_file};

/// A directory of history files.
#[derive(Clone)]
pub struct HistoryLocation {
    pub disk: Arc<dyn Disk>,
    /// An absolute path.
    pub directory: PathBuf,
}

pub struct History {
    pub is_enabled: bool,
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
    pub fn new(location: HistoryLocation) -> Arc<Self> {
        let directory = location.directory.clone();
        Arc::new(Self {
            is_enabled: true,
            store: Arc::new(disk_store::DiskStore::new(location)),
            directory,
            footers: Default::default(),
        })
    }

    /// For a cluster that has no store. Nothing is written to it.
    pub fn disabled() -> Arc<Self> {
        let (directory, footers) = Default::default();
        Arc::new(Self { is_enabled: false, store: Arc::new(InMemory::new()), directory, footers })
    }

    /// A path that other programs can open.
    pub fn location(&self, name: &str) -> PathBuf {
        self.directory.join(name)
    }

    /// A file that cannot be removed now is swept later.
    pub async fn remove(&self, names: impl IntoIterator<Item = String>) {
        for name in names {
            self.footers.forget(&name);
            if let Err(error) = self.store.delete(&Path::from(name.as_str())).await {
                tracing::warn!(file = name, %error, "could not remove a file from the history store");
            }
        }
    }
}
