//! A client's socket: frames in, replies out.

use async_trait::async_trait;
use bytes::{Buf, Bytes, BytesMut};
use millrace_sql::{Client, Reply};
use millrace_types::{Error, Result, SqlState};
use pgwire::messages::Message;
use pgwire::messages::response::SslResponse;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_util::either::Either;

use super::frontend::{Fields, violation};
use super::large::{Allowance, SMALL_MESSAGE_BYTES};
use super::replies::Replies;
use crate::tls::{Channel, ClientTls, Stream};

const FLUSH_BYTES: usize = 64 << 10;
const READ_BYTES: usize = 8 << 10;
const COPY_READ_BYTES: usize = 256 << 10;
/// How much of a pipeline is read ahead while a statement runs, to see whether the client has gone.
const READ_AHEAD_BYTES: usize = 1 << 20;

/// A message's kind and body.
pub type Frame = (u8, Bytes);

pub struct Socket {
    stream: Stream,
    input: BytesMut,
    replies: Replies,
    flushed: usize,
    max_message_bytes: usize,
    allowance: Allowance,
    /// The place of the next frame is lost, so the connection must end.
    pub is_out_of_step: bool,
}

fn lost(cause: impl std::fmt::Display) -> Error {
    SqlState::CONNECTION_FAILURE.error(format!("connection to client lost: {cause}"))
}

impl Socket {
    pub fn new(stream: Stream, max_message_bytes: usize, allowance: Allowance) -> Self {
        let (input, replies) = Default::default();
        Self { stream, input, replies, flushed: 0, max_message_bytes, allowance, is_out_of_step: false }
    }

    /// Grants a request for TLS. If the handshake fails, the socket is closed.
    pub async fn encrypt(&mut self, tls: &ClientTls) -> Result<Channel> {
        // Anyone on the way could have added it, and it would pass for encrypted.
        if !self.input.is_empty() {
            return Err(violation("received unencrypted data after SSL request"));
        }
        self.put(SslResponse::Accept)?;
        self.flush().await?;
        let plain = std::mem::replace(&mut self.stream, Either::Right(Box::new(tokio::io::empty())));
        let refused =
            |error| SqlState::INVALID_AUTHORIZATION.error(format!("could not accept SSL connection: {error}"));
        let (stream, channel) = tls.accept(plain).await.map_err(refused)?;
        self.stream = stream;
        Ok(channel)
    }

    async fn fill(&mut self, room: usize) -> Result<()> {
        if self.input.capacity() - self.input.len() < room / 2 {
            self.input.reserve(room);
        }
        match self.stream.read_buf(&mut self.input).await.map_err(lost)? {
            0 => Err(lost("it closed the socket")),
            _ => Ok(()),
        }
    }

    /// Takes the body of a whole frame whose length stands at `start`. The length is checked before the body is read.
    fn take_body(&mut self, start: usize, most_bytes: usize, setting: &str) -> Result<Option<Bytes>> {
        let Some(length) = self.input.get(start..start + 4).map(|mut length| length.get_u32() as usize) else {
            return Ok(None);
        };
        if !(4..=most_bytes).contains(&length) {
            self.is_out_of_step = true;
            let too_long = || {
                SqlState::LIMIT_EXCEEDED
                    .error(format!("a message of {length} bytes is larger than {most_bytes} ({setting})"))
            };
            return Err(if length < 4 { violation("invalid message length") } else { too_long() });
        }
        if let Err(error) = self.allowance.note_arrived(self.input.len().min(length)) {
            (self.is_out_of_step, self.input) = (true, BytesMut::new());
            return Err(error);
        }
        if self.input.len() < start + length {
            return Ok(None);
        }
        self.input.advance(start + 4);
        let body = self.input.split_to(length - 4).freeze();
        if length <= SMALL_MESSAGE_BYTES {
            return Ok(Some(body));
        }
        self.input = BytesMut::from(&self.input[..]);
        Ok(Some(self.allowance.hand_over(body)))
    }

    /// A frame that has already arrived.
    pub fn buffered_frame(&mut self) -> Result<Option<Frame>> {
        let Some(&kind) = self.input.first() else { return Ok(None) };
        Ok(self.take_body(1, self.max_message_bytes, "max_message_bytes")?.map(|body| (kind, body)))
    }

    pub fn next_kind(&self) -> Option<u8> {
        self.input.first().copied()
    }

    pub async fn frame(&mut self) -> Result<Frame> {
        self.frame_reading(READ_BYTES).await
    }

    async fn frame_reading(&mut self, room: usize) -> Result<Frame> {
        loop {
            match self.buffered_frame()? {
                Some(frame) => return Ok(frame),
                None => self.fill(room.max(self.input.len())).await?,
            }
        }
    }

    /// Startup messages have no kind.
    pub async fn startup_frame(&mut self, most_bytes: usize) -> Result<Bytes> {
        loop {
            match self.take_body(0, most_bytes, "max_startup_bytes")? {
                Some(body) => return Ok(body),
                None => self.fill(READ_BYTES).await?,
            }
        }
    }

    pub async fn login_frame(&mut self, most_bytes: usize) -> Result<Frame> {
        loop {
            match (self.next_kind(), self.take_body(1, most_bytes, "max_startup_bytes")?) {
                (Some(kind), Some(body)) => return Ok((kind, body)),
                _ => self.fill(READ_BYTES).await?,
            }
        }
    }

    /// Gives back the memory of a large message or result, so that idle connections stay small.
    pub fn shrink(&mut self) {
        if self.input.is_empty() && self.input.try_reclaim(FLUSH_BYTES) {
            self.input = BytesMut::new();
        }
        self.replies.output.shrink_to(FLUSH_BYTES);
    }

    /// Sends what is buffered, and then the end of the stream.
    pub async fn close(&mut self) -> Result<()> {
        self.flush().await?;
        self.stream.shutdown().await.map_err(lost)
    }

    /// Closes, then reads until the client closes. Closing with input unread would reset the
    /// connection, and the client could lose the last message.
    pub async fn say_farewell(&mut self) -> Result<()> {
        self.close().await?;
        loop {
            self.input.clear();
            self.fill(FLUSH_BYTES).await?;
        }
    }

    pub fn put(&mut self, message: impl Message) -> Result<()> {
        self.replies.put(message)
    }

    /// Joins CopyData messages that have arrived, since some clients send one for each row.
    fn join_copy_data(&mut self, first: Bytes) -> Result<Bytes> {
        if first.len() >= FLUSH_BYTES / 2 || self.next_kind() != Some(b'd') {
            return Ok(first);
        }
        let mut joined = Vec::with_capacity(first.len() + self.input.len());
        joined.extend_from_slice(&first);
        while self.next_kind() == Some(b'd')
            && let Some((_, data)) = self.buffered_frame()?
        {
            joined.extend_from_slice(&data);
        }
        Ok(joined.into())
    }
}

#[async_trait]
impl Client for Socket {
    fn send(&mut self, reply: Reply<'_>) -> Result<()> {
        self.replies.put_reply(reply)
    }

    fn is_full(&self) -> bool {
        self.replies.output.len() >= FLUSH_BYTES
    }

    async fn flush(&mut self) -> Result<()> {
        while self.flushed < self.replies.output.len() {
            self.flushed += self.stream.write(&self.replies.output[self.flushed..]).await.map_err(lost)?;
        }
        self.replies.output.clear();
        self.flushed = 0;
        // TLS may have kept the last of it.
        self.stream.flush().await.map_err(lost)
    }

    async fn copy_data(&mut self) -> Result<Option<Bytes>> {
        loop {
            match self.frame_reading(COPY_READ_BYTES).await? {
                (b'd', data) => return self.join_copy_data(data).map(Some),
                (b'c', _) => return Ok(None),
                (b'f', body) => {
                    return Err(SqlState::QUERY_CANCELED
                        .error(format!("COPY from stdin failed: {}", Fields::new(&body).string()?)));
                }
                // A driver may send these before it knows that its statement is a COPY.
                (b'H' | b'S', _) => {}
                (kind, _) => {
                    self.is_out_of_step = true;
                    return Err(violation(format!("unexpected message type 0x{kind:02X} during COPY from stdin")));
                }
            }
        }
    }

    async fn gone(&mut self) -> Error {
        while self.input.len() < READ_AHEAD_BYTES {
            if let Err(error) = self.fill(READ_BYTES).await {
                return error;
            }
        }
        std::future::pending().await
    }
}
