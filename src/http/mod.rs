//! The HTTP port.

mod listener;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
pub use listener::Peer;
use millrace_sql::Database;

pub fn routes(database: Arc<Database>) -> Router {
    Router::new().route("/healthz", get(health)).with_state(database)
}

async fn health(State(database): State<Arc<Database>>) -> (StatusCode, String) {
    match database.engine.failure() {
        None => (StatusCode::OK, "ok\n".into()),
        Some(cause) => (StatusCode::SERVICE_UNAVAILABLE, format!("{cause}\n")),
    }
}
