//! The bodies of a client's messages.

use bytes::{Buf, Bytes};
use millrace_types::{Error, Format, Result, SqlState, utf8};

pub fn violation(message: impl Into<String>) -> Error {
    SqlState::PROTOCOL_VIOLATION.error(message)
}

fn too_short<E>(_: E) -> Error {
    violation("insufficient data left in message")
}

/// Takes fields off the front of a body. Strings borrow from it, and values share its buffer.
pub struct Fields<'a> {
    body: &'a Bytes,
    rest: &'a [u8],
}

impl<'a> Fields<'a> {
    pub fn new(body: &'a Bytes) -> Self {
        Self { body, rest: body }
    }

    pub fn byte(&mut self) -> Result<u8> {
        self.rest.try_get_u8().map_err(too_short)
    }

    pub fn int(&mut self) -> Result<i32> {
        self.rest.try_get_i32().map_err(too_short)
    }

    pub fn string(&mut self) -> Result<&'a str> {
        let text = std::ffi::CStr::from_bytes_until_nul(self.rest)
            .map_err(|_| violation("invalid string in message"))?
            .to_bytes();
        self.rest.advance(text.len() + 1);
        utf8(text)
    }

    pub fn format(&mut self) -> Result<Format> {
        match self.rest.try_get_i16().map_err(too_short)? {
            0 => Ok(Format::Text),
            1 => Ok(Format::Binary),
            code => Err(SqlState::INVALID_PARAMETER_VALUE.error(format!("unsupported format code: {code}"))),
        }
    }

    pub fn value(&mut self) -> Result<Option<Bytes>> {
        let field = millrace_types::tuple::take_field(&mut self.rest).ok_or_else(|| too_short(()))?;
        Ok(field.map(|bytes| self.body.slice_ref(bytes)))
    }

    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..self.rest.try_get_u16().map_err(too_short)?).map(|_| item(self)).collect()
    }

    pub fn end(&self) -> Result<()> {
        if self.rest.is_empty() { Ok(()) } else { Err(violation("invalid message format")) }
    }
}
