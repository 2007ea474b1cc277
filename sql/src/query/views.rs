//! Finding out what a view's query gives, and what its names stand for.

use datafusion::sql::sqlparser::ast::Query;
use millrace_types::{Column, Result};

use super::Env;
use crate::catalog::Binding;
use crate::semantics::Binder;

pub async fn define_view(env: &Env, query: &Query) -> Result<(Vec<Column>, Vec<Binding>)> {
    let bindings = Binder::new(env).bindings(query)?;
    Ok((super::describe(env, query, &[]).await?.to_vec(), bindings))
}
