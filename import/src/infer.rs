//! From what a field holds to its type and conventions. Where the file does not settle one, the user must.

use millrace_types::Scalar;

use crate::Options;
use crate::error::{Error, Result, shown};
use crate::read::Example;
use crate::spelling::{DateOrder, DecimalMark};
use crate::survey::{Class, Profile, Readings, Survey};

pub struct Judge<'a> {
    pub survey: &'a Survey,
    pub options: &'a Options,
    pub delimiter: Option<u8>,
}

/// The question that a value raises, with the flags that answer it.
pub struct Doubt {
    example: Example,
    problem: &'static str,
    flags: String,
}

impl Doubt {
    /// `as_text` is the flag that would keep the column as it is written, if one can.
    pub fn error(self, header: &str, as_text: Option<String>) -> Error {
        let as_text = as_text.map(|flag| format!(", or keep it as written with {flag}")).unwrap_or_default();
        let error = Error::new(format!("{} {}", shown(&self.example.text), self.problem));
        error.with_hint(format!("Pass {}{as_text}.", self.flags)).in_column(header).at(self.example.place)
    }
}

impl Judge<'_> {
    /// The convention that every field of a class points to, among those that point to any.
    fn consensus<T: Copy + PartialEq>(&self, class: Class, of: fn(&Profile) -> &Readings, all: &[T]) -> Option<T> {
        let is_pure = |profile: &&Profile| profile.classes().all(|(found, _)| found == class);
        let readings = self.survey.profiles.iter().filter(is_pure).map(of).filter(|field| field.conflict.is_none());
        let mut settled = readings.map(|field| field.viable(all)).filter(|viable| viable.len() == 1).flatten();
        settled.next().filter(|first| settled.all(|other| other == *first))
    }

    pub fn decimal_mark(&self, profile: &Profile) -> Result<DecimalMark, Doubt> {
        let viable = profile.marks.viable(&DecimalMark::ALL);
        let Some(example) = &profile.marks.doubt else { return Ok(viable[0]) };
        if let Some(mark) = self.options.decimal.or((viable.len() == 1).then_some(viable[0])) {
            return Ok(mark);
        }
        // Outside a file with semicolons 1.234 is nearly always a fraction, and too often to be overruled unasked.
        let is_standard = !profile.has_comma && self.delimiter != Some(b';');
        match self.consensus(Class::Number, |profile| &profile.marks, &DecimalMark::ALL) {
            None if is_standard => Ok(DecimalMark::Point),
            Some(mark) if !is_standard || mark == DecimalMark::Point => Ok(mark),
            _ => Err(Doubt {
                example: example.clone(),
                problem: "may have a decimal mark or a thousands separator, and no other value tells which",
                flags: "--decimal point or --decimal comma".into(),
            }),
        }
    }

    pub fn date_order(&self, profile: &Profile) -> Result<DateOrder, Doubt> {
        let mut viable = profile.orders.viable(&DateOrder::ALL);
        let Some(example) = &profile.orders.doubt else { return Ok(viable[0]) };
        // By custom, a short year comes first only before a dash, and a month never does before a dot.
        for (order, is_unusual) in [
            (DateOrder::Ymd, profile.date_separator != Some('-')),
            (DateOrder::Mdy, profile.date_separator == Some('.')),
        ] {
            if is_unusual && viable.len() > 1 {
                viable.retain(|other| *other != order);
            }
        }
        let consensus = self.consensus(Class::Date, |profile| &profile.orders, &DateOrder::ALL);
        let settled =
            if viable.len() == 1 { Some(viable[0]) } else { consensus.filter(|order| viable.contains(order)) };
        self.options.date_order.or(settled).ok_or_else(|| {
            let flags: Vec<_> = viable.iter().map(|order| format!("--date-order {order:?}").to_lowercase()).collect();
            let problem = match viable.contains(&DateOrder::Ymd) {
                true => "is ambiguous: the day, the month or the year may come first",
                false => "is ambiguous: the day or the month may come first",
            };
            Doubt { example: example.clone(), problem, flags: flags.join(" or ") }
        })
    }

    /// The type of a new column, and why it is text if that may be a surprise.
    pub fn scalar(&self, profile: &Profile) -> Result<(Scalar, Option<String>), Doubt> {
        let text = |reason: String| Ok((Scalar::Text, Some(reason)));
        let mut classes: Vec<_> = profile.classes().collect();
        classes.sort_by_key(|(class, tally)| (std::cmp::Reverse(tally.count), *class as usize));
        let example =
            |wanted| classes.iter().find(|(class, _)| *class == wanted).and_then(|found| found.1.first.as_ref());
        if example(Class::Nested).is_some() {
            return Ok((Scalar::Jsonb, None));
        }
        if let (Some(code), None) = (example(Class::Code), example(Class::Text)) {
            return text(format!("to keep {code} as it is written"));
        }
        let scalar = match classes[..] {
            [] => return text("no values to go by".into()),
            [(Class::Text, _), ..] => Scalar::Text,
            [_, (_, odd), ..] => return Ok((Scalar::Text, odd.first.as_ref().map(|odd| format!("because of {odd}")))),
            [(Class::Number | Class::Bool, _)] if !profile.has_non_strings => {
                return text("the file has them as strings".into());
            }
            [(Class::Number, _)] => return self.number(profile),
            [(Class::Date, _)] => match &profile.orders.conflict {
                Some(odd) => return text(format!("{odd} is not in the order of the dates above it")),
                None => self.moment(profile)?,
            },
            [(Class::Bool, _)] => Scalar::Bool,
            [(Class::Time, _)] => Scalar::Time(None),
            [(Class::Uuid, _)] => Scalar::Uuid,
            [(Class::Nested | Class::Code, _)] => Scalar::Text,
        };
        Ok((scalar, None))
    }

    fn number(&self, profile: &Profile) -> Result<(Scalar, Option<String>), Doubt> {
        let text = |reason: String| Ok((Scalar::Text, Some(reason)));
        if let Some(odd) = &profile.marks.conflict {
            return text(format!("{odd} has another decimal mark than the numbers above it"));
        }
        let mark = self.decimal_mark(profile)?;
        let is_expected = profile.has_comma || self.delimiter == Some(b';') || self.options.decimal == Some(mark);
        if mark == DecimalMark::Comma && !is_expected {
            return text("the points may be those of an address or a version; see --decimal".into());
        }
        match profile.sizes[mark as usize].scalar() {
            Some(scalar) => Ok((scalar, None)),
            None => text("to keep every digit".into()),
        }
    }

    fn moment(&self, profile: &Profile) -> Result<Scalar, Doubt> {
        match (&profile.zoned.first, &profile.unzoned.first) {
            _ if !profile.has_clock => Ok(Scalar::Date),
            _ if self.options.time_zone.is_some() => Ok(Scalar::Timestamptz(None)),
            (None, _) => Ok(Scalar::Timestamp(None)),
            (_, None) => Ok(Scalar::Timestamptz(None)),
            (_, Some(example)) => Err(Doubt {
                example: example.clone(),
                problem: "names no time zone, though other values do",
                flags: "its zone, as in --time-zone UTC".into(),
            }),
        }
    }
}
