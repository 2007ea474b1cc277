//! Angles. The functions of degrees are scaled so that they are exact at 30, 45, 60 and 90.

use std::f64::consts::PI;
use std::hint::black_box;
use std::ops::RangeInclusive;

use millrace_types::SqlState;

use crate::Library;
use crate::arithmetic::in_range;

const DEGREE: f64 = PI / 180.0;

const ALL: RangeInclusive<f64> = f64::NEG_INFINITY..=f64::INFINITY;
const FINITE: RangeInclusive<f64> = f64::MIN..=f64::MAX;
const UNIT: RangeInclusive<f64> = -1.0..=1.0;

type Unary = (&'static str, RangeInclusive<f64>, fn(f64) -> f64);

const FUNCTIONS: [Unary; 19] = [
    ("sin(float8) -> float8", FINITE, f64::sin),
    ("cos(float8) -> float8", FINITE, f64::cos),
    ("tan(float8) -> float8", FINITE, f64::tan),
    ("cot(float8) -> float8", FINITE, |x| 1.0 / x.tan()),
    ("asin(float8) -> float8", UNIT, f64::asin),
    ("acos(float8) -> float8", UNIT, f64::acos),
    ("atan(float8) -> float8", ALL, f64::atan),
    ("sinh(float8) -> float8", ALL, f64::sinh),
    ("tanh(float8) -> float8", ALL, f64::tanh),
    ("asinh(float8) -> float8", ALL, libm::asinh),
    ("acosh(float8) -> float8", 1.0..=f64::INFINITY, libm::acosh),
    ("atanh(float8) -> float8", UNIT, libm::atanh),
    ("sind(float8) -> float8", FINITE, |x| sine_and_cosine(x).0),
    ("cosd(float8) -> float8", FINITE, |x| sine_and_cosine(x).1),
    ("tand(float8) -> float8", FINITE, |x| ratio(sine_and_cosine(x), sine_and_cosine(45.0))),
    ("cotd(float8) -> float8", FINITE, |x| ratio(swap(sine_and_cosine(x)), swap(sine_and_cosine(45.0)))),
    ("asind(float8) -> float8", UNIT, |x| if x < 0.0 { -arcs(-x).0 } else { arcs(x).0 }),
    ("acosd(float8) -> float8", UNIT, |x| if x < 0.0 { 90.0 + arcs(-x).0 } else { arcs(x).1 }),
    ("atand(float8) -> float8", ALL, |x| x.atan() / (PI / 4.0) * 45.0),
];

pub fn add(library: &mut Library) {
    for (signature, domain, function) in FUNCTIONS {
        library.add(signature, move |call| match call.float(0)? {
            x if x.is_nan() || domain.contains(&x) => Ok(function(x)),
            _ => Err(SqlState::NUMERIC_OUT_OF_RANGE.error("input is out of range")),
        });
    }
    library.add("cosh(float8) -> float8", |call| Ok(call.float(0)?.cosh()));
    library.add("atan2(float8, float8) -> float8", |call| Ok(call.float(0)?.atan2(call.float(1)?)));
    library.add("atan2d(float8, float8) -> float8", |c| Ok(c.float(0)?.atan2(c.float(1)?) / (PI / 4.0) * 45.0));
    library.add("pi() -> float8", |_| Ok(PI));
    library.add("degrees(float8) -> float8", |call| call.float(0).and_then(|x| in_range(x / DEGREE, &[x], x == 0.0)));
    library.add("radians(float8) -> float8", |call| call.float(0).and_then(|x| in_range(x * DEGREE, &[x], x == 0.0)));
}

/// `black_box` keeps the compiler from working out the scales with other rounding than the library's.
fn sine_and_cosine(degrees: f64) -> (f64, f64) {
    let sine = |x: f64| (x * DEGREE).sin() / black_box(30.0 * DEGREE).sin() / 2.0;
    let cosine = |x: f64| 1.0 - (1.0 - (x * DEGREE).cos()) / (1.0 - black_box(60.0 * DEGREE).cos()) / 2.0;
    let (mut x, mut signs) = (degrees % 360.0, (1.0, 1.0));
    if x < 0.0 {
        (x, signs.0) = (-x, -signs.0);
    }
    if x > 180.0 {
        (x, signs.0) = (360.0 - x, -signs.0);
    }
    if x > 90.0 {
        (x, signs.1) = (180.0 - x, -signs.1);
    }
    (
        signs.0 * if x <= 30.0 { sine(x) } else { cosine(90.0 - x) },
        signs.1 * if x <= 60.0 { cosine(x) } else { sine(90.0 - x) },
    )
}

fn swap((a, b): (f64, f64)) -> (f64, f64) {
    (b, a)
}

/// Adding zero turns a negative zero positive.
fn ratio(pair: (f64, f64), unit: (f64, f64)) -> f64 {
    pair.0 / pair.1 / (unit.0 / unit.1) + 0.0
}

/// The arcsine and arccosine, in degrees, of a number that is not negative.
fn arcs(x: f64) -> (f64, f64) {
    if x <= 0.5 {
        let angle = x.asin() / black_box(0.5f64).asin() * 30.0;
        (angle, 90.0 - angle)
    } else {
        let angle = x.acos() / black_box(0.5f64).acos() * 60.0;
        (90.0 - angle, angle)
    }
}
