//! `string_agg`, and the aggregates of sorted values.

use millrace_types::tuple::check_size;
use millrace_types::{Result, Scalar, SqlState, Type, fixed};

use crate::{Argument, Array, BUILTINS, Call, Library, Raw, order, resolve};

pub fn add(library: &mut Library) {
    library
        .add_each(&["aggregate string_agg(text, text) -> text", "aggregate string_agg(bytea, bytea) -> bytea"], join);
    library.add_each(
        &["ordered percentile_cont(float8, float8) -> float8", "ordered percentile_cont(float8, interval) -> interval"],
        |call| percentiles(call, continuous),
    );
    library.add_each(
        &[
            "ordered percentile_cont(float8[], float8) -> float8[]",
            "ordered percentile_cont(float8[], interval) -> interval[]",
        ],
        |call| percentiles(call, continuous),
    );
    library.add_each(
        &[
            "ordered percentile_disc(float8, anyelement) -> anyelement",
            "ordered percentile_disc(float8[], anyelement) -> anyarray",
        ],
        |call| percentiles(call, discrete),
    );
    library.add("ordered mode(anyelement) -> anyelement", |call| {
        let keyed = |value| order::key_of(call.result, value).map(|key| (key, value));
        let values = call.elements(0)?.into_iter().flatten().map(keyed).collect::<Result<Vec<_>>>()?;
        Ok(values.chunk_by(|a, b| a.0 == b.0).rev().max_by_key(|run| run.len()).map(|run| Raw(run[0].1.into())))
    });
}

/// Each value but the first follows its own separator.
fn join(call: &Call<'_>) -> Result<Option<Raw>> {
    let mut joined: Option<Vec<u8>> = None;
    for (value, separator) in call.elements(0)?.into_iter().zip(call.elements(1)?) {
        let Some(value) = value else { continue };
        let separator = separator.filter(|_| joined.is_some()).unwrap_or_default();
        let joined = joined.get_or_insert_default();
        check_size(joined.len() + separator.len() + value.len())?;
        joined.extend_from_slice(separator);
        joined.extend_from_slice(value);
    }
    Ok(joined.map(Raw))
}

/// For one fraction, or an array of them.
fn percentiles(call: &Call<'_>, pick: fn(&Call<'_>, &[&[u8]], f64) -> Result<Raw>) -> Result<Option<Raw>> {
    let values = Vec::from_iter(call.elements(1)?.into_iter().flatten());
    let one = |fraction: &[u8]| match f64::from_be_bytes(fixed(fraction)?) {
        fraction @ 0.0..=1.0 => (!values.is_empty()).then(|| pick(call, &values, fraction)).transpose(),
        other => Err(SqlState::NUMERIC_OUT_OF_RANGE.error(format!("percentile value {other} is not between 0 and 1"))),
    };
    if !call.types[0].is_array {
        return one(call.bytes(0)?);
    }
    let all = || Array(call.elements(0)?.into_iter().map(|fraction| fraction.map(one))).encoded(call);
    (!values.is_empty()).then(all).transpose()
}

fn discrete(_: &Call<'_>, values: &[&[u8]], fraction: f64) -> Result<Raw> {
    Ok(Raw(values[((fraction * values.len() as f64).ceil() as usize).saturating_sub(1)].into()))
}

fn continuous(call: &Call<'_>, values: &[&[u8]], fraction: f64) -> Result<Raw> {
    let (place, ty) = (fraction * (values.len() - 1) as f64, Type::of(call.result.scalar));
    let (low, high) = (values[place.floor() as usize], values[place.ceil() as usize]);
    if place.fract() == 0.0 {
        return Ok(Raw(low.into()));
    }
    let operate = |symbol, left: &[u8], right: &[u8], right_type| {
        let (types, mut out) = ([ty, right_type], Vec::new());
        let function = resolve(symbol, BUILTINS.named(symbol), &types.map(|ty| Argument { name: None, ty }))?.function;
        let call = Call { values: &[Some(left), Some(right)], types: &types, result: ty, context: call.context };
        function.call(&call, &mut out).map(|_| out)
    };
    let part = operate("*", &operate("-", high, low, ty)?, &place.fract().to_be_bytes(), Scalar::Float8.into())?;
    operate("+", low, &part, ty).map(Raw)
}
