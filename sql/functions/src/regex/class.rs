//! Sets of characters, as the locale C.UTF-8 has them.

use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, HirKind};

use crate::text::{lower, upper};

const ALPHA: &str = r"[\p{Alphabetic}\p{Nd}--0-9]";
const SPACE: &str = r"[\s--\x85\xA0\u2007\u202F]";
const PRINT: &str = r"[\p{Assigned}--\p{Cc}\u2028\u2029]";

pub fn named(name: &str, ignores_case: bool) -> Option<ClassUnicode> {
    let set = match name {
        "lower" | "upper" if ignores_case => ALPHA,
        "alpha" => ALPHA,
        "alnum" => &format!("{ALPHA}0-9"),
        "word" => &format!("{ALPHA}0-9_"),
        "space" => SPACE,
        "print" => PRINT,
        "graph" => &format!("{PRINT}--{SPACE}"),
        "punct" => &format!("{PRINT}--{SPACE}{ALPHA}0-9"),
        "lower" => r"\p{Lowercase}",
        "upper" => r"\p{Uppercase}",
        "cntrl" => r"\p{Cc}",
        "ascii" | "blank" | "digit" | "xdigit" => &format!("[:{name}:]"),
        _ => return None,
    };
    match regex_syntax::parse(&format!("[{set}]")).ok()?.into_kind() {
        HirKind::Class(Class::Unicode(class)) => Some(class),
        _ => None,
    }
}

pub fn range(first: char, last: char, ignores_case: bool) -> ClassUnicode {
    let mut ranges = vec![ClassUnicodeRange::new(first, last)];
    if ignores_case {
        let others = (first..=last.min('\u{1FFFF}')).flat_map(|c| [lower(c), upper(c)]);
        ranges.extend(others.filter(|c| !(first..=last).contains(c)).map(|c| ClassUnicodeRange::new(c, c)));
    }
    ClassUnicode::new(ranges)
}
