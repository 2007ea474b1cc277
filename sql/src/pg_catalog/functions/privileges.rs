//! `has_table_privilege` and its kin.

use millrace_functions::{Array, Call, Raw};
use millrace_types::{Error, Reg, Result, Scalar, SqlState, Type, record, utf8};

use super::names::{look_up, role};
use super::{Shelf, oid};
use crate::catalog::{self, Acl, EVERYONE};
use crate::dialect::{Class, Privileges};
use crate::pg_catalog::model::Model;
use crate::pg_catalog::server::{LANGUAGE, TABLESPACE};
use crate::pg_catalog::{DATABASE_OID, roles, types};

/// A role may come first, and it and the object may each be a name or an OID. `$rest` follows them.
macro_rules! signatures {
    ($name:literal, $($rest:literal),+) => {
        &[$(
            concat!($name, "(text, ", $rest, ") -> bool"),
            concat!($name, "(oid, ", $rest, ") -> bool"),
            concat!($name, "(name, text, ", $rest, ") -> bool"),
            concat!($name, "(name, oid, ", $rest, ") -> bool"),
            concat!($name, "(oid, text, ", $rest, ") -> bool"),
            concat!($name, "(oid, oid, ", $rest, ") -> bool"),
        )+]
    };
}

#[derive(Clone, Copy)]
enum Object {
    Of(Reg),
    Column,
    Database,
    /// What it is called in a message, and the only one there is.
    Only(&'static str, (u32, &'static str)),
}

pub fn add(shelf: &mut Shelf<'_>) {
    let (on_tables, on_columns) = (Class::Table.privileges(), roles::ON_COLUMNS);
    let all: [(&[&str], Object, Privileges); 10] = [
        (signatures!("has_table_privilege", "text"), Object::Of(Reg::Class), on_tables),
        (signatures!("has_any_column_privilege", "text"), Object::Of(Reg::Class), on_columns),
        (signatures!("has_column_privilege", "text, text", "int2, text"), Object::Column, on_columns),
        (signatures!("has_sequence_privilege", "text"), Object::Of(Reg::Class), Class::Sequence.privileges()),
        (signatures!("has_schema_privilege", "text"), Object::Of(Reg::Namespace), Class::Schema.privileges()),
        (signatures!("has_function_privilege", "text"), Object::Of(Reg::Procedure), Privileges::EXECUTE),
        (signatures!("has_type_privilege", "text"), Object::Of(Reg::Type), Privileges::USAGE),
        (signatures!("has_database_privilege", "text"), Object::Database, Class::Database.privileges()),
        (signatures!("has_language_privilege", "text"), Object::Only("language", LANGUAGE), Privileges::USAGE),
        (signatures!("has_tablespace_privilege", "text"), Object::Only("tablespace", TABLESPACE), Privileges::CREATE),
    ];
    shelf.add_each(signatures!("pg_has_role", "text"), has_role);
    for (signatures, object, privileges) in all {
        shelf.add_each(signatures, move |model, call| has(model, call, object, privileges));
    }
    shelf.add_each(&["row_security_active(oid) -> bool", "row_security_active(text) -> bool"], |model, call| {
        if call.types[0].is_string() { look_up(model, Reg::Class, call.text(0)?).map(|_| false) } else { Ok(false) }
    });
    shelf.add("acldefault(text, oid) -> aclitem[]", |model, call| {
        let none = Privileges::empty();
        let (owners, everyones) = match call.text(0)? {
            "r" => (Class::Table.privileges(), none),
            "s" => (Class::Sequence.privileges(), none),
            "n" => (Class::Schema.privileges(), none),
            "d" => (Class::Database.privileges(), Privileges::CONNECT | Privileges::TEMPORARY),
            "f" => (Privileges::EXECUTE, Privileges::EXECUTE),
            "l" | "T" => (Privileges::USAGE, Privileges::USAGE),
            "t" => (Privileges::CREATE, none),
            "c" => (none, none),
            other => return Err(Error::unsupported(format!("the kind of object \"{other}\""), "None can exist.")),
        };
        Ok(roles::items(&model.env.catalog, &Acl::initial(oid(call, 1)?, owners, everyones)))
    });
    shelf.add(
        "aclexplode(aclitem[]) -> setof (grantor oid, grantee oid, privilege_type text, is_grantable bool)",
        |model, call| {
            let mut rows = Vec::new();
            for item in call.elements(0)?.into_iter().flatten() {
                explode(model, utf8(item)?, &mut rows)?;
            }
            Ok(Array(rows))
        },
    );
}

/// Adds a row for each privilege of `grantee=letters/grantor`.
fn explode(model: &Model, item: &str, rows: &mut Vec<Raw>) -> Result<()> {
    let split = |text, sign: char| {
        let mut is_quoted = false;
        let is_sign = |c: char| {
            is_quoted ^= c == '"';
            c == sign && !is_quoted
        };
        str::split_once(text, is_sign).ok_or_else(|| SqlState::INVALID_TEXT.error("malformed access privileges"))
    };
    let named = |name: &str| match name.strip_prefix('"').and_then(|name| name.strip_suffix('"')) {
        Some(quoted) => role(model, &quoted.replace("\"\"", "\"")),
        None if name.is_empty() => Ok(EVERYONE),
        None => role(model, name),
    };
    let (grantee, rest) = split(item, '=')?;
    let (letters, grantor) = split(rest, '/')?;
    let (grantee, grantor) = (named(grantee)?.to_be_bytes(), named(grantor)?.to_be_bytes());
    for (privilege, letter) in Privileges::lettered().filter(|(_, letter)| letters.contains(*letter)) {
        let is_grantable = [u8::from(letters.contains(&format!("{letter}*")))];
        rows.push(Raw(record::encode([
            ("grantor", Type::of(Scalar::Oid), Some(&grantor[..])),
            ("grantee", Type::of(Scalar::Oid), Some(&grantee[..])),
            ("privilege_type", Type::TEXT, Some(privilege.name().as_bytes())),
            ("is_grantable", Type::of(Scalar::Bool), Some(&is_grantable[..])),
        ])));
    }
    Ok(())
}

/// A role's name or OID.
fn role_at(model: &Model, call: &Call<'_>, place: usize) -> Result<u32> {
    match call.types[place].is_string() {
        true if call.text(place)? == "public" => Ok(EVERYONE),
        true => role(model, call.text(place)?),
        false => oid(call, place),
    }
}

/// Whether any of the last argument's list `holds`. That is told whether the item asks for the option too.
fn any_of(call: &Call<'_>, holds: impl Fn(&str, bool) -> Option<bool>) -> Result<bool> {
    call.text(call.values.len() - 1)?.split(',').map(str::trim).try_fold(false, |is_held, asked| {
        let upper = asked.to_ascii_uppercase();
        let bare = upper.trim_end_matches(" WITH GRANT OPTION").trim_end_matches(" WITH ADMIN OPTION");
        let unknown = || SqlState::INVALID_PARAMETER_VALUE.error(format!("unrecognized privilege type: \"{asked}\""));
        Ok(holds(bare, bare != upper).ok_or_else(unknown)? || is_held)
    })
}

fn has_role(model: &Model, call: &Call<'_>) -> Result<bool> {
    let (catalog, place) = (&model.env.catalog, call.values.len() - 2);
    let (role, other) =
        (if place == 0 { catalog.role } else { role_at(model, call, 0)? }, role_at(model, call, place)?);
    any_of(call, |asked, with_option| match asked {
        "MEMBER" | "USAGE" if with_option => Some(catalog.is_admin(role, other)),
        "MEMBER" => Some(catalog.is_member(role, other)),
        "USAGE" => Some(catalog.inherits(role, other)),
        _ => None,
    })
}

/// None for an OID that means nothing.
fn has(model: &Model, call: &Call<'_>, object: Object, privileges: Privileges) -> Result<Option<bool>> {
    let (catalog, last) = (&model.env.catalog, call.values.len() - 1);
    let place = last - 1 - usize::from(matches!(object, Object::Column));
    let role = if place == 0 { catalog.role } else { role_at(model, call, 0)? };
    let oid = if call.types[place].is_string() { object.named(model, call.text(place)?)? } else { oid(call, place)? };
    let (exists, secured): (bool, Option<catalog::Object<'_>>) = match object {
        Object::Of(Reg::Class) => (false, model.relation(oid).map(|relation| relation.object())),
        Object::Of(Reg::Namespace) => (false, catalog.namespaces().find(|it| it.oid == oid).map(Into::into)),
        Object::Database => (false, (oid == DATABASE_OID).then(|| model.env.database_object())),
        Object::Column => match model.relation(oid) {
            Some(table) if call.types[last - 1].is_string() => {
                table.column_named(call.text(last - 1)?).map(|_| (false, Some(table.object())))?
            }
            Some(table) => (false, table.column(call.int(last - 1)? as i32).map(|_| table.object())),
            None => (false, None),
        },
        Object::Of(Reg::Type) => (types::exists(oid), None),
        Object::Of(_) => (model.routine(oid).is_some(), None),
        Object::Only(_, (only, _)) => (oid == only, None),
    };
    let (held, grantable) = match secured {
        Some(it) if catalog.inherits(role, it.owner) => (catalog.privileges(role, it), privileges),
        Some(it) => {
            let (acl, roles) = (it.acl(), catalog.roles_of(role, true));
            (catalog.privileges(role, it), roles.into_iter().map(|role| acl.grantable(role)).collect())
        }
        None if catalog.is_superuser(role) => (privileges, privileges),
        // What is built in, every role may use.
        None => (privileges - Privileges::CREATE, Privileges::empty()),
    };
    let holds = any_of(call, |asked, with_option| {
        let asked = Privileges::named(asked).filter(|asked| privileges.contains(*asked))?;
        Some(if with_option { grantable } else { held }.contains(asked))
    })?;
    Ok((exists || secured.is_some()).then_some(holds))
}

impl Object {
    fn named(self, model: &Model, name: &str) -> Result<u32> {
        match self {
            Self::Of(Reg::Namespace) => Ok(model.namespace_named(name)?.oid),
            Self::Of(kind) => look_up(model, kind, name),
            Self::Column => look_up(model, Reg::Class, name),
            // It answers to any name.
            Self::Database => Ok(DATABASE_OID),
            Self::Only(_, (oid, only)) if name == only => Ok(oid),
            Self::Only(noun, _) => Err(SqlState::UNDEFINED_OBJECT.error(format!("{noun} \"{name}\" does not exist"))),
        }
    }
}
