//! Templates of numbers.

use millrace_types::{Result, SqlState};

use super::{check_template, starts_with_word, take_literal};

const PATTERNS: [&str; 20] =
    [",", ".", "0", "9", "B", "C", "D", "EEEE", "FM", "G", "L", "MI", "PL", "PR", "RN", "SG", "SP", "S", "TH", "V"];

pub enum Item {
    /// Its name, and whether it was in upper case.
    Pattern(&'static str, bool),
    Literal(char),
}

#[derive(Default)]
pub struct Template {
    pub items: Vec<Item>,
    /// Places before the point, after it, and after `V`.
    pub whole: usize,
    pub fraction: usize,
    pub shift: usize,
    /// The first place that is padded with a zero, and the number of places up to the last `0`.
    pub zeros_from: Option<usize>,
    pub zeros_to: usize,
    /// How many places come before an `S` that stands before the point.
    pub early_sign: Option<usize>,
    seen: Vec<&'static str>,
}

impl Template {
    pub fn parse(mut rest: &str) -> Result<Self> {
        check_template(rest)?;
        let mut template = Self::default();
        while !rest.is_empty() {
            match PATTERNS.into_iter().find(|name| starts_with_word(rest, name)) {
                Some(name) => {
                    template.take(name)?;
                    template.items.push(Item::Pattern(name, rest.starts_with(name)));
                    rest = &rest[name.len()..];
                }
                None => template.items.extend(take_literal(&mut rest).0.chars().map(Item::Literal)),
            }
        }
        Ok(template)
    }

    /// `D` counts as `.`, and `SG` as both `MI` and `PL`.
    pub fn has(&self, name: &str) -> bool {
        self.seen.iter().any(|seen| *seen == name || matches!((*seen, name), ("D", ".") | ("SG", "MI" | "PL")))
    }

    fn take(&mut self, name: &'static str) -> Result<()> {
        let cannot_follow: &[&str] = match name {
            "9" | "0" => &["PR"],
            "." | "D" => &[".", "V"],
            "V" => &["."],
            "S" => &["S", "MI", "PL", "PR"],
            "MI" | "PL" | "SG" => &["S"],
            "PR" => &["S", "MI", "PL"],
            "EEEE" => &["B", "FM", "S", "PR", "MI", "PL", "RN", "V"],
            _ => &[],
        };
        if let Some(earlier) = cannot_follow.iter().chain(&["EEEE"]).find(|earlier| self.has(earlier)) {
            return Err(SqlState::SYNTAX_ERROR.error(format!("cannot use \"{name}\" after \"{earlier}\"")));
        }
        match name {
            "9" if self.has("V") => self.shift += 1,
            "9" | "0" if self.has(".") => self.fraction += 1,
            "9" | "0" => self.whole += 1,
            "S" if !self.has(".") => self.early_sign = Some(self.whole),
            _ => {}
        }
        if name == "0" {
            self.zeros_from = self.zeros_from.or((!self.has(".")).then(|| self.whole - 1));
            self.zeros_to = self.whole + self.fraction;
        }
        if !self.seen.contains(&name) {
            self.seen.push(name);
        }
        Ok(())
    }
}
