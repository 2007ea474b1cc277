//! Keeping sinks and sources at work. Each node runs workers for the present version of each that is running, and drops
//! them, at any point, when it changes. A worker's failures are retried here, shown, or stored as the end of its run.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use millrace_types::{Error, Result, SqlState};
use tokio_util::sync::CancellationToken;

use crate::background::report_on;
use crate::catalog::{Duty, Group, Topic};
use crate::database::Database;
use crate::groups::progress;
use crate::query::Env;
use crate::{sink, source};

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
/// For one call to another system.
const OUTSIDE_LIMIT: Duration = Duration::from_secs(30);

pub enum Fault {
    /// Its SQLSTATE says whether it may pass.
    Own(Error),
    /// Another system's. It is retried, whatever it is, since that system's owner may mend it.
    Outside(Error),
    Final(Error),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Own(error)
    }
}

pub trait Worker: Send {
    /// Does a little, or waits a little. It may tell of a trouble that holds only some of its work up.
    fn step(&mut self, env: Env) -> BoxFuture<'_, Result<Option<Error>, Fault>>;
}

pub async fn outside<T>(call: impl Future<Output = Result<T>>) -> Result<T, Fault> {
    let silent = || SqlState::CONNECTION_FAILURE.error(format!("no answer within {} seconds", OUTSIDE_LIMIT.as_secs()));
    tokio::time::timeout(OUTSIDE_LIMIT, call).await.unwrap_or_else(|_| Err(silent())).map_err(Fault::Outside)
}

/// Conflicts, outages and shortages.
pub fn is_passing(error: &Error) -> bool {
    ["08", "40", "53", "55", "57", "58", "72"].iter().any(|class| error.state.0.starts_with(class))
}

/// Bad data, which no other try would take. A statement was planned when it was given, so what is not supported is a value.
pub fn is_of_row(error: &Error) -> bool {
    ["21", "22", "23", "P0", "54", "0A"].iter().any(|class| error.state.0.starts_with(class))
}

pub fn is_conflict(error: &Error) -> bool {
    [SqlState::SERIALIZATION_FAILURE, SqlState::DEADLOCK_DETECTED].contains(&error.state)
}

/// As `last_error` shows it.
pub fn shown(error: &Error) -> String {
    format!("{}: {error}", error.state.0)
}

/// What the workers of a sink's or a source's table run in.
pub fn env_of(database: &Arc<Database>, table: &Topic) -> Result<Env> {
    let zone = table.group().sink.as_ref().map_or("UTC", |sink| &sink.zone);
    Env::of_node(database, zone).map(|env| env.as_role(table.schema.owner))
}

pub async fn supervise(database: Arc<Database>) -> Result<()> {
    let (mut changes, mut crews) = (database.engine.watch_metadata(), HashMap::new());
    loop {
        let (committed, mut before) = (database.committed()?, std::mem::take(&mut crews));
        let is_running = |group: &Group| group.duty().is_some_and(Duty::is_running);
        for table in committed.topics().filter(|topic| topic.schema.group.as_ref().is_some_and(is_running)) {
            let start = || {
                let stop = CancellationToken::new();
                let workers = if table.group().sink.is_some() { sink::workers(table) } else { source::workers(table) };
                for (number, worker) in (0..).zip(workers) {
                    let shift = Shift { database: database.clone(), table: table.clone(), number, trouble: None };
                    let work = stop.clone().run_until_cancelled_owned(shift.run(worker));
                    drop(database.background.run(async { work.await.unwrap_or(Ok(())) }));
                }
                stop.drop_guard()
            };
            crews.insert((table.id, table.version), before.remove(&(table.id, table.version)).unwrap_or_else(start));
        }
        drop(before);
        changes.changed().await.map_err(Error::internal)?;
    }
}

struct Shift {
    database: Arc<Database>,
    table: Arc<Topic>,
    /// Among its node's workers.
    number: u32,
    /// What its row says, once that is known.
    trouble: Option<Option<String>>,
}

impl Shift {
    async fn run(mut self, mut worker: Box<dyn Worker>) -> Result<()> {
        let (mut pause, table) = (FIRST_PAUSE, self.table.clone());
        let group = table.group();
        let failure = loop {
            let trouble = match worker.step(env_of(&self.database, &table)?).await {
                Ok(trouble) => {
                    pause = FIRST_PAUSE;
                    self.show(trouble).await;
                    continue;
                }
                // A conflict is news only if it keeps coming.
                Err(Fault::Own(error) | Fault::Outside(error)) if is_conflict(&error) => {
                    Some(error).filter(|_| pause == LONGEST_PAUSE)
                }
                Err(Fault::Own(error)) if is_passing(&error) => {
                    report_on(
                        Some(&group.name),
                        &format!("a {} could not apply its rows", group.kind().noun()),
                        &error,
                    );
                    Some(error)
                }
                Err(Fault::Outside(error)) => Some(error),
                Err(Fault::Own(error) | Fault::Final(error)) => break error,
            };
            if trouble.is_some() {
                self.show(trouble).await;
            }
            tokio::time::sleep(pause.mul_f64(rand::random_range(0.5..1.0))).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        };
        drop(worker);
        loop {
            let env = env_of(&self.database, &table)?;
            let fail =
                |group: &mut Group| group.duty_mut().into_iter().for_each(|it| it.failure = Some(shown(&failure)));
            match sink::amend(&env, &table, |_, schema| schema.group.iter_mut().for_each(fail)).await {
                Ok(()) => return Ok(()),
                Err(_) => tokio::time::sleep(LONGEST_PAUSE / 10).await,
            }
        }
    }

    /// Puts a connector's trouble where every node can read it. If that fails, the next step tries again.
    async fn show(&mut self, trouble: Option<Error>) {
        let (group, text) = (self.table.group(), trouble.as_ref().map(shown));
        if group.connector().is_none() || self.trouble.as_ref() == Some(&text) {
            return;
        }
        let Ok(env) = env_of(&self.database, &self.table) else { return };
        let stored = Box::pin(progress::note_trouble(&env, &self.table, self.number, text.clone())).await;
        match (trouble, self.trouble.take().flatten()) {
            // Another system's words may quote a row, so they are for the view alone.
            (Some(error), None) => {
                tracing::warn!(name = group.name, sqlstate = error.state.0, retrying = true, "a connector is held up")
            }
            (None, Some(_)) => tracing::info!(name = group.name, "a connector goes on"),
            _ => {}
        }
        self.trouble = stored.ok().map(|()| text);
    }
}
