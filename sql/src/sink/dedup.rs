//! The keys that a sink has applied. They are a table of its own, with the `_timestamp` of each row
//! that was applied under a key. Partitions are not read in step, so those need not come in order.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use millrace_engine::log::Record;
use millrace_engine::table::{Found, MAX_KEY_BYTES, Mode};
use millrace_engine::{FOREVER, Micros, SECOND};
use millrace_types::tuple::{self, Rows, put_count, put_field};
use millrace_types::{Result, Scalar, SqlState};

use crate::background::report;
use crate::catalog::{Dedup, Schema, Topic};
use crate::database::Database;
use crate::groups::lag;
use crate::query::{self, Env};
use crate::write::Writes;

const EXPIRY_INTERVAL: Duration = Duration::from_secs(60);
/// Allowed between the clocks of the source's leaders and the table's.
const CLOCK_SKEW: Micros = 600 * SECOND;

/// Of the windows in which one key was applied, this many are remembered.
const MOST_TIMES: usize = 64;

pub fn dedup_schema() -> Schema {
    Schema::internal(&[("key", Scalar::Bytea), ("times", Scalar::Bytea)], 1)
}

fn key_of(dedup: &Dedup, row: &[u8]) -> Result<Bytes> {
    let (mut fields, mut key) = (Vec::new(), Vec::new());
    tuple::split(row, &mut fields)?;
    for slot in &dedup.slots {
        put_field(
            &mut key,
            Some(fields[*slot].ok_or_else(|| SqlState::NOT_NULL_VIOLATION.error("the dedup key is null"))?),
        );
    }
    match key.len() + 4 > MAX_KEY_BYTES {
        true => Err(SqlState::LIMIT_EXCEEDED.error(format!("the dedup key is larger than {MAX_KEY_BYTES} bytes"))),
        false => Ok(key.into()),
    }
}

/// The keys of one batch. A sink with no dedup key has none, and no row of it is a repeat.
#[derive(Default)]
pub(super) struct Seen {
    table: Option<Arc<Topic>>,
    window: Micros,
    /// Each once, in order, with the times at which it was applied, the last one last.
    keys: Vec<(Bytes, Vec<Micros>)>,
    /// Each row's place among those, and its time.
    rows: Vec<Result<(usize, Micros)>>,
    /// The keys that the batch has applied.
    noted: Vec<usize>,
}

impl Seen {
    pub async fn lock(
        env: &Env,
        writes: &mut Writes,
        dedup: Option<&Dedup>,
        rows: &Rows,
        times: impl Iterator<Item = Micros>,
    ) -> Result<Self> {
        let Some(dedup) = dedup else { return Ok(Self::default()) };
        let gone = || SqlState::SERIALIZATION_FAILURE.error("the sink has been changed");
        let (table, each) =
            (env.catalog.get(dedup.table).ok_or_else(gone)?, Vec::from_iter(rows.iter().map(|row| key_of(dedup, row))));
        let mut keys = Vec::from_iter(each.iter().flatten().cloned());
        keys.sort_unstable();
        keys.dedup();
        let rows = each
            .into_iter()
            .zip(times)
            .map(|(key, time)| key.map(|key| (keys.partition_point(|other| *other < key), time)))
            .collect();
        let found = writes.lock(env, table, Mode::Upsert, env.settings.lock_patience, &keys).await?;
        let times = |key: &Bytes, found: Found| {
            let stored =
                found.row.as_ref().and_then(|row| row.row().record.row.get(10 + key.len()..)).unwrap_or_default();
            stored.as_chunks().0.iter().copied().map(Micros::from_be_bytes).collect()
        };
        let keys = keys.iter().zip(found).map(|(key, found)| (key.clone(), times(key, found))).collect();
        Ok(Self { table: Some(table.clone()), window: dedup.window.unwrap_or(FOREVER), keys, rows, noted: Vec::new() })
    }

    pub fn is_repeat(&self, index: usize) -> Result<bool> {
        let Some(row) = self.rows.get(index) else { return Ok(false) };
        row.clone().map(|(key, time)| self.keys[key].1.iter().any(|applied| (time - applied).abs() < self.window))
    }

    pub fn note(&mut self, index: usize) {
        if let Some(Ok((key, time))) = self.rows.get(index) {
            self.noted.push(*key);
            self.keys[*key].1.push(*time);
        }
    }

    pub fn mark(&self) -> usize {
        self.noted.len()
    }

    pub fn roll_back_to(&mut self, mark: usize) {
        self.noted.drain(mark..).for_each(|key| _ = self.keys[key].1.pop());
    }

    pub fn store(&mut self, writes: &mut Writes) {
        let (Some(table), mut row) = (&self.table, Vec::new()) else { return };
        self.noted.sort_unstable();
        self.noted.dedup();
        for (key, times) in self.noted.iter().map(|key| &self.keys[*key]) {
            let times = Vec::from_iter(
                times[times.len().saturating_sub(MOST_TIMES)..].iter().flat_map(|time| time.to_be_bytes()),
            );
            row.clear();
            put_count(&mut row, 2);
            [&key[..], &times].into_iter().for_each(|field| put_field(&mut row, Some(field)));
            writes.push(table, table.log_of(key).partition, Record { key: Some(key), row: &row, ..Record::default() });
        }
    }
}

/// Lets compaction drop the keys that no unread row can repeat. A key is written after its row was, so its own time
/// in the table is a safe one to go by.
async fn expire(env: &Env, sink: &Arc<Topic>) -> Result<()> {
    let Some(Dedup { window: Some(window), table, .. }) =
        sink.group().sink.as_ref().and_then(|sink| sink.dedup.as_ref())
    else {
        return Ok(());
    };
    let engine = &env.database.engine;
    let metadata = engine.metadata();
    let leads = |log| metadata.partition(log).is_some_and(|partition| partition.leader == Some(engine.id()));
    let Some(table) = env.catalog.get(*table).filter(|table| table.logs().any(leads)) else { return Ok(()) };
    let now = engine.runtime.for_expiry();
    let oldest: Option<Vec<_>> = lag::of(env, &env.catalog, sink)
        .await?
        .into_iter()
        .map(|lag| Some(lag.behind?.oldest.unwrap_or(now)))
        .collect();
    let Some(oldest) = oldest.and_then(|times| times.into_iter().min()) else { return Ok(()) };
    let before = oldest.min(now).saturating_sub(*window).saturating_sub(CLOCK_SKEW);
    if before.saturating_sub(window / 8) < table.config.expired_before.unwrap_or(0) {
        return Ok(());
    }
    // After a backward SEEK the oldest row is another.
    if env.database.committed()?.get(sink.id).is_none_or(|now| now.version != sink.version) {
        return Err(query::changed(sink));
    }
    super::amend(env, table, |stored, _| stored.config.expired_before = Some(before)).await
}

pub async fn keep_expiring(database: Arc<Database>) -> Result<()> {
    loop {
        tokio::time::sleep(EXPIRY_INTERVAL).await;
        let env = Env::of_node(&database, "UTC")?;
        for sink in env.catalog.groups() {
            expire(&env, sink).await.unwrap_or_else(|error| report("could not expire dedup keys", &error));
        }
    }
}
