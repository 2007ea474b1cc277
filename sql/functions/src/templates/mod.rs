//! `to_char` and its inverses: times and numbers written and read by a template, in the C locale.

mod number;
mod read_number;
mod read_time;
mod time;
mod write_number;
mod write_time;

pub(crate) use write_time::format_timestamp;

use millrace_types::Result;
use millrace_types::tuple::check_size;

use crate::Library;

pub fn add(library: &mut Library) {
    read_number::add(library);
    read_time::add(library);
    write_number::add(library);
    write_time::add(library);
}

/// A template takes many times its own size once it is parsed and filled in.
fn check_template(template: &str) -> Result<()> {
    check_size(template.len().saturating_mul(64))
}

/// Takes what is not a pattern off the front of a template: one character, or the text between quotes.
fn take_literal(template: &mut &str) -> (String, bool) {
    let mut chars = template.chars();
    let is_quoted = template.starts_with('"');
    let mut text = String::new();
    if template.starts_with("\\\"") || is_quoted {
        chars.next();
    }
    while let Some(c) = chars.next().filter(|c| !is_quoted || *c != '"') {
        text.push(if is_quoted && c == '\\' { chars.next().unwrap_or(c) } else { c });
        if !is_quoted {
            break;
        }
    }
    *template = chars.as_str();
    (text, is_quoted)
}

/// Whether the template goes on with this word, all in upper case or all in lower.
fn starts_with_word(template: &str, word: &str) -> bool {
    template.starts_with(word) || template.bytes().take(word.len()).eq(word.bytes().map(|it| it.to_ascii_lowercase()))
}

fn ordinal_suffix(digits: &str, is_upper: bool) -> String {
    let suffix = match digits.as_bytes() {
        [.., b'1', _] => "th",
        [.., b'1'] => "st",
        [.., b'2'] => "nd",
        [.., b'3'] => "rd",
        _ => "th",
    };
    if is_upper { suffix.to_ascii_uppercase() } else { suffix.into() }
}

fn roman(mut number: i64) -> String {
    let values = [1000, 900, 500, 400, 100, 90, 50, 40, 10, 9, 5, 4, 1];
    let mut text = String::new();
    for (letters, value) in "M CM D CD C XC L XL X IX V IV I".split(' ').zip(values) {
        text += &letters.repeat((number / value) as usize);
        number %= value;
    }
    text
}
