//! Making a node's data directory from images.
//!
//! The checkpoint is written last, and no node starts without it. Until then a mark says that the directory holds
//! nothing but an unfinished restore, which the next one may throw away.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

use super::{Founding, Image};
use crate::controller::Metadata;
use crate::disk::{self, Disk, File};
use crate::error::AtPath;
use crate::ids::MAX_COUNT;
use crate::log::checkpoint::Checkpoint;
use crate::log::entry::HEADER_BYTES;
use crate::log::{Control, Entry, Files, Header, Identity, LogState};
use crate::{Error, LogId, NodeId, Position, Result};

const MARK: &str = "unfinished-restore";
const HARMLESS_NAMES: [&str; 2] = ["lock", "lost+found"];
/// What a restore writes beside its mark.
const OWN_NAMES: [&str; 3] = [MARK, "logs", "checkpoint.draft"];

pub struct Seed {
    files: Files,
    logs: Vec<(LogId, Arc<LogState>, Position)>,
    _lock: Arc<dyn File>,
}

/// A log whose segments are being written, in order.
///
/// Every entry moves up one position. A follower is then never sent the log from its beginning, where it would find
/// the transactions that the image has settled, and copies the state with the segments instead.
pub struct LogSeed<'a> {
    seed: &'a mut Seed,
    id: LogId,
    state: LogState,
    /// The index of the segment, the byte in it, and the position that its next entry had.
    segment: usize,
    byte: u64,
    position: Position,
}

impl Seed {
    /// The directory must be empty, but for `history` if the store is in it.
    pub fn begin(disk: Arc<dyn Disk>, root: &Path, history: Option<&str>) -> Result<Self> {
        disk::create_dir_durably(&*disk, root).at(root)?;
        let check = || {
            let names = disk.list(root).at(root)?;
            let own = if names.iter().any(|name| name == MARK) { &OWN_NAMES[..] } else { &[] };
            let is_allowed =
                |name: &str| HARMLESS_NAMES.contains(&name) || own.contains(&name) || history == Some(name);
            let refusal = |name| Error::Refused(format!("{} is not empty: it holds \"{name}\"", root.display()));
            names.iter().filter(|name| !is_allowed(name)).min().map_or(Ok(()), |name| Err(refusal(name)))
        };
        check()?;
        let files = Files::new(disk.clone(), root);
        let lock = disk.create(&files.layout.lock()).at(root)?;
        if !lock.try_lock().at(root)? {
            return Err(Error::Refused(format!("{} is locked: another Millrace process is using it", root.display())));
        }
        check()?;
        disk.create(&root.join(MARK)).at(root)?;
        files.sync_dir(root)?;
        let logs = files.layout.logs();
        disk.remove(&logs).and_then(|()| disk.create_dir(&logs)).at(&logs)?;
        Ok(Self { files, logs: Vec::new(), _lock: lock })
    }

    pub fn log(&mut self, id: LogId, Image(state): Image) -> LogSeed<'_> {
        let position = state.closed.first().map_or(state.next_position, |segment| segment.base);
        LogSeed { seed: self, id, state, segment: 0, byte: 0, position }
    }

    /// Ends a log with a segment of one entry.
    fn end_log(&mut self, id: LogId, mut state: LogState, mut last: Entry) -> Result<()> {
        last.header = Header {
            starts_segment: true,
            position: state.next_position,
            first_offset: state.end_offset,
            timestamp: state.last_timestamp,
            leader_epoch: state.end().epoch,
            ..last.header
        };
        state.apply(&last.header, None);
        let (segment, bytes) = (self.files.create_segment(id, last.header.position)?, Entry::encode_all(&[last]));
        segment.file.write_at(&bytes, 0).and_then(|()| segment.file.sync()).at(&segment.path)?;
        self.files.sync_dir(&self.files.layout.log(id))?;
        let end = state.next_position;
        self.logs.push((id, Arc::new(state), end));
        Ok(())
    }

    /// `metadata` is [`Founding::metadata`], and every log that it places on this node must have been written.
    pub fn finish(mut self, founding: &Founding, metadata: Metadata, node_id: NodeId, disk_id: u64) -> Result<()> {
        let records = founding.raft_records(node_id, metadata)?;
        self.end_log(LogId::RAFT, LogState::default(), Entry::of_rows(records.iter().map(Vec::as_slice)))?;
        let Self { files, logs, _lock } = self;
        files.sync_dir(&files.layout.logs())?;
        files.sync_dir(&files.layout.root)?;
        let identity = Identity {
            node_id,
            cluster_id: Some(founding.cluster_id),
            controllers: founding.controllers.clone(),
            disk_id,
            runs: vec![founding.run()],
            is_clean: true,
            ..Identity::default()
        };
        Checkpoint { identity, logs, ..Checkpoint::default() }.write(&files)?;
        files.disk.remove(&files.layout.root.join(MARK)).at(&files.layout.root)?;
        files.sync_dir(&files.layout.root)
    }
}

impl LogSeed<'_> {
    fn misfit(&self, cause: &str) -> Error {
        Error::damaged(Path::new(&format!("the backup of log {}", self.id)), cause)
    }

    /// Takes the next [stretch](super::Stretch).
    pub fn push(&mut self, mut data: Bytes) -> Result<()> {
        let end = self.byte + data.len() as u64;
        let segment = self.state.closed.get(self.segment).filter(|segment| end <= segment.bytes).cloned();
        let segment = segment.ok_or_else(|| self.misfit("it has more entries than its segments"))?;
        let mut entries = Vec::new();
        while !data.is_empty() {
            let header = Header::decode(&data).map_err(|cause| self.misfit(cause))?;
            if header.position != self.position || header.entry_bytes() > data.len() as u64 {
                return Err(self.misfit("an entry is out of place"));
            }
            self.position = self.position.next();
            let (txn, writer, commit) = Default::default();
            let body = data.split_to(header.entry_bytes() as usize).slice(HEADER_BYTES..);
            let entry = Entry { header: Header { position: self.position, txn, writer, commit, ..header }, body };
            entry.verify().map_err(|cause| self.misfit(cause))?;
            entries.push(entry);
        }
        let file = self.seed.files.create_segment(self.id, Position(segment.base.0.saturating_add(1)))?;
        file.file.write_at(&Entry::encode_all(&entries), self.byte).at(&file.path)?;
        self.byte = end;
        if end == segment.bytes {
            file.file.sync().at(&file.path)?;
            (self.segment, self.byte) = (self.segment + 1, 0);
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        if self.segment < self.state.closed.len() || self.position != self.state.next_position {
            return Err(self.misfit("it lacks entries"));
        }
        if self.position.0.max(self.state.end_offset) >= MAX_COUNT {
            return Err(self.misfit("it is out of range"));
        }
        let (state, up) = (&mut self.state, |position: &mut Position| position.0 = position.0.saturating_add(1));
        up(&mut state.next_position);
        Arc::make_mut(&mut state.closed).iter_mut().for_each(|segment| up(&mut segment.base));
        Arc::make_mut(&mut state.compacted).runs.iter_mut().for_each(|run| up(&mut run.position));
        state.epochs = Arc::new(vec![(state.end().epoch, Position(0))]);
        self.seed.end_log(self.id, self.state, Entry::of_control(&Control::Roll))
    }
}
