//! Parsed statements. Names are as Postgres folds them.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, ObjectName, Query, SelectItem, TableWithJoins, With, visit_expressions, visit_relations,
};
use millrace_types::{Error, Type};
use serde::{Deserialize, Serialize};

use super::{AccessDdl, AckScope, ClusterCommand, Ddl, GroupAction, GroupDdl};

#[derive(Clone, Debug)]
pub enum Statement {
    Query(Box<Query>),
    Explain {
        query: Box<Query>,
        analyze: bool,
        verbose: bool,
    },
    /// Of an INSERT, UPDATE or DELETE.
    ExplainWrite {
        statement: Box<Statement>,
        verbose: bool,
    },
    Insert(Box<Insert>),
    Modify(Box<Modify>),
    /// A SELECT, INSERT, UPDATE or DELETE that has FOR UPDATE in a subquery.
    WithLockingSubqueries(Box<Statement>),
    Copy(Box<Copy>),
    Ddl(Ddl),
    Transaction(TransactionCommand),
    /// No value means the default.
    Set {
        name: String,
        value: Option<String>,
        is_local: bool,
        tag: &'static str,
    },
    ResetAll,
    /// No name means all, here and in the next two.
    Show(Option<String>),
    Deallocate(Option<String>),
    Close(Option<String>),
    Prepare {
        name: String,
        types: Vec<Type>,
        statement: Box<Statement>,
        parameters: usize,
    },
    Execute {
        name: String,
        arguments: Vec<Expr>,
    },
    Declare(Declare),
    Fetch {
        cursor: String,
        direction: Direction,
        is_move: bool,
    },
    Ack {
        cursor: String,
        scope: AckScope,
    },
    Nack(String),
    DiscardAll,
    DiscardTemporary,
    DiscardSequences,
    Checkpoint,
    Cluster(ClusterCommand),
    /// Has nothing to do here, though its relations and their columns must exist.
    NoWork {
        tag: &'static str,
        relations: Vec<(Name, Vec<String>)>,
    },
    /// Postgres's, but not ours. It fails when run, so that the statements before it in a script still do.
    Unsupported(Error),
}

impl Statement {
    /// The names that an INSERT, UPDATE or DELETE gives to relations, each once. Some may be a WITH's or a function's.
    pub fn relations(&self) -> Vec<Name> {
        let mut names = Vec::new();
        let mut note = |name: &ObjectName| {
            names.extend(super::normalize_name(name).ok());
            ControlFlow::<()>::Continue(())
        };
        let target = match self {
            Self::Insert(insert) => {
                _ = visit_relations(&insert.source, &mut note);
                &insert.topic
            }
            Self::Modify(modify) => {
                _ = (visit_relations(&modify.with, &mut note), visit_relations(&modify.others, &mut note));
                let exprs = modify.assignments.iter().flat_map(|(_, expr)| expr).chain(&modify.condition);
                exprs.for_each(|expr| _ = visit_relations(expr, &mut note));
                &modify.relation
            }
            _ => return names,
        };
        names.push(target.clone());
        names.sort();
        names.dedup();
        names
    }

    /// Whether its text may hold a password.
    pub fn is_secret(&self) -> bool {
        match self {
            Self::Ddl(Ddl::Access(ddl)) => matches!(**ddl, AccessDdl::CreateRole { .. } | AccessDdl::AlterRole { .. }),
            Self::Ddl(Ddl::Group(_, ddl)) => match &**ddl {
                GroupDdl::Create(new) => new.system.is_some(),
                other => matches!(other, GroupDdl::Alter { action: GroupAction::SetOptions(_), .. }),
            },
            _ => matches!(self, Self::Unsupported(_)),
        }
    }

    /// Whether running it itself looks something up in the catalog.
    pub fn names_relations(&self) -> bool {
        match self {
            Self::Query(query) | Self::Explain { query, .. } => {
                visit_relations(query, |_| ControlFlow::Break(())).is_break()
            }
            Self::ExplainWrite { .. }
            | Self::Insert(_)
            | Self::Modify(_)
            | Self::WithLockingSubqueries(_)
            | Self::Copy(_)
            | Self::Ddl(_)
            | Self::Declare(_)
            | Self::Checkpoint
            | Self::Cluster(_)
            | Self::NoWork { .. } => true,
            Self::Set { name, .. } => name == "producer",
            _ => false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Name {
    pub schema: Option<String>,
    pub name: String,
}

impl Name {
    /// As SQL.
    pub fn quoted(&self) -> String {
        Vec::from_iter(self.schema.iter().chain([&self.name]).map(|part| super::quote(part))).join(".")
    }
}

impl std::fmt::Display for Name {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.schema.iter().try_for_each(|schema| write!(f, "{schema}."))?;
        f.write_str(&self.name)
    }
}

#[derive(Clone, Debug)]
pub struct Insert {
    pub topic: Name,
    pub alias: Option<String>,
    pub columns: Vec<String>,
    pub overriding: Option<Overriding>,
    pub sequence: Option<Expr>,
    /// None for `DEFAULT VALUES`.
    pub source: Option<Box<Query>>,
    pub on_conflict: Option<OnConflict>,
    pub returning: Vec<SelectItem>,
}

/// Whose value an identity column does without.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Overriding {
    System,
    User,
}

#[derive(Clone, Debug)]
pub struct OnConflict {
    pub target: Option<ConflictTarget>,
    /// Empty for `DO NOTHING`.
    pub assignments: Vec<Assignment>,
    pub condition: Option<Expr>,
}

#[derive(Clone, Debug)]
pub enum ConflictTarget {
    Columns(Vec<String>),
    Constraint(String),
}

/// A column, and its new value unless that is `DEFAULT`.
pub type Assignment = (String, Option<Expr>);

/// An UPDATE or a DELETE.
#[derive(Clone, Debug)]
pub struct Modify {
    pub with: Option<With>,
    pub relation: Name,
    pub alias: Option<String>,
    /// Empty for a DELETE.
    pub assignments: Vec<Assignment>,
    /// What FROM or USING lists.
    pub others: Vec<TableWithJoins>,
    pub condition: Option<Expr>,
    pub returning: Vec<SelectItem>,
}

impl Modify {
    pub fn verb(&self) -> &'static str {
        if self.assignments.is_empty() { "DELETE" } else { "UPDATE" }
    }

    /// What its expressions call the relation.
    pub fn qualifier(&self) -> &str {
        self.alias.as_ref().unwrap_or(&self.relation.name)
    }

    /// Whether it may show its role anything of the rows, beyond how many there are.
    pub fn reads_rows(&self) -> bool {
        let reads = |expr: &Expr| match expr {
            Expr::Identifier(_) | Expr::CompoundIdentifier(_) | Expr::QualifiedWildcard(..) => ControlFlow::Break(()),
            // An argument may be `t.*`, which is no expression.
            Expr::Function(call) if call.to_string().contains('*') => ControlFlow::Break(()),
            Expr::Subquery(_) | Expr::InSubquery { .. } | Expr::Exists { .. } => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
        };
        let mut exprs = self.assignments.iter().flat_map(|(_, expr)| expr).chain(&self.condition);
        let has_more = self.with.is_some() || !self.others.is_empty() || !self.returning.is_empty();
        has_more
            || exprs.any(|expr| {
                visit_expressions(expr, reads).is_break()
                    || visit_relations(expr, |_| ControlFlow::Break(())).is_break()
            })
    }

    pub fn is_bare_delete(&self) -> bool {
        self.with.is_none()
            && self.assignments.is_empty()
            && self.others.is_empty()
            && self.condition.is_none()
            && self.returning.is_empty()
    }
}

#[derive(Clone, Debug)]
pub struct Copy {
    pub subject: CopySubject,
    pub options: Vec<(String, CopyValue)>,
}

#[derive(Clone, Debug)]
pub enum CopySubject {
    In { topic: Name, columns: Vec<String> },
    Out(Box<Query>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum CopyValue {
    Absent,
    Text(String),
    Columns(Vec<String>),
    AllColumns,
}

#[derive(Clone, Debug)]
pub enum TransactionCommand {
    Begin { tag: &'static str, modes: Modes },
    Commit { chain: bool },
    Rollback { chain: bool },
    Savepoint(String),
    Release(String),
    RollbackTo(String),
    SetModes { modes: Modes, for_session: bool },
}

/// Settings, each named without its `transaction_` prefix.
pub type Modes = Vec<(&'static str, &'static str)>;

#[derive(Clone, Debug)]
pub struct Declare {
    pub name: String,
    pub query: Box<Query>,
    pub binary: bool,
    pub scroll: bool,
    pub hold: bool,
    /// Its query has an `AT GROUP`.
    pub names_group: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    /// That many rows; backward if negative.
    Rows(i64),
    Absolute(i64),
    Relative(i64),
}
