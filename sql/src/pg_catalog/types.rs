//! The catalogs about types, and how Postgres names and lays out each.

use std::sync::LazyLock;

use millrace_functions::{Param, is_implicit};
use millrace_types::{CastKind, Result, Scalar, Type, can_cast};

use super::model::Model;
use super::sheet::{Sheet, row, set};
use super::{Fill, reg, routines};

pub const HEAP: u32 = 2;
const INDEX_METHODS: [(u32, &str); 6] =
    [(403, "btree"), (405, "hash"), (783, "gist"), (2742, "gin"), (3580, "brin"), (4000, "spgist")];
pub const COLLATIONS: [(u32, &str); 3] = [(100, "default"), (950, "C"), (951, "POSIX")];

/// Types that only signatures have.
pub const ANY: u32 = 2276;
pub const CSTRING: u32 = 2275;
pub const INTERNAL: u32 = 2281;
const ANY_ARRAY: u32 = 2277;
const ANY_ELEMENT: u32 = 2283;
const ANY_NON_ARRAY: u32 = 2776;
/// Each with its size.
pub const PSEUDO: [(u32, &str, i16); 6] = [
    (ANY, "any", 4),
    (CSTRING, "cstring", -2),
    (INTERNAL, "internal", 8),
    (ANY_ARRAY, "anyarray", -1),
    (ANY_ELEMENT, "anyelement", 4),
    (ANY_NON_ARRAY, "anynonarray", 4),
];

pub const FILLS: &[Fill] = &[
    ("pg_type", types),
    ("pg_cast", casts),
    ("pg_collation", collations),
    ("pg_am", methods),
    ("pg_opclass", operator_classes),
];

static ALL: LazyLock<Vec<Type>> = LazyLock::new(|| {
    let both = Scalar::with_oids().flat_map(|scalar| [Type::of(scalar), Type::array_of(scalar)]);
    both.filter(|ty| ty.oid() != 0).collect()
});

pub fn oid_of(param: Param) -> u32 {
    match param {
        Param::Is(ty) => ty.oid(),
        Param::Any => ANY,
        Param::Element => ANY_ELEMENT,
        Param::Array => ANY_ARRAY,
        Param::NonArray => ANY_NON_ARRAY,
    }
}

pub fn exists(oid: u32) -> bool {
    Type::from_oid(oid).is_some() || PSEUDO.iter().any(|pseudo| pseudo.0 == oid)
}

/// `pg_type.typname`.
pub fn short_name(ty: Type) -> String {
    format!("{}{}", if ty.is_array { "_" } else { "" }, ty.scalar.short_name())
}

/// The inverse of [`Type::modifier`].
pub fn with_modifier(ty: Type, modifier: i32) -> Type {
    let (length, digits) = (modifier.checked_sub(4).and_then(|it| u32::try_from(it).ok()), u8::try_from(modifier).ok());
    let scalar = match ty.scalar {
        Scalar::Numeric(_) => Scalar::Numeric(length.map(|both| ((both >> 16) as u8, both as u8))),
        Scalar::Varchar(_) => Scalar::Varchar(length),
        Scalar::Char(_) => Scalar::Char(length),
        Scalar::Time(_) => Scalar::Time(digits),
        Scalar::Timestamp(_) => Scalar::Timestamp(digits),
        Scalar::Timestamptz(_) => Scalar::Timestamptz(digits),
        other => other,
    };
    Type { scalar, ..ty }
}

/// As a cast or a column would name it, where `character` alone means a length of 1.
pub fn written(ty: Type) -> String {
    if ty.scalar == Scalar::Char(None) { ty.to_string().replace("character", "bpchar") } else { ty.to_string() }
}

pub fn format_type(oid: u32, modifier: Option<i32>) -> Option<String> {
    match (Type::from_oid(oid), modifier) {
        (Some(ty), Some(modifier)) => Some(written(with_modifier(ty, modifier))),
        (Some(ty), None) => Some(ty.to_string()),
        (None, _) if oid == ANY => Some("\"any\"".into()),
        (None, _) => PSEUDO.iter().find(|pseudo| pseudo.0 == oid).map(|pseudo| pseudo.1.into()),
    }
}

pub fn collation(ty: Type) -> u32 {
    match ty.scalar {
        Scalar::Text | Scalar::Varchar(_) | Scalar::Char(_) | Scalar::NodeTree => COLLATIONS[0].0,
        Scalar::Name => COLLATIONS[1].0,
        _ => 0,
    }
}

/// Postgres's storage of a type, which clients show.
pub struct Layout {
    pub is_by_value: bool,
    pub align: &'static str,
    pub storage: &'static str,
}

impl Layout {
    fn of_size(size: i16) -> Self {
        let align = match size {
            -2 | 1 | 64 => "c",
            2 | 6 => "s",
            8 | 16 => "d",
            _ => "i",
        };
        Self { is_by_value: matches!(size, 1 | 2 | 4 | 8), align, storage: if size == -1 { "x" } else { "p" } }
    }

    pub fn of(ty: Type) -> Self {
        let usual = Self::of_size(ty.size());
        match ty.scalar {
            scalar if ty.is_array && Self::of(scalar.into()).align == "d" => Self { align: "d", ..usual },
            _ if ty.is_array => usual,
            Scalar::Uuid => Self { align: "c", ..usual },
            Scalar::Record => Self { align: "d", ..usual },
            Scalar::Numeric(_) | Scalar::ExactNumeric => Self { storage: "m", ..usual },
            Scalar::Int2Vector | Scalar::OidVector => Self { storage: "p", ..usual },
            _ => usual,
        }
    }
}

fn category(ty: Type) -> &'static str {
    use Scalar::*;
    match ty.scalar {
        Record | Void => "P",
        _ if ty.is_array => "A",
        Int2Vector | OidVector => "A",
        Bool => "B",
        Date | Time(_) | Timestamp(_) | Timestamptz(_) => "D",
        Interval => "T",
        Unknown => "X",
        Letter | NodeTree => "Z",
        scalar if scalar.is_string() => "S",
        scalar if scalar.is_number() || scalar.is_oid() => "N",
        _ => "U",
    }
}

/// What the names of a type's input and output functions start with.
pub fn stem(ty: Type) -> String {
    use Scalar::*;
    match ty.scalar {
        _ if ty.is_array => "array_".into(),
        Json | Jsonb | NodeTree | Uuid | Record | Void | Numeric(_) => format!("{}_", short_name(ty)),
        Date | Time(_) | Timestamp(_) | Timestamptz(_) | Interval => format!("{}_", short_name(ty)),
        _ => short_name(ty),
    }
}

fn types(_: &Model, sheet: &mut Sheet) -> Result<()> {
    use Scalar::*;
    for &ty in ALL.iter() {
        let (layout, is_pseudo) = (Layout::of(ty), matches!(ty.scalar, Record | Void | Unknown));
        let is_preferred = !ty.is_array && matches!(ty.scalar, Bool | Float8 | Oid | Text | Timestamptz(_) | Interval);
        let element =
            ty.is_array.then_some(ty.scalar).or(ty.scalar.vector_of()).or((ty.scalar == Name).then_some(Letter));
        set!(sheet, oid = ty.oid(), typname = short_name(ty), typlen = i32::from(ty.size()));
        set!(sheet, typbyval = layout.is_by_value, typtype = if is_pseudo { "p" } else { "b" });
        set!(
            sheet,
            typcategory = category(ty),
            typispreferred = is_preferred,
            typelem = element.map_or(0, Scalar::oid)
        );
        set!(sheet, typarray = if ty.is_array { 0 } else { Type::array_of(ty.scalar).oid() });
        let mut functions =
            vec![("typsubscript", "array_subscript_handler".to_owned()); usize::from(category(ty) == "A")];
        let ends = [("typinput", "in"), ("typoutput", "out"), ("typreceive", "recv"), ("typsend", "send")];
        functions.extend(ends.map(|(column, end)| (column, stem(ty) + end)));
        for (column, name) in functions {
            let oid = routines::support_oid(&name);
            sheet.set(column, reg(oid.unwrap_or(0), oid.and(Some(&name))))?;
        }
        row!(sheet, typalign = layout.align, typstorage = layout.storage, typcollation = collation(ty));
    }
    for (oid, name, size) in PSEUDO {
        let layout = Layout::of_size(size);
        set!(sheet, oid = oid, typname = name, typlen = i32::from(size), typbyval = layout.is_by_value, typtype = "p");
        row!(sheet, typcategory = "P", typalign = layout.align, typstorage = layout.storage);
    }
    Ok(())
}

/// As in Postgres, those that go through text are not listed.
fn casts(_: &Model, sheet: &mut Sheet) -> Result<()> {
    let scalars = || ALL.iter().copied().filter(|ty| !ty.is_array && ty.scalar != Scalar::Unknown);
    let pairs = scalars().flat_map(|from| scalars().map(move |to| (from, to)));
    for (oid, (from, to)) in (10_100..).zip(pairs) {
        let context = match () {
            () if from == to => continue,
            () if is_implicit(from, to) => "i",
            () if from.is_string() != to.is_string() => continue,
            () if can_cast(from, to, CastKind::Assignment).is_ok() => "a",
            () if can_cast(from, to, CastKind::Explicit).is_ok() => "e",
            () => continue,
        };
        row!(sheet, oid = oid, castsource = from.oid(), casttarget = to.oid(), castcontext = context, castmethod = "f");
    }
    Ok(())
}

fn collations(_: &Model, sheet: &mut Sheet) -> Result<()> {
    for (oid, name) in COLLATIONS {
        let locale = (name != "default").then_some(name);
        set!(sheet, oid = oid, collname = name, collprovider = if locale.is_some() { "c" } else { "d" });
        row!(sheet, collcollate = locale, collctype = locale);
    }
    Ok(())
}

fn methods(_: &Model, sheet: &mut Sheet) -> Result<()> {
    row!(sheet, oid = HEAP, amname = "heap", amtype = "t");
    for (oid, name) in INDEX_METHODS {
        row!(sheet, oid = oid, amname = name, amtype = "i");
    }
    Ok(())
}

pub fn method(name: &str) -> u32 {
    INDEX_METHODS.iter().find(|(_, known)| *known == name).map_or(0, |(oid, _)| *oid)
}

const OPERATOR_CLASSES: [(u32, Scalar); 17] = [
    (1978, Scalar::Int4),
    (1979, Scalar::Int2),
    (3122, Scalar::Date),
    (3123, Scalar::Float8),
    (3124, Scalar::Int8),
    (3125, Scalar::Numeric(None)),
    (3126, Scalar::Text),
    (3127, Scalar::Timestamptz(None)),
    (3128, Scalar::Timestamp(None)),
    (10_003, Scalar::Bool),
    (10_004, Scalar::Char(None)),
    (10_006, Scalar::Bytea),
    (10_012, Scalar::Float4),
    (10_022, Scalar::Interval),
    (10_038, Scalar::Time(None)),
    (10_065, Scalar::Uuid),
    (10_088, Scalar::Jsonb),
];
const ARRAY_OPERATOR_CLASS: u32 = 10_000;

pub fn operator_class(ty: Type) -> u32 {
    let scalar = if let Scalar::Varchar(_) = ty.scalar { Scalar::Text } else { ty.scalar };
    let listed = OPERATOR_CLASSES.iter().find(|(_, known)| known.oid() == scalar.oid()).map_or(0, |(oid, _)| *oid);
    if ty.is_array { ARRAY_OPERATOR_CLASS } else { listed }
}

pub fn is_operator_class(oid: u32) -> bool {
    oid == ARRAY_OPERATOR_CLASS || OPERATOR_CLASSES.iter().any(|(known, _)| *known == oid)
}

fn operator_classes(_: &Model, sheet: &mut Sheet) -> Result<()> {
    for (oid, scalar) in OPERATOR_CLASSES {
        row!(sheet, oid = oid, opcname = format!("{}_ops", scalar.short_name()), opcintype = scalar.oid());
    }
    row!(sheet, oid = ARRAY_OPERATOR_CLASS, opcname = "array_ops", opcintype = ANY_ARRAY);
    Ok(())
}
