//! What connections and sessions count.

use std::sync::Arc;
use std::time::Instant;

use millrace_engine::Micros;
use millrace_engine::meters::{Count, Histogram};
use millrace_types::{Error, SqlState};

use super::Page;
use super::storage::Probes;
use crate::dialect::{Copy, CopySubject, Statement, TransactionCommand};

const KINDS: [&str; 14] = [
    "select",
    "insert",
    "update",
    "delete",
    "copy_from",
    "copy_to",
    "fetch",
    "ack",
    "execute",
    "commit",
    "transaction",
    "ddl",
    "checkpoint",
    "other",
];

/// The first two characters of a SQLSTATE. Each is served from the start, since a rate misses a series' first count.
const CLASSES: [&str; 23] = [
    "08", "0A", "0L", "21", "22", "23", "25", "26", "28", "2B", "34", "3B", "3F", "40", "42", "53", "54", "55", "57",
    "58", "72", "XX", "other",
];

fn kind(statement: &Statement) -> &'static str {
    match statement {
        Statement::Query(_) => "select",
        Statement::Insert(_) => "insert",
        Statement::Modify(modify) if modify.assignments.is_empty() => "delete",
        Statement::Modify(_) => "update",
        Statement::WithLockingSubqueries(inner) => kind(inner),
        Statement::Copy(copy) if matches!(**copy, Copy { subject: CopySubject::In { .. }, .. }) => "copy_from",
        Statement::Copy(_) => "copy_to",
        Statement::Fetch { .. } => "fetch",
        Statement::Ack { .. } => "ack",
        Statement::Execute { .. } => "execute",
        Statement::Transaction(TransactionCommand::Commit { .. }) => "commit",
        Statement::Transaction(_) => "transaction",
        Statement::Ddl(_) => "ddl",
        Statement::Checkpoint => "checkpoint",
        _ => "other",
    }
}

/// The last name stands for all that are not listed.
fn index_among(names: &[&str], is_it: impl Fn(&str) -> bool) -> usize {
    names.iter().position(|name| is_it(name)).unwrap_or(names.len() - 1)
}

#[derive(Default)]
pub struct Meters {
    statements: [Histogram; KINDS.len()],
    errors: [Count; CLASSES.len()],
    connections: Count,
    failed_logins: Count,
    refused_as_too_many: Count,
    refused_otherwise: Count,
    pub(super) probes: Probes,
}

/// Counts a statement when it is dropped, however that ended.
pub(crate) struct Timer {
    meters: Arc<Meters>,
    kind: usize,
    began: Instant,
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.meters.statements[self.kind].observe(self.began.elapsed().as_micros() as Micros);
    }
}

impl Meters {
    pub(crate) fn time(self: &Arc<Self>, statement: &Statement) -> Timer {
        let kind = kind(statement);
        Timer { meters: self.clone(), kind: index_among(&KINDS, |name| name == kind), began: Instant::now() }
    }

    pub fn note_connection(&self) {
        self.connections.add(1);
    }

    /// For an error that kept a client from getting a session.
    pub fn note_refusal(&self, error: &Error) {
        match error.state {
            // It went away, as a port check does, and psql before it asks for a password.
            SqlState::CONNECTION_FAILURE => {}
            SqlState::TOO_MANY_CONNECTIONS => self.refused_as_too_many.add(1),
            SqlState(code) if code.starts_with("28") => self.failed_logins.add(1),
            _ => self.refused_otherwise.add(1),
        }
    }

    /// For an error that a session's client is sent.
    pub(crate) fn note_error(&self, error: &Error) {
        self.errors[index_among(&CLASSES, |class| error.state.0.starts_with(class))].add(1);
    }

    pub(super) fn figures(&self, page: &mut Page) {
        for (kind, histogram) in KINDS.into_iter().zip(&self.statements) {
            page.histogram("millrace_statement_seconds", "Time to run a statement and send its rows.")
                .put(vec![("kind", kind.into())], histogram);
            page.counter("millrace_statements", "Statements that were run, whether or not they failed.")
                .add([("kind", kind)], histogram.buckets().iter().map(|(_, count)| *count as f64).sum::<f64>());
        }
        let errors = page.counter("millrace_errors", "Errors that sessions were sent, by SQLSTATE class.");
        for (class, count) in CLASSES.into_iter().zip(&self.errors) {
            errors.add([("class", class)], count.get() as f64);
        }
        page.counter("millrace_connections", "Connections to the Postgres port.").set(self.connections.get() as f64);
        page.counter("millrace_failed_logins", "Clients that did not prove a role.")
            .set(self.failed_logins.get() as f64);
        let refused = page.counter("millrace_refused_connections", "Clients that got no session for another reason.");
        refused.add([("reason", "too_many")], self.refused_as_too_many.get() as f64);
        refused.add([("reason", "other")], self.refused_otherwise.get() as f64);
    }
}
