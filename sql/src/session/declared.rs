//! DECLARE, FETCH and MOVE. As in Postgres, a declared cursor is a portal, and any portal can be fetched from.

use std::sync::Arc;

use millrace_types::{Error, Format, Result, SqlState};

use super::Session;
use super::client::Link;
use super::execute::Started;
use super::memory::PORTAL_BYTES;
use super::portal::{Portal, State, Tag, cannot_run, no_portal};
use super::prepare::Prepared;
use crate::cursor::{Cursor, Fetch, Held};
use crate::dialect::{Declare, Direction, Statement};
use crate::query::Results;
use crate::semantics::Param;

impl Session {
    /// Takes a portal's cursor, leaving the portal failed unless it is given back.
    pub(super) async fn take_cursor(&mut self, name: &str, link: &mut Link<'_>) -> Result<(Cursor, Tag)> {
        let portal = self.portals.get_mut(name).ok_or_else(|| no_portal(name))?;
        let (prepared, params) = (portal.prepared.clone(), portal.params.clone());
        match (std::mem::replace(&mut portal.state, State::Failed), &prepared.statement) {
            (State::Open(cursor, tag), _) => Ok((cursor, tag)),
            (State::Bound, Some(Statement::Query(query))) => {
                let results = self.query(query, params, link).await?;
                Ok((Cursor::new(results, Some(Held::Chunk(self.account.charge(0)?))), Tag::Counted("SELECT")))
            }
            _ => Err(cannot_run(name)),
        }
    }

    pub(super) fn return_cursor(&mut self, name: &str, (cursor, tag): (Cursor, Tag)) {
        if let Some(portal) = self.portals.get_mut(name) {
            portal.state = State::Open(cursor, tag);
        }
    }

    /// The cursor keeps its snapshot for as long as it is open, so WITH HOLD copies no rows.
    pub(super) async fn declare(&mut self, declare: &Declare, params: Arc<[Param]>, link: &mut Link<'_>) -> Result<()> {
        if !declare.hold && !self.txn().is_script {
            self.require_block("DECLARE CURSOR")?;
        }
        self.check_name_is_free(&declare.name)?;
        let charge = Some(self.account.charge(PORTAL_BYTES)?);
        let (columns, state) = match link.wait(Box::pin(self.join_group(declare, params.clone()))).await? {
            Some(cursor) => (cursor.shape.columns.clone(), State::Group(Box::new(cursor))),
            None => {
                let results = self.query(&declare.query, params, link).await?;
                let held = match declare.scroll {
                    true => Held::All(self.database.queries.reservation("a SCROLL cursor")),
                    false => Held::Chunk(self.account.charge(0)?),
                };
                (results.columns.clone(), State::Open(Cursor::new(results, Some(held)), Tag::Counted("SELECT")))
            }
        };
        let prepared = Prepared {
            columns: Some(columns),
            text: self.shown_query(),
            charge: self.charge.clone(),
            ..Prepared::unplanned(Statement::Query(declare.query.clone()))
        };
        let format = if declare.binary { Format::Binary } else { Format::Text };
        let portal = self.new_portal(Arc::new(prepared), Arc::default(), Some(vec![format]));
        self.portals.insert(declare.name.clone(), Portal { is_held: declare.hold, state, charge, ..portal });
        Ok(())
    }

    pub(super) async fn fetch(
        &mut self,
        name: &str,
        direction: Direction,
        is_move: bool,
        link: &mut Link<'_>,
    ) -> Result<Started> {
        if self.portals.get_mut(name).and_then(Portal::group_cursor).is_some() {
            return match direction {
                _ if is_move => {
                    Err(Error::unsupported("MOVE in a group cursor", "ALTER CONSUMER GROUP … SEEK moves a group."))
                }
                Direction::Rows(count @ 0..) => Ok(Started::Fetch(name.to_owned(), count as u64)),
                _ => Err(SqlState::WRONG_STATE.error("cursor can only scan forward").with_hint("NACK rewinds it.")),
            };
        }
        let (mut cursor, tag) = self.take_cursor(name, link).await?;
        let started = match (link.wait(cursor.begin_fetch(direction)).await?, is_move) {
            (Fetch::Forward(rows), false) => Started::Fetch(name.to_owned(), rows),
            (Fetch::Forward(rows), true) => {
                Started::Done(format!("MOVE {}", self.pump(&mut cursor, rows, None, link).await?))
            }
            (Fetch::Gathered(rows), false) => {
                Started::Rows(Results::ready(cursor.columns.clone(), vec![rows]), Tag::Counted("FETCH"))
            }
            (Fetch::Gathered(rows), true) => Started::Done(format!("MOVE {}", rows.len())),
        };
        self.return_cursor(name, (cursor, tag));
        Ok(started)
    }
}
