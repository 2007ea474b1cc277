//! CREATE of a relation, and of tables in particular: from columns, from another's, or from a query.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast::Query;
use millrace_types::{Column, Result, SqlState};

use super::{Draft, Work, names, skip_if};
use crate::catalog::{Check, ColumnDef, Index, Oid, Schema, Topic, options};
use crate::dialect::{ColumnSpec, Counted, Creation, Definition, Element, KeySpec, Name, Noun, PG_TEMP, Privileges};
use crate::query::{self, Env};
use crate::write::{Conflict, Producer, Written};

/// Gives a query's first columns the names that the statement lists.
pub(super) fn rename(columns: &mut [Column], names: &[String]) -> Result<()> {
    if names.len() > columns.len() {
        return Err(SqlState::SYNTAX_ERROR.error("too many column names were specified"));
    }
    columns.iter_mut().zip(names).for_each(|(column, name)| column.name = name.clone());
    let repeats = |index: &usize| columns[..*index].iter().any(|earlier| earlier.name == columns[*index].name);
    (0..columns.len()).find(repeats).map_or(Ok(()), |index| {
        Err(SqlState::DUPLICATE_COLUMN.error(format!("column \"{}\" specified more than once", columns[index].name)))
    })
}

impl Draft {
    fn add_like(&mut self, env: &Env, name: &Name, parts: &[&str], keys: &mut Vec<KeySpec>) -> Result<()> {
        let source = &env.catalog.find(name).ok_or_else(|| env.catalog.missing(name))?.schema;
        let (includes, mut slots) = (|part| parts.contains(&part), Vec::new());
        for column in &source.slots {
            slots.push(self.schema.slots.len());
            if column.is_dropped {
                continue;
            }
            let identity = column.identity.filter(|_| includes("identity"));
            let sequence = identity.and_then(|_| env.catalog.by_oid(column.sequence?)?.schema.sequence.as_ref());
            let counted =
                sequence.map(|sequence| Counted { identity, options: super::sequences::options_of(sequence) });
            let spec = ColumnSpec { not_null: column.not_null, counted, ..ColumnSpec::new(&column.name, column.ty) };
            self.add_column(env, &spec)?;
            let new: &mut ColumnDef = self.schema.slots.last_mut().expect("it was just added");
            if includes("defaults") && column.has_default() {
                (new.default, new.sequence) = (column.default.clone(), column.sequence);
            }
            new.comment = column.comment.clone().filter(|_| includes("comments"));
        }
        for check in source.checks.iter().filter(|_| includes("constraints")) {
            let columns = check.columns.iter().map(|(name, slot)| (name.clone(), slots[*slot])).collect();
            self.schema.checks.push(Check { oid: 0, columns, ..check.clone() });
        }
        if source.unique.is_some() && includes("indexes") {
            let columns = source.key_names().into_iter().map(str::to_owned).collect();
            keys.push(KeySpec { name: None, is_primary: source.is_primary, columns });
        }
        for index in source.indexes.iter().filter(|_| includes("indexes")) {
            let mut index = Index { oid: 0, comment: None, ..index.clone() };
            let keys = index.keys.iter_mut().flat_map(|key| &mut key.slot);
            keys.chain(&mut index.included)
                .chain(index.used.iter_mut().map(|(_, slot)| slot))
                .for_each(|slot| *slot = slots[*slot]);
            index.name = self.index_name(&env.catalog, &index);
            self.schema.indexes.push(index);
        }
        Ok(())
    }
}

impl Work {
    /// The namespace that a new relation goes in.
    pub(super) async fn home(&mut self, env: &Env, name: &Name) -> Result<Oid> {
        let is_first = |listed: &&String| *listed == PG_TEMP || env.catalog.path(false).any(|it| it.name == *listed);
        let wants_temporary = env.catalog.search_path.iter().find(is_first).is_some_and(|first| first == PG_TEMP);
        let first = if wants_temporary { Some(PG_TEMP) } else { env.catalog.path(false).next().map(|it| it.name) };
        match name.schema.as_deref().or(first) {
            None => Err(SqlState::INVALID_SCHEMA_NAME.error("no schema has been selected to create in")),
            Some(PG_TEMP) => {
                env.catalog.require(env.database_object(), Privileges::TEMPORARY)?;
                self.temporary_namespace(env).await
            }
            Some(schema) => {
                let namespace = names::own_namespace(&env.catalog, schema)?;
                env.catalog.require(namespace, Privileges::CREATE).map(|()| namespace.oid)
            }
        }
    }

    pub(super) async fn run_create(
        &mut self,
        env: &Env,
        noun: Noun,
        name: &Name,
        if_not_exists: bool,
        creation: &Creation,
    ) -> Result<String> {
        let tag = noun.tag("CREATE") + if matches!(creation, Creation::TableAs { .. }) { " AS" } else { "" };
        let namespace = match creation {
            Creation::Schema { owner } => {
                let owner = owner.as_ref().map_or(Ok(env.catalog.role), |owner| env.role(owner))?;
                let name = if name.name.is_empty() { env.catalog.role_name(owner) } else { name.name.clone() };
                return self.create_namespace(&env.as_role(owner), &name, if_not_exists).await.map(|()| tag);
            }
            Creation::View { replaces, columns, options, sql } => {
                return self.create_view(env, name, *replaces, columns, options, sql).await.map(|()| tag);
            }
            _ => self.home(env, name).await?,
        };
        if let Err(error) = names::check_free(&env.catalog, namespace, &name.name) {
            return skip_if(env, if_not_exists && error.state == SqlState::DUPLICATE_TABLE, error).map(|()| tag);
        }
        let (env, place) = (&self.edited(env), (namespace, name.name.as_str()));
        match creation {
            Creation::Table(definition) => self.create(env, place, definition).await.map(|_| tag),
            Creation::Sequence(options) => self.create_sequence(env, place, options).await.map(|()| tag),
            Creation::TableAs { definition, columns, query, with_data } => {
                let count = self.create_as(env, place, definition, columns, query, *with_data).await?;
                Ok(if *with_data { format!("SELECT {count}") } else { tag })
            }
            Creation::Schema { .. } | Creation::View { .. } => unreachable!("they were made above"),
        }
    }

    /// The name must be free.
    pub(super) async fn create(
        &mut self,
        env: &Env,
        (namespace, name): (Oid, &str),
        Definition { columns, checks, keys, options, on_commit }: &Definition,
    ) -> Result<Arc<Topic>> {
        if on_commit.is_some() && env.catalog.namespace(PG_TEMP).is_none_or(|own| own.oid != namespace) {
            return Err(SqlState::INVALID_TABLE_DEFINITION.error("ON COMMIT can only be used on temporary tables"));
        }
        let schema = Schema { namespace, on_commit: *on_commit, ..Schema::default() };
        let mut draft = Draft::new(name.to_owned(), options::defaults(&env.catalog.committed.metadata), schema);
        let (mut keys, mut own_checks) = (keys.clone(), Vec::new());
        for element in columns {
            match element {
                Element::Like(name, parts) => draft.add_like(env, name, parts, &mut keys)?,
                Element::Column(column) => draft.add_column(env, column).map(|_| own_checks.extend(&column.checks))?,
            }
        }
        own_checks.into_iter().chain(checks).try_for_each(|check| draft.add_check(env, check))?;
        draft.set_key(&env.catalog, &keys)?;
        draft.set_options(env, options)?;
        self.add(env, draft).await
    }

    /// The query starts before the table exists, whose name may be one that it reads. Returns the number of rows.
    async fn create_as(
        &mut self,
        env: &Env,
        place: (Oid, &str),
        definition: &Definition,
        names: &[String],
        query: &Query,
        with_data: bool,
    ) -> Result<usize> {
        let results = match with_data {
            true => query::run(env, &mut self.writes, query, &[]).await?,
            false => query::Results::ready(query::describe(env, query, &[]).await?, Vec::new()),
        };
        let (mut columns, mut written) = (results.columns.to_vec(), Written::default());
        rename(&mut columns, names)?;
        let columns = columns.into_iter().map(|column| Element::Column(ColumnSpec::new(column.name, column.ty)));
        let topic = self.create(env, place, &Definition { columns: columns.collect(), ..definition.clone() }).await?;
        let producer = Producer::new(env, topic.clone(), &topic.schema.user_columns(), false)?;
        producer.produce_all(env, &mut self.writes, results, &Conflict::Fail, &mut written).await?;
        Ok(written.count)
    }
}
