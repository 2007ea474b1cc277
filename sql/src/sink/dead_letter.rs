//! The rows that a sink could not apply.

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

pub(super) struct DeadLetters {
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
    pub async fn new(env: &Env, topic: TopicId) -> Result<Self> {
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
        plan.check_access(env).map(|()| Self { plan, rows: RowsBuilder::default() })
    }

    pub fn add(
        &mut self,
        env: &Env,
        source: &Topic,
        (partition, offset): (u32, Offset),
        row: &[u8],
        error: &Error,
    ) -> Result<()> {
        let record = record(env, source, row, false).or_else(|_| record(env, source, row, true))?;
        let (partition, offset, message) = (partition.to_be_bytes(), offset.to_be_bytes(), error.to_string());
        self.rows.push(
            [
                env.catalog.label(source).as_bytes(),
                &partition,
                &offset,
                error.state.0.as_bytes(),
                message.as_bytes(),
                &record,
            ]
            .map(Some),
        );
        Ok(())
    }

    pub async fn store(self, env: &Env, writes: &mut Writes) -> Result<()> {
        if self.rows.is_empty() {
            return Ok(());
        }
        self.plan.run(&over(env, self.rows.finish()), writes, &mut Written::default()).await
    }
}
