//! ADD PRIMARY KEY. A new table takes the topic's place and OID, and its rows are copied there.
//!
//! Others go on writing to the topic meanwhile. The commit keeps them out, and copies what they have added. Those that
//! waited then find the topic gone, and fail with nothing stored.

use std::sync::Arc;

use millrace_engine::{LogId, TopicId};
use millrace_types::{Error, Result, SqlState};

use super::drop::described;
use super::{Draft, Work, dependents};
use crate::catalog::{Binding, Catalog, ColumnRef, Edits, Topic, options};
use crate::dialect::{KeySpec, Name, select_from};
use crate::query::{self, Env};
use crate::write::{Conflict, Producer, Written};

pub struct Rewrite {
    /// As if it had been truncated where the copy ended.
    rest: Arc<Topic>,
    table: TopicId,
}

impl Rewrite {
    /// Unless it was rolled back, or the table dropped.
    pub fn stands(&self, edits: &Edits) -> bool {
        edits.topics().any(|topic| topic.id == self.table)
    }
}

impl Work {
    pub(super) async fn add_key(&mut self, env: &Env, old: &Arc<Topic>, key: &KeySpec) -> Result<()> {
        let (env, mut draft) = (self.edited(env), Draft::of(old));
        if old.is_table() && old.schema.is_primary && key.is_primary {
            let message = format!("multiple primary keys for table \"{}\" are not allowed", old.name);
            return Err(SqlState::INVALID_TABLE_DEFINITION.error(message));
        }
        if old.config.is_keyed() {
            let hint = "Create a table with the key, and fill it with INSERT … SELECT.";
            return Err(Error::unsupported("adding a key to a table or a compacted topic", hint));
        }
        if let Some(group) = dependents::users(&env.catalog, old).next() {
            let message =
                format!("cannot rewrite {} because {} depends on it", old.name, described(&env.catalog, group));
            return Err(SqlState::DEPENDENT_OBJECTS
                .error(message)
                .with_hint("The rows get new offsets. Drop that first."));
        }
        draft.schema.key.clear();
        draft.set_key(&env.catalog, std::slice::from_ref(key))?;
        options::check(&draft.stored.config, &draft.schema, &env.catalog.committed.metadata)?;
        let logs: Vec<LogId> = old.logs().collect();
        let (views, mut rest) = (self.quiet_views(&env, &logs).await?, Draft::of(old));
        rest.stored.truncated = views.iter().map(|view| view.end_offset).collect();
        let table = self.replace(&env, old, draft).await?;
        self.rewrites.push(Rewrite { rest: rest.finish(), table: table.id });
        let pinned = Some(Arc::new(logs.into_iter().zip(views).collect()));
        self.copy(&Env { pinned, ..env }, old, &table).await
    }

    /// Once the commit is prepared.
    pub async fn finish_rewrite(&mut self, env: &Env, rewrite: &Rewrite) -> Result<()> {
        let table =
            self.edited(env).catalog.get(rewrite.table).cloned().ok_or_else(|| query::changed(&rewrite.rest))?;
        self.copy(env, &rewrite.rest, &table).await
    }

    async fn copy(&mut self, env: &Env, from: &Arc<Topic>, to: &Arc<Topic>) -> Result<()> {
        let mut targets = to.schema.user_columns();
        targets.retain(|column| column.slot() < Some(from.schema.slots.len()));
        targets.push(ColumnRef::Headers);
        // A catalog in which the topic is still there, under a name of its own.
        let (name, mut edits) = (Name { schema: None, name: "rewritten".into() }, Edits::default());
        edits.put(from.id, env.catalog.committed.get(from.id).map(Arc::as_ref), Some(from.clone()));
        let binding = Binding { name: name.clone(), relation: Some(from.oid()), columns: Vec::new(), used: Vec::new() };
        let before =
            Env { catalog: Catalog { edits, bindings: [binding].into(), ..env.catalog.clone() }, ..env.clone() };
        let columns = Vec::from_iter(from.describe(&targets).into_iter().map(|column| column.name));
        let results =
            query::run(&before.reading_anything(), &mut self.writes, &*select_from(&name, &columns)?, &[]).await?;
        let env = Env { pinned: None, ..self.edited(env) };
        let producer = Producer::new(&env, to.clone(), &targets, false)?;
        producer.produce_all(&env, &mut self.writes, results, &Conflict::Fail, &mut Written::default()).await
    }
}
