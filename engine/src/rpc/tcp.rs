//! The [`Network`] over TCP: one connection for each peer and lane, with many calls under way on it.
//!
//! Each side starts with a magic number and the range of protocol versions that it speaks. After that a frame is its
//! length (4 bytes), the call's number (8) and a message. The answering side sends an empty frame every second, so
//! that a connection which has died in silence is noticed.
//!
//! Whoever gets that far is trusted. So plain TCP is for loopback, and the caller brings TLS for anything else.

#![expect(clippy::disallowed_methods, reason = "the simulation has a network of its own")]

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use futures::future::{BoxFuture, FutureExt};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, BufWriter};
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::{Failure, Lane, Network};
use crate::Engine;

const MAGIC: &[u8; 8] = b"MillPeer";
const VERSION: u16 = 1;

/// The largest row that a node can be set to take, with room to spare.
const MAX_FRAME_BYTES: usize = 288 << 20;
/// What may wait to be written to one connection. Each call counts as a kilobyte at the least.
const MAX_QUEUED_BYTES: usize = 2 * MAX_FRAME_BYTES;
const MAX_CALLS: usize = 1 << 16;
const BUFFER_BYTES: usize = 64 << 10;
const CONNECT_WAIT: Duration = Duration::from_secs(2);
const KEEP_ALIVE: Duration = Duration::from_secs(1);
const SILENCE: Duration = Duration::from_secs(5);

type Reply = oneshot::Sender<Result<Bytes, Failure>>;
type Writer = Box<dyn AsyncWrite + Send + Unpin>;
/// Makes a connection to an address.
pub type Connect = Arc<dyn Fn(String) -> BoxFuture<'static, io::Result<Connection>> + Send + Sync>;

/// A stream on which both sides have greeted.
pub struct Connection {
    reader: Box<dyn AsyncRead + Send + Unpin>,
    writer: Writer,
}

pub(super) struct Frame {
    number: u64,
    body: Bytes,
}

struct Call {
    request: Bytes,
    reply: Reply,
    _room: OwnedSemaphorePermit,
}

struct Peer {
    calls: mpsc::UnboundedSender<Call>,
    room: Arc<Semaphore>,
}

/// It runs on the Tokio runtime in which it was made.
pub struct Tcp {
    tokio: Handle,
    connect: Connect,
    peers: Mutex<BTreeMap<(String, Lane), Peer>>,
}

impl Tcp {
    pub fn new(connect: Connect) -> Self {
        Self { tokio: Handle::current(), connect, peers: Mutex::default() }
    }
}

impl Default for Tcp {
    fn default() -> Self {
        Self::new(Arc::new(|address| Box::pin(connect_plain(address))))
    }
}

impl Network for Tcp {
    fn call(&self, address: &str, lane: Lane, request: Bytes) -> BoxFuture<'static, Result<Bytes, Failure>> {
        let mut peers = self.peers.lock();
        let peer = peers.entry((address.to_owned(), lane)).or_insert_with(|| {
            let (calls, receiver) = mpsc::unbounded_channel();
            self.tokio.spawn(dial(self.connect.clone(), address.to_owned(), receiver));
            Peer { calls, room: Arc::new(Semaphore::new(MAX_QUEUED_BYTES)) }
        });
        let (reply, answer) = oneshot::channel();
        match peer.room.clone().try_acquire_many_owned(request.len().clamp(1 << 10, MAX_FRAME_BYTES) as u32) {
            Ok(_room) if request.len() <= MAX_FRAME_BYTES => drop(peer.calls.send(Call { request, reply, _room })),
            _ => drop(reply.send(Err(Failure::NotSent("too much is waiting to be sent".into())))),
        }
        Box::pin(answer.map(|answer| answer.unwrap_or_else(|_| Err(Failure::Lost("the connection broke".into())))))
    }
}

/// None if the address is beyond loopback. Any name but `localhost` is, since what it stands for can change.
pub fn loopback(address: &str) -> Option<SocketAddr> {
    match address.strip_prefix("localhost:") {
        Some(port) => Some((Ipv4Addr::LOCALHOST, port.parse().ok()?).into()),
        None => address.parse().ok().filter(|address: &SocketAddr| address.ip().to_canonical().is_loopback()),
    }
}

/// An address can come from the metadata, so it is checked here and not only in the settings.
pub async fn connect_plain(address: String) -> io::Result<Connection> {
    let beyond = || io::Error::other("it is beyond loopback, and this node has no --peer-tls-cert");
    let stream = TcpStream::connect(loopback(&address).ok_or_else(beyond)?).await?;
    stream.set_nodelay(true)?;
    Connection::greet(stream.into_split()).await
}

impl Connection {
    pub async fn greet(
        (mut reader, mut writer): (impl AsyncRead + Send + Unpin + 'static, impl AsyncWrite + Send + Unpin + 'static),
    ) -> io::Result<Self> {
        writer.write_all(&[&MAGIC[..], &VERSION.to_be_bytes(), &VERSION.to_be_bytes()].concat()).await?;
        writer.flush().await?;
        // Another protocol may say less than this, and hang up.
        let mut magic = Vec::new();
        if (&mut reader).take(MAGIC.len() as u64).read_to_end(&mut magic).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        if magic != MAGIC {
            return Err(io::Error::other("it is not a Millrace node, or only one of the two has --peer-tls-cert"));
        }
        let (least, most) = (reader.read_u16().await?, reader.read_u16().await?);
        if !(least..=most).contains(&VERSION) {
            return Err(io::Error::other(format!(
                "it speaks peer protocol {least} to {most}, and this node {VERSION}"
            )));
        }
        Ok(Self { reader: Box::new(reader), writer: Box::new(writer) })
    }
}

/// Memory is taken as the bytes arrive, whatever length the frame claims.
pub(super) async fn read_frame(reader: &mut (impl AsyncRead + Unpin), silence: Duration) -> io::Result<Frame> {
    let start = async { io::Result::Ok((reader.read_u32().await? as usize, reader.read_u64().await?)) };
    let (length, number) = timeout(silence, start).await??;
    if length > MAX_FRAME_BYTES {
        return Err(io::Error::other(format!("a frame of {length} bytes is too large")));
    }
    let mut body = Vec::new();
    while let missing @ 1.. = length - body.len() {
        body.reserve_exact(missing.min(body.len().max(16 << 20)));
        if timeout(SILENCE, reader.read_buf(&mut (&mut body).limit(missing))).await?? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(Frame { number, body: body.into() })
}

async fn write_frame(writer: &mut BufWriter<Writer>, Frame { number, body }: Frame, is_last: bool) -> io::Result<()> {
    writer.write_u32(body.len() as u32).await?;
    writer.write_u64(number).await?;
    writer.write_all(&body).await?;
    if is_last { writer.flush().await } else { Ok(()) }
}

/// Connects whenever there is a call to make.
async fn dial(connect: Connect, address: String, mut calls: mpsc::UnboundedReceiver<Call>) {
    let mut last_fault = String::new();
    while let Some(first) = calls.recv().await {
        match timeout(CONNECT_WAIT, connect(address.clone())).await.unwrap_or_else(|late| Err(late.into())) {
            Ok(connection) => {
                last_fault.clear();
                if let Err(error) = make_calls(connection, first, &mut calls).await {
                    tracing::info!(address, %error, "lost the connection to a node");
                }
            }
            Err(error) => {
                if std::mem::replace(&mut last_fault, error.to_string()) != last_fault {
                    tracing::info!(address, %error, "cannot connect to a node");
                }
                for call in [first].into_iter().chain(std::iter::from_fn(|| calls.try_recv().ok())) {
                    drop(call.reply.send(Err(Failure::NotSent(last_fault.clone()))));
                }
            }
        }
    }
}

async fn make_calls(connection: Connection, first: Call, calls: &mut mpsc::UnboundedReceiver<Call>) -> io::Result<()> {
    let (Connection { reader, writer }, waiting) = (connection, Mutex::new(BTreeMap::<u64, Reply>::new()));
    let write = async {
        let (mut writer, mut next) = (BufWriter::with_capacity(BUFFER_BYTES, writer), Some(first));
        for number in 1.. {
            let Some(Call { request, reply, _room }) = next else { break };
            waiting.lock().insert(number, reply);
            write_frame(&mut writer, Frame { number, body: request }, calls.is_empty()).await?;
            drop(_room);
            next = calls.recv().await;
        }
        Ok(())
    };
    let read = async {
        let mut reader = BufReader::with_capacity(BUFFER_BYTES, reader);
        loop {
            let Frame { number, body } = read_frame(&mut reader, SILENCE).await?;
            waiting.lock().remove(&number).into_iter().for_each(|reply| drop(reply.send(Ok(body.clone()))));
        }
    };
    tokio::select! {
        result = read => result,
        result = write => result,
    }
}

/// Answers the calls on a connection that a peer has made, until it ends.
pub async fn serve(engine: Arc<Engine>, Connection { reader, writer }: Connection) -> io::Result<()> {
    let (answers, mut answered) = mpsc::channel(MAX_CALLS);
    let read = async {
        let (mut reader, mut running) = (BufReader::with_capacity(BUFFER_BYTES, reader), JoinSet::new());
        loop {
            // A caller that has vanished is noticed by the writing side.
            let Frame { number, body } = read_frame(&mut reader, Duration::MAX).await?;
            let room = answers.clone().reserve_owned().await.map_err(io::Error::other)?;
            let mut answer = engine.answer(&body);
            match (&mut answer).now_or_never() {
                Some(body) => drop(room.send(Frame { number, body })),
                None => drop(running.spawn(answer.map(move |body| drop(room.send(Frame { number, body }))))),
            }
            while running.try_join_next().is_some() {}
        }
    };
    let write = async {
        let mut writer = BufWriter::with_capacity(BUFFER_BYTES, writer);
        loop {
            let frame = timeout(KEEP_ALIVE, answered.recv()).await.ok().flatten();
            write_frame(&mut writer, frame.unwrap_or(Frame { number: 0, body: Bytes::new() }), answered.is_empty())
                .await?;
        }
    };
    tokio::select! {
        result = read => result,
        result = write => result,
    }
}
