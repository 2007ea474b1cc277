//! GRANT and REVOKE of privileges, now and by default.

use std::sync::Arc;

use millrace_types::{Error, Result, SqlState};

use super::{Draft, Work, names};
use crate::catalog::{
    Acl, Catalog, DATABASE_ENTRY, DefaultAcl, Namespace, Object, Oid, Role, Schema, Topic, no_namespace,
};
use crate::dialect::{AccessDdl, Class, Giving, Granted, GroupKind, Name, Noun, PrivilegeChange, Privileges};
use crate::query::Env;
use crate::session::Severity;

/// What a statement names. The last two may have no entry yet.
#[derive(Clone, Copy)]
enum Target<'a> {
    Entry(&'a Arc<Topic>),
    Namespace(Namespace<'a>),
    Database,
}

fn target<'a>(catalog: &'a Catalog, class: Class, name: &Name) -> Result<Target<'a>> {
    let is_system = crate::pg_catalog::Table::named(catalog, name).is_some();
    Ok(match class {
        Class::Database => Target::Database,
        Class::Schema => Target::Namespace(catalog.namespace(&name.name).ok_or_else(|| no_namespace(&name.name))?),
        Class::Group => Target::Entry(catalog.group(&name.name).ok_or_else(|| GroupKind::Group.undefined(&name.name))?),
        _ if is_system => {
            let hint = "Every role reads its own part of it, and a member of pg_monitor reads all.";
            return Err(Error::unsupported("a privilege on a system relation", hint));
        }
        _ => match catalog.relation(name).filter(|it| class == Class::Table || it.schema.sequence.is_some()) {
            Some(relation) => Target::Entry(relation),
            None => return names::find(catalog, Noun::Sequence, name).and(Err(catalog.missing(name))),
        },
    })
}

fn targets<'a>(catalog: &'a Catalog, class: Class, on: &Granted) -> Result<Vec<Target<'a>>> {
    match on {
        Granted::Named(names) => names.iter().map(|name| target(catalog, class, name)).collect(),
        Granted::AllIn(names) => {
            let usable = |name: &String| {
                let namespace = names::own_namespace(catalog, name)?;
                catalog.require(namespace, Privileges::USAGE).map(|()| namespace.oid)
            };
            let namespaces = names.iter().map(usable).collect::<Result<Vec<_>>>()?;
            let inside = catalog.relations().filter(|it| namespaces.contains(&it.schema.namespace));
            Ok(inside.filter(|it| Object::from(*it).class == class).map(Target::Entry).collect())
        }
    }
}

fn asked(change: &PrivilegeChange, class: Class, noun: &str) -> Result<Privileges> {
    let asked = change.privileges.unwrap_or(class.privileges());
    match asked - class.privileges() {
        other if other.is_empty() => Ok(asked),
        other => Err(SqlState::INVALID_GRANT.error(format!("invalid privilege type {} for {noun}", other.name()))),
    }
}

/// The object's grants afterwards. As in Postgres, a role that has some privilege there is only warned about those that
/// it may not pass on.
fn changed(env: &Env, object: Object<'_>, change: &PrivilegeChange) -> Result<Acl> {
    let (catalog, mut acl, asked) = (&env.catalog, object.acl(), asked(change, object.class, object.noun)?);
    let option = |role: Oid| (role, acl.grantable(role) & asked);
    let options = catalog.roles_of(catalog.role, true).into_iter().rev().map(option);
    let best = options.max_by_key(|(_, allowed)| allowed.bits().count_ones()).filter(|_| !catalog.owns(object));
    let (grantor, allowed) = best.unwrap_or((object.owner, asked));
    if !catalog.has_part_in(object) {
        return Err(object.denied());
    }
    for grantee in &change.grantees {
        acl.change(object.owner, (grantor, env.grantee(grantee)?), allowed, change.grant)?;
    }
    if allowed.is_empty() || allowed != asked && change.privileges.is_some() {
        let (state, how) = match change.grant {
            Giving::Grant { .. } => (SqlState::PRIVILEGE_NOT_GRANTED, "were granted"),
            Giving::Revoke { .. } => (SqlState::PRIVILEGE_NOT_REVOKED, "could be revoked"),
        };
        let which = if allowed.is_empty() { "no" } else { "not all" };
        env.notices.push(Severity::Warning, state.error(format!("{which} privileges {how} for \"{}\"", object.name)));
    }
    Ok(acl)
}

impl Draft {
    /// For a new entry: its owner, and that role's default grants.
    pub(super) fn give_to(&mut self, catalog: &Catalog, owner: Oid) {
        let (class, namespace) = (self.schema.class(), self.schema.namespace);
        let defaults = catalog.role(owner).map_or(&[][..], |owner| &owner.role.defaults);
        let given = |namespace| defaults.iter().find(|it| (it.class, it.namespace) == (class, namespace));
        let (general, own) = (given(None), given(Some(namespace)));
        self.schema.owner = owner;
        self.schema.acl = general.or(own).map(|_| {
            let initial = Acl::initial(owner, class.privileges(), Privileges::empty());
            let lists = [general.map_or(&initial, |it| &it.acl)].into_iter().chain(own.map(|it| &it.acl));
            lists.flat_map(|acl| acl.0.iter().copied()).collect()
        });
    }
}

impl Work {
    /// Returns the command tag.
    pub(super) async fn run_access(&mut self, env: &Env, ddl: &AccessDdl) -> Result<String> {
        Ok(match ddl {
            AccessDdl::CreateRole { name, options } => {
                self.create_role(env, name, options).await.map(|()| "CREATE ROLE")?.into()
            }
            AccessDdl::AlterRole { role, change } => {
                self.alter_role(env, env.role(role)?, change).await.map(|()| "ALTER ROLE")?.into()
            }
            AccessDdl::DropRoles { roles, if_exists } => {
                roles.iter().try_for_each(|role| self.drop_role(env, role, *if_exists)).map(|()| "DROP ROLE")?.into()
            }
            AccessDdl::Membership { roles, members, grant } => {
                self.set_members(env, &env.roles(roles)?, &env.roles(members)?, *grant).await?;
                format!("{} ROLE", grant.verb())
            }
            AccessDdl::Privileges { on, change } => {
                self.grant(env, on, change).await.map(|()| change.grant.verb())?.into()
            }
            AccessDdl::Defaults { roles, schemas, change } => {
                for role in if roles.is_empty() { vec![env.catalog.role] } else { env.roles(roles)? } {
                    self.change_role(env, role, |it| set_defaults(env, (role, it), schemas, change)).await?;
                }
                "ALTER DEFAULT PRIVILEGES".into()
            }
            AccessDdl::Reassign { roles, to } => {
                self.reassign(env, &env.roles(roles)?, env.role(to)?).await.map(|()| "REASSIGN OWNED")?.into()
            }
            AccessDdl::DropOwned { roles, cascades } => {
                self.drop_owned(env, &env.roles(roles)?, *cascades).await.map(|()| "DROP OWNED")?.into()
            }
            AccessDdl::GiveProducer { name, to } => crate::producers::give(env, &mut self.writes, name, env.role(to)?)
                .await
                .map(|()| "ALTER PRODUCER")?
                .into(),
        })
    }

    async fn grant(&mut self, env: &Env, on: &Granted, change: &PrivilegeChange) -> Result<()> {
        change.grantees.iter().try_for_each(|grantee| env.grantee(grantee).map(drop))?;
        for target in targets(&env.catalog, change.class, on)? {
            let object = match target {
                Target::Entry(entry) => entry.into(),
                Target::Namespace(namespace) => namespace.into(),
                Target::Database => env.database_object(),
            };
            let acl = changed(env, object, change)?;
            if acl == object.acl() {
                continue;
            }
            let entry = match target {
                Target::Entry(entry) => entry.clone(),
                Target::Database => self.database_entry(env).await?,
                // Scripts give it on every schema, and every role has it on these.
                Target::Namespace(it) if it.is_system() && is_of_usage(change) => continue,
                Target::Namespace(it) => self.namespace_entry(env, it.name).await?,
            };
            self.amend(&entry, |draft| draft.schema.acl = Some(acl));
        }
        Ok(())
    }

    async fn database_entry(&mut self, env: &Env) -> Result<Arc<Topic>> {
        let (namespace, name) = DATABASE_ENTRY;
        match self.edited(env).catalog.entry(namespace, name) {
            Some(entry) => Ok(entry.clone()),
            None => self.add(env, Draft::without_rows(name, Schema { namespace, ..Schema::default() })).await,
        }
    }
}

fn is_of_usage(change: &PrivilegeChange) -> bool {
    change.grant == Giving::Grant { with_option: false } && change.privileges == Some(Privileges::USAGE)
}

fn set_defaults(
    env: &Env,
    (owner, role): (Oid, &mut Role),
    schemas: &[String],
    change: &PrivilegeChange,
) -> Result<()> {
    let (class, asked) = (change.class, asked(change, change.class, "this kind of object")?);
    let named = schemas.iter().map(|name| Ok(Some(names::own_namespace(&env.catalog, name)?.oid)));
    for namespace in if schemas.is_empty() { vec![None] } else { named.collect::<Result<_>>()? } {
        let owners = if namespace.is_none() { class.privileges() } else { Privileges::empty() };
        let initial = Acl::initial(owner, owners, Privileges::empty());
        let place = role.defaults.iter().position(|it| (it.class, it.namespace) == (class, namespace));
        let mut acl = place.map_or_else(|| initial.clone(), |place| role.defaults.remove(place).acl);
        for grantee in &change.grantees {
            acl.change(owner, (owner, env.grantee(grantee)?), asked, change.grant)?;
        }
        role.defaults.extend((acl != initial).then_some(DefaultAcl { namespace, class, acl }));
    }
    Ok(())
}
