//! Functions that stand for syntax, or that the binder builds other things from. Each gives whatever type its
//! expression says.

use std::sync::{Arc, LazyLock};

use millrace_functions::{Array, Call, Function, Library, Raw, order};
use millrace_types::tuple::{Field, put_field, take_field};
use millrace_types::{Error, Result, SqlState, Type, record};

use super::expr::BYTEA;
use super::{Expr, Kind};

fn raw(field: Field<'_>) -> Option<Raw> {
    field.map(|bytes| Raw(bytes.into()))
}

fn key(ty: Type, value: &[u8]) -> Result<Vec<u8>> {
    let mut key = Vec::new();
    order::key(ty, value, &mut key).map(|()| key)
}

/// The least or greatest argument that is not NULL. Of equal ones, the first.
fn extreme(call: &Call<'_>, is_greatest: bool) -> Result<Option<Raw>> {
    let keyed = call.values.iter().flatten().map(|value| Ok((key(call.result, value)?, *value)));
    let keyed = keyed.collect::<Result<Vec<_>>>()?.into_iter();
    let best = keyed.min_by(|(a, _), (b, _)| if is_greatest { b.cmp(a) } else { a.cmp(b) });
    Ok(raw(best.map(|(_, value)| value)))
}

fn first_index(call: &Call<'_>) -> i64 {
    call.types[0].scalar.vector_of().is_none().into()
}

pub static LIBRARY: LazyLock<Library> = LazyLock::new(|| {
    let mut library = Library::default();
    library.add("lax same(any) -> any", |call| Ok(raw(call.values[0])));
    library.add("lax pack(any...) -> bytea", |call| {
        let mut packed = Vec::new();
        call.values.iter().for_each(|value| put_field(&mut packed, *value));
        Ok(Raw(packed))
    });
    library.add("unpack(bytea, int4) -> any", |call| {
        let mut rest = call.bytes(0)?;
        Ok(raw(std::iter::from_fn(|| take_field(&mut rest)).nth(call.int(1)? as usize).flatten()))
    });
    library.add("lax single(any, int8) -> any", |call| match call.int(1)? {
        0 | 1 => Ok(raw(call.values[0])),
        _ => {
            Err(SqlState::CARDINALITY_VIOLATION.error("more than one row returned by a subquery used as an expression"))
        }
    });
    library.add("lax greatest(any...) -> any", |call| extreme(call, true));
    library.add("lax least(any...) -> any", |call| extreme(call, false));
    // Of equal values, these take the later.
    library.add("min(any, any) -> any", |call| {
        extreme(&Call { values: &[call.values[1], call.values[0]], ..*call }, false)
    });
    library.add("max(any, any) -> any", |call| {
        extreme(&Call { values: &[call.values[1], call.values[0]], ..*call }, true)
    });
    library
        .add("lax array(any...) -> anyarray", |call| Ok(Array(Vec::from_iter(call.values.iter().copied().map(raw)))));
    library.add("element(anyarray, int4) -> any", |call| {
        let (elements, index) = (call.elements(0)?, usize::try_from(call.int(1)? - first_index(call)));
        Ok(raw(index.ok().and_then(|index| *elements.get(index)?)))
    });
    library.add("slice(anyarray, int4, int4) -> anyarray", |call| {
        let (from, to) = ((call.int(1)? - first_index(call)).max(0), (call.int(2)? - first_index(call) + 1).max(0));
        Ok(Array(Vec::from_iter(call.elements(0)?.into_iter().take(to as usize).skip(from as usize).map(raw))))
    });
    library.add("lax ordinals(anyarray...) -> int8[]", |call| {
        let length =
            |index| if call.is_null(index) { Ok(0) } else { call.elements(index).map(|elements| elements.len()) };
        Ok(Array(1..=(0..call.values.len()).map(length).try_fold(0, |most, length| length.map(|it| it.max(most)))?))
    });
    // Names and values in turn.
    library.add("lax row(any...) -> record", |call| {
        let field = |index| Ok((call.text(index)?, call.types[index + 1], call.values[index + 1]));
        Ok(Raw(record::encode((0..call.values.len()).step_by(2).map(field).collect::<Result<Vec<_>>>()?)))
    });
    library.add("field(record, int4) -> any", |call| {
        Ok(raw(record::fields(call.bytes(0)?)?.get(call.int(1)? as usize).and_then(|(.., value)| *value)))
    });
    library.add("lax all_null(record, bool) -> bool", |call| {
        let (fields, is_null) = (call.values[0].map(record::fields).transpose()?, call.bool(1)?);
        Ok(fields.map_or(is_null, |fields| fields.iter().all(|(.., value)| value.is_none() == is_null)))
    });
    // There are no pages, so a row's place is its offset and partition. As in Postgres, its second number is never 0.
    library.add("ctid(int4, int8) -> tid", |call| match call.int(1)? {
        offset @ ..0x1_ffff_0000 => Ok(Raw((offset << 15 | call.int(0)? << 1 | 1).to_be_bytes()[2..].into())),
        _ => Err(Error::unsupported("ctid at so high an offset", "Use _partition and _offset.")),
    });
    library
});

pub fn function(name: &str) -> Arc<Function> {
    LIBRARY.named(name)[0].clone()
}

pub fn call(name: &str, args: impl Into<Vec<Expr>>, ty: impl Into<Type>) -> Expr {
    Expr::new(Kind::Call(function(name)), args, ty)
}

/// Values as one, which is never NULL and equals another only if they are the same in every way.
pub fn pack(values: impl Into<Vec<Expr>>) -> Expr {
    call("pack", values, BYTEA)
}

pub fn unpack(packed: Expr, index: usize, ty: Type) -> Expr {
    call("unpack", [packed, Expr::int4(index as i32)], ty)
}

/// The same bytes, as another type.
pub fn retyped(value: Expr, ty: Type) -> Expr {
    call("same", [value], ty)
}

pub fn ordinals(arrays: Vec<Expr>) -> Expr {
    call("ordinals", arrays, Type::array_of(millrace_types::Scalar::Int8))
}

/// A value that DataFusion can tell nothing about, not even that it is never NULL.
pub fn same(value: Expr) -> Expr {
    retyped(value.clone(), value.ty)
}
