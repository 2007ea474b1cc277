//! The system's relations (`pg_catalog`, `information_schema` and `sys`), and the functions that read the session or
//! the catalog.
//!
//! Nothing here is stored. A [`Model`] describes a statement's catalog in Postgres's terms, and each relation's rows
//! are made from it when they are read. A relation that nothing fills is about objects that Millrace does not have.

mod declared;
mod deparse;
mod functions;
mod information_schema;
mod model;
mod objects;
mod relations;
mod roles;
mod routines;
mod server;
mod sheet;
mod types;

use std::fmt;
use std::sync::Arc;

use declared::{Declared, PG_CATALOG, SYS};
pub use functions::functions;
use millrace_functions::Raw;
use millrace_functions::keywords::quote_ident;
use millrace_types::tuple::{Rows, RowsBuilder};
use millrace_types::{Column, Result, parse_text};
use model::Model;
use sheet::Sheet;

use crate::catalog::{Catalog, Object};
use crate::dialect::{Class, Name, Privileges};
use crate::error::ToSql;
use crate::query::Env;

const DATABASE_OID: u32 = 16_383;

/// The name of a relation, and what writes its rows.
type Fill = (&'static str, fn(&Model, &mut Sheet) -> Result<()>);

const FILLS: [&[Fill]; 6] =
    [relations::FILLS, roles::FILLS, types::FILLS, routines::FILLS, server::FILLS, information_schema::FILLS];

#[derive(Clone, Copy)]
pub struct Table(&'static Declared);

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.name)
    }
}

impl Table {
    /// None if a user's relation of that name comes first in the search path.
    pub fn named(catalog: &Catalog, name: &Name) -> Option<Self> {
        let namesake = declared::ALL.iter().find(|declared| declared.name == name.name)?;
        let own = catalog.relation(name).map(|relation| relation.schema.namespace);
        let is_meant = match &name.schema {
            Some(schema) => schema == namesake.home.0,
            None if catalog.binding(name).is_some_and(|binding| binding.relation.is_some()) => false,
            None => catalog.path(true).take_while(|it| Some(it.oid) != own).any(|it| it.oid == namesake.home.1),
        };
        is_meant.then_some(Self(namesake))
    }

    pub fn oid(self) -> u32 {
        self.0.oid
    }

    pub fn object(self) -> Object<'static> {
        let (is_secret, noun) = (roles::SECRET.contains(&self.0.name), if self.0.is_view { "view" } else { "table" });
        let everyones = if is_secret { Privileges::empty() } else { Privileges::SELECT };
        Object { is_secret, ..Object::built_in(Class::Table, noun, self.0.name, everyones) }
    }

    pub fn columns(self) -> Vec<Column> {
        self.0.fields.iter().map(|field| field.column.clone()).collect()
    }

    pub async fn rows(self, env: &Env) -> Result<Rows> {
        if self.0.home == SYS {
            return self.parse(Box::pin(crate::sys::rows(self.0.name, env)).await?, env);
        }
        let Some((_, fill)) = FILLS.into_iter().flatten().find(|(name, _)| *name == self.0.name) else {
            return Ok(Rows::default());
        };
        // An informed node has all DDL that has returned, so the statement's catalog serves, and all its parts agree.
        let (engine, mut env) = (&env.database.engine, env.clone());
        if env.pinned.is_none() && !engine.is_informed() {
            engine.get_informed(env.settings.patience).await.sql()?;
            env.catalog.committed = env.database.committed()?;
        }
        let mut sheet = Sheet::new(&self.0.fields, &env)?;
        fill(&Model::new(Arc::new(env)), &mut sheet)?;
        Ok(sheet.finish())
    }

    fn parse(self, texts: Vec<crate::sys::Row>, env: &Env) -> Result<Rows> {
        let mut rows = RowsBuilder::default();
        for mut row in texts {
            row.resize(self.0.fields.len(), None);
            let binary = |(field, text): (&declared::Field, Option<String>)| {
                let mut bytes = Vec::new();
                text.map(|text| parse_text(field.column.ty, &text, &env.context, &mut bytes).map(|()| bytes))
                    .transpose()
            };
            let values = self.0.fields.iter().zip(row).map(binary).collect::<Result<Vec<_>>>()?;
            rows.push(values.iter().map(Option::as_deref));
        }
        Ok(rows.finish())
    }
}

/// The OID of one of `pg_catalog`'s own tables.
fn class(name: &str) -> u32 {
    let is_it = |declared: &&Declared| declared.home == PG_CATALOG && declared.name == name;
    declared::ALL.iter().find(is_it).map_or(0, |declared| declared.oid)
}

/// A value of `regclass` or one of its kin.
fn reg(oid: u32, name: Option<&str>) -> Raw {
    Raw(millrace_types::reg::encode(oid, name))
}
