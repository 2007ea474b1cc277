//! A value of any type, as text or in binary. One that is accepted must print, read back, and cast to a valid value.
//!
//! Input: its type, a type to cast it to, a time zone, its format, and the value.

use std::sync::LazyLock;

use millrace_types::time::Zone;
use millrace_types::*;

use crate::input::Input;
use crate::scripts;

/// Those that a table can hold come first.
pub static SCALARS: LazyLock<Vec<Scalar>> = LazyLock::new(|| {
    let numerics = [(1, 0), (12, 3), (38, 0), (38, 38)].map(|limits| Scalar::Numeric(Some(limits)));
    let strings = [Scalar::Varchar(Some(3)), Scalar::Char(Some(5))];
    let times = [Scalar::Time(Some(0)), Scalar::Timestamp(Some(0)), Scalar::Timestamptz(Some(3))];
    let computed = Scalar::with_oids().skip(Scalar::all().count()).chain([Scalar::ExactNumeric]);
    Scalar::all().chain(numerics).chain(strings).chain(times).chain(computed).collect()
});

static ZONES: LazyLock<[Zone; 5]> = LazyLock::new(|| {
    ["UTC", "America/New_York", "Australia/Lord_Howe", "Pacific/Apia", "-3.5"]
        .map(|name| Zone::from_setting(name).unwrap())
});

pub const IS_ARRAY: u8 = 0x80;

pub fn type_of(byte: u8) -> Type {
    Type { scalar: SCALARS[usize::from(byte & !IS_ARRAY) % SCALARS.len()], is_array: byte & IS_ARRAY != 0 }
}

pub fn written(write: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    write(&mut out).map(|()| out)
}

pub fn printed(ty: Type, value: &[u8], context: &Context) -> String {
    let text = written(|out| format_text(ty, value, context, out)).expect("a value prints");
    utf8(&text).expect("a value prints as text").to_owned()
}

pub fn run(data: &[u8]) {
    let mut input = Input(data);
    let (ty, to) = (type_of(input.byte()), type_of(input.byte()));
    let context = Context { zone: input.pick(&*ZONES), ..Context::default() };
    let accepted = written(|out| match input.pick(&[Format::Text, Format::Binary]) {
        Format::Text => parse_text(ty, utf8(input.0)?, &context, out),
        Format::Binary => parse_binary(ty, input.0, &context, out),
    });
    let Ok(value) = accepted else { return };
    check(ty, &value, &context);
    if can_cast(ty, to, CastKind::Explicit).is_ok()
        && let Ok(converted) = written(|out| cast(&value, ty, to, CastKind::Explicit, &context, out))
    {
        check(to, &converted, &context);
    }
}

fn check(ty: Type, value: &[u8], context: &Context) {
    let text = printed(ty, value, context);
    let binary = written(|out| put_for_client(ty, value, out)).expect("a value can be sent");
    if ty.stored() != Ok(ty) {
        return;
    }
    assert_eq!(written(|out| parse_binary(ty, &binary, context, out)).as_deref(), Ok(value), "{ty} {text}");
    // Compared as text, which does not tell one NaN from another.
    let again = written(|out| parse_text(ty, &text, context, out)).map(|value| printed(ty, &value, context));
    assert_eq!(again, Ok(text), "{ty}");
}

/// A text, and its value.
type Sample = (String, Vec<u8>);

/// For each type's byte, some texts that it accepts.
pub fn samples(most: usize) -> Vec<(u8, Vec<Sample>)> {
    let literals = scripts::literals();
    let in_arrays: Vec<String> = literals.iter().map(|text| format!("{{\"{text}\",NULL}}")).collect();
    let of_type = |byte: u8| {
        let parsed = |text: &String| {
            let value = written(|out| parse_text(type_of(byte), text, &Context::default(), out)).ok()?;
            Some((text.clone(), value))
        };
        let all: Vec<_> = literals.iter().chain(&in_arrays).filter_map(parsed).collect();
        let step = all.len().div_ceil(most).max(1);
        (byte, all.into_iter().step_by(step).collect())
    };
    (0..SCALARS.len() as u8).flat_map(|byte| [byte, byte | IS_ARRAY]).map(of_type).collect()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for (ty, samples) in samples(30) {
        for (index, (text, value)) in (0..).zip(samples) {
            seeds.push([&[ty, index, index, 0], text.as_bytes()].concat());
            seeds.push([&[ty, index, index, 1], &value[..]].concat());
        }
    }
    seeds
}
