//! Sizes and lengths of time, as options and settings spell them.

use millrace_engine::Micros;
use millrace_types::time::Interval;

/// A number, or one with Postgres's units: `'64MB'` is 64 × 1024 × 1024.
pub fn parse_bytes(text: &str) -> Option<u64> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(text.len()));
    let power = match unit {
        "" | "b" | "bytes" => 0,
        "kb" | "kib" => 1,
        "mb" | "mib" => 2,
        "gb" | "gib" => 3,
        "tb" | "tib" => 4,
        _ => return None,
    };
    let bytes = number.trim().parse::<f64>().ok()? * 1024f64.powi(power);
    (0.0..i64::MAX as f64).contains(&bytes).then(|| bytes.round() as u64)
}

/// A size, or `off` for none.
pub fn parse_threshold(text: &str) -> Option<Option<u64>> {
    if text.eq_ignore_ascii_case("off") { Some(None) } else { parse_bytes(text).map(Some) }
}

/// The length of an interval that is not negative.
pub fn duration(interval: Interval) -> Option<Micros> {
    Micros::try_from(interval.total_micros()).ok().filter(|micros| *micros >= 0)
}

pub fn parse_duration(text: &str) -> Option<Micros> {
    duration(Interval::parse(text).ok()?)
}
