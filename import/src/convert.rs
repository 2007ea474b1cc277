//! A cell to a value of its column. Whatever is not stored just as it was written is refused, or counted for the report.

use millrace_types::copy::put_json_field;
use millrace_types::numeric::{BARE, Numeric};
use millrace_types::time::MICROS_PER_DAY;
use millrace_types::{Context, Scalar, format_text, json, parse_binary, parse_text};

use crate::Options;
use crate::error::{Error, Result, shown, typed};
use crate::plan::Target;
use crate::read::{Cell, Example, Kind, Place};
use crate::spelling::{Clock, DateOrder, DecimalMark, Moment, Number, is_surely_missing, may_be_missing};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remark {
    Missing,
    /// It looks missing, but is kept as text.
    Kept,
    Trimmed,
    Respelled,
    Rounded,
    Zoned,
}

pub struct Remarked {
    pub remark: Remark,
    pub count: u64,
    pub example: Example,
    /// What the example became.
    pub stored: String,
}

pub struct Converter<'a> {
    pub target: &'a Target,
    pub options: &'a Options,
    pub context: Context,
    pub quotes_everything: bool,
    pub remarks: Vec<Remarked>,
    /// The first sign that was dropped from an amount.
    pub currency: Option<char>,
}

type Outcome = Result<Option<Remark>>;

impl Converter<'_> {
    /// Appends the value's binary form, or returns false for NULL.
    pub fn convert(&mut self, cell: Cell, place: Place, out: &mut Vec<u8>) -> Result<bool> {
        let (start, is_null) = (out.len(), self.is_null(cell));
        let remark = match cell.kind {
            Kind::Absent | Kind::Null => None,
            Kind::Bare if is_null && cell.text.trim().is_empty() => None,
            _ if is_null => Some(Remark::Missing),
            _ => self.put(cell, out).map_err(|error| error.in_column(&self.target.header).at(place))?,
        };
        let Some(remark) = remark else { return Ok(!is_null) };
        if let Some(seen) = self.remarks.iter_mut().find(|seen| seen.remark == remark) {
            seen.count += 1;
            return Ok(!is_null);
        }
        let mut stored = Vec::new();
        if !is_null {
            format_text(self.target.column.ty, &out[start..], &self.context, &mut stored)?;
        }
        let stored = millrace_types::excerpt(&String::from_utf8_lossy(&stored));
        self.remarks.push(Remarked { remark, count: 1, example: Example::new(place, cell.text), stored });
        Ok(!is_null)
    }

    fn is_null(&self, cell: Cell) -> bool {
        let (ty, word, given) = (self.target.column.ty, cell.text.trim(), &self.options.null);
        let kind = if self.quotes_everything && cell.kind == Kind::Quoted { Kind::Bare } else { cell.kind };
        let is_given = given.iter().any(|null| null == word);
        let holds_any_text = ty.is_string()
            || ty == Scalar::Bytea.into()
            || (kind == Kind::JsonString && matches!(ty.scalar, Scalar::Json | Scalar::Jsonb));
        match kind {
            Kind::Absent | Kind::Null => true,
            Kind::Bool | Kind::Nested => false,
            Kind::Number if word == "NaN" => !ty.scalar.is_float(),
            Kind::Quoted if holds_any_text => is_given && cell.text.is_empty(),
            _ if is_given => true,
            Kind::Bare if holds_any_text => {
                let text = if self.options.keep_spaces || cell.kind == Kind::Quoted { cell.text } else { word };
                text.is_empty() || (given.is_empty() && is_surely_missing(text))
            }
            _ if holds_any_text => false,
            _ if ty.scalar.is_float() && word.eq_ignore_ascii_case("nan") => false,
            _ => word.is_empty() || may_be_missing(word),
        }
    }

    fn put(&mut self, cell: Cell, out: &mut Vec<u8>) -> Outcome {
        let (ty, word) = (self.target.column.ty, cell.text.trim());
        if cell.text.contains('\0') {
            let hint = "Remove it, as with tr -d '\\000'. If the whole file is UTF-16, pass --encoding utf-16le.";
            return Err(Error::new("the value holds a NUL character, which no text can").with_hint(hint));
        }
        match ty.scalar {
            _ if ty.is_array && word.starts_with('[') => {
                let mut field = Vec::new();
                put_json_field(ty, word, &self.context, &mut field)?;
                out.extend_from_slice(&field[4..]);
            }
            _ if ty.is_array => parse_text(ty, word, &self.context, out)?,
            string if string.is_string() => {
                let text = if cell.kind == Kind::Bare && !self.options.keep_spaces { word } else { cell.text };
                parse_text(ty, text, &self.context, out)?;
                let is_doubtful = cell.kind == Kind::Bare || self.quotes_everything;
                let kept = (is_doubtful && may_be_missing(text)).then_some(Remark::Kept);
                return Ok(if text.len() < cell.text.len() { Some(Remark::Trimmed) } else { kept });
            }
            number if number.is_number() => return self.put_number(word, cell.kind, out),
            Scalar::Date | Scalar::Timestamp(_) | Scalar::Timestamptz(_) => return self.put_moment(word, out),
            Scalar::Time(_) => return self.put_time(word, out),
            Scalar::Json | Scalar::Jsonb if cell.kind == Kind::JsonString => {
                let mut quoted = Vec::new();
                json::quote(cell.text.as_bytes(), &mut quoted);
                parse_text(ty, &String::from_utf8_lossy(&quoted), &self.context, out)?;
            }
            Scalar::Interval => {
                parse_text(ty, word, &self.context, out)?;
                let is_finer =
                    |after: &str| after.bytes().take_while(u8::is_ascii_digit).skip(6).any(|digit| digit != b'0');
                return Ok(word.split('.').skip(1).any(is_finer).then_some(Remark::Rounded));
            }
            Scalar::Bytea => parse_text(ty, cell.text, &self.context, out)?,
            _ => parse_text(ty, word, &self.context, out)?,
        }
        Ok(None)
    }

    fn unreadable(&self, word: &str) -> Error {
        let hint = format!("Correct it, or if it stands for NULL, pass --null {}.", typed(word));
        Error::new(format!("{} is not a valid {}", shown(word), self.target.column.ty)).with_hint(hint)
    }

    fn round(&self, word: &str, what: &str) -> Outcome {
        let error = || Error::new(format!("{} would lose {what} as {}", shown(word), self.target.column.ty));
        if self.options.round { Ok(Some(Remark::Rounded)) } else { Err(error().with_hint("Allow that with --round.")) }
    }

    fn put_number(&mut self, word: &str, kind: Kind, out: &mut Vec<u8>) -> Outcome {
        let ty = self.target.column.ty;

        let is_special = || Number::is_infinity(word) || word.eq_ignore_ascii_case("nan");
        let needs_no_care = if ty.scalar.is_float() { is_special() } else { Number::plain_integer(word).is_some() };
        if needs_no_care {
            return Ok(parse_text(ty, word, &self.context, out).map(|()| None)?);
        }
        let mark = if kind == Kind::Number { DecimalMark::Point } else { self.target.mark };
        let Some(number) = Number::read(word, mark) else {
            if DecimalMark::ALL.iter().all(|mark| Number::read(word, *mark).is_none()) {
                return Err(self.unreadable(word));
            }
            let mark = format!("{mark:?}").to_lowercase();
            return Err(Error::new(format!("{} does not fit the column's decimal {mark}", shown(word))));
        };
        if number.currency.is_some_and(|sign| *self.currency.get_or_insert(sign) != sign) {
            return Err(Error::new(format!("{} is in another currency than the amounts above it", shown(word))));
        }
        let mut text = number.to_string();
        let remark = match ty.scalar {
            Scalar::Float4 => (!number.fits_float::<f32>(6)).then_some(Remark::Rounded),
            Scalar::Float8 => (!number.fits_float::<f64>(15)).then_some(Remark::Rounded),
            Scalar::Numeric(limits) if number.scale() <= limits.unwrap_or(BARE).1.into() => None,
            Scalar::Numeric(_) => self.round(word, "digits")?,
            _ if number.scale() == 0 => None,
            _ => {
                text = Numeric::parse(&text)?.to_scaled(0).map_or(text, |whole| whole.to_string());
                self.round(word, "its fraction")?
            }
        };
        parse_text(ty, &text, &self.context, out)?;
        Ok(remark.or((number.is_respelled || number.may_be_code).then_some(Remark::Respelled)))
    }

    fn put_moment(&self, word: &str, out: &mut Vec<u8>) -> Outcome {
        let ty = self.target.column.ty;
        let Some(moment) = Moment::read(word) else { return self.put_rare_moment(word, out) };
        let date = moment.dates[self.target.order as usize].ok_or_else(|| {
            let first = match self.target.order {
                DateOrder::Dmy => "day",
                DateOrder::Mdy => "month",
                DateOrder::Ymd => "year",
            };
            Error::new(format!("{} does not have the {first} first, as the column's dates do", shown(word)))
        })?;
        let clock = moment.clock.unwrap_or(Clock { micros: 0, is_rounded: false, zone: None });
        let (written, zone) = (i64::from(date) * MICROS_PER_DAY + clock.micros, self.context.zone);
        let instant = clock.zone.unwrap_or(zone).to_utc(written);
        let mut remark = (!moment.is_iso).then_some(Remark::Respelled);
        let micros = match (ty.scalar, clock.zone) {
            (Scalar::Date, _) => {
                out.extend_from_slice(&date.to_be_bytes());
                return if clock.micros == 0 { Ok(remark) } else { self.round(word, "its time of day") };
            }
            (Scalar::Timestamptz(_), named) => {
                remark = if named.is_none() { Some(Remark::Zoned) } else { remark };
                instant
            }
            (_, Some(_)) if zone.to_local(instant) != written => {
                if self.options.time_zone.is_none() {
                    let hint = "Name the zone that the column's times are in, as in --time-zone UTC.";
                    return Err(Error::new(format!("{} would lose its zone as {ty}", shown(word))).with_hint(hint));
                }
                remark = Some(Remark::Respelled);
                zone.to_local(instant)
            }
            _ => written,
        };
        Ok(self.put_micros(word, micros, clock, out)?.or(remark))
    }

    /// The forms that Postgres alone reads, and that have one meaning.
    fn put_rare_moment(&self, word: &str, out: &mut Vec<u8>) -> Outcome {
        let digits = word.bytes().take_while(u8::is_ascii_digit).count();
        let is_far = (digits == 4 && word.ends_with(" BC")) || (digits > 4 && word[digits..].starts_with('-'));
        if Number::is_infinity(word) || is_far || (digits == 8 && word.len() == 8) {
            return Ok(parse_text(self.target.column.ty, word, &self.context, out).map(|()| None)?);
        }
        let error = self.unreadable(word);
        Err(match digits == 5 && word.replace(',', ".").parse::<f64>().is_ok() {
            true => {
                error.with_hint("It may be a spreadsheet's serial number: format the cells as dates, and save again.")
            }
            false => error,
        })
    }

    fn put_time(&self, word: &str, out: &mut Vec<u8>) -> Outcome {
        let end_of_day = Clock { micros: MICROS_PER_DAY, is_rounded: false, zone: None };
        let clock = Clock::read(word).or(["24:00", "24:00:00"].contains(&word).then_some(end_of_day));
        let clock = clock.filter(|clock| clock.zone.is_none()).ok_or_else(|| self.unreadable(word))?;
        self.put_micros(word, clock.micros, clock, out)
    }

    /// No column has room for nanoseconds, so to round those needs no flag.
    fn put_micros(&self, word: &str, micros: i64, clock: Clock, out: &mut Vec<u8>) -> Outcome {
        let exact = micros.to_be_bytes();
        parse_binary(self.target.column.ty, &exact, &self.context, out)?;
        if out.ends_with(&exact) { Ok(clock.is_rounded.then_some(Remark::Rounded)) } else { self.round(word, "digits") }
    }
}
