//! Errors and notices as JSON, and the HTTP status of a call that runs nothing.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use millrace_sql::Severity;
use millrace_types::{Error, SqlState};
use serde::Serialize;

const MAX_FIELD_BYTES: usize = 8 << 10;

#[derive(Serialize)]
pub struct Report {
    severity: String,
    code: &'static str,
    message: String,
    detail: Option<String>,
    hint: Option<String>,
    context: Option<String>,
}

impl Report {
    pub fn new(severity: Severity, error: &Error) -> Self {
        let short = |text: &String| match text.len() > MAX_FIELD_BYTES {
            true => format!("{}...", &text[..text.floor_char_boundary(MAX_FIELD_BYTES)]),
            false => text.clone(),
        };
        Self {
            severity: format!("{severity:?}").to_uppercase(),
            code: error.state.0,
            message: short(&error.message),
            detail: error.detail.as_ref().map(short),
            hint: error.hint.as_ref().map(short),
            context: error.context.as_ref().map(short),
        }
    }
}

pub struct Refusal(StatusCode, Error);

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match error.state {
            SqlState::INVALID_AUTHORIZATION | SqlState::INVALID_PASSWORD => StatusCode::UNAUTHORIZED,
            SqlState::INSUFFICIENT_PRIVILEGE => StatusCode::FORBIDDEN,
            SqlState::LIMIT_EXCEEDED => StatusCode::PAYLOAD_TOO_LARGE,
            SqlState::INTERNAL_ERROR => StatusCode::INTERNAL_SERVER_ERROR,
            state if state.0.starts_with("53") || state.0.starts_with("57") => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::BAD_REQUEST,
        };
        Self(status, error)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let body = serde_json::json!({ "error": Report::new(Severity::Error, &self.1) });
        (self.0, super::json_response(body.to_string())).into_response()
    }
}
