//! Whether the store works, as far as this node has seen.
//!
//! A request that fails, retries and all, marks the store as down, and any that is answered marks it as up. Reads
//! always try it. Conversions and merges do not while it is down, or each partition would wait out a timeout in turn.

use std::sync::atomic::{AtomicBool, Ordering};

use millrace_engine::meters::Count;
use millrace_types::{Error, Result, SqlState};
use parking_lot::Mutex;

#[derive(Debug, Default)]
pub(super) struct Health {
    pub errors: Count,
    outage: Mutex<Option<Error>>,
    /// The node started without seeing that the store is its cluster's, and changes nothing in it until it has.
    is_unchecked: AtomicBool,
}

impl Health {
    pub fn note_answer(&self) {
        *self.outage.lock() = None;
    }

    pub fn note_outage(&self, error: Error) {
        self.errors.add(1);
        *self.outage.lock() = Some(error);
    }

    pub fn is_down(&self) -> bool {
        self.outage.lock().is_some()
    }

    pub fn set_unchecked(&self, is_unchecked: bool) {
        self.is_unchecked.store(is_unchecked, Ordering::SeqCst);
    }

    pub fn is_unchecked(&self) -> bool {
        self.is_unchecked.load(Ordering::SeqCst)
    }

    pub fn require_checked(&self, store: impl std::fmt::Display) -> Result<()> {
        match self.is_unchecked() {
            true => Err(SqlState::IO_ERROR.error(format!(
                "the history store {store} has not shown this cluster's history since the node started"
            ))),
            false => Ok(()),
        }
    }

    /// Fails at once if a write would probably fail later.
    pub fn require_up(&self, store: impl std::fmt::Display) -> Result<()> {
        self.outage.lock().clone().map_or(Ok(()), Err).and_then(|()| self.require_checked(store))
    }
}
