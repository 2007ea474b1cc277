//! Appending: entries go to their segment's page cache, and join the queue for the next flush.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::entry::HEADER_BYTES;
use super::{Entry, Header, Log, Store, Tail};
use crate::error::AtPath;
use crate::{Error, Position, Result, TopicId};

/// Above this, entries are not copied to the journal. Their segment is synced instead.
const MAX_JOURNALED_BYTES: u64 = 64 << 10;
/// Recovery keeps every entry since the checkpoint in mind, so a small one counts as this much towards the next.
const MIN_WEIGHT_BYTES: u64 = 1 << 10;
/// The memory that entries may take while they wait for a round.
const MAX_QUEUE_BYTES: usize = 64 << 20;

/// What must happen before an entry counts as flushed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flush {
    /// It is synced.
    Now,
    /// Nothing. A power cut may lose it.
    Skip,
}

/// A run of entries in one segment.
pub(super) struct Pending {
    pub log: Arc<Log>,
    pub segment: Position,
    pub byte: u64,
    pub last_position: Position,
    pub weight: u64,
    /// The entries, if they may go through the journal.
    pub for_journal: Option<Vec<u8>>,
    pub flush: Flush,
}

#[derive(Default)]
pub(super) struct Queue {
    pub entries: Vec<Pending>,
    pub barriers: Vec<oneshot::Sender<Result<()>>>,
    pub bytes: u64,
    /// Of those that are for the journal, and so are here too.
    pub copied_bytes: usize,
    pub is_urgent: bool,
    pub is_closed: bool,
}

impl Store {
    /// Gives an entry its place and appends it, in a new segment if it would take the active one past
    /// `segment_bytes`. Its offset, time and commit number rise to the log's, if they are lower.
    pub fn append(
        &self,
        log: &Arc<Log>,
        tail: &mut Tail,
        mut entry: Entry,
        segment_bytes: u64,
        flush: Flush,
    ) -> Result<Header> {
        let (header, end) = (&mut entry.header, &tail.written);
        header.starts_segment |= header.first_offset > end.end_offset;
        header.first_offset = header.first_offset.max(end.end_offset);
        header.timestamp = header.timestamp.max(end.last_timestamp);
        self.append_as_dated(log, tail, entry, segment_bytes, flush)
    }

    /// The same, for an entry that keeps its offset and time.
    pub fn append_as_dated(
        &self,
        log: &Arc<Log>,
        tail: &mut Tail,
        mut entry: Entry,
        segment_bytes: u64,
        flush: Flush,
    ) -> Result<Header> {
        let (header, end) = (&mut entry.header, &tail.written);
        let fits = end.active.as_ref().is_some_and(|active| active.bytes + header.entry_bytes() <= segment_bytes);
        header.starts_segment |= !fits;
        header.position = end.next_position;
        header.commit = header.commit.max(end.last_commit);
        self.append_run(log, tail, std::slice::from_ref(&entry), flush).map(|()| entry.header)
    }

    /// Appends a leader's entries as they are. After an error, some first part of them may be there.
    pub fn append_copies(&self, log: &Arc<Log>, tail: &mut Tail, entries: &[Entry], flush: Flush) -> Result<()> {
        let mut runs = entries.chunk_by(|_, next| !next.header.starts_segment);
        runs.try_for_each(|run| self.append_run(log, tail, run, flush))
    }

    fn append_run(&self, log: &Arc<Log>, tail: &mut Tail, run: &[Entry], flush: Flush) -> Result<()> {
        let Some((first, last)) = run.first().zip(run.last()) else { return Ok(()) };
        let may_use_reserve = log.id.topic == TopicId::INTERNAL || run.iter().all(|entry| entry.header.is_control);
        self.check_running()?;
        if self.queue.lock().is_closed {
            return Err(Error::stopping());
        }
        if tail.is_dropped {
            return Err(Error::TopicDropped);
        }
        if !may_use_reserve {
            self.files.hold_reserve()?;
        }
        let controls = run.iter().map(Entry::control).collect::<Result<Vec<_>, _>>();
        let controls = controls.map_err(|cause| Error::damaged(&self.layout().log(log.id), cause))?;
        let active = tail.written.active.as_ref().filter(|_| !first.header.starts_segment);
        let (segment, byte) = active.map_or((first.header.position, 0), |active| (active.base, active.bytes));
        let bytes: u64 = run.iter().map(|entry| entry.header.entry_bytes()).sum();
        // One large entry is written from where it lies.
        let joined = (run.len() > 1 || bytes <= MAX_JOURNALED_BYTES).then(|| Entry::encode_all(run));
        let write = || {
            let files = &self.files;
            let file = if byte == 0 { files.create_segment(log.id, segment) } else { files.segment(log.id, segment) }?;
            let written = match &joined {
                Some(joined) => file.file.write_at(joined, byte),
                None => (file.file.write_at(&first.header.encode(), byte))
                    .and_then(|()| file.file.write_at(&first.body, byte + HEADER_BYTES as u64)),
            };
            written.at(&file.path).inspect_err(|_| {
                if let Err(error) = file.file.truncate(byte).at(&file.path) {
                    self.fail(&error);
                }
            })
        };
        if may_use_reserve {
            self.files.with_reserve(write)?;
        } else if let Err(error) = write() {
            if matches!(error, Error::DiskFull { .. }) {
                self.files.release_reserve();
            }
            return Err(error);
        }
        for (entry, control) in run.iter().zip(controls) {
            tail.index.iter_mut().for_each(|index| index.follow(entry, tail.written.end_offset));
            tail.push(entry.header, control);
        }
        self.stir(log);
        if flush == Flush::Now {
            tail.sync_end = tail.written.next_position;
        }
        let for_journal = joined.filter(|_| flush == Flush::Now && bytes <= MAX_JOURNALED_BYTES);
        let (last_position, weight) = (last.header.position, bytes.max(run.len() as u64 * MIN_WEIGHT_BYTES));
        self.enqueue(|queue| {
            queue.bytes += bytes;
            queue.copied_bytes += for_journal.as_ref().map_or(0, Vec::len);
            queue.entries.push(Pending { log: log.clone(), segment, byte, last_position, weight, for_journal, flush });
        });
        Ok(())
    }

    fn enqueue(&self, add: impl FnOnce(&mut Queue)) {
        let mut queue = self.queue.lock();
        if !queue.is_closed {
            add(&mut queue);
        }
        if !std::mem::replace(&mut queue.is_urgent, true) {
            drop(queue);
            self.queued.notify_one();
        }
    }

    /// Ends once everything appended before the call is flushed.
    pub fn barrier(&self) -> impl Future<Output = Result<()>> + use<> {
        let (sender, receiver) = oneshot::channel();
        self.enqueue(|queue| queue.barriers.push(sender));
        async { receiver.await.unwrap_or_else(|_| Err(Error::stopping())) }
    }

    pub fn is_queue_full(&self) -> bool {
        let queue = self.queue.lock();
        queue.copied_bytes + queue.entries.len() * size_of::<(Pending, Header)>() > MAX_QUEUE_BYTES
    }

    pub fn queued_bytes(&self) -> u64 {
        self.queue.lock().bytes
    }
}
