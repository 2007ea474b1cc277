//! The history store, as backups use it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use millrace_engine::checksum::crc32c;
use millrace_types::{Error, Result, SqlState};
use object_store::path::Path;
use object_store::{ObjectStoreExt, PutPayload};
use serde::de::DeserializeOwned;

use super::format::{self, Fault, Piece, ROOTS, RootName};
use crate::database::Database;
use crate::error::ToSql;
use crate::history::History;

pub const REQUESTS_AT_ONCE: usize = 8;

/// Sizes, by name.
pub type Listing = BTreeMap<String, u64>;

#[derive(Clone)]
pub struct Shelf(pub Arc<History>);

impl Database {
    pub(super) fn shelf(&self) -> Shelf {
        Shelf(self.history.clone())
    }
}

/// Whether a file is missing or damaged, so that trying again would not help.
pub fn is_loss(error: &Error) -> bool {
    error.state == SqlState::DATA_CORRUPTED
}

/// The newest first.
pub fn roots_in(listing: &Listing) -> Vec<RootName> {
    listing.keys().rev().filter_map(|name| RootName::parse(name)).collect()
}

impl Shelf {
    /// Where a user finds the file.
    pub fn place(&self, name: &str) -> String {
        self.0.location(name).display().to_string()
    }

    pub fn missing(&self, name: &str) -> Error {
        SqlState::DATA_CORRUPTED.error(format!("{} is missing", self.place(name)))
    }

    pub fn damaged(&self, name: &str, cause: &str) -> Error {
        SqlState::DATA_CORRUPTED.error(format!("{} is damaged: {cause}", self.place(name)))
    }

    /// A folder, or with none the whole store.
    pub async fn list(&self, folder: Option<&str>) -> Result<Listing> {
        let files = self.0.objects().list(folder.map(Path::from).as_ref());
        files.map_ok(|file| (file.location.to_string(), file.size)).try_collect().await.sql()
    }

    pub async fn roots(&self) -> Result<Vec<RootName>> {
        Ok(roots_in(&self.list(Some(ROOTS)).await?))
    }

    fn found<T>(&self, name: &str, result: object_store::Result<T>) -> Result<T> {
        if matches!(result, Err(object_store::Error::NotFound { .. })) { Err(self.missing(name)) } else { result.sql() }
    }

    pub async fn read<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        let data = async { self.0.objects().get(&Path::from(name)).await?.bytes().await };
        format::unseal(&self.found(name, data.await)?).map_err(|fault| match fault {
            Fault::Damaged(cause) => self.damaged(name, &cause),
            Fault::Version(it) => self.damaged(name, &format!("its format version, {it}, is unknown to this release")),
        })
    }

    pub async fn read_range(&self, name: &str, range: Range<u64>) -> Result<Bytes> {
        self.found(name, self.0.objects().get_range(&Path::from(name), range).await)
    }

    pub async fn read_piece(&self, piece: Piece) -> Result<Bytes> {
        let data = self.read_range(&piece.pack, piece.in_pack()).await?;
        if crc32c(&data) == piece.checksum {
            return Ok(data);
        }
        Err(self.damaged(&piece.pack, &format!("it fails its checksum after byte {}", piece.byte)))
    }

    /// It is durable when this returns, and never seen in part.
    pub async fn write(&self, name: &str, data: impl Into<PutPayload>) -> Result<()> {
        self.0.objects().put(&Path::from(name), data.into()).await.map(drop).sql()
    }

    pub async fn remove(&self, names: Vec<String>) -> Result<()> {
        let remove = |name: String| async move {
            match self.0.objects().delete(&Path::from(name)).await {
                Err(object_store::Error::NotFound { .. }) => Ok(()),
                result => result.sql(),
            }
        };
        stream::iter(names).map(remove).buffer_unordered(REQUESTS_AT_ONCE).try_collect().await
    }

    /// A directory may share its disk with the logs, and a backup must not be what fills that.
    pub async fn check_room(&self, bytes: u64) -> Result<()> {
        let Some(directory) = self.0.directory().map(ToOwned::to_owned) else { return Ok(()) };
        let stats =
            tokio::task::spawn_blocking(move || rustix::fs::statvfs(directory)).await.map_err(Error::internal)?;
        if stats.is_ok_and(|stats| stats.f_bavail.saturating_mul(stats.f_frsize) < bytes + bytes / 4) {
            let message = format!("the disk is full: {} has no room for {bytes} more bytes of backup", self.place(""));
            return Err(SqlState::DISK_FULL.error(message));
        }
        Ok(())
    }
}
