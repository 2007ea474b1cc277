//! Another Millrace, the *origin*, read as any client reads it: `sys.definitions` for its topics and groups, and
//! `AT OFFSET` for their rows.

mod definition;
mod reader;

use std::sync::Arc;

pub use definition::{CheckDefinition, Definition, GroupPosition, Slot};
use millrace_types::{Result, SqlState};
pub use reader::Reader;
use tokio_postgres::types::Type;

use crate::Options;
use crate::options::invalid;
use crate::postgres::{Connection, Server, remote};

/// What a mirror's options say.
pub struct Origin {
    server: Server,
    pub schema: String,
    /// None for all of the schema's.
    pub topic: Option<String>,
    pub carries_groups: bool,
}

/// A connection to the origin.
#[derive(Clone)]
pub struct Link {
    connection: Arc<Connection>,
    schema: String,
    topic: Option<String>,
}

impl Origin {
    pub fn new(options: &Options) -> Result<Self> {
        options.check_known(&["url", "password", "schema", "topic", "groups"])?;
        let given = |name| options.get(name).map(|_| options.required(name).map(str::to_owned)).transpose();
        let (schema, topic) = (given("schema")?, given("topic")?);
        if schema.is_none() && topic.is_none() {
            return Err(invalid("a mirror needs option \"topic\", or \"schema\" for all of one's topics"));
        }
        let (schema, carries_groups) = (schema.unwrap_or("public".into()), options.flag("groups")?.unwrap_or(true));
        Ok(Self { server: Server::of(options)?, schema, topic, carries_groups })
    }

    pub async fn connect(&self) -> Result<Link> {
        let connection = Arc::new(self.server.connect().await?);
        Ok(Link { connection, schema: self.schema.clone(), topic: self.topic.clone() })
    }
}

impl Link {
    /// Whether the origin shows its role every group of the topics that it shows it.
    pub async fn sees_all_groups(&self) -> Result<bool> {
        let rows = self.connection.client.query_typed("SELECT 1 WHERE pg_has_role('pg_monitor', 'USAGE')", &[]).await;
        rows.map(|rows| !rows.is_empty()).map_err(remote)
    }

    /// Of the topics that the options name, and of those with these ids, whatever they are called by now.
    pub async fn definitions(&self, ids: &[String]) -> Result<Vec<Definition>> {
        const SQL: &str = "SELECT definition::text FROM sys.definitions
            WHERE topic_schema = $1 AND ($2 IS NULL OR name = $2) OR id = ANY ($3)";
        let (schema, topic) = ((&self.schema as _, Type::TEXT), (&self.topic as _, Type::TEXT));
        let rows = self.connection.client.query_typed(SQL, &[schema, topic, (&ids, Type::TEXT_ARRAY)]).await;
        let unreadable =
            |cause| SqlState::FEATURE_NOT_SUPPORTED.error(format!("the origin's definition is unreadable: {cause}"));
        let parse =
            |row: &tokio_postgres::Row| serde_json::from_str(row.try_get(0).map_err(remote)?).map_err(unreadable);
        rows.map_err(remote)?.iter().map(parse).collect()
    }
}
