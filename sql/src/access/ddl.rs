//! What each DDL statement needs. A name that means nothing is left for the statement to report.
//!
//! Two checks come later, since only running the statement finds what they are about: CREATE on the schema that a new
//! relation goes in, and the grant option on each object of a GRANT.

use std::sync::Arc;

use millrace_types::Result;

use super::{Flow, denied};
use crate::catalog::{Catalog, Object, Oid, Topic};
use crate::dialect::*;
use crate::query::Env;

pub fn check(env: &Env, ddl: &Ddl) -> Result<()> {
    let catalog = &env.catalog;
    let on = |name: &Name, privileges| catalog.relation(name).map_or(Ok(()), |it| catalog.require(it, privileges));
    match ddl {
        Ddl::Create { creation, .. } => match &**creation {
            Creation::Table(definition) => definition.columns.iter().try_for_each(|element| match element {
                Element::Like(name, _) => on(name, Privileges::SELECT),
                Element::Column(_) => Ok(()),
            }),
            Creation::Schema { owner } => {
                catalog.require(env.database_object(), Privileges::CREATE)?;
                owner.iter().try_for_each(|owner| catalog.require_member(env.role(owner)?))
            }
            Creation::TableAs { .. } | Creation::View { .. } | Creation::Sequence(_) => Ok(()),
        },
        Ddl::CreateIndex(index) => catalog.relation(&index.table).map_or(Ok(()), |it| catalog.require_owner(it)),
        Ddl::Comment { noun, name, .. } => object(catalog, *noun, name).map_or(Ok(()), |it| catalog.require_owner(it)),
        Ddl::Alter { noun, name, actions, .. } => {
            let Some(object) = object(catalog, *noun, name) else { return Ok(()) };
            catalog.require_owner(object)?;
            actions.iter().try_for_each(|action| alteration(env, relation(catalog, *noun, name), action))
        }
        Ddl::Drop { noun, names, .. } => names.iter().try_for_each(|name| match relation(catalog, *noun, name) {
            Some(relation) if catalog.owns(catalog.namespace_of(relation)) => Ok(()),
            _ => object(catalog, *noun, name).map_or(Ok(()), |it| catalog.require_owner(it)),
        }),
        Ddl::Truncate { names, restarts } => names.iter().try_for_each(|name| {
            let counted = catalog.relation(name).filter(|it| *restarts && it.schema.needs().next().is_some());
            on(name, Privileges::TRUNCATE).and(counted.map_or(Ok(()), |it| catalog.require_owner(it)))
        }),
        Ddl::DeleteAll(name) => on(name, Privileges::DELETE),
        Ddl::Group(_, ddl) => {
            let own = |name: &String| catalog.group(name).map_or(Ok(()), |it| catalog.require_owner(it));
            match &**ddl {
                GroupDdl::Create(new) if new.system.is_some() => superuser(catalog, "create a connector"),
                // Its options say where the node connects to, and which of its files it reads.
                GroupDdl::Alter { name, action: GroupAction::SetOptions(_), .. }
                    if catalog.group(name).is_some_and(|table| table.group().connector().is_some()) =>
                {
                    superuser(catalog, "change a connector's options")
                }
                GroupDdl::Create(new) => new.topics.iter().try_for_each(|name| on(name, Privileges::SELECT)),
                GroupDdl::Alter { name, action: GroupAction::SetOwner(new), .. } => {
                    own(name).and_then(|()| catalog.require_member(env.role(new)?))
                }
                GroupDdl::Alter { name, .. } => own(name),
                GroupDdl::Drop { names, .. } => names.iter().try_for_each(own),
            }
        }
        Ddl::Access(ddl) => access(env, ddl),
    }
}

/// Or an index's table.
fn relation<'a>(catalog: &'a Catalog, noun: Noun, name: &Name) -> Option<&'a Arc<Topic>> {
    match noun {
        Noun::Schema => None,
        Noun::Index => catalog.indexed_by(name),
        _ => catalog.relation(name),
    }
}

fn object<'a>(catalog: &'a Catalog, noun: Noun, name: &Name) -> Option<Object<'a>> {
    match noun {
        Noun::Schema => catalog.namespace(&name.name).map(Object::from),
        _ => relation(catalog, noun, name).map(Object::from),
    }
}

/// What it needs beside ownership. With no relation it is a schema's.
fn alteration(env: &Env, relation: Option<&Arc<Topic>>, action: &Alteration) -> Result<()> {
    let catalog = &env.catalog;
    let home = relation.map(|it| catalog.namespace_of(it));
    match (action, home) {
        (Alteration::SetSchema(name), _) => {
            catalog.namespace(name).map_or(Ok(()), |to| catalog.require(to, Privileges::CREATE))
        }
        (Alteration::Rename(_), Some(home)) if !home.is_temporary() => catalog.require(home, Privileges::CREATE),
        (Alteration::Rename(_), None) => catalog.require(env.database_object(), Privileges::CREATE),
        (Alteration::SetOwner(new), _) if !catalog.is_superuser(catalog.role) => {
            let new = env.role(new)?;
            catalog.require_member(new)?;
            match home {
                Some(home) if home.is_temporary() => Ok(()),
                Some(home) => env.as_role(new).catalog.require(home, Privileges::CREATE),
                None => catalog.require(env.database_object(), Privileges::CREATE),
            }
        }
        _ => Ok(()),
    }
}

fn access(env: &Env, ddl: &AccessDdl) -> Result<()> {
    let catalog = &env.catalog;
    let inherit = |role: Oid| {
        let refusal = || denied(format!("must have the privileges of role \"{}\"", catalog.role_name(role)));
        catalog.inherits(catalog.role, role).then_some(()).ok_or_else(refusal)
    };
    match ddl {
        AccessDdl::CreateRole { options, .. } => {
            manage(catalog, None, "create role")?;
            options.iter().try_for_each(|option| role_option(env, option, true))
        }
        AccessDdl::AlterRole { role, change } => {
            let role = env.role(role)?;
            match change {
                RoleChange::Set(name, _) if Flow::named(name).is_some() => superuser(catalog, "change a quota"),
                RoleChange::Set(..) | RoleChange::ResetAll if role == catalog.role => Ok(()),
                RoleChange::Options(all) if role == catalog.role && matches!(all[..], [RoleOption::Password(_)]) => {
                    Ok(())
                }
                RoleChange::Options(all) => {
                    manage(catalog, Some(role), "alter role")?;
                    all.iter().try_for_each(|option| role_option(env, option, false))
                }
                _ => manage(catalog, Some(role), "alter role"),
            }
        }
        AccessDdl::DropRoles { roles, .. } => {
            roles.iter().try_for_each(|role| manage(catalog, env.role(role).ok(), "drop role"))
        }
        AccessDdl::Membership { roles, .. } => env.roles(roles)?.into_iter().try_for_each(|it| admit_to(catalog, it)),
        AccessDdl::Defaults { roles, .. } => {
            env.roles(roles)?.into_iter().try_for_each(|it| catalog.require_member(it))
        }
        AccessDdl::Reassign { roles, to } => env.roles(roles)?.into_iter().chain([env.role(to)?]).try_for_each(inherit),
        AccessDdl::DropOwned { roles, .. } => env.roles(roles)?.into_iter().try_for_each(inherit),
        AccessDdl::GiveProducer { to, .. } => catalog.require_member(env.role(to)?),
        AccessDdl::Privileges { .. } => Ok(()),
    }
}

fn superuser(catalog: &Catalog, action: &str) -> Result<()> {
    catalog.is_superuser(catalog.role).then_some(()).ok_or_else(|| denied(format!("must be superuser to {action}")))
}

/// A member of a superuser can become one, so it counts as one.
fn leads_to_superuser(catalog: &Catalog, role: Oid) -> bool {
    catalog.roles_of(role, false).into_iter().any(|role| catalog.is_superuser(role))
}

fn manage(catalog: &Catalog, role: Option<Oid>, action: &str) -> Result<()> {
    match () {
        () if catalog.is_superuser(catalog.role) => Ok(()),
        () if !catalog.role_is(catalog.role, Attribute::CreateRole) => {
            Err(denied(format!("permission denied to {action}")))
        }
        () if role.is_some_and(|role| leads_to_superuser(catalog, role)) => superuser(catalog, "change a superuser"),
        () => Ok(()),
    }
}

fn admit_to(catalog: &Catalog, role: Oid) -> Result<()> {
    match () {
        () if leads_to_superuser(catalog, role) => superuser(catalog, "change a superuser's members"),
        () if catalog.role_is(catalog.role, Attribute::CreateRole) || catalog.is_admin(catalog.role, role) => Ok(()),
        () => Err(denied(format!("must have admin option on role \"{}\"", catalog.role_name(role)))),
    }
}

fn role_option(env: &Env, option: &RoleOption, is_new: bool) -> Result<()> {
    match option {
        RoleOption::Attribute(Attribute::Superuser | Attribute::Replication | Attribute::BypassRls, is_given)
            if *is_given || !is_new =>
        {
            superuser(&env.catalog, "set SUPERUSER, REPLICATION or BYPASSRLS")
        }
        RoleOption::InRoles(roles) => env.roles(roles)?.into_iter().try_for_each(|role| admit_to(&env.catalog, role)),
        _ => Ok(()),
    }
}
