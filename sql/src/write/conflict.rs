//! ON CONFLICT, resolved against a topic.

use millrace_types::{Result, SqlState};

use super::Layout;
use super::assignments::{Assignments, Conditions};
use crate::catalog::{ColumnRef, Topic};
use crate::dialect::{ConflictTarget, OnConflict};
use crate::query::{Env, RowExprs, conjuncts};

/// What becomes of a new row whose key has one already.
#[derive(Debug)]
pub enum Conflict {
    Fail,
    Skip,
    /// It takes the old row's place.
    Replace,
    Update(Box<Upsert>),
}

/// Its expressions read the old row in its [`Layout`], and then the new one's slots and headers.
#[derive(Debug)]
pub struct Upsert {
    pub(super) assignments: Assignments,
    pub(super) values: RowExprs,
    pub(super) conditions: Conditions,
}

fn check_target(topic: &Topic, target: &ConflictTarget) -> Result<()> {
    match target {
        ConflictTarget::Constraint(name) if topic.schema.unique.as_ref() == Some(name) => Ok(()),
        ConflictTarget::Constraint(name) if topic.schema.checks.iter().any(|check| check.name == *name) => {
            Err(SqlState::WRONG_OBJECT_TYPE.error("constraint in ON CONFLICT clause has no associated index"))
        }
        ConflictTarget::Constraint(name) => Err(SqlState::UNDEFINED_OBJECT
            .error(format!("constraint \"{name}\" for table \"{}\" does not exist", topic.name))),
        ConflictTarget::Columns(names) => {
            let given = names.iter().map(|name| topic.column(name)).collect::<Result<Vec<_>>>()?;
            let key: Vec<_> = topic.schema.key.iter().copied().map(ColumnRef::Slot).collect();
            let is_key =
                given.iter().all(|column| key.contains(column)) && key.iter().all(|column| given.contains(column));
            let message = "there is no unique or exclusion constraint matching the ON CONFLICT specification";
            if topic.is_table() && is_key { Ok(()) } else { Err(SqlState::INVALID_COLUMN_REFERENCE.error(message)) }
        }
    }
}

impl Conflict {
    /// `name` is what the statement calls the topic.
    pub fn new(env: &Env, topic: &Topic, name: &str, clause: Option<&OnConflict>) -> Result<Self> {
        let Some(OnConflict { target, assignments, condition }) = clause else { return Ok(Self::Fail) };
        target.iter().try_for_each(|target| check_target(topic, target))?;
        if assignments.is_empty() {
            return Ok(Self::Skip);
        }
        let (layout, mut parts) = (Layout(topic), Vec::new());
        let mut excluded = layout.inputs(layout.width());
        excluded.retain(|input| input.index <= layout.width() + topic.schema.slots.len());
        let relations = [(name.to_owned(), layout.inputs(0)), ("excluded".to_owned(), excluded)];
        condition.iter().for_each(|condition| conjuncts(condition, &mut parts));
        let assignments = Assignments::new(env, topic, assignments)?;
        let (values, conditions) =
            (assignments.compile(env, &relations)?, Conditions::compile(env, &relations, &parts)?);
        Ok(Self::Update(Box::new(Upsert { assignments, values, conditions })))
    }

    pub(super) fn exprs(&self) -> impl Iterator<Item = &RowExprs> {
        let upsert = if let Self::Update(upsert) = self { Some(upsert) } else { None };
        upsert.into_iter().flat_map(|upsert| upsert.conditions.0.iter().chain([&upsert.values]))
    }
}
