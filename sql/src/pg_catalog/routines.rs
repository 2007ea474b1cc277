//! The catalogs about functions and operators, from the library's signatures. Their OIDs count them in order of name,
//! so they differ from Postgres's and between releases.

use std::sync::{Arc, LazyLock};

use millrace_functions::{Array, BUILTINS, Function, Kind, Library};
use millrace_types::{Result, Scalar, Type};

use super::model::Model;
use super::sheet::{Sheet, row, set};
use super::types::{self, CSTRING, INTERNAL, format_type, oid_of};
use super::{Fill, reg};
use crate::query::Env;

const FIRST_OID: u32 = 6400;

pub const FILLS: &[Fill] = &[("pg_proc", procedures), ("pg_aggregate", aggregates), ("pg_operator", operators)];

#[derive(Clone)]
pub struct Routine {
    pub oid: u32,
    pub name: String,
    pub arguments: Vec<u32>,
    pub result: u32,
    /// None for one that reads or writes a type, and that no statement can call.
    pub function: Option<Arc<Function>>,
}

/// A parameter, or a column of the result.
pub struct Parameter<'a> {
    pub name: &'a str,
    pub ty: u32,
    /// `i`, `o`, or `v` for variadic.
    pub mode: &'static str,
    pub default: Option<&'a str>,
}

/// Drivers tell how a type travels by the names of these.
static SUPPORT: LazyLock<Vec<Routine>> = LazyLock::new(|| {
    let scalars = Scalar::with_oids().map(|scalar| (Type::of(scalar), scalar.oid()));
    let mut all = vec![("array_subscript_handler".to_owned(), INTERNAL, INTERNAL)];
    for (ty, oid) in scalars.chain([(Type::array_of(Scalar::Text), oid_of(millrace_functions::Param::Array))]) {
        let forms =
            [("in", CSTRING, oid), ("out", oid, CSTRING), ("recv", INTERNAL, oid), ("send", oid, Scalar::Bytea.oid())];
        let count = if ty.scalar == Scalar::AclItem { 2 } else { 4 };
        all.extend(forms[..count].iter().map(|(end, argument, result)| (types::stem(ty) + end, *argument, *result)));
    }
    let routine =
        |(oid, (name, argument, result))| Routine { oid, name, arguments: vec![argument], result, function: None };
    (FIRST_OID..).zip(all).map(routine).collect()
});

pub fn support_oid(name: &str) -> Option<u32> {
    SUPPORT.iter().find(|routine| routine.name == name).map(|routine| routine.oid)
}

/// In order of OID, with no gaps.
pub fn all(env: &Env) -> Vec<Routine> {
    let mut own = Library::default();
    super::functions(env, &mut own);
    let mut functions =
        Vec::from_iter(BUILTINS.functions().chain(own.functions()).filter(|it| !it.name.starts_with('$')));
    functions.sort_by_key(|function| function.name);
    let routine = |(oid, function): (u32, &Arc<Function>)| Routine {
        oid,
        name: function.name.into(),
        arguments: function.params.iter().map(|(_, param, _)| oid_of(*param)).collect(),
        result: oid_of(function.result),
        function: Some(function.clone()),
    };
    SUPPORT.iter().cloned().chain((FIRST_OID + SUPPORT.len() as u32..).zip(functions).map(routine)).collect()
}

impl Model {
    pub fn functions(&self) -> impl Iterator<Item = &Routine> {
        self.routines().iter().filter(|routine| !routine.is_operator())
    }

    pub fn routine(&self, oid: u32) -> Option<&Routine> {
        self.routines().get(oid.checked_sub(FIRST_OID)? as usize)
    }
}

impl Routine {
    pub fn is_operator(&self) -> bool {
        !self.name.starts_with(|c: char| c.is_alphabetic() || c == '_')
    }

    pub fn is(&self, test: impl Fn(&Function) -> bool) -> bool {
        self.function.as_deref().is_some_and(test)
    }

    pub fn is_aggregate(&self) -> bool {
        self.is(|function| matches!(function.kind, Kind::Aggregate | Kind::OrderedSet))
    }

    pub fn returns_set(&self) -> bool {
        self.is(|function| function.kind == Kind::Set)
    }

    pub fn parameters(&self) -> Vec<Parameter<'_>> {
        let input = |(place, ty): (usize, &u32)| {
            let declared = self.function.as_ref().map(|function| function.params[place]);
            let is_repeated = place + 1 == self.arguments.len() && self.is(|function| function.is_variadic);
            let (name, default) = declared.map_or(("", None), |(name, _, default)| (name, default));
            Parameter { name, ty: *ty, mode: if is_repeated { "v" } else { "i" }, default }
        };
        let columns = self.function.iter().flat_map(|function| &function.columns);
        let outputs = columns.map(|it| Parameter { name: &it.name, ty: it.ty.oid(), mode: "o", default: None });
        self.arguments.iter().enumerate().map(input).chain(outputs).collect()
    }

    /// As `regprocedure` prints it.
    pub fn signature(&self) -> String {
        let types = Vec::from_iter(self.arguments.iter().filter_map(|ty| format_type(*ty, None)));
        format!("{}({})", super::quote_ident(&self.name), types.join(","))
    }
}

fn procedures(model: &Model, sheet: &mut Sheet) -> Result<()> {
    for routine in model.functions() {
        let parameters = routine.parameters();
        let volatility = if routine.is(|function| function.is_volatile) { "v" } else { "s" };
        set!(
            sheet,
            oid = routine.oid,
            proname = &*routine.name,
            prorows = if routine.returns_set() { 1e3 } else { 0.0 }
        );
        set!(sheet, provariadic = parameters.iter().find(|it| it.mode == "v").map_or(0, |it| it.ty));
        set!(sheet, prokind = if routine.is_aggregate() { "a" } else { "f" });
        set!(sheet, proisstrict = !routine.is(|function| !function.is_strict), proretset = routine.returns_set());
        set!(sheet, provolatile = volatility, pronargs = routine.arguments.len());
        set!(sheet, pronargdefaults = parameters.iter().filter(|it| it.default.is_some()).count());
        set!(sheet, prorettype = routine.result, proargtypes = Array(routine.arguments.iter().copied()));
        if parameters.iter().any(|parameter| parameter.mode != "i") {
            set!(sheet, proallargtypes = Array(parameters.iter().map(|parameter| parameter.ty)));
            set!(sheet, proargmodes = Array(parameters.iter().map(|parameter| parameter.mode)));
        }
        if parameters.iter().any(|parameter| !parameter.name.is_empty()) {
            set!(sheet, proargnames = Array(parameters.iter().map(|parameter| parameter.name)));
        }
        row!(sheet, prosrc = &*routine.name);
    }
    Ok(())
}

fn aggregates(model: &Model, sheet: &mut Sheet) -> Result<()> {
    for routine in model.functions().filter(|routine| routine.is_aggregate()) {
        if routine.is(|function| function.kind == Kind::OrderedSet) {
            set!(sheet, aggkind = "o", aggnumdirectargs = routine.arguments.len() - 1);
        }
        row!(sheet, aggfnoid = reg(routine.oid, Some(&routine.name)), aggtranstype = INTERNAL);
    }
    Ok(())
}

fn operators(model: &Model, sheet: &mut Sheet) -> Result<()> {
    for operator in model.routines().iter().filter(|routine| routine.is_operator()) {
        let (kind, left, right) = match operator.arguments[..] {
            [left, right] => ("b", left, right),
            [only] => ("l", 0, only),
            _ => continue,
        };
        set!(sheet, oid = operator.oid, oprname = &*operator.name, oprkind = kind);
        row!(sheet, oprleft = left, oprright = right, oprresult = operator.result);
    }
    Ok(())
}
