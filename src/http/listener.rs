//! The HTTP port's connections: their number, their handshakes, and how long they may keep the server waiting.
//!
//! A client has the timeout to send a whole request, from when it connected or last took part of an answer. No time
//! counts while a handler works.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::extract::connect_info::Connected;
use axum::extract::{ConnectInfo, Request, State};
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::serve::IncomingStream;
use futures::future::{BoxFuture, Fuse, FusedFuture};
use futures::{FutureExt, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};
use tokio_util::either::Either;

use crate::config::Config;
use crate::gate::Gate;
use crate::lobby::{Lobby, Place};
use crate::tls::{ClientTls, Stream, Tls};

const MAX_CONNECTIONS: usize = 512;

/// The client of a request. A handler takes it as `ConnectInfo<Peer>`.
#[derive(Clone, Copy, Debug)]
pub struct Peer {
    pub address: SocketAddr,
    pub is_tls: bool,
}

pub fn serve(
    port: TcpListener,
    routes: Router,
    config: &Config,
    tls: Arc<Tls>,
    gate: Gate,
) -> BoxFuture<'static, io::Result<()>> {
    let listener = Listener {
        port,
        lobby: Lobby::new(MAX_CONNECTIONS),
        tls: config.security.http_tls.then_some(tls),
        patience: Duration::from_secs(config.security.http_timeout),
        handshakes: JoinSet::new(),
    };
    let routes = routes.layer(from_fn_with_state(gate, attend));
    axum::serve(listener, routes.into_make_service_with_connect_info::<Visit>()).into_future().boxed()
}

async fn attend(
    State(gate): State<Gate>,
    ConnectInfo(visit): ConnectInfo<Visit>,
    mut request: Request,
    next: Next,
) -> Response {
    if !gate.is_open() && !["/healthz", "/readyz", "/metrics"].contains(&request.uri().path()) {
        return (StatusCode::SERVICE_UNAVAILABLE, "the database system is starting up\n").into_response();
    }
    request.extensions_mut().insert(ConnectInfo(visit.peer));
    let deadline = visit.deadline.lock().take().unwrap_or_else(|| Instant::now() + visit.patience);
    let response = next.run(request.map(|body| due_by(deadline, body))).await;
    *visit.deadline.lock() = Some(Instant::now() + visit.patience);
    response
}

fn due_by(deadline: Instant, body: Body) -> Body {
    if body.is_end_stream() {
        return body;
    }
    let pieces = body.into_data_stream().map_err(io::Error::other);
    Body::from_stream(futures::stream::try_unfold(pieces, move |mut pieces| async move {
        let piece = timeout_at(deadline, pieces.next()).await?.transpose()?;
        io::Result::Ok(piece.map(|piece| (piece, pieces)))
    }))
}

/// What a connection shares with its requests.
#[derive(Clone)]
struct Visit {
    peer: Peer,
    patience: Duration,
    /// None while a handler works.
    deadline: Arc<Mutex<Option<Instant>>>,
}

impl Visit {
    async fn overdue(&self) {
        loop {
            let deadline = *self.deadline.lock();
            match deadline {
                Some(deadline) if deadline <= Instant::now() => return,
                _ => sleep_until(deadline.unwrap_or_else(|| Instant::now() + self.patience)).await,
            }
        }
    }
}

impl Connected<IncomingStream<'_, Listener>> for Visit {
    fn connect_info(stream: IncomingStream<'_, Listener>) -> Self {
        stream.io().visit.clone()
    }
}

struct Listener {
    port: TcpListener,
    lobby: Arc<Lobby>,
    tls: Option<Arc<Tls>>,
    patience: Duration,
    handshakes: JoinSet<Option<Connection>>,
}

impl axum::serve::Listener for Listener {
    type Io = Connection;
    type Addr = ();

    async fn accept(&mut self) -> (Connection, ()) {
        loop {
            tokio::select! {
                (stream, place) = self.lobby.accept(&self.port) => {
                    let tls = self.tls.as_ref().and_then(|tls| tls.clients());
                    self.handshakes.spawn(Connection::open(stream, place, tls, self.patience));
                }
                Some(opened) = self.handshakes.join_next() => {
                    if let Ok(Some(connection)) = opened {
                        return (connection, ());
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> io::Result<()> {
        Ok(())
    }
}

struct Connection {
    stream: Stream,
    visit: Visit,
    /// Ends when the client is overdue, or has lost its place to another.
    ended: Fuse<BoxFuture<'static, ()>>,
}

impl Connection {
    async fn open(stream: TcpStream, place: Place, tls: Option<Arc<ClientTls>>, patience: Duration) -> Option<Self> {
        let peer = Peer { address: place.address, is_tls: tls.is_some() };
        let stream: Stream = match tls {
            Some(tls) => {
                let shaken = place.hold(timeout(patience, tls.http.accept(stream))).await?.ok()?;
                let failed =
                    |error: &io::Error| tracing::debug!(address = %peer.address, %error, "an HTTPS handshake failed");
                Either::Right(Box::new(shaken.inspect_err(failed).ok()?))
            }
            None => Either::Left(stream),
        };
        let visit = Visit { peer, patience, deadline: Arc::new(Mutex::new(Some(Instant::now() + patience))) };
        let watched = visit.clone();
        let ended = async move { place.hold(watched.overdue()).await.unwrap_or_default() };
        Some(Self { stream, visit, ended: ended.boxed().fuse() })
    }

    fn unless_ended(&mut self, context: &mut Context<'_>) -> io::Result<Pin<&mut Stream>> {
        if self.ended.is_terminated() || self.ended.poll_unpin(context).is_ready() {
            return Err(io::ErrorKind::TimedOut.into());
        }
        Ok(Pin::new(&mut self.stream))
    }
}

impl AsyncRead for Connection {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.get_mut().unless_ended(context)?.poll_read(context, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = ready!(self.unless_ended(context)?.poll_write(context, bytes));
        if let Some(deadline) = &mut *self.visit.deadline.lock() {
            *deadline = Instant::now() + self.visit.patience;
        }
        Poll::Ready(written)
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().unless_ended(context)?.poll_flush(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().unless_ended(context)?.poll_shutdown(context)
    }
}
