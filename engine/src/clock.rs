//! Time, passed in so that tests can set it.

use std::time::{Instant, SystemTime, UNIX_EPOCH};

/// Microseconds: since 1970 for an instant, or a length of time.
pub type Micros = i64;

pub trait Clock: Send + Sync {
    fn wall(&self) -> Micros;

    /// The wall time at start, plus the monotonic time since.
    fn steady(&self) -> Micros;

    /// The time by which data ages. A wall clock that jumps ahead does not move it.
    fn for_expiry(&self) -> Micros {
        self.wall().min(self.steady())
    }
}

pub struct SystemClock {
    started: Instant,
    wall_at_start: Micros,
}

fn wall() -> Micros {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_micros() as Micros)
}

impl Default for SystemClock {
    fn default() -> Self {
        Self { started: Instant::now(), wall_at_start: wall() }
    }
}

impl Clock for SystemClock {
    fn wall(&self) -> Micros {
        wall()
    }

    fn steady(&self) -> Micros {
        self.wall_at_start + self.started.elapsed().as_micros() as Micros
    }
}
