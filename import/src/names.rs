//! Names of columns and topics.

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use crate::error::{Error, Result, shown};

/// Postgres's limit, less room for the number that tells two alike apart.
const MAX_NAME_BYTES: usize = 58;
const SYSTEM_COLUMNS: [&str; 5] = ["_partition", "_offset", "_timestamp", "_headers", "_deleted"];

fn is_word_part(c: char) -> bool {
    c.is_alphanumeric() || is_combining_mark(c)
}

/// What is left of a name without its case, spaces and punctuation.
pub fn key(name: &str) -> String {
    name.nfkc().flat_map(char::to_lowercase).filter(|c| is_word_part(*c)).collect()
}

/// A name that needs no quotes in SQL, as far as the header allows: "Unit Price ($)" gives `unit_price`.
pub fn column_name(header: &str, field: usize) -> String {
    let lower: String = header.nfc().flat_map(char::to_lowercase).collect();
    let words: Vec<_> = lower.split(|c| !is_word_part(c) && c != '_').filter(|word| !word.is_empty()).collect();
    let name = words.join("_");
    match name.as_str() {
        "" => format!("column_{}", field + 1),
        system if SYSTEM_COLUMNS.contains(&system) => format!("source{system}"),
        _ if name.len() > MAX_NAME_BYTES + 5 => name[..name.floor_char_boundary(MAX_NAME_BYTES)].to_owned(),
        _ => name,
    }
}

/// `name`, or `name_2` and so on if it is taken.
pub fn unused(name: String, is_taken: impl Fn(&str) -> bool) -> String {
    let stem = &name[..name.floor_char_boundary(MAX_NAME_BYTES)];
    let numbered = (2..).map(|number| format!("{stem}_{number}"));
    std::iter::once(name.clone()).chain(numbered).find(|name| !is_taken(name)).unwrap_or_default()
}

pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// The topic in SQL: with the capitals that it was given, and as SQL itself would fold them.
pub fn topic_spellings(given: &str) -> Result<[String; 2]> {
    let mut is_in_quotes = false;
    let is_dot = |c: char| {
        is_in_quotes ^= c == '"';
        c == '.' && !is_in_quotes
    };
    let (mut exact, mut folded) = (Vec::new(), Vec::new());
    for part in given.split(is_dot) {
        let inside = part.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
        let name = inside.map_or(part.to_owned(), |inside| inside.replace("\"\"", "\""));
        if name.is_empty() || exact.len() == 2 || (inside.is_none() && name.contains('"')) {
            let hint = "Give NAME or SCHEMA.NAME, with double quotes around a part that holds a dot.";
            return Err(Error::new(format!("{} is not the name of a topic", shown(given))).with_hint(hint));
        }
        exact.push(quoted(&name));
        folded.push(quoted(&if inside.is_some() { name } else { name.to_ascii_lowercase() }));
    }
    Ok([exact.join("."), folded.join(".")])
}

/// A quoted name without the quotes that it does not need.
pub fn readable(sql: &str) -> String {
    let is_plain = |c: char| matches!(c, 'a'..='z' | '0'..='9' | '_' | '"');
    if sql.split("\".\"").all(|part| part.chars().all(is_plain)) { sql.replace('"', "") } else { sql.to_owned() }
}
