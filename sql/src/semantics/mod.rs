//! Postgres's meaning of a query.
//!
//! The [`Binder`] turns a syntax tree into a [`Rel`]: relational steps over [`Expr`]s in which every name is resolved,
//! every value has its Postgres type, and every cast is explicit. What Postgres refuses is refused here, so describing
//! a statement needs nothing more. `compute` evaluates the expressions, and `plan` hands the steps to DataFusion, which
//! never types or interprets anything itself.

mod aggregate;
mod binder;
mod call;
mod coerce;
mod compare;
mod composite;
mod expr;
mod expression;
mod from;
mod grouping;
mod internal;
mod names;
mod operand;
mod query;
mod rel;
mod relation;
mod scope;
mod select;
mod set_operation;
mod subquery;
mod window;

pub use binder::{Binder, Bound, Relation};
pub use expr::{BYTEA, Expr, Gather, INT8, Id, Kind};
pub use internal::{LIBRARY as INTERNALS, ordinals, pack, same, unpack};
pub use names::column_name;
pub use operand::{Operand, Param, Value};
pub use rel::{Aggregate, Direction, Frame, JoinKind, Reducer, Rel, Shared, SortKey, Window};
pub use select::{MAX_RESULT_COLUMNS, has_foreign_clause};
