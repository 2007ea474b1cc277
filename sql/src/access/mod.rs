//! Who may do what. Every answer comes from [`Catalog::privileges`], by Postgres 15's rules.
//!
//! Nothing is checked when a statement is prepared, and no plan remembers an answer. Each run asks again:
//!
//! - a read, for the [`Need`]s that binding it found, which inside a view are its owner's;
//! - a write, for what its plan says that it needs;
//! - DDL, as [`ddl`] says;
//! - a group cursor at each FETCH and ACK, a waiting read as its rows come, and a sink at each batch.

pub mod ddl;
mod login;
mod password;
mod quota;

use std::sync::Arc;

use futures::StreamExt;
pub use login::Proof;
use millrace_types::{Error, Result, SqlState};
pub use password::Verifier;
pub use quota::{Flow, Quota, Quotas};

use crate::catalog::{self, Catalog, EVERYONE, Object, Oid, Topic};
use crate::dialect::{At, Class, Privileges, RoleName, Start};
use crate::query::{Env, Results};

pub fn denied(message: impl Into<String>) -> Error {
    SqlState::INSUFFICIENT_PRIVILEGE.error(message)
}

impl Object<'_> {
    pub fn denied(&self) -> Error {
        denied(format!("permission denied for {} {}", self.noun, self.name))
    }
}

/// A privilege that a role must have on an entry for as long as a read goes on.
#[derive(Clone, Debug)]
pub struct Need {
    role: Oid,
    entry: Arc<Topic>,
}

impl Need {
    /// For a read of a topic or view, by the catalog's reader.
    pub fn to_read(catalog: &Catalog, relation: &Arc<Topic>, at: Option<&At>) -> impl Iterator<Item = Self> + use<> {
        let group = match at.map(|at| &at.start) {
            Some(Start::Group { name, .. }) => catalog.group(name).cloned(),
            _ => None,
        };
        let role = catalog.reader;
        [relation.clone()].into_iter().chain(group).map(move |entry| Self { role, entry })
    }

    pub fn check(&self, catalog: &Catalog) -> Result<()> {
        // One that has been dropped is the read's to report.
        let object = Object::from(catalog.get(self.entry.id).unwrap_or(&self.entry));
        let wanted = if object.class == Class::Group { Privileges::USAGE } else { Privileges::SELECT };
        if catalog.privileges(self.role, object).contains(wanted) { Ok(()) } else { Err(object.denied()) }
    }
}

/// Ends a read that waits for new rows, before it gives any that came after a REVOKE.
pub fn while_allowed(env: &Env, needs: Vec<Need>, results: Results) -> Results {
    let (database, mut catalog) = (env.database.clone(), env.catalog.clone());
    let rows = results.rows.map(move |rows| {
        catalog.committed = database.committed()?;
        needs.iter().try_for_each(|need| need.check(&catalog)).and(rows)
    });
    Results { rows: rows.boxed(), ..results }
}

impl Catalog {
    pub fn privileges<'a>(&self, role: Oid, object: impl Into<Object<'a>>) -> Privileges {
        let object = object.into();
        if self.is_superuser(role) {
            return object.class.privileges();
        }
        let roles = self.roles_of(role, true);
        let writes = Privileges::INSERT | Privileges::UPDATE | Privileges::DELETE;
        let blanket = |(role, on_rows): (Oid, Privileges)| match object.class {
            _ if object.is_secret || !roles.contains(&role) => Privileges::empty(),
            Class::Table | Class::Sequence => on_rows & object.class.privileges(),
            Class::Schema => Privileges::USAGE,
            Class::Group | Class::Database => Privileges::empty(),
        };
        let blankets = [(catalog::READ_ALL_DATA, Privileges::SELECT), (catalog::WRITE_ALL_DATA, writes)].map(blanket);
        object.given_to(&roles) | Privileges::from_iter(blankets)
    }

    /// Of the current role, here and below. It needs all of them.
    pub fn require<'a>(&self, object: impl Into<Object<'a>>, privileges: Privileges) -> Result<()> {
        let object = object.into();
        if self.privileges(self.role, object).contains(privileges) { Ok(()) } else { Err(object.denied()) }
    }

    pub fn has_any<'a>(&self, object: impl Into<Object<'a>>, privileges: Privileges) -> bool {
        self.privileges(self.role, object).intersects(privileges)
    }

    pub fn owns<'a>(&self, object: impl Into<Object<'a>>) -> bool {
        self.inherits(self.role, object.into().owner)
    }

    pub fn require_owner<'a>(&self, object: impl Into<Object<'a>>) -> Result<()> {
        let object = object.into();
        self.owns(object)
            .then_some(())
            .ok_or_else(|| denied(format!("must be owner of {} {}", object.noun, object.name)))
    }

    pub fn require_member(&self, role: Oid) -> Result<()> {
        let refusal = || denied(format!("must be member of role \"{}\"", self.role_name(role)));
        self.is_member(self.role, role).then_some(()).ok_or_else(refusal)
    }

    /// Whether it owns the object, or has any privilege on it.
    pub fn has_part_in<'a>(&self, object: impl Into<Object<'a>>) -> bool {
        let object = object.into();
        self.owns(object) || self.has_any(object, Privileges::all())
    }

    pub fn monitors(&self) -> bool {
        self.inherits(self.role, catalog::MONITOR)
    }

    /// Whether the `sys` views show it.
    pub fn sees(&self, entry: &Topic) -> bool {
        self.monitors() || self.has_part_in(entry)
    }

    /// For `pg_cancel_backend` and `pg_terminate_backend`, on a session of `other`.
    pub fn require_signal(&self, other: Oid) -> Result<()> {
        match () {
            () if self.is_superuser(other) && !self.is_superuser(self.role) => {
                Err(denied("must be a superuser to signal a superuser's session"))
            }
            () if self.inherits(self.role, other) || self.inherits(self.role, catalog::SIGNAL_BACKEND) => Ok(()),
            () => Err(denied("must be a member of the session's role, or of pg_signal_backend, to signal it")),
        }
    }
}

impl Env {
    /// For work that is done on a role's behalf, as a sink's is.
    pub fn as_role(&self, role: Oid) -> Self {
        let mut env = self.clone();
        (env.catalog.role, env.catalog.reader) = (role, role);
        Arc::make_mut(&mut env.settings).act_as(&self.catalog, role, None);
        env
    }

    /// For a read that a statement needs in order to work, and whose rows its role never sees.
    pub fn reading_anything(&self) -> Self {
        Self { catalog: Catalog { reader: catalog::SUPERUSER, ..self.catalog.clone() }, ..self.clone() }
    }

    pub fn database_object(&self) -> Object<'_> {
        self.catalog.database(&self.identity.database)
    }

    pub fn role(&self, name: &RoleName) -> Result<Oid> {
        match name {
            RoleName::Named(name) => Ok(self.catalog.role_named(name)?.oid),
            RoleName::Current => Ok(self.catalog.role),
            RoleName::Session => Ok(self.settings.session_role),
            RoleName::Public => Ok(self.catalog.role_named("public")?.oid),
        }
    }

    pub fn grantee(&self, name: &RoleName) -> Result<Oid> {
        if *name == RoleName::Public { Ok(EVERYONE) } else { self.role(name) }
    }

    pub fn roles(&self, names: &[RoleName]) -> Result<Vec<Oid>> {
        names.iter().map(|name| self.role(name)).collect()
    }
}
