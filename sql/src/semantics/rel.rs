//! Relational steps. A step's expressions may use its input's columns, and any others are *free*: they come from the
//! query around it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use datafusion::logical_expr::{WindowFrameBound, WindowFrameUnits};
use millrace_functions::Function;
use millrace_types::Type;

use super::{Expr, Id};

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Rel {
    /// One row of no columns.
    #[default]
    Unit,
    /// One of the statement's relations, with a column for each of its own.
    Scan {
        relation: usize,
        columns: Vec<Id>,
    },
    /// Its expressions have no columns or subqueries.
    Values {
        columns: Vec<(Id, Type)>,
        rows: Vec<Vec<Expr>>,
    },
    Filter(Box<Rel>, Expr),
    /// Adds columns.
    Map(Box<Rel>, Vec<(Id, Expr)>),
    /// Replaces them.
    Project(Box<Rel>, Vec<(Id, Expr)>),
    /// Repeats each row for the elements of arrays, side by side, and numbers those from 1.
    Unnest {
        input: Box<Rel>,
        arrays: Vec<(Id, Expr)>,
        ordinal: Id,
    },
    /// The right side may use the left's columns, unless the join is full.
    Join {
        kind: JoinKind,
        left: Box<Rel>,
        right: Box<Rel>,
        on: Expr,
    },
    /// With no keys, it has one row.
    Aggregate {
        input: Box<Rel>,
        keys: Vec<(Id, Expr)>,
        calls: Vec<Aggregate>,
    },
    Window(Box<Rel>, Vec<Window>),
    Sort(Box<Rel>, Vec<SortKey>),
    /// Unless it `sorts`, the input already comes in that order.
    Limit {
        input: Box<Rel>,
        order: Vec<SortKey>,
        sorts: bool,
        offset: Expr,
        count: Expr,
    },
    /// Every input has the same columns.
    Union(Vec<Rel>),
    /// The second input is run on its own last rows, until it gives no more. Their columns are free in it, as `previous`.
    Recursive {
        previous: Vec<(Id, Type)>,
        inputs: Vec<Rel>,
        is_distinct: bool,
    },
    Shared(Arc<Shared>),
}

/// Rows that several steps read, which must be the same for all.
#[derive(Debug, PartialEq)]
pub struct Shared {
    pub rel: Rel,
    free: BTreeMap<Id, Type>,
    is_volatile: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum JoinKind {
    Inner,
    Left,
    Full,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Direction {
    pub is_descending: bool,
    pub has_nulls_first: bool,
}

/// Sorted by Arrow's order.
pub type SortKey = (Expr, Direction);

#[derive(Clone, Debug, PartialEq)]
pub enum Reducer {
    /// DataFusion's aggregate or window function of this name.
    Native(&'static str),
    /// Combines the values that are not NULL, two at a time.
    Fold(Arc<Function>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Aggregate {
    pub id: Id,
    pub ty: Type,
    pub reducer: Reducer,
    pub args: Vec<Expr>,
    pub filter: Option<Expr>,
    pub is_distinct: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Window {
    pub call: Aggregate,
    pub partition: Vec<Expr>,
    pub order: Vec<SortKey>,
    pub frame: Frame,
}

pub type Frame = (WindowFrameUnits, WindowFrameBound, WindowFrameBound);

impl Window {
    pub fn exprs_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        let keys = self.partition.iter_mut().chain(self.order.iter_mut().map(|(key, _)| key));
        self.call.args.iter_mut().chain(&mut self.call.filter).chain(keys)
    }
}

impl Rel {
    pub fn filter(self, condition: Expr) -> Self {
        if condition == Expr::truth(true) { self } else { Self::Filter(self.into(), condition) }
    }

    pub fn map(self, columns: Vec<(Id, Expr)>) -> Self {
        if columns.is_empty() { self } else { Self::Map(self.into(), columns) }
    }

    pub fn project(self, columns: Vec<(Id, Expr)>) -> Self {
        Self::Project(self.into(), columns)
    }

    pub fn join(self, kind: JoinKind, right: Self, on: Expr) -> Self {
        Self::Join { kind, left: self.into(), right: right.into(), on }
    }

    pub fn shared(self) -> Self {
        Self::Shared(Arc::new(Shared { free: self.free(), is_volatile: self.is_volatile(), rel: self }))
    }

    /// Those of a shared step are not listed.
    pub fn inputs(&self) -> Vec<&Self> {
        use Rel::*;
        match self {
            Unit | Scan { .. } | Values { .. } | Shared(_) => Vec::new(),
            Filter(input, _) | Map(input, _) | Project(input, _) | Window(input, _) | Sort(input, _) => vec![input],
            Unnest { input, .. } | Aggregate { input, .. } | Limit { input, .. } => vec![input],
            Join { left, right, .. } => vec![left, right],
            Union(inputs) | Recursive { inputs, .. } => inputs.iter().collect(),
        }
    }

    /// Nothing from outside is evaluated on the rows that it leaves out, since no filter is moved below a limit.
    pub fn fenced(self) -> Self {
        let (offset, count) = (Expr::int8(0), Expr::int8(i64::MAX));
        Self::Limit { input: self.into(), order: Vec::new(), sorts: false, offset, count }
    }

    pub fn exprs(&self) -> Vec<&Expr> {
        fn of_call(call: &Aggregate) -> impl Iterator<Item = &Expr> {
            call.args.iter().chain(&call.filter)
        }
        match self {
            Self::Values { rows, .. } => rows.iter().flatten().collect(),
            Self::Filter(_, condition) | Self::Join { on: condition, .. } => vec![condition],
            Self::Map(_, columns) | Self::Project(_, columns) | Self::Unnest { arrays: columns, .. } => {
                columns.iter().map(|(_, expr)| expr).collect()
            }
            Self::Aggregate { keys, calls, .. } => {
                keys.iter().map(|(_, key)| key).chain(calls.iter().flat_map(of_call)).collect()
            }
            Self::Window(_, calls) => calls
                .iter()
                .flat_map(|it| of_call(&it.call).chain(&it.partition).chain(it.order.iter().map(|(key, _)| key)))
                .collect(),
            Self::Sort(_, order) => order.iter().map(|(key, _)| key).collect(),
            Self::Limit { order, offset, count, .. } => {
                order.iter().map(|(key, _)| key).chain([offset, count]).collect()
            }
            _ => Vec::new(),
        }
    }

    pub fn outputs(&self) -> BTreeSet<Id> {
        let given = || self.inputs().into_iter().flat_map(Self::outputs);
        match self {
            Self::Scan { columns, .. } => columns.iter().copied().collect(),
            Self::Values { columns, .. } => columns.iter().map(|it| it.0).collect(),
            Self::Map(_, columns) => given().chain(columns.iter().map(|it| it.0)).collect(),
            Self::Project(_, columns) => columns.iter().map(|it| it.0).collect(),
            Self::Unnest { arrays, ordinal, .. } => {
                given().chain(arrays.iter().map(|it| it.0)).chain([*ordinal]).collect()
            }
            Self::Aggregate { keys, calls, .. } => {
                keys.iter().map(|it| it.0).chain(calls.iter().map(|it| it.id)).collect()
            }
            Self::Window(_, calls) => given().chain(calls.iter().map(|it| it.call.id)).collect(),
            Self::Shared(shared) => shared.rel.outputs(),
            _ => given().collect(),
        }
    }

    pub fn free(&self) -> BTreeMap<Id, Type> {
        if let Self::Shared(shared) = self {
            return shared.free.clone();
        }
        let mut free = BTreeMap::new();
        self.exprs().into_iter().for_each(|expr| expr.add_free(&mut free));
        for input in self.inputs().into_iter().rev() {
            if !free.is_empty() {
                input.outputs().iter().for_each(|id| _ = free.remove(id));
            }
            free.extend(input.free());
        }
        if let Self::Recursive { previous, .. } = self {
            previous.iter().for_each(|(id, _)| _ = free.remove(id));
        }
        free
    }

    /// Whether it only computes, filters and repeats one row, with no subquery.
    pub fn only_expands(&self) -> bool {
        match self {
            Self::Unit => true,
            Self::Filter(input, _) | Self::Map(input, _) | Self::Project(input, _) | Self::Unnest { input, .. } => {
                input.only_expands() && !self.exprs().into_iter().any(Expr::has_subquery)
            }
            _ => false,
        }
    }

    pub fn is_volatile(&self) -> bool {
        matches!(self, Self::Shared(shared) if shared.is_volatile)
            || self.exprs().into_iter().any(Expr::is_volatile)
            || self.inputs().into_iter().any(Self::is_volatile)
    }
}
