//! A client's socket: frames in, replies out.

use async_trait::async_trait;
use bytes::{Buf, Bytes, BytesMut};
use millrace_sql::{Client, Reply, Severity};
use millrace_types::tuple::{self, Rows, put_field, put_with};
use millrace_types::{Column, Context, Error, Format, Result, SqlState, format_text, put_for_client};
use pgwire::messages::Message;
use pgwire::messages::copy::{CopyDone, CopyInResponse, CopyOutResponse};
use pgwire::messages::data::{FieldDescription, NoData, ParameterDescription, RowDescription};
use pgwire::messages::extendedquery::PortalSuspended;
use pgwire::messages::response::{CommandComplete, EmptyQueryResponse, ErrorResponse, NoticeResponse, SslResponse};
use pgwire::messages::startup::ParameterStatus;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_util::either::Either;

use super::frontend::{Fields, violation};
use super::large::{Allowance, SMALL_MESSAGE_BYTES};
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
    output: Vec<u8>,
    flushed: usize,
    scratch: BytesMut,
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
        let (input, scratch) = Default::default();
        Self {
            stream,
            input,
            output: Vec::new(),
            flushed: 0,
            scratch,
            max_message_bytes,
            allowance,
            is_out_of_step: false,
        }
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
        self.output.shrink_to(FLUSH_BYTES);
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
        self.scratch.clear();
        message.encode(&mut self.scratch).map_err(Error::internal)?;
        self.output.extend_from_slice(&self.scratch);
        Ok(())
    }

    /// Appends a whole message or, if `body` fails, nothing.
    #[inline]
    fn put_framed(&mut self, kind: u8, body: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<()> {
        let start = self.output.len() + 1;
        self.output.extend_from_slice(&[kind, 0, 0, 0, 0]);
        let length = body(&mut self.output).and_then(|()| {
            i32::try_from(self.output.len() - start)
                .map_err(|_| SqlState::LIMIT_EXCEEDED.error("a row is too large to send"))
        });
        let length = length.inspect_err(|_| self.output.truncate(start - 1))?;
        self.output[start..start + 4].copy_from_slice(&length.to_be_bytes());
        Ok(())
    }

    fn put_rows(&mut self, rows: &Rows, columns: &[Column], formats: &[Format], context: &Context) -> Result<()> {
        if formats.iter().all(|format| *format == Format::Binary) && !columns.iter().any(|it| it.ty.has_own_encoding())
        {
            return rows.iter().try_for_each(|row| {
                self.put_framed(b'D', |out| {
                    let _: () = out.extend_from_slice(row);
                    Ok(())
                })
            });
        }
        let mut fields = Vec::with_capacity(columns.len());
        for row in rows.iter() {
            tuple::split(row, &mut fields)?;
            self.put_framed(b'D', |out| {
                tuple::put_count(out, fields.len());
                for ((field, column), format) in fields.iter().zip(columns).zip(formats) {
                    match (field, format) {
                        (Some(value), Format::Text) => {
                            put_with(out, |out| format_text(column.ty, value, context, out))?
                        }
                        (Some(value), Format::Binary) => put_with(out, |out| put_for_client(column.ty, value, out))?,
                        (None, _) => put_field(out, None),
                    }
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    fn put_report(&mut self, severity: Severity, report: &Error) -> Result<()> {
        let level = format!("{severity:?}").to_uppercase();
        let fixed = [(b'S', level.as_str()), (b'V', &level), (b'C', report.state.0), (b'M', &report.message)];
        let optional = [(b'D', &report.detail), (b'H', &report.hint), (b'W', &report.context)];
        let optional = optional.into_iter().filter_map(|(code, text)| Some((code, text.as_deref()?)));
        let name_code = if report.state == SqlState::NOT_NULL_VIOLATION { b'c' } else { b'n' };
        let names =
            report.violated.iter().flat_map(|it| [(b's', &*it.schema), (b't', &it.table), (name_code, &it.name)]);
        // Drivers know by the name of Postgres's routine that they should prepare the statement again.
        let routine = (report.message == millrace_sql::RESULT_CHANGED).then_some((b'R', "RevalidateCachedQuery"));
        let fields = fixed
            .into_iter()
            .chain(optional)
            .chain(names)
            .chain(routine)
            .map(|(code, text)| (code, text.replace('\0', "\\0")))
            .collect();
        if severity >= Severity::Error {
            self.put(ErrorResponse::new(fields))
        } else {
            self.put(NoticeResponse::new(fields))
        }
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
        let code = |format: Format| i16::from(format == Format::Binary);
        match reply {
            Reply::ParameterDescription(oids) => self.put(ParameterDescription::new(oids.to_vec())),
            Reply::RowDescription(columns, formats) => {
                let field = |(Column { name, ty, origin }, format): (&Column, &Format)| {
                    let (table, number) = origin.unwrap_or_default();
                    FieldDescription::new(
                        name.clone(),
                        table as i32,
                        number,
                        ty.oid(),
                        ty.size(),
                        ty.modifier(),
                        code(*format),
                    )
                };
                self.put(RowDescription::new(columns.iter().zip(formats).map(field).collect()))
            }
            Reply::Rows(rows, columns, formats, context) => self.put_rows(rows, columns, formats, context),
            Reply::NoData => self.put(NoData::new()),
            Reply::Complete(tag) => self.put(CommandComplete::new(tag.to_owned())),
            Reply::EmptyQuery => self.put(EmptyQueryResponse::new()),
            Reply::Suspended => self.put(PortalSuspended::new()),
            Reply::Report(severity, report) => self.put_report(severity, report),
            Reply::ParameterStatus(name, value) => self.put(ParameterStatus::new(name.to_owned(), value.to_owned())),
            Reply::CopyIn(format, columns) => {
                self.put(CopyInResponse::new(code(format) as i8, columns as i16, vec![code(format); columns]))
            }
            Reply::CopyOut(format, columns) => {
                self.put(CopyOutResponse::new(code(format) as i8, columns as i16, vec![code(format); columns]))
            }
            Reply::CopyRows(rows, writer) => {
                rows.iter().try_for_each(|row| self.put_framed(b'd', |out| writer.row(row, out)))
            }
            Reply::CopyData(data) => self.put_framed(b'd', |out| {
                let _: () = out.extend_from_slice(data);
                Ok(())
            }),
            Reply::CopyDone => self.put(CopyDone::new()),
        }
    }

    fn is_full(&self) -> bool {
        self.output.len() >= FLUSH_BYTES
    }

    async fn flush(&mut self) -> Result<()> {
        while self.flushed < self.output.len() {
            self.flushed += self.stream.write(&self.output[self.flushed..]).await.map_err(lost)?;
        }
        self.output.clear();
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
