//! Opening a data directory, after a clean stop or a crash alike.
//!
//! Every step may be repeated: until the closing checkpoint is in place, the old one and the journal are untouched.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use super::checkpoint::Checkpoint;
use super::files::{Files, Layout};
use super::flush::Flusher;
use super::journal::{self, Journal};
use super::segment::SegmentReader;
use super::store::Logs;
use super::{LogState, Store};
use crate::disk::{self, Disk, File};
use crate::error::AtPath;
use crate::{Clock, Error, LogId, Position, Result};

pub(crate) const SCAN_BYTES: usize = 256 << 10;

/// What may lie in a directory before its first checkpoint.
const HARMLESS_NAMES: [&str; 3] = ["lock", "checkpoint.draft", "lost+found"];

/// Locks a directory that is Millrace's or empty, and says whether it has a checkpoint.
pub(crate) fn lock(files: &Files) -> Result<(Arc<dyn File>, bool)> {
    let (root, lock) = (&files.layout.root, files.layout.lock());
    let has_checkpoint = || Ok(files.disk.list(root).at(root)?.iter().any(|name| name == "checkpoint"));
    let names = files.disk.list(root).at(root)?;
    if !has_checkpoint()?
        && let Some(name) = names.iter().find(|name| !HARMLESS_NAMES.contains(&name.as_str()))
    {
        let root = root.display();
        let message = format!("{root} is not a Millrace data directory: it holds \"{name}\" and no checkpoint file");
        return Err(Error::WrongDirectory(message));
    }
    let file = files.disk.create(&lock).at(&lock)?;
    if !file.try_lock().at(&lock)? {
        return Err(Error::WrongDirectory(format!(
            "{} is locked: another Millrace process is using it",
            root.display()
        )));
    }
    Ok((file, has_checkpoint()?))
}

impl Store {
    pub(crate) fn open(disk: Arc<dyn Disk>, clock: Arc<dyn Clock>, root: &Path, node_id: u32) -> Result<Self> {
        disk::create_dir_durably(&*disk, root).at(root)?;
        let files = Files::new(disk, root);
        let (lock, has_checkpoint) = lock(&files)?;
        if !has_checkpoint {
            Checkpoint { cluster_id: rand::random(), node_id, ..Checkpoint::default() }.write(&files)?;
        }
        let old = Checkpoint::read(&files)?;
        if old.node_id != node_id {
            let message = format!("{} belongs to node {}, not node {node_id}", root.display(), old.node_id);
            return Err(Error::WrongDirectory(message));
        }
        if old.lap == 0 {
            files.disk.create_dir(&files.layout.logs()).at(root)?;
            [0, 1].into_iter().try_for_each(|lap| files.disk.create(&files.layout.journal(lap)).map(drop)).at(root)?;
        }
        // A process that was killed may have left its checkpoint renamed but not durable.
        files.sync_dir(root)?;
        let new = files.with_reserve(|| recover(&files, &old))?;
        new.write(&files)?;
        if let Err(error) = files.hold_reserve() {
            tracing::error!("rows are refused until there is room: {error}");
        }
        let mut logs = Logs::default();
        for (id, state) in new.logs {
            logs.get_or_add(id, Arc::unwrap_or_clone(state));
        }
        let store = Self {
            cluster_id: new.cluster_id,
            node_id,
            flusher: Mutex::new(Flusher {
                journal: Journal::begin_lap(&files, new.cluster_id, new.lap, new.sequence)?,
                unsynced: BTreeMap::new(),
                bytes_since_checkpoint: 0,
            }),
            files,
            clock,
            indexes: Default::default(),
            logs: RwLock::new(logs),
            publishing: Default::default(),
            queue: Default::default(),
            queued: Default::default(),
            checkpointed_lap: Mutex::new(new.lap),
            failure: Default::default(),
            _lock: lock,
        };
        store.states().iter().try_for_each(|(id, state)| remove_segments(&store.files, *id, state, |_| true))?;
        Ok(store)
    }
}

fn recover(files: &Files, old: &Checkpoint) -> Result<Checkpoint> {
    let mut states: BTreeMap<LogId, LogState> =
        old.logs.iter().map(|(id, state)| (*id, LogState::clone(state))).collect();
    let (notes, sequence) = journal::read(files, old.cluster_id, old.lap, old.sequence)?;
    let mut flushed = BTreeMap::new();
    for note in notes.into_iter().filter(|note| !old.dropped.contains(&note.log)) {
        if note.position >= states.entry(note.log).or_default().next_position {
            flushed.insert(note.log, note.position.next());
            if !note.entry.is_empty() {
                let segment =
                    files.segment(note.log, note.segment).or_else(|_| files.create_segment(note.log, note.segment))?;
                segment.file.write_at(&note.entry, note.byte).at(&segment.path)?;
            }
        }
    }
    let logs = files.layout.logs();
    for id in files.disk.list(&logs).at(&logs)?.iter().filter_map(|name| LogId::parse(name)) {
        if old.dropped.contains(&id) {
            files.disk.remove(&files.layout.log(id)).at(&logs)?;
        } else {
            states.entry(id).or_default();
        }
    }
    let mut grown = Vec::new();
    for (id, state) in &mut states {
        let before = state.next_position;
        read_on(files, *id, state, flushed.get(id).copied().unwrap_or_default())?;
        grown.push((*id, before));
    }
    // Nothing is cut until every log is known to be whole.
    for (id, before) in grown {
        cut_and_sync(files, id, &states[&id], before)?;
    }
    files.sync_dir(&logs)?;
    let logs = states.into_iter().filter(|(_, state)| state.active.is_some()).map(|(id, state)| (id, Arc::new(state)));
    // The new lap is one that no frame, whole or torn, has carried.
    Ok(Checkpoint { lap: old.lap + 2, sequence, logs: logs.collect(), dropped: Vec::new(), ..*old })
}

/// Applies the entries after the checkpoint, up to the first that is not whole. That one is a torn tail, unless the
/// journal says that the log was `flushed` beyond it.
pub(crate) fn read_on(files: &Files, id: LogId, state: &mut LogState, flushed: Position) -> Result<()> {
    let (mut base, mut byte) = state.active.as_ref().map_or((Position(0), 0), |segment| (segment.base, segment.bytes));
    let mut blamed = None;
    loop {
        let before = state.next_position;
        let mut scan = || {
            let segment = files.segment(id, base)?;
            let size = segment.file.size().at(&segment.path)?;
            if size > byte {
                // After a failed sync, the cache may hold pages that it calls clean and the disk never got.
                segment.file.drop_from_cache();
            }
            let mut reader = SegmentReader::new(segment, byte..size.max(byte), before, SCAN_BYTES);
            while let Some((header, control)) = reader.next_entry()? {
                state.apply(&header, control);
            }
            Err(reader.damaged("the file ends"))
        };
        let Err::<Infallible, _>(fault) = scan();
        if !matches!(fault, Error::Damaged { .. } | Error::Io { kind: ErrorKind::NotFound, .. }) {
            return Err(fault);
        }
        if blamed.is_none() || matches!(fault, Error::Damaged { .. }) {
            blamed = Some(fault);
        }
        if base == state.next_position {
            return blamed.filter(|_| state.next_position < flushed).map_or(Ok(()), Err);
        }
        (base, byte) = (state.next_position, 0);
    }
}

/// Makes the files end where the state does, and syncs what the state has gained since position `before`.
fn cut_and_sync(files: &Files, id: LogId, state: &LogState, before: Position) -> Result<()> {
    let directory = files.layout.log(id);
    let Some(active) = &state.active else {
        remove_segments(files, id, state, |_| true)?;
        return files.disk.remove(&directory).at(&directory);
    };
    remove_segments(files, id, state, |base| base > active.base)?;
    let segment = files.segment(id, active.base)?;
    let size = segment.file.size().at(&segment.path)?;
    if size < active.bytes {
        return Err(Error::damaged(&segment.path, format!("it holds {size} bytes of {}", active.bytes)));
    }
    if size > active.bytes {
        tracing::warn!(
            "cut {} bytes that were never acknowledged from {}",
            size - active.bytes,
            segment.path.display()
        );
        segment.file.truncate(active.bytes).at(&segment.path)?;
    }
    if size > active.bytes || state.next_position > before {
        for segment in state.segments().rev() {
            files.sync_segment(id, segment.base)?;
            if segment.base < before {
                break;
            }
        }
        files.sync_dir(&directory)?;
    }
    Ok(())
}

/// Removes those of the chosen segments that the state does not name.
fn remove_segments(files: &Files, id: LogId, state: &LogState, chosen: impl Fn(Position) -> bool) -> Result<()> {
    let directory = files.layout.log(id);
    let named: BTreeSet<Position> = state.segments().map(|segment| segment.base).collect();
    let names = files.disk.list(&directory).at(&directory)?;
    let bases = names.iter().filter_map(|name| Layout::base_of(name));
    let unnamed: BTreeSet<Position> = bases.filter(|base| chosen(*base) && !named.contains(base)).collect();
    unnamed.iter().try_for_each(|base| files.remove_segment(id, *base))?;
    if unnamed.is_empty() { Ok(()) } else { files.sync_dir(&directory) }
}
