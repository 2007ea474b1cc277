//! Making one `jsonb` from another.

use std::collections::HashSet;

use millrace_types::json::{self, Tree};
use millrace_types::tuple::check_size;
use millrace_types::{Result, SqlState};

use super::{finish, invalid, place, strings, subscript, tree};
use crate::{Call, Library, Raw};

pub fn add(library: &mut Library) {
    library.add_each(&["||(jsonb, jsonb) -> jsonb", "jsonb_concat(jsonb, jsonb) -> jsonb"], |call| {
        let listed = |tree| if let Tree::Array(elements) = tree { elements } else { vec![tree] };
        // The normal form sorts the members, and keeps the last of equal keys.
        let joined = match (tree(call, 0)?, tree(call, 1)?) {
            (Tree::Object(a), Tree::Object(b)) => Tree::Object(a.into_iter().chain(b).collect()),
            (a, b) => Tree::Array(listed(a).into_iter().chain(listed(b)).collect()),
        };
        written(call, &joined)
    });
    library.add("-(jsonb, text) -> jsonb", |call| without(call, [call.text(1)?].into()));
    library.add("-(jsonb, text[]) -> jsonb", |call| without(call, strings(call, 1)?.into_iter().flatten().collect()));
    library.add("-(jsonb, int4) -> jsonb", |call| {
        let Tree::Array(mut elements) = tree(call, 0)? else {
            return Err(invalid("cannot delete from an object or a scalar using an integer index"));
        };
        place(call.int(1)?, elements.len()).map(|at| elements.remove(at));
        written(call, &Tree::Array(elements))
    });
    library.add("#-(jsonb, text[]) -> jsonb", |call| edited(call, Edit::Delete));
    library.add(
        "jsonb_set(jsonb_in jsonb, path text[], replacement jsonb, create_if_missing bool = true) -> jsonb",
        |call| edited(call, if call.bool(3)? { Edit::Set } else { Edit::Replace }(tree(call, 2)?)),
    );
    library.add(
        "jsonb_insert(jsonb_in jsonb, path text[], replacement jsonb, insert_after bool = false) -> jsonb",
        |call| edited(call, Edit::Insert(tree(call, 2)?, call.bool(3)?.into())),
    );
    library.add_each(&["json_strip_nulls(json) -> json", "jsonb_strip_nulls(jsonb) -> jsonb"], |call| {
        let mut tree = tree(call, 0)?;
        strip_nulls(&mut tree)?;
        written(call, &tree)
    });
    library.add("jsonb_pretty(jsonb) -> text", |call| {
        let mut out = Vec::new();
        pretty(&tree(call, 0)?, 0, &mut out).map(|()| Raw(out))
    });
}

fn written(call: &Call<'_>, tree: &Tree<'_>) -> Result<Raw> {
    let mut text = Vec::new();
    tree.write(&mut text);
    finish(call, text)
}

fn without(call: &Call<'_>, keys: HashSet<&str>) -> Result<Raw> {
    let is_named = |leaf: &str| leaf.starts_with('"') && json::unquote(leaf).is_ok_and(|text| keys.contains(&*text));
    let mut tree = tree(call, 0)?;
    match &mut tree {
        Tree::Object(members) => members.retain(|(key, _)| !keys.contains(&**key)),
        Tree::Array(elements) => elements.retain(|element| !matches!(element, Tree::Leaf(leaf) if is_named(leaf))),
        Tree::Leaf(_) => return Err(invalid("cannot delete from scalar")),
    }
    written(call, &tree)
}

enum Edit<'a> {
    Delete,
    Replace(Tree<'a>),
    /// Replace, or add what is missing.
    Set(Tree<'a>),
    /// That many places after the element that the path names.
    Insert(Tree<'a>, usize),
}

fn edited<'a>(call: &Call<'a>, edit: Edit<'a>) -> Result<Raw> {
    let mut tree = tree(call, 0)?;
    if let Tree::Leaf(_) = tree {
        return Err(invalid("cannot change a path in a scalar"));
    }
    let has_nothing_to_do = matches!((call.text(0)?, &edit), ("[]" | "{}", Edit::Delete | Edit::Replace(_)));
    if !has_nothing_to_do {
        apply(&mut tree, &strings(call, 1)?, 1, edit)?;
    }
    written(call, &tree)
}

/// A path that leads nowhere before its last step changes nothing.
fn apply<'a>(tree: &mut Tree<'a>, path: &[Option<&'a str>], position: usize, edit: Edit<'a>) -> Result<()> {
    let [step, rest @ ..] = path else { return Ok(()) };
    let fault = |state: SqlState, what| state.error(format!("path element at position {position} is {what}"));
    let step = step.ok_or_else(|| fault(SqlState::NULL_NOT_ALLOWED, "null"))?;
    match tree {
        Tree::Leaf(_) => {}
        Tree::Object(members) => match (Tree::find(members, step), edit) {
            (Ok(at), edit) if !rest.is_empty() => apply(&mut members[at].1, rest, position + 1, edit)?,
            (Ok(at), Edit::Delete) => drop(members.remove(at)),
            (Ok(at), Edit::Replace(value) | Edit::Set(value)) => members[at].1 = value,
            (Ok(_), Edit::Insert(..)) => {
                return Err(invalid("cannot replace existing key").with_hint("Use jsonb_set to replace a value."));
            }
            (Err(at), Edit::Set(value) | Edit::Insert(value, _)) if rest.is_empty() => {
                members.insert(at, (step.into(), value));
            }
            (Err(_), _) => {}
        },
        Tree::Array(elements) => {
            let subscript = subscript(step).ok_or_else(|| fault(SqlState::INVALID_TEXT, "not an integer"))?;
            match (place(subscript, elements.len()), edit) {
                (Some(at), edit) if !rest.is_empty() => apply(&mut elements[at], rest, position + 1, edit)?,
                (Some(at), Edit::Delete) => drop(elements.remove(at)),
                (Some(at), Edit::Replace(value) | Edit::Set(value)) => elements[at] = value,
                (Some(at), Edit::Insert(value, after)) => elements.insert(at + after, value),
                (None, Edit::Set(value) | Edit::Insert(value, _)) if rest.is_empty() => {
                    elements.insert(if subscript < 0 { 0 } else { elements.len() }, value);
                }
                (None, _) => {}
            }
        }
    }
    Ok(())
}

/// Strings get their usual escapes on the way, as in Postgres.
fn strip_nulls(tree: &mut Tree<'_>) -> Result<()> {
    match tree {
        Tree::Object(members) => {
            members.retain(|(_, value)| !matches!(value, Tree::Leaf(leaf) if leaf == "null"));
            members.iter_mut().try_for_each(|(_, value)| strip_nulls(value))
        }
        Tree::Array(elements) => elements.iter_mut().try_for_each(strip_nulls),
        Tree::Leaf(leaf) if leaf.contains('\\') => {
            let mut quoted = Vec::new();
            json::quote(json::unquote(leaf)?.as_bytes(), &mut quoted);
            *leaf = String::from_utf8_lossy(&quoted).into_owned().into();
            Ok(())
        }
        Tree::Leaf(_) => Ok(()),
    }
}

fn pretty(tree: &Tree<'_>, depth: usize, out: &mut Vec<u8>) -> Result<()> {
    let ([open, close], items): (_, Vec<_>) = match tree {
        Tree::Array(elements) => (*b"[]", elements.iter().map(|element| (None, element)).collect()),
        Tree::Object(members) => (*b"{}", members.iter().map(|(key, value)| (Some(key), value)).collect()),
        Tree::Leaf(leaf) => {
            out.extend(leaf.bytes());
            return check_size(out.len());
        }
    };
    let new_line = |depth: usize, out: &mut Vec<u8>| {
        out.push(b'\n');
        out.resize(out.len() + 4 * depth, b' ');
    };
    out.push(open);
    for (index, (key, value)) in items.into_iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        new_line(depth + 1, out);
        if let Some(key) = key {
            json::quote(key.as_bytes(), out);
            out.extend(b": ");
        }
        pretty(value, depth + 1, out)?;
    }
    new_line(depth, out);
    out.push(close);
    check_size(out.len())
}
