//! Defining sequences, by themselves or for a column. [`crate::sequences`] hands their values out.

use std::sync::Arc;

use millrace_types::{Error, Result, Scalar, SqlState};

use super::{Draft, Work};
use crate::catalog::{Catalog, Oid, Schema, Sequence, Topic};
use crate::dialect::SequenceOption;
use crate::query::Env;

fn invalid(message: impl Into<String>) -> Error {
    SqlState::INVALID_PARAMETER_VALUE.error(message)
}

fn range(ty: Scalar) -> (i64, i64) {
    match ty {
        Scalar::Int2 => (i16::MIN.into(), i16::MAX.into()),
        Scalar::Int4 => (i32::MIN.into(), i32::MAX.into()),
        _ => (i64::MIN, i64::MAX),
    }
}

/// Those that make one like it.
pub(super) fn options_of(
    &Sequence { start, increment, min, max, cache, cycles, .. }: &Sequence,
) -> Vec<SequenceOption> {
    use SequenceOption::*;
    vec![Start(start), Increment(increment), Min(Some(min)), Max(Some(max)), Cache(cache), Cycle(cycles)]
}

/// A new sequence, or `old` with these changes.
fn define(catalog: &Catalog, old: Option<&Sequence>, options: &[SequenceOption]) -> Result<Sequence> {
    let blank = Sequence {
        ty: Scalar::Int8,
        start: 0,
        first: 0,
        increment: 1,
        min: 0,
        max: 0,
        cache: 1,
        cycles: false,
        owner: None,
    };
    let mut new = old.cloned().unwrap_or(blank);
    let (mut start, mut first) = (old.map(|old| old.start), old.map(|old| old.first));
    // A bound that was its type's follows a change of type.
    let mut min = old.map(|old| if old.min == range(old.ty).0 { i64::MIN } else { old.min });
    let mut max = old.map(|old| if old.max == range(old.ty).1 { i64::MAX } else { old.max });
    let mut given = Vec::new();
    for option in options {
        match option {
            SequenceOption::As(ty) if ty.is_array || !ty.scalar.is_integer() => {
                return Err(invalid("sequence type must be smallint, integer, or bigint"));
            }
            SequenceOption::As(ty) => new.ty = ty.scalar,
            SequenceOption::Start(value) => start = Some(*value),
            SequenceOption::Restart(value) => first = *value,
            SequenceOption::Increment(0) => return Err(invalid("INCREMENT must not be zero")),
            SequenceOption::Increment(value) => new.increment = *value,
            SequenceOption::Min(value) => min = value.inspect(|value| given.push(("MINVALUE", *value))),
            SequenceOption::Max(value) => max = value.inspect(|value| given.push(("MAXVALUE", *value))),
            SequenceOption::Cache(value @ ..=0) => {
                return Err(invalid(format!("CACHE ({value}) must be greater than zero")));
            }
            SequenceOption::Cache(value) => new.cache = *value,
            SequenceOption::Cycle(cycles) => new.cycles = *cycles,
            SequenceOption::OwnedBy(None) => new.owner = None,
            SequenceOption::OwnedBy(Some((table, column))) => {
                let table = catalog.topic(table)?;
                new.owner = Some((table.oid(), Draft::of(&table).slot(column)?));
            }
            SequenceOption::Name(_) => {
                return Err(SqlState::SYNTAX_ERROR.error("invalid sequence option SEQUENCE NAME"));
            }
        }
    }
    let ((least, most), ascends) = (range(new.ty), new.increment > 0);
    new.min = min.unwrap_or(if ascends { 1 } else { least }).max(least);
    new.max = max.unwrap_or(if ascends { most } else { -1 }).min(most);
    new.start = start.unwrap_or(if ascends { new.min } else { new.max });
    new.first = first.unwrap_or(new.start);
    let is_outside = |value: i64| !(new.min..=new.max).contains(&value);
    let restarts = options.iter().any(|option| matches!(option, SequenceOption::Restart(_)));
    Err(invalid(match given.into_iter().find(|(_, value)| !(least..=most).contains(value)) {
        Some((name, value)) => format!("{name} ({value}) is out of range for sequence data type {}", new.ty),
        None if new.min >= new.max => format!("MINVALUE ({}) must be less than MAXVALUE ({})", new.min, new.max),
        None if is_outside(new.start) => format!("START value ({}) is outside MINVALUE and MAXVALUE", new.start),
        None if restarts && is_outside(new.first) => {
            format!("RESTART value ({}) is outside MINVALUE and MAXVALUE", new.first)
        }
        None => return Ok(new),
    }))
}

/// The sequences that go with the table.
pub(super) fn owned_by(catalog: &Catalog, table: Oid) -> Vec<Arc<Topic>> {
    let owner = |entry: &Topic| Some(entry.schema.sequence.as_ref()?.owner?.0);
    catalog.entries().filter(|entry| owner(entry) == Some(table)).cloned().collect()
}

fn check_owner(catalog: &Catalog, (namespace, role): (Oid, Oid), sequence: &Sequence) -> Result<()> {
    match sequence.owner.and_then(|(table, _)| catalog.by_oid(table)) {
        Some(table) if table.schema.owner != role => {
            Err(SqlState::WRONG_STATE.error("sequence must have same owner as table it is linked to"))
        }
        Some(table) if table.schema.namespace != namespace => {
            Err(SqlState::WRONG_STATE.error("sequence must be in same schema as table it is linked to"))
        }
        _ => Ok(()),
    }
}

impl Work {
    async fn add_sequence(&mut self, env: &Env, (namespace, name): (Oid, &str), sequence: Sequence) -> Result<Oid> {
        let schema = Schema { namespace, sequence: Some(sequence), ..Schema::default() };
        Ok(self.add(env, Draft::without_rows(name, schema)).await?.oid())
    }

    pub(super) async fn create_sequence(
        &mut self,
        env: &Env,
        place: (Oid, &str),
        options: &[SequenceOption],
    ) -> Result<()> {
        let sequence = define(&env.catalog, None, options)?;
        check_owner(&env.catalog, (place.0, env.catalog.role), &sequence)?;
        self.add_sequence(env, place, sequence).await.map(drop)
    }

    /// For a serial or identity column.
    pub(super) async fn add_owned(
        &mut self,
        env: &Env,
        table: &Draft,
        slot: usize,
        given: &[SequenceOption],
    ) -> Result<Oid> {
        let (catalog, column) = (self.edited(env).catalog, &table.schema.slots[slot]);
        let (mut name, mut options) = (table.choose_name(&catalog, &[&column.name], "seq"), Vec::new());
        for option in given {
            match option {
                SequenceOption::Name(given) => {
                    name = table.check_free(&catalog, &given.name).map(|()| given.name.clone())?
                }
                option => options.push(option.clone()),
            }
        }
        options.push(SequenceOption::As(column.ty));
        let sequence = Sequence { owner: Some((table.schema.oid, slot)), ..define(&catalog, None, &options)? };
        self.add_sequence(&env.as_role(table.schema.owner), (table.schema.namespace, &name), sequence).await
    }

    pub(super) async fn alter_sequence(&mut self, env: &Env, old: &Topic, options: &[SequenceOption]) -> Result<()> {
        let (catalog, mut draft) = (self.edited(env).catalog, Draft::of(old));
        let (before, sequence) =
            (old.schema.sequence.as_ref(), define(&catalog, old.schema.sequence.as_ref(), options)?);
        let column =
            before.and_then(|it| it.owner).and_then(|(table, slot)| catalog.by_oid(table)?.schema.slots.get(slot));
        if column.is_some_and(|it| it.identity.is_some())
            && before.is_some_and(|it| (it.owner, it.ty) != (sequence.owner, sequence.ty))
        {
            return Err(Error::unsupported(
                "changing the owner or type of an identity's sequence",
                "Drop the identity.",
            ));
        }
        check_owner(&catalog, (old.schema.namespace, old.schema.owner), &sequence)?;
        draft.schema.sequence = Some(sequence);
        match options.iter().any(|option| matches!(option, SequenceOption::Restart(_))) {
            true => self.replace(env, old, draft).await.map(drop),
            false => self.save(env, Some(old), draft).await.map(drop),
        }
    }

    pub(super) async fn restart_owned(&mut self, env: &Env, table: &Topic) -> Result<()> {
        for sequence in owned_by(&self.edited(env).catalog, table.oid()) {
            self.alter_sequence(env, &sequence, &[SequenceOption::Restart(None)]).await?;
        }
        // A row that was numbered before the restart must not commit after it.
        if let Some(table) = self.edited(env).catalog.get(table.id).filter(|it| it.schema.needs().next().is_some()) {
            self.amend(table, |draft| draft.stored.constraints += 1);
        }
        Ok(())
    }
}
