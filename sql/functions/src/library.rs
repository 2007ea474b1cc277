//! Functions by name, each declared with a signature as Postgres's manual would write it.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use millrace_types::{Column, Result, Scalar, Type};

use crate::{Call, Output};

type Body = dyn Fn(&Call<'_>, &mut Vec<u8>) -> Result<bool> + Send + Sync;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Param {
    Is(Type),
    /// `any`: passed as it is.
    Any,
    /// `anyelement` and `anyarray`: all of a call's are brought to one type of element.
    Element,
    Array,
    /// `anynonarray`.
    NonArray,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Plain,
    /// It gives an array, whose elements are its rows.
    Set,
    /// It is called once for each group, with an array in the place of each argument, NULLs included. For a group with
    /// no rows these are NULL.
    Aggregate,
    /// The same, with the `WITHIN GROUP` values, sorted, as the last argument. The others are passed as they are.
    OrderedSet,
}

pub struct Function {
    pub name: &'static str,
    /// Each with its name, which may be empty, and the text of its default.
    pub params: Vec<(&'static str, Param, Option<&'static str>)>,
    /// The last parameter may be repeated.
    pub is_variadic: bool,
    /// Of one row, if it returns a set.
    pub result: Param,
    /// The fields of a result that is a record, or the name of the one column of a set.
    pub columns: Vec<Column>,
    pub kind: Kind,
    /// A NULL argument gives NULL, and the body is not called.
    pub is_strict: bool,
    pub is_volatile: bool,
    body: Box<Body>,
}

impl Function {
    /// Appends the result, or returns false for NULL.
    #[inline]
    pub fn call(&self, call: &Call<'_>, out: &mut Vec<u8>) -> Result<bool> {
        if self.is_strict && call.values.contains(&None) { Ok(false) } else { (self.body)(call, out) }
    }

    pub fn new<T: Output>(
        signature: &'static str,
        body: impl Fn(&Call<'_>) -> Result<T> + Send + Sync + 'static,
    ) -> Self {
        let malformed = || -> ! { panic!("a malformed signature: {signature}") };
        let Some(((head, params), result)) =
            signature.rsplit_once(") -> ").and_then(|(call, result)| Some((call.split_once('(')?, result)))
        else {
            malformed()
        };
        let (traits, name) = head.rsplit_once(' ').unwrap_or(("", head));
        let has = |word| traits.split(' ').any(|given| given == word);
        let param = |text: &'static str| {
            let (text, default) = text.split_once(" = ").map_or((text, None), |(text, value)| (text, Some(value)));
            let (name, ty) =
                text.trim_end_matches("...").rsplit_once(' ').unwrap_or(("", text.trim_end_matches("...")));
            (name, Param::named(ty).unwrap_or_else(|| malformed()), default.map(|value| value.trim_matches('\'')))
        };
        let list = |text: &'static str| text.split(", ").filter(|text| !text.is_empty()).map(param);
        let row = result.trim_start_matches("setof ");
        let column = |(name, param, _)| if let Param::Is(ty) = param { Column::new(name, ty) } else { malformed() };
        let columns: Vec<_> = row
            .strip_prefix('(')
            .and_then(|row| row.strip_suffix(')'))
            .map(|fields| list(fields).map(column).collect())
            .unwrap_or_default();
        Self {
            name,
            params: list(params).collect(),
            is_variadic: params.ends_with("..."),
            result: match &columns[..] {
                [] => param(row).1,
                [only] => Param::Is(only.ty),
                _ => Param::Is(Scalar::Record.into()),
            },
            columns,
            kind: match () {
                () if has("aggregate") => Kind::Aggregate,
                () if has("ordered") => Kind::OrderedSet,
                () if row != result => Kind::Set,
                () => Kind::Plain,
            },
            is_strict: !has("lax"),
            is_volatile: has("volatile"),
            body: Box::new(move |call, out| body(call)?.put(call.result, out)),
        }
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl Param {
    fn named(name: &str) -> Option<Self> {
        let element = name.trim_end_matches("[]");
        let scalar = match element {
            "any" => return Some(Self::Any),
            "anyelement" => return Some(Self::Element),
            "anyarray" => return Some(Self::Array),
            "anynonarray" => return Some(Self::NonArray),
            "numeric" => Scalar::ExactNumeric,
            _ => Scalar::named(element, &[]).ok()?,
        };
        Some(Self::Is(Type { scalar, is_array: element != name }))
    }
}

#[derive(Debug, Default)]
pub struct Library(HashMap<&'static str, Vec<Arc<Function>>>);

impl Library {
    /// Types go by their one-word names. Before the function's name may stand `lax` (it is called with NULLs too),
    /// `volatile`, and `aggregate` or `ordered` (see [`Kind`]).
    ///
    /// ```text
    /// lpad(text, int4, text = ' ') -> text
    /// make_interval(years int4 = 0, months int4 = 0) -> interval
    /// lax concat(any...) -> text
    /// ->>(jsonb, text) -> text
    /// unnest(anyarray) -> setof anyelement
    /// jsonb_each(jsonb) -> setof (key text, value jsonb)
    /// aggregate string_agg(text, text) -> text
    /// ```
    pub fn add<T: Output>(
        &mut self,
        signature: &'static str,
        body: impl Fn(&Call<'_>) -> Result<T> + Send + Sync + 'static,
    ) {
        let function = Function::new(signature, body);
        self.0.entry(function.name).or_default().push(Arc::new(function));
    }

    /// Several signatures with one body.
    pub fn add_each<T: Output>(
        &mut self,
        signatures: &[&'static str],
        body: impl Fn(&Call<'_>) -> Result<T> + Clone + Send + Sync + 'static,
    ) {
        signatures.iter().for_each(|signature| self.add(signature, body.clone()));
    }

    pub fn named(&self, name: &str) -> &[Arc<Function>] {
        self.0.get(name).map_or(&[], Vec::as_slice)
    }

    pub fn functions(&self) -> impl Iterator<Item = &Arc<Function>> {
        self.0.values().flatten()
    }
}
