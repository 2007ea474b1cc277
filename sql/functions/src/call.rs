//! What a function's body is given, and what it may return.

use millrace_types::numeric::Numeric;
use millrace_types::time::Interval;
use millrace_types::tuple::{Field, check_size, put_field};
use millrace_types::{CastKind, Context, Error, Result, Scalar, Type, array, cast, fixed, put_integer, reg, utf8};

/// The arguments have been cast to the signature's types, and those left out have their defaults.
pub struct Call<'a> {
    pub values: &'a [Field<'a>],
    pub types: &'a [Type],
    pub result: Type,
    pub context: &'a Context,
}

impl<'a> Call<'a> {
    /// This and the rest are for an argument that is not NULL.
    pub fn bytes(&self, index: usize) -> Result<&'a [u8]> {
        self.values.get(index).copied().flatten().ok_or_else(|| Error::internal("a function read a NULL argument"))
    }

    pub fn is_null(&self, index: usize) -> bool {
        self.values.get(index).is_none_or(Option::is_none)
    }

    pub fn bool(&self, index: usize) -> Result<bool> {
        Ok(self.bytes(index)? != [0])
    }

    /// An integer of any width, an OID, a date, a time or a timestamp.
    pub fn int(&self, index: usize) -> Result<i64> {
        let bytes = self.bytes(index)?;
        if self.types[index].scalar.is_oid() { reg::oid(bytes).map(i64::from) } else { millrace_types::integer(bytes) }
    }

    pub fn float(&self, index: usize) -> Result<f64> {
        let bytes = self.bytes(index)?;
        Ok(if bytes.len() == 4 { f32::from_be_bytes(fixed(bytes)?).into() } else { f64::from_be_bytes(fixed(bytes)?) })
    }

    pub fn numeric(&self, index: usize) -> Result<Numeric> {
        Numeric::decode(self.bytes(index)?)
    }

    /// A string, or the text of a `json` or `jsonb`.
    pub fn text(&self, index: usize) -> Result<&'a str> {
        let version = usize::from(self.types[index].scalar == Scalar::Jsonb);
        utf8(self.bytes(index)?.get(version..).unwrap_or_default())
    }

    /// Any value, as `::text` gives it.
    pub fn cast_to_text(&self, index: usize) -> Result<String> {
        let mut text = Vec::new();
        cast(self.bytes(index)?, self.types[index], Type::TEXT, CastKind::Explicit, self.context, &mut text)?;
        String::from_utf8(text).map_err(Error::internal)
    }

    pub fn interval(&self, index: usize) -> Result<Interval> {
        Interval::decode(self.bytes(index)?)
    }

    pub fn elements(&self, index: usize) -> Result<Vec<Field<'a>>> {
        array::elements(self.bytes(index)?)
    }
}

pub trait Output {
    /// Appends it as a `ty`, or returns false for NULL.
    fn put(self, ty: Type, out: &mut Vec<u8>) -> Result<bool>;
}

/// A value that is already encoded.
pub struct Raw(pub Vec<u8>);

/// An array, or the rows of a set.
pub struct Array<I>(pub I);

macro_rules! outputs {
    ($($type:ty => |$value:pat_param, $ty:pat_param, $out:ident| $put:expr;)*) => {$(
        impl Output for $type {
            fn put(self, $ty: Type, $out: &mut Vec<u8>) -> Result<bool> {
                let $value = self;
                $put;
                Ok(true)
            }
        }
    )*};
}

outputs! {
    () => |(), _, _out| {};
    Raw => |Raw(bytes), _, out| out.extend(bytes);
    bool => |value, _, out| out.push(value.into());
    Numeric => |value, _, out| value.encode(out);
    Interval => |value, _, out| value.checked()?.encode(out);
    // Checked against the range of the result, which may be an OID, a date, a time or a timestamp too.
    i128 => |value, ty, out| match ty.scalar {
        Scalar::Oid | Scalar::Xid => out.extend((value as u32).to_be_bytes()),
        Scalar::ExactNumeric => Numeric::from_scaled(value, 0).encode(out),
        scalar if scalar.is_integer() => put_integer(Some(value), scalar, out)?,
        scalar => {
            // The least and greatest integers mean infinity, so what lies past them must not become them.
            let (least, most) = if scalar == Scalar::Date { (i32::MIN.into(), i32::MAX.into()) } else { (i64::MIN, i64::MAX) };
            let value = i64::try_from(value).ok().filter(|value| (least..=most).contains(value)).unwrap_or(most - 1);
            millrace_types::parse_binary(ty, &value.to_be_bytes()[8 - ty.size() as usize..], &Context::default(), out)?
        }
    };
    i64 => |value, ty, out| i128::from(value).put(ty, out)?;
    i32 => |value, ty, out| i128::from(value).put(ty, out)?;
    u32 => |value, ty, out| i128::from(value).put(ty, out)?;
    usize => |value, ty, out| (value as i128).put(ty, out)?;
    // Arrow sorts a NaN by its sign, so there is only one.
    f64 => |value, ty, out| {
        let bytes = if value.is_nan() { f64::NAN } else { value }.to_be_bytes();
        match ty.scalar {
            Scalar::Float8 => out.extend(bytes),
            _ => cast(&bytes, Scalar::Float8.into(), ty, CastKind::Explicit, &Context::default(), out)?,
        }
    };
    // As a `jsonb`, it must be in normal form.
    &str => |text, ty, out| out.extend((ty.scalar == Scalar::Jsonb).then_some(1).into_iter().chain(text.bytes()));
    String => |text, ty, out| text.as_str().put(ty, out)?;
}

impl<T: Output> Output for Option<T> {
    fn put(self, ty: Type, out: &mut Vec<u8>) -> Result<bool> {
        self.map_or(Ok(false), |value| value.put(ty, out))
    }
}

impl<T: Output> Output for Result<T> {
    fn put(self, ty: Type, out: &mut Vec<u8>) -> Result<bool> {
        self?.put(ty, out)
    }
}

impl<I: IntoIterator<Item: Output>> Array<I> {
    /// For items that borrow from the call, which a body cannot return.
    pub fn encoded(self, call: &Call<'_>) -> Result<Raw> {
        let mut bytes = Vec::new();
        self.put(call.result, &mut bytes).map(|_| Raw(bytes))
    }
}

impl<I: IntoIterator<Item: Output>> Output for Array<I> {
    fn put(self, ty: Type, out: &mut Vec<u8>) -> Result<bool> {
        let (element, start, mut value) = (ty.scalar.vector_of().unwrap_or(ty.scalar), out.len(), Vec::new());
        array::encode(element, out, |out| {
            self.0.into_iter().try_for_each(|item| {
                value.clear();
                let is_present = item.put(element.into(), &mut value)?;
                put_field(out, is_present.then_some(&value));
                check_size(out.len() - start)
            })
        })?;
        Ok(true)
    }
}
