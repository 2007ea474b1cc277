//! Casts between types, by Postgres's rules. Parameters, INSERT and queries all use these.

use crate::codec::{first_chars, integer, jsonb_text, put_micros};
use crate::numeric::Numeric;
use crate::time::{self, Interval, MICROS_PER_DAY};
use crate::{
    Context, Error, Result, Scalar, SqlState, Type, array, fixed, float, format_text, parse_binary, parse_text, utf8,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CastKind {
    /// Storing a value in a column.
    Assignment,
    /// `CAST` or `::`, which allows more pairs and cuts a string to length.
    Explicit,
}

/// Whether such a cast exists, with Postgres's error for an explicit one if not.
pub fn can_cast(from: Type, to: Type, kind: CastKind) -> Result<()> {
    use Scalar::*;
    let explicit = kind == CastKind::Explicit;
    let exists = match (from.scalar.bare(), to.scalar.bare()) {
        (Int2Vector | OidVector, element) if !from.is_array && to.is_array => {
            element.is_integer() || element.is_oid() || element.is_string()
        }
        _ if from.is_array != to.is_array => to.is_string() || (explicit && from.is_string()),
        (from, to) if from == to || to.is_string() || (from.is_number() && to.is_number()) => true,
        (from, to) if to.is_oid() && (from.is_integer() || from.is_oid()) => true,
        (Oid | Reg(_), Int4 | Int8) => true,
        (Letter, Int4) => explicit,
        (Date | Timestamp(_) | Timestamptz(_), Date | Timestamp(_) | Timestamptz(_))
        | (Timestamp(_) | Timestamptz(_) | Interval, Time(_))
        | (Time(_), Interval)
        | (Json | Jsonb, Json | Jsonb) => true,
        (Bool, Int4) | (Int4 | Jsonb, Bool) => explicit,
        (from, to) => explicit && (from.is_string() || (from == Jsonb && to.is_number())),
    };
    if exists { Ok(()) } else { Err(no_cast(from, to)) }
}

fn no_cast(from: Type, to: Type) -> Error {
    SqlState::CANNOT_COERCE.error(format!("cannot cast type {} to {}", from.bare(), to.bare()))
}

/// Appends `bytes` as type `to`. The pair must have passed [`can_cast`]. A value that is already of that type is
/// checked again, since a query can compute one that its type does not allow.
pub fn cast(bytes: &[u8], from: Type, to: Type, kind: CastKind, context: &Context, out: &mut Vec<u8>) -> Result<()> {
    use Scalar::*;
    if let Some(element) = if from.is_array { Some(from.scalar) } else { from.scalar.vector_of() }
        && to.is_array
    {
        let (from, to) = (Type::of(element), Type::of(to.scalar));
        return array::map(bytes, to.scalar, out, |value, out| cast(value, from, to, kind, context, out));
    }
    if (from, to) == (Letter.into(), Int4.into()) {
        return put_integer(Some(bytes.first().map_or(0, |letter| (*letter).into())), Int4, out);
    }
    if from.is_string() || to.is_string() {
        return through_text(bytes, from, to, kind, context, out);
    }
    let micros = || fixed(bytes).map(i64::from_be_bytes);
    match (from.scalar, to.scalar) {
        _ if from.is_array || to.is_array => return Err(no_cast(from, to)),
        (Record, Record) => out.extend_from_slice(bytes),
        (Reg(a), Reg(b)) if a == b => out.extend_from_slice(bytes),
        (a, b) if a.oid() == b.oid() => parse_binary(to, bytes, context, out)?,
        (Oid | Reg(_), Int4) => out.extend_from_slice(&crate::reg::oid(bytes)?.to_be_bytes()),
        (Oid | Reg(_), Int8) => put_integer(Some(crate::reg::oid(bytes)?.into()), Int8, out)?,
        (Oid | Reg(_), b) => parse_binary(b.into(), &crate::reg::oid(bytes)?.to_be_bytes(), context, out)?,
        (Int2 | Int4 | Int8, Oid | Reg(_)) => parse_text(to, &integer(bytes)?.to_string(), context, out)?,
        (Int2 | Int4 | Int8, ExactNumeric) => self::Numeric::from_scaled(integer(bytes)?.into(), 0).encode(out),
        (Bool, Int4) => out.extend_from_slice(&i32::from(bytes != [0]).to_be_bytes()),
        (Int4, Bool) => out.push((integer(bytes)? != 0).into()),
        (Int2 | Int4 | Int8, b) if b.is_integer() => put_integer(Some(integer(bytes)?.into()), b, out)?,
        (Int2 | Int4 | Int8, Float4) => out.extend_from_slice(&(integer(bytes)? as f32).to_be_bytes()),
        (Int2 | Int4 | Int8, Float8) => out.extend_from_slice(&(integer(bytes)? as f64).to_be_bytes()),
        (Int2 | Int4 | Int8, Numeric(limits)) => {
            self::Numeric::from_scaled(integer(bytes)?.into(), 0).fit(limits)?.encode(out);
        }
        (Float4, _) => from_float(f32::from_be_bytes(fixed(bytes)?), to.scalar, out)?,
        (Float8, _) => from_float(f64::from_be_bytes(fixed(bytes)?), to.scalar, out)?,
        (Numeric(_) | ExactNumeric, b) if b.is_integer() => {
            put_integer(self::Numeric::decode(bytes)?.to_scaled(0), b, out)?
        }
        (Numeric(_) | ExactNumeric, Float4 | Float8) | (Json | Jsonb, Json | Jsonb) => {
            through_text(bytes, from, to, kind, context, out)?;
        }
        (Jsonb, _) => from_jsonb(utf8(jsonb_text(bytes)?)?, to, context, out)?,
        (Time(_), Interval) => self::Interval { months: 0, days: 0, micros: micros()? }.encode(out),
        (Interval, Time(digits)) => {
            put_micros(self::Interval::decode(bytes)?.micros.rem_euclid(MICROS_PER_DAY), digits, out)?;
        }
        (Date, _) => from_local(time::date_to_timestamp(i32::from_be_bytes(fixed(bytes)?))?, to, context, out)?,
        (Timestamp(_), _) => from_local(micros()?, to, context, out)?,
        (Timestamptz(_), _) => from_local(context.zone.to_local(micros()?), to, context, out)?,
        _ => return Err(no_cast(from, to)),
    }
    Ok(())
}

fn through_text(
    bytes: &[u8],
    from: Type,
    to: Type,
    kind: CastKind,
    context: &Context,
    out: &mut Vec<u8>,
) -> Result<()> {
    let mut printed = Vec::new();
    let mut text = match from.scalar {
        Scalar::Char(_) if !from.is_array && to != Scalar::Char(None).into() => utf8(bytes)?.trim_end_matches(' '),
        _ if from.is_string() => utf8(bytes)?,
        Scalar::Bool if !from.is_array => ["true", "false"][usize::from(bytes == [0])],
        _ => {
            format_text(from, bytes, context, &mut printed)?;
            utf8(&printed)?
        }
    };
    if let (Scalar::Varchar(Some(most)) | Scalar::Char(Some(most)), false, CastKind::Explicit) =
        (to.scalar, to.is_array, kind)
    {
        text = first_chars(text, most);
    }
    parse_text(to, text, context, out)
}

pub fn put_integer(value: Option<i128>, to: Scalar, out: &mut Vec<u8>) -> Result<()> {
    let stored = value.and_then(|value| match to {
        Scalar::Int2 => i16::try_from(value).ok().map(|value| out.extend_from_slice(&value.to_be_bytes())),
        Scalar::Int4 => i32::try_from(value).ok().map(|value| out.extend_from_slice(&value.to_be_bytes())),
        _ => i64::try_from(value).ok().map(|value| out.extend_from_slice(&value.to_be_bytes())),
    });
    stored.ok_or_else(|| SqlState::NUMERIC_OUT_OF_RANGE.error(format!("{to} out of range")))
}

fn from_float<F: float::Float>(value: F, to: Scalar, out: &mut Vec<u8>) -> Result<()> {
    let wide: f64 = value.into();
    match to {
        Scalar::Float8 => out.extend_from_slice(&wide.to_be_bytes()),
        Scalar::Float4 => {
            let narrow = wide as f32;
            if narrow.is_infinite() != wide.is_infinite() || (narrow == 0.0) != (wide == 0.0) {
                let cause = if narrow == 0.0 { "underflow" } else { "overflow" };
                return Err(SqlState::NUMERIC_OUT_OF_RANGE.error(format!("value out of range: {cause}")));
            }
            out.extend_from_slice(&narrow.to_be_bytes());
        }
        Scalar::Numeric(limits) => float::to_numeric(value)?.fit(limits)?.encode(out),
        Scalar::ExactNumeric => float::to_numeric(value)?.encode(out),
        _ => put_integer(wide.is_finite().then(|| wide.round_ties_even() as i128), to, out)?,
    }
    Ok(())
}

fn from_jsonb(text: &str, to: Type, context: &Context, out: &mut Vec<u8>) -> Result<()> {
    let kind = match text.as_bytes().first() {
        Some(b't' | b'f') if to.scalar == Scalar::Bool => return parse_text(to, text, context, out),
        Some(b'-' | b'0'..=b'9') if to.scalar.is_integer() => {
            return put_integer(Numeric::parse(text)?.to_scaled(0), to.scalar, out);
        }
        Some(b'-' | b'0'..=b'9') if to.scalar.is_number() => return parse_text(to, text, context, out),
        Some(b't' | b'f') => "boolean",
        Some(b'"') => "string",
        Some(b'{') => "object",
        Some(b'[') => "array",
        Some(b'n') => "null",
        _ => "numeric",
    };
    Err(SqlState::INVALID_PARAMETER_VALUE.error(format!("cannot cast jsonb {kind} to type {}", to.bare())))
}

/// From a wall-clock time in the session's zone.
fn from_local(local: i64, to: Type, context: &Context, out: &mut Vec<u8>) -> Result<()> {
    match to.scalar {
        Scalar::Date => out.extend_from_slice(&time::check_date(time::timestamp_to_date(local))?.to_be_bytes()),
        Scalar::Timestamp(digits) => put_micros(time::check_timestamp(local)?, digits, out)?,
        Scalar::Timestamptz(digits) => put_micros(time::check_timestamp(context.zone.to_utc(local))?, digits, out)?,
        Scalar::Time(digits) if time::is_finite(local) => put_micros(local.rem_euclid(MICROS_PER_DAY), digits, out)?,
        _ => return Err(SqlState::DATETIME_OVERFLOW.error(format!("cannot cast infinity to {to}"))),
    }
    Ok(())
}
