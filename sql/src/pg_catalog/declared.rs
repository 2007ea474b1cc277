//! The system's relations, as the files in `columns/` declare them.
//!
//! A line `table NAME OID` or `view NAME OID` is followed by the columns, or ends in `like OTHER`. A column is
//! `NAME TYPE`, then `?` if a table's may be NULL, then `=VALUE` for what it holds unless a row says otherwise. Without
//! that it holds NULL if it may, and else zero. Where Postgres has a type that Millrace lacks, the column is text.

use std::sync::LazyLock;

use millrace_types::{Column, Scalar, Type};

use crate::catalog::SYSTEM_NAMESPACES;

/// A schema's name and OID.
pub type Home = (&'static str, u32);

pub const PG_CATALOG: Home = SYSTEM_NAMESPACES[0];
const INFORMATION_SCHEMA: Home = SYSTEM_NAMESPACES[1];
pub const SYS: Home = SYSTEM_NAMESPACES[2];

#[derive(Clone, Debug)]
pub struct Field {
    pub column: Column,
    pub not_null: bool,
    pub default: Option<&'static str>,
}

#[derive(Debug)]
pub struct Declared {
    pub oid: u32,
    pub home: Home,
    pub name: &'static str,
    pub is_view: bool,
    pub fields: Vec<Field>,
}

pub static ALL: LazyLock<Vec<Declared>> = LazyLock::new(|| {
    let mut all = Vec::new();
    read(PG_CATALOG, include_str!("columns/pg_catalog.txt"), &mut all);
    read(INFORMATION_SCHEMA, include_str!("columns/information_schema.txt"), &mut all);
    read(SYS, include_str!("columns/sys.txt"), &mut all);
    all
});

fn read(home: Home, text: &'static str, all: &mut Vec<Declared>) {
    for line in text.lines() {
        if let Some(list) = line.strip_prefix("    ") {
            let last = all.last_mut().expect("columns follow a name");
            last.fields.extend(list.trim_end_matches(',').split(", ").map(|text| field(text, last.is_view)));
            continue;
        }
        let words: Vec<_> = line.split(' ').collect();
        let like = words.get(4).and_then(|other| all.iter().find(|declared| declared.name == *other));
        all.push(Declared {
            oid: words[2].parse().expect("an OID follows the name"),
            home,
            name: words[1],
            is_view: words[0] == "view",
            fields: like.map(|other| other.fields.clone()).unwrap_or_default(),
        });
    }
}

fn field(text: &'static str, is_of_view: bool) -> Field {
    let (text, default) = text.split_once('=').map_or((text, None), |(text, value)| (text, Some(value)));
    let (name, ty) = text.trim_end_matches('?').split_once(' ').expect("a column has a type");
    let scalar = match ty.trim_end_matches("[]") {
        "char" => Scalar::Letter,
        element => Scalar::named(element, &[]).expect("the type exists"),
    };
    Field {
        column: Column::new(name, Type { scalar, is_array: ty.ends_with("[]") }),
        not_null: !is_of_view && !text.ends_with('?'),
        default: default.map(|value| value.trim_matches('\'')),
    }
}
