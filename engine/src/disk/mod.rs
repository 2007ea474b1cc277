//! The file system, behind a trait.
//!
//! A write is durable once its file is synced, and a new, renamed or removed name once its directory is. A sector
//! is written whole or not at all. Nothing else is assumed: [`SimDisk`] drops and reorders all the rest.

mod os;
mod sim;
mod tree;

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytes::BytesMut;
pub use os::OsDisk;
pub use sim::SimDisk;
pub use tree::{Change, Tree, Visit};

/// The memory, place and length of a write that passes the page cache by are multiples of it.
const ALIGNMENT_BYTES: usize = 4096;

pub trait Disk: Send + Sync {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>>;
    /// Opens a file, making it first if it is missing.
    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Removes a file, or a directory with all in it. A missing one is no error.
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// Removes a directory unless something is in it, even if another process puts it there just now.
    fn remove_if_empty(&self, path: &Path) -> io::Result<()>;
    /// Makes a directory and its parents, if they are missing.
    fn create_dir(&self, path: &Path) -> io::Result<()>;
    fn list(&self, path: &Path) -> io::Result<Vec<String>>;
    fn sync_dir(&self, path: &Path) -> io::Result<()>;
    /// Opens the tree in a directory, or makes both.
    fn open_tree(&self, path: &Path) -> io::Result<Arc<dyn Tree>>;
    /// Writes `pieces` end to end into a file that is there, which still needs a sync. Those from [`aligned_buffer`] pass the
    /// page cache by, if they are full and the file system can do that.
    fn write_uncached(&self, path: &Path, pieces: &[&[u8]], byte: u64) -> io::Result<()> {
        write_pieces(&*self.open(path)?, pieces, byte)
    }
    /// Calls `work` once, or on several threads at once if so many syncs would end sooner that way.
    fn overlap(&self, _syncs: usize, work: &(dyn Fn() + Sync)) {
        work()
    }
}

pub trait File: Send + Sync {
    fn read_at(&self, buffer: &mut [u8], byte: u64) -> io::Result<()>;
    fn write_at(&self, data: &[u8], byte: u64) -> io::Result<()>;
    fn size(&self) -> io::Result<u64>;
    /// Cuts the file, or the space that it has taken up, to this size.
    fn truncate(&self, bytes: u64) -> io::Result<()>;
    /// Takes up space without writing it.
    fn allocate(&self, bytes: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
    /// Advises that what is synced among `bytes` need not stay in memory.
    fn drop_from_cache(&self, _bytes: Range<u64>) {}
    /// Takes an exclusive lock for as long as the file is open, or says that another process holds it.
    fn try_lock(&self) -> io::Result<bool>;
}

/// An empty buffer for [`Disk::write_uncached`], with room for `bytes`.
pub fn aligned_buffer(bytes: usize) -> BytesMut {
    let mut buffer = BytesMut::with_capacity(ALIGNMENT_BYTES + bytes);
    let padding = buffer.as_ptr().addr().wrapping_neg() % ALIGNMENT_BYTES;
    buffer.resize(padding, 0);
    buffer.split_off(padding)
}

pub fn write_pieces(file: &dyn File, pieces: &[&[u8]], byte: u64) -> io::Result<()> {
    pieces.iter().try_fold(byte, |byte, piece| file.write_at(piece, byte).map(|()| byte + piece.len() as u64)).map(drop)
}

pub fn read_whole(disk: &dyn Disk, path: &Path) -> io::Result<Vec<u8>> {
    let file = disk.open(path)?;
    let mut data = vec![0; file.size()? as usize];
    file.read_at(&mut data, 0).map(|()| data)
}

/// Makes a directory and its parents so that they survive a power cut.
pub fn create_dir_durably(disk: &dyn Disk, path: &Path) -> io::Result<()> {
    let Some(parent) = path.parent() else { return Ok(()) };
    if disk.list(path).is_err() {
        create_dir_durably(disk, parent)?;
        disk.create_dir(path)?;
    }
    // A directory that is there may be an earlier attempt's, which did not get this far. Its parent may also be one
    // that cannot be opened, and then it was not made here.
    disk.sync_dir(parent)
        .or_else(|error| if error.kind() == io::ErrorKind::PermissionDenied { Ok(()) } else { Err(error) })
}

/// Replaces a file so that a crash leaves the old one or the new one.
pub fn replace_durably(disk: &dyn Disk, path: &Path, data: &[u8]) -> io::Result<()> {
    let draft = path.with_extension("draft");
    disk.remove(&draft)?;
    let file = disk.create(&draft)?;
    file.write_at(data, 0)?;
    file.sync()?;
    disk.rename(&draft, path)?;
    disk.sync_dir(path.parent().unwrap_or(path))
}
