//! CREATE and ALTER SCHEMA.

use millrace_types::{Error, Result, SqlState};

use super::{Draft, Work, names, skip_if};
use crate::catalog::{Catalog, INTERNAL, NO_NAMESPACE, PUBLIC, PUBLIC_ENTRY, Schema, Space};
use crate::dialect::Alteration;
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
            Ok(()) if name == PUBLIC => self.set_public(env, false, None).await,
            Ok(()) => self.add(env, Draft::of_namespace(name, Space::Ordinary)).await.map(drop),
        }
    }

    pub(super) async fn set_public(&mut self, env: &Env, is_dropped: bool, comment: Option<String>) -> Result<()> {
        let space = Space::Public { is_dropped };
        let entry = match self.edited(env).catalog.entry(NO_NAMESPACE, PUBLIC_ENTRY) {
            Some(entry) => entry.clone(),
            None => self.add(env, Draft::of_namespace(PUBLIC_ENTRY, space.clone())).await?,
        };
        self.amend(&entry, |draft| (draft.schema.space, draft.schema.comment) = (Some(space), comment));
        Ok(())
    }

    pub(super) fn alter_namespace(&mut self, env: &Env, name: &str, actions: &[Alteration]) -> Result<()> {
        let namespace = names::own_namespace(&env.catalog, name)?;
        match actions {
            [Alteration::SetOwner(role)] => names::check_role(role),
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
