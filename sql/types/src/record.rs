//! Rows as values. Each field is held with its name and its type's OID, so that a record describes itself.

use crate::codec::{self, is_space};
use crate::tuple::{Field, put_field, take_field};
use crate::{Context, Error, Result, Scalar, Type, utf8};

pub fn encode<'a>(fields: impl IntoIterator<Item = (&'a str, Type, Field<'a>)>) -> Vec<u8> {
    let mut out = Vec::new();
    for (name, ty, value) in fields {
        [Some(name.as_bytes()), Some(&ty.oid().to_be_bytes()), value]
            .into_iter()
            .for_each(|part| put_field(&mut out, part));
    }
    out
}

pub fn fields(mut bytes: &[u8]) -> Result<Vec<(&str, Type, Field<'_>)>> {
    let mut fields = Vec::new();
    while !bytes.is_empty() {
        let mut next = || {
            let (name, oid, value) = (take_field(&mut bytes)??, take_field(&mut bytes)??, take_field(&mut bytes)?);
            let ty = Type::from_oid(u32::from_be_bytes(oid.try_into().ok()?))?;
            let scalar = if ty.scalar.is_numeric() { Scalar::ExactNumeric } else { ty.scalar };
            Some((utf8(name).ok()?, Type { scalar, ..ty }, value))
        };
        fields.push(next().ok_or_else(|| Error::invalid_binary("record"))?);
    }
    Ok(fields)
}

pub(crate) fn no_input() -> Error {
    Error::unsupported("input of a record", "Write ROW(…).")
}

pub(crate) fn format_text(bytes: &[u8], context: &Context, out: &mut Vec<u8>) -> Result<()> {
    out.push(b'(');
    for (index, (_, ty, field)) in fields(bytes)?.into_iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        let Some(value) = field else { continue };
        let mut text = Vec::new();
        codec::format_text(ty, value, context, &mut text)?;
        let is_special = |byte: &u8| b"(),\"\\".contains(byte) || is_space(char::from(*byte));
        let quote = (text.is_empty() || text.iter().any(is_special)).then_some(b'"');
        out.extend(quote);
        for byte in text {
            out.extend(std::iter::repeat_n(byte, if matches!(byte, b'"' | b'\\') { 2 } else { 1 }));
        }
        out.extend(quote);
        crate::tuple::check_size(out.len())?;
    }
    out.push(b')');
    Ok(())
}
