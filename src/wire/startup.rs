//! The first messages of a connection, up to the first ReadyForQuery.

use std::sync::Arc;
use std::time::Duration;

use millrace_sql::{Client, Identity, Session};
use millrace_types::{Error, Result, SqlState, excerpt};
use pgwire::messages::response::{GssEncResponse, SslResponse};
use pgwire::messages::startup::{Authentication, BackendKeyData, NegotiateProtocolVersion, SecretKey};
use tokio::time::timeout;

use super::frontend::{Fields, violation};
use super::login::{self, Caller};
use super::socket::Socket;
use super::{Registration, Server};
use crate::lobby::Place;

const PROTOCOL_3_0: i32 = 3 << 16;
const CANCEL_REQUEST: i32 = 80_877_102;
const SSL_REQUEST: i32 = 80_877_103;
const GSS_REQUEST: i32 = 80_877_104;

/// None if the connection only carried a cancel request.
pub async fn begin(
    server: &Arc<Server>,
    socket: &mut Socket,
    place: &Place,
) -> Result<Option<(Session, Registration)>> {
    let mut caller = Caller { address: place.address, user: String::new(), channel: None };
    let patience = Duration::from_secs(server.config.security.authentication_timeout);
    let begun = match place.hold(timeout(patience, negotiate(server, socket, &mut caller))).await {
        Some(Ok(begun)) => begun,
        Some(Err(_)) => {
            Err(SqlState::QUERY_CANCELED.error("canceling authentication due to timeout (authentication_timeout)"))
        }
        None => Err(SqlState::TOO_MANY_CONNECTIONS.error("sorry, too many clients are logging in already")),
    };
    // psql hangs up to ask its user for a password, and that is no refusal.
    if let Err(error) = &begun
        && error.state != SqlState::CONNECTION_FAILURE
    {
        let (user, reason) = (excerpt(&caller.user), excerpt_of_message(error));
        tracing::warn!(user, address = %caller.address, sqlstate = error.state.0, reason, "refused a login");
    }
    begun
}

/// A message can quote whatever a stranger sent.
fn excerpt_of_message(error: &Error) -> String {
    error.message.chars().take(200).collect()
}

async fn negotiate(
    server: &Arc<Server>,
    socket: &mut Socket,
    caller: &mut Caller,
) -> Result<Option<(Session, Registration)>> {
    // A client asks for each kind of encryption once at most.
    for _ in 0..3 {
        let body = socket.startup_frame(server.config.max_startup_bytes).await?;
        let mut fields = Fields::new(&body);
        match fields.int()? {
            SSL_REQUEST | GSS_REQUEST if caller.channel.is_some() => break,
            SSL_REQUEST => match server.tls.clients() {
                Some(tls) => caller.channel = Some(socket.encrypt(&tls).await?),
                None => socket.put(SslResponse::Refuse)?,
            },
            GSS_REQUEST => socket.put(GssEncResponse::Refuse)?,
            // Even where TLS is required, since most drivers cancel without it.
            CANCEL_REQUEST => {
                server.cancel(fields.int()?, fields.int()?);
                return Ok(None);
            }
            version if version >> 16 == 3 => {
                return open_session(server, socket, caller, version, fields).await.map(Some);
            }
            version => {
                let what = format!("frontend protocol {}.{}", version >> 16, version & 0xffff);
                return Err(Error::unsupported(what, "Use protocol 3."));
            }
        }
        socket.flush().await?;
    }
    Err(violation("too many requests for encryption"))
}

async fn open_session(
    server: &Arc<Server>,
    socket: &mut Socket,
    caller: &mut Caller,
    version: i32,
    mut fields: Fields<'_>,
) -> Result<(Session, Registration)> {
    let (mut user, mut database, mut settings, mut extensions) = ("", "", Vec::new(), Vec::new());
    while let Some(name) = Some(fields.string()?).filter(|name| !name.is_empty()) {
        match (name, fields.string()?) {
            ("user", value) => user = value,
            ("database", value) => database = value,
            ("options", value) => drop(settings.splice(..0, command_line_settings(value)?)),
            ("replication", "false" | "off" | "no" | "0") => {}
            ("replication", _) => {
                return Err(Error::unsupported("a replication connection", "Read a topic with FOLLOW."));
            }
            _ if name.starts_with("_pq_.") => extensions.push(name.to_owned()),
            (_, value) => settings.push((name.to_owned(), value.to_owned())),
        }
    }
    if version != PROTOCOL_3_0 || !extensions.is_empty() {
        socket.put(NegotiateProtocolVersion::new(PROTOCOL_3_0, extensions))?;
    }
    caller.user = user.to_owned();
    let (proof, signature) = login::prove(server, socket, caller).await?;
    let registration = server.register()?;
    let database = if database.is_empty() { user } else { database };
    let identity = Identity {
        pid: registration.pid,
        user: user.to_owned(),
        database: database.to_owned(),
        proof,
        address: Some(caller.address),
    };
    let mut session = Session::new(server.database.clone(), identity, &settings, registration.interrupt.clone())?;
    signature.into_iter().chain([Authentication::Ok]).try_for_each(|message| socket.put(message))?;
    session.report(socket)?;
    socket.put(BackendKeyData::new(registration.pid, SecretKey::I32(registration.secret)))?;
    Ok((session, registration))
}

/// Reads `-c name=value --name=value`, where a backslash keeps the next character from ending a word.
fn command_line_settings(options: &str) -> Result<Vec<(String, String)>> {
    let (mut words, mut chars) = (vec![String::new()], options.chars());
    while let Some(c) = chars.next() {
        match (c, words.last_mut()) {
            ('\\', Some(word)) => word.extend(chars.next()),
            (_, Some(word)) if !c.is_whitespace() => word.push(c),
            _ => words.push(String::new()),
        }
    }
    let setting = |word: &String| {
        let pair = word.strip_prefix("--").or(word.strip_prefix("-c")).unwrap_or(word).split_once('=');
        let invalid =
            || SqlState::SYNTAX_ERROR.error(format!("invalid command-line argument for server process: {word}"));
        pair.map(|(name, value)| (name.replace('-', "_"), value.to_owned())).ok_or_else(invalid)
    };
    words.iter().filter(|word| !word.is_empty() && *word != "-c").map(setting).collect()
}
