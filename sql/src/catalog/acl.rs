//! Who has granted what to whom, on one object.

use std::sync::Arc;

use millrace_types::{Result, SqlState};
use serde::{Deserialize, Serialize};

use super::{Catalog, EVERYONE, INTERNAL, Namespace, Oid, PUBLIC_OID, SUPERUSER, Schema, Space, Topic, is_built_in};
use crate::dialect::{Class, Giving, Privileges};

/// The database needs an entry only to hold grants. This is its place.
pub const DATABASE_ENTRY: (Oid, &str) = (3, "sys.database");

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub grantee: Oid,
    pub grantor: Oid,
    pub privileges: Privileges,
    /// Those of them that the grantee may pass on.
    pub grantable: Privileges,
}

/// It has one grant at most from any role to another. As in Postgres, the owner's privileges are among them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Acl(pub Vec<Grant>);

impl Acl {
    /// What an object has until a grant is made.
    pub fn initial(owner: Oid, owners: Privileges, everyones: Privileges) -> Self {
        let grant =
            |(grantee, privileges)| Grant { grantee, grantor: owner, privileges, grantable: Privileges::empty() };
        [(EVERYONE, everyones), (owner, owners)].into_iter().map(grant).collect()
    }

    pub fn roles(&self) -> impl Iterator<Item = Oid> {
        self.0.iter().flat_map(|grant| [grant.grantee, grant.grantor])
    }

    /// What the role itself may pass on.
    pub fn grantable(&self, role: Oid) -> Privileges {
        self.0.iter().filter(|grant| grant.grantee == role).map(|grant| grant.grantable).collect()
    }

    /// What others hold by an option that is revoked goes with it, under CASCADE.
    pub fn change(
        &mut self,
        owner: Oid,
        (grantor, grantee): (Oid, Oid),
        privileges: Privileges,
        how: Giving,
    ) -> Result<()> {
        match how {
            Giving::Grant { with_option: true } if grantee == EVERYONE => {
                Err(SqlState::INVALID_GRANT.error("grant options can only be granted to roles"))
            }
            Giving::Grant { with_option } => {
                let grantable = if with_option { privileges } else { Privileges::empty() };
                self.extend([Grant { grantee, grantor, privileges, grantable }]);
                Ok(())
            }
            Giving::Revoke { only_option, cascades } => {
                for grant in self.0.iter_mut().filter(|it| (it.grantor, it.grantee) == (grantor, grantee)) {
                    grant.grantable -= privileges;
                    grant.privileges -= if only_option { Privileges::empty() } else { privileges };
                }
                let revoked = Self::from_iter(std::mem::take(&mut self.0));
                *self = revoked.traced_to(owner);
                match cascades || *self == revoked {
                    true => Ok(()),
                    false => Err(SqlState::DEPENDENT_OBJECTS
                        .error("dependent privileges exist")
                        .with_hint("Use CASCADE to revoke them too.")),
                }
            }
        }
    }

    /// Without what no chain of grant options leads to from the owner.
    pub fn traced_to(&self, owner: Oid) -> Self {
        let mut traced = Self::default();
        loop {
            let allowed = |grant: &Grant| {
                let held = if grant.grantor == owner { Privileges::all() } else { traced.grantable(grant.grantor) };
                Grant { privileges: grant.privileges & held, grantable: grant.grantable & held, ..*grant }
            };
            let further = self.0.iter().map(allowed).collect();
            if traced == further {
                return traced;
            }
            traced = further;
        }
    }

    pub fn with_owner(&self, old: Oid, new: Oid) -> Self {
        let now = |role: Oid| if role == old { new } else { role };
        self.0.iter().map(|it| Grant { grantee: now(it.grantee), grantor: now(it.grantor), ..*it }).collect()
    }
}

impl Extend<Grant> for Acl {
    fn extend<T: IntoIterator<Item = Grant>>(&mut self, grants: T) {
        for new in grants.into_iter().filter(|grant| !grant.privileges.is_empty()) {
            match self.0.iter_mut().find(|old| (old.grantee, old.grantor) == (new.grantee, new.grantor)) {
                Some(old) => {
                    (old.privileges, old.grantable) = (old.privileges | new.privileges, old.grantable | new.grantable)
                }
                None => self.0.push(new),
            }
        }
    }
}

impl FromIterator<Grant> for Acl {
    fn from_iter<T: IntoIterator<Item = Grant>>(grants: T) -> Self {
        let mut acl = Self::default();
        acl.extend(grants);
        acl
    }
}

/// Anything that has an owner and grants, whether or not it has an entry.
#[derive(Clone, Copy, Debug)]
pub struct Object<'a> {
    pub class: Class,
    pub noun: &'static str,
    pub name: &'a str,
    pub owner: Oid,
    /// None until a grant is made.
    pub granted: Option<&'a Acl>,
    /// What every role has until then.
    pub everyones: Privileges,
    /// It is for superusers alone, and not for those who may read all data.
    pub is_secret: bool,
}

impl<'a> Object<'a> {
    pub fn built_in(class: Class, noun: &'static str, name: &'a str, everyones: Privileges) -> Self {
        Self { class, noun, name, owner: SUPERUSER, granted: None, everyones, is_secret: false }
    }

    fn kept_in(self, entry: Option<&'a Topic>) -> Self {
        entry.map_or(self, |entry| Self { owner: entry.schema.owner, granted: entry.schema.acl.as_ref(), ..self })
    }

    pub fn acl(&self) -> Acl {
        self.granted.cloned().unwrap_or_else(|| Acl::initial(self.owner, self.class.privileges(), self.everyones))
    }

    /// What these roles have been given between them.
    pub fn given_to(&self, roles: &[Oid]) -> Privileges {
        let Some(acl) = self.granted else {
            return if roles.contains(&self.owner) { self.class.privileges() } else { self.everyones };
        };
        let counts = |grant: &&Grant| grant.grantee == EVERYONE || roles.contains(&grant.grantee);
        acl.0.iter().filter(counts).map(|grant| grant.privileges).collect()
    }
}

impl<'a> From<&'a Topic> for Object<'a> {
    fn from(entry: &'a Topic) -> Self {
        let name = entry.schema.group.as_ref().map_or(&entry.name, |group| &group.name);
        Self::built_in(entry.schema.class(), entry.noun(), name, Privileges::empty()).kept_in(Some(entry))
    }
}

impl<'a> From<&'a Arc<Topic>> for Object<'a> {
    fn from(entry: &'a Arc<Topic>) -> Self {
        Self::from(&**entry)
    }
}

impl<'a> From<Namespace<'a>> for Object<'a> {
    fn from(namespace: Namespace<'a>) -> Self {
        // Only its own session can name a temporary one, whatever role that has taken.
        let is_open = namespace.is_system() || namespace.oid == PUBLIC_OID || namespace.is_temporary();
        let everyones = if is_open { Privileges::USAGE } else { Privileges::empty() };
        Self::built_in(Class::Schema, "schema", namespace.name, everyones).kept_in(namespace.entry.map(AsRef::as_ref))
    }
}

impl Topic {
    /// Whether it belongs to the role that made it.
    pub fn is_ownable(&self) -> bool {
        self.schema.is_ownable(&self.name)
    }
}

impl Schema {
    pub fn class(&self) -> Class {
        match self {
            Self { group: Some(_), .. } => Class::Group,
            Self { sequence: Some(_), .. } => Class::Sequence,
            Self { space: Some(_), .. } => Class::Schema,
            _ => Class::Table,
        }
    }

    pub fn is_ownable(&self, name: &str) -> bool {
        let is_ordinary = self.space.as_ref().is_none_or(|space| *space == Space::Ordinary);
        self.group.is_some() || self.role.is_none() && is_ordinary && !name.starts_with(INTERNAL)
    }

    /// The roles that cannot be dropped while it names them.
    pub fn roles(&self) -> impl Iterator<Item = Oid> {
        let role = self.role.iter();
        let lists = self.acl.iter().chain(role.clone().flat_map(|role| &role.defaults).map(|default| &default.acl));
        let joined = role.flat_map(|role| &role.member_of).map(|membership| membership.role);
        let all = lists.flat_map(Acl::roles).chain(joined).chain([self.owner]);
        all.filter(|role| ![EVERYONE, self.oid].contains(role) && !is_built_in(*role))
    }
}

impl Catalog {
    /// `name` is what the client calls it.
    pub fn database<'a>(&'a self, name: &'a str) -> Object<'a> {
        let object = Object::built_in(Class::Database, "database", name, Privileges::CONNECT | Privileges::TEMPORARY);
        object.kept_in(self.entry(DATABASE_ENTRY.0, DATABASE_ENTRY.1).map(AsRef::as_ref))
    }
}
