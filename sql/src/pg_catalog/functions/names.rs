//! Between objects' names and their OIDs: `regclass` and its kin, `format_type`, and what the search path shows.

use millrace_functions::Raw;
use millrace_types::{Context, Error, Reg, Result, Scalar, SqlState, parse_text};

use super::{Shelf, oid};
use crate::dialect::{Name, parse_name, parse_type};
use crate::pg_catalog::model::Model;
use crate::pg_catalog::routines::Routine;
use crate::pg_catalog::types::{self, COLLATIONS, PSEUDO, format_type};
use crate::pg_catalog::{quote_ident, reg};

/// Each type's two casts, and the function that gives NULL for a name that means nothing.
macro_rules! signatures {
    ($($kind:ident $name:literal),*) => {
        [$((
            Reg::$kind,
            concat!($name, "(text) -> ", $name),
            concat!($name, "(oid) -> ", $name),
            concat!("to_", $name, "(text) -> ", $name),
        )),*]
    };
}

pub fn add(shelf: &mut Shelf<'_>) {
    let kinds = signatures!(
        Class "regclass", Type "regtype", Proc "regproc", Procedure "regprocedure", Namespace "regnamespace",
        Role "regrole"
    );
    for (kind, from_text, from_oid, or_null) in kinds {
        shelf.add(from_text, move |model, call| {
            let text = call.text(0)?;
            Ok(value(model, kind, number(text)?.map_or_else(|| look_up(model, kind, text), Ok)?))
        });
        shelf.add(from_oid, move |model, call| Ok(value(model, kind, oid(call, 0)?)));
        shelf.add(or_null, move |model, call| match look_up(model, kind, call.text(0)?) {
            Err(error) if [SqlState::SYNTAX_ERROR, SqlState::INVALID_NAME].contains(&error.state) => Err(error),
            found => Ok(found.ok().map(|oid| value(model, kind, oid))),
        });
    }
    shelf.add("lax format_type(oid, int4) -> text", |_, call| {
        let modifier = (!call.is_null(1)).then(|| call.int(1)).transpose()?.map(|modifier| modifier as i32);
        let name = |oid| format_type(oid, modifier).unwrap_or_else(|| if oid == 0 { "-" } else { "???" }.into());
        (!call.is_null(0)).then(|| oid(call, 0).map(name)).transpose()
    });
    shelf.add("oidvectortypes(oidvector) -> text", |_, call| {
        let name = |oid| Ok(format_type(millrace_types::reg::oid(oid)?, None).unwrap_or_else(|| "???".into()));
        Ok(call.elements(0)?.into_iter().flatten().map(name).collect::<Result<Vec<_>>>()?.join(", "))
    });
    shelf.add("pg_table_is_visible(oid) -> bool", |model, call| {
        Ok(model.relation(oid(call, 0)?).map(|relation| model.is_visible(relation)))
    });
    // These are all in pg_catalog, and nothing can hide them.
    type Exists = fn(&Model, u32) -> bool;
    let others: [(_, Exists); 5] = [
        ("pg_type_is_visible(oid) -> bool", |_, oid| types::exists(oid)),
        ("pg_function_is_visible(oid) -> bool", |model, oid| model.routine(oid).is_some_and(|it| !it.is_operator())),
        ("pg_operator_is_visible(oid) -> bool", |model, oid| model.routine(oid).is_some_and(Routine::is_operator)),
        ("pg_collation_is_visible(oid) -> bool", |_, oid| COLLATIONS.iter().any(|(known, _)| *known == oid)),
        ("pg_opclass_is_visible(oid) -> bool", |_, oid| types::is_operator_class(oid)),
    ];
    for (signature, exists) in others {
        shelf.add(signature, move |model, call| Ok(exists(model, oid(call, 0)?).then_some(true)));
    }
    let of_no_object = [
        "pg_conversion_is_visible(oid) -> bool",
        "pg_opfamily_is_visible(oid) -> bool",
        "pg_statistics_obj_is_visible(oid) -> bool",
        "pg_ts_config_is_visible(oid) -> bool",
        "pg_ts_dict_is_visible(oid) -> bool",
        "pg_ts_parser_is_visible(oid) -> bool",
        "pg_ts_template_is_visible(oid) -> bool",
    ];
    shelf.add_each(&of_no_object, |_, _| Ok(None::<bool>));
}

/// An OID that is written as one.
fn number(text: &str) -> Result<Option<u32>> {
    let (digits, mut bytes) = (if text == "-" { "0" } else { text }, Vec::new());
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return Ok(None);
    }
    parse_text(Scalar::Oid.into(), digits, &Context::default(), &mut bytes)?;
    millrace_types::reg::oid(&bytes).map(Some)
}

fn value(model: &Model, kind: Reg, oid: u32) -> Raw {
    let name = match kind {
        Reg::Class => model.relation(oid).map(|relation| model.shortest_name(relation)),
        Reg::Type => format_type(oid, None),
        Reg::Proc => model.routine(oid).map(|routine| {
            let is_overloaded = model.functions().any(|other| other.name == routine.name && other.oid != oid);
            format!("{}{}", if is_overloaded { "pg_catalog." } else { "" }, quote_ident(&routine.name))
        }),
        Reg::Procedure => model.routine(oid).map(Routine::signature),
        Reg::Namespace => model.namespace(oid).map(|namespace| quote_ident(&namespace.name).into()),
        Reg::Role => model.env.catalog.role(oid).map(|role| quote_ident(role.name).into()),
    };
    reg(oid, name.as_deref())
}

fn invalid_name() -> Error {
    SqlState::INVALID_NAME.error("invalid name syntax")
}

/// Unlike a statement, it may use a keyword, or any sign but a space, without quotes.
fn name(text: &str) -> Result<Name> {
    let is_bare = !text.contains(|c: char| c == '"' || c.is_whitespace());
    let quoted = || format!("\"{}\"", text.to_ascii_lowercase().replace('.', "\".\""));
    let name = if is_bare { parse_name(&quoted()) } else { parse_name(text) };
    name.ok().filter(|name| !name.name.is_empty()).ok_or_else(invalid_name)
}

fn bare_name(text: &str) -> Result<String> {
    name(text).and_then(|name| name.schema.is_none().then_some(name.name).ok_or_else(invalid_name))
}

pub fn role(model: &Model, name: &str) -> Result<u32> {
    Ok(model.env.catalog.role_named(name)?.oid)
}

pub fn look_up(model: &Model, kind: Reg, text: &str) -> Result<u32> {
    match kind {
        Reg::Class => Ok(model.relation_named(&name(text)?)?.oid),
        Reg::Type => type_named(text),
        Reg::Proc => function_named(model, text, None, text),
        Reg::Procedure => {
            let parts = text.trim_end().strip_suffix(')').and_then(|rest| rest.split_once('('));
            let (name, list) = parts.ok_or_else(|| SqlState::INVALID_TEXT.error("expected a left parenthesis"))?;
            let types = list.split(',').filter(|ty| !ty.trim().is_empty()).map(type_named);
            function_named(model, name, Some(&types.collect::<Result<Vec<_>>>()?), text)
        }
        Reg::Namespace => Ok(model.namespace_named(&bare_name(text)?)?.oid),
        Reg::Role => role(model, &bare_name(text)?),
    }
}

fn type_named(text: &str) -> Result<u32> {
    let bare = text.trim().trim_start_matches("pg_catalog.").trim_matches('"');
    match (PSEUDO.iter().find(|pseudo| pseudo.1 == bare), bare.strip_prefix('_')) {
        (Some(pseudo), _) => Ok(pseudo.0),
        (_, Some(element)) if let Ok(ty) = parse_type(&format!("{element}[]")) => Ok(ty.oid()),
        _ => Ok(parse_type(text)?.oid()),
    }
}

fn function_named(model: &Model, text: &str, arguments: Option<&[u32]>, whole: &str) -> Result<u32> {
    let name = name(text)?;
    let is_meant = |it: &&Routine| it.name == name.name && arguments.is_none_or(|types| it.arguments == types);
    let is_in_catalog = name.schema.as_deref().is_none_or(|schema| schema == "pg_catalog");
    match Vec::from_iter(model.functions().filter(is_meant).filter(|_| is_in_catalog))[..] {
        [only] => Ok(only.oid),
        [] => Err(SqlState::UNDEFINED_FUNCTION.error(format!("function \"{whole}\" does not exist"))),
        _ => Err(SqlState::AMBIGUOUS_FUNCTION.error(format!("more than one function named \"{whole}\""))),
    }
}
