//! Running a query: bind it, pin what it reads, and stream its rows.

mod direct;
mod given;
mod job;
mod keys;
mod memory;
mod quick;
mod row_exprs;
mod runtime;
mod sources;

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::sql::sqlparser::ast::{Expr, Query};
pub use direct::Lookup;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
pub use given::Given;
use job::Job;
pub use job::Repeatable;
pub use keys::{KeyFilter, column_of, conjuncts, fit, is_comparable, look_up};
pub use memory::{COPIES, Meter, UNCOUNTED_BYTES};
use millrace_engine::read::View;
use millrace_engine::{LogId, Micros};
use millrace_types::time::timestamp_from_unix;
use millrace_types::tuple::{self, Rows, RowsBuilder};
use millrace_types::{Column, Context, Error, Result, Type};
use parking_lot::Mutex;
pub use row_exprs::{Input, Relations, RowExprs};
pub use runtime::{Queries, Threads};
pub use sources::{
    Pinned, arguments as at_arguments, duration, integer, pin, pin_everything, start, start_argument, text,
};

use crate::access::Flow;
use crate::catalog::{Binding, Catalog, SUPERUSER_NAME, Topic};
use crate::database::Database;
use crate::dialect::select_list;
use crate::producers::Named;
use crate::semantics::{Binder, Param, Relation, Value};
use crate::session::{Identity, Notices, Settings};
use crate::write::Writes;

/// How many expressions are evaluated in one select list.
const EXPRS_PER_QUERY: usize = 256;

/// What a statement runs in.
#[derive(Clone)]
pub struct Env {
    pub database: Arc<Database>,
    pub catalog: Catalog,
    pub settings: Arc<Settings>,
    pub identity: Arc<Identity>,
    pub context: Context,
    pub params: Arc<[Param]>,
    /// While a statement is being prepared: the parameters' types, as their uses fill them in.
    pub inferred: Arc<Mutex<Vec<Option<Type>>>>,
    /// The single snapshot of a transaction above Read Committed.
    pub pinned: Option<Arc<HashMap<LogId, View>>>,
    pub notices: Notices,
    pub producer: Option<Arc<Named>>,
    /// That producer's next sequence, if this transaction has moved it.
    pub own_sequence: Option<i64>,
    pub given: Vec<Arc<Given>>,
}

impl Env {
    /// For what the node does of its own accord.
    pub fn of_node(database: &Arc<Database>, zone: &str) -> Result<Self> {
        let mut settings = Settings::of_node(&database.limits);
        settings.set("timezone", Some(zone), &Settings::default())?;
        let now = timestamp_from_unix(database.engine.runtime.wall());
        Ok(Self {
            database: database.clone(),
            catalog: Catalog::new(database.committed()?, settings.search_path.clone()),
            context: Context { zone: settings.zone, now, max_nesting: database.limits.max_nesting },
            settings: Arc::new(settings),
            identity: Arc::new(Identity::trusted(0, SUPERUSER_NAME)),
            params: Arc::default(),
            inferred: Arc::default(),
            pinned: None,
            notices: Notices::default(),
            producer: None,
            own_sequence: None,
            given: Vec::new(),
        })
    }

    pub fn with_patience(&self, patience: Micros) -> Self {
        let mut env = self.clone();
        Arc::make_mut(&mut env.settings).patience = patience;
        env
    }

    /// For a transaction apart from the session's.
    pub fn new_writes(&self) -> Writes {
        let engine = &self.database.engine;
        Writes::new(engine.writer(self.identity.pid), engine.runtime.wall(), self.settings.patience)
    }

    /// A setting's name as Postgres spells it, and its value.
    pub fn show(&self, name: &str) -> Result<(String, String)> {
        match name {
            "producer" => Ok((name.into(), self.producer.as_ref().map(|it| it.name.clone()).unwrap_or_default())),
            _ if let Some(flow) = Flow::named(name) => {
                let given =
                    self.catalog.role(self.settings.session_role).and_then(|it| it.role.settings.get(flow.setting()));
                Ok((name.into(), given.map_or("0", String::as_str).into()))
            }
            _ => self.settings.show(name),
        }
    }

    /// The time of the oldest row that the topic's `ttl` lets count now.
    pub fn rows_since(&self, topic: &Topic) -> Micros {
        topic.config.rows_since(|| self.database.engine.runtime.for_expiry())
    }
}

/// Dropping it stops the query.
pub struct Results {
    pub columns: Arc<[Column]>,
    pub rows: BoxStream<'static, Result<Rows>>,
}

impl Results {
    /// The next rows, with the rest of their chunk left in `unread`.
    pub async fn next_at_most(&mut self, unread: &mut Rows, most: usize) -> Result<Option<Rows>> {
        while unread.is_empty() {
            let Some(rows) = self.rows.try_next().await? else { return Ok(None) };
            *unread = rows;
        }
        let count = most.min(unread.len());
        Ok(Some(std::mem::replace(unread, unread.slice(count..unread.len())).slice(0..count)))
    }

    /// Keeps `meter` for as long as the rows are.
    pub fn counted_by(self, meter: Meter) -> Self {
        Self { rows: self.rows.inspect(move |_| _ = meter.bytes()).boxed(), ..self }
    }

    pub fn ready(columns: impl Into<Arc<[Column]>>, chunks: Vec<Rows>) -> Self {
        Self { columns: columns.into(), rows: stream::iter(chunks).map(Ok).boxed() }
    }
}

/// The query's columns. Its parameters' types are left in `env.inferred`.
pub async fn describe(env: &Env, query: &Query, targets: &[Type]) -> Result<Arc<[Column]>> {
    if let Some(lookup) = Lookup::recognize(env, query).filter(|_| query.locks.is_empty()) {
        return Ok(lookup.columns);
    }
    let bound = Binder::new(env).bind(query, targets)?;
    for (_, relation) in &bound.relations {
        if let Relation::Topic(_, Some(at)) = relation {
            let (exprs, types): (Vec<_>, Vec<_>) = sources::arguments(at).unzip();
            Box::pin(describe_exprs(env, &exprs, &types)).await?;
        }
    }
    Ok(bound.columns)
}

/// What a new view's query gives, and what its names stand for.
pub async fn define_view(env: &Env, query: &Query) -> Result<(Vec<Column>, Vec<Binding>)> {
    describe(env, query, &[]).await.and_then(|_| Binder::new(env).bind_view(query))
}

/// Starts a query. `targets` are the types that untyped literals in its select list take.
pub async fn run(env: &Env, writes: &mut Writes, query: &Query, targets: &[Type]) -> Result<Results> {
    if let Some(results) = direct::run(env, writes, query).await? {
        return Ok(results);
    }
    Box::pin(async { Job::new(env, writes, query, targets).await?.start().await }).await
}

/// For a statement that DDL has overtaken.
pub fn changed(topic: &Topic) -> Error {
    crate::error::from_engine(&millrace_engine::Error::Conflict(topic.name.clone()))
}

pub fn explain_columns() -> Arc<[Column]> {
    Arc::new([Column::new("QUERY PLAN", Type::TEXT)])
}

pub async fn explain(env: &Env, writes: &mut Writes, query: &Query, analyze: bool, verbose: bool) -> Result<Results> {
    let text = match direct::explain(env, query).filter(|_| !analyze) {
        Some(text) => text,
        None => Job::new(env, writes, query, &[]).await?.explain(analyze, verbose).await?,
    };
    let mut rows = RowsBuilder::default();
    text.lines().for_each(|line| rows.push([Some(line.as_bytes())]));
    Ok(Results::ready(explain_columns(), vec![rows.finish()]))
}

/// The types of expressions that have no FROM clause.
pub async fn describe_exprs(env: &Env, exprs: &[&Expr], targets: &[Type]) -> Result<Vec<Type>> {
    let mut types = Vec::new();
    for (exprs, targets) in exprs.chunks(EXPRS_PER_QUERY).zip(targets.chunks(EXPRS_PER_QUERY)) {
        types.extend(describe(env, &*select_list(exprs)?, targets).await?.iter().map(|column| column.ty));
    }
    Ok(types)
}

/// The values of expressions that have no FROM clause. Each has a target, as in [`run`].
pub async fn evaluate(env: &Env, writes: &mut Writes, exprs: &[&Expr], targets: &[Type]) -> Result<Vec<Value>> {
    let (mut values, mut meter) = (Vec::new(), env.database.queries.meter("VALUES"));
    for (exprs, targets) in exprs.chunks(EXPRS_PER_QUERY).zip(targets.chunks(EXPRS_PER_QUERY)) {
        let query = select_list(exprs)?;
        let Results { columns, mut rows } = Box::pin(run(env, writes, &query, targets)).await?;
        let before = values.len();
        while let Some(chunk) = rows.try_next().await? {
            meter.add(chunk.byte_size())?;
            for row in chunk.iter() {
                let mut fields = Vec::new();
                tuple::split(row, &mut fields)?;
                values.extend(
                    columns
                        .iter()
                        .zip(fields)
                        .map(|(column, field)| Value { ty: column.ty, bytes: field.map(<[u8]>::to_vec) }),
                );
            }
            if values.len() > before + exprs.len() {
                break;
            }
        }
        if values.len() != before + exprs.len() {
            return Err(Error::unsupported(
                "a function that returns a set, in place of one value,",
                "Use INSERT … SELECT.",
            ));
        }
    }
    Ok(values)
}
