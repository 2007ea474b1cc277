//! The web console: the files in `web/`, and four calls that they make.
//!
//! Its pages learn everything by SQL, run in a session of the role that logged in, so there is no second place where
//! grants are checked. A session lasts for one call, and the browser keeps the charts' history, so the node does no
//! work for a console that nobody watches.

mod assets;
mod guard;
mod logins;
mod refusal;
mod runs;
mod transcript;

use std::sync::Arc;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use bytes::Bytes;
use millrace_sql::{Identity, Proof, Session};
use millrace_types::{Error, Result, SqlState};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::config::Config;
use crate::wire::{Registration, Server, starting_up, wrong_password};
use guard::Visitor;
use logins::Logins;
use refusal::Refusal;
use runs::{Request, Runs};

const MAX_SQL_BODY_BYTES: usize = 1 << 20;
const MAX_OTHER_BODY_BYTES: usize = 10 << 10;

type Answer = Result<Response, Refusal>;

struct Console {
    server: Arc<Server>,
    logins: Logins,
    runs: Arc<Runs>,
    /// Clients must have certificates, which the console does not take.
    is_local_only: bool,
}

pub fn routes(server: Arc<Server>, config: &Config) -> Router {
    let is_local_only = config.security.require_client_cert;
    assets::routes()
        .route("/api/login", post(log_in))
        .route("/api/logout", post(log_out))
        .route("/api/sql", post(sql))
        .route("/api/cancel", post(cancel))
        .route_layer(axum::middleware::map_response(guard::protect))
        .with_state(Arc::new(Console { server, logins: Logins::default(), runs: Arc::default(), is_local_only }))
}

impl Console {
    /// Fails unless the role may log in now, and the proof still holds.
    fn open(&self, visitor: &Visitor, user: &str, proof: Proof, is_read_only: bool) -> Result<(Session, Registration)> {
        let registration = self.server.register()?;
        let (pid, address) = (registration.pid, Some(visitor.address));
        let identity = Identity { pid, user: user.into(), database: "millrace".into(), proof, address };
        let mut settings = vec![("application_name".into(), "millrace console".into())];
        if is_read_only {
            // The role's own settings must not change what the pages' names mean.
            settings.push(("search_path".into(), "pg_catalog".into()));
            settings.push(("default_transaction_read_only".into(), "on".into()));
        }
        let session = Session::new(self.server.database.clone(), identity, &settings, registration.interrupt.clone())?;
        Ok((session, registration))
    }

    async fn prove(&self, visitor: &Visitor, user: &str, password: Option<String>) -> Result<Proof> {
        if self.is_local_only && !visitor.is_local {
            let message = "with --require-client-cert, the console is open on loopback only";
            return Err(SqlState::INSUFFICIENT_PRIVILEGE.error(message));
        }
        if !self.server.database.engine.has_joined() {
            return Err(starting_up());
        }
        let proof = match (self.server.database.demand(user, visitor.is_local).await?, password) {
            (None, _) => Proof::Trust,
            (Some(_), None) => return Err(SqlState::INVALID_PASSWORD.error("a password is required")),
            (Some(verifier), Some(password)) => {
                if !self.logins.matches(verifier.clone(), password).await? {
                    return Err(wrong_password(user));
                }
                Proof::Password(verifier)
            }
        };
        self.open(visitor, user, proof.clone(), true).map(|_| proof)
    }
}

async fn read<T: DeserializeOwned>(body: Body, most_bytes: usize) -> Result<T> {
    let bytes = to_bytes(body, most_bytes).await.map_err(|_| {
        SqlState::LIMIT_EXCEEDED.error(format!("a request must be at most {most_bytes} bytes, and arrive in time"))
    })?;
    // The parser's message could quote a password.
    serde_json::from_slice(&bytes).map_err(|_| SqlState::PROTOCOL_VIOLATION.error("the request is malformed"))
}

fn json_response(body: impl Into<Body>) -> Response {
    ([(CONTENT_TYPE, "application/json")], body.into()).into_response()
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Credentials {
    user: String,
    password: Option<String>,
}

async fn log_in(State(console): State<Arc<Console>>, visitor: Visitor, body: Body) -> Answer {
    let Credentials { user, password } = read(body, MAX_OTHER_BODY_BYTES).await?;
    let has_password = password.is_some();
    // The page begins by asking whether it is trusted, and that is no failed login.
    let proof = console.prove(&visitor, &user, password).await.inspect_err(|error| {
        if has_password {
            console.server.database.meters.note_refusal(error);
            tracing::warn!(address = %visitor.address, sqlstate = error.state.0, %error, "a console login was refused");
        }
    })?;
    let is_trusted = matches!(proof, Proof::Trust);
    let token = console.logins.add(user.clone(), proof);
    Ok(json_response(json!({ "token": token, "user": user, "is_trusted": is_trusted }).to_string()))
}

async fn log_out(State(console): State<Arc<Console>>, visitor: Visitor) -> Answer {
    let login = console.logins.find(&visitor)?;
    console.logins.remove(&login);
    console.runs.terminate(&login);
    Ok(json_response("{}"))
}

async fn sql(State(console): State<Arc<Console>>, visitor: Visitor, body: Body) -> Answer {
    let login = console.logins.find(&visitor)?;
    let request: Request = read(body, MAX_SQL_BODY_BYTES).await?;
    request.check()?;
    let (session, registration) = console.open(&visitor, &login.user, login.proof.clone(), request.is_read_only)?;
    let place = console.runs.begin(&login, request.id, registration.interrupt.clone())?;
    // This future is dropped if the browser goes, and a commit must not be, so the session has a task of its own.
    let (gone, (sender, receiver)) = (CancellationToken::new(), oneshot::channel());
    let _until_answered = gone.clone().drop_guard();
    console.server.connections.spawn(async move {
        let json = serde_json::to_vec(&runs::run(session, request, gone).await);
        drop(registration);
        let _ = sender.send(json.map(|json| Bytes::from_owner(place.until_sent(json))));
    });
    Ok(json_response(receiver.await.map_err(Error::internal)?.map_err(Error::internal)?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Cancel {
    id: u32,
}

async fn cancel(State(console): State<Arc<Console>>, visitor: Visitor, body: Body) -> Answer {
    let login = console.logins.find(&visitor)?;
    let Cancel { id } = read(body, MAX_OTHER_BODY_BYTES).await?;
    Ok(json_response(json!({ "was_running": console.runs.cancel(&login, id) }).to_string()))
}
