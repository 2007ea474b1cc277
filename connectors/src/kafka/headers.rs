//! A record's headers as a JSON object, and any bytes as a JSON value.
//!
//! Text is a string, other bytes are `{"bytea": "\\x00ff"}`, and a name that repeats has an array.

use std::collections::BTreeMap;

use bytes::Bytes;
use krafka::{ConsumerRecord, Headers};
use millrace_types::tuple::{put_field, put_with};
use millrace_types::{Context, Result, Scalar, SqlState, format_text, json, parse_text, utf8};
use serde_json::{Value, json};

fn to_json(bytes: Option<&[u8]>) -> Value {
    let Some(bytes) = bytes else { return Value::Null };
    utf8(bytes).map_or_else(
        |_| {
            let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
            let digits = String::from_iter(digits.filter_map(|digit| char::from_digit(digit.into(), 16)));
            json!({ "bytea": format!("\\x{digits}") })
        },
        Value::from,
    )
}

/// A value of any other shape stands for its own text.
fn from_json(value: &str, context: &Context) -> Result<Option<Bytes>> {
    if value.starts_with('{')
        && let [(name, text)] = &json::members(value, context.max_nesting)?[..]
        && name == "bytea"
        && text.starts_with(r#""\\x"#)
    {
        let mut bytes = Vec::new();
        parse_text(Scalar::Bytea.into(), &json::unquote(text)?, context, &mut bytes)?;
        return Ok(Some(bytes.into()));
    }
    (value != "null").then(|| json::unquote(value).map(|text| text.into_owned().into())).transpose()
}

/// Appends them as a `jsonb` field, which is NULL if there are none.
pub fn put(headers: &Headers, context: &Context, out: &mut Vec<u8>) -> Result<()> {
    if headers.is_empty() {
        put_field(out, None);
        return Ok(());
    }
    let mut named = BTreeMap::<&str, Vec<Value>>::new();
    for (name, value) in headers {
        named.entry(name).or_default().push(to_json(value.as_deref()));
    }
    let member =
        |(name, mut values): (_, Vec<_>)| (name, if values.len() == 1 { values.remove(0) } else { values.into() });
    let object = Value::from_iter(named.into_iter().map(member));
    put_with(out, |out| parse_text(Scalar::Jsonb.into(), &object.to_string(), context, out))
}

pub fn of(jsonb: &[u8], context: &Context) -> Result<Headers> {
    let (mut text, mut headers) = (Vec::new(), Headers::new());
    format_text(Scalar::Jsonb.into(), jsonb, context, &mut text)?;
    let members = match utf8(&text)? {
        "null" => Vec::new(),
        object if object.starts_with('{') => json::members(object, context.max_nesting)?,
        _ => return Err(SqlState::INVALID_PARAMETER_VALUE.error("_headers is not a JSON object")),
    };
    for (name, value) in members {
        let is_repeated = value.starts_with('[') && value != "[]";
        for value in if is_repeated { json::elements(value, context.max_nesting)? } else { vec![value] } {
            headers.push((name.to_string(), from_json(value, context)?));
        }
    }
    Ok(headers)
}

/// Its headers are a list of pairs, since `jsonb` keeps neither the order of names nor a name with a NUL.
pub fn with_record(record: &ConsumerRecord) -> String {
    let pair = |(name, value): &(String, Option<Bytes>)| [to_json(Some(name.as_bytes())), to_json(value.as_deref())];
    let (key, value) = (to_json(record.key.as_deref()), to_json(record.value.as_deref()));
    json!({ "key": key, "value": value, "headers": Vec::from_iter(record.headers.iter().map(pair)) }).to_string()
}
