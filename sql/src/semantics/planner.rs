//! Hands a bound query to DataFusion's planner. The only relations that it can reach are those given here, so no SQL
//! names a file.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, SchemaRef, TimeUnit};
use datafusion::catalog::{TableFunctionArgs, TableProvider};
use datafusion::common::config::ConfigOptions;
use datafusion::common::{DFSchema, Result as DfResult, ScalarValue, TableReference, plan_err};
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::execution::SessionState;
use datafusion::logical_expr::planner::{ContextProvider, ExprPlanner};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::*;
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::sql::planner::{PlannerContext, SqlToRel};
use datafusion::sql::sqlparser::ast;
use millrace_types::{Error, Result, Scalar, SqlState, Type};

use super::Bound;
use super::hooks::{Hook, Hooks, type_of};
use crate::columnar;
use crate::error::{ToSql, external};
use crate::query::Env;

pub struct Planner {
    pub state: SessionState,
    pub tables: HashMap<String, Arc<dyn TableProvider>>,
    /// Functions such as `pg_sleep`, which only a query can call.
    pub actions: Vec<Arc<ScalarUDF>>,
    hooks: Arc<Hooks>,
    expr_planners: Vec<Arc<dyn ExprPlanner>>,
}

impl Planner {
    pub(super) fn new(env: &Env, hooks: Vec<Hook>) -> Self {
        let mut state = env.database.queries.state.clone();
        state.config_mut().options_mut().execution.time_zone = Some(columnar::zone_label(env.context.zone).to_string());
        state.mark_start_execution();
        let hooks = Arc::new(Hooks { hooks, context: env.context, inferred: env.inferred.clone() });
        let ours: Arc<dyn ExprPlanner> = hooks.clone();
        let expr_planners = [ours].into_iter().chain(state.expr_planners().iter().cloned()).collect();
        Self { state, tables: HashMap::new(), actions: Vec::new(), hooks, expr_planners }
    }

    pub fn of(env: &Env, bound: &mut Bound) -> Self {
        Self::new(env, std::mem::take(&mut bound.hooks))
    }

    /// The plan with its types settled, but not yet optimized.
    pub fn query(&self, query: Box<ast::Query>) -> Result<LogicalPlan> {
        let plan = SqlToRel::new(self).sql_statement_to_plan(ast::Statement::Query(query)).sql()?;
        self.state.analyzer().execute_and_check(plan, self.state.config_options(), |_, _| {}).sql()
    }

    pub fn expr(&self, expr: ast::Expr, schema: &DFSchema) -> Result<Expr> {
        let expr = SqlToRel::new(self).sql_to_expr(expr, schema, &mut PlannerContext::new()).sql()?;
        self.simplifier(schema).coerce(expr, schema).sql()
    }

    /// Some functions, such as `coalesce`, only run once they are simplified into others.
    pub fn physical(&self, expr: Expr, schema: &DFSchema) -> Result<Arc<dyn PhysicalExpr>> {
        let simplifier = self.simplifier(schema);
        let simple = simplifier.coerce(expr, schema).and_then(|expr| simplifier.simplify(expr));
        simple.and_then(|expr| self.state.create_physical_expr(expr, schema)).sql()
    }

    fn simplifier(&self, schema: &DFSchema) -> ExprSimplifier {
        let context = SimplifyContext::builder()
            .with_schema(Arc::new(schema.clone()))
            .with_config_options(self.state.config_options().clone());
        ExprSimplifier::new(context.build())
    }

    /// DataFusion's series is of `bigint`s or nanoseconds. This one has the type of its arguments.
    fn series(&self, mut arguments: Vec<Expr>) -> Result<Arc<dyn TableProvider>> {
        let (schema, zone) = (DFSchema::empty(), self.hooks.context.zone);
        let no_such =
            || SqlState::UNDEFINED_FUNCTION.error("function generate_series does not exist for these arguments");
        if !(2..=3).contains(&arguments.len()) {
            return Err(no_such());
        }
        if arguments.iter().any(Expr::contains_outer) {
            return Err(Error::unsupported(
                "generate_series over another relation's columns",
                "Call it in the select list.",
            ));
        }
        let types: Vec<Scalar> =
            arguments.iter().map(|argument| Ok(type_of(argument, &schema)?.scalar.bare())).collect::<Result<_>>()?;
        let result = [
            Scalar::Timestamptz(None),
            Scalar::Timestamp(None),
            Scalar::Date,
            Scalar::Numeric(None),
            Scalar::Float8,
            Scalar::Int8,
        ];
        let (result, native) = match result.into_iter().find(|scalar| types.contains(scalar)).unwrap_or(Scalar::Int4) {
            integer if integer.is_integer() => (integer, DataType::Int64),
            local @ Scalar::Timestamp(_) => (local, DataType::Timestamp(TimeUnit::Nanosecond, None)),
            Scalar::Timestamptz(_) | Scalar::Date => {
                (Scalar::Timestamptz(None), DataType::Timestamp(TimeUnit::Nanosecond, Some(columnar::zone_label(zone))))
            }
            _ => return Err(Error::unsupported("generate_series of fractions", "Divide a series of integers.")),
        };
        for (index, argument) in arguments.iter_mut().enumerate() {
            let is_interval = index == 2 && !result.is_integer();
            let typed = self.hooks.cast(
                argument.clone(),
                Type::of(if is_interval { Scalar::Interval } else { result }),
                self.hooks.context,
                &schema,
            )?;
            let physical = self.physical(if is_interval { typed } else { cast(typed, native.clone()) }, &schema)?;
            *argument = lit(crate::query::evaluate_constant(&*physical)?);
        }
        if arguments.iter().any(|argument| argument.as_literal().is_some_and(ScalarValue::is_null)) {
            arguments = vec![lit(1i64), lit(0i64)];
        }
        let function = self.state.table_functions().get("generate_series").ok_or_else(no_such)?;
        let provider = function.create_table_provider_with_args(TableFunctionArgs::new(&arguments, &self.state));
        let provider =
            provider.sql().map_err(|error| SqlState::INVALID_PARAMETER_VALUE.error(error.message.clone()))?;
        let typed = cast(col("value"), columnar::arrow_type(result.into(), zone)).alias("value");
        let plan = LogicalPlanBuilder::scan("series", provider_as_source(provider), None)
            .and_then(|scan| scan.project([typed])?.build());
        Ok(Arc::new(ViewTable::new(plan.sql()?, None)))
    }
}

impl ContextProvider for Planner {
    fn get_table_source(&self, name: TableReference) -> DfResult<Arc<dyn TableSource>> {
        self.tables
            .get(name.table())
            .map_or_else(|| plan_err!("no relation {name}"), |table| Ok(provider_as_source(table.clone())))
    }

    /// The binder lets no other through.
    fn get_table_function_source(
        &self,
        _generate_series: &str,
        arguments: Vec<Expr>,
    ) -> DfResult<Arc<dyn TableSource>> {
        self.series(arguments).map(provider_as_source).map_err(external)
    }

    fn create_cte_work_table(&self, name: &str, schema: SchemaRef) -> DfResult<Arc<dyn TableSource>> {
        Ok(provider_as_source(Arc::new(CteWorkTable::new(name, schema))))
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        &self.expr_planners
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        let action = self.actions.iter().find(|action| action.name() == name);
        let function = action.or_else(|| self.state.scalar_functions().get(name))?;
        Some(function.inner().with_updated_config(self.options()).map_or_else(|| function.clone(), Arc::new))
    }

    fn get_higher_order_meta(&self, _: &str) -> Option<Arc<HigherOrderUDF>> {
        None
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        self.state.aggregate_functions().get(name).cloned()
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        self.state.window_functions().get(name).cloned()
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        self.state.config_options()
    }

    // These four only feed DataFusion's guesses at a misspelled name, which the binder has refused by then.
    fn udf_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn udaf_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn udwf_names(&self) -> Vec<String> {
        Vec::new()
    }
}
