//! A session's group cursors.

use std::sync::Arc;
use std::time::Duration;

use millrace_types::tuple::Rows;
use millrace_types::{Error, Result, SqlState};

use super::Session;
use super::client::Link;
use crate::access::Flow;
use crate::dialect::{AckScope, Declare, GroupKind};
use crate::groups::{Ack, Acked, Declared, GroupCursor, Shape};
use crate::query::{self, Env};
use crate::semantics::Param;

const DEFAULT_WAIT: Duration = Duration::from_millis(500);

impl Session {
    /// Joins a group, if that is what the cursor's query reads.
    pub(super) async fn join_group(&mut self, declare: &Declare, params: Arc<[Param]>) -> Result<Option<GroupCursor>> {
        let env = Env { pinned: None, ..self.env(params)? };
        let Some(Declared { shape, group, member, wait }) =
            declare.names_group.then(|| Shape::declared(&env, &declare.query)).transpose()?.flatten()
        else {
            return Ok(None);
        };
        if declare.scroll {
            return Err(Error::unsupported("a SCROLL cursor in a group", "NACK rewinds it."));
        }
        let table = env.catalog.group_of(&group, &shape.topic)?;
        if table.group().kind() == GroupKind::Sink {
            return Err(
                SqlState::WRONG_OBJECT_TYPE.error(format!("\"{group}\" is a sink, whose only members are the nodes"))
            );
        }
        if env.catalog.edits.touches(table.id) {
            let error = SqlState::WRONG_STATE.error(format!("this transaction has changed group \"{group}\""));
            return Err(error.with_hint("Commit that before joining it."));
        }
        let (id, unnamed, writes) =
            (self.portals_made, format!("pid {}", self.identity.pid), &mut self.txn().work.writes);
        let name = match member {
            Some(expr) => (query::text(&env, writes, "MEMBER", &expr).await?, true),
            None => (unnamed, false),
        };
        let wait = match wait {
            Some(expr) => query::duration(&env, writes, &expr).await?,
            None => DEFAULT_WAIT,
        };
        GroupCursor::open(&env, id, table, shape, name, wait).await.map(Some)
    }

    /// After this the rows are out, so nothing but a lost connection may keep them from the client.
    pub(super) async fn poll(&mut self, name: &str, most: u64, begins: bool, link: &mut Link<'_>) -> Result<Vec<Rows>> {
        let env = Env { pinned: None, ..self.env(Arc::default())? }.paced(Flow::Fetch);
        let (Some(txn), cursor) = (&self.txn, super::portal::group_cursor(&mut self.portals, name)?) else {
            return Err(Error::internal("a statement has no transaction"));
        };
        cursor.shape.check_access(&env)?;
        cursor.is_at_work |= !txn.work.writes.is_empty();
        if most == 0 {
            return Ok(Vec::new());
        }
        let acked = &txn.work.acked;
        let rows = link.wait(cursor.poll(&env, most.min(u32::MAX.into()) as usize, acked, begins)).await?;
        // A REVOKE may have come while it waited.
        cursor.shape.check_access(&env).inspect_err(|_| cursor.rewind(acked))?;
        link.note_commit();
        Ok(rows)
    }

    pub(super) async fn ack(
        &mut self,
        name: &str,
        scope: &AckScope,
        params: Arc<[Param]>,
        link: &mut Link<'_>,
    ) -> Result<()> {
        super::portal::group_cursor(&mut self.portals, name)?;
        self.txn().has_acked = true;
        let acked = async {
            let env = self.write_env("ACK", params)?;
            let (Some(txn), cursor) = (&mut self.txn, super::portal::group_cursor(&mut self.portals, name)?) else {
                return Err(Error::internal("a statement has no transaction"));
            };
            cursor.shape.check_access(&env)?;
            let (writes, acked) = (&mut txn.work.writes, &mut txn.work.acked);
            let ack = match scope {
                AckScope::Latest => Ack::Latest,
                AckScope::All => Ack::All,
                AckScope::Record(place) => Ack::Record(
                    Box::pin(query::integer(&env, writes, "PARTITION", &place[0])).await?,
                    Box::pin(query::integer(&env, writes, "OFFSET", &place[1])).await?,
                ),
            };
            cursor.ack(&env, writes, acked, ack, |_, _| {}).await
        };
        let result = link.wait(acked).await;
        if result.is_err() {
            let acked = self.txn().work.acked.clone();
            self.group_cursors().for_each(|cursor| cursor.rewind(&acked));
        }
        result
    }

    pub(super) fn nack(&mut self, name: &str) -> Result<()> {
        let acked = self.txn().work.acked.clone();
        super::portal::group_cursor(&mut self.portals, name).map(|cursor| cursor.rewind(&acked))
    }

    /// A cursor that was rewound to offsets which are now undone goes back further.
    pub(super) fn undo_acks(&mut self, kept: usize) {
        self.txn().work.acked.truncate(kept);
        let acked = self.txn().work.acked.clone();
        self.group_cursors().filter(|cursor| cursor.is_rewound).for_each(|cursor| cursor.rewind(&acked));
    }

    /// `rewinds` is for a block, a script, or a transaction with an ACK. It counts unless that has committed.
    pub(super) fn end_in_groups(&mut self, acked: &[Acked], has_committed: bool, rewinds: bool) {
        for cursor in self.group_cursors() {
            cursor.end_transaction(acked, has_committed);
            if rewinds && !has_committed {
                cursor.rewind(&[]);
            }
        }
    }
}
