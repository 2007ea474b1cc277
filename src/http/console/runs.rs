//! Running one call's SQL, and the list of those that are running.

use std::sync::Arc;

use bytes::Bytes;
use millrace_sql::{Interrupt, Session, TransactionStatus};
use millrace_types::{Result, SqlState};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio_util::sync::CancellationToken;

use super::logins::Login;
use super::transcript::{Recorder, Transcript};
use crate::wire::{LONG_STATEMENT_BYTES, apart};

const DEFAULT_ROWS: usize = 1000;
const MAX_ROWS: usize = 50_000;
const MAX_RUNS_PER_ROLE: usize = 32;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    sql: String,
    #[serde(default)]
    params: Vec<String>,
    /// To keep of each result.
    most_rows: Option<usize>,
    #[serde(default)]
    pub is_read_only: bool,
    /// The browser's name for it, to cancel it by.
    pub id: Option<u32>,
}

impl Request {
    pub fn check(&self) -> Result<()> {
        if self.params.iter().chain([&self.sql]).any(|text| text.contains('\0')) {
            return Err(SqlState::INVALID_ENCODING.error("invalid byte sequence for encoding \"UTF8\": 0x00"));
        }
        if self.most_rows.is_some_and(|rows| !(1..=MAX_ROWS).contains(&rows)) {
            return Err(SqlState::INVALID_PARAMETER_VALUE.error(format!("most_rows must be from 1 to {MAX_ROWS}")));
        }
        Ok(())
    }

    fn begins_as_read(&self) -> bool {
        let mut lines =
            self.sql.lines().map(str::trim_start).filter(|line| !line.is_empty() && !line.starts_with("--"));
        let word = lines.next().and_then(|line| line.split([' ', '\t', '*', '(']).next()).unwrap_or_default();
        ["select", "table", "values"].iter().any(|verb| word.eq_ignore_ascii_case(verb))
    }
}

/// A transaction that is left open is rolled back, and the transcript says so.
pub async fn run(mut session: Session, request: Request, gone: CancellationToken) -> Transcript {
    let mut recorder = Recorder::new(request.most_rows.unwrap_or(DEFAULT_ROWS), gone.clone());
    let result = async {
        session.report(&mut recorder)?;
        apart(request.sql.len() > LONG_STATEMENT_BYTES, execute(&mut session, &request, &mut recorder)).await
    };
    let result = result.await;
    if let Err(error) = &result {
        if !recorder.has_stopped() {
            session.note_error(error);
        }
        session.fail();
    }
    let (reported, is_open) = (session.report(&mut recorder), session.status() != TransactionStatus::Idle);
    // Should this fail, dropping the session does the same, only without waiting for it.
    if is_open && let Err(error) = session.simple_query("ROLLBACK", &mut Recorder::new(0, gone)).await {
        tracing::debug!("the console could not roll back: {error}");
    }
    session.settle().await;
    recorder.finish(result.and(reported), is_open)
}

/// Only a lone read is stopped once the transcript is full. Anything else runs to its end, so that the cap on what is
/// shown never changes what is stored.
async fn execute(session: &mut Session, request: &Request, recorder: &mut Recorder) -> Result<()> {
    let (is_read, has_params) = (request.begins_as_read(), !request.params.is_empty());
    if is_read || has_params {
        match session.parse("", &request.sql, &[], recorder).await {
            Ok(()) => {
                recorder.stops_when_full = is_read;
                let values = request.params.iter().map(|text| Some(Bytes::from(text.clone()))).collect();
                session.bind("", "", &[], values, Vec::new())?;
                session.describe_portal("", recorder)?;
                session.execute("", u64::MAX, true, recorder).await?;
                return session.sync().await;
            }
            // There may be several statements.
            Err(error) if error.state == SqlState::SYNTAX_ERROR && !has_params => session.fail(),
            Err(error) => return Err(error),
        }
    }
    session.simple_query(&request.sql, recorder).await
}

struct Run {
    login: Arc<Login>,
    id: Option<u32>,
    interrupt: Arc<Interrupt>,
}

#[derive(Default)]
pub struct Runs(Mutex<Vec<Run>>);

/// A run's place among its role's. It goes with the answer, so that answers which nobody reads are bounded too.
pub struct Place {
    runs: Arc<Runs>,
    interrupt: Arc<Interrupt>,
    answer: Vec<u8>,
}

impl Runs {
    pub fn begin(self: &Arc<Self>, login: &Arc<Login>, id: Option<u32>, interrupt: Arc<Interrupt>) -> Result<Place> {
        let mut runs = self.0.lock();
        if runs.iter().filter(|run| run.login.user == login.user).count() >= MAX_RUNS_PER_ROLE {
            let message = format!("role \"{}\" already has {MAX_RUNS_PER_ROLE} console queries running", login.user);
            return Err(SqlState::TOO_MANY_CONNECTIONS.error(message));
        }
        runs.push(Run { login: login.clone(), id, interrupt: interrupt.clone() });
        Ok(Place { runs: self.clone(), interrupt, answer: Vec::new() })
    }

    /// Returns whether there was such a run.
    pub fn cancel(&self, login: &Arc<Login>, id: u32) -> bool {
        let runs = self.0.lock();
        let run = runs.iter().rfind(|run| Arc::ptr_eq(&run.login, login) && run.id == Some(id));
        run.inspect(|run| run.interrupt.cancel()).is_some()
    }

    pub fn terminate(&self, login: &Arc<Login>) {
        self.0.lock().iter().filter(|run| Arc::ptr_eq(&run.login, login)).for_each(|run| run.interrupt.terminate());
    }
}

impl Place {
    pub fn until_sent(mut self, answer: Vec<u8>) -> Self {
        self.answer = answer;
        self
    }
}

impl AsRef<[u8]> for Place {
    fn as_ref(&self) -> &[u8] {
        &self.answer
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.runs.0.lock().retain(|run| !Arc::ptr_eq(&run.interrupt, &self.interrupt));
    }
}
