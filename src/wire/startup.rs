//! The first messages of a connection, up to the first ReadyForQuery.

use std::sync::Arc;

use millrace_sql::{Client, Identity, Session};
use millrace_types::{Error, Result, SqlState};
use pgwire::messages::response::{GssEncResponse, SslResponse};
use pgwire::messages::startup::{Authentication, BackendKeyData, NegotiateProtocolVersion, SecretKey};

use super::frontend::{Fields, violation};
use super::socket::Socket;
use super::{Registration, Server};

const PROTOCOL_3_0: i32 = 3 << 16;
const CANCEL_REQUEST: i32 = 80_877_102;
const SSL_REQUEST: i32 = 80_877_103;
const GSS_REQUEST: i32 = 80_877_104;

/// None if the connection only carried a cancel request.
pub async fn begin(server: &Arc<Server>, socket: &mut Socket) -> Result<Option<(Session, Registration)>> {
    // A client asks for each kind of encryption once at most.
    for _ in 0..3 {
        let body = socket.startup_frame(server.config.max_startup_bytes).await?;
        let mut fields = Fields::new(&body);
        match fields.int()? {
            SSL_REQUEST => socket.put(SslResponse::Refuse)?,
            GSS_REQUEST => socket.put(GssEncResponse::Refuse)?,
            CANCEL_REQUEST => {
                server.cancel(fields.int()?, fields.int()?);
                return Ok(None);
            }
            version if version >> 16 == 3 => return open_session(server, socket, version, fields).map(Some),
            version => {
                let what = format!("frontend protocol {}.{}", version >> 16, version & 0xffff);
                return Err(Error::unsupported(what, "Use protocol 3."));
            }
        }
        socket.flush().await?;
    }
    Err(violation("too many requests for encryption"))
}

fn open_session(
    server: &Arc<Server>,
    socket: &mut Socket,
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
    let registration = server.register()?;
    let database = if database.is_empty() { user } else { database };
    let identity = Identity { database: database.to_owned(), ..Identity::trusted(registration.pid, user) };
    let mut session = Session::new(server.database.clone(), identity, &settings, registration.interrupt.clone())?;
    socket.put(Authentication::Ok)?;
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
