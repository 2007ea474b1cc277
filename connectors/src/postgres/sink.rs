//! One batch as one transaction of the destination's.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use millrace_types::{Error, Result};
use tokio_postgres::{IsolationLevel, Transaction};

use super::destination::Destination;
use super::load::Load;
use super::{Connection, Server, offsets, remote};
use crate::{Batch, Delivery, Options, Record, Sink, Table};

/// An instance that has stalled gives up its locks, and one that waits for a lock says so. A commit that the
/// destination could forget would be acknowledged all the same.
const SETTINGS: &str = "SET LOCAL idle_in_transaction_session_timeout = '20s'; SET LOCAL lock_timeout = '10s';
    SET CONSTRAINTS ALL IMMEDIATE;
    SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'";
/// Sinks take turns at making tables. The number spells "Millrace".
const TURN: &str = "SELECT pg_advisory_xact_lock(5578108826506322789)";
/// A search for refused rows commits what it has after this long, so that the caller's time limit undoes little.
const COMMIT_AFTER: Duration = Duration::from_secs(5);

pub(crate) struct PostgresSink {
    server: Server,
    destination: Destination,
    connection: Option<Connection>,
}

/// Bad data, a trigger's or a view's objection, or a value too large for an index.
fn is_of_row(error: &Error) -> bool {
    ["21", "22", "23", "44", "P0", "54000"].iter().any(|start| error.state.0.starts_with(start))
}

async fn begin(connection: &mut Option<Connection>) -> Result<Transaction<'_>> {
    let client = &mut connection.as_mut().ok_or_else(|| Error::internal("a sink is not open"))?.client;
    let txn = client.build_transaction().isolation_level(IsolationLevel::ReadCommitted).start().await;
    let txn = txn.map_err(remote)?;
    txn.batch_execute(SETTINGS).await.map(|()| txn).map_err(remote)
}

/// Writes the first of the records, as many as there is time for. A run that one fails is undone, and halved. Returns
/// how many it has dealt with, and which of those were refused.
async fn load(load: &Load<'_>, records: &[&Record<'_>], stops: bool) -> Result<(usize, BTreeMap<usize, Error>)> {
    let (mut next, mut length, mut refused, began) = (0, records.len(), BTreeMap::new(), Instant::now());
    load.txn.batch_execute("SAVEPOINT run").await.map_err(remote)?;
    while next < records.len() && (next == 0 || began.elapsed() < COMMIT_AFTER) && (!stops || refused.is_empty()) {
        let run = &records[next..records.len().min(next + length)];
        let step = match load.run(run).await {
            Ok(()) => {
                (next, length) = (next + run.len(), run.len() * 2);
                "RELEASE run; SAVEPOINT run"
            }
            Err(error) if !is_of_row(&error) => return Err(error),
            Err(error) => {
                length = run.len().div_ceil(2);
                if run.len() == 1 {
                    refused.insert(next, error);
                    next += 1;
                }
                "ROLLBACK TO run"
            }
        };
        load.txn.batch_execute(step).await.map_err(remote)?;
    }
    Ok((next, refused))
}

impl PostgresSink {
    pub fn new(options: &Options, table: &Table) -> Result<Self> {
        options.check_known(&["url", "password", "schema", "table", "key", "columns"])?;
        Ok(Self { server: Server::of(options)?, destination: Destination::new(options, table)?, connection: None })
    }

    /// One transaction. None if it has left some of the batch for the next.
    async fn advance(&mut self, batch: &Batch<'_>) -> Result<Option<Delivery>> {
        let (txn, table) = (begin(&mut self.connection).await?, self.destination.beside(offsets::TABLE));
        let mut marks = offsets::lock(&txn, &table, batch).await?;
        let behind =
            batch.holds.iter().filter_map(|(partition, hold)| Some((*partition, marks[partition].behind(hold)?)));
        let behind = BTreeMap::from_iter(behind);
        if !behind.is_empty() {
            return txn.rollback().await.map(|()| Some(Delivery::Behind(behind))).map_err(remote);
        }
        let (mut refused, mut indexes, mut new) = (BTreeMap::new(), Vec::new(), Vec::new());
        for (index, record) in batch.records.iter().enumerate() {
            let mark = &marks[&record.partition];
            if !mark.covers(record) {
                indexes.push(index);
                new.push(record);
            } else if let Some(error) = mark.refusal(record) {
                refused.insert(index, error);
                if batch.stops_at_refusal {
                    break;
                }
            }
        }
        let types = self.destination.types(&txn).await?;
        let (count, failed) =
            load(&Load { txn: &txn, destination: &self.destination, types }, &new, batch.stops_at_refusal).await?;
        let has_stopped = batch.stops_at_refusal && !failed.is_empty();
        // A row that stops the sink is tried again when it resumes.
        for (place, record) in new[..count - usize::from(has_stopped)].iter().enumerate() {
            marks.entry(record.partition).and_modify(|mark| mark.pass(record, failed.get(&place)));
        }
        offsets::store(&txn, &table, &marks).await?;
        txn.commit().await.map_err(remote)?;
        refused.extend(failed.into_iter().map(|(place, error)| (indexes[place], error)));
        Ok((has_stopped || count == new.len()).then(|| Delivery::Done(refused.into_iter().collect())))
    }
}

#[async_trait]
impl Sink for PostgresSink {
    async fn open(&mut self, sink: &str) -> Result<()> {
        self.connection = Some(self.server.connect().await?);
        let txn = begin(&mut self.connection).await?;
        txn.batch_execute(TURN).await.map_err(remote)?;
        self.destination.provide(&txn, sink).await?;
        offsets::provide(&txn, &self.destination.beside(offsets::TABLE)).await?;
        txn.commit().await.map_err(remote)
    }

    async fn write(&mut self, batch: &Batch<'_>) -> Result<Delivery> {
        loop {
            if let Some(delivery) = self.advance(batch).await? {
                return Ok(delivery);
            }
        }
    }
}
