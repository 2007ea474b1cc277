//! A task's plan, on its way to another node.
//!
//! Each step is encoded apart from its inputs. So one can be tried out alone, and a long stage does not reach
//! protobuf's limit on nesting.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::datatypes::Schema;
use datafusion::common::Result as DfResult;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use datafusion_proto::bytes::{
    physical_plan_from_bytes_with_proto_converter, physical_plan_to_bytes_with_proto_converter,
};
use datafusion_proto::physical_plan::to_proto::serialize_physical_expr_with_converter;
use datafusion_proto::physical_plan::{
    PhysicalExtensionCodec, PhysicalPlanDecodeContext, PhysicalPlanNodeExt, PhysicalProtoConverterExtension,
};
use datafusion_proto::protobuf::physical_plan_node::PhysicalPlanType;
use datafusion_proto::protobuf::{PhysicalExprNode, PhysicalExtensionNode, PhysicalPlanNode};
use millrace_engine::read::Lent;
use millrace_engine::{Micros, controller};
use millrace_types::Result;
use serde::{Deserialize, Serialize};

use super::Step;
use super::edge::Edge;
use super::functions::{Codec, SentZone};
use super::message::malformed;
use crate::catalog::{ColumnRef, Topic};
use crate::database::Database;
use crate::error::ToSql;
use crate::plan::{Use, Weigh};
use crate::scan::{Piece, Projection, Share, ShareExec};

/// Each step comes after its inputs.
#[derive(Serialize, Deserialize)]
pub struct Stage(Vec<Sent>);

#[derive(Serialize, Deserialize)]
enum Sent {
    /// As DataFusion encodes it, with its number of inputs.
    Stock(Bytes, usize),
    Edge,
    Weigh(Use),
    /// A [`SentShare`] as JSON, since a topic and a file have some in them.
    Share {
        json: Bytes,
        pruning: Option<Bytes>,
    },
}

#[derive(Serialize, Deserialize)]
struct SentShare {
    topic: Arc<controller::Topic>,
    references: Vec<ColumnRef>,
    zone: SentZone,
    pieces: Vec<Piece<Lent>>,
    rows_since: Micros,
    threads: usize,
}

/// Puts a stand-in for each of these inputs, and the input for each stand-in.
struct Apart<'a>(&'a [Step]);

fn stand_in(place: usize) -> PhysicalPlanNode {
    let node = PhysicalExtensionNode { node: format!("input {place}").into_bytes(), inputs: Vec::new() };
    PhysicalPlanNode { physical_plan_type: Some(PhysicalPlanType::Extension(node)) }
}

impl PhysicalProtoConverterExtension for Apart<'_> {
    fn execution_plan_to_proto(&self, step: &Step, codec: &dyn PhysicalExtensionCodec) -> DfResult<PhysicalPlanNode> {
        match self.0.iter().position(|input| Arc::ptr_eq(input, step)) {
            Some(place) => Ok(stand_in(place)),
            None => PhysicalPlanNode::try_from_physical_plan_with_converter(step.clone(), codec, self),
        }
    }

    fn proto_to_execution_plan(
        &self,
        node: &PhysicalPlanNode,
        context: &PhysicalPlanDecodeContext<'_>,
    ) -> DfResult<Step> {
        match (0..self.0.len()).find(|place| stand_in(*place) == *node) {
            Some(place) => Ok(self.0[place].clone()),
            None => self.default_proto_to_execution_plan(node, context),
        }
    }

    fn physical_expr_to_proto(
        &self,
        expr: &Arc<dyn PhysicalExpr>,
        codec: &dyn PhysicalExtensionCodec,
    ) -> DfResult<PhysicalExprNode> {
        serialize_physical_expr_with_converter(expr, codec, self)
    }

    fn proto_to_physical_expr(
        &self,
        node: &PhysicalExprNode,
        schema: &Schema,
        context: &PhysicalPlanDecodeContext<'_>,
    ) -> DfResult<Arc<dyn PhysicalExpr>> {
        self.default_proto_to_physical_expr(node, schema, context)
    }
}

fn inputs_of(step: &Step) -> Vec<Step> {
    step.children().into_iter().cloned().collect()
}

impl Codec {
    fn encode(&self, step: &Step, inputs: &[Step]) -> DfResult<Bytes> {
        physical_plan_to_bytes_with_proto_converter(step.clone(), self, &Apart(inputs))
    }

    fn decode(&self, bytes: &[u8], inputs: &[Step], task: &TaskContext) -> DfResult<Step> {
        physical_plan_from_bytes_with_proto_converter(bytes, task, self, &Apart(inputs))
    }

    /// One of DataFusion's steps, as another node would have it over the same inputs.
    pub fn copy(&self, step: &Step, task: &TaskContext) -> DfResult<Step> {
        let inputs = inputs_of(step);
        self.decode(&self.encode(step, &inputs)?, &inputs, task)
    }

    pub fn send(&self, plan: &Step) -> Result<Stage> {
        let mut stage = Stage(Vec::new());
        self.add(plan, &mut stage).map(|()| stage)
    }

    fn add(&self, step: &Step, stage: &mut Stage) -> Result<()> {
        let inputs = inputs_of(step);
        inputs.iter().try_for_each(|input| self.add(input, stage))?;
        stage.0.push(if let Some(scan) = step.downcast_ref::<ShareExec>() {
            self.send_share(scan, step.output_partitioning().partition_count())
        } else if let Some(weigh) = step.downcast_ref::<Weigh>() {
            Sent::Weigh(weigh.usage.clone())
        } else if step.is::<Edge>() {
            Sent::Edge
        } else {
            Sent::Stock(self.encode(step, &inputs).sql()?, inputs.len())
        });
        Ok(())
    }

    fn send_share(&self, scan: &ShareExec, threads: usize) -> Sent {
        let Share { projection, pieces, pruning, rows_since, .. } = &scan.share;
        let share = SentShare {
            topic: projection.topic.stored.clone(),
            references: projection.references.clone(),
            zone: SentZone::of(projection.zone),
            pieces: pieces.iter().map(|piece| piece.clone().map_view(|view| view.lend())).collect(),
            rows_since: *rows_since,
            threads,
        };
        // DataFusion encodes an expression only as part of a step. The scan is as right without it.
        let as_step = |pruning| {
            let filter: Step = Arc::new(FilterExec::try_new(pruning, Arc::new(EmptyExec::new(scan.schema())))?);
            self.encode(&filter, &[])
        };
        let json = serde_json::to_vec(&share).expect("plain data serializes").into();
        Sent::Share { json, pruning: pruning.clone().and_then(|pruning| as_step(pruning).ok()) }
    }

    pub fn receive(&self, stage: Stage, database: &Arc<Database>, task: &TaskContext) -> Result<Step> {
        let mut made = Vec::<Step>::new();
        let missing = || malformed("a step has no input");
        for sent in stage.0 {
            let step = match sent {
                Sent::Stock(bytes, inputs) => {
                    let inputs = made.split_off(made.len().checked_sub(inputs).ok_or_else(missing)?);
                    self.decode(&bytes, &inputs, task).sql()?
                }
                Sent::Edge => Edge::blank(made.pop().ok_or_else(missing)?),
                Sent::Weigh(usage) => {
                    Arc::new(Weigh { input: made.pop().ok_or_else(missing)?, usage, width: self.width.clone() })
                }
                Sent::Share { json, pruning } => {
                    let filter = pruning.and_then(|bytes| self.decode(&bytes, &[], task).ok());
                    let pruning = filter.and_then(|step| Some(step.downcast_ref::<FilterExec>()?.predicate().clone()));
                    receive_share(serde_json::from_slice(&json).map_err(malformed)?, pruning, database)?
                }
            };
            made.push(step);
        }
        made.pop().ok_or_else(missing)
    }
}

fn receive_share(sent: SentShare, pruning: Option<Arc<dyn PhysicalExpr>>, database: &Arc<Database>) -> Result<Step> {
    let projection = Projection::new(Arc::new(Topic::parse(&sent.topic)?), sent.references, sent.zone.receive()?);
    let pieces = sent.pieces.into_iter().map(|piece| piece.map_view(|lent| lent.into_view(&database.engine)));
    let share = Share {
        database: database.clone(),
        projection: Arc::new(projection),
        pieces: pieces.collect(),
        pruning,
        rows_since: sent.rows_since,
        is_dealt: true,
    };
    Ok(Arc::new(ShareExec::new(share, sent.threads)))
}
