//! Rows that a statement holds in memory, and reads as a relation.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::datasource::MemTable;
use millrace_engine::TopicId;
use millrace_types::time::Zone;
use millrace_types::tuple::{self, Rows};
use millrace_types::{Column, Result};

use super::Input;
use crate::columnar::{self, BatchBuilder};
use crate::error::ToSql;

#[derive(Debug)]
pub struct Given {
    /// It hides a topic of this name.
    pub name: String,
    pub columns: Arc<[Column]>,
    pub chunks: Vec<Rows>,
    /// The topic that these are rows of, however that is named, and the fields that have names.
    pub source: Option<(TopicId, Vec<Input>)>,
}

impl Given {
    pub fn stands_for(&self, topic: TopicId) -> bool {
        self.source.as_ref().is_some_and(|(id, _)| *id == topic)
    }
}

/// Its fields are named for their places, since the columns' names may repeat.
pub(super) fn memory_table(columns: &[Column], chunks: &[Rows], zone: Zone) -> Result<Arc<dyn TableProvider>> {
    let columns =
        Vec::from_iter(columns.iter().enumerate().map(|(index, column)| Column::new(index.to_string(), column.ty)));
    let (schema, mut fields) = (columnar::schema(&columns, zone), Vec::new());
    let mut batch = BatchBuilder::new(&columns, zone, chunks.iter().map(Rows::len).sum());
    for row in chunks.iter().flat_map(Rows::iter) {
        tuple::split(row, &mut fields)?;
        batch.push(fields.iter().copied())?;
    }
    Ok(Arc::new(MemTable::try_new(schema.clone(), vec![vec![batch.finish(schema)?]]).sql()?))
}
