//! Looking inside a JSON value.

use std::borrow::Cow;
use std::collections::HashSet;

use millrace_types::json::{self, Tree};
use millrace_types::{Result, Scalar, Type, record};

use super::{invalid, is_string, place, strings, subscript, tree};
use crate::{Array, Call, Library, Output, Raw};

pub fn add(library: &mut Library) {
    library.add_each(
        &["->(json, text) -> json", "->(jsonb, text) -> jsonb", "->>(json, text) -> text", "->>(jsonb, text) -> text"],
        |call| part(call, member(call, whole(call)?, call.text(1)?)?),
    );
    library.add_each(
        &["->(json, int4) -> json", "->(jsonb, int4) -> jsonb", "->>(json, int4) -> text", "->>(jsonb, int4) -> text"],
        |call| match whole(call)? {
            // Postgres holds a `jsonb` scalar as an array of one, and it shows here.
            text if call.types[0].scalar == Scalar::Jsonb && !text.starts_with(['[', '{']) => {
                part(call, place(call.int(1)?, 1).map(|_| text))
            }
            text => part(call, element(call, text, call.int(1)?)?),
        },
    );
    library.add_each(
        &[
            "#>(json, text[]) -> json",
            "#>(jsonb, text[]) -> jsonb",
            "#>>(json, text[]) -> text",
            "#>>(jsonb, text[]) -> text",
        ],
        |call| follow(call, &strings(call, 1)?),
    );
    library.add_each(
        &[
            "json_extract_path(json, text...) -> json",
            "jsonb_extract_path(jsonb, text...) -> jsonb",
            "json_extract_path_text(json, text...) -> text",
            "jsonb_extract_path_text(jsonb, text...) -> text",
        ],
        |call| follow(call, &Vec::from_iter((1..call.values.len()).map(|index| call.text(index).ok()))),
    );
    library.add_each(&["json_typeof(json) -> text", "jsonb_typeof(jsonb) -> text"], |call| whole(call).map(kind));
    library.add_each(&["json_array_length(json) -> int4", "jsonb_array_length(jsonb) -> int4"], |call| {
        Ok(elements(call)?.len())
    });
    add_sets(library);
    add_tests(library);
}

fn add_sets(library: &mut Library) {
    library.add_each(
        &[
            "json_array_elements(json) -> setof (value json)",
            "jsonb_array_elements(jsonb) -> setof (value jsonb)",
            "json_array_elements_text(json) -> setof (value text)",
            "jsonb_array_elements_text(jsonb) -> setof (value text)",
        ],
        |call| Ok(Array(Vec::from_iter(elements(call)?.into_iter().map(|text| part(call, Some(text)))))),
    );
    library.add_each(&["json_object_keys(json) -> setof text", "jsonb_object_keys(jsonb) -> setof text"], |call| {
        Ok(Array(Vec::from_iter(members(call)?.into_iter().map(|(key, _)| key.into_owned()))))
    });
    library.add("json_each(json) -> setof (key text, value json)", |call| each(call, Scalar::Json.into()));
    library.add("jsonb_each(jsonb) -> setof (key text, value jsonb)", |call| each(call, Scalar::Jsonb.into()));
    library.add_each(
        &[
            "json_each_text(json) -> setof (key text, value text)",
            "jsonb_each_text(jsonb) -> setof (key text, value text)",
        ],
        |call| each(call, Type::TEXT),
    );
}

fn add_tests(library: &mut Library) {
    library.add_each(&["@>(jsonb, jsonb) -> bool", "jsonb_contains(jsonb, jsonb) -> bool"], |call| {
        Ok(contains_at_top(tree(call, 0)?, tree(call, 1)?))
    });
    library.add_each(&["<@(jsonb, jsonb) -> bool", "jsonb_contained(jsonb, jsonb) -> bool"], |call| {
        Ok(contains_at_top(tree(call, 1)?, tree(call, 0)?))
    });
    // The names serve drivers for which `?` marks a parameter.
    library.add_each(&["?(jsonb, text) -> bool", "jsonb_exists(jsonb, text) -> bool"], |call| {
        Ok(has(&tree(call, 0)?, call.text(1)?))
    });
    library.add_each(&["?|(jsonb, text[]) -> bool", "jsonb_exists_any(jsonb, text[]) -> bool"], |call| {
        let tree = tree(call, 0)?;
        Ok(strings(call, 1)?.into_iter().flatten().any(|key| has(&tree, key)))
    });
    library.add_each(&["?&(jsonb, text[]) -> bool", "jsonb_exists_all(jsonb, text[]) -> bool"], |call| {
        let tree = tree(call, 0)?;
        Ok(strings(call, 1)?.into_iter().flatten().all(|key| has(&tree, key)))
    });
}

fn whole<'a>(call: &Call<'a>) -> Result<&'a str> {
    call.text(0).map(str::trim_ascii)
}

fn kind(text: &str) -> &'static str {
    match text.as_bytes().first() {
        Some(b'{') => "object",
        Some(b'[') => "array",
        Some(b'"') => "string",
        Some(b't' | b'f') => "boolean",
        Some(b'n') => "null",
        _ => "number",
    }
}

fn elements<'a>(call: &Call<'a>) -> Result<Vec<&'a str>> {
    match whole(call)? {
        text if text.starts_with('[') => json::elements(text, call.context.max_nesting),
        text => Err(invalid(format!("cannot extract elements from a JSON {}", kind(text)))),
    }
}

fn members<'a>(call: &Call<'a>) -> Result<Vec<(Cow<'a, str>, &'a str)>> {
    match whole(call)? {
        text if text.starts_with('{') => json::members(text, call.context.max_nesting),
        text => Err(invalid(format!("cannot extract keys from a JSON {}", kind(text)))),
    }
}

/// Of equal keys, the last counts.
fn member<'a>(call: &Call<'_>, text: &'a str, key: &str) -> Result<Option<&'a str>> {
    let members = if text.starts_with('{') { json::members(text, call.context.max_nesting)? } else { Vec::new() };
    Ok(members.into_iter().rfind(|(own, _)| own == key).map(|(_, value)| value))
}

fn element<'a>(call: &Call<'_>, text: &'a str, subscript: i64) -> Result<Option<&'a str>> {
    let elements = if text.starts_with('[') { json::elements(text, call.context.max_nesting)? } else { Vec::new() };
    Ok(place(subscript, elements.len()).map(|at| elements[at]))
}

fn follow(call: &Call<'_>, path: &[Option<&str>]) -> Result<Option<String>> {
    let mut found = Some(whole(call)?);
    for step in path {
        let Some((text, step)) = found.zip(*step) else { return Ok(None) };
        found = match subscript(step) {
            Some(subscript) if text.starts_with('[') => element(call, text, subscript)?,
            _ => member(call, text, step)?,
        };
    }
    part(call, found)
}

fn part(call: &Call<'_>, text: Option<&str>) -> Result<Option<String>> {
    text.map_or(Ok(None), |text| part_as(call.result, text))
}

/// As `text`, a string loses its quotes and null is NULL.
fn part_as(ty: Type, text: &str) -> Result<Option<String>> {
    Ok(match ty.scalar {
        Scalar::Text if text == "null" => None,
        Scalar::Text => Some(json::unquote(text)?.into_owned()),
        _ => Some(text.to_owned()),
    })
}

fn each(call: &Call<'_>, ty: Type) -> Result<Array<Vec<Result<Raw>>>> {
    let row = |(key, text): (Cow<'_, str>, &str)| {
        let mut value = Vec::new();
        let value = part_as(ty, text).put(ty, &mut value)?.then_some(&value[..]);
        Ok(Raw(record::encode([("key", Type::TEXT, Some(key.as_bytes())), ("value", ty, value)])))
    };
    Ok(Array(members(call)?.into_iter().map(row).collect()))
}

fn has(tree: &Tree<'_>, key: &str) -> bool {
    match tree {
        Tree::Object(members) => Tree::find(members, key).is_ok(),
        Tree::Array(elements) => elements.iter().any(|element| is_string(element, key)),
        Tree::Leaf(_) => is_string(tree, key),
    }
}

/// Only at the top does an array contain a bare scalar.
fn contains_at_top(outer: Tree<'_>, inner: Tree<'_>) -> bool {
    let is_bare = matches!((&outer, &inner), (Tree::Array(_), Tree::Leaf(_)));
    contains(&outer, &if is_bare { Tree::Array(vec![inner]) } else { inner })
}

/// The same text for equal values: a number loses the zeros at the end of its fraction.
fn leaf_value<'a>(tree: &'a Tree<'_>) -> Option<&'a str> {
    let Tree::Leaf(text) = tree else { return None };
    Some(if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text })
}

fn contains(outer: &Tree<'_>, inner: &Tree<'_>) -> bool {
    match (outer, inner) {
        (Tree::Object(own), Tree::Object(wanted)) => {
            wanted.iter().all(|(key, value)| Tree::find(own, key).is_ok_and(|at| contains(&own[at].1, value)))
        }
        (Tree::Array(own), Tree::Array(wanted)) => {
            let leaves: HashSet<_> = own.iter().filter_map(leaf_value).collect();
            wanted.iter().all(|value| match leaf_value(value) {
                Some(leaf) => leaves.contains(leaf),
                None => own.iter().any(|element| contains(element, value)),
            })
        }
        (Tree::Leaf(_), _) => leaf_value(outer) == leaf_value(inner),
        _ => false,
    }
}
