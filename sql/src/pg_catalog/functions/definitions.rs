//! Functions that give an object's definition or comment.

use millrace_functions::{Array, Call, Raw};
use millrace_types::{Reg, Result, Scalar, Type, record, utf8};

use super::names::look_up;
use super::{Shelf, oid};
use crate::dialect::IndexKey;
use crate::pg_catalog::information_schema::MEASURES;
use crate::pg_catalog::model::{Kind, Model, Relation, Rule, number};
use crate::pg_catalog::routines::Routine;
use crate::pg_catalog::types::{format_type, with_modifier};
use crate::pg_catalog::{deparse, quote_ident};

pub fn add(shelf: &mut Shelf<'_>) {
    shelf.add("pg_get_expr(pg_node_tree, oid, bool = false) -> text", |model, call| {
        let (sql, table) = (call.text(0)?, model.relation(oid(call, 1)?));
        if call.bool(2)? { deparse::pretty(model, table, sql) } else { Ok(sql.to_owned()) }
    });
    shelf.add("pg_get_constraintdef(oid, bool = false) -> text", |model, call| {
        let Some((table, constraint)) = model.constraint(oid(call, 0)?) else { return Ok(None) };
        Ok(Some(match &constraint.rule {
            Rule::Key { is_primary, .. } => {
                let kind = if *is_primary { "PRIMARY KEY" } else { "UNIQUE" };
                format!("{kind} ({})", deparse::column_list(table, &constraint.columns))
            }
            Rule::Check(check) => format!("CHECK ({})", deparse::check(model, table, check, call.bool(1)?)?),
        }))
    });
    shelf.add("pg_get_indexdef(oid, int4 = 0, bool = false) -> text", |model, call| {
        let Some(relation) = model.relation(oid(call, 0)?) else { return Ok(None) };
        index_definition(model, relation, call.int(1)?, call.bool(2)?)
    });
    shelf.add_each(
        &["pg_get_viewdef(oid, bool = false) -> text", "pg_get_viewdef(oid, int4) -> text"],
        |model, call| Ok(view_of(model, oid(call, 0)?, call.types[1].scalar != Scalar::Bool || call.bool(1)?)),
    );
    shelf.add("pg_get_viewdef(text, bool = false) -> text", |model, call| {
        Ok(view_of(model, look_up(model, Reg::Class, call.text(0)?)?, call.bool(1)?))
    });
    shelf.add("pg_get_ruledef(oid, bool = false) -> text", |model, call| {
        let rule = oid(call, 0)?;
        let Some((view, _)) = model.views().find(|(_, view)| view.rule == rule) else { return Ok(None) };
        let head = format!("CREATE RULE \"_RETURN\" AS\n    ON SELECT TO {} DO INSTEAD", view.qualified_name());
        Ok(deparse::view(model, view, call.bool(1)?).map(|query| format!("{head} {query}")))
    });
    let of_no_object = [
        "pg_get_partkeydef(oid) -> text",
        "pg_get_partition_constraintdef(oid) -> text",
        "pg_get_triggerdef(oid, bool = false) -> text",
        "pg_get_statisticsobjdef(oid) -> text",
        "pg_get_statisticsobjdef_columns(oid) -> text",
        "pg_get_function_sqlbody(oid) -> text",
        "shobj_description(oid, name) -> text",
    ];
    shelf.add_each(&of_no_object, |_, _| Ok(None::<String>));
    // A relation that is not partitioned has none.
    shelf.add("pg_partition_ancestors(regclass) -> setof (relid regclass)", |_, _| Ok(Array(None::<Raw>)));
    shelf.add("pg_relation_is_publishable(regclass) -> bool", |model, call| {
        Ok(model.relation(oid(call, 0)?).map(|_| false))
    });
    add_routines(shelf);
    add_comments(shelf);
    add_standard_helpers(shelf);
}

fn add_routines(shelf: &mut Shelf<'_>) {
    type Part = fn(&Routine) -> String;
    let parts: [(_, Part); 4] = [
        ("pg_get_function_arguments(oid) -> text", |routine| arguments(routine, true)),
        ("pg_get_function_identity_arguments(oid) -> text", |routine| arguments(routine, false)),
        ("pg_get_function_result(oid) -> text", result),
        ("pg_get_functiondef(oid) -> text", |it| {
            let head =
                format!("pg_catalog.{}({})\n RETURNS {}", quote_ident(&it.name), arguments(it, true), result(it));
            format!("CREATE OR REPLACE FUNCTION {head}\n LANGUAGE internal\nAS $function${}$function$\n", it.name)
        }),
    ];
    for (signature, part) in parts {
        shelf.add(signature, move |model, call| Ok(model.routine(oid(call, 0)?).map(part)));
    }
}

fn arguments(routine: &Routine, has_defaults: bool) -> String {
    let each = routine.parameters().into_iter().map(|it| {
        let (ty, name) = (format_type(it.ty, None).unwrap_or_default(), Some(it.name).filter(|name| !name.is_empty()));
        let default = it.default.filter(|_| has_defaults).map(|value| format!("DEFAULT '{value}'::{ty}"));
        let mode = [("o", "OUT"), ("v", "VARIADIC")].iter().find(|mode| mode.0 == it.mode).map(|mode| mode.1.into());
        Vec::from_iter([mode, name.map(|name| quote_ident(name).into()), Some(ty), default].into_iter().flatten())
            .join(" ")
    });
    Vec::from_iter(each).join(", ")
}

fn result(routine: &Routine) -> String {
    format!(
        "{}{}",
        if routine.returns_set() { "SETOF " } else { "" },
        format_type(routine.result, None).unwrap_or_default()
    )
}

fn add_comments(shelf: &mut Shelf<'_>) {
    shelf.add_each(&["obj_description(oid) -> text", "obj_description(oid, name) -> text"], |model, call| {
        let (oid, catalog) = (oid(call, 0)?, call.values.get(1).copied().flatten().map(utf8).transpose()?);
        let is_in = |name| catalog.is_none_or(|given| given == name);
        let of_namespace = model.namespace(oid).filter(|_| is_in("pg_namespace")).map(|it| &it.comment);
        Ok(of_namespace
            .or_else(|| Some(&model.relation(oid).filter(|_| is_in("pg_class"))?.comment))
            .cloned()
            .flatten())
    });
    shelf.add("col_description(oid, int4) -> text", |model, call| {
        let (relation, number) = (model.relation(oid(call, 0)?), call.int(1)? as i32);
        Ok(relation.and_then(|it| if number == 0 { it.comment.clone() } else { it.column(number)?.comment.clone() }))
    });
}

/// `information_schema`'s own.
fn add_standard_helpers(shelf: &mut Shelf<'_>) {
    for (_, signature, measure) in MEASURES {
        shelf.add(signature, move |_, call| {
            let (ty, modifier) = (Type::from_oid(oid(call, 0)?), call.int(1)? as i32);
            Ok(ty.filter(|ty| !ty.is_array).and_then(|ty| measure(with_modifier(ty, modifier))))
        });
    }
    // A column's own, since there are no domains.
    for (signature, name) in
        [("_pg_truetypid(record, record) -> oid", "atttypid"), ("_pg_truetypmod(record, record) -> int4", "atttypmod")]
    {
        shelf.add(signature, move |_, call| {
            let field =
                record::fields(call.bytes(0)?)?.into_iter().find(|field| field.0 == name && field.1 == call.result);
            Ok(field.and_then(|(.., value)| Some(Raw(value?.into()))))
        });
    }
    let expansions = [
        "_pg_expandarray(int2[]) -> setof (x int2, n int4)",
        "_pg_expandarray(int4[]) -> setof (x int4, n int4)",
        "_pg_expandarray(oid[]) -> setof (x oid, n int4)",
        "_pg_expandarray(text[]) -> setof (x text, n int4)",
        "_pg_expandarray(int2vector) -> setof (x int2, n int4)",
        "_pg_expandarray(oidvector) -> setof (x oid, n int4)",
    ];
    shelf.add_each(&expansions, |_, call| expand(call));
}

fn expand(call: &Call<'_>) -> Result<Array<Vec<Raw>>> {
    let element = call.types[0].scalar.vector_of().unwrap_or(call.types[0].scalar).into();
    let row = |(place, value): (i32, _)| {
        Raw(record::encode([("x", element, value), ("n", Scalar::Int4.into(), Some(&place.to_be_bytes()[..]))]))
    };
    Ok(Array((1..).zip(call.elements(0)?).map(row).collect()))
}

fn view_of(model: &Model, oid: u32, is_pretty: bool) -> Option<String> {
    deparse::view(model, model.relation(oid)?, is_pretty)
}

/// The whole statement, or with a `place` from 1, that column alone.
pub fn index_definition(model: &Model, relation: &Relation, place: i64, is_pretty: bool) -> Result<Option<String>> {
    let Kind::Index(index) = &relation.kind else { return Ok(None) };
    let (Some(table), definition) = (model.relation(index.table), &index.definition) else { return Ok(None) };
    let key = |key: &IndexKey| match key.slot {
        Some(slot) => Ok(deparse::column_list(table, &[number(slot)])),
        None => deparse::of_index(model, index, &key.sql, is_pretty).map(|text| {
            let is_call = text.ends_with(')')
                && text.split('(').next().is_some_and(|name| !name.is_empty() && !name.contains([' ', ':']));
            if is_call { text } else { format!("({text})") }
        }),
    };
    let keys = definition.keys.iter().map(key).collect::<Result<Vec<_>>>()?;
    let included = Vec::from_iter(definition.included.iter().map(|slot| deparse::column_list(table, &[number(*slot)])));
    if place != 0 {
        let place = usize::try_from(place - 1).unwrap_or(usize::MAX);
        return Ok(Some(keys.into_iter().chain(included).nth(place).unwrap_or_default()));
    }
    let ordered =
        keys.into_iter().zip(&definition.keys).map(|(text, key)| match (key.is_descending, key.nulls_first) {
            (false, false) => text,
            (false, true) => text + " NULLS FIRST",
            (true, true) => text + " DESC",
            (true, false) => text + " DESC NULLS LAST",
        });
    let mut text = format!(
        "CREATE {}INDEX {} ON {} USING {} ({})",
        if index.is_unique { "UNIQUE " } else { "" },
        quote_ident(&relation.name),
        if is_pretty { model.shortest_name(table) } else { table.qualified_name() },
        definition.method,
        Vec::from_iter(ordered).join(", ")
    );
    if !included.is_empty() {
        text += &format!(" INCLUDE ({})", included.join(", "));
    }
    if let Some(predicate) = &definition.predicate {
        text += &format!(" WHERE {}", deparse::of_index(model, index, predicate, is_pretty)?);
    }
    Ok(Some(text))
}
