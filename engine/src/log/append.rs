//! Appending: an entry gets its place, goes to its segment's page cache, and joins the queue for the next flush.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::store::Log;
use super::{Control, Draft, Header, LogState, Store};
use crate::error::AtPath;
use crate::{CommitNumber, Error, LogId, Micros, Offset, Position, Result, TopicId};

/// Above this, an entry is not copied to the journal. Its segment is synced instead.
const MAX_JOURNALED_BYTES: usize = 64 << 10;

/// What must happen before an entry is published.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flush {
    /// It is synced.
    Now,
    /// It is synced, whenever a round next runs.
    Eventually,
    /// Nothing. A power cut may lose it.
    Skip,
}

/// The end of a log, published or not.
pub(crate) struct Tail {
    pub position: Position,
    offset: Offset,
    timestamp: Micros,
    commit: CommitNumber,
    /// The active segment and its size.
    segment: Option<(Position, u64)>,
    pub is_dropped: bool,
}

impl Tail {
    pub fn after(state: &LogState) -> Self {
        Self {
            position: state.next_position,
            offset: state.end_offset,
            timestamp: state.last_timestamp,
            commit: state.last_commit,
            segment: state.active.as_ref().map(|segment| (segment.base, segment.bytes)),
            is_dropped: false,
        }
    }
}

pub(super) struct Pending {
    pub log: Arc<Log>,
    pub header: Header,
    pub control: Option<Control>,
    pub segment: Position,
    pub byte: u64,
    /// The entry, if it may go through the journal.
    pub for_journal: Option<Vec<u8>>,
    pub flush: Flush,
}

#[derive(Default)]
pub(super) struct Queue {
    pub entries: Vec<Pending>,
    pub waiters: Vec<oneshot::Sender<Result<()>>>,
    pub bytes: u64,
    pub is_urgent: bool,
    pub is_closed: bool,
}

/// An entry that is in its log, but perhaps not yet durable.
pub struct Appended {
    pub header: Header,
    published: oneshot::Receiver<Result<()>>,
}

impl Appended {
    pub async fn published(mut self) -> Result<Header> {
        self.wait().await.map(|()| self.header)
    }

    /// May be given up and called again, until it has returned.
    pub(crate) async fn wait(&mut self) -> Result<()> {
        outcome(&mut self.published).await
    }
}

async fn outcome(published: &mut oneshot::Receiver<Result<()>>) -> Result<()> {
    published.await.unwrap_or_else(|_| Err(Error::OutcomeUnknown("the node is stopping".into())))
}

impl Store {
    /// Appends an entry, in a new segment if it would take the active one past `segment_bytes`.
    pub(crate) fn append(&self, id: LogId, draft: Draft, segment_bytes: u64, flush: Flush) -> Result<Appended> {
        let Draft { mut header, control, mut bytes } = draft;
        let may_use_reserve = header.is_control || id.topic == TopicId::INTERNAL;
        self.check_running()?;
        if !may_use_reserve {
            self.check_space()?;
        }
        let log = self.log(id);
        let mut tail = log.tail.lock();
        if tail.is_dropped {
            return Err(Error::TopicDropped);
        }
        let fits = |(_, size): &(Position, u64)| !header.starts_segment && size + header.entry_bytes() <= segment_bytes;
        let (segment, byte) = tail.segment.filter(fits).unwrap_or((tail.position, 0));
        header.starts_segment = byte == 0;
        header.position = tail.position;
        header.first_offset = tail.offset;
        header.timestamp = tail.timestamp.max(self.clock.wall());
        header.commit = header.commit.max(tail.commit);
        header.encode(&mut bytes);
        let write = || self.write(id, segment, byte, &bytes);
        if may_use_reserve {
            self.files.with_reserve(write)?;
        } else if let Err(error) = write() {
            if matches!(error, Error::DiskFull { .. }) {
                self.files.release_reserve();
            }
            return Err(error);
        }
        tail.position = header.position.next();
        tail.offset = header.end_offset();
        tail.timestamp = header.timestamp;
        tail.segment = Some((segment, byte + header.entry_bytes()));
        tail.commit = match &control {
            Some(Control::Marker { outcome: super::Outcome::Committed { commit, .. }, .. }) => {
                header.commit.max(*commit)
            }
            _ => header.commit,
        };
        let for_journal = Some(bytes).filter(|bytes| flush != Flush::Skip && bytes.len() <= MAX_JOURNALED_BYTES);
        let pending = Pending { log: log.clone(), header, control, segment, byte, for_journal, flush };
        Ok(Appended { header, published: self.enqueue(Some(pending)) })
    }

    /// A control entry goes into the active segment whatever its size, unless it is a roll.
    pub(crate) fn append_control(&self, id: LogId, control: Control, flush: Flush) -> Result<Appended> {
        self.append(id, Draft::control(control), u64::MAX, flush)
    }

    /// What a failed write leaves behind is less than an entry, so recovery would cut it too.
    fn write(&self, id: LogId, base: Position, byte: u64, entry: &[u8]) -> Result<()> {
        let segment = if byte == 0 { self.files.create_segment(id, base) } else { self.files.segment(id, base) }?;
        segment.file.write_at(entry, byte).at(&segment.path).inspect_err(|_| {
            if let Err(error) = segment.file.truncate(byte).at(&segment.path) {
                self.fail(&error);
            }
        })
    }

    fn enqueue(&self, pending: Option<Pending>) -> oneshot::Receiver<Result<()>> {
        let (sender, receiver) = oneshot::channel();
        let mut queue = self.queue.lock();
        if queue.is_closed {
            return receiver;
        }
        let is_urgent = pending.as_ref().is_none_or(|pending| pending.flush != Flush::Eventually);
        queue.bytes += pending.as_ref().map_or(0, |pending| pending.header.entry_bytes());
        queue.entries.extend(pending);
        queue.waiters.push(sender);
        if is_urgent && !std::mem::replace(&mut queue.is_urgent, true) {
            drop(queue);
            self.queued.notify_one();
        }
        receiver
    }

    /// Returns once everything appended before the call is published.
    pub async fn barrier(&self) -> Result<()> {
        outcome(&mut self.enqueue(None)).await
    }

    pub(crate) fn queued_bytes(&self) -> u64 {
        self.queue.lock().bytes
    }
}
