//! Appending to a mirror: a topic whose rows keep the offsets and times that they have elsewhere.
//!
//! Each batch commits by being appended, since an aborted one would use its offsets up. So the log's end is the
//! mirror's position, and an append that names another end is refused.

use crate::log::{Control, Entry, Flush, LogState};
use crate::txn::Target;
use crate::{Engine, Epoch, Error, LogId, Micros, Offset, Result};

/// A compacted log has a gap at nearly every row, and its readers count on none. A long one is worth remembering, so
/// that a read of a few rows need not step through it.
const LEAST_KEYED_GAP: u64 = 1024;

/// What a mirror has of a partition.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reach {
    pub start_offset: Offset,
    pub end_offset: Offset,
    /// The offset and time of its newest row.
    pub newest: Option<(Offset, Micros)>,
}

impl LogState {
    pub fn reach(&self) -> Reach {
        let segments = self.segments().map(|segment| (&segment.offsets, segment.last_timestamp));
        let runs = self.compacted.runs.last().map(|run| (&run.offsets, run.last_timestamp));
        let files = self.history.last().map(|file| (&file.offsets, file.last_timestamp));
        let ends = segments.chain(runs).chain(files).filter(|(offsets, _)| !offsets.is_empty());
        let newest = ends.map(|(offsets, time)| (offsets.end - 1, time)).max();
        let (start_offset, end_offset) = (self.start_offset, self.end_offset);
        Reach { start_offset, end_offset, newest: newest.filter(|(offset, _)| *offset >= start_offset) }
    }
}

impl Engine {
    /// Of a log that this node leads, with what is not published yet.
    pub fn reach_as_leader(&self, log: LogId, epoch: Epoch) -> Result<Reach> {
        self.lead(log, epoch, |_, tail| Ok(tail.written.reach()))
    }

    /// Appends batches at the offsets and times in their headers, if the log ends at `end`. If `start` is beyond that,
    /// the log first drops all its rows and starts there. After an error it may have some of the batches.
    pub async fn append_mirrored(
        &self,
        target: Target,
        epoch: Epoch,
        (start, end): (Offset, Offset),
        batches: Vec<Entry>,
    ) -> Result<()> {
        self.append_step(target.log, epoch, |log, tail| {
            let metadata = self.metadata();
            metadata.check_constraints(log.id.topic, target.constraints, None)?;
            let topic = metadata.topics.get(&log.id.topic).filter(|topic| topic.is_mirror);
            let Some(topic) = topic.filter(|_| tail.written.end_offset == end && !tail.is_in_repair) else {
                return Err(Error::Conflict(metadata.name_of(log.id)));
            };
            self.check_keeps_up(log.id, tail)?;
            if start > end {
                let mut trim = Entry::of_control(&Control::Trim { start_offset: start });
                trim.header.first_offset = start;
                trim.verify().map_err(Error::unavailable)?;
                self.append_as_leader(log, tail, epoch, trim, u64::MAX, Flush::Now)?;
            }
            for mut entry in batches {
                entry.verify().map_err(Error::unavailable)?;
                let (header, written) = (&mut entry.header, &tail.written);
                let gap = header.first_offset.checked_sub(written.end_offset).filter(|_| header.rows > 0);
                let gap = gap.ok_or_else(|| Error::Conflict(metadata.name_of(log.id)))?;
                header.follows_gap = gap >= if topic.config.is_keyed() { LEAST_KEYED_GAP } else { 1 };
                // A segment is searched by time, and an entry from before the mirror may be later than this row.
                (header.leader_epoch, header.starts_segment) = (epoch, header.timestamp < written.last_timestamp);
                let flush = if target.fsync { Flush::Now } else { Flush::Skip };
                let header = self.store.append_as_dated(log, tail, entry, target.segment_bytes, flush);
                tail.role.leadership().into_iter().for_each(|leadership| leadership.wake(log.id));
                header
                    .map(|header| self.traffic(log.id.topic).produced.add(header.rows.into(), header.entry_bytes()))?;
            }
            Ok(())
        })
        .await
    }
}
