//! The ways in which people write numbers, dates and missing values.

mod moment;
mod number;

pub use moment::{Clock, DateOrder, Moment, zone};
pub use number::{DecimalMark, Number};

/// No one's name or code, so these are NULL even among text.
const SURELY_MISSING: [&str; 6] = ["NULL", "\\N", "N/A", "n/a", "#N/A", "<NA>"];

/// In any case of letters. Among text they may be meant: NA is Namibia, and Null a surname.
const MISSING: [&str; 19] = [
    "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "(null)", "none", "nil", "missing", "\\n", "-", "--",
    "–", "—", "?", ".",
];

pub fn is_surely_missing(word: &str) -> bool {
    SURELY_MISSING.contains(&word)
}

pub fn may_be_missing(word: &str) -> bool {
    word.len() <= 7
        && !word.ends_with(|c: char| c.is_ascii_digit())
        && MISSING.iter().any(|spelling| word.eq_ignore_ascii_case(spelling))
}

fn digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().position(|byte| !byte.is_ascii_digit()).unwrap_or(text.len()))
}
