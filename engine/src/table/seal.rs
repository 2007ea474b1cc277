//! Whether the tree's files can be trusted. sled may open files that are damaged or half written, and give old answers
//! in silence. So a clean stop records a checksum of them all, and a start that finds anything else removes them.

use std::io;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::index::{Space, Stored};
use crate::checksum::crc32c_append;
use crate::disk::{self, Disk, Tree};
use crate::error::AtPath;
use crate::log::checkpoint::{seal, unseal};
use crate::log::{LogEnd, Store};
use crate::{LogId, Result};

const MAGIC: &[u8; 8] = b"MillSeal";
const READ_BYTES: u64 = 1 << 20;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Seal {
    disk_id: u64,
    checksum: u32,
    pub next_space: Space,
    /// Each with the end of its log.
    pub indexes: Vec<(LogId, (Stored, LogEnd))>,
}

/// Goes on from `sum` over the names and contents of all that is in a directory.
fn checksum(disk: &dyn Disk, directory: &Path, mut sum: u32) -> io::Result<u32> {
    let mut names = disk.list(directory)?;
    names.sort();
    for name in names {
        let path = directory.join(&name);
        sum = crc32c_append(sum, name.as_bytes());
        if disk.list(&path).is_ok() {
            sum = checksum(disk, &path, sum)?;
            continue;
        }
        let (file, mut data) = (disk.open(&path)?, Vec::new());
        let size = file.size()?;
        for byte in (0..size).step_by(READ_BYTES as usize) {
            data.resize((size - byte).min(READ_BYTES) as usize, 0);
            file.read_at(&mut data, byte)?;
            sum = crc32c_append(sum, &data);
        }
    }
    Ok(sum)
}

/// Nothing is synced: what a power cut loses, the checksum shows.
pub(super) fn write(store: &Store, indexes: Vec<(LogId, (Stored, LogEnd))>, next_space: Space) -> Result<()> {
    let (disk, layout) = (&*store.files.disk, store.layout());
    let checksum = checksum(disk, &layout.tree(), 0).at(&layout.tree())?;
    let body = Seal { disk_id: store.identity().disk_id, checksum, next_space, indexes };
    let (path, data) = (layout.seal(), seal(MAGIC, &serde_json::to_vec(&body).expect("plain data serializes")));
    disk.remove(&path).and_then(|()| disk.create(&path)?.write_at(&data, 0)).at(&path)
}

pub(super) fn open(store: &Store) -> Option<(Arc<dyn Tree>, Seal)> {
    let (disk, layout) = (&*store.files.disk, store.layout());
    disk.list(&layout.tree()).ok()?;
    let trusted = || {
        let data = disk::read_whole(disk, &layout.seal()).ok()?;
        disk.remove(&layout.seal()).ok()?;
        let seal: Seal = serde_json::from_slice(unseal(MAGIC, &data).ok()?).ok()?;
        let is_same =
            seal.disk_id == store.identity().disk_id && checksum(disk, &layout.tree(), 0).ok()? == seal.checksum;
        Some((is_same.then(|| disk.open_tree(&layout.tree()))?.ok()?, seal))
    };
    trusted().or_else(|| {
        tracing::warn!(path = %layout.tree().display(), "the index is not as a clean stop left it, and will be built again");
        // If this fails, it is tried again before the tree is opened.
        disk.remove(&layout.tree()).ok().and(None)
    })
}
