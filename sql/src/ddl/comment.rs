//! COMMENT ON.

use millrace_types::{Result, SqlState};

use super::{Draft, Work, names};
use crate::dialect::{Name, Noun};
use crate::query::Env;

/// Comments are part of the metadata, which every node holds in memory.
const MAX_COMMENT_BYTES: usize = 64 << 10;

impl Work {
    pub(super) async fn comment(
        &mut self,
        env: &Env,
        noun: Noun,
        name: &Name,
        column: Option<&str>,
        text: Option<String>,
    ) -> Result<()> {
        if text.as_ref().is_some_and(|text| text.len() > MAX_COMMENT_BYTES) {
            return Err(SqlState::LIMIT_EXCEEDED.error(format!("a comment is longer than {MAX_COMMENT_BYTES} bytes")));
        }
        let entry = match (noun, column.and(env.catalog.find(name))) {
            (_, Some(relation)) => relation.clone(),
            (Noun::Schema, _) => {
                names::own_namespace(&env.catalog, &name.name)?;
                self.namespace_entry(env, &name.name).await?
            }
            _ => names::find(&env.catalog, noun, name)?,
        };
        let slot = column.map(|column| Draft::of(&entry).slot(column)).transpose()?;
        self.amend(&entry, |Draft { schema, .. }| {
            let index = schema.indexes.iter_mut().find(|index| index.name == name.name);
            *match (slot, noun) {
                (Some(slot), _) => &mut schema.slots[slot].comment,
                (None, Noun::Index) => index.map_or(&mut schema.key_comment, |index| &mut index.comment),
                (None, _) => &mut schema.comment,
            } = text;
        });
        Ok(())
    }
}
