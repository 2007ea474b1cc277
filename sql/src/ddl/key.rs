//! A table's key, and what about a compacted topic cannot change.

use millrace_engine::controller::Cleanup;
use millrace_types::{Error, Result, Scalar, SqlState};

use super::Draft;
use crate::catalog::{Catalog, Topic};
use crate::dialect::KeySpec;

impl Draft {
    /// Makes it a table, if there is a key. A UNIQUE over the primary key's columns adds nothing.
    pub fn set_key(&mut self, catalog: &Catalog, keys: &[KeySpec]) -> Result<()> {
        let Some(key) = keys.iter().find(|key| key.is_primary).or(keys.first()) else { return Ok(()) };
        if keys.iter().filter(|key| key.is_primary).count() > 1 {
            let message = format!("multiple primary keys for table \"{}\" are not allowed", self.stored.name);
            return Err(SqlState::INVALID_TABLE_DEFINITION.error(message));
        }
        if keys.iter().any(|other| other.columns != key.columns) {
            return Err(Error::unsupported(
                "a second unique constraint",
                "Keep the other unique values in a table of their own.",
            ));
        }
        for name in &key.columns {
            let missing = || SqlState::UNDEFINED_COLUMN.error(format!("column \"{name}\" named in key does not exist"));
            let slot = self.schema.find(name).and_then(|column| column.slot()).ok_or_else(missing)?;
            if self.schema.key.contains(&slot) {
                return Err(SqlState::DUPLICATE_COLUMN.error(format!("column \"{name}\" appears twice in key")));
            }
            self.schema.key.push(slot);
            let column = &mut self.schema.slots[slot];
            column.not_null = true;
            // Keys are compared as bytes, and equal values of these can differ in theirs.
            if let (Scalar::Interval | Scalar::Json | Scalar::Jsonb, _) | (Scalar::Float4 | Scalar::Float8, true) =
                (column.ty.scalar, column.ty.is_array)
            {
                return Err(Error::unsupported(format!("a key of type {}", column.ty), "Use text."));
            }
        }
        self.schema.unique = Some(match &key.name {
            Some(name) => self.check_free(catalog, name).map(|()| name.clone())?,
            None if key.is_primary => self.choose_name(catalog, &[], "pkey"),
            None => self.choose_name(catalog, &self.schema.key_names(), "key"),
        });
        (self.schema.is_primary, self.stored.config.cleanup) = (key.is_primary, Cleanup::Compact);
        Ok(())
    }

    /// A key's rows must stay in one partition, under one key.
    pub fn check_key_is_kept(&self, old: &Topic) -> Result<()> {
        let (config, hint) = (&self.stored.config, "Create a new one, and fill it with INSERT … SELECT.");
        if config.cleanup != old.config.cleanup {
            return Err(Error::unsupported("changing cleanup", hint));
        }
        if config.is_keyed() && (config.partitions, &self.schema.key) != (old.config.partitions, &old.schema.key) {
            return Err(Error::unsupported("changing the key or partitions of a table or compacted topic", hint));
        }
        match self.schema.key.iter().map(|slot| &self.schema.slots[*slot]).find(|column| !column.not_null) {
            Some(column) if old.is_table() => {
                Err(SqlState::INVALID_TABLE_DEFINITION.error(format!("column \"{}\" is in a primary key", column.name)))
            }
            _ => Ok(()),
        }
    }
}
