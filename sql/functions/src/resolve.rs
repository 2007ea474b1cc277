//! Choosing a function for its arguments, and one type for several values, as "Type Conversion" in Postgres's manual
//! describes.

use std::sync::Arc;

use millrace_types::{Error, Result, Scalar, SqlState, Type};

use crate::{Function, Param};

const UNKNOWN: Type = Type::of(Scalar::Unknown);

#[derive(Clone, Copy, Debug)]
pub struct Argument<'a> {
    pub name: Option<&'a str>,
    pub ty: Type,
}

#[derive(Debug)]
pub struct Resolved {
    pub function: Arc<Function>,
    /// In the order of the parameters: which argument each is, or the text of its default, and the type it must have.
    pub arguments: Vec<(Result<usize, &'static str>, Type)>,
    /// Of one row, if it returns a set.
    pub result: Type,
}

/// Types of one category can stand side by side. Gives the category's preferred type, or its only one.
fn preferred(ty: Type) -> Type {
    use Scalar::*;
    let scalar = match ty.scalar.bare() {
        scalar if scalar.is_number() || scalar.is_oid() => Float8,
        Unknown => Unknown,
        scalar if scalar.is_string() || scalar == NodeTree => Text,
        Date | Time(_) | Timestamp(_) => Timestamptz(None),
        other => other,
    };
    Type { scalar, ..ty }
}

fn is_preferred(ty: Type) -> bool {
    use Scalar::*;
    !ty.is_array && matches!(ty.scalar, Bool | Float8 | Oid | Text | Timestamptz(_) | Interval)
}

fn is_same(a: Type, b: Type) -> bool {
    a.is_array == b.is_array && a.scalar.oid() == b.scalar.oid()
}

/// Whether Postgres casts so without being asked.
pub fn is_implicit(from: Type, to: Type) -> bool {
    use Scalar::*;
    let rank = |scalar: Scalar| {
        [Int2, Int4, Int8, ExactNumeric, Float4, Float8].iter().position(|it| it.oid() == scalar.oid())
    };
    match (from.scalar, to.scalar) {
        _ if from == UNKNOWN || is_same(from, to) => true,
        (vector, element) if from.is_array != to.is_array => to.is_array && vector.vector_of() == Some(element),
        (a, b) if let Some((a, b)) = rank(a).zip(rank(b)) => a < b,
        (Int2 | Int4 | Int8 | Reg(_), Oid) | (Int2 | Int4 | Int8 | Oid, Reg(_)) => true,
        (Text | Varchar(_), Reg(millrace_types::Reg::Class)) => true,
        (Text | Varchar(_) | Char(_), Text | Varchar(_) | Char(_) | Name) | (Name | Letter | NodeTree, Text) => true,
        (Date, Timestamp(_) | Timestamptz(_)) | (Timestamp(_), Timestamptz(_)) | (Time(_), Interval) => true,
        _ => false,
    }
}

/// The type of a CASE, a UNION's column or the like, or the two types that cannot be matched. It keeps a length or a
/// scale only if all have it.
pub fn common_type(types: impl IntoIterator<Item = Type>) -> Result<Type, (Type, Type)> {
    let mut common = UNKNOWN;
    for ty in types.into_iter().filter(|ty| *ty != UNKNOWN) {
        if common == UNKNOWN || common == ty {
            common = ty;
            continue;
        }
        let (goes_up, goes_down) = (is_implicit(common, ty), is_implicit(ty, common));
        if preferred(common) != preferred(ty) || !(goes_up || goes_down) {
            return Err((common, ty));
        }
        common =
            if goes_up && !goes_down && (!is_preferred(common) || ty.scalar.is_oid()) { ty } else { common }.bare();
        if common.scalar.is_numeric() {
            common.scalar = Scalar::ExactNumeric;
        }
    }
    Ok(if common == UNKNOWN { Type::TEXT } else { common })
}

/// These bring their elements to a common type, text if need be. Other functions of any element take one type as it is.
const LENIENT: &str =
    "|| array_append array_prepend array_cat array_remove array_replace array_position array_positions width_bucket";

/// A function that the arguments can be passed to, with the parameter that each of them meets.
struct Candidate {
    resolved: Resolved,
    params: Vec<Param>,
    /// No argument says what its elements are.
    is_undetermined: bool,
}

impl Candidate {
    fn of(function: &Arc<Function>, arguments: &[Argument<'_>]) -> Option<Self> {
        let count = function.params.len().max(if function.is_variadic { arguments.len() } else { 0 });
        let declared = |place: usize| function.params[place.min(function.params.len() - 1)];
        let (mut given, mut params) = (vec![None; count], Vec::new());
        for (index, argument) in arguments.iter().enumerate() {
            let place = argument.name.map_or(Some(index), |name| function.params.iter().position(|it| it.0 == name))?;
            given.get_mut(place)?.replace(index).is_none().then_some(())?;
            params.push(declared(place).1);
        }
        let mut elements = Vec::new();
        for (Argument { ty, .. }, param) in arguments.iter().zip(&params).filter(|(argument, _)| argument.ty != UNKNOWN)
        {
            match param {
                Param::Is(wanted) => is_implicit(*ty, *wanted).then_some(())?,
                Param::Any => {}
                Param::NonArray => (!ty.is_array).then_some(())?,
                Param::Element => elements.push(*ty),
                Param::Array => elements.push(ty.is_array.then_some(ty.scalar).or(ty.scalar.vector_of())?.into()),
            }
        }
        let is_lenient = LENIENT.split(' ').any(|name| name == function.name);
        (is_lenient || elements.windows(2).all(|pair| is_same(pair[0], pair[1]))).then_some(())?;
        let is_undetermined =
            !is_lenient && elements.is_empty() && params.iter().any(|it| matches!(it, Param::Element | Param::Array));
        // A length or a scale would cut an untyped argument.
        let element = common_type(elements).ok()?.bare();
        let element =
            if element.scalar.is_numeric() { Type { scalar: Scalar::ExactNumeric, ..element } } else { element };
        let concrete = |param: Param, own: Type| match param {
            Param::Is(ty) if is_same(own, ty) => Some(own),
            Param::Is(ty) => Some(ty),
            Param::Any | Param::NonArray => Some(if own == UNKNOWN { Type::TEXT } else { own }),
            Param::Element => Some(element),
            Param::Array => (!element.is_array).then_some(Type::array_of(element.scalar)),
        };
        let argument = |(place, index): (usize, Option<usize>)| {
            let (_, param, default) = declared(place);
            let source = index.map(Ok).or(default.map(Err))?;
            Some((source, concrete(param, index.map_or(UNKNOWN, |index| arguments[index].ty))?))
        };
        let arguments = given.into_iter().enumerate().map(argument).collect::<Option<_>>()?;
        let result = concrete(function.result, UNKNOWN)?;
        Some(Self { resolved: Resolved { function: function.clone(), arguments, result }, params, is_undetermined })
    }

    /// How many arguments meet a parameter of a fixed type that passes the test.
    fn count(&self, types: &[Type], test: impl Fn(Type, Type) -> bool) -> usize {
        let passes = |(ty, param): &(&Type, &Param)| matches!(param, Param::Is(wanted) if test(**ty, *wanted));
        types.iter().zip(&self.params).filter(passes).count()
    }
}

fn keep_best(candidates: &mut Vec<Candidate>, score: impl Fn(&Candidate) -> usize) {
    let best = candidates.iter().map(&score).max();
    candidates.retain(|candidate| Some(score(candidate)) == best);
}

/// An untyped argument leans to text, and then to the preferred type of the only category on offer.
fn settle_unknown(candidates: &mut Vec<Candidate>, place: usize) {
    let ty = |candidate: &Candidate| if let Param::Is(ty) = candidate.params[place] { Some(ty) } else { None };
    let categories: Vec<_> = candidates.iter().map(|candidate| ty(candidate).map(preferred)).collect();
    if categories.contains(&Some(Type::TEXT)) || categories.windows(2).all(|pair| pair[0] == pair[1]) {
        keep_best(candidates, |candidate| {
            ty(candidate).map_or(0, |ty| 2 * usize::from(preferred(ty) == Type::TEXT) + usize::from(is_preferred(ty)))
        });
    }
}

pub fn resolve<'a>(
    name: &str,
    functions: impl IntoIterator<Item = &'a Arc<Function>>,
    arguments: &[Argument<'_>],
) -> Result<Resolved> {
    let types: Vec<Type> = arguments.iter().map(|argument| argument.ty).collect();
    let is_operator = !name.starts_with(|c: char| c.is_alphabetic() || c == '_');
    let mut candidates: Vec<_> =
        functions.into_iter().filter_map(|function| Candidate::of(function, arguments)).collect();
    // The overloads for vectors stand in for `anyarray`, and an untyped argument is no reason to take one.
    keep_best(&mut candidates, |candidate| {
        (candidate.count(&types, |ty, wanted| ty == UNKNOWN && wanted.scalar.vector_of().is_some()) == 0).into()
    });
    let known: Vec<Type> = types.iter().copied().filter(|ty| *ty != UNKNOWN).collect();
    let assumed =
        known.first().filter(|first| known.iter().all(|ty| is_same(*ty, **first))).map(|ty| vec![*ty; types.len()]);
    if let Some(assumed) = assumed.as_ref().filter(|_| is_operator) {
        keep_best(&mut candidates, |candidate| (candidate.count(assumed, is_same) == types.len()).into());
    }
    keep_best(&mut candidates, |candidate| candidate.count(&types, is_same));
    keep_best(&mut candidates, |candidate| {
        candidate.count(&types, |ty, wanted| {
            is_same(ty, wanted) || is_preferred(wanted) && preferred(ty) == preferred(wanted)
        })
    });
    (0..types.len()).filter(|place| types[*place] == UNKNOWN).for_each(|place| settle_unknown(&mut candidates, place));
    if let Some(assumed) = assumed.filter(|_| known.len() < types.len()) {
        let with = Vec::from_iter(arguments.iter().map(|argument| Argument { ty: assumed[0], ..*argument }));
        // An untyped operand beside an array is an array.
        keep_best(&mut candidates, |candidate| Candidate::of(&candidate.resolved.function, &with).is_some().into());
    }
    let names: Vec<String> = types.iter().map(|ty| ty.bare().to_string()).collect();
    let (state, verdict) = match candidates.len() {
        1 if candidates[0].is_undetermined => {
            return Err(SqlState::DATATYPE_MISMATCH
                .error("could not determine polymorphic type because input has type unknown"));
        }
        1 => return Ok(candidates.swap_remove(0).resolved),
        0 if is_json_path(name, &types) => {
            return Err(Error::unsupported(
                name,
                "Use the operators ->, #> and @>, or jsonb_each and jsonb_array_elements.",
            ));
        }
        0 => (SqlState::UNDEFINED_FUNCTION, "does not exist"),
        _ => (SqlState::AMBIGUOUS_FUNCTION, "is not unique"),
    };
    let message = match &names[..] {
        [left, right] if is_operator => format!("operator {verdict}: {left} {name} {right}"),
        [only] if is_operator => format!("operator {verdict}: {name} {only}"),
        _ => format!("function {name}({}) {verdict}", names.join(", ")),
    };
    Err(state.error(message).with_hint("You might need to add explicit type casts."))
}

fn is_json_path(name: &str, types: &[Type]) -> bool {
    let verb = name.strip_prefix("jsonb_path_").map(|verb| verb.strip_suffix("_tz").unwrap_or(verb));
    matches!(verb, Some("exists" | "match" | "query" | "query_array" | "query_first"))
        || ["@?", "@@"].contains(&name) && types.first() == Some(&Scalar::Jsonb.into())
}
