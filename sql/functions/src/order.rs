//! Keys: bytes that compare as Postgres compares the values that they stand for.
//!
//! No key is the start of another of its type, so keys can be joined end to end. Integers of every width give
//! comparable keys, and so do both floats, and all types that share an OID. A key cannot be turned back into its value.

use millrace_types::json::{self, Tree};
use millrace_types::numeric::Numeric;
use millrace_types::time::Interval;
use millrace_types::tuple::Field;
use millrace_types::{Error, Result, Scalar, SqlState, Type, array, fixed, integer, record, reg, utf8};

// What comes next in an array or a record.
const END: u8 = 0;
const VALUE: u8 = 1;
const NULL: u8 = 2;

pub(crate) fn key_of(ty: Type, value: &[u8]) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    key(ty, value, &mut out).map(|()| out)
}

pub fn key(ty: Type, value: &[u8], out: &mut Vec<u8>) -> Result<()> {
    use Scalar::*;
    match ty.scalar {
        Json => {
            let message = format!("could not identify an equality operator for type {ty}");
            return Err(SqlState::UNDEFINED_FUNCTION.error(message));
        }
        element if ty.is_array => list(array::elements(value)?.into_iter().map(|field| (element.into(), field)), out)?,
        Int2Vector => key(Type::array_of(Int2), value, out)?,
        OidVector => {
            // The shorter comes first, whatever it holds.
            out.extend((value.len() as u32).to_be_bytes());
            key(Type::array_of(Oid), value, out)?;
        }
        Record => list(record::fields(value)?.into_iter().map(|(_, ty, field)| (ty, field)), out)?,
        Bool | Uuid | Tid => out.extend(value),
        Oid | Xid | Reg(_) => out.extend(reg::oid(value)?.to_be_bytes()),
        Int2 | Int4 | Int8 | Date | Time(_) | Timestamp(_) | Timestamptz(_) => {
            out.extend((integer(value)? ^ i64::MIN).to_be_bytes());
        }
        Float4 => float(f32::from_be_bytes(fixed(value)?).into(), out),
        Float8 => float(f64::from_be_bytes(fixed(value)?), out),
        Numeric(_) | ExactNumeric => numeric(value, out)?,
        Interval => out.extend((self::Interval::decode(value)?.span() ^ i128::MIN).to_be_bytes()),
        Char(_) => string(&value[..value.iter().rposition(|byte| *byte != b' ').map_or(0, |last| last + 1)], out),
        Text | Varchar(_) | Unknown | Name | Letter | NodeTree | AclItem | Void => string(value, out),
        Bytea => {
            for byte in value {
                out.push(*byte);
                out.extend((*byte == 0).then_some(1));
            }
            out.extend([0, 0]);
        }
        Jsonb => match Tree::parse(utf8(value.get(1..).unwrap_or_default())?, usize::MAX)? {
            // A quirk that Postgres documents: at the top, an empty array is less than null.
            Tree::Array(elements) if elements.is_empty() => out.push(0),
            tree => jsonb(&tree, out)?,
        },
    }
    Ok(())
}

fn list<'a>(fields: impl Iterator<Item = (Type, Field<'a>)>, out: &mut Vec<u8>) -> Result<()> {
    for (ty, field) in fields {
        out.push(if field.is_some() { VALUE } else { NULL });
        field.map_or(Ok(()), |value| key(ty, value, out))?;
    }
    out.push(END);
    Ok(())
}

/// Text holds no NUL.
fn string(text: &[u8], out: &mut Vec<u8>) {
    out.extend(text);
    out.push(0);
}

/// There is one zero, and one NaN, which is the greatest.
fn float(value: f64, out: &mut Vec<u8>) {
    let bits = if value.is_nan() { i64::MAX } else { (value + 0.0).to_bits().cast_signed() };
    out.extend(if bits < 0 { !bits } else { bits ^ i64::MIN }.to_be_bytes());
}

/// The sign, the weight, then each group of digits plus one. A negative number has all but the sign inverted.
fn numeric(value: &[u8], out: &mut Vec<u8>) -> Result<()> {
    let [_, weight, sign, _, groups @ ..] = value.as_chunks().0 else {
        return Err(Error::internal("a numeric is cut short"));
    };
    let Some(last) = groups.iter().rposition(|group| *group != [0, 0]) else {
        out.push(1);
        return Ok(());
    };
    let (class, mask) = if *sign == [0, 0] { (2, 0) } else { (0, u16::MAX) };
    let digits = groups[..=last].iter().map(|group| u16::from_be_bytes(*group).saturating_add(1));
    let words = [u16::from_be_bytes(*weight) ^ 0x8000].into_iter().chain(digits).chain([0]);
    out.push(class);
    out.extend(words.flat_map(|word| (word ^ mask).to_be_bytes()));
    Ok(())
}

/// Null, strings, numbers, booleans, arrays and then objects. Of two arrays or objects, the shorter is the less.
pub(crate) fn jsonb(tree: &Tree<'_>, out: &mut Vec<u8>) -> Result<()> {
    match tree {
        Tree::Leaf(text) => match text.as_bytes().first() {
            Some(b'n') => out.push(1),
            Some(b'"') => {
                out.push(2);
                string(json::unquote(text)?.as_bytes(), out);
            }
            Some(b'f') => out.push(4),
            Some(b't') => out.push(5),
            _ => {
                let mut encoded = Vec::new();
                Numeric::parse(text)?.encode(&mut encoded);
                out.push(3);
                numeric(&encoded, out)?;
            }
        },
        Tree::Array(elements) => {
            out.push(6);
            out.extend((elements.len() as u32).to_be_bytes());
            elements.iter().try_for_each(|element| jsonb(element, out))?;
        }
        Tree::Object(members) => {
            out.push(7);
            out.extend((members.len() as u32).to_be_bytes());
            for (name, value) in members {
                string(name.as_bytes(), out);
                jsonb(value, out)?;
            }
        }
    }
    Ok(())
}
