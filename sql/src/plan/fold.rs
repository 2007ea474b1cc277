//! An aggregate that combines values two at a time, with one of the library's functions.

use std::collections::{HashSet, VecDeque};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result as DfResult, ScalarValue};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{Accumulator, AggregateUDFImpl, Signature, Volatility};
use millrace_functions::{Call, Function, order};
use millrace_types::tuple::{put_field, take_field};
use millrace_types::{Context, Result, Type};

use crate::error::external;
use crate::{columnar, compute};

#[derive(Clone, Debug)]
pub struct Fold {
    pub function: Arc<Function>,
    pub ty: Type,
    pub context: Context,
    signature: Signature,
}

impl Fold {
    pub fn new(function: Arc<Function>, ty: Type, context: Context) -> Self {
        Self { function, ty, context, signature: Signature::any(1, Volatility::Immutable) }
    }

    fn start(&self, is_distinct: bool, slides: bool) -> Box<dyn Accumulator> {
        Box::new(Folding {
            fold: self.clone(),
            values: VecDeque::new(),
            bytes: 0,
            seen: is_distinct.then(HashSet::new),
            slides,
        })
    }

    fn combine(&self, a: Vec<u8>, b: &[u8]) -> Result<Vec<u8>> {
        let (call, mut out) = (
            Call { values: &[Some(&a), Some(b)], types: &[self.ty; 2], result: self.ty, context: &self.context },
            Vec::new(),
        );
        self.function.call(&call, &mut out).map(|_| out)
    }
}

impl PartialEq for Fold {
    fn eq(&self, other: &Self) -> bool {
        self.function == other.function && self.ty == other.ty
    }
}

impl Eq for Fold {}

impl Hash for Fold {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.function.name.hash(state);
    }
}

impl AggregateUDFImpl for Fold {
    fn name(&self) -> &str {
        self.function.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> DfResult<DataType> {
        Ok(columnar::arrow_type(self.ty, self.context.zone))
    }

    fn state_fields(&self, args: StateFieldsArgs<'_>) -> DfResult<Vec<FieldRef>> {
        Ok(vec![Arc::new(Field::new(format!("{}[values]", args.name), DataType::Binary, true))])
    }

    fn accumulator(&self, args: AccumulatorArgs<'_>) -> DfResult<Box<dyn Accumulator>> {
        Ok(self.start(args.is_distinct, false))
    }

    fn create_sliding_accumulator(&self, _: AccumulatorArgs<'_>) -> DfResult<Box<dyn Accumulator>> {
        Ok(self.start(false, true))
    }
}

#[derive(Debug)]
struct Folding {
    fold: Fold,
    /// One at most, unless values may yet leave the frame or come again.
    values: VecDeque<Vec<u8>>,
    bytes: usize,
    /// The keys of the values, if each is to count once.
    seen: Option<HashSet<Vec<u8>>>,
    slides: bool,
}

impl Folding {
    fn add(&mut self, mut fields: &[u8]) -> Result<()> {
        for value in std::iter::from_fn(|| take_field(&mut fields)).flatten() {
            if let Some(seen) = &mut self.seen {
                let mut key = Vec::new();
                order::key(self.fold.ty, value, &mut key)?;
                if !seen.insert(key) {
                    continue;
                }
                self.bytes += 2 * (value.len() + size_of::<Vec<u8>>());
            }
            let so_far = if self.slides || self.seen.is_some() { None } else { self.values.pop_back() };
            self.values.push_back(so_far.map_or_else(|| Ok(value.into()), |so_far| self.fold.combine(so_far, value))?);
        }
        Ok(())
    }

    fn total(&self) -> Result<ScalarValue> {
        let mut values = self.values.iter();
        let total =
            values.next().map(|first| values.try_fold(first.clone(), |so_far, value| self.fold.combine(so_far, value)));
        columnar::scalar(self.fold.ty, total.transpose()?.as_deref(), self.fold.context.zone)
    }
}

impl Accumulator for Folding {
    fn update_batch(&mut self, values: &[ArrayRef]) -> DfResult<()> {
        compute::encoded(&values[0], self.fold.ty).and_then(|fields| self.add(&fields)).map_err(external)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> DfResult<()> {
        states[0].as_binary::<i32>().iter().flatten().try_for_each(|fields| self.add(fields)).map_err(external)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> DfResult<()> {
        self.values.drain(..(values[0].len() - values[0].logical_null_count()).min(self.values.len()));
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        self.slides
    }

    fn state(&mut self) -> DfResult<Vec<ScalarValue>> {
        let mut fields = Vec::new();
        self.values.iter().for_each(|value| put_field(&mut fields, Some(value)));
        Ok(vec![ScalarValue::Binary(Some(fields))])
    }

    fn evaluate(&mut self) -> DfResult<ScalarValue> {
        self.total().map_err(external)
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.bytes
    }
}
