//! Evaluates bound expressions, a batch at a time.
//!
//! Every function is defined a value at a time, in `millrace-functions`. The common ones also have a kernel that takes
//! whole arrays, and that leaves anything unusual, errors above all, to that definition. As in Postgres, a branch is
//! evaluated only for the rows that reach it.

mod branches;
mod gather;
mod kernels;
mod rows;

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Datum, UInt32Array, new_empty_array};
use datafusion::arrow::compute::{concat, filter, is_null, not, take};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;
pub use kernels::is_exact_cast;
use millrace_functions::{Call, order};
use millrace_types::tuple::Field;
use millrace_types::{CastKind, Context, Error, Result, SqlState, Type, cast};
pub use rows::encoded;

use crate::columnar::{self, ColumnBuilder, weight, widest_copy};
use crate::error::ToSql;
use crate::semantics::{Expr, Id, Kind};

/// What all the steps of one evaluation may make. Arrow counts an array's bytes in 31 bits.
const MAX_MADE_BYTES: usize = 1 << 30;
/// A step's result that is smaller does not count.
const SMALL_BYTES: usize = 1 << 20;

/// A value for each row, or one for all.
#[derive(Clone, Debug)]
pub struct Values {
    pub array: ArrayRef,
    pub is_scalar: bool,
}

impl Datum for Values {
    fn get(&self) -> (&dyn Array, bool) {
        (&self.array, self.is_scalar)
    }
}

impl Values {
    pub fn each(array: ArrayRef) -> Self {
        Self { array, is_scalar: false }
    }

    fn scalar(ty: Type, value: Field<'_>, context: &Context) -> Result<Self> {
        let mut builder = ColumnBuilder::new(ty, context.zone, 1);
        builder.push(value)?;
        Ok(Self { array: builder.finish()?, is_scalar: true })
    }

    /// What a kernel made of these arguments.
    fn made(array: ArrayRef, from: &[Self]) -> Self {
        Self { array, is_scalar: from.iter().all(|it| it.is_scalar) }
    }

    pub fn into_array(self, rows: usize) -> Result<ArrayRef> {
        if self.is_scalar && rows != 1 {
            rows::check_piece(rows, rows * widest_copy(self.array.as_ref()))?;
            take(&self.array, &UInt32Array::from_value(0, rows), None).sql()
        } else {
            Ok(self.array)
        }
    }
}

#[derive(Clone)]
struct Batch {
    rows: usize,
    columns: Vec<Values>,
    locals: Vec<Values>,
    /// The bytes of large results so far.
    made: Rc<Cell<usize>>,
}

impl Batch {
    fn new(columns: Vec<Values>, rows: usize) -> Self {
        Self { rows, columns, locals: Vec::new(), made: Rc::default() }
    }

    fn count(&self, made: &Values) -> Result<()> {
        if made.array.get_buffer_memory_size() > SMALL_BYTES {
            self.made.set(self.made.get() + weight(made.array.as_ref()));
        }
        if self.made.get() > MAX_MADE_BYTES { Err(rows::too_large()) } else { Ok(()) }
    }

    fn only(&self, mask: &BooleanArray) -> Result<Self> {
        let rows = mask.true_count();
        let keep = |it: &Values| {
            if it.is_scalar || rows == self.rows {
                Ok(it.clone())
            } else {
                filter(&it.array, mask).sql().map(Values::each)
            }
        };
        Ok(Self {
            rows,
            columns: self.columns.iter().map(keep).collect::<Result<_>>()?,
            locals: self.locals.iter().map(keep).collect::<Result<_>>()?,
            made: self.made.clone(),
        })
    }
}

type Run = Box<dyn Fn(&Batch) -> Result<Values> + Send + Sync>;

enum Step {
    Known(Values),
    Run(Run),
}

impl Step {
    /// The batch is never empty.
    fn run(&self, batch: &Batch) -> Result<Values> {
        match self {
            Self::Known(value) => Ok(value.clone()),
            Self::Run(run) => run(batch),
        }
    }

    fn truths(&self, batch: &Batch) -> Result<BooleanArray> {
        Ok(self.run(batch)?.into_array(batch.rows)?.as_boolean().clone())
    }
}

pub struct Program {
    /// The columns that it reads, in the order that it takes them.
    pub inputs: Vec<(Id, Type)>,
    pub ty: Type,
    /// About what it holds.
    pub constant_bytes: usize,
    step: Step,
    pub context: Context,
}

impl std::fmt::Debug for Program {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "a program for {}", self.ty)
    }
}

impl Program {
    /// The expression has no subquery or set.
    pub fn new(expr: &Expr, context: &Context) -> Result<Self> {
        let (inputs, unit) = (Vec::from_iter(expr.free()), Batch::new(Vec::new(), 1));
        let step = compile(expr, &inputs, context, &unit)?;
        Ok(Self { step, inputs, ty: expr.ty, constant_bytes: unit.made.get(), context: *context })
    }

    pub fn known(&self) -> Option<&ArrayRef> {
        if let Step::Known(value) = &self.step { Some(&value.array) } else { None }
    }

    /// Large values are computed a few at a time. `admit` is told how many rows are done and what they weigh.
    pub fn run(
        &self,
        columns: Vec<Values>,
        rows: usize,
        admit: &mut dyn FnMut(usize, usize) -> Result<()>,
    ) -> Result<ArrayRef> {
        if rows == 0 {
            return Ok(new_empty_array(&columnar::arrow_type(self.ty, self.context.zone)));
        }
        let (mut pieces, mut done, mut length, mut bytes) = (Vec::new(), 0, rows, 0);
        while done < rows {
            length = length.min(rows - done);
            let part = |column: &Values| match column.is_scalar || length == rows {
                true => column.clone(),
                false => Values::each(column.array.slice(done, length)),
            };
            let batch = Batch::new(columns.iter().map(part).collect(), length);
            match self.step.run(&batch).and_then(|values| values.into_array(length)) {
                Err(error) if error.state == SqlState::OUT_OF_MEMORY && length > 1 => length = length.div_ceil(16),
                piece => {
                    (done, bytes) = (done + length, bytes + weight(pieces.push_mut(piece?).as_ref()));
                    admit(done, bytes)?;
                }
            }
        }
        match &pieces[..] {
            [whole] => Ok(whole.clone()),
            _ if bytes > MAX_MADE_BYTES => Err(rows::too_large()),
            _ => concat(&Vec::from_iter(pieces.iter().map(|piece| &**piece))).sql(),
        }
    }
}

/// The value of an expression that reads no column, as an array of one.
pub fn evaluate(expr: &Expr, context: &Context) -> Result<ArrayRef> {
    Program::new(expr, context)?.run(Vec::new(), 1, &mut |_, _| Ok(()))
}

pub fn constant(expr: &Expr, context: &Context) -> Result<ScalarValue> {
    ScalarValue::try_from_array(&evaluate(expr, context)?, 0).sql()
}

/// Whether some row could make it fail.
pub fn can_fail(expr: &Expr) -> bool {
    expr.has(&|part| match &part.kind {
        Kind::Cast => !is_exact_cast(part.args[0].ty, part.ty) && !part.ty.is_string(),
        Kind::Call(function) => {
            function.is_volatile || !function.name.contains('~') && !kernels::NEVER_FAIL.contains(&function.name)
        }
        _ => false,
    })
}

/// Constants are folded over `unit`, which has one row and no column.
fn compile(expr: &Expr, inputs: &[(Id, Type)], context: &Context, unit: &Batch) -> Result<Step> {
    let run: Run = match &expr.kind {
        Kind::Const(bytes) => {
            let value = Values::scalar(expr.ty, bytes.as_deref(), context)?;
            return unit.count(&value).map(|()| Step::Known(value));
        }
        Kind::Untyped { text, .. } => {
            return Values::scalar(expr.ty, text.as_deref().map(str::as_bytes), context).map(Step::Known);
        }
        &Kind::Local(index) => Box::new(move |batch| Ok(batch.locals[index].clone())),
        Kind::Var(id) => {
            let index = inputs.partition_point(|(input, _)| input < id);
            Box::new(move |batch| Ok(batch.columns[index].clone()))
        }
        _ => {
            let args = expr.args.iter().map(|arg| compile(arg, inputs, context, unit)).collect::<Result<Vec<_>>>()?;
            let is_strict = match &expr.kind {
                Kind::Call(function) => function.is_strict,
                Kind::Compare(operator) => !matches!(operator, Operator::IsDistinctFrom | Operator::IsNotDistinctFrom),
                _ => false,
            };
            // As in Postgres, the other arguments are then not evaluated.
            if is_strict && args.iter().any(|arg| matches!(arg, Step::Known(value) if value.array.is_null(0))) {
                return Values::scalar(expr.ty, None, context).map(Step::Known);
            }
            let is_known = args.iter().all(|arg| matches!(arg, Step::Known(_)))
                && !matches!(&expr.kind, Kind::Call(it) if it.is_volatile);
            let run = compound(expr, args, *context)?;
            // A constant that fails does so only once a row reaches it.
            match is_known.then(|| run(unit)) {
                Some(Ok(value)) => return Ok(Step::Known(Values { is_scalar: true, ..value })),
                _ => run,
            }
        }
    };
    Ok(Step::Run(run))
}

/// A step that needs all of its arguments.
fn strict(args: Vec<Step>, apply: impl Fn(&[Values], usize) -> Result<Values> + Send + Sync + 'static) -> Run {
    Box::new(move |batch| {
        let args = args.iter().map(|arg| arg.run(batch)).collect::<Result<Vec<_>>>()?;
        let result = apply(&args, batch.rows)?;
        batch.count(&result).map(|()| result)
    })
}

fn compound(expr: &Expr, args: Vec<Step>, context: Context) -> Result<Run> {
    let (types, result): (Vec<Type>, _) = (expr.args.iter().map(|arg| arg.ty).collect(), expr.ty);
    let shape = rows::Shape {
        types: types.clone(),
        result,
        zone: context.zone,
        is_volatile: matches!(&expr.kind, Kind::Call(it) if it.is_volatile),
    };
    let unary = |kernel: fn(&ArrayRef) -> Result<ArrayRef>, args| {
        strict(args, move |values, _| Ok(Values::made(kernel(&values[0].array)?, values)))
    };
    Ok(match expr.kind.clone() {
        Kind::Call(function) => {
            strict(args, move |values, rows| match kernels::call(function.name, values, &shape, rows) {
                Some(done) => Ok(done),
                None => shape.each_row(values, rows, |values, out| {
                    function.call(&Call { values, types: &types, result, context: &context }, out)
                }),
            })
        }
        Kind::Cast if is_exact_cast(types[0], result) => strict(args, move |values, _| {
            Ok(Values::made(kernels::cast(&values[0].array, result, context.zone)?, values))
        }),
        Kind::Cast => strict(args, move |values, rows| {
            shape
                .each_value(values, rows, |value, out| cast(value, types[0], result, CastKind::Explicit, &context, out))
        }),
        Kind::Key if !types[0].is_array && types[0].scalar.is_float() => unary(kernels::float_key, args),
        Kind::Key => strict(args, move |values, rows| {
            shape.each_value(values, rows, |value, out| order::key(types[0], value, out))
        }),
        Kind::FromKey => strict(args, move |values, _| {
            Ok(Values::made(kernels::cast(&kernels::float_of_key(&values[0].array), result, context.zone)?, values))
        }),
        Kind::Gather(gather) => strict(args, move |values, rows| {
            shape.each_row(values, rows, |values, out| {
                gather::finish(&gather, &Call { values, types: &types, result, context: &context }, out)
            })
        }),
        Kind::Compare(operator) => {
            strict(args, move |values, _| Ok(Values::made(kernels::compare(operator, &values[0], &values[1])?, values)))
        }
        Kind::Not => unary(|array| Ok(Arc::new(not(array.as_boolean()).sql()?)), args),
        Kind::IsNull => unary(|array| Ok(Arc::new(is_null(array).sql()?)), args),
        Kind::In => kernels::in_list(args)?,
        Kind::And | Kind::Or => {
            branches::logic(expr.kind == Kind::And, args.into_iter().zip(expr.args.iter().map(can_fail)).collect())
        }
        Kind::Case => branches::case(args),
        Kind::Coalesce => branches::coalesce(args),
        Kind::With => branches::with(args),
        Kind::Each => branches::any_element(args),
        _ => {
            return Err(Error::unsupported(
                "a subquery, a set or GROUPING in this place",
                "Write the query another way.",
            ));
        }
    })
}
