//! A position in a query's rows, for portals and for DECLARE.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::execution::memory_pool::MemoryReservation;
use futures::TryStreamExt;
use futures::stream::BoxStream;
use millrace_types::tuple::{Rows, RowsBuilder};
use millrace_types::{Column, Result, SqlState};

use crate::dialect::Direction;
use crate::error::ToSql;
use crate::query::Results;
use crate::session::Charge;

/// Its futures may be dropped and called again without losing a row.
pub struct Cursor {
    pub columns: Arc<[Column]>,
    /// None once the rows have ended.
    source: Option<BoxStream<'static, Result<Rows>>>,
    /// Each with the number of rows before it.
    chunks: VecDeque<(u64, Rows)>,
    loaded: u64,
    /// As in Postgres: 0 before the first row, n on row n, and one more than the last after the end.
    position: u64,
    /// None for the unnamed portal, of which a session has one, and for RETURNING.
    held: Option<Held>,
}

/// The rows that a cursor keeps, and what counts them.
pub enum Held {
    Chunk(Charge),
    /// A scrolling cursor keeps every row that it has read.
    All(MemoryReservation),
}

/// What is left of a FETCH once the cursor has been moved.
pub enum Fetch {
    Forward(u64),
    /// Rows gathered backward.
    Gathered(Rows),
}

impl Cursor {
    pub fn new(results: Results, held: Option<Held>) -> Self {
        Self {
            columns: results.columns,
            source: Some(results.rows),
            chunks: VecDeque::new(),
            loaded: 0,
            position: 0,
            held,
        }
    }

    /// Reads on until there are `rows` rows, or no more.
    async fn load(&mut self, rows: u64) -> Result<()> {
        while self.loaded < rows
            && let Some(source) = &mut self.source
        {
            match source.try_next().await? {
                None => self.source = None,
                Some(chunk) if chunk.is_empty() => {}
                Some(chunk) => {
                    let bytes = chunk.byte_size() + 16 * chunk.len();
                    match &mut self.held {
                        Some(Held::All(memory)) => memory.try_grow(bytes).sql()?,
                        Some(Held::Chunk(charge)) => charge.resize(bytes).map(|()| self.chunks.clear())?,
                        None => self.chunks.clear(),
                    }
                    self.loaded += chunk.len() as u64;
                    self.chunks.push_back((self.loaded - chunk.len() as u64, chunk));
                }
            }
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    /// Up to `most` loaded rows, after the first `skipped`.
    fn rows_after(&self, skipped: u64, most: u64) -> Rows {
        let (before, chunk) = &self.chunks[self.chunks.partition_point(|(before, _)| *before <= skipped) - 1];
        let start = skipped - before;
        chunk.slice(start as usize..start.saturating_add(most).min(chunk.len() as u64) as usize)
    }

    /// The next rows, at least one and at most `most`, or None at the end.
    pub async fn next(&mut self, most: u64) -> Result<Option<Rows>> {
        self.load(self.position + 1).await?;
        if self.position >= self.loaded {
            self.position = self.loaded + 1;
            return Ok(None);
        }
        let rows = self.rows_after(self.position, most);
        self.position += rows.len() as u64;
        Ok(Some(rows))
    }

    async fn seek(&mut self, position: u64) -> Result<()> {
        if position < self.position && !matches!(self.held, Some(Held::All(_))) {
            let error = SqlState::WRONG_STATE.error("cursor can only scan forward");
            return Err(error.with_hint("Declare it with SCROLL option to enable backward scan."));
        }
        self.load(position).await?;
        self.position = position.min(self.loaded + 1);
        Ok(())
    }

    pub async fn begin_fetch(&mut self, direction: Direction) -> Result<Fetch> {
        let here = self.position as i64;
        let row = match direction {
            Direction::Rows(count @ 1..) => return Ok(Fetch::Forward(count as u64)),
            Direction::Rows(count @ ..=-1) => {
                self.seek(here.saturating_add(count).max(0) as u64).await?;
                let mut rows = RowsBuilder::default();
                (self.position.max(1)..here as u64)
                    .rev()
                    .for_each(|row| rows.push_tuple(self.rows_after(row - 1, 1).get(0)));
                return Ok(Fetch::Gathered(rows.finish()));
            }
            Direction::Rows(count) | Direction::Relative(count) => here.saturating_add(count),
            Direction::Absolute(row @ 0..) => row,
            Direction::Absolute(from_end) => {
                self.seek(u64::MAX).await?;
                self.position as i64 + from_end
            }
        };
        self.seek(row.saturating_sub(1).max(0) as u64).await?;
        Ok(Fetch::Forward(u64::from(row > 0)))
    }
}
