//! Runs a function that takes one row's values over arrays.

use datafusion::arrow::array::ArrayRef;
use millrace_types::time::Zone;
use millrace_types::tuple::{Field, check_size, take_field};
use millrace_types::{Result, SqlState, Type};

use super::Values;
use crate::columnar::{ColumnBuilder, Encoder};

/// Arrow counts an array's bytes in 31 bits.
const MAX_BATCH_BYTES: usize = 1 << 30;

pub struct Shape {
    pub types: Vec<Type>,
    pub result: Type,
    pub zone: Zone,
    pub is_volatile: bool,
}

/// An array's values, as fields one after another.
pub fn encoded(array: &ArrayRef, ty: Type) -> Result<Vec<u8>> {
    let (encoder, mut fields) = (Encoder::new(array, ty)?, Vec::new());
    (0..array.len()).try_for_each(|row| encoder.put(row, &mut fields))?;
    Ok(fields)
}

impl Shape {
    /// `body` appends the result, or returns false for NULL.
    pub fn each_row(
        &self,
        args: &[Values],
        rows: usize,
        body: impl Fn(&[Field<'_>], &mut Vec<u8>) -> Result<bool>,
    ) -> Result<Values> {
        let is_scalar = !self.is_volatile && args.iter().all(|arg| arg.is_scalar);
        let rows = if is_scalar { 1 } else { rows };
        let columns =
            args.iter().zip(&self.types).map(|(arg, ty)| encoded(&arg.array, *ty)).collect::<Result<Vec<_>>>()?;
        let mut unread: Vec<&[u8]> = columns.iter().map(Vec::as_slice).collect();
        let (mut results, mut values, mut out, mut bytes) =
            (ColumnBuilder::new(self.result, self.zone, rows), vec![None; args.len()], Vec::new(), 0);
        for _ in 0..rows {
            // A scalar's one value stays in place.
            for (value, rest) in values.iter_mut().zip(&mut unread) {
                *value = take_field(rest).unwrap_or(*value);
            }
            out.clear();
            let is_present = body(&values, &mut out)?;
            bytes += out.len();
            check_size(out.len())?;
            if bytes > MAX_BATCH_BYTES {
                return Err(SqlState::LIMIT_EXCEEDED
                    .error("the values of an expression take more than 1 GB for one batch of rows"));
            }
            results.push(is_present.then_some(&out))?;
        }
        Ok(Values { array: results.finish()?, is_scalar })
    }

    /// For one argument, where NULL gives NULL.
    pub fn each_value(
        &self,
        args: &[Values],
        rows: usize,
        body: impl Fn(&[u8], &mut Vec<u8>) -> Result<()>,
    ) -> Result<Values> {
        self.each_row(args, rows, |values, out| values[0].map_or(Ok(false), |value| body(value, out).map(|()| true)))
    }
}
