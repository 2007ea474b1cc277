//! The first pass: what each field holds, over all rows.

use millrace_types::Scalar;
use millrace_types::numeric::BARE;

use crate::error::{Error, Result, shown};
use crate::read::{Cell, Example, Field, Format, Input, Kind, Place, Record, Tally};
use crate::spelling::{Clock, DecimalMark, Moment, Number, may_be_missing};
use crate::{Options, report};

pub struct Survey {
    pub fields: Vec<Field>,
    pub profiles: Vec<Profile>,
    pub rows: u64,
    pub blank_rows: u64,
    /// Every field has quotes, so they say nothing about a value.
    pub quotes_everything: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Bool,
    Number,
    Date,
    Time,
    Uuid,
    Nested,
    /// It reads as a number, but would not be written back the same.
    Code,
    Text,
}

impl Class {
    const ALL: [Self; 8] =
        [Self::Bool, Self::Number, Self::Date, Self::Time, Self::Uuid, Self::Nested, Self::Code, Self::Text];
}

#[derive(Default)]
pub struct Profile {
    classes: [Tally; Class::ALL.len()],
    /// The rows that have the field at all, and those in which it is not blank.
    pub present: u64,
    pub filled: u64,
    /// Some value is more than a JSON string.
    pub has_non_strings: bool,
    pub marks: Readings,
    /// By [`DecimalMark`].
    pub sizes: [Size; 2],
    pub has_comma: bool,
    pub orders: Readings,
    pub date_separator: Option<char>,
    pub has_clock: bool,
    pub zoned: Tally,
    pub unzoned: Tally,
}

/// Which of a few conventions, by index, can read all of a field's values.
#[derive(Default)]
pub struct Readings {
    ruled_out: [bool; 3],
    /// The first value that they read differently.
    pub doubt: Option<Example>,
    /// The first value that needs one which the values before it ruled out.
    pub conflict: Option<Example>,
}

impl Readings {
    fn add<T: PartialEq>(&mut self, readings: &[Option<T>], place: Place, text: &str) {
        let mut valid = readings.iter().flatten();
        if valid.next().is_some_and(|first| valid.any(|other| other != first)) {
            self.doubt.get_or_insert_with(|| Example::new(place, text));
        }
        if readings.iter().zip(self.ruled_out).all(|(reading, is_out)| is_out || reading.is_none()) {
            self.conflict.get_or_insert_with(|| Example::new(place, text));
            return;
        }
        readings.iter().zip(&mut self.ruled_out).for_each(|(reading, is_out)| *is_out |= reading.is_none());
    }

    pub fn viable<T: Copy>(&self, all: &[T]) -> Vec<T> {
        all.iter().zip(self.ruled_out).filter(|(_, is_out)| !is_out).map(|(convention, _)| *convention).collect()
    }
}

/// The room that a field's numbers need.
#[derive(Clone, Copy, Default)]
pub struct Size {
    whole_digits: i64,
    scale: i64,
    has_fraction: bool,
    passes_bigint: bool,
    passes_float: bool,
    has_infinity: bool,
}

impl Size {
    fn add(&mut self, number: &Number) {
        self.whole_digits = self.whole_digits.max(number.whole_digits());
        self.scale = self.scale.max(number.scale());
        self.has_fraction |= !number.is_integer;
        self.passes_bigint |= !number.fits_bigint();
        self.passes_float = self.passes_float || !number.fits_float::<f64>(15);
    }

    /// The first type that keeps every digit.
    pub fn scalar(self) -> Option<Scalar> {
        let (digits, bare_scale) = (i64::from(BARE.0), i64::from(BARE.1));
        match self {
            Self { has_infinity: true, .. } => (!self.passes_float).then_some(Scalar::Float8),
            Self { has_fraction: false, .. } => (!self.passes_bigint).then_some(Scalar::Int8),
            _ if self.scale <= bare_scale && self.whole_digits <= digits - bare_scale => Some(Scalar::Numeric(None)),
            Self { passes_float: false, .. } => Some(Scalar::Float8),
            _ => {
                (self.whole_digits + self.scale <= digits).then_some(Scalar::Numeric(Some((BARE.0, self.scale as u8))))
            }
        }
    }
}

impl Survey {
    pub fn take(input: &Input, options: &Options) -> Result<Self> {
        let (mut reader, mut record) = (input.reader(&report::bar("Reading"))?, Record::default());
        let mut quotes_everything = matches!(&input.format, Format::Delimited(_, layout) if layout.is_header_quoted);
        let (mut profiles, mut rows, mut first) = (Vec::<Profile>::new(), 0, None);
        loop {
            let is_row = reader.next(&mut record)?;
            profiles.resize_with(reader.fields().len(), Profile::default);
            if !is_row {
                break;
            }
            rows += 1;
            first.get_or_insert(record.place);
            for (profile, cell) in profiles.iter_mut().zip(record.cells()) {
                quotes_everything &= cell.kind != Kind::Bare;
                profile.add(cell, record.place, options);
            }
        }
        if let (Format::Delimited(..), Some(Place::Line(line)), false) = (&input.format, first, options.keep_rows) {
            check_first_row(&profiles, line)?;
        }
        Ok(Self {
            fields: reader.fields().to_vec(),
            profiles,
            rows,
            blank_rows: reader.blank_rows(),
            quotes_everything,
        })
    }
}

/// Units, or the second half of a header, would turn every column into text.
fn check_first_row(profiles: &[Profile], line: u64) -> Result<()> {
    let on_line = |tally: &Tally| tally.first.clone().filter(|first| first.place == Place::Line(line));
    let values =
        |profile: &Profile| profile.classes[..Class::Text as usize].iter().map(|tally| tally.count).sum::<u64>();
    let typed: Vec<_> = profiles
        .iter()
        .filter(|profile| values(profile) > 1 && profile.classes[Class::Text as usize].count < 2)
        .collect();
    let mut found =
        typed.iter().flat_map(|profile| profile.classes()).filter_map(|(class, tally)| Some((class, on_line(tally)?)));
    match found.next() {
        Some((Class::Text, word)) if typed.len() > 1 && found.all(|(class, _)| class == Class::Text) => {
            let error =
                format!("this row has {} and no value like those below, so it may not be data", shown(&word.text));
            let hint = format!("Leave it out with --skip-lines {line}, or load it with --keep-rows.");
            Err(Error::new(error).with_hint(hint).at(word.place))
        }
        _ => Ok(()),
    }
}

impl Profile {
    pub fn classes(&self) -> impl Iterator<Item = (Class, &Tally)> {
        Class::ALL.into_iter().zip(&self.classes).filter(|(_, tally)| tally.count > 0)
    }

    fn add(&mut self, cell: Cell, place: Place, options: &Options) {
        let word = cell.text.trim();
        self.present += u64::from(cell.kind != Kind::Absent);
        if cell.kind == Kind::Null || word.is_empty() {
            return;
        }
        self.filled += 1;
        if may_be_missing(word) || options.null.iter().any(|null| null == word) {
            return;
        }
        self.has_non_strings |= cell.kind != Kind::JsonString;
        let class = match cell.kind {
            Kind::Nested => Class::Nested,
            _ if word.eq_ignore_ascii_case("true") || word.eq_ignore_ascii_case("false") => Class::Bool,
            _ => self.add_number(word, cell.kind, place).or_else(|| self.add_date(word, place)).unwrap_or_else(|| {
                match word.len() {
                    36 if is_uuid(word) => Class::Uuid,
                    // 1:30 may be a ratio or a duration.
                    5.. if Clock::read(word).is_some_and(|clock| clock.zone.is_none()) => Class::Time,
                    _ => Class::Text,
                }
            }),
        };
        self.classes[class as usize].add(place, word);
    }

    fn add_number(&mut self, word: &str, kind: Kind, place: Place) -> Option<Class> {
        if word.len() <= 15 && Number::plain_integer(word).is_some() {
            let digits = word.len() as i64;
            self.sizes.iter_mut().for_each(|size| size.whole_digits = size.whole_digits.max(digits));
            return Some(Class::Number);
        }
        if Number::is_infinity(word) {
            self.sizes.iter_mut().for_each(|size| size.has_infinity = true);
            return Some(Class::Number);
        }
        let mark = |mark| if kind == Kind::Number { DecimalMark::Point } else { mark };
        let readings = DecimalMark::ALL.map(|convention| Number::read(word, mark(convention)));
        let may_be_code = readings.iter().flatten().next()?.may_be_code && kind != Kind::Number;
        self.marks.add(&readings, place, word);
        self.has_comma |= word.contains(',');
        for (size, number) in self.sizes.iter_mut().zip(&readings) {
            number.iter().for_each(|number| size.add(number));
        }
        Some(if may_be_code { Class::Code } else { Class::Number })
    }

    fn add_date(&mut self, word: &str, place: Place) -> Option<Class> {
        let moment = Moment::read(word)?;
        self.orders.add(&moment.dates, place, word);
        if self.orders.doubt.is_some() {
            self.date_separator.get_or_insert(moment.separator);
        }
        self.has_clock |= moment.clock.is_some();
        let has_zone = moment.clock.is_some_and(|clock| clock.zone.is_some());
        if has_zone { &mut self.zoned } else { &mut self.unzoned }.add(place, word);
        Some(Class::Date)
    }
}

/// Only as Postgres prints one, so that it comes back the same.
fn is_uuid(word: &str) -> bool {
    word.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && word.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f' | b'-'))
}
