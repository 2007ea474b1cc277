//! The types that a value can have, with their names, OIDs and modifiers.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Error, Result, SqlState};

/// The serialized names are part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scalar {
    Bool,
    Int2,
    Int4,
    Int8,
    Float4,
    Float8,
    /// Precision and scale.
    Numeric(Option<(u8, u8)>),
    Text,
    Varchar(Option<u32>),
    Char(Option<u32>),
    Bytea,
    Date,
    /// Digits of a second, as in the two below.
    Time(Option<u8>),
    Timestamp(Option<u8>),
    Timestamptz(Option<u8>),
    Interval,
    Uuid,
    Json,
    Jsonb,
    // The rest occur in results and views, and in no table.
    /// A `numeric` that was computed. It has any number of digits, and each value its own scale.
    ExactNumeric,
    /// A quoted literal, NULL or a parameter, until its context gives it a type.
    Unknown,
    Oid,
    Xid,
    Tid,
    Name,
    /// `"char"`.
    Letter,
    NodeTree,
    AclItem,
    /// Held as arrays are, and counted from 0.
    Int2Vector,
    OidVector,
    /// Held as the OID and then the name, so that printing needs no catalog.
    Reg(Reg),
    Record,
    Void,
}

/// The kinds of object whose OID can print as a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reg {
    Class,
    Type,
    Proc,
    Procedure,
    Namespace,
    Role,
}

/// A scalar, or a one-dimensional array of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Type {
    pub scalar: Scalar,
    pub is_array: bool,
}

/// A column of a result.
#[derive(Clone, Debug)]
pub struct Column {
    pub name: String,
    pub ty: Type,
    pub origin: Option<Origin>,
}

/// The OID of the table or view that a column is taken from as it is, and its number there.
pub type Origin = (u32, i16);

/// Rows are alike wherever they come from.
impl PartialEq for Column {
    fn eq(&self, other: &Self) -> bool {
        (&self.name, self.ty) == (&other.name, other.ty)
    }
}

impl Column {
    pub fn new(name: impl Into<String>, ty: impl Into<Type>) -> Self {
        Self { name: name.into(), ty: ty.into(), origin: None }
    }
}

/// Type, OID, its array's OID, size (-1 if it varies), `pg_type` name, SQL name.
type Facts = (Scalar, u32, u32, i16, &'static str, &'static str);

const FACTS: [Facts; 38] = [
    (Scalar::Bool, 16, 1000, 1, "bool", "boolean"),
    (Scalar::Int2, 21, 1005, 2, "int2", "smallint"),
    (Scalar::Int4, 23, 1007, 4, "int4", "integer"),
    (Scalar::Int8, 20, 1016, 8, "int8", "bigint"),
    (Scalar::Float4, 700, 1021, 4, "float4", "real"),
    (Scalar::Float8, 701, 1022, 8, "float8", "double precision"),
    (Scalar::Numeric(None), 1700, 1231, -1, "numeric", "numeric"),
    (Scalar::Text, 25, 1009, -1, "text", "text"),
    (Scalar::Varchar(None), 1043, 1015, -1, "varchar", "character varying"),
    (Scalar::Char(None), 1042, 1014, -1, "bpchar", "character"),
    (Scalar::Bytea, 17, 1001, -1, "bytea", "bytea"),
    (Scalar::Date, 1082, 1182, 4, "date", "date"),
    (Scalar::Time(None), 1083, 1183, 8, "time", "time without time zone"),
    (Scalar::Timestamp(None), 1114, 1115, 8, "timestamp", "timestamp without time zone"),
    (Scalar::Timestamptz(None), 1184, 1185, 8, "timestamptz", "timestamp with time zone"),
    (Scalar::Interval, 1186, 1187, 16, "interval", "interval"),
    (Scalar::Uuid, 2950, 2951, 16, "uuid", "uuid"),
    (Scalar::Json, 114, 199, -1, "json", "json"),
    (Scalar::Jsonb, 3802, 3807, -1, "jsonb", "jsonb"),
    (Scalar::ExactNumeric, 1700, 1231, -1, "numeric", "numeric"),
    (Scalar::Unknown, 705, 0, -2, "unknown", "unknown"),
    (Scalar::Oid, 26, 1028, 4, "oid", "oid"),
    (Scalar::Xid, 28, 1011, 4, "xid", "xid"),
    (Scalar::Tid, 27, 1010, 6, "tid", "tid"),
    (Scalar::Name, 19, 1003, 64, "name", "name"),
    (Scalar::Letter, 18, 1002, 1, "char", "\"char\""),
    (Scalar::NodeTree, 194, 0, -1, "pg_node_tree", "pg_node_tree"),
    (Scalar::AclItem, 1033, 1034, 12, "aclitem", "aclitem"),
    (Scalar::Int2Vector, 22, 1006, -1, "int2vector", "int2vector"),
    (Scalar::OidVector, 30, 1013, -1, "oidvector", "oidvector"),
    (Scalar::Reg(Reg::Class), 2205, 2210, 4, "regclass", "regclass"),
    (Scalar::Reg(Reg::Type), 2206, 2211, 4, "regtype", "regtype"),
    (Scalar::Reg(Reg::Proc), 24, 1008, 4, "regproc", "regproc"),
    (Scalar::Reg(Reg::Procedure), 2202, 2207, 4, "regprocedure", "regprocedure"),
    (Scalar::Reg(Reg::Namespace), 4089, 4090, 4, "regnamespace", "regnamespace"),
    (Scalar::Reg(Reg::Role), 4096, 4097, 4, "regrole", "regrole"),
    (Scalar::Record, 2249, 2287, -1, "record", "record"),
    (Scalar::Void, 2278, 0, 4, "void", "void"),
];
/// How many of those a table can hold.
const STORED: usize = 19;

const MAX_STRING_CHARS: u64 = 10_485_760;

impl Scalar {
    /// Those that a table can hold.
    pub fn all() -> impl Iterator<Item = Self> {
        FACTS[..STORED].iter().map(|facts| facts.0)
    }

    /// One for each OID.
    pub fn with_oids() -> impl Iterator<Item = Self> {
        FACTS.iter().map(|facts| facts.0).filter(|scalar| *scalar != Self::ExactNumeric)
    }

    fn facts(self) -> &'static Facts {
        let bare = self.bare();
        FACTS.iter().find(|facts| facts.0 == bare).expect("every scalar is listed")
    }

    /// The type without its length, precision or scale.
    pub fn bare(self) -> Self {
        match self {
            Self::Numeric(_) => Self::Numeric(None),
            Self::Varchar(_) => Self::Varchar(None),
            Self::Char(_) => Self::Char(None),
            Self::Time(_) => Self::Time(None),
            Self::Timestamp(_) => Self::Timestamp(None),
            Self::Timestamptz(_) => Self::Timestamptz(None),
            other => other,
        }
    }

    pub fn oid(self) -> u32 {
        self.facts().1
    }

    /// The name in `pg_type`, which is also the name of a result column that is a cast to it.
    pub fn short_name(self) -> &'static str {
        self.facts().4
    }

    pub fn is_string(self) -> bool {
        matches!(self, Self::Text | Self::Varchar(_) | Self::Char(_) | Self::Name | Self::Letter | Self::Unknown)
    }

    pub fn is_integer(self) -> bool {
        matches!(self, Self::Int2 | Self::Int4 | Self::Int8)
    }

    pub fn is_number(self) -> bool {
        self.is_integer() || self.is_numeric() || self.is_float()
    }

    pub fn is_numeric(self) -> bool {
        matches!(self, Self::Numeric(_) | Self::ExactNumeric)
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::Float4 | Self::Float8)
    }

    pub fn is_oid(self) -> bool {
        matches!(self, Self::Oid | Self::Reg(_))
    }

    /// The type of a vector's elements.
    pub fn vector_of(self) -> Option<Self> {
        match self {
            Self::Int2Vector => Some(Self::Int2),
            Self::OidVector => Some(Self::Oid),
            _ => None,
        }
    }

    /// Looks a type up by any of its lower-case names, with the numbers written in parentheses after it.
    pub fn named(name: &str, modifiers: &[u64]) -> Result<Self> {
        let listed = FACTS.iter().find(|facts| facts.4 == name || facts.5 == name).map(|facts| facts.0);
        let bare = match (name, modifiers) {
            ("char" | "character", []) => return Ok(Self::Char(Some(1))),
            ("float", [1..=24]) => return Ok(Self::Float4),
            ("float", [] | [25..=53]) => return Ok(Self::Float8),
            ("float", _) => Self::Float8,
            ("int", _) => Self::Int4,
            ("decimal" | "dec", _) => Self::Numeric(None),
            ("char", _) => Self::Char(None),
            ("char varying", _) => Self::Varchar(None),
            _ => listed.ok_or_else(|| unknown_type(name))?,
        };
        let digits = |digits: u64| Some(digits.min(6) as u8);
        Ok(match (bare, modifiers) {
            (_, []) => bare,
            (Self::Numeric(_), &[precision]) => Self::numeric(precision, 0)?,
            (Self::Numeric(_), &[precision, scale]) => Self::numeric(precision, scale)?,
            (Self::Varchar(_), &[chars @ 1..=MAX_STRING_CHARS]) => Self::Varchar(Some(chars as u32)),
            (Self::Char(_), &[chars @ 1..=MAX_STRING_CHARS]) => Self::Char(Some(chars as u32)),
            (Self::Time(_), &[precision]) => Self::Time(digits(precision)),
            (Self::Timestamp(_), &[precision]) => Self::Timestamp(digits(precision)),
            (Self::Timestamptz(_), &[precision]) => Self::Timestamptz(digits(precision)),
            _ => return Err(SqlState::INVALID_PARAMETER_VALUE.error(format!("invalid type modifier for type {name}"))),
        })
    }

    fn numeric(precision: u64, scale: u64) -> Result<Self> {
        if precision == 0 {
            return Err(SqlState::INVALID_PARAMETER_VALUE.error("NUMERIC precision 0 must be between 1 and 38"));
        }
        if precision > 38 || scale > precision {
            let hint = "The precision is at most 38, and the scale at most the precision.";
            return Err(Error::unsupported(format!("numeric({precision},{scale})"), hint));
        }
        Ok(Self::Numeric(Some((precision as u8, scale as u8))))
    }
}

fn unknown_type(name: &str) -> Error {
    const IN_POSTGRES: &str = "bigserial,bit,bit varying,box,cidr,circle,daterange,inet,int4range,int8range,jsonpath,\
        line,lseg,macaddr,macaddr8,money,numrange,path,point,polygon,regconfig,regoper,regoperator,serial,serial2,\
        serial4,serial8,smallserial,time with time zone,timetz,tsquery,tsrange,tstzrange,tsvector,varbit,xml";
    if IN_POSTGRES.split(',').any(|known| known == name) || name.starts_with("interval ") {
        Error::unsupported(format!("type {name}"), "The manual's SQL page lists the types.")
    } else {
        SqlState::UNDEFINED_OBJECT.error(format!("type \"{name}\" does not exist"))
    }
}

impl Type {
    pub const TEXT: Self = Self::of(Scalar::Text);
    pub const TIMESTAMPTZ: Self = Self::of(Scalar::Timestamptz(None));

    pub const fn of(scalar: Scalar) -> Self {
        Self { scalar, is_array: false }
    }

    pub const fn array_of(scalar: Scalar) -> Self {
        Self { scalar, is_array: true }
    }

    pub fn from_oid(oid: u32) -> Option<Self> {
        let facts = FACTS.iter().find(|facts| oid != 0 && (facts.1 == oid || facts.2 == oid))?;
        Some(Self { scalar: facts.0, is_array: facts.2 == oid })
    }

    /// The type of a table's column that is to hold such values.
    pub fn stored(self) -> Result<Self> {
        let scalar = match self.scalar {
            Scalar::ExactNumeric => Scalar::Numeric(None),
            Scalar::Unknown | Scalar::Name => Scalar::Text,
            scalar if Scalar::all().any(|stored| stored == scalar.bare()) => scalar,
            _ => return Err(Error::unsupported(format!("a column of type {self}"), "Cast it to text or bigint.")),
        };
        Ok(Self { scalar, ..self })
    }

    pub fn bare(self) -> Self {
        Self { scalar: self.scalar.bare(), ..self }
    }

    pub fn is_string(self) -> bool {
        !self.is_array && self.scalar.is_string()
    }

    /// 0 for an array that Postgres has no type for.
    pub fn oid(self) -> u32 {
        if self.is_array { self.scalar.facts().2 } else { self.scalar.oid() }
    }

    /// `pg_type.typlen`.
    pub fn size(self) -> i16 {
        if self.is_array { -1 } else { self.scalar.facts().3 }
    }

    /// `pg_attribute.atttypmod`.
    pub fn modifier(self) -> i32 {
        match self.scalar {
            Scalar::Numeric(Some((precision, scale))) => (i32::from(precision) << 16 | i32::from(scale)) + 4,
            Scalar::Varchar(Some(chars)) | Scalar::Char(Some(chars)) => chars as i32 + 4,
            Scalar::Time(Some(digits)) | Scalar::Timestamp(Some(digits)) | Scalar::Timestamptz(Some(digits)) => {
                digits.into()
            }
            _ => -1,
        }
    }
}

impl From<Scalar> for Type {
    fn from(scalar: Scalar) -> Self {
        Self::of(scalar)
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.facts().5;
        match *self {
            Self::Numeric(Some((precision, scale))) => write!(f, "{name}({precision},{scale})"),
            Self::Varchar(Some(chars)) | Self::Char(Some(chars)) => write!(f, "{name}({chars})"),
            Self::Time(Some(digits)) | Self::Timestamp(Some(digits)) | Self::Timestamptz(Some(digits)) => {
                f.write_str(&name.replacen(' ', &format!("({digits}) "), 1))
            }
            _ => f.write_str(name),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.scalar, if self.is_array { "[]" } else { "" })
    }
}
