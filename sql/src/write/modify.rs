//! UPDATE and DELETE, as Postgres runs them under Read Committed: rows are chosen under the statement's snapshot, and
//! then locked. One that has changed meanwhile is chosen, and its new values worked out, once more.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;
use datafusion::sql::sqlparser::ast::{Expr, Ident, Query};
use futures::TryStreamExt;
use millrace_engine::Offset;
use millrace_engine::table::{Found, Mode};
use millrace_types::tuple::{self, Rows, RowsBuilder};
use millrace_types::{Column, Error, Result, SqlState, fixed};

use super::assignments::{Assignments, Conditions};
use super::locks::Pace;
use super::table::Table;
use super::{Layout, Producer, Writes, Written};
use crate::catalog::Topic;
use crate::dialect::{Modify, Name, Privileges, select_where};
use crate::query::{self, Env, Input, KeyFilter, Repeatable, RowExprs};
use crate::scan::Located;
use crate::semantics::Binder;
use crate::session::Settings;

/// The statement names its rows by key, and reads no others.
#[derive(Debug)]
struct ByKey {
    keys: KeyFilter,
    conditions: Conditions,
    /// None for a DELETE.
    values: Option<RowExprs>,
}

/// An UPDATE or DELETE, resolved against one version of its topic. A prepared statement keeps it.
#[derive(Debug)]
pub struct ModifyPlan {
    /// A name for the topic that no WITH can hide.
    relation: Name,
    pub(super) producer: Producer,
    pub(super) assignments: Assignments,
    by_key: Option<ByKey>,
    /// The columns of other relations that RETURNING may read.
    others: Vec<Expr>,
    returning: Option<RowExprs>,
    needs: Privileges,
    settings: Arc<Settings>,
}

fn column(relation: &str, name: &str) -> Expr {
    Expr::CompoundIdentifier([relation, name].map(|name| Ident::with_quote('"', name)).into())
}

/// What a query selects to say which row it saw: the key's columns, and the offset.
pub(super) fn identity(topic: &Topic, qualifier: &str) -> Vec<Expr> {
    topic.schema.key_names().into_iter().chain(["_offset"]).map(|name| column(qualifier, name)).collect()
}

/// The key and offset at the end of each of a query's rows.
pub(super) fn identities(topic: &Topic, rows: &Rows) -> Result<(Vec<Bytes>, Vec<Offset>)> {
    let (mut fields, mut buffer) = (Vec::new(), Vec::new());
    let of_row = |row| {
        tuple::split(row, &mut fields)?;
        let own = &fields[fields.len() - topic.schema.key.len() - 1..];
        let key = topic.schema.key_from(|place| own[place], &mut buffer).map(Bytes::copy_from_slice);
        let outer = || Error::unsupported("FOR UPDATE on the nullable side of an outer join", "Use an inner join.");
        let (key, offset) = key.zip(own[own.len() - 1]).ok_or_else(outer)?;
        Ok((key, Offset::from_be_bytes(fixed(offset)?)))
    };
    rows.iter().map(of_row).collect()
}

impl ByKey {
    fn new(env: &Env, topic: &Topic, modify: &Modify, assignments: &Assignments) -> Option<Self> {
        let condition = modify.condition.as_ref().filter(|_| modify.others.is_empty() && modify.with.is_none())?;
        let (keys, rest) = KeyFilter::recognize(env, topic, modify.qualifier(), condition)?;
        let relations = [(modify.qualifier().to_owned(), Layout(topic).inputs(0))];
        let values = (!assignments.exprs.is_empty()).then(|| assignments.compile(env, &relations)).transpose().ok()?;
        Some(Self { keys, conditions: Conditions::compile(env, &relations, &rest).ok()?, values })
    }

    fn exprs(&self) -> impl Iterator<Item = &RowExprs> {
        self.conditions.0.iter().chain(&self.values)
    }
}

impl ModifyPlan {
    /// Also fills in `env.inferred`.
    pub async fn new(env: &Env, modify: &Modify) -> Result<Self> {
        let topic = env.catalog.target(&modify.relation)?;
        let (verb, hint) = match (modify.assignments.is_empty(), topic.config.is_keyed()) {
            (true, false) => ("delete from", "TRUNCATE, or a bare DELETE, removes all rows."),
            (false, _) if !topic.is_table() => ("update", "Insert a new row, or use a table with a primary key."),
            _ => return Self::of(env, topic, modify).await,
        };
        env.catalog.require(&topic, if verb == "update" { Privileges::UPDATE } else { Privileges::DELETE })?;
        let message = format!("cannot {verb} topic \"{}\": its rows never change", topic.name);
        Err(SqlState::WRONG_OBJECT_TYPE.error(message).with_hint(hint))
    }

    async fn of(env: &Env, topic: Arc<Topic>, modify: &Modify) -> Result<Self> {
        let assignments = Assignments::new(env, &topic, &modify.assignments)?;
        let (by_key, producer) = (
            ByKey::new(env, &topic, modify, &assignments),
            Producer::new(env, topic.clone(), &topic.schema.user_columns(), false)?,
        );
        // In a sink, the table's present name may stand for another.
        let written =
            env.catalog.binding(&modify.relation).filter(|it| it.name.schema.is_some() || modify.with.is_none());
        let relation = written.map_or_else(|| env.catalog.full_name(&topic), |binding| binding.name.clone());
        let mut needs = if modify.assignments.is_empty() { Privileges::DELETE } else { Privileges::UPDATE };
        needs.set(Privileges::SELECT, modify.reads_rows());
        let mut plan = Self {
            relation,
            producer,
            assignments,
            by_key,
            others: Vec::new(),
            returning: None,
            needs,
            settings: env.settings.clone(),
        };
        let mut relations = Vec::new();
        if plan.by_key.is_none() {
            let (mut bound, mut from) =
                (Binder::new(env).bind(&*plan.query(modify)?, &plan.assignments.types())?, Vec::new());
            if bound.has_windows {
                return Err(
                    SqlState::WINDOWING_ERROR.error(format!("window functions are not allowed in {}", modify.verb()))
                );
            }
            if !modify.returning.is_empty() {
                from = bound.from.split_off(1);
                plan.others =
                    from.iter().flat_map(|(relation, names)| names.iter().map(|name| column(relation, name))).collect();
            }
            let columns = query::describe(env, &*plan.query(modify)?, &plan.assignments.types()).await?;
            plan.assignments.check(&columns)?;
            let mut others = (Layout(&topic).width()..).zip(&columns[plan.assignments.exprs.len()..]);
            for (name, names) in from {
                let inputs = others.by_ref().take(names.len()).map(|(index, column)| Input {
                    column: column.clone(),
                    index,
                    is_hidden: false,
                });
                relations.push((name, inputs.collect()));
            }
        }
        plan.returning = Layout(&topic).returning(env, modify.qualifier(), relations, &modify.returning)?;
        Ok(plan)
    }

    /// Selects the new values, the other relations' columns, and the row's [`identity`].
    pub fn query(&self, modify: &Modify) -> Result<Box<Query>> {
        let (topic, alias) = (self.topic(), modify.qualifier());
        let items = [&self.assignments.exprs[..], &self.others, &identity(topic, alias)].concat();
        let query = select_where(items, (&self.relation, alias), &modify.others, modify.condition.clone())?;
        Ok(Box::new(Query { with: modify.with.clone(), ..*query }))
    }

    pub fn topic(&self) -> &Arc<Topic> {
        &self.producer.topic
    }

    pub fn is_by_key(&self) -> bool {
        self.by_key.is_some()
    }

    pub fn returning(&self) -> Option<&RowExprs> {
        self.returning.as_ref()
    }

    /// Whether it can serve another run of the statement.
    pub fn is_current(&self, env: &Env, modify: &Modify) -> bool {
        let is_lasting = |by_key: &ByKey| !by_key.exprs().chain(&self.returning).any(|exprs| exprs.is_momentary);
        self.by_key.as_ref().is_some_and(is_lasting)
            && self.producer.is_current(env, &modify.relation)
            && Arc::ptr_eq(&self.settings, &env.settings)
    }

    /// Gives what its query runs in. That reads the key of each row, even for a role that may not.
    pub fn check_access<'a>(&self, env: &'a Env) -> Result<Cow<'a, Env>> {
        env.catalog.require(self.topic(), self.needs)?;
        Ok(if self.needs.contains(Privileges::SELECT) {
            Cow::Borrowed(env)
        } else {
            Cow::Owned(env.reading_anything())
        })
    }

    pub async fn run(&self, env: &Env, writes: &mut Writes, modify: &Modify, written: &mut Written) -> Result<()> {
        let env = &*self.check_access(env)?;
        let mut table = Table { env, producer: &self.producer, writes, written };
        match &self.by_key {
            Some(by_key) if let Some(keys) = by_key.keys.keys(env, self.topic())? => {
                self.run_by_key(&mut table, by_key, keys).await?
            }
            _ => Box::pin(self.run_query(&mut table, modify)).await?,
        }
        table.writes.relieve(&table.env.database.unsent).await
    }

    async fn run_by_key(&self, table: &mut Table<'_>, by_key: &ByKey, mut keys: Vec<Bytes>) -> Result<()> {
        let (env, topic, none, mut pace) = (table.env, self.topic(), Rows::default(), Pace::START);
        if table.writes.touches(topic.id) && by_key.exprs().any(|exprs| Layout(topic).has_places_in(exprs)) {
            table.writes.publish().await?;
        }
        let passing = |rows: &[Located]| by_key.conditions.passing(env, self.producer.laid_out(rows)?);
        // A row that fails the conditions is not locked, or waited for.
        if !by_key.conditions.0.is_empty() || !topic.is_table() {
            let seen = query::look_up(env, table.writes, topic, &keys, false).await?;
            let seen = passing(&seen.ok_or_else(|| query::changed(topic))?)?;
            if !topic.is_table() {
                return table.delete(&seen, &none);
            }
            keys = seen.iter().map(|row| table.key_of(row)).collect::<Result<_>>()?;
        }
        if keys.len() > 1 {
            keys.sort_by_cached_key(|key| (topic.log_of(key), key.clone()));
            table.written.first_batch = self.assignments.changes_key.then(|| table.writes.close_all());
        }
        let mut rest = &keys[..];
        // With no key there is still one round, in which a bad constant fails.
        loop {
            let some = rest.split_off(..rest.len().min(pace.0)).unwrap_or_default();
            let found = table.lock(Mode::Update, some).await?;
            let old = passing(&table.located(some.iter().zip(&found).filter(|(_, found)| !table.written.has(found))))?;
            match &by_key.values {
                None => table.delete(&old, &none)?,
                Some(values) => {
                    let new =
                        self.assignments.apply(env, topic, &old, &values.evaluate(env, &old)?, &values.columns)?;
                    table.update(&old, &new, &none).await?
                }
            }
            if rest.is_empty() {
                return Ok(());
            }
            pace.note(&found);
            table.writes.relieve(&table.env.database.unsent).await?;
        }
    }

    async fn run_query(&self, table: &mut Table<'_>, modify: &Modify) -> Result<()> {
        let (topic, query, targets) = (self.topic(), self.query(modify)?, self.assignments.types());
        let (again, mut results) = Repeatable::start(table.env, table.writes, topic, &query, &targets).await?;
        self.assignments.check(&results.columns)?;
        table.written.first_batch = Some(table.writes.close_all());
        let (mut unread, mut pace) = (Rows::default(), Pace::START);
        while let Some(rows) = results.next_at_most(&mut unread, pace.0).await? {
            let (mut keys, seen) = identities(topic, &rows)?;
            let (seen_keys, found) = (keys.clone(), self.current(table, &mut keys).await?);
            // A join can give a row many times, and only the first counts.
            let mut met = HashSet::new();
            let wanted = |index: &usize| {
                found[*index].row.is_some() && !table.written.has(&found[*index]) && met.insert(&keys[*index])
            };
            let is_same = |index: &usize| {
                keys[*index] == seen_keys[*index]
                    && found[*index].row.as_ref().is_some_and(|now| now.row().offset == seen[*index])
            };
            let (same, changed): (Vec<usize>, Vec<usize>) = (0..keys.len()).filter(wanted).partition(is_same);
            let of = |index: &usize| (&keys[*index], &found[*index]);
            self.apply(table, same.iter().map(of), &rows.pick(&same), &results.columns).await?;
            if !changed.is_empty() {
                let mut rechecked = again.run_over(table.located(changed.iter().map(of))).await?;
                let mut left: HashMap<&Bytes, &Found> = changed.iter().map(of).collect();
                while let Some(rows) = rechecked.rows.try_next().await? {
                    let keys = identities(topic, &rows)?.0.into_iter().enumerate();
                    let (places, passed): (Vec<_>, Vec<_>) =
                        keys.filter_map(|(index, key)| Some((index, left.remove_entry(&key)?))).unzip();
                    self.apply(table, passed.into_iter(), &rows.pick(&places), &rechecked.columns).await?;
                }
            }
            pace.note(&found);
            table.writes.relieve(&table.env.database.unsent).await?;
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    /// The keys' latest state. Only a table has locks.
    async fn current(&self, table: &mut Table<'_>, keys: &mut [Bytes]) -> Result<Vec<Found>> {
        let topic = self.topic();
        if topic.is_table() {
            return table
                .writes
                .lock_seen(table.env, topic, Mode::Update, table.env.settings.lock_patience, keys)
                .await;
        }
        let rows =
            query::look_up(table.env, table.writes, topic, keys, true).await?.ok_or_else(|| query::changed(topic))?;
        let keyed = self.producer.laid_out(&rows)?.iter().map(|row| table.key_of(row)).collect::<Result<Vec<_>>>()?;
        let rows: HashMap<_, _> = keyed.into_iter().zip(rows).collect();
        Ok(keys
            .iter()
            .map(|key| Found { row: rows.get(key).map(|(_, row)| row.clone()), ..Found::default() })
            .collect())
    }

    /// Changes rows that were found, each as the query's row beside it says.
    async fn apply<'f>(
        &self,
        table: &mut Table<'_>,
        found: impl Iterator<Item = (&'f Bytes, &'f Found)>,
        selected: &Rows,
        columns: &[Column],
    ) -> Result<()> {
        let (old, count) = (self.producer.laid_out(&table.located(found))?, self.assignments.exprs.len());
        let (mut others, mut fields) = (RowsBuilder::default(), Vec::new());
        for row in selected.iter().filter(|_| !self.others.is_empty()) {
            tuple::split(row, &mut fields)?;
            others.push(fields[count..count + self.others.len()].iter().copied());
        }
        if count == 0 {
            return table.delete(&old, &others.finish());
        }
        let new = self.assignments.apply(table.env, self.topic(), &old, selected, columns)?;
        table.update(&old, &new, &others.finish()).await
    }
}
