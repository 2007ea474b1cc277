//! A member's poll. Its state changes only between waits, so a poll that is cancelled has given nothing out.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use datafusion::sql::sqlparser::ast::Expr;
use millrace_engine::group::{Member, Subscription};
use millrace_engine::{LogId, Micros};
use millrace_types::tuple::Rows;
use millrace_types::{Result, SqlState};
use tokio::time::Instant;

use super::claims::Claim;
use super::read_ahead::Piece;
use super::{Acked, Shape};
use crate::catalog::{Group, Topic};
use crate::dialect::GroupKind;
use crate::error::ToSql;
use crate::query::Env;

const SKIP_INTERVAL: Duration = Duration::from_millis(200);

/// A cursor's query, taken apart.
pub struct Declared {
    pub shape: Shape,
    pub group: String,
    pub member: Option<Expr>,
    pub wait: Option<Expr>,
}

pub struct GroupCursor {
    /// Tells a session's cursors apart.
    pub id: u64,
    pub shape: Shape,
    pub wait: Duration,
    /// The group's table, as last seen.
    pub table: Arc<Topic>,
    /// The version of the topic that the rows in `ready` were read in.
    pub(super) topic_version: u64,
    name: String,
    is_static: bool,
    pub(super) member: Member,
    pub(super) claims: BTreeMap<u32, Claim>,
    /// Rows that are read and not given out.
    pub(super) ready: VecDeque<Piece>,
    /// The partition to read first.
    pub(super) turn: u32,
    /// It has been rewound since the last poll.
    pub is_rewound: bool,
    /// The open transaction may hold work for rows that it has given out.
    pub is_at_work: bool,
    /// It has lost such rows to another member, so that transaction must not acknowledge anything.
    pub(super) is_spoiled: bool,
    /// When a poll that has rows next moves the group past those that were filtered out.
    pub(super) skips_due: Instant,
}

async fn join(env: &Env, table: &Topic, shape: &Shape, name: &str, is_static: bool) -> Result<Member> {
    let Group { max_poll_interval, session_timeout, .. } = *table.group();
    let (group, topic, name, session_timeout) =
        (table.id, shape.topic.id, name.into(), is_static.then_some(session_timeout));
    let subscription = Subscription { group, topic, name, session_timeout, max_poll_interval };
    env.database.engine.join_group(subscription, env.settings.patience).await.sql()
}

impl GroupCursor {
    /// Joins the group, and claims what it is granted at once. That fences a static member that it replaces.
    pub async fn open(
        env: &Env,
        id: u64,
        table: Arc<Topic>,
        shape: Shape,
        name: (String, bool),
        wait: Duration,
    ) -> Result<Self> {
        let ((name, is_static), topic_version) = (name, shape.topic.version);
        let (member, (claims, ready)) = (join(env, &table, &shape, &name, is_static).await?, Default::default());
        let mut cursor = Self {
            id,
            shape,
            wait,
            table,
            topic_version,
            name,
            is_static,
            member,
            claims,
            ready,
            turn: 0,
            is_rewound: false,
            is_at_work: false,
            is_spoiled: false,
            skips_due: Instant::now(),
        };
        let _polling = cursor.member.polling();
        cursor.claim(env).await.map(|_| cursor)
    }

    pub(super) fn log(&self, partition: u32) -> LogId {
        LogId { topic: self.shape.topic.id, partition }
    }

    /// Takes in what DDL has done to the group and the topic.
    pub(super) async fn follow_catalog(&mut self, env: &Env) -> Result<()> {
        let committed = env.database.committed()?;
        let table = committed.get(self.table.id).ok_or_else(|| GroupKind::Group.undefined(&self.table.group().name))?;
        let topic = self.shape.topic.as_now(&committed, self.shape.slots())?;
        if std::mem::replace(&mut self.topic_version, topic.version) != topic.version
            || table.version != self.table.version
        {
            self.forget_read_ahead(|_| true);
        }
        if table.version != self.table.version {
            self.member.set_max_poll_interval(table.group().max_poll_interval);
            self.verify_claims(env, table).await?;
            self.table = table.clone();
        }
        Ok(())
    }

    /// Gives up to `most` rows, in parts, waiting only while there are none. `acked` is what the open transaction has acknowledged.
    /// Unless it `begins` a batch, it adds to the latest one, and does not wait.
    pub async fn poll(&mut self, env: &Env, most: usize, acked: &[Acked], begins: bool) -> Result<Vec<Rows>> {
        let deadline = Instant::now().checked_add(if begins { self.wait } else { Duration::ZERO });
        loop {
            if self.member.is_expelled() {
                Vec::from_iter(self.claims.keys().copied())
                    .into_iter()
                    .for_each(|partition| self.drop_claim(partition));
                self.follow_catalog(env).await?;
                self.member = Box::pin(join(env, &self.table, &self.shape, &self.name, self.is_static)).await?;
            }
            let (_polling, mut granted) = (self.member.polling(), self.member.watch());
            self.follow_catalog(env).await?;
            let has_all = self.claim(env).await?;
            if self.skips_due <= Instant::now() {
                self.commit_skipped(env, acked).await?;
                self.skips_due = Instant::now() + SKIP_INTERVAL;
            }
            let looked = self.read_ahead(env, most).await?;
            let batch = self.take(most, env.settings.fetch_max_bytes, begins)?;
            if !batch.is_empty() {
                self.is_at_work = true;
                let traffic = env.database.engine.traffic(self.shape.topic.id);
                batch.iter().for_each(|rows| traffic.fetched.add(rows.len() as u64, rows.byte_size() as u64));
                return Ok(batch);
            }
            self.commit_skipped(env, acked).await?;
            let left = deadline.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()));
            let due = looked.due_in.map_or(left, |due| left.min(Duration::from_micros(due.max(0) as u64)));
            if !left.is_zero() && has_all && !looked.is_partial {
                let news = async {
                    tokio::select! {
                        _ = granted.changed() => {}
                        () = env.database.engine.wait_for_rows(&looked.seen) => {}
                    }
                };
                if tokio::time::timeout(due, news).await.is_ok() || due < left {
                    continue;
                }
            } else if !left.is_zero() {
                continue;
            }
            if begins {
                self.begin_batch();
            }
            return Ok(batch);
        }
    }

    fn begin_batch(&mut self) {
        self.claims.values_mut().for_each(|claim| claim.before_latest = claim.delivered);
        self.is_rewound = false;
    }

    /// Gives out what is ready, if anything is. A row whose expression fails is met only with nothing before it.
    fn take(&mut self, most: usize, most_bytes: usize, begins: bool) -> Result<Vec<Rows>> {
        let (mut batch, mut rows_left, mut bytes_left) = (Vec::new(), most, most_bytes);
        while rows_left > 0
            && let Some(piece) = self.ready.front()
        {
            let (partition, has_rows) = (piece.partition, !piece.offsets.is_empty());
            // A batch's first row may be of any size.
            let count = piece.fitting(rows_left, bytes_left).max(usize::from(has_rows && batch.is_empty()));
            if has_rows && count == 0 {
                break;
            }
            if has_rows && !self.member.keep(partition, self.claims[&partition].spell) {
                self.forget_read_ahead(|other| other == partition);
                continue;
            }
            if begins && has_rows && batch.is_empty() {
                self.begin_batch();
            }
            let (piece, Some(claim)) = (&mut self.ready[0], self.claims.get_mut(&partition)) else { break };
            if let Some((rows, last)) = piece.take(count) {
                (claim.delivered, claim.position) = (last + 1, last + 1);
                (rows_left, bytes_left) = (rows_left - count, bytes_left.saturating_sub(rows.byte_size()));
                batch.push(rows);
            }
            if piece.offsets.is_empty() {
                claim.position = piece.end;
                match &piece.fault {
                    Some(fault) if batch.is_empty() => return Err(fault.clone()),
                    Some(_) => break,
                    None => self.ready.pop_front(),
                };
            }
        }
        Ok(batch)
    }

    pub(super) fn now(env: &Env) -> Micros {
        env.database.engine.runtime.wall()
    }

    pub(super) fn lost(&self, what: &str) -> millrace_types::Error {
        let error = SqlState::SERIALIZATION_FAILURE
            .error(format!("this member of group \"{}\" {what}", self.table.group().name));
        error.with_hint("FETCH again: what was not acknowledged comes once more.")
    }
}
