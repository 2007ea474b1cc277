//! Postgres's meaning of a query, put in terms that DataFusion cannot take another way.
//!
//! The [`Binder`] works on the syntax tree. It resolves every name, expands `*` (DataFusion has no hidden columns),
//! names the result's columns, and refuses what DataFusion would ignore. What needs types it leaves as a
//! [`Hook`](hooks::Hook), which runs while DataFusion plans the expression.

mod arithmetic;
mod binder;
mod date_trunc;
mod expression;
mod from;
mod functions;
mod hooks;
mod names;
mod operand;
mod planner;
mod scope;
mod signals;

pub use binder::{Binder, Bound, MAX_RESULT_COLUMNS, Relation, has_foreign_clause};
pub use functions::{Sleep, builtins};
pub use names::column_name;
pub use operand::{Operand, Param, Value};
pub use planner::Planner;
pub use signals::signals;
