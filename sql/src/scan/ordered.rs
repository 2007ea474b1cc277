//! The ordered read: each partition's rows by offset, from whichever tier has them, the partitions taking turns.
//!
//! Between chunks it holds nothing but offsets and views, so its memory does not grow with the number of partitions
//! or the slowness of its client.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::compute::filter_record_batch;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExpr;
use futures::Stream;
use millrace_engine::read::{Reader, View};
use millrace_engine::{LogId, Micros, Offset, Position};
use millrace_types::time::Zone;
use millrace_types::{Error, Result, SqlState};
use tokio::time::Instant;

use super::{Bounds, Chunk, LogRows, Projection, Source, Start, Wait, offset_at, read_chunk};
use crate::catalog::{ColumnRef, Topic};
use crate::database::Database;
use crate::error::ToSql;
use crate::session::Severity;

const LONG_BYTES: u64 = 32 << 20;

/// What a partition has still to give.
struct Unread {
    view: View,
    offsets: Range<Offset>,
}

pub struct OrderedRead {
    database: Arc<Database>,
    projection: Arc<Projection>,
    bounds: Bounds,
    /// Applied here, so that LIMIT and WAIT count only the rows that pass.
    filter: Option<Arc<dyn PhysicalExpr>>,
    rows_left: Option<u64>,
    is_plain: bool,
    shows_tombstones: bool,
    wait: Wait,
    /// Where each partition goes on from once `unread` is done.
    positions: Vec<Offset>,
    /// How many rows before its position each partition starts, where that takes reading to find.
    rows_back: Vec<u64>,
    first_views: Option<Vec<View>>,
    unread: VecDeque<Unread>,
    /// Under a LIMIT: the rows left in the current turn, and the turns left in the round.
    turn_rows: u64,
    round_turns: usize,
    has_given_rows: bool,
    deadline: Option<Instant>,
    patience: Micros,
    /// How far the last views saw, in the partitions that are read.
    seen: Vec<(LogId, Position)>,
}

impl OrderedRead {
    pub fn new(
        source: &Source,
        projection: Arc<Projection>,
        mut bounds: Bounds,
        filter: Option<Arc<dyn PhysicalExpr>>,
        limit: Option<u64>,
    ) -> Result<Self> {
        let (start, wait) = source.at.as_ref().map_or((&Start::Earliest, Wait::No), |(start, wait)| (start, *wait));
        if let Start::Offsets(offsets) = start
            && offsets.len() != source.views.len()
        {
            let (name, given, partitions) = (&source.topic.name, offsets.len(), source.views.len());
            return Err(SqlState::INVALID_PARAMETER_VALUE
                .error(format!("AT OFFSET has {given} offsets, but \"{name}\" has {partitions} partitions")));
        }
        if let Start::Timestamp(timestamp) = *start {
            bounds.narrow((ColumnRef::Timestamp, Operator::GtEq, timestamp));
            let lost_rows = |view: &View| {
                bounds.has_partition(view.id().partition) && view.state.trimmed_timestamp >= Some(timestamp)
            };
            if source.views.iter().any(lost_rows) {
                let message = format!("\"{}\" no longer has all its rows from that time on", source.topic.name);
                source.notices.push(
                    Severity::Warning,
                    SqlState::WARNING.error(message).with_detail("The read starts at the earliest that are left."),
                );
            }
        }
        let from_offset = |view: &View, offset: i64| match Offset::try_from(offset) {
            Ok(offset) => (offset, 0),
            Err(_) if source.topic.config.is_keyed() => (view.offset_of_last(0), offset.unsigned_abs()),
            Err(_) => (view.offset_of_last(offset.unsigned_abs()), 0),
        };
        let position = |view: &View| match start {
            Start::Earliest | Start::Timestamp(_) => (view.start_offset, 0),
            Start::Latest => (view.offset_of_last(0), 0),
            Start::Offset(offset) => from_offset(view, *offset),
            Start::Offsets(offsets) => from_offset(view, offsets[view.id().partition as usize]),
        };
        let (positions, rows_back) = source.views.iter().map(position).unzip();
        Ok(Self {
            database: source.database.clone(),
            projection,
            bounds,
            filter,
            rows_left: limit,
            is_plain: source.at.is_none(),
            shows_tombstones: source.shows_tombstones,
            wait,
            positions,
            rows_back,
            first_views: Some(source.views.clone()),
            unread: VecDeque::new(),
            turn_rows: 0,
            round_turns: 0,
            has_given_rows: false,
            deadline: if let Wait::For(duration) = wait { Instant::now().checked_add(duration) } else { None },
            patience: source.patience,
            seen: Vec::new(),
        })
    }

    /// Where a read of the source would start in each partition.
    pub async fn start_offsets(source: &Source) -> Result<Vec<Offset>> {
        let projection = Arc::new(Projection::new(source.topic.clone(), Vec::new(), Zone::UTC));
        let (read, mut offsets) = (Self::new(source, projection, Bounds::default(), None, None)?, Vec::new());
        for ((view, position), back) in source.views.iter().zip(read.positions).zip(read.rows_back) {
            offsets.push(match source.at {
                Some((Start::Timestamp(time), _)) => offset_at(&source.database.history, view, time)
                    .await?
                    .min(view.stable_offset)
                    .max(view.start_offset),
                _ => LogRows::offset_before(view, position, back, false).await?,
            });
        }
        Ok(offsets)
    }

    /// Whether it has much to do: it starts in some partition's history, or is to give much of the log.
    pub fn is_long(&self) -> bool {
        let mut starts = self.first_views.iter().flatten().zip(&self.positions);
        let unread = |(view, position): (&View, &Offset)| -> u64 {
            let later = view.state.closed.iter().rev().take_while(|segment| segment.offsets.start >= *position);
            later.map(|segment| segment.bytes).sum()
        };
        let is_open_ended = self.rows_left.is_none() && self.bounds == Bounds::default();
        is_open_ended && starts.clone().map(unread).sum::<u64>() >= LONG_BYTES
            || starts.any(|(view, position)| *position < view.state.local_offset())
    }

    pub fn into_stream<T>(self, convert: fn(Chunk, &Projection) -> Result<T>) -> impl Stream<Item = Result<T>> {
        futures::stream::try_unfold(self, move |mut read| async move {
            let chunk = read.next().await?.map(|chunk| convert(chunk, &read.projection)).transpose()?;
            Ok(chunk.map(|chunk| (chunk, read)))
        })
    }

    async fn next(&mut self) -> Result<Option<Chunk>> {
        if let Some(views) = self.first_views.take() {
            for (index, view) in
                views.iter().enumerate().filter(|(_, view)| self.bounds.has_partition(view.id().partition))
            {
                self.positions[index] =
                    LogRows::offset_before(view, self.positions[index], self.rows_back[index], self.shows_tombstones)
                        .await?;
            }
            self.begin(views).await?;
        }
        while self.rows_left != Some(0) {
            let Some(mut partition) = self.unread.pop_front() else {
                if self.wait_for_more().await? { continue } else { break }
            };
            let most_rows = self.rows_left.map(|left| self.share_of(left));
            let (chunk, rows) = self.read(&mut partition, most_rows).await?;
            self.rows_left = self.rows_left.map(|left| left - rows);
            self.turn_rows = if partition.offsets.is_empty() { 0 } else { self.turn_rows.saturating_sub(rows) };
            match (partition.offsets.is_empty(), self.turn_rows) {
                (true, _) => {}
                (false, 0) => self.unread.push_back(partition),
                (false, _) => self.unread.push_front(partition),
            }
            if rows > 0 {
                self.has_given_rows = true;
                self.database.engine.traffic(self.projection.topic.id).fetched.add(rows, chunk.bytes());
                return Ok(Some(chunk));
            }
            tokio::task::yield_now().await;
        }
        Ok(None)
    }

    /// Each turn of a round may take an equal part of what is left, so what one partition lacks goes to the others.
    fn share_of(&mut self, rows_left: u64) -> u64 {
        if self.turn_rows == 0 {
            if self.round_turns == 0 {
                self.round_turns = self.unread.len() + 1;
            }
            self.turn_rows = rows_left.div_ceil(self.round_turns as u64);
            self.round_turns -= 1;
        }
        self.turn_rows
    }

    async fn begin(&mut self, views: Vec<View>) -> Result<()> {
        self.positions.resize(views.len(), 0);
        self.seen.clear();
        for (view, position) in views
            .into_iter()
            .zip(&mut self.positions)
            .filter(|(view, _)| self.bounds.has_partition(view.id().partition))
        {
            self.seen.push((view.id(), view.seen()));
            let from = self.bounds.first_offset().max(*position);
            if from < view.start_offset {
                return Err(offset_is_gone(&self.projection.topic, &view, from));
            }
            let end = if self.is_plain { view.end_offset } else { view.stable_offset };
            let offsets = self.bounds.clamp(&self.database.history, &view, from..end).await?;
            *position = from.max(end);
            if !offsets.is_empty() {
                self.unread.push_back(Unread { view, offsets });
            }
        }
        // With fewer rows than partitions, a fixed order would starve the last ones for a client that polls.
        if self.rows_left.is_some_and(|rows| rows < self.unread.len() as u64) {
            self.unread.rotate_left(rand::random_range(0..self.unread.len()));
        }
        self.round_turns = 0;
        Ok(())
    }

    /// Reads a partition's next chunk, and returns it with its number of rows.
    async fn read(&self, Unread { view, offsets }: &mut Unread, most_rows: Option<u64>) -> Result<(Chunk, u64)> {
        let start = offsets.start;
        let unfiltered_rows = most_rows.filter(|_| self.filter.is_none());
        let mut chunk;
        (chunk, offsets.start) =
            read_chunk(&self.database.history, view, &self.projection, offsets.clone(), unfiltered_rows).await?;
        // A keyed log has gaps and tombstones that only its rows show.
        let mut sparse: Option<Vec<Offset>> = None;
        if let Chunk::Log(rows) = &mut chunk {
            rows.shows_tombstones = self.shows_tombstones;
            sparse = self.projection.topic.config.is_keyed().then(|| rows.rows().map(|(_, row)| row.offset).collect());
        }
        let Some(filter) = &self.filter else {
            let (Some(sparse), Chunk::Log(rows)) = (sparse, &mut chunk) else {
                return Ok((chunk, view.count(start..offsets.start)));
            };
            let count = most_rows.unwrap_or(u64::MAX).min(sparse.len() as u64);
            rows.offsets.end = sparse.get(count as usize).copied().unwrap_or(rows.offsets.end);
            offsets.start = rows.offsets.end;
            return Ok((chunk, count));
        };
        let batch = chunk.into_arrow(&self.projection)?;
        let passes = filter.evaluate(&batch).and_then(|passes| passes.into_array(batch.num_rows())).sql()?;
        let passes = passes.as_boolean_opt().ok_or_else(|| Error::internal("a filter is not boolean"))?;
        let mut passing = (0..passes.len()).zip(passes).filter(|(_, passes)| *passes == Some(true));
        let used = most_rows
            .and_then(|rows| passing.nth(rows as usize))
            .map_or(batch.num_rows(), |(first_unwanted, _)| first_unwanted);
        if used < batch.num_rows() {
            offsets.start =
                sparse.map_or_else(|| view.offset_after(start..offsets.start, used as u64), |sparse| sparse[used]);
        }
        let kept = filter_record_batch(&batch.slice(0, used), &passes.slice(0, used)).sql()?;
        let rows = kept.num_rows() as u64;
        Ok((Chunk::Arrow(kept), rows))
    }

    /// Takes new views once there may be more to read. Returns false if the read is over.
    async fn wait_for_more(&mut self) -> Result<bool> {
        let is_over = match self.wait {
            Wait::No => true,
            Wait::For(_) => self.has_given_rows || self.deadline.is_some_and(|deadline| deadline <= Instant::now()),
            Wait::Follow => false,
        };
        if is_over {
            return Ok(false);
        }
        let engine = self.database.engine.clone();
        if self.current_topic()?.config.partitions as usize <= self.positions.len() {
            tokio::select! {
                () = engine.wait_for_rows(&self.seen) => {}
                () = sleep_until(self.deadline) => {}
            }
        }
        let logs: Vec<LogId> = self.current_topic()?.logs().collect();
        let snapshot = engine.snapshot(&logs, Reader { own: None, patience: self.patience }).await.sql()?;
        self.current_topic()?;
        self.begin(snapshot.views).await.map(|()| true)
    }

    /// The topic as it is now, unless it has lost a column that this read gives.
    fn current_topic(&self) -> Result<Arc<Topic>> {
        let slots = self.projection.references.iter().filter_map(|column| column.slot());
        self.projection.topic.as_now(&*self.database.committed()?, slots)
    }
}

pub fn offset_is_gone(topic: &Topic, view: &View, offset: Offset) -> Error {
    let (name, partition, earliest) = (&topic.name, view.id().partition, view.start_offset);
    let message =
        format!("offset {offset} of \"{name}\", partition {partition}, is gone: the earliest offset is {earliest}");
    SqlState::NUMERIC_OUT_OF_RANGE.error(message).with_hint("AT EARLIEST reads the rows that are left.")
}

pub async fn sleep_until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}
