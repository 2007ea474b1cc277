//! Functions that DataFusion lacks, or has under another name.

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::arrow::array::{AsArray, FixedSizeBinaryArray, StringViewArray};
use datafusion::arrow::datatypes::{DataType, FieldRef, Float64Type};
use datafusion::common::{Result as DfResult, ScalarValue};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::*;
use millrace_types::time::Zone;
use millrace_types::tuple::take_field;
use millrace_types::{CastKind, Context, Result, Scalar, Type, cast};
use tokio_util::sync::CancellationToken;

use super::Value;
use crate::columnar::{self, ColumnBuilder, Encoder};
use crate::error::external;
use crate::query::Env;
use crate::session::SERVER_VERSION;

/// The value of a function that describes the session, if `name` is one.
pub fn of_session(env: &Env, name: &str, arguments: &[Option<String>]) -> Result<Option<Value>> {
    let text = match (name, arguments) {
        ("pg_backend_pid", []) => {
            return Ok(Some(Value { ty: Scalar::Int4.into(), bytes: Some(env.identity.pid.to_be_bytes().into()) }));
        }
        ("version", []) => Some(format!("PostgreSQL {SERVER_VERSION} (Millrace {})", env!("CARGO_PKG_VERSION"))),
        ("current_database" | "current_catalog", []) => Some(env.identity.database.clone()),
        ("current_user" | "session_user" | "current_role" | "user", []) => Some(env.identity.user.clone()),
        ("current_schema", []) => env.catalog.path(false).next().map(|it| it.name.to_owned()),
        // No advisory lock can be taken, so none is held. Pools call this to reset a connection.
        ("pg_advisory_unlock_all", []) => Some(String::new()),
        ("current_setting", [None, ..]) => None,
        ("current_setting", [Some(name), missing_ok @ ..]) => match env.show(&name.to_ascii_lowercase()) {
            Err(_) if missing_ok == [Some("true".into())] => None,
            shown => Some(shown?.1),
        },
        _ => return Ok(None),
    };
    Ok(Some(Value { ty: Type::TEXT, bytes: text.map(String::into_bytes) }))
}

pub fn builtins() -> Vec<Arc<ScalarUDF>> {
    let type_of = TypeOf(Signature::any(1, Volatility::Immutable));
    vec![Arc::new(RandomUuid(Signature::nullary(Volatility::Volatile)).into()), Arc::new(type_of.into())]
}

/// Postgres's cast, a value at a time.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Cast {
    from: Type,
    to: Type,
    context: Context,
    /// The zone that the result is labelled with, which is the session's even where `context`'s is not.
    label: Zone,
    name: String,
    signature: Signature,
}

impl Cast {
    pub fn new(from: Type, to: Type, context: Context, label: Zone) -> Self {
        let name = if context.zone == label {
            format!("cast to {to}")
        } else {
            format!("cast to {to} in {}", columnar::zone_label(context.zone))
        };
        Self { from, to, context, label, name, signature: Signature::any(1, Volatility::Immutable) }
    }

    fn apply(&self, input: &datafusion::arrow::array::ArrayRef) -> Result<ColumnarValue> {
        let (encoder, mut output) =
            (Encoder::new(input, self.from)?, ColumnBuilder::new(self.to, self.label, input.len()));
        let (mut field, mut converted) = (Vec::new(), Vec::new());
        for row in 0..input.len() {
            field.clear();
            converted.clear();
            encoder.put(row, &mut field)?;
            let value = take_field(&mut &field[..]).flatten();
            value
                .map(|bytes| cast(bytes, self.from, self.to, CastKind::Explicit, &self.context, &mut converted))
                .transpose()?;
            output.push(value.map(|_| &converted[..]))?;
        }
        output.finish().map(ColumnarValue::Array)
    }
}

impl ScalarUDFImpl for Cast {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> DfResult<DataType> {
        Ok(columnar::arrow_type(self.to, self.label))
    }

    fn return_field_from_args(&self, _: ReturnFieldArgs<'_>) -> DfResult<FieldRef> {
        Ok(Arc::new(columnar::field(&self.name, self.to, self.label)))
    }

    /// Where DataFusion's cast is exact, it takes over: it is faster, and filters through it still prune. It is not
    /// used from the start because it does not show in an expression's name, so `max(a)` and `max(a::int8)` clash.
    fn simplify(&self, mut arguments: Vec<Expr>, _: &SimplifyContext) -> DfResult<ExprSimplifyResult> {
        use Scalar::*;
        let is_exact = matches!(
            (self.from.scalar, self.to.scalar),
            (Int2, Int4 | Int8) | (Int4, Int8) | (Int2 | Int4 | Int8 | Float4, Float8)
        );
        Ok(if is_exact && self.from.is_array == self.to.is_array {
            ExprSimplifyResult::Simplified(expr_fn::cast(arguments.swap_remove(0), self.return_type(&[])?))
        } else {
            ExprSimplifyResult::Original(arguments)
        })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> DfResult<ColumnarValue> {
        self.apply(&call.args[0].to_array(call.number_rows)?).map_err(external)
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct RandomUuid(Signature);

impl ScalarUDFImpl for RandomUuid {
    fn name(&self) -> &str {
        "gen_random_uuid"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> DfResult<DataType> {
        Ok(DataType::FixedSizeBinary(16))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> DfResult<ColumnarValue> {
        let values = (0..call.number_rows).map(|_| Some(uuid::Uuid::new_v4().into_bytes()));
        Ok(ColumnarValue::Array(Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(values, 16)?)))
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct TypeOf(Signature);

impl TypeOf {
    fn name_of(field: &FieldRef) -> DfResult<ScalarValue> {
        Ok(ScalarValue::Utf8View(Some(columnar::type_of(field).map_err(external)?.bare().to_string())))
    }
}

impl ScalarUDFImpl for TypeOf {
    fn name(&self) -> &str {
        "pg_typeof"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> DfResult<DataType> {
        Ok(DataType::Utf8View)
    }

    fn simplify(&self, arguments: Vec<Expr>, context: &SimplifyContext) -> DfResult<ExprSimplifyResult> {
        Ok(ExprSimplifyResult::Simplified(lit(Self::name_of(&arguments[0].to_field(context.schema())?.1)?)))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> DfResult<ColumnarValue> {
        Self::name_of(&call.arg_fields[0]).map(ColumnarValue::Scalar)
    }
}

/// `pg_sleep`, which ends early once its query has been dropped.
#[derive(Debug)]
pub struct Sleep {
    dropped: CancellationToken,
    signature: Signature,
}

impl Sleep {
    pub fn new(dropped: CancellationToken) -> Self {
        Self { dropped, signature: Signature::uniform(1, vec![DataType::Float64], Volatility::Volatile) }
    }
}

impl PartialEq for Sleep {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Sleep {}

impl Hash for Sleep {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

impl ScalarUDFImpl for Sleep {
    fn name(&self) -> &str {
        "pg_sleep"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> DfResult<DataType> {
        Ok(DataType::Utf8View)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> DfResult<ColumnarValue> {
        let each = call.args[0].to_array(call.number_rows)?;
        let seconds: f64 = each.as_primitive::<Float64Type>().iter().flatten().map(|seconds| seconds.max(0.0)).sum();
        let started = Instant::now();
        tokio::task::block_in_place(|| {
            while started.elapsed().as_secs_f64() < seconds && !self.dropped.is_cancelled() {
                std::thread::sleep(Duration::from_millis(2));
            }
        });
        Ok(ColumnarValue::Array(Arc::new(StringViewArray::from(vec![""; call.number_rows]))))
    }
}
