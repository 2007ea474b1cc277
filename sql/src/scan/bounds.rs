//! Filters on `_partition`, `_offset` and `_timestamp`, as ranges to seek to.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use millrace_engine::read::View;
use millrace_engine::{Micros, Offset};
use millrace_types::Result;

use super::parquet_rows;
use crate::catalog::ColumnRef;
use crate::error::ToSql;
use crate::history::History;

#[derive(Clone, Debug, PartialEq)]
pub struct Bounds {
    partitions: Range<i64>,
    listed_partitions: Option<BTreeSet<i64>>,
    offsets: Range<i64>,
    timestamps: Range<Micros>,
}

/// `column <operator> value`, with a time in microseconds since 1970.
pub type Comparison = (ColumnRef, Operator, i64);

impl Default for Bounds {
    fn default() -> Self {
        Self {
            partitions: 0..i64::MAX,
            listed_partitions: None,
            offsets: 0..i64::MAX,
            timestamps: Micros::MIN..Micros::MAX,
        }
    }
}

impl Bounds {
    /// Returns false, and changes nothing, if the comparison is not one that a seek can stand for.
    pub fn narrow(&mut self, (column, operator, value): Comparison) -> bool {
        let range = match column {
            ColumnRef::Partition => &mut self.partitions,
            ColumnRef::Offset => &mut self.offsets,
            ColumnRef::Timestamp => &mut self.timestamps,
            _ => return false,
        };
        let allowed = match operator {
            Operator::Eq => value..value.saturating_add(1),
            Operator::Gt => value.saturating_add(1)..i64::MAX,
            Operator::GtEq => value..i64::MAX,
            Operator::Lt => i64::MIN..value,
            Operator::LtEq => i64::MIN..value.saturating_add(1),
            _ => return false,
        };
        *range = range.start.max(allowed.start)..range.end.min(allowed.end);
        true
    }

    /// Bounds that let through at least what all the filters do.
    pub fn of(filters: &[Expr]) -> Self {
        let mut bounds = Self::default();
        for filter in filters {
            if let Some(comparison) = comparison(filter) {
                bounds.narrow(comparison);
            } else if let Some(listed) = listed_partitions(filter) {
                bounds.listed_partitions = Some(listed);
            }
        }
        bounds
    }

    pub fn has_partition(&self, partition: u32) -> bool {
        let partition = i64::from(partition);
        self.partitions.contains(&partition)
            && self.listed_partitions.as_ref().is_none_or(|listed| listed.contains(&partition))
    }

    pub fn first_offset(&self) -> Offset {
        self.offsets.start as Offset
    }

    /// About how many bytes of the log are inside the bounds, converted or not. It reads nothing, so the rows of a file
    /// or segment are taken to be evenly spaced in time.
    pub fn bytes(&self, view: &View) -> u64 {
        let share = |all: Range<i64>, wanted: Range<i64>| {
            let inside = all.end.min(wanted.end).saturating_sub(all.start.max(wanted.start));
            inside.max(0) as f64 / all.end.saturating_sub(all.start).max(1) as f64
        };
        let inside = |offsets: &Range<Offset>, from: Offset, (first, last): (Micros, Micros), bytes: u64| {
            let wanted = self.offsets.start.max(from.max(view.start_offset) as i64)..self.offsets.end;
            let by_time = share(first..last.saturating_add(1), self.timestamps.clone());
            (share(offsets.start as i64..offsets.end as i64, wanted).min(by_time) * bytes as f64) as u64
        };
        let (state, converted) = (&view.state, view.state.converted_offset);
        let files = state
            .history
            .iter()
            .map(|it| inside(&it.offsets, 0, (it.first_timestamp, it.last_timestamp), it.log_bytes));
        let segments = state
            .segments()
            .map(|it| inside(&it.offsets, converted, (it.first_timestamp, it.last_timestamp), it.bytes));
        files.chain(segments).sum()
    }

    /// The part of `offsets` that is inside the bounds.
    pub async fn clamp(&self, history: &Arc<History>, view: &View, offsets: Range<Offset>) -> Result<Range<Offset>> {
        let (mut start, mut end) =
            (offsets.start.max(self.first_offset()), offsets.end.min(self.offsets.end.max(0) as Offset));
        if start < end && self.timestamps.start > Micros::MIN {
            start = start.max(offset_at(history, view, self.timestamps.start).await?);
        }
        if start < end && self.timestamps.end < Micros::MAX {
            end = end.min(offset_at(history, view, self.timestamps.end).await?);
        }
        Ok(start.min(end)..end)
    }
}

/// The first offset whose time is `timestamp` or later.
pub async fn offset_at(history: &Arc<History>, view: &View, timestamp: Micros) -> Result<Offset> {
    let files = &view.state.history;
    // A merged file may begin before the log does, and the log still reach back to that time.
    let is_local =
        view.state.segments().find(|it| !it.offsets.is_empty()).is_some_and(|it| it.first_timestamp < timestamp);
    match files.get(files.partition_point(|file| file.last_timestamp < timestamp)) {
        Some(file) if file.first_timestamp >= timestamp => Ok(file.offsets.start),
        Some(file) if file.offsets.start < view.state.local_offset() && !is_local => {
            parquet_rows::offset_at(history, file, timestamp).await
        }
        _ if timestamp > view.state.last_timestamp => Ok(view.end_offset),
        _ => view.local_offset_at(timestamp).await.sql(),
    }
}

fn integer(expr: &Expr) -> Option<i64> {
    match expr.as_literal()? {
        ScalarValue::Int32(value) => value.map(i64::from),
        ScalarValue::Int64(value) | ScalarValue::TimestampMicrosecond(value, Some(_)) => *value,
        _ => None,
    }
}

fn system_column(expr: &Expr) -> Option<ColumnRef> {
    ColumnRef::system(&expr.try_as_col()?.name)
}

fn comparison(filter: &Expr) -> Option<Comparison> {
    let Expr::BinaryExpr(binary) = filter else { return None };
    match system_column(&binary.left) {
        Some(column) => Some((column, binary.op, integer(&binary.right)?)),
        None => Some((system_column(&binary.right)?, binary.op.swap()?, integer(&binary.left)?)),
    }
}

fn listed_partitions(filter: &Expr) -> Option<BTreeSet<i64>> {
    listed(filter, "_partition")?.into_iter().map(integer).collect()
}

/// The values of `column IN (…)`, which DataFusion may have spelled out with `=` and OR.
pub(super) fn listed<'a>(filter: &'a Expr, column: &str) -> Option<Vec<&'a Expr>> {
    let is_column = |expr: &Expr| expr.try_as_col().is_some_and(|named| named.name == column);
    match filter {
        Expr::InList(list) if !list.negated && is_column(&list.expr) => Some(list.list.iter().collect()),
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            Some([listed(left, column)?, listed(right, column)?].concat())
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) if is_column(left) => Some(vec![right]),
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) if is_column(right) => Some(vec![left]),
        _ => None,
    }
}
