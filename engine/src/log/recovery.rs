//! Opening a data directory, after a clean stop or a crash alike.
//!
//! Every step may be repeated: until the closing checkpoint is in place, the old one and the journal are untouched.
//!
//! Damage stops a node that has no other to rebuild from. Any other sets the damaged log aside, or all its logs if
//! the checkpoint or the journal is what is damaged.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use super::checkpoint::{Checkpoint, UNKNOWN_VERSION};
use super::files::{Files, Layout};
use super::flush::Flusher;
use super::journal::{self, Journal};
use super::segment::SegmentReader;
use super::store::Logs;
use super::{Identity, LogState, Store, Tail};
use crate::disk::{self, File};
use crate::error::AtPath;
use crate::{Error, LogId, Options, Position, Result};

pub(crate) const SCAN_BYTES: usize = 256 << 10;

/// What may lie in a directory before its first checkpoint.
const HARMLESS_NAMES: [&str; 3] = ["lock", "checkpoint.draft", "lost+found"];

/// Either shows that a directory has had a checkpoint.
const OWN_NAMES: [&str; 2] = ["checkpoint", "journal-1"];

/// Locks a directory that is Millrace's or empty, and says whether it should have a checkpoint.
pub(crate) fn lock(files: &Files) -> Result<(Arc<dyn File>, bool)> {
    let (root, lock) = (&files.layout.root, files.layout.lock());
    let has_checkpoint = || Ok(files.disk.list(root).at(root)?.iter().any(|name| OWN_NAMES.contains(&name.as_str())));
    let names = files.disk.list(root).at(root)?;
    if !has_checkpoint()?
        && let Some(name) = names.iter().find(|name| !HARMLESS_NAMES.contains(&name.as_str()))
    {
        let root = root.display();
        let message = format!("{root} is not a Millrace data directory: it holds \"{name}\" and no checkpoint file");
        return Err(Error::Refused(message));
    }
    let file = files.disk.create(&lock).at(&lock)?;
    if !file.try_lock().at(&lock)? {
        return Err(Error::Refused(format!("{} is locked: another Millrace process is using it", root.display())));
    }
    Ok((file, has_checkpoint()?))
}

impl Store {
    /// Also returns whether the last run ended cleanly.
    pub fn open(options: &Options) -> Result<(Self, bool)> {
        let root = &options.directory;
        disk::create_dir_durably(&*options.disk, root).at(root)?;
        let mut files = Files::new(options.disk.clone(), root);
        let (lock, has_checkpoint) = lock(&files)?;
        let make = |files: &Files| {
            let (node_id, controllers) = (options.node_id, options.controllers.keys().copied().collect());
            let identity = Identity { node_id, controllers, disk_id: options.runtime.random(), ..Identity::default() };
            Checkpoint { identity, ..Checkpoint::default() }.write(files)
        };
        if !has_checkpoint {
            make(&files)?;
        }
        let can_rebuild = |files: &Files| {
            options.can_rebuild() && !Checkpoint::read(files).is_ok_and(|old| old.identity.is_sole_controller())
        };
        let (old, (mut new, tails)) = match recover_directory(&files, options) {
            Err(error) if error.is_loss() && can_rebuild(&files) && !error.to_string().contains(UNKNOWN_VERSION) => {
                tracing::error!(%error, "this node will copy all its data from the others");
                // Until the new checkpoint is in place, the next start comes this way too.
                files.disk.remove(&files.layout.journal(0)).at(root)?;
                files.sync_dir(root)?;
                files.set_aside(&files.layout.logs())?;
                files.sync_dir(root)?;
                files = Files::new(options.disk.clone(), root);
                make(&files)?;
                recover_directory(&files, options)?
            }
            recovered => recovered?,
        };
        new.write(&files)?;
        new.identity.lost.iter().try_for_each(|id| files.remove_log(*id, true))?;
        if let Err(error) = files.hold_reserve() {
            tracing::error!(%error, "the disk is full: rows are refused until there is room");
        }
        // A controller knows an empty Raft log for a lost one, and fills it again before the node joins.
        if new.identity.lost.remove(&LogId::RAFT) {
            new.write(&files)?;
        }
        let mut logs = Logs::default();
        for (id, tail) in tails {
            remove_segments(&files, id, &tail.published, |base| base < tail.published.local_position())?;
            logs.get_or_add(id, || tail);
        }
        let store = Self {
            flusher: Mutex::new(Flusher {
                journal: Journal::begin_lap(&files, new.identity.disk_id, new.lap, new.sequence)?,
                unsynced: BTreeMap::new(),
                bytes_since_checkpoint: 0,
                writeback: Default::default(),
            }),
            files,
            identity: Mutex::new(new.identity),
            syncs: Default::default(),
            runtime: options.runtime.clone(),
            indexes: Default::default(),
            agenda: Default::default(),
            logs: RwLock::new(logs),
            publishing: Default::default(),
            queue: Default::default(),
            queued: Default::default(),
            checkpointed_lap: Mutex::new(new.lap),
            failure: Default::default(),
            _lock: lock,
        };
        Ok((store, old.is_clean))
    }
}

type Recovered = (Checkpoint, BTreeMap<LogId, Tail>);

fn recover_directory(files: &Files, options: &Options) -> Result<(Identity, Recovered)> {
    let (old, root) = (Checkpoint::read(files)?, &options.directory);
    let (Identity { node_id, cluster_id, .. }, name) = (&old.identity, root.display());
    if *node_id != options.node_id {
        return Err(Error::Refused(format!("{name} belongs to node {node_id}, not node {}", options.node_id)));
    }
    let controllers = old.identity.last_controllers();
    let misplaced = || {
        Error::Refused(format!(
            "{name} belongs to a cluster whose controllers are {controllers:?}: check --controllers"
        ))
    };
    // A cluster of one asks no other node, so nothing else would tell it that it was meant to join some.
    let is_alone = controllers == [*node_id] && old.identity.controllers == controllers;
    if cluster_id.is_some() && is_alone && !options.controllers.contains_key(node_id) {
        return Err(misplaced());
    }
    if old.lap == 0 {
        files.disk.create_dir(&files.layout.logs()).at(root)?;
        [0, 1].into_iter().try_for_each(|lap| files.disk.create(&files.layout.journal(lap)).map(drop)).at(root)?;
    }
    // A process that was killed may have left its checkpoint renamed but not durable.
    files.sync_dir(root)?;
    let (mut new, tails) = files.with_reserve(|| recover(files, &old, options))?;
    // Until it has met a cluster or begun to found one, a node that was given the wrong controllers has nothing to lose.
    if cluster_id.is_none() && !controllers.iter().eq(options.controllers.keys()) {
        if !tails.is_empty() {
            return Err(misplaced());
        }
        new.identity.controllers = options.controllers.keys().copied().collect();
    }
    Ok((old.identity, (new, tails)))
}

/// Each log as the checkpoint has it, with how far it is known to be flushed.
pub(crate) fn checkpointed(files: &Files, checkpoint: &Checkpoint) -> Result<BTreeMap<LogId, Tail>> {
    let mut tails = BTreeMap::new();
    let logs = files.layout.logs();
    for id in files.disk.list(&logs).at(&logs)?.iter().filter_map(|name| LogId::parse(name)) {
        tails.insert(id, Tail::new(LogState::default()));
    }
    for (id, state, flushed) in &checkpoint.logs {
        tails.entry(*id).insert_entry(Tail::new(LogState::clone(state))).get_mut().flushed = *flushed;
    }
    tails.retain(|id, _| !checkpoint.dropped.contains(id) && !checkpoint.identity.lost.contains(id));
    Ok(tails)
}

fn recover(files: &Files, old: &Checkpoint, options: &Options) -> Result<Recovered> {
    let mut tails = checkpointed(files, old)?;
    let mut lost = old.identity.lost.clone();
    let (notes, sequence) = journal::read(files, old.identity.disk_id, old.lap, old.sequence)?;
    for note in notes.into_iter().filter(|note| !old.dropped.contains(&note.log) && !lost.contains(&note.log)) {
        let tail = tails.entry(note.log).or_insert_with(|| Tail::new(LogState::default()));
        if note.position >= tail.published.next_position {
            tail.flushed = tail.flushed.max(note.position.next());
            if !note.entry.is_empty() {
                let segment =
                    files.segment(note.log, note.segment).or_else(|_| files.create_segment(note.log, note.segment))?;
                segment.file.write_at(&note.entry, note.byte).at(&segment.path)?;
            }
        }
    }
    old.dropped.iter().try_for_each(|id| files.remove_log(*id, false))?;
    for (id, tail) in &mut tails {
        match read_on(files, *id, tail) {
            Err(error) if error.is_loss() && !old.identity.is_sole_controller() => {
                tracing::error!(log = %id, %error, "this node gives up a replica");
                lost.insert(*id);
            }
            result => result?,
        }
    }
    // Nothing is cut until every log is known to be whole.
    tails.retain(|id, _| !lost.contains(id));
    let ends = tails.iter().map(|(id, tail)| (*id, &tail.written, tail.published.next_position));
    files.for_each(ends.collect(), |(id, state, before)| cut_and_sync(files, *id, state, *before))?;
    files.sync_dir(&files.layout.logs())?;
    tails.retain(|_, tail| tail.written.active.is_some());
    let runs = [&old.identity.runs[..], &[options.runtime.random()]].concat();
    let new = Checkpoint {
        identity: Identity { runs, is_clean: false, lost, ..old.identity.clone() },
        // The new lap is one that no frame, whole or torn, has carried.
        lap: old.lap + 2,
        sequence,
        logs: tails.iter().map(|(id, tail)| (*id, tail.published.clone(), tail.flushed)).collect(),
        dropped: Vec::new(),
    };
    Ok((new, tails))
}

/// Applies the entries after the checkpoint, up to the first that is not whole. That one is a torn tail, unless the
/// log was flushed beyond it.
pub(crate) fn read_on(files: &Files, id: LogId, tail: &mut Tail) -> Result<()> {
    let (mut base, mut byte) =
        tail.written.active.as_ref().map_or((Position(0), 0), |segment| (segment.base, segment.bytes));
    let mut blamed = None;
    loop {
        let before = tail.written.next_position;
        let mut scan = || {
            let segment = files.segment(id, base)?;
            let size = segment.file.size().at(&segment.path)?;
            if size > byte {
                // After a failed sync, the cache may hold pages that it calls clean and the disk never got.
                segment.file.drop_from_cache(0..size);
            }
            let mut reader = SegmentReader::new(segment, byte..size.max(byte), before, SCAN_BYTES);
            while let Some((header, control)) = reader.next_entry()? {
                tail.push(header, control);
            }
            Err(reader.damaged("the file ends"))
        };
        let Err::<Infallible, _>(fault) = scan();
        if !fault.is_loss() {
            return Err(fault);
        }
        if blamed.is_none() || matches!(fault, Error::Damaged { .. }) {
            blamed = Some(fault);
        }
        if base == tail.written.next_position {
            break;
        }
        (base, byte) = (tail.written.next_position, 0);
    }
    blamed.filter(|_| tail.written.next_position < tail.flushed).map_or(Ok(()), Err)?;
    tail.flushed = tail.written.next_position;
    let Some(active) = &tail.written.active else { return Ok(()) };
    let segment = files.segment(id, active.base)?;
    match segment.file.size().at(&segment.path)? {
        size if size < active.bytes => {
            Err(Error::damaged(&segment.path, format!("it holds {size} bytes of {}", active.bytes)))
        }
        _ => Ok(()),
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
    if size > active.bytes {
        tracing::warn!(bytes = size - active.bytes, path = %segment.path.display(), "cut what was never acknowledged");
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
pub(super) fn remove_segments(
    files: &Files,
    id: LogId,
    state: &LogState,
    chosen: impl Fn(Position) -> bool,
) -> Result<()> {
    let directory = files.layout.log(id);
    let named: BTreeSet<Position> = state.segments().map(|segment| segment.base).collect();
    let names = files.disk.list(&directory).at(&directory)?;
    let bases = names.iter().filter_map(|name| Layout::base_of(name));
    let unnamed: BTreeSet<Position> = bases.filter(|base| chosen(*base) && !named.contains(base)).collect();
    unnamed.iter().try_for_each(|base| files.remove_segment(id, *base))?;
    if unnamed.is_empty() { Ok(()) } else { files.sync_dir(&directory) }
}
