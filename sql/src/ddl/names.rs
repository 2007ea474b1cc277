//! Finding what a statement names, and naming what it makes.

use std::sync::Arc;

use millrace_types::{Error, Result, SqlState};

use super::Draft;
use crate::catalog::{Catalog, INTERNAL, Namespace, Oid, Topic, no_namespace};
use crate::dialect::{MAX_NAME_BYTES, Name, Noun, PG_TEMP};

pub fn already_exists(name: &str) -> Error {
    SqlState::DUPLICATE_TABLE.error(format!("relation \"{name}\" already exists"))
}

pub fn wrong_kind(name: &str, noun: &str) -> Error {
    let article = if noun.starts_with('i') { "an" } else { "a" };
    SqlState::WRONG_OBJECT_TYPE.error(format!("\"{name}\" is not {article} {noun}"))
}

/// What IF EXISTS excuses.
pub fn is_absence(error: &Error) -> bool {
    [SqlState::UNDEFINED_TABLE, SqlState::UNDEFINED_OBJECT, SqlState::INVALID_SCHEMA_NAME].contains(&error.state)
}

/// One that statements may change, and put things in.
pub fn own_namespace<'a>(catalog: &'a Catalog, name: &str) -> Result<Namespace<'a>> {
    let namespace = catalog.namespace(name).ok_or_else(|| no_namespace(name))?;
    match namespace.is_system() || !catalog.shows(&namespace) {
        true => Err(SqlState::INSUFFICIENT_PRIVILEGE.error(format!("permission denied for schema {name}"))),
        false => Ok(namespace),
    }
}

/// A relation of this kind, or the table of an index.
pub fn find(catalog: &Catalog, noun: Noun, name: &Name) -> Result<Arc<Topic>> {
    let kind = if noun == Noun::Topic { Noun::Table } else { noun }.word();
    match (catalog.relation(name), catalog.indexed_by(name), &name.schema) {
        (Some(relation), ..) if relation.noun() == kind => Ok(relation.clone()),
        (_, Some(table), _) if noun == Noun::Index => Ok(table.clone()),
        (None, None, Some(schema)) if schema != PG_TEMP && catalog.namespace(schema).is_none() => {
            Err(no_namespace(schema))
        }
        (None, None, _) => Err(catalog.missing(name)),
        _ => Err(wrong_kind(&name.name, kind)),
    }
}

pub fn check_free(catalog: &Catalog, namespace: Oid, name: &str) -> Result<()> {
    if name.starts_with(INTERNAL) {
        return Err(SqlState::RESERVED_NAME.error(format!("names that start with \"{INTERNAL}\" are reserved")));
    }
    catalog.entry(namespace, name).or(catalog.indexed_in(namespace, name)).map_or(Ok(()), |_| Err(already_exists(name)))
}

impl Draft {
    /// For one of its indexes or sequences, or for itself.
    pub(super) fn check_free(&self, catalog: &Catalog, name: &str) -> Result<()> {
        match name == self.stored.name || self.schema.index_names().any(|own| own == name) {
            true => Err(already_exists(name)),
            false => check_free(catalog, self.schema.namespace, name),
        }
    }

    /// `table_columns_suffix`, cut to length, and with a number if it would not be free.
    pub(super) fn choose_name(&self, catalog: &Catalog, columns: &[&str], suffix: &str) -> String {
        let candidate = |number: usize| {
            let suffix = if number == 0 { suffix.to_owned() } else { format!("{suffix}{number}") };
            let mut parts = vec![self.stored.name.clone(), columns.join("_")];
            parts.retain(|part| !part.is_empty());
            while parts.iter().map(|part| part.len() + 1).sum::<usize>() + suffix.len() > MAX_NAME_BYTES {
                parts.iter_mut().max_by_key(|part| part.len()).and_then(String::pop);
            }
            format!("{}_{suffix}", parts.join("_"))
        };
        (0..).map(candidate).find(|name| self.check_free(catalog, name).is_ok()).unwrap_or_default()
    }
}
