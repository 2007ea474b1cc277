//! A disk in memory, for tests. It can lose power at a chosen step, fill up, and fail a sync.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::tree::MemoryTree;
use super::{Disk, File, Tree};

const SECTOR_BYTES: usize = 512;

#[derive(Clone, Default)]
pub struct SimDisk(Arc<Mutex<State>>);

#[derive(Clone, Copy, PartialEq)]
enum Node {
    Directory,
    File(usize),
}

#[derive(Clone, Default)]
struct Content {
    cached: Vec<u8>,
    durable: Vec<u8>,
    allocated: u64,
    /// The two are the same before this byte.
    clean_bytes: usize,
}

#[derive(Clone, Default)]
struct State {
    names: BTreeMap<PathBuf, Node>,
    durable_names: BTreeMap<PathBuf, Node>,
    contents: Vec<Content>,
    steps: u64,
    power_ends_at: Option<u64>,
    capacity: Option<u64>,
    syncs_fail: bool,
}

impl State {
    fn is_directory(&self, path: &Path) -> bool {
        path.parent().is_none() || self.names.get(path) == Some(&Node::Directory)
    }

    fn used_bytes(&self) -> u64 {
        let size = |content: &Content| content.allocated.max(content.cached.len() as u64);
        self.names
            .values()
            .map(|node| if let Node::File(index) = node { size(&self.contents[*index]) } else { 0 })
            .sum()
    }

    fn free_bytes(&self) -> u64 {
        self.capacity.map_or(u64::MAX, |capacity| capacity.saturating_sub(self.used_bytes()))
    }
}

impl SimDisk {
    /// How many changes and syncs have been asked for.
    pub fn steps(&self) -> u64 {
        self.0.lock().steps
    }

    /// Lets `steps` more happen, and fails all after them.
    pub fn lose_power_after(&self, steps: u64) {
        let mut state = self.0.lock();
        state.power_ends_at = Some(state.steps + steps);
    }

    /// Leaves room for this many more bytes.
    pub fn set_free_bytes(&self, free: Option<u64>) {
        let mut state = self.0.lock();
        state.capacity = free.map(|free| state.used_bytes() + free);
    }

    /// Whether no loss of power has happened or is to come.
    pub fn is_sound(&self) -> bool {
        self.0.lock().power_ends_at.is_none()
    }

    pub fn has_power(&self) -> bool {
        let state = self.0.lock();
        state.power_ends_at.is_none_or(|end| state.steps < end)
    }

    pub fn set_syncs_fail(&self, fail: bool) {
        self.0.lock().syncs_fail = fail;
    }

    /// Cuts the power and returns the disk as the next boot finds it. Seed 0 drops all that was not synced; other
    /// seeds keep some of its names and sectors.
    pub fn reboot(&self, seed: u64) -> Self {
        self.lose_power_after(0);
        let old = self.0.lock();
        let mut random = StdRng::seed_from_u64(seed);
        let odds = if seed == 0 { 0.0 } else { [0.3, 0.7, 0.95][seed as usize % 3] };
        let mut survives = || random.random_bool(odds);
        let mut new = State::default();
        for path in old.names.keys().chain(old.durable_names.keys()).collect::<BTreeSet<_>>() {
            let node = if survives() { old.names.get(path) } else { old.durable_names.get(path) };
            let Some(node) = node.filter(|_| path.parent().is_some_and(|parent| new.is_directory(parent))) else {
                continue;
            };
            let Node::File(index) = *node else {
                new.names.insert(path.clone(), Node::Directory);
                continue;
            };
            let Content { cached, durable, allocated, .. } = &old.contents[index];
            let mut data = durable.clone();
            if survives() {
                data.resize(cached.len(), 0);
            }
            for (sector, written) in data.chunks_mut(SECTOR_BYTES).zip(cached.chunks(SECTOR_BYTES)) {
                let length = sector.len().min(written.len());
                if sector != written && survives() {
                    sector[..length].copy_from_slice(&written[..length]);
                }
            }
            new.names.insert(path.clone(), Node::File(new.contents.len()));
            new.contents.push(Content { cached: data.clone(), durable: data, allocated: *allocated, clean_bytes: 0 });
        }
        new.durable_names = new.names.clone();
        Self(Arc::new(Mutex::new(new)))
    }

    /// A backup of everything that was written.
    pub fn copy(&self) -> Self {
        Self(Arc::new(Mutex::new(self.0.lock().clone())))
    }

    /// Every file, with its size.
    pub fn files(&self) -> Vec<(PathBuf, u64)> {
        let state = self.0.lock();
        let file = |(path, node): (&PathBuf, &Node)| match node {
            Node::File(index) => Some((path.clone(), state.contents[*index].cached.len() as u64)),
            Node::Directory => None,
        };
        state.names.iter().filter_map(file).collect()
    }

    pub fn flip_bit(&self, path: &Path, bit: u64) {
        let mut state = self.0.lock();
        let Some(&Node::File(index)) = state.names.get(path) else { panic!("no file {}", path.display()) };
        let content = &mut state.contents[index];
        content.cached[bit as usize / 8] ^= 1 << (bit % 8);
        content.durable.clone_from(&content.cached);
    }

    fn step(&self) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.0.lock();
        if state.power_ends_at.is_some_and(|end| state.steps >= end) {
            return Err(io::Error::other("the power is off"));
        }
        state.steps += 1;
        Ok(state)
    }

    fn sync_step(&self) -> io::Result<MutexGuard<'_, State>> {
        self.step().and_then(|state| if state.syncs_fail { Err(io::Error::other("sync failed")) } else { Ok(state) })
    }
}

impl Disk for SimDisk {
    fn open_tree(&self, _: &Path) -> io::Result<Arc<dyn Tree>> {
        Ok(Arc::new(MemoryTree::default()))
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        match self.0.lock().names.get(path) {
            Some(&Node::File(index)) => Ok(Arc::new(SimFile { disk: self.clone(), index })),
            _ => Err(ErrorKind::NotFound.into()),
        }
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        let mut state = self.step()?;
        if !state.names.contains_key(path) && path.parent().is_some_and(|parent| state.is_directory(parent)) {
            let index = state.contents.len();
            state.contents.push(Content::default());
            state.names.insert(path.to_owned(), Node::File(index));
        }
        drop(state);
        self.open(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut state = self.step()?;
        let node = state.names.remove(from).ok_or(ErrorKind::NotFound)?;
        state.names.insert(to.to_owned(), node);
        let moved = |path: &Path| Some(to.join(path.strip_prefix(from).ok()?));
        let inside: Vec<_> = state.names.extract_if(.., |path, _| path.starts_with(from)).collect();
        state.names.extend(inside.into_iter().filter_map(|(path, node)| Some((moved(&path)?, node))));
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.step()?.names.retain(|name, _| !name.starts_with(path));
        Ok(())
    }

    fn remove_if_empty(&self, path: &Path) -> io::Result<()> {
        let mut state = self.step()?;
        if !state.names.keys().any(|name| name.parent() == Some(path)) {
            state.names.remove(path);
        }
        Ok(())
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        let missing = path.ancestors().filter(|path| path.parent().is_some());
        self.step()?.names.extend(missing.map(|path| (path.to_owned(), Node::Directory)));
        Ok(())
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        let state = self.0.lock();
        if !state.is_directory(path) {
            return Err(
                if state.names.contains_key(path) { ErrorKind::NotADirectory } else { ErrorKind::NotFound }.into()
            );
        }
        let children = state.names.keys().filter(|name| name.parent() == Some(path));
        Ok(children.filter_map(|name| Some(name.file_name()?.to_string_lossy().into_owned())).collect())
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        let state = &mut *self.sync_step()?;
        state.durable_names.retain(|name, _| name.parent() != Some(path));
        let children = state.names.iter().filter(|(name, _)| name.parent() == Some(path));
        state.durable_names.extend(children.map(|(name, node)| (name.clone(), *node)));
        // What was in a directory that is gone does not come back with a new one of its name.
        let is_there = |name: &Path| name.parent() != Some(path) || state.names.contains_key(name);
        state.durable_names.retain(|name, _| name.ancestors().all(is_there));
        Ok(())
    }
}

struct SimFile {
    disk: SimDisk,
    index: usize,
}

impl File for SimFile {
    fn read_at(&self, buffer: &mut [u8], byte: u64) -> io::Result<()> {
        let state = self.disk.0.lock();
        let data = state.contents[self.index].cached.get(byte as usize..byte as usize + buffer.len());
        buffer.copy_from_slice(data.ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    /// On a full disk, writes the part that fits.
    fn write_at(&self, data: &[u8], byte: u64) -> io::Result<()> {
        let mut state = self.disk.step()?;
        let free = state.free_bytes();
        let Content { cached, clean_bytes, .. } = &mut state.contents[self.index];
        *clean_bytes = cached.len().min(byte as usize).min(*clean_bytes);
        let room = (cached.len() as u64).saturating_add(free).saturating_sub(byte);
        let (start, fits) = (byte as usize, room.min(data.len() as u64) as usize);
        if fits > 0 {
            cached.append(&mut vec![0; (start + fits).saturating_sub(cached.len())]);
            cached[start..start + fits].copy_from_slice(&data[..fits]);
        }
        if fits < data.len() { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.disk.0.lock().contents[self.index].cached.len() as u64)
    }

    fn truncate(&self, bytes: u64) -> io::Result<()> {
        let content = &mut self.disk.step()?.contents[self.index];
        content.cached.truncate(bytes as usize);
        content.clean_bytes = content.clean_bytes.min(bytes as usize);
        content.allocated = content.allocated.min(bytes);
        Ok(())
    }

    fn allocate(&self, bytes: u64) -> io::Result<()> {
        let mut state = self.disk.step()?;
        if bytes.saturating_sub(state.contents[self.index].allocated) > state.free_bytes() {
            return Err(ErrorKind::StorageFull.into());
        }
        state.contents[self.index].allocated = bytes;
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let content = &mut self.disk.sync_step()?.contents[self.index];
        content.durable.truncate(content.clean_bytes);
        content.durable.extend_from_slice(&content.cached[content.clean_bytes..]);
        content.clean_bytes = content.cached.len();
        Ok(())
    }

    fn try_lock(&self) -> io::Result<bool> {
        Ok(true)
    }
}
