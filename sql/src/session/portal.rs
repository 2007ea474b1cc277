//! Portals: bound statements that give their rows a few at a time.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use millrace_types::{Column, Error, Format, Result, SqlState};

use super::client::Link;
use super::execute::Started;
use super::memory::PORTAL_BYTES;
use super::prepare::Prepared;
use super::{Charge, Client, Reply, Session, TransactionStatus, each_format};
use crate::cursor::{Cursor, Held};
use crate::dialect::Statement;
use crate::groups::GroupCursor;
use crate::semantics::Param;

/// How a command tag follows from the number of rows sent.
pub(super) enum Tag {
    Counted(&'static str),
    Fixed(String),
}

pub(super) enum State {
    Bound,
    Open(Cursor, Tag),
    Group(Box<GroupCursor>),
    /// A FETCH that may take this many more rows from another portal.
    Fetching(String, u64),
    Done,
    Failed,
}

pub(super) struct Portal {
    pub prepared: Arc<Prepared>,
    /// Counts the session's portals.
    pub number: u64,
    pub is_held: bool,
    pub params: Arc<[Param]>,
    /// As Bind listed them. A statement of a Query message has none, and describes its own rows.
    pub formats: Option<Vec<Format>>,
    pub state: State,
    /// One with a name has it.
    pub charge: Option<Charge>,
}

impl Portal {
    /// Whether it stays through a rollback to when that many portals had been made.
    pub fn outlives(&self, portals_made: u64) -> bool {
        self.number < portals_made || self.is_held && matches!(self.state, State::Group(_))
    }

    pub fn group_cursor(&mut self) -> Option<&mut GroupCursor> {
        if let State::Group(cursor) = &mut self.state { Some(cursor) } else { None }
    }
}

pub(super) fn group_cursor<'a>(portals: &'a mut HashMap<String, Portal>, name: &str) -> Result<&'a mut GroupCursor> {
    let other = || SqlState::WRONG_OBJECT_TYPE.error(format!("cursor \"{name}\" is not in a group"));
    portals.get_mut(name).ok_or_else(|| no_portal(name))?.group_cursor().ok_or_else(other)
}

pub(super) fn no_portal(name: &str) -> Error {
    SqlState::INVALID_CURSOR_NAME.error(format!("cursor \"{name}\" does not exist"))
}

pub(super) fn cannot_run(name: &str) -> Error {
    SqlState::WRONG_STATE.error(format!("portal \"{name}\" cannot be run"))
}

fn formats_for(formats: Option<&[Format]>, columns: &[Column]) -> Result<Vec<Format>> {
    let formats = formats.unwrap_or_default();
    each_format(formats, columns.len()).ok_or_else(|| {
        SqlState::PROTOCOL_VIOLATION.error(format!(
            "bind message has {} result formats but query has {} columns",
            formats.len(),
            columns.len()
        ))
    })
}

impl Session {
    pub(super) fn new_portal(
        &mut self,
        prepared: Arc<Prepared>,
        params: Arc<[Param]>,
        formats: Option<Vec<Format>>,
    ) -> Portal {
        self.txn();
        self.portals_made += 1;
        Portal {
            prepared,
            number: self.portals_made - 1,
            is_held: false,
            params,
            formats,
            state: State::Bound,
            charge: None,
        }
    }

    pub(super) fn group_cursors(&mut self) -> impl Iterator<Item = &mut GroupCursor> {
        self.portals.values_mut().filter_map(Portal::group_cursor)
    }

    pub(super) fn check_name_is_free(&self, name: &str) -> Result<()> {
        if !name.is_empty() && self.portals.contains_key(name) {
            return Err(SqlState::DUPLICATE_CURSOR.error(format!("cursor \"{name}\" already exists")));
        }
        Ok(())
    }

    pub fn bind(
        &mut self,
        name: &str,
        statement: &str,
        formats: &[Format],
        values: Vec<Option<Bytes>>,
        result_formats: Vec<Format>,
    ) -> Result<()> {
        let prepared = self.statement(statement)?;
        self.check_not_failed(prepared.statement.as_ref())?;
        self.check_name_is_free(name)?;
        let formats = each_format(formats, values.len()).filter(|_| values.len() == prepared.types.len()).ok_or_else(|| {
            let (given, wanted) = (values.len(), prepared.types.len());
            SqlState::PROTOCOL_VIOLATION.error(format!(
                "bind message supplies {given} parameters and {} formats, but prepared statement \"{statement}\" requires {wanted}",
                formats.len()
            ))
        })?;
        if let Some(columns) = &prepared.columns {
            formats_for(Some(&result_formats), columns)?;
        }
        let bytes = || PORTAL_BYTES + values.iter().flatten().map(Bytes::len).sum::<usize>();
        let charge = (!name.is_empty()).then(|| self.account.charge(bytes())).transpose()?;
        let params = prepared
            .types
            .iter()
            .zip(formats)
            .zip(values)
            .map(|((ty, format), value)| Param { ty: *ty, format, value })
            .collect();
        let portal = self.new_portal(prepared, params, Some(result_formats));
        self.portals.insert(name.to_owned(), Portal { charge, ..portal });
        Ok(())
    }

    pub fn describe_portal(&mut self, name: &str, client: &mut dyn Client) -> Result<()> {
        let portal = self.portals.get(name).ok_or_else(|| no_portal(name))?;
        match self.columns_now(&portal.prepared) {
            Some(columns) => {
                client.send(Reply::RowDescription(&columns, &formats_for(portal.formats.as_deref(), &columns)?))
            }
            None => client.send(Reply::NoData),
        }
    }

    pub fn close_portal(&mut self, name: &str) {
        self.portals.remove(name);
    }

    pub(super) fn close_cursor(&mut self, name: &str) -> Result<()> {
        self.portals.remove(name).map(drop).ok_or_else(|| no_portal(name))
    }

    /// Runs a portal for at most `most_rows` rows. `is_last` says that a Sync is known to come next, which lets an
    /// implicit transaction commit before its last statement is reported as done.
    pub async fn execute(&mut self, name: &str, most_rows: u64, is_last: bool, client: &mut dyn Client) -> Result<()> {
        let (name, mut portal) = self.portals.remove_entry(name).ok_or_else(|| no_portal(name))?;
        let result = self.run_portal(&mut portal, most_rows, is_last, client).await;
        if self.txn.is_some() || portal.is_held {
            self.portals.entry(name).or_insert(portal);
        }
        result
    }

    pub(super) async fn run_portal(
        &mut self,
        portal: &mut Portal,
        most_rows: u64,
        is_last: bool,
        client: &mut dyn Client,
    ) -> Result<()> {
        self.show_running(&portal.prepared.text);
        self.charge = portal.prepared.charge.clone();
        self.check_not_failed(portal.prepared.statement.as_ref())?;
        let Some(statement) = &portal.prepared.statement else { return client.send(Reply::EmptyQuery) };
        if matches!(portal.state, State::Group(_)) {
            return Err(SqlState::WRONG_STATE.error("a group cursor gives its rows to FETCH"));
        }
        let (mut link, begins) = (self.link(client), matches!(portal.state, State::Bound));
        let _timer = begins.then(|| self.database.meters.time(statement));
        let state = match std::mem::replace(&mut portal.state, State::Failed) {
            State::Bound => {
                let commits = is_last && self.status() == TransactionStatus::Idle;
                match self.start(&portal.prepared, statement, portal.params.clone(), commits, &mut link).await? {
                    Started::Done(tag) => {
                        portal.state = State::Done;
                        return self.complete(&tag, is_last, &mut link).await;
                    }
                    Started::Rows(results, tag) => {
                        // The rows of RETURNING must not fail, since they may have been committed.
                        let is_counted = portal.charge.is_some() && matches!(tag, Tag::Counted(_));
                        let held = is_counted.then(|| self.account.charge(0)).transpose()?;
                        State::Open(Cursor::new(results, held.map(Held::Chunk)), tag)
                    }
                    Started::Fetch(cursor, rows) => State::Fetching(cursor, rows),
                }
            }
            state => state,
        };
        let describe = |columns: &[Column], cursor_formats: Option<&[Format]>, link: &mut Link<'_>| {
            let formats = formats_for(portal.formats.as_deref().or(cursor_formats), columns)?;
            if portal.formats.is_none() {
                link.send(Reply::RowDescription(columns, &formats))?;
            }
            Ok::<_, Error>(formats)
        };
        let (sent, tag) = match state {
            State::Open(mut cursor, tag) => {
                let oids = |columns: &[Column]| columns.iter().map(|column| column.ty.oid()).collect::<Vec<_>>();
                if portal.prepared.columns.as_ref().is_some_and(|promised| oids(promised) != oids(&cursor.columns)) {
                    return Err(SqlState::FEATURE_NOT_SUPPORTED
                        .error(super::RESULT_CHANGED)
                        .with_hint("Prepare it again."));
                }
                let formats = describe(&cursor.columns, self.fetched_formats(statement).as_deref(), &mut link)?;
                let sent = self.pump(&mut cursor, most_rows, Some(&formats), &mut link).await?;
                let text = match &tag {
                    Tag::Counted(verb) => format!("{verb} {sent}"),
                    Tag::Fixed(text) => text.clone(),
                };
                portal.state = State::Open(cursor, tag);
                (sent, text)
            }
            State::Fetching(name, left)
                if let Some(cursor) = self.portals.get_mut(&name).and_then(Portal::group_cursor) =>
            {
                let columns = cursor.shape.columns.clone();
                let formats = describe(&columns, self.fetched_formats(statement).as_deref(), &mut link)?;
                let mut sent = 0;
                for rows in Box::pin(self.poll(&name, most_rows.min(left), begins, &mut link)).await? {
                    link.send_rows(Reply::Rows(&rows, &columns, &formats, &self.context())).await?;
                    sent += rows.len() as u64;
                }
                portal.state = State::Fetching(name, left - sent);
                (sent, format!("FETCH {sent}"))
            }
            State::Fetching(name, left) => {
                let mut cursor = self.take_cursor(&name, &mut link).await?;
                let formats = describe(&cursor.0.columns, self.fetched_formats(statement).as_deref(), &mut link)?;
                let sent = self.pump(&mut cursor.0, most_rows.min(left), Some(&formats), &mut link).await?;
                self.return_cursor(&name, cursor);
                portal.state = State::Fetching(name, left - sent);
                (sent, format!("FETCH {sent}"))
            }
            _ => return Err(cannot_run("")),
        };
        if sent == most_rows { link.send(Reply::Suspended) } else { self.complete(&tag, is_last, &mut link).await }
    }

    /// A FETCH from a BINARY cursor gives binary rows, unless Bind says otherwise.
    fn fetched_formats(&self, statement: &Statement) -> Option<Vec<Format>> {
        if let Statement::Fetch { cursor, .. } = statement { self.portals.get(cursor)?.formats.clone() } else { None }
    }

    async fn complete(&mut self, tag: &str, is_last: bool, link: &mut Link<'_>) -> Result<()> {
        if is_last {
            self.sync().await?;
        }
        self.send_notices(&mut |reply| link.send(reply))?;
        link.send(Reply::Complete(tag))
    }

    /// Sends up to `most` rows, or with no formats skips them. Returns how many.
    pub(super) async fn pump(
        &mut self,
        cursor: &mut Cursor,
        most: u64,
        formats: Option<&[Format]>,
        link: &mut Link<'_>,
    ) -> Result<u64> {
        let context = millrace_types::Context { zone: self.settings.current.zone, ..Default::default() };
        let mut sent = 0;
        while sent < most
            && let Some(rows) = link.wait(cursor.next(most - sent)).await?
        {
            sent += rows.len() as u64;
            if let Some(formats) = formats {
                link.send_rows(Reply::Rows(&rows, &cursor.columns, formats, &context)).await?;
            }
        }
        Ok(sent)
    }
}
