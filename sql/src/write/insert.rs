//! INSERT: from VALUES or a query to the producer, and RETURNING.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::sql::sqlparser::ast::{Expr, Query, SetExpr};
use futures::TryStreamExt;
use millrace_engine::log;
use millrace_types::time::timestamp_from_unix;
use millrace_types::tuple::{self, Rows, RowsBuilder, put_field};
use millrace_types::{CastKind, Column, Error, Result, SqlState, Type};

use super::constraints::{assign, check_assignable, put_assigned};
use super::producer::Kept;
use super::{Producer, Writes};
use crate::catalog::{ColumnRef, Topic};
use crate::dialect::Insert;
use crate::error::ToSql;
use crate::query::{self, Env, Input, Results, RowExprs};
use crate::semantics::Operand;
use crate::session::Settings;

/// What follows the slots in the rows that RETURNING reads.
const AFTER_SLOTS: [ColumnRef; 5] =
    [ColumnRef::Headers, ColumnRef::Partition, ColumnRef::Offset, ColumnRef::Timestamp, ColumnRef::Deleted];

#[derive(Debug)]
enum Cell {
    Default,
    Operand(Operand),
    /// It needs DataFusion.
    Computed(Box<Expr>),
}

#[derive(Debug)]
enum Source {
    Values(Vec<Vec<Cell>>),
    Query(Box<Query>),
}

/// An INSERT, resolved against one version of its topic. A prepared statement keeps it.
#[derive(Debug)]
pub struct InsertPlan {
    producer: Producer,
    source: Source,
    returning: Option<RowExprs>,
    settings: Arc<Settings>,
}

pub struct Inserted {
    pub count: usize,
    kept: Vec<Kept>,
    memory: Option<MemoryReservation>,
}

fn plain_values(query: &Query) -> Option<Vec<&[Expr]>> {
    match query {
        Query { with: None, body, order_by: None, limit_clause: None, fetch: None, locks, .. } if locks.is_empty() => {
            match &**body {
                SetExpr::Values(values) => Some(values.rows.iter().map(|row| &row.content[..]).collect()),
                _ => None,
            }
        }
        _ => None,
    }
}

fn cell(expr: &Expr) -> Result<Cell> {
    if matches!(expr, Expr::Identifier(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("default"))
    {
        return Ok(Cell::Default);
    }
    Ok(Operand::recognize(expr)?.map_or_else(|| Cell::Computed(Box::new(expr.clone())), Cell::Operand))
}

fn returning_inputs(topic: &Topic) -> Vec<Input> {
    let slots = topic.schema.user_columns().into_iter().filter_map(|column| Some((column.slot()?, column)));
    let columns = slots.chain((topic.schema.slots.len()..).zip(AFTER_SLOTS));
    columns
        .map(|(index, column)| Input {
            column: topic.schema.describe(column),
            index,
            is_hidden: column.slot().is_none(),
        })
        .collect()
}

impl InsertPlan {
    /// Also fills in `env.inferred`.
    pub async fn new(env: &Env, insert: &Insert) -> Result<Self> {
        let topic = env.catalog.topic(&insert.topic)?;
        let mut targets = Producer::targets(&topic, &insert.columns)?;
        let columns = topic.describe(&targets);
        let (source, width) = match &insert.source {
            None => (Source::Values(vec![Vec::new()]), 0),
            Some(query) => match plain_values(query) {
                Some(rows) => (Source::Values(Self::cells(env, &rows, &columns)?), rows[0].len()),
                None => {
                    let given =
                        query::describe(env, query, &columns.iter().map(|column| column.ty).collect::<Vec<_>>())
                            .await?;
                    given.iter().zip(&columns).try_for_each(|(given, column)| check_assignable(given.ty, column))?;
                    (Source::Query(query.clone()), given.len())
                }
            },
        };
        if width > targets.len() {
            return Err(SqlState::SYNTAX_ERROR.error("INSERT has more expressions than target columns"));
        }
        if width < insert.columns.len() {
            return Err(SqlState::SYNTAX_ERROR.error("INSERT has more target columns than expressions"));
        }
        targets.truncate(width);
        let may_omit =
            matches!(&source, Source::Values(rows) if rows.iter().flatten().any(|cell| matches!(cell, Cell::Default)));
        let name = insert.alias.as_ref().unwrap_or(&insert.topic.name);
        let returning = (!insert.returning.is_empty())
            .then(|| RowExprs::compile(env, name, returning_inputs(&topic), insert.returning.clone(), &[]));
        let returning = returning.transpose()?;
        Ok(Self {
            producer: Producer::new(env, topic, &targets, may_omit)?,
            source,
            returning,
            settings: env.settings.clone(),
        })
    }

    fn cells(env: &Env, rows: &[&[Expr]], columns: &[Column]) -> Result<Vec<Vec<Cell>>> {
        let mut inferred = env.inferred.lock();
        let row_of_cells = |row: &&[Expr]| {
            if row.len() != rows[0].len() {
                return Err(SqlState::SYNTAX_ERROR.error("VALUES lists must all be the same length"));
            }
            let cells = row.iter().map(cell).collect::<Result<Vec<_>>>()?;
            for (cell, column) in cells.iter().zip(columns) {
                if let Cell::Operand(operand) = cell {
                    operand.infer(Some(column.ty), &mut inferred);
                    operand.own_type(&env.params)?.map_or(Ok(()), |ty| check_assignable(ty, column))?;
                }
            }
            Ok(cells)
        };
        rows.iter().map(row_of_cells).collect()
    }

    /// Whether it can serve another run of the statement.
    pub fn is_current(&self, env: &Env, insert: &Insert) -> bool {
        let is_momentary =
            self.producer.is_momentary() || self.returning.as_ref().is_some_and(|returning| returning.is_momentary);
        let same_topic = env.catalog.find(&insert.topic).is_some_and(|topic| Arc::ptr_eq(topic, &self.producer.topic));
        same_topic
            && !is_momentary
            && Arc::ptr_eq(&self.settings, &env.settings)
            && matches!(self.source, Source::Values(_))
    }

    pub fn returning(&self) -> Option<&RowExprs> {
        self.returning.as_ref()
    }

    /// The cells that need DataFusion, in order, with their columns' types.
    pub fn computed(&self) -> (Vec<&Expr>, Vec<Type>) {
        let Source::Values(rows) = &self.source else { return Default::default() };
        let cells = rows.iter().flat_map(|row| row.iter().zip(&self.producer.inputs));
        cells
            .filter_map(
                |(cell, column)| if let Cell::Computed(expr) = cell { Some((&**expr, column.ty)) } else { None },
            )
            .unzip()
    }

    pub async fn run(&self, env: &Env, writes: &mut Writes) -> Result<Inserted> {
        let memory = self.returning.as_ref().map(|_| env.database.queries.reservation("RETURNING"));
        let mut inserted = Inserted { count: 0, kept: Vec::new(), memory };
        writes.wants_places = self.returning.is_some();
        let columns = &self.producer.inputs;
        match &self.source {
            Source::Values(cells) => {
                let (exprs, types) = self.computed();
                let mut computed = query::evaluate(env, writes, &exprs, &types).await?.into_iter();
                let param_bytes: usize =
                    env.params.iter().flat_map(|param| &param.value).map(|value| value.len() + 8).sum();
                let (mut rows, mut omitted) = (RowsBuilder::with_capacity(64 + param_bytes), Vec::new());
                for (row, cells) in cells.iter().enumerate() {
                    let mut put = |(index, (cell, column)): (usize, (&Cell, &Column)), out: &mut Vec<u8>| match cell {
                        Cell::Default => {
                            omitted.push((row, index));
                            put_field(out, None);
                            Ok(())
                        }
                        Cell::Operand(operand) => {
                            operand.put(column.ty, CastKind::Assignment, &env.params, &env.context, out)
                        }
                        Cell::Computed(_) => {
                            let value = computed.next().ok_or_else(|| Error::internal("a value is missing"))?;
                            check_assignable(value.ty, column)?;
                            put_assigned(value.bytes.as_deref(), value.ty, column.ty, &env.context, out)
                        }
                    };
                    rows.push_with(cells.len(), |out| {
                        cells.iter().zip(columns).enumerate().try_for_each(|each| put(each, out))
                    })?;
                }
                self.produce(env, writes, &rows.finish(), &omitted, &mut inserted).await?;
            }
            Source::Query(query) => {
                let types: Vec<Type> = columns.iter().map(|column| column.ty).collect();
                let mut results = query::run(env, writes, query, &types).await?;
                let fits = |(given, column): (&Column, &Column)| check_assignable(given.ty, column).is_ok();
                if results.columns.len() != columns.len() || !results.columns.iter().zip(columns).all(fits) {
                    return Err(
                        SqlState::SERIALIZATION_FAILURE.error("another transaction changed the columns of the query")
                    );
                }
                while let Some(rows) = results.rows.try_next().await? {
                    self.produce(
                        env,
                        writes,
                        &assign(rows, &results.columns, columns, &env.context)?,
                        &[],
                        &mut inserted,
                    )
                    .await?;
                    tokio::task::coop::consume_budget().await;
                }
            }
        }
        Ok(inserted)
    }

    async fn produce(
        &self,
        env: &Env,
        writes: &mut Writes,
        rows: &Rows,
        omitted: &[(usize, usize)],
        inserted: &mut Inserted,
    ) -> Result<()> {
        let kept =
            self.producer.produce(env, writes, rows, omitted, inserted.memory.is_some()).map_err(|error| error.0)?;
        inserted.count += rows.len();
        if let Some(memory) = &mut inserted.memory {
            memory.try_grow(kept.rows.byte_size() + 32 * kept.rows.len()).sql()?;
            inserted.kept.push(kept);
        }
        writes.relieve().await
    }
}

impl Inserted {
    /// The rows of RETURNING. `sent` has the place of every batch of the statement.
    pub fn returned(self, returning: &RowExprs, sent: &BTreeMap<u32, log::Placed>) -> Result<Results> {
        let mut chunks = Vec::new();
        for Kept { rows, places } in self.kept {
            let mut whole = RowsBuilder::with_capacity(rows.byte_size() + 40 * rows.len());
            for (row, placed) in rows.iter().zip(places) {
                let batch =
                    sent.get(&placed.batch_number).ok_or_else(|| Error::internal("a returned row was not sent"))?;
                let (offset, timestamp) =
                    (batch.first_offset + u64::from(placed.index), timestamp_from_unix(batch.timestamp));
                whole.push_with(tuple::field_count(row) + AFTER_SLOTS.len() - 1, |out| {
                    out.extend_from_slice(&row[2..]);
                    let system: [&[u8]; 4] =
                        [&placed.partition.to_be_bytes(), &offset.to_be_bytes(), &timestamp.to_be_bytes(), &[0]];
                    system.into_iter().for_each(|value| put_field(out, Some(value)));
                    Ok(())
                })?;
            }
            chunks.push(returning.evaluate(&whole.finish())?);
        }
        Ok(Results::ready(returning.columns.clone(), chunks))
    }
}
