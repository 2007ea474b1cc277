//! Window functions and their frames.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{WindowFrameBound as Bound, WindowFrameUnits as Units};
use datafusion::sql::sqlparser::ast::{self, NamedWindowExpr, WindowSpec, WindowType};
use millrace_functions::is_implicit;
use millrace_types::{Error, Result, Scalar, SqlState, Type};

use super::aggregate::Reduction;
use super::binder::{Clause, refuse};
use super::call::{Written, no_function};
use super::compare::key;
use super::expr::{FLOAT8, INT4, INT8};
use super::{Aggregate, Binder, Expr, Frame, Kind, Reducer, SortKey, Window};
use crate::compute;
use crate::dialect::normalize;

const WINDOW_ONLY: &str =
    "row_number rank dense_rank percent_rank cume_dist ntile lag lead first_value last_value nth_value";
const UNBOUNDED: ScalarValue = ScalarValue::UInt64(None);

pub fn is_window_only(name: &str) -> bool {
    WINDOW_ONLY.split(' ').any(|known| known == name)
}

impl Window {
    /// `row_number` or `rank`.
    pub fn numbering(name: &'static str, id: super::Id, partition: Vec<Expr>, order: Vec<SortKey>) -> Self {
        let call = Aggregate {
            id,
            ty: INT8,
            reducer: Reducer::Native(name),
            args: Vec::new(),
            filter: None,
            is_distinct: false,
        };
        Self { call, partition, order, frame: (Units::Rows, Bound::Preceding(UNBOUNDED), Bound::CurrentRow) }
    }

    /// Whether, with no order of its own, its answer depends on the order that rows come in.
    pub(super) fn follows_arrival(&self) -> bool {
        match self.call.reducer {
            Reducer::Native("rank" | "dense_rank" | "percent_rank" | "cume_dist") => false,
            Reducer::Native(name) if is_window_only(name) || name == "array_agg" => true,
            _ => !self.frame.1.is_unbounded() || !self.frame.2.is_unbounded(),
        }
    }
}

impl Binder<'_> {
    /// With what it takes from a named window written out.
    fn whole_spec(&mut self, over: &WindowType, known: usize) -> Result<WindowSpec> {
        let (name, own) = match over {
            WindowType::NamedWindow(name) => (name, None),
            WindowType::WindowSpec(own @ WindowSpec { window_name: Some(name), .. }) => (name, Some(own)),
            WindowType::WindowSpec(own) => return Ok(own.clone()),
        };
        let (name, named) = (normalize(name), &self.level().named_windows);
        let place = named.iter().take(known).position(|definition| normalize(&definition.0) == name);
        let place =
            place.ok_or_else(|| SqlState::UNDEFINED_OBJECT.error(format!("window \"{name}\" does not exist")))?;
        let base = match named[place].1.clone() {
            NamedWindowExpr::NamedWindow(other) => WindowType::NamedWindow(other),
            NamedWindowExpr::WindowSpec(spec) => WindowType::WindowSpec(spec),
        };
        let (mut spec, Some(own)) = (self.whole_spec(&base, place)?, own) else { return self.whole_spec(&base, place) };
        if !own.partition_by.is_empty()
            || spec.window_frame.is_some()
            || !own.order_by.is_empty() && !spec.order_by.is_empty()
        {
            return Err(SqlState::WINDOWING_ERROR.error(format!("cannot override the clauses of window \"{name}\"")));
        }
        spec.order_by.extend_from_slice(&own.order_by);
        Ok(WindowSpec { window_frame: own.window_frame.clone(), ..spec })
    }

    /// DataFusion takes these arguments as constants only.
    fn fixed(&mut self, what: &str, expr: Expr, ty: Type) -> Result<ScalarValue> {
        refuse(!expr.free().is_empty() || expr.has_subquery(), &format!("a column or a subquery as {what}"))?;
        compute::constant(&self.argument_of(what, expr, ty)?, &self.env.context)
    }

    fn frame_bound(&mut self, bound: &ast::WindowFrameBound, units: Units, order: &mut [SortKey]) -> Result<Bound> {
        let (side, written): (fn(_) -> _, _) = match bound {
            ast::WindowFrameBound::CurrentRow => return Ok(Bound::CurrentRow),
            ast::WindowFrameBound::Preceding(offset) => (Bound::Preceding, offset),
            ast::WindowFrameBound::Following(offset) => (Bound::Following, offset),
        };
        let Some(written) = written else { return Ok(side(UNBOUNDED)) };
        let offset = self.expr(written)?;
        let ty = match (units, &mut *order) {
            (Units::Rows | Units::Groups, _) => INT8,
            (_, [(value, _)]) => {
                let (held_as, ty) = match value.ty.scalar {
                    _ if value.ty.is_array => return Err(no_range(value.ty)),
                    scalar if scalar.is_integer() => (Scalar::Numeric(Some((38, 0))), Scalar::Numeric(Some((38, 0)))),
                    scalar if scalar.is_float() => (Scalar::Float8, Scalar::Float8),
                    Scalar::Numeric(_) => (Scalar::Numeric(None), Scalar::Numeric(None)),
                    Scalar::Date | Scalar::Timestamp(_) => (Scalar::Timestamp(None), Scalar::Interval),
                    Scalar::Timestamptz(_) => (Scalar::Timestamptz(None), Scalar::Interval),
                    _ => return Err(no_range(value.ty)),
                };
                if !is_implicit(offset.ty, if value.ty.scalar.is_integer() { INT8 } else { ty.into() }) {
                    return Err(no_range(value.ty));
                }
                if value.ty.scalar != Scalar::Numeric(Some((38, 0))) {
                    *value = self.cast(value.clone(), held_as.into())?;
                }
                if value.ty.scalar.is_numeric() { value.ty } else { ty.into() }
            }
            _ => {
                return Err(SqlState::WINDOWING_ERROR
                    .error("RANGE with offset PRECEDING/FOLLOWING requires exactly one ORDER BY column"));
            }
        };
        let is_described = !self.env.inferred.lock().is_empty() && offset.is_constant();
        match self.fixed("a frame's offset", offset, ty)? {
            offset if offset.is_null() && is_described => Ok(Bound::CurrentRow),
            offset if offset.is_null() => Err(SqlState::NULL_NOT_ALLOWED.error("frame offset must not be null")),
            offset if ScalarValue::new_zero(&offset.data_type()).is_ok_and(|zero| offset < zero) => {
                Err(SqlState("22013").error("frame offset must not be negative"))
            }
            ScalarValue::Int64(rows) => Ok(side(ScalarValue::UInt64(rows.map(i64::unsigned_abs)))),
            offset => Ok(side(offset)),
        }
    }

    /// Also turns the values to sort by into keys, unless the frame measures distances between them.
    fn frame(&mut self, frame: Option<&ast::WindowFrame>, order: &mut Vec<SortKey>) -> Result<Frame> {
        use ast::WindowFrameBound::*;
        let ast::WindowFrame { units, start_bound, end_bound } = frame.cloned().unwrap_or_default();
        let (units, end_bound) = (Units::from(units), end_bound.unwrap_or(CurrentRow));
        let rank = |bound: &ast::WindowFrameBound| match bound {
            Preceding(_) => 0,
            CurrentRow => 1,
            Following(_) => 2,
        };
        if start_bound == Following(None)
            || end_bound == Preceding(None)
            || rank(&start_bound) > rank(&end_bound)
            || units == Units::Groups && order.is_empty()
        {
            return Err(SqlState::WINDOWING_ERROR.error("the frame ends before it starts, or GROUPS lacks an ORDER BY"));
        }
        let (start, end) = (self.frame_bound(&start_bound, units, order)?, self.frame_bound(&end_bound, units, order)?);
        let is_measured = units == Units::Range
            && [&start, &end].iter().any(|bound| !bound.is_unbounded() && **bound != Bound::CurrentRow);
        if !is_measured {
            *order = order.drain(..).map(|(value, direction)| Ok((key(value)?, direction))).collect::<Result<_>>()?;
        }
        Ok(match units {
            // With no order, all rows are peers.
            Units::Range if order.is_empty() => (Units::Rows, Bound::Preceding(UNBOUNDED), Bound::Following(UNBOUNDED)),
            _ => (units, start, end),
        })
    }

    pub(super) fn window_call(
        &mut self,
        written: Written<'_>,
        over: &WindowType,
        mut within: Reduction,
    ) -> Result<Expr> {
        refuse(
            written.is_distinct || !written.order.is_empty() || !written.syntax.within_group.is_empty(),
            "DISTINCT, ORDER BY or WITHIN GROUP in a window function",
        )?;
        let spec = self.whole_spec(over, usize::MAX)?;
        let mut window = self.in_clause(Clause::Window, |binder| {
            let partition = spec.partition_by.iter().map(|value| key(binder.typed(value)?)).collect::<Result<_>>()?;
            let mut order = binder.sort_values(&spec.order_by)?;
            let frame = binder.frame(spec.window_frame.as_ref(), &mut order)?;
            Ok(Window { frame, ..Window::numbering("rank", 0, partition, order) })
        })?;
        let same = |known: &&Window| {
            (&known.partition, &known.order, &known.frame) == (&window.partition, &window.order, &window.frame)
        };
        within.calls = self.level().windows.iter().filter(same).map(|known| known.call.clone()).collect();
        let known = within.calls.len();
        within.over = Some(window.clone());
        let result = match WINDOW_ONLY.split(' ').find(|name| *name == written.name) {
            Some(_) if within.filter.is_some() => {
                return Err(Error::unsupported(
                    "FILTER in a window function that is not an aggregate",
                    "Leave it out.",
                ));
            }
            Some(name) => self.ranking(&mut within, name, written.args)?,
            None if self.is_aggregate(written.name) => self.aggregate(&mut within, written, Vec::new(), Vec::new())?,
            None => {
                self.call(written.name, written.args)?;
                return Err(SqlState::WRONG_OBJECT_TYPE.error(format!(
                    "OVER specified, but {} is not a window function nor an aggregate function",
                    written.name
                )));
            }
        };
        for call in within.calls.drain(known..) {
            window.call = call;
            self.level().windows.push(window.clone());
        }
        Ok(result)
    }

    fn ranking(&mut self, within: &mut Reduction, name: &'static str, mut args: Vec<Expr>) -> Result<Expr> {
        let count_at = match (name, args.len()) {
            ("row_number" | "rank" | "dense_rank" | "percent_rank" | "cume_dist", 0)
            | ("first_value" | "last_value" | "lag" | "lead", 1) => None,
            ("ntile", 1) => Some(0),
            ("nth_value", 2) | ("lag" | "lead", 2 | 3) => Some(1),
            _ => return Err(no_function(name, &args)),
        };
        if count_at.is_some_and(|place| !is_implicit(args[place].ty, INT4)) {
            return Err(no_function(name, &args));
        }
        let count =
            count_at.map(|place| self.fixed(&format!("the count of {name}"), args.remove(place), INT4)).transpose()?;
        let (mut args, one) = self.unify(name, args).map_err(|_| no_function(name, &[]))?;
        let shape = match name {
            "row_number" | "rank" | "dense_rank" => Expr::null(INT8),
            "percent_rank" | "cume_dist" => Expr::null(FLOAT8),
            "ntile" => Expr::null(INT4),
            _ => one,
        };
        // DataFusion's default is a constant, so any other stands in where no row is found.
        let default = if args.len() == 2 { args.pop() } else { None };
        match count {
            Some(ScalarValue::Int32(Some(..=0))) if !name.starts_with('l') => {
                return Err(SqlState(if name == "ntile" { "22014" } else { "22016" })
                    .error(format!("argument of {name} must be greater than zero")));
            }
            Some(ScalarValue::Int32(Some(count))) => args.push(Expr::int8(count.into())),
            Some(_) => return Ok(shape),
            None => {}
        }
        let found = shape.like(self.reduce(within, Reducer::Native(name), args.clone(), shape.ty).kind, []);
        let Some(default) = default else { return Ok(found) };
        args[0] = Expr::int8(1);
        let is_missing = self.reduce(within, Reducer::Native(name), args, INT8).test_null();
        Ok(shape.like(Kind::Case, [is_missing, default, found]))
    }
}

fn no_range(ty: Type) -> Error {
    Error::unsupported(format!("RANGE with this offset, for a column of type {ty},"), "Cast the column or the offset.")
}
