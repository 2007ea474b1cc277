//! From a written type to a [`Type`].

use datafusion::sql::sqlparser::ast::{ArrayElemTypeDef, DataType};
use millrace_types::{Result, Scalar, SqlState, Type, array};

/// sqlparser has a variant for each spelling in each dialect, so this goes by the name that it prints.
pub fn resolve_type(written: &DataType) -> Result<Type> {
    if let DataType::Array(ArrayElemTypeDef::SquareBracket(element, _)) = written {
        if matches!(**element, DataType::Array(_)) {
            return Err(array::other_shape());
        }
        return Ok(Type::array_of(resolve_type(element)?.scalar));
    }
    let printed = written.to_string().to_ascii_lowercase();
    if ["\"char\"", "pg_catalog.\"char\"", "pg_catalog.char"].contains(&printed.as_str()) {
        return Ok(Scalar::Letter.into());
    }
    let printed = printed.replace('"', "");
    let (name, modifiers) =
        match printed.split_once('(').and_then(|(before, rest)| Some((before, rest.split_once(')')?))) {
            Some((before, (modifiers, after))) => (format!("{before}{after}"), modifiers),
            None => (printed.clone(), ""),
        };
    let modifiers =
        modifiers.split(',').filter(|modifier| !modifier.is_empty()).map(|modifier| modifier.trim().parse());
    let modifiers: Vec<u64> = modifiers
        .collect::<Result<_, _>>()
        .map_err(|_| SqlState::INVALID_PARAMETER_VALUE.error(format!("invalid type modifier for type {name}")))?;
    Scalar::named(name.trim_start_matches("pg_catalog."), &modifiers).map(Type::of)
}
