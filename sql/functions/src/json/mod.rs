//! JSON. Both types are text: a `json` as it was written, and a `jsonb` as Postgres prints it. So any part of one is a
//! value of the same type as it stands, and most bodies serve both.

mod build;
mod change;
mod read;

use millrace_types::json::{self, Tree};
use millrace_types::tuple::check_size;
use millrace_types::{Error, Result, Scalar, SqlState, utf8};

use crate::{Call, Library, Raw};

pub fn add(library: &mut Library) {
    build::add(library);
    change::add(library);
    read::add(library);
}

fn invalid(message: impl Into<String>) -> Error {
    SqlState::INVALID_PARAMETER_VALUE.error(message)
}

fn tree<'a>(call: &Call<'a>, index: usize) -> Result<Tree<'a>> {
    Tree::parse(call.text(index)?, call.context.max_nesting)
}

/// The elements of a `text[]`.
fn strings<'a>(call: &Call<'a>, index: usize) -> Result<Vec<Option<&'a str>>> {
    call.elements(index)?.into_iter().map(|element| element.map(utf8).transpose()).collect()
}

/// JSON text as the call's result, which puts a `jsonb` in normal form.
fn finish(call: &Call<'_>, text: Vec<u8>) -> Result<Raw> {
    check_size(text.len())?;
    if call.result.scalar != Scalar::Jsonb {
        return Ok(Raw(text));
    }
    let mut out = Vec::with_capacity(text.len());
    millrace_types::parse_text(call.result, utf8(&text)?, call.context, &mut out).map(|()| Raw(out))
}

/// A step of a path as a subscript.
fn subscript(step: &str) -> Option<i64> {
    step.trim_start().parse::<i32>().ok().map(i64::from)
}

/// A negative subscript counts from the end.
fn place(subscript: i64, length: usize) -> Option<usize> {
    usize::try_from(if subscript < 0 { subscript + length as i64 } else { subscript }).ok().filter(|at| *at < length)
}

fn is_string(tree: &Tree<'_>, text: &str) -> bool {
    matches!(tree, Tree::Leaf(leaf) if leaf.starts_with('"') && json::unquote(leaf).is_ok_and(|own| own == text))
}
