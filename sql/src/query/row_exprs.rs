//! Expressions over single rows, evaluated a batch at a time: defaults, checks, assignments and RETURNING.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::DFSchema;
use datafusion::logical_expr::utils::{find_aggregate_exprs, find_window_exprs};
use datafusion::logical_expr::{Expr, ExprSchemable};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::sql::sqlparser::ast::SelectItem;
use millrace_types::time::Zone;
use millrace_types::tuple::{self, Rows, RowsBuilder};
use millrace_types::{Column, Result, SqlState, Type};

use super::Env;
use super::quick::{self, Quick};
use crate::columnar::{self, BatchBuilder, Encoder};
use crate::error::ToSql;
use crate::semantics::Binder;

/// A field of the input rows that the expressions may name.
#[derive(Clone, Debug)]
pub struct Input {
    pub column: Column,
    pub index: usize,
    /// `*` leaves it out.
    pub is_hidden: bool,
}

/// The inputs, by the names that qualify them.
pub type Relations = [(String, Vec<Input>)];

#[derive(Debug)]
pub struct RowExprs {
    pub columns: Arc<[Column]>,
    /// The inputs that are read.
    pub used: Vec<Input>,
    /// It holds values of this run of the statement, and must be compiled again for the next.
    pub is_momentary: bool,
    pub is_volatile: bool,
    form: Form,
}

#[derive(Debug)]
enum Form {
    /// The indexes of plain fields. Evaluating these cannot fail.
    Fields(Vec<usize>),
    Quick(Vec<Quick>),
    Computed {
        exprs: Vec<Arc<dyn PhysicalExpr>>,
        schema: SchemaRef,
        zone: Zone,
    },
}

fn schema_of(inputs: &[Input], zone: Zone) -> SchemaRef {
    columnar::schema(
        &inputs.iter().map(|input| Column::new(input.index.to_string(), input.column.ty)).collect::<Vec<_>>(),
        zone,
    )
}

impl RowExprs {
    /// `targets` are the types that untyped literals in the list take.
    pub fn compile(env: &Env, relations: &Relations, items: Vec<SelectItem>, targets: &[Type]) -> Result<Self> {
        if let Some((exprs, columns, used)) = quick::recognize(env, relations, &items, targets) {
            let fields: Option<_> = exprs.iter().map(Quick::as_field).collect();
            let form = fields.map_or(Form::Quick(exprs), Form::Fields);
            return Ok(Self { columns: columns.into(), used, is_momentary: false, is_volatile: false, form });
        }
        let (zone, mut binder) = (env.context.zone, Binder::over_row(env, relations)?);
        let mut inputs: Vec<Input> = relations.iter().flat_map(|(_, inputs)| inputs).cloned().collect();
        let (list, planner) = binder.bind_row_list(items, targets)?;
        let all = DFSchema::try_from(schema_of(&inputs, zone)).sql()?;
        let (mut columns, mut exprs) = (Vec::new(), Vec::new());
        for (name, expr) in list {
            let expr = planner.expr(expr, &all)?;
            columns.push(Column::new(name, columnar::type_of(&expr.to_field(&all).sql()?.1)?));
            exprs.push(expr);
        }
        if !find_aggregate_exprs(&exprs).is_empty() || !find_window_exprs(&exprs).is_empty() {
            return Err(SqlState::GROUPING_ERROR.error("aggregate and window functions are not allowed here"));
        }
        let read: Vec<&str> = exprs.iter().flat_map(Expr::column_refs).map(|column| column.name.as_str()).collect();
        inputs.retain(|input| read.contains(&input.index.to_string().as_str()));
        let is_volatile = exprs.iter().any(Expr::is_volatile);
        let form = match exprs.iter().map(|expr| expr.try_as_col()?.name.parse().ok()).collect() {
            Some(indexes) => Form::Fields(indexes),
            None => {
                let schema = schema_of(&inputs, zone);
                let used = DFSchema::try_from(schema.clone()).sql()?;
                let exprs = exprs.into_iter().map(|expr| planner.physical(expr, &used)).collect::<Result<_>>()?;
                Form::Computed { exprs, schema, zone }
            }
        };
        Ok(Self { columns: columns.into(), used: inputs, is_momentary: binder.is_momentary, is_volatile, form })
    }

    pub fn can_fail(&self) -> bool {
        !matches!(self.form, Form::Fields(_))
    }

    pub fn evaluate(&self, env: &Env, rows: &Rows) -> Result<Rows> {
        let (mut fields, mut output) = (Vec::new(), RowsBuilder::default());
        let (exprs, schema, zone) = match &self.form {
            Form::Computed { exprs, schema, zone } => (exprs, schema, *zone),
            Form::Quick(exprs) => return quick::evaluate(env, exprs, rows),
            Form::Fields(indexes) => {
                for row in rows.iter() {
                    tuple::split(row, &mut fields)?;
                    output.push(indexes.iter().map(|index| fields[*index]));
                }
                return Ok(output.finish());
            }
        };
        let mut batch = BatchBuilder::new(
            &self.used.iter().map(|input| input.column.clone()).collect::<Vec<_>>(),
            zone,
            rows.len(),
        );
        for row in rows.iter() {
            tuple::split(row, &mut fields)?;
            batch.push(self.used.iter().map(|input| fields[input.index]))?;
        }
        let batch = batch.finish(schema.clone())?;
        let encoder = |(expr, column): (&Arc<dyn PhysicalExpr>, &Column)| {
            Encoder::new(&expr.evaluate(&batch).and_then(|value| value.into_array(rows.len())).sql()?, column.ty)
        };
        let encoders = exprs.iter().zip(self.columns.iter()).map(encoder).collect::<Result<Vec<_>>>()?;
        columnar::encode_rows(&encoders, rows.len())
    }
}
