//! COPY's input in any format. Where it is cut must not matter, and rows that are accepted must read back once written.
//!
//! Input: the options, the columns' types, the sizes of the pieces, and the data.

use std::sync::LazyLock;

use millrace_types::copy::{CopyFormat, Encoding, Header, Options, Reader, Writer};
use millrace_types::tuple::{self, RowsBuilder};
use millrace_types::{Column, Context, Result, Scalar, SqlState, Type};

use crate::input::Input;
use crate::values::{self, printed, type_of};

const FORMATS: [CopyFormat; 4] = [CopyFormat::Text, CopyFormat::Csv, CopyFormat::Binary, CopyFormat::Jsonl];
const NAMES: [&str; 4] = ["a", "b", "c,\"", "d"];

/// Small enough for an input to pass.
const MAX_ROW_BYTES: usize = 300;

static ENCODINGS: LazyLock<[Option<Encoding>; 3]> =
    LazyLock::new(|| ["UTF8", "LATIN1", "WIN1253"].map(|name| Encoding::named(name).unwrap()));

struct Table {
    columns: Vec<Column>,
    options: Options,
}

impl Table {
    /// Only with options that a statement could give.
    fn take(input: &mut Input<'_>) -> Self {
        let plain = Options { encoding: input.pick(&*ENCODINGS), ..Options::new(input.pick(&FORMATS)) };
        let delimited = Options {
            header: input.pick(&[Header::Absent, Header::Present, Header::Match]),
            delimiter: input.pick(&[plain.delimiter, b';', b' ', b'-']),
            null: input.pick(&[&plain.null, "", "NULL"]).to_owned(),
            ..plain.clone()
        };
        let csv = Options {
            quote: input.pick(b"\"'"),
            escape: input.pick(b"\"'\\"),
            force_null: input.pick(&[vec![], vec![0]]),
            force_not_null: input.pick(&[vec![], vec![0]]),
            ..delimited.clone()
        };
        let options = match plain.format {
            CopyFormat::Text => delimited,
            CopyFormat::Csv => csv,
            CopyFormat::Binary | CopyFormat::Jsonl => plain,
        };
        let count = input.pick(&[0, 1, 2, 3, 4]);
        let mut columns =
            NAMES.map(|name| Column::new(name, type_of(input.byte()).stored().unwrap_or(Type::TEXT))).to_vec();
        columns.truncate(count);
        Self { columns, options }
    }

    fn read<'a>(&self, pieces: impl IntoIterator<Item = &'a [u8]>, max_row_bytes: usize) -> Result<Vec<Vec<u8>>> {
        let mut reader =
            Reader::new("t", self.columns.clone(), self.options.clone(), Context::default(), max_row_bytes);
        let mut rows = Vec::new();
        for piece in pieces {
            reader.push(piece)?;
            rows.extend(reader.take().rows.iter().map(<[u8]>::to_vec));
        }
        reader.finish()?;
        rows.extend(reader.take().rows.iter().map(<[u8]>::to_vec));
        Ok(rows)
    }

    fn write(&self, rows: &[Vec<u8>]) -> Result<Vec<u8>> {
        let writer = Writer::new(self.columns.clone(), self.options.clone(), Context::default());
        let mut data = writer.header()?;
        rows.iter().try_for_each(|row| writer.row(row, &mut data))?;
        Ok([&data, writer.trailer()].concat())
    }

    fn printed(&self, rows: &[Vec<u8>]) -> Vec<Vec<Option<String>>> {
        let print = |row: &Vec<u8>| {
            let mut fields = Vec::new();
            tuple::split(row, &mut fields).expect("a row is whole");
            assert_eq!(fields.len(), self.columns.len());
            let fields = fields.into_iter().zip(&self.columns);
            fields.map(|(field, column)| Some(printed(column.ty, field?, &Context::default()))).collect()
        };
        rows.iter().map(print).collect()
    }
}

pub fn run(data: &[u8]) {
    let mut input = Input(data);
    let mut table = Table::take(&mut input);
    let mut sizes = [input.byte(), input.byte(), input.byte()].into_iter().cycle();
    let whole = table.read([input.0], MAX_ROW_BYTES);
    let pieces = std::iter::from_fn(|| (!input.0.is_empty()).then_some(input.take(usize::from(sizes.next()?) + 1)));
    match table.read(pieces, MAX_ROW_BYTES) {
        // The reader bounds only what it must keep between two pieces.
        Err(error) if error.state == SqlState::LIMIT_EXCEEDED => {}
        cut => assert_eq!(cut, whole),
    }
    let Ok(rows) = whole else { return };
    let expected = table.printed(&rows);
    // A line of JSON has no room for a value's newlines, and takes its `null` for NULL.
    let is_json = |column: &Column| matches!(column.ty.scalar, Scalar::Json | Scalar::Jsonb);
    if table.options.format == CopyFormat::Jsonl && table.columns.iter().any(is_json) {
        return;
    }
    (table.options.force_null, table.options.force_not_null) = Default::default();
    match table.write(&rows) {
        Err(error) => assert_eq!(error.state, SqlState::UNTRANSLATABLE_CHARACTER),
        Ok(data) => assert_eq!(table.read([&data[..]], usize::MAX).map(|rows| table.printed(&rows)), Ok(expected)),
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for (ty, samples) in values::samples(3).into_iter().filter(|(ty, _)| type_of(*ty).stored().is_ok()) {
        let mut rows = RowsBuilder::default();
        samples.iter().for_each(|(_, value)| rows.push([Some(&value[..]), None]));
        let rows: Vec<Vec<u8>> = rows.finish().iter().map(<[u8]>::to_vec).collect();
        for (format, choice) in (0..4).flat_map(|format| [(format, 0), (format, ty)]) {
            let start = [choice, format, choice, choice, choice, choice, choice, 0, 0, 2, ty, 7, 7, 7, 0, 3, 40];
            seeds.extend(Table::take(&mut Input(&start)).write(&rows).map(|data| [&start, &data[..]].concat()));
        }
    }
    seeds
}
