//! The role that a session logged in as, and the ones that it takes with SET SESSION AUTHORIZATION and SET ROLE.

use std::sync::Arc;

use millrace_types::{Result, SqlState};

use super::{Interrupt, Session, Settings};
use crate::access::{Flow, denied};
use crate::catalog::{Catalog, Oid, SUPERUSER};
use crate::database::Database;

impl Settings {
    /// Whether a session of `login` could start with this.
    pub fn check_for(catalog: &Catalog, login: Oid, setting: (&str, Option<&str>)) -> Result<()> {
        let mut settings = Self::default();
        settings.act_as(catalog, login, None);
        settings.set_as(catalog, login, setting, &Self::default())
    }

    /// [`Self::set`], and the settings that depend on who asks.
    pub(super) fn set_as(
        &mut self,
        catalog: &Catalog,
        login: Oid,
        (name, value): (&str, Option<&str>),
        initial: &Self,
    ) -> Result<()> {
        let named = |name| {
            let found = catalog.role_named(name).map(|role| role.oid);
            found.map_err(|error| SqlState::INVALID_PARAMETER_VALUE.error(error.message.clone()))
        };
        match (name, value) {
            ("role", Some("none")) => self.act_as(catalog, self.session_role, None),
            ("role", None) => {
                let first = initial.taken_role.filter(|role| catalog.is_member(self.session_role, *role));
                self.act_as(catalog, self.session_role, first)
            }
            ("role", Some(name)) => match named(name)? {
                role if catalog.is_member(self.session_role, role) => {
                    self.act_as(catalog, self.session_role, Some(role))
                }
                _ => return Err(denied(format!("permission denied to set role \"{name}\""))),
            },
            ("session_authorization", _) => match value.map_or(Ok(login), named)? {
                role if role == login || catalog.is_superuser(login) => self.act_as(catalog, role, None),
                _ => return Err(denied("permission denied to set session authorization")),
            },
            _ if Flow::named(name).is_some() => {
                let error = denied(format!("permission denied to set parameter \"{name}\""));
                return Err(error.with_hint("A superuser sets it with ALTER ROLE … SET."));
            }
            _ => self.set(name, value, initial)?,
        }
        Ok(())
    }
}

impl Database {
    /// Counts the session, unless its role has as many as it may.
    pub(super) fn seat(&self, catalog: &Catalog, role: Oid, pid: i32, session: &Arc<Interrupt>) -> Result<()> {
        let mut sessions = self.sessions.lock();
        let limit = catalog.role(role).and_then(|it| it.connection_limit).filter(|_| !catalog.is_superuser(role));
        let count = || sessions.values().filter(|other| other.activity.lock().role == role).count();
        if limit.is_some_and(|limit| count() >= limit as usize) {
            let message = format!("too many connections for role \"{}\"", catalog.role_name(role));
            return Err(SqlState::TOO_MANY_CONNECTIONS.error(message));
        }
        session.activity.lock().role = role;
        sessions.insert(pid, session.clone());
        Ok(())
    }
}

impl Session {
    /// Ends a session whose role has been dropped, or that would not have been let in by a node that knew all.
    pub(super) fn check_still_admitted(&mut self, is_informed: bool) -> Result<()> {
        let why = match () {
            () if self.login != SUPERUSER && self.database.committed()?.role(self.login).is_none() => {
                "its role has been dropped".into()
            }
            () if self.is_confirmed || !is_informed => return Ok(()),
            () => match self.database.admit(&self.identity) {
                Ok(_) => {
                    self.is_confirmed = true;
                    return Ok(());
                }
                Err(error) => error.to_string(),
            },
        };
        self.interrupt.terminate();
        Err(SqlState::ADMIN_SHUTDOWN.error(format!("terminating connection: {why}")))
    }
}
