//! PostgreSQL as a destination, and the client that also reaches another Millrace.
//!
//! The [sink] writes each batch in one transaction, with its [offsets]. So whatever fails, the destination itself says
//! which rows it has. Values travel as COPY data or as parameters, and names as quoted identifiers.

mod destination;
mod load;
mod offsets;
mod sink;
mod tls;
mod url;

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use millrace_types::{Error, SqlState};
pub(crate) use sink::PostgresSink;
pub(crate) use url::Connection;
pub use url::{Server, UrlError};

/// Postgres has about 260, and a function can make up others.
const MOST_STATES: usize = 1024;

pub(crate) fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

fn state_of(code: &str) -> SqlState {
    static SEEN: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());
    let mut seen = SEEN.lock().unwrap_or_else(PoisonError::into_inner);
    if !seen.contains(code) && seen.len() < MOST_STATES && code.len() == 5 {
        seen.insert(code.to_owned().leak());
    }
    seen.get(code).map_or(SqlState::CONNECTION_FAILURE, |code| SqlState(code))
}

/// With the other server's SQLSTATE, if it gave one.
pub(crate) fn remote(error: tokio_postgres::Error) -> Error {
    match (error.as_db_error(), std::error::Error::source(&error)) {
        (Some(error), _) => state_of(error.code().code()).error(error.message()),
        (None, Some(cause)) => SqlState::CONNECTION_FAILURE.error(format!("{error}: {cause}")),
        (None, None) => SqlState::CONNECTION_FAILURE.error(error.to_string()),
    }
}
