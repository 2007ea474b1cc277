//! The destination table: which columns go to it, making it, and the types that it has.

use std::collections::BTreeMap;

use millrace_types::time::timestamp_from_unix;
use millrace_types::tuple::{Field, put_count, put_field};
use millrace_types::{Column, Context, Error, Result, Scalar, SqlState, format_text};
use tokio_postgres::Transaction;
use tokio_postgres::types::Type;

use super::{quote, remote};
use crate::options::{Options, invalid};
use crate::{Past, Record, Table};

/// Postgres cuts a longer name short, with only a notice.
const MAX_NAME_BYTES: usize = 63;
/// The comment of a table that a sink may add columns to.
const OURS: &str = "Created by a Millrace sink, which adds the columns that its source gains.";

#[derive(Clone, Copy, PartialEq)]
enum Value {
    Field(usize),
    Partition,
    Offset,
    Timestamp,
    Headers,
}

const SYSTEM: [(&str, Scalar, Value); 4] = [
    ("_partition", Scalar::Int4, Value::Partition),
    ("_offset", Scalar::Int8, Value::Offset),
    ("_timestamp", Scalar::Timestamptz(None), Value::Timestamp),
    ("_headers", Scalar::Jsonb, Value::Headers),
];

pub(super) struct Destination {
    schema: Option<String>,
    table: String,
    pub columns: Vec<Column>,
    values: Vec<Value>,
    /// Of the source's columns.
    pasts: Vec<Past>,
    /// Indexes into `columns`. With none, rows are appended.
    pub key: Vec<usize>,
}

fn check_name(name: &str) -> Result<String> {
    match name.len() {
        1..=MAX_NAME_BYTES if !name.contains('\0') => Ok(name.to_owned()),
        _ => Err(invalid(format!("\"{name}\" is no name for Postgres, whose names have 1 to {MAX_NAME_BYTES} bytes"))),
    }
}

/// The columns that an option lists.
fn listed(options: &Options, option: &str, table: &Table) -> Result<Option<Vec<(Column, Value)>>> {
    let Some(names) = options.list(option) else { return Ok(None) };
    let mut found: Vec<(Column, Value)> = Vec::new();
    for name in names {
        let next = match SYSTEM.iter().find(|(system, ..)| *system == name) {
            Some((name, scalar, value)) => (Column::new(*name, *scalar), *value),
            None => table.index_of(name, option).map(|index| (table.columns[index].clone(), Value::Field(index)))?,
        };
        if found.iter().any(|(_, value)| *value == next.1) {
            return Err(SqlState::DUPLICATE_COLUMN.error(format!("column \"{name}\" appears twice in {option}")));
        }
        found.push(next);
    }
    Ok(Some(found))
}

impl Destination {
    pub fn new(options: &Options, table: &Table) -> Result<Self> {
        let all = || table.columns.iter().cloned().zip((0..).map(Value::Field)).collect();
        let (columns, values): (Vec<_>, Vec<_>) =
            listed(options, "columns", table)?.unwrap_or_else(all).into_iter().unzip();
        if columns.is_empty() {
            return Err(invalid("the source has no columns to write"));
        }
        columns.iter().try_for_each(|column| check_name(&column.name).map(drop))?;
        let own = Vec::from_iter(table.key.iter().filter(|_| table.is_keyed).map(|index| Value::Field(*index)));
        let key = listed(options, "key", table)?.map_or(own.clone(), |key| key.into_iter().map(|it| it.1).collect());
        if table.is_keyed && (key.len() != own.len() || !own.iter().all(|value| key.contains(value))) {
            return Err(invalid("key must be the source's own, which is all that a deleted row has"));
        }
        let place = |part: &Value| values.iter().position(|value| value == part);
        let key =
            key.iter().map(place).collect::<Option<_>>().ok_or_else(|| invalid("columns must include the key"))?;
        let schema = options.get("schema").map(check_name).transpose()?;
        Ok(Self {
            schema,
            table: check_name(options.required("table")?)?,
            columns,
            values,
            pasts: table.pasts.clone(),
            key,
        })
    }

    /// The name of a table beside it.
    pub fn beside(&self, table: &str) -> String {
        self.schema.as_ref().map_or_else(|| quote(table), |schema| format!("{}.{}", quote(schema), quote(table)))
    }

    pub fn name(&self) -> String {
        self.beside(&self.table)
    }

    pub fn all(&self) -> Vec<usize> {
        (0..self.columns.len()).collect()
    }

    pub fn names(&self, columns: &[usize]) -> String {
        Vec::from_iter(columns.iter().map(|index| quote(&self.columns[*index].name))).join(", ")
    }

    /// Calls `visit` with a record's value for one of the columns.
    #[inline]
    pub fn with_value<T>(&self, record: &Record<'_>, column: usize, visit: impl FnOnce(Field<'_>) -> T) -> T {
        match self.values[column] {
            Value::Field(index) => visit(record.fields[index]),
            Value::Partition => visit(Some(&record.partition.to_be_bytes())),
            Value::Offset => visit(Some(&record.offset.to_be_bytes())),
            Value::Timestamp => visit(Some(&timestamp_from_unix(record.timestamp).to_be_bytes())),
            Value::Headers => visit(record.headers),
        }
    }

    pub fn put_tuple(&self, record: &Record<'_>, columns: &[usize], out: &mut Vec<u8>) {
        put_count(out, columns.len());
        columns.iter().for_each(|column| self.with_value(record, *column, |field| put_field(out, field)));
    }

    fn past(&self, column: usize) -> Option<&Past> {
        match self.values[column] {
            Value::Field(index) => self.pasts.get(index),
            _ => None,
        }
    }

    /// The comment by which a sink knows a column that it has made, whatever the source calls that by now.
    fn label(&self, sink: &str, column: usize) -> Option<String> {
        let sink = sink.replace(|c: char| !c.is_ascii_alphanumeric(), "");
        self.past(column).map(|past| format!("Filled by Millrace sink {sink} from column {}", past.slot + 1))
    }

    fn labelling(&self, sink: &str, column: usize) -> String {
        let comment = |label| format!("COMMENT ON COLUMN {}.{} IS '{label}';", self.name(), self.names(&[column]));
        self.label(sink, column).map(comment).unwrap_or_default()
    }

    fn definition(&self, column: usize) -> String {
        format!("{} {}", self.names(&[column]), self.columns[column].ty)
    }

    /// The rows that are there already get the value that they have at the source.
    async fn add_column(&self, txn: &Transaction<'_>, sink: &str, column: usize) -> Result<()> {
        let (name, ty) = (self.name(), self.columns[column].ty);
        let mut sql = format!("ALTER TABLE {name} ADD COLUMN {}", self.definition(column));
        if let Some(value) = self.past(column).and_then(|past| past.missing.as_ref()) {
            let mut text = Vec::new();
            format_text(ty, value, &Context::default(), &mut text)?;
            let text = String::from_utf8(text).map_err(Error::internal)?;
            txn.execute("SELECT set_config('millrace.missing', $1, true)", &[&text]).await.map_err(remote)?;
            sql += &format!(" DEFAULT current_setting('millrace.missing')::{ty}; ");
            sql += &format!("ALTER TABLE {name} ALTER {} DROP DEFAULT", self.names(&[column]));
        }
        txn.batch_execute(&format!("{sql}; {}", self.labelling(sink, column))).await.map_err(remote)
    }

    /// Values must not go to another column than those before them, nor to one that has another's.
    fn check_labels(&self, sink: &str, column: usize, present: &BTreeMap<&str, Option<&str>>) -> Result<()> {
        let (Some(label), name) = (self.label(sink, column), self.columns[column].name.as_str()) else { return Ok(()) };
        let is_by_sink = |other: &str| other.rsplit_once(' ').map(|it| it.0) == label.rsplit_once(' ').map(|it| it.0);
        let fault = match present.iter().find(|(_, comment)| **comment == Some(&label)) {
            Some((old, _)) if *old != name => format!("\"{old}\" is now \"{name}\" at the source: rename it there"),
            None if present.get(name).copied().flatten().is_some_and(is_by_sink) => {
                format!("\"{name}\" has the values of an earlier column of the source: rename or drop it there")
            }
            _ => return Ok(()),
        };
        Err(SqlState::UNDEFINED_COLUMN.error(format!("in table {}, column {fault}", self.name())))
    }

    /// Creates it if it is missing, and fixes its schema, so that the offsets are kept beside it whatever the search path.
    pub async fn provide(&mut self, txn: &Transaction<'_>, sink: &str) -> Result<()> {
        const FIND: &str = "SELECT n.nspname::text, obj_description(c.oid, 'pg_class')
            FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = to_regclass($1)";
        const COLUMNS: &str = "SELECT attname::text, col_description(attrelid, attnum)
            FROM pg_attribute WHERE attrelid = to_regclass($1) AND NOT attisdropped";
        let name = self.name();
        if txn.query_opt(FIND, &[&name]).await.map_err(remote)?.is_none() {
            let key = (!self.key.is_empty()).then(|| format!("PRIMARY KEY ({})", self.names(&self.key)));
            let parts = Vec::from_iter(self.all().into_iter().map(|it| self.definition(it)).chain(key)).join(", ");
            let labels = String::from_iter(self.all().into_iter().map(|column| self.labelling(sink, column)));
            let sql = format!("CREATE TABLE {name} ({parts}); COMMENT ON TABLE {name} IS '{OURS}'; {labels}");
            txn.batch_execute(&sql).await.map_err(remote)?;
        }
        let found = txn.query_one(FIND, &[&name]).await.map_err(remote)?;
        let is_ours = found.try_get::<_, Option<&str>>(1).map_err(remote)? == Some(OURS);
        let rows = txn.query(COLUMNS, &[&name]).await.map_err(remote)?;
        let present = rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?)));
        let present = present.collect::<Result<BTreeMap<_, _>, _>>().map_err(remote)?;
        for (index, column) in self.columns.iter().enumerate() {
            self.check_labels(sink, index, &present)?;
            if present.contains_key(column.name.as_str()) {
                continue;
            }
            if !is_ours {
                return Err(SqlState::UNDEFINED_COLUMN.error(format!(
                    "table {name} has no column \"{}\": add it there, or list the sink's columns",
                    column.name
                )));
            }
            self.add_column(txn, sink, index).await?;
        }
        self.schema = Some(found.try_get(0).map_err(remote)?);
        Ok(())
    }

    /// The types of its columns. Asking locks it, so they stay until the transaction ends.
    pub async fn types(&self, txn: &Transaction<'_>) -> Result<Vec<Type>> {
        let select = format!("SELECT {} FROM {}", self.names(&self.all()), self.name());
        Ok(txn.prepare(&select).await.map_err(remote)?.columns().iter().map(|column| column.type_().clone()).collect())
    }
}
