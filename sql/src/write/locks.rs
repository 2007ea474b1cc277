//! A transaction's row locks, and the rows that it has written under them which their leaders may not have yet.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use bytes::Bytes;
use millrace_engine::log::{Record, Row, Version};
use millrace_engine::table::{Found, Mode};
use millrace_engine::txn::{LockRequest, Patience};
use millrace_engine::{LogId, TopicId};
use millrace_types::Result;

use super::Writes;
use super::buffer::Placed;
use crate::catalog::Topic;
use crate::error::ToSql;
use crate::query::{self, Env};

const ENTRY_BYTES: usize = 160;
const LOCKED_BYTES: usize = 4 << 20;

/// How many rows a statement locks at once. That brings them into memory, so it starts with few and goes by their size.
pub(super) struct Pace(pub usize);

impl Pace {
    pub const START: Self = Self(16);

    pub fn note(&mut self, found: &[Found]) {
        let widest = found.iter().filter_map(|found| Some(found.row.as_ref()?.row().record.row.len())).max();
        self.0 = (self.0 * 8).min(LOCKED_BYTES / (ENTRY_BYTES + widest.unwrap_or(0))).max(1);
    }
}

#[derive(Default)]
pub(super) struct Own {
    /// Each key's versions, the newest last. Their offsets and times mean nothing.
    rows: HashMap<(TopicId, Bytes), Vec<Found>>,
    pub bytes: usize,
}

impl Own {
    pub fn roll_back_to(&mut self, first_undone: u32) {
        self.rows.retain(|_, versions| {
            versions.retain(|found| found.own_batch < Some(first_undone));
            !versions.is_empty()
        });
    }
}

impl Writes {
    /// What this transaction has made of a key, unless its leader knows that.
    pub fn own(&self, topic: TopicId, key: &Bytes) -> Option<&Found> {
        self.own.rows.get(&(topic, key.clone()))?.last()
    }

    /// Writes a row whose key is locked.
    pub fn push_locked(&mut self, topic: &Arc<Topic>, key: &Bytes, record: Record<'_>) -> Placed {
        let placed = self.push(topic, topic.log_of(key).partition, Record { key: Some(key), ..record });
        let row = (!record.is_tombstone).then(|| Version::of(Row { offset: 0, timestamp: 0, record }));
        let versions = self.own.rows.entry((topic.id, key.clone())).or_insert_with(|| Vec::with_capacity(1));
        versions.push(Found { row, own_batch: Some(placed.batch_number), epitaph: None });
        self.own.bytes += ENTRY_BYTES + key.len() + record.row.len() + record.headers.map_or(0, <[u8]>::len);
        placed
    }

    async fn lock_in(
        &mut self,
        env: &Env,
        topic: &Topic,
        log: LogId,
        how: (Mode, Patience),
        keys: &[Bytes],
    ) -> Result<Vec<Found>> {
        let (number, (mode, patience)) = (self.next_number, how);
        let (start_offset, rows_since) = (topic.truncated_offset(log.partition), env.rows_since(topic));
        self.first_lock.get_or_insert(number);
        let request = LockRequest { log, mode, patience, number, start_offset, rows_since };
        self.begin().await?.lock(request, keys).await.sql()
    }

    /// Locks keys, partition by partition, and returns the latest state of each.
    pub async fn lock(
        &mut self,
        env: &Env,
        topic: &Topic,
        mode: Mode,
        patience: Patience,
        keys: &[Bytes],
    ) -> Result<Vec<Found>> {
        let (mut found, mut by_log) =
            (vec![Found::default(); keys.len()], BTreeMap::<LogId, (Vec<usize>, Vec<Bytes>)>::new());
        for (index, key) in keys.iter().enumerate() {
            match self.own(topic.id, key) {
                Some(own) => found[index] = own.clone(),
                None => by_log.entry(topic.log_of(key)).or_default().extend([(index, key.clone())]),
            }
        }
        for (log, (indexes, keys)) in by_log {
            let answers = self.lock_in(env, topic, log, (mode, patience), &keys).await?;
            indexes.into_iter().zip(answers).for_each(|(index, answer)| found[index] = answer);
        }
        // Writing such a row back would lose a column that was added after the statement began.
        let is_wider =
            |row: &Version| millrace_types::tuple::field_count(row.row().record.row) > topic.schema.slots.len();
        if found.iter().any(|found| found.row.as_ref().is_some_and(is_wider)) {
            Err(query::changed(topic))
        } else {
            Ok(found)
        }
    }

    /// Locks rows that a snapshot showed. Where another transaction has given one a new key since, its key is changed
    /// to that, and the row there is locked.
    pub async fn lock_seen(
        &mut self,
        env: &Env,
        topic: &Topic,
        mode: Mode,
        patience: Patience,
        keys: &mut [Bytes],
    ) -> Result<Vec<Found>> {
        let mut all = self.lock(env, topic, mode, patience, keys).await?;
        for (key, found) in keys.iter_mut().zip(&mut all) {
            while let Some(new) = found.epitaph.take().filter(|_| found.own_batch.is_none()) {
                *key = new;
                *found = self.lock(env, topic, mode, patience, std::slice::from_ref(key)).await?.swap_remove(0);
            }
        }
        Ok(all)
    }

    /// Waits for every transaction that has locked or written a row of the table, and keeps others out.
    pub async fn lock_whole(&mut self, env: &Env, table: &Topic) -> Result<()> {
        for log in table.logs() {
            self.lock_in(env, table, log, (Mode::Whole, env.settings.lock_patience), &[]).await?;
        }
        Ok(())
    }
}
