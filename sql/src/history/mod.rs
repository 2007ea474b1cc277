//! History: closed segments as Parquet files in an object store, which is a directory or a bucket.
//!
//! A file is written whole under a new name, then published by an entry in its partition's log. A crash between the
//! two leaves a file that no log names, which the partition's next leader sweeps away. The engine owns the list of files and says
//! when one may be removed; this module writes, reads, merges and removes them.
//!
//! The store may be down for any length of time. Nothing that a write or a read of the log needs ever waits for it.

mod bucket;
mod cache;
mod convert;
mod disk_store;
mod format;
mod health;
mod location;
mod merge;
mod read_ahead;
mod reader;
mod removal;
mod store_id;
mod sweep;
mod writer;

use std::path::PathBuf;
use std::sync::Arc;

use datafusion::object_store::{ObjectStore, memory::InMemory};
use millrace_types::Result;

pub use format::{Detail, from_stored, stored_field};
pub use location::{BucketLocation, HistoryLocation, StoreUrl};
pub use reader::{FileReader, Readers};
pub use store_id::{DIRECTORY as OWNERS, owner_name, owner_prefix};
pub use sweep::parse_name;

use crate::metrics::Page;

pub struct History {
    pub is_enabled: bool,
    store: Arc<dyn ObjectStore>,
    /// A directory's path, or a bucket's URL.
    place: PathBuf,
    /// The store, if it is one.
    bucket: Option<bucket::Bucket>,
    /// The store, if it is one.
    disk_store: Option<disk_store::DiskStore>,
    health: Arc<health::Health>,
    cache: Option<Arc<cache::Cache>>,
    footers: reader::Footers,
    replays: read_ahead::Replays,
    merges: merge::Merges,
    removals: removal::Removals,
}

impl std::fmt::Debug for History {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "history in {}", self.place.display())
    }
}

impl History {
    /// With no location, as for a cluster that has no store, nothing is written. It asks nothing of the store yet.
    pub fn open(location: Option<HistoryLocation>) -> Result<Arc<Self>> {
        let (is_enabled, health) = (location.is_some(), Arc::<health::Health>::default());
        let (mut bucket, mut disk_store, mut cache) = (None, None, None);
        let (store, place): (Arc<dyn ObjectStore>, PathBuf) = match location {
            None => (Arc::new(InMemory::new()), PathBuf::new()),
            Some(HistoryLocation::Directory { disk, directory }) => {
                let store = disk_store.insert(disk_store::DiskStore::new(disk, directory.clone(), health.clone()));
                (Arc::new(store.clone()), directory)
            }
            Some(HistoryLocation::Bucket(location)) => {
                let bucket = bucket.insert(bucket::Bucket::open(&location, health.clone())?);
                if let Some(data) = &location.data_directory {
                    cache = cache::Cache::open(bucket.clone(), data.join("cache"), location.cache_bytes)?;
                }
                (Arc::new(bucket.clone()), location.url.into())
            }
        };
        let (footers, replays, merges, removals) = Default::default();
        Ok(Arc::new(Self {
            is_enabled,
            store,
            place,
            bucket,
            disk_store,
            health,
            cache,
            footers,
            replays,
            merges,
            removals,
        }))
    }

    /// A path or a URL that other programs can open.
    pub fn location(&self, name: &str) -> PathBuf {
        self.place.join(name)
    }

    /// None for a bucket.
    pub fn directory(&self) -> Option<&std::path::Path> {
        Some(self.place.as_path()).filter(|_| self.is_enabled && self.bucket.is_none())
    }

    pub fn figures(&self, page: &mut Page) {
        page.counter("millrace_history_errors", "Requests to the history store that failed, retries and all.")
            .set(self.health.errors.get() as f64);
        page.counter("millrace_history_merged_bytes", "Size of the Parquet files that merges wrote.")
            .set(self.merges.written_bytes.get() as f64);
        page.gauge("millrace_history_cache_bytes", "Size of the cache of a bucket's files.")
            .set(self.cache.as_ref().map_or(0, |cache| cache.bytes()) as f64);
        let none = cache::Counts::default();
        let counts = self.cache.as_ref().map_or(&none, |cache| &cache.counts);
        for (result, count) in [("hit", &counts.hits), ("miss", &counts.misses), ("damaged", &counts.damaged)] {
            page.counter("millrace_history_cache_reads", "Reads of that cache.")
                .add([("result", result)], count.get() as f64);
        }
    }
}
