//! Parsed statements. Names are as Postgres folds them.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{Expr, Query, SelectItem, visit_relations};
use millrace_types::{Error, Type};

#[derive(Clone, Debug)]
pub enum Statement {
    Query(Box<Query>),
    Explain {
        query: Box<Query>,
        analyze: bool,
        verbose: bool,
    },
    Insert(Box<Insert>),
    /// An UPDATE, or a DELETE of some rows. No topic takes either.
    Modify {
        relation: Name,
        verb: &'static str,
    },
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
    DiscardAll,
    Checkpoint,
    /// Has nothing to do here, though its relations must exist.
    NoWork {
        tag: &'static str,
        relations: Vec<Name>,
    },
    /// Postgres's, but not ours. It fails when run, so that the statements before it in a script still do.
    Unsupported(Error),
}

impl Statement {
    /// Whether running it itself looks something up in the catalog.
    pub fn names_relations(&self) -> bool {
        match self {
            Self::Query(query) | Self::Explain { query, .. } => {
                visit_relations(query, |_| ControlFlow::Break(())).is_break()
            }
            Self::Insert(_)
            | Self::Modify { .. }
            | Self::Copy(_)
            | Self::Ddl(_)
            | Self::Declare(_)
            | Self::NoWork { .. } => true,
            _ => false,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Name {
    pub schema: Option<String>,
    pub name: String,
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
    /// None for `DEFAULT VALUES`.
    pub source: Option<Box<Query>>,
    pub returning: Vec<SelectItem>,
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
pub enum Ddl {
    Create {
        noun: Noun,
        name: Name,
        if_not_exists: bool,
        columns: Vec<ColumnSpec>,
        checks: Vec<CheckSpec>,
        options: Vec<TopicOption>,
    },
    Alter {
        noun: Noun,
        name: Name,
        if_exists: bool,
        actions: Vec<Alteration>,
    },
    Drop {
        noun: Noun,
        names: Vec<Name>,
        if_exists: bool,
    },
    Truncate(Vec<Name>),
    /// A DELETE with no condition.
    DeleteAll(Name),
}

/// The word that the statement used, which its command tag repeats.
pub type Noun = &'static str;

/// No value means the default.
pub type TopicOption = (String, Option<String>);

#[derive(Clone, Debug)]
pub struct ColumnSpec {
    pub name: String,
    pub ty: Type,
    pub not_null: bool,
    /// SQL text, as written.
    pub default: Option<String>,
    pub checks: Vec<CheckSpec>,
}

#[derive(Clone, Debug)]
pub struct CheckSpec {
    pub name: Option<String>,
    pub sql: String,
}

#[derive(Clone, Debug)]
pub enum Alteration {
    AddColumn { column: ColumnSpec, if_not_exists: bool },
    DropColumn { name: String, if_exists: bool },
    RenameColumn { from: String, to: String },
    Rename(String),
    SetDefault { column: String, sql: Option<String> },
    SetNotNull { column: String, not_null: bool },
    AddCheck(CheckSpec),
    DropCheck { name: String, if_exists: bool },
    SetOptions(Vec<TopicOption>),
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
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    /// That many rows; backward if negative.
    Rows(i64),
    Absolute(i64),
    Relative(i64),
}
