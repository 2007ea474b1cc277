//! Keeping one client's large messages from harming the others.

use std::future::poll_fn;
use std::pin::pin;

use bytes::Bytes;
use millrace_engine::Tally;
use millrace_types::{Result, SqlState};

/// A message up to this size is always taken.
pub const SMALL_MESSAGE_BYTES: usize = 1 << 20;
/// A statement of this much text may take milliseconds to parse and bind.
pub const LONG_STATEMENT_BYTES: usize = 32 << 10;

/// One connection's part of the memory for large messages. Bytes count as they arrive, whatever length is declared.
pub struct Allowance {
    tally: Tally,
    most_bytes: usize,
}

struct Counted {
    body: Bytes,
    _tally: Tally,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}

impl Allowance {
    pub fn new(most_bytes: usize) -> Self {
        Self { tally: Tally::default(), most_bytes }
    }

    /// For another connection.
    pub fn another(&self) -> Self {
        Self { tally: self.tally.another(), most_bytes: self.most_bytes }
    }

    pub fn note_arrived(&mut self, bytes: usize) -> Result<()> {
        if bytes <= SMALL_MESSAGE_BYTES || self.tally.set(bytes as u64) <= self.most_bytes as u64 {
            return Ok(());
        }
        self.tally.set(0);
        let message = format!("clients' large messages take more than {} bytes (message_memory)", self.most_bytes);
        Err(SqlState::OUT_OF_MEMORY.error(message))
    }

    /// A whole message counts for as long as any part of it is kept.
    pub fn hand_over(&mut self, body: Bytes) -> Bytes {
        let mut tally = self.tally.another();
        self.tally.set(0);
        tally.set(body.len() as u64);
        Bytes::from_owner(Counted { body, _tally: tally })
    }
}

/// Runs `work`. If it `is_long`, the thread's other connections move to another thread meanwhile.
pub async fn apart<T>(is_long: bool, work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    poll_fn(|context| match is_long {
        true => tokio::task::block_in_place(|| work.as_mut().poll(context)),
        false => work.as_mut().poll(context),
    })
    .await
}
