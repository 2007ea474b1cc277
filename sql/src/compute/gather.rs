//! Finishes an aggregate from all of a group's values.

use std::cmp::Ordering;

use millrace_functions::{Call, order};
use millrace_types::tuple::{Field, put_field, take_field};
use millrace_types::{Result, Type, array};

use crate::semantics::{Direction, Gather};

type Key = Vec<Option<Vec<u8>>>;

fn compare(a: &Key, b: &Key, order: &[(usize, Direction)]) -> Ordering {
    let one = |((a, b), (_, direction)): ((&Option<_>, &Option<_>), &(_, Direction))| match (a, b) {
        (Some(a), Some(b)) if direction.is_descending => Vec::cmp(b, a),
        (Some(a), Some(b)) => a.cmp(b),
        _ if direction.has_nulls_first => a.is_some().cmp(&b.is_some()),
        _ => b.is_some().cmp(&a.is_some()),
    };
    a.iter().zip(b).zip(order).map(one).find(|ordering| ordering.is_ne()).unwrap_or(Ordering::Equal)
}

pub fn finish(gather: &Gather, call: &Call<'_>, out: &mut Vec<u8>) -> Result<bool> {
    let items = if call.is_null(0) { Vec::new() } else { call.elements(0)? };
    let part = |item: usize, index: usize| -> Field<'_> {
        let mut rest = items[item]?;
        if gather.is_packed { std::iter::from_fn(|| take_field(&mut rest)).nth(index)? } else { Some(rest) }
    };
    let key_part = |item, index: usize| {
        let mut key = Vec::new();
        part(item, index).map(|value| order::key(gather.parts[index], value, &mut key).map(|()| key)).transpose()
    };
    let keyed =
        |item| Ok((gather.order.iter().map(|(index, _)| key_part(item, *index)).collect::<Result<Key>>()?, item));
    let mut sorted = (0..items.len()).map(keyed).collect::<Result<Vec<_>>>()?;
    sorted.sort_by(|a, b| compare(&a.0, &b.0, &gather.order));
    if gather.is_distinct {
        sorted.dedup_by(|a, b| a.0 == b.0);
    }
    let (mut values, mut types) = (Vec::new(), Vec::new());
    for &(source, is_array) in &gather.inputs {
        let ty = source.map_or_else(|index| call.types[index], |index| gather.parts[index]);
        let (value, mut all) =
            (|item| source.map_or_else(|index| call.values[index], |index| part(item, index)), Vec::new());
        if is_array {
            array::encode(ty.scalar, &mut all, |out| {
                sorted.iter().for_each(|(_, item)| put_field(out, value(*item)));
                Ok(())
            })?;
        }
        values.push(if is_array { (!sorted.is_empty()).then_some(all) } else { value(0).map(Vec::from) });
        types.push(Type { is_array: is_array || ty.is_array, ..ty });
    }
    let values: Vec<Field<'_>> = values.iter().map(Option::as_deref).collect();
    match &gather.function {
        Some(function) => function.call(&Call { values: &values, types: &types, ..*call }, out),
        None => Ok(values[0].map(|all| out.extend(all)).is_some()),
    }
}
