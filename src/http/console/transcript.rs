//! What a session replied to one call, kept within bounds. Whatever is left out is counted.

use async_trait::async_trait;
use bytes::Bytes;
use millrace_sql::{Client, Reply, Severity};
use millrace_types::tuple::{self, Rows};
use millrace_types::{Column, Context, Error, Result, SqlState, format_text};
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use super::refusal::Report;

const MAX_BYTES: usize = 4 << 20;
const MAX_VALUE_BYTES: usize = 64 << 10;
const MAX_NOTICES: usize = 100;
/// Counted for each value and heading, so that empty ones are bounded too.
const OVERHEAD_BYTES: usize = 8;

/// Values are Postgres's text, since a JSON number would lose digits.
#[derive(Serialize)]
#[serde(untagged)]
enum Value {
    Null,
    Whole(String),
    Cut { start: String, bytes: usize },
}

#[derive(Serialize)]
struct Heading {
    name: String,
    r#type: String,
    /// The OID of the relation that it is taken from.
    relation: Option<u32>,
}

#[derive(Default, Serialize)]
struct Outcome {
    columns: Option<Vec<Heading>>,
    /// The first ones, with none missing between them.
    rows: Vec<Vec<Value>>,
    rows_left_out: usize,
    /// It is a read that was stopped at the cap, and so has more rows than were counted.
    is_stopped: bool,
    /// None if the statement did not end.
    tag: Option<String>,
    /// What became of its writes, unless they were kept or the SQL itself rolled them back.
    fate: Option<Fate>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum Fate {
    RolledBack,
    Unknown,
}

#[derive(Default, Serialize)]
pub struct Transcript {
    results: Vec<Outcome>,
    notices: Vec<Report>,
    notices_left_out: usize,
    error: Option<Report>,
    was_left_open: bool,
}

pub struct Recorder {
    transcript: Transcript,
    /// Of the statement that is giving rows.
    current: Option<Outcome>,
    most_rows: usize,
    bytes: usize,
    pub stops_when_full: bool,
    gone: CancellationToken,
}

fn no_copy() -> Error {
    Error::unsupported("COPY in the console", "Use SELECT or INSERT here, or \\copy in psql.")
}

fn lost() -> Error {
    SqlState::CONNECTION_FAILURE.error("connection to client lost")
}

fn value(text: &[u8]) -> Value {
    let text = String::from_utf8_lossy(text);
    match text.len() > MAX_VALUE_BYTES {
        true => Value::Cut { start: text[..text.floor_char_boundary(MAX_VALUE_BYTES)].into(), bytes: text.len() },
        false => Value::Whole(text.into_owned()),
    }
}

impl Recorder {
    pub fn new(most_rows: usize, gone: CancellationToken) -> Self {
        Self { transcript: Transcript::default(), current: None, most_rows, bytes: 0, stops_when_full: false, gone }
    }

    fn describe(&mut self, columns: &[Column]) {
        let heading = |column: &Column| Heading {
            name: column.name.clone(),
            r#type: column.ty.to_string(),
            relation: column.origin.map(|(relation, _)| relation),
        };
        let headings = (self.bytes < MAX_BYTES).then(|| Vec::from_iter(columns.iter().map(heading)));
        self.bytes +=
            headings.iter().flatten().map(|it| it.name.len() + it.r#type.len() + OVERHEAD_BYTES).sum::<usize>();
        self.current = Some(Outcome { columns: headings, ..Outcome::default() });
    }

    fn record(&mut self, rows: &Rows, columns: &[Column], context: &Context) -> Result<()> {
        let (outcome, mut fields, mut text) = (self.current.get_or_insert_default(), Vec::new(), Vec::new());
        for (index, row) in rows.iter().enumerate() {
            if outcome.rows.len() >= self.most_rows || self.bytes >= MAX_BYTES {
                outcome.rows_left_out += rows.len() - index;
                outcome.is_stopped = self.stops_when_full;
                break;
            }
            tuple::split(row, &mut fields)?;
            let mut values = Vec::with_capacity(fields.len());
            for (field, column) in fields.iter().zip(columns) {
                text.clear();
                field.iter().try_for_each(|bytes| format_text(column.ty, bytes, context, &mut text))?;
                values.push(if field.is_some() { value(&text) } else { Value::Null });
                self.bytes += text.len().min(MAX_VALUE_BYTES) + OVERHEAD_BYTES;
            }
            outcome.rows.push(values);
            self.bytes += OVERHEAD_BYTES;
        }
        if outcome.is_stopped { Err(SqlState::QUERY_CANCELED.error("the console has enough rows")) } else { Ok(()) }
    }

    /// Whether the statement's error was only this one's way to stop it.
    pub fn has_stopped(&self) -> bool {
        self.current.as_ref().is_some_and(|outcome| outcome.is_stopped)
    }

    /// `is_open` says that a transaction block had not ended.
    pub fn finish(self, result: Result<()>, is_open: bool) -> Transcript {
        let error = result.err().filter(|_| !self.has_stopped());
        let Self { mut transcript, current, .. } = self;
        transcript.results.extend(current.filter(|outcome| outcome.rows.len() + outcome.rows_left_out > 0));
        let fate = match error.as_ref().map(|error| error.state) {
            Some(SqlState::OUTCOME_UNKNOWN | SqlState::CONNECTION_FAILURE) => Some(Fate::Unknown),
            Some(_) => Some(Fate::RolledBack),
            None => is_open.then_some(Fate::RolledBack),
        };
        let uncommitted = transcript.results.iter_mut().rev().take_while(|it| it.tag.as_deref() != Some("COMMIT"));
        uncommitted.for_each(|outcome| outcome.fate = fate);
        let error = error.map(|error| Report::new(Severity::Error, &error));
        Transcript { error, was_left_open: is_open, ..transcript }
    }
}

#[async_trait]
impl Client for Recorder {
    fn send(&mut self, reply: Reply<'_>) -> Result<()> {
        let transcript = &mut self.transcript;
        match reply {
            Reply::RowDescription(columns, _) => self.describe(columns),
            Reply::Rows(rows, columns, _, context) => self.record(rows, columns, context)?,
            Reply::Complete(tag) => {
                transcript.results.push(Outcome { tag: Some(tag.into()), ..self.current.take().unwrap_or_default() })
            }
            Reply::Report(..) if transcript.notices.len() >= MAX_NOTICES => transcript.notices_left_out += 1,
            Reply::Report(severity, notice) => transcript.notices.push(Report::new(severity, notice)),
            Reply::CopyIn(..) | Reply::CopyOut(..) | Reply::CopyRows(..) | Reply::CopyData(_) | Reply::CopyDone => {
                return Err(no_copy());
            }
            Reply::ParameterDescription(_)
            | Reply::ParameterStatus(..)
            | Reply::NoData
            | Reply::EmptyQuery
            | Reply::Suspended => {}
        }
        Ok(())
    }

    /// Rows that are only counted never wait for a socket, so this makes them give way.
    fn is_full(&self) -> bool {
        self.current.as_ref().is_some_and(|outcome| outcome.rows_left_out > 0)
    }

    async fn flush(&mut self) -> Result<()> {
        if self.gone.is_cancelled() { Err(lost()) } else { Ok(()) }
    }

    async fn copy_data(&mut self) -> Result<Option<Bytes>> {
        Err(no_copy())
    }

    async fn gone(&mut self) -> Error {
        self.gone.cancelled().await;
        lost()
    }
}
