//! What a session shows of itself in `pg_stat_activity` and `pg_cursors`.

use std::net::SocketAddr;
use std::sync::Arc;

use millrace_engine::Micros;
use millrace_types::{Error, SqlState};

use super::{Session, Settings, TransactionStatus};
use crate::catalog::Oid;
use crate::dialect::Statement;

const MAX_QUERY_BYTES: usize = 1023;

#[derive(Clone, Default)]
pub struct Activity {
    /// The one that logged in.
    pub role: Oid,
    pub address: Option<SocketAddr>,
    pub connected_at: Option<Micros>,
    pub settings: Option<Arc<Settings>>,
    pub state: Option<&'static str>,
    pub state_since: Option<Micros>,
    pub transaction_since: Option<Micros>,
    /// The start of the latest one.
    pub query: Arc<str>,
    pub query_since: Option<Micros>,
    /// As that query began: each one's name and query, and whether it is held.
    pub cursors: Vec<(String, Arc<str>, bool)>,
}

/// The start of the text, and none of a password.
pub(super) fn shown(sql: &str, statements: &[Statement]) -> Arc<str> {
    let start = &sql[..sql.floor_char_boundary(MAX_QUERY_BYTES)];
    let after = |word: &str| Some(start.to_ascii_lowercase().find(word)? + word.len());
    let secret = || ["password", "url", "://"].into_iter().filter_map(after).min();
    match statements.iter().any(Statement::is_secret).then(secret).flatten() {
        Some(end) => format!("{} …", &start[..end]).into(),
        None => start.into(),
    }
}

impl Session {
    /// Counts an error that the client is sent, and logs it if it is the operator's concern.
    pub fn note_error(&self, error: &Error) {
        let (pid, user, sqlstate) = (self.identity.pid, &self.identity.user, error.state.0);
        match error.state {
            SqlState::CONNECTION_FAILURE => return,
            SqlState::IDLE_IN_TRANSACTION_TIMEOUT | SqlState::TRANSACTION_TIMEOUT => {
                tracing::warn!(pid, user, sqlstate, %error, "a session was ended by a timeout");
            }
            SqlState::IO_ERROR | SqlState::DATA_CORRUPTED => {
                tracing::error!(pid, user, sqlstate, %error, "a statement could not use a file");
            }
            // Its words may quote the statement.
            SqlState::INTERNAL_ERROR => tracing::error!(pid, user, sqlstate, "a statement met an internal error"),
            _ => {}
        }
        self.database.meters.note_error(error);
    }

    pub(super) fn show_running(&self, query: &Arc<str>) {
        let (mut shown, now) = (self.interrupt.activity.lock(), Some(self.database.engine.runtime.wall()));
        (shown.state, shown.state_since, shown.query, shown.query_since) = (Some("active"), now, query.clone(), now);
        shown.transaction_since = self.txn.as_ref().map(|txn| txn.started_at).or(now);
        let named = self.portals.iter().filter(|(name, _)| !name.is_empty());
        shown.cursors = named.map(|(name, it)| (name.clone(), it.prepared.text.clone(), it.is_held)).collect();
    }

    pub(super) fn shown_query(&self) -> Arc<str> {
        self.interrupt.activity.lock().query.clone()
    }

    pub(super) fn show_idle(&self) {
        let mut shown = self.interrupt.activity.lock();
        shown.state = Some(match self.status() {
            TransactionStatus::Idle => "idle",
            TransactionStatus::InBlock => "idle in transaction",
            TransactionStatus::Failed => "idle in transaction (aborted)",
        });
        shown.state_since = Some(self.database.engine.runtime.wall());
        shown.connected_at = shown.connected_at.or(shown.state_since);
        shown.transaction_since = self.txn.as_ref().map(|txn| txn.started_at);
        shown.settings = Some(self.settings.current.clone());
    }
}
