//! Handing out OIDs. A node takes a block of them from the controllers, and a restart loses what is left of it.

use std::ops::Range;

use millrace_engine::TopicId;
use millrace_engine::controller::{Counter, FIRST_DERIVED_NUMBER};
use millrace_types::{Result, SqlState};

use crate::catalog::Oid;
use crate::error::ToSql;
use crate::query::Env;

/// Those below are the system's.
const FIRST: Oid = 16_384;
const BLOCK: u32 = 256;

#[derive(Default)]
pub struct Oids(tokio::sync::Mutex<Range<Oid>>);

impl Oids {
    /// The first of `count`.
    pub async fn take(&self, env: &Env, count: u32) -> Result<Oid> {
        let (engine, mut left) = (&env.database.engine, self.0.lock().await);
        while left.len() < count as usize {
            let old = engine.metadata().counters.get(&TopicId::INTERNAL).copied();
            let start = old.map_or(FIRST, |old| old.last as Oid + 1);
            let end = start + count.max(BLOCK);
            if end > FIRST_DERIVED_NUMBER {
                return Err(SqlState::LIMIT_EXCEEDED.error("the cluster has run out of OIDs"));
            }
            let new = Counter { last: (end - 1).into(), is_used: true, resets: 0 };
            if engine.swap_counter(TopicId::INTERNAL, old, new, env.settings.patience).await.sql()? {
                *left = start..end;
            }
        }
        left.start += count;
        Ok(left.start - count)
    }
}
