//! A series of integers in FROM, which may be too long to be made as an array.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::ScalarValue;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::LogicalPlan as Plan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use millrace_types::Result;

use super::Planner;
use crate::compute;
use crate::error::ToSql;
use crate::semantics::{Expr, INT8, Id, Kind, Rel};

#[derive(Debug)]
struct Series {
    /// The values, and their ordinals.
    schema: SchemaRef,
    first: i64,
    step: i64,
    count: i64,
}

impl PartitionStream for Series {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, task: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (schema, &Self { first, step, count, .. }, size) =
            (self.schema.clone(), self, task.session_config().batch_size());
        let batches = (0..count).step_by(size).map(move |start| {
            let places = start..count.min(start.saturating_add(size as i64));
            let values =
                Int64Array::from_iter_values(places.clone().map(|place| first.wrapping_add(place.wrapping_mul(step))));
            let ordinals: ArrayRef = Arc::new(Int64Array::from_iter_values(places.map(|place| place + 1)));
            Ok(RecordBatch::try_new(schema.clone(), vec![cast(&values, schema.field(0).data_type())?, ordinals])?)
        });
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), futures::stream::iter(batches)))
    }
}

impl Planner<'_> {
    pub(super) fn series(&self, input: &Rel, arrays: &[(Id, Expr)], ordinal: Id) -> Result<Option<Plan>> {
        let (Rel::Unit, [(id, call @ Expr { kind: Kind::Call(function), .. })]) = (input, arrays) else {
            return Ok(None);
        };
        if function.name != "generate_series"
            || !call.ty.scalar.is_integer()
            || call.has_subquery()
            || !call.free().is_empty()
        {
            return Ok(None);
        }
        let integer = |arg: &Expr| {
            Ok(match compute::constant(arg, &self.context)? {
                ScalarValue::Int32(value) => value.map(i64::from),
                value => value.try_into().ok(),
            })
        };
        let bounds = call.args.iter().chain([&Expr::int8(1)]).map(integer).collect::<Result<Option<Vec<_>>>>()?;
        let Some(&[first, last, step @ (..=-1 | 1..), ..]) = bounds.as_deref() else { return Ok(None) };
        let span = (i128::from(last) - i128::from(first)) * i128::from(step.signum());
        let count = (span.div_euclid(i128::from(step).abs()) + 1).clamp(0, i64::MAX.into()) as i64;
        let schema = self.schema(&[(*id, call.ty.scalar.into()), (ordinal, INT8)]);
        let table =
            StreamingTable::try_new(schema.clone(), vec![Arc::new(Series { schema, first, step, count })]).sql()?;
        self.read("series", Arc::new(table), vec![(0, *id), (1, ordinal)]).map(Some)
    }
}
