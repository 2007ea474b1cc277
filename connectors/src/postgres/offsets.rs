//! `millrace_offsets`, the table in which a destination says how far it has each partition of each sink.

use std::collections::BTreeMap;

use millrace_types::{Error, Result, SqlState};
use serde::{Deserialize, Serialize};
use tokio_postgres::Transaction;
use tokio_postgres::types::Type;

use super::{remote, state_of};
use crate::{Batch, Hold, Record};

pub(super) const TABLE: &str = "millrace_offsets";

const COLUMNS: &str = "sink text, partition int, cluster text NOT NULL, generation bigint NOT NULL, \
    seeks bigint NOT NULL, next_offset bigint NOT NULL, last_micros bigint NOT NULL, refused jsonb NOT NULL";

/// One of its rows.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Mark {
    sink: String,
    partition: u32,
    cluster: String,
    generation: u64,
    seeks: u64,
    next_offset: u64,
    /// The time of the record before that. A log that has lost its end uses offsets again, but for later records.
    last_micros: i64,
    /// Each with its SQLSTATE and message. They stay until their dead letters are known to have been written.
    refused: BTreeMap<u64, (String, String)>,
}

impl Mark {
    pub fn covers(&self, record: &Record<'_>) -> bool {
        record.offset < self.next_offset && record.timestamp <= self.last_micros
    }

    pub fn refusal(&self, record: &Record<'_>) -> Option<Error> {
        self.refused.get(&record.offset).map(|(code, message)| state_of(code).error(message))
    }

    /// Moves past a record that was written, or refused.
    pub fn pass(&mut self, record: &Record<'_>, refusal: Option<&Error>) {
        (self.next_offset, self.last_micros) = (record.offset + 1, record.timestamp);
        match refusal {
            Some(error) => self.refused.insert(record.offset, (error.state.0.to_owned(), error.to_string())),
            None => self.refused.remove(&record.offset),
        };
    }

    /// Where to go back to, if the destination no longer has all that it took.
    pub fn behind(&self, hold: &Hold) -> Option<u64> {
        hold.delivered.filter(|delivered| self.next_offset < *delivered).map(|_| self.next_offset)
    }
}

pub(super) async fn provide(txn: &Transaction<'_>, table: &str) -> Result<()> {
    // `IF NOT EXISTS` would need the right to create it.
    if txn.query_opt("SELECT WHERE to_regclass($1) IS NULL", &[&table]).await.map_err(remote)?.is_some() {
        let sql = format!("CREATE TABLE {table} ({COLUMNS}, PRIMARY KEY (sink, partition))");
        txn.batch_execute(&sql).await.map_err(remote)?;
    }
    Ok(())
}

/// Locks the rows of the batch's partitions, and takes them over. It fails if a later holder has.
pub(super) async fn lock(txn: &Transaction<'_>, table: &str, batch: &Batch<'_>) -> Result<BTreeMap<u32, Mark>> {
    // The update changes nothing. It locks a row, even one that another transaction is inserting.
    let sql = format!(
        "INSERT INTO {table} AS mark SELECT $1, partition, '', 0, 0, 0, 0, '{{}}' FROM unnest($2) partition
         ON CONFLICT (sink, partition) DO UPDATE SET seeks = mark.seeks RETURNING to_json(mark)::text"
    );
    let partitions = Vec::from_iter(batch.holds.keys().map(|partition| *partition as i32));
    let rows = txn.query_typed(&sql, &[(&batch.sink, Type::TEXT), (&partitions, Type::INT4_ARRAY)]).await;
    let mut marks = BTreeMap::new();
    for row in rows.map_err(remote)? {
        let malformed = |cause| SqlState::DATA_CORRUPTED.error(format!("a row of {table} is malformed: {cause}"));
        let mut mark: Mark = serde_json::from_str(row.try_get(0).map_err(remote)?).map_err(malformed)?;
        let (partition, Some(hold)) = (mark.partition, batch.holds.get(&mark.partition)) else { continue };
        if mark.cluster == batch.cluster && mark.generation > hold.generation {
            return Err(SqlState::SERIALIZATION_FAILURE.error(format!("a later instance has partition {partition}")));
        }
        if mark.cluster.is_empty() || mark.seeks < hold.seeks {
            if hold.delivered.is_some() {
                return Err(SqlState::WRONG_STATE.error(format!(
                    "{table} has lost its record of partition {partition}: SEEK the sink to the first row that the table lacks"
                )));
            }
            mark = Mark { sink: mark.sink, partition, ..Mark::default() };
        }
        (mark.cluster, mark.generation, mark.seeks) = (batch.cluster.to_owned(), hold.generation, hold.seeks);
        mark.refused = mark.refused.split_off(&hold.delivered.unwrap_or(0));
        marks.insert(partition, mark);
    }
    match marks.len() == batch.holds.len() {
        true => Ok(marks),
        false => Err(SqlState::DATA_CORRUPTED.error(format!("{table} does not take a row for each partition"))),
    }
}

pub(super) async fn store(txn: &Transaction<'_>, table: &str, marks: &BTreeMap<u32, Mark>) -> Result<()> {
    let sql = format!(
        "UPDATE {table} mark SET (cluster, generation, seeks, next_offset, last_micros, refused) =
            (new.cluster, new.generation, new.seeks, new.next_offset, new.last_micros, new.refused)
         FROM json_populate_recordset(NULL::{table}, $1::json) new
         WHERE (mark.sink, mark.partition) = (new.sink, new.partition)"
    );
    let json = serde_json::to_string(&Vec::from_iter(marks.values())).map_err(Error::internal)?;
    txn.query_typed(&sql, &[(&json, Type::TEXT)]).await.map(drop).map_err(remote)
}
