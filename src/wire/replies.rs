//! A session's replies as the protocol's messages.

use bytes::BytesMut;
use millrace_sql::{Reply, Severity};
use millrace_types::tuple::{self, Rows, put_field, put_with};
use millrace_types::{Column, Context, Error, Format, Result, SqlState, format_text, put_for_client};
use pgwire::messages::Message;
use pgwire::messages::copy::{CopyDone, CopyInResponse, CopyOutResponse};
use pgwire::messages::data::{FieldDescription, NoData, ParameterDescription, RowDescription};
use pgwire::messages::extendedquery::PortalSuspended;
use pgwire::messages::response::{CommandComplete, EmptyQueryResponse, ErrorResponse, NoticeResponse};
use pgwire::messages::startup::ParameterStatus;

#[derive(Default)]
pub struct Replies {
    /// Whole messages, which wait to be sent.
    pub output: Vec<u8>,
    scratch: BytesMut,
}

impl Replies {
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

    #[inline]
    fn put_bytes(&mut self, kind: u8, body: &[u8]) -> Result<()> {
        self.put_framed(kind, |out| {
            out.extend_from_slice(body);
            Ok(())
        })
    }

    fn put_rows(&mut self, rows: &Rows, columns: &[Column], formats: &[Format], context: &Context) -> Result<()> {
        if formats.iter().all(|format| *format == Format::Binary) && !columns.iter().any(|it| it.ty.has_own_encoding())
        {
            return rows.iter().try_for_each(|row| self.put_bytes(b'D', row));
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

    pub fn put_reply(&mut self, reply: Reply<'_>) -> Result<()> {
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
            Reply::CopyData(data) => self.put_bytes(b'd', data),
            Reply::CopyDone => self.put(CopyDone::new()),
        }
    }
}
