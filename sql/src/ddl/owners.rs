//! Changes of owner, and REASSIGN OWNED and DROP OWNED.

use std::sync::Arc;

use millrace_types::{Result, SqlState};

use super::drop::Doomed;
use super::{Draft, Work, sequences};
use crate::catalog::{Acl, Grant, Oid, PUBLIC_ENTRY, SUPERUSER, Topic, is_built_in};
use crate::producers;
use crate::query::Env;

impl Draft {
    /// What the old owner held and gave becomes the new one's.
    pub(super) fn set_owner(&mut self, new: Oid) {
        let old = std::mem::replace(&mut self.schema.owner, new);
        self.schema.acl = self.schema.acl.as_ref().map(|acl| acl.with_owner(old, new));
        // So that no batch that a sink began as the old one can commit after this.
        self.stored.constraints += u32::from(self.schema.group.as_ref().is_some_and(|group| group.duty().is_some()));
    }
}

fn without(acl: &Acl, owner: Oid, goes: impl Fn(&Grant) -> bool) -> Acl {
    Acl::from_iter(acl.0.iter().copied().filter(|grant| !goes(grant))).traced_to(owner)
}

impl Work {
    /// Its own sequences go with it.
    pub(super) fn hand_over_sequences(&mut self, env: &Env, table: &Topic, owner: Oid) {
        for sequence in sequences::owned_by(&self.edited(env).catalog, table.oid()) {
            if sequence.schema.owner != owner {
                self.amend(&sequence, |draft| draft.set_owner(owner));
            }
        }
    }

    pub(super) async fn reassign(&mut self, env: &Env, roles: &[Oid], to: Oid) -> Result<()> {
        let is_theirs = |entry: &&Arc<Topic>| entry.is_ownable() || entry.name == PUBLIC_ENTRY;
        check_not_built_in(env, roles)?;
        for entry in env.catalog.entries().filter(is_theirs).filter(|it| roles.contains(&it.schema.owner)) {
            self.amend(entry, |draft| draft.set_owner(to));
        }
        for (name, head) in producers::list(env).await? {
            if roles.contains(&head.owner) {
                producers::give(env, &mut self.writes, &name, to).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn drop_owned(&mut self, env: &Env, roles: &[Oid], cascades: bool) -> Result<()> {
        check_not_built_in(env, roles)?;
        let owned = env.catalog.entries().filter(|it| it.is_ownable() && roles.contains(&it.schema.owner));
        self.drop_doomed(env, Doomed::new(&env.catalog, owned.cloned().collect()), "drop desired object(s)", cascades)?;
        let env = self.edited(env);
        let is_held = |grant: &Grant| roles.contains(&grant.grantee);
        // No more than a REVOKE would take.
        let is_revoked = |grant: &Grant| is_held(grant) && env.catalog.inherits(env.catalog.role, grant.grantor);
        for entry in env.catalog.entries() {
            let is_theirs = roles.contains(&entry.oid());
            if is_theirs || entry.schema.roles().any(|role| roles.contains(&role)) {
                self.amend(entry, |draft| {
                    // `public` stays for the others.
                    if roles.contains(&draft.schema.owner) {
                        draft.set_owner(SUPERUSER);
                    }
                    let schema = &mut draft.schema;
                    schema.acl = schema.acl.as_ref().map(|acl| without(acl, schema.owner, is_revoked));
                    if let Some(role) = &mut schema.role {
                        role.defaults.iter_mut().for_each(|it| it.acl = without(&it.acl, schema.oid, is_held));
                        role.defaults.retain(|it| !is_theirs && (it.namespace.is_none() || !it.acl.0.is_empty()));
                    }
                });
            }
        }
        Ok(())
    }

    /// Default privileges go with their namespace.
    pub(super) fn forget_defaults(&mut self, env: &Env, namespace: Oid) {
        let catalog = self.edited(env).catalog;
        let has_some = catalog.roles().filter(|role| role.defaults.iter().any(|it| it.namespace == Some(namespace)));
        for entry in has_some.filter_map(|role| role.entry) {
            self.amend(entry, |draft| {
                draft.schema.role.iter_mut().for_each(|role| role.defaults.retain(|it| it.namespace != Some(namespace)))
            });
        }
    }
}

fn check_not_built_in(env: &Env, roles: &[Oid]) -> Result<()> {
    roles.iter().find(|role| is_built_in(**role)).map_or(Ok(()), |role| {
        let name = env.catalog.role_name(*role);
        Err(SqlState::DEPENDENT_OBJECTS.error(format!("what role {name} owns is required by the database system")))
    })
}
