//! JSON objects, one after another or in an array. Only one is held at a time.

use std::cell::OnceCell;
use std::collections::HashMap;

use millrace_types::{Context, json};

use super::text::{MAX_RECORD_BYTES, Text};
use super::{Field, Kind, MAX_FIELDS, Place, Record, is_skipped};
use crate::Options;
use crate::error::{Error, Result, shown};

pub struct Objects<'a> {
    text: Text,
    options: &'a Options,
    /// The keys so far, in the order of their first use.
    pub fields: Vec<Field>,
    indexes: HashMap<String, usize>,
    is_in_array: bool,
    count: u64,
    raw: String,
}

/// Whether a file that begins with this line is meant as JSON. A header may begin with a bracket too.
pub fn is_json(line: &str) -> bool {
    let inside = line.strip_prefix('[').map(str::trim_start);
    line.starts_with('{') || inside.is_some_and(|inside| !inside.starts_with(char::is_alphabetic))
}

impl<'a> Objects<'a> {
    pub fn new(text: Text, options: &'a Options) -> Self {
        let (fields, indexes) = Default::default();
        Self { text, options, fields, indexes, is_in_array: false, count: 0, raw: String::new() }
    }

    pub fn next(&mut self, record: &mut Record) -> Result<bool> {
        if !self.seek_object()? {
            return Ok(false);
        }
        self.count += 1;
        let line = self.text.line;
        record.start(if self.is_in_array { Place::Element(line, self.count) } else { Place::Line(line) });
        self.read_object()?;
        self.split(record).map(|()| true).map_err(|error| error.at(record.place))
    }

    fn seek_object(&mut self) -> Result<bool> {
        loop {
            let line = self.text.line;
            if is_skipped(self.options, line) && self.text.read_line(&mut String::new())? {
                continue;
            }
            let rest = self.text.peek()?;
            match rest.chars().next() {
                Some('{') => return Ok(true),
                Some('[') if !self.is_in_array => self.is_in_array = true,
                Some(']') if self.is_in_array => self.is_in_array = false,
                Some(' ' | '\t' | '\r' | '\n' | ',') => {}
                None if !self.is_in_array => return Ok(false),
                None => return Err(Error::new("the file ends inside its array").at(Place::Line(line))),
                Some(_) => {
                    let found = shown(rest.split(['\r', '\n']).next().unwrap_or(rest));
                    let error = Error::new(format!("each row must be a JSON object, but here is {found}"));
                    let hint = format!("If the line is not data, leave it out with --skip-lines {line}.");
                    return Err(error.with_hint(hint).at(Place::Line(line)));
                }
            }
            self.text.consume(1);
        }
    }

    /// Reads up to the closing brace, or to where it is plain that none will come. Checking is left to the parser.
    fn read_object(&mut self) -> Result<()> {
        self.raw.clear();
        let (mut depth, mut is_in_string, mut is_escaped, mut previous) = (0, false, false, b':');
        while self.raw.len() <= MAX_RECORD_BYTES {
            let rest = self.text.peek()?;
            let end = rest.bytes().position(|byte| {
                match byte {
                    b'\n' | b'\r' if is_in_string => return true,
                    _ if is_escaped => is_escaped = false,
                    b'\\' if is_in_string => is_escaped = true,
                    b'"' => is_in_string = !is_in_string,
                    _ if is_in_string || byte.is_ascii_whitespace() => return false,
                    b'{' if !b":[,".contains(&previous) => return true,
                    b'{' => depth += 1,
                    b'}' => depth -= 1,
                    _ => {}
                }
                previous = byte;
                depth == 0
            });
            let length = end.map_or(rest.len(), |end| end + 1);
            self.raw.push_str(&rest[..length]);
            self.text.consume(length);
            if end.is_some() || length == 0 {
                break;
            }
        }
        Ok(())
    }

    fn split(&mut self, record: &mut Record) -> Result<()> {
        if self.raw.len() > MAX_RECORD_BYTES {
            let hint = "If it wraps an array of rows, take that out first, as with jq.";
            return Err(Error::new(format!("the object passes {} MiB", MAX_RECORD_BYTES >> 20)).with_hint(hint));
        }
        let (max_nesting, repaired) = (Context::default().max_nesting, OnceCell::new());
        let members = json::members(&self.raw, max_nesting)
            .or_else(|_| json::members(&repaired.get_or_init(|| quote_non_numbers(&self.raw)).0, max_nesting))?;
        let was_bare = |value: &str| {
            let is_listed = |(text, starts): &(String, Vec<usize>)| {
                starts.binary_search(&(value.as_ptr().addr() - text.as_ptr().addr())).is_ok()
            };
            repaired.get().is_some_and(is_listed)
        };
        for (key, value) in members {
            let field = match self.indexes.get(&*key) {
                Some(field) => *field,
                None if self.fields.len() == MAX_FIELDS || key.len() > 1024 => {
                    let error = format!("there are more than {MAX_FIELDS} different keys, or one is over 1 KiB long");
                    return Err(Error::new(error));
                }
                None => {
                    self.indexes.insert(key.to_string(), self.fields.len());
                    self.fields.push(Field { header: key.to_string(), stored_type: None });
                    self.fields.len() - 1
                }
            };
            if record.cell(field).kind != Kind::Absent {
                return Err(Error::new("the object has this key twice").in_column(&key));
            }
            let kind = match value.as_bytes().first() {
                Some(b'"') if !was_bare(value) => Kind::JsonString,
                Some(b'{' | b'[') => Kind::Nested,
                Some(b't' | b'f') => Kind::Bool,
                Some(b'n') => Kind::Null,
                _ => Kind::Number,
            };
            record.set(field, kind, &json::unquote(value).map_err(|error| Error::from(error).in_column(&key))?);
        }
        Ok(())
    }
}

/// Python writes NaN and Infinity bare, which JSON forbids. Gives the text with them in quotes, and where those are.
fn quote_non_numbers(mut rest: &str) -> (String, Vec<usize>) {
    let (mut text, mut starts, mut is_in_string, mut is_escaped) = (String::new(), Vec::new(), false, false);
    while let Some(c) = rest.chars().next() {
        let word = ["NaN", "Infinity", "-Infinity"].into_iter().find(|word| !is_in_string && rest.starts_with(word));
        if let Some(word) = word {
            starts.push(text.len());
            text.extend(["\"", word, "\""]);
        } else {
            is_in_string ^= c == '"' && !is_escaped;
            is_escaped = c == '\\' && !is_escaped;
            text.push(c);
        }
        rest = &rest[word.map_or(c.len_utf8(), str::len)..];
    }
    (text, starts)
}
