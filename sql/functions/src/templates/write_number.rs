//! `to_char` of a number. Its digits are first laid out, one cell for each place of the template, and the cells are then
//! put among the template's other items.

use millrace_types::numeric::Numeric;
use millrace_types::{Error, Result, Scalar, SqlState};

use super::number::{Item, Template};
use super::{ordinal_suffix, roman};
use crate::{Call, Library};

pub fn add(library: &mut Library) {
    library.add_each(
        &[
            "to_char(int4, text) -> text",
            "to_char(int8, text) -> text",
            "to_char(numeric, text) -> text",
            "to_char(float4, text) -> text",
            "to_char(float8, text) -> text",
        ],
        |call| {
            let mut template = Template::parse(call.text(1)?)?;
            if template.has("EEEE") {
                return scientific(call, &template);
            }
            if template.has("RN") {
                (template.whole, template.fraction, template.shift) = (0, 0, 0);
            }
            template.whole += template.shift;
            let number = decimal(call, &mut template)?;
            write(&template, &number)
        },
    );
}

fn exact(call: &Call<'_>) -> Result<Numeric> {
    if call.types[0].scalar.is_integer() { Ok(Numeric::from_scaled(call.int(0)?.into(), 0)) } else { call.numeric(0) }
}

fn text_of(number: &Numeric) -> String {
    let mut out = Vec::new();
    number.format(&mut out);
    String::from_utf8_lossy(&out).into_owned()
}

/// The number times a power of ten, rounded to so many places.
fn shifted(number: &Numeric, power: i64, places: usize) -> Result<String> {
    let (digits, exponent) = number.scientific();
    let moved = Numeric::new(number.is_negative(), digits.to_vec(), exponent + 1 + power, 0);
    Ok(text_of(&moved.round(places as i64)))
}

/// A float gets no more places than it has digits, and the template loses the rest.
fn decimal(call: &Call<'_>, template: &mut Template) -> Result<String> {
    let most: usize = match call.types[0].scalar {
        Scalar::Float4 => 6,
        Scalar::Float8 => 15,
        // Postgres multiplies an integer in its own type, and lets a narrow one wrap around.
        Scalar::Int4 if overflows::<i32>(call, template)? => {
            return Err(Error::unsupported("a V that overflows an integer", "Cast the value to numeric."));
        }
        Scalar::Int8 if overflows::<i64>(call, template)? => {
            return Err(SqlState::NUMERIC_OUT_OF_RANGE.error("bigint out of range"));
        }
        _ => return shifted(&exact(call)?, template.shift as i64, template.fraction),
    };
    let value = call.float(0)? * 10f64.powi(template.shift as i32);
    let value = if most == 6 { f64::from(value as f32) } else { value };
    let print = |value: f64, places: usize| format!("{value:.places$}").replace("inf", "Infinity");
    template.fraction = template.fraction.min(most.saturating_sub(print(value.abs(), 0).len()));
    Ok(print(value, template.fraction))
}

fn scientific(call: &Call<'_>, template: &Template) -> Result<String> {
    let places = template.fraction;
    let (mantissa, exponent) = if matches!(call.types[0].scalar, Scalar::Float4 | Scalar::Float8 | Scalar::Int4) {
        let value = if call.types[0].scalar.is_float() { call.float(0)? } else { call.int(0)? as f64 };
        match format!("{value:.0$e}", places.min(350)).split_once('e') {
            Some((mantissa, exponent)) => (mantissa.to_owned(), exponent.parse().unwrap_or(0)),
            None => return Ok(format!(" {}.{}", "#".repeat(template.whole), "#".repeat(places + 4))),
        }
    } else {
        let number = exact(call)?;
        let exponent = if number.scientific().0.is_empty() { 0 } else { number.scientific().1 };
        (shifted(&number, -exponent, places)?, exponent)
    };
    Ok(format!("{}{mantissa}e{exponent:+03}", if mantissa.starts_with('-') { "" } else { " " }))
}

/// What one place of the template gives, with any sign beside it, and whether it shows a digit.
type Cell = (String, bool);

fn cells(template: &Template, digits: &str, is_negative: bool) -> Vec<Cell> {
    let (is_bare, has_point) = (template.has("FM"), template.has("."));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let blank = if is_bare { "" } else { " " };
    let padding = template.whole.saturating_sub(whole.len());
    let zeros_from = template.zeros_from.unwrap_or(usize::MAX);
    // With FM, zeros at the end go, unless the template asks for them.
    let asked = template.zeros_to.saturating_sub(template.whole).min(fraction.len());
    let kept = if is_bare { fraction.trim_end_matches('0').len().max(asked) } else { fraction.len() };
    // The 0 before a point is left out, unless FM would then leave no digit at all.
    let is_lone_zero = whole == "0" && template.zeros_from.is_none() && !fraction.is_empty();
    let hides_zero = is_lone_zero && kept > 0;
    let mut cells: Vec<Cell> = Vec::new();
    cells.extend((0..padding).map(|place| if place < zeros_from { (blank.into(), false) } else { ("0".into(), true) }));
    cells.extend(
        whole.chars().map(|digit| if hides_zero { (blank.into(), false) } else { (digit.into(), !is_lone_zero) }),
    );
    cells.extend(digits.contains('.').then(|| (".".into(), false)));
    cells.extend(
        fraction
            .chars()
            .enumerate()
            .map(|(place, digit)| if place < kept { (digit.into(), true) } else { (String::new(), false) }),
    );
    let sign = if is_negative { "-" } else { "+" };
    let (before, after) = match template.early_sign {
        _ if template.has("MI") => ("", ""),
        Some(places) if places < template.whole => (sign, ""),
        _ if template.has("S") => ("", sign),
        _ if template.has("PR") && is_negative => ("<", ">"),
        _ if template.has("PR") => {
            if template.has("PL") {
                (" ", " ")
            } else {
                (blank, blank)
            }
        }
        _ => (if is_negative { sign } else { blank }, ""),
    };
    let first = if padding > zeros_from { zeros_from } else { padding + usize::from(hides_zero) };
    let last = (template.whole + template.fraction + usize::from(has_point)).saturating_sub(1);
    // Postgres ends the result at the first place for which it has no digit.
    cells.resize(cells.len().max(last) + 1, ("\0".into(), true));
    cells[first].0.insert_str(0, before);
    cells[last].0 += after;
    cells
}

fn write(template: &Template, number: &str) -> Result<String> {
    let (is_bare, is_roman) = (template.has("FM"), template.has("RN"));
    let (is_negative, digits) = (number.starts_with('-') && !is_roman, number.trim_start_matches('-'));
    let fits = digits.find('.').unwrap_or(digits.len()) <= template.whole;
    let overflow = format!("{}.{}", "#".repeat(template.whole), "#".repeat(template.fraction));
    let mut cells = cells(template, if fits { digits } else { &overflow }, is_negative).into_iter();
    let (mut out, mut follows_digit) = (String::new(), false);
    let blank = if is_bare { "" } else { " " };
    for item in &template.items {
        let (name, is_upper) = match *item {
            Item::Pattern(name, is_upper) => (name, is_upper),
            Item::Literal(c) => {
                out.push(c);
                continue;
            }
        };
        match name {
            "9" | "0" | "." | "D" if !is_roman => {
                let (text, is_digit) = cells.next().unwrap_or_default();
                out += &text;
                follows_digit = is_digit;
            }
            "," | "G" => out += if follows_digit { "," } else { blank },
            // The C locale's currency.
            "L" => out.push(' '),
            "MI" => out += if is_negative { "-" } else { blank },
            "PL" => out += if is_negative || is_roman { blank } else { "+" },
            "SG" if is_roman => break,
            "SG" => out += if is_negative { "-" } else { "+" },
            "RN" => {
                let numeral =
                    number.parse().ok().filter(|value| (1..4000).contains(value)).map_or("#".repeat(15), roman);
                let numeral = format!("{numeral:>0$}", if is_bare { 0 } else { 15 });
                out += &if is_upper { numeral } else { numeral.to_ascii_lowercase() };
            }
            "TH" if fits && !is_negative && !template.has(".") => {
                if !digits.ends_with(|c: char| c.is_ascii_digit()) {
                    return Err(SqlState::INVALID_TEXT.error(format!("\"{digits}\" is not a number")));
                }
                out += &ordinal_suffix(digits, is_upper);
            }
            _ => {}
        }
    }
    out.truncate(out.find('\0').unwrap_or(out.len()));
    Ok(out)
}

fn overflows<T: TryFrom<i128>>(call: &Call<'_>, template: &Template) -> Result<bool> {
    let shifted = 10i128
        .checked_pow(template.shift as u32)
        .zip(Some(call.int(0)?))
        .and_then(|(power, value)| power.checked_mul(value.into()));
    Ok(shifted.is_none_or(|value| T::try_from(value).is_err()))
}
