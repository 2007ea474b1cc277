//! The expressions that evaluate some of their parts for some rows only.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, UInt32Array};
use datafusion::arrow::compute::{and_kleene, filter, interleave, is_not_null, not, or_kleene, take};
use millrace_types::Result;

use super::rows::check_piece;
use super::{Batch, Run, Step, Values};
use crate::columnar::widest_copy;
use crate::error::ToSql;

/// A result that is put together from parts, each for some of the rows.
struct Choice {
    /// The rows that have no result yet, and their places.
    rest: Batch,
    places: Vec<usize>,
    parts: Vec<ArrayRef>,
    /// For each row, its part and its place in that.
    picks: Vec<(usize, usize)>,
}

impl Choice {
    fn new(batch: &Batch) -> Self {
        Self {
            rest: batch.clone(),
            places: (0..batch.rows).collect(),
            parts: Vec::new(),
            picks: vec![(0, 0); batch.rows],
        }
    }

    /// Gives the rows of `mask`, which has no NULLs, the values that `make` has for them. True once none is left.
    fn settle(&mut self, mask: &BooleanArray, make: impl FnOnce(&Batch) -> Result<Values>) -> Result<bool> {
        if mask.true_count() > 0 {
            let (values, part) = (make(&self.rest)?, self.parts.len());
            for (index, row) in mask.values().set_indices().enumerate() {
                self.picks[self.places[row]] = (part, if values.is_scalar { 0 } else { index });
            }
            self.parts.push(values.array);
            let others = not(mask).sql()?;
            self.places = others.values().set_indices().map(|row| self.places[row]).collect();
            self.rest = self.rest.only(&others)?;
        }
        Ok(self.places.is_empty())
    }

    fn run_for(&mut self, mask: &BooleanArray, step: &Step) -> Result<bool> {
        self.settle(
            mask,
            |rest| if let Step::Known(value) = step { Ok(value.clone()) } else { step.run(&rest.only(mask)?) },
        )
    }

    fn finish(mut self, otherwise: &Step) -> Result<Values> {
        self.run_for(&BooleanArray::from(vec![true; self.places.len()]), otherwise)?;
        // A part of one value is copied for each row that picks it.
        let copied = |(part, values): (usize, &ArrayRef)| match (values.len() == 1).then(|| widest_copy(&**values)) {
            Some(bytes @ 1..) => bytes * self.picks.iter().filter(|(picked, _)| *picked == part).count(),
            _ => 0,
        };
        check_piece(self.picks.len(), self.parts.iter().enumerate().map(copied).sum())?;
        interleave(&Vec::from_iter(self.parts.iter().map(|part| &**part)), &self.picks).sql().map(Values::each)
    }
}

/// Where it is `wanted`, and not NULL.
fn is(truths: &BooleanArray, wanted: bool) -> BooleanArray {
    let values = if wanted { truths.values().clone() } else { !truths.values() };
    truths.nulls().map_or_else(|| values.clone(), |nulls| &values & nulls.inner()).into()
}

pub fn case(args: Vec<Step>) -> Run {
    Box::new(move |batch| {
        let mut choice = Choice::new(batch);
        for arm in args.chunks_exact(2) {
            if choice.run_for(&is(&arm[0].truths(&choice.rest)?, true), &arm[1])? {
                break;
            }
        }
        choice.finish(&args[args.len() - 1])
    })
}

pub fn coalesce(args: Vec<Step>) -> Run {
    Box::new(move |batch| {
        let mut choice = Choice::new(batch);
        for arg in &args[..args.len() - 1] {
            let values = arg.run(&choice.rest)?.into_array(choice.rest.rows)?;
            let present = is_not_null(&values).sql()?;
            if choice.settle(&present, |_| filter(&values, &present).sql().map(Values::each))? {
                break;
            }
        }
        choice.finish(&args[args.len() - 1])
    })
}

/// AND or OR. Each operand says whether it can fail, in which case it sees only the rows that are still undecided.
pub fn logic(is_and: bool, args: Vec<(Step, bool)>) -> Run {
    let decided = Step::Known(Values { array: Arc::new(BooleanArray::from(vec![!is_and])), is_scalar: true });
    Box::new(move |batch| {
        let mut so_far = args[0].0.truths(batch)?;
        for (arg, can_fail) in &args[1..] {
            let next = if *can_fail {
                let mut choice = Choice::new(batch);
                choice.run_for(&is(&so_far, !is_and), &decided)?;
                choice.finish(arg)?.array.as_boolean().clone()
            } else {
                arg.truths(batch)?
            };
            so_far = if is_and { and_kleene(&so_far, &next) } else { or_kleene(&so_far, &next) }.sql()?;
        }
        Ok(Values::each(Arc::new(so_far)))
    })
}

pub fn with(args: Vec<Step>) -> Run {
    Box::new(move |batch| {
        let locals = args[..args.len() - 1].iter().map(|arg| arg.run(batch)).collect::<Result<_>>()?;
        args[args.len() - 1].run(&Batch { locals, ..batch.clone() })
    })
}

pub fn any_element(args: Vec<Step>) -> Run {
    Box::new(move |batch| {
        let (left, right) = (args[0].run(batch)?.into_array(batch.rows)?, args[1].run(batch)?);
        let (lists, mut found) = (right.array.as_list::<i32>(), Vec::new());
        let list = |row: usize| if right.is_scalar { 0 } else { row };
        let span = |row: usize| {
            if lists.is_null(list(row)) {
                0..0
            } else {
                lists.offsets()[list(row)] as u32..lists.offsets()[list(row) + 1] as u32
            }
        };
        // So many rows at a time as keeps their pairs few.
        let stride = (1 << 16) / (0..batch.rows).map(|row| span(row).len()).max().unwrap_or(0).clamp(1, 1 << 16);
        for rows in (0..batch.rows).step_by(stride).map(|first| first..batch.rows.min(first + stride)) {
            let pairs = rows.clone().flat_map(|row| span(row).map(move |element| (row as u32, element)));
            let (owners, elements): (Vec<u32>, Vec<u32>) = pairs.unzip();
            let (count, pick) =
                (owners.len(), |array, places| take(array, &UInt32Array::from(places), None).sql().map(Values::each));
            let pairs = Batch {
                rows: count,
                columns: Vec::new(),
                made: batch.made.clone(),
                locals: vec![pick(&*left, owners)?, pick(&**lists.values(), elements)?],
            };
            let truths = if count == 0 { BooleanArray::new_null(0) } else { args[2].truths(&pairs)? };
            let mut truths = truths.iter();
            let either = |a: Option<bool>, b| if a == Some(true) || b == Some(true) { Some(true) } else { a.and(b) };
            found.extend(rows.map(|row| {
                truths.by_ref().take(span(row).len()).fold(lists.is_valid(list(row)).then_some(false), either)
            }));
        }
        Ok(Values::each(Arc::new(BooleanArray::from(found))))
    })
}
