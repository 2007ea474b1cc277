//! What a client must prove, and the messages by which it does.

use std::net::SocketAddr;

use bytes::Bytes;
use millrace_sql::{Client, Proof, Verifier};
use millrace_types::{Error, Result, SqlState, excerpt};
use pgwire::messages::startup::Authentication;

use super::Server;
use super::frontend::{Fields, violation};
use super::scram::{self, Exchange};
use super::socket::Socket;
use crate::tls::Channel;

const NONCE_BYTES: usize = 18;

/// What is known of a client, so far.
pub struct Caller {
    pub address: SocketAddr,
    pub user: String,
    /// None without TLS.
    pub channel: Option<Channel>,
}

pub fn starting_up() -> Error {
    SqlState::CANNOT_CONNECT_NOW.error("the database system is starting up")
}

pub fn wrong_password(user: &str) -> Error {
    SqlState::INVALID_PASSWORD.error(format!("password authentication failed for user \"{}\"", excerpt(user)))
}

/// Also gives SCRAM's last message. That shows the password to be right, so it is held back until the role is let in.
pub async fn prove(server: &Server, socket: &mut Socket, caller: &Caller) -> Result<(Proof, Option<Authentication>)> {
    let (Caller { address, user, channel }, settings) = (caller, &server.config.security);
    let refusal = |message| SqlState::INVALID_AUTHORIZATION.error(message);
    if user.is_empty() {
        return Err(refusal("no PostgreSQL user name specified in startup packet"));
    } else if channel.is_none() && (settings.require_tls || settings.require_client_cert) {
        return Err(refusal("connection requires TLS").with_hint("Connect with sslmode=verify-full."));
    } else if settings.require_client_cert && !channel.as_ref().is_some_and(|channel| channel.is_certified) {
        return Err(refusal("connection requires a valid client certificate"));
    } else if !server.gate.is_open() {
        return Err(starting_up());
    }
    let demanded = server.database.demand(user, address.ip().is_loopback()).await?;
    if channel.as_ref().is_some_and(|channel| channel.common_name.as_ref() == Some(user)) {
        return Ok((Proof::Certificate, None));
    }
    let Some(verifier) = demanded else { return Ok((Proof::Trust, None)) };
    let binding = channel.as_ref().and_then(|channel| channel.binding.as_deref());
    match exchange(socket, &verifier, binding, server.config.max_startup_bytes).await? {
        Some(signature) => Ok((Proof::Password(verifier), Some(Authentication::SASLFinal(signature.into())))),
        None => Err(wrong_password(user)),
    }
}

async fn exchange(
    socket: &mut Socket,
    verifier: &Verifier,
    binding: Option<&[u8]>,
    most_bytes: usize,
) -> Result<Option<String>> {
    let body = ask(socket, Authentication::SASL(scram::mechanisms(binding)), most_bytes).await?;
    let mut fields = Fields::new(&body);
    let (mechanism, first) = (fields.string()?, fields.value()?);
    fields.end()?;
    let first = match first {
        Some(first) => first,
        None => ask(socket, Authentication::SASLContinue(Bytes::new()), most_bytes).await?,
    };
    let (exchange, reply) =
        Exchange::begin(verifier, binding, mechanism, &first, &rand::random::<[u8; NONCE_BYTES]>())?;
    exchange.finish(&ask(socket, Authentication::SASLContinue(reply.into()), most_bytes).await?)
}

async fn ask(socket: &mut Socket, question: Authentication, most_bytes: usize) -> Result<Bytes> {
    socket.put(question)?;
    socket.flush().await?;
    match socket.login_frame(most_bytes).await? {
        (b'p', body) => Ok(body),
        (b'X', _) => Err(SqlState::CONNECTION_FAILURE.error("the client has no password to give")),
        (kind, _) => Err(violation(format!("expected SASL response, got message type {kind}"))),
    }
}
