//! COPY's options, checked as Postgres checks them.

use millrace_types::copy::{CopyFormat, Encoding, Header, Options};
use millrace_types::{Column, Error, Result, SqlState, parse_bool};

use crate::dialect::CopyValue;

fn invalid(message: impl Into<String>) -> Error {
    SqlState::INVALID_PARAMETER_VALUE.error(message)
}

fn misplaced(message: impl Into<String>) -> Error {
    SqlState::FEATURE_NOT_SUPPORTED.error(message).with_hint("Leave the option out, or change it.")
}

fn text<'a>(name: &str, value: &'a CopyValue) -> Result<&'a str> {
    match value {
        CopyValue::Text(text) => Ok(text),
        _ => Err(SqlState::SYNTAX_ERROR.error(format!("{name} requires a parameter"))),
    }
}

fn byte(name: &str, value: &CopyValue) -> Result<u8> {
    match text(name, value)?.as_bytes() {
        [b'\n' | b'\r'] => Err(invalid(format!("COPY {name} cannot be newline or carriage return"))),
        [byte] => Ok(*byte),
        _ => Err(misplaced(format!("COPY {name} must be a single one-byte character"))),
    }
}

fn flag(name: &str, value: &CopyValue) -> Result<bool> {
    let given = if *value == CopyValue::Absent { Some(true) } else { parse_bool(text(name, value)?) };
    given.ok_or_else(|| SqlState::SYNTAX_ERROR.error(format!("{name} requires a Boolean value")))
}

fn indexes(name: &str, value: &CopyValue, columns: &[Column]) -> Result<Vec<usize>> {
    let index = |wanted: &String| {
        let missing =
            || SqlState::INVALID_COLUMN_REFERENCE.error(format!("{name} column \"{wanted}\" not referenced by COPY"));
        columns.iter().position(|column| column.name == *wanted).ok_or_else(missing)
    };
    match value {
        CopyValue::AllColumns => Ok((0..columns.len()).collect()),
        CopyValue::Columns(names) => names.iter().map(index).collect(),
        _ => Err(invalid(format!("argument to option \"{name}\" must be a list of column names"))),
    }
}

/// Also gives the producer's sequence.
pub fn copy_options(
    given: &[(String, CopyValue)],
    columns: &[Column],
    is_input: bool,
) -> Result<(Options, Option<i64>)> {
    use CopyFormat::*;
    let format = given.iter().find(|(name, _)| name == "format").map(|(name, value)| text(name, value)).transpose()?;
    let mut options = Options::new(match format.unwrap_or("text") {
        "text" => Text,
        "csv" => Csv,
        "binary" => Binary,
        "jsonl" => Jsonl,
        other => return Err(invalid(format!("COPY format \"{other}\" not recognized"))),
    });
    let (is_csv, has_fields) = (options.format == Csv, matches!(options.format, Text | Csv));
    let (mut escape, mut sequence) = (None, None);
    for (index, (name, value)) in given.iter().enumerate() {
        if given[..index].iter().any(|(earlier, _)| earlier == name) {
            return Err(SqlState::SYNTAX_ERROR.error("conflicting or redundant options"));
        }
        match name.as_str() {
            "format" => {}
            // Rows are never rewritten after a load, which is all that FREEZE asks for.
            "freeze" => _ = flag(name, value)?,
            "encoding" => options.encoding = Encoding::named(text(name, value)?)?,
            "sequence" if is_input => {
                let number = text(name, value)?.parse().map_err(|_| invalid("COPY sequence must be a whole number"));
                sequence = Some(number?);
            }
            "header" if has_fields && is_input && *value == CopyValue::Text("match".into()) => {
                options.header = Header::Match
            }
            "header" if !flag(name, value)? => {}
            "header" if has_fields => options.header = Header::Present,
            "delimiter" if has_fields => options.delimiter = byte(name, value)?,
            "null" if has_fields => options.null = text(name, value)?.to_owned(),
            "quote" if is_csv => options.quote = byte(name, value)?,
            "escape" if is_csv => escape = Some(byte(name, value)?),
            "force_quote" if is_csv && !is_input => options.force_quote = indexes(name, value, columns)?,
            "force_not_null" if is_csv && is_input => options.force_not_null = indexes(name, value, columns)?,
            "force_null" if is_csv && is_input => options.force_null = indexes(name, value, columns)?,
            "header" | "delimiter" | "null" | "quote" | "escape" | "force_quote" | "force_not_null" | "force_null"
            | "sequence" => {
                let direction = if is_input { "FROM" } else { "TO" };
                return Err(misplaced(format!(
                    "COPY {direction} in {} format takes no {name}",
                    format.unwrap_or("text")
                )));
            }
            _ => return Err(SqlState::SYNTAX_ERROR.error(format!("option \"{name}\" not recognized"))),
        }
    }
    options.escape = escape.unwrap_or(options.quote);
    let (delimiter, null) = (options.delimiter, options.null.as_bytes());
    if options.format == Text
        && (b"\\.".contains(&delimiter) || delimiter.is_ascii_lowercase() || delimiter.is_ascii_digit())
    {
        return Err(invalid(format!("COPY delimiter cannot be \"{}\"", char::from(delimiter))));
    }
    if is_csv && delimiter == options.quote {
        return Err(invalid("COPY delimiter and quote must be different"));
    }
    if null.iter().any(|byte| b"\r\n".contains(byte) || *byte == delimiter || (is_csv && *byte == options.quote)) {
        return Err(invalid("COPY null representation cannot hold a line ending, the delimiter or the quote"));
    }
    Ok((options, sequence))
}
