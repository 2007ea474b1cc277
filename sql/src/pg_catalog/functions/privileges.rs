//! `has_table_privilege` and its kin. The one role is a superuser, so it has any privilege on anything that exists.

use millrace_functions::{Array, Call, Raw};
use millrace_types::{Error, Reg, Result, Scalar, SqlState, Type, record, utf8};

use super::names::{look_up, role};
use super::{Shelf, oid};
use crate::pg_catalog::information_schema::{COLUMN_PRIVILEGES, TABLE_PRIVILEGES};
use crate::pg_catalog::model::Model;
use crate::pg_catalog::server::{LANGUAGE, TABLESPACE};
use crate::pg_catalog::{DATABASE_OID, OWNER, OWNER_OID, types};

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
    let all: [(&[&str], Object, &[&str]); 11] = [
        (signatures!("has_table_privilege", "text"), Object::Of(Reg::Class), &TABLE_PRIVILEGES),
        (signatures!("has_any_column_privilege", "text"), Object::Of(Reg::Class), COLUMN_PRIVILEGES),
        (signatures!("has_column_privilege", "text, text", "int2, text"), Object::Column, COLUMN_PRIVILEGES),
        (signatures!("has_sequence_privilege", "text"), Object::Of(Reg::Class), &["USAGE", "SELECT", "UPDATE"]),
        (signatures!("has_schema_privilege", "text"), Object::Of(Reg::Namespace), &["CREATE", "USAGE"]),
        (signatures!("has_function_privilege", "text"), Object::Of(Reg::Procedure), &["EXECUTE"]),
        (signatures!("has_type_privilege", "text"), Object::Of(Reg::Type), &["USAGE"]),
        (signatures!("pg_has_role", "text"), Object::Of(Reg::Role), &["MEMBER", "USAGE"]),
        (signatures!("has_database_privilege", "text"), Object::Database, &["CREATE", "CONNECT", "TEMP", "TEMPORARY"]),
        (signatures!("has_language_privilege", "text"), Object::Only("language", LANGUAGE), &["USAGE"]),
        (signatures!("has_tablespace_privilege", "text"), Object::Only("tablespace", TABLESPACE), &["CREATE"]),
    ];
    for (signatures, object, privileges) in all {
        shelf.add_each(signatures, move |model, call| has(model, call, object, privileges));
    }
    shelf.add_each(&["row_security_active(oid) -> bool", "row_security_active(text) -> bool"], |model, call| {
        if call.types[0].is_string() { look_up(model, Reg::Class, call.text(0)?).map(|_| false) } else { Ok(false) }
    });
    shelf.add("acldefault(text, oid) -> aclitem[]", |_, call| {
        let (own, public) = match call.text(0)? {
            "r" => ("arwdDxt", ""),
            "s" => ("rwU", ""),
            "n" => ("UC", ""),
            "d" => ("CTc", "Tc"),
            "f" => ("X", "X"),
            "l" | "T" => ("U", "U"),
            "t" => ("C", ""),
            "c" => ("", ""),
            other => return Err(Error::unsupported(format!("the kind of object \"{other}\""), "None can exist.")),
        };
        let owner = oid(call, 1).map(|oid| if oid == OWNER_OID { OWNER.to_owned() } else { oid.to_string() })?;
        let grants = [("", public), (owner.as_str(), own)].into_iter().filter(|(_, letters)| !letters.is_empty());
        Ok(Array(Vec::from_iter(grants.map(|(grantee, letters)| format!("{grantee}={letters}/{owner}")))))
    });
    shelf.add(
        "aclexplode(aclitem[]) -> setof (grantor oid, grantee oid, privilege_type text, is_grantable bool)",
        |_, call| {
            let mut rows = Vec::new();
            for item in call.elements(0)?.into_iter().flatten() {
                explode(utf8(item)?, &mut rows)?;
            }
            Ok(Array(rows))
        },
    );
}

/// Adds a row for each privilege of `grantee=letters/grantor`.
fn explode(item: &str, rows: &mut Vec<Raw>) -> Result<()> {
    const NAMES: &str =
        "INSERT SELECT UPDATE DELETE TRUNCATE REFERENCES TRIGGER EXECUTE USAGE CREATE TEMPORARY CONNECT";
    let malformed = || SqlState::INVALID_TEXT.error("malformed access privileges");
    let (grantee, rest) = item.split_once('=').ok_or_else(malformed)?;
    let (letters, grantor) = rest.split_once('/').ok_or_else(malformed)?;
    let grantee = if grantee.is_empty() { 0 } else { role(grantee)? }.to_be_bytes();
    let grantor = role(grantor)?.to_be_bytes();
    for (letter, name) in "arwdDxtXUCTc".chars().zip(NAMES.split(' ')).filter(|(letter, _)| letters.contains(*letter)) {
        let is_grantable = [u8::from(letters.contains(&format!("{letter}*")))];
        rows.push(Raw(record::encode([
            ("grantor", Type::of(Scalar::Oid), Some(&grantor[..])),
            ("grantee", Type::of(Scalar::Oid), Some(&grantee[..])),
            ("privilege_type", Type::TEXT, Some(name.as_bytes())),
            ("is_grantable", Type::of(Scalar::Bool), Some(&is_grantable[..])),
        ])));
    }
    Ok(())
}

/// None for an OID that means nothing.
fn has(model: &Model, call: &Call<'_>, object: Object, privileges: &[&str]) -> Result<Option<bool>> {
    let last = call.values.len() - 1;
    let place = last - 1 - usize::from(matches!(object, Object::Column));
    let is_owner = match place {
        0 => true,
        _ if call.types[0].is_string() => call.text(0)? != "public" && role(call.text(0)?)? == OWNER_OID,
        _ => oid(call, 0)? == OWNER_OID,
    };
    let oid = if call.types[place].is_string() { object.named(model, call.text(place)?)? } else { oid(call, place)? };
    let exists = match object {
        Object::Of(Reg::Class) => model.relation(oid).is_some(),
        Object::Of(Reg::Namespace) => model.namespace(oid).is_some(),
        Object::Of(Reg::Proc | Reg::Procedure) => model.routine(oid).is_some(),
        Object::Of(Reg::Type) => types::exists(oid),
        Object::Of(Reg::Role) => oid == OWNER_OID,
        Object::Database => oid == DATABASE_OID,
        Object::Only(_, (only, _)) => oid == only,
        Object::Column => match model.relation(oid) {
            Some(table) if call.types[last - 1].is_string() => {
                table.column_named(call.text(last - 1)?).map(|_| true)?
            }
            Some(table) => table.column(call.int(last - 1)? as i32).is_some(),
            None => false,
        },
    };
    for asked in call.text(last)?.split(',').map(str::trim) {
        let upper = asked.to_ascii_uppercase();
        if !privileges.contains(&upper.trim_end_matches(" WITH GRANT OPTION").trim_end_matches(" WITH ADMIN OPTION")) {
            return Err(SqlState::INVALID_PARAMETER_VALUE.error(format!("unrecognized privilege type: \"{asked}\"")));
        }
    }
    Ok(exists.then_some(is_owner))
}

impl Object {
    fn named(self, model: &Model, name: &str) -> Result<u32> {
        match self {
            Self::Of(Reg::Namespace) => Ok(model.namespace_named(name)?.oid),
            Self::Of(Reg::Role) => role(name),
            Self::Of(kind) => look_up(model, kind, name),
            Self::Column => look_up(model, Reg::Class, name),
            // It answers to any name.
            Self::Database => Ok(DATABASE_OID),
            Self::Only(_, (oid, only)) if name == only => Ok(oid),
            Self::Only(noun, _) => Err(SqlState::UNDEFINED_OBJECT.error(format!("{noun} \"{name}\" does not exist"))),
        }
    }
}
