//! The real file system.

use std::fs::{self, OpenOptions, TryLockError};
use std::io::{self, IoSlice};
use std::num::NonZeroU64;
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;

use super::tree::Sled;
use super::{ALIGNMENT_BYTES, Disk, File, Tree, write_pieces};

const SYNCS_PER_THREAD: usize = 16;
const MAX_THREADS: usize = 32;

pub struct OsDisk;

impl Disk for OsDisk {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(OpenOptions::new().read(true).write(true).open(path)?))
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(OpenOptions::new().read(true).write(true).create(true).truncate(false).open(path)?))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        match if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }

    fn remove_if_empty(&self, path: &Path) -> io::Result<()> {
        match fs::remove_dir(path) {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::DirectoryNotEmpty) => Ok(()),
            result => result,
        }
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        fs::create_dir_all(path)
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        fs::read_dir(path)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        fs::File::open(path)?.sync_all()
    }

    fn open_tree(&self, path: &Path) -> io::Result<Arc<dyn Tree>> {
        Ok(Arc::new(Sled::open(path)?))
    }

    fn write_uncached(&self, path: &Path, pieces: &[&[u8]], byte: u64) -> io::Result<()> {
        let is_aligned = |piece: &&&[u8]| (piece.as_ptr().addr() | piece.len()).is_multiple_of(ALIGNMENT_BYTES);
        let aligned = Vec::from_iter(pieces.iter().take_while(is_aligned).map(|piece| IoSlice::new(piece)));
        let direct = OpenOptions::new().write(true).custom_flags(rustix::fs::OFlags::DIRECT.bits() as i32).open(path);
        let mut written = match direct.and_then(|file| Ok(rustix::io::pwritev(file, &aligned, byte)?)) {
            // The file system has no direct writes, or none at this place.
            Err(error) if matches!(error.kind(), io::ErrorKind::InvalidInput | io::ErrorKind::Interrupted) => 0,
            written => written?,
        };
        let (next, mut rest) = (byte + written as u64, Vec::new());
        for piece in pieces {
            let done = written.min(piece.len());
            written -= done;
            rest.push(&piece[done..]);
        }
        write_pieces(&*self.open(path)?, &rest, next)
    }

    /// Syncs that wait together share one commit of the file system's journal.
    fn overlap(&self, syncs: usize, work: &(dyn Fn() + Sync)) {
        std::thread::scope(|scope| {
            for _ in 1..(syncs / SYNCS_PER_THREAD).min(MAX_THREADS) {
                // A thread that cannot be had leaves more for the others.
                drop(std::thread::Builder::new().name("sync".into()).spawn_scoped(scope, work));
            }
            work()
        })
    }
}

impl File for fs::File {
    fn read_at(&self, buffer: &mut [u8], byte: u64) -> io::Result<()> {
        self.read_exact_at(buffer, byte)
    }

    fn write_at(&self, data: &[u8], byte: u64) -> io::Result<()> {
        self.write_all_at(data, byte)
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn truncate(&self, bytes: u64) -> io::Result<()> {
        self.set_len(bytes)
    }

    fn allocate(&self, bytes: u64) -> io::Result<()> {
        match rustix::fs::fallocate(self, rustix::fs::FallocateFlags::empty(), 0, bytes) {
            Err(rustix::io::Errno::OPNOTSUPP) => self.write_all_at(&vec![0; bytes as usize], 0),
            result => Ok(result?),
        }
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    fn drop_from_cache(&self, bytes: Range<u64>) {
        // No length means up to the end.
        let length = NonZeroU64::new(bytes.end - bytes.start).filter(|_| bytes.end != u64::MAX);
        // Advice that is not taken changes nothing but speed.
        let _ = rustix::fs::fadvise(self, bytes.start, length, rustix::fs::Advice::DontNeed);
    }

    fn try_lock(&self) -> io::Result<bool> {
        match fs::File::try_lock(self) {
            Ok(()) => Ok(true),
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_uncached_write_of_any_place_and_length_reads_back() {
        let directory = tempfile::tempdir().unwrap();
        let data = Vec::from_iter((0..100_000u32).map(|index| (index % 251) as u8));
        for (byte, length) in [(0, 65_536), (0, 100_000), (8192, 4097), (7, 50_000), (4096, 5)] {
            let path = directory.path().join(format!("{byte}-{length}"));
            OsDisk.create(&path).unwrap().write_at(&vec![9; byte], 0).unwrap();
            let copy = |piece: &[u8]| {
                let mut buffer = crate::disk::aligned_buffer(piece.len());
                buffer.extend_from_slice(piece);
                assert!(buffer.as_ptr().addr().is_multiple_of(ALIGNMENT_BYTES));
                buffer
            };
            let pieces = Vec::from_iter(data[..length].chunks(16 << 10).map(copy));
            OsDisk.write_uncached(&path, &Vec::from_iter(pieces.iter().map(|it| &it[..])), byte as u64).unwrap();
            assert_eq!(fs::read(&path).unwrap(), [&vec![9; byte], &data[..length]].concat());
        }
    }
}
