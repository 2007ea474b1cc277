//! An ordered map that may be larger than memory. Nothing in it is durable, and a crash may leave it unreadable.

use std::collections::BTreeMap;
use std::io;
use std::ops::Bound;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use bytes::BufMut;
use parking_lot::RwLock;

const CACHE_BYTES: u64 = 96 << 20;
/// A block is split into pieces of this size once it is twice as large.
const BLOCK_BYTES: usize = 1 << 10;
/// After every key.
const LAST_BOUND: &[u8] = &[0xff; 5];
/// Readers get a turn after this many.
const CHANGES_AT_ONCE: usize = 256;

/// Takes a key and its value, and says whether to go on.
pub type Visit<'a> = &'a mut dyn FnMut(&[u8], &[u8]) -> bool;

/// A key, and its new value unless it is removed.
pub type Change<'a> = (&'a [u8], Option<&'a [u8]>);

/// No key starts with four bytes of 0xff.
pub trait Tree: Send + Sync {
    /// Visits the keys from `first` on, in order.
    fn scan(&self, first: &[u8], visit: Visit<'_>) -> io::Result<()>;
    /// The changes are sorted by key. A scan may see some first part of them.
    fn apply(&self, changes: &[Change<'_>]) -> io::Result<()>;
    /// Writes all of it to its files, which may not reach the disk.
    fn write_out(&self) -> io::Result<()>;
}

/// sled's cost in time, memory and disk is by the value, whatever its size. So each value is a block of neighbouring
/// pairs, under a key that none of them is greater than.
pub(super) struct Sled(RwLock<sled::Db>);

/// sled panics on some kinds of damage.
fn guarded<T>(work: impl FnOnce() -> sled::Result<T>) -> io::Result<T> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|_| io::Error::other("sled panicked"))?.map_err(io::Error::from)
}

fn pairs(mut block: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let mut take = move || {
        let length = u32::from_be_bytes(*block.split_off(..4)?.first_chunk()?);
        block.split_off(..length as usize)
    };
    std::iter::from_fn(move || take().zip(take()))
}

impl Sled {
    pub fn open(path: &Path) -> io::Result<Self> {
        guarded(|| sled::Config::new().path(path).cache_capacity(CACHE_BYTES).open()).map(|db| Self(RwLock::new(db)))
    }

    /// Applies the first change, and those after it that fall in the same block. Returns how many.
    fn change_block(&self, changes: &[Change<'_>]) -> sled::Result<usize> {
        let db = self.0.write();
        let (bound, old) =
            db.range(changes[0].0..).next().transpose()?.unwrap_or((LAST_BOUND.into(), [].as_slice().into()));
        let changes = &changes[..changes.partition_point(|(key, _)| *key <= &*bound)];
        let (mut old, mut new) = (pairs(&old).peekable(), Vec::new());
        for (key, value) in changes {
            new.extend(std::iter::from_fn(|| old.next_if(|(earlier, _)| earlier < key)));
            old.next_if(|(same, _)| same == key);
            new.extend(value.map(|value| (*key, value)));
        }
        new.extend(old);
        let mut left: usize = new.iter().map(|(key, value)| 8 + key.len() + value.len()).sum();
        let mut block = Vec::with_capacity(2 * BLOCK_BYTES);
        for (key, value) in new {
            for part in [key, value] {
                block.put_u32(part.len() as u32);
                block.put_slice(part);
            }
            if block.len() >= BLOCK_BYTES && left - block.len() >= BLOCK_BYTES {
                db.insert(key, &block[..])?;
                left -= block.len();
                block.clear();
            }
        }
        if block.is_empty() { db.remove(bound) } else { db.insert(bound, block) }.map(|_| changes.len())
    }
}

impl Tree for Sled {
    fn scan(&self, first: &[u8], visit: Visit<'_>) -> io::Result<()> {
        guarded(|| {
            let db = self.0.read();
            for block in db.range(first..).values() {
                if !pairs(&block?).skip_while(|(key, _)| *key < first).all(|(key, value)| visit(key, value)) {
                    break;
                }
            }
            Ok(())
        })
    }

    fn apply(&self, mut changes: &[Change<'_>]) -> io::Result<()> {
        while !changes.is_empty() {
            changes = &changes[guarded(|| self.change_block(&changes[..changes.len().min(CHANGES_AT_ONCE)]))?..];
        }
        Ok(())
    }

    fn write_out(&self) -> io::Result<()> {
        guarded(|| self.0.read().flush()).map(drop)
    }
}

/// The simulation's, since sled has threads and files of its own.
#[derive(Default)]
pub(super) struct MemoryTree(RwLock<BTreeMap<Vec<u8>, Vec<u8>>>);

impl Tree for MemoryTree {
    fn scan(&self, first: &[u8], visit: Visit<'_>) -> io::Result<()> {
        let map = self.0.read();
        map.range::<[u8], _>((Bound::Included(first), Bound::Unbounded)).all(|(key, value)| visit(key, value));
        Ok(())
    }

    fn apply(&self, changes: &[Change<'_>]) -> io::Result<()> {
        let mut map = self.0.write();
        for (key, value) in changes {
            match value {
                Some(value) => map.insert(key.to_vec(), value.to_vec()),
                None => map.remove(*key),
            };
        }
        Ok(())
    }

    fn write_out(&self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn first_hundred(tree: &dyn Tree, first: &[u8]) -> Vec<(Vec<u8>, Vec<u8>)> {
        let mut found = Vec::new();
        let mut visit = |key: &[u8], value: &[u8]| {
            found.push((key.to_vec(), value.to_vec()));
            found.len() < 100
        };
        tree.scan(first, &mut visit).unwrap();
        found
    }

    #[test]
    fn blocks_in_sled_hold_what_a_map_does() {
        let (directory, mut random) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(1));
        let (sled, map) = (Sled::open(directory.path()).unwrap(), MemoryTree::default());
        for round in 0..200 {
            let change = |_| {
                let value = vec![round as u8; [0, 5, 40, 3000][random.random_range(0..4)]];
                (
                    random.random_range(0..3000u32).to_be_bytes(),
                    random.random_bool(1.0 - round as f64 / 200.0).then_some(value),
                )
            };
            let changes = BTreeMap::from_iter((0..[1, 30, 700][round % 3]).map(change));
            let changes = Vec::from_iter(changes.iter().map(|(key, value)| (&key[..], value.as_deref())));
            sled.apply(&changes).unwrap();
            map.apply(&changes).unwrap();
            for first in [0, random.random_range(0..3000u32)].map(u32::to_be_bytes) {
                assert_eq!(first_hundred(&sled, &first), first_hundred(&map, &first));
            }
        }
    }
}
