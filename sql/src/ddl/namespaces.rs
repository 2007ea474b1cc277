//! CREATE and ALTER SCHEMA.

use std::sync::Arc;

use millrace_types::{Error, Result, SqlState};

use super::{Draft, Work, names, skip_if};
use crate::catalog::{
    Acl, Catalog, INTERNAL, NO_NAMESPACE, PUBLIC, PUBLIC_ENTRY, PUBLIC_OID, SUPERUSER, Schema, Space, Topic,
};
use crate::dialect::{Alteration, Class, Privileges};
use crate::query::Env;

fn check_free(catalog: &Catalog, name: &str) -> Result<()> {
    if let Some(prefix) = ["pg_", INTERNAL].into_iter().find(|prefix| name.starts_with(prefix)) {
        let error = SqlState::RESERVED_NAME.error(format!("unacceptable schema name \"{name}\""));
        return Err(error.with_detail(format!("The prefix \"{prefix}\" is reserved for system schemas.")));
    }
    let taken = || SqlState::DUPLICATE_SCHEMA.error(format!("schema \"{name}\" already exists"));
    catalog.namespace(name).map_or(Ok(()), |_| Err(taken()))
}

impl Draft {
    pub(super) fn of_namespace(name: &str, space: Space) -> Self {
        Self::without_rows(name, Schema { namespace: NO_NAMESPACE, space: Some(space), ..Schema::default() })
    }
}

impl Work {
    pub(super) async fn create_namespace(&mut self, env: &Env, name: &str, if_not_exists: bool) -> Result<()> {
        match check_free(&env.catalog, name) {
            Err(error) => skip_if(env, if_not_exists && error.state == SqlState::DUPLICATE_SCHEMA, error),
            Ok(()) if name == PUBLIC => self.set_public(env, false).await,
            Ok(()) => self.add(env, Draft::of_namespace(name, Space::Ordinary)).await.map(drop),
        }
    }

    /// Of one that statements may change. That of `public` is made now if it has none.
    pub(super) async fn namespace_entry(&mut self, env: &Env, name: &str) -> Result<Arc<Topic>> {
        let catalog = self.edited(env).catalog;
        let entry = match name {
            PUBLIC => catalog.entry(NO_NAMESPACE, PUBLIC_ENTRY),
            _ => names::own_namespace(&catalog, name)?.entry,
        };
        match entry {
            Some(entry) => Ok(entry.clone()),
            None => self.add(env, Draft::of_namespace(PUBLIC_ENTRY, Space::Public { is_dropped: false })).await,
        }
    }

    /// Either way it keeps nothing of the one before.
    pub(super) async fn set_public(&mut self, env: &Env, is_dropped: bool) -> Result<()> {
        let entry = self.namespace_entry(env, PUBLIC).await?;
        self.forget_defaults(env, PUBLIC_OID);
        self.amend(&entry, |draft| {
            (draft.schema.space, draft.schema.comment) = (Some(Space::Public { is_dropped }), None);
            let owner = if is_dropped { SUPERUSER } else { env.catalog.role };
            (draft.schema.owner, draft.schema.acl) =
                (owner, Some(Acl::initial(owner, Class::Schema.privileges(), Privileges::empty())));
        });
        Ok(())
    }

    pub(super) async fn alter_namespace(&mut self, env: &Env, name: &str, actions: &[Alteration]) -> Result<()> {
        let namespace = names::own_namespace(&env.catalog, name)?;
        match actions {
            [Alteration::SetOwner(role)] => {
                let (owner, entry) = (env.role(role)?, self.namespace_entry(env, name).await?);
                self.amend(&entry, |draft| draft.set_owner(owner));
                Ok(())
            }
            [Alteration::Rename(new)] => {
                check_free(&env.catalog, new)?;
                let is_fixed = name == PUBLIC || new == PUBLIC || namespace.is_temporary();
                let hint = "Move its relations with ALTER TABLE … SET SCHEMA.";
                let refusal = || Error::unsupported(format!("renaming schema {name} to {new}"), hint);
                let entry = namespace.entry.filter(|_| !is_fixed).ok_or_else(refusal)?;
                self.amend(entry, |draft| draft.stored.name = new.clone());
                Ok(())
            }
            _ => Err(SqlState::SYNTAX_ERROR.error("ALTER SCHEMA takes RENAME TO or OWNER TO")),
        }
    }
}
