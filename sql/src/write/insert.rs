//! INSERT: from VALUES or a query to the producer.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast::{Expr, Query, SetExpr};
use millrace_types::tuple::{RowsBuilder, put_field};
use millrace_types::{CastKind, Column, Error, Result, Scalar, SqlState, Type};

use super::constraints::{check_assignable, put_assigned};
use super::{Conflict, Layout, Producer, Writes, Written};
use crate::catalog::{ColumnRef, Generated, Topic};
use crate::dialect::{Insert, Overriding, Privileges, is_default};
use crate::producers::Digest;
use crate::query::{self, COPIES, Env, Input, RowExprs};
use crate::semantics::Operand;
use crate::session::Settings;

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

impl Source {
    fn check_identities(&self, topic: &Topic, targets: &[ColumnRef]) -> Result<()> {
        let is_given = |index: usize| match self {
            Self::Values(rows) => rows.iter().any(|row| !matches!(row[index], Cell::Default)),
            Self::Query(_) => true,
        };
        let mut columns =
            targets.iter().enumerate().filter_map(|(index, it)| Some((index, &topic.schema.slots[it.slot()?])));
        let Some((_, column)) = columns.find(|(index, it)| it.identity == Some(Generated::Always) && is_given(*index))
        else {
            return Ok(());
        };
        let message = format!("cannot insert a non-DEFAULT value into column \"{}\"", column.name);
        Err(SqlState::GENERATED_ALWAYS.error(message).with_hint("Use OVERRIDING SYSTEM VALUE to override."))
    }
}

/// An INSERT, resolved against one version of its topic. A prepared statement keeps it.
#[derive(Debug)]
pub struct InsertPlan {
    producer: Producer,
    source: Source,
    conflict: Conflict,
    returning: Option<RowExprs>,
    needs: Privileges,
    settings: Arc<Settings>,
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
    if is_default(expr) {
        return Ok(Cell::Default);
    }
    Ok(Operand::recognize(expr)?.map_or_else(|| Cell::Computed(Box::new(expr.clone())), Cell::Operand))
}

impl InsertPlan {
    /// Also fills in `env.inferred`.
    pub async fn new(env: &Env, insert: &Insert) -> Result<Self> {
        let topic = env.catalog.target(&insert.topic)?;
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
        let conflict = Conflict::new(env, &topic, name, insert.on_conflict.as_ref())?;
        let returning = Layout(&topic).returning(env, name, Vec::new(), &insert.returning)?;
        if let Some(expr) = &insert.sequence {
            match Operand::recognize(expr)? {
                Some(operand) => operand.infer(Some(Scalar::Int8.into()), &mut env.inferred.lock()),
                None => _ = query::describe_exprs(env, &[expr], &[Scalar::Int8.into()]).await?,
            }
        }
        let mut needs = Privileges::INSERT;
        needs.set(Privileges::UPDATE, matches!(conflict, Conflict::Update(_)));
        // A producer may learn where its own rows went.
        let is_place = |input: &Input| {
            [ColumnRef::Partition, ColumnRef::Offset, ColumnRef::Timestamp]
                .iter()
                .any(|it| Layout(&topic).index_of(*it) == input.index)
                && !topic.is_table()
        };
        let returns_rows = returning.iter().flat_map(|it| &it.used).any(|input| !is_place(input));
        let names_key = insert.on_conflict.as_ref().is_some_and(|clause| clause.target.is_some());
        needs.set(Privileges::SELECT, returns_rows || names_key || needs.contains(Privileges::UPDATE));
        let mut producer = Producer::new(env, topic, &targets, may_omit)?;
        match insert.overriding {
            None => source.check_identities(&producer.topic, &targets)?,
            Some(Overriding::User) => producer.ignore_given_identities(),
            Some(Overriding::System) => {}
        }
        Ok(Self { producer, source, conflict, returning, needs, settings: env.settings.clone() })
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
        self.producer.is_current(env, &insert.topic)
            && !self.conflict.exprs().chain(&self.returning).any(|exprs| exprs.is_momentary)
            && Arc::ptr_eq(&self.settings, &env.settings)
            && matches!(self.source, Source::Values(_))
    }

    pub fn topic(&self) -> &Topic {
        &self.producer.topic
    }

    /// None for plain VALUES.
    pub fn query(&self) -> Option<&Query> {
        if let Source::Query(query) = &self.source { Some(query) } else { None }
    }

    /// It must give the same columns.
    pub fn set_query(&mut self, query: Box<Query>) {
        self.source = Source::Query(query);
    }

    pub fn targets(&self) -> &[ColumnRef] {
        &self.producer.targets
    }

    pub fn digest(&self) -> Digest {
        self.producer.digest(matches!(self.source, Source::Values(_)))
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

    pub fn check_access(&self, env: &Env) -> Result<()> {
        env.catalog.require(self.topic(), self.needs)
    }

    pub async fn run(&self, env: &Env, writes: &mut Writes, written: &mut Written) -> Result<()> {
        self.check_access(env)?;
        let is_one_row = matches!(&self.source, Source::Values(rows) if rows.len() == 1);
        if matches!(self.conflict, Conflict::Update(_)) && !is_one_row && !written.is_many_statements {
            written.first_batch = Some(writes.close_all());
        }
        let columns = &self.producer.inputs;
        match &self.source {
            Source::Values(cells) => {
                let (exprs, types) = self.computed();
                let mut computed = query::evaluate(env, writes, &exprs, &types).await?.into_iter();
                let param_bytes: usize =
                    env.params.iter().flat_map(|param| &param.value).map(|value| value.len() + 8).sum();
                let (mut rows, mut omitted) = (RowsBuilder::with_capacity(64 + param_bytes), Vec::new());
                let mut meter = env.database.queries.meter("VALUES");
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
                        cells.iter().zip(columns).enumerate().try_for_each(|each| {
                            // A parameter may be named many times.
                            meter.cover(COPIES * out.len().saturating_sub(env.database.limits.max_row_bytes))?;
                            put(each, out)
                        })
                    })?;
                }
                let rows = (&rows.finish(), &omitted[..]);
                self.producer.produce(env, writes, rows, &self.conflict, written).await.map_err(|error| error.0)?;
            }
            Source::Query(query) => {
                let types: Vec<Type> = columns.iter().map(|column| column.ty).collect();
                let results = Box::pin(query::run(env, writes, query, &types)).await?;
                let fits = |(given, column): (&Column, &Column)| check_assignable(given.ty, column).is_ok();
                if results.columns.len() != columns.len() || !results.columns.iter().zip(columns).all(fits) {
                    return Err(
                        SqlState::SERIALIZATION_FAILURE.error("another transaction changed the columns of the query")
                    );
                }
                Box::pin(self.producer.produce_all(env, writes, results, &self.conflict, written)).await?;
            }
        }
        Ok(())
    }
}
