//! Each line of `calls/*.sql` is an expression, and after `--` the type and value, or the SQLSTATE, that PostgreSQL 15
//! gives for it. A line `SET TimeZone = '…'` holds for the rest of its file.
//!
//! An expression is made of literals, casts, calls and operators. It has no precedence, so use parentheses.

use std::fs;

use millrace_functions::{Argument, BUILTINS, Call, Kind, resolve};
use millrace_types::time::Zone;
use millrace_types::{CastKind, Context, Result, Scalar, Type, array, cast, format_text};

#[derive(Clone)]
struct Value {
    ty: Type,
    bytes: Option<Vec<u8>>,
    is_set: bool,
}

struct Reader<'a> {
    rest: &'a str,
    context: Context,
}

fn untyped(text: Option<&str>) -> Value {
    Value { ty: Scalar::Unknown.into(), bytes: text.map(Vec::from), is_set: false }
}

impl<'a> Reader<'a> {
    fn eat(&mut self, token: &str) -> bool {
        self.rest.trim_start().strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn take(&mut self, belongs: impl Fn(char) -> bool) -> &'a str {
        let (text, taken) = (self.rest.trim_start(), self.rest.trim_start().find(|c| !belongs(c)));
        let token;
        (token, self.rest) = text.split_at(taken.unwrap_or(text.len()));
        token
    }

    fn word(&mut self) -> &'a str {
        self.take(|c| c.is_alphanumeric() || "_.".contains(c))
    }

    fn operator(&mut self) -> Option<&'a str> {
        Some(self.take(|c| "+-*/<>=~!@#%^&|?".contains(c))).filter(|symbol| !symbol.is_empty())
    }

    fn expression(&mut self) -> Result<Value> {
        let mut left = self.term()?;
        while let Some(symbol) = self.operator() {
            let right = self.term()?;
            left = self.call(symbol, &[(None, left), (None, right)])?;
        }
        Ok(left)
    }

    fn term(&mut self) -> Result<Value> {
        let mut value = if let Some(symbol) = self.operator() {
            let operand = self.term()?;
            self.call(symbol, &[(None, operand)])?
        } else if self.eat("(") {
            let inner = self.expression()?;
            assert!(self.eat(")"), "expected ) at {}", self.rest);
            inner
        } else if self.eat("'") {
            let mut pieces = Vec::new();
            while let Some((piece, rest)) = self.rest.split_once('\'') {
                pieces.push(piece);
                self.rest = rest.strip_prefix('\'').unwrap_or(rest);
                if !rest.starts_with('\'') {
                    break;
                }
            }
            untyped(Some(&pieces.join("'")))
        } else {
            self.literal_or_call()?
        };
        while self.eat("::") {
            let scalar = Scalar::named(self.word(), &[])?;
            let scalar = if scalar.is_numeric() { Scalar::ExactNumeric } else { scalar };
            let is_array = self.eat("[]");
            value = self.cast(&value, Type { scalar, is_array })?;
        }
        Ok(value)
    }

    fn literal_or_call(&mut self) -> Result<Value> {
        let word = self.word();
        let scalar = match word {
            "NULL" => return Ok(untyped(None)),
            "true" | "false" => Scalar::Bool,
            _ if word.parse::<i32>().is_ok() => Scalar::Int4,
            _ if word.parse::<i64>().is_ok() => Scalar::Int8,
            _ if word.starts_with(|c: char| c.is_ascii_digit()) => Scalar::ExactNumeric,
            _ => {
                // `pg_catalog.` gets past the special syntax of such names as `position`.
                assert!(self.eat("("), "expected ( at {}", self.rest);
                let mut arguments = Vec::new();
                while !self.eat(")") {
                    let (start, name) = (self.rest, self.word());
                    let name = self.eat("=>").then_some(name);
                    self.rest = if name.is_some() { self.rest } else { start };
                    arguments.push((name, self.expression()?));
                    self.eat(",");
                }
                return self.call(word.trim_start_matches("pg_catalog."), &arguments);
            }
        };
        self.cast(&untyped(Some(word)), scalar.into())
    }

    fn cast(&self, value: &Value, ty: Type) -> Result<Value> {
        let convert = |bytes: &Vec<u8>| {
            let mut out = Vec::new();
            cast(bytes, value.ty, ty, CastKind::Explicit, &self.context, &mut out).map(|()| out)
        };
        let bytes = if value.ty == ty { value.bytes.clone() } else { value.bytes.as_ref().map(convert).transpose()? };
        Ok(Value { ty, bytes, is_set: false })
    }

    fn call(&self, name: &str, given: &[(Option<&str>, Value)]) -> Result<Value> {
        let arguments = Vec::from_iter(given.iter().map(|(name, value)| Argument { name: *name, ty: value.ty }));
        let resolved = resolve(name, BUILTINS.named(name), &arguments)?;
        let mut passed = Vec::new();
        for (source, ty) in &resolved.arguments {
            passed.push(self.cast(&source.map_or_else(|text| untyped(Some(text)), |at| given[at].1.clone()), *ty)?);
        }
        let (values, types): (Vec<_>, Vec<_>) = passed.iter().map(|value| (value.bytes.as_deref(), value.ty)).unzip();
        let call = Call { values: &values, types: &types, result: resolved.result, context: &self.context };
        let mut out = Vec::new();
        let bytes = resolved.function.call(&call, &mut out)?.then_some(out);
        Ok(Value { ty: resolved.result, bytes, is_set: resolved.function.kind == Kind::Set })
    }

    fn answer(&mut self) -> Result<String> {
        let value = self.expression()?;
        assert!(self.rest.trim().is_empty(), "cannot read {}", self.rest);
        let rows = match value.bytes.as_deref() {
            bytes if value.is_set => bytes.map_or(Ok(Vec::new()), array::elements)?,
            bytes => vec![bytes],
        };
        let mut text = format!("{}{}", value.ty.scalar.short_name(), if value.ty.is_array { "[]" } else { "" }).into();
        for row in rows {
            Vec::extend(&mut text, if row.is_some() { " [" } else { " NULL" }.bytes());
            if let Some(bytes) = row {
                format_text(value.ty, bytes, &self.context, &mut text)?;
                text.push(b']');
            }
        }
        Ok(String::from_utf8_lossy(&text).replace('\n', "\\n"))
    }
}

#[test]
fn calls_give_the_answers_of_postgres() {
    let (mut count, mut differences) = (0, Vec::new());
    for file in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/calls")).unwrap() {
        let mut context = Context::default();
        for line in fs::read_to_string(file.unwrap().path()).unwrap().lines() {
            if let Some(zone) = line.strip_prefix("SET TimeZone = ") {
                context.zone = Zone::from_setting(zone.trim_matches('\'')).unwrap();
            } else if !line.is_empty() && !line.starts_with("--") {
                let (rest, expected) = line.split_once(" -- ").unwrap_or((line, "an answer"));
                let answer = Reader { rest, context }.answer().unwrap_or_else(|error| error.state.0.into());
                // A line that is marked `refused` is one that Postgres answers and Millrace declines.
                if answer != if expected == "refused" { "0A000" } else { expected } {
                    differences.push(format!("{line}\n    but got {answer}"));
                }
                count += 1;
            }
        }
    }
    assert!(
        count > 0 && differences.is_empty(),
        "{} of {count} differ:\n{}",
        differences.len(),
        differences.join("\n")
    );
}
