//! CREATE, ALTER and DROP ROLE, and membership.

use millrace_types::{Result, SqlState, Type, fixed, parse_text};

use super::drop::described;
use super::{Draft, Work, notify, skip_if};
use crate::access::{Flow, Verifier};
use crate::catalog::{Catalog, Membership, Oid, ROLES, Role, SUPERUSER, Schema, is_built_in};
use crate::dialect::{Attribute, Giving, RoleChange, RoleName, RoleOption};
use crate::query::Env;
use crate::session::{Settings, Severity};

/// Roles are part of the metadata, which every node holds in memory, and any role may change its own settings.
const MAX_SETTINGS_BYTES: usize = 16 << 10;
const MOST_LISTED: usize = 100;

fn check_free(catalog: &Catalog, name: &str) -> Result<()> {
    let taken = |_| Err(SqlState::DUPLICATE_OBJECT.error(format!("role \"{name}\" already exists")));
    catalog.role_named(name).map_or(Ok(()), taken)
}

fn set_options(env: &Env, role: &mut Role, options: &[RoleOption]) -> Result<()> {
    for option in options {
        match option {
            RoleOption::Attribute(attribute, true) => _ = role.attributes.insert(*attribute),
            RoleOption::Attribute(attribute, false) => _ = role.attributes.remove(attribute),
            RoleOption::Password(Some(secret)) if secret.0.is_empty() => {
                notify(env, "empty string is not a valid password, clearing password");
                role.password = None;
            }
            RoleOption::Password(secret) => {
                role.password = secret.as_ref().map(|secret| Verifier::from_given(&secret.0)).transpose()?
            }
            RoleOption::ValidUntil(text) => {
                let mut bytes = Vec::new();
                parse_text(Type::TIMESTAMPTZ, text, &env.context, &mut bytes)?;
                role.valid_until = Some(i64::from_be_bytes(fixed(&bytes)?));
            }
            RoleOption::ConnectionLimit(limit) => role.connection_limit = *limit,
            RoleOption::InRoles(_) | RoleOption::Members(_) | RoleOption::Admins(_) => {}
        }
    }
    Ok(())
}

fn set_setting(env: &Env, (oid, role): (Oid, &mut Role), name: &str, value: Option<&str>) -> Result<()> {
    match (Flow::named(name), value) {
        (Some(flow), _) => _ = value.map(|value| flow.parse(value)).transpose()?,
        _ => Settings::check_for(&env.catalog, oid, (name, value))?,
    }
    match value {
        Some(value) => role.settings.insert(name.to_owned(), value.to_owned()),
        None => role.settings.remove(name),
    };
    if role.settings.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>() > MAX_SETTINGS_BYTES {
        return Err(SqlState::LIMIT_EXCEEDED.error(format!("a role's settings are over {MAX_SETTINGS_BYTES} bytes")));
    }
    Ok(())
}

/// Nothing could undo the lockout of the last superuser.
fn check_way_in(role: &Role) -> Result<()> {
    let expires = role.valid_until.is_some_and(|until| until != i64::MAX);
    if role.attributes.len() < Attribute::ALL.len() || expires {
        let error =
            SqlState::INSUFFICIENT_PRIVILEGE.error("the first superuser keeps its attributes, and never expires");
        return Err(error.with_hint("Give it a password that nobody uses."));
    }
    Ok(())
}

impl Work {
    pub(super) async fn create_role(&mut self, env: &Env, name: &str, options: &[RoleOption]) -> Result<()> {
        let mut role = Role::new();
        check_free(&env.catalog, name).and_then(|()| set_options(env, &mut role, options))?;
        let schema = Schema { namespace: ROLES, role: Some(Box::new(role)), ..Schema::default() };
        let new = [self.add(env, Draft::without_rows(name, schema)).await?.oid()];
        for option in options {
            let grant = Giving::Grant { with_option: matches!(option, RoleOption::Admins(_)) };
            match option {
                RoleOption::InRoles(roles) => self.set_members(env, &env.roles(roles)?, &new, grant).await?,
                RoleOption::Members(all) | RoleOption::Admins(all) => {
                    self.set_members(env, &new, &env.roles(all)?, grant).await?
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub(super) async fn change_role(
        &mut self,
        env: &Env,
        oid: Oid,
        change: impl FnOnce(&mut Role) -> Result<()>,
    ) -> Result<()> {
        let catalog = self.edited(env).catalog;
        let gone = || SqlState::UNDEFINED_OBJECT.error(format!("role with OID {oid} does not exist"));
        let old = catalog.role(oid).ok_or_else(gone)?;
        if oid != SUPERUSER && is_built_in(oid) {
            return Err(SqlState::RESERVED_NAME.error(format!("role \"{}\" is built in, and cannot change", old.name)));
        }
        let mut role = Box::new(old.role.clone());
        change(&mut role)?;
        if oid == SUPERUSER {
            check_way_in(&role)?;
        }
        match old.entry {
            Some(entry) => self.amend(entry, |draft| draft.schema.role = Some(role)),
            None => {
                let schema = Schema { oid, namespace: ROLES, role: Some(role), ..Schema::default() };
                self.add(env, Draft::without_rows(old.name, schema)).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn alter_role(&mut self, env: &Env, oid: Oid, change: &RoleChange) -> Result<()> {
        let keeps_quotas = !env.catalog.is_superuser(env.catalog.role);
        match change {
            RoleChange::Options(options) => self.change_role(env, oid, |role| set_options(env, role, options)).await,
            RoleChange::Set(name, value) => {
                self.change_role(env, oid, |role| set_setting(env, (oid, role), name, value.as_deref())).await
            }
            RoleChange::ResetAll => {
                let reset = |role: &mut Role| {
                    role.settings.retain(|name, _| keeps_quotas && Flow::named(name).is_some());
                    Ok(())
                };
                self.change_role(env, oid, reset).await
            }
            RoleChange::Rename(name) => {
                let in_use = [env.catalog.role, env.settings.session_role].contains(&oid);
                let entry = env.catalog.by_oid(oid).filter(|_| !is_built_in(oid) && !in_use).ok_or_else(|| {
                    millrace_types::Error::unsupported("renaming a built-in role, or one's own,", "Make another role.")
                })?;
                check_free(&env.catalog, name).map(|()| self.amend(entry, |draft| draft.stored.name = name.clone()))
            }
        }
    }

    pub(super) async fn set_members(&mut self, env: &Env, roles: &[Oid], members: &[Oid], how: Giving) -> Result<()> {
        let pairs = Vec::from_iter(roles.iter().flat_map(|role| members.iter().map(|member| (*role, *member))));
        for (role, member) in pairs {
            let catalog = self.edited(env).catalog;
            let says = |what: &str, (member, role): (Oid, Oid)| {
                format!("role \"{}\" is {what} of role \"{}\"", catalog.role_name(member), catalog.role_name(role))
            };
            if how.verb() == "GRANT" && catalog.roles_of(role, false).contains(&member) {
                return Err(SqlState::INVALID_GRANT.error(says("a member", (role, member))));
            }
            let change = |Role { member_of, .. }: &mut Role| {
                match (member_of.iter().position(|it| it.role == role), how) {
                    (None, Giving::Grant { with_option: is_admin }) => {
                        member_of.push(Membership { role, grantor: catalog.role, is_admin })
                    }
                    (None, _) => {
                        let warning = SqlState::WARNING.error(says("not a member", (member, role)));
                        env.notices.push(Severity::Warning, warning)
                    }
                    (Some(place), Giving::Grant { with_option: true }) => member_of[place].is_admin = true,
                    (Some(_), Giving::Grant { .. }) => notify(env, says("already a member", (member, role))),
                    (Some(place), Giving::Revoke { only_option: true, .. }) => member_of[place].is_admin = false,
                    (Some(place), _) => _ = member_of.remove(place),
                }
                Ok(())
            };
            self.change_role(env, member, change).await?;
        }
        Ok(())
    }

    pub(super) fn drop_role(&mut self, env: &Env, name: &RoleName, if_exists: bool) -> Result<()> {
        let env = self.edited(env);
        let (catalog, oid) = match env.role(name) {
            Ok(oid) => (&env.catalog, oid),
            Err(error) => return skip_if(&env, if_exists, error),
        };
        let name = catalog.role_name(oid);
        if [catalog.role, env.settings.session_role].contains(&oid) {
            return Err(SqlState::OBJECT_IN_USE.error("current user cannot be dropped"));
        }
        let Some(entry) = catalog.by_oid(oid).filter(|_| !is_built_in(oid)) else {
            let message = format!("cannot drop role {name} because it is required by the database system");
            return Err(SqlState::DEPENDENT_OBJECTS.error(message));
        };
        let has_defaults = entry.schema.role.as_ref().is_some_and(|role| !role.defaults.is_empty());
        let mut reasons = Vec::from_iter(has_defaults.then(|| "owner of default privileges".to_owned()));
        for user in catalog.entries().filter(|entry| entry.schema.roles().any(|role| role == oid)) {
            let mut left = user.schema.clone();
            left.role.iter_mut().for_each(|role| role.member_of.retain(|membership| membership.role != oid));
            let is_still_named = left.roles().any(|role| role == oid);
            match is_still_named {
                true if left.owner == oid => reasons.push(format!("owner of {}", described(catalog, user))),
                true => reasons.push(format!("privileges for {}", described(catalog, user))),
                false => self.amend(user, |draft| draft.schema = left),
            }
        }
        if !reasons.is_empty() {
            reasons.truncate(MOST_LISTED);
            let message = format!("role \"{name}\" cannot be dropped because some objects depend on it");
            let error = SqlState::DEPENDENT_OBJECTS.error(message).with_detail(reasons.join("\n"));
            return Err(error.with_hint("Run REASSIGN OWNED and DROP OWNED first."));
        }
        self.edits.put(entry.id, Some(entry), None);
        Ok(())
    }
}
