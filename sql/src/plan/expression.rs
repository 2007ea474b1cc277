//! Expressions as DataFusion sees them.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Result as DfResult, ScalarValue};
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    self as df, Case, ColumnarValue, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, lit,
};
use millrace_types::{Context, Result, SqlState};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{Planner, Width};
use crate::columnar::{arrow_type, weight, widest_copy};
use crate::compute::{Program, Values, can_fail, is_exact_cast};
use crate::error::{ToSql, external};
use crate::query::Meter;
use crate::semantics::{Expr, Kind, pack};
use crate::spread::Run;

#[derive(Debug)]
pub struct Computed {
    program: Program,
    /// What it was made from, if it may be sent to another node.
    pub source: Option<(Expr, Context)>,
    /// No other in the statement has it.
    name: String,
    result: DataType,
    can_fail: bool,
    dropped: CancellationToken,
    signature: Signature,
    width: Arc<Width>,
    /// For its latest result.
    meter: Mutex<Meter>,
}

impl Computed {
    /// Cancelling `dropped` makes it fail.
    pub fn new(
        name: String,
        expr: &Expr,
        program: Program,
        width: Arc<Width>,
        dropped: CancellationToken,
    ) -> Result<Self> {
        width.hold(program.constant_bytes)?;
        let volatility = if expr.is_volatile() { Volatility::Volatile } else { Volatility::Immutable };
        let signature = match program.inputs.len() {
            0 => Signature::nullary(volatility),
            inputs => Signature::any(inputs, volatility),
        };
        let (result, meter) = (arrow_type(expr.ty, program.context.zone), Mutex::new(width.meter()));
        Ok(Self { program, source: None, name, result, can_fail: can_fail(expr), dropped, signature, width, meter })
    }
}

impl PartialEq for Computed {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Computed {}

impl Hash for Computed {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl ScalarUDFImpl for Computed {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> DfResult<DataType> {
        Ok(self.result.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> DfResult<ColumnarValue> {
        // A join that gives no rows would otherwise keep its thread to the end.
        if self.dropped.is_cancelled() {
            return Err(external(SqlState::QUERY_CANCELED.error("the query was dropped")));
        }
        let values = |arg: ColumnarValue| {
            Ok(Values {
                is_scalar: matches!(arg, ColumnarValue::Scalar(_)),
                array: match arg {
                    ColumnarValue::Array(array) => array,
                    ColumnarValue::Scalar(value) => value.to_array()?,
                },
            })
        };
        let columns = call.args.into_iter().map(values).collect::<DfResult<_>>()?;
        let mut admit = |rows: usize, bytes: usize| {
            // The rows that are still to come are taken to be like these.
            self.width.check(call.number_rows, bytes * call.number_rows / rows)?;
            self.meter.lock().cover(bytes)
        };
        self.program.run(columns, call.number_rows, &mut admit).map(ColumnarValue::Array).map_err(external)
    }
}

/// Gives its argument.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Same(Signature);

impl Default for Same {
    fn default() -> Self {
        Self(Signature::any(1, Volatility::Immutable))
    }
}

impl ScalarUDFImpl for Same {
    fn name(&self) -> &str {
        "same"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, arguments: &[DataType]) -> DfResult<DataType> {
        Ok(arguments[0].clone())
    }

    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> DfResult<ColumnarValue> {
        Ok(call.args.swap_remove(0))
    }
}

/// The same column under the same name, as a value that DataFusion knows nothing about.
pub fn opaque(column: df::Expr, field: &Field) -> df::Expr {
    ScalarUDF::from(Same::default()).call(vec![column]).alias(field.name())
}

fn is_risky(condition: &df::Expr) -> bool {
    let fails = |part: &df::Expr| {
        Ok(
            matches!(part, df::Expr::ScalarFunction(call) if call.func.inner().downcast_ref::<Computed>().is_some_and(|it| it.can_fail)),
        )
    };
    condition.exists(fails).unwrap_or(true)
}

/// Makes the conjuncts that can fail see only the rows that pass the rest, as `x <> 0 AND 1 / x > 0` counts on.
pub fn guarded(condition: df::Expr) -> df::Expr {
    let (risky, safe): (Vec<_>, Vec<_>) = split_conjunction_owned(condition).into_iter().partition(is_risky);
    let guard = |earlier, next| {
        df::Expr::Case(Case::new(None, vec![(Box::new(earlier), Box::new(next))], Some(Box::new(lit(false)))))
    };
    conjunction(safe).into_iter().chain(risky).reduce(guard).unwrap_or(lit(true))
}

impl Planner<'_> {
    pub(super) fn scalar(&mut self, expr: &Expr) -> Result<df::Expr> {
        let result = arrow_type(expr.ty, self.context.zone);
        match (&expr.kind, &expr.args[..]) {
            (Kind::Var(id), _) => return Ok(self.column(*id)),
            // A filter through one of these still prunes.
            (Kind::Cast, [value]) if value.id().is_some() && is_exact_cast(value.ty, expr.ty) => {
                let (column, is_same) = (self.scalar(value)?, arrow_type(value.ty, self.context.zone) == result);
                return Ok(if is_same { column } else { df::cast(column, result) });
            }
            _ => {}
        }
        let program = Program::new(expr, &self.context)?;
        if let Some(value) = program.known() {
            // As a column, it is copied for each row.
            let batch_bytes = self.width.batch_rows * widest_copy(value.as_ref());
            self.width.check(self.width.batch_rows, batch_bytes)?;
            self.width.hold(weight(value.as_ref()) + batch_bytes.saturating_sub(self.width.batch_bytes))?;
            return ScalarValue::try_from_array(value, 0).map(lit).sql();
        }
        let id = self.new_id(if let Kind::Call(function) = &expr.kind { function.name } else { "compute" });
        let args: Vec<_> = program.inputs.iter().map(|(id, _)| self.column(*id)).collect();
        let mut computed = Computed::new(self.name(id), expr, program, self.width.clone(), self.bound.dropped.clone())?;
        computed.source = Run::of(self.state).map(|_| (expr.clone(), self.context));
        Ok(Arc::new(ScalarUDF::from(computed)).call(args))
    }

    /// For where NULL is as good as false, which DataFusion's rewrites of conditions assume.
    pub(super) fn condition(&mut self, expr: &Expr) -> Result<df::Expr> {
        let (is_negated, test) = if expr.kind == Kind::Not { (true, &expr.args[0]) } else { (false, expr) };
        Ok(match (&test.kind, &test.args[..]) {
            (Kind::And, parts) if !is_negated => self.balanced(Operator::And, parts)?,
            (Kind::Or, parts) if !is_negated && !parts[1..].iter().any(can_fail) => {
                self.balanced(Operator::Or, parts)?
            }
            // As plain equality, it can be a join's key.
            (Kind::Compare(Operator::IsNotDistinctFrom), [left, right])
                if !is_negated && !left.ty.scalar.is_float() && !right.is_constant() =>
            {
                self.scalar(&pack([left.clone()]))?.eq(self.scalar(&pack([right.clone()]))?)
            }
            (Kind::Compare(operator), [left, right])
                if !matches!(operator, Operator::IsDistinctFrom | Operator::IsNotDistinctFrom) =>
            {
                let operator = operator.negate().filter(|_| is_negated).unwrap_or(*operator);
                df::binary_expr(self.scalar(left)?, operator, self.scalar(right)?)
            }
            (Kind::IsNull, [value]) if is_negated => self.scalar(value)?.is_not_null(),
            (Kind::IsNull, [value]) => self.scalar(value)?.is_null(),
            (Kind::In, [sought, list @ ..]) if !is_negated => {
                let list = list.iter().map(|item| self.scalar(item)).collect::<Result<Vec<_>>>()?;
                let list =
                    list.into_iter().filter(|item| !item.as_literal().is_some_and(ScalarValue::is_null)).collect();
                self.scalar(sought)?.in_list(list, false)
            }
            _ => self.scalar(expr)?,
        })
    }

    fn balanced(&mut self, operator: Operator, parts: &[Expr]) -> Result<df::Expr> {
        if let [only] = parts {
            // Only a filter's own conjuncts are guarded later.
            let is_unguarded = operator == Operator::Or && only.kind == Kind::And && can_fail(only);
            return if is_unguarded { self.scalar(only) } else { self.condition(only) };
        }
        let (left, right) = parts.split_at(parts.len() / 2);
        Ok(df::binary_expr(self.balanced(operator, left)?, operator, self.balanced(operator, right)?))
    }
}
