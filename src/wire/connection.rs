//! One connection's loop over the simple and extended protocols.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use millrace_sql::{Client, Interrupt, Reply, Session, Severity, TransactionStatus};
use millrace_types::{Error, Result, SqlState};
use pgwire::messages::extendedquery::{BindComplete, CloseComplete, ParseComplete};
use pgwire::messages::response::{self, ReadyForQuery};
use tokio::time::{sleep_until, timeout};

use super::frontend::{Fields, violation};
use super::large::{LONG_STATEMENT_BYTES, apart};
use super::socket::{Frame, Socket};
use super::{Server, startup};
use crate::lobby::Place;
use crate::tls::Stream;

const FAREWELL_TIMEOUT: Duration = Duration::from_secs(1);

const ENDS_SESSION: [SqlState; 4] = [
    SqlState::CONNECTION_FAILURE,
    SqlState::ADMIN_SHUTDOWN,
    SqlState::IDLE_IN_TRANSACTION_TIMEOUT,
    SqlState::TRANSACTION_TIMEOUT,
];

pub async fn serve(server: Arc<Server>, stream: Stream, place: Place) {
    server.database.meters.note_connection();
    let mut socket = Socket::new(stream, server.config.max_message_bytes, server.allowance.another());
    // In a box, so that a session does not keep the memory of its handshake.
    match server.stopping.run_until_cancelled(Box::pin(startup::begin(&server, &mut socket, &place))).await {
        Some(Ok(Some((session, registration)))) => {
            drop(place);
            let interrupt = &registration.interrupt;
            let mut connection = Connection { socket: &mut socket, session, interrupt, is_skipping: false };
            let result = connection.run().await.inspect_err(|error| connection.session.note_error(error));
            drop(connection);
            drop(registration);
            if let Err(error) = result {
                end_with(&error, &mut socket).await;
            }
        }
        Some(Err(error)) => {
            server.database.meters.note_refusal(&error);
            let mut farewell = std::pin::pin!(end_with(&error, &mut socket));
            // One that has lost its place is told so, if that takes no waiting.
            if farewell.as_mut().now_or_never().is_none() {
                place.hold(farewell).await;
            }
        }
        // A client that has sent a cancel request waits for a clean end.
        Some(Ok(None)) | None => drop(socket.close().now_or_never()),
    }
}

async fn end_with(error: &Error, socket: &mut Socket) {
    if error.state != SqlState::CONNECTION_FAILURE && socket.send(Reply::Report(Severity::Fatal, error)).is_ok() {
        // The client may no longer be listening.
        let _ = timeout(FAREWELL_TIMEOUT, socket.say_farewell()).await;
    }
}

struct Connection<'a> {
    socket: &'a mut Socket,
    session: Session,
    interrupt: &'a Interrupt,
    /// After an error in the extended protocol, messages are dropped up to the next Sync.
    is_skipping: bool,
}

/// Waits on the client, unless the session is ended or has been idle for too long.
async fn idle<T>(session: &mut Session, interrupt: &Interrupt, wait: impl Future<Output = Result<T>>) -> Result<T> {
    let deadline = session.idle_deadline();
    let timed_out = async {
        let Some((at, error)) = deadline else { return std::future::pending().await };
        sleep_until(at).await;
        error
    };
    tokio::select! {
        biased;
        result = wait => result,
        error = interrupt.terminated() => Err(error),
        error = timed_out => Err(error),
    }
}

impl Connection<'_> {
    async fn run(&mut self) -> Result<()> {
        self.ready().await?;
        // It lasts to the end of the exchange, since Execute binds the statement again.
        let mut is_long = false;
        loop {
            let (kind, body) = self.next_frame().await?;
            match kind {
                b'X' => return Ok(()),
                // What is left of a COPY that failed.
                b'd' | b'c' | b'f' => continue,
                b'S' => self.is_skipping = false,
                b'Q' | b'P' | b'B' | b'D' | b'E' | b'C' | b'H' | b'F' if self.is_skipping => continue,
                b'Q' | b'P' | b'B' | b'D' | b'E' | b'C' | b'H' | b'F' => {}
                _ => return Err(violation(format!("invalid frontend message type {kind}"))),
            }
            let ends_exchange = matches!(kind, b'Q' | b'S' | b'F');
            is_long |= matches!(kind, b'Q' | b'P') && body.len() > LONG_STATEMENT_BYTES;
            let result = apart(is_long, self.handle(kind, Fields::new(&body))).await;
            is_long &= !ends_exchange;
            drop(body);
            let has_failed = result.is_err();
            if let Err(error) = result {
                self.fail(error)?;
                self.is_skipping = !ends_exchange;
            }
            if ends_exchange {
                self.ready().await?;
            } else if kind == b'H' || has_failed || self.socket.is_full() {
                idle(&mut self.session, self.interrupt, self.socket.flush()).await?;
            }
        }
    }

    async fn next_frame(&mut self) -> Result<Frame> {
        self.interrupt.check_terminated()?;
        if let Some(frame) = self.socket.buffered_frame()? {
            return Ok(frame);
        }
        let frame = idle(&mut self.session, self.interrupt, self.socket.frame()).await?;
        self.interrupt.clear();
        Ok(frame)
    }

    fn fail(&mut self, error: Error) -> Result<()> {
        if self.socket.is_out_of_step || ENDS_SESSION.contains(&error.state) {
            return Err(error);
        }
        self.session.note_error(&error);
        self.interrupt.clear();
        self.session.fail();
        self.session.report(self.socket)?;
        self.socket.send(Reply::Report(Severity::Error, &error))
    }

    async fn ready(&mut self) -> Result<()> {
        self.session.settle().await;
        self.session.report(self.socket)?;
        self.socket.put(ReadyForQuery::new(match self.session.status() {
            TransactionStatus::Idle => response::TransactionStatus::Idle,
            TransactionStatus::InBlock => response::TransactionStatus::Transaction,
            TransactionStatus::Failed => response::TransactionStatus::Error,
        }))?;
        idle(&mut self.session, self.interrupt, self.socket.flush()).await?;
        self.socket.shrink();
        Ok(())
    }

    async fn handle(&mut self, kind: u8, mut fields: Fields<'_>) -> Result<()> {
        let Self { socket, session, .. } = self;
        match kind {
            b'Q' => {
                let sql = fields.string()?;
                fields.end()?;
                session.simple_query(sql, *socket).await
            }
            b'P' => {
                let (name, sql, oids) =
                    (fields.string()?, fields.string()?, fields.list(|fields| Ok(fields.int()? as u32))?);
                fields.end()?;
                session.parse(name, sql, &oids, *socket).await?;
                socket.put(ParseComplete::new())
            }
            b'B' => {
                let (portal, statement, formats) = (fields.string()?, fields.string()?, fields.list(Fields::format)?);
                let (values, result_formats) = (fields.list(Fields::value)?, fields.list(Fields::format)?);
                fields.end()?;
                session.bind(portal, statement, &formats, values, result_formats)?;
                socket.put(BindComplete::new())
            }
            b'E' => {
                let (portal, most_rows) = (fields.string()?, fields.int()?);
                fields.end()?;
                let is_last = socket.next_kind() == Some(b'S');
                session.execute(portal, if most_rows > 0 { most_rows as u64 } else { u64::MAX }, is_last, *socket).await
            }
            b'D' | b'C' => {
                let (target, name) = (fields.byte()?, fields.string()?);
                fields.end()?;
                match (kind, target) {
                    (b'D', b'S') => return session.describe_statement(name, *socket),
                    (b'D', b'P') => return session.describe_portal(name, *socket),
                    (_, b'S') => session.close_statement(name),
                    (_, b'P') => session.close_portal(name),
                    _ => return Err(violation(format!("invalid message subtype {target}"))),
                }
                socket.put(CloseComplete::new())
            }
            b'S' => session.sync().await,
            b'F' => Err(Error::unsupported("the FunctionCall message", "Call the function in a SELECT.")),
            _ => Ok(()),
        }
    }
}
