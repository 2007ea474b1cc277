//! The connection, and the one transaction that creates and fills the topic.

use std::pin::pin;

use futures::SinkExt;
use millrace_types::copy::CopyFormat;
use millrace_types::time::Zone;
use millrace_types::{Column, Scalar, Type};
use tokio_postgres::Client;
use tokio_postgres::error::SqlState;

use crate::error::{Error, Result};
use crate::names::{quoted, topic_spellings};
use crate::rows::Rows;

pub struct Server(Client);

pub struct Topic {
    /// In quotes, for SQL.
    pub name: String,
    /// `None` if it is yet to be created.
    pub columns: Option<Vec<Column>>,
}

/// A load that failed.
pub enum Failure {
    File(Error),
    /// The server refused this row, counted from 1.
    Row(u64, Error),
    Server(Error),
}

impl From<tokio_postgres::Error> for Failure {
    fn from(error: tokio_postgres::Error) -> Self {
        let context = error.as_db_error().and_then(|error| error.where_()).unwrap_or_default().to_owned();
        let Some((_, place)) = context.split_once(", line ") else { return Self::Server(error.into()) };
        let (row, error) = match place.split_once(", column ") {
            Some((row, column)) => (row, Error::from(error).in_column(column.split(": \"").next().unwrap_or(column))),
            None => (place, error.into()),
        };
        match row.parse() {
            Ok(row) => Self::Row(row, error),
            Err(_) => Self::Server(error),
        }
    }
}

impl Server {
    pub async fn connect(url: &str) -> Result<Self> {
        crate::connect::connect(url).await.map(Self)
    }

    pub async fn zone(&self) -> Result<Zone> {
        let name: String = self.0.query_one("SHOW TimeZone", &[]).await?.try_get(0)?;
        let unknown =
            || Error::new(format!("the server's time zone, {name}, is unknown")).with_hint("Pass --time-zone.");
        Zone::from_setting(&name).ok_or_else(unknown)
    }

    pub async fn topic(&self, given: &str) -> Result<Topic> {
        let [exact, folded] = topic_spellings(given)?;
        match self.columns(&exact).await? {
            None if exact != folded => Ok(Topic { columns: self.columns(&folded).await?, name: folded }),
            columns => Ok(Topic { name: exact, columns }),
        }
    }

    async fn columns(&self, topic: &str) -> Result<Option<Vec<Column>>> {
        match self.0.prepare(&format!("SELECT * FROM {topic}")).await {
            Ok(statement) => statement.columns().iter().map(column).collect::<Result<_>>().map(Some),
            Err(error) if error.code() == Some(&SqlState::UNDEFINED_TABLE) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Any failure drops the connection, and the transaction with it.
    pub async fn load(self, topic: &Topic, rows: &mut Rows<'_>) -> Result<(), Failure> {
        let columns = || rows.converters.iter().map(|converter| &converter.target.column);
        let list = |each: fn(&Column) -> String| columns().map(each).collect::<Vec<_>>().join(", ");
        self.0.batch_execute("BEGIN").await?;
        if topic.columns.is_none() {
            let columns = list(|column| format!("{} {}", quoted(&column.name), column.ty));
            self.0.batch_execute(&format!("CREATE TABLE {} ({columns})", topic.name)).await?;
        } else if self.columns(&topic.name).await.map_err(Failure::Server)? != topic.columns {
            return Err(Failure::Server(Error::new("the topic changed while the file was read")));
        }
        let format = if rows.format == CopyFormat::Binary { "binary" } else { "jsonl" };
        let copy =
            format!("COPY {} ({}) FROM STDIN (FORMAT {format})", topic.name, list(|column| quoted(&column.name)));
        let mut sink = pin!(self.0.copy_in(&copy).await?);
        while let Some(chunk) = rows.next_chunk().map_err(Failure::File)? {
            sink.send(chunk).await?;
        }
        sink.finish().await?;
        self.0.batch_execute("COMMIT").await.map_err(|error| match error.code() {
            Some(code) if !["08", "57"].contains(&&code.code()[..2]) => error.into(),
            _ => Failure::Server(Error::from(error).with_hint(
                "The commit was not confirmed, so all of the rows are stored or none: look before you import again.",
            )),
        })
    }
}

fn column(described: &tokio_postgres::Column) -> Result<Column> {
    let unknown =
        || Error::new(format!("its type, {}, is not supported", described.type_())).in_column(described.name());
    let mut ty = Type::from_oid(described.type_().oid()).ok_or_else(unknown)?;
    if let Ok(modifier) = u64::try_from(described.type_modifier()) {
        let sized = modifier.saturating_sub(4);
        let modifiers = match ty.scalar {
            Scalar::Numeric(_) => vec![sized >> 16, sized & 0xffff],
            Scalar::Varchar(_) | Scalar::Char(_) => vec![sized],
            _ => vec![modifier],
        };
        ty.scalar = Scalar::named(ty.scalar.short_name(), &modifiers)?;
    }
    Ok(Column::new(described.name(), ty))
}
