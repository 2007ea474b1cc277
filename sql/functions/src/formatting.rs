//! Making text of values, and reading names and sizes from text.

use millrace_types::numeric::Numeric;
use millrace_types::tuple::check_size;
use millrace_types::{Error, Result, SqlState, format_text, utf8};

use crate::decimal::Decimal;
use crate::keywords::{quote_ident, quote_literal};
use crate::{Array, Call, Library, Raw};

const SIZE_UNITS: [&str; 6] = ["bytes", "kB", "MB", "GB", "TB", "PB"];

pub fn add(library: &mut Library) {
    library.add("lax concat(any...) -> text", |call| concat(call, 0, b""));
    library
        .add("lax concat_ws(text, any...) -> text", |c| c.values[0].map(|between| concat(c, 1, between)).transpose());
    library.add_each(&["lax format(text) -> text", "lax format(text, any...) -> text"], |call| {
        (!call.is_null(0)).then(|| format(call)).transpose()
    });
    library.add("to_hex(int4) -> text", |call| Ok(format!("{:x}", call.int(0)? as i32)));
    library.add("to_hex(int8) -> text", |call| Ok(format!("{:x}", call.int(0)?)));
    library.add("pg_size_pretty(int8) -> text", |call| size_pretty(Decimal::whole(call.int(0)?)));
    library.add("pg_size_pretty(numeric) -> text", |call| size_pretty(call.decimal(0)?));
    library.add("pg_size_bytes(text) -> int8", |call| size_bytes(call.text(0)?));
    library.add("parse_ident(str text, strict bool = true) -> text[]", |call| {
        let text = call.text(0)?;
        parse_ident(text, call.bool(1)?).ok_or_else(|| invalid(format!("string is not a valid identifier: \"{text}\"")))
    });
}

pub fn invalid(message: impl Into<String>) -> Error {
    SqlState::INVALID_PARAMETER_VALUE.error(message)
}

fn concat(call: &Call<'_>, first: usize, between: &[u8]) -> Result<Raw> {
    let mut text = Vec::new();
    for (count, index) in (first..call.values.len()).filter(|index| !call.is_null(*index)).enumerate() {
        text.extend(if count > 0 { between } else { b"" });
        format_text(call.types[index], call.bytes(index)?, call.context, &mut text)?;
        check_size(text.len())?;
    }
    Ok(Raw(text))
}

/// What is left of the first argument of `format`.
struct Template<'a> {
    rest: &'a str,
    call: &'a Call<'a>,
    /// The argument that was taken last.
    last: usize,
}

impl Template<'_> {
    fn eat(&mut self, wanted: char) -> bool {
        self.rest.strip_prefix(wanted).map(|rest| self.rest = rest).is_some()
    }

    fn number(&mut self) -> Result<Option<i32>> {
        let digits;
        (digits, self.rest) = self.rest.split_at(self.rest.bytes().take_while(u8::is_ascii_digit).count());
        let too_big = |_| SqlState::NUMERIC_OUT_OF_RANGE.error("number is out of range");
        (!digits.is_empty()).then(|| digits.parse().map_err(too_big)).transpose()
    }

    /// `n$`.
    fn position(&mut self) -> Result<Option<usize>> {
        let start = self.rest;
        match self.number()?.filter(|_| self.eat('$')) {
            Some(0) => return Err(invalid("format specifies argument 0, but arguments are numbered from 1")),
            Some(position) => return Ok(Some(position as usize)),
            None => self.rest = start,
        }
        Ok(None)
    }

    fn argument(&mut self, position: Option<usize>) -> Result<Option<String>> {
        self.last = position.unwrap_or(self.last + 1);
        let value = self.call.values.get(self.last).ok_or_else(|| invalid("too few arguments for format()"))?;
        let (Some(bytes), mut text) = (value, Vec::new()) else { return Ok(None) };
        format_text(self.call.types[self.last], bytes, self.call.context, &mut text)?;
        Ok(Some(utf8(&text)?.into()))
    }

    /// `[n$][-][width | * | *n$]` and then `s`, `I` or `L`.
    fn specifier(&mut self, out: &mut String) -> Result<()> {
        let (position, mut is_left) = (self.position()?, false);
        while self.eat('-') {
            is_left = true;
        }
        let width = if self.eat('*') { Err(self.position()?) } else { Ok(self.number()?.unwrap_or(0)) };
        let kind = "sIL".chars().find(|kind| self.eat(*kind));
        let kind = kind.ok_or_else(|| invalid("unrecognized format() type specifier").with_hint("For % write %%."))?;
        let width = width.or_else(|position| {
            let (text, mut bytes) = (self.argument(position)?.unwrap_or("0".into()), Vec::new());
            millrace_types::parse_text(millrace_types::Scalar::Int4.into(), &text, self.call.context, &mut bytes)?;
            millrace_types::fixed(&bytes).map(i32::from_be_bytes)
        })?;
        let text = match (kind, self.argument(position)?) {
            ('s', text) => text.unwrap_or_default(),
            ('L', text) => text.map_or("NULL".into(), |text| quote_literal(&text)),
            (_, Some(name)) => quote_ident(&name).into_owned(),
            _ => return Err(SqlState::NULL_NOT_ALLOWED.error("null values cannot be formatted as an SQL identifier")),
        };
        let spaces = (width.unsigned_abs() as usize).saturating_sub(text.chars().count());
        check_size(out.len() + text.len() + spaces)?;
        out.extend(if is_left || width < 0 { [text, " ".repeat(spaces)] } else { [" ".repeat(spaces), text] });
        Ok(())
    }
}

fn format(call: &Call<'_>) -> Result<String> {
    let (mut template, mut out) = (Template { rest: call.text(0)?, call, last: 0 }, String::new());
    while let Some((plain, rest)) = template.rest.split_once('%') {
        out += plain;
        template.rest = rest;
        if template.eat('%') { out.push('%') } else { template.specifier(&mut out)? }
    }
    Ok(out + template.rest)
}

fn size_pretty(bytes: Decimal) -> Result<Raw> {
    let (mut size, mut unit) = (bytes.clone(), 0);
    while unit + 1 < SIZE_UNITS.len() && size.abs() >= Decimal::whole(10 * 1024) {
        unit += 1;
        size = bytes.quotient(&Decimal::whole(1u64 << (10 * unit)), 1)?.round(0);
    }
    let mut text = Vec::new();
    size.to_numeric()?.format(&mut text);
    Ok(Raw([&text, &b" "[..], SIZE_UNITS[unit].as_bytes()].concat()))
}

fn size_bytes(text: &str) -> Result<i128> {
    let bad = || invalid(format!("invalid size: \"{text}\"")).with_hint("The units are bytes, kB, MB, GB, TB and PB.");
    let trimmed = text.trim_ascii();
    let (number, unit) = trimmed.split_at(trimmed.trim_end_matches(|c: char| c.is_ascii_alphabetic()).len());
    let unit = SIZE_UNITS.iter().position(|name| unit.is_empty() || name.eq_ignore_ascii_case(unit)).ok_or_else(bad)?;
    let number =
        Numeric::parse(number).map_err(|error| if error.state == SqlState::INVALID_TEXT { bad() } else { error });
    let bytes = &Decimal::from(&number?) * &Decimal::whole(1u64 << (10 * unit));
    Ok(bytes.round(0).units.try_into().unwrap_or(i128::MAX))
}

fn parse_ident(mut rest: &str, is_strict: bool) -> Option<Array<Vec<String>>> {
    let mut names = Vec::new();
    loop {
        rest = rest.trim_ascii_start();
        let name = if rest.starts_with('"') {
            let mut pieces = Vec::new();
            while let Some(quoted) = rest.strip_prefix('"') {
                let piece;
                (piece, rest) = quoted.split_once('"')?;
                pieces.push(piece);
            }
            pieces.join("\"")
        } else {
            let (is_part, word) = (|c: char| c.is_ascii_alphanumeric() || "_$".contains(c) || !c.is_ascii(), rest);
            rest = word.trim_start_matches(is_part);
            word.starts_with(|c: char| c != '$' && !c.is_ascii_digit()).then_some(())?;
            word[..word.len() - rest.len()].to_ascii_lowercase()
        };
        names.push(Some(name).filter(|name| !name.is_empty())?);
        match rest.trim_ascii_start().strip_prefix('.') {
            Some(more) => rest = more,
            None => return (!is_strict || rest.trim_ascii().is_empty()).then_some(Array(names)),
        }
    }
}
