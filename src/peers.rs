//! Connections between nodes: over mutual TLS if the node has a certificate for that, and otherwise on loopback alone.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use millrace_engine::Engine;
use millrace_engine::rpc::tcp::{self, Connection, Tcp};
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use crate::config::server_name;
use crate::lobby::{Lobby, Place};
use crate::tls::Tls;

const MAX_HANDSHAKES: usize = 256;
const HANDSHAKE_WAIT: Duration = Duration::from_secs(5);

pub fn network(tls: Arc<Tls>) -> Tcp {
    Tcp::new(Arc::new(move |address| {
        let Some(tls) = tls.peers() else { return Box::pin(tcp::connect_plain(address)) };
        Box::pin(async move {
            let name = server_name(&address).map_err(io::Error::other)?;
            let stream = TcpStream::connect(&address).await?;
            stream.set_nodelay(true)?;
            Connection::greet(tokio::io::split(tls.connect(name, stream).await?)).await
        })
    }))
}

pub async fn serve(engine: Arc<Engine>, tls: Arc<Tls>, listener: TcpListener) {
    let (lobby, last_refusal) = (Lobby::new(MAX_HANDSHAKES), Arc::new(Mutex::new(String::new())));
    loop {
        let (stream, place) = lobby.accept(&listener).await;
        let (engine, tls, last_refusal) = (engine.clone(), tls.clone(), last_refusal.clone());
        tokio::spawn(async move {
            let address = place.address.ip();
            match admit(&tls, stream, place).await {
                Ok(connection) => {
                    if let Err(error) = tcp::serve(engine, connection).await {
                        tracing::debug!(%error, "a peer's connection ended");
                    }
                }
                // It hung up, as a check of the port does.
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {}
                Err(error) => {
                    // A node with the wrong certificate tries many times a second.
                    let refusal = format!("{address} {error}");
                    if std::mem::replace(&mut *last_refusal.lock(), refusal.clone()) != refusal {
                        tracing::warn!(%address, %error, "refused a peer");
                    }
                }
            }
        });
    }
}

async fn admit(tls: &Tls, stream: TcpStream, place: Place) -> io::Result<Connection> {
    let handshake = async {
        match tls.peers() {
            Some(tls) => Connection::greet(tokio::io::split(tls.accept(stream).await?)).await,
            None => Connection::greet(stream.into_split()).await,
        }
    };
    let crowded = || io::Error::other("too many handshakes are under way");
    place.hold(timeout(HANDSHAKE_WAIT, handshake)).await.ok_or_else(crowded)??
}
