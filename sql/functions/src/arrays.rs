//! Arrays, which have one dimension or, when empty, none. They count from 1, and the catalogs' vectors from 0.

use std::collections::HashSet;
use std::iter::repeat_n;

use millrace_types::tuple::{Field, check_size};
use millrace_types::{Result, Scalar, SqlState, Type, array, format_text, integer, record};

use crate::{Array, Call, Library, Raw, order};

pub fn add(library: &mut Library) {
    add_builders(library);
    add_searches(library);
    add_shapes(library);
    library.add("unnest(anyarray) -> setof anyelement", |call| Ok(Raw(call.bytes(0)?.to_vec())));
    library.add_each(
        &["array_to_string(anyarray, text) -> text", "lax array_to_string(anyarray, text, text) -> text"],
        join,
    );
    library.add_each(
        &[
            "_pg_expandarray(int2vector) -> setof (x int2, n int4)",
            "_pg_expandarray(int2[]) -> setof (x int2, n int4)",
            "_pg_expandarray(int4[]) -> setof (x int4, n int4)",
            "_pg_expandarray(oidvector) -> setof (x oid, n int4)",
            "_pg_expandarray(oid[]) -> setof (x oid, n int4)",
            "_pg_expandarray(text[]) -> setof (x text, n int4)",
        ],
        |call| {
            let row = |(value, place): (Field<'_>, i32)| {
                let place = place.to_be_bytes();
                Raw(record::encode([("x", element_type(call), value), ("n", Scalar::Int4.into(), Some(&place[..]))]))
            };
            Ok(Array(Vec::from_iter(call.elements(0)?.into_iter().zip(1..).map(row))))
        },
    );
}

fn add_builders(library: &mut Library) {
    library.add_each(
        &["lax ||(anyarray, anyarray) -> anyarray", "lax array_cat(anyarray, anyarray) -> anyarray"],
        |call| {
            let both = elements(call, 0)?.into_iter().chain(elements(call, 1)?);
            (!call.is_null(0) || !call.is_null(1)).then(|| built(call, both)).transpose()
        },
    );
    library.add_each(
        &["lax ||(anyarray, anyelement) -> anyarray", "lax array_append(anyarray, anyelement) -> anyarray"],
        |call| built(call, elements(call, 0)?.into_iter().chain([call.values[1]])),
    );
    library.add_each(
        &["lax ||(anyelement, anyarray) -> anyarray", "lax array_prepend(anyelement, anyarray) -> anyarray"],
        |call| built(call, [call.values[0]].into_iter().chain(elements(call, 1)?)),
    );
    library.add_each(
        &[
            "lax array_remove(anyarray, anyelement) -> anyarray",
            "lax array_replace(anyarray, anyelement, anyelement) -> anyarray",
        ],
        |call| {
            let replacement = call.values.get(2).copied();
            let each = elements(call, 0)?.into_iter().zip(matches(call)?);
            let kept = each.filter_map(|(element, is_match)| if is_match { replacement } else { Some(element) });
            (!call.is_null(0)).then(|| built(call, kept)).transpose()
        },
    );
    library.add("trim_array(anyarray, int4) -> anyarray", |call| {
        let elements = call.elements(0)?;
        let kept = usize::try_from(call.int(1)?).ok().and_then(|cut| elements.len().checked_sub(cut));
        let message = || format!("number of elements to trim must be between 0 and {}", elements.len());
        let kept = kept.ok_or_else(|| SqlState::ARRAY_SUBSCRIPT_ERROR.error(message()))?;
        built(call, elements.into_iter().take(kept))
    });
    library.add_each(
        &["lax array_fill(anyelement, int4[]) -> anyarray", "lax array_fill(anyelement, int4[], int4[]) -> anyarray"],
        fill,
    );
}

fn add_searches(library: &mut Library) {
    library.add("@>(anyarray, anyarray) -> bool", |call| Ok(found(call, 1, 0)?.iter().all(|is_found| *is_found)));
    library.add("<@(anyarray, anyarray) -> bool", |call| Ok(found(call, 0, 1)?.iter().all(|is_found| *is_found)));
    library.add("&&(anyarray, anyarray) -> bool", |call| Ok(found(call, 0, 1)?.contains(&true)));
    library.add("lax array_position(anyarray, anyelement, int4 = 1) -> int4", |call| {
        if call.is_null(2) && !elements(call, 0)?.is_empty() {
            return Err(SqlState::NULL_NOT_ALLOWED.error("initial position must not be null"));
        }
        let start = call.int(2).unwrap_or(1);
        Ok(positions(call)?.into_iter().find(|place| *place >= start))
    });
    library.add_each(&["array_position(int2vector, int8) -> int4", "array_position(oidvector, oid) -> int4"], |call| {
        Ok(matches(call)?.into_iter().position(|is_match| is_match))
    });
    library.add("lax array_positions(anyarray, anyelement) -> int4[]", |call| {
        Ok(Some(Array(positions(call)?)).filter(|_| !call.is_null(0)))
    });
}

fn add_shapes(library: &mut Library) {
    library.add("cardinality(anyarray) -> int4", |call| Ok(call.elements(0)?.len()));
    library.add_each(
        &["array_ndims(anyarray) -> int4", "array_ndims(int2vector) -> int4", "array_ndims(oidvector) -> int4"],
        |call| Ok(bounds(call)?.map(|_| 1)),
    );
    library.add_each(
        &[
            "array_length(anyarray, int4) -> int4",
            "array_length(int2vector, int4) -> int4",
            "array_length(oidvector, int4) -> int4",
        ],
        |call| Ok(bounds(call)?.map(|(first, last)| last - first + 1)),
    );
    library.add_each(
        &["array_dims(anyarray) -> text", "array_dims(int2vector) -> text", "array_dims(oidvector) -> text"],
        |call| Ok(bounds(call)?.map(|(first, last)| format!("[{first}:{last}]"))),
    );
    library.add_each(
        &[
            "array_lower(anyarray, int4) -> int4",
            "array_lower(int2vector, int4) -> int4",
            "array_lower(oidvector, int4) -> int4",
        ],
        |call| Ok(bounds(call)?.map(|(first, _)| first)),
    );
    library.add_each(
        &[
            "array_upper(anyarray, int4) -> int4",
            "array_upper(int2vector, int4) -> int4",
            "array_upper(oidvector, int4) -> int4",
        ],
        |call| Ok(bounds(call)?.map(|(_, last)| last)),
    );
    library.add_each(
        &[
            "generate_subscripts(anyarray, int4, bool = false) -> setof int4",
            "generate_subscripts(int2vector, int4, bool = false) -> setof int4",
            "generate_subscripts(oidvector, int4, bool = false) -> setof int4",
        ],
        |call| {
            let ((first, last), is_reversed) = (bounds(call)?.unwrap_or((1, 0)), call.bool(2)?);
            Ok(Array((first..=last).map(move |place| if is_reversed { first + last - place } else { place })))
        },
    );
}

/// The first and last subscripts, in the dimension that a second argument names. An empty vector has them too.
fn bounds(call: &Call<'_>) -> Result<Option<(i64, i64)>> {
    let (count, is_array) = (call.elements(0)?.len() as i64, call.types[0].is_array);
    let exists = (call.is_null(1) || call.int(1)? == 1) && (count > 0 || !is_array);
    Ok(exists.then_some(if is_array { (1, count) } else { (0, count - 1) }))
}

fn element_type(call: &Call<'_>) -> Type {
    let ty = call.types[0];
    ty.scalar.vector_of().filter(|_| !ty.is_array).unwrap_or(ty.scalar).into()
}

/// NULL has none.
fn elements<'a>(call: &Call<'a>, index: usize) -> Result<Vec<Field<'a>>> {
    call.values[index].map_or(Ok(Vec::new()), array::elements)
}

fn built<'a>(call: &Call<'_>, elements: impl Iterator<Item = Field<'a>>) -> Result<Raw> {
    array::from_fields(call.result.scalar, elements).map(Raw)
}

fn key(call: &Call<'_>, element: Field<'_>) -> Result<Option<Vec<u8>>> {
    element.map(|value| order::key_of(element_type(call), value)).transpose()
}

/// For each element, whether it is the second argument. Here NULL is NULL.
fn matches(call: &Call<'_>) -> Result<Vec<bool>> {
    let wanted = key(call, call.values[1])?;
    elements(call, 0)?.into_iter().map(|element| Ok(key(call, element)? == wanted)).collect()
}

fn positions(call: &Call<'_>) -> Result<Vec<i64>> {
    Ok((1..).zip(matches(call)?).filter_map(|(place, is_match)| is_match.then_some(place)).collect())
}

/// For each element of one argument, whether the other has it. Here NULL equals nothing.
fn found(call: &Call<'_>, needles: usize, haystack: usize) -> Result<Vec<bool>> {
    let keys: HashSet<_> =
        call.elements(haystack)?.into_iter().map(|element| key(call, element)).collect::<Result<_>>()?;
    call.elements(needles)?
        .into_iter()
        .map(|element| Ok(element.is_some() && keys.contains(&key(call, element)?)))
        .collect()
}

fn fill(call: &Call<'_>) -> Result<Raw> {
    let numbers = |index| {
        let null = || SqlState::NULL_NOT_ALLOWED.error("dimensions and lower bounds cannot be null");
        let fields = array::elements(call.values.get(index).copied().flatten().ok_or_else(null)?)?;
        fields.into_iter().map(|field| integer(field.ok_or_else(null)?)).collect::<Result<Vec<_>>>()
    };
    let lengths = numbers(1)?;
    let firsts = if call.values.len() > 2 { numbers(2)? } else { vec![1; lengths.len()] };
    let count = match (&lengths[..], &firsts[..]) {
        _ if lengths.len() != firsts.len() => {
            return Err(SqlState::ARRAY_SUBSCRIPT_ERROR.error("wrong number of array subscripts"));
        }
        ([] | [0], _) => 0,
        ([length], [1]) => usize::try_from(*length).unwrap_or(usize::MAX),
        _ => return Err(array::other_shape()),
    };
    check_size(count.saturating_mul(4 + call.values[0].map_or(0, <[u8]>::len)))?;
    built(call, repeat_n(call.values[0], count))
}

fn join(call: &Call<'_>) -> Result<Option<Raw>> {
    let (Some(array), Some(separator)) = (call.values[0], call.values[1]) else { return Ok(None) };
    let (null, mut out) = (call.values.get(2).copied().flatten(), Vec::new());
    for (index, element) in array::elements(array)?.into_iter().filter(|it| it.or(null).is_some()).enumerate() {
        out.extend(if index > 0 { separator } else { &[] });
        match element {
            Some(value) => format_text(element_type(call), value, call.context, &mut out)?,
            None => out.extend(null.unwrap_or_default()),
        }
        check_size(out.len())?;
    }
    Ok(Some(Raw(out)))
}
