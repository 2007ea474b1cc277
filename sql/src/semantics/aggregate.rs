//! Aggregates, each put together from the few reducers that are exact: `avg` is a sum and a count, and what needs all
//! of a group's values gathers them first.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast::{self, FunctionArg};
use millrace_functions::{self as library, BUILTINS, Function};
use millrace_types::{Error, Result, Scalar, SqlState, Type, array};

use super::binder::{Clause, refuse};
use super::call::{Written, no_function};
use super::compare::{is_plain, key};
use super::expr::{BOOL, EXACT, FLOAT8, INT8, UNKNOWN};
use super::{Aggregate, Binder, Expr, Gather, Kind, Reducer, SortKey, Window, internal, pack, unpack};
use crate::compute;

const BUILT: &str = "count sum avg min max array_agg bool_and bool_or every bit_and bit_or bit_xor variance var_samp var_pop \
    stddev stddev_samp stddev_pop";
/// Of two `float8`s.
const STATISTICS: &str = "corr covar_pop covar_samp regr_avgx regr_avgy regr_count regr_intercept regr_r2 regr_slope regr_sxx \
    regr_sxy regr_syy";

fn listed(list: &'static str, name: &str) -> Option<&'static str> {
    list.split(' ').find(|known| *known == name)
}

/// What the reducers of one call have in common, and the reducers so far.
#[derive(Default)]
pub(super) struct Reduction {
    pub filter: Option<Expr>,
    pub is_distinct: bool,
    pub calls: Vec<Aggregate>,
    pub over: Option<Window>,
}

impl Binder<'_> {
    pub(super) fn is_aggregate(&self, name: &str) -> bool {
        let gathers =
            |function: &Arc<Function>| matches!(function.kind, library::Kind::Aggregate | library::Kind::OrderedSet);
        listed(BUILT, name).or(listed(STATISTICS, name)).is_some() || BUILTINS.named(name).iter().any(gathers)
    }

    /// It belongs to the innermost select whose columns it names.
    pub(super) fn aggregate_call(&mut self, mut written: Written<'_>, list: &[FunctionArg]) -> Result<Expr> {
        let (syntax, here, named_before) = (written.syntax, self.levels.len() - 1, self.named_levels.len());
        let inner = if syntax.over.is_some() { Clause::Window } else { Clause::Plain("an aggregate's arguments") };
        let (order, filter) = self.in_clause(inner, |binder| {
            written.args = binder.arguments(list)?.0;
            let order = binder.sort_values(written.order.iter().chain(&syntax.within_group))?;
            Ok((order, syntax.filter.as_ref().map(|filter| binder.condition("FILTER", filter)).transpose()?))
        })?;
        let named = self.named_levels[named_before..].iter().copied().filter(|level| *level <= here).max();
        let level = named.filter(|_| syntax.over.is_none()).unwrap_or(here);
        match (self.levels[level].clause, &syntax.over) {
            (Clause::Results, _) | (Clause::Having | Clause::Window, None) => {}
            (Clause::Plain(clause) | Clause::Sets(clause), None) => {
                return Err(SqlState::GROUPING_ERROR.error(format!("aggregate functions are not allowed in {clause}")));
            }
            (_, Some(_)) => return Err(SqlState::WINDOWING_ERROR.error("window functions are not allowed here")),
        }
        let mut reduction = Reduction { filter, is_distinct: written.is_distinct, ..Reduction::default() };
        if let Some(over) = &syntax.over {
            return self.window_call(written, over, reduction);
        }
        reduction.calls = std::mem::take(&mut self.levels[level].aggregates);
        let arrival = self.levels[level].order.keys.clone();
        let result = self.aggregate(&mut reduction, written, order, arrival)?;
        self.levels[level].aggregates = reduction.calls;
        Ok(result)
    }

    pub(super) fn sort_values<'e>(
        &mut self,
        items: impl IntoIterator<Item = &'e ast::OrderByExpr>,
    ) -> Result<Vec<SortKey>> {
        items.into_iter().map(|item| Ok((self.typed(&item.expr)?, super::query::direction(item)))).collect()
    }

    pub(super) fn reduce(&mut self, within: &mut Reduction, reducer: Reducer, mut args: Vec<Expr>, ty: Type) -> Expr {
        for (arg, filter) in args.iter_mut().filter(|arg| compute::can_fail(arg)).zip(within.filter.iter().cycle()) {
            *arg = arg.like(Kind::Case, [filter.clone(), arg.clone(), Expr::null(arg.ty)]);
        }
        let mut call =
            Aggregate { id: 0, ty, reducer, args, filter: within.filter.clone(), is_distinct: within.is_distinct };
        let is_volatile = call.args.iter().chain(&call.filter).any(Expr::is_volatile);
        let same =
            within.calls.iter().find(|known| !is_volatile && **known == Aggregate { id: known.id, ..call.clone() });
        if let Some(known) = same {
            return Expr::var(known.id, ty);
        }
        call.id = self.new_id(if let Reducer::Native(name) = call.reducer { name } else { "fold" });
        within.calls.push(call);
        Expr::var(self.labels.len() - 1, ty)
    }

    fn native(&mut self, within: &mut Reduction, name: &'static str, arg: Expr, ty: Type) -> Expr {
        self.reduce(within, Reducer::Native(name), vec![arg], ty)
    }

    pub(super) fn count_rows(&mut self, within: &mut Reduction) -> Expr {
        self.native(within, "count", Expr::int8(1), INT8)
    }

    fn count(&mut self, within: &mut Reduction, value: Expr) -> Result<Expr> {
        let value = if within.is_distinct { key(value)? } else { value };
        Ok(self.native(within, "count", value, INT8))
    }

    /// The value of one of the group's rows.
    pub(super) fn any_value(&mut self, within: &mut Reduction, value: Expr) -> Expr {
        let shape = value.like(Kind::Const(None), []);
        let packed = self.native(within, "min", pack([value]), super::expr::BYTEA);
        let Expr { kind, args, .. } = unpack(packed, 0, shape.ty);
        shape.like(kind, args)
    }

    fn fold(&mut self, within: &mut Reduction, function: Arc<Function>, value: Expr) -> Expr {
        let shape = value.like(Kind::Const(None), []);
        Expr { kind: self.reduce(within, Reducer::Fold(function), vec![value], shape.ty).kind, ..shape }
    }

    fn sum(&mut self, within: &mut Reduction, value: Expr) -> Result<Expr> {
        let (held_as, total) = match value.ty.scalar {
            Scalar::Int2 | Scalar::Int4 => (INT8, INT8),
            Scalar::Int8 => (Scalar::Numeric(Some((19, 0))).into(), Scalar::Numeric(Some((38, 0))).into()),
            Scalar::Numeric(Some((..=24, scale))) => (value.ty, Scalar::Numeric(Some((38, scale))).into()),
            // Added in 256 bits, which only a cast can read.
            Scalar::Numeric(_) => {
                let ty = value.ty;
                return Ok(Expr::new(Kind::Cast, [self.native(within, "wide sum", value, ty)], EXACT));
            }
            // DataFusion slides a frame by subtracting, which floats do not survive.
            Scalar::Float8 if within.over.is_none() => (FLOAT8, FLOAT8),
            _ => {
                let (resolved, _) = self.resolve("+", vec![Expr::null(value.ty), Expr::null(value.ty)], &[])?;
                return Ok(self.fold(within, resolved.function, value));
            }
        };
        let value = self.cast(value, held_as)?;
        Ok(Expr { is_inferred: total.scalar.is_numeric(), ..self.native(within, "sum", value, total) })
    }

    fn extreme(&mut self, within: &mut Reduction, name: &'static str, value: Expr) -> Result<Expr> {
        use Scalar::*;
        within.is_distinct = false;
        let value = match value.ty {
            Type { scalar: Varchar(_) | Name | Letter | Unknown, is_array: false } => self.cast(value, Type::TEXT)?,
            Type { scalar: Reg(_), is_array: false } => self.cast(value, Oid.into())?,
            Type { scalar: Bool | Bytea | Uuid | Json | Jsonb | Record, is_array: false } => {
                return Err(no_function(name, &[value]));
            }
            _ => value,
        };
        let (ty, is_inferred) = (value.ty, matches!(value.ty.scalar, Numeric(Some(_))));
        Ok(match is_plain(ty) {
            true if ty.scalar.is_float() && within.over.is_none() => {
                Expr::new(Kind::FromKey, [self.native(within, name, key(value)?, INT8)], ty)
            }
            true if !ty.scalar.is_float() => Expr { is_inferred, ..self.native(within, name, value, ty) },
            _ => self.fold(within, internal::function(name), value),
        })
    }

    fn variance(&mut self, within: &mut Reduction, name: &'static str, value: Expr) -> Result<Expr> {
        if value.ty.scalar.is_float() || value.ty == UNKNOWN {
            let value = self.cast(value, FLOAT8)?;
            return Ok(self.native(within, if name == "variance" { "var_samp" } else { name }, value, FLOAT8));
        }
        refuse(
            within.is_distinct || value.is_volatile(),
            &format!("{name} of DISTINCT or volatile values that are not floats"),
        )?;
        let number = self.written_cast(value.clone(), EXACT)?;
        let square = self.operator("*", number.clone(), number)?;
        let (count, sum, squares) =
            (self.count(within, value.clone())?, self.sum(within, value)?, self.sum(within, square)?);
        self.call(
            "$variance",
            [count, sum, squares, Expr::truth(!name.ends_with("pop")), Expr::truth(name.starts_with("std"))],
        )
    }

    /// `arrival` is the order that the rows come in, for an aggregate that names none.
    pub(super) fn aggregate(
        &mut self,
        within: &mut Reduction,
        written: Written<'_>,
        order: Vec<SortKey>,
        arrival: Vec<SortKey>,
    ) -> Result<Expr> {
        let Written { name, mut args, is_star, syntax, .. } = written;
        let is_ordered_set = BUILTINS.named(name).iter().any(|function| function.kind == library::Kind::OrderedSet);
        if is_ordered_set == syntax.within_group.is_empty() {
            return Err(SqlState::WRONG_OBJECT_TYPE
                .error(format!("WITHIN GROUP is for ordered-set aggregates, and is required for them, as in {name}")));
        }
        if let (Some(name), 2) = (listed(STATISTICS, name), args.len())
            && args.iter().all(|arg| library::is_implicit(arg.ty, FLOAT8))
        {
            refuse(within.is_distinct, "DISTINCT in this aggregate")?;
            let args = args.into_iter().map(|arg| self.cast(arg, FLOAT8)).collect::<Result<_>>()?;
            return Ok(self.reduce(
                within,
                Reducer::Native(name),
                args,
                if name == "regr_count" { INT8 } else { FLOAT8 },
            ));
        }
        let Some(name) = listed(BUILT, name).filter(|name| *name != "array_agg") else {
            return self.gather(within, name, args, order, arrival);
        };
        let value = match args.pop() {
            None if is_star && name == "count" => return Ok(self.count_rows(within)),
            Some(value) if args.is_empty() => value,
            last => return Err(no_function(name, &Vec::from_iter(args.into_iter().chain(last)))),
        };
        let (scalar, is_scalar) = (value.ty.scalar, !value.ty.is_array);
        let value = if let Scalar::Time(_) = scalar
            && matches!(name, "sum" | "avg")
        {
            self.cast(value, Scalar::Interval.into())?
        } else {
            value
        };
        let adds = is_scalar && (scalar.is_number() || value.ty.scalar == Scalar::Interval);
        match name {
            "count" => self.settle(value, None).and_then(|value| self.count(within, value)),
            "min" | "max" => self.extreme(within, name, value),
            "sum" if adds => self.sum(within, value),
            "avg" if adds => {
                let value = if scalar.is_float() { self.cast(value, FLOAT8)? } else { value };
                let (count, sum) = (self.count(within, value.clone())?, self.sum(within, value)?);
                let sum = if scalar.is_integer() { self.cast(sum, EXACT)? } else { sum };
                self.call("/", [sum, count])
            }
            "bool_and" | "bool_or" | "every" if library::is_implicit(value.ty, BOOL) => {
                let value = self.cast(value, BOOL)?;
                Ok(self.native(within, if name == "bool_or" { "max" } else { "min" }, value, BOOL))
            }
            "bit_and" | "bit_or" | "bit_xor" if is_scalar && scalar.is_integer() => {
                let symbol = match name {
                    "bit_and" => "&",
                    "bit_or" => "|",
                    _ => "#",
                };
                let (resolved, _) = self.resolve(symbol, vec![Expr::null(value.ty), Expr::null(value.ty)], &[])?;
                Ok(self.fold(within, resolved.function, value))
            }
            _ if name.starts_with(['v', 's']) && name != "sum" && library::is_implicit(value.ty, FLOAT8) => {
                self.variance(within, name, value)
            }
            _ if value.ty == UNKNOWN => {
                Err(SqlState::AMBIGUOUS_FUNCTION.error(format!("function {name}(unknown) is not unique")))
            }
            _ => Err(no_function(name, &[value])),
        }
    }

    pub(super) fn gather(
        &mut self,
        within: &mut Reduction,
        name: &str,
        mut args: Vec<Expr>,
        mut order: Vec<SortKey>,
        arrival: Vec<SortKey>,
    ) -> Result<Expr> {
        let is_ordered_set = BUILTINS.named(name).iter().any(|function| function.kind == library::Kind::OrderedSet);
        if within.is_distinct && order.iter().any(|(value, _)| !args.contains(value)) {
            return Err(SqlState::INVALID_COLUMN_REFERENCE
                .error("in an aggregate with DISTINCT, ORDER BY expressions must appear in argument list"));
        }
        if is_ordered_set {
            args.extend(order.iter().map(|(value, _)| value.clone()));
        }
        for arg in args.iter_mut().filter(|arg| arg.ty.is_array && name.starts_with("json")) {
            *arg = self.call(if name.starts_with("jsonb") { "to_jsonb" } else { "to_json" }, [arg.clone()])?;
        }
        let written = args.clone();
        let (function, args, shape) = match args.pop() {
            Some(value) if name == "array_agg" && args.is_empty() => {
                let value = self.settle(value, None)?;
                let shape = Expr {
                    ty: Type::array_of(value.ty.scalar),
                    is_inferred: matches!(value.ty.scalar, Scalar::Numeric(Some(_))),
                    ..value.like(Kind::Const(None), [])
                };
                (None, vec![value], shape)
            }
            _ => self
                .resolve(name, written.clone(), &[])
                .map(|(it, args)| (Some(it.function), args, Expr::null(it.result)))?,
        };
        // So that a value is gathered once, though the function takes it as another type.
        for (value, _) in &mut order {
            if let Some(place) = written.iter().rposition(|arg| arg == value).filter(|_| is_ordered_set) {
                *value = args[place].clone();
            }
        }
        if within.is_distinct {
            order.extend(written.into_iter().filter(|arg| !arg.is_constant()).map(|arg| (arg, Default::default())));
        } else if !is_ordered_set {
            order.extend(arrival);
        }
        let (mut parts, mut fixed) = (Vec::<Expr>::new(), Vec::new());
        let mut part = |value: Expr| {
            parts.iter().position(|known| *known == value).unwrap_or_else(|| (parts.len(), parts.push(value)).0)
        };
        let (count, mut inputs) = (args.len(), Vec::new());
        for (place, arg) in args.into_iter().enumerate() {
            let is_gathered = !is_ordered_set || place + 1 == count;
            if is_gathered && arg.ty.is_array {
                return Err(array::other_shape());
            }
            let is_fixed = !is_gathered || place > 0 && arg.is_constant();
            inputs
                .push((if is_fixed { Err((fixed.len() + 1, fixed.push(arg)).0) } else { Ok(part(arg)) }, is_gathered));
        }
        let order = order
            .into_iter()
            .map(|(value, direction)| Ok::<_, Error>((key(Expr::null(value.ty)).map(|_| part(value))?, direction)))
            .collect::<Result<_>>()?;
        let (types, is_packed) = (parts.iter().map(|part| part.ty).collect(), parts.len() > 1 || within.is_distinct);
        let gather = Gather { function, parts: types, is_packed, inputs, order, is_distinct: within.is_distinct };
        let item = if is_packed { pack(parts) } else { parts.swap_remove(0) };
        let items = Type::array_of(item.ty.scalar);
        fixed.insert(0, self.native(within, "array_agg", item, items));
        Ok(shape.like(Kind::Gather(Arc::new(gather)), fixed))
    }
}
