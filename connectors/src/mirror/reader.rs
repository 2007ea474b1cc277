//! Reading one of the origin's topics.

use std::error::Error as StdError;
use std::pin::pin;

use async_trait::async_trait;
use futures::TryStreamExt;
use millrace_types::time::timestamp_to_unix;
use millrace_types::tuple::{Field, RowsBuilder, put_field, put_with};
use millrace_types::{Context, Error, Result, Scalar, SqlState, fixed, parse_binary};
use tokio_postgres::Row;
use tokio_postgres::types::{FromSql, ToSql, Type};

use super::Link;
use crate::postgres::{quote, remote};
use crate::{Arrival, Arrivals, Source, Start, Table, Wanted};

/// What one read aims at. It keeps no more than twice this, and a row.
const READ_BYTES: usize = 4 << 20;
const FIRST_ROWS: usize = 64;
const MOST_ROWS: usize = 64 << 10;
const SYSTEM_COLUMNS: &str = "_partition, _offset, _timestamp, _deleted";

/// One version of the topic. It fails with `40001` once the origin has another.
pub struct Reader {
    link: Link,
    id: String,
    version: u64,
    name: String,
    partitions: u32,
    /// Under the origin's names.
    table: Table,
    most_rows: usize,
}

struct Raw<'a>(&'a [u8]);

impl<'a> FromSql<'a> for Raw<'a> {
    fn from_sql(_: &Type, raw: &'a [u8]) -> Result<Self, Box<dyn StdError + Sync + Send>> {
        Ok(Self(raw))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

fn field(row: &Row, index: usize) -> Result<Field<'_>> {
    Ok(row.try_get::<_, Option<Raw<'_>>>(index).map_err(remote)?.map(|raw| raw.0))
}

fn place(row: &Row) -> Result<Arrival> {
    let bytes = |index| field(row, index).map(Option::unwrap_or_default);
    Ok(Arrival {
        partition: u32::from_be_bytes(fixed(bytes(0)?)?),
        offset: i64::from_be_bytes(fixed(bytes(1)?)?).max(0) as u64,
        timestamp: timestamp_to_unix(i64::from_be_bytes(fixed(bytes(2)?)?)),
        is_tombstone: bytes(3)? == [1],
        fault: None,
    })
}

impl Link {
    /// `name` is the topic's schema and name in that version.
    pub fn reader(&self, (id, version): (&str, u64), name: [&str; 2], partitions: u32, table: Table) -> Reader {
        let name = name.map(quote).join(".");
        Reader { link: self.clone(), id: id.to_owned(), version, name, partitions, table, most_rows: FIRST_ROWS }
    }
}

impl Reader {
    /// Asked after a read, since rows of a later version may have values that it did not ask for.
    async fn check_version(&self) -> Result<()> {
        const SQL: &str = "SELECT 1 FROM sys.topics WHERE id = $1 AND version = $2";
        let version = self.version as i64;
        let found =
            self.link.connection.client.query_typed(SQL, &[(&self.id, Type::TEXT), (&version, Type::INT8)]).await;
        let changed = || SqlState::SERIALIZATION_FAILURE.error(format!("the origin has changed {}", self.name));
        found.map_err(remote)?.first().map(drop).ok_or_else(changed)
    }

    fn push(&self, row: &Row, context: &Context, rows: &mut RowsBuilder) -> Result<()> {
        let types = self.table.columns.iter().map(|column| column.ty).chain([Scalar::Jsonb.into()]);
        rows.push_with(self.table.columns.len() + 1, |out| {
            (4..).zip(types).try_for_each(|(index, ty)| match field(row, index)? {
                Some(value) => put_with(out, |out| parse_binary(ty, value, context, out)),
                None => {
                    put_field(out, None);
                    Ok(())
                }
            })
        })
    }

    async fn fetch(&mut self, wanted: &Wanted) -> Result<Arrivals> {
        let names = String::from_iter(self.table.columns.iter().map(|column| format!("{}, ", quote(&column.name))));
        let wait = if wanted.wait.is_zero() { String::new() } else { format!("WAIT '{}ms'", wanted.wait.as_millis()) };
        let (name, most_rows) = (&self.name, self.most_rows);
        let sql = format!("SELECT {SYSTEM_COLUMNS}, {names}_headers FROM {name} AT OFFSET $1 {wait} LIMIT {most_rows}");
        // An offset past the end gives no rows.
        let start = |partition| wanted.offsets.get(&partition).map_or(i64::MAX, |offset| *offset as i64);
        let starts = Vec::from_iter((0..self.partitions).map(start));
        let params = [(&starts as &(dyn ToSql + Sync), Type::INT8_ARRAY)];
        let mut stream = pin!(self.link.connection.client.query_typed_raw(&sql, params).await.map_err(remote)?);
        let (mut arrivals, mut rows) = (Arrivals::default(), RowsBuilder::default());
        while let Some(row) = stream.try_next().await.map_err(remote)? {
            if rows.byte_size() < 2 * READ_BYTES {
                let record = place(&row)?;
                let next = arrivals.next.get(&record.partition).or(wanted.offsets.get(&record.partition));
                if next.is_none_or(|next| record.offset < *next) {
                    return Err(SqlState::PROTOCOL_VIOLATION.error("the origin gave rows out of order"));
                }
                self.push(&row, &wanted.context, &mut rows)?;
                arrivals.next.insert(record.partition, record.offset + 1);
                arrivals.records.push(record);
            }
        }
        if !rows.is_empty() {
            self.most_rows = (READ_BYTES * rows.len() / rows.byte_size()).clamp(1, MOST_ROWS.min(most_rows * 8));
        }
        Ok(Arrivals { rows: rows.finish(), ..arrivals })
    }
}

#[async_trait]
impl Source for Reader {
    async fn locate(&mut self, start: Start) -> Result<Vec<u64>> {
        let column = match start {
            Start::Earliest => "start_offset",
            Start::Latest => "end_offset",
            Start::Timestamp(_) => return Err(Error::internal("a mirror starts at no time")),
        };
        let sql = format!(
            "SELECT p.{column} FROM sys.partitions p JOIN sys.topics t ON (t.name, t.schema_name) = (p.topic, p.topic_schema)
             WHERE t.id = $1 ORDER BY p.partition"
        );
        let rows = self.link.connection.client.query_typed(&sql, &[(&self.id, Type::TEXT)]).await.map_err(remote)?;
        self.check_version().await?;
        let offsets: Option<Vec<u64>> =
            rows.iter().map(|row| u64::try_from(row.try_get::<_, i64>(0).ok()?).ok()).collect();
        let away = || SqlState::CONNECTION_FAILURE.error(format!("the origin cannot reach all of {}", self.name));
        offsets.filter(|offsets| offsets.len() == self.partitions as usize).ok_or_else(away)
    }

    async fn read(&mut self, wanted: &Wanted) -> Result<Arrivals> {
        let arrivals = self.fetch(wanted).await;
        if !arrivals.as_ref().is_ok_and(|arrivals| arrivals.records.is_empty()) {
            self.check_version().await?;
        }
        arrivals
    }
}
