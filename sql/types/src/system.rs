//! Input and output of the types that the catalogs use.

use crate::codec::{self, parse_integer, trim};
use crate::tuple::{put_field, put_with};
use crate::{Context, Error, Result, Scalar, SqlState, Type, array, fixed, record, utf8};

const MAX_NAME_BYTES: usize = 63;

/// Values of `regclass` and its kin.
pub mod reg {
    use crate::{Error, Result};

    /// An object that has no name prints as its number, and 0 as a dash.
    pub fn encode(oid: u32, name: Option<&str>) -> Vec<u8> {
        let number = if oid == 0 { "-".into() } else { oid.to_string() };
        [&oid.to_be_bytes(), name.unwrap_or(&number).as_bytes()].concat()
    }

    /// Of a plain `oid` too.
    pub fn oid(bytes: &[u8]) -> Result<u32> {
        bytes.first_chunk().map(|oid| u32::from_be_bytes(*oid)).ok_or_else(|| Error::invalid_binary("oid"))
    }
}

/// A negative number wraps around.
fn parse_oid(ty: Type, text: &str) -> Result<u32> {
    let number = parse_integer::<i64>(ty, text)?;
    u32::try_from(number)
        .or(i32::try_from(number).map(i32::cast_unsigned))
        .map_err(|_| SqlState::NUMERIC_OUT_OF_RANGE.error(format!("value \"{number}\" is out of range for type {ty}")))
}

pub(crate) fn parse_text(scalar: Scalar, text: &str, context: &Context, out: &mut Vec<u8>) -> Result<()> {
    match scalar {
        Scalar::Oid | Scalar::Xid => out.extend(parse_oid(scalar.into(), text)?.to_be_bytes()),
        Scalar::Reg(_) => out.extend(reg::encode(parse_oid(scalar.into(), text)?, None)),
        Scalar::Name => out.extend(text[..text.floor_char_boundary(MAX_NAME_BYTES)].bytes()),
        Scalar::Letter => out.extend(text[..text.ceil_char_boundary(1)].bytes()),
        Scalar::Tid => {
            let parts = trim(text).strip_prefix('(').and_then(|rest| rest.strip_suffix(')')?.split_once(','));
            let numbers = parts.and_then(|(block, item)| trim(block).parse().ok().zip(trim(item).parse().ok()));
            let (block, item): (u32, u16) = numbers.ok_or_else(|| Error::invalid_text(scalar, text))?;
            out.extend(block.to_be_bytes().into_iter().chain(item.to_be_bytes()));
        }
        Scalar::Record => return Err(record::no_input()),
        _ if let Some(element) = scalar.vector_of() => array::encode(element, out, |out| {
            let mut words = text.split_whitespace();
            words.try_for_each(|word| put_with(out, |out| codec::parse_text(element.into(), word, context, out)))
        })?,
        _ => out.extend(text.bytes()),
    }
    Ok(())
}

pub(crate) fn parse_binary(scalar: Scalar, bytes: &[u8], context: &Context, out: &mut Vec<u8>) -> Result<()> {
    match scalar {
        Scalar::Oid | Scalar::Xid => out.extend(fixed::<4>(bytes)?),
        Scalar::Reg(_) => out.extend(reg::encode(u32::from_be_bytes(fixed(bytes)?), None)),
        Scalar::Tid => out.extend(fixed::<6>(bytes)?),
        Scalar::Letter if bytes == [0] => {}
        Scalar::Record => return Err(record::no_input()),
        _ if let Some(element) = scalar.vector_of() => array::parse_binary(element, bytes, context, out)?,
        _ => parse_text(scalar, utf8(bytes)?, context, out)?,
    }
    Ok(())
}

pub(crate) fn format_text(scalar: Scalar, bytes: &[u8], context: &Context, out: &mut Vec<u8>) -> Result<()> {
    match scalar {
        Scalar::Oid | Scalar::Xid => out.extend(reg::oid(bytes)?.to_string().bytes()),
        Scalar::Reg(_) => out.extend(bytes.iter().skip(4)),
        Scalar::Tid => {
            let [block @ .., high, low] = fixed::<6>(bytes)?;
            out.extend(format!("({},{})", u32::from_be_bytes(block), u16::from_be_bytes([high, low])).bytes());
        }
        _ if let Some(element) = scalar.vector_of() => {
            for (index, value) in array::elements(bytes)?.into_iter().flatten().enumerate() {
                out.extend((index > 0).then_some(b' '));
                codec::format_text(element.into(), value, context, out)?;
            }
        }
        _ => out.extend(bytes),
    }
    Ok(())
}

impl Type {
    /// Whether its values differ from what a client gets in binary. See [`put_for_client`].
    pub fn has_own_encoding(self) -> bool {
        matches!(self.scalar, Scalar::Reg(_) | Scalar::Record | Scalar::Letter) || self.scalar.vector_of().is_some()
    }
}

/// Appends a value in Postgres's binary form.
pub fn put_for_client(ty: Type, bytes: &[u8], out: &mut Vec<u8>) -> Result<()> {
    match ty.scalar {
        _ if !ty.has_own_encoding() => out.extend(bytes),
        scalar if ty.is_array => {
            array::map(bytes, scalar, out, |value, out| put_for_client(scalar.into(), value, out))?
        }
        Scalar::Reg(_) => out.extend(reg::oid(bytes)?.to_be_bytes()),
        Scalar::Letter => out.push(bytes.first().copied().unwrap_or(0)),
        Scalar::Record => {
            let fields = record::fields(bytes)?;
            out.extend((fields.len() as u32).to_be_bytes());
            for (_, ty, field) in fields {
                out.extend(ty.oid().to_be_bytes());
                match field {
                    Some(value) => put_with(out, |out| put_for_client(ty, value, out))?,
                    None => put_field(out, None),
                }
            }
        }
        // A vector's first index is 0.
        _ => out.extend(bytes.iter().enumerate().map(|(place, byte)| if place == 19 { 0 } else { *byte })),
    }
    Ok(())
}
