//! One log in memory: what was written, what readers may see, and the entries between the two.
//!
//! `published <= flushed <= written`. An entry is published once it is flushed here and below the high watermark, so
//! a published entry is never truncated.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::state::Released;
use super::{Control, Header, LogState, Outcome};
use crate::replica::Role;
use crate::table::Index;
use crate::{CommitNumber, Error, Micros, Offset, Position, Result, SECOND};

/// A reader that takes longer than this between its snapshot and its views starts again.
const RECENT_AGE: Micros = 2 * SECOND;
const MAX_RECENT: usize = 1 << 16;

pub(crate) struct Tail {
    pub written: LogState,
    pub flushed: Position,
    pub published: Arc<LogState>,
    /// The position after the last entry that had to be synced.
    pub sync_end: Position,
    pub role: Role,
    /// Of a keyed log. Dropping it has it built again.
    pub index: Option<Index>,
    pub garbage: Released,
    /// Its files are on their way out.
    pub is_dropped: bool,
    /// Its files are being cut or replaced, and take no entry meanwhile.
    pub is_in_repair: bool,
    /// Counts the times that its files were replaced.
    pub generation: u32,
    /// The segments below it have been let go from the page cache.
    pub(super) uncached_offset: Offset,
    unpublished: VecDeque<(Header, Option<Control>)>,
    waiters: VecDeque<(Position, oneshot::Sender<Result<()>>)>,
    /// Offsets that only snapshots from a commit number on may see.
    recent: VecDeque<(CommitNumber, Range<Offset>, Micros)>,
    /// The greatest commit number that has left `recent`.
    forgotten: CommitNumber,
}

/// The published rows that are too new for a snapshot.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct TooNew {
    /// All from here on.
    pub from: Option<Offset>,
    pub before: Vec<Range<Offset>>,
}

/// Ends once a log is published up to some position.
pub(crate) struct Published(Option<oneshot::Receiver<Result<()>>>);

impl Published {
    pub async fn wait(self) -> Result<()> {
        let Some(receiver) = self.0 else { return Ok(()) };
        receiver.await.unwrap_or_else(|_| Err(Error::stopping())).map_err(Error::in_doubt)
    }
}

fn takes_segments(control: &Control) -> bool {
    matches!(control, Control::Trim { .. } | Control::Compact(_))
}

/// No segment is taken away until that is published, since followers may still need their entries.
fn write(written: &mut LogState, header: &Header, control: Option<&Control>) {
    if let Some(Control::Trim { start_offset }) = control {
        written.start_offset = written.start_offset.max(*start_offset);
    }
    written.apply(header, control.filter(|control| !takes_segments(control)));
}

impl Tail {
    pub fn new(published: LogState) -> Self {
        Self {
            written: published.clone(),
            flushed: published.next_position,
            sync_end: published.next_position,
            forgotten: published.last_commit,
            uncached_offset: published.converted_offset,
            published: Arc::new(published),
            role: Role::None,
            index: None,
            garbage: Released::default(),
            is_dropped: false,
            is_in_repair: false,
            generation: 0,
            unpublished: VecDeque::new(),
            waiters: VecDeque::new(),
            recent: VecDeque::new(),
        }
    }

    /// Starts again from `state`, in other files.
    pub fn replace(&mut self, state: LogState) {
        let role = std::mem::replace(&mut self.role, Role::None).unmatched();
        let garbage = std::mem::take(&mut self.garbage).without_log();
        let (is_in_repair, generation) = (self.is_in_repair, self.generation + 1);
        *self = Self { role, garbage, is_in_repair, generation, ..Self::new(state) };
    }

    pub(super) fn push(&mut self, header: Header, control: Option<Control>) {
        write(&mut self.written, &header, control.as_ref());
        self.unpublished.push_back((header, control));
    }

    /// Forgets the entries from `position` on, none of which is published.
    pub fn truncate(&mut self, position: Position) {
        self.unpublished.retain(|(header, _)| header.position < position);
        self.rebuild_written();
        self.index.iter_mut().for_each(|index| index.truncate(self.written.end_offset));
        (self.flushed, self.sync_end) = (self.flushed.min(position), self.sync_end.min(position));
    }

    fn rebuild_written(&mut self) {
        self.written = LogState::clone(&self.published);
        for (header, control) in &self.unpublished {
            write(&mut self.written, header, control.as_ref());
        }
    }

    /// Publishes what may be, calling `note` with each entry and its segment. Returns whether there was any.
    pub(super) fn publish(&mut self, mut note: impl FnMut(Position, &Header)) -> bool {
        let (before, end) = (self.published.next_position, self.role.high_watermark().min(self.flushed));
        let mut has_trimmed = false;
        while let Some((header, control)) = self.unpublished.pop_front_if(|(header, _)| header.position < end) {
            has_trimmed |= control.as_ref().is_some_and(takes_segments);
            self.remember(&header, control.as_ref());
            let state = Arc::make_mut(&mut self.published);
            self.garbage.extend(state.apply(&header, control.as_ref()));
            if matches!(control, Some(Control::Compact(_))) {
                self.index.take_if(|index| !index.follow_compaction(state));
            }
            note(state.active.as_ref().map_or(header.position, |segment| segment.base), &header);
        }
        if has_trimmed {
            self.rebuild_written();
        }
        let reached = self.published.next_position;
        while let Some((_, waiter)) = self.waiters.pop_front_if(|(position, _)| *position <= reached) {
            let _ = waiter.send(Ok(()));
        }
        reached > before
    }

    fn remember(&mut self, header: &Header, control: Option<&Control>) {
        let mut commit = header.commit;
        if let Some(Control::Marker { txn, outcome: outcome @ Outcome::Committed { commit: decided, .. } }) = control {
            let kept = self.published.open.get(txn).into_iter().flatten().filter(|batch| outcome.keeps(batch.number));
            self.recent.extend(kept.map(|batch| (*decided, batch.offsets.clone(), header.timestamp)));
            commit = commit.max(*decided);
        }
        if commit > self.published.last_commit {
            self.recent.push_back((commit, header.first_offset..Offset::MAX, header.timestamp));
        }
        while let Some((commit, _, timestamp)) = self.recent.front()
            && (self.recent.len() > MAX_RECENT || header.timestamp - timestamp > RECENT_AGE)
        {
            self.forgotten = self.forgotten.max(*commit);
            self.recent.pop_front();
        }
    }

    /// None if the snapshot is too old for that to be told.
    pub fn too_new_for(&self, snapshot: CommitNumber) -> Option<TooNew> {
        let mut too_new = TooNew::default();
        if self.published.last_commit <= snapshot {
            return Some(too_new);
        }
        for (_, offsets, _) in self.recent.iter().filter(|(commit, ..)| *commit > snapshot) {
            if offsets.start < self.published.converted_offset.max(self.published.compacted.offsets.end) {
                return None;
            }
            match offsets.end {
                Offset::MAX => _ = too_new.from.get_or_insert(offsets.start),
                _ => too_new.before.push(offsets.clone()),
            }
        }
        (self.forgotten <= snapshot).then_some(too_new)
    }

    pub fn is_compacting(&self) -> bool {
        self.unpublished.iter().any(|(_, control)| matches!(control, Some(Control::Compact(_))))
    }

    /// Waits for all that is written now.
    pub fn when_published(&mut self) -> Published {
        if self.unpublished.is_empty() {
            return Published(None);
        }
        let (sender, receiver) = oneshot::channel();
        if self.waiters.len() == self.waiters.capacity() {
            self.waiters.retain(|(_, waiter)| !waiter.is_closed());
        }
        self.waiters.push_back((self.written.next_position, sender));
        Published(Some(receiver))
    }

    pub fn give_up_waiting(&mut self, cause: &Error) {
        self.waiters.drain(..).for_each(|(_, waiter)| drop(waiter.send(Err(cause.clone()))));
    }

    /// Gives back the room that a burst of entries took, which thousands of logs could not each keep.
    pub fn shrink(&mut self) {
        if self.unpublished.is_empty() {
            self.unpublished.shrink_to_fit();
            self.waiters.shrink_to_fit();
        }
    }

    /// Drops this replica's copies of the converted segments that end by `offset`.
    pub fn evict(&mut self, offset: Offset) {
        let offset = offset.min(self.published.closed.last().map_or(0, |segment| segment.offsets.end));
        self.garbage.extend(Arc::make_mut(&mut self.published).evict(offset));
        self.rebuild_written();
    }
}
