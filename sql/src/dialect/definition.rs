//! Parsed DDL. A temporary relation is one whose name has the schema `pg_temp`.

use datafusion::sql::sqlparser::ast::Query;
use millrace_types::Type;
use serde::{Deserialize, Serialize};

use super::{AccessDdl, GroupDdl, GroupKind, Name, RoleName};

pub const PG_TEMP: &str = "pg_temp";

#[derive(Clone, Debug)]
pub enum Ddl {
    Create {
        noun: Noun,
        name: Name,
        if_not_exists: bool,
        creation: Box<Creation>,
    },
    CreateIndex(Box<IndexSpec>),
    Alter {
        noun: Noun,
        name: Name,
        if_exists: bool,
        actions: Vec<Alteration>,
        cascades: bool,
    },
    Drop {
        noun: Noun,
        names: Vec<Name>,
        if_exists: bool,
        cascades: bool,
    },
    Comment {
        noun: Noun,
        name: Name,
        column: Option<String>,
        text: Option<String>,
    },
    Group(GroupKind, Box<GroupDdl>),
    Access(Box<AccessDdl>),
    Truncate {
        names: Vec<Name>,
        restarts: bool,
    },
    /// A bare DELETE of a topic that is not compacted.
    DeleteAll(Name),
}

impl Ddl {
    /// It writes or removes rows, so it may take long, or wait for other transactions.
    pub fn moves_rows(&self) -> bool {
        match self {
            Self::Create { creation, .. } => matches!(**creation, Creation::TableAs { .. }),
            Self::Alter { actions, .. } => actions.iter().any(|action| matches!(action, Alteration::AddKey(_))),
            _ => matches!(self, Self::Truncate { .. } | Self::DeleteAll(_)),
        }
    }
}

/// The word that the statement used, which its command tag repeats.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Noun {
    Topic,
    Table,
    View,
    Sequence,
    Index,
    Schema,
}

impl Noun {
    pub const ALL: [Self; 6] = [Self::Topic, Self::Table, Self::View, Self::Sequence, Self::Index, Self::Schema];

    pub fn word(self) -> &'static str {
        ["topic", "table", "view", "sequence", "index", "schema"][self as usize]
    }

    pub fn tag(self, verb: &str) -> String {
        format!("{verb} {}", self.word().to_uppercase())
    }
}

#[derive(Clone, Debug)]
pub enum Creation {
    Table(Definition),
    /// The definition has no columns. `columns` are the first ones' names, here and in the next.
    TableAs {
        definition: Definition,
        columns: Vec<String>,
        query: Box<Query>,
        with_data: bool,
    },
    View {
        replaces: bool,
        columns: Vec<String>,
        options: Vec<TopicOption>,
        sql: String,
    },
    Sequence(Vec<SequenceOption>),
    /// With no name of its own it takes its owner's.
    Schema {
        owner: Option<RoleName>,
    },
}

/// No value means the default.
pub type TopicOption = (String, Option<String>);

#[derive(Clone, Debug, Default)]
pub struct Definition {
    pub columns: Vec<Element>,
    pub checks: Vec<CheckSpec>,
    /// Those of single columns too.
    pub keys: Vec<KeySpec>,
    pub options: Vec<TopicOption>,
    pub on_commit: Option<OnCommit>,
}

#[derive(Clone, Debug)]
pub enum Element {
    Column(ColumnSpec),
    /// With what it is INCLUDING, in lower case.
    Like(Name, Vec<&'static str>),
}

/// What a commit does to a temporary table.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnCommit {
    PreserveRows,
    DeleteRows,
    Drop,
}

/// A PRIMARY KEY or UNIQUE constraint.
#[derive(Clone, Debug)]
pub struct KeySpec {
    pub name: Option<String>,
    pub is_primary: bool,
    pub columns: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct ColumnSpec {
    pub name: String,
    pub ty: Type,
    pub not_null: bool,
    /// SQL text, as written.
    pub default: Option<String>,
    pub checks: Vec<CheckSpec>,
    pub counted: Option<Counted>,
}

impl ColumnSpec {
    pub fn new(name: impl Into<String>, ty: impl Into<Type>) -> Self {
        Self { name: name.into(), ty: ty.into(), not_null: false, default: None, checks: Vec::new(), counted: None }
    }
}

/// The sequence of an identity column, or of a serial one.
#[derive(Clone, Debug, Default)]
pub struct Counted {
    pub identity: Option<Generated>,
    pub options: Vec<SequenceOption>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Generated {
    Always,
    ByDefault,
}

#[derive(Clone, Debug)]
pub enum SequenceOption {
    As(Type),
    Start(i64),
    Restart(Option<i64>),
    Increment(i64),
    Min(Option<i64>),
    Max(Option<i64>),
    Cache(i64),
    Cycle(bool),
    OwnedBy(Option<(Name, String)>),
    /// Of an identity's.
    Name(Name),
}

#[derive(Clone, Debug)]
pub struct CheckSpec {
    pub name: Option<String>,
    pub sql: String,
}

#[derive(Clone, Debug)]
pub struct IndexSpec {
    pub name: Option<String>,
    pub if_not_exists: bool,
    pub table: Name,
    pub method: String,
    pub keys: Vec<IndexKey>,
    pub included: Vec<String>,
    pub predicate: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IndexKey {
    /// None for an expression, and until the table has been found.
    pub slot: Option<usize>,
    /// As written.
    pub sql: String,
    pub is_descending: bool,
    pub nulls_first: bool,
}

#[derive(Clone, Debug)]
pub enum Alteration {
    AddColumn {
        column: ColumnSpec,
        if_not_exists: bool,
    },
    DropColumn {
        name: String,
        if_exists: bool,
    },
    RenameColumn {
        from: String,
        to: String,
    },
    RenameConstraint {
        from: String,
        to: String,
    },
    Rename(String),
    SetSchema(String),
    SetOwner(RoleName),
    SetDefault {
        column: String,
        sql: Option<String>,
    },
    SetNotNull {
        column: String,
        not_null: bool,
    },
    AddIdentity {
        column: String,
        counted: Counted,
    },
    SetGenerated {
        column: String,
        generated: Generated,
    },
    DropIdentity {
        column: String,
        if_exists: bool,
    },
    /// Of the column's identity, or with no column, of the sequence that is being altered.
    SetSequence {
        column: Option<String>,
        options: Vec<SequenceOption>,
    },
    AddCheck(CheckSpec),
    AddKey(KeySpec),
    DropCheck {
        name: String,
        if_exists: bool,
    },
    SetOptions(Vec<TopicOption>),
}
