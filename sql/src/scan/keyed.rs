//! The plain scan of a keyed topic: each key's newest row, from the index. Where the filters name keys, only those are
//! looked up.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::Expr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use millrace_engine::Micros;
use millrace_engine::log::Version;
use millrace_engine::read::{Newest, View};
use millrace_types::tuple::take_field;
use millrace_types::{CastKind, Context, Result, cast};

use super::bounds::listed;
use super::{Bounds, Projection, Source};
use crate::catalog::{ColumnDef, Schema};
use crate::columnar::{self, Encoder};
use crate::error::{ToSql, external};

/// Combining the values of a composite key's columns may make this many keys, or as many as there are values.
const MAX_COMBINED_KEYS: usize = 1 << 16;

/// A row, with its partition.
pub type Located = (u32, Version);

/// The keys that take one of these values in each column, in order and each once. None if there are too many.
pub fn keys_of(schema: &Schema, values: &[Vec<Vec<u8>>]) -> Option<Vec<Bytes>> {
    let count = values.iter().try_fold(1usize, |count, choices| count.checked_mul(choices.len()))?;
    (count <= MAX_COMBINED_KEYS.max(values.iter().map(Vec::len).sum())).then_some(())?;
    let mut buffer = Vec::new();
    let key = |number: usize| {
        let value = |place: usize| {
            let earlier: usize = values[..place].iter().map(Vec::len).product();
            Some(&values[place][number / earlier % values[place].len()][..])
        };
        schema.key_from(value, &mut buffer).map(Bytes::copy_from_slice)
    };
    let mut keys: Vec<Bytes> =
        (0..count).filter_map(key).filter(|key| key.len() <= millrace_engine::table::MAX_KEY_BYTES).collect();
    keys.sort_unstable();
    keys.dedup();
    Some(keys)
}

/// The values that one of the filters confines a column to.
fn values_of(column: &ColumnDef, filters: &[Expr], projection: &Projection) -> Option<Vec<Vec<u8>>> {
    let literals = filters.iter().find_map(|filter| listed(filter, &column.name))?;
    let stored = |literal: &Expr| {
        let value = literal
            .as_literal()
            .filter(|value| value.data_type() == columnar::arrow_type(column.ty, projection.zone))?;
        let (mut field, mut bytes) = (Vec::new(), Vec::new());
        Encoder::new(&value.to_array().ok()?, column.ty).and_then(|encoder| encoder.put(0, &mut field)).ok()?;
        let value = take_field(&mut &field[..])??;
        cast(value, column.ty, column.ty, CastKind::Assignment, &Context::default(), &mut bytes).ok().map(|()| bytes)
    };
    literals.into_iter().map(stored).collect()
}

/// The keys that the filters confine a scan to, if they do.
pub fn keys_in(filters: &[Expr], projection: &Projection) -> Option<Vec<Bytes>> {
    let schema = &projection.topic.schema;
    let values: Option<Vec<_>> =
        schema.key.iter().map(|slot| values_of(&schema.slots[*slot], filters, projection)).collect();
    keys_of(schema, &values?)
}

/// The newest rows of these keys, or of all, in one partition.
pub fn pages(
    view: View,
    keys: Option<&[Bytes]>,
    rows_since: Micros,
) -> impl Stream<Item = Result<Vec<Located>>> + use<> {
    let partition = view.id().partition;
    stream::try_unfold(view.newest(keys, rows_since), move |mut newest: Newest| async move {
        let page = newest.next().await.sql()?;
        Result::Ok(page.map(|page| (page.into_iter().map(|row| (partition, row)).collect(), newest)))
    })
}

pub fn plan(
    source: Arc<Source>,
    projection: Arc<Projection>,
    filters: &[Expr],
    session: &dyn Session,
) -> Result<Arc<dyn ExecutionPlan>> {
    let (topic, bounds) = (&source.topic, Bounds::of(filters));
    let mut parts: BTreeMap<u32, Option<Vec<Bytes>>> = BTreeMap::new();
    match keys_in(filters, &projection) {
        _ if source.given.is_some() => {}
        Some(keys) => keys
            .into_iter()
            .for_each(|key| parts.entry(topic.log_of(&key).partition).or_default().get_or_insert_default().push(key)),
        None => parts.extend((0..topic.config.partitions).map(|partition| (partition, None))),
    }
    let parts: Vec<_> = parts.into_iter().filter(|(partition, _)| bounds.has_partition(*partition)).collect();
    let threads = session.config().target_partitions().min(parts.len()).max(1);
    let leaf = |thread| -> Arc<dyn PartitionStream> {
        let parts = parts.iter().skip(thread).step_by(threads).cloned().collect();
        Arc::new(IndexLeaf {
            schema: projection.schema(),
            source: source.clone(),
            projection: projection.clone(),
            parts,
        })
    };
    let leaves = (0..threads).map(leaf).collect();
    Ok(Arc::new(StreamingTableExec::try_new(projection.schema(), leaves, None, [], false, None).sql()?))
}

#[derive(Debug)]
struct IndexLeaf {
    schema: SchemaRef,
    source: Arc<Source>,
    projection: Arc<Projection>,
    /// Partitions, each with the keys to look up unless it is scanned.
    parts: Vec<(u32, Option<Vec<Bytes>>)>,
}

impl PartitionStream for IndexLeaf {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (source, projection) = (self.source.clone(), self.projection.clone());
        let given = stream::iter(source.given.as_deref().map(|rows| Ok(rows.to_vec())));
        let read = move |(partition, keys): (u32, Option<Vec<Bytes>>)| {
            pages(source.views[partition as usize].clone(), keys.as_deref(), source.rows_since)
        };
        let pages = given.chain(stream::iter(self.parts.clone()).flat_map(read));
        let batches = pages.map(move |rows: Result<Vec<Located>>| projection.arrow_of(&rows?));
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches.map_err(external)))
    }
}
