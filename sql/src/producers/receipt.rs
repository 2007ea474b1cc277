//! What is kept of a statement with a sequence, to know a repeat and to answer it.

use millrace_types::tuple::{self, Field, Rows, RowsBuilder, put_field, take_field};
use millrace_types::{Error, Result, SqlState};
use sha2::{Digest as _, Sha256};

use crate::catalog::{ColumnRef, Topic};
use crate::query::{Env, RowExprs};
use crate::write::Layout;

/// The offsets of a statement with no RETURNING are kept if it has no more rows than this.
pub const MAX_UNASKED_ROWS: usize = 1000;

/// The sum of the first 16 bytes of each row's SHA-256, so that a query may give its rows in any order. Where the order
/// is the user's, each row is hashed with its number.
pub struct Digest {
    sum: u128,
    rows: u64,
    is_ordered: bool,
}

impl Digest {
    pub fn new(topic: &Topic, targets: &[ColumnRef], is_ordered: bool) -> Self {
        let mut digest = Self { sum: 0, rows: 0, is_ordered };
        digest.add_bytes(topic.id.0, &Vec::from_iter(targets.iter().flat_map(|column| code(*column))));
        digest
    }

    fn add_bytes(&mut self, number: u64, bytes: &[u8]) {
        let hash = Sha256::new().chain_update(number.to_be_bytes()).chain_update(bytes).finalize();
        self.sum = self.sum.wrapping_add(hash.first_chunk().map_or(0, |first| u128::from_be_bytes(*first)));
    }

    /// `omitted` lists the (row, field) that take their defaults.
    pub fn add(&mut self, rows: &Rows, omitted: &[(usize, usize)]) {
        let (first, step) = (self.rows, u64::from(self.is_ordered));
        let number = |index: usize| step * (first + index as u64);
        rows.iter().enumerate().for_each(|(index, row)| self.add_bytes(number(index), row));
        omitted.iter().for_each(|(row, field)| self.add_bytes(!number(*row), &(*field as u16).to_be_bytes()));
        self.rows += rows.len() as u64;
    }

    pub fn finish(&self) -> [u8; 16] {
        self.sum.to_be_bytes()
    }
}

/// A column's number, which no change to its topic alters.
fn code(column: ColumnRef) -> [u8; 2] {
    i16::to_be_bytes(match column {
        ColumnRef::Slot(slot) => slot as i16,
        ColumnRef::Partition => -1,
        ColumnRef::Offset => -2,
        ColumnRef::Timestamp => -3,
        ColumnRef::Headers => -4,
        ColumnRef::Deleted => -5,
    })
}

pub struct Receipt {
    pub sequence: i64,
    /// For the command tag.
    pub count: usize,
    pub digest: [u8; 16],
    /// A run of fields: one with the codes of some columns, and then each row's values of those.
    pub(super) rows: Option<Vec<u8>>,
}

impl Receipt {
    pub fn new(sequence: i64, count: usize, digest: &Digest) -> Self {
        Self { sequence, count, digest: digest.finish(), rows: None }
    }

    /// Keeps where the rows went, and whatever else RETURNING reads: a default may differ the next time.
    pub fn keep(&mut self, env: &Env, topic: &Topic, rows: &Rows, returning: Option<&RowExprs>) -> Result<()> {
        let is_read =
            |index| returning.is_some_and(|returning| returning.used.iter().any(|input| input.index == index));
        let is_place = |column| matches!(column, ColumnRef::Partition | ColumnRef::Offset | ColumnRef::Timestamp);
        let kept: Vec<_> = Layout(topic)
            .columns()
            .into_iter()
            .enumerate()
            .filter(|(index, column)| is_place(*column) || is_read(*index))
            .collect();
        let (mut bytes, mut fields) = (Vec::new(), Vec::new());
        put_field(&mut bytes, Some(&Vec::from_iter(kept.iter().flat_map(|(_, column)| code(*column)))));
        for row in rows.iter() {
            tuple::split(row, &mut fields)?;
            kept.iter().for_each(|(index, _)| put_field(&mut bytes, fields[*index]));
        }
        let most = env.database.limits.max_row_bytes;
        if bytes.len() <= most {
            self.rows = Some(bytes);
        } else if returning.is_some() {
            return Err(SqlState::LIMIT_EXCEEDED
                .error(format!("a statement with SEQUENCE can return at most {most} bytes (max_row_bytes)")));
        }
        Ok(())
    }

    /// The rows in their [`Layout`], or None if `returning` reads what was not kept.
    pub fn rows_for(&self, topic: &Topic, returning: &RowExprs) -> Result<Option<Rows>> {
        let Some(mut bytes) = self.rows.as_deref() else { return Ok(None) };
        let fields: Vec<Field<'_>> = std::iter::from_fn(|| take_field(&mut bytes)).collect();
        let [Some(codes @ [_, _, ..]), values @ ..] = &fields[..] else {
            return Err(Error::internal("a receipt is malformed"));
        };
        let place_of = |column| codes.chunks(2).position(|kept| kept == code(column));
        let places: Vec<Option<usize>> = Layout(topic).columns().into_iter().map(place_of).collect();
        let mut rows = RowsBuilder::default();
        values.chunks_exact(codes.len() / 2).for_each(|row| rows.push(places.iter().map(|place| row[(*place)?])));
        Ok(returning.used.iter().all(|input| places[input.index].is_some()).then(|| rows.finish()))
    }
}
