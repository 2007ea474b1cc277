//! `to_number`. Each item of the template takes about one character, and passes over what it cannot use.

use millrace_types::numeric::Numeric;
use millrace_types::{Error, Result, SqlState};

use super::number::{Item, Template};
use crate::Library;

pub fn add(library: &mut Library) {
    library.add("to_number(text, text) -> numeric", |call| {
        let (rest, template) = (call.text(0)?, call.text(1)?);
        let read = || {
            Reader { template: &Template::parse(template)?, rest, sign: None, digits: String::new(), places: None }
                .read()
        };
        (!template.is_empty()).then(read).transpose()
    });
}

struct Reader<'a> {
    template: &'a Template,
    rest: &'a str,
    sign: Option<char>,
    digits: String,
    /// How many of the digits follow the point, once there is one.
    places: Option<usize>,
}

impl Reader<'_> {
    fn eat(&mut self, wanted: impl Fn(char) -> bool) -> Option<char> {
        let first = self.rest.chars().next().filter(|c| wanted(*c))?;
        self.rest = &self.rest[first.len_utf8()..];
        Some(first)
    }

    fn eat_sign(&mut self, signs: &str) -> bool {
        self.eat(|c| signs.contains(c)).map(|sign| self.sign = Some(if sign == '+' { sign } else { '-' })).is_some()
    }

    fn skip_other(&mut self) {
        self.eat(|c| !c.is_ascii_digit() && !".,+-".contains(c));
    }

    fn read(mut self) -> Result<Numeric> {
        let template = self.template;
        if let Some(name) = ["EEEE", "RN"].into_iter().find(|name| template.has(name)) {
            return Err(Error::unsupported(format!("\"{name}\" for input"), "Cast the text to numeric."));
        }
        for item in &template.items {
            match item {
                Item::Pattern(name @ ("9" | "0" | "." | "D"), _) => self.place(matches!(*name, "9" | "0")),
                Item::Pattern("," | "G", _) if !template.has("FM") => drop(self.eat(|c| c == ',')),
                Item::Pattern("L", _) => self.skip_other(),
                Item::Pattern("TH", _) if !template.has(".") => (0..2).for_each(|_| self.skip_other()),
                Item::Pattern(name @ ("MI" | "PL" | "SG"), _) => {
                    if !self.eat_sign(if *name == "MI" {
                        "-"
                    } else if *name == "PL" {
                        "+"
                    } else {
                        "+-"
                    }) {
                        self.skip_other();
                    }
                }
                Item::Pattern(..) => {}
                Item::Literal(_) => drop(self.eat(|_| true)),
            }
        }
        let places = self.places.unwrap_or(0);
        if self.digits.trim_start_matches('0').len().saturating_sub(places) > template.whole + template.shift {
            return Err(SqlState::NUMERIC_OUT_OF_RANGE.error("numeric field overflow"));
        }
        let (whole, fraction) = self.digits.split_at(self.digits.len() - places);
        let number = format!("{}{whole}.{fraction}", self.sign.unwrap_or(' '));
        // Postgres multiplies by a power of ten that has 16 places.
        if template.has("V") {
            Ok(Numeric::parse(&format!("{number}e-{}", template.shift))?.round(16))
        } else {
            Numeric::parse(&number)
        }
    }

    fn place(&mut self, is_digit: bool) {
        let template = self.template;
        self.eat(|c| c == ' ');
        if is_digit && self.sign.is_none() && self.digits.is_empty() {
            self.eat_sign(if template.has("PR") { "+-<" } else { "+-" });
        }
        let is_read = if let Some(digit) = self.eat(|c| c.is_ascii_digit()) {
            if self.places == Some(template.fraction) {
                return;
            }
            self.digits.push(digit);
            self.places = self.places.map(|places| places + 1);
            true
        } else {
            template.has(".")
                && self.places.is_none()
                && self.eat(|c| c == '.').map(|_| self.places = Some(0)).is_some()
        };
        let may_end = if is_read { template.has("S") } else { template.has("MI") || template.has("PL") };
        let took_sign = may_end && self.sign.is_none() && !self.digits.is_empty() && self.eat_sign("+-");
        if !is_read && !took_sign {
            self.eat(|_| true);
        }
    }
}
