//! Writing a system relation's rows, by naming the columns that differ from their defaults.

use millrace_functions::Output;
use millrace_types::tuple::{Rows, RowsBuilder};
use millrace_types::{Error, Result, Scalar, parse_text};

use super::declared::Field;
use crate::query::Env;

/// Gives some columns of the next row their values.
macro_rules! set {
    ($sheet:expr $(, $column:ident = $value:expr)* $(,)?) => {{ $($sheet.set(stringify!($column), $value)?;)* }};
}

/// The same, and ends the row.
macro_rules! row {
    ($sheet:expr $(, $column:ident = $value:expr)* $(,)?) => {{
        $($sheet.set(stringify!($column), $value)?;)*
        $sheet.end_row();
    }};
}

pub(super) use {row, set};

#[derive(Default)]
struct Cell {
    default: Option<Vec<u8>>,
    given: Vec<u8>,
    /// None if the row has not named it.
    is_present: Option<bool>,
}

pub struct Sheet {
    fields: &'static [Field],
    cells: Vec<Cell>,
    /// The last column that was set. The next is looked for from there.
    place: usize,
    rows: RowsBuilder,
}

impl Sheet {
    pub fn new(fields: &'static [Field], env: &Env) -> Result<Self> {
        let cell = |field: &Field| {
            let (ty, mut bytes) = (field.column.ty, Vec::new());
            let text = match field.default {
                Some("$database") => &env.identity.database,
                Some(text) => text,
                None if !field.not_null => return Ok(Cell::default()),
                None if ty.scalar.is_number() || ty.scalar.is_oid() => "0",
                None if matches!(ty.scalar, Scalar::Bool | Scalar::Xid) => "0",
                None => "",
            };
            parse_text(ty, text, &env.context, &mut bytes)?;
            Ok(Cell { default: Some(bytes), ..Cell::default() })
        };
        Ok(Self { fields, cells: fields.iter().map(cell).collect::<Result<_>>()?, place: 0, rows: Default::default() })
    }

    fn place_of(&self, name: &str) -> Option<usize> {
        (self.place..self.fields.len()).chain(0..self.place).find(|place| self.fields[*place].column.name == name)
    }

    pub fn set(&mut self, name: &str, value: impl Output) -> Result<()> {
        self.place = self.place_of(name).ok_or_else(|| Error::internal(format!("no column {name} is declared")))?;
        let cell = &mut self.cells[self.place];
        cell.given.clear();
        cell.is_present = Some(value.put(self.fields[self.place].column.ty, &mut cell.given)?);
        Ok(())
    }

    pub fn end_row(&mut self) {
        self.rows.push(self.cells.iter().map(|cell| match cell.is_present {
            Some(is_present) => is_present.then_some(&cell.given[..]),
            None => cell.default.as_deref(),
        }));
        self.cells.iter_mut().for_each(|cell| cell.is_present = None);
    }

    pub fn finish(self) -> Rows {
        self.rows.finish()
    }
}
