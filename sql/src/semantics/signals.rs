//! `pg_terminate_backend` and `pg_cancel_backend`, which reach a session on any node.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, BooleanArray};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf};
use millrace_types::{Result, SqlState};
use tokio::runtime::Handle;

use crate::error::external;
use crate::peers::Question;
use crate::query::Env;
use crate::session::Severity;

pub fn signals(env: &Env) -> [ScalarUDF; 2] {
    [signal(env, "pg_terminate_backend", Question::Terminate), signal(env, "pg_cancel_backend", Question::Cancel)]
}

fn signal(env: &Env, name: &str, question: fn(i32) -> Question) -> ScalarUDF {
    let (database, notices) = (env.database.clone(), env.notices.clone());
    let send = move |pid: i64| {
        let ask = |pid| tokio::task::block_in_place(|| Handle::current().block_on(database.ask_peers(question(pid))));
        let is_found = i32::try_from(pid).map_or(Ok(false), ask)?;
        if !is_found {
            notices.push(Severity::Warning, SqlState::WARNING.error(format!("PID {pid} is not a Millrace session")));
        }
        Ok(is_found)
    };
    let invoke = move |arguments: &[ColumnarValue]| {
        let pids = &ColumnarValue::values_to_arrays(arguments)?[0];
        let found: Result<BooleanArray> =
            pids.as_primitive::<Int64Type>().iter().map(|pid| pid.map(&send).transpose()).collect();
        Ok(ColumnarValue::Array(Arc::new(found.map_err(external)?)))
    };
    create_udf(name, vec![DataType::Int64], DataType::Boolean, Volatility::Volatile, Arc::new(invoke))
}
