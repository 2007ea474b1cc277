//! The HTTP port.

mod console;
mod listener;
mod metrics;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
pub use listener::{Peer, serve};
use millrace_sql::Database;

use crate::config::Config;
use crate::wire::Server;

pub fn routes(server: Arc<Server>, config: &Config) -> Router {
    Router::new()
        .route("/healthz", get(health))
        .route("/readyz", get(readiness))
        .with_state(server.database.clone())
        .merge(metrics::routes(server.database.clone(), config))
        .merge(console::routes(server, config))
}

fn verdict(fault: Option<&str>) -> (StatusCode, String) {
    match fault {
        None => (StatusCode::OK, "ok\n".into()),
        Some(cause) => (StatusCode::SERVICE_UNAVAILABLE, format!("{cause}\n")),
    }
}

async fn health(State(database): State<Arc<Database>>) -> (StatusCode, String) {
    verdict(database.engine.failure())
}

async fn readiness(State(database): State<Arc<Database>>) -> (StatusCode, String) {
    verdict(database.engine.why_not_ready())
}
