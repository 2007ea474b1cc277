//! Templates of dates and times.

use millrace_types::Result;

use super::{check_template, starts_with_word, take_literal};

/// Of two with the same start, the longer comes first.
#[rustfmt::skip]
const PATTERNS: [&str; 54] = [
    "A.D.", "A.M.", "AD", "AM", "B.C.", "BC", "CC", "DAY", "DDD", "DD", "DY", "D", "FF1", "FF2", "FF3", "FF4", "FF5",
    "FF6", "FX", "HH24", "HH12", "HH", "IDDD", "ID", "IW", "IYYY", "IYY", "IY", "I", "J", "MI", "MM", "MONTH", "MON",
    "MS", "OF", "P.M.", "PM", "Q", "RM", "SSSSS", "SSSS", "SS", "TZH", "TZM", "TZ", "US", "WW", "W", "Y,YYY", "YYYY",
    "YYY", "YY", "Y",
];

pub enum Item<'a> {
    Pattern(Pattern<'a>),
    /// A space or a punctuation mark outside quotes.
    Separator(char),
    Literal(char),
}

pub struct Pattern<'a> {
    /// In upper case.
    pub name: &'static str,
    /// As it was written, which gives a word its case.
    pub spelling: &'a str,
    /// `FM`.
    pub is_bare: bool,
    /// `TM`, which here only takes the padding from a name.
    pub is_translated: bool,
    /// `TH` or `th`: whether in upper case.
    pub ordinal: Option<bool>,
}

impl Pattern<'_> {
    /// If it stands for a fraction of a second.
    pub fn fraction_digits(&self) -> Option<u32> {
        match self.name {
            "MS" => Some(3),
            "US" => Some(6),
            name => name.strip_prefix("FF")?.parse().ok(),
        }
    }
}

pub fn is_separator(c: char) -> bool {
    c.is_ascii_punctuation() || is_space(c)
}

pub fn is_space(c: char) -> bool {
    matches!(c, ' ' | '\t'..='\r')
}

pub fn parse(mut rest: &str) -> Result<Vec<Item<'_>>> {
    check_template(rest)?;
    let mut items = Vec::new();
    let eat = |rest: &mut &str, word: &str| starts_with_word(rest, word).then(|| *rest = &rest[word.len()..]).is_some();
    while !rest.is_empty() {
        let is_bare = eat(&mut rest, "FM");
        let is_translated = !is_bare && eat(&mut rest, "TM");
        let first = rest.bytes().next().map(|byte| byte.to_ascii_uppercase());
        let is_here = |name: &&str| {
            let is_capitalized = || {
                ["Day", "Dy", "Month", "Mon"]
                    .iter()
                    .any(|word| word.eq_ignore_ascii_case(name) && rest.starts_with(word))
            };
            first.is_some() && name.bytes().next() == first && (starts_with_word(rest, name) || is_capitalized())
        };
        let Some(name) = PATTERNS.into_iter().find(is_here) else {
            let (text, is_quoted) = take_literal(&mut rest);
            items.extend(
                text.chars().map(|c| if !is_quoted && is_separator(c) { Item::Separator(c) } else { Item::Literal(c) }),
            );
            continue;
        };
        let spelling;
        (spelling, rest) = rest.split_at(name.len());
        let is_upper = rest.starts_with('T');
        let ordinal = eat(&mut rest, "TH").then_some(is_upper);
        if ordinal.is_none() {
            // Postgres takes `SP`, to spell a number out, and does nothing about it.
            rest = rest.strip_prefix("SP").unwrap_or(rest);
        }
        items.push(Item::Pattern(Pattern { name, spelling, is_bare, is_translated, ordinal }));
    }
    Ok(items)
}
