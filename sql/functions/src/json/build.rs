//! Making JSON of SQL values. Each function of `json` has its own spacing in Postgres, which is kept.

use millrace_types::tuple::{Field, check_size};
use millrace_types::{Context, Error, Result, Scalar, SqlState, Type, array, format_text, json, record};

use super::{finish, invalid};
use crate::{Call, Library, Raw};

type Value<'a> = (Type, Field<'a>);

const NULL_KEY: SqlState = SqlState::INVALID_PARAMETER_VALUE;

pub fn add(library: &mut Library) {
    library.add_each(
        &[
            "to_json(anyelement) -> json",
            "to_jsonb(anyelement) -> jsonb",
            "row_to_json(record, bool = false) -> json",
            "array_to_json(anyarray, bool = false) -> json",
        ],
        |call| {
            let comma = if !call.is_null(1) && call.bool(1)? { ",\n " } else { "," };
            write(call, |writer| writer.value((call.types[0], call.values[0]), comma))
        },
    );
    library.add_each(
        &[
            "json_build_array() -> json",
            "jsonb_build_array() -> jsonb",
            "lax json_build_array(any...) -> json",
            "lax jsonb_build_array(any...) -> jsonb",
        ],
        |call| write(call, |writer| writer.list(["[", ", ", "]"], arguments(call), Writer::plain)),
    );
    library.add_each(
        &[
            "json_build_object() -> json",
            "jsonb_build_object() -> jsonb",
            "lax json_build_object(any...) -> json",
            "lax jsonb_build_object(any...) -> jsonb",
        ],
        |call| {
            let odd = || invalid("argument list must have even number of elements");
            object(call, ["{", ", ", "}"], in_pairs(&arguments(call)).ok_or_else(odd)?, NULL_KEY)
        },
    );
    library.add_each(&["json_object(text[]) -> json", "jsonb_object(text[]) -> jsonb"], |call| {
        let pairs = in_pairs(&elements(call, 0)?).ok_or_else(|| mismatch("array must have even number of elements"))?;
        object(call, ["{", ", ", "}"], pairs, SqlState::NULL_NOT_ALLOWED)
    });
    library.add_each(&["json_object(text[], text[]) -> json", "jsonb_object(text[], text[]) -> jsonb"], |call| {
        object(call, ["{", ", ", "}"], zipped(call)?, SqlState::NULL_NOT_ALLOWED)
    });
    library.add_each(&["aggregate json_agg(any) -> json", "aggregate jsonb_agg(any) -> jsonb"], |call| {
        write(call, |writer| {
            writer.list(["[", ", ", "]"], elements(call, 0)?, |writer, (ty, field)| {
                if writer.out.len() > 1 && field.is_some() && is_nested(ty) {
                    writer.out.extend(b"\n ");
                }
                writer.plain((ty, field))
            })
        })
    });
    library.add_each(
        &["aggregate json_object_agg(any, any) -> json", "aggregate jsonb_object_agg(any, any) -> jsonb"],
        |call| object(call, ["{ ", ", ", " }"], zipped(call)?, NULL_KEY),
    );
}

fn mismatch(message: &str) -> Error {
    SqlState::ARRAY_SUBSCRIPT_ERROR.error(message)
}

fn is_nested(ty: Type) -> bool {
    ty.is_array || ty.scalar == Scalar::Record || ty.scalar.vector_of().is_some()
}

fn arguments<'a>(call: &Call<'a>) -> Vec<Value<'a>> {
    call.types.iter().copied().zip(call.values.iter().copied()).collect()
}

fn elements<'a>(call: &Call<'a>, index: usize) -> Result<Vec<Value<'a>>> {
    Ok(call.elements(index)?.into_iter().map(|field| (call.types[index].scalar.into(), field)).collect())
}

fn in_pairs<'a>(values: &[Value<'a>]) -> Option<Vec<[Value<'a>; 2]>> {
    let (pairs, rest) = values.as_chunks();
    rest.is_empty().then(|| pairs.to_vec())
}

fn zipped<'a>(call: &Call<'a>) -> Result<Vec<[Value<'a>; 2]>> {
    let (keys, values) = (elements(call, 0)?, elements(call, 1)?);
    if keys.len() != values.len() {
        return Err(mismatch("mismatched array dimensions"));
    }
    Ok(keys.into_iter().zip(values).map(Into::into).collect())
}

fn object(call: &Call<'_>, marks: [&str; 3], pairs: Vec<[Value<'_>; 2]>, null_key: SqlState) -> Result<Raw> {
    write(call, |writer| {
        writer.list(marks, pairs, |writer, [(ty, key), value]| {
            key.ok_or_else(|| null_key.error("null value not allowed for object key"))?;
            if is_nested(ty) || matches!(ty.scalar, Scalar::Json | Scalar::Jsonb) {
                return Err(invalid("key value must be scalar, not array, composite, or json"));
            }
            let start = writer.out.len();
            writer.plain((ty, key))?;
            if writer.out[start] != b'"' {
                writer.out.insert(start, b'"');
                writer.out.push(b'"');
            }
            writer.out.extend(b" : ");
            writer.plain(value)
        })
    })
}

fn write(call: &Call<'_>, body: impl FnOnce(&mut Writer<'_>) -> Result<()>) -> Result<Raw> {
    let mut writer = Writer { out: Vec::new(), context: call.context };
    body(&mut writer)?;
    finish(call, writer.out)
}

struct Writer<'a> {
    out: Vec<u8>,
    context: &'a Context,
}

impl Writer<'_> {
    fn list<T>(
        &mut self,
        [open, comma, close]: [&str; 3],
        items: Vec<T>,
        mut put: impl FnMut(&mut Self, T) -> Result<()>,
    ) -> Result<()> {
        self.out.extend(open.bytes());
        for (index, item) in items.into_iter().enumerate() {
            self.out.extend(if index > 0 { comma } else { "" }.bytes());
            put(self, item)?;
            check_size(self.out.len())?;
        }
        self.out.extend(close.bytes());
        Ok(())
    }

    fn plain(&mut self, value: Value<'_>) -> Result<()> {
        self.value(value, ",")
    }

    fn value(&mut self, (ty, field): Value<'_>, comma: &str) -> Result<()> {
        let Some(bytes) = field else {
            self.out.extend(b"null");
            return Ok(());
        };
        if let Some(element) = if ty.is_array { Some(ty.scalar) } else { ty.scalar.vector_of() } {
            return self.list(["[", comma, "]"], array::elements(bytes)?, |writer, field| {
                writer.plain((element.into(), field))
            });
        }
        if ty.scalar == Scalar::Record {
            return self.list(["{", comma, "}"], record::fields(bytes)?, |writer, (name, ty, field)| {
                json::quote(name.as_bytes(), &mut writer.out);
                writer.out.push(b':');
                writer.plain((ty, field))
            });
        }
        let mut text = Vec::new();
        format_text(ty, bytes, self.context, &mut text)?;
        match ty.scalar {
            Scalar::Bool => self.out.extend(if text == b"t" { "true" } else { "false" }.bytes()),
            Scalar::Json | Scalar::Jsonb => self.out.extend(text),
            number if number.is_number() && text.last().is_some_and(u8::is_ascii_digit) => self.out.extend(text),
            Scalar::Timestamp(_) | Scalar::Timestamptz(_) => json::quote(&in_iso_form(text), &mut self.out),
            _ => json::quote(&text, &mut self.out),
        }
        Ok(())
    }
}

/// A `T` comes before the time, and an offset has its minutes.
fn in_iso_form(mut text: Vec<u8>) -> Vec<u8> {
    if let Some(space) = text.iter().position(|byte| *byte == b' ') {
        text[space] = b'T';
        let end = text.strip_suffix(b" BC").unwrap_or(&text).len();
        if matches!(text[end - 3], b'+' | b'-') {
            text.splice(end..end, *b":00");
        }
    }
    text
}
