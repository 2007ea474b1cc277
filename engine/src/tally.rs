//! A count of the bytes that many holders have between them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// One holder's part, which leaves the count when it is dropped.
#[derive(Debug, Default)]
pub struct Tally {
    total: Arc<AtomicU64>,
    own: u64,
}

impl Tally {
    /// A new holder in the same count.
    pub fn another(&self) -> Self {
        Self { total: self.total.clone(), own: 0 }
    }

    /// Returns what all have now.
    pub fn set(&mut self, bytes: u64) -> u64 {
        let change = bytes.wrapping_sub(std::mem::replace(&mut self.own, bytes));
        self.total.fetch_add(change, Ordering::Relaxed).wrapping_add(change)
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        self.set(0);
    }
}
