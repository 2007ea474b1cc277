//! A row as a Kafka record's key and value, and back.

use bytes::Bytes;
use krafka::ConsumerRecord;
use millrace_types::copy::{format_json, put_json_field};
use millrace_types::tuple::{Field, put_count, put_field, put_with, take_field};
use millrace_types::{
    Column, Context, Error, Result, Scalar, SqlState, Type, excerpt, format_text, json, parse_binary, parse_text, utf8,
};

use super::headers;
use crate::options::{Options, invalid};
use crate::{Record, Table};

pub const OPTIONS: &[&str] = &["format", "key_column", "key_format", "value_column"];

pub struct Mapping {
    pub table: Table,
    /// The column that is the whole value. With none, the value is a JSON object of all of them.
    raw: Option<usize>,
    /// The columns that the key holds.
    key: Vec<usize>,
    /// `key_column` or the raw format chose it. Otherwise it is the table's own, and yields to a value that has it.
    is_key_chosen: bool,
    is_key_text: bool,
}

/// Where a column's value comes from.
#[derive(Clone, Copy)]
enum Cell<'a> {
    Omitted,
    Null,
    Json(&'a str),
    Text(&'a [u8]),
    Binary(&'a [u8]),
}

/// Its bytes are a string, JSON, or anything at all.
fn is_raw(ty: Type) -> bool {
    !ty.is_array && (ty.scalar.is_string() || matches!(ty.scalar, Scalar::Bytea | Scalar::Json | Scalar::Jsonb))
}

/// Whether a column travels as it is printed. Kafka's other users know nothing of `jsonb`'s binary form.
fn is_printed(ty: Type, as_text: bool) -> bool {
    ty != Scalar::Bytea.into() && (as_text || is_raw(ty))
}

fn bad_format(message: impl Into<String>) -> Error {
    SqlState::BAD_COPY_FORMAT.error(message)
}

impl Mapping {
    pub fn new(options: &Options, table: &Table) -> Result<Self> {
        let given = |option| options.get(option).map(|name| table.index_of(name, option)).transpose();
        let named = |name| table.columns.iter().position(|column| column.name == name);
        let is_json = options.choice("format", &[("json", true), ("raw", false)])?.unwrap_or(true);
        let raw = match (is_json, given("value_column")?) {
            (true, None) => None,
            (true, Some(_)) => return Err(invalid("option \"value_column\" is for format = 'raw'")),
            (false, column) => {
                let column = column.or(named("value")).or((table.columns.len() == 1).then_some(0));
                Some(column.ok_or_else(|| invalid("format = 'raw' needs a value_column, or a column named value"))?)
            }
        };
        if let Some(Column { name, ty, .. }) = raw.map(|index| &table.columns[index]).filter(|it| !is_raw(it.ty)) {
            return Err(invalid(format!("column \"{name}\" of type {ty} cannot be a raw value"))
                .with_hint("It takes bytea, text, json or jsonb."));
        }
        let by_name = named("key").filter(|key| raw.is_some_and(|value| value != *key) && !table.is_keyed);
        let chosen = given("key_column")?.or(by_name);
        if chosen.is_some() && chosen == raw {
            return Err(invalid("key_column is also the value's column"));
        }
        let key = chosen.map_or_else(|| table.key.clone(), |column| vec![column]);
        if table.is_keyed && key != table.key {
            return Err(invalid("key_column is not the table's key").with_hint("A tombstone has no other column."));
        }
        let is_key_text = options.choice("key_format", &[("binary", false), ("text", true)])?;
        if is_key_text.is_some() && key.len() != 1 {
            return Err(invalid("option \"key_format\" needs a key of one column"));
        }
        let (is_key_chosen, is_key_text) = (chosen.is_some(), is_key_text.unwrap_or(false));
        Ok(Self { table: table.clone(), raw, key, is_key_chosen, is_key_text })
    }

    fn bytes(&self, record: &Record<'_>, index: usize, as_text: bool, context: &Context) -> Result<Option<Bytes>> {
        let (Some(field), ty) = (record.fields[index], self.table.columns[index].ty) else { return Ok(None) };
        let mut out = Vec::new();
        match is_printed(ty, as_text) {
            true => format_text(ty, field, context, &mut out)?,
            false => out.extend_from_slice(field),
        }
        Ok(Some(out.into()))
    }

    pub fn key(&self, record: &Record<'_>, context: &Context) -> Result<Option<Bytes>> {
        match self.key[..] {
            [only] if self.is_key_chosen || self.is_key_text || is_raw(self.table.columns[only].ty) => {
                self.bytes(record, only, self.is_key_text, context)
            }
            _ => Ok(record.key.map(Bytes::copy_from_slice)),
        }
    }

    pub fn value(&self, record: &Record<'_>, context: &Context) -> Result<Option<Bytes>> {
        if record.is_tombstone {
            return Ok(None);
        }
        if let Some(index) = self.raw {
            return self.bytes(record, index, true, context);
        }
        let mut out = vec![b'{'];
        for (column, field) in self.table.columns.iter().zip(record.fields) {
            if out.len() > 1 {
                out.push(b',');
            }
            json::quote(column.name.as_bytes(), &mut out);
            out.push(b':');
            format_json(column.ty, *field, context, &mut out)?;
        }
        out.push(b'}');
        Ok(Some(out.into()))
    }

    pub fn is_tombstone(&self, record: &ConsumerRecord) -> bool {
        self.table.is_keyed && record.value.is_none()
    }

    fn cell<'a>(&self, index: usize, bytes: Field<'a>, as_text: bool) -> Cell<'a> {
        bytes.map_or(
            Cell::Null,
            if is_printed(self.table.columns[index].ty, as_text) { Cell::Text } else { Cell::Binary },
        )
    }

    fn take_members<'a>(&self, value: Field<'a>, context: &Context, cells: &mut [Cell<'a>]) -> Result<()> {
        let null = || SqlState::NULL_NOT_ALLOWED.error("the value is null, and only a keyed table takes tombstones");
        let text = utf8(value.ok_or_else(null)?)?;
        if !text.trim_start().starts_with('{') {
            return Err(bad_format("the value is not a JSON object"));
        }
        for (name, value) in json::members(text, context.max_nesting)? {
            let index = self.table.columns.iter().position(|column| column.name == name);
            let unknown = || bad_format(format!("member \"{}\" matches no column", excerpt(&name)));
            cells[index.ok_or_else(unknown)?] = Cell::Json(value);
        }
        Ok(())
    }

    /// A key of several columns is each one's binary value, behind its length.
    fn take_key<'a>(&self, mut key: &'a [u8], cells: &mut [Cell<'a>]) -> Result<()> {
        if let [only] = self.key[..] {
            cells[only] = self.cell(only, Some(key), self.is_key_text);
            return Ok(());
        }
        let malformed = || SqlState::INVALID_BINARY.error(format!("the key does not hold {} columns", self.key.len()));
        for index in &self.key {
            cells[*index] = Cell::Binary(take_field(&mut key).flatten().ok_or_else(malformed)?);
        }
        if key.is_empty() { Ok(()) } else { Err(malformed()) }
    }

    fn cells<'a>(&self, record: &'a ConsumerRecord, context: &Context) -> Result<Vec<Cell<'a>>> {
        let (key, value, count) = (record.key.as_deref(), record.value.as_deref(), self.table.columns.len());
        if self.is_tombstone(record) {
            let mut cells = vec![Cell::Null; count];
            self.take_key(key.ok_or_else(|| SqlState::NULL_NOT_ALLOWED.error("a tombstone has no key"))?, &mut cells)?;
            return Ok(cells);
        }
        let mut cells = vec![Cell::Omitted; count];
        match self.raw {
            Some(index) => cells[index] = self.cell(index, value, true),
            None => self.take_members(value, context, &mut cells)?,
        }
        let is_lacking = !self.key.is_empty() && self.key.iter().all(|index| matches!(cells[*index], Cell::Omitted));
        if let Some(key) = key.filter(|_| self.is_key_chosen || is_lacking) {
            self.take_key(key, &mut cells)?;
        }
        Ok(cells)
    }

    /// Appends a tuple of the columns and the headers, and gives the columns that take their defaults.
    pub fn put_row(&self, record: &ConsumerRecord, context: &Context, out: &mut Vec<u8>) -> Result<Vec<usize>> {
        let cells = self.cells(record, context)?;
        put_count(out, cells.len() + 1);
        for (Column { name, ty, .. }, cell) in self.table.columns.iter().zip(&cells) {
            let put = match *cell {
                Cell::Omitted | Cell::Null => put_json_field(*ty, "null", context, out),
                Cell::Json(value) => put_json_field(*ty, value, context, out),
                Cell::Text(text) => put_with(out, |out| parse_text(*ty, utf8(text)?, context, out)),
                Cell::Binary(bytes) => put_with(out, |out| parse_binary(*ty, bytes, context, out)),
            };
            put.map_err(|error| error.state.error(format!("column \"{name}\": {error}")))?;
        }
        match self.is_tombstone(record) {
            true => put_field(out, None),
            false => headers::put(&record.headers, context, out)
                .map_err(|error| error.state.error(format!("a header's name: {error}")))?,
        }
        Ok((0..cells.len()).filter(|index| matches!(cells[*index], Cell::Omitted)).collect())
    }
}
