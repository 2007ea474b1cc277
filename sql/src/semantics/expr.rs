//! Typed expressions.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::logical_expr::Operator;
use millrace_functions::Function;
use millrace_types::{Column, Scalar, Type};

use super::{Direction, Rel};

pub const BOOL: Type = Type::of(Scalar::Bool);
pub const INT4: Type = Type::of(Scalar::Int4);
pub const INT8: Type = Type::of(Scalar::Int8);
pub const FLOAT8: Type = Type::of(Scalar::Float8);
pub const EXACT: Type = Type::of(Scalar::ExactNumeric);
pub const BYTEA: Type = Type::of(Scalar::Bytea);
pub const UNKNOWN: Type = Type::of(Scalar::Unknown);

/// Names one column of one step, in the whole statement.
pub type Id = usize;

#[derive(Clone, Debug, PartialEq)]
pub struct Expr {
    pub kind: Kind,
    pub args: Vec<Expr>,
    pub ty: Type,
    /// Of a record, or of an array's records, where they are known.
    pub fields: Option<Arc<[Column]>>,
    /// The type's precision and scale were worked out, not declared, so a client is not told of them.
    pub is_inferred: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Var(Id),
    Const(Option<Vec<u8>>),
    /// A quoted literal, NULL or a parameter with no type. None is left in a bound statement.
    Untyped {
        text: Option<String>,
        param: Option<usize>,
    },
    Call(Arc<Function>),
    /// A call that returns a set, until its select makes rows of it.
    Set(Arc<Function>),
    Cast,
    /// A value that Arrow compares as Postgres does the argument.
    Key,
    /// The float that has this key.
    FromKey,
    /// This and the next are of values of one Arrow type, by Arrow's order.
    Compare(Operator),
    /// Whether the first argument is among the rest, which are constants.
    In,
    And,
    Or,
    Not,
    IsNull,
    /// Conditions and results in turn, and then the result for when none holds.
    Case,
    Coalesce,
    /// The last argument, in which `Local` stands for the others. They are evaluated once.
    With,
    Local(usize),
    /// Whether the third argument holds for any element of the second. Its locals are the first argument and that element.
    Each,
    Gather(Arc<Gather>),
    /// `GROUPING(…)`, until the select's groups are known.
    Grouping,
    /// The argument, over the columns of a subquery that has exactly one row.
    Single(Arc<Rel>),
    Exists(Arc<Rel>),
    /// `= ANY (subquery)` and the like. The first arguments are the values of these columns. The last two use them, and
    /// say whether a row matches and whether one might.
    Any(Vec<Id>),
}

/// Finishes an aggregate that needs all of a group's values at once. Its first argument is the array of them, each
/// packed if it has several parts. The rest are the same for the whole group.
#[derive(Debug, PartialEq)]
pub struct Gather {
    /// None gives the array of the first input.
    pub function: Option<Arc<Function>>,
    pub parts: Vec<Type>,
    pub is_packed: bool,
    /// The function's arguments: a part, or `Err` with an argument of the expression, and whether it is passed as an array.
    pub inputs: Vec<(Result<usize, usize>, bool)>,
    pub order: Vec<(usize, Direction)>,
    pub is_distinct: bool,
}

impl Expr {
    pub fn new(kind: Kind, args: impl Into<Vec<Self>>, ty: impl Into<Type>) -> Self {
        Self { kind, args: args.into(), ty: ty.into(), fields: None, is_inferred: false }
    }

    /// Another expression of this one's type.
    pub fn like(&self, kind: Kind, args: impl Into<Vec<Self>>) -> Self {
        Self { kind, args: args.into(), ty: self.ty, fields: self.fields.clone(), is_inferred: self.is_inferred }
    }

    pub fn var(id: Id, ty: Type) -> Self {
        Self::new(Kind::Var(id), [], ty)
    }

    pub fn constant(ty: impl Into<Type>, bytes: impl Into<Vec<u8>>) -> Self {
        Self::new(Kind::Const(Some(bytes.into())), [], ty)
    }

    pub fn null(ty: Type) -> Self {
        Self::new(Kind::Const(None), [], ty)
    }

    pub fn truth(value: bool) -> Self {
        Self::constant(BOOL, [value.into()])
    }

    pub fn int4(value: i32) -> Self {
        Self::constant(INT4, value.to_be_bytes())
    }

    pub fn int8(value: i64) -> Self {
        Self::constant(INT8, value.to_be_bytes())
    }

    pub fn text(text: &str) -> Self {
        Self::constant(Type::TEXT, text)
    }

    pub fn untyped(text: Option<String>) -> Self {
        Self::new(Kind::Untyped { text, param: None }, [], UNKNOWN)
    }

    pub fn compared(self, operator: Operator, other: Self) -> Self {
        Self::new(Kind::Compare(operator), [self, other], BOOL)
    }

    pub fn negated_if(self, is_negated: bool) -> Self {
        if is_negated { Self::new(Kind::Not, [self], BOOL) } else { self }
    }

    pub fn test_null(self) -> Self {
        Self::new(Kind::IsNull, [self], BOOL)
    }

    /// `And` or `Or` of any number of conditions, with those of the same kind opened up.
    pub fn joined(kind: Kind, conditions: impl IntoIterator<Item = Self>) -> Self {
        let opened = |condition: Self| if condition.kind == kind { condition.args } else { vec![condition] };
        let mut args: Vec<_> = conditions.into_iter().flat_map(opened).collect();
        match args.len() {
            0 => Self::truth(kind == Kind::And),
            1 => args.swap_remove(0),
            _ => Self::new(kind, args, BOOL),
        }
    }

    pub fn id(&self) -> Option<Id> {
        if let Kind::Var(id) = self.kind { Some(id) } else { None }
    }

    pub fn is_constant(&self) -> bool {
        matches!(self.kind, Kind::Const(_) | Kind::Untyped { .. })
    }

    pub fn subquery(&self) -> Option<&Arc<Rel>> {
        if let Kind::Single(rel) | Kind::Exists(rel) = &self.kind { Some(rel) } else { None }
    }

    /// Whether it or a part of it, outside subqueries, passes the test.
    pub fn has(&self, test: &impl Fn(&Self) -> bool) -> bool {
        test(self) || self.args.iter().any(|arg| arg.has(test))
    }

    pub fn has_subquery(&self) -> bool {
        self.has(&|part| part.subquery().is_some())
    }

    pub fn returns_set(&self) -> bool {
        matches!(self.kind, Kind::Set(_))
    }

    pub fn is_volatile(&self) -> bool {
        self.has(&|part| match &part.kind {
            Kind::Call(function) | Kind::Set(function) => function.is_volatile,
            _ => part.subquery().is_some_and(|rel| rel.is_volatile()),
        })
    }

    /// The columns that it needs from outside.
    pub fn free(&self) -> BTreeMap<Id, Type> {
        let mut free = BTreeMap::new();
        self.add_free(&mut free);
        free
    }

    pub(super) fn add_free(&self, free: &mut BTreeMap<Id, Type>) {
        self.args.iter().for_each(|arg| arg.add_free(free));
        match &self.kind {
            Kind::Var(id) => drop(free.insert(*id, self.ty)),
            Kind::Any(ids) => free.retain(|id, _| !ids.contains(id)),
            Kind::Single(rel) | Kind::Exists(rel) => {
                rel.outputs().iter().for_each(|id| _ = free.remove(id));
                free.extend(rel.free());
            }
            _ => {}
        }
    }

    /// The column that a client is told of.
    pub fn column(&self, name: &str) -> Column {
        Column::new(name, if self.is_inferred { Type { scalar: Scalar::ExactNumeric, ..self.ty } } else { self.ty })
    }
}
