//! Our expressions and aggregates, on their way to another node.
//!
//! A function is sent as its place in a library that every node has. One that was made for a session or a statement is
//! in none, and cannot be sent. Nor is one that is volatile, since another node has another clock.

use std::sync::Arc;

use datafusion::common::{Result as DfResult, not_impl_err};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{AggregateUDF, Operator, ScalarUDF};
use datafusion_distributed::DistributedCodec;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use millrace_functions::{BUILTINS, Function};
use millrace_types::time::Zone;
use millrace_types::{Context, Result, Type};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::Step;
use super::message::{decode, encode, malformed};
use crate::compute::Program;
use crate::error::external;
use crate::plan::{Computed, Fold, Same, Width};
use crate::semantics::{Direction, Expr, Gather, INTERNALS, Id, Kind};

const COMPARISONS: [Operator; 8] = [
    Operator::Eq,
    Operator::NotEq,
    Operator::Lt,
    Operator::LtEq,
    Operator::Gt,
    Operator::GtEq,
    Operator::IsDistinctFrom,
    Operator::IsNotDistinctFrom,
];

/// The kinds that carry nothing.
fn bare_kinds() -> [Kind; 12] {
    use Kind::*;
    [Cast, Key, FromKey, In, And, Or, Not, IsNull, Case, Coalesce, With, Each]
}

#[derive(Serialize, Deserialize)]
pub enum SentZone {
    Fixed(i32),
    Named(String),
}

impl SentZone {
    pub fn of(zone: Zone) -> Self {
        match zone {
            Zone::Fixed(seconds) => Self::Fixed(seconds),
            Zone::Named(zone) => Self::Named(zone.name().into()),
        }
    }

    pub fn receive(self) -> Result<Zone> {
        match self {
            Self::Fixed(seconds) => Ok(Zone::Fixed(seconds)),
            Self::Named(name) => name.parse().map(Zone::Named).map_err(malformed),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct SentContext {
    zone: SentZone,
    now: i64,
    max_nesting: usize,
}

impl SentContext {
    fn of(Context { zone, now, max_nesting }: Context) -> Self {
        Self { zone: SentZone::of(zone), now, max_nesting }
    }

    fn receive(self) -> Result<Context> {
        Ok(Context { zone: self.zone.receive()?, now: self.now, max_nesting: self.max_nesting })
    }
}

#[derive(Serialize, Deserialize)]
struct SentFunction {
    name: String,
    /// Among those of its name.
    place: usize,
    /// So that a node whose library differs fails, and calls no other.
    signature: String,
}

fn named(name: &str) -> impl Iterator<Item = &'static Arc<Function>> {
    BUILTINS.named(name).iter().chain(INTERNALS.named(name))
}

fn signature(function: &Function) -> String {
    format!("{:?} {:?}", function.params, function.result)
}

impl SentFunction {
    fn of(function: &Arc<Function>) -> Option<Self> {
        let place = named(function.name).position(|known| known == function && !known.is_volatile)?;
        Some(Self { name: function.name.into(), place, signature: signature(function) })
    }

    fn receive(self) -> Result<Arc<Function>> {
        let known = named(&self.name).nth(self.place).filter(|known| signature(known) == self.signature);
        known.cloned().ok_or_else(|| malformed(format!("this node has no such function {}", self.name)))
    }
}

#[derive(Serialize, Deserialize)]
enum SentKind {
    Var(Id),
    Const(Option<Vec<u8>>),
    Call(SentFunction),
    /// This and the next are places in the lists above.
    Compare(usize),
    Bare(usize),
    Local(usize),
    Gather {
        function: Option<SentFunction>,
        parts: Vec<Type>,
        is_packed: bool,
        inputs: Vec<(Result<usize, usize>, bool)>,
        order: Vec<(usize, Direction)>,
        is_distinct: bool,
    },
}

/// It has only what a [`Program`] is made from.
#[derive(Serialize, Deserialize)]
struct SentExpr {
    kind: SentKind,
    args: Vec<SentExpr>,
    ty: Type,
}

impl SentExpr {
    fn of(expr: &Expr) -> Option<Self> {
        let kind = match &expr.kind {
            Kind::Var(id) => SentKind::Var(*id),
            Kind::Const(bytes) => SentKind::Const(bytes.clone()),
            Kind::Untyped { text, .. } => SentKind::Const(text.clone().map(String::into_bytes)),
            Kind::Call(function) => SentKind::Call(SentFunction::of(function)?),
            Kind::Compare(operator) => SentKind::Compare(COMPARISONS.iter().position(|known| known == operator)?),
            Kind::Local(index) => SentKind::Local(*index),
            Kind::Gather(gather) => {
                let Gather { function, parts, is_packed, inputs, order, is_distinct } = &**gather;
                SentKind::Gather {
                    function: if let Some(function) = function { Some(SentFunction::of(function)?) } else { None },
                    parts: parts.clone(),
                    is_packed: *is_packed,
                    inputs: inputs.clone(),
                    order: order.clone(),
                    is_distinct: *is_distinct,
                }
            }
            other => SentKind::Bare(bare_kinds().iter().position(|known| known == other)?),
        };
        Some(Self { kind, args: expr.args.iter().map(Self::of).collect::<Option<_>>()?, ty: expr.ty })
    }

    fn receive(self) -> Result<Expr> {
        let unknown = || malformed("an expression is of no known kind");
        let kind = match self.kind {
            SentKind::Var(id) => Kind::Var(id),
            SentKind::Const(bytes) => Kind::Const(bytes),
            SentKind::Call(function) => Kind::Call(function.receive()?),
            SentKind::Compare(place) => Kind::Compare(*COMPARISONS.get(place).ok_or_else(unknown)?),
            SentKind::Bare(place) => bare_kinds().into_iter().nth(place).ok_or_else(unknown)?,
            SentKind::Local(index) => Kind::Local(index),
            SentKind::Gather { function, parts, is_packed, inputs, order, is_distinct } => {
                let function = function.map(SentFunction::receive).transpose()?;
                Kind::Gather(Arc::new(Gather { function, parts, is_packed, inputs, order, is_distinct }))
            }
        };
        Ok(Expr::new(kind, self.args.into_iter().map(Self::receive).collect::<Result<Vec<_>>>()?, self.ty))
    }
}

#[derive(Serialize, Deserialize)]
enum SentCall {
    Same,
    Computed(Box<SentExpr>, SentContext),
}

/// What it decodes belongs to one part of a run.
#[derive(Debug)]
pub struct Codec {
    pub width: Arc<Width>,
    pub dropped: CancellationToken,
}

impl Codec {
    fn receive_call(&self, name: &str, bytes: &[u8]) -> Result<ScalarUDF> {
        let SentCall::Computed(expr, context) = decode(bytes)? else { return Ok(Same::default().into()) };
        let expr = expr.receive()?;
        let program = Program::new(&expr, &context.receive()?)?;
        Ok(Computed::new(name.into(), &expr, program, self.width.clone(), self.dropped.clone())?.into())
    }
}

fn receive_fold(bytes: &[u8]) -> Result<AggregateUDF> {
    let (function, ty, context): (SentFunction, Type, SentContext) = decode(bytes)?;
    Ok(Fold::new(function.receive()?, ty, context.receive()?).into())
}

impl PhysicalExtensionCodec for Codec {
    fn try_encode(
        &self,
        step: Step,
        out: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> DfResult<()> {
        DistributedCodec.try_encode(step, out, converter)
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Step],
        task: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> DfResult<Step> {
        DistributedCodec.try_decode(bytes, inputs, task, converter)
    }

    fn try_encode_udf(&self, function: &ScalarUDF, out: &mut Vec<u8>) -> DfResult<()> {
        let call = match function.inner().downcast_ref::<Computed>().and_then(|computed| computed.source.as_ref()) {
            Some((expr, context)) => {
                SentExpr::of(expr).map(|expr| SentCall::Computed(expr.into(), SentContext::of(*context)))
            }
            None => function.inner().downcast_ref::<Same>().map(|_| SentCall::Same),
        };
        let Some(call) = call else { return not_impl_err!("sending {}", function.name()) };
        out.extend(encode(&call));
        Ok(())
    }

    fn try_decode_udf(&self, name: &str, bytes: &[u8]) -> DfResult<Arc<ScalarUDF>> {
        self.receive_call(name, bytes).map(Arc::new).map_err(external)
    }

    /// DataFusion's own go by their names.
    fn try_encode_udaf(&self, function: &AggregateUDF, out: &mut Vec<u8>) -> DfResult<()> {
        if let Some(fold) = function.inner().downcast_ref::<Fold>() {
            let Some(sent) = SentFunction::of(&fold.function) else { return not_impl_err!("sending {fold:?}") };
            out.extend(encode(&(sent, fold.ty, SentContext::of(fold.context))));
        }
        Ok(())
    }

    fn try_decode_udaf(&self, _: &str, bytes: &[u8]) -> DfResult<Arc<AggregateUDF>> {
        receive_fold(bytes).map(Arc::new).map_err(external)
    }
}
