//! The pool of memory that all queries share.
//!
//! It is DataFusion's fair pool with two changes. A sort's merge step gets a share of its own, where it could
//! otherwise take all that is free and starve the sort beside it. And exchanges between threads, which their channels
//! hold back anyway, are never refused: refused, they spill, and that path can deadlock.

use std::fmt;
use std::sync::Arc;

use datafusion::common::{DataFusionError, Result};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};
use parking_lot::Mutex;

use crate::error::ToSql;

pub const UNCOUNTED_BYTES: usize = 1 << 20;
/// Rows are copied once more on their way to a client or a log.
pub const COPIES: usize = 2;
/// What those that can spill leave free, for the step that combines their output.
const KEPT_BACK_BYTES: usize = 256 << 20;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// It can spill, and gets an equal part of what the fixed ones leave.
    Sharing,
    Fixed,
    Exchange,
}

fn kind(consumer: &MemoryConsumer) -> Kind {
    match consumer.name() {
        name if name.starts_with("RepartitionExec") && consumer.can_spill() => Kind::Exchange,
        name if name.starts_with("ExternalSorterMerge") || consumer.can_spill() => Kind::Sharing,
        _ => Kind::Fixed,
    }
}

#[derive(Debug, Default)]
struct Usage {
    sharers: usize,
    /// By kind.
    bytes: [usize; 3],
}

#[derive(Debug)]
pub struct Pool {
    bytes: usize,
    usage: Mutex<Usage>,
}

impl Pool {
    pub fn new(bytes: usize) -> Self {
        Self { bytes, usage: Mutex::default() }
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.bytes)
    }
}

impl MemoryPool for Pool {
    fn name(&self) -> &str {
        "query_memory"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.usage.lock().sharers += usize::from(kind(consumer) == Kind::Sharing);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.usage.lock().sharers -= usize::from(kind(consumer) == Kind::Sharing);
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        self.usage.lock().bytes[kind(reservation.consumer()) as usize] += bytes;
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        self.usage.lock().bytes[kind(reservation.consumer()) as usize] -= bytes;
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        let (kind, mut usage) = (kind(reservation.consumer()), self.usage.lock());
        let unfixed = self.bytes.saturating_sub(usage.bytes[Kind::Fixed as usize]);
        let room = match kind {
            Kind::Sharing => {
                let kept_back = (unfixed / 2).min(KEPT_BACK_BYTES);
                ((unfixed - kept_back) / usage.sharers.max(1)).saturating_sub(reservation.size())
            }
            Kind::Fixed => unfixed.saturating_sub(usage.bytes[Kind::Sharing as usize]),
            Kind::Exchange => usize::MAX,
        };
        if bytes > room {
            let name = reservation.consumer().name();
            return Err(DataFusionError::ResourcesExhausted(format!(
                "{name} asked for {bytes} more bytes, and may have {room}."
            )));
        }
        usage.bytes[kind as usize] += bytes;
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.usage.lock().bytes.iter().sum()
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.bytes)
    }
}

/// Counts memory that is held outside DataFusion. So that small statements never wait for the pool's lock, or fail
/// for want of what large ones have taken, it starts at [`UNCOUNTED_BYTES`].
#[derive(Debug)]
pub struct Meter {
    pool: Arc<dyn MemoryPool>,
    holder: &'static str,
    bytes: usize,
    memory: Option<MemoryReservation>,
}

impl Meter {
    pub fn new(pool: Arc<dyn MemoryPool>, holder: &'static str) -> Self {
        Self { pool, holder, bytes: 0, memory: None }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Sets the count. Lowering it never fails.
    #[inline]
    pub fn cover(&mut self, bytes: usize) -> millrace_types::Result<()> {
        let counted = bytes.saturating_sub(1) / UNCOUNTED_BYTES * UNCOUNTED_BYTES;
        if counted != self.memory.as_ref().map_or(0, MemoryReservation::size) {
            let memory = self.memory.get_or_insert_with(|| MemoryConsumer::new(self.holder).register(&self.pool));
            memory.try_resize(counted).sql()?;
        }
        self.bytes = bytes;
        Ok(())
    }

    pub fn add(&mut self, bytes: usize) -> millrace_types::Result<()> {
        self.cover(self.bytes + bytes)
    }
}
