//! A topic as a DataFusion table.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DFSchema, Result as DfResult};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::{TryStreamExt, stream};
use millrace_types::Result;
use millrace_types::time::Zone;

use super::{Bounds, Chunk, OrderedRead, Projection, Share, ShareExec, Shares, Source, Wait, keyed, plain};
use crate::error::{ToSql, external};

#[derive(Debug)]
pub struct TopicTable {
    all: Projection,
    schema: SchemaRef,
    source: Arc<Source>,
}

impl TopicTable {
    pub fn new(source: Source, zone: Zone) -> Self {
        let all = Projection::new(source.topic.clone(), source.topic.schema.all_columns(), zone);
        Self { schema: all.schema(), all, source: Arc::new(source) }
    }

    fn can_be_shared(&self, filters: &[Expr]) -> bool {
        let is_by_key = || self.source.topic.config.is_keyed() && keyed::keys_in(filters, &self.all).is_some();
        self.source.at.is_none() && self.source.given.is_none() && !is_by_key()
    }

    /// About how much a scan with these filters covers, if several nodes could each take a share of it.
    pub fn bytes_to_share(&self, filters: &[Expr]) -> Option<u64> {
        self.can_be_shared(filters).then(|| self.source.bytes(&Bounds::of(filters)))
    }

    fn project(&self, indexes: &[usize]) -> Arc<Projection> {
        let references = indexes.iter().map(|index| self.all.references[*index]).collect();
        Arc::new(Projection::new(self.all.topic.clone(), references, self.all.zone))
    }

    async fn plan(
        &self,
        session: &dyn Session,
        mut indexes: Vec<usize>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let source = self.source.clone();
        let bounds = Bounds::of(filters);
        let Some((_, wait)) = source.at else {
            let (projection, config) = (self.project(&indexes), session.config());
            if config.get_extension::<Shares>().is_some() && self.can_be_shared(filters) {
                let share = Share::of(&source, projection, filters, session).await?;
                return Ok(Arc::new(ShareExec::new(share, config.target_partitions())));
            }
            if source.topic.config.is_keyed() {
                return keyed::plan(source, projection, filters, session);
            }
            let (history, extent) = (&source.database.history, plain::extent(&source, &bounds).await?);
            return plain::plan(history, extent, projection, None, config);
        };
        let outputs: Vec<usize> = (0..indexes.len()).collect();
        for column in filters.iter().flat_map(Expr::column_refs) {
            let index = self.schema.index_of(&column.name).sql()?;
            indexes.extend(Some(index).filter(|index| !indexes.contains(index)));
        }
        let projection = self.project(&indexes);
        let schema = projection.schema();
        let compile = |filter| session.create_physical_expr(filter, &DFSchema::try_from(schema.clone())?);
        let filter = conjunction(filters.to_vec()).map(crate::plan::guarded).map(compile).transpose().sql()?;
        let leaf = OrderedLeaf {
            schema: schema.clone(),
            source,
            projection,
            bounds,
            filter,
            limit: limit.map(|rows| rows as u64),
        };
        Ok(Arc::new(
            StreamingTableExec::try_new(schema, vec![Arc::new(leaf)], Some(&outputs), [], wait == Wait::Follow, limit)
                .sql()?,
        ))
    }
}

#[async_trait]
impl TableProvider for TopicTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> DfResult<Vec<TableProviderFilterPushDown>> {
        let is_ordered = self.source.at.is_some();
        Ok(vec![
            if is_ordered { TableProviderFilterPushDown::Exact } else { TableProviderFilterPushDown::Inexact };
            filters.len()
        ])
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> DfResult<Arc<dyn ExecutionPlan>> {
        let indexes = projection.cloned().unwrap_or_else(|| (0..self.all.columns.len()).collect());
        self.plan(session, indexes, filters, limit).await.map_err(external)
    }
}

#[derive(Debug)]
struct OrderedLeaf {
    schema: SchemaRef,
    source: Arc<Source>,
    projection: Arc<Projection>,
    bounds: Bounds,
    filter: Option<Arc<dyn PhysicalExpr>>,
    limit: Option<u64>,
}

impl PartitionStream for OrderedLeaf {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let read = OrderedRead::new(
            &self.source,
            self.projection.clone(),
            self.bounds.clone(),
            self.filter.clone(),
            self.limit,
        );
        let batches = stream::iter([read.map(|read| read.into_stream(Chunk::into_arrow))]).try_flatten();
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches.map_err(external)))
    }
}
