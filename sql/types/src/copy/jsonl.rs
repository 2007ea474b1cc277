//! Values of JSON Lines, where a row is an object keyed by column name.

use crate::tuple::{put_field, put_with};
use crate::{Context, Result, Scalar, Type, array, format_text, json, parse_text};

/// Appends a JSON value as a field of type `ty`, with its length.
pub fn put_json_field(ty: Type, value: &str, context: &Context, out: &mut Vec<u8>) -> Result<()> {
    if value == "null" {
        put_field(out, None);
        return Ok(());
    }
    put_with(out, |out| match ty.scalar {
        element if ty.is_array && value.starts_with('[') => array::encode(element, out, |out| {
            let elements = json::elements(value, context.max_nesting)?;
            elements.into_iter().try_for_each(|value| put_json_field(element.into(), value, context, out))
        }),
        Scalar::Json | Scalar::Jsonb if !ty.is_array => parse_text(ty, value, context, out),
        _ => parse_text(ty, &json::unquote(value)?, context, out),
    })
}

/// Appends a value as Postgres's `to_json` prints it, on one line.
pub fn format_json(ty: Type, field: Option<&[u8]>, context: &Context, out: &mut Vec<u8>) -> Result<()> {
    let Some(bytes) = field else {
        out.extend_from_slice(b"null");
        return Ok(());
    };
    if ty.is_array {
        out.push(b'[');
        for (index, element) in array::elements(bytes)?.into_iter().enumerate() {
            if index > 0 {
                out.push(b',');
            }
            format_json(ty.scalar.into(), element, context, out)?;
        }
        out.push(b']');
        return Ok(());
    }
    let mut text = Vec::new();
    format_text(ty, bytes, context, &mut text)?;
    match ty.scalar {
        Scalar::Bool => out.extend_from_slice(if text == b"t" { b"true" } else { b"false" }),
        Scalar::Json | Scalar::Jsonb => {
            out.extend(text.into_iter().map(|byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { byte }));
        }
        number if number.is_number() && text.last().is_some_and(u8::is_ascii_digit) => out.extend_from_slice(&text),
        Scalar::Timestamp(_) | Scalar::Timestamptz(_) => {
            if let Some(space) = text.iter_mut().find(|byte| **byte == b' ') {
                *space = b'T';
            }
            if matches!(text[..], [.., b'+' | b'-', _, _]) {
                text.extend_from_slice(b":00");
            }
            json::quote(&text, out);
        }
        _ => json::quote(&text, out),
    }
    Ok(())
}
