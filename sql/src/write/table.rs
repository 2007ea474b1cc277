//! Changing a keyed topic's rows. They are handled many at a time, but with the outcome, and the first error, that
//! Postgres has one at a time. A row here is its slots and then its headers, and may have more fields after them.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;
use millrace_engine::log::Record;
use millrace_engine::table::{Found, Mode};
use millrace_types::tuple::{self, Field, Rows, RowsBuilder, put_count, put_field};
use millrace_types::{Error, Result, SqlState, format_text};

use super::buffer::Placed;
use super::conflict::Upsert;
use super::{Conflict, Layout, Producer, RowError, Writes, Written};
use crate::catalog::Topic;
use crate::query::Env;
use crate::scan::Located;

pub(super) struct Table<'a> {
    pub env: &'a Env,
    pub producer: &'a Producer,
    pub writes: &'a mut Writes,
    pub written: &'a mut Written,
}

impl<'a> Table<'a> {
    pub fn topic(&self) -> &'a Arc<Topic> {
        &self.producer.topic
    }

    fn fields<'r>(&self, row: &'r [u8]) -> Result<Vec<Field<'r>>> {
        let width = self.topic().schema.slots.len() + 1;
        let mut fields = Vec::with_capacity(width);
        tuple::split_first(row, width, &mut fields).map(|()| fields)
    }

    /// Of a row that has passed its checks.
    pub fn key_of(&self, row: &[u8]) -> Result<Bytes> {
        let (fields, schema, mut buffer) = (self.fields(row)?, &self.topic().schema, Vec::new());
        let key = schema.key_from(|place| fields[schema.key[place]], &mut buffer);
        key.map(Bytes::copy_from_slice).ok_or_else(|| Error::internal("a row has no key"))
    }

    pub async fn lock(&mut self, mode: Mode, keys: &[Bytes]) -> Result<Vec<Found>> {
        self.writes.lock(self.env, self.topic(), mode, self.env.settings.lock_patience, keys).await
    }

    /// The rows that were found, each with its partition.
    pub fn located<'f>(&self, found: impl Iterator<Item = (&'f Bytes, &'f Found)>) -> Vec<Located> {
        found.filter_map(|(key, found)| Some((self.topic().log_of(key).partition, found.row.clone()?))).collect()
    }

    /// A tombstone keeps only its key's columns. In place of headers it has the row's `new_key`, if it has one.
    fn push(&mut self, key: &Bytes, fields: &[Field<'_>], is_tombstone: bool, new_key: Option<&[u8]>) -> Placed {
        let (topic, (headers, slots)) = (self.topic(), fields.split_last().unwrap_or((&None, &[])));
        let mut row = Vec::with_capacity(2 + slots.iter().map(|field| 4 + field.map_or(0, <[u8]>::len)).sum::<usize>());
        put_count(&mut row, slots.len());
        for (slot, field) in slots.iter().enumerate() {
            put_field(&mut row, field.filter(|_| !is_tombstone || topic.schema.key.contains(&slot)));
        }
        let record =
            Record { key: Some(key), headers: if is_tombstone { new_key } else { *headers }, is_tombstone, row: &row };
        match topic.is_table() {
            true => self.writes.push_locked(topic, key, record),
            false => self.writes.push(topic, topic.log_of(key).partition, record),
        }
    }

    /// Writes a row or its tombstone, and counts it. `others` goes with it to RETURNING.
    fn write(&mut self, key: &Bytes, row: &[u8], is_tombstone: bool, others: Option<&[u8]>) -> Result<()> {
        let fields = self.fields(row)?;
        let placed = self.push(key, &fields, is_tombstone, None);
        self.written.add(fields.into_iter(), others, placed)
    }

    fn duplicate(&self, row: &[u8]) -> Error {
        let (schema, fields) = (&self.topic().schema, self.fields(row).unwrap_or_default());
        let shown = |slot: &usize| {
            let mut text = Vec::new();
            format_text(schema.slots[*slot].ty, (*fields.get(*slot)?)?, &self.env.context, &mut text).ok()?;
            String::from_utf8(text).ok()
        };
        let (names, values) =
            (schema.key_names().join(", "), Vec::from_iter(schema.key.iter().filter_map(shown)).join(", "));
        let name = schema.unique.as_deref().unwrap_or_default();
        let error =
            SqlState::UNIQUE_VIOLATION.error(format!("duplicate key value violates unique constraint \"{name}\""));
        let may_see = self.env.catalog.has_any(self.topic(), crate::dialect::Privileges::SELECT);
        (if may_see { error.with_detail(format!("Key ({names})=({values}) already exists.")) } else { error })
            .with_violated(self.env.catalog.violated(self.topic(), name))
    }

    pub async fn insert(&mut self, rows: &Rows, conflict: &Conflict) -> Result<(), RowError> {
        let (valid, fault) = self.producer.check_all(self.env, rows);
        let keys = (0..valid).map(|index| self.key_of(rows.get(index))).collect::<Result<Vec<_>>>()?;
        if let Conflict::Update(upsert) = conflict {
            let wants_places = conflict.exprs().any(|exprs| Layout(self.topic()).has_places_in(exprs));
            Box::pin(self.upsert(rows, &keys, upsert, wants_places)).await?;
            return fault.map_or(Ok(()), Err);
        }
        if let Conflict::Replace = conflict {
            self.lock(Mode::Upsert, &keys).await?;
            keys.iter().zip(rows.iter()).try_for_each(|(key, row)| self.write(key, row, false, None))?;
            return fault.map_or(Ok(()), Err);
        }
        for (index, (key, found)) in keys.iter().zip(self.lock(Mode::Insert, &keys).await?).enumerate() {
            let found = if index > 0 { self.writes.own(self.topic().id, key).unwrap_or(&found) } else { &found };
            match (found.row.is_some(), conflict) {
                (false, _) => self.write(key, rows.get(index), false, None)?,
                (true, Conflict::Fail) => return Err(RowError(self.duplicate(rows.get(index)), Some(index))),
                (true, _) => {}
            }
        }
        fault.map_or(Ok(()), Err)
    }

    async fn upsert(&mut self, rows: &Rows, keys: &[Bytes], upsert: &Upsert, wants_places: bool) -> Result<()> {
        let mut done = 0;
        while done < keys.len() {
            // Rows go together only as long as none can change what another finds.
            let (mut seen, most) = (HashSet::new(), if upsert.assignments.changes_key { 1 } else { usize::MAX });
            let together = &keys[done..][..keys[done..].iter().take(most).take_while(|key| seen.insert(*key)).count()];
            if wants_places {
                self.writes.publish().await?;
            }
            let found: Vec<_> = together.iter().zip(self.lock(Mode::Upsert, together).await?).collect();
            let kind = |found: &Found| found.row.is_some().then(|| self.written.has(found));
            let alike: Vec<_> =
                found.chunk_by(|(_, a), (_, b)| kind(a) == kind(b)).map(|alike| (kind(&alike[0].1), alike)).collect();
            for (kind, alike) in alike {
                let proposed = rows.slice(done..done + alike.len());
                done += alike.len();
                match kind {
                    None => alike
                        .iter()
                        .zip(proposed.iter())
                        .try_for_each(|((key, _), row)| self.write(key, row, false, None))?,
                    Some(false) => {
                        let old = self.located(alike.iter().map(|(key, found)| (*key, found)));
                        self.do_update(&self.producer.laid_out(&old)?, &proposed, upsert).await?
                    }
                    Some(true) => {
                        let error = SqlState::CARDINALITY_VIOLATION
                            .error("ON CONFLICT DO UPDATE command cannot affect row a second time");
                        return Err(error.with_hint("Ensure that no rows proposed for insertion within the same command have duplicate constrained values."));
                    }
                }
            }
        }
        Ok(())
    }

    async fn do_update(&mut self, old: &Rows, proposed: &Rows, upsert: &Upsert) -> Result<()> {
        let mut pairs = RowsBuilder::with_capacity(old.byte_size() + proposed.byte_size());
        for (old, proposed) in old.iter().zip(proposed.iter()) {
            pairs.push_with(tuple::field_count(old) + tuple::field_count(proposed), |out| {
                out.extend(old[2..].iter().chain(&proposed[2..]));
                Ok(())
            })?;
        }
        let pairs = upsert.conditions.passing(self.env, pairs.finish())?;
        let values = upsert.values.evaluate(self.env, &pairs)?;
        let new = upsert.assignments.apply(self.env, self.topic(), &pairs, &values, &upsert.values.columns)?;
        self.update(&pairs, &new, &Rows::default()).await
    }

    /// Replaces rows that are locked. `others` is empty, or has a tuple for each.
    pub async fn update(&mut self, old: &Rows, new: &Rows, others: &Rows) -> Result<()> {
        let (valid, fault) = self.producer.check_all(self.env, new);
        for (index, (old, new)) in old.iter().zip(new.iter()).take(valid).enumerate() {
            let (old_key, key) = (self.key_of(old)?, self.key_of(new)?);
            if key != old_key {
                if Box::pin(self.lock(Mode::Insert, std::slice::from_ref(&key)))
                    .await?
                    .iter()
                    .any(|found| found.row.is_some())
                {
                    return Err(self.duplicate(new));
                }
                self.push(&old_key, &self.fields(old)?, true, Some(&key));
            }
            self.write(&key, new, false, (!others.is_empty()).then(|| others.get(index)))?;
        }
        fault.map_or(Ok(()), |fault| Err(fault.0))
    }

    pub fn delete(&mut self, old: &Rows, others: &Rows) -> Result<()> {
        let mut rows = old.iter().enumerate();
        rows.try_for_each(|(index, row)| {
            self.write(&self.key_of(row)?, row, true, (!others.is_empty()).then(|| others.get(index)))
        })
    }
}
