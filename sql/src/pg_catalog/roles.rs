//! The catalogs about roles and their privileges.

use millrace_functions::Array;
use millrace_types::Result;

use super::Fill;
use super::information_schema::{name_table, tables_and_views, yes_or_no};
use super::model::{Model, Relation};
use super::sheet::{Sheet, row, set};
use crate::catalog::{Acl, Catalog, EVERYONE, Grant, NamedRole, Object};
use crate::dialect::{Attribute, Class, Privileges};

pub const FILLS: &[Fill] = &[
    ("pg_authid", |model, sheet| roles(model, sheet, true)),
    ("pg_roles", |model, sheet| roles(model, sheet, false)),
    ("pg_shadow", |model, sheet| users(model, sheet, true)),
    ("pg_user", |model, sheet| users(model, sheet, false)),
    ("pg_group", groups),
    ("pg_auth_members", members),
    ("pg_db_role_setting", settings),
    ("pg_default_acl", defaults),
    ("enabled_roles", enabled),
    ("applicable_roles", applicable),
    ("table_privileges", |model, sheet| grants(model, sheet, false, true)),
    ("role_table_grants", |model, sheet| grants(model, sheet, false, false)),
    ("column_privileges", |model, sheet| grants(model, sheet, true, true)),
    ("role_column_grants", |model, sheet| grants(model, sheet, true, false)),
];

/// Only a superuser reads them.
pub const SECRET: [&str; 2] = ["pg_authid", "pg_shadow"];

pub const ON_COLUMNS: Privileges =
    Privileges::INSERT.union(Privileges::SELECT).union(Privileges::UPDATE).union(Privileges::REFERENCES);

/// As `aclitem[]`, where each is `grantee=letters/grantor`.
pub fn items(catalog: &Catalog, acl: &Acl) -> Array<Vec<String>> {
    let name = |role| match catalog.role(role).map(|role| role.name) {
        Some(name) if name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') => name.to_owned(),
        Some(name) => crate::dialect::quote(name),
        None if role == EVERYONE => String::new(),
        None => role.to_string(),
    };
    let item = |grant: &Grant| {
        let held = Privileges::lettered().filter(|(privilege, _)| grant.privileges.contains(*privilege));
        let marked =
            held.flat_map(|(it, letter)| [letter].into_iter().chain(grant.grantable.contains(it).then_some('*')));
        format!("{}={}/{}", name(grant.grantee), String::from_iter(marked), name(grant.grantor))
    };
    Array(acl.0.iter().map(item).collect())
}

/// NULL for what Postgres takes that to mean: all for the owner, and the usual for others.
pub fn items_of(catalog: &Catalog, object: Object<'_>) -> Option<Array<Vec<String>>> {
    let is_usual = object.granted.is_none() && (object.class != Class::Schema || object.everyones.is_empty());
    (!is_usual).then(|| items(catalog, &object.acl()))
}

fn config(role: &NamedRole<'_>) -> Option<Array<Vec<String>>> {
    let all = Vec::from_iter(role.settings.iter().map(|(name, value)| format!("{name}={value}")));
    (!all.is_empty()).then_some(Array(all))
}

fn roles(model: &Model, sheet: &mut Sheet, is_secret: bool) -> Result<()> {
    use Attribute::*;
    for it in model.env.catalog.roles() {
        set!(sheet, oid = it.oid, rolname = it.name, rolsuper = it.is(Superuser), rolinherit = it.is(Inherit));
        set!(sheet, rolcreaterole = it.is(CreateRole), rolcreatedb = it.is(CreateDb), rolcanlogin = it.is(Login));
        set!(sheet, rolreplication = it.is(Replication), rolbypassrls = it.is(BypassRls));
        set!(sheet, rolconnlimit = it.connection_limit.map_or(-1, u32::cast_signed), rolvaliduntil = it.valid_until);
        match is_secret {
            true => row!(sheet, rolpassword = it.password.clone().map(String::from)),
            false => row!(sheet, rolconfig = config(&it)),
        }
    }
    Ok(())
}

fn users(model: &Model, sheet: &mut Sheet, is_secret: bool) -> Result<()> {
    use Attribute::*;
    for it in model.env.catalog.roles().filter(|role| role.is(Login)) {
        if is_secret {
            set!(sheet, passwd = it.password.clone().map(String::from));
        }
        set!(sheet, usename = it.name, usesysid = it.oid, usecreatedb = it.is(CreateDb), usesuper = it.is(Superuser));
        set!(sheet, userepl = it.is(Replication), usebypassrls = it.is(BypassRls));
        row!(sheet, valuntil = it.valid_until, useconfig = config(&it));
    }
    Ok(())
}

fn groups(model: &Model, sheet: &mut Sheet) -> Result<()> {
    let catalog = &model.env.catalog;
    for group in catalog.roles().filter(|role| !role.is(Attribute::Login)) {
        let members = catalog.roles().filter(|role| role.member_of.iter().any(|it| it.role == group.oid));
        row!(sheet, groname = group.name, grosysid = group.oid, grolist = Array(members.map(|member| member.oid)));
    }
    Ok(())
}

fn members(model: &Model, sheet: &mut Sheet) -> Result<()> {
    for member in model.env.catalog.roles() {
        for it in &member.member_of {
            row!(sheet, roleid = it.role, member = member.oid, grantor = it.grantor, admin_option = it.is_admin);
        }
    }
    Ok(())
}

fn settings(model: &Model, sheet: &mut Sheet) -> Result<()> {
    for role in model.env.catalog.roles().filter(|role| !role.settings.is_empty()) {
        row!(sheet, setrole = role.oid, setconfig = config(&role));
    }
    Ok(())
}

fn defaults(model: &Model, sheet: &mut Sheet) -> Result<()> {
    for role in model.env.catalog.roles() {
        for it in &role.defaults {
            let letter = match it.class {
                Class::Sequence => "S",
                Class::Schema => "n",
                _ => "r",
            };
            set!(sheet, defaclrole = role.oid, defaclnamespace = it.namespace.unwrap_or(0), defaclobjtype = letter);
            row!(sheet, defaclacl = items(&model.env.catalog, &it.acl));
        }
    }
    Ok(())
}

fn enabled(model: &Model, sheet: &mut Sheet) -> Result<()> {
    let catalog = &model.env.catalog;
    for role in catalog.roles().filter(|role| catalog.inherits(catalog.role, role.oid)) {
        row!(sheet, role_name = role.name);
    }
    Ok(())
}

fn applicable(model: &Model, sheet: &mut Sheet) -> Result<()> {
    let catalog = &model.env.catalog;
    for member in catalog.roles().filter(|role| catalog.inherits(catalog.role, role.oid)) {
        for it in &member.member_of {
            set!(sheet, grantee = member.name, role_name = catalog.role_name(it.role));
            row!(sheet, is_grantable = yes_or_no(it.is_admin));
        }
    }
    Ok(())
}

/// Those that the role has given or been given.
fn grants(model: &Model, sheet: &mut Sheet, by_column: bool, with_public: bool) -> Result<()> {
    let catalog = &model.env.catalog;
    let is_own = |role| if role == EVERYONE { with_public } else { catalog.inherits(catalog.role, role) };
    for table in tables_and_views(model) {
        for grant in table.object().acl().0.iter().filter(|it| is_own(it.grantee) || is_own(it.grantor)) {
            for privilege in if by_column { grant.privileges & ON_COLUMNS } else { grant.privileges } {
                if !by_column {
                    set!(sheet, with_hierarchy = yes_or_no(privilege == Privileges::SELECT));
                    grant_row(catalog, sheet, table, grant, privilege)?;
                }
                for column in table.columns().filter(|_| by_column) {
                    set!(sheet, column_name = &*column.name);
                    grant_row(catalog, sheet, table, grant, privilege)?;
                }
            }
        }
    }
    Ok(())
}

fn grant_row(catalog: &Catalog, sheet: &mut Sheet, table: &Relation, grant: &Grant, one: Privileges) -> Result<()> {
    let grantee = if grant.grantee == EVERYONE { "PUBLIC".into() } else { catalog.role_name(grant.grantee) };
    let is_grantable = grant.grantable.contains(one) || catalog.inherits(grant.grantee, table.owner);
    set!(sheet, grantor = catalog.role_name(grant.grantor), grantee = grantee);
    name_table(sheet, table)?;
    row!(sheet, privilege_type = one.name(), is_grantable = yes_or_no(is_grantable));
    Ok(())
}
