//! Writing a run of records, in order, to the destination table.

use std::collections::HashMap;
use std::pin::pin;

use bytes::Bytes;
use futures::SinkExt;
use millrace_types::copy::{CopyFormat, Options, Writer};
use millrace_types::{Context, Error, Result, format_text};
use tokio_postgres::Transaction;
use tokio_postgres::types::{ToSql, Type};

use super::destination::Destination;
use super::{quote, remote};
use crate::Record;

const COPY_CHUNK_BYTES: usize = 64 << 10;

pub(super) struct Load<'a> {
    pub txn: &'a Transaction<'a>,
    pub destination: &'a Destination,
    /// Of the destination's columns.
    pub types: Vec<Type>,
}

impl Load<'_> {
    pub async fn run(&self, records: &[&Record<'_>]) -> Result<()> {
        if self.destination.key.is_empty() { self.append(records).await } else { self.merge(records).await }
    }

    /// Postgres would take the bytes of one type for another of the same size, so where one differs, it gets text.
    fn format(&self) -> CopyFormat {
        let is_same = |(ours, theirs): (millrace_types::Type, &Type)| {
            ours.oid() == theirs.oid() || ours.is_string() && [Type::TEXT, Type::VARCHAR, Type::BPCHAR].contains(theirs)
        };
        let mut pairs = self.destination.columns.iter().map(|column| column.ty).zip(&self.types);
        if pairs.all(is_same) { CopyFormat::Binary } else { CopyFormat::Text }
    }

    async fn append(&self, records: &[&Record<'_>]) -> Result<()> {
        let (destination, format, all) = (self.destination, self.format(), self.destination.all());
        let word = if format == CopyFormat::Binary { "binary" } else { "text" };
        let sql = format!("COPY {} ({}) FROM STDIN (FORMAT {word})", destination.name(), destination.names(&all));
        let writer = Writer::new(destination.columns.clone(), Options::new(format), Context::default());
        let mut copy = pin!(self.txn.copy_in::<_, Bytes>(&sql).await.map_err(remote)?);
        let (mut chunk, mut tuple) = (writer.header()?, Vec::new());
        for record in records {
            if format == CopyFormat::Binary {
                destination.put_tuple(record, &all, &mut chunk);
            } else {
                tuple.clear();
                destination.put_tuple(record, &all, &mut tuple);
                writer.row(&tuple, &mut chunk)?;
            }
            if chunk.len() >= COPY_CHUNK_BYTES {
                let full = std::mem::replace(&mut chunk, Vec::with_capacity(COPY_CHUNK_BYTES * 5 / 4));
                copy.feed(full.into()).await.map_err(remote)?;
            }
        }
        chunk.extend_from_slice(writer.trailer());
        copy.feed(chunk.into()).await.map_err(remote)?;
        copy.finish().await.map(drop).map_err(remote)
    }

    /// Applies each key's last record.
    async fn merge(&self, records: &[&Record<'_>]) -> Result<()> {
        let (destination, mut last) = (self.destination, HashMap::new());
        for (index, record) in records.iter().enumerate() {
            if destination.key.iter().any(|column| destination.with_value(record, *column, |field| field.is_none())) {
                return Err(millrace_types::SqlState::NOT_NULL_VIOLATION.error("the sink's key has a null value"));
            }
            let mut key = Vec::new();
            destination.put_tuple(record, &destination.key, &mut key);
            last.insert(key, index);
        }
        let mut kept = Vec::from_iter(last.into_values());
        kept.sort_unstable();
        let (gone, live): (Vec<&Record<'_>>, Vec<_>) =
            kept.into_iter().map(|index| records[index]).partition(|record| record.is_tombstone);
        let (table, key, all) = (destination.name(), destination.names(&destination.key), destination.all());
        let delete = format!("DELETE FROM {table} WHERE ({key}) IN ({})", self.select(&destination.key));
        self.execute(&delete, &destination.key, &gone).await?;
        let others = all.iter().filter(|column| !destination.key.contains(column));
        let sets = Vec::from_iter(others.map(|it| format!("{0} = excluded.{0}", destination.names(&[*it]))));
        let action = if sets.is_empty() { "NOTHING".into() } else { format!("UPDATE SET {}", sets.join(", ")) };
        let (names, select) = (destination.names(&all), self.select(&all));
        let upsert =
            format!("INSERT INTO {table} ({names}) OVERRIDING SYSTEM VALUE {select} ON CONFLICT ({key}) DO {action}");
        self.execute(&upsert, &all, &live).await
    }

    /// Rows from one array of text for each column. The casts have no lengths, so a value too long fails, uncut.
    fn select(&self, columns: &[usize]) -> String {
        let list = |item: &dyn Fn(usize, &Type) -> String| {
            Vec::from_iter((1..).zip(columns).map(|(number, column)| item(number, &self.types[*column]))).join(", ")
        };
        format!(
            "SELECT {} FROM unnest({}) AS given({})",
            list(&|number, ty| format!("c{number}::{}.{}", quote(ty.schema()), quote(ty.name()))),
            list(&|number, _| format!("${number}")),
            list(&|number, _| format!("c{number}")),
        )
    }

    async fn execute(&self, sql: &str, columns: &[usize], records: &[&Record<'_>]) -> Result<()> {
        if records.is_empty() {
            return Ok(());
        }
        let text = |record: &Record<'_>, column: usize| {
            let print = |value: &[u8]| {
                let mut text = Vec::new();
                format_text(self.destination.columns[column].ty, value, &Context::default(), &mut text)?;
                String::from_utf8(text).map_err(Error::internal)
            };
            self.destination.with_value(record, column, |field| field.map(print).transpose())
        };
        let array = |column: &usize| records.iter().map(|record| text(record, *column)).collect::<Result<Vec<_>>>();
        let arrays = columns.iter().map(array).collect::<Result<Vec<_>>>()?;
        let params = Vec::from_iter(arrays.iter().map(|array| (array as &(dyn ToSql + Sync), Type::TEXT_ARRAY)));
        self.txn.query_typed(sql, &params).await.map(drop).map_err(remote)
    }
}
