//! Runs each `.slt` script of this folder on a node of its own. An error shows as its SQLSTATE, then its message.

use std::path::Path;

use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType, Runner};

use crate::node::{Node, query};

pub struct Connection(tokio_postgres::Client);

#[async_trait::async_trait]
impl AsyncDB for Connection {
    type Error = std::io::Error;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, Self::Error> {
        let rows = query(&self.0, sql).await.map_err(std::io::Error::other)?;
        Ok(DBOutput::Rows { types: vec![DefaultColumnType::Any; rows.first().map_or(0, Vec::len)], rows })
    }

    async fn shutdown(&mut self) {}

    async fn sleep(duration: std::time::Duration) {
        tokio::time::sleep(duration).await;
    }
}

/// Returns the runner, whose connections stay open while it lives.
pub async fn run_script<'a>(node: &'a Node, script: &str) -> impl Sized + use<'a> {
    let mut runner = Runner::new(move || async move { Ok(Connection(node.connect().await)) });
    if let Err(error) = runner.run_file_async(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests").join(script)).await {
        panic!("{}", error.display(false));
    }
    runner
}

macro_rules! scripts {
    ($($name:ident),*) => {
        $(
            #[tokio::test]
            async fn $name() {
                run_script(&Node::new(&[]), concat!("sql/", stringify!($name), ".slt")).await;
            }
        )*

        #[test]
        fn every_script_is_listed() {
            let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/sql")).unwrap();
            assert_eq!(folder.count() - 1, [$(stringify!($name)),*].len());
        }
    };
}

scripts!(
    add_key,
    binder,
    catalog,
    catalog_definitions,
    catalog_functions,
    columns,
    compaction,
    connectors,
    create_as,
    cursors,
    ddl_in_transactions,
    grammar,
    grants,
    groups,
    identity,
    indexes,
    insert,
    nodes,
    producers,
    queries,
    replay,
    retention,
    roles,
    schemas,
    sequences,
    settings,
    sink_names,
    sinks,
    tables,
    temporary,
    topics,
    transactions,
    types,
    view_dependents,
    views
);
