//! The arithmetic that DataFusion would get wrong: integers, which it wraps, and the products and quotients of
//! `numeric`, which it overflows early or cuts short.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Datum, Decimal128Array};
use datafusion::arrow::compute::kernels::{arity, numeric};
use datafusion::arrow::datatypes::{DataType, Decimal128Type, DecimalType, i256};
use datafusion::arrow::error::ArrowError;
use datafusion::common::Result;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{
    ColumnarValue, Expr, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::physical_expr_common::datum::apply;
use millrace_types::SqlState;
use millrace_types::numeric::BARE;

const BARE_TYPE: DataType = DataType::Decimal128(BARE.0, BARE.1 as i8);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Step {
    pub operator: Operator,
    pub result: DataType,
}

/// A run such as `a + b - c`, as one call. DataFusion takes cubic time to plan calls that nest.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Arithmetic {
    /// One for each operand after the first.
    steps: Vec<Step>,
    name: String,
    signature: Signature,
}

fn scale(data_type: &DataType) -> Option<i8> {
    match data_type {
        DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale) => Some(*scale),
        other => other.is_integer().then_some(0),
    }
}

impl Step {
    pub fn call(self, left: Expr, right: Expr) -> Expr {
        let steps_of = |call: &ScalarFunction| Some(call.func.inner().downcast_ref::<Arithmetic>()?.steps.clone());
        let (mut steps, mut operands) = match left {
            Expr::ScalarFunction(call) if let Some(steps) = steps_of(&call) => (steps, call.args),
            left => (Vec::new(), vec![left]),
        };
        steps.push(self);
        operands.push(right);
        let name = format!("checked[{}]", steps.iter().map(|step| step.operator.to_string()).collect::<String>());
        ScalarUDF::from(Arithmetic { steps, name, signature: Signature::variadic_any(Volatility::Immutable) })
            .call(operands)
    }

    fn apply(&self, left: &ColumnarValue, right: &ColumnarValue, rows: usize) -> Result<ColumnarValue> {
        if self.result != BARE_TYPE {
            let (left, right) = (left.cast_to(&self.result, None)?, right.cast_to(&self.result, None)?);
            return apply(&left, &right, |left, right| self.integers(left, right));
        }
        let decimal = |side: &ColumnarValue| {
            let wide = DataType::Decimal128(BARE.0, scale(&side.data_type()).unwrap_or(0));
            side.cast_to(&wide, None)?.into_array(rows)
        };
        let result = self.decimals(decimal(left)?.as_primitive(), decimal(right)?.as_primitive())?;
        Ok(ColumnarValue::Array(Arc::new(result.with_data_type(BARE_TYPE))))
    }

    /// None where DataFusion's own operator will do.
    pub fn between(operator: Operator, left: &DataType, right: &DataType) -> Option<Self> {
        if left.is_integer() && right.is_integer() {
            let widest = [DataType::Int16, DataType::Int32]
                .into_iter()
                .find(|narrow| [left, right].iter().all(|side| **side == DataType::Int16 || *side == narrow));
            return Some(Self { operator, result: widest.unwrap_or(DataType::Int64) });
        }
        let scales = scale(left)?.saturating_add(scale(right)?);
        (operator == Operator::Divide || (operator == Operator::Multiply && scales >= BARE.1 as i8))
            .then_some(Self { operator, result: BARE_TYPE })
    }

    fn integers(&self, left: &dyn Datum, right: &dyn Datum) -> Result<ArrayRef, ArrowError> {
        let result = match self.operator {
            Operator::Plus => numeric::add(left, right),
            Operator::Minus => numeric::sub(left, right),
            Operator::Multiply => numeric::mul(left, right),
            Operator::Divide => numeric::div(left, right),
            _ => numeric::rem(left, right),
        };
        result.map_err(|error| match (error, &self.result) {
            (ArrowError::ArithmeticOverflow(_), DataType::Int16) => out_of_range("smallint out of range"),
            (ArrowError::ArithmeticOverflow(_), DataType::Int32) => out_of_range("integer out of range"),
            (ArrowError::ArithmeticOverflow(_), _) => out_of_range("bigint out of range"),
            (other, _) => other,
        })
    }

    /// Works in 256 bits, and rounds to a bare `numeric`.
    fn decimals(&self, left: &Decimal128Array, right: &Decimal128Array) -> Result<Decimal128Array, ArrowError> {
        let overflow = || out_of_range("numeric field overflow");
        let power = |exponent: i8| i256::from_i128(10).checked_pow(exponent.max(0) as u32).ok_or_else(overflow);
        let is_product = self.operator == Operator::Multiply;
        let shift = BARE.1 as i8 - left.scale() - if is_product { right.scale() } else { -right.scale() };
        let (up, down) = (power(shift)?, power(-shift)?);
        arity::try_binary(left, right, |a, b| {
            let (a, b) = (i256::from_i128(a), i256::from_i128(b));
            let (top, bottom) = if is_product { (a.wrapping_mul(b), i256::ONE) } else { (a, b) };
            let (top, bottom) = top.checked_mul(up).zip(bottom.checked_mul(down)).ok_or_else(overflow)?;
            let half = bottom.wrapping_abs() >> 1u8;
            let top =
                if top.is_negative() { top.checked_sub(half) } else { top.checked_add(half) }.ok_or_else(overflow)?;
            let rounded = top.checked_div(bottom).ok_or(ArrowError::DivideByZero)?;
            rounded
                .to_i128()
                .filter(|value| Decimal128Type::is_valid_decimal_precision(*value, BARE.0))
                .ok_or_else(overflow)
        })
    }
}

fn out_of_range(message: &str) -> ArrowError {
    ArrowError::ExternalError(Box::new(SqlState::NUMERIC_OUT_OF_RANGE.error(message)))
}

impl ScalarUDFImpl for Arithmetic {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.steps.last().map_or(DataType::Null, |step| step.result.clone()))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let mut operands = self.steps.iter().zip(&call.args[1..]);
        operands
            .try_fold(call.args[0].clone(), |so_far, (step, operand)| step.apply(&so_far, operand, call.number_rows))
    }
}
