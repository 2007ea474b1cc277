//! The rows that a sink or a source could not apply.

use std::sync::Arc;

use millrace_engine::{Offset, TopicId};
use millrace_types::copy::{CopyFormat, Options, Writer};
use millrace_types::tuple::{self, Rows, RowsBuilder, put_field, put_with};
use millrace_types::{Column, Error, Result, Scalar, SqlState, Type, format_text, parse_text, utf8};

use crate::catalog::{Names, Topic};
use crate::dialect::{self, ColumnSpec, Definition, Element, Statement};
use crate::query::{Env, Given};
use crate::write::{InsertPlan, Writes, Written};

const COLUMNS: [(&str, Scalar); 6] = [
    ("source", Scalar::Text),
    ("source_partition", Scalar::Int4),
    ("source_offset", Scalar::Int8),
    ("sqlstate", Scalar::Text),
    ("error", Scalar::Text),
    ("record", Scalar::Jsonb),
];

pub fn dead_letter_definition() -> Definition {
    let column = |(name, scalar): (&str, Scalar)| Element::Column(ColumnSpec::new(name, scalar));
    Definition { columns: COLUMNS.map(column).into(), ..Definition::default() }
}

pub struct DeadLetters {
    plan: InsertPlan,
    rows: RowsBuilder,
}

fn over(env: &Env, rows: Rows) -> Env {
    let columns = COLUMNS.map(|(name, scalar)| Column::new(name, scalar)).into();
    Env {
        given: vec![Arc::new(Given { name: "letters".into(), columns, chunks: vec![rows], source: None })],
        catalog: env.catalog.under(&Names::default()),
        ..env.clone()
    }
}

/// The row as `jsonb`. That cannot hold every `json` value, but it can hold them `as_strings`.
fn record(env: &Env, source: &Topic, row: &[u8], as_strings: bool) -> Result<Vec<u8>> {
    let (references, mut fields, mut own) = (source.schema.user_columns(), Vec::new(), RowsBuilder::default());
    tuple::split(row, &mut fields)?;
    own.push(references.iter().map(|column| fields[column.slot()?]));
    let (mut columns, mut line, mut record) = (source.describe(&references), Vec::new(), Vec::new());
    let mut own = own.finish();
    if as_strings {
        let (mut texts, typed) = (RowsBuilder::default(), own.clone());
        tuple::split(typed.get(0), &mut fields)?;
        texts.push_with(columns.len(), |out| {
            columns.iter_mut().zip(fields).try_for_each(|(column, field)| {
                match (std::mem::replace(&mut column.ty, Type::TEXT), field) {
                    (ty, Some(value)) => put_with(out, |out| format_text(ty, value, &env.context, out)),
                    (_, None) => {
                        put_field(out, None);
                        Ok(())
                    }
                }
            })
        })?;
        own = texts.finish();
    }
    Writer::new(columns, Options::new(CopyFormat::Jsonl), env.context).row(own.get(0), &mut line)?;
    parse_text(Scalar::Jsonb.into(), utf8(&line)?, &env.context, &mut record).map(|()| record)
}

impl DeadLetters {
    /// The topic may have more columns, and other types that these can be assigned to.
    pub async fn of(env: &Env, topic: Option<TopicId>) -> Result<Option<Self>> {
        let Some(topic) = topic else { return Ok(None) };
        let topic = env
            .catalog
            .get(topic)
            .ok_or_else(|| SqlState::UNDEFINED_TABLE.error("the topic of dead letters was dropped"))?;
        let sql = format!(
            "INSERT INTO {} ({}) SELECT * FROM letters",
            env.catalog.full_name(topic).quoted(),
            COLUMNS.map(|(name, _)| name).join(", ")
        );
        let Some(Statement::Insert(insert)) = dialect::parse(&sql, env.context.max_nesting)?.statements.pop() else {
            return Err(Error::internal("an INSERT is none"));
        };
        let plan = InsertPlan::new(&over(env, Rows::default()), &insert).await?;
        plan.check_access(env).map(|()| Some(Self { plan, rows: RowsBuilder::default() }))
    }

    pub fn add(&mut self, env: &Env, source: &Topic, place: (u32, Offset), row: &[u8], error: &Error) -> Result<()> {
        let record = record(env, source, row, false).or_else(|_| record(env, source, row, true))?;
        self.push(env, &env.catalog.label(source), place, Some(&record), error);
        Ok(())
    }

    /// For a record from another system.
    pub fn add_json(
        &mut self,
        env: &Env,
        source: &str,
        place: (u32, Offset),
        json: Option<&str>,
        error: &Error,
    ) -> Result<()> {
        let mut record = Vec::new();
        json.into_iter().try_for_each(|json| parse_text(Scalar::Jsonb.into(), json, &env.context, &mut record))?;
        self.push(env, source, place, json.map(|_| &record[..]), error);
        Ok(())
    }

    /// A record that is too large for a row is left out: its place says where it is.
    fn push(
        &mut self,
        env: &Env,
        source: &str,
        (partition, offset): (u32, Offset),
        record: Option<&[u8]>,
        error: &Error,
    ) {
        let room = env.database.limits.max_row_bytes.saturating_sub(source.len() + error.message.len() + 64);
        let record = record.filter(|record| record.len() <= room);
        let (partition, offset, message) =
            (partition.to_be_bytes(), offset.to_be_bytes(), error.message.replace('\0', ""));
        let [source, state, message] = [source, error.state.0, &message].map(|text| Some(text.as_bytes()));
        self.rows.push([source, Some(&partition), Some(&offset), state, message, record]);
    }

    pub async fn store(self, env: &Env, writes: &mut Writes) -> Result<()> {
        if self.rows.is_empty() {
            return Ok(());
        }
        self.plan.run(&over(env, self.rows.finish()), writes, &mut Written::default()).await
    }
}
