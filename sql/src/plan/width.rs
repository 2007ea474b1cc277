//! Keeping batches of large values small.
//!
//! DataFusion sizes a batch by its rows, and counts none that is on its way from one step to the next. So batches are
//! weighed where they could grow. If they are too heavy and the query has given no row yet, it starts again with fewer
//! rows to a batch. Otherwise they count against `query_memory`.

use std::sync::Arc;

use datafusion::execution::SessionState;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};
use millrace_types::{Error, Result, SqlState};
use parking_lot::Mutex;

use crate::error::ToSql;
use crate::query::Meter;

const MIN_BATCH_BYTES: usize = 1 << 20;
const MAX_BATCH_BYTES: usize = 128 << 20;
/// Each thread's part of the pool has room for this many batches.
const BATCHES: usize = 32;
/// A few large values are most likely the results of aggregates, which small batches would only make slow.
const FEW_ROWS: usize = 32;

#[derive(Clone, Copy, Debug)]
enum Stage {
    Trying,
    /// It is to start again with this many rows to a batch.
    Refused(usize),
    Settled,
}

/// One run of a plan. Its steps find this in their configuration.
#[derive(Debug)]
pub struct Width {
    pub batch_rows: usize,
    pub batch_bytes: usize,
    stage: Mutex<Stage>,
    pool: Arc<dyn MemoryPool>,
    constants: Mutex<Meter>,
}

impl Width {
    pub fn new(state: &SessionState, batch_rows: usize) -> Self {
        let pool = state.runtime_env().memory_pool.clone();
        let all = if let MemoryLimit::Finite(bytes) = pool.memory_limit() { bytes } else { usize::MAX };
        Self {
            batch_rows,
            batch_bytes: (all / BATCHES / state.config().target_partitions()).clamp(MIN_BATCH_BYTES, MAX_BATCH_BYTES),
            stage: Mutex::new(Stage::Trying),
            constants: Mutex::new(Meter::new(pool.clone(), "a query's constants")),
            pool,
        }
    }

    pub fn of(state: &SessionState) -> Result<Arc<Self>> {
        state.config().get_extension().ok_or_else(|| Error::internal("a plan has no width"))
    }

    pub fn reservation(&self) -> MemoryReservation {
        MemoryConsumer::new("a batch of large values").register(&self.pool)
    }

    pub fn meter(&self) -> Meter {
        Meter::new(self.pool.clone(), "a batch of large values")
    }

    /// Counts what the plan itself holds.
    pub fn hold(&self, bytes: usize) -> Result<()> {
        self.constants.lock().add(bytes)
    }

    /// Fails if the query is to start again, because that many rows take `bytes`.
    pub fn check(&self, rows: usize, bytes: usize) -> Result<()> {
        if rows >= FEW_ROWS { self.narrow(rows, bytes) } else { Ok(()) }
    }

    /// The same, and then `memory` covers them if they are too heavy.
    pub fn admit(&self, memory: &MemoryReservation, rows: usize, bytes: usize) -> Result<()> {
        self.check(rows, bytes)?;
        let covered = memory.try_resize(if bytes > self.batch_bytes { bytes } else { 0 }).sql();
        covered.or_else(|error| self.narrow(rows, bytes).and(Err(error)))
    }

    fn narrow(&self, rows: usize, bytes: usize) -> Result<()> {
        if bytes <= self.batch_bytes || rows <= 1 {
            return Ok(());
        }
        let (fewer, mut stage) = ((rows * (self.batch_bytes / 4) / bytes).max(1), self.stage.lock());
        match *stage {
            Stage::Trying if fewer < self.batch_rows => *stage = Stage::Refused(fewer),
            Stage::Refused(_) => {}
            _ => return Ok(()),
        }
        Err(SqlState::OUT_OF_MEMORY.error("the query's rows are too large for its batches (query_memory)"))
    }

    /// Takes on the wish of another node's steps to start again with this many rows to a batch.
    pub fn refuse(&self, rows: usize) {
        let mut stage = self.stage.lock();
        match *stage {
            Stage::Trying => *stage = Stage::Refused(rows),
            Stage::Refused(known) => *stage = Stage::Refused(known.min(rows)),
            Stage::Settled => {}
        }
    }

    /// Ends the trial. Returns the rows to a batch with which to start again, if that is wanted.
    pub fn settle(&self) -> Option<usize> {
        let mut stage = self.stage.lock();
        if let Stage::Refused(rows) = *stage {
            return Some(rows);
        }
        *stage = Stage::Settled;
        None
    }
}
