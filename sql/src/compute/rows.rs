//! Runs a function that takes one row's values over arrays.

use datafusion::arrow::array::ArrayRef;
use millrace_types::time::Zone;
use millrace_types::tuple::{Field, check_size, take_field};
use millrace_types::{Error, Result, SqlState, Type};

use super::Values;
use crate::columnar::{ColumnBuilder, Encoder, weight};

/// What one step may make of several rows at once.
const MAX_PIECE_BYTES: usize = 32 << 20;

/// [`Program::run`](super::Program::run) answers this error by taking fewer rows at a time.
pub fn check_piece(rows: usize, bytes: usize) -> Result<()> {
    if rows > 1 && bytes > MAX_PIECE_BYTES { Err(too_large()) } else { Ok(()) }
}

pub fn too_large() -> Error {
    SqlState::OUT_OF_MEMORY.error("the values of an expression are too large to be held together")
}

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
        let weight_of = |is_scalar: bool| -> usize {
            args.iter().filter(|arg| arg.is_scalar == is_scalar).map(|arg| weight(arg.array.as_ref())).sum()
        };
        let (of_rows, of_scalars) = (weight_of(false), weight_of(true));
        check_piece(rows, of_rows)?;
        // There is room for two of the largest values.
        check_size((of_rows + of_scalars) / 2)?;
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
            check_piece(rows, bytes)?;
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
