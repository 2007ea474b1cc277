//! Reading a cursor's partitions in turn, from whichever tier has the rows, a little ahead of what it gives out.

use std::collections::VecDeque;

use millrace_engine::read::{Reader, View};
use millrace_engine::{LogId, Micros, Offset, Position};
use millrace_types::tuple::Rows;
use millrace_types::{Error, Result, SqlState};

use super::GroupCursor;
use crate::catalog::OnExpired;
use crate::error::ToSql;
use crate::query::Env;
use crate::scan::{self, Chunk};
use crate::session::Severity;

/// A partition's turn is at least this long, so that a batch in the log is not read again for each of its rows.
const MIN_TURN_ROWS: usize = 256;

/// Rows of one partition, as the cursor gives them.
pub(super) struct Piece {
    pub partition: u32,
    rows: Rows,
    /// Of the last rows, which are left.
    pub offsets: VecDeque<Offset>,
    /// After the rows that were filtered out behind them.
    pub end: Offset,
    /// What the row at `end` fails with.
    pub fault: Option<Error>,
}

impl Piece {
    fn first_index(&self) -> usize {
        self.rows.len() - self.offsets.len()
    }

    fn bytes_left(&self) -> usize {
        self.rows.iter().skip(self.first_index()).map(<[u8]>::len).sum()
    }

    /// How many of its next rows fit these limits.
    pub fn fitting(&self, most: usize, mut most_bytes: usize) -> usize {
        let fits =
            |index: &usize| most_bytes.checked_sub(self.rows.get(*index).len()).map(|it| most_bytes = it).is_some();
        (self.first_index()..self.rows.len()).take(most).take_while(fits).count()
    }

    /// Takes its next rows, and says the last one's offset.
    pub fn take(&mut self, count: usize) -> Option<(Rows, Offset)> {
        let first = self.first_index();
        let last = self.offsets.drain(..count).next_back()?;
        Some((self.rows.slice(first..first + count), last))
    }
}

/// What to wait for, if nothing is ready.
#[derive(Default)]
pub(super) struct Looked {
    pub seen: Vec<(LogId, Position)>,
    /// When the first delayed row is due.
    pub due_in: Option<Micros>,
    /// There may be more to read already.
    pub is_partial: bool,
}

impl GroupCursor {
    pub(super) fn forget_read_ahead(&mut self, is_chosen: impl Fn(u32) -> bool) {
        self.ready.retain(|piece| !is_chosen(piece.partition));
        self.claims
            .iter_mut()
            .filter(|(partition, _)| is_chosen(**partition))
            .for_each(|(_, claim)| claim.read = claim.position);
    }

    /// Reads until `most` rows are ready, or all that there are.
    pub(super) async fn read_ahead(&mut self, env: &Env, most: usize) -> Result<Looked> {
        let sizes =
            |piece: &Piece| (piece.offsets.len(), if piece.fault.is_some() { usize::MAX } else { piece.bytes_left() });
        let add =
            |(rows, bytes): (usize, usize), (more, wider): (usize, usize)| (rows + more, bytes.saturating_add(wider));
        let is_enough = |(rows, bytes)| rows >= most || bytes >= env.settings.fetch_max_bytes;
        let mut ready = self.ready.iter().map(sizes).fold((0, 0), add);
        let mut looked = Looked { is_partial: is_enough(ready), ..Looked::default() };
        let granted = self
            .member
            .holdings()
            .into_iter()
            .filter(|(partition, it)| it.is_granted && self.claims.contains_key(partition));
        let mut logs = Vec::from_iter(granted.map(|(partition, _)| self.log(partition)));
        if looked.is_partial || logs.is_empty() {
            return Ok(looked);
        }
        logs.sort_by_key(|log| log.partition < self.turn);
        let reader = Reader { own: None, patience: env.settings.patience };
        let mut views = VecDeque::from(env.database.engine.snapshot(&logs, reader).await.sql()?.views);
        looked.seen = views.iter().map(|view| (view.id(), view.seen())).collect();
        let turn_rows = (most / views.len()).max(MIN_TURN_ROWS);
        while !is_enough(ready)
            && let Some(view) = views.pop_front()
        {
            let start = self.start_in(env, &view, ready.0 == 0)?;
            if start < view.start_offset || start >= view.stable_offset {
                continue;
            }
            let (piece, due_in) = Box::pin(self.read_piece(env, &view, start, turn_rows as u64)).await?;
            self.claims.entry(piece.partition).and_modify(|claim| claim.read = piece.end);
            (ready, self.turn) = (add(ready, sizes(&piece)), piece.partition + 1);
            match self.ready.back_mut().filter(|last| last.partition == piece.partition && piece.offsets.is_empty()) {
                Some(last) => (last.end, last.fault) = (piece.end, piece.fault),
                None => self.ready.push_back(piece),
            }
            match due_in {
                Some(due_in) => looked.due_in = Some(looked.due_in.map_or(due_in, |other| other.min(due_in))),
                None => views.push_back(view),
            }
            tokio::task::coop::consume_budget().await;
        }
        looked.is_partial = !views.is_empty();
        Ok(looked)
    }

    /// Where to read on. Rows that have expired unread are passed, or fail the poll if it has nothing else to give.
    fn start_in(&mut self, env: &Env, view: &View, may_fail: bool) -> Result<Offset> {
        let (LogId { partition, .. }, group) = (view.id(), self.table.group());
        let (read, earliest, name) = (self.claims[&partition].read, view.start_offset, &self.shape.topic.name);
        if read >= earliest {
            return Ok(read);
        }
        let message = format!(
            "group \"{}\" is at offset {read} of \"{name}\", partition {partition}, which is gone: the earliest offset is {earliest}",
            group.name
        );
        let end = match group.on_expired {
            OnExpired::Error if may_fail => {
                return Err(SqlState::NUMERIC_OUT_OF_RANGE
                    .error(message)
                    .with_hint("SEEK the group, or set its on_expired."));
            }
            OnExpired::Error => return Ok(read),
            OnExpired::Earliest => earliest,
            // After a rewind it must not jump again, past rows that it has given out since.
            OnExpired::Latest => {
                Some(self.claims[&partition].jumped_to).filter(|to| *to >= earliest).unwrap_or(view.offset_of_last(0))
            }
        };
        env.notices.push(
            Severity::Warning,
            SqlState::WARNING.error(message).with_detail(format!("It goes on from offset {end}.")),
        );
        self.ready.push_back(Piece { partition, rows: Rows::default(), offsets: VecDeque::new(), end, fault: None });
        self.claims.entry(partition).and_modify(|claim| (claim.read, claim.jumped_to) = (end, end));
        self.skips_due = tokio::time::Instant::now();
        Ok(end)
    }

    /// Also says how long it is until the next row is due, if that is what ends the piece.
    async fn read_piece(
        &self,
        env: &Env,
        view: &View,
        start: Offset,
        most_rows: u64,
    ) -> Result<(Piece, Option<Micros>)> {
        let (shape, partition, mut due_in) = (&self.shape, view.id().partition, None);
        let offsets = start..view.stable_offset;
        let direct = shape.direct.as_ref().filter(|_| self.table.group().delay.is_none());
        let (history, projection) = (&env.database.history, direct.unwrap_or(&shape.projection));
        let (mut chunk, mut end) = scan::read_chunk(history, view, projection, offsets, Some(most_rows)).await?;
        if let Chunk::Log(rows) = &mut chunk {
            rows.shows_tombstones = shape.shows_tombstones;
        }
        if direct.is_some() {
            let offsets = chunk.offsets(view, start..end).into();
            return Ok((Piece { partition, rows: chunk.into_rows(projection)?, offsets, end, fault: None }, None));
        }
        let mut rows = chunk.into_rows(projection)?;
        if let Some(delay) = self.table.group().delay {
            let (now, places) =
                (Self::now(env), rows.iter().map(|row| shape.place_of(row)).collect::<Result<Vec<_>>>()?);
            let due = places.partition_point(|(_, _, timestamp)| now - timestamp >= delay);
            if let Some((_, offset, timestamp)) = places.get(due) {
                (rows, end, due_in) = (rows.slice(0..due), *offset, Some(delay - (now - timestamp)));
            }
        }
        let mut fault = None;
        let (rows, offsets) = match shape.apply(rows.clone()) {
            Ok(applied) => applied,
            Err(error) => {
                let failing =
                    (0..rows.len()).find_map(|index| Some((index, shape.apply(rows.slice(index..index + 1)).err()?)));
                let (index, error) = failing.ok_or(error)?;
                end = shape.place_of(rows.get(index))?.1;
                fault = Some(shape.topic.at_row(&error, partition, end));
                shape.apply(rows.slice(0..index))?
            }
        };
        Ok((Piece { partition, rows, offsets: offsets.into(), end, fault }, due_in))
    }
}
