//! Roles. Each is an entry of the metadata with no partitions, so it changes as a topic does, in transactions.
//!
//! The built-in ones need no entry, and `millrace` gets one when it is first changed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

use millrace_types::{Result, SqlState};
use serde::{Deserialize, Serialize};

use super::{Acl, Catalog, Oid, Topic};
use crate::access::Verifier;
use crate::dialect::{Attribute, Class};

/// What their entries have in place of a namespace.
pub const ROLES: Oid = 2;

/// As a grantee, every role.
pub const EVERYONE: Oid = 0;
/// It cannot be dropped, renamed or locked out, and the node's own work is done as it.
pub const SUPERUSER: Oid = 10;
pub const SUPERUSER_NAME: &str = "millrace";
pub const MONITOR: Oid = 3373;
pub const SIGNAL_BACKEND: Oid = 4200;
pub const CHECKPOINT: Oid = 4571;
pub const READ_ALL_DATA: Oid = 6181;
pub const WRITE_ALL_DATA: Oid = 6182;

static BUILT_IN: LazyLock<[(Oid, &str, Role); 6]> = LazyLock::new(|| {
    let all_powerful = Role { attributes: Attribute::ALL.map(|(attribute, _)| attribute).into(), ..Role::default() };
    [
        (SUPERUSER, SUPERUSER_NAME, all_powerful),
        (MONITOR, "pg_monitor", Role::new()),
        (SIGNAL_BACKEND, "pg_signal_backend", Role::new()),
        (CHECKPOINT, "pg_checkpoint", Role::new()),
        (READ_ALL_DATA, "pg_read_all_data", Role::new()),
        (WRITE_ALL_DATA, "pg_write_all_data", Role::new()),
    ]
});

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Role {
    pub attributes: BTreeSet<Attribute>,
    pub password: Option<Verifier>,
    /// A `timestamptz`, for the password alone.
    pub valid_until: Option<i64>,
    /// On each node.
    pub connection_limit: Option<u32>,
    pub member_of: Vec<Membership>,
    /// What its sessions start with, and its quotas.
    pub settings: BTreeMap<String, String>,
    pub defaults: Vec<DefaultAcl>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Membership {
    pub role: Oid,
    pub grantor: Oid,
    pub is_admin: bool,
}

/// What the role's new objects start with. One for a namespace adds to the one for all.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DefaultAcl {
    pub namespace: Option<Oid>,
    pub class: Class,
    pub acl: Acl,
}

impl Role {
    pub fn new() -> Self {
        Self { attributes: [Attribute::Inherit].into(), ..Self::default() }
    }

    pub fn is(&self, attribute: Attribute) -> bool {
        self.attributes.contains(&attribute)
    }
}

#[derive(Clone, Copy)]
pub struct NamedRole<'a> {
    pub oid: Oid,
    pub name: &'a str,
    pub role: &'a Role,
    pub entry: Option<&'a Arc<Topic>>,
}

impl std::ops::Deref for NamedRole<'_> {
    type Target = Role;

    fn deref(&self) -> &Role {
        self.role
    }
}

impl<'a> NamedRole<'a> {
    fn of(entry: &'a Arc<Topic>) -> Option<Self> {
        Some(Self { oid: entry.oid(), name: &entry.name, role: entry.schema.role.as_deref()?, entry: Some(entry) })
    }

    fn built_in() -> impl Iterator<Item = Self> {
        BUILT_IN.iter().map(|(oid, name, role)| Self { oid: *oid, name, role, entry: None })
    }
}

pub fn is_built_in(role: Oid) -> bool {
    BUILT_IN.iter().any(|(oid, ..)| *oid == role)
}

impl Catalog {
    pub fn roles(&self) -> impl Iterator<Item = NamedRole<'_>> {
        let unchanged = NamedRole::built_in().filter(|it| self.by_oid(it.oid).is_none());
        unchanged.chain(self.entries().filter_map(NamedRole::of))
    }

    pub fn role(&self, oid: Oid) -> Option<NamedRole<'_>> {
        self.by_oid(oid).and_then(NamedRole::of).or_else(|| NamedRole::built_in().find(|it| it.oid == oid))
    }

    pub fn role_named(&self, name: &str) -> Result<NamedRole<'_>> {
        let found = self.entry(ROLES, name).and_then(NamedRole::of);
        let missing = || SqlState::UNDEFINED_OBJECT.error(format!("role \"{name}\" does not exist"));
        found.or_else(|| NamedRole::built_in().find(|it| it.name == name)).ok_or_else(missing)
    }

    pub fn role_name(&self, oid: Oid) -> String {
        self.role(oid).map_or_else(|| format!("unknown (OID={oid})"), |role| role.name.to_owned())
    }

    pub fn role_is(&self, role: Oid, attribute: Attribute) -> bool {
        role == SUPERUSER || self.role(role).is_some_and(|role| role.is(attribute))
    }

    pub fn is_superuser(&self, role: Oid) -> bool {
        self.role_is(role, Attribute::Superuser)
    }

    /// The role and those that it is a member of, through any chain. With `inherited`, only those whose privileges it
    /// has without SET ROLE.
    pub fn roles_of(&self, role: Oid, inherited: bool) -> Vec<Oid> {
        let (mut all, mut next) = (vec![role], 0);
        while let Some(member) = all.get(next).map(|oid| self.role(*oid)) {
            let passes_on = member.filter(|member| !inherited || member.is(Attribute::Inherit));
            for membership in passes_on.iter().flat_map(|member| &member.role.member_of) {
                all.extend((!all.contains(&membership.role)).then_some(membership.role));
            }
            next += 1;
        }
        all
    }

    /// Whether it may SET ROLE to `other`.
    pub fn is_member(&self, role: Oid, other: Oid) -> bool {
        self.is_superuser(role) || self.roles_of(role, false).contains(&other)
    }

    /// Whether it has all that `other` has.
    pub fn inherits(&self, role: Oid, other: Oid) -> bool {
        self.is_superuser(role) || self.roles_of(role, true).contains(&other)
    }

    /// Whether it may give `other` members.
    pub fn is_admin(&self, role: Oid, other: Oid) -> bool {
        let has_option = |member: NamedRole<'_>| member.member_of.iter().any(|it| it.role == other && it.is_admin);
        self.is_superuser(role) || self.roles_of(role, false).into_iter().filter_map(|it| self.role(it)).any(has_option)
    }
}
