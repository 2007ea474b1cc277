//! Expressions simple enough to evaluate without DataFusion: literals, parameters, `now()`, and casts of them.

use bytes::Bytes;
use datafusion::sql::sqlparser::ast::{self, Expr, FunctionArguments, UnaryOperator};
use millrace_types::numeric::Numeric;
use millrace_types::time::{Interval, Unit};
use millrace_types::tuple::{put_field, put_with};
use millrace_types::{
    CastKind, Context, Error, Format, Result, Scalar, SqlState, Type, can_cast, cast, parse_binary, parse_text, utf8,
};

use super::coerce::computed;
use crate::dialect::{normalize_name, parameter_number, resolve_type};

const NUMERIC: Type = Type::of(Scalar::Numeric(None));

/// A parameter as the client sent it. It is read only once the type that it is wanted as is known.
#[derive(Clone, Debug)]
pub struct Param {
    /// None while nothing has given it a type. It then acts as a quoted literal does.
    pub ty: Option<Type>,
    pub format: Format,
    pub value: Option<Bytes>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Value {
    pub ty: Type,
    pub bytes: Option<Vec<u8>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Operand {
    Null,
    Bool(bool),
    Number(String),
    Text(String),
    /// Counted from 0.
    Param(usize),
    Now,
    Cast(Box<Operand>, Type),
}

impl Operand {
    pub fn recognize(expr: &Expr) -> Result<Option<Self>> {
        // Only the catalog can read a name as an OID.
        let cast = |operand: Option<Self>, ty: Type| {
            operand
                .filter(|_| !matches!(ty.scalar, Scalar::Reg(_)))
                .map(|operand| Self::Cast(Box::new(operand), computed(ty)))
        };
        Ok(match expr {
            Expr::Value(value) => Some(Self::literal(&value.value)?),
            Expr::Nested(inner) => Self::recognize(inner)?,
            Expr::UnaryOp { op: op @ (UnaryOperator::Minus | UnaryOperator::Plus), expr } => {
                match Self::recognize(expr)? {
                    Some(Self::Number(digits)) if *op == UnaryOperator::Plus => Some(Self::Number(digits)),
                    Some(Self::Number(digits)) => {
                        Some(Self::Number(digits.strip_prefix('-').map_or_else(|| format!("-{digits}"), str::to_owned)))
                    }
                    _ => None,
                }
            }
            Expr::Cast {
                kind: ast::CastKind::Cast | ast::CastKind::DoubleColon,
                expr,
                data_type,
                array: false,
                format: None,
            } => cast(Self::recognize(expr)?, resolve_type(data_type)?),
            Expr::TypedString(typed) => cast(Some(Self::literal(&typed.value.value)?), resolve_type(&typed.data_type)?),
            Expr::Interval(interval) => cast(Some(Self::interval_text(interval)?), Scalar::Interval.into()),
            Expr::Function(function) if function.over.is_none() && function.filter.is_none() => {
                let name = normalize_name(&function.name)?;
                let is_bare = matches!(function.args, FunctionArguments::None);
                let is_empty = matches!(&function.args, FunctionArguments::List(list) if list.args.is_empty());
                match name.name.as_str() {
                    _ if name.schema.is_some_and(|schema| schema != "pg_catalog") => None,
                    "now" | "transaction_timestamp" if is_empty => Some(Self::Now),
                    "current_timestamp" if is_bare => Some(Self::Now),
                    "localtimestamp" if is_bare => cast(Some(Self::Now), Scalar::Timestamp(None).into()),
                    "localtime" if is_bare => cast(Some(Self::Now), Scalar::Time(None).into()),
                    "current_date" if is_bare => cast(Some(Self::Now), Scalar::Date.into()),
                    _ => None,
                }
            }
            _ => None,
        })
    }

    fn literal(value: &ast::Value) -> Result<Self> {
        use ast::Value::*;
        Ok(match value {
            Null => Self::Null,
            Boolean(value) => Self::Bool(*value),
            Number(digits, false) => Self::Number(digits.clone()),
            SingleQuotedString(text) | NationalStringLiteral(text) => Self::Text(text.clone()),
            EscapedStringLiteral(text) | UnicodeStringLiteral(text) => Self::Text(utf8(text.as_bytes())?.to_owned()),
            DollarQuotedString(quoted) => Self::Text(quoted.value.clone()),
            Placeholder(name) => Self::Param(parameter_number(name).ok_or_else(|| no_parameter(name))? - 1),
            other => {
                return Err(Error::unsupported(format!("the literal {other}"), "Write a quoted string and cast it."));
            }
        })
    }

    /// What `INTERVAL '1 2:03' DAY TO MINUTE` and the like say, as text that needs no fields.
    fn interval_text(interval: &ast::Interval) -> Result<Self> {
        let refused = || Error::unsupported("this form of INTERVAL", "Write it as in interval '1 day 2 hours'.");
        let Some(Self::Text(text)) = Self::recognize(&interval.value)? else { return Err(refused()) };
        let Some(first) = &interval.leading_field else { return Ok(Self::Text(text)) };
        let unit = |field: &ast::DateTimeField| Unit::named(&field.to_string()).ok_or_else(refused);
        let last = unit(interval.last_field.as_ref().unwrap_or(first))?;
        let digits = interval.fractional_seconds_precision.or(interval.leading_precision).map(|it| it.min(6) as u8);
        let mut plain = Vec::new();
        Interval::parse_with_fields(&text, unit(first)?, last, digits)?.format(&mut plain);
        Ok(Self::Text(utf8(&plain)?.to_owned()))
    }

    /// The type that it has by itself. NULL, quoted text and an untyped parameter have none.
    pub fn own_type(&self, params: &[Param]) -> Result<Option<Type>> {
        Ok(match self {
            Self::Null | Self::Text(_) => None,
            Self::Bool(_) => Some(Scalar::Bool.into()),
            Self::Number(digits) => Some(match digits.parse::<i64>() {
                Ok(number) if i32::try_from(number).is_ok() => Scalar::Int4.into(),
                Ok(_) => Scalar::Int8.into(),
                Err(_) => NUMERIC,
            }),
            Self::Param(index) => param(params, *index)?.ty,
            Self::Now => Some(Type::TIMESTAMPTZ),
            Self::Cast(_, ty) => Some(*ty),
        })
    }

    /// Gives an untyped parameter the type that it is used as, if the operand is used as a `wanted`.
    pub fn infer(&self, wanted: Option<Type>, types: &mut [Option<Type>]) {
        match self {
            Self::Param(index) => types.get_mut(*index).into_iter().for_each(|ty| *ty = ty.or(wanted.map(Type::bare))),
            Self::Cast(inner, ty) => inner.infer(Some(*ty), types),
            _ => {}
        }
    }

    /// Whether its value can differ from one run of a statement to the next.
    pub fn is_momentary(&self) -> bool {
        match self {
            Self::Cast(inner, _) => inner.is_momentary(),
            Self::Text(text) => {
                ["now", "today", "tomorrow", "yesterday"].iter().any(|word| text.trim().eq_ignore_ascii_case(word))
            }
            other => matches!(other, Self::Now | Self::Param(_)),
        }
    }

    /// Evaluates it as its own type, or as `otherwise` if it has none. A number keeps the digits it was written with.
    pub fn value(&self, otherwise: Type, params: &[Param], context: &Context) -> Result<Value> {
        let mut ty = self.own_type(params)?.unwrap_or(otherwise);
        if ty == NUMERIC
            && let Some(number) = self.exact_number(params)?
        {
            ty = Scalar::Numeric(number.limits()).into();
        }
        self.value_as(ty, CastKind::Explicit, params, context)
    }

    pub fn value_as(&self, ty: Type, kind: CastKind, params: &[Param], context: &Context) -> Result<Value> {
        let mut field = Vec::new();
        self.put(ty, kind, params, context, &mut field)?;
        Ok(Value { ty, bytes: (field != [0xff; 4]).then(|| field.split_off(4)) })
    }

    fn exact_number(&self, params: &[Param]) -> Result<Option<Numeric>> {
        match self {
            Self::Number(text) | Self::Text(text) => Numeric::parse(text).map(Some),
            Self::Param(index) => {
                let Param { format, value, .. } = param(params, *index)?;
                let read = |bytes: &Bytes| {
                    if *format == Format::Text { Numeric::parse(utf8(bytes)?) } else { Numeric::decode(bytes) }
                };
                value.as_ref().map(read).transpose()
            }
            _ => Ok(None),
        }
    }

    /// Appends its value as a field of type `to`.
    pub fn put(&self, to: Type, kind: CastKind, params: &[Param], context: &Context, out: &mut Vec<u8>) -> Result<()> {
        let from = self.own_type(params)?;
        from.map_or(Ok(()), |from| can_cast(from, to, kind))?;
        // An explicit cast cuts a string that reading it as `to` would refuse.
        let read_as = match from {
            Some(from) if computed(from) == to => to,
            Some(from) if from.bare() != to.bare() => from,
            _ if kind == CastKind::Explicit && to.scalar.is_string() => to.bare(),
            _ => to,
        };
        let (format, source): (Format, &[u8]) = match self {
            Self::Null => {
                return {
                    put_field(out, None);
                    Ok(())
                };
            }
            Self::Bool(value) => (Format::Text, if *value { b"t" } else { b"f" }),
            Self::Number(text) | Self::Text(text) => (Format::Text, text.as_bytes()),
            Self::Now => (Format::Binary, &context.now.to_be_bytes()),
            Self::Param(index) => match param(params, *index)? {
                Param { value: None, .. } => {
                    return {
                        put_field(out, None);
                        Ok(())
                    };
                }
                Param { ty: None, value: Some(bytes), .. } => (Format::Text, bytes),
                Param { format, value: Some(bytes), .. } => (*format, bytes),
            },
            Self::Cast(inner, ty) => {
                return match inner.value_as(*ty, CastKind::Explicit, params, context)?.bytes {
                    Some(bytes) => put_with(out, |out| cast(&bytes, *ty, to, kind, context, out)),
                    None => {
                        put_field(out, None);
                        Ok(())
                    }
                };
            }
        };
        let read = |out: &mut Vec<u8>| match format {
            Format::Text => parse_text(read_as, utf8(source)?, context, out),
            Format::Binary => parse_binary(read_as, source, context, out),
        };
        if read_as == to {
            return put_with(out, read);
        }
        let mut bytes = Vec::new();
        // A number on its way to another type is not held to the digits of a bare numeric.
        match if read_as == NUMERIC { self.exact_number(params)? } else { None } {
            Some(number) => number.encode(&mut bytes),
            None => read(&mut bytes)?,
        }
        put_with(out, |out| cast(&bytes, read_as, to, kind, context, out))
    }
}

fn param(params: &[Param], index: usize) -> Result<&Param> {
    params.get(index).ok_or_else(|| no_parameter(&format!("${}", index + 1)))
}

fn no_parameter(name: &str) -> Error {
    if name.starts_with('$') {
        SqlState::UNDEFINED_PARAMETER.error(format!("there is no parameter {name}"))
    } else {
        SqlState::SYNTAX_ERROR.error(format!("syntax error at or near \"{name}\""))
    }
}
