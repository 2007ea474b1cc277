//! Aggregates and window functions.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::execution::FunctionRegistry;
use datafusion::logical_expr::expr::{AggregateFunction, WindowFunction};
use datafusion::logical_expr::{
    self as df, AggregateUDF, JoinType, LogicalPlan as Plan, WindowFrame, WindowFunctionDefinition,
};
use millrace_types::Result;

use super::fold::Fold;
use super::subquery::Domain;
use super::{Planner, columns_of, directed, join, project};
use crate::columnar::arrow_type;
use crate::error::ToSql;
use crate::semantics::{Aggregate, Expr, INT8, Id, Kind, Reducer, Window};

/// A sum in 256 bits.
const WIDE_SUM: &str = "wide sum";

/// A call's arguments and its filter.
type Operands = (Vec<df::Expr>, Option<Box<df::Expr>>);

impl Planner<'_> {
    fn reducer(&self, call: &Aggregate) -> Result<Arc<AggregateUDF>> {
        match &call.reducer {
            Reducer::Native(name) => self.state.udaf(if *name == WIDE_SUM { "sum" } else { name }).sql(),
            Reducer::Fold(function) => Ok(Arc::new(Fold::new(function.clone(), call.ty, self.context).into())),
        }
    }

    /// Computes what the calls read, and the `keys`, as columns. Counts stay constants, as DataFusion wants them.
    fn operands(
        &mut self,
        plan: Plan,
        calls: &[&Aggregate],
        keys: Vec<&Expr>,
    ) -> Result<(Plan, Vec<Operands>, Vec<df::Expr>)> {
        let is_count = |call: &Aggregate, place: usize| {
            call.args[place].is_constant() && matches!(call.reducer, Reducer::Native("count" | "ntile"))
                || place == 1 && matches!(call.reducer, Reducer::Native("lag" | "lead" | "nth_value"))
        };
        let read = calls.iter().flat_map(|call| {
            call.args
                .iter()
                .enumerate()
                .filter(|(place, _)| !is_count(call, *place))
                .map(|(_, arg)| arg)
                .chain(&call.filter)
        });
        let (plan, columns) = self.as_columns(plan, read.chain(keys))?;
        let (mut columns, mut operands) = (columns.into_iter(), Vec::new());
        for call in calls {
            let mut args = Vec::new();
            for (place, arg) in call.args.iter().enumerate() {
                args.extend(if is_count(call, place) { Some(self.scalar(arg)?) } else { columns.next() });
            }
            if let (Reducer::Native(WIDE_SUM), DataType::Decimal128(precision, scale)) =
                (&call.reducer, arrow_type(call.ty, self.context.zone))
            {
                args[0] = df::cast(args[0].clone(), DataType::Decimal256(precision, scale));
            }
            operands.push((args, call.filter.as_ref().and_then(|_| columns.next()).map(Box::new)));
        }
        Ok((plan, operands, columns.collect()))
    }

    /// DataFusion's result, under the call's name and with its type.
    fn result(&self, call: &Aggregate, column: df::Expr) -> df::Expr {
        let is_wide = call.reducer == Reducer::Native(WIDE_SUM);
        if is_wide { column } else { df::cast(column, arrow_type(call.ty, self.context.zone)) }
            .alias(self.name(call.id))
    }

    pub(super) fn aggregate(
        &mut self,
        plan: Plan,
        keys: &[(Id, Expr)],
        calls: &[Aggregate],
        domain: Option<&Domain>,
    ) -> Result<Plan> {
        let (plan, operands, key_columns) =
            self.operands(plan, &Vec::from_iter(calls), keys.iter().map(|(_, key)| key).collect())?;
        let mut functions = Vec::new();
        for (call, (args, filter)) in calls.iter().zip(operands) {
            functions.push(df::Expr::AggregateFunction(AggregateFunction::new_udf(
                self.reducer(call)?,
                args,
                call.is_distinct,
                filter,
                Vec::new(),
                None,
            )));
        }
        let own_key = self.new_id("outer");
        let named = key_columns
            .iter()
            .cloned()
            .zip(keys.iter().map(|(id, _)| *id))
            .chain(domain.map(|domain| (self.column(domain.key), own_key)));
        let (groups, mut outputs): (Vec<_>, Vec<_>) =
            named.map(|(column, id)| (column.clone(), column.alias(self.name(id)))).unzip();
        let (groups, mut unique) = (distinct(&groups), distinct(&functions));
        if groups.is_empty() && unique.is_empty() {
            unique.push(datafusion::functions_aggregate::count::count_all());
        }
        let plan = Plan::Aggregate(df::Aggregate::try_new(plan.into(), groups.clone(), unique.clone()).sql()?);
        // DataFusion would move a filter that names no column below it, and so still give the one row.
        let plan = if groups.is_empty() {
            df::LogicalPlanBuilder::new(plan).limit(0, Some(1)).and_then(|it| it.build()).sql()?
        } else {
            plan
        };
        let results = columns_of(&plan).split_off(groups.len());
        for (call, function) in calls.iter().zip(&functions) {
            outputs.extend(
                unique
                    .iter()
                    .position(|known| known == function)
                    .map(|place| self.result(call, results[place].clone())),
            );
        }
        let plan = project(plan, outputs)?;
        let Some(domain) = domain else { return Ok(plan) };
        if !keys.is_empty() {
            let plan = self.compute(plan, None, &[(domain.key, Expr::var(own_key, crate::semantics::BYTEA))])?;
            return self.compute(plan, None, &domain.unpacked());
        }
        // With no keys there is a row even for no input, and its counts are 0.
        let plan =
            join(plan, domain.plan.clone(), JoinType::Right, Some(self.column(own_key).eq(self.column(domain.key))))?;
        let result = |call: &Aggregate| match (Expr::var(call.id, call.ty), &call.reducer) {
            (count, Reducer::Native("count" | "regr_count")) => {
                (call.id, Expr::new(Kind::Coalesce, [count, Expr::int8(0)], INT8))
            }
            (other, _) => (call.id, other),
        };
        self.compute(plan, Some(columns_of(&domain.plan)), &Vec::from_iter(calls.iter().map(result)))
    }

    pub(super) fn windows(&mut self, mut plan: Plan, windows: &[Window], domain: Option<&Domain>) -> Result<Plan> {
        let mut rest: Vec<&Window> = windows.iter().collect();
        while let Some(Window { partition, order, .. }) = rest.first().copied() {
            let alike: Vec<_>;
            (alike, rest) = rest.into_iter().partition(|other| other.partition == *partition && other.order == *order);
            let (calls, mut outputs) = (Vec::from_iter(alike.iter().map(|window| &window.call)), columns_of(&plan));
            let (input, operands, mut keys) =
                self.operands(plan, &calls, partition.iter().chain(order.iter().map(|(key, _)| key)).collect())?;
            let order_by = directed(keys.split_off(partition.len()), order);
            keys.extend(domain.map(|domain| self.column(domain.key)));
            let mut functions = Vec::new();
            for (Window { call, frame: (units, start, end), .. }, (args, filter)) in alike.into_iter().zip(operands) {
                let definition = match &call.reducer {
                    Reducer::Native(name) if let Ok(function) = self.state.udwf(name) => {
                        WindowFunctionDefinition::WindowUDF(function)
                    }
                    _ => WindowFunctionDefinition::AggregateUDF(self.reducer(call)?),
                };
                let mut function = WindowFunction::new(definition, args);
                (function.params.partition_by, function.params.order_by, function.params.filter) =
                    (distinct(&keys), order_by.clone(), filter);
                function.params.window_frame = WindowFrame::new_bounds(*units, start.clone(), end.clone());
                let id = self.new_id("window");
                functions.push(df::Expr::from(function).alias(self.name(id)));
                outputs.push(self.result(call, self.column(id)));
            }
            plan = project(Plan::Window(df::Window::try_new(functions, input.into()).sql()?), outputs)?;
        }
        Ok(plan)
    }
}

fn distinct(exprs: &[df::Expr]) -> Vec<df::Expr> {
    exprs
        .iter()
        .enumerate()
        .filter(|(place, expr)| !exprs[..*place].contains(expr))
        .map(|(_, expr)| expr.clone())
        .collect()
}
