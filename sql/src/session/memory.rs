//! What a session's statements, portals and savepoints take of `query_memory`.

use std::sync::Arc;

use millrace_types::{Result, SqlState};
use parking_lot::Mutex;

use super::Session;
use crate::database::Database;
use crate::dialect::{self, Parsed, Statement};
use crate::query::{Meter, UNCOUNTED_BYTES};

/// About what each takes besides its text, rows or settings.
const STATEMENT_BYTES: usize = 4 << 10;
pub(super) const SAVEPOINT_BYTES: usize = 1 << 10;
pub(super) const PORTAL_BYTES: usize = 64 << 10;

/// A session may keep half of the pool, so that other sessions' queries still run.
pub(super) struct Account {
    meter: Mutex<Meter>,
    most_bytes: usize,
}

impl Account {
    pub fn new(database: &Database) -> Arc<Self> {
        let meter = Mutex::new(database.queries.meter("a session's statements"));
        Arc::new(Self { meter, most_bytes: (database.limits.query_memory / 2).max(UNCOUNTED_BYTES) })
    }

    pub fn charge(self: &Arc<Self>, bytes: usize) -> Result<Charge> {
        let mut charge = Charge { account: self.clone(), bytes: 0 };
        charge.resize(bytes).map(|()| charge)
    }
}

/// It is given back when it is dropped.
pub struct Charge {
    account: Arc<Account>,
    bytes: usize,
}

impl Charge {
    pub fn resize(&mut self, bytes: usize) -> Result<()> {
        let (mut meter, most) = (self.account.meter.lock(), self.account.most_bytes);
        let total = meter.bytes() - self.bytes + bytes;
        if total > most {
            let message = format!(
                "a session's statements, cursors and savepoints may take {most} bytes, which is half of query_memory"
            );
            return Err(SqlState::OUT_OF_MEMORY.error(message).with_hint("Close some, or send many rows by COPY."));
        }
        meter.cover(total).map(|()| self.bytes = bytes)
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        drop(self.resize(0));
    }
}

impl Session {
    /// Parses a message, and leaves its charge for whatever keeps its statements. A small one that nothing keeps is
    /// free, so that a session which has taken all it may can still roll back and close things.
    pub(super) fn parse_charged(&mut self, sql: &str, is_named: bool) -> Result<Parsed> {
        self.charge = None;
        let (mut tree_bytes, mut charge) = (0, None::<Charge>);
        let parsed = dialect::parse_within(sql, self.database.limits.max_nesting, &mut |bytes| {
            tree_bytes = bytes;
            if bytes > charge.as_ref().map_or(0, |charge| charge.bytes) + UNCOUNTED_BYTES {
                charge = None;
                charge = Some(self.account.charge(bytes)?);
            }
            Ok(())
        })?;
        let keeps = |statement: &Statement| matches!(statement, Statement::Prepare { .. } | Statement::Declare(_));
        if is_named || parsed.statements.iter().any(keeps) {
            drop(charge);
            charge = Some(self.account.charge(STATEMENT_BYTES + tree_bytes + 2 * sql.len())?);
        }
        self.charge = charge.map(Arc::new);
        Ok(parsed)
    }
}
